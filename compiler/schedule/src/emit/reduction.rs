//! Reductions, windowed reductions, dots and convolutions: each accumulates one element per index of its reduction
//! axes.

use ferro_ir::{
    BinaryOp, Convolution, DType, Dims, Direction, Elementwise, Func, Literal, Op, OpKind, Value, WindowAxis,
};

use super::{Emitter, Nodes, Point, PointId};
use crate::kernel::{AxisKind, Index, NodeId};

/// The number of elements that `op` reduces into each result element.
pub fn get_reduction_size(func: &Func, op: &Op) -> usize {
    Reduction::new(func, op).reduced.iter().product()
}

/// The scalar function that combines two elements.
enum Combiner<'a> {
    Binary(BinaryOp),
    Custom(&'a Func),
}

/// The orders in which the elements of a reduction may be combined without changing its results, rounding aside.
#[derive(Clone, Copy)]
pub(super) enum ReductionOrder {
    Any,
    /// The combiner selects one of its operands, as in `argmax`. The field is the *tag*: the accumulator that holds the
    /// index of the selected element. Partial results are merged in the order of their tags.
    ByTag(usize),
    RowMajor,
}

impl ReductionOrder {
    pub fn to_axis_kind(self) -> AxisKind {
        match self {
            Self::Any => AxisKind::UnorderedReduction,
            Self::ByTag(_) => AxisKind::InterleavedReduction,
            Self::RowMajor => AxisKind::OrderedReduction,
        }
    }
}

/// Whether each element of `value` is its own index along `axis`.
fn is_index_along(func: &Func, value: Value, axis: usize) -> bool {
    func.def(value).is_some_and(|op| match &op.kind {
        OpKind::Iota { ty, axis: iota_axis } => {
            *iota_axis == axis && ty.dtype.is_integer() && (ty.shape[axis] as u128) <= 1 << (ty.dtype.bits() - 1)
        }
        OpKind::Broadcast { shape, axes } => axes.iter().position(|&target| target == axis).is_some_and(|source| {
            func.ty(op.operands[0]).shape[source] == shape[axis] && is_index_along(func, op.operands[0], source)
        }),
        _ => false,
    })
}

pub(super) struct Reduction<'a> {
    pub op: &'a Op,
    /// The extents of the reduced axes.
    pub reduced: Dims,
    /// The type in which each result is accumulated.
    pub dtypes: Vec<DType>,
    combiner: Combiner<'a>,
}

impl<'a> Reduction<'a> {
    pub fn new(func: &'a Func, op: &'a Op) -> Self {
        let get_extents = |axes: &[usize]| axes.iter().map(|&axis| func.ty(op.operands[0]).shape[axis]).collect();
        let sizes = |window: &[WindowAxis]| window.iter().map(|axis| axis.size).collect::<Dims>();
        let (reduced, function) = match &op.kind {
            OpKind::Reduce { axes, combiner } => (get_extents(axes), Some(combiner)),
            OpKind::ReduceWindow { window, combiner } => (sizes(window), Some(combiner)),
            OpKind::Dot { axes, .. } => (get_extents(&axes.lhs_contracting), None),
            OpKind::Convolution { conv, .. } => {
                let features = func.ty(op.operands[1]).shape[conv.kernel_axes[1]];
                (sizes(&conv.window).into_iter().chain([features]).collect(), None)
            }
            kind => unreachable!("`{}` is not a reduction", kind.name()),
        };
        let combiner = function.map_or(Combiner::Binary(BinaryOp::Add), |function| {
            function
                .as_binary_op()
                .filter(|op| op.is_commutative())
                .map_or(Combiner::Custom(function), Combiner::Binary)
        });
        let widens = matches!(combiner, Combiner::Binary(_));
        let dtypes = op.results.iter().map(|&result| func.ty(result).dtype);
        Self {
            op,
            reduced,
            dtypes: dtypes.map(|dtype| if widens { dtype.accumulator() } else { dtype }).collect(),
            combiner,
        }
    }

