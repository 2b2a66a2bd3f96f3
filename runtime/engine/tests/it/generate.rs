//! Random graphs. Integers are exact. Floats stay near 1 and never decide a branch or an index, so that a rounding error
//! stays small.

use std::sync::Arc;

use ferro_ir::BinaryOp::{Add, Maximum, Minimum, Multiply, Subtract, Xor};
use ferro_ir::{
    BinaryOp, Builder, CustomCall, DType, Dims, Direction, DotAxes, Elementwise, Error, Func, IndexMap, Module, OpKind,
    Padding, Region, Type, UnaryOp, Value, WindowAxis,
};

use crate::harness::random_literal;

/// Extents below and above the vector widths and the scheduler's thresholds.
const EXTENTS: [usize; 16] = [1, 2, 3, 3, 4, 5, 7, 8, 9, 10, 16, 17, 33, 64, 130, 517];
const MAX_ELEMENTS: usize = 150_000;
const DTYPES: [DType; 10] = {
    use DType::*;
    [I32, I32, F32, F32, F64, I8, I64, F16, BF16, C64]
};

pub fn generate_module(seed: u64) -> Module {
    let mut rng = fastrand::Rng::with_seed(seed);
    let dtype = DTYPES[rng.usize(..DTYPES.len())];
    let mut generator = GraphGenerator { b: Builder::default(), rng, dtype, values: Vec::new(), depth: 0 };
    for _ in 0..generator.rng.usize(1..4) {
        let ty = Type::new(dtype, &generator.choose_shape());
        generator.values.push(generator.b.param(ty));
    }
    generator.add_random_ops(30);
    let mut results: Vec<Value> = (0..generator.rng.usize(1..4)).map(|_| generator.pick_value()).collect();
    let mut aliases = Vec::new();
    for (param_index, param) in generator.b.func().params().to_vec().into_iter().enumerate() {
        if generator.rng.bool() {
            aliases.push((param_index, results.len()));
            results.push(generator.pick_value_like(param).expect("a value of any shape can be generated"));
        }
    }
    Module { name: format!("random_{seed}"), main: generator.b.finish(&results), aliases }
}

struct GraphGenerator {
    b: Builder,
    rng: fastrand::Rng,
    dtype: DType,
    /// All of type `dtype`.
    values: Vec<Value>,
    depth: usize,
}

type ValueResult = Result<Value, Error>;

impl GraphGenerator {
    /// Attempts up to `max_op_count` ops; the builder rejects those with invalid attributes.
    fn add_random_ops(&mut self, max_op_count: usize) {
        for _ in 0..self.rng.usize(1..=max_op_count) {
            let x = self.pick_value();
            if let Some(value) =
                self.add_random_op(x).ok().filter(|&value| (1..=MAX_ELEMENTS).contains(&self.b.ty(value).elements()))
            {
                self.values.push(value);
            }
        }
    }

