//! Element types.

/// The family of an element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    Bool,
    Signed,
    Unsigned,
    Float,
    Complex,
    Token,
}

/// Which bit patterns of a float format are not numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SpecialValues {
    /// The top exponent holds infinities and NaNs.
    Ieee,
    /// No infinity; all exponent and mantissa bits set is NaN.
    NanOnly,
    /// No infinity and no negative zero, whose pattern is NaN.
    NanForNegativeZero,
    /// Every pattern is a number.
    Finite,
}

/// The encoding of a real float type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FloatFormat {
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    pub bias: i32,
    pub specials: SpecialValues,
}

macro_rules! dtypes {
    ($($variant:ident $name:literal $bits:literal $class:ident $(($e:literal, $m:literal, $bias:literal, $sp:ident))?;)*) => {
        /// An element type. In memory a type of under 8 bits takes one byte, with the unused high bits zero.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum DType { $($variant),* }

        impl DType {
            pub const ALL: &[DType] = &[$(DType::$variant),*];

            /// The name that MLIR gives the type.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            pub fn bits(self) -> u32 {
                match self { $(Self::$variant => $bits),* }
            }

            pub fn class(self) -> Class {
                match self { $(Self::$variant => Class::$class),* }
            }

            pub fn float_format(self) -> Option<FloatFormat> {
                match self {
                    $($(Self::$variant => Some(FloatFormat {
                        exponent_bits: $e, mantissa_bits: $m, bias: $bias, specials: SpecialValues::$sp,
                    }),)?)*
                    _ => None,
                }
            }
        }
    };
}

dtypes! {
    Bool "i1" 1 Bool;
    I2 "i2" 2 Signed;
    I4 "i4" 4 Signed;
    I8 "i8" 8 Signed;
    I16 "i16" 16 Signed;
    I32 "i32" 32 Signed;
    I64 "i64" 64 Signed;
    U2 "ui2" 2 Unsigned;
    U4 "ui4" 4 Unsigned;
    U8 "ui8" 8 Unsigned;
    U16 "ui16" 16 Unsigned;
    U32 "ui32" 32 Unsigned;
    U64 "ui64" 64 Unsigned;
    F4E2M1FN "f4E2M1FN" 4 Float (2, 1, 1, Finite);
    F6E2M3FN "f6E2M3FN" 6 Float (2, 3, 1, Finite);
    F6E3M2FN "f6E3M2FN" 6 Float (3, 2, 3, Finite);
    F8E3M4 "f8E3M4" 8 Float (3, 4, 3, Ieee);
    F8E4M3 "f8E4M3" 8 Float (4, 3, 7, Ieee);
    F8E4M3FN "f8E4M3FN" 8 Float (4, 3, 7, NanOnly);
    F8E4M3FNUZ "f8E4M3FNUZ" 8 Float (4, 3, 8, NanForNegativeZero);
    F8E4M3B11FNUZ "f8E4M3B11FNUZ" 8 Float (4, 3, 11, NanForNegativeZero);
    F8E5M2 "f8E5M2" 8 Float (5, 2, 15, Ieee);
    F8E5M2FNUZ "f8E5M2FNUZ" 8 Float (5, 2, 16, NanForNegativeZero);
    F8E8M0FNU "f8E8M0FNU" 8 Float (8, 0, 127, NanOnly);
    BF16 "bf16" 16 Float (8, 7, 127, Ieee);
    F16 "f16" 16 Float (5, 10, 15, Ieee);
    F32 "f32" 32 Float (8, 23, 127, Ieee);
    F64 "f64" 64 Float (11, 52, 1023, Ieee);
    C64 "complex<f32>" 64 Complex;
    C128 "complex<f64>" 128 Complex;
    Token "token" 8 Token;
}

impl DType {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// The size of one element in memory.
    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    pub fn is_integer(self) -> bool {
        matches!(self.class(), Class::Signed | Class::Unsigned)
    }

    pub fn is_float(self) -> bool {
        self.class() == Class::Float
    }

    pub fn is_complex(self) -> bool {
        self.class() == Class::Complex
    }

    /// The component type of a complex type; the identity for other types.
    pub fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }

    /// The accumulator type for sums and products of this type.
    pub fn accumulator(self) -> Self {
        if self.is_float() && self.bits() < 32 { Self::F32 } else { self }
    }
}

impl std::fmt::Display for DType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
