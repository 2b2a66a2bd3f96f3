//! GEMM with cuBLASLt.
//!
//! cuBLASLt is column-major, so the row-major `c = a b` is computed as `cᵀ = bᵀ aᵀ`. Accumulators are f32 or wider and
//! no atomics are used, so each algorithm is deterministic. f32 operands are rounded to TF32 where their `Precision` allows
//! it.

use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::sync::{Arc, OnceLock};
use std::{mem, ptr};

use cudarc::cublaslt::sys::{
    self, cublasComputeType_t as Compute, cublasLtEpilogue_t as EpilogueKind,
    cublasLtMatmulDescAttributes_t as MatmulAttribute, cublasLtMatmulPreferenceAttributes_t as Preference,
    cublasLtMatrixLayoutAttribute_t as LayoutAttribute, cudaDataType_t as Data,
};
use ferro_backend::{Error, Result};
use ferro_gpu_compiler::Epilogue;
use ferro_ir::{BatchAxis, DType, Matmul, Precision};
use libloading::Library;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::library::{LibraryObject, call, object, status};
use crate::device::{CandidateBuilder, Command, DeviceSpan, LibraryCandidates, Stream};
use crate::native::{Driver, to_pointer};

/// NVIDIA's recommendation for Hopper and later.
const WORKSPACE_BYTES: usize = 32 << 20;
/// The largest alignment that cuBLASLt's heuristics distinguish.
const MAX_ALIGNMENT_BYTES: u32 = 256;
/// The number of the heuristic's algorithms that become candidates.
const MAX_CANDIDATES: usize = 8;

pub static LIBRARY: OnceLock<Library> = OnceLock::new();

pub struct CublasLtHandle {
    raw: LibraryObject<sys::cublasLtContext>,
    driver: Arc<dyn Driver>,
    version: i32,
}

type MatrixLayout = LibraryObject<sys::cublasLtMatrixLayoutOpaque_t>;

type Operation = LibraryObject<sys::cublasLtMatmulDescOpaque_t>;
type Heuristic = sys::cublasLtMatmulHeuristicResult_t;

/// The descriptors that the candidates for one call share.
struct GemmProblem {
    handle: Arc<CublasLtHandle>,
    /// Of `b`, `a` and `c`.
    layouts: [MatrixLayout; 3],
    /// Locked because it holds the bias pointer.
    operation: Mutex<Operation>,
    /// `alpha` and `beta`, in the accumulator type.
    alpha_beta: [[u64; 2]; 2],
    epilogue: Epilogue,
}

struct Gemm {
    problem: Arc<GemmProblem>,
    workspace_bytes: usize,
    /// Keyed by the minimum alignment of the arguments. Only that for the maximum alignment has been tuned.
    algorithms: Mutex<FxHashMap<u32, sys::cublasLtMatmulAlgo_t>>,
}

/// A matmul in cuBLASLt's terms.
pub struct GemmShape {
    /// The operand, result, compute and scale types, and the bits of 1 in the last.
    types: (Data, Data, Compute, Data, u64),
    batch: BatchAxis,
    /// For `b` and `a`: whether it is transposed, and its rows, columns and leading dimension.
    operands: [(bool, [usize; 3]); 2],
}

impl Drop for CublasLtHandle {
    /// Makes the context current, in which the handle must be destroyed.
    fn drop(&mut self) {
        _ = self.driver.make_current();
    }
}

impl CublasLtHandle {
    pub fn new(driver: &Arc<dyn Driver>) -> Result<Self> {
        // SAFETY: `cublasLtCreate` writes only the handle, which `cublasLtDestroy` releases. The version fits an `int`.
        let (raw, version) = unsafe { (object!(cublasLtCreate(), cublasLtDestroy)?, status!(cublasLtGetVersion())?) };
        Ok(Self { raw, driver: driver.clone(), version })
    }

    pub fn list_candidates(self: &Arc<Self>, matmul: &Matmul, epilogue: Epilogue) -> Option<LibraryCandidates> {
        let problem = Arc::new(GemmProblem::new(self, matmul, GemmShape::new(matmul, epilogue)?, epilogue).ok()?);
        let heuristics =
            problem.list_algorithms(&problem.operation.lock(), MAX_ALIGNMENT_BYTES, WORKSPACE_BYTES).ok()?;
        let make_builder = |Heuristic { algo, workspaceSize: workspace_bytes, .. }| -> CandidateBuilder {
            let algorithms = Mutex::new(FxHashMap::from_iter([(MAX_ALIGNMENT_BYTES, algo)]));
            let gemm = Arc::new(Gemm { problem: problem.clone(), workspace_bytes, algorithms });
            Box::new(move || Ok(gemm.clone()))
        };
        let builders = heuristics.into_iter().map(make_builder).collect();
        Some(LibraryCandidates { library: format!("cuBLASLt {}", self.version), builders })
    }
}

