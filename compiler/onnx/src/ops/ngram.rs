//! `TfIdfVectorizer` on integers.

use ferro_ir::{BinaryOp, DType};

use super::Lowering::{self, Single};
use super::indexing::scatter;
use crate::call::{Call, to_size, to_sizes};
use crate::error::{Error, Result, bail, ensure};
use crate::scope::Tensor;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    (op_type == "TfIdfVectorizer").then_some(Single(lower_tf_idf))
}

fn lower_tf_idf<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let x = call.get_input(0)?;
    let rows = if x.rank() == 1 { x.insert_axis(0) } else { x }.convert(DType::I64);
    let pool =
        call.find_integers("pool_int64s").ok_or_else(|| Error::unsupported("string tensors are not supported"))?;
    let offsets = to_sizes(call.find_integers("ngram_counts").unwrap_or(&[]))?;
    let output_indices = call.find_integers("ngram_indexes").unwrap_or(&[]);
    let output_size = to_size(output_indices.iter().copied().max().unwrap_or(0))? + 1;
    let lengths = call.get_count("min_gram_length", None)?..=call.get_count("max_gram_length", None)?;
    let (max_skip, token_count) = (to_size(call.get_integer("max_skip_count", 0))?, rows.extent(1));

    // Each element of `counts` is [row, n-gram], for the n-grams of one length.
    let mut counts = Vec::new();
    for (length, &start) in (1..).zip(&offsets) {
        let Some(tokens) = pool.get(start..offsets.get(length).copied().unwrap_or(pool.len())) else {
            bail!("`ngram_counts` exceeds the pool")
        };
        let ngrams = call.make_integers(&[tokens.len() / length, length], tokens.iter().copied());
        let stride_count = if length == 1 { 1 } else { max_skip.min(token_count) + 1 };
        // The candidates are [stride, position, n-gram, token].
        let positions =
            call.make_iota(token_count, 2) + (call.make_iota(stride_count, 3) + 1.0) * call.make_iota(length, 0);
        let is_equal = rows.take(1, positions).eq(ngrams) & positions.lt(token_count as f64);
        let matches = is_equal.reduce(BinaryOp::Minimum, &[4]).convert(DType::F32).sum(&[1, 2]).merge_axes(1..5);
        counts.push(matches * f64::from(lengths.contains(&length)));
    }
    ensure!(!counts.is_empty(), "`ngram_counts` is empty");
    let counts = counts[0].concatenate(&counts[1..], 1);
    let indices = [counts.iota_like(0), call.make_integers(&[output_indices.len()], output_indices.iter().copied())];
    let frequencies = scatter(
        call,
        call.make_zeros(DType::F32, &[rows.extent(0), output_size]),
        &indices,
        counts,
        Some(BinaryOp::Add),
    )?;
    let weights = call.find_floats("weights").unwrap_or(&[1.0]);
    let weights = call.make_floats(DType::F32, &[weights.len()], weights.iter().map(|&weight| weight.into()));
    let result = match call.get_string("mode", "") {
        "TF" => frequencies,
        "IDF" => frequencies.min(1.0) * weights,
        "TFIDF" => frequencies * weights,
        _ => return Err(call.reject_attribute("mode")),
    };
    Ok(if x.rank() == 1 { result.index_axis(0, 0) } else { result })
}
