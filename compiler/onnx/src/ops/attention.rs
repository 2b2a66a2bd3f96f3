//! Attention, as a dot, a softmax and a dot; rotary embeddings; and linear attention.

use ferro_ir::{BinaryOp, DType};

use super::Lowering::{self, Multiple, Single};
use super::control::{emit_counted_loop, index_dynamically};
use super::elementwise::widen;
use crate::call::{Call, get_shape, to_size};
use crate::error::{Result, bail, ensure};
use crate::scope::{Binding, Tensor};

/// The axis of the keys in the scores, which are `[batch, heads, queries, keys]`.
pub const KEY_AXIS: usize = 3;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "Attention" => Multiple(lower_attention),
        "RotaryEmbedding" => Single(|call| {
            let [x, cosines, sines] = call.get_inputs()?;
            let tables =
                [cosines, sines].map(|table| call.find_input(3).map_or(table, |positions| table.take(0, positions)));
            let heads = if x.rank() == 4 { x } else { split_heads(x, call.get_count("num_heads", None)?)? };
            let rotated = rotate(heads, tables, call.get_flag("interleaved", false))?;
            Ok(if x.rank() == 4 { rotated } else { merge_heads(rotated) })
        }),
        "LinearAttention" => Multiple(lower_linear_attention),
        _ => return None,
    })
}

pub fn find_preview_lowering(op_type: &str) -> Option<Lowering> {
    (op_type == "FlexAttention").then_some(Single(lower_flex_attention))
}

/// Converts `[batch, length, heads * size]` to `[batch, heads, length, size]`.
pub fn split_heads(x: Tensor<'_>, head_count: usize) -> Result<Tensor<'_>> {
    get_shape::<3>(x)?;
    Ok(x.split_axis(2, head_count).move_axis(2, 1))
}

pub fn merge_heads(x: Tensor<'_>) -> Tensor<'_> {
    x.move_axis(1, 2).merge_axes(2..4)
}

/// Appends `x` to the cache `past`, if there is one.
pub fn append_to_cache<'f>(past: Option<Tensor<'f>>, x: Tensor<'f>) -> Tensor<'f> {
    past.map_or(x, |past| past.concatenate(&[x], 2))
}

/// The products of queries and keys in the accumulator type, scaled by the attribute `scale` or else `1 / sqrt(size)`.
pub fn compute_scores<'f>(call: &Call<'_, 'f>, query: Tensor<'f>, key: Tensor<'f>) -> Result<Tensor<'f>> {
    Ok(multiply_heads(query, key.move_axis(3, 2))? * get_scale(call, query.extent(3)))
}

/// Applies the attribute `softcap`.
pub fn cap_scores<'f>(call: &Call<'_, 'f>, scores: Tensor<'f>) -> Tensor<'f> {
    call.find_float("softcap").filter(|&cap| cap > 0.0).map_or(scores, |cap| (scores / cap).tanh() * cap)
}

/// The sums of `value`, weighted by `probabilities`.
pub fn combine_values<'f>(probabilities: Tensor<'f>, value: Tensor<'f>) -> Result<Tensor<'f>> {
    Ok(multiply_heads(probabilities.convert(value.dtype()), value)?.convert(value.dtype()))
}

