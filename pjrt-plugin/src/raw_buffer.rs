//! The RawBuffer extension: untyped, writable views of a buffer's memory, which keep it alive.

use std::ffi::c_void;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use ferro_ir::DType;
use pjrt_sys::*;

use crate::buffer::PluginBuffer;
use crate::client::ClientHandle;
use crate::convert::{FunctionTable, as_raw, borrow_handle, define_getters, make_null_error};
use crate::future::ArrayFuture;
use crate::transfer::{check_range, make_byte_shape, write_array};
use crate::{device_event, error, event};
use ferro_backend::{Backend, BufferShape, Error, Event, HostSink, MemoryLocation, Result, TransferRegion};

/// A handle is the address of one in an `Arc`.
#[repr(C)]
struct RawBuffer<B: Backend> {
    vtable: FunctionTable<PJRT_RawBuffer_FunctionTable>,
    memory: BufferMemory<B>,
}

struct BufferMemory<B: Backend> {
    array: B::Array,
    /// The shape of the whole array.
    shape: Arc<BufferShape>,
    range: Range<usize>,
    location: MemoryLocation,
    client: ClientHandle<B>,
}

impl<B: Backend> BufferMemory<B> {
    const VTABLE: &'static PJRT_RawBuffer_FunctionTable = &PJRT_RawBuffer_FunctionTable {
        struct_size: PJRT_RawBuffer_FunctionTable_STRUCT_SIZE as usize,
        instance_size: PJRT_RawBuffer_STRUCT_SIZE as usize,
        extension_start: ptr::null_mut(),
        inc_ref: Some(add_reference::<B>),
        dec_ref: Some(drop_reference::<B>),
        get_on_device_size_in_bytes: Some(read_size::<B>),
        get_memory_space: Some(read_memory_space::<B>),
        get_host_pointer: Some(read_host_pointer::<B>),
        copy_raw_host_to_device_and_return_event: Some(upload_after::<B>),
        copy_raw_device_to_host_and_return_event: Some(download_after::<B>),
        opaque_device_memory_data_pointer: Some(read_address::<B>),
        make_allocation_ready_event: Some(make_allocation_event),
        get_raw_buffer_async_value: Some(borrow_allocation_event),
        is_mutable: Some(is_mutable::<B>),
        slice: Some(create_slice::<B>),
        schedule_copy_to: Some(schedule_copy::<B>),
        // Ferro exports no dma-buf.
        acquire_external_dma_access: None,
    };

    fn into_raw(self) -> *mut PJRT_RawBuffer {
        Arc::into_raw(Arc::new(RawBuffer { vtable: FunctionTable(Self::VTABLE), memory: self })).cast_mut().cast()
    }

    unsafe fn from_raw<'a>(handle: *const PJRT_RawBuffer) -> &'a Self {
        &(*handle.cast::<RawBuffer<B>>()).memory
    }

    fn slice(&self, offset: i64, bytes: i64) -> Result<Self> {
        let Range { start, end } = check_range(offset, bytes, self.range.len())?;
        Ok(Self {
            array: self.array.clone(),
            shape: self.shape.clone(),
            range: self.range.start + start..self.range.start + end,
            location: self.location,
            client: self.client.clone(),
        })
    }

    /// Calls `start` once `dependency` has succeeded, and the backend has finished computing the array.
    fn start_after(
        self,
        dependency: Event,
        start: impl FnOnce(Self) -> Result<Event> + Send + 'static,
    ) -> Result<Event> {
        let ready = Event::join([dependency, self.client.backend.get_ready_event(&self.array)]);
        ArrayFuture::Resolved(()).after(ready).then_start(move |()| start(self))
    }

    unsafe fn upload(self, source: *const c_void, dependency: Event) -> Result<Event> {
        if source.is_null() && !self.range.is_empty() {
            return Err(make_null_error("the source"));
        }
        if !self.client.backend.get_array_access(&self.array).is_writable {
            return Err(Error::new(PJRT_Error_Code_FAILED_PRECONDITION, "the buffer is a view of read-only memory"));
        }
        let address = source.expose_provenance();
        self.start_after(dependency, move |Self { array, shape, range, client, .. }| {
            let shape = make_byte_shape(shape.dtype(), range.len())?;
            write_array(&client, &array, range.start, ptr::with_exposed_provenance(address), &shape, &[1])
        })
    }

    unsafe fn download(self, target: *mut c_void, dependency: Event) -> Result<Event> {
        if target.is_null() && !self.range.is_empty() {
            return Err(make_null_error("the destination"));
        }
        let target = NonNull::new(target.cast()).unwrap_or(NonNull::dangling());
        let sink = HostSink::new(target, self.shape.clone(), TransferRegion::Bytes(self.range.clone()));
        self.start_after(dependency, move |memory| memory.client.backend.download(memory.array, sink))
    }
}

