//! Expands an FFT into elementwise ops and short reductions: one Stockham pass per factor of the length, or Bluestein's
//! algorithm if a prime factor exceeds `MAX_RADIX`.

use std::f64::consts::FRAC_PI_2;

use ferro_ir::{BinaryOp, Builder, DType, FftKind, Literal, Type, UnaryOp, Value};
use ferro_passes::arrays::{collapse_around, pad_axis};

use super::{BuildResult, conjugate};

/// The largest prime factor that is computed as a direct DFT, which takes `radix` multiply-adds per element.
const MAX_RADIX: usize = 61;

pub(super) fn expand_fft(b: &mut Builder, kind: FftKind, lengths: &[usize], x: Value) -> BuildResult {
    let (rank, real) = (b.ty(x).rank(), b.ty(x).dtype.real());
    let (last, len) = (rank - 1, lengths[lengths.len() - 1]);
    let inverse = matches!(kind, FftKind::Inverse | FftKind::RealInverse);
    let mut x = b.convert(x, if real == DType::F64 { DType::C128 } else { DType::C64 })?;
    if kind != FftKind::RealInverse {
        x = transform_axis(b, x, last, inverse)?;
    }
    if kind == FftKind::RealForward {
        x = b.slice_axis(x, last, 0..len / 2 + 1)?;
    }
    for axis in rank - lengths.len()..last {
        x = transform_axis(b, x, axis, inverse)?;
    }
    if kind == FftKind::RealInverse {
        if len > 2 {
            let mirrored = b.slice_axis(x, last, 1..len.div_ceil(2))?;
            let mirrored = b.reverse(mirrored, &[last])?;
            let mirrored = conjugate(b, mirrored)?;
            x = b.concatenate(&[x, mirrored], last)?;
        }
        x = transform_axis(b, x, last, inverse)?;
        x = b.unary(UnaryOp::Real, x)?;
    }
    if inverse { divide_by_count(b, x, lengths.iter().product()) } else { Ok(x) }
}

/// The unscaled transform along one axis.
fn transform_axis(b: &mut Builder, x: Value, axis: usize, inverse: bool) -> BuildResult {
    let shape = b.ty(x).shape.clone();
    let collapsed_shape = collapse_around(&shape, axis);
    let x = b.reshape(x, &collapsed_shape)?;
    let sign = if inverse { 1.0 } else { -1.0 };
    let x = match factor_length(collapsed_shape[1]) {
        Some(radices) => apply_stockham(b, x, &radices, sign)?,
        None => apply_bluestein(b, x, sign)?,
    };
    b.reshape(x, &shape)
}

fn factor_length(mut len: usize) -> Option<Vec<usize>> {
    let mut radices = Vec::new();
    while len > 1 {
        let radix = [4].into_iter().chain(2..=MAX_RADIX).find(|&radix| len.is_multiple_of(radix))?;
        radices.push(radix);
        len /= radix;
    }
    Some(radices)
}

/// Before each pass, `x[.., l, m]` is coefficient `l` of the DFT of the elements whose index is `m` modulo the
/// remaining length.
fn apply_stockham(b: &mut Builder, mut x: Value, radices: &[usize], sign: f64) -> BuildResult {
    let Type { dtype, shape } = b.ty(x).clone();
    let mut transformed_length = 1;
    for &radix in radices {
        let pass_shape = [shape[0], transformed_length, radix, shape[1] / (transformed_length * radix) * shape[2]];
        x = b.reshape(x, &pass_shape)?;
        if transformed_length > 1 {
            let twiddles = make_roots_of_unity(
                b,
                Type::new(dtype, &[transformed_length, radix]),
                transformed_length * radix,
                sign,
                |n| n / radix * (n % radix),
            )?;
            x = multiply_by_table(b, x, twiddles, &[1, 2])?;
        }
        let matrix =
            make_roots_of_unity(b, Type::new(dtype, &[radix, radix]), radix, sign, |n| n / radix * (n % radix))?;
        let broadcast =
            b.broadcast(x, &[pass_shape[0], radix, transformed_length, radix, pass_shape[3]], &[0, 2, 3, 4])?;
        let (products, zero) = (multiply_by_table(b, broadcast, matrix, &[1, 3])?, b.scalar_int(dtype, 0)?);
        x = b.reduce(BinaryOp::Add, products, zero, &[3])?;
        transformed_length *= radix;
    }
    b.reshape(x, &shape)
}

/// Since `2jk = j² + k² - (k - j)²`, the transform is a convolution between two multiplications by a chirp.
fn apply_bluestein(b: &mut Builder, x: Value, sign: f64) -> BuildResult {
    let (dtype, len) = (b.ty(x).dtype, b.ty(x).shape[1]);
    let padded = (2 * len - 1).next_power_of_two();
    let square_modulo = |n: usize| (n as u128 * n as u128 % (2 * len as u128)) as usize;
    let chirp = make_roots_of_unity(b, Type::new(dtype, &[len]), 2 * len, sign, square_modulo)?;
    let filter = make_roots_of_unity(b, Type::new(dtype, &[1, padded, 1]), 2 * len, -sign, |n| {
        square_modulo(n.min(padded - n))
    })?;
    let filter = transform_axis(b, filter, 1, false)?;
    let x = multiply_by_table(b, x, chirp, &[1])?;
    let x = pad_axis(b, x, 1, (0, (padded - len) as i64), 0)?;
    let x = transform_axis(b, x, 1, false)?;
    let x = multiply_by_table(b, x, filter, &[0, 1, 2])?;
    let x = transform_axis(b, x, 1, true)?;
    let x = b.slice_axis(x, 1, 0..len)?;
    let x = multiply_by_table(b, x, chirp, &[1])?;
    divide_by_count(b, x, padded)
}

/// A constant whose element `n` is `exp(sign * 2πi * power(n) / order)`.
fn make_roots_of_unity(
    b: &mut Builder,
    ty: Type,
    order: usize,
    sign: f64,
    power: impl Fn(usize) -> usize,
) -> BuildResult {
    let compute_root = |n: usize| {
        // The quadrant is split off, so that multiples of π/2 are exact.
        let quarters = 4 * (power(n) % order);
        let (sine, cosine) = (FRAC_PI_2 * (quarters % order) as f64 / order as f64).sin_cos();
        let (re, im) = [(cosine, sine), (-sine, cosine), (-cosine, -sine), (sine, -cosine)][quarters / order];
        [re, sign * im]
    };
    let components = (0..ty.elements()).flat_map(compute_root);
    let bytes = match ty.dtype {
        DType::C64 => components.flat_map(|component| (component as f32).to_le_bytes()).collect(),
        _ => components.flat_map(f64::to_le_bytes).collect(),
    };
    b.constant(Literal { ty, bytes })
}

/// Multiplies `x` by `table`, broadcast along all but `axes`.
fn multiply_by_table(b: &mut Builder, x: Value, table: Value, axes: &[usize]) -> BuildResult {
    let table = b.broadcast(table, &b.ty(x).shape.clone(), axes)?;
    b.binary(BinaryOp::Multiply, x, table)
}

fn divide_by_count(b: &mut Builder, x: Value, count: usize) -> BuildResult {
    let factor = b.scalar_f64(b.ty(x).dtype, 1.0 / count as f64)?;
    multiply_by_table(b, x, factor, &[])
}
