//! LAPACK's test ratios, for every decomposition on every [`Family`]. A ratio is the 1-norm of a residual, in units of
//! the order times the machine epsilon times the norm of the input.
//!
//! By default each large shape tests each family in one type. `FERRO_SEEDS=N` tests `N` seeds in all four types.

use std::cell::RefCell;

use ferro_ir::{Linalg, SingularVectors, Transposition};

use crate::families::{FAMILIES, Family};
use crate::harness::{C, Case, DTYPES, Matrix, map_batch};
use crate::spectrum::collect_eigenvalues;

const MAX_RATIO: f64 = 30.0;
/// Both sides of each order at which an algorithm changes: the kernels for one small matrix (4, 8) and for a batch (6,
/// 12, 16, 24), LU panels (16), leaves of divide and conquer (24), blocks of reflectors (32), multishift QR (75) and
/// parallel subtrees (96).
const ORDERS: &[usize] = &[1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17, 24, 25, 32, 33, 49, 74, 75, 95, 96, 140];
/// These include both sides of the shape at which an SVD starts with a QR factorisation.
const RECTANGLES: &[[usize; 2]] = &[[1, 6], [5, 2], [4, 9], [30, 18], [63, 20], [64, 20], [40, 79], [40, 80], [150, 3]];
/// The largest dimension that is also tested in batches, and always in all four types.
const MAX_SMALL_SIZE: usize = 33;

/// One input, and the list to which its failures are added.
struct Checker<'a> {
    case: Case,
    family: Family,
    seed: u64,
    failures: &'a RefCell<Vec<String>>,
}

impl Checker<'_> {
    fn check(&self, is_satisfied: bool, description: impl std::fmt::Display) {
        if !is_satisfied {
            self.failures
                .borrow_mut()
                .push(format!("{:?}, seed {}, {:?}: {description}", self.family, self.seed, self.case));
        }
    }

    fn check_residual(&self, name: &str, actual: &Matrix, expected: &Matrix, norm: f64) {
        assert_eq!((actual.rows, actual.columns), (expected.rows, expected.columns), "{name}");
        let residual = compute_norm(&actual.map(|i, j, x| x - expected[(i, j)]));
        let ratio = residual / norm / (self.case.m.max(self.case.n) as f64 * self.case.get_epsilon());
        self.check(residual == 0.0 || ratio < MAX_RATIO, format_args!("the ratio of {name} is {ratio:.1}"));
    }

    fn check_reconstruction(&self, name: &str, actual: &Matrix, a: &Matrix) {
        self.check_residual(name, actual, a, compute_norm(a));
    }

    fn check_orthogonality(&self, name: &str, q: &Matrix) {
        self.check_residual(name, &(&q.adjoint() * q), &Matrix::identity(q.columns), 1.0);
    }

    fn check_similarity(&self, q: &Matrix, form: &Matrix, a: &Matrix) {
        self.check_orthogonality("orthogonality", q);
        self.check_reconstruction("the similarity", &(&(q * form) * &q.adjoint()), a);
    }
}

/// The 1-norm, or NaN if an element is NaN.
fn compute_norm(a: &Matrix) -> f64 {
    let column_norms = (0..a.columns).map(|j| (0..a.rows).map(|i| a[(i, j)].norm()).sum::<f64>());
    column_norms.map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0)
}

fn round_elements(case: Case, a: &Matrix) -> Matrix {
    a.map(|_, _, x| if case.is_single_precision() { C::new((x.re as f32).into(), (x.im as f32).into()) } else { x })
}

