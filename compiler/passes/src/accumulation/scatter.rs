//! Rewrites of a scatter whose updates may collide: widening, privatisation, and deduplication by sorting.

use std::sync::Arc;

use ferro_ir::{
    BinaryOp, Builder, DType, Dims, Direction, Error, Func, IndexMap, MAX_RANK, OpKind, Region, SortKey, Type, Value,
    Values, complement_axes, select_dims,
};

use super::widen::widen_op;
use crate::arrays::{
    apply_scalar, compare_scalar, fill_where, make_row_index_map, map_values, pad_axis, take_along_rows,
};
use crate::range::IntRange;

/// The maximum number of updates that are summed in f32. If they all collide and are equal, the relative error is about
/// 2^-10.
const MAX_F32_UPDATES: usize = 1 << 16;
/// The same limit for scalar updates to an array that is no larger than they are, where f64 costs almost nothing.
const MAX_F32_DENSE_SCALAR_UPDATES: usize = 1 << 12;
/// Elements of the array for each element of the updates, above which sorting the updates is faster than a pass over
/// the array.
const MAX_DENSE_RATIO: usize = 256;

/// A `Scatter` op that is not yet in the graph.
#[derive(Clone, Copy)]
pub struct Scatter<'a> {
    pub map: &'a IndexMap,
    pub combiner: &'a Region,
    /// N arrays, the indices and N updates.
    pub operands: &'a [Value],
}

