//! Batch normalisation, as reductions and elementwise ops.

use ferro_ir::BinaryOp::{self, Add, Divide, Multiply, Subtract};
use ferro_ir::{Builder, Type, UnaryOp, Value, Values, complement_axes};
use smallvec::smallvec;

use super::ResolvedOp;
use crate::error::{Result, ensure};

pub fn import_inference(b: &mut Builder, node: &ResolvedOp) -> Result<Value> {
    let [x, scale, offset, mean, variance] = node.get_operands()?;
    let mut norm = BatchNormBuilder::new(b, node, x)?;
    let centred = norm.apply_per_feature(Subtract, x, mean)?;
    norm.normalise(centred, variance, scale, offset)
}

/// Returns the normalised array, its mean and its variance.
pub fn import_training(b: &mut Builder, node: &ResolvedOp) -> Result<Values> {
    let [x, scale, offset] = node.get_operands()?;
    let mut norm = BatchNormBuilder::new(b, node, x)?;
    let sum = norm.sum_per_feature(x)?;
    let mean = norm.divide_by_count(sum)?;
    let centred = norm.apply_per_feature(Subtract, x, mean)?;
    let squares = norm.inner_product(centred, centred)?;
    let variance = norm.divide_by_count(squares)?;
    Ok(smallvec![norm.normalise(centred, variance, scale, offset)?, mean, variance])
}

/// Returns the gradients of the array, the scale and the offset.
pub fn import_gradient(b: &mut Builder, node: &ResolvedOp) -> Result<Values> {
    let [x, scale, mean, variance, upstream] = node.get_operands()?;
    let mut norm = BatchNormBuilder::new(b, node, x)?;
    let std_dev = norm.compute_std_dev(variance)?;
    let centred = norm.apply_per_feature(Subtract, x, mean)?;
    let normalised = norm.apply_per_feature(Divide, centred, std_dev)?;
    let offset_grad = norm.sum_per_feature(upstream)?;
    let scale_grad = norm.inner_product(upstream, normalised)?;

    // The mean and the variance depend on `x`, which subtracts two terms from its gradient.
    let (constant, slope) = (norm.divide_by_count(offset_grad)?, norm.divide_by_count(scale_grad)?);
    let variance_term = norm.apply_per_feature(Multiply, normalised, slope)?;
    let residual = norm.apply_per_feature(Subtract, upstream, constant)?;
    let residual = norm.b.binary(Subtract, residual, variance_term)?;
    let gain = norm.b.binary(Divide, scale, std_dev)?;
    Ok(smallvec![norm.apply_per_feature(Multiply, residual, gain)?, scale_grad, offset_grad])
}

/// Arithmetic between arrays of one type and vectors that have an element for each feature.
struct BatchNormBuilder<'b> {
    b: &'b mut Builder,
    array_type: Type,
    feature_axis: usize,
    epsilon: f64,
}

impl<'b> BatchNormBuilder<'b> {
    fn new(b: &'b mut Builder, node: &ResolvedOp, x: Value) -> Result<Self> {
        let (array, axis) = (b.ty(x).clone(), node.attrs.get_size("feature_index")?);
        ensure!(axis < array.rank(), "{array} has no axis {axis}");
        Ok(Self { b, array_type: array, feature_axis: axis, epsilon: node.attrs.get("epsilon")?.to_float()? })
    }

    fn apply_per_feature(&mut self, op: BinaryOp, array: Value, vector: Value) -> Result<Value> {
        let broadcast = self.b.broadcast(vector, &self.array_type.shape, &[self.feature_axis])?;
        Ok(self.b.binary(op, array, broadcast)?)
    }

    fn sum_per_feature(&mut self, array: Value) -> Result<Value> {
        let zero = self.b.scalar_int(self.array_type.dtype, 0)?;
        Ok(self.b.reduce(Add, array, zero, &complement_axes(self.array_type.rank(), &[&[self.feature_axis]]))?)
    }

    fn inner_product(&mut self, first: Value, second: Value) -> Result<Value> {
        let elementwise_product = self.b.binary(Multiply, first, second)?;
        self.sum_per_feature(elementwise_product)
    }

    fn divide_by_count(&mut self, sum: Value) -> Result<Value> {
        let count = self.array_type.elements() / self.array_type.shape[self.feature_axis].max(1);
        self.apply_scalar(Divide, sum, count as f64)
    }

    fn compute_std_dev(&mut self, variance: Value) -> Result<Value> {
        let padded = self.apply_scalar(Add, variance, self.epsilon)?;
        Ok(self.b.unary(UnaryOp::Sqrt, padded)?)
    }

    fn normalise(&mut self, centred: Value, variance: Value, scale: Value, offset: Value) -> Result<Value> {
        let std_dev = self.compute_std_dev(variance)?;
        let normalised = self.apply_per_feature(Divide, centred, std_dev)?;
        let scaled = self.apply_per_feature(Multiply, normalised, scale)?;
        self.apply_per_feature(Add, scaled, offset)
    }

    fn apply_scalar(&mut self, op: BinaryOp, vector: Value, number: f64) -> Result<Value> {
        let number = self.b.splat_f64(&self.b.ty(vector).clone(), number)?;
        Ok(self.b.binary(op, vector, number)?)
    }
}