    /// The orders in which the elements may be combined. `is_used` tells whether anything reads a result.
    pub fn find_order(&self, func: &Func, is_used: impl Fn(Value) -> bool) -> ReductionOrder {
        let Combiner::Custom(combiner) = self.combiner else { return ReductionOrder::Any };
        if combiner.is_commutative() {
            return ReductionOrder::Any;
        }
        let OpKind::Reduce { axes, .. } = &self.op.kind else { return ReductionOrder::RowMajor };
        let is_tag = |&tag: &usize| {
            matches!(axes[..], [axis] if is_index_along(func, self.op.operands[tag], axis))
                && combiner.is_selection(tag, |component| is_used(self.op.results[component]))
        };
        (0..self.dtypes.len()).find(is_tag).map_or(ReductionOrder::RowMajor, ReductionOrder::ByTag)
    }

    /// Whether the elements may be split into chunks. The selection of a pooling gradient is not associative with NaN.
    pub fn is_splittable(&self, order: ReductionOrder) -> bool {
        match (&self.op.kind, &self.combiner, order) {
            (OpKind::ReduceWindow { .. }, Combiner::Custom(combiner), ReductionOrder::RowMajor) => {
                combiner.has_rounding_error()
            }
            _ => true,
        }
    }

    /// The identity element of the combiner. `None` if it is idempotent or custom: the op's initial value is used then.
    fn get_identity(&self) -> Option<Literal> {
        match self.combiner {
            Combiner::Binary(BinaryOp::Add | BinaryOp::Xor) => Some(Literal::from_integer(self.dtypes[0], 0)),
            Combiner::Binary(BinaryOp::Multiply) => Some(Literal::from_integer(self.dtypes[0], 1)),
            _ => None,
        }
    }
}

impl<'a> Emitter<'a> {
    /// The results of `op` at `point`, with the reduction loop fully unrolled.
    pub(super) fn emit_unrolled_reduction(&mut self, op: &'a Op, point: PointId) -> Nodes {
        let reduction = Reduction::new(self.func, op);
        let Point { indices, guard } = self.points[point.0].clone();
        let mut running = self.init_accumulators(&reduction);
        for linear_index in 0..reduction.reduced.iter().product::<usize>() {
            let reduced_indices = self.b.delinearize(Index::from(linear_index as i64), &reduction.reduced);
            running = self.accumulate(&reduction, &running, &indices, &reduced_indices, guard);
        }
        self.finalize_results(&reduction, running)
    }

    /// The initial values of the accumulators.
    pub(super) fn init_accumulators(&mut self, reduction: &Reduction<'a>) -> Nodes {
        let Some(identity) = reduction.get_identity() else { return self.emit_initial_values(reduction) };
        // Only a sum that starts from -0 can be -0.
        if let (Combiner::Binary(BinaryOp::Add), OpKind::Reduce { .. }) = (&reduction.combiner, &reduction.op.kind) {
            let (dtype, initial) = (identity.ty.dtype, self.emit_scalar(reduction.op.operands[1]));
            if initial == self.b.constant(dtype, Literal::from_f64(dtype, -0.0).get_bits(0)) {
                return Nodes::from_elem(initial, 1);
            }
        }
        Nodes::from_elem(self.b.constant(identity.ty.dtype, identity.get_bits(0)), 1)
    }

    /// Combines `totals` with the initial values of the op, and converts them to its result types.
    pub(super) fn finalize_results(&mut self, reduction: &Reduction<'a>, mut totals: Nodes) -> Nodes {
        let op = reduction.op;
        if let (Some(identity), OpKind::Reduce { .. } | OpKind::ReduceWindow { .. }) =
            (reduction.get_identity(), &op.kind)
        {
            let initial_operand = self.emit_scalar(op.operands[1]);
            let dtype = self.ty(op.results[0]).dtype;
            if initial_operand
                != self.b.constant(dtype, Literal::from_integer(dtype, (identity.get_bits(0) != 0).into()).get_bits(0))
            {
                let initial = self.emit_initial_values(reduction);
                totals = self.combine(reduction, &initial, &totals);
            }
        }
        totals
            .iter()
            .zip(&op.results)
            .map(|(&total, &result)| self.b.convert(total, self.func.ty(result).dtype))
            .collect()
    }

