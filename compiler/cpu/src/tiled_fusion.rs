//! Tiled fusion: consecutive steps run one tile of rows at a time, so that the arrays between them stay in cache.
//!
//! Softmax, normalisation, a matmul with its bias and activation, and attention are all fused this way. Each step keeps
//! its own code. [`RowGroup`] proves that the steps have common partitions, and a tile is a range of those.

use std::collections::VecDeque;

use ferro_schedule::step_fusion::{BufferUses, Partitioning, RowGroup, RowPartitioning};
use ferro_schedule::{Action, Arg, Buffer, Buffers, LiveRange, Step, pack_live_ranges};
use ferro_target::CpuInfo;
use num_integer::gcd;
use rustc_hash::FxHashMap;

use crate::Work;
use crate::plan::count_partitioned_bytes;

/// The minimum partitioned bytes of the first step of a group. Smaller arrays stay in cache without tiling.
const MIN_GROUP_BYTES: usize = 64 << 10;
/// The target for the live bytes of a tile: a few times the L1 cache, and a small part of any L2 cache.
const TARGET_TILE_BYTES: usize = 96 << 10;
/// With fewer partitions, a tile is not much smaller than the whole.
const MIN_PARTITION_COUNT: usize = 4;
/// With this many partitions, tiles that overflow the L2 cache still save memory and occupy many threads.
const MIN_UNCACHED_PARTITION_COUNT: usize = 64;
/// The rows over which a matmul amortises reading its second operand again.
const MIN_MATMUL_TILE_ROWS: usize = 48;
const MAX_STEP_COUNT: usize = 24;
/// How many steps may be postponed in the search for further steps of a group.
const MAX_POSTPONED_STEPS: usize = 8;

pub struct TiledFusion {
    pub steps: Vec<TiledStep>,
    pub partition_count: usize,
    /// The most partitions in a tile. The runtime may choose fewer, to give each thread the same number of tiles.
    pub max_tile_size: usize,
    /// Tiles of a multiple of this many partitions run most efficiently.
    pub tile_size_multiple: usize,
    /// The memory that each thread needs for the arrays that exist only one tile at a time.
    pub scratch_bytes: usize,
    pub(crate) arg_partitionings: Vec<Partitioning>,
}

pub struct TiledStep {
    pub work: Work,
    pub rows_per_partition: usize,
    pub args: Vec<TileArg>,
}

pub enum TileArg {
    /// An argument of the fusion, and an offset in bytes.
    Outer { index: usize, offset: usize },
    /// An array whose current tile starts at `offset` in the thread's scratch.
    Scratch { offset: usize, partition_bytes: usize },
}

/// Replaces groups of steps by tiled fusions. A step moves only where no dependence, effect or in-place update forbids
/// it.
pub(crate) fn fuse_tiles(
    steps: Vec<Step<Work>>,
    live_out: &[Buffer],
    buffers: &Buffers,
    cpu: &CpuInfo,
) -> Vec<Step<Work>> {
    let uses = BufferUses::in_steps(&steps, live_out);
    let mut scheduled = Vec::with_capacity(steps.len());
    let mut pending: VecDeque<Step<Work>> = steps.into();
    while !pending.is_empty() {
        let mut group = TiledGroup::new(cpu);
        let mut postponed: Vec<Step<Work>> = Vec::new();
        while postponed.len() < MAX_POSTPONED_STEPS
            && let Some(step) = pending.pop_front()
        {
            let is_pure = step.in_place.is_empty()
                && matches!(step.work(), Some(Work::Kernel(_) | Work::Library(_) | Work::View(_)));
            let references = |buffer: Buffer| step.args.iter().any(|arg| arg.buffer == buffer);
            let is_movable = is_pure
                && !postponed.iter().flat_map(|step| &step.args).any(|arg| arg.written && references(arg.buffer));
            let candidate = TilingCandidate::new(&step, buffers).filter(|_| is_movable);
            let can_start_group = candidate
                .as_ref()
                .is_some_and(|candidate| TiledGroup::new(cpu).check_candidate(&step, candidate).is_ok());
            let is_consumer = group.rows.is_producer_of(&step.args);
            let verdict = candidate.ok_or("it has no independent rows, or cannot move");
            match verdict.and_then(|candidate| group.check_candidate(&step, &candidate).map(|()| candidate)) {
                Ok(candidate) => group.push(step, candidate),
                Err(_) if group.steps.is_empty() || is_movable && !is_consumer && !can_start_group => {
                    scheduled.push(step)
                }
                Err(reason) => {
                    if is_consumer {
                        log::debug!("{}: not tiled with its producer: {reason}", step.location);
                    }
                    postponed.push(step);
                    if !is_pure {
                        break;
                    }
                }
            }
        }
        scheduled.extend(group.finish(&uses, buffers));
        postponed.into_iter().rev().for_each(|step| pending.push_front(step));
    }
    scheduled
}