impl Scatter<'_> {
    /// How many updates can have the same destination.
    pub fn count_collisions(&self, b: &Builder) -> usize {
        let batch_count: usize =
            select_dims(&b.ty(self.operands[0]).shape, &self.map.array_batch_axes).iter().product();
        self.get_update_grid(b).iter().product::<usize>() / batch_count
    }

    pub(super) fn bound_rounding_error(&self, b: &mut Builder, has_f64: bool) -> Result<Option<Values>, Error> {
        let collision_count = self.count_collisions(b);
        if collision_count == 1 || !self.combiner.has_rounding_error() {
            return Ok(None);
        }
        let (array, updates) = (b.ty(self.operands[0]), b.ty(self.get_updates()));
        let is_dense_scalar = self.map.window_axes.is_empty() && array.elements() <= updates.elements();
        let needs_f64 = collision_count > if is_dense_scalar { MAX_F32_DENSE_SCALAR_UPDATES } else { MAX_F32_UPDATES };
        let get_accumulator = |dtype: DType, use_f64: bool| match dtype.accumulator() {
            DType::F32 if use_f64 => DType::F64,
            DType::C64 if use_f64 => DType::C128,
            accumulator => accumulator,
        };
        let needs_widening = get_accumulator(array.dtype, needs_f64) != array.dtype;
        if needs_widening
            && (!self.is_dense(b) || needs_f64 && !has_f64)
            && let Some(result) = self.deduplicate(b)?
        {
            return Ok(Some(Values::from_elem(result, 1)));
        }
        widen_op(b, &self.to_op(self.map.clone(), false), self.operands, &|dtype| {
            get_accumulator(dtype, needs_f64 && has_f64)
        })
    }

    /// Splits the leading axis of the updates into `copy_count` partitions, each of which updates its own copy of the
    /// array, and reduces the copies. Each partition takes its updates alternately from `interleave` distant ranges.
    ///
    /// `None` unless the combiner is a sum, a maximum or a minimum, and that axis is long enough and is no batch axis.
    pub fn privatize(&self, b: &mut Builder, copy_count: usize, interleave: usize) -> Result<Option<Value>, Error> {
        let (Some(op @ (BinaryOp::Add | BinaryOp::Maximum | BinaryOp::Minimum)), &[array, indices, updates]) =
            (self.combiner.as_binary_op(), self.operands)
        else {
            return Ok(None);
        };
        let (map, ty) = (self.map, b.ty(array).clone());
        let is_splittable = map.index_vector_axis > 0
            && !map.window_axes.contains(&0)
            && map.array_batch_axes.is_empty()
            && self.operands.iter().all(|&operand| b.ty(operand).rank() + 2 <= MAX_RANK)
            && ty.dtype == ty.dtype.accumulator()
            && !ty.dtype.is_complex();
        let range_count = copy_count * interleave;
        let Some(&update_count) = b.ty(updates).shape.first().filter(|&&count| is_splittable && count >= range_count)
        else {
            return Ok(None);
        };

        let range_length = update_count / range_count;
        let remainder = range_count * range_length..update_count;
        let mut array = array;
        if !remainder.is_empty() {
            let tail = map_values(b, &[indices, updates], |b, operand| b.slice_axis(operand, 0, remainder.clone()))?;
            array = b.op1(self.to_op(map.clone(), false), &[array, tail[0], tail[1]])?;
        }
        let partitioned = map_values(b, &[indices, updates], |b, operand| {
            let (shape, head) = (b.ty(operand).shape.clone(), b.slice_axis(operand, 0, 0..remainder.start)?);
            let ranges = b.reshape(head, &[&[copy_count, interleave, range_length], &shape[1..]].concat())?;
            b.transpose(ranges, &[0, 2, 1].into_iter().chain(3..shape.len() + 2).collect::<Dims>())
        })?;
        let identity = match (op, IntRange::from_dtype(ty.dtype)) {
            (BinaryOp::Add, _) => b.scalar_f64(ty.dtype, -0.0),
            (BinaryOp::Maximum, Some(range)) => b.scalar_int(ty.dtype, range.low),
            (BinaryOp::Maximum, None) => b.scalar_f64(ty.dtype, f64::NEG_INFINITY),
            (_, Some(range)) => b.scalar_int(ty.dtype, range.high),
            (_, None) => b.scalar_f64(ty.dtype, f64::INFINITY),
        }?;
        let copies_shape = [&[copy_count], &ty.shape[..]].concat();
        let copies = if copy_count == 1 { b.reshape(array, &copies_shape)? } else { b.splat(identity, &copies_shape)? };
        let shift_axes = |axes: &Dims, offset: usize| axes.iter().map(|axis| axis + offset).collect();
        let batched_map = IndexMap {
            window_axes: shift_axes(&map.window_axes, 2),
            collapsed_axes: shift_axes(&map.collapsed_axes, 1),
            array_batch_axes: Dims::from_elem(0, 1),
            index_batch_axes: Dims::from_elem(0, 1),
            indexed_axes: shift_axes(&map.indexed_axes, 1),
            index_vector_axis: map.index_vector_axis + 2,
        };
        let copies = b.op1(self.to_op(batched_map, false), &[copies, partitioned[0], partitioned[1]])?;
        if copy_count == 1 {
            return b.reshape(copies, &ty.shape).map(Some);
        }
        let total = b.reduce(op, copies, identity, &[0])?;
        b.binary(op, array, total).map(Some)
    }

    /// The extent of the last axis, if each window is one whole row along it in both the array and the updates.
    pub fn get_row_length(&self, b: &Builder) -> Option<usize> {
        let (map, &[array, _, updates]) = (self.map, self.operands) else { return None };
        let (array, updates) = (b.ty(array), b.ty(updates));
        let axis = array.rank().checked_sub(1)?;
        let is_spanned = matches!(map.window_axes[..], [last] if last + 1 == updates.rank())
            && [&map.collapsed_axes, &map.array_batch_axes, &map.indexed_axes].iter().all(|axes| !axes.contains(&axis))
            && updates.shape.last() == array.shape.last();
        (is_spanned && array.rank().max(updates.rank()) < MAX_RANK).then(|| array.shape[axis])
    }

    /// Splits the rows of [`Self::get_row_length`] into `strip_count` strips, a divisor of that length, and makes the
    /// strip the outermost axis of the updates. The strips are independent, and each keeps the order of its updates.
    pub fn split_rows(&self, b: &mut Builder, strip_count: usize) -> Result<Value, Error> {
        let (map, array, updates) = (self.map, self.operands[0], self.get_updates());
        let (shape, update_rank) = (b.ty(array).shape.clone(), b.ty(updates).rank());
        let split = map_values(b, &[array, updates], |b, operand| {
            let mut shape = b.ty(operand).shape.clone();
            let row_length = shape.pop().expect("it has rows");
            b.reshape(operand, &[&shape[..], &[strip_count, row_length / strip_count]].concat())
        })?;
        let order: Dims = [update_rank - 1].into_iter().chain(0..update_rank - 1).chain([update_rank]).collect();
        let updates = b.transpose(split[1], &order)?;
        let window_axes = [0].into_iter().chain(map.window_axes.iter().map(|axis| axis + 1)).collect();
        let result =
            b.op1(self.to_op(IndexMap { window_axes, ..map.clone() }, false), &[split[0], self.operands[1], updates])?;
        b.reshape(result, &shape)
    }

    /// An equivalent scatter with unique indices: the updates are sorted by destination, a segmented scan combines those
    /// with the same one, and all but the last of each segment are dropped.
    ///
    /// `None` if windows can overlap in part, or the combiner is neither a commutative op nor a replacement.
    pub fn deduplicate(&self, b: &mut Builder) -> Result<Option<Value>, Error> {
        let (map, &[array, indices, updates]) = (self.map, self.operands) else { return Ok(None) };
        let (Type { dtype, shape }, update_shape) = (b.ty(array).clone(), b.ty(updates).shape.clone());
        let (grid, window) = (self.get_update_grid(b), select_dims(&update_shape, &map.window_axes));
        let windowed_axes = complement_axes(shape.len(), &[&map.collapsed_axes, &map.array_batch_axes]);
        let overlaps =
            windowed_axes.iter().zip(&window).any(|(axis, &size)| size > 1 && map.indexed_axes.contains(axis));
        let key_axes: Dims = map.array_batch_axes.iter().chain(&map.indexed_axes).copied().collect();
        let (update_count, key_count): (usize, usize) =
            (grid.iter().product(), select_dims(&shape, &key_axes).iter().product());
        let op = self.combiner.as_binary_op().filter(|op| op.is_commutative());
        let replaces = self.combiner.results() == &self.combiner.params()[1..];
        if op.is_none() && !replaces
            || overlaps
            || key_axes.is_empty()
            || key_count.max(update_count) >= i32::MAX as usize
        {
            return Ok(None);
        }

        let keys = compute_keys(b, map, &shape, indices, &grid)?;
        let mut keys = b.reshape(keys, &[1, update_count])?;
        let flat_shape = [1, update_count, window.iter().product()];
        let grid_axes = complement_axes(update_shape.len(), &[&map.window_axes]);
        let updates = b.transpose(updates, &[&grid_axes[..], &map.window_axes].concat())?;
        let mut updates = b.reshape(updates, &flat_shape)?;
        let is_superseded = if replaces && self.is_dense(b) {
            find_repeated_keys(b, keys, key_count)?
        } else {
            let order = b.iota(Type::new(DType::I32, &[1, update_count]), 1)?;
            let ascending = vec![SortKey { descending: false, total_order: false }];
            let sorted = b.op(OpKind::SortByKey { keys: ascending }, &[keys, order])?;
            (keys, updates) = (sorted[0], take_along_rows(b, updates, sorted[1])?);
            if let Some(op) = op {
                let operands = [b.broadcast(keys, &flat_shape, &[0, 1])?, b.convert(updates, dtype.accumulator())?];
                let combiner = Arc::new(build_segmented_combiner(b, op, dtype.accumulator())?);
                let totals = b.op(OpKind::Scan { axis: 1, reverse: false, combiner }, &operands)?[1];
                updates = b.convert(totals, dtype)?;
            }
            let next_keys = pad_axis(b, keys, 1, (-1, 1), -1)?;
            b.compare(Direction::Eq, keys, next_keys)?
        };

        // A start of -1 drops an update. One that was out of range has the greatest key, and counts as superseded.
        let mut quotient = b.reshape(keys, &[update_count, 1])?;
        let is_superseded = b.reshape(is_superseded, &[update_count, 1])?;
        let mut starts = Vec::new();
        for &axis in key_axes.iter().rev() {
            let start = apply_scalar(b, BinaryOp::Remainder, quotient, shape[axis] as i128)?;
            let start = b.convert(start, DType::I32)?;
            starts.insert(0, fill_where(b, is_superseded, start, -1)?);
            quotient = apply_scalar(b, BinaryOp::Divide, quotient, shape[axis] as i128)?;
        }
        let starts = b.concatenate(&starts, 1)?;
        let updates = b.reshape(updates, &[&[update_count], &window[..]].concat())?;
        let map = IndexMap {
            window_axes: (1..=window.len()).collect(),
            collapsed_axes: complement_axes(shape.len(), &[&windowed_axes]),
            indexed_axes: key_axes,
            index_vector_axis: 1,
            ..IndexMap::default()
        };
        b.op1(self.to_op(map, true), &[array, starts, updates]).map(Some)
    }

    fn to_op(self, map: IndexMap, unique: bool) -> OpKind {
        OpKind::Scatter { map: Box::new(map), unique, combiner: Arc::clone(self.combiner) }
    }

    fn get_updates(&self) -> Value {
        self.operands[self.operands.len() - 1]
    }

    /// The shape of the updates without their window axes.
    fn get_update_grid(&self, b: &Builder) -> Dims {
        let shape = &b.ty(self.get_updates()).shape;
        select_dims(shape, &complement_axes(shape.len(), &[&self.map.window_axes]))
    }

    fn is_dense(&self, b: &Builder) -> bool {
        b.ty(self.operands[0]).elements() / MAX_DENSE_RATIO <= b.ty(self.get_updates()).elements()
    }
}

