//! Reduces a wide matmul one block of columns at a time, as in a nearest-neighbour search, so that its result is not stored.
//!
//! Tiled fusion does this by rows if the right operand fits in the cache. Otherwise the matmul becomes a batch with one
//! element for each block, which tiled fusion can divide. The reduction or top-k runs on each block and then on their results.

use std::ops::Range;

use ferro_ir::{BinaryOp, Builder, Dims, Error, Func, IndexMap, Op, OpKind, Type, Value, Values};
use ferro_passes::region::{ValueMap, replace_ops};
use ferro_target::CpuInfo;
use rustc_hash::FxHashMap;

use super::decoded_operand::emit_dot;

/// A narrower block has too little work for each of its rows, whose results are stored.
const MIN_BLOCK_COLUMNS: usize = 256;
const MAX_BLOCK_COLUMNS: usize = 2048;
/// A top-k must discard all but this fraction of each block.
const MIN_COLUMNS_PER_SELECTED: usize = 16;
/// The most elementwise ops between the matmul and the reduction, which bounds the recursion.
const MAX_EPILOGUE_OPS: usize = 32;

/// A reduction or top-k along the last axis of an elementwise function of one dot.
struct BlockedReduction {
    /// The elementwise ops and the dot, in the function's order.
    values: Vec<Value>,
    block_columns: usize,
    /// The operand of a reduction that is the index of each column.
    index_operand: Option<usize>,
}

pub(super) fn reduce_by_column_blocks(func: &Func, cpu: &CpuInfo) -> Result<Option<Func>, Error> {
    let use_counts = std::cell::LazyCell::new(|| func.count_uses());
    let is_candidate = |op: &Op| {
        matches!(op.kind, OpKind::Reduce { .. } | OpKind::TopK { .. })
            && func.ty(op.operands[0]).bytes() >= cpu.l3_bytes
    };
    let candidates = func.ops().iter().enumerate().filter(|(_, op)| is_candidate(op));
    let reductions =
        candidates.filter_map(|(index, op)| Some((index, BlockedReduction::match_op(func, op, &use_counts, cpu)?)));
    replace_ops(func, reductions.collect(), |b, value_map, op, reduction| reduction.emit(b, value_map, func, op))
}

impl BlockedReduction {
    fn match_op(func: &Func, op: &Op, use_counts: &[u32], cpu: &CpuInfo) -> Option<Self> {
        let &Type { ref shape, dtype } = func.ty(op.operands[0]);
        let last_axis = shape.len().checked_sub(1)?;
        let (min_columns, index_operand) = match &op.kind {
            OpKind::TopK { k } => (k * MIN_COLUMNS_PER_SELECTED, None),
            OpKind::Reduce { axes, combiner } if axes[..] == [last_axis] && combiner.as_binary_op().is_none() => {
                let is_index = |&operand: &usize| {
                    matches!(func.def(op.operands[operand]), Some(Op { kind: OpKind::Iota { axis, ty }, .. }) if *axis == last_axis && ty.dtype.is_integer() && ty.dtype.bits() >= 32)
                        && combiner.is_selection(operand, |component| use_counts[op.results[component].index()] > 0)
                };
                (0, Some((0..op.results.len()).find(is_index)?))
            }
            // The partial results of a narrow float would be rounded.
            OpKind::Reduce { axes, .. } if axes[..] == [last_axis] && dtype == dtype.accumulator() => (0, None),
            _ => return None,
        };
        let values = find_exclusive_producers(func, op, use_counts)?;
        let mut dots =
            values.iter().filter_map(|&value| func.def(value)).filter(|op| !matches!(op.kind, OpKind::Elementwise(_)));
        let (Some(Op { kind: OpKind::Dot { axes, .. }, operands, .. }), None) = (dots.next(), dots.next()) else {
            return None;
        };
        let rhs = func.ty(operands[1]);
        let block_columns = (cpu.l2_bytes / 2 / (rhs.bytes() / shape[last_axis]).max(1)).min(MAX_BLOCK_COLUMNS)
            / MIN_BLOCK_COLUMNS
            * MIN_BLOCK_COLUMNS;
        let is_matmul = axes.lhs_batch.is_empty() && rhs.rank() == 2 && axes.rhs_contracting.len() == 1;
        let is_profitable =
            rhs.bytes() > cpu.l2_bytes && block_columns >= min_columns.max(1) && shape[last_axis] >= 4 * block_columns;
        (is_matmul && is_profitable).then_some(Self { values, block_columns, index_operand })
    }

