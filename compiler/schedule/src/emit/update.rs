//! Kernels that update an array in place or read their own output: scatters, scans and dynamic update slices.

use ferro_ir::{DType, Direction, Elementwise, Func, IndexMap, Op, OpKind};

use super::group::make_parallel_axes;
use super::{Emitter, Nodes, ParamSource};
use crate::fusion::Fusion;
use crate::kernel::{Axis, AxisKind, Index, Kernel, NodeId};

pub(super) fn emit_sequential_kernel(func: &Func, fusion: &Fusion, op: &Op) -> (Kernel, Vec<ParamSource>) {
    match &op.kind {
        OpKind::Scatter { map, combiner, .. } => emit_scatter(func, fusion, op, map, combiner),
        OpKind::Scan { axis, reverse, combiner } => emit_scan(func, fusion, op, *axis, *reverse, combiner),
        kind => unreachable!("`{}` is neither a scatter nor a scan", kind.name()),
    }
}

fn emit_scatter(func: &Func, fusion: &Fusion, op: &Op, map: &IndexMap, combiner: &Func) -> (Kernel, Vec<ParamSource>) {
    let (indices, updates) = (op.operands[op.results.len()], &op.operands[op.results.len() + 1..]);
    let (shape, extents) = (&func.ty(op.results[0]).shape, &func.ty(updates[0]).shape);
    let mut window = vec![1; shape.len()];
    let mut kinds = vec![AxisKind::Serial; extents.len()];
    // Two windows may overlap along an indexed axis, so such an axis is parallel only within one window.
    let mut is_innermost = vec![false; extents.len()];
    let windowed =
        (0..shape.len()).filter(|axis| !map.collapsed_axes.contains(axis) && !map.array_batch_axes.contains(axis));
    for (axis, &from) in windowed.zip(&map.window_axes) {
        (window[axis], kinds[from], is_innermost[from]) =
            (extents[from], AxisKind::Parallel, map.indexed_axes.contains(&axis));
    }
    let outside_window: Vec<usize> = (0..extents.len()).filter(|axis| !map.window_axes.contains(axis)).collect();
    for &axis in &map.index_batch_axes {
        kinds[outside_window[axis - usize::from(axis > map.index_vector_axis)]] = AxisKind::Parallel;
    }
    let mut order: Vec<usize> = (0..extents.len()).collect();
    order.sort_by_key(|&axis| is_innermost[axis]);

    let (mut emitter, ordered) =
        Emitter::new(func, fusion, &[], order.iter().map(|&axis| Axis::new(extents[axis], kinds[axis])));
    emitter.b.kernel.has_unique_indices = matches!(op.kind, OpKind::Scatter { unique: true, .. });
    let mut point = ordered.clone();
    order.iter().zip(ordered).for_each(|(&axis, index)| point[axis] = index);
    let window_index = emitter.apply_index_map(map, shape.len(), indices, &point, emitter.always);
    let (mut output_indices, mut in_bounds, mut is_affine) = (window_index.offsets, emitter.always, true);
    for (axis, start) in window_index.starts {
        let max_start = (shape[axis] - window[axis]) as i64;
        if let Some(start) = emitter.b.as_bounded_index(start, max_start) {
            output_indices[axis] = start + &output_indices[axis];
            continue;
        }
        is_affine = false;
        // One unsigned comparison checks both bounds.
        let (signed, unsigned) = match emitter.b.kernel.dtype(start) {
            DType::I32 if i32::try_from(max_start).is_ok() => (DType::I32, DType::U32),
            _ => (DType::I64, DType::U64),
        };
        let start = emitter.b.convert(start, signed);
        let operands =
            [emitter.b.op(Elementwise::Bitcast(unsigned), &[start]), emitter.b.constant(unsigned, max_start as u128)];
        let axis_in_bounds =
            emitter.b.op(Elementwise::Compare { direction: Direction::Le, total_order: false }, &operands);
        in_bounds = emitter.b.and(in_bounds, axis_in_bounds);
        output_indices[axis] = emitter.b.clamp(operands[0], max_start) + &output_indices[axis];
    }
    if is_affine && emitter.b.kernel.has_unique_indices {
        emitter.b.kernel.axes.iter_mut().for_each(|axis| axis.kind = AxisKind::Parallel);
    }
    let new: Nodes =
        updates.iter().map(|&update| emitter.emit_element_at(update, point.clone(), emitter.always)).collect();
    let old = emitter.load_results(op, &output_indices, emitter.always);
    let combined = emitter.inline_combiner(combiner, old.iter().chain(&new).copied());
    for (&result, value) in op.results.iter().zip(combined) {
        emitter.store(ParamSource::Value(result), func.ty(result), &output_indices, value, in_bounds);
    }
    emitter.finish()
}

fn emit_scan(
    func: &Func,
    fusion: &Fusion,
    op: &Op,
    axis: usize,
    reverse: bool,
    combiner: &Func,
) -> (Kernel, Vec<ParamSource>) {
    let shape = &func.ty(op.results[0]).shape;
    let mut axes: Vec<Axis> = make_parallel_axes(shape).collect();
    axes[axis].kind = AxisKind::Serial;
    let (mut emitter, mut point) = Emitter::new(func, fusion, &[], axes);
    let has_previous = emitter.b.check_bounds(point[axis].clone() + -1, shape[axis] as i64);
    if reverse {
        point[axis] = &point[axis] * -1 + (shape[axis] as i64 - 1);
    }
    let mut previous = point.clone();
    previous[axis].constant += if reverse { 1 } else { -1 };
    let new: Nodes =
        op.operands.iter().map(|&operand| emitter.emit_element_at(operand, point.clone(), emitter.always)).collect();
    let old = emitter.load_results(op, &previous, has_previous);
    let combined = emitter.inline_combiner(combiner, old.iter().chain(&new).copied());
    for ((&result, combined), new) in op.results.iter().zip(combined).zip(new) {
        let value = emitter.b.op(Elementwise::Select, &[has_previous, combined, new]);
        emitter.store(ParamSource::Value(result), func.ty(result), &point, value, emitter.always);
    }
    emitter.finish()
}

impl Emitter<'_> {
    /// Stores the element at `indices` of the update of a `DynamicUpdateSlice`.
    pub(super) fn emit_update_slice(&mut self, op: &Op, indices: Vec<Index>) {
        let array = self.ty(op.results[0]);
        let starts = self.clamp_starts(&op.operands[2..], &array.shape, &self.ty(op.operands[1]).shape);
        let output_indices: Vec<Index> = starts.into_iter().zip(&indices).map(|(start, index)| start + index).collect();
        let element = self.emit_element_at(op.operands[1], indices, self.always);
        self.store(ParamSource::Value(op.results[0]), array, &output_indices, element, self.always);
    }

    /// Loads the current element at `indices` of each result of `op`.
    fn load_results(&mut self, op: &Op, indices: &[Index], guard: NodeId) -> Nodes {
        let read = |&result| {
            self.declare_param(ParamSource::Value(result), self.func.ty(result), true);
            self.load(ParamSource::Value(result), self.func.ty(result), indices, guard)
        };
        op.results.iter().map(read).collect()
    }
}
