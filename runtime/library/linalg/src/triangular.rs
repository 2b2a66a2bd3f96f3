//! Triangular solves.
//!
//! Right-hand sides are solved a strip at a time. A few rows of the strip stay in registers while the
//! contribution of all the rows above is subtracted, as in a GEMM, and their diagonal block is then solved.

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{MatMut, MatRef};
use ferro_ir::Transposition;
use ferro_system::{memory, pool};
use pulp::Simd;

use crate::gemm::{self, GemmOperand, Update};
use crate::matrix::{self, MIN_PARALLEL_MULTIPLIES, column, get_line_length};
use crate::scalar::Scalar;
use crate::vector::{axpy_simd, dot_simd, with_simd};

/// The rows of a strip that are in registers together.
const REGISTER_ROWS: usize = 6;
/// The cache lines across a strip.
const STRIP_CACHE_LINES: usize = 4;
/// The largest order at which a strip stays in the second-level cache.
const MAX_STRIP_ORDER: usize = 768;
/// Up to this many right-hand sides do not amortise packing the triangle.
const MAX_UNPACKED_COLUMNS: usize = 3;

/// A triangle of a square matrix, one of whose strides is 1.
#[derive(Clone, Copy)]
pub struct Triangle<'a, T> {
    a: MatRef<'a, T>,
    lower: bool,
    unit_diagonal: bool,
    conjugate: bool,
}

impl<'a, T: Scalar> Triangle<'a, T> {
    pub fn new(a: MatRef<'a, T>, lower: bool, unit_diagonal: bool) -> Self {
        Self { a, lower, unit_diagonal, conjugate: false }
    }

    pub fn with_transposition(self, transposition: Transposition) -> Self {
        let conjugate = self.conjugate != (transposition == Transposition::Adjoint);
        match transposition {
            Transposition::None => self,
            _ => Self { a: self.a.transpose(), lower: !self.lower, conjugate, ..self },
        }
    }

    #[inline(always)]
    fn conjugate_if_needed(&self, x: T) -> T {
        if self.conjugate { x.conj() } else { x }
    }
}

pub fn solve_on_side<T: Scalar>(a: Triangle<'_, T>, left: bool, b: MatRef<'_, T>, x: MatMut<'_, T>) {
    if left {
        solve(a, Some(b), x)
    } else {
        solve(a.with_transposition(Transposition::Transpose), Some(b.transpose()), x.transpose_mut())
    }
}

/// Solves `a x = b`, where `b` is `x`'s present value unless it is given.
pub fn solve<T: Scalar>(a: Triangle<'_, T>, b: Option<MatRef<'_, T>>, mut x: MatMut<'_, T>) {
    let (n, count) = x.shape();
    if n == 0 {
        return;
    }
    if count > MAX_UNPACKED_COLUMNS && n <= MAX_STRIP_ORDER {
        return solve_in_strips(a, b, x);
    }
    if let Some(b) = b {
        matrix::copy(x.rb_mut(), b);
    }
    if count <= MAX_UNPACKED_COLUMNS {
        let mut columns = matrix::to_columns(x.rb());
        (0..count).for_each(|j| with_simd!(|simd| solve_column(simd, a, columns.col_as_slice_mut(j))));
        return matrix::copy(x, columns.as_ref());
    }
    let middle = matrix::get_split_index(n, REGISTER_ROWS * get_line_length::<T>());
    let ((a00, a01, a10, a11), (x0, x1)) = (a.a.split_at(middle, middle), x.split_at_row_mut(middle));
    let (first, coupling, second, mut solved_first, mut solved_second) =
        if a.lower { (a00, a10, a11, x0, x1) } else { (a11, a01, a00, x1, x0) };
    solve(Triangle { a: first, ..a }, None, solved_first.rb_mut());
    let coupling = GemmOperand { matrix: coupling, conjugate: a.conjugate };
    gemm::multiply_in_parallel(solved_second.rb_mut(), Update::Subtract, coupling, solved_first.rb().into());
    solve(Triangle { a: second, ..a }, None, solved_second);
}

/// Substitutes along whichever of the rows and the columns are contiguous.
#[inline(always)]
fn solve_column<T: Scalar, S: Simd>(simd: S, a: Triangle<'_, T>, x: &mut [T]) {
    let (n, by_columns) = (x.len(), a.a.row_stride() == 1);
    // A dot product conjugates the matrix and a sum of columns does not. Conjugating `x` compensates for either.
    let flip = T::COMPLEX && a.conjugate == by_columns;
    let flip_all = |x: &mut [T]| x.iter_mut().filter(|_| flip).for_each(|x| *x = x.conj());
    flip_all(x);
    for step in 0..n {
        let i = if a.lower { step } else { n - 1 - step };
        let others = if a.lower == by_columns { i + 1..n } else { 0..i };
        if by_columns {
            let column = column(a.a, i);
            let solved = if a.unit_diagonal { x[i] } else { x[i].divide_scaled(column[i]) };
            x[i] = solved;
            axpy_simd(simd, &mut x[others.clone()], -solved, &column[others]);
        } else {
            let row = column(a.a.transpose(), i);
            let rest = x[i] - dot_simd(simd, &row[others.clone()], &x[others]);
            x[i] = if a.unit_diagonal { rest } else { rest.divide_scaled(row[i].conj()) };
        }
    }
    flip_all(x);
}

