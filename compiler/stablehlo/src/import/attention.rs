//! The custom calls of `jax.nn.dot_product_attention(implementation="cudnn")`, as `Attention` ops.
//!
//! The scores have the axes (batch, key head, query head within its group, query, key).

use std::sync::Arc;

use ferro_ir::BinaryOp::{Add, And, Multiply, Subtract};
use ferro_ir::{
    Attention, AttentionReduction, Builder, DType, Dims, Direction, OpKind, Precision, Type, UnaryOp, Value, Values,
};
use smallvec::smallvec;

use super::ResolvedOp;
use crate::error::{Error, Result, ensure};

const BATCH: usize = 0;
const HEAD: usize = 1;
const GROUP: usize = 2;
const QUERY: usize = 3;
const KEY: usize = 4;
/// The axes of a statistic of each query, and of the result of the forward pass.
const ROW_AXES: [usize; 4] = [BATCH, HEAD, GROUP, QUERY];

/// An array, and the axis of the scores for each of its axes other than a feature axis.
type Operand = (Value, Dims);

struct CudnnCall {
    shape: [usize; 5],
    /// Whether the heads of an operand come before its sequence.
    is_head_major: bool,
    scale: f64,
    is_causal: bool,
    /// How many keys up to its own index a query attends to; 0 for no limit.
    window_length: u64,
    bias: Option<Operand>,
    /// The number of valid queries and of valid keys in each batch element, or nothing.
    lengths: Vec<Operand>,
}

/// `variant` is what follows `__cudnn$fmha` in the name of the target.
pub(super) fn import_cudnn_call(b: &mut Builder, node: &ResolvedOp, variant: &str) -> Result<Values> {
    let reject = |feature: &str| Err(Error::unsupported(format_args!("cuDNN attention with {feature}")));
    let (has_bias, is_backward) = (variant.starts_with("ScaleBias"), variant.ends_with("Backward"));
    if variant.trim_start_matches("ScaleBias").trim_end_matches("Backward") != "Softmax" {
        return reject(&format!("the variant `{variant}`"));
    }
    let config: serde_json::Value = serde_json::from_str(node.attrs.get_string("backend_config")?)
        .map_err(|error| Error::invalid(format_args!("`backend_config` is not JSON: {error}")))?;
    let config = &config["cudnn_fmha_backend_config"];
    let (has_lengths, is_causal) = match config["mask_type"].as_str() {
        Some("NO_MASK") => (false, false),
        Some("PADDING") => (true, false),
        Some("CAUSAL") => (false, true),
        Some("PADDING_CAUSAL") => (true, true),
        _ => return reject(&format!("`mask_type` {}", config["mask_type"])),
    };
    if config["is_paged_attention"] == true || config["max_seg_per_batch"].as_u64().is_some_and(|count| count > 1) {
        return reject("paged or packed sequences");
    } else if !node.attrs.get_items("called_computations")?.is_empty() {
        return reject("a `score_mod`");
    }
    let (operands, bias_index) = (&node.operands, if is_backward { 5 } else { 3 });
    let length_index = bias_index + usize::from(has_bias) + usize::from(is_backward);
    let expected_count = length_index + 2 * usize::from(has_lengths);
    ensure!(operands.len() == expected_count, "expected {expected_count} operands, found {}", operands.len());
    let dot_name = if is_backward { "bmm2_grad_gemm2_dot_dimension_numbers" } else { "bmm1_dot_dimension_numbers" };
    let is_head_major = config[dot_name]["lhs_batch_dimensions"][1] == "1";
    let [head_axis, sequence_axis] = if is_head_major { [1, 2] } else { [2, 1] };
    let (queries, keys) = (b.ty(operands[0]).shape.clone(), b.ty(operands[1]).shape.clone());
    ensure!(
        queries.len() == 4 && keys.len() == 4 && keys[head_axis] > 0,
        "the queries {queries:?} and the keys {keys:?} must have rank 4 and at least one head"
    );
    let group_size = queries[head_axis] / keys[head_axis];
    let mut call = CudnnCall {
        shape: [queries[0], keys[head_axis], group_size, queries[sequence_axis], keys[sequence_axis]],
        is_head_major,
        scale: config["fmha_scale"].as_f64().ok_or_else(|| Error::invalid("`fmha_scale` is not a number"))?,
        is_causal,
        window_length: config["sliding_window_length"].as_u64().unwrap_or(0),
        bias: None,
        lengths: operands[length_index..].iter().map(|&lengths| (lengths, smallvec![BATCH])).collect(),
    };
    call.bias = has_bias.then(|| call.label_bias(b, operands[bias_index])).transpose()?;

    // The last result is a workspace.
    let Some((workspace, types)) = node.result_types.split_last() else {
        return Err(Error::invalid("it has no result"));
    };
    let inputs = [call.label_queries(b, operands[0])?, call.label_keys(operands[1]), call.label_keys(operands[2])];
    let results = if is_backward {
        call.emit_backward(b, inputs, [operands[3], operands[4], operands[length_index - 1]], types.len() > 3)?
    } else {
        call.emit_forward(b, inputs)?
    };
    let mut declared = Values::new();
    for (result, ty) in results.into_iter().zip(types) {
        let result = b.reshape(result, &ty.shape)?;
        declared.push(b.convert(result, ty.dtype)?);
    }
    declared.push(b.splat_int(workspace, 0)?);
    Ok(declared)
}

