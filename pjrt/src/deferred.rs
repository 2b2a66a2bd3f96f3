//! Buffers that hold an error, and operations that the caller completes later.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;

use pjrt_sys::*;

use crate::call::{RawHandle, call, init_struct};
use crate::{Buffer, Client, Code, Error, Event, Memory, Result, Shape};

impl Memory {
    /// A buffer without memory. Whatever uses it fails with `error`.
    pub fn create_error_buffer(&self, shape: &Shape, error: &Error) -> Result<Buffer> {
        let (client, dims) = (self.client(), shape.raw_dims()?);
        let (error_code, error_message, error_message_size) = error.to_raw();
        // SAFETY: the message and the dimensions outlive the call.
        let args = unsafe {
            call!(
                client.plugin(),
                PJRT_Client_CreateErrorBuffer {
                    client: client.as_raw(),
                    error_code,
                    error_message,
                    error_message_size,
                    shape_dims: dims.as_ptr(),
                    shape_num_dims: dims.len(),
                    shape_element_type: shape.dtype.to_raw(),
                    memory: self.as_raw(),
                }
            )
        }?;
        Buffer::new(client, args.buffer)
    }

    /// A buffer that can be used at once, and gets the contents of another buffer later.
    pub fn create_alias_buffer(&self, shape: &Shape) -> Result<(Buffer, AliasPromise)> {
        let (client, dims) = (self.client(), shape.raw_dims()?);
        // SAFETY: the dimensions outlive the call.
        let args = unsafe {
            call!(
                client.plugin(),
                PJRT_Client_CreateAliasBuffer {
                    client: client.as_raw(),
                    memory: self.as_raw(),
                    shape_dims: dims.as_ptr(),
                    shape_num_dims: dims.len(),
                    shape_element_type: shape.dtype.to_raw(),
                }
            )
        }?;
        let promise = AliasPromise { raw: Some(RawHandle::new(args.fulfill_alias_buffer_cb)?), client: client.clone() };
        Ok((Buffer::new(client, args.alias_buffer)?, promise))
    }
}

/// Completes an [alias buffer](Memory::create_alias_buffer). Dropping it cancels that buffer.
pub struct AliasPromise {
    raw: Option<RawHandle<PJRT_FulfillAliasBufferCallback>>,
    client: Client,
}

impl AliasPromise {
    /// Gives the alias the contents of a buffer of its shape and memory, or an error.
    pub fn fulfil(mut self, source: Result<&Buffer>) -> Result<()> {
        source.iter().try_for_each(|buffer| self.client.check_owns(buffer.client(), "the buffer"))?;
        self.complete(source)
    }

    fn complete(&mut self, source: Result<&Buffer>) -> Result<()> {
        let Some(raw) = self.raw.take() else { return Ok(()) };
        let (status_code, error_message, error_message_size) = to_raw_status(&source);
        // SAFETY: the callback is used once, and the buffer and the message outlive the call.
        unsafe {
            call!(
                self.client.plugin(),
                PJRT_Client_FulfillAliasBuffer {
                    client: self.client.as_raw(),
                    buffer: source.as_ref().map_or(ptr::null_mut(), |buffer| buffer.as_raw()),
                    status_code,
                    error_message,
                    error_message_size,
                    fulfill_alias_buffer_cb: raw.get(),
                }
            )
        }
        .map(drop)
    }
}

impl Drop for AliasPromise {
    fn drop(&mut self) {
        let _ = self.complete(Err(make_dropped_error()));
    }
}

impl Buffer {
    /// Donates this buffer to one with the same contents, which is ready only once the dependency is complete.
    pub fn donate_with_dependency(self) -> Result<(Self, Dependency)> {
        // SAFETY: the buffer is alive.
        let args = unsafe { call!(self.plugin(), PJRT_Buffer_DonateWithControlDependency { buffer: self.as_raw() }) }?;
        let (callback, data) = (args.dependency_ready_callback, RawHandle::new(args.callback_data)?);
        Ok((Self::new(self.client(), args.out_buffer)?, Dependency { callback, data, _client: self.client().clone() }))
    }

