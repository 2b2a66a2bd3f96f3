//! Conformance tests of the PJRT C API for every plugin. Those of deferred work use the safe client, and the others
//! call the table directly.
//!
//! Each line is a call into C whose arguments are in plain view, so the unsafe blocks carry no comments.
#![allow(unsafe_op_in_unsafe_fn, clippy::undocumented_unsafe_blocks)]

#[macro_use]
mod harness;

mod buffers;
mod channels;
mod deferred;
mod devices;
mod function_tables;
mod programs;
mod table;
