//! The implicit QR iteration, for the leaves of divide and conquer.
//!
//! Its convergence tests are relative, and it chases each bulge from the large end of a block towards the small one, so
//! the small values of a graded matrix are accurate.

use faer::reborrow::ReborrowMut;

use super::GivensRotation;
use super::divide::Subproblem;
use crate::NoConvergence;
use crate::matrix::column_mut;
use crate::scalar::Real;
use crate::vector::with_simd;

/// The maximum number of columns.
pub const MAX_ORDER: usize = 24;
const MAX_SWEEPS: usize = 60 * MAX_ORDER;
/// Off-diagonal elements below this are dropped, since a bulge that passes two of them underflows.
const UNDERFLOW_THRESHOLD: f64 = 1e-150;

/// The columns have a constant length, so that a rotation is a few vector instructions with no loop.
type Basis = [[f64; MAX_ORDER]];

pub fn solve<R: Real>(problem: &mut Subproblem<'_, R>) -> Result<(), NoConvergence> {
    let (n, column_count) = (problem.values.len(), problem.right.ncols());
    problem.values[0] -= problem.corner_offsets[0];
    problem.values[n - 1] -= problem.corner_offsets[1];
    let mut off_diagonal = [0.0; MAX_ORDER];
    off_diagonal[..column_count - 1].copy_from_slice(problem.off_diagonal);
    let left_count = if problem.left.is_some() { n } else { 0 };
    let mut columns = vec![[0.0; MAX_ORDER]; left_count + column_count];
    let (left, right) = columns.split_at_mut(left_count);
    left.iter_mut().enumerate().chain(right.iter_mut().enumerate()).for_each(|(j, column)| column[j] = 1.0);

    let mut iteration = BandIteration {
        diagonal: problem.values,
        off_diagonal: &mut off_diagonal[..n],
        left,
        right,
        epsilon: R::epsilon().into(),
    };
    iteration.run()?;
    let BandIteration { left, right, .. } = iteration;
    for (target, source) in [(problem.left.rb_mut(), left), (Some(problem.right.rb_mut()), right)] {
        let Some(mut target) = target else { continue };
        for (j, source) in source.iter().enumerate() {
            column_mut(target.rb_mut(), j).iter_mut().zip(source).for_each(|(target, &x)| *target = R::from_f64(x));
        }
    }
    Ok(())
}

struct BandIteration<'a> {
    diagonal: &'a mut [f64],
    /// As long as `diagonal`. The last element is in the extra column of a bidiagonal matrix, or zero.
    off_diagonal: &'a mut [f64],
    /// Empty for a tridiagonal matrix.
    left: &'a mut Basis,
    right: &'a mut Basis,
    epsilon: f64,
}

/// The rows `first..=last`, numbered in the direction in which a bulge moves.
#[derive(Clone, Copy)]
struct UnreducedBlock {
    first: usize,
    last: usize,
    is_reversed: bool,
}

impl UnreducedBlock {
    fn get_coupling_count(self) -> usize {
        self.last - self.first
    }

    fn get_row_index(self, step: usize) -> usize {
        if self.is_reversed { self.last - step } else { self.first + step }
    }

    /// The index of the off-diagonal element between the rows of `step` and `step + 1`.
    fn get_coupling_index(self, step: usize) -> usize {
        self.get_row_index(step) - usize::from(self.is_reversed)
    }
}

