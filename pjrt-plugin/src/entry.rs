//! The wrapper of every C entry point: it checks struct sizes, catches panics and converts errors.

use std::mem::MaybeUninit;
use std::ptr;

use pjrt_sys::PJRT_Error;

use crate::error;
use ferro_backend::{Error, Result};

/// Runs `body` on an argument struct that must have at least `required_bytes`, and has `known_bytes` in our header.
///
/// An older caller's struct is shorter than ours, so a reference to it would be unsound: `body` then gets a copy whose
/// tail is zero, and the declared bytes are copied back.
#[inline]
pub unsafe fn call_entry<A>(
    raw: *mut A,
    [required_bytes, known_bytes]: [usize; 2],
    body: unsafe fn(&mut A) -> Result<()>,
) -> *mut PJRT_Error {
    let declared_bytes = if raw.is_null() { 0 } else { raw.cast::<usize>().read() };
    if declared_bytes < required_bytes {
        return make_struct_size_error(std::any::type_name::<A>(), declared_bytes, required_bytes);
    }
    let mut copy = MaybeUninit::<A>::uninit();
    let is_short = declared_bytes < known_bytes;
    if is_short {
        copy.as_mut_ptr().write_bytes(0, 1);
        ptr::copy_nonoverlapping(raw.cast::<u8>(), copy.as_mut_ptr().cast(), declared_bytes);
    }
    let args = if is_short { copy.as_mut_ptr() } else { raw };
    let result = Error::catch_panic(|| body(&mut *args));
    if is_short {
        ptr::copy_nonoverlapping(args.cast::<u8>(), raw.cast(), declared_bytes);
    }
    error::into_raw(result)
}

/// Copies the struct at `raw`, with zeros for the fields beyond its `struct_size`.
pub unsafe fn read_versioned<T>(raw: *const T) -> T {
    let mut copy = MaybeUninit::<T>::zeroed();
    if !raw.is_null() {
        let declared_bytes = raw.cast::<usize>().read();
        ptr::copy_nonoverlapping(raw.cast::<u8>(), copy.as_mut_ptr().cast(), declared_bytes.min(size_of::<T>()));
    }
    copy.assume_init()
}

#[cold]
fn make_struct_size_error(name: &str, declared_bytes: usize, required_bytes: usize) -> *mut PJRT_Error {
    let name = name.trim_start_matches("pjrt_sys::");
    error::into_raw(Err(Error::invalid(format_args!("{name} has {declared_bytes} bytes, and needs {required_bytes}"))))
}

/// The slot for a function on `NAME_Args`, inside code that is generic over `B`. Callers must know the whole struct,
/// or all that comes before the field named after `before`.
macro_rules! slot {
    ($name:ident $(before $optional:ident)? => $body:expr) => {
        pastey::paste! {{
            #[allow(clippy::extra_unused_type_parameters)]
            unsafe extern "C" fn slot<B: ferro_backend::Backend>(raw: *mut [<$name _Args>]) -> *mut PJRT_Error {
                let known_bytes = [<$name _Args_STRUCT_SIZE>] as usize;
                let required_bytes = [$(std::mem::offset_of!([<$name _Args>], $optional),)? known_bytes][0];
                $crate::entry::call_entry(raw, [required_bytes, known_bytes], $body)
            }
            Some(slot::<B> as _)
        }}
    };
}
pub(crate) use slot;

#[cfg(test)]
mod tests {
    use super::*;

    #[repr(C)]
    struct Args {
        struct_size: usize,
        old: usize,
        new: usize,
    }

    fn call_with_size(struct_size: usize, body: unsafe fn(&mut Args) -> Result<()>) -> (Result<()>, [usize; 2]) {
        let mut args = Args { struct_size, old: 1, new: 2 };
        // SAFETY: no case touches more than the struct, and a returned error comes from `error::into_raw`.
        (unsafe { error::from_raw(call_entry(&raw mut args, [16, 24], body)) }, [args.old, args.new])
    }

    #[test]
    fn only_the_declared_bytes_are_read_and_written() {
        let body = |args: &mut Args| {
            (args.old, args.new) = (args.new + 10, 20);
            Ok(())
        };
        assert_eq!(call_with_size(32, body).1, [12, 20]);
        assert_eq!(call_with_size(16, body).1, [10, 2]);
        assert!(call_with_size(8, body).0.unwrap_err().message().ends_with("has 8 bytes, and needs 16"));
    }

    #[test]
    fn a_panic_becomes_an_error() {
        assert_eq!(call_with_size(24, |_| panic!("oh")).0.unwrap_err().message(), "a bug in Ferro: oh");
    }
}
