//! Messages between processes, over any library that has MPI's standard ABI.
//!
//! Only non-blocking calls are used, so that waits can time out. `MPI_Finalize` is never called, because it blocks on
//! every process, even a dead one.

mod pmi;

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use smallvec::SmallVec;

use crate::launch::PeerMessage;
use crate::{Error, Result};

/// Communicators, types, error handlers and requests are all the size of a pointer.
type MpiHandle = usize;

const COMM_WORLD: MpiHandle = 0x101;
const ERRORS_RETURN: MpiHandle = 0x143;
const BYTE: MpiHandle = 0x247;
const THREAD_MULTIPLE: c_int = 4096;
const MAX_ERROR_STRING: usize = 512;

/// MPI makes progress only while polled, so a wait spins for this long and then sleeps `POLL_INTERVAL` between polls.
const MAX_SPIN_DURATION: Duration = Duration::from_millis(20);
const POLL_INTERVAL: Duration = Duration::from_micros(100);

type StartTransferFn = unsafe extern "C" fn(*mut u8, i64, MpiHandle, c_int, c_int, MpiHandle, *mut MpiHandle) -> c_int;

macro_rules! functions {
    ($($field:ident $symbol:literal: $ty:ty,)*) => {
        /// A library that is loaded, and not yet initialised.
        pub struct Mpi { $($field: $ty,)* }

        impl Mpi {
            /// Loads a library for the rest of the process's life.
            ///
            /// # Safety
            /// `path` is an implementation of MPI's standard ABI.
            pub unsafe fn load(path: &OsStr) -> Result<Self> {
                let failed = |error: libloading::Error| {
                    let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
                    Error::Unavailable(format!("cannot load MPI: {cause}"))
                };
                // SAFETY: the library implements MPI's standard ABI, so its functions have these types.
                unsafe {
                    let library = Box::leak(Box::new(libloading::Library::new(path).map_err(failed)?));
                    Ok(Self { $($field: *library.get($symbol).map_err(failed)?,)* })
                }
            }
        }
    };
}

functions! {
    initialized "MPI_Initialized": unsafe extern "C" fn(*mut c_int) -> c_int,
    init_thread "MPI_Init_thread": unsafe extern "C" fn(*mut c_int, *mut u8, c_int, *mut c_int) -> c_int,
    query_thread "MPI_Query_thread": unsafe extern "C" fn(*mut c_int) -> c_int,
    duplicate "MPI_Comm_dup": unsafe extern "C" fn(MpiHandle, *mut MpiHandle) -> c_int,
    set_handler "MPI_Comm_set_errhandler": unsafe extern "C" fn(MpiHandle, MpiHandle) -> c_int,
    rank "MPI_Comm_rank": unsafe extern "C" fn(MpiHandle, *mut c_int) -> c_int,
    error_string "MPI_Error_string": unsafe extern "C" fn(c_int, *mut c_char, *mut c_int) -> c_int,
    send "MPI_Isend_c": StartTransferFn,
    receive "MPI_Irecv_c": StartTransferFn,
    test "MPI_Test": unsafe extern "C" fn(*mut MpiHandle, *mut c_int, *mut u8) -> c_int,
}

/// Communication between the processes before MPI is initialised.
pub trait Rendezvous: Sync {
    /// Returns the `text` of every process. All processes make the same sequence of calls.
    fn all_gather(&self, text: &str) -> Result<Vec<String>>;
}

impl Mpi {
    /// Initialises MPI together with the other processes. `hosts` has the host name of each.
    pub fn join(self, process: usize, hosts: &[&str], rendezvous: &dyn Rendezvous) -> Result<MpiWorld> {
        let (mut is_initialized, mut thread_level, mut comm, mut rank) = (0, 0, 0, 0);
        // SAFETY: each call gets the arguments that the MPI standard requires, in an order that it allows.
        // `run_with_server` also requires that no other thread reads the environment from C, which nothing here
        // enforces.
        unsafe {
            self.check_status((self.initialized)(&raw mut is_initialized))?;
            if is_initialized == 0 {
                let init =
                    || (self.init_thread)(ptr::null_mut(), ptr::null_mut(), THREAD_MULTIPLE, &raw mut thread_level);
                self.check_status(pmi::run_with_server(process, hosts, rendezvous, init)?)?;
            }
            self.check_status((self.query_thread)(&raw mut thread_level))?;
            if thread_level < THREAD_MULTIPLE {
                return Err(Error::Unavailable("MPI does not support MPI_THREAD_MULTIPLE".into()));
            }
            self.check_status((self.duplicate)(COMM_WORLD, &raw mut comm))?;
            self.check_status((self.set_handler)(comm, ERRORS_RETURN))?;
            self.check_status((self.rank)(comm, &raw mut rank))?;
        }
        // If the program started MPI itself, ranks need not be the process indices.
        let ranks: Vec<c_int> =
            rendezvous.all_gather(&rank.to_string())?.iter().flat_map(|rank| rank.parse()).collect();
        if is_initialized == 0 {
            pmi::unlink_shared_memory();
        }
        if ranks.len() != hosts.len() || (1..ranks.len()).any(|process| ranks[..process].contains(&ranks[process])) {
            return Err(Error::Unavailable("the processes are not in one MPI job".into()));
        }
        Ok(MpiWorld { mpi: self, comm, ranks, closed: AtomicBool::new(false) })
    }

