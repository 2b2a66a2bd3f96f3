//! Lowers symbolic kernels and sequences to primitive code.
//!
//! A target opens the loops and chooses the lanes. [`BodyEmitter`] then emits the loads, arithmetic and stores for one
//! iteration, and [`SequenceEmitter`] the control flow between kernels.
#![forbid(unsafe_code)]

mod body;
mod sequence;

pub use body::{BodyEmitter, EmitContext, Lanes, LoopState, map_registers};
pub use sequence::SequenceEmitter;
