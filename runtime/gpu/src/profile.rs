//! Vendor-independent profiling: the labels and costs of steps, and the correlation of device work with steps.
//!
//! The times themselves come from CUPTI on CUDA, and from timestamp queries on wgpu.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use ferro_gpu_compiler::{ConvolutionDescriptor, Plan, VendorCall, Work};
use ferro_schedule::{Action, LoweringTask, OpCost, Step, visit_steps};
use ferro_trace::{Event, Label, Row, category, now, stat};
use once_cell::sync::Lazy;
use parking_lot::Mutex;

use crate::device::GpuDevice;

/// Set in Ferro's correlation ids, to distinguish them from those of vendor profilers, which count from 1.
const CORRELATION_ID_FLAG: u32 = 1 << 31;

static DEVICES: Mutex<Vec<Weak<dyn GpuDevice>>> = Mutex::new(Vec::new());

/// One enqueue of a step.
#[derive(Clone)]
#[cfg_attr(not(any(feature = "cuda", feature = "wgpu")), expect(dead_code, reason = "ROCm has no device times"))]
pub struct TracedLaunch {
    pub label: Arc<Label>,
    pub correlation: u32,
}

thread_local! {
    static CURRENT_LAUNCH: RefCell<Option<TracedLaunch>> = const { RefCell::new(None) };
}

impl TracedLaunch {
    /// The launch that this thread is enqueueing, if a trace is being recorded.
    #[cfg(any(feature = "cuda", feature = "wgpu"))]
    pub fn current() -> Option<Self> {
        ferro_trace::is_recording().then(|| CURRENT_LAUNCH.with_borrow(Clone::clone))?
    }
}

/// Runs `enqueue`, and attributes the device work that it enqueues to `label`.
pub fn trace_launch<T>(label: &Arc<Label>, enqueue: impl FnOnce() -> T) -> T {
    static NEXT_ID: AtomicU32 = AtomicU32::new(0);
    static ON_HOST: Lazy<Arc<Label>> = Lazy::new(|| Label::new(category::HOST, "launch").into());
    if !ferro_trace::is_recording() {
        return enqueue();
    }
    let (correlation, start) = (CORRELATION_ID_FLAG | NEXT_ID.fetch_add(1, Relaxed), now());
    CURRENT_LAUNCH.set(Some(TracedLaunch { label: label.clone(), correlation }));
    #[cfg(feature = "cuda")]
    let _guard = crate::cuda::cupti::CorrelationGuard::for_current_launch();
    let outcome = enqueue();
    CURRENT_LAUNCH.set(None);
    let event = Event { correlation: Some(correlation), ..Event::new(ON_HOST.clone(), start, now()) };
    ferro_trace::record_events(Row::this_thread(), [event]);
    outcome
}

/// Registers `device`, so that the end of a trace waits for it.
pub fn register_device(device: &Arc<dyn GpuDevice>) {
    let mut devices = DEVICES.lock();
    devices.retain(|device| device.strong_count() > 0);
    devices.push(Arc::downgrade(device));
}

/// Adds the device times to the trace when it is dropped.
pub struct GpuProfiler(());

impl GpuProfiler {
    pub fn start() -> Self {
        #[cfg(feature = "cuda")]
        crate::cuda::cupti::start_tracing();
        #[cfg(feature = "wgpu")]
        crate::wgpu::timing::start_tracing();
        Self(())
    }
}

impl Drop for GpuProfiler {
    fn drop(&mut self) {
        let devices: Vec<_> = DEVICES.lock().iter().filter_map(Weak::upgrade).collect();
        for device in devices {
            _ = device.create_fence().and_then(|wait| wait()).map_err(ferro_trace::add_notice);
        }
        #[cfg(feature = "cuda")]
        crate::cuda::cupti::stop_tracing();
        #[cfg(feature = "wgpu")]
        crate::wgpu::timing::stop_tracing();
    }
}

/// The trace label of `step`, which is not control flow.
pub fn make_label(step: &Step<Work>, plan: &Plan, program: &str) -> Arc<Label> {
    let (work, OpCost { flops, bytes }) = describe_step(step, plan);
    Label::kernel(step.location.0.as_deref(), work, flops, bytes).with(stat::PROGRAM, program).into()
}

/// The cost of `steps`. A loop with an unknown trip count counts once, and all branches are equally likely.
pub fn estimate_cost(steps: &[Step<Work>], plan: &Plan) -> OpCost {
    let mut costs = Vec::new();
    visit_steps(steps, &mut |step, run_count| {
        costs.extend(step.blocks().is_empty().then(|| describe_step(step, plan).1.scale(run_count)));
    });
    costs.into_iter().sum()
}

fn describe_step(step: &Step<Work>, plan: &Plan) -> (String, OpCost) {
    let bytes = step.args.iter().map(|arg| plan.schedule.buffers.bytes(arg.buffer) as f64).sum();
    let memory_only_cost = OpCost { flops: 0.0, bytes };
    let (work, cost) = match &step.action {
        Action::Run(Work::Launch { kernel, cost, .. }) => {
            (format!("kernel_{kernel} ({})", plan.kernels[*kernel].name), *cost)
        }
        Action::Run(Work::Library(call) | Work::Host(call)) => match call {
            VendorCall::Matmul { matmul, .. } => (
                format!("matmul [{0}x{1}]x[{1}x{2}]", matmul.m, matmul.k, matmul.n),
                LoweringTask::Matmul(matmul).compute_cost(),
            ),
            VendorCall::Convolution(descriptor) => {
                let ConvolutionDescriptor { dtype, x_shape, w_shape, y_shape, .. } = &**descriptor;
                let cost = OpCost { flops: 2.0 * descriptor.count_macs(), bytes };
                (format!("convolution {dtype}{x_shape:?} * {w_shape:?} -> {y_shape:?}"), cost)
            }
            VendorCall::Attention(descriptor) => {
                (format!("attention {}", descriptor.dtype), OpCost { flops: 2.0 * descriptor.count_macs(), bytes })
            }
            VendorCall::Fft { operand, .. } => (format!("fft {operand}"), memory_only_cost),
            VendorCall::Linalg { op, operands, .. } => (format!("{} {}", op.name(), operands[0]), memory_only_cost),
        },
        Action::Run(work) => (work.to_string(), memory_only_cost),
        _ => ("copy".into(), memory_only_cost),
    };
    (work, OpCost { bytes: cost.bytes.min(bytes), ..cost })
}
