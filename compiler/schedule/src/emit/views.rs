//! Data movement ops, each of which is an indexing map from its result to its operands.

use ferro_ir::{DType, Elementwise, IndexMap, Op, OpKind, Value};

use super::{Emitter, Point, PointId};
use crate::fusion::match_rotation;
use crate::kernel::{Index, NodeId};

/// The index in the array of one element of a gather's result or of a scatter's updates.
pub(super) struct WindowIndex {
    /// Along each axis of the array, the offset from the start of the window.
    pub offsets: Vec<Index>,
    /// The data-dependent start indices, each with its axis.
    pub starts: Vec<(usize, NodeId)>,
}

impl<'a> Emitter<'a> {
    pub(super) fn emit_data_movement(&mut self, op: &'a Op, point: PointId) -> NodeId {
        let Point { mut indices, guard } = self.points[point.0].clone();
        let result = self.ty(op.results[0]);
        let source = match &op.kind {
            OpKind::Constant(literal) => return self.b.constant(result.dtype, literal.get_bits(0)),
            OpKind::Iota { axis, .. } => return self.b.index_value(indices.swap_remove(*axis), result.dtype),
            _ => op.operands[0],
        };
        let shape = &self.ty(source).shape;
        match &op.kind {
            OpKind::Broadcast { axes, .. } => {
                let compute_index = |(&axis, &extent): (&usize, &usize)| {
                    if extent == 1 { Index::default() } else { indices[axis].clone() }
                };
                indices = axes.iter().zip(shape).map(compute_index).collect();
            }
            OpKind::Transpose { permutation } => {
                permutation.iter().zip(indices.clone()).for_each(|(&axis, index)| indices[axis] = index);
            }
            OpKind::Slice { starts, strides, .. } => {
                for (axis, index) in indices.iter_mut().enumerate() {
                    *index = &*index * strides[axis].min(shape[axis]) as i64 + starts[axis] as i64;
                }
            }
            OpKind::Reverse { axes } => {
                axes.iter().for_each(|&axis| indices[axis] = &indices[axis] * -1 + (shape[axis] as i64 - 1));
            }
            OpKind::DynamicSlice { sizes } => {
                let starts = self.clamp_starts(&op.operands[1..], shape, sizes);
                indices = indices.into_iter().zip(&starts).map(|(index, start)| index + start).collect();
            }
            OpKind::Gather { map, slice_sizes } => {
                let window_index = self.apply_index_map(map, shape.len(), op.operands[1], &indices, guard);
                indices = window_index.offsets;
                for (axis, start) in window_index.starts {
                    indices[axis] = self.b.clamp(start, (shape[axis] - slice_sizes[axis]) as i64) + &indices[axis];
                }
            }
            OpKind::Pad(padding) => {
                let mut in_bounds = self.always;
                for (axis, padding) in padding.iter().enumerate().filter(|(_, padding)| **padding != Default::default())
                {
                    let shifted = std::mem::take(&mut indices[axis]) + -padding.low;
                    indices[axis] = self.undilate(shifted, padding.interior + 1, shape[axis], &mut in_bounds);
                }
                let padding_value = self.emit_scalar(op.operands[1]);
                return self.select_element(in_bounds, source, indices, guard, padding_value);
            }
            &OpKind::Concatenate { axis } if let Some((array, shift)) = match_rotation(self.func, op) => {
                indices[axis] = self.b.div_mod(&(indices[axis].clone() + shift as i64), result.shape[axis] as i64).1;
                return self.emit_element_at(array, indices, guard);
            }
            OpKind::Concatenate { axis } => {
                let (mut end, mut selected) = (result.shape[*axis], None);
                for &operand in op.operands.iter().rev() {
                    let extent = self.ty(operand).shape[*axis];
                    end -= extent;
                    let mut operand_indices = indices.clone();
                    operand_indices[*axis].constant -= end as i64;
                    let in_bounds = self.b.check_bounds(operand_indices[*axis].clone(), extent as i64);
                    let guard = self.b.and(guard, in_bounds);
                    if self.b.as_bool(in_bounds) != Some(false) {
                        let element = self.emit_element_at(operand, operand_indices, guard);
                        selected = Some(
                            selected
                                .map_or(element, |other| self.b.op(Elementwise::Select, &[in_bounds, element, other])),
                        );
                    }
                }
                return selected.unwrap_or_else(|| self.b.constant(result.dtype, 0));
            }
            OpKind::DynamicUpdateSlice => {
                let sizes = &self.ty(op.operands[1]).shape;
                let starts = self.clamp_starts(&op.operands[2..], shape, sizes);
                let mut in_bounds = self.always;
                for axis in (0..shape.len()).filter(|&axis| sizes[axis] < shape[axis]) {
                    indices[axis] =
                        self.undilate(indices[axis].clone() - &starts[axis], 1, sizes[axis], &mut in_bounds);
                }
                let old = self.emit_element(source, point);
                return self.select_element(in_bounds, op.operands[1], indices, guard, old);
            }
            kind => unreachable!("`{}` is not computed at a point", kind.name()),
        }
        self.emit_element_at(source, indices, guard)
    }

