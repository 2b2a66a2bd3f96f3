//! Reads TOSA programs into the graph.
//!
//! MLIR parses and verifies, and runs no pass. Each operation is then expanded directly into the core ops of
//! `ferro_ir`, so that convolutions, matmuls and pooling reach the back ends as single ops.
#![forbid(unsafe_code)]

mod clauses;
mod error;
mod math;
mod op;
mod ops;
mod parse;
mod scope;
mod types;

pub use error::Error;
use mlir::{Context, Dialect};

/// Reads MLIR text or bytecode. The entry is the function `main`, or else the only public one.
pub fn read(program: &[u8]) -> Result<ferro_ir::Module, Error> {
    read_function(program, None)
}

/// Like [`read`], with the function `entry_name` as the entry if that is given.
pub fn read_function(program: &[u8], entry_name: Option<&str>) -> Result<ferro_ir::Module, Error> {
    let context = Context::new(&[
        Dialect::arith(),
        Dialect::func(),
        Dialect::linalg(),
        Dialect::math(),
        Dialect::quant(),
        Dialect::scf(),
        Dialect::tensor(),
        Dialect::tosa(),
    ]);
    scope::import_module(&parse::parse_module(&context, program)?, entry_name)
}
