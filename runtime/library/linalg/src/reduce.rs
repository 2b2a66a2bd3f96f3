//! Reductions to tridiagonal, bidiagonal and Hessenberg form.
//!
//! All are bound by the traffic to the trailing matrix, so each step visits it once: the step's update of rank two is
//! deferred, and applied while the next step multiplies by the matrix. Columns are padded to whole cache lines, and the
//! vectors are zero outside the rows that are still active, so that the loops have no partial vectors.

use std::ops::Range;

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Mat, MatMut, MatRef};
use ferro_system::pool;
use pulp::Simd;

use crate::householder::compute_reflector;
use crate::matrix::{self, GROUP_COLUMNS, column_mut, get_line_length};
use crate::scalar::{Real, Scalar};
use crate::vector::{self, with_simd};

/// The size of a trailing matrix that amortises a thread, which must fetch the step's vectors from another's cache.
const MIN_TASK_BYTES: usize = 160 << 10;

/// A Hermitian matrix's lower triangle, ready for [`tridiagonalize`].
pub fn pad_hermitian<T: Scalar>(lower: MatRef<'_, T>) -> Mat<T> {
    let mut a = matrix::to_padded_columns(lower);
    for j in 0..lower.ncols() {
        // The blocks on the diagonal are stored in full.
        let block = j - j % get_line_length::<T>();
        a.col_as_slice_mut(j)[..block].fill(T::ZERO);
        (block..j).for_each(|i| a[(i, j)] = a[(j, i)].conj());
        a[(j, j)] = T::from_re(a[(j, j)].re());
    }
    a
}

/// Leaves the real tridiagonal and the reflectors in the lower triangle, as `sytrd` does.
pub fn tridiagonalize<T: Scalar>(a: &mut Mat<T>, n: usize, taus: &mut [T]) {
    let mut storage = None;
    let mut pass = TrailingPass::new(a, true, &mut storage);
    for j in 0..n {
        let column = pass.flush_column(a, j, j);
        column[j] = T::from_re(column[j].re());
        let Some(tau) = taus.get_mut(j) else { break };
        *tau = pass.reflect(&mut column[..n], j + 1);
        pass.run(a, j + 1, j + 1, &|v, k, _, _| v[k]);

        let TrailingPass { v, image, dots, pending: [first, second], .. } = &mut pass;
        let (v, w) = (&v[j + 1..], &mut column_mut(image.rb_mut(), 0)[j + 1..]);
        w.iter_mut().zip(&column_mut(dots.rb_mut(), 0)[j + 1..]).for_each(|(w, dot)| *w = *tau * (*w + dot.conj()));
        vector::axpy(w, (*tau * vector::dot(w, v)).scaled(T::Component::from_f64(-0.5)), v);
        first.set(j + 1, v, w.iter().map(|w| -w.conj()));
        second.set(j + 1, w, v.iter().map(|v| -v.conj()));
    }
}

/// The factorisation `a = q b pᴴ`, where `b` is real and upper bidiagonal.
pub struct Bidiagonalization<T> {
    pub diagonal: Vec<f64>,
    pub off_diagonal: Vec<f64>,
    /// Of the reflectors whose product is `q`.
    pub left_taus: Vec<T>,
    /// Of the reflectors whose product is `p` without its first row and column.
    pub right_taus: Vec<T>,
}

