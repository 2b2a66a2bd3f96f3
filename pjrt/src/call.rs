//! Helpers for calling the C API: argument structs, handles, and memory that the plugin owns.

use std::borrow::Cow;
use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use pjrt_sys::{PJRT_CallbackError, PJRT_Error};

use crate::{Code, Error, Plugin, Result};

/// A non-null handle from a plugin.
pub(crate) struct RawHandle<T>(NonNull<T>);

// SAFETY: PJRT lets any thread use any handle, and several at once.
unsafe impl<T> Send for RawHandle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for RawHandle<T> {}

impl<T> RawHandle<T> {
    pub fn new(pointer: *mut T) -> Result<Self> {
        NonNull::new(pointer).map(Self).ok_or_else(|| Error::new(Code::Internal, "the plugin returned a null handle"))
    }

    pub fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Clone for RawHandle<T> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

/// Keeps alive the object that a handle points into.
#[derive(Clone)]
pub(crate) struct KeepAlive {
    pub plugin: Plugin,
    _owner: Arc<dyn Send + Sync>,
}

impl KeepAlive {
    pub fn new(plugin: Plugin, owner: Arc<dyn Send + Sync>) -> Self {
        Self { plugin, _owner: owner }
    }
}

/// The struct `NAME` with its size, the given fields, and zeros elsewhere.
macro_rules! init_struct {
    ($name:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        pastey::paste! {
            pjrt_sys::$name {
                struct_size: pjrt_sys::[<$name _STRUCT_SIZE>] as usize,
                $($field $(: $value)?,)*
                ..std::mem::zeroed()
            }
        }
    };
}

/// Calls the entry `NAME` of the plugin's table, or the one given after `via`, and returns its argument struct.
macro_rules! call {
    ($plugin:expr, $name:ident $fields:tt) => {
        $crate::call::call!($plugin, $name $fields via $plugin.api().$name)
    };
    ($plugin:expr, $name:ident $fields:tt via $entry:expr) => {
        pastey::paste! {{
            let mut args = $crate::call::init_struct!([<$name _Args>] $fields);
            $plugin.invoke($entry, stringify!($name), &mut args).map(|()| args)
        }}
    };
}

/// Methods whose entry takes only `self.raw`, in the argument `$handle`. Each body reads the entry's outputs.
macro_rules! define_getters {
    ($this:ident as $handle:ident; $(
        $(#[$doc:meta])* $visibility:vis fn $method:ident() -> $ty:ty = $name:ident => |$args:pat_param| $body:expr;
    )*) => {$(
        $(#[$doc])*
        $visibility fn $method(&$this) -> $crate::Result<$ty> {
            // SAFETY: `self` keeps its handle alive, and with it the memory that the outputs point to.
            unsafe {
                let $args = $crate::call::call!($this.plugin(), $name { $handle: $this.raw.get() })?;
                let value = $body;
                Ok(value)
            }
        }
    )*};
}

/// Implements `Drop` with the entry that destroys `self.raw`.
macro_rules! impl_drop {
    ($owner:ty, $name:ident, $handle:ident) => {
        impl Drop for $owner {
            fn drop(&mut self) {
                // SAFETY: `self` owns the handle, which is not used again. `drop` cannot report an error.
                let _ = unsafe { $crate::call::call!(self.plugin(), $name { $handle: self.raw.get() }) };
            }
        }
    };
}

pub(crate) use {call, define_getters, impl_drop, init_struct};

/// # Safety
/// Unless it is null, `start` points to `len` values that last for `'a`.
pub(crate) unsafe fn borrow_slice<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: `start` is not null, so the caller guarantees `len` values that are valid for `'a`.
    if start.is_null() || len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

/// # Safety
/// `start` is null, or readable for `len` bytes during `'a`.
pub(crate) unsafe fn borrow_text<'a>(start: *const c_char, len: usize) -> Cow<'a, str> {
    // SAFETY: the caller guarantees that `start` is null or readable for `len` bytes.
    String::from_utf8_lossy(unsafe { borrow_slice(start.cast(), len) })
}

/// Copies `count` byte strings out of parallel lists of addresses and lengths.
///
/// # Safety
/// `starts` and `lens` are null or have `count` entries, and each string is readable for its length.
pub(crate) unsafe fn copy_byte_strings(starts: *const *const c_char, lens: *const usize, count: usize) -> Vec<Vec<u8>> {
    // SAFETY: both lists have `count` entries, and each string is readable for its length.
    unsafe {
        let strings = borrow_slice(starts, count).iter().zip(borrow_slice(lens, count));
        strings.map(|(start, &len)| borrow_slice(start.cast(), len).to_vec()).collect()
    }
}

/// Copies bytes that the plugin allocated, and frees them.
///
/// # Safety
/// `start` is null or readable for `len` bytes. The caller owns `owner`, and `deleter` frees it.
pub(crate) unsafe fn take_bytes<T>(
    start: *const c_char,
    len: usize,
    owner: *mut T,
    deleter: Option<unsafe extern "C" fn(*mut T)>,
) -> Vec<u8> {
    // SAFETY: `start` is null or readable for `len` bytes, which are copied before `deleter` frees `owner`.
    unsafe {
        let bytes = borrow_slice(start.cast(), len).to_vec();
        deleter.inspect(|deleter| deleter(owner));
        bytes
    }
}

/// Runs the body of a callback, and has the plugin make an error of its own from a failure or a panic.
///
/// # Safety
/// `make_error` is what the plugin passed to the callback.
pub(crate) unsafe fn run_callback(
    make_error: *mut PJRT_CallbackError,
    name: &str,
    body: impl FnOnce() -> Result<()>,
) -> *mut PJRT_Error {
    let make_panic_error = |_| Err(Error::new(Code::Internal, format_args!("{name} panicked")));
    let Err(error) = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(make_panic_error) else {
        return ptr::null_mut();
    };
    let (code, message, message_bytes) = error.to_raw();
    // SAFETY: PJRT requires this callback, which copies the message.
    unsafe { (*make_error).expect("the plugin gives a way to report errors")(code, message, message_bytes) }
}

/// Copies a table of entries. Those that an older plugin's shorter table lacks are null in the copy.
///
/// # Safety
/// `table` starts with its own size in bytes, and zeros are a valid `T`.
pub(crate) unsafe fn read_table<T>(table: *const T) -> T {
    let mut copy = MaybeUninit::<T>::zeroed();
    // SAFETY: only bytes that both sides have are copied.
    unsafe {
        let len = table.cast::<usize>().read().min(size_of::<T>());
        ptr::copy_nonoverlapping(table.cast::<u8>(), copy.as_mut_ptr().cast(), len);
        copy.assume_init()
    }
}
