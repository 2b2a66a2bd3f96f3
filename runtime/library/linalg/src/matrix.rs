//! Allocation, copies and splits of strided matrices.

use std::panic::resume_unwind;

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Mat, MatMut, MatRef};
use ferro_system::{memory, pool};
use num_traits::Float;

use crate::scalar::Scalar;

/// The number of multiplications that amortises a parallel region.
pub const MIN_PARALLEL_MULTIPLIES: usize = 1 << 17;

/// The number of columns that share each load of the vectors in [`crate::reduce`].
pub const GROUP_COLUMNS: usize = 4;

/// The number of elements in a cache line, which is a whole number of vectors.
pub const fn get_line_length<T>() -> usize {
    64 / size_of::<T>()
}

/// A zero matrix whose columns are contiguous and start on cache lines. Every workspace matrix comes from here, and
/// unwinds with [`memory::OutOfMemory`] if it cannot be allocated.
#[inline(never)]
pub fn allocate_zeros<T: Scalar>(row_count: usize, column_count: usize) -> Mat<T> {
    /// Each thread holds several matrices at once, which together must not use up the headroom of [`memory`].
    const MIN_CHECKED_BYTES: usize = memory::MIN_CHECKED_BYTES / 8;
    let bytes =
        row_count.next_multiple_of(get_line_length::<T>()).saturating_mul(column_count).saturating_mul(size_of::<T>());
    if bytes >= MIN_CHECKED_BYTES {
        memory::ensure_available(bytes.max(memory::MIN_CHECKED_BYTES));
    }
    let mut a = Mat::<T>::new();
    a.try_reserve(row_count, column_count).unwrap_or_else(|_| resume_unwind(Box::new(memory::OutOfMemory(bytes))));
    // SAFETY: the capacity is `column_count` columns with this stride, and zero bytes are a valid `T`.
    unsafe {
        a.as_ptr_mut().write_bytes(0, a.col_stride() as usize * column_count);
        a.set_dims(row_count, column_count);
    }
    a
}

pub fn allocate_identity<T: Scalar>(row_count: usize, column_count: usize) -> Mat<T> {
    let mut a = allocate_zeros(row_count, column_count);
    (0..row_count.min(column_count)).for_each(|i| a[(i, i)] = T::ONE);
    a
}

/// A column of a matrix whose columns are contiguous.
#[inline(always)]
pub fn column<T>(a: MatRef<'_, T>, j: usize) -> &[T] {
    a.col(j).try_as_col_major().expect("the columns are contiguous").as_slice()
}

#[inline(always)]
pub fn column_mut<T>(a: MatMut<'_, T>, j: usize) -> &mut [T] {
    a.col_mut(j).try_as_col_major_mut().expect("the columns are contiguous").as_slice_mut()
}

/// Two different contiguous columns.
#[inline(always)]
pub fn get_column_pair<T>(a: MatMut<'_, T>, first: usize, second: usize) -> [&mut [T]; 2] {
    let (left, right) = a.split_at_col_mut(first.max(second));
    let (earlier, later) = (column_mut(left, first.min(second)), column_mut(right, 0));
    if first < second { [earlier, later] } else { [later, earlier] }
}

/// Swaps a contiguous column with one that is no earlier.
pub fn swap_columns<T>(a: MatMut<'_, T>, first: usize, second: usize) {
    if first != second {
        let [first, second] = get_column_pair(a, first, second);
        first.swap_with_slice(second);
    }
}

#[inline(never)]
pub fn copy<T: Scalar>(to: MatMut<'_, T>, from: MatRef<'_, T>) {
    /// The side of the squares in which a transposition keeps both matrices in cache.
    const TILE_SIZE: usize = 8;
    /// The size that amortises a call of the vectorised transpose.
    const MIN_TRANSPOSE_ELEMENTS: usize = 256;
    assert_eq!(to.shape(), from.shape());
    let (mut to, from) =
        if to.row_stride().abs() == 1 && to.nrows() > 1 { (to, from) } else { (to.transpose_mut(), from.transpose()) };
    let (m, n) = to.shape();
    if to.row_stride() == 1 && from.row_stride() == 1 {
        return (0..n).for_each(|j| column_mut(to.rb_mut(), j).copy_from_slice(column(from, j)));
    }
    if to.row_stride() == 1 && from.col_stride() == 1 && m * n >= MIN_TRANSPOSE_ELEMENTS {
        let size = size_of::<T>() as isize;
        let (source, destination) =
            ((from.as_ptr().cast(), from.row_stride() * size), (to.as_ptr_mut().cast(), to.col_stride() * size));
        // SAFETY: both matrices have this shape and these strides, and `to` is borrowed exclusively.
        return unsafe { ferro_array::transpose_matrix(source, destination, size_of::<T>(), [n, m]) };
    }
    // SAFETY: the loops below stay within the shape that both matrices have.
    let mut copy_element =
        |i: usize, j: usize| unsafe { *to.rb_mut().get_mut_unchecked(i, j) = *from.get_unchecked(i, j) };
    for first in (0..n).step_by(TILE_SIZE) {
        if first + TILE_SIZE <= n {
            (0..m).for_each(|i| (0..TILE_SIZE).for_each(|j| copy_element(i, first + j)));
        } else {
            (first..n).for_each(|j| (0..m).for_each(|i| copy_element(i, j)));
        }
    }
}

