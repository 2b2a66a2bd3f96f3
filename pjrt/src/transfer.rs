//! Uploads in chunks, to buffers that can be used before they are complete.

use std::ops::{Deref, DerefMut, Range};

use memmap2::MmapMut;
use parking_lot::Mutex;
use pjrt_sys::*;

use crate::call::{RawHandle, call, define_getters, impl_drop, init_struct};
use crate::deferred::to_raw_range;
use crate::{ArrayView, Attributes, Buffer, Client, Code, Device, Error, Event, Memory, Plugin, Result, Shape, value};

/// Fills buffers from the host. Any number of threads may transfer disjoint ranges at once. Dropping it fails each buffer
/// that has not had its last transfer.
pub struct TransferManager {
    raw: RawHandle<PJRT_AsyncHostToDeviceTransferManager>,
    client: Client,
    /// For each buffer, the ranges that are being written.
    active_ranges: Vec<Mutex<Vec<Range<usize>>>>,
}

impl_drop!(TransferManager, PJRT_AsyncHostToDeviceTransferManager_Destroy, transfer_manager);

impl Memory {
    /// Allocates a buffer of each of `shapes` in this memory.
    pub fn create_transfer_manager(&self, shapes: &[Shape]) -> Result<TransferManager> {
        let (client, dims) = (self.client(), shapes.iter().map(Shape::raw_dims).collect::<Result<Vec<_>>>()?);
        // SAFETY: the specifications and their dimensions outlive the call.
        let args = unsafe {
            let create_spec = |(shape, dims): (&Shape, &Vec<i64>)| {
                init_struct!(PJRT_ShapeSpec {
                    dims: dims.as_ptr(),
                    num_dims: dims.len(),
                    element_type: shape.dtype.to_raw()
                })
            };
            let mut specs: Vec<_> = shapes.iter().zip(&dims).map(create_spec).collect();
            call!(
                client.plugin(),
                PJRT_Client_CreateBuffersForAsyncHostToDevice {
                    client: client.as_raw(),
                    shape_specs: specs.as_mut_ptr(),
                    num_shape_specs: specs.len(),
                    memory: self.as_raw(),
                }
            )
        }?;
        let active_ranges = shapes.iter().map(|_| <_>::default()).collect();
        Ok(TransferManager { raw: RawHandle::new(args.transfer_manager)?, client: client.clone(), active_ranges })
    }
}

impl TransferManager {
    fn plugin(&self) -> Plugin {
        self.client.plugin()
    }

    define_getters! { self as transfer_manager;
        /// The number of buffers.
        pub fn buffer_count() -> usize = PJRT_AsyncHostToDeviceTransferManager_BufferCount => |args| args.buffer_count;
        /// The device of the buffers.
        pub fn device() -> Device = PJRT_AsyncHostToDeviceTransferManager_Device
            => |args| Device::new(&self.client, args.device_out)?;
    }

    /// The size of buffer `index` on the device, in bytes.
    pub fn buffer_bytes(&self, index: usize) -> Result<usize> {
        let (transfer_manager, buffer_index) = (self.raw.get(), self.check_index(index)?);
        // SAFETY: the manager is alive, and has this buffer.
        unsafe {
            call!(self.plugin(), PJRT_AsyncHostToDeviceTransferManager_BufferSize { transfer_manager, buffer_index })
        }
        .map(|args| args.buffer_size)
    }

    /// Returns buffer `index`, once. Operations on it run after its last transfer.
    pub fn retrieve_buffer(&self, index: usize) -> Result<Buffer> {
        let (transfer_manager, buffer_index) = (self.raw.get(), self.check_index(index)?);
        // SAFETY: the manager is alive, and has this buffer.
        let args = unsafe {
            call!(
                self.plugin(),
                PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer { transfer_manager, buffer_index }
            )
        }?;
        Buffer::new(&self.client, args.buffer_out)
    }

    /// Copies `bytes`, which are in the device's format, to `offset` in buffer `index`, and waits for the copy.
    pub fn transfer_bytes(&self, index: usize, offset: usize, bytes: &[u8], is_last_transfer: bool) -> Result<()> {
        let (transfer_manager, buffer_index) = (self.raw.get(), self.check_index(index)?);
        self.write_range(index, offset..offset.saturating_add(bytes.len()), || {
            // SAFETY: the range is inside the buffer, and `write_range` waits until `bytes` has been read.
            unsafe {
                call!(
                    self.plugin(),
                    PJRT_AsyncHostToDeviceTransferManager_TransferData {
                        transfer_manager,
                        buffer_index,
                        data: bytes.as_ptr().cast(),
                        offset: offset as i64,
                        transfer_size: bytes.len() as i64,
                        is_last_transfer,
                    }
                )
            }
            .map(|args| args.done_with_h2d_transfer)
        })
    }

