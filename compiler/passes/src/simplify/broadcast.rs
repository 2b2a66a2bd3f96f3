//! Arrays that vary along only some of their axes: broadcasts and iotas.
//!
//! Broadcasts are sunk toward the results, so that ops run on the smaller array. A canonical broadcast increases the
//! element count, and its operand has no unit axis and is neither a broadcast nor an iota.

use ferro_ir::{Dims, Elementwise, OpKind, Type, Value, Values, select_dims};
use smallvec::SmallVec;

use super::{get_non_unit_axes, invert_permutation};
use crate::rewriter::Rewriter;

#[derive(PartialEq)]
pub(super) struct BroadcastInfo {
    /// The broadcast operand; `None` for an iota.
    pub source: Option<Value>,
    /// The result axes of the non-unit axes of `source`, or the axis of the iota.
    pub axes: Dims,
}

impl Rewriter {
    /// Describes a broadcast or an iota.
    pub(super) fn match_broadcast(&self, value: Value) -> Option<BroadcastInfo> {
        match self.get_def_parts(value)? {
            (OpKind::Iota { axis, .. }, _) => Some(BroadcastInfo { source: None, axes: Dims::from_slice(&[*axis]) }),
            (OpKind::Broadcast { axes, .. }, &[source]) => Some(BroadcastInfo {
                source: Some(source),
                axes: select_dims(axes, &get_non_unit_axes(&self.ty(source).shape)),
            }),
            _ => None,
        }
    }

    /// Broadcasts `source` (an iota if `None`) to an array of `ty` that varies along `axes`.
    pub(super) fn rebuild_broadcast(&mut self, source: Option<Value>, axes: &[usize], ty: &Type) -> Option<Value> {
        let Some(source) = source else { return self.try_emit(OpKind::Iota { ty: ty.clone(), axis: axes[0] }, &[]) };
        let squeezed = self.reshape(source, &select_dims(&ty.shape, axes))?;
        self.broadcast(squeezed, &ty.shape, axes)
    }

    pub(super) fn simplify_broadcast(&mut self, x: Value, axes: &[usize], ty: &Type) -> Option<Value> {
        if let Some(inner) = self.match_broadcast(x) {
            return self.rebuild_broadcast(inner.source, &select_dims(axes, &inner.axes), ty);
        }
        let non_unit_axes = select_dims(axes, &get_non_unit_axes(&self.ty(x).shape));
        let adds_elements = self.ty(x).elements() < ty.elements();
        if !adds_elements && non_unit_axes.is_sorted() {
            self.reshape(x, &ty.shape)
        } else if !adds_elements && axes.len() == ty.rank() {
            self.transpose(x, invert_permutation(axes))
        } else if non_unit_axes.len() < axes.len() {
            self.rebuild_broadcast(Some(x), &non_unit_axes, ty)
        } else {
            None
        }
    }

    /// Applies an op before its operands are broadcast, if there is an axis along which none of them varies.
    pub(super) fn sink_broadcasts(&mut self, op: Elementwise, operands: &[Value], ty: &Type) -> Option<Value> {
        if ty.rank() == 0 {
            return None;
        }
        let info = |&operand: &Value| self.match_broadcast(operand).or_else(|| self.match_unit_axis_expansion(operand));
        let infos: SmallVec<[BroadcastInfo; 3]> = operands.iter().map(info).collect::<Option<_>>()?;
        let varying_axes: Dims =
            (0..ty.rank()).filter(|axis| infos.iter().any(|info| info.axes.contains(axis))).collect();
        if varying_axes.len() == ty.rank() {
            return None;
        }
        let shape = select_dims(&ty.shape, &varying_axes);
        let mut small_operands = Values::new();
        for (info, &operand) in infos.iter().zip(operands) {
            let axes: Dims = info.axes.iter().map(|axis| varying_axes.partition_point(|other| other < axis)).collect();
            small_operands.push(self.rebuild_broadcast(
                info.source,
                &axes,
                &Type::new(self.ty(operand).dtype, &shape),
            )?);
        }
        let result = self.elementwise(op, &small_operands)?;
        self.broadcast(result, &ty.shape, &varying_axes)
    }

    /// Describes a single element, or a reshape that only adds axes of extent 1.
    fn match_unit_axis_expansion(&self, value: Value) -> Option<BroadcastInfo> {
        let ty = self.ty(value);
        let source = match self.get_def_parts(value) {
            _ if ty.elements() == 1 => value,
            Some((OpKind::Reshape { .. }, &[source]))
                if ty.shape.iter().filter(|&&extent| extent > 1).eq(&self.ty(source).shape) =>
            {
                source
            }
            _ => return None,
        };
        Some(BroadcastInfo { source: Some(source), axes: get_non_unit_axes(&ty.shape) })
    }
}
