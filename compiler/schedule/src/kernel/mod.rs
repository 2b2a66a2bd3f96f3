//! Fused kernels: a scalar body over symbolic indices, run at every *point* of a rectangular iteration space.
//!
//! The loop order, the vectorisation and the mapping to threads are left to each target.

mod axis_set;
mod build;
mod dependences;
mod index;
mod print;
mod transform;

pub use axis_set::AxisSet;
pub(crate) use build::KernelBuilder;
pub use dependences::AxisDependences;
use ferro_ir::{BinaryOp, DType, Elementwise, Precision};
pub use index::{Atom, AtomId, Index};
use smallvec::SmallVec;

/// An index into [`Kernel::nodes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId(pub usize);

/// `UnorderedReduction`, `InterleavedReduction` and `OrderedReduction` axes are *reduction axes*. A kernel lists those last, and all have one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum AxisKind {
    /// Points are independent, given the serial axes that are listed before.
    Parallel,
    /// Points run in order, and may read what earlier ones stored.
    Serial,
    /// A reduction axis whose points may be accumulated in any order.
    UnorderedReduction,
    /// A reduction axis whose points may be distributed over several sets of accumulators. The sets are merged in any
    /// order, but each must accumulate its points in row-major order.
    InterleavedReduction,
    /// A reduction axis whose points must be accumulated in row-major order.
    OrderedReduction,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub extent: usize,
    pub kind: AxisKind,
    /// A second upper bound, positive and affine in the outer axes: the last chunk of a split reduction may be shorter.
    pub limit: Option<Index>,
}

impl Axis {
    pub fn new(extent: usize, kind: AxisKind) -> Self {
        Self { extent, kind, limit: None }
    }

    pub fn is_reduction(&self) -> bool {
        self.kind >= AxisKind::UnorderedReduction
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Constant(u128),
    /// As an i32 or an i64.
    Index(Index),
    /// Whether the index is at least 0 and below the bound.
    InBounds(Index, i64),
    /// Where the guard is false nothing is read, and the value is unspecified.
    Load {
        arg: usize,
        index: Index,
        guard: Option<NodeId>,
    },
    Op(Elementwise, SmallVec<[NodeId; 3]>),
    /// The value of the accumulator with this index, before the current point is accumulated.
    CurrentAccumulator(usize),
    /// The partial result that is being merged into an accumulator.
    OtherAccumulator(usize),
    /// The value of the accumulator with this index, after all points.
    FinalAccumulator(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Accumulator {
    /// The initial value. Unless the axes are `OrderedReduction`, each set of accumulators starts from it.
    pub init: NodeId,
    /// The value after one more point, in terms of `Node::CurrentAccumulator`.
    pub next: NodeId,
    /// The combination of two partial results, in terms of `Node::CurrentAccumulator` and `Node::OtherAccumulator`.
    pub merge: NodeId,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    pub arg: usize,
    pub index: Index,
    pub value: NodeId,
    pub guard: Option<NodeId>,
}

/// An array that a kernel reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Param {
    pub dtype: DType,
    pub elements: usize,
    pub written: bool,
}

/// At each point, all loads happen before any store. Equal kernels compare equal, whatever buffers they run on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub params: Vec<Param>,
    /// Outermost first; none has extent 0.
    pub axes: Vec<Axis>,
    /// Each with its maximum value; the minimum is 0.
    pub atoms: Vec<(Atom, i64)>,
    /// Operands precede their users.
    pub nodes: Vec<(Node, DType)>,
    pub accumulators: Vec<Accumulator>,
    pub stores: Vec<Store>,
    /// Whether this is a scatter whose in-bounds updates all have distinct indices. Loop transformations clear it.
    pub has_unique_indices: bool,
    /// That of the first accumulator's dot or convolution. Loop transformations reset it.
    pub precision: Precision,
}

impl Kernel {
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0].0
    }

    pub fn dtype(&self, id: NodeId) -> DType {
        self.nodes[id.0].1
    }

    /// Whether the points of the reduction axis `axis` may be distributed over lanes, with its loop innermost.
    pub fn can_vectorize_reduction(&self, axis: usize) -> bool {
        let kind = self.axes[axis].kind;
        kind == AxisKind::UnorderedReduction || kind == AxisKind::InterleavedReduction && axis + 1 == self.axes.len()
    }

    /// Bounds on an index, inclusive.
    pub fn compute_range(&self, index: &Index) -> (i64, i64) {
        index.terms.iter().fold((index.constant, index.constant), |(low, high), &(atom, coefficient)| {
            let span = coefficient.saturating_mul(self.atoms[atom].1);
            (low.saturating_add(span.min(0)), high.saturating_add(span.max(0)))
        })
    }

    /// Bounds on an index at the points where `guard` holds.
    pub fn compute_guarded_range(&self, index: &Index, guard: Option<NodeId>) -> (i64, i64) {
        let (mut rest, mut span, mut guards) = (index.clone(), 0, Vec::from_iter(guard));
        while let Some(guard) = guards.pop() {
            match self.node(guard) {
                Node::Op(Elementwise::Binary(BinaryOp::And), operands) => guards.extend(operands),
                Node::InBounds(guarded_index, bound)
                    if let Some(&(atom, coefficient)) = guarded_index.terms.first() =>
                {
                    let factor = rest.coefficient(atom) / coefficient;
                    if factor > 0 && guarded_index.terms.iter().all(|term| rest.coefficient(term.0) == factor * term.1)
                    {
                        (rest, span) = (rest - &(guarded_index * factor), span + factor * (bound - 1));
                    }
                }
                _ => {}
            }
        }
        let ((low, high), unguarded_range) = (self.compute_range(&rest), self.compute_range(index));
        (low.max(unguarded_range.0), high.saturating_add(span).min(unguarded_range.1))
    }

    /// The parameter and the index of every load and store.
    pub fn list_accesses(&self) -> impl Iterator<Item = (usize, &Index)> {
        self.list_guarded_accesses().map(|(arg, index, _)| (arg, index))
    }

    pub fn list_guarded_accesses(&self) -> impl Iterator<Item = (usize, &Index, Option<NodeId>)> {
        let loads = self.nodes.iter().filter_map(|(node, _)| match node {
            Node::Load { arg, index, guard } => Some((*arg, index, *guard)),
            _ => None,
        });
        loads.chain(self.stores.iter().map(|store| (store.arg, &store.index, store.guard)))
    }

    /// Whether parameter `output` may be the same memory as `input`: each point reads only the element that it writes.
    pub fn may_overwrite(&self, input: usize, output: usize) -> bool {
        let mut indices = self.list_accesses().filter(|(arg, _)| [input, output].contains(arg)).map(|(_, index)| index);
        let (from, to) = (self.params[input], self.params[output]);
        (from.dtype.bytes(), from.elements) == (to.dtype.bytes(), to.elements)
            && indices.next().is_some_and(|first| indices.all(|index| index == first))
    }
}
