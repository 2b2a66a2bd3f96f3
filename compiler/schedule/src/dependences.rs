//! The dependences between the steps of each block. Steps with no path of dependences between them may run
//! concurrently.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{Action, Arena, Buffer, Buffers, Schedule, Step, StepId, visit_steps};

/// Sets the `predecessors` of every step: its read-after-write, write-after-read and write-after-write dependences,
/// those that the reuse of `arena` memory adds included. Steps for which `has_effects` holds keep their order.
pub fn add_dependences<W>(schedule: &mut Schedule<W>, arena: &Arena, has_effects: fn(&W) -> bool) {
    AddressSpace { buffers: &schedule.buffers, arena, has_effects }.analyze_block(&mut schedule.steps);
}

/// A model address space for dependence analysis: the arena, then one address that every step with effects writes, then
/// one address for each buffer outside the arena.
struct AddressSpace<'a, W> {
    buffers: &'a Buffers,
    arena: &'a Arena,
    has_effects: fn(&W) -> bool,
}

impl<W> AddressSpace<'_, W> {
    fn analyze_block(&self, steps: &mut [Step<W>]) {
        let mut history = AccessHistory(BTreeMap::from([(0, Segment::default())]));
        for (index, step) in steps.iter_mut().enumerate() {
            let (id, mut predecessors) = (StepId(index as u32), Vec::new());
            visit_steps(std::slice::from_ref(step), &mut |nested, _| {
                for arg in nested.list_accesses() {
                    history.record(self.get_range(arg.buffer), arg.written, id, &mut predecessors);
                }
                if matches!(&nested.action, Action::Run(work) if (self.has_effects)(work)) {
                    history.record(self.arena.bytes..self.arena.bytes + 1, true, id, &mut predecessors);
                }
            });
            predecessors.retain(|&predecessor| predecessor != id);
            predecessors.sort_unstable();
            predecessors.dedup();
            step.predecessors = predecessors;
            step.blocks_mut().into_iter().for_each(|block| self.analyze_block(block));
        }
    }

    fn get_range(&self, buffer: Buffer) -> Range<usize> {
        match self.arena.offsets[buffer.index()] {
            Some(offset) => offset..offset + self.buffers.bytes(buffer),
            None => self.arena.bytes + 1 + buffer.index()..self.arena.bytes + 2 + buffer.index(),
        }
    }
}

/// Segments by their start address. Each ends where the next starts.
struct AccessHistory(BTreeMap<usize, Segment>);

#[derive(Clone, Default)]
struct Segment {
    last_writer: Option<StepId>,
    /// The readers since the last write.
    readers: Vec<StepId>,
}

impl AccessHistory {
    fn record(&mut self, range: Range<usize>, is_write: bool, step: StepId, predecessors: &mut Vec<StepId>) {
        if range.is_empty() {
            return;
        }
        for address in [range.start, range.end] {
            let (&start, segment) = self.0.range(..=address).next_back().expect("a segment starts at 0");
            if start != address {
                self.0.insert(address, segment.clone());
            }
        }
        if is_write {
            for (_, segment) in self.0.extract_if(range.clone(), |_, _| true) {
                predecessors.extend(segment.last_writer.into_iter().chain(segment.readers));
            }
            self.0.insert(range.start, Segment { last_writer: Some(step), readers: Vec::new() });
        } else {
            for (_, segment) in self.0.range_mut(range) {
                predecessors.extend(segment.last_writer);
                segment.readers.extend((segment.readers.last() != Some(&step)).then_some(step));
            }
        }
    }
}
