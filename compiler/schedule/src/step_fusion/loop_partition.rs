//! Finds the counted loops whose rows are independent over all iterations, such as a `scan` under `vmap`.
//!
//! Each partition of the rows can then run the whole loop without synchronising. What belongs to no row, such as the
//! counter, is *replicated*: each partition computes it in memory of its own.

use num_integer::gcd;
use rustc_hash::{FxHashMap, FxHashSet};

use super::RowPartitioning;
use crate::{Action, Buffer, BufferKind, Buffers, Step, visit_steps};

pub struct LoopPartition {
    pub partition_count: usize,
    /// The written buffers of which each partition has a whole copy, in ascending order.
    pub replicated: Vec<Buffer>,
    /// The other written buffers, each with the size of a slice if it is partitioned within each slice.
    pub partitioned: FxHashMap<Buffer, Option<usize>>,
}

impl LoopPartition {
    /// The largest buffer that is replicated: a counter, a random key or a few coefficients.
    pub const MAX_REPLICATED_BYTES: usize = 256;

    /// `get_rows` returns the rows of a step if the target can run a range of them. `can_replicate` returns whether
    /// every partition may run the whole work. The error says why `step` cannot be partitioned.
    pub fn analyze<'a, W>(
        step: &'a Step<W>,
        buffers: &Buffers,
        get_rows: impl Fn(&'a Step<W>, &'a W) -> Option<RowPartitioning>,
        can_replicate: impl Fn(&W) -> bool,
    ) -> Result<Self, &'static str> {
        Self::analyze_steps(std::slice::from_ref(step), buffers, get_rows, can_replicate, |_| false)
    }

    /// As [`Self::analyze`], for consecutive `steps`. Their loops may also have a condition whose last step is a *vote*:
    /// it reads a boolean for each row and writes the flag, and a partition may leave the loop once its own are false.
    pub fn analyze_steps<'a, W>(
        steps: &'a [Step<W>],
        buffers: &Buffers,
        get_rows: impl Fn(&'a Step<W>, &'a W) -> Option<RowPartitioning>,
        can_replicate: impl Fn(&W) -> bool,
        is_vote: impl Fn(&W) -> bool,
    ) -> Result<Self, &'static str> {
        // The work in the loop, and the pairs of buffers that are copied or swapped whole.
        let (mut works, mut pairs, mut written) = (Vec::new(), Vec::new(), FxHashSet::default());
        // Partitions run different numbers of iterations, so the carries and the booleans of a vote cannot be replicated.
        let (mut is_static, mut divergent) = (true, Vec::new());
        visit_steps(steps, &mut |step, _| {
            let args = match &step.action {
                Action::Run(work) => {
                    works.push((step, work));
                    &step.args[..]
                }
                Action::Copy => {
                    pairs.push([step.args[0].buffer, step.args[1].buffer]);
                    &step.args[..]
                }
                Action::While { bound, swaps, .. } => {
                    if let Some(condition) = bound.condition() {
                        let vote = condition.steps.last().filter(|last| last.work().is_some_and(&is_vote));
                        is_static &= vote.is_some();
                        divergent.extend(vote.map(|vote| vote.args[0].buffer));
                        divergent.extend(step.args.iter().filter(|arg| arg.written).map(|arg| arg.buffer));
                    }
                    pairs.extend(swaps.iter().map(|&(a, b)| [a, b]));
                    written.extend(swaps.iter().flat_map(|&(a, b)| [a, b]));
                    &[]
                }
                Action::Case(_) | Action::Concurrent(_) => {
                    is_static = false;
                    &[]
                }
            };
            let outputs = args.iter().filter(|arg| arg.written && *buffers.kind(arg.buffer) != BufferKind::View);
            written.extend(outputs.map(|arg| arg.buffer));
        });
        if !is_static || divergent.iter().any(|buffer| !written.contains(buffer)) {
            return Err("its control flow depends on the data");
        }

        // The greatest set of small buffers that are computed only from each other and from loop invariants.
        let mut replicated = written.clone();
        replicated
            .retain(|&buffer| buffers.bytes(buffer) <= Self::MAX_REPLICATED_BYTES && !divergent.contains(&buffer));
        let mut previous_count = usize::MAX;
        while std::mem::replace(&mut previous_count, replicated.len()) != replicated.len() {
            for &(step, work) in works.iter().filter(|(_, work)| !is_vote(work)) {
                let is_partitioned = |buffer| written.contains(&buffer) && !replicated.contains(&buffer);
                if !can_replicate(work) || step.args.iter().any(|arg| is_partitioned(arg.buffer)) {
                    step.args.iter().filter(|arg| arg.written).for_each(|arg| _ = replicated.remove(&arg.buffer));
                }
            }
            for pair in &pairs {
                if pair.iter().any(|buffer| written.contains(buffer) && !replicated.contains(buffer)) {
                    pair.iter().for_each(|buffer| _ = replicated.remove(buffer));
                }
            }
        }

        let is_partitioned = |buffer: Buffer| written.contains(&buffer) && !replicated.contains(&buffer);
        let (mut partition_count, mut partitioned) = (0, FxHashMap::default());
        for &buffer in pairs.iter().flatten().filter(|&&buffer| is_partitioned(buffer)) {
            partitioned.insert(buffer, None);
            partition_count = gcd(partition_count, buffers.bytes(buffer));
        }
        for &(step, work) in &works {
            if !step.args.iter().any(|arg| is_partitioned(arg.buffer)) {
                if can_replicate(work) {
                    continue;
                }
                return Err("it has a step that can be neither partitioned nor replicated");
            }
            let rows = get_rows(step, work).ok_or("a step that uses its state has no independent rows")?;
            for (arg, partitioning) in step.args.iter().zip(rows.args).filter(|(arg, _)| is_partitioned(arg.buffer)) {
                if *partitioned.entry(arg.buffer).or_insert(partitioning.slice_bytes) != partitioning.slice_bytes {
                    return Err("two steps partition one array in different ways");
                }
                partition_count = gcd(partition_count, gcd(rows.count, partitioning.count));
            }
        }
        if partition_count < 2 {
            return Err("its rows depend on each other");
        }
        let mut replicated = Vec::from_iter(replicated);
        replicated.sort_unstable();
        Ok(Self { partition_count, replicated, partitioned })
    }

    /// Whether each partition runs a range of the rows of `step`, rather than all of them.
    pub fn is_partitioned<W>(&self, step: &Step<W>) -> bool {
        step.args.iter().any(|arg| arg.written && self.partitioned.contains_key(&arg.buffer))
    }
}
