//! Attention in the form that cuDNN accepts: the softmax of scaled dots, with an optional causal mask.

use std::sync::Arc;

use ferro_ir::{
    Attention, AttentionReduction, BinaryOp, Builder, DType, Dims, Direction, Elementwise, Error, Func, Op, OpKind,
    Precision, Type, Value, row_major_strides, select_dims,
};

/// A masked score up to this has no weight, as if it were -inf.
const MAX_MASKED_SCORE: f64 = -1e30;

/// The operands are the queries, the keys and the values. The only result has their dtype.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AttentionDescriptor {
    pub dtype: DType,
    /// The shape of the scores.
    shape: Dims,
    /// For the three operands and the result: the axes of the scores that it has, and its feature count.
    arrays: [(Dims, usize); 4],
    query_axis: usize,
    key_axis: usize,
    /// The bits of an f32.
    scale_bits: u32,
    /// Whether query `i` attends only to keys up to `i`.
    pub is_causal: bool,
}

/// What a value of a score function is.
#[derive(Clone, Copy)]
enum ScoreTerm {
    Constant(f64),
    Index(usize),
    /// Whether the index along the first axis is at least that along the second.
    CausalMask([usize; 2]),
    /// The dot times a factor, where the mask over these axes holds.
    ScaledDot(f64, Option<[usize; 2]>),
}

impl AttentionDescriptor {
    /// `None` if `op` is no such attention, or if `func` reads its maximum or its sum, which cuDNN does not give.
    pub(crate) fn from_op(attention: &Attention, op: &Op, func: &Func) -> Option<Self> {
        let [queries, keys, values] = <[Type; 3]>::try_from(func.list_types(&op.operands)).ok()?;
        let mut used_values = func.ops().iter().flat_map(|op| &op.operands).chain(func.results());
        let is_plain = attention.reduction == AttentionReduction::Softmax
            && attention.list_reduced_axes().len() == 1
            && [values.dtype, attention.result] == [queries.dtype; 2]
            && !used_values.any(|value| op.results[1..].contains(value));
        let ScoreTerm::ScaledDot(scale, mask) = analyze_score(&attention.score).filter(|_| is_plain)? else {
            return None;
        };
        let [query_axis, key_axis] = attention.find_matrix_axes()?;
        let describe_array = |axes: &Dims, ty: &Type| (axes.clone(), ty.shape[ty.rank() - 1]);
        let axes = &attention.operand_axes;
        let descriptor = Self {
            dtype: queries.dtype,
            shape: attention.shape.clone(),
            arrays: [(&axes[0], &queries), (&axes[1], &keys), (&axes[2], &values), (&attention.result_axes, &values)]
                .map(|(axes, ty)| describe_array(axes, ty)),
            query_axis,
            key_axis,
            scale_bits: (scale as f32).to_bits(),
            is_causal: mask.is_some(),
        };
        (mask.is_none_or(|axes| axes == [query_axis, key_axis]) && descriptor.describe_tensors().is_some())
            .then_some(descriptor)
    }

    /// A causal attention of one head, with `length` queries and keys.
    pub fn new_single_head(dtype: DType, length: usize, feature_count: usize) -> Self {
        let arrays = [0, 1, 1, 0].map(|axis| (Dims::from_elem(axis, 1), feature_count));
        Self {
            dtype,
            shape: Dims::from_elem(length, 2),
            arrays,
            query_axis: 0,
            key_axis: 1,
            scale_bits: 1_f32.to_bits(),
            is_causal: true,
        }
    }

    pub fn get_scale(&self) -> f32 {
        f32::from_bits(self.scale_bits)
    }

    pub fn count_macs(&self) -> f64 {
        self.shape.iter().map(|&extent| extent as f64).product::<f64>() * (self.arrays[0].1 + self.arrays[2].1) as f64
    }

    /// For each argument, the extents and the strides of its batch, head, sequence and feature axes. Consecutive heads of
    /// the queries may share a head of the keys.
    pub fn describe_tensors(&self) -> Option<[[[usize; 4]; 2]; 4]> {
        let key_axes = &self.arrays[1].0;
        let outer_axes = (0..self.shape.len()).filter(|axis| ![self.query_axis, self.key_axis].contains(axis));
        let (shared_axes, group_axes): (Vec<_>, Vec<_>) = outer_axes.partition(|axis| key_axes.contains(axis));
        let describe_tensor = |index: usize, batch_axes: &[usize], head_axes: &[usize]| {
            let ((axes, feature_count), has_keys) = (&self.arrays[index], index == 1 || index == 2);
            let (head_axes, sequence_axis) = if has_keys {
                (head_axes.to_vec(), self.key_axis)
            } else {
                ([head_axes, &group_axes].concat(), self.query_axis)
            };
            let shape = self.get_type(index).shape;
            let strides = row_major_strides(&shape);
            // The extent and the stride of axes that are adjacent in the array.
            let collapse = |collapsed: &[usize]| {
                let Some(last) = collapsed.last() else { return Some((1, shape.iter().product())) };
                let end = axes.iter().position(|axis| axis == last)? + 1;
                axes[..end]
                    .ends_with(collapsed)
                    .then(|| (select_dims(&self.shape, collapsed).iter().product(), strides[end - 1]))
            };
            let dims = [collapse(batch_axes)?, collapse(&head_axes)?, collapse(&[sequence_axis])?, (*feature_count, 1)];
            (axes.len() == batch_axes.len() + head_axes.len() + 1)
                .then(|| [dims.map(|dim| dim.0), dims.map(|dim| dim.1)])
        };
        let (batch_axes, head_axes) = shared_axes.split_at(shared_axes.len().saturating_sub(1));
        let tensors: Option<Vec<_>> = (0..4).map(|index| describe_tensor(index, batch_axes, head_axes)).collect();
        tensors?.try_into().ok()
    }

