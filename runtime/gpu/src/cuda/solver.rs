//! Factorisations of large matrices with cuSOLVER. The batch is transposed into the workspace, factored there in
//! column-major order, and transposed back.

use std::sync::{Arc, OnceLock};

use cudarc::cusolver::sys::{self, cublasFillMode_t as Fill, cudaDataType as Data, cusolverEigMode_t as Mode};
use ferro_backend::Result;
use ferro_gpu_compiler::ALIGNMENT_BYTES;
use ferro_ir::{DType, Linalg, Type};
use libloading::Library;
use parking_lot::Mutex;

use super::cublas;
use super::library::{LibraryObject, call, object, typed};
use super::matrices::{MatrixBatch, PointerKernel, TransposeKernel};
use crate::device::{Address, Command, DeviceSpan, GpuDevice, Stream};
use crate::native::{read_out_param, to_pointer};

/// Eigenproblems and SVDs up to this order have too little work for cuSOLVER's many launches for one matrix.
pub const MAX_HOST_ORDER: i32 = 64;
/// A batched LU or Cholesky gives a matrix few threads, so it is faster only if the order is at most this multiple of
/// the matrix count.
const MAX_ORDER_PER_BATCHED_MATRIX: usize = 128;
/// A batched eigenproblem that needs a larger workspace is not used.
const MAX_BATCHED_WORKSPACE_BYTES: usize = 1 << 30;

pub static LIBRARY: OnceLock<Library> = OnceLock::new();

pub struct CusolverHandle {
    /// Locked because the stream is state of the handle.
    pub raw: Mutex<LibraryObject<sys::cusolverDnContext>>,
    pub cublas: Arc<cublas::CublasHandle>,
}

pub struct Factorization {
    handle: Arc<CusolverHandle>,
    kind: FactorizationKind,
    matrices: MatrixBatch,
    /// The bytes of one matrix's pivots, Householder scalars or eigenvalues.
    vector_bytes: usize,
    transpose: TransposeKernel,
    method: Method,
    scratch_bytes: usize,
}

enum Method {
    EachMatrix,
    /// A batched LU or Cholesky. The scratch memory holds a pointer to each matrix.
    PointerBatch(PointerKernel),
    /// With cuSOLVER's workspace on the host.
    EighBatch(LibraryObject<sys::cusolverDnParams>, Mutex<Vec<u8>>),
}

#[derive(Clone, Copy)]
enum FactorizationKind {
    Cholesky(Fill),
    Lu,
    Qr,
    /// With the number of reflectors.
    HouseholderProduct(i32),
    Eigh(Mode, Fill),
}

impl Drop for CusolverHandle {
    /// Makes the context current, in which the handle must be destroyed.
    fn drop(&mut self) {
        _ = self.cublas.driver.make_current();
    }
}

impl CusolverHandle {
    pub fn new(cublas: &Arc<cublas::CublasHandle>) -> Result<Self> {
        // SAFETY: `cusolverDnCreate` writes only the handle, which `cusolverDnDestroy` releases.
        let raw = unsafe { object!(cusolverDnCreate(), cusolverDnDestroy)? };
        Ok(Self { raw: Mutex::new(raw), cublas: cublas.clone() })
    }
}