    /// Reserves a read of `range`, in the device's format, whose destination is named later. The buffer may be dropped.
    pub fn defer_read(&self, range: Range<usize>) -> Result<DeferredRead> {
        let (offset, transfer_size) = to_raw_range(&range, self.device_bytes()?)?;
        // SAFETY: the buffer is alive, and the range is inside it.
        let args = unsafe {
            call!(self.plugin(), PJRT_Buffer_CopyRawToHostFuture { buffer: self.as_raw(), offset, transfer_size })
        }?;
        let (callback, data) = (args.future_ready_callback, RawHandle::new(args.callback_data)?);
        Ok(DeferredRead { callback, data, bytes: range.len(), done: Event::new(self.client(), args.event)? })
    }
}

/// What a buffer from [`Buffer::donate_with_dependency`] waits for. Dropping it cancels that buffer.
pub struct Dependency {
    callback: Option<unsafe extern "C" fn(*mut PJRT_Buffer_DonateWithControlDependency_Callback_Args)>,
    data: RawHandle<c_void>,
    _client: Client,
}

impl Dependency {
    /// Makes the buffer ready, or fails it.
    pub fn complete(mut self, outcome: Result<()>) {
        self.notify(outcome);
    }

    fn notify(&mut self, outcome: Result<()>) {
        let (error_code, error_message, error_message_size) = to_raw_status(&outcome);
        // SAFETY: the callback is called once, with its own data, and the message outlives the call.
        self.callback.take().inspect(|callback| unsafe {
            callback(&mut init_struct!(PJRT_Buffer_DonateWithControlDependency_Callback_Args {
                callback_data: self.data.get(),
                error_code,
                error_message,
                error_message_size
            }));
        });
    }
}

impl Drop for Dependency {
    fn drop(&mut self) {
        self.notify(Err(make_dropped_error()));
    }
}

/// A read from [`Buffer::defer_read`] that has no destination yet.
pub struct DeferredRead {
    callback: Option<unsafe extern "C" fn(*mut PJRT_Buffer_CopyRawToHostFuture_Callback_Args)>,
    data: RawHandle<c_void>,
    bytes: usize,
    done: Event,
}

impl DeferredRead {
    /// Copies the range to `target`, which must have its length, and waits for the copy.
    pub fn read_into(mut self, target: &mut [u8]) -> Result<()> {
        if target.len() != self.bytes {
            return Err(Error::invalid(format_args!(
                "the read has {} bytes, and `target` has {}",
                self.bytes,
                target.len()
            )));
        }
        // SAFETY: `target` has the length of the read, and is borrowed until the copy has ended.
        unsafe { self.start(Ok(target.as_mut_ptr().cast())) };
        self.done.wait()
    }

    /// # Safety
    /// `target` is writable for the length of the read until `done` is ready.
    unsafe fn start(&mut self, target: Result<*mut c_void>) {
        let (error_code, error_message, error_message_size) = to_raw_status(&target);
        let dst = target.as_ref().copied().unwrap_or_default();
        // SAFETY: the callback is called once, with its own data, and the caller guarantees `target`.
        self.callback.take().inspect(|callback| unsafe {
            callback(&mut init_struct!(PJRT_Buffer_CopyRawToHostFuture_Callback_Args {
                callback_data: self.data.get(),
                error_code,
                error_message,
                error_message_size,
                dst
            }));
        });
    }
}

impl Drop for DeferredRead {
    fn drop(&mut self) {
        // SAFETY: there is no destination.
        unsafe { self.start(Err(make_dropped_error())) };
    }
}

/// The offset and the length of `range`, if it is inside a buffer of `buffer_bytes`.
pub(crate) fn to_raw_range(range: &Range<usize>, buffer_bytes: usize) -> Result<(i64, i64)> {
    if range.start > range.end || range.end > buffer_bytes {
        return Err(Error::invalid(format_args!("bytes {range:?} are not inside a buffer of {buffer_bytes} bytes")));
    }
    Ok((range.start as i64, range.len() as i64))
}

fn to_raw_status<T>(outcome: &Result<T>) -> (PJRT_Error_Code, *const std::ffi::c_char, usize) {
    outcome.as_ref().err().map_or((PJRT_Error_Code_OK, ptr::null(), 0), Error::to_raw)
}

fn make_dropped_error() -> Error {
    Error::new(Code::Cancelled, "the operation was dropped before it was completed")
}