pub unsafe fn create_alias<B: Backend>(args: &mut PJRT_RawBuffer_CreateRawAliasOfBuffer_Args) -> Result<()> {
    let buffer: &PluginBuffer<B> = borrow_handle(args.buffer)?;
    let (array, client) = (buffer.get_future()?.wait_for_memory()?, buffer.client.clone());
    // This tells the backend that the contents may change.
    client.backend.get_array_address(&array)?;
    let range = 0..if buffer.shape.dtype() == DType::Token { 0 } else { buffer.shape.bytes() };
    args.raw_buffer =
        BufferMemory { array, shape: buffer.shape.clone(), range, location: buffer.location, client }.into_raw();
    Ok(())
}

pub unsafe fn destroy<B: Backend>(args: &mut PJRT_RawBuffer_Destroy_Args) -> Result<()> {
    if !args.buffer.is_null() {
        drop(Arc::from_raw(args.buffer.cast::<RawBuffer<B>>()));
    }
    Ok(())
}

define_getters! {
    get_size<B>(args: PJRT_RawBuffer_GetOnDeviceSizeInBytes_Args, _buffer: RawBuffer<B> = buffer) {
        args.on_device_size_in_bytes = read_size::<B>(args.buffer);
    }
    get_memory_space<B>(args: PJRT_RawBuffer_GetMemorySpace_Args, _buffer: RawBuffer<B> = buffer) {
        args.memory_space = read_memory_space::<B>(args.buffer);
    }
    get_host_pointer<B>(args: PJRT_RawBuffer_GetHostPointer_Args, _buffer: RawBuffer<B> = buffer) {
        args.host_pointer = read_host_pointer::<B>(args.buffer);
    }
    upload<B>(args: PJRT_RawBuffer_CopyRawHostToDevice_Args, buffer: RawBuffer<B> = buffer) {
        args.event = event::into_raw(buffer.memory.slice(args.offset, args.transfer_size)?.upload(args.src, Event::READY)?);
    }
    download<B>(args: PJRT_RawBuffer_CopyRawDeviceToHost_Args, buffer: RawBuffer<B> = buffer) {
        let memory = buffer.memory.slice(args.offset, args.transfer_size)?;
        args.event = event::into_raw(memory.download(args.dst, Event::READY)?);
    }
}

unsafe extern "C" fn add_reference<B: Backend>(buffer: *mut PJRT_RawBuffer) {
    Arc::increment_strong_count(buffer.cast::<RawBuffer<B>>());
}

unsafe extern "C" fn drop_reference<B: Backend>(buffer: *mut PJRT_RawBuffer) {
    let buffer = Arc::from_raw(buffer.cast::<RawBuffer<B>>());
    _ = catch_unwind(AssertUnwindSafe(|| drop(buffer)));
}

unsafe extern "C" fn read_size<B: Backend>(buffer: *const PJRT_RawBuffer) -> usize {
    BufferMemory::<B>::from_raw(buffer).range.len()
}

unsafe extern "C" fn read_memory_space<B: Backend>(buffer: *const PJRT_RawBuffer) -> *mut PJRT_Memory {
    let memory = BufferMemory::<B>::from_raw(buffer);
    as_raw(memory.client.topology.get_memory(memory.location))
}

unsafe extern "C" fn read_address<B: Backend>(buffer: *const PJRT_RawBuffer) -> *mut c_void {
    let BufferMemory::<B> { array, range, client, .. } = BufferMemory::from_raw(buffer);
    let address = Error::catch_panic(|| client.backend.get_array_address(array));
    address.map_or(ptr::null_mut(), |address| address.wrapping_add(range.start).cast())
}

unsafe extern "C" fn read_host_pointer<B: Backend>(buffer: *const PJRT_RawBuffer) -> *mut c_void {
    let memory = BufferMemory::<B>::from_raw(buffer);
    let is_on_host = memory.client.backend.get_array_access(&memory.array).is_on_host;
    if is_on_host { read_address::<B>(buffer) } else { ptr::null_mut() }
}

unsafe extern "C" fn is_mutable<B: Backend>(buffer: *const PJRT_RawBuffer) -> bool {
    let memory = BufferMemory::<B>::from_raw(buffer);
    memory.client.backend.get_array_access(&memory.array).is_writable
}

/// A raw buffer is allocated when it is created.
unsafe extern "C" fn make_allocation_event(_: *mut PJRT_RawBuffer, event: *mut PJRT_DeviceEvent) -> *mut PJRT_Error {
    write_output(event, || Ok(device_event::into_raw(Event::READY)))
}

unsafe extern "C" fn borrow_allocation_event(_: *mut PJRT_RawBuffer, event: *mut PJRT_DeviceEvent) -> *mut PJRT_Error {
    write_output(event, || Ok(device_event::borrow_ready_event()))
}

