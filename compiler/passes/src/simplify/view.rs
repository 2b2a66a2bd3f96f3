//! Merges and removes data-movement ops with static indexing.

use ferro_ir::{Dims, Literal, OpKind, Padding, Type, Value, Values, select_dims};

use super::{get_non_unit_axes, invert_permutation};
use crate::rewriter::Rewriter;

impl Rewriter {
    pub(super) fn simplify_reshape(&mut self, x: Value, ty: &Type) -> Option<Value> {
        if self.ty(x) == ty {
            return Some(x);
        }
        match self.get_def_parts(x)? {
            (OpKind::Reshape { .. }, &[source]) => self.reshape(source, &ty.shape),
            (OpKind::Constant(literal), _) => self.constant(Literal { ty: ty.clone(), bytes: literal.bytes.clone() }),
            _ => {
                let info = self.match_broadcast(x)?;
                let axes = info.axes.iter().map(|&axis| find_reshaped_axis(&self.ty(x).shape, axis, &ty.shape));
                self.rebuild_broadcast(info.source, &axes.collect::<Option<Dims>>()?, ty)
            }
        }
    }

    pub(super) fn simplify_transpose(&mut self, x: Value, permutation: &[usize], ty: &Type) -> Option<Value> {
        if select_dims(permutation, &get_non_unit_axes(&ty.shape)).is_sorted() {
            return self.reshape(x, &ty.shape);
        }
        match self.get_def_parts(x)? {
            (OpKind::Transpose { permutation: first }, &[source]) => {
                self.transpose(source, select_dims(first, permutation))
            }
            (OpKind::Dot { .. }, _) => self.fold_transpose_into_dot(x, permutation),
            _ => {
                let info = self.match_broadcast(x)?;
                self.rebuild_broadcast(info.source, &select_dims(&invert_permutation(permutation), &info.axes), ty)
            }
        }
    }

    pub(super) fn simplify_slice(&mut self, x: Value, starts: &[usize], strides: &[usize], ty: &Type) -> Option<Value> {
        if self.ty(x) == ty {
            return Some(x);
        }
        let axes = 0..ty.rank();
        // The stride of a unit axis is irrelevant, and a large one could overflow below.
        let strides: Dims = axes.clone().map(|axis| if ty.shape[axis] == 1 { 1 } else { strides[axis] }).collect();
        let last = |axis: usize| starts[axis] + (ty.shape[axis] - 1) * strides[axis];
        match self.get_def_parts(x)? {
            (OpKind::Slice { starts: offsets, strides: steps, .. }, &[source]) => {
                let starts: Dims = axes.clone().map(|axis| offsets[axis] + starts[axis] * steps[axis]).collect();
                let strides: Dims = axes.map(|axis| strides[axis] * steps[axis]).collect();
                self.slice(source, &starts, &strides, &ty.shape)
            }
            (&OpKind::Concatenate { axis }, inputs) => {
                let mut offset = 0;
                let input = inputs.iter().copied().find(|&input| {
                    offset += self.ty(input).shape[axis];
                    starts[axis] < offset
                })?;
                let mut starts = Dims::from_slice(starts);
                starts[axis] -= offset - self.ty(input).shape[axis];
                (last(axis) < offset).then(|| self.slice(input, &starts, &strides, &ty.shape))?
            }
            (OpKind::Pad(padding), &[source, padding_value]) if padding.iter().all(|pad| pad.interior == 0) => {
                let span =
                    |axis: usize| (starts[axis] as i64 - padding[axis].low, last(axis) as i64 - padding[axis].low);
                let extent = |axis: usize| self.ty(source).shape[axis] as i64;
                if axes.clone().any(|axis| span(axis).1 < 0 || span(axis).0 >= extent(axis)) {
                    return self.broadcast(padding_value, &ty.shape, &[]);
                }
                let get_source_start =
                    |axis| (span(axis).0 >= 0 && span(axis).1 < extent(axis)).then_some(span(axis).0 as usize);
                self.slice(source, &axes.map(get_source_start).collect::<Option<Dims>>()?, &strides, &ty.shape)
            }
            _ => {
                let info = self.match_broadcast(x)?;
                let [starts, strides, shape] = [starts, &strides, &ty.shape].map(|dims| select_dims(dims, &info.axes));
                let source = match info.source {
                    Some(source) => {
                        let squeezed = self.reshape(source, &select_dims(&self.ty(x).shape, &info.axes))?;
                        Some(self.slice(squeezed, &starts, &strides, &shape)?)
                    }
                    None if starts[0] == 0 && strides[0] == 1 => None,
                    None => return None,
                };
                self.rebuild_broadcast(source, &info.axes, ty)
            }
        }
    }

