//! Sharding ops and collectives in a single-device program.

use ferro_ir::{Builder, DType, Values};
use smallvec::smallvec;

use super::ResolvedOp;
use crate::error::{Error, Result};
use crate::tree::Attr;

/// Returns `None` for an op of another kind.
pub fn import_op(b: &mut Builder, node: &ResolvedOp) -> Result<Option<Values>> {
    Ok(Some(match (node.op.dialect, node.op.name) {
        ("sdy", "sharding_group") => Values::new(),
        ("sdy", "sharding_constraint" | "reshard" | "propagation_barrier" | "data_flow_edge")
        | ("sdy", "all_gather" | "all_reduce" | "all_slice" | "all_to_all" | "collective_permute" | "reduce_scatter")
        | ("sdy", "sharded_to_unreduced" | "replicated_to_unreduced") => node.operands.clone(),
        ("stablehlo", "partition_id" | "replica_id") => smallvec![b.scalar_int(DType::U32, 0)?],
        ("stablehlo", "all_gather" | "all_reduce" | "all_to_all" | "reduce_scatter")
        | ("stablehlo", "collective_broadcast" | "collective_reduce") => {
            has_device_entry(node, "replica_groups")?;
            // A reduction may promote its operands, and one more operand may name the root.
            let pairs = node.operands.iter().zip(&node.result_types);
            pairs.map(|(&operand, ty)| b.convert(operand, ty.dtype)).collect::<Result<_, _>>()?
        }
        ("stablehlo", "collective_permute") if has_device_entry(node, "source_target_pairs")? => node.operands.clone(),
        ("stablehlo", "collective_permute") => smallvec![b.splat_int(node.get_result_type()?, 0)?],
        _ => return Ok(None),
    }))
}

/// Whether the attribute `table` is non-empty. A device other than 0 is an error.
fn has_device_entry(node: &ResolvedOp, table: &'static str) -> Result<bool> {
    let attribute = node.attrs.get(table)?;
    if !matches!(attribute.attr(), Attr::Dense { .. }) {
        // The groups are axes of a mesh, which has just this device.
        return Ok(true);
    }
    let devices = attribute.to_integers()?;
    if let Some(device) = devices.iter().find(|&&device| device > 0) {
        return Err(Error::invalid(format_args!("a program for one device has no device {device}")));
    }
    Ok(!devices.is_empty())
}
