//! Runs the work of one step on given addresses. Its *rows* are its independent iterations, of which a thread can run
//! any range.

use std::ops::Range;

use ferro_cpu_compiler::{MIN_PARALLEL_NANOSECONDS, MIN_TASK_NANOSECONDS, Work};
use ferro_schedule::{LoopBound, SliceView};
use ferro_system::{LibraryArgs, pool};
use ferro_target::CpuInfo;

use crate::bindings::Bindings;
use crate::{Error, RunContext};

/// How long one call of a fused loop runs. Between calls it can switch from the interpreter to machine code, or be
/// cancelled.
const FUSED_LOOP_CALL_NANOSECONDS: f64 = 100e3;
/// A kernel may be vectorised across rows. With at least `MIN_ALIGNED_ROW_COUNT` rows, each task starts at a multiple
/// of this, so that it splits no vector.
const ROW_ALIGNMENT: usize = 64;
const MIN_ALIGNED_ROW_COUNT: usize = 1024;
const PAGE_BYTES: usize = 4096;

impl Bindings {
    /// Runs all of `work`, on several threads where that is profitable. Panics on a view or a batch-parallel loop.
    ///
    /// # Safety
    /// `args` point to the arrays that `work` was planned for, and nothing else accesses those that it writes.
    pub unsafe fn run(&self, work: &Work, args: LibraryArgs<'_>, context: &dyn RunContext) -> Result<(), Error> {
        // SAFETY: each callee has this function's precondition on `args`, and disjoint rows write disjoint elements.
        unsafe {
            match work {
                Work::Kernel(kernel) => {
                    let code = self.get_code(kernel);
                    let alignment = if code.row_count >= MIN_ALIGNED_ROW_COUNT { ROW_ALIGNMENT } else { 1 };
                    parallel_for(code.row_count, alignment, code.estimate_current_nanoseconds(), &|rows| {
                        code.call({ args }.0, rows.start, rows.end);
                    });
                }
                Work::FusedLoop(kernel, bound) => {
                    let (code, mut remaining_count) = (self.get_code(kernel), bound.trip_count().unwrap_or(u64::MAX));
                    while remaining_count > 0 {
                        let count = (FUSED_LOOP_CALL_NANOSECONDS / code.estimate_current_nanoseconds()) as u64;
                        let count = count.clamp(1, remaining_count);
                        code.call(args.0, 0, count as usize);
                        let has_exited = matches!(*bound, LoopBound::Conditional(flag) if *args.0[flag] == 0);
                        remaining_count = if has_exited { 0 } else { remaining_count - count };
                        if remaining_count > 0 {
                            context.check()?;
                        }
                    }
                }
                Work::Library(call) => self.get_library_kernel(call).run(args),
                Work::TiledFusion(fusion) => self.run_tiled_fusion(fusion, args),
                Work::HostCall(call) => self.get_handler(call).call(args.0, context)?,
                Work::View(_) | Work::BatchParallelLoop(_) => unreachable!("it needs the addresses of buffers"),
            }
        }
        Ok(())
    }

    /// Runs a range of the [`Work::row_count`] rows of `work` on this thread.
    ///
    /// # Safety
    /// As for [`Self::run`], but only the elements that these rows access need to exist.
    pub unsafe fn run_rows(&self, work: &Work, args: LibraryArgs<'_>, rows: Range<usize>) {
        // SAFETY: each callee has this function's precondition on `args` and `rows`.
        unsafe {
            match work {
                Work::Kernel(kernel) => self.get_code(kernel).call(args.0, rows.start, rows.end),
                Work::Library(call) => {
                    self.get_library_kernel(call).as_row_kernel().expect("it has rows").run_rows(args, rows)
                }
                Work::TiledFusion(fusion) => self.run_tiles(fusion, args, rows, fusion.max_tile_size),
                _ => unreachable!("the work has no rows"),
            }
        }
    }

    /// The time for `work` on one thread, with each kernel at its current tier: interpreted or compiled.
    pub fn estimate_current_nanoseconds(&self, work: &Work) -> f64 {
        let mut total = 0.0;
        work.visit_leaves(&mut |leaf, run_count| {
            total += run_count
                * match leaf {
                    Work::Library(call) => call.nanoseconds,
                    _ => leaf.kernel().map_or(0.0, |kernel| self.get_code(kernel).estimate_current_nanoseconds()),
                };
        });
        total
    }
}

/// # Safety
/// `args[1]` points to the start index, of the type that `view` names.
pub(crate) unsafe fn compute_view_address(view: &SliceView, args: LibraryArgs<'_>) -> *mut u8 {
    // SAFETY: `args[1]` is valid for a read of that type.
    let start = unsafe { if view.is_start_i64 { args.get::<i64>(1).read() } else { args.get::<i32>(1).read().into() } };
    args.0[0].wrapping_add(start.clamp(0, view.max_start as i64) as usize * view.stride_bytes)
}

/// Copies `range` of the bytes of `args[0]` to `args[1]`.
///
/// # Safety
/// The two arrays are the same or disjoint, both contain `range`, and nothing else accesses that range of the second.
pub(crate) unsafe fn copy_bytes(args: LibraryArgs<'_>, range: Range<usize>) {
    if args.0[0] == args.0[1] {
        return;
    }
    let nanoseconds = 2.0 * range.len() as f64 / CpuInfo::MEMORY_BYTES_PER_NANOSECOND;
    parallel_for(range.len(), PAGE_BYTES, nanoseconds, &|chunk| {
        let offset = range.start + chunk.start;
        // SAFETY: the chunk is within `range`, and no other task has any of it.
        unsafe { args.get::<u8>(0).add(offset).copy_to_nonoverlapping(args.get::<u8>(1).add(offset), chunk.len()) }
    });
}

/// Covers `0..len` with calls of `task` on ranges that start at multiples of `alignment`. `nanoseconds` is the
/// estimated time for all of `0..len` on one thread.
#[inline]
pub(crate) fn parallel_for(len: usize, alignment: usize, nanoseconds: f64, task: &(dyn Fn(Range<usize>) + Sync)) {
    if nanoseconds < MIN_PARALLEL_NANOSECONDS || len <= alignment {
        return task(0..len);
    }
    let grain = (len as f64 * MIN_TASK_NANOSECONDS / nanoseconds) as usize;
    pool::parallel_for_ranges(len, grain.max(1).next_multiple_of(alignment), task);
}
