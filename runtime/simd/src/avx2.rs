//! AVX2 with FMA and F16C.

use std::arch::x86_64::*;

use bytemuck::must_cast;
use ferro_ir::{BinaryOp, DType};
use ferro_target::InstructionSet;

use crate::x86::{PARTITION_4_LANES, PARTITION_8_LANES, combine_floats, count_dwords};
use crate::{Arithmetic, LaneOps, Simd, define_entry_points, define_register, load_through_memory};

define_register!(Avx2(__m256));

impl Avx2 {
    #[inline(always)]
    unsafe fn as_f64(self) -> __m256d {
        _mm256_castps_pd(self.0)
    }

    #[inline(always)]
    unsafe fn as_i32(self) -> __m256i {
        _mm256_castps_si256(self.0)
    }

    #[inline(always)]
    unsafe fn from_f64(vector: __m256d) -> Self {
        Self(_mm256_castpd_ps(vector))
    }

    #[inline(always)]
    unsafe fn from_i32(vector: __m256i) -> Self {
        Self(_mm256_castsi256_ps(vector))
    }
}

#[inline(always)]
unsafe fn create_prefix_mask(bytes: usize) -> __m256i {
    _mm256_cmpgt_epi32(_mm256_set1_epi32(bytes as i32), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28))
}

impl Simd for Avx2 {
    const ISA: InstructionSet = InstructionSet::Avx2;

    define_entry_points!("avx2,fma,f16c,bmi2,popcnt");

    #[inline(always)]
    unsafe fn load_partial(source: *const u8, bytes: usize) -> Self {
        if bytes.is_multiple_of(4) {
            Self(_mm256_maskload_ps(source.cast(), create_prefix_mask(bytes)))
        } else {
            load_through_memory(source, bytes)
        }
    }

    #[inline(always)]
    unsafe fn store_partial(self, target: *mut u8, bytes: usize) {
        _mm256_maskstore_ps(target.cast(), create_prefix_mask(bytes), self.0);
    }

    #[inline(always)]
    unsafe fn splat(source: *const u8, word_bytes: usize) -> Self {
        match word_bytes {
            4 => Self(_mm256_set1_ps(source.cast::<f32>().read_unaligned())),
            _ => Self::from_f64(_mm256_set1_pd(source.cast::<f64>().read_unaligned())),
        }
    }

    #[inline(always)]
    unsafe fn load_widened(source: *const u8, dtype: DType) -> Self {
        match dtype {
            DType::F16 => Self(_mm256_cvtph_ps(_mm_loadu_si128(source.cast()))),
            DType::BF16 => {
                Self::from_i32(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(source.cast()))))
            }
            DType::I8 => Self::from_i32(_mm256_cvtepi8_epi32(_mm_loadu_si64(source))),
            _ => Self::from_i32(_mm256_cvtepu8_epi32(_mm_loadu_si64(source))),
        }
    }

    #[inline(always)]
    unsafe fn zip(self, other: Self, word_bytes: usize) -> (Self, Self) {
        let (low, high) = match word_bytes {
            4 => (_mm256_unpacklo_ps(self.0, other.0), _mm256_unpackhi_ps(self.0, other.0)),
            _ => (
                _mm256_castpd_ps(_mm256_unpacklo_pd(self.as_f64(), other.as_f64())),
                _mm256_castpd_ps(_mm256_unpackhi_pd(self.as_f64(), other.as_f64())),
            ),
        };
        (Self(_mm256_permute2f128_ps::<0x20>(low, high)), Self(_mm256_permute2f128_ps::<0x31>(low, high)))
    }

    #[inline(always)]
    unsafe fn multiply_add(self, a: Self, b: Self, arithmetic: Arithmetic) -> Self {
        match arithmetic {
            Arithmetic::F32 => Self(_mm256_fmadd_ps(a.0, b.0, self.0)),
            Arithmetic::F64 => Self::from_f64(_mm256_fmadd_pd(a.as_f64(), b.as_f64(), self.as_f64())),
            Arithmetic::I16Pairs => self.add(Self::from_i32(_mm256_madd_epi16(a.as_i32(), b.as_i32())), arithmetic),
            _ => self.add(Self::from_i32(_mm256_mullo_epi32(a.as_i32(), b.as_i32())), arithmetic),
        }
    }

    #[inline(always)]
    unsafe fn add(self, other: Self, arithmetic: Arithmetic) -> Self {
        match arithmetic {
            Arithmetic::F32 => Self(_mm256_add_ps(self.0, other.0)),
            Arithmetic::F64 => Self::from_f64(_mm256_add_pd(self.as_f64(), other.as_f64())),
            _ => Self::from_i32(_mm256_add_epi32(self.as_i32(), other.as_i32())),
        }
    }
}

