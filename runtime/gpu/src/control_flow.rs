//! Data-dependent loops and branches as CUDA graphs with conditional nodes, so that the host does not wait for their
//! conditions.
//!
//! The body of a conditional node has fixed addresses. So a loop that swaps buffers is unrolled until they are back at
//! their own addresses, and each further iteration is inside an `if` node.

use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ferro_backend::{Error, Result};
use ferro_gpu_compiler::{Dialect, GpuInfo, PADDING_BYTES, Work};
use ferro_schedule::{Action, Buffer, Condition, LoopBound, Step, StepRunner, visit_steps};
use once_cell::sync::OnceCell;
use rustc_hash::FxHashMap;

use crate::device::{Command, ConditionId, DeviceSpan, GpuDevice, GraphNode};
use crate::graph_cache::GraphCache;
use crate::helper_kernel::HelperKernel;
use crate::node::{LoadedStep, LoadedWork};
use crate::sequence::DeviceFrame;

/// The limit on the commands of one graph, after unrolling.
const MAX_GRAPH_COMMANDS: u64 = 8192;
/// The limit on the iterations after which a loop's swapped buffers are back at their own addresses.
const MAX_SWAP_PERIOD: u64 = 6;
/// Each branch is an `if` node that the device evaluates, which takes a few microseconds.
const MAX_BRANCHES: usize = 16;
const TRUE: RangeInclusive<u32> = 1..=u32::MAX;
const FALSE: RangeInclusive<u32> = 0..=0;

/// The conditions that one launch of [`SET_CONDITIONS`] takes.
const CONDITIONS_PER_LAUNCH: usize = 3;
/// Sets each of `count` conditions to whether the flag or branch index is in its range: two packed 32-bit bounds.
const SET_CONDITIONS: &str = r#"extern "C" __device__ void cudaGraphSetConditional(U64 handle, unsigned value);
KERNEL(const unsigned char* scalar, U64 bytes, U64 count,
       U64 handle0, U64 range0, U64 handle1, U64 range1, U64 handle2, U64 range2) {
  if (threadIdx.x != 0) return;
  unsigned value = bytes == 1 ? *scalar : *(const unsigned*)scalar;
  cudaGraphSetConditional(handle0, value >= (unsigned)range0 && value <= range0 >> 32);
  if (count > 1) cudaGraphSetConditional(handle1, value >= (unsigned)range1 && value <= range1 >> 32);
  if (count > 2) cudaGraphSetConditional(handle2, value >= (unsigned)range2 && value <= range2 >> 32);
}"#;
const SWAP_CONTENTS: &str = "KERNEL(Word* a, Word* b, U64 count) {
  FOR_EACH(index, count) { Word word = a[index]; a[index] = b[index]; b[index] = word; }
}";

/// A conditional loop or a branch for which [`can_run_as_graph`] holds.
pub struct DeviceControlFlow {
    pub step: LoadedStep,
    graphs: GraphCache,
    /// [`SET_CONDITIONS`] and [`SWAP_CONTENTS`], loaded by the first capture that needs them.
    kernels: [OnceCell<HelperKernel>; 2],
}

/// Whether `step` is a loop or a branch that reads a value to decide what runs.
pub fn has_condition<W>(step: &Step<W>) -> bool {
    matches!(step.action, Action::Case(_) | Action::While { bound: LoopBound::Conditional(_), .. })
}

pub fn can_run_as_graph(step: &Step<Work>, limits: &GpuInfo) -> bool {
    limits.dialect == Dialect::Cuda && count_commands(step).is_some_and(|count| count <= MAX_GRAPH_COMMANDS)
}

/// The size of the graph of `step`, or `None` if it cannot be captured.
fn count_commands(step: &Step<Work>) -> Option<u64> {
    let unroll_factor = match &step.action {
        Action::Copy | Action::Run(Work::Launch { .. }) => 1,
        Action::Run(Work::Library(call)) if call.is_capturable() => 1,
        Action::Case(branches) if branches.len() <= MAX_BRANCHES => 1,
        Action::Run(_) | Action::Case(_) | Action::Concurrent(_) => return None,
        Action::While { bound, swaps, .. } => bound.trip_count().or_else(|| find_swap_period(swaps))?,
    };
    let nested_count =
        step.blocks().into_iter().flatten().try_fold(0_u64, |sum, step| sum.checked_add(count_commands(step)?))?;
    nested_count.max(1).checked_mul(unroll_factor.max(1))
}

