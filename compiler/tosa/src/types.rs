//! MLIR's types and constants as the graph's.
//!
//! A signless integer is signed, `index` and `i48` are held in `i64`, and a quantised type is its storage. A scalar is
//! an array of rank 0.

use ferro_ir::{Builder, DType, Dims, Literal, Type, Value};
use mlir::{Attribute, Signedness};

use crate::error::{Error, Result};

/// The type of a scalar, or of a tensor's elements.
pub(crate) fn to_dtype(ty: mlir::Type<'_>) -> Result<DType> {
    let element = ty.element().filter(|_| ty.is_tensor()).unwrap_or(ty);
    let dtype = match element.as_integer().or_else(|| element.as_quantized()) {
        Some((48, Signedness::Signless | Signedness::Signed)) => Some(DType::I64),
        Some((bits, Signedness::Unsigned)) => DType::from_name(&format!("ui{bits}")),
        Some((bits, _)) => DType::from_name(&format!("i{bits}")),
        None if element.is_index() => Some(DType::I64),
        None => element.as_float().and_then(|_| DType::from_name(&element.to_string())),
    };
    dtype.ok_or_else(|| Error::unsupported(format_args!("the type {ty}")))
}

pub(crate) fn to_array_type(ty: mlir::Type<'_>) -> Result<Type> {
    let dtype = to_dtype(ty)?;
    let shape = match ty.is_tensor() {
        true => ty.shape().and_then(|extents| extents.into_iter().collect()),
        false => Some(Dims::new()),
    };
    let shape = shape.ok_or_else(|| Error::unsupported(format_args!("dynamic shapes, such as that of {ty}")))?;
    let ty = Type { dtype, shape };
    ty.validate().map_err(Error::invalid)?;
    Ok(ty)
}

/// Whether `actual` is one of the types that `declared` allows.
pub(crate) fn matches_declared_type(actual: &Type, declared: mlir::Type<'_>) -> Result<bool> {
    let has_shape = |extents: Vec<Option<usize>>| {
        extents.len() == actual.rank() && extents.iter().zip(&actual.shape).all(|(a, &b)| a.is_none_or(|a| a == b))
    };
    Ok(to_dtype(declared)? == actual.dtype && declared.shape().is_none_or(has_shape))
}

/// The integer type of the same width with the chosen signedness. Other types stay as they are.
pub(crate) fn with_sign(dtype: DType, is_signed: bool) -> DType {
    let name = format!("{}{}", if is_signed { "i" } else { "ui" }, dtype.bits());
    DType::from_name(&name).filter(|_| dtype.is_integer()).unwrap_or(dtype)
}

/// Adds the constant that a number or an array attribute holds, with elements of type `dtype`.
pub(crate) fn emit_constant(b: &mut Builder, attribute: Attribute<'_>, dtype: DType) -> Result<Value> {
    if let Some(integer) = attribute.as_integer() {
        return Ok(b.scalar_int(dtype, integer)?);
    }
    if let Some(float) = attribute.as_float() {
        return Ok(b.scalar_f64(dtype, float)?);
    }
    let (literal, shape) = to_literal(attribute)?;
    let stored = b.constant(literal)?;
    let stored = b.convert(stored, dtype)?;
    Ok(if b.ty(stored).rank() == 0 { b.splat(stored, &shape)? } else { stored })
}

/// The data of an array attribute, of rank 0 if it is a splat, and the array's shape.
pub(crate) fn to_literal(attribute: Attribute<'_>) -> Result<(Literal, Dims)> {
    let Type { dtype, shape } = to_array_type(attribute.ty())?;
    let elements = attribute.as_elements().ok_or_else(|| {
        Error::invalid(format_args!("the data of a {} is sparse, elided or of the wrong size", attribute.ty()))
    })?;
    let bytes = match dtype.bits() {
        64 if elements.element_bytes == 6 => {
            let widen =
                |&[a, b, c, d, e, f]: &[u8; 6]| (i64::from_le_bytes([0, 0, a, b, c, d, e, f]) >> 16).to_le_bytes();
            elements.bytes.as_chunks().0.iter().flat_map(widen).collect()
        }
        bits @ ..8 => elements.bytes.iter().map(|byte| byte & ((1 << bits) - 1)).collect(),
        _ => elements.bytes[..].into(),
    };
    let ty = if elements.is_splat { Type::scalar(dtype) } else { Type::new(dtype, &shape) };
    Ok((Literal { ty, bytes }, shape))
}
