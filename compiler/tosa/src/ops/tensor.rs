//! The `tensor` dialect, on static shapes.

use ferro_ir::{Builder, DType, Dims, OpKind, Padding, Value, Values};

use super::{layout, linalg, unsupported_op_error};
use crate::error::{Error, Result};
use crate::math::{BroadcastingOps, get_literal};
use crate::op::SourceOp;
use crate::scope::FuncImporter;

/// Marks an entry of a `static_*` attribute whose value is an operand.
const DYNAMIC_SENTINEL: i64 = i64::MIN;

pub(super) fn import_op<'m>(scope: &mut FuncImporter<'_, 'm>, op: &SourceOp<'m>, name: &str) -> Result<Value> {
    let b = &mut scope.b;
    Ok(match (name, &op.operands[..]) {
        ("empty", _) => b.splat_int(&op.result_type()?, 0)?,
        ("splat", &[x]) if b.ty(x).rank() == 0 => b.splat(x, &op.result_type()?.shape)?,
        ("cast", &[x]) => x,
        ("collapse_shape" | "expand_shape" | "reshape", &[x, ..]) => b.reshape(x, &op.result_type()?.shape)?,
        ("concat", _) => layout::import_concat(b, op, "dim")?,
        ("dim", &[x, axis]) => {
            let extent =
                get_literal(b, axis).and_then(|axis| b.ty(x).shape.get(usize::try_from(axis.get_integer(0)).ok()?));
            let extent = *extent.ok_or_else(|| Error::unsupported("an axis that is computed or out of range"))?;
            b.scalar_int(DType::I64, extent as i128)?
        }
        ("extract", &[x, ref indices @ ..]) => b.gather_elements(x, indices)?,
        ("insert", &[element, x, ref indices @ ..]) => {
            let update = b.reshape(element, &Dims::from_elem(1, indices.len()))?;
            b.dynamic_update_slice(x, update, indices)?
        }
        ("from_elements", elements) => {
            let parts = elements.iter().map(|&element| b.reshape(element, &[1])).collect::<Result<Values, _>>()?;
            let row = b.concatenate(&parts, 0)?;
            b.reshape(row, &op.result_type()?.shape)?
        }
        ("extract_slice", &[x, ref offsets @ ..]) => {
            let SliceBounds { starts, strides, spans, .. } = SliceBounds::from_op(b, op, offsets)?;
            let span = b.dynamic_slice(x, &starts, &spans)?;
            let strided = OpKind::Slice { starts: Dims::from_elem(0, spans.len()), limits: spans, strides };
            let slice = b.op1(strided, &[span])?;
            b.reshape(slice, &op.result_type()?.shape)?
        }
        ("insert_slice", &[update, x, ref offsets @ ..]) => {
            let SliceBounds { starts, sizes, spans, .. } = SliceBounds::from_op(b, op, offsets)?;
            if sizes != spans {
                return Err(Error::unsupported("insertion with strides"));
            }
            let update = b.reshape(update, &sizes)?;
            b.dynamic_update_slice(x, update, &starts)?
        }
        ("generate", []) => import_generate(scope, op)?,
        ("pad", &[x]) => import_pad(scope, op, x)?,
        _ => return Err(unsupported_op_error()),
    })
}

/// The part of a tensor that a slice covers. Only its start may be computed.
struct SliceBounds {
    starts: Values,
    sizes: Dims,
    strides: Dims,
    /// From the first element to just past the last.
    spans: Dims,
}

impl SliceBounds {
    fn from_op(b: &mut Builder, op: &SourceOp<'_>, computed: &[Value]) -> Result<Self> {
        let (sizes, strides) = (op.get_sizes("static_sizes")?, op.get_sizes("static_strides")?);
        let mut computed = computed.iter().copied();
        let start = |offset: i64| match offset {
            DYNAMIC_SENTINEL => computed.next().ok_or_else(|| Error::invalid("an offset is missing")),
            _ => Ok(b.scalar_int(DType::I64, offset.into())?),
        };
        let starts = op.get_integers("static_offsets")?.into_iter().map(start).collect::<Result<_>>()?;
        let span = |(&size, &stride): (&usize, &usize)| size.saturating_mul(stride).saturating_sub(stride.max(1) - 1);
        Ok(Self { starts, spans: sizes.iter().zip(&strides).map(span).collect(), sizes, strides })
    }
}

/// Evaluates the body of `op` at every index of its result. The value has rank 0 if it is index-independent.
fn import_element_body<'m>(scope: &mut FuncImporter<'_, 'm>, op: &SourceOp<'m>) -> Result<Value> {
    let shape = op.result_type()?.shape;
    linalg::with_loop_extents(scope, &shape, |scope| {
        let make_index = |axis| scope.b.iota_along(DType::I64, shape[axis], axis, shape.len());
        let indices = (0..shape.len()).map(make_index).collect::<Result<Values>>()?;
        scope.import_block(op.get_block(0)?, &indices)?.pop().ok_or_else(|| Error::invalid("the body yields nothing"))
    })
}

fn import_generate<'m>(scope: &mut FuncImporter<'_, 'm>, op: &SourceOp<'m>) -> Result<Value> {
    let elements = import_element_body(scope, op)?;
    scope.b.broadcast_to(elements, &op.result_type()?.shape)
}

fn import_pad<'m>(scope: &mut FuncImporter<'_, 'm>, op: &SourceOp<'m>, x: Value) -> Result<Value> {
    let pad_value = import_element_body(scope, op)?;
    if scope.b.ty(pad_value).rank() > 0 {
        return Err(Error::unsupported("padding that depends on the position"));
    }
    let pairs = op.get_integers("static_low")?.into_iter().zip(op.get_integers("static_high")?);
    let padding: Vec<_> = pairs.map(|(low, high)| Padding { low, high, interior: 0 }).collect();
    Ok(scope.b.pad(x, pad_value, &padding)?)
}