impl Factorization {
    pub fn plan(
        device: &dyn GpuDevice,
        handle: &Arc<CusolverHandle>,
        op: &Linalg,
        [operands, results]: [&[Type]; 2],
    ) -> Option<Self> {
        let matrices @ MatrixBatch { dtype, count, rows: m, columns: n } = MatrixBatch::from_type(&operands[0])?;
        let to_fill_mode = |lower| if lower { Fill::CUBLAS_FILL_MODE_LOWER } else { Fill::CUBLAS_FILL_MODE_UPPER };
        let (kind, vectors) = match *op {
            Linalg::Cholesky { lower } => (FactorizationKind::Cholesky(to_fill_mode(lower)), &results[1]),
            Linalg::Lu => (FactorizationKind::Lu, &results[1]),
            Linalg::Qr => (FactorizationKind::Qr, &results[1]),
            Linalg::HouseholderProduct => {
                (FactorizationKind::HouseholderProduct((operands[1].elements() / count) as i32), &operands[1])
            }
            Linalg::Eigh { lower, vectors } => {
                let mode = if vectors { Mode::CUSOLVER_EIG_MODE_VECTOR } else { Mode::CUSOLVER_EIG_MODE_NOVECTOR };
                (FactorizationKind::Eigh(mode, to_fill_mode(lower)), &results[1])
            }
            _ => return None,
        };
        if vectors.elements() == 0 {
            return None;
        }
        let is_large_batch = count > 1 && m == n && n as usize <= MAX_ORDER_PER_BATCHED_MATRIX * count;
        let (method, scratch_bytes) = match kind {
            FactorizationKind::Cholesky(_) | FactorizationKind::Lu if is_large_batch => {
                (Method::PointerBatch(PointerKernel::load(device).ok()?), count * size_of::<Address>())
            }
            FactorizationKind::Eigh(mode, fill) => match Self::plan_eigh_batch(handle, mode, fill, matrices) {
                Some(batched) => batched,
                None if n <= MAX_HOST_ORDER => return None,
                None => (Method::EachMatrix, Self::query_scratch_bytes(handle, kind, matrices)?),
            },
            _ => (Method::EachMatrix, Self::query_scratch_bytes(handle, kind, matrices)?),
        };
        let (transpose, vector_bytes) = (TransposeKernel::load(device, dtype).ok()?, vectors.bytes() / count);
        Some(Self { handle: handle.clone(), kind, matrices, vector_bytes, transpose, method, scratch_bytes })
    }

    /// The method and its scratch bytes. `None` for one matrix, or before cuSOLVER 11.7.1.
    fn plan_eigh_batch(
        handle: &CusolverHandle,
        mode: Mode,
        fill: Fill,
        matrices: MatrixBatch,
    ) -> Option<(Method, usize)> {
        let (MatrixBatch { dtype, count, rows: n, .. }, [mut device_bytes, mut host_bytes]) = (matrices, [0; 2]);
        i32::try_from(matrices.get_bytes() / dtype.bytes()).ok().filter(|_| count > 1)?;
        let (raw, [data, real]) = (handle.raw.lock(), [dtype, dtype.real()].map(to_cuda_type));
        // SAFETY: the calls read no array, and write only the handle and the sizes.
        #[rustfmt::skip]
        let params = unsafe {
            let params = object!(cusolverDnCreateParams(), cusolverDnDestroyParams).ok()?;
            call!(cusolverDnXsyevBatched_bufferSize(
                raw.as_ptr(), params.as_ptr(), mode, fill, n.into(), data, to_pointer(0), n.into(), real, to_pointer(0),
                data, &raw mut device_bytes, &raw mut host_bytes, count as i64
            )).ok()?;
            params
        };
        (device_bytes <= MAX_BATCHED_WORKSPACE_BYTES)
            .then(|| (Method::EighBatch(params, Mutex::new(vec![0; host_bytes])), device_bytes))
    }

