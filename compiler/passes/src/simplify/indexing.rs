//! Simplifies gathers and scatters to dynamic slices and updates, and dynamic slices to static ones.

use ferro_ir::{
    BinaryOp, Builder, DType, Dims, Direction, Elementwise, Error, Func, IndexMap, OpKind, Type, UnaryOp, Value,
    Values, complement_axes, select_dims,
};
use smallvec::smallvec;

use super::broadcast::BroadcastInfo;
use crate::range::IntRange;
use crate::region::{apply_scalar_region, is_elementwise};
use crate::rewriter::Rewriter;

/// An array of up to one 64-byte vector of f32 is not worth rewriting: an op on all of it costs no more than on an
/// update.
const MAX_SMALL_ARRAY_ELEMENTS: usize = 16;
/// The maximum length of the chain of updates between the two operands of a select. Bounds compile time.
const MAX_CHAINED_UPDATES: usize = 8;
/// The maximum number of float updates to one element that are added to `x` one by one. Each small addend can be lost
/// to rounding against a large `x`, where their sum would not be.
const MAX_COLLIDING_UPDATES: usize = 16;

impl Rewriter {
    pub(super) fn simplify_dynamic_slice(&mut self, x: Value, starts: &[Value], ty: &Type) -> Option<Value> {
        if let Some(starts) = self.get_constant_starts(x, starts, &ty.shape) {
            return self.slice(x, &starts, &Dims::from_elem(1, ty.rank()), &ty.shape);
        }
        if let (OpKind::DynamicUpdateSlice, [_, update, write_starts @ ..]) = self.get_def_parts(x)? {
            return (write_starts == starts && self.ty(*update) == ty).then_some(*update);
        }
        let info = self.match_broadcast(x)?;
        let shape = self.ty(x).shape.clone();
        if info.axes.iter().all(|&axis| shape[axis] == ty.shape[axis]) {
            return self.rebuild_broadcast(info.source, &info.axes, ty);
        }
        // A slice of an iota is `start + iota`. This occurs in a scan over `arange`.
        let axis = info.axes[0];
        let max_start = IntRange::new(0, (shape[axis] - ty.shape[axis]) as i128);
        let is_integer_iota = info.source.is_none()
            && ty.dtype.is_integer()
            && IntRange::point(shape[axis] as i128 - 1).fits_in(ty.dtype);
        if !is_integer_iota || !self.get_range(starts[axis])?.is_within(max_start) {
            return None;
        }
        let start = self.convert(starts[axis], ty.dtype)?;
        let (start, offsets) = (self.broadcast(start, &ty.shape, &[])?, self.rebuild_broadcast(None, &[axis], ty)?);
        self.binary(BinaryOp::Add, start, offsets)
    }

    pub(super) fn simplify_dynamic_update_slice(&mut self, x: Value, update: Value, starts: &[Value]) -> Option<Value> {
        if self.ty(x) == self.ty(update) {
            return Some(update);
        }
        let writes_back = match self.get_def_parts(update)? {
            (OpKind::DynamicSlice { .. }, [source, read @ ..]) => *source == x && read == starts,
            _ => self.match_splat(x)?.bytes == self.match_splat(update)?.bytes,
        };
        writes_back.then_some(x)
    }

    pub(super) fn simplify_gather(
        &mut self,
        map: &IndexMap,
        sizes: &[usize],
        operands: &[Value],
        ty: &Type,
    ) -> Option<Value> {
        if let Some(BroadcastInfo { source, axes }) = self.match_broadcast(operands[0])
            && axes.is_empty()
        {
            return self.rebuild_broadcast(source, &[], ty);
        }
        if self.ty(operands[1]).elements() != map.indexed_axes.len() {
            return None;
        }
        let read = |b: &mut Builder, operands: &[Value]| {
            let starts = build_window_starts(b, map, operands[1], sizes.len())?;
            let window = b.dynamic_slice(operands[0], &starts, sizes)?;
            Ok(smallvec![b.reshape(window, &ty.shape)?])
        };
        Some(self.emit_expansion(operands, read).ok()?[0])
    }

