//! The kernels of a group of reductions, split into chunks if they are large.

use ferro_ir::{Dims, Func, OpKind, Precision, Type};

use super::group::{Kernels, make_parallel_axes};
use super::reduction::{Reduction, ReductionOrder};
use super::{Emitter, Nodes, ParamSource};
use crate::fusion::{Fusion, OpId, get_ops};
use crate::kernel::{Accumulator, Axis, AxisKind, Index, Node};

/// The elements per chunk of a row reduction, which is vectorised along the chunk: 16 KiB of f32, which fit the L1
/// cache.
const ROW_CHUNK_ELEMENTS: usize = 4096;
/// The elements per chunk of an ordered reduction. It is vectorised only across chunks, so these are short and many.
const ORDERED_CHUNK_ELEMENTS: usize = 128;
/// With fewer chunks, a second kernel costs more than the parallelism gains.
const MIN_CHUNK_COUNT: usize = 4;

/// The iteration space of a reduction in memory order: output axes, the reduction axes, then more output axes.
struct ReductionSpace {
    output_shape: Dims,
    reduced: Dims,
    /// The number of output axes before the first reduction axis.
    outer_axis_count: usize,
    /// The elements of the trailing output axes; 1 for a row reduction.
    inner_elements: usize,
}

impl ReductionSpace {
    /// The reduction axis to split and the chunk length, if the reduction is large enough. Chunks run in parallel and
    /// bound the rounding error. No chunk spans two indices of an outer axis.
    fn choose_chunking(&self, kind: AxisKind, min_chunk_rows: usize) -> Option<(usize, usize)> {
        let target_length = if kind == AxisKind::OrderedReduction {
            ORDERED_CHUNK_ELEMENTS
        } else {
            (ROW_CHUNK_ELEMENTS / self.inner_elements).max(min_chunk_rows)
        };
        let count_from = |axis: usize| self.reduced[axis..].iter().product::<usize>();
        let axis = (0..self.reduced.len()).rfind(|&axis| count_from(axis) >= MIN_CHUNK_COUNT * target_length)?;
        let (extent, count) = (self.reduced[axis], count_from(axis));
        let length = (target_length * extent / count).max(1);
        // A length that divides the extent lets adjacent kernels be tiled by the same rows.
        let divisor =
            (length.div_ceil(2)..=length * 2).filter(|&divisor| extent.is_multiple_of(divisor) && divisor < extent);
        Some((axis, divisor.min_by_key(|divisor| divisor.abs_diff(length)).unwrap_or(length)))
    }
}