    /// The clamped start of a window of `sizes` in an array of `shape`.
    pub(super) fn clamp_starts(&mut self, starts: &[Value], shape: &[usize], sizes: &[usize]) -> Vec<Index> {
        let compute_index = |axis: usize| {
            if sizes[axis] == shape[axis] {
                return Index::default();
            }
            let start = self.emit_scalar(starts[axis]);
            self.b.clamp(start, (shape[axis] - sizes[axis]) as i64)
        };
        (0..shape.len()).map(compute_index).collect()
    }

    /// Maps `position` in an axis dilated by `dilation` to an index below `extent`, and adds to `in_bounds` the
    /// condition that it is neither a hole nor padding.
    pub(super) fn undilate(
        &mut self,
        position: Index,
        dilation: usize,
        extent: usize,
        in_bounds: &mut NodeId,
    ) -> Index {
        let (index, remainder) = self.b.div_mod(&position, if extent == 1 { 1 } else { dilation as i64 });
        for condition in [self.b.check_bounds(remainder, 1), self.b.check_bounds(index.clone(), extent as i64)] {
            *in_bounds = self.b.and(*in_bounds, condition);
        }
        index
    }

    /// Applies `map` to `point`, an index of a gather's result or a scatter's updates. The indexed array has `rank`
    /// axes.
    pub(super) fn apply_index_map(
        &mut self,
        map: &IndexMap,
        rank: usize,
        indices: Value,
        point: &[Index],
        guard: NodeId,
    ) -> WindowIndex {
        let outside_window = (0..point.len()).filter(|axis| !map.window_axes.contains(axis));
        let mut index_point: Vec<Index> = outside_window.map(|axis| point[axis].clone()).collect();
        let has_vector_axis = map.index_vector_axis < self.ty(indices).rank();
        if has_vector_axis {
            index_point.insert(map.index_vector_axis, Index::default());
        }
        let mut offsets = vec![Index::default(); rank];
        let windowed =
            (0..rank).filter(|axis| !map.collapsed_axes.contains(axis) && !map.array_batch_axes.contains(axis));
        windowed.zip(&map.window_axes).for_each(|(axis, &from)| offsets[axis] = point[from].clone());
        map.array_batch_axes
            .iter()
            .zip(&map.index_batch_axes)
            .for_each(|(&axis, &from)| offsets[axis] = index_point[from].clone());
        let starts = map.indexed_axes.iter().enumerate().map(|(component, &axis)| {
            if has_vector_axis {
                index_point[map.index_vector_axis] = Index::from(component as i64);
            }
            (axis, self.emit_element_at(indices, index_point.clone(), guard))
        });
        WindowIndex { starts: starts.collect(), offsets }
    }

    /// The element of `value` where `in_bounds` holds, and `otherwise` elsewhere.
    fn select_element(
        &mut self,
        in_bounds: NodeId,
        value: Value,
        indices: Vec<Index>,
        guard: NodeId,
        otherwise: NodeId,
    ) -> NodeId {
        debug_assert_eq!(self.b.kernel.dtype(in_bounds), DType::Bool);
        let guard = self.b.and(guard, in_bounds);
        let element = self.emit_element_at(value, indices, guard);
        self.b.op(Elementwise::Select, &[in_bounds, element, otherwise])
    }
}
