//! Dense factorisations and solves with LAPACK's conventions, on row-major batches.
//!
//! Small real matrices take the branch-free code in [`small`], in SIMD lanes across the batch. The rest are done one at
//! a time by blocked algorithms, which parallelise over either the batch or one matrix. faer supplies only the
//! matrix types, and GEMMs are `ferro-contraction`'s. The phase of an eigenvector or a singular vector, which LAPACK
//! leaves unspecified, is fixed here, so that it does not depend on the path that a batch takes.

use faer::{c32, c64};
use ferro_ir::{DType, Linalg, SingularVectors, Type};
use ferro_system::LibraryKernel;

mod balance;
mod band;
mod batch;
mod cholesky;
mod eig;
mod gemm;
mod householder;
mod lu;
mod matrix;
mod qr;
mod reduce;
mod scalar;
mod scaling;
mod schur;
mod small;
mod spectral;
mod triangular;
mod tridiagonal_solve;
mod vector;

use batch::{BatchedKernel, MatrixArgs};
use scalar::Scalar;

/// An iteration reached its limit, or its input is not finite.
struct NoConvergence;

/// Plans an op on the types that [`Linalg::infer`] accepts and gives, or returns `None` for other element types. The
/// kernel's arguments are the operands and then the results. A result that is not `used` may be left unwritten, but
/// must have memory.
pub fn plan(op: &Linalg, operands: &[Type], results: &[Type], used: &[bool]) -> Option<Box<dyn LibraryKernel>> {
    let op = drop_unused_results(op, used);
    let first_result = results.first()?;
    // Every op has a matrix among its operands, and none of a higher rank.
    let batch_rank = operands.iter().map(Type::rank).max()?.checked_sub(2)?;
    let types = [operands, results].concat();
    Some(match first_result.dtype {
        DType::F32 => small::plan::<f32>(&op, operands, first_result)
            .unwrap_or_else(|| plan_blocked::<f32>(op, &types, batch_rank)),
        DType::F64 => small::plan::<f64>(&op, operands, first_result)
            .unwrap_or_else(|| plan_blocked::<f64>(op, &types, batch_rank)),
        DType::C64 => plan_blocked::<c32>(op, &types, batch_rank),
        DType::C128 => plan_blocked::<c64>(op, &types, batch_rank),
        _ => return None,
    })
}

/// The cheapest op that gives the results that are used.
fn drop_unused_results(op: &Linalg, used: &[bool]) -> Linalg {
    match (op, used) {
        (&Linalg::Eigh { lower, .. }, [false, ..]) => Linalg::Eigh { lower, vectors: false },
        (Linalg::Svd(_), [_, _, false, false, _]) => Linalg::Svd(SingularVectors::None),
        (&Linalg::Eig { left, right }, &[.., left_used, right_used, _]) => {
            Linalg::Eig { left: left && left_used, right: right && right_used }
        }
        (Linalg::Schur { .. }, [_, false, ..]) => Linalg::Schur { vectors: false },
        _ => op.clone(),
    }
}

fn plan_blocked<T: Scalar>(op: Linalg, types: &[Type], batch_rank: usize) -> Box<dyn LibraryKernel> {
    Box::new(BatchedKernel::new(op, types, batch_rank, run_matrix::<T>))
}

/// # Safety
/// `args` holds arrays of `op`'s types, with elements `T`.
unsafe fn run_matrix<T: Scalar>(op: &Linalg, mut args: MatrixArgs<'_>) {
    let args = &mut args;
    // SAFETY: each arm takes the operands and then the results, in the order and with the types that `Linalg` lists.
    unsafe {
        match *op {
            Linalg::Cholesky { lower } => {
                let info = cholesky::compute_cholesky::<T>(args.next_input(), args.next_output(), lower);
                args.set_info(info);
            }
            Linalg::TriangularSolve { left, lower, transpose, unit_diagonal } => {
                let a = triangular::Triangle::<T>::new(args.next_input(), lower, unit_diagonal)
                    .with_transposition(transpose);
                triangular::solve_on_side(a, left, args.next_input(), args.next_output());
            }
            Linalg::Lu => {
                let info = lu::compute_lu::<T>(args.next_input(), args.next_output(), args.next_output_slice());
                args.set_info(info);
            }
            Linalg::Qr => qr::compute_qr::<T>(args.next_input(), args.next_output(), args.next_output_slice()),
            Linalg::PivotedQr => {
                qr::compute_pivoted_qr::<T>(
                    args.next_input(),
                    args.next_input_slice(),
                    args.next_output(),
                    args.next_output_slice(),
                    args.next_output_slice(),
                );
            }
            Linalg::HouseholderProduct => {
                qr::form_q::<T>(args.next_input(), args.next_input_slice(), args.next_output())
            }
            Linalg::HouseholderMultiply { left, adjoint } => {
                qr::multiply_by_q::<T>(
                    args.next_input(),
                    args.next_input_slice(),
                    args.next_input(),
                    args.next_output(),
                    left,
                    adjoint,
                );
            }
            Linalg::Eigh { lower, vectors } => {
                let (a, out) = (args.next_input(), args.next_output());
                let result = spectral::compute_eigh::<T>(a, lower, vectors.then_some(out), args.next_output_slice());
                args.set_info(result.is_err().into());
            }
            Linalg::Svd(vectors) => {
                let (a, _scratch, values) = (args.next_input::<T>(), args.next_output::<T>(), args.next_output_slice());
                let factors = [args.next_output(), args.next_output()];
                let result = spectral::compute_svd(a, values, (vectors != SingularVectors::None).then_some(factors));
                args.set_info(result.is_err().into());
            }
            Linalg::Eig { left, right } => {
                let (a, values) = (args.next_input::<T>(), args.next_eigenvalues());
                let result = eig::compute_eig(
                    a,
                    values,
                    [left.then_some(args.next_output()), right.then_some(args.next_output())],
                );
                args.set_info(result.is_err().into());
            }
            Linalg::Schur { vectors } => {
                let (a, form, out) = (args.next_input::<T>(), args.next_output(), args.next_output());
                let result = schur::compute_schur(a, form, vectors.then_some(out), args.next_eigenvalues());
                args.set_info(0);
                args.set_info(result.is_err().into());
            }
            Linalg::Hessenberg { low, high } => {
                schur::compute_hessenberg::<T>(
                    args.next_input(),
                    low - 1..high,
                    args.next_output(),
                    args.next_output_slice(),
                );
                args.set_info(0);
            }
            Linalg::Tridiagonal { lower } => {
                let (a, packed) = (args.next_input::<T>(), args.next_output());
                spectral::compute_tridiagonal(
                    a,
                    lower,
                    packed,
                    [args.next_output_slice(), args.next_output_slice()],
                    args.next_output_slice(),
                );
                args.set_info(0);
            }
            Linalg::TridiagonalSolve => {
                let (bands, b) = ([(); 3].map(|()| args.next_input_slice::<T>()), args.next_input());
                let info =
                    tridiagonal_solve::solve(bands, b, [(); 3].map(|()| args.next_output_slice()), args.next_output());
                args.set_info(info);
            }
            Linalg::PerturbedTridiagonalSolve => {
                tridiagonal_solve::solve_perturbed(
                    [(); 3].map(|()| args.next_input_slice::<T>()),
                    args.next_input(),
                    args.next_output(),
                );
            }
        }
    }
}
