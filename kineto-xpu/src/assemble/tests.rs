//! Records are built from the sizes and offsets that a C compiler gives `pti_view.h` 1.0, and not from our declarations.
#![cfg(target_pointer_width = "64")]

use std::ffi::CStr;

use ferro_trace::Value;

use super::*;
use crate::decode::decode;

const QUEUE_HANDLE: u64 = 0x7000;

struct RecordBuilder(Vec<u8>);

impl RecordBuilder {
    fn new(kind: u32, size: usize) -> Self {
        Self(vec![0; size]).set_u32s(0, &[kind])
    }

    fn set_bytes(mut self, offset: usize, bytes: &[u8]) -> Self {
        self.0[offset..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    fn set_u32s(self, offset: usize, values: &[u32]) -> Self {
        self.set_bytes(offset, &Vec::from_iter(values.iter().flat_map(|value| value.to_ne_bytes())))
    }

    fn set_u64s(self, offset: usize, values: &[u64]) -> Self {
        self.set_bytes(offset, &Vec::from_iter(values.iter().flat_map(|value| value.to_ne_bytes())))
    }

    fn set_text(self, offset: usize, text: &'static CStr) -> Self {
        self.set_u64s(offset, &[text.as_ptr().expose_provenance() as u64])
    }
}

fn make_kernel_record(correlation: u32, start: u64, end: u64) -> RecordBuilder {
    let named = RecordBuilder::new(1, 168)
        .set_u64s(8, &[QUEUE_HANDLE])
        .set_text(24, c"gemm<\"\xff\">")
        .set_text(32, c"a.cpp")
        .set_u64s(40, &[12, 99]);
    named
        .set_u32s(56, &[correlation, 40])
        .set_bytes(64, b"0:4d:0.0")
        .set_u64s(96, &[100, start, end, 150])
        .set_u64s(152, &[5])
}

fn make_api_record(kind: u32, correlation: u32, start: u64, end: u64) -> RecordBuilder {
    RecordBuilder::new(kind, 48).set_u64s(8, &[start, end]).set_u32s(24, &[kind / 2, 17, 1, 40, correlation, 0])
}

fn make_correlation_record(correlation: u32, range: u64, kind: u32) -> RecordBuilder {
    RecordBuilder::new(7, 24).set_u32s(4, &[correlation]).set_u64s(8, &[range]).set_u32s(16, &[kind])
}

fn decode_all(records: impl IntoIterator<Item = RecordBuilder>) -> ActivityLog {
    let mut log = ActivityLog::default();
    for record in records {
        // SAFETY: the text is static.
        log.add(unsafe { decode(&record.0, &|group, id| format!("api {group}.{id}")) });
    }
    log
}

fn format_events(log: ActivityLog) -> Vec<String> {
    let line = |row: Row, event: &Event| {
        let stats = event.label.stats.iter().map(|(name, value)| match value {
            Value::Count(count) => format!(", {name}={count}"),
            Value::Real(real) => format!(", {name}={real}"),
            Value::Text(text) => format!(", {name}={text}"),
        });
        let (Label { category, name, .. }, device) =
            (&*event.label, row.device().map_or("cpu".into(), |d| format!("gpu{d}")));
        let (start, end, id) = (event.start, event.end(), event.correlation.unwrap_or(0));
        format!("{device}/{} {start}..{end} #{id} {category}: {name}{}", row.id(), String::from_iter(stats))
    };
    let events = log.into_events(-100);
    events.iter().flat_map(|(&row, events)| events.iter().map(move |event| line(row, event))).collect()
}

#[test]
fn every_kind_of_record_is_decoded_onto_its_track() {
    let copy =
        RecordBuilder::new(8, 136).set_u32s(4, &[6, 1, 2]).set_u64s(16, &[QUEUE_HANDLE]).set_bytes(40, b"0:4d:0.0");
    let fill = RecordBuilder::new(9, 136).set_u32s(4, &[3]).set_u64s(8, &[QUEUE_HANDLE + 1]).set_bytes(32, b"0:3a:0.0");
    let peers = RecordBuilder::new(10, 168)
        .set_u32s(4, &[10, 2, 2])
        .set_u64s(16, &[QUEUE_HANDLE])
        .set_bytes(40, b"0:4d:0.0")
        .set_bytes(56, b"0:3a:0.0");
    let synchronization = |synchronization_type, start| {
        RecordBuilder::new(11, 72)
            .set_u32s(4, &[synchronization_type])
            .set_u64s(16, &[QUEUE_HANDLE, 0, start, start + 10])
            .set_u32s(48, &[40, 9, 2, 1, 30, 1])
    };
    let log = decode_all([
        make_kernel_record(1, 200, 300),
        copy.set_u32s(80, &[2]).set_u64s(88, &[0, 300, 400, 0, 1000, 5]),
        fill.set_u32s(72, &[3]).set_u64s(80, &[0, 400, 500, 0, 50, 255, u64::MAX - 1]),
        peers.set_u32s(112, &[4]).set_u64s(120, &[0, 500, 600, 0, 200, 5]),
        synchronization(1, 600),
        synchronization(4, 590),
        make_api_record(6, 1, 110, 160),
        make_api_record(3, 1, 120, 150),
        RecordBuilder::new(5, 56).set_u64s(8, &[121, 129]).set_u32s(24, &[40]).set_u64s(32, &[2, 6]),
    ]);
    assert_eq!((log.dropped, log.count_early_activities()), (0, 0));
    let expected = [
        "cpu/40 490..500 #9 xpu_sync: api 1.30, awaited_events=2, return_code=1",
        "cpu/40 10..60 #1 xpu_runtime: api 3.17",
        "cpu/40 20..50 #1 xpu_driver: api 1.17",
        "cpu/40 21..29 #0 overhead: PTI's overhead, overhead ns=6, count=2",
        "gpu0/1048576 300..400 #3 gpu_memset: Memset S, bytes_accessed=50, memory bandwidth (GB/s)=0.5, value=255, \
         pci_address=0:3a:0.0",
        "gpu1/5 100..200 #1 kernel: gemm<\"\u{fffd}\">, kernel_id=99, source=a.cpp:12, pci_address=0:4d:0.0, \
         ns since append=100, ns since submit=50",
        "gpu1/5 200..300 #2 gpu_memcpy: Memcpy H2D, bytes_accessed=1000, memory bandwidth (GB/s)=10, \
         pci_address=0:4d:0.0",
        "gpu1/5 400..500 #4 gpu_memcpy: Memcpy D2D, bytes_accessed=200, memory bandwidth (GB/s)=2, peer=0:3a:0.0, \
         pci_address=0:4d:0.0",
        "gpu1/5 500..510 #9 xpu_sync: api 1.30, awaited_events=2, return_code=1",
    ];
    assert_eq!(format_events(log), expected);
}

#[test]
fn ranges_cover_the_work_that_was_started_within_them() {
    let kernels = [make_kernel_record(1, 200, 300), make_kernel_record(2, 400, 500), make_kernel_record(3, 600, 700)];
    let mut log = decode_all(kernels.into_iter().chain([
        make_correlation_record(1, 70, 3),
        make_correlation_record(2, 71, 3),
        make_correlation_record(3, 70, 2),
    ]));
    log.add_range(70, "step", None);
    log.add_range(71, "layer", Some(70));
    let expected = [
        "gpu0/5 300..400 #0 gpu_user_annotation: layer, External id=71",
        "gpu0/5 100..400 #0 gpu_user_annotation: step, External id=70",
    ];
    assert_eq!(format_events(log)[3..], expected);
}

#[test]
fn invalid_records_are_counted() {
    let truncated = RecordBuilder(make_kernel_record(1, 200, 300).0[..100].to_vec());
    let log = decode_all([
        truncated,
        make_kernel_record(2, 0, 0),
        make_kernel_record(3, 300, 200),
        RecordBuilder::new(77, 8),
        make_kernel_record(4, 200, 300),
        make_api_record(6, 4, 250, 260),
    ]);
    assert_eq!((log.activities.len(), log.dropped, log.count_early_activities()), (2, 3, 1));
}

#[test]
fn memory_is_bounded() {
    let log = decode_all((0..MAX_ENTRY_COUNT + 5).map(|_| make_api_record(3, 1, 1, 2)));
    assert_eq!((log.activities.len(), log.dropped), (MAX_ENTRY_COUNT, 5));
}
