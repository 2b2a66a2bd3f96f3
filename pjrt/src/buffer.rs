//! Device buffers, and transfers to, from and between devices.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pjrt_sys::*;

use crate::call::{RawHandle, borrow_slice, call, define_getters, impl_drop, init_struct};
use crate::{Array, ArrayView, Client, DType, Device, Element, Event, Memory, Plugin, Result, Shape, array};

/// An array on a device. It may still be being computed; operations on it wait, and propagate its error.
pub struct Buffer {
    raw: RawHandle<PJRT_Buffer>,
    client: Client,
}

impl_drop!(Buffer, PJRT_Buffer_Destroy, buffer);

impl Client {
    /// Copies `elements` to the default device, as an array with axes of the lengths `dims`.
    pub fn buffer<T: Element>(&self, elements: &[T], dims: &[usize]) -> Result<Buffer> {
        self.upload(ArrayView::new(elements, dims)?)
    }

    /// Copies an array to the default device.
    pub fn upload<'a>(&self, array: impl Into<ArrayView<'a>>) -> Result<Buffer> {
        self.default_device()?.upload(array)
    }
}

impl Device {
    /// Copies an array to this device's default memory.
    pub fn upload<'a>(&self, array: impl Into<ArrayView<'a>>) -> Result<Buffer> {
        Buffer::from_host(self.client(), &array.into(), self.as_raw(), std::ptr::null_mut())
    }
}

impl Memory {
    /// Copies an array to this memory.
    pub fn upload<'a>(&self, array: impl Into<ArrayView<'a>>) -> Result<Buffer> {
        Buffer::from_host(self.client(), &array.into(), std::ptr::null_mut(), self.as_raw())
    }
}

impl Buffer {
    pub(crate) fn new(client: &Client, raw: *mut PJRT_Buffer) -> Result<Self> {
        Ok(Self { raw: RawHandle::new(raw)?, client: client.clone() })
    }

    fn from_host(
        client: &Client,
        array: &ArrayView<'_>,
        device: *mut PJRT_Device,
        memory: *mut PJRT_Memory,
    ) -> Result<Self> {
        let dims = array.shape().raw_dims()?;
        // SAFETY: the view has as many bytes as its shape says, and the plugin may read them only during the call.
        let args = unsafe {
            call!(
                client.plugin(),
                PJRT_Client_BufferFromHostBuffer {
                    client: client.as_raw(),
                    data: array.bytes().as_ptr().cast(),
                    type_: array.shape().dtype.to_raw(),
                    dims: dims.as_ptr(),
                    num_dims: dims.len(),
                    host_buffer_semantics: PJRT_HostBufferSemantics_kImmutableOnlyDuringCall,
                    device,
                    memory,
                }
            )
        }?;
        drop(Event::new(client, args.done_with_host_buffer));
        Self::new(client, args.buffer)
    }

    /// The client that this belongs to.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The C handle, for entries that this crate does not wrap.
    pub fn as_raw(&self) -> *mut PJRT_Buffer {
        self.raw.get()
    }

    pub(crate) fn plugin(&self) -> Plugin {
        self.client.plugin()
    }

    define_getters! { self as buffer;
        fn raw_dtype() -> PJRT_Buffer_Type = PJRT_Buffer_ElementType => |args| args.type_;
        /// The element type and dimensions.
        pub fn shape() -> Shape = PJRT_Buffer_Dimensions
            => |args| Shape::from_raw(self.raw_dtype()?, borrow_slice(args.dims, args.num_dims))?;
        /// The size on the device, in bytes.
        pub fn device_bytes() -> usize = PJRT_Buffer_OnDeviceSizeInBytes => |args| args.on_device_size_in_bytes;
        /// The device that it is on.
        pub fn device() -> Device = PJRT_Buffer_Device => |args| Device::new(&self.client, args.device)?;
        /// The memory that it is in.
        pub fn memory() -> Memory = PJRT_Buffer_Memory => |args| Memory::new(&self.client, args.memory)?;
        /// The event that completes when the buffer is computed.
        pub fn ready() -> Event = PJRT_Buffer_ReadyEvent => |args| Event::new(&self.client, args.event)?;
    }

    /// Blocks until it has been computed, and returns the error if that failed.
    pub fn wait(&self) -> Result<()> {
        self.ready()?.wait()
    }