/// What a group needs to know about a step.
struct TilingCandidate {
    rows: RowPartitioning,
    partitioned_bytes: usize,
    /// The bytes that every tile reads again.
    reread_bytes: usize,
    preferred_block: usize,
}

impl TilingCandidate {
    fn new(step: &Step<Work>, buffers: &Buffers) -> Option<Self> {
        let work = step.work()?;
        let rows = work.analyze_rows(step, buffers)?;
        let (reread_bytes, preferred_block) =
            if let Work::Library(call) = work { (call.reread_bytes, call.preferred_row_multiple) } else { (0, 1) };
        Some(Self {
            partitioned_bytes: count_partitioned_bytes(step, &rows, buffers),
            rows,
            reread_bytes,
            preferred_block,
        })
    }
}

struct TiledGroup<'a> {
    cpu: &'a CpuInfo,
    steps: Vec<(Step<Work>, TilingCandidate)>,
    rows: RowGroup,
    reread_bytes: usize,
    /// The greatest `partitioned_bytes` of a step.
    max_step_bytes: usize,
}

impl<'a> TiledGroup<'a> {
    fn new(cpu: &'a CpuInfo) -> Self {
        Self { cpu, steps: Vec::new(), rows: RowGroup::default(), reread_bytes: 0, max_step_bytes: 0 }
    }

    /// The limit on the live bytes of a tile, and on the bytes that all tiles read again: 5/8 of the L2 cache. A cache
    /// of under 1 MiB counts as 1 MiB, since a tile that spills to the L3 cache is still faster than no tiling.
    fn compute_cache_budget(&self) -> usize {
        self.cpu.l2_bytes.max(1 << 20) / 8 * 5
    }

    /// Whether `step` belongs in the group, and if not, why.
    fn check_candidate(&self, step: &Step<Work>, candidate: &TilingCandidate) -> Result<(), &'static str> {
        let partition_count = self.rows.count_partitions_with(&step.args, &candidate.rows);
        let shares_partitioned_input = |(arg, partitioning): (&Arg, &Partitioning)| {
            partitioning.count_contiguous() > 1 && self.rows.count_buffer_partitions(arg.buffer) > 1
        };
        let is_related = self.rows.is_producer_of(&step.args)
            || step.args.iter().zip(&candidate.rows.args).any(shares_partitioned_input);
        // A step with under a quarter of the largest step's data must not make the tiles coarser than the target.
        let is_minor =
            candidate.partitioned_bytes * 4 < self.max_step_bytes && partition_count != self.rows.partition_count();
        // Storing an array that overflows the L3 cache costs more than a tile or weights that overflow the L2 cache.
        let overflows_cache = self.max_step_bytes >= self.cpu.l3_bytes / 4 * 3;
        let max_reread_bytes = self.compute_cache_budget() * if overflows_cache { 4 } else { 1 };
        let max_partition_bytes = match (is_minor, overflows_cache) {
            (true, _) => TARGET_TILE_BYTES,
            (false, true) => max_reread_bytes.max(self.max_step_bytes / MIN_UNCACHED_PARTITION_COUNT),
            (false, false) => self.compute_cache_budget(),
        };

