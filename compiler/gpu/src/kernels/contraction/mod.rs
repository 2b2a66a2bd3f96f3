//! Tiled GEMM and implicit-GEMM convolution kernels, with their operands' producers fused.
//!
//! A thread block stages a tile of each operand in shared memory, and accumulates a tile of the result in
//! registers. An operand is any expression, so a convolution needs no im2col copy.

mod scalar;
mod warps;

use ferro_codegen::{BodyEmitter, EmitContext, Lanes, LoopState};
use ferro_ir::{DType, Elementwise};
use ferro_kernel::code::{MemoryRef, Prim, Reg};
use ferro_kernel::expand::ElementRegs;
use ferro_schedule::kernel::{AxisDependences, AxisKind, AxisSet, Kernel, Node, NodeId};

use super::FusedKernel;
use crate::GpuInfo;
use crate::builder::{GpuKernelBuilder, KernelIr};

/// The minimum of M, N and K. Below one K tile, most of the staged elements would be padding.
const MIN_GEMM_EXTENT: usize = 16;
/// A tile size is rejected if it would occupy less than the resident threads divided by this.
const MIN_OCCUPANCY_DIVISOR: usize = 4;

pub(crate) struct TiledGemm<'a> {
    fused: &'a FusedKernel,
    dependences: AxisDependences,
    operands: [GemmOperand; 2],
    batch: Vec<usize>,
    reduced: Vec<usize>,
}

struct GemmOperand {
    node: NodeId,
    /// The parallel axes along which only this operand varies.
    axes: Vec<usize>,
}

/// Values that are uniform across a thread block.
struct BlockState<'a> {
    context: EmitContext<'a>,
    /// Has the batch indices, and zero for all other axes.
    loop_state: LoopState,
    /// The rows and the columns of the block's tile, and the first of each.
    tile_extents: [usize; 2],
    origins: [Reg; 2],
    block_count: usize,
    init: Reg,
}

impl<'a> TiledGemm<'a> {
    pub fn match_kernel(fused: &'a FusedKernel) -> Option<Self> {
        let kernel = &fused.kernel;
        let [accumulator] = kernel.accumulators[..] else { return None };
        let is_running = |node| *kernel.node(node) == Node::CurrentAccumulator(0);
        let next = accumulator.next;
        let Node::Op(Elementwise::MulAdd, operands) = kernel.node(next) else { return None };
        let is_supported_dtype = matches!(kernel.dtype(next), DType::F32 | DType::F64 | DType::I32 | DType::U32);
        let dependences = kernel.compute_dependences();
        let mut nodes = [operands[0], operands[1]];
        let mut axis_sets = nodes.map(|node| dependences.nodes[node.0]);
        // Consecutive threads take consecutive columns, which must be the contiguous axis for coalesced stores.
        let parallel = fused.list_parallel_extents().len();
        if axis_sets[0].contains(parallel.checked_sub(1)?) {
            nodes.reverse();
            axis_sets.reverse();
        }
        let list_axes = |set: AxisSet| (0..parallel).filter(|&axis| set.contains(axis)).collect::<Vec<_>>();
        let gemm_operands =
            [0, 1].map(|n| GemmOperand { node: nodes[n], axes: list_axes(axis_sets[n] - axis_sets[1 - n]) });
        let batch = list_axes(AxisSet::from_iter(0..parallel) - (axis_sets[0] ^ axis_sets[1]));
        let reduced = (parallel..kernel.axes.len()).collect::<Vec<_>>();
        let mut limits = kernel.axes.iter().filter_map(|axis| axis.limit.as_ref());
        let has_uniform_limits =
            limits.all(|limit| !dependences.get_index_axes(limit).intersects(axis_sets[0] ^ axis_sets[1]));
        let is_large = [&gemm_operands[0].axes, &gemm_operands[1].axes, &reduced]
            .iter()
            .all(|axes| multiply_extents(kernel, axes) >= MIN_GEMM_EXTENT);
        let is_reorderable = reduced.iter().all(|&axis| kernel.axes[axis].kind == AxisKind::UnorderedReduction);
        let is_tileable =
            is_supported_dtype && is_running(operands[2]) && has_uniform_limits && is_large && is_reorderable;
        is_tileable.then_some(Self { fused, dependences, operands: gemm_operands, batch, reduced })
    }

    pub(super) fn build_ir(&self, memory: &[MemoryRef], device: &GpuInfo) -> KernelIr {
        match self.match_tensor_core_operands(device) {
            Some((ty, nodes)) => self.build_tensor_core_ir(ty, nodes, memory, device),
            None => self.build_scalar_ir(memory, device),
        }
    }

    fn get_accumulator_dtype(&self) -> DType {
        self.fused.kernel.dtype(self.fused.kernel.accumulators[0].next)
    }

    /// M for operand 0, and N for operand 1.
    fn get_extent(&self, side: usize) -> usize {
        multiply_extents(&self.fused.kernel, &self.operands[side].axes)
    }

    /// Whether operand `side` reads an array that is contiguous along K.
    fn is_k_contiguous(&self, side: usize) -> bool {
        self.fused.kernel.list_accesses().any(|(_, index)| {
            self.operands[side].axes.iter().any(|&axis| self.dependences.get_index_axes(index).contains(axis))
                && self.reduced.last().is_some_and(|&axis| self.dependences.get_stride(index, axis) == Some(1))
        })
    }

