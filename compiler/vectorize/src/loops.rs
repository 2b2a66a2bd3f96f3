//! Emits the loops of a [`LoopNest`].

use ferro_ir::{DType, Elementwise};
use ferro_kernel::FunctionBuilder;
use ferro_kernel::code::{Access, Function, MemoryRef, Prim, Reg, Ty};
use ferro_kernel::expand::{self, ElementRegs};
use ferro_schedule::kernel::{Accumulator, AxisKind, Index, NodeId};

use crate::interior::Interior;
use crate::tier2::BLOCK_ROWS;
use crate::{CodegenMode, LoopNest};
use ferro_codegen::{BodyEmitter, EmitContext, Lanes, LoopState, map_registers};

/// The widest vector of the interpreter, which amortises the dispatch of an instruction and still fits the L1 cache.
pub(crate) const MAX_INTERPRETED_LANES: usize = 256;
/// A body of at most this many instructions may be duplicated by unrolling or peeling.
const MAX_DUPLICATED_INSTRUCTIONS: usize = 48;
/// A serial loop this short is fully unrolled, so that its stores are forwarded to its loads in registers.
const MAX_UNROLLED_SERIAL_EXTENT: usize = 4;
/// The interpreter's vector width is a multiple of the f32 lanes of the widest register.
const INTERPRETED_LANE_MULTIPLE: usize = 16;
/// The widest register, which bounds the partial results that each row of a block stores.
const BLOCK_ROW_BYTES: u32 = 64;

impl LoopNest {
    /// The function that runs a range of rows, with one argument for each parameter.
    pub fn lower(&self, mode: CodegenMode) -> Function {
        let mut b = FunctionBuilder::default();
        let memory: Vec<MemoryRef> = (0..self.kernel.params.len() as u32).map(MemoryRef::Arg).collect();
        let rows = b.range();
        self.emit(&mut b, &memory, Some(rows), mode);
        b.finish()
    }

    /// Emits the loops over the range `rows`, or over all rows.
    pub(crate) fn emit(
        &self,
        b: &mut FunctionBuilder,
        memory: &[MemoryRef],
        rows: Option<(Reg, Reg)>,
        mode: CodegenMode,
    ) {
        b.barrier();
        let dependences = self.kernel.compute_dependences();
        let context = EmitContext {
            kernel: &self.kernel,
            dependences: &dependences,
            memory,
            index_type: Ty::I64,
            is_native: mode != CodegenMode::Interpreted,
        };
        let lanes = self.choose_lanes(mode);
        let step = |axis: usize| match lanes {
            Some(lanes) if lanes.axis == axis => lanes.width as usize,
            Some(lanes) if lanes.axis < axis && lanes.collapsed_size > 1 => usize::from(u16::MAX),
            _ => 1,
        };
        let interior = Interior::find(&self.kernel, step);
        let (widens, block_axis) = match mode {
            CodegenMode::Native { isa, is_tier2: true } => {
                (interior.is_none() && self.should_widen(isa), self.find_block_axis())
            }
            _ => (false, None),
        };
        let rows = rows.filter(|_| self.row_axis_count > 0);
        let loops = LoopEmitter { nest: self, context, mode, lanes, interior, widens, block_axis, rows };
        loops.emit_outer_loops(b, LoopState::default());
    }

