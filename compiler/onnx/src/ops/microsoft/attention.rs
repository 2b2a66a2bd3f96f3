//! The attention operators of `com.microsoft`.

use ferro_ir::{BinaryOp, DType};

use super::add_optional;
use super::quantized::multiply_to_float;
use crate::call::{Call, get_shape, to_size};
use crate::error::{Error, Result, bail};
use crate::ops::Lowering::{self, Multiple, Single};
use crate::ops::attention::{
    KEY_AXIS, append_to_cache, cap_scores, combine_values, compute_scores, merge_heads, rotate, split_heads,
};
use crate::ops::indexing::write_cache;
use crate::ops::layout::split_by_sizes;
use crate::ops::sequence::stack;
use crate::scope::Tensor;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "Attention" => Multiple(|call| {
            let [x, weights] = call.get_inputs()?;
            let [bias, mask, past, score_bias] = [2, 3, 4, 5].map(|index| call.find_input(index));
            attend_to_projection(call, add_optional(x.matmul(weights, x.dtype()), bias), mask, past, score_bias)
        }),
        "QAttention" => Multiple(|call| {
            let [x, weights, bias, x_scale, weight_scale] = call.get_inputs()?;
            let [mask, x_zero, weight_zero, past] = [5, 6, 7, 8].map(|index| call.find_input(index));
            let projected =
                multiply_to_float(call, [x, weights], [x_scale, weight_scale], [x_zero, weight_zero])? + bias;
            attend_to_projection(call, projected, mask, past, None)
        }),
        "MultiHeadAttention" => Multiple(lower_multi_head_attention),
        "GroupQueryAttention" => Multiple(lower_group_query_attention),
        "RotaryEmbedding" => Single(lower_rotary_embedding),
        _ => return None,
    })
}

/// Fails if one of the attributes `flags` is set, or if the node has an input from `input_count` on.
fn reject_options(call: &Call, flags: &[&str], input_count: usize) -> Result<()> {
    let flag = flags.iter().find(|flag| call.get_flag(flag, false)).map(|flag| format!("attribute `{flag}`"));
    let input = (input_count..call.inputs.len())
        .find(|&index| call.find_input(index).is_some())
        .map(|index| format!("input {index}"));
    flag.or(input).map_or(Ok(()), |option| Err(Error::unsupported(format!("{option} is not supported"))))
}

/// `projected` holds the queries, the keys and the values along its last axis.
fn attend_to_projection<'f>(
    call: &Call<'_, 'f>,
    projected: Tensor<'f>,
    mask: Option<Tensor<'f>>,
    past: Option<Tensor<'f>>,
    score_bias: Option<Tensor<'f>>,
) -> Result<Vec<Tensor<'f>>> {
    reject_options(call, &["do_rotary", "past_present_share_buffer"], usize::MAX)?;
    let head_count = call.get_count("num_heads", None)?;
    let parts = split_by_sizes(projected, 2, &call.get_sizes("qkv_hidden_sizes", 3, projected.extent(2) / 3)?)?;
    let get_cached = |index: usize| {
        Ok::<_, Error>(append_to_cache(
            past.map(|past| past.index_axis(0, index)),
            split_heads(parts[1 + index], head_count)?,
        ))
    };
    let (key, value) = (get_cached(0)?, get_cached(1)?);
    let output = attend(call, [split_heads(parts[0], head_count)?, key, value], mask, score_bias)?;
    Ok(if call.has_output(1) { vec![output, stack(&[key, value], 0)?] } else { vec![output] })
}

fn attend<'f>(
    call: &Call<'_, 'f>,
    [query, key, value]: [Tensor<'f>; 3],
    mask: Option<Tensor<'f>>,
    score_bias: Option<Tensor<'f>>,
) -> Result<Tensor<'f>> {
    let mut scores = compute_scores(call, query, key)?;
    let [batch, _, query_count, key_count] = get_shape(scores)?;
    let key_positions = call.make_iota(key_count, 0);
    scores = add_optional(scores, score_bias.map(|bias| bias.convert(scores.dtype())));
    if let Some(mask) = mask {
        let get_bound =
            |index: usize| mask.slice(0, index * batch..(index + 1) * batch).convert(DType::I64).append_axes(3);
        let is_masked = match mask.shape()[..] {
            [count] if count == batch => key_positions.ge(get_bound(0)),
            [count] if count == 2 * batch => key_positions.ge(get_bound(0)) | key_positions.lt(get_bound(1)),
            [_, _] => mask.le(0.0).insert_axis(1).insert_axis(1),
            [_, _, _] => mask.le(0.0).insert_axis(1),
            _ => return Err(Error::unsupported(format!("a mask of type {} is not supported", mask.ty()))),
        };
        scores = scores
            + is_masked.select(call.make_scalar(scores.dtype(), call.get_float("mask_filter_value", -10_000.0)), 0.0);
    }
    if call.get_flag("unidirectional", false) {
        let query_positions = call.make_iota(query_count, 1) + key_count.saturating_sub(query_count) as f64;
        scores = scores.replace_where(key_positions.gt(query_positions), f64::NEG_INFINITY);
    }
    Ok(merge_heads(combine_values(scores.softmax(&[KEY_AXIS]), value)?))
}

