//! NCCL communicators, one per device of each group that a program has used, and their watchdog.
//!
//! A collective whose peer has died never completes. So a watchdog thread polls the pending collectives, and aborts
//! every communicator when one fails or times out. The client's devices are then permanently failed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ferro_backend::{Error, Result};
use nccl::{Communicator, UniqueId};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::device::{CompletionProbe, GpuDevice};
use crate::gpu::{FatalError, Gpu, check_fatal_error};
use crate::platform::{ClientSettings, make_unavailable_error};
use crate::process_group::DeviceMap;
use crate::toolchain::LibrarySearchPath;

/// Short against any timeout, and long enough that polling uses little CPU time.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Global device ids, in rank order.
type DeviceGroup = Arc<[usize]>;

pub struct Communicators {
    state: Arc<CommunicatorState>,
    library: &'static str,
    search: LibrarySearchPath,
    /// Started when the library is loaded.
    watchdog: OnceCell<(Sender<PendingCollective>, JoinHandle<()>)>,
}

struct CommunicatorState {
    device_map: Arc<DeviceMap>,
    devices: Vec<LocalDevice>,
    fatal_error: FatalError,
}

struct LocalDevice {
    device: Arc<dyn GpuDevice>,
    /// A thread that enqueues a collective holds this lock for all local ranks, so all devices see one order.
    communicators: Mutex<FxHashMap<DeviceGroup, Communicator>>,
}

/// One device's part of an enqueued collective.
struct PendingCollective {
    device: usize,
    group: DeviceGroup,
    has_started: CompletionProbe,
    has_finished: CompletionProbe,
    /// When `has_started` was first true. The timeout excludes earlier work on the stream.
    start_time: Option<Instant>,
}

impl Communicators {
    pub fn new(
        settings: &ClientSettings,
        device_map: &Arc<DeviceMap>,
        gpus: &[Arc<Gpu>],
        fatal_error: FatalError,
    ) -> Self {
        let describe_local =
            |gpu: &Arc<Gpu>| LocalDevice { device: gpu.device.clone(), communicators: Mutex::default() };
        Self {
            state: Arc::new(CommunicatorState {
                device_map: device_map.clone(),
                devices: gpus.iter().map(describe_local).collect(),
                fatal_error,
            }),
            library: if settings.platform == "rocm" { "librccl.so.1" } else { "libnccl.so.2" },
            search: settings.selection.search.clone(),
            watchdog: OnceCell::new(),
        }
    }

    /// Loads the library and starts the watchdog, once. Returns the watchdog's channel.
    fn start_watchdog(&self) -> Result<&Sender<PendingCollective>> {
        let initialize = || {
            if self.library != nccl::LIBRARY {
                return Err(make_unavailable_error("collectives on ROCm need a plugin that was built without cuda"));
            }
            self.search.preload_library(self.library.into());
            nccl::version().map_err(make_unavailable_error)?;
            let ((sender, receiver), state) = (mpsc::channel(), self.state.clone());
            let thread =
                thread::Builder::new().name("ferro-watchdog".into()).spawn(move || state.run_watchdog(&receiver));
            Ok((sender, thread.map_err(convert_spawn_error)?))
        };
        Ok(&self.watchdog.get_or_try_init(initialize)?.0)
    }

    pub fn load_library(&self) -> Result<()> {
        self.start_watchdog().map(drop)
    }

    /// Aborts all collectives, and returns the devices' permanent error.
    pub fn abort_with_error(&self, error: Error) -> Error {
        self.state.abort_with_error(error)
    }

    /// Enqueues one collective among the devices `ids`. `call` makes the NCCL calls of each rank in this process.
    pub fn enqueue_collective(
        &self,
        ids: &[usize],
        call: impl Fn(usize, &Communicator, nccl::Stream) -> nccl::Result<()>,
    ) -> Result<()> {
        let watchdog = self.start_watchdog()?;
        let pending =
            self.state.enqueue_collective(ids.into(), call).map_err(|error| self.state.abort_with_error(error))?;
        pending.into_iter().try_for_each(|pending| {
            watchdog.send(pending).map_err(|_| Error::internal("the NCCL watchdog thread has exited"))
        })
    }
}

