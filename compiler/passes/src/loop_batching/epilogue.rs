//! Epilogue batching: computes an accumulated sum of matmuls after the loop, as one matmul.
//!
//! The gradient of a scan adds a low-rank matmul to each weight gradient in every iteration, which reads and writes the
//! whole matrix for a small contraction size. With stacked operands this becomes one matmul that also contracts over
//! iterations, and the loop no longer reduces across the rows of a batch.
//!
//! A regrouped partial sum can overflow where no running total does. If a total is not finite, it is therefore
//! recomputed from the stacks in the original order.

use ferro_ir::{
    BinaryOp, Builder, DType, Dims, DotAxes, Elementwise, Error, Func, OpKind, Precision, UnaryOp, Value, Values,
};

use super::{CountedLoop, prepend_dim, read_row, shift_axes, write_row};
use crate::region::{ValueMap, build_counted_loop};

/// Updating a smaller accumulator in each iteration is cheap: 4 KiB of f32 stays in the L1 cache.
const MIN_ACCUMULATOR_ELEMENTS: usize = 1024;
/// A matmul with a larger contraction size already amortises reading and writing its accumulator.
const MAX_CONTRACTION_SIZE: usize = 64;
/// Operand elements per accumulator element, above which stacking moves more data than the accumulator's load and store.
const MAX_OPERAND_RATIO: usize = 2;

/// A value that each iteration adds to the accumulator `carry`, as an op on the stacks of `operands`.
struct Addend {
    carry: usize,
    kind: OpKind,
    operands: Values,
    /// Applied to the op's result.
    transposition: Option<OpKind>,
}

pub(super) fn batch_epilogue(b: &mut Builder, original: &CountedLoop<'_>) -> Result<Option<Values>, Error> {
    let (body, carry_count) = (original.body, original.carries.len());
    let uses = body.count_uses();
    let is_dot = |addend: &Addend| matches!(addend.kind, OpKind::Dot { .. });
    let mut totals: Vec<Vec<Addend>> = (0..carry_count).filter_map(|carry| find_addends(body, &uses, carry)).collect();
    totals.sort_by_key(|addends| !addends.iter().any(is_dot));
    let mut stacked = Values::new();
    totals.retain(|addends| {
        let mut new_values: Values = addends.iter().flat_map(|addend| &addend.operands).copied().collect();
        new_values.sort_unstable();
        new_values.dedup();
        new_values.retain(|value| !stacked.contains(value));
        let bytes = new_values.iter().map(|&value| original.get_stacked_bytes(value)).fold(0, usize::saturating_add);
        // A reduction without a dot, such as a bias gradient, is deferred only if it needs no additional stack.
        let is_deferred = (addends.iter().any(is_dot) || new_values.is_empty()) && original.budget.try_reserve(bytes);
        stacked.extend(new_values.into_iter().filter(|_| is_deferred));
        is_deferred
    });
    let float_carries = totals.iter().map(|addends| addends[0].carry);
    let float_carries: Dims =
        float_carries.filter(|&carry| body.ty(body.params()[carry]).dtype.real().is_float()).collect();
    let candidates: Vec<Addend> = totals.into_iter().flatten().collect();
    if candidates.is_empty() {
        return Ok(None);
    }

    let mut carries = Values::from_slice(original.carries);
    for &value in &stacked {
        carries.push(b.splat_int(&original.get_stacked_type(value), 0)?);
    }
    let mut results =
        build_counted_loop(b, original.trip_count, &carries, original.invariants, |b, iteration, params| {
            let mut value_map = ValueMap::new(body);
            value_map.set(body.params(), &[&params[..carry_count], &params[carries.len()..]].concat());
            body.ops().iter().try_for_each(|op| value_map.copy_op(b, op))?;
            // A deferred total keeps its initial value, and the ops that updated it are pruned later.
            candidates
                .iter()
                .for_each(|addend| value_map.set(&[body.results()[addend.carry]], &[params[addend.carry]]));
            let stacks = stacked
                .iter()
                .zip(&params[carry_count..])
                .map(|(&value, &stack)| write_row(b, stack, iteration, value_map[value]));
            value_map.get_all(body.results()).into_iter().map(Ok).chain(stacks).collect()
        })?;
    let mut stacks = ValueMap::new(body);
    stacks.set(&stacked, &results[carry_count..]);
    for addend in candidates {
        let mut operands = stacks.get_all(&addend.operands);
        if let OpKind::Reduce { .. } = addend.kind {
            operands.push(b.scalar_int(b.ty(operands[0]).dtype, 0)?);
        }
        let total = b.op1(addend.kind, &operands)?;
        let total = addend.transposition.map_or(Ok(total), |kind| b.op1(kind, &[total]))?;
        results[addend.carry] = b.binary(BinaryOp::Add, results[addend.carry], total)?;
    }
    if !float_carries.is_empty() {
        let totals: Values = float_carries.iter().map(|&carry| results[carry]).collect();
        let totals = recompute_unless_finite(b, original, &float_carries, &totals, &stacked, &results[carry_count..])?;
        float_carries.iter().zip(totals).for_each(|(&carry, total)| results[carry] = total);
    }
    Ok(Some(results[..carry_count].into()))
}