    pub(super) fn simplify_single_window_scatter(
        &mut self,
        map: &IndexMap,
        combiner: &Func,
        operands: &[Value],
    ) -> Option<Values> {
        let array_count = operands.len() / 2;
        if self.ty(operands[array_count]).elements() != map.indexed_axes.len() || !is_elementwise(combiner) {
            return None;
        }
        let shape = self.ty(operands[0]).shape.clone();
        let mut sizes = Dims::from_elem(1, shape.len());
        let window_operand_axes = complement_axes(shape.len(), &[&map.collapsed_axes, &map.array_batch_axes]);
        for (&axis, &window_axis) in window_operand_axes.iter().zip(&map.window_axes) {
            sizes[axis] = self.ty(operands[array_count + 1]).shape[window_axis];
        }
        let write = |b: &mut Builder, operands: &[Value]| {
            let (arrays, updates) = (&operands[..array_count], &operands[array_count + 1..]);
            let starts = build_window_starts(b, map, operands[array_count], shape.len())?;
            let mut is_in_bounds = b.scalar_int(DType::Bool, 1)?;
            for &axis in &map.indexed_axes {
                let fits = build_bounds_check(b, starts[axis], shape[axis] - sizes[axis])?;
                is_in_bounds = b.binary(BinaryOp::And, is_in_bounds, fits)?;
            }
            let is_in_bounds = b.splat(is_in_bounds, &sizes)?;
            let mut windows =
                arrays.iter().map(|&array| b.dynamic_slice(array, &starts, &sizes)).collect::<Result<Values, _>>()?;
            for &update in updates {
                windows.push(b.reshape(update, &sizes)?);
            }
            let combined = apply_scalar_region(b, combiner, &windows)?;
            let write_back = |index: usize| {
                let window = b.select(is_in_bounds, combined[index], windows[index])?;
                b.dynamic_update_slice(arrays[index], window, &starts)
            };
            (0..array_count).map(write_back).collect()
        };
        self.emit_expansion(operands, write).ok()
    }

    /// Rewrites `x + sparse`, where `sparse` is a small update of zeros, as an update of `x`. The gradient of a loop
    /// that indexes an array has this pattern, and would otherwise process the whole array in every iteration.
    pub(super) fn fold_add_into_update(&mut self, x: Value, sparse: Value) -> Option<Value> {
        let (kind, operands) = self.get_def_parts(sparse).filter(|_| !self.is_shared(sparse))?;
        let update = match (kind, operands) {
            (OpKind::DynamicUpdateSlice, [_, update, ..]) => *update,
            (OpKind::Scatter { map, unique, combiner }, &[_, indices, update]) => {
                let (starts, ty) = (self.ty(indices), self.ty(update));
                let batch_count = select_dims(&starts.shape, &map.index_batch_axes).iter().product::<usize>();
                let max_collision_count = starts.elements() / batch_count / map.indexed_axes.len().max(1);
                let is_safe = *unique || ty.dtype.is_integer() || max_collision_count <= MAX_COLLIDING_UPDATES;
                (is_safe && combiner.as_binary_op()? == BinaryOp::Add).then_some(update)?
            }
            _ => return None,
        };
        let (ty, sizes) = (self.ty(x), self.ty(update).shape.clone());
        let is_sparse = ty.elements() > MAX_SMALL_ARRAY_ELEMENTS && 2 * self.ty(update).elements() <= ty.elements();
        let is_zero = self.match_splat(operands[0])?.bytes.iter().all(|&byte| byte == 0);
        if !is_sparse || !is_zero || ty.dtype != ty.dtype.accumulator() {
            return None;
        }
        let (kind, mut operands) = (kind.clone(), Values::from_slice(operands));
        operands[0] = x;
        if kind == OpKind::DynamicUpdateSlice {
            let old = self.try_emit(OpKind::DynamicSlice { sizes }, &[&[x], &operands[2..]].concat())?;
            operands[1] = self.binary(BinaryOp::Add, old, update)?;
        }
        self.try_emit(kind, &operands)
    }

    /// Sinks a select between an array and an updated version of it into the updates. A batched `while` has such a
    /// select for every carry, and would otherwise copy each whole array in every iteration.
    pub(super) fn sink_select_into_updates(&mut self, condition: Value, a: Value, b: Value) -> Option<Value> {
        if self.ty(a).elements() <= MAX_SMALL_ARRAY_ELEMENTS {
            return None;
        }
        let mut predicate = self.match_broadcast(condition).filter(|info| info.source.is_some())?;
        if let Some(updates) = self.find_update_chain(b, a, &predicate.axes) {
            return updates
                .iter()
                .rev()
                .try_fold(b, |array, &updated| self.emit_predicated_update(&predicate, array, updated));
        }
        let updates = self.find_update_chain(a, b, &predicate.axes)?;
        predicate.source = Some(self.elementwise(Elementwise::Unary(UnaryOp::Not), &[predicate.source?])?);
        updates.iter().rev().try_fold(a, |array, &updated| self.emit_predicated_update(&predicate, array, updated))
    }

