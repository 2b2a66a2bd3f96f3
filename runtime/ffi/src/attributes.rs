//! A call's attributes in the form that handlers decode.

use std::alloc::Layout;
use std::ffi::c_void;
use std::ptr;

use bumpalo::Bump;
use ferro_ir::{Attribute, Literal};
use pjrt_sys::ffi::*;

use crate::Result;
use crate::dtype::to_ffi_data_type;

pub const EMPTY: XLA_FFI_Attrs = XLA_FFI_Attrs {
    struct_size: XLA_FFI_Attrs_STRUCT_SIZE as usize,
    extension_start: ptr::null_mut(),
    size: 0,
    types: ptr::null_mut(),
    names: ptr::null_mut(),
    attrs: ptr::null_mut(),
};

/// Everything that the result points to is in `arena`.
pub fn encode_dictionary(arena: &Bump, entries: &[(String, Attribute)]) -> Result<XLA_FFI_Attrs> {
    // Handlers find names by binary search.
    let mut entries: Vec<_> = entries.iter().collect();
    entries.sort_by_key(|(name, _)| name);
    let values = entries.iter().map(|(_, attribute)| encode_attribute(arena, attribute)).collect::<Result<Vec<_>>>()?;
    Ok(XLA_FFI_Attrs {
        size: entries.len() as i64,
        types: arena.alloc_slice_fill_iter(values.iter().map(|&(kind, _)| kind)).as_mut_ptr(),
        names: arena
            .alloc_slice_fill_iter(entries.iter().map(|(name, _)| encode_byte_span(arena, name.as_bytes())))
            .as_mut_ptr(),
        attrs: arena.alloc_slice_fill_iter(values.iter().map(|&(_, value)| value)).as_mut_ptr(),
        ..EMPTY
    })
}

fn encode_attribute(arena: &Bump, attribute: &Attribute) -> Result<(XLA_FFI_AttrType, *mut c_void)> {
    Ok(match attribute {
        Attribute::String(bytes) => (XLA_FFI_AttrType_STRING, encode_byte_span(arena, bytes).cast()),
        Attribute::Dictionary(entries) => {
            (XLA_FFI_AttrType_DICTIONARY, allocate_erased(arena, encode_dictionary(arena, entries)?))
        }
        Attribute::Literal(literal) => {
            let (dtype, data) = (to_ffi_data_type(literal.ty.dtype)?, copy_elements(arena, literal));
            match literal.ty.rank() {
                0 => (XLA_FFI_AttrType_SCALAR, allocate_erased(arena, XLA_FFI_Scalar { dtype, value: data })),
                _ => (
                    XLA_FFI_AttrType_ARRAY,
                    allocate_erased(arena, XLA_FFI_Array { dtype, size: literal.ty.elements(), data }),
                ),
            }
        }
    })
}

fn allocate_erased<T>(arena: &Bump, value: T) -> *mut c_void {
    ptr::from_mut(arena.alloc(value)).cast()
}

/// The bytes end in a NUL that is not counted, since some handlers treat them as a C string.
fn encode_byte_span(arena: &Bump, bytes: &[u8]) -> *mut XLA_FFI_ByteSpan {
    let terminated = arena.alloc_slice_copy(&[bytes, &[0]].concat());
    arena.alloc(XLA_FFI_ByteSpan { ptr: terminated.as_ptr().cast(), len: bytes.len() })
}

fn copy_elements(arena: &Bump, literal: &Literal) -> *mut c_void {
    let layout = Layout::for_value(&*literal.bytes).align_to(literal.ty.dtype.bytes());
    let data = arena.alloc_layout(layout.expect("an element's size is a power of two")).as_ptr();
    // SAFETY: the new memory is as long as the literal.
    unsafe { ptr::copy_nonoverlapping(literal.bytes.as_ptr(), data, literal.bytes.len()) };
    data.cast()
}