    pub(super) fn combine(&mut self, reduction: &Reduction<'a>, left: &[NodeId], right: &[NodeId]) -> Nodes {
        match reduction.combiner {
            Combiner::Binary(op) => Nodes::from_elem(self.b.op(Elementwise::Binary(op), &[left[0], right[0]]), 1),
            Combiner::Custom(function) => self.inline_combiner(function, left.iter().chain(right).copied()),
        }
    }

    /// Combines two partial results, either of which may hold the earlier elements.
    pub(super) fn merge(
        &mut self,
        reduction: &Reduction<'a>,
        order: ReductionOrder,
        a: &[NodeId],
        b: &[NodeId],
    ) -> Nodes {
        let ReductionOrder::ByTag(tag) = order else { return self.combine(reduction, a, b) };
        let in_order =
            self.b.op(Elementwise::Compare { direction: Direction::Le, total_order: false }, &[a[tag], b[tag]]);
        let [left, right] = [(a, b), (b, a)].map(|(first, second)| {
            first
                .iter()
                .zip(second)
                .map(|(&x, &y)| self.b.op(Elementwise::Select, &[in_order, x, y]))
                .collect::<Nodes>()
        });
        self.combine(reduction, &left, &right)
    }

    /// Combines the accumulators `running` of the result at `output_indices` with the input at `reduced_indices`.
    pub(super) fn accumulate(
        &mut self,
        reduction: &Reduction<'a>,
        running: &[NodeId],
        output_indices: &[Index],
        reduced_indices: &[Index],
        guard: NodeId,
    ) -> Nodes {
        let op = reduction.op;
        let shape = &self.ty(op.operands[0]).shape;
        let mut in_bounds = self.always;
        let points = match &op.kind {
            OpKind::Reduce { axes, .. } => {
                let output_axes: Dims = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect();
                vec![assemble_point([(&output_axes[..], output_indices), (axes, reduced_indices)]); op.results.len()]
            }
            OpKind::ReduceWindow { window, .. } => {
                let compute_index = |axis: usize| {
                    self.compute_window_index(
                        &window[axis],
                        &output_indices[axis],
                        &reduced_indices[axis],
                        shape[axis],
                        &mut in_bounds,
                    )
                };
                vec![(0..shape.len()).map(compute_index).collect(); op.results.len()]
            }
            OpKind::Dot { axes, .. } => {
                let (left_free, right_free) =
                    (axes.lhs_free(shape.len()), axes.rhs_free(self.ty(op.operands[1]).rank()));
                let (batch, free) = output_indices.split_at(axes.lhs_batch.len());
                let (left, right) = free.split_at(left_free.len());
                vec![
                    assemble_point([
                        (&axes.lhs_batch[..], batch),
                        (&left_free, left),
                        (&axes.lhs_contracting, reduced_indices),
                    ]),
                    assemble_point([
                        (&axes.rhs_batch[..], batch),
                        (&right_free, right),
                        (&axes.rhs_contracting, reduced_indices),
                    ]),
                ]
            }
            OpKind::Convolution { conv, .. } => {
                self.compute_convolution_points(op, conv, output_indices, reduced_indices, &mut in_bounds)
            }
            _ => unreachable!("`{}` is not a reduction", op.kind.name()),
        };
        // A convolution multiplies the zeros of its padding, so that an infinite weight gives NaN. A window skips them.
        let is_contraction = matches!(op.kind, OpKind::Dot { .. } | OpKind::Convolution { .. });
        let guard_in_bounds = self.b.and(guard, in_bounds);
        let mut elements = Nodes::new();
        for (index, (indices, &dtype)) in points.into_iter().zip(reduction.dtypes.iter().cycle()).enumerate() {
            let (operand, is_weight) = (op.operands[index], is_contraction && index == 1);
            let mut element = self.emit_element_at(operand, indices, if is_weight { guard } else { guard_in_bounds });
            if is_contraction && !is_weight && in_bounds != self.always {
                let zero = self.b.constant(self.ty(operand).dtype, 0);
                element = self.b.op(Elementwise::Select, &[in_bounds, element, zero]);
            }
            elements.push(self.b.convert(element, dtype));
        }
        if is_contraction {
            return Nodes::from_elem(self.b.op(Elementwise::MulAdd, &[elements[0], elements[1], running[0]]), 1);
        }
        let next = self.combine(reduction, running, &elements);
        next.iter().zip(running).map(|(&next, &old)| self.b.op(Elementwise::Select, &[in_bounds, next, old])).collect()
    }

