//! Collectives as NCCL calls.
//!
//! A collective that is enqueued for only some ranks stalls their devices, and any driver call that synchronises with
//! those then deadlocks. So the ranks in a process first rendezvous on the host, and one of them enqueues it for all.

use std::sync::Arc;

use ferro_backend::Result;
use ferro_collective::{CollectiveLaunch, DeviceEndpoint, Placement};
use ferro_ir::{Collective, DType, Type};
use nccl::{Communicator, Element, Reduction};
use parking_lot::Mutex;

use crate::communicators::Communicators;
use crate::device::DeviceSpan;
use crate::gpu::Gpu;

/// A collective, specialised to one element type.
pub struct CollectiveOp {
    collective: Arc<Collective>,
    dtype: DType,
    /// For each device, the devices that share its communicator, in rank order.
    groups: Vec<Arc<[usize]>>,
}

/// The state that the devices of one execution share.
pub struct CollectiveContext<'a> {
    pub launch: Arc<CollectiveLaunch>,
    communicators: &'a Communicators,
    placement: &'a Placement,
    ids: &'a [usize],
    /// For each local device, the operand and the result of the collective at which it has arrived.
    arrays: Vec<Mutex<[DeviceSpan; 2]>>,
}

/// One device's handle on a [`CollectiveContext`].
pub struct CollectiveParticipant<'a> {
    context: &'a CollectiveContext<'a>,
    local_index: usize,
    link: DeviceEndpoint,
}

impl<'a> CollectiveContext<'a> {
    pub fn new(communicators: &'a Communicators, placement: &'a Arc<Placement>, ids: &'a [usize]) -> Self {
        let arrays = placement
            .get_local_devices()
            .iter()
            .map(|_| Mutex::new([DeviceSpan { address: 0, bytes: 0 }; 2]))
            .collect();
        Self { launch: CollectiveLaunch::new(placement.clone()), communicators, placement, ids, arrays }
    }

    pub fn make_participant(&self, local_index: usize) -> CollectiveParticipant<'_> {
        CollectiveParticipant { context: self, local_index, link: self.launch.create_endpoint(local_index) }
    }
}

impl CollectiveOp {
    pub fn new(collective: &Arc<Collective>, operand: &Type) -> Self {
        let lists = if let Collective::CollectivePermute(sources) = &**collective {
            &find_components(sources)
        } else {
            collective.groups()
        };
        let mut groups = vec![Arc::default(); lists.iter().map(Vec::len).sum()];
        for group in lists.iter().map(|list| Arc::<[usize]>::from(&list[..])) {
            group.iter().for_each(|&device| groups[device] = group.clone());
        }
        Self { collective: collective.clone(), dtype: operand.dtype, groups }
    }

    /// Enqueues this device's part of the collective. `participant` is `None` in a single-device program.
    ///
    /// # Safety
    /// `from` and `to` are the operand and the result, on `gpu`.
    pub unsafe fn enqueue(
        &self,
        gpu: &Gpu,
        participant: Option<&CollectiveParticipant<'_>>,
        from: DeviceSpan,
        to: DeviceSpan,
    ) -> Result<()> {
        if to.bytes == 0 {
            return Ok(());
        }
        let device = participant
            .map_or(0, |participant| participant.context.placement.get_local_devices()[participant.local_index]);
        let group = &self.groups[device];
        // SAFETY: the caller guarantees that `from` and `to` are buffers on `gpu`, and in these cases their sizes are
        // equal.
        unsafe {
            match &*self.collective {
                Collective::CollectivePermute(sources) if sources[device].is_none() => gpu.device.fill_zeros(to)?,
                Collective::CollectivePermute(sources) if sources[device] == Some(device) => {
                    gpu.copy(from, to.address)?
                }
                _ if group.len() == 1 => gpu.copy(from, to.address)?,
                _ => {}
            }
        }
        let Some(CollectiveParticipant { context, local_index, link }) = participant.filter(|_| group.len() > 1) else {
            return Ok(());
        };
        *context.arrays[*local_index].lock() = [from, to];
        link.rendezvous(group, from.bytes, || {
            let ids = Vec::from_iter(group.iter().map(|&peer| context.ids[peer]));
            context.communicators.enqueue_collective(&ids, |rank, communicator, stream| {
                let local_index =
                    context.placement.get_local_index(group[rank]).expect("only local ranks are enqueued");
                let [from, to] = *context.arrays[local_index].lock();
                // SAFETY: each rank has stored its arrays before the rendezvous, and enqueues no other use of them
                // until it ends.
                unsafe { self.call_nccl(communicator, stream, group[rank], from, to) }
            })
        })
    }

