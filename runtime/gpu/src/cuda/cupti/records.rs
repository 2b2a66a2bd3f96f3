//! CUPTI's activity records, and their conversion to trace events.
//!
//! The structs are the leading fields that the records of CUDA 12 and 13 have in common.

use std::ffi::{CStr, c_char};
use std::sync::Arc;

use ferro_trace::{Event, Label, Row, category, stat};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::profile::TracedLaunch;

const MEMCPY: u32 = 1;
const MEMSET: u32 = 2;
const DRIVER_CALL: u32 = 4;
const KERNEL: u32 = 10;
const PEER_COPY: u32 = 22;
const EXTERNAL_CORRELATION: u32 = 39;
/// The `CUpti_ActivityKind`s that are enabled.
pub const ACTIVITY_KINDS: [u32; 6] = [KERNEL, MEMCPY, MEMSET, DRIVER_CALL, EXTERNAL_CORRELATION, PEER_COPY];
/// Ferro's `CUpti_ExternalCorrelationKind`. PyTorch uses 3 and 4.
pub const LAUNCH_CORRELATION_KIND: u32 = 5;
/// Bounds the memory of a trace: the limit for each of activities, correlations and launches.
const MAX_RECORDS: usize = 1 << 19;

#[repr(C)]
struct CuptiKernelRecord {
    _kind_and_configuration: [u32; 4],
    start: u64,
    end: u64,
    _completed: u64,
    device: u32,
    _context: u32,
    stream: u32,
    _grid_block_and_memory: [u32; 10],
    correlation: u32,
    _grid_id: i64,
    name: *const c_char,
}

/// A memcpy or a memset.
#[repr(C)]
struct MemoryRecord {
    _kind: u32,
    /// For a copy, the first is its `CUpti_ActivityMemcpyKind`.
    details: [u8; 4],
    bytes: u64,
    start: u64,
    end: u64,
    device: u32,
    _context: u32,
    stream: u32,
    correlation: u32,
}

#[repr(C)]
struct PeerCopyRecord {
    _kind_and_details: [u32; 2],
    bytes: u64,
    start: u64,
    end: u64,
    device: u32,
    _context: u32,
    stream: u32,
    _source_and_destination: [u32; 4],
    correlation: u32,
}

#[repr(C)]
struct DriverCallRecord {
    _kind: u32,
    function: u32,
    start: u64,
    end: u64,
    _process: u32,
    thread: u32,
    correlation: u32,
}

#[repr(C)]
struct ExternalCorrelationRecord {
    _kind: u32,
    external_kind: u32,
    external_id: u64,
    correlation: u32,
}

pub enum CuptiRecord {
    /// On CUPTI's clock.
    Activity(Row, Event),
    /// Maps the correlation id of a driver call to that of its launch.
    Correlation(u32, u64),
}

/// # Safety
/// `record` points to one of CUPTI's records.
pub unsafe fn decode_record(record: *const u8, get_call_name: &dyn Fn(u32) -> String) -> Option<CuptiRecord> {
    let on_stream = |device, stream: u32| Row::Stream { device, stream: stream.into() };
    // SAFETY: a record starts with its kind, which determines its layout, and a kernel's name is null or a C string.
    let (row, label, start, end, correlation) = unsafe {
        match record.cast::<u32>().read_unaligned() {
            KERNEL => {
                let CuptiKernelRecord { start, end, device, stream, correlation, name, .. } =
                    record.cast::<CuptiKernelRecord>().read_unaligned();
                let name = if name.is_null() { c"kernel" } else { CStr::from_ptr(name) };
                (
                    on_stream(device, stream),
                    Label::new(category::KERNEL, name.to_string_lossy()),
                    start,
                    end,
                    correlation,
                )
            }
            kind @ (MEMCPY | MEMSET) => {
                let MemoryRecord { details, bytes, start, end, device, stream, correlation, .. } =
                    record.cast::<MemoryRecord>().read_unaligned();
                let label = match (kind, details[0]) {
                    (MEMSET, _) => Label::new(category::DEVICE_FILL, "Memset"),
                    (_, 1) => Label::new(category::DEVICE_COPY, "Memcpy HtoD"),
                    (_, 2) => Label::new(category::DEVICE_COPY, "Memcpy DtoH"),
                    (_, 8) => Label::new(category::DEVICE_COPY, "Memcpy DtoD"),
                    _ => Label::new(category::DEVICE_COPY, "Memcpy"),
                };
                (on_stream(device, stream), label.with(stat::BYTES, bytes), start, end, correlation)
            }
            PEER_COPY => {
                let PeerCopyRecord { bytes, start, end, device, stream, correlation, .. } =
                    record.cast::<PeerCopyRecord>().read_unaligned();
                let label = Label::new(category::DEVICE_COPY, "Memcpy PtoP").with(stat::BYTES, bytes);
                (on_stream(device, stream), label, start, end, correlation)
            }
            DRIVER_CALL => {
                let DriverCallRecord { function, start, end, thread, correlation, .. } =
                    record.cast::<DriverCallRecord>().read_unaligned();
                (
                    Row::Thread(thread.into()),
                    Label::new("cuda_driver", get_call_name(function)),
                    start,
                    end,
                    correlation,
                )
            }
            EXTERNAL_CORRELATION => {
                let link = record.cast::<ExternalCorrelationRecord>().read_unaligned();
                return (link.external_kind == LAUNCH_CORRELATION_KIND)
                    .then_some(CuptiRecord::Correlation(link.correlation, link.external_id));
            }
            _ => return None,
        }
    };
    Some(CuptiRecord::Activity(row, Event { correlation: Some(correlation), ..Event::new(label, start, end) }))
}

