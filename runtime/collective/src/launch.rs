//! The devices of one run of a program, and the rounds in which they exchange memory.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use smallvec::SmallVec;

use crate::monitor::Monitor;
use crate::{Error, MpiWorld, Result, device_threads};

/// The assignment of a program's devices to processes.
pub struct Placement {
    /// For each device, its process and its index among the program's devices in that process.
    device_locations: Vec<(usize, usize)>,
    /// The maximum number of devices in one process.
    max_local_count: usize,
    process: usize,
    local: Vec<usize>,
    world: Option<&'static MpiWorld>,
    timeout: Duration,
}

impl Placement {
    /// `processes` has an entry for each device. If `world` is `None`, collectives must stay within `process`.
    pub fn new(processes: &[usize], process: usize, world: Option<&'static MpiWorld>, timeout: Duration) -> Self {
        let mut counts = vec![0; processes.iter().max().map_or(0, |last| last + 1)];
        let locate_device = |&process: &usize| {
            counts[process] += 1;
            (process, counts[process] - 1)
        };
        let device_locations = processes.iter().map(locate_device).collect();
        let local = (0..processes.len()).filter(|&device| processes[device] == process).collect();
        Self {
            device_locations,
            max_local_count: counts.into_iter().max().unwrap_or(0),
            process,
            local,
            world,
            timeout,
        }
    }

    /// The devices of this process, ascending.
    pub fn get_local_devices(&self) -> &[usize] {
        &self.local
    }

    /// Whether the devices exchange memory with other processes.
    pub fn is_cross_process(&self) -> bool {
        self.world.is_some()
    }

    /// Checks the number of devices on which a caller launches the program.
    pub fn check_device_count(&self, actual: usize) -> ferro_backend::Result<()> {
        let expected = self.local.len();
        let make_error = || {
            ferro_backend::Error::invalid(format_args!(
                "the executable requires {expected} addressable devices, but `execute` was given {actual}"
            ))
        };
        (actual == expected).then_some(()).ok_or_else(make_error)
    }

    /// The index of `device` among the devices of this process, or `None` if it is remote.
    pub fn get_local_index(&self, device: usize) -> Option<usize> {
        let (process, local_index) = self.device_locations[device];
        (process == self.process).then_some(local_index)
    }

    /// The MPI tag for a pair of devices. Each pair has its own, since MPI orders messages only within a tag.
    fn get_message_tag(&self, from: usize, to: usize) -> usize {
        self.device_locations[from].1 * self.max_local_count + self.device_locations[to].1
    }
}

/// One run of a program on the devices of this process.
///
/// A failed device may leave unread messages that point into its memory, so all memory must outlive all devices' runs.
pub struct CollectiveLaunch {
    placement: Arc<Placement>,
    inboxes: Vec<Monitor<Inbox>>,
    failed: AtomicBool,
}

#[derive(Default)]
struct Inbox {
    /// At most one from each sender, which blocks until its message is acknowledged.
    messages: SmallVec<[PeerMessage; 4]>,
    /// How many messages that this device sent in this round have been read.
    acknowledged_count: usize,
}

/// A range of memory to send to `device` or receive from it.
#[derive(Clone, Copy)]
pub(crate) struct PeerMessage {
    pub device: usize,
    pub address: *mut u8,
    pub bytes: usize,
}

// SAFETY: this type never dereferences `address`; the `unsafe` functions that do require it to be valid.
unsafe impl Send for PeerMessage {}

impl CollectiveLaunch {
    pub fn new(placement: Arc<Placement>) -> Arc<Self> {
        let inboxes = placement.local.iter().map(|_| Monitor::default()).collect();
        Arc::new(Self { placement, inboxes, failed: AtomicBool::new(false) })
    }

    /// Creates the endpoint of the device with `local_index`.
    pub fn create_endpoint(self: &Arc<Self>, local_index: usize) -> DeviceEndpoint {
        DeviceEndpoint { launch: Arc::clone(self), device: self.placement.local[local_index], local_index }
    }

    /// Calls `run_device` for each local index, concurrently or sequentially. The first failure aborts the launch and
    /// is returned, since it causes any others.
    pub fn run(
        &self,
        is_concurrent: bool,
        run_device: impl Fn(usize) -> ferro_backend::Result<()> + Sync,
    ) -> ferro_backend::Result<()> {
        let (devices, failure) = (self.inboxes.len(), OnceLock::new());
        let fail = |error| {
            _ = failure.set(error);
            self.abort();
        };
        let run_device =
            |local_index| ferro_backend::Error::catch_panic(|| run_device(local_index)).unwrap_or_else(fail);
        if is_concurrent {
            let exhausted = |error| ferro_backend::Error::exhausted(format_args!("cannot start a thread: {error}"));
            device_threads::run_concurrently(devices, &run_device).map_err(exhausted).unwrap_or_else(fail);
        } else {
            (0..devices).take_while(|_| failure.get().is_none()).for_each(run_device);
        }
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Wakes the waiting devices with an error, and closes the MPI world, whose message order is now undefined.
    pub fn abort(&self) {
        self.failed.store(true, Relaxed);
        self.inboxes.iter().for_each(|inbox| inbox.update(|_| {}));
        self.placement.world.inspect(|world| world.close());
    }

    /// Whether MPI may still access the devices' memory, which must then be leaked.
    pub fn has_pending_transfers(&self) -> bool {
        self.placement.is_cross_process() && self.failed.load(Relaxed)
    }
}

/// One device's endpoint in a launch.
pub struct DeviceEndpoint {
    launch: Arc<CollectiveLaunch>,
    pub(crate) device: usize,
    local_index: usize,
}

impl DeviceEndpoint {
    /// Fails if another device of the launch has failed.
    pub fn check_aborted(&self) -> Result<()> {
        if self.launch.failed.load(Relaxed) { Err(Error::Aborted) } else { Ok(()) }
    }

