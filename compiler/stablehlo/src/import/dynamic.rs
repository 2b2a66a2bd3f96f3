//! Specialization of a program with dynamic dimensions.
//!
//! Once the parameters have static types, `get_dimension_size` is a constant. Arithmetic on small constants is folded as
//! it is imported, so every shape operand is a constant, and the builder infers all other shapes.

use ferro_ir::{BinaryOp, Builder, DType, Dims, Elementwise, OpKind, Type, Value, Values, WindowAxis};
use ferro_program::{Argument, Dimension, ValueInfo};
use rustc_hash::FxHashSet;

use super::attrs::{Attrs, to_dims};
use super::{Importer, ResolvedOp, read_constant_integers};
use crate::error::{Error, Result, ensure};
use crate::limits;
use crate::tree::{Attr, AttrId, Tree, TreeOp, TreeRegion, TypeNode};

/// A constant of at least this size is a parameter of each specialized program, so that they share one copy of it.
const MIN_WEIGHT_BYTES: usize = 4096;

/// The large constants of a program, with their elements.
pub fn find_weights<'t>(tree: &'t Tree<'t>) -> Vec<(AttrId, &'t Type, &'t [u8])> {
    let (mut weights, mut visited) = (Vec::new(), FxHashSet::default());
    for op in tree.iter_ops() {
        if op.name == "constant"
            && let Some(value) = Attrs::from_op(tree, op).find("value")
            && let Attr::Dense { ty, bytes } = value.attr()
            // The unused bits of narrower elements are arbitrary in the program, but must be zero in a buffer.
            && ty.dtype.bits() >= 8
            && bytes.len() == ty.bytes()
            && bytes.len() >= MIN_WEIGHT_BYTES
            && visited.insert(value.id)
        {
            weights.push((value.id, ty, &bytes[..]));
        }
    }
    weights
}

/// Whether the program has a dynamic type, or an op that takes a shape as an operand or computes one.
pub fn has_shape_arithmetic(tree: &Tree) -> bool {
    let is_shape_op = |op: &TreeOp| {
        let takes_shape = op.name.contains("dynamic_") && !matches!(op.name, "dynamic_slice" | "dynamic_update_slice");
        takes_shape || super::shape::DIALECTS.contains(&op.dialect)
    };
    tree.types.iter().any(|node| matches!(node, TypeNode::Dynamic(_))) || tree.iter_ops().any(is_shape_op)
}

impl<'t> Importer<'t> {
    /// Declares the entry function's parameters and then the weights. Returns the values of the former.
    pub(super) fn declare_specialized_params(&mut self, body: &TreeRegion, arguments: &[Argument]) -> Result<Values> {
        let types: Vec<Type> = arguments.iter().map(|argument| argument.ty().clone()).collect();
        let mut values = self.scope.declare_params(&body.params, &types)?;
        ensure!(values.len() == types.len(), "expected {} arguments, found {}", values.len(), types.len());
        let b = self.scope.builder();
        for (value, argument) in values.iter_mut().zip(arguments) {
            if let Argument::Value(literal) = argument {
                *value = b.constant(literal.clone())?;
            }
        }
        self.weights = find_weights(self.tree).into_iter().map(|(id, ty, _)| (id, b.param(ty.clone()))).collect();
        Ok(values)
    }

    /// Replaces each short list among `results` that depends only on constants with a constant.
    pub(super) fn fold_shape_arithmetic(&mut self, results: &mut [Value]) -> Result<()> {
        for result in results {
            let func = self.scope.builder().func();
            let (ty, is_constant) =
                (func.ty(*result), func.def(*result).is_some_and(|op| matches!(op.kind, OpKind::Constant(_))));
            if !is_constant
                && (ty.dtype.is_integer() || ty.dtype == DType::Bool)
                && ty.elements() <= 2 * limits::MAX_RANK
                && let Some(literal) = self.scope.evaluate(*result)
            {
                *result = self.scope.builder().constant(literal)?;
            }
        }
        Ok(())
    }

    /// Returns the operands that give the shapes of the results. Those of a custom call are removed from its operands.
    pub(super) fn take_shape_operands(&self, node: &mut ResolvedOp<'t>) -> Result<Values> {
        let indices: Dims = match node.op.name {
            "dynamic_iota" => [0][..].into(),
            "dynamic_broadcast_in_dim" | "dynamic_reshape" => [1][..].into(),
            "custom_call" => node.attrs.get_dims("indices_of_shape_operands")?,
            _ => return Ok(Values::new()),
        };
        let shapes = indices.iter().map(|&index| node.operands.get(index).copied()).collect::<Option<Values>>();
        if node.op.name == "custom_call" {
            let operands = node.operands.iter().enumerate().filter(|(index, _)| !indices.contains(index));
            node.operands = operands.map(|(_, &operand)| operand).collect();
        }
        shapes.ok_or_else(|| Error::invalid("an operand is missing"))
    }

