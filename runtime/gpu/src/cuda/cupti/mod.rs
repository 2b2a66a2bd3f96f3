//! Device times of kernels, copies and driver calls, from CUPTI's activity API.
//!
//! CUPTI is loaded when the first trace starts. Without it, a trace has only host events and a notice.

mod records;

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::OnceLock;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use self::records::{ACTIVITY_KINDS, CuptiActivityLog, LAUNCH_CORRELATION_KIND};
use crate::profile::TracedLaunch;
use crate::toolchain::LibrarySearchPath;

const BUFFER_WORDS: usize = (4 << 20) / size_of::<u64>();
const DRIVER_DOMAIN: u32 = 1;
const SYSTEM_THREAD_IDS: u32 = 1;
const FORCED_FLUSH: u32 = 1;

type BufferRequestedCallback = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type BufferCompletedCallback = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

/// CUPTI's functions. Each returns a `CUptiResult`, which is 0 for success.
struct Cupti {
    register: unsafe extern "C" fn(BufferRequestedCallback, BufferCompletedCallback) -> u32,
    set_thread_ids: extern "C" fn(u32) -> u32,
    enable: extern "C" fn(u32) -> u32,
    disable: extern "C" fn(u32) -> u32,
    flush: extern "C" fn(u32) -> u32,
    next_record: unsafe extern "C" fn(*mut u8, usize, &mut *const u8) -> u32,
    dropped: unsafe extern "C" fn(*mut c_void, u32, &mut usize) -> u32,
    push_id: extern "C" fn(u32, u64) -> u32,
    pop_id: extern "C" fn(u32, &mut u64) -> u32,
    timestamp: extern "C" fn(&mut u64) -> u32,
    call_name: extern "C" fn(u32, u32, &mut *const c_char) -> u32,
}

/// The search path and the file names of the library, set when a CUDA device is opened.
static LIBRARY_LOCATION: OnceLock<(LibrarySearchPath, Vec<String>)> = OnceLock::new();
static CUPTI: OnceCell<Cupti> = OnceCell::new();
/// `Some` while a trace is being recorded.
static ACTIVITY_LOG: Mutex<Option<CuptiActivityLog>> = Mutex::new(None);

/// `versions` are the major versions of CUDA that the driver supports.
pub fn set_library_location(search: &LibrarySearchPath, versions: &[i32]) {
    LIBRARY_LOCATION
        .get_or_init(|| (search.clone(), versions.iter().map(|version| format!("libcupti.so.{version}")).collect()));
}

pub fn start_tracing() {
    let Some((search, names)) = LIBRARY_LOCATION.get() else { return };
    if let Err(cause) = CUPTI.get_or_try_init(|| Cupti::load(search, names)).and_then(Cupti::enable_all) {
        ferro_trace::warn_once!("CUPTI is unusable, so traces have no CUDA kernels: {cause}");
        ferro_trace::add_notice(format_args!("CUDA's kernels are missing: {cause}"));
    }
}

/// Call this after the devices have finished their work.
pub fn stop_tracing() {
    let Some(cupti) = CUPTI.get().filter(|_| ACTIVITY_LOG.lock().is_some()) else { return };
    ACTIVITY_KINDS.into_iter().for_each(|kind| _ = (cupti.disable)(kind));
    _ = check_status("cuptiActivityFlushAll", (cupti.flush)(FORCED_FLUSH)).map_err(ferro_trace::add_notice);
    let activity_log = ACTIVITY_LOG.lock().take().unwrap_or_default();
    let shift = ferro_trace::measure_clock_offset(|| {
        let mut time = 0;
        (cupti.timestamp)(&mut time);
        time
    });
    ferro_trace::add_dropped_count(activity_log.dropped_count);
    activity_log.into_events(shift).for_each(|(row, event)| ferro_trace::record_events(row, [event]));
}

