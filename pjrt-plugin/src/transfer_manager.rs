//! Asynchronous host-to-device transfers: buffers that can be used at once, and are filled in chunks.

use std::sync::Arc;

use ferro_ir::DType;
use ferro_sync::Mutex;
use pjrt_sys::*;

use crate::buffer::PluginBuffer;
use crate::client::ClientHandle;
use crate::convert::{self, borrow_handle, borrow_slice, define_getters, into_handle, read_named_value, read_shape};
use crate::error::read_error;
use crate::event;
use crate::future::ArrayFuture;
use crate::transfer::{check_range, make_byte_shape, write_array};
use ferro_backend::{Backend, BufferShape, Error, Event, MemoryLocation, Promise, Result};

struct TransferManager<B: Backend> {
    buffers: Vec<ManagedBuffer<B::Array>>,
    location: MemoryLocation,
    client: ClientHandle<B>,
}

struct ManagedBuffer<A> {
    shape: Arc<BufferShape>,
    /// `None` once retrieved.
    future: Mutex<Option<ArrayFuture<A>>>,
    /// `None` after the last transfer or an error.
    writer: Mutex<Option<BufferWriter<A>>>,
}

struct BufferWriter<A> {
    array: A,
    /// The completion of each transfer so far. Concurrent calls may finish in any order.
    transfers: Vec<Event>,
    promise: Promise,
}

impl<B: Backend> TransferManager<B> {
    fn get_buffer(&self, index: i32) -> Result<&ManagedBuffer<B::Array>> {
        let count = self.buffers.len();
        let buffer = usize::try_from(index).ok().and_then(|index| self.buffers.get(index));
        buffer.ok_or_else(|| Error::invalid(format_args!("`buffer_index` is {index}, and there are {count} buffers")))
    }

    /// Copies the array of `shape` at `data` and `strides` to `offset` in buffer `index`.
    unsafe fn transfer(
        &self,
        index: i32,
        offset: usize,
        (data, shape, strides): (*const u8, &BufferShape, &[i64]),
        is_last: bool,
    ) -> Result<*mut PJRT_Event> {
        if data.is_null() && shape.bytes() > 0 {
            return Err(convert::make_null_error("`data`"));
        }
        let (done, promise) = Event::pending();
        let mut guard = self.get_buffer(index)?.writer.lock();
        let writer = guard.as_mut().ok_or_else(|| make_finished_error(index))?;
        writer.transfers.push(done.clone());
        let (array, finished) = (writer.array.clone(), guard.take_if(|_| is_last));
        drop(guard);
        if let Some(BufferWriter { transfers, promise, .. }) = finished {
            promise.forward(Ok(Event::join(transfers)));
        }
        let written = write_array(&self.client, &array, offset, data, shape, strides);
        // A program that waits for the buffer can overwrite it only if it has the only handle.
        drop(array);
        promise.forward(written);
        Ok(event::into_raw(done))
    }
}

fn make_finished_error(index: i32) -> Error {
    Error::new(
        PJRT_Error_Code_FAILED_PRECONDITION,
        format_args!("buffer {index} has had its last transfer or an error"),
    )
}

pub unsafe fn create<B: Backend>(args: &mut PJRT_Client_CreateBuffersForAsyncHostToDevice_Args) -> Result<()> {
    let client: &ClientHandle<B> = borrow_handle(args.client)?;
    let location = client.topology.resolve_memory(args.memory)?;
    let specs = borrow_slice(args.shape_specs, args.num_shape_specs)?;
    let layouts =
        borrow_slice(args.device_layouts, if args.device_layouts.is_null() { 0 } else { args.num_device_layouts })?;
    if ![0, specs.len()].contains(&layouts.len()) {
        return Err(Error::invalid(format_args!("there are {} layouts for {} shapes", layouts.len(), specs.len())));
    }
    let create_buffer = |(index, spec): (usize, &PJRT_ShapeSpec)| {
        let layout = layouts.get(index).copied().unwrap_or_default();
        let shape = Arc::new(read_shape(spec.element_type, borrow_slice(spec.dims, spec.num_dims)?, layout)?);
        let (array, (filled, promise)) = (client.backend.create_zeros(&shape, location)?, Event::pending());
        let future = Mutex::new(Some(ArrayFuture::Resolved(array.clone()).after(filled)));
        Ok(ManagedBuffer {
            shape,
            future,
            writer: Mutex::new(Some(BufferWriter { array, transfers: Vec::new(), promise })),
        })
    };
    let buffers = specs.iter().enumerate().map(create_buffer).collect::<Result<_>>()?;
    args.transfer_manager = into_handle(TransferManager { buffers, location, client: client.clone() });
    Ok(())
}

