//! Folds transposes into dots, and replaces contractions by simpler ops.

use ferro_ir::{
    BinaryOp, Convolution, DType, Dims, DotAxes, Elementwise, OpKind, Precision, Type, Value, WindowAxis,
    complement_axes, select_dims,
};
use smallvec::smallvec;

use super::{get_non_unit_axes, invert_permutation};
use crate::rewriter::Rewriter;

impl Rewriter {
    pub(super) fn simplify_dot(
        &mut self,
        axes: &DotAxes,
        precision: Precision,
        lhs: Value,
        rhs: Value,
        ty: &Type,
    ) -> Option<Value> {
        if axes.lhs_contracting.iter().all(|&axis| self.ty(lhs).shape[axis] == 1) {
            let first_rhs_axis = self.ty(lhs).rank() - axes.lhs_contracting.len();
            let lhs =
                self.broadcast_dot_operand(lhs, &axes.lhs_batch, &axes.lhs_contracting, axes.lhs_batch.len(), ty)?;
            let rhs = self.broadcast_dot_operand(rhs, &axes.rhs_batch, &axes.rhs_contracting, first_rhs_axis, ty)?;
            let product = self.binary(BinaryOp::Multiply, lhs, rhs)?;
            return self.convert(product, ty.dtype);
        }
        if let (Some(lhs), Some(rhs)) = (self.match_widened_bytes(lhs), self.match_widened_bytes(rhs))
            && self.ty(lhs).dtype == self.ty(rhs).dtype
            && ty.dtype == DType::I32
        {
            return self
                .try_emit(OpKind::Dot { axes: Box::new(axes.clone()), result: ty.dtype, precision }, &[lhs, rhs]);
        }
        let mut axes = axes.clone();
        let operands = [
            self.absorb_transpose(lhs, &mut axes.lhs_batch, &mut axes.lhs_contracting),
            self.absorb_transpose(rhs, &mut axes.rhs_batch, &mut axes.rhs_contracting),
        ];
        (operands != [lhs, rhs])
            .then(|| self.try_emit(OpKind::Dot { axes: Box::new(axes), result: ty.dtype, precision }, &operands))?
    }

    /// The array of 8-bit integers that `x` converts to i32.
    fn match_widened_bytes(&self, x: Value) -> Option<Value> {
        let source = self.match_elementwise(x, Elementwise::Convert(DType::I32))?[0];
        matches!(self.ty(source).dtype, DType::I8 | DType::U8).then_some(source)
    }

    /// Swaps the operands of `dot` if the transpose by `permutation` then keeps the minor axis; it often becomes the
    /// identity.
    pub(super) fn fold_transpose_into_dot(&mut self, dot: Value, permutation: &[usize]) -> Option<Value> {
        let (&OpKind::Dot { ref axes, result, precision }, &[lhs, rhs]) = self.get_def_parts(dot)? else { return None };
        let (batch, first_rhs_axis) = (axes.lhs_batch.len(), self.ty(lhs).rank() - axes.lhs_contracting.len());
        let non_unit_axes = get_non_unit_axes(&self.ty(dot).shape);
        let minor_axis = *permutation.iter().rfind(|axis| non_unit_axes.contains(axis))?;
        let last_of_lhs = non_unit_axes.iter().rfind(|axis| (batch..first_rhs_axis).contains(axis));
        if self.is_shared(dot) || last_of_lhs != Some(&minor_axis) || non_unit_axes.last() == Some(&minor_axis) {
            return None;
        }
        let swapped: Dims = (0..batch).chain(first_rhs_axis..permutation.len()).chain(batch..first_rhs_axis).collect();
        let DotAxes { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = (**axes).clone();
        let axes = DotAxes {
            lhs_batch: rhs_batch,
            rhs_batch: lhs_batch,
            lhs_contracting: rhs_contracting,
            rhs_contracting: lhs_contracting,
        };
        let dot = self.try_emit(OpKind::Dot { axes: Box::new(axes), result, precision }, &[rhs, lhs])?;
        self.transpose(dot, select_dims(&invert_permutation(&swapped), permutation))
    }

    /// A convolution with a window of one element is a dot, if a dot can write its result without a transpose.
    pub(super) fn simplify_pointwise_convolution(
        &mut self,
        conv: &Convolution,
        input: Value,
        kernel: Value,
        ty: &Type,
    ) -> Option<Value> {
        if conv.feature_groups != 1
            || conv.batch_groups != 1
            || conv.window.iter().any(|axis| *axis != WindowAxis::UNIT)
        {
            return None;
        }
        let (features, outputs) = (conv.input_axes[1], conv.output_axes[1]);
        let logical_axes = invert_permutation(&conv.input_axes);
        let pixel_axes =
            select_dims(&conv.output_axes, &select_dims(&logical_axes, &complement_axes(ty.rank(), &[&[features]])));
        let is_in_order =
            |axes: &[&[usize]]| axes.iter().copied().flatten().filter(|&&axis| ty.shape[axis] > 1).is_sorted();
        let pixels_first = is_in_order(&[&pixel_axes, &[outputs]]);
        if !pixels_first && !is_in_order(&[&[outputs], &pixel_axes]) {
            return None;
        }
        let matrix_axes = [conv.kernel_axes[0].min(conv.kernel_axes[1]), conv.kernel_axes[0].max(conv.kernel_axes[1])];
        let matrix = self.reshape(kernel, &select_dims(&self.ty(kernel).shape, &matrix_axes))?;
        let mut operands_and_axes =
            [(input, features), (matrix, usize::from(conv.kernel_axes[1] > conv.kernel_axes[0]))];
        if !pixels_first {
            operands_and_axes.reverse();
        }
        let axes = DotAxes {
            lhs_contracting: smallvec![operands_and_axes[0].1],
            rhs_contracting: smallvec![operands_and_axes[1].1],
            ..DotAxes::default()
        };
        let dot = self.try_emit(
            OpKind::Dot { axes: Box::new(axes), result: ty.dtype, precision: conv.precision },
            &operands_and_axes.map(|(operand, _)| operand),
        )?;
        self.reshape(dot, &ty.shape)
    }

    /// Broadcasts the operand `x` of a dot whose contracting axes all have extent 1 to `ty`. Its free axes start at
    /// `first_free`.
    fn broadcast_dot_operand(
        &mut self,
        x: Value,
        batch: &[usize],
        contracting: &[usize],
        first_free: usize,
        ty: &Type,
    ) -> Option<Value> {
        let uncontracted_axes = complement_axes(self.ty(x).rank(), &[contracting]);
        let mut free = first_free..;
        let target = |axis| batch.iter().position(|other| other == axis).or_else(|| free.next());
        let targets: Dims = uncontracted_axes.iter().map(target).collect::<Option<_>>()?;
        let squeezed = self.reshape(x, &select_dims(&self.ty(x).shape, &uncontracted_axes))?;
        let widened = self.convert(squeezed, ty.dtype.accumulator())?;
        self.broadcast(widened, &ty.shape, &targets)
    }

    /// If `x` is a transpose that keeps the order of the free axes, returns its operand and remaps `batch` and
    /// `contracting`.
    fn absorb_transpose(&self, x: Value, batch: &mut Dims, contracting: &mut Dims) -> Value {
        match self.get_def_parts(x) {
            Some((OpKind::Transpose { permutation }, &[source]))
                if select_dims(permutation, &complement_axes(permutation.len(), &[batch, contracting])).is_sorted() =>
            {
                (*batch, *contracting) = (select_dims(permutation, batch), select_dims(permutation, contracting));
                source
            }
            _ => x,
        }
    }
}