    fn add_random_op(&mut self, x: Value) -> ValueResult {
        let shape = self.b.ty(x).shape.clone();
        let axis = self.rng.usize(..shape.len().max(1));
        // The order of complex numbers is discontinuous, so a rounding error could change their maximum.
        let combine = if self.dtype.is_complex() { Add } else { self.choose(&[Add, Add, Maximum, Minimum]) };
        let mut some_axes: Dims = (0..shape.len()).collect();
        some_axes.retain(|_| self.rng.bool());
        match self.rng.usize(..24) {
            0 => return self.add_barrier(x),
            1 => self.add_effect()?,
            _ => {}
        }
        match self.rng.usize(..if shape.is_empty() { 8 } else { 24 }) {
            0..=3 => self.add_arithmetic(x),
            4 => {
                let new_axis = self.rng.usize(..=shape.len());
                let mut wider = shape.clone();
                wider.insert(new_axis, self.choose(&EXTENTS));
                self.b.broadcast(x, &wider, &(0..wider.len()).filter(|&axis| axis != new_axis).collect::<Dims>())
            }
            5 if self.depth < 2 => self.add_while(x),
            6 if self.depth < 2 => self.add_case(x),
            5..=7 => {
                let (other, bound) = (self.pick_value_like(x)?, self.add_indices(&shape)?);
                let indices = self.add_indices(&shape)?;
                let condition = self.b.compare(Direction::Lt, indices, bound)?;
                self.b.select(condition, x, other)
            }
            8 => {
                let mut permutation: Dims = (0..shape.len()).collect();
                self.rng.shuffle(&mut permutation);
                self.b.transpose(x, &permutation)
            }
            9 => {
                let elements: usize = shape.iter().product();
                let inner = (1..=self.choose(&EXTENTS)).rfind(|&inner| elements.is_multiple_of(inner)).unwrap_or(1);
                self.b.reshape(x, &[elements / inner, inner])
            }
            10 => {
                let starts: Dims = shape.iter().map(|&extent| self.rng.usize(..extent.min(3))).collect();
                let strides = shape.iter().map(|_| self.choose(&[1, 1, 1, 2, 3])).collect();
                self.b.op1(OpKind::Slice { starts, limits: shape, strides }, &[x])
            }
            11 => self.b.reverse(x, &some_axes),
            12 => {
                let choose_padding = |_| Padding {
                    low: self.rng.i64(-1..3),
                    high: self.rng.i64(-1..3),
                    interior: self.choose(&[0, 0, 0, 1]),
                };
                let padding: Vec<Padding> = shape.iter().map(choose_padding).collect();
                let padding_value = self.add_constant(&[])?;
                self.b.pad(x, padding_value, &padding)
            }
            13 => {
                let (other, split_index) = (self.pick_value_like(x)?, self.rng.usize(..shape[axis]));
                let operands = [
                    self.b.slice_axis(x, axis, split_index..shape[axis])?,
                    self.b.slice_axis(other, axis, 0..split_index)?,
                    x,
                    other,
                ];
                self.b.concatenate(&operands[..self.rng.usize(2..5)], axis)
            }
            14 | 15 => {
                let sizes: Dims = shape
                    .iter()
                    .map(|&extent| if self.rng.bool() { extent } else { self.rng.usize(1..=extent) })
                    .collect();
                let starts = shape.iter().map(|_| self.add_indices(&[])).collect::<Result<Vec<_>, _>>()?;
                let slice = self.b.dynamic_slice(x, &starts, &sizes)?;
                let update = self.add_arithmetic(slice)?;
                let starts = shape.iter().map(|_| self.add_indices(&[])).collect::<Result<Vec<_>, _>>()?;
                self.b.dynamic_update_slice(x, update, &starts)
            }
            16 | 17 => self.add_gather_or_scatter(x, axis, combine),
            18..=20 => {
                let (combiner, initial) = self.choose_combiner(combine, x)?;
                let reduced = self.b.op1(OpKind::Reduce { axes: some_axes.clone(), combiner }, &[x, initial])?;
                let reduced = self.normalize_sum(reduced, some_axes.iter().map(|&axis| shape[axis]).product())?;
                self.values.push(reduced);
                let output_axes: Dims = (0..shape.len()).filter(|axis| !some_axes.contains(axis)).collect();
                let broadcast = self.b.broadcast(reduced, &shape, &output_axes)?;
                let centred = self.b.binary(Subtract, x, broadcast)?;
                self.normalize_sum(centred, 2)
            }
            21 if self.rng.bool() => {
                let (combiner, _) = self.choose_pure_combiner(combine)?;
                let kind = OpKind::Scan { axis, reverse: self.rng.bool(), combiner };
                let scanned = self.b.op1(kind, &[x])?;
                self.normalize_sum(scanned, shape[axis])
            }
            21 => {
                let choose_window_axis = |_| WindowAxis {
                    size: self.choose(&[1, 1, 2, 3, 4]),
                    stride: self.choose(&[1, 1, 2]),
                    pad_low: self.rng.i64(0..2),
                    pad_high: self.rng.i64(0..2),
                    base_dilation: self.choose(&[1, 1, 1, 2]),
                    window_dilation: self.choose(&[1, 1, 2]),
                };
                let window = shape.iter().map(choose_window_axis).collect();
                let (combiner, initial) = self.choose_combiner(combine, x)?;
                let pooled = self.b.op1(OpKind::ReduceWindow { window, combiner }, &[x, initial])?;
                self.normalize_sum(pooled, 8)
            }
            _ => {
                let axes = |axis| Dims::from_elem(axis, 1);
                let (other, right) = match self.rng.usize(..3) {
                    0 if shape.iter().product::<usize>().pow(2) / shape[axis] < 100 * MAX_ELEMENTS => {
                        (self.pick_value_like(x)?, axis)
                    }
                    1 => (self.add_constant(&[shape[axis]])?, 0),
                    _ => {
                        let columns = self.choose(&EXTENTS);
                        (self.add_constant(&[shape[axis], columns])?, 0)
                    }
                };
                let axes = Box::new(DotAxes {
                    lhs_contracting: axes(axis),
                    rhs_contracting: axes(right),
                    ..DotAxes::default()
                });
                let dot =
                    self.b.op1(OpKind::Dot { axes, result: self.dtype, precision: Default::default() }, &[x, other])?;
                self.normalize_sum(dot, shape[axis])
            }
        }
    }

