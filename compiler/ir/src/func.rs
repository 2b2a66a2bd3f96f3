//! Functions, their ops and their values.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;

use crate::{OpKind, Type};

/// An array in one [`Func`]: a parameter or the result of an op.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) u32);

impl Value {
    /// The index into a side table of [`Func::value_count`] entries.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub type Values = SmallVec<[Value; 4]>;

/// The source location of an op, such as `jit(f)/sin (model.py:12)`. Equality and hashing ignore it.
#[derive(Clone, Debug, Default)]
pub struct Location(pub Option<Arc<str>>);

impl PartialEq for Location {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Location {}

impl Hash for Location {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0.as_deref().unwrap_or("unknown location"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Op {
    pub kind: OpKind,
    pub operands: Values,
    pub results: Values,
    pub location: Location,
}

/// A well-typed function. Only a [`Builder`](crate::Builder) makes one, and it checks every op.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Func {
    pub(crate) params: Vec<Value>,
    pub(crate) ops: Vec<Op>,
    pub(crate) results: Vec<Value>,
    /// For each value, its type and the index of its defining op.
    pub(crate) values: Vec<(Type, Option<u32>)>,
}

impl Func {
    pub fn params(&self) -> &[Value] {
        &self.params
    }

    pub fn ops(&self) -> &[Op] {
        &self.ops
    }

    pub fn results(&self) -> &[Value] {
        &self.results
    }

    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    pub fn ty(&self, value: Value) -> &Type {
        &self.values[value.index()].0
    }

    pub fn list_types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    /// The index of the op that defines `value`; `None` for a parameter.
    pub fn def_index(&self, value: Value) -> Option<usize> {
        self.values[value.index()].1.map(|index| index as usize)
    }

    pub fn def(&self, value: Value) -> Option<&Op> {
        self.def_index(value).map(|index| &self.ops[index])
    }

    /// For each value, how often it is an operand or a result of the function.
    pub fn count_uses(&self) -> Vec<u32> {
        let mut counts = vec![0; self.value_count()];
        for value in self.ops.iter().flat_map(|op| &op.operands).chain(&self.results) {
            counts[value.index()] += 1;
        }
        counts
    }

    /// Whether any op has effects; see [`OpKind::has_effects`].
    pub fn has_effects(&self) -> bool {
        self.ops.iter().any(|op| op.kind.has_effects())
    }
}

/// A whole program, with every call inlined.
#[derive(Clone, Debug)]
pub struct Module {
    pub name: String,
    pub main: Func,
    /// Input-output aliases: the index of a donated parameter, and of the equally sized result that reuses its buffer.
    pub aliases: Vec<(usize, usize)>,
}