/// Calls `test` on batches of every family, shape and type, after `prepare` has mapped each matrix.
fn for_each_batch(
    rectangles: &[[usize; 2]],
    prepare: fn(Case, Matrix) -> Matrix,
    test: impl Fn(Case, &[Matrix], &[Checker<'_>]),
) {
    let seed_count =
        std::env::var("FERRO_SEEDS").ok().map(|text| text.parse::<u64>().expect("FERRO_SEEDS is a number"));
    let failures = RefCell::new(Vec::new());
    let extra_orders: &[usize] = if seed_count.is_some() { &[200, 301] } else { &[] };
    let shapes = Vec::from_iter(ORDERS.iter().chain(extra_orders).map(|&n| [n, n]).chain(rectangles.iter().copied()));
    for seed in 0..seed_count.unwrap_or(1) {
        for (shape_index, &[m, n]) in shapes.iter().enumerate() {
            for (dtype_index, dtype) in DTYPES.into_iter().enumerate() {
                let (case, is_small) = (Case { dtype, batch: 1, m, n }, m.max(n) <= MAX_SMALL_SIZE);
                let is_sampled = |family: &Family| {
                    is_small || seed_count.is_some() || (*family as usize + shape_index) % 4 == dtype_index
                };
                let families = Vec::from_iter(FAMILIES.iter().copied().filter(is_sampled));
                let inputs = Vec::from_iter(
                    families.iter().map(|family| round_elements(case, &prepare(case, family.generate(case, seed)))),
                );
                let batch_sizes: &[usize] = if is_small { &[1, 5, FAMILIES.len()] } else { &[1] };
                for &size in batch_sizes {
                    for (batch, families) in inputs.chunks(size).zip(families.chunks(size)) {
                        let case = Case { batch: batch.len(), ..case };
                        let checkers =
                            families.iter().map(|&family| Checker { case, family, seed, failures: &failures });
                        test(case, batch, &Vec::from_iter(checkers));
                    }
                }
            }
        }
    }
    let failures = failures.into_inner();
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures[..failures.len().min(40)].join("\n"));
}

fn keep_unchanged(_: Case, a: Matrix) -> Matrix {
    a
}

fn make_hermitian(_: Case, a: Matrix) -> Matrix {
    a.symmetrize()
}

/// Shifts the diagonal until the matrix is barely diagonally dominant.
fn make_positive_definite(case: Case, a: Matrix) -> Matrix {
    let a = a.symmetrize();
    let margin = if compute_norm(&a) == 0.0 { 1.0 } else { compute_norm(&a) * 8.0 * case.get_epsilon() };
    a.map(|i, j, x| if i == j { C::from((0..a.rows).map(|k| a[(i, k)].norm()).sum::<f64>() + margin) } else { x })
}

#[test]
fn lu_passes_lapack_ratios() {
    for_each_batch(RECTANGLES, keep_unchanged, |case, batch, checkers| {
        for ((a, out), checker) in batch.iter().zip(case.run(&Linalg::Lu, &[batch])).zip(checkers) {
            let (k, mut rows) = (case.m.min(case.n), Vec::from_iter(0..case.m));
            out[1].data.iter().enumerate().for_each(|(i, pivot)| rows.swap(i, pivot.re as usize - 1));
            let lower = out[0].top_left(case.m, k).map(|i, j, x| if i > j { x } else { f64::from(i == j).into() });
            let upper = out[0].top_left(k, case.n).mask(|i, j| i <= j);
            checker.check_reconstruction("LU", &(&lower * &upper), &a.map(|i, j, _| a[(rows[i], j)]));
        }
    });
}

#[test]
fn cholesky_passes_lapack_ratios() {
    for_each_batch(&[], make_positive_definite, |case, batch, checkers| {
        let lower = case.n % 2 == 0;
        for ((a, out), checker) in batch.iter().zip(case.run(&Linalg::Cholesky { lower }, &[batch])).zip(checkers) {
            let factor = if lower { out[0].clone() } else { out[0].adjoint() }.mask(|i, j| i >= j);
            checker.check_reconstruction("Cholesky", &(&factor * &factor.adjoint()), a);
        }
    });
}

#[test]
fn triangular_solves_pass_lapack_ratios() {
    for_each_batch(&[], make_positive_definite, |case, batch, checkers| {
        for (column_count, lower, transpose) in
            [(2, true, Transposition::Adjoint), (9, true, Transposition::None), (9, false, Transposition::None)]
        {
            let op = Linalg::TriangularSolve { left: true, lower, transpose, unit_diagonal: false };
            let triangles = map_batch(batch, |a| a.mask(|i, j| i == j || (i > j) == lower));
            let effective =
                map_batch(&triangles, |a| if transpose == Transposition::None { a.clone() } else { a.adjoint() });
            let solution = &case.random(case.n, column_count)[0];
            let b = map_batch(&effective, |a| round_elements(case, &(a * solution)));
            for (((a, b), out), checker) in effective.iter().zip(&b).zip(case.run(&op, &[&triangles, &b])).zip(checkers)
            {
                checker.check_residual(
                    "the solve",
                    &(a * &out[0]),
                    b,
                    compute_norm(a) * (compute_norm(&out[0]) / case.n as f64),
                );
            }
        }
    });
}

#[test]
fn qr_passes_lapack_ratios() {
    for_each_batch(RECTANGLES, keep_unchanged, |case, batch, checkers| {
        let (k, free_columns) = (case.m.min(case.n), vec![Matrix::list(vec![C::ZERO; case.n]); case.batch]);
        for (results, is_pivoted) in
            [(case.run(&Linalg::Qr, &[batch]), false), (case.run(&Linalg::PivotedQr, &[batch, &free_columns]), true)]
        {
            let packed = Vec::from_iter(results.iter().map(|out| out[0].top_left(case.m, k)));
            let taus = Vec::from_iter(results.iter().map(|out| out[1 + usize::from(is_pivoted)].clone()));
            let bases = case.run(&Linalg::HouseholderProduct, &[&packed, &taus]);
            for (((a, out), q), checker) in batch.iter().zip(&results).zip(bases).zip(checkers) {
                let a = a.map(|i, j, x| if is_pivoted { a[(i, out[1].data[j].re as usize - 1)] } else { x });
                checker.check_orthogonality("orthogonality", &q[0]);
                checker.check_reconstruction("QR", &(&q[0] * &out[0].top_left(k, case.n).mask(|i, j| i <= j)), &a);
            }
        }
    });
}

#[test]
fn hessenberg_passes_lapack_ratios() {
    for_each_batch(&[], keep_unchanged, |case, batch, checkers| {
        let op = Linalg::Hessenberg { low: 1, high: case.n };
        for ((a, out), checker) in batch.iter().zip(case.run(&op, &[batch])).zip(checkers) {
            checker.check_similarity(&out[0].multiply_reflectors(&out[1], 1), &out[0].mask(|i, j| i <= j + 1), a);
        }
    });
}

#[test]
fn tridiagonal_passes_lapack_ratios() {
    for_each_batch(&[], make_hermitian, |case, batch, checkers| {
        for ((a, out), checker) in
            batch.iter().zip(case.run(&Linalg::Tridiagonal { lower: true }, &[batch])).zip(checkers)
        {
            let form = a.map(|i, j, _| if i.abs_diff(j) < 2 { out[1 + i.abs_diff(j)].data[i.min(j)] } else { C::ZERO });
            checker.check_similarity(&out[0].multiply_reflectors(&out[3], 1), &form, a);
        }
    });
}

#[test]
fn eigh_passes_lapack_ratios() {
    for_each_batch(&[], make_hermitian, |case, batch, checkers| {
        let op = Linalg::Eigh { lower: case.n % 2 == 0, vectors: true };
        let results = case.run(&op, &[batch]).into_iter().zip(case.run_with_unused(&op, &[batch], &[0]));
        for ((a, (out, values_only)), checker) in batch.iter().zip(results).zip(checkers) {
            let (q, values) = (&out[0], &out[1]);
            checker.check_orthogonality("orthogonality", q);
            checker.check_reconstruction("eigh", &(&q.map(|_, j, x| x * values.data[j]) * &q.adjoint()), a);
            checker.check_reconstruction("the values alone", &values_only[1], values);
            checker.check(
                [values, &values_only[1]].iter().all(|list| list.data.iter().map(|x| x.re).is_sorted()),
                "the values do not ascend",
            );
        }
    });
}

#[test]
fn svd_passes_lapack_ratios() {
    for_each_batch(RECTANGLES, keep_unchanged, |case, batch, checkers| {
        let (k, values_only) = (case.m.min(case.n), case.run(&Linalg::Svd(SingularVectors::None), &[batch]));
        for &extent in &[SingularVectors::Thin, SingularVectors::Full][usize::from(case.m == case.n)..] {
            let results = case.run(&Linalg::Svd(extent), &[batch]).into_iter().zip(&values_only);
            for ((a, (out, values_only)), checker) in batch.iter().zip(results).zip(checkers) {
                let (values, u, vt) = (&out[1], &out[2], &out[3]);
                checker.check_orthogonality("the orthogonality of u", u);
                checker.check_orthogonality("the orthogonality of v", &vt.adjoint());
                checker.check_reconstruction(
                    "the SVD",
                    &(&u.top_left(case.m, k).map(|_, j, x| x * values.data[j]) * &vt.top_left(k, case.n)),
                    a,
                );
                checker.check_reconstruction("the values alone", &values_only[1], values);
                let is_descending = |list: &Matrix| list.data.iter().map(|x| -x.re).chain([0.0]).is_sorted();
                checker.check(
                    is_descending(values) && is_descending(&values_only[1]),
                    "the values do not descend to zero",
                );
            }
        }
    });
}

#[test]
fn schur_passes_lapack_ratios() {
    for_each_batch(&[], keep_unchanged, |case, batch, checkers| {
        let op = Linalg::Schur { vectors: true };
        let results = case.run(&op, &[batch]).into_iter().zip(case.run_with_unused(&op, &[batch], &[1]));
        for ((a, (out, form_only)), checker) in batch.iter().zip(results).zip(checkers) {
            let (t, q) = (&out[0], &out[1]);
            checker.check_similarity(q, t, a);
            checker.check(form_only[0] == *t, "the form depends on whether vectors are computed");
            let starts_pair = |j: usize| {
                let is_alone = j == 0 || t[(j, j - 1)] == C::ZERO;
                !case.is_complex()
                    && is_alone
                    && t[(j, j)] == t[(j + 1, j + 1)]
                    && (t[(j, j + 1)].re < 0.0) != (t[(j + 1, j)].re < 0.0)
            };
            checker.check(*t == t.mask(|i, j| i <= j || i == j + 1 && starts_pair(j)), "the form is not standard");
        }
    });
}

#[test]
fn eig_passes_lapack_ratios() {
    for_each_batch(&[], keep_unchanged, |case, batch, checkers| {
        let [full, values_only] =
            [true, false].map(|vectors| case.run(&Linalg::Eig { left: vectors, right: vectors }, &[batch]));
        for (((a, out), values_only), checker) in batch.iter().zip(full).zip(values_only).zip(checkers) {
            let [parts @ .., left, right, _] = &out[..] else { unreachable!() };
            let values = collect_eigenvalues(parts);
            for (name, a, vectors, conjugates) in
                [("the right vectors", a, right, false), ("the left vectors", &a.adjoint(), left, true)]
            {
                let scaled = vectors.map(|_, j, x| x * if conjugates { values[j].conj() } else { values[j] });
                checker.check_residual(name, &(a * vectors), &scaled, compute_norm(a) * compute_norm(vectors));
                let lengths =
                    Matrix::new(1, case.n, |_, j| (0..case.n).map(|i| vectors[(i, j)].norm_sqr()).sum::<f64>().into());
                checker.check_reconstruction("the lengths", &lengths, &lengths.map(|_, _, _| C::ONE));
            }
            // Defective eigenvalues are too sensitive to compare one by one, but their sum is not.
            let sum = Matrix::list(vec![collect_eigenvalues(&values_only[..parts.len()]).iter().sum()]);
            checker.check_residual(
                "the trace",
                &sum,
                &Matrix::list(vec![(0..case.n).map(|i| a[(i, i)]).sum()]),
                compute_norm(a),
            );
        }
    });
}
