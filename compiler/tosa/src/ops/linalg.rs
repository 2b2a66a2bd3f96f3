//! `linalg.generic`, and the named operations, which have maps and a body just as it does.
//!
//! The body is vectorised over the whole iteration space: each operand is broadcast over the loops, and each scalar
//! operation becomes an elementwise one. A loop that an output does not index is a reduction.

use ferro_ir::{BinaryOp, Builder, DType, Dims, Value, Values, complement_axes, select_dims};
use mlir::{AffineExpr, AffineKind, AffineMap, AffineOp, Block};

use super::{reduction, scalar, unsupported_op_error};
use crate::error::{Error, Result};
use crate::math::BroadcastingOps;
use crate::op::SourceOp;
use crate::scope::FuncImporter;

pub(super) fn with_loop_extents<'p, 'm, T>(
    scope: &mut FuncImporter<'p, 'm>,
    loops: &[usize],
    body: impl FnOnce(&mut FuncImporter<'p, 'm>) -> Result<T>,
) -> Result<T> {
    if !scope.loop_extents.is_empty() {
        return Err(Error::unsupported("this operation in the body of another"));
    }
    scope.loop_extents = loops.into();
    let result = body(scope);
    scope.loop_extents.clear();
    result
}

pub(super) fn import_index(scope: &mut FuncImporter<'_, '_>, op: &SourceOp<'_>) -> Result<Value> {
    let axis = op.get_axis("dim", scope.loop_extents.len())?;
    scope.b.iota_along(DType::I64, scope.loop_extents[axis], axis, scope.loop_extents.len())
}

pub(super) fn import_structured_op<'m>(scope: &mut FuncImporter<'_, 'm>, op: &SourceOp<'m>) -> Result<Values> {
    let maps =
        op.source.indexing_maps().filter(|maps| maps.len() == op.operands.len()).ok_or_else(unsupported_op_error)?;
    let (body, loops) = (op.get_block(0)?, infer_loop_extents(&scope.b, &maps, &op.operands)?);
    let operands = op.operands.iter().zip(&maps);
    let mut arguments =
        operands.map(|(&x, &map)| broadcast_over_loops(&mut scope.b, x, map, &loops)).collect::<Result<Values>>()?;

    // A reduction's body sees the identity in place of the accumulator, so it yields the element to reduce.
    let mut outputs = Vec::new();
    for (result, arg_index) in (maps.len() - op.source.results().len()..maps.len()).enumerate() {
        let axes = as_projected_permutation(maps[arg_index])
            .ok_or_else(|| Error::unsupported("outputs at computed indices"))?;
        let (reduced, initial) = (complement_axes(loops.len(), &[&axes]), arguments[arg_index]);
        let combiner = if reduced.is_empty() { None } else { Some(match_combiner(body, arg_index, result)?) };
        if let Some((combine, skip_nan)) = combiner {
            let dtype = scope.b.dtype(initial);
            arguments[arg_index] = reduction::make_combiner_and_identity(&mut scope.b, combine, dtype, skip_nan)?.1;
        }
        outputs.push((axes, reduced, initial, combiner));
    }
    let yielded = with_loop_extents(scope, &loops, |scope| scope.import_block(body, &arguments))?;

    let (b, mut results) = (&mut scope.b, Values::new());
    for (x, (axes, reduced, initial, combiner)) in yielded.into_iter().zip(outputs) {
        let mut x = b.broadcast_to(x, &loops)?;
        if let Some((combine, skip_nan)) = combiner {
            let total = reduction::reduce_axes(b, combine, x, &reduced, skip_nan)?;
            x = b.apply_combiner(combine, initial, total, skip_nan)?;
        }
        let ordered = b.transpose(x, &[&axes[..], &reduced].concat())?;
        results.push(b.reshape(ordered, &select_dims(&loops, &axes))?);
    }
    Ok(results)
}

