//! Adapts an `Attention` to its kernel.

use ferro_ir::{Attention, Builder, OpKind, Type, Value, Values};
use ferro_passes::arrays::pad_axis;

use super::BuildResult;
use crate::GpuInfo;
use crate::kernels::{FEATURE_ALIGNMENT, StreamingAttention};

/// Whether the op has a kernel once its features are padded.
pub(super) fn is_supported(attention: &Attention, operands: &[Type], device: &GpuInfo) -> bool {
    let mut operands = operands.to_vec();
    for features in operands[..attention.count_matrices()].iter_mut().filter_map(|ty| ty.shape.last_mut()) {
        *features = features.next_multiple_of(FEATURE_ALIGNMENT);
    }
    StreamingAttention::new(attention, &operands, device).is_some_and(|kernel| kernel.is_profitable(device))
}

/// Adds the op, with zeros appended to each feature axis up to a multiple of [`FEATURE_ALIGNMENT`].
pub(super) fn pad_features(b: &mut Builder, attention: &Attention, operands: &[Value]) -> BuildResult<Values> {
    let mut padded = Values::from_slice(operands);
    for (operand, axes) in padded.iter_mut().zip(&attention.operand_axes).take(attention.count_matrices()) {
        let feature_count = b.ty(*operand).shape[axes.len()];
        let excess = feature_count.next_multiple_of(FEATURE_ALIGNMENT) - feature_count;
        *operand = pad_axis(b, *operand, axes.len(), (0, excess as i64), 0)?;
    }
    let mut results = b.op(OpKind::Attention(Box::new(attention.clone())), &padded)?;
    if let Some(index) = attention.get_values_index().filter(|&index| padded[index] != operands[index]) {
        let feature_count = b.ty(operands[index]).shape[attention.operand_axes[index].len()];
        results[0] = b.slice_axis(results[0], attention.result_axes.len(), 0..feature_count)?;
    }
    Ok(results)
}
