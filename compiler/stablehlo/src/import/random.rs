//! `rng` and `rng_bit_generator`.

use std::sync::Arc;

use ferro_formula::random::{
    advance_counter, generate_philox_bits, generate_threefry_bits, sample_standard_normal, sample_uniform_float,
};
use ferro_ir::BinaryOp::{Add, Multiply, Remainder, Subtract};
use ferro_ir::DType::U64;
use ferro_ir::{Builder, CustomCall, OpKind, Type, Value, Values};
use smallvec::smallvec;

use super::ResolvedOp;
use super::elementwise::get_unsigned_dtype;
use crate::error::{Error, Result, ensure};

/// The state is a key and a counter of one or two words. Returns the next state and the bits.
pub fn import_rng_bit_generator(b: &mut Builder, node: &ResolvedOp) -> Result<Values> {
    let [state] = node.get_operands()?;
    let [_, output] = node.result_types[..] else { return Err(Error::invalid("expected two results")) };
    let state_ty = b.ty(state).clone();
    ensure!(state_ty.dtype == U64 && matches!(state_ty.shape[..], [2 | 3]), "the state is {state_ty}");
    let mut words = Values::new();
    for word_index in 0..state_ty.shape[0] {
        let word = b.slice_axis(state, 0, word_index..word_index + 1)?;
        words.push(b.reshape(word, &[])?);
    }

    let bits_ty = output.with_dtype(get_unsigned_dtype(output.dtype)?);
    let key = words[0];
    // With a counter of one word, Philox takes the key for the upper half.
    let counter = [words[1], *words.get(2).unwrap_or(&key)];
    let attribute = node.attrs.get("rng_algorithm")?;
    let (bits, blocks) = match attribute.to_str()? {
        "DEFAULT" | "PHILOX" => generate_philox_bits(b, key, counter, &bits_ty)?,
        "THREE_FRY" if words.len() == 2 => generate_threefry_bits(b, key, counter[0], &bits_ty)?,
        _ => return Err(attribute.mismatch_error("an algorithm with a state of this size")),
    };

    let blocks = b.scalar_int(U64, blocks as i128)?;
    let [low, high] = advance_counter(b, counter, blocks)?;
    let next =
        [key, low, high][..words.len()].iter().map(|&word| b.reshape(word, &[1])).collect::<Result<Values, _>>()?;
    Ok(smallvec![b.concatenate(&next, 0)?, b.bitcast(bits, output.dtype)?])
}

/// Imports `rng`. The runtime supplies the key, so each call and each loop iteration draws different numbers. `kind`
/// wraps the custom call that fetches the key in an op.
pub fn import_rng(b: &mut Builder, node: &ResolvedOp, kind: impl FnOnce(Arc<CustomCall>) -> OpKind) -> Result<Value> {
    let [first, second, _] = node.get_operands()?;
    let ty = node.get_result_type()?;
    let are_scalars = [first, second].iter().all(|&parameter| *b.ty(parameter) == Type::scalar(ty.dtype));
    ensure!(are_scalars, "the parameters are not scalars of type {}", ty.dtype);
    let (first, second) = (b.splat(first, &ty.shape)?, b.splat(second, &ty.shape)?);
    let key = b.op1(kind(CustomCall::make_rng_key_call().into()), &[])?;
    let draw = |b: &mut Builder, round: i128| -> Result<Value> {
        let counter = [b.scalar_int(U64, 0)?, b.scalar_int(U64, round)?];
        Ok(generate_philox_bits(b, key, counter, &ty.with_dtype(U64))?.0)
    };
    let bits = draw(b, 0)?;
    let attribute = node.attrs.get("rng_distribution")?;
    match attribute.to_str()? {
        "UNIFORM" if ty.dtype.is_float() => Ok(sample_uniform_float(b, bits, first, second)?),
        "UNIFORM" if !ty.dtype.is_complex() => {
            let (low, high) = (b.convert(first, U64)?, b.convert(second, U64)?);
            let range = b.binary(Subtract, high, low)?;
            let offset = b.binary(Remainder, bits, range)?;
            let sample = b.binary(Add, low, offset)?;
            Ok(b.convert(sample, ty.dtype)?)
        }
        "NORMAL" if ty.dtype.is_float() => {
            let more_bits = draw(b, 1)?;
            let standard = sample_standard_normal(b, bits, more_bits)?;
            let standard = b.convert(standard, ty.dtype)?;
            let deviation = b.binary(Multiply, standard, second)?;
            Ok(b.binary(Add, first, deviation)?)
        }
        _ => Err(attribute.mismatch_error("a distribution of this element type")),
    }
}
