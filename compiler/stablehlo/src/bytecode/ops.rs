//! Decodes the section of ops.
//!
//! An operand is an index into the values in scope. Each region declares its value count and appends its values to the
//! scope. Indices restart from zero in an op that is isolated from above.

use std::ops::Range;

use super::BytecodeTables;
use super::reader::{ByteReader, check_index};
use super::schema::OpSchema;
use crate::error::{Error, Result};
use crate::limits;
use crate::tree::{AttrId, TreeOp, TreeRegion, TypeId, ValueId};

/// Bounds the allocation that an untrusted op count can cause at each nesting level.
const MAX_PREALLOCATED_OPS: usize = 1 << 12;

const HAS_ATTRIBUTES: u8 = 1;
const HAS_RESULTS: u8 = 1 << 1;
const HAS_OPERANDS: u8 = 1 << 2;
const HAS_SUCCESSORS: u8 = 1 << 3;
const HAS_REGIONS: u8 = 1 << 4;
const HAS_USE_ORDERS: u8 = 1 << 5;
const HAS_PROPERTIES: u8 = 1 << 6;

/// Returns the top-level op and the type of each value.
pub fn read_root_op<'a>(tables: &BytecodeTables<'a>, mut section: ByteReader<'a>) -> Result<(TreeOp<'a>, Vec<TypeId>)> {
    let value_limit = section.remaining().len().min(ValueId::MAX as usize);
    let mut reader =
        OpReader { tables, value_types: Vec::new(), max_value_count: value_limit, scope: Vec::new(), scope_start: 0 };
    let top = reader.read_block(&mut section, &mut (0..0), 0)?;
    let [root] = top.ops.try_into().map_err(|_| Error::corrupt("it does not hold exactly one module"))?;
    Ok((root, reader.value_types))
}

struct OpReader<'t, 'a> {
    tables: &'t BytecodeTables<'a>,
    value_types: Vec<TypeId>,
    /// Each value takes at least one byte, so the section size bounds their count.
    max_value_count: usize,
    scope: Vec<ValueId>,
    scope_start: usize,
}

