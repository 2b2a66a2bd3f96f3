//! Loop transformations: splitting, collapsing, interchange and unrolling.

use ferro_ir::Elementwise;
use num_integer::gcd;

use super::{Accumulator, Atom, Axis, AxisKind, AxisSet, Index, Kernel, KernelBuilder, Node, NodeId, Store};

impl Kernel {
    /// Simplifies the indices: splits an axis where that removes a division, and collapses adjacent axes that every
    /// index traverses contiguously.
    pub fn normalize_axes(self) -> Self {
        let mut kernel = self;
        if kernel.atoms.len() > kernel.axes.len() {
            kernel = kernel.unroll_axes(AxisSet::EMPTY);
        }
        while let Some((axis, inner)) = kernel.find_division_split() {
            kernel = kernel.split_axis(axis, inner);
        }
        let collapses: Vec<bool> = (0..kernel.axes.len()).map(|axis| kernel.can_collapse_with_next(axis)).collect();
        if !collapses.contains(&true) {
            return kernel;
        }
        let mut axes = kernel.axes.clone();
        for axis in (0..axes.len()).filter(|&axis| collapses[axis]) {
            axes[axis + 1].extent *= std::mem::replace(&mut axes[axis].extent, 1);
        }
        kernel.substitute(axes, |indices| vec![indices])
    }

    /// Splits `axis` in two. The inner axis has the extent `inner`, which must divide the extent of `axis`.
    pub fn split_axis(&self, axis: usize, inner: usize) -> Self {
        let mut axes = self.axes.clone();
        axes[axis].extent /= inner;
        axes.insert(axis + 1, Axis::new(inner, axes[axis].kind));
        self.substitute(axes, |mut indices| {
            let low = indices.remove(axis + 1);
            indices[axis] = &indices[axis] * inner as i64 + &low;
            vec![indices]
        })
    }

    /// Loop interchange. The caller must have checked that `order` is legal.
    pub fn reorder_axes(&self, order: &[usize]) -> Self {
        self.substitute(order.iter().map(|&axis| self.axes[axis].clone()).collect(), |moved| {
            let mut indices = moved.clone();
            order.iter().zip(moved).for_each(|(&axis, index)| indices[axis] = index);
            vec![indices]
        })
    }

    /// Fully unrolls the parallel axes in `unrolled` (unroll-and-jam).
    pub fn unroll_axes(&self, unrolled: AxisSet) -> Self {
        let unrolled_axes: Vec<usize> = unrolled.iter().collect();
        let mut axes = self.axes.clone();
        unrolled_axes.iter().for_each(|&axis| axes[axis].extent = 1);
        self.substitute(axes, |indices| {
            let mut points = vec![indices];
            for &axis in &unrolled_axes {
                let with_index = |point: &Vec<Index>, index: usize| {
                    let mut point = point.clone();
                    point[axis] = Index::from(index as i64);
                    point
                };
                let axis_range = 0..self.axes[axis].extent;
                points = points
                    .iter()
                    .flat_map(|point| axis_range.clone().map(move |index| with_index(point, index)))
                    .collect();
            }
            points
        })
    }

    /// Every index in the kernel.
    pub fn list_indices(&self) -> impl Iterator<Item = &Index> {
        let in_atoms = self.atoms.iter().filter_map(|(atom, _)| match atom {
            Atom::Div(index, _) | Atom::Mod(index, _) => Some(index),
            _ => None,
        });
        let in_nodes = self.nodes.iter().filter_map(|(node, _)| match node {
            Node::Index(index) | Node::InBounds(index, _) => Some(index),
            _ => None,
        });
        let limits = self.axes.iter().filter_map(|axis| axis.limit.as_ref());
        in_atoms.chain(in_nodes).chain(limits).chain(self.list_accesses().map(|(_, index)| index))
    }

    fn can_collapse_with_next(&self, axis: usize) -> bool {
        let (outer, Some(inner)) = (&self.axes[axis], self.axes.get(axis + 1)) else { return false };
        let is_contiguous =
            |index: &Index| index.coefficient(axis) == index.coefficient(axis + 1) * inner.extent as i64;
        outer.kind == inner.kind
            && outer.limit.is_none()
            && inner.limit.is_none()
            && self.list_indices().all(is_contiguous)
    }

    /// An axis, and the extent of an inner part, whose split would simplify a division.
    fn find_division_split(&self) -> Option<(usize, usize)> {
        self.atoms.iter().find_map(|(atom, _)| {
            let (Atom::Div(index, divisor) | Atom::Mod(index, divisor)) = atom else { return None };
            index.terms.iter().find_map(|&(axis, coefficient)| {
                let period = (divisor / gcd(coefficient.abs(), *divisor)) as usize;
                let extent = self.axes.get(axis).filter(|axis| axis.limit.is_none())?.extent;
                (period > 1 && period < extent && extent.is_multiple_of(period)).then_some((axis, period))
            })
        })
    }