/// Emits a tree reduction: each kernel but the last stores one partial result per chunk.
pub(super) fn emit_reductions(func: &Func, fusion: &Fusion, roots: &[OpId], min_chunk_rows: usize) -> Kernels {
    let reductions: Vec<Reduction<'_>> = roots.iter().map(|&root| Reduction::new(func, &get_ops(func)[root])).collect();
    let first = &reductions[0];
    let output_shape = func.ty(first.op.results[0]).shape.clone();
    let mut space = ReductionSpace {
        outer_axis_count: output_shape.len(),
        output_shape,
        reduced: first.reduced.clone(),
        inner_elements: 1,
    };
    if let OpKind::Reduce { axes, .. } = &first.op.kind {
        let shape = &func.ty(first.op.operands[0]).shape;
        let non_unit_axes = || axes.iter().copied().filter(|&axis| shape[axis] > 1);
        let (outermost, innermost) = (non_unit_axes().next().unwrap_or(0), non_unit_axes().next_back().unwrap_or(0));
        space.outer_axis_count = (0..outermost).filter(|axis| !axes.contains(axis)).count();
        space.inner_elements = shape[innermost + 1..].iter().product();
    }
    let orders: Vec<ReductionOrder> = reductions
        .iter()
        .map(|reduction| reduction.find_order(func, |result| fusion.is_live_out[result.index()]))
        .collect();
    let kind = orders.iter().map(|order| order.to_axis_kind()).max().expect("a group has a root");
    let is_splittable = reductions.iter().zip(&orders).all(|(reduction, &order)| reduction.is_splittable(order));

    let mut kernels = Kernels::new();
    // The shape of the partial results of the previous kernel.
    let mut partial_shape: Option<Dims> = None;
    loop {
        let chunking = space.choose_chunking(kind, min_chunk_rows).filter(|_| is_splittable);
        let (mut chunk_grid, mut inner) = (Dims::new(), space.reduced.clone());
        if let Some((axis, length)) = chunking {
            chunk_grid.extend(inner.drain(..axis));
            chunk_grid.push(std::mem::replace(&mut inner[0], length).div_ceil(length));
        }
        let outer: Dims = insert_at(&space.output_shape, space.outer_axis_count, &chunk_grid).into();
        let axes = make_parallel_axes(&outer).chain(inner.iter().map(|&extent| Axis::new(extent, kind)));
        let (mut emitter, mut store_indices) = Emitter::new(func, fusion, &[], axes);
        emitter.b.kernel.precision = match &first.op.kind {
            OpKind::Dot { precision, .. } => *precision,
            OpKind::Convolution { conv, .. } => conv.precision,
            _ => Precision::Full,
        };
        let within_chunk = store_indices.split_off(outer.len());
        let mut output_indices = store_indices.clone();
        let mut reduced: Vec<Index> =
            output_indices.drain(space.outer_axis_count..space.outer_axis_count + chunk_grid.len()).collect();
        if let Some((axis, length)) = chunking {
            let start = &reduced[axis] * length as i64;
            if !space.reduced[axis].is_multiple_of(length) {
                emitter.b.kernel.axes[within_chunk[0].terms[0].0].limit =
                    Some(Index::from(space.reduced[axis] as i64) - &start);
            }
            reduced[axis] = start + &within_chunk[0];
        }
        reduced.extend_from_slice(&within_chunk[usize::from(chunking.is_some())..]);

        let accumulator_count: usize = reductions.iter().map(|reduction| reduction.dtypes.len()).sum();
        let temporary =
            |level: usize, accumulator: usize| ParamSource::Temporary(level * accumulator_count + accumulator);
        for (reduction, &order) in reductions.iter().zip(&orders) {
            let typed_accumulators =
                (emitter.b.kernel.accumulators.len()..).zip(reduction.dtypes.clone()).collect::<Vec<_>>();

            let [running, other, totals] = [Node::CurrentAccumulator, Node::OtherAccumulator, Node::FinalAccumulator]
                .map(|node| {
                    typed_accumulators
                        .iter()
                        .map(|&(index, dtype)| emitter.b.node(node(index), dtype))
                        .collect::<Nodes>()
                });
            let init = emitter.init_accumulators(reduction);
            let next = if let Some(shape) = &partial_shape {
                let indices = insert_at(&output_indices, space.outer_axis_count, &reduced);
                let load = |&(index, dtype)| {
                    emitter.load(
                        temporary(kernels.len() - 1, index),
                        &Type::new(dtype, shape),
                        &indices,
                        emitter.always,
                    )
                };
                let elements: Nodes = typed_accumulators.iter().map(load).collect();
                emitter.combine(reduction, &running, &elements)
            } else {
                emitter.accumulate(reduction, &running, &output_indices, &reduced, emitter.always)
            };
            let merge = emitter.merge(reduction, order, &running, &other);
            let accumulators =
                (0..init.len()).map(|index| Accumulator { init: init[index], next: next[index], merge: merge[index] });
            emitter.b.kernel.accumulators.extend(accumulators);
            if chunking.is_some() {
                for (&(index, dtype), total) in typed_accumulators.iter().zip(totals) {
                    emitter.store(
                        temporary(kernels.len(), index),
                        &Type::new(dtype, &outer),
                        &store_indices,
                        total,
                        emitter.always,
                    );
                }
            } else {
                let results = reduction.op.results.iter().zip(emitter.finalize_results(reduction, totals));
                for (&result, node) in results.filter(|(result, _)| fusion.is_live_out[result.index()]) {
                    emitter.store(ParamSource::Value(result), func.ty(result), &output_indices, node, emitter.always);
                }
            }
        }
        kernels.push(emitter.finish());
        if chunking.is_none() {
            return kernels;
        }
        space.reduced = chunk_grid;
        space.inner_elements = space.output_shape[space.outer_axis_count..].iter().product();
        partial_shape = Some(outer);
    }
}

fn insert_at<T: Clone>(items: &[T], index: usize, inserted: &[T]) -> Vec<T> {
    [&items[..index], inserted, &items[index..]].concat()
}
