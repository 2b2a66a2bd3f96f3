//! The two precisions: their vector instructions, and their caches of plans.

use std::sync::Arc;

use bytemuck::{Pod, cast};
use ferro_sync::OnceLock;
use ferro_system::idle::IdleCell;
use num_complex::Complex;
use pulp::Simd;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

pub trait FftFloat: FftNum + Pod {
    /// As many complex numbers as fill a register.
    type Vector<S: Simd>: Pod;

    fn round_from_f64(x: f64) -> Self;
    /// Transforms of the same length share their plan.
    fn plan_fft(length: usize, direction: FftDirection) -> Arc<dyn Fft<Self>>;

    fn splat<S: Simd>(simd: S, x: Complex<Self>) -> Self::Vector<S>;
    fn add_vectors<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn subtract_vectors<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn multiply_vectors<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// `factor * a + b`.
    fn scale_and_add<S: Simd>(simd: S, factor: Self, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// `conj(a) * b`.
    fn multiply_conjugate<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn multiply_by_minus_i<S: Simd>(simd: S, a: Self::Vector<S>) -> Self::Vector<S>;
    fn load_partial<S: Simd>(simd: S, source: &[Complex<Self>]) -> Self::Vector<S>;
    fn store_partial<S: Simd>(simd: S, target: &mut [Complex<Self>], a: Self::Vector<S>);
}

macro_rules! real {
    ($real:ty, $vector:ident) => {
        pastey::paste! {
            impl FftFloat for $real {
                type Vector<S: Simd> = S::$vector;

                fn round_from_f64(x: f64) -> Self {
                    x as Self
                }

                fn plan_fft(length: usize, direction: FftDirection) -> Arc<dyn Fft<Self>> {
                    // The planner caches the twiddle factors of every length that it has planned.
                    static PLANNER: OnceLock<Arc<IdleCell<FftPlanner<$real>>>> = OnceLock::new();
                    let planner = PLANNER.get_or_init(Arc::default);
                    planner.with_value(FftPlanner::new, |planner| planner.plan_fft(length, direction))
                }

                #[inline(always)]
                fn splat<S: Simd>(simd: S, x: Complex<Self>) -> S::$vector {
                    simd.[<splat_ $vector>](x)
                }

                #[inline(always)]
                fn add_vectors<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                    simd.[<add_ $vector>](a, b)
                }

                #[inline(always)]
                fn subtract_vectors<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                    simd.[<sub_ $vector>](a, b)
                }

                #[inline(always)]
                fn multiply_vectors<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                    simd.[<mul_e_ $vector>](a, b)
                }

                #[inline(always)]
                fn scale_and_add<S: Simd>(simd: S, factor: Self, a: S::$vector, b: S::$vector) -> S::$vector {
                    cast(simd.[<mul_add_e_ $real s>](simd.[<splat_ $real s>](factor), cast(a), cast(b)))
                }

                #[inline(always)]
                fn multiply_conjugate<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                    simd.[<conj_mul_e_ $vector>](a, b)
                }

                #[inline(always)]
                fn multiply_by_minus_i<S: Simd>(simd: S, a: S::$vector) -> S::$vector {
                    simd.[<conj_ $vector>](simd.[<swap_re_im_ $vector>](a))
                }

                #[inline(always)]
                fn load_partial<S: Simd>(simd: S, source: &[Complex<Self>]) -> S::$vector {
                    simd.[<partial_load_ $vector>](source)
                }

                #[inline(always)]
                fn store_partial<S: Simd>(simd: S, target: &mut [Complex<Self>], a: S::$vector) {
                    simd.[<partial_store_ $vector>](target, a);
                }
            }
        }
    };
}
real!(f32, c32s);
real!(f64, c64s);
