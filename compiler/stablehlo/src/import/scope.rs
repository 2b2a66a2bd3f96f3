//! Maps tree values to graph values, and performs closure conversion for nested regions.
//!
//! A StableHLO region can use outer values, while a graph function is isolated. A value used in a nested frame is
//! therefore *captured*: it becomes an extra parameter of each frame in between. A constant is rematerialised instead
//! if it is a splat, or if the frame is a scalar region, which cannot have extra parameters.

use std::ops::Range;

use ferro_ir::{Builder, Func, Literal, OpKind, Type, Value, Values};
use ferro_passes::evaluate::ConstantEvaluator;
use rustc_hash::FxHashMap;

use crate::error::{Error, Result, ensure};
use crate::tree::{Tree, TypeNode, ValueId};

/// A function under construction.
#[derive(Default)]
pub struct FuncFrame {
    pub builder: Builder,
    /// The values of the parent frame that correspond to this frame's trailing parameters.
    pub captures: Vec<Value>,
    is_scalar: bool,
    evaluator: ConstantEvaluator,
    /// Maps an outer (frame depth, value) to its local value.
    imported: FxHashMap<(usize, Value), Value>,
    /// The channel of each `send` between devices that has no `recv` yet, and the arrays that it delivers.
    unreceived_sends: Vec<(i64, Values)>,
}

pub struct ValueScope<'t> {
    tree: &'t Tree<'t>,
    /// Outermost first, and never empty.
    frames: Vec<FuncFrame>,
    /// Indexed by tree value: the depth of its frame, and its graph values. One table suffices, since no call is
    /// recursive.
    bindings: Vec<Option<(usize, Values)>>,
    pub has_shape_arithmetic: bool,
}

impl<'t> ValueScope<'t> {
    pub fn new(tree: &'t Tree<'t>) -> Self {
        Self {
            tree,
            frames: vec![FuncFrame::default()],
            bindings: vec![None; tree.value_types.len()],
            has_shape_arithmetic: super::dynamic::has_shape_arithmetic(tree),
        }
    }

    pub fn builder(&mut self) -> &mut Builder {
        &mut self.frames.last_mut().expect("the entry function's frame stays").builder
    }

    pub fn get_unreceived_sends(&mut self) -> &mut Vec<(i64, Values)> {
        &mut self.frames.last_mut().expect("the entry function's frame stays").unreceived_sends
    }

    /// The value of a small array of the innermost frame that depends only on constants.
    pub fn evaluate(&mut self, value: Value) -> Option<Literal> {
        let frame = self.frames.last_mut().expect("the entry function's frame stays");
        frame.evaluator.evaluate(frame.builder.func(), value)
    }

    /// Opens a frame with parameters for the given tree values, and returns them.
    pub fn push_frame(&mut self, params: &Range<ValueId>, arguments: &[Type], is_scalar: bool) -> Result<Values> {
        let builder = self.builder().new_nested();
        self.frames.push(FuncFrame { builder, is_scalar, ..FuncFrame::default() });
        self.declare_params(params, arguments)
    }

    /// A parameter with dynamic dimensions takes its type from the entry of `arguments` at its index.
    pub fn declare_params(&mut self, params: &Range<ValueId>, arguments: &[Type]) -> Result<Values> {
        let tree = self.tree;
        let declare = |(index, declared): (usize, &TypeNode)| {
            let ty = match (declared, arguments.get(index)) {
                (TypeNode::Dynamic(_), Some(argument)) => argument,
                _ => declared.to_array()?,
            };
            Ok(self.builder().param(ty.clone()))
        };
        tree.flatten_value_types(params)?.into_iter().enumerate().map(declare).collect()
    }

    pub fn pop_frame(&mut self) -> FuncFrame {
        self.frames.pop().expect("each frame is left once")
    }

    /// Makes `values` of the parent frame the first captures of the innermost frame, in order.
    pub fn capture_all(&mut self, values: &[Value]) -> Result<()> {
        let depth = self.frames.len() - 1;
        values.iter().try_for_each(|&value| self.capture_value(depth, value).map(drop))
    }

