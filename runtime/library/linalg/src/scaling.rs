//! Scaling by powers of two, which keeps an iteration clear of overflow and underflow.

use faer::Mat;
use num_traits::Float;

use crate::scalar::{Real, Scalar};
use crate::{NoConvergence, matrix, vector};

/// A multiplication by a power of two. It has two factors, since their product may be out of range.
#[derive(Clone, Copy)]
pub struct Scaling<R> {
    /// Multiplying by these, in order, undoes the scaling.
    pub inverse_factors: [R; 2],
}

impl<R: Real> Scaling<R> {
    /// Takes `largest` to below `4 * target` and, unless it is subnormal, to at least `target`, a power of two that is
    /// at least 1.
    #[inline(always)]
    pub fn new(largest: R, target: R) -> Self {
        let unit = largest.binade();
        Self { inverse_factors: [unit.max(R::ONE) / target, unit.min(R::ONE)] }
    }

    #[inline(always)]
    pub fn apply<T: Scalar<Component = R>>(self, x: T) -> T {
        x.scaled(self.inverse_factors[1].recip()).scaled(self.inverse_factors[0].recip())
    }

    #[inline(always)]
    pub fn undo<T: Scalar<Component = R>>(self, x: T) -> T {
        x.scaled(self.inverse_factors[0]).scaled(self.inverse_factors[1])
    }
}

/// The magnitude of the largest element of a normalised matrix. It is as large as possible, so that small elements and
/// their squares do not underflow, while a sum of 2³⁴ products of two elements does not overflow.
pub fn get_normalized_magnitude<R: Real>() -> R {
    R::SQRT_OVERFLOW / R::from_f64(f64::from(1 << 20))
}

/// Scales the largest real or imaginary part of `a` to about [`get_normalized_magnitude`]. Fails if `a` is not finite.
pub fn normalize<T: Scalar>(a: &mut Mat<T>) -> Result<Scaling<T::Component>, NoConvergence> {
    let mut largest = T::Component::ZERO;
    for j in 0..a.ncols() {
        largest =
            Some(vector::find_max_abs(a.col_as_slice(j))).filter(|x| x.is_finite()).ok_or(NoConvergence)?.max(largest);
    }
    let scaling = Scaling::new(largest, get_normalized_magnitude());
    matrix::map(a, move |x| scaling.apply(x));
    Ok(scaling)
}
