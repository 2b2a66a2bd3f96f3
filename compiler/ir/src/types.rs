//! Array types.

use smallvec::SmallVec;

use crate::DType;

/// The maximum rank of an array, so that a set of axes fits in a `u64` mask.
pub const MAX_RANK: usize = 64;
/// The maximum size of an array, counting an empty axis as extent 1. Sums of sizes and offsets cannot overflow 64 bits.
pub const MAX_BYTES: usize = 1 << 46;

/// A shape, or a list of axes.
pub type Dims = SmallVec<[usize; 4]>;

/// The type of a dense row-major array.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub shape: Dims,
}

impl Type {
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: Dims::from_slice(shape) }
    }

    pub fn scalar(dtype: DType) -> Self {
        Self::new(dtype, &[])
    }

    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self::new(dtype, &self.shape)
    }

    /// Checks the limits on rank and size, within which arithmetic on shapes cannot overflow.
    pub fn validate(&self) -> Result<(), String> {
        if self.rank() > MAX_RANK {
            return Err(format!("an array has {} axes, and the limit is {MAX_RANK}", self.rank()));
        }
        let bytes = self.shape.iter().fold(self.dtype.bytes(), |bytes, &extent| bytes.saturating_mul(extent.max(1)));
        if bytes > MAX_BYTES { Err(format!("{self} is too large")) } else { Ok(()) }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.elements() * self.dtype.bytes()
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape.as_slice())
    }
}

/// The entries of `dims` at `indices`.
pub fn select_dims(dims: &[usize], indices: &[usize]) -> Dims {
    indices.iter().map(|&index| dims[index]).collect()
}

/// The axes in `0..rank` that are in none of `lists`, in ascending order.
pub fn complement_axes(rank: usize, lists: &[&[usize]]) -> Dims {
    (0..rank).filter(|axis| !lists.iter().any(|list| list.contains(axis))).collect()
}

/// The stride in elements of each axis of a dense row-major array.
pub fn row_major_strides(shape: &[usize]) -> Dims {
    let mut strides = Dims::from_elem(1, shape.len());
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}