    fn emit(&self, b: &mut Builder, value_map: &ValueMap, func: &Func, op: &Op) -> Result<Values, Error> {
        let column_count = *func.ty(op.operands[0]).shape.last().expect("an axis is reduced");
        // The last block takes the remaining columns too.
        let boundary = (column_count / self.block_columns - 1) * self.block_columns;
        let ranges = match column_count % self.block_columns {
            0 => vec![(0..column_count, self.block_columns)],
            _ => vec![(0..boundary, self.block_columns), (boundary..column_count, column_count - boundary)],
        };
        let mut partial_results = vec![Values::new(); op.results.len()];
        for (columns, width) in ranges {
            let mut blocks = BlockEmitter { b, func, value_map, columns, width, blocked: FxHashMap::default() };
            self.values.iter().try_for_each(|&value| blocks.emit_producer(value))?;
            let results = blocks.emit_reduction(op, self.index_operand)?;
            partial_results.iter_mut().zip(results).for_each(|(partial, result)| partial.push(result));
        }
        let mut operands =
            partial_results.iter().map(|parts| b.concatenate(parts, 1)).collect::<Result<Values, _>>()?;
        let results = match &op.kind {
            OpKind::Reduce { combiner, .. } => {
                operands.extend(value_map.get_all(&op.operands[op.results.len()..]));
                b.op(OpKind::Reduce { axes: [1].into_iter().collect(), combiner: combiner.clone() }, &operands)?
            }
            top_k => {
                let mut results = b.op(top_k.clone(), &operands[..1])?;
                results[1] = gather_from_rows(b, operands[1], results[1])?;
                results
            }
        };
        results
            .iter()
            .zip(&op.results)
            .map(|(&result, &original)| b.reshape(result, &func.ty(original).shape))
            .collect()
    }
}

/// Reads each row of `array` at one index, or at a row of `indices`.
fn gather_from_rows(b: &mut Builder, array: Value, indices: Value) -> Result<Value, Error> {
    let rank = b.ty(array).rank();
    let (batch_axes, last_axis) = (Dims::from_iter(0..rank - 1), Dims::from_elem(rank - 1, 1));
    let map = IndexMap {
        window_axes: Dims::new(),
        collapsed_axes: last_axis.clone(),
        array_batch_axes: batch_axes.clone(),
        index_batch_axes: batch_axes,
        indexed_axes: last_axis,
        index_vector_axis: b.ty(indices).rank(),
    };
    b.op1(OpKind::Gather { map: Box::new(map), slice_sizes: Dims::from_elem(1, rank) }, &[array, indices])
}

/// The elementwise ops and dots that only `op` needs, in the function's order.
fn find_exclusive_producers(func: &Func, op: &Op, use_counts: &[u32]) -> Option<Vec<Value>> {
    let (mut values, mut pending, mut seen_uses) = (Vec::new(), op.operands.to_vec(), FxHashMap::default());
    while let Some(value) = pending.pop() {
        let seen_count = seen_uses.entry(value).or_insert(0);
        *seen_count += 1;
        let is_exclusive =
            *seen_count == use_counts[value.index()] && func.ty(value).shape == func.ty(op.operands[0]).shape;
        match func.def(value).filter(|_| is_exclusive) {
            Some(Op { kind: OpKind::Elementwise(_), operands, .. }) => pending.extend(operands),
            Some(Op { kind: OpKind::Dot { .. }, .. }) => {}
            _ => continue,
        }
        (values.len() < MAX_EPILOGUE_OPS).then(|| values.push(value))?;
    }
    values.reverse();
    Some(values)
}

/// Emits `columns` of arrays in blocks of `width`, with the axes block, row and column.
struct BlockEmitter<'a> {
    b: &'a mut Builder,
    func: &'a Func,
    value_map: &'a ValueMap,
    columns: Range<usize>,
    width: usize,
    blocked: FxHashMap<Value, Value>,
}

