//! Dense linear algebra on the last two axes of batched arrays.
//!
//! Each op has the operands and results of the LAPACK call that JAX emits for it, in the same order and with the same
//! conventions (one-based pivots, packed Householder reflectors, `info`). Unlike LAPACK's, its matrices are row-major
//! like every other array, so a call's layouts and aliases mean nothing here. Below, shapes leave out the batch axes,
//! `k` is `min(m, n)`, and `info` is an i32 for each matrix that is zero on success.

use crate::{DType, Type};

/// A factorisation or a solve, in f32, f64, c64 or c128.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Linalg {
    /// `potrf`: `a[n, n] -> factor[n, n], info`. It replaces one triangle and copies the other. The factor of a matrix
    /// that is not positive definite is NaN.
    Cholesky { lower: bool },
    /// `trsm`: `a, b[m, n] -> x[m, n]`, such that `op(a) x = b` if `left` and `x op(a) = b` otherwise.
    TriangularSolve { left: bool, lower: bool, transpose: Transposition, unit_diagonal: bool },
    /// `getrf`: `a[m, n] -> lu[m, n], pivots[k], info`.
    Lu,
    /// `geqrf`: `a[m, n] -> packed[m, n], taus[k]`.
    Qr,
    /// `geqp3`: `a[m, n], fixed[n] -> packed[m, n], columns[n], taus[k]`.
    PivotedQr,
    /// `orgqr`, `ungqr`: `packed[m, n], taus[j] -> q[m, n]`, where `j <= n <= m`.
    HouseholderProduct,
    /// `ormqr`, `unmqr`: `packed, taus[j], c[m, n] -> [m, n]`, which is `c` times `q` or its adjoint, from one side.
    HouseholderMultiply { left: bool, adjoint: bool },
    /// `syevd`, `heevd`: `a[n, n] -> vectors[n, n], values[n], info`, with the values ascending.
    Eigh { lower: bool, vectors: bool },
    /// `gesdd`, `gesvd`: `a[m, n] -> scratch[m, n], values[k], u[m, _], vt[_, n], info`, with the values descending.
    Svd(SingularVectors),
    /// `geev`: `a[n, n] -> values[n], left[n, n], right[n, n], info`. The vectors are complex. The values of a real
    /// matrix are two results, the real parts and the imaginary.
    Eig { left: bool, right: bool },
    /// `gees`: `a[n, n] -> form[n, n], vectors[n, n], values[n], sorted, info`, with values as for [`Linalg::Eig`].
    /// `sorted` is an i32 zero.
    Schur { vectors: bool },
    /// `gehrd`: `a[n, n] -> packed[n, n], taus[n - 1], info`, reducing the one-based rows and columns `low..=high`.
    Hessenberg { low: usize, high: usize },
    /// `sytrd`, `hetrd`: `a[n, n] -> packed[n, n], diagonal[n], off_diagonal[n - 1], taus[n - 1], info`.
    Tridiagonal { lower: bool },
    /// `gtsv`: `below[n], diagonal[n], above[n], b[n, r] -> scratch[n], scratch[n], scratch[n], x[n, r], info`.
    /// `below[0]` and `above[n - 1]` are ignored.
    TridiagonalSolve,
    /// The same solve with tiny pivots moved away from zero, for inverse iteration. Its only result is `x`.
    PerturbedTridiagonalSolve,
}

/// The operator `op` that a triangular solve applies to its matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transposition {
    None,
    Transpose,
    Adjoint,
}

/// The number of singular vectors on each side: none, `k`, or a full square matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SingularVectors {
    None,
    Thin,
    Full,
}

