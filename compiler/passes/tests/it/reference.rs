//! A reference interpreter that follows the definition of each op, element by element.

use std::cell::RefCell;

use ferro_ir::{
    BinaryOp, Convolution, DType, Dims, DotAxes, Elementwise, Func, IndexMap, Literal, OpKind, Type, WindowAxis,
    complement_axes, select_dims,
};
use ferro_kernel::expand::fold_elementwise;

/// The target and the operands of a custom call that has effects.
pub type Effect = (String, Vec<Literal>);

thread_local! {
    static EFFECTS: RefCell<Vec<Effect>> = const { RefCell::new(Vec::new()) };
}

/// The results of `func`, and its effects in order.
pub fn evaluate_with_effects(func: &Func, arguments: &[Literal]) -> (Vec<Literal>, Vec<Effect>) {
    (evaluate(func, arguments), EFFECTS.take())
}

fn evaluate(func: &Func, arguments: &[Literal]) -> Vec<Literal> {
    let mut values: Vec<Option<Literal>> = vec![None; func.value_count()];
    func.params().iter().zip(arguments).for_each(|(param, argument)| values[param.index()] = Some(argument.clone()));
    for op in func.ops() {
        let operands: Vec<Literal> = op.operands.iter().map(|value| values[value.index()].clone().unwrap()).collect();
        let types: Vec<&Type> = op.results.iter().map(|&value| func.ty(value)).collect();
        for (result, value) in op.results.iter().zip(evaluate_op(&op.kind, &operands, &types)) {
            values[result.index()] = Some(value);
        }
    }
    func.results().iter().map(|value| values[value.index()].clone().unwrap()).collect()
}

pub fn tabulate(ty: &Type, mut compute: impl FnMut(&[usize]) -> u128) -> Literal {
    let bytes = |index: Dims| compute(&index).to_le_bytes().into_iter().take(ty.dtype.bytes());
    Literal { ty: ty.clone(), bytes: list_indices(&ty.shape).flat_map(bytes).collect() }
}