    fn check_status(&self, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let (mut text, mut length) = ([0_u8; MAX_ERROR_STRING + 1], 0);
        // SAFETY: `text` is longer than `MPI_MAX_ERROR_STRING`.
        unsafe { (self.error_string)(code, text.as_mut_ptr().cast(), &raw mut length) };
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
        Err(Error::Unavailable(format!("MPI failed: {text}")))
    }
}

/// The processes of a job.
pub struct MpiWorld {
    mpi: Mpi,
    comm: MpiHandle,
    /// The MPI rank of each process.
    ranks: Vec<c_int>,
    closed: AtomicBool,
}

impl MpiWorld {
    /// Fails all transfers, now and later.
    pub(crate) fn close(&self) {
        self.closed.store(true, Relaxed);
    }

    pub(crate) fn begin_transfers(&self) -> Result<MpiTransfers<'_>> {
        if self.closed.load(Relaxed) {
            return Err(Error::Unavailable("an earlier failure desynchronised the processes; restart the job".into()));
        }
        Ok(MpiTransfers { world: self, requests: SmallVec::new() })
    }
}

/// Outstanding non-blocking sends and receives.
pub(crate) struct MpiTransfers<'a> {
    world: &'a MpiWorld,
    /// Each request, with the index of its peer process.
    requests: SmallVec<[(MpiHandle, usize); 8]>,
}

impl MpiTransfers<'_> {
    /// # Safety
    /// `message` is readable until [`Self::finish`] succeeds, and forever if it does not.
    pub unsafe fn send(&mut self, message: &PeerMessage, process: usize, tag: usize) -> Result<()> {
        // SAFETY: the caller keeps `message` valid until the request completes.
        unsafe { self.start_transfer(self.world.mpi.send, message, process, tag) }
    }

    /// # Safety
    /// `message` is writable until [`Self::finish`] succeeds, and forever if it does not.
    pub unsafe fn receive(&mut self, message: &PeerMessage, process: usize, tag: usize) -> Result<()> {
        // SAFETY: the caller keeps `message` valid until the request completes.
        unsafe { self.start_transfer(self.world.mpi.receive, message, process, tag) }
    }

    /// # Safety
    /// `message` is valid for the transfer until [`Self::finish`] succeeds, and forever if it does not.
    unsafe fn start_transfer(
        &mut self,
        start: StartTransferFn,
        message: &PeerMessage,
        process: usize,
        tag: usize,
    ) -> Result<()> {
        let (MpiWorld { mpi, comm, ranks, .. }, mut request) = (self.world, 0);
        // SAFETY: the caller keeps `message` valid until the request completes; MPI validates the other arguments.
        let code = unsafe {
            start(message.address, message.bytes as i64, BYTE, ranks[process], tag as c_int, *comm, &raw mut request)
        };
        self.requests.push((request, process));
        mpi.check_status(code)
    }

    pub fn finish(self, timeout: Duration) -> Result<()> {
        let (MpiWorld { mpi, closed, .. }, start) = (self.world, Instant::now());
        for (mut request, process) in self.requests {
            loop {
                let mut done = 0;
                // SAFETY: the request is live, and a null status is ignored.
                mpi.check_status(unsafe { (mpi.test)(&raw mut request, &raw mut done, ptr::null_mut()) })?;
                match start.elapsed() {
                    _ if done != 0 => break,
                    _ if closed.load(Relaxed) => return Err(Error::Aborted),
                    elapsed if elapsed > timeout => return Err(Error::timeout(format!("process {process}"), timeout)),
                    elapsed if elapsed > MAX_SPIN_DURATION => thread::sleep(POLL_INTERVAL),
                    _ => thread::yield_now(),
                }
            }
        }
        Ok(())
    }
}
