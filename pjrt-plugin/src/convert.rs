//! Conversions between the C API's data types and Rust's.

use std::ffi::c_char;
use std::ptr;

use ferro_ir::DType;
use pjrt_sys::*;

use ferro_backend::{BufferLayout, BufferShape, Error, OptionValue, Result};

/// Dereferences `handle`, or fails if it is null.
#[inline]
pub unsafe fn borrow_handle<'a, T, Opaque>(handle: *const Opaque) -> Result<&'a T> {
    handle.cast::<T>().as_ref().ok_or_else(|| make_null_error(std::any::type_name::<Opaque>()))
}

/// Defines functions that only copy something out of a handle, each as `name(arguments, owner: Type = field) { … }`.
macro_rules! define_getters {
    ($(
        $name:ident $(<$backend:ident>)? ($args:ident: $ty:ty, $owner:ident: $of:ty = $handle:ident) $body:block
    )*) => {$(
        pub unsafe fn $name $(<$backend: ferro_backend::Backend>)? ($args: &mut $ty) -> ferro_backend::Result<()> {
            let $owner: &$of = $crate::convert::borrow_handle($args.$handle)?;
            $body
            Ok(())
        }
    )*};
}
pub(crate) use define_getters;

#[cold]
pub fn make_null_error(name: &str) -> Error {
    Error::invalid(format_args!("{} is null", name.trim_start_matches("pjrt_sys::")))
}

/// A non-owning handle to `value`.
pub fn as_raw<T, Opaque>(value: &T) -> *mut Opaque {
    ptr::from_ref(value).cast_mut().cast()
}

/// An owning handle, which the caller passes to [`destroy_handle`].
pub fn into_handle<T, Opaque>(value: T) -> *mut Opaque {
    Box::into_raw(Box::new(value)).cast()
}

pub unsafe fn destroy_handle<T, Opaque>(handle: *mut Opaque) -> Result<()> {
    if !handle.is_null() {
        drop(Box::from_raw(handle.cast::<T>()));
    }
    Ok(())
}

pub type Deleter<Opaque> = Option<unsafe extern "C" fn(*mut Opaque)>;

/// Bytes that the caller frees: their address and length, their owner, and its deleter.
pub fn into_owned_bytes<Opaque>(bytes: Vec<u8>) -> (*const c_char, usize, *mut Opaque, Deleter<Opaque>) {
    unsafe extern "C" fn delete<Opaque>(owner: *mut Opaque) {
        _ = destroy_handle::<Vec<u8>, _>(owner);
    }
    (bytes.as_ptr().cast(), bytes.len(), into_handle(bytes), Some(delete::<Opaque>))
}

#[inline]
pub unsafe fn borrow_slice<'a, T>(start: *const T, len: usize) -> Result<&'a [T]> {
    match len {
        0 => Ok(&[]),
        _ if start.is_null() => Err(make_null_error("a list of nonzero length")),
        _ => Ok(std::slice::from_raw_parts(start, len)),
    }
}

pub unsafe fn borrow_bytes<'a>(start: *const c_char, len: usize) -> Result<&'a [u8]> {
    borrow_slice(start.cast(), len)
}

pub unsafe fn read_string(start: *const c_char, len: usize) -> Result<String> {
    Ok(String::from_utf8_lossy(borrow_bytes(start, len)?).into_owned())
}

pub fn to_raw_string(text: &(impl AsRef<[u8]> + ?Sized)) -> (*const c_char, usize) {
    (text.as_ref().as_ptr().cast(), text.as_ref().len())
}

pub fn to_raw_list<T>(items: &[T]) -> (*const T, usize) {
    (items.as_ptr(), items.len())
}

/// A list for C whose items point into memory that lives as long as it does and never changes.
pub struct FrozenList<T>(pub Vec<T>);

// SAFETY: the pointers are only passed to C, and their targets are immutable.
unsafe impl<T: Copy> Send for FrozenList<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Copy> Sync for FrozenList<T> {}

impl<T> FromIterator<T> for FrozenList<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(items.into_iter().collect())
    }
}

/// The first field of a handle whose functions the caller may also find through the handle itself.
#[repr(transparent)]
pub struct FunctionTable<T: 'static>(pub &'static T);

// SAFETY: a table is immutable, and its only data pointer is a null extension.
unsafe impl<T> Send for FunctionTable<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for FunctionTable<T> {}

/// Named values in C's form, with the heap memory that they point into.
pub struct NamedValues {
    raw: FrozenList<PJRT_NamedValue>,
    _owner: Vec<(String, OptionValue)>,
}

