//! Verifies the kernels that use tensor cores. Each kind and operand type that a plan has is run on one small problem,
//! and compared with its scalar form.

use std::sync::Arc;

use ferro_backend::Result;
use ferro_gpu_compiler::{AttentionDescriptor, Epilogue, Plan, VendorCall};
use ferro_ir::{DType, Matmul, Precision};

use super::fallback::ReferencePlan;
use super::trial::{Trial, Verdict};
use crate::gpu::Gpu;

/// The function that a kernel calls for each operand type.
const INSTRUCTIONS: [(&str, DType); 3] =
    [("fe_mma_f16", DType::F16), ("fe_mma_bf16", DType::BF16), ("fe_mma_tf32", DType::F32)];

pub fn list_test_calls(plan: &Plan) -> Vec<VendorCall> {
    let mut calls = Vec::new();
    for kernel in &plan.kernels {
        for (_, dtype) in INSTRUCTIONS.into_iter().filter(|(function, _)| kernel.text.contains(function)) {
            let call = make_test_call(kernel.name == "attention", dtype);
            calls.extend((!calls.contains(&call)).then_some(call));
        }
    }
    calls
}

fn make_test_call(is_attention: bool, dtype: DType) -> VendorCall {
    if is_attention {
        return VendorCall::Attention(Box::new(AttentionDescriptor::new_single_head(dtype, 80, 32)));
    }
    let ([m, n, k], precision) = ([72, 80, 96], if dtype == DType::F32 { Precision::Tf32 } else { Precision::Full });
    let (a_strides, b_strides) = ([k, 1], [n, 1]);
    let matmul =
        Matmul { operands: dtype, result: DType::F32, precision, batch: Vec::new(), m, n, k, a_strides, b_strides };
    VendorCall::Matmul { matmul, epilogue: Epilogue::default() }
}

/// `plans` are those of `call` without and with tensor cores.
pub fn verify_test_call(gpu: &Arc<Gpu>, call: &VendorCall, [scalar, tested]: &[ReferencePlan; 2]) -> Result<Verdict> {
    Trial::new(gpu, call, scalar)?.verify(&tested.load(gpu)?)
}

#[cfg(test)]
mod tests {
    use ferro_gpu_compiler::{GpuInfo, compile};

    use super::*;

    #[test]
    fn each_test_call_has_the_kernel_that_it_stands_for() {
        for (is_attention, (_, dtype)) in
            [false, true].into_iter().flat_map(|kind| INSTRUCTIONS.map(|entry| (kind, entry)))
        {
            let call = make_test_call(is_attention, dtype);
            let plan = compile(&call.build_reference().unwrap(), &GpuInfo::cuda(132, 90), &|_| false, &mut |_, _| {});
            assert_eq!(list_test_calls(&plan.unwrap()), [call]);
        }
    }
}
