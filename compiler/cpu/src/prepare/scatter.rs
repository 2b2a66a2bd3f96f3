//! Divides long scatters among threads: into strips of their rows, or into private copies if their updates commute.

use ferro_ir::{Builder, Error, Value};
use ferro_passes::accumulation::Scatter;

/// A scatter with fewer update elements is not rewritten.
const MIN_UPDATE_ELEMENTS: usize = 4096;
/// The minimum update elements per private copy of the array. Each copy is one task for a thread.
const MIN_UPDATE_ELEMENTS_PER_COPY: usize = 16 << 10;
/// Two thresholds on the update elements per element of the private copies. From the first, a second thread amortises
/// filling and reducing the copies. From the second, that cost is negligible on any number of threads.
const MIN_UPDATES_PER_COPIED_ELEMENT: [usize; 2] = [3, 32];
const MAX_COPY_COUNT: usize = 64;
/// Consecutive updates often have the same index, which creates a store-to-load dependence. This many distant ranges of
/// the updates are interleaved if a window has at most `MAX_INTERLEAVED_WINDOW` elements.
const INTERLEAVE_FACTOR: usize = 4;
const MAX_INTERLEAVED_WINDOW: usize = 16;
/// The narrowest strip of a row, and the most strips. Each reads the updates with a stride, and the indices again: on
/// Zen 3, strips of this width cost from nothing to 60% more processor time than whole rows.
const MIN_STRIP_BYTES: usize = 256;
const MAX_STRIP_COUNT: usize = 8;
const MIN_STRIP_UPDATE_ELEMENTS: usize = 64 << 10;

pub(super) fn privatize_scatter(b: &mut Builder, scatter: Scatter<'_>) -> Result<Option<Value>, Error> {
    let &[array, _, updates] = scatter.operands else { return Ok(None) };
    let (array_elements, update_elements) = (b.ty(array).elements(), b.ty(updates).elements());
    if update_elements < MIN_UPDATE_ELEMENTS {
        return Ok(None);
    }
    let update_count = b.ty(updates).shape[0];
    let interleave = if update_elements / update_count <= MAX_INTERLEAVED_WINDOW { INTERLEAVE_FACTOR } else { 1 };
    let [profitable_count, negligible_count] =
        MIN_UPDATES_PER_COPIED_ELEMENT.map(|ratio| update_elements / array_elements / ratio);
    let limit = negligible_count.max(profitable_count.min(2));
    let limit = limit.min(update_elements / MIN_UPDATE_ELEMENTS_PER_COPY).min(update_count / interleave);
    let copy_count = 1 << limit.clamp(1, MAX_COPY_COUNT).ilog2();
    if let Some(length) = scatter.get_row_length(b) {
        let limit =
            (length * b.ty(array).dtype.bytes() / MIN_STRIP_BYTES).min(update_elements / MIN_STRIP_UPDATE_ELEMENTS);
        let strip_count = (1..=limit.min(MAX_STRIP_COUNT)).rev().find(|&count| length.is_multiple_of(count));
        if let Some(strip_count) = strip_count.filter(|&count| count >= copy_count.max(2)) {
            return scatter.split_rows(b, strip_count).map(Some);
        }
    }
    if copy_count * interleave == 1 { Ok(None) } else { scatter.privatize(b, copy_count, interleave) }
}