/// Records arrive in any order, so they are joined when the trace ends.
#[derive(Default)]
pub struct CuptiActivityLog {
    activities: Vec<(Row, Event)>,
    launch_ids: FxHashMap<u32, u64>,
    launches: FxHashMap<u64, Arc<Label>>,
    pub dropped_count: u64,
}

impl CuptiActivityLog {
    pub fn add_launch(&mut self, launch: TracedLaunch) {
        if self.launches.len() < MAX_RECORDS {
            self.launches.insert(launch.correlation.into(), launch.label);
        }
    }

    pub fn add_record(&mut self, decoded: CuptiRecord) {
        match decoded {
            // A forced flush leaves zeros for the times of work that has not finished.
            CuptiRecord::Activity(_, Event { start: 0, .. }) => self.dropped_count += 1,
            CuptiRecord::Activity(..) if self.activities.len() == MAX_RECORDS => self.dropped_count += 1,
            CuptiRecord::Activity(row, event) => self.activities.push((row, event)),
            CuptiRecord::Correlation(..) if self.launch_ids.len() == MAX_RECORDS => {}
            CuptiRecord::Correlation(correlation, launch) => _ = self.launch_ids.insert(correlation, launch),
        }
    }

    /// Device activities take the label of their launch. If a library call launched several kernels, only the first
    /// counts as a run.
    pub fn into_events(self, shift: i64) -> impl Iterator<Item = (Row, Event)> {
        let Self { activities, launch_ids, launches, .. } = self;
        let mut counted = FxHashSet::default();
        activities.into_iter().map(move |(row, mut event)| {
            let launch = event.correlation.and_then(|id| launch_ids.get(&id)).filter(|_| row.device().is_some());
            if let Some((id, label)) = launch.and_then(|id| launches.get_key_value(id)) {
                (event.label, event.runs) = (label.clone(), counted.insert(*id).into());
            }
            (row, Event { start: event.start.saturating_add_signed(shift), ..event })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of `fields` is an offset from `cupti_activity.h`, and a value that does not overlap the next field.
    fn make_record(kind: u32, fields: &[(usize, u64)]) -> [u8; 128] {
        let mut bytes = [0; 128];
        for &(offset, value) in [(0, kind.into())].iter().chain(fields) {
            bytes[offset..][..8].copy_from_slice(&value.to_le_bytes());
        }
        bytes
    }

    #[test]
    fn activities_take_the_label_of_their_launch() {
        let name = c"vendor_gemm".as_ptr().expose_provenance() as u64;
        let kernel =
            |id, start| make_record(KERNEL, &[(16, start), (24, start + 5), (40, 1), (48, 7), (92, id), (104, name)]);
        let make_correlation = |id, kind| make_record(EXTERNAL_CORRELATION, &[(4, kind), (8, 900), (16, id)]);
        let records = [
            kernel(1, 110),
            kernel(2, 120),
            kernel(3, 130),
            kernel(4, 0),
            make_record(MEMCPY, &[(4, 2), (8, 64), (16, 140), (24, 142), (32, 1), (40, 7), (44, 5)]),
            make_record(DRIVER_CALL, &[(4, 307), (8, 101), (16, 104), (28, 42), (32, 1)]),
            make_record(PEER_COPY, &[(8, 64), (16, 150), (24, 153), (32, 1), (40, 7), (44, 1), (60, 6)]),
            make_correlation(1, 5),
            make_correlation(2, 5),
            make_correlation(3, 3),
        ];
        let mut activity_log = CuptiActivityLog::default();
        activity_log.add_launch(TracedLaunch { label: Label::new(category::KERNEL, "dot").into(), correlation: 900 });
        // SAFETY: the records are complete, and `name` is static.
        let decoded =
            records.iter().filter_map(|record| unsafe { decode_record(record.as_ptr(), &|id| format!("f{id}")) });
        decoded.for_each(|decoded| activity_log.add_record(decoded));
        assert_eq!(activity_log.dropped_count, 1);
        let format_event =
            |(row, e): (Row, Event)| format!("{row:?} {} {}+{} x{}", e.label.name, e.start, e.duration, e.runs);
        let expected = [
            "Stream { device: 1, stream: 7 } dot 10+5 x1",
            "Stream { device: 1, stream: 7 } dot 20+5 x0",
            "Stream { device: 1, stream: 7 } vendor_gemm 30+5 x1",
            "Stream { device: 1, stream: 7 } Memcpy DtoH 40+2 x1",
            "Thread(42) f307 1+3 x1",
            "Stream { device: 1, stream: 7 } Memcpy PtoP 50+3 x1",
        ];
        assert_eq!(Vec::from_iter(activity_log.into_events(-100).map(format_event)), expected);
    }
}