fn evaluate_op(kind: &OpKind, x: &[Literal], types: &[&Type]) -> Vec<Literal> {
    let count = types.len();
    let elements = |index: &[usize]| x[..count].iter().map(|array| get_element(array, index)).collect::<Vec<_>>();
    let reduce = |combiner: &Func, sources: &dyn Fn(&[usize]) -> Vec<Dims>, initials: &[Literal]| {
        let reduced = |index: &[usize]| {
            let initial = (!initials.is_empty()).then(|| initials.iter().map(|initial| initial.get_bits(0)).collect());
            let all = initial.into_iter().chain(sources(index).into_iter().map(|source| elements(&source)));
            all.reduce(|accumulator, next| call_region(combiner, &[accumulator, next].concat())).unwrap()
        };
        (0..count).map(|result| tabulate(types[result], |index| reduced(index)[result])).collect()
    };
    match kind {
        OpKind::While { condition, body, trip_count } => {
            let (mut state, mut iteration_count) = (x.to_vec(), 0);
            assert!(trip_count.is_none() || !condition.has_effects(), "a back end would skip the condition");
            while evaluate(condition, &state)[0].get_bits(0) == 1 {
                let next = evaluate(body, &state);
                state[..count].clone_from_slice(&next);
                iteration_count += 1;
            }
            assert_eq!(trip_count.unwrap_or(iteration_count), iteration_count);
            state[..count].to_vec()
        }
        OpKind::Barrier => x.to_vec(),
        OpKind::CustomCall(call) => {
            EFFECTS
                .with_borrow_mut(|effects| effects.extend(call.has_effects.then(|| (call.target.clone(), x.to_vec()))));
            Vec::new()
        }
        OpKind::Case { branches } => {
            evaluate(&branches[(x[0].get_integer(0) as usize).min(branches.len() - 1)], &x[1..])
        }
        OpKind::Reduce { axes, combiner } => {
            let result_axes = complement_axes(x[0].ty.rank(), &[axes]);
            let sources = |index: &[usize]| {
                list_indices(&x[0].ty.shape).filter(|all| *select_dims(all, &result_axes) == *index).collect()
            };
            reduce(combiner, &sources, &x[count..])
        }
        OpKind::ReduceWindow { window, combiner } => {
            let sources =
                |index: &[usize]| list_window_taps(window, &x[0].ty.shape, index).map(|(_, source)| source).collect();
            reduce(combiner, &sources, &x[count..])
        }
        &OpKind::Scan { axis, reverse, ref combiner } => {
            let sources = |index: &[usize]| {
                let steps: Vec<usize> = if reverse {
                    (index[axis]..types[0].shape[axis]).rev().collect()
                } else {
                    (0..=index[axis]).collect()
                };
                steps.into_iter().map(|step| replace_coordinates(index, &[axis], &[step])).collect()
            };
            reduce(combiner, &sources, &[])
        }
        OpKind::SelectAndScatter { window, select, combiner } => {
            let mut result = vec![x[2].get_bits(0); types[0].elements()];
            for index in list_indices(&x[1].ty.shape) {
                let select_index = |a: Dims, b: Dims| {
                    if call_region(select, &[get_element(&x[0], &a), get_element(&x[0], &b)])[0] == 1 { a } else { b }
                };
                if let Some(target) =
                    list_window_taps(window, &x[0].ty.shape, &index).map(|(_, source)| source).reduce(select_index)
                {
                    let slot = &mut result[get_linear_index(types[0], &target)];
                    *slot = call_region(combiner, &[*slot, get_element(&x[1], &index)])[0];
                }
            }
            vec![tabulate(types[0], |index| result[get_linear_index(types[0], index)])]
        }
        OpKind::Scatter { map, combiner, .. } => {
            let mut result: Vec<u128> = (0..types[0].elements()).map(|index| x[0].get_bits(index)).collect();
            let sizes = replace_coordinates(
                &vec![1; types[0].rank()],
                &get_window_operand_axes(map, types[0]),
                &select_dims(&x[2].ty.shape, &map.window_axes),
            );
            for index in list_indices(&x[2].ty.shape) {
                if let (target, true) = resolve_index(map, &x[1], types[0], &sizes, &index) {
                    let slot = &mut result[get_linear_index(types[0], &target)];
                    *slot = call_region(combiner, &[*slot, get_element(&x[2], &index)])[0];
                }
            }
            vec![tabulate(types[0], |index| result[get_linear_index(types[0], index)])]
        }
        _ => vec![tabulate(types[0], |index| evaluate_element(kind, x, types[0], index))],
    }
}