/// For each of a row of `keys`, whether it is `key_count` or more, or occurs again later in the row.
fn find_repeated_keys(b: &mut Builder, keys: Value, key_count: usize) -> Result<Value, Error> {
    let indices = b.iota(b.ty(keys).clone(), 1)?;
    let ranks = apply_scalar(b, BinaryOp::Add, indices, 1)?;
    let (zeros, combiner) =
        (b.splat_int(&Type::new(DType::U32, &[1, key_count]), 0)?, b.build_combiner(BinaryOp::Maximum, DType::U32)?);
    let scatter = OpKind::Scatter { map: make_row_index_map(2), unique: false, combiner };
    let last_ranks = b.op1(scatter, &[zeros, keys, ranks])?;
    let last_ranks = take_along_rows(b, last_ranks, keys)?;
    b.compare(Direction::Ne, last_ranks, ranks)
}

/// The linear index of each update's destination among the batch axes and then the indexed axes, or `u32::MAX` if it is
/// out of range.
fn compute_keys(
    b: &mut Builder,
    map: &IndexMap,
    shape: &[usize],
    indices: Value,
    grid: &[usize],
) -> Result<Value, Error> {
    let ty = Type::new(DType::U32, grid);
    let mut keys = b.splat_int(&ty, 0)?;
    let mut is_dropped = b.splat_int(&ty.with_dtype(DType::Bool), 0)?;
    let mut starts = Vec::new();
    for &axis in &map.index_batch_axes {
        starts.push(b.iota(ty.clone(), axis - usize::from(axis > map.index_vector_axis))?);
    }
    let has_vector_axis = map.index_vector_axis < b.ty(indices).rank();
    for (component, &axis) in map.indexed_axes.iter().enumerate() {
        let start = if has_vector_axis {
            b.slice_axis(indices, map.index_vector_axis, component..component + 1)?
        } else {
            indices
        };
        let start = b.reshape(start, grid)?;
        // A negative start is too large once it is unsigned.
        let start = b.convert(start, if b.ty(start).dtype.bits() > 32 { DType::U64 } else { DType::U32 })?;
        let is_outside = compare_scalar(b, Direction::Ge, start, shape[axis] as i128)?;
        is_dropped = b.binary(BinaryOp::Or, is_dropped, is_outside)?;
        starts.push(b.convert(start, DType::U32)?);
    }
    for (start, &axis) in starts.into_iter().zip(map.array_batch_axes.iter().chain(&map.indexed_axes)) {
        let scaled = apply_scalar(b, BinaryOp::Multiply, keys, shape[axis] as i128)?;
        keys = b.binary(BinaryOp::Add, scaled, start)?;
    }
    fill_where(b, is_dropped, keys, -1)
}

/// The combiner of a segmented scan over pairs of a key and a value, which restarts at each new key.
fn build_segmented_combiner(b: &Builder, op: BinaryOp, dtype: DType) -> Result<Func, Error> {
    let mut b = b.new_nested();
    let [left_key, left, right_key, right] =
        [DType::U32, dtype, DType::U32, dtype].map(|dtype| b.param(Type::scalar(dtype)));
    let (is_same_segment, combined) = (b.compare(Direction::Eq, left_key, right_key)?, b.binary(op, left, right)?);
    let value = b.select(is_same_segment, combined, right)?;
    Ok(b.finish(&[right_key, value]))
}
