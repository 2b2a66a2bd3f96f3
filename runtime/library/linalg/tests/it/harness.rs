//! Plain matrices in the widest type, and a way to run an op on a batch of them in any type.

use std::ops::{Index, IndexMut, Mul};

use ferro_ir::{DType, Linalg, Type};
use ferro_system::LibraryArgs;

pub type C = num_complex::Complex<f64>;

pub const DTYPES: [DType; 4] = [DType::F32, DType::F64, DType::C64, DType::C128];

#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub data: Vec<C>,
    /// Whether this is an argument with one axis, held as a row.
    is_list: bool,
}

impl Matrix {
    pub fn new(rows: usize, columns: usize, mut element: impl FnMut(usize, usize) -> C) -> Self {
        let data = (0..rows * columns).map(|index| element(index / columns, index % columns)).collect();
        Self { rows, columns, data, is_list: false }
    }

    pub fn list(data: Vec<C>) -> Self {
        Self { rows: 1, columns: data.len(), data, is_list: true }
    }

    pub fn diagonal(rows: usize, columns: usize, values: &[C]) -> Self {
        Self::new(rows, columns, |i, j| if i == j { values[i] } else { C::ZERO })
    }

    pub fn identity(n: usize) -> Self {
        Self::diagonal(n, n, &vec![C::ONE; n])
    }

    pub fn map(&self, function: impl Fn(usize, usize, C) -> C) -> Self {
        Self::new(self.rows, self.columns, |i, j| function(i, j, self[(i, j)]))
    }

    pub fn mask(&self, is_selected: impl Fn(usize, usize) -> bool) -> Self {
        self.map(|i, j, x| if is_selected(i, j) { x } else { C::ZERO })
    }

    pub fn top_left(&self, rows: usize, columns: usize) -> Self {
        Self::new(rows, columns, |i, j| self[(i, j)])
    }

    pub fn transpose(&self) -> Self {
        Self::new(self.columns, self.rows, |i, j| self[(j, i)])
    }

    pub fn adjoint(&self) -> Self {
        self.transpose().map(|_, _, x| x.conj())
    }

    pub fn symmetrize(&self) -> Self {
        self.map(|i, j, x| x + self[(j, i)].conj())
    }

    /// A triangle, with NaN in the other so that a read of it is detected.
    pub fn poison_other_triangle(&self, lower: bool) -> Self {
        self.map(|i, j, x| if i == j || (i > j) == lower { x } else { f64::NAN.into() })
    }

    /// The product of the reflectors whose implicit ones are `shift` below the diagonal.
    pub fn multiply_reflectors(&self, taus: &Self, shift: usize) -> Self {
        let mut q = Self::identity(self.rows);
        for (j, tau) in taus.data.iter().enumerate() {
            let v =
                Self::new(
                    self.rows,
                    1,
                    |i, _| if i > j + shift { self[(i, j)] } else { f64::from(i == j + shift).into() },
                );
            let image = Self::new(self.rows, 1, |i, _| (j..self.rows).map(|k| q[(i, k)] * v.data[k]).sum());
            for (row, image) in q.data.chunks_mut(self.rows).zip(image.data) {
                row.iter_mut().zip(&v.data).for_each(|(x, v)| *x -= tau * image * v.conj());
            }
        }
        q
    }

    pub fn to_usize(&self) -> usize {
        self.data[0].re as usize
    }
}

impl Index<(usize, usize)> for Matrix {
    type Output = C;

    fn index(&self, (i, j): (usize, usize)) -> &C {
        &self.data[i * self.columns + j]
    }
}

impl IndexMut<(usize, usize)> for Matrix {
    fn index_mut(&mut self, (i, j): (usize, usize)) -> &mut C {
        &mut self.data[i * self.columns + j]
    }
}

impl Mul for &Matrix {
    type Output = Matrix;

    fn mul(self, other: Self) -> Matrix {
        assert_eq!(self.columns, other.rows);
        let mut result = Matrix::new(self.rows, other.columns, |_, _| C::ZERO);
        for (i, row) in result.data.chunks_mut(other.columns.max(1)).enumerate() {
            for (k, other_row) in other.data.chunks(other.columns).enumerate() {
                let factor = self[(i, k)];
                row.iter_mut().zip(other_row).for_each(|(x, y)| *x += factor * y);
            }
        }
        result
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub dtype: DType,
    pub batch: usize,
    pub m: usize,
    pub n: usize,
}

/// Each batch size and shape, in each type.
pub fn make_cases(shapes: &[[usize; 3]]) -> impl Iterator<Item = Case> {
    shapes.iter().flat_map(|&[batch, m, n]| DTYPES.map(|dtype| Case { dtype, batch, m, n }))
}

pub fn make_square_cases(large: &[usize]) -> Vec<Case> {
    let single = [0, 1, 2, 3, 4, 5, 8, 9].iter().chain(large).map(|&n| [1, n, n]);
    let batched = [[0, 3], [3, 3], [5, 1], [37, 2], [19, 4], [4, 6], [17, 12], [4, 16], [4, 17]];
    make_cases(&single.chain(batched.map(|[batch, n]| [batch, n, n])).collect::<Vec<_>>()).collect()
}

impl Case {
    pub fn is_complex(self) -> bool {
        matches!(self.dtype, DType::C64 | DType::C128)
    }

    pub fn is_single_precision(self) -> bool {
        matches!(self.dtype, DType::F32 | DType::C64)
    }

    pub fn get_epsilon(self) -> f64 {
        if self.is_single_precision() { f32::EPSILON.into() } else { f64::EPSILON }
    }

