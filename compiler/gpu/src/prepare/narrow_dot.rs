//! Rewrites a dot of 8-bit or narrower operands into a form that a vendor library accepts.
//!
//! The int8 and fp8 GEMMs need the contracting axis of both operands to be contiguous, and give a wide result. A float
//! type that has no GEMM is converted to bf16, which holds it exactly.

use ferro_ir::{BatchAxis, Builder, DType, DotAxes, Matmul, OpKind, Precision, Value};

use super::BuildResult;
use crate::{Epilogue, VendorCall, target};

/// `None` to keep the op.
pub(super) fn rewrite_for_library(
    b: &mut Builder,
    (axes, result): (&DotAxes, DType),
    operands: &[Value],
    has_library_kernel: &dyn Fn(&VendorCall) -> bool,
) -> BuildResult<Option<Value>> {
    let (lhs, rhs) = (b.ty(operands[0]).clone(), b.ty(operands[1]).clone());
    let (lhs_free, rhs_free) = (axes.lhs_free(lhs.rank()), axes.rhs_free(rhs.rank()));
    let multiply_extents = |shape: &[usize], axes: &[usize]| axes.iter().map(|&axis| shape[axis]).product::<usize>();
    let [batch_count, m, k] =
        [&axes.lhs_batch, &lhs_free, &axes.lhs_contracting].map(|axes| multiply_extents(&lhs.shape, axes));
    let n = multiply_extents(&rhs.shape, &rhs_free);
    if lhs.dtype.bits() > 8 || m.min(n) <= 1 || !target::is_library_profitable(batch_count * m * n, k) {
        return Ok(None);
    }
    let wide_result = match result {
        DType::I8 | DType::I16 => DType::I32,
        _ if result.bits() <= 8 => result.accumulator(),
        _ => result,
    };
    let is_accepted = |operands, result| {
        let batch = Vec::from_iter((batch_count > 1).then_some(BatchAxis {
            extent: batch_count,
            a_stride: m * k,
            b_stride: n * k,
        }));
        let (precision, a_strides, b_strides) = (Precision::Full, [k, 1], [1, k]);
        let matmul = Matmul { operands, result, precision, batch, m, n, k, a_strides, b_strides };
        has_library_kernel(&VendorCall::Matmul { matmul, epilogue: Epilogue::default() })
    };
    let make_dot = |axes: DotAxes, result| OpKind::Dot { axes: Box::new(axes), result, precision: Precision::Full };
    let contracted = if is_accepted(lhs.dtype, wide_result) {
        let orders = [
            [&axes.lhs_batch[..], &lhs_free, &axes.lhs_contracting].concat(),
            [&axes.rhs_batch[..], &rhs_free, &axes.rhs_contracting].concat(),
        ];
        let mut operands = [operands[0], operands[1]];
        for (operand, order) in operands.iter_mut().zip(orders).filter(|(_, order)| !order.is_sorted()) {
            // The bitcasts keep the scheduler from folding the transpose back into the strides of the GEMM.
            let bytes = b.bitcast(*operand, DType::U8)?;
            let transposed = b.transpose(bytes, &order)?;
            *operand = b.bitcast(transposed, lhs.dtype)?;
        }
        let (batch_rank, contracting_rank) = (axes.lhs_batch.len(), axes.lhs_contracting.len());
        let axes = DotAxes {
            lhs_batch: (0..batch_rank).collect(),
            rhs_batch: (0..batch_rank).collect(),
            lhs_contracting: (lhs.rank() - contracting_rank..lhs.rank()).collect(),
            rhs_contracting: (rhs.rank() - contracting_rank..rhs.rank()).collect(),
        };
        b.op1(make_dot(axes, wide_result), &operands)?
    } else if lhs.dtype.is_float() && result.accumulator() == DType::F32 && is_accepted(DType::BF16, DType::F32) {
        let operands = [b.convert(operands[0], DType::BF16)?, b.convert(operands[1], DType::BF16)?];
        b.op1(make_dot(axes.clone(), DType::F32), &operands)?
    } else {
        return Ok(None);
    };
    b.convert(contracted, result).map(Some)
}