        if partition_count < MIN_PARTITION_COUNT {
            Err("its rows are not independent of the group's")
        } else if candidate.partitioned_bytes.max(self.max_step_bytes) / partition_count > max_partition_bytes {
            Err("one partition would not fit in the cache")
        } else if self.steps.is_empty() {
            if candidate.partitioned_bytes >= MIN_GROUP_BYTES { Ok(()) } else { Err("its arrays fit in the cache") }
        } else if !is_related {
            Err("it shares no array with the group")
        } else if self.steps.len() >= MAX_STEP_COUNT || self.reread_bytes + candidate.reread_bytes > max_reread_bytes {
            Err("the group's steps or weights would not fit in the cache")
        } else {
            Ok(())
        }
    }

    fn push(&mut self, step: Step<Work>, candidate: TilingCandidate) {
        self.rows.push(&step.args, &candidate.rows);
        self.max_step_bytes = self.max_step_bytes.max(candidate.partitioned_bytes);
        self.reread_bytes += candidate.reread_bytes;
        self.steps.push((step, candidate));
    }

    /// One step for the whole group. `uses` are those of the enclosing block.
    fn finish(mut self, uses: &BufferUses, buffers: &Buffers) -> Option<Step<Work>> {
        if self.steps.len() <= 1 {
            return self.steps.pop().map(|(step, _)| step);
        }
        let partition_count = self.rows.partition_count();
        // The buffers in order of first use, with the live range of one partition of each, and their uses in the group.
        let mut referenced: Vec<Buffer> = Vec::new();
        let mut liveness: FxHashMap<Buffer, (LiveRange, usize)> = FxHashMap::default();
        for (index, arg) in
            self.steps.iter().enumerate().flat_map(|(index, (step, _))| step.args.iter().map(move |arg| (index, arg)))
        {
            let (range, use_count) = liveness.entry(arg.buffer).or_insert_with(|| {
                referenced.push(arg.buffer);
                (LiveRange { bytes: buffers.bytes(arg.buffer) / partition_count, first: index, last: index }, 0)
            });
            (range.last, *use_count) = (index, *use_count + 1);
        }
        let get_range = |buffer: &Buffer| liveness[buffer].0;
        let is_partitioned =
            |buffer: &Buffer| self.rows.count_buffer_partitions(*buffer).is_multiple_of(partition_count);
        let count_live_bytes = |index: usize| {
            let ranges = referenced.iter().filter(|buffer| is_partitioned(buffer)).map(get_range);
            ranges.filter(|range| (range.first..=range.last).contains(&index)).map(|range| range.bytes).sum()
        };
        let (max_tile_size, tile_size_multiple) =
            self.choose_tile_size((0..self.steps.len()).map(count_live_bytes).fold(1, usize::max));

        let (internal, outer): (Vec<Buffer>, Vec<Buffer>) = referenced
            .iter()
            .partition(|&&buffer| self.rows.is_written(buffer) && uses.count(buffer) == liveness[&buffer].1);
        let scale_to_tile = |range: LiveRange| LiveRange { bytes: range.bytes * max_tile_size, ..range };
        let (offsets, scratch_bytes) =
            pack_live_ranges(&Vec::from_iter(internal.iter().map(get_range).map(scale_to_tile)));
        let locate_arg = |arg: &Arg| match internal.iter().position(|&buffer| buffer == arg.buffer) {
            Some(index) => TileArg::Scratch { offset: offsets[index], partition_bytes: get_range(&arg.buffer).bytes },
            None => {
                let index = outer.iter().position(|&buffer| buffer == arg.buffer).expect("it is referenced");
                TileArg::Outer { index, offset: arg.offset }
            }
        };
        // An output may reuse the memory of an input whose tile is dead when the output's tile is written.
        let mut may_reuse = Vec::new();
        for &output in outer.iter().filter(|&&buffer| self.rows.is_written(buffer)) {
            let writer = get_range(&output).first;
            let is_dead = |input: &&Buffer| {
                let last_reader = get_range(input).last;
                !self.rows.is_written(**input)
                    && is_partitioned(input)
                    && (last_reader < writer
                        || last_reader == writer && self.steps[writer].0.may_reuse.contains(&(**input, output)))
            };
            may_reuse.extend(outer.iter().filter(is_dead).map(|&input| (input, output)));
        }

        let args =
            outer.iter().map(|&buffer| Arg { buffer, offset: 0, written: self.rows.is_written(buffer) }).collect();
        let arg_counts = outer.iter().map(|&buffer| gcd(self.rows.count_buffer_partitions(buffer), partition_count));
        let arg_partitionings = arg_counts.map(Partitioning::new).collect();
        let location = self.steps[self.steps.len() - 1].0.location.clone();
        log::debug!("{location}: tiled with {} earlier steps, over {partition_count} partitions", self.steps.len() - 1);
        let steps = self.steps.into_iter().map(|(step, candidate)| {
            let Action::Run(work) = step.action else { unreachable!("only work has rows") };
            let args = step.args.iter().map(locate_arg).collect();
            TiledStep { work, rows_per_partition: candidate.rows.count / partition_count, args }
        });
        let steps = steps.collect();
        let fusion =
            TiledFusion { steps, partition_count, max_tile_size, tile_size_multiple, scratch_bytes, arg_partitionings };
        Some(Step { may_reuse, ..Step::new(Action::Run(Work::TiledFusion(fusion)), args, location) })
    }

    /// The most partitions in a tile and their preferred multiple, if one partition has `live_bytes` at a time.
    fn choose_tile_size(&self, live_bytes: usize) -> (usize, usize) {
        let (mut min_size, mut multiple) = (1, 1);
        for (_, candidate) in self.steps.iter().filter(|(_, candidate)| candidate.reread_bytes > 0) {
            let (rows_per_partition, block) =
                (candidate.rows.count / self.rows.partition_count(), candidate.preferred_block);
            min_size = MIN_MATMUL_TILE_ROWS.min(4 * block).div_ceil(rows_per_partition).max(min_size);
            multiple = (block / gcd(block, rows_per_partition)).max(multiple);
        }
        let size = (TARGET_TILE_BYTES / live_bytes).max(min_size).min(self.compute_cache_budget() / live_bytes);
        (size.clamp(1, self.rows.partition_count()), multiple)
    }
}
