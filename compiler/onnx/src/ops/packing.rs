//! `Pack` and `Unpack`.

use ferro_ir::DType;

use super::Lowering::{self, Single};
use crate::call::{Call, to_size};
use crate::error::{Result, ensure};
use crate::scope::Tensor;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "Pack" => Single(lower_pack),
        "Unpack" => Single(lower_unpack),
        _ => return None,
    })
}

/// The layout of `Pack` and `Unpack`: each group of digits is one integer of `group_bits` bits.
struct Packing {
    radix: u64,
    group_size: usize,
    group_bits: usize,
}

impl Packing {
    fn parse(call: &Call) -> Result<Self> {
        let (radix, group_size) = match call.find_integer("bits") {
            Some(bits @ 1..=8) => (1 << bits, 1),
            _ => (call.get_count("radix", None)? as u64, call.get_count("group_size", None)?),
        };
        let limit =
            radix.checked_pow(group_size as u32).filter(|&limit| radix > 1 && limit <= i64::MAX as u64).unwrap_or(0);
        ensure!(limit > 0, "groups of {group_size} digits of radix {radix} are not valid");
        Ok(Self { radix, group_size, group_bits: (limit - 1).ilog2() as usize + 1 })
    }
}

/// The u64 powers of `radix`, from 1.
fn make_powers<'f>(call: &Call<'_, 'f>, radix: u64, count: usize) -> Tensor<'f> {
    call.make_integers(&[count], (0..count as u32).map(|exponent| radix.pow(exponent) as i64)).convert(DType::U64)
}

/// Expands each element along the last axis into `count` digits, least significant first.
fn split_digits<'f>(call: &Call<'_, 'f>, x: Tensor<'f>, radix: u64, count: usize) -> Tensor<'f> {
    (x.append_axes(1) / make_powers(call, radix, count) % radix as f64)
        .merge_axes(x.rank().saturating_sub(1)..x.rank() + 1)
}

/// The inverse of [`split_digits`]. An incomplete last group is padded with zeros.
fn join_digits<'f>(call: &Call<'_, 'f>, x: Tensor<'f>, radix: u64, count: usize) -> Tensor<'f> {
    let last = x.rank().saturating_sub(1);
    let group_count = x.extent(last).div_ceil(count);
    let padded = x.pad(last, 0, (group_count * count - x.extent(last)) as i64, call.make_scalar(DType::U64, 0.0));
    (padded.reshape_axes(last..last + 1, &[group_count, count]) * make_powers(call, radix, count))
        .sum(&[last + 1])
        .index_axis(last + 1, 0)
}

fn lower_pack<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let (x, packing, dtype) = (call.get_input(0)?, Packing::parse(call)?, call.get_dtype("output_type", DType::U8)?);
    ensure!(matches!(dtype, DType::U8 | DType::U32), "`output_type` is {dtype}, expected ui8 or ui32");
    let (axis, last) = (call.get_axis(-1, x.rank())?, x.rank() - 1);
    let groups = join_digits(call, x.move_axis(axis, last).convert(DType::U64), packing.radix, packing.group_size);
    let words = join_digits(call, split_digits(call, groups, 2, packing.group_bits), 2, dtype.bits() as usize);
    Ok(words.convert(dtype).move_axis(last, axis))
}

fn lower_unpack<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let (x, packing, count) = (call.get_input(0)?, Packing::parse(call)?, to_size(call.get_static_integer(1)?)?);
    ensure!(matches!(x.dtype(), DType::U8 | DType::U32), "expected ui8 or ui32 words, found {}", x.ty());
    let (axis, last) = (call.get_axis(-1, x.rank())?, x.rank() - 1);
    let bits = split_digits(call, x.move_axis(axis, last).convert(DType::U64), 2, x.dtype().bits() as usize);
    let digits = split_digits(call, join_digits(call, bits, 2, packing.group_bits), packing.radix, packing.group_size);
    Ok(digits.slice(last, 0..count).convert(DType::U8).move_axis(last, axis))
}