/// A copy with contiguous columns.
pub fn to_columns<T: Scalar>(a: MatRef<'_, T>) -> Mat<T> {
    let mut columns = allocate_zeros(a.nrows(), a.ncols());
    copy(columns.as_mut(), a);
    columns
}

/// A zero matrix of at least this shape, whose columns are whole cache lines and come in whole groups.
pub fn allocate_padded<T: Scalar>(row_count: usize, column_count: usize) -> Mat<T> {
    allocate_zeros(row_count.next_multiple_of(get_line_length::<T>()), column_count.next_multiple_of(GROUP_COLUMNS))
}

/// A copy with contiguous columns, padded as by [`allocate_padded`].
pub fn to_padded_columns<T: Scalar>(a: MatRef<'_, T>) -> Mat<T> {
    let (m, n) = a.shape();
    let mut columns = allocate_padded(m, n);
    copy(columns.get_mut(..m, ..n), a);
    columns
}

/// Maps each element of a matrix with contiguous columns.
pub fn map<T: Scalar>(a: &mut Mat<T>, function: impl Fn(T) -> T) {
    for j in 0..a.ncols() {
        a.col_as_slice_mut(j).iter_mut().for_each(|x| *x = function(*x));
    }
}

pub fn make_nan<T: Scalar>() -> T {
    T::from_parts(T::Component::nan(), T::Component::nan())
}

/// Calls `task` on each run of `width` columns, with the index of its first, on the pool.
pub fn for_column_blocks<T: Send + Sync>(a: MatMut<'_, T>, width: usize, task: &(dyn Fn(usize, MatMut<'_, T>) + Sync)) {
    let a = a.rb();
    pool::parallel_for(a.ncols().div_ceil(width), &|index| {
        let first = index * width;
        // SAFETY: `a` is borrowed exclusively, and each task has different columns of it.
        task(first, unsafe { a.subcols(first, width.min(a.ncols() - first)).const_cast() });
    });
}

/// Calls `task` on the pool with the offset and the elements of each chunk. `multiply_count` is the total cost.
pub fn for_each_chunk<T: Send + Sync>(
    elements: &mut [T],
    multiply_count: usize,
    task: &(dyn Fn(usize, &mut [T]) + Sync),
) {
    let count = elements.len();
    for_column_blocks(
        MatMut::from_row_major_slice_mut(elements, 1, count),
        partition_evenly(count, multiply_count / MIN_PARALLEL_MULTIPLIES),
        &|first, chunk| {
            task(first, column_mut(chunk.transpose_mut(), 0));
        },
    );
}

/// The width of the blocks in which GEMMs update `column_count` columns, given `multiply_count` multiplications in all.
pub fn get_block_width(column_count: usize, multiply_count: usize) -> usize {
    /// Each block packs the other operand again, which at this width takes about a tenth of its time.
    const MIN_WIDTH: usize = 128;
    partition_evenly(column_count, (multiply_count / MIN_PARALLEL_MULTIPLIES).min(2.max(column_count / MIN_WIDTH)))
}

/// The size of each of [`round_task_count`] partitions of `count` elements.
fn partition_evenly(count: usize, task_count: usize) -> usize {
    count.div_ceil(round_task_count(task_count)).max(1).next_multiple_of(16)
}

/// The greatest power of two up to `task_count` and 64, which balances the usual thread counts. Partitions affect the
/// order of sums, so they depend on sizes alone and never on the thread count.
pub fn round_task_count(task_count: usize) -> usize {
    1 << task_count.clamp(1, 64).ilog2()
}

/// The multiple of `base` at which a recursive algorithm splits `n` rows or columns, where `n > base`.
pub fn get_split_index(n: usize, base: usize) -> usize {
    (n / 2).next_multiple_of(base)
}