/// Reduces the first `n` columns of `a`, which is normalised, padded, and no wider than tall. Leaves the left reflectors
/// under the diagonal of `a`, and the right ones under that of `right_reflectors`, whose order is `n - 1`.
pub fn bidiagonalize<T: Scalar>(
    a: &mut Mat<T>,
    n: usize,
    mut right_reflectors: Option<&mut Mat<T>>,
) -> Bidiagonalization<T> {
    let mut storage = None;
    let mut pass = TrailingPass::new(a, false, &mut storage);
    let [mut diagonal, mut off_diagonal] = [(); 2].map(|()| Vec::with_capacity(n));
    let [mut left_taus, mut right_taus] = [(); 2].map(|()| Vec::with_capacity(n));
    for j in 0..n {
        let column = pass.flush_column(a, j, j);
        let left_tau = pass.reflect(column, j).conj();
        left_taus.push(left_tau.conj());
        diagonal.push(column[j].re().into());
        if j + 1 == n {
            break;
        }
        // The right reflector is a multiple of the conjugate of row `j`, but for its first element. So the matrix can
        // be multiplied by that row as it appears, and the product corrected afterwards.
        pass.run(a, j, j + 1, &|_, _, dot, column| (column[j] - left_tau * dot).conj());

        let TrailingPass { v, image, dots, weights, pending: [first, second], .. } = &mut pass;
        let (v, image) = (&v[j + 1..], &mut column_mut(image.rb_mut(), 0)[j + 1..]);
        let (dots, u) = (&column_mut(dots.rb_mut(), 0)[j + 1..n], &mut column_mut(weights.rb_mut(), 0)[j + 1..n]);
        let alpha = u[0];
        let right_tau = compute_reflector(u);
        let beta = std::mem::replace(&mut u[0], T::ONE);
        right_taus.push(right_tau);
        off_diagonal.push(beta.re().into());
        if let Some(reflectors) = &mut right_reflectors {
            reflectors.col_as_slice_mut(j)[j..].copy_from_slice(u);
        }
        if right_tau == T::ZERO {
            image.fill(T::ZERO);
        } else if !vector::is_well_scaled(beta.re() * beta.re()) {
            // The product with the unnormalised row may have underflowed, so multiply by `u` itself.
            image.fill(T::ZERO);
            (j + 1..n).for_each(|k| vector::axpy(image, u[k - j - 1], &a.col_as_slice(k)[j + 1..]));
        } else {
            vector::axpy(image, -beta, &a.col_as_slice(j + 1)[j + 1..]);
            vector::divide(image, alpha - beta);
        }
        u.iter_mut().for_each(|u| *u = u.conj());
        vector::axpy(image, -left_tau * vector::dot(u, dots), v);
        first.set(j + 1, v, dots.iter().map(|&dot| -left_tau * dot));
        second.set(j + 1, image, u.iter().map(|&u| -right_tau * u));
    }
    Bidiagonalization { diagonal, off_diagonal, left_taus, right_taus }
}

/// Reduces the `active` rows and columns of a padded matrix and leaves the reflectors under the result, as `gehrd` does.
pub fn reduce_hessenberg<T: Scalar>(a: &mut Mat<T>, active: Range<usize>, taus: &mut [T]) {
    taus.fill(T::ZERO);
    let mut storage = None;
    let mut pass = TrailingPass::new(a, false, &mut storage);
    for next in active.start + 1..active.end {
        let column = pass.flush_column(a, 0, next - 1);
        let tau = pass.reflect(&mut column[..active.end], next);
        taus[next - 1] = tau;
        pass.run(a, 0, next, &|v, k, _, _| v[k]);

        let TrailingPass { v, image, dots, pending: [first, second], .. } = &mut pass;
        let (v, image, dots) = (&v[next..], column_mut(image.rb_mut(), 0), &column_mut(dots.rb_mut(), 0)[next..]);
        let overlap = tau * vector::dot(v, &image[next..]);
        first.set(next, image, v.iter().map(|v| -tau * v.conj()));
        second.set(next, v, v.iter().zip(dots).map(|(v, &dot)| tau.conj() * (overlap * v.conj() - dot)));
    }
    (active.end.saturating_sub(1)..a.ncols()).for_each(|j| _ = pass.flush_column(a, 0, j));
}

/// An outer product that has yet to be added to the matrix.
struct RankOneUpdate<'s, T> {
    column: &'s mut [T],
    row: &'s mut [T],
}

impl<T: Scalar> RankOneUpdate<'_, T> {
    /// Sets the end of the column, and the row from `start` on. `flush_column` has cleared the rest of the row.
    fn set(&mut self, start: usize, column: &[T], row: impl Iterator<Item = T>) {
        let top = self.column.len() - column.len();
        let (finished, active) = self.column.split_at_mut(top);
        finished.last_mut().into_iter().for_each(|x| *x = T::ZERO);
        active.copy_from_slice(column);
        self.row[start..].iter_mut().zip(row).for_each(|(to, from)| *to = from);
    }
}

