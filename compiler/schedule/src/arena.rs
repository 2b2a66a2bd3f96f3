//! Assigns each temporary buffer an offset in one allocation. Buffers with disjoint live ranges may overlap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use crate::{Action, Buffer, BufferKind, Condition, Schedule, Step};

/// A cache line, which is also the widest vector.
const ALIGNMENT_BYTES: usize = 64;
const PAGE_BYTES: usize = 4096;
/// The padding after a large buffer, in units of the alignment. It is odd, so successive buffers use different cache
/// sets.
const SKEW_UNITS: usize = 5;
/// The most buffers that are also packed by size, which takes quadratic time.
const MAX_SORTED_BUFFERS: usize = 4096;

/// The layout of the one allocation that holds all temporary buffers of a run.
pub struct Arena {
    /// Indexed by buffer; `None` for a buffer outside the arena.
    pub offsets: Vec<Option<usize>>,
    pub bytes: usize,
}

/// An allocation that is live from step `first` to step `last`, inclusive.
#[derive(Clone, Copy, Debug)]
pub struct LiveRange {
    pub bytes: usize,
    pub first: usize,
    pub last: usize,
}

impl Arena {
    pub fn plan<W>(schedule: &Schedule<W>) -> Self {
        Self::plan_with(schedule, |_| 0, pack_live_ranges)
    }

    /// `reuse_delay` maps a size in bytes to the number of steps before the memory of a dead buffer is reused. Unlike
    /// [`Self::plan`], this also tries placing the largest buffers first, which often leaves fewer gaps.
    pub fn plan_aligned<W>(schedule: &Schedule<W>, alignment: usize, reuse_delay: impl Fn(usize) -> usize) -> Self {
        Self::plan_with(schedule, reuse_delay, |live_ranges| {
            let by_size = (live_ranges.len() <= MAX_SORTED_BUFFERS).then(|| pack_largest_first(live_ranges, alignment));
            let by_time = pack_aligned(live_ranges, alignment);
            by_size.filter(|by_size| by_size.1 < by_time.1).unwrap_or(by_time)
        })
    }

    fn plan_with<W>(
        schedule: &Schedule<W>,
        reuse_delay: impl Fn(usize) -> usize,
        pack: impl FnOnce(&[LiveRange]) -> (Vec<usize>, usize),
    ) -> Self {
        let buffers = &schedule.buffers;
        let mut liveness =
            LivenessAnalysis { spans: vec![None; buffers.all().len()], time: 0, used_buffers: Vec::new() };
        liveness.visit_steps(&schedule.steps);
        let temporaries =
            buffers.all().filter(|&buffer| *buffers.kind(buffer) == BufferKind::Temporary).filter_map(|buffer| {
                let (first, last) = liveness.spans[buffer.index()]?;
                let bytes = buffers.bytes(buffer);
                Some((buffer, LiveRange { bytes, first, last: last + reuse_delay(bytes) }))
            });
        let (temporaries, live_ranges): (Vec<Buffer>, Vec<LiveRange>) = temporaries.unzip();
        let (packed, bytes) = pack(&live_ranges);
        let mut offsets = vec![None; buffers.all().len()];
        temporaries.iter().zip(packed).for_each(|(buffer, offset)| offsets[buffer.index()] = Some(offset));
        Self { offsets, bytes }
    }
}

/// An aligned offset for each of `live_ranges`, and the total size in bytes.
pub fn pack_live_ranges(live_ranges: &[LiveRange]) -> (Vec<usize>, usize) {
    pack_aligned(live_ranges, ALIGNMENT_BYTES)
}

fn pack_aligned(live_ranges: &[LiveRange], alignment: usize) -> (Vec<usize>, usize) {
    let mut order: Vec<usize> = (0..live_ranges.len()).collect();
    order.sort_by_key(|&index| (live_ranges[index].first, Reverse(live_ranges[index].bytes)));
    let mut offsets = vec![0; live_ranges.len()];
    let mut live: BinaryHeap<Reverse<(usize, usize, usize)>> = BinaryHeap::new();
    let mut allocator = OffsetAllocator::default();
    for index in order {
        let LiveRange { bytes, first, last } = live_ranges[index];
        while let Some(&Reverse((_, offset, size))) = live.peek().filter(|oldest| oldest.0.0 < first) {
            allocator.free(offset, size);
            live.pop();
        }
        // Arrays whose offsets differ by a multiple of the page size map to the same cache sets.
        let size =
            bytes.max(1).next_multiple_of(alignment) + if bytes >= PAGE_BYTES { SKEW_UNITS * alignment } else { 0 };
        offsets[index] = allocator.allocate(size);
        live.push(Reverse((last, offsets[index], size)));
    }
    (offsets, allocator.end)
}

