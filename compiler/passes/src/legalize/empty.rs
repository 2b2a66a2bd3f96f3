//! Folds ops on empty arrays, so that no back end generates a loop with zero iterations.

use ferro_ir::{BinaryOp, Builder, DType, Direction, Error, IndexMap, Linalg, Literal, OpKind, Type, Value, Values};
use smallvec::smallvec;

use crate::rewriter::Rewriter;

impl Rewriter {
    pub(super) fn legalize_empty_arrays(
        &mut self,
        kind: &OpKind,
        operands: &[Value],
        types: &[Type],
    ) -> Result<Values, Error> {
        let operands_are_nonempty = operands.iter().all(|&operand| self.ty(operand).elements() > 0);
        if operands_are_nonempty && types.iter().any(|ty| ty.elements() > 0) {
            // A factorisation has empty results for the outputs that were not requested.
            let mut results = self.emit_unchanged(kind.clone(), operands)?;
            for (result, ty) in results.iter_mut().zip(types).filter(|(_, ty)| ty.elements() == 0) {
                *result = self.emit_unchanged(make_empty_constant(ty), &[])?[0];
            }
            return Ok(results);
        }
        self.emit_expansion(operands, |b, operands| fold_empty_op(b, kind, operands, types))
    }
}

fn fold_empty_op(b: &mut Builder, kind: &OpKind, operands: &[Value], types: &[Type]) -> Result<Values, Error> {
    let is_empty = |value: Value| b.ty(value).elements() == 0;
    let result_count = types.len();
    match kind {
        _ if types.iter().all(|ty| ty.elements() == 0) => types.iter().map(|ty| build_zeros(b, ty)).collect(),
        OpKind::Concatenate { .. } => {
            let nonempty_operands: Values = operands.iter().copied().filter(|&operand| !is_empty(operand)).collect();
            b.op(kind.clone(), &nonempty_operands)
        }
        OpKind::Pad(_) | OpKind::Reduce { .. } | OpKind::ReduceWindow { .. } | OpKind::SelectAndScatter { .. } => {
            operands[operands.len() - result_count..]
                .iter()
                .map(|&padding_value| b.splat(padding_value, &types[0].shape))
                .collect()
        }
        OpKind::Barrier => b.barrier(operands),
        OpKind::DynamicUpdateSlice => Ok(operands[..1].into()),
        OpKind::Scatter { .. } if is_empty(operands[result_count + 1]) => Ok(operands[..result_count].into()),
        OpKind::Scatter { map, unique, combiner } => {
            let (map, mut indexed) = add_indexed_axis(b, map, &operands[..result_count], operands[result_count])?;
            indexed.extend_from_slice(&operands[result_count + 1..]);
            let results = b.op(OpKind::Scatter { map, unique: *unique, combiner: combiner.clone() }, &indexed)?;
            results.iter().map(|&result| b.reshape(result, &types[0].shape)).collect()
        }
        OpKind::Gather { map, slice_sizes } if !is_empty(operands[0]) => {
            let (map, indexed) = add_indexed_axis(b, map, &operands[..1], operands[1])?;
            b.op(OpKind::Gather { map, slice_sizes: slice_sizes.iter().copied().chain([1]).collect() }, &indexed)
        }
        OpKind::Linalg(Linalg::HouseholderMultiply { .. }) => Ok(smallvec![operands[2]]),
        OpKind::Linalg(linalg) => {
            let result = |(result_index, ty): (usize, &Type)| match (linalg, result_index) {
                _ if ty.elements() == 0 => build_zeros(b, ty),
                (Linalg::HouseholderProduct, 0) | (Linalg::Svd(_), 2 | 3) => build_identity_matrix(b, ty),
                (Linalg::PivotedQr, 1) => {
                    let (columns, one) = (b.iota(ty.clone(), ty.rank() - 1)?, b.splat_int(ty, 1)?);
                    b.binary(BinaryOp::Add, columns, one)
                }
                _ => build_zeros(b, ty),
            };
            types.iter().enumerate().map(result).collect()
        }
        _ => types.iter().map(|ty| build_zeros(b, ty)).collect(),
    }
}

/// Extends index vectors of length 0 with a zero component, which addresses a new last axis of `arrays`. Returns the
/// new map, and the arrays followed by the indices.
fn add_indexed_axis(
    b: &mut Builder,
    map: &IndexMap,
    arrays: &[Value],
    indices: Value,
) -> Result<(Box<IndexMap>, Values), Error> {
    let mut map = Box::new(map.clone());
    let mut shape = b.ty(arrays[0]).shape.clone();
    map.collapsed_axes.push(shape.len());
    map.indexed_axes.push(shape.len());
    shape.push(1);
    let mut operands = arrays.iter().map(|&array| b.reshape(array, &shape)).collect::<Result<Values, _>>()?;
    let mut index_type = b.ty(indices).clone();
    index_type.shape[map.index_vector_axis] = 1;
    operands.push(build_zeros(b, &index_type)?);
    Ok((map, operands))
}

fn make_empty_constant(ty: &Type) -> OpKind {
    OpKind::Constant(Literal { ty: ty.clone(), bytes: [].into() })
}

fn build_zeros(b: &mut Builder, ty: &Type) -> Result<Value, Error> {
    if ty.elements() == 0 { b.op1(make_empty_constant(ty), &[]) } else { b.splat_int(ty, 0) }
}

fn build_identity_matrix(b: &mut Builder, ty: &Type) -> Result<Value, Error> {
    let rows = b.iota(ty.with_dtype(DType::I32), ty.rank() - 2)?;
    let columns = b.iota(ty.with_dtype(DType::I32), ty.rank() - 1)?;
    let diagonal = b.compare(Direction::Eq, rows, columns)?;
    b.convert(diagonal, ty.dtype)
}
