//! Walks functions and blocks, and keeps track of which graph value each MLIR value became.
//!
//! Calls are inlined. Graph regions are isolated, so the outer values that an MLIR region uses become extra parameters.
//! A constant is rematerialised in each region that uses it.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Arc;

use ferro_ir::{Builder, Location, Module, Region, Type, Value, Values};
use mlir::{Attribute, Block, Operation};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::{Error, Result};
use crate::op::SourceOp;
use crate::{ops, types};

/// The nesting depth of regions and calls. It bounds the importer's recursion.
const MAX_REGION_DEPTH: usize = 64;
/// The operations of a program once its calls are inlined.
const MAX_INLINED_OPERATIONS: usize = 1 << 20;

pub(crate) fn import_module(module: &mlir::Module<'_>, entry_name: Option<&str>) -> Result<Module> {
    let functions = module.body().operations().filter(|op| op.name() == "func.func");
    let functions = functions.filter_map(|op| Some((op.attribute("sym_name")?.as_string()?, op))).collect();
    let program = ModuleState { functions, operation_count: Cell::new(0) };
    let (name, entry) = program.find_entry(entry_name)?;
    let body =
        SourceOp { source: entry, operands: Values::new() }.get_block(0).map_err(|error| error.with_op(entry))?;
    let params = body.arguments().map(|argument| types::to_array_type(argument.ty())).collect::<Result<Vec<_>>>()?;

    let mut scope = FuncImporter::new(&program, Builder::default(), 0);
    let arguments: Values = params.into_iter().map(|ty| scope.b.param(ty)).collect();
    let results = scope.import_block(body, &arguments)?;
    Ok(Module { name: name.into(), main: scope.b.finish(&results), aliases: Vec::new() })
}

struct ModuleState<'m> {
    functions: FxHashMap<Cow<'m, str>, Operation<'m>>,
    operation_count: Cell<usize>,
}

impl<'m> ModuleState<'m> {
    fn find_entry(&self, entry_name: Option<&str>) -> Result<(&str, Operation<'m>)> {
        let is_public = |op: &Operation<'_>| {
            op.attribute("sym_visibility").and_then(Attribute::as_string).is_none_or(|scope| scope == "public")
        };
        let public: Vec<_> = self.functions.iter().filter(|(_, op)| is_public(op)).collect();
        let expected = entry_name.unwrap_or("main");
        match (self.functions.get_key_value(expected), &public[..], entry_name) {
            (Some((name, &op)), ..) | (None, &[(name, &op)], None) => Ok((name, op)),
            _ => Err(Error::invalid(format_args!(
                "no function is `{expected}`, and {} are public; the command's `--entry` selects one",
                public.len()
            ))),
        }
    }
}

/// One function of the graph while it is built.
pub(crate) struct FuncImporter<'p, 'm> {
    pub b: Builder,
    /// The shape of the loops, within the body of a `linalg` operation or a `tensor.generate`. A scalar there is an
    /// array over all iterations, which may have extent 1 along the loops that it does not depend on.
    pub loop_extents: ferro_ir::Dims,
    program: &'p ModuleState<'m>,
    values: FxHashMap<mlir::Value<'m>, Value>,
    depth: usize,
}

impl<'p, 'm> FuncImporter<'p, 'm> {
    fn new(program: &'p ModuleState<'m>, b: Builder, depth: usize) -> Self {
        Self { b, loop_extents: Default::default(), program, values: FxHashMap::default(), depth }
    }

    /// Inlines `block`, and returns the operands of its terminator.
    pub fn import_block(&mut self, block: Block<'m>, arguments: &[Value]) -> Result<Values> {
        if self.depth == MAX_REGION_DEPTH {
            return Err(Error::unsupported(format_args!(
                "recursion, or calls and regions nested {MAX_REGION_DEPTH} deep"
            )));
        }
        if block.arguments().len() > arguments.len() {
            return Err(Error::invalid("a region has too many arguments"));
        }
        self.depth += 1;
        self.values.extend(block.arguments().zip(arguments.iter().copied()));
        let outer = self.b.location.clone();
        let mut operations = block.operations().peekable();
        let mut yielded = Values::new();
        while let Some(op) = operations.next() {
            self.b.location = Location(op.location().describe().map(Into::into));
            match operations.peek() {
                Some(_) => self.import_operation(op).map_err(|error| error.with_op(op))?,
                None => yielded = self.resolve_operands(op)?,
            }
        }
        self.b.location = outer;
        self.depth -= 1;
        Ok(yielded)
    }

