//! Implements each collective as rounds of messages.

use std::num::Wrapping;
use std::ops::{AddAssign, Range};
use std::sync::Arc;
use std::{ptr, slice};

use ferro_ir::{Collective, DType, Type};
use ferro_system::scratch::Scratch;
use smallvec::SmallVec;

use crate::launch::PeerMessage;
use crate::{DeviceEndpoint, Result};

/// If a device receives at most this many bytes, it computes the full all-reduce in one round. Otherwise each chunk
/// takes two: reduce-scatter and all-gather.
const MAX_ONE_ROUND_REDUCE_BYTES: usize = 64 << 10;
/// The bytes that a device reduces in one round. They are still in the second-level cache when the others read them.
const CHUNK_BYTES: usize = 256 << 10;

type Messages = SmallVec<[PeerMessage; 8]>;

/// A collective, for arrays of one type.
pub struct CollectivePlan {
    collective: Arc<Collective>,
    dtype: DType,
    operand_bytes: usize,
    /// For each device, the index of its group and its rank in that group.
    group_ranks: Vec<(usize, usize)>,
}

impl CollectivePlan {
    pub fn new(collective: &Arc<Collective>, operand: &Type) -> Self {
        let mut group_ranks = vec![(0, 0); collective.groups().iter().map(Vec::len).sum()];
        for (group_index, group) in collective.groups().iter().enumerate() {
            group.iter().enumerate().for_each(|(rank, &device)| group_ranks[device] = (group_index, rank));
        }
        Self { collective: Arc::clone(collective), dtype: operand.dtype, operand_bytes: operand.bytes(), group_ranks }
    }

    /// # Safety
    /// `operand` and `result` have the collective's types, do not overlap, and outlive the runs of all devices of the
    /// launch.
    pub unsafe fn run(&self, link: &DeviceEndpoint, operand: *mut u8, result: *mut u8) -> Result<()> {
        let bytes = self.operand_bytes;
        let (group_index, rank) = self.group_ranks.get(link.device).copied().unwrap_or_default();
        let group = self.collective.groups().get(group_index).map_or(&[][..], Vec::as_slice);
        let shard_bytes = bytes / group.len().max(1);
        let full_messages = |array| create_messages(group, array, |_| 0..bytes);
        let stacked_messages =
            |array, bytes: usize| create_messages(group, array, |rank| rank * bytes..(rank + 1) * bytes);
        // SAFETY: every message is within `operand` or `result`, which the caller guarantees to be valid.
        unsafe {
            match &*self.collective {
                Collective::AllGather(_) => {
                    run_copy_round(link, &full_messages(operand), &stacked_messages(result, bytes))
                }
                Collective::AllToAll(_) => run_copy_round(
                    link,
                    &stacked_messages(operand, shard_bytes),
                    &stacked_messages(result, shard_bytes),
                ),
                Collective::AllReduce(_) if bytes * (group.len() - 1) <= MAX_ONE_ROUND_REDUCE_BYTES => {
                    self.reduce_round(link, &full_messages(operand), result, bytes)
                }
                Collective::AllReduce(_) => self.all_reduce_in_chunks(link, group, rank, operand, result),
                Collective::ReduceScatter(_) => (0..shard_bytes).step_by(CHUNK_BYTES).try_for_each(|start| {
                    let end = shard_bytes.min(start + CHUNK_BYTES);
                    let inputs =
                        create_messages(group, operand, |rank| rank * shard_bytes + start..rank * shard_bytes + end);
                    self.reduce_round(link, &inputs, result.add(start), end - start)
                }),
                Collective::CollectivePermute(sources) => {
                    let receivers = Vec::from_iter((0..sources.len()).filter(|&to| sources[to] == Some(link.device)));
                    let source = sources[link.device];
                    if source.is_none() {
                        result.write_bytes(0, bytes);
                    }
                    run_copy_round(
                        link,
                        &create_messages(&receivers, operand, |_| 0..bytes),
                        &create_messages(source.as_slice(), result, |_| 0..bytes),
                    )
                }
            }
        }
    }

