//! Dots and convolutions.

use ferro_formula::einsum::expand_einsum;
use ferro_formula::emit_formula;
use ferro_ir::{Builder, Class, Convolution, DType, Dims, DotAxes, OpKind, Precision, Value};
use smallvec::smallvec;

use super::attrs::NamedAttr;
use super::{ResolvedOp, reduction};
use crate::error::{Error, Result, ensure};
use crate::tree::TypeNode;

pub fn import_dot(b: &mut Builder, node: &ResolvedOp) -> Result<Value> {
    let attrs = &node.attrs;
    if let Some(name) = ["block_scaling_config", "sparsity_config"].into_iter().find(|name| attrs.find(name).is_some())
    {
        return Err(Error::unsupported(format_args!("a dot with a `{name}`")));
    }
    let [lhs, rhs] = node.get_operands()?;
    let axes = Box::new(if node.op.name == "dot" {
        let last = b.ty(lhs).rank().saturating_sub(1);
        DotAxes { lhs_contracting: smallvec![last], rhs_contracting: smallvec![0], ..DotAxes::default() }
    } else {
        DotAxes {
            lhs_batch: attrs.get_dims("lhs_batching_dimensions")?,
            rhs_batch: attrs.get_dims("rhs_batching_dimensions")?,
            lhs_contracting: attrs.get_dims("lhs_contracting_dimensions")?,
            rhs_contracting: attrs.get_dims("rhs_contracting_dimensions")?,
        }
    });
    emit_contraction(b, node, [lhs, rhs], |result, precision| OpKind::Dot { axes, result, precision })
}

/// `einsum` or `unary_einsum`. The operands are converted to the result's dtype.
pub fn import_einsum(b: &mut Builder, node: &ResolvedOp) -> Result<Value> {
    let (equation, dtype) = (node.attrs.get_string("einsum_config")?, node.get_result_type()?.dtype);
    let [first, last] = if node.op.name == "einsum" { node.get_operands()? } else { [node.get_operands::<1>()?[0]; 2] };
    let mut problem = None;
    let result = emit_formula(b, [first, last], |operands| {
        let operands = operands.map(|x| x.convert(dtype));
        expand_einsum(equation, &operands[..node.operands.len()])
            .map_err(|text| problem = Some(text))
            .unwrap_or(operands[0])
    });
    problem.map_or(result, |text| Err(Error::invalid(text)))
}

pub fn import_convolution(b: &mut Builder, node: &ResolvedOp) -> Result<Value> {
    let attrs = &node.attrs;
    let (input, mut kernel, padding) = if node.op.name == "dynamic_conv" {
        let [input, kernel, _] = node.get_operands()?;
        (input, kernel, node.get_constant_operand(b, 2)?)
    } else {
        let [input, kernel] = node.get_operands()?;
        (input, kernel, attrs.get_integers("padding")?)
    };
    let axes = |first, second, spatial| -> Result<Dims> {
        Ok([attrs.get_size(first)?, attrs.get_size(second)?].into_iter().chain(attrs.get_dims(spatial)?).collect())
    };
    let input_axes = axes("input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions")?;
    let output_axes = axes("output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions")?;
    let kernel_axes =
        axes("kernel_output_feature_dimension", "kernel_input_feature_dimension", "kernel_spatial_dimensions")?;

    let (spatial, kernel_ty) = (&kernel_axes[2..], b.ty(kernel));
    ensure!(spatial.iter().all(|&axis| axis < kernel_ty.rank()), "{kernel_ty} has no axes {spatial:?}");
    let sizes = ferro_ir::select_dims(&kernel_ty.shape, spatial);
    let window = reduction::parse_window(attrs, &sizes, &padding, ["lhs_dilation", "rhs_dilation"])?;

    let reversal = attrs.get_integers("window_reversal")?;
    ensure!(reversal.is_empty() || reversal.len() == spatial.len(), "`window_reversal` does not match the window");
    let reversed: Dims = spatial.iter().zip(reversal).filter(|&(_, flag)| flag != 0).map(|(&axis, _)| axis).collect();
    if !reversed.is_empty() {
        kernel = b.reverse(kernel, &reversed)?;
    }
    let (feature_groups, batch_groups) = (attrs.get_size("feature_group_count")?, attrs.get_size("batch_group_count")?);
    emit_contraction(b, node, [input, kernel], |result, precision| {
        let conv =
            Convolution { input_axes, kernel_axes, output_axes, window, feature_groups, batch_groups, precision };
        OpKind::Convolution { conv: Box::new(conv), result }
    })
}

