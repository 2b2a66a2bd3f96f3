//! Communicators and their operations.
//!
//! By default no call blocks inside the library: each is polled, so a peer that never answers is an error after a timeout.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::time::{Duration, Instant};

use nccl_sys::{self as sys, Api, ncclComm_t, ncclInProgress, ncclResult_t};

use crate::{Error, Result, UniqueId, check, get_api};

/// Queueing an operation takes microseconds, so a wait spins for this long, and then sleeps between polls.
const SPIN_DURATION: Duration = Duration::from_millis(1);
const POLL_INTERVAL: Duration = Duration::from_micros(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    I8,
    U8,
    I32,
    U32,
    I64,
    U64,
    F16,
    F32,
    F64,
    BF16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Product,
    Maximum,
    Minimum,
    Mean,
}

impl Element {
    fn to_raw(self) -> sys::ncclDataType_t {
        // The variants are in the library's order.
        sys::ncclDataType_t(self as c_int)
    }
}

impl Reduction {
    fn to_raw(self) -> sys::ncclRedOp_t {
        // The variants are in the library's order.
        sys::ncclRedOp_t(self as c_int)
    }
}

/// Elements in a GPU's memory.
#[derive(Clone, Copy, Debug)]
pub struct Array {
    address: *mut c_void,
    len: usize,
    element: Element,
}

impl Array {
    /// # Safety
    /// The memory holds `len` elements on the communicator's GPU, and stays allocated until every operation that is given
    /// this array has finished on its stream.
    pub unsafe fn new(address: u64, len: usize, element: Element) -> Self {
        Self { address: address as *mut c_void, len, element }
    }
}

/// The stream that operations are queued on.
#[derive(Clone, Copy, Debug)]
pub struct Stream(sys::Stream);

impl Stream {
    pub const DEFAULT: Self = Self(std::ptr::null_mut());

    /// # Safety
    /// `stream` is a stream of the communicator's GPU, and outlives the operations that are queued on it.
    pub unsafe fn new(stream: *mut c_void) -> Self {
        Self(stream)
    }
}

/// One rank's handle to a group of GPUs. Dropping it waits for its operations, and aborts them after the timeout.
pub struct Communicator {
    api: &'static Api,
    /// Null once it has been aborted.
    raw: Cell<ncclComm_t>,
    ranks: usize,
    timeout: Duration,
}

// SAFETY: a communicator may move between threads as long as only one uses it at a time, and this type is not `Sync`.
unsafe impl Send for Communicator {}

