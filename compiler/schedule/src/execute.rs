//! The interpreter of a schedule's control flow, for every runtime.

use smallvec::SmallVec;

use crate::{Action, Buffer, Condition, LoopBound, Step};

/// The primitives that a runtime implements for [`StepRunner::run_steps`]. It holds an address for each buffer.
pub trait StepRunner<W> {
    type Address: Copy + PartialEq;
    type Error;
    /// The state of the runtime for one execution of a loop.
    type LoopState;

    /// By [`Buffer::index`].
    fn get_addresses(&mut self) -> &mut [Self::Address];

    /// Runs the `work` of `step`, which is `None` for an `Action::Copy`.
    fn run_step(&mut self, step: &Step<W>, work: Option<&W>) -> Result<(), Self::Error>;

    /// The first bytes of `buffer`, once the earlier steps have written it.
    fn read_scalar<const BYTES: usize>(&mut self, buffer: Buffer) -> Result<[u8; BYTES], Self::Error>;

    /// Exchanges the contents of two allocations of the size of `buffer`.
    fn swap_contents(&mut self, buffer: Buffer, addresses: [Self::Address; 2]) -> Result<(), Self::Error>;

    fn enter_loop(&mut self) -> Self::LoopState;

    /// Called after each iteration of a loop. An error ends the run.
    fn finish_iteration(&mut self, _: &mut Self::LoopState) -> Result<(), Self::Error> {
        Ok(())
    }

    fn leave_loop(&mut self, _: Self::LoopState, _: &Step<W>) {}

    fn run_concurrently(&mut self, _: &Step<W>, branches: &[Vec<Step<W>>]) -> Result<(), Self::Error> {
        branches.iter().try_for_each(|branch| self.run_steps(branch))
    }

    fn run_steps(&mut self, steps: &[Step<W>]) -> Result<(), Self::Error> {
        for step in steps {
            match &step.action {
                Action::Run(work) => self.run_step(step, Some(work))?,
                Action::Copy => self.run_step(step, None)?,
                Action::Case(branches) => {
                    let index = u32::from_ne_bytes(self.read_scalar(step.args[0].buffer)?) as usize;
                    self.run_steps(&branches[index.min(branches.len() - 1)])?;
                }
                Action::Concurrent(branches) => self.run_concurrently(step, branches)?,
                Action::While { .. } => self.run_loop(step, u64::MAX)?,
            }
        }
        Ok(())
    }

    /// Runs the loop `step` to its end, or for `max_iterations` if that comes first.
    fn run_loop(&mut self, step: &Step<W>, max_iterations: u64) -> Result<(), Self::Error> {
        let Action::While { bound, body, swaps } = &step.action else { unreachable!("the step is a loop") };
        let swapped = swaps.iter().flat_map(|&(a, b)| [a, b]);
        let originals: SmallVec<[_; 8]> =
            swapped.map(|buffer| (buffer, self.get_addresses()[buffer.index()])).collect();
        let mut state = self.enter_loop();
        for _ in 0..bound.trip_count().unwrap_or(u64::MAX).min(max_iterations) {
            if let LoopBound::Conditional(Condition { steps, flag }) = bound {
                self.run_steps(steps)?;
                if self.read_scalar(*flag)? == [0] {
                    break;
                }
            }
            self.run_steps(body)?;
            swaps.iter().for_each(|(a, b)| self.get_addresses().swap(a.index(), b.index()));
            self.finish_iteration(&mut state)?;
        }
        self.restore_swapped_buffers(&originals)?;
        self.leave_loop(state, step);
        Ok(())
    }

    /// Moves the contents of each buffer back to the address that `originals` has for it.
    fn restore_swapped_buffers(&mut self, originals: &[(Buffer, Self::Address)]) -> Result<(), Self::Error> {
        for &(buffer, original) in originals {
            let addresses = self.get_addresses();
            let current = addresses[buffer.index()];
            let occupant = originals.iter().map(|entry| entry.0.index()).find(|&other| addresses[other] == original);
            if let Some(occupant) = occupant.filter(|_| current != original) {
                addresses.swap(buffer.index(), occupant);
                self.swap_contents(buffer, [current, original])?;
            }
        }
        Ok(())
    }
}
