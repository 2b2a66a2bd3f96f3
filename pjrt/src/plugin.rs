//! Loading a plugin, and calling its entries.

use std::collections::HashMap;
use std::fmt;
use std::path::{self, Path};

use libloading::Library;
use once_cell::sync::Lazy;
use parking_lot::Mutex;
use pjrt_sys::{PJRT_API_MAJOR, PJRT_Api, PJRT_Error};

use crate::call::{borrow_text, call, init_struct, read_table};
use crate::{Attributes, Code, Error, Result, value};

pub(crate) type Entry<A> = Option<unsafe extern "C" fn(*mut A) -> *mut PJRT_Error>;

/// An implementation of the PJRT C API. It stays loaded until the process ends, since its threads may outlive us.
#[derive(Clone, Copy)]
pub struct Plugin(&'static PJRT_Api);

// SAFETY: the table and its extensions never change, and PJRT lets any thread call them.
unsafe impl Send for Plugin {}
// SAFETY: as for `Send`.
unsafe impl Sync for Plugin {}

impl Plugin {
    /// Loads the shared library at `path`. Like any library, it runs with the rights of this process: load only plugins
    /// that you trust.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let make_error = |code, cause: &dyn std::error::Error| {
            Error::new(
                code,
                format_args!("cannot load the plugin {}: {}", path.display(), cause.source().unwrap_or(cause)),
            )
        };
        // The loader would search the system's directories for a bare file name.
        let file =
            path.metadata().and_then(|_| path::absolute(path)).map_err(|cause| make_error(Code::NotFound, &cause))?;
        // SAFETY: a library that exports `GetPjrtApi` has this signature, and a table that is valid while it is loaded.
        unsafe {
            let library = Library::new(&file).map_err(|cause| make_error(Code::FailedPrecondition, &cause))?;
            let library = std::mem::ManuallyDrop::new(library);
            let get = library.get::<unsafe extern "C" fn() -> *const PJRT_Api>(b"GetPjrtApi\0".as_slice());
            Self::from_api(get.map_err(|cause| make_error(Code::InvalidArgument, &cause))?())
        }
    }

    /// Ferro's CPU runtime, which is linked into this program.
    #[cfg(feature = "cpu")]
    pub fn cpu() -> Result<Self> {
        // SAFETY: the table is a static.
        unsafe { Self::from_api(ferro_cpu::api()) }
    }

    /// Ferro's GPU runtime, which is linked into this program. The client option `platform` selects `cuda`, `rocm`,
    /// `vulkan` or `metal`.
    #[cfg(any(feature = "cuda", feature = "rocm", feature = "wgpu"))]
    pub fn gpu() -> Result<Self> {
        // SAFETY: the table is a static.
        unsafe { Self::from_api(ferro_gpu::api()) }
    }

    /// A plugin that is linked into this program.
    ///
    /// # Safety
    /// `api` is null, or a table that follows the PJRT C API and lasts until the process ends.
    pub unsafe fn from_api(api: *const PJRT_Api) -> Result<Self> {
        // Some plugins fail when they are initialised twice.
        static INITIALIZED: Lazy<Mutex<HashMap<usize, Plugin>>> = Lazy::new(Mutex::default);
        if api.is_null() {
            return Err(Error::missing_feature("function table"));
        }
        let mut initialized = INITIALIZED.lock();
        if let Some(&plugin) = initialized.get(&api.addr()) {
            return Ok(plugin);
        }
        // SAFETY: `api` is not null, so the caller guarantees that it is a PJRT table.
        let table = unsafe { read_table(api) };
        let (major, minor) = (table.pjrt_api_version.major_version, table.pjrt_api_version.minor_version);
        if major != PJRT_API_MAJOR as i32 {
            let message = format!("the plugin has version {major}.{minor} of PJRT, and this is {PJRT_API_MAJOR}.x");
            return Err(Error::new(Code::FailedPrecondition, message));
        }
        let plugin = Self(Box::leak(Box::new(table)));
        // SAFETY: the entry takes no arguments.
        unsafe { call!(plugin, PJRT_Plugin_Initialize {}) }?;
        initialized.insert(api.addr(), plugin);
        Ok(plugin)
    }

    /// The major and minor version of the C API that the plugin was built with.
    pub fn api_version(self) -> (i32, i32) {
        (self.0.pjrt_api_version.major_version, self.0.pjrt_api_version.minor_version)
    }

    /// The plugin's attributes, such as `stablehlo_current_version`.
    pub fn attributes(self) -> Result<Attributes> {
        // SAFETY: the attributes last as long as the process.
        unsafe {
            call!(self, PJRT_Plugin_Attributes {}).map(|args| value::read_values(args.attributes, args.num_attributes))
        }
    }

    /// The C table, for entries that this crate does not wrap. Those that the plugin lacks are `None`.
    pub fn api(self) -> &'static PJRT_Api {
        self.0
    }

    /// # Safety
    /// `entry` is this plugin's, and `args` are what it requires.
    #[inline]
    pub(crate) unsafe fn invoke<A>(self, entry: Entry<A>, name: &str, args: &mut A) -> Result<()> {
        let entry = entry.ok_or_else(|| Error::missing_feature(name))?;
        // SAFETY: the caller guarantees that `args` is valid for `entry`, and we own the returned error.
        unsafe { self.take_result(entry(args)) }
    }

    /// # Safety
    /// `error` is null, or an error of this plugin that the caller owns.
    #[inline]
    pub(crate) unsafe fn take_result(self, error: *mut PJRT_Error) -> Result<()> {
        // SAFETY: `error` is not null, so the caller guarantees that it is this plugin's and is owned.
        if error.is_null() { Ok(()) } else { Err(unsafe { self.take_error(error) }) }
    }

    #[cold]
    unsafe fn take_error(self, error: *mut PJRT_Error) -> Error {
        // SAFETY: the error is alive until the last step, by when its message has been copied.
        unsafe {
            let (mut code, mut message) =
                (init_struct!(PJRT_Error_GetCode_Args { error }), init_struct!(PJRT_Error_Message_Args { error }));
            self.0.PJRT_Error_GetCode.map(|get| get(&mut code));
            self.0.PJRT_Error_Message.inspect(|get| get(&mut message));
            let taken = Error::new(Code::from_raw(code.code), borrow_text(message.message, message.message_size));
            self.0.PJRT_Error_Destroy.inspect(|destroy| destroy(&mut init_struct!(PJRT_Error_Destroy_Args { error })));
            taken
        }
    }
}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plugin").field("api_version", &self.api_version()).finish()
    }
}