/// Infers each loop's extent from an operand axis that the loop variable alone indexes.
fn infer_loop_extents(b: &Builder, maps: &[AffineMap<'_>], operands: &[Value]) -> Result<Dims> {
    let axes = || maps.iter().zip(operands).flat_map(|(map, &x)| map.results().zip(&b.ty(x).shape));
    let extent = |axis| Some(*axes().find(|(index, _)| index.kind() == AffineKind::Dimension(axis))?.1);
    let extents: Option<Dims> = (0..maps.first().map_or(0, |map| map.dimensions())).map(extent).collect();
    extents.ok_or_else(|| Error::invalid("no operand gives the length of a loop"))
}

/// The loop index of each result of `map`, if it is a projected permutation.
fn as_projected_permutation(map: AffineMap<'_>) -> Option<Dims> {
    let mut axes = Dims::new();
    for index in map.results() {
        match index.kind() {
            AffineKind::Dimension(axis) if !axes.contains(&axis) => axes.push(axis),
            _ => return None,
        }
    }
    Some(axes)
}

/// The element of `x` that each iteration reads.
fn broadcast_over_loops(b: &mut Builder, x: Value, map: AffineMap<'_>, loops: &[usize]) -> Result<Value> {
    if let Some(axes) = as_projected_permutation(map) {
        let shape: Dims = (0..loops.len()).map(|axis| if axes.contains(&axis) { loops[axis] } else { 1 }).collect();
        return Ok(b.broadcast(x, &shape, &axes)?);
    }
    let indices = map.results().map(|index| emit_affine_expr(b, index, loops)).collect::<Result<Values>>()?;
    b.gather_elements(x, &indices)
}

fn emit_affine_expr(b: &mut Builder, index: AffineExpr<'_>, loops: &[usize]) -> Result<Value> {
    match index.kind() {
        AffineKind::Dimension(axis) if axis < loops.len() => b.iota_along(DType::I64, loops[axis], axis, loops.len()),
        AffineKind::Dimension(_) | AffineKind::Symbol(_) => Err(Error::invalid("an index names no loop")),
        AffineKind::Constant(value) => Ok(b.scalar_int(DType::I64, value.into())?),
        AffineKind::Binary(op, left, right) => {
            let (x, y) = (emit_affine_expr(b, left, loops)?, emit_affine_expr(b, right, loops)?);
            match op {
                AffineOp::Add => b.add(x, y),
                AffineOp::Multiply => b.mul(x, y),
                AffineOp::Modulo => Ok(b.floor_divide(x, y)?.1),
                AffineOp::FloorDivide => Ok(b.floor_divide(x, y)?.0),
                AffineOp::CeilDivide => b.ceil_divide(x, y),
            }
        }
    }
}

/// Matches the reduction op that combines argument `arg_index` of `body` into yielded value `result`. Each must have
/// one use.
fn match_combiner(body: Block<'_>, arg_index: usize, result: usize) -> Result<(BinaryOp, bool)> {
    let uses = |value| {
        let operands = body.operations().flat_map(mlir::Operation::walk).flat_map(mlir::Operation::operands);
        operands.filter(|&operand| operand == value).count()
    };
    let find = || {
        let (accumulator, next) = (body.arguments().nth(arg_index)?, body.operations().last()?.operands().nth(result)?);
        let op = next.definition().filter(|op| op.operands().any(|operand| operand == accumulator))?;
        let (combine, skip_nan) = scalar::find_binary_op(op.name().strip_prefix("arith.")?)?;
        let is_bit = next.ty().as_integer().is_some_and(|(bits, _)| bits == 1);
        let is_logical = matches!(combine, BinaryOp::And | BinaryOp::Or | BinaryOp::Xor);
        (combine.is_commutative() && (is_logical || !is_bit) && uses(accumulator) == 1 && uses(next) == 1)
            .then_some((combine, skip_nan))
    };
    find()
        .ok_or_else(|| Error::unsupported("reductions by anything but one sum, product, extremum or bitwise operation"))
}
