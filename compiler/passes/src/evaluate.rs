//! Evaluates ops on constants at compile time.

use ferro_ir::{
    DType, Dims, Elementwise, Func, IndexMap, Literal, OpKind, Type, Value, complement_axes, row_major_strides,
    select_dims,
};
use ferro_kernel::expand::fold_elementwise;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::simplify::invert_permutation;

/// The size of the largest array that a [`ConstantEvaluator`] computes.
const MAX_EVALUATED_ELEMENTS: usize = 1 << 16;

/// Evaluates values of one function on demand, for an importer that needs a computed shape.
#[derive(Default)]
pub struct ConstantEvaluator {
    results: FxHashMap<Value, Option<Literal>>,
}

impl ConstantEvaluator {
    /// Returns `None` if `value` depends on a parameter, on a large array or on an op that shape arithmetic does not use.
    pub fn evaluate(&mut self, func: &Func, value: Value) -> Option<Literal> {
        let mut stack = vec![value];
        while let Some(&current) = stack.last() {
            let op = func.def(current).filter(|op| !op.kind.has_effects() && op.results.len() == 1);
            let is_pending = |operand: &&Value| !matches!(self.results.get(operand), Some(Some(_)));
            let result = match (op, op.and_then(|op| op.operands.iter().find(is_pending))) {
                _ if self.results.contains_key(&current) => self.results[&current].clone(),
                (Some(_), Some(operand)) if !self.results.contains_key(operand) => {
                    stack.push(*operand);
                    continue;
                }
                (Some(op), None) => {
                    let operands: Vec<_> =
                        op.operands.iter().filter_map(|operand| self.results[operand].as_ref()).collect();
                    evaluate_op(&op.kind, &operands, func.ty(current))
                }
                _ => None,
            };
            self.results.insert(current, result);
            stack.pop();
        }
        self.results[&value].clone()
    }
}

fn evaluate_op(kind: &OpKind, operands: &[&Literal], ty: &Type) -> Option<Literal> {
    match kind {
        OpKind::Constant(literal) => return Some(literal.clone()),
        OpKind::Reshape { .. } => return Some(Literal { ty: ty.clone(), bytes: operands[0].bytes.clone() }),
        _ if ty.elements() > MAX_EVALUATED_ELEMENTS => return None,
        _ => {}
    }
    let types: SmallVec<[&Type; 4]> = operands.iter().map(|literal| &literal.ty).collect();
    let read = |operand: usize, index: &[usize]| Some(read_element(operands[operand], index));
    let combine = |combiner: &Func, accumulator, element| {
        let op = Elementwise::Binary(combiner.as_binary_op()?);
        Some(fold_elementwise(op, &[(ty.dtype, accumulator), (ty.dtype, element)]))
    };
    if let OpKind::Scatter { map, combiner, .. } = kind {
        return evaluate_scatter(map, operands, |old, new| match combiner.results() == &combiner.params()[1..] {
            true => Some(new),
            false => combine(combiner, old, new),
        });
    }
    let mut prefixes = Vec::new();
    build_literal(ty, |index| match kind {
        OpKind::Iota { axis, .. } => Some(Literal::from_integer(ty.dtype, index[*axis] as i128).get_bits(0)),
        OpKind::Broadcast { axes, .. } => read(0, &select_dims(index, axes)),
        OpKind::Gather { map, slice_sizes } if types[0].elements() > 0 => {
            let (starts, offsets) = locate_window_element(map, types[0], operands[1], index);
            let clamp =
                |axis: usize| starts[axis].clamp(0, (types[0].shape[axis] - slice_sizes[axis]) as i128) as usize;
            read(0, &(0..starts.len()).map(|axis| clamp(axis) + offsets[axis]).collect::<Dims>())
        }
        OpKind::Reduce { axes, combiner } if types[0].elements() <= MAX_EVALUATED_ELEMENTS => {
            list_indices(&select_dims(&types[0].shape, axes)).try_fold(read(1, &[])?, |accumulator, inner| {
                let mut source = Dims::from_slice(index);
                axes.iter().zip(inner).for_each(|(&axis, coordinate)| source.insert(axis, coordinate));
                combine(combiner, accumulator, read(0, &source)?)
            })
        }
        OpKind::Scan { axis, reverse: false, combiner } => {
            let (element, stride) = (read(0, index)?, row_major_strides(&ty.shape)[*axis]);
            let prefix = if index[*axis] == 0 {
                element
            } else {
                combine(combiner, prefixes[prefixes.len() - stride], element)?
            };
            prefixes.push(prefix);
            Some(prefix)
        }
        _ => evaluate_element(kind, &types, &read, index, ty),
    })
}

