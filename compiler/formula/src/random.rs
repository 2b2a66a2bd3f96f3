//! Random numbers, as integer arithmetic.
//!
//! The ciphers are Threefry-2x32-20 and Philox-4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2,
//! 3". Counter assignment and output layout match XLA on the CPU, so that a key gives the same bits.

use ferro_ir::BinaryOp::{self, Add, Multiply, Or, ShiftLeft, ShiftRightLogical, Subtract, Xor};
use ferro_ir::DType::{F32, F64, U32, U64};
use ferro_ir::{Builder, Dims, Direction, Error, Type, UnaryOp, Value, Values};

type Result<T, E = Error> = std::result::Result<T, E>;

/// Maps 64 random `bits` to an f64 in `[0, 1)`.
pub fn to_unit_interval(b: &mut Builder, bits: Value) -> Result<Value> {
    let mantissa = apply_with_integer(b, ShiftRightLogical, bits, (64 - f64::MANTISSA_DIGITS).into())?;
    let mantissa_float = b.convert(mantissa, F64)?;
    multiply_by_constant(b, mantissa_float, f64::EPSILON / 2.0)
}

/// Maps 64 random `bits` to a float in `[low, high)`.
pub fn sample_uniform_float(b: &mut Builder, bits: Value, low: Value, high: Value) -> Result<Value> {
    let dtype = b.ty(low).dtype;
    let compute_dtype = if dtype == F64 { F64 } else { F32 };
    let fraction = to_unit_interval(b, bits)?;
    let (fraction, start, end) =
        (b.convert(fraction, compute_dtype)?, b.convert(low, compute_dtype)?, b.convert(high, compute_dtype)?);
    let range = b.binary(Subtract, end, start)?;
    let offset = b.binary(Multiply, fraction, range)?;
    let sample = b.binary(Add, start, offset)?;
    let sample = b.convert(sample, dtype)?;
    // Rounding can reach the upper bound, which the range excludes.
    let is_in_range = b.compare(Direction::Lt, sample, high)?;
    b.select(is_in_range, sample, low)
}

/// The Box-Muller transform.
pub fn sample_standard_normal(b: &mut Builder, radius_bits: Value, angle_bits: Value) -> Result<Value> {
    let fraction = to_unit_interval(b, radius_bits)?;
    let negated = b.unary(UnaryOp::Negate, fraction)?;
    let log = b.unary(UnaryOp::Log1p, negated)?;
    let squared = multiply_by_constant(b, log, -2.0)?;
    let radius = b.unary(UnaryOp::Sqrt, squared)?;
    let turns = to_unit_interval(b, angle_bits)?;
    let angle = multiply_by_constant(b, turns, std::f64::consts::TAU)?;
    let cosine = b.unary(UnaryOp::Cos, angle)?;
    b.binary(Multiply, radius, cosine)
}

fn multiply_by_constant(b: &mut Builder, x: Value, factor: f64) -> Result<Value> {
    let factor = b.splat_f64(&b.ty(x).clone(), factor)?;
    b.binary(Multiply, x, factor)
}

/// Returns an array of the unsigned type `ty`, and the number of blocks used. The words of a block are contiguous.
pub fn generate_philox_bits(b: &mut Builder, key: Value, counter: [Value; 2], ty: &Type) -> Result<(Value, usize)> {
    let per_block = if ty.dtype == U64 { 2 } else { 4 };
    let blocks = ty.elements().div_ceil(per_block);
    let column = [blocks, 1];
    let offsets = b.iota(Type::new(U64, &column), 0)?;
    let counter = [b.splat(counter[0], &column)?, b.splat(counter[1], &column)?];
    let [low, high] = advance_counter(b, counter, offsets)?;
    let ([w0, w1], [w2, w3], key) = (split_word(b, low)?, split_word(b, high)?, split_word(b, key)?);
    let words = apply_philox_rounds(b, [w0, w1, w2, w3], key, &column)?;
    let columns: Values = match words {
        [w0, w1, w2, w3] if ty.dtype == U64 => {
            Values::from_slice(&[join_words(b, [w0, w1])?, join_words(b, [w2, w3])?])
        }
        _ => words.into(),
    };
    let rows = b.concatenate(&columns, 1)?;
    let stream = b.reshape(rows, &[blocks * per_block])?;
    let used = b.slice_axis(stream, 0, 0..ty.elements())?;
    let shaped = b.reshape(used, &ty.shape)?;
    Ok((b.convert(shaped, ty.dtype)?, blocks))
}

