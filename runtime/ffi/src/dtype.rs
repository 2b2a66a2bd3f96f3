//! Element types of XLA's FFI. Handlers expect 2- and 4-bit types packed, lowest bits first.

use ferro_ir::DType;
use pjrt_sys::ffi::*;

use crate::{Error, Result};

pub fn to_ffi_data_type(dtype: DType) -> Result<XLA_FFI_DataType> {
    macro_rules! table {
        ($($ferro_name:ident $xla_name:ident),*) => {
            match dtype {
                $(DType::$ferro_name => Ok(pastey::paste!([<XLA_FFI_DataType_ $xla_name>])),)*
                DType::F6E2M3FN | DType::F6E3M2FN => {
                    Err(Error::new(XLA_FFI_Error_Code_UNIMPLEMENTED, format!("XLA's FFI has no element type {dtype}")))
                }
            }
        };
    }
    table! {
        Bool PRED, Token TOKEN, I2 S2, I4 S4, I8 S8, I16 S16, I32 S32, I64 S64, U2 U2, U4 U4, U8 U8, U16 U16, U32 U32,
        U64 U64, F4E2M1FN F4E2M1FN, F8E3M4 F8E3M4, F8E4M3 F8E4M3, F8E4M3FN F8E4M3FN, F8E4M3FNUZ F8E4M3FNUZ,
        F8E4M3B11FNUZ F8E4M3B11FNUZ, F8E5M2 F8E5M2, F8E5M2FNUZ F8E5M2FNUZ, F8E8M0FNU F8E8M0FNU, BF16 BF16, F16 F16,
        F32 F32, F64 F64, C64 C64, C128 C128
    }
}

/// XLA's `PrimitiveType`, which numbers the FFI's types too.
pub fn to_primitive_type(dtype: DType) -> u32 {
    match dtype {
        DType::F6E3M2FN => 35,
        DType::F6E2M3FN => 36,
        _ => to_ffi_data_type(dtype).expect("the FFI has every other type").0,
    }
}

/// The width of a type that handlers see packed.
pub fn get_packed_bits(dtype: DType) -> Option<usize> {
    matches!(dtype.bits(), 2 | 4).then_some(dtype.bits() as usize)
}

/// The result keeps a byte for each element, since handlers may size a buffer so.
pub fn pack(elements: &[u8], bits: usize) -> Vec<u8> {
    let mut packed = vec![0; elements.len()];
    for (index, element) in elements.iter().enumerate() {
        packed[index * bits / 8] |= element << (index * bits % 8);
    }
    packed
}

pub fn unpack(packed: &[u8], bits: usize) -> impl Iterator<Item = u8> {
    (0..packed.len()).map(move |index| packed[index * bits / 8] >> (index * bits % 8) & ((1 << bits) - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packing_puts_the_first_element_in_the_low_bits() {
        assert_eq!(pack(&[1, 2, 15], 4), [0x21, 0x0f, 0]);
        assert_eq!(pack(&[1, 2, 3, 0, 2], 2), [0b00_11_10_01, 2, 0, 0, 0]);
        assert!(unpack(&pack(&[1, 2, 3, 0, 2], 2), 2).eq([1, 2, 3, 0, 2]));
    }
}
