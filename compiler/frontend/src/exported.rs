//! Reads what `jax.export.Exported.serialize` writes: a FlatBuffer whose root table holds a StableHLO artifact.

use crate::BYTECODE_MAGIC;

const PLATFORMS_FIELD: usize = 9;
const MODULE_FIELD: usize = 13;

pub struct Exported<'a> {
    pub module: &'a [u8],
    /// If there are several, the module's first parameter is an index into them.
    pub platforms: Vec<&'a [u8]>,
}

impl<'a> Exported<'a> {
    /// Returns `None` if `file` is not in this format.
    pub fn parse(file: &'a [u8]) -> Option<Self> {
        let read_u32 = |offset: usize| Some(u32::from_le_bytes(*file.get(offset..)?.first_chunk()?));
        let read_u16 = |offset: usize| Some(usize::from(u16::from_le_bytes(*file.get(offset..)?.first_chunk()?)));
        let follow_offset = |offset: usize| offset.checked_add(read_u32(offset)? as usize);
        let read_bytes = |vector: usize| file.get(vector.checked_add(4)?..)?.get(..read_u32(vector)? as usize);

        let table = follow_offset(0)?;
        let vtable = table.checked_add_signed(-(read_u32(table)? as i32 as isize))?;
        let find_field = |index: usize| {
            let slot = Some(4 + 2 * index).filter(|&slot| Some(slot) < read_u16(vtable))?;
            follow_offset(table + read_u16(vtable + slot).filter(|&offset| offset != 0)?)
        };
        let module = read_bytes(find_field(MODULE_FIELD)?).filter(|module| module.starts_with(BYTECODE_MAGIC))?;
        let list = find_field(PLATFORMS_FIELD)?;
        let platforms = (1..=read_u32(list)? as usize).map(|index| read_bytes(follow_offset(list + 4 * index)?));
        Some(Self { module, platforms: platforms.collect::<Option<_>>()? })
    }
}