impl BandIteration<'_> {
    #[inline(never)]
    fn run(&mut self) -> Result<(), NoConvergence> {
        if self.right.len() > self.diagonal.len() {
            self.eliminate_extra_column();
        }
        with_simd!(|_simd| self.converge())?;
        for (value, column) in
            self.diagonal.iter_mut().zip(&mut *self.left).filter(|(value, _)| value.is_sign_negative())
        {
            *value = -*value;
            column.iter_mut().for_each(|x| *x = -*x);
        }
        Ok(())
    }

    /// Makes a bidiagonal matrix square, by rotating its extra column into each of the others.
    fn eliminate_extra_column(&mut self) {
        let n = self.diagonal.len();
        let mut bulge = self.off_diagonal[n - 1];
        for i in (0..n).rev() {
            let rotation;
            (rotation, self.diagonal[i]) = GivensRotation::new(self.diagonal[i], bulge);
            rotate_columns(self.right, [i, n], rotation);
            if i > 0 {
                bulge = -rotation.sine * self.off_diagonal[i - 1];
                self.off_diagonal[i - 1] *= rotation.cosine;
            }
        }
    }

    #[inline(always)]
    fn converge(&mut self) -> Result<(), NoConvergence> {
        let mut block = UnreducedBlock { first: usize::MAX, last: self.diagonal.len() - 1, is_reversed: false };
        for _ in 0..MAX_SWEEPS {
            let is_coupled = |i: usize| self.off_diagonal[i].abs() > UNDERFLOW_THRESHOLD;
            let Some(last) = (1..=block.last).rev().find(|&i| is_coupled(i - 1)) else { return Ok(()) };
            let first = (1..last).rev().find(|&i| !is_coupled(i - 1)).unwrap_or(0);
            // The direction is kept until the block is finished, since a change discards the convergence so far.
            let is_new = last <= block.first;
            let is_reversed =
                if is_new { self.diagonal[first].abs() < self.diagonal[last].abs() } else { block.is_reversed };
            block = UnreducedBlock { first, last, is_reversed };
            if self.left.is_empty() { self.step_tridiagonal(block) } else { self.step_bidiagonal(block) }
        }
        Err(NoConvergence)
    }

    /// Deflates if possible, and otherwise runs one sweep with Wilkinson's shift.
    #[inline(always)]
    fn step_tridiagonal(&mut self, block: UnreducedBlock) {
        let (d, e, count) = (&mut *self.diagonal, &mut *self.off_diagonal, block.get_coupling_count());
        let tolerance = 0.25 * self.epsilon * self.epsilon;
        if let Some(i) = (block.first..block.last).find(|&i| e[i] * e[i] <= tolerance * (d[i] * d[i + 1]).abs()) {
            e[i] = 0.0;
            return;
        }
        let (last, coupling) = (d[block.get_row_index(count)], e[block.get_coupling_index(count - 1)]);
        let half_gap = 0.5 * (d[block.get_row_index(count - 1)] - last);
        let root = (half_gap * half_gap + coupling * coupling).sqrt().copysign(half_gap);
        // The first column of the shifted matrix. Forming the shift itself would round away a small `coupling`.
        let mut head = d[block.get_row_index(0)] - last + coupling * (coupling / (half_gap + root));
        let (mut rotation, mut correction) = (GivensRotation { cosine: 1.0, sine: 1.0 }, 0.0);
        for step in 0..count {
            let (i, j, coupling) =
                (block.get_row_index(step), block.get_row_index(step + 1), e[block.get_coupling_index(step)]);
            let (bulge, coupling) = (rotation.sine * coupling, rotation.cosine * coupling);
            let length;
            (rotation, length) = GivensRotation::new(head, bulge);
            if step > 0 {
                e[block.get_coupling_index(step - 1)] = length;
            }
            let diagonal = d[i] - correction;
            let mixed = (d[j] - diagonal) * rotation.sine + 2.0 * rotation.cosine * coupling;
            correction = rotation.sine * mixed;
            d[i] = diagonal + correction;
            head = rotation.cosine * mixed - coupling;
            rotate_columns(self.right, [i, j], rotation);
        }
        d[block.get_row_index(count)] -= correction;
        e[block.get_coupling_index(count - 1)] = head;
    }

    /// Deflates if possible, and otherwise runs one sweep. The tests and the choice of a zero shift are those of Demmel
    /// and Kahan, "Accurate singular values of bidiagonal matrices".
    #[inline(always)]
    fn step_bidiagonal(&mut self, block: UnreducedBlock) {
        let (d, e, count) = (&mut *self.diagonal, &mut *self.off_diagonal, block.get_coupling_count());
        let (tolerance, last_row, last_coupling) =
            (2.0 * self.epsilon, block.get_row_index(count), block.get_coupling_index(count - 1));
        if e[last_coupling].abs() <= tolerance * d[last_row].abs() {
            e[last_coupling] = 0.0;
            return;
        }
        let first = d[block.get_row_index(0)];
        let (mut estimate, mut smallest, mut largest) = (first.abs(), first.abs(), first.abs());
        for step in 0..count {
            let (coupling, next) = (e[block.get_coupling_index(step)].abs(), d[block.get_row_index(step + 1)].abs());
            if coupling <= tolerance * estimate {
                e[block.get_coupling_index(step)] = 0.0;
                return;
            }
            estimate = next * (estimate / (estimate + coupling));
            (smallest, largest) = (smallest.min(estimate), largest.max(coupling).max(next));
        }
        // Reversing the rows and columns gives a lower bidiagonal matrix, whose transpose swaps the two sides.
        let (left, right) =
            if block.is_reversed { (&mut *self.right, &mut *self.left) } else { (&mut *self.left, &mut *self.right) };

        // A shifted sweep has errors of `f64::EPSILON * largest`, and a sweep without a shift only relative ones.
        if f64::EPSILON * largest >= 100.0 * (count + 1) as f64 * self.epsilon * smallest {
            let [mut from_left, mut from_right] = [GivensRotation { cosine: 1.0, sine: 0.0 }; 2];
            for step in 0..count {
                let (i, j) = (block.get_row_index(step), block.get_row_index(step + 1));
                let length;
                (from_right, length) = GivensRotation::new(d[i] * from_right.cosine, e[block.get_coupling_index(step)]);
                if step > 0 {
                    e[block.get_coupling_index(step - 1)] = from_left.sine * length;
                }
                (from_left, d[i]) = GivensRotation::new(from_left.cosine * length, d[j] * from_right.sine);
                rotate_columns(right, [i, j], from_right);
                rotate_columns(left, [i, j], from_left);
            }
            let last = d[last_row] * from_right.cosine;
            (d[last_row], e[last_coupling]) = (last * from_left.cosine, last * from_left.sine);
            return;
        }

        let shift = compute_smaller_singular_value(d[block.get_row_index(count - 1)], e[last_coupling], d[last_row]);
        let mut head = (first.abs() - shift) * (first.signum() + shift / first);
        let mut bulge = e[block.get_coupling_index(0)];
        for step in 0..count {
            let (i, j, k) = (block.get_row_index(step), block.get_row_index(step + 1), block.get_coupling_index(step));
            let (from_right @ GivensRotation { cosine, sine }, length) = GivensRotation::new(head, bulge);
            if step > 0 {
                e[block.get_coupling_index(step - 1)] = length;
            }
            let (coupling, next) = (cosine * e[k] - sine * d[i], cosine * d[j]);
            let (from_left @ GivensRotation { cosine, sine }, length) =
                GivensRotation::new(cosine * d[i] + sine * e[k], sine * d[j]);
            (d[i], head, d[j]) = (length, cosine * coupling + sine * next, cosine * next - sine * coupling);
            if step + 1 < count {
                let following = &mut e[block.get_coupling_index(step + 1)];
                (bulge, *following) = (sine * *following, cosine * *following);
            }
            rotate_columns(right, [i, j], from_right);
            rotate_columns(left, [i, j], from_left);
        }
        e[last_coupling] = head;
    }
}

/// Of the matrix `[[first, coupling], [0, second]]`.
#[inline(always)]
fn compute_smaller_singular_value(first: f64, coupling: f64, second: f64) -> f64 {
    let (first, second) = (first.abs(), second.abs());
    let [sum, difference] = [first + second, first - second].map(|x| (x * x + coupling * coupling).sqrt());
    2.0 * first * (second / (sum + difference))
}

#[inline(always)]
fn rotate_columns(basis: &mut Basis, indices: [usize; 2], rotation: GivensRotation) {
    let [first, second] = basis.get_disjoint_mut(indices).expect("the columns differ");
    // Copies let the compiler vectorise without proving that the columns are disjoint.
    let (mut x, mut y) = (*first, *second);
    rotation.apply([&mut x, &mut y]);
    (*first, *second) = (x, y);
}
