//! Assigns the commands of a graph to streams, so that commands with no data dependence can run concurrently.

use std::ops::Range;

use smallvec::SmallVec;

use crate::device::Address;

/// The maximum number of streams in one graph capture.
pub const MAX_STREAMS: usize = 8;

/// An address range that a command accesses, and whether it writes it.
pub type MemoryAccess = (Range<Address>, bool);

/// A command's stream, and the indices of the commands on other streams that it must wait for.
#[derive(Debug, PartialEq, Eq)]
pub struct StreamAssignment {
    pub stream: usize,
    pub waits_for: SmallVec<[usize; 2]>,
}

/// For each stream, the timestamp of a command on it: the command's index plus 1, or 0 for none.
type VectorClock = [usize; MAX_STREAMS];

/// `stream_count` is at most [`MAX_STREAMS`].
pub fn assign_streams(commands: &[Vec<MemoryAccess>], stream_count: usize) -> Vec<StreamAssignment> {
    let mut boundaries = Vec::from_iter(commands.iter().flatten().flat_map(|(range, _)| [range.start, range.end]));
    boundaries.sort_unstable();
    boundaries.dedup();
    let find_interval = |address| boundaries.partition_point(|&boundary| boundary < address);
    // For each address interval: the clocks of its last writes, and of its last accesses of any kind.
    let mut intervals = vec![[VectorClock::default(); 2]; boundaries.len()];
    // For each timestamp, the commands that have finished when that command has.
    let mut clocks = vec![VectorClock::default()];
    let (mut last_timestamps, mut assignments) = (VectorClock::default(), Vec::new());
    for accesses in commands {
        let accesses = accesses
            .iter()
            .map(|(range, writes)| (find_interval(range.start)..find_interval(range.end), usize::from(*writes)));
        let conflicts =
            accesses.clone().flat_map(|(range, writes)| intervals[range].iter().map(move |interval| interval[writes]));
        let mut dependences = conflicts.fold(VectorClock::default(), merge_clocks);
        let implied =
            dependences.into_iter().map(|timestamp| clocks[timestamp]).fold(VectorClock::default(), merge_clocks);
        // Prefers a stream that adds no false dependence, and otherwise the least recently used one.
        let dependent_stream = (0..stream_count)
            .filter(|&stream| implied[stream] == last_timestamps[stream])
            .max_by_key(|&stream| last_timestamps[stream]);
        let stream =
            dependent_stream.or_else(|| (0..stream_count).min_by_key(|&stream| last_timestamps[stream])).unwrap_or(0);

        let (mut clock, mut waits_for) = (clocks[last_timestamps[stream]], SmallVec::new());
        dependences.sort_unstable();
        for timestamp in dependences.into_iter().rev() {
            if merge_clocks(clock, clocks[timestamp]) != clock {
                clock = merge_clocks(clock, clocks[timestamp]);
                waits_for.push(timestamp - 1);
            }
        }
        assignments.push(StreamAssignment { stream, waits_for });
        (last_timestamps[stream], clock[stream]) = (assignments.len(), assignments.len());
        clocks.push(clock);
        for (range, writes) in accesses {
            intervals[range]
                .iter_mut()
                .flat_map(|interval| &mut interval[1 - writes..])
                .for_each(|last| last[stream] = assignments.len());
        }
    }
    assignments
}

fn merge_clocks(a: VectorClock, b: VectorClock) -> VectorClock {
    std::array::from_fn(|stream| a[stream].max(b[stream]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_run_concurrently_between_two_writers() {
        let commands = [vec![(0..8, true)], vec![(0..4, false)], vec![(2..8, false)], vec![(3..4, true)]];
        let assignments = assign_streams(&commands, MAX_STREAMS);
        assert_eq!(assignments[1], StreamAssignment { stream: assignments[0].stream, waits_for: SmallVec::new() });
        assert!(assignments[2].stream != assignments[1].stream && assignments[2].waits_for[..] == [0]);
        assert!(assignments[3].stream == assignments[2].stream && assignments[3].waits_for[..] == [1]);
    }

    #[test]
    fn conflicting_commands_stay_ordered() {
        let mut seed = 0_u64;
        let mut random_below = |bound: u64| {
            seed += 1;
            xxhash_rust::xxh3::xxh3_64(&seed.to_le_bytes()) % bound
        };
        for address_range in [10, 100, 1000].repeat(20) {
            let mut random_access = || {
                let start = random_below(address_range);
                (start..start + 1 + random_below(8), random_below(3) == 0)
            };
            let commands = Vec::from_iter((0..100).map(|_| vec![random_access(), random_access()]));
            let (assignments, mut predecessors) = (assign_streams(&commands, MAX_STREAMS), Vec::<u128>::new());
            for (later, assignment) in assignments.iter().enumerate() {
                let direct = (0..later).filter(|other| {
                    assignments[*other].stream == assignment.stream || assignment.waits_for.contains(other)
                });
                predecessors.push(direct.fold(0, |set, other| set | predecessors[other] | 1 << other));
                for earlier in 0..later {
                    let is_conflict =
                        |a: &MemoryAccess, b: &MemoryAccess| (a.1 || b.1) && a.0.start < b.0.end && b.0.start < a.0.end;
                    let conflicts = commands[earlier].iter().any(|a| commands[later].iter().any(|b| is_conflict(a, b)));
                    assert!(!conflicts || predecessors[later] >> earlier & 1 == 1);
                }
            }
        }
    }
}
