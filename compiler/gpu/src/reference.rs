//! The meaning of each [`VendorCall`] as a graph. The runtime compiles it without libraries, to verify a library's
//! result and to replace a library that fails.

use std::cmp::Reverse;

use ferro_ir::{BinaryOp, Builder, DType, Dims, DotAxes, Error, Matmul, Module, OpKind, Type, Value, Values};
use ferro_passes::arrays::apply_scalar;

use crate::{Epilogue, VendorCall};

impl VendorCall {
    /// A program whose parameters and results are the arguments of the call, in order.
    pub fn build_reference(&self) -> Result<Module, Error> {
        let mut b = Builder::default();
        let mut apply = |kind: OpKind, operands: &[Type]| {
            let params = Vec::from_iter(operands.iter().map(|ty| b.param(ty.clone())));
            b.op(kind, &params)
        };
        let results = match self {
            Self::Matmul { matmul, epilogue } => Values::from_elem(build_matmul(&mut b, matmul, *epilogue)?, 1),
            Self::Convolution(descriptor) => {
                let (conv, operands) = descriptor.to_convolution();
                apply(OpKind::Convolution { conv: Box::new(conv), result: descriptor.dtype }, &operands)?
            }
            Self::Attention(descriptor) => Values::from_elem(descriptor.build_op(&mut b)?, 1),
            Self::Fft { kind, lengths, operand, .. } => {
                apply(OpKind::Fft { kind: *kind, lengths: lengths.clone() }, std::slice::from_ref(operand))?
            }
            Self::Linalg { op, operands, .. } => apply(OpKind::Linalg(op.clone()), operands)?,
        };
        Ok(Module { name: "reference".into(), main: b.finish(&results), aliases: Vec::new() })
    }
}

fn build_matmul(b: &mut Builder, matmul: &Matmul, epilogue: Epilogue) -> Result<Value, Error> {
    let &Matmul { operands, result, m, n, k, a_strides, b_strides, .. } = matmul;
    let lhs_axes = matmul.batch.iter().map(|axis| (axis.extent, axis.a_stride));
    let rhs_axes = matmul.batch.iter().map(|axis| (axis.extent, axis.b_stride));
    let lhs = add_strided_param(b, operands, &Vec::from_iter(lhs_axes.chain([m, k].into_iter().zip(a_strides))))?;
    let rhs = add_strided_param(b, operands, &Vec::from_iter(rhs_axes.chain([k, n].into_iter().zip(b_strides))))?;
    let batch_rank = matmul.batch.len();
    let axes = Box::new(DotAxes {
        lhs_batch: (0..batch_rank).collect(),
        rhs_batch: (0..batch_rank).collect(),
        lhs_contracting: Dims::from_elem(batch_rank + 1, 1),
        rhs_contracting: Dims::from_elem(batch_rank, 1),
    });
    let accumulator_dtype = result.accumulator();
    let mut value = b.op1(OpKind::Dot { axes, result: accumulator_dtype, precision: matmul.precision }, &[lhs, rhs])?;
    let shape = b.ty(value).shape.clone();
    for (is_present, first_axis) in [(epilogue.has_bias, batch_rank + 1), (epilogue.has_addend, 0)] {
        if is_present {
            let addend = b.param(Type::new(result, &shape[first_axis..]));
            let addend = b.convert(addend, accumulator_dtype)?;
            let addend = b.broadcast(addend, &shape, &Vec::from_iter(first_axis..shape.len()))?;
            value = b.binary(BinaryOp::Add, value, addend)?;
        }
    }
    if epilogue.has_relu {
        value = apply_scalar(b, BinaryOp::Maximum, value, 0)?;
    }
    b.convert(value, result)
}

/// Adds a flat parameter, and returns the view of it that has the extent and the stride of each of `axes`.
fn add_strided_param(b: &mut Builder, dtype: DType, axes: &[(usize, usize)]) -> Result<Value, Error> {
    let compute_span = |order: &[usize]| 1 + order.iter().map(|&axis| (axes[axis].0 - 1) * axes[axis].1).sum::<usize>();
    let mut order = Vec::from_iter((0..axes.len()).filter(|&axis| axes[axis].0 > 1 && axes[axis].1 > 0));
    order.sort_by_key(|&axis| Reverse(axes[axis].1));
    let (mut view, zero) = (b.param(Type::new(dtype, &[compute_span(&order)])), b.scalar_int(dtype, 0)?);
    // Each iteration splits one axis off the last one, which holds the span of the remaining axes.
    let mut shape = Dims::new();
    for (depth, &axis) in order.iter().enumerate() {
        let ((extent, stride), mut padding) = (axes[axis], vec![ferro_ir::Padding::default(); depth + 1]);
        padding[depth].high = (extent * stride) as i64 - compute_span(&order[depth..]) as i64;
        shape.push(extent);
        view = b.pad(view, zero, &padding)?;
        view = b.reshape(view, &[&shape[..], &[stride]].concat())?;
        view = b.slice_axis(view, depth + 1, 0..compute_span(&order[depth + 1..]))?;
    }
    let (view, mut permutation) = (b.reshape(view, &shape)?, Vec::from_iter(0..order.len()));
    permutation.sort_by_key(|&depth| order[depth]);
    order.sort_unstable();
    let view = b.transpose(view, &permutation)?;
    b.broadcast(view, &Vec::from_iter(axes.iter().map(|axis| axis.0)), &order)
}
