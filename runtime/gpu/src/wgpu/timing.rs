//! Times dispatches with timestamp queries.
//!
//! wgpu cannot correlate the device clock with the host's. But no work starts before it is submitted, so device times
//! are shifted by the smallest offset for which that holds for every submission.

use std::collections::BTreeMap;
use std::time::Duration;

use ferro_trace::{Event, Row};
use parking_lot::{Condvar, Mutex};
use wgpu::{BufferUsages, CommandEncoder, ComputePassTimestampWrites, Features, QuerySet};

use crate::profile::TracedLaunch;

/// Bounds the memory of a trace: the limit for each device.
const MAX_EVENTS: usize = 1 << 20;
/// How long the end of a trace waits for another thread to read the timestamps of finished work.
const READBACK_TIMEOUT: Duration = Duration::from_secs(2);

struct TimingState {
    devices: BTreeMap<u32, DeviceTimeline>,
    /// The number of submissions whose timestamps are not yet read. It carries over between traces.
    unread: usize,
    is_recording: bool,
}

struct DeviceTimeline {
    /// On the device's clock.
    events: Vec<Event>,
    shift: i64,
}

static TIMING_STATE: Mutex<TimingState> =
    Mutex::new(TimingState { devices: BTreeMap::new(), unread: 0, is_recording: false });
static READBACK_DONE: Condvar = Condvar::new();

pub fn start_tracing() {
    TIMING_STATE.lock().is_recording = true;
}

/// Call this after the devices have finished their work.
pub fn stop_tracing() {
    let mut state = TIMING_STATE.lock();
    if READBACK_DONE.wait_while_for(&mut state, |state| state.unread > 0, READBACK_TIMEOUT).timed_out() {
        ferro_trace::add_notice("some kernels were still running when the trace ended");
    }
    state.is_recording = false;
    for (device, DeviceTimeline { events, shift }) in std::mem::take(&mut state.devices) {
        let shift_event = |event: Event| Event { start: event.start.saturating_add_signed(shift), ..event };
        ferro_trace::record_events(Row::Stream { device, stream: 0 }, events.into_iter().map(shift_event));
    }
}

/// The queries of one submission: two for each launch.
pub struct TimestampQueries {
    set: QuerySet,
    launches: Vec<TracedLaunch>,
}

impl TimestampQueries {
    /// `None` if `launch_count` is 0, or the device has no timestamp queries.
    pub fn new(device: &wgpu::Device, launch_count: usize) -> Option<Self> {
        if launch_count == 0 {
            return None;
        }
        if !device.features().contains(Features::TIMESTAMP_QUERY) {
            ferro_trace::add_notice("kernels are missing, since the device has no timestamp queries");
            return None;
        }
        let descriptor =
            wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 * launch_count as u32 };
        Some(Self { set: device.create_query_set(&descriptor), launches: Vec::with_capacity(launch_count) })
    }

    /// The timestamp writes for a pass that contains only `launch`.
    pub fn add_launch(&mut self, launch: &TracedLaunch) -> ComputePassTimestampWrites<'_> {
        let first = 2 * self.launches.len() as u32;
        self.launches.push(launch.clone());
        ComputePassTimestampWrites {
            query_set: &self.set,
            beginning_of_pass_write_index: Some(first),
            end_of_pass_write_index: Some(first + 1),
        }
    }

    /// Adds commands to `encoder` that read the timestamps back after its submission has run.
    pub fn resolve_timestamps(
        self,
        device: &wgpu::Device,
        encoder: &mut CommandEncoder,
        trace_index: u32,
        tick_nanoseconds: f32,
    ) {
        let count = 2 * self.launches.len() as u32;
        let size = u64::from(count * wgpu::QUERY_SIZE);
        let [resolved, readable] =
            [BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC, BufferUsages::MAP_READ | BufferUsages::COPY_DST]
                .map(|usage| {
                    device.create_buffer(&wgpu::BufferDescriptor {
                        label: None,
                        size,
                        usage,
                        mapped_at_creation: false,
                    })
                });
        encoder.resolve_query_set(&self.set, 0..count, &resolved, 0);
        encoder.copy_buffer_to_buffer(&resolved, 0, &readable, 0, size);
        let (buffer, unread, submitted) = (readable.clone(), PendingReadback::new(), ferro_trace::now());
        encoder.map_buffer_on_submit(&readable, wgpu::MapMode::Read, .., move |mapped| {
            let _unread = unread;
            let Some(bytes) = mapped.ok().and_then(|()| buffer.get_mapped_range(..).ok()) else {
                return ferro_trace::add_dropped_count(self.launches.len() as u64);
            };
            let nanoseconds =
                |ticks: &[u8; 8]| (u64::from_le_bytes(*ticks) as f64 * f64::from(tick_nanoseconds)) as u64;
            let make_event = |(launch, [start, end]): (TracedLaunch, &[_; 2])| Event {
                correlation: Some(launch.correlation),
                ..Event::new(launch.label, nanoseconds(start), nanoseconds(end))
            };
            store_events(
                trace_index,
                submitted,
                self.launches.into_iter().zip(bytes.as_chunks().0.as_chunks().0).map(make_event),
            );
        });
    }
}

fn store_events(device: u32, submitted: u64, events: impl Iterator<Item = Event>) {
    let TimingState { devices, is_recording: true, .. } = &mut *TIMING_STATE.lock() else { return };
    let timeline = devices.entry(device).or_insert(DeviceTimeline { events: Vec::new(), shift: i64::MIN });
    for event in events {
        // Metal leaves zeros for a pass that it did not sample.
        if timeline.events.len() == MAX_EVENTS || event.start == 0 {
            ferro_trace::add_dropped_count(1);
            continue;
        }
        timeline.shift = timeline.shift.max(submitted.wrapping_sub(event.start) as i64);
        timeline.events.push(event);
    }
}

/// Counts a submission as unread until its callback has run or has been dropped.
struct PendingReadback(());

impl PendingReadback {
    fn new() -> Self {
        TIMING_STATE.lock().unread += 1;
        Self(())
    }
}

impl Drop for PendingReadback {
    fn drop(&mut self) {
        TIMING_STATE.lock().unread -= 1;
        READBACK_DONE.notify_all();
    }
}