    pub(crate) fn is_local(&self, device: usize) -> bool {
        self.launch.placement.get_local_index(device).is_some()
    }

    /// A barrier for the devices of `group` in this process. The first of them calls `run_leader`, and the others block
    /// until that succeeds. All must pass the same `bytes`.
    pub fn rendezvous<E: From<Error>>(
        &self,
        group: &[usize],
        bytes: usize,
        run_leader: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        let CollectiveLaunch { placement, inboxes, .. } = &*self.launch;
        let message = |device| PeerMessage { device, address: std::ptr::null_mut(), bytes };
        let mut local = group.iter().filter_map(|&device| Some((device, placement.get_local_index(device)?)));
        if let Some((_, leader)) = local.next().filter(|&(device, _)| device != self.device) {
            inboxes[leader].update(|inbox| inbox.messages.push(message(self.device)));
            return Ok(self.wait_for_inbox(
                || "a device".into(),
                |inbox| (inbox.acknowledged_count == 1).then(|| inbox.acknowledged_count = 0),
            )?);
        }
        local.clone().try_for_each(|(device, _)| self.receive_message(&message(device)).map(drop))?;
        run_leader()?;
        local.for_each(|(_, local_index)| inboxes[local_index].update(|inbox| inbox.acknowledged_count += 1));
        Ok(())
    }

    /// Sends `outgoing`, and calls `consume` with the address of each of `incoming`: the message's own address if the
    /// sender is remote, and otherwise the sender's memory. A device may send to itself.
    ///
    /// # Safety
    /// `outgoing` is readable, the remote messages of `incoming` are writable, and nothing else writes either during
    /// the call. No device appears twice in one list.
    pub(crate) unsafe fn run_round(
        &self,
        outgoing: &[PeerMessage],
        incoming: &[PeerMessage],
        consume: impl FnOnce(&[*const u8]),
    ) -> Result<()> {
        let CollectiveLaunch { placement, inboxes, .. } = &*self.launch;
        let mut sent_count = 0;
        for message in outgoing {
            if let Some(local_index) = placement.get_local_index(message.device) {
                inboxes[local_index]
                    .update(|inbox| inbox.messages.push(PeerMessage { device: self.device, ..*message }));
                sent_count += 1;
            }
        }
        if let Some(world) = placement.world {
            // SAFETY: the caller guarantees that the messages are valid, and the launch's memory is leaked on failure.
            unsafe { self.exchange_with_peers(world, outgoing, incoming)? };
        }

        let mut addresses = SmallVec::<[*const u8; 8]>::new();
        for message in incoming {
            let source = if self.is_local(message.device) { self.receive_message(message)? } else { message.address };
            addresses.push(source);
        }
        consume(&addresses);
        for local_index in incoming.iter().filter_map(|message| placement.get_local_index(message.device)) {
            inboxes[local_index].update(|inbox| inbox.acknowledged_count += 1);
        }
        self.wait_for_inbox(
            || "a device".into(),
            |inbox| (inbox.acknowledged_count == sent_count).then(|| inbox.acknowledged_count = 0),
        )
    }

    /// # Safety
    /// The messages are valid until this succeeds, and forever if it fails.
    unsafe fn exchange_with_peers(
        &self,
        world: &MpiWorld,
        outgoing: &[PeerMessage],
        incoming: &[PeerMessage],
    ) -> Result<()> {
        let placement = &self.launch.placement;
        let (process, is_remote) = (
            |message: &PeerMessage| placement.device_locations[message.device].0,
            |message: &&PeerMessage| !self.is_local(message.device),
        );
        let mut transfers = world.begin_transfers()?;
        for message in incoming.iter().filter(is_remote) {
            // SAFETY: the caller keeps `message` valid until `finish` succeeds, and leaks it otherwise.
            unsafe {
                transfers.receive(message, process(message), placement.get_message_tag(message.device, self.device))?
            };
        }
        for message in outgoing.iter().filter(is_remote) {
            // SAFETY: the caller keeps `message` valid until `finish` succeeds, and leaks it otherwise.
            unsafe {
                transfers.send(message, process(message), placement.get_message_tag(self.device, message.device))?
            };
        }
        transfers.finish(placement.timeout)
    }

    fn receive_message(&self, expected: &PeerMessage) -> Result<*mut u8> {
        let PeerMessage { device, bytes, .. } = *expected;
        let take = |inbox: &mut Inbox| {
            let local_index = inbox.messages.iter().position(|received| received.device == device)?;
            Some(inbox.messages.swap_remove(local_index))
        };
        let received = self.wait_for_inbox(|| format!("device {device} of the program"), take)?;
        if received.bytes != bytes {
            return Err(Error::Mismatch(format!("device {device} sent {} bytes, not {bytes}", received.bytes)));
        }
        Ok(received.address)
    }

    fn wait_for_inbox<R>(
        &self,
        peer: impl FnOnce() -> String,
        mut poll: impl FnMut(&mut Inbox) -> Option<R>,
    ) -> Result<R> {
        let CollectiveLaunch { placement, inboxes, failed } = &*self.launch;
        let result = inboxes[self.local_index].wait(true, placement.timeout, |inbox| match failed.load(Relaxed) {
            true => Some(Err(Error::Aborted)),
            false => poll(inbox).map(Ok),
        });
        result.unwrap_or_else(|| Err(Error::timeout(peer(), placement.timeout)))
    }
}
