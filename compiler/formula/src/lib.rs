//! Array expressions with which the importers expand their ops.
//!
//! A [`FormulaExpr`] has operators and NumPy's broadcasting. Operators cannot return errors, so a [`Formula`] records
//! the first one and continues with an arbitrary value. No method panics on an operand of the wrong rank or type.
#![forbid(unsafe_code)]

mod array;
pub mod broadcast;
pub mod einsum;
mod expr;
pub mod random;
pub mod real;

use std::cell::RefCell;

pub use expr::{FormulaExpr, IntoFormulaExpr};
use ferro_ir::{Builder, Class, DType, Error, Func, Literal, Location, OpKind, Type, Value, Values};

/// A function under construction.
pub struct Formula {
    builder: RefCell<Builder>,
    first_error: RefCell<Option<Error>>,
}

/// Adds the ops of a formula to the graph.
pub fn emit_formula<const N: usize, E: From<Error>>(
    b: &mut Builder,
    operands: [Value; N],
    build: impl for<'f> FnOnce([FormulaExpr<'f>; N]) -> FormulaExpr<'f>,
) -> Result<Value, E> {
    let formula = Formula::new(std::mem::take(b));
    let result = build(operands.map(|value| formula.wrap(value))).value();
    *b = formula.builder.take();
    formula.take_error()?;
    Ok(result)
}

impl Formula {
    pub fn new(builder: Builder) -> Self {
        Self { builder: builder.into(), first_error: None.into() }
    }

    /// An empty function at the same location, for a region.
    pub fn new_nested(&self) -> Self {
        Self::new(self.builder.borrow().new_nested())
    }

    pub fn set_location(&self, location: Location) {
        self.builder.borrow_mut().location = location;
    }

    pub fn inspect<T>(&self, read: impl FnOnce(&Func) -> T) -> T {
        read(self.builder.borrow().func())
    }

    pub fn param(&self, ty: Type) -> FormulaExpr<'_> {
        let value = self.builder.borrow_mut().param(ty);
        self.wrap(value)
    }

    pub fn constant(&self, literal: Literal) -> FormulaExpr<'_> {
        self.emit(|b| b.constant(literal))
    }

    pub fn iota(&self, ty: Type, axis: usize) -> FormulaExpr<'_> {
        self.emit(|b| b.iota(ty, axis))
    }

    /// Adds an op with any number of results. Its error is returned, not recorded.
    pub fn op<'f>(&'f self, kind: OpKind, operands: &[FormulaExpr<'f>]) -> Result<Vec<FormulaExpr<'f>>, Error> {
        let results = self.builder.borrow_mut().op(kind, &to_values(operands))?;
        Ok(results.into_iter().map(|value| self.wrap(value)).collect())
    }

    /// Copies the ops of `callee`, and returns its results.
    pub fn inline<'f>(&'f self, callee: &Func, arguments: &[FormulaExpr<'f>]) -> Result<Vec<FormulaExpr<'f>>, Error> {
        let results = self.builder.borrow_mut().inline(callee, &to_values(arguments))?;
        Ok(results.into_iter().map(|value| self.wrap(value)).collect())
    }

    /// Adds the ops of `build`. If it fails, the error is recorded and the result is a scalar.
    pub fn emit(&self, build: impl FnOnce(&mut Builder) -> Result<Value, Error>) -> FormulaExpr<'_> {
        let b = &mut *self.builder.borrow_mut();
        self.wrap(build(b).unwrap_or_else(|error| {
            self.first_error.borrow_mut().get_or_insert(error);
            b.scalar_int(DType::F32, 0).expect("a scalar constant is well typed")
        }))
    }

    /// Returns and clears the recorded error.
    pub fn take_error(&self) -> Result<(), Error> {
        self.first_error.take().map_or(Ok(()), Err)
    }

    /// Completes the function. No expression of this formula may be used afterwards.
    pub fn finish(&self, results: &[FormulaExpr<'_>]) -> Result<Func, Error> {
        self.take_error()?;
        Ok(self.builder.take().finish(&to_values(results)))
    }

    fn wrap(&self, value: Value) -> FormulaExpr<'_> {
        FormulaExpr { formula: self, value }
    }
}

fn to_values(expressions: &[FormulaExpr<'_>]) -> Values {
    expressions.iter().map(|expression| expression.value).collect()
}

/// The least and the greatest value of an integer or boolean type.
pub fn get_integer_range(dtype: DType) -> (i128, i128) {
    let count = 1 << dtype.bits().min(64);
    if dtype.class() == Class::Signed { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
}

/// The least and the greatest finite value of a type. Those of a 64-bit integer type are rounded.
pub fn get_finite_range(dtype: DType) -> (f64, f64) {
    let Some(format) = dtype.float_format() else {
        let (min, max) = get_integer_range(dtype);
        return (min as f64, max as f64);
    };
    // The patterns above the maximum are at most one binade of infinities and NaNs.
    let all_ones = (1 << (format.exponent_bits + format.mantissa_bits)) - 1;
    let candidates = [all_ones, all_ones - 1, all_ones - (1 << format.mantissa_bits)].map(|bits| format.decode(bits));
    let max = candidates.into_iter().find(|value| value.is_finite()).expect("the second highest binade is finite");
    (-max, max)
}
