//! Maps the elements of any real type to *ranks*: unsigned integers that compare as the elements should.

use ferro_ir::{Class, DType, SortKey, SpecialValues};

use super::quicksort::SortWord;

/// The bits of an element in memory.
pub(super) trait ElementBits: bytemuck::Pod + Send + Sync {
    type Rank: SortWord;

    fn widen(self) -> Self::Rank;
    fn narrow(rank: Self::Rank) -> Self;
}

macro_rules! bits {
    ($($bits:ty => $rank:ty),*) => {$(
        impl ElementBits for $bits {
            type Rank = $rank;

            #[inline(always)]
            fn widen(self) -> $rank {
                self.into()
            }

            #[inline(always)]
            fn narrow(rank: $rank) -> Self {
                rank as Self
            }
        }
    )*};
}

bits!(u8 => u32, u16 => u32, u32 => u32, u64 => u64);

/// Evaluates `$body` with `$bits` naming the [`ElementBits`] of a real type.
macro_rules! with_bits {
    ($dtype:expr, $bits:ident => $body:expr) => {
        with_bits!($dtype, $bits => $body; 1 => u8, 2 => u16, 4 => u32, _ => u64)
    };
    ($dtype:expr, $bits:ident => $body:expr; $($bytes:pat => $ty:ty),*) => {
        match $dtype.bytes() {
            $($bytes => {
                type $bits = $ty;
                $body
            })*
        }
    };
}
pub(super) use with_bits;

/// The order of one dtype, as the constants of a branch-free formula that covers every dtype.
#[derive(Clone, Copy)]
pub(super) struct RankEncoding<W = u64> {
    sign: W,
    /// The xor masks for an element whose sign bit is clear, and for one whose sign bit is set.
    positive_mask: W,
    negative_mask: W,
    /// The replacement for the element that has only its sign bit set.
    negative_zero: W,
    /// Elements of greater magnitude are replaced with `nan`.
    max_magnitude: W,
    nan: W,
}

impl RankEncoding {
    pub fn new(dtype: DType, key: SortKey) -> Self {
        assert!(!dtype.is_complex(), "complex numbers have no order");
        let all_ones = u64::MAX >> (64 - dtype.bits());
        let format = dtype.float_format().filter(|format| format.exponent_bits + format.mantissa_bits < dtype.bits());
        let sign = if format.is_some() || dtype.class() == Class::Signed { all_ones / 2 + 1 } else { 0 };
        let direction = if key.descending { u64::MAX } else { 0 };
        let flip = sign ^ direction;
        let mut order = Self {
            sign,
            positive_mask: flip,
            negative_mask: flip,
            negative_zero: sign,
            max_magnitude: all_ones,
            nan: 0,
        };
        let Some(format) = format else { return order };
        order.negative_mask = all_ones ^ direction;
        if format.specials == SpecialValues::NanForNegativeZero {
            // This NaN is unsigned, and is ordered after all numbers.
            order.negative_zero = sign << 1;
        } else if !key.total_order {
            order.negative_zero = 0;
            let infinity = ((1 << format.exponent_bits) - 1) << format.mantissa_bits;
            match format.specials {
                SpecialValues::Ieee => {
                    (order.max_magnitude, order.nan) = (infinity, infinity | 1 << (format.mantissa_bits - 1))
                }
                SpecialValues::NanOnly => (order.max_magnitude, order.nan) = (sign - 2, sign - 1),
                SpecialValues::NanForNegativeZero | SpecialValues::Finite => {}
            }
        }
        order
    }

    pub fn cast<W: SortWord>(self) -> RankEncoding<W> {
        let Self { sign, positive_mask, negative_mask, negative_zero, max_magnitude, nan } = self;
        let [sign, positive_mask, negative_mask, negative_zero, max_magnitude, nan] =
            [sign, positive_mask, negative_mask, negative_zero, max_magnitude, nan].map(W::truncate);
        RankEncoding { sign, positive_mask, negative_mask, negative_zero, max_magnitude, nan }
    }
}

impl<W: SortWord> RankEncoding<W> {
    /// The representative of all elements that compare equal to `bits`.
    #[inline(always)]
    pub fn canonicalize(self, bits: W) -> W {
        let number = if bits == self.sign { self.negative_zero } else { bits };
        if bits & !self.sign > self.max_magnitude { self.nan } else { number }
    }

    #[inline(always)]
    pub fn encode_rank(self, bits: W) -> W {
        let bits = self.canonicalize(bits);
        bits ^ if bits & self.sign == W::ZERO { self.positive_mask } else { self.negative_mask }
    }

    /// The canonical element of a rank.
    #[inline(always)]
    pub fn decode_rank(self, rank: W) -> W {
        rank ^ if (rank ^ self.positive_mask) & self.sign == W::ZERO { self.positive_mask } else { self.negative_mask }
    }
}
