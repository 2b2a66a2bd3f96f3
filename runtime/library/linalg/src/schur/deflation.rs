//! Aggressive early deflation.
//!
//! A trailing window of the unreduced block is taken to Schur form, which turns the subdiagonal element to its left into
//! a full column, the spike. An eigenvalue whose elements of the spike are negligible has converged, and the others are
//! good shifts.

use std::ops::Range;

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{MatMut, MatRef};
use num_traits::Float;

use super::double_shift::{Reflector, Shifts};
use super::multishift::multiply_in_place;
use super::{SchurIteration, get_underflow_threshold, reduce_to_hessenberg, solve_small_system};
use crate::scalar::{Real, Scalar};
use crate::{NoConvergence, matrix, vector};

impl<T: Scalar> SchurIteration<'_, T> {
    /// Deflates in the window from row `start` to the end of `block`. Returns the end of the rows that have not
    /// converged, and shifts for them, the best first.
    pub(super) fn deflate_window(
        &mut self,
        block: Range<usize>,
        start: usize,
    ) -> Result<(usize, Vec<Shifts>), NoConvergence> {
        let (window, n) = (start..block.end, block.end - start);
        let coupling = if start > block.start { self.h[(start, start - 1)] } else { T::ZERO };
        let mut form = matrix::to_columns(self.h.rb().get(window.clone(), window.clone()));
        let mut basis = matrix::allocate_identity(n, n);
        let mut inner = SchurIteration { h: form.as_mut(), q: basis.as_mut(), is_full: true };
        inner.converge()?;
        let count = inner.move_unconverged_up(coupling.abs1());
        let shifts = inner.collect_shifts(count);
        if count == n {
            return Ok((block.end, shifts));
        }

        // With the spike as its first column, the unconverged part is reduced to Hessenberg form again.
        let mut bordered = matrix::allocate_padded(n + 1, n + 1);
        matrix::copy(bordered.get_mut(1..n + 1, 1..n + 1), form.as_ref());
        (0..count).for_each(|i| bordered[(i + 1, 0)] = coupling * basis[(0, i)].conj());
        let reflection = reduce_to_hessenberg(&mut bordered, n + 1, 0..count + 1, true);
        multiply_in_place(
            reflection.get(1..count + 1, 1..count + 1).transpose().into(),
            basis.get_mut(.., ..count).transpose_mut(),
        );
        matrix::copy(self.h.rb_mut().get_mut(window.clone(), window.clone()), bordered.get(1.., 1..));
        if start > block.start {
            self.h[(start, start - 1)] = bordered[(1, 0)];
        }
        self.update_outside_window(block, window, basis.as_ref());
        Ok((start + count, shifts))
    }

    /// Reorders a Schur form whose spike is the first row of `q` times a number of magnitude `coupling`, so that the
    /// converged eigenvalues are last. Returns the number of the others.
    fn move_unconverged_up(&mut self, coupling: T::Component) -> usize {
        let (mut checked, mut end) = (0, self.h.nrows());
        while checked < end {
            let order = self.get_order_of_block_before(end);
            let mut start = end - order;
            let mut magnitude = self.h[(end - 1, end - 1)].abs1();
            if order == 2 {
                magnitude += self.h[(start, end - 1)].abs1().sqrt() * self.h[(end - 1, start)].abs1().sqrt();
            }
            let tolerance =
                T::Component::epsilon() * if magnitude == T::Component::ZERO { coupling } else { magnitude };
            if (start..end).all(|j| coupling * self.q[(0, j)].abs1() <= tolerance.max(get_underflow_threshold::<T>())) {
                end = start;
                continue;
            }
            while start > checked {
                let previous_order = self.get_order_of_block_before(start);
                start -= previous_order;
                let is_swapped = match (previous_order, order) {
                    (1, 1) => self.swap_elements(start),
                    (2, 2) => self.swap_blocks::<4, 3>(start, 2),
                    _ => self.swap_blocks::<3, 2>(start, previous_order),
                };
                if !is_swapped {
                    return end;
                }
            }
            checked += order;
        }
        end
    }

    fn get_order_of_block_before(&self, end: usize) -> usize {
        1 + usize::from(!T::COMPLEX && end >= 2 && self.h[(end - 1, end - 2)] != T::ZERO)
    }

    /// Pairs the first `count` eigenvalues of a Schur form.
    fn collect_shifts(&self, count: usize) -> Vec<Shifts> {
        let (mut shifts, mut unpaired, mut i) = (Vec::new(), None, 0);
        while i < count {
            let is_pair = i + 1 < count && self.h[(i + 1, i)] != T::ZERO;
            if is_pair {
                shifts.push(self.compute_block_eigenvalues(i));
            } else if let Some(first) = unpaired.take() {
                shifts.push([first, self.h[(i, i)].widen()]);
            } else {
                unpaired = Some(self.h[(i, i)].widen());
            }
            i += 1 + usize::from(is_pair);
        }
        shifts
    }

    /// Swaps two neighbouring eigenvalues on the diagonal, which is always stable.
    fn swap_elements(&mut self, i: usize) -> bool {
        let (first, second) = (self.h[(i, i)], self.h[(i + 1, i + 1)]);
        self.transform(Reflector::new(i, [self.h[(i, i + 1)], second - first]).0, i..i + 2);
        (self.h[(i, i)], self.h[(i + 1, i)], self.h[(i + 1, i + 1)]) = (second, T::ZERO, first);
        true
    }

    /// Swaps neighbouring blocks of `first_order` and `N - first_order` rows by Bai and Demmel's method. Changes nothing
    /// and returns `false` if that would be unstable. `M` is `N - 1`.
    fn swap_blocks<const N: usize, const M: usize>(&mut self, i: usize, first_order: usize) -> bool {
        let second_order = N - first_order;
        let mut elements: [[T; N]; N] = std::array::from_fn(|j| std::array::from_fn(|k| self.h[(i + k, i + j)]));
        let tolerance = T::Component::epsilon() * vector::find_max_abs(elements.as_flattened());
        let mut trial = MatMut::from_column_major_slice_mut(elements.as_flattened_mut(), N, N);

        // The QR factorisation of the second block's invariant subspace gives the new basis.
        let [first_vector, mut second_vector] = compute_invariant_subspace::<T, N>(trial.rb(), first_order, tolerance);
        let first = Reflector::new(0, first_vector).0;
        first.apply_to_rows(pulp::Scalar, MatMut::from_column_major_slice_mut(&mut second_vector, N, 1));
        let second =
            (second_order == 2).then(|| Reflector::<T, M>::new(1, std::array::from_fn(|k| second_vector[k + 1])).0);
        first.apply_to_rows(pulp::Scalar, trial.rb_mut());
        first.apply_to_columns(pulp::Scalar, trial.rb_mut());
        if let Some(second) = second {
            second.apply_to_rows(pulp::Scalar, trial.rb_mut());
            second.apply_to_columns(pulp::Scalar, trial.rb_mut());
        }
        let is_small =
            |row: usize, column: usize| trial[(row, column)].abs1() <= T::Component::from_f64(10.0) * tolerance;
        if !(second_order..N).all(|row| (0..second_order).all(|column| is_small(row, column))) {
            return false;
        }
        self.transform(first.with_index(i), i..i + N);
        if let Some(second) = second {
            self.transform(second.with_index(i + 1), i..i + N);
        }
        self.h.rb_mut().get_mut(i + second_order..i + N, i..i + second_order).fill(T::ZERO);
        true
    }
}