/// Rounds the `operands` that are wider than the operand types of the op's `algorithm`, and returns the precision that
/// the algorithm allows. Without an algorithm, `precision_config` decides.
fn apply_precision(b: &mut Builder, node: &ResolvedOp, operands: &mut [Value; 2]) -> Result<Precision> {
    let attrs = &node.attrs;
    let mut allows_tf32 = true;
    if attrs.find("lhs_precision_type").is_none() {
        for precision in attrs.get_items("precision_config")? {
            allows_tf32 &= precision.to_str()? != "HIGHEST";
        }
        return Ok(if allows_tf32 { Precision::Tf32 } else { Precision::Full });
    }
    // An algorithm of several passes approximates the full-precision result, which is computed instead.
    for name in ["lhs_component_count", "rhs_component_count", "num_primitive_operations"] {
        if attrs.get_optional(name, NamedAttr::to_integer)?.is_some_and(|count| count > 1) {
            return Ok(Precision::Full);
        }
    }
    for (operand, name) in operands.iter_mut().zip(["lhs_precision_type", "rhs_precision_type"]) {
        let attribute = attrs.get(name)?;
        let dtype = match *attribute.to_type()? {
            TypeNode::Tf32 => DType::F32,
            TypeNode::Element(dtype) if dtype.is_float() => {
                allows_tf32 = false;
                dtype
            }
            _ => return Err(attribute.mismatch_error("a float type")),
        };
        let operand_dtype = b.ty(*operand).dtype;
        if operand_dtype.is_float() && dtype.bits() < operand_dtype.bits() {
            *operand = b.convert(*operand, dtype)?;
        }
    }
    Ok(if allows_tf32 { Precision::Tf32 } else { Precision::Full })
}

/// Converts `operands` to a common dtype, accumulates in a dtype at least as wide, and converts to the result dtype.
fn emit_contraction(
    b: &mut Builder,
    node: &ResolvedOp,
    mut operands: [Value; 2],
    op: impl FnOnce(DType, Precision) -> OpKind,
) -> Result<Value> {
    let precision = apply_precision(b, node, &mut operands)?;
    let result = node.get_result_type()?.dtype;
    let [lhs, rhs] = operands.map(|operand| b.ty(operand).dtype);
    let common =
        if lhs == rhs { lhs } else { promote_dtypes(result.accumulator(), promote_dtypes(lhs, rhs).accumulator()) };
    let mut accumulator_dtype = promote_dtypes(result.accumulator(), common);
    if let Some(TypeNode::Element(requested)) = node.attrs.get_optional("accumulation_type", NamedAttr::to_type)? {
        accumulator_dtype = promote_dtypes(accumulator_dtype, *requested);
    }
    let operands = [b.convert(operands[0], common)?, b.convert(operands[1], common)?];
    let precision =
        if common.real() == DType::F32 && accumulator_dtype.real() == DType::F32 { precision } else { Precision::Full };
    let contracted = b.op1(
        op(if accumulator_dtype == result.accumulator() { result } else { accumulator_dtype }, precision),
        &operands,
    )?;
    Ok(b.convert(contracted, result)?)
}

/// Returns the dtype of the higher class, then of more bits, then `first`.
fn promote_dtypes(first: DType, second: DType) -> DType {
    let class_rank = |dtype: DType| match dtype.class() {
        Class::Bool | Class::Token => 0,
        Class::Signed | Class::Unsigned => 1,
        Class::Float => 2,
        Class::Complex => 3,
    };
    match (first, second) {
        (DType::C64, DType::F64) | (DType::F64, DType::C64) => DType::C128,
        _ if (class_rank(second), second.bits()) > (class_rank(first), first.bits()) => second,
        _ => first,
    }
}
