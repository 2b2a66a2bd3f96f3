//! Classifies each op by how it can be fused.

use ferro_ir::{DType, Func, Matmul, Op, OpKind, StridedCopy, Value, Values};
use ferro_target::Optimizations;

use index_vec::IndexVec;

use super::strided::{StridedView, as_matmul};
use super::{MAX_GENERATED_DECODING_ROWS, OpId, find_decoded_operand, find_defining_op, find_storage, get_ops};
use crate::emit::get_reduction_size;
use crate::{LoweringTask, SliceView, Target};

/// A reduction of at most this many elements, such as a 3x3 window, is unrolled into its consumer.
pub const MAX_UNROLLED_REDUCTION_SIZE: usize = 9;
/// An array of at most this many elements fits in registers, where a select is cheaper than a store to a computed
/// address.
pub(super) const MAX_TINY_ARRAY_ELEMENTS: usize = 8;
/// A smaller transpose stays in the L1 cache, where strided loads cost less than a separate pass over memory.
const MIN_LIBRARY_TRANSPOSE_ELEMENTS: usize = 2048;
/// A matmul with this many rows amortises the loads of its right operand, so more rows are not preferred.
const SUFFICIENT_MATMUL_ROWS: usize = 24;
/// With this many elements inside an axis, the inner axes are vectorised, so a modulo on its index is scalar.
const MIN_ROTATION_INNER_ELEMENTS: usize = 24;
/// A smaller slice is copied, because a copy can join a fused sequence of steps and a view cannot.
const MIN_VIEW_BYTES: usize = 1024;

pub(crate) enum FusionKind {
    /// Each element is computed independently, either inlined in a consumer or in a loop of its own.
    Pointwise,
    /// An array constant, which is materialised before the program runs.
    Constant,
    Reduction,
    /// Writes part of its first operands in place.
    Update,
    Scan,
    Matmul {
        matmul: Box<Matmul>,
        operands: Box<[StridedView; 2]>,
    },
    /// A strided copy by a library kernel.
    LibraryTranspose {
        copy: Box<StridedCopy>,
        source: Box<StridedView>,
    },
    /// A contiguous dynamic slice that its consumers read without a copy.
    View {
        view: SliceView,
        start: Value,
    },
    /// An optimization barrier: its operands are materialised before it, and no step moves across it.
    Barrier,
    /// All operands and results are materialised.
    Unfusible,
}

/// `is_invariant` tells whether a parameter of `func` is invariant in an enclosing loop.
pub(super) fn classify_ops(
    func: &Func,
    target: &mut impl Target,
    is_invariant: impl Fn(Value) -> bool,
) -> IndexVec<OpId, FusionKind> {
    let mut kinds = IndexVec::with_capacity(func.ops().len());
    for op in func.ops() {
        let kind = classify_op(func, op, target);
        let materialized: Values = match &kind {
            FusionKind::Matmul { operands, .. } => operands.iter().map(|view| view.base).collect(),
            FusionKind::LibraryTranspose { source, .. } => Values::from_elem(source.base, 1),
            FusionKind::Unfusible if !matches!(op.kind, OpKind::CustomCall(_)) => op.operands.clone(),
            _ => Values::new(),
        };
        for op_id in materialized.into_iter().filter_map(|value| find_defining_op(func, find_storage(func, value))) {
            let slice = &get_ops(func)[op_id];
            if let Some((view, start)) = match_view(func, slice)
                && is_invariant(find_storage(func, slice.operands[0]))
                && target.optimizations().contains(Optimizations::SLICE_VIEWS)
                && target.lower_view(view).is_some()
            {
                kinds[op_id] = FusionKind::View { view, start };
            }
        }
        kinds.push(kind);
    }
    kinds
}

fn match_view(func: &Func, op: &Op) -> Option<(SliceView, Value)> {
    let OpKind::DynamicSlice { sizes } = &op.kind else { return None };
    let array = func.ty(op.operands[0]);
    let axis = array.shape.iter().position(|&extent| extent > 1)?;
    let (start, inner) = (op.operands[1 + axis], &array.shape[axis + 1..]);
    let view = SliceView {
        is_start_i64: func.ty(start).dtype == DType::I64,
        max_start: array.shape[axis] - sizes[axis],
        stride_bytes: inner.iter().product::<usize>() * array.dtype.bytes(),
    };
    let is_contiguous = *inner == sizes[axis + 1..] && func.ty(op.results[0]).bytes() >= MIN_VIEW_BYTES;
    (is_contiguous && matches!(func.ty(start).dtype, DType::I32 | DType::I64)).then_some((view, start))
}

fn uses_library(target: &mut impl Target, op: &Op, task: &LoweringTask<'_>) -> bool {
    let is_enabled = target.optimizations().contains(Optimizations::LIBRARY_KERNELS);
    let choice = if is_enabled { target.choose_library_kernel(task) } else { Err("library kernels are disabled") };
    match choice {
        Ok(()) => log::debug!("{}: `{}` is a library call", op.location, op.kind.name()),
        Err(reason) => log::debug!("{}: `{}` is generated code: {reason}", op.location, op.kind.name()),
    }
    choice.is_ok()
}

