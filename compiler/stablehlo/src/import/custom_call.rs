//! Custom calls: targets that map to core ops, compiler annotations, and calls to FFI handlers.

use std::sync::Arc;

use ferro_ir::{Attribute, Builder, CustomCall, Dims, Linalg, Literal, OpKind, Type, UnaryOp, Values, select_dims};
use ferro_program::UntypedCallConfig;
use smallvec::smallvec;

use super::attrs::{Attrs, NamedAttr};
use super::{Importer, ResolvedOp, attention, linalg};
use crate::error::{Error, Result, ensure};
use crate::limits;
use crate::print::LINALG_TARGET_PREFIX;
use crate::tree::{Attr, TypeNode};

impl<'t> Importer<'t> {
    pub(super) fn import_custom_call(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        match node.attrs.get_string("call_target_name")? {
            "ApproxTopK" => self.import_approx_top_k(node),
            "shape_assertion" => self.import_shape_assertion(node),
            "stablehlo.dynamic_top_k" => self.import_dynamic_top_k(node),
            "stablehlo.dynamic_reduce_window" => self.import_dynamic_reduce_window(node),
            target => import_call_target(self.scope.builder(), node, target),
        }
    }

    /// Computes the exact top k as a slice of a sort. The operands are N arrays, then N unused initial values.
    fn import_approx_top_k(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let [comparator] = node.attrs.get_items("called_computations")?[..] else {
            return Err(Error::invalid("`ApproxTopK` takes one comparator"));
        };
        let comparator = self.import_scalar_region(self.functions.get_body(comparator)?, node)?;
        let config = get_backend_config(node)?.ok_or_else(|| Error::invalid("`ApproxTopK` lacks its configuration"))?;
        let axis = config.get_size("reduction_dim")?;
        let k = node.result_types.first().and_then(|ty| ty.shape.get(axis));
        let &k = k.ok_or_else(|| Error::invalid(format_args!("the results have no axis {axis}")))?;
        let b = self.scope.builder();
        let sorted = b.op(OpKind::Sort { axis, comparator }, &node.operands[..node.operands.len() / 2])?;
        Ok(sorted.into_iter().map(|array| b.slice_axis(array, axis, 0..k)).collect::<Result<_, _>>()?)
    }
}

fn import_call_target(b: &mut Builder, node: &ResolvedOp, target: &str) -> Result<Values> {
    let config = get_backend_config(node)?;
    let integer = |name: &str| {
        let mut entries = config?.entries().flatten();
        entries.find(|entry| entry.0 == name)?.1.to_integer().ok()
    };
    Ok(match target {
        "cpu_lgamma_ffi" => smallvec![b.unary(UnaryOp::Lgamma, node.get_operands::<1>()?[0])?],
        "cpu_digamma_ffi" => smallvec![b.unary(UnaryOp::Digamma, node.get_operands::<1>()?[0])?],
        "Sharding" | "SPMDFullToShardShape" | "SPMDShardToFullShape" | "LayoutConstraint" => node.operands.clone(),
        "annotate_device_placement" | "MoveToHost" | "MoveToDevice" => node.operands.clone(),
        "AllocateBuffer" => smallvec![b.splat_int(node.get_result_type()?, 0)?],
        "xla.sdy.FuncResultSharding" | "xla.sdy.PropagationBarrier" => node.operands.clone(),
        "xla.sdy.GlobalToLocalShape" | "xla.sdy.LocalToGlobalShape" => node.operands.clone(),
        "dce_sink" | "xla.sdy.ShardingGroup" => Values::new(),
        // XLA's compiler expands these targets, so they have no handler.
        "Qr" => linalg::import_widened(b, node, Linalg::Qr)?,
        "ProductOfElementaryHouseholderReflectors" => linalg::import_widened(b, node, Linalg::HouseholderProduct)?,
        "Eigh" => {
            // The configuration is `lower,sort,max_iterations,tolerance`. Sorted values satisfy either `sort`.
            let options = node.attrs.get_optional("backend_config", NamedAttr::to_str)?.unwrap_or("");
            linalg::import_widened(b, node, Linalg::Eigh { lower: !options.starts_with('0'), vectors: true })?
        }
        "TopK" => {
            let k = node.result_types.first().and_then(|ty| ty.shape.last());
            let &k = k.ok_or_else(|| Error::invalid("the values of `TopK` have no last axis"))?;
            b.op(OpKind::TopK { k }, &node.operands)?
        }
        _ if let Some(variant) = target.strip_prefix("__cudnn$fmha") => attention::import_cudnn_call(b, node, variant)?,
        _ if let Some(op) =
            Linalg::from_lapack(target.strip_prefix(LINALG_TARGET_PREFIX).unwrap_or(target), &integer) =>
        {
            linalg::import_lapack_call(b, node, op.map_err(Error::invalid)?)?
        }
        _ => emit_ffi_call(b, node, target, OpKind::CustomCall)?,
    })
}

