//! Buffers that hold an error, or whose contents the caller completes later.

use std::sync::Arc;

use pjrt_sys::*;

use crate::buffer::PluginBuffer;
use crate::client::ClientHandle;
use crate::convert::{borrow_handle, borrow_slice, into_handle, make_null_error, read_shape};
use crate::error::{read_error, read_status};
use crate::future::{ArrayFuture, ArrayPromise};
use ferro_backend::{Backend, BufferShape, Error, Event, MemoryLocation, Promise, Result};

/// A `PJRT_FulfillAliasBufferCallback`.
struct PendingAlias<B: Backend> {
    promise: ArrayPromise<B::Array>,
    shape: Arc<BufferShape>,
    location: MemoryLocation,
    client: ClientHandle<B>,
}

pub unsafe fn create_error_buffer<B: Backend>(args: &mut PJRT_Client_CreateErrorBuffer_Args) -> Result<()> {
    let client: &ClientHandle<B> = borrow_handle(args.client)?;
    let location = client.topology.resolve_memory(args.memory)?;
    let layout = if args.device_layout.is_null() { args.shape_layout } else { args.device_layout };
    let shape = read_shape(args.shape_element_type, borrow_slice(args.shape_dims, args.shape_num_dims)?, layout)?;
    let payloads = borrow_slice(args.payload, args.num_payload)?;
    let error = read_error(args.error_code, args.error_message, args.error_message_size, payloads)?;
    args.buffer = PluginBuffer::into_raw(client, ArrayFuture::failed(error), Arc::new(shape), location);
    Ok(())
}

pub unsafe fn create_alias<B: Backend>(args: &mut PJRT_Client_CreateAliasBuffer_Args) -> Result<()> {
    let client: &ClientHandle<B> = borrow_handle(args.client)?;
    let location = client.topology.resolve_memory(args.memory)?;
    let dims = borrow_slice(args.shape_dims, args.shape_num_dims)?;
    let shape = Arc::new(read_shape(args.shape_element_type, dims, args.shape_layout)?);
    let (future, promise) = ArrayFuture::pending();
    args.alias_buffer = PluginBuffer::into_raw(client, future, shape.clone(), location);
    args.fulfill_alias_buffer_cb = into_handle(PendingAlias { promise, shape, location, client: client.clone() });
    Ok(())
}

/// Consumes the callback. If the buffer is unsuitable, the alias gets the error that this returns.
pub unsafe fn fulfill_alias<B: Backend>(args: &mut PJRT_Client_FulfillAliasBuffer_Args) -> Result<()> {
    if args.fulfill_alias_buffer_cb.is_null() {
        return Err(make_null_error("`fulfill_alias_buffer_cb`"));
    }
    let PendingAlias::<B> { promise, shape, location, client } = *Box::from_raw(args.fulfill_alias_buffer_cb.cast());
    if let Err(error) = read_status(args.status_code, args.error_message, args.error_message_size) {
        promise.fulfil(Err(error));
        return Ok(());
    }
    let source = borrow_handle::<PluginBuffer<B>, _>(args.buffer).and_then(|buffer| {
        if !Arc::ptr_eq(&buffer.client, &client) || buffer.location != location {
            return Err(Error::invalid("the buffer is not in the memory of its alias"));
        }
        if !buffer.shape.is_interchangeable(&shape) {
            return Err(Error::invalid(format_args!(
                "the alias has shape {shape}, but the buffer has {}",
                buffer.shape
            )));
        }
        buffer.get_array()
    });
    source.clone().unwrap_or_else(ArrayFuture::failed).on_resolved(|result| promise.fulfil(result));
    source.map(drop)
}

pub unsafe fn donate_with_dependency<B: Backend>(
    args: &mut PJRT_Buffer_DonateWithControlDependency_Args,
) -> Result<()> {
    unsafe extern "C" fn complete(args: *mut PJRT_Buffer_DonateWithControlDependency_Callback_Args) {
        if let Some(args) = args.as_ref().filter(|args| !args.callback_data.is_null()) {
            let promise = Box::from_raw(args.callback_data.cast::<Promise>());
            promise.fulfil(read_status(args.error_code, args.error_message, args.error_message_size));
        }
    }
    let buffer: &PluginBuffer<B> = borrow_handle(args.buffer)?;
    let (dependency, promise) = Event::pending();
    let future = buffer.take_array()?.after(dependency);
    args.out_buffer = PluginBuffer::into_raw(&buffer.client, future, buffer.shape.clone(), buffer.location);
    args.callback_data = into_handle(promise);
    args.dependency_ready_callback = Some(complete);
    Ok(())
}
