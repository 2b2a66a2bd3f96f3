//! Expands `chlo` ops, which occur in text but not in portable artifacts.
//!
//! Each becomes a formula over the graph's own math functions. Narrow floats are computed in f32 and rounded once.

mod complex;
mod series;
mod special;

use ferro_formula::{FormulaExpr, emit_formula, real};
use ferro_ir::{BinaryOp, Builder, Class, DType, Dims, Elementwise, Literal, OpKind, Type, UnaryOp, Value, Values};
use smallvec::smallvec;

use super::attrs::NamedAttr;
use super::functions::get_single_region;
use super::{ResolvedOp, elementwise};
use crate::error::{Error, Result, ensure};
use crate::tree::Attr;

pub fn import_op(b: &mut Builder, node: &ResolvedOp) -> Result<Values> {
    let result = match (node.op.name, node.op.name.strip_prefix("broadcast_")) {
        ("top_k", _) => return import_top_k(b, node),
        ("scan", _) => return import_scan(b, node),
        ("constant_like", _) => {
            let attribute = node.attrs.get("value")?;
            let Attr::Scalar { dtype, bits } = *attribute.attr() else {
                return Err(attribute.mismatch_error("a number"));
            };
            let scalar = b.constant(Literal::from_bits(dtype, bits.into()))?;
            b.splat(scalar, &node.get_result_type()?.shape)?
        }
        (_, Some(name)) => {
            let operands = broadcast_operands(b, node)?;
            match name {
                "compare" => b.elementwise(elementwise::parse_comparison(node)?, &operands)?,
                "select" => b.elementwise(Elementwise::Select, &operands)?,
                _ => expand_elementwise(b, name, &operands)?,
            }
        }
        (name, None) => expand_elementwise(b, name, &node.operands)?,
    };
    Ok(smallvec![result])
}

fn import_top_k(b: &mut Builder, node: &ResolvedOp) -> Result<Values> {
    let ([x], kind) = (node.get_operands()?, OpKind::TopK { k: node.attrs.get_size("k")? });
    if node.attrs.get_optional("largest", NamedAttr::to_integer)? != Some(0) {
        return Ok(b.op(kind, &[x])?);
    }
    // Each op reverses the total order of its dtypes, and is its own inverse.
    let reverse = if b.ty(x).dtype.is_float() { UnaryOp::Negate } else { UnaryOp::Not };
    let reversed = b.unary(reverse, x)?;
    let mut results = b.op(kind, &[reversed])?;
    results[0] = b.unary(reverse, results[0])?;
    Ok(results)
}

/// An elementwise op, on operands of one type.
fn expand_elementwise(b: &mut Builder, name: &str, operands: &[Value]) -> Result<Value> {
    let unsupported = || Error::unsupported("this op");
    match *operands {
        [x] if let Some(op) = UnaryOp::from_name(name) => Ok(b.unary(op, x)?),
        [x, y] if let Some(op) = BinaryOp::from_name(name) => Ok(b.binary(op, x, y)?),
        [x] => match (name, b.ty(x).dtype.class()) {
            (_, Class::Complex) => {
                let function = complex::find_expansion(name).ok_or_else(unsupported)?;
                emit_formula(b, [x], |[z]| {
                    let (real, imag) = function(z.unary(UnaryOp::Real), z.unary(UnaryOp::Imag));
                    real.binary(BinaryOp::Complex, imag)
                })
            }
            ("conj", _) => Ok(x),
            ("square", _) => Ok(b.binary(BinaryOp::Multiply, x, x)?),
            ("is_inf", _) => emit_formula(b, [x], |[x]| x.convert(DType::F32.max(x.dtype())).abs().eq(f64::INFINITY)),
            ("is_pos_inf", _) => emit_formula(b, [x], |[x]| x.convert(DType::F32.max(x.dtype())).eq(f64::INFINITY)),
            ("is_neg_inf", _) => emit_formula(b, [x], |[x]| x.convert(DType::F32.max(x.dtype())).eq(f64::NEG_INFINITY)),
            _ => {
                let function = real::find_expansion(name).or(special::find_expansion(name)).ok_or_else(unsupported)?;
                emit_widened_formula(b, [x], |[x]| function(x))
            }
        },
        [x, y] => {
            ensure!(b.ty(x) == b.ty(y), "the operands differ in type: {} and {}", b.ty(x), b.ty(y));
            match name {
                "zeta" => emit_widened_formula(b, [x, y], |[s, q]| special::zeta(s, q)),
                "polygamma" => emit_widened_formula(b, [x, y], |[n, x]| special::polygamma(n, x)),
                "next_after" => {
                    let bits = elementwise::get_unsigned_dtype(get_float_dtype(b.ty(x))?)?;
                    emit_formula(b, [x, y], |[x, y]| next_after(x, y, bits))
                }
                "mulhi" => {
                    ensure!(b.ty(x).dtype.is_integer(), "{} does not hold integers", b.ty(x));
                    emit_formula(b, [x, y], |[x, y]| multiply_high(x, y))
                }
                _ => Err(unsupported()),
            }
        }
        _ => Err(unsupported()),
    }
}

