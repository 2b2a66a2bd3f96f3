//! The functions that handlers call.
//!
//! Every `unsafe fn` here has the same contract: its arguments are what XLA's `c_api.h` says they are, and errors,
//! futures and contexts came from this host. That justifies all that they do, so their bodies do not repeat it.
#![allow(unsafe_op_in_unsafe_fn)]

use std::ffi::{CStr, CString, c_void};
use std::sync::{Arc, OnceLock};
use std::{ptr, slice};

use pjrt_sys::ffi::*;

use crate::call::{HandlerFuture, HandlerState, InvokeContext};
use crate::registry::HandlerPlatform;
use crate::{Error, Result, python, registry};

/// Wraps a function that returns a `Result` as one that returns an error handle.
macro_rules! slot {
    ($args:ty, $body:expr) => {{
        unsafe extern "C" fn slot(args: *mut $args) -> *mut XLA_FFI_Error {
            let body: unsafe fn(&mut $args) -> Result<()> = $body;
            into_status(body(&mut *args))
        }
        Some(slot)
    }};
}

pub fn api() -> &'static XLA_FFI_Api {
    const API: &XLA_FFI_Api = &XLA_FFI_Api {
        struct_size: XLA_FFI_Api_STRUCT_SIZE as usize,
        extension_start: ptr::null_mut(),
        api_version: XLA_FFI_Api_Version {
            struct_size: XLA_FFI_Api_Version_STRUCT_SIZE as usize,
            extension_start: ptr::null_mut(),
            major_version: XLA_FFI_API_MAJOR as i32,
            minor_version: XLA_FFI_API_MINOR as i32,
        },
        internal_api: ptr::null(),
        XLA_FFI_Error_Create: slot!(XLA_FFI_Error_Create_Args, create_error),
        XLA_FFI_Error_GetDetails: Some(get_error_details),
        XLA_FFI_Error_Destroy: Some(destroy_error),
        XLA_FFI_Handler_Register: slot!(XLA_FFI_Handler_Register_Args, register_handler),
        XLA_FFI_Type_Register: slot!(XLA_FFI_Type_Register_Args, register_type),
        XLA_FFI_Stream_Get: slot!(XLA_FFI_Stream_Get_Args, get_stream),
        XLA_FFI_InvokeContext_Get: slot!(XLA_FFI_InvokeContext_Get_Args, get_user_data),
        XLA_FFI_InvokeContext_FindExtension: slot!(XLA_FFI_InvokeContext_FindExtension_Args, find_extension),
        XLA_FFI_CustomOptions_Get: slot!(XLA_FFI_CustomOptions_Get_Args, get_custom_options),
        XLA_FFI_State_Set: Some(set_state),
        XLA_FFI_State_Get: Some(get_state),
        XLA_FFI_DeviceMemory_Allocate: slot!(XLA_FFI_DeviceMemory_Allocate_Args, allocate),
        XLA_FFI_DeviceMemory_Free: slot!(XLA_FFI_DeviceMemory_Free_Args, free),
        XLA_FFI_ThreadPool_Schedule: slot!(XLA_FFI_ThreadPool_Schedule_Args, schedule_task),
        XLA_FFI_ThreadPool_NumThreads: slot!(XLA_FFI_ThreadPool_NumThreads_Args, get_thread_count),
        XLA_FFI_Future_Create: slot!(XLA_FFI_Future_Create_Args, create_future),
        XLA_FFI_Future_SetAvailable: slot!(XLA_FFI_Future_SetAvailable_Args, finish_future),
        XLA_FFI_Future_SetError: slot!(XLA_FFI_Future_SetError_Args, fail_future),
        XLA_FFI_RunId_Get: slot!(XLA_FFI_RunId_Get_Args, get_run_id),
        XLA_FFI_DeviceOrdinal_Get: slot!(XLA_FFI_DeviceOrdinal_Get_Args, get_device_ordinal),
        XLA_FFI_LogicalDeviceInfo_Get: slot!(XLA_FFI_LogicalDeviceInfo_Get_Args, get_logical_device),
    };
    API
}

#[repr(C)]
struct ErrorHandle {
    /// jaxlib's buffer callbacks read an error as if it were XLA's, which is an `absl::Status`. This word is one that
    /// has only a code.
    status: usize,
    code: XLA_FFI_Error_Code,
    message: CString,
}

pub(crate) fn into_raw(error: Error) -> *mut XLA_FFI_Error {
    let message = CString::new(error.message.replace('\0', " ")).expect("no NUL is left");
    let status = (error.code as usize) << 2 | 1;
    Box::into_raw(Box::new(ErrorHandle { status, code: XLA_FFI_Error_Code(error.code), message })).cast()
}

fn into_status(result: Result<()>) -> *mut XLA_FFI_Error {
    result.err().map_or(ptr::null_mut(), into_raw)
}

pub(crate) unsafe fn take_error(error: *mut XLA_FFI_Error) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    let handle = Box::from_raw(error.cast::<ErrorHandle>());
    Err(Error::new(handle.code, handle.message.to_string_lossy()))
}