fn apply_philox_rounds(
    b: &mut Builder,
    mut words: [Value; 4],
    mut key: [Value; 2],
    shape: &[usize],
) -> Result<[Value; 4]> {
    const MULTIPLIERS: [u64; 2] = [0xd251_1f53, 0xcd9e_8d57];
    const KEY_STEPS: [u64; 2] = [0x9e37_79b9, 0xbb67_ae85];
    for _ in 0..10 {
        let before = words;
        for half in 0..2 {
            let other = 1 - half;
            let factor = b.convert(before[2 * other], U64)?;
            let product = apply_with_integer(b, Multiply, factor, MULTIPLIERS[other])?;
            let [low, high] = split_word(b, product)?;
            let mixed = b.binary(Xor, high, before[2 * half + 1])?;
            let round_key = b.splat(key[half], shape)?;
            (words[2 * half], words[2 * half + 1]) = (b.binary(Xor, mixed, round_key)?, low);
            key[half] = apply_with_integer(b, Add, key[half], KEY_STEPS[half])?;
        }
    }
    Ok(words)
}

/// As [`generate_philox_bits`], but the two words of a block are adjacent along the first axis of even extent, or else
/// the longest axis.
pub fn generate_threefry_bits(b: &mut Builder, key: Value, counter: Value, ty: &Type) -> Result<(Value, usize)> {
    if ty.dtype == U64 {
        let words = apply_threefry_rounds(b, key, counter, &ty.shape)?;
        return Ok((join_words(b, words)?, ty.elements()));
    }
    let mut shape: Dims = if ty.rank() == 0 { Dims::from_elem(1, 1) } else { ty.shape.clone() };
    let longest = (0..shape.len()).rev().max_by_key(|&axis| shape[axis]).unwrap_or(0);
    let axis = shape.iter().position(|extent| extent % 2 == 0).unwrap_or(longest);
    let extent = shape[axis];
    let mut half = shape.clone();
    half[axis] = extent.div_ceil(2);
    half.insert(axis + 1, 1);
    shape[axis] = extent.next_multiple_of(2);

    let words = apply_threefry_rounds(b, key, counter, &half)?;
    let pairs = b.concatenate(&words, axis + 1)?;
    let padded = b.reshape(pairs, &shape)?;
    let used = b.slice_axis(padded, axis, 0..extent)?;
    let shaped = b.reshape(used, &ty.shape)?;
    Ok((b.convert(shaped, ty.dtype)?, half.iter().product()))
}

/// Encrypts consecutive counters starting at `counter`, in row-major order.
fn apply_threefry_rounds(b: &mut Builder, key: Value, counter: Value, shape: &[usize]) -> Result<[Value; 2]> {
    const ROTATIONS: [[u64; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    const PARITY: u64 = 0x1bd1_1bda;
    let offsets = b.iota(Type::new(U64, &[shape.iter().product()]), 0)?;
    let (offsets, start) = (b.reshape(offsets, shape)?, b.splat(counter, shape)?);
    let counters = b.binary(Add, start, offsets)?;
    let [mut left, mut right] = split_word(b, counters)?;
    let [k0, k1] = split_word(b, key)?;
    let both = b.binary(Xor, k0, k1)?;
    let keys = [k0, k1, apply_with_integer(b, Xor, both, PARITY)?];

    for injection in 0..=5 {
        let rotations: &[u64] = if injection == 0 { &[] } else { &ROTATIONS[(injection - 1) % 2] };
        for &distance in rotations {
            left = b.binary(Add, left, right)?;
            let up = apply_with_integer(b, ShiftLeft, right, distance)?;
            let down = apply_with_integer(b, ShiftRightLogical, right, 32 - distance)?;
            let rotated = b.binary(Or, up, down)?;
            right = b.binary(Xor, left, rotated)?;
        }
        let tweaked = apply_with_integer(b, Add, keys[(injection + 1) % 3], injection as u64)?;
        let (left_key, right_key) = (b.splat(keys[injection % 3], shape)?, b.splat(tweaked, shape)?);
        (left, right) = (b.binary(Add, left, left_key)?, b.binary(Add, right, right_key)?);
    }
    Ok([left, right])
}

/// Adds to a 128-bit counter, whose low word comes first.
pub fn advance_counter(b: &mut Builder, [low, high]: [Value; 2], amount: Value) -> Result<[Value; 2]> {
    let sum = b.binary(Add, low, amount)?;
    let wrapped = b.compare(Direction::Lt, sum, low)?;
    let carry = b.convert(wrapped, U64)?;
    Ok([sum, b.binary(Add, high, carry)?])
}

/// The low and the high half of a 64-bit word.
fn split_word(b: &mut Builder, word: Value) -> Result<[Value; 2]> {
    let high = apply_with_integer(b, ShiftRightLogical, word, 32)?;
    Ok([b.convert(word, U32)?, b.convert(high, U32)?])
}

fn join_words(b: &mut Builder, [low, high]: [Value; 2]) -> Result<Value> {
    let (low, high) = (b.convert(low, U64)?, b.convert(high, U64)?);
    let high = apply_with_integer(b, ShiftLeft, high, 32)?;
    b.binary(Or, low, high)
}

/// Applies `op` to `x` and a splat of `number`.
pub fn apply_with_integer(b: &mut Builder, op: BinaryOp, x: Value, number: u64) -> Result<Value> {
    let number = b.splat_int(&b.ty(x).clone(), number.into())?;
    b.binary(op, x, number)
}