/// For `t = [[a, c], [0, b]]`, in which `a` has `first_order` rows, the columns of `[x; I]` where `a x - x b = -c`.
#[expect(clippy::needless_range_loop, reason = "the indices are those of the equations")]
fn compute_invariant_subspace<T: Scalar, const N: usize>(
    t: MatRef<'_, T>,
    first_order: usize,
    min_pivot: T::Component,
) -> [[T; N]; 2] {
    let count = first_order * (N - first_order);
    let get_position =
        |unknown: usize| if first_order == 1 { (0, 1 + unknown) } else { (unknown % 2, 2 + unknown / 2) };
    // The last column is the right-hand side.
    let mut system = [[T::ZERO; 5]; 4];
    for equation in 0..count {
        let (i, j) = get_position(equation);
        for unknown in 0..count {
            let (k, l) = get_position(unknown);
            system[equation][unknown] =
                if l == j { t[(i, k)] } else { T::ZERO } - if k == i { t[(l, j)] } else { T::ZERO };
        }
        system[equation][4] = -t[(i, j)];
    }
    let solution = solve_small_system::<T, 4, 5>(&mut system[..count], min_pivot);
    let mut vectors = [[T::ZERO; N]; 2];
    for unknown in 0..count {
        let (i, j) = get_position(unknown);
        (vectors[j - first_order][i], vectors[j - first_order][j]) = (solution[unknown], T::ONE);
    }
    vectors
}