    /// Waits for its elements, which must be of type `T`, and copies them out in row-major order.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let shape = self.shape()?;
        // `to_array` normalises booleans, and `as_slice` reports a type mismatch.
        if T::DTYPE != shape.dtype || T::DTYPE == DType::Bool {
            return Ok(self.to_array()?.as_slice()?.to_vec());
        }
        let mut elements = array::allocate_zeros::<T>(shape.element_count(), &shape)?;
        // SAFETY: any bits are a `T`, and the vector is kept until the copy ends, as a `Download` keeps its array.
        let event = unsafe { self.copy_to_host(&shape, elements.as_mut_ptr().cast()) }?;
        match event.wait() {
            Ok(()) => Ok(elements),
            Err(error) => event.on_ready(|_| drop(elements)).and(Err(error)),
        }
    }

    /// Waits for it, and copies it to the host.
    pub fn to_array(&self) -> Result<Array> {
        self.download()?.wait()
    }

    /// Starts copying it to the host.
    pub fn download(&self) -> Result<Download> {
        let shape = self.shape()?;
        let mut array = Array::zeros(shape.clone())?;
        // SAFETY: the `Download` keeps the array until the copy ends.
        let event = unsafe { self.copy_to_host(&shape, array.bytes_mut().as_mut_ptr()) }?;
        Ok(Download { event, array: Some(array) })
    }

    /// # Safety
    /// `target` is writable for `shape.bytes()`, and is not accessed until the event is ready.
    unsafe fn copy_to_host(&self, shape: &Shape, target: *mut u8) -> Result<Event> {
        if shape.bytes() == 0 {
            return self.ready();
        }
        // The device may hold its axes in another order.
        let order: Vec<i64> = (0..shape.dims.len() as i64).rev().collect();
        // SAFETY: the plugin checks the target's size, and the caller keeps `target` valid until the event is ready.
        let args = unsafe {
            let (minor_to_major, minor_to_major_size) = (order.as_ptr(), order.len());
            let mut layout = init_struct!(PJRT_Buffer_MemoryLayout { type_: PJRT_Buffer_MemoryLayout_Type_Tiled });
            layout.__bindgen_anon_1.tiled =
                init_struct!(PJRT_Buffer_MemoryLayout_Tiled { minor_to_major, minor_to_major_size });
            let (dst, dst_size) = (target.cast(), shape.bytes());
            call!(
                self.plugin(),
                PJRT_Buffer_ToHostBuffer { src: self.as_raw(), host_layout: &mut layout, dst, dst_size }
            )
        }?;
        Event::new(&self.client, args.event)
    }

    /// Donates it to a buffer of another shape with the same bytes, without copying.
    pub fn bitcast(self, shape: &Shape) -> Result<Self> {
        let (buffer, element_type, dims) = (self.as_raw(), shape.dtype.to_raw(), shape.raw_dims()?);
        // SAFETY: the buffer is alive, and the dimensions outlive the call.
        let args = unsafe {
            call!(
                self.plugin(),
                PJRT_Buffer_Bitcast { buffer, element_type, dims: dims.as_ptr(), num_dims: dims.len() }
            )
        }?;
        Self::new(&self.client, args.out_buffer)
    }

    /// Copies it to another device of the same client.
    pub fn copy_to_device(&self, device: &Device) -> Result<Self> {
        self.client.check_owns(device.client(), "the device")?;
        let (buffer, dst_device) = (self.as_raw(), device.as_raw());
        // SAFETY: both handles are alive, and of one client.
        let args = unsafe { call!(self.plugin(), PJRT_Buffer_CopyToDevice { buffer, dst_device }) }?;
        Self::new(&self.client, args.dst_buffer)
    }

    /// Copies it to another memory of the same client.
    pub fn copy_to_memory(&self, memory: &Memory) -> Result<Self> {
        self.client.check_owns(memory.client(), "the memory")?;
        let (buffer, dst_memory) = (self.as_raw(), memory.as_raw());
        // SAFETY: both handles are alive, and of one client.
        let args = unsafe { call!(self.plugin(), PJRT_Buffer_CopyToMemory { buffer, dst_memory }) }?;
        Self::new(&self.client, args.dst_buffer)
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({})", self.shape().map_or_else(|error| error.to_string(), |shape| shape.to_string()))
    }
}

/// A copy to the host in progress. Block with [`wait`](Self::wait), or `.await` it.
#[must_use]
pub struct Download {
    event: Event,
    /// The plugin writes here until the event is ready.
    array: Option<Array>,
}

impl Download {
    /// Blocks until the copy completes.
    pub fn wait(mut self) -> Result<Array> {
        self.event.wait().map(|()| self.finish())
    }

    fn finish(&mut self) -> Array {
        let mut array = self.array.take().expect("a finished download is not polled again");
        if array.shape().dtype == DType::Bool {
            array.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        array
    }
}

impl Future for Download {
    type Output = Result<Array>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Array>> {
        Poll::Ready(ready!(Pin::new(&mut self.event).poll(context)).map(|()| self.finish()))
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        if let Some(array) = self.array.take() {
            // If registration fails, the callback and the array are leaked, which is safe.
            let _ = self.event.on_ready(|_| drop(array));
        }
    }
}
