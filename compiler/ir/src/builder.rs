//! Builds functions, checking each op as it is added.

use smallvec::SmallVec;

use crate::infer::{Types, infer_result_types};
use crate::{Func, Location, Op, OpKind, Type, Value, Values};

/// An ill-typed op.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{location}: `{op}`: {message}")]
pub struct Error {
    pub location: Location,
    pub op: &'static str,
    pub message: String,
}

#[derive(Clone, Default)]
pub struct Builder {
    func: Func,
    /// The source location of subsequently added ops.
    pub location: Location,
}

impl Builder {
    /// A builder with capacity for `op_count` ops.
    pub fn with_capacity(op_count: usize) -> Self {
        let func = Func { ops: Vec::with_capacity(op_count), values: Vec::with_capacity(op_count), ..Func::default() };
        Self { func, location: Location::default() }
    }

    /// The function under construction.
    pub fn func(&self) -> &Func {
        &self.func
    }

    pub fn ty(&self, value: Value) -> &Type {
        self.func.ty(value)
    }

    pub fn param(&mut self, ty: Type) -> Value {
        let value = self.add_value(ty, None);
        self.func.params.push(value);
        value
    }

    /// Adds an op and returns its results.
    pub fn op(&mut self, kind: OpKind, operands: &[Value]) -> Result<Values, Error> {
        let types = self.infer(&kind, operands)?;
        Ok(self.push_unchecked(kind, operands.into(), types, self.location.clone()))
    }

    /// Checks an op and returns the types of its results, without adding it.
    pub fn infer(&self, kind: &OpKind, operands: &[Value]) -> Result<Types, Error> {
        let check = || {
            let mut types = SmallVec::<[&Type; 8]>::new();
            for &operand in operands {
                let (ty, def) = self.func.values.get(operand.index()).ok_or("an operand is from another function")?;
                if def.is_none() {
                    ty.validate()?;
                }
                types.push(ty);
            }
            let results = infer_result_types(kind, &types)?;
            results.iter().try_for_each(Type::validate)?;
            Ok(results)
        };
        check().map_err(|problem: String| self.error(kind.name(), problem))
    }

    /// Adds an op that has one result.
    pub fn op1(&mut self, kind: OpKind, operands: &[Value]) -> Result<Value, Error> {
        let name = kind.name();
        match *self.op(kind, operands)? {
            [result] => Ok(result),
            _ => Err(self.error(name, "expected one result")),
        }
    }

    pub fn finish(mut self, results: &[Value]) -> Func {
        self.func.results = results.to_vec();
        self.func
    }

    /// An empty builder at the same location, for a region.
    pub fn new_nested(&self) -> Self {
        Self { func: Func::default(), location: self.location.clone() }
    }

    /// An error at the current location.
    pub fn error(&self, op: &'static str, problem: impl Into<String>) -> Error {
        Error { location: self.location.clone(), op, message: problem.into() }
    }

    /// Adds an op that is known to be well typed.
    pub(crate) fn push_unchecked(
        &mut self,
        kind: OpKind,
        operands: Values,
        types: impl IntoIterator<Item = Type>,
        location: Location,
    ) -> Values {
        let op_index = self.func.ops.len() as u32;
        let results: Values = types.into_iter().map(|ty| self.add_value(ty, Some(op_index))).collect();
        self.func.ops.push(Op { kind, operands, results: results.clone(), location });
        results
    }

    fn add_value(&mut self, ty: Type, def: Option<u32>) -> Value {
        self.func.values.push((ty, def));
        Value(self.func.values.len() as u32 - 1)
    }
}