impl NamedValues {
    pub fn new(values: Vec<(String, OptionValue)>) -> Self {
        use PJRT_NamedValue__bindgen_ty_1 as Payload;
        let raw = values.iter().map(|(name, value)| {
            let (type_, payload, value_size) = match value {
                OptionValue::String(value) => {
                    (PJRT_NamedValue_kString, Payload { string_value: to_raw_string(value).0 }, value.len())
                }
                OptionValue::Integers(values) => {
                    (PJRT_NamedValue_kInt64List, Payload { int64_array_value: values.as_ptr() }, values.len())
                }
                &OptionValue::Integer(int64_value) => (PJRT_NamedValue_kInt64, Payload { int64_value }, 1),
                &OptionValue::Float(float_value) => (PJRT_NamedValue_kFloat, Payload { float_value }, 1),
                &OptionValue::Bool(bool_value) => (PJRT_NamedValue_kBool, Payload { bool_value }, 1),
            };
            let (name, name_size) = to_raw_string(name);
            let (struct_size, extension_start) = (PJRT_NamedValue_STRUCT_SIZE as usize, ptr::null_mut());
            PJRT_NamedValue {
                struct_size,
                extension_start,
                name,
                name_size,
                type_,
                __bindgen_anon_1: payload,
                value_size,
            }
        });
        Self { raw: raw.collect(), _owner: values }
    }

    pub fn as_raw_list(&self) -> (*const PJRT_NamedValue, usize) {
        to_raw_list(&self.raw.0)
    }
}

#[allow(non_upper_case_globals)]
pub unsafe fn read_named_value(raw: &PJRT_NamedValue) -> Result<(String, OptionValue)> {
    let (name, payload) = (read_string(raw.name, raw.name_size)?, &raw.__bindgen_anon_1);
    let value = match raw.type_ {
        PJRT_NamedValue_kString => OptionValue::String(read_string(payload.string_value, raw.value_size)?),
        PJRT_NamedValue_kInt64 => OptionValue::Integer(payload.int64_value),
        PJRT_NamedValue_kInt64List => {
            OptionValue::Integers(borrow_slice(payload.int64_array_value, raw.value_size)?.into())
        }
        PJRT_NamedValue_kFloat => OptionValue::Float(payload.float_value),
        PJRT_NamedValue_kBool => OptionValue::Bool(payload.bool_value),
        _ => return Err(Error::invalid(format_args!("option `{name}` has an unknown type"))),
    };
    Ok((name, value))
}

macro_rules! element_types {
    ($($dtype_variant:ident $pjrt_variant:ident),*) => {
        pastey::paste! {
            pub fn to_element_type(dtype: DType) -> PJRT_Buffer_Type {
                match dtype { $(DType::$dtype_variant => [<PJRT_Buffer_Type_ $pjrt_variant>]),* }
            }

            #[allow(non_upper_case_globals)]
            fn to_dtype(element: PJRT_Buffer_Type) -> Result<DType> {
                match element {
                    $([<PJRT_Buffer_Type_ $pjrt_variant>] => Ok(DType::$dtype_variant),)*
                    _ => Err(Error::unimplemented(format_args!("Ferro does not support element type {}", element.0))),
                }
            }
        }
    };
}

element_types! {
    Bool PRED, Token TOKEN, I2 S2, I4 S4, I8 S8, I16 S16, I32 S32, I64 S64, U2 U2, U4 U4, U8 U8, U16 U16, U32 U32,
    U64 U64, F4E2M1FN F4E2M1FN, F6E2M3FN F6E2M3FN, F6E3M2FN F6E3M2FN, F8E3M4 F8E3M4, F8E4M3 F8E4M3, F8E4M3FN F8E4M3FN,
    F8E4M3FNUZ F8E4M3FNUZ, F8E4M3B11FNUZ F8E4M3B11FNUZ, F8E5M2 F8E5M2, F8E5M2FNUZ F8E5M2FNUZ, F8E8M0FNU F8E8M0FNU,
    BF16 BF16, F16 F16, F32 F32, F64 F64, C64 C64, C128 C128
}

/// A null layout is row-major.
pub unsafe fn read_shape(
    element: PJRT_Buffer_Type,
    dims: &[i64],
    layout: *const PJRT_Buffer_MemoryLayout,
) -> Result<BufferShape> {
    let dtype = to_dtype(element)?;
    let Some(layout) = layout.as_ref() else { return BufferShape::new(dtype, dims, None) };
    if layout.type_ == PJRT_Buffer_MemoryLayout_Type_Tiled {
        let tiled = &layout.__bindgen_anon_1.tiled;
        let order = borrow_slice(tiled.minor_to_major, tiled.minor_to_major_size)?;
        if tiled.num_tiles > 0 {
            return Err(Error::unimplemented("Ferro does not support tiled layouts"));
        }
        return BufferShape::new(dtype, dims, Some(BufferLayout::new(order, dims.len())?));
    }
    let strides = &layout.__bindgen_anon_1.strides;
    let strides = borrow_slice(strides.byte_strides, strides.num_byte_strides)?;
    let mut order: Vec<i64> = (0..strides.len() as i64).rev().collect();
    order.sort_by_key(|&axis| strides[axis as usize]);
    let shape = BufferShape::new(dtype, dims, Some(BufferLayout::new(&order, dims.len())?))?;
    if !shape.is_laid_out_by(strides) {
        return Err(Error::unimplemented(format_args!("strides {strides:?} do not make a dense {dtype}{dims:?}")));
    }
    Ok(shape)
}
