//! Translates loads and stores to LLVM IR.
//!
//! An access with a small stride uses a *window*: contiguous vectors that span its first to its last element, shuffled
//! to or from the register. Other accesses are scalarised, or use hardware gathers and scatters.

use ferro_kernel::code::{Access, AccessPattern, MemoryRef, Reg, Ty};
use inkwell::IntPredicate;
use inkwell::values::InstructionOpcode as Opcode;
use smallvec::smallvec;

use crate::emit::{LlvmEmitter, MachineVectors};
use crate::ir::{LlvmValue, to_integer_type};

/// The largest stride at which a window with gaps is faster than a scalarised access.
const MAX_WINDOW_STRIDE_ELEMENTS: u64 = 8;

/// An access, with its operands translated.
struct AccessOperands<'c> {
    /// The address of the element at the access's index.
    base: LlvmValue<'c>,
    is_local: bool,
    ty: Ty,
    lanes: u32,
    width: u32,
    /// Lanes at or above this index are always inactive.
    live_lane_count: u32,
    /// A count that is not constant, limited to `lanes`, as a splat of integers of this type.
    count: Option<(LlvmValue<'c>, Ty)>,
    mask: Option<MachineVectors<'c>>,
}

impl AccessOperands<'_> {
    fn is_conditional(&self) -> bool {
        self.count.is_some() || self.mask.is_some()
    }

    /// For each lane of `part`, its register lane, or `None` if that is always inactive.
    fn list_register_lanes(&self, part: usize) -> Vec<Option<u32>> {
        let first = part as u32 * self.width;
        (first..first + self.width).map(|lane| (lane < self.live_lane_count).then_some(lane)).collect()
    }

    fn count_live_parts(&self) -> usize {
        self.live_lane_count.div_ceil(self.width) as usize
    }
}

/// A contiguous range of elements, each with the lane and the index of the value that access it.
struct AccessWindow {
    /// The distance from the access's index to the first element.
    start: i64,
    elements: Vec<Option<(u32, usize)>>,
}

impl AccessWindow {
    fn new(live_lane_count: u32, stride: i64, value_count: usize) -> Self {
        let last = i64::from(live_lane_count - 1) * stride;
        let start = last.min(0);
        let mut elements = vec![None; last.unsigned_abs() as usize + value_count];
        for lane in 0..live_lane_count {
            for value_index in 0..value_count {
                elements[(i64::from(lane) * stride - start) as usize + value_index] = Some((lane, value_index));
            }
        }
        Self { start, elements }
    }

    /// The `width` elements from `first`, and how many of them are inside the window.
    fn slice_elements(&self, first: usize, width: u32) -> (Vec<Option<(u32, usize)>>, u32) {
        let elements =
            (first..first + width as usize).map(|element| self.elements.get(element).copied().flatten()).collect();
        (elements, width.min((self.elements.len() - first) as u32))
    }
}

fn list_window_lanes(elements: &[Option<(u32, usize)>]) -> Vec<Option<u32>> {
    elements.iter().map(|element| element.map(|(lane, _)| lane)).collect()
}

