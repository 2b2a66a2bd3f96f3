//! Builder methods for common ops.

use std::sync::Arc;

use crate::{
    BinaryOp, Builder, DType, Dims, Direction, Elementwise, Error, Func, Literal, OpKind, Padding, Region, Type,
    UnaryOp, Value, Values,
};

type ValueResult = Result<Value, Error>;

impl Builder {
    pub fn constant(&mut self, literal: Literal) -> ValueResult {
        self.op1(OpKind::Constant(literal), &[])
    }

    /// A rank-0 constant of any type; see [`Literal::from_integer`].
    pub fn scalar_int(&mut self, dtype: DType, value: i128) -> ValueResult {
        self.constant(Literal::from_integer(dtype, value))
    }

    /// A rank-0 constant of any type; see [`Literal::from_f64`].
    pub fn scalar_f64(&mut self, dtype: DType, value: f64) -> ValueResult {
        self.constant(Literal::from_f64(dtype, value))
    }

    pub fn splat_int(&mut self, ty: &Type, value: i128) -> ValueResult {
        let scalar = self.scalar_int(ty.dtype, value)?;
        self.splat(scalar, &ty.shape)
    }

    pub fn splat_f64(&mut self, ty: &Type, value: f64) -> ValueResult {
        let scalar = self.scalar_f64(ty.dtype, value)?;
        self.splat(scalar, &ty.shape)
    }

    /// Broadcasts the rank-0 `scalar` to `shape`.
    pub fn splat(&mut self, scalar: Value, shape: &[usize]) -> ValueResult {
        self.broadcast(scalar, shape, &[])
    }

    pub fn iota(&mut self, ty: Type, axis: usize) -> ValueResult {
        self.op1(OpKind::Iota { ty, axis }, &[])
    }

    pub fn elementwise(&mut self, op: Elementwise, operands: &[Value]) -> ValueResult {
        self.op1(OpKind::Elementwise(op), operands)
    }

    pub fn unary(&mut self, op: UnaryOp, x: Value) -> ValueResult {
        self.elementwise(Elementwise::Unary(op), &[x])
    }

    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> ValueResult {
        self.elementwise(Elementwise::Binary(op), &[a, b])
    }

