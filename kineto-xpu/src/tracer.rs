//! Starting and stopping PTI's views, and user ranges.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ferro_trace::{Busy, Label, Session, Span, Trace};

use crate::Error;
use crate::assemble::{ActivityLog, RANGE_ID};
use crate::buffers::{self, ACTIVITY_LOG};
use crate::pti::Pti;
use crate::records::{USER_RANGE, view};

const VIEWS: [u32; 9] = [
    view::KERNEL,
    view::COPY,
    view::PEER_COPY,
    view::FILL,
    view::SYNCHRONIZATION,
    view::RUNTIME_API,
    view::DRIVER_API,
    view::CORRELATION,
    view::OVERHEAD,
];

/// Records a trace of its own. Dropping it discards that.
pub struct Tracer {
    collector: Collector,
    session: Session,
}

impl Tracer {
    pub fn start() -> Result<Self, Error> {
        // Loading is slow, and would leave a gap at the start of the trace.
        Pti::get()?;
        let session = Session::start()?;
        Ok(Self { collector: Collector::start()?, session })
    }

    /// Names what this thread does until the range is dropped, and the work on the device that this starts.
    pub fn range(&self, name: &str) -> Range<'_> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let (pti, id) = (self.collector.pti, NEXT_ID.fetch_add(1, Relaxed));
        let label = Label::new("user_annotation", name).with(RANGE_ID, id);
        let outer = OPEN_RANGES.with_borrow_mut(|open| {
            open.push(id);
            open.iter().nth_back(1).copied()
        });
        ACTIVITY_LOG.lock().iter_mut().for_each(|log| log.add_range(id, &label.name, outer));
        // If PTI rejects the id, the range is still shown on its thread.
        _ = (pti.push_id)(USER_RANGE, id);
        Range { pti, id, _span: ferro_trace::start_span(|| label), _not_send: PhantomData }
    }

    /// Work that the device has not finished is left out, so wait for its queues first.
    pub fn stop(self) -> Result<Trace, Error> {
        let Self { mut collector, session } = self;
        collector.finish().map(|()| session.finish())
    }
}

thread_local! {
    /// The outermost is first. PTI has the same stack.
    static OPEN_RANGES: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

#[must_use]
pub struct Range<'a> {
    pti: &'a Pti,
    id: u64,
    _span: Span,
    _not_send: PhantomData<*const ()>,
}

impl Drop for Range<'_> {
    fn drop(&mut self) {
        // Ranges may end in any order, and PTI can only pop the latest id.
        _ = OPEN_RANGES.try_with(|open| {
            let open = &mut *open.borrow_mut();
            let index = open.iter().rposition(|&id| id == self.id).expect("a range stays on its thread");
            open[index..].iter().for_each(|_| _ = (self.pti.pop_id)(USER_RANGE, &mut 0));
            open.remove(index);
            open[index..].iter().for_each(|&id| _ = (self.pti.push_id)(USER_RANGE, id));
        });
    }
}

/// Adds PTI's records, when it is dropped, to a [`Session`] that the caller has started.
pub struct Collector {
    pti: &'static Pti,
    /// How many of the views are enabled, until it has finished.
    enabled: Option<usize>,
}

impl Collector {
    pub fn start() -> Result<Self, Error> {
        let pti = Pti::get()?;
        match &mut *ACTIVITY_LOG.lock() {
            Some(_) => return Err(Busy.into()),
            vacant => *vacant = Some(ActivityLog::default()),
        }
        let mut collector = Self { pti, enabled: Some(0) };
        // SAFETY: PTI passes `request_buffer` writable pointers, and returns each buffer once to `complete_buffer`.
        unsafe { (pti.set_callbacks)(buffers::request_buffer, buffers::complete_buffer) }
            .check("ptiViewSetCallbacks")?;
        for (count, view) in (1..).zip(VIEWS) {
            (pti.enable)(view).check("ptiViewEnable")?;
            collector.enabled = Some(count);
        }
        Ok(collector)
    }

    fn finish(&mut self) -> Result<(), Error> {
        let (pti, Some(enabled)) = (self.pti, self.enabled.take()) else { return Ok(()) };
        let disabled = VIEWS[..enabled].iter().map(|&view| (pti.disable)(view).check("ptiViewDisable"));
        let disabled: Vec<_> = disabled.collect();
        let flushed = if enabled > 0 { (pti.flush)().check("ptiFlushAllViews") } else { Ok(()) };
        let log = ACTIVITY_LOG.lock().take().unwrap_or_default();
        ferro_trace::add_dropped_count(log.dropped);
        if let early_count @ 1.. = log.count_early_activities() {
            ferro_trace::add_notice(format_args!(
                "PTI dates {early_count} of the GPU's activities before their launch"
            ));
        }
        let clock_offset = ferro_trace::measure_clock_offset(|| (pti.timestamp)());
        log.into_events(clock_offset).into_iter().for_each(|(row, events)| ferro_trace::record_events(row, events));
        disabled.into_iter().chain([flushed]).collect()
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        _ = self.finish().map_err(ferro_trace::add_notice);
    }
}
