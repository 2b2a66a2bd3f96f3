//! Adds types, attributes, ops and regions to the tree.

use std::borrow::Cow;

use ferro_ir::{DType, Type};
use ferro_stablehlo::ensure;
use ferro_stablehlo::tree::{Attr, AttrId, TreeOp, TreeRegion, TypeId, TypeNode, ValueId};

use super::{Properties, Translator};
use crate::proto::Shape;
use crate::{Error, Result};

impl<'a> Translator<'a> {
    /// The types of the arrays in `shapes`. Equal types have one id.
    pub fn add_types<'s>(&mut self, shapes: impl IntoIterator<Item = &'s Shape>) -> Result<Vec<TypeId>> {
        let add = |array: &Shape| {
            if array.is_dynamic_dimension.contains(&true) {
                return Err(Error::unsupported("HLO's bounded dynamic dimensions"));
            }
            ensure!(array.dimensions.iter().all(|&extent| extent >= 0), "{:?} is not a shape", array.dimensions);
            Ok(self.add_array_type(array.get_dtype()?, array.dimensions.clone()))
        };
        shapes.into_iter().flat_map(Shape::list_arrays).map(add).collect()
    }

    pub fn add_array_type(&mut self, dtype: DType, extents: Vec<i64>) -> TypeId {
        let entry = self.array_types.entry((dtype, extents));
        *entry.or_insert_with_key(|(dtype, extents)| self.tree.add_type(TypeNode::array(*dtype, extents)))
    }

    pub fn get_type(&self, value: ValueId) -> Result<Type> {
        self.tree.ty(self.tree.value_type(value)).to_array().cloned()
    }

    pub fn add_integer(&mut self, integer: impl Into<i64>) -> AttrId {
        self.tree.add_attr(Attr::Scalar { dtype: DType::I64, bits: integer.into() as u64 })
    }

    pub fn add_integers(&mut self, integers: impl IntoIterator<Item = i64>) -> AttrId {
        self.tree.add_attr(Attr::from_integers(integers))
    }

    pub fn add_list(&mut self, integers: &[i64]) -> AttrId {
        self.add_integers(integers.iter().copied())
    }

    pub fn add_string(&mut self, text: impl Into<Cow<'a, [u8]>>) -> AttrId {
        self.tree.add_attr(Attr::String(text.into()))
    }

    pub fn add_dictionary(&mut self, entries: Properties<'a>) -> AttrId {
        let entries = entries.into_iter().map(|(name, value)| (self.add_string(name.as_bytes()), value)).collect();
        self.tree.add_attr(Attr::Dictionary(entries))
    }

    /// The case of an enumeration that has `code`.
    pub fn add_case(&mut self, cases: &[&'a str], code: i64) -> Result<AttrId> {
        let case = cases.get(code as usize);
        let case = case.ok_or_else(|| Error::invalid(format_args!("{code} is not the code of one of {cases:?}")))?;
        Ok(self.tree.add_attr(Attr::Keyword(case)))
    }

    /// Appends the op `name`, which is StableHLO's unless it has a dialect prefix.
    pub fn emit_op(
        &mut self,
        name: &'a str,
        operands: &[ValueId],
        properties: Properties<'a>,
        result_types: &[TypeId],
    ) -> Result<Vec<ValueId>> {
        self.reserve_nodes(operands.len() + result_types.len())?;
        let (dialect, name) = name.split_once('.').unwrap_or(("stablehlo", name));
        let (operands, results) = (operands.into(), self.tree.add_values(result_types));
        let op = TreeOp { operands, results: results.clone(), properties, ..TreeOp::new(dialect, name, self.location) };
        self.ops.push(op);
        Ok(results.collect())
    }

    /// Appends an op with one result of type `ty`.
    pub fn emit_array_op(
        &mut self,
        name: &'a str,
        operands: &[ValueId],
        properties: Properties<'a>,
        ty: &Type,
    ) -> Result<ValueId> {
        let ty = self.add_array_type(ty.dtype, ty.shape.iter().map(|&extent| extent as i64).collect());
        Ok(self.emit_op(name, operands, properties, &[ty])?[0])
    }

    /// `bytes` has every element, or one for a splat.
    pub fn emit_constant(&mut self, ty: &Type, bytes: impl Into<Cow<'a, [u8]>>) -> Result<ValueId> {
        let value = self.tree.add_attr(Attr::Dense { ty: ty.clone(), bytes: bytes.into() });
        self.emit_array_op("constant", &[], vec![("value", value)], ty)
    }

    pub fn emit_zeros(&mut self, ty: &Type) -> Result<ValueId> {
        self.emit_constant(ty, vec![0; ty.dtype.bytes()])
    }

    pub fn emit_reshape(&mut self, x: ValueId, shape: &[usize]) -> Result<ValueId> {
        let ty = Type::new(self.get_type(x)?.dtype, shape);
        self.emit_array_op("reshape", &[x], Vec::new(), &ty)
    }

    pub fn emit_call(&mut self, computation_id: i64, arguments: &[ValueId]) -> Result<Vec<ValueId>> {
        let callee = self.get_signature(computation_id)?;
        self.emit_op("call", arguments, vec![("callee", callee.name)], &callee.result_types)
    }

    /// Gives the last op a region that calls a computation: on `arguments`, or else on the region's own parameters.
    pub fn attach_region(&mut self, computation_id: i64, arguments: Option<&[ValueId]>) -> Result<()> {
        let callee = self.get_signature(computation_id)?;
        let params = self.tree.add_values(if arguments.is_some() { &[] } else { &callee.param_types });
        let outer_ops = std::mem::take(&mut self.ops);
        let results = self.emit_call(computation_id, arguments.unwrap_or(&Vec::from_iter(params.clone())))?;
        self.emit_op("return", &results, Vec::new(), &[])?;
        let ops = std::mem::replace(&mut self.ops, outer_ops);
        let parent = self.ops.last_mut().expect("the op precedes its regions");
        parent.regions.push(TreeRegion { params, param_locations: Vec::new(), ops });
        Ok(())
    }
}
