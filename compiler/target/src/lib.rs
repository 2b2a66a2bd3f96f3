//! What the compiler knows of a processor, as plain data.
//!
//! [`CpuInfo::detect`] is the only function in Ferro that inspects the host's instruction set and caches. Planners take
//! the result as an argument, so a test can plan for any processor on any host. The thread count is deliberately absent:
//! no plan depends on it.
#![forbid(unsafe_code)]

mod cost;
mod cpu;
mod isa;
mod optimizations;

pub use cost::CostTable;
pub use cpu::CpuInfo;
pub use isa::InstructionSet;
pub use optimizations::Optimizations;
