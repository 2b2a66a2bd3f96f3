//! Runs a batch-parallel loop: a loop whose state splits into independent partitions, as under `vmap`. A *block* is a
//! range of partitions, and each task runs some milliseconds of iterations on one block.

use ferro_cpu_compiler::{BatchParallelLoop, MIN_PARALLEL_NANOSECONDS};
use ferro_schedule::step_fusion::LoopPartition;
use ferro_schedule::{Action, Buffer, StepRunner, visit_steps};
use ferro_system::{LibraryArgs, pool};

use crate::Error;
use crate::run::Run;

/// How long a block runs in one task. Reloading its state into the cache for the next task costs under 1% of this.
const TASK_NANOSECONDS: f64 = 4e6;
/// The tasks for each thread in one parallel region. Cancellation is checked between regions.
const TASKS_PER_THREAD: usize = 8;
/// Blocks of at least `MIN_ALIGNED_BLOCK_SIZE` partitions are a multiple of this, so that they share no cache line.
const BLOCK_ALIGNMENT: usize = 16;
const MIN_ALIGNED_BLOCK_SIZE: usize = 64;

/// One block's copy of a replicated buffer: loop state, such as a counter, that every block computes in full.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Replica([u8; LoopPartition::MAX_REPLICATED_BYTES]);

impl Run<'_> {
    pub fn run_batch_parallel_loop(&mut self, batch: &BatchParallelLoop) -> Result<(), Error> {
        let (step, partition, thread_count) = (&batch.as_steps()[0], &batch.partition, pool::get_thread_count());
        let Action::While { body, .. } = &step.action else { unreachable!("the step is a loop") };
        let block_count = batch.min_block_count.next_multiple_of(thread_count).min(batch.max_block_count);
        let size = partition.partition_count.div_ceil(block_count);
        let block_size = if size >= MIN_ALIGNED_BLOCK_SIZE { size.next_multiple_of(BLOCK_ALIGNMENT) } else { size };

        let mut remaining_count = batch.trip_count();
        while remaining_count > 0 {
            let mut iteration_nanoseconds = 0.0;
            visit_steps(body, &mut |step, run_count| {
                let nanoseconds = step.work().map_or(0.0, |work| self.bindings.estimate_current_nanoseconds(work));
                let divisor = if partition.is_partitioned(step) { block_count as f64 } else { 1.0 };
                iteration_nanoseconds +=
                    run_count * (BatchParallelLoop::STEP_OVERHEAD_NANOSECONDS + nanoseconds / divisor);
            });
            let iteration_count = ((TASK_NANOSECONDS / iteration_nanoseconds) as u64).clamp(1, remaining_count);
            // If the blocks leave most threads idle, long steps are faster with a parallel region each. The results are
            // bit-identical.
            if 2 * block_count <= thread_count && iteration_nanoseconds > MIN_PARALLEL_NANOSECONDS {
                let tracer = std::mem::take(&mut self.tracer);
                let outcome = self.run_loop(step, remaining_count);
                self.tracer = tracer;
                return outcome;
            }
            self.run_blocks(batch, block_size, iteration_count)?;
            remaining_count -= iteration_count;
        }
        Ok(())
    }

    /// Advances every block by `iteration_count` iterations, and leaves the loop's state in its buffers.
    fn run_blocks(&mut self, batch: &BatchParallelLoop, block_size: usize, iteration_count: u64) -> Result<(), Error> {
        let (bindings, buffers, context, partition) = (self.bindings, self.buffers, self.context, &batch.partition);
        let addresses = LibraryArgs(self.get_addresses());
        let take_snapshot = |&buffer: &Buffer| {
            let mut replica = Replica([0; LoopPartition::MAX_REPLICATED_BYTES]);
            // SAFETY: the buffer has memory of its size, and a replicated one fits in a replica.
            unsafe {
                addresses.0[buffer.index()].copy_to_nonoverlapping(replica.0.as_mut_ptr(), buffers.bytes(buffer))
            };
            replica
        };
        let snapshots: Vec<Replica> = partition.replicated.iter().map(take_snapshot).collect();
        let (block_count, region_size) =
            (partition.partition_count.div_ceil(block_size), TASKS_PER_THREAD * pool::get_thread_count());
        for first_block in (0..block_count).step_by(region_size) {
            pool::parallel_for(region_size.min(block_count - first_block), &|task_index| {
                let (block, mut replicas) = (first_block + task_index, snapshots.clone());
                // SAFETY: a block writes only its own partitions and its own replicas.
                let mut run = unsafe { Run::new(bindings, buffers, { addresses }.0.into(), &()) };
                // Block 0 uses the replicated buffers themselves, where later iterations and steps read them.
                for (buffer, replica) in partition.replicated.iter().zip(&mut replicas).filter(|_| block > 0) {
                    run.get_addresses()[buffer.index()] = replica.0.as_mut_ptr();
                }
                run.block =
                    Some((partition, block * block_size..partition.partition_count.min((block + 1) * block_size)));
                run.run_loop(&batch.as_steps()[0], iteration_count).expect("only a host call or a context can fail");
            });
            context.check()?;
        }
        Ok(())
    }
}
