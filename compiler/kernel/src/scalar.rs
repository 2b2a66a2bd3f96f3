//! The semantics of each primitive on one lane.
//!
//! [`visit`] is the only definition: constant folding calls its closures through [`eval`], and the interpreter inlines
//! them into loops. The closures must therefore auto-vectorise. None of them panics.

use half::f16;

use crate::code::{LibmCall, Prim, Ty};

/// The Rust type of a lane: `bool`, an unsigned integer or a float.
pub trait Lane: Copy + Default + 'static {
    /// Ignores the bits beyond the type's width.
    fn from_word(word: u64) -> Self;
    fn to_word(self) -> u64;
}

/// The constant that implements [`Prim::Scale`] as two multiplications, on targets without an instruction for it.
pub trait Scale {
    /// Adding this to the exponent leaves, in the low bits, the sum of the two factors' exponent fields.
    const SCALE_SHIFT: Self;
}

/// Receives the implementation of a primitive, as a function that captures nothing.
pub trait PrimVisitor {
    type Output;
    fn unary<A: Lane, R: Lane>(self, f: impl Fn(A) -> R + Copy) -> Self::Output;
    fn binary<A: Lane, R: Lane>(self, f: impl Fn(A, A) -> R + Copy) -> Self::Output;
    fn ternary<C: Lane, A: Lane>(self, f: impl Fn(C, A, A) -> A + Copy) -> Self::Output;
}

/// The bits of `prim`'s result, where `ty` is the type of its last operand. A primitive that `ty` lacks gives 0.
pub fn eval(prim: Prim, ty: Ty, operands: &[u64]) -> u64 {
    let words = OperandBits(operands);
    match prim {
        Prim::SlowPath(_) if !words.get::<bool>(0) => words.get(1),
        Prim::SlowPath(libm_call) => libm_call.apply(ty.bytes(), words.get(2), words.get(3)),
        _ => visit(prim, ty, words).unwrap_or(0),
    }
}

impl LibmCall {
    /// Overwrites each result whose flag is not 0. `T` is a float type; a function of one argument ignores `b`.
    #[cold]
    #[inline(never)]
    pub fn apply_to_flagged_lanes<T: Lane>(self, flags: &[u8], a: &[T], b: &[T], results: &mut [T]) {
        for (((&flag, &a), &b), result) in flags.iter().zip(a).zip(b).zip(results) {
            if flag != 0 {
                *result = T::from_word(self.apply(size_of::<T>(), a.to_word(), b.to_word()));
            }
        }
    }

    /// `a`, `b` and the result are the bits of floats of `bytes` bytes.
    fn apply(self, bytes: usize, a: u64, b: u64) -> u64 {
        let widen = |word| if bytes == 4 { f32::from_word(word).into() } else { f64::from_word(word) };
        let (a, b) = (widen(a), widen(b));
        let result = match self {
            Self::Sin => libm::sin(a),
            Self::Cos => libm::cos(a),
            Self::Tan => libm::tan(a),
            Self::Remainder => libm::fmod(a, b),
        };
        if bytes == 4 { (result as f32).to_word() } else { result.to_word() }
    }
}