/// Emits `build` on `operands` widened to f32 or f64, and converts the result back.
fn emit_widened_formula<const N: usize>(
    b: &mut Builder,
    operands: [Value; N],
    build: impl for<'f> FnOnce([FormulaExpr<'f>; N]) -> FormulaExpr<'f>,
) -> Result<Value> {
    let dtype = get_float_dtype(b.ty(operands[0]))?;
    emit_formula(b, operands, |operands| build(operands.map(|x| x.convert(dtype.accumulator()))).convert(dtype))
}

fn get_float_dtype(ty: &Type) -> Result<DType> {
    ensure!(ty.dtype.is_float(), "{ty} does not hold real floats");
    Ok(ty.dtype)
}

/// Imports the scans that JAX emits: one array, and a body of one associative op.
fn import_scan(b: &mut Builder, node: &ResolvedOp) -> Result<Values> {
    let body = get_single_region(node.op)?;
    let op = match &body.ops[..] {
        [op, end]
            if end.operands[..] == [op.results.start; 2] && body.params.clone().eq(op.operands.iter().copied()) =>
        {
            BinaryOp::from_name(op.name).filter(|op| op.is_commutative())
        }
        _ => None,
    };
    let op = op.ok_or_else(|| Error::unsupported("a scan whose body is not one associative op"))?;
    let ([x, initial], axis, reverse) =
        (node.get_operands()?, node.attrs.get_size("dimension")?, node.attrs.get_flag("is_reverse")?);
    let ty = b.ty(x).clone();
    let length = ty.shape.get(axis).copied().filter(|&length| length > 0);
    let length = length.ok_or_else(|| Error::invalid(format_args!("{ty} has nothing along axis {axis}")))?;
    let prefix = b.op1(OpKind::Scan { axis, reverse, combiner: b.build_combiner(op, ty.dtype)? }, &[x])?;
    let start = b.broadcast(initial, &ty.shape, &ferro_ir::complement_axes(ty.rank(), &[&[axis]]))?;
    let scanned = b.binary(op, start, prefix)?;
    let last = b.slice_axis(scanned, axis, if reverse { 0..1 } else { length - 1..length })?;
    Ok(smallvec![scanned, b.reshape(last, &b.ty(initial).shape.clone())?])
}

/// Broadcasts each operand to the result shape, along `broadcast_dimensions` or else the trailing axes.
fn broadcast_operands(b: &mut Builder, node: &ResolvedOp) -> Result<Values> {
    let shape = &node.get_result_type()?.shape;
    let explicit_axes = node.attrs.get_optional("broadcast_dimensions", NamedAttr::to_dims)?;
    let broadcast = |&operand: &Value| {
        let rank = b.ty(operand).rank();
        let last: Dims = (shape.len().saturating_sub(rank)..shape.len()).collect();
        Ok(b.broadcast(operand, shape, explicit_axes.as_ref().filter(|_| rank < shape.len()).unwrap_or(&last))?)
    };
    node.operands.iter().map(broadcast).collect()
}

/// The float next to `x` in the direction of `y`. `bits` is the unsigned type of their width.
fn next_after<'f>(x: FormulaExpr<'f>, y: FormulaExpr<'f>, bits: DType) -> FormulaExpr<'f> {
    let (dtype, pattern) = (x.dtype(), x.bitcast(bits));
    let min_subnormal = pattern.constant(1.0).bitcast(dtype);
    let outward = (x.lt(y) & x.gt(0.0)) | (x.gt(y) & x.lt(0.0));
    // Multiplying by zero gives the correct zero in formats that have no negative zero.
    let inward = x.abs().eq(min_subnormal).select(x * 0.0, (pattern - 1.0).bitcast(dtype));
    let stepped = x.eq(0.0).select(
        y.lt(0.0).select(-min_subnormal, min_subnormal),
        outward.select((pattern + 1.0).bitcast(dtype), inward),
    );
    (x.lt(y) | x.gt(y)).select(stepped, x.eq(y).select(y, x + y))
}

/// The upper half of the full product of two integers.
fn multiply_high<'f>(x: FormulaExpr<'f>, y: FormulaExpr<'f>) -> FormulaExpr<'f> {
    let dtype = x.dtype();
    let shift = |value: FormulaExpr<'f>, bits: u32| value.binary(BinaryOp::ShiftRightLogical, f64::from(bits));
    if dtype.bits() < 64 {
        let wide = if dtype.bits() < 32 { DType::I32 } else { DType::I64 };
        return shift(x.convert(wide) * y.convert(wide), dtype.bits()).convert(dtype);
    }
    let halves = |value: FormulaExpr<'f>| (shift(value, 32), value & f64::from(u32::MAX));
    let ((x_high, x_low), (y_high, y_low)) = (halves(x), halves(y));
    let (carry, middle) = halves(x_high * y_low + shift(x_low * y_low, 32));
    let unsigned = x_high * y_high + carry + shift(x_low * y_high + middle, 32);
    // Signed correction: a negative factor read as unsigned is too large by 2^64.
    unsigned - x.lt(0.0).select(y, 0.0) - y.lt(0.0).select(x, 0.0)
}