impl GemmShape {
    /// `None` if cuBLASLt's documentation rules the call out.
    pub fn new(matmul: &Matmul, epilogue: Epilogue) -> Option<Self> {
        let &Matmul { operands: dtype, result, m, n, k, a_strides, b_strides, .. } = matmul;
        let operands @ [(is_b_transposed, _), (is_a_transposed, _)] = [
            to_column_major([n, k], [b_strides[1], b_strides[0]])?,
            to_column_major([k, m], [a_strides[1], a_strides[0]])?,
        ];
        let batch = collapse_batch_axes(&matmul.batch).filter(|batch| i32::try_from(batch.extent).is_ok())?;
        // The 8-bit kernels need a contiguous `k` in both operands, and rows of 4 or 16 bytes.
        let row_alignment = if dtype == DType::I8 { 4 } else { 16 };
        let has_8_bit_layout = is_b_transposed
            && !is_a_transposed
            && [k, n, a_strides[0], b_strides[1]].iter().all(|extent| extent.is_multiple_of(row_alignment));
        let has_float_epilogue = epilogue.has_bias || epilogue.has_relu;
        // The bias of an fp8 GEMM with an f32 result is bf16.
        let is_rejected = dtype.bytes() == 1 && !has_8_bit_layout
            || !dtype.is_float() && has_float_epilogue
            || dtype.bytes() == 1 && result == DType::F32 && epilogue.has_bias;
        (!is_rejected).then_some(Self { types: choose_data_types(dtype, result, matmul.precision)?, batch, operands })
    }
}

impl GemmProblem {
    fn new(handle: &Arc<CublasLtHandle>, matmul: &Matmul, shape: GemmShape, epilogue: Epilogue) -> Result<Self> {
        let GemmShape { types: (operands, result, compute, scale, one), batch, operands: [b, a] } = shape;
        let (&Matmul { m, n, .. }, count) = (matmul, batch.extent as i32);
        let layouts = [
            create_layout(operands, b.1, count, batch.b_stride)?,
            create_layout(operands, a.1, count, batch.a_stride)?,
            create_layout(result, [n, m, n], count, m * n)?,
        ];
        let epilogue_kind = match (epilogue.has_bias, epilogue.has_relu) {
            (false, false) => EpilogueKind::CUBLASLT_EPILOGUE_DEFAULT,
            (false, true) => EpilogueKind::CUBLASLT_EPILOGUE_RELU,
            (true, false) => EpilogueKind::CUBLASLT_EPILOGUE_BIAS,
            (true, true) => EpilogueKind::CUBLASLT_EPILOGUE_RELU_BIAS,
        };
        // SAFETY: the create call writes only the handle, and each attribute has its type in `cublasLt.h`.
        let operation = unsafe {
            let operation = object!(cublasLtMatmulDescCreate(compute, scale), cublasLtMatmulDescDestroy)?;
            // `CUBLAS_OP_N` is 0 and `CUBLAS_OP_T` is 1.
            set_attribute(&operation, MatmulAttribute::CUBLASLT_MATMUL_DESC_TRANSA, i32::from(b.0))?;
            set_attribute(&operation, MatmulAttribute::CUBLASLT_MATMUL_DESC_TRANSB, i32::from(a.0))?;
            set_attribute(&operation, MatmulAttribute::CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_kind)?;
            if epilogue.has_bias {
                // The heuristic reads only the alignment of this pointer.
                let pointer = u64::from(MAX_ALIGNMENT_BYTES);
                set_attribute(&operation, MatmulAttribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER, pointer)?;
            }
            Mutex::new(operation)
        };
        let alpha_beta = [[one, 0], [if epilogue.has_addend { one } else { 0 }, 0]];
        Ok(Self { handle: handle.clone(), layouts, operation, alpha_beta, epilogue })
    }