macro_rules! integer_prim {
    ($prim:expr, $visitor:expr, $T:ty, $Signed:ty) => {
        match $prim {
            Prim::Add => $visitor.binary(<$T>::wrapping_add),
            Prim::Sub => $visitor.binary(<$T>::wrapping_sub),
            Prim::Mul => $visitor.binary(<$T>::wrapping_mul),
            Prim::Div => $visitor.binary(|a: $T, b| (a as $Signed).checked_div(b as $Signed).unwrap_or(0) as $T),
            Prim::Rem => $visitor.binary(|a: $T, b| (a as $Signed).checked_rem(b as $Signed).unwrap_or(0) as $T),
            Prim::UDiv => $visitor.binary(|a: $T, b| a.checked_div(b).unwrap_or(0)),
            Prim::URem => $visitor.binary(|a: $T, b| a.checked_rem(b).unwrap_or(0)),
            Prim::Min => $visitor.binary(|a: $T, b| (a as $Signed).min(b as $Signed) as $T),
            Prim::Max => $visitor.binary(|a: $T, b| (a as $Signed).max(b as $Signed) as $T),
            Prim::UMin => $visitor.binary(<$T>::min),
            Prim::UMax => $visitor.binary(<$T>::max),
            Prim::Eq => $visitor.binary(|a: $T, b| a == b),
            Prim::Ne => $visitor.binary(|a: $T, b| a != b),
            Prim::Lt => $visitor.binary(|a: $T, b| (a as $Signed) < b as $Signed),
            Prim::Le => $visitor.binary(|a: $T, b| a as $Signed <= b as $Signed),
            Prim::ULt => $visitor.binary(|a: $T, b| a < b),
            Prim::ULe => $visitor.binary(|a: $T, b| a <= b),
            Prim::And => $visitor.binary(|a: $T, b| a & b),
            Prim::Or => $visitor.binary(|a: $T, b| a | b),
            Prim::Xor => $visitor.binary(|a: $T, b| a ^ b),
            Prim::Shl => $visitor.binary(|a: $T, b| a.wrapping_shl(b as u32)),
            Prim::LShr => $visitor.binary(|a: $T, b| a.wrapping_shr(b as u32)),
            Prim::AShr => $visitor.binary(|a: $T, b| (a as $Signed).wrapping_shr(b as u32) as $T),
            Prim::Popcount => $visitor.unary(|a: $T| a.count_ones() as $T),
            Prim::Clz => $visitor.unary(|a: $T| a.leading_zeros() as $T),
            Prim::Select => $visitor.ternary(select::<$T>),
            Prim::Cast(to) => cast!($visitor, to, $T, |a| a as $Signed, a as $Signed),
            Prim::UCast(to) => cast!($visitor, to, $T, |a| a, a),
            Prim::Bitcast(_) => $visitor.unary(std::convert::identity::<$T>),
            _ => return None,
        }
    };
}

macro_rules! float_prim {
    ($prim:expr, $visitor:expr, $T:ty, $Bits:ty) => {
        match $prim {
            Prim::Add => $visitor.binary(|a: $T, b| a + b),
            Prim::Sub => $visitor.binary(|a: $T, b| a - b),
            Prim::Mul => $visitor.binary(|a: $T, b| a * b),
            Prim::Div => $visitor.binary(|a: $T, b| a / b),
            // The two selects differ only for zeros and NaNs, where merging their bits gives the answer.
            Prim::Min => $visitor.binary(|a: $T, b| {
                let (first, second) = (select(a < b, a, b), select(b < a, b, a));
                <$T>::from_bits(first.to_bits() | second.to_bits())
            }),
            Prim::Max => $visitor.binary(|a: $T, b| {
                let (first, second) = (select(a > b, a, b).to_bits(), select(b > a, b, a).to_bits());
                <$T>::from_bits((first | second) ^ ((first ^ second) & <$T>::to_bits(-0.0)))
            }),
            Prim::Eq => $visitor.binary(|a: $T, b| a == b),
            Prim::Ne => $visitor.binary(|a: $T, b| a != b),
            Prim::Lt => $visitor.binary(|a: $T, b| a < b),
            Prim::Le => $visitor.binary(|a: $T, b| a <= b),
            Prim::Neg => $visitor.unary(|a: $T| -a),
            Prim::Abs => $visitor.unary(<$T>::abs),
            Prim::Sqrt => $visitor.unary(<$T>::sqrt),
            Prim::Fma => $visitor.ternary(<$T>::mul_add),
            Prim::Scale => $visitor.binary(|a: $T, exponent| {
                let fields = (exponent + <$T>::SCALE_SHIFT).to_bits();
                let power = |field: $Bits| <$T>::from_bits(field << (<$T>::MANTISSA_DIGITS - 1));
                a * power(fields / 2) * power(fields - fields / 2)
            }),
            Prim::Floor => $visitor.unary(<$T>::floor),
            Prim::Ceil => $visitor.unary(<$T>::ceil),
            Prim::Trunc => $visitor.unary(<$T>::trunc),
            Prim::RoundEven => $visitor.unary(<$T>::round_ties_even),
            Prim::Select => $visitor.ternary(select::<$Bits>),
            Prim::Cast(Ty::I64) | Prim::UCast(Ty::I64) => $visitor.unary(|a: $T| f64::from(a).to_integer()),
            Prim::Cast(to) | Prim::UCast(to) => cast!($visitor, to, $T, |a| a.to_integer(), a),
            Prim::Bitcast(_) => $visitor.unary(std::convert::identity::<$Bits>),
            _ => return None,
        }
    };
}

