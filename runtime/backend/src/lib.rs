//! The safe interface between the PJRT C API and a runtime, and the types that both sides use.
//!
//! A [`Backend`] supplies memory, a compiler and a way to run. `pjrt-plugin` implements the C API on top of it.

mod backend;
mod client_options;
mod compile_options;
mod error;
mod event;
mod heap;
mod host;
mod logger;
mod pool;
mod program;
mod shape;
mod sharding;

pub use backend::{
    AotCompiler, ArrayAccess, Backend, DeviceProfiler, IoSpec, LaunchArgument, LaunchRequest, MemoryKind,
    MemoryLocation, MemoryStats, PinnedMemory, PjrtDeviceInfo, PlatformInfo, ProgramDescription, ProgramMemoryUsage,
};
pub use client_options::{ClientOptions, KeyValueStore, OptionValue};
pub use compile_options::{CompileOptions, get_default_assignment};
pub use error::{Error, Result, StatusCode};
pub use event::{Event, Promise};
pub use heap::{HugePageAllocator, advise_huge_pages};
pub use host::{ExternalMemory, HostArray, HostSink, ReleaseCallback, TransferRegion, copy_bytes};
pub use logger::install_logger;
pub use pool::{MemoryPool, PoolAllocator, PoolBlock, PoolLimits, PoolState};
pub use program::{generate_rng_key, read_program};
pub use shape::{BufferLayout, BufferShape};
pub use sharding::{decode_tilings, encode_arrays, encode_sharding, join_shardings};
