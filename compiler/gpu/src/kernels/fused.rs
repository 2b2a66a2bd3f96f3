//! A fused kernel, normalised for mapping onto threads.

use ferro_ir::{BinaryOp, Class, DType, Elementwise, Precision};
use ferro_kernel::code::Prim;
use ferro_schedule::kernel::{Accumulator, Atom, Axis, AxisKind, Index, Kernel, Node, NodeId, Param, Store};
use ferro_schedule::step_fusion::{Partitioning, RowPartitioning};
use ferro_target::CostTable;

use super::scan::ScanNodes;
use crate::GpuInfo;

/// The maximum number of updates of a scatter that are applied sequentially, without atomics or sorting.
pub(crate) const MAX_SERIAL_UPDATES: usize = 16;

/// A kernel whose independent parallel axes come first, followed by either its serial or its reduction axes. A *serial
/// step* is one point of the serial axes, not a step of the schedule.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct FusedKernel {
    pub kernel: Kernel,
    /// The atomic operation of the kernel's only store, if that store is atomic.
    pub atomic: Option<Prim>,
    /// The row analysis over all parallel axes.
    pub rows: RowPartitioning,
    pub precision: Precision,
    /// Set if a group of threads scans the last axis, which then has no serial steps.
    pub scan: Option<ScanNodes>,
    /// Whether this is the condition of a loop that each row may leave on its own.
    pub is_vote: bool,
}

/// The primitive that applies an op atomically, if the device has one.
pub(crate) fn find_atomic_prim(op: BinaryOp, dtype: DType, device: &GpuInfo) -> Option<Prim> {
    Some(match (op, dtype.class()) {
        _ if dtype.bits() < 32 || !device.has_wide_atomics && !matches!(dtype, DType::I32 | DType::U32) => return None,
        (BinaryOp::Minimum, Class::Unsigned) => Prim::UMin,
        (BinaryOp::Maximum, Class::Unsigned) => Prim::UMax,
        (BinaryOp::Add, Class::Signed | Class::Unsigned | Class::Float) => Prim::Add,
        (BinaryOp::And, _) => Prim::And,
        (BinaryOp::Or, _) => Prim::Or,
        (BinaryOp::Xor, _) => Prim::Xor,
        _ => return None,
    })
}

impl FusedKernel {
    pub fn new(mut kernel: Kernel, device: &GpuInfo) -> Self {
        let (mut atomic, precision) = (None, kernel.precision);
        if let Some(first_serial) = kernel.axes.iter().position(|axis| axis.kind == AxisKind::Serial) {
            for axis in first_serial..kernel.axes.len() {
                if windows_overlap(&kernel, axis) {
                    kernel.axes[axis].kind = AxisKind::Serial;
                }
            }
            let steps = kernel.axes.iter().filter(|axis| axis.kind == AxisKind::Serial).map(|axis| axis.extent);
            if let ([store], false) =
                (&kernel.stores[..], kernel.has_unique_indices || steps.product::<usize>() <= MAX_SERIAL_UPDATES)
                && let Some((prim, store)) = as_atomic(&kernel, store, device)
            {
                (atomic, kernel.stores) = (Some(prim), vec![store]);
            }
            if kernel.has_unique_indices || atomic.is_some() {
                kernel.axes.iter_mut().for_each(|axis| axis.kind = AxisKind::Parallel);
            } else {
                let mut order: Vec<usize> = (0..kernel.axes.len()).collect();
                order.sort_by_key(|&axis| kernel.axes[axis].kind != AxisKind::Parallel);
                kernel = kernel.reorder_axes(&order);
            }
        }
        let scan = ScanNodes::match_kernel(&kernel);
        let kernel = if scan.is_some() { kernel } else { kernel.normalize_axes() };
        let rows = kernel.analyze_rows(kernel.axes.iter().take_while(|axis| axis.kind == AxisKind::Parallel).count());
        Self { kernel, atomic, rows, precision, scan, is_vote: false }
    }

    /// The kernel that stores whether any of `row_count` booleans is true. Each of `block_count` blocks stores the result
    /// for its own rows, to a flag of its own.
    pub fn new_vote(row_count: usize, block_count: usize) -> Self {
        let axes = vec![
            Axis::new(block_count, AxisKind::Parallel),
            Axis::new(row_count / block_count, AxisKind::UnorderedReduction),
        ];
        let index = &Index::atom(0) * axes[1].extent as i64 + &Index::atom(1);
        let make_or =
            |operand| Node::Op(Elementwise::Binary(BinaryOp::Or), [NodeId(1), NodeId(operand)].into_iter().collect());
        let nodes = [
            Node::Constant(0),
            Node::CurrentAccumulator(0),
            Node::Load { arg: 0, index, guard: None },
            Node::OtherAccumulator(0),
            make_or(2),
            make_or(3),
            Node::FinalAccumulator(0),
        ];
        let kernel = Kernel {
            params: [(row_count, false), (1, true)]
                .map(|(elements, written)| Param { dtype: DType::Bool, elements, written })
                .into(),
            atoms: axes.iter().map(|axis| (Atom::Axis, axis.extent as i64 - 1)).collect(),
            axes,
            nodes: nodes.map(|node| (node, DType::Bool)).into(),
            accumulators: vec![Accumulator { init: NodeId(0), next: NodeId(4), merge: NodeId(5) }],
            stores: vec![Store { arg: 1, index: Index::default(), value: NodeId(6), guard: None }],
            ..Kernel::default()
        };
        let rows = RowPartitioning { count: row_count, args: [row_count, 1].map(Partitioning::new).into() };
        Self { kernel, atomic: None, rows, precision: Precision::Full, scan: None, is_vote: true }
    }

