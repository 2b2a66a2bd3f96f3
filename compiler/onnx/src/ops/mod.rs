//! The lowering of each operator. Every module has a `find_lowering` for its own.

mod attention;
mod control;
mod convolution;
mod elementwise;
mod indexing;
mod layout;
mod matmul;
mod microsoft;
mod ngram;
mod normalization;
mod packing;
mod pooling;
mod quantization;
mod random;
mod recurrent;
mod reduction;
mod resize;
mod sampling;
mod sequence;
mod signal;

use crate::call::Call;
use crate::error::Result;
use crate::scope::{Binding, Tensor};

#[derive(Clone, Copy)]
pub enum Lowering {
    Single(for<'f> fn(&Call<'_, 'f>) -> Result<Tensor<'f>>),
    Multiple(for<'f> fn(&Call<'_, 'f>) -> Result<Vec<Tensor<'f>>>),
    /// For an operator that may return sequences or optionals.
    General(for<'f> fn(&Call<'_, 'f>) -> Result<Vec<Binding<'f>>>),
}

pub fn find_lowering(domain: &str, op_type: &str) -> Option<Lowering> {
    let modules: &[fn(&str) -> Option<Lowering>] = match domain {
        "" => &[
            attention::find_lowering,
            control::find_lowering,
            convolution::find_lowering,
            elementwise::find_lowering,
            indexing::find_lowering,
            layout::find_lowering,
            matmul::find_lowering,
            ngram::find_lowering,
            normalization::find_lowering,
            packing::find_lowering,
            pooling::find_lowering,
            quantization::find_lowering,
            random::find_lowering,
            recurrent::find_lowering,
            reduction::find_lowering,
            resize::find_lowering,
            sampling::find_lowering,
            sequence::find_lowering,
            signal::find_lowering,
        ],
        "ai.onnx.preview" => &[attention::find_preview_lowering],
        "com.microsoft" => {
            &[microsoft::find_lowering, microsoft::attention::find_lowering, microsoft::quantized::find_lowering]
        }
        _ => &[],
    };
    modules.iter().find_map(|find| find(op_type))
}

/// The index of the input that an operator passes unchanged to `multiply_integers` as the right operand.
pub fn find_integer_matrix_index(op_type: &str) -> Option<usize> {
    match op_type {
        "MatMulInteger" | "DynamicQuantizeMatMul" | "MatMulIntegerToFloat" | "QAttention" => Some(1),
        "QLinearMatMul" => Some(3),
        _ => None,
    }
}

/// Whether a standard operator of opset `version` has inputs, attributes or broadcasting rules that opset 9 has not.
pub fn has_legacy_semantics(op_type: &str, version: i64) -> bool {
    let binary = ["Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less", "PRelu"];
    let changed_in_opset_7 =
        binary.contains(&op_type) || matches!(op_type, "Tile" | "Upsample" | "BatchNormalization" | "Dropout");
    version < 7 && changed_in_opset_7 || version < 9 && op_type == "Scan"
}
