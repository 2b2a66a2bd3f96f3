//! The data model of a trace.

use std::borrow::Cow;
use std::sync::Arc;

/// Longer text is truncated, since C++ kernel names run to many kilobytes.
const MAX_TEXT_BYTES: usize = 1024;

/// Kinds of event, under Kineto's names where it has one.
pub mod category {
    pub const COMPILE: &str = "compile";
    /// One run of a compiled program.
    pub const PROGRAM: &str = "program";
    pub const LOOP: &str = "loop";
    pub const KERNEL: &str = "kernel";
    pub const COLLECTIVE: &str = "collective_comm";
    /// The host's part in moving an array.
    pub const TRANSFER: &str = "transfer";
    pub const DEVICE_COPY: &str = "gpu_memcpy";
    pub const DEVICE_FILL: &str = "gpu_memset";
    /// Other work of the host.
    pub const HOST: &str = "cpu_op";
    /// A diagnostic of the profiler about the trace itself.
    pub const NOTICE: &str = "notice";
}

/// The stats that the summary reads, under XProf's names where it has one.
pub mod stat {
    /// Arithmetic operations in one run.
    pub const FLOPS: &str = "flops";
    /// Bytes that one run reads and writes.
    pub const BYTES: &str = "bytes_accessed";
    /// A kernel's description, if its name is a source location.
    pub const WORK: &str = "work";
    /// The program that a kernel is part of.
    pub const PROGRAM: &str = "program";
    pub const DROPPED: &str = "dropped_events";
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    /// When it starts, in nanoseconds since 1970.
    pub base: u64,
    pub tracks: Vec<Track>,
}

/// The events of one thread or one stream, by their start. They may nest.
#[derive(Clone, Debug, PartialEq)]
pub struct Track {
    pub row: Row,
    pub name: String,
    pub events: Vec<Event>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Row {
    /// The operating system's thread id.
    Thread(u64),
    Stream {
        device: u32,
        stream: u64,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub label: Arc<Label>,
    /// In nanoseconds: on the clock of [`now`](crate::now) while recording, and from [`Trace::base`] in a trace.
    pub start: u64,
    pub duration: u64,
    /// How many runs the event aggregates.
    pub runs: u64,
    /// Shared by a launch on the host and the work on a device that it caused.
    pub correlation: Option<u32>,
}

/// The metadata that repeated events share.
#[derive(Clone, Debug, PartialEq)]
pub struct Label {
    pub category: Cow<'static, str>,
    pub name: String,
    pub stats: Vec<(Cow<'static, str>, Value)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Count(u64),
    Real(f64),
    Text(String),
}

impl Trace {
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.tracks.iter().flat_map(|track| &track.events)
    }

    /// How many events were dropped because a buffer was full.
    pub fn dropped(&self) -> u64 {
        self.notices().filter_map(|label| label.count(stat::DROPPED)).sum()
    }

    /// The diagnostics about missing data.
    pub fn notices(&self) -> impl Iterator<Item = &Label> {
        self.events().map(|event| &*event.label).filter(|label| label.category == category::NOTICE)
    }
}

impl Row {
    pub fn this_thread() -> Self {
        thread_local! {
            static ID: u64 = gettid::gettid();
        }
        Self::Thread(ID.with(|id| *id))
    }

    pub fn device(self) -> Option<u32> {
        match self {
            Self::Thread(_) => None,
            Self::Stream { device, .. } => Some(device),
        }
    }

    /// The id of the thread or the stream.
    pub fn id(self) -> u64 {
        let (Self::Thread(id) | Self::Stream { stream: id, .. }) = self;
        id
    }
}

impl Event {
    pub fn new(label: impl Into<Arc<Label>>, start: u64, end: u64) -> Self {
        Self { label: label.into(), start, duration: end.saturating_sub(start), runs: 1, correlation: None }
    }

    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.duration)
    }
}

impl Label {
    pub fn new(category: &'static str, name: impl Into<String>) -> Self {
        Self { category: category.into(), name: truncate_text(name.into()), stats: Vec::new() }
    }

    /// Named `origin` if that is given, and otherwise `work`. A `flops` or `bytes` of 0 means unknown.
    pub fn kernel(origin: Option<&str>, work: String, flops: f64, bytes: f64) -> Self {
        let label = Self::new(category::KERNEL, origin.unwrap_or(&work)).with(stat::WORK, work);
        let counted = [(stat::FLOPS, flops), (stat::BYTES, bytes)].into_iter().filter(|&(_, amount)| amount > 0.0);
        counted.fold(label, |label, (name, amount)| label.with(name, amount as u64))
    }

    pub fn transfer(name: &str, bytes: usize) -> Self {
        Self::new(category::TRANSFER, name).with(stat::BYTES, bytes as u64)
    }

    #[must_use]
    pub fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.stats.push((name.into(), value.into()));
        self
    }

    pub fn stat(&self, name: &str) -> Option<&Value> {
        self.stats.iter().find(|stat| stat.0 == name).map(|stat| &stat.1)
    }

    pub fn count(&self, name: &str) -> Option<u64> {
        if let Value::Count(count) = self.stat(name)? { Some(*count) } else { None }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        if let Value::Text(text) = self.stat(name)? { Some(text) } else { None }
    }

    /// The label's size in bytes, heap allocations included.
    pub(crate) fn count_bytes(&self) -> usize {
        let text = |stat: &(_, Value)| if let Value::Text(text) = &stat.1 { text.capacity() } else { 0 };
        let stats = self.stats.capacity() * size_of::<(Cow<str>, Value)>() + self.stats.iter().map(text).sum::<usize>();
        size_of::<Self>() + self.name.capacity() + stats
    }
}

fn truncate_text(text: String) -> String {
    if text.len() <= MAX_TEXT_BYTES {
        text
    } else {
        format!("{}…", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)])
    }
}

impl From<u64> for Value {
    fn from(count: u64) -> Self {
        Self::Count(count)
    }
}

impl From<f64> for Value {
    fn from(real: f64) -> Self {
        Self::Real(real)
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(truncate_text(text))
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}
