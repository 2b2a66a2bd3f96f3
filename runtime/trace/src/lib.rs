//! Records a timeline of events, and writes it for XProf, Perfetto and compatible viewers.
//!
//! While a [`Session`] lasts, [`span`]s, [`Timeline`]s and device profilers add events to it from any thread. It ends in
//! a [`Trace`], which is the one model behind both file formats. With no session, each of them costs one relaxed load.
#![forbid(unsafe_code)]

mod chrome;
mod model;
mod session;
mod summary;
mod timeline;
mod warning;
mod xspace;

#[doc(hidden)]
pub use log;
pub use model::{Event, Label, Row, Trace, Track, Value, category, stat};
pub use session::{
    Busy, Session, Span, add_dropped_count, add_notice, is_recording, measure_clock_offset, now, record_events,
    start_span, trace_stage,
};
pub use summary::{Kernel, Summary};
pub use timeline::{LoopSampler, Timeline};
pub use xspace::Malformed;
