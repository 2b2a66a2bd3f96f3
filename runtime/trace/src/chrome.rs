//! Chrome's trace format, laid out as PyTorch's Kineto writes it.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};

use rustc_hash::FxHashMap;
use serde_json::{Map, Value as Json, json};

use crate::{Event, Row, Trace, Value};

/// Kineto's name for the flow events from a launch to its device activity.
const FLOW_NAME: &str = "ac2g";
/// Kineto numbers devices as processes from 0, where they could collide with a small host process id.
const MIN_HOST_PROCESS_ID: u32 = 1024;

impl Trace {
    /// Writes JSON for Perfetto, `chrome://tracing` and the tools that read PyTorch's traces.
    pub fn write_chrome(&self, out: impl Write) -> io::Result<()> {
        let mut out = BufWriter::new(out);
        let (base, dropped) = (self.base, self.dropped());
        write!(out, r#"{{"schemaVersion":1,"displayTimeUnit":"ms","baseTimeNanoseconds":{base},"#)?;
        write!(out, r#""droppedEvents":{dropped},"traceEvents":["#)?;
        for (index, entry) in self.encode_metadata().chain(self.encode_slices()).chain(self.encode_flows()).enumerate()
        {
            out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
            serde_json::to_writer(&mut out, &entry)?;
        }
        out.write_all(b"\n]}\n")?;
        out.flush()
    }

    fn encode_metadata(&self) -> impl Iterator<Item = Json> {
        let devices: BTreeSet<_> = self.tracks.iter().map(|track| track.row.device()).collect();
        let processes = devices.into_iter().enumerate().flat_map(|(index, device)| {
            let name = device.map_or("CPU".into(), |device| format!("GPU {device}"));
            [("process_name", json!({"name": name})), ("process_sort_index", json!({"sort_index": index}))].map(
                |(key, args)| json!({"ph": "M", "name": key, "pid": get_process_id(device), "tid": 0, "args": args}),
            )
        });
        processes.chain(self.tracks.iter().map(|track| {
            set_track_and_time(track.row, 0, json!({"ph": "M", "name": "thread_name", "args": {"name": track.name}}))
        }))
    }

    fn list_events_with_rows(&self) -> impl Iterator<Item = (Row, &Event)> {
        self.tracks.iter().flat_map(|track| track.events.iter().map(|event| (track.row, event)))
    }

    fn encode_slices(&self) -> impl Iterator<Item = Json> {
        self.list_events_with_rows().map(|(row, event)| {
            let Event { label, start, duration, runs, correlation } = event;
            let mut args: Map<_, _> =
                label.stats.iter().map(|(name, value)| (name.to_string(), to_json(value))).collect();
            args.extend((*runs != 1).then(|| ("runs".into(), json!(runs))));
            args.extend(correlation.map(|id| ("correlation".into(), json!(id))));
            if let Row::Stream { device, stream } = row {
                args.extend([("device".into(), json!(device)), ("stream".into(), json!(stream))]);
            }
            let duration = to_microseconds(*duration);
            set_track_and_time(
                row,
                *start,
                json!({"ph": "X", "cat": label.category, "name": label.name, "dur": duration, "args": args}),
            )
        })
    }

    /// A runtime's call and the driver's call within it share a correlation, and the outer one starts the flow.
    fn encode_flows(&self) -> impl Iterator<Item = Json> {
        let correlated = |on_device: bool| {
            let rows = self.list_events_with_rows().filter(move |(row, _)| row.device().is_some() == on_device);
            rows.filter_map(|(row, event)| Some((event.correlation?, row, event.start)))
        };
        // The flag is true until the flow's start event is written.
        let mut launches = FxHashMap::default();
        correlated(false).for_each(|(id, row, start)| _ = launches.entry(id).or_insert((row, start, true)));
        let encode_flow = move |(id, row, start)| {
            let (from, launch_time, is_first) = launches.get_mut(&id)?;
            let flow_start = set_track_and_time(
                *from,
                *launch_time,
                json!({"ph": "s", "id": id, "cat": FLOW_NAME, "name": FLOW_NAME}),
            );
            let flow_end = set_track_and_time(
                row,
                start,
                json!({"ph": "f", "bp": "e", "id": id, "cat": FLOW_NAME, "name": FLOW_NAME}),
            );
            Some(std::mem::take(is_first).then_some(flow_start).into_iter().chain([flow_end]))
        };
        correlated(true).filter_map(encode_flow).flatten()
    }
}

fn set_track_and_time(row: Row, start: u64, mut entry: Json) -> Json {
    (entry["pid"], entry["tid"], entry["ts"]) =
        (get_process_id(row.device()).into(), row.id().into(), to_microseconds(start));
    entry
}

fn get_process_id(device: Option<u32>) -> u32 {
    device.unwrap_or_else(|| std::process::id().max(MIN_HOST_PROCESS_ID))
}

fn to_microseconds(nanoseconds: u64) -> Json {
    json!(nanoseconds as f64 / 1e3)
}

fn to_json(value: &Value) -> Json {
    match value {
        Value::Count(count) => json!(count),
        Value::Real(real) => json!(real),
        Value::Text(text) => json!(text),
    }
}
