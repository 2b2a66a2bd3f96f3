//! Singular value decompositions with cuSOLVER, whose `gesvd` takes a column-major matrix that is not wide.
//!
//! A row-major matrix is the column-major form of its transpose, and likewise its `u` and `vt` are the column-major
//! `vt` and `u` of that transpose. So only a tall matrix and its vectors need to be transposed.

use std::sync::Arc;

use cudarc::cusolver::sys;
use ferro_backend::Result;
use ferro_gpu_compiler::ALIGNMENT_BYTES;
use ferro_ir::{SingularVectors, Type};

use super::library::{call, typed};
use super::matrices::{MatrixBatch, TransposeKernel};
use super::solver::{CusolverHandle, LIBRARY};
use crate::device::{Command, DeviceSpan, GpuDevice, Stream};
use crate::native::{read_out_param, to_pointer};

pub struct SingularValueDecomposition {
    handle: Arc<CusolverHandle>,
    vectors: SingularVectors,
    /// The operand, `u` and `vt`.
    matrices: [MatrixBatch; 3],
    /// For a tall operand. The column-major `u` and `vt` then start the workspace.
    transpose: Option<TransposeKernel>,
    /// The offsets in the workspace of `vt`, of cuSOLVER's `rwork` and of its `work`.
    offsets: [usize; 3],
    /// cuSOLVER's `lwork`.
    scratch_elements: i32,
}

impl SingularValueDecomposition {
    pub fn plan(
        device: &dyn GpuDevice,
        handle: &Arc<CusolverHandle>,
        vectors: SingularVectors,
        operand: &Type,
    ) -> Option<Self> {
        let a @ MatrixBatch { dtype, rows, columns, .. } = MatrixBatch::from_type(operand)?;
        let (m, n) = (rows.max(columns), rows.min(columns));
        let [left_count, right_count] = match vectors {
            SingularVectors::None => [0, 0],
            SingularVectors::Thin => [n, n],
            SingularVectors::Full => m.checked_mul(m).map(|_| [rows, columns])?,
        };
        let (u, vt) = (MatrixBatch { columns: left_count, ..a }, MatrixBatch { rows: right_count, ..a });
        let transpose = (rows > columns).then(|| TransposeKernel::load(device, dtype)).transpose().ok()?;
        let guard = handle.raw.lock();
        // SAFETY: the calls write only the size.
        #[rustfmt::skip]
        let query_size = |size| unsafe {
            typed!(dtype, [
                cusolverDnSgesvd_bufferSize, cusolverDnDgesvd_bufferSize,
                cusolverDnCgesvd_bufferSize, cusolverDnZgesvd_bufferSize
            ](guard.as_ptr(), m, n, size))
        };
        let scratch_elements = read_out_param(0, query_size).ok().filter(|&size| size >= 0)?;
        let [u_bytes, vt_bytes] = [u, vt].map(|batch| if transpose.is_some() { batch.get_bytes() } else { 0 });
        let mut end = 0;
        let offsets = [u_bytes, vt_bytes, n as usize * dtype.bytes()].map(|bytes| {
            end += bytes.next_multiple_of(ALIGNMENT_BYTES);
            end
        });
        Some(Self { handle: handle.clone(), vectors, matrices: [a, u, vt], transpose, offsets, scratch_elements })
    }
}

impl Command for SingularValueDecomposition {
    fn workspace_bytes(&self) -> usize {
        self.offsets[2] + self.scratch_elements as usize * self.matrices[0].dtype.bytes()
    }

    #[rustfmt::skip]
    unsafe fn enqueue(&self, stream: Stream, args: &[DeviceSpan]) -> Result<()> {
        let [operand, copy, values, u_result, vt_result, infos, workspace] = std::array::from_fn(|index| args[index].address);
        let ([a, u, vt], driver) = (self.matrices, &self.handle.cublas.driver);
        let [vt_workspace, real_scratch, scratch] = self.offsets.map(|offset| workspace + offset as u64);
        let (m, n) = (a.rows.max(a.columns), a.rows.min(a.columns));
        let job = match self.vectors {
            SingularVectors::None => b'N',
            SingularVectors::Thin => b'S',
            SingularVectors::Full => b'A',
        } as i8;
        // The `u` and `vt` of `gesvd`.
        let [(left, left_start), (right, right_start)] =
            if self.transpose.is_some() { [(u, workspace), (vt, vt_workspace)] } else { [(vt, vt_result), (u, u_result)] };
        driver.make_current()?;
        let guard = self.handle.raw.lock();
        // SAFETY: the caller guarantees that `args` have the planned types, and that the workspace has
        // `workspace_bytes()`.
        unsafe {
            match &self.transpose {
                Some(kernel) => kernel.enqueue(stream, a, operand, copy)?,
                None => driver.copy(stream, operand, copy, a.get_bytes())?,
            }
            call!(cusolverDnSetStream(guard.as_ptr(), to_pointer(stream.0)))?;
            for index in 0..a.count {
                let values = values as usize + index * n as usize * a.dtype.real().bytes();
                typed!(a.dtype, [
                    cusolverDnSgesvd, cusolverDnDgesvd, cusolverDnCgesvd, cusolverDnZgesvd
                ](guard.as_ptr(), job, job, m, n, to_pointer(a.get_address(copy, index)), m, to_pointer(values),
                  to_pointer(left.get_address(left_start, index)), m, to_pointer(right.get_address(right_start, index)), n,
                  to_pointer(scratch as usize), self.scratch_elements, to_pointer(real_scratch as usize),
                  to_pointer(infos as usize + index * size_of::<i32>())))?;
            }
            if let Some(kernel) = self.transpose.as_ref().filter(|_| self.vectors != SingularVectors::None) {
                kernel.enqueue(stream, u.transposed(), workspace, u_result)?;
                kernel.enqueue(stream, vt.transposed(), vt_workspace, vt_result)?;
            }
        }
        Ok(())
    }
}
