//! The records of `pti_view.h` 1.0, up to the last field that we read. Later versions only add fields at the end.
//!
//! Enums and handles are plain numbers here, so that any bytes make a valid record.

use std::ffi::c_char;

/// `pti_view_kind`, with which every record starts.
pub mod view {
    pub const KERNEL: u32 = 1;
    pub const DRIVER_API: u32 = 3;
    pub const OVERHEAD: u32 = 5;
    pub const RUNTIME_API: u32 = 6;
    pub const CORRELATION: u32 = 7;
    pub const COPY: u32 = 8;
    pub const FILL: u32 = 9;
    pub const PEER_COPY: u32 = 10;
    pub const SYNCHRONIZATION: u32 = 11;
}

/// The `pti_view_external_kind` that Kineto gives to user ranges.
pub const USER_RANGE: u32 = 3;
pub const NO_SYCL_QUEUE: u64 = u64::MAX - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct XpuDevice {
    pub pci_address: [u8; 16],
    pub uuid: [u8; 16],
}

/// Handles and a name, in every record of a device's work.
#[repr(C)]
pub struct RecordHeader {
    pub queue: usize,
    pub context: usize,
    pub name: *const c_char,
}

/// The ids in every record of a device's work.
#[repr(C)]
pub struct RecordIds {
    pub id: u64,
    pub correlation: u32,
    pub thread: u32,
}

/// Each is 0 where PTI has no value.
#[repr(C)]
pub struct Timestamps {
    pub append: u64,
    pub start: u64,
    pub end: u64,
    pub submit: u64,
}

#[repr(C)]
pub struct KernelRecord {
    pub kind: u32,
    pub origin: RecordHeader,
    pub source_file: *const c_char,
    pub source_line: u64,
    pub identity: RecordIds,
    pub device: XpuDevice,
    pub times: Timestamps,
    pub sycl_task_begin: u64,
    pub sycl_enqueue_begin: u64,
    pub sycl_node: u64,
    pub sycl_queue: u64,
}

/// `D` is a [`XpuDevice`], or [`Peers`].
#[repr(C)]
pub struct CopyRecord<D> {
    pub kind: u32,
    pub route: u32,
    pub source_memory: u32,
    pub target_memory: u32,
    pub origin: RecordHeader,
    pub device: D,
    pub identity: RecordIds,
    pub times: Timestamps,
    pub bytes: u64,
    pub sycl_queue: u64,
}

/// The source is first.
#[repr(C)]
pub struct Peers {
    pub pci_addresses: [[u8; 16]; 2],
    pub uuids: [[u8; 16]; 2],
}

#[repr(C)]
pub struct FillRecord {
    pub kind: u32,
    pub memory: u32,
    pub origin: RecordHeader,
    pub device: XpuDevice,
    pub identity: RecordIds,
    pub times: Timestamps,
    pub bytes: u64,
    pub value: u64,
    pub sycl_queue: u64,
}

#[repr(C)]
pub struct SynchronizationRecord {
    pub kind: u32,
    pub synchronization_type: u32,
    pub context: usize,
    pub queue: usize,
    pub event: usize,
    pub start: u64,
    pub end: u64,
    pub thread: u32,
    pub correlation: u32,
    pub awaited_events: u32,
    pub return_code: u32,
    pub api: u32,
    pub group: u32,
}

#[repr(C)]
pub struct OverheadRecord {
    pub kind: u32,
    pub start: u64,
    pub end: u64,
    pub thread: u32,
    pub api: u32,
    pub count: u64,
    /// The part of the time from `start` to `end` that went to tracing.
    pub duration: u64,
}

#[repr(C)]
pub struct ApiRecord {
    pub kind: u32,
    pub start: u64,
    pub end: u64,
    pub group: u32,
    pub api: u32,
    pub process: u32,
    pub thread: u32,
    pub correlation: u32,
    pub return_code: u32,
}

#[repr(C)]
pub struct CorrelationRecord {
    pub kind: u32,
    pub correlation: u32,
    pub external_id: u64,
    pub external_kind: u32,
}
