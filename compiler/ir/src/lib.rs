//! The tensor graph: what every front end builds and every back end consumes.
//!
//! A [`Func`] is a list of [`Op`]s in SSA form and topological order. Regions are isolated from above: captured values
//! are passed as parameters. Arrays are dense and row-major. Ops with effects execute in program order.
#![forbid(unsafe_code)]

mod attention;
mod budget;
mod builder;
mod builder_ops;
mod collective;
mod combiner;
mod dtype;
mod elementwise;
mod float;
mod func;
mod infer;
mod linalg;
mod literal;
mod op;
mod print;
mod strided;
mod types;

pub use attention::{Attention, AttentionReduction};
pub use budget::MemoryBudget;
pub use builder::{Builder, Error};
pub use collective::{Collective, ReplicaGroups};
pub use dtype::{Class, DType, FloatFormat, SpecialValues};
pub use elementwise::{BinaryOp, Cost, Direction, Elementwise, UnaryOp};
pub use func::{Func, Location, Module, Op, Value, Values};
pub use infer::Types;
pub use linalg::{Linalg, SingularVectors, Transposition};
pub use literal::Literal;
pub use op::*;
pub use strided::{BatchAxis, Matmul, StridedCopy};
pub use types::{Dims, MAX_BYTES, MAX_RANK, Type, complement_axes, row_major_strides, select_dims};
