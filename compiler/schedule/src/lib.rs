//! Turns a graph into a schedule: fused kernels, library calls and control flow over buffers. A *step* is one of those
//! (a thunk in XLA), and a *block* is a list of steps.
//!
//! The phases are [`fusion`] (which values are materialised, and which are computed together), [`emit`] (the symbolic
//! kernels of each group), [`lower`] (steps, with one buffer for each materialised value), [`assign_buffers`] (which
//! buffers are the same memory), [`arena`] (the offset of each temporary) and [`dependences`]. A [`Target`] supplies
//! its library kernels, its costs and its limits, and combines steps with the analyses in [`step_fusion`].
#![forbid(unsafe_code)]

mod arena;
mod assign_buffers;
mod barrier;
mod blocks;
mod buffers;
mod dependences;
mod emit;
mod execute;
mod fusion;
mod graph_cost;
pub mod kernel;
mod lower;
mod op_cost;
mod print;
pub mod step_fusion;
mod steps;
mod target;

pub use arena::{Arena, LiveRange, pack_live_ranges};
pub use barrier::has_barrier;
pub use blocks::BlockStack;
pub use buffers::{Arg, Buffer, BufferKind, Buffers};
pub use dependences::add_dependences;
pub use emit::get_reduction_size;
pub use execute::StepRunner;
pub use fusion::{MAX_GENERATED_DECODING_ROWS, MAX_UNROLLED_REDUCTION_SIZE, find_decoded_operand};
pub use graph_cost::GraphCost;
pub use lower::schedule;
pub use op_cost::OpCost;
pub use print::PrintWork;
pub use steps::{Action, Condition, LoopBound, Schedule, Step, StepId, visit_steps};
pub use target::{LoweringTask, SliceView, Target};

/// An op that cannot be scheduled.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{at}: `{op}` is not supported: {reason}")]
pub struct Unsupported {
    pub at: ferro_ir::Location,
    pub op: &'static str,
    pub reason: String,
}

impl Unsupported {
    pub fn new(op: &ferro_ir::Op, reason: impl Into<String>) -> Self {
        Self { at: op.location.clone(), op: op.kind.name(), reason: reason.into() }
    }
}