/// Returns the `totals` of `carries` if all their elements are finite. Otherwise a loop repeats the additions of the
/// original body, reading each of its `stacked` values from `stacks`.
fn recompute_unless_finite(
    b: &mut Builder,
    original: &CountedLoop<'_>,
    carries: &[usize],
    totals: &[Value],
    stacked: &[Value],
    stacks: &[Value],
) -> Result<Values, Error> {
    let body = original.body;
    let select_carries = |values: &[Value]| carries.iter().map(|&carry| values[carry]).collect::<Values>();
    let mut all_finite = b.scalar_int(DType::Bool, 1)?;
    for &total in totals {
        let ty = b.ty(total).clone();
        for &component in &[UnaryOp::Real, UnaryOp::Imag][..1 + usize::from(ty.dtype.is_complex())] {
            let component = b.unary(component, total)?;
            let is_finite = b.unary(UnaryOp::IsFinite, component)?;
            all_finite = b.reduce(BinaryOp::And, is_finite, all_finite, &Dims::from_iter(0..ty.rank()))?;
        }
    }
    let arguments = [totals, &select_carries(original.carries), stacks].concat();
    let [(mut sequential, params), (regrouped, regrouped_params)] = [(); 2].map(|()| {
        let mut branch = b.new_nested();
        let params: Values = arguments.iter().map(|&argument| branch.param(b.ty(argument).clone())).collect();
        (branch, params)
    });
    let (initials, stacks) = params[carries.len()..].split_at(carries.len());
    let results =
        build_counted_loop(&mut sequential, original.trip_count, initials, stacks, |b, iteration, params| {
            let mut value_map = ValueMap::new(body);
            value_map.set(&select_carries(body.params()), params);
            for (&value, &stack) in stacked.iter().zip(&params[carries.len()..]) {
                value_map.set(&[value], &[read_row(b, stack, iteration)?]);
            }
            // Every op that can be computed from these is copied, and those that no total needs are pruned later.
            for op in body.ops().iter().filter(|op| !op.kind.has_effects()) {
                if op.operands.iter().all(|&operand| value_map.contains(operand))
                    && !op.results.iter().any(|&result| value_map.contains(result))
                {
                    value_map.copy_op(b, op)?;
                }
            }
            Ok(value_map.get_all(&select_carries(body.results())))
        })?;
    let branches =
        vec![sequential.finish(&results).into(), regrouped.finish(&regrouped_params[..carries.len()]).into()];
    let branch_index = b.convert(all_finite, DType::I32)?;
    b.op(OpKind::Case { branches }, &[&[branch_index], &arguments[..]].concat())
}