fn lower_multi_head_attention<'f>(call: &Call<'_, 'f>) -> Result<Vec<Tensor<'f>>> {
    reject_options(call, &[], 8)?;
    let (query, head_count) = (call.get_input(0)?, call.get_count("num_heads", None)?);
    // A packed input is [batch, length, heads, 2 or 3, size].
    let unpack = |packed: Tensor<'f>, index| packed.index_axis(3, index).merge_axes(2..4);
    let mut inputs = match (call.find_input(1), call.find_input(2)) {
        (Some(key), Some(value)) => [query, key, value],
        (Some(packed), None) => [query, unpack(packed, 0), unpack(packed, 1)],
        (None, _) => [0, 1, 2].map(|index| unpack(query, index)),
    };
    let hidden_size = inputs[0].extent(2);
    // Keys and values of rank 4 are already split into heads, and include their bias.
    for (index, input) in inputs.iter_mut().enumerate().filter(|(_, input)| input.rank() != 4) {
        let start = index * hidden_size;
        let bias = call.find_input(3).map(|bias| bias.slice(0, start..start + input.extent(2)));
        *input = split_heads(add_optional(*input, bias), head_count)?;
    }
    let [key, value] = [1, 2].map(|index| append_to_cache(call.find_input(5 + index), inputs[index]));
    Ok(vec![attend(call, [inputs[0], key, value], call.find_input(4), call.find_input(5))?, key, value])
}

fn lower_group_query_attention<'f>(call: &Call<'_, 'f>) -> Result<Vec<Tensor<'f>>> {
    reject_options(call, &["qk_output"], 12)?;
    let (head_count, shared_heads) = (call.get_count("num_heads", None)?, call.get_count("kv_num_heads", None)?);
    let packed = call.get_input(0)?;
    let mut heads = match (call.find_input(1), call.find_input(2)) {
        (Some(key), Some(value)) => {
            vec![split_heads(packed, head_count)?, split_heads(key, shared_heads)?, split_heads(value, shared_heads)?]
        }
        _ => split_by_sizes(
            split_heads(packed, head_count + 2 * shared_heads)?,
            1,
            &[head_count, shared_heads, shared_heads],
        )?,
    };
    let ([batch, _, length, head_size], total_length) = (get_shape(heads[0])?, to_size(call.get_static_integer(6)?)?);
    let lengths = call.get_input(5)?.convert(DType::I64).reshape(&[batch, 1]) + 1.0;
    // A first prompt is padded on the right, so it starts at position 0 whatever its length.
    let past_lengths = if length == total_length { lengths.constant(0.0) } else { lengths - length as f64 };
    let positions = past_lengths + call.make_iota(length, 0);
    if call.get_flag("do_rotary", false) {
        let tables = [call.get_input(7)?, call.get_input(8)?]
            .map(|table| table.take(0, call.find_input(9).unwrap_or(positions)));
        for head in &mut heads[..2] {
            *head = rotate(*head, tables, call.get_flag("rotary_interleaved", false))?;
        }
    }
    let update_cache = |index: usize| {
        let past = call
            .find_input(2 + index)
            .unwrap_or_else(|| call.make_zeros(packed.dtype(), &[batch, shared_heads, 0, head_size]));
        let cache =
            past.pad(2, 0, total_length.saturating_sub(past.extent(2)) as i64, call.make_scalar(past.dtype(), 0.0));
        write_cache(call, cache, 2, positions, heads[index])
    };
    let (key, value) = (update_cache(1)?, update_cache(2)?);
    let scores = cap_scores(call, compute_scores(call, heads[0], key.slice(2, 0..total_length))?);
    let scores = add_optional(
        scores,
        call.find_input(10).map(|bias| bias.convert(scores.dtype()).slice(KEY_AXIS, 0..total_length)),
    );
    let distances = positions.insert_axis(1).append_axes(1) - call.make_iota(total_length, 0);
    let mut is_masked = distances.lt(0.0) | call.make_iota(total_length, 0).ge(lengths.append_axes(2));
    if let Some(size @ 1..) = call.find_integer("local_window_size") {
        is_masked = is_masked | distances.ge(size as f64);
    }
    let scores = scores.replace_where(is_masked, f32::MIN as f64);
    // A sink is one more score in the denominator of each head.
    let smoothing = call.get_integer("smooth_softmax", 0) == 1;
    let probabilities = match call.find_input(11).or_else(|| smoothing.then(|| call.make_zeros(scores.dtype(), &[1]))) {
        None => scores.softmax(&[KEY_AXIS]),
        Some(sinks) => {
            let sinks = sinks.convert(scores.dtype()).append_axes(2);
            let max = scores.reduce(BinaryOp::Maximum, &[KEY_AXIS]).max(sinks);
            (scores - max).exp() / ((scores - max).exp().sum(&[KEY_AXIS]) + (sinks - max).exp())
        }
    };
    Ok(vec![merge_heads(combine_values(probabilities, value.slice(2, 0..total_length))?), key, value])
}

fn lower_rotary_embedding<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    reject_options(call, &["is_packed_batching"], usize::MAX)?;
    let [x, positions, cosines, sines] = call.get_inputs()?;
    let heads = match (x.rank(), to_size(call.get_integer("num_heads", 0))?) {
        (4, _) => x,
        (3, 0) => split_heads(x, x.extent(2) / (2 * cosines.extent(1)).max(1))?,
        (3, head_count) => split_heads(x, head_count)?,
        _ => bail!("expected rank 3 or 4, found {}", x.ty()),
    };
    // A single position is that of the first token.
    let positions =
        if positions.rank() == 2 { positions } else { positions.reshape(&[1, 1]) + call.make_iota(heads.extent(2), 0) };
    let rotated =
        rotate(heads, [cosines, sines].map(|table| table.take(0, positions)), call.get_flag("interleaved", false))?;
    Ok(if x.rank() == 4 { rotated } else { merge_heads(rotated) })
}
