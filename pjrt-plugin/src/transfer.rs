//! Making buffers, and copying them between memories and to the host.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use ferro_ir::DType;
use pjrt_sys::*;

use crate::buffer::PluginBuffer;
use crate::convert::{borrow_handle, borrow_slice, into_handle, make_null_error, read_shape, to_element_type};
use crate::error::read_status;
use crate::future::ArrayFuture;
use crate::{client, event};
use ferro_backend::{
    Backend, BufferShape, Error, Event, ExternalMemory, HostArray, HostSink, ReleaseCallback, Result, TransferRegion,
};

pub unsafe fn create_from_host<B: Backend>(args: &mut PJRT_Client_BufferFromHostBuffer_Args) -> Result<()> {
    let client: &client::ClientHandle<B> = borrow_handle(args.client)?;
    let location = client.topology.resolve_location(args.memory, args.device)?;
    let shape = Arc::new(read_shape(args.type_, borrow_slice(args.dims, args.num_dims)?, args.device_layout)?);
    let strides = match borrow_slice(args.byte_strides, args.num_byte_strides)? {
        [] => BufferShape::new(shape.dtype(), shape.dims(), None)?.get_byte_strides(),
        strides if strides.len() == args.num_dims => strides.into(),
        strides => return Err(Error::invalid(format_args!("{strides:?} cannot be the strides of {shape}"))),
    };
    let data = args.data.cast::<u8>();
    let mut done = Event::READY;
    let mut make_external = || {
        let (event, promise) = Event::pending();
        done = event;
        let is_writable = args.host_buffer_semantics == PJRT_HostBufferSemantics_kMutableZeroCopy;
        ExternalMemory::new(data, is_writable, Some(Box::new(|| promise.fulfil(Ok(())))))
    };
    let allows_zero_copy = [PJRT_HostBufferSemantics_kImmutableZeroCopy, PJRT_HostBufferSemantics_kMutableZeroCopy]
        .contains(&args.host_buffer_semantics);
    let array = if shape.bytes() == 0 || shape.dtype() == DType::Token {
        client.backend.create_zeros(&shape, location)?
    } else if data.is_null() {
        return Err(make_null_error("the host buffer"));
    } else {
        client
            .backend
            .upload(HostArray::new(data, &shape, strides, allows_zero_copy.then_some(&mut make_external)), location)?
    };
    args.done_with_host_buffer = event::into_raw(done);
    args.buffer = PluginBuffer::into_raw(client, ArrayFuture::Resolved(array), shape, location);
    Ok(())
}

pub unsafe fn create_uninitialized<B: Backend>(args: &mut PJRT_Client_CreateUninitializedBuffer_Args) -> Result<()> {
    let client: &client::ClientHandle<B> = borrow_handle(args.client)?;
    let location = client.topology.resolve_location(args.memory, args.device)?;
    let shape =
        read_shape(args.shape_element_type, borrow_slice(args.shape_dims, args.shape_num_dims)?, args.shape_layout)?;
    let array = ArrayFuture::Resolved(client.backend.create_zeros(&shape, location)?);
    args.buffer = PluginBuffer::into_raw(client, array, Arc::new(shape), location);
    Ok(())
}

pub unsafe fn create_view<B: Backend>(args: &mut PJRT_Client_CreateViewOfDeviceBuffer_Args) -> Result<()> {
    let client: &client::ClientHandle<B> = borrow_handle(args.client)?;
    let location = client.topology.resolve_location(args.memory, args.device)?;
    let shape = read_shape(args.element_type, borrow_slice(args.dims, args.num_dims)?, args.layout)?;
    if args.device_buffer_ptr.is_null() && shape.bytes() > 0 {
        return Err(make_null_error("the viewed memory"));
    }
    let pointers = [args.device_buffer_ptr, args.on_delete_callback_arg].map(<*mut c_void>::expose_provenance);
    let release = args.on_delete_callback.map(|callback| -> ReleaseCallback {
        Box::new(move || {
            let [data, user_arg] = pointers.map(ptr::with_exposed_provenance_mut);
            callback(data, user_arg);
        })
    });
    let address = args.device_buffer_ptr.cast_const().cast();
    client.backend.wait_for_producer(location.device, args.stream as usize)?;
    let make_external = || ExternalMemory::new(address, args.is_mutable, release);
    let array = client.backend.create_view(address, make_external, &shape, location)?;
    args.buffer = PluginBuffer::into_raw(client, ArrayFuture::Resolved(array), Arc::new(shape), location);
    Ok(())
}

pub unsafe fn copy_to_host<B: Backend>(args: &mut PJRT_Buffer_ToHostBuffer_Args) -> Result<()> {
    let buffer: &PluginBuffer<B> = borrow_handle(args.src)?;
    let source = &buffer.shape;
    let expected = match args.host_layout.is_null() {
        true => BufferShape::clone(source),
        false => read_shape(to_element_type(source.dtype()), source.dims(), args.host_layout)?,
    };
    // A token has no data, but downloading it waits for its producer.
    let (size, region) = if source.dtype() == DType::Token {
        (0, TransferRegion::Bytes(0..0))
    } else {
        (expected.bytes(), TransferRegion::Array(expected))
    };
    if args.dst.is_null() {
        (args.dst_size, args.event) = (size, ptr::null_mut());
        if size > 0 {
            return Ok(());
        }
    }
    if args.dst_size < size {
        return Err(Error::invalid(format_args!("{source} needs {size} bytes, but `dst_size` is {}", args.dst_size)));
    }
    args.event = event::into_raw(download(&buffer.client, buffer.get_array()?, source, args.dst, region)?);
    Ok(())
}

