//! The ops that iterate.

use ferro_ir::{DType, Linalg, SingularVectors};

use crate::harness::{C, Case, Matrix, make_cases, make_square_cases, map_batch};

const EIGH: Linalg = Linalg::Eigh { lower: true, vectors: true };

/// Matrices on which iterations converge poorly: zero, of rank one, a Jordan block, a cycle, and tiny and huge ones.
fn make_hard_matrices(case: Case) -> Vec<Matrix> {
    let pattern = |one: &dyn Fn(usize, usize) -> bool| Matrix::new(case.n, case.n, |i, j| f64::from(one(i, j)).into());
    let random = &case.random(case.n, case.n)[0];
    let extreme = 2.0_f64.powi(if case.is_single_precision() { 100 } else { 900 });
    vec![
        pattern(&|_, _| false),
        pattern(&|_, _| true),
        pattern(&|i, j| i == j || i + 1 == j),
        pattern(&|i, j| i == (j + 1) % case.n),
        random.map(|_, _, x| x / extreme),
        random.map(|_, _, x| x * extreme),
    ]
}

fn make_inputs(large: &[usize]) -> impl Iterator<Item = (Case, Vec<Matrix>)> {
    let random = make_square_cases(large).into_iter().map(|case| (case, case.random(case.n, case.n)));
    random.chain(
        make_cases(&[[6, 2, 2], [6, 4, 4], [6, 11, 11], [6, 25, 25]]).map(|case| (case, make_hard_matrices(case))),
    )
}

#[test]
fn eigh_diagonalises_with_or_without_vectors() {
    for (case, batch) in make_inputs(&[37]) {
        let batch = map_batch(&batch, Matrix::symmetrize);
        for lower in [true, false] {
            let (op, triangles) =
                (Linalg::Eigh { lower, vectors: true }, map_batch(&batch, |a| a.poison_other_triangle(lower)));
            let (full, values_only) = (case.run(&op, &[&triangles]), case.run_with_unused(&op, &[&triangles], &[0]));
            for ((a, out), values_only) in batch.iter().zip(full).zip(values_only) {
                case.assert_orthonormal(&out[0]);
                case.assert_close(&(&out[0].map(|_, j, x| x * out[1].data[j]) * &out[0].adjoint()), a);
                case.assert_close(&values_only[1], &out[1]);
                assert!(out[1].data.iter().map(|x| x.re).is_sorted() && out[2].to_usize() == 0);
            }
        }
    }
}

#[test]
fn svd_reconstructs_with_or_without_vectors() {
    let rectangles = make_cases(&[[1, 0, 3], [2, 1, 5], [2, 7, 4], [1, 18, 30], [1, 70, 33]]);
    for (case, batch) in make_inputs(&[37]).chain(rectangles.map(|case| (case, case.random(case.m, case.n)))) {
        let values_only = case.run(&Linalg::Svd(SingularVectors::None), &[&batch]);
        for extent in [SingularVectors::Thin, SingularVectors::Full] {
            for ((a, out), values_only) in batch.iter().zip(case.run(&Linalg::Svd(extent), &[&batch])).zip(&values_only)
            {
                let (values, u, vt) = (&out[1], &out[2], &out[3]);
                case.assert_orthonormal(u);
                case.assert_orthonormal(&vt.adjoint());
                case.assert_close(&(&(u * &Matrix::diagonal(u.columns, vt.rows, &values.data)) * vt), a);
                case.assert_close(&values_only[1], values);
                assert!(values.data.iter().map(|x| -x.re).chain([0.0]).is_sorted() && out[4].to_usize() == 0);
            }
        }
    }
}

#[test]
fn reductions_on_several_threads_find_a_known_spectrum() {
    // A diagonal matrix between two copies of the reflection in a vector of ones.
    let (n, values) = (300, (1..=300).map(|x| C::from(f64::from(x))).collect::<Vec<_>>());
    let (case, total) = (Case { dtype: DType::F64, batch: 1, m: n, n }, values.iter().sum::<C>());
    let tau = 2.0 / n as f64;
    let a = [Matrix::diagonal(n, n, &values).map(|i, j, x| x - tau * (values[i] + values[j] - tau * total))];
    case.assert_close(&case.run_with_unused(&EIGH, &[&a], &[0])[0][1], &Matrix::list(values.clone()));
    let descending = Matrix::list(values.into_iter().rev().collect());
    case.assert_close(&case.run(&Linalg::Svd(SingularVectors::None), &[&a])[0][1], &descending);
}

#[test]
fn eigh_converges_on_a_large_matrix_of_rank_one() {
    let case = Case { dtype: DType::F32, batch: 1, m: 200, n: 200 };
    let expected = Matrix::list((1..=200).map(|i| if i == 200 { 200.0.into() } else { C::ZERO }).collect());
    case.assert_close(&case.run(&EIGH, &[&[Matrix::new(200, 200, |_, _| C::ONE)]])[0][1], &expected);
}

#[test]
fn vectors_do_not_depend_on_the_size_of_the_batch() {
    let case = Case { dtype: DType::F64, batch: 16, m: 7, n: 7 };
    let batch = map_batch(&case.random(7, 7), Matrix::symmetrize);
    for (op, arg_index) in [(EIGH, 0), (Linalg::Svd(SingularVectors::Thin), 2)] {
        let single = Case { batch: 1, ..case }.run(&op, &[&batch[..1]]);
        case.assert_close(&case.run(&op, &[&batch])[0][arg_index], &single[0][arg_index]);
    }
}