    /// Passes `x` through a barrier, or through a `reduce_precision` that keeps all of its bits.
    fn add_barrier(&mut self, x: Value) -> ValueResult {
        if self.dtype.is_float() && self.rng.bool() {
            return self.b.elementwise(Elementwise::ReducePrecision { exponent_bits: 11, mantissa_bits: 52 }, &[x]);
        }
        let operands = [x, self.pick_value(), self.pick_value()];
        let results = self.b.barrier(&operands)?;
        self.values.push(results[1]);
        Ok(results[0])
    }

    /// Adds a custom call with effects, whose operands are an identifier of the call site and a random index.
    fn add_effect(&mut self) -> Result<(), Error> {
        let operands = [self.b.scalar_int(DType::I32, self.rng.i32(..).into())?, self.add_indices(&[])?];
        let (attributes, results, aliases) = Default::default();
        let declared_shapes = vec![Dims::new(); 2];
        let call =
            CustomCall { target: "log".into(), attributes, results, declared_shapes, aliases, has_effects: true };
        self.b.op(OpKind::CustomCall(Arc::new(call)), &operands).map(drop)
    }

    /// A combiner and an initial value for it: `op`, or for integers perhaps the first or the last nonzero operand.
    fn choose_pure_combiner(&mut self, op: BinaryOp) -> Result<(Region, Value), Error> {
        if !self.dtype.is_integer() || self.rng.usize(..3) > 0 {
            return Ok((self.b.build_combiner(op, self.dtype)?, self.add_constant(&[])?));
        }
        let mut b = self.b.new_nested();
        let mut params = [(); 2].map(|()| b.param(Type::scalar(self.dtype)));
        self.rng.shuffle(&mut params);
        let is_nonzero = b.convert(params[0], DType::Bool)?;
        let result = b.select(is_nonzero, params[0], params[1])?;
        Ok((Arc::new(b.finish(&[result])), self.b.scalar_int(self.dtype, 0)?))
    }

    /// As [`Self::choose_pure_combiner`], but the combiner may have an effect if `elements` are few integers.
    fn choose_combiner(&mut self, op: BinaryOp, elements: Value) -> Result<(Region, Value), Error> {
        let (combiner, initial) = self.choose_pure_combiner(op)?;
        if !self.dtype.is_integer() || self.b.ty(elements).elements() > 100 || self.rng.usize(..4) > 0 {
            return Ok((combiner, initial));
        }
        let mut region = self.nested(&[initial; 2]);
        let results = region.b.inline(&combiner, &region.values)?;
        region.add_effect()?;
        Ok((Arc::new(region.b.finish(&results)), initial))
    }

