//! Decodes attributes and locations. Each starts with a code that its dialect assigns.

use ferro_ir::{DType, Type};

use super::reader::ByteReader;
use super::{BytecodeTables, EncodedEntry};
use crate::error::{Error, Result};
use crate::tree::{Attr, OutputOperandAlias, SdyAttr, TypeNode, unpack_booleans};

pub fn decode_attr<'a>(tables: &BytecodeTables<'a>, types: &[TypeNode], entry: EncodedEntry<'a>) -> Result<Attr<'a>> {
    let EncodedEntry { dialect, is_text, mut data } = entry;
    let opaque = Attr::Opaque { dialect, encoded: data.remaining() };
    if is_text {
        return Ok(opaque);
    }
    let data = &mut data;
    Ok(match (dialect, data.read_varint()?) {
        ("builtin", 0) | ("vhlo", 1) => Attr::Array(data.read_list(|data| tables.read_attr_id(data))?),
        ("builtin", 1) | ("vhlo", 6) => {
            Attr::Dictionary(data.read_list(|data| Ok((tables.read_attr_id(data)?, tables.read_attr_id(data)?)))?)
        }
        ("builtin", 2 | 3) | ("vhlo", 14) => Attr::String((*data.read_table_entry(&tables.strings)?).into()),
        ("builtin", 4) => Attr::Symbol(tables.read_attr_id(data)?),
        ("builtin", 6) | ("vhlo", 17) => Attr::Type(tables.read_type_id(data)?),
        ("builtin", 8 | 9) | ("vhlo", 8 | 9) => match *data.read_table_entry(types)? {
            TypeNode::Element(dtype) if dtype.bits() <= 8 => Attr::Scalar { dtype, bits: data.read_byte()?.into() },
            TypeNode::Element(dtype) if !dtype.is_complex() => {
                Attr::Scalar { dtype, bits: data.read_signed_varint()? as u64 }
            }
            _ => opaque,
        },
        ("builtin", 17) => match *data.read_table_entry(types)? {
            TypeNode::Element(dtype) => {
                let ty = Type::new(dtype, &[data.read_count()?]);
                Attr::Dense { ty, bytes: data.read_blob()?.remaining().into() }
            }
            _ => opaque,
        },
        ("builtin", 18) | ("vhlo", 15) => match data.read_table_entry(types)? {
            TypeNode::Array(ty) => {
                Attr::Dense { ty: ty.clone(), bytes: unpack_booleans(ty, data.read_blob()?.remaining().into()) }
            }
            _ => opaque,
        },

        // Locations: a call site, a point, a range, a fusion and a name.
        ("builtin", 10) => Attr::NestedLocation { name: None, inner: tables.read_attr_id(data)? },
        ("builtin", 11) => Attr::FileLocation { file: tables.read_attr_id(data)?, line: data.read_varint()? },
        ("builtin", 22) => {
            let file = tables.read_attr_id(data)?;
            Attr::FileLocation { file, line: if data.read_count()? == 0 { 0 } else { data.read_varint()? } }
        }
        ("builtin", 12 | 13) if data.read_count()? > 0 => {
            Attr::NestedLocation { name: None, inner: tables.read_attr_id(data)? }
        }
        ("builtin", 14) => {
            Attr::NestedLocation { name: Some(tables.read_attr_id(data)?), inner: tables.read_attr_id(data)? }
        }

        ("vhlo", 2) => Attr::Scalar { dtype: DType::Bool, bits: data.read_index(2)?.into() },
        ("vhlo", 3) => read_enum_case(data, &["EQ", "NE", "GE", "GT", "LE", "LT"])?,
        ("vhlo", 4) => read_enum_case(data, &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"])?,
        // The `api_version` of a custom call.
        ("vhlo", 5) => Attr::Scalar { dtype: DType::I32, bits: data.read_varint()? },
        ("vhlo", 7) => read_enum_case(data, &["FFT", "IFFT", "RFFT", "IRFFT"])?,
        ("vhlo", 11) => read_enum_case(data, &["DEFAULT", "HIGH", "HIGHEST", "PACKED_NIBBLE"])?,
        ("vhlo", 12) => read_enum_case(data, &["DEFAULT", "THREE_FRY", "PHILOX"])?,
        ("vhlo", 13) => read_enum_case(data, &["INVALID", "UNIFORM", "NORMAL"])?,
        ("vhlo", 16) => read_enum_case(data, &["TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])?,
        ("vhlo", 10) => Attr::Alias(Box::new(OutputOperandAlias {
            result_path: data.read_list(ByteReader::read_signed_varint)?,
            operand: data.read_signed_varint()?,
            operand_path: data.read_list(ByteReader::read_signed_varint)?,
        })),

        // A whole axis of a mesh, and the groups of a collective as such axes.
        ("vhlo", 22) if let (name, 0) = (tables.read_attr_id(data)?, data.read_varint()?) => Attr::Symbol(name),
        ("vhlo", 23) => {
            Attr::Sdy(Box::new(SdyAttr::Groups { mesh: tables.read_attr_id(data)?, axes: tables.read_attr_id(data)? }))
        }
        // A single-device program ignores these, so an unknown encoding is an error only when it is used.
        ("sdy", code) => super::sdy::decode_attr(tables, code, data).unwrap_or(opaque),
        _ => opaque,
    })
}

fn read_enum_case<'a>(data: &mut ByteReader, cases: &[&'static str]) -> Result<Attr<'a>> {
    let case = data.read_table_entry(cases).map_err(|_| Error::corrupt("an enumeration has no such case"))?;
    Ok(Attr::Keyword(case))
}
