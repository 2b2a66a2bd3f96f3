//! Operations that combine the elements along some axes.

use ferro_ir::{BinaryOp, Dims};

use super::{Tensor, is_number, require};
use crate::{DType, Result, Shape};

macro_rules! keepdims_reductions {
    ($($method:ident $reduction:ident;)*) => {$(
        #[doc = concat!("Like [`", stringify!($reduction), "`](Self::", stringify!($reduction), "), but `axes` stay, with length 1.")]
        #[track_caller]
        pub fn $method(self, axes: &[usize]) -> Result<Self> {
            self.restore_axes(self.$reduction(axes)?, axes)
        }
    )*};
}

impl Tensor<'_> {
    keepdims_reductions! {
        sum_keepdims sum;
        mean_keepdims mean;
        max_keepdims max;
        min_keepdims min;
    }

    /// The sums over `axes`, which are removed from the result.
    #[track_caller]
    pub fn sum(self, axes: &[usize]) -> Result<Self> {
        require!(is_number(self.dtype()), "cannot sum {self:?}");
        self.reduce(BinaryOp::Add, self.graph.emit_integer(0, self.dtype())?, axes)
    }

    /// The means over `axes`.
    #[track_caller]
    pub fn mean(self, axes: &[usize]) -> Result<Self> {
        let dtype = self.dtype();
        require!(dtype.is_float() || dtype.is_complex(), "a mean needs floats, not {self:?}");
        // Neither the sum nor the count need fit a narrow type.
        let sum = self.convert(if dtype.bytes() < 4 { DType::F32 } else { dtype })?.sum(axes)?;
        (sum / Shape::new(dtype, &self.get_axis_sizes(axes)).element_count() as f64)?.convert(dtype)
    }

    /// The largest elements over `axes`.
    #[track_caller]
    pub fn max(self, axes: &[usize]) -> Result<Self> {
        self.reduce_min_max(BinaryOp::Maximum, axes)
    }

    /// The smallest elements over `axes`.
    #[track_caller]
    pub fn min(self, axes: &[usize]) -> Result<Self> {
        self.reduce_min_max(BinaryOp::Minimum, axes)
    }

    /// The first index along `axis` of the largest element or of a NaN, as `i32`.
    #[track_caller]
    pub fn argmax(self, axis: usize) -> Result<Self> {
        let length = self.get_axis_size(axis)?;
        require!((1..=i32::MAX as usize).contains(&length), "cannot compute argmax along axis {axis} of {self:?}");
        // XLA's CPU plugin ignores NaN in a max reduction, so NaN is detected separately.
        let (is_nan, is_largest) = (self.ne(self)?, self.eq(self.max_keepdims(&[axis])?)?);
        let is_best = is_nan.max_keepdims(&[axis])?.select(is_nan, is_largest)?;
        is_best.select(self.graph.iota(DType::I32, &self.dims(), axis)?, i32::MAX)?.min(&[axis])
    }

    /// The exponentials, scaled to sum to 1 along `axis`, which stays.
    #[track_caller]
    pub fn softmax(self, axis: usize) -> Result<Self> {
        let weights = (self - self.max_keepdims(&[axis])?)?.exp()?;
        weights / weights.sum_keepdims(&[axis])?
    }

    #[track_caller]
    fn reduce_min_max(self, op: BinaryOp, axes: &[usize]) -> Result<Self> {
        let (dtype, is_maximum) = (self.dtype(), op == BinaryOp::Maximum);
        // An 8-bit float type may have no infinity to use as the identity.
        if dtype.is_float() && dtype.bytes() == 1 {
            return self.convert(DType::F32)?.reduce_min_max(op, axes)?.convert(dtype);
        }
        require!(dtype.is_float() || dtype.integer_range().is_some(), "{self:?} has no {}", op.name());
        let identity = match dtype.integer_range() {
            Some(range) => self.graph.emit_integer(*if is_maximum { range.start() } else { range.end() }, dtype)?,
            None => self.graph.scalar(if is_maximum { f64::NEG_INFINITY } else { f64::INFINITY }, dtype)?,
        };
        self.reduce(op, identity, axes)
    }

    #[track_caller]
    fn reduce(self, op: BinaryOp, identity: Self, axes: &[usize]) -> Result<Self> {
        self.get_other_axes(axes)?;
        let mut axes = Dims::from_slice(axes);
        axes.sort_unstable();
        let results = self.graph.emit_with(&[self, identity], |b, operands| {
            Ok([b.reduce(op, operands[0], operands[1], &axes)?][..].into())
        });
        Ok(results?[0])
    }

    /// `reduced` with the reduced `axes` of this tensor restored, each with length 1.
    #[track_caller]
    fn restore_axes(self, reduced: Self, axes: &[usize]) -> Result<Self> {
        let get_extent = |(axis, extent)| if axes.contains(&axis) { 1 } else { extent };
        reduced.reshape(&Vec::from_iter(self.dims().into_iter().enumerate().map(get_extent)))
    }
}
