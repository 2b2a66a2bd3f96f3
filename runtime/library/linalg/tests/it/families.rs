//! Seeded families of matrices that are hard for decompositions.

use fastrand::Rng;

use crate::harness::{C, Case, Matrix};

macro_rules! families {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Family { $($name),* }

        pub const FAMILIES: &[Family] = &[$(Family::$name),*];
    };
}
families! {
    Random, NearOverflow, NearUnderflow, Zero, Ones, OnesNearUnderflow, LowRank, RepeatedRows, Checkerboard, SparseGraph,
    DenseBits, NearIdentity, Clustered, GeometricSpectrum, Unitary, GradedDown, GradedUp, GradedRows, GradedBidiagonal,
    GluedWilkinson, Toeplitz, Cycle, TriangleOfOnes, RotatedJordan, RepeatedRotations, Companion,
}

struct Generator {
    rng: Rng,
    is_complex: bool,
}

impl Generator {
    fn draw_element(&mut self) -> C {
        C::new(2.0 * self.rng.f64() - 1.0, if self.is_complex { 2.0 * self.rng.f64() - 1.0 } else { 0.0 })
    }

    fn draw_matrix(&mut self, row_count: usize, column_count: usize) -> Matrix {
        Matrix::new(row_count, column_count, |_, _| self.draw_element())
    }

    /// Multiplies a square matrix by random reflections from the left, and from the right too if `is_similarity`.
    fn reflect_randomly(&mut self, mut a: Matrix, is_similarity: bool) -> Matrix {
        for _ in 0..3 {
            let v = self.draw_matrix(a.rows, 1);
            let factor = 2.0 / v.data.iter().map(C::norm_sqr).sum::<f64>();
            let reflect = |a: &Matrix| {
                let projections = &v.adjoint() * a;
                a.map(|i, j, x| x - factor * v.data[i] * projections.data[j])
            };
            a = if is_similarity { reflect(&reflect(&a).adjoint()).adjoint() } else { reflect(&a) };
        }
        a
    }
}

impl Family {
    /// A matrix of the shape of `case`, before rounding to its type.
    pub fn generate(self, case: Case, seed: u64) -> Matrix {
        let (m, n, epsilon) = (case.m, case.n, case.get_epsilon());
        let mut rng = Rng::with_seed(seed << 32 | (m << 20 | n << 8) as u64 | self as u64);
        let mut generator = Generator { rng: rng.fork(), is_complex: case.is_complex() };
        let (random, order) = (generator.draw_matrix(m, n), m.min(n));
        let [tiny, huge] =
            if case.is_single_precision() { [-103, 112] } else { [-970, 1008] }.map(|power| 2.0_f64.powi(power));
        // From 1 at index 0 down to a power of `epsilon`.
        let decay = epsilon.powf([0.5, 1.0, 2.0][rng.usize(..3)] / m.max(n) as f64);
        let get_grade = |index: usize| decay.powi(index as i32);
        let perturbation = epsilon.powf([0.5, 0.8, 1.0][rng.usize(..3)]);
        let from_fn = |element: &dyn Fn(usize, usize) -> f64| Matrix::new(m, n, |i, j| element(i, j).into());
        let from_pattern = |is_one: &dyn Fn(usize, usize) -> bool| from_fn(&|i, j| f64::from(is_one(i, j)));
        let mut rotate = |element: &dyn Fn(usize, usize) -> f64, is_similarity: bool| {
            let square = Matrix::new(m.max(n), m.max(n), |i, j| element(i, j).into());
            generator.reflect_randomly(square, is_similarity).top_left(m, n)
        };
        match self {
            Self::Random => random,
            Self::NearOverflow => random.map(|_, _, x| x * huge),
            Self::NearUnderflow => random.map(|_, _, x| x * tiny),
            Self::Zero => from_pattern(&|_, _| false),
            Self::Ones => from_pattern(&|_, _| true),
            Self::OnesNearUnderflow => from_fn(&|_, _| tiny),
            Self::LowRank => {
                let rank = rng.usize(1..=order.div_ceil(2));
                &random.top_left(m, rank) * &generator.draw_matrix(rank, n)
            }
            Self::RepeatedRows => {
                let sources = Vec::from_iter((0..m).map(|_| rng.usize(..m.min(3))));
                random.map(|i, j, _| random[(sources[i], j)])
            }
            Self::Checkerboard => from_pattern(&|i, j| (i + j) % 2 == 1),
            Self::SparseGraph => {
                let density = [0.3, 0.6, 1.0, 2.0][rng.usize(..4)] / order as f64;
                Matrix::new(m, n, |_, _| f64::from(rng.f64() < density).into())
            }
            Self::DenseBits => Matrix::new(m, n, |_, _| f64::from(rng.bool()).into()),
            Self::NearIdentity => random.map(|i, j, x| x * perturbation + f64::from(i == j)),
            Self::Clustered => {
                rotate(&|i, j| f64::from(i == j) * ((i % 3) as f64 - 1.0 + i as f64 * perturbation), true)
            }
            Self::GeometricSpectrum => rotate(&|i, j| f64::from(i == j) * get_grade(i), true),
            Self::Unitary => rotate(&|i, j| f64::from(i == (j + 1) % m.max(n)), false),
            Self::GradedDown => random.map(|i, j, x| x * get_grade(i) * get_grade(j)),
            Self::GradedUp => random.map(|i, j, x| x * get_grade(m - 1 - i) * get_grade(n - 1 - j)),
            Self::GradedRows => random.map(|i, _, x| x * get_grade(i)),
            Self::GradedBidiagonal => {
                let center = rng.usize(..order);
                random.map(|i, j, x| x * f64::from(i == j || i + 1 == j) * get_grade(i.abs_diff(center)))
            }
            Self::GluedWilkinson => {
                let size = 2 * rng.usize(1..=10) + 1;
                from_fn(&|i, j| match i.abs_diff(j) {
                    0 => (i % size).abs_diff(size / 2) as f64,
                    1 if i / size == j / size => 1.0,
                    1 => perturbation,
                    _ => 0.0,
                })
            }
            Self::Toeplitz => from_pattern(&|i, j| i.abs_diff(j) == 1),
            Self::Cycle => from_pattern(&|i, j| i == (j + 1) % m),
            Self::TriangleOfOnes => {
                let is_upper = rng.bool();
                from_pattern(&|i, j| i == j || (i < j) == is_upper)
            }
            Self::RotatedJordan => {
                let (value, size) = (f64::from(rng.bool()), rng.usize(2..=order + 1));
                rotate(&|i, j| if i == j { value } else { f64::from(i + 1 == j && j % size != 0) }, true)
            }
            // One defective pair of complex eigenvalues.
            Self::RepeatedRotations => {
                from_fn(&|i, j| if i ^ 1 == j { j as f64 - i as f64 } else { f64::from(i / 2 < j / 2) })
            }
            Self::Companion => random.map(|i, j, x| if i == 0 { x } else { f64::from(i == j + 1).into() }),
        }
    }
}
