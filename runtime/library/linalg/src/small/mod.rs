//! Small real matrices.
//!
//! Each algorithm is written once over [`crate::vector::SimdLanes`], with selects in place of branches. A batch runs with
//! one matrix in each SIMD lane. A single matrix runs with vectors of one lane and, at the smallest orders, fully
//! unrolled. There is no FMA contraction, so both give the same values.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Zeroable;
use ferro_ir::{Linalg, SingularVectors, Transposition, Type};
use ferro_system::{LibraryArgs, LibraryKernel, pool};
use pulp::Simd;
use smallvec::SmallVec;

use crate::scalar::Real;
use crate::vector::with_simd;

mod direct;
mod jacobi;
mod reflect;
mod tile;
mod tridiagonal;

use tile::{LaneGroup, MatrixLayout};

/// The smallest batch that runs in lanes.
const MIN_LANE_BATCH: usize = 4;
/// The largest order in lanes.
const MAX_BATCHED_ORDER: usize = 24;
/// The maximum element count of a matrix that is not square.
const MAX_ELEMENTS: usize = MAX_BATCHED_ORDER * MAX_BATCHED_ORDER;
/// The largest order of a single matrix.
const MAX_SINGLE_ORDER: usize = 8;
/// A multiple of every number of lanes.
const MAX_LANES: usize = 16;
/// The largest order in a batch of fewer than `MAX_LANES` matrices.
const MAX_PARTIAL_BATCH_ORDER: usize = 16;
/// The largest Jacobi orders for a single matrix, a partial batch and a full one. They are below those of the direct
/// kernels, because Jacobi's method needs more arithmetic than the blocked algorithms.
const MAX_JACOBI_ORDERS: [usize; 3] = [4, 6, 12];
/// The most right-hand sides of a tridiagonal solve in lanes, and the most elements in them. More vectorise on their
/// own, or would not stay in the L2 cache.
const MAX_TRIDIAGONAL_COLUMNS: usize = 16;
const MAX_TRIDIAGONAL_ELEMENTS: usize = 4096;

trait LaneKernel: Send + Sync + 'static {
    /// Roughly the number of operations for each matrix, in units of the cube of the order.
    const CUBIC_COST: usize;

    /// The number of vectors in the workspace of [`Self::run`].
    fn get_workspace_len(&self, n: usize) -> usize {
        3 * n * n
    }

    /// # Safety
    /// The group's arguments have the planned types, and nothing else uses its part of the results.
    unsafe fn run<R: Real, S: Simd>(&self, group: LaneGroup<'_, R, S>, n: usize, workspace: &mut [R::Vector<S>]);
}

