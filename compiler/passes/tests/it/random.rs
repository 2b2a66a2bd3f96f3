//! Random chains of ops on small integer arrays, where every rewrite is exact. Floats hold small integers or NaN.

use std::sync::Arc;

use fastrand::Rng;
use ferro_ir::{
    BinaryOp, Builder, Convolution, DType, Dims, Direction, DotAxes, Error, Func, IndexMap, OpKind, Padding, Type,
    UnaryOp, Value, WindowAxis, complement_axes, select_dims,
};

use crate::{assert_semantics_preserved, build_func, generate_array, log_value};

const I32: DType = DType::I32;

#[test]
fn random_graphs_preserve_semantics() {
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let params = [Type::new(I32, &generate_shape(rng)), Type::scalar(I32)];
        let func = build_func(&params, |b, params| {
            let mut generator = GraphGenerator { b, rng, values: params.to_vec(), depth: 0 };
            generator.add_random_ops(10);
            Ok(generator.values)
        });
        let optimized = assert_semantics_preserved(&func, seed..seed + 1);
        for op in optimized.ops().iter().filter(|op| !supports_empty_arrays(&op.kind)) {
            assert!(
                op.operands.iter().chain(&op.results).all(|&value| optimized.ty(value).elements() > 0),
                "seed {seed}"
            );
        }
    }
}

fn supports_empty_arrays(kind: &OpKind) -> bool {
    matches!(kind, OpKind::Constant(_) | OpKind::While { .. } | OpKind::Case { .. } | OpKind::CustomCall(_))
}

fn choose_item<T: Clone>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())].clone()
}

fn generate_shape(rng: &mut Rng) -> Dims {
    (0..rng.usize(..4)).map(|_| choose_item(rng, &[1, 1, 2, 2, 3, 4, 5])).collect()
}

struct GraphGenerator<'a> {
    b: &'a mut Builder,
    rng: &'a mut Rng,
    values: Vec<Value>,
    /// The number of enclosing regions.
    depth: usize,
}