fn find_swap_period(swaps: &[(Buffer, Buffer)]) -> Option<u64> {
    let mut owners = FxHashMap::from_iter(swaps.iter().flat_map(|&(a, b)| [(a, a), (b, b)]));
    (1..=MAX_SWAP_PERIOD).find(|_| {
        swaps.iter().for_each(|&(a, b)| owners.extend([(a, owners[&b]), (b, owners[&a])]));
        owners.iter().all(|(buffer, owner)| buffer == owner)
    })
}

impl DeviceControlFlow {
    /// `step` is the loaded form of `planned`.
    pub fn new(step: LoadedStep, planned: &Step<Work>) -> Self {
        let mut graphs = GraphCache::default();
        visit_steps(std::slice::from_ref(planned), &mut |step, _| {
            graphs.buffers.extend(step.list_accesses().map(|arg| arg.buffer));
        });
        Self { step, graphs, kernels: Default::default() }
    }

    /// The graph that runs the step, if `frame` has occurred before.
    ///
    /// # Safety
    /// The step belongs to `device`, and `frame` has memory on it for each of its buffers.
    pub unsafe fn get_graph(&self, device: &dyn GpuDevice, frame: &DeviceFrame) -> Option<Arc<dyn Command>> {
        self.graphs.get_graph(frame, || {
            let (frame, kernels) = (frame.clone(), &self.kernels);
            let mut builder = GraphBuilder { device, kernels, frame, nodes: Vec::new(), condition_count: 0 };
            let graph = builder.add_control_flow(&self.step).and_then(|()| device.capture_graph(&builder.nodes));
            let report = |error: &Error| {
                ferro_trace::warn_once!("cannot capture a loop or a branch, so the host reads its condition: {error}");
            };
            graph.inspect_err(report).ok()
        })
    }
}

/// Runs steps by appending their nodes, which unrolls counted loops. Only [`DeviceControlFlow::get_graph`] creates one,
/// so `frame` has memory for every buffer.
struct GraphBuilder<'a> {
    device: &'a dyn GpuDevice,
    kernels: &'a [OnceCell<HelperKernel>; 2],
    frame: DeviceFrame,
    nodes: Vec<GraphNode<'a>>,
    condition_count: usize,
}

/// A conditional loop that is being added.
struct LoopParts<'a> {
    condition: &'a Condition<LoadedStep>,
    body: &'a [LoadedStep],
    swaps: &'a [(Buffer, Buffer)],
    original_spans: Vec<(Buffer, DeviceSpan)>,
    id: ConditionId,
}

