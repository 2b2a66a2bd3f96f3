//! The ops of the dialects `shape`, `arith` and `tensor` with which producers compute shapes.
//!
//! A scalar or a `!shape.size` is an array of rank 0, and a `!shape.shape` one of rank 1. Every extent is static, so
//! their results fold to constants.

use ferro_ir::{BinaryOp, Builder, DType, Direction, Literal, Type, Value};

use super::attrs::to_dims;
use super::{ResolvedOp, read_constant_integers};
use crate::error::{Error, Result};
use crate::tree::TypeNode;

pub const DIALECTS: [&str; 3] = ["shape", "arith", "tensor"];

/// `declared` is the type of the op's result.
pub fn import_op(b: &mut Builder, node: &ResolvedOp, declared: Option<&TypeNode>) -> Result<Value> {
    Ok(match (node.op.name, &node.operands[..]) {
        ("const_shape", []) => {
            let attribute = node.attrs.find("shape").map_or_else(|| node.attrs.get("value"), Ok)?;
            emit_extents(b, &attribute.to_dims()?)?
        }
        ("const_size", []) => b.scalar_int(DType::I64, node.attrs.get("value")?.to_integer()?.into())?,
        ("shape_of", &[x]) => emit_extents(b, &b.ty(x).shape.clone())?,
        ("num_elements", &[shape]) => {
            let count = read_constant_integers(b.func(), shape)?.into_iter().fold(1, i64::wrapping_mul);
            b.scalar_int(DType::I64, count.into())?
        }
        ("broadcast", shapes) => {
            let shapes = shapes.iter().map(|&shape| to_dims(&read_constant_integers(b.func(), shape)?));
            let shapes = shapes.collect::<Result<Vec<_>>>()?;
            emit_extents(b, &ferro_formula::broadcast::get_common_shape(shapes.iter().map(|shape| &shape[..])))?
        }
        ("dim", &[x, axis]) => {
            let shape = emit_extents(b, &b.ty(x).shape.clone())?;
            extract_element(b, shape, &[axis])?
        }
        ("get_extent" | "extract", &[x, ref indices @ ..]) => extract_element(b, x, indices)?,
        ("from_extents" | "from_elements", elements) => {
            let items = elements.iter().map(|&element| b.reshape(element, &[1])).collect::<Result<Vec<_>, _>>()?;
            let list = if items.is_empty() { emit_extents(b, &[])? } else { b.concatenate(&items, 0)? };
            if let Some(TypeNode::Array(ty)) = declared { b.reshape(list, &ty.shape)? } else { list }
        }
        ("cast" | "to_extent_tensor" | "from_extent_tensor" | "index_to_size" | "size_to_index", &[x]) => x,
        ("index_cast" | "extsi" | "trunci", &[x]) => match declared {
            Some(&(TypeNode::Element(dtype) | TypeNode::Array(Type { dtype, .. }))) => b.convert(x, dtype)?,
            _ => return Err(Error::unsupported("a conversion to this type")),
        },
        ("cmpi", &[x, y]) => {
            let attribute = node.attrs.get("predicate")?;
            let direction = match attribute.to_str()? {
                "eq" => Direction::Eq,
                "ne" => Direction::Ne,
                "slt" => Direction::Lt,
                "sle" => Direction::Le,
                "sgt" => Direction::Gt,
                "sge" => Direction::Ge,
                predicate => return Err(Error::unsupported(format_args!("the predicate `{predicate}`"))),
            };
            b.compare(direction, x, y)?
        }
        ("select", &[condition, if_true, if_false]) => b.select(condition, if_true, if_false)?,
        ("floordivsi", &[x, y]) => ferro_formula::emit_formula::<_, Error>(b, [x, y], |[x, y]| {
            let (quotient, remainder) = (x / y, x.binary(BinaryOp::Remainder, y));
            ((remainder.lt(0.0) & y.gt(0.0)) | (remainder.gt(0.0) & y.lt(0.0))).select(quotient - 1.0, quotient)
        })?,
        ("add" | "addi", &[x, y]) => b.binary(BinaryOp::Add, x, y)?,
        ("subi", &[x, y]) => b.binary(BinaryOp::Subtract, x, y)?,
        ("mul" | "muli", &[x, y]) => b.binary(BinaryOp::Multiply, x, y)?,
        ("div" | "divsi", &[x, y]) => b.binary(BinaryOp::Divide, x, y)?,
        ("remsi", &[x, y]) => b.binary(BinaryOp::Remainder, x, y)?,
        ("maxsi", &[x, y]) => b.binary(BinaryOp::Maximum, x, y)?,
        ("minsi", &[x, y]) => b.binary(BinaryOp::Minimum, x, y)?,
        _ => return Err(Error::unsupported("this op in a StableHLO program")),
    })
}

fn emit_extents(b: &mut Builder, extents: &[usize]) -> Result<Value> {
    let bytes = extents.iter().flat_map(|&extent| (extent as i64).to_le_bytes()).collect();
    Ok(b.constant(Literal { ty: Type::new(DType::I64, &[extents.len()]), bytes })?)
}

fn extract_element(b: &mut Builder, x: Value, indices: &[Value]) -> Result<Value> {
    let indices = indices.iter().map(|&index| to_dims(&read_constant_integers(b.func(), index)?));
    let starts = indices.collect::<Result<Vec<_>>>()?.concat();
    let element = b.slice(x, &starts, &Vec::from_iter(starts.iter().map(|start| start + 1)))?;
    Ok(b.reshape(element, &[])?)
}
