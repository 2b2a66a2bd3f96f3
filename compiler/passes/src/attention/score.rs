//! Traces a score array back to its dots, and builds the `Attention` op that reduces it.

use std::sync::Arc;

use ferro_ir::{
    Attention, AttentionReduction, Builder, DType, Dims, Elementwise, Error, Func, OpKind, Precision, Type, Value,
    select_dims,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::recognize::ScoreAnalysis;
use crate::region::ValueMap;

/// The label of a feature axis.
pub(super) const FEATURE: usize = usize::MAX;
/// The most ops that a score function recomputes for a mask or a bias; a larger one is an input.
const MAX_INLINED_OPS: usize = 16;

/// An array, with the axis of the scores that indexes each of its axes of extent above 1.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct LabeledArray {
    pub value: Value,
    pub labels: Dims,
}

/// An op, whose operands are arrays of the source function.
pub(super) struct AttentionCall {
    pub attention: Attention,
    pub operands: Vec<LabeledArray>,
}

impl LabeledArray {
    /// `get_label` is called for each axis of extent above 1.
    pub fn new(func: &Func, value: Value, get_label: impl FnMut(usize) -> usize) -> Self {
        let shape = &func.ty(value).shape;
        Self { value, labels: (0..shape.len()).filter(|&axis| shape[axis] > 1).map(get_label).collect() }
    }

    /// Labels the axes with 0, 1 and so on.
    pub fn enumerate_axes(func: &Func, value: Value) -> Self {
        let mut labels = 0..;
        Self::new(func, value, |_| labels.next().expect("the range is unbounded"))
    }

    /// `axis` must have an extent above 1.
    pub fn get_label(&self, func: &Func, axis: usize) -> usize {
        self.labels[squeeze_shape(&func.ty(self.value).shape[..axis]).len()]
    }

    /// The source of a broadcast, a transpose, or a reshape that only adds and removes axes of extent 1.
    pub fn find_view_source(&self, func: &Func) -> Option<Self> {
        let op = func.def(self.value)?;
        let source = *op.operands.first()?;
        Some(match &op.kind {
            OpKind::Broadcast { axes, .. } => Self::new(func, source, |axis| self.get_label(func, axes[axis])),
            OpKind::Transpose { permutation } => {
                Self::new(func, source, |axis| self.get_label(func, super::find_positions(permutation, &[axis])[0]))
            }
            OpKind::Reshape { shape } if squeeze_shape(shape) == squeeze_shape(&func.ty(source).shape) => {
                self.with_value(source)
            }
            _ => return None,
        })
    }

    pub fn with_value(&self, value: Value) -> Self {
        Self { value, labels: self.labels.clone() }
    }

    /// The labels in the order of an operand of the op, where a feature axis comes last.
    fn order_labels(&self) -> Dims {
        let mut labels = self.labels.clone();
        labels.sort_by_key(|&label| label == FEATURE);
        labels
    }

    fn list_score_axes(&self) -> Dims {
        self.labels.iter().copied().filter(|&label| label != FEATURE).collect()
    }

    pub fn get_operand_type(&self, func: &Func) -> Type {
        let (ty, permutation) = (func.ty(self.value), super::find_positions(&self.labels, &self.order_labels()));
        Type::new(ty.dtype, &select_dims(&squeeze_shape(&ty.shape), &permutation))
    }

    /// Adds the copy of this array in the layout of an operand.
    pub fn emit_operand(&self, b: &mut Builder, value_map: &ValueMap) -> Result<Value, Error> {
        let array = value_map[self.value];
        let squeezed = b.reshape(array, &squeeze_shape(&b.ty(array).shape))?;
        b.transpose(squeezed, &super::find_positions(&self.labels, &self.order_labels()))
    }
}

pub(super) fn squeeze_shape(shape: &[usize]) -> Dims {
    shape.iter().copied().filter(|&extent| extent > 1).collect()
}

/// What an `Attention` does with its scores.
pub(super) struct ScoreConsumer {
    pub scores: LabeledArray,
    pub shape: Dims,
    pub reduced_axes: Dims,
    pub values: Option<LabeledArray>,
    pub reduction: AttentionReduction,
    pub result: DType,
    pub precision: Precision,
}

enum ScoreNode {
    Product(usize),
    Input(usize),
    Index(usize),
    Op(OpKind, SmallVec<[usize; 3]>),
}

struct ScoreTracer<'a> {
    func: &'a Func,
    analysis: &'a ScoreAnalysis,
    reduced_axes: &'a [usize],
    /// Operands precede their users.
    nodes: Vec<ScoreNode>,
    node_indices: FxHashMap<LabeledArray, usize>,
    pairs: Vec<LabeledArray>,
    inputs: Vec<LabeledArray>,
    precision: Precision,
}

