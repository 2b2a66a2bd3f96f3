//! Emits the kernels of a fusion group. Like XLA's elemental IR emitter, it computes the element of a value at a
//! symbolic multi-dimensional index (a *point*) by recursion on the operands, with memoisation.

mod group;
mod reduction;
mod reduction_kernels;
mod update;
mod views;

use ferro_ir::{DType, Func, Op, OpKind, Type, Value};
pub(crate) use group::{emit_fill, emit_group};
pub use reduction::get_reduction_size;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::Unsupported;
use crate::fusion::{Fusion, OpId, find_defining_op, find_storage, get_ops};
use crate::kernel::{Axis, Index, Kernel, KernelBuilder, NodeId, Param, Store};

/// The array behind a kernel's parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ParamSource {
    Value(Value),
    /// Partial results that one kernel of a group passes to the next.
    Temporary(usize),
}

pub(crate) type Nodes = SmallVec<[NodeId; 3]>;

/// An index for each axis of a value, and the `guard`: the predicate under which those indices are in bounds.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Point {
    indices: Vec<Index>,
    guard: NodeId,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PointId(usize);

struct Emitter<'a> {
    func: &'a Func,
    fusion: &'a Fusion,
    /// The roots that this kernel computes; the results of all others are loaded.
    roots: &'a [OpId],
    b: KernelBuilder,
    /// The constant true, which is the guard of an unconditional access.
    always: NodeId,
    sources: Vec<ParamSource>,
    points: Vec<Point>,
    point_ids: FxHashMap<Point, PointId>,
    elements: FxHashMap<(Value, PointId), NodeId>,
}

impl<'a> Emitter<'a> {
    /// Starts a kernel, and returns the index along each axis.
    fn new(
        func: &'a Func,
        fusion: &'a Fusion,
        roots: &'a [OpId],
        axes: impl IntoIterator<Item = Axis>,
    ) -> (Self, Vec<Index>) {
        let (mut b, indices) = KernelBuilder::new(axes);
        let always = b.constant(DType::Bool, 1);
        let (point_ids, elements) = Default::default();
        (Self { func, fusion, roots, b, always, sources: Vec::new(), points: Vec::new(), point_ids, elements }, indices)
    }

    fn finish(self) -> (Kernel, Vec<ParamSource>) {
        (self.b.kernel, self.sources)
    }

