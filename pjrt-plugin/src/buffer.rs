//! Buffers: a backend's array with its shape and memory location. The caller can delete, donate or export one.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferro_sync::Mutex;
use pjrt_sys::*;

use crate::convert::{
    self, as_raw, borrow_handle, borrow_slice, define_getters, into_handle, read_shape, to_element_type, to_raw_list,
};
use crate::future::ArrayFuture;
use crate::{client, event};
use ferro_backend::{Backend, BufferShape, Error, Event, MemoryLocation, Result};

pub struct PluginBuffer<B: Backend> {
    contents: Mutex<BufferContents<B::Array>>,
    /// Whether the buffer is deleted. JAX queries this for each argument of each call, so it is read without the lock.
    deleted: AtomicBool,
    pub shape: Arc<BufferShape>,
    pub location: MemoryLocation,
    pub client: client::ClientHandle<B>,
}

struct BufferContents<A> {
    array: Option<ArrayFuture<A>>,
    /// A handle for each external reference, which keeps the memory alive and unchanged even after deletion.
    external: Vec<ArrayFuture<A>>,
}

impl<B: Backend> PluginBuffer<B> {
    pub fn into_raw(
        client: &client::ClientHandle<B>,
        array: ArrayFuture<B::Array>,
        shape: Arc<BufferShape>,
        location: MemoryLocation,
    ) -> *mut PJRT_Buffer {
        let contents = Mutex::new(BufferContents { array: Some(array), external: Vec::new() });
        into_handle(Self { contents, deleted: AtomicBool::new(false), shape, location, client: client.clone() })
    }

    /// The array, whether or not the backend has failed to compute it.
    pub fn get_future(&self) -> Result<ArrayFuture<B::Array>> {
        let mut contents = self.contents.lock();
        let future = contents.array.as_mut().ok_or_else(make_deleted_error)?;
        if matches!(future, ArrayFuture::Deferred(..))
            && let Some(Ok(array)) = future.get_result()
        {
            *future = ArrayFuture::Resolved(array);
        }
        Ok(future.clone())
    }

    /// The array as the operand of an operation.
    pub fn get_array(&self) -> Result<ArrayFuture<B::Array>> {
        Ok(match self.get_future()? {
            ArrayFuture::Resolved(array) if let Err(error) = self.client.backend.check_array(&array) => {
                ArrayFuture::failed(error)
            }
            future => future,
        })
    }

    /// `None` if the array is deferred or has failed.
    #[inline]
    pub fn get_resolved_array(&self) -> Result<Option<B::Array>> {
        Ok(if let ArrayFuture::Resolved(array) = self.get_array()? { Some(array) } else { None })
    }

    /// Deletes the buffer, and returns its array.
    pub fn take_array(&self) -> Result<ArrayFuture<B::Array>> {
        self.deleted.store(true, Relaxed);
        self.contents.lock().array.take().ok_or_else(make_deleted_error)
    }

    /// Deletes all of `buffers`, or none if one appears twice.
    pub fn donate(buffers: &[&Self]) -> Result<()> {
        if let Some(duplicate_index) = buffers.iter().position(|buffer| buffer.deleted.swap(true, Relaxed)) {
            buffers[..duplicate_index].iter().for_each(|buffer| buffer.deleted.store(false, Relaxed));
            return Err(Error::invalid("Attempt to donate the same buffer twice in Execute()"));
        }
        buffers.iter().for_each(|buffer| buffer.delete());
        Ok(())
    }

    fn delete(&self) {
        // Dropping the array can call the caller back, so that happens after the lock is released.
        drop(self.take_array());
    }

    fn get_address(&self) -> Result<*mut u8> {
        self.client.backend.get_array_address(&self.get_future()?.wait_for_memory()?)
    }
}

#[cold]
fn make_deleted_error() -> Error {
    Error::invalid("Buffer has been deleted or donated.")
}

pub unsafe fn destroy<B: Backend>(args: &mut PJRT_Buffer_Destroy_Args) -> Result<()> {
    convert::destroy_handle::<PluginBuffer<B>, _>(args.buffer)
}

pub unsafe fn delete<B: Backend>(args: &mut PJRT_Buffer_Delete_Args) -> Result<()> {
    borrow_handle(args.buffer).map(PluginBuffer::<B>::delete)
}

pub unsafe fn get_ready_event<B: Backend>(args: &mut PJRT_Buffer_ReadyEvent_Args) -> Result<()> {
    let buffer: &PluginBuffer<B> = borrow_handle(args.buffer)?;
    // JAX aborts if this call fails, so deletion is the event's error.
    let event = buffer.get_future().and_then(|future| match future {
        ArrayFuture::Resolved(array) => Ok(buffer.client.backend.get_ready_event(&array)),
        deferred => {
            let client = buffer.client.clone();
            deferred.then_start(move |array| Ok(client.backend.get_ready_event(&array)))
        }
    });
    args.event = event::into_raw(event.unwrap_or_else(Event::failed));
    Ok(())
}

