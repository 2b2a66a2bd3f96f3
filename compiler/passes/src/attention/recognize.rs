//! Finds the score arrays of a function, and replaces their consumers.
//!
//! A *score* is a dot whose result is larger than its operands, or an elementwise op or a view of a score. Scores that
//! are connected form a *group*. A group that contains an exponential is eliminated if each of its consumers is a
//! reduction or a dot that an `Attention` can compute. No particular formula is matched, so every mask, bias and
//! gradient rule qualifies; only the merging of a softmax's three consumers into one op depends on its form.

use std::sync::Arc;

use ferro_ir::{
    AttentionReduction, BinaryOp, Builder, DType, Dims, Direction, Elementwise, Error, Func, Literal, Op, OpKind,
    Precision, UnaryOp, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::score::{AttentionCall, FEATURE, LabeledArray, ScoreConsumer, squeeze_shape};
use super::{AttentionFilter, find_positions};
use crate::region::{ValueMap, contains_op};

/// The most ops in a group. Each consumer recomputes those that it depends on.
const MAX_GROUP_OPS: usize = 128;
/// The longest feature axis of a score's dot. Beyond it, recomputing the dot costs more than reading its result.
const MAX_FEATURE_COUNT: usize = 256;

/// The tree of elementwise ops and views that computes a value.
#[derive(Clone, Copy)]
pub(super) struct Expression {
    pub op_count: usize,
    /// Whether a leaf is neither an iota nor a rank-0 constant.
    pub reads_array: bool,
}

pub(super) struct ScoreAnalysis {
    /// For each score, the index of a dot in its group.
    dots: Vec<Option<usize>>,
    /// A union-find forest over the indices of dots.
    parents: Vec<usize>,
    pub expressions: Vec<Expression>,
    /// For each value, its element count; and the fewest elements in one matrix of a score's dot.
    element_counts: Vec<usize>,
    min_matrix_elements: usize,
}

impl ScoreAnalysis {
    fn new(func: &Func) -> Self {
        let mut analysis = Self {
            dots: vec![None; func.value_count()],
            parents: (0..func.ops().len()).collect(),
            expressions: vec![Expression { op_count: 0, reads_array: true }; func.value_count()],
            element_counts: vec![0; func.value_count()],
            min_matrix_elements: usize::MAX,
        };
        for (index, op) in func.ops().iter().enumerate() {
            let &[result] = &op.results[..] else { continue };
            analysis.element_counts[result.index()] = func.ty(result).elements();
            if let Some(elements) = count_score_matrix_elements(func, op) {
                analysis.dots[result.index()] = Some(index);
                analysis.min_matrix_elements = analysis.min_matrix_elements.min(elements);
            } else if matches!(op.kind, OpKind::Elementwise(_) | OpKind::Iota { .. })
                || matches!(&op.kind, OpKind::Constant(literal) if literal.ty.rank() == 0)
                || LabeledArray::enumerate_axes(func, result).find_view_source(func).is_some()
            {
                let operands = || op.operands.iter().map(|operand| analysis.expressions[operand.index()]);
                let own_count = usize::from(matches!(op.kind, OpKind::Elementwise(_)));
                analysis.expressions[result.index()] = Expression {
                    op_count: operands().fold(own_count, |count, operand| count.saturating_add(operand.op_count)),
                    reads_array: operands().any(|operand| operand.reads_array),
                };
                let groups = Dims::from_iter(op.operands.iter().filter_map(|&operand| analysis.find_group(operand)));
                analysis.dots[result.index()] = groups.iter().copied().min();
                groups.iter().for_each(|&group| analysis.parents[group] = *groups.iter().min().unwrap_or(&group));
            }
        }
        analysis
    }

    pub fn is_score(&self, value: Value) -> bool {
        self.dots[value.index()].is_some()
    }

    /// Whether `value` has at least as many elements as a matrix of scores.
    pub fn has_score_size(&self, value: Value) -> bool {
        self.element_counts[value.index()] >= self.min_matrix_elements
    }

    fn find_group(&self, value: Value) -> Option<usize> {
        let mut group = self.dots[value.index()]?;
        while self.parents[group] != group {
            group = self.parents[group];
        }
        Some(group)
    }
}

/// If `op` is the dot of a score, the number of its elements for each batch index.
fn count_score_matrix_elements(func: &Func, op: &Op) -> Option<usize> {
    let OpKind::Dot { axes, result, .. } = &op.kind else { return None };
    let [lhs, rhs, scores] = [op.operands[0], op.operands[1], op.results[0]].map(|value| func.ty(value));
    let features = squeeze_shape(&ferro_ir::select_dims(&lhs.shape, &axes.lhs_contracting));
    let is_score = matches!(features[..], [..=MAX_FEATURE_COUNT])
        && has_attention_dtypes(lhs.dtype, *result)
        && scores.elements() >= lhs.elements() + rhs.elements();
    is_score.then(|| scores.shape[axes.lhs_batch.len()..].iter().product())
}

fn has_attention_dtypes(operand: DType, result: DType) -> bool {
    [operand, result].iter().all(|dtype| matches!(dtype, DType::F16 | DType::BF16 | DType::F32))
}

#[derive(Default)]
struct Group {
    op_count: usize,
    has_exponential: bool,
    must_be_stored: bool,
    /// Indices of ops.
    consumers: Vec<usize>,
}

/// A call, and the results of the source function that its results replace.
struct Replacement {
    call: AttentionCall,
    results: Vec<LabeledArray>,
    /// The indices of the later ops that the operands depend on, in order.
    hoisted_ops: Vec<usize>,
}

/// `None` if nothing is replaced. The scores remain as dead code.
pub(super) fn replace_consumers(func: &Func, is_supported: &AttentionFilter<'_>) -> Result<Option<Func>, Error> {
    if !contains_op(func, |kind| matches!(kind, OpKind::Dot { .. })) {
        return Ok(None);
    }
    let replacements = plan_replacements(func, is_supported);
    let mut kinds = FxHashMap::default();
    for (index, op) in func.ops().iter().enumerate() {
        for (region_index, region) in op.kind.regions().into_iter().enumerate() {
            if let Some(replaced) = replace_consumers(region, is_supported)? {
                *kinds.entry(index).or_insert_with(|| op.kind.clone()).regions_mut()[region_index] = Arc::new(replaced);
            }
        }
    }
    if replacements.is_empty() && kinds.is_empty() {
        return Ok(None);
    }
    let (mut b, mut value_map) = (Builder::with_capacity(func.ops().len()), ValueMap::new(func));
    value_map.declare_params(&mut b, func, func.params());
    for (index, op) in func.ops().iter().enumerate() {
        let replacement = replacements.get(&index);
        let copied_ops = replacement.map_or(std::slice::from_ref(&index), |replacement| &replacement.hoisted_ops);
        for (index, op) in copied_ops.iter().map(|index| (index, &func.ops()[*index])) {
            if op.results.first().is_none_or(|&result| !value_map.contains(result)) {
                let kind = kinds.remove(index).unwrap_or_else(|| op.kind.clone());
                value_map.replace_op(&mut b, op, kind, &op.operands, &op.results)?;
            }
        }
        let Some(Replacement { call, results, .. }) = replacement else { continue };
        b.location = op.location.clone();
        let operands = call.operands.iter().map(|operand| operand.emit_operand(&mut b, &value_map));
        let operands = operands.collect::<Result<Vec<_>, _>>()?;
        let labels: Dims = call.attention.result_axes.iter().copied().chain([FEATURE]).collect();
        for (result, value) in results.iter().zip(b.op(OpKind::Attention(Box::new(call.attention.clone())), &operands)?)
        {
            let (ty, value) = (func.ty(result.value), b.transpose(value, &find_positions(&labels, &result.labels))?);
            let value = b.reshape(value, &ty.shape)?;
            value_map.set(&[result.value], &[b.convert(value, ty.dtype)?]);
        }
    }
    Ok(Some(b.finish(&value_map.get_all(func.results()))))
}

/// The replacements, each by the index of the first op that it replaces.
fn plan_replacements(func: &Func, is_supported: &AttentionFilter<'_>) -> FxHashMap<usize, Replacement> {
    let analysis = ScoreAnalysis::new(func);
    let mut groups = FxHashMap::<usize, Group>::default();
    for (index, op) in func.ops().iter().enumerate() {
        let own_group = op.results.first().and_then(|&result| analysis.find_group(result));
        if let Some(group) = own_group.map(|group| groups.entry(group).or_default()) {
            group.op_count += 1;
            group.has_exponential |= op.kind == OpKind::Elementwise(Elementwise::Unary(UnaryOp::Exp));
            // A score that is recomputed may differ in its last bits, and so from its own maximum.
            group.must_be_stored |= matches!(
                op.kind,
                OpKind::Elementwise(Elementwise::Compare { direction: Direction::Eq | Direction::Ne, .. })
            );
        }
        if own_group.is_none() || matches!(op.kind, OpKind::Dot { .. }) {
            for group in op.operands.iter().filter_map(|&operand| analysis.find_group(operand)) {
                let group = groups.entry(group).or_default();
                group.consumers.push(index);
                group.must_be_stored |= own_group.is_some();
            }
        }
    }
    for group in func.results().iter().filter_map(|&result| analysis.find_group(result)) {
        groups.remove(&group);
    }
    let planner = Planner { func, analysis: &analysis, is_supported };
    let candidates = groups
        .values()
        .filter(|group| group.has_exponential && !group.must_be_stored && group.op_count <= MAX_GROUP_OPS);
    candidates.filter_map(|group| planner.plan_group(&group.consumers)).flatten().collect()
}

struct Planner<'a> {
    func: &'a Func,
    analysis: &'a ScoreAnalysis,
    is_supported: &'a AttentionFilter<'a>,
}