impl ScoreConsumer {
    /// `None` if the queries of a dot would have a reduced axis.
    pub fn build_call(self, func: &Func, analysis: &ScoreAnalysis) -> Option<AttentionCall> {
        let (nodes, node_indices, pairs, inputs) = Default::default();
        let (reduced_axes, precision) = (&self.reduced_axes[..], self.precision);
        let mut tracer = ScoreTracer { func, analysis, reduced_axes, nodes, node_indices, pairs, inputs, precision };
        let root = tracer.trace(&self.scores)?;
        let score = Arc::new(tracer.build_region(root, self.shape.len()).ok()?);
        // A result usually has the layout of the queries, in the forward pass and in the gradient.
        let mut result_axes = tracer.pairs.first()?.list_score_axes();
        result_axes.extend(ferro_ir::complement_axes(self.shape.len(), &[&result_axes, reduced_axes]));
        let product_count = tracer.pairs.len() / 2;
        let operands: Vec<_> = tracer.pairs.into_iter().chain(self.values).chain(tracer.inputs).collect();
        let attention = Attention {
            shape: self.shape,
            operand_axes: operands.iter().map(LabeledArray::list_score_axes).collect(),
            result_axes,
            product_count,
            score,
            reduction: self.reduction,
            result: self.result,
            precision: tracer.precision,
        };
        Some(AttentionCall { attention, operands })
    }
}

impl ScoreTracer<'_> {
    /// Returns the index of the node for an element of `array`. The recursion is bounded by the limits on the ops of a
    /// score array and on inlined ops.
    fn trace(&mut self, array: &LabeledArray) -> Option<usize> {
        let (func, mut array) = (self.func, array.clone());
        while let Some(source) = array.find_view_source(func) {
            array = source;
        }
        if let Some(&index) = self.node_indices.get(&array) {
            return Some(index);
        }
        let is_score = self.analysis.is_score(array.value);
        let node = match func.def(array.value).map(|op| (&op.kind, &op.operands)) {
            Some((OpKind::Dot { axes, result, precision }, operands)) if is_score => {
                let lhs_free = axes.lhs_free(func.ty(operands[0]).rank());
                let rhs_free = axes.rhs_free(func.ty(operands[1]).rank());
                let sides = [(&axes.lhs_batch, &lhs_free, 0), (&axes.rhs_batch, &rhs_free, lhs_free.len())];
                let mut pair = [0, 1].map(|side| {
                    let (batch, free, offset) = sides[side];
                    LabeledArray::new(func, operands[side], |axis| {
                        let find = |axes: &Dims| axes.iter().position(|&other| other == axis);
                        let result_axis = find(batch).or(find(free).map(|index| batch.len() + offset + index));
                        result_axis.map_or(FEATURE, |axis| array.get_label(func, axis))
                    })
                });
                pair.sort_by_key(|operand| self.is_reduced(operand));
                (!self.is_reduced(&pair[0])).then_some(())?;
                if func.ty(operands[0]).dtype == DType::F32 && *precision == Precision::Full {
                    self.precision = Precision::Full;
                }
                self.nodes.push(ScoreNode::Product(self.pairs.len() / 2));
                self.pairs.extend(pair);
                self.convert_last_node(*result)
            }
            Some((OpKind::Iota { ty, axis }, _)) if ty.shape[*axis] > 1 => {
                self.nodes.push(ScoreNode::Index(array.get_label(func, *axis)));
                self.convert_last_node(ty.dtype)
            }
            Some((kind @ OpKind::Constant(literal), _)) if literal.ty.rank() == 0 => {
                ScoreNode::Op(kind.clone(), SmallVec::new())
            }
            Some((kind @ OpKind::Elementwise(_), operands)) if is_score || self.should_inline(&array) => {
                let operands = operands.iter().map(|&operand| self.trace(&array.with_value(operand)));
                ScoreNode::Op(kind.clone(), operands.collect::<Option<_>>()?)
            }
            _ => {
                self.inputs.push(array.clone());
                ScoreNode::Input(self.inputs.len() - 1)
            }
        };
        self.nodes.push(node);
        self.node_indices.insert(array, self.nodes.len() - 1);
        Some(self.nodes.len() - 1)
    }

    fn is_reduced(&self, array: &LabeledArray) -> bool {
        array.labels.iter().any(|label| self.reduced_axes.contains(label))
    }

    /// Inlines a small expression that reads no array, or that varies with both the queries and the keys.
    fn should_inline(&self, array: &LabeledArray) -> bool {
        let expression = self.analysis.expressions[array.value.index()];
        expression.op_count <= MAX_INLINED_OPS && (!expression.reads_array || self.analysis.has_score_size(array.value))
    }

    fn convert_last_node(&self, dtype: DType) -> ScoreNode {
        ScoreNode::Op(OpKind::Elementwise(Elementwise::Convert(dtype)), SmallVec::from_elem(self.nodes.len() - 1, 1))
    }

    fn build_region(&self, root: usize, rank: usize) -> Result<Func, Error> {
        let mut b = Builder::default();
        let products: Vec<_> = self.pairs.chunks(2).map(|_| b.param(Type::scalar(DType::F32))).collect();
        let inputs: Vec<_> =
            self.inputs.iter().map(|input| b.param(Type::scalar(self.func.ty(input.value).dtype))).collect();
        let indices: Vec<_> = (0..rank).map(|_| b.param(Type::scalar(DType::I32))).collect();
        let mut values = Vec::new();
        for node in &self.nodes {
            values.push(match node {
                ScoreNode::Product(index) => products[*index],
                ScoreNode::Input(index) => inputs[*index],
                ScoreNode::Index(axis) => indices[*axis],
                ScoreNode::Op(kind, operands) => {
                    b.op1(kind.clone(), &operands.iter().map(|&index| values[index]).collect::<Vec<_>>())?
                }
            });
        }
        let score = b.convert(values[root], DType::F32)?;
        Ok(b.finish(&[score]))
    }
}