impl CudnnCall {
    fn list_query_axes(&self) -> Dims {
        if self.is_head_major { Dims::from_slice(&ROW_AXES) } else { smallvec![BATCH, QUERY, HEAD, GROUP] }
    }

    fn label_queries(&self, b: &mut Builder, array: Value) -> Result<Operand> {
        let mut shape = ferro_ir::select_dims(&self.shape, &self.list_query_axes());
        shape.extend(b.ty(array).shape.last().copied());
        Ok((b.reshape(array, &shape)?, self.list_query_axes()))
    }

    fn label_keys(&self, array: Value) -> Operand {
        (array, if self.is_head_major { smallvec![BATCH, HEAD, KEY] } else { smallvec![BATCH, KEY, HEAD] })
    }

    /// Drops the axes along which the rank-4 `bias` is broadcast.
    fn label_bias(&self, b: &mut Builder, bias: Value) -> Result<Operand> {
        let shape = b.ty(bias).shape.clone();
        ensure!(shape.len() == 4, "the bias {shape:?} must have rank 4");
        let axes: Dims = (0..=KEY).filter(|&axis| shape[axis - usize::from(axis >= GROUP)] != 1).collect();
        Ok((b.reshape(bias, &ferro_ir::select_dims(&self.shape, &axes))?, axes))
    }

    /// Returns the output and the logsumexp of each row. A row with no key has an output of zeros.
    fn emit_forward(&self, b: &mut Builder, inputs: [Operand; 3]) -> Result<Values> {
        let results =
            self.emit_op(b, (&inputs, &[]), AttentionReduction::Softmax, &self.list_query_axes(), |b, terms| {
                let lowest = b.scalar_f64(DType::F32, f64::NEG_INFINITY)?;
                Ok(b.select(terms.is_valid, terms.logit, lowest)?)
            })?;
        let [output, maximum, sum] = [0, 1, 2].map(|index| results[index]);
        let (ty, lowest) = (b.ty(output).clone(), b.splat_f64(&b.ty(maximum).clone(), f64::NEG_INFINITY)?);
        let (is_empty, log_sum) = (b.compare(Direction::Eq, maximum, lowest)?, b.unary(UnaryOp::Log, sum)?);
        let (is_zero, zeros) = (b.broadcast(is_empty, &ty.shape, &[0, 1, 2, 3])?, b.splat_int(&ty, 0)?);
        let (output, logsumexp) = (b.select(is_zero, zeros, output)?, b.binary(Add, maximum, log_sum)?);
        let logsumexp = b.select(is_empty, lowest, logsumexp)?;
        [output, logsumexp].into_iter().map(|result| order_by_head(b, result, &self.list_query_axes())).collect()
    }

