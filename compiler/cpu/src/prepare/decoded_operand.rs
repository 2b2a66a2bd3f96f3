//! Gives a dot with a decoded operand, such as dequantised weights, a form in which that operand is never stored whole.
//!
//! With very few rows the dot is generated code, which decodes in registers. With more, tiled fusion runs the decoding
//! kernel and the matmul on one block of the operand at a time, so that decoding takes the place of packing.

use ferro_ir::{BinaryOp, Builder, DType, Dims, DotAxes, Error, Func, Op, OpKind, Precision, Value, Values};
use ferro_passes::region::{ValueMap, replace_ops};
use ferro_schedule::{MAX_GENERATED_DECODING_ROWS, MAX_UNROLLED_REDUCTION_SIZE, find_decoded_operand};

/// With more rows, the matmul amortises storing the operand.
const MAX_TILED_ROWS: usize = 48;
/// The rows of an operand `w[k, n]` that generated code reads together, as separate streams.
const CHUNK_ROWS: usize = 16;

/// A dot without batch axes, as `x[m, k]` times the weights `w[k, n]` or `w[n, k]`.
struct DecodingDot {
    weight_index: usize,
    sizes: [usize; 3],
    is_k_minor: bool,
    /// The extent of the innermost axis that `k` had before a reshape, such as the size of a quantisation group.
    group_size: usize,
    result: DType,
}

pub(super) fn fuse_decoded_operands(func: &Func) -> Result<Option<Func>, Error> {
    let dots = func.ops().iter().enumerate().filter_map(|(index, op)| Some((index, DecodingDot::match_op(func, op)?)));
    replace_ops(func, dots.collect(), |b, value_map, op, dot| {
        Ok(Values::from_elem(dot.emit(b, value_map, func, op)?, 1))
    })
}

impl DecodingDot {
    fn match_op(func: &Func, op: &Op) -> Option<Self> {
        let (weight_index, m) = find_decoded_operand(func, op).filter(|&(_, m)| m <= MAX_TILED_ROWS)?;
        let OpKind::Dot { axes, result, .. } = &op.kind else { return None };
        let weights = func.ty(op.operands[weight_index]);
        let contracting = [&axes.lhs_contracting, &axes.rhs_contracting][weight_index];
        let is_k_minor = contracting.iter().copied().eq(weights.rank() - contracting.len()..weights.rank());
        // Blocks of the columns of `w[k, n]` are read from memory so slowly that storing all of it is faster.
        let has_row_chunks = m <= MAX_GENERATED_DECODING_ROWS && contracting.iter().copied().eq(0..contracting.len());
        if !axes.lhs_batch.is_empty() || !is_k_minor && !has_row_chunks {
            return None;
        }
        let k: usize = contracting.iter().map(|&axis| weights.shape[axis]).product();
        let n = weights.elements() / k;
        let source = func.def(op.operands[weight_index]).filter(|op| matches!(op.kind, OpKind::Reshape { .. }));
        let source_shape = &source.map_or(weights, |reshape| func.ty(reshape.operands[0])).shape;
        let mut inner_sizes = source_shape.iter().rev().scan(1, |size, extent| {
            *size *= extent;
            Some(*size)
        });
        let group_size = match is_k_minor {
            true => inner_sizes.find(|&size| size >= CHUNK_ROWS),
            false => inner_sizes.find(|&size| size > n && size.is_multiple_of(n)).map(|size| size / n),
        };
        let group_size = group_size.filter(|&size| k.is_multiple_of(size)).unwrap_or(k);
        Some(Self { weight_index, sizes: [m, n, k], is_k_minor, group_size, result: *result })
    }

    fn emit(&self, b: &mut Builder, value_map: &ValueMap, func: &Func, op: &Op) -> Result<Value, Error> {
        let OpKind::Dot { axes, .. } = &op.kind else { unreachable!("`match_op` accepts only dots") };
        let (weights, x) = (value_map[op.operands[self.weight_index]], value_map[op.operands[1 - self.weight_index]]);
        let contracting = [&axes.lhs_contracting, &axes.rhs_contracting][1 - self.weight_index];
        let order = [&ferro_ir::complement_axes(b.ty(x).rank(), &[contracting])[..], contracting].concat();
        let x = b.transpose(x, &order)?;
        let product = match (self.is_k_minor, self.sizes[0] <= MAX_GENERATED_DECODING_ROWS) {
            (true, true) => self.emit_by_weight_rows(b, x, weights, self.group_size)?,
            (true, false) => self.emit_by_weight_rows(b, x, weights, self.sizes[2])?,
            (false, _) => self.emit_by_row_chunks(b, x, weights)?,
        };
        let product =
            if self.is_k_minor == (self.weight_index == 0) { product } else { b.transpose(product, &[1, 0])? };
        let product = b.convert(product, self.result)?;
        b.reshape(product, &func.ty(op.results[0]).shape)
    }

    /// Returns `[n, m]`. The weights are the left operand, whose rows are independent.
    fn emit_by_weight_rows(
        &self,
        b: &mut Builder,
        x: Value,
        weights: Value,
        group_size: usize,
    ) -> Result<Value, Error> {
        let [m, n, k] = self.sizes;
        let operands =
            [b.reshape(weights, &[n, k / group_size, group_size])?, b.reshape(x, &[m, k / group_size, group_size])?];
        emit_dot(b, operands, [&[], &[]], [&[1, 2], &[1, 2]], self.result)
    }

    /// Returns `[m, n]`, as the sum of a partial product for each chunk of rows of the weights.
    fn emit_by_row_chunks(&self, b: &mut Builder, x: Value, weights: Value) -> Result<Value, Error> {
        let ([m, n, k], accumulator) = (self.sizes, self.result.accumulator());
        let rows = (1..=CHUNK_ROWS)
            .rfind(|&rows| self.group_size.is_multiple_of(rows))
            .filter(|&rows| rows > MAX_UNROLLED_REDUCTION_SIZE);
        let rows = rows.unwrap_or(self.group_size);
        let operands = [b.reshape(x, &[m, k / rows, rows])?, b.reshape(weights, &[k / rows, rows, n])?];
        let partial_products = emit_dot(b, operands, [&[1], &[0]], [&[2], &[1]], accumulator)?;
        let zero = b.scalar_int(accumulator, 0)?;
        b.reduce(BinaryOp::Add, partial_products, zero, &[0])
    }
}

pub(super) fn emit_dot(
    b: &mut Builder,
    operands: [Value; 2],
    batch: [&[usize]; 2],
    contracting: [&[usize]; 2],
    result: DType,
) -> Result<Value, Error> {
    let ([lhs_batch, rhs_batch], [lhs_contracting, rhs_contracting]) =
        (batch.map(Dims::from_slice), contracting.map(Dims::from_slice));
    let axes = Box::new(DotAxes { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting });
    b.op1(OpKind::Dot { axes, result, precision: Precision::Full }, &operands)
}
