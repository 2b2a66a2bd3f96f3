//! The attributes of the entry function's parameters and results.

use ferro_ir::Func;
use ferro_program::{IoAttributes, ValueInfo};

use super::attrs::{Attrs, NamedAttr};
use super::functions::{FunctionTable, get_single_region};
use crate::error::{Error, Result, ensure};
use crate::tree::{Attr, AttrId, Tree, TreeOp, TypeId, TypeNode};

/// Applies `parse` to the attributes of each parameter and result of `main`, which was imported from `entry`.
pub fn parse_signature<'t, T: Clone + Default>(
    tree: &'t Tree<'t>,
    entry: &'t TreeOp<'t>,
    main: &Func,
    parse: fn(Attrs<'t>) -> Result<T>,
) -> Result<(Vec<T>, Vec<T>)> {
    let declared = tree.flatten_types(get_result_types(tree, entry)?.iter().copied())?;
    let is_declared = |(&value, ty): (&ferro_ir::Value, &&TypeNode)| ty.check_array(main.ty(value)).is_ok();
    ensure!(
        declared.len() == main.results().len() && main.results().iter().zip(&declared).all(is_declared),
        "the entry function does not return what it declares"
    );
    parse_attribute_lists(tree, entry, parse)
}

/// The declared parameters and results of the entry function, with tuples flattened.
pub fn read_declarations<'t>(tree: &'t Tree<'t>, functions: &FunctionTable<'t>) -> Result<[Vec<ValueInfo>; 2]> {
    let entry = functions.entry;
    let (mut params, results) = parse_attribute_lists(tree, entry, parse_io_attributes)?;
    assign_param_names(tree, entry, &mut params)?;
    inherit_param_names(tree, functions, &mut params)?;
    let declare = |(ty, attributes): (&TypeNode, IoAttributes)| {
        let name = attributes.name.unwrap_or_default();
        match ty {
            TypeNode::Dynamic(declared) => Ok(ValueInfo { name, ..declared.clone() }),
            _ => Ok(ValueInfo::from_type(name, ty.to_array()?)),
        }
    };
    let param_types = tree.flatten_value_types(&get_single_region(entry)?.params)?;
    let result_types = tree.flatten_types(get_result_types(tree, entry)?.iter().copied())?;
    Ok([
        param_types.into_iter().zip(params).map(declare).collect::<Result<_>>()?,
        result_types.into_iter().zip(results).map(declare).collect::<Result<_>>()?,
    ])
}

fn get_result_types<'t>(tree: &'t Tree<'t>, entry: &'t TreeOp<'t>) -> Result<&'t [TypeId]> {
    match Attrs::from_op(tree, entry).get("function_type")?.to_type()? {
        TypeNode::Function { results } => Ok(results),
        _ => Err(Error::invalid("the entry function has no function type")),
    }
}

fn parse_attribute_lists<'t, T: Clone + Default>(
    tree: &'t Tree<'t>,
    entry: &'t TreeOp<'t>,
    parse: fn(Attrs<'t>) -> Result<T>,
) -> Result<(Vec<T>, Vec<T>)> {
    let (attrs, results) = (Attrs::from_op(tree, entry), get_result_types(tree, entry)?);
    let params: Vec<TypeId> = get_single_region(entry)?.params.clone().map(|value| tree.value_type(value)).collect();
    let params = parse_attribute_list(tree, &params, &attrs.get_items("arg_attrs")?, parse)?;
    Ok((params, parse_attribute_list(tree, results, &attrs.get_items("res_attrs")?, parse)?))
}

/// The elements of a tuple get `T::default()`, since the tuple's attributes do not apply to them.
fn parse_attribute_list<'t, T: Clone + Default>(
    tree: &Tree,
    types: &[TypeId],
    dictionaries: &[NamedAttr<'t>],
    parse: fn(Attrs<'t>) -> Result<T>,
) -> Result<Vec<T>> {
    ensure!(
        dictionaries.is_empty() || dictionaries.len() == types.len(),
        "expected {} attribute dictionaries, found {}",
        types.len(),
        dictionaries.len()
    );
    let mut parsed = Vec::with_capacity(types.len());
    for (index, &ty) in types.iter().enumerate() {
        match (tree.ty(ty), dictionaries.get(index)) {
            (TypeNode::Array(_) | TypeNode::Dynamic(_), Some(dictionary)) => {
                parsed.push(parse(dictionary.to_dictionary()?)?)
            }
            _ => parsed.resize(parsed.len() + tree.count_arrays(ty)?, T::default()),
        }
    }
    Ok(parsed)
}

pub fn parse_io_attributes(attrs: Attrs) -> Result<IoAttributes> {
    let text = |name| attrs.get_optional(name, |attribute| attribute.to_str().map(str::to_owned));
    let aliased_result = attrs.get_optional("tf.aliasing_output", NamedAttr::to_size)?;
    Ok(IoAttributes {
        name: text("jax.arg_info")?.or(text("jax.result_info")?),
        memory_kind: text("mhlo.memory_kind")?,
        layout: text("mhlo.layout_mode")?,
        donated: aliased_result.is_some() || attrs.get_flag("jax.buffer_donor")?,
        aliased_result,
        tiling: None,
    })
}

/// Names the parameters that have no `jax.arg_info` after their locations, which is where newer versions of JAX put names.
pub fn assign_param_names(tree: &Tree, entry: &TreeOp, params: &mut [IoAttributes]) -> Result<()> {
    let (region, mut index) = (get_single_region(entry)?, 0);
    for (value, location) in region.params.clone().zip(&region.param_locations) {
        let ty = tree.value_type(value);
        if matches!(tree.ty(ty), TypeNode::Array(_) | TypeNode::Dynamic(_)) && params[index].name.is_none() {
            params[index].name = location.and_then(|location| get_location_name(tree, location));
        }
        index += tree.count_arrays(ty)?;
    }
    Ok(())
}

/// For symbolic shapes, `jax.export` wraps the function in one whose parameters have no names. They take those of the
/// wrapped function's parameters.
fn inherit_param_names<'t>(
    tree: &'t Tree<'t>,
    functions: &FunctionTable<'t>,
    params: &mut [IoAttributes],
) -> Result<()> {
    let body = get_single_region(functions.entry)?;
    let has_tuples = params.len() != body.params.len();
    for call in body.ops.iter().filter(|op| op.name == "call" && !has_tuples) {
        let callee = Attrs::from_op(tree, call).get("callee")?;
        if callee.to_str()? != "_wrapped_jax_export_main" {
            continue;
        }
        for (operand, location) in call.operands.iter().zip(&functions.get_body(callee)?.param_locations) {
            if body.params.contains(operand) {
                let name = &mut params[(operand - body.params.start) as usize].name;
                *name = name.take().or_else(|| get_location_name(tree, (*location)?));
            }
        }
    }
    Ok(())
}

fn get_location_name(tree: &Tree, location: AttrId) -> Option<String> {
    match *tree.attr(location) {
        Attr::NestedLocation { name: Some(name), .. } if let Attr::String(text) = tree.attr(name) => {
            Some(String::from_utf8_lossy(text).into_owned())
        }
        _ => None,
    }
}
