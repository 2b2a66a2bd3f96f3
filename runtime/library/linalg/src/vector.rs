//! Vector instructions chosen at run time, and the simplest loops over them.
//!
//! Code that takes a `Simd` is compiled for that instruction set only where it is inlined into [`with_simd`], so it is
//! marked `inline(always)` and keeps vector operations out of closures.

use std::ops::{Add, Div, Mul, Sub};

use num_traits::Float;
use pulp::Simd;

use crate::scalar::{Real, Scalar};

/// Evaluates an expression with the best instruction set that the processor has.
macro_rules! with_simd {
    (|$simd:ident| $body:expr) => {
        match pulp::Arch::new() {
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V4($simd) => $crate::vector::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V3($simd) => $crate::vector::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "aarch64")]
            pulp::Arch::Neon($simd) => $crate::vector::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            _ => {
                let $simd = pulp::Scalar;
                $body
            }
        }
    };
}
pub(crate) use with_simd;

/// The bound makes a closure that is written in the call `FnOnce` only. Any other is called through a shim, which may
/// not be inlined, and then has no vector instructions.
#[inline(always)]
pub fn vectorize<S: Simd, R>(simd: S, body: impl FnOnce() -> R) -> R {
    simd.vectorize(body)
}

/// The whole vectors of a slice, and the elements after them.
#[inline(always)]
pub fn split_vectors<T: Scalar, S: Simd>(x: &[T]) -> (&[T::Vector<S>], &[T]) {
    let (head, tail) = x.split_at(x.len() - x.len() % T::lane_count::<S>());
    (bytemuck::cast_slice(head), tail)
}

/// `xᴴ y`.
#[inline(always)]
pub fn dot_simd<T: Scalar, S: Simd>(simd: S, x: &[T], y: &[T]) -> T {
    let ((x, x_tail), (y, y_tail)) = (split_vectors::<T, S>(x), split_vectors::<T, S>(&y[..x.len()]));
    let ((x_pairs, x_odd), (y_pairs, y_odd)) = (x.as_chunks::<2>(), y.as_chunks::<2>());
    let mut sums = [T::splat(simd, T::ZERO); 2];
    for (x, y) in x_pairs.iter().zip(y_pairs) {
        sums = [T::conj_mul_add_lanes(simd, x[0], y[0], sums[0]), T::conj_mul_add_lanes(simd, x[1], y[1], sums[1])];
    }
    if let ([x], [y]) = (x_odd, y_odd) {
        sums[0] = T::conj_mul_add_lanes(simd, *x, *y, sums[0]);
    }
    if !x_tail.is_empty() {
        sums[1] = T::conj_mul_add_lanes(simd, T::load_partial(simd, x_tail), T::load_partial(simd, y_tail), sums[1]);
    }
    T::sum_lanes(simd, T::add_lanes(simd, sums[0], sums[1]))
}

/// `y += factor * x`.
#[inline(always)]
pub fn axpy_simd<T: Scalar, S: Simd>(simd: S, y: &mut [T], factor: T, x: &[T]) {
    let (x, x_tail) = split_vectors::<T, S>(&x[..y.len()]);
    let (y, y_tail) = y.split_at_mut(x.len() * T::lane_count::<S>());
    let factor = T::splat(simd, factor);
    for (y, &x) in bytemuck::cast_slice_mut(y).iter_mut().zip(x) {
        *y = T::mul_add_lanes(simd, factor, x, *y);
    }
    if !x_tail.is_empty() {
        let sum = T::mul_add_lanes(simd, factor, T::load_partial(simd, x_tail), T::load_partial(simd, y_tail));
        T::store_partial(simd, y_tail, sum);
    }
}

#[inline(never)]
pub fn dot<T: Scalar>(x: &[T], y: &[T]) -> T {
    with_simd!(|simd| dot_simd(simd, x, y))
}

#[inline(never)]
pub fn axpy<T: Scalar>(y: &mut [T], factor: T, x: &[T]) {
    with_simd!(|simd| axpy_simd(simd, y, factor, x));
}

/// Divides by way of the reciprocal, unless that would overflow.
pub fn divide<T: Scalar>(x: &mut [T], divisor: T) {
    if divisor.abs1().is_normal() {
        let reciprocal = T::ONE.divide_scaled(divisor);
        x.iter_mut().for_each(|x| *x *= reciprocal);
    } else {
        x.iter_mut().for_each(|x| *x = x.divide_scaled(divisor));
    }
}

/// The largest magnitude among the real and imaginary parts, or NaN if there is one.
pub fn find_max_abs<T: Scalar>(x: &[T]) -> T::Component {
    let parts: &[T::Component] = bytemuck::cast_slice(x);
    T::Component::from_ordinal(with_simd!(|_simd| parts.iter().fold(0, |maximum, x| x.abs().to_ordinal().max(maximum))))
}

/// Whether a sum of squares has neither overflowed nor lost terms that matter to underflow.
pub fn is_well_scaled<R: Real>(squares: R) -> bool {
    squares.is_finite() && squares > R::min_positive_value() / R::epsilon()
}

/// The Euclidean norm, over the whole range of the type.
pub fn norm<T: Scalar>(x: &[T]) -> T::Component {
    let squares = dot(x, x).re();
    if is_well_scaled(squares) {
        return squares.sqrt();
    }
    let unit = find_max_abs(x).binade();
    let scaled = x.iter().map(|x| x.scaled(unit.recip()));
    scaled.fold(T::Component::ZERO, |sum, x| sum + (x.conj() * x).re()).sqrt() * unit
}

/// A vector of real numbers, with operators.
#[derive(Clone, Copy)]
pub struct SimdLanes<R: Real, S: Simd>(pub S, pub R::Vector<S>);

impl<R: Real, S: Simd> SimdLanes<R, S> {
    #[inline(always)]
    pub fn splat(simd: S, x: R) -> Self {
        Self(simd, R::splat(simd, x))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        Self(self.0, R::sqrt_lanes(self.0, self.1))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        Self(self.0, R::abs_lanes(self.0, self.1))
    }

    #[inline(always)]
    pub fn sum_lanes(self) -> R {
        R::sum_lanes(self.0, self.1)
    }

    #[inline(always)]
    pub fn select_greater(self, other: Self, yes: Self, no: Self) -> Self {
        Self(self.0, R::select_greater(self.0, [self.1, other.1, yes.1, no.1]))
    }

    #[inline(always)]
    pub fn select_equal(self, other: Self, yes: Self, no: Self) -> Self {
        Self(self.0, R::select_equal(self.0, [self.1, other.1, yes.1, no.1]))
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $instruction:ident),*) => {$(
        impl<R: Real, S: Simd> $operator for SimdLanes<R, S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0, R::$instruction(self.0, self.1, other.1))
            }
        }
    )*};
}
operators!(Add add add_lanes, Sub sub sub_lanes, Mul mul mul_lanes, Div div div_lanes);
