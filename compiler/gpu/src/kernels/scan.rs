//! Prefix scans along contiguous rows, in one coalesced pass with the producer fused.
//!
//! A group of threads takes a row one tile at a time. Each thread scans a vector, the group scans the totals of those,
//! and the total of the tile is carried to the next.

use ferro_codegen::{BodyEmitter, EmitContext, Lanes, LoopState};
use ferro_ir::Elementwise;
use ferro_kernel::code::{MemoryRef, Prim, Reg};
use ferro_kernel::expand::{self, ElementRegs};
use ferro_schedule::kernel::{AxisKind, Index, Kernel, Node, NodeId};

use super::thread_group::ThreadGroup;
use super::thread_mapping::{MAX_VECTORIZED_INSTRUCTIONS, VECTOR_BYTES};
use super::{FusedKernel, MIN_BLOCK_THREADS, floor_power_of_two, get_max_block_threads};
use crate::GpuInfo;
use crate::builder::{GpuKernelBuilder, KernelIr, choose_index_type};

/// A shorter row is scanned by one thread.
pub(crate) const MIN_ROW_SCAN_LENGTH: usize = 33;
/// With enough rows, a group is one warp if a row has at most this many tiles for it. It then needs no barrier.
const MAX_WARP_TILES: usize = 8;

/// The nodes of a kernel that stores `combined` at every index of its last axis but the first, and there `element`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ScanNodes {
    element: NodeId,
    /// The load of the result at the previous index.
    previous: NodeId,
    /// A function of those two alone.
    combined: NodeId,
}

impl ScanNodes {
    pub(super) fn match_kernel(kernel: &Kernel) -> Option<Self> {
        let ([store], (last, outer)) = (&kernel.stores[..], kernel.axes.split_last()?) else { return None };
        let (axis, stride) = (outer.len(), store.index.coefficient(outer.len()));
        let Node::Op(Elementwise::Select, operands) = kernel.node(store.value) else { return None };
        let previous_index = store.index.clone() + -stride;
        let is_previous = |node: &Node| matches!(node, Node::Load { arg, index, .. } if *arg == store.arg && *index == previous_index);
        let previous = NodeId(kernel.nodes.iter().position(|(node, _)| is_previous(node))?);
        let nodes = Self { element: operands[2], previous, combined: operands[1] };
        let is_scan = last.kind == AxisKind::Serial
            && last.extent >= MIN_ROW_SCAN_LENGTH
            && stride.abs() == 1
            && store.guard.is_none()
            && outer.iter().all(|axis| axis.kind == AxisKind::Parallel)
            && matches!(kernel.node(operands[0]), Node::InBounds(index, _) if *index == Index::atom(axis) + -1);
        // A constant element could not be told from an equal constant of a larger combiner.
        let is_unambiguous = !matches!(kernel.node(nodes.element), Node::Constant(_))
            || matches!(kernel.node(nodes.combined), Node::Op(_, operands) if operands.contains(&previous) && operands.len() == 2);
        let mut is_closed: Vec<bool> = Vec::new();
        for (index, (node, _)) in kernel.nodes.iter().enumerate() {
            is_closed.push(match node {
                _ if [nodes.element, previous].contains(&NodeId(index)) => true,
                Node::Op(_, operands) => operands.iter().all(|operand| is_closed[operand.0]),
                node => matches!(node, Node::Constant(_)),
            });
        }
        (is_scan && is_unambiguous && is_closed[nodes.combined.0]).then_some(nodes)
    }

    /// Evaluates node `id` of the combiner. `values` has the nodes that are known.
    fn emit_node(
        code: &mut GpuKernelBuilder,
        kernel: &Kernel,
        id: NodeId,
        values: &mut [Option<ElementRegs>],
    ) -> ElementRegs {
        let value = match (values[id.0], kernel.node(id)) {
            (Some(value), _) => value,
            (_, Node::Constant(bits)) => ElementRegs::constant(&mut code.b, kernel.dtype(id), *bits),
            (_, Node::Op(op, operands)) => {
                let operands = Vec::from_iter(operands.iter().map(|&id| Self::emit_node(code, kernel, id, values)));
                expand::emit_elementwise(&mut code.b, *op, &operands)
            }
            _ => unreachable!("`match_kernel` has checked the combiner"),
        };
        *values[id.0].insert(value)
    }
}

pub(super) struct RowScan<'a> {
    fused: &'a FusedKernel,
    nodes: ScanNodes,
    /// The consecutive elements of one thread in a tile, and the vectors of that width in a row.
    width: usize,
    vector_count: usize,
    pub group: ThreadGroup,
}

impl<'a> RowScan<'a> {
    /// `None` if `fused` is not a scan along contiguous rows.
    pub fn new(fused: &'a FusedKernel, device: &GpuInfo) -> Option<Self> {
        let (nodes, length) = (fused.scan?, fused.kernel.axes.last()?.extent);
        let max_width = (VECTOR_BYTES / fused.kernel.dtype(nodes.element).bytes().max(4))
            .min(floor_power_of_two(MAX_VECTORIZED_INSTRUCTIONS / fused.estimate_code_size()));
        let width = 1 << (length | max_width).trailing_zeros();
        let vector_count = length / width;
        let is_warp_enough = vector_count <= MAX_WARP_TILES * MIN_BLOCK_THREADS
            && fused.count_outputs() * MIN_BLOCK_THREADS >= device.resident_threads;
        let max_size = if is_warp_enough { MIN_BLOCK_THREADS } else { get_max_block_threads(device) };
        let group = ThreadGroup::new(vector_count.next_power_of_two().min(max_size), device);
        Some(Self { fused, nodes, width, vector_count, group })
    }