    /// Elements that every type holds exactly.
    pub fn random(self, rows: usize, columns: usize) -> Vec<Matrix> {
        let mut random = fastrand::Rng::with_seed((rows * 1000 + columns) as u64);
        let mut draw_component = move || f64::from(random.i16(..)) / 32768.0;
        let mut element = |_, _| C::new(draw_component(), if self.is_complex() { draw_component() } else { 0.0 });
        (0..self.batch).map(|_| Matrix::new(rows, columns, &mut element)).collect()
    }

    #[track_caller]
    pub fn assert_close(self, actual: &Matrix, expected: &Matrix) {
        assert_eq!((actual.rows, actual.columns), (expected.rows, expected.columns), "{self:?}");
        let largest = expected.data.iter().map(|x| x.norm()).fold(0.0, f64::max);
        let tolerance = 16.0 * self.get_epsilon() * largest * (self.m.max(self.n) + 1) as f64;
        for (index, (x, y)) in actual.data.iter().zip(&expected.data).enumerate() {
            assert!((x - y).norm() <= tolerance, "{self:?}: element {index} is {x}, not {y}");
        }
    }

    #[track_caller]
    pub fn assert_orthonormal(self, q: &Matrix) {
        self.assert_close(&(&q.adjoint() * q), &Matrix::identity(q.columns));
    }

    /// Takes each operand's batch, and returns the results for each batch index.
    pub fn run(self, op: &Linalg, operands: &[&[Matrix]]) -> Vec<Vec<Matrix>> {
        self.run_with_unused(op, operands, &[])
    }

    /// As [`Self::run`], when some results are `unused`.
    pub fn run_with_unused(self, op: &Linalg, operands: &[&[Matrix]], unused: &[usize]) -> Vec<Vec<Matrix>> {
        let operand_type = |(arg_index, batch): (usize, &&[Matrix])| {
            let dtype = if *op == Linalg::PivotedQr && arg_index == 1 { DType::I32 } else { self.dtype };
            match batch.first() {
                Some(list) if list.is_list => Type::new(dtype, &[self.batch, list.columns]),
                Some(matrix) => Type::new(dtype, &[self.batch, matrix.rows, matrix.columns]),
                None => Type::new(dtype, &[0, self.m, self.n]),
            }
        };
        let types: Vec<_> = operands.iter().enumerate().map(operand_type).collect();
        let results = op.infer(&types.iter().collect::<Vec<_>>()).unwrap();
        let used: Vec<_> = (0..results.len()).map(|arg_index| !unused.contains(&arg_index)).collect();

        let elements = |batch: &[Matrix]| batch.iter().flat_map(|matrix| matrix.data.clone()).collect::<Vec<_>>();
        let inputs = types.iter().zip(operands).map(|(ty, batch)| encode(ty.dtype, &elements(batch)));
        let outputs = results.iter().map(|ty| encode(ty.dtype, &vec![C::new(77.0, 77.0); ty.elements()]));
        let mut buffers: Vec<_> = inputs.chain(outputs).collect();
        let addresses: Vec<_> = buffers.iter_mut().map(|buffer| buffer.as_mut_ptr().cast()).collect();
        // SAFETY: the buffers have the planned types.
        unsafe { ferro_linalg::plan(op, &types, &results, &used).unwrap().run(LibraryArgs(&addresses)) };

        let decode_matrix = |index: usize, ty: &Type, buffer: &[u64]| {
            let (len, element) = (ty.elements() / self.batch, |at| decode(ty.dtype, buffer, at));
            match ty.shape[1..] {
                [rows, columns] => Matrix::new(rows, columns, |i, j| element(index * len + i * columns + j)),
                _ => Matrix::list((index * len..(index + 1) * len).map(element).collect()),
            }
        };
        let outputs = || results.iter().zip(&buffers[types.len()..]);
        (0..self.batch).map(|index| outputs().map(|(ty, buffer)| decode_matrix(index, ty, buffer)).collect()).collect()
    }
}

fn encode(dtype: DType, elements: &[C]) -> Vec<u64> {
    let mut buffer = vec![0; (elements.len() * dtype.bytes()).div_ceil(8)];
    for (at, x) in elements.iter().enumerate() {
        match dtype {
            DType::I32 => bytemuck::cast_slice_mut(&mut buffer)[at] = x.re as i32,
            DType::F32 => bytemuck::cast_slice_mut(&mut buffer)[at] = x.re as f32,
            DType::F64 => bytemuck::cast_slice_mut(&mut buffer)[at] = x.re,
            DType::C64 => bytemuck::cast_slice_mut(&mut buffer)[at] = [x.re as f32, x.im as f32],
            _ => bytemuck::cast_slice_mut(&mut buffer)[at] = *x,
        }
    }
    buffer
}

fn decode(dtype: DType, buffer: &[u64], at: usize) -> C {
    let single = |at: usize| f64::from(bytemuck::cast_slice::<_, f32>(buffer)[at]);
    match dtype {
        DType::I32 => f64::from(bytemuck::cast_slice::<_, i32>(buffer)[at]).into(),
        DType::F32 => single(at).into(),
        DType::F64 => f64::from_bits(buffer[at]).into(),
        DType::C64 => C::new(single(2 * at), single(2 * at + 1)),
        _ => bytemuck::cast_slice(buffer)[at],
    }
}

pub fn map_batch(batch: &[Matrix], function: impl Fn(&Matrix) -> Matrix) -> Vec<Matrix> {
    batch.iter().map(function).collect()
}
