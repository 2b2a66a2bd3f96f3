//! Adds the transposes and padding that turn a convolution into a
//! [`ConvolutionDescriptor`](crate::ConvolutionDescriptor). They fuse into its producers and consumers.

use ferro_ir::{Builder, Convolution, DType, Dims, Func, OpKind, Padding, Type, Value, WindowAxis, select_dims};

use super::BuildResult;
use crate::{ConvolutionKind, VendorCall, target};

/// The result, if a library accepts the convolution in some form. `types` are those of its input, kernel and result.
pub(super) fn rewrite_for_library(
    b: &mut Builder,
    conv: &Convolution,
    types: [&Type; 3],
    operands: &[Value],
    has_library_kernel: &dyn Fn(&VendorCall) -> bool,
) -> BuildResult<Option<Value>> {
    if conv.batch_groups != 1 || types.iter().any(|ty| ty.elements() == 0) {
        return Ok(None);
    }
    let output_count: usize = conv.output_axes[2..].iter().map(|&axis| types[2].shape[axis]).product();
    let is_base_dilated = conv.window.iter().any(|axis| axis.base_dilation > 1);
    let gradient = match conv.feature_groups {
        1 if is_base_dilated && conv.window.iter().all(|axis| axis.stride == 1) => Some(ConvolutionKind::BackwardData),
        1 if conv.window.iter().map(|axis| axis.size).product::<usize>() > output_count => {
            Some(ConvolutionKind::BackwardFilter)
        }
        _ => None,
    };
    // Forward algorithms are unsuitable for a window that is as large as the input.
    let candidate_kinds = gradient
        .into_iter()
        .chain((gradient != Some(ConvolutionKind::BackwardFilter)).then_some(ConvolutionKind::Forward));
    for kind in candidate_kinds {
        // Tensor cores need the NHWC layout.
        let channels = conv.input_axes[usize::from(kind != ConvolutionKind::BackwardFilter)];
        let prefers_channels_last =
            matches!(types[0].dtype, DType::F16 | DType::BF16) || channels == types[0].rank() - 1;
        for channels_last in [prefers_channels_last, !prefers_channels_last] {
            let candidate = build_candidate(b.new_nested(), conv, types, kind, channels_last)?;
            if candidate
                .ops()
                .iter()
                .filter_map(|op| target::describe_profitable_call(op, &candidate))
                .any(|call| has_library_kernel(&call))
            {
                return Ok(Some(b.inline(&candidate, operands)?[0]));
            }
        }
    }
    Ok(None)
}

fn build_candidate(
    mut b: Builder,
    conv: &Convolution,
    types: [&Type; 3],
    kind: ConvolutionKind,
    channels_last: bool,
) -> BuildResult<Func> {
    let (rank, dtype) = (types[0].rank(), types[2].dtype);
    let (input, kernel) = (b.param(types[0].clone()), b.param(types[1].clone()));
    let (inputs, results) =
        (select_dims(&types[0].shape, &conv.input_axes), select_dims(&types[2].shape, &conv.output_axes));
    let (mut input_padding, mut result_padding, mut window) =
        (vec![Padding::default(); rank], vec![Padding::default(); rank], conv.window.clone());
    for (window, axis) in window.iter_mut().zip(2..) {
        let WindowAxis { size, pad_low: low, pad_high: high, base_dilation, window_dilation, .. } = *window;
        let window_span = ((size - 1) * window_dilation) as i64;
        if kind.match_window(window, inputs[axis], results[axis]).is_some() {
            continue;
        } else if kind == ConvolutionKind::BackwardData {
            // Full padding computes every output that an input element contributes to; the result is cropped
            // afterwards.
            (window.pad_low, window.pad_high) = (window_span, window_span);
            result_padding[conv.output_axes[axis]] =
                Padding { low: low - window_span, high: high - window_span, interior: 0 };
        } else {
            // Pads or crops the input to exactly the range that the windows cover.
            let covered = ((results[axis] - 1) * window.stride) as i64 + window_span;
            let high = covered - ((inputs[axis] - 1) * base_dilation) as i64 - low;
            input_padding[conv.input_axes[axis]] = Padding { low, high, interior: base_dilation - 1 };
            (window.pad_low, window.pad_high, window.base_dilation) = (0, 0, 1);
        }
    }
    let [input_axes, kernel_axes, output_axes] = kind.get_axis_orders(rank, channels_last);
    let input = pad_with_zeros(&mut b, input, &input_padding)?;
    let input = move_axes(&mut b, input, &conv.input_axes, &input_axes)?;
    let kernel = move_axes(&mut b, kernel, &conv.kernel_axes, &kernel_axes)?;
    let canonical =
        Box::new(Convolution { input_axes, kernel_axes, output_axes: output_axes.clone(), window, ..*conv });
    let result = b.op1(OpKind::Convolution { conv: canonical, result: dtype }, &[input, kernel])?;
    let result = move_axes(&mut b, result, &output_axes, &conv.output_axes)?;
    let result = pad_with_zeros(&mut b, result, &result_padding)?;
    Ok(b.finish(&[result]))
}

fn pad_with_zeros(b: &mut Builder, x: Value, padding: &[Padding]) -> BuildResult {
    if padding.iter().all(|axis| *axis == Padding::default()) {
        return Ok(x);
    }
    let zero = b.scalar_int(b.ty(x).dtype, 0)?;
    b.pad(x, zero, padding)
}

/// Transposes `x` so that axis `from[i]` becomes axis `to[i]`.
fn move_axes(b: &mut Builder, x: Value, from: &[usize], to: &[usize]) -> BuildResult {
    let mut permutation = Dims::from_slice(from);
    from.iter().zip(to).for_each(|(&from, &to)| permutation[to] = from);
    b.transpose(x, &permutation)
}
