//! Enqueues an executable from the caller's thread. It synchronises only for control flow and host steps.

use std::sync::Arc;

use ferro_backend::{Error, Event, LaunchArgument, Result};
use ferro_ffi::DeviceExecution;
use ferro_schedule::{Action, Buffer, StepRunner};
use smallvec::SmallVec;

use crate::array::{DeviceArray, DeviceStorage};
use crate::collective::CollectiveParticipant;
use crate::control_flow::DeviceControlFlow;
use crate::device::DeviceSpan;
use crate::executable::{BufferLocation, GpuExecutable};
use crate::gpu::{Gpu, make_copy_writer};
use crate::node::{LoadedStep, LoadedWork};
use crate::pool::DeviceBlock;
use crate::profile::trace_launch;
use crate::sequence::DeviceFrame;

/// A loop whose addresses are new runs this many iterations from the host, which takes about as long as a capture.
const MAX_HOST_ITERATIONS: u64 = 64;

pub type ResultStorages = SmallVec<[Arc<DeviceStorage>; 8]>;

/// The memory of one execution on one device.
pub struct PreparedRun<'a> {
    gpu: &'a Gpu,
    executable: &'a Arc<GpuExecutable>,
    frame: DeviceFrame,
    _scratch: Option<DeviceBlock>,
}

/// Allocates the results and the scratch memory. `device_index` is the last parameter of a multi-device program.
pub fn prepare_run<'a>(
    gpu: &'a Arc<Gpu>,
    executable: &'a Arc<GpuExecutable>,
    arguments: &mut [LaunchArgument<DeviceArray>],
    device_index: Option<DeviceSpan>,
) -> Result<(PreparedRun<'a>, ResultStorages)> {
    // Kernels may read an argument many times, so one in host memory is copied to the device first.
    for argument in arguments.iter_mut().filter(|argument| argument.array.storage.is_on_host()) {
        (argument.array.storage, argument.donated) = (argument.array.storage.copy_on_device()?, true);
    }
    let mut params: SmallVec<[DeviceSpan; 16]> =
        arguments.iter().map(|argument| argument.array.storage.span).chain(device_index).collect();
    let mut aliased = SmallVec::<[Option<Arc<DeviceStorage>>; 8]>::from_elem(None, executable.result_bytes.len());
    for &(param, result) in &executable.aliases {
        let LaunchArgument { array: DeviceArray { storage, .. }, donated } = &mut arguments[param];
        let storage = if *donated && storage.is_writable() { storage.clone() } else { storage.copy_on_device()? };
        params[param] = storage.span;
        aliased[result] = Some(storage);
    }
    let results = aliased.into_iter().zip(&executable.result_bytes);
    let results: ResultStorages = results
        .map(|(aliased, &bytes)| aliased.map_or_else(|| DeviceStorage::allocate(gpu, bytes), Ok))
        .collect::<Result<_>>()?;
    let result_spans: SmallVec<[DeviceSpan; 8]> = results.iter().map(|storage| storage.span).collect();
    Ok((PreparedRun::new(gpu, executable, &params, &result_spans)?, results))
}

impl<'a> PreparedRun<'a> {
    /// Allocates the scratch memory.
    pub fn new(
        gpu: &'a Gpu,
        executable: &'a Arc<GpuExecutable>,
        params: &[DeviceSpan],
        results: &[DeviceSpan],
    ) -> Result<Self> {
        let arena_bytes = executable.arena_bytes.next_multiple_of(ferro_gpu_compiler::ALIGNMENT_BYTES);
        let scratch_bytes = arena_bytes + executable.workspace_bytes;
        let scratch = (scratch_bytes > 0).then(|| gpu.pool.allocate(scratch_bytes)).transpose()?;
        let arena = scratch.as_ref().map_or(0, |block| block.span().address);
        let resolve_span = |(location, bytes): &(BufferLocation, usize)| {
            let address = match location {
                BufferLocation::Unused => 0,
                BufferLocation::Arena(offset) => arena + *offset as u64,
                BufferLocation::Param(index) => params[*index].address,
                BufferLocation::Result(index) => results[*index].address,
                BufferLocation::Constant(block) => block.span().address,
            };
            DeviceSpan { address, bytes: *bytes }
        };
        let workspace = DeviceSpan { address: arena + arena_bytes as u64, bytes: executable.workspace_bytes };
        let frame = DeviceFrame { spans: executable.locations.iter().map(resolve_span).collect(), workspace };
        Ok(Self { gpu, executable, frame, _scratch: scratch })
    }