    /// The chain of updates from `original` to `updated`, in reverse order, if each can be predicated along `axes`.
    fn find_update_chain(&self, original: Value, mut updated: Value, axes: &[usize]) -> Option<Values> {
        let shape = &self.ty(original).shape;
        let mut updates = Values::new();
        while updated != original {
            let (kind, operands) = self.get_def_parts(updated)?;
            let is_predicable = match (kind, operands) {
                (OpKind::DynamicUpdateSlice, _) => {
                    axes.iter().all(|&axis| self.ty(operands[1]).shape[axis] == shape[axis])
                }
                (OpKind::Scatter { map, .. }, &[_, indices, _]) => {
                    axes.iter().all(|axis| map.array_batch_axes.contains(axis))
                        && IntRange::point(-1).fits_in(self.ty(indices).dtype)
                }
                _ => false,
            };
            if !is_predicable || updates.len() == MAX_CHAINED_UPDATES {
                return None;
            }
            updates.push(updated);
            updated = operands[0];
        }
        Some(updates)
    }

    /// Applies the update that defines `updated` to `array`, only where `predicate` is true.
    fn emit_predicated_update(&mut self, predicate: &BroadcastInfo, array: Value, updated: Value) -> Option<Value> {
        let (kind, mut operands) = self.def(updated).map(|op| (op.kind.clone(), op.operands.clone()))?;
        let ty = self.ty(operands[1]).clone();
        let (axes, otherwise) = if let OpKind::Scatter { map, .. } = &kind {
            let index_axis =
                |axis| Some(map.index_batch_axes[map.array_batch_axes.iter().position(|batch| batch == axis)?]);
            // A scatter drops a window that starts outside the array.
            (predicate.axes.iter().map(index_axis).collect::<Option<Dims>>()?, self.splat_int(&ty, -1)?)
        } else {
            let read: Values = [array].iter().chain(&operands[2..]).copied().collect();
            (predicate.axes.clone(), self.try_emit(OpKind::DynamicSlice { sizes: ty.shape.clone() }, &read)?)
        };
        let condition = self.rebuild_broadcast(predicate.source, &axes, &ty.with_dtype(DType::Bool))?;
        operands[1] = self.elementwise(Elementwise::Select, &[condition, operands[1], otherwise])?;
        operands[0] = array;
        self.try_emit(kind, &operands)
    }

    /// The start indices of a window of `sizes` after clamping into `x`, if they are constant.
    fn get_constant_starts(&self, x: Value, starts: &[Value], sizes: &[usize]) -> Option<Dims> {
        let clamped = |axis: usize| {
            let (range, max_start) = (self.get_range(starts[axis])?, (self.ty(x).shape[axis] - sizes[axis]) as i128);
            Some(IntRange::new(range.low.clamp(0, max_start), range.high.clamp(0, max_start)).as_point()? as usize)
        };
        (0..sizes.len()).map(clamped).collect()
    }
}

/// The start index on each of `rank` axes of the window that a single index vector addresses.
fn build_window_starts(b: &mut Builder, map: &IndexMap, indices: Value, rank: usize) -> Result<Values, Error> {
    let mut starts = Values::from_elem(b.scalar_int(b.ty(indices).dtype, 0)?, rank);
    let components = b.reshape(indices, &[map.indexed_axes.len()])?;
    for (index, &axis) in map.indexed_axes.iter().enumerate() {
        let component = b.slice_axis(components, 0, index..index + 1)?;
        starts[axis] = b.reshape(component, &[])?;
    }
    Ok(starts)
}

/// Tests `0 <= index <= limit`, where the limit need not fit in the index's type.
fn build_bounds_check(b: &mut Builder, index: Value, limit: usize) -> Result<Value, Error> {
    let dtype = b.ty(index).dtype;
    let dtype_max = IntRange::from_dtype(dtype).expect("indices are integers").high;
    let (zero, limit) = (b.scalar_int(dtype, 0)?, b.scalar_int(dtype, dtype_max.min(limit as i128))?);
    let (above, below) = (b.compare(Direction::Ge, index, zero)?, b.compare(Direction::Le, index, limit)?);
    b.binary(BinaryOp::And, above, below)
}