impl Linalg {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Cholesky { .. } => "cholesky",
            Self::TriangularSolve { .. } => "triangular_solve",
            Self::Lu => "lu",
            Self::Qr => "qr",
            Self::PivotedQr => "pivoted_qr",
            Self::HouseholderProduct => "householder_product",
            Self::HouseholderMultiply { .. } => "householder_multiply",
            Self::Eigh { .. } => "eigh",
            Self::Svd(_) => "svd",
            Self::Eig { .. } => "eig",
            Self::Schur { .. } => "schur",
            Self::Hessenberg { .. } => "hessenberg",
            Self::Tridiagonal { .. } => "tridiagonal",
            Self::TridiagonalSolve => "tridiagonal_solve",
            Self::PerturbedTridiagonalSolve => "perturbed_tridiagonal_solve",
        }
    }

    /// The op that implements the custom call `target`, or `None` if that is not one of JAX's linear algebra handlers.
    /// `attribute` looks up an integer or a boolean (as 0 or 1) in the call's configuration.
    ///
    /// The call and the op have the same operands and results, except that `u` and `vt` of an SVD without vectors are
    /// empty here, while the call declares full, unwritten arrays. The importer substitutes zeros for those.
    pub fn from_lapack(target: &str, attribute: &dyn Fn(&str) -> Option<i64>) -> Option<Result<Self, String>> {
        let function_name = match target.strip_suffix("_ffi")? {
            function_name @ "tridiagonal_solve_perturbed" => function_name,
            name => name.strip_prefix("lapack_")?.strip_prefix(['s', 'd', 'c', 'z'])?,
        };
        Self::from_lapack_name(function_name, attribute).map_err(|message| format!("`{target}` {message}")).transpose()
    }

    fn from_lapack_name(function_name: &str, attribute: &dyn Fn(&str) -> Option<i64>) -> Result<Option<Self>, String> {
        let get_integer = |name: &str| {
            let value = attribute(name).ok_or_else(|| format!("lacks the attribute `{name}`"))?;
            usize::try_from(value).map_err(|_| format!("has a negative `{name}`"))
        };
        let get_enum = |name: &str, letters: &str| {
            let code = get_integer(name)?;
            let index = letters.bytes().position(|letter| usize::from(letter) == code);
            index.ok_or_else(|| format!("takes one of the letters {letters} for `{name}`, not character {code}"))
        };
        let get_flag = |name: &str, false_and_true: &str| get_enum(name, false_and_true).map(|index| index == 1);
        Ok(Some(match function_name {
            "potrf" => Self::Cholesky { lower: get_flag("uplo", "UL")? },
            "trsm" => Self::TriangularSolve {
                left: get_flag("side", "RL")?,
                lower: get_flag("uplo", "UL")?,
                transpose: [Transposition::None, Transposition::Transpose, Transposition::Adjoint]
                    [get_enum("trans_x", "NTC")?],
                unit_diagonal: get_flag("diag", "NU")?,
            },
            "getrf" => Self::Lu,
            "geqrf" => Self::Qr,
            "geqp3" => Self::PivotedQr,
            "orgqr" | "ungqr" => Self::HouseholderProduct,
            "ormqr" | "unmqr" => {
                Self::HouseholderMultiply { left: get_integer("left")? != 0, adjoint: get_integer("transpose")? != 0 }
            }
            "syevd" | "heevd" => Self::Eigh { lower: get_flag("uplo", "UL")?, vectors: get_flag("mode", "NV")? },
            "gesdd" | "gesvd" => Self::Svd(
                [SingularVectors::None, SingularVectors::Thin, SingularVectors::Full][get_enum("mode", "NSA")?],
            ),
            "geev" => Self::Eig { left: get_flag("compute_left", "NV")?, right: get_flag("compute_right", "NV")? },
            "gees" => get_enum("sort", "N").and(get_flag("mode", "NV")).map(|vectors| Self::Schur { vectors })?,
            "gehrd" => Self::Hessenberg { low: get_integer("low")?, high: get_integer("high")? },
            "sytrd" | "hetrd" => Self::Tridiagonal { lower: get_flag("uplo", "UL")? },
            "gtsv" => Self::TridiagonalSolve,
            "tridiagonal_solve_perturbed" => Self::PerturbedTridiagonalSolve,
            _ => return Ok(None),
        }))
    }

    /// Infers the result types, or returns an error message about `operands`.
    pub fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>, String> {
        // `main` is the matrix operand that fixes the element type, the batch, `m` and `n`.
        let (count, main) = match self {
            Self::TriangularSolve { .. } => (2, 1),
            Self::PivotedQr | Self::HouseholderProduct => (2, 0),
            Self::HouseholderMultiply { .. } => (3, 2),
            Self::TridiagonalSolve | Self::PerturbedTridiagonalSolve => (4, 3),
            _ => (1, 0),
        };
        if operands.len() != count {
            return Err(format!("expected {count} operands, found {}", operands.len()));
        }
        let main = operands[main];
        let (real, complex) = match main.dtype {
            DType::F32 | DType::C64 => (DType::F32, DType::C64),
            DType::F64 | DType::C128 => (DType::F64, DType::C128),
            other => return Err(format!("expected f32, f64, c64 or c128 elements, found {other}")),
        };
        let &[ref batch @ .., m, n] = main.shape.as_slice() else {
            return Err(format!("expected a matrix, found {main}"));
        };
        let (dtype, k) = (main.dtype, m.min(n));
        let batched_type = |dtype, tail: &[usize]| Type::new(dtype, &[batch, tail].concat());
        let expect_operand = |operand_index: usize, expected: Type| {
            let found = operands[operand_index];
            require(*found == expected, || format!("expected operand {operand_index} to be {expected}, found {found}"))
        };
        let check_square = || require(m == n, || format!("expected a square matrix, found {main}"));
        let last_axis = |index: usize| operands[index].shape.last().copied().unwrap_or(0);
        let check_reflectors = |max_count: usize| {
            expect_operand(1, batched_type(dtype, &[last_axis(1)]))?;
            require(last_axis(1) <= max_count, || {
                format!("expected at most {max_count} reflectors, found {}", last_axis(1))
            })
        };
        let (main_type, info) = (main.clone(), batched_type(DType::I32, &[]));
        let eigenvalues = vec![batched_type(dtype, &[n]); if dtype == real { 2 } else { 1 }];
        let off_diagonal = |dtype| batched_type(dtype, &[n.saturating_sub(1)]);

        Ok(match *self {
            Self::Cholesky { .. } => check_square().map(|()| vec![main_type, info])?,
            Self::TriangularSolve { left, .. } => {
                expect_operand(0, batched_type(dtype, &[if left { m } else { n }; 2]))?;
                vec![main_type]
            }
            Self::Lu => vec![main_type, batched_type(DType::I32, &[k]), info],
            Self::Qr => vec![main_type, batched_type(dtype, &[k])],
            Self::PivotedQr => {
                expect_operand(1, batched_type(DType::I32, &[n]))?;
                vec![main_type, batched_type(DType::I32, &[n]), batched_type(dtype, &[k])]
            }
            Self::HouseholderProduct => {
                require(n <= m, || format!("expected no more columns than rows, found {main}"))?;
                check_reflectors(n)?;
                vec![main_type]
            }
            Self::HouseholderMultiply { left, .. } => {
                let order = if left { m } else { n };
                expect_operand(0, batched_type(dtype, &[order, last_axis(0)]))?;
                check_reflectors(order.min(last_axis(0)))?;
                vec![main_type]
            }
            Self::Eigh { .. } => check_square().map(|()| vec![main_type, batched_type(real, &[n]), info])?,
            Self::Svd(vectors) => {
                let (left, right) = match vectors {
                    SingularVectors::None => (0, 0),
                    SingularVectors::Thin => (k, k),
                    SingularVectors::Full => (m, n),
                };
                vec![
                    main_type,
                    batched_type(real, &[k]),
                    batched_type(dtype, &[m, left]),
                    batched_type(dtype, &[right, n]),
                    info,
                ]
            }
            Self::Eig { .. } => {
                check_square()?;
                [eigenvalues, vec![main.with_dtype(complex), main.with_dtype(complex), info]].concat()
            }
            Self::Schur { .. } => check_square().map(|()| [vec![main_type; 2], eigenvalues, vec![info; 2]].concat())?,
            Self::Hessenberg { low, high } => {
                check_square()?;
                let is_in_range = (1..=n.max(1)).contains(&low) && (low.min(n)..=n).contains(&high);
                require(is_in_range, || format!("rows {low} to {high} are not within {main}"))?;
                vec![main_type, off_diagonal(dtype), info]
            }
            Self::Tridiagonal { .. } => {
                check_square()?;
                vec![main_type, batched_type(real, &[n]), off_diagonal(real), off_diagonal(dtype), info]
            }
            Self::TridiagonalSolve | Self::PerturbedTridiagonalSolve => {
                (0..3).try_for_each(|index| expect_operand(index, batched_type(dtype, &[m])))?;
                match self {
                    Self::TridiagonalSolve => [vec![batched_type(dtype, &[m]); 3], vec![main_type, info]].concat(),
                    _ => vec![main_type],
                }
            }
        })
    }
}