    pub(super) fn simplify_reverse(&mut self, x: Value, axes: &[usize]) -> Option<Value> {
        let (source, inner_axes) = match self.get_def_parts(x) {
            Some((OpKind::Reverse { axes }, &[source])) => (source, &axes[..]),
            _ => (x, &[][..]),
        };
        let mut reversed_axes =
            self.match_broadcast(source).map_or_else(|| get_non_unit_axes(&self.ty(x).shape), |info| info.axes);
        reversed_axes.retain(|axis| axes.contains(axis) != inner_axes.contains(axis));
        reversed_axes.sort_unstable();
        if reversed_axes.is_empty() {
            return Some(source);
        }
        (source != x || *reversed_axes != *axes)
            .then(|| self.try_emit(OpKind::Reverse { axes: reversed_axes }, &[source]))?
    }

    pub(super) fn simplify_pad(
        &mut self,
        x: Value,
        padding_value: Value,
        padding: &[Padding],
        ty: &Type,
    ) -> Option<Value> {
        if padding.iter().all(|pad| pad.low <= 0 && pad.high <= 0 && pad.interior == 0) {
            let starts: Dims = padding.iter().map(|pad| pad.low.unsigned_abs() as usize).collect();
            return self.slice(x, &starts, &Dims::from_elem(1, ty.rank()), &ty.shape);
        }
        (self.match_splat(x)?.bytes == self.match_literal(padding_value)?.bytes)
            .then(|| self.broadcast(padding_value, &ty.shape, &[]))?
    }

    pub(super) fn simplify_concatenate(&mut self, inputs: &[Value], axis: usize, ty: &Type) -> Option<Value> {
        if let [input] = *inputs {
            return Some(input);
        }
        if let Some(info) = self.match_broadcast(inputs[0]).filter(|info| !info.axes.contains(&axis))
            && inputs.iter().all(|&input| self.match_broadcast(input).as_ref() == Some(&info))
        {
            return self.rebuild_broadcast(info.source, &info.axes, ty);
        }
        self.merge_adjacent_slices(inputs, axis, ty)
    }

    /// Rewrites a concatenation of adjacent slices of one array as one slice.
    fn merge_adjacent_slices(&mut self, inputs: &[Value], axis: usize, ty: &Type) -> Option<Value> {
        let (OpKind::Slice { starts, strides, .. }, source) = self.get_def_parts(inputs[0])? else { return None };
        let (source, starts, strides) = (Values::from_slice(source), starts.clone(), strides.clone());
        let mut next = starts.clone();
        for &input in inputs {
            let (OpKind::Slice { starts, strides: steps, .. }, operands) = self.get_def_parts(input)? else {
                return None;
            };
            if *operands != *source || *starts != next || *steps != strides {
                return None;
            }
            next[axis] += self.ty(input).shape[axis] * strides[axis];
        }
        self.slice(source[0], &starts, &strides, &ty.shape)
    }
}

/// The axis of `to` that corresponds to `axis` of `from`, if the reshape neither splits nor merges it.
fn find_reshaped_axis(from: &[usize], axis: usize, to: &[usize]) -> Option<usize> {
    let outer_size: usize = from[..axis].iter().product();
    (0..to.len()).find(|&target| to[target] == from[axis] && to[..target].iter().product::<usize>() == outer_size)
}
