//! Matmuls and convolutions.

use ferro_ir::{Convolution, DotAxes, OpKind, Precision, WindowAxis};

use super::arithmetic::broadcast_dims;
use super::{Tensor, is_number, make_user_error, require};
use crate::Result;

impl Tensor<'_> {
    /// Matrix multiplication as in NumPy: leading axes are a batch that broadcasts, and either side may be a vector.
    #[track_caller]
    pub fn matmul(self, other: Self) -> Result<Self> {
        let (left, right) = (self.dims(), other.dims());
        require!(!left.is_empty() && !right.is_empty(), "cannot multiply {self:?} by {other:?} as matrices");
        if left.len() == 1 || right.len() <= 2 {
            return self.dot_general(other, &[(left.len() - 1, right.len().saturating_sub(2))], &[]);
        }
        let ((left_batch, left), (right_batch, right)) =
            (left.split_at(left.len() - 2), right.split_at(right.len() - 2));
        let Some(batch) = broadcast_dims(left_batch, right_batch) else {
            return Err(make_user_error(format_args!("cannot broadcast the batches of {self:?} and {other:?}")));
        };
        let (left, right) =
            (self.broadcast_to(&[&batch, left].concat())?, other.broadcast_to(&[&batch, right].concat())?);
        let pairs: Vec<_> = (0..batch.len()).map(|axis| (axis, axis)).collect();
        left.dot_general(right, &[(batch.len() + 1, batch.len())], &pairs)
    }

    /// Multiplies and sums over the `contracted` pairs of an axis of this and one of `other`. The result has the `batch`
    /// pairs of axes, then the rest of this one's, then the rest of the other's.
    #[track_caller]
    pub fn dot_general(self, other: Self, contracted: &[(usize, usize)], batch: &[(usize, usize)]) -> Result<Self> {
        require!(is_number(self.dtype()) && self.dtype() == other.dtype(), "cannot multiply {self:?} by {other:?}");
        let (left, right): (Vec<_>, Vec<_>) = batch.iter().chain(contracted).copied().unzip();
        self.get_other_axes(&left)?;
        other.get_other_axes(&right)?;
        require!(
            self.get_axis_sizes(&left) == other.get_axis_sizes(&right),
            "axes {left:?} of {self:?} do not match axes {right:?} of {other:?}"
        );
        let [(lhs_batch, lhs_contracting), (rhs_batch, rhs_contracting)] =
            [&left, &right].map(|axes| (axes[..batch.len()].into(), axes[batch.len()..].into()));
        let axes = Box::new(DotAxes { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting });
        self.apply(OpKind::Dot { axes, result: self.dtype().to_ir(), precision: Precision::Tf32 }, &[other])
    }

    /// Slides `kernel`, of `[height, width, inputs, outputs]`, over images of `[batch, height, width, inputs]`. `strides`
    /// and `padding`, which adds zeros on both sides, are for the height and the width.
    #[track_caller]
    pub fn conv2d(self, kernel: Self, strides: [usize; 2], padding: [usize; 2]) -> Result<Self> {
        let sizes = kernel.dims();
        require!(sizes.len() == 4, "cannot convolve images of {self:?} with a kernel of {kernel:?}");
        let window = (0..2).map(|axis| {
            let pad = padding[axis].try_into().unwrap_or(i64::MAX);
            WindowAxis { size: sizes[axis], stride: strides[axis], pad_low: pad, pad_high: pad, ..WindowAxis::UNIT }
        });
        let conv = Box::new(Convolution {
            input_axes: [0, 3, 1, 2].into(),
            kernel_axes: [3, 2, 0, 1].into(),
            output_axes: [0, 3, 1, 2].into(),
            window: window.collect(),
            feature_groups: 1,
            batch_groups: 1,
            precision: Precision::Tf32,
        });
        let output = self.apply(OpKind::Convolution { conv, result: self.dtype().to_ir() }, &[kernel])?;
        require!(!output.dims()[1..3].contains(&0), "{kernel:?} does not fit in {self:?} with strides of {strides:?}");
        Ok(output)
    }
}
