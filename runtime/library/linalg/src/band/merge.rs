//! The merge step of divide and conquer.
//!
//! In the basis of its solved halves, a tridiagonal matrix is `diag(values) + z zᵀ`. A bidiagonal one is `diag(values)`
//! with one row, whose value is zero, replaced by `zᵀ`. Deflation removes the columns that are already accurate, the
//! [`secular`] equation gives the values and vectors of the others, and GEMMs take these to the original basis.

use faer::MatMut;
use faer::reborrow::{Reborrow, ReborrowMut};

use super::divide::Subproblem;
use super::secular::{self, SecularRoot};
use super::{GivensRotation, Structure};
use crate::gemm::{self, Update};
use crate::matrix::{self, column, column_mut};
use crate::scalar::Real;
use crate::vector::{self, dot_simd, with_simd};

/// The maximum number of vectors that a thread forms at a time.
const MAX_BLOCK_WIDTH: usize = 256;

/// The rows in which a column of the basis may be nonzero. Sorting columns by this lets the GEMMs skip the zeros.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Support {
    FirstHalf,
    Both,
    SecondHalf,
}

#[derive(Clone, Copy)]
struct Pole {
    column: usize,
    support: Support,
    value: f64,
    z: f64,
}

pub fn merge_halves<R: Real>(problem: &mut Subproblem<'_, R>) {
    let structure = if problem.left.is_some() { Structure::Bidiagonal } else { Structure::Tridiagonal };
    let (mut poles, unit) = deflate(problem);
    let count = poles.len();
    if count == 0 {
        return;
    }
    let (values, mut z): (Vec<_>, Vec<_>) = poles.iter().map(|pole| (pole.value, pole.z)).unzip();
    let tolerance = (R::epsilon().into() / 16.0).max(2.0 * f64::EPSILON);
    let roots = secular::find_roots(structure, &values, &z, tolerance);
    secular::recompute_z(structure, &values, &roots, &mut z);
    poles.iter_mut().zip(z).for_each(|(pole, z)| pole.z = z);
    poles.sort_by_key(|pole| pole.support);

    // The new vectors become the first `count` columns, so the deflated ones among those move to vacated columns.
    let mut is_deflated = vec![true; problem.values.len()];
    poles.iter().for_each(|pole| is_deflated[pole.column] = false);
    let vacated = poles.iter().map(|pole| pole.column).filter(|&column| column >= count);
    let moves = Vec::from_iter((0..count).filter(|&column| is_deflated[column]).zip(vacated));
    moves.iter().for_each(|&(source, target)| problem.values[target] = problem.values[source]);
    problem.values.iter_mut().zip(&roots).for_each(|(value, root)| *value = root.get_value(structure) * unit);

    let update =
        BasisUpdate { structure, poles: &poles, roots: &roots, moves: &moves, split_index: problem.get_split_index() };
    update.apply(problem.right.rb_mut(), false);
    if let Some(left) = problem.left.rb_mut() {
        update.apply(left, true);
    }
}

/// Forms `z`, and returns the ascending poles that do not deflate, in units of the second result. Each deflation
/// perturbs the matrix by a few rounding errors of its norm.
fn deflate<R: Real>(problem: &mut Subproblem<'_, R>) -> (Vec<Pole>, f64) {
    let (n, split_index, is_bidiagonal) = (problem.values.len(), problem.get_split_index(), problem.left.is_some());
    let (middle, coupling) = (split_index - 1, problem.off_diagonal[split_index - 1]);
    let unit = vector::find_max_abs(problem.values).max(coupling.abs()).binade();
    let tolerance = 4.0 * R::epsilon().into();
    // `z` is the last row of the first half's basis and the first row of the second's, times these factors.
    let (factors, z_tolerance) = if is_bidiagonal {
        ([problem.values[middle] / unit, coupling / unit], tolerance)
    } else {
        let root = (coupling.abs() / unit).sqrt();
        ([root, root.copysign(coupling)], tolerance / (root * std::f64::consts::SQRT_2))
    };
    let mut candidates = Vec::from_iter((0..problem.right.ncols()).map(|column| {
        let half = usize::from(column >= split_index);
        let z = factors[half] * problem.right[(middle + half, column)].into();
        let value = problem.values.get(column).map_or(0.0, |value| value / unit);
        Pole { column, support: [Support::FirstHalf, Support::SecondHalf][half], value, z }
    }));

    let mut poles = Vec::with_capacity(n);
    if let Some(left) = &mut problem.left {
        left[(middle, middle)] = R::ONE;
        let mut z = candidates[middle].z;
        if let Some(extra) = candidates.pop_if(|pole| pole.column == n) {
            // Of the two halves' null vectors, one combination is a null vector of the whole.
            let rotation;
            (rotation, z) = GivensRotation::new(z, extra.z);
            rotation.apply(matrix::get_column_pair(problem.right.rb_mut(), middle, n));
        }
        // The pole at zero cannot deflate, so its `z` and its distance to the other poles are raised to `tolerance`.
        candidates.remove(middle);
        candidates.iter_mut().for_each(|pole| pole.value = pole.value.max(tolerance));
        poles.push(Pole { column: middle, support: Support::Both, value: 0.0, z: z.abs().max(tolerance).copysign(z) });
    }
    candidates.retain(|pole| pole.z.abs() > z_tolerance);
    candidates.sort_by(|first, second| first.value.total_cmp(&second.value));

    for mut pole in candidates {
        if let Some(&previous) = poles[usize::from(is_bidiagonal)..].last() {
            // Rotating `previous.z` to zero creates an off-diagonal element of `gap * cosine * sine`.
            let gap = pole.value - previous.value;
            if (gap * pole.z * previous.z).abs() <= tolerance * (pole.z * pole.z + previous.z * previous.z) {
                let (rotation, z) = GivensRotation::new(pole.z, previous.z);
                for basis in problem.left.rb_mut().into_iter().chain([problem.right.rb_mut()]) {
                    let columns = matrix::get_column_pair(basis, pole.column, previous.column);
                    with_simd!(|_simd| rotation.apply(columns));
                }
                let transfer = gap * rotation.sine * rotation.sine;
                problem.values[previous.column] = (previous.value + transfer) * unit;
                let support = if pole.support == previous.support { pole.support } else { Support::Both };
                pole = Pole { support, value: pole.value - transfer, z, ..pole };
                poles.pop();
            }
        }
        poles.push(pole);
    }
    (poles, unit)
}

