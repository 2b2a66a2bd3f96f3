//! The reader of MLIR bytecode, as StableHLO's portable artifacts use it: the `builtin`, `vhlo` and `sdy` dialects.
//!
//! A file is a header and sections of tables that refer to each other by index. Strings and constants are borrowed from
//! the file.

mod attrs;
mod ops;
mod reader;
pub(crate) mod schema;
mod sdy;
mod types;

use std::ops::RangeInclusive;

use crate::error::{Error, Result};
use crate::tree::{AttrId, Tree, TypeId};
use reader::{ByteReader, check_index};
use schema::OpSchema;

pub const MAGIC: &[u8] = b"ML\xefR";

/// The formats that store attributes as properties, which StableHLO has written since 0.15.
const SUPPORTED_FORMAT_VERSIONS: RangeInclusive<u64> = 5..=6;

/// The newest major and minor version of StableHLO whose ops are known here.
const MAX_STABLEHLO_VERSION: [u64; 2] = [1, 27];

const STRING_SECTION: usize = 0;
const DIALECT_SECTION: usize = 1;
const ENTRY_DATA_SECTION: usize = 2;
const ENTRY_SIZE_SECTION: usize = 3;
const OP_SECTION: usize = 4;
const PROPERTY_SECTION: usize = 8;

/// The tables that ops, attributes and types index.
struct BytecodeTables<'a> {
    strings: Vec<&'a [u8]>,
    schemas: Vec<OpSchema<'a>>,
    attrs: Vec<EncodedEntry<'a>>,
    types: Vec<EncodedEntry<'a>>,
    properties: Vec<ByteReader<'a>>,
}

/// An attribute or a type, still encoded.
#[derive(Clone, Copy)]
struct EncodedEntry<'a> {
    dialect: &'a str,
    /// Whether `data` is MLIR text, the fallback for a dialect that has no binary encoding.
    is_text: bool,
    data: ByteReader<'a>,
}

pub fn read_tree(file: &[u8]) -> Result<Tree<'_>> {
    let mut reader = ByteReader::new(file);
    read_header(&mut reader)?;
    let mut sections = [ByteReader::default(); PROPERTY_SECTION + 1];
    while !reader.is_empty() {
        let (id, section) = reader.read_section()?;
        sections[check_index(id.into(), PROPERTY_SECTION + 1)? as usize] = section;
    }

    let strings = read_strings(sections[STRING_SECTION])?;
    let (dialects, schemas) = read_dialects(sections[DIALECT_SECTION], &strings)?;
    let (attrs, types) = read_entries(sections[ENTRY_SIZE_SECTION], sections[ENTRY_DATA_SECTION], &dialects)?;
    let properties = sections[PROPERTY_SECTION].read_list(ByteReader::read_blob)?;
    let tables = BytecodeTables { strings, schemas, attrs, types, properties };

    let (mut types, mut quantizations) = (Vec::with_capacity(tables.types.len()), rustc_hash::FxHashMap::default());
    for (index, &entry) in (0..).zip(&tables.types) {
        let mut quantization = None;
        types.push(types::decode_type(&tables, entry, &mut quantization)?);
        quantizations.extend(quantization.map(|quantization| (TypeId(index), quantization)));
    }
    let attrs = tables.attrs.iter().map(|&entry| attrs::decode_attr(&tables, &types, entry)).collect::<Result<_>>()?;
    let (root, value_types) = ops::read_root_op(&tables, sections[OP_SECTION])?;
    Ok(Tree { attrs, types, value_types, quantizations, root, entry_name: None })
}

impl BytecodeTables<'_> {
    fn read_attr_id(&self, reader: &mut ByteReader) -> Result<AttrId> {
        self.to_attr_id(reader.read_varint()?)
    }

    fn to_attr_id(&self, index: u64) -> Result<AttrId> {
        check_index(index, self.attrs.len()).map(AttrId)
    }

    fn read_type_id(&self, reader: &mut ByteReader) -> Result<TypeId> {
        reader.read_index(self.types.len()).map(TypeId)
    }
}

fn read_header(reader: &mut ByteReader) -> Result<()> {
    reader.read_bytes(MAGIC.len() as u64)?;
    let format = reader.read_varint()?;
    let length = reader.remaining().iter().take_while(|&&byte| byte != 0).count();
    let producer = String::from_utf8_lossy(reader.read_bytes(length as u64)?);
    reader.read_byte()?;
    if let Some(version) = producer.strip_prefix("StableHLO_v")
        && version.split('.').take(2).map_while(|part| part.parse::<u64>().ok()).gt(MAX_STABLEHLO_VERSION)
    {
        let [major, minor] = MAX_STABLEHLO_VERSION;
        return Err(Error::unsupported(format_args!("StableHLO {version}: the newest it reads is {major}.{minor}")));
    }
    if !SUPPORTED_FORMAT_VERSIONS.contains(&format) {
        return Err(Error::unsupported(format_args!("version {format} of MLIR bytecode")));
    }
    Ok(())
}

/// The section starts with the string sizes in reverse order. Each size includes the NUL terminator.
fn read_strings(mut section: ByteReader<'_>) -> Result<Vec<&[u8]>> {
    let sizes = section.read_list(ByteReader::read_varint)?;
    let strings = sizes.iter().rev().map(|&size| {
        let string = section.read_bytes(size)?.split_last();
        string.map(|(_, text)| text).ok_or_else(|| Error::corrupt("a string has no end"))
    });
    strings.collect()
}

fn read_dialects<'a>(mut section: ByteReader<'a>, strings: &[&'a [u8]]) -> Result<(Vec<&'a str>, Vec<OpSchema<'a>>)> {
    let read_flagged_name = |reader: &mut ByteReader| {
        let (index, flag) = reader.read_flagged_varint()?;
        let name = strings[check_index(index, strings.len())? as usize];
        let name = Some(name).filter(|name| name.len() <= u8::MAX.into()).and_then(|name| str::from_utf8(name).ok());
        name.map(|name| (name, flag)).ok_or_else(|| Error::corrupt("an op or a dialect has no proper name"))
    };
    let dialects = section.read_list(|reader| {
        let (name, has_version) = read_flagged_name(reader)?;
        if has_version {
            reader.read_section()?;
        }
        Ok(name)
    })?;
    let mut schemas = Vec::with_capacity(section.read_count()?);
    while !section.is_empty() {
        let dialect = section.read_table_entry(&dialects)?;
        for _ in 0..section.read_count()? {
            schemas.push(OpSchema::new(dialect, read_flagged_name(&mut section)?.0));
        }
    }
    Ok((dialects, schemas))
}

/// The attributes, then the types. Their sizes are listed in runs of one dialect.
fn read_entries<'a>(
    mut sizes: ByteReader<'a>,
    mut data: ByteReader<'a>,
    dialects: &[&'a str],
) -> Result<(Vec<EncodedEntry<'a>>, Vec<EncodedEntry<'a>>)> {
    let attr_count = sizes.read_count()?;
    let total = attr_count + sizes.read_count()?;
    let mut entries = Vec::with_capacity(total);
    while entries.len() < total {
        let dialect = sizes.read_table_entry(dialects)?;
        for _ in 0..sizes.read_count()? {
            let (size, is_encoded) = sizes.read_flagged_varint()?;
            entries.push(EncodedEntry { dialect, is_text: !is_encoded, data: data.split_off(size)? });
        }
    }
    let types = entries.split_off(attr_count);
    Ok((entries, types))
}
