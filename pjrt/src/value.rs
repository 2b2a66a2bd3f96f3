//! Named values: the options that a plugin takes and the attributes that it reports.

use std::collections::BTreeMap;
use std::fmt;

use pjrt_sys::*;

use crate::call::{borrow_slice, borrow_text, init_struct};

/// Values by name.
pub type Attributes = BTreeMap<String, Value>;

/// The value of an option or attribute.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// Text.
    String(String),
    /// An integer.
    Integer(i64),
    /// A list of integers.
    Integers(Vec<i64>),
    /// A floating-point number.
    Float(f32),
    /// A boolean.
    Bool(bool),
}

macro_rules! conversions {
    ($($ty:ty => $variant:ident,)*) => {$(
        impl From<$ty> for Value {
            fn from(value: $ty) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

conversions! { &str => String, String => String, i32 => Integer, i64 => Integer, Vec<i64> => Integers, f32 => Float, bool => Bool, }

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::String(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Integers(values) => write!(f, "{values:?}"),
            Self::Float(value) => value.fmt(f),
            Self::Bool(value) => value.fmt(f),
        }
    }
}

/// The C form of `values`, which points into them.
pub(crate) fn to_raw_values(values: &Attributes) -> Vec<PJRT_NamedValue> {
    use PJRT_NamedValue__bindgen_ty_1 as Payload;
    let to_raw = |(name, value): (&String, &Value)| {
        let (type_, payload, value_size) = match *value {
            Value::String(ref text) => {
                (PJRT_NamedValue_kString, Payload { string_value: text.as_ptr().cast() }, text.len())
            }
            Value::Integer(int64_value) => (PJRT_NamedValue_kInt64, Payload { int64_value }, 1),
            Value::Integers(ref list) => {
                (PJRT_NamedValue_kInt64List, Payload { int64_array_value: list.as_ptr() }, list.len())
            }
            Value::Float(float_value) => (PJRT_NamedValue_kFloat, Payload { float_value }, 1),
            Value::Bool(bool_value) => (PJRT_NamedValue_kBool, Payload { bool_value }, 1),
        };
        let (name, name_size) = (name.as_ptr().cast(), name.len());
        // SAFETY: zeros are valid in a C struct.
        unsafe { init_struct!(PJRT_NamedValue { name, name_size, type_, __bindgen_anon_1: payload, value_size }) }
    };
    values.iter().map(to_raw).collect()
}

/// Copies a plugin's list, leaving out values of types newer than this crate.
///
/// # Safety
/// `start` points to `len` well-formed values.
#[allow(non_upper_case_globals)]
pub(crate) unsafe fn read_values(start: *const PJRT_NamedValue, len: usize) -> Attributes {
    // SAFETY: each value's type says which member of its union is set.
    unsafe {
        let read = |raw: &PJRT_NamedValue| {
            let payload = raw.__bindgen_anon_1;
            let value = match raw.type_ {
                PJRT_NamedValue_kString => Value::String(borrow_text(payload.string_value, raw.value_size).into()),
                PJRT_NamedValue_kInt64 => Value::Integer(payload.int64_value),
                PJRT_NamedValue_kInt64List => {
                    Value::Integers(borrow_slice(payload.int64_array_value, raw.value_size).into())
                }
                PJRT_NamedValue_kFloat => Value::Float(payload.float_value),
                PJRT_NamedValue_kBool => Value::Bool(payload.bool_value),
                _ => return None,
            };
            Some((borrow_text(raw.name, raw.name_size).into(), value))
        };
        borrow_slice(start, len).iter().filter_map(read).collect()
    }
}
