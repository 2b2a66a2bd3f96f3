//! NEON, which every AArch64 processor has, with the optional dot products and matrix multiplies.

use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::must_cast;
use ferro_ir::{BinaryOp, DType};
use ferro_target::InstructionSet;

use crate::lanes::build_partition_table;
use crate::{Arithmetic, LaneOps, Simd, define_entry_points, define_register};

define_register!(Neon(float32x4_t));

impl Neon {
    #[inline(always)]
    unsafe fn as_f64(self) -> float64x2_t {
        vreinterpretq_f64_f32(self.0)
    }

    #[inline(always)]
    unsafe fn as_i32(self) -> int32x4_t {
        vreinterpretq_s32_f32(self.0)
    }

    #[inline(always)]
    unsafe fn from_f64(vector: float64x2_t) -> Self {
        Self(vreinterpretq_f32_f64(vector))
    }

    #[inline(always)]
    unsafe fn from_i32(vector: int32x4_t) -> Self {
        Self(vreinterpretq_f32_s32(vector))
    }
}

/// These have no stable intrinsics. The directive lets the assembler accept one in a function without its target feature.
macro_rules! multiply_add_with {
    ($extension:literal, $instruction:literal, $accumulator:expr, $a:expr, $b:expr) => {{
        let mut accumulator = $accumulator.0;
        asm!(
            concat!(".arch_extension ", $extension),
            $instruction,
            c = inout(vreg) accumulator, a = in(vreg) $a.0, b = in(vreg) $b.0,
            options(pure, nomem, nostack, preserves_flags),
        );
        Neon(accumulator)
    }};
}

/// Loads fewer than 8 `bytes`. NEON has no masked loads, and a call of `memcpy` would spill the caller's registers.
#[inline(always)]
unsafe fn load_short(source: *const u8, bytes: usize) -> u64 {
    let mut bits = if bytes & 4 == 0 { 0 } else { source.cast::<u32>().read_unaligned().into() };
    if bytes & 2 != 0 {
        bits |= u64::from(source.add(bytes & 4).cast::<u16>().read_unaligned()) << (8 * (bytes & 4));
    }
    if bytes & 1 != 0 {
        bits |= u64::from(source.add(bytes & 6).read()) << (8 * (bytes & 6));
    }
    bits
}

impl Simd for Neon {
    const ISA: InstructionSet = InstructionSet::NEON;

    define_entry_points!();

    #[inline(always)]
    unsafe fn load_partial(source: *const u8, bytes: usize) -> Self {
        match bytes {
            ..8 => must_cast([load_short(source, bytes), 0]),
            8..16 => must_cast([source.cast::<u64>().read_unaligned(), load_short(source.add(8), bytes - 8)]),
            _ => Self::load(source),
        }
    }

    #[inline(always)]
    unsafe fn store_partial(self, target: *mut u8, bytes: usize) {
        if bytes >= 16 {
            return self.store(target);
        }
        let [low, high]: [u64; 2] = must_cast(self);
        if bytes & 8 != 0 {
            target.cast::<u64>().write_unaligned(low);
        }
        if bytes & 4 != 0 {
            target.add(bytes & 8).cast::<u32>().write_unaligned(if bytes & 8 == 0 { low } else { high } as u32);
        }
    }

    /// A load that broadcasts occupies a vector unit on Neoverse cores, so a dot product reads lane 0 instead. The compiler
    /// does the same for floats.
    #[inline(always)]
    unsafe fn load_multiplier(source: *const u8, arithmetic: Arithmetic) -> Self {
        match arithmetic {
            Arithmetic::I8Dot | Arithmetic::U8Dot => must_cast([source.cast::<u32>().read_unaligned(), 0, 0, 0]),
            _ => Self::splat(source, arithmetic.word_bytes()),
        }
    }

    #[inline(always)]
    unsafe fn splat(source: *const u8, word_bytes: usize) -> Self {
        match word_bytes {
            4 => Self(vdupq_n_f32(source.cast::<f32>().read_unaligned())),
            _ => Self::from_f64(vdupq_n_f64(source.cast::<f64>().read_unaligned())),
        }
    }