    /// A static type for a result. Without a `shape_operand`, each dynamic extent is that of the first operand that has
    /// its axis. That is exact for elementwise ops; the other ops without one use only the dtype and the rank.
    pub(super) fn resolve_dynamic_type(
        &mut self,
        node: &ResolvedOp<'t>,
        declared: &ValueInfo,
        shape_operand: Option<&Value>,
    ) -> Result<&'t Type> {
        let func = self.scope.builder().func();
        let resolve_extent = |(axis, dimension): (usize, &Dimension)| match *dimension {
            Dimension::Fixed(extent) => extent,
            _ => node.operands.iter().find_map(|&operand| func.ty(operand).shape.get(axis).copied()).unwrap_or(1),
        };
        let shape = match shape_operand {
            Some(&operand) => to_dims(&read_constant_integers(func, operand)?)?,
            None => declared.shape.iter().flatten().enumerate().map(resolve_extent).collect(),
        };
        let ty = Type { dtype: declared.dtype.expect("a tensor type has a dtype"), shape };
        ty.validate().map_err(|_| Error::too_large(&ty))?;
        Ok(self.resolved_types.alloc(ty))
    }

    /// Fails with the op's `error_message` unless its first operand is true. `{N}` stands for the operand after that.
    pub(super) fn import_shape_assertion(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let mut values = Vec::new();
        for &operand in &node.operands {
            let literal = self.scope.evaluate(operand).filter(|literal| literal.ty.rank() == 0);
            values.push(
                literal.ok_or_else(|| Error::unsupported("a shape assertion on run-time values"))?.get_integer(0),
            );
        }
        let [condition, ref inputs @ ..] = values[..] else { return Err(Error::invalid("an operand is missing")) };
        if condition != 0 {
            return Ok(Values::new());
        }
        let substitute =
            |text: String, (index, value): (usize, &i128)| text.replace(&format!("{{{index}}}"), &value.to_string());
        Err(Error::invalid(inputs.iter().enumerate().fold(node.attrs.get_string("error_message")?.into(), substitute)))
    }

    pub(super) fn import_dynamic_top_k(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let b = self.scope.builder();
        let [k] = to_dims(&node.get_constant_operand(b, 1)?)?[..] else {
            return Err(Error::invalid("`k` is not a scalar"));
        };
        Ok(b.op(OpKind::TopK { k }, &node.operands[..1])?)
    }

    /// The operands are those of `reduce_window`, then its sizes, strides, base dilations, window dilations and padding.
    pub(super) fn import_dynamic_reduce_window(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let [combiner] = node.attrs.get_items("called_computations")?[..] else {
            return Err(Error::invalid("`dynamic_reduce_window` takes one combiner"));
        };
        let combiner = self.import_scalar_region(self.functions.get_body(combiner)?, node)?;
        let (b, first) = (self.scope.builder(), node.operands.len().saturating_sub(5));
        let get_list = |offset: usize| to_dims(&node.get_constant_operand(b, first + offset)?);
        let lists = [get_list(0)?, get_list(1)?, get_list(2)?, get_list(3)?];
        let (padding, rank) = (node.get_constant_operand(b, first + 4)?, lists[0].len());
        ensure!(
            lists.iter().all(|list| list.len() == rank) && padding.len() == 2 * rank,
            "the window's lists differ in length"
        );
        let window = (0..rank).map(|axis| {
            let [size, stride, base_dilation, window_dilation] = lists.each_ref().map(|list| list[axis]);
            let (pad_low, pad_high) = (padding[2 * axis], padding[2 * axis + 1]);
            WindowAxis { size, stride, pad_low, pad_high, base_dilation, window_dilation }
        });
        Ok(b.op(OpKind::ReduceWindow { window: window.collect(), combiner }, &node.operands[..first])?)
    }
}

/// A `real_dynamic_slice` whose start is computed at run time, and whose limit is that plus a constant size.
pub fn import_moving_slice(b: &mut Builder, node: &ResolvedOp) -> Result<Value> {
    let [x, starts, limits, _] = node.get_operands()?;
    let sum = b.func().def(limits).filter(|op| op.kind == OpKind::Elementwise(Elementwise::Binary(BinaryOp::Add)));
    let sizes = match sum.map(|op| &op.operands[..]) {
        Some(&[first, sizes] | &[sizes, first]) if first == starts => {
            to_dims(&read_constant_integers(b.func(), sizes)?)?
        }
        _ => return Err(Error::unsupported("shapes that are computed at run time")),
    };
    if node.get_constant_operand(b, 3)?.iter().any(|&stride| stride != 1) {
        return Err(Error::unsupported("a strided slice whose start is computed at run time"));
    }
    ensure!(*b.ty(starts).shape == [sizes.len()], "the start indices are {}, not a list", b.ty(starts));
    let mut start_indices = Values::new();
    for axis in 0..sizes.len() {
        let start = b.slice_axis(starts, 0, axis..axis + 1)?;
        start_indices.push(b.reshape(start, &[])?);
    }
    Ok(b.dynamic_slice(x, &start_indices, &sizes)?)
}