/// Starts the operations that `queue` makes on `communicators` together, as a send and its receive on one thread must be.
pub fn group<T>(communicators: &[&Communicator], queue: impl FnOnce() -> Result<T>) -> Result<T> {
    /// Closes the group if `queue` panics.
    struct GroupGuard(&'static Api);

    impl Drop for GroupGuard {
        fn drop(&mut self) {
            // SAFETY: a group is open on this thread.
            unsafe { (self.0.ncclGroupEnd)() };
        }
    }

    let api = get_api()?;
    // SAFETY: it takes no arguments.
    check(unsafe { (api.ncclGroupStart)() })?;
    let guard = GroupGuard(api);
    let result = queue()?;
    std::mem::forget(guard);
    // SAFETY: a group is open on this thread.
    match unsafe { (api.ncclGroupEnd)() } {
        started if started == ncclInProgress => {
            communicators.iter().try_for_each(|communicator| communicator.wait_or_abort(started))?
        }
        ended => check(ended)?,
    }
    Ok(result)
}

impl Communicator {
    /// Joins as `rank` of `ranks`, on this thread's current GPU. `timeout` bounds this and every later wait for a peer.
    pub fn new(id: UniqueId, rank: usize, ranks: usize, timeout: Duration) -> Result<Self> {
        Self::initialize(id, rank, ranks, timeout, false)
    }

    /// As [`Self::new`], but this and every later call blocks inside the library, with no timeout. That saves the thread
    /// which the library starts for each group of a non-blocking communicator.
    pub fn new_blocking(id: UniqueId, rank: usize, ranks: usize) -> Result<Self> {
        Self::initialize(id, rank, ranks, Duration::MAX, true)
    }

    fn initialize(id: UniqueId, rank: usize, ranks: usize, timeout: Duration, is_blocking: bool) -> Result<Self> {
        let count = c_int::try_from(ranks).map_err(|_| Error::Invalid(format!("{ranks} ranks are too many")))?;
        let communicator = Self { api: get_api()?, raw: Cell::new(std::ptr::null_mut()), ranks, timeout };
        let (rank, mut config) =
            (communicator.check_rank(rank)?, sys::ncclConfig_t { blocking: is_blocking.into(), ..Default::default() });
        // SAFETY: the pointers are to a handle and to a filled-in configuration.
        let started = unsafe {
            (communicator.api.ncclCommInitRankConfig)(
                communicator.raw.as_ptr(),
                count,
                sys::ncclUniqueId(id.0),
                rank,
                &raw mut config,
            )
        };
        communicator.wait_or_abort(started)?;
        Ok(communicator)
    }

    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// Every rank gets the reduction of all ranks' arrays.
    pub fn all_reduce(&self, from: Array, to: Array, op: Reduction, stream: Stream) -> Result<()> {
        check_lengths(from, to, 1)?;
        // SAFETY: the lengths were checked, and `Array::new` and `Stream::new` require valid memory and a valid stream.
        self.call(|api, raw| unsafe {
            (api.ncclAllReduce)(from.address, to.address, from.len, from.element.to_raw(), op.to_raw(), raw, stream.0)
        })
    }

    /// Only `root` gets the reduction.
    pub fn reduce(&self, from: Array, to: Array, op: Reduction, root: usize, stream: Stream) -> Result<()> {
        let root = check_lengths(from, to, 1).and(self.check_rank(root))?;
        // SAFETY: as in `all_reduce`.
        self.call(|api, raw| unsafe {
            (api.ncclReduce)(
                from.address,
                to.address,
                from.len,
                from.element.to_raw(),
                op.to_raw(),
                root,
                raw,
                stream.0,
            )
        })
    }

    /// Each rank gets its own part of the reduction.
    pub fn reduce_scatter(&self, from: Array, to: Array, op: Reduction, stream: Stream) -> Result<()> {
        check_lengths(to, from, self.ranks)?;
        // SAFETY: as in `all_reduce`.
        self.call(|api, raw| unsafe {
            (api.ncclReduceScatter)(from.address, to.address, to.len, to.element.to_raw(), op.to_raw(), raw, stream.0)
        })
    }

    /// Every rank gets all ranks' arrays, in their order.
    pub fn all_gather(&self, from: Array, to: Array, stream: Stream) -> Result<()> {
        check_lengths(from, to, self.ranks)?;
        // SAFETY: as in `all_reduce`.
        self.call(|api, raw| unsafe {
            (api.ncclAllGather)(from.address, to.address, from.len, from.element.to_raw(), raw, stream.0)
        })
    }

    /// Every rank gets the array of `root`.
    pub fn broadcast(&self, from: Array, to: Array, root: usize, stream: Stream) -> Result<()> {
        let root = check_lengths(from, to, 1).and(self.check_rank(root))?;
        // SAFETY: as in `all_reduce`.
        self.call(|api, raw| unsafe {
            (api.ncclBroadcast)(from.address, to.address, from.len, from.element.to_raw(), root, raw, stream.0)
        })
    }

    pub fn send(&self, from: Array, peer: usize, stream: Stream) -> Result<()> {
        let peer = self.check_rank(peer)?;
        // SAFETY: as in `all_reduce`.
        self.call(|api, raw| unsafe {
            (api.ncclSend)(from.address, from.len, from.element.to_raw(), peer, raw, stream.0)
        })
    }

    pub fn receive(&self, to: Array, peer: usize, stream: Stream) -> Result<()> {
        let peer = self.check_rank(peer)?;
        // SAFETY: as in `all_reduce`.
        self.call(|api, raw| unsafe { (api.ncclRecv)(to.address, to.len, to.element.to_raw(), peer, raw, stream.0) })
    }

    /// Reports asynchronous errors of operations that are already queued, such as a peer's exit. Poll this while
    /// waiting for a stream: after such an error the stream finishes only because the communicator is then aborted.
    pub fn check(&self) -> Result<()> {
        self.get_async_state().and_then(|state| self.wait_or_abort(state))
    }

    /// Ends all of this rank's operations at once. Later calls fail.
    pub fn abort(&self) {
        let raw = self.raw.replace(std::ptr::null_mut());
        if !raw.is_null() {
            // SAFETY: the handle is live, and is not used again.
            unsafe { (self.api.ncclCommAbort)(raw) };
        }
    }

    fn get_handle(&self) -> Result<ncclComm_t> {
        Some(self.raw.get())
            .filter(|raw| !raw.is_null())
            .ok_or_else(|| Error::Invalid("the communicator was aborted".into()))
    }

    fn check_rank(&self, rank: usize) -> Result<c_int> {
        (rank < self.ranks)
            .then_some(rank as c_int)
            .ok_or_else(|| Error::Invalid(format!("there is no rank {rank} among {}", self.ranks)))
    }

    fn call(&self, call: impl FnOnce(&Api, ncclComm_t) -> ncclResult_t) -> Result<()> {
        self.wait_or_abort(call(self.api, self.get_handle()?))
    }

    fn get_async_state(&self) -> Result<ncclResult_t> {
        let mut state = sys::ncclSuccess;
        // SAFETY: the handle is live, and the pointer is to a result.
        check(unsafe { (self.api.ncclCommGetAsyncError)(self.get_handle()?, &raw mut state) }).map(|()| state)
    }

    /// Waits until the call that returned `state` is over. A failure leaves the communicator unusable, so it is aborted.
    fn wait_or_abort(&self, state: ncclResult_t) -> Result<()> {
        let result = if state == ncclInProgress { self.poll_until_complete() } else { check(state) };
        result.inspect_err(|_| self.abort())
    }

    fn poll_until_complete(&self) -> Result<()> {
        let started = Instant::now();
        loop {
            match (self.get_async_state()?, started.elapsed()) {
                (state, _) if state != ncclInProgress => break check(state)?,
                (_, elapsed) if elapsed > self.timeout => return Err(Error::TimedOut(self.timeout)),
                (_, elapsed) if elapsed > SPIN_DURATION => std::thread::sleep(POLL_INTERVAL),
                _ => std::thread::yield_now(),
            }
        }
        // Version 2.22 keeps a finished job in this thread's storage until the communicator's next call, which may come
        // from another thread after this one has ended. So that call is made now.
        // SAFETY: the handle is live, and the pointer is to an int.
        check(unsafe { (self.api.ncclCommCount)(self.get_handle()?, &mut 0) })
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // SAFETY: the handle is live.
        if self.call(|api, raw| unsafe { (api.ncclCommFinalize)(raw) }).is_ok() {
            // SAFETY: it is still live, and is not used again.
            unsafe { (self.api.ncclCommDestroy)(self.raw.get()) };
        }
    }
}

/// Checks that `full` is `factor` times as long as `chunk`, and has its element type.
fn check_lengths(chunk: Array, full: Array, factor: usize) -> Result<()> {
    if chunk.element == full.element && chunk.len.checked_mul(factor) == Some(full.len) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "{} of {:?} are not {factor} times {} of {:?}",
        full.len, full.element, chunk.len, chunk.element
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_enums_follow_the_library() {
        assert_eq!(
            [Element::U8, Element::F16, Element::BF16].map(Element::to_raw),
            [sys::ncclUint8, sys::ncclFloat16, sys::ncclBfloat16]
        );
        assert_eq!([Reduction::Maximum, Reduction::Mean].map(Reduction::to_raw), [sys::ncclMax, sys::ncclAvg]);
    }

    #[test]
    fn arrays_must_agree_in_length_and_type() {
        let array = |len, element| Array { address: std::ptr::null_mut(), len, element };
        assert_eq!(check_lengths(array(3, Element::F32), array(12, Element::F32), 4), Ok(()));
        assert!(check_lengths(array(3, Element::F32), array(12, Element::I32), 4).is_err());
        let error = check_lengths(array(3, Element::F32), array(11, Element::F32), 4).unwrap_err();
        assert_eq!(error.to_string(), "NCCL: 11 of F32 are not 4 times 3 of F32");
    }
}