impl Planner<'_> {
    /// Visits the consumers last to first, so that a softmax's dot comes before its maximum and its sum.
    fn plan_group(&self, consumers: &[usize]) -> Option<Vec<(usize, Replacement)>> {
        let (mut replacements, mut replaced) = (Vec::new(), FxHashSet::default());
        for &index in consumers.iter().rev() {
            let op = &self.func.ops()[index];
            if op.results.first().is_some_and(|result| replaced.contains(result)) {
                continue;
            }
            let (mut consumer, result) = self.describe_consumer(op)?;
            let (mut results, mut first_index, mut hoisted_ops) = (vec![result], index, Vec::new());
            if let Some((scores, statistics)) = self.match_softmax(&consumer)
                && statistics.iter().all(|statistic| !replaced.contains(&statistic.value))
                && let Some(maximum_index) = self.func.def_index(statistics[0].value)
                && let Some(ops) = self.list_hoisted_ops(consumer.values.as_ref()?.value, maximum_index)
            {
                (consumer.scores, consumer.reduction) = (scores, AttentionReduction::Softmax);
                (first_index, hoisted_ops) = (maximum_index, ops);
                results.extend(statistics);
            }
            let call = consumer.build_call(self.func, self.analysis)?;
            let types: Vec<_> = call.operands.iter().map(|operand| operand.get_operand_type(self.func)).collect();
            (self.is_supported)(&call.attention, &types).then_some(())?;
            replaced.extend(results.iter().map(|result| result.value));
            replacements.push((first_index, Replacement { call, results, hoisted_ops }));
        }
        Some(replacements)
    }

    /// Returns the consumer that `op` is, and its labelled result.
    fn describe_consumer(&self, op: &Op) -> Option<(ScoreConsumer, LabeledArray)> {
        let (func, &[result]) = (self.func, &op.results[..]) else { return None };
        let side = op.operands.iter().position(|&operand| self.analysis.is_score(operand))?;
        let (scores, ty) = (LabeledArray::enumerate_axes(func, op.operands[side]), func.ty(op.operands[side]));
        let get_labels = |axes: &[usize]| -> Dims {
            axes.iter().filter(|&&axis| ty.shape[axis] > 1).map(|&axis| scores.get_label(func, axis)).collect()
        };
        let (reduction, reduced_axes, labels, values, precision) = match &op.kind {
            OpKind::Reduce { axes, .. } => {
                let labels = get_labels(&ferro_ir::complement_axes(ty.rank(), &[axes]));
                (self.match_reduction(op)?, get_labels(axes), labels, None, Precision::Tf32)
            }
            OpKind::Dot { axes, precision, .. } if !self.analysis.is_score(op.operands[1 - side]) => {
                let paired = [[&axes.lhs_batch, &axes.lhs_contracting], [&axes.rhs_batch, &axes.rhs_contracting]];
                let [own, other] = [side, 1 - side].map(|side| [&paired[side][0][..], paired[side][1]].concat());
                let values = LabeledArray::new(func, op.operands[1 - side], |axis| {
                    let position = other.iter().position(|&paired_axis| paired_axis == axis);
                    position.map_or(FEATURE, |position| scores.get_label(func, own[position]))
                });
                (values.labels.iter().filter(|&&label| label == FEATURE).count() == 1).then_some(())?;
                let mut labels = get_labels(paired[side][0]);
                let feature_position = labels.len();
                labels.extend(get_labels(&ferro_ir::complement_axes(ty.rank(), &[&own])));
                labels.insert(if side == 0 { labels.len() } else { feature_position }, FEATURE);
                let precision = if ty.dtype == DType::F32 { *precision } else { Precision::Tf32 };
                (AttentionReduction::Dot, get_labels(paired[side][1]), labels, Some(values), precision)
            }
            _ => return None,
        };
        let (shape, dtype) = (squeeze_shape(&ty.shape), func.ty(result).dtype);
        has_attention_dtypes(ty.dtype, dtype).then_some((
            ScoreConsumer { scores, shape, reduced_axes, values, reduction, result: dtype, precision },
            LabeledArray { value: result, labels },
        ))
    }

    /// Matches a maximum or a sum that starts from its identity.
    fn match_reduction(&self, op: &Op) -> Option<AttentionReduction> {
        let OpKind::Reduce { combiner, .. } = &op.kind else { return None };
        match combiner.as_binary_op()? {
            BinaryOp::Maximum if self.is_splat(op.operands[1], f64::NEG_INFINITY) => Some(AttentionReduction::Maximum),
            BinaryOp::Add if self.is_splat(op.operands[1], 0.0) => Some(AttentionReduction::Sum),
            _ => None,
        }
    }

    fn is_splat(&self, value: Value, expected: f64) -> bool {
        match self.func.def(value).map(|op| (&op.kind, &op.operands)) {
            Some((OpKind::Broadcast { .. }, operands)) => self.is_splat(operands[0], expected),
            Some((OpKind::Constant(literal), _)) => *literal == Literal::from_f64(literal.ty.dtype, expected),
            _ => false,
        }
    }

    /// Matches weights of `exp(x - max(x)) / sum(exp(x - max(x)))`. Returns `x`, then the maximum and the sum.
    fn match_softmax(&self, consumer: &ScoreConsumer) -> Option<(LabeledArray, [LabeledArray; 2])> {
        let get_operands = |array: &LabeledArray, expected: Elementwise| {
            let array = self.skip_identities(array);
            let op = self.func.def(array.value).filter(|op| op.kind == OpKind::Elementwise(expected))?;
            Some(op.operands.iter().map(|&operand| array.with_value(operand)).collect::<Vec<_>>())
        };
        // Matches a broadcast of the reduction of `source` over the consumer's axes.
        let match_statistic = |statistic: &LabeledArray, source: &LabeledArray, expected| {
            let statistic = self.skip_identities(statistic);
            let op = self.func.def(statistic.value).filter(|op| self.match_reduction(op) == Some(expected))?;
            let OpKind::Reduce { axes, .. } = &op.kind else { return None };
            let own_labels = LabeledArray::enumerate_axes(self.func, op.operands[0]);
            let (own_source, source) = (self.skip_identities(&own_labels), self.skip_identities(source));
            (own_source.value == source.value && source.labels.len() == own_labels.labels.len()).then_some(())?;
            let operand = LabeledArray::new(self.func, op.operands[0], |axis| {
                source.labels[find_positions(&own_source.labels, &[own_labels.get_label(self.func, axis)])[0]]
            });
            let shape = &self.func.ty(operand.value).shape;
            let outer_axes = (0..shape.len()).filter(|axis| shape[*axis] > 1 && !axes.contains(axis));
            let is_aligned = outer_axes.map(|axis| operand.get_label(self.func, axis)).eq(statistic.labels.clone())
                && statistic.labels.iter().all(|label| !consumer.reduced_axes.contains(label))
                && statistic.labels.len() + consumer.reduced_axes.len() == consumer.shape.len()
                && operand.labels.len() == consumer.shape.len();
            is_aligned.then_some(statistic)
        };
        (consumer.reduction == AttentionReduction::Dot).then_some(())?;
        let quotient = get_operands(&consumer.scores, Elementwise::Binary(BinaryOp::Divide))?;
        let exponent = get_operands(&quotient[0], Elementwise::Unary(UnaryOp::Exp))?;
        let difference = get_operands(&exponent[0], Elementwise::Binary(BinaryOp::Subtract))?;
        let maximum = match_statistic(&difference[1], &difference[0], AttentionReduction::Maximum)?;
        let sum = match_statistic(&quotient[1], &quotient[0], AttentionReduction::Sum)?;
        Some((difference[0].clone(), [maximum, sum]))
    }

    /// Skips views, conversions between f16, bf16 and f32, and maxima with -inf.
    fn skip_identities(&self, array: &LabeledArray) -> LabeledArray {
        let find_source = |array: &LabeledArray| {
            let op = self.func.def(array.value)?;
            let source = match op.kind {
                OpKind::Elementwise(Elementwise::Convert(to)) => {
                    has_attention_dtypes(self.func.ty(op.operands[0]).dtype, to).then_some(op.operands[0])?
                }
                OpKind::Elementwise(Elementwise::Binary(BinaryOp::Maximum)) => {
                    op.operands
                        [1 - op.operands.iter().position(|&operand| self.is_splat(operand, f64::NEG_INFINITY))?]
                }
                _ => return array.find_view_source(self.func),
            };
            Some(array.with_value(source))
        };
        std::iter::successors(Some(array.clone()), find_source).last().expect("the sequence starts with `array`")
    }

    /// The ops from `first_index` on that `value` depends on, if they may all move before that index.
    fn list_hoisted_ops(&self, value: Value, first_index: usize) -> Option<Vec<usize>> {
        let (mut indices, mut pending) = (std::collections::BTreeSet::new(), vec![value]);
        while let Some(value) = pending.pop() {
            let Some(index) = self.func.def_index(value).filter(|&index| index >= first_index) else { continue };
            let op = &self.func.ops()[index];
            let reads_score = op.operands.iter().any(|&operand| self.analysis.is_score(operand));
            if op.kind.is_pinned() || reads_score && matches!(op.kind, OpKind::Dot { .. } | OpKind::Reduce { .. }) {
                return None;
            }
            if indices.insert(index) {
                pending.extend(&op.operands);
            }
        }
        Some(indices.into_iter().collect())
    }
}
