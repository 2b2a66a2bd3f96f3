//! Emits vector loads: strided, from an interleaved access group (the fields of an array of records), contiguous with a
//! shuffle, as a table lookup, or as a gather.

use ferro_kernel::FunctionBuilder;
use ferro_kernel::code::{Access, AccessPattern, Prim, Reg, Ty};
use ferro_kernel::expand::{self, ElementRegs};
use ferro_schedule::kernel::{Index, NodeId};
use smallvec::SmallVec;

use super::address::emit_scaled;
use super::{BodyEmitter, EmitContext, MAX_RECORD_FIELDS};

impl BodyEmitter<'_> {
    pub(super) fn load(
        &mut self,
        b: &mut FunctionBuilder,
        arg: usize,
        index: &Index,
        guard: Option<NodeId>,
    ) -> ElementRegs {
        let param = self.context.kernel.params[arg];
        let mask = self.emit_mask(b, guard);
        let is_vector = self.varies_across_lanes(index) || mask.is_some_and(|mask| b.lanes(mask) > 1);
        let mut width = self.state.lanes.filter(|_| is_vector).map_or(1, |lanes| lanes.lane_count());
        if let Some(fields) = self.match_interleaved_load(arg, index) {
            return self.load_field(b, arg, index, guard, fields);
        }
        let mut access = self.emit_access(b, arg, index, mask, width);
        let (ty, component_count) = expand::get_storage_type(param.dtype);

        // If all lanes are within a short range of memory, load that range and shuffle it.
        let shuffle_indices = self
            .match_shuffled_load(index, component_count)
            .filter(|_| mask.is_none() && matches!(access.pattern, AccessPattern::Offsets(_)));
        if let (Some((shuffle_indices, row_stride)), Some(lanes)) = (&shuffle_indices, self.state.lanes) {
            width = shuffle_indices[shuffle_indices.len() - 1] + 1;
            let count = lanes.count.filter(|_| *row_stride > 0).map(|rows| {
                let last_row_excess = b.int(
                    self.context.index_type,
                    i64::from(shuffle_indices[lanes.collapsed_size as usize - 1]) + 1 - row_stride,
                );
                let row_elements = emit_scaled(b, rows, self.context.index_type, *row_stride);
                b.prim(Prim::Add, &[row_elements, last_row_excess])
            });
            access = Access { pattern: AccessPattern::Stride(1), count, ..access };
        }
        if let (AccessPattern::Offsets(offsets), Some(length)) = (access.pattern, self.find_table_length(arg, index)) {
            access.pattern =
                AccessPattern::Table(offsets, length * component_count as u32 + 1 - component_count as u32);
        }
        let is_pinned = self.is_pinned(arg, guard);
        let load_component = |component: usize| {
            let offset = b.int(self.context.index_type, component as i64);
            let access = Access { index: b.prim(Prim::Add, &[access.index, offset]), ..access };
            let loaded = if is_pinned { b.load_unhoisted(access, ty, width) } else { b.load(access, ty, width) };
            shuffle_indices
                .as_ref()
                .map_or(loaded, |(shuffle_indices, _)| b.shuffle(loaded, loaded, shuffle_indices.iter().copied()))
        };
        let stored: SmallVec<[Reg; 2]> = (0..component_count).map(load_component).collect();
        ElementRegs::from_storage(b, param.dtype, &stored)
    }

    /// Whether a load must not be hoisted or merged: its array is written, or its guard holds only in this branch.
    fn is_pinned(&self, arg: usize, guard: Option<NodeId>) -> bool {
        self.context.kernel.params[arg].written || guard.is_some() && !self.state.guard_values.is_empty()
    }

    /// The number of fields, if the lanes read one field of consecutive records and the kernel also reads another
    /// field.
    fn match_interleaved_load(&self, arg: usize, index: &Index) -> Option<i64> {
        let EmitContext { kernel, dependences, is_native, .. } = self.context;
        let (param, lanes) = (
            kernel.params[arg],
            self.state.lanes.filter(|lanes| is_native && lanes.collapsed_size == 1 && lanes.width > 1)?,
        );
        let fields =
            dependences.get_stride(index, lanes.axis).filter(|stride| (2..=MAX_RECORD_FIELDS).contains(stride))?;
        let is_sibling = |(other, other_index): (usize, &Index)| {
            let is_near = other_index.constant != index.constant
                && other_index.constant.div_euclid(fields) == index.constant.div_euclid(fields);
            other == arg && other_index.terms == index.terms && is_near
        };
        let is_record_aligned =
            param.elements as i64 % fields == 0 && index.terms.iter().all(|term| term.1 % fields == 0);
        (is_record_aligned && !param.written && !param.dtype.is_complex() && kernel.list_accesses().any(is_sibling))
            .then_some(fields)
    }

    fn load_field(
        &mut self,
        b: &mut FunctionBuilder,
        arg: usize,
        index: &Index,
        guard: Option<NodeId>,
        fields: i64,
    ) -> ElementRegs {
        let (dtype, width) = (self.context.kernel.params[arg].dtype, self.state.lanes.map_or(1, |lanes| lanes.width));
        let (field, mask) = (index.constant.rem_euclid(fields), self.emit_mask(b, guard));
        let first = self.emit_access(b, arg, &(index.clone() + -field), mask, width);
        let (field_count, total_lanes) = (fields as u32, width * fields as u32);
        let access = Access {
            pattern: AccessPattern::Stride(1),
            count: first.count.map(|count| emit_scaled(b, count, self.context.index_type, fields)),
            mask: mask.map(|mask| match b.lanes(mask) {
                1 => b.splat(mask, total_lanes),
                _ => b.shuffle(mask, mask, (0..total_lanes).map(|lane| lane / field_count)),
            }),
            ..first
        };
        let ty = expand::get_storage_type(dtype).0;
        let records = if self.is_pinned(arg, guard) {
            b.load_unhoisted(access, ty, total_lanes)
        } else {
            b.load(access, ty, total_lanes)
        };
        let stored = b.shuffle(records, records, (0..width).map(|lane| lane * field_count + field as u32));
        ElementRegs::from_storage(b, dtype, &[stored])
    }

    /// The number of elements that the lanes can index, if all of those are in bounds.
    fn find_table_length(&self, arg: usize, index: &Index) -> Option<u32> {
        let EmitContext { kernel, dependences, .. } = self.context;
        let (param, (low, high)) = (kernel.params[arg], kernel.compute_range(index));
        let is_readable = !param.written && low >= 0 && high < param.elements as i64;
        let mut varying = index.terms.iter().filter(|term| self.is_vectorized(dependences.atoms[term.0]));
        let span = varying.try_fold(0, |span, &(atom, coefficient)| {
            (is_readable && atom >= kernel.axes.len() && coefficient > 0)
                .then(|| span + coefficient * kernel.atoms[atom].1)
        });
        Some(span? as u32 + 1).filter(|_| self.choose_lane_type(&(index * 2), 1) == Ty::I32)
    }

    /// If collapsed lanes read a short range of memory: the offset of each lane in it, and the stride of the lane axis.
    fn match_shuffled_load(&self, index: &Index, component_count: usize) -> Option<(Vec<u32>, i64)> {
        let lanes = self.state.lanes.filter(|lanes| lanes.collapsed_size > 1)?;
        let stride = |axis: usize| {
            u16::try_from(self.context.dependences.get_stride(index, axis)? * component_count as i64).ok()
        };
        let axes =
            self.lane_axes().map(|(axis, lane_stride, extent)| Some((u32::from(stride(axis)?), lane_stride, extent)));
        let axes: SmallVec<[_; 4]> = axes.collect::<Option<_>>()?;
        let get_lane_offset =
            |lane: u32| axes.iter().map(|(stride, lane_stride, extent)| lane / lane_stride % extent * stride).sum();
        (1..2 * lanes.lane_count())
            .contains(&get_lane_offset(lanes.lane_count() - 1))
            .then(|| ((0..lanes.lane_count()).map(get_lane_offset).collect(), axes[0].0.into()))
    }
}