/// The attributes for the FFI handler. JAX stores them in `mhlo.backend_config` and leaves `backend_config` empty.
fn get_backend_config<'t>(node: &ResolvedOp<'t>) -> Result<Option<Attrs<'t>>> {
    let typed = node.attrs.find("backend_config").filter(|attribute| matches!(attribute.attr(), Attr::Dictionary(_)));
    node.attrs.find("mhlo.backend_config").or(typed).map(NamedAttr::to_dictionary).transpose()
}

/// Emits the call, with transposes for its layouts. `kind` wraps the `CustomCall` in an op.
pub fn emit_ffi_call(
    b: &mut Builder,
    node: &ResolvedOp,
    target: &str,
    kind: impl FnOnce(Arc<CustomCall>) -> OpKind,
) -> Result<Values> {
    let config = get_backend_config(node)?;
    let mut budget = limits::MAX_CONFIG_BYTES;
    let attributes = match config {
        Some(config) => convert_dictionary(config, 0, &mut budget)?,
        None => encode_untyped_config(node)?,
    };
    if !node.attrs.get_items("called_computations")?.is_empty() {
        return Err(Error::unsupported(format_args!("the custom call `{target}`, which calls back into the program")));
    }
    let operand_types: Vec<Type> = node.operands.iter().map(|&operand| b.ty(operand).clone()).collect();
    let operand_orders = get_major_to_minor_orders(node, "operand_layouts", &Vec::from_iter(&operand_types))?;
    let result_orders = get_major_to_minor_orders(node, "result_layouts", &node.result_types)?;
    let stored = |(ty, order): (&&Type, &Dims)| Type { dtype: ty.dtype, shape: select_dims(&ty.shape, order) };
    let call = CustomCall {
        target: target.to_owned(),
        attributes,
        results: node.result_types.iter().zip(&result_orders).map(stored).collect(),
        declared_shapes: operand_types
            .iter()
            .chain(node.result_types.iter().copied())
            .map(|ty| ty.shape.clone())
            .collect(),
        aliases: parse_aliases(node)?,
        has_effects: node.attrs.get_flag("has_side_effect")?,
    };

    let operands = node.operands.iter().zip(&operand_orders).map(|(&operand, order)| b.transpose(operand, order));
    let operands = operands.collect::<Result<Values, _>>()?;
    let mut results = b.op(kind(Arc::new(call)), &operands)?;
    for (result, order) in results.iter_mut().zip(&result_orders) {
        let mut inverse: Dims = (0..order.len()).collect();
        inverse.sort_unstable_by_key(|&axis| order[axis]);
        *result = b.transpose(*result, &inverse)?;
    }
    Ok(results)
}

/// The attributes of a call whose `backend_config` is not a dictionary. Versions 2 and 3 of the API are untyped. Version
/// 1 is too, but it is also the default, so a typed handler may take such a call if it has no opaque string.
fn encode_untyped_config(node: &ResolvedOp) -> Result<Vec<(String, Attribute)>> {
    let opaque = match node.attrs.find("backend_config").map(NamedAttr::attr) {
        Some(Attr::String(text)) => text.to_vec(),
        _ => Vec::new(),
    };
    let api_version = node.attrs.find("api_version").and_then(|attribute| attribute.to_integer().ok()).unwrap_or(1);
    let tree = node.attrs.tree;
    // The translation from HLO flattens tuples, and sets this attribute instead.
    let has_tuple_result = node.attrs.get_flag("ferro.has_tuple_result")?
        || node.op.results.clone().any(|result| matches!(tree.ty(tree.value_type(result)), TypeNode::Tuple(_)));
    let has_singleton_tuple = has_tuple_result && node.result_types.len() == 1;
    if opaque.is_empty() && !matches!((api_version, has_singleton_tuple), (2 | 3, _) | (1, true)) {
        return Ok(Vec::new());
    }
    ensure!((1..=3).contains(&api_version), "`backend_config` must be a dictionary with api_version {api_version}");
    Ok(UntypedCallConfig { api_version, has_tuple_result, opaque }.into_attributes())
}

