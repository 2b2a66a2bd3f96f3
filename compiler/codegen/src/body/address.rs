//! Computes indices, for all lanes and in the narrowest types that hold them.

use ferro_ir::{Class, DType};
use ferro_kernel::code::{Access, AccessPattern, Prim, Reg, Ty};
use ferro_kernel::{FunctionBuilder, expand};
use ferro_schedule::kernel::{Atom, AxisSet, Index};
use smallvec::SmallVec;

use super::{BodyEmitter, MAX_RECORD_FIELDS};

/// An address within this many elements of its array, a few cache lines, is most likely on a mapped page.
const MAX_OVERRUN_ELEMENTS: i64 = 64;

/// An index as a scalar base, plus a constant stride per lane, plus an optional vector of offsets.
struct Address {
    base: Reg,
    /// Along each of [`Lanes::axes`].
    strides: SmallVec<[i64; 4]>,
    offsets: Option<Reg>,
}

impl<'a> BodyEmitter<'a> {
    /// The value of an index, as an integer of a type in which it fits.
    pub fn emit_index(&mut self, b: &mut FunctionBuilder, index: &Index, ty: Ty) -> Reg {
        let address = self.emit_address(b, index, ty);
        let base = b.prim(Prim::Cast(ty), &[address.base]);
        match self.emit_lane_offsets(b, &address, ty) {
            Some(offsets) => b.prim(Prim::Add, &[offsets, base]),
            None => base,
        }
    }

    pub fn emit_access(
        &mut self,
        b: &mut FunctionBuilder,
        arg: usize,
        index: &Index,
        mask: Option<Reg>,
        width: u32,
    ) -> Access {
        let param = self.context.kernel.params[arg];
        let component_count = expand::get_storage_type(param.dtype).1 as i64;
        let index = index * component_count;
        let ty = self.choose_lane_type(&index, 1);
        let address = self.emit_address(b, &index, ty);
        let lanes = self.state.lanes.filter(|_| width > 1);
        let (collapsed_size, innermost) =
            (lanes.map_or(1, |lanes| i64::from(lanes.collapsed_size)), address.strides.last().copied().unwrap_or(1));
        let is_uniform = self
            .lane_axes()
            .zip(&address.strides)
            .all(|((_, lane_stride, _), &stride)| stride == innermost * i64::from(lane_stride));
        let spread = match lanes {
            None => AccessPattern::Stride(1),
            Some(_) if address.offsets.is_none() && is_uniform => AccessPattern::Stride(innermost),
            Some(_) => {
                let offsets = self.emit_lane_offsets(b, &address, ty).expect("the lanes differ");
                AccessPattern::Offsets(b.splat(offsets, width))
            }
        };
        // Masked lanes far outside the array still cost a page table walk, so the base is clamped.
        let (mut base, elements) = (address.base, param.elements as i64 * component_count);
        let (low, high) = self.context.kernel.compute_range(&index);
        if let (Some(_), AccessPattern::Stride(stride @ 1..=MAX_RECORD_FIELDS)) = (mask, spread)
            && let span = stride * i64::from(width) + MAX_RECORD_FIELDS
            && (low < -MAX_OVERRUN_ELEMENTS.max(span) || high > elements + MAX_OVERRUN_ELEMENTS)
        {
            let (first, last) = (b.int(self.context.index_type, -span), b.int(self.context.index_type, elements));
            base = b.prim(Prim::Max, &[base, first]);
            base = b.prim(Prim::Min, &[base, last]);
        }
        let count = lanes
            .and_then(|lanes| lanes.count)
            .map(|count| emit_scaled(b, count, self.context.index_type, collapsed_size));
        Access {
            memory: self.context.memory[arg],
            index: base,
            pattern: spread,
            count,
            mask: mask.map(|mask| b.splat(mask, width)),
        }
    }

    pub(super) fn is_vectorized(&self, set: AxisSet) -> bool {
        self.lane_axes().any(|(axis, ..)| set.contains(axis))
    }

