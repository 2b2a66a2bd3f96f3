//! Buffer assignment: coalesces the buffers of a block for in-place updates and results, and inserts a copy where live
//! ranges interfere.

use ferro_ir::Location;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Action, Arg, Buffer, BufferKind, Buffers, Step};

/// A loop-carried value of at most this size, a few cache lines, is copied rather than double-buffered, so that its
/// address is constant.
const MAX_COPIED_CARRY_BYTES: usize = 512;

/// The constraints on the results of a block.
pub(crate) struct BlockExit<'a> {
    pub results: &'a [Buffer],
    /// The buffer that must hold each result at the exit. The block may overwrite these, which may also be its
    /// parameters.
    pub destinations: &'a [Buffer],
    /// The first buffer that was created for the block. All greater buffers are local to it too.
    pub first_local: Buffer,
    /// Whether a result may reach its destination by an address swap instead of a copy, as in a loop body.
    pub may_swap: bool,
    pub may_update_in_place: bool,
}

/// The live range of a set of coalesced buffers. Steps count from 1.
#[derive(Clone, Copy, Default)]
struct UseInterval {
    first_write: usize,
    last_use: usize,
}

struct BufferAssignment<'a, W> {
    buffers: &'a mut Buffers,
    intervals: FxHashMap<Buffer, UseInterval>,
    destinations: FxHashSet<Buffer>,
    first_local: Buffer,
    steps: Vec<Step<W>>,
    /// For each original step, its index in `steps`.
    step_indices: Vec<usize>,
}

/// Returns the steps, and the pairs of buffers to swap after them.
pub(crate) fn assign_buffers<W>(
    steps: Vec<Step<W>>,
    exit: BlockExit<'_>,
    buffers: &mut Buffers,
) -> (Vec<Step<W>>, Vec<(Buffer, Buffer)>) {
    let mut intervals: FxHashMap<Buffer, UseInterval> = FxHashMap::default();
    for (time, step) in (1..).zip(&steps) {
        for arg in step.args.iter().copied().chain(step.in_place.iter().map(|pair| Arg::read(pair.0))) {
            let interval = intervals.entry(arg.buffer).or_default();
            interval.last_use = time;
            if arg.written && interval.first_write == 0 {
                interval.first_write = time;
            }
        }
    }
    exit.results.iter().for_each(|&result| intervals.entry(result).or_default().last_use = usize::MAX);
    let destinations = exit.destinations.iter().copied().collect();
    let mut assignment = BufferAssignment {
        buffers,
        intervals,
        destinations,
        first_local: exit.first_local,
        steps: Vec::new(),
        step_indices: vec![0],
    };
    (1..).zip(steps).for_each(|(time, step)| assignment.update_in_place(time, step, exit.may_update_in_place));
    for (&result, &destination) in exit.results.iter().zip(exit.destinations) {
        assignment.compute_in_destination(result, destination);
    }
    let swaps = assignment.move_results(&exit);
    (assignment.steps, swaps)
}

/// Replaces each buffer in `steps` by the representative of its coalesced set.
pub(crate) fn resolve_aliases<W>(steps: &mut [Step<W>], buffers: &mut Buffers) {
    for step in steps {
        step.args.iter_mut().for_each(|arg| arg.buffer = buffers.find(arg.buffer));
        if let Action::While { bound, swaps, .. } = &mut step.action {
            let flag = bound.condition_mut().map(|condition| &mut condition.flag);
            let control_buffers = swaps.iter_mut().flat_map(|(a, b)| [a, b]).chain(flag);
            control_buffers.for_each(|buffer| *buffer = buffers.find(*buffer));
        }
        step.blocks_mut().into_iter().for_each(|block| resolve_aliases(block, buffers));
    }
}