    pub fn build_ir(&self, memory: &[MemoryRef], device: &GpuInfo) -> KernelIr {
        let thread_count = get_max_block_threads(device);
        let mut code = GpuKernelBuilder::new(choose_index_type(self.fused.get_index_bound()), thread_count);
        let (block_rows, block) = (thread_count / self.group.size, code.block_index());
        self.emit_rows(&mut code, memory, block, block_rows);
        code.finish("scan", self.fused.count_outputs().div_ceil(block_rows))
    }

    /// Scans range number `partition` of `row_count` rows.
    pub fn emit_rows(&self, code: &mut GpuKernelBuilder, memory: &[MemoryRef], partition: Reg, row_count: usize) {
        code.b.barrier();
        let (thread, group_count) = (code.thread_index(), code.thread_count / self.group.size);
        let (group_index, total) =
            (code.apply_constant(Prim::UDiv, thread, self.group.size), self.fused.count_outputs());
        code.emit_counted_loop(row_count.div_ceil(group_count), |code, iteration| {
            let local_row = code.mul_add(iteration, group_count, group_index);
            let (in_partition, local_row) = code.clamp_index(local_row, row_count, group_count);
            let row = code.mul_add(partition, row_count, local_row);
            let (in_total, row) = code.clamp_index(row, total, row_count);
            let exists = code.and(in_partition, in_total);
            self.emit_row(code, memory, row, exists);
        });
    }

    fn emit_row(&self, code: &mut GpuKernelBuilder, memory: &[MemoryRef], row: Reg, row_exists: Reg) {
        let (kernel, dependences) = (&self.fused.kernel, self.fused.kernel.compute_dependences());
        let (dtype, width) = (kernel.dtype(self.nodes.element), self.width as u32);
        let context =
            EmitContext { kernel, dependences: &dependences, memory, index_type: code.index_type, is_native: false };
        let combine = |code: &mut GpuKernelBuilder, earlier: &[Reg], later: &[Reg]| {
            let mut values = vec![None; kernel.nodes.len()];
            values[self.nodes.previous.0] = Some(ElementRegs::from_regs(dtype, earlier));
            values[self.nodes.element.0] = Some(ElementRegs::from_regs(dtype, later));
            ScanNodes::emit_node(code, kernel, self.nodes.combined, &mut values).regs().to_vec()
        };
        let (row_indices, thread) = (code.delinearize(row, &self.fused.list_parallel_extents()), code.thread_index());
        let (rank, unused) =
            (code.apply_constant(Prim::URem, thread, self.group.size), ElementRegs::constant(&mut code.b, dtype, 0));
        code.emit_counted_register_loop(
            self.vector_count.div_ceil(self.group.size),
            unused.regs(),
            |code, tile, carry| {
                // A thread beyond the row repeats its last vector, which enters no stored result.
                let vector = code.mul_add(tile, self.group.size, rank);
                let (in_row, clamped) = code.clamp_index(vector, self.vector_count, self.group.size);
                let first = code.apply_constant(Prim::Mul, clamped, self.width);
                let lanes =
                    (width > 1).then_some(Lanes { axis: row_indices.len(), width, count: None, collapsed_size: 1 });
                let state = LoopState { indices: [&row_indices[..], &[first]].concat(), lanes, ..LoopState::default() };
                let mut body = BodyEmitter::new(context, &state, &[], &[]);
                let mut sums = vec![Vec::new(); self.width];
                for &component in body.emit_node(&mut code.b, self.nodes.element).regs() {
                    let component = code.b.splat(component, width);
                    sums.iter_mut().zip(code.split_lanes(component)).for_each(|(sum, lane)| sum.push(lane));
                }
                (1..self.width).for_each(|lane| sums[lane] = combine(code, &sums[lane - 1], &sums[lane]));

                let [prefix, total] = self.group.scan(code, &sums[self.width - 1], &combine);
                let (has_carry, is_first) = (code.apply_constant(Prim::Ne, tile, 0), self.group.is_first_thread(code));
                let [prefix, total] = [prefix, total].map(|sum| {
                    let carried = combine(code, &carry, &sum);
                    code.select_each(has_carry, &carried, &sum)
                });
                let (prefix, has_prefix) =
                    (code.select_each(is_first, &carry, &prefix), code.apply_constant(Prim::Ne, vector, 0));
                let join = |component: usize| code.join_lanes(&Vec::from_iter(sums.iter().map(|sum| sum[component])));
                let sums: Vec<Reg> = (0..carry.len()).map(join).collect();
                let extended = combine(code, &prefix, &sums);
                let results = ElementRegs::from_regs(dtype, &code.select_each(has_prefix, &extended, &sums));
                let (values, exists, store) =
                    (results.to_storage(&mut code.b), code.and(row_exists, in_row), &kernel.stores[0]);
                let access = body.emit_access(&mut code.b, store.arg, &store.index, None, width);
                code.emit_if(exists, |code| code.b.store(access, &values));
                total
            },
        );
    }
}
