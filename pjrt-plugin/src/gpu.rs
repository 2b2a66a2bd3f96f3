//! The extensions that only GPUs have: streams, through which DLPack orders its exchanges, and custom calls.

use std::{mem, ptr};

use pjrt_sys::ffi::*;
use pjrt_sys::gpu::*;

use crate::buffer::PluginBuffer;
use crate::convert::borrow_handle;
use crate::ffi::call_ffi_host;
use crate::topology::PluginDevice;
use ferro_backend::{Backend, Error, Result};

const UNTYPED_API: i32 = 0;
const TYPED_FFI: i32 = 1;
const PLATFORM: &str = "gpu";

pub unsafe fn get_stream(args: &mut PJRT_Get_Stream_For_External_Ready_Events_Args) -> Result<()> {
    args.stream = borrow_handle::<PluginDevice, _>(args.device)?.get_stream()? as isize;
    Ok(())
}

pub unsafe fn wait_on_stream<B: Backend>(args: &mut PJRT_Wait_Until_Buffer_Ready_On_Stream_Args) -> Result<()> {
    let buffer: &PluginBuffer<B> = borrow_handle(args.buffer)?;
    // No stream has the work that completes a deferred array, so the host waits for that.
    let future = buffer.get_future()?;
    future.get_event().wait()?;
    buffer.client.backend.wait_on_stream(&future.wait_for_memory()?, args.stream as usize)
}

pub unsafe fn register_custom_call<B: Backend>(args: &mut PJRT_Gpu_Register_Custom_Call_Args) -> Result<()> {
    let traits = match args.api_version {
        UNTYPED_API => ferro_ffi::UNTYPED_HANDLER_TRAIT,
        TYPED_FFI => 0,
        other => return Err(Error::unimplemented(format_args!("`api_version` is {other}, and must be 0 or 1"))),
    };
    // Version 1 of the extension ends with its only handler.
    let mut stages = [args.handler_instantiate, args.handler_prepare, args.handler_initialize, args.handler_execute];
    if args.struct_size < PJRT_Gpu_Register_Custom_Call_Args_STRUCT_SIZE as usize {
        stages = [None, None, None, args.handler_instantiate];
    }
    let [instantiate, prepare, initialize, execute] = stages;
    let request = XLA_FFI_Handler_Register_Args {
        struct_size: XLA_FFI_Handler_Register_Args_STRUCT_SIZE as usize,
        extension_start: ptr::null_mut(),
        name: XLA_FFI_ByteSpan { ptr: args.function_name, len: args.function_name_size },
        platform: XLA_FFI_ByteSpan { ptr: PLATFORM.as_ptr().cast(), len: PLATFORM.len() },
        bundle: XLA_FFI_Handler_Bundle { instantiate, prepare, initialize, execute, ..mem::zeroed() },
        traits,
    };
    call_ffi_host(B::get_ffi_api(), B::get_ffi_api().XLA_FFI_Handler_Register, request)
}
