//! Constant arrays.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::{Class, DType, Type};

/// The length of the prefix that is hashed, so that hashing a model's weights takes constant time.
const MAX_HASHED_BYTES: usize = 256;

/// A constant array: little-endian elements in row-major order, shared between clones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Literal {
    pub ty: Type,
    pub bytes: Arc<[u8]>,
}

impl Literal {
    /// A rank-0 constant from the low bits of `bits`; a complex number has its real part lowest.
    pub fn from_bits(dtype: DType, bits: u128) -> Self {
        let bits = bits & (u128::MAX >> (128 - dtype.bits()));
        Self { ty: Type::scalar(dtype), bytes: bits.to_le_bytes()[..dtype.bytes()].into() }
    }

    /// A rank-0 constant. An integer type wraps, a float type rounds, and any value but 0 is true.
    pub fn from_integer(dtype: DType, value: i128) -> Self {
        match dtype.class() {
            Class::Float | Class::Complex => Self::from_f64(dtype, value as f64),
            Class::Bool => Self::from_bits(dtype, u128::from(value != 0)),
            _ => Self::from_bits(dtype, value as u128),
        }
    }

    /// A rank-0 constant. A float type rounds, and any other takes the integer part.
    pub fn from_f64(dtype: DType, value: f64) -> Self {
        match dtype.real().float_format() {
            Some(format) => Self::from_bits(dtype, format.encode(value).into()),
            None => Self::from_integer(dtype, value as i128),
        }
    }

    /// The value of an element, if the array holds real floats.
    pub fn get_float(&self, index: usize) -> Option<f64> {
        Some(self.ty.dtype.float_format()?.decode(self.get_bits(index) as u64))
    }

    /// The bits of the element at the row-major linear `index`.
    pub fn get_bits(&self, index: usize) -> u128 {
        let size = self.ty.dtype.bytes();
        let mut bytes = [0; 16];
        bytes[..size].copy_from_slice(&self.bytes[index * size..][..size]);
        u128::from_le_bytes(bytes)
    }

    /// The value of an element of an integer or boolean array.
    pub fn get_integer(&self, index: usize) -> i128 {
        let unused_bits = if self.ty.dtype.class() == Class::Signed { 128 - self.ty.dtype.bits() } else { 0 };
        (self.get_bits(index) as i128) << unused_bits >> unused_bits
    }
}

impl Hash for Literal {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.ty.hash(state);
        self.bytes[..self.bytes.len().min(MAX_HASHED_BYTES)].hash(state);
    }
}
