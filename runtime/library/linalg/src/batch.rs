//! Running an op on each matrix of a batch.

use std::ptr::NonNull;
use std::slice;

use faer::{MatMut, MatRef};
use ferro_ir::{Linalg, Type};
use ferro_system::{LibraryArgs, LibraryKernel, pool};

use crate::Scalar;
use crate::eig::Eigenvalues;

/// The approximate number of multiplications that amortises dispatching a task to another thread.
const MIN_TASK_MULTIPLIES: usize = 4096;

pub struct BatchedKernel {
    op: Linalg,
    batch_size: usize,
    min_task_size: usize,
    shapes: Vec<MatrixShape>,
    run_matrix: unsafe fn(&Linalg, MatrixArgs<'_>),
}

/// The shape of an argument without its batch axes. A vector is one row.
struct MatrixShape {
    rows: usize,
    columns: usize,
}

impl BatchedKernel {
    pub fn new(op: Linalg, types: &[Type], batch_rank: usize, run_matrix: unsafe fn(&Linalg, MatrixArgs<'_>)) -> Self {
        let shape = |ty: &Type| match ty.shape[batch_rank..] {
            [rows, columns] => MatrixShape { rows, columns },
            ref list => MatrixShape { rows: 1, columns: list.iter().product() },
        };
        let shapes: Vec<_> = types.iter().map(shape).collect();
        let cost = shapes.iter().map(|shape| shape.rows * shape.columns * shape.rows.min(shape.columns)).max();
        let min_task_size = MIN_TASK_MULTIPLIES / (cost.unwrap_or(0) + MIN_TASK_MULTIPLIES / 16);
        let batch_size: usize = types[0].shape[..batch_rank].iter().product();
        Self { op, batch_size, min_task_size, shapes, run_matrix }
    }
}

impl LibraryKernel for BatchedKernel {
    unsafe fn run(&self, args: LibraryArgs<'_>) {
        // SAFETY: the arguments have the planned types, and each index is run once.
        let run =
            |index| unsafe { (self.run_matrix)(&self.op, MatrixArgs { args, shapes: &self.shapes, index, next: 0 }) };
        if self.batch_size < pool::get_thread_count() && self.min_task_size == 0 {
            // Each matrix may use the whole thread pool.
            (0..self.batch_size).for_each(run);
        } else {
            pool::parallel_for_ranges(self.batch_size, self.min_task_size, &|range| range.for_each(run));
        }
    }
}

/// Yields the arguments for batch index `index`, in order. The caller of each `unsafe` method guarantees that the next
/// argument has elements `T`, and is a result if it is borrowed mutably.
pub struct MatrixArgs<'a> {
    args: LibraryArgs<'a>,
    shapes: &'a [MatrixShape],
    index: usize,
    next: usize,
}

impl<'a> MatrixArgs<'a> {
    fn advance<T>(&mut self) -> (*mut T, &'a MatrixShape) {
        let (start, shape) = (self.args.get::<T>(self.next), &self.shapes[self.next]);
        self.next += 1;
        let len = shape.rows * shape.columns;
        (if len == 0 { NonNull::dangling().as_ptr() } else { start.wrapping_add(self.index * len) }, shape)
    }

    pub unsafe fn next_input<T>(&mut self) -> MatRef<'a, T> {
        let (start, &MatrixShape { rows, columns }) = self.advance::<T>();
        // SAFETY: the caller guarantees elements `T`, and operands are immutable during the call.
        unsafe { MatRef::from_raw_parts(start, rows, columns, columns as isize, 1) }
    }

    pub unsafe fn next_output<T>(&mut self) -> MatMut<'a, T> {
        let (start, &MatrixShape { rows, columns }) = self.advance();
        // SAFETY: the caller guarantees a result with elements `T`, and `advance` yields each range once.
        unsafe { MatMut::from_raw_parts_mut(start, rows, columns, columns as isize, 1) }
    }

    pub unsafe fn next_input_slice<T>(&mut self) -> &'a [T] {
        let (start, shape) = self.advance::<T>();
        // SAFETY: the caller guarantees elements `T`, and operands are immutable during the call.
        unsafe { slice::from_raw_parts(start, shape.columns) }
    }

    pub unsafe fn next_output_slice<T>(&mut self) -> &'a mut [T] {
        let (start, shape) = self.advance();
        // SAFETY: the caller guarantees a result with elements `T`, and `advance` yields each range once.
        unsafe { slice::from_raw_parts_mut(start, shape.columns) }
    }

    pub unsafe fn next_eigenvalues<T: Scalar>(&mut self) -> Eigenvalues<'a, T> {
        // SAFETY: the caller guarantees that the next results (two if `T` is real) have elements `T`.
        unsafe {
            Eigenvalues { values: self.next_output_slice(), imaginary: (!T::COMPLEX).then(|| self.next_output_slice()) }
        }
    }

    pub unsafe fn set_info(&mut self, info: usize) {
        // SAFETY: the caller guarantees that the next argument is a result with elements `i32`.
        unsafe { self.next_output_slice::<i32>()[0] = info as i32 };
    }
}