impl GraphBuilder<'_> {
    fn add_control_flow(&mut self, step: &LoadedStep) -> Result<()> {
        match &step.action {
            Action::Case(branches) => self.add_branches(step.args[0].buffer, branches),
            Action::While { bound: LoopBound::Conditional(condition), body, swaps } => {
                let swapped = swaps.iter().flat_map(|&(a, b)| [a, b]);
                let original_spans = swapped.map(|buffer| (buffer, self.frame.spans[buffer.index()])).collect();
                let parts = LoopParts { condition, body, swaps, original_spans, id: self.create_condition() };
                self.run_steps(&condition.steps)?;
                self.set_conditions(condition.flag, 1, &[(parts.id, TRUE)])?;
                self.add_conditional(parts.id, true, |builder| builder.add_iteration(&parts))
            }
            _ => unreachable!("the step has a condition"),
        }
    }

    fn add_branches(&mut self, index_buffer: Buffer, branches: &[Vec<LoadedStep>]) -> Result<()> {
        let mut conditions = Vec::new();
        for (index, _) in (0..).zip(branches).filter(|(_, steps)| !steps.is_empty()) {
            let is_last = index as usize + 1 == branches.len();
            conditions.push((self.create_condition(), index..=if is_last { u32::MAX } else { index }));
        }
        self.set_conditions(index_buffer, size_of::<u32>(), &conditions)?;
        conditions.into_iter().try_for_each(|(id, range)| {
            self.add_conditional(id, false, |builder| builder.run_steps(&branches[*range.start() as usize]))
        })
    }

    /// Adds the body and the next condition, and then the remaining iterations of the swap period.
    fn add_iteration(&mut self, parts: &LoopParts<'_>) -> Result<()> {
        self.run_steps(parts.body)?;
        parts.swaps.iter().for_each(|(a, b)| self.frame.spans.swap(a.index(), b.index()));
        self.run_steps(&parts.condition.steps)?;
        if parts.original_spans.iter().all(|(buffer, span)| self.frame.spans[buffer.index()] == *span) {
            return self.set_conditions(parts.condition.flag, 1, &[(parts.id, TRUE)]);
        }
        let (exit_id, next_id) = (self.create_condition(), self.create_condition());
        self.set_conditions(parts.condition.flag, 1, &[(parts.id, TRUE), (exit_id, FALSE), (next_id, TRUE)])?;
        self.add_conditional(exit_id, false, |builder| builder.restore_swapped_buffers(&parts.original_spans))?;
        self.add_conditional(next_id, false, |builder| builder.add_iteration(parts))
    }

    fn create_condition(&mut self) -> ConditionId {
        self.condition_count += 1;
        ConditionId(self.condition_count)
    }

    fn add_conditional(
        &mut self,
        condition: ConditionId,
        is_loop: bool,
        add_body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (outer_nodes, outer_frame) = (mem::take(&mut self.nodes), self.frame.clone());
        add_body(self)?;
        let body = mem::replace(&mut self.nodes, outer_nodes);
        self.frame = outer_frame;
        self.nodes.push(GraphNode::Conditional { condition, is_loop, body });
        Ok(())
    }

    /// Sets each condition to whether the scalar of `bytes` in `buffer` is in its range.
    fn set_conditions(
        &mut self,
        buffer: Buffer,
        bytes: usize,
        conditions: &[(ConditionId, RangeInclusive<u32>)],
    ) -> Result<()> {
        let load_kernel = || HelperKernel::load(self.device, "set_conditions", 1, SET_CONDITIONS);
        let (kernel, address) =
            (self.kernels[0].get_or_try_init(load_kernel)?, self.frame.spans[buffer.index()].address);
        for chunk in conditions.chunks(CONDITIONS_PER_LAUNCH).map(<[_]>::to_vec) {
            self.nodes.push(GraphNode::make_barrier(move |stream, handles| {
                let mut values = vec![address, bytes as u64, chunk.len() as u64];
                for (id, range) in &chunk {
                    values.extend([handles[id], u64::from(*range.start()) | u64::from(*range.end()) << 32]);
                }
                values.resize(3 + 2 * CONDITIONS_PER_LAUNCH, 0);
                // SAFETY: `address` holds a scalar of `bytes`, and the handles belong to the graph that is captured.
                unsafe { kernel.launch(stream, 1, &values) }
            }));
        }
        Ok(())
    }
}

impl StepRunner<LoadedWork> for GraphBuilder<'_> {
    type Address = DeviceSpan;
    type Error = Error;
    type LoopState = ();

    fn get_addresses(&mut self) -> &mut [DeviceSpan] {
        &mut self.frame.spans
    }

    fn run_step(&mut self, _: &LoadedStep, work: Option<&LoadedWork>) -> Result<()> {
        match work {
            Some(LoadedWork::Sequence(sequence)) => {
                // SAFETY: `self.frame` has memory for every buffer.
                self.nodes.extend(unsafe { sequence.make_graph_nodes(&self.frame) });
                Ok(())
            }
            Some(LoadedWork::ControlFlow(nested)) => self.add_control_flow(&nested.step),
            _ => unreachable!("`can_run_as_graph` accepts only commands and control flow"),
        }
    }

    fn read_scalar<const BYTES: usize>(&mut self, _: Buffer) -> Result<[u8; BYTES]> {
        unreachable!("a nested step with a condition is a `DeviceControlFlow` too")
    }

    fn swap_contents(&mut self, _: Buffer, [a, b]: [DeviceSpan; 2]) -> Result<()> {
        let load_kernel = || HelperKernel::load(self.device, "swap_contents", PADDING_BYTES, SWAP_CONTENTS);
        let (kernel, word_count) = (self.kernels[1].get_or_try_init(load_kernel)?, a.bytes.div_ceil(PADDING_BYTES));
        if word_count > 0 {
            // SAFETY: `a` and `b` are distinct buffers of the same size, each padded to a multiple of the word.
            self.nodes.push(GraphNode::make_barrier(move |stream, _| unsafe {
                kernel.launch(stream, word_count, &[a.address, b.address, word_count as u64])
            }));
        }
        Ok(())
    }

    fn enter_loop(&mut self) {}
}
