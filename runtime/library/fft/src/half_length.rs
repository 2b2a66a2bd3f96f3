//! A real signal of even length, transformed as a complex one of half that length.
//!
//! The even samples are the real components and the odd ones the imaginary components. Element `k` of either spectrum
//! is then a weighted sum of element `k` of the other and the conjugate of element `len - k`.

use std::f64::consts::TAU;

use bytemuck::Zeroable;
use num_complex::Complex;
use pulp::{Arch, Simd, WithSimd};
use rustfft::FftDirection;

use crate::FftFloat;

pub struct HalfLengthTwiddles<T> {
    direct: Vec<Complex<T>>,
    mirror: Vec<Complex<T>>,
}

impl<T: FftFloat> HalfLengthTwiddles<T> {
    pub fn new(length: usize, direction: FftDirection, scale: f64) -> Self {
        let weight = |k: usize, sign: f64| {
            let weight = 1.0 + Complex::new(0.0, sign) * Complex::cis(-TAU * k as f64 / length as f64);
            let weight = if direction == FftDirection::Forward { weight / 2.0 } else { weight.conj() * scale };
            Complex::new(T::round_from_f64(weight.re), T::round_from_f64(weight.im))
        };
        let [direct, mirror] = [-1.0, 1.0].map(|sign| (0..length / 2).map(|k| weight(k, sign)).collect());
        Self { direct, mirror }
    }

    /// Fills `target`, which has half the signal's length, from `source`, which has one more element. `target[0]` is
    /// unspecified.
    pub fn recombine(&self, source: &[Complex<T>], target: &mut [Complex<T>]) {
        Arch::new().dispatch(Recombination { twiddles: self, source: &source[..=target.len()], target });
    }

    /// The same for one signal in each lane. An element is `vector_count` vectors, at `get_index(k)` in `source`. The
    /// first element of `target` is not written.
    #[inline(always)]
    pub fn recombine_in_lanes<S: Simd>(
        &self,
        simd: S,
        source: &[T::Vector<S>],
        get_index: impl Fn(usize) -> usize,
        target: &mut [T::Vector<S>],
        vector_count: usize,
    ) {
        let len = self.direct.len();
        for k in 1..len {
            let (direct, mirror) = (T::splat(simd, self.direct[k]), T::splat(simd, self.mirror[k]));
            let (x, mirrored) = (get_index(k) * vector_count, get_index(len - k) * vector_count);
            for vector in 0..vector_count {
                let reflected = T::multiply_conjugate(simd, source[mirrored + vector], mirror);
                target[k * vector_count + vector] =
                    T::add_vectors(simd, T::multiply_vectors(simd, direct, source[x + vector]), reflected);
            }
        }
    }
}

struct Recombination<'a, T> {
    twiddles: &'a HalfLengthTwiddles<T>,
    source: &'a [Complex<T>],
    target: &'a mut [Complex<T>],
}

impl<T: FftFloat> WithSimd for Recombination<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { twiddles: HalfLengthTwiddles { direct, mirror }, source, target } = self;
        let (len, lanes) = (target.len(), size_of::<T::Vector<S>>() / size_of::<Complex<T>>());
        let vectorized_len = len - len % lanes;
        let [direct_vectors, mirror_vectors, source_vectors] =
            [&direct[..], mirror, source].map(|x| bytemuck::cast_slice::<_, T::Vector<S>>(&x[..vectorized_len]));
        let targets =
            bytemuck::cast_slice_mut(&mut target[..vectorized_len]).iter_mut().zip(source.rchunks_exact(lanes));
        for (i, (target, mirrored_chunk)) in targets.enumerate() {
            let mut reversed = [T::Vector::<S>::zeroed()];
            for (lane, mirrored) in bytemuck::cast_slice_mut(&mut reversed).iter_mut().zip(mirrored_chunk.iter().rev())
            {
                *lane = *mirrored;
            }
            let direct = T::multiply_vectors(simd, direct_vectors[i], source_vectors[i]);
            *target = T::add_vectors(simd, direct, T::multiply_conjugate(simd, reversed[0], mirror_vectors[i]));
        }
        for k in vectorized_len..len {
            target[k] = direct[k] * source[k] + mirror[k] * source[len - k].conj();
        }
    }
}
