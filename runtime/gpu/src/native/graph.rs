//! Graph capture, over several streams that synchronise through events.

use std::mem;
use std::sync::Arc;

use ferro_backend::Result;
use rustc_hash::FxHashMap;

use super::{Driver, OwnedHandle, ResourceKind, StreamEvent};
use crate::device::{Command, ConditionHandles, DeviceSpan, GraphNode, Stream, WRITE_ALL_MEMORY};
use crate::streams::{StreamAssignment, assign_streams};

/// Has its own streams, so that a capture includes no work of other threads.
pub struct GraphCapturer {
    driver: Arc<dyn Driver>,
    streams: Vec<OwnedHandle>,
    launch_stream: Arc<OwnedHandle>,
}

pub struct CapturedGraph {
    executable: OwnedHandle,
    driver: Arc<dyn Driver>,
    launch_stream: Arc<OwnedHandle>,
}

#[derive(Default)]
struct CaptureState<'a> {
    handles: ConditionHandles,
    /// The empty body of each conditional node that has been added, and the nodes for it.
    pending_bodies: Vec<(usize, &'a [GraphNode<'a>])>,
}

impl GraphCapturer {
    /// The graphs are launched only on `launch_stream`.
    pub fn new(driver: &Arc<dyn Driver>, launch_stream: Arc<OwnedHandle>) -> Self {
        Self { driver: driver.clone(), streams: Vec::new(), launch_stream }
    }

    pub fn capture_graph(&mut self, nodes: &[GraphNode<'_>]) -> Result<CapturedGraph> {
        let mut state = CaptureState::default();
        let graph = self.capture_block(nodes, None, &mut state)?;
        // A body is captured after its parent, so that all use the same streams.
        while let Some((body, nodes)) = state.pending_bodies.pop() {
            if let Err(error) = self.capture_block(nodes, Some(body), &mut state) {
                // The driver does not document whether a failed capture destroys the body, which `graph` owns too.
                mem::forget(graph);
                return Err(error);
            }
        }
        let graph = graph.expect("the outermost graph has no parent");
        // SAFETY: `graph` is live, and all of its captures have ended.
        let instantiate = |driver: &dyn Driver| unsafe { driver.instantiate_graph(graph.handle) };
        let executable = OwnedHandle::new(&self.driver, ResourceKind::GraphExecutable, instantiate)?;
        Ok(CapturedGraph { executable, driver: self.driver.clone(), launch_stream: self.launch_stream.clone() })
    }

    /// Captures `nodes` into the `body` of a conditional node, or else into a new graph, which is returned.
    fn capture_block<'a>(
        &mut self,
        nodes: &'a [GraphNode<'a>],
        body: Option<usize>,
        state: &mut CaptureState<'a>,
    ) -> Result<Option<OwnedHandle>> {
        let list_accesses = |node: &GraphNode<'_>| match node {
            GraphNode::Command(accesses, _) => accesses.clone(),
            GraphNode::Conditional { .. } => vec![WRITE_ALL_MEMORY],
        };
        let accesses = Vec::from_iter(nodes.iter().map(list_accesses));
        let assignments = &assign_streams(&accesses, self.driver.max_capture_streams());
        let stream_count = assignments.iter().map(|assignment| assignment.stream + 1).max().unwrap_or(1);
        while self.streams.len() < stream_count {
            self.streams.push(OwnedHandle::new(&self.driver, ResourceKind::Stream, |driver| driver.create_stream())?);
        }
        let streams = Vec::from_iter(self.streams[..stream_count].iter().map(|stream| Stream(stream.handle)));
        let driver = self.streams[0].enter_driver()?;
        // SAFETY: `self` owns the stream, and the caller keeps the parent of `body` alive.
        unsafe {
            body.map_or_else(|| driver.begin_capture(streams[0]), |body| driver.begin_body_capture(streams[0], body))?
        };
        let forked =
            streams[1..].iter().try_for_each(|&other| self.wait_for_event(other, &self.record_event(streams[0])?));
        let enqueued = forked.and_then(|()| self.enqueue_nodes(nodes, assignments, &streams, state));
        let joined =
            streams[1..].iter().try_for_each(|&other| self.wait_for_event(streams[0], &self.record_event(other)?));
        // SAFETY: this thread began the capture.
        let end_capture = |driver: &dyn Driver| unsafe { driver.end_capture(streams[0]) };
        let graph = match body {
            Some(_) => end_capture(driver).map(|_| None),
            None => OwnedHandle::new(&self.driver, ResourceKind::Graph, end_capture).map(Some),
        };
        enqueued.and(joined).and(graph)
    }

    fn enqueue_nodes<'a>(
        &self,
        nodes: &'a [GraphNode<'a>],
        assignments: &[StreamAssignment],
        streams: &[Stream],
        state: &mut CaptureState<'a>,
    ) -> Result<()> {
        for node in nodes {
            if let GraphNode::Conditional { condition, .. } = node {
                // SAFETY: the stream is capturing.
                state.handles.insert(*condition, unsafe { self.driver.create_condition(streams[0])? });
            }
        }
        let awaited = assignments.iter().flat_map(|assignment| &assignment.waits_for);
        let mut events = FxHashMap::from_iter(awaited.map(|&index| (index, None)));
        for (index, StreamAssignment { stream, waits_for }) in assignments.iter().enumerate() {
            let stream = streams[*stream];
            waits_for
                .iter()
                .flat_map(|earlier| &events[earlier])
                .try_for_each(|event| self.wait_for_event(stream, event))?;
            match &nodes[index] {
                GraphNode::Command(_, enqueue) => enqueue(stream, &state.handles)?,
                GraphNode::Conditional { condition, is_loop, body } => {
                    // SAFETY: the stream is capturing the graph for which the condition was created.
                    let graph =
                        unsafe { self.driver.add_conditional_node(stream, state.handles[condition], *is_loop)? };
                    state.pending_bodies.push((graph, body));
                }
            }
            if let Some(event) = events.get_mut(&index) {
                *event = Some(self.record_event(stream)?);
            }
        }
        Ok(())
    }

    fn record_event(&self, stream: Stream) -> Result<StreamEvent> {
        // SAFETY: `stream` is one of `self.streams`.
        unsafe { StreamEvent::record(&self.driver, stream) }
    }

    fn wait_for_event(&self, stream: Stream, event: &StreamEvent) -> Result<()> {
        // SAFETY: `stream` is one of `self.streams`.
        unsafe { event.block_stream(stream) }
    }
}

impl Command for CapturedGraph {
    unsafe fn enqueue(&self, stream: Stream, _: &[DeviceSpan]) -> Result<()> {
        // SAFETY: the caller guarantees that `stream` is live, and that the captured addresses are valid.
        unsafe { self.executable.enter_driver()?.launch_graph(stream, self.executable.handle) }
    }
}

impl Drop for CapturedGraph {
    /// Waits for `launch_stream` only: synchronising the device would invalidate every capture in the process.
    fn drop(&mut self) {
        if !self.driver.retains_launched_graphs() {
            // SAFETY: `self` keeps the stream alive.
            _ = unsafe { StreamEvent::record(&self.driver, Stream(self.launch_stream.handle)) }
                .and_then(|event| event.wait());
        }
    }
}
