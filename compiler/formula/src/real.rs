//! Inverse trigonometric and hyperbolic functions of real numbers, in forms that neither cancel nor overflow early.

use std::f64::consts::LN_2;

use crate::FormulaExpr;

/// Above this magnitude, x² + 1 rounds to x² in f32 and f64. At it, x² is still finite in f32.
pub const ASYMPTOTIC_THRESHOLD: f64 = 1e9;

pub fn find_expansion(name: &str) -> Option<fn(FormulaExpr) -> FormulaExpr> {
    Some(match name {
        "acos" => |x| cosine_from_sine(x).atan2(x),
        "asin" => |x| x.atan2(cosine_from_sine(x)),
        "atan" => |x| x.atan2(1.0),
        "acosh" => acosh,
        "asinh" => asinh,
        "atanh" => |x| (0.5 * (2.0 * x.abs() / (1.0 - x.abs())).log1p()).flip_sign(x),
        "cosh" => cosh,
        "sinh" => sinh,
        _ => return None,
    })
}

pub fn asinh(x: FormulaExpr) -> FormulaExpr {
    let magnitude = x.abs();
    let excess = magnitude.mul_add(magnitude / (1.0 + magnitude.mul_add(magnitude, 1.0).sqrt()), magnitude);
    compute_inverse_hyperbolic(magnitude, excess).flip_sign(x)
}

pub fn cosh(x: FormulaExpr) -> FormulaExpr {
    let power = x.abs().exp();
    avoid_exp_overflow(x, 0.5 * power + 0.5 / power)
}

pub fn sinh(x: FormulaExpr) -> FormulaExpr {
    let excess = x.abs().expm1();
    avoid_exp_overflow(x, 0.5 * (excess + excess / (excess + 1.0))).flip_sign(x)
}

fn acosh(x: FormulaExpr) -> FormulaExpr {
    compute_inverse_hyperbolic(x, (x - 1.0) + x.mul_add(x, -1.0).sqrt()).replace_where(x.lt(1.0), f64::NAN)
}

fn cosine_from_sine(x: FormulaExpr) -> FormulaExpr {
    (-x).mul_add(x, 1.0).sqrt()
}

/// Computes log(1 + `excess`), or its asymptote log(2 `magnitude`) for a large `magnitude`.
fn compute_inverse_hyperbolic<'f>(magnitude: FormulaExpr<'f>, excess: FormulaExpr<'f>) -> FormulaExpr<'f> {
    let is_large = magnitude.gt(ASYMPTOTIC_THRESHOLD);
    is_large.select(magnitude - 1.0, excess).log1p() + is_large.select(magnitude.constant(LN_2), 0.0)
}

/// exp(|x|) overflows before exp(|x|) / 2 does, so compute the latter from exp(|x| / 2) near the overflow threshold.
fn avoid_exp_overflow<'f>(x: FormulaExpr<'f>, ordinary: FormulaExpr<'f>) -> FormulaExpr<'f> {
    let root = (0.5 * x.abs()).exp();
    ordinary.replace_where(x.abs().gt(x.select_by_precision(88.0, 709.0)), 0.5 * root * root)
}
