//! Moving matrices between their arrays and the lanes of vectors.

use std::marker::PhantomData;
use std::ops::Range;

use ferro_system::LibraryArgs;
use pulp::Simd;

use crate::scalar::Real;
use crate::vector::SimdLanes;

/// The offset and strides of the elements of each matrix of a batch.
#[derive(Clone, Copy)]
pub struct MatrixLayout {
    len: usize,
    start: isize,
    row: isize,
    column: isize,
}

impl MatrixLayout {
    #[inline(always)]
    pub fn dense(rows: usize, columns: usize) -> Self {
        Self { len: rows * columns, start: 0, row: columns as isize, column: 1 }
    }

    #[inline(always)]
    pub fn transposed_if(self, transposed: bool) -> Self {
        if transposed { Self { row: self.column, column: self.row, ..self } } else { self }
    }

    pub fn reverse_rows(self, rows: usize) -> Self {
        Self { start: self.offset(rows - 1, 0), row: -self.row, ..self }
    }

    pub fn reverse_columns(self, columns: usize) -> Self {
        Self { start: self.offset(0, columns - 1), column: -self.column, ..self }
    }

    #[inline(always)]
    pub fn offset(self, i: usize, j: usize) -> isize {
        self.start + i as isize * self.row + j as isize * self.column
    }
}

/// A matrix of vectors.
pub struct LaneMatrix<'a, R: Real, S: Simd> {
    pub simd: S,
    pub rows: usize,
    pub columns: usize,
    vectors: &'a mut [R::Vector<S>],
}

impl<'a, R: Real, S: Simd> LaneMatrix<'a, R, S> {
    /// Takes its storage from the front of `workspace`.
    #[inline(always)]
    pub fn new(simd: S, workspace: &mut &'a mut [R::Vector<S>], rows: usize, columns: usize) -> Self {
        Self {
            simd,
            rows,
            columns,
            vectors: workspace.split_off_mut(..rows * columns).expect("the workspace holds every matrix"),
        }
    }

    #[inline(always)]
    pub fn get(&self, i: usize, j: usize) -> SimdLanes<R, S> {
        SimdLanes(self.simd, self.vectors[i * self.columns + j])
    }

    #[inline(always)]
    pub fn set(&mut self, i: usize, j: usize, value: SimdLanes<R, S>) {
        self.vectors[i * self.columns + j] = value.1;
    }

    #[inline(always)]
    pub fn constant(&self, x: f64) -> SimdLanes<R, S> {
        SimdLanes::splat(self.simd, R::from_f64(x))
    }
}

/// The matrices of a batch that share one vector, one per lane. Unused lanes repeat the last matrix.
#[derive(Clone, Copy)]
pub struct LaneGroup<'a, R, S> {
    pub simd: S,
    args: LibraryArgs<'a>,
    first: usize,
    count: usize,
    element: PhantomData<R>,
}

impl<'a, R: Real, S: Simd> LaneGroup<'a, R, S> {
    /// Takes as many from the front of `matrices`, which is not empty, as there are lanes.
    #[inline(always)]
    pub fn new(simd: S, args: LibraryArgs<'a>, matrices: Range<usize>) -> Self {
        let count = matrices.len().clamp(1, R::lane_count::<S>());
        Self { simd, args, first: matrices.start, count, element: PhantomData }
    }