    fn add_arithmetic(&mut self, x: Value) -> ValueResult {
        let other = self.pick_value_like(x)?;
        if self.dtype.is_complex() {
            let op = self.choose(&[Add, Subtract, Multiply]);
            let result = self.b.binary(op, x, other)?;
            return self.normalize_sum(result, 1);
        }
        if !self.dtype.is_float() {
            let op = self.choose(&[Add, Subtract, Multiply, Xor, Maximum, BinaryOp::Divide, BinaryOp::ShiftLeft]);
            return self.b.binary(op, x, other);
        }
        let (binary, unary) = (
            self.choose(&[Add, Subtract, Multiply, Maximum]),
            self.choose(&[UnaryOp::Tanh, UnaryOp::Sin, UnaryOp::Logistic]),
        );
        let result = self.b.binary(binary, x, other)?;
        if matches!(binary, Add | Subtract) { self.b.unary(unary, result) } else { Ok(result) }
    }

    fn add_gather_or_scatter(&mut self, x: Value, axis: usize, combine: BinaryOp) -> ValueResult {
        let mut slice_sizes = self.b.ty(x).shape.clone();
        let (count, collapsed) = (self.choose(&[1, 2, 9, 40]), self.rng.bool());
        slice_sizes[axis] = if collapsed { 1 } else { self.rng.usize(1..=slice_sizes[axis].min(4)) };
        let rank = slice_sizes.len() + usize::from(!collapsed);
        let batch_axis = self.rng.usize(..rank);
        let map = Box::new(IndexMap {
            window_axes: (0..rank).filter(|&axis| axis != batch_axis).collect(),
            collapsed_axes: collapsed.then_some(axis).into_iter().collect(),
            indexed_axes: Dims::from_elem(axis, 1),
            index_vector_axis: 1,
            ..IndexMap::default()
        });
        let (from, to) = (self.add_indices(&[count])?, self.add_indices(&[count])?);
        let rows = self.b.op1(OpKind::Gather { map: map.clone(), slice_sizes }, &[x, from])?;
        if self.rng.bool() || self.b.ty(rows).elements() > MAX_ELEMENTS {
            return Ok(rows);
        }
        let scatter = OpKind::Scatter { map, unique: false, combiner: self.choose_combiner(combine, rows)?.0 };
        let target = self.pick_value_like(x)?;
        let scattered = self.b.op1(scatter, &[target, to, rows])?;
        self.normalize_sum(scattered, count)
    }

    /// A loop that carries a counter and two arrays of one type, which it may swap.
    fn add_while(&mut self, x: Value) -> ValueResult {
        let operands = [self.b.scalar_int(DType::I32, 0)?, x, self.pick_value_like(x)?, self.pick_value()];
        let mut condition = self.nested(&operands);
        let (counter, limit) =
            (condition.b.func().params()[0], condition.b.scalar_int(DType::I32, self.choose(&[0, 1, 2, 3, 11, 40]))?);
        // Squaring the counter hides the trip count from the passes.
        let counter = if self.rng.bool() { condition.b.binary(Multiply, counter, counter)? } else { counter };
        let continues = condition.b.compare(Direction::Lt, counter, limit)?;
        if self.rng.usize(..4) == 0 {
            condition.add_effect()?;
        }
        let mut body = self.nested(&operands);
        body.add_random_ops(6);
        let (params, one) = (body.b.func().params().to_vec(), body.b.scalar_int(DType::I32, 1)?);
        let results =
            [body.b.binary(Add, params[0], one)?, body.pick_value_like(params[1])?, body.pick_value_like(params[2])?];
        let (condition, body) = (Arc::new(condition.b.finish(&[continues])), Arc::new(body.b.finish(&results)));
        let results = self.b.op(OpKind::While { condition, body, trip_count: None }, &operands)?;
        self.values.push(results[2]);
        Ok(results[1])
    }