pub unsafe fn add_external_reference<B: Backend>(
    args: &mut PJRT_Buffer_IncreaseExternalReferenceCount_Args,
) -> Result<()> {
    let buffer: &PluginBuffer<B> = borrow_handle(args.buffer)?;
    let array = buffer.get_future()?;
    buffer.contents.lock().external.push(array);
    Ok(())
}

pub unsafe fn drop_external_reference<B: Backend>(
    args: &mut PJRT_Buffer_DecreaseExternalReferenceCount_Args,
) -> Result<()> {
    let array = borrow_handle::<PluginBuffer<B>, _>(args.buffer)?.contents.lock().external.pop();
    array.map(drop).ok_or_else(|| Error::invalid("the buffer has no external reference"))
}

/// Donates the buffer to one of another shape with the same bytes.
pub unsafe fn bitcast<B: Backend>(args: &mut PJRT_Buffer_Bitcast_Args) -> Result<()> {
    let buffer: &PluginBuffer<B> = borrow_handle(args.buffer)?;
    let shape = read_shape(args.element_type, borrow_slice(args.dims, args.num_dims)?, args.device_layout)?;
    // An element of under 8 bits takes a byte, whose other bits must stay 0.
    let [source_bits, bits] = [&*buffer.shape, &shape].map(|shape| shape.dtype().bits().min(8));
    if shape.bytes() != buffer.shape.bytes() || bits < source_bits {
        return Err(Error::invalid(format_args!("cannot bitcast {} to {shape}, whose size differs", buffer.shape)));
    }
    args.out_buffer = PluginBuffer::into_raw(&buffer.client, buffer.take_array()?, Arc::new(shape), buffer.location);
    Ok(())
}

pub unsafe fn get_memory_layout<B: Backend>(args: &mut PJRT_Buffer_GetMemoryLayout_Args) -> Result<()> {
    let (minor_to_major, minor_to_major_size) =
        to_raw_list(borrow_handle::<PluginBuffer<B>, _>(args.buffer)?.shape.layout().minor_to_major());
    let struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE as usize;
    let tiled =
        PJRT_Buffer_MemoryLayout_Tiled { struct_size, minor_to_major, minor_to_major_size, ..std::mem::zeroed() };
    args.layout = PJRT_Buffer_MemoryLayout {
        struct_size: PJRT_Buffer_MemoryLayout_STRUCT_SIZE as usize,
        extension_start: ptr::null_mut(),
        __bindgen_anon_1: PJRT_Buffer_MemoryLayout__bindgen_ty_1 { tiled },
        type_: PJRT_Buffer_MemoryLayout_Type_Tiled,
    };
    Ok(())
}

define_getters! {
    get_element_type<B>(args: PJRT_Buffer_ElementType_Args, buffer: PluginBuffer<B> = buffer) {
        args.type_ = to_element_type(buffer.shape.dtype());
    }
    get_dimensions<B>(args: PJRT_Buffer_Dimensions_Args, buffer: PluginBuffer<B> = buffer) {
        (args.dims, args.num_dims) = to_raw_list(buffer.shape.dims());
    }
    get_unpadded_dimensions<B>(args: PJRT_Buffer_UnpaddedDimensions_Args, buffer: PluginBuffer<B> = buffer) {
        (args.unpadded_dims, args.num_dims) = to_raw_list(buffer.shape.dims());
    }
    get_dynamic_dimensions<B>(args: PJRT_Buffer_DynamicDimensionIndices_Args, _buffer: PluginBuffer<B> = buffer) {
        (args.dynamic_dim_indices, args.num_dynamic_dims) = to_raw_list(&[]);
    }
    get_size<B>(args: PJRT_Buffer_OnDeviceSizeInBytes_Args, buffer: PluginBuffer<B> = buffer) {
        args.on_device_size_in_bytes = buffer.shape.bytes();
    }
    get_device<B>(args: PJRT_Buffer_Device_Args, buffer: PluginBuffer<B> = buffer) {
        args.device = buffer.client.topology.get_memory(buffer.location).device;
    }
    get_memory<B>(args: PJRT_Buffer_Memory_Args, buffer: PluginBuffer<B> = buffer) {
        args.memory = as_raw(buffer.client.topology.get_memory(buffer.location));
    }
    is_deleted<B>(args: PJRT_Buffer_IsDeleted_Args, buffer: PluginBuffer<B> = buffer) {
        args.is_deleted = buffer.deleted.load(Relaxed);
    }
    is_on_cpu<B>(args: PJRT_Buffer_IsOnCpu_Args, _buffer: PluginBuffer<B> = buffer) {
        args.is_on_cpu = B::ON_HOST;
    }
    get_unsafe_pointer<B>(args: PJRT_Buffer_UnsafePointer_Args, buffer: PluginBuffer<B> = buffer) {
        args.buffer_pointer = buffer.get_address()?.expose_provenance();
    }
    get_data_pointer<B>(args: PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args, buffer: PluginBuffer<B> = buffer) {
        args.device_memory_ptr = buffer.get_address()?.cast();
    }
}
