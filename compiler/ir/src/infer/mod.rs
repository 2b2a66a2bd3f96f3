//! Result types, and with them the verifier: an op whose types can be inferred is well formed.
//!
//! Attributes come from untrusted programs, so arithmetic on them is done in 128 bits or checked. Every extent,
//! stride and padding that passes is at most [`MAX_BYTES`], which lets later stages use plain 64-bit arithmetic.

use smallvec::{SmallVec, smallvec};

use crate::types::MAX_BYTES;
use crate::{DType, Dims, Elementwise, FftKind, Func, OpKind, Type};

macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            return Err(format!($($message)*));
        }
    };
}

mod attention;
mod contraction;
mod indexing;
mod reduction;
#[cfg(test)]
mod tests;
mod view;

/// The types of an op's results.
pub type Types = SmallVec<[Type; 2]>;
type InferResult<T> = Result<T, String>;

pub(crate) fn infer_result_types(kind: &OpKind, operands: &[&Type]) -> InferResult<Types> {
    let single = |ty: Type| -> Types { smallvec![ty] };
    let carries_tokens = matches!(
        kind,
        OpKind::While { .. } | OpKind::Case { .. } | OpKind::CustomCall(_) | OpKind::ShardingAnnotation { .. }
    );
    ensure!(carries_tokens || operands.iter().all(|ty| ty.dtype != DType::Token), "an operand is a token");
    Ok(match kind {
        OpKind::Constant(literal) => {
            expect_operands::<0>(operands)?;
            literal.ty.validate()?;
            let found = literal.bytes.len();
            ensure!(found == literal.ty.bytes(), "a {} needs {} bytes, found {found}", literal.ty, literal.ty.bytes());
            single(literal.ty.clone())
        }
        OpKind::Iota { ty, axis } => {
            expect_operands::<0>(operands)?;
            check_axes(&[&[*axis]], ty.rank())?;
            ensure!(ty.dtype != DType::Token, "an iota cannot have type {ty}");
            single(ty.clone())
        }
        OpKind::Elementwise(op) => single(infer_elementwise(*op, operands)?),
        OpKind::Broadcast { shape, axes } => single(view::infer_broadcast(expect_one_operand(operands)?, shape, axes)?),
        OpKind::Transpose { permutation } => single(view::infer_transpose(expect_one_operand(operands)?, permutation)?),
        OpKind::Reshape { shape } => single(view::infer_reshape(expect_one_operand(operands)?, shape)?),
        OpKind::Slice { starts, limits, strides } => {
            single(view::infer_slice(expect_one_operand(operands)?, starts, limits, strides)?)
        }
        OpKind::Reverse { axes } => {
            let array = expect_one_operand(operands)?;
            check_axes(&[axes], array.rank())?;
            single(array.clone())
        }
        OpKind::Pad(padding) => single(view::infer_pad(expect_operands(operands)?, padding)?),
        OpKind::Concatenate { axis } => single(view::infer_concatenate(operands, *axis)?),
        OpKind::DynamicSlice { sizes } => single(indexing::infer_dynamic_slice(operands, sizes)?),
        OpKind::Gather { map, slice_sizes } => {
            single(indexing::infer_gather(expect_operands(operands)?, map, slice_sizes)?)
        }
        OpKind::DynamicUpdateSlice => single(indexing::infer_dynamic_update_slice(operands)?),
        OpKind::Scatter { map, combiner, .. } => indexing::infer_scatter(operands, map, combiner)?,
        OpKind::Reduce { axes, combiner } => reduction::infer_reduce(operands, axes, combiner)?,
        OpKind::ReduceWindow { window, combiner } => reduction::infer_reduce_window(operands, window, combiner)?,
        OpKind::SelectAndScatter { window, select, combiner } => {
            single(reduction::infer_select_and_scatter(expect_operands(operands)?, window, select, combiner)?)
        }
        OpKind::Scan { axis, combiner, .. } => {
            check_axes(&[&[*axis]], get_common_shape(operands)?.len())?;
            check_combiner(combiner, operands)?;
            clone_types(operands)
        }
        OpKind::Dot { axes, result, .. } => single(contraction::infer_dot(expect_operands(operands)?, axes, *result)?),
        OpKind::Convolution { conv, result } => {
            single(contraction::infer_convolution(expect_operands(operands)?, conv, *result)?)
        }
        OpKind::Attention(attention) => attention::infer_attention(operands, attention)?,
        OpKind::Sort { axis, comparator } => {
            check_axes(&[&[*axis]], get_common_shape(operands)?.len())?;
            let pairs = operands.iter().flat_map(|ty| [ty.dtype; 2]);
            check_scalar_region("comparator", comparator, pairs, [DType::Bool].into_iter())?;
            clone_types(operands)
        }
        OpKind::SortByKey { keys } => {
            ensure!(
                !get_common_shape(operands)?.is_empty(),
                "expected arrays of rank 1 or more, found {}",
                operands[0]
            );
            ensure!(keys.len() <= operands.len(), "{} keys exceed the {} operands", keys.len(), operands.len());
            clone_types(operands)
        }
        OpKind::TopK { k } => infer_top_k(expect_one_operand(operands)?, *k)?,
        OpKind::Fft { kind, lengths } => single(infer_fft(expect_one_operand(operands)?, *kind, lengths)?),
        OpKind::Linalg(linalg) => linalg.infer(operands)?.into(),
        OpKind::Barrier => clone_types(operands),
        OpKind::While { condition, body, trip_count: trips } => {
            ensure!(trips.is_none() || !condition.has_effects(), "`trip_count` is set, but the condition has effects");
            let carried = operands.get(..body.results().len()).ok_or("the body has more results than parameters")?;
            check_region("condition", condition, operands, &[&Type::scalar(DType::Bool)])?;
            check_region("body", body, operands, carried)?;
            clone_types(carried)
        }
        OpKind::Case { branches } => {
            let (index, arguments) = operands.split_first().ok_or("the index is missing")?;
            check_scalar("the index", index, DType::I32)?;
            let first = branches.first().ok_or("there is no branch")?;
            let results: Vec<&Type> = first.results().iter().map(|&value| first.ty(value)).collect();
            branches.iter().try_for_each(|branch| check_region("branch", branch, arguments, &results))?;
            clone_types(&results)
        }
        OpKind::CustomCall(call) => {
            call.results.iter().try_for_each(Type::validate)?;
            let all: Vec<&Type> = operands.iter().copied().chain(&call.results).collect();
            ensure!(
                call.declared_shapes.len() == all.len(),
                "expected {} declared shapes, found {}",
                all.len(),
                call.declared_shapes.len()
            );
            for (ty, shape) in all.iter().zip(&call.declared_shapes) {
                view::infer_reshape(ty, shape)?;
            }
            for &(operand, result) in &call.aliases {
                let sizes = operands.get(operand).zip(call.results.get(result)).map(|(a, b)| (a.bytes(), b.bytes()));
                ensure!(sizes.is_some_and(|(a, b)| a == b), "operand {operand} cannot alias result {result}");
            }
            call.results.iter().cloned().collect()
        }
        OpKind::Collective(collective) => single(collective.infer(expect_one_operand(operands)?)?),
        OpKind::ShardingAnnotation { results, .. } => results.iter().cloned().collect(),
    })
}

