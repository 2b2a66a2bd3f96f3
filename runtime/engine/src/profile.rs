//! The labels of a program's steps in a trace.

use std::sync::Arc;

use ferro_cpu_compiler::{HostCall, HostCallee, Work};
use ferro_schedule::{Action, Buffers, OpCost, Step, visit_steps};
use ferro_sync::OnceLock;
use ferro_trace::{Label, Timeline, category, stat};
use rustc_hash::FxHashMap;

pub(crate) struct Profile {
    name: String,
    /// Made by the first run that is traced.
    labels: OnceLock<Labels>,
}

struct Labels {
    program: Arc<Label>,
    /// By the step's address.
    steps: FxHashMap<usize, Arc<Label>>,
}

/// Records one run, if a trace was being recorded when it began.
#[derive(Default)]
pub(crate) struct StepTracer<'a>(Option<(Timeline, &'a Labels)>);

impl<'a> StepTracer<'a> {
    /// Returns a function that starts the tracer of one branch of `step`, on its thread, if that is to be timed.
    pub fn prepare_branches(&self, step: &Step<Work>) -> impl Fn(bool) -> Self + Sync + use<'a> {
        let traced = self.0.as_ref().map(|&(_, labels)| (labels.get(step), labels));
        move |is_timed| {
            let traced = traced.as_ref().filter(|_| is_timed);
            Self(traced.and_then(|(label, labels)| Some((Timeline::start(|| label.clone())?, *labels))))
        }
    }

    /// For a step that is not control flow.
    #[inline]
    pub fn finish_step(&mut self, step: &Step<Work>) {
        if let Some((timeline, labels)) = &mut self.0 {
            timeline.record_step(|| labels.get(step));
        }
    }

    #[inline]
    pub fn enter_loop(&self) -> Option<ferro_trace::LoopSampler> {
        self.0.as_ref()?.0.enter_loop()
    }

    #[inline]
    pub fn finish_iteration(&mut self, state: &mut Option<ferro_trace::LoopSampler>) {
        if let (Some((timeline, _)), Some(state)) = (&mut self.0, state) {
            timeline.end_iteration(state);
        }
    }

    #[inline]
    pub fn leave_loop(&mut self, state: Option<ferro_trace::LoopSampler>, step: &Step<Work>) {
        if let (Some((timeline, labels)), Some(state)) = (&mut self.0, state) {
            timeline.leave_loop(state, labels.get(step));
        }
    }
}

impl Labels {
    fn get(&self, step: &Step<Work>) -> Arc<Label> {
        self.steps[&std::ptr::from_ref(step).addr()].clone()
    }
}

impl Profile {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), labels: OnceLock::new() }
    }

    /// `steps` and `buffers` are always the program's own.
    #[inline]
    pub fn start_tracer(&self, steps: &[Step<Work>], buffers: &Buffers) -> StepTracer<'_> {
        let get_labels = || {
            self.labels.get_or_init(|| {
                let mut labels = FxHashMap::default();
                visit_steps(steps, &mut |step, _| {
                    let label = make_label(step, buffers).with(stat::PROGRAM, &*self.name);
                    labels.insert(std::ptr::from_ref(step).addr(), label.into());
                });
                Labels { program: Label::new(category::PROGRAM, &self.name).into(), steps: labels }
            })
        };
        StepTracer(Timeline::start(|| get_labels().program.clone()).map(|timeline| (timeline, get_labels())))
    }
}

fn make_label(step: &Step<Work>, buffers: &Buffers) -> Label {
    let origin = step.location.0.as_deref();
    let arg_bytes = step.args.iter().map(|arg| buffers.bytes(arg.buffer) as f64).sum();
    let (name, cost) = match &step.action {
        Action::Run(work) => (format_name(work), work.compute_cost()),
        Action::Copy => ("copy".into(), None),
        Action::Concurrent(_) => return Label::new(category::LOOP, "concurrent"),
        Action::While { .. } | Action::Case(_) => return Label::new(category::LOOP, origin.unwrap_or("while")),
    };
    let is_collective = matches!(step.work(), Some(Work::HostCall(HostCall { callee: HostCallee::Collective(_), .. })));
    let category = if is_collective { category::COLLECTIVE } else { category::KERNEL };
    // The arrays between the steps of a fusion stay in cache, so no more than the arguments are counted.
    let OpCost { flops, bytes } = cost.unwrap_or(OpCost { flops: 0.0, bytes: arg_bytes });
    Label { category: category.into(), ..Label::kernel(origin, name, flops, bytes.min(arg_bytes)) }
}

fn format_name(work: &Work) -> String {
    let mut names = Vec::new();
    work.visit_leaves(&mut |leaf, _| {
        names.push(match leaf {
            Work::Library(call) => call.to_string(),
            Work::HostCall(call) => call.callee.name().into(),
            _ => leaf.kernel().map_or("view".into(), |kernel| kernel.body.format_name()),
        });
    });
    let trip_count = match work {
        Work::FusedLoop(_, bound) => bound.trip_count(),
        Work::BatchParallelLoop(batch) => Some(batch.trip_count()),
        _ => return names.join(" + "),
    };
    format!("{} {}", trip_count.map_or("repeat".into(), |count| format!("{count} times")), names.join(" + "))
}
