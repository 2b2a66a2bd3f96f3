//! Parallelises a large scatter for which atomics are unavailable or would be contended.

use ferro_ir::{Builder, Value};
use ferro_passes::accumulation::Scatter;

use super::BuildResult;
use crate::GpuInfo;
use crate::kernels::{MAX_SERIAL_UPDATES, find_atomic_prim};

/// The updates per private copy of the array, when one thread applies them and when atomics do.
const SEQUENTIAL_UPDATES_PER_COPY: usize = 256;
const ATOMIC_UPDATES_PER_COPY: usize = 4096;
/// The private copies together have at most the elements of the updates divided by this.
const MIN_UPDATES_PER_COPIED_ELEMENT: usize = 4;

/// Privatises a small array, and otherwise makes the indices unique. `None` to leave the scatter to atomics, or to one
/// thread for each window element.
pub(super) fn avoid_collisions(b: &mut Builder, scatter: Scatter<'_>, device: &GpuInfo) -> BuildResult<Option<Value>> {
    let (&[array, _, updates], collision_count) = (scatter.operands, scatter.count_collisions(b)) else {
        return Ok(None);
    };
    if collision_count <= MAX_SERIAL_UPDATES {
        return Ok(None);
    }
    let op = scatter.combiner.as_binary_op();
    let has_atomic = op.is_some_and(|op| find_atomic_prim(op, b.ty(array).dtype.accumulator(), device).is_some());
    let leading_extent = b.ty(updates).shape[0];
    let updates_per_copy = if has_atomic { ATOMIC_UPDATES_PER_COPY } else { SEQUENTIAL_UPDATES_PER_COPY };
    let copy_count = collision_count / updates_per_copy;
    let copied_elements = copy_count.saturating_mul(b.ty(array).elements());
    if (2..=leading_extent).contains(&copy_count)
        && copied_elements <= b.ty(updates).elements() / MIN_UPDATES_PER_COPIED_ELEMENT
        && let Some(result) = scatter.privatize(b, copy_count, 1)?
    {
        return Ok(Some(result));
    }
    if has_atomic { Ok(None) } else { scatter.deduplicate(b) }
}
