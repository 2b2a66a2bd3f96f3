//! Times the steps of one run, at one reading of the clock each.
//!
//! That is still too expensive for a loop of very short steps, so loops are sampled: each timed iteration is followed
//! by enough untimed ones to amortise its cost. Their total time is measured, and is attributed to the steps in the
//! proportions of the timed iteration.

use std::sync::Arc;

use crate::{Event, Label, Row, is_recording, now, record_events};

/// The minimum run time per recorded event: about 100 times the cost of the event and its extrapolated copy.
const MIN_NANOSECONDS_PER_EVENT: u64 = 20_000;
/// Buffered events are flushed to the session when the run ends, or when either limit is reached.
const MAX_BUFFERED_EVENTS: usize = 1 << 16;
const MAX_BUFFERED_NANOSECONDS: u64 = 50_000_000;

/// The steps that one thread runs back to back. Dropping it ends the run.
pub struct Timeline {
    run_label: Arc<Label>,
    start: u64,
    /// When the last step ended.
    last_step_end: u64,
    buffer: Vec<Event>,
    last_flush_time: u64,
    /// How many events came before the buffered ones.
    flushed_count: usize,
    is_timing: bool,
}

/// The state of one loop of a [`Timeline`].
pub struct LoopSampler {
    start: u64,
    /// When the last timed iteration began, and how many events came before.
    iteration_start: u64,
    first_event: usize,
    /// The untimed iterations since then, and their planned count.
    skipped_count: u64,
    skip_limit: u64,
}

impl Timeline {
    /// `None` unless a session is recording.
    #[inline]
    pub fn start(run_label: impl FnOnce() -> Arc<Label>) -> Option<Self> {
        is_recording().then(|| {
            let (run_label, start) = (run_label(), now());
            Self {
                run_label,
                start,
                last_step_end: start,
                buffer: Vec::with_capacity(64),
                last_flush_time: start,
                flushed_count: 0,
                is_timing: true,
            }
        })
    }

    /// Records that a step has just ended.
    #[inline]
    pub fn record_step(&mut self, label: impl FnOnce() -> Arc<Label>) {
        if self.is_timing {
            let start = std::mem::replace(&mut self.last_step_end, now());
            self.buffer.push(Event::new(label(), start, self.last_step_end));
            if self.buffer.len() >= MAX_BUFFERED_EVENTS
                || self.last_step_end - self.last_flush_time > MAX_BUFFERED_NANOSECONDS
            {
                self.flush();
            }
        }
    }

    /// `None` within an untimed iteration of another loop.
    #[inline]
    pub fn enter_loop(&self) -> Option<LoopSampler> {
        let (start, first_event) = (self.last_step_end, self.count_events());
        self.is_timing.then_some(LoopSampler {
            start,
            iteration_start: start,
            first_event,
            skipped_count: 0,
            skip_limit: 0,
        })
    }

    #[inline]
    pub fn end_iteration(&mut self, state: &mut LoopSampler) {
        if self.is_timing {
            // An iteration whose first events were flushed cannot be extrapolated.
            let event_count =
                if state.first_event < self.flushed_count { 0 } else { self.count_events() - state.first_event };
            state.skip_limit =
                event_count as u64 * MIN_NANOSECONDS_PER_EVENT / (self.last_step_end - state.iteration_start).max(1);
        } else {
            state.skipped_count += 1;
        }
        self.is_timing = state.skipped_count == state.skip_limit;
        if self.is_timing {
            self.extrapolate_sample(state);
        }
    }

    pub fn leave_loop(&mut self, mut state: LoopSampler, label: Arc<Label>) {
        self.is_timing = true;
        self.extrapolate_sample(&mut state);
        self.buffer.push(Event::new(label, state.start, self.last_step_end));
    }

    /// Copies the timed iteration's events, scaled to span the untimed iterations, and starts the next timed one.
    fn extrapolate_sample(&mut self, state: &mut LoopSampler) {
        if state.skipped_count > 0 {
            let start = std::mem::replace(&mut self.last_step_end, now());
            let time_scale = (self.last_step_end - start) as f64 / (start - state.iteration_start).max(1) as f64;
            let map_time = |time: u64| start + ((time - state.iteration_start) as f64 * time_scale) as u64;
            let timed_count = self.buffer.len();
            self.buffer.extend_from_within(state.first_event - self.flushed_count..);
            for event in &mut self.buffer[timed_count..] {
                (event.start, event.duration) = (map_time(event.start), map_time(event.end()) - map_time(event.start));
                event.runs *= state.skipped_count;
            }
        }
        *state = LoopSampler {
            iteration_start: self.last_step_end,
            first_event: self.count_events(),
            skipped_count: 0,
            skip_limit: 0,
            ..*state
        };
    }

    fn count_events(&self) -> usize {
        self.flushed_count + self.buffer.len()
    }

    fn flush(&mut self) {
        self.flushed_count = self.count_events();
        record_events(Row::this_thread(), self.buffer.drain(..));
        self.last_step_end = now();
        self.last_flush_time = self.last_step_end;
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        self.buffer.push(Event::new(self.run_label.clone(), self.start, now()));
        record_events(Row::this_thread(), self.buffer.drain(..));
    }
}