    /// At least one algorithm, in order of estimated time.
    fn list_algorithms(&self, operation: &Operation, alignment: u32, workspace_bytes: usize) -> Result<Vec<Heuristic>> {
        let [b, a, c] = self.layouts.each_ref().map(LibraryObject::as_ptr);
        // SAFETY: each preference has its type in `cublasLt.h`, and `results` holds the requested count.
        unsafe {
            let preference = object!(cublasLtMatmulPreferenceCreate(), cublasLtMatmulPreferenceDestroy)?;
            let set_preference = |attribute, value: &[u8]| {
                call!(cublasLtMatmulPreferenceSetAttribute(
                    preference.as_ptr(),
                    attribute,
                    value.as_ptr().cast(),
                    value.len()
                ))
            };
            set_preference(
                Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                &(workspace_bytes as u64).to_ne_bytes(),
            )?;
            let scheme = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
            set_preference(Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &scheme.to_ne_bytes())?;
            for attribute in [
                Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
                Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
            ] {
                set_preference(attribute, &alignment.to_ne_bytes())?;
            }
            let (mut results, mut result_count): ([Heuristic; MAX_CANDIDATES], _) = (mem::zeroed(), 0);
            call!(cublasLtMatmulAlgoGetHeuristic(
                self.handle.raw.as_ptr(),
                operation.as_ptr(),
                b,
                a,
                c,
                c,
                preference.as_ptr(),
                MAX_CANDIDATES as i32,
                results.as_mut_ptr(),
                &raw mut result_count
            ))?;
            if result_count == 0 {
                return Err(Error::internal(format_args!(
                    "cuBLASLt has no GEMM algorithm for {alignment}-byte alignment and {workspace_bytes} workspace bytes"
                )));
            }
            Ok(results[..result_count as usize].to_vec())
        }
    }
}

impl Command for Gemm {
    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    unsafe fn enqueue(&self, stream: Stream, args: &[DeviceSpan]) -> Result<()> {
        let GemmProblem { handle, layouts, operation, alpha_beta, epilogue } = &*self.problem;
        handle.driver.make_current()?;
        let operation = operation.lock();
        if epilogue.has_bias {
            // SAFETY: the type of this attribute is a 64-bit pointer.
            unsafe { set_attribute(&operation, MatmulAttribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER, args[2].address)? };
        }
        let alignment =
            1 << args.iter().fold(MAX_ALIGNMENT_BYTES, |bits, arg| bits | arg.address as u32).trailing_zeros();
        let algorithm = match self.algorithms.lock().entry(alignment) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                *entry.insert(self.problem.list_algorithms(&operation, alignment, self.workspace_bytes)?[0].algo)
            }
        };
        // Without an addend `beta` is 0, and the result takes its position.
        let addend_index = 2 + usize::from(epilogue.has_bias);
        let [a, b, addend, result, last] =
            [0, 1, addend_index, addend_index + usize::from(epilogue.has_addend), args.len() - 1]
                .map(|index| to_pointer::<c_void>(args[index].address as usize));
        let workspace = if self.workspace_bytes == 0 { ptr::null_mut() } else { last };
        let [alpha, beta] = alpha_beta.each_ref().map(|scale| scale.as_ptr().cast());
        let [b_layout, a_layout, c_layout] = layouts.each_ref().map(LibraryObject::as_ptr);
        // SAFETY: the caller guarantees that `args` match the layouts.
        unsafe {
            call!(cublasLtMatmul(
                handle.raw.as_ptr(),
                operation.as_ptr(),
                alpha,
                b,
                b_layout,
                a,
                a_layout,
                beta,
                addend,
                c_layout,
                result,
                c_layout,
                &raw const algorithm,
                workspace,
                self.workspace_bytes,
                to_pointer(stream.0),
            ))
        }
    }
}

/// # Safety
/// `attribute` has type `T`.
unsafe fn set_attribute<T>(operation: &Operation, attribute: MatmulAttribute, value: T) -> Result<()> {
    // SAFETY: the caller guarantees that `attribute` has type `T`, and the call copies `value`.
    unsafe {
        call!(cublasLtMatmulDescSetAttribute(operation.as_ptr(), attribute, (&raw const value).cast(), size_of::<T>()))
    }
}

fn create_layout(
    data: Data,
    [rows, columns, leading_dimension]: [usize; 3],
    count: i32,
    stride: usize,
) -> Result<MatrixLayout> {
    // SAFETY: the create call writes only the handle, and each attribute has its type in `cublasLt.h`.
    unsafe {
        let (rows, columns, leading_dimension) = (rows as u64, columns as u64, leading_dimension as i64);
        let layout =
            object!(cublasLtMatrixLayoutCreate(data, rows, columns, leading_dimension), cublasLtMatrixLayoutDestroy)?;
        let set_attribute = |attribute, value: &[u8]| {
            call!(cublasLtMatrixLayoutSetAttribute(layout.as_ptr(), attribute, value.as_ptr().cast(), value.len()))
        };
        if count > 1 {
            set_attribute(LayoutAttribute::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count.to_ne_bytes())?;
            set_attribute(
                LayoutAttribute::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                &(stride as i64).to_ne_bytes(),
            )?;
        }
        Ok(layout)
    }
}

