//! What all wrappers share: borrowed handles, and strings in both directions.

use std::ffi::c_void;

use mlir_sys::{MlirStringCallback, MlirStringRef};

/// Declares a non-null handle that is valid for `'a`, is equal to another with its address, and may be printed.
macro_rules! handle {
    ($(#[$doc:meta])* $name:ident($raw:ident) $(, $print:ident)?) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name<'a> {
            pub(crate) raw: $raw,
            owner: std::marker::PhantomData<&'a crate::Context>,
        }

        impl $name<'_> {
            /// Wraps a handle of the C API, unless it is null.
            ///
            /// # Safety
            /// What `raw` points to stays valid for the lifetime, and belongs to a [`Context`](crate::Context).
            pub unsafe fn from_raw(raw: $raw) -> Option<Self> {
                (!raw.ptr.is_null()).then_some(Self { raw, owner: std::marker::PhantomData })
            }

            /// The handle, for the parts of the C API that this crate does not wrap.
            pub fn raw(self) -> $raw {
                self.raw
            }
        }

        impl PartialEq for $name<'_> {
            fn eq(&self, other: &Self) -> bool {
                self.raw.ptr == other.raw.ptr
            }
        }

        impl Eq for $name<'_> {}

        impl std::hash::Hash for $name<'_> {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.raw.ptr.hash(state);
            }
        }

        $(impl std::fmt::Display for $name<'_> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                // SAFETY: the handle is valid.
                f.write_str(&crate::handle::collect_string(|write, sink| unsafe { $print(self.raw, write, sink) }))
            }
        })?
    };
}
pub(crate) use handle;

/// The `expect` message for a handle that the C API guarantees to be non-null.
pub(crate) const NOT_NULL: &str = "MLIR returns no null here";

/// Borrows `text` as an `MlirStringRef`, which must not outlive it.
pub(crate) fn to_string_ref(text: &(impl AsRef<[u8]> + ?Sized)) -> MlirStringRef {
    MlirStringRef { data: text.as_ref().as_ptr().cast(), length: text.as_ref().len() }
}

/// # Safety
/// The string stays valid for `'a`.
pub(crate) unsafe fn from_string_ref<'a>(text: MlirStringRef) -> &'a [u8] {
    // SAFETY: the caller guarantees that `text.data` is valid for `text.length` bytes during `'a`. Only an empty string
    // may be null.
    if text.length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(text.data.cast(), text.length) } }
}

/// Collects the bytes that a C API function writes through a string callback.
pub(crate) fn collect_bytes(write: impl FnOnce(MlirStringCallback, *mut c_void)) -> Vec<u8> {
    unsafe extern "C" fn append(piece: MlirStringRef, sink: *mut c_void) {
        // SAFETY: `sink` is the vector below, and the piece lasts for this call.
        unsafe { (*sink.cast::<Vec<u8>>()).extend_from_slice(from_string_ref(piece)) }
    }
    let mut bytes = Vec::new();
    write(Some(append), (&raw mut bytes).cast());
    bytes
}

pub(crate) fn collect_string(print: impl FnOnce(MlirStringCallback, *mut c_void)) -> String {
    String::from_utf8(collect_bytes(print))
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// Calls `parse` with a NUL-terminated copy of `text`, as MLIR's lexer requires.
pub(crate) fn with_nul_terminator<T>(text: &str, parse: impl FnOnce(MlirStringRef) -> T) -> T {
    let bytes = [text.as_bytes(), &[0]].concat();
    parse(MlirStringRef { data: bytes.as_ptr().cast(), length: text.len() })
}