    fn query_scratch_bytes(handle: &CusolverHandle, kind: FactorizationKind, matrices: MatrixBatch) -> Option<usize> {
        let (guard, MatrixBatch { dtype, rows: m, columns: n, .. }) = (handle.raw.lock(), matrices);
        let raw = guard.as_ptr();
        // SAFETY: the calls read no array, and write only the size.
        #[rustfmt::skip]
        let query_size = |size| unsafe {
            match kind {
                FactorizationKind::Cholesky(fill) => typed!(dtype, [
                    cusolverDnSpotrf_bufferSize, cusolverDnDpotrf_bufferSize,
                    cusolverDnCpotrf_bufferSize, cusolverDnZpotrf_bufferSize
                ](raw, fill, n, to_pointer(0), n, size)),
                FactorizationKind::Lu => typed!(dtype, [
                    cusolverDnSgetrf_bufferSize, cusolverDnDgetrf_bufferSize,
                    cusolverDnCgetrf_bufferSize, cusolverDnZgetrf_bufferSize
                ](raw, m, n, to_pointer(0), m, size)),
                FactorizationKind::Qr => typed!(dtype, [
                    cusolverDnSgeqrf_bufferSize, cusolverDnDgeqrf_bufferSize,
                    cusolverDnCgeqrf_bufferSize, cusolverDnZgeqrf_bufferSize
                ](raw, m, n, to_pointer(0), m, size)),
                FactorizationKind::HouseholderProduct(k) => typed!(dtype, [
                    cusolverDnSorgqr_bufferSize, cusolverDnDorgqr_bufferSize,
                    cusolverDnCungqr_bufferSize, cusolverDnZungqr_bufferSize
                ](raw, m, n, k, to_pointer(0), m, to_pointer(0), size)),
                FactorizationKind::Eigh(mode, fill) => typed!(dtype, [
                    cusolverDnSsyevd_bufferSize, cusolverDnDsyevd_bufferSize,
                    cusolverDnCheevd_bufferSize, cusolverDnZheevd_bufferSize
                ](raw, mode, fill, n, to_pointer(0), n, to_pointer(0), size)),
            }
        };
        Some(usize::try_from(read_out_param(0, query_size).ok()?).ok()? * dtype.bytes())
    }

    /// The workspace holds an unused `info`, then the matrices, then the scratch memory at this offset.
    fn get_scratch_offset(&self) -> usize {
        ALIGNMENT_BYTES + self.matrices.get_bytes().next_multiple_of(ALIGNMENT_BYTES)
    }

    /// # Safety
    /// The addresses are those of the column-major matrices, their vectors, the scratch memory and their `info`s, on the
    /// device. A method that takes one matrix at a time steps through the `info`s by `info_stride`.
    #[rustfmt::skip]
    unsafe fn factor_batch(&self, stream: Stream, addresses: [Address; 4], info_stride: usize) -> Result<()> {
        let ([a, vectors, scratch, infos], batch) = (addresses.map(|address| address as usize), self.matrices);
        let MatrixBatch { dtype, count, rows: n, .. } = batch;
        let guard = self.handle.raw.lock();
        let raw = guard.as_ptr();
        // SAFETY: the caller guarantees that each address holds an array of the planned size.
        unsafe {
            call!(cusolverDnSetStream(raw, to_pointer(stream.0)))?;
            match (&self.method, self.kind) {
                (Method::PointerBatch(pointer_kernel), kind) => {
                    pointer_kernel.enqueue(stream, batch, addresses[0], addresses[2])?;
                    let FactorizationKind::Cholesky(fill) = kind else {
                        return self.handle.cublas.factor_lu_batch(stream, batch, [addresses[2], addresses[1], addresses[3]]);
                    };
                    typed!(dtype, [
                        cusolverDnSpotrfBatched, cusolverDnDpotrfBatched, cusolverDnCpotrfBatched, cusolverDnZpotrfBatched
                    ](raw, fill, n, to_pointer(scratch), n, to_pointer(infos), count as i32))
                }
                (Method::EighBatch(params, host_workspace), FactorizationKind::Eigh(mode, fill)) => {
                    let (mut host, [data, real]) = (host_workspace.lock(), [dtype, dtype.real()].map(to_cuda_type));
                    call!(cusolverDnXsyevBatched(
                        raw, params.as_ptr(), mode, fill, n.into(), data, to_pointer(a), n.into(), real,
                        to_pointer(vectors), data, to_pointer(scratch), self.scratch_bytes, host.as_mut_ptr().cast(),
                        host.len(), to_pointer(infos), count as i64
                    ))
                }
                _ => (0..count).try_for_each(|index| {
                    let (a, vector) = (batch.get_address(addresses[0], index), vectors + index * self.vector_bytes);
                    self.factor_matrix(raw, [a, vector, scratch, infos + index * info_stride])
                }),
            }
        }
    }