impl BlockEmitter<'_> {
    fn count_blocks(&self) -> usize {
        self.columns.len() / self.width
    }

    fn emit_view(&mut self, original: Value) -> Result<Value, Error> {
        if let Some(&value) = self.blocked.get(&original) {
            return Ok(value);
        }
        let columns =
            self.b.slice_axis(self.value_map[original], self.func.ty(original).rank() - 1, self.columns.clone())?;
        let shape = [self.b.ty(columns).elements() / self.columns.len(), self.count_blocks(), self.width];
        let blocks = self.b.reshape(columns, &shape)?;
        self.b.transpose(blocks, &[1, 0, 2])
    }

    fn emit_producer(&mut self, original: Value) -> Result<(), Error> {
        let op = self.func.def(original).expect("a producer is an op");
        let value = if let OpKind::Dot { axes, result, .. } = &op.kind {
            let (b, [lhs, rhs]) = (&mut *self.b, [0, 1].map(|index| self.value_map[op.operands[index]]));
            let (k_axis, block_count) = (axes.rhs_contracting[0], self.columns.len() / self.width);
            let k = b.ty(rhs).shape[k_axis];
            let lhs = b.transpose(lhs, &[&axes.lhs_free(b.ty(lhs).rank())[..], &axes.lhs_contracting].concat())?;
            let m = b.ty(lhs).elements() / k;
            let (lhs, rhs) = (b.reshape(lhs, &[m, k])?, b.slice_axis(rhs, 1 - k_axis, self.columns.clone())?);
            let shape = if k_axis == 0 { [k, block_count, self.width] } else { [block_count, self.width, k] };
            let operands = [b.broadcast(lhs, &[block_count, m, k], &[1, 2])?, b.reshape(rhs, &shape)?];
            emit_dot(b, operands, [&[0], &[1 - k_axis]], [&[2], &[2 * k_axis]], *result)?
        } else {
            let operands = op.operands.iter().map(|&operand| self.emit_view(operand)).collect::<Result<Values, _>>()?;
            self.b.op1(op.kind.clone(), &operands)?
        };
        self.blocked.insert(original, value);
        Ok(())
    }

    /// The results of `op` for each block, as arrays whose rows have those of all blocks.
    fn emit_reduction(&mut self, op: &Op, index_operand: Option<usize>) -> Result<Values, Error> {
        let array_count = if matches!(op.kind, OpKind::TopK { .. }) { 1 } else { op.results.len() };
        let mut operands =
            op.operands[..array_count].iter().map(|&array| self.emit_view(array)).collect::<Result<Values, _>>()?;
        let (mut results, index_result) = if let OpKind::Reduce { combiner, .. } = &op.kind {
            let dtype = self.b.ty(operands[0]).dtype;
            match combiner.as_binary_op() {
                Some(BinaryOp::Add | BinaryOp::Xor) => operands.push(self.b.scalar_f64(dtype, -0.0)?),
                Some(BinaryOp::Multiply) => operands.push(self.b.scalar_int(dtype, 1)?),
                _ => operands.extend(self.value_map.get_all(&op.operands[array_count..])),
            }
            if let Some(index) = index_operand {
                operands[index] = self.b.iota(self.b.ty(operands[index]).clone(), 2)?;
            }
            let reduce = OpKind::Reduce { axes: [2].into_iter().collect(), combiner: combiner.clone() };
            let mut results = self.b.op(reduce, &operands)?;
            // A selection is vectorised along its row only if just its index is used, so the values are read at that index.
            if let Some(index) = index_operand {
                for component in (0..array_count).filter(|&component| component != index) {
                    results[component] = gather_from_rows(self.b, operands[component], results[index])?;
                }
            }
            (results, index_operand)
        } else {
            (self.b.op(op.kind.clone(), &operands)?, Some(1))
        };
        if let Some(index) = index_result {
            let starts = self.emit_block_starts(self.b.ty(results[index]).clone())?;
            results[index] = self.b.binary(BinaryOp::Add, results[index], starts)?;
        }
        let to_rows = |result: Value| {
            let (ty, b) = (self.b.ty(result).clone(), &mut *self.b);
            let transposed = b.transpose(result, &[1, 0, 2][..ty.rank()])?;
            b.reshape(transposed, &[ty.shape[1], ty.elements() / ty.shape[1]])
        };
        results.into_iter().map(to_rows).collect()
    }

    /// The first column of each block, which is the first axis of `ty`.
    fn emit_block_starts(&mut self, ty: Type) -> Result<Value, Error> {
        let (width, first) =
            (self.b.splat_int(&ty, self.width as i128)?, self.b.splat_int(&ty, self.columns.start as i128)?);
        let blocks = self.b.iota(ty, 0)?;
        let offsets = self.b.binary(BinaryOp::Multiply, blocks, width)?;
        self.b.binary(BinaryOp::Add, offsets, first)
    }
}
