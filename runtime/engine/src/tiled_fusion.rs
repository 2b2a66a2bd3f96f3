//! Runs a tiled fusion: consecutive steps that run one tile at a time, so that the arrays between them stay in cache. A
//! *partition* is a fixed number of rows of each step, and a *tile* is a range of partitions.

use std::ops::Range;

use ferro_cpu_compiler::{MIN_TASK_NANOSECONDS, TileArg, TiledFusion};
use ferro_system::scratch::Scratch;
use ferro_system::{LibraryArgs, pool};
use smallvec::SmallVec;

use crate::bindings::Bindings;
use crate::work::parallel_for;

/// With fewer tiles, rounding their size to the preferred multiple would unbalance the threads.
const MIN_ROUNDED_TILE_COUNT: usize = 8;

impl Bindings {
    /// # Safety
    /// As for [`Self::run`].
    pub unsafe fn run_tiled_fusion(&self, fusion: &TiledFusion, args: LibraryArgs<'_>) {
        let nanoseconds: f64 = fusion.steps.iter().map(|step| self.estimate_current_nanoseconds(&step.work)).sum();
        let thread_count = pool::get_thread_count().min((nanoseconds / MIN_TASK_NANOSECONDS) as usize).max(1);
        let (count, multiple) = (fusion.partition_count, fusion.tile_size_multiple);
        let mut tile_size = count.div_ceil(count.div_ceil(fusion.max_tile_size).next_multiple_of(thread_count));
        if tile_size >= multiple && count >= MIN_ROUNDED_TILE_COUNT * tile_size {
            tile_size -= tile_size % multiple;
        }
        parallel_for(count.div_ceil(tile_size), 1, nanoseconds, &|tiles| {
            // SAFETY: different partitions write disjoint elements of `args`.
            unsafe {
                self.run_tiles(fusion, args, tiles.start * tile_size..count.min(tiles.end * tile_size), tile_size)
            }
        });
    }

    /// # Safety
    /// As for [`Self::run_rows`], and `tile_size` is at most the fusion's maximum.
    pub unsafe fn run_tiles(
        &self,
        fusion: &TiledFusion,
        args: LibraryArgs<'_>,
        partitions: Range<usize>,
        tile_size: usize,
    ) {
        let mut scratch = Scratch::new(fusion.scratch_bytes);
        let (scratch, mut step_args) = (scratch.as_mut_ptr(), SmallVec::<[*mut u8; 32]>::new());
        for start in partitions.clone().step_by(tile_size) {
            let end = partitions.end.min(start + tile_size);
            for step in &fusion.steps {
                step_args.clear();
                step_args.extend(step.args.iter().map(|arg| match *arg {
                    TileArg::Outer { index, offset } => args.0[index].wrapping_add(offset),
                    TileArg::Scratch { offset, partition_bytes } => {
                        scratch.wrapping_add(offset).wrapping_sub(start * partition_bytes)
                    }
                }));
                let rows = start * step.rows_per_partition..end * step.rows_per_partition;
                // SAFETY: these rows access only this tile's partitions of each scratch array, which the offset by
                // `start` maps into `scratch`.
                unsafe { self.run_rows(&step.work, LibraryArgs(&step_args), rows) };
            }
        }
    }
}
