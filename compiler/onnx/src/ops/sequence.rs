//! Sequences and optionals, whose lengths are known at compile time.

use ferro_ir::DType;

use super::Lowering::{self, General, Single};
use super::layout::{list_part_sizes, split_by_sizes};
use crate::call::{Call, normalize_axis, to_size, to_sizes};
use crate::error::{Error, Result, bail, ensure};
use crate::scope::{Binding, Tensor};

/// The limit on the length of a sequence that splitting creates.
const MAX_SEQUENCE_LENGTH: usize = 1 << 16;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "SequenceEmpty" => General(|_| Ok(vec![Binding::Sequence(Vec::new())])),
        "SequenceConstruct" => General(|call| Ok(vec![Binding::Sequence(call.list_inputs()?)])),
        "SequenceLength" => Single(|call| Ok(call.make_integers(&[], [get_sequence(call)?.len() as i64]))),
        "SequenceAt" => Single(|call| {
            let sequence = get_sequence(call)?;
            Ok(sequence[normalize_axis(call.get_static_integer(1)?, sequence.len())?])
        }),
        "SequenceInsert" => General(|call| {
            let mut sequence = get_sequence(call)?;
            let position = call.find_static_integer(2)?.filter(|&position| position != sequence.len() as i64);
            let index = position.map_or(Ok(sequence.len()), |position| normalize_axis(position, sequence.len()))?;
            sequence.insert(index, call.get_input(1)?);
            Ok(vec![Binding::Sequence(sequence)])
        }),
        "SequenceErase" => General(|call| {
            let mut sequence = get_sequence(call)?;
            sequence.remove(normalize_axis(call.find_static_integer(1)?.unwrap_or(-1), sequence.len())?);
            Ok(vec![Binding::Sequence(sequence)])
        }),
        "SplitToSequence" => General(|call| Ok(vec![Binding::Sequence(split_to_sequence(call)?)])),
        "ConcatFromSequence" => Single(|call| {
            let sequence = get_sequence(call)?;
            let Some((first, others)) = sequence.split_first() else { bail!("the sequence is empty") };
            match call.get_flag("new_axis", false) {
                true => stack(&sequence, call.get_axis(0, first.rank() + 1)?),
                false => Ok(first.concatenate(others, call.get_axis(0, first.rank())?)),
            }
        }),
        "SequenceMap" => General(lower_sequence_map),
        "Optional" | "OptionalGetElement" => {
            General(|call| Ok(vec![call.inputs.first().cloned().unwrap_or(Binding::Absent)]))
        }
        "OptionalHasElement" => Single(|call| {
            let has_element = !matches!(call.inputs.first(), None | Some(Binding::Absent));
            Ok(call.make_scalar(DType::Bool, has_element.into()))
        }),
        _ => return None,
    })
}

/// Concatenates `tensors` along a new `axis`.
pub fn stack<'f>(tensors: &[Tensor<'f>], axis: usize) -> Result<Tensor<'f>> {
    let parts: Vec<_> = tensors.iter().map(|tensor| tensor.insert_axis(axis)).collect();
    let (first, others) =
        parts.split_first().ok_or_else(|| Error::unsupported("a stack of no tensors has no shape"))?;
    Ok(first.concatenate(others, axis))
}

fn get_sequence<'f>(call: &Call<'_, 'f>) -> Result<Vec<Tensor<'f>>> {
    let Some(Binding::Sequence(tensors)) = call.inputs.first() else { bail!("input 0 must be a sequence") };
    Ok(tensors.clone())
}

fn split_to_sequence<'f>(call: &Call<'_, 'f>) -> Result<Vec<Tensor<'f>>> {
    let (x, split) = (call.get_input(0)?, call.find_input(1));
    let axis = call.get_axis(0, x.rank())?;
    if split.is_some_and(|split| split.rank() > 0) {
        return split_by_sizes(x, axis, &to_sizes(&call.get_static_integers(1)?)?);
    }
    let part_size = to_size(call.find_static_integer(1)?.unwrap_or(1))?;
    let count = x.extent(axis).div_ceil(part_size.max(1));
    ensure!(count <= MAX_SEQUENCE_LENGTH, "a sequence of {count} tensors exceeds the limit of {MAX_SEQUENCE_LENGTH}");
    let parts = split_by_sizes(x, axis, &list_part_sizes(x.extent(axis), part_size, count))?;
    let keeps_axis = split.is_some() || call.get_flag("keepdims", true);
    Ok(parts.into_iter().map(|part| if keeps_axis { part } else { part.index_axis(axis, 0) }).collect())
}

fn lower_sequence_map<'f>(call: &Call<'_, 'f>) -> Result<Vec<Binding<'f>>> {
    let body = call.get_graph("body")?;
    let mut sequences = vec![Vec::new(); body.outputs.len()];
    for index in 0..get_sequence(call)?.len() {
        let get_element = |input: &Binding<'f>| match input {
            Binding::Sequence(tensors) => tensors.get(index).copied().map_or(Binding::Absent, Binding::Tensor),
            other => other.clone(),
        };
        for (sequence, output) in
            sequences.iter_mut().zip(call.scope.inline_graph(body, call.inputs.iter().map(get_element).collect())?)
        {
            sequence.push(output.to_tensor()?);
        }
    }
    Ok(sequences.into_iter().map(Binding::Sequence).collect())
}
