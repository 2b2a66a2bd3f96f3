//! The ops with scalar regions: reductions, scatters and sorts.
//!
//! StableHLO lets a combiner work in a wider type than its operands have. The graph does not, so they are converted.

use ferro_ir::{Builder, Func, IndexMap, OpKind, SortKey, Value, Values, WindowAxis};

use super::attrs::{Attrs, NamedAttr};
use super::functions::get_single_region;
use super::{Importer, ResolvedOp};
use crate::error::{Error, Result, ensure};

impl<'t> Importer<'t> {
    /// The specification has `reduce_window` fill holes and padding with the initial value. XLA skips them, as the graph
    /// does, and the two differ only if that value is not an identity.
    pub(super) fn import_reduce(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let combiner = self.import_scalar_region(get_single_region(node.op)?, node)?;
        let b = self.scope.builder();
        let operands = promote_operands(b, &node.operands, &combiner)?;
        let kind = if node.op.name == "reduce" {
            let mut axes = node.attrs.get_dims("dimensions")?;
            axes.sort_unstable();
            OpKind::Reduce { axes, combiner }
        } else {
            OpKind::ReduceWindow { window: parse_reduction_window(&node.attrs)?, combiner }
        };
        Ok(b.op(kind, &operands)?)
    }

    pub(super) fn import_select_and_scatter(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let [select, combiner] = &node.op.regions[..] else { return Err(Error::invalid("expected two regions")) };
        let (select, combiner) = (self.import_scalar_region(select, node)?, self.import_scalar_region(combiner, node)?);
        let b = self.scope.builder();
        let [array, source, initial] = node.get_operands()?;
        let mut operands = promote_operands(b, &[source, initial], &combiner)?;
        operands.insert(0, array);
        Ok(b.op(
            OpKind::SelectAndScatter { window: parse_reduction_window(&node.attrs)?, select, combiner },
            &operands,
        )?)
    }

    pub(super) fn import_scatter(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let combiner = self.import_scalar_region(get_single_region(node.op)?, node)?;
        let (b, attrs) = (self.scope.builder(), &node.attrs);
        ensure!(node.operands.len() % 2 == 1, "expected arrays, indices and as many updates");
        let indices_index = node.operands.len() / 2;
        let mut data = node.operands.clone();
        let indices = data.remove(indices_index);
        let mut operands = promote_operands(b, &data, &combiner)?;
        operands.insert(indices_index, indices);
        let map = Box::new(IndexMap {
            window_axes: attrs.get_dims("update_window_dims")?,
            collapsed_axes: attrs.get_dims("inserted_window_dims")?,
            array_batch_axes: attrs.get_dims("input_batching_dims")?,
            index_batch_axes: attrs.get_dims("scatter_indices_batching_dims")?,
            indexed_axes: attrs.get_dims("scatter_dims_to_operand_dims")?,
            index_vector_axis: attrs.get_size("index_vector_dim")?,
        });
        Ok(b.op(OpKind::Scatter { map, unique: attrs.get_flag("unique_indices")?, combiner }, &operands)?)
    }

    /// `ferro.scan`, which the printer writes for a scan that is not a sum.
    pub(super) fn import_scan(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let combiner = self.import_scalar_region(get_single_region(node.op)?, node)?;
        let (axis, reverse) = (node.attrs.get_size("dimension")?, node.attrs.get_flag("reverse")?);
        Ok(self.scope.builder().op(OpKind::Scan { axis, reverse, combiner }, &node.operands)?)
    }

    /// `ferro.sort_by_key`, which the printer writes for the op of that name.
    pub(super) fn import_sort_by_key(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let flags = node.attrs.get_dims("descending")?.into_iter().zip(node.attrs.get_dims("total_order")?);
        let keys = flags.map(|(descending, total)| SortKey { descending: descending != 0, total_order: total != 0 });
        Ok(self.scope.builder().op(OpKind::SortByKey { keys: keys.collect() }, &node.operands)?)
    }

    pub(super) fn import_sort(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let comparator = self.import_scalar_region(get_single_region(node.op)?, node)?;
        let rank = node.result_types.first().map_or(0, |ty| ty.rank()) as i64;
        let axis = node.attrs.get_optional("dimension", NamedAttr::to_integer)?.unwrap_or(-1);
        ensure!((-rank..rank).contains(&axis), "axis {axis} is out of range for rank {rank}");
        let axis = axis.rem_euclid(rank) as usize;
        Ok(self.scope.builder().op(OpKind::Sort { axis, comparator }, &node.operands)?)
    }
}

/// Converts each of `values` to the dtype of the corresponding parameter of `combiner`.
fn promote_operands(b: &mut Builder, values: &[Value], combiner: &Func) -> Result<Values> {
    let params = combiner.params();
    ensure!(values.len() == params.len(), "the region takes {} values, not {}", params.len(), values.len());
    let convert = |(&value, &param): (&Value, &Value)| {
        let (from, to) = (b.ty(value).dtype, combiner.ty(param).dtype);
        let same_kind = from.class() == to.class() || from.is_integer() && to.is_integer();
        ensure!(same_kind && from.bits() <= to.bits(), "{from} cannot be promoted to the region's {to}");
        Ok(b.convert(value, to)?)
    };
    values.iter().zip(params).map(convert).collect()
}

fn parse_reduction_window(attrs: &Attrs) -> Result<Vec<WindowAxis>> {
    let sizes = attrs.get_dims("window_dimensions")?;
    parse_window(attrs, &sizes, &attrs.get_integers("padding")?, ["base_dilations", "window_dilations"])
}

/// Builds a window from `sizes`, (low, high) `padding` pairs, and the names of the base and window dilation attributes.
pub fn parse_window(
    attrs: &Attrs,
    sizes: &[usize],
    padding: &[i64],
    dilations: [&'static str; 2],
) -> Result<Vec<WindowAxis>> {
    let steps = |name| {
        let steps = attrs.get_dims(name)?;
        ensure!(steps.is_empty() || steps.len() == sizes.len(), "`{name}` does not match the window's axes");
        Ok(move |axis: usize| steps.get(axis).copied().unwrap_or(1))
    };
    let (stride, base_dilation, window_dilation) =
        (steps("window_strides")?, steps(dilations[0])?, steps(dilations[1])?);
    ensure!(padding.is_empty() || padding.len() == 2 * sizes.len(), "`padding` does not match the window's axes");
    let pad = |index: usize| padding.get(index).copied().unwrap_or(0);
    let axes = sizes.iter().enumerate().map(|(axis, &size)| WindowAxis {
        size,
        stride: stride(axis),
        pad_low: pad(2 * axis),
        pad_high: pad(2 * axis + 1),
        base_dilation: base_dilation(axis),
        window_dilation: window_dilation(axis),
    });
    Ok(axes.collect())
}
