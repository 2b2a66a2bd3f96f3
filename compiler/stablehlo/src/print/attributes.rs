//! The MLIR name and the attributes of each op.

use std::fmt::Display;

use ferro_ir::{
    Attribute, Class, Convolution, CustomCall, DType, Elementwise, FftKind, IndexMap, Linalg, Literal, OpKind,
    Precision, SingularVectors, Transposition, Type, UnaryOp, WindowAxis,
};

use super::{LINALG_TARGET_PREFIX, format_type};
use crate::error::{Error, Result};

/// Returns the op's name, and its attributes without their braces.
pub fn describe_op(kind: &OpKind, operands: &[Type]) -> Result<(String, String)> {
    let integer = |name: &str, value: usize| format!("{name} = {value} : i64");
    let mut name = format!("stablehlo.{}", kind.name());
    let mut rename = |new_name: &str, attributes: String| {
        name = new_name.into();
        attributes
    };
    let attributes = match kind {
        OpKind::Elementwise(Elementwise::Unary(op @ (UnaryOp::Erf | UnaryOp::Lgamma | UnaryOp::Digamma))) => {
            rename(&format!("chlo.{}", op.name()), String::new())
        }
        OpKind::Elementwise(Elementwise::MulAdd) => rename("stablehlo.fma", String::new()),
        OpKind::Elementwise(Elementwise::Compare { direction, total_order }) => {
            let direction = format!("{direction:?}").to_uppercase();
            let order = if *total_order { ", compare_type = #stablehlo<comparison_type TOTALORDER>" } else { "" };
            format!("comparison_direction = #stablehlo<comparison_direction {direction}>{order}")
        }
        OpKind::Elementwise(Elementwise::ReducePrecision { exponent_bits, mantissa_bits }) => {
            format!("exponent_bits = {exponent_bits} : i32, mantissa_bits = {mantissa_bits} : i32")
        }
        OpKind::Iota { axis, .. } => integer("iota_dimension", *axis),
        OpKind::Broadcast { axes, .. } => {
            rename("stablehlo.broadcast_in_dim", format_list("broadcast_dimensions", axes))
        }
        OpKind::Transpose { permutation } => format_list("permutation", permutation),
        OpKind::Slice { starts, limits, strides } => join_items([
            format_list("start_indices", starts),
            format_list("limit_indices", limits),
            format_list("strides", strides),
        ]),
        OpKind::Reverse { axes } | OpKind::Reduce { axes, .. } => format_list("dimensions", axes),
        OpKind::Pad(padding) => join_items([
            format_list("edge_padding_low", padding.iter().map(|axis| axis.low)),
            format_list("edge_padding_high", padding.iter().map(|axis| axis.high)),
            format_list("interior_padding", padding.iter().map(|axis| axis.interior)),
        ]),
        OpKind::Concatenate { axis } => integer("dimension", *axis),
        OpKind::DynamicSlice { sizes } => format_list("slice_sizes", sizes),
        OpKind::Gather { map, slice_sizes } => {
            let names = [
                "offset_dims",
                "collapsed_slice_dims",
                "operand_batching_dims",
                "start_indices_batching_dims",
                "start_index_map",
            ];
            let sizes = format_list("slice_sizes", slice_sizes);
            format!("dimension_numbers = #stablehlo.gather<{}>, {sizes}", format_index_map(map, names))
        }
        OpKind::Scatter { map, unique, .. } => {
            let names = [
                "update_window_dims",
                "inserted_window_dims",
                "input_batching_dims",
                "scatter_indices_batching_dims",
                "scatter_dims_to_operand_dims",
            ];
            format!(
                "scatter_dimension_numbers = #stablehlo.scatter<{}>, unique_indices = {unique}",
                format_index_map(map, names)
            )
        }
        OpKind::ReduceWindow { window, .. } => format_window(window, true),
        OpKind::SelectAndScatter { window, .. } => format_window(window, false),
        OpKind::Scan { axis, reverse, .. } => {
            rename("ferro.scan", format!("{}, reverse = {reverse}", integer("dimension", *axis)))
        }
        OpKind::Dot { axes, precision, .. } => {
            let fields = format_fields([
                ("lhs_batching_dimensions", &axes.lhs_batch),
                ("rhs_batching_dimensions", &axes.rhs_batch),
                ("lhs_contracting_dimensions", &axes.lhs_contracting),
                ("rhs_contracting_dimensions", &axes.rhs_contracting),
            ]);
            let (fields, precision) = (join_items(fields), format_precision(*precision));
            rename("stablehlo.dot_general", format!("dot_dimension_numbers = #stablehlo.dot<{fields}>{precision}"))
        }
        OpKind::Convolution { conv, .. } => format_convolution(conv),
        OpKind::Sort { axis, .. } => integer("dimension", *axis) + ", is_stable = true",
        OpKind::SortByKey { keys } => {
            let descending = format_list("descending", keys.iter().map(|key| u8::from(key.descending)));
            let total_order = format_list("total_order", keys.iter().map(|key| u8::from(key.total_order)));
            rename("ferro.sort_by_key", join_items([descending, total_order]))
        }
        OpKind::TopK { k } => rename("chlo.top_k", integer("k", *k)),
        OpKind::Fft { kind, lengths } => {
            let kind = match kind {
                FftKind::Forward => "FFT",
                FftKind::Inverse => "IFFT",
                FftKind::RealForward => "RFFT",
                FftKind::RealInverse => "IRFFT",
            };
            format!("fft_type = #stablehlo<fft_type {kind}>, {}", format_list("fft_length", lengths))
        }
        OpKind::Linalg(op) => rename("stablehlo.custom_call", format_linalg(op)),
        OpKind::CustomCall(call) => format_custom_call(call, operands)?,
        OpKind::Attention(_) | OpKind::Collective(_) | OpKind::ShardingAnnotation { .. } => {
            return Err(Error::unsupported(format_args!("specializing a program with `{}`", kind.name())));
        }
        OpKind::Constant(_)
        | OpKind::Elementwise(_)
        | OpKind::Reshape { .. }
        | OpKind::DynamicUpdateSlice
        | OpKind::Barrier
        | OpKind::While { .. }
        | OpKind::Case { .. } => String::new(),
    };
    Ok((name, attributes))
}