struct BasisUpdate<'a> {
    structure: Structure,
    /// Sorted by support.
    poles: &'a [Pole],
    roots: &'a [SecularRoot],
    /// The source and the target of each deflated column that moves.
    moves: &'a [(usize, usize)],
    split_index: usize,
}

impl BasisUpdate<'_> {
    fn apply<R: Real>(&self, mut basis: MatMut<'_, R>, is_left: bool) {
        let (row_count, count) = (basis.nrows(), self.poles.len());
        let halves = [
            (0..self.split_index, 0..self.poles.partition_point(|pole| pole.support <= Support::Both)),
            (self.split_index..row_count, self.poles.partition_point(|pole| pole.support < Support::Both)..count),
        ];
        let sources = halves.clone().map(|(rows, poles)| {
            let mut source = matrix::allocate_zeros(rows.len(), poles.len());
            for (j, pole) in self.poles[poles].iter().enumerate() {
                source.col_as_slice_mut(j).copy_from_slice(&column(basis.rb(), pole.column)[rows.clone()]);
            }
            source
        });
        for &(source, target) in self.moves {
            let [source, target] = matrix::get_column_pair(basis.rb_mut(), source, target);
            target.copy_from_slice(source);
        }

        let width = matrix::get_block_width(count, (row_count + 32) * count * count / 2).min(MAX_BLOCK_WIDTH);
        matrix::for_column_blocks(basis.subcols_mut(0, count), width, &|first, mut target| {
            let mut vectors = matrix::allocate_zeros(count, target.ncols());
            self.compute_vectors(first, is_left, vectors.as_mut());
            for ((rows, poles), source) in halves.clone().into_iter().zip(&sources) {
                let (target, vectors) = (target.rb_mut().get_mut(rows, ..), vectors.get(poles, ..));
                gemm::multiply(target, Update::Overwrite, source.as_ref().into(), vectors.into());
            }
        });
    }

    /// Computes the unit vectors of the roots from `first` on, in the basis of the two halves.
    fn compute_vectors<R: Real>(&self, first: usize, is_left: bool, mut vectors: MatMut<'_, R>) {
        let get_numerator = |pole: &Pole| if is_left { pole.z * pole.value } else { pole.z };
        let (values, numerators): (Vec<_>, Vec<_>) =
            self.poles.iter().map(|pole| (pole.value, get_numerator(pole))).unzip();
        let z_row = values.iter().position(|&value| is_left && value == 0.0);
        let (structure, mut vector) = (self.structure, vec![0.0; values.len()]);
        with_simd!(|simd| {
            for (j, root) in self.roots[first..first + vectors.ncols()].iter().enumerate() {
                for ((x, &value), numerator) in vector.iter_mut().zip(&values).zip(&numerators) {
                    *x = numerator / root.get_distance(structure, value);
                }
                if let Some(row) = z_row {
                    // The product of `z` and the right vector, by the secular equation.
                    vector[row] = -1.0;
                }
                let reciprocal = dot_simd(simd, &vector, &vector).sqrt().recip();
                for (target, x) in column_mut(vectors.rb_mut(), j).iter_mut().zip(&vector) {
                    *target = R::from_f64(x * reciprocal);
                }
            }
        });
    }
}
