//! AVX-512, with the bf16 and 8-bit dot products.

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::must_cast;
use ferro_ir::{BinaryOp, DType};
use ferro_target::InstructionSet;

use crate::x86::{PARTITION_8_LANES, combine_floats, count_dwords};
use crate::{Arithmetic, LaneOps, Simd, define_entry_points, define_register};

define_register!(Avx512(__m512));

impl Avx512 {
    #[inline(always)]
    unsafe fn as_f64(self) -> __m512d {
        _mm512_castps_pd(self.0)
    }

    #[inline(always)]
    unsafe fn as_i32(self) -> __m512i {
        _mm512_castps_si512(self.0)
    }

    #[inline(always)]
    unsafe fn from_f64(vector: __m512d) -> Self {
        Self(_mm512_castpd_ps(vector))
    }

    #[inline(always)]
    unsafe fn from_i32(vector: __m512i) -> Self {
        Self(_mm512_castsi512_ps(vector))
    }

    #[inline(always)]
    unsafe fn flip_byte_signs(self) -> __m512 {
        Self::from_i32(_mm512_xor_si512(self.as_i32(), _mm512_set1_epi8(i8::MIN))).0
    }
}

/// The dot products are assembly because their intrinsics would only inline into kernels compiled for each extension.
macro_rules! dot_product {
    ($instruction:ident) => {
        #[inline]
        #[target_feature(enable = "avx512f")]
        unsafe fn $instruction(mut accumulator: __m512, a: __m512, b: __m512) -> __m512 {
            asm!(
                concat!(stringify!($instruction), " {}, {}, {}"),
                inout(zmm_reg) accumulator, in(zmm_reg) a, in(zmm_reg) b,
                options(pure, nomem, nostack, preserves_flags),
            );
            accumulator
        }
    };
}
dot_product!(vdpbf16ps);
dot_product!(vpdpbusd);

impl Simd for Avx512 {
    const ISA: InstructionSet = InstructionSet::Avx512 { bf16: false, vnni: false };

    define_entry_points!("avx512f,avx512bw,avx512dq,avx512vl,bmi2,popcnt");

    #[inline(always)]
    unsafe fn load_partial(source: *const u8, bytes: usize) -> Self {
        Self::from_i32(_mm512_maskz_loadu_epi8(_bzhi_u64(u64::MAX, bytes as u32), source.cast()))
    }

    #[inline(always)]
    unsafe fn store_partial(self, target: *mut u8, bytes: usize) {
        _mm512_mask_storeu_ps(target.cast(), _bzhi_u32(u32::MAX, bytes as u32 / 4) as u16, self.0);
    }

    #[inline(always)]
    unsafe fn splat(source: *const u8, word_bytes: usize) -> Self {
        match word_bytes {
            4 => Self(_mm512_set1_ps(source.cast::<f32>().read_unaligned())),
            _ => Self::from_f64(_mm512_set1_pd(source.cast::<f64>().read_unaligned())),
        }
    }

    #[inline(always)]
    unsafe fn load_widened(source: *const u8, dtype: DType) -> Self {
        match dtype {
            DType::F16 => Self(_mm512_cvtph_ps(_mm256_loadu_si256(source.cast()))),
            DType::BF16 => {
                Self::from_i32(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(source.cast()))))
            }
            DType::I8 => Self::from_i32(_mm512_cvtepi8_epi32(_mm_loadu_si128(source.cast()))),
            _ => Self::from_i32(_mm512_cvtepu8_epi32(_mm_loadu_si128(source.cast()))),
        }
    }

    #[inline(always)]
    unsafe fn zip(self, other: Self, word_bytes: usize) -> (Self, Self) {
        let low = match word_bytes {
            4 => _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23),
            _ => _mm512_setr_epi32(0, 1, 16, 17, 2, 3, 18, 19, 4, 5, 20, 21, 6, 7, 22, 23),
        };
        let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
        (Self(_mm512_permutex2var_ps(self.0, low, other.0)), Self(_mm512_permutex2var_ps(self.0, high, other.0)))
    }

    #[inline(always)]
    unsafe fn multiply_add(self, a: Self, b: Self, arithmetic: Arithmetic) -> Self {
        match arithmetic {
            Arithmetic::F32 => Self(_mm512_fmadd_ps(a.0, b.0, self.0)),
            Arithmetic::F64 => Self::from_f64(_mm512_fmadd_pd(a.as_f64(), b.as_f64(), self.as_f64())),
            Arithmetic::I32 => self.add(Self::from_i32(_mm512_mullo_epi32(a.as_i32(), b.as_i32())), arithmetic),
            Arithmetic::I16Pairs => self.add(Self::from_i32(_mm512_madd_epi16(a.as_i32(), b.as_i32())), arithmetic),
            Arithmetic::Bf16Pairs => Self(vdpbf16ps(self.0, a.0, b.0)),
            Arithmetic::I8Quads => Self(vpdpbusd(self.0, a.flip_byte_signs(), b.0)),
            Arithmetic::U8Quads => Self(vpdpbusd(self.0, b.0, a.flip_byte_signs())),
            _ => unreachable!("AVX-512 has no instruction for {arithmetic:?}"),
        }
    }

    #[inline(always)]
    unsafe fn add(self, other: Self, arithmetic: Arithmetic) -> Self {
        match arithmetic {
            Arithmetic::F32 | Arithmetic::Bf16Pairs => Self(_mm512_add_ps(self.0, other.0)),
            Arithmetic::F64 => Self::from_f64(_mm512_add_pd(self.as_f64(), other.as_f64())),
            _ => Self::from_i32(_mm512_add_epi32(self.as_i32(), other.as_i32())),
        }
    }
}