/// Picks a column's weight, given `v`, the column's index, its product with `vᴴ`, and the column.
type WeightFn<'a, T> = dyn Fn(&[T], usize, T, &[T]) -> T + Sync + 'a;

/// The vectors of one pass over the trailing matrix. Each starts on a cache line.
struct TrailingPass<'s, T> {
    hermitian: bool,
    pending: [RankOneUpdate<'s, T>; 2],
    /// The step's reflector.
    v: &'s mut [T],
    /// `vᴴ a`.
    dots: MatMut<'s, T>,
    weights: MatMut<'s, T>,
    /// `a * weights`, in the first column, and each further task's partial sum in the others.
    image: MatMut<'s, T>,
}

impl<'s, T: Scalar> TrailingPass<'s, T> {
    /// Allocates all vectors at once, as the columns of `storage`.
    fn new(a: &Mat<T>, hermitian: bool, storage: &'s mut Option<Mat<T>>) -> Self {
        let ((m, n), tasks) = (a.shape(), Self::get_task_count(a.nrows() * a.ncols()));
        let storage = storage.insert(matrix::allocate_zeros(m.max(n), 7 + tasks));
        let (image, others) = storage.as_mut().split_at_col_mut(tasks);
        let mut columns = others.col_iter_mut().map(|column| column.as_mat_mut());
        let mut take_column = |len: usize| columns.next().expect("`storage` has 7 other columns").subrows_mut(0, len);
        Self {
            hermitian,
            pending: [(); 2]
                .map(|()| RankOneUpdate { column: column_mut(take_column(m), 0), row: column_mut(take_column(n), 0) }),
            v: column_mut(take_column(m), 0),
            dots: take_column(n),
            weights: take_column(n),
            image: image.subrows_mut(0, m),
        }
    }

    fn get_task_count(elements: usize) -> usize {
        matrix::round_task_count(elements * size_of::<T>() / MIN_TASK_BYTES)
    }

