use fastrand::Rng;
use ferro_ir::{Convolution, DType, Dims, Precision, Type, WindowAxis, row_major_strides};
use ferro_library::ContractionPlan;
use ferro_library::convolution::{choose_convolution_layout, plan_convolution};
use ferro_target::CpuInfo;

use super::{ComplexValue, encode_values, generate_values, list_cpus, run_plan};

/// A convolution without a layout.
#[derive(Debug)]
struct ConvolutionProblem {
    dtype: DType,
    /// The result's batch, then the input and the output features of a group.
    sizes: [usize; 3],
    /// Feature groups, then batch groups.
    groups: [usize; 2],
    spatial: Vec<(usize, WindowAxis)>,
}

impl ConvolutionProblem {
    /// The shapes of the input, the filter and the result, with the batch or output features first and the spatial axes
    /// last.
    fn get_shapes(&self) -> [Vec<usize>; 3] {
        let ([batch, inputs, outputs], [feature_groups, batch_groups]) = (self.sizes, self.groups);
        let features = outputs * feature_groups * batch_groups;
        let mut shapes =
            [vec![batch * batch_groups, inputs * feature_groups], vec![features, inputs], vec![batch, features]];
        for &(size, window) in &self.spatial {
            let padded = ((size - 1) * window.base_dilation + 1) as i64 + window.pad_low + window.pad_high;
            let slack = padded - ((window.size - 1) * window.window_dilation + 1) as i64;
            shapes[0].push(size);
            shapes[1].push(window.size);
            shapes[2].push(usize::try_from(slack).map_or(0, |slack| slack / window.stride + 1));
        }
        shapes
    }

    fn get_types(&self, conv: &Convolution) -> [Type; 3] {
        let axes = [&conv.input_axes, &conv.kernel_axes, &conv.output_axes];
        let shapes = self.get_shapes();
        [0, 1, 2].map(|array| {
            let mut shape = shapes[array].clone();
            axes[array].iter().zip(&shapes[array]).for_each(|(&axis, &extent)| shape[axis] = extent);
            Type::new(self.dtype, &shape)
        })
    }

    fn compute_reference(
        &self,
        conv: &Convolution,
        input: &[ComplexValue],
        filter: &[ComplexValue],
    ) -> Vec<ComplexValue> {
        let (types, shapes) = (self.get_types(conv), self.get_shapes());
        let strides = |array: usize, axes: &Dims| -> Dims {
            axes.iter().map(|&axis| row_major_strides(&types[array].shape)[axis]).collect()
        };
        let (x, w, y) = (strides(0, &conv.input_axes), strides(1, &conv.kernel_axes), strides(2, &conv.output_axes));
        // The spatial offsets in all three arrays of each tap that is within the input.
        let mut tap_offsets = vec![[0; 3]];
        for (axis, &(size, window)) in (2..).zip(&self.spatial) {
            let mut extended = Vec::new();
            for (position, tap) in
                (0..shapes[2][axis]).flat_map(|position| (0..window.size).map(move |tap| (position, tap)))
            {
                let dilated =
                    usize::try_from((position * window.stride + tap * window.window_dilation) as i64 - window.pad_low);
                let Some(dilated) = dilated.ok().filter(|offset| offset.is_multiple_of(window.base_dilation)) else {
                    continue;
                };
                let index = dilated / window.base_dilation;
                if index < size {
                    extended.extend(tap_offsets.iter().map(|offset| {
                        [offset[0] + index * x[axis], offset[1] + tap * w[axis], offset[2] + position * y[axis]]
                    }));
                }
            }
            tap_offsets = extended;
        }
        let [batch, inputs, outputs] = self.sizes;
        let mut result = vec![[0.0; 2]; types[2].elements()];
        for (image, feature) in (0..batch).flat_map(|image| (0..shapes[2][1]).map(move |feature| (image, feature))) {
            let group = feature / outputs;
            let start = if conv.batch_groups > 1 {
                (group * batch + image) * x[0]
            } else {
                image * x[0] + group * inputs * x[1]
            };
            for offset in &tap_offsets {
                let term = |i: usize| {
                    input[start + i * x[1] + offset[0]][0] * filter[feature * w[0] + i * w[1] + offset[1]][0]
                };
                result[image * y[0] + feature * y[1] + offset[2]][0] += (0..inputs).map(term).sum::<f64>();
            }
        }
        result
    }

    /// Checks the given layout if it is supported, and the preferred one, which must be.
    fn check_layouts(&self, rng: &mut Rng, [input_axes, kernel_axes, output_axes]: [Dims; 3]) {
        let window = self.spatial.iter().map(|&(_, window)| window).collect();
        let [feature_groups, batch_groups] = self.groups;
        let given = Convolution {
            input_axes,
            kernel_axes,
            output_axes,
            window,
            feature_groups,
            batch_groups,
            precision: Default::default(),
        };
        let [input, filter, result] = self.get_types(&given);
        if result.elements() == 0 {
            return assert!(plan_convolution(&CpuInfo::detect(), &given, &[input, filter, result], false).is_none());
        }
        let preferred = choose_convolution_layout(&given, &input, &filter);
        let x = generate_values(rng, self.dtype, input.elements());
        let w = generate_values(rng, self.dtype, filter.elements());
        for conv in [&preferred].into_iter().chain((given != preferred).then_some(&given)) {
            let expected = encode_values(self.dtype, &self.compute_reference(conv, &x, &w));
            for cpu in list_cpus(rng, self.dtype) {
                let Some(plan) = plan_convolution(&cpu, conv, &self.get_types(conv), rng.bool()) else {
                    assert!(*conv != preferred, "no plan for {self:?} as {conv:?}");
                    continue;
                };
                let actual = run_plan(
                    rng,
                    &plan,
                    &encode_values(self.dtype, &x),
                    &encode_values(self.dtype, &w),
                    expected.len(),
                );
                assert!(actual == expected, "{cpu:?}: {self:?} as {conv:?}");
            }
        }
    }
}

