//! The kernels of each kind of fusion group.

use ferro_ir::{Func, Literal, Op, OpKind};

use super::reduction_kernels::emit_reductions;
use super::{Emitter, ParamSource, update};
use crate::fusion::{Fusion, FusionKind, OpId, get_mapped_value, get_ops, split_concatenation};
use crate::kernel::{Axis, AxisKind, Index, Kernel, KernelBuilder, Param, Store};

pub(crate) type Kernels = Vec<(Kernel, Vec<ParamSource>)>;

/// The kernels that compute `roots`, in execution order.
pub(crate) fn emit_group(func: &Func, fusion: &Fusion, roots: &[OpId], min_chunk_rows: usize) -> Kernels {
    let op = &get_ops(func)[roots[0]];
    match (&fusion.kinds[roots[0]], &op.kind) {
        (FusionKind::Pointwise, OpKind::Concatenate { axis }) => emit_concatenation(func, fusion, op, *axis),
        (FusionKind::Pointwise, _) | (_, OpKind::DynamicUpdateSlice) => vec![emit_map(func, fusion, roots)],
        (FusionKind::Reduction, _) => emit_reductions(func, fusion, roots, min_chunk_rows),
        _ => vec![update::emit_sequential_kernel(func, fusion, op)],
    }
}

pub(super) fn make_parallel_axes(shape: &[usize]) -> impl Iterator<Item = Axis> {
    shape.iter().map(|&extent| Axis::new(extent, AxisKind::Parallel))
}

fn emit_map(func: &Func, fusion: &Fusion, roots: &[OpId]) -> (Kernel, Vec<ParamSource>) {
    let get_shape =
        |root: OpId| &func.ty(get_mapped_value(&get_ops(func)[root], &fusion.kinds[root]).expect("it is a map")).shape;
    let (mut emitter, mut non_unit_indices) =
        Emitter::new(func, fusion, roots, make_parallel_axes(get_shape(roots[0])));
    non_unit_indices.retain(|index| !index.terms.is_empty());
    for &root in roots {
        let op = &get_ops(func)[root];
        let mut non_unit_indices = non_unit_indices.iter().cloned();
        let next_index = |&extent: &usize| {
            if extent > 1 { non_unit_indices.next().expect("the shapes agree") } else { Index::default() }
        };
        let indices: Vec<Index> = get_shape(root).iter().map(next_index).collect();
        if matches!(fusion.kinds[root], FusionKind::Update) {
            emitter.emit_update_slice(op, indices);
            continue;
        }
        for &result in op.results.iter().filter(|result| fusion.is_live_out[result.index()]) {
            let element = emitter.emit_element_at(result, indices.clone(), emitter.always);
            emitter.store(ParamSource::Value(result), func.ty(result), &indices, element, emitter.always);
        }
    }
    emitter.finish()
}

/// A kernel that writes a constant to every element of its one parameter.
pub(crate) fn emit_fill(literal: &Literal, elements: usize) -> Kernel {
    let (mut b, mut indices) = KernelBuilder::new(make_parallel_axes(&[elements]));
    let value = b.constant(literal.ty.dtype, literal.get_bits(0));
    b.kernel.params.push(Param { dtype: literal.ty.dtype, elements, written: true });
    b.kernel.stores.push(Store { arg: 0, index: indices.remove(0), value, guard: None });
    b.kernel
}

fn emit_concatenation(func: &Func, fusion: &Fusion, op: &Op, axis: usize) -> Kernels {
    let mut start = 0;
    let kernel = |range: std::ops::Range<usize>| {
        let shape = &func.ty(op.operands[range.start]).shape;
        let (mut emitter, indices) = Emitter::new(func, fusion, &[], make_parallel_axes(shape));
        for &operand in &op.operands[range] {
            let element = emitter.emit_element_at(operand, indices.clone(), emitter.always);
            let mut output_indices = indices.clone();
            output_indices[axis].constant += start;
            emitter.store(
                ParamSource::Value(op.results[0]),
                func.ty(op.results[0]),
                &output_indices,
                element,
                emitter.always,
            );
            start += shape[axis] as i64;
        }
        emitter.finish()
    };
    split_concatenation(func, op).into_iter().map(kernel).collect()
}
