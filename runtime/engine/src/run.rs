//! One run of a plan's steps.

use std::ops::Range;

use ferro_cpu_compiler::Work;
use ferro_schedule::step_fusion::LoopPartition;
use ferro_schedule::{Buffer, Buffers, Step, StepRunner};
use ferro_system::LibraryArgs;
use smallvec::SmallVec;

use crate::bindings::Bindings;
use crate::profile::StepTracer;
use crate::work::{compute_view_address, copy_bytes};
use crate::{Error, RunContext};

/// By [`Buffer::index`].
pub(crate) type Addresses = SmallVec<[*mut u8; 32]>;

pub(crate) struct Run<'a> {
    pub bindings: &'a Bindings,
    pub buffers: &'a Buffers,
    pub context: &'a dyn RunContext,
    pub tracer: StepTracer<'a>,
    /// If set, this run is one block of a batch-parallel loop, and the range has the indices of its partitions.
    pub block: Option<(&'a LoopPartition, Range<usize>)>,
    addresses: Addresses,
    /// The addresses for the current step.
    args: Addresses,
}

impl<'a> Run<'a> {
    /// # Safety
    /// The run is given only steps of the plan that `bindings` and `buffers` belong to. Each buffer that those
    /// reference has memory of its size at its address, and nothing else accesses what they write.
    pub unsafe fn new(
        bindings: &'a Bindings,
        buffers: &'a Buffers,
        addresses: Addresses,
        context: &'a dyn RunContext,
    ) -> Self {
        Self {
            bindings,
            buffers,
            context,
            tracer: StepTracer::default(),
            block: None,
            addresses,
            args: SmallVec::new(),
        }
    }

    /// The range of `count` rows or bytes that belongs to this run, if it is a block and `is_partitioned` holds.
    fn get_block_range(
        &self,
        count: impl FnOnce() -> usize,
        is_partitioned: impl FnOnce(&LoopPartition) -> bool,
    ) -> Option<Range<usize>> {
        let (partition, range) = self.block.as_ref().filter(|block| is_partitioned(block.0))?;
        let length = count() / partition.partition_count;
        Some(range.start * length..range.end * length)
    }

    fn get_byte_range(&self, buffer: Buffer) -> Range<usize> {
        let bytes = self.buffers.bytes(buffer);
        self.get_block_range(|| bytes, |partition| partition.partitioned.contains_key(&buffer)).unwrap_or(0..bytes)
    }
}

impl StepRunner<Work> for Run<'_> {
    type Address = *mut u8;
    type Error = Error;
    type LoopState = Option<ferro_trace::LoopSampler>;

    fn get_addresses(&mut self) -> &mut [*mut u8] {
        &mut self.addresses
    }

    #[inline]
    fn run_step(&mut self, step: &Step<Work>, work: Option<&Work>) -> Result<(), Error> {
        self.args.clear();
        self.args.extend(step.args.iter().map(|arg| self.addresses[arg.buffer.index()].wrapping_add(arg.offset)));
        let args = LibraryArgs(&self.args);
        // SAFETY: by the precondition of `new`, `args` are the arrays that the step was planned for. A block accesses
        // only its own range of a partitioned buffer.
        unsafe {
            match work {
                None => copy_bytes(args, self.get_byte_range(step.args[1].buffer)),
                Some(Work::View(view)) => {
                    self.addresses[step.args[2].buffer.index()] = compute_view_address(view, args)
                }
                Some(Work::BatchParallelLoop(batch)) => self.run_batch_parallel_loop(batch)?,
                Some(work) => {
                    match self.get_block_range(|| work.row_count(), |partition| partition.is_partitioned(step)) {
                        Some(rows) => self.bindings.run_rows(work, args, rows),
                        None => self.bindings.run(work, args, self.context)?,
                    }
                }
            }
        }
        self.tracer.finish_step(step);
        Ok(())
    }

    fn read_scalar<const BYTES: usize>(&mut self, buffer: Buffer) -> Result<[u8; BYTES], Error> {
        // SAFETY: the plan reads only flags and branch indices, which have `BYTES` bytes.
        Ok(unsafe { self.addresses[buffer.index()].cast::<[u8; BYTES]>().read() })
    }

    fn swap_contents(&mut self, buffer: Buffer, [a, b]: [*mut u8; 2]) -> Result<(), Error> {
        let range = self.get_byte_range(buffer);
        // SAFETY: these are distinct allocations of the buffer's size, and `range` of each belongs to this run.
        unsafe { std::ptr::swap_nonoverlapping(a.add(range.start), b.add(range.start), range.len()) };
        Ok(())
    }

    fn run_concurrently(&mut self, step: &Step<Work>, branches: &[Vec<Step<Work>>]) -> Result<(), Error> {
        self.run_branches(step, branches)
    }

    fn enter_loop(&mut self) -> Self::LoopState {
        self.tracer.enter_loop()
    }

    #[inline]
    fn finish_iteration(&mut self, state: &mut Self::LoopState) -> Result<(), Error> {
        self.tracer.finish_iteration(state);
        self.context.check()
    }

    fn leave_loop(&mut self, state: Self::LoopState, step: &Step<Work>) {
        self.tracer.leave_loop(state, step);
    }
}