fn evaluate_element(kind: &OpKind, x: &[Literal], ty: &Type, index: &[usize]) -> u128 {
    let read = |coordinate: &dyn Fn(usize) -> Option<usize>, array: &Literal| {
        let source: Dims = (0..array.ty.rank()).map(coordinate).collect::<Option<_>>()?;
        source
            .iter()
            .zip(&array.ty.shape)
            .all(|(coordinate, extent)| coordinate < extent)
            .then(|| get_element(array, &source))
    };
    let view = |coordinate: &dyn Fn(usize) -> usize| read(&|axis| Some(coordinate(axis)), &x[0]).unwrap();
    let clamped = |start: &Literal, max_start: usize| start.get_integer(0).clamp(0, max_start as i128) as usize;
    match kind {
        OpKind::Constant(literal) => get_element(literal, index),
        OpKind::Iota { axis, .. } => Literal::from_integer(ty.dtype, index[*axis] as i128).get_bits(0),
        OpKind::Elementwise(op) => {
            fold_elementwise(*op, &x.iter().map(|x| (x.ty.dtype, get_element(x, index))).collect::<Vec<_>>())
        }
        OpKind::Broadcast { axes, .. } => view(&|axis| index[axes[axis]] % x[0].ty.shape[axis]),
        OpKind::Transpose { permutation } => get_element(&x[0], &replace_coordinates(index, permutation, index)),
        OpKind::Reshape { .. } => x[0].get_bits(get_linear_index(ty, index)),
        OpKind::Slice { starts, strides, .. } => view(&|axis| starts[axis] + index[axis] * strides[axis]),
        OpKind::Reverse { axes } => {
            view(&|axis| if axes.contains(&axis) { ty.shape[axis] - 1 - index[axis] } else { index[axis] })
        }
        OpKind::Pad(pads) => {
            let source = |axis: usize| undilate_index(index[axis] as i64 - pads[axis].low, pads[axis].interior + 1);
            read(&source, &x[0]).unwrap_or(x[1].get_bits(0))
        }
        &OpKind::Concatenate { axis } => {
            let mut rows = x.iter().flat_map(|part| (0..part.ty.shape[axis]).map(move |row| (part, row)));
            rows.nth(index[axis])
                .map(|(part, row)| get_element(part, &replace_coordinates(index, &[axis], &[row])))
                .unwrap()
        }
        OpKind::DynamicSlice { sizes } => {
            view(&|axis| index[axis] + clamped(&x[1 + axis], x[0].ty.shape[axis] - sizes[axis]))
        }
        OpKind::DynamicUpdateSlice => {
            let source =
                |axis: usize| index[axis].checked_sub(clamped(&x[2 + axis], ty.shape[axis] - x[1].ty.shape[axis]));
            read(&source, &x[1]).unwrap_or(get_element(&x[0], index))
        }
        OpKind::Gather { map, slice_sizes } => {
            get_element(&x[0], &resolve_index(map, &x[1], &x[0].ty, slice_sizes, index).0)
        }
        OpKind::Dot { axes, .. } => sum_products(x, ty.dtype, list_dot_index_pairs(axes, &x[0].ty, &x[1].ty, index)),
        OpKind::Convolution { conv, .. } => {
            sum_products(x, ty.dtype, list_convolution_index_pairs(conv, &x[0].ty, index))
        }
        other => panic!("the reference lacks {}", other.name()),
    }
}

fn list_dot_index_pairs(axes: &DotAxes, lhs: &Type, rhs: &Type, index: &[usize]) -> Vec<[Dims; 2]> {
    let (lhs_free, rhs_free) = (axes.lhs_free(lhs.rank()), axes.rhs_free(rhs.rank()));
    let (batch, free) = index.split_at(axes.lhs_batch.len());
    let (rows, columns) = free.split_at(lhs_free.len());
    let make_index = |axes: [&[usize]; 3], index: [&[usize]; 3]| {
        replace_coordinates(&axes.concat(), &axes.concat(), &index.concat())
    };
    let make_index_pair = |inner: Dims| {
        [
            make_index([&axes.lhs_batch, &lhs_free, &axes.lhs_contracting], [batch, rows, &inner]),
            make_index([&axes.rhs_batch, &rhs_free, &axes.rhs_contracting], [batch, columns, &inner]),
        ]
    };
    list_indices(&select_dims(&lhs.shape, &axes.lhs_contracting)).map(make_index_pair).collect()
}

/// For convolutions without groups.
fn list_convolution_index_pairs(conv: &Convolution, input: &Type, index: &[usize]) -> Vec<[Dims; 2]> {
    let (shape, output) = (select_dims(&input.shape, &conv.input_axes), select_dims(index, &conv.output_axes));
    let mut index_pairs = Vec::new();
    for (tap, source) in list_window_taps(&conv.window, &shape[2..], &output[2..]) {
        for feature in 0..shape[1] {
            let make_index = |axes: &[usize], first: usize, rest: &[usize]| {
                replace_coordinates(index, axes, &[&[first, feature], rest].concat())
            };
            index_pairs.push([
                make_index(&conv.input_axes, output[0], &source),
                make_index(&conv.kernel_axes, output[1], &tap),
            ]);
        }
    }
    index_pairs
}