unsafe fn create_error(args: &mut XLA_FFI_Error_Create_Args) -> Result<()> {
    let message = if args.message.is_null() { c"" } else { CStr::from_ptr(args.message) };
    Err(Error::new(args.errc, message.to_string_lossy()))
}

unsafe extern "C" fn get_error_details(args: *mut XLA_FFI_Error_GetDetails_Args) {
    let handle = &*(*args).error.cast::<ErrorHandle>();
    (*args).message = handle.message.as_ptr();
    // Older headers end the struct at the message.
    if (*args).struct_size >= XLA_FFI_Error_GetDetails_Args_STRUCT_SIZE as usize {
        (*args).errc = handle.code;
    }
}

unsafe extern "C" fn destroy_error(args: *mut XLA_FFI_Error_Destroy_Args) {
    _ = take_error((*args).error);
}

pub(crate) unsafe fn read_string(span: XLA_FFI_ByteSpan) -> String {
    let bytes = if span.ptr.is_null() { &[] } else { slice::from_raw_parts(span.ptr.cast(), span.len) };
    String::from_utf8_lossy(bytes).into_owned()
}

unsafe fn register_handler(args: &mut XLA_FFI_Handler_Register_Args) -> Result<()> {
    let platform = match &*read_string(args.platform).to_lowercase() {
        "host" | "cpu" => HandlerPlatform::Host,
        "gpu" | "cuda" | "rocm" => HandlerPlatform::Gpu,
        other => {
            return Err(Error::new(
                XLA_FFI_Error_Code_INVALID_ARGUMENT,
                format!("this FFI host does not support the platform `{other}`"),
            ));
        }
    };
    let mut bundle = args.bundle;
    if let Some(function) = bundle.execute.filter(|_| args.traits & crate::UNTYPED_HANDLER_TRAIT != 0) {
        let function = std::mem::transmute::<unsafe extern "C" fn(_) -> _, crate::untyped::UntypedHandler>(function);
        registry::add_untyped_handler(platform, read_string(args.name), function);
        return Ok(());
    }
    if let Some(function) = bundle.execute.filter(|_| args.traits & python::PYTHON_FUNCTION_TRAIT != 0) {
        bundle.execute = python::register_callback_handler(function as usize)?;
    }
    registry::add_handler(platform, read_string(args.name), bundle)
}

unsafe fn register_type(args: &mut XLA_FFI_Type_Register_Args) -> Result<()> {
    let deleter = args.type_info.as_ref().and_then(|info| info.deleter);
    (*args.type_id).type_id = registry::add_type(read_string(args.name), (*args.type_id).type_id, deleter)?;
    Ok(())
}

pub(crate) unsafe fn get_context<'a>(context: *mut XLA_FFI_InvokeContext) -> &'a InvokeContext<'a> {
    &*context.cast()
}

unsafe fn get_stream(args: &mut XLA_FFI_Stream_Get_Args) -> Result<()> {
    let make_error =
        || Error::new(XLA_FFI_Error_Code_UNIMPLEMENTED, "XLA FFI GPU context is not available: a CPU has no stream");
    args.stream = get_context(args.ctx).gpu.ok_or_else(make_error)?.stream();
    Ok(())
}

unsafe fn get_user_data(args: &mut XLA_FFI_InvokeContext_Get_Args) -> Result<()> {
    let id = (*args.type_id).type_id;
    let make_error =
        || Error::new(XLA_FFI_Error_Code_NOT_FOUND, format!("the execution has no user data of type id {id}"));
    args.data = get_context(args.ctx).run.find_user_data(id).ok_or_else(make_error)?;
    Ok(())
}

fn find_extension(args: &mut XLA_FFI_InvokeContext_FindExtension_Args) -> Result<()> {
    args.extension = ptr::null();
    Ok(())
}

unsafe fn get_custom_options(args: &mut XLA_FFI_CustomOptions_Get_Args) -> Result<()> {
    args.attrs = get_context(args.ctx).run.get_custom_options();
    Ok(())
}

/// `XLA_FFI_State_Set_Args` and `XLA_FFI_State_Get_Args` before FFI 0.3, where only the instantiate stage had a state.
#[repr(C)]
struct LegacyStateArgs {
    struct_size: usize,
    extension_start: *mut XLA_FFI_InternalExtension,
    ctx: *mut XLA_FFI_InvokeContext,
    type_id: *mut XLA_FFI_TypeId,
    state: *mut c_void,
}

