//! Plans for batched, strided matmuls.

pub mod gemm;
pub mod gemv;

use ferro_ir::{BatchAxis, Matmul};
use ferro_target::CpuInfo;

use crate::ContractionPlan;
use crate::microkernel::MicrokernelSpec;
use gemm::GemmPlan;
use gemv::GemvPlan;

/// `reuses_rhs` says that one packing of the right operand is used by many calls.
///
/// Supports f32, f64, c64, c128 and i32; bf16 and f16 into their own type or f32; and i8 and u8 into i32. The rows of the
/// row split are the `batch * m` rows of the result, and each reads only its own row of the left operand.
pub fn plan_matmul(cpu: &CpuInfo, matmul: &Matmul, reuses_rhs: bool) -> Option<ContractionPlan> {
    let matmul = canonicalize_matmul(matmul);
    let get_spec = |allows_dot| MicrokernelSpec::new(cpu, matmul.operands, matmul.result, allows_dot);
    if let Some(plan) = GemvPlan::new(&matmul, get_spec(false)?) {
        return Some(ContractionPlan::Gemv(plan));
    }
    let spec = get_spec(true)?;
    Some(ContractionPlan::Gemm(GemmPlan::new(matmul, spec, reuses_rhs, crate::packing::MAX_PACKED_BYTES)))
}

/// Plans a GEMM that has no separate packing step, and whose accumulator has the result's type.
pub fn plan_standalone_gemm(cpu: &CpuInfo, matmul: &Matmul) -> Option<GemmPlan> {
    let spec = MicrokernelSpec::new(cpu, matmul.operands, matmul.result, false).filter(|spec| !spec.narrows())?;
    Some(GemmPlan::new(canonicalize_matmul(matmul), spec, false, 0))
}

/// Collapses into `m` the batch axes that only extend it, and gives axes of one element a stride of 1.
fn canonicalize_matmul(matmul: &Matmul) -> Matmul {
    let mut matmul = matmul.clone();
    matmul.batch.retain(|axis| axis.extent > 1);
    while let Some(axis) = (matmul.batch)
        .pop_if(|axis| axis.b_stride == 0 && (matmul.m == 1 || axis.a_stride == matmul.m * matmul.a_strides[0]))
    {
        if matmul.m == 1 {
            matmul.a_strides[0] = axis.a_stride;
        }
        matmul.m *= axis.extent;
    }
    if matmul.k == 1 {
        matmul.a_strides[1] = 1;
    }
    if matmul.n == 1 {
        matmul.b_strides[1] = 1;
    }
    matmul
}

fn compute_batch_size(axes: &[BatchAxis]) -> usize {
    axes.iter().map(|axis| axis.extent).product()
}

/// The offsets of the two operands of the batch element at `index`, in the unit of the strides of `axes`.
#[inline]
pub fn compute_batch_offsets(axes: &[BatchAxis], mut index: usize) -> [usize; 2] {
    let mut offsets = [0, 0];
    for axis in axes.iter().rev() {
        offsets[0] += index % axis.extent * axis.a_stride;
        offsets[1] += index % axis.extent * axis.b_stride;
        index /= axis.extent;
    }
    offsets
}