    /// Returns the event that completes when the results are ready. Only FFI handlers need `context`.
    ///
    /// # Safety
    /// The executable belongs to this device. The arguments were arrays on it of the parameter types, and they and the
    /// results are still alive.
    pub unsafe fn run(
        &self,
        context: Option<&DeviceExecution>,
        participant: Option<&CollectiveParticipant<'_>>,
        use_graphs: bool,
    ) -> Result<Event> {
        let Self { gpu, executable, frame, .. } = self;
        let _span = ferro_trace::start_span(|| executable.label.clone());
        let outcome =
            GpuStepRunner { gpu, frame: frame.clone(), context, participant, use_graphs, last_iteration_count: 0 }
                .run_steps(&executable.nodes);
        // Even after a failure, the enqueued kernels must stay loaded until they have run.
        outcome.and(gpu.record_completion(Arc::clone(executable)))
    }
}

/// Only [`PreparedRun::run`] creates one, so `frame` has memory for every buffer of the steps that it runs.
struct GpuStepRunner<'a> {
    gpu: &'a Gpu,
    frame: DeviceFrame,
    context: Option<&'a DeviceExecution>,
    participant: Option<&'a CollectiveParticipant<'a>>,
    use_graphs: bool,
    /// That of the loop that finished last.
    last_iteration_count: u64,
}

impl GpuStepRunner<'_> {
    /// Returns whether `control_flow` has a graph for the current addresses, which is then enqueued.
    fn try_launch_graph(&self, control_flow: &DeviceControlFlow) -> Result<bool> {
        let device = &*self.gpu.device;
        // SAFETY: the frame has memory for every buffer, and the graph is for its addresses.
        unsafe {
            let graph = self.use_graphs.then(|| control_flow.get_graph(device, &self.frame)).flatten();
            graph.map_or(Ok(false), |graph| graph.enqueue(device.stream(), &[]).map(|()| true))
        }
    }

    fn run_control_flow(&mut self, control_flow: &DeviceControlFlow) -> Result<()> {
        if self.try_launch_graph(control_flow)? {
            return Ok(());
        }
        if let Action::While { .. } = control_flow.step.action {
            self.run_loop(&control_flow.step, MAX_HOST_ITERATIONS)?;
            if self.last_iteration_count < MAX_HOST_ITERATIONS || self.try_launch_graph(control_flow)? {
                return Ok(());
            }
        }
        self.run_steps(std::slice::from_ref(&control_flow.step))
    }
}

impl StepRunner<LoadedWork> for GpuStepRunner<'_> {
    type Address = DeviceSpan;
    type Error = Error;
    /// The iteration count.
    type LoopState = u64;

    fn get_addresses(&mut self) -> &mut [DeviceSpan] {
        &mut self.frame.spans
    }

    fn run_step(&mut self, step: &LoadedStep, work: Option<&LoadedWork>) -> Result<()> {
        let args = self.frame.resolve_args(&step.args);
        // SAFETY: the plan gives each step arrays of the types that it takes, and the frame has memory for them.
        unsafe {
            match work.expect("a copy is a command in a sequence") {
                LoadedWork::Sequence(sequence) => sequence.run(&*self.gpu.device, &self.frame, self.use_graphs),
                LoadedWork::ControlFlow(control_flow) => self.run_control_flow(control_flow),
                LoadedWork::Host(step, label) => {
                    let _span = ferro_trace::start_span(|| label.clone());
                    step.run(self.gpu, &args, self.context)
                }
                LoadedWork::CustomCall(site, label) => {
                    let context = self.context.expect("a program with handlers has a context");
                    trace_launch(label, || crate::custom_call::call_handler(self.gpu, site, &args, context))
                }
                LoadedWork::NextRngKey => self
                    .gpu
                    .device
                    .upload(args[0], &mut make_copy_writer(&ferro_backend::generate_rng_key().to_le_bytes())),
                LoadedWork::Collective(collective, label) => {
                    trace_launch(label, || collective.enqueue(self.gpu, self.participant, args[0], args[1]))
                }
            }
        }
    }

    fn read_scalar<const BYTES: usize>(&mut self, buffer: Buffer) -> Result<[u8; BYTES]> {
        let (span, mut value) = (DeviceSpan { bytes: BYTES, ..self.frame.spans[buffer.index()] }, [0; BYTES]);
        // SAFETY: the plan reads only flags and branch indices, which have `BYTES` bytes.
        unsafe { self.gpu.read_blocking(span, &mut |bytes| value.copy_from_slice(bytes))? };
        Ok(value)
    }

    fn swap_contents(&mut self, _: Buffer, [a, b]: [DeviceSpan; 2]) -> Result<()> {
        let temporary = self.gpu.pool.allocate(a.bytes)?;
        // SAFETY: `a`, `b` and `temporary` are distinct allocations of the same size.
        [(a, temporary.span()), (b, a), (temporary.span(), b)]
            .into_iter()
            .try_for_each(|(from, to)| unsafe { self.gpu.copy(from, to.address) })
    }

    fn enter_loop(&mut self) -> u64 {
        0
    }

    fn finish_iteration(&mut self, iteration_count: &mut u64) -> Result<()> {
        *iteration_count += 1;
        Ok(())
    }

    fn leave_loop(&mut self, iteration_count: u64, _: &LoadedStep) {
        self.last_iteration_count = iteration_count;
    }
}