/// Rotates the leading elements of each head of `x`. The `[cosines, sines]` are `[batch, length, pairs]`.
pub fn rotate<'f>(x: Tensor<'f>, tables: [Tensor<'f>; 2], is_interleaved: bool) -> Result<Tensor<'f>> {
    let ([_, _, _, size], [_, _, pair_count]) = (get_shape(x)?, get_shape(tables[0])?);
    let [cosines, sines] = tables.map(|table| widen(table).insert_axis(1));
    let (pair_axis, pair_shape) = if is_interleaved { (4, [pair_count, 2]) } else { (3, [2, pair_count]) };
    let pairs = widen(x).slice(3, 0..2 * pair_count).reshape_axes(3..4, &pair_shape);
    let [real, imaginary] = [0, 1].map(|index| pairs.index_axis(pair_axis, index));
    let rotated =
        super::sequence::stack(&[real * cosines - imaginary * sines, real * sines + imaginary * cosines], pair_axis)?;
    let rotated = rotated.merge_axes(3..5).convert(x.dtype());
    Ok(if 2 * pair_count == size { rotated } else { rotated.concatenate(&[x.slice(3, 2 * pair_count..size)], 3) })
}

fn get_scale(call: &Call, head_size: usize) -> f64 {
    call.find_float("scale").filter(|&scale| scale != 0.0).unwrap_or(1.0 / (head_size as f64).sqrt())
}

/// A batched product in which consecutive heads of `lhs` share a head of `rhs`, which is not repeated.
fn multiply_heads<'f>(lhs: Tensor<'f>, rhs: Tensor<'f>) -> Result<Tensor<'f>> {
    let ([batch, heads, rows, _], [_, shared_heads, _, columns]) = (get_shape(lhs)?, get_shape(rhs)?);
    ensure!(heads.is_multiple_of(shared_heads), "{heads} query heads cannot share {shared_heads} key and value heads");
    let grouped = if heads == shared_heads { lhs } else { lhs.split_axis(1, shared_heads).merge_axes(2..4) };
    Ok(grouped.matmul(rhs, lhs.dtype().accumulator()).reshape(&[batch, heads, rows, columns]))
}

fn lower_attention<'f>(call: &Call<'_, 'f>) -> Result<Vec<Tensor<'f>>> {
    let [mut query, mut key, mut value] = call.get_inputs()?;
    let is_packed = query.rank() == 3;
    if is_packed {
        let shared_heads = call.get_count("kv_num_heads", None)?;
        query = split_heads(query, call.get_count("q_num_heads", None)?)?;
        (key, value) = (split_heads(key, shared_heads)?, split_heads(value, shared_heads)?);
    }
    let (key, value) = (append_to_cache(call.find_input(4), key), append_to_cache(call.find_input(5), value));
    let scores = compute_scores(call, query, key)?;
    let (capped, bias) = (cap_scores(call, scores), build_bias(call, scores)?);
    let biased = bias.map_or(capped, |bias| capped + bias);
    let precision = call.get_dtype("softmax_precision", scores.dtype())?.accumulator();
    let mut probabilities = biased.convert(precision).softmax(&[KEY_AXIS]);
    let mut output = combine_values(probabilities, value)?;
    // A query without keys gives zeros. They are selected after the dot, which leaves dot, softmax and dot adjacent.
    if let Some(bias) = bias {
        let is_masked = bias.reduce(BinaryOp::Maximum, &[bias.rank().saturating_sub(1)]).eq(f64::NEG_INFINITY);
        [probabilities, output] = [probabilities, output].map(|x| x.replace_where(is_masked, 0.0));
    }
    let stages = [scores, capped, biased, probabilities];
    let mode = call.get_integer("qk_matmul_output_mode", 0);
    let Some(stage) = stages.get(to_size(mode)?) else { bail!("`qk_matmul_output_mode` is {mode}, expected 0 to 3") };
    Ok(vec![if is_packed { merge_heads(output) } else { output }, key, value, stage.convert(query.dtype())])
}

/// The sum of the mask, the causal mask, the sliding window and the padding mask of `Attention`.
fn build_bias<'f>(call: &Call<'_, 'f>, scores: Tensor<'f>) -> Result<Option<Tensor<'f>>> {
    let [_, _, query_count, key_count] = get_shape(scores)?;
    let [zero, excluded] = [0.0, f64::NEG_INFINITY].map(|value| call.make_scalar(scores.dtype(), value));
    let mask = call.find_input(3).map(|mask| {
        let bias = if mask.dtype() == DType::Bool { mask.select(zero, excluded) } else { mask.convert(scores.dtype()) };
        let last = mask.rank().saturating_sub(1);
        bias.pad(last, 0, key_count as i64 - mask.extent(last) as i64, excluded)
    });
    let valid_lengths = call.find_input(6).map(|lengths| lengths.append_axes(3));
    let past_length = call.make_integers(&[], [call.find_input(4).map_or(0, |past| past.extent(2) as i64)]);
    let first_position = valid_lengths.map_or(past_length, |lengths| lengths - query_count as f64);
    let key_positions = call.make_iota(key_count, 0);
    let distances = key_positions - (call.make_iota(query_count, 1) + first_position);
    let find_window = |name| call.find_integer(name).filter(|&size| size >= 0).map(|size| size as f64);
    let conditions = [
        call.get_flag("is_causal", false).then(|| distances.le(0.0)),
        find_window("left_window_size").map(|size| distances.ge(-size)),
        find_window("right_window_size").map(|size| distances.le(size)),
        valid_lengths.map(|lengths| key_positions.lt(lengths)),
    ];
    let is_visible = conditions.into_iter().flatten().reduce(|a, b| a & b);
    Ok(is_visible.map(|is_visible| is_visible.select(mask.unwrap_or(zero), excluded)).or(mask))
}

