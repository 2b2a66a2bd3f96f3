//! The sharding rule of each op.

use ferro_ir::{
    BinaryOp, Collective, Convolution, DotAxes, Func, IndexMap, Op, OpKind, Padding, WindowAxis, complement_axes,
};
use num_integer::gcd;

use crate::{FactorKind, ShardingRule};

/// The shapes of an op's operands and then its results.
pub fn list_shapes<'a>(func: &'a Func, op: &Op) -> Vec<&'a [usize]> {
    op.operands.iter().chain(&op.results).map(|&value| &*func.ty(value).shape).collect()
}

/// The rule of arrays that have one shape and one sharding.
pub fn make_elementwise_rule(shapes: &[&[usize]]) -> ShardingRule {
    let mut builder = RuleBuilder { rule: ShardingRule::empty(shapes), shapes };
    builder.add_aligned_factors(|_| Some(FactorKind::PassThrough));
    builder.rule
}

pub fn get_sharding_rule(func: &Func, op: &Op) -> ShardingRule {
    let shapes = &list_shapes(func, op)[..];
    let mut builder = RuleBuilder { rule: ShardingRule::empty(shapes), shapes };
    let result = op.operands.len();
    let rank = shapes.first().map_or(0, |shape| shape.len());
    let pass_through_if =
        |is_unchanged: bool| Some(if is_unchanged { FactorKind::PassThrough } else { FactorKind::NeedReplication });
    let keeps_extent = |axis: usize| shapes[0][axis] == shapes[result][axis];
    match &op.kind {
        OpKind::Elementwise(_) => builder.add_aligned_factors(|_| Some(FactorKind::PassThrough)),
        OpKind::Broadcast { shape, axes } => {
            for (axis, &extent) in shape.iter().enumerate() {
                let source = axes.iter().position(|&target| target == axis).filter(|&from| shapes[0][from] == extent);
                builder
                    .add_factor(FactorKind::PassThrough, source.map(|from| (0, from)).into_iter().chain([(1, axis)]));
            }
        }
        OpKind::Transpose { permutation } => {
            permutation
                .iter()
                .enumerate()
                .for_each(|(to, &from)| builder.add_factor(FactorKind::PassThrough, [(0, from), (1, to)]));
        }
        OpKind::Reshape { .. } => builder.add_reshape_factors(),
        OpKind::Slice { .. } => builder.add_aligned_factors(|axis| pass_through_if(keeps_extent(axis))),
        OpKind::Reverse { axes } => builder.add_aligned_factors(|axis| pass_through_if(!axes.contains(&axis))),
        OpKind::Pad(padding) => {
            builder.add_aligned_factors(|axis| pass_through_if(padding[axis] == Padding::default()))
        }
        OpKind::Concatenate { axis: op_axis }
        | OpKind::Scan { axis: op_axis, .. }
        | OpKind::Sort { axis: op_axis, .. } => {
            builder.add_aligned_factors(|axis| pass_through_if(axis != *op_axis));
        }
        OpKind::DynamicSlice { .. } => {
            builder.add_aligned_factors(|axis| keeps_extent(axis).then_some(FactorKind::PassThrough))
        }
        OpKind::DynamicUpdateSlice => {
            for (axis, (array, update)) in shapes[0].iter().zip(shapes[1]).enumerate() {
                match array == update {
                    true => builder.add_factor(FactorKind::PassThrough, [(0, axis), (1, axis), (result, axis)]),
                    false => builder.add_factor(FactorKind::NeedReplication, [(0, axis), (result, axis)]),
                }
            }
        }
        OpKind::Gather { map, .. } => builder.add_indexing_factors(map, &[0], 1, &[2], FactorKind::PassThrough),
        OpKind::Scatter { map, combiner, .. } => {
            let arrays: Vec<usize> = (0..result / 2).chain(result..shapes.len()).collect();
            let updates: Vec<usize> = (result / 2 + 1..result).collect();
            let kind = if combiner.as_binary_op() == Some(BinaryOp::Add) {
                FactorKind::Reduction
            } else {
                FactorKind::NeedReplication
            };
            builder.add_indexing_factors(map, &arrays, result / 2, &updates, kind);
            for axis in 0..rank {
                if builder.rule.arrays[0][axis].is_empty() {
                    builder.add_factor(FactorKind::NeedReplication, pair_with_axis(&arrays, axis));
                }
            }
        }
        OpKind::Reduce { axes, combiner } => {
            let (arrays, results) = (Vec::from_iter(0..result / 2), Vec::from_iter(result..shapes.len()));
            for (to, &from) in complement_axes(rank, &[axes]).iter().enumerate() {
                builder.add_factor(
                    FactorKind::PassThrough,
                    pair_with_axis(&arrays, from).chain(pair_with_axis(&results, to)),
                );
            }
            // Shards are combined in the order of their devices, which is row-major only along the outermost axis.
            let is_commutative = combiner.is_commutative();
            for &axis in axes {
                let kind =
                    if is_commutative || axis == axes[0] { FactorKind::Reduction } else { FactorKind::NeedReplication };
                builder.add_factor(kind, pair_with_axis(&arrays, axis));
            }
        }
        OpKind::ReduceWindow { window, .. } | OpKind::SelectAndScatter { window, .. } => {
            builder.add_aligned_factors(|axis| pass_through_if(window[axis] == WindowAxis::UNIT));
        }
        OpKind::Dot { axes, .. } => builder.add_dot_factors(axes),
        OpKind::Convolution { conv, .. } => builder.add_convolution_factors(conv),
        OpKind::SortByKey { .. } | OpKind::TopK { .. } => builder.add_batch_factors(rank - 1),
        OpKind::Fft { lengths, .. } => builder.add_batch_factors(rank - lengths.len()),
        OpKind::Linalg(_) => {
            builder.add_batch_factors(shapes[..result].iter().map(|shape| shape.len()).fold(2, usize::max) - 2)
        }
        OpKind::Collective(collective) => {
            let [from, to] = match **collective {
                Collective::AllReduce(_) | Collective::CollectivePermute(_) => [0, 0],
                Collective::AllGather(_) => [0, 1],
                Collective::ReduceScatter(_) => [1, 0],
                Collective::AllToAll(_) => [1, 1],
            };
            (0..rank - from)
                .for_each(|axis| builder.add_factor(FactorKind::PassThrough, [(0, from + axis), (1, to + axis)]));
        }
        _ => {}
    }
    builder.rule
}

