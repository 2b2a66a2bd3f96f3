//! Views, indexing, reductions and contractions of a [`FormulaExpr`].

use std::ops::Range;

use ferro_ir::{BinaryOp, DType, Dims, DotAxes, IndexMap, Literal, OpKind, Padding, Precision, Type, complement_axes};

use crate::{FormulaExpr, broadcast, get_integer_range, to_values};

impl<'f> FormulaExpr<'f> {
    pub fn ty(self) -> Type {
        self.formula.inspect(|func| func.ty(self.value).clone())
    }

    pub fn shape(self) -> Dims {
        self.ty().shape
    }

    pub fn rank(self) -> usize {
        self.ty().rank()
    }

    pub fn elements(self) -> usize {
        self.ty().elements()
    }

    /// The extent of `axis`. If there is no such axis, an error is recorded.
    pub fn extent(self, axis: usize) -> usize {
        self.shape().get(axis).copied().unwrap_or_else(|| self.record_missing_axis(axis).elements())
    }

    /// Adds an op whose first operand is `self`.
    pub fn apply(self, kind: OpKind, other_operands: &[Self]) -> Self {
        let mut operands = to_values(other_operands);
        operands.insert(0, self.value);
        self.formula.emit(|b| b.op1(kind, &operands))
    }

    pub fn reshape(self, shape: &[usize]) -> Self {
        self.formula.emit(|b| b.reshape(self.value, shape))
    }

    /// Reshapes the axes in `axes` to `extents`.
    pub fn reshape_axes(self, axes: Range<usize>, extents: &[usize]) -> Self {
        let shape = self.shape();
        let Some((before, after)) = shape.get(..axes.start).zip(shape.get(axes.end..)) else {
            return self.record_missing_axis(axes.end);
        };
        self.reshape(&[before, extents, after].concat())
    }

    /// Reshapes the axes in `axes` to one axis.
    pub fn merge_axes(self, axes: Range<usize>) -> Self {
        self.reshape_axes(axes.clone(), &[self.shape().get(axes).map_or(1, |extents| extents.iter().product())])
    }

    /// Reshapes `axis` to two axes, of which the first has extent `count`.
    pub fn split_axis(self, axis: usize, count: usize) -> Self {
        self.reshape_axes(axis..axis + 1, &[count, self.extent(axis) / count.max(1)])
    }

    /// Inserts an axis of extent 1.
    pub fn insert_axis(self, axis: usize) -> Self {
        self.reshape_axes(axis..axis, &[1])
    }

    /// Appends `count` axes of extent 1.
    pub fn append_axes(self, count: usize) -> Self {
        self.reshape_axes(self.rank()..self.rank(), &Dims::from_elem(1, count))
    }

    pub fn broadcast_to(self, shape: &[usize]) -> Self {
        self.formula.emit(|b| broadcast::broadcast_to(b, self.value, shape))
    }

    /// Repeats each element `count` times along `axis`.
    pub fn repeat(self, axis: usize, count: usize) -> Self {
        let expanded = self.insert_axis(axis + 1);
        let shape = expanded
            .shape()
            .into_iter()
            .enumerate()
            .map(|(index, extent)| if index == axis + 1 { count } else { extent });
        expanded.broadcast_to(&shape.collect::<Dims>()).merge_axes(axis..axis + 2)
    }

    pub fn transpose(self, permutation: &[usize]) -> Self {
        self.formula.emit(|b| b.transpose(self.value, permutation))
    }

    /// Moves the axis `source` so that it becomes the axis `destination`.
    pub fn move_axis(self, source: usize, destination: usize) -> Self {
        let mut permutation = complement_axes(self.rank(), &[&[source]]);
        permutation.insert(destination.min(permutation.len()), source);
        self.transpose(&permutation)
    }

    pub fn reverse(self, axes: &[usize]) -> Self {
        if axes.is_empty() { self } else { self.formula.emit(|b| b.reverse(self.value, axes)) }
    }

    pub fn slice(self, axis: usize, range: Range<usize>) -> Self {
        self.slice_strided(axis, range, 1)
    }

    pub fn slice_strided(self, axis: usize, range: Range<usize>, stride: usize) -> Self {
        let mut limits = self.shape();
        match limits.get(axis) {
            None => return self.record_missing_axis(axis),
            Some(&extent) if range == (0..extent) && stride == 1 => return self,
            Some(_) => {}
        }
        let [mut starts, mut strides] = [0, 1].map(|value| Dims::from_elem(value, limits.len()));
        (starts[axis], limits[axis], strides[axis]) = (range.start, range.end, stride);
        self.apply(OpKind::Slice { starts, limits, strides }, &[])
    }

    /// The subarray at `index` along `axis`, without that axis.
    pub fn index_axis(self, axis: usize, index: usize) -> Self {
        self.slice(axis, index..index + 1).reshape_axes(axis..axis + 1, &[])
    }

    /// Pads `axis` with the scalar `value`. Negative amounts crop.
    pub fn pad(self, axis: usize, low: i64, high: i64, value: Self) -> Self {
        if (low, high) == (0, 0) {
            return self;
        }
        let get_padding = |other| if other == axis { Padding { low, high, interior: 0 } } else { Padding::default() };
        self.apply(OpKind::Pad((0..self.rank().max(axis + 1)).map(get_padding).collect()), &[value])
    }

