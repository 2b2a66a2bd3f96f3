//! The secular equation `1 + Σ z[j]² / (pole[j] - root) = 0`, whose roots are the eigenvalues of `diag(pole) + z zᵀ`.
//!
//! For a tridiagonal matrix the poles are the values of the two halves, and for a bidiagonal one their squares. A root
//! is stored as an offset from its nearest pole, so that its distance to every pole has a small relative error.

use pulp::Simd;

use super::Structure;
use crate::matrix;
use crate::scalar::{Real, Scalar};
use crate::vector::{self, SimdLanes, with_simd};

/// After this many steps of rational interpolation the solver bisects, which ends within 64 more.
const MAX_INTERPOLATION_STEPS: usize = 32;

#[derive(Clone, Copy, Default)]
pub struct SecularRoot {
    /// The value whose pole is nearest.
    origin: f64,
    offset: f64,
}

impl SecularRoot {
    pub fn get_value(self, structure: Structure) -> f64 {
        match structure {
            Structure::Tridiagonal => self.origin + self.offset,
            Structure::Bidiagonal => {
                self.origin + self.offset / (self.origin + (self.origin * self.origin + self.offset).sqrt())
            }
        }
    }

    /// The pole of `value` minus this root.
    #[inline(always)]
    pub fn get_distance(self, structure: Structure, value: f64) -> f64 {
        subtract_poles(structure, value, self.origin) - self.offset
    }
}

#[inline(always)]
fn subtract_poles(structure: Structure, first: f64, second: f64) -> f64 {
    (first - second) * if structure == Structure::Bidiagonal { first + second } else { 1.0 }
}

/// Returns the ascending roots. `values` are strictly ascending, and no element of `z` is negligible. The residual of a
/// root is at most `tolerance` relative to the sum of the terms' magnitudes.
pub fn find_roots(structure: Structure, values: &[f64], z: &[f64], tolerance: f64) -> Vec<SecularRoot> {
    let (count, weights) = (values.len(), Vec::from_iter(z.iter().map(|z| z * z)));
    let mut roots = vec![SecularRoot::default(); count];
    matrix::for_each_chunk(&mut roots, 64 * count * count, &|first, roots| {
        let mut solver = Solver { structure, values, weights: &weights, poles: vec![0.0; count], tolerance };
        roots
            .iter_mut()
            .zip(first..)
            .for_each(|(root, index)| *root = with_simd!(|simd| solver.find_root(simd, index)));
    });
    roots
}

/// Replaces `z` with the vector of the same signs for which `roots` are exact, by Löwner's formula. Vectors that are
/// computed from it are orthogonal to working precision, however close the roots are.
pub fn recompute_z(structure: Structure, values: &[f64], roots: &[SecularRoot], z: &mut [f64]) {
    matrix::for_each_chunk(z, 16 * values.len() * values.len(), &|first, z| {
        let (own_values, mut products) = (&values[first..first + z.len()], vec![1.0; z.len()]);
        with_simd!(|_simd| {
            for (root, &paired_value) in roots.iter().zip(values) {
                for (product, &value) in products.iter_mut().zip(own_values) {
                    let gap = subtract_poles(structure, value, paired_value);
                    *product *= root.get_distance(structure, value) / if gap == 0.0 { 1.0 } else { gap };
                }
            }
        });
        z.iter_mut().zip(products).for_each(|(z, product)| *z = product.abs().sqrt().copysign(*z));
    });
}

struct Solver<'a> {
    structure: Structure,
    values: &'a [f64],
    weights: &'a [f64],
    /// Relative to the current origin.
    poles: Vec<f64>,
    tolerance: f64,
}

/// The secular function at one point.
struct Evaluation {
    residual: f64,
    magnitude: f64,
    /// The derivatives of the terms up to the lower pole, and of those from the upper pole on.
    slopes: [f64; 2],
}

