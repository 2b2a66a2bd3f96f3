//! Ops that make, rearrange and index arrays.
//!
//! The `dynamic_` variants take shapes as operands. A result's shape is read from its resolved type, and any other shape
//! must be a constant. Only the start of a `real_dynamic_slice` may be computed at run time.

use ferro_ir::{Builder, DType, Dims, IndexMap, OpKind, Padding, Value};

use super::ResolvedOp;
use super::attrs::{Integers, to_dims};
use crate::error::{Result, ensure};

/// Returns `None` for an op of another kind.
pub fn import_op(b: &mut Builder, node: &ResolvedOp) -> Result<Option<Value>> {
    let attrs = &node.attrs;
    // Each arm gives the op kind and the number of trailing shape operands, which are not passed to it.
    let (kind, shape_operand_count) = match node.op.name {
        "broadcast_in_dim" => {
            let [x] = node.get_operands()?;
            return Ok(Some(b.broadcast(
                x,
                &node.get_result_type()?.shape,
                &attrs.get_dims("broadcast_dimensions")?,
            )?));
        }
        "dynamic_broadcast_in_dim" => (
            OpKind::Broadcast {
                shape: node.get_result_type()?.shape.clone(),
                axes: attrs.get_dims("broadcast_dimensions")?,
            },
            1,
        ),
        "broadcast" => {
            let shape = node.get_result_type()?.shape.clone();
            (OpKind::Broadcast { axes: (attrs.get_dims("broadcast_sizes")?.len()..shape.len()).collect(), shape }, 0)
        }
        name @ ("iota" | "dynamic_iota") => {
            let kind = OpKind::Iota { ty: node.get_result_type()?.clone(), axis: attrs.get_size("iota_dimension")? };
            (kind, usize::from(name != "iota"))
        }
        "reshape" => {
            let [x] = node.get_operands()?;
            return Ok(Some(b.reshape(x, &node.get_result_type()?.shape)?));
        }
        "dynamic_reshape" => (OpKind::Reshape { shape: node.get_result_type()?.shape.clone() }, 1),
        "transpose" => (OpKind::Transpose { permutation: attrs.get_dims("permutation")? }, 0),
        "reverse" => (OpKind::Reverse { axes: attrs.get_dims("dimensions")? }, 0),
        "concatenate" => (OpKind::Concatenate { axis: attrs.get_size("dimension")? }, 0),
        "slice" => {
            let [starts, limits, strides] =
                ["start_indices", "limit_indices", "strides"].map(|name| attrs.get_dims(name));
            (OpKind::Slice { starts: starts?, limits: limits?, strides: strides? }, 0)
        }
        "real_dynamic_slice" if node.get_constant_operand(b, 1).is_err() => {
            return super::dynamic::import_moving_slice(b, node).map(Some);
        }
        "real_dynamic_slice" => {
            let [starts, limits, strides] =
                [1, 2, 3].map(|operand_index| to_dims(&node.get_constant_operand(b, operand_index)?));
            (OpKind::Slice { starts: starts?, limits: limits?, strides: strides? }, 3)
        }
        "pad" => (
            make_pad(
                ["edge_padding_low", "edge_padding_high", "interior_padding"].map(|name| attrs.get_integers(name)),
            )?,
            0,
        ),
        "dynamic_pad" => (make_pad([2, 3, 4].map(|operand_index| node.get_constant_operand(b, operand_index)))?, 3),
        "dynamic_slice" => (OpKind::DynamicSlice { sizes: attrs.get_dims("slice_sizes")? }, 0),
        "dynamic_update_slice" => (OpKind::DynamicUpdateSlice, 0),
        "gather" => (make_gather(node, attrs.get_dims("slice_sizes")?)?, 0),
        "dynamic_gather" => (make_gather(node, to_dims(&node.get_constant_operand(b, 2)?)?)?, 1),
        "torch_index_select" => (make_index_select(b, node)?, 0),
        "get_dimension_size" => {
            let ([x], axis) = (node.get_operands()?, attrs.get_size("dimension")?);
            let ty = b.ty(x);
            ensure!(axis < ty.rank(), "{ty} has no axis {axis}");
            return Ok(Some(b.scalar_int(DType::I32, ty.shape[axis] as i128)?));
        }
        _ => return Ok(None),
    };
    ensure!(node.operands.len() >= shape_operand_count, "an operand is missing");
    Ok(Some(b.op1(kind, &node.operands[..node.operands.len() - shape_operand_count])?))
}

fn make_pad([low, high, interior]: [Result<Integers>; 3]) -> Result<OpKind> {
    let (low, high, interior) = (low?, high?, to_dims(&interior?)?);
    ensure!(
        low.len() == high.len() && low.len() == interior.len(),
        "the padding lists differ in length: {low:?}, {high:?} and {interior:?}"
    );
    let axes = low.into_iter().zip(high).zip(interior);
    Ok(OpKind::Pad(axes.map(|((low, high), interior)| Padding { low, high, interior }).collect()))
}

fn make_gather(ResolvedOp { attrs, .. }: &ResolvedOp, slice_sizes: Dims) -> Result<OpKind> {
    let map = Box::new(IndexMap {
        window_axes: attrs.get_dims("offset_dims")?,
        collapsed_axes: attrs.get_dims("collapsed_slice_dims")?,
        array_batch_axes: attrs.get_dims("operand_batching_dims")?,
        index_batch_axes: attrs.get_dims("start_indices_batching_dims")?,
        indexed_axes: attrs.get_dims("start_index_map")?,
        index_vector_axis: attrs.get_size("index_vector_dim")?,
    });
    Ok(OpKind::Gather { map, slice_sizes })
}

/// Selects along the axis `dim`. The first `batch_dims` axes of the array and of the indices correspond.
fn make_index_select(b: &Builder, node: &ResolvedOp) -> Result<OpKind> {
    let [array, indices] = node.get_operands()?.map(|operand| b.ty(operand));
    let get_axis = |name, rank: usize| {
        node.attrs.get(name)?.to_integer().map(|axis| if axis < 0 { axis + rank as i64 } else { axis } as usize)
    };
    let (axis, batch_rank) = (get_axis("dim", array.rank())?, get_axis("batch_dims", indices.rank())?);
    ensure!(
        axis < array.rank() && batch_rank <= axis.min(indices.rank()),
        "`dim` {axis} and `batch_dims` {batch_rank} do not fit {array} and {indices}"
    );
    let trailing_axes = (axis..array.rank() - 1).map(|other| other + indices.rank() - batch_rank);
    let map = Box::new(IndexMap {
        window_axes: (batch_rank..axis).chain(trailing_axes).collect(),
        collapsed_axes: [axis][..].into(),
        array_batch_axes: (0..batch_rank).collect(),
        index_batch_axes: (0..batch_rank).collect(),
        indexed_axes: [axis][..].into(),
        index_vector_axis: indices.rank(),
    });
    let get_size =
        |(other, &extent): (usize, &usize)| if other < batch_rank || other == axis { extent.min(1) } else { extent };
    Ok(OpKind::Gather { map, slice_sizes: array.shape.iter().enumerate().map(get_size).collect() })
}
