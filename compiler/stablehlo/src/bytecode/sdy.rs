//! Decodes the attributes of Shardy's dialect, `sdy`.

use super::BytecodeTables;
use super::reader::ByteReader;
use crate::error::{Error, Result};
use crate::tree::{Attr, SdyAttr};

/// `data` starts after `code`. Trailing fields that the importer does not use are ignored.
pub fn decode_attr<'a>(tables: &BytecodeTables<'a>, code: u64, data: &mut ByteReader) -> Result<Attr<'a>> {
    let attrs = |data: &mut ByteReader| data.read_list(|data| tables.read_attr_id(data));
    Ok(Attr::Sdy(Box::new(match code {
        // The manual axes, a sharding for each value in two versions, and the factors of an array's axes.
        0 | 7 | 16 | 9 => return attrs(data).map(Attr::Array),
        1 => SdyAttr::MeshAxis { name: data.read_table_entry(&tables.strings)?, size: data.read_signed_varint()? },
        2 => SdyAttr::Mesh { axes: attrs(data)?, devices: data.read_list(ByteReader::read_signed_varint)? },
        3 => SdyAttr::SubAxis { pre_size: data.read_signed_varint()?, size: data.read_signed_varint()? },
        4 => {
            let name = data.read_table_entry(&tables.strings)?;
            let (index, present) = data.read_flagged_varint()?;
            SdyAttr::Axis { name, sub_axis: present.then(|| tables.to_attr_id(index)).transpose()? }
        }
        5 => SdyAttr::Dimension { axes: attrs(data)?, closed: data.read_byte()? != 0 },
        6 | 15 | 17 => {
            let (mesh, dims, _replicated) = (tables.read_attr_id(data)?, attrs(data)?, attrs(data)?);
            SdyAttr::Sharding { mesh, dims, unreduced: if code == 6 { Vec::new() } else { attrs(data)? } }
        }
        8 => SdyAttr::Factors(data.read_list(ByteReader::read_signed_varint)?),
        10 => SdyAttr::Rule {
            sizes: data.read_list(ByteReader::read_signed_varint)?,
            arrays: [attrs(data)?, attrs(data)?].concat(),
        },
        _ => return Err(Error::unsupported("this attribute")),
    })))
}
