//! The trait that a runtime implements to be a PJRT plugin.

use std::sync::Arc;

use ferro_ffi::ExecutionInfo;
use pjrt_sys::ffi::XLA_FFI_Api;

use crate::{
    BufferShape, ClientOptions, CompileOptions, Error, Event, ExternalMemory, HostArray, HostSink, OptionValue, Result,
};

/// A running device profiler. Dropping it flushes its events to the trace.
pub type DeviceProfiler = Box<dyn Send>;

/// Keeps a range of the caller's memory page-locked until it is dropped.
pub type PinnedMemory = Box<dyn Send + Sync>;

/// A client's runtime. Any thread may call any method, and a host callback may call them again from inside
/// [`Self::execute`]. Only `compile`, `upload` and `execute` may wait for a host callback, since JAX can hold the GIL
/// in the others.
pub trait Backend: Sized + Send + Sync + 'static {
    /// A shared handle to the contents of a buffer, which may not have been computed yet. They never change while a
    /// second handle exists, except through [`Self::write`].
    type Array: Clone + Send + Sync + 'static;
    type Program: Send + Sync + 'static;

    /// Whether the host can read arrays at their addresses.
    const ON_HOST: bool;
    /// The minimum and maximum StableHLO versions that [`Self::compile`] accepts.
    const STABLEHLO_VERSIONS: [[i64; 3]; 2] = [[1, 0, 0], ferro_frontend::STABLEHLO_VERSION];

    /// The XLA FFI function table, through which handlers and their types are registered.
    fn get_ffi_api() -> &'static XLA_FFI_Api;

    /// Starts the profiler of the devices, if they have their own.
    fn start_profiler() -> Option<DeviceProfiler> {
        None
    }

    fn create(options: &ClientOptions) -> Result<(Self, PlatformInfo)>;

    /// Describes devices that need not be present, so that programs can be compiled for them.
    fn create_aot_compiler(name: &str, _: &ClientOptions) -> Result<(Box<dyn AotCompiler>, PlatformInfo)> {
        Err(Error::unimplemented(format_args!("this plugin compiles only for its own devices, not for `{name}`")))
    }

    /// The name and the options with which [`Self::create_aot_compiler`] compiles for this client's devices.
    fn get_aot_target(&self) -> (String, Vec<(String, OptionValue)>);

    /// The native handle of a stream of `device`. Another library makes it wait for that library's work before it
    /// exports memory through DLPack.
    fn get_external_stream(&self, _device: usize) -> Result<usize> {
        Err(make_no_streams_error())
    }

    /// Makes later work on another library's `stream` wait until the array is computed.
    ///
    /// # Safety
    /// `stream` is the vendor's handle of a stream.
    unsafe fn wait_on_stream(&self, _: &Self::Array, _stream: usize) -> Result<()> {
        Err(make_no_streams_error())
    }

    fn get_memory_stats(&self, device: usize) -> MemoryStats;

    /// Resets the peak of bytes in use to the current value.
    fn reset_peak(&self, device: usize);

    fn upload(&self, host: HostArray<'_>, location: MemoryLocation) -> Result<Self::Array>;

    fn create_zeros(&self, shape: &BufferShape, location: MemoryLocation) -> Result<Self::Array>;

    /// Overwrites the bytes of `array` from `offset` with `host`, which may be adopted only if it is pinned.
    ///
    /// # Safety
    /// `array` is writable and its producer has finished. The range is inside it, and nothing else accesses the range
    /// until the event is ready.
    unsafe fn write(&self, array: &Self::Array, offset: usize, host: HostArray<'_>) -> Result<Event>;

    /// Page-locks host memory, if transfers from it then need no staging copy.
    ///
    /// # Safety
    /// `address` is valid for `bytes` bytes until the result is dropped.
    unsafe fn pin_host_memory(&self, _address: *mut u8, _bytes: usize) -> Result<PinnedMemory> {
        Ok(Box::new(()))
    }

    /// Makes later work on `device` wait for the work that is queued on `stream`, before `create_view` wraps memory
    /// that this work writes. `stream` is 0 if the caller named none.
    ///
    /// # Safety
    /// `stream` is 0, or the vendor's handle of a stream of `device`.
    unsafe fn wait_for_producer(&self, _device: usize, stream: usize) -> Result<()> {
        if stream == 0 { Ok(()) } else { Err(make_no_streams_error()) }
    }

    /// Wraps externally owned device memory. Calls `make_external` only on success.
    ///
    /// # Safety
    /// `address` is in the memory at `location`, and `make_external` keeps it readable for `shape.bytes()` bytes.
    unsafe fn create_view(
        &self,
        address: *const u8,
        make_external: impl FnOnce() -> ExternalMemory,
        shape: &BufferShape,
        location: MemoryLocation,
    ) -> Result<Self::Array>;

    fn download(&self, array: Self::Array, sink: HostSink) -> Result<Event>;

    fn copy(&self, array: Self::Array, destination: MemoryLocation) -> Result<Self::Array>;

    /// The address of `array`'s contents, valid while the handle lives, even before they are computed.
    fn get_array_address(&self, array: &Self::Array) -> Result<*mut u8>;

    fn get_array_access(&self, array: &Self::Array) -> ArrayAccess;

    /// Fails if the producer of `array` is known to have failed. A backend whose operations propagate the errors of
    /// their operands need not implement this.
    fn check_array(&self, _: &Self::Array) -> Result<()> {
        Ok(())
    }

    /// The event that completes when `array` is computed. The caller usually waits for it next.
    fn get_ready_event(&self, array: &Self::Array) -> Event;

    fn compile(&self, stablehlo: &[u8], options: &CompileOptions) -> Result<(Self::Program, ProgramDescription)>;

    /// What a serialised executable holds besides its source, such as machine code.
    fn serialize_code(_program: &Self::Program) -> Vec<u8> {
        Vec::new()
    }

    /// Like [`Backend::compile`], but reuses whatever in `code` suits this device and release.
    ///
    /// # Safety
    /// `code` is empty, or was returned by [`Backend::serialize_code`] of any back end.
    unsafe fn compile_with_code(
        &self,
        stablehlo: &[u8],
        options: &CompileOptions,
        _code: &[u8],
    ) -> Result<(Self::Program, ProgramDescription)> {
        self.compile(stablehlo, options)
    }

    /// Launches `program`, and passes each result to `emit_output`, ordered by device. The event completes when all
    /// devices have finished. If the caller [fails](Event::fail) it earlier, the results fail too.
    fn execute(
        &self,
        program: &Self::Program,
        launch: LaunchRequest<'_, Self::Array>,
        emit_output: impl FnMut(Self::Array),
    ) -> Result<Event>;

    /// As [`Self::execute`], with a program for each device. All have collectives, which are matched in order, and all
    /// were compiled for the same devices.
    fn execute_together(
        &self,
        programs: &[&Self::Program],
        launch: LaunchRequest<'_, Self::Array>,
        emit_output: impl FnMut(Self::Array),
    ) -> Result<Event>;
}

fn make_no_streams_error() -> Error {
    Error::unimplemented("this device has no streams")
}

/// What a caller may do with the memory of an array.
#[derive(Clone, Copy)]
pub struct ArrayAccess {
    pub is_writable: bool,
    /// Whether the host can dereference its address.
    pub is_on_host: bool,
}

/// An ahead-of-time compiler. Its executables cannot run, but can be serialised for a client of the same devices.
pub trait AotCompiler: Send + Sync {
    fn compile(&self, stablehlo: &[u8], options: &CompileOptions) -> Result<ProgramDescription>;
}

/// A client's platform and devices.
pub struct PlatformInfo {
    pub name: String,
    /// JAX's compilation cache is keyed on this.
    pub version: String,
    pub process_index: i32,
    /// The devices of all processes. A `device: usize` elsewhere is an index among the devices of this process.
    pub devices: Vec<PjrtDeviceInfo>,
}

pub struct PjrtDeviceInfo {
    pub id: i32,
    pub process_index: i32,
    /// The driver's device ordinal, if it differs from the index among this process's devices.
    pub ordinal: Option<i32>,
    pub kind: String,
    /// Python's `repr` of the device. `label` is its `str`.
    pub representation: String,
    pub label: String,
    pub attributes: Vec<(String, OptionValue)>,
}

/// Every device has one memory of each kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MemoryKind {
    #[default]
    Device,
    PinnedHost,
    UnpinnedHost,
}

