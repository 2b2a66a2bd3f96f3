//! Calls into dynamically loaded NVIDIA libraries.
//!
//! cudarc supplies the type of each function, but not its address: it would load any `libNAME.so`, such as a
//! distribution's old toolkit or a stub, and it panics on a missing symbol. A status stays a `c_int`, since a newer
//! library may return one that cudarc's enums lack.

use std::ffi::c_int;
use std::sync::OnceLock;

use ferro_backend::{Error, Result};
use libloading::Library;

use crate::platform::make_unavailable_error;

/// Calls a function of the `LIBRARY` in scope, as the `sys` in scope declares it, and returns a `Result` of its status.
macro_rules! status {
    (@type $argument:expr) => { _ };
    ($function:ident($($argument:expr),* $(,)?)) => {{
        static ADDRESS: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
        let declared: unsafe fn($($crate::cuda::library::status!(@type $argument)),*) -> _ = sys::$function;
        match $crate::cuda::library::find_symbol(declared, &LIBRARY, stringify!($function), &ADDRESS) {
            Ok(function) => Ok(function($($argument),*)),
            Err(error) => Err(error),
        }
    }};
}
pub(super) use status;

/// As `status!`, where 0 means success.
macro_rules! call {
    ($function:ident $arguments:tt) => {
        $crate::cuda::library::status!($function $arguments)
            .and_then(|status| $crate::cuda::library::check_status(stringify!($function), status))
    };
}
pub(super) use call;

/// As `call!`, with a function for each of f32, f64, c64 and c128.
macro_rules! typed {
    ($dtype:expr, [$single:ident, $double:ident, $complex:ident, $double_complex:ident] $arguments:tt) => {
        match $dtype {
            ferro_ir::DType::F32 => $crate::cuda::library::call!($single $arguments),
            ferro_ir::DType::F64 => $crate::cuda::library::call!($double $arguments),
            ferro_ir::DType::C64 => $crate::cuda::library::call!($complex $arguments),
            _ => $crate::cuda::library::call!($double_complex $arguments),
        }
    };
}
pub(super) use typed;

/// The type of one of cudarc's wrappers.
pub trait WrapperType {
    /// The type of the C function that it wraps.
    type Pointer: Copy;
}

macro_rules! declare_arities {
    () => {
        impl<Status> WrapperType for unsafe fn() -> Status {
            type Pointer = unsafe extern "C" fn() -> c_int;
        }
    };
    ($first:ident $($rest:ident)*) => {
        impl<Status, $first, $($rest),*> WrapperType for unsafe fn($first, $($rest),*) -> Status {
            type Pointer = unsafe extern "C" fn($first, $($rest),*) -> c_int;
        }
        declare_arities!($($rest)*);
    };
}
declare_arities!(A B C D E F G H I J K L M N O P Q);

/// # Safety
/// `F` is the type of the wrapper of function `name`, and `address` caches no other function.
pub unsafe fn find_symbol<F: WrapperType>(
    _: F,
    library: &OnceLock<Library>,
    name: &str,
    address: &OnceLock<Option<usize>>,
) -> Result<F::Pointer> {
    // SAFETY: a symbol is an address, and the library is never unloaded.
    let look_up = || unsafe { library.get()?.get::<usize>(name.as_bytes()).ok().map(|symbol| *symbol) };
    let address = address
        .get_or_init(look_up)
        .ok_or_else(|| make_unavailable_error(format_args!("NVIDIA's library has no {name}")))?;
    // SAFETY: the caller guarantees that `F::Pointer` is the type of the function at `address`.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

pub fn check_status(function: &str, status: c_int) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Error::internal(format_args!("{function} failed with status {status}"))) }
}

/// A library's handle or descriptor, with the function that destroys it.
pub struct LibraryObject<T>(*mut T, fn(*mut T) -> Result<()>);

// SAFETY: NVIDIA's handles belong to a device, not to a thread. Those that calls mutate are behind locks.
unsafe impl<T> Send for LibraryObject<T> {}
// SAFETY: shared access only copies the pointer, and handles that calls mutate are behind locks.
unsafe impl<T> Sync for LibraryObject<T> {}

/// Creates a [`LibraryObject`] with `$create`, whose first argument is the output parameter. `$destroy` releases it.
macro_rules! object {
    ($create:ident($($argument:expr),*), $destroy:ident) => {
        $crate::cuda::library::LibraryObject::new(
            |new| $crate::cuda::library::call!($create(new $(, $argument)*)),
            |old| $crate::cuda::library::call!($destroy(old)),
        )
    };
}
pub(super) use object;

impl<T> LibraryObject<T> {
    pub fn new(create: impl FnOnce(*mut *mut T) -> Result<()>, destroy: fn(*mut T) -> Result<()>) -> Result<Self> {
        Ok(Self(crate::native::read_out_param(std::ptr::null_mut(), create)?, destroy))
    }

    pub fn as_ptr(&self) -> *mut T {
        self.0
    }
}

impl<T> Drop for LibraryObject<T> {
    fn drop(&mut self) {
        _ = (self.1)(self.0);
    }
}