/// Converts `$a` by way of `$integer` or of `$float`, depending on the type `$to`.
macro_rules! cast {
    ($visitor:expr, $to:expr, $T:ty, |$a:ident| $integer:expr, $float:expr) => {
        match $to {
            Ty::Bool => return None,
            Ty::I8 => $visitor.unary(|$a: $T| $integer as u8),
            Ty::I16 => $visitor.unary(|$a: $T| $integer as u16),
            Ty::I32 => $visitor.unary(|$a: $T| $integer as u32),
            Ty::I64 => $visitor.unary(|$a: $T| $integer as u64),
            Ty::F32 => $visitor.unary(|$a: $T| $float as f32),
            Ty::F64 => $visitor.unary(|$a: $T| $float as f64),
        }
    };
}

/// Calls `visitor` with the implementation of `prim`, whose last operand has type `ty`; floats that are only moved
/// appear as integers. Returns `None` for `SlowPath`, and for a primitive that `ty` does not support.
pub fn visit<V: PrimVisitor>(prim: Prim, ty: Ty, visitor: V) -> Option<V::Output> {
    Some(match (prim, ty) {
        (Prim::FromHalf, Ty::I16) => visitor.unary(|a| f16::from_bits(a).to_f32_const()),
        (Prim::ToHalf, Ty::F32) => visitor.unary(|a| f16::from_f32_const(a).to_bits()),
        (Prim::And, Ty::Bool) => visitor.binary(|a: bool, b| a & b),
        (Prim::Or, Ty::Bool) => visitor.binary(|a: bool, b| a | b),
        (Prim::Xor | Prim::Ne, Ty::Bool) => visitor.binary(|a: bool, b| a != b),
        (Prim::Eq, Ty::Bool) => visitor.binary(|a: bool, b| a == b),
        (Prim::Select, Ty::Bool) => visitor.ternary(select::<bool>),
        (Prim::UCast(to), Ty::Bool) => cast!(visitor, to, bool, |a| a, u8::from(a)),
        (_, Ty::Bool) => return None,
        (_, Ty::I8) => integer_prim!(prim, visitor, u8, i8),
        (_, Ty::I16) => integer_prim!(prim, visitor, u16, i16),
        (_, Ty::I32) => integer_prim!(prim, visitor, u32, i32),
        (_, Ty::I64) => integer_prim!(prim, visitor, u64, i64),
        (_, Ty::F32) => float_prim!(prim, visitor, f32, u32),
        (_, Ty::F64) => float_prim!(prim, visitor, f64, u64),
    })
}

#[inline(always)]
fn select<T>(condition: bool, if_true: T, if_false: T) -> T {
    if condition { if_true } else { if_false }
}

trait TruncateToInteger {
    type Bits;
    /// Truncates to an integer of the same width, which is right if it fits as either signed or unsigned. Unlike `as`,
    /// which saturates, this vectorises.
    fn to_integer(self) -> Self::Bits;
}

macro_rules! floats {
    ($($T:ty: $Bits:ty),*) => {$(
        impl Scale for $T {
            const SCALE_SHIFT: Self = 1.5 / <$T>::EPSILON + 2.0 * (<$T>::MAX_EXP - 1) as $T;
        }

        impl TruncateToInteger for $T {
            type Bits = $Bits;

            #[inline(always)]
            fn to_integer(self) -> $Bits {
                const TOP_BIT: u32 = <$Bits>::BITS - 1;
                const FRACTION_BITS: u32 = <$T>::MANTISSA_DIGITS - 1;
                let bits = self.abs().to_bits();
                let exponent = (bits >> FRACTION_BITS).wrapping_sub(<$T>::MAX_EXP as $Bits - 1);
                let significand = (bits << (TOP_BIT - FRACTION_BITS)) | (1 << TOP_BIT);
                let shifted = significand >> (!exponent & TOP_BIT as $Bits);
                let magnitude = select(exponent <= TOP_BIT as $Bits, shifted, 0);
                select(self.is_sign_negative(), magnitude.wrapping_neg(), magnitude)
            }
        }
    )*};
}
floats!(f32: u32, f64: u64);

