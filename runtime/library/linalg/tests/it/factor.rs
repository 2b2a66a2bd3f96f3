//! The ops that take a fixed number of steps.

use ferro_ir::{DType, Linalg, Transposition};

use crate::harness::{C, Case, Matrix, make_cases, make_square_cases, map_batch};

const RECTANGLES: &[[usize; 3]] = &[[1, 0, 3], [1, 3, 0], [2, 1, 5], [2, 5, 1], [3, 7, 4], [1, 18, 70], [1, 75, 41]];

fn make_all_cases() -> impl Iterator<Item = Case> {
    make_square_cases(&[33]).into_iter().chain(make_cases(RECTANGLES))
}

#[test]
fn cholesky_reads_one_triangle_and_reconstructs() {
    for case in make_square_cases(&[32, 33, 105]) {
        let dominant = |i, j, x: C| if i == j { x + (4 * case.n) as f64 } else { x };
        let batch = map_batch(&case.random(case.n, case.n), |a| a.symmetrize().map(dominant));
        for lower in [true, false] {
            let marked =
                map_batch(&batch, |a| a.map(|i, j, x| if i == j || (i > j) == lower { x } else { C::from(7.0) }));
            for (a, out) in batch.iter().zip(case.run(&Linalg::Cholesky { lower }, &[&marked])) {
                let both = if lower { out[0].clone() } else { out[0].adjoint() };
                assert_eq!((out[1].to_usize(), &both), (0, &both.map(|i, j, x| if i < j { C::from(7.0) } else { x })));
                let factor = both.mask(|i, j| i >= j);
                case.assert_close(&(&factor * &factor.adjoint()), a);
            }
        }
    }
}

#[test]
fn failures_report_their_index_and_do_not_affect_other_matrices() {
    for case in make_cases(&[[2, 3, 3], [9, 3, 3], [2, 40, 40]]) {
        let mut batch = vec![Matrix::identity(case.n); case.batch];
        batch[1][(case.n - 2, case.n - 2)] = C::ZERO;
        let [cholesky, lu] = [Linalg::Cholesky { lower: true }, Linalg::Lu].map(|op| case.run(&op, &[&batch]));
        assert_eq!([cholesky[1][1].to_usize(), lu[1][2].to_usize()], [case.n - 1; 2]);
        assert_eq!([cholesky[0][1].to_usize(), lu[0][2].to_usize()], [0; 2]);
        assert!(cholesky[1][0][(0, 0)].is_nan());
        assert_eq!([&cholesky[0][0], &lu[1][0]], [&batch[0], &batch[1]]);
    }
}

fn check_solve(case: Case, left: bool, lower: bool, transpose: Transposition, unit_diagonal: bool) {
    let order = if left { case.m } else { case.n };
    let a = map_batch(&case.random(order, order), |a| a.map(|i, j, x| if i == j { x + 2.0 } else { x / order as f64 }));
    let b = case.random(case.m, case.n);
    let op = Linalg::TriangularSolve { left, lower, transpose, unit_diagonal };
    for ((a, b), out) in a.iter().zip(&b).zip(case.run(&op, &[&map_batch(&a, |a| a.poison_other_triangle(lower)), &b]))
    {
        let a =
            a.mask(|i, j| i == j || (i > j) == lower).map(|i, j, x| if i == j && unit_diagonal { C::ONE } else { x });
        let a = match transpose {
            Transposition::None => a,
            Transposition::Transpose => a.transpose(),
            Transposition::Adjoint => a.adjoint(),
        };
        case.assert_close(&if left { &a * &out[0] } else { &out[0] * &a }, b);
    }
}

#[test]
fn triangular_solves_invert_the_product() {
    for case in make_cases(&[[1, 0, 2], [1, 3, 6], [1, 4, 2], [18, 5, 1], [1, 21, 3], [2, 13, 9], [1, 12, 70]]) {
        for transpose in [Transposition::None, Transposition::Transpose, Transposition::Adjoint] {
            (0..8).for_each(|bits| check_solve(case, bits & 1 != 0, bits & 2 != 0, transpose, bits & 4 != 0));
        }
    }
    check_solve(Case { dtype: DType::F32, batch: 1, m: 770, n: 4 }, true, true, Transposition::None, false);
    check_solve(Case { dtype: DType::C128, batch: 1, m: 770, n: 4 }, true, true, Transposition::Adjoint, true);
}

#[test]
fn lu_reconstructs_with_bounded_multipliers() {
    for case in make_all_cases() {
        let (batch, k) = (case.random(case.m, case.n), case.m.min(case.n));
        for (a, out) in batch.iter().zip(case.run(&Linalg::Lu, &[&batch])) {
            let mut rows: Vec<usize> = (0..case.m).collect();
            out[1].data.iter().enumerate().for_each(|(i, pivot)| rows.swap(i, pivot.re as usize - 1));
            let lower = out[0].top_left(case.m, k).map(|i, j, x| if i > j { x } else { f64::from(i == j).into() });
            assert!(lower.data.iter().all(|x| x.norm() <= if case.is_complex() { 1.42 } else { 1.0 }));
            case.assert_close(
                &(&lower * &out[0].top_left(k, case.n).mask(|i, j| i <= j)),
                &a.map(|i, j, _| a[(rows[i], j)]),
            );
        }
    }
}