unsafe extern "C" fn create_slice<B: Backend>(
    buffer: *mut PJRT_RawBuffer,
    offset: i64,
    bytes: i64,
    slice: *mut *mut PJRT_RawBuffer,
) -> *mut PJRT_Error {
    write_output(slice, || BufferMemory::<B>::from_raw(buffer).slice(offset, bytes).map(BufferMemory::into_raw))
}

unsafe extern "C" fn upload_after<B: Backend>(
    buffer: *mut PJRT_RawBuffer,
    source: *const c_void,
    offset: i64,
    bytes: i64,
    dependencies: *mut PJRT_DeviceEventVector,
    event: *mut PJRT_DeviceEvent,
) -> *mut PJRT_Error {
    write_output(event, || {
        let memory = BufferMemory::<B>::from_raw(buffer).slice(offset, bytes)?;
        memory.upload(source, device_event::take_events(dependencies)).map(device_event::into_raw)
    })
}

unsafe extern "C" fn download_after<B: Backend>(
    buffer: *mut PJRT_RawBuffer,
    target: *mut c_void,
    offset: i64,
    bytes: i64,
    dependencies: *mut PJRT_DeviceEventVector,
    event: *mut PJRT_DeviceEvent,
) -> *mut PJRT_Error {
    write_output(event, || {
        let memory = BufferMemory::<B>::from_raw(buffer).slice(offset, bytes)?;
        memory.download(target, device_event::take_events(dependencies)).map(device_event::into_raw)
    })
}

/// Copies through host memory, since the destination may belong to another plugin.
unsafe extern "C" fn schedule_copy<B: Backend>(
    source: *mut PJRT_RawBuffer,
    dependencies: *mut PJRT_DeviceEventVector,
    control_dependencies: *mut PJRT_DeviceEventVector,
    destination: *mut PJRT_RawBuffer,
    definition_promise: *mut PJRT_DeviceEventPromise,
    usage_promise: *mut PJRT_DeviceEventPromise,
    on_allocated: Option<unsafe extern "C" fn(*mut PJRT_Error, *mut c_void)>,
    user_data: *mut c_void,
) {
    let copy = || {
        let (ordered, promise) = Event::pending();
        device_event::take_events(control_dependencies).on_ready(|_| promise.fulfil(Ok(())));
        let dependency = Event::join([device_event::take_events(dependencies), ordered]);
        let memory = BufferMemory::<B>::from_raw(source);
        copy_through_host(memory.slice(0, memory.range.len() as i64)?, destination, dependency)
    };
    on_allocated.inspect(|notify| notify(ptr::null_mut(), user_data));
    let done = Error::catch_panic(copy).unwrap_or_else(Event::failed);
    _ = Error::catch_panic(|| {
        [usage_promise, definition_promise]
            .into_iter()
            .for_each(|promise| device_event::forward_to_promise(&done, promise));
        Ok(())
    });
}

unsafe fn copy_through_host<B: Backend>(
    source: BufferMemory<B>,
    destination: *mut PJRT_RawBuffer,
    dependency: Event,
) -> Result<Event> {
    let vtable = &*borrow_handle::<PJRT_RawBuffer, _>(destination)?.vtable;
    let (Some(add_reference), Some(drop_reference), Some(upload)) =
        (vtable.inc_ref, vtable.dec_ref, vtable.copy_raw_host_to_device_and_return_event)
    else {
        return Err(make_null_error("a function of the destination"));
    };
    let bytes = source.range.len();
    ferro_system::memory::ensure_available(bytes);
    let mut staging = vec![0_u8; bytes];
    let downloaded = source.download(staging.as_mut_ptr().cast(), dependency)?;
    let addresses = [destination.expose_provenance(), staging.as_ptr().expose_provenance()];
    add_reference(destination);
    let uploaded = ArrayFuture::Resolved(()).after(downloaded).then_start(move |()| {
        let (destination, data) =
            (ptr::with_exposed_provenance_mut(addresses[0]), ptr::with_exposed_provenance(addresses[1]));
        let (mut dependencies, mut event) = (std::mem::zeroed(), std::mem::zeroed());
        error::take_foreign_error(upload(destination, data, 0, bytes as i64, &mut dependencies, &mut event))?;
        Ok(device_event::take_event(event))
    })?;
    uploaded.on_ready(move |_| {
        drop(staging);
        drop_reference(ptr::with_exposed_provenance_mut(addresses[0]));
    });
    Ok(uploaded)
}

/// The wrapper of a function of the table that has one output.
unsafe fn write_output<T>(output: *mut T, body: impl FnOnce() -> Result<T>) -> *mut PJRT_Error {
    if output.is_null() {
        return error::into_raw(Err(make_null_error("the output")));
    }
    error::into_raw(Error::catch_panic(body).map(|value| output.write(value)))
}