    #[inline(always)]
    unsafe fn load_widened(source: *const u8, dtype: DType) -> Self {
        match dtype {
            DType::F16 => Self(vcvt_f32_f16(source.cast::<float16x4_t>().read_unaligned())),
            DType::BF16 => must_cast(vshll_n_u16::<16>(source.cast::<uint16x4_t>().read_unaligned())),
            DType::I8 => {
                let bytes = vcreate_s8(source.cast::<u32>().read_unaligned().into());
                must_cast(vmovl_s16(vget_low_s16(vmovl_s8(bytes))))
            }
            _ => {
                let bytes = vcreate_u8(source.cast::<u32>().read_unaligned().into());
                must_cast(vmovl_u16(vget_low_u16(vmovl_u8(bytes))))
            }
        }
    }

    #[inline(always)]
    unsafe fn zip(self, other: Self, word_bytes: usize) -> (Self, Self) {
        match word_bytes {
            4 => (Self(vzip1q_f32(self.0, other.0)), Self(vzip2q_f32(self.0, other.0))),
            _ => (
                Self::from_f64(vzip1q_f64(self.as_f64(), other.as_f64())),
                Self::from_f64(vzip2q_f64(self.as_f64(), other.as_f64())),
            ),
        }
    }

    #[inline(always)]
    unsafe fn multiply_add(self, a: Self, b: Self, arithmetic: Arithmetic) -> Self {
        match arithmetic {
            Arithmetic::F32 => Self(vfmaq_f32(self.0, a.0, b.0)),
            Arithmetic::F64 => Self::from_f64(vfmaq_f64(self.as_f64(), a.as_f64(), b.as_f64())),
            Arithmetic::I8Dot => multiply_add_with!("dotprod", "sdot {c:v}.4s, {b:v}.16b, {a:v}.4b[0]", self, a, b),
            Arithmetic::U8Dot => multiply_add_with!("dotprod", "udot {c:v}.4s, {b:v}.16b, {a:v}.4b[0]", self, a, b),
            Arithmetic::I8Matrix => multiply_add_with!("i8mm", "smmla {c:v}.4s, {a:v}.16b, {b:v}.16b", self, a, b),
            Arithmetic::U8Matrix => multiply_add_with!("i8mm", "ummla {c:v}.4s, {a:v}.16b, {b:v}.16b", self, a, b),
            Arithmetic::Bf16Matrix => multiply_add_with!("bf16", "bfmmla {c:v}.4s, {a:v}.8h, {b:v}.8h", self, a, b),
            _ => Self::from_i32(vmlaq_s32(self.as_i32(), a.as_i32(), b.as_i32())),
        }
    }

    #[inline(always)]
    unsafe fn add(self, other: Self, arithmetic: Arithmetic) -> Self {
        match arithmetic {
            Arithmetic::F32 | Arithmetic::Bf16Matrix => Self(vaddq_f32(self.0, other.0)),
            Arithmetic::F64 => Self::from_f64(vaddq_f64(self.as_f64(), other.as_f64())),
            _ => Self::from_i32(vaddq_s32(self.as_i32(), other.as_i32())),
        }
    }
}

const BYTE_INDICES: uint8x16_t = must_cast([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15_u8]);
static PARTITION_4_LANES: [[u8; 16]; 16] = build_partition_table();
static PARTITION_2_LANES: [[u8; 16]; 4] = build_partition_table();

/// The size of `count` lanes, in every byte.
#[inline(always)]
unsafe fn splat_byte_count<T>(count: usize) -> uint8x16_t {
    vdupq_n_u8((count * size_of::<T>()) as u8)
}

impl Neon {
    /// Takes from `other` the bits where `mask` is set.
    #[inline(always)]
    unsafe fn select(self, other: Self, mask: uint8x16_t) -> Self {
        must_cast(vbslq_u8(mask, must_cast(other), must_cast(self)))
    }
}

