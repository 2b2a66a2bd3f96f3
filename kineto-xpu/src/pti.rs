//! Loads PTI, once it is safe to, and declares the functions of `pti_view.h` that we call.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::c_char;
use std::path::Path;

use libloading::Library;
use once_cell::sync::OnceCell;

use crate::Error;

const LEVEL_ZERO: &str = if cfg!(windows) { "ze_loader.dll" } else { "libze_loader.so.1" };
const SEARCH_PATH: &str = if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" };
const GPU_ONLY: u32 = 1;
const NOT_IMPLEMENTED: u32 = 2;

/// A `pti_result`.
#[derive(Clone, Copy)]
#[must_use]
#[repr(transparent)]
pub struct PtiStatus(u32);

impl PtiStatus {
    pub fn is_ok(self) -> bool {
        self.0 == 0
    }

    pub fn check(self, call: &'static str) -> Result<(), Error> {
        match self.0 {
            0 => Ok(()),
            NOT_IMPLEMENTED => Err(Error::Unsupported),
            code => Err(Error::Call { call, code }),
        }
    }
}

type RequestCallback = unsafe extern "C" fn(*mut *mut u8, *mut usize);
type CompleteCallback = unsafe extern "C" fn(*mut u8, usize, usize);

/// Functions that check their arguments and take no pointers are declared safe.
pub struct Pti {
    pub set_callbacks: unsafe extern "C" fn(RequestCallback, CompleteCallback) -> PtiStatus,
    pub enable: extern "C" fn(u32) -> PtiStatus,
    pub disable: extern "C" fn(u32) -> PtiStatus,
    pub flush: extern "C" fn() -> PtiStatus,
    pub next_record: unsafe extern "C" fn(*mut u8, usize, &mut *const u8) -> PtiStatus,
    pub push_id: extern "C" fn(u32, u64) -> PtiStatus,
    pub pop_id: extern "C" fn(u32, &mut u64) -> PtiStatus,
    pub timestamp: extern "C" fn() -> u64,
    pub api_name: extern "C" fn(u32, u32, &mut *const c_char) -> PtiStatus,
}

static PTI: OnceCell<Pti> = OnceCell::new();

impl Pti {
    pub fn get() -> Result<&'static Self, Error> {
        PTI.get_or_try_init(|| {
            let (pti, sycl) =
                option_env!("KINETO_XPU_PTI").zip(option_env!("KINETO_XPU_SYCL_LIBRARIES")).ok_or(Error::NotBuilt)?;
            require_driver()?;
            // PTI asks the system's loader for this, and if that fails says only that nothing is implemented.
            let remedy = format!("Put the SYCL toolkit's libraries on {SEARCH_PATH}: they were in {sycl}");
            LoadedLibrary::open(&format!("{DLL_PREFIX}xptifw{DLL_SUFFIX}"), &remedy)?;
            Self::load(pti)
        })
    }

    fn load(build_time_path: &str) -> Result<Self, Error> {
        // A program that has moved to another machine looks for the same name there.
        let fallback_name = Path::new(build_time_path).file_name().filter(|_| !Path::new(build_time_path).exists());
        let remedy = format!("Run `pip install --upgrade intel-pti`, and put its libraries on {SEARCH_PATH}");
        let pti =
            LoadedLibrary::open(fallback_name.and_then(|name| name.to_str()).unwrap_or(build_time_path), &remedy)?;
        // SAFETY: each field has the type that `pti_view.h` gives to the function.
        unsafe {
            Ok(Self {
                set_callbacks: pti.get_function("ptiViewSetCallbacks")?,
                enable: pti.get_function("ptiViewEnable")?,
                disable: pti.get_function("ptiViewDisable")?,
                flush: pti.get_function("ptiFlushAllViews")?,
                next_record: pti.get_function("ptiViewGetNextRecord")?,
                push_id: pti.get_function("ptiViewPushExternalCorrelationId")?,
                pop_id: pti.get_function("ptiViewPopExternalCorrelationId")?,
                timestamp: pti.get_function("ptiViewGetTimestamp")?,
                api_name: pti.get_function("ptiViewGetApiIdName")?,
            })
        }
    }
}

/// PTI aborts the process if it finds none.
fn require_driver() -> Result<(), Error> {
    let loader = LoadedLibrary::open(LEVEL_ZERO, "Install the Level Zero loader, such as the package libze1")?;
    // SAFETY: that is the function's type in `ze_api.h`.
    match unsafe { loader.get_function::<extern "C" fn(u32) -> u32>("zeInit") }?(GPU_ONLY) {
        0 => Ok(()),
        code => Err(Error::NoDriver(code)),
    }
}

/// A library that is never unloaded, since it has threads and hooks in others.
struct LoadedLibrary<'a> {
    library: &'static Library,
    name: &'a str,
    remedy: &'a str,
}

impl<'a> LoadedLibrary<'a> {
    fn open(name: &'a str, remedy: &'a str) -> Result<Self, Error> {
        // SAFETY: these are Intel's libraries, which are made to be loaded at run time.
        let library = unsafe { Library::new(name) }.map_err(|error| make_load_error(name, &error, remedy))?;
        Ok(Self { library: Box::leak(Box::new(library)), name, remedy })
    }

    /// # Safety
    /// `F` is the function's type.
    unsafe fn get_function<F: Copy>(&self, name: &str) -> Result<F, Error> {
        // SAFETY: the caller guarantees that `F` is the symbol's type, and the library is never unloaded.
        let symbol = unsafe { self.library.get::<F>(name) };
        symbol.map(|get_function| *get_function).map_err(|error| make_load_error(self.name, &error, self.remedy))
    }
}

fn make_load_error(library: &str, error: &dyn std::error::Error, remedy: &str) -> Error {
    Error::Load { library: library.into(), cause: error.source().unwrap_or(error).to_string(), remedy: remedy.into() }
}