const DWORD_INDICES: __m256i = must_cast([0, 1, 2, 3, 4, 5, 6, 7_i32]);

/// All ones in the lanes where `a < b`, unsigned. AVX2 has only signed comparisons.
#[inline]
#[target_feature(enable = "avx2")]
fn compare_less<T>(a: __m256i, b: __m256i) -> __m256i {
    if size_of::<T>() == 4 {
        let sign = _mm256_set1_epi32(i32::MIN);
        _mm256_cmpgt_epi32(_mm256_xor_si256(b, sign), _mm256_xor_si256(a, sign))
    } else {
        let sign = _mm256_set1_epi64x(i64::MIN);
        _mm256_cmpgt_epi64(_mm256_xor_si256(b, sign), _mm256_xor_si256(a, sign))
    }
}

impl Avx2 {
    /// Takes each dword from the one whose index is in `sources`.
    #[inline(always)]
    unsafe fn permute(self, sources: __m256i) -> Self {
        Self::from_i32(_mm256_permutevar8x32_epi32(self.as_i32(), sources))
    }

    /// Takes from `other` the bytes where `mask` is set.
    #[inline(always)]
    unsafe fn select(self, other: Self, mask: __m256i) -> Self {
        Self::from_i32(_mm256_blendv_epi8(self.as_i32(), other.as_i32(), mask))
    }
}

impl LaneOps for Avx2 {
    #[inline(always)]
    unsafe fn load_lanes<T>(source: *const T, count: usize, fill: Self) -> Self {
        let mask = create_prefix_mask(count * size_of::<T>());
        fill.select(Self::from_i32(_mm256_maskload_epi32(source.cast(), mask)), mask)
    }

    #[inline(always)]
    unsafe fn swap_lanes<T>(self, mask: usize) -> Self {
        self.permute(_mm256_xor_si256(DWORD_INDICES, _mm256_set1_epi32(count_dwords::<T>(mask))))
    }

    #[inline(always)]
    unsafe fn blend<T>(self, other: Self, bit: usize) -> Self {
        let (a, b) = (self.as_i32(), other.as_i32());
        Self::from_i32(match count_dwords::<T>(bit) {
            1 => _mm256_blend_epi32::<0xAA>(a, b),
            2 => _mm256_blend_epi32::<0xCC>(a, b),
            _ => _mm256_blend_epi32::<0xF0>(a, b),
        })
    }

    #[inline(always)]
    unsafe fn shift_up<T>(self, count: usize, fill: Self) -> Self {
        let sources = _mm256_sub_epi32(DWORD_INDICES, _mm256_set1_epi32(count_dwords::<T>(count)));
        self.permute(sources).select(fill, create_prefix_mask(count * size_of::<T>()))
    }

    #[inline(always)]
    unsafe fn splat_last<T>(self) -> Self {
        self.permute(_mm256_or_si256(DWORD_INDICES, _mm256_set1_epi32(8 - count_dwords::<T>(1))))
    }

    #[inline(always)]
    unsafe fn combine_floats<T>(self, other: Self, op: BinaryOp) -> Self {
        if size_of::<T>() == 4 {
            combine_floats!(self, other, op, f32, _mm256_add_ps _mm256_mul_ps _mm256_min_ps _mm256_or_ps _mm256_xor_ps)
        } else {
            combine_floats!(self, other, op, f64, _mm256_add_pd _mm256_mul_pd _mm256_min_pd _mm256_or_pd _mm256_xor_pd)
        }
    }

    #[inline(always)]
    unsafe fn min_max<T>(self, other: Self) -> [Self; 2] {
        let (a, b) = (self.as_i32(), other.as_i32());
        if size_of::<T>() == 4 {
            [Self::from_i32(_mm256_min_epu32(a, b)), Self::from_i32(_mm256_max_epu32(a, b))]
        } else {
            let swap = compare_less::<T>(b, a);
            [self.select(other, swap), other.select(self, swap)]
        }
    }

    #[inline(always)]
    unsafe fn partition_lanes<T>(self, pivot: Self) -> (Self, usize) {
        let is_less = compare_less::<T>(self.as_i32(), pivot.as_i32());
        let (table, mask) = if size_of::<T>() == 4 {
            (&PARTITION_8_LANES[..], _mm256_movemask_ps(_mm256_castsi256_ps(is_less)))
        } else {
            (&PARTITION_4_LANES[..], _mm256_movemask_pd(_mm256_castsi256_pd(is_less)))
        };
        let sources = _mm256_cvtepu8_epi32(_mm_loadu_si64(table[mask as usize].as_ptr()));
        (self.permute(sources), mask.count_ones() as usize)
    }
}