    fn ty(&self, value: Value) -> &'a Type {
        self.func.ty(value)
    }

    fn intern_point(&mut self, indices: Vec<Index>, guard: NodeId) -> PointId {
        *self.point_ids.entry(Point { indices, guard }).or_insert_with_key(|point| {
            self.points.push(point.clone());
            PointId(self.points.len() - 1)
        })
    }

    fn emit_element_at(&mut self, value: Value, indices: Vec<Index>, guard: NodeId) -> NodeId {
        if self.b.as_bool(guard) == Some(false) {
            return self.b.constant(self.ty(value).dtype, 0);
        }
        let point = self.intern_point(indices, guard);
        self.emit_element(value, point)
    }

    fn emit_scalar(&mut self, value: Value) -> NodeId {
        self.emit_element_at(value, Vec::new(), self.always)
    }

    fn emit_element(&mut self, value: Value, mut point: PointId) -> NodeId {
        // Skip a chain of reshapes in one step, to bound the recursion depth.
        let (mut value, shape) = (value, &self.ty(value).shape);
        if self.func.def(value).is_some_and(|op| matches!(op.kind, OpKind::Reshape { .. })) {
            value = find_storage(self.func, value);
            let Point { indices, guard } = self.points[point.0].clone();
            let linear_index = self.b.linearize(&indices, shape);
            let indices = self.b.delinearize(linear_index, &self.ty(value).shape);
            point = self.intern_point(indices, guard);
        }
        let ty = self.ty(value);
        if ty.elements() == 1 {
            point = self.intern_point(vec![Index::default(); ty.rank()], self.always);
        }
        if let Some(&node) = self.elements.get(&(value, point)) {
            return node;
        }
        let inlined_op =
            find_defining_op(self.func, value).filter(|op| !self.fusion.is_root[*op] || self.roots.contains(op));
        match inlined_op.map(|op_id| &get_ops(self.func)[op_id]) {
            Some(op) => {
                let nodes = self.emit_op(op, point);
                self.elements.extend(op.results.iter().zip(nodes).map(|(&result, node)| ((result, point), node)));
            }
            None => {
                let Point { indices, guard } = self.points[point.0].clone();
                let node = self.load(ParamSource::Value(value), ty, &indices, guard);
                self.elements.insert((value, point), node);
            }
        }
        self.elements[&(value, point)]
    }

    fn emit_op(&mut self, op: &'a Op, point: PointId) -> Nodes {
        match &op.kind {
            OpKind::Elementwise(elementwise) => {
                let operands: Nodes = op.operands.iter().map(|&operand| self.emit_element(operand, point)).collect();
                Nodes::from_elem(self.b.op(*elementwise, &operands), 1)
            }
            OpKind::Reduce { .. } | OpKind::ReduceWindow { .. } | OpKind::Dot { .. } | OpKind::Convolution { .. } => {
                self.emit_unrolled_reduction(op, point)
            }
            _ => Nodes::from_elem(self.emit_data_movement(op, point), 1),
        }
    }

    /// Inlines a scalar function.
    fn inline_combiner(&mut self, function: &Func, arguments: impl IntoIterator<Item = NodeId>) -> Nodes {
        let mut nodes = vec![self.always; function.value_count()];
        function.params().iter().zip(arguments).for_each(|(param, node)| nodes[param.index()] = node);
        for op in function.ops() {
            let operands: Nodes = op.operands.iter().map(|operand| nodes[operand.index()]).collect();
            nodes[op.results[0].index()] = match &op.kind {
                OpKind::Constant(literal) => self.b.constant(literal.ty.dtype, literal.get_bits(0)),
                OpKind::Elementwise(elementwise) => self.b.op(*elementwise, &operands),
                _ => unreachable!("`check_combiner` accepts only scalar ops"),
            };
        }
        function.results().iter().map(|result| nodes[result.index()]).collect()
    }

    fn declare_param(&mut self, source: ParamSource, ty: &Type, written: bool) -> usize {
        self.sources.iter().position(|&known| known == source).unwrap_or_else(|| {
            self.sources.push(source);
            self.b.kernel.params.push(Param { dtype: ty.dtype, elements: ty.elements(), written });
            self.sources.len() - 1
        })
    }

    fn load(&mut self, source: ParamSource, ty: &Type, indices: &[Index], guard: NodeId) -> NodeId {
        let (arg, index) = (self.declare_param(source, ty, false), self.b.linearize(indices, &ty.shape));
        self.b.load(arg, index, Some(guard))
    }

    fn store(&mut self, source: ParamSource, ty: &Type, indices: &[Index], value: NodeId, guard: NodeId) {
        let (arg, index) = (self.declare_param(source, ty, true), self.b.linearize(indices, &ty.shape));
        let guard = self.b.simplify_guard(guard);
        self.b.kernel.stores.push(Store { arg, index, value, guard });
    }
}

/// Checks that the combiner of `op`, if it has one, can be inlined in a kernel.
pub(crate) fn check_combiner(op: &Op) -> Result<(), Unsupported> {
    if matches!(op.kind, OpKind::While { .. } | OpKind::Case { .. }) {
        return Ok(());
    }
    for region in op.kind.regions() {
        let is_scalar = |inner: &&Op| {
            matches!(inner.kind, OpKind::Constant(_) | OpKind::Elementwise(_))
                && region.ty(inner.results[0]).rank() == 0
        };
        if let Some(inner) = region.ops().iter().find(|inner| !is_scalar(inner)) {
            return Err(Unsupported::new(
                op,
                format!("its combiner uses `{}`, which is not a scalar op", inner.kind.name()),
            ));
        }
    }
    Ok(())
}
