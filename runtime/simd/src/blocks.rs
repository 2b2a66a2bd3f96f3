//! The operations that transposes are written in. Shuffles are cheap within 16 bytes on every CPU, so a register is
//! treated as several such blocks.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

pub const BLOCK_BYTES: usize = 16;

/// A register of blocks.
///
/// # Safety
/// As for [`crate::Simd`].
pub trait BlockRegister: Copy {
    /// Loads blocks that are `stride` bytes apart.
    unsafe fn load(source: *const u8, stride: isize) -> Self;
    /// Interleaves the elements of two registers, block by block.
    unsafe fn zip<T>(self, other: Self) -> [Self; 2];
}

#[cfg(target_arch = "x86_64")]
macro_rules! x86_blocks {
    ($register:ty, |$source:ident, $stride:ident| $load:expr, $($size:pat => $low:ident $high:ident),*) => {
        impl BlockRegister for $register {
            #[inline(always)]
            unsafe fn load($source: *const u8, $stride: isize) -> Self {
                $load
            }

            #[inline(always)]
            unsafe fn zip<T>(self, other: Self) -> [Self; 2] {
                match size_of::<T>() {
                    $($size => [$low(self, other), $high(self, other)]),*
                }
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
x86_blocks! {
    __m128i,
    |source, _stride| _mm_loadu_si128(source.cast()),
    1 => _mm_unpacklo_epi8 _mm_unpackhi_epi8,
    2 => _mm_unpacklo_epi16 _mm_unpackhi_epi16,
    4 => _mm_unpacklo_epi32 _mm_unpackhi_epi32,
    _ => _mm_unpacklo_epi64 _mm_unpackhi_epi64
}

#[cfg(target_arch = "x86_64")]
x86_blocks! {
    __m256i,
    |source, stride| _mm256_loadu2_m128i(source.wrapping_offset(stride).cast(), source.cast()),
    1 => _mm256_unpacklo_epi8 _mm256_unpackhi_epi8,
    2 => _mm256_unpacklo_epi16 _mm256_unpackhi_epi16,
    4 => _mm256_unpacklo_epi32 _mm256_unpackhi_epi32,
    _ => _mm256_unpacklo_epi64 _mm256_unpackhi_epi64
}

#[cfg(target_arch = "x86_64")]
x86_blocks! {
    __m512i,
    |source, stride| {
        let (low, high) = (__m256i::load(source, stride), __m256i::load(source.wrapping_offset(2 * stride), stride));
        _mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), high)
    },
    1 => _mm512_unpacklo_epi8 _mm512_unpackhi_epi8,
    2 => _mm512_unpacklo_epi16 _mm512_unpackhi_epi16,
    4 => _mm512_unpacklo_epi32 _mm512_unpackhi_epi32,
    _ => _mm512_unpacklo_epi64 _mm512_unpackhi_epi64
}

#[cfg(target_arch = "aarch64")]
impl BlockRegister for uint8x16_t {
    #[inline(always)]
    unsafe fn load(source: *const u8, _stride: isize) -> Self {
        vld1q_u8(source)
    }

    #[inline(always)]
    unsafe fn zip<T>(self, other: Self) -> [Self; 2] {
        macro_rules! zip_as {
            ($from_bytes:ident, $low:ident, $high:ident, $to_bytes:ident) => {{
                let (a, b) = ($from_bytes(self), $from_bytes(other));
                [$to_bytes($low(a, b)), $to_bytes($high(a, b))]
            }};
        }
        match size_of::<T>() {
            1 => [vzip1q_u8(self, other), vzip2q_u8(self, other)],
            2 => zip_as!(vreinterpretq_u16_u8, vzip1q_u16, vzip2q_u16, vreinterpretq_u8_u16),
            4 => zip_as!(vreinterpretq_u32_u8, vzip1q_u32, vzip2q_u32, vreinterpretq_u8_u32),
            _ => zip_as!(vreinterpretq_u64_u8, vzip1q_u64, vzip2q_u64, vreinterpretq_u8_u64),
        }
    }
}
