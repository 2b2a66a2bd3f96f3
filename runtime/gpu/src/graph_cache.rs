//! The graphs of one step, by the addresses of its buffers.
//!
//! A graph contains fixed addresses. So it is captured the second time that the same addresses occur, which the pool
//! makes likely, and a program whose addresses never repeat has no capture cost.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferro_schedule::Buffer;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::device::{Address, Command};
use crate::sequence::DeviceFrame;

/// The capacity of the LRU cache of address sets and their graphs.
const MAX_CACHED_GRAPHS: usize = 8;

type Addresses = SmallVec<[Address; 16]>;
type GraphCommand = Arc<dyn Command>;

#[derive(Default)]
pub struct GraphCache {
    /// The buffers that the graphs access.
    pub buffers: BTreeSet<Buffer>,
    /// The most recently used is last.
    entries: Mutex<Vec<(Addresses, Option<GraphCommand>)>>,
    /// Set once a capture has failed, as it does if a library makes a call that cannot be captured.
    has_capture_failed: AtomicBool,
}

impl GraphCache {
    /// The graph for the addresses in `frame`, unless they are new. `capture` returns `None` if it fails.
    pub fn get_graph(
        &self,
        frame: &DeviceFrame,
        capture: impl FnOnce() -> Option<GraphCommand>,
    ) -> Option<GraphCommand> {
        // A trace could not attribute the kernels of a graph to their steps.
        if self.has_capture_failed.load(Relaxed) || ferro_trace::is_recording() {
            return None;
        }
        let spans = self.buffers.iter().map(|buffer| &frame.spans[buffer.index()]).chain([&frame.workspace]);
        let addresses: Addresses = spans.map(|span| span.address).collect();
        let mut entries = self.entries.lock();
        let graph = entries.iter().position(|entry| entry.0 == addresses).and_then(|index| {
            let graph = entries.remove(index).1.or_else(capture);
            self.has_capture_failed.store(graph.is_none(), Relaxed);
            graph
        });
        if entries.len() == MAX_CACHED_GRAPHS {
            entries.remove(0);
        }
        entries.push((addresses, graph.clone()));
        graph
    }
}