    fn add_case(&mut self, x: Value) -> ValueResult {
        let operands = [self.add_indices(&[])?, x, self.pick_value()];
        let branch = |_| -> Result<Arc<Func>, Error> {
            let mut branch = self.nested(&operands[1..]);
            branch.add_random_ops(4);
            let result = branch.pick_value_like(branch.b.func().params()[0])?;
            Ok(Arc::new(branch.b.finish(&[result])))
        };
        let branches = (0..3).map(branch).collect::<Result<_, _>>()?;
        self.b.op1(OpKind::Case { branches }, &operands)
    }

    fn nested(&mut self, operands: &[Value]) -> Self {
        let mut b = self.b.new_nested();
        let mut values: Vec<Value> = operands.iter().map(|&operand| b.param(self.b.ty(operand).clone())).collect();
        values.retain(|&value| b.ty(value).dtype == self.dtype);
        Self { b, rng: self.rng.fork(), dtype: self.dtype, values, depth: self.depth + 1 }
    }

    /// A random value of the type of `x`, possibly `x` itself.
    fn pick_value_like(&mut self, x: Value) -> ValueResult {
        let ty = self.b.ty(x).clone();
        let same: Vec<Value> =
            self.values.iter().rev().copied().filter(|&value| *self.b.ty(value) == ty).take(3).collect();
        if !same.is_empty() && self.rng.usize(..4) > 0 {
            return Ok(self.choose(&same));
        }
        let other = self.pick_value();
        let flat = self.b.reshape(other, &[self.b.ty(other).elements()])?;
        let repeats = ty.elements().div_ceil(self.b.ty(flat).elements());
        let tiled = self.b.broadcast(flat, &[repeats, self.b.ty(flat).elements()], &[1])?;
        let repeated = self.b.reshape(tiled, &[self.b.ty(tiled).elements()])?;
        let split_index = self.b.slice_axis(repeated, 0, 0..ty.elements())?;
        self.b.reshape(split_index, &ty.shape)
    }

    /// Small i32 indices, some of them out of bounds.
    fn add_indices(&mut self, shape: &[usize]) -> ValueResult {
        let ty = Type::new(DType::I32, shape);
        let counter =
            self.b.func().params().first().copied().filter(|&first| *self.b.ty(first) == Type::scalar(DType::I32));
        match (self.rng.usize(..3), counter) {
            (0, Some(counter)) => self.b.splat(counter, shape),
            (0, None) if !shape.is_empty() => self.b.iota(ty, self.rng.usize(..shape.len())),
            (1, _) if self.dtype.is_integer() => {
                let template = self.add_constant(shape)?;
                let value = self.pick_value_like(template)?;
                let (value, modulus) = (self.b.convert(value, DType::I32)?, self.b.splat_int(&ty, 11)?);
                self.b.binary(BinaryOp::Remainder, value, modulus)
            }
            _ => self.b.constant(random_literal(&ty, &mut self.rng)),
        }
    }

    fn add_constant(&mut self, shape: &[usize]) -> ValueResult {
        self.b.constant(random_literal(&Type::new(self.dtype, shape), &mut self.rng))
    }

    /// Scales a floating-point sum of `reduction_size` elements back to the magnitude of one.
    fn normalize_sum(&mut self, x: Value, reduction_size: usize) -> ValueResult {
        if self.dtype.is_integer() {
            return Ok(x);
        }
        let scale = self.b.splat_f64(&self.b.ty(x).clone(), 1.0 / (reduction_size + 1) as f64)?;
        self.b.binary(Multiply, x, scale)
    }

    fn choose_shape(&mut self) -> Dims {
        let mut shape: Dims = (0..self.choose(&[0, 1, 2, 2, 2, 3, 3, 4])).map(|_| self.choose(&EXTENTS)).collect();
        while shape.iter().product::<usize>() > MAX_ELEMENTS / 2 {
            shape.pop();
        }
        shape
    }

    /// A random value, biased towards recent ones.
    fn pick_value(&mut self) -> Value {
        let recent = if self.rng.usize(..4) == 0 { self.values.len() } else { self.values.len().min(2) };
        self.values[self.values.len() - 1 - self.rng.usize(..recent)]
    }

    fn choose<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())]
    }
}