    /// # Safety
    /// `from` and `to` are the operand and the result of `device`, to which `communicator` and `stream` belong.
    unsafe fn call_nccl(
        &self,
        communicator: &Communicator,
        stream: nccl::Stream,
        device: usize,
        from: DeviceSpan,
        to: DeviceSpan,
    ) -> nccl::Result<()> {
        let (element, size) = match self.dtype {
            _ if !matches!(*self.collective, Collective::AllReduce(_) | Collective::ReduceScatter(_)) => {
                (Element::U8, 1)
            }
            DType::F32 => (Element::F32, 4),
            DType::F64 => (Element::F64, 8),
            DType::I32 | DType::U32 => (Element::U32, 4),
            _ => (Element::U64, 8),
        };
        // SAFETY: the chunk is inside `span`, and the pool reuses memory only for later work on the same stream.
        let get_chunk = |span: DeviceSpan, chunk_index: usize, chunk_count: usize| unsafe {
            nccl::Array::new(
                span.address + (span.bytes / chunk_count * chunk_index) as u64,
                span.bytes / chunk_count / size,
                element,
            )
        };
        let (operand, result, group) = (get_chunk(from, 0, 1), get_chunk(to, 0, 1), &self.groups[device]);
        match &*self.collective {
            Collective::AllReduce(_) => communicator.all_reduce(operand, result, Reduction::Sum, stream),
            Collective::ReduceScatter(_) => communicator.reduce_scatter(operand, result, Reduction::Sum, stream),
            Collective::AllGather(_) => communicator.all_gather(operand, result, stream),
            Collective::AllToAll(_) => (0..group.len()).try_for_each(|peer| {
                communicator.send(get_chunk(from, peer, group.len()), peer, stream)?;
                communicator.receive(get_chunk(to, peer, group.len()), peer, stream)
            }),
            Collective::CollectivePermute(sources) => {
                for (peer, &other) in group.iter().enumerate().filter(|&(_, &other)| other != device) {
                    if sources[other] == Some(device) {
                        communicator.send(operand, peer, stream)?;
                    }
                    if sources[device] == Some(other) {
                        communicator.receive(result, peer, stream)?;
                    }
                }
                Ok(())
            }
        }
    }
}

/// The connected components of a collective permute's source graph. A device waits only for its own component.
fn find_components(sources: &[Option<usize>]) -> Vec<Vec<usize>> {
    let mut labels = Vec::from_iter(0..sources.len());
    for (device, source) in sources.iter().enumerate() {
        let (old, new) = (labels[device], labels[source.unwrap_or(device)]);
        labels.iter_mut().filter(|label| **label == old).for_each(|label| *label = new);
    }
    let mut components = vec![Vec::new(); sources.len()];
    labels.into_iter().enumerate().for_each(|(device, label)| components[label].push(device));
    components.retain(|component| !component.is_empty());
    components
}

#[cfg(test)]
mod tests {
    #[test]
    fn collective_permute_splits_into_connected_components() {
        let mut components = super::find_components(&[Some(4), None, Some(2), Some(1), None, Some(0), Some(1)]);
        components.sort();
        assert_eq!(components, [vec![0, 4, 5], vec![1, 3, 6], vec![2]]);
    }
}