    fn get_type(&self, index: usize) -> Type {
        let (axes, feature_count) = &self.arrays[index];
        Type::new(self.dtype, &[&select_dims(&self.shape, axes)[..], &[*feature_count]].concat())
    }

    /// Adds the operands as parameters, and the op. Returns its first result.
    pub(crate) fn build_op(&self, b: &mut Builder) -> Result<Value, Error> {
        let mut region = b.new_nested();
        let dot = region.param(Type::scalar(DType::F32));
        let indices = Vec::from_iter(self.shape.iter().map(|_| region.param(Type::scalar(DType::I32))));
        let scale = region.scalar_f64(DType::F32, self.get_scale().into())?;
        let mut score = region.binary(BinaryOp::Multiply, dot, scale)?;
        if self.is_causal {
            let is_visible = region.compare(Direction::Ge, indices[self.query_axis], indices[self.key_axis])?;
            let masked = region.scalar_f64(DType::F32, MAX_MASKED_SCORE)?;
            score = region.select(is_visible, score, masked)?;
        }
        let attention = Attention {
            shape: self.shape.clone(),
            operand_axes: self.arrays[..3].iter().map(|array| array.0.clone()).collect(),
            result_axes: self.arrays[3].0.clone(),
            product_count: 1,
            score: Arc::new(region.finish(&[score])),
            reduction: AttentionReduction::Softmax,
            result: self.dtype,
            precision: Precision::Tf32,
        };
        let operands = [0, 1, 2].map(|index| b.param(self.get_type(index)));
        Ok(b.op(OpKind::Attention(Box::new(attention)), &operands)?[0])
    }
}

/// The result of `score`, whose parameters are one dot and the indices. `None` if some op of it is no [`ScoreTerm`].
fn analyze_score(score: &Func) -> Option<ScoreTerm> {
    use ScoreTerm::{CausalMask, Constant, Index, ScaledDot};
    let mut terms = vec![ScaledDot(1.0, None); score.value_count()];
    score.params().iter().skip(1).enumerate().for_each(|(axis, param)| terms[param.index()] = Index(axis));
    for op in score.ops() {
        let operands = Vec::from_iter(op.operands.iter().map(|operand| terms[operand.index()]));
        terms[op.results[0].index()] = match (&op.kind, &operands[..]) {
            (OpKind::Constant(literal), _) => {
                Constant(literal.get_float(0).unwrap_or_else(|| literal.get_integer(0) as f64))
            }
            (OpKind::Elementwise(op), operands) => match (*op, operands) {
                (Elementwise::Binary(BinaryOp::Add), &[term @ Index(_), Constant(0.0)])
                | (Elementwise::Select, &[term @ CausalMask(_), Constant(1.0), Constant(0.0)])
                | (
                    Elementwise::Binary(BinaryOp::And),
                    &[term @ CausalMask(_), Constant(1.0)] | &[Constant(1.0), term @ CausalMask(_)],
                )
                | (Elementwise::Convert(DType::I32 | DType::U32 | DType::I64), &[term @ Index(_)])
                | (Elementwise::Convert(DType::F16 | DType::BF16 | DType::F32), &[term @ ScaledDot(..)]) => term,
                (
                    Elementwise::Binary(BinaryOp::Multiply),
                    &[ScaledDot(scale, None), Constant(factor)] | &[Constant(factor), ScaledDot(scale, None)],
                ) => ScaledDot(scale * factor, None),
                (Elementwise::Binary(BinaryOp::Divide), &[ScaledDot(scale, None), Constant(divisor)]) => {
                    ScaledDot(scale / divisor, None)
                }
                (Elementwise::Compare { direction: Direction::Ge, .. }, &[Index(query), Index(key)])
                | (Elementwise::Compare { direction: Direction::Le, .. }, &[Index(key), Index(query)]) => {
                    CausalMask([query, key])
                }
                (Elementwise::Select, &[CausalMask(axes), ScaledDot(scale, None), Constant(masked)])
                    if masked <= MAX_MASKED_SCORE =>
                {
                    ScaledDot(scale, Some(axes))
                }
                _ => return None,
            },
            _ => return None,
        };
    }
    Some(terms[score.results()[0].index()])
}