/// As in [`GemmShape`].
fn choose_data_types(operands: DType, result: DType, precision: Precision) -> Option<(Data, Data, Compute, Data, u64)> {
    let to_cuda_type = |dtype| {
        Some(match dtype {
            DType::I8 => Data::CUDA_R_8I,
            DType::I32 => Data::CUDA_R_32I,
            DType::F8E4M3FN => Data::CUDA_R_8F_E4M3,
            DType::F16 => Data::CUDA_R_16F,
            DType::BF16 => Data::CUDA_R_16BF,
            DType::F32 => Data::CUDA_R_32F,
            DType::F64 => Data::CUDA_R_64F,
            DType::C64 => Data::CUDA_C_32F,
            DType::C128 => Data::CUDA_C_64F,
            _ => return None,
        })
    };
    let (accumulator_dtype, is_result_supported) = match operands {
        DType::I8 => (DType::I32, result == DType::I32),
        DType::I32 => return None,
        DType::F8E4M3FN => (DType::F32, matches!(result, DType::F16 | DType::BF16 | DType::F32)),
        _ => (operands.accumulator(), [operands, operands.accumulator()].contains(&result)),
    };
    let (compute, alpha) = match accumulator_dtype {
        DType::I32 => (Compute::CUBLAS_COMPUTE_32I, 1),
        DType::F32 | DType::C64 if operands == accumulator_dtype && precision == Precision::Tf32 => {
            (Compute::CUBLAS_COMPUTE_32F_FAST_TF32, 1_f32.to_bits().into())
        }
        DType::F32 | DType::C64 => (Compute::CUBLAS_COMPUTE_32F, 1_f32.to_bits().into()),
        _ => (Compute::CUBLAS_COMPUTE_64F, 1_f64.to_bits()),
    };
    is_result_supported.then_some((
        to_cuda_type(operands)?,
        to_cuda_type(result)?,
        compute,
        to_cuda_type(accumulator_dtype)?,
        alpha,
    ))
}

/// Collapses the batch `axes` into one, if their strides allow it.
fn collapse_batch_axes(axes: &[BatchAxis]) -> Option<BatchAxis> {
    let mut axes = axes.iter().rev().filter(|axis| axis.extent > 1);
    let innermost = axes.next().copied().unwrap_or(BatchAxis { extent: 1, a_stride: 0, b_stride: 0 });
    axes.try_fold(innermost, |inner, outer| {
        let continues =
            (outer.a_stride, outer.b_stride) == (inner.a_stride * inner.extent, inner.b_stride * inner.extent);
        continues.then_some(BatchAxis { extent: inner.extent * outer.extent, ..inner })
    })
}

/// Describes a strided matrix as a column-major one: whether it is transposed, and its rows, columns and leading
/// dimension.
fn to_column_major(extents: [usize; 2], strides: [usize; 2]) -> Option<(bool, [usize; 3])> {
    [(0, 1), (1, 0)].into_iter().find_map(|(fast, slow)| {
        let leading_dimension = if extents[slow] == 1 { extents[fast] } else { strides[slow] };
        let fits = (strides[fast] == 1 || extents[fast] == 1) && leading_dimension >= extents[fast];
        fits.then_some((fast == 1, [extents[fast], extents[slow], leading_dimension]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_matrices_with_a_contiguous_axis_and_no_overlap_are_accepted() {
        assert_eq!(to_column_major([3, 4], [1, 5]), Some((false, [3, 4, 5])));
        assert_eq!(to_column_major([3, 4], [4, 1]), Some((true, [4, 3, 4])));
        assert_eq!(to_column_major([3, 1], [7, 0]), Some((true, [1, 3, 7])));
        assert_eq!([to_column_major([3, 4], [1, 0]), to_column_major([3, 4], [2, 6])], [None, None]);
    }

    #[test]
    fn batch_axes_collapse_only_if_both_strides_allow_it() {
        let make_axis = |extent, a_stride, b_stride| BatchAxis { extent, a_stride, b_stride };
        assert_eq!(
            collapse_batch_axes(&[make_axis(2, 30, 0), make_axis(1, 9, 9), make_axis(3, 10, 0)]),
            Some(make_axis(6, 10, 0))
        );
        assert_eq!(collapse_batch_axes(&[make_axis(2, 30, 8), make_axis(3, 10, 0)]), None);
    }
}