pub fn format_dense(literal: &Literal) -> String {
    let elements = match (literal.ty.dtype.class(), literal.ty.rank()) {
        (Class::Bool, 0) => (literal.get_bits(0) != 0).to_string(),
        (Class::Signed | Class::Unsigned, 0) => literal.get_integer(0).to_string(),
        _ if literal.bytes.is_empty() => String::new(),
        _ => format!("\"0x{}\"", const_hex::encode_upper(&literal.bytes)),
    };
    format!("dense<{elements}> : {}", format_type(&literal.ty))
}

pub fn format_window(window: &[WindowAxis], has_dilations: bool) -> String {
    let sizes = format_list("window_dimensions", window.iter().map(|axis| axis.size));
    sizes + ", " + &format_window_steps(window, has_dilations.then_some(["base_dilations", "window_dilations"]))
}

fn format_window_steps(window: &[WindowAxis], dilation_names: Option<[&str; 2]>) -> String {
    let pairs = Vec::from_iter(window.iter().map(|axis| [axis.pad_low, axis.pad_high]));
    let padding = if pairs.is_empty() { String::new() } else { format!("{pairs:?}") };
    let mut attributes = vec![
        format_list("window_strides", window.iter().map(|axis| axis.stride)),
        format!("padding = dense<{padding}> : tensor<{}x2xi64>", window.len()),
    ];
    if let Some([base_name, window_name]) = dilation_names {
        attributes.push(format_list(base_name, window.iter().map(|axis| axis.base_dilation)));
        attributes.push(format_list(window_name, window.iter().map(|axis| axis.window_dilation)));
    }
    join_items(attributes)
}

fn format_convolution(conv: &Convolution) -> String {
    let format_layout = |axes: &[usize], letters: [&str; 2]| {
        let mut labels = vec![String::new(); axes.len()];
        for (index, &axis) in axes.iter().enumerate() {
            labels[axis] = letters.get(index).map_or_else(|| (index - 2).to_string(), |&letter| letter.into());
        }
        join_items(labels)
    };
    format!(
        "dimension_numbers = #stablehlo.conv<[{}]x[{}]->[{}]>, feature_group_count = {} : i64, batch_group_count = {} : i64, {}{}",
        format_layout(&conv.input_axes, ["b", "f"]),
        format_layout(&conv.kernel_axes, ["o", "i"]),
        format_layout(&conv.output_axes, ["b", "f"]),
        conv.feature_groups,
        conv.batch_groups,
        format_window_steps(&conv.window, Some(["lhs_dilation", "rhs_dilation"])),
        format_precision(conv.precision),
    )
}

fn format_precision(precision: Precision) -> &'static str {
    match precision {
        Precision::Full => ", precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]",
        Precision::Tf32 => "",
    }
}

fn format_index_map(map: &IndexMap, names: [&str; 5]) -> String {
    let lists =
        [&map.window_axes, &map.collapsed_axes, &map.array_batch_axes, &map.index_batch_axes, &map.indexed_axes];
    let fields = format_fields(names.into_iter().zip(lists));
    join_items(fields.chain([format!("index_vector_dim = {}", map.index_vector_axis)]))
}

/// The fields of a record whose lists are not empty.
fn format_fields<'a>(fields: impl IntoIterator<Item = (&'a str, &'a ferro_ir::Dims)>) -> impl Iterator<Item = String> {
    fields.into_iter().filter(|(_, axes)| !axes.is_empty()).map(|(name, axes)| format!("{name} = {:?}", &axes[..]))
}

