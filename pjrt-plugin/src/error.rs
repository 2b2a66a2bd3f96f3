//! Errors as handles.

use std::ffi::{c_char, c_void};
use std::ptr;

use pjrt_sys::*;

use crate::convert::{borrow_bytes, borrow_handle, destroy_handle, into_handle, read_string, to_raw_string};
use ferro_backend::{Error, Result};

/// Callers access an error both through `PJRT_Api` and through the vtable in `header`.
#[repr(C)]
struct PluginError {
    header: PJRT_Error,
    error: Error,
}

const VTABLE: &PJRT_Error_FunctionTable = &PJRT_Error_FunctionTable {
    struct_size: PJRT_Error_FunctionTable_STRUCT_SIZE as usize,
    instance_size: PJRT_Error_STRUCT_SIZE as usize,
    extension_start: ptr::null_mut(),
    destroy: Some(free),
    message: Some(read_message),
    get_code: Some(read_code),
    for_each_payload: Some(visit_payloads),
};

#[inline]
pub fn into_raw(result: Result<()>) -> *mut PJRT_Error {
    result
        .err()
        .map_or(ptr::null_mut(), |error| into_handle(PluginError { header: PJRT_Error { vtable: VTABLE }, error }))
}

pub unsafe fn from_raw(error: *mut PJRT_Error) -> Result<()> {
    if error.is_null() { Ok(()) } else { Err(Box::from_raw(error.cast::<PluginError>()).error) }
}

pub unsafe extern "C" fn free(error: *mut PJRT_Error) {
    _ = destroy_handle::<PluginError, _>(error);
}

pub unsafe extern "C" fn read_message(error: *const PJRT_Error, message: *mut *const c_char, size: *mut usize) {
    (*message, *size) =
        to_raw_string(borrow_handle::<PluginError, _>(error).map_or("", |handle| handle.error.message()));
}

pub unsafe extern "C" fn read_code(error: *const PJRT_Error) -> PJRT_Error_Code {
    borrow_handle::<PluginError, _>(error).map_or(PJRT_Error_Code_OK, |handle| handle.error.code())
}

unsafe extern "C" fn visit_payloads(
    error: *const PJRT_Error,
    visitor: PJRT_Error_PayloadVisitor,
    user_arg: *mut c_void,
) {
    let (Ok(handle), Some(visit)) = (borrow_handle::<PluginError, _>(error), visitor) else { return };
    for (key, value) in handle.error.payloads() {
        visit(key.as_ptr().cast(), key.len(), value.as_ptr().cast(), value.len(), user_arg);
    }
}

pub unsafe fn for_each_payload(args: &mut PJRT_Error_ForEachPayload_Args) -> Result<()> {
    visit_payloads(args.error, args.visitor, args.user_arg);
    Ok(())
}

/// The status that a caller passed as a code and a message, which is read only for an error.
pub unsafe fn read_status(code: PJRT_Error_Code, message: *const c_char, size: usize) -> Result<()> {
    if code == PJRT_Error_Code_OK { Ok(()) } else { Err(Error::new(code, read_string(message, size)?)) }
}

/// As [`read_status`], for a status that must be an error.
pub unsafe fn read_error(
    code: PJRT_Error_Code,
    message: *const c_char,
    size: usize,
    payloads: &[PJRT_NamedValue],
) -> Result<Error> {
    if code == PJRT_Error_Code_OK {
        return Err(Error::invalid("`error_code` is OK, and must be an error"));
    }
    let read_payload = |raw: &PJRT_NamedValue| match read_string(raw.name, raw.name_size)? {
        key if raw.type_ == PJRT_NamedValue_kString => {
            Ok((key, borrow_bytes(raw.__bindgen_anon_1.string_value, raw.value_size)?.to_vec()))
        }
        key => Err(Error::invalid(format_args!("the payload `{key}` is not a string"))),
    };
    let payloads = payloads.iter().map(read_payload).collect::<Result<_>>()?;
    Ok(Error::new(code, read_string(message, size)?).with_payloads(payloads))
}

/// A `PJRT_CallbackError`.
pub unsafe extern "C" fn make_callback_error(
    code: PJRT_Error_Code,
    message: *const c_char,
    size: usize,
) -> *mut PJRT_Error {
    into_raw(Err(Error::new(code, read_string(message, size).unwrap_or_default())))
}

/// Reads and destroys an error of any plugin, through its function table.
pub unsafe fn take_foreign_error(error: *mut PJRT_Error) -> Result<()> {
    let Some(vtable) = error.as_ref().map(|error| &*error.vtable) else { return Ok(()) };
    let (mut message, mut size) = (ptr::null(), 0);
    vtable.message.inspect(|read| read(error, &mut message, &mut size));
    let taken =
        Error::new(vtable.get_code.map_or(PJRT_Error_Code_UNKNOWN, |read| read(error)), read_string(message, size)?);
    vtable.destroy.inspect(|destroy| destroy(error));
    Err(taken)
}

pub unsafe extern "C" fn destroy_error(args: *mut PJRT_Error_Destroy_Args) {
    if !args.is_null() && (*args).struct_size >= PJRT_Error_Destroy_Args_STRUCT_SIZE as usize {
        free((*args).error);
    }
}

pub unsafe extern "C" fn get_message(args: *mut PJRT_Error_Message_Args) {
    if !args.is_null() && (*args).struct_size >= PJRT_Error_Message_Args_STRUCT_SIZE as usize {
        read_message((*args).error, &raw mut (*args).message, &raw mut (*args).message_size);
    }
}

pub unsafe fn get_code(args: &mut PJRT_Error_GetCode_Args) -> Result<()> {
    args.code = read_code(args.error);
    Ok(())
}