fn evaluate_scatter(
    map: &IndexMap,
    operands: &[&Literal],
    combine: impl Fn(u128, u128) -> Option<u128>,
) -> Option<Literal> {
    let &[array, indices, updates] = operands else { return None };
    let window_operand_axes = complement_axes(array.ty.rank(), &[&map.collapsed_axes, &map.array_batch_axes]);
    let mut window = Dims::from_elem(1, array.ty.rank());
    window_operand_axes
        .iter()
        .zip(&map.window_axes)
        .for_each(|(&axis, &source)| window[axis] = updates.ty.shape[source]);
    let mut updated = FxHashMap::default();
    for index in list_indices(&updates.ty.shape) {
        let (starts, offsets) = locate_window_element(map, &array.ty, indices, &index);
        let is_inside =
            |axis: usize| starts[axis] >= 0 && starts[axis] + window[axis] as i128 <= array.ty.shape[axis] as i128;
        if (0..starts.len()).all(is_inside) {
            let target: Dims = starts.iter().zip(offsets).map(|(&start, offset)| start as usize + offset).collect();
            let old = updated.get(&target).copied().unwrap_or_else(|| read_element(array, &target));
            updated.insert(target, combine(old, read_element(updates, &index))?);
        }
    }
    build_literal(&array.ty, |index| Some(updated.get(index).copied().unwrap_or_else(|| read_element(array, index))))
}

/// For the element at `index` of the windowed array, the start of its window in `array` and its offset in that window.
fn locate_window_element(map: &IndexMap, array: &Type, indices: &Literal, index: &[usize]) -> (Vec<i128>, Dims) {
    let mut position = select_dims(index, &complement_axes(index.len(), &[&map.window_axes]));
    position.insert(map.index_vector_axis, 0);
    let mut starts = vec![0; array.rank()];
    for (component, &axis) in map.indexed_axes.iter().enumerate() {
        position[map.index_vector_axis] = component;
        starts[axis] = Literal::from_bits(indices.ty.dtype, read_element(indices, &position)).get_integer(0);
    }
    map.array_batch_axes
        .iter()
        .zip(&map.index_batch_axes)
        .for_each(|(&axis, &source)| starts[axis] = position[source] as i128);
    let mut offsets = Dims::from_elem(0, array.rank());
    let window_operand_axes = complement_axes(array.rank(), &[&map.collapsed_axes, &map.array_batch_axes]);
    window_operand_axes.iter().zip(&map.window_axes).for_each(|(&axis, &source)| offsets[axis] = index[source]);
    (starts, offsets)
}

/// The indices of an array of `shape`, in row-major order.
fn list_indices(shape: &[usize]) -> impl Iterator<Item = Dims> {
    let strides = row_major_strides(shape);
    (0..shape.iter().product())
        .map(move |linear: usize| shape.iter().zip(&strides).map(|(extent, stride)| linear / stride % extent).collect())
}

/// The constant whose element at each index has the bits that `get_element` returns.
pub(crate) fn build_literal(ty: &Type, mut get_element: impl FnMut(&[usize]) -> Option<u128>) -> Option<Literal> {
    let mut bytes = Vec::new();
    for index in list_indices(&ty.shape) {
        bytes.extend_from_slice(&get_element(&index)?.to_le_bytes()[..ty.dtype.bytes()]);
    }
    Some(Literal { ty: ty.clone(), bytes: bytes.into() })
}

/// The bits of an element of `literal`. An axis of extent 1 is broadcast.
pub(crate) fn read_element(literal: &Literal, index: &[usize]) -> u128 {
    let steps = index.iter().zip(&literal.ty.shape).zip(row_major_strides(&literal.ty.shape));
    literal.get_bits(steps.map(|((coordinate, extent), stride)| coordinate % extent * stride).sum())
}

/// The bits of one element of an elementwise op or a view. `read` takes an operand index and an index into that operand.
pub(crate) fn evaluate_element(
    kind: &OpKind,
    types: &[&Type],
    read: &dyn Fn(usize, &[usize]) -> Option<u128>,
    index: &[usize],
    ty: &Type,
) -> Option<u128> {
    let mut source = Dims::from_slice(index);
    match kind {
        OpKind::Elementwise(op) => {
            let element = |operand: usize| Some((types[operand].dtype, read(operand, index)?));
            let elements: SmallVec<[(DType, u128); 3]> = (0..types.len()).map(element).collect::<Option<_>>()?;
            return Some(fold_elementwise(*op, &elements));
        }
        OpKind::Concatenate { axis } => {
            for (operand, operand_type) in types.iter().enumerate() {
                match source[*axis].checked_sub(operand_type.shape[*axis]) {
                    Some(rest) => source[*axis] = rest,
                    None => return read(operand, &source),
                }
            }
        }
        OpKind::Transpose { permutation } => source = select_dims(index, &invert_permutation(permutation)),
        OpKind::Reverse { axes } => axes.iter().for_each(|&axis| source[axis] = ty.shape[axis] - 1 - index[axis]),
        OpKind::Slice { starts, strides, .. } => {
            (0..ty.rank()).for_each(|axis| source[axis] = starts[axis] + index[axis] * strides[axis]);
        }
        OpKind::Pad(padding) => {
            for ((coordinate, pad), &extent) in source.iter_mut().zip(padding).zip(&types[0].shape) {
                let (offset, step) = (*coordinate as i64 - pad.low, pad.interior as i64 + 1);
                if offset < 0 || offset % step != 0 || offset / step >= extent as i64 {
                    return read(1, &[]);
                }
                *coordinate = (offset / step) as usize;
            }
        }
        _ => return None,
    }
    read(0, &source)
}