    pub(super) fn lane_axes(&self) -> impl Iterator<Item = (usize, u32, u32)> + use<'a> {
        let kernel = self.context.kernel;
        self.state.lanes.into_iter().flat_map(move |lanes| lanes.list_axes(kernel))
    }

    pub(super) fn varies_across_lanes(&self, index: &Index) -> bool {
        self.is_vectorized(self.context.dependences.get_index_axes(index))
    }

    /// Whether to compare `index` in 16 bits. In a kernel of narrow integers, wider lanes would need more registers per
    /// vector.
    pub(super) fn fits_i16_lanes(&self, index: &Index, bound: i64) -> bool {
        let kernel = self.context.kernel;
        let (low, high) = kernel.compute_range(index);
        self.context.is_native
            && [low, high, bound].iter().all(|&value| i16::try_from(value).is_ok())
            && kernel.nodes.iter().all(|(_, dtype)| dtype.accumulator().bytes() <= 2)
    }

    /// The narrowest type that holds every partial sum of `index`, and `other`.
    pub(super) fn choose_lane_type(&self, index: &Index, other: i64) -> Ty {
        let get_span =
            |&(atom, coefficient): &(usize, i64)| coefficient.abs().saturating_mul(self.context.kernel.atoms[atom].1);
        let bound = index.terms.iter().map(get_span).fold(index.constant.abs(), i64::saturating_add);
        if i32::try_from(bound.max(other)).is_ok() { Ty::I32 } else { Ty::I64 }
    }

    /// Sums the outer terms first, for loop-invariant code motion, and the constant last, so that it becomes a
    /// displacement. Offsets have type `ty`.
    fn emit_address(&mut self, b: &mut FunctionBuilder, index: &Index, ty: Ty) -> Address {
        let mut terms = index.terms.clone();
        terms.sort_by_key(|term| self.context.dependences.atoms[term.0]);
        let strides = self.lane_axes().map(|(axis, ..)| index.coefficient(axis)).collect();
        let mut address = Address { base: b.int(self.context.index_type, 0), strides, offsets: None };
        for (atom, coefficient) in terms {
            let value = self.emit_atom(b, atom);
            if b.lanes(value) == 1 {
                let term = emit_scaled(b, value, self.context.index_type, coefficient);
                address.base = b.prim(Prim::Add, &[address.base, term]);
            } else {
                let term = emit_scaled(b, value, ty, coefficient);
                address.offsets = Some(address.offsets.map_or(term, |sum| b.prim(Prim::Add, &[sum, term])));
            }
        }
        let constant = b.int(self.context.index_type, index.constant);
        Address { base: b.prim(Prim::Add, &[address.base, constant]), ..address }
    }

    fn emit_lane_offsets(&self, b: &mut FunctionBuilder, address: &Address, ty: Ty) -> Option<Reg> {
        let Some(lanes) = self.state.lanes else { return address.offsets };
        let mut terms: SmallVec<[Reg; 3]> = SmallVec::new();
        for ((_, lane_stride, extent), &stride) in
            self.lane_axes().zip(&address.strides).filter(|(_, stride)| **stride != 0)
        {
            let mut steps = b.lane_index(ty, lanes.lane_count());
            if lanes.collapsed_size > 1 {
                steps = b.shuffle(steps, steps, (0..lanes.lane_count()).map(|lane| lane / lane_stride % extent));
            }
            terms.push(emit_scaled(b, steps, ty, stride));
        }
        terms.extend(address.offsets);
        terms.into_iter().reduce(|sum, term| b.prim(Prim::Add, &[sum, term]))
    }

    /// A non-negative integer; for an axis, that of the first lane.
    fn emit_atom(&mut self, b: &mut FunctionBuilder, atom: usize) -> Reg {
        match &self.context.kernel.atoms[atom].0 {
            Atom::Axis => self.state.indices[atom],
            kind @ (Atom::Div(index, divisor) | Atom::Mod(index, divisor)) => {
                let ty = if self.varies_across_lanes(index) {
                    self.choose_lane_type(index, *divisor)
                } else {
                    self.context.index_type
                };
                let operands = [self.emit_index(b, index, ty), b.int(ty, *divisor)];
                b.prim(if matches!(kind, Atom::Div(..)) { Prim::UDiv } else { Prim::URem }, &operands)
            }
            Atom::Clamped(node, max) => {
                let element = self.emit_node(b, *node);
                let signed = element.dtype.class() == Class::Signed;
                let (ty, dtype) = match (element.dtype.bits() <= 32 && i32::try_from(*max).is_ok(), signed) {
                    (true, true) => (Ty::I32, DType::I32),
                    (true, false) => (Ty::I32, DType::U32),
                    (false, true) => (Ty::I64, DType::I64),
                    (false, false) => (Ty::I64, DType::U64),
                };
                let mut value = element.regs()[0];
                if element.dtype != dtype {
                    value = expand::emit_elementwise(b, ferro_ir::Elementwise::Convert(dtype), &[element]).regs()[0];
                }
                let (zero, max) = (b.int(ty, 0), b.int(ty, *max));
                let value = if signed { b.prim(Prim::Max, &[value, zero]) } else { value };
                b.prim(Prim::UMin, &[value, max])
            }
        }
    }
}

/// `value`, which is not negative, times a constant.
pub(super) fn emit_scaled(b: &mut FunctionBuilder, value: Reg, ty: Ty, factor: i64) -> Reg {
    let operands = [b.prim(Prim::UCast(ty), &[value]), b.int(ty, factor)];
    b.prim(Prim::Mul, &operands)
}