fn require(condition: bool, message: impl FnOnce() -> String) -> Result<(), String> {
    if condition { Ok(()) } else { Err(message()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_recognised_by_target_and_attributes() {
        let upper = |name: &str| (name == "uplo").then_some(i64::from(b'U'));
        assert_eq!(Linalg::from_lapack("lapack_zpotrf_ffi", &upper), Some(Ok(Linalg::Cholesky { lower: false })));
        assert_eq!(Linalg::from_lapack("lapack_sunknown_ffi", &upper), None);
        let missing = "`lapack_ssyevd_ffi` lacks the attribute `mode`".to_owned();
        assert_eq!(Linalg::from_lapack("lapack_ssyevd_ffi", &upper), Some(Err(missing)));
    }

    #[test]
    fn shapes_are_checked() {
        let tall = Type::new(DType::C64, &[7, 5, 3]);
        let results = Linalg::Svd(SingularVectors::Thin).infer(&[&tall]).unwrap();
        assert_eq!(results[1..4], [Type::new(DType::F32, &[7, 3]), tall.clone(), Type::new(DType::C64, &[7, 3, 3])]);
        assert!(Linalg::Cholesky { lower: true }.infer(&[&tall]).is_err());
        assert!(Linalg::HouseholderProduct.infer(&[&tall, &Type::new(DType::C64, &[7, 4])]).is_err());
        assert!(Linalg::Lu.infer(&[&tall.with_dtype(DType::F16)]).is_err());
    }
}
