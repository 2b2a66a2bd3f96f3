//! 16-byte vectors without intrinsics. Multiply-adds are not fused, since emulating FMA is very slow.

use std::array::from_fn;
use std::mem::transmute_copy;

use ferro_ir::DType;
use ferro_target::InstructionSet;
use half::f16;

use crate::{Arithmetic, Simd, define_entry_points, define_register};

define_register!(Portable([f32; 4]));

impl Portable {
    #[inline(always)]
    unsafe fn new<T, const LANES: usize>(lane: impl Fn(usize) -> T) -> Self {
        transmute_copy(&from_fn::<T, LANES, _>(lane))
    }

    #[inline(always)]
    unsafe fn get_lane<T>(&self, index: usize) -> T {
        read_lane((&raw const self.0).cast(), index)
    }
}

#[inline(always)]
unsafe fn read_lane<T>(source: *const u8, index: usize) -> T {
    source.cast::<T>().add(index).read_unaligned()
}

impl Simd for Portable {
    const ISA: InstructionSet = InstructionSet::Baseline;

    define_entry_points!();

    #[inline(always)]
    unsafe fn splat(source: *const u8, word_bytes: usize) -> Self {
        match word_bytes {
            4 => Self([read_lane(source, 0); 4]),
            _ => transmute_copy(&[read_lane::<f64>(source, 0); 2]),
        }
    }

    #[inline]
    unsafe fn load_widened(source: *const u8, dtype: DType) -> Self {
        match dtype {
            DType::F16 => Self::new::<_, 4>(|i| read_lane::<f16>(source, i).to_f32()),
            DType::BF16 => Self::new::<_, 4>(|i| u32::from(read_lane::<u16>(source, i)) << 16),
            DType::I8 => Self::new::<_, 4>(|i| i32::from(read_lane::<i8>(source, i))),
            _ => Self::new::<_, 4>(|i| i32::from(read_lane::<u8>(source, i))),
        }
    }

    #[inline]
    unsafe fn zip(self, other: Self, word_bytes: usize) -> (Self, Self) {
        let ([a, b, c, d], [e, f, g, h]) = (self.0, other.0);
        match word_bytes {
            4 => (Self([a, e, b, f]), Self([c, g, d, h])),
            _ => (Self([a, b, e, f]), Self([c, d, g, h])),
        }
    }

    #[inline]
    unsafe fn multiply_add(self, a: Self, b: Self, arithmetic: Arithmetic) -> Self {
        let product = match arithmetic {
            Arithmetic::F32 => Self::new::<_, 4>(|i| a.0[i] * b.0[i]),
            Arithmetic::F64 => Self::new::<_, 2>(|i| a.get_lane::<f64>(i) * b.get_lane::<f64>(i)),
            _ => Self::new::<_, 4>(|i| a.get_lane::<i32>(i).wrapping_mul(b.get_lane(i))),
        };
        self.add(product, arithmetic)
    }

    #[inline]
    unsafe fn add(self, other: Self, arithmetic: Arithmetic) -> Self {
        match arithmetic {
            Arithmetic::F32 => Self::new::<_, 4>(|i| self.0[i] + other.0[i]),
            Arithmetic::F64 => Self::new::<_, 2>(|i| self.get_lane::<f64>(i) + other.get_lane::<f64>(i)),
            _ => Self::new::<_, 4>(|i| self.get_lane::<i32>(i).wrapping_add(other.get_lane(i))),
        }
    }
}
