//! The plugin without a vendor feature: it loads, and client creation fails with an error that names the features.

use std::sync::LazyLock;

use ferro_backend::{
    ArrayAccess, Backend, BufferShape, ClientOptions, CompileOptions, Error, Event, ExternalMemory, HostArray,
    HostSink, LaunchRequest, MemoryLocation, MemoryStats, OptionValue, PlatformInfo, ProgramDescription, Result,
};
use pjrt_plugin::Api;

pub fn api() -> &'static pjrt_sys::PJRT_Api {
    static API: LazyLock<Api> = LazyLock::new(Api::new::<UnavailableBackend>);
    API.table()
}

enum UnavailableBackend {}

/// Implements methods that take `&self`, which cannot exist.
macro_rules! unreachable_methods {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        $(fn $name(&self, $(_: $argument),*) -> $result { match *self {} })*
    };
}

impl Backend for UnavailableBackend {
    type Array = ();
    type Program = ();

    const ON_HOST: bool = false;
    const STABLEHLO_VERSIONS: [[i64; 3]; 2] = [[1, 0, 0]; 2];

    fn get_ffi_api() -> &'static pjrt_sys::ffi::XLA_FFI_Api {
        ferro_ffi::api()
    }

    fn create(_: &ClientOptions) -> Result<(Self, PlatformInfo)> {
        let message = "this plugin was built for no GPU; build it with the feature cuda, rocm or wgpu";
        Err(Error::new(pjrt_sys::PJRT_Error_Code_FAILED_PRECONDITION, message))
    }

    unsafe fn create_view(
        &self,
        _: *const u8,
        _: impl FnOnce() -> ExternalMemory,
        _: &BufferShape,
        _: MemoryLocation,
    ) -> Result<()> {
        match *self {}
    }

    unsafe fn write(&self, _: &(), _: usize, _: HostArray<'_>) -> Result<Event> {
        match *self {}
    }

    unreachable_methods! {
        get_memory_stats(usize) -> MemoryStats;
        reset_peak(usize) -> ();
        upload(HostArray<'_>, MemoryLocation) -> Result<()>;
        create_zeros(&BufferShape, MemoryLocation) -> Result<()>;
        get_aot_target() -> (String, Vec<(String, OptionValue)>);
        get_array_access(&()) -> ArrayAccess;
        download((), HostSink) -> Result<Event>;
        copy((), MemoryLocation) -> Result<()>;
        get_array_address(&()) -> Result<*mut u8>;
        get_ready_event(&()) -> Event;
        compile(&[u8], &CompileOptions) -> Result<((), ProgramDescription)>;
        execute_together(&[&()], LaunchRequest<'_, ()>, impl FnMut(())) -> Result<Event>;
        execute(&(), LaunchRequest<'_, ()>, impl FnMut(())) -> Result<Event>;
    }
}
