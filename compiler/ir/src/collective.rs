//! Collective ops, which transfer arrays between the devices of one SPMD program.

use crate::{DType, Type};

/// Replica groups: lists of device ids that contain each device exactly once. A device id is `replica * partition_count
/// + partition`.
pub type ReplicaGroups = Vec<Vec<usize>>;

/// A collective has one operand and one result, and every rank of a group must execute it. Per-rank chunks are stacked
/// along a leading axis in rank order, so each chunk is contiguous.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Collective {
    /// The operands of all ranks, stacked.
    AllGather(ReplicaGroups),
    /// Chunk `j` of rank `i` becomes chunk `i` of rank `j`.
    AllToAll(ReplicaGroups),
    /// The sum over all ranks, bitwise identical on each. The only collective whose groups may differ in size.
    AllReduce(ReplicaGroups),
    /// Rank `i` receives chunk `i` of the sum.
    ReduceScatter(ReplicaGroups),
    /// The source device of each device. A device without a source receives zero bits.
    CollectivePermute(Vec<Option<usize>>),
}

impl Collective {
    /// The element types that `AllReduce` and `ReduceScatter` support.
    pub const REDUCIBLE_DTYPES: [DType; 6] = [DType::F32, DType::F64, DType::I32, DType::U32, DType::I64, DType::U64];

    pub fn name(&self) -> &'static str {
        match self {
            Self::AllGather(_) => "all_gather",
            Self::AllToAll(_) => "all_to_all",
            Self::AllReduce(_) => "all_reduce",
            Self::ReduceScatter(_) => "reduce_scatter",
            Self::CollectivePermute(_) => "collective_permute",
        }
    }

    /// Empty for `CollectivePermute`.
    pub fn groups(&self) -> &[Vec<usize>] {
        match self {
            Self::AllGather(groups)
            | Self::AllToAll(groups)
            | Self::AllReduce(groups)
            | Self::ReduceScatter(groups) => groups,
            Self::CollectivePermute(_) => &[],
        }
    }

    /// Checks that the collective lists exactly `device_count` devices.
    pub fn check_devices(&self, device_count: usize) -> Result<(), String> {
        let listed_count = if let Self::CollectivePermute(sources) = self {
            sources.len()
        } else {
            self.groups().iter().map(Vec::len).sum()
        };
        if listed_count == device_count {
            Ok(())
        } else {
            Err(format!("`{}` names {listed_count} of the {device_count} devices", self.name()))
        }
    }

    pub(crate) fn infer(&self, operand: &Type) -> Result<Type, String> {
        let groups = match self {
            Self::CollectivePermute(sources) if sources.iter().flatten().all(|&source| source < sources.len()) => {
                return Ok(operand.clone());
            }
            Self::CollectivePermute(sources) => {
                return Err(format!("a source in {sources:?} is not one of the devices"));
            }
            Self::AllGather(groups)
            | Self::AllToAll(groups)
            | Self::AllReduce(groups)
            | Self::ReduceScatter(groups) => groups,
        };
        let mut device_ids = groups.concat();
        device_ids.sort_unstable();
        if device_ids.is_empty() || !device_ids.iter().copied().eq(0..device_ids.len()) {
            return Err(format!("the groups do not name each device once: {groups:?}"));
        }
        if matches!(self, Self::AllReduce(_) | Self::ReduceScatter(_))
            && !Self::REDUCIBLE_DTYPES.contains(&operand.dtype)
        {
            return Err(format!("{} operands are not accepted", operand.dtype));
        }
        let (size, mut result) = (groups[0].len(), operand.clone());
        match self {
            Self::AllReduce(_) => {}
            _ if groups.iter().any(|group| group.len() != size) => {
                return Err(format!("the groups differ in size: {groups:?}"));
            }
            Self::AllGather(_) => result.shape.insert(0, size),
            _ if operand.shape.first() != Some(&size) => {
                return Err(format!("{operand} does not have a leading axis of the group size {size}"));
            }
            Self::ReduceScatter(_) => _ = result.shape.remove(0),
            _ => {}
        }
        Ok(result)
    }
}