    /// The ordinary comparison, in which NaN is unordered.
    pub fn compare(&mut self, direction: Direction, a: Value, b: Value) -> ValueResult {
        self.elementwise(Elementwise::Compare { direction, total_order: false }, &[a, b])
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> ValueResult {
        self.elementwise(Elementwise::Select, &[condition, if_true, if_false])
    }

    /// Adds nothing if `x` already has the type.
    pub fn convert(&mut self, x: Value, to: DType) -> ValueResult {
        if self.ty(x).dtype == to { Ok(x) } else { self.elementwise(Elementwise::Convert(to), &[x]) }
    }

    /// Adds nothing if `x` already has the type.
    pub fn bitcast(&mut self, x: Value, to: DType) -> ValueResult {
        if self.ty(x).dtype == to { Ok(x) } else { self.elementwise(Elementwise::Bitcast(to), &[x]) }
    }

    /// Adds nothing if `x` already has the shape.
    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> ValueResult {
        if *self.ty(x).shape == *shape { Ok(x) } else { self.op1(OpKind::Reshape { shape: shape.into() }, &[x]) }
    }

    /// Adds nothing if the result would be `x`.
    pub fn broadcast(&mut self, x: Value, shape: &[usize], axes: &[usize]) -> ValueResult {
        if *self.ty(x).shape == *shape && axes.iter().copied().eq(0..shape.len()) {
            return Ok(x);
        }
        self.op1(OpKind::Broadcast { shape: shape.into(), axes: axes.into() }, &[x])
    }

    /// Adds nothing if the result would be `x`.
    pub fn transpose(&mut self, x: Value, permutation: &[usize]) -> ValueResult {
        if permutation.iter().copied().eq(0..self.ty(x).rank()) {
            return Ok(x);
        }
        self.op1(OpKind::Transpose { permutation: permutation.into() }, &[x])
    }

    /// A slice with strides of 1.
    pub fn slice(&mut self, x: Value, starts: &[usize], limits: &[usize]) -> ValueResult {
        let strides = Dims::from_elem(1, starts.len());
        self.op1(OpKind::Slice { starts: starts.into(), limits: limits.into(), strides }, &[x])
    }

    /// A slice of one axis, which must exist.
    pub fn slice_axis(&mut self, x: Value, axis: usize, range: std::ops::Range<usize>) -> ValueResult {
        let mut limits = self.ty(x).shape.clone();
        let mut starts = Dims::from_elem(0, limits.len());
        (starts[axis], limits[axis]) = (range.start, range.end);
        self.slice(x, &starts, &limits)
    }

    pub fn reverse(&mut self, x: Value, axes: &[usize]) -> ValueResult {
        self.op1(OpKind::Reverse { axes: axes.into() }, &[x])
    }

    pub fn pad(&mut self, x: Value, padding_value: Value, padding: &[Padding]) -> ValueResult {
        self.op1(OpKind::Pad(padding.into()), &[x, padding_value])
    }

    pub fn concatenate(&mut self, operands: &[Value], axis: usize) -> ValueResult {
        self.op1(OpKind::Concatenate { axis }, operands)
    }

    pub fn dynamic_slice(&mut self, x: Value, starts: &[Value], sizes: &[usize]) -> ValueResult {
        let operands: Values = [x].iter().chain(starts).copied().collect();
        self.op1(OpKind::DynamicSlice { sizes: sizes.into() }, &operands)
    }

    pub fn dynamic_update_slice(&mut self, x: Value, update: Value, starts: &[Value]) -> ValueResult {
        let operands: Values = [x, update].iter().chain(starts).copied().collect();
        self.op1(OpKind::DynamicUpdateSlice, &operands)
    }

    pub fn reduce(&mut self, op: BinaryOp, x: Value, initial: Value, axes: &[usize]) -> ValueResult {
        let combiner = self.build_combiner(op, self.ty(x).dtype)?;
        self.op1(OpKind::Reduce { axes: axes.into(), combiner }, &[x, initial])
    }

    /// Passes `operands` through an optimization barrier. Tokens and empty arrays hold no data, and bypass it.
    pub fn barrier(&mut self, operands: &[Value]) -> Result<Values, Error> {
        let has_data = |ty: &Type| ty.dtype != DType::Token && ty.elements() > 0;
        let indices: Dims = (0..operands.len()).filter(|&index| has_data(self.ty(operands[index]))).collect();
        let mut results = Values::from_slice(operands);
        if !indices.is_empty() {
            let arrays: Values = indices.iter().map(|&index| operands[index]).collect();
            indices.iter().zip(self.op(OpKind::Barrier, &arrays)?).for_each(|(&index, array)| results[index] = array);
        }
        Ok(results)
    }

    /// Builds the combiner region that applies `op`. Adds no op to this function.
    pub fn build_combiner(&self, op: BinaryOp, dtype: DType) -> Result<Region, Error> {
        let mut region = self.new_nested();
        let [a, b] = [(); 2].map(|()| region.param(Type::scalar(dtype)));
        let result = region.binary(op, a, b)?;
        Ok(Arc::new(region.finish(&[result])))
    }

    /// Applies the scalar function `func` elementwise to `arrays`, which all have `shape`.
    pub fn map_scalar_func(&mut self, func: &Func, arrays: &[Value], shape: &[usize]) -> Result<Values, Error> {
        let matches = |(&param, &array): (&Value, &Value)| {
            *func.ty(param) == Type::scalar(self.ty(array).dtype) && *self.ty(array).shape == *shape
        };
        if func.params().len() != arrays.len() || !func.params().iter().zip(arrays).all(matches) {
            return Err(self.error("map", "the region does not take an element of each operand"));
        }
        let mut mapped = vec![Value(0); func.value_count()];
        func.params().iter().zip(arrays).for_each(|(param, &array)| mapped[param.index()] = array);
        for op in func.ops() {
            let operands: Values = op.operands.iter().map(|value| mapped[value.index()]).collect();
            let result = match &op.kind {
                OpKind::Barrier => {
                    let results = op.results.iter().zip(self.barrier(&operands)?);
                    results.for_each(|(result, array)| mapped[result.index()] = array);
                    continue;
                }
                OpKind::Elementwise(op) => self.elementwise(*op, &operands)?,
                OpKind::Constant(literal) if literal.ty.rank() == 0 => {
                    let scalar = self.constant(literal.clone())?;
                    self.splat(scalar, shape)?
                }
                OpKind::Broadcast { shape, .. } | OpKind::Reshape { shape } if shape.is_empty() => operands[0],
                other => return Err(self.error("map", format!("`{}` cannot be mapped", other.name()))),
            };
            mapped[op.results[0].index()] = result;
        }
        Ok(func.results().iter().map(|value| mapped[value.index()]).collect())
    }

    /// Copies the ops of `callee`, and returns its results. Ops without a location get the current one.
    pub fn inline(&mut self, callee: &Func, arguments: &[Value]) -> Result<Values, Error> {
        if !arguments.iter().map(|&value| self.ty(value)).eq(callee.params().iter().map(|&value| callee.ty(value))) {
            return Err(self.error("call", "the arguments do not match the parameters"));
        }
        let mut value_map = vec![Value(0); callee.value_count()];
        for (param, &argument) in callee.params().iter().zip(arguments) {
            value_map[param.index()] = argument;
        }
        for op in callee.ops() {
            let operands = op.operands.iter().map(|value| value_map[value.index()]).collect();
            let types = op.results.iter().map(|&value| callee.ty(value).clone());
            let location = if op.location.0.is_some() { &op.location } else { &self.location };
            let results = self.push_unchecked(op.kind.clone(), operands, types, location.clone());
            for (result, new_value) in op.results.iter().zip(results) {
                value_map[result.index()] = new_value;
            }
        }
        Ok(callee.results().iter().map(|value| value_map[value.index()]).collect())
    }
}