    /// Rebuilds the kernel over `axes`. Given the index along each new axis, `points` returns the index along each old
    /// axis, once per copy of the body.
    fn substitute(&self, axes: Vec<Axis>, points: impl FnOnce(Vec<Index>) -> Vec<Vec<Index>>) -> Self {
        let (mut builder, indices) = KernelBuilder::new(axes);
        builder.kernel.params.clone_from(&self.params);
        for point in points(indices) {
            let mut atoms: Vec<Option<Index>> = point.into_iter().map(Some).collect();
            atoms.resize(self.atoms.len(), None);
            let first_accumulator = builder.kernel.accumulators.len();
            let nodes = vec![None; self.nodes.len()];
            let mut cloner = KernelCloner { old: self, builder: &mut builder, atoms, nodes, first_accumulator };
            for axis in 0..cloner.builder.kernel.axes.len() {
                if let Some(limit) = cloner.builder.kernel.axes[axis].limit.clone().filter(|_| first_accumulator == 0) {
                    cloner.builder.kernel.axes[axis].limit = Some(cloner.clone_index(&limit));
                }
            }
            cloner.clone_body();
        }
        builder.kernel
    }

    /// Whether `axis` may be vectorised or unrolled.
    pub fn can_unroll(&self, axis: usize) -> bool {
        let bounds_another =
            self.axes.iter().any(|other| other.limit.as_ref().is_some_and(|limit| limit.coefficient(axis) != 0));
        self.axes[axis].kind == AxisKind::Parallel && !bounds_another
    }
}

/// Copies the nodes that the stores need. Fusion bounds the size of a kernel, and so the depth of the recursion.
struct KernelCloner<'a> {
    old: &'a Kernel,
    builder: &'a mut KernelBuilder,
    atoms: Vec<Option<Index>>,
    nodes: Vec<Option<NodeId>>,
    first_accumulator: usize,
}

impl KernelCloner<'_> {
    fn clone_body(&mut self) {
        for accumulator in &self.old.accumulators {
            let [init, next, merge] =
                [accumulator.init, accumulator.next, accumulator.merge].map(|id| self.clone_node(id));
            self.builder.kernel.accumulators.push(Accumulator { init, next, merge });
        }
        for store in &self.old.stores {
            let guard =
                store.guard.map(|guard| self.clone_node(guard)).and_then(|guard| self.builder.simplify_guard(guard));
            let store = Store {
                arg: store.arg,
                index: self.clone_index(&store.index),
                value: self.clone_node(store.value),
                guard,
            };
            self.builder.kernel.stores.push(store);
        }
    }

    fn clone_index(&mut self, index: &Index) -> Index {
        let mut sum = Index::from(index.constant);
        for &(atom, coefficient) in &index.terms {
            if self.atoms[atom].is_none() {
                self.atoms[atom] = Some(self.clone_atom(atom));
            }
            sum = sum + &(self.atoms[atom].as_ref().expect("it was just copied") * coefficient);
        }
        self.builder.fold_div_mod(sum)
    }

    fn clone_atom(&mut self, atom: usize) -> Index {
        match &self.old.atoms[atom].0 {
            Atom::Axis => unreachable!("every axis is substituted"),
            kind @ (Atom::Div(index, divisor) | Atom::Mod(index, divisor)) => {
                let index = self.clone_index(index);
                let (quotient, remainder) = self.builder.div_mod(&index, *divisor);
                if matches!(kind, Atom::Div(..)) { quotient } else { remainder }
            }
            Atom::Clamped(node, max) => {
                let node = self.clone_node(*node);
                self.builder.clamp(node, *max)
            }
        }
    }

    fn clone_node(&mut self, id: NodeId) -> NodeId {
        if let Some(cloned) = self.nodes[id.0] {
            return cloned;
        }
        let (node, dtype) = &self.old.nodes[id.0];
        let cloned = match node {
            Node::Op(op, operands) => {
                let first = self.clone_node(operands[0]);
                match self.builder.as_bool(first).filter(|_| *op == Elementwise::Select) {
                    Some(condition) => self.clone_node(operands[if condition { 1 } else { 2 }]),
                    None => {
                        let operands: smallvec::SmallVec<[NodeId; 3]> =
                            operands.iter().map(|&id| self.clone_node(id)).collect();
                        self.builder.op(*op, &operands)
                    }
                }
            }
            Node::Index(index) => {
                let index = self.clone_index(index);
                self.builder.index_value(index, *dtype)
            }
            Node::InBounds(index, bound) => {
                let index = self.clone_index(index);
                self.builder.check_bounds(index, *bound)
            }
            Node::Load { arg, index, guard } => {
                let (index, guard) = (self.clone_index(index), guard.map(|guard| self.clone_node(guard)));
                self.builder.load(*arg, index, guard)
            }
            Node::Constant(bits) => self.builder.constant(*dtype, *bits),
            Node::CurrentAccumulator(accumulator) => {
                self.builder.node(Node::CurrentAccumulator(self.first_accumulator + accumulator), *dtype)
            }
            Node::OtherAccumulator(accumulator) => {
                self.builder.node(Node::OtherAccumulator(self.first_accumulator + accumulator), *dtype)
            }
            Node::FinalAccumulator(accumulator) => {
                self.builder.node(Node::FinalAccumulator(self.first_accumulator + accumulator), *dtype)
            }
        };
        self.nodes[id.0] = Some(cloned);
        cloned
    }
}
