//! Complex functions, expressed on real and imaginary parts.
//!
//! The inverse functions follow Kahan, "Branch Cuts for Complex Elementary Functions" (1987), so the sign of a zero
//! picks the side of a cut.

use std::f64::consts::{FRAC_PI_2, LN_2};

use ferro_ir::{BinaryOp, UnaryOp};

use ferro_formula::FormulaExpr;
use ferro_formula::real::{self, ASYMPTOTIC_THRESHOLD};

type ComplexExpr<'f> = (FormulaExpr<'f>, FormulaExpr<'f>);

pub fn find_expansion(name: &str) -> Option<for<'f> fn(FormulaExpr<'f>, FormulaExpr<'f>) -> ComplexExpr<'f>> {
    Some(match name {
        "conj" => |x, y| (x, -y),
        "square" => |x, y| {
            (((x - y) * (x + y)).replace_where(x.abs().eq(y.abs()) & x.unary(UnaryOp::IsFinite), 0.0), 2.0 * (x * y))
        },
        "acos" => |x, y| {
            let InverseTrigParts { acos_real: cosine, imag, .. } = compute_inverse_trig(x, y);
            (cosine, -imag.flip_sign(y))
        },
        "acosh" => |x, y| {
            let InverseTrigParts { acos_real: cosine, imag, .. } = compute_inverse_trig(x, y);
            (imag, cosine.flip_sign(y))
        },
        "asin" => asin,
        "asinh" => |x, y| swap_parts(asin(y, x)),
        "atan" => |x, y| swap_parts(atanh(y, x)),
        "atanh" => atanh,
        "cosh" => |x, y| (real::cosh(x) * y.cos(), (real::sinh(x) * y.sin()).replace_where(y.eq(0.0), y.flip_sign(x))),
        "sinh" => |x, y| (real::sinh(x) * y.cos(), (real::cosh(x) * y.sin()).replace_where(y.eq(0.0), y)),
        _ => return None,
    })
}

/// The real parts of asin and acos, and the magnitude of their common imaginary part.
struct InverseTrigParts<'f> {
    asin_real: FormulaExpr<'f>,
    acos_real: FormulaExpr<'f>,
    imag: FormulaExpr<'f>,
}

fn compute_inverse_trig<'f>(x: FormulaExpr<'f>, y: FormulaExpr<'f>) -> InverseTrigParts<'f> {
    let y = y.abs();
    let root = |real: FormulaExpr<'f>| {
        let root = real.binary(BinaryOp::Complex, y).sqrt();
        (root.unary(UnaryOp::Real), root.unary(UnaryOp::Imag))
    };
    // All four are positive, so no sum below cancels.
    let ((a, b), (c, d)) = (root(1.0 - x), root(1.0 + x));
    let is_large = is_large(x, y);
    InverseTrigParts {
        asin_real: x.atan2(a.mul_add(c, b * d).replace_where(is_large, y)),
        acos_real: (2.0 * a.atan2(c)).replace_where(is_large, y.atan2(x)),
        imag: real::asinh(a.mul_add(d, b * c)).replace_where(is_large, compute_half_modulus(x, y).log() + 2.0 * LN_2),
    }
}

fn asin<'f>(x: FormulaExpr<'f>, y: FormulaExpr<'f>) -> ComplexExpr<'f> {
    let InverseTrigParts { asin_real: sine, imag, .. } = compute_inverse_trig(x, y);
    (sine, imag.flip_sign(y))
}

fn atanh<'f>(x: FormulaExpr<'f>, y: FormulaExpr<'f>) -> ComplexExpr<'f> {
    let (magnitude, is_large, half) = (x.abs(), is_large(x, y), compute_half_modulus(x, y));
    let pole_distance = 1.0 - magnitude;
    let real = (0.25 * (4.0 * magnitude / pole_distance.mul_add(pole_distance, y * y)).log1p())
        // Near the pole, y² would underflow.
        .replace_where(pole_distance.eq(0.0) & y.abs().lt(1.0 / ASYMPTOTIC_THRESHOLD), 0.5 * (LN_2 - y.abs().log()))
        .replace_where(is_large, 0.25 * magnitude / half / half)
        .replace_where(half.eq(f64::INFINITY), 0.0);
    let imag = 0.5 * (2.0 * y).atan2((-y).mul_add(y, (-x).mul_add(x, 1.0)));
    (
        real.flip_sign(x),
        imag.replace_where(half.gt(ASYMPTOTIC_THRESHOLD * ASYMPTOTIC_THRESHOLD), y.constant(FRAC_PI_2).flip_sign(y)),
    )
}

fn is_large<'f>(x: FormulaExpr<'f>, y: FormulaExpr<'f>) -> FormulaExpr<'f> {
    x.abs().gt(ASYMPTOTIC_THRESHOLD) | y.abs().gt(ASYMPTOTIC_THRESHOLD)
}

/// Computes |x + iy| / 2, since the modulus itself might overflow.
fn compute_half_modulus<'f>(x: FormulaExpr<'f>, y: FormulaExpr<'f>) -> FormulaExpr<'f> {
    (0.5 * x).binary(BinaryOp::Complex, 0.5 * y).abs()
}

/// Swapping the parts of the argument and of the result maps asin to asinh, and atanh to atan.
fn swap_parts(parts: ComplexExpr) -> ComplexExpr {
    (parts.1, parts.0)
}