#[test]
fn small_convolutions_with_every_attribute_and_layout() {
    let mut rng = Rng::with_seed(5);
    for dtype in [DType::F32, DType::F64, DType::I32].into_iter().cycle().take(1500) {
        let rank = rng.usize(..4);
        let mut spatial = Vec::new();
        for _ in 0..rank {
            let [stride, base_dilation, window_dilation] = [(); 3].map(|()| rng.usize(..8).saturating_sub(4).max(1));
            let (pad_low, pad_high) = (rng.i64(-2..5), rng.i64(-2..5));
            let window =
                WindowAxis { size: rng.usize(1..5), stride, pad_low, pad_high, base_dilation, window_dilation };
            spatial.push((rng.usize(1..[100, 24, 6][rank - 1]), window));
        }
        let (groups, outputs) = match rng.usize(..3) {
            0 => (1, rng.usize(1..90)),
            1 => (rng.usize(1..4), rng.usize(1..7)),
            _ => (rng.usize(1..90), 1),
        };
        let groups = if rng.bool() { [groups, 1] } else { [1, groups] };
        let problem = ConvolutionProblem { dtype, sizes: [rng.usize(1..3), rng.usize(1..4), outputs], groups, spatial };
        let mut axes = [(); 3].map(|()| (0..rank + 2).collect::<Dims>());
        axes.iter_mut().for_each(|axes| rng.shuffle(axes));
        problem.check_layouts(&mut rng, axes);
    }
}

#[test]
fn layers_and_gradients_of_several_blocks_and_tasks() {
    let mut rng = Rng::with_seed(6);
    let layer = [[0, 3, 1, 2], [3, 2, 0, 1], [0, 3, 1, 2]];
    let gradient = [[3, 0, 1, 2], [3, 0, 1, 2], [2, 3, 0, 1]];
    let planes = [[0, 1, 2, 3]; 3];
    for (axes, sizes, groups, size, taps) in [
        (layer, [3, 3, 32], [1, 1], 33, 3),
        (layer, [2, 140, 270], [1, 1], 6, 3),
        (layer, [2, 120, 70], [2, 1], 4, 3),
        (layer, [2, 30, 70], [2, 1], 7, 3),
        (layer, [1, 1, 1], [70, 1], 40, 3),
        (gradient, [10, 9, 40], [1, 1], 16, 16),
        (gradient, [1, 2, 1], [1, 70], 40, 40),
        (planes, [1, 1, 1], [1, 1], 150, 5),
        (planes, [1, 130, 2], [2, 1], 20, 3),
    ] {
        let window =
            WindowAxis { size: taps, stride: 1, pad_low: 1, pad_high: 1, base_dilation: 1, window_dilation: 1 };
        let problem = ConvolutionProblem { dtype: DType::F32, sizes, groups, spatial: vec![(size, window); 2] };
        problem.check_layouts(&mut rng, axes.map(Dims::from));
    }
}

#[test]
fn winograd_tiles_agree_with_the_direct_sum() {
    let (mut rng, mut tiles) = (Rng::with_seed(7), std::collections::HashSet::new());
    for problem_index in 0..26 {
        // With 16-byte vectors, the smaller tile is chosen only for a few small images, such as one with 6 by 6 results.
        let is_small = problem_index >= 24;
        let [height, width] = [(); 2].map(|()| {
            let window = WindowAxis { size: 3, pad_low: rng.i64(-1..3), pad_high: rng.i64(0..3), ..WindowAxis::UNIT };
            (if is_small { (8 - window.pad_low - window.pad_high) as usize } else { rng.usize(5..14) }, window)
        });
        let sizes = [if is_small { 1 } else { rng.usize(1..5) }, rng.usize(30..90), rng.usize(30..90)];
        let problem = ConvolutionProblem { dtype: DType::F32, sizes, groups: [1, 1], spatial: vec![height, width] };
        let conv = Convolution {
            input_axes: [0, 3, 1, 2].into(),
            kernel_axes: if rng.bool() { [0, 1, 2, 3] } else { [3, 2, 0, 1] }.into(),
            output_axes: [0, 3, 1, 2].into(),
            window: vec![height.1, width.1],
            feature_groups: 1,
            batch_groups: 1,
            precision: Precision::Tf32,
        };
        let types = problem.get_types(&conv);
        let [x, w] = [0, 1].map(|index| generate_values(&mut rng, DType::F32, types[index].elements()));
        let expected = problem.compute_reference(&conv, &x, &w);
        let [x, w] = [x, w].map(|values| encode_values(DType::F32, &values));
        for cpu in list_cpus(&mut rng, DType::F32) {
            let plan = plan_convolution(&cpu, &conv, &types, true).expect("the layout is supported");
            if let ContractionPlan::WinogradConvolution(plan) = &plan {
                tiles.insert(plan.tile);
            }
            let actual = run_plan(&mut rng, &plan, &x, &w, types[2].bytes());
            for (&bytes, [expected, _]) in actual.as_chunks().0.iter().zip(&expected) {
                let error = f64::from(f32::from_ne_bytes(bytes)) - expected;
                assert!(error.abs() < 2e-3, "an error of {error} for {cpu:?}: {problem:?}");
            }
        }
    }
    assert_eq!(tiles.len(), 2, "the problems cover both tiles");
}