fn pair_with_axis(arrays: &[usize], axis: usize) -> impl Iterator<Item = (usize, usize)> {
    arrays.iter().map(move |&array| (array, axis))
}

struct RuleBuilder<'a> {
    rule: ShardingRule,
    shapes: &'a [&'a [usize]],
}

impl RuleBuilder<'_> {
    /// Adds a factor whose size is the GCD of the extents of `array_axes`.
    fn add_factor(&mut self, kind: FactorKind, array_axes: impl IntoIterator<Item = (usize, usize)>) {
        let array_axes = Vec::from_iter(array_axes);
        let size = array_axes.iter().fold(0, |size, &(array, axis)| gcd(size, self.shapes[array][axis]));
        self.rule.add_factor(size, kind, array_axes);
    }

    /// Adds a factor for each axis, shared by all non-scalar arrays.
    fn add_aligned_factors(&mut self, kind: impl Fn(usize) -> Option<FactorKind>) {
        let arrays: Vec<usize> = (0..self.shapes.len()).filter(|&array| !self.shapes[array].is_empty()).collect();
        for axis in 0..arrays.first().map_or(0, |&array| self.shapes[array].len()) {
            kind(axis).into_iter().for_each(|kind| self.add_factor(kind, pair_with_axis(&arrays, axis)));
        }
    }

    /// Adds a factor for each of the first `axes` axes, shared by all arrays.
    fn add_batch_factors(&mut self, axes: usize) {
        let arrays = Vec::from_iter(0..self.shapes.len());
        (0..axes).for_each(|axis| self.add_factor(FactorKind::PassThrough, pair_with_axis(&arrays, axis)));
    }

    fn add_reshape_factors(&mut self) {
        let (from, to) = (self.shapes[0], self.shapes[1]);
        if from.contains(&0) {
            return;
        }
        // For the operand and the result: the current axis, and the product of the extents up to and including it.
        // `covered_size` is the product of the extents already processed.
        let (mut axes, mut ends, mut covered_size) = ([0, 0], [1, 1], 1);
        let advance = |axes: &mut [usize; 2], ends: &mut [usize; 2], side: usize| {
            ends[side] *= [from, to][side][axes[side]];
            axes[side] += 1;
        };
        while covered_size < from.iter().product() {
            for side in 0..2 {
                while ends[side] == covered_size {
                    advance(&mut axes, &mut ends, side);
                }
            }
            let size = gcd(ends[0], ends[1]) / covered_size;
            self.rule.add_factor(size, FactorKind::PassThrough, [(0, axes[0] - 1), (1, axes[1] - 1)]);
            covered_size *= size;
            if !ends.contains(&covered_size) {
                // The shapes have no common factor until their prefix products are equal again.
                while ends[0] != ends[1] {
                    let shorter_side = usize::from(ends[1] < ends[0]);
                    advance(&mut axes, &mut ends, shorter_side);
                }
                covered_size = ends[0];
            }
        }
    }

    /// For a gather or a scatter. `kind` applies to the index axes that are not batch axes of the array.
    fn add_indexing_factors(
        &mut self,
        map: &IndexMap,
        arrays: &[usize],
        indices: usize,
        windowed: &[usize],
        kind: FactorKind,
    ) {
        let (array_shape, windowed_shape) = (self.shapes[arrays[0]], self.shapes[windowed[0]]);
        let index_axes = complement_axes(self.shapes[indices].len(), &[&[map.index_vector_axis]]);
        for (&index_axis, &axis) in index_axes.iter().zip(&complement_axes(windowed_shape.len(), &[&map.window_axes])) {
            let array_axes = pair_with_axis(windowed, axis).chain([(indices, index_axis)]);
            match map.index_batch_axes.iter().position(|&batch| batch == index_axis) {
                Some(batch) => self.add_factor(
                    FactorKind::PassThrough,
                    array_axes.chain(pair_with_axis(arrays, map.array_batch_axes[batch])),
                ),
                None => self.add_factor(kind, array_axes),
            }
        }
        let window_operand_axes = complement_axes(array_shape.len(), &[&map.collapsed_axes, &map.array_batch_axes]);
        for (&array_axis, &axis) in window_operand_axes.iter().zip(&map.window_axes) {
            if array_shape[array_axis] == windowed_shape[axis] {
                self.add_factor(
                    FactorKind::PassThrough,
                    pair_with_axis(arrays, array_axis).chain(pair_with_axis(windowed, axis)),
                );
            }
        }
    }

    fn add_dot_factors(&mut self, axes: &DotAxes) {
        let pair_axes = |(&lhs, &rhs): (&usize, &usize)| vec![(0, lhs), (1, rhs)];
        let batch = axes.lhs_batch.iter().zip(&axes.rhs_batch).map(pair_axes);
        let lhs = axes.lhs_free(self.shapes[0].len()).into_iter().map(|axis| vec![(0, axis)]);
        let rhs = axes.rhs_free(self.shapes[1].len()).into_iter().map(|axis| vec![(1, axis)]);
        for (axis, array_axes) in batch.chain(lhs).chain(rhs).enumerate() {
            self.add_factor(FactorKind::PassThrough, array_axes.into_iter().chain([(2, axis)]));
        }
        for array_axes in axes.lhs_contracting.iter().zip(&axes.rhs_contracting).map(pair_axes) {
            self.add_factor(FactorKind::Reduction, array_axes);
        }
    }

    fn add_convolution_factors(&mut self, conv: &Convolution) {
        let Convolution { input_axes: input, kernel_axes: kernel, output_axes: output, .. } = conv;
        let unless_grouped =
            |groups: usize, kind: FactorKind| if groups == 1 { kind } else { FactorKind::NeedReplication };
        self.add_factor(unless_grouped(conv.batch_groups, FactorKind::PassThrough), [(0, input[0]), (2, output[0])]);
        let groups = conv.batch_groups * conv.feature_groups;
        self.add_factor(unless_grouped(groups, FactorKind::PassThrough), [(1, kernel[0]), (2, output[1])]);
        if conv.feature_groups == 1 {
            self.add_factor(FactorKind::Reduction, [(0, input[1]), (1, kernel[1])]);
        }
        input
            .iter()
            .zip(output)
            .skip(2)
            .for_each(|(&from, &to)| self.add_factor(FactorKind::NeedReplication, [(0, from), (2, to)]));
    }
}