    /// Whether its threads exchange values.
    pub fn is_cooperative(&self) -> bool {
        self.get_reduction_size() > 1 || self.scan.is_some()
    }

    fn list_extents(&self, kinds: &[AxisKind]) -> Vec<usize> {
        self.kernel.axes.iter().filter(|axis| kinds.contains(&axis.kind)).map(|axis| axis.extent).collect()
    }

    pub fn list_parallel_extents(&self) -> Vec<usize> {
        self.list_extents(&[AxisKind::Parallel])
    }

    pub fn list_serial_extents(&self) -> Vec<usize> {
        self.list_extents(&[AxisKind::Serial])
    }

    pub fn count_outputs(&self) -> usize {
        self.list_parallel_extents().iter().product()
    }

    pub fn count_serial_points(&self) -> usize {
        if self.scan.is_some() { 1 } else { self.list_serial_extents().iter().product() }
    }

    pub fn get_reduction_size(&self) -> usize {
        self.list_extents(&[AxisKind::UnorderedReduction, AxisKind::InterleavedReduction, AxisKind::OrderedReduction])
            .iter()
            .product()
    }

    /// The size of the iteration space: how many times the body runs.
    pub fn count_points(&self) -> usize {
        self.kernel.axes.iter().fold(1, |work, axis| work.saturating_mul(axis.extent))
    }

    /// The approximate number of instructions in the body.
    pub fn estimate_code_size(&self) -> usize {
        let count_instructions = |(node, _): &(Node, DType)| match node {
            Node::Op(op, operands) => {
                CostTable::GPU.count_instructions(*op, self.kernel.dtype(operands[operands.len() - 1])) as usize
            }
            Node::Constant(_) => 0,
            _ => 1,
        };
        self.kernel.nodes.iter().map(count_instructions).sum::<usize>() + self.kernel.stores.len()
    }

    /// An upper bound on the magnitude of every index.
    pub fn get_index_bound(&self) -> usize {
        let kernel = &self.kernel;
        let bounds = kernel.list_indices().map(|index| kernel.compute_range(index)).flat_map(|(low, high)| [low, high]);
        let sizes = kernel.params.iter().map(|param| param.elements * param.dtype.bytes());
        let counts = [self.count_outputs(), self.count_serial_points(), self.get_reduction_size()];
        bounds.map(|end| end.unsigned_abs() as usize).chain(sizes).chain(counts).max().unwrap_or(0)
    }
}

/// Whether `node` loads the element that `store` overwrites.
fn loads_stored_element(kernel: &Kernel, node: NodeId, store: &Store) -> bool {
    matches!(kernel.node(node), Node::Load { arg, index, .. } if *arg == store.arg && *index == store.index)
}

/// Rewrites a store of `op(old, update)` as an atomic of `update`, unless `update` depends on memory that the kernel
/// writes.
fn as_atomic(kernel: &Kernel, store: &Store, device: &GpuInfo) -> Option<(Prim, Store)> {
    let Node::Op(Elementwise::Binary(op), operands) = kernel.node(store.value) else { return None };
    let old = operands.iter().position(|&operand| loads_stored_element(kernel, operand, store))?;
    let mut reads_written: Vec<bool> = Vec::new();
    for (node, _) in &kernel.nodes {
        reads_written.push(match node {
            Node::Load { arg, .. } => kernel.params[*arg].written,
            Node::Op(_, operands) => operands.iter().any(|operand| reads_written[operand.0]),
            _ => false,
        });
    }
    let update = Store { value: operands[1 - old], ..store.clone() };
    let independent = update.guard.into_iter().chain([update.value]).all(|node| !reads_written[node.0]);
    Some((find_atomic_prim(*op, kernel.dtype(store.value), device).filter(|_| independent)?, update))
}

/// Whether a scatter's window extends along `axis` from a data-dependent start index.
fn windows_overlap(kernel: &Kernel, axis: usize) -> bool {
    kernel.stores.iter().any(|store| {
        let from_data = store.index.terms.iter().filter(|term| matches!(kernel.atoms[term.0].0, Atom::Clamped(..)));
        from_data.map(|term| term.1).any(|coefficient| coefficient == store.index.coefficient(axis))
    })
}