    /// The vector shape for `mode`. The interpreter uses wide vectors, and collapses short rows into them if every
    /// access stays contiguous.
    fn choose_lanes(&self, mode: CodegenMode) -> Option<Lanes> {
        let (axis, width) = self.lanes?;
        let axes = &self.kernel.axes;
        if mode != CodegenMode::Interpreted || axes[axis].kind != AxisKind::Parallel {
            return Some(Lanes { axis, width, count: None, collapsed_size: self.collapsed_size });
        }
        let is_contiguous = |outer: usize, (_, index): (usize, &Index)| {
            let is_affine = index.terms.iter().all(|term| term.0 < axes.len());
            is_affine && [0, index.coefficient(axis) * axes[axis].extent as i64].contains(&index.coefficient(outer))
        };
        let can_collapse = |&outer: &usize| {
            let is_loop = axes[outer].kind == AxisKind::Parallel && outer >= self.row_axis_count
                || (outer, self.row_axis_count) == (0, 1);
            let is_last = axes.get(axis + 1).is_none_or(|next| next.is_reduction());
            let is_short = self.collapsed_size == 1 && axes[axis].extent * 2 <= MAX_INTERPRETED_LANES;
            is_loop
                && is_last
                && is_short
                && self.kernel.list_accesses().all(|access| is_contiguous(outer, access))
                && self.kernel.can_unroll(outer)
        };
        let (axis, collapsed_size) = axis
            .checked_sub(1)
            .filter(can_collapse)
            .map_or((axis, self.collapsed_size as usize), |outer| (outer, axes[axis].extent));
        let (extent, max_count) = (axes[axis].extent, MAX_INTERPRETED_LANES / collapsed_size);
        let block_count = extent.div_ceil(max_count);
        let width = if block_count == 1 {
            extent
        } else {
            extent.div_ceil(block_count).next_multiple_of(INTERPRETED_LANE_MULTIPLE).min(max_count)
        };
        Some(Lanes { axis, width: width as u32, count: None, collapsed_size: collapsed_size as u32 })
    }
}

struct LoopEmitter<'a> {
    nest: &'a LoopNest,
    context: EmitContext<'a>,
    mode: CodegenMode,
    lanes: Option<Lanes>,
    interior: Option<Interior>,
    /// Whether the main loop has twice the vector width; see `LoopNest::should_widen`.
    widens: bool,
    /// The axis that runs in blocks of `BLOCK_ROWS`; see `LoopNest::find_block_axis`.
    block_axis: Option<usize>,
    rows: Option<(Reg, Reg)>,
}

/// Emits one iteration of a loop, and returns the accumulators after it.
type EmitIteration<'a> = &'a dyn Fn(&mut FunctionBuilder, LoopState, Vec<ElementRegs>) -> Vec<ElementRegs>;