    /// Brings a column up to date from row `top` down, after which no update changes it.
    fn flush_column<'a>(&mut self, a: &'a mut Mat<T>, top: usize, j: usize) -> &'a mut [T] {
        let column = a.col_as_slice_mut(j);
        for update in &mut self.pending {
            let factor = std::mem::replace(&mut update.row[j], T::ZERO);
            vector::axpy(&mut column[top..], factor, &update.column[top..]);
        }
        column
    }

    /// Makes `v` the reflector of a column from `start` down, and returns its `tau`.
    fn reflect(&mut self, column: &mut [T], start: usize) -> T {
        let tau = compute_reflector(&mut column[start..]);
        let v = &mut *self.v;
        v[start..column.len()].copy_from_slice(&column[start..]);
        v[start.saturating_sub(1)] = T::ZERO;
        v[start] = T::ONE;
        tau
    }

    /// Applies the pending updates from a row and a column on, and computes `dots`, `weights` and `image`. Of a
    /// Hermitian matrix, `dots` covers the blocks on and under the diagonal, and `image` those under it.
    fn run(&mut self, a: &mut Mat<T>, first_row: usize, first_column: usize, get_weight: &WeightFn<'_, T>) {
        let top = first_row - first_row % get_line_length::<T>();
        let elements = (a.nrows() - top) * (a.ncols() - first_column);
        let tasks = Self::get_task_count(if self.hermitian { elements / 2 } else { elements });
        let (this, a) = (&*self, a.as_ref());
        pool::parallel_for(tasks, &|task| {
            // SAFETY: both `self` and `a` are borrowed exclusively, and each task has its own column of `image`.
            let image = column_mut(unsafe { this.image.rb().const_cast() }, task);
            image[top..].fill(T::ZERO);
            // A thread has the same columns at each step, so they stay in its cache.
            let groups = (first_column - first_column % GROUP_COLUMNS..a.ncols()).step_by(GROUP_COLUMNS);
            for start in groups.filter(|start| tasks == 1 || start / get_line_length::<T>() % tasks == task) {
                // SAFETY: `self` and `a` are borrowed exclusively, and each column group belongs to one task.
                let [columns, dots, weights] = unsafe {
                    let [dots, weights] =
                        [&this.dots, &this.weights].map(|list| list.rb().subrows(start, GROUP_COLUMNS));
                    [a.subcols(start, GROUP_COLUMNS).const_cast(), dots.const_cast(), weights.const_cast()]
                };
                let (dots, weights) = (column_mut(dots, 0), column_mut(weights, 0));
                let mut group = ColumnGroup { start, first_column, top, columns, dots, weights };
                with_simd!(|simd| this.process_group(simd, &mut group, image, get_weight));
            }
        });
        let (sum, partial_sums) = self.image.rb_mut().get_mut(top.., ..).split_at_col_mut(1);
        let (sum, partial_sums) = (column_mut(sum, 0), partial_sums.as_ref());
        (0..tasks - 1).for_each(|task| vector::axpy(sum, T::ONE, matrix::column(partial_sums, task)));
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "loops of a constant length unroll, and keep arrays in registers")]
    fn process_group<S: Simd>(
        &self,
        simd: S,
        group: &mut ColumnGroup<'_, T>,
        image: &mut [T],
        get_weight: &WeightFn<'_, T>,
    ) {
        let block = group.start - group.start % get_line_length::<T>();
        let (top, image_top) =
            if self.hermitian { (block, block + get_line_length::<T>()) } else { (group.top, group.top) };
        let v = &*self.v;
        let zero = T::splat(simd, T::ZERO);
        let mut columns = group.columns.rb_mut().col_iter_mut();
        let mut columns: [&mut [T]; GROUP_COLUMNS] = std::array::from_fn(|_| {
            column_mut(columns.next().expect("the columns are padded to whole groups").as_mat_mut(), 0)
        });

        let mut factors = [[zero; 2]; GROUP_COLUMNS];
        for (k, factors) in factors.iter_mut().enumerate() {
            for (factor, update) in factors.iter_mut().zip(&self.pending) {
                *factor = T::splat(simd, update.row[group.start + k]);
            }
        }
        let active = as_vectors::<T, S>(&v[top..]);
        let len = active.len();
        let [x, y] = self.pending.each_ref().map(|update| &as_vectors::<T, S>(&update.column[top..])[..len]);
        let rows = columns.each_mut().map(|column| &mut as_vectors_mut::<T, S>(&mut column[top..])[..len]);
        let mut accumulators = [zero; GROUP_COLUMNS];
        for i in 0..len {
            let (x, y, v) = (x[i], y[i], active[i]);
            for k in 0..GROUP_COLUMNS {
                let updated =
                    T::mul_add_lanes(simd, x, factors[k][0], T::mul_add_lanes(simd, y, factors[k][1], rows[k][i]));
                rows[k][i] = updated;
                accumulators[k] = T::conj_mul_add_lanes(simd, v, updated, accumulators[k]);
            }
        }

        for k in 0..GROUP_COLUMNS {
            group.dots[k] = T::sum_lanes(simd, accumulators[k]);
        }
        for k in 0..GROUP_COLUMNS {
            let j = group.start + k;
            group.weights[k] =
                if j < group.first_column { T::ZERO } else { get_weight(v, j, group.dots[k], columns[k]) };
        }
        let mut weights = [zero; GROUP_COLUMNS];
        for k in 0..GROUP_COLUMNS {
            weights[k] = T::splat(simd, group.weights[k]);
        }
        let image = as_vectors_mut::<T, S>(&mut image[image_top..]);
        let rows = columns.each_ref().map(|column| &as_vectors::<T, S>(&column[image_top..])[..image.len()]);
        for (i, sum) in image.iter_mut().enumerate() {
            for k in 0..GROUP_COLUMNS {
                *sum = T::mul_add_lanes(simd, rows[k][i], weights[k], *sum);
            }
        }
    }
}

struct ColumnGroup<'a, T> {
    start: usize,
    /// Columns before this one are finished.
    first_column: usize,
    top: usize,
    columns: MatMut<'a, T>,
    dots: &'a mut [T],
    weights: &'a mut [T],
}

#[inline(always)]
fn as_vectors<T: Scalar, S: Simd>(x: &[T]) -> &[T::Vector<S>] {
    bytemuck::cast_slice(x)
}

#[inline(always)]
fn as_vectors_mut<T: Scalar, S: Simd>(x: &mut [T]) -> &mut [T::Vector<S>] {
    bytemuck::cast_slice_mut(x)
}