fn sum_products(x: &[Literal], dtype: DType, index_pairs: Vec<[Dims; 2]>) -> u128 {
    let binary = |op, a, b| fold_elementwise(Elementwise::Binary(op), &[(dtype, a), (dtype, b)]);
    let read_operand = |array: &Literal, index: &Dims| {
        fold_elementwise(Elementwise::Convert(dtype), &[(array.ty.dtype, get_element(array, index))])
    };
    let products =
        index_pairs.iter().map(|[a, b]| binary(BinaryOp::Multiply, read_operand(&x[0], a), read_operand(&x[1], b)));
    products.reduce(|sum, product| binary(BinaryOp::Add, sum, product)).unwrap_or(0)
}

/// The index within the window and the array index of each window element that is neither padding nor a hole.
fn list_window_taps<'a>(
    window: &'a [WindowAxis],
    shape: &'a [usize],
    index: &'a [usize],
) -> impl Iterator<Item = (Dims, Dims)> + 'a {
    list_indices(&window.iter().map(|axis| axis.size).collect::<Dims>()).filter_map(|tap| {
        let source = |(axis, window): (usize, &WindowAxis)| {
            let coordinate = (index[axis] * window.stride + tap[axis] * window.window_dilation) as i64 - window.pad_low;
            undilate_index(coordinate, window.base_dilation).filter(|&coordinate| coordinate < shape[axis])
        };
        let source = window.iter().enumerate().map(source).collect::<Option<Dims>>()?;
        Some((tap, source))
    })
}

/// Maps `index` of the windowed array to an index of `array`. Also returns whether its window is in bounds.
fn resolve_index(map: &IndexMap, vectors: &Literal, array: &Type, sizes: &[usize], index: &[usize]) -> (Dims, bool) {
    let mut vector = select_dims(index, &complement_axes(index.len(), &[&map.window_axes]));
    vector.insert(map.index_vector_axis, 0);
    let window_index = replace_coordinates(
        &vec![0; array.rank()],
        &get_window_operand_axes(map, array),
        &select_dims(index, &map.window_axes),
    );
    let mut target =
        replace_coordinates(&window_index, &map.array_batch_axes, &select_dims(&vector, &map.index_batch_axes));
    let mut is_in_bounds = true;
    for (component, &axis) in map.indexed_axes.iter().enumerate() {
        vector[map.index_vector_axis] = component;
        let start = vectors.get_integer(get_linear_index(&vectors.ty, &vector));
        let clamped = start.clamp(0, (array.shape[axis] - sizes[axis]) as i128);
        is_in_bounds &= start == clamped;
        target[axis] += clamped as usize;
    }
    (target, is_in_bounds)
}

fn get_window_operand_axes(map: &IndexMap, array: &Type) -> Dims {
    complement_axes(array.rank(), &[&map.collapsed_axes, &map.array_batch_axes])
}

fn undilate_index(coordinate: i64, step: usize) -> Option<usize> {
    usize::try_from(coordinate).ok().filter(|coordinate| coordinate % step == 0).map(|coordinate| coordinate / step)
}

fn call_region(region: &Func, bits: &[u128]) -> Vec<u128> {
    let argument = |(&param, &bits)| Literal::from_bits(region.ty(param).dtype, bits);
    let arguments: Vec<Literal> = region.params().iter().zip(bits).map(argument).collect();
    evaluate(region, &arguments).iter().map(|result| result.get_bits(0)).collect()
}

/// `base`, with `values` at `axes`.
fn replace_coordinates(base: &[usize], axes: &[usize], values: &[usize]) -> Dims {
    let mut index = Dims::from_slice(base);
    axes.iter().zip(values).for_each(|(&axis, &value)| index[axis] = value);
    index
}

fn list_indices(shape: &[usize]) -> impl Iterator<Item = Dims> + use<> {
    let (shape, strides) = (Dims::from_slice(shape), ferro_ir::row_major_strides(shape));
    (0..shape.iter().product())
        .map(move |flat: usize| shape.iter().zip(&strides).map(|(extent, stride)| flat / stride % extent).collect())
}

fn get_linear_index(ty: &Type, index: &[usize]) -> usize {
    ty.shape.iter().zip(index).fold(0, |offset, (extent, coordinate)| offset * extent + coordinate)
}

fn get_element(array: &Literal, index: &[usize]) -> u128 {
    array.get_bits(get_linear_index(&array.ty, index))
}
