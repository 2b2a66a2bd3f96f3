//! The element type, dimensions and layout of a buffer.

use std::fmt::{self, Display};

use ferro_ir::{DType, Dims, Type};
use smallvec::SmallVec;

use crate::{Error, Result};

pub type AxisValues = SmallVec<[i64; 4]>;

/// An order of axes, from the one that varies fastest to the slowest. It prints and parses as XLA's `{1,0}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BufferLayout(AxisValues);

impl BufferLayout {
    pub fn row_major(rank: usize) -> Self {
        Self((0..rank as i64).rev().collect())
    }

    pub fn new(minor_to_major: &[i64], rank: usize) -> Result<Self> {
        let mut sorted = AxisValues::from_slice(minor_to_major);
        sorted.sort_unstable();
        if !sorted.into_iter().eq(0..rank as i64) {
            return Err(Error::invalid(format_args!("layout {minor_to_major:?} is not a permutation of {rank} axes")));
        }
        Ok(Self(minor_to_major.into()))
    }

    /// Parses an `mhlo.layout_mode`. Tiling and packing, which follow a colon, are ignored.
    pub fn parse(text: &str, rank: usize) -> Result<Self> {
        if matches!(text, "default" | "auto") {
            return Ok(Self::row_major(rank));
        }
        let axes = text.strip_prefix('{').and_then(|rest| rest.split([':', '}']).next());
        let axes: Option<AxisValues> =
            axes.and_then(|axes| axes.split_terminator(',').map(|axis| axis.trim().parse().ok()).collect());
        Self::new(&axes.ok_or_else(|| Error::invalid(format_args!("`{text}` is not a layout")))?, rank)
    }

    pub fn is_row_major(&self) -> bool {
        self.0.is_sorted_by(|minor, major| minor > major)
    }

    pub fn major_to_minor(&self) -> Dims {
        self.0.iter().rev().map(|&axis| axis as usize).collect()
    }

    pub fn minor_to_major(&self) -> &[i64] {
        &self.0
    }
}

impl Display for BufferLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{}}}", self.0.iter().map(i64::to_string).collect::<Vec<_>>().join(","))
    }
}

/// A dense array's type and layout. Its size in bytes fits an `isize`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BufferShape {
    bytes: usize,
    dtype: DType,
    dims: AxisValues,
    layout: BufferLayout,
}

impl BufferShape {
    /// The layout is row-major unless one is given.
    pub fn from_type(ty: &Type, layout: Option<BufferLayout>) -> Result<Self> {
        Self::new(ty.dtype, &ty.shape.iter().map(|&dim| dim as i64).collect::<AxisValues>(), layout)
    }

    pub fn new(dtype: DType, dims: &[i64], layout: Option<BufferLayout>) -> Result<Self> {
        // Empty axes count as 1 here, so that strides cannot overflow either.
        let multiply_size =
            |bytes: isize, &dim: &i64| bytes.checked_mul(isize::try_from(dim).ok().filter(|&n| n >= 0)?.max(1));
        let Some(bytes) = dims.iter().try_fold(dtype.bytes() as isize, multiply_size) else {
            return Err(Error::invalid(format_args!("the size of {dtype}{dims:?} is negative or overflows")));
        };
        let layout = layout.unwrap_or_else(|| BufferLayout::row_major(dims.len()));
        assert_eq!(layout.0.len(), dims.len(), "a layout is made for its shape's rank");
        Ok(Self { bytes: if dims.contains(&0) { 0 } else { bytes as usize }, dtype, dims: dims.into(), layout })
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn dims(&self) -> &[i64] {
        &self.dims
    }

    pub fn layout(&self) -> &BufferLayout {
        &self.layout
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The distance in bytes between consecutive elements along each axis.
    pub fn get_byte_strides(&self) -> AxisValues {
        let mut strides = AxisValues::from_elem(0, self.dims.len());
        let mut stride = self.dtype.bytes() as i64;
        for &axis in &self.layout.0 {
            strides[axis as usize] = stride;
            stride *= self.dims[axis as usize];
        }
        strides
    }

    /// Whether arrays of the two shapes have the same bytes. The layout of axes of size 1 is ignored.
    pub fn is_interchangeable(&self, other: &Self) -> bool {
        let same_order = || {
            self.layout.0.iter().eq(&other.layout.0)
                || self.bytes == 0
                || self.is_laid_out_by(&other.get_byte_strides())
        };
        self.dtype == other.dtype && self.dims.iter().eq(&other.dims) && same_order()
    }

    /// Whether `strides`, in bytes, give every element the offset that the layout does.
    pub fn is_laid_out_by(&self, strides: &[i64]) -> bool {
        self.dims
            .iter()
            .zip(self.get_byte_strides())
            .zip(strides)
            .all(|((&dim, dense), &actual)| dim == 1 || dense == actual)
    }
}

impl Display for BufferShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}{}", self.dtype, self.dims(), self.layout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layouts_parse_and_print() {
        for (text, rank, printed) in
            [("{0,1}", 2, "{0,1}"), ("{}", 0, "{}"), ("auto", 3, "{2,1,0}"), ("{0:E(4)}", 1, "{0}")]
        {
            assert_eq!(BufferLayout::parse(text, rank).unwrap().to_string(), printed);
        }
        assert!(["{0,0}", "{0}", "1,0", "{a,b}"].iter().all(|text| BufferLayout::parse(text, 2).is_err()));
    }

    #[test]
    fn impossible_sizes_are_rejected() {
        for dims in [&[-1][..], &[1 << 40, 1 << 40], &[0, i64::MAX]] {
            assert!(BufferShape::new(DType::F32, dims, None).is_err());
        }
        assert_eq!(BufferShape::new(DType::F32, &[3, 0], None).unwrap().bytes(), 0);
    }
}
