//! The active recording session, of which there is at most one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

use ferro_sync::{Mutex, OnceLock};
use rustc_hash::FxHashSet;

use crate::{Event, Label, Row, Trace, Track, category, stat};

/// Enough for about a million kernels, which is as many as viewers show.
const CAPACITY_BYTES: usize = 128 << 20;
/// The memory budget of one event, in the session and as XSpace.
const EVENT_BYTES: usize = 128;
const MAX_NOTICE_COUNT: usize = 16;
/// No thread has this id.
const NOTICE_ROW: Row = Row::Thread(0);

static IS_RECORDING: AtomicBool = AtomicBool::new(false);
static STATE: Mutex<Option<SessionState>> = Mutex::new(None);

/// Records until it is finished. Dropping it discards the trace.
#[derive(Debug)]
pub struct Session(());

#[derive(Debug, thiserror::Error)]
#[error("a trace is being recorded already")]
pub struct Busy;

struct SessionState {
    /// The start, on our clock and since 1970.
    start: u64,
    base: u64,
    tracks: BTreeMap<Row, Track>,
    /// The addresses of the labels whose memory has been counted.
    labels: FxHashSet<usize>,
    bytes_left: usize,
    dropped: u64,
    notices: Vec<Label>,
}

impl Session {
    pub fn start() -> Result<Self, Busy> {
        Self::with_capacity(CAPACITY_BYTES)
    }

    /// Once its events and labels take `bytes`, later ones are only counted.
    pub fn with_capacity(bytes: usize) -> Result<Self, Busy> {
        let mut state = STATE.lock();
        if state.is_some() {
            return Err(Busy);
        }
        let (tracks, labels, notices) = Default::default();
        let (start, base) = (now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64);
        *state = Some(SessionState { start, base, tracks, labels, bytes_left: bytes, dropped: 0, notices });
        IS_RECORDING.store(true, Relaxed);
        Ok(Self(()))
    }

    pub fn finish(self) -> Trace {
        // Its drop would end whichever session starts next.
        std::mem::forget(self);
        let SessionState { base, mut tracks, dropped, mut notices, .. } = end_session().expect("a session has a state");
        if dropped > 0 {
            let notice = Label::new(category::NOTICE, format!("the trace is full: {dropped} events were dropped"));
            notices.push(notice.with(stat::DROPPED, dropped));
        }
        let events = notices.into_iter().map(|label| Event::new(label, 0, 0)).collect();
        tracks.insert(NOTICE_ROW, Track { row: NOTICE_ROW, name: "Ferro's notices".into(), events });
        let mut tracks: Vec<Track> = tracks.into_values().filter(|track| !track.events.is_empty()).collect();
        for track in &mut tracks {
            // An event is recorded when it ends, so of two with equal intervals, the later is the parent.
            track.events.reverse();
            track.events.sort_by_key(|event| (event.start, Reverse(event.duration)));
        }
        Trace { base, tracks }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        end_session();
    }
}

fn end_session() -> Option<SessionState> {
    let mut state = STATE.lock();
    IS_RECORDING.store(false, Relaxed);
    state.take()
}

#[inline]
pub fn is_recording() -> bool {
    IS_RECORDING.load(Relaxed)
}

/// Nanoseconds on the monotonic clock that events are recorded by.
#[inline]
pub fn now() -> u64 {
    static ORIGIN: OnceLock<Instant> = OnceLock::new();
    ORIGIN.get_or_init(Instant::now).elapsed().as_nanos() as u64
}

/// The offset in nanoseconds from `other_clock` to [`now`].
pub fn measure_clock_offset(other_clock: impl Fn() -> u64) -> i64 {
    let sample_offset = |_| {
        let (before, other_time, after) = (now(), other_clock(), now());
        (after - before, before.midpoint(after).wrapping_sub(other_time) as i64)
    };
    // The fastest sample is the least likely to have been preempted.
    (0..4).map(sample_offset).min().map_or(0, |(_, offset)| offset)
}

/// Adds events to the session, if there is one. Events that end before its start are discarded.
pub fn record_events(row: Row, events: impl IntoIterator<Item = Event>) {
    let Some(state) = &mut *STATE.lock() else { return };
    let track =
        state.tracks.entry(row).or_insert_with(|| Track { row, name: format_track_name(row), events: Vec::new() });
    for mut event in events.into_iter().filter(|event| event.end() >= state.start) {
        let address = Arc::as_ptr(&event.label).addr();
        let is_new = !state.labels.contains(&address);
        let bytes = EVENT_BYTES + if is_new { event.label.count_bytes() } else { 0 };
        if bytes > state.bytes_left {
            (state.bytes_left, state.dropped) = (0, state.dropped + 1);
            continue;
        }
        state.bytes_left -= bytes;
        state.labels.extend(is_new.then_some(address));
        let end = event.end() - state.start;
        event.start = event.start.saturating_sub(state.start);
        track.events.push(Event { duration: end - event.start, ..event });
    }
    if track.events.is_empty() {
        state.tracks.remove(&row);
    }
}

fn format_track_name(row: Row) -> String {
    match row {
        Row::Stream { stream, .. } => format!("Stream #{stream}"),
        Row::Thread(id) => {
            let thread = (row == Row::this_thread()).then(std::thread::current);
            format!("{}/{id}", thread.as_ref().and_then(|thread| thread.name()).unwrap_or("ferro-caller"))
        }
    }
}

/// Counts events that were lost before they could be recorded.
pub fn add_dropped_count(events: u64) {
    STATE.lock().iter_mut().for_each(|state| state.dropped += events);
}

/// Adds a diagnostic about missing data to the trace.
pub fn add_notice(message: impl Display) {
    let label = Label::new(category::NOTICE, message.to_string());
    let Some(SessionState { notices, .. }) = &mut *STATE.lock() else { return };
    if notices.len() < MAX_NOTICE_COUNT && !notices.contains(&label) {
        notices.push(label);
    }
}

/// An event of this thread that lasts until it is dropped.
#[must_use]
pub struct Span(Option<(Arc<Label>, u64)>);

#[inline]
pub fn start_span<L: Into<Arc<Label>>>(label: impl FnOnce() -> L) -> Span {
    Span(is_recording().then(|| (label().into(), now())))
}

/// Runs `body`, and records it as the compilation stage `name`.
pub fn trace_stage<T>(name: &str, body: impl FnOnce() -> T) -> T {
    let _span = start_span(|| Label::new(category::COMPILE, name));
    body()
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        if let Some((label, start)) = self.0.take() {
            record_events(Row::this_thread(), [Event::new(label, start, now())]);
        }
    }
}
