//! Kernel code: structured loops over vectors of a few primitive types.
//!
//! This is all that an executor has to implement. Complex numbers, narrow types and math functions are expanded into
//! primitives here, once for every target, so that all executors give the same bits.
#![forbid(unsafe_code)]

mod builder;
pub mod code;
mod dce;
pub mod expand;
mod print;
pub mod scalar;

pub use builder::FunctionBuilder;