/// The values that an iteration adds to `carry`, if the body has no other use of it. Either all or none are deferred,
/// so that the stacks suffice to recompute the total.
fn find_addends(body: &Func, uses: &[u32], carry: usize) -> Option<Vec<Addend>> {
    let (param, dtype) = (body.params()[carry], body.ty(body.params()[carry]).dtype);
    let (mut pending, mut addends, mut reaches_param) = (vec![body.results()[carry]], Vec::new(), false);
    while let Some(value) = pending.pop() {
        if uses[value.index()] != 1 {
            return None;
        } else if value == param {
            reaches_param = true;
            continue;
        }
        let op = body.def(value)?;
        let (value, transposition) = match op.kind {
            OpKind::Elementwise(Elementwise::Binary(BinaryOp::Add)) => {
                pending.extend(&op.operands);
                continue;
            }
            OpKind::Transpose { .. } => (op.operands[0], Some(op.kind.clone())),
            _ => (value, None),
        };
        let (kind, operands) = batch_addend(body, value).filter(|_| uses[value.index()] == 1)?;
        addends.push(Addend { carry, kind, operands, transposition });
    }
    (reaches_param && !addends.is_empty() && dtype == dtype.accumulator()).then_some(addends)
}

/// The op that sums `value` over all iterations, and the values whose stacks are its operands.
fn batch_addend(body: &Func, value: Value) -> Option<(OpKind, Values)> {
    let (op, ty) = (body.def(value)?, body.ty(value));
    let batch_dot = |axes: &DotAxes, precision: Precision, operands: Values| {
        let contraction_size: usize =
            axes.lhs_contracting.iter().map(|&axis| body.ty(operands[0]).shape[axis]).product();
        let operand_elements: usize = operands.iter().map(|&operand| body.ty(operand).elements()).sum();
        let axes = DotAxes {
            lhs_batch: shift_axes(&axes.lhs_batch),
            rhs_batch: shift_axes(&axes.rhs_batch),
            lhs_contracting: prepend_dim(0, &shift_axes(&axes.lhs_contracting)),
            rhs_contracting: prepend_dim(0, &shift_axes(&axes.rhs_contracting)),
        };
        let is_profitable = ty.elements() >= MIN_ACCUMULATOR_ELEMENTS
            && contraction_size <= MAX_CONTRACTION_SIZE
            && operand_elements <= MAX_OPERAND_RATIO * ty.elements();
        is_profitable.then(|| (OpKind::Dot { axes: Box::new(axes), result: ty.dtype, precision }, operands))
    };
    match &op.kind {
        OpKind::Dot { axes, precision, .. } => batch_dot(axes, *precision, op.operands.clone()),
        OpKind::Elementwise(Elementwise::Binary(BinaryOp::Multiply)) if ty.rank() == 2 => {
            let find_vector = |axis: usize| {
                let broadcast = OpKind::Broadcast { shape: ty.shape.clone(), axes: prepend_dim(axis, &[]) };
                let found =
                    op.operands.iter().filter_map(|&operand| body.def(operand)).find(|def| def.kind == broadcast)?;
                Some(found.operands[0]).filter(|&vector| body.ty(vector).elements() == ty.shape[axis])
            };
            batch_dot(&DotAxes::default(), Precision::Full, [find_vector(0)?, find_vector(1)?].into_iter().collect())
        }
        OpKind::Reduce { axes, combiner } if combiner.as_binary_op() == Some(BinaryOp::Add) => {
            let OpKind::Constant(initial) = &body.def(op.operands[1])?.kind else { return None };
            let kind = OpKind::Reduce { axes: prepend_dim(0, &shift_axes(axes)), combiner: combiner.clone() };
            (initial.get_bits(0) == 0).then(|| (kind, op.operands[..1].into()))
        }
        _ => None,
    }
}