fn classify_op(func: &Func, op: &Op, target: &mut impl Target) -> FusionKind {
    let result = || func.ty(op.results[0]);
    let classify_generated = || {
        if get_reduction_size(func, op) <= MAX_UNROLLED_REDUCTION_SIZE {
            FusionKind::Pointwise
        } else {
            FusionKind::Reduction
        }
    };
    match &op.kind {
        OpKind::Constant(literal) if literal.ty.elements() != 1 => FusionKind::Constant,
        OpKind::Transpose { .. } if result().elements() >= MIN_LIBRARY_TRANSPOSE_ELEMENTS => {
            let view = StridedView::from_value(func, op.results[0]);
            let copy = view
                .to_transposing_copy(result().dtype)
                .filter(|copy| uses_library(target, op, &LoweringTask::Copy(copy)));
            copy.map_or(FusionKind::Pointwise, |copy| FusionKind::LibraryTranspose {
                copy: Box::new(copy),
                source: Box::new(view),
            })
        }
        OpKind::Constant(_)
        | OpKind::Iota { .. }
        | OpKind::Elementwise(_)
        | OpKind::Broadcast { .. }
        | OpKind::Transpose { .. }
        | OpKind::Reshape { .. }
        | OpKind::Slice { .. }
        | OpKind::Reverse { .. }
        | OpKind::Pad(_)
        | OpKind::Concatenate { .. }
        | OpKind::DynamicSlice { .. }
        | OpKind::Gather { .. } => FusionKind::Pointwise,
        OpKind::DynamicUpdateSlice => {
            let (elements, updated_elements) = (result().elements(), func.ty(op.operands[1]).elements());
            if elements <= MAX_TINY_ARRAY_ELEMENTS || updated_elements * 2 > elements {
                FusionKind::Pointwise
            } else {
                FusionKind::Update
            }
        }
        OpKind::Scatter { .. } => FusionKind::Update,
        OpKind::Reduce { .. } | OpKind::ReduceWindow { .. } => classify_generated(),
        OpKind::Dot { axes, result, precision } => {
            if find_decoded_operand(func, op).is_some_and(|(_, row_count)| row_count <= MAX_GENERATED_DECODING_ROWS) {
                log::debug!("{}: `dot` is generated code: it decodes an operand in registers", op.location);
                return classify_generated();
            }
            let views = |value: Value| [StridedView::from_value(func, value), StridedView::dense(func, value)];
            let (lefts, rights) = (views(op.operands[0]), views(op.operands[1]));
            let dtype = func.ty(op.operands[0]).dtype;
            let pairs = lefts.iter().flat_map(|a| rights.iter().map(move |b| (a, b)));
            let candidates: Vec<_> = pairs
                .filter_map(|(a, b)| Some((as_matmul(a, b, axes, dtype, *result, *precision)?, [a.clone(), b.clone()])))
                .collect();
            // Prefer the most rows: a view that splits them into small batches costs more than a copy.
            let max_rows = candidates.iter().map(|candidate| candidate.0.m.min(SUFFICIENT_MATMUL_ROWS)).max();
            let found =
                candidates.into_iter().find(|candidate| Some(candidate.0.m.min(SUFFICIENT_MATMUL_ROWS)) == max_rows);
            let library_call = found.filter(|(matmul, _)| uses_library(target, op, &LoweringTask::Matmul(matmul)));
            library_call.map_or_else(classify_generated, |(matmul, operands)| FusionKind::Matmul {
                matmul: Box::new(matmul),
                operands: Box::new(operands),
            })
        }
        OpKind::Convolution { .. } | OpKind::Scan { .. } if uses_library(target, op, &LoweringTask::Op(op, func)) => {
            FusionKind::Unfusible
        }
        OpKind::Convolution { .. } => classify_generated(),
        OpKind::Scan { .. } => FusionKind::Scan,
        OpKind::Barrier => FusionKind::Barrier,
        _ => FusionKind::Unfusible,
    }
}

/// For a root that is an elementwise map, the value whose shape is its iteration space.
pub(crate) fn get_mapped_value(op: &Op, kind: &FusionKind) -> Option<Value> {
    match (kind, &op.kind) {
        (FusionKind::Pointwise, _) => Some(op.results[0]),
        (FusionKind::Update, OpKind::DynamicUpdateSlice) => Some(op.operands[1]),
        _ => None,
    }
}

/// Matches a concatenation that rotates an array along an outer axis, and returns that array and the shift. A modulo on
/// the index is cheaper than a select between two loads.
pub(crate) fn match_rotation(func: &Func, op: &Op) -> Option<(Value, usize)> {
    let (&OpKind::Concatenate { axis }, &[first, second]) = (&op.kind, &op.operands[..]) else { return None };
    let slice = |operand: Value| match func.def(operand)? {
        Op { kind: OpKind::Slice { starts, strides, .. }, operands, .. } if strides[axis] == 1 => {
            Some((operands[0], starts[axis]))
        }
        _ => None,
    };
    let ((array, shift), ty) = (slice(first)?, func.ty(op.results[0]));
    let is_rotation = func.ty(array) == ty && shift == func.ty(second).shape[axis] && slice(second)? == (array, 0);
    (is_rotation && ty.shape[axis + 1..].iter().product::<usize>() >= MIN_ROTATION_INNER_ELEMENTS)
        .then_some((array, shift))
}