impl<'a> OpReader<'_, 'a> {
    fn read_regions(&mut self, data: &mut ByteReader<'a>, depth: usize) -> Result<Vec<TreeRegion<'a>>> {
        if depth > limits::MAX_REGION_DEPTH {
            return Err(Error::unsupported(format_args!("regions nested more than {} deep", limits::MAX_REGION_DEPTH)));
        }
        let (count, isolated) = data.read_flagged_varint()?;
        let outer_start = self.scope_start;
        let mut nested_section;
        let data = if isolated {
            self.scope_start = self.scope.len();
            nested_section = data.read_section()?.1;
            &mut nested_section
        } else {
            data
        };
        let mut regions = Vec::new();
        for _ in 0..count {
            regions.push(self.read_region(data, depth)?);
        }
        self.scope_start = outer_start;
        Ok(regions)
    }

    fn read_region(&mut self, data: &mut ByteReader<'a>, depth: usize) -> Result<TreeRegion<'a>> {
        match data.read_varint()? {
            0 => return Ok(TreeRegion::default()),
            1 => {}
            _ => return Err(Error::unsupported("regions of several blocks")),
        }
        let first = self.value_types.len();
        let end = first + data.read_count()?;
        if end > self.max_value_count {
            return Err(Error::corrupt("a region declares too many values"));
        }
        self.value_types.resize(end, TypeId(0));
        let mut undefined = first as ValueId..end as ValueId;
        let outer_len = self.scope.len();
        self.scope.extend(undefined.clone());
        let region = self.read_block(data, &mut undefined, depth)?;
        self.scope.truncate(outer_len);
        if !undefined.is_empty() {
            return Err(Error::corrupt("a region defines fewer values than it declares"));
        }
        Ok(region)
    }

    fn read_block(
        &mut self,
        data: &mut ByteReader<'a>,
        undefined: &mut Range<ValueId>,
        depth: usize,
    ) -> Result<TreeRegion<'a>> {
        let (op_count, has_params) = data.read_flagged_varint()?;
        let first = undefined.start;
        let param_locations = if has_params { self.read_block_params(data, undefined)? } else { Vec::new() };
        let params = first..undefined.start;
        let mut ops = Vec::with_capacity(data.check_count(op_count)?.min(MAX_PREALLOCATED_OPS));
        for _ in 0..op_count {
            let (mut op, has_regions) = self.read_op(data, undefined)?;
            if has_regions {
                op.regions = self.read_regions(data, depth + 1)?;
            }
            ops.push(op);
        }
        Ok(TreeRegion { params, param_locations, ops })
    }

    /// Defines the parameters of a block, and returns their locations.
    fn read_block_params(
        &mut self,
        data: &mut ByteReader<'a>,
        undefined: &mut Range<ValueId>,
    ) -> Result<Vec<Option<AttrId>>> {
        let (count, mut locations) = (data.read_count()?, Vec::new());
        for _ in 0..count {
            let (ty, has_location) = data.read_flagged_varint()?;
            self.define_value(undefined, TypeId(check_index(ty, self.tables.types.len())?))?;
            locations.push(has_location.then(|| self.tables.read_attr_id(data)).transpose()?);
        }
        if data.read_byte()? != 0 {
            skip_use_orders(data, count)?;
        }
        Ok(locations)
    }

    /// Reads an op without its regions, and returns whether it has regions.
    fn read_op(&mut self, data: &mut ByteReader<'a>, undefined: &mut Range<ValueId>) -> Result<(TreeOp<'a>, bool)> {
        let tables = self.tables;
        let schema = data.read_table_entry(&tables.schemas)?;
        let encoding_mask = data.read_byte()?;
        let has = |flag| encoding_mask & flag != 0;
        let location = tables.read_attr_id(data)?;
        let attributes = has(HAS_ATTRIBUTES).then(|| tables.read_attr_id(data)).transpose()?;
        let properties = if has(HAS_PROPERTIES) {
            self.read_properties(schema, *data.read_table_entry(&tables.properties)?)?
        } else {
            Vec::new()
        };

        let first = undefined.start;
        for _ in 0..if has(HAS_RESULTS) { data.read_count()? } else { 0 } {
            self.define_value(undefined, tables.read_type_id(data)?)?;
        }
        let results = first..undefined.start;
        let mut operands = smallvec::SmallVec::new();
        for _ in 0..if has(HAS_OPERANDS) { data.read_count()? } else { 0 } {
            operands.push(*data.read_table_entry(&self.scope[self.scope_start..])?);
        }
        if has(HAS_SUCCESSORS) {
            return Err(Error::unsupported("branches between blocks"));
        }
        if has(HAS_USE_ORDERS) {
            skip_use_orders(data, results.len())?;
        }
        let OpSchema { dialect, name, .. } = *schema;
        let op = TreeOp { dialect, name, operands, results, properties, attributes, regions: Vec::new(), location };
        Ok((op, has(HAS_REGIONS)))
    }

    fn read_properties(&self, schema: &OpSchema, mut data: ByteReader) -> Result<Vec<(&'a str, AttrId)>> {
        let mut properties = Vec::with_capacity(schema.properties.len());
        for &name in &schema.properties {
            let (index, present) =
                if schema.has_presence_flags { data.read_flagged_varint()? } else { (data.read_varint()?, true) };
            if present {
                properties.push((name, AttrId(check_index(index, self.tables.attrs.len())?)));
            }
        }
        Ok(properties)
    }

    fn define_value(&mut self, undefined: &mut Range<ValueId>, ty: TypeId) -> Result<()> {
        let value = undefined.next().ok_or_else(|| Error::corrupt("a region defines more values than it declares"))?;
        self.value_types[value as usize] = ty;
        Ok(())
    }
}

/// Skips the use-list orders of `value_count` values.
fn skip_use_orders(data: &mut ByteReader, value_count: usize) -> Result<()> {
    let is_indexed = value_count > 1;
    for _ in 0..if is_indexed { data.read_count()? } else { 1 } {
        if is_indexed {
            data.read_varint()?;
        }
        for _ in 0..data.read_flagged_varint()?.0 {
            data.read_varint()?;
        }
    }
    Ok(())
}
