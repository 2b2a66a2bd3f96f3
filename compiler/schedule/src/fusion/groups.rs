//! Sibling fusion: roots that have the same iteration space and read or produce a common value share one loop nest.

use ferro_ir::{Dims, Func, OpKind, Value};
use index_vec::{IndexSlice, IndexVec, define_index_type};
use rustc_hash::FxHashMap;

use super::roots::{MAX_KERNEL_OPS, Read, Root};
use super::{FusionKind, OpId, find_defining_op, find_storage, get_mapped_value, get_ops};

/// The most arrays that one kernel reads and writes. Hardware prefetchers track about this many streams.
const MAX_MEMORY_STREAMS: usize = 32;

define_index_type! {
    /// The index of a group in execution order.
    struct GroupId = u32;
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct IterationSpace<'a> {
    /// Without unit axes, unless this is a reduction.
    shape: Dims,
    reduction_axes: Option<&'a [usize]>,
}

struct Group<'a> {
    roots: Vec<OpId>,
    space: Option<IterationSpace<'a>>,
    op_count: usize,
    stream_count: usize,
}

/// The groups in execution order, and for each value whether it is read outside the group that computes it.
///
/// A root only ever moves earlier, and an update only if nothing else reads its array, so reads stay ahead of updates.
/// No root moves across a barrier.
pub(super) fn group_roots(
    func: &Func,
    kinds: &IndexSlice<OpId, [FusionKind]>,
    roots: &IndexSlice<OpId, [Option<Root>]>,
    fuses_siblings: bool,
) -> (Vec<Vec<OpId>>, Vec<bool>) {
    let mut groups: IndexVec<GroupId, Group<'_>> = IndexVec::new();
    let mut defining_groups: Vec<Option<GroupId>> = vec![None; func.value_count()];
    let mut last_readers: FxHashMap<(Value, IterationSpace<'_>), GroupId> = FxHashMap::default();
    let mut is_live_out = vec![false; func.value_count()];
    func.results().iter().for_each(|&result| is_live_out[find_storage(func, result).index()] = true);
    let use_counts = func.count_uses();
    let mut last_barrier = GroupId::new(0);

    for (op_id, op) in get_ops(func).iter_enumerated() {
        let kind = &kinds[op_id];
        let Some(root) = roots[op_id].as_ref().filter(|_| !matches!(kind, FusionKind::Constant)) else { continue };
        if matches!(kind, FusionKind::Barrier) {
            last_barrier = groups.next_idx();
        }
        let space: Option<IterationSpace<'_>> = match (kind, &op.kind) {
            (FusionKind::Pointwise, OpKind::Concatenate { .. }) => None,
            (FusionKind::Update, _)
                if use_counts[op.operands[0].index()] > 1 || find_storage(func, op.operands[0]) != op.operands[0] =>
            {
                None
            }
            (FusionKind::Reduction, OpKind::Reduce { axes, .. }) => {
                Some(IterationSpace { shape: func.ty(op.operands[0]).shape.clone(), reduction_axes: Some(axes) })
            }
            _ => get_mapped_value(op, kind).map(|mapped| IterationSpace {
                shape: func.ty(mapped).shape.iter().copied().filter(|&extent| extent > 1).collect(),
                reduction_axes: None,
            }),
        };
        let mut inputs: Vec<Value> = root
            .reads
            .iter()
            .filter(|read| read.is_identity || func.ty(read.value).elements() > 1)
            .map(|read| read.value)
            .collect();
        inputs.sort_unstable_by_key(|value| value.index());
        inputs.dedup();

        let existing_group = space.as_ref().filter(|_| fuses_siblings).and_then(|space| {
            // The root may join the group of a pointwise producer that it reads at its own index, and must follow the
            // groups of all other producers.
            let get_earliest_group = |&Read { value, is_identity }: &Read| {
                let group = defining_groups[value.index()]?;
                let is_pointwise =
                    find_defining_op(func, value).is_some_and(|def| matches!(kinds[def], FusionKind::Pointwise));
                Some(group + usize::from(!is_identity || !is_pointwise || space.reduction_axes.is_some()))
            };
            let earliest = root.reads.iter().filter_map(get_earliest_group).fold(last_barrier, GroupId::max);
            let is_within_limits = |group: &Group<'_>| {
                group.op_count + root.op_count <= MAX_KERNEL_OPS
                    && group.stream_count + inputs.len() + op.results.len() <= MAX_MEMORY_STREAMS
            };
            let related = inputs.iter().flat_map(|&value| {
                [defining_groups[value.index()], last_readers.get(&(value, space.clone())).copied()]
            });
            let allowed =
                related.flatten().filter(|&group| group >= earliest && groups[group].space.as_ref() == Some(space));
            allowed.filter(|&group| is_within_limits(&groups[group])).max()
        });
        let group = existing_group.unwrap_or_else(|| {
            groups.push(Group { roots: Vec::new(), space: space.clone(), op_count: 0, stream_count: 0 })
        });
        groups[group].roots.push(op_id);
        groups[group].op_count += root.op_count;
        groups[group].stream_count += op.results.len();
        for &value in &inputs {
            let is_new_input =
                space.clone().is_some_and(|space| last_readers.insert((value, space), group) != Some(group));
            groups[group].stream_count += usize::from(is_new_input && defining_groups[value.index()] != Some(group));
        }
        op.results.iter().for_each(|result| defining_groups[result.index()] = Some(group));
        for Read { value, .. } in &root.reads {
            is_live_out[value.index()] |= defining_groups[value.index()] != Some(group);
        }
    }
    (groups.into_iter().map(|group| group.roots).collect(), is_live_out)
}