impl Drop for Communicators {
    /// Waits for pending collectives. Aborting then frees the communicators without waiting for other processes.
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.watchdog.take() {
            drop(sender);
            _ = thread.join();
            self.state.abort_all();
        }
    }
}

impl CommunicatorState {
    fn enqueue_collective(
        &self,
        group: DeviceGroup,
        call: impl Fn(usize, &Communicator, nccl::Stream) -> nccl::Result<()>,
    ) -> Result<Vec<PendingCollective>> {
        let describe_local = |(rank, &id): (usize, &usize)| Some((self.device_map.get_local_index(id)?, rank));
        let mut local_ranks = Vec::from_iter(group.iter().enumerate().filter_map(describe_local));
        local_ranks.sort_unstable();
        let mut locks =
            Vec::from_iter(local_ranks.iter().map(|&(device, _)| self.devices[device].communicators.lock()));
        check_fatal_error(&self.fatal_error)?;
        if !locks[0].contains_key(&group) {
            for (lock, communicator) in locks.iter_mut().zip(self.create_communicators(&group, &local_ranks)?) {
                lock.insert(group.clone(), communicator);
            }
        }
        let communicators = Vec::from_iter(locks.iter().map(|lock| &lock[&group]));
        let create_probes = || {
            local_ranks
                .iter()
                .map(|&(device, _)| self.devices[device].device.create_probe())
                .collect::<Result<Vec<_>>>()
        };
        let has_started = create_probes()?;
        let make_nccl_calls = || {
            local_ranks.iter().zip(&communicators).try_for_each(|(&(device, rank), communicator)| {
                let stream = std::ptr::with_exposed_provenance_mut(self.devices[device].device.stream().0);
                // SAFETY: it is the stream of this communicator's device, which outlives the communicator.
                call(rank, communicator, unsafe { nccl::Stream::new(stream) })
            })
        };
        nccl::group(&communicators, make_nccl_calls).map_err(convert_nccl_error)?;
        let make_pending = |(&(device, _), (has_started, has_finished))| PendingCollective {
            device,
            group: group.clone(),
            has_started,
            has_finished,
            start_time: None,
        };
        Ok(local_ranks.iter().zip(has_started.into_iter().zip(create_probes()?)).map(make_pending).collect())
    }

    /// Creates a communicator for each of `local_ranks`, which are pairs of a local device index and its rank in
    /// `group`.
    fn create_communicators(&self, group: &[usize], local_ranks: &[(usize, usize)]) -> Result<Vec<Communicator>> {
        let DeviceMap { processes, owners } = &*self.device_map;
        let name = group.iter().fold("nccl".to_owned(), |name, id| format!("{name}-{id}"));
        let id = if owners[group[0]] == processes.process_index {
            let id = UniqueId::new().map_err(convert_nccl_error)?;
            processes.publish(&name, &id.0)?;
            id
        } else {
            let bytes = processes.wait_for_published(&name, owners[group[0]])?.try_into();
            UniqueId(bytes.map_err(|_| {
                Error::invalid(format_args!(
                    "`{name}` is no NCCL id: another process runs a different version of Ferro"
                ))
            })?)
        };
        if local_ranks.len() == group.len() {
            return self.create_local_communicators(id, local_ranks);
        }
        run_concurrently(local_ranks, |&(device, rank)| {
            self.devices[device].device.share_stream()?;
            Communicator::new(id, rank, group.len(), processes.timeout).map_err(convert_nccl_error)
        })
    }

    /// For a group within this process. Its ranks queue each collective in one NCCL group, so no call can wait for a
    /// missing peer, except initialisation if another rank's fails. That runs on detached threads, under the timeout.
    fn create_local_communicators(&self, id: UniqueId, local_ranks: &[(usize, usize)]) -> Result<Vec<Communicator>> {
        let ((sender, receiver), rank_count) = (mpsc::channel(), local_ranks.len());
        for (index, &(device, rank)) in local_ranks.iter().enumerate() {
            let (device, sender) = (self.devices[device].device.clone(), sender.clone());
            let initialize = move || {
                device.share_stream()?;
                Communicator::new_blocking(id, rank, rank_count).map_err(convert_nccl_error)
            };
            thread::Builder::new()
                .spawn(move || _ = sender.send((index, Error::catch_panic(initialize))))
                .map_err(convert_spawn_error)?;
        }
        let (timeout, mut communicators) = (self.device_map.processes.timeout, BTreeMap::new());
        let outcome = (0..rank_count).try_for_each(|_| {
            let received =
                receiver.recv_timeout(timeout).map_err(|_| convert_nccl_error(nccl::Error::TimedOut(timeout)));
            received.and_then(|(index, communicator)| Ok(_ = communicators.insert(index, communicator?)))
        });
        outcome.inspect_err(|_| communicators.values().for_each(Communicator::abort))?;
        Ok(communicators.into_values().collect())
    }

