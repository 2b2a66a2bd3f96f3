//! The PJRT C API, implemented once over the safe [`ferro_backend::Backend`] trait: argument structs, handles and their
//! deletion, checks of arguments against a program's signature, and serialised executables. [`Api::new`] makes the function
//! table that a plugin exports, or that a Rust program calls directly.
//!
//! Every `unsafe fn` in this crate has the same contract: each pointer that it is given, directly or in an argument
//! struct, is null or is what `pjrt_c_api.h` says it is, and handles came from the same table. This precondition covers
//! every unsafe operation in them, so it is not repeated for each block. Null handles are errors.
#![allow(unsafe_op_in_unsafe_fn)]

mod buffer;
mod channels;
mod client;
mod convert;
mod cost;
mod deferred_buffer;
mod deferred_launch;
mod device_event;
mod dma;
mod entry;
mod error;
mod event;
mod executable;
mod execute;
mod ffi;
mod future;
mod gpu;
mod hlo_config;
mod layouts;
mod outline;
mod partitioner;
mod profiler;
mod raw_buffer;
mod source;
mod store;
mod table;
mod topology;
mod topology_proto;
mod transfer;
mod transfer_manager;
mod user_data;

pub use table::Api;