/// Gives each of `live_ranges`, the largest first, the lowest offset that is free throughout it.
fn pack_largest_first(live_ranges: &[LiveRange], alignment: usize) -> (Vec<usize>, usize) {
    let mut order: Vec<usize> = (0..live_ranges.len()).collect();
    order.sort_by_key(|&index| Reverse(live_ranges[index].bytes));
    let mut offsets = vec![0; live_ranges.len()];
    // The start, the end and the live range of each allocation, sorted by start.
    let mut placed: Vec<(usize, usize, LiveRange)> = Vec::new();
    for index in order {
        let range = live_ranges[index];
        let (size, mut offset) = (range.bytes.max(1).next_multiple_of(alignment), 0_usize);
        for &(start, end, _) in
            placed.iter().filter(|(_, _, other)| other.first <= range.last && range.first <= other.last)
        {
            if start >= offset.saturating_add(size) {
                break;
            }
            offset = offset.max(end);
        }
        placed.insert(placed.partition_point(|other| other.0 < offset), (offset, offset.saturating_add(size), range));
        offsets[index] = offset;
    }
    (offsets, placed.iter().map(|allocation| allocation.1).max().unwrap_or(0))
}

/// A best-fit allocator of offsets.
#[derive(Default)]
struct OffsetAllocator {
    /// The size of the gap at each offset.
    gaps: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
    end: usize,
}

impl OffsetAllocator {
    fn allocate(&mut self, size: usize) -> usize {
        let at_end =
            || self.gaps.last_key_value().filter(|(offset, gap)| *offset + *gap == self.end).map(|(offset, _)| *offset);
        let offset = self.by_size.range((size, 0)..).next().map(|gap| gap.1).or_else(at_end).unwrap_or(self.end);
        let gap = self.remove_gap(offset);
        if gap > size {
            self.free(offset + size, gap - size);
        }
        self.end = self.end.max(offset.saturating_add(size));
        offset
    }

    fn free(&mut self, mut offset: usize, mut size: usize) {
        size += self.remove_gap(offset.saturating_add(size));
        if let Some((&before, _)) = self.gaps.range(..offset).next_back().filter(|(start, gap)| *start + *gap == offset)
        {
            size += self.remove_gap(before);
            offset = before;
        }
        self.gaps.insert(offset, size);
        self.by_size.insert((size, offset));
    }

    /// Removes the gap at `offset`, if there is one, and returns its size.
    fn remove_gap(&mut self, offset: usize) -> usize {
        let size = self.gaps.remove(&offset).unwrap_or(0);
        self.by_size.remove(&(size, offset));
        size
    }
}

/// Finds when each buffer is first and last used.
struct LivenessAnalysis {
    spans: Vec<Option<(usize, usize)>>,
    time: usize,
    used_buffers: Vec<Buffer>,
}

impl LivenessAnalysis {
    fn record_use(&mut self, buffer: Buffer) {
        self.spans[buffer.index()].get_or_insert((self.time, 0)).1 = self.time;
        self.used_buffers.push(buffer);
    }

    fn visit_steps<W>(&mut self, steps: &[Step<W>]) {
        for step in steps {
            self.time += 1;
            step.args.iter().for_each(|arg| self.record_use(arg.buffer));
            match &step.action {
                Action::Run(_) | Action::Copy => {}
                Action::Case(branches) => branches.iter().for_each(|branch| self.visit_steps(branch)),
                Action::Concurrent(branches) => {
                    let (start, first_use) = (self.time, self.used_buffers.len());
                    branches.iter().for_each(|branch| self.visit_steps(branch));
                    // Any step of one branch may overlap any step of another.
                    for buffer in &self.used_buffers[first_use..] {
                        let span = &mut self.spans[buffer.index()];
                        *span = span.map(|(first, _)| (first.min(start), self.time));
                    }
                }
                Action::While { bound, body, swaps } => {
                    let (start, first_use) = (self.time, self.used_buffers.len() - step.args.len());
                    swaps.iter().flat_map(|&(a, b)| [a, b]).for_each(|buffer| self.record_use(buffer));
                    if let Some(Condition { steps, flag }) = bound.condition() {
                        self.visit_steps(steps);
                        self.record_use(*flag);
                    }
                    self.visit_steps(body);
                    // A buffer that is live on entry to the loop is live throughout it.
                    for buffer in &self.used_buffers[first_use..] {
                        if let Some(span) = self.spans[buffer.index()].as_mut().filter(|span| span.0 <= start) {
                            span.1 = self.time;
                        }
                    }
                }
            }
        }
    }
}