    /// Returns when `receiver` is disconnected and no collective is pending.
    fn run_watchdog(&self, receiver: &Receiver<PendingCollective>) {
        let mut queues = Vec::from_iter(self.devices.iter().map(|_| VecDeque::new()));
        loop {
            if queues.iter().all(VecDeque::is_empty) {
                let Ok(pending) = receiver.recv() else { return };
                queues[pending.device].push_back(pending);
            }
            thread::sleep(POLL_INTERVAL);
            receiver.try_iter().for_each(|pending| queues[pending.device].push_back(pending));
            if let Err(error) = Error::catch_panic(|| queues.iter_mut().try_for_each(|queue| self.poll_pending(queue)))
            {
                self.abort_with_error(error);
                queues.iter_mut().for_each(VecDeque::clear);
            }
        }
    }

    /// Removes the finished collectives from one device's `queue`, and checks the next for an error or a timeout.
    fn poll_pending(&self, queue: &mut VecDeque<PendingCollective>) -> Result<()> {
        while let Some(PendingCollective { device, group, has_started, has_finished, start_time }) = queue.front_mut() {
            if has_finished()? {
                queue.pop_front();
                continue;
            }
            let timeout = self.device_map.processes.timeout;
            if has_started()? && start_time.get_or_insert_with(Instant::now).elapsed() > timeout {
                return Err(ferro_collective::Error::timeout(format!("one of the devices {group:?}"), timeout).into());
            }
            let communicators = self.devices[*device].communicators.try_lock();
            return communicators
                .and_then(|all| all.get(group).map(Communicator::check))
                .unwrap_or(Ok(()))
                .map_err(convert_nccl_error);
        }
        Ok(())
    }

    /// Records `error` unless there is an earlier one, aborts all communicators, and returns the first error.
    fn abort_with_error(&self, error: Error) -> Error {
        let make_fatal_error = || {
            Error::new(error.code(), format_args!("{error}. The devices are no longer synchronised; restart the job"))
        };
        let first = self.fatal_error.get_or_init(make_fatal_error).clone();
        self.abort_all();
        first
    }

    /// Aborting one communicator may wait for work that is enqueued behind another's, so all are aborted concurrently.
    fn abort_all(&self) {
        let abort_device = |LocalDevice { device, communicators }: &LocalDevice| {
            let taken = std::mem::take(&mut *communicators.lock());
            run_concurrently(taken.into_values(), |communicator| {
                _ = device.share_stream();
                communicator.abort();
                Ok(())
            })
        };
        _ = run_concurrently(&self.devices, abort_device);
    }
}

/// Runs `work` on each of `items` in its own thread, for calls that block until all have been made.
fn run_concurrently<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    thread::scope(|scope| {
        let spawn = |item| thread::Builder::new().spawn_scoped(scope, || Error::catch_panic(|| work(item)));
        let threads = Vec::from_iter(items.into_iter().map(spawn));
        threads
            .into_iter()
            .map(|thread| thread.map_err(convert_spawn_error)?.join().expect("panics are caught"))
            .collect()
    })
}

fn convert_spawn_error(error: std::io::Error) -> Error {
    Error::exhausted(format_args!("cannot start a thread: {error}"))
}

fn convert_nccl_error(error: nccl::Error) -> Error {
    match error {
        nccl::Error::TimedOut(timeout) => ferro_collective::Error::timeout("an NCCL peer", timeout),
        _ => ferro_collective::Error::Unavailable(error.to_string()),
    }
    .into()
}