/// For each of `types`, the axes in major-to-minor order. The attribute `name` lists them minor-to-major.
fn get_major_to_minor_orders(node: &ResolvedOp, name: &'static str, types: &[&Type]) -> Result<Vec<Dims>> {
    let layouts = node.attrs.get_items(name)?;
    if layouts.is_empty() {
        return Ok(types.iter().map(|ty| (0..ty.rank()).collect()).collect());
    }
    ensure!(layouts.len() == types.len(), "`{name}` has {} layouts for {} arrays", layouts.len(), types.len());
    let order = |(layout, ty): (NamedAttr, &&Type)| {
        let layout = layout.to_dims()?;
        let is_permutation = layout.len() == ty.rank() && (0..ty.rank()).all(|axis| layout.contains(&axis));
        ensure!(is_permutation, "{layout:?} is not a layout of {ty}");
        Ok(layout.into_iter().rev().collect())
    };
    layouts.into_iter().zip(types).map(order).collect()
}

fn parse_aliases(node: &ResolvedOp) -> Result<Vec<(usize, usize)>> {
    let mut pairs = Vec::new();
    for attribute in node.attrs.get_items("output_operand_aliases")? {
        let Attr::Alias(alias) = attribute.attr() else { return Err(attribute.mismatch_error("a list of aliases")) };
        let has_tuples = node.operands.len() != node.op.operands.len() || !alias.operand_path.is_empty();
        let result = match alias.result_path[..] {
            [] if !has_tuples => 0,
            [result] if !has_tuples => result,
            _ => return Err(Error::unsupported("aliases into nested tuples")),
        };
        ensure!(
            alias.operand >= 0 && result >= 0,
            "an alias has a negative index: operand {}, result {result}",
            alias.operand
        );
        pairs.push((alias.operand as usize, result as usize));
    }
    Ok(pairs)
}

/// Converts `attrs` to entries sorted by name, as FFI handlers expect. `budget` is the number of bytes that may still
/// be allocated.
fn convert_dictionary(attrs: Attrs, depth: usize, budget: &mut usize) -> Result<Vec<(String, Attribute)>> {
    const ENTRY_OVERHEAD_BYTES: usize = 256;
    ensure!(depth < limits::MAX_DATA_DEPTH, "the attributes nest more than {} deep", limits::MAX_DATA_DEPTH);
    let mut entries = Vec::new();
    for entry in attrs.entries() {
        let (name, attribute) = entry?;
        let payload = match attribute.attr() {
            Attr::String(text) => text.len(),
            Attr::Dense { ty, .. } => ty.bytes(),
            _ => 0,
        };
        let remaining_bytes = budget.checked_sub(ENTRY_OVERHEAD_BYTES + name.len() + payload);
        *budget = remaining_bytes.ok_or_else(|| {
            Error::unsupported(format_args!("custom call attributes above {} bytes", limits::MAX_CONFIG_BYTES))
        })?;
        let attribute = match *attribute.attr() {
            Attr::Scalar { dtype, bits } => Attribute::Literal(Literal::from_bits(dtype, bits.into())),
            Attr::String(ref text) => Attribute::String(text.to_vec()),
            Attr::Dense { .. } => {
                let (ty, Literal { bytes, .. }) = attribute.to_tensor()?;
                let bytes = if bytes.len() == ty.bytes() { bytes } else { bytes.repeat(ty.elements()).into() };
                Attribute::Literal(Literal { ty: ty.clone(), bytes })
            }
            Attr::Dictionary(_) => {
                Attribute::Dictionary(convert_dictionary(attribute.to_dictionary()?, depth + 1, budget)?)
            }
            _ => return Err(attribute.mismatch_error("a number, an array of numbers, a string or a dictionary")),
        };
        entries.push((name.to_owned(), attribute));
    }
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(entries)
}