fn lower_flex_attention<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let [query, key, value] = call.get_inputs()?;
    let modify = |name, x: Tensor<'f>| match call.get_graph(name) {
        Ok(graph) => {
            call.scope.inline_graph(graph, vec![Binding::Tensor(x)])?.first().unwrap_or(&Binding::Absent).to_tensor()
        }
        Err(_) => Ok(x),
    };
    let scores = compute_scores(call, query, key)?;
    let scores = modify("score_mod", scores.convert(call.get_dtype("softmax_precision", scores.dtype())?))?;
    let probabilities = modify("prob_mod", scores.softmax(&[KEY_AXIS]))?;
    Ok(combine_values(probabilities, value.convert(probabilities.dtype()))?.convert(query.dtype()))
}

fn lower_linear_attention<'f>(call: &Call<'_, 'f>) -> Result<Vec<Tensor<'f>>> {
    let [query, key, value] = call.get_inputs()?;
    let (is_gated, is_delta) = match call.get_string("update_rule", "gated_delta") {
        "linear" => (false, false),
        "gated" => (true, false),
        "delta" => (false, true),
        "gated_delta" => (true, true),
        _ => return Err(call.reject_attribute("update_rule")),
    };
    let (query_heads, key_heads) = (call.get_count("q_num_heads", None)?, call.get_count("kv_num_heads", None)?);
    let state_heads = to_size(call.get_integer("v_num_heads", 0))?.max(key_heads);
    let split = |x: Tensor<'f>, head_count| split_heads(x.convert(DType::F32), head_count);
    let [queries, keys] =
        [split(query, query_heads)?, split(key, key_heads)?].map(|x| x.repeat(1, state_heads / key_heads));
    let values = split(value, state_heads)?;
    let ([batch, _, length, key_size], value_size) = (get_shape(keys)?, values.extent(3));
    // An unused decay or rate is never read, so any array with a time axis stands for it.
    let decays = if is_gated { split(call.get_input(4)?, state_heads)?.exp() } else { keys };
    let rates = if is_delta { call.get_input(5).and_then(|rates| split(rates, rates.extent(2)))? } else { keys };
    let past = call
        .find_input(3)
        .unwrap_or_else(|| call.make_zeros(query.dtype(), &[batch, state_heads, key_size, value_size]));
    let scale = get_scale(call, key_size);
    let results = emit_counted_loop(
        call,
        length,
        &[past.convert(DType::F32)],
        &[queries, keys, values, decays, rates],
        |time, states, inputs| {
            let [query, key, value, decay, rate] =
                [0, 1, 2, 3, 4].map(|index| index_dynamically(inputs[index], 2, time).insert_axis(2));
            let decayed = if is_gated { states[0] * decay.move_axis(3, 2) } else { states[0] };
            let update = if is_delta { rate * (value - multiply_heads(key, decayed)?) } else { value };
            let state = decayed + key.move_axis(3, 2) * update;
            Ok(vec![state, multiply_heads(query, state)?.merge_axes(1..4) * scale, state])
        },
    )?;
    let [output, trajectory] = [1, 2].map(|index| results[index].move_axis(0, 1));
    Ok(vec![output.convert(query.dtype()), results[0].convert(past.dtype()), trajectory.convert(past.dtype())])
}
