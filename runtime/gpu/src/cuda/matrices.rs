//! Batches of matrices in the forms that cuBLAS and cuSOLVER take: column-major, and as arrays of pointers.

use ferro_backend::Result;
use ferro_ir::{DType, Type};

use crate::device::{Address, GpuDevice, Stream};
use crate::helper_kernel::{BLOCK_THREADS, HelperKernel};

const TILE_SIZE: usize = 32;
/// Each block transposes tiles of 32 by 32 words in shared memory.
const TRANSPOSE: &str = "KERNEL(const Word* from, Word* to, U64 tile_count, U64 rows, U64 columns) {
  __shared__ Word tile[32][33];
  U64 row_tiles = (rows + 31) / 32, column_tiles = (columns + 31) / 32, lane = threadIdx.x % 32;
  for (U64 index = blockIdx.x; index < tile_count; index += gridDim.x) {
    U64 start = index / (row_tiles * column_tiles) * rows * columns;
    U64 row = index / column_tiles % row_tiles * 32, column = index % column_tiles * 32;
    for (U64 line = threadIdx.x / 32; line < 32; line += 8)
      if (row + line < rows && column + lane < columns) tile[line][lane] = from[start + (row + line) * columns + column + lane];
    __syncthreads();
    for (U64 line = threadIdx.x / 32; line < 32; line += 8)
      if (row + lane < rows && column + line < columns) to[start + (column + line) * rows + row + lane] = tile[lane][line];
    __syncthreads();
  }
}";
const WRITE_POINTERS: &str = "KERNEL(U64* pointers, U64 count, U64 start, U64 stride) {
  FOR_EACH(index, count) { pointers[index] = start + index * stride; }
}";

/// An array as a batch of row-major matrices over its last two axes.
#[derive(Clone, Copy)]
pub struct MatrixBatch {
    pub dtype: DType,
    pub count: usize,
    pub rows: i32,
    pub columns: i32,
}

pub struct TransposeKernel(HelperKernel);

pub struct PointerKernel(HelperKernel);

impl MatrixBatch {
    /// `None` if `ty` is empty, or if its matrix count or the element count of a matrix overflows an `i32`.
    pub fn from_type(ty: &Type) -> Option<Self> {
        let [.., rows, columns] = ty.shape[..] else { return None };
        let matrix_elements = i32::try_from(rows * columns).ok().filter(|_| ty.elements() > 0)?;
        let count = i32::try_from(ty.elements() / matrix_elements as usize).ok()? as usize;
        Some(Self { dtype: ty.dtype, count, rows: rows as i32, columns: columns as i32 })
    }

    pub fn get_matrix_bytes(self) -> usize {
        (self.rows * self.columns) as usize * self.dtype.bytes()
    }

    pub fn get_bytes(self) -> usize {
        self.count * self.get_matrix_bytes()
    }

    /// The address of matrix `index` in the batch at `start`.
    pub fn get_address(self, start: Address, index: usize) -> usize {
        start as usize + index * self.get_matrix_bytes()
    }

    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, ..self }
    }
}

impl TransposeKernel {
    pub fn load(device: &dyn GpuDevice, dtype: DType) -> Result<Self> {
        HelperKernel::load(device, "transpose_matrices", dtype.bytes(), TRANSPOSE).map(Self)
    }

    /// # Safety
    /// `from` and `to` hold disjoint batches of the size of `batch`, whose dtype is that of this kernel.
    pub unsafe fn enqueue(&self, stream: Stream, batch: MatrixBatch, from: Address, to: Address) -> Result<()> {
        let [rows, columns] = [batch.rows as usize, batch.columns as usize];
        let tile_count = batch.count * rows.div_ceil(TILE_SIZE) * columns.div_ceil(TILE_SIZE);
        // SAFETY: the caller guarantees the size of `from` and `to`.
        unsafe {
            self.0.launch(
                stream,
                tile_count * BLOCK_THREADS,
                &[from, to, tile_count as u64, rows as u64, columns as u64],
            )
        }
    }
}

impl PointerKernel {
    pub fn load(device: &dyn GpuDevice) -> Result<Self> {
        HelperKernel::load(device, "write_pointers", 1, WRITE_POINTERS).map(Self)
    }

    /// Writes the address of each matrix of the batch at `start` to `pointers`.
    ///
    /// # Safety
    /// `pointers` holds `batch.count` addresses.
    pub unsafe fn enqueue(&self, stream: Stream, batch: MatrixBatch, start: Address, pointers: Address) -> Result<()> {
        // SAFETY: the caller guarantees the size of `pointers`.
        unsafe {
            self.0.launch(stream, batch.count, &[pointers, batch.count as u64, start, batch.get_matrix_bytes() as u64])
        }
    }
}