const DWORD_INDICES: __m512i = must_cast([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15_i32]);

impl LaneOps for Avx512 {
    #[inline(always)]
    unsafe fn load_lanes<T>(source: *const T, count: usize, fill: Self) -> Self {
        let mask = ((1_u32 << count_dwords::<T>(count)) - 1) as u16;
        Self::from_i32(_mm512_mask_loadu_epi32(fill.as_i32(), mask, source.cast()))
    }

    #[inline(always)]
    unsafe fn swap_lanes<T>(self, mask: usize) -> Self {
        let sources = _mm512_xor_si512(DWORD_INDICES, _mm512_set1_epi32(count_dwords::<T>(mask)));
        Self::from_i32(_mm512_permutexvar_epi32(sources, self.as_i32()))
    }

    #[inline(always)]
    unsafe fn blend<T>(self, other: Self, bit: usize) -> Self {
        let (mask, a, b) = ([0xAAAA, 0xCCCC, 0xF0F0, 0xFF00][bit.ilog2() as usize], self.as_i32(), other.as_i32());
        Self::from_i32(match size_of::<T>() {
            4 => _mm512_mask_blend_epi32(mask, a, b),
            _ => _mm512_mask_blend_epi64(mask as u8, a, b),
        })
    }

    #[inline(always)]
    unsafe fn shift_up<T>(self, count: usize, fill: Self) -> Self {
        let sources = _mm512_sub_epi32(DWORD_INDICES, _mm512_set1_epi32(count_dwords::<T>(count)));
        Self::from_i32(_mm512_permutex2var_epi32(self.as_i32(), sources, fill.as_i32()))
    }

    #[inline(always)]
    unsafe fn splat_last<T>(self) -> Self {
        let sources = _mm512_or_si512(DWORD_INDICES, _mm512_set1_epi32(16 - count_dwords::<T>(1)));
        Self::from_i32(_mm512_permutexvar_epi32(sources, self.as_i32()))
    }

    #[inline(always)]
    unsafe fn combine_floats<T>(self, other: Self, op: BinaryOp) -> Self {
        if size_of::<T>() == 4 {
            combine_floats!(self, other, op, f32, _mm512_add_ps _mm512_mul_ps _mm512_min_ps _mm512_or_ps _mm512_xor_ps)
        } else {
            combine_floats!(self, other, op, f64, _mm512_add_pd _mm512_mul_pd _mm512_min_pd _mm512_or_pd _mm512_xor_pd)
        }
    }

    #[inline(always)]
    unsafe fn min_max<T>(self, other: Self) -> [Self; 2] {
        let (a, b) = (self.as_i32(), other.as_i32());
        must_cast(match size_of::<T>() {
            4 => [_mm512_min_epu32(a, b), _mm512_max_epu32(a, b)],
            _ => [_mm512_min_epu64(a, b), _mm512_max_epu64(a, b)],
        })
    }

    #[inline(always)]
    unsafe fn partition_lanes<T>(self, pivot: Self) -> (Self, usize) {
        let (lanes, pivot) = (self.as_i32(), pivot.as_i32());
        if size_of::<T>() == 4 {
            let is_less = _mm512_cmplt_epu32_mask(lanes, pivot);
            let others = Self::from_i32(_mm512_maskz_compress_epi32(!is_less, lanes)).swap_lanes::<T>(15);
            (Self::from_i32(_mm512_mask_compress_epi32(others.as_i32(), is_less, lanes)), is_less.count_ones() as usize)
        } else {
            let is_less = _mm512_cmplt_epu64_mask(lanes, pivot);
            let sources = _mm512_cvtepu8_epi64(_mm_loadu_si64(PARTITION_8_LANES[usize::from(is_less)].as_ptr()));
            (Self::from_i32(_mm512_permutexvar_epi64(sources, lanes)), is_less.count_ones() as usize)
        }
    }
}