fn solve_in_strips<T: Scalar>(a: Triangle<'_, T>, b: Option<MatRef<'_, T>>, x: MatMut<'_, T>) {
    if !a.lower {
        let reversed = Triangle { a: a.a.reverse_rows_and_cols(), lower: true, ..a };
        return solve_in_strips(reversed, b.map(MatRef::reverse_rows), x.reverse_rows_mut());
    }
    let (n, count) = x.shape();
    let (packed, width) = (pack_triangle(a), STRIP_CACHE_LINES * get_line_length::<T>());
    let (x, strips) = (x.rb(), count.div_ceil(width));
    pool::parallel_for_ranges(strips, MIN_PARALLEL_MULTIPLIES / (width * n * (n + 64)), &|range| {
        // A matrix, unlike a `Vec`, starts on a cache line.
        let mut strip = matrix::allocate_zeros::<T>(width * n.next_multiple_of(REGISTER_ROWS), 1);
        let strip = strip.col_as_slice_mut(0);
        for first in range.map(|index| index * width) {
            let column_count = width.min(count - first);
            let rows = MatMut::from_row_major_slice_mut(&mut strip[..n * width], n, width);
            matrix::copy(rows.subcols_mut(0, column_count), b.unwrap_or(x).subcols(first, column_count));
            with_simd!(|simd| solve_strip(simd, &packed, strip, column_count));
            let rows = MatRef::from_row_major_slice(&strip[..n * width], n, width);
            // SAFETY: `x` is borrowed exclusively, and each strip has different columns of it.
            matrix::copy(unsafe { x.subcols(first, column_count).const_cast() }, rows.subcols(0, column_count));
        }
    });
}

/// For each block of rows of a lower triangle, its columns up to the end of the diagonal block: negated, but with
/// reciprocals on the diagonal, and with zeros beyond the matrix.
fn pack_triangle<T: Scalar>(a: Triangle<'_, T>) -> Vec<[T; REGISTER_ROWS]> {
    let n = a.a.nrows();
    let blocks = n.div_ceil(REGISTER_ROWS);
    let mut packed = memory::allocate_vec(REGISTER_ROWS * blocks * (blocks + 1) / 2);
    for first in (0..n).step_by(REGISTER_ROWS) {
        let edge = |i: usize, j: usize| match i {
            _ if i >= n || j > i => T::ZERO,
            _ if j < i => -a.conjugate_if_needed(a.a[(i, j)]),
            _ if a.unit_diagonal => T::ONE,
            _ => T::ONE.divide_scaled(a.conjugate_if_needed(a.a[(i, i)])),
        };
        let inside = if first + REGISTER_ROWS <= n { first } else { 0 };
        // SAFETY: these rows and columns are below `n`.
        let inner = |i: usize, j: usize| -a.conjugate_if_needed(unsafe { *a.a.get_unchecked(i, j) });
        packed.extend((0..inside).map(|j| std::array::from_fn(|i| inner(first + i, j))));
        packed.extend((inside..first + REGISTER_ROWS).map(|j| std::array::from_fn(|i| edge(first + i, j))));
    }
    packed
}

#[inline(always)]
fn solve_strip<T: Scalar, S: Simd>(simd: S, packed: &[[T; REGISTER_ROWS]], strip: &mut [T], column_count: usize) {
    let vectors = column_count.div_ceil(T::lane_count::<S>());
    // Complex products need registers of their own for the swapped parts.
    if S::REGISTER_COUNT >= 32 && !T::COMPLEX && vectors > 2 {
        for group in 0..vectors.div_ceil(4) {
            solve_vectors::<T, S, 4>(simd, packed, strip, group);
        }
    } else {
        for group in 0..vectors.div_ceil(2) {
            solve_vectors::<T, S, 2>(simd, packed, strip, group);
        }
    }
}

/// Solves for one group of `WIDTH` vectors across the strip.
#[inline(always)]
fn solve_vectors<T: Scalar, S: Simd, const WIDTH: usize>(
    simd: S,
    mut packed: &[[T; REGISTER_ROWS]],
    strip: &mut [T],
    group: usize,
) {
    let groups = STRIP_CACHE_LINES * get_line_length::<T>() / (WIDTH * T::lane_count::<S>());
    let strip = bytemuck::cast_slice_mut::<T, T::Vector<S>>(strip).as_chunks_mut::<WIDTH>().0;
    assert!(group < groups);
    for first in (0..strip.len() / groups).step_by(REGISTER_ROWS) {
        let (solved, rest) = strip.split_at_mut(first * groups);
        let (block, rest_packed) = packed.split_at(first + REGISTER_ROWS);
        let (left, triangle) = block.split_at(first);
        packed = rest_packed;

        let mut rows = [[T::splat(simd, T::ZERO); WIDTH]; REGISTER_ROWS];
        for (i, row) in rows.iter_mut().enumerate() {
            *row = rest[i * groups + group];
        }
        for (factors, above) in left.iter().zip(solved.chunks_exact(groups)) {
            for (row, &factor) in rows.iter_mut().zip(factors) {
                accumulate(simd, row, factor, above[group]);
            }
        }
        for (j, factors) in triangle[..REGISTER_ROWS].iter().enumerate() {
            let mut done = rows[j];
            for vector in &mut done {
                *vector = T::mul_lanes(simd, T::splat(simd, factors[j]), *vector);
            }
            rest[j * groups + group] = done;
            for (i, row) in rows.iter_mut().enumerate() {
                if i > j {
                    accumulate(simd, row, factors[i], done);
                }
            }
        }
    }
}

#[inline(always)]
fn accumulate<T: Scalar, S: Simd, const WIDTH: usize>(
    simd: S,
    row: &mut [T::Vector<S>; WIDTH],
    factor: T,
    other: [T::Vector<S>; WIDTH],
) {
    let factor = T::splat(simd, factor);
    for i in 0..WIDTH {
        row[i] = T::mul_add_lanes(simd, factor, other[i], row[i]);
    }
}
