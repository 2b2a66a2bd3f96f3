//! Straight-line sequences of commands, and the CUDA or HIP graphs that replay them in one launch.

use std::sync::Arc;

use ferro_backend::{Error, Result};
use ferro_schedule::Arg;
use ferro_trace::{Label, warn_once};
use smallvec::SmallVec;

use crate::device::{Command, DeviceSpan, GpuDevice, GraphNode};
use crate::graph_cache::GraphCache;
use crate::profile::trace_launch;
use crate::streams::MemoryAccess;

/// Launching a graph costs about as much as launching this many kernels.
const MIN_GRAPH_COMMANDS: usize = 3;

#[derive(Clone)]
pub struct BoundCommand {
    pub command: Arc<dyn Command>,
    pub args: Vec<Arg>,
    /// The offset of its range of the workspace.
    pub workspace_offset: usize,
    pub label: Arc<Label>,
}

#[derive(Default)]
pub struct CommandSequence {
    commands: Vec<BoundCommand>,
    graphs: GraphCache,
}

/// The device memory of one execution.
#[derive(Clone)]
pub struct DeviceFrame {
    /// Indexed by buffer.
    pub spans: Vec<DeviceSpan>,
    pub workspace: DeviceSpan,
}

impl DeviceFrame {
    pub fn resolve_args(&self, args: &[Arg]) -> SmallVec<[DeviceSpan; 16]> {
        let resolve_arg = |arg: &Arg| {
            let DeviceSpan { address, bytes } = self.spans[arg.buffer.index()];
            DeviceSpan { address: address + arg.offset as u64, bytes: bytes - arg.offset }
        };
        args.iter().map(resolve_arg).collect()
    }
}

impl BoundCommand {
    fn get_workspace(&self, frame: &DeviceFrame) -> Option<DeviceSpan> {
        let (address, bytes) = (frame.workspace.address + self.workspace_offset as u64, self.command.workspace_bytes());
        (bytes > 0).then_some(DeviceSpan { address, bytes })
    }

    fn list_accesses(&self, frame: &DeviceFrame) -> Vec<MemoryAccess> {
        let spans = frame.resolve_args(&self.args).into_iter().zip(self.args.iter().map(|arg| arg.written));
        let spans = spans.chain(self.get_workspace(frame).map(|span| (span, true)));
        spans.map(|(span, writes)| (span.address..span.address + span.bytes as u64, writes)).collect()
    }

    fn resolve_args(&self, frame: &DeviceFrame) -> SmallVec<[DeviceSpan; 16]> {
        let mut args = frame.resolve_args(&self.args);
        args.extend(self.get_workspace(frame));
        args
    }
}

impl CommandSequence {
    pub fn push(&mut self, entry: BoundCommand) {
        self.graphs.buffers.extend(entry.args.iter().map(|arg| arg.buffer));
        self.commands.push(entry);
    }

    pub fn commands(&self) -> &[BoundCommand] {
        &self.commands
    }

    /// # Safety
    /// The commands belong to `device`, and `frame` has memory on it for each of their buffers.
    pub unsafe fn run(&self, device: &dyn GpuDevice, frame: &DeviceFrame, use_graphs: bool) -> Result<()> {
        let capture = || {
            let count = self.commands.len();
            let report = |error: &Error| {
                warn_once!("cannot capture a graph, so its {count} commands are launched separately: {error}");
            };
            // SAFETY: the caller guarantees the memory in `frame`.
            device.capture_graph(&unsafe { self.make_graph_nodes(frame) }).inspect_err(report).ok()
        };
        if use_graphs
            && self.commands.len() >= MIN_GRAPH_COMMANDS
            && let Some(graph) = self.graphs.get_graph(frame, capture)
        {
            // SAFETY: the graph was captured for the addresses in `frame`.
            return unsafe { graph.enqueue(device.stream(), &[]) };
        }
        self.commands.iter().try_for_each(|entry| {
            // SAFETY: the schedule gives each command the arrays that it was planned for.
            trace_launch(&entry.label, || unsafe { entry.command.enqueue(device.stream(), &entry.resolve_args(frame)) })
        })
    }

    /// # Safety
    /// As for [`Self::run`], whenever a graph of the nodes is launched.
    pub unsafe fn make_graph_nodes(&self, frame: &DeviceFrame) -> Vec<GraphNode<'static>> {
        let make_node = |entry: &BoundCommand| {
            let (command, args) = (entry.command.clone(), entry.resolve_args(frame));
            // SAFETY: the schedule gives each command the arrays that it was planned for.
            GraphNode::Command(
                entry.list_accesses(frame),
                Box::new(move |stream, _| unsafe { command.enqueue(stream, &args) }),
            )
        };
        self.commands.iter().map(make_node).collect()
    }
}
