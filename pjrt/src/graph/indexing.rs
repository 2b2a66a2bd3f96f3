//! Operations that move elements without changing them.

use std::ops::Range;
use std::sync::Arc;

use ferro_ir::{BinaryOp, Builder, Dims, Direction, Elementwise, IndexMap, OpKind, Padding, Type};

use super::{Operand, Tensor, require};
use crate::{DType, Result, Shape};

impl<'g> Tensor<'g> {
    /// The same elements in row-major order, with other dimensions.
    #[track_caller]
    pub fn reshape(self, dims: &[usize]) -> Result<Self> {
        let count = Shape::new(self.dtype(), dims).element_count();
        require!(count == self.shape().element_count(), "cannot reshape {self:?} to {dims:?}");
        self.apply(OpKind::Reshape { shape: dims.into() }, &[])
    }

    /// Inserts an axis of length 1 before `axis`, such as to broadcast the result of a reduction over that axis.
    #[track_caller]
    pub fn expand_dims(self, axis: usize) -> Result<Self> {
        let mut dims = self.dims();
        require!(axis <= dims.len(), "cannot insert axis {axis} into {self:?}");
        dims.insert(axis, 1);
        self.reshape(&dims)
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of this.
    #[track_caller]
    pub fn transpose(self, order: &[usize]) -> Result<Self> {
        require!(self.get_other_axes(order)?.is_empty(), "{order:?} leaves out an axis of {self:?}");
        self.apply(OpKind::Transpose { permutation: order.into() }, &[])
    }

    /// Repeats it along new leading axes and along its axes of length 1.
    #[track_caller]
    pub fn broadcast_to(self, dims: &[usize]) -> Result<Self> {
        let own_dims = self.dims();
        if own_dims == dims {
            return Ok(self);
        }
        require!(own_dims.len() <= dims.len(), "cannot broadcast {self:?} to {dims:?}");
        self.apply(
            OpKind::Broadcast { shape: dims.into(), axes: (dims.len() - own_dims.len()..dims.len()).collect() },
            &[],
        )
    }

    /// The elements with indices in `range` along `axis`.
    #[track_caller]
    pub fn slice(self, axis: usize, range: Range<usize>) -> Result<Self> {
        let fits = range.start <= range.end && range.end <= self.get_axis_size(axis)?;
        require!(fits, "{range:?} is not inside axis {axis} of {self:?}");
        Ok(self.graph.emit_with(&[self], |b, operands| Ok([b.slice_axis(operands[0], axis, range)?][..].into()))?[0])
    }

    /// `length` elements along `axis`, from the integer scalar `start` on. The start is clamped so that they fit.
    #[track_caller]
    pub fn dynamic_slice(self, axis: usize, start: Self, length: usize) -> Result<Self> {
        let starts = self.create_start_indices(axis, start)?;
        self.apply(OpKind::DynamicSlice { sizes: self.replace_extent(axis, length) }, &starts)
    }

    /// A copy that has `update` along `axis`, from the integer scalar `start` on. The start is clamped so that it fits.
    #[track_caller]
    pub fn dynamic_update(self, axis: usize, start: Self, update: Self) -> Result<Self> {
        let starts = self.create_start_indices(axis, start)?;
        let fits = *self.replace_extent(axis, update.get_axis_size(axis)?) == *update.dims();
        require!(fits, "{update:?} does not fit into {self:?} along axis {axis}");
        self.apply(OpKind::DynamicUpdateSlice, &[vec![update], starts].concat())
    }

    /// Gathers along `axis`, which the axes of `indices` replace. An index out of range is clamped.
    #[track_caller]
    pub fn take(self, axis: usize, indices: Self) -> Result<Self> {
        let map = self.create_index_map(axis, indices)?;
        self.apply(OpKind::Gather { map, slice_sizes: self.replace_extent(axis, 1) }, &[indices])
    }

    /// A copy that has `updates` at `indices` along `axis`. `updates` has the shape that [`take`](Self::take) would
    /// return, and an index out of range is ignored. If indices repeat, Ferro keeps the last update.
    #[track_caller]
    pub fn scatter(self, axis: usize, indices: Self, updates: Self) -> Result<Self> {
        self.scatter_with(None, axis, indices, updates)
    }

    /// Like [`scatter`](Self::scatter), but adds all updates to the elements.
    #[track_caller]
    pub fn scatter_add(self, axis: usize, indices: Self, updates: Self) -> Result<Self> {
        self.scatter_with(Some(BinaryOp::Add), axis, indices, updates)
    }

    /// Sorts along `axis` in ascending order. Floats are in IEEE 754 total order.
    #[track_caller]
    pub fn sort(self, axis: usize) -> Result<Self> {
        Ok(self.sort_with(axis, &[self])?[0])
    }

    /// The `i32` indices that [`sort`](Self::sort) along `axis`. Equal elements keep their order.
    #[track_caller]
    pub fn argsort(self, axis: usize) -> Result<Self> {
        Ok(self.sort_with(axis, &[self, self.graph.iota(DType::I32, &self.dims(), axis)?])?[1])
    }

    /// The `k` largest elements along the last axis in descending order, and their `i32` indices.
    #[track_caller]
    pub fn top_k(self, k: usize) -> Result<(Self, Self)> {
        let results = self.graph.emit_with(&[self], |b, operands| b.op(OpKind::TopK { k }, operands))?;
        Ok((results[0], results[1]))
    }

    /// This followed by `others` along `axis`.
    #[track_caller]
    pub fn concatenate(self, axis: usize, others: &[Self]) -> Result<Self> {
        self.apply(OpKind::Concatenate { axis }, others)
    }

    /// Adds `before` and `after` elements along `axis`, which hold the scalar `value`.
    #[track_caller]
    pub fn pad(self, axis: usize, before: usize, after: usize, value: impl Operand<'g>) -> Result<Self> {
        self.get_axis_size(axis)?;
        let [low, high] = [before, after].map(|count| count.try_into().unwrap_or(i64::MAX));
        let padding = self.create_axis_values(axis, Padding { low, high, interior: 0 }, Padding::default());
        self.apply(OpKind::Pad(padding.into()), &[value.into_tensor(self.graph, self.dtype())?])
    }

    /// `op` combines an element with its update. `None` replaces the element.
    #[track_caller]
    fn scatter_with(self, op: Option<BinaryOp>, axis: usize, indices: Self, updates: Self) -> Result<Self> {
        let (map, scalar) = (self.create_index_map(axis, indices)?, Type::scalar(self.dtype().to_ir()));
        let results = self.graph.emit_with(&[self, indices, updates], |b, operands| {
            let mut combiner = Builder::default();
            let (element, update) = (combiner.param(scalar.clone()), combiner.param(scalar));
            let result = op.map_or(Ok(update), |op| combiner.binary(op, element, update))?;
            b.op(OpKind::Scatter { map, unique: false, combiner: Arc::new(combiner.finish(&[result])) }, operands)
        });
        Ok(results?[0])
    }

    /// Sorts `arrays` by the first of them.
    #[track_caller]
    fn sort_with(self, axis: usize, arrays: &[Self]) -> Result<Vec<Self>> {
        let is_less = Elementwise::Compare { direction: Direction::Lt, total_order: self.dtype().is_float() };
        self.graph.emit_with(arrays, |b, operands| {
            let mut comparator = Builder::default();
            let dtypes = operands.iter().flat_map(|&operand| [b.ty(operand).dtype; 2]);
            let params: Vec<_> = dtypes.map(|dtype| comparator.param(Type::scalar(dtype))).collect();
            let result = comparator.elementwise(is_less, &params[..2])?;
            b.op(OpKind::Sort { axis, comparator: Arc::new(comparator.finish(&[result])) }, operands)
        })
    }

    #[track_caller]
    fn create_index_map(self, axis: usize, indices: Self) -> Result<Box<IndexMap>> {
        require!(self.get_axis_size(axis)? > 0, "axis {axis} of {self:?} is empty");
        let index_rank = indices.dims().len();
        Ok(Box::new(IndexMap {
            window_axes: (0..axis).chain(axis + index_rank..self.dims().len() + index_rank - 1).collect(),
            collapsed_axes: [axis][..].into(),
            indexed_axes: [axis][..].into(),
            index_vector_axis: index_rank,
            ..IndexMap::default()
        }))
    }

    fn replace_extent(self, axis: usize, extent: usize) -> Dims {
        self.dims().into_iter().enumerate().map(|(index, old)| if index == axis { extent } else { old }).collect()
    }

    /// A list with `value` at `axis` and `default` for every other axis.
    fn create_axis_values<T: Copy>(self, axis: usize, value: T, default: T) -> Vec<T> {
        (0..self.dims().len()).map(|each| if each == axis { value } else { default }).collect()
    }

    #[track_caller]
    fn create_start_indices(self, axis: usize, start: Self) -> Result<Vec<Self>> {
        self.get_axis_size(axis)?;
        require!(start.dtype().is_integer() && start.dims().is_empty(), "a start must be one integer, not {start:?}");
        Ok(self.create_axis_values(axis, start, self.graph.emit_integer(0, start.dtype())?))
    }
}
