//! Ops on quantized tensors, which the graph holds as their stored integers.
//!
//! An op that only moves elements applies to the integers. Any other dequantizes its operands, computes in the expressed
//! type and quantizes its results, which is how the StableHLO specification defines it.

use ferro_ir::{BinaryOp, Builder, DType, Literal, Type, UnaryOp, Value, Values};

use super::{Importer, ResolvedOp};
use crate::error::{Error, Result, ensure};
use crate::tree::{Quantization, ValueId};

impl<'t> Importer<'t> {
    /// Imports any op of a program with quantized types. `import` is the importer for the op on ordinary tensors.
    pub(super) fn import_quantized_op(
        &mut self,
        node: &mut ResolvedOp<'t>,
        import: fn(&mut Self, &ResolvedOp<'t>) -> Result<Values>,
    ) -> Result<Values> {
        let (tree, op) = (self.tree, node.op);
        let find = |value: ValueId| tree.quantizations.get(&tree.value_type(value));
        let operands: Vec<_> = op.operands.iter().copied().map(find).collect();
        let results: Vec<_> = op.results.clone().map(find).collect();
        if preserves_storage(op.name) || operands.iter().chain(&results).all(Option::is_none) {
            return import(self, node);
        }
        ensure!(
            operands.len() == node.operands.len() && results.len() == node.result_types.len(),
            "the op takes no tuples"
        );
        let b = self.scope.builder();
        if let Some(combiner) = op.regions.last() {
            // The region's own ops dequantize, so the operands only have to be in the types of its parameters.
            let is_indices = |index: usize| op.name == "scatter" && index == operands.len() / 2;
            let first = usize::from(op.name == "select_and_scatter");
            let combined = (first..operands.len()).filter(|&index| !is_indices(index));
            for (index, param) in combined.zip(combiner.params.clone()) {
                if let (Some(from), Some(to)) = (operands[index], find(param))
                    && from != to
                {
                    let value = dequantize(b, node.operands[index], from)?;
                    node.operands[index] = quantize(b, value, to)?;
                }
            }
            return import(self, node);
        }
        for (operand, quantization) in node.operands.iter_mut().zip(operands) {
            *operand = quantization.map_or(Ok(*operand), |quantization| dequantize(b, *operand, quantization))?;
        }
        for (ty, quantization) in node.result_types.iter_mut().zip(&results) {
            if let Some(quantization) = quantization {
                *ty = self.resolved_types.alloc(ty.with_dtype(quantization.expressed));
            }
        }
        let mut values = match op.name {
            "uniform_quantize" | "uniform_dequantize" => node.operands.clone(),
            _ => import(self, node)?,
        };
        let b = self.scope.builder();
        for (value, quantization) in values.iter_mut().zip(results) {
            *value = quantization.map_or(Ok(*value), |quantization| quantize(b, *value, quantization))?;
        }
        Ok(values)
    }
}

/// Whether the op passes stored integers on unchanged.
fn preserves_storage(name: &str) -> bool {
    let control = ["call", "case", "composite", "custom_call", "if", "while", "map", "sort", "optimization_barrier"];
    let values = ["constant", "bitcast_convert", "tuple", "get_tuple_element", "get_dimension_size"];
    let views = ["broadcast_in_dim", "concatenate", "gather", "pad", "reshape", "reverse", "slice", "transpose"];
    control.contains(&name)
        || values.contains(&name)
        || views.contains(&name.trim_start_matches("real_").trim_start_matches("dynamic_"))
        || name == "dynamic_update_slice"
}

fn dequantize(b: &mut Builder, stored: Value, quantization: &Quantization) -> Result<Value> {
    let shape = b.ty(stored).shape.clone();
    let difference_dtype = if quantization.storage.bits() < 32 { DType::I32 } else { DType::I64 };
    let (scales, zero_points) = emit_parameters(b, quantization, &shape, difference_dtype)?;
    let widened = b.convert(stored, difference_dtype)?;
    let centered = b.binary(BinaryOp::Subtract, widened, zero_points)?;
    let centered = b.convert(centered, quantization.expressed.accumulator())?;
    let value = b.binary(BinaryOp::Multiply, centered, scales)?;
    Ok(b.convert(value, quantization.expressed)?)
}

fn quantize(b: &mut Builder, value: Value, quantization: &Quantization) -> Result<Value> {
    let ty = b.ty(value).with_dtype(quantization.expressed.accumulator());
    let (scales, zero_points) = emit_parameters(b, quantization, &ty.shape, ty.dtype)?;
    let mut value = b.convert(value, ty.dtype)?;
    let [least, greatest] =
        [b.splat_int(&ty, quantization.range[0].into())?, b.splat_int(&ty, quantization.range[1].into())?];
    let steps = [
        (BinaryOp::Divide, scales),
        (BinaryOp::Add, zero_points),
        (BinaryOp::Maximum, least),
        (BinaryOp::Minimum, greatest),
    ];
    for (op, operand) in steps {
        value = b.binary(op, value, operand)?;
    }
    let rounded = b.unary(UnaryOp::RoundEven, value)?;
    Ok(b.convert(rounded, quantization.storage)?)
}

/// The scales and the zero points, broadcast to `shape`. Floats narrower than f32 are computed in f32.
fn emit_parameters(
    b: &mut Builder,
    quantization: &Quantization,
    shape: &[usize],
    zero_point_dtype: DType,
) -> Result<(Value, Value)> {
    let Quantization { expressed, axis, scales, zero_points, .. } = quantization;
    let count = axis.map_or(Some(1), |axis| shape.get(axis).copied());
    ensure!(
        count == Some(scales.len()) && count == Some(zero_points.len()),
        "{} scales do not match quantized axis {axis:?} of shape {shape:?}",
        scales.len()
    );
    if !expressed.is_float() {
        return Err(Error::invalid(format_args!("the expressed type {expressed} is not a float type")));
    }
    let list_shape = Vec::from_iter(axis.and(count));
    let mut emit_list = |dtype: DType, elements: Vec<Literal>| {
        let bytes = elements.iter().flat_map(|element| element.bytes.iter().copied()).collect();
        let list = b.constant(Literal { ty: Type::new(dtype, &list_shape), bytes })?;
        b.broadcast(list, shape, axis.as_slice())
    };
    let scale_dtype = expressed.accumulator();
    let scales = emit_list(scale_dtype, scales.iter().map(|&scale| Literal::from_f64(scale_dtype, scale)).collect())?;
    let zero_points = zero_points.iter().map(|&zero_point| Literal::from_integer(zero_point_dtype, zero_point.into()));
    Ok((scales, emit_list(zero_point_dtype, zero_points.collect())?))
}