    /// All-reduce as a reduce-scatter and an all-gather, one chunk per device at a time.
    ///
    /// # Safety
    /// The preconditions of [`Self::run`] hold.
    unsafe fn all_reduce_in_chunks(
        &self,
        link: &DeviceEndpoint,
        group: &[usize],
        rank: usize,
        operand: *mut u8,
        result: *mut u8,
    ) -> Result<()> {
        const CACHE_LINE_BYTES: usize = 64;
        for start in (0..self.operand_bytes).step_by(CHUNK_BYTES * group.len()) {
            let remaining_bytes = self.operand_bytes - start;
            let chunk_bytes = remaining_bytes.div_ceil(group.len()).next_multiple_of(CACHE_LINE_BYTES).min(CHUNK_BYTES);
            let get_chunk = |rank: usize| {
                start + remaining_bytes.min(rank * chunk_bytes)..start + remaining_bytes.min((rank + 1) * chunk_bytes)
            };
            let own_chunk = get_chunk(rank);
            // SAFETY: the chunks are within the arrays, and each chunk of `result` is written before it is sent.
            unsafe {
                self.reduce_round(
                    link,
                    &create_messages(group, operand, get_chunk),
                    result.add(own_chunk.start),
                    own_chunk.len(),
                )?;
                run_copy_round(
                    link,
                    &create_messages(group, result, |_| own_chunk.clone()),
                    &create_messages(group, result, get_chunk),
                )?;
            }
        }
        Ok(())
    }

    /// Sends `outgoing`, and adds the messages received from the same devices into `sum`.
    ///
    /// # Safety
    /// `outgoing` is readable, and `sum` is aligned, writable for `bytes`, and overlaps no message.
    unsafe fn reduce_round(
        &self,
        link: &DeviceEndpoint,
        outgoing: &[PeerMessage],
        sum: *mut u8,
        bytes: usize,
    ) -> Result<()> {
        let stride = bytes.next_multiple_of(8);
        let mut received =
            Scratch::new(stride * outgoing.iter().filter(|message| !link.is_local(message.device)).count());
        let mut next = received.as_mut_ptr();
        let assign_buffer = |&PeerMessage { device, .. }: &PeerMessage| {
            let address = next;
            next = next.wrapping_add(if link.is_local(device) { 0 } else { stride });
            PeerMessage { device, address, bytes }
        };
        let incoming: Messages = outgoing.iter().map(assign_buffer).collect();
        let add = match self.dtype {
            DType::F32 => sum_arrays::<f32>,
            DType::F64 => sum_arrays::<f64>,
            DType::I32 | DType::U32 => sum_arrays::<Wrapping<u32>>,
            _ => sum_arrays::<Wrapping<u64>>,
        };
        // SAFETY: `received` has `stride` bytes for each remote input, and every input has `bytes` bytes.
        let result = unsafe { link.run_round(outgoing, &incoming, |inputs| add(inputs, sum, bytes)) };
        if result.is_err() {
            // MPI may still write to it.
            std::mem::forget(received);
        }
        result
    }
}

/// For each device, the bytes of `array` that `range` gives for its rank.
fn create_messages(devices: &[usize], array: *mut u8, range: impl Fn(usize) -> Range<usize>) -> Messages {
    let message = |(rank, &device)| PeerMessage {
        device,
        address: array.wrapping_add(range(rank).start),
        bytes: range(rank).len(),
    };
    devices.iter().enumerate().map(message).collect()
}

/// A round that only copies.
///
/// # Safety
/// `outgoing` is readable and `incoming` is writable. Two messages are identical or do not overlap.
unsafe fn run_copy_round(link: &DeviceEndpoint, outgoing: &[PeerMessage], incoming: &[PeerMessage]) -> Result<()> {
    let copy = |sources: &[*const u8]| {
        for (&source, message) in
            sources.iter().zip(incoming).filter(|(source, message)| !ptr::eq(**source, message.address))
        {
            // SAFETY: `source` has `message.bytes` bytes, and does not overlap the destination.
            unsafe { source.copy_to_nonoverlapping(message.address, message.bytes) }
        }
    };
    // SAFETY: the caller guarantees that `outgoing` is readable and `incoming` is writable.
    unsafe { link.run_round(outgoing, incoming, copy) }
}