/// Returns the state's slot, its type id, and the field `state` of `args`, whose `struct_size` identifies its layout.
unsafe fn decode_state_args<'a>(
    args: *mut XLA_FFI_State_Get_Args,
) -> Result<(&'a OnceLock<HandlerState>, i64, &'a mut *mut c_void)> {
    let (ctx, stage, type_id, object) = if args.cast::<usize>().read() == size_of::<LegacyStateArgs>() {
        let args = &mut *args.cast::<LegacyStateArgs>();
        (args.ctx, XLA_FFI_ExecutionStage_INSTANTIATE, args.type_id, &mut args.state)
    } else {
        let args = &mut *args;
        (args.ctx, args.stage, args.type_id, &mut args.state)
    };
    let make_error = || Error::new(XLA_FFI_Error_Code_INVALID_ARGUMENT, format!("stage {} has no state", stage.0));
    Ok((get_context(ctx).states.get(stage.0 as usize).ok_or_else(make_error)?, (*type_id).type_id, object))
}

/// The arguments of `Set` and `Get` have the same layout.
unsafe extern "C" fn set_state(args: *mut XLA_FFI_State_Set_Args) -> *mut XLA_FFI_Error {
    into_status(decode_state_args(args.cast()).and_then(|(slot, type_id, object)| {
        let state = HandlerState { type_id, object: *object, deleter: registry::find_deleter(type_id)? };
        slot.set(state).map_err(|_| {
            Error::new(
                XLA_FFI_Error_Code_FAILED_PRECONDITION,
                format!("cannot set a state of type id {type_id}: the state is already set"),
            )
        })
    }))
}

unsafe extern "C" fn get_state(args: *mut XLA_FFI_State_Get_Args) -> *mut XLA_FFI_Error {
    into_status(decode_state_args(args).and_then(|(slot, type_id, object)| {
        let make_error = || Error::new(XLA_FFI_Error_Code_NOT_FOUND, format!("no state of type id {type_id} was set"));
        *object = slot.get().filter(|state| state.type_id == type_id).ok_or_else(make_error)?.object;
        Ok(())
    }))
}

/// On the host, scratch memory comes from C's allocator, since a handler passes no alignment when it frees.
unsafe fn allocate(args: &mut XLA_FFI_DeviceMemory_Allocate_Args) -> Result<()> {
    let (size, alignment) = (args.size, args.alignment.max(align_of::<*mut c_void>()));
    let data = match get_context(args.ctx).gpu {
        Some(gpu) => gpu.allocate(size, alignment),
        None => (libc::posix_memalign(&raw mut args.data, alignment, size.max(1)) == 0).then_some(args.data),
    };
    let message = || format!("cannot allocate {size} bytes of scratch aligned to {alignment}");
    args.data = data.ok_or_else(|| Error::new(XLA_FFI_Error_Code_RESOURCE_EXHAUSTED, message()))?;
    Ok(())
}

unsafe fn free(args: &mut XLA_FFI_DeviceMemory_Free_Args) -> Result<()> {
    match get_context(args.ctx).gpu {
        Some(gpu) => gpu.free(args.data),
        None => libc::free(args.data),
    }
    Ok(())
}

/// Tasks run inline, as the API allows: the thread pool is fork-join, and a handler may block on a task.
unsafe fn schedule_task(args: &mut XLA_FFI_ThreadPool_Schedule_Args) -> Result<()> {
    if let Some(task) = args.task {
        task(args.data);
    }
    Ok(())
}

unsafe fn get_thread_count(args: &mut XLA_FFI_ThreadPool_NumThreads_Args) -> Result<()> {
    *args.num_threads = 1;
    Ok(())
}

/// The pointer holds two references: whoever completes the future, and the call that waits for it.
unsafe fn create_future(args: &mut XLA_FFI_Future_Create_Args) -> Result<()> {
    let future = Arc::into_raw(Arc::new(HandlerFuture::new()));
    Arc::increment_strong_count(future);
    args.future = future.cast_mut().cast();
    Ok(())
}

unsafe fn finish_future(args: &mut XLA_FFI_Future_SetAvailable_Args) -> Result<()> {
    Arc::from_raw(args.future.cast::<HandlerFuture>()).get_or_init(|| Ok(()));
    Ok(())
}

unsafe fn fail_future(args: &mut XLA_FFI_Future_SetError_Args) -> Result<()> {
    Arc::from_raw(args.future.cast::<HandlerFuture>()).get_or_init(|| take_error(args.error));
    Ok(())
}

unsafe fn get_run_id(args: &mut XLA_FFI_RunId_Get_Args) -> Result<()> {
    args.run_id = get_context(args.ctx).run.id;
    Ok(())
}

unsafe fn get_device_ordinal(args: &mut XLA_FFI_DeviceOrdinal_Get_Args) -> Result<()> {
    args.device_ordinal = get_context(args.ctx).run.device_ordinal;
    Ok(())
}

unsafe fn get_logical_device(args: &mut XLA_FFI_LogicalDeviceInfo_Get_Args) -> Result<()> {
    let run = get_context(args.ctx).run;
    let make_error = || Error::new(XLA_FFI_Error_Code_FAILED_PRECONDITION, "this stage has no device assignment");
    let logical_id = run.logical_id.ok_or_else(make_error)?;
    (args.replica_id, args.replica_count) = (logical_id.replica, run.replica_count);
    (args.partition_id, args.partition_count) = (logical_id.partition, run.partition_count);
    Ok(())
}
