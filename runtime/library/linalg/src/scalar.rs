//! The four element types, and their vector instructions.

use std::ops::Neg;

use bytemuck::Pod;
use faer::traits::ComplexField;
use faer::{c32, c64};
use ferro_ir::DType;
use num_traits::{Float, NumAssign};
use pulp::Simd;

pub trait Scalar: ComplexField + NumAssign + Neg<Output = Self> + Pod + Send + Sync {
    const DTYPE: DType;
    const COMPLEX: bool;
    const ZERO: Self;
    const ONE: Self;

    /// The type of the real and imaginary parts.
    type Component: Real;
    /// As many elements as fill a register.
    type Vector<S: Simd>: Pod;

    /// A real type drops `im`.
    fn from_parts(re: Self::Component, im: Self::Component) -> Self;
    fn re(self) -> Self::Component;
    fn im(self) -> Self::Component;

    fn splat<S: Simd>(simd: S, x: Self) -> Self::Vector<S>;
    fn add_lanes<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn mul_lanes<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// `a * b + c`.
    fn mul_add_lanes<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>, c: Self::Vector<S>) -> Self::Vector<S>;
    /// `conj(a) * b + c`.
    fn conj_mul_add_lanes<S: Simd>(
        simd: S,
        a: Self::Vector<S>,
        b: Self::Vector<S>,
        c: Self::Vector<S>,
    ) -> Self::Vector<S>;
    fn sum_lanes<S: Simd>(simd: S, a: Self::Vector<S>) -> Self;
    /// Lanes beyond the slice are zero.
    fn load_partial<S: Simd>(simd: S, from: &[Self]) -> Self::Vector<S>;
    fn store_partial<S: Simd>(simd: S, to: &mut [Self], a: Self::Vector<S>);

    #[inline(always)]
    fn lane_count<S: Simd>() -> usize {
        size_of::<Self::Vector<S>>() / size_of::<Self>()
    }

    #[inline(always)]
    fn from_re(re: Self::Component) -> Self {
        Self::from_parts(re, Self::Component::ZERO)
    }

    #[inline(always)]
    fn conj(self) -> Self {
        Self::from_parts(self.re(), -self.im())
    }

    #[inline(always)]
    fn scaled(self, factor: Self::Component) -> Self {
        Self::from_parts(self.re() * factor, self.im() * factor)
    }

    /// The sum of the magnitudes of the components (LAPACK's `CABS1`), by which pivots are chosen.
    #[inline(always)]
    fn abs1(self) -> Self::Component {
        if Self::COMPLEX { self.re().abs() + self.im().abs() } else { self.re().abs() }
    }

    #[inline(always)]
    fn modulus(self) -> Self::Component {
        if Self::COMPLEX { self.re().hypot(self.im()) } else { self.re().abs() }
    }

    /// `self / divisor`, scaled so that no intermediate value overflows.
    #[inline(always)]
    fn divide_scaled(self, divisor: Self) -> Self {
        if !Self::COMPLEX {
            return self / divisor;
        }
        let shrink = divisor.abs1().binade().recip();
        self.scaled(shrink) / divisor.scaled(shrink)
    }

    fn widen(self) -> c64 {
        c64::new(self.re().into(), self.im().into())
    }

    fn narrow(x: c64) -> Self {
        Self::from_parts(Self::Component::from_f64(x.re), Self::Component::from_f64(x.im))
    }
}

pub trait Real: Scalar<Component = Self> + Float + Into<f64> {
    /// The smallest power of two whose square overflows.
    const SQRT_OVERFLOW: Self;

    fn from_f64(x: f64) -> Self;
    /// The largest power of two not above the magnitude, clamped so that it and its reciprocal are normal.
    fn binade(self) -> Self;
    /// The signed index of a number among all numbers of its type, counted from zero.
    fn to_ordinal(self) -> i64;
    fn from_ordinal(ordinal: i64) -> Self;

    fn sub_lanes<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn div_lanes<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn sqrt_lanes<S: Simd>(simd: S, a: Self::Vector<S>) -> Self::Vector<S>;
    fn abs_lanes<S: Simd>(simd: S, a: Self::Vector<S>) -> Self::Vector<S>;
    /// `if a > b { yes } else { no }`.
    fn select_greater<S: Simd>(simd: S, a_b_yes_no: [Self::Vector<S>; 4]) -> Self::Vector<S>;
    /// `if a == b { yes } else { no }`.
    fn select_equal<S: Simd>(simd: S, a_b_yes_no: [Self::Vector<S>; 4]) -> Self::Vector<S>;
}