    /// # Safety
    /// The argument has elements `R` and this layout, which covers the tile.
    #[inline(always)]
    pub unsafe fn load(self, arg_index: usize, layout: MatrixLayout, tile: &mut LaneMatrix<'_, R, S>) {
        let (start, lanes) = (self.args.get::<R>(arg_index), R::lane_count::<S>());
        if let Some([matrices, vectors]) = self.get_transpose_operands(arg_index, layout, tile) {
            let vectors = (tile.vectors.as_mut_ptr().cast(), vectors.1);
            // SAFETY: the caller guarantees access to elements `R` in `layout`, which covers `tile`.
            return unsafe {
                ferro_array::transpose_matrix((matrices.0, matrices.1), vectors, size_of::<R>(), [layout.len, lanes])
            };
        }
        for i in 0..tile.rows {
            for j in 0..tile.columns {
                let vector: &mut [R] =
                    bytemuck::cast_slice_mut(std::slice::from_mut(&mut tile.vectors[i * tile.columns + j]));
                for (lane, x) in vector[..lanes].iter_mut().enumerate() {
                    let batch_index = self.first + lane.min(self.count - 1);
                    // SAFETY: the caller guarantees access to elements `R` in `layout`, which covers `tile`.
                    *x = unsafe { *start.add(batch_index * layout.len).offset(layout.offset(i, j)) };
                }
            }
        }
    }

    /// # Safety
    /// As for [`Self::load`], and nothing else uses the group's part of the argument.
    #[inline(always)]
    pub unsafe fn store(self, arg_index: usize, layout: MatrixLayout, tile: &LaneMatrix<'_, R, S>) {
        if let Some([matrices, vectors]) = self.get_transpose_operands(arg_index, layout, tile) {
            // SAFETY: the caller guarantees access to elements `R` in `layout`, which covers `tile`.
            return unsafe {
                ferro_array::transpose_matrix(
                    (vectors.0, vectors.1),
                    matrices,
                    size_of::<R>(),
                    [self.count, layout.len],
                )
            };
        }
        for i in 0..tile.rows {
            for j in 0..tile.columns {
                // SAFETY: the caller guarantees access to elements `R` in `layout`, which covers `tile`.
                unsafe { self.scatter(arg_index, layout.len, layout.offset(i, j), tile.get(i, j), |x| x) };
            }
        }
    }

    /// The addresses and byte strides of the matrices and of `tile`, if a plain transpose converts between them.
    #[inline(always)]
    fn get_transpose_operands(
        self,
        arg_index: usize,
        layout: MatrixLayout,
        tile: &LaneMatrix<'_, R, S>,
    ) -> Option<[(*mut u8, isize); 2]> {
        // The sizes that amortise a call of the vectorised transpose.
        const MIN_MATRICES: usize = 4;
        const MIN_ELEMENTS: usize = 16;
        let is_dense = (layout.start, layout.row, layout.column) == (0, tile.columns as isize, 1);
        let is_full = layout.len == tile.vectors.len() && self.count == R::lane_count::<S>();
        let matrices = self.args.get::<R>(arg_index).wrapping_add(self.first * layout.len).cast();
        let vectors = tile.vectors.as_ptr().cast_mut().cast();
        (is_dense && is_full && self.count >= MIN_MATRICES && layout.len >= MIN_ELEMENTS).then_some([
            (matrices, (layout.len * size_of::<R>()) as isize),
            (vectors, size_of::<R::Vector<S>>() as isize),
        ])
    }

    /// Stores integers as element `index` of lists of `len`.
    ///
    /// # Safety
    /// As for [`Self::store`], but the elements are i32.
    #[inline(always)]
    pub unsafe fn store_integer(self, arg_index: usize, len: usize, index: usize, value: SimdLanes<R, S>) {
        // SAFETY: the caller guarantees exclusive access to `len` elements `i32` per matrix, and `index < len`.
        unsafe { self.scatter(arg_index, len, index as isize, value, |x| x.into() as i32) };
    }

    #[inline(always)]
    unsafe fn scatter<T>(
        self,
        arg_index: usize,
        len: usize,
        offset: isize,
        value: SimdLanes<R, S>,
        convert: impl Fn(R) -> T,
    ) {
        let start = self.args.get::<T>(arg_index);
        for (lane, &x) in bytemuck::cast_slice(&[value.1])[..self.count].iter().enumerate() {
            // SAFETY: the caller guarantees exclusive access to `len` elements `T` per matrix, and `offset < len`.
            unsafe { *start.add((self.first + lane) * len).offset(offset) = convert(x) };
        }
    }
}
