//! Plans for each instruction set, on any host.

use ferro_ir::DType;
use ferro_target::InstructionSet;

use super::*;
use crate::matmul::gemm::RhsPacking;
use crate::microkernel::Arithmetic;

const AVX512: InstructionSet = InstructionSet::Avx512 { bf16: true, vnni: true };

fn plan_dense_gemm(cpu: &CpuInfo, [operands, result]: [DType; 2], [m, n, k]: [usize; 3]) -> GemmPlan {
    let (precision, batch) = (Default::default(), Vec::new());
    let matmul = Matmul { operands, result, precision, batch, m, n, k, a_strides: [k, 1], b_strides: [n, 1] };
    match plan_matmul(cpu, &matmul, true) {
        Some(ContractionPlan::Gemm(plan)) => plan,
        other => panic!("expected a GEMM, found {other:?}"),
    }
}

#[test]
fn panel_width_and_packed_size_follow_the_instruction_set() {
    use InstructionSet::{Avx2, Baseline};
    for (isa, nr, padded_n) in [(Baseline, 8, 100), (Avx2, 16, 104), (AVX512, 64, 112), (InstructionSet::NEON, 16, 100)]
    {
        let plan = plan_dense_gemm(&CpuInfo::new(isa), [DType::F32; 2], [64, 100, 30]);
        assert_eq!((plan.spec.nr(), plan.rhs_packing), (nr, RhsPacking::Prepacked), "{isa:?}");
        assert_eq!(plan.packing.unwrap().compute_packed_bytes(), 30 * padded_n * 4, "{isa:?}");
    }
}

#[test]
fn dot_instructions_are_used_only_where_they_exist() {
    let without_extensions = InstructionSet::Avx512 { bf16: false, vnni: false };
    for (isa, dtypes, expected) in [
        (AVX512, [DType::BF16, DType::F32], Arithmetic::Bf16Pairs),
        (AVX512, [DType::I8, DType::I32], Arithmetic::I8Quads),
        (without_extensions, [DType::BF16, DType::F32], Arithmetic::F32),
        (InstructionSet::Avx2, [DType::I8, DType::I32], Arithmetic::I16Pairs),
        (InstructionSet::NEON, [DType::U8, DType::I32], Arithmetic::I32),
        (InstructionSet::NEON_DOT, [DType::U8, DType::I32], Arithmetic::U8Dot),
        (InstructionSet::NEON_DOT, [DType::BF16, DType::F32], Arithmetic::F32),
        (InstructionSet::NEON_MATRIX, [DType::I8, DType::I32], Arithmetic::I8Matrix),
        (InstructionSet::NEON_MATRIX, [DType::BF16, DType::F32], Arithmetic::Bf16Matrix),
    ] {
        assert_eq!(plan_dense_gemm(&CpuInfo::new(isa), dtypes, [64; 3]).spec.arithmetic, expected, "{isa:?}");
    }
}

#[test]
fn a_block_and_the_prefetched_one_are_half_of_l2() {
    for (l2_bytes, expected) in [(256 << 10, (256, 64)), (512 << 10, (512, 64)), (2 << 20, (2048, 64))] {
        let cpu = CpuInfo { l2_bytes, ..CpuInfo::new(InstructionSet::Avx2) };
        let plan = plan_dense_gemm(&cpu, [DType::F32; 2], [2048; 3]);
        assert_eq!((plan.kc, plan.nc), expected, "{l2_bytes} bytes of L2");
    }
}

#[test]
fn the_reduction_split_is_independent_of_the_thread_count() {
    let partitioning = plan_dense_gemm(&CpuInfo::new(AVX512), [DType::F32; 2], [30, 30, 90_000]).partitioning;
    assert!(partitioning.reference[2].partition_count > 1);
    for thread_count in [1, 2, 7, 64] {
        assert_eq!(partitioning.compute_splits(thread_count)[2], partitioning.reference[2]);
    }
}

#[test]
fn unsupported_types_have_no_plan() {
    let cpu = CpuInfo::new(InstructionSet::Avx2);
    for dtype in [DType::Bool, DType::I8, DType::I64, DType::F8E5M2] {
        assert!(microkernel::MicrokernelSpec::new(&cpu, dtype, dtype, true).is_none(), "{dtype}");
    }
    assert!(plan_scan(BinaryOp::Add, &Type::new(DType::I8, &[4])).is_none());
    assert!(plan_scan(BinaryOp::Subtract, &Type::new(DType::F32, &[4])).is_none());
}
