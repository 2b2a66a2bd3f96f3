//! Precompiled matmuls and convolutions, which execute the plans of [`ferro_library`].
//!
//! One microkernel (`kernels::microkernel`), generic over a small vector trait (`ferro_simd`), does nearly all of the arithmetic.
//! The drivers in `gemm`, `gemv` and `convolution` are type-erased: they loop over the plan's blocks and pass addresses and
//! strides to the kernels. The plan fixes the order of every reduction, so results do not depend on the thread count.

mod convolution;
mod gemm;
mod gemv;
mod kernels;
mod macrokernel;
mod packing;
mod parallel;
#[cfg(test)]
mod tests;

use ferro_ir::Matmul;
use ferro_library::ContractionPlan;
use ferro_library::matmul::plan_standalone_gemm;
use ferro_library::packing::PackingPlan;
use ferro_system::{LibraryArgs, LibraryKernel};
use ferro_target::CpuInfo;

use crate::convolution::{ChannelsLastConvolution, PlanarConvolution, WinogradConvolution};
use crate::gemm::{BlockedGemm, ParallelGemm};
use crate::gemv::Gemv;
use crate::packing::RhsPacker;

/// Returns `None` if the host does not include the plan's instruction set. The kernel's arguments are the first operand,
/// the second (packed, if the plan has [`ContractionPlan::packing`]) and the result.
pub fn create_contraction_kernel(plan: ContractionPlan) -> Option<Box<dyn LibraryKernel>> {
    Some(match plan {
        ContractionPlan::Gemm(plan) => Box::new(ParallelGemm::new(plan)?),
        ContractionPlan::Gemv(plan) => Box::new(Gemv::new(plan)?),
        ContractionPlan::ChannelsLastConvolution(plan) => Box::new(ChannelsLastConvolution::new(plan)?),
        ContractionPlan::PlanarConvolution(plan) => Box::new(PlanarConvolution::new(plan)?),
        ContractionPlan::WinogradConvolution(plan) => Box::new(WinogradConvolution::new(plan)?),
    })
}

/// Returns `None` if the host does not include the plan's instruction set. The kernel's arguments are the second operand of
/// a contraction and the buffer for its packed form.
pub fn create_packing_kernel(plan: PackingPlan) -> Option<Box<dyn LibraryKernel>> {
    Some(Box::new(RhsPacker::new(plan)?))
}

/// How a GEMM writes its result, whose rows are contiguous.
#[derive(Clone, Copy)]
pub struct GemmOutput {
    /// In elements.
    pub row_stride: usize,
    /// Whether to add to the existing values instead of overwriting them.
    pub accumulate: bool,
}

/// Runs one GEMM on the calling thread, for blocked algorithms whose shapes change from call to call. `spec` has no
/// batch axes, its `m`, `n` and `k` are positive, and its result is f32, f64, c64 or c128.
///
/// # Safety
/// `args` are the two operands and the result, with the shapes and strides of `spec` and `output`. No element of the
/// result is an element of an operand, or is accessed by another thread.
pub unsafe fn run_gemm(spec: &Matmul, args: LibraryArgs<'_>, output: GemmOutput) {
    let gemm = plan_standalone_gemm(&CpuInfo::detect(), spec).and_then(|plan| BlockedGemm::new(plan, output));
    let gemm = gemm.expect("`spec.result` is the accumulator type of `spec.operands`");
    // SAFETY: the caller guarantees that `args` have the shapes and strides of `spec` and `output`.
    unsafe { gemm.run_task(args, [0..spec.m, 0..spec.n, 0..spec.k], false) }
}
