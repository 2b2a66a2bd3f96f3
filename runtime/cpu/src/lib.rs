//! The CPU runtime: memory, arrays and a queue around the engine, as a PJRT backend.
//!
//! Devices of one process are aliases of the same processor, and share one pool of memory and one pool of threads.

mod array;
mod backend;
mod cancellation;
mod compile;
mod executable;
mod pool;
mod process_group;
mod queue;
mod weight_cache;

use once_cell::sync::Lazy;
use pjrt_plugin::Api;
use pjrt_sys::PJRT_Api;

/// The runtime's PJRT function table.
///
/// A client takes these options:
/// - `cpu_device_count`, 1 by default.
/// - `executor`: `auto`, `portable` or `llvm`. By default it is `FERRO_EXECUTOR`, or else `auto`.
/// - `isa`: `host`, the default, or `generic` for native code that any processor of this architecture runs.
/// - `routines`, true by default: whether matmuls and convolutions may use library kernels instead of generated code.
/// - `asynchronous`, true by default: whether a long program may finish after the call that launches it.
/// - `copy_unaligned_views`, false by default: whether a view of memory not aligned to 64 bytes is a copy or an error.
/// - `num_nodes` and `node_id`, for a job of several processes, which also needs the key-value store.
/// - `mpi_library`: the file that such a job loads, unless `FERRO_MPI_LIBRARY` names one.
/// - `inspect_sharding`, false by default: whether to call the addresses that JAX's `InspectSharding` holds.
pub fn api() -> &'static PJRT_Api {
    static API: Lazy<Api> = Lazy::new(Api::new::<backend::CpuBackend>);
    API.table()
}