fn infer_elementwise(op: Elementwise, operands: &[&Type]) -> InferResult<Type> {
    ensure!(operands.len() == op.arity(), "expected {} operands, found {}", op.arity(), operands.len());
    get_common_shape(operands)?;
    let last = operands[operands.len() - 1];
    let dtype = last.dtype;
    let mut data = operands;
    let accepted = match op {
        Elementwise::Unary(op) => op.accepts(dtype),
        Elementwise::Binary(crate::BinaryOp::Complex) => matches!(dtype, DType::F32 | DType::F64),
        Elementwise::Binary(op) => op.accepts(dtype),
        Elementwise::Compare { .. } | Elementwise::MulAdd => true,
        Elementwise::Select => {
            ensure!(operands[0].dtype == DType::Bool, "the condition is {}", operands[0]);
            data = &operands[1..];
            true
        }
        Elementwise::Convert(to) => to != DType::Token,
        Elementwise::Bitcast(to) => to != DType::Token && to.bits() == dtype.bits(),
        Elementwise::ReducePrecision { exponent_bits, .. } => {
            ensure!(exponent_bits >= 1, "`exponent_bits` is {exponent_bits}, expected at least 1");
            dtype.is_float()
        }
    };
    ensure!(accepted, "{dtype} operands are not accepted");
    data.iter().try_for_each(|ty| check_same_dtype(ty, last))?;
    Ok(last.with_dtype(op.infer_result_dtype(dtype)))
}

fn infer_top_k(array: &Type, k: usize) -> InferResult<Types> {
    ensure!(!array.dtype.is_complex(), "{array} is complex, and has no order");
    let mut result = array.clone();
    let extent = result.shape.last_mut().ok_or("the array has no axis")?;
    ensure!(k <= *extent, "k = {k} exceeds the last axis of {array}");
    ensure!(*extent <= i32::MAX as usize, "the indices of {array} do not fit in i32");
    *extent = k;
    let indices = result.with_dtype(DType::I32);
    Ok(smallvec![result, indices])
}