    /// Copies a whole array to buffer `index` as its last transfer, and waits for the copy.
    pub fn transfer_array<'a>(&self, index: usize, array: impl Into<ArrayView<'a>>) -> Result<()> {
        let (transfer_manager, buffer_index, array) = (self.raw.get(), self.check_index(index)?, array.into());
        let dims = array.shape().raw_dims()?;
        self.write_range(index, 0..self.buffer_bytes(index)?, || {
            // SAFETY: the view has as many bytes as its shape says, and `write_range` waits until they have been read.
            unsafe {
                call!(
                    self.plugin(),
                    PJRT_AsyncHostToDeviceTransferManager_TransferLiteral {
                        transfer_manager,
                        buffer_index,
                        data: array.bytes().as_ptr().cast(),
                        shape_dims: dims.as_ptr(),
                        shape_num_dims: dims.len(),
                        shape_element_type: array.shape().dtype.to_raw(),
                    }
                )
            }
            .map(|args| args.done_with_h2d_transfer)
        })
    }

    /// Fails buffer `index`, instead of completing it.
    pub fn set_error(&self, index: usize, error: &Error) -> Result<()> {
        let (transfer_manager, buffer_index) = (self.raw.get(), self.check_index(index)?);
        let (error_code, error_message, error_message_size) = error.to_raw();
        // SAFETY: the manager has this buffer, and the message outlives the call.
        unsafe {
            call!(
                self.plugin(),
                PJRT_AsyncHostToDeviceTransferManager_SetBufferError {
                    transfer_manager,
                    buffer_index,
                    error_code,
                    error_message,
                    error_message_size
                }
            )
        }
        .map(drop)
    }

    /// Attaches strings that identify these transfers in the plugin's diagnostics.
    pub fn add_metadata(&self, metadata: &Attributes) -> Result<()> {
        let (transfer_manager, values) = (self.raw.get(), value::to_raw_values(metadata));
        // SAFETY: the values outlive the call.
        unsafe {
            call!(
                self.plugin(),
                PJRT_AsyncHostToDeviceTransferManager_AddMetadata {
                    transfer_manager,
                    transfer_metadata: values.as_ptr(),
                    num_metadata: values.len()
                }
            )
        }
        .map(drop)
    }

    /// Other plugins abort on an index that is out of range.
    fn check_index(&self, index: usize) -> Result<i32> {
        let count = self.active_ranges.len();
        let make_error = || Error::invalid(format_args!("there is no buffer {index} among {count}"));
        i32::try_from(index).ok().filter(|_| index < count).ok_or_else(make_error)
    }

    /// Calls `start` and waits for its event, if `range` is inside the buffer and no other thread is writing it.
    fn write_range(
        &self,
        index: usize,
        range: Range<usize>,
        start: impl FnOnce() -> Result<*mut PJRT_Event>,
    ) -> Result<()> {
        to_raw_range(&range, self.buffer_bytes(index)?)?;
        let mut active = self.active_ranges[index].lock();
        if let Some(other) = active.iter().find(|other| other.start < range.end && range.start < other.end) {
            return Err(Error::invalid(format_args!("bytes {range:?} overlap {other:?}, which are being transferred")));
        }
        active.push(range.clone());
        drop(active);
        let outcome = start().and_then(|event| Event::new(&self.client, event)?.wait());
        self.active_ranges[index].lock().retain(|other| *other != range);
        outcome
    }
}

/// Host memory from which a [`TransferManager`] uploads without a staging copy.
pub struct DmaMemory {
    memory: MmapMut,
    client: Client,
}

impl Client {
    /// Allocates `bytes` zeroed bytes, and maps them for this client's devices.
    pub fn allocate_dma_memory(&self, bytes: usize) -> Result<DmaMemory> {
        let make_error =
            |error| Error::new(Code::ResourceExhausted, format_args!("cannot allocate {bytes} bytes: {error}"));
        let mut memory = MmapMut::map_anon(bytes).map_err(make_error)?;
        let (client, data) = (self.as_raw(), memory.as_mut_ptr().cast());
        // SAFETY: the result owns the memory, and unmaps it before freeing it.
        unsafe { call!(self.plugin(), PJRT_Client_DmaMap { client, data, size: bytes }) }?;
        Ok(DmaMemory { memory, client: self.clone() })
    }
}

impl Deref for DmaMemory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory
    }
}

impl DerefMut for DmaMemory {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory
    }
}

impl Drop for DmaMemory {
    fn drop(&mut self) {
        let (client, data) = (self.client.as_raw(), self.memory.as_mut_ptr().cast());
        // SAFETY: the memory is mapped, and no transfer borrows it. `drop` cannot report an error.
        let _ = unsafe { call!(self.client.plugin(), PJRT_Client_DmaUnmap { client, data }) };
    }
}
