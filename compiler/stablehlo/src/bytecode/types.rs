//! Decodes types. Each starts with a code that its dialect assigns.

use ferro_ir::DType::{self, *};

use super::reader::ByteReader;
use super::{BytecodeTables, EncodedEntry};
use crate::error::{Error, Result};
use crate::tree::{Quantization, TypeNode};

const VHLO_ELEMENTS: &[(u64, DType)] = &[
    (0, Bool),
    (2, BF16),
    (3, F16),
    (4, F32),
    (5, F64),
    (6, F8E4M3FN),
    (7, F8E5M2),
    // `index`, which only attributes have.
    (9, I64),
    (10, I4),
    (11, I8),
    (12, I16),
    (13, I32),
    (14, I64),
    (15, U4),
    (16, U8),
    (17, U16),
    (18, U32),
    (19, U64),
    (27, F8E4M3FNUZ),
    (28, F8E5M2FNUZ),
    (29, F8E4M3B11FNUZ),
    (31, I2),
    (32, U2),
    (35, F8E4M3),
    (36, F8E3M4),
    (37, F4E2M1FN),
    (38, F6E2M3FN),
    (39, F6E3M2FN),
    (40, F8E8M0FNU),
];

/// The first is `index`.
const BUILTIN_ELEMENTS: &[(u64, DType)] = &[(1, I64), (3, BF16), (4, F16), (5, F32), (6, F64)];

const UNKNOWN_TYPE: TypeNode = TypeNode::Unsupported("a type of this kind");

/// Sets `quantization` for a tensor of quantized elements.
pub fn decode_type(
    tables: &BytecodeTables,
    entry: EncodedEntry,
    quantization: &mut Option<Quantization>,
) -> Result<TypeNode> {
    if let Some(dtype) = decode_element_type(tables, entry)? {
        return Ok(TypeNode::Element(dtype));
    }
    if entry.is_text {
        return Ok(UNKNOWN_TYPE);
    }
    let mut data = entry.data;
    let read_type_list = |data: &mut ByteReader| data.read_list(|data| tables.read_type_id(data));
    Ok(match (entry.dialect, data.read_varint()?) {
        ("vhlo", 20) | ("builtin", 13) => decode_array_type(tables, data, quantization)?,
        ("vhlo", 21) | ("builtin", 14) => {
            // The encoding bounds the dynamic axes, and says nothing of a static shape.
            tables.read_attr_id(&mut data)?;
            decode_array_type(tables, data, quantization)?
        }
        ("vhlo", 22) => TypeNode::array(Token, &[]),
        ("vhlo", 23) | ("builtin", 15) => TypeNode::Tuple(read_type_list(&mut data)?),
        ("vhlo", 8) | ("builtin", 2) => {
            read_type_list(&mut data)?;
            TypeNode::Function { results: read_type_list(&mut data)? }
        }
        ("vhlo", 33) | ("builtin", 12) => TypeNode::None,
        ("vhlo", 34) => TypeNode::Tf32,
        ("vhlo", 25) | ("builtin", 18) => TypeNode::Unsupported("unranked tensors"),
        ("vhlo", 41) => TypeNode::Unsupported("buffer types"),
        ("vhlo", 42) => TypeNode::Unsupported("futures"),
        _ => UNKNOWN_TYPE,
    })
}

fn decode_array_type(
    tables: &BytecodeTables,
    mut data: ByteReader,
    quantization: &mut Option<Quantization>,
) -> Result<TypeNode> {
    let extents = data.read_list(ByteReader::read_signed_varint)?;
    let element = *data.read_table_entry(&tables.types)?;
    *quantization = decode_quantization(tables, element)?;
    Ok(match decode_element_type(tables, element)?.or(quantization.as_ref().map(|element| element.storage)) {
        Some(dtype) => TypeNode::array(dtype, &extents),
        None => TypeNode::Unsupported("this element type"),
    })
}

fn decode_quantization(tables: &BytecodeTables, entry: EncodedEntry) -> Result<Option<Quantization>> {
    const PER_TENSOR: u64 = 24;
    const PER_AXIS: u64 = 30;
    const SIGNED_FLAG: u64 = 1;
    let mut data = entry.data;
    if entry.is_text || entry.dialect != "vhlo" {
        return Ok(None);
    }
    let code @ (PER_TENSOR | PER_AXIS) = data.read_varint()? else { return Ok(None) };
    let is_signed = data.read_varint()? & SIGNED_FLAG != 0;
    let integer = decode_real_type(*data.read_table_entry(&tables.types)?)?.filter(|dtype| dtype.is_integer());
    let storage = integer.and_then(|dtype| Quantization::find_storage(is_signed, dtype.bits()));
    let expressed = decode_real_type(*data.read_table_entry(&tables.types)?)?;
    let (Some((storage, _)), Some(expressed)) = (storage, expressed) else { return Ok(None) };
    let read_scale = |data: &mut ByteReader| data.read_signed_varint().map(|bits| f64::from_bits(bits as u64));
    let read_range = |data: &mut ByteReader| Ok::<_, Error>([data.read_signed_varint()?, data.read_signed_varint()?]);
    Ok(Some(if code == PER_TENSOR {
        let (scales, zero_points) = (vec![read_scale(&mut data)?], vec![data.read_signed_varint()?]);
        Quantization { storage, range: read_range(&mut data)?, expressed, axis: None, scales, zero_points }
    } else {
        let (axis, range) = (Some(data.read_varint()? as usize), read_range(&mut data)?);
        let (scales, zero_points) = (data.read_list(read_scale)?, data.read_list(ByteReader::read_signed_varint)?);
        Quantization { storage, range, expressed, axis, scales, zero_points }
    }))
}

fn decode_element_type(tables: &BytecodeTables, entry: EncodedEntry) -> Result<Option<DType>> {
    let mut data = entry.data;
    if entry.is_text || !matches!((entry.dialect, data.read_varint()?), ("vhlo", 1) | ("builtin", 9)) {
        return decode_real_type(entry);
    }
    Ok(match decode_real_type(*data.read_table_entry(&tables.types)?)? {
        Some(F32) => Some(C64),
        Some(F64) => Some(C128),
        _ => None,
    })
}

fn decode_real_type(EncodedEntry { dialect, is_text, mut data }: EncodedEntry) -> Result<Option<DType>> {
    if is_text {
        let name = data.remaining().strip_suffix(&[0]).and_then(|name| str::from_utf8(name).ok());
        return Ok(name.and_then(DType::from_name));
    }
    let code = data.read_varint()?;
    let find = |table: &[(u64, DType)]| table.iter().find(|row| row.0 == code).map(|row| row.1);
    Ok(match (dialect, code) {
        ("vhlo", _) => find(VHLO_ELEMENTS),
        ("builtin", 0) => {
            const UNSIGNED: u64 = 2;
            let packed = data.read_varint()?;
            let candidates: &[DType] =
                if packed & 3 == UNSIGNED { &[U2, U4, U8, U16, U32, U64] } else { &[Bool, I2, I4, I8, I16, I32, I64] };
            candidates.iter().copied().find(|dtype| u64::from(dtype.bits()) == packed >> 2)
        }
        ("builtin", _) => find(BUILTIN_ELEMENTS),
        _ => None,
    })
}
