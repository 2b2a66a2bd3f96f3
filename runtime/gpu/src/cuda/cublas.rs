//! Triangular solves and batched LU factorisations with cuBLAS, whose matrices are column-major.

use std::sync::{Arc, OnceLock};

use cudarc::cublas::sys::{
    self, cublasDiagType_t as Diagonal, cublasFillMode_t as Fill, cublasOperation_t as Operation,
    cublasSideMode_t as Side,
};
use ferro_backend::Result;
use ferro_ir::{DType, Linalg, Transposition, Type};
use libloading::Library;
use parking_lot::Mutex;

use super::library::{LibraryObject, call, object, typed};
use super::matrices::{MatrixBatch, PointerKernel};
use crate::device::{Address, Command, DeviceSpan, GpuDevice, Stream};
use crate::native::{Driver, to_pointer};

/// Without an explicit workspace, cuBLAS would allocate during graph capture. The size is that of cuBLASLt's.
const WORKSPACE_BYTES: usize = 32 << 20;

pub static LIBRARY: OnceLock<Library> = OnceLock::new();

pub struct CublasHandle {
    /// Locked because the stream and the workspace are state of the handle.
    raw: Mutex<LibraryObject<sys::cublasContext>>,
    pub driver: Arc<dyn Driver>,
}

pub struct TriangularSolve {
    handle: Arc<CublasHandle>,
    /// The triangular matrices, and the right-hand sides.
    matrices: [MatrixBatch; 2],
    modes: (Side, Fill, Operation, Diagonal),
    /// For a batch of several matrices. Their two arrays of pointers follow cuBLAS's workspace.
    pointer_kernel: Option<PointerKernel>,
}

impl Drop for CublasHandle {
    /// Makes the context current, in which the handle must be destroyed.
    fn drop(&mut self) {
        _ = self.driver.make_current();
    }
}

impl CublasHandle {
    pub fn new(driver: &Arc<dyn Driver>) -> Result<Self> {
        // SAFETY: `cublasCreate_v2` writes only the handle, which `cublasDestroy_v2` releases.
        let raw = unsafe { object!(cublasCreate_v2(), cublasDestroy_v2)? };
        Ok(Self { raw: Mutex::new(raw), driver: driver.clone() })
    }

    /// # Safety
    /// The addresses are those of the pointers to the square matrices of `batch`, of their pivots and of their `info`s.
    pub unsafe fn factor_lu_batch(&self, stream: Stream, batch: MatrixBatch, addresses: [Address; 3]) -> Result<()> {
        let (raw, [pointers, pivots, infos]) = (self.raw.lock(), addresses.map(|address| address as usize));
        // SAFETY: the caller guarantees the size of each array.
        unsafe {
            call!(cublasSetStream_v2(raw.as_ptr(), to_pointer(stream.0)))?;
            typed!(
                batch.dtype,
                [cublasSgetrfBatched, cublasDgetrfBatched, cublasCgetrfBatched, cublasZgetrfBatched](
                    raw.as_ptr(),
                    batch.rows,
                    to_pointer(pointers),
                    batch.rows,
                    to_pointer(pivots),
                    to_pointer(infos),
                    batch.count as i32,
                )
            )
        }
    }
}

impl TriangularSolve {
    /// In column-major order every matrix is transposed, which swaps left with right and lower with upper.
    pub fn plan(device: &dyn GpuDevice, handle: &Arc<CublasHandle>, op: &Linalg, operands: &[Type]) -> Option<Self> {
        let &Linalg::TriangularSolve { left, lower, transpose, unit_diagonal } = op else { return None };
        let modes = (
            if left { Side::CUBLAS_SIDE_RIGHT } else { Side::CUBLAS_SIDE_LEFT },
            if lower { Fill::CUBLAS_FILL_MODE_UPPER } else { Fill::CUBLAS_FILL_MODE_LOWER },
            match transpose {
                Transposition::None => Operation::CUBLAS_OP_N,
                Transposition::Transpose => Operation::CUBLAS_OP_T,
                Transposition::Adjoint => Operation::CUBLAS_OP_C,
            },
            if unit_diagonal { Diagonal::CUBLAS_DIAG_UNIT } else { Diagonal::CUBLAS_DIAG_NON_UNIT },
        );
        let matrices = [MatrixBatch::from_type(&operands[0])?, MatrixBatch::from_type(&operands[1])?];
        let pointer_kernel = (matrices[0].count > 1).then(|| PointerKernel::load(device)).transpose().ok()?;
        Some(Self { handle: handle.clone(), matrices, modes, pointer_kernel })
    }
}

impl Command for TriangularSolve {
    fn workspace_bytes(&self) -> usize {
        WORKSPACE_BYTES + 2 * self.matrices[0].count * size_of::<Address>()
    }

    #[rustfmt::skip]
    unsafe fn enqueue(&self, stream: Stream, args: &[DeviceSpan]) -> Result<()> {
        let (driver, guard) = (&self.handle.driver, self.handle.raw.lock());
        let (raw, [a, b], (side, fill, operation, diagonal)) = (guard.as_ptr(), self.matrices, self.modes);
        let one: u128 = if b.dtype.real() == DType::F32 { 1_f32.to_bits().into() } else { 1_f64.to_bits().into() };
        let (alpha, m, n) = (&raw const one, b.columns, b.rows);
        driver.make_current()?;
        // SAFETY: the caller guarantees that `args` have the planned types. `trsm` overwrites a copy of the right-hand
        // sides.
        unsafe {
            driver.copy(stream, args[1].address, args[2].address, b.get_bytes())?;
            call!(cublasSetStream_v2(raw, to_pointer(stream.0)))?;
            call!(cublasSetWorkspace_v2(raw, to_pointer(args[3].address as usize), WORKSPACE_BYTES))?;
            let Some(pointer_kernel) = &self.pointer_kernel else {
                let [a_start, b_start] = [args[0].address as usize, args[2].address as usize];
                return typed!(b.dtype, [
                    cublasStrsm_v2, cublasDtrsm_v2, cublasCtrsm_v2, cublasZtrsm_v2
                ](raw, side, fill, operation, diagonal, m, n, alpha.cast(), to_pointer(a_start), a.columns,
                  to_pointer(b_start), m));
            };
            let a_pointers = args[3].address as usize + WORKSPACE_BYTES;
            let b_pointers = a_pointers + a.count * size_of::<Address>();
            pointer_kernel.enqueue(stream, a, args[0].address, a_pointers as Address)?;
            pointer_kernel.enqueue(stream, b, args[2].address, b_pointers as Address)?;
            typed!(b.dtype, [
                cublasStrsmBatched, cublasDtrsmBatched, cublasCtrsmBatched, cublasZtrsmBatched
            ](raw, side, fill, operation, diagonal, m, n, alpha.cast(), to_pointer(a_pointers), a.columns,
              to_pointer(b_pointers), m, b.count as i32))
        }
    }
}