macro_rules! lanes {
    ($($T:ty: |$word:ident| $from:expr, |$lane:ident| $to:expr;)*) => {$(
        impl Lane for $T {
            #[inline(always)]
            fn from_word($word: u64) -> Self {
                $from
            }

            #[inline(always)]
            fn to_word(self) -> u64 {
                let $lane = self;
                $to
            }
        }
    )*};
}
lanes! {
    bool: |word| word & 1 != 0, |lane| lane.into();
    u8: |word| word as u8, |lane| lane.into();
    u16: |word| word as u16, |lane| lane.into();
    u32: |word| word as u32, |lane| lane.into();
    u64: |word| word, |lane| lane;
    f32: |word| f32::from_bits(word as u32), |lane| lane.to_bits().into();
    f64: |word| f64::from_bits(word), |lane| lane.to_bits();
}

/// The bits of a primitive's operands.
#[derive(Clone, Copy)]
struct OperandBits<'a>(&'a [u64]);

impl OperandBits<'_> {
    fn get<T: Lane>(self, operand_index: usize) -> T {
        T::from_word(self.0.get(operand_index).copied().unwrap_or(0))
    }
}

impl PrimVisitor for OperandBits<'_> {
    type Output = u64;

    fn unary<A: Lane, R: Lane>(self, f: impl Fn(A) -> R) -> u64 {
        f(self.get(0)).to_word()
    }

    fn binary<A: Lane, R: Lane>(self, f: impl Fn(A, A) -> R) -> u64 {
        f(self.get(0), self.get(1)).to_word()
    }

    fn ternary<C: Lane, A: Lane>(self, f: impl Fn(C, A, A) -> A) -> u64 {
        f(self.get(0), self.get(1), self.get(2)).to_word()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn min_and_max_propagate_nan_and_order_zeros() {
        let apply = |prim, a: f32, b: f32| f32::from_word(eval(prim, Ty::F32, &[a.to_word(), b.to_word()]));
        let ascending = [f32::NEG_INFINITY, -2.5, -0.0, 0.0, 1e-40, 3.0, f32::INFINITY];
        for (i, &a) in ascending.iter().enumerate() {
            for (j, &b) in ascending.iter().enumerate() {
                assert_eq!(apply(Prim::Min, a, b).to_bits(), ascending[i.min(j)].to_bits());
                assert_eq!(apply(Prim::Max, a, b).to_bits(), ascending[i.max(j)].to_bits());
            }
            for prim in [Prim::Min, Prim::Max] {
                assert!(apply(prim, a, f32::NAN).is_nan() && apply(prim, -f32::NAN, a).is_nan());
            }
        }
    }

    #[test]
    fn floats_that_fit_are_truncated() {
        for x in [0.0, -0.0, 0.99, -0.99, 1.0, -1.5, 12345.678, -2147483648.0, 2147483520.0f32] {
            assert_eq!(eval(Prim::Cast(Ty::I32), Ty::F32, &[x.to_word()]), u64::from(x as i32 as u32));
            assert_eq!(eval(Prim::Cast(Ty::I64), Ty::F32, &[x.to_word()]), x as i64 as u64);
        }
        assert_eq!(eval(Prim::UCast(Ty::I32), Ty::F32, &[4e9f32.to_word()]), 4_000_000_000);
        assert_eq!(eval(Prim::UCast(Ty::I64), Ty::F64, &[1e19f64.to_word()]), 10_000_000_000_000_000_000);
    }

    #[test]
    fn undefined_operations_do_not_panic() {
        assert_eq!(eval(Prim::Div, Ty::I8, &[0x80, 0xff]), 0);
        assert_eq!(eval(Prim::URem, Ty::I64, &[7, 0]), 0);
        assert_eq!(eval(Prim::Sqrt, Ty::Bool, &[]), 0);
    }
}