pub unsafe fn copy_bytes_to_host<B: Backend>(args: &mut PJRT_Buffer_CopyRawToHost_Args) -> Result<()> {
    let buffer: &PluginBuffer<B> = borrow_handle(args.buffer)?;
    let region = TransferRegion::Bytes(check_range(args.offset, args.transfer_size, buffer.shape.bytes())?);
    args.event = event::into_raw(download(&buffer.client, buffer.get_array()?, &buffer.shape, args.dst, region)?);
    Ok(())
}

/// As [`copy_bytes_to_host`], for a destination that the caller names later.
pub unsafe fn copy_bytes_to_future<B: Backend>(args: &mut PJRT_Buffer_CopyRawToHostFuture_Args) -> Result<()> {
    type Continuation = Box<dyn FnOnce(Result<*mut c_void>)>;
    unsafe extern "C" fn resume(args: *mut PJRT_Buffer_CopyRawToHostFuture_Callback_Args) {
        if let Some(args) = args.as_ref().filter(|args| !args.callback_data.is_null()) {
            let status = read_status(args.error_code, args.error_message, args.error_message_size);
            Box::from_raw(args.callback_data.cast::<Continuation>())(status.map(|()| args.dst));
        }
    }
    let buffer: &PluginBuffer<B> = borrow_handle(args.buffer)?;
    let region = TransferRegion::Bytes(check_range(args.offset, args.transfer_size, buffer.shape.bytes())?);
    let (client, array, shape) = (buffer.client.clone(), buffer.get_array()?, buffer.shape.clone());
    let (done, promise) = Event::pending();
    let continuation: Continuation = Box::new(move |target| {
        promise.forward(Error::catch_panic(move || download(&client, array, &shape, target?, region)));
    });
    args.callback_data = into_handle(continuation);
    args.future_ready_callback = Some(resume);
    args.event = event::into_raw(done);
    Ok(())
}

/// The `size` bytes from `offset`, if they are inside a buffer of `buffer_bytes`.
pub fn check_range(offset: i64, size: i64, buffer_bytes: usize) -> Result<Range<usize>> {
    let end = (offset as usize).checked_add(size as usize).filter(|&end| end <= buffer_bytes);
    end.map(|end| offset as usize..end).ok_or_else(|| {
        Error::invalid(format_args!(
            "{size} bytes from offset {offset} are not inside a buffer of {buffer_bytes} bytes"
        ))
    })
}

/// The shape of `bytes` bytes of an array of `dtype`. A type of under 8 bits is kept, so that a copy clears its padding.
pub fn make_byte_shape(dtype: DType, bytes: usize) -> Result<BufferShape> {
    BufferShape::new(if dtype.bytes() == 1 { dtype } else { DType::U8 }, &[bytes as i64], None)
}

/// Copies the array of `shape` at `data` and `strides` to `offset` in `array`, under the preconditions of
/// [`Backend::write`]. `data` stays valid until the event is ready.
pub unsafe fn write_array<B: Backend>(
    client: &client::ClientHandle<B>,
    array: &B::Array,
    offset: usize,
    data: *const u8,
    shape: &BufferShape,
    strides: &[i64],
) -> Result<Event> {
    let mut make_external = || ExternalMemory::new(data, false, None);
    let is_pinned = client.dma_ranges.contains(data.addr(), shape.bytes());
    let host = HostArray::new(data, shape, strides.into(), is_pinned.then_some(&mut make_external));
    Error::catch_panic(|| client.backend.write(array, offset, host))
}

unsafe fn download<B: Backend>(
    client: &client::ClientHandle<B>,
    array: ArrayFuture<B::Array>,
    shape: &Arc<BufferShape>,
    target: *mut c_void,
    region: TransferRegion,
) -> Result<Event> {
    let sink = HostSink::new(NonNull::new(target.cast()).unwrap_or(NonNull::dangling()), shape.clone(), region);
    if target.is_null() && !sink.get_source_range().is_empty() {
        return Err(make_null_error("the destination"));
    }
    let backend = client.backend.clone();
    array.then_start(move |array| backend.download(array, sink))
}

pub unsafe fn copy_to_device<B: Backend>(args: &mut PJRT_Buffer_CopyToDevice_Args) -> Result<()> {
    args.dst_buffer = copy::<B>(borrow_handle(args.buffer)?, ptr::null_mut(), args.dst_device)?;
    Ok(())
}

pub unsafe fn copy_to_memory<B: Backend>(args: &mut PJRT_Buffer_CopyToMemory_Args) -> Result<()> {
    args.dst_buffer = copy::<B>(borrow_handle(args.buffer)?, args.dst_memory, ptr::null_mut())?;
    Ok(())
}

unsafe fn copy<B: Backend>(
    buffer: &PluginBuffer<B>,
    memory: *mut PJRT_Memory,
    device: *mut PJRT_Device,
) -> Result<*mut PJRT_Buffer> {
    let client = &buffer.client;
    let location = client.topology.resolve_location(memory, device)?;
    let backend = client.backend.clone();
    let copy = buffer.get_array()?.map(move |array| backend.copy(array, location))?;
    Ok(PluginBuffer::into_raw(client, copy, buffer.shape.clone(), location))
}