    fn import_operation(&mut self, source: Operation<'m>) -> Result<()> {
        self.program.operation_count.update(|count| count + 1);
        if self.program.operation_count.get() > MAX_INLINED_OPERATIONS {
            return Err(Error::unsupported(format_args!("programs of more than {MAX_INLINED_OPERATIONS} operations")));
        }
        if is_constant(source) {
            return Ok(());
        }
        let op = SourceOp { source, operands: self.resolve_operands(source)? };
        let results = ops::import_op(self, &op)?;
        for (declared, result) in source.results().zip(results) {
            if !types::matches_declared_type(self.b.ty(result), declared.ty())? {
                return Err(Error::invalid(format_args!("the result is {}, not {}", self.b.ty(result), declared.ty())));
            }
            self.values.insert(declared, result);
        }
        Ok(())
    }

    fn resolve_operands(&mut self, op: Operation<'m>) -> Result<Values> {
        let is_shape = |ty: mlir::Type<'_>| !ty.is_tensor() && ty.to_string().starts_with("!tosa.shape");
        op.operands().filter(|operand| !is_shape(operand.ty())).map(|operand| self.resolve_value(operand)).collect()
    }

    pub fn resolve_value(&mut self, value: mlir::Value<'m>) -> Result<Value> {
        if let Some(&cached) = self.values.get(&value) {
            return Ok(cached);
        }
        let op = value.definition().filter(|&op| is_constant(op));
        let data = op.and_then(|op| Some((op, op.attribute("values").or(op.attribute("value"))?)));
        let (op, data) = data.ok_or_else(|| Error::invalid("a value is used before it is defined"))?;
        let constant = types::to_dtype(value.ty()).and_then(|dtype| types::emit_constant(&mut self.b, data, dtype));
        let constant = constant.map_err(|error| error.with_op(op))?;
        self.values.insert(value, constant);
        Ok(constant)
    }

    pub fn inline_call(&mut self, name: &str, arguments: &[Value]) -> Result<Values> {
        let callee = self.program.functions.get(name).map(|&source| SourceOp { source, operands: Values::new() });
        let body = callee.map(|callee| callee.get_optional_block(0)).transpose()?.flatten();
        self.import_block(
            body.ok_or_else(|| Error::unsupported(format_args!("the external function `{name}`")))?,
            arguments,
        )
    }

    /// Computes the signature of `op`'s regions: `operands`, then the outer values that the regions capture.
    pub fn capture_outer_values(&mut self, op: &SourceOp<'m>, operands: &[Value]) -> Result<RegionSignature<'m>> {
        let inside: FxHashSet<_> = op.source.walk().collect();
        let mut seen = FxHashSet::default();
        let is_outer = |value: &mlir::Value<'m>| {
            !inside.contains(&value.block().parent()) && !value.definition().is_some_and(is_constant)
        };
        let used = op.source.walk().skip(1).flat_map(Operation::operands);
        let captured: Vec<_> = used.filter(is_outer).filter(|&value| seen.insert(value)).collect();
        let mut operands = Values::from_slice(operands);
        for &value in &captured {
            operands.push(self.resolve_value(value)?);
        }
        Ok(RegionSignature {
            params: operands.iter().map(|&value| self.b.ty(value).clone()).collect(),
            operands,
            captured,
        })
    }

    /// Builds a region with `signature`. `body` receives the parameters other than the captures.
    pub fn build_region(
        &self,
        signature: &RegionSignature<'m>,
        body: impl FnOnce(&mut Self, &[Value]) -> Result<Values>,
    ) -> Result<Region> {
        let mut inner = Self::new(self.program, self.b.new_nested(), self.depth);
        inner.loop_extents = self.loop_extents.clone();
        let params: Values = signature.params.iter().map(|ty| inner.b.param(ty.clone())).collect();
        let (explicit_params, captured) = params.split_at(params.len() - signature.captured.len());
        inner.values.extend(signature.captured.iter().copied().zip(captured.iter().copied()));
        let results = body(&mut inner, explicit_params)?;
        Ok(Arc::new(inner.b.finish(&results)))
    }
}

/// The signature that the regions of one op share.
pub(crate) struct RegionSignature<'m> {
    /// The operands of the op, captures included.
    pub operands: Values,
    params: Vec<Type>,
    captured: Vec<mlir::Value<'m>>,
}

fn is_constant(op: Operation<'_>) -> bool {
    matches!(&*op.name(), "tosa.const" | "tosa.const_shape" | "arith.constant")
}
