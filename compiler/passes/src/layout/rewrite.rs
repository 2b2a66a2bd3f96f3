//! Rebuilds a function with its values in the chosen layouts.

use ferro_ir::{Builder, Dims, Error, Func, Op, OpKind, Type, Value, Values, select_dims};

use super::Layout;
use super::components::{list_links, match_layout_free_reduction};
use crate::simplify::invert_permutation;

struct LayoutRewriter<'a> {
    func: &'a Func,
    b: Builder,
    /// For each value of `func`, its transpose in the new function, and the layout of that.
    stored: Vec<Option<(Value, Layout)>>,
}

/// Transposes are added wherever layouts differ. The simplifier then merges equal ones and removes the trivial ones.
pub(super) fn apply_layouts(func: &Func, layouts: &[Option<Layout>]) -> Result<Func, Error> {
    let mut rewriter =
        LayoutRewriter { func, b: Builder::with_capacity(func.ops().len()), stored: vec![None; func.value_count()] };
    for &param in func.params() {
        let value = rewriter.b.param(func.ty(param).clone());
        rewriter.store_row_major(param, value);
    }
    for op in func.ops() {
        rewriter.b.location = op.location.clone();
        let get_layout = |values: &[Value]| layouts[values.first()?.index()].as_ref();
        if let Some(layout) = get_layout(&op.results)
            && let Some(links) = list_links(func, op)
        {
            let value = rewriter.emit_in_layout(op, links.len(), layout)?;
            rewriter.stored[op.results[0].index()] = Some((value, layout.clone()));
        } else if let (Some(layout), Some(axes)) = (get_layout(&op.operands), match_layout_free_reduction(op)) {
            rewriter.emit_reduction(op, axes, layout)?;
        } else {
            let operands = rewriter.load_row_major(&op.operands)?;
            let results = rewriter.b.op(op.kind.clone(), &operands)?;
            op.results.iter().zip(results).for_each(|(&original, value)| rewriter.store_row_major(original, value));
        }
    }
    let results = rewriter.load_row_major(func.results())?;
    Ok(rewriter.b.finish(&results))
}

impl LayoutRewriter<'_> {
    fn store_row_major(&mut self, original: Value, value: Value) {
        self.stored[original.index()] = Some((value, (0..self.func.ty(original).rank()).collect()));
    }

    fn load(&mut self, original: Value, layout: &[usize]) -> Result<Value, Error> {
        let (value, stored_layout) = self.stored[original.index()].as_ref().expect("operands precede their users");
        self.b.transpose(*value, &select_dims(&invert_permutation(stored_layout), layout))
    }

    fn load_row_major(&mut self, originals: &[Value]) -> Result<Values, Error> {
        originals
            .iter()
            .map(|&original| self.load(original, &Dims::from_iter(0..self.func.ty(original).rank())))
            .collect()
    }

    /// `op` has `link_count` links.
    fn emit_in_layout(&mut self, op: &Op, link_count: usize, layout: &Layout) -> Result<Value, Error> {
        let (ty, positions) = (self.func.ty(op.results[0]), invert_permutation(layout));
        let permute = |dims: &Dims| select_dims(dims, layout);
        let kind = match &op.kind {
            OpKind::Transpose { permutation } => return self.load(op.operands[0], &permute(permutation)),
            OpKind::Reshape { .. } => {
                let (source, map) = list_links(self.func, op).and_then(|mut links| links.pop()).expect("it has a link");
                let source_shape = &self.func.ty(source).shape;
                let unit_axes = (0..source_shape.len()).filter(|&axis| source_shape[axis] == 1);
                let other_axes = layout.iter().filter(|&&axis| ty.shape[axis] > 1).map(|&axis| map[axis]);
                let source = self.load(source, &Dims::from_iter(unit_axes.chain(other_axes)))?;
                return self.b.reshape(source, &permute(&ty.shape));
            }
            OpKind::Iota { axis, .. } => {
                OpKind::Iota { ty: Type::new(ty.dtype, &permute(&ty.shape)), axis: positions[*axis] }
            }
            OpKind::Broadcast { shape, axes } => {
                OpKind::Broadcast { shape: permute(shape), axes: select_dims(&positions, axes) }
            }
            OpKind::Concatenate { axis } => OpKind::Concatenate { axis: positions[*axis] },
            OpKind::Slice { starts, limits, strides } => {
                OpKind::Slice { starts: permute(starts), limits: permute(limits), strides: permute(strides) }
            }
            OpKind::Reverse { axes } => OpKind::Reverse { axes: select_dims(&positions, axes) },
            OpKind::Pad(padding) => OpKind::Pad(layout.iter().map(|&axis| padding[axis]).collect()),
            OpKind::ReduceWindow { window, combiner } => OpKind::ReduceWindow {
                window: layout.iter().map(|&axis| window[axis]).collect(),
                combiner: combiner.clone(),
            },
            elementwise => elementwise.clone(),
        };
        let (arrays, others) = op.operands.split_at(link_count);
        let mut operands = arrays.iter().map(|&array| self.load(array, layout)).collect::<Result<Values, _>>()?;
        operands.extend(self.load_row_major(others)?);
        self.b.op1(kind, &operands)
    }

    fn emit_reduction(&mut self, op: &Op, axes: &Dims, layout: &Layout) -> Result<(), Error> {
        let operands = [self.load(op.operands[0], layout)?, self.load(op.operands[1], &[])?];
        let combiner = op.kind.regions()[0].clone();
        let moved_axes = (0..layout.len()).filter(|&position| axes.contains(&layout[position])).collect();
        let result = self.b.op1(OpKind::Reduce { axes: moved_axes, combiner }, &operands)?;
        let kept_axes = layout.iter().filter(|axis| !axes.contains(axis));
        let result_layout = kept_axes.map(|axis| axis - axes.partition_point(|reduced| reduced < axis)).collect();
        self.stored[op.results[0].index()] = Some((result, result_layout));
        Ok(())
    }
}
