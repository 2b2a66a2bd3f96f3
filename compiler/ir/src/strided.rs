//! Descriptors of library kernel calls on strided memory. Strides are in elements.

use crate::{DType, Precision};

/// `c[batch, m, n] = sum over k of a[batch, m, k] * b[batch, k, n]`, where `c` is dense and no extent is 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Matmul {
    pub operands: DType,
    pub result: DType,
    pub precision: Precision,
    /// Outermost first.
    pub batch: Vec<BatchAxis>,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// Along `m`, then along `k`.
    pub a_strides: [usize; 2],
    /// Along `k`, then along `n`.
    pub b_strides: [usize; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BatchAxis {
    pub extent: usize,
    pub a_stride: usize,
    pub b_stride: usize,
}

/// A copy from strided memory into a dense array of `shape`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StridedCopy {
    pub element_bytes: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
}
