//! Peephole rules. Each returns the replacement of an op, or `None` to keep it. Legalisation has removed empty arrays.

mod arithmetic;
mod broadcast;
mod contraction;
mod fold;
mod indexing;
mod reduction;
mod view;

use ferro_ir::{
    BinaryOp, Builder, DType, Dims, Elementwise, FloatFormat, Literal, OpKind, SortKey, Type, Value, Values,
};
use smallvec::smallvec;

pub(crate) use self::fold::MAX_FOLDED_ELEMENTS;
use crate::rewriter::{RewriteMode, Rewriter};
use crate::sort::insertion;

impl Rewriter {
    pub fn simplify(&mut self, kind: &OpKind, operands: &[Value], types: &[Type]) -> Option<Values> {
        match kind {
            OpKind::Scatter { map, combiner, .. } => self.simplify_single_window_scatter(map, combiner, operands),
            OpKind::Reduce { axes, combiner } => self.simplify_unit_reduction(axes, combiner, operands, &types[0]),
            OpKind::ReduceWindow { window, combiner } => {
                self.simplify_full_window(window, combiner, operands, &types[0])
            }
            OpKind::Scan { axis, .. } => (types[0].shape[*axis] == 1).then(|| operands.into()),
            OpKind::TopK { k } => self.simplify_short_top_k(*k, operands[0]),
            OpKind::Barrier if self.mode == RewriteMode::Scalar => {
                operands.iter().map(|&operand| self.round_to_own_type(operand)).collect()
            }
            OpKind::CustomCall(_) | OpKind::Barrier => None,
            _ if let [ty] = types => self.simplify_single_result(kind, operands, ty).map(|value| smallvec![value]),
            _ => None,
        }
    }

    fn simplify_single_result(&mut self, kind: &OpKind, operands: &[Value], ty: &Type) -> Option<Value> {
        let simplified = match kind {
            OpKind::Constant(literal) => return self.simplify_splat_constant(literal),
            OpKind::Iota { axis, .. } if ty.shape[*axis] == 1 => self.splat_int(ty, 0),
            OpKind::Elementwise(op) => self.simplify_elementwise(*op, operands, ty),
            OpKind::Broadcast { axes, .. } => self.simplify_broadcast(operands[0], axes, ty),
            OpKind::Reshape { .. } => self.simplify_reshape(operands[0], ty),
            OpKind::Transpose { permutation } => self.simplify_transpose(operands[0], permutation, ty),
            OpKind::Slice { starts, strides, .. } => self.simplify_slice(operands[0], starts, strides, ty),
            OpKind::Reverse { axes } => self.simplify_reverse(operands[0], axes),
            OpKind::Pad(padding) => self.simplify_pad(operands[0], operands[1], padding, ty),
            OpKind::Concatenate { axis } => self.simplify_concatenate(operands, *axis, ty),
            OpKind::DynamicSlice { .. } => self.simplify_dynamic_slice(operands[0], &operands[1..], ty),
            OpKind::DynamicUpdateSlice => self.simplify_dynamic_update_slice(operands[0], operands[1], &operands[2..]),
            OpKind::Gather { map, slice_sizes } => self.simplify_gather(map, slice_sizes, operands, ty),
            OpKind::Dot { axes, precision, .. } => self.simplify_dot(axes, *precision, operands[0], operands[1], ty),
            OpKind::Convolution { conv, .. } => self.simplify_pointwise_convolution(conv, operands[0], operands[1], ty),
            _ => None,
        };
        simplified.or_else(|| self.fold_constants(kind, operands, ty))
    }

    /// The elementwise form of a barrier. A scalar region has no schedule to order, so only the rounding of `x` remains.
    fn round_to_own_type(&mut self, x: Value) -> Option<Value> {
        let Some(FloatFormat { exponent_bits, mantissa_bits, .. }) = self.ty(x).dtype.float_format() else {
            return Some(x);
        };
        self.elementwise(Elementwise::ReducePrecision { exponent_bits, mantissa_bits }, &[x])
    }

    fn simplify_short_top_k(&mut self, k: usize, x: Value) -> Option<Values> {
        let (ty, order) = (self.ty(x).clone(), SortKey { descending: true, total_order: true });
        let build_top_k = |b: &mut Builder, x: &[Value]| {
            let indices = b.iota(ty.with_dtype(DType::I32), ty.rank() - 1)?;
            insertion::sort_by_insertion(b, ty.rank() - 1, order, &[x[0], indices], k)
        };
        insertion::is_profitable(&ty, ty.rank() - 1, ty.dtype, k)
            .then(|| self.emit_expansion(&[x], build_top_k).ok())?
    }

    fn constant(&mut self, literal: Literal) -> Option<Value> {
        self.try_emit(OpKind::Constant(literal), &[])
    }

    fn splat(&mut self, element: Literal, shape: &[usize]) -> Option<Value> {
        let scalar = self.constant(element)?;
        self.broadcast(scalar, shape, &[])
    }

    fn splat_int(&mut self, ty: &Type, value: i128) -> Option<Value> {
        self.splat(Literal::from_integer(ty.dtype, value), &ty.shape)
    }

    fn elementwise(&mut self, op: Elementwise, operands: &[Value]) -> Option<Value> {
        self.try_emit(OpKind::Elementwise(op), operands)
    }

    fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Option<Value> {
        self.elementwise(Elementwise::Binary(op), &[a, b])
    }

    fn convert(&mut self, x: Value, to: DType) -> Option<Value> {
        self.elementwise(Elementwise::Convert(to), &[x])
    }

    fn reshape(&mut self, x: Value, shape: &[usize]) -> Option<Value> {
        if *self.ty(x).shape == *shape { Some(x) } else { self.try_emit(OpKind::Reshape { shape: shape.into() }, &[x]) }
    }

    fn broadcast(&mut self, x: Value, shape: &[usize], axes: &[usize]) -> Option<Value> {
        if shape.is_empty() {
            Some(x)
        } else {
            self.try_emit(OpKind::Broadcast { shape: shape.into(), axes: axes.into() }, &[x])
        }
    }

    fn transpose(&mut self, x: Value, permutation: Dims) -> Option<Value> {
        self.try_emit(OpKind::Transpose { permutation }, &[x])
    }

    /// The slice of `x` from `starts` by `strides` whose result has `shape`.
    fn slice(&mut self, x: Value, starts: &[usize], strides: &[usize], shape: &[usize]) -> Option<Value> {
        let limits = (0..shape.len()).map(|axis| starts[axis] + (shape[axis] - 1) * strides[axis] + 1).collect();
        self.try_emit(OpKind::Slice { starts: starts.into(), limits, strides: strides.into() }, &[x])
    }

    /// The operands of the op that defines `value`, if that is `expected`.
    fn match_elementwise(&self, value: Value, expected: Elementwise) -> Option<&[Value]> {
        match self.get_def_parts(value)? {
            (OpKind::Elementwise(op), operands) if *op == expected => Some(operands),
            _ => None,
        }
    }
}

/// The axes that have more than one element.
pub(crate) fn get_non_unit_axes(shape: &[usize]) -> Dims {
    (0..shape.len()).filter(|&axis| shape[axis] > 1).collect()
}

pub(crate) fn invert_permutation(permutation: &[usize]) -> Dims {
    let mut inverse = Dims::from_elem(0, permutation.len());
    permutation.iter().enumerate().for_each(|(index, &axis)| inverse[axis] = index);
    inverse
}
