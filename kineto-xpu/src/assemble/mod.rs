//! Gathers activities, which PTI delivers in no particular order, and joins them into a trace's events.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferro_trace::{Event, Label, Row};
use rustc_hash::FxHashMap;

use crate::decode::{Activity, ActivityLocation, DecodedRecord, XpuQueue};

/// The maximum number of activities, and likewise of links and of ranges. It bounds memory use.
const MAX_ENTRY_COUNT: usize = 1 << 18;
/// Queues that SYCL did not make are numbered from here.
const FIRST_NATIVE_QUEUE_ID: u64 = 1 << 20;
/// Kineto's name for the id of the user range in which an activity was launched.
pub const RANGE_ID: &str = "External id";

#[derive(Default)]
pub struct ActivityLog {
    activities: Vec<Activity>,
    /// The innermost range for each correlation.
    links: FxHashMap<u32, u64>,
    /// By id: the name, and the enclosing range.
    ranges: BTreeMap<u64, (String, Option<u64>)>,
    pub dropped: u64,
}

impl ActivityLog {
    pub fn add(&mut self, decoded: DecodedRecord) {
        match decoded {
            DecodedRecord::Activity(activity) if self.activities.len() < MAX_ENTRY_COUNT => {
                self.activities.push(activity)
            }
            DecodedRecord::Activity(_) | DecodedRecord::Invalid => self.dropped += 1,
            DecodedRecord::InRange { correlation, range } if self.links.len() < MAX_ENTRY_COUNT => {
                self.links.insert(correlation, range);
            }
            DecodedRecord::InRange { .. } | DecodedRecord::Ignored => {}
        }
    }

    pub fn add_range(&mut self, id: u64, name: &str, outer: Option<u64>) {
        if self.ranges.len() < MAX_ENTRY_COUNT {
            self.ranges.insert(id, (name.into(), outer));
        }
    }

    /// How many activities on a device have a timestamp before the call that launched them.
    pub fn count_early_activities(&self) -> usize {
        let is_on_host = |activity: &&Activity| matches!(activity.location, ActivityLocation::Thread(_));
        let mut launches = FxHashMap::default();
        for Activity { correlation, start, .. } in self.activities.iter().filter(is_on_host) {
            launches.entry(*correlation).and_modify(|first: &mut u64| *first = *start.min(first)).or_insert(*start);
        }
        let is_early = |work: &&Activity| launches.get(&work.correlation).is_some_and(|&launch| work.start < launch);
        self.activities.iter().filter(|activity| !is_on_host(activity)).filter(is_early).count()
    }

    /// Each activity, and on each queue a range over the work that was started within it. `clock_offset` turns PTI's times
    /// into the trace's.
    pub fn into_events(self, clock_offset: i64) -> BTreeMap<Row, Vec<Event>> {
        let rows = QueueRows::new(&self.activities);
        let mut events = BTreeMap::<Row, Vec<Event>>::new();
        let mut extents = BTreeMap::new();
        for Activity { mut label, location, start, end, correlation } in self.activities {
            let (row, [start, end]) =
                (rows.get_row(location), [start, end].map(|time| time.saturating_add_signed(clock_offset)));
            let is_known = |id: &u64| self.ranges.contains_key(id);
            let range = correlation.and_then(|id| self.links.get(&id).copied()).filter(is_known);
            if let Some(range) = range {
                label = label.with(RANGE_ID, range);
            }
            let enclosing_ranges = std::iter::successors(range, |id| self.ranges[id].1.filter(is_known));
            for id in enclosing_ranges.take_while(|_| row.device().is_some()) {
                let (first, last) = extents.entry((row, id)).or_insert((start, end));
                (*first, *last) = (start.min(*first), end.max(*last));
            }
            events.entry(row).or_default().push(Event { correlation, ..Event::new(label, start, end) });
        }
        // Inner ranges have greater ids, and the session expects them first.
        for ((row, id), (start, end)) in extents.into_iter().rev() {
            let label = Arc::new(Label::new("gpu_user_annotation", &self.ranges[&id].0).with(RANGE_ID, id));
            events.entry(row).or_default().push(Event::new(label, start, end));
        }
        events
    }
}

/// The row of each queue that has an activity. Devices are numbered in the order of their PCI addresses.
struct QueueRows(BTreeMap<XpuQueue, Row>);

impl QueueRows {
    fn new(activities: &[Activity]) -> Self {
        let queue = |activity: &Activity| {
            if let ActivityLocation::XpuQueue(queue) = activity.location { Some(queue) } else { None }
        };
        let queues: BTreeSet<XpuQueue> = activities.iter().filter_map(queue).collect();
        let devices: BTreeSet<_> = queues.iter().map(|queue| queue.device).collect();
        let row = |(&queue, native): (&XpuQueue, u64)| {
            let device = devices.range(..queue.device).count() as u32;
            (queue, Row::Stream { device, stream: queue.sycl.unwrap_or(native) })
        };
        Self(queues.iter().zip(FIRST_NATIVE_QUEUE_ID..).map(row).collect())
    }

    fn get_row(&self, location: ActivityLocation) -> Row {
        match location {
            ActivityLocation::Thread(thread) => Row::Thread(thread.into()),
            ActivityLocation::XpuQueue(queue) => self.0[&queue],
            ActivityLocation::Barrier { handle, thread } => {
                self.0.iter().find(|(queue, _)| queue.handle == handle).map_or(Row::Thread(thread.into()), |row| *row.1)
            }
        }
    }
}

#[cfg(test)]
mod tests;