    /// Binds `arrays` to the tree values `targets`, and checks them against the declared types.
    pub fn bind_values(&mut self, targets: &Range<ValueId>, mut arrays: &[Value]) -> Result<()> {
        let (tree, depth) = (self.tree, self.frames.len() - 1);
        for target in targets.clone() {
            let declared = tree.value_type(target);
            let split = arrays.split_at_checked(tree.count_arrays(declared)?);
            let (bound, rest) = split.ok_or_else(|| Error::invalid("there are fewer values than declared"))?;
            // Around `sdy` ops, values are cast to builtin types, of which the reader knows only some.
            if !matches!(tree.ty(declared), TypeNode::Unsupported(_)) {
                for (expected, &array) in tree.flatten_types([declared])?.into_iter().zip(bound) {
                    expected.check_array(self.frames[depth].builder.ty(array))?;
                }
            }
            self.bindings[target as usize] = Some((depth, Values::from_slice(bound)));
            arrays = rest;
        }
        ensure!(arrays.is_empty(), "there are more values than declared");
        Ok(())
    }

    /// Returns the graph values of `values` in the innermost frame.
    pub fn resolve_values(&mut self, values: &[ValueId]) -> Result<Values> {
        let mut arrays = Values::new();
        for &value in values {
            match &self.bindings[value as usize] {
                None => return Err(Error::invalid("a value is used before it is defined")),
                Some((depth, bound)) if depth + 1 == self.frames.len() => arrays.extend_from_slice(bound),
                Some((depth, bound)) => {
                    let depth = *depth;
                    for array in bound.clone() {
                        arrays.push(self.import_outer_value(depth, array)?);
                    }
                }
            }
        }
        Ok(arrays)
    }

    /// Captures or rematerialises `value`, of the frame at `depth`, in the innermost frame.
    pub fn import_outer_value(&mut self, depth: usize, value: Value) -> Result<Value> {
        if depth + 1 == self.frames.len() {
            return Ok(value);
        }
        let (inner, outer) = self.frames.split_last_mut().expect("the entry function's frame stays");
        if let Some(&cached) = inner.imported.get(&(depth, value)) {
            return Ok(cached);
        }
        if let Some(copy) = copy_constant(outer[depth].builder.func(), value, inner, self.has_shape_arithmetic)? {
            inner.imported.insert((depth, value), copy);
            return Ok(copy);
        }
        (depth + 1..self.frames.len()).try_fold(value, |value, depth| self.capture_value(depth, value))
    }

    /// Returns the parameter of the frame at `depth` that captures `value` of its parent frame.
    fn capture_value(&mut self, depth: usize, value: Value) -> Result<Value> {
        let [outer, frame] = &mut self.frames[depth - 1..=depth] else { unreachable!("the range has two frames") };
        if frame.is_scalar {
            return Err(Error::unsupported("a combiner or a comparator that uses a variable from outside it"));
        }
        Ok(*frame.imported.entry((depth - 1, value)).or_insert_with(|| {
            frame.captures.push(value);
            frame.builder.param(outer.builder.ty(value).clone())
        }))
    }
}

/// Copies a splat into `frame`, and any other constant too if the frame is scalar. With `copies_shapes`, it also copies
/// short lists of integers, which may be parts of a shape.
fn copy_constant(source: &Func, value: Value, frame: &mut FuncFrame, copies_shapes: bool) -> Result<Option<Value>> {
    let Some(def) = source.def(value) else { return Ok(None) };
    let broadcast = matches!(def.kind, OpKind::Broadcast { .. });
    let origin = if broadcast { source.def(def.operands[0]) } else { Some(def) };
    let Some(OpKind::Constant(literal)) = origin.map(|op| &op.kind) else { return Ok(None) };
    let is_shape =
        copies_shapes && literal.ty.dtype.is_integer() && literal.ty.elements() <= 2 * crate::limits::MAX_RANK;
    if literal.ty.rank() > 0 && !frame.is_scalar && !is_shape {
        return Ok(None);
    }
    let constant = frame.builder.constant(literal.clone())?;
    Ok(Some(if broadcast { frame.builder.op1(def.kind.clone(), &[constant])? } else { constant }))
}
