//! Untyped views of a buffer's memory.

use std::ops::Range;

use pjrt_sys::*;

use crate::call::{RawHandle, call};
use crate::deferred::to_raw_range;
use crate::{Buffer, Client, Event, Memory, Result};

/// The memory of a buffer, as bytes in the device's format. It stays allocated if the buffer is dropped.
pub struct RawBuffer {
    raw: RawHandle<PJRT_RawBuffer>,
    client: Client,
}

/// Calls an entry of the extension on `$this`.
macro_rules! call_raw {
    ($this:expr, $name:ident { $($fields:tt)* }) => {
        get_table(&$this.client)
            .and_then(|table| call!($this.client.plugin(), $name { buffer: $this.raw.get(), $($fields)* } via table.$name))
    };
}

fn get_table(client: &Client) -> Result<PJRT_RawBuffer_Extension> {
    // SAFETY: the table type matches the extension type.
    unsafe { client.plugin().extension(PJRT_Extension_Type_RawBuffer, "RawBuffer") }
}

impl Buffer {
    /// Waits for the buffer, and returns a view of its memory.
    pub fn create_raw_alias(&self) -> Result<RawBuffer> {
        self.wait()?;
        let entry = get_table(self.client())?.PJRT_RawBuffer_CreateRawAliasOfBuffer;
        // SAFETY: the buffer is alive.
        let args =
            unsafe { call!(self.plugin(), PJRT_RawBuffer_CreateRawAliasOfBuffer { buffer: self.as_raw() } via entry) }?;
        Ok(RawBuffer { raw: RawHandle::new(args.raw_buffer)?, client: self.client().clone() })
    }
}

impl RawBuffer {
    /// The size on the device, in bytes.
    pub fn device_bytes(&self) -> Result<usize> {
        // SAFETY: the handle is alive.
        unsafe { call_raw!(self, PJRT_RawBuffer_GetOnDeviceSizeInBytes {}) }.map(|args| args.on_device_size_in_bytes)
    }

    /// The memory that it is in.
    pub fn memory(&self) -> Result<Memory> {
        // SAFETY: the handle is alive.
        Memory::new(&self.client, unsafe { call_raw!(self, PJRT_RawBuffer_GetMemorySpace {}) }?.memory_space)
    }

    /// The address of the bytes, or null if the host cannot access them.
    pub fn host_address(&self) -> Result<*mut u8> {
        // SAFETY: the handle is alive.
        unsafe { call_raw!(self, PJRT_RawBuffer_GetHostPointer {}) }.map(|args| args.host_pointer.cast())
    }

    /// Copies `range` to the host.
    pub fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let (offset, transfer_size) = to_raw_range(&range, self.device_bytes()?)?;
        let mut bytes = vec![0_u8; range.len()];
        let dst = bytes.as_mut_ptr().cast();
        // SAFETY: the range is inside the buffer, and `bytes` outlives the copy.
        let args = unsafe { call_raw!(self, PJRT_RawBuffer_CopyRawDeviceToHost { dst, offset, transfer_size }) }?;
        Event::new(&self.client, args.event)?.wait().map(|()| bytes)
    }

    /// Overwrites the bytes from `offset`, and waits for the copy.
    ///
    /// # Safety
    /// No program or transfer accesses this memory meanwhile, and `bytes` are valid elements of the buffer's type.
    pub unsafe fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let (offset, transfer_size) =
            to_raw_range(&(offset..offset.saturating_add(bytes.len())), self.device_bytes()?)?;
        let src = bytes.as_ptr().cast();
        // SAFETY: the range is inside the buffer, the caller guarantees exclusive access, and `bytes` outlives the copy.
        let args = unsafe { call_raw!(self, PJRT_RawBuffer_CopyRawHostToDevice { src, offset, transfer_size }) }?;
        Event::new(&self.client, args.event)?.wait()
    }
}

impl Drop for RawBuffer {
    fn drop(&mut self) {
        // SAFETY: `self` owns the handle, which is not used again. `drop` cannot report an error.
        let _ = unsafe { call_raw!(self, PJRT_RawBuffer_Destroy {}) };
    }
}