/// Takes the one or two results that hold eigenvalues.
pub fn collect_eigenvalues(parts: &[Matrix]) -> Vec<C> {
    (0..parts[0].columns)
        .map(|j| parts.iter().zip([C::ONE, C::I]).map(|(part, unit)| part.data[j] * unit).sum())
        .collect()
}

#[test]
fn eig_finds_unit_vectors_on_both_sides() {
    for (case, batch) in make_inputs(&[37]) {
        for (a, out) in batch.iter().zip(case.run(&Linalg::Eig { left: true, right: true }, &[&batch])) {
            let [parts @ .., left, right, info] = &out[..] else { unreachable!() };
            let values = collect_eigenvalues(parts);
            case.assert_close(&(a * right), &right.map(|_, j, x| x * values[j]));
            case.assert_close(&(&a.adjoint() * left), &left.map(|_, j, x| x * values[j].conj()));
            case.assert_close(&(&right.adjoint() * right).mask(|i, j| i == j), &Matrix::identity(case.n));
            assert!(
                info.to_usize() == 0
                    && (case.is_complex() || values.iter().find(|x| x.im != 0.0).is_none_or(|x| x.im > 0.0))
            );
        }
    }
}

#[test]
fn schur_forms_are_standard() {
    for (case, batch) in make_inputs(&[23]) {
        for (a, out) in batch.iter().zip(case.run(&Linalg::Schur { vectors: true }, &[&batch])) {
            let [t, q, parts @ .., _, info] = &out[..] else { unreachable!() };
            case.assert_orthonormal(q);
            case.assert_close(&(&(q * t) * &q.adjoint()), a);
            let values = collect_eigenvalues(parts);
            let starts_pair = |j: usize| !case.is_complex() && values[j].im > 0.0;
            assert_eq!((info.to_usize(), t), (0, &t.mask(|i, j| i <= j || i == j + 1 && starts_pair(j))));
            for j in (0..case.n).filter(|&j| starts_pair(j)) {
                assert_eq!((t[(j, j)], values[j]), (t[(j + 1, j + 1)], values[j + 1].conj()));
                assert_ne!(t[(j, j + 1)].re.signum(), t[(j + 1, j)].re.signum());
            }
        }
    }
}

#[test]
fn a_matrix_that_is_not_finite_gives_nan_and_does_not_affect_other_matrices() {
    let ops = [
        (EIGH, 1),
        (Linalg::Svd(SingularVectors::None), 1),
        (Linalg::Svd(SingularVectors::Full), 1),
        (Linalg::Eig { left: false, right: true }, 0),
        (Linalg::Schur { vectors: true }, 0),
        (Linalg::Qr, 0),
        (Linalg::Lu, 0),
    ];
    for case in make_cases(&[[3, 3, 3], [5, 3, 3], [3, 20, 20]]) {
        let mut batch = case.random(case.n, case.n);
        (batch[0][(1, 0)], batch[1][(1, 0)]) = (f64::NAN.into(), f64::INFINITY.into());
        for (op, arg_index) in &ops {
            let finite = |out: &Vec<Matrix>| out[*arg_index].data.iter().all(|x| x.is_finite());
            assert_eq!(case.run(op, &[&batch]).iter().take(3).map(finite).collect::<Vec<_>>(), [false, false, true]);
        }
    }
}

#[test]
fn small_blocks_keep_their_relative_accuracy() {
    // Copies of [[2, 1], [1, 2]], whose eigenvalues are 1 and 3, at magnitudes from 1 to 1e30 or 1e280.
    for case in make_cases(&[[1, 4, 4], [16, 12, 12], [1, 12, 12], [1, 90, 90]]) {
        let max_exponent = if case.is_single_precision() { 100 } else { 931 };
        let get_scale = |i: usize| 2.0_f64.powi((max_exponent * (i / 2) / (case.n / 2 - 1)) as i32);
        let get_element = |i: usize, j: usize| get_scale(i) * f64::from(u8::from(i / 2 == j / 2) + u8::from(i == j));
        let batch = vec![Matrix::new(case.n, case.n, |i, j| get_element(i, j).into()); case.batch];
        let mut expected = Vec::from_iter((0..case.n).map(|i| get_scale(i) * (1 + i % 2 * 2) as f64));
        expected.sort_by(f64::total_cmp);
        for (op, unused, index) in [
            (EIGH, &[][..], 1),
            (EIGH, &[0], 1),
            (Linalg::Svd(SingularVectors::None), &[], 1),
            (Linalg::Svd(SingularVectors::Full), &[], 1),
            (Linalg::Eig { left: false, right: true }, &[], 0),
            (Linalg::Schur { vectors: true }, &[], 2),
        ] {
            let mut values =
                Vec::from_iter(case.run_with_unused(&op, &[&batch], unused)[0][index].data.iter().map(|x| x.re));
            values.sort_by(f64::total_cmp);
            for (actual, expected) in values.iter().zip(&expected) {
                assert!(
                    (actual / expected - 1.0).abs() < 16.0 * case.get_epsilon(),
                    "{op:?} {case:?}: {actual:e}, expected {expected:e}"
                );
            }
        }
    }
}

#[test]
fn eigenvalues_of_a_permuted_triangle_are_exact() {
    for case in make_cases(&[[1, 7, 7], [1, 90, 90]]) {
        let batch = [Matrix::new(case.n, case.n, |i, j| f64::from(i * 11 % case.n >= j * 11 % case.n).into())];
        for (op, index) in [(Linalg::Eig { left: false, right: false }, 0), (Linalg::Schur { vectors: false }, 2)] {
            assert_eq!(case.run(&op, &[&batch])[0][index].data, vec![C::ONE; case.n], "{op:?} {case:?}");
        }
    }
}