/// Defines methods that each forward to one of pulp's.
macro_rules! forward {
    ($vector:ident: $($name:ident($($argument:ident: $ty:ty),*) -> $result:ty = $target:ident;)*) => {
        pastey::paste! {$(
            #[inline(always)]
            fn $name<S: Simd>(simd: S, $($argument: $ty),*) -> $result {
                simd.[<$target _ $vector>]($($argument),*)
            }
        )*}
    };
}

macro_rules! vector_methods {
    ($vector:ident, $conj_mul_add_lanes:ident) => {
        type Vector<S: Simd> = S::$vector;

        forward! { $vector:
            splat(x: Self) -> S::$vector = splat;
            add_lanes(a: S::$vector, b: S::$vector) -> S::$vector = add;
            mul_lanes(a: S::$vector, b: S::$vector) -> S::$vector = mul;
            mul_add_lanes(a: S::$vector, b: S::$vector, c: S::$vector) -> S::$vector = mul_add_e;
            conj_mul_add_lanes(a: S::$vector, b: S::$vector, c: S::$vector) -> S::$vector = $conj_mul_add_lanes;
            sum_lanes(a: S::$vector) -> Self = reduce_sum;
            load_partial(from: &[Self]) -> S::$vector = partial_load;
            store_partial(to: &mut [Self], a: S::$vector) -> () = partial_store;
        }
    };
}

macro_rules! precision {
    ($real:ident, $complex:ident, $bits:ident, $real_dtype:ident, $complex_dtype:ident) => {
        pastey::paste! {
            impl Scalar for $real {
                const DTYPE: DType = DType::$real_dtype;
                const COMPLEX: bool = false;
                const ZERO: Self = 0.0;
                const ONE: Self = 1.0;
                type Component = Self;
                vector_methods!([<$real s>], mul_add_e);

                #[inline(always)]
                fn from_parts(re: Self, _: Self) -> Self {
                    re
                }

                #[inline(always)]
                fn re(self) -> Self {
                    self
                }

                #[inline(always)]
                fn im(self) -> Self {
                    0.0
                }
            }

            impl Scalar for $complex {
                const DTYPE: DType = DType::$complex_dtype;
                const COMPLEX: bool = true;
                const ZERO: Self = Self::new(0.0, 0.0);
                const ONE: Self = Self::new(1.0, 0.0);
                type Component = $real;
                vector_methods!([<$complex s>], conj_mul_add_e);

                #[inline(always)]
                fn from_parts(re: $real, im: $real) -> Self {
                    Self { re, im }
                }

                #[inline(always)]
                fn re(self) -> $real {
                    self.re
                }

                #[inline(always)]
                fn im(self) -> $real {
                    self.im
                }
            }

            impl Real for $real {
                const SQRT_OVERFLOW: Self =
                    Self::from_bits(((Self::MAX_EXP / 2 * 3 - 1) as $bits) << (Self::MANTISSA_DIGITS - 1));

                #[inline(always)]
                fn from_f64(x: f64) -> Self {
                    x as Self
                }

                #[inline(always)]
                fn binade(self) -> Self {
                    let power = Self::from_bits(self.to_bits() & Self::INFINITY.to_bits());
                    power.clamp(Self::MIN_POSITIVE, 1.0 / Self::MIN_POSITIVE)
                }

                #[inline(always)]
                fn to_ordinal(self) -> i64 {
                    let distance = self.abs().to_bits() as i64;
                    if self < 0.0 { -distance } else { distance }
                }

                #[inline(always)]
                fn from_ordinal(ordinal: i64) -> Self {
                    let magnitude = Self::from_bits(ordinal.unsigned_abs() as $bits);
                    if ordinal < 0 { -magnitude } else { magnitude }
                }

                forward! { [<$real s>]:
                    sub_lanes(a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S> = sub;
                    div_lanes(a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S> = div;
                    sqrt_lanes(a: Self::Vector<S>) -> Self::Vector<S> = sqrt;
                    abs_lanes(a: Self::Vector<S>) -> Self::Vector<S> = abs;
                }

                #[inline(always)]
                fn select_greater<S: Simd>(simd: S, [a, b, yes, no]: [Self::Vector<S>; 4]) -> Self::Vector<S> {
                    simd.[<select_ $real s>](simd.[<greater_than_ $real s>](a, b), yes, no)
                }

                #[inline(always)]
                fn select_equal<S: Simd>(simd: S, [a, b, yes, no]: [Self::Vector<S>; 4]) -> Self::Vector<S> {
                    simd.[<select_ $real s>](simd.[<equal_ $real s>](a, b), yes, no)
                }
            }
        }
    };
}
precision!(f32, c32, u32, F32, C64);
precision!(f64, c64, u64, F64, C128);