impl<'c> LlvmEmitter<'c, '_> {
    pub fn emit_load(&mut self, access: &Access, ty: Ty, lanes: u32) -> MachineVectors<'c> {
        let operands = self.translate_operands(access, ty, lanes);
        let mut parts = match access.pattern {
            AccessPattern::Stride(0) if lanes > 1 => self.load_broadcast(&operands),
            AccessPattern::Stride(stride) if self.can_use_window(&operands, stride, 1, false) => {
                self.load_window(&operands, stride)
            }
            AccessPattern::Table(offsets, length) if self.can_permute_table(ty, operands.width, length) => {
                let (table, zero) =
                    (self.load_table(operands.base, ty, length), self.ir.constant(ty, operands.width, 0));
                let part = |part: usize| {
                    let values = self.look_up_table(&table, ty, self.parts(offsets)[part]);
                    let is_unmasked = !operands.is_conditional() && operands.live_lane_count == operands.lanes;
                    if is_unmasked {
                        values
                    } else {
                        self.ir.select(
                            self.emit_active_mask(&operands, &operands.list_register_lanes(part)),
                            values,
                            zero,
                        )
                    }
                };
                (0..operands.count_live_parts()).map(part).collect()
            }
            pattern => {
                (0..operands.count_live_parts()).map(|part| self.emit_gather(&operands, pattern, part)).collect()
            }
        };
        parts.resize(lanes.div_ceil(operands.width) as usize, self.ir.constant(ty, operands.width, 0));
        parts
    }

    pub fn emit_store(&mut self, access: &Access, values: &[Reg]) {
        let mut operands = self.translate_operands(access, self.ty(values[0]), self.lanes(values[0]));
        if let AccessPattern::Stride(stride) = access.pattern
            && self.can_use_window(&operands, stride, values.len(), true)
        {
            return self.store_window(&operands, stride, values);
        }
        let dummy_address = operands.is_conditional().then(|| self.get_scratch(size_of::<u64>()));
        for &value in values {
            (0..operands.count_live_parts()).for_each(|part| {
                self.emit_scatter(&operands, access.pattern, part, self.parts(value)[part], dummy_address)
            });
            operands.base = self.ir.offset_pointer(operands.base, operands.ty, self.ir.constant_index(1));
        }
    }

    fn translate_operands(&mut self, access: &Access, ty: Ty, lanes: u32) -> AccessOperands<'c> {
        let (pointer, width) = (self.get_base_pointer(access.memory), self.get_part_width(lanes));
        let ir = &self.ir;
        let count = access.count.filter(|_| lanes > 1);
        let constant_count = count.and_then(|count| self.as_constant(count));
        let count = count.filter(|_| constant_count.is_none()).map(|count| {
            // A comparison is cheapest in lanes as wide as the data's.
            let count_type = if ty.bytes() >= 4 {
                to_integer_type(ty)
            } else if lanes <= i16::MAX as u32 {
                Ty::I16
            } else {
                Ty::I32
            };
            let clamped_count = ir.intrinsic(
                "llvm.umin",
                &[ir.get_type(Ty::I64, 1)],
                &[self.get_scalar(count), ir.constant_index(lanes.into())],
            );
            (ir.splat(ir.cast(Opcode::Trunc, clamped_count, ir.get_type(count_type, 1)), width), count_type)
        });
        AccessOperands {
            base: ir.offset_pointer(pointer, ty, self.get_scalar(access.index)),
            is_local: matches!(access.memory, MemoryRef::Local(_)),
            ty,
            lanes,
            width,
            live_lane_count: constant_count.map_or(lanes, |count| count.clamp(1, lanes.into()) as u32),
            count,
            mask: access.mask.map(|mask| self.parts(mask).clone()),
        }
    }

    /// The mask that is true where `register_lanes` names an active lane.
    fn emit_active_mask(&self, operands: &AccessOperands<'c>, register_lanes: &[Option<u32>]) -> LlvmValue<'c> {
        let ir = &self.ir;
        let count_mask = operands.count.map(|(count, count_type)| {
            let lanes = ir.constant_vector(
                count_type,
                register_lanes.iter().map(|register_lane| register_lane.unwrap_or(operands.lanes).into()),
            );
            ir.compare(IntPredicate::SLT, lanes, count)
        });
        let explicit_mask = operands.mask.as_ref().map(|mask| {
            let sources = [&mask[..], &[ir.constant(Ty::Bool, operands.width, 0)]].concat();
            let find_source = |(register_lane, part_lane): (&Option<u32>, u32)| {
                Some(register_lane.map_or((mask.len(), part_lane), |lane| self.locate_lane(operands.lanes, 0, lane)))
            };
            ir.shuffle_sources(&sources, &register_lanes.iter().zip(0..).map(find_source).collect::<Vec<_>>())
        });
        let conditions = count_mask.into_iter().chain(explicit_mask).reduce(|a, b| ir.binary(Opcode::And, a, b));
        conditions.unwrap_or_else(|| {
            ir.constant_vector(Ty::Bool, register_lanes.iter().map(|register_lane| register_lane.is_some().into()))
        })
    }

    /// Whether the processor has masked loads and stores for this access, though they may be slow.
    fn has_masks(&self, operands: &AccessOperands) -> bool {
        self.isa.has_cheap_masks() || (self.isa.vector_bytes() >= 32 && operands.ty.bytes() >= 4)
    }

    /// A constant mask costs one instruction, but keeps a local out of registers and a store from being forwarded.
    fn prefers_constant_masks(&self, operands: &AccessOperands) -> bool {
        self.isa.has_cheap_masks() && !operands.is_local
    }

    fn can_use_window(&self, operands: &AccessOperands, stride: i64, value_count: usize, is_store: bool) -> bool {
        let (stride, value_count) = (stride.unsigned_abs(), value_count as u64);
        if operands.lanes == 1 || stride < value_count || (operands.is_conditional() && !self.has_masks(operands)) {
            return false;
        }
        let is_small_stride = stride <= MAX_WINDOW_STRIDE_ELEMENTS.min(u64::from(operands.width / 2) * value_count);
        stride == value_count || (is_small_stride && (!is_store || self.prefers_constant_masks(operands)))
    }

    /// Whether accessing the first `lane_count` lanes is cheaper with a mask than in power-of-two pieces.
    fn prefers_mask(&self, operands: &AccessOperands, lane_count: u32) -> bool {
        lane_count.count_ones() > 2 && self.prefers_constant_masks(operands)
    }

    /// Every lane reads the same element.
    fn load_broadcast(&self, operands: &AccessOperands<'c>) -> MachineVectors<'c> {
        let ir = &self.ir;
        let active: MachineVectors = (0..operands.count_live_parts())
            .map(|part| self.emit_active_mask(operands, &operands.list_register_lanes(part)))
            .collect();
        let address = match operands.mask {
            Some(_) => ir.select(ir.any(active.iter().copied()), operands.base, ir.get_zero_address()),
            None => operands.base,
        };
        let splat = ir.splat(ir.load(address, ir.get_type(operands.ty, 1)), operands.width);
        if !operands.is_conditional() && operands.live_lane_count == operands.lanes {
            return smallvec![splat; active.len()];
        }
        active.into_iter().map(|active| ir.select(active, splat, ir.constant(operands.ty, operands.width, 0))).collect()
    }

    fn load_window(&self, operands: &AccessOperands<'c>, stride: i64) -> MachineVectors<'c> {
        let (ir, width) = (&self.ir, operands.width);
        let window = AccessWindow::new(operands.live_lane_count, stride, 1);
        let zero = ir.constant(operands.ty, width, 0);
        let mut sources = vec![zero];
        let mut lane_sources: Vec<_> = (0..operands.lanes).map(|lane| (0, lane % width)).collect();
        for mut first in (0..window.elements.len()).step_by(width as usize) {
            if stride.abs() > 1 && !operands.is_conditional() {
                // The last vector overlaps the one before, so as to end where the window does.
                first = first.min(window.elements.len().saturating_sub(width as usize));
            }
            let (elements, in_bounds_count) = window.slice_elements(first, width);
            let (register_lanes, address) = (
                list_window_lanes(&elements),
                ir.offset_pointer(operands.base, operands.ty, ir.constant_index(window.start + first as i64)),
            );
            for (register_lane, part_lane) in register_lanes.iter().zip(0..) {
                register_lane.inspect(|&lane| lane_sources[lane as usize] = (sources.len(), part_lane));
            }
            sources.push(if operands.is_conditional() || self.prefers_mask(operands, in_bounds_count) {
                let arguments = [address, self.emit_active_mask(operands, &register_lanes), zero];
                ir.intrinsic("llvm.masked.load", &[zero.get_type(), ir.pointer_type()], &arguments)
            } else {
                ir.pad(
                    ir.load(address, ir.get_type(operands.ty, in_bounds_count)),
                    in_bounds_count,
                    ir.constant(operands.ty, in_bounds_count, 0),
                    width,
                )
            });
        }
        self.shuffle_into_parts(operands.lanes, &sources, |lane| lane_sources[lane as usize])
    }

    fn store_window(&self, operands: &AccessOperands<'c>, stride: i64, values: &[Reg]) {
        let ir = &self.ir;
        let window = AccessWindow::new(operands.live_lane_count, stride, values.len());
        let sources: Vec<_> = values.iter().flat_map(|&value| self.parts(value).iter().copied()).collect();
        for first in (0..window.elements.len()).step_by(operands.width as usize) {
            let (elements, in_bounds_count) = window.slice_elements(first, operands.width);
            let lane_sources: Vec<_> = elements
                .iter()
                .map(|element| element.map(|(lane, value)| self.locate_lane(operands.lanes, value, lane)))
                .collect();
            let (address, stored_sources) = (
                ir.offset_pointer(operands.base, operands.ty, ir.constant_index(window.start + first as i64)),
                &lane_sources[..in_bounds_count as usize],
            );
            if lane_sources.iter().all(Option::is_none) {
                continue;
            }
            if operands.is_conditional()
                || stored_sources.contains(&None)
                || self.prefers_mask(operands, in_bounds_count)
            {
                let vector = ir.shuffle_sources(&sources, &lane_sources);
                let arguments = [vector, address, self.emit_active_mask(operands, &list_window_lanes(&elements))];
                ir.call_intrinsic("llvm.masked.store", &[vector.get_type(), ir.pointer_type()], &arguments);
            } else {
                ir.store(address, ir.shuffle_sources(&sources, stored_sources));
            }
        }
    }

    /// With a constant stride, a scalarised access is nearly twice as fast as a gather or a scatter. Otherwise it is no
    /// faster, and takes several times as long to compile.
    fn uses_gather_scatter(&self, operands: &AccessOperands, pattern: AccessPattern) -> bool {
        let is_profitable = operands.is_conditional() || !matches!(pattern, AccessPattern::Stride(_));
        is_profitable && self.isa.has_cheap_masks() && operands.ty.bytes() >= 4 && operands.width >= 8
    }

    fn emit_gather(&self, operands: &AccessOperands<'c>, pattern: AccessPattern, part: usize) -> LlvmValue<'c> {
        let ir = &self.ir;
        let zero = ir.constant(operands.ty, operands.width, 0);
        if self.uses_gather_scatter(operands, pattern) {
            let addresses = self.emit_address_vector(operands, pattern, part);
            let arguments = [addresses, self.emit_active_mask(operands, &operands.list_register_lanes(part)), zero];
            return ir.intrinsic("llvm.masked.gather", &[zero.get_type(), addresses.get_type()], &arguments);
        }
        let addresses =
            self.emit_lane_addresses(operands, pattern, part, operands.is_conditional().then(|| ir.get_zero_address()));
        addresses.into_iter().zip(0..).fold(zero, |vector, (address, part_lane)| {
            ir.insert(vector, part_lane, ir.load(address, ir.get_type(operands.ty, 1)))
        })
    }

    fn emit_scatter(
        &self,
        operands: &AccessOperands<'c>,
        pattern: AccessPattern,
        part: usize,
        vector: LlvmValue<'c>,
        dummy_address: Option<LlvmValue<'c>>,
    ) {
        let ir = &self.ir;
        if self.uses_gather_scatter(operands, pattern) {
            let addresses = self.emit_address_vector(operands, pattern, part);
            let arguments = [vector, addresses, self.emit_active_mask(operands, &operands.list_register_lanes(part))];
            ir.call_intrinsic("llvm.masked.scatter", &[vector.get_type(), addresses.get_type()], &arguments);
        } else {
            for (address, part_lane) in
                self.emit_lane_addresses(operands, pattern, part, dummy_address).into_iter().zip(0..)
            {
                ir.store(address, ir.extract(vector, part_lane));
            }
        }
    }

    /// The distance in elements from the access's index to each lane of a part.
    fn compute_lane_offsets(
        &self,
        operands: &AccessOperands<'c>,
        pattern: AccessPattern,
        part: usize,
    ) -> LlvmValue<'c> {
        match pattern {
            AccessPattern::Offsets(offsets) | AccessPattern::Table(offsets, _) => self.parts(offsets)[part],
            AccessPattern::Stride(stride) => {
                let distance = |lane: Option<u32>| i64::from(lane.unwrap_or(0)).wrapping_mul(stride) as u64;
                self.ir.constant_vector(Ty::I64, operands.list_register_lanes(part).into_iter().map(distance))
            }
        }
    }

    fn emit_address_vector(&self, operands: &AccessOperands<'c>, pattern: AccessPattern, part: usize) -> LlvmValue<'c> {
        self.ir.offset_pointer(operands.base, operands.ty, self.compute_lane_offsets(operands, pattern, part))
    }

    /// The address of each live lane of `part`. An inactive lane gets `dummy_address`, which avoids a branch.
    fn emit_lane_addresses(
        &self,
        operands: &AccessOperands<'c>,
        pattern: AccessPattern,
        part: usize,
        dummy_address: Option<LlvmValue<'c>>,
    ) -> Vec<LlvmValue<'c>> {
        let (ir, register_lanes) = (&self.ir, operands.list_register_lanes(part));
        let offsets = self.compute_lane_offsets(operands, pattern, part);
        let fallback =
            dummy_address.map(|dummy_address| (self.emit_active_mask(operands, &register_lanes), dummy_address));
        let address = |part_lane| {
            let address = ir.offset_pointer(operands.base, operands.ty, ir.extract(offsets, part_lane));
            fallback.map_or(address, |(active, dummy_address)| {
                ir.select(ir.extract(active, part_lane), address, dummy_address)
            })
        };
        (0..register_lanes.iter().flatten().count() as u32).map(address).collect()
    }
}
