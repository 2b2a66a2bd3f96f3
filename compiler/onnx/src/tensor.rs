//! Decodes a `TensorProto` into the layout of a `Literal`.

use std::path::Path;

use ferro_ir::{DType, Literal, Type};
use prost::bytes::Bytes;

use crate::error::{Error, Result, ensure};
use crate::{Weight, external, proto};

/// The dtype for a value of `TensorProto.DataType`.
pub fn to_dtype(data_type: i64) -> Result<DType> {
    use DType::*;
    Ok(match data_type {
        1 => F32,
        2 => U8,
        3 => I8,
        4 => U16,
        5 => I16,
        6 => I32,
        7 => I64,
        8 => return Err(Error::unsupported("string tensors are not supported")),
        9 => Bool,
        10 => F16,
        11 => F64,
        12 => U32,
        13 => U64,
        14 => C64,
        15 => C128,
        16 => BF16,
        17 => F8E4M3FN,
        18 => F8E4M3FNUZ,
        19 => F8E5M2,
        20 => F8E5M2FNUZ,
        21 => U4,
        22 => I4,
        23 => F4E2M1FN,
        24 => F8E8M0FNU,
        25 => U2,
        26 => I2,
        27 => F6E2M3FN,
        28 => F6E3M2FN,
        _ => return Err(Error::unsupported(format!("data type {data_type} is not supported"))),
    })
}

pub fn decode_tensor(tensor: &proto::Tensor, model_path: Option<&Path>) -> Result<Weight> {
    let dtype = to_dtype(tensor.data_type.into())?;
    ensure!(tensor.dims.iter().all(|&extent| extent >= 0), "the shape {:?} has a negative extent", tensor.dims);
    let ty = Type { dtype, shape: tensor.dims.iter().map(|&extent| extent as usize).collect() };
    ty.validate().map_err(Error::invalid)?;
    // `int32_data` holds a 6-bit element in each entry. Everywhere else, elements of under 8 bits are packed.
    let is_padded = dtype == DType::Bool || dtype.bits() == 6 && !tensor.int32_data.is_empty();
    let stored_bits = if is_padded { 8 } else { dtype.bits() as usize };
    let byte_count = (ty.elements() * stored_bits).div_ceil(8);
    let stored = match &tensor.raw_data {
        _ if tensor.is_external => external::read_external_data(&tensor.external_data, model_path, byte_count)?.into(),
        Some(data) => data.clone(),
        None => concatenate_typed_data(tensor, dtype).into(),
    };
    ensure!(stored.len() == byte_count, "a {ty} needs {byte_count} bytes, found {}", stored.len());
    let data = match dtype.bits() {
        1 => stored.iter().map(|&byte| u8::from(byte != 0)).collect(),
        bits @ ..8 => unpack_elements(&stored, stored_bits, bits, ty.elements()),
        _ => stored,
    };
    Ok(Weight { name: tensor.name.clone(), ty, data })
}

/// The i32 sum of each column of `matrix`, if it is a nonempty matrix of 8-bit integers.
pub fn sum_columns(matrix: &Weight) -> Option<Weight> {
    let (DType::U8 | DType::I8, &[row_count @ (1..), column_count @ (1..)]) = (matrix.ty.dtype, &matrix.ty.shape[..])
    else {
        return None;
    };
    // Flipping the top bit of an i8 adds 128 to it and makes it unsigned.
    let offset = if matrix.ty.dtype == DType::I8 { 0x80 } else { 0 };
    let mut sums = vec![(row_count as i32).wrapping_mul(-i32::from(offset)); column_count];
    for row in matrix.data.chunks_exact(column_count) {
        sums.iter_mut().zip(row).for_each(|(sum, &byte)| *sum = sum.wrapping_add(i32::from(byte ^ offset)));
    }
    let data = sums.into_iter().flat_map(i32::to_le_bytes).collect();
    Some(Weight { name: format!("{}.column_sums", matrix.name), ty: Type::new(DType::I32, &[column_count]), data })
}

pub fn to_literal(weight: &Weight) -> Literal {
    Literal { ty: weight.ty.clone(), bytes: weight.data[..].into() }
}

/// A constant of `shape` that holds `values`, each converted as by [`Literal::from_integer`].
pub fn make_integer_literal(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = i64>) -> Literal {
    let mask = u128::MAX >> (128 - dtype.bits());
    let to_bytes = |value: i64| (value as u128 & mask).to_le_bytes().into_iter().take(dtype.bytes());
    Literal { ty: Type::new(dtype, shape), bytes: values.into_iter().flat_map(to_bytes).collect() }
}

/// A constant of `shape` that holds `values`, each converted as by [`Literal::from_f64`].
pub fn make_float_literal(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Literal {
    let mut bytes = Vec::new();
    values.into_iter().for_each(|value| bytes.extend_from_slice(&Literal::from_f64(dtype, value).bytes));
    Literal { ty: Type::new(dtype, shape), bytes: bytes.into() }
}

fn concatenate_typed_data(tensor: &proto::Tensor, dtype: DType) -> Vec<u8> {
    let size = dtype.bytes();
    match dtype {
        DType::F32 | DType::C64 => tensor.float_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::F64 | DType::C128 => tensor.double_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::I64 => tensor.int64_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::U32 | DType::U64 => {
            tensor.uint64_data.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect()
        }
        _ => tensor.int32_data.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect(),
    }
}

/// Extracts `count` elements of `bits` bits, `stride` bits apart and least significant first, into a byte each.
fn unpack_elements(stored: &[u8], stride: usize, bits: u32, count: usize) -> Bytes {
    let unpack = |index: usize| {
        let (byte_index, shift) = (index * stride / 8, index * stride % 8);
        let window = u16::from_le_bytes([stored[byte_index], stored.get(byte_index + 1).copied().unwrap_or(0)]);
        (window >> shift) as u8 & ((1 << bits) - 1)
    };
    (0..count).map(unpack).collect()
}
