//! Use counts of buffers.

use rustc_hash::FxHashMap;

use crate::{Arg, Buffer, Step, visit_steps};

/// For each buffer, how many times some steps reference it, and whether any of them writes it.
#[derive(Default)]
pub struct BufferUses(FxHashMap<Buffer, (usize, bool)>);

impl BufferUses {
    /// The uses by `steps` and the steps nested in them. Each buffer in `live_out` has one more, for its later reader.
    pub fn in_steps<W>(steps: &[Step<W>], live_out: &[Buffer]) -> Self {
        let mut uses = Self::default();
        uses.add_steps(steps);
        live_out.iter().for_each(|&buffer| uses.add(Arg::read(buffer)));
        uses
    }

    /// The uses by the iterations of the loop `step`, without those by the loop's own arguments.
    pub fn in_loop<W>(step: &Step<W>) -> Self {
        let mut uses = Self::default();
        step.list_control_accesses().for_each(|arg| uses.add(arg));
        step.blocks().into_iter().for_each(|block| uses.add_steps(block));
        uses
    }

    pub fn count(&self, buffer: Buffer) -> usize {
        self.0.get(&buffer).map_or(0, |entry| entry.0)
    }

    pub fn is_written(&self, buffer: Buffer) -> bool {
        self.0.get(&buffer).is_some_and(|entry| entry.1)
    }

    fn add_steps<W>(&mut self, steps: &[Step<W>]) {
        visit_steps(steps, &mut |step, _| step.list_accesses().for_each(|arg| self.add(arg)));
    }

    fn add(&mut self, arg: Arg) {
        let (count, is_written) = self.0.entry(arg.buffer).or_default();
        *count += 1;
        *is_written |= arg.written;
    }
}