    /// Appends `others` along `axis`.
    pub fn concatenate(self, others: &[Self], axis: usize) -> Self {
        if others.is_empty() { self } else { self.apply(OpKind::Concatenate { axis }, others) }
    }

    /// Replaces `axis` with the axes of `indices`, as `numpy.take` does. Indices are clamped.
    pub fn take(self, axis: usize, indices: Self) -> Self {
        let (mut slice_sizes, index_rank) = (self.shape(), indices.rank());
        let Some(size) = slice_sizes.get_mut(axis) else { return self.record_missing_axis(axis) };
        *size = 1.min(*size);
        let map = IndexMap {
            window_axes: (0..axis).chain(axis + index_rank..slice_sizes.len() + index_rank - 1).collect(),
            collapsed_axes: Dims::from_elem(axis, 1),
            indexed_axes: Dims::from_elem(axis, 1),
            index_vector_axis: index_rank,
            ..IndexMap::default()
        };
        self.apply(OpKind::Gather { map: Box::new(map), slice_sizes }, &[indices])
    }

    /// See [`broadcast::gather_elements`].
    pub fn gather_elements(self, indices: &[Self]) -> Self {
        self.formula.emit(|b| broadcast::gather_elements(b, self.value, &to_values(indices)))
    }

    /// The i64 index along `axis` of each element.
    pub fn iota_like(self, axis: usize) -> Self {
        self.formula.iota(self.ty().with_dtype(DType::I64), axis)
    }

    /// The scalar identity of `op` in the dtype of `self`, where `op` is a sum, a product, a maximum or a minimum.
    pub fn make_identity(self, op: BinaryOp) -> Self {
        let (dtype, is_maximum) = (self.dtype(), op == BinaryOp::Maximum);
        let (min, max) = get_integer_range(dtype);
        self.formula.constant(match op {
            BinaryOp::Maximum | BinaryOp::Minimum if dtype.is_float() => {
                Literal::from_f64(dtype, if is_maximum { f64::NEG_INFINITY } else { f64::INFINITY })
            }
            BinaryOp::Maximum | BinaryOp::Minimum => Literal::from_integer(dtype, if is_maximum { min } else { max }),
            _ => Literal::from_integer(dtype, (op == BinaryOp::Multiply).into()),
        })
    }

    /// Reduces `axes`, each to extent 1, by an op that [`FormulaExpr::make_identity`] takes.
    pub fn reduce(self, op: BinaryOp, axes: &[usize]) -> Self {
        let (identity, mut sorted) = (self.make_identity(op), Dims::from_slice(axes));
        sorted.sort_unstable();
        let shape =
            self.shape().into_iter().enumerate().map(|(axis, extent)| if axes.contains(&axis) { 1 } else { extent });
        self.formula.emit(|b| b.reduce(op, self.value, identity.value, &sorted)).reshape(&shape.collect::<Dims>())
    }

    pub fn sum(self, axes: &[usize]) -> Self {
        self.reduce(BinaryOp::Add, axes)
    }

    pub fn mean(self, axes: &[usize]) -> Self {
        self.sum(axes) / axes.iter().map(|&axis| self.extent(axis) as f64).product::<f64>()
    }

    pub fn softmax(self, axes: &[usize]) -> Self {
        let exponentials = (self - self.reduce(BinaryOp::Maximum, axes)).exp();
        exponentials / exponentials.sum(axes)
    }

    pub fn dot(self, other: Self, axes: DotAxes, result: DType) -> Self {
        self.apply(OpKind::Dot { axes: Box::new(axes), result, precision: Precision::Full }, &[other])
    }

    /// The matrix product with the rules of `numpy.matmul` for vectors and batch axes.
    pub fn matmul(self, other: Self, result: DType) -> Self {
        let (lhs_shape, rhs_shape) = (self.shape(), other.shape());
        let to_axes = |axis| Dims::from_elem(axis, 1);
        if lhs_shape.len() <= 1 || rhs_shape.len() <= 2 {
            let (lhs_axis, rhs_axis) = (lhs_shape.len().saturating_sub(1), rhs_shape.len().saturating_sub(2));
            let axes =
                DotAxes { lhs_contracting: to_axes(lhs_axis), rhs_contracting: to_axes(rhs_axis), ..<_>::default() };
            return self.dot(other, axes, result);
        }
        let [lhs, rhs] = [&lhs_shape, &rhs_shape].map(|shape| shape.split_at(shape.len() - 2));
        let batch_shape = broadcast::get_common_shape([lhs.0, rhs.0].into_iter());
        let batch_axes: Dims = (0..batch_shape.len()).collect();
        let axes = DotAxes {
            lhs_contracting: to_axes(batch_axes.len() + 1),
            rhs_contracting: to_axes(batch_axes.len()),
            lhs_batch: batch_axes.clone(),
            rhs_batch: batch_axes,
        };
        let other = other.broadcast_to(&[&batch_shape, rhs.1].concat());
        self.broadcast_to(&[&batch_shape, lhs.1].concat()).dot(other, axes, result)
    }

    fn record_missing_axis(self, axis: usize) -> Self {
        self.formula.emit(|b| Err(b.error("formula", format!("{} has no axis {axis}", b.ty(self.value)))))
    }
}
