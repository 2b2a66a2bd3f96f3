//! Parses what all ops share: results, operands and regions, and the generic form.

use std::ops::Range;

use super::{NamedAttrIds, Parser, Scanner};
use crate::bytecode::schema::OpSchema;
use crate::error::Result;
use crate::limits;
use crate::tree::{Attr, AttrId, TreeOp, TreeRegion, TypeId, TypeNode, ValueId};

/// An SSA name that will be bound to `count` values.
#[derive(Clone, Copy)]
pub struct ValueBinding<'a> {
    start: Scanner<'a>,
    name: &'a str,
    count: u32,
}

/// An argument of a block, with its location.
pub type BlockParam<'a> = (ValueBinding<'a>, TypeId, Option<AttrId>);

impl<'a> Parser<'a> {
    pub fn parse_op(&mut self) -> Result<TreeOp<'a>> {
        let start = self.scanner;
        let mut bindings = Vec::new();
        if start.is_at("%") {
            bindings = self.parse_comma_separated(Self::parse_result_binding)?;
            self.scanner.expect("=")?;
        }
        let name_start = self.scanner;
        let (dialect, name) = split_op_name(self.scanner.read_key().map_err(|_| name_start.expected_error("an op"))?);
        let mut op = self.make_empty_op(dialect, name, start.position());
        let types = if name_start.is_at("\"") {
            self.parse_generic_op(&mut op)?
        } else {
            self.parse_pretty_op(&mut op, &name_start)?
        };
        if let Some(location) = self.parse_optional_location()?
            && let Attr::TextLocation { origin, .. } = &mut self.tree.attrs[op.location.0 as usize]
        {
            *origin = Some(location);
        }
        op.results = self.tree.add_values(&types);
        self.bind_results(&bindings, op.results.clone())?;
        Ok(op)
    }

    pub fn make_empty_op(&mut self, dialect: &'a str, name: &'a str, (line, column): (usize, usize)) -> TreeOp<'a> {
        let location = self.add_attr(Attr::TextLocation { line, column, origin: None });
        TreeOp::new(dialect, name, location)
    }

    pub fn parse_binding(&mut self) -> Result<ValueBinding<'a>> {
        Ok(ValueBinding { start: self.scanner, name: self.scanner.read_sigil_name("%")?, count: 1 })
    }

    /// `%name` or `%name#1`.
    pub fn parse_operand(&mut self) -> Result<ValueId> {
        let ValueBinding { start, name, .. } = self.parse_binding()?;
        let index = if self.scanner.eat("#") { self.scanner.read_integer()? } else { 0 };
        let value = self.values.get(name).zip(index.try_into().ok()).and_then(|(all, index)| all.clone().nth(index));
        value.ok_or_else(|| {
            start.syntax_error(format_args!("the value `{}` is not defined", self.scanner.text_since(&start)))
        })
    }

    /// `%name: type`, with any attributes and location after it.
    pub fn parse_param(&mut self) -> Result<(BlockParam<'a>, AttrId)> {
        let binding = self.parse_binding()?;
        self.scanner.expect(":")?;
        let (ty, attributes) = self.parse_type_and_attributes()?;
        Ok(((binding, ty, self.parse_optional_location()?), attributes))
    }

    pub fn parse_params(&mut self) -> Result<Vec<BlockParam<'a>>> {
        self.parse_list("(", ")", |parser| Ok(parser.parse_param()?.0))
    }

    /// A type, and the dictionary after it, which is empty if there is none.
    pub fn parse_annotated_type(&mut self) -> Result<(TypeId, AttrId)> {
        let annotated = self.parse_type_and_attributes()?;
        self.parse_optional_location().map(|_| annotated)
    }

    fn parse_type_and_attributes(&mut self) -> Result<(TypeId, AttrId)> {
        let ty = self.parse_type()?;
        let attributes = if self.scanner.is_at("{") {
            self.parse_dictionary()?
        } else {
            self.add_attr(Attr::Dictionary(Vec::new()))
        };
        Ok((ty, attributes))
    }

    /// A region. Its arguments are the given ones, or else those of its block's label.
    pub fn parse_region(&mut self, params: &[BlockParam<'a>]) -> Result<TreeRegion<'a>> {
        if self.region_depth > limits::MAX_REGION_DEPTH {
            return Err(self
                .scanner
                .unsupported_error(format_args!("regions nested more than {} deep", limits::MAX_REGION_DEPTH)));
        }
        self.region_depth += 1;
        let outer_names = self.defined_names.len();
        self.scanner.expect("{")?;
        let mut region = self.parse_block_header(params)?;
        while !self.scanner.eat("}") {
            if self.scanner.is_at("^") {
                return Err(self.scanner.unsupported_error("regions of several blocks"));
            }
            region.ops.push(self.parse_op()?);
        }
        for name in self.defined_names.drain(outer_names..) {
            self.values.remove(name);
        }
        self.region_depth -= 1;
        Ok(region)
    }

    /// Parses an optional attribute dictionary into `properties`. A record is flattened into its fields.
    pub fn parse_op_attributes(&mut self, properties: &mut NamedAttrIds<'a>) -> Result<()> {
        if self.scanner.is_at("{") {
            for entry in self.parse_entries()? {
                properties.extend(self.records.get(&entry.1).map_or(&[entry][..], |fields| fields));
            }
        }
        Ok(())
    }

    /// The types after an op's colon. Returns those of its results.
    pub fn parse_op_signature(&mut self, op: &TreeOp) -> Result<Vec<TypeId>> {
        self.scanner.expect(":")?;
        let start = self.scanner;
        let mut signature = self.parse_signature()?;
        let results = match (signature.outputs, op.name) {
            (Some(outputs), _) => outputs,
            (None, "return" | "sharding_group") => Vec::new(),
            (None, "optimization_barrier" | "while") => signature.inputs.clone(),
            // The short form has the result's type last, and leaves those of the operands to be inferred.
            (None, _) => return Ok(Vec::from_iter(signature.inputs.pop())),
        };
        let (declared, found) = (signature.inputs.len(), op.operands.len());
        if declared != found {
            return Err(start.syntax_error(format_args!("there are {declared} types for {found} operands")));
        }
        for (operand_index, (declared, &operand)) in signature.inputs.iter().zip(&op.operands).enumerate() {
            let found = self.tree.value_types[operand as usize];
            if let (TypeNode::Array(declared), TypeNode::Array(found)) =
                (&self.tree.types[declared.0 as usize], &self.tree.types[found.0 as usize])
                && declared != found
            {
                return Err(start
                    .syntax_error(format_args!("operand {operand_index} is declared as {declared}, but is {found}")));
            }
        }
        Ok(results)
    }

    /// `(operands) <{properties}> (regions) {attributes} : signature`.
    pub fn parse_generic_op(&mut self, op: &mut TreeOp<'a>) -> Result<Vec<TypeId>> {
        op.operands = self.parse_list("(", ")", Self::parse_operand)?.into();
        if self.scanner.eat("<") {
            self.parse_op_attributes(&mut op.properties)?;
            self.scanner.expect(">")?;
        }
        if self.scanner.is_at("(") {
            op.regions = self.parse_list("(", ")", |parser| parser.parse_region(&[]))?;
        }
        self.parse_op_attributes(&mut op.properties)?;
        self.parse_op_signature(op)
    }

    /// `%name`, or `%name:2` for two results.
    fn parse_result_binding(&mut self) -> Result<ValueBinding<'a>> {
        let mut binding = self.parse_binding()?;
        if self.scanner.eat(":") {
            let start = self.scanner;
            binding.count =
                self.scanner.read_integer()?.try_into().map_err(|_| start.expected_error("a count of results"))?;
        }
        Ok(binding)
    }

    /// Defines the parameters of a block, and returns its region with no ops yet.
    fn parse_block_header(&mut self, given: &[BlockParam<'a>]) -> Result<TreeRegion<'a>> {
        let mut params = given.to_vec();
        if given.is_empty() && self.scanner.is_at("^") {
            self.scanner.read_sigil_name("^")?;
            if self.scanner.is_at("(") {
                params = self.parse_params()?;
            }
            self.scanner.expect(":")?;
        }
        let (bindings, types): (Vec<_>, Vec<_>) = params.iter().map(|param| (param.0, param.1)).unzip();
        let values = self.tree.add_values(&types);
        self.bind_results(&bindings, values.clone())?;
        Ok(TreeRegion {
            params: values,
            param_locations: params.iter().map(|param| param.2).collect(),
            ops: Vec::new(),
        })
    }

    /// Binds the names in `bindings` to `values`. The counts must match unless `bindings` is empty.
    fn bind_results(&mut self, bindings: &[ValueBinding<'a>], mut values: Range<ValueId>) -> Result<()> {
        let name_count: usize = bindings.iter().map(|binding| binding.count as usize).sum();
        if let Some(first) = bindings.first().filter(|_| name_count != values.len()) {
            return Err(first
                .start
                .syntax_error(format_args!("the op has {} results, not {name_count}", values.len())));
        }
        for &ValueBinding { start, name, count } in bindings {
            if self.values.insert(name, values.start..values.start + count).is_some() {
                return Err(start.syntax_error(format_args!("the value `%{name}` is defined twice")));
            }
            self.defined_names.push(name);
            values.start += count;
        }
        Ok(())
    }
}

/// The dialect and the name that the tree gives an op.
pub fn split_op_name(full: &str) -> (&str, &str) {
    match full.split_once('.') {
        None if full == "module" => ("builtin", full),
        None => ("stablehlo", full),
        Some(("mhlo", "topk")) => ("chlo", "top_k"),
        Some(("mhlo", name @ ("acos" | "acosh" | "asin" | "asinh" | "atanh" | "cosh" | "erf" | "mulhi" | "sinh"))) => {
            ("chlo", name)
        }
        Some(("func" | "mhlo", name)) => ("stablehlo", name),
        Some(("vhlo", name)) => ("stablehlo", OpSchema::new("vhlo", name).name),
        Some(parts) => parts,
    }
}
