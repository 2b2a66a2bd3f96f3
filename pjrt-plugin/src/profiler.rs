//! The Profiler extension. It has a table of its own, whose errors have the representation of `PJRT_Error`.

use std::ptr;

use ferro_trace::Session;
use pjrt_sys::*;

use crate::convert::{self, into_handle, make_null_error};
use crate::error;
use ferro_backend::{Backend, DeviceProfiler, Error, Result};

/// Between `create` and `destroy`.
enum ProfilerState {
    Idle,
    /// Device profilers come first, since they flush their events when they are dropped.
    Recording(Vec<DeviceProfiler>, Session),
    /// Holds the serialised XSpace.
    Stopped(Vec<u8>),
}

/// A slot for a function on `PLUGIN_Profiler_NAME_Args`. jaxlib leaves `struct_size` unset in these, so it is not read.
macro_rules! entry {
    ($name:ident => $body:expr) => {
        pastey::paste! {{
            #[allow(clippy::extra_unused_type_parameters)]
            unsafe extern "C" fn entry<B: Backend>(
                args: *mut [<PLUGIN_Profiler_ $name _Args>],
            ) -> *mut PLUGIN_Profiler_Error {
                let body = || $body(args.as_mut().ok_or_else(|| make_null_error("the arguments"))?);
                error::into_raw(Error::catch_panic(body)).cast()
            }
            Some(entry::<B> as _)
        }}
    };
}

pub fn create_extension<B: Backend>(base: PJRT_Extension_Base) -> PJRT_Profiler_Extension {
    let table = PLUGIN_Profiler_Api {
        // Older JAX rejects a table with more slots than it knows, and the later slots are only for continuous
        // profiling.
        struct_size: std::mem::offset_of!(PLUGIN_Profiler_Api, consume),
        priv_: ptr::null_mut(),
        error_destroy: Some(destroy_error),
        error_message: Some(get_error_message),
        error_get_code: entry!(Error_GetCode => get_error_code),
        create: entry!(Create => create),
        destroy: entry!(Destroy => destroy),
        start: entry!(Start => start::<B>),
        stop: entry!(Stop => stop),
        collect_data: entry!(CollectData => collect_data),
        consume: None,
        consume_result_destroy: None,
        serialize: None,
    };
    PJRT_Profiler_Extension { base, profiler_api: into_handle(table), traceme_context_id: 0 }
}

fn create(args: &mut PLUGIN_Profiler_Create_Args) -> Result<()> {
    args.profiler = into_handle(ProfilerState::Idle);
    Ok(())
}

unsafe fn destroy(args: &mut PLUGIN_Profiler_Destroy_Args) -> Result<()> {
    convert::destroy_handle::<ProfilerState, _>(args.profiler)
}

unsafe fn start<B: Backend>(args: &mut PLUGIN_Profiler_Start_Args) -> Result<()> {
    let profiler = borrow_profiler(args.profiler)?;
    let session = Session::start().map_err(|error| Error::new(PJRT_Error_Code_ALREADY_EXISTS, error))?;
    let devices = B::start_profiler().into_iter();
    #[cfg(feature = "xpu")]
    let devices = devices.chain(start_xpu());
    *profiler = ProfilerState::Recording(devices.collect(), session);
    Ok(())
}

#[cfg(feature = "xpu")]
fn start_xpu() -> Option<DeviceProfiler> {
    let report_error = |error| ferro_trace::add_notice(format_args!("Intel GPUs are not traced: {error}"));
    Some(Box::new(kineto_xpu::Collector::start().map_err(report_error).ok()?))
}

unsafe fn stop(args: &mut PLUGIN_Profiler_Stop_Args) -> Result<()> {
    let profiler = borrow_profiler(args.profiler)?;
    *profiler = match std::mem::replace(profiler, ProfilerState::Idle) {
        ProfilerState::Recording(devices, session) => {
            drop(devices);
            ProfilerState::Stopped(session.finish().to_xspace())
        }
        unchanged => unchanged,
    };
    Ok(())
}

/// Sets a null `buffer` to the profiler's own bytes. Some callers then call again with a buffer of that size to fill.
unsafe fn collect_data(args: &mut PLUGIN_Profiler_CollectData_Args) -> Result<()> {
    let bytes = match borrow_profiler(args.profiler)? {
        ProfilerState::Idle => &mut [][..],
        ProfilerState::Recording(..) => {
            return Err(Error::new(PJRT_Error_Code_FAILED_PRECONDITION, "the profiler has not been stopped"));
        }
        ProfilerState::Stopped(bytes) => bytes,
    };
    if args.buffer.is_null() {
        args.buffer = bytes.as_mut_ptr();
    } else if args.buffer_size_in_bytes < bytes.len() {
        return Err(Error::invalid(format_args!(
            "the trace has {} bytes, but the buffer has {}",
            bytes.len(),
            args.buffer_size_in_bytes
        )));
    } else {
        args.buffer.copy_from(bytes.as_ptr(), bytes.len());
    }
    args.buffer_size_in_bytes = bytes.len();
    Ok(())
}

unsafe fn borrow_profiler<'a>(handle: *mut PLUGIN_Profiler) -> Result<&'a mut ProfilerState> {
    handle.cast::<ProfilerState>().as_mut().ok_or_else(|| make_null_error("PLUGIN_Profiler"))
}

unsafe extern "C" fn destroy_error(args: *mut PLUGIN_Profiler_Error_Destroy_Args) {
    args.as_ref().inspect(|args| error::free(args.error.cast()));
}

unsafe extern "C" fn get_error_message(args: *mut PLUGIN_Profiler_Error_Message_Args) {
    if let Some(args) = args.as_mut() {
        error::read_message(args.error.cast(), &raw mut args.message, &raw mut args.message_size);
    }
}

unsafe fn get_error_code(args: &mut PLUGIN_Profiler_Error_GetCode_Args) -> Result<()> {
    args.code = error::read_code(args.error.cast()).0 as _;
    Ok(())
}