impl LoopEmitter<'_> {
    /// Emits the remaining non-reduction loops inside `state`, and the stores.
    fn emit_outer_loops(&self, b: &mut FunctionBuilder, mut state: LoopState) {
        let axes = &self.nest.kernel.axes;
        let depth = state.indices.len();
        if let Some((start, end)) = self.rows.filter(|_| depth == 0 && self.nest.row_axis_count > 1) {
            let (mut row, _) = b.begin_for(start, end, 1, &[]);
            for axis in axes[1..self.nest.row_axis_count].iter().rev() {
                let extent = b.int(Ty::I64, axis.extent as i64);
                state.indices.push(b.prim(Prim::URem, &[row, extent]));
                row = b.prim(Prim::UDiv, &[row, extent]);
            }
            state.indices.push(row);
            state.indices.reverse();
            self.emit_outer_loops(b, state);
            b.end_for(&[]);
        } else if self.block_axis == Some(depth) {
            self.emit_row_blocks(b, &state);
        } else if axes.get(depth).is_some_and(|axis| !axis.is_reduction()) {
            self.emit_loop(b, &state, Vec::new(), &|b, state, no_accumulators| {
                self.emit_outer_loops(b, state);
                no_accumulators
            });
        } else if let Some(interior) = &self.interior {
            let mut is_interior = b.int(Ty::Bool, 1);
            for (axis, range) in &interior.ranges {
                let step = state.lanes.filter(|lanes| lanes.axis == *axis).map_or(1, |lanes| lanes.width);
                let (start, max_offset) =
                    (b.int(Ty::I64, range.start), b.int(Ty::I64, range.end - range.start - i64::from(step)));
                let offset = b.prim(Prim::Sub, &[state.indices[*axis], start]);
                let fits = b.prim(Prim::ULe, &[offset, max_offset]);
                is_interior = b.prim(Prim::And, &[is_interior, fits]);
            }
            let [unguarded, guarded] = [interior.guard_values.clone(), Vec::new()].map(|guard_values| {
                b.begin_hoisting_block();
                BodyEmitter::new(self.context, &LoopState { guard_values, ..state.clone() }, &[], &[]).emit_stores(b);
                b.end_block()
            });
            b.branch(is_interior, unguarded, guarded);
        } else {
            let totals = self.emit_reduction(b, &state, 1);
            BodyEmitter::new(self.context, &state, &totals, &[]).emit_stores(b);
        }
    }

    /// Emits the innermost non-reduction loop in blocks of `BLOCK_ROWS`, with one horizontal reduction per block.
    fn emit_row_blocks(&self, b: &mut FunctionBuilder, state: &LoopState) {
        let (kernel, axis_index) = (&self.nest.kernel, state.indices.len());
        let dtypes: Vec<DType> = kernel.accumulators.iter().map(|accumulator| kernel.dtype(accumulator.init)).collect();
        let widest =
            dtypes.iter().map(|dtype| dtype.real().bytes() as u32).fold(BLOCK_ROW_BYTES / BLOCK_ROWS, u32::max);
        let width = self.nest.lanes.expect("the reduction is vectorised").1.min(BLOCK_ROW_BYTES / widest);
        let allocate_local = |b: &mut FunctionBuilder, dtype: DType| {
            b.allocate_local((BLOCK_ROWS * width) as usize * dtype.real().bytes())
        };
        let locals: Vec<Vec<MemoryRef>> = dtypes
            .iter()
            .map(|&dtype| (0..expand::get_storage_type(dtype).1).map(|_| allocate_local(b, dtype)).collect())
            .collect();
        let make_state = |index: Reg| LoopState { indices: [&state.indices[..], &[index]].concat(), ..state.clone() };

        let (start, end) = self.emit_bounds(b, state);
        let (first, _) = b.begin_for(start, end, BLOCK_ROWS.into(), &[]);
        let [zero, max_count, step] = [0, BLOCK_ROWS, width].map(|value| b.int(Ty::I64, value.into()));
        let count = b.prim(Prim::Sub, &[end, first]);
        let rows = b.prim(Prim::Min, &[count, max_count]);
        let (row, _) = b.begin_for(zero, rows, 1, &[]);
        let (index, offset) = (b.prim(Prim::Add, &[first, row]), b.prim(Prim::Mul, &[row, step]));
        for (partial, locals) in self.emit_reduction(b, &make_state(index), width).into_iter().zip(&locals) {
            for (reg, &local) in partial.to_storage(b).into_iter().zip(locals) {
                let reg = b.splat(reg, width);
                b.store(Access::dense(local, offset), &[reg]);
            }
        }
        b.end_for(&[]);

        let load = |(&dtype, locals): (&DType, &Vec<MemoryRef>)| {
            let load_component = |&local: &MemoryRef| {
                b.load_unhoisted(Access::dense(local, zero), expand::get_storage_type(dtype).0, BLOCK_ROWS * width)
            };
            let stored: Vec<Reg> = locals.iter().map(load_component).collect();
            ElementRegs::from_storage(b, dtype, &stored)
        };
        let partials = dtypes.iter().zip(&locals).map(load).collect();
        let lanes = Lanes { axis: axis_index, width: BLOCK_ROWS, count: Some(count), collapsed_size: 1 };
        let state = LoopState { lanes: Some(lanes), ..make_state(first) };
        let totals = self.merge_lanes(b, &state, partials, BLOCK_ROWS, width, 1);
        BodyEmitter::new(self.context, &state, &totals, &[]).emit_stores(b);
        b.end_for(&[]);
    }

    /// Emits the reduction loops and returns the accumulators. If the reduction is vectorised, its lanes are merged
    /// until `remaining_lanes` are left.
    fn emit_reduction(&self, b: &mut FunctionBuilder, state: &LoopState, remaining_lanes: u32) -> Vec<ElementRegs> {
        let kernel = &self.nest.kernel;
        let reduction_lanes =
            self.nest.lanes.filter(|&(axis, _)| kernel.axes[axis].is_reduction()).map(|(_, width)| width);
        let width = reduction_lanes.or(state.lanes.map(|lanes| lanes.lane_count())).unwrap_or(1);
        let inits = self.emit_accumulator_nodes(b, state, &[], &[], |accumulator| accumulator.init);
        let inits = map_registers(&inits, |reg| b.splat(reg, width));
        let totals = self.emit_reduction_loops(b, state.clone(), inits);
        self.merge_lanes(b, state, totals, 1, reduction_lanes.unwrap_or(remaining_lanes), remaining_lanes)
    }

    /// A horizontal reduction of `rows` groups of `width` lanes, by halving each until `remaining_lanes` are left.
    fn merge_lanes(
        &self,
        b: &mut FunctionBuilder,
        state: &LoopState,
        mut totals: Vec<ElementRegs>,
        rows: u32,
        mut width: u32,
        remaining_lanes: u32,
    ) -> Vec<ElementRegs> {
        while width > remaining_lanes {
            totals = map_registers(&totals, |reg| b.splat(reg, rows * width));
            width /= 2;
            let shuffle_indices =
                |first: u32| (0..rows * width).map(move |lane| lane / width * 2 * width + first + lane % width);
            let [low, high] =
                [0, width].map(|first| map_registers(&totals, |reg| b.shuffle(reg, reg, shuffle_indices(first))));
            totals = self.emit_accumulator_nodes(b, state, &low, &high, |accumulator| accumulator.merge);
        }
        totals
    }

    /// Emits the remaining reduction loops inside `state`.
    fn emit_reduction_loops(
        &self,
        b: &mut FunctionBuilder,
        state: LoopState,
        running: Vec<ElementRegs>,
    ) -> Vec<ElementRegs> {
        let axes = &self.nest.kernel.axes;
        if state.indices.len() < axes.len() {
            return self
                .emit_loop(b, &state, running, &|b, state, running| self.emit_reduction_loops(b, state, running));
        }
        let next = self.emit_accumulator_nodes(b, &state, &running, &[], |accumulator| accumulator.next);
        let partial = state.lanes.filter(|lanes| axes[lanes.axis].is_reduction());
        let Some((width, count)) = partial.and_then(|lanes| Some((lanes.width, lanes.count?))) else { return next };
        let full_count = b.int(Ty::I64, width.into());
        let count = b.prim(Prim::Min, &[count, full_count]);
        let operands = [b.lane_index(Ty::I32, width), b.prim(Prim::Cast(Ty::I32), &[count])];
        let is_active = ElementRegs::from_regs(DType::Bool, &[b.prim(Prim::Lt, &operands)]);
        next.iter()
            .zip(running)
            .map(|(&next, old)| expand::emit_elementwise(b, Elementwise::Select, &[is_active, next, old]))
            .collect()
    }

    fn emit_accumulator_nodes(
        &self,
        b: &mut FunctionBuilder,
        state: &LoopState,
        running: &[ElementRegs],
        partials: &[ElementRegs],
        select_node: fn(&Accumulator) -> NodeId,
    ) -> Vec<ElementRegs> {
        let mut body = BodyEmitter::new(self.context, state, running, partials);
        self.nest.kernel.accumulators.iter().map(|accumulator| body.emit_node(b, select_node(accumulator))).collect()
    }

    /// The bounds of the next axis.
    fn emit_bounds(&self, b: &mut FunctionBuilder, state: &LoopState) -> (Reg, Reg) {
        let axis_index = state.indices.len();
        let axis = &self.nest.kernel.axes[axis_index];
        let full_range = (b.int(Ty::I64, 0), b.int(Ty::I64, axis.extent as i64));
        let (start, mut end) = self.rows.filter(|_| axis_index == 0).unwrap_or(full_range);
        if let Some(limit) = &axis.limit {
            let limit = BodyEmitter::new(self.context, state, &[], &[]).emit_index(b, limit, Ty::I64);
            end = b.prim(Prim::Min, &[end, limit]);
        }
        (start, end)
    }

    /// Emits the loop along the next axis, unrolled, widened or with its remainder peeled where that is profitable.
    fn emit_loop(
        &self,
        b: &mut FunctionBuilder,
        state: &LoopState,
        mut running: Vec<ElementRegs>,
        emit_iteration: EmitIteration<'_>,
    ) -> Vec<ElementRegs> {
        let axis_index = state.indices.len();
        let axis = &self.nest.kernel.axes[axis_index];
        let (mut start, end) = self.emit_bounds(b, state);
        let axis_lanes = self.lanes.filter(|lanes| lanes.axis == axis_index);
        let width = axis_lanes.map_or(1, |lanes| lanes.width);
        // Emits one loop from `start` to `end`; `partial` if its last iteration may need a mask.
        let emit_range = |b: &mut FunctionBuilder,
                          (start, end): (Reg, Reg),
                          width: u32,
                          partial: bool,
                          running: Vec<ElementRegs>| {
            let make_state = |b: &mut FunctionBuilder, index: Reg| {
                let count = partial.then(|| b.prim(Prim::Sub, &[end, index]));
                let collapsed_indices = axis_lanes
                    .iter()
                    .flat_map(|lanes| lanes.list_axes(&self.nest.kernel).skip(1))
                    .map(|_| b.int(Ty::I64, 0));
                let indices = state.indices.iter().copied().chain([index]).chain(collapsed_indices).collect();
                LoopState {
                    indices,
                    lanes: axis_lanes.map(|lanes| Lanes { count, width, ..lanes }).or(state.lanes),
                    guard_values: Vec::new(),
                }
            };
            if b.as_constant(start).zip(b.as_constant(end)).is_some_and(|(start, end)| end - start <= width.into()) {
                let state = make_state(b, start);
                return emit_iteration(b, state, running);
            }
            let inits: Vec<Reg> = running.iter().flat_map(|element| element.regs().iter().copied()).collect();
            let (index, carried) = b.begin_for(start, end, width.into(), &inits);
            let mut carried = carried.into_iter();
            let carried = map_registers(&running, |_| carried.next().expect("each register is carried"));
            let state = make_state(b, index);
            let next = emit_iteration(b, state, carried.clone());
            b.end_for(&next.iter().flat_map(|element| element.regs().iter().copied()).collect::<Vec<_>>());
            carried
        };
        let is_last = self.nest.kernel.axes[axis_index + 1..].iter().all(|inner| inner.kind == AxisKind::Parallel);
        if self.context.is_native
            && axis.kind == AxisKind::Serial
            && axis.extent <= MAX_UNROLLED_SERIAL_EXTENT
            && is_last
            && self.nest.instruction_count <= MAX_DUPLICATED_INSTRUCTIONS
        {
            for index in 0..axis.extent as i64 {
                let range = (b.int(Ty::I64, index), b.int(Ty::I64, index + 1));
                running = emit_range(b, range, 1, false, running);
            }
            return running;
        }
        let emit_main_loop_end = |b: &mut FunctionBuilder, start: Reg, width: u32| {
            let operands = [b.prim(Prim::Sub, &[end, start]), b.int(Ty::I64, width.into())];
            let rest = b.prim(Prim::URem, &operands);
            b.prim(Prim::Sub, &[end, rest])
        };
        if self.widens && axis_lanes.is_some() {
            let middle = emit_main_loop_end(b, start, 2 * width);
            running = emit_range(b, (start, middle), 2 * width, false, running);
            start = middle;
        }
        let length = b.prim(Prim::Sub, &[end, start]);
        let constant_length = b.as_constant(length);
        if constant_length == Some(0) {
            return running;
        }
        if width == 1 || constant_length.is_some_and(|length| length.is_multiple_of(width.into())) {
            return emit_range(b, (start, end), width, false, running);
        }
        // Peeling the remainder keeps masks out of the main loop, at the cost of a second copy of the body.
        let peels = match self.mode {
            CodegenMode::Interpreted => axis.is_reduction() && constant_length.is_some(),
            CodegenMode::Native { isa, .. } => {
                !isa.has_cheap_masks()
                    || self.nest.instruction_count <= MAX_DUPLICATED_INSTRUCTIONS && self.interior.is_none()
            }
        };
        if !peels || constant_length.unwrap_or(axis.extent as u64) <= width.into() {
            return emit_range(b, (start, end), width, true, running);
        }
        let middle = emit_main_loop_end(b, start, width);
        let running = emit_range(b, (start, middle), width, false, running);
        emit_range(b, (middle, end), width, true, running)
    }
}
