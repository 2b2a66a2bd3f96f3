//! The CPU vectoriser: chooses the loop order, the vectorised axis and the unrolled axes of a fused kernel, and emits
//! its loops. The vectorised axis is the *lane axis*. Short axes inside it may be *collapsed* into the same vectors.
//!
//! Everything that affects a result's bits is fixed in a [`LoopNest`], before it is interpreted or compiled.
#![forbid(unsafe_code)]

mod cost;

mod interior;
mod loops;
mod nest;
mod plan;
mod repack;
mod sequence;
mod tier2;

use ferro_target::InstructionSet;
pub use nest::LoopNest;
pub use plan::plan_vectorization;
pub use repack::Repack;
pub use sequence::lower_sequence;

/// Whether code is generated for the interpreter or for native compilation. It changes no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodegenMode {
    /// Each instruction has a fixed dispatch cost, so parallel axes use very wide vectors.
    Interpreted,
    /// Tier 1 is a kernel's first machine code. Tier-2 code, for a hot kernel, is several times as long and faster.
    Native { isa: InstructionSet, is_tier2: bool },
}
