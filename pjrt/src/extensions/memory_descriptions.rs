//! The kinds of memory of a device that need not be attached.

use pjrt_sys::*;

use crate::call::{borrow_slice, borrow_text, call};
use crate::{DeviceDescription, Result};

/// A kind of memory that a device has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryDescription {
    /// Such as `device` or `pinned_host`.
    pub kind: String,
    /// The plugin's id for that kind.
    pub kind_id: i32,
    /// Whether the device's buffers go there by default.
    pub is_default: bool,
}

impl DeviceDescription {
    /// The kinds of memory that the device has.
    pub fn memory_descriptions(&self) -> Result<Vec<MemoryDescription>> {
        let (plugin, device_description) = (self.plugin(), self.raw.get());
        // SAFETY: the table type matches the extension type, and the description owns what the entries return.
        unsafe {
            let table: PJRT_MemoryDescriptions_Extension =
                plugin.extension(PJRT_Extension_Type_MemoryDescriptions, "MemoryDescriptions")?;
            let entry = table.PJRT_DeviceDescription_MemoryDescriptions;
            let list = call!(plugin, PJRT_DeviceDescription_MemoryDescriptions { device_description } via entry)?;
            let describe = |(index, &memory_description)| {
                let entry = table.PJRT_MemoryDescription_Kind;
                let args = call!(plugin, PJRT_MemoryDescription_Kind { memory_description } via entry)?;
                let kind = borrow_text(args.kind, args.kind_size).into();
                Ok(MemoryDescription { kind, kind_id: args.kind_id, is_default: index == list.default_memory_index })
            };
            borrow_slice(list.memory_descriptions, list.num_memory_descriptions)
                .iter()
                .enumerate()
                .map(describe)
                .collect()
        }
    }
}