impl<W> BufferAssignment<'_, W> {
    fn is_local(&self, buffer: Buffer) -> bool {
        buffer >= self.first_local && *self.buffers.kind(buffer) == BufferKind::Temporary
    }

    fn is_writable(&self, buffer: Buffer) -> bool {
        self.is_local(buffer) || self.destinations.contains(&buffer)
    }

    fn get_interval(&self, buffer: Buffer) -> UseInterval {
        self.intervals.get(&buffer).copied().unwrap_or_default()
    }

    fn push_copy(&mut self, from: Buffer, to: Buffer, location: Location) {
        if self.buffers.bytes(to) > 0 {
            self.steps.push(Step::new(Action::Copy, vec![Arg::read(from), Arg::write(to)], location));
        }
    }

    /// Coalesces each `in_place` input of `step` with its output if this is the input's last use, and otherwise copies
    /// it.
    fn update_in_place(&mut self, time: usize, mut step: Step<W>, is_enabled: bool) {
        let pairs = std::mem::take(&mut step.in_place);
        let read = step.args.iter().filter(|_| !pairs.is_empty());
        let mut in_use: FxHashSet<Buffer> = read.map(|arg| self.buffers.find(arg.buffer)).collect();
        for (input, output) in pairs {
            let input = self.buffers.find(input);
            let interval = self.get_interval(input);
            if is_enabled && self.is_writable(input) && interval.last_use == time && in_use.insert(input) {
                self.intervals.insert(input, UseInterval { last_use: self.get_interval(output).last_use, ..interval });
                self.buffers.unite(output, input);
            } else {
                self.push_copy(input, output, step.location.clone());
            }
        }
        self.step_indices.push(self.steps.len());
        self.steps.push(step);
    }

    /// Coalesces `result` with `destination`, if the old value of `destination` is dead when `result` is written.
    fn compute_in_destination(&mut self, result: Buffer, destination: Buffer) {
        let result = self.buffers.find(result);
        if !self.is_local(result) {
            return;
        }
        let (written, last_use) = (self.get_interval(result).first_write, self.get_interval(destination).last_use);
        let reuses = |assignment: &mut Self| {
            let pairs = &assignment.steps[assignment.step_indices[written]].may_reuse;
            pairs.iter().any(|&(from, to)| {
                (assignment.buffers.find(from), assignment.buffers.find(to)) == (destination, result)
            })
        };
        if last_use < written || last_use == written && reuses(self) {
            self.buffers.unite(result, destination);
        }
    }

    /// Sequentialises the parallel copy of the remaining results to their destinations. Returns the swaps.
    fn move_results(&mut self, exit: &BlockExit<'_>) -> Vec<(Buffer, Buffer)> {
        let moves = exit.results.iter().zip(exit.destinations).map(|(&from, &to)| (self.buffers.find(from), to));
        let (coalesced, moves): (Vec<_>, Vec<_>) = moves.partition(|(from, to)| from == to);
        let sources: FxHashSet<Buffer> = moves.iter().map(|pair| pair.0).collect();
        let mut claimed: FxHashSet<Buffer> = coalesced.iter().map(|pair| pair.0).collect();
        let (mut copies, mut swapped) = (Vec::new(), Vec::new());
        for (mut from, to) in moves {
            let bytes = self.buffers.bytes(to);
            let swaps = exit.may_swap && bytes > MAX_COPIED_CARRY_BYTES;
            if swaps && self.is_writable(from) && claimed.insert(from) {
                swapped.push((from, to));
            } else if sources.contains(&to) {
                let temporary = self.buffers.add(bytes, BufferKind::Temporary);
                self.push_copy(std::mem::replace(&mut from, temporary), temporary, Location::default());
                if swaps { swapped.push((from, to)) } else { copies.push((1, from, to)) }
            } else {
                copies.push((0, from, to));
            }
        }
        copies.sort_by_key(|copy| copy.0);
        copies.into_iter().for_each(|(_, from, to)| self.push_copy(from, to, Location::default()));

        let mut swaps = Vec::new();
        while let Some((from, to)) = swapped.pop() {
            if from != to {
                swaps.push((from, to));
                swapped.iter_mut().filter(|later| later.0 == to).for_each(|later| later.0 = from);
            }
        }
        swaps
    }
}
