//! The expansion of each operation. Those of TOSA follow the pseudocode of version 1.0 of its specification.

mod contraction;
mod control;
mod elementwise;
mod layout;
mod linalg;
mod quantized;
mod reduction;
mod resize;
mod scalar;
mod tensor;

use ferro_ir::{BinaryOp, Value, Values};

use crate::error::{Error, Result};
use crate::op::SourceOp;
use crate::scope::FuncImporter;

pub(crate) fn import_op<'m>(scope: &mut FuncImporter<'_, 'm>, op: &SourceOp<'m>) -> Result<Values> {
    let full_name = op.source.name();
    let one = |result: Result<Value>| Ok(Values::from_elem(result?, 1));
    match full_name.split_once('.').unwrap_or_default() {
        ("func", "call") => scope.inline_call(&op.get_attribute("callee", mlir::Attribute::as_symbol)?, &op.operands),
        ("tosa", "cond_if") | ("scf", "if") => control::import_if(scope, op),
        ("tosa", "while_loop") => control::import_while_loop(scope, op),
        ("scf", "while") => control::import_scf_while(scope, op),
        ("scf", "for") => control::import_scf_for(scope, op),
        ("tosa", "fft2d" | "rfft2d") => contraction::import_fft(&mut scope.b, op),
        ("tosa", name) => one(import_tosa_op(&mut scope.b, op, name)),
        ("arith", name) => one(scalar::import_arith_op(&mut scope.b, op, name)),
        ("math", name) => one(scalar::import_math_op(&mut scope.b, op, name)),
        ("tensor", name) => one(tensor::import_op(scope, op, name)),
        ("linalg", "index") => one(linalg::import_index(scope, op)),
        ("linalg", _) => linalg::import_structured_op(scope, op),
        _ => Err(unsupported_op_error()),
    }
}

fn import_tosa_op(b: &mut ferro_ir::Builder, op: &SourceOp<'_>, name: &str) -> Result<Value> {
    match name {
        "conv2d" | "conv3d" => contraction::import_conv(b, op),
        "depthwise_conv2d" => contraction::import_depthwise_conv(b, op),
        "transpose_conv2d" => contraction::import_transpose_conv(b, op),
        "matmul" => contraction::import_matmul(b, op),
        "argmax" => reduction::import_argmax(b, op),
        "avg_pool2d" => reduction::import_average_pool(b, op),
        "max_pool2d" => reduction::import_max_pool(b, op),
        "reduce_all" => reduction::import_reduce(b, op, BinaryOp::And),
        "reduce_any" => reduction::import_reduce(b, op, BinaryOp::Or),
        "reduce_max" => reduction::import_reduce(b, op, BinaryOp::Maximum),
        "reduce_min" => reduction::import_reduce(b, op, BinaryOp::Minimum),
        "reduce_product" => reduction::import_reduce(b, op, BinaryOp::Multiply),
        "reduce_sum" => reduction::import_reduce(b, op, BinaryOp::Add),
        "apply_scale" => quantized::import_apply_scale(b, op),
        "rescale" => quantized::import_rescale(b, op),
        "table" => quantized::import_table(b, op),
        "resize" => resize::import_resize(b, op),
        "concat" => layout::import_concat(b, op, "axis"),
        "gather" => layout::import_gather(b, op),
        "identity" => Ok(op.get_operands::<1>()?[0]),
        "pad" => layout::import_pad(b, op),
        "reshape" => layout::import_reshape(b, op),
        "reverse" => layout::import_reverse(b, op),
        "scatter" => layout::import_scatter(b, op),
        "slice" => layout::import_slice(b, op),
        "tile" => layout::import_tile(b, op),
        "transpose" => Ok(b.transpose(op.get_operands::<1>()?[0], &op.get_sizes("perms")?)?),
        _ => elementwise::import_op(b, op, name),
    }
}

fn unsupported_op_error() -> Error {
    Error::unsupported("this operation")
}