/// # Safety
/// `sum` and each of `inputs` are aligned arrays of `bytes` bytes, and no input overlaps `sum`.
unsafe fn sum_arrays<T: Copy + AddAssign>(inputs: &[*const u8], sum: *mut u8, bytes: usize) {
    // A block of `sum` stays in the first-level cache while every input is added to it.
    const BLOCK_BYTES: usize = 4096;
    for start in (0..bytes).step_by(BLOCK_BYTES) {
        let count = BLOCK_BYTES.min(bytes - start) / size_of::<T>();
        // SAFETY: the block is within each array, and the first input initialises `sum`.
        unsafe {
            let sum = sum.add(start).cast::<T>();
            inputs[0].add(start).cast::<T>().copy_to_nonoverlapping(sum, count);
            for input in &inputs[1..] {
                let input = slice::from_raw_parts(input.add(start).cast::<T>(), count);
                slice::from_raw_parts_mut(sum, count).iter_mut().zip(input).for_each(|(sum, &input)| *sum += input);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ferro_sync::Mutex;

    use super::*;
    use crate::{CollectiveLaunch, Error, Placement, device_threads};

    fn create_launch(devices: usize, timeout: Duration) -> Arc<CollectiveLaunch> {
        CollectiveLaunch::new(Arc::new(Placement::new(&vec![0; devices], 0, None, timeout)))
    }

    /// Runs a collective on the operand `1000 * device + index`.
    fn run_collective(
        launch: &Arc<CollectiveLaunch>,
        device: usize,
        collective: &Collective,
        lengths: [usize; 2],
    ) -> Result<Vec<u32>> {
        let plan = CollectivePlan::new(&Arc::new(collective.clone()), &Type::new(DType::U32, &lengths[..1]));
        let mut operand: Vec<u32> = (0..lengths[0]).map(|index| (1000 * device + index) as u32).collect();
        let mut result = vec![7; lengths[1]];
        // SAFETY: the arrays have the lengths that the collective needs, and no message is read after a failure.
        unsafe { plan.run(&launch.create_endpoint(device), operand.as_mut_ptr().cast(), result.as_mut_ptr().cast())? };
        Ok(result)
    }

    fn run_on_three_devices(collective: Collective, lengths: [usize; 2]) -> Vec<Vec<u32>> {
        let (launch, results) = (create_launch(3, Duration::from_secs(60)), Mutex::new(vec![Vec::new(); 3]));
        let task = |device| {
            let result = run_collective(&launch, device, &collective, lengths).unwrap();
            results.lock()[device] = result;
        };
        device_threads::run_concurrently(3, &task).unwrap();
        results.into_inner()
    }

    #[test]
    fn collectives_follow_rank_order() {
        let group = || vec![vec![2, 0, 1]];
        assert_eq!(run_on_three_devices(Collective::AllGather(group()), [1, 3]), [[2000, 0, 1000]; 3]);
        assert_eq!(
            run_on_three_devices(Collective::AllToAll(group()), [3, 3]),
            [[2001, 1, 1001], [2002, 2, 1002], [2000, 0, 1000]]
        );
        assert_eq!(run_on_three_devices(Collective::ReduceScatter(group()), [3, 1]), [[3003], [3006], [3000]]);
        assert_eq!(
            run_on_three_devices(Collective::CollectivePermute(vec![Some(1), Some(1), None]), [1, 1]),
            [[1000], [1000], [0]]
        );
    }

    #[test]
    fn all_reduce_handles_any_length_and_group_size() {
        for length in [1, 16_385, 300_001] {
            let sums = run_on_three_devices(Collective::AllReduce(vec![vec![0, 2], vec![1]]), [length; 2]);
            let make_sequence =
                |first: u32, step: u32| Vec::from_iter((0..length as u32).map(|index| first + step * index));
            assert!(sums == [make_sequence(2000, 2), make_sequence(1000, 1), make_sequence(2000, 2)], "{length}");
        }
    }

    #[test]
    fn waits_end_on_timeout_or_abort() {
        let sum = Collective::AllReduce(vec![vec![0, 1]]);
        let result = run_collective(&create_launch(2, Duration::from_millis(5)), 0, &sum, [1, 1]);
        assert!(matches!(result, Err(Error::Timeout { .. })));

        let launch = create_launch(2, Duration::MAX);
        let task = |device| match device {
            0 => assert!(matches!(run_collective(&launch, 0, &sum, [1, 1]), Err(Error::Aborted))),
            _ => launch.abort(),
        };
        device_threads::run_concurrently(2, &task).unwrap();
    }
}