/// Until it is dropped, CUPTI correlates this thread's driver calls with a launch.
pub struct CorrelationGuard(&'static Cupti);

impl CorrelationGuard {
    pub fn for_current_launch() -> Option<Self> {
        let (cupti, launch) = (CUPTI.get()?, TracedLaunch::current()?);
        let id = launch.correlation.into();
        ACTIVITY_LOG.lock().as_mut()?.add_launch(launch);
        ((cupti.push_id)(LAUNCH_CORRELATION_KIND, id) == 0).then(|| Self(cupti))
    }
}

impl Drop for CorrelationGuard {
    fn drop(&mut self) {
        (self.0.pop_id)(LAUNCH_CORRELATION_KIND, &mut 0);
    }
}

impl Cupti {
    fn load(search: &LibrarySearchPath, names: &[String]) -> Result<Self, String> {
        let library = search.load_library(names).map_err(|cause| format!("install nvidia-cuda-cupti ({cause})"))?;
        // CUPTI hooks into the driver, so it must never be unloaded.
        let library = std::mem::ManuallyDrop::new(library);
        macro_rules! functions {
            ($($field:ident: $name:literal,)*) => {
                // SAFETY: each field has the type that CUPTI's headers give to the function.
                unsafe { Self { $($field: *library.get($name).map_err(|_| concat!("CUPTI has no ", $name))?,)* } }
            };
        }
        Ok(functions! {
            register: "cuptiActivityRegisterCallbacks",
            set_thread_ids: "cuptiSetThreadIdType",
            enable: "cuptiActivityEnable",
            disable: "cuptiActivityDisable",
            flush: "cuptiActivityFlushAll",
            next_record: "cuptiActivityGetNextRecord",
            dropped: "cuptiActivityGetNumDroppedRecords",
            push_id: "cuptiActivityPushExternalCorrelationId",
            pop_id: "cuptiActivityPopExternalCorrelationId",
            timestamp: "cuptiGetTimestamp",
            call_name: "cuptiGetCallbackName",
        })
    }

    fn enable_all(&self) -> Result<(), String> {
        // SAFETY: the preconditions of both callbacks are those that CUPTI documents for them.
        check_status("cuptiActivityRegisterCallbacks", unsafe { (self.register)(request_buffer, complete_buffer) })?;
        // `cuptiSetThreadIdType` fails when CUPTI allows several subscribers. Driver calls then get separate rows in
        // the trace.
        if let Err(error) = check_status("cuptiSetThreadIdType", (self.set_thread_ids)(SYSTEM_THREAD_IDS)) {
            ferro_trace::add_notice(format_args!("CUDA's driver calls do not have the system's thread ids: {error}"));
        }
        *ACTIVITY_LOG.lock() = Some(CuptiActivityLog::default());
        ACTIVITY_KINDS.into_iter().try_for_each(|kind| check_status("cuptiActivityEnable", (self.enable)(kind)))
    }

    fn get_call_name(&self, id: u32) -> String {
        let mut name = ptr::null();
        if (self.call_name)(DRIVER_DOMAIN, id, &mut name) != 0 || name.is_null() {
            return format!("call {id}");
        }
        // SAFETY: on success, `name` is a static C string.
        unsafe { CStr::from_ptr(name) }.to_string_lossy().into()
    }
}

fn check_status(function: &str, status: u32) -> Result<(), String> {
    if status == 0 { Ok(()) } else { Err(format!("{function} failed with CUPTI's error {status}")) }
}

/// # Safety
/// The three pointers are valid for writes.
unsafe extern "C" fn request_buffer(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize) {
    let words = Box::into_raw(Box::<[u64]>::new_uninit_slice(BUFFER_WORDS));
    // SAFETY: the caller guarantees that the pointers are valid for writes. A `max_records` of 0 means no limit.
    unsafe { (*buffer, *size, *max_records) = (words.cast(), BUFFER_WORDS * size_of::<u64>(), 0) };
}

/// # Safety
/// `buffer` is null, or came from [`request_buffer`], holds `used` bytes of records, and is no longer used by CUPTI.
unsafe extern "C" fn complete_buffer(context: *mut c_void, stream: u32, buffer: *mut u8, _size: usize, used: usize) {
    let Some(cupti) = CUPTI.get().filter(|_| !buffer.is_null()) else { return };
    let (mut record, mut dropped) = (ptr::null(), 0);
    // SAFETY: `next_record` yields complete records, whose strings CUPTI keeps alive. `request_buffer` boxed `buffer`.
    unsafe {
        (cupti.dropped)(context, stream, &mut dropped);
        ferro_trace::add_dropped_count(dropped as u64);
        while used > 0 && (cupti.next_record)(buffer, used, &mut record) == 0 {
            let decoded = records::decode_record(record, &|id| cupti.get_call_name(id));
            ACTIVITY_LOG
                .lock()
                .iter_mut()
                .zip(decoded)
                .for_each(|(activity_log, decoded)| activity_log.add_record(decoded));
        }
        drop(Box::from_raw(ptr::slice_from_raw_parts_mut(buffer.cast::<std::mem::MaybeUninit<u64>>(), BUFFER_WORDS)));
    }
}
