//! Element types and shapes.

use std::fmt;
use std::ops::RangeInclusive;

use half::{bf16, f16};
use num_complex::Complex;
use pjrt_sys::*;

use crate::{Code, Error, Result};

macro_rules! dtypes {
    ($($variant:ident $name:literal $bytes:literal $raw:ident;)*) => {
        /// An element type. On the host, a type of under 8 bits takes one byte.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType { $(#[doc = concat!("MLIR's `", $name, "`.")] $variant,)* }

        impl DType {
            /// Every type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that MLIR gives the type.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The size of one element on the host.
            pub fn bytes(self) -> usize {
                match self { $(Self::$variant => $bytes,)* }
            }

            pub(crate) fn to_ir(self) -> ferro_ir::DType {
                match self { $(Self::$variant => ferro_ir::DType::$variant,)* }
            }

            pub(crate) fn from_ir(dtype: ferro_ir::DType) -> Self {
                match dtype { $(ferro_ir::DType::$variant => Self::$variant,)* }
            }

            pub(crate) fn to_raw(self) -> PJRT_Buffer_Type {
                pastey::paste! { match self { $(Self::$variant => [<PJRT_Buffer_Type_ $raw>],)* } }
            }
        }
    };
}

dtypes! {
    Bool "i1" 1 PRED;
    I2 "i2" 1 S2;
    I4 "i4" 1 S4;
    I8 "i8" 1 S8;
    I16 "i16" 2 S16;
    I32 "i32" 4 S32;
    I64 "i64" 8 S64;
    U2 "ui2" 1 U2;
    U4 "ui4" 1 U4;
    U8 "ui8" 1 U8;
    U16 "ui16" 2 U16;
    U32 "ui32" 4 U32;
    U64 "ui64" 8 U64;
    F4E2M1FN "f4E2M1FN" 1 F4E2M1FN;
    F6E2M3FN "f6E2M3FN" 1 F6E2M3FN;
    F6E3M2FN "f6E3M2FN" 1 F6E3M2FN;
    F8E3M4 "f8E3M4" 1 F8E3M4;
    F8E4M3 "f8E4M3" 1 F8E4M3;
    F8E4M3FN "f8E4M3FN" 1 F8E4M3FN;
    F8E4M3FNUZ "f8E4M3FNUZ" 1 F8E4M3FNUZ;
    F8E4M3B11FNUZ "f8E4M3B11FNUZ" 1 F8E4M3B11FNUZ;
    F8E5M2 "f8E5M2" 1 F8E5M2;
    F8E5M2FNUZ "f8E5M2FNUZ" 1 F8E5M2FNUZ;
    F8E8M0FNU "f8E8M0FNU" 1 F8E8M0FNU;
    BF16 "bf16" 2 BF16;
    F16 "f16" 2 F16;
    F32 "f32" 4 F32;
    F64 "f64" 8 F64;
    C64 "complex<f32>" 8 C64;
    C128 "complex<f64>" 16 C128;
    Token "token" 0 TOKEN;
}

impl DType {
    /// The type with this MLIR name.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// Whether this is a signed or unsigned integer type.
    pub fn is_integer(self) -> bool {
        self != Self::Bool && self.name().starts_with(['i', 'u'])
    }

    /// Whether this is a real floating-point type.
    pub fn is_float(self) -> bool {
        self.name().starts_with(['f', 'b'])
    }

    /// Whether this is a complex type.
    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// The values of an integer or boolean type.
    pub(crate) fn integer_range(self) -> Option<RangeInclusive<i128>> {
        let (sign, bits) = self.name().split_once('i')?;
        let count = 1 << bits.parse::<u32>().ok()?;
        Some(if sign == "u" || self == Self::Bool { 0..=count - 1 } else { -count / 2..=count / 2 - 1 })
    }

    pub(crate) fn from_raw(raw: PJRT_Buffer_Type) -> Result<Self> {
        let unknown = || Error::new(Code::Unimplemented, format_args!("PJRT's element type {} is unknown", raw.0));
        Self::ALL.iter().copied().find(|dtype| dtype.to_raw() == raw).ok_or_else(unknown)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that is also an element type. None has padding, and all but `bool` allow any bits.
pub trait Element: Copy + Send + Sync + 'static + sealed::Sealed {
    /// The matching element type.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($ty:ty => $dtype:ident,)*) => {$(
        impl sealed::Sealed for $ty {}
        impl Element for $ty {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements! {
    bool => Bool, i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64,
    bf16 => BF16, f16 => F16, f32 => F32, f64 => F64, Complex<f32> => C64, Complex<f64> => C128,
}

/// The type of an array. It prints as `f32[2,3]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// The type of its elements.
    pub dtype: DType,
    /// The length of each axis, outermost first. A scalar has none.
    pub dims: Vec<usize>,
}

impl Shape {
    /// Creates a shape from its element type and dimensions.
    pub fn new(dtype: DType, dims: &[usize]) -> Self {
        Self { dtype, dims: dims.to_vec() }
    }

    /// The number of elements, or `usize::MAX` if there are more.
    pub fn element_count(&self) -> usize {
        self.dims.iter().fold(1, |count, &dim| count.saturating_mul(dim))
    }

    /// The size on the host, or `usize::MAX` if it is larger.
    pub fn bytes(&self) -> usize {
        self.element_count().saturating_mul(self.dtype.bytes())
    }

    pub(crate) fn to_ir(&self) -> ferro_ir::Type {
        ferro_ir::Type::new(self.dtype.to_ir(), &self.dims)
    }

    pub(crate) fn from_ir(ty: &ferro_ir::Type) -> Self {
        Self::new(DType::from_ir(ty.dtype), &ty.shape)
    }

    pub(crate) fn from_raw(dtype: PJRT_Buffer_Type, dims: &[i64]) -> Result<Self> {
        let dynamic = |_| Error::new(Code::Unimplemented, "dynamic shapes are not supported");
        let dims = dims.iter().map(|&dim| usize::try_from(dim).map_err(dynamic)).collect::<Result<_>>()?;
        Ok(Self { dtype: DType::from_raw(dtype)?, dims })
    }

    /// Plugins multiply dimensions without checking, so even those of an empty array must have a product that fits.
    pub(crate) fn raw_dims(&self) -> Result<Vec<i64>> {
        let extend = |size: i64, &dim: &usize| size.checked_mul(dim.max(1).try_into().ok()?);
        match self.dims.iter().try_fold(self.dtype.bytes().max(1) as i64, extend) {
            Some(_) => Ok(self.dims.iter().map(|&dim| dim as i64).collect()),
            None => Err(Error::invalid(format_args!("{self} is too large"))),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<_> = self.dims.iter().map(usize::to_string).collect();
        write!(f, "{}[{}]", self.dtype, dims.join(","))
    }
}