impl GraphGenerator<'_> {
    fn add_random_ops(&mut self, count: usize) {
        for _ in 0..count {
            // Attributes are unconstrained, and the builder rejects the invalid ones.
            let value = self.add_random_op().ok().filter(|&value| self.b.ty(value).elements() <= 100);
            self.values.extend(value);
        }
    }

    fn add_random_op(&mut self) -> Result<Value, Error> {
        let x = self.values[self.values.len() - 1 - self.rng.usize(..2)];
        let ty = self.b.ty(x).clone();
        let (rank, extents) = (ty.rank(), &ty.shape);
        let (order, axis) = (self.generate_permutation(rank), self.rng.usize(..rank.max(1)));
        let sizes: Dims = extents.iter().map(|&extent| extent - self.rng.usize(..extent.max(1))).collect();
        let some_axes: Dims = (0..rank).filter(|_| self.rng.usize(..2) == 0).collect();
        match self.rng.usize(..25) {
            19 => {
                let operands = [x, self.choose_value(extents)?, choose_item(self.rng, &self.values)];
                Ok(self.b.barrier(&operands)?[self.rng.usize(..3)])
            }
            20 => log_value(self.b, &format!("site {}", self.rng.usize(..3)), x).map(|()| x),
            21 if self.depth < 2 => self.add_loop(x),
            22 if self.depth < 2 => self.add_case(x),
            21..=24 => self.add_float_arithmetic(x, extents),
            0 => {
                let extra = generate_shape(self.rng);
                self.add_new_value(&extra)
            }
            1 | 2 => {
                let mut broadcast_shape: Dims =
                    extents.iter().map(|&extent| if extent == 1 { 1 + self.rng.usize(..2) } else { extent }).collect();
                broadcast_shape.push(1 + self.rng.usize(..3));
                let order = self.generate_permutation(rank + 1);
                let axes: Dims = (0..rank).filter_map(|axis| order.iter().position(|&other| other == axis)).collect();
                self.b.broadcast(x, &select_dims(&broadcast_shape, &order), &axes)
            }
            3 => self.b.transpose(x, &order),
            4 => {
                let merged = [extents[..axis].iter().product(), 1, extents[axis..].iter().product()];
                self.b.reshape(
                    x,
                    &if self.rng.usize(..2) == 0 { select_dims(extents, &order) } else { Dims::from_slice(&merged) },
                )
            }
            5 | 6 => {
                let starts: Dims = (0..rank).map(|axis| self.rng.usize(..extents[axis] - sizes[axis] + 1)).collect();
                let limits = (0..rank).map(|axis| starts[axis] + sizes[axis]).collect();
                let strides = (0..rank).map(|_| choose_item(self.rng, &[1, 1, 2])).collect();
                self.b.op1(OpKind::Slice { starts, limits, strides }, &[x])
            }
            7 => self.b.reverse(x, &some_axes),
            8 => {
                let padding: Vec<Padding> = (0..rank)
                    .map(|_| Padding {
                        low: self.choose_edge_padding(),
                        high: self.choose_edge_padding(),
                        interior: choose_item(self.rng, &[0, 0, 1]),
                    })
                    .collect();
                let filler = self.choose_value(&[])?;
                self.b.pad(x, filler, &padding)
            }
            9 => {
                let parts = [x, self.choose_value(extents)?, self.choose_value(extents)?];
                self.b.concatenate(&parts[..1 + self.rng.usize(..3)], axis)
            }
            10 => {
                let starts = (0..rank).map(|_| self.choose_value(&[])).collect::<Result<Vec<_>, _>>()?;
                let update = self.choose_value(&sizes)?;
                let updated = self.b.dynamic_update_slice(x, update, &starts)?;
                let array = choose_item(self.rng, &[x, updated]);
                if self.rng.usize(..2) == 0 {
                    self.b.dynamic_slice(array, &starts, &sizes)
                } else {
                    self.add_masked_select(updated, x, &some_axes)
                }
            }
            11 | 12 => self.add_integer_arithmetic(x, extents),
            13 => {
                let (initial, op) =
                    (self.choose_value(&[])?, choose_item(self.rng, &[BinaryOp::Add, BinaryOp::Maximum]));
                let combiner = self.choose_combiner(op)?;
                self.b.op1(OpKind::Reduce { axes: some_axes, combiner }, &[x, initial])
            }
            14 => self.add_window_op(x, extents, axis),
            15 => self.add_gather_or_scatter(x, &sizes, &order),
            16 | 17 => {
                let (batch, contracting) = (self.rng.usize(..rank.min(1) + 1), self.rng.usize(..rank.min(2) + 1));
                let shared = &order[..(batch + contracting).min(rank)];
                let other: Dims = select_dims(extents, shared).into_iter().chain([1 + self.rng.usize(..3)]).collect();
                let operands = [x, self.choose_value(&other)?];
                let axes = DotAxes {
                    lhs_batch: shared[..batch].into(),
                    rhs_batch: (0..batch).collect(),
                    lhs_contracting: shared[batch..].into(),
                    rhs_contracting: (batch..shared.len()).collect(),
                };
                let dot = self
                    .b
                    .op1(OpKind::Dot { axes: Box::new(axes), result: I32, precision: Default::default() }, &operands)?;
                let order = self.generate_permutation(self.b.ty(dot).rank());
                self.b.transpose(dot, &order)
            }
            _ if rank < 2 => Ok(x),
            _ => {
                let (kernel_axes, output_axes) = (self.generate_permutation(rank), self.generate_permutation(rank));
                let mut kernel = Dims::from_elem(1, rank);
                (kernel[kernel_axes[0]], kernel[kernel_axes[1]]) = (2, extents[order[1]]);
                let operands = [x, self.choose_value(&kernel)?];
                let window = vec![WindowAxis::UNIT; rank - 2];
                let conv = Convolution {
                    precision: Default::default(),
                    input_axes: order,
                    kernel_axes,
                    output_axes,
                    window,
                    feature_groups: 1,
                    batch_groups: 1,
                };
                self.b.op1(OpKind::Convolution { conv: Box::new(conv), result: I32 }, &operands)
            }
        }
    }

    /// A region with random ops and possibly an effect. `finish` takes its parameters and adds its results.
    fn build_region(
        &mut self,
        arguments: &[Value],
        finish: impl FnOnce(&mut GraphGenerator<'_>, &[Value]) -> Result<Vec<Value>, Error>,
    ) -> Arc<Func> {
        let types = Vec::from_iter(arguments.iter().map(|&value| self.b.ty(value).clone()));
        Arc::new(build_func(&types, |b, params| {
            let mut generator = GraphGenerator { b, rng: self.rng, values: params.to_vec(), depth: self.depth + 1 };
            let op_count = generator.rng.usize(..4);
            generator.add_random_ops(op_count);
            if generator.rng.usize(..3) == 0 {
                log_value(generator.b, "region", choose_item(generator.rng, &generator.values))?;
            }
            finish(&mut generator, params)
        }))
    }

    fn add_loop(&mut self, x: Value) -> Result<Value, Error> {
        let operands = [self.b.scalar_int(I32, 0)?, x, choose_item(self.rng, &self.values)];
        let (trip_count, shape) = (choose_item(self.rng, &[0, 1, 2, 3, 13]), self.b.ty(x).shape.clone());
        let condition = self.build_region(&operands, |generator, params| {
            let limit = generator.b.scalar_int(I32, trip_count)?;
            Ok(vec![generator.b.compare(Direction::Lt, params[0], limit)?])
        });
        let body = self.build_region(&operands, |generator, params| {
            let one = generator.b.scalar_int(I32, 1)?;
            Ok(vec![generator.b.binary(BinaryOp::Add, params[0], one)?, generator.choose_value(&shape)?])
        });
        let result = self.b.op(OpKind::While { condition, body, trip_count: None }, &operands)?[1];
        Ok(choose_item(self.rng, &[result, result, x]))
    }

    fn add_case(&mut self, x: Value) -> Result<Value, Error> {
        let (operands, shape) =
            ([self.choose_value(&[])?, choose_item(self.rng, &self.values), x], self.b.ty(x).shape.clone());
        let branch_count = 1 + self.rng.usize(..3);
        let build_branch =
            |_| self.build_region(&operands[1..], |generator, _| Ok(vec![generator.choose_value(&shape)?]));
        let branches = (0..branch_count).map(build_branch).collect();
        let result = self.b.op1(OpKind::Case { branches }, &operands)?;
        Ok(choose_item(self.rng, &[result, result, x]))
    }

    /// `op`, or the associative and non-commutative choice of the first nonzero operand.
    fn choose_combiner(&mut self, op: BinaryOp) -> Result<Arc<Func>, Error> {
        let keep_first_nonzero = build_func(&[Type::scalar(I32), Type::scalar(I32)], |b, x| {
            let is_nonzero = b.convert(x[0], DType::Bool)?;
            Ok(vec![b.select(is_nonzero, x[0], x[1])?])
        });
        Ok(choose_item(self.rng, &[self.b.build_combiner(op, I32)?, Arc::new(keep_first_nonzero)]))
    }

    /// Exact arithmetic on the integers from 0 to 6 and on NaN, in a float or complex type.
    fn add_float_arithmetic(&mut self, x: Value, shape: &[usize]) -> Result<Value, Error> {
        use BinaryOp::{Add, And, Maximum, Minimum, Multiply, Subtract};
        let dtype = choose_item(self.rng, &[DType::F16, DType::BF16, DType::F32, DType::C64]);
        let ty = Type::new(dtype, shape);
        let mut values = vec![self.b.splat_f64(&ty, choose_item(self.rng, &[0.0, -0.0, 1.0, f64::NAN]))?];
        for integers in [x, self.choose_value(shape)?] {
            let (seven, nan) = (self.b.splat_int(&ty.with_dtype(I32), 7)?, self.b.splat_f64(&ty, f64::NAN)?);
            let integers = self.b.binary(And, integers, seven)?;
            let (is_nan, floats) = (self.b.compare(Direction::Eq, integers, seven)?, self.b.convert(integers, dtype)?);
            values.push(self.b.select(is_nan, nan, floats)?);
        }
        for _ in 0..2 {
            let op = choose_item(self.rng, &[Add, Subtract, Multiply, Maximum, Minimum]);
            values.push(self.b.binary(op, choose_item(self.rng, &values), choose_item(self.rng, &values))?);
        }
        let direction = choose_item(self.rng, &[Direction::Eq, Direction::Ne, Direction::Le]);
        let holds = self.b.compare(direction, values[4], choose_item(self.rng, &values))?;
        let real = self.b.unary(UnaryOp::Real, values[4])?;
        self.b.convert(choose_item(self.rng, &[holds, real]), I32)
    }

    fn add_integer_arithmetic(&mut self, x: Value, shape: &[usize]) -> Result<Value, Error> {
        let dtype = choose_item(self.rng, &[I32, I32, DType::U32, DType::I8, DType::U8, DType::I64, DType::Bool]);
        let y = self.choose_value(shape)?;
        let (x, y) = (self.b.convert(x, dtype)?, self.b.convert(y, dtype)?);
        let result = match self.rng.usize(..6) {
            0 => {
                self.b.unary(choose_item(self.rng, &[UnaryOp::Abs, UnaryOp::Negate, UnaryOp::Not, UnaryOp::Sign]), x)?
            }
            1 | 2 => {
                use Direction::*;
                let holds = self.b.compare(choose_item(self.rng, &[Eq, Ne, Lt, Le, Gt, Ge]), x, y)?;
                let chosen = self.b.select(holds, x, y)?;
                choose_item(self.rng, &[holds, chosen])
            }
            _ => self.b.binary(choose_item(self.rng, BinaryOp::ALL), x, y)?,
        };
        self.b.convert(result, I32)
    }

    fn add_window_op(&mut self, x: Value, shape: &[usize], window_axis: usize) -> Result<Value, Error> {
        let window_kind = self.rng.usize(..6);
        let mut window = vec![WindowAxis::UNIT; shape.len()];
        for (axis, (window, &extent)) in window.iter_mut().zip(shape).enumerate() {
            match window_kind {
                0..3 if axis != window_axis => {}
                0 => (window.size, window.pad_low) = (extent, extent as i64 - 1),
                1 => (window.size, window.pad_high) = (extent, extent as i64 - 1),
                2 => window.size = extent,
                _ => {
                    (window.size, window.stride) = (1 + self.rng.usize(..2), 1 + self.rng.usize(..3));
                    (window.pad_low, window.pad_high) = (self.choose_edge_padding(), self.choose_edge_padding());
                }
            }
        }
        let scalars = [Type::scalar(I32), Type::scalar(I32)];
        let (initial, sum) = (self.choose_value(&[])?, self.b.build_combiner(BinaryOp::Add, I32)?);
        // Taking the later element is associative, but not commutative.
        let combiner = choose_item(self.rng, &[sum.clone(), Arc::new(build_func(&scalars, |_, x| Ok(vec![x[1]])))]);
        let pooled = self.b.op1(OpKind::ReduceWindow { window: window.clone(), combiner }, &[x, initial])?;
        if window_kind < 3 {
            return Ok(pooled);
        }
        let select = Arc::new(build_func(&scalars, |b, x| Ok(vec![b.compare(Direction::Ge, x[0], x[1])?])));
        self.b.op1(OpKind::SelectAndScatter { window, select, combiner: sum }, &[x, pooled, initial])
    }

    /// A gather, and perhaps a scatter of what it read. The first axis in `order` may be a batch axis.
    fn add_gather_or_scatter(&mut self, x: Value, sizes: &[usize], order: &[usize]) -> Result<Value, Error> {
        let (batch, rest) = order.split_at(self.rng.usize(..order.len().min(1) + 1));
        let indexed = &rest[..self.rng.usize(..rest.len() + 1)];
        let collapsed: Dims = (0..sizes.len()).filter(|axis| rest.contains(axis) && sizes[*axis] == 1).collect();
        let slice_sizes = (0..sizes.len()).map(|axis| if batch.contains(&axis) { 1 } else { sizes[axis] }).collect();
        let count = batch.first().map_or(1 + self.rng.usize(..2), |&axis| self.b.ty(x).shape[axis]);
        let indices = self.choose_value(&[count, indexed.len()])?;
        let map = Box::new(IndexMap {
            window_axes: (1..=complement_axes(sizes.len(), &[&collapsed, batch]).len()).collect(),
            collapsed_axes: collapsed,
            array_batch_axes: batch.into(),
            index_batch_axes: (0..batch.len()).collect(),
            indexed_axes: indexed.into(),
            index_vector_axis: 1,
        });
        let read = self.b.op1(OpKind::Gather { map: map.clone(), slice_sizes }, &[x, indices])?;
        let combiner = self.choose_combiner(BinaryOp::Add)?;
        let written = self.b.op1(OpKind::Scatter { map, unique: false, combiner }, &[x, indices, read])?;
        let masked = self.add_masked_select(written, x, batch)?;
        Ok(choose_item(self.rng, &[read, written, masked]))
    }

    /// Selects between `a` and `b`, in random order, by a condition that varies along `axes`.
    fn add_masked_select(&mut self, a: Value, b: Value, axes: &[usize]) -> Result<Value, Error> {
        let shape = self.b.ty(a).shape.clone();
        let (left, right) =
            (self.choose_value(&select_dims(&shape, axes))?, self.choose_value(&select_dims(&shape, axes))?);
        let flags = self.b.compare(Direction::Lt, left, right)?;
        let flags = self.b.broadcast(flags, &shape, axes)?;
        let (a, b) = choose_item(self.rng, &[(a, b), (b, a)]);
        self.b.select(flags, a, b)
    }

    /// An earlier value of this shape, or a new one.
    fn choose_value(&mut self, shape: &[usize]) -> Result<Value, Error> {
        let mut candidates: Vec<Value> =
            self.values.iter().copied().filter(|&value| *self.b.ty(value).shape == *shape).collect();
        candidates.push(self.add_new_value(shape)?);
        Ok(choose_item(self.rng, &candidates))
    }

    fn add_new_value(&mut self, shape: &[usize]) -> Result<Value, Error> {
        let ty = Type::new(I32, shape);
        match self.rng.usize(..5) {
            0 => self.b.splat_int(&ty, choose_item(self.rng, &[-1, 0, 1, 2, 4, 255, i32::MAX.into()])),
            1 => self.b.constant(generate_array(self.rng, &ty)),
            2 if !shape.is_empty() => self.b.iota(ty, self.rng.usize(..shape.len())),
            _ if self.depth > 0 => self.b.constant(generate_array(self.rng, &ty)),
            _ => Ok(self.b.param(ty)),
        }
    }

    fn choose_edge_padding(&mut self) -> i64 {
        choose_item(self.rng, &[-1, 0, 0, 1])
    }

    fn generate_permutation(&mut self, rank: usize) -> Dims {
        let mut order: Dims = (0..rank).collect();
        (1..rank).for_each(|index| order.swap(index, self.rng.usize(..index + 1)));
        order
    }
}