impl LaneOps for Neon {
    #[inline(always)]
    unsafe fn load_lanes<T>(source: *const T, count: usize, fill: Self) -> Self {
        match count * size_of::<T>() {
            16.. => Self::load(source.cast()),
            bytes => {
                let mask = vcltq_u8(BYTE_INDICES, splat_byte_count::<T>(count));
                fill.select(Self::load_partial(source.cast(), bytes), mask)
            }
        }
    }

    #[inline(always)]
    unsafe fn swap_lanes<T>(self, mask: usize) -> Self {
        match mask * size_of::<T>() {
            4 => Self(vrev64q_f32(self.0)),
            8 => Self(vextq_f32::<2>(self.0, self.0)),
            _ => must_cast(vqtbl1q_u8(must_cast(self), veorq_u8(BYTE_INDICES, splat_byte_count::<T>(mask)))),
        }
    }

    #[inline(always)]
    unsafe fn blend<T>(self, other: Self, bit: usize) -> Self {
        self.select(other, vtstq_u8(BYTE_INDICES, splat_byte_count::<T>(bit)))
    }

    #[inline(always)]
    unsafe fn shift_up<T>(self, count: usize, fill: Self) -> Self {
        match count * size_of::<T>() {
            4 => Self(vextq_f32::<3>(fill.0, self.0)),
            8 => Self(vextq_f32::<2>(fill.0, self.0)),
            _ => Self(vextq_f32::<1>(fill.0, self.0)),
        }
    }

    #[inline(always)]
    unsafe fn splat_last<T>(self) -> Self {
        match size_of::<T>() {
            4 => Self(vdupq_laneq_f32::<3>(self.0)),
            _ => Self::from_f64(vdupq_laneq_f64::<1>(self.as_f64())),
        }
    }

    #[inline(always)]
    unsafe fn combine_floats<T>(self, other: Self, op: BinaryOp) -> Self {
        match (size_of::<T>(), op) {
            (4, BinaryOp::Add) => Self(vaddq_f32(self.0, other.0)),
            (4, BinaryOp::Multiply) => Self(vmulq_f32(self.0, other.0)),
            (4, BinaryOp::Minimum) => Self(vminq_f32(self.0, other.0)),
            (4, _) => Self(vmaxq_f32(self.0, other.0)),
            (_, BinaryOp::Add) => Self::from_f64(vaddq_f64(self.as_f64(), other.as_f64())),
            (_, BinaryOp::Multiply) => Self::from_f64(vmulq_f64(self.as_f64(), other.as_f64())),
            (_, BinaryOp::Minimum) => Self::from_f64(vminq_f64(self.as_f64(), other.as_f64())),
            _ => Self::from_f64(vmaxq_f64(self.as_f64(), other.as_f64())),
        }
    }

    #[inline(always)]
    unsafe fn min_max<T>(self, other: Self) -> [Self; 2] {
        if size_of::<T>() == 4 {
            let (a, b) = (must_cast(self), must_cast(other));
            must_cast([vminq_u32(a, b), vmaxq_u32(a, b)])
        } else {
            let swap = must_cast(vcltq_u64(must_cast(other), must_cast(self)));
            [self.select(other, swap), other.select(self, swap)]
        }
    }

    #[inline(always)]
    unsafe fn partition_lanes<T>(self, pivot: Self) -> (Self, usize) {
        // One sum across the lanes gives the comparison mask in its low four bits, and the count above them.
        let (table, sum) = if size_of::<T>() == 4 {
            let is_less = vcltq_u32(must_cast(self), must_cast(pivot));
            (&PARTITION_4_LANES[..], vaddvq_u32(vandq_u32(is_less, must_cast([17, 18, 20, 24_u32]))) as usize)
        } else {
            let is_less = vcltq_u64(must_cast(self), must_cast(pivot));
            (&PARTITION_2_LANES[..], vaddvq_u64(vandq_u64(is_less, must_cast([17, 18_u64]))) as usize)
        };
        (must_cast(vqtbl1q_u8(must_cast(self), must_cast(table[sum % table.len()]))), sum >> 4)
    }
}
