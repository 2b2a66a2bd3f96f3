//! Parses the pretty forms of the `shape`, `arith` and `tensor` ops that compute shapes.

use super::Parser;
use crate::error::Result;
use crate::tree::{Attr, TreeOp, TypeId, TypeNode};

impl<'a> Parser<'a> {
    /// Parses operands, with at most one attribute among them, and then types. Returns the result type.
    pub fn parse_shape_op(&mut self, op: &mut TreeOp<'a>) -> Result<TypeId> {
        loop {
            match self.scanner.peek() {
                Some(b'%') => op.operands.push(self.parse_operand()?),
                Some(b'[') if op.operands.is_empty() => op.properties.push(("value", self.parse_untyped_value()?)),
                Some(b'[') => op.operands.extend(self.parse_list("[", "]", Self::parse_operand)?),
                Some(b'0'..=b'9') => {
                    op.properties.push(("value", self.parse_scalar(false)?));
                    return Ok(self.add_type(TypeNode::Unsupported("`!shape.size` here")));
                }
                Some(b'a'..=b'z') if op.name == "cmpi" => op.properties.push(("predicate", self.parse_keyword()?)),
                _ if self.scanner.eat(",") => {}
                _ => break,
            }
        }
        self.parse_op_attributes(&mut op.properties)?;
        self.scanner.expect(":")?;
        let mut types = self.parse_comma_separated(Self::parse_type)?;
        if self.scanner.eat("->") || self.scanner.eat_word("to") {
            types.push(self.parse_type()?);
        }
        Ok(match op.name {
            // The result type is implied, and the importer infers it.
            "cmpi" | "dim" | "extract" | "from_extents" => self.add_type(TypeNode::Unsupported("a shape here")),
            _ => *types.last().expect("the list has an item"),
        })
    }

    /// The number of a scalar `arith.constant`. Returns its type.
    pub fn parse_scalar_constant(&mut self, op: &mut TreeOp<'a>) -> Result<TypeId> {
        let id = self.parse_scalar(true)?;
        let Attr::Scalar { dtype, .. } = *self.tree.attr(id) else { unreachable!("a scalar was parsed") };
        op.properties.push(("value", id));
        Ok(self.add_type(TypeNode::Element(dtype)))
    }
}
