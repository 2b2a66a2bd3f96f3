//! Transforms of several signals at once, one in each lane of a vector, for lengths with small factors.
//!
//! Adjacent columns already have this layout, and need neither a transposition nor a shuffle between lanes.

use std::f64::consts::TAU;

use num_complex::Complex;
use pulp::Simd;
use rustfft::FftDirection;

use crate::FftFloat;

/// A length's factors, in the order in which they are taken.
const RADICES: [usize; 7] = [4, 2, 3, 5, 7, 11, 13];

pub struct LaneFft<T> {
    stages: Vec<ButterflyStage<T>>,
    /// The digit-reversed index at which [`Self::run`] leaves each element of the result.
    pub output_indices: Vec<usize>,
}

/// Divides each transform of length `span` into `radix` shorter ones.
struct ButterflyStage<T> {
    radix: usize,
    span: usize,
    /// The powers of the root of unity of order `radix`.
    roots: Vec<Complex<T>>,
    /// For each butterfly, the factor of each of its results.
    twiddles: Vec<Complex<T>>,
}

impl<T: FftFloat> LaneFft<T> {
    /// `None` if the length has a large prime factor.
    pub fn new(length: usize, direction: FftDirection) -> Option<Self> {
        let compute_root = |power: usize, order: usize| {
            let (sin, cos) = (-TAU * power as f64 / order as f64).sin_cos();
            Complex::new(T::round_from_f64(cos), T::round_from_f64(sin))
        };
        let (mut stages, mut span) = (Vec::new(), length);
        while span > 1 {
            let radix = RADICES.into_iter().find(|&radix| span.is_multiple_of(radix))?;
            let twiddles = (0..span).map(|index| compute_root(index / radix * (index % radix), span)).collect();
            stages.push(ButterflyStage {
                radix,
                span,
                roots: (0..radix).map(|power| compute_root(power, radix)).collect(),
                twiddles,
            });
            span /= radix;
        }
        // The inverse transform is the forward one with its frequencies negated.
        let get_frequency = |k: usize| if direction == FftDirection::Forward { k } else { (length - k) % length };
        let reverse_digit = |(index, k): (usize, usize), stage: &ButterflyStage<T>| {
            (index + k % stage.radix * (stage.span / stage.radix), k / stage.radix)
        };
        let output_indices = (0..length).map(|k| stages.iter().fold((0, get_frequency(k)), reverse_digit).0).collect();
        Some(Self { stages, output_indices })
    }

    /// Decimation in frequency, in place. Each element is a power-of-two number of consecutive vectors.
    #[inline(always)]
    pub fn run<S: Simd>(&self, simd: S, data: &mut [T::Vector<S>]) {
        let shift = (data.len() / self.output_indices.len()).trailing_zeros();
        for stage in &self.stages {
            match stage.radix {
                2 => stage.run::<S, 2>(simd, data, shift),
                3 => stage.run::<S, 3>(simd, data, shift),
                4 => stage.run::<S, 4>(simd, data, shift),
                5 => stage.run::<S, 5>(simd, data, shift),
                7 => stage.run::<S, 7>(simd, data, shift),
                11 => stage.run::<S, 11>(simd, data, shift),
                _ => stage.run::<S, 13>(simd, data, shift),
            }
        }
    }
}

#[expect(clippy::needless_range_loop, reason = "constant indices keep arrays of vectors in registers")]
impl<T: FftFloat> ButterflyStage<T> {
    #[inline(always)]
    fn run<S: Simd, const RADIX: usize>(&self, simd: S, data: &mut [T::Vector<S>], shift: u32) {
        let (stride, twiddles) = ((self.span / RADIX) << shift, self.twiddles.as_chunks::<RADIX>().0);
        let roots: [Complex<T>; RADIX] = self.roots[..].try_into().expect("a stage has `RADIX` roots");
        for block in data.chunks_exact_mut(stride * RADIX) {
            for index in 0..stride {
                let mut x = [block[index]; RADIX];
                for j in 1..RADIX {
                    // SAFETY: `index < stride`, `j < RADIX`, and `block` has `stride * RADIX` elements.
                    x[j] = unsafe { *block.get_unchecked(index + j * stride) };
                }
                x = Self::compute_butterfly(simd, &roots, x);
                if index >> shift > 0 {
                    let factors = &twiddles[index >> shift];
                    for j in 1..RADIX {
                        x[j] = T::multiply_vectors(simd, T::splat(simd, factors[j]), x[j]);
                    }
                }
                for j in 0..RADIX {
                    // SAFETY: `index < stride`, `j < RADIX`, and `block` has `stride * RADIX` elements.
                    unsafe { *block.get_unchecked_mut(index + j * stride) = x[j] };
                }
            }
        }
    }

    /// The transform of length 2, 4 or an odd number.
    #[inline(always)]
    fn compute_butterfly<S: Simd, const N: usize>(
        simd: S,
        roots: &[Complex<T>; N],
        x: [T::Vector<S>; N],
    ) -> [T::Vector<S>; N] {
        let mut y = x;
        if N == 2 {
            (y[0], y[1]) = (T::add_vectors(simd, x[0], x[1]), T::subtract_vectors(simd, x[0], x[1]));
        } else if N == 4 {
            let (even_sum, even_difference) = (T::add_vectors(simd, x[0], x[2]), T::subtract_vectors(simd, x[0], x[2]));
            let (odd_sum, odd_difference) =
                (T::add_vectors(simd, x[1], x[3]), T::multiply_by_minus_i(simd, T::subtract_vectors(simd, x[1], x[3])));
            (y[0], y[2]) = (T::add_vectors(simd, even_sum, odd_sum), T::subtract_vectors(simd, even_sum, odd_sum));
            (y[1], y[3]) = (
                T::add_vectors(simd, even_difference, odd_difference),
                T::subtract_vectors(simd, even_difference, odd_difference),
            );
        } else {
            // Elements `j` and `N - j` have conjugate roots, so their sum is multiplied by a cosine and their
            // difference by a sine.
            let (mut sums, mut differences) = (x, x);
            for j in 1..=N / 2 {
                sums[j] = T::add_vectors(simd, x[j], x[N - j]);
                differences[j] = T::multiply_by_minus_i(simd, T::subtract_vectors(simd, x[N - j], x[j]));
                y[0] = T::add_vectors(simd, y[0], sums[j]);
            }
            for k in 1..=N / 2 {
                let (mut even, mut odd) = (x[0], T::splat(simd, T::zero().into()));
                for j in 1..=N / 2 {
                    even = T::scale_and_add(simd, roots[j * k % N].re, sums[j], even);
                    odd = T::scale_and_add(simd, roots[j * k % N].im, differences[j], odd);
                }
                (y[k], y[N - k]) = (T::add_vectors(simd, even, odd), T::subtract_vectors(simd, even, odd));
            }
        }
        y
    }
}
