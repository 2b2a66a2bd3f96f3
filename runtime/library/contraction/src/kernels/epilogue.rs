//! The epilogue for accumulators outside the result: it adds split-K partial results, and rounds to a narrower type.

use std::marker::PhantomData;
use std::slice;

use ferro_ir::DType;
use ferro_simd::{Simd, SimdKernel};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::{Bf16, F16, F32, F64, I32, OperandType};

/// Adds `partition_count` arrays of accumulators, in order, and stores them in `result`. It may clobber the first
/// array.
pub struct EpilogueArgs {
    pub accumulators: *mut u8,
    /// The size of each array of accumulators.
    pub bytes: usize,
    pub partition_count: usize,
    pub partition_stride: usize,
    pub result: *mut u8,
}

pub(super) fn select_epilogue<S: Simd>(result: DType) -> unsafe fn(&EpilogueArgs) {
    match result {
        DType::BF16 => S::run_kernel::<Epilogue<Bf16>>,
        DType::F16 => S::run_kernel::<Epilogue<F16>>,
        DType::F32 => S::run_kernel::<Epilogue<F32>>,
        DType::F64 => S::run_kernel::<Epilogue<F64>>,
        _ => S::run_kernel::<Epilogue<I32>>,
    }
}

struct Epilogue<E>(PhantomData<E>);

impl<E: OperandType> SimdKernel for Epilogue<E> {
    type Args = EpilogueArgs;

    #[inline(always)]
    unsafe fn run<S: Simd>(args: &EpilogueArgs) {
        if args.partition_count > 1 || !E::WIDENS {
            let sums = if E::WIDENS { args.accumulators } else { args.result };
            for offset in (0..args.bytes).step_by(S::BYTES) {
                let bytes = (args.bytes - offset).min(S::BYTES);
                let mut sum = S::load_partial(args.accumulators.add(offset), bytes);
                for partition in 1..args.partition_count {
                    sum = sum.add(
                        S::load_partial(args.accumulators.add(partition * args.partition_stride + offset), bytes),
                        E::ARITHMETIC,
                    );
                }
                sum.store_partial(sums.add(offset), bytes);
            }
        }
        if const { E::WIDENS } {
            let sums = slice::from_raw_parts(args.accumulators.cast::<f32>(), args.bytes / 4);
            if E::DTYPE == DType::F16 {
                slice::from_raw_parts_mut(args.result.cast::<f16>(), sums.len()).convert_from_f32_slice(sums);
            } else {
                for (index, &sum) in sums.iter().enumerate() {
                    args.result.cast::<bf16>().add(index).write(bf16::from_f32(sum));
                }
            }
        }
    }
}
