//! From one of PTI's records to an activity that owns its text, with the names and categories that Kineto uses.

use std::ffi::{CStr, c_char};

use ferro_trace::{Label, category, stat};

use crate::records::{self, NO_SYCL_QUEUE, Peers, RecordHeader, RecordIds, Timestamps, USER_RANGE, XpuDevice, view};

/// By `pti_view_memory_type`: the host's own, the driver's on the host, the device's, and shared.
const MEMORY_NAMES: [&str; 4] = ["M", "H", "D", "S"];
/// The `pti_view_synchronization_type`s of barriers, which happen on the device.
const BARRIER_TYPES: [u32; 2] = [1, 2];

#[derive(Debug, PartialEq)]
pub enum DecodedRecord {
    Activity(Activity),
    /// The activities with this correlation were started within this user range.
    InRange {
        correlation: u32,
        range: u64,
    },
    /// Truncated, or without valid timestamps.
    Invalid,
    Ignored,
}

#[derive(Debug, PartialEq)]
pub struct Activity {
    pub label: Label,
    pub location: ActivityLocation,
    /// On PTI's clock.
    pub start: u64,
    pub end: u64,
    pub correlation: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ActivityLocation {
    Thread(u32),
    XpuQueue(XpuQueue),
    /// On the device, where the record names only Level Zero's handle of the queue.
    Barrier {
        handle: usize,
        thread: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct XpuQueue {
    pub device: XpuDevice,
    pub sycl: Option<u64>,
    pub handle: usize,
}

/// Decodes the record at the start of `bytes`. `api_name` maps an API group and a function id to a name.
///
/// # Safety
/// The record's text pointers are null or point to C strings.
pub unsafe fn decode(bytes: &[u8], api_name: &dyn Fn(u32, u32) -> String) -> DecodedRecord {
    // SAFETY: the caller guarantees that the record's text pointers are null or point to C strings.
    match unsafe { try_decode(bytes, api_name) } {
        Some(DecodedRecord::Activity(Activity { start, end, .. })) if start == 0 || end < start => {
            DecodedRecord::Invalid
        }
        decoded => decoded.unwrap_or(DecodedRecord::Invalid),
    }
}

unsafe fn try_decode(bytes: &[u8], api_name: &dyn Fn(u32, u32) -> String) -> Option<DecodedRecord> {
    // SAFETY: any bytes are a valid record, and the caller guarantees that text pointers are null or C strings.
    let activity = unsafe {
        match read_record::<u32>(bytes)? {
            view::KERNEL => decode_kernel(&read_record(bytes)?),
            view::COPY => decode_copy(&read_record(bytes)?, |device: &XpuDevice| (*device, None)),
            view::PEER_COPY => decode_copy(&read_record(bytes)?, |Peers { pci_addresses: [source, target], uuids }| {
                (XpuDevice { pci_address: *source, uuid: uuids[0] }, Some(*target))
            }),
            view::FILL => decode_fill(&read_record(bytes)?),
            view::RUNTIME_API => decode_api_call("xpu_runtime", &read_record(bytes)?, api_name),
            view::DRIVER_API => decode_api_call("xpu_driver", &read_record(bytes)?, api_name),
            view::SYNCHRONIZATION => decode_synchronization(&read_record(bytes)?, api_name),
            view::OVERHEAD => decode_overhead(&read_record(bytes)?),
            view::CORRELATION => {
                let records::CorrelationRecord { correlation, external_id: range, external_kind, .. } =
                    read_record(bytes)?;
                let is_user_range = external_kind == USER_RANGE;
                return Some(if is_user_range {
                    DecodedRecord::InRange { correlation, range }
                } else {
                    DecodedRecord::Ignored
                });
            }
            _ => return Some(DecodedRecord::Ignored),
        }
    };
    Some(DecodedRecord::Activity(activity))
}

unsafe fn decode_kernel(record: &records::KernelRecord) -> Activity {
    // SAFETY: the caller guarantees that both pointers are null or point to C strings.
    let [name, file] = [record.origin.name, record.source_file].map(|pointer| unsafe { read_c_string(pointer) });
    let mut label = Label::new(category::KERNEL, name).with("kernel_id", record.identity.id);
    if !file.is_empty() {
        label = label.with("source", format!("{file}:{}", record.source_line));
    }
    make_device_activity(
        label,
        make_queue(record.device, record.sycl_queue, &record.origin),
        &record.identity,
        &record.times,
    )
}

/// `get_endpoints` gives the device whose queue it is, and the PCI address of the other one if there are two.
fn decode_copy<D>(record: &records::CopyRecord<D>, get_endpoints: fn(&D) -> (XpuDevice, Option<[u8; 16]>)) -> Activity {
    let name = format!("Memcpy {}2{}", get_memory_name(record.source_memory), get_memory_name(record.target_memory));
    let mut label = add_transfer_stats(Label::new(category::DEVICE_COPY, name), record.bytes, &record.times);
    let (device, peer) = get_endpoints(&record.device);
    if let Some(peer) = peer {
        label = label.with("peer", format_pci_address(&peer));
    }
    make_device_activity(label, make_queue(device, record.sycl_queue, &record.origin), &record.identity, &record.times)
}

fn decode_fill(record: &records::FillRecord) -> Activity {
    let label = Label::new(category::DEVICE_FILL, format!("Memset {}", get_memory_name(record.memory)));
    let label = add_transfer_stats(label, record.bytes, &record.times).with("value", record.value);
    make_device_activity(
        label,
        make_queue(record.device, record.sycl_queue, &record.origin),
        &record.identity,
        &record.times,
    )
}

fn add_transfer_stats(label: Label, bytes: u64, times: &Timestamps) -> Label {
    let bandwidth = bytes as f64 / times.end.saturating_sub(times.start).max(1) as f64;
    label.with(stat::BYTES, bytes).with("memory bandwidth (GB/s)", bandwidth)
}

fn make_queue(device: XpuDevice, sycl: u64, origin: &RecordHeader) -> XpuQueue {
    XpuQueue { device, sycl: (sycl != NO_SYCL_QUEUE).then_some(sycl), handle: origin.queue }
}

fn make_device_activity(mut label: Label, queue: XpuQueue, identity: &RecordIds, times: &Timestamps) -> Activity {
    label = label.with("pci_address", format_pci_address(&queue.device.pci_address));
    for (name, time) in [("ns since append", times.append), ("ns since submit", times.submit)] {
        if (1..=times.start).contains(&time) {
            label = label.with(name, times.start - time);
        }
    }
    let (start, end, correlation) = (times.start, times.end, Some(identity.correlation));
    Activity { label, location: ActivityLocation::XpuQueue(queue), start, end, correlation }
}

fn decode_api_call(
    category: &'static str,
    record: &records::ApiRecord,
    api_name: &dyn Fn(u32, u32) -> String,
) -> Activity {
    let records::ApiRecord { start, end, group, api, thread, correlation, return_code, .. } = *record;
    let label = add_return_code(Label::new(category, api_name(group, api)), return_code);
    Activity { label, location: ActivityLocation::Thread(thread), start, end, correlation: Some(correlation) }
}

fn decode_synchronization(record: &records::SynchronizationRecord, api_name: &dyn Fn(u32, u32) -> String) -> Activity {
    let records::SynchronizationRecord {
        synchronization_type,
        queue: handle,
        start,
        end,
        thread,
        correlation,
        group,
        api,
        ..
    } = *record;
    let label = Label::new("xpu_sync", api_name(group, api)).with("awaited_events", u64::from(record.awaited_events));
    let location = if BARRIER_TYPES.contains(&synchronization_type) {
        ActivityLocation::Barrier { handle, thread }
    } else {
        ActivityLocation::Thread(thread)
    };
    Activity { label: add_return_code(label, record.return_code), location, start, end, correlation: Some(correlation) }
}

fn add_return_code(label: Label, code: u32) -> Label {
    if code == 0 { label } else { label.with("return_code", u64::from(code)) }
}

fn decode_overhead(record: &records::OverheadRecord) -> Activity {
    let records::OverheadRecord { start, end, thread, count, duration, .. } = *record;
    let label = Label::new("overhead", "PTI's overhead").with("overhead ns", duration).with("count", count);
    Activity { label, location: ActivityLocation::Thread(thread), start, end, correlation: None }
}

fn get_memory_name(kind: u32) -> &'static str {
    MEMORY_NAMES.get(kind as usize).unwrap_or(&"?")
}

fn format_pci_address(bytes: &[u8; 16]) -> String {
    String::from_utf8_lossy(CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes)).into()
}

/// # Safety
/// Any bytes make a valid `T`.
unsafe fn read_record<T>(bytes: &[u8]) -> Option<T> {
    // SAFETY: the slice has `size_of::<T>()` bytes, and the caller guarantees that any bytes are a valid `T`.
    bytes.get(..size_of::<T>()).map(|bytes| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}

/// # Safety
/// The pointer is null, or points to a C string.
pub unsafe fn read_c_string(pointer: *const c_char) -> String {
    // SAFETY: the caller guarantees that a non-null `pointer` points to a C string.
    if pointer.is_null() { String::new() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into() }
}