/// The inverse of [`Linalg::from_lapack`].
fn format_linalg(op: &Linalg) -> String {
    let letter = |flag: bool, letters: &[u8; 2]| usize::from(letters[usize::from(flag)]);
    let (function, config) = match *op {
        Linalg::Cholesky { lower } => ("potrf", vec![("uplo", letter(lower, b"UL"))]),
        Linalg::TriangularSolve { left, lower, transpose, unit_diagonal } => {
            let transpose = match transpose {
                Transposition::None => b'N',
                Transposition::Transpose => b'T',
                Transposition::Adjoint => b'C',
            };
            let (side, diagonal) = (letter(left, b"RL"), letter(unit_diagonal, b"NU"));
            (
                "trsm",
                vec![("side", side), ("uplo", letter(lower, b"UL")), ("trans_x", transpose.into()), ("diag", diagonal)],
            )
        }
        Linalg::Lu => ("getrf", vec![]),
        Linalg::Qr => ("geqrf", vec![]),
        Linalg::PivotedQr => ("geqp3", vec![]),
        Linalg::HouseholderProduct => ("orgqr", vec![]),
        Linalg::HouseholderMultiply { left, adjoint } => {
            ("ormqr", vec![("left", left.into()), ("transpose", adjoint.into())])
        }
        Linalg::Eigh { lower, vectors } => {
            ("syevd", vec![("uplo", letter(lower, b"UL")), ("mode", letter(vectors, b"NV"))])
        }
        Linalg::Svd(SingularVectors::None) => ("gesdd", vec![("mode", b'N'.into())]),
        Linalg::Svd(vectors) => ("gesdd", vec![("mode", letter(vectors == SingularVectors::Full, b"SA"))]),
        Linalg::Eig { left, right } => {
            ("geev", vec![("compute_left", letter(left, b"NV")), ("compute_right", letter(right, b"NV"))])
        }
        Linalg::Schur { vectors } => ("gees", vec![("sort", b'N'.into()), ("mode", letter(vectors, b"NV"))]),
        Linalg::Hessenberg { low, high } => ("gehrd", vec![("low", low), ("high", high)]),
        Linalg::Tridiagonal { lower } => ("sytrd", vec![("uplo", letter(lower, b"UL"))]),
        Linalg::TridiagonalSolve => ("gtsv", vec![]),
        Linalg::PerturbedTridiagonalSolve => ("tridiagonal_solve_perturbed", vec![]),
    };
    // The dtype letter of the function's name is ignored.
    let config = join_items(config.iter().map(|(name, value)| format!("{name} = {value} : i64")));
    format!(
        "call_target_name = \"{LINALG_TARGET_PREFIX}lapack_s{function}_ffi\", api_version = 4 : i32, backend_config = {{{config}}}"
    )
}

fn format_custom_call(call: &CustomCall, operands: &[Type]) -> Result<String> {
    if !operands.iter().chain(&call.results).map(|ty| &ty.shape).eq(&call.declared_shapes) {
        return Err(Error::unsupported(format_args!(
            "specializing the custom call `{}`, whose layouts are not row-major",
            call.target
        )));
    }
    let aliases = call.aliases.iter().map(|(operand, result)| {
        let path = if call.results.len() > 1 { result.to_string() } else { String::new() };
        format!("#stablehlo.output_operand_alias<output_tuple_indices = [{path}], operand_index = {operand}, operand_tuple_indices = []>")
    });
    Ok(format!(
        "call_target_name = {}, api_version = 4 : i32, has_side_effect = {}, backend_config = {}, output_operand_aliases = [{}]",
        quote_string(call.target.as_bytes()),
        call.has_effects,
        format_dictionary(&call.attributes),
        join_items(aliases),
    ))
}

fn format_dictionary(entries: &[(String, Attribute)]) -> String {
    let format_entry = |(name, attribute): &(String, Attribute)| {
        let value = match attribute {
            Attribute::Literal(literal) => match (literal.ty.dtype, literal.ty.rank()) {
                (DType::Bool, 0) => (literal.get_bits(0) != 0).to_string(),
                (dtype, 0) if dtype.is_integer() => format!("{} : {dtype}", literal.get_integer(0)),
                (dtype, 0) if dtype.is_float() => format!("{:#X} : {dtype}", literal.get_bits(0)),
                _ => format_dense(literal),
            },
            Attribute::String(text) => quote_string(text),
            Attribute::Dictionary(entries) => format_dictionary(entries),
        };
        format!("{} = {value}", quote_string(name.as_bytes()))
    };
    format!("{{{}}}", join_items(entries.iter().map(format_entry)))
}

fn format_list(name: &str, values: impl IntoIterator<Item = impl Display>) -> String {
    match join_items(values) {
        values if values.is_empty() => format!("{name} = array<i64>"),
        values => format!("{name} = array<i64: {values}>"),
    }
}

pub fn quote_string(bytes: &[u8]) -> String {
    let mut text = String::from('"');
    for &byte in bytes {
        match byte {
            b' '..=b'~' if !matches!(byte, b'"' | b'\\') => text.push(byte.into()),
            _ => text += &format!("\\{byte:02X}"),
        }
    }
    text + "\""
}

pub fn join_items(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