#[test]
fn qr_packs_reflectors_that_the_other_ops_apply() {
    for case in make_all_cases().filter(|case| (1..5).contains(&case.batch)).chain(make_cases(&[
        [19, 6, 6],
        [5, 31, 3],
        [17, 4, 9],
    ])) {
        let (m, k) = (case.m, case.m.min(case.n));
        let batch = case.random(m, case.n);
        let factored = case.run(&Linalg::Qr, &[&batch]);
        let [packed, taus] =
            [0, 1].map(|arg_index| factored.iter().map(|out| out[arg_index].clone()).collect::<Vec<_>>());
        let q = packed[0].multiply_reflectors(&taus[0], 0);
        case.assert_orthonormal(&q);
        case.assert_close(&(&q * &packed[0].mask(|i, j| i <= j)), &batch[0]);
        if m > 1 && k > 0 {
            assert!(packed[0][(0, 0)].im == 0.0 && packed[0][(0, 0)].re * batch[0][(0, 0)].re <= 0.0);
        }

        let product = case.run(&Linalg::HouseholderProduct, &[&map_batch(&packed, |a| a.top_left(m, k)), &taus]);
        case.assert_close(&product[0][0], &q.top_left(m, k));
        for (left, adjoint) in [(true, true), (true, false), (false, true), (false, false)] {
            let (c, q) =
                (if left { case.random(m, 15) } else { case.random(15, m) }, if adjoint { &q.adjoint() } else { &q });
            let out = case.run(&Linalg::HouseholderMultiply { left, adjoint }, &[&packed, &taus, &c]);
            case.assert_close(&out[0][0], &if left { q * &c[0] } else { &c[0] * q });
        }
    }
}

#[test]
fn pivoted_qr_puts_fixed_columns_first_and_then_the_longest() {
    for case in make_cases(&[[2, 9, 6], [1, 5, 12]]) {
        let batch = case.random(case.m, case.n);
        let fixed = vec![Matrix::list((0..case.n).map(|j| f64::from(j == 3).into()).collect()); case.batch];
        for (a, out) in batch.iter().zip(case.run(&Linalg::PivotedQr, &[&batch, &fixed])) {
            let permuted = a.map(|i, j, _| a[(i, out[1].data[j].re as usize - 1)]);
            case.assert_close(&(&out[0].multiply_reflectors(&out[2], 0) * &out[0].mask(|i, j| i <= j)), &permuted);
            assert_eq!(out[1].to_usize(), 4);
            assert!((1..out[2].columns).map(|j| -out[0][(j, j)].norm()).is_sorted());
        }
    }
}

#[test]
fn reductions_are_similarities() {
    for case in make_square_cases(&[35]).into_iter().filter(|case| case.batch < 4) {
        let (n, batch) = (case.n, case.random(case.n, case.n));
        for (a, out) in batch.iter().zip(case.run(&Linalg::Hessenberg { low: 1, high: n }, &[&batch])) {
            let q = out[0].multiply_reflectors(&out[1], 1);
            case.assert_close(&(&(&q * &out[0].mask(|i, j| i <= j + 1)) * &q.adjoint()), a);
        }
        let batch = map_batch(&batch, Matrix::symmetrize);
        for lower in [true, false] {
            let flip =
                |a: &Matrix| if lower { a.clone() } else { a.map(|i, j, _| a[(a.rows - 1 - i, a.columns - 1 - j)]) };
            for (a, out) in batch.iter().zip(
                case.run(&Linalg::Tridiagonal { lower }, &[&map_batch(&batch, |a| a.poison_other_triangle(lower))]),
            ) {
                let band = |i: usize, j: usize| out.get(i.abs_diff(j) + 1).filter(|_| i.abs_diff(j) < 2);
                let t = flip(&Matrix::new(n, n, |i, j| band(i, j).map_or(C::ZERO, |band| band.data[i.min(j)])));
                let q = flip(&out[0]).multiply_reflectors(&flip(&out[3]), 1);
                case.assert_close(&(&(&q * &t) * &q.adjoint()), &flip(a));
            }
        }
    }
}

#[test]
fn tridiagonal_solves_pivot() {
    for case in make_cases(&[[1, 0, 2], [2, 1, 1], [1, 2, 0], [2, 2, 3], [3, 12, 2], [5, 1, 1], [19, 40, 3]]) {
        let (n, b) = (case.m, case.random(case.m, case.n));
        let rows = case.random(3, n);
        let band = |row: usize, offset: f64| {
            map_batch(&rows, |a| Matrix::list((0..n).map(|j| a[(row, j)] + offset).collect()))
        };
        let bands = [band(0, 3.0), band(1, 0.0), band(2, -3.0)];
        let operands = [&bands[0][..], &bands[1], &bands[2], &b];
        let [plain, perturbed] =
            [Linalg::TridiagonalSolve, Linalg::PerturbedTridiagonalSolve].map(|op| case.run(&op, &operands));
        for batch_index in 0..case.batch {
            let a = Matrix::new(
                n,
                n,
                |i, j| if i.abs_diff(j) < 2 { bands[j + 1 - i][batch_index].data[i] } else { C::ZERO },
            );
            case.assert_close(&(&a * &plain[batch_index][3]), &b[batch_index]);
            assert_eq!((plain[batch_index][4].to_usize(), &plain[batch_index][3]), (0, &perturbed[batch_index][0]));
        }
    }
    for case in make_cases(&[[1, 2, 1], [5, 2, 1]]) {
        let (ones, b) = (vec![Matrix::list(vec![C::ONE; 2]); case.batch], case.random(2, 1));
        assert_eq!(case.run(&Linalg::TridiagonalSolve, &[&ones, &ones, &ones, &b])[0][4].to_usize(), 2);
        let x = &case.run(&Linalg::PerturbedTridiagonalSolve, &[&ones, &ones, &ones, &b])[0][0];
        assert!(x.data.iter().all(|x| x.is_finite() && x.norm() > 1e4));
    }
}