    fn emit_initial_values(&mut self, reduction: &Reduction<'a>) -> Nodes {
        let initial_operand = reduction.op.operands[reduction.dtypes.len()..].iter().zip(&reduction.dtypes);
        let widened = initial_operand.map(|(&value, &dtype)| {
            let node = self.emit_scalar(value);
            self.b.convert(node, dtype)
        });
        widened.collect()
    }

    /// The index in the operand of element `offset` of the window at `position`.
    fn compute_window_index(
        &mut self,
        window: &WindowAxis,
        position: &Index,
        offset: &Index,
        extent: usize,
        in_bounds: &mut NodeId,
    ) -> Index {
        let start = position * window.stride as i64 + &(offset * window.window_dilation as i64);
        self.undilate(start + -window.pad_low, window.base_dilation, extent, in_bounds)
    }

    /// The indices of the two factors of one multiply-add: in the input, and in the kernel.
    fn compute_convolution_points(
        &mut self,
        op: &Op,
        conv: &Convolution,
        output_indices: &[Index],
        reduced_indices: &[Index],
        in_bounds: &mut NodeId,
    ) -> Vec<Vec<Index>> {
        let (input, output) = (&self.ty(op.operands[0]).shape, &self.ty(op.results[0]).shape);
        let (batch, feature) = (&output_indices[conv.output_axes[0]], &output_indices[conv.output_axes[1]]);
        let (input_feature, offsets) = reduced_indices.split_last().expect("features are reduced");
        // Each group of output features reads its own part of the batch, or of the input features.
        let mut group_start = |groups: usize, axis: usize| {
            let group = self.b.div_mod(feature, (output[conv.output_axes[1]] / groups) as i64).0;
            &group * (input[axis] / groups) as i64
        };
        let mut input_indices = vec![
            group_start(conv.batch_groups, conv.input_axes[0]) + batch,
            group_start(conv.feature_groups, conv.input_axes[1]) + input_feature,
        ];
        for (spatial, window) in conv.window.iter().enumerate() {
            let (position, extent) =
                (&output_indices[conv.output_axes[2 + spatial]], input[conv.input_axes[2 + spatial]]);
            input_indices.push(self.compute_window_index(window, position, &offsets[spatial], extent, in_bounds));
        }
        let kernel_indices: Vec<Index> = [feature, input_feature].into_iter().chain(offsets).cloned().collect();
        vec![
            assemble_point([(&conv.input_axes[..], &input_indices[..])]),
            assemble_point([(&conv.kernel_axes[..], &kernel_indices[..])]),
        ]
    }
}

/// Assembles a point from lists of axes, which together cover it, and the indices along them.
fn assemble_point<const N: usize>(components: [(&[usize], &[Index]); N]) -> Vec<Index> {
    let mut point = vec![Index::default(); components.iter().map(|component| component.0.len()).sum()];
    for (axes, indices) in components {
        axes.iter().zip(indices).for_each(|(&axis, index)| point[axis] = index.clone());
    }
    point
}