    fn begin_block(
        &'a self,
        code: &mut GpuKernelBuilder,
        memory: &'a [MemoryRef],
        tile_extents: [usize; 2],
    ) -> BlockState<'a> {
        let (kernel, block_index) = (&self.fused.kernel, code.block_index());
        let [row_tiles, column_tiles] = [0, 1].map(|side| self.get_extent(side).div_ceil(tile_extents[side]));
        let grid = [multiply_extents(kernel, &self.batch), row_tiles, column_tiles];
        let coordinates = code.delinearize(block_index, &grid);
        let origins = [0, 1].map(|side| code.apply_constant(Prim::Mul, coordinates[side + 1], tile_extents[side]));
        let (dependences, index_type) = (&self.dependences, code.index_type);
        let context = EmitContext { kernel, dependences, memory, index_type, is_native: false };
        let mut loop_state =
            LoopState { indices: vec![code.index_constant(0); kernel.axes.len()], ..LoopState::default() };
        set_indices(code, kernel, &mut loop_state, &self.batch, coordinates[0], 1);
        let init = BodyEmitter::new(context, &loop_state, &[], &[]).emit_node(&mut code.b, kernel.accumulators[0].init);
        BlockState {
            context,
            loop_state,
            tile_extents,
            origins,
            block_count: grid.iter().product(),
            init: init.regs()[0],
        }
    }

    /// Evaluates `node`, a factor of operand `side`, at `width` consecutive indices along K if that is contiguous, and
    /// otherwise along its rows. The index along that direction counts vectors. Beyond K the result is zero.
    fn emit_operand(
        &self,
        code: &mut GpuKernelBuilder,
        block: &BlockState<'_>,
        (side, node): (usize, NodeId),
        [row, k]: [Reg; 2],
        width: usize,
    ) -> Reg {
        let (kernel, extent) = (&self.fused.kernel, self.get_extent(side));
        let (row_width, k_width) = if self.is_k_contiguous(side) { (1, width) } else { (width, 1) };
        // Out-of-range rows are clamped: their results are never stored.
        let is_exact = extent.is_multiple_of(block.tile_extents[side]);
        let row = if is_exact { row } else { code.apply_constant(Prim::UMin, row, extent / row_width - 1) };
        let mut loop_state = block.loop_state.clone();
        set_indices(code, kernel, &mut loop_state, &self.operands[side].axes, row, row_width);
        set_indices(code, kernel, &mut loop_state, &self.reduced, k, k_width);
        let mut exists = code.apply_constant(Prim::ULt, k, self.fused.get_reduction_size() / k_width);
        for (axis, limit) in self.reduced.iter().filter_map(|&axis| Some((axis, kernel.axes[axis].limit.as_ref()?))) {
            let limit =
                BodyEmitter::new(block.context, &loop_state, &[], &[]).emit_index(&mut code.b, limit, code.index_type);
            let is_within_limit = code.b.prim(Prim::ULt, &[loop_state.indices[axis], limit]);
            exists = code.and(exists, is_within_limit);
        }
        let first = code.index_constant(0);
        let k = code.select(exists, k, first);
        set_indices(code, kernel, &mut loop_state, &self.reduced, k, k_width);
        let value = BodyEmitter::new(block.context, &loop_state, &[], &[]).emit_node(&mut code.b, node).regs()[0];
        let zero = code.b.constant(code.b.ty(value), 0);
        let value = code.select(exists, value, zero);
        code.b.splat(value, width as u32)
    }

    /// Runs the kernel's stores at a row and a column, if those are in range. With several lanes in `accumulator`, the
    /// column counts vectors.
    fn store_results(&self, code: &mut GpuKernelBuilder, block: &BlockState<'_>, point: [Reg; 2], accumulator: Reg) {
        let (mut loop_state, widths) = (block.loop_state.clone(), [1, code.b.lanes(accumulator) as usize]);
        let [has_row, has_column] = [0, 1].map(|side| {
            let (extent, width) = (self.get_extent(side), widths[side]);
            set_indices(code, &self.fused.kernel, &mut loop_state, &self.operands[side].axes, point[side], width);
            code.check_bound(point[side], extent / width, extent.next_multiple_of(block.tile_extents[side]) / width)
        });
        let (exists, accumulators) =
            (code.and(has_row, has_column), [ElementRegs::from_regs(self.get_accumulator_dtype(), &[accumulator])]);
        code.emit_if(exists, |code| {
            BodyEmitter::new(block.context, &loop_state, &accumulators, &[]).emit_stores(&mut code.b)
        });
    }
}

fn multiply_extents(kernel: &Kernel, axes: &[usize]) -> usize {
    axes.iter().map(|&axis| kernel.axes[axis].extent).product()
}

/// Sets the indices of `axes` in `loop_state` from their row-major `linear_index`, which counts vectors of `width`
/// indices of the last axis.
fn set_indices(
    code: &mut GpuKernelBuilder,
    kernel: &Kernel,
    loop_state: &mut LoopState,
    axes: &[usize],
    linear_index: Reg,
    width: usize,
) {
    let Some(&last_axis) = axes.last() else { return };
    let get_width = |axis| if axis == last_axis { width } else { 1 };
    let extents: Vec<usize> = axes.iter().map(|&axis| kernel.axes[axis].extent / get_width(axis)).collect();
    for (&axis, index) in axes.iter().zip(code.delinearize(linear_index, &extents)) {
        loop_state.indices[axis] = code.apply_constant(Prim::Mul, index, get_width(axis));
    }
    if width > 1 {
        loop_state.lanes = Some(Lanes { axis: last_axis, width: width as u32, count: None, collapsed_size: 1 });
    }
}