/// Plans an op whose first result is `first_result`, if it is small enough.
pub fn plan<R: Real>(op: &Linalg, operands: &[Type], first_result: &Type) -> Option<Box<dyn LibraryKernel>> {
    if *op == Linalg::TridiagonalSolve {
        let &[ref batch @ .., n, columns] = operands[3].shape.as_slice() else { return None };
        let (kernel, count) = (tridiagonal::TridiagonalSolve { columns }, batch.iter().product());
        let fits = columns <= MAX_TRIDIAGONAL_COLUMNS && (1..=MAX_TRIDIAGONAL_ELEMENTS).contains(&(n * columns));
        return (fits && count >= MIN_LANE_BATCH).then(|| SmallMatrixKernel::<R, _>::new_boxed(kernel, count, n));
    }
    let &[ref batch @ .., m, n] = first_result.shape.as_slice() else { return None };
    let count = batch.iter().product();
    let fits = |size: usize, max_single: usize, max_batched: usize| {
        (1..=if count < MIN_LANE_BATCH { max_single } else { max_batched }).contains(&size)
    };
    // A larger matrix vectorises on its own, so a batch that fills only some lanes gains less.
    let order = if count < MAX_LANES { MAX_PARTIAL_BATCH_ORDER } else { MAX_BATCHED_ORDER };
    let direct = m == n && fits(n, MAX_SINGLE_ORDER, order);
    let [single_order, partial_order, full_order] = MAX_JACOBI_ORDERS;
    let iterative = m == n && fits(n, single_order, if count < MAX_LANES { partial_order } else { full_order });
    let width = |operand_index: usize| operands[operand_index].shape.last().copied().unwrap_or(0);
    let is_thin = |columns: usize| count >= MIN_LANE_BATCH && (1..=MAX_ELEMENTS).contains(&(m * columns));
    let apply = |transposed| {
        let kernel = reflect::ApplyReflectors { columns: [width(0), n], reflectors: width(1), transposed };
        (is_thin(n) && is_thin(width(0)) && width(1) > 0)
            .then(|| SmallMatrixKernel::<R, _>::new_boxed(kernel, count, m))
    };
    Some(match *op {
        Linalg::Qr if is_thin(n) => SmallMatrixKernel::<R, _>::new_boxed(reflect::Qr { columns: n }, count, m),
        Linalg::HouseholderProduct => apply(None)?,
        Linalg::HouseholderMultiply { left: true, adjoint } => apply(Some(adjoint))?,
        Linalg::Cholesky { lower } if direct => {
            SmallMatrixKernel::<R, _>::new_boxed(direct::Cholesky { lower }, count, n)
        }
        Linalg::Lu if direct => SmallMatrixKernel::<R, _>::new_boxed(direct::Lu, count, n),
        Linalg::TriangularSolve { left, lower, transpose, unit_diagonal } => {
            let (max_order, (order, columns)) = (order, if left { (m, n) } else { (n, m) });
            if !fits(order, MAX_SINGLE_ORDER, max_order) || !fits(columns, 2 * MAX_SINGLE_ORDER, 2 * MAX_BATCHED_ORDER)
            {
                return None;
            }
            let transposed = (transpose != Transposition::None) == left;
            let (a, b) = (
                MatrixLayout::dense(order, order).transposed_if(transposed),
                MatrixLayout::dense(m, n).transposed_if(!left),
            );
            let (a, b) = if lower == transposed {
                (a.reverse_rows(order).reverse_columns(order), b.reverse_rows(order))
            } else {
                (a, b)
            };
            SmallMatrixKernel::<R, _>::new_boxed(direct::TriangularSolve { a, b, columns, unit_diagonal }, count, order)
        }
        Linalg::Eigh { lower, vectors } if iterative => {
            SmallMatrixKernel::<R, _>::new_boxed(jacobi::Eigh { lower, vectors }, count, n)
        }
        Linalg::Svd(vectors) if iterative => {
            SmallMatrixKernel::<R, _>::new_boxed(jacobi::Svd { vectors: vectors != SingularVectors::None }, count, n)
        }
        _ => return None,
    })
}

struct SmallMatrixKernel<R, K> {
    kernel: K,
    count: usize,
    order: usize,
    element: PhantomData<R>,
}

impl<R: Real, K: LaneKernel> SmallMatrixKernel<R, K> {
    fn new_boxed(kernel: K, count: usize, order: usize) -> Box<dyn LibraryKernel> {
        Box::new(Self { kernel, count, order, element: PhantomData })
    }

    /// # Safety
    /// As for [`LaneKernel::run`], for all the matrices in `range`.
    #[inline(always)]
    unsafe fn run_range<S: Simd, const INLINE_VECTORS: usize>(
        &self,
        simd: S,
        args: LibraryArgs<'_>,
        range: Range<usize>,
        n: usize,
    ) {
        // Clearing the full inline capacity would take longer than factoring a few tiny matrices.
        let mut workspace = SmallVec::<[_; INLINE_VECTORS]>::new();
        workspace.resize(self.kernel.get_workspace_len(n), R::Vector::<S>::zeroed());
        for first in range.clone().step_by(R::lane_count::<S>()) {
            // SAFETY: the caller guarantees the planned types, and exclusive access to the results of `range`.
            unsafe { self.kernel.run(LaneGroup::<R, S>::new(simd, args, first..range.end), n, &mut workspace) };
        }
    }
}

impl<R: Real, K: LaneKernel> LibraryKernel for SmallMatrixKernel<R, K> {
    unsafe fn run(&self, args: LibraryArgs<'_>) {
        let (count, n) = (self.count, self.order);
        // SAFETY: the arguments have the planned types, and tasks have different matrices.
        unsafe {
            if count >= MIN_LANE_BATCH {
                let min_task_size =
                    MAX_LANES * (1024 / (K::CUBIC_COST * n * self.kernel.get_workspace_len(n) / 3 + 32)).max(1);
                return pool::parallel_for_ranges(count, min_task_size, &|range| {
                    with_simd!(|simd| self.run_range::<_, MAX_ELEMENTS>(simd, args, range.clone(), n));
                });
            }
            match n {
                2 => self.run_range::<_, 12>(pulp::Scalar, args, 0..count, 2),
                3 => self.run_range::<_, 27>(pulp::Scalar, args, 0..count, 3),
                4 => self.run_range::<_, 48>(pulp::Scalar, args, 0..count, 4),
                _ => self.run_range::<_, { 3 * MAX_SINGLE_ORDER * MAX_SINGLE_ORDER }>(pulp::Scalar, args, 0..count, n),
            }
        }
    }
}