    /// # Safety
    /// `raw` is the locked handle. The addresses are those of one column-major matrix, its vector, the scratch memory
    /// and an `info`, on the device.
    #[rustfmt::skip]
    unsafe fn factor_matrix(&self, raw: sys::cusolverDnHandle_t, [a, vector, scratch, info]: [usize; 4]) -> Result<()> {
        let MatrixBatch { dtype, rows: m, columns: n, .. } = self.matrices;
        let (size, info) = ((self.scratch_bytes / dtype.bytes()) as i32, to_pointer(info));
        // SAFETY: the caller guarantees that each address holds an array of the planned size.
        unsafe {
            match self.kind {
                FactorizationKind::Cholesky(fill) => typed!(dtype, [
                    cusolverDnSpotrf, cusolverDnDpotrf, cusolverDnCpotrf, cusolverDnZpotrf
                ](raw, fill, n, to_pointer(a), n, to_pointer(scratch), size, info)),
                FactorizationKind::Lu => typed!(dtype, [
                    cusolverDnSgetrf, cusolverDnDgetrf, cusolverDnCgetrf, cusolverDnZgetrf
                ](raw, m, n, to_pointer(a), m, to_pointer(scratch), to_pointer(vector), info)),
                FactorizationKind::Qr => typed!(dtype, [
                    cusolverDnSgeqrf, cusolverDnDgeqrf, cusolverDnCgeqrf, cusolverDnZgeqrf
                ](raw, m, n, to_pointer(a), m, to_pointer(vector), to_pointer(scratch), size, info)),
                FactorizationKind::HouseholderProduct(k) => typed!(dtype, [
                    cusolverDnSorgqr, cusolverDnDorgqr, cusolverDnCungqr, cusolverDnZungqr
                ](raw, m, n, k, to_pointer(a), m, to_pointer(vector), to_pointer(scratch), size, info)),
                FactorizationKind::Eigh(mode, fill) => typed!(dtype, [
                    cusolverDnSsyevd, cusolverDnDsyevd, cusolverDnCheevd, cusolverDnZheevd
                ](raw, mode, fill, n, to_pointer(a), n, to_pointer(vector), to_pointer(scratch), size, info)),
            }
        }
    }
}

impl Command for Factorization {
    fn workspace_bytes(&self) -> usize {
        self.get_scratch_offset() + self.scratch_bytes
    }

    unsafe fn enqueue(&self, stream: Stream, args: &[DeviceSpan]) -> Result<()> {
        let workspace = args[args.len() - 1].address;
        let (result, vectors, infos) = match self.kind {
            FactorizationKind::Cholesky(_) => (args[1], args[2], Some(args[2])),
            FactorizationKind::Lu | FactorizationKind::Eigh(..) => (args[1], args[2], Some(args[3])),
            FactorizationKind::Qr => (args[1], args[2], None),
            FactorizationKind::HouseholderProduct(_) => (args[2], args[1], None),
        };
        let (infos, info_stride) = infos.map_or((workspace, 0), |infos| (infos.address, size_of::<i32>()));
        let [matrices, scratch] = [ALIGNMENT_BYTES, self.get_scratch_offset()].map(|offset| workspace + offset as u64);
        // SAFETY: the caller guarantees that `args` have the planned types, and that the workspace has
        // `workspace_bytes()`.
        unsafe {
            self.transpose.enqueue(stream, self.matrices, args[0].address, matrices)?;
            self.factor_batch(stream, [matrices, vectors.address, scratch, infos], info_stride)?;
            self.transpose.enqueue(stream, self.matrices.transposed(), matrices, result.address)
        }
    }
}

fn to_cuda_type(dtype: DType) -> Data {
    match dtype {
        DType::F32 => Data::CUDA_R_32F,
        DType::F64 => Data::CUDA_R_64F,
        DType::C64 => Data::CUDA_C_32F,
        _ => Data::CUDA_C_64F,
    }
}