impl MemoryKind {
    pub const ALL: [Self; 3] = [Self::Device, Self::PinnedHost, Self::UnpinnedHost];

    pub fn name(self) -> &'static str {
        match self {
            Self::Device => "device",
            Self::PinnedHost => "pinned_host",
            Self::UnpinnedHost => "unpinned_host",
        }
    }

    pub fn parse(name: &str) -> Result<Self> {
        let kind = Self::ALL.into_iter().find(|kind| kind.name() == name);
        kind.ok_or_else(|| Error::invalid(format_args!("there is no memory of kind `{name}`")))
    }
}

/// A memory of this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryLocation {
    pub device: usize,
    pub kind: MemoryKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryStats {
    pub bytes_in_use: usize,
    pub peak_bytes_in_use: usize,
    pub allocation_count: usize,
    pub largest_allocation_bytes: usize,
    /// Bytes in use plus cached bytes.
    pub pool_bytes: usize,
}

impl MemoryStats {
    #[inline]
    pub fn get_cached_bytes(&self) -> usize {
        self.pool_bytes - self.bytes_in_use
    }
}

/// The metadata of a compiled program.
pub struct ProgramDescription {
    pub name: String,
    pub params: Vec<IoSpec>,
    pub results: Vec<IoSpec>,
    /// The cost analysis by name, such as `flops`.
    pub cost: Vec<(&'static str, f64)>,
    pub usage: ProgramMemoryUsage,
    /// The per-device function of a multi-device program.
    pub partitioned: Option<ferro_ir::Func>,
    pub has_collectives: bool,
    /// Whether the program sends arrays to its caller, or receives any.
    pub has_host_transfers: bool,
}

/// A parameter or a result, as one device sees it.
pub struct IoSpec {
    pub shape: Arc<BufferShape>,
    pub memory: MemoryKind,
    /// Whether running the program deletes the argument.
    pub donated: bool,
    /// A serialised `OpSharding`, in a program for several devices.
    pub sharding: Option<Vec<u8>>,
}

/// The bytes that one device needs for a program, besides its arguments and results.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProgramMemoryUsage {
    pub scratch_bytes: usize,
    /// Bytes of results that alias arguments.
    pub aliased_bytes: usize,
}

/// An array that has been checked against its parameter.
pub struct LaunchArgument<A> {
    pub array: A,
    /// Whether the caller's buffer has released its handle, so that `array` may be the only one.
    pub donated: bool,
}

/// One execution.
pub struct LaunchRequest<'a, A> {
    /// The devices of this process that run the program.
    pub devices: &'a [usize],
    /// Present if only one device runs a multi-device program, which then has no collectives: that device's index among
    /// the program's devices in this process.
    pub single_local_index: Option<usize>,
    /// The arguments, ordered by device.
    pub arguments: smallvec::SmallVec<[LaunchArgument<A>; 8]>,
    /// The context for FFI handlers, valid only during `execute`.
    pub execution: &'a ExecutionInfo<'a>,
}