fn infer_fft(array: &Type, kind: FftKind, lengths: &[usize]) -> InferResult<Type> {
    ensure!((1..=array.rank()).contains(&lengths.len()), "{array} has no {} axes to transform", lengths.len());
    let dtype = match (kind, array.dtype) {
        (FftKind::Forward | FftKind::Inverse, DType::C64 | DType::C128) => array.dtype,
        (FftKind::RealForward, DType::F32) => DType::C64,
        (FftKind::RealForward, DType::F64) => DType::C128,
        (FftKind::RealInverse, DType::C64 | DType::C128) => array.dtype.real(),
        (_, other) => return Err(format!("{other} operands are not accepted")),
    };
    let full: Dims = array.shape[..array.rank() - lengths.len()].iter().chain(lengths).copied().collect();
    let mut half = full.clone();
    if let Some(extent @ 1..) = half.last_mut() {
        *extent = *extent / 2 + 1;
    }
    let (expected, shape) = match kind {
        FftKind::Forward | FftKind::Inverse => (&full, &full),
        FftKind::RealForward => (&full, &half),
        FftKind::RealInverse => (&half, &full),
    };
    ensure!(array.shape == *expected, "{array} does not match the lengths {lengths:?}");
    Ok(Type::new(dtype, shape))
}

fn clone_types(types: &[&Type]) -> Types {
    types.iter().map(|&ty| ty.clone()).collect()
}

fn expect_operands<'a, const N: usize>(operands: &[&'a Type]) -> InferResult<[&'a Type; N]> {
    operands.try_into().map_err(|_| format!("expected {N} operands, found {}", operands.len()))
}

fn expect_one_operand<'a>(operands: &[&'a Type]) -> InferResult<&'a Type> {
    expect_operands(operands).map(|[ty]| ty)
}

fn get_common_shape<'a>(arrays: &[&'a Type]) -> InferResult<&'a Dims> {
    let (first, rest) = arrays.split_first().ok_or("expected at least one array operand")?;
    for other in rest {
        ensure!(other.shape == first.shape, "{first} and {other} differ in shape");
    }
    Ok(&first.shape)
}

/// Checks that a computed extent is in `0..=MAX_BYTES`, and converts it to `usize`.
fn check_extent(value: i128) -> InferResult<usize> {
    ensure!((0..=MAX_BYTES as i128).contains(&value), "an axis would have {value} elements");
    Ok(value as usize)
}

fn check_step(label: &str, step: usize) -> InferResult<()> {
    ensure!((1..=MAX_BYTES).contains(&step), "{step} is not a valid {label}");
    Ok(())
}

fn check_padding(low: i64, high: i64) -> InferResult<()> {
    let max_magnitude = low.unsigned_abs().max(high.unsigned_abs());
    ensure!(max_magnitude <= MAX_BYTES as u64, "the padding ({low}, {high}) is too large");
    Ok(())
}

/// The extent of an axis of `elements` after dilation by `step`.
fn dilate_extent(elements: usize, step: usize) -> InferResult<i128> {
    Ok(if elements == 0 { 0 } else { check_extent((elements as i128 - 1) * step as i128 + 1)? as i128 })
}

fn check_same_dtype(a: &Type, b: &Type) -> InferResult<()> {
    ensure!(a.dtype == b.dtype, "{a} and {b} differ in element type");
    Ok(())
}

fn check_scalar(label: &str, ty: &Type, dtype: DType) -> InferResult<()> {
    ensure!(ty.rank() == 0 && ty.dtype == dtype, "{label} is {ty}, not {dtype}[]");
    Ok(())
}

fn check_one_per_axis(label: &str, count: usize, ty: &Type) -> InferResult<()> {
    ensure!(count == ty.rank(), "{count} {label} do not match the axes of {ty}");
    Ok(())
}

/// Checks that the axes in `lists` are distinct and less than `rank`.
fn check_axes(lists: &[&[usize]], rank: usize) -> InferResult<()> {
    let mut seen = 0u64;
    for &axis in lists.iter().copied().flatten() {
        ensure!(axis < rank.min(64), "axis {axis} is out of range for rank {rank}");
        ensure!(seen & 1 << axis == 0, "axis {axis} is named twice");
        seen |= 1 << axis;
    }
    Ok(())
}

fn check_region(label: &str, region: &Func, params: &[&Type], results: &[&Type]) -> InferResult<()> {
    let format_types = |types: &[&Type]| types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    for (verb, values, expected) in [("takes", region.params(), params), ("returns", region.results(), results)] {
        let found: SmallVec<[&Type; 8]> = values.iter().map(|&value| region.ty(value)).collect();
        ensure!(*found == *expected, "the {label} {verb} ({}), not ({})", format_types(&found), format_types(expected));
    }
    Ok(())
}

fn check_scalar_region(
    label: &str,
    region: &Func,
    params: impl Iterator<Item = DType>,
    results: impl Iterator<Item = DType>,
) -> InferResult<()> {
    let params: SmallVec<[Type; 4]> = params.map(Type::scalar).collect();
    let results: SmallVec<[Type; 4]> = results.map(Type::scalar).collect();
    let [params, results] = [&params, &results].map(SmallVec::<[&Type; 4]>::from_iter);
    check_region(label, region, &params, &results)
}

fn check_combiner(combiner: &Func, arrays: &[&Type]) -> InferResult<()> {
    let dtypes = || arrays.iter().map(|ty| ty.dtype);
    check_scalar_region("combiner", combiner, dtypes().chain(dtypes()), dtypes())
}