    /// Returns the gradients of the queries, the keys, the values and, if `has_bias_gradient`, the bias.
    fn emit_backward(
        &self,
        b: &mut Builder,
        [queries, keys, values]: [Operand; 3],
        [logsumexp, cotangent, output]: [Value; 3],
        has_bias_gradient: bool,
    ) -> Result<Values> {
        let (cotangent, output) = (self.label_queries(b, cotangent)?, self.label_queries(b, output)?.0);
        let factors = [b.convert(cotangent.0, DType::F32)?, b.convert(output, DType::F32)?];
        let (products, zero) = (b.binary(Multiply, factors[0], factors[1])?, b.scalar_int(DType::F32, 0)?);
        let statistics = [
            (b.reshape(logsumexp, &self.shape[..KEY])?, Dims::from_slice(&ROW_AXES)),
            (b.reduce(Add, products, zero, &[ROW_AXES.len()])?, self.list_query_axes()),
        ];
        // With two dots it is the gradient of a logit times `scale`, and with one it is a probability.
        let make_weight = |scale: f64| {
            move |b: &mut Builder, terms: ScoreTerms<'_>| {
                let exponent = b.binary(Subtract, terms.logit, terms.statistics[0])?;
                let (mut weight, zero) = (b.unary(UnaryOp::Exp, exponent)?, b.scalar_int(DType::F32, 0)?);
                if let Some(&probability_gradient) = terms.products.get(1) {
                    let centered = b.binary(Subtract, probability_gradient, terms.statistics[1])?;
                    let (gradient, scale) = (b.binary(Multiply, weight, centered)?, b.scalar_f64(DType::F32, scale)?);
                    weight = b.binary(Multiply, gradient, scale)?;
                }
                Ok(b.select(terms.is_valid, weight, zero)?)
            }
        };
        let (query_axes, key_axes) = (queries.1.clone(), keys.1.clone());
        let mut emit_gradient = |matrices: &[&Operand], axes: &[usize]| {
            let matrices: Vec<Operand> = matrices.iter().copied().cloned().collect();
            let gradient =
                self.emit_op(b, (&matrices, &statistics), AttentionReduction::Dot, axes, make_weight(self.scale))?;
            order_by_head(b, gradient[0], axes)
        };
        let mut gradients: Values = smallvec![
            emit_gradient(&[&queries, &keys, &cotangent, &values, &keys], &query_axes)?,
            emit_gradient(&[&keys, &queries, &values, &cotangent, &queries], &key_axes)?,
            emit_gradient(&[&keys, &queries, &cotangent], &key_axes)?,
        ];
        if let Some((_, bias_axes)) = self.bias.as_ref().filter(|_| has_bias_gradient) {
            let (matrices, all_axes) = ([queries, keys, cotangent, values], Vec::from_iter(0..=KEY));
            let gradient =
                self.emit_op(b, (&matrices, &statistics), AttentionReduction::Sum, &all_axes, make_weight(1.0))?;
            gradients.push(b.reduce(Add, gradient[0], zero, &ferro_ir::complement_axes(KEY + 1, &[bias_axes]))?);
        }
        Ok(gradients)
    }

    /// Adds an op on `matrices`, whose first pair gives the logits.
    fn emit_op(
        &self,
        b: &mut Builder,
        (matrices, statistics): (&[Operand], &[Operand]),
        reduction: AttentionReduction,
        result_axes: &[usize],
        build_score: impl FnOnce(&mut Builder, ScoreTerms<'_>) -> Result<Value>,
    ) -> Result<Values> {
        let mut region = b.new_nested();
        let r = &mut region;
        let products = Vec::from_iter((0..matrices.len() / 2).map(|_| r.param(Type::scalar(DType::F32))));
        let [statistic_params, bias, lengths] = [statistics, self.bias.as_slice(), &self.lengths]
            .map(|inputs| Vec::from_iter(inputs.iter().map(|input| r.param(Type::scalar(b.ty(input.0).dtype)))));
        let indices = self.shape.map(|_| r.param(Type::scalar(DType::I32)));
        let scale = r.scalar_f64(DType::F32, self.scale)?;
        let mut logit = r.binary(Multiply, products[0], scale)?;
        for bias in bias {
            let bias = r.convert(bias, DType::F32)?;
            logit = r.binary(Add, logit, bias)?;
        }
        let mut bounds =
            Vec::from_iter([QUERY, KEY].into_iter().zip(lengths).map(|(axis, length)| (Direction::Lt, axis, length)));
        bounds.extend((self.is_causal || self.window_length > 0).then_some((Direction::Le, KEY, indices[QUERY])));
        if self.window_length > 0 {
            let length = r.scalar_int(DType::I32, self.window_length.min(i32::MAX as u64).into())?;
            bounds.push((Direction::Gt, KEY, r.binary(Subtract, indices[QUERY], length)?));
        }
        let mut is_valid = r.scalar_int(DType::Bool, 1)?;
        for (direction, axis, bound) in bounds {
            let holds = r.compare(direction, indices[axis], bound)?;
            is_valid = r.binary(And, is_valid, holds)?;
        }
        let score = build_score(r, ScoreTerms { logit, is_valid, products: &products, statistics: &statistic_params })?;
        let operands = matrices.iter().chain(statistics).chain(&self.bias).chain(&self.lengths);
        let (operands, operand_axes): (Vec<Value>, _) = operands.cloned().unzip();
        let attention = Attention {
            shape: Dims::from_slice(&self.shape),
            operand_axes,
            result_axes: result_axes.into(),
            product_count: products.len(),
            score: Arc::new(region.finish(&[score])),
            reduction,
            result: if reduction == AttentionReduction::Sum { DType::F32 } else { b.ty(operands[0]).dtype },
            precision: Precision::Tf32,
        };
        Ok(b.op(OpKind::Attention(Box::new(attention)), &operands)?)
    }
}

/// The scalars from which a score is computed.
struct ScoreTerms<'a> {
    logit: Value,
    is_valid: Value,
    products: &'a [Value],
    statistics: &'a [Value],
}

/// Sorts the leading `axes` of `array`, which puts its heads before its sequence as in every result of the call.
fn order_by_head(b: &mut Builder, array: Value, axes: &[usize]) -> Result<Value> {
    let mut permutation = Vec::from_iter(0..b.ty(array).rank());
    permutation[..axes.len()].sort_by_key(|&index| axes[index]);
    Ok(b.transpose(array, &permutation)?)
}
