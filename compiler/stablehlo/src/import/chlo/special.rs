//! Special functions of real numbers.

use ferro_ir::{BinaryOp, UnaryOp};

use super::series;
use ferro_formula::FormulaExpr;

/// A smooth function of x ≥ 0, as a Chebyshev series in (`slope` x − `centre`) / (x + `centre`).
pub struct ChebyshevSeries {
    pub slope: f64,
    pub centre: f64,
    /// The number of coefficients that f32 precision needs.
    pub f32_term_count: usize,
    pub coefficients: &'static [f64],
}

/// The Bernoulli numbers B(2), B(4) and so on.
const BERNOULLI: [f64; 8] = [1. / 6., -1. / 30., 1. / 42., -1. / 30., 5. / 66., -691. / 2730., 7. / 6., -3617. / 510.];

pub fn find_expansion(name: &str) -> Option<fn(FormulaExpr) -> FormulaExpr> {
    Some(match name {
        "bessel_i1e" => bessel_i1e,
        "erf_inv" => erf_inv,
        "erfc" => erfc,
        _ => return None,
    })
}

/// The Hurwitz zeta function: the sum of (q + k)^−s over all k ≥ 0.
pub fn zeta<'f>(s: FormulaExpr<'f>, q: FormulaExpr<'f>) -> FormulaExpr<'f> {
    let (is_negative, integer_part) = (q.lt(0.0), q.floor());
    let is_even = (0.5 * s).floor().eq(0.5 * s);
    let positive_terms = zeta_of_positive(s, q.replace_where(is_negative, q - integer_part));
    // By reflection, the terms with q + k < 0 are the difference of two such sums.
    let mirrored = zeta_of_positive(s, (integer_part + 1.0) - q) - zeta_of_positive(s, 1.0 - q);
    let is_pole = q.le(0.0) & q.eq(integer_part);
    (positive_terms + is_negative.select(is_even.select(mirrored, -mirrored), 0.0))
        .replace_where(is_pole, is_even.select(s.constant(f64::INFINITY), f64::NAN))
        .replace_where(s.lt(1.0) | q.le(0.0) & s.ne(s.floor()), f64::NAN)
        .replace_where(s.eq(1.0), f64::INFINITY)
}

pub fn polygamma<'f>(n: FormulaExpr<'f>, x: FormulaExpr<'f>) -> FormulaExpr<'f> {
    // exp(lgamma(n + 1)) loses the low digits, so small orders compute n! by multiplication.
    const MAX_EXACT_FACTORIAL_ORDER: u8 = 12;
    let product = (2..=MAX_EXACT_FACTORIAL_ORDER)
        .map(f64::from)
        .fold(n.constant(1.0), |product, k| (product * k).replace_where(n.lt(k), product));
    let factorial =
        product.replace_where(n.gt(f64::from(MAX_EXACT_FACTORIAL_ORDER)), (n + 1.0).unary(UnaryOp::Lgamma).exp());
    let magnitude = factorial * zeta(n + 1.0, x);
    let is_even = (0.5 * n).floor().eq(0.5 * n);
    is_even
        .select(-magnitude, magnitude)
        .replace_where(n.eq(0.0), x.unary(UnaryOp::Digamma))
        .replace_where(n.lt(0.0) | n.ne(n.floor()), f64::NAN)
}

/// Sums the first terms directly, and the tail by the Euler-Maclaurin formula.
fn zeta_of_positive<'f>(s: FormulaExpr<'f>, q: FormulaExpr<'f>) -> FormulaExpr<'f> {
    let (direct_term_count, correction_count) = s.select_by_precision((6, 4), (14, BERNOULLI.len()));
    let term = |k: u8| (q + f64::from(k)).binary(BinaryOp::Power, -s);
    let (start, next) = (q + f64::from(direct_term_count), term(direct_term_count));
    let series = BERNOULLI[..correction_count].iter().enumerate().rfold(s.constant(0.0), |higher, (index, &number)| {
        let order = 2.0 * (index + 1) as f64;
        (number + higher * (s + (order - 1.0)) * (s + order) / (start * start)) / (order * (order - 1.0))
    });
    // The integral computes its own power, since it is still nonzero where `next` has underflowed.
    let integral = start.binary(BinaryOp::Power, 1.0 - s) / (s - 1.0);
    let tail = integral + (next * (0.5 + series * s / start)).replace_where(next.eq(0.0), 0.0);
    (0..direct_term_count).rfold(tail, |sum, k| sum + term(k))
}

fn erfc(x: FormulaExpr) -> FormulaExpr {
    let magnitude = x.abs().binary(BinaryOp::Minimum, series::ERFC_UNDERFLOW_THRESHOLD);
    let square = magnitude * magnitude;
    // The exponential would amplify the rounding error of `square`, so an FMA compensates for it.
    let scaled = evaluate_series(&series::ERFC, magnitude) / magnitude.mul_add(2.0, 1.0);
    let tail = (-square).exp() * (-scaled).mul_add(magnitude.mul_add(magnitude, -square), scaled);
    tail.replace_where(x.lt(0.5), 1.0 - x.unary(UnaryOp::Erf))
}

fn erf_inv(x: FormulaExpr) -> FormulaExpr {
    let w = -(-x).mul_add(x, 1.0).log();
    (x * (evaluate_series(&series::ERF_INV, w) * (w + 1.0).sqrt())).replace_where(x.abs().eq(1.0), x * f64::INFINITY)
}

fn bessel_i1e(x: FormulaExpr) -> FormulaExpr {
    let magnitude = x.abs();
    let scaled =
        evaluate_series(&series::BESSEL_I1E, magnitude) * (magnitude / (magnitude + 1.0)) / (magnitude + 1.0).sqrt();
    scaled.replace_where(magnitude.eq(f64::INFINITY), 0.0).flip_sign(x)
}

/// Clenshaw's recurrence.
fn evaluate_series<'f>(series: &ChebyshevSeries, x: FormulaExpr<'f>) -> FormulaExpr<'f> {
    let t = x.mul_add(series.slope, -series.centre) / (x + series.centre);
    let (twice, zero) = (t + t, x.constant(0.0));
    let terms = &series.coefficients[1..x.select_by_precision(series.f32_term_count, series.coefficients.len())];
    let (first, second) =
        terms.iter().rfold((zero, zero), |(last, before), &term| (twice.mul_add(last, term - before), last));
    t.mul_add(first, -second) + series.coefficients[0]
}