/// A buffer that has not had its last transfer is cancelled.
pub unsafe fn destroy<B: Backend>(args: &mut PJRT_AsyncHostToDeviceTransferManager_Destroy_Args) -> Result<()> {
    convert::destroy_handle::<TransferManager<B>, _>(args.transfer_manager)
}

pub unsafe fn transfer_data<B: Backend>(
    args: &mut PJRT_AsyncHostToDeviceTransferManager_TransferData_Args,
) -> Result<()> {
    let manager: &TransferManager<B> = borrow_handle(args.transfer_manager)?;
    let shape = &manager.get_buffer(args.buffer_index)?.shape;
    let range = check_range(args.offset, args.transfer_size, shape.bytes())?;
    let source = (args.data.cast(), &make_byte_shape(shape.dtype(), range.len())?, &[1][..]);
    args.done_with_h2d_transfer = manager.transfer(args.buffer_index, range.start, source, args.is_last_transfer)?;
    Ok(())
}

pub unsafe fn transfer_literal<B: Backend>(
    args: &mut PJRT_AsyncHostToDeviceTransferManager_TransferLiteral_Args,
) -> Result<()> {
    let manager: &TransferManager<B> = borrow_handle(args.transfer_manager)?;
    let (index, dims) = (args.buffer_index, borrow_slice(args.shape_dims, args.shape_num_dims)?);
    let (shape, literal) =
        (&*manager.get_buffer(index)?.shape, read_shape(args.shape_element_type, dims, args.shape_layout)?);
    if (shape.dtype(), shape.dims()) != (literal.dtype(), literal.dims()) {
        return Err(Error::invalid(format_args!("buffer {index} has shape {shape}, but the literal has {literal}")));
    }
    let empty = make_byte_shape(DType::U8, 0)?;
    let source =
        (args.data.cast(), if shape.dtype() == DType::Token { &empty } else { shape }, &literal.get_byte_strides()[..]);
    args.done_with_h2d_transfer = manager.transfer(index, 0, source, true)?;
    Ok(())
}

pub unsafe fn set_error<B: Backend>(
    args: &mut PJRT_AsyncHostToDeviceTransferManager_SetBufferError_Args,
) -> Result<()> {
    let manager: &TransferManager<B> = borrow_handle(args.transfer_manager)?;
    let error = read_error(args.error_code, args.error_message, args.error_message_size, &[])?;
    let writer = manager.get_buffer(args.buffer_index)?.writer.lock().take();
    writer.ok_or_else(|| make_finished_error(args.buffer_index))?.promise.fulfil(Err(error));
    Ok(())
}

define_getters! {
    retrieve_buffer<B>(
        args: PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer_Args, manager: TransferManager<B> = transfer_manager
    ) {
        let (index, buffer) = (args.buffer_index, manager.get_buffer(args.buffer_index)?);
        let future = buffer.future.lock().take();
        let future = future.ok_or_else(|| Error::invalid(format_args!("buffer {index} has been retrieved already")))?;
        args.buffer_out = PluginBuffer::into_raw(&manager.client, future, buffer.shape.clone(), manager.location);
    }
    get_device<B>(args: PJRT_AsyncHostToDeviceTransferManager_Device_Args, manager: TransferManager<B> = transfer_manager) {
        args.device_out = manager.client.topology.get_memory(manager.location).device;
    }
    get_buffer_count<B>(
        args: PJRT_AsyncHostToDeviceTransferManager_BufferCount_Args, manager: TransferManager<B> = transfer_manager
    ) {
        args.buffer_count = manager.buffers.len();
    }
    get_buffer_size<B>(
        args: PJRT_AsyncHostToDeviceTransferManager_BufferSize_Args, manager: TransferManager<B> = transfer_manager
    ) {
        args.buffer_size = manager.get_buffer(args.buffer_index)?.shape.bytes();
    }
    add_metadata<B>(
        args: PJRT_AsyncHostToDeviceTransferManager_AddMetadata_Args, _manager: TransferManager<B> = transfer_manager
    ) {
        for entry in borrow_slice(args.transfer_metadata, args.num_metadata)? {
            let (name, value) = read_named_value(entry)?;
            log::debug!("transfer manager {:p} has {name} = {value:?}", args.transfer_manager);
        }
    }
}
