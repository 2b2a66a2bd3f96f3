//! Devices and their memories.

use std::fmt;

use pjrt_sys::{PJRT_Device, PJRT_Memory};

use crate::call::{RawHandle, borrow_slice, borrow_text, call, define_getters};
use crate::{Client, DeviceDescription, Error, Plugin, Result};

/// A device that runs programs.
#[derive(Clone)]
pub struct Device {
    raw: RawHandle<PJRT_Device>,
    client: Client,
}

/// A memory space, such as device memory or pinned host memory.
#[derive(Clone)]
pub struct Memory {
    raw: RawHandle<PJRT_Memory>,
    client: Client,
}

/// The statistics of a device's allocator. Only `bytes_in_use` is always reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// The bytes that are allocated now.
    pub bytes_in_use: i64,
    /// The maximum of `bytes_in_use`.
    pub peak_bytes_in_use: Option<i64>,
    /// The maximum number of bytes that can be allocated.
    pub bytes_limit: Option<i64>,
    /// How many allocations there have been.
    pub allocations: Option<i64>,
}

/// What devices and memories have in common, as handles that their client owns.
macro_rules! owned_by_client {
    ($name:ident, $raw:ty) => {
        impl $name {
            pub(crate) fn new(client: &Client, raw: *mut $raw) -> Result<Self> {
                Ok(Self { raw: RawHandle::new(raw)?, client: client.clone() })
            }

            /// The client that this belongs to.
            pub fn client(&self) -> &Client {
                &self.client
            }

            /// The C handle, for entries that this crate does not wrap.
            pub fn as_raw(&self) -> *mut $raw {
                self.raw.get()
            }

            fn plugin(&self) -> Plugin {
                self.client.plugin()
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.as_raw() == other.as_raw()
            }
        }

        impl Eq for $name {}

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.name().unwrap_or_else(|_| stringify!($name).into()))
            }
        }
    };
}

owned_by_client!(Device, PJRT_Device);
owned_by_client!(Memory, PJRT_Memory);

impl Device {
    define_getters! { self as device;
        /// Its id, kind and attributes.
        pub fn description() -> DeviceDescription = PJRT_Device_GetDescription
            => |args| DeviceDescription::new(self.client.keep_alive(), args.device_description)?;
        /// Whether this process can use it.
        pub fn is_addressable() -> bool = PJRT_Device_IsAddressable => |args| args.is_addressable;
        /// The device ordinal in the vendor's driver, or -1.
        pub fn local_hardware_id() -> i32 = PJRT_Device_LocalHardwareId => |args| args.local_hardware_id;
        /// The memories that it can address.
        pub fn memories() -> Vec<Memory> = PJRT_Device_AddressableMemories
            => |args| self.client.wrap_memories(borrow_slice(args.memories, args.num_memories))?;
        /// Where its buffers go by default.
        pub fn default_memory() -> Memory = PJRT_Device_DefaultMemory => |args| Memory::new(&self.client, args.memory)?;
        /// The allocator's statistics. Not every plugin reports them.
        pub fn memory_stats() -> MemoryStats = PJRT_Device_MemoryStats => |args| MemoryStats {
            bytes_in_use: args.bytes_in_use,
            peak_bytes_in_use: args.peak_bytes_in_use_is_set.then_some(args.peak_bytes_in_use),
            bytes_limit: args.bytes_limit_is_set.then_some(args.bytes_limit),
            allocations: args.num_allocs_is_set.then_some(args.num_allocs),
        };
    }

    /// Fails the outputs of the earliest unfinished execution with this [launch id](crate::LaunchOptions::launch_id).
    /// Returns false if there is none.
    pub fn poison_execution(&self, launch_id: i32, error: &Error) -> Result<bool> {
        let (device, (error_code, error_message, error_message_size)) = (self.as_raw(), error.to_raw());
        // SAFETY: the device is alive, and the message outlives the call.
        unsafe {
            call!(
                self.plugin(),
                PJRT_Device_PoisonExecution { device, launch_id, error_code, error_message, error_message_size }
            )
        }
        .map(|args| args.poisoned)
    }

    /// A short human-readable name.
    pub fn name(&self) -> Result<String> {
        self.description()?.name()
    }
}

impl Memory {
    define_getters! { self as memory;
        /// An id that is unique among memories of this kind.
        pub fn id() -> i32 = PJRT_Memory_Id => |args| args.id;
        /// Such as `device` or `pinned_host`.
        pub fn kind() -> String = PJRT_Memory_Kind => |args| borrow_text(args.kind, args.kind_size).into();
        /// A short human-readable name.
        pub fn name() -> String = PJRT_Memory_ToString
            => |args| borrow_text(args.to_string, args.to_string_size).into();
        /// The devices that can address it.
        pub fn devices() -> Vec<Device> = PJRT_Memory_AddressableByDevices
            => |args| self.client.wrap_devices(borrow_slice(args.devices, args.num_devices))?;
    }
}
