//! XSpace, the protocol buffer that the PJRT profiler extension returns and XProf reads.

mod proto;

use std::collections::BTreeMap;
use std::sync::Arc;

use prost::Message;
use rustc_hash::FxHashMap;

use crate::{Event, Label, Row, Trace, Track, Value, category};

/// XProf identifies planes by these names.
const HOST_PLANE: &str = "/host:CPU";
const GPU_PLANE: &str = "/device:GPU:";
const ANY_DEVICE_PLANE: &str = "/device:";
/// The stats that hold those fields of ours for which XSpace has none.
const CATEGORY: &str = "category";
const RUNS: &str = "runs";
const CORRELATION: &str = "correlation_id";
const PICOSECONDS_PER_NANOSECOND: i64 = 1000;

#[derive(Debug, thiserror::Error)]
#[error("the trace is not an XSpace: {0}")]
pub struct Malformed(#[from] prost::DecodeError);

impl Trace {
    /// The contents of an `.xplane.pb` file.
    pub fn to_xspace(&self) -> Vec<u8> {
        let mut writers = BTreeMap::<_, PlaneWriter>::new();
        self.tracks
            .iter()
            .for_each(|track| writers.entry(track.row.device()).or_default().write_track(track, self.base));
        let planes = writers.into_iter().map(|(device, writer)| proto::XPlane {
            id: device.unwrap_or(0).into(),
            name: device.map_or(HOST_PLANE.into(), |device| format!("{GPU_PLANE}{device}")),
            lines: writer.lines,
            event_names: writer.event_names.into_table(),
            stat_names: writer.stat_names.into_table(),
        });
        proto::XSpace { planes: planes.collect() }.encode_to_vec()
    }

    /// Reads what any PJRT plugin recorded. Events on its devices count as kernels, unless they say otherwise.
    pub fn from_xspace(bytes: &[u8]) -> Result<Self, Malformed> {
        let planes = proto::XSpace::decode(bytes)?.planes;
        let lines = || planes.iter().flat_map(|plane| plane.lines.iter().map(move |line| (plane, line)));
        let base = lines().map(|(_, line)| line.timestamp_ns).min().unwrap_or(0);
        let tracks = lines().map(|(plane, line)| read_track(plane, line, base)).collect::<Result<_, _>>()?;
        Ok(Self { base, tracks })
    }
}

#[derive(Default)]
struct PlaneWriter<'a> {
    lines: Vec<proto::XLine>,
    event_names: NameInterner<'a>,
    stat_names: NameInterner<'a>,
}

impl<'a> PlaneWriter<'a> {
    fn write_track(&mut self, track: &'a Track, timestamp_ns: u64) {
        let events = track.events.iter().map(|event| self.encode_event(event).encode_to_vec()).collect();
        self.lines.push(proto::XLine { id: track.row.id(), name: track.name.clone(), timestamp_ns, events });
    }

    fn encode_event(&mut self, event: &'a Event) -> proto::XEvent {
        let names = &mut self.stat_names;
        let mut stats = vec![(CATEGORY, proto::XStatValue::Interned(names.intern(&event.label.category)))];
        stats.extend(event.label.stats.iter().map(|(name, value)| match value {
            Value::Count(count) => (&**name, proto::XStatValue::Unsigned(*count)),
            Value::Real(real) => (&**name, proto::XStatValue::Real(*real)),
            Value::Text(text) => (&**name, proto::XStatValue::Interned(names.intern(text))),
        }));
        stats.extend((event.runs != 1).then_some((RUNS, proto::XStatValue::Unsigned(event.runs))));
        stats.extend(event.correlation.map(|id| (CORRELATION, proto::XStatValue::Unsigned(id.into()))));
        let stat = |(name, value)| proto::XStat { name: names.intern(name), value: Some(value) };
        proto::XEvent {
            name: self.event_names.intern(&event.label.name),
            offset_ps: Some((event.start as i64).saturating_mul(PICOSECONDS_PER_NANOSECOND)),
            duration_ps: (event.duration as i64).saturating_mul(PICOSECONDS_PER_NANOSECOND),
            stats: stats.into_iter().map(stat).collect(),
        }
    }
}

#[derive(Default)]
struct NameInterner<'a>(FxHashMap<&'a str, u64>);

impl<'a> NameInterner<'a> {
    fn intern(&mut self, name: &'a str) -> u64 {
        let next = self.0.len() as u64 + 1;
        *self.0.entry(name).or_insert(next)
    }

    fn into_table(self) -> BTreeMap<u64, proto::XMetadata> {
        self.0.into_iter().map(|(name, id)| (id, proto::XMetadata { id, name: name.into() })).collect()
    }
}

fn read_track(plane: &proto::XPlane, line: &proto::XLine, base: u64) -> Result<Track, Malformed> {
    let device = plane.name.strip_prefix(ANY_DEVICE_PLANE).map(|rest| rest.rsplit(':').next()?.parse().ok());
    let row =
        device.map_or(Row::Thread(line.id), |device| Row::Stream { device: device.unwrap_or(0), stream: line.id });
    // The latest label of each name, which the next event of that name is likely to share.
    let mut labels = FxHashMap::<u64, Arc<Label>>::default();
    let read = |bytes: &Vec<u8>| {
        let raw = proto::XEvent::decode(&bytes[..])?;
        let (label, runs, correlation) = read_label(plane, &raw, row);
        let shared = labels.get(&raw.name).filter(|&latest| **latest == label).cloned();
        let label = shared.unwrap_or_else(|| Arc::new(label));
        labels.insert(raw.name, label.clone());
        let start =
            (line.timestamp_ns - base).saturating_add_signed(raw.offset_ps.unwrap_or(0) / PICOSECONDS_PER_NANOSECOND);
        Ok(Event {
            label,
            start,
            duration: (raw.duration_ps / PICOSECONDS_PER_NANOSECOND).max(0) as u64,
            runs,
            correlation,
        })
    };
    Ok(Track { row, name: line.name.clone(), events: line.events.iter().map(read).collect::<Result<_, Malformed>>()? })
}

/// An event's label, runs and correlation.
fn read_label(plane: &proto::XPlane, event: &proto::XEvent, row: Row) -> (Label, u64, Option<u32>) {
    let name =
        |table: &BTreeMap<u64, proto::XMetadata>, id| table.get(&id).map_or(String::new(), |entry| entry.name.clone());
    let category = if row.device().is_some() { category::KERNEL } else { category::HOST };
    let mut label = Label { category: category.into(), name: name(&plane.event_names, event.name), stats: Vec::new() };
    let (mut runs, mut correlation) = (1, None);
    for stat in &event.stats {
        let value = match &stat.value {
            None => continue,
            Some(proto::XStatValue::Real(real)) => Value::Real(*real),
            Some(proto::XStatValue::Unsigned(count)) => Value::Count(*count),
            Some(proto::XStatValue::Signed(number)) => {
                u64::try_from(*number).map_or(Value::Real(*number as f64), Value::Count)
            }
            Some(proto::XStatValue::Text(text)) => Value::Text(text.clone()),
            Some(proto::XStatValue::Interned(id)) => Value::Text(name(&plane.stat_names, *id)),
        };
        let name = name(&plane.stat_names, stat.name);
        match (&*name, value) {
            (CATEGORY, Value::Text(category)) => label.category = category.into(),
            (RUNS, Value::Count(count)) => runs = count,
            (CORRELATION, Value::Count(id)) => correlation = id.try_into().ok(),
            (_, value) => label.stats.push((name.into(), value)),
        }
    }
    (label, runs, correlation)
}
