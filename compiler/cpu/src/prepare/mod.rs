//! The graph passes, and the rewrites that suit a graph to the CPU's library kernels and threads.

mod column_blocks;
mod contraction;
mod decoded_operand;
mod scatter;

use ferro_ir::{Builder, Error, Module, OpKind, Type, Value, Values};
use ferro_library::LibraryOperation;
use ferro_passes::accumulation::{Scatter, block_scan, bound_rounding_error};
use ferro_passes::region::{rebuild_where, rewrite_blocks};
use ferro_passes::{PassObserver, assign_layouts, run_passes};
use ferro_target::{CpuInfo, Optimizations};

/// The longest floating-point scan that runs sequentially. With equal f32 elements its relative error is about 2^-15.
const MAX_SEQUENTIAL_SCAN_LENGTH: usize = 2048;
const SCAN_CHUNK_LENGTH: usize = 256;

/// Runs the graph passes, and shows `observe` the graph after each.
pub fn optimize_graph(
    module: &Module,
    cpu: &CpuInfo,
    enabled: Optimizations,
    observe: &mut PassObserver<'_>,
) -> Result<Module, Error> {
    let func = run_passes(&module.main, &cpu.costs, enabled, observe)?;
    // The transposes around convolutions are added first, so that layout assignment cancels them.
    let mut func = rebuild_where(func, |kind| matches!(kind, OpKind::Convolution { .. }), &mut |b, kind, operands| {
        let OpKind::Convolution { conv, result } = kind else { return Ok(None) };
        Ok(Some(Values::from_elem(contraction::assign_convolution_layout(b, conv, *result, operands)?, 1)))
    })?;
    if enabled.contains(Optimizations::LAYOUT_ASSIGNMENT | Optimizations::SIMPLIFICATION) {
        func = assign_layouts(func)?;
        observe("assign_layouts", &func);
    }
    if enabled.contains(Optimizations::DOT_BLOCKING) {
        func = rewrite_blocks(&func, &|func| column_blocks::reduce_by_column_blocks(func, cpu))?.unwrap_or(func);
        func = rewrite_blocks(&func, &decoded_operand::fuse_decoded_operands)?.unwrap_or(func);
    }
    let func = bound_rounding_error(func, true)?;
    observe("bound_rounding_error", &func);
    let is_candidate =
        |kind: &OpKind| matches!(kind, OpKind::Scan { .. } | OpKind::Scatter { .. } | OpKind::Dot { .. });
    let main = rebuild_where(func, is_candidate, &mut |b, kind, operands| adapt_op(b, kind, operands, cpu, enabled))?;
    observe("adapt_to_cpu", &main);
    Ok(Module { name: module.name.clone(), main, aliases: module.aliases.clone() })
}

fn adapt_op(
    b: &mut Builder,
    kind: &OpKind,
    operands: &[Value],
    cpu: &CpuInfo,
    enabled: Optimizations,
) -> Result<Option<Values>, Error> {
    let result = match kind {
        OpKind::Dot { axes, result, .. } if enabled.contains(Optimizations::DOT_LAYOUT) => {
            Some(contraction::assign_dot_layout(b, axes, *result, operands, cpu)?)
        }
        OpKind::Scatter { map, combiner, unique: false } if enabled.contains(Optimizations::SCATTER_PRIVATIZATION) => {
            scatter::privatize_scatter(b, Scatter { map, combiner, operands })?
        }
        &OpKind::Scan { axis, reverse, ref combiner } if combiner.has_rounding_error() => {
            // The library kernel blocks its rows itself.
            let op = combiner.as_binary_op().filter(|_| enabled.contains(Optimizations::LIBRARY_KERNELS));
            let has_library_kernel = |ty: &Type, axis: usize| {
                axis + 1 == ty.rank()
                    && op.is_some_and(|op| {
                        LibraryOperation::Scan { op, reverse, operand: ty.clone() }.compute_properties(cpu).is_some()
                    })
            };
            let get_chunk_length = |ty: &Type, axis: usize| {
                (ty.shape[axis] > MAX_SEQUENTIAL_SCAN_LENGTH && !has_library_kernel(ty, axis))
                    .then_some(SCAN_CHUNK_LENGTH)
            };
            return block_scan(b, (axis, reverse, combiner), operands, &get_chunk_length).map(Some);
        }
        _ => None,
    };
    Ok(result.map(|result| Values::from_elem(result, 1)))
}