impl Solver<'_> {
    /// Each step solves a model with the two nearest poles that matches the function and its derivative: Li's fixed
    /// weight method or his middle way, whichever makes progress. A bracket safeguards the steps.
    #[inline(always)]
    fn find_root<S: Simd>(&mut self, simd: S, index: usize) -> SecularRoot {
        let (count, weights) = (self.values.len(), self.weights);
        if count == 1 {
            return SecularRoot { origin: self.values[0], offset: weights[0] };
        }
        let (is_last, lower) = (index + 1 == count, index.min(count - 2));
        self.set_origin(index);
        let width = if is_last { weights.iter().sum::<f64>() * (1.0 + 1e-9) } else { self.poles[index + 1] };
        let middle = 0.5 * width;
        let residual = self.evaluate(simd, lower, middle).residual;
        let far_terms = residual
            - weights[lower] / (self.poles[lower] - middle)
            - weights[lower + 1] / (self.poles[lower + 1] - middle);
        let (origin, mut bracket) = match (residual >= 0.0, is_last) {
            (true, _) => (index, [0.0, middle]),
            (false, true) => (index, [middle, width]),
            (false, false) => (index + 1, [-middle, 0.0]),
        };
        if origin != index {
            self.set_origin(origin);
        }
        let other = 2 * lower + 1 - origin;

        // The first estimate treats all other terms as a constant.
        let gap = self.poles[other];
        let mut offset = solve_quadratic(
            far_terms,
            far_terms * gap + weights[origin] + weights[other],
            weights[origin] * gap,
            is_last,
        );
        if !(bracket[0] < offset && offset < bracket[1]) {
            offset = if origin == index { bracket[1] } else { bracket[0] };
        }
        let (mut is_fixed_weight, mut previous_residual) = (true, 0.0);
        for step in 0.. {
            let Evaluation { residual, magnitude, slopes } = self.evaluate(simd, lower, offset);
            if residual.abs() <= self.tolerance * magnitude {
                break;
            }
            bracket[usize::from(residual > 0.0)] = offset;
            is_fixed_weight ^= residual * previous_residual > 0.0 && residual.abs() > 0.1 * previous_residual.abs();
            previous_residual = residual;

            let (near, far, slope) = (-offset, gap - offset, slopes[0] + slopes[1]);
            let near_slope = if is_fixed_weight { weights[origin] / (near * near) } else { slopes[origin - lower] };
            let constant = residual - near * near_slope - far * (slope - near_slope);
            let change =
                solve_quadratic(constant, (near + far) * residual - near * far * slope, near * far * residual, is_last);
            let mut next = offset + change;
            if step >= MAX_INTERPOLATION_STEPS {
                next = f64::from_ordinal(bracket[0].to_ordinal().midpoint(bracket[1].to_ordinal()));
            } else if !(bracket[0] < next && next < bracket[1]) {
                next = bracket[0].midpoint(bracket[1]);
            }
            if next == bracket[0] || next == bracket[1] {
                break;
            }
            offset = next;
        }
        SecularRoot { origin: self.values[origin], offset }
    }

    #[inline(always)]
    fn set_origin(&mut self, index: usize) {
        let (structure, origin) = (self.structure, self.values[index]);
        self.poles
            .iter_mut()
            .zip(self.values)
            .for_each(|(pole, &value)| *pole = subtract_poles(structure, value, origin));
    }

    #[inline(always)]
    fn evaluate<S: Simd>(&self, simd: S, lower: usize, offset: f64) -> Evaluation {
        let below = sum_terms(simd, &self.poles[..=lower], &self.weights[..=lower], offset);
        let above = sum_terms(simd, &self.poles[lower + 1..], &self.weights[lower + 1..], offset);
        Evaluation {
            residual: 1.0 + below[0] + above[0],
            magnitude: 1.0 + below[0].abs() + above[0].abs(),
            slopes: [below[1], above[1]],
        }
    }
}

/// The sum of `weights / (poles - offset)` and its derivative. `offset` is not zero.
#[inline(always)]
fn sum_terms<S: Simd>(simd: S, poles: &[f64], weights: &[f64], offset: f64) -> [f64; 2] {
    let ((poles, pole_tail), (weights, weight_tail)) =
        (vector::split_vectors::<f64, S>(poles), vector::split_vectors::<f64, S>(weights));
    let (one, offset) = (SimdLanes::splat(simd, 1.0), SimdLanes::splat(simd, offset));
    let reciprocal = one / (SimdLanes(simd, f64::load_partial(simd, pole_tail)) - offset);
    let mut sum = SimdLanes(simd, f64::load_partial(simd, weight_tail)) * reciprocal;
    let mut slope = sum * reciprocal;
    for (&pole, &weight) in poles.iter().zip(weights) {
        let reciprocal = one / (SimdLanes(simd, pole) - offset);
        let term = SimdLanes(simd, weight) * reciprocal;
        (sum, slope) = (sum + term, slope + term * reciprocal);
    }
    [sum.sum_lanes(), slope.sum_lanes()]
}

/// The solution of `a x² - b x + c = 0` that is between the two poles of the model, or above both if `is_last`.
#[inline(always)]
fn solve_quadratic(a: f64, b: f64, c: f64, is_last: bool) -> f64 {
    let root = (b * b - 4.0 * a * c).abs().sqrt() * if is_last { 1.0 } else { -1.0 };
    if (b >= 0.0) == is_last { (b + root) / (2.0 * a) } else { 2.0 * c / (b - root) }
}
