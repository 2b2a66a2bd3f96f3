//! Operator overloading for building elementwise formulas.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Rem, Sub};

use ferro_ir::{BinaryOp, Builder, DType, Direction, Elementwise, UnaryOp, Value};

use crate::broadcast::apply_elementwise;
use crate::{Formula, to_values};

/// An array in a formula.
#[derive(Clone, Copy)]
pub struct FormulaExpr<'f> {
    pub(crate) formula: &'f Formula,
    pub(crate) value: Value,
}

/// An array, or a scalar that is splatted to the type of `other`.
pub trait IntoFormulaExpr<'f> {
    fn into_expr_like(self, other: FormulaExpr<'f>) -> FormulaExpr<'f>;
}

impl<'f> FormulaExpr<'f> {
    pub fn value(self) -> Value {
        self.value
    }

    pub fn formula(self) -> &'f Formula {
        self.formula
    }

    pub fn dtype(self) -> DType {
        self.formula.inspect(|func| func.ty(self.value).dtype)
    }

    /// Returns `double` if the dtype is f64, and `single` otherwise.
    pub fn select_by_precision<T>(self, single: T, double: T) -> T {
        if self.dtype() == DType::F64 { double } else { single }
    }

    /// A splat of `number` with the type of `self`.
    pub fn constant(self, number: f64) -> Self {
        self.emit_op(|b| b.splat_f64(&b.ty(self.value).clone(), number))
    }

    pub fn convert(self, dtype: DType) -> Self {
        self.emit_op(|b| b.convert(self.value, dtype))
    }

    pub fn bitcast(self, dtype: DType) -> Self {
        self.emit_op(|b| b.bitcast(self.value, dtype))
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        self.emit_op(|b| b.unary(op, self.value))
    }

    pub fn binary(self, op: BinaryOp, other: impl IntoFormulaExpr<'f>) -> Self {
        self.apply_elementwise(Elementwise::Binary(op), &[self, other.into_expr_like(self)])
    }

    pub fn max(self, other: impl IntoFormulaExpr<'f>) -> Self {
        self.binary(BinaryOp::Maximum, other)
    }

    pub fn min(self, other: impl IntoFormulaExpr<'f>) -> Self {
        self.binary(BinaryOp::Minimum, other)
    }

    pub fn clamp(self, min: impl IntoFormulaExpr<'f>, max: impl IntoFormulaExpr<'f>) -> Self {
        self.max(min).min(max)
    }

    /// `self * factor + term`, rounded once.
    pub fn mul_add(self, factor: impl IntoFormulaExpr<'f>, term: impl IntoFormulaExpr<'f>) -> Self {
        self.apply_elementwise(Elementwise::MulAdd, &[self, factor.into_expr_like(self), term.into_expr_like(self)])
    }

    pub fn select(self, if_true: Self, if_false: impl IntoFormulaExpr<'f>) -> Self {
        self.apply_elementwise(Elementwise::Select, &[self, if_true, if_false.into_expr_like(if_true)])
    }

    /// Selects `special` where `condition` is true, and `self` elsewhere.
    pub fn replace_where(self, condition: Self, special: impl IntoFormulaExpr<'f>) -> Self {
        condition.select(special.into_expr_like(self), self)
    }

    /// Negates `self` where the sign bit of `other` is set.
    pub fn flip_sign(self, other: Self) -> Self {
        let is_negative = other.bitcast(other.select_by_precision(DType::I32, DType::I64)).lt(0.0);
        is_negative.select(-self, self)
    }

    pub fn atan2(self, x: impl IntoFormulaExpr<'f>) -> Self {
        self.binary(BinaryOp::Atan2, x)
    }

    fn emit_op(self, op: impl FnOnce(&mut Builder) -> Result<Value, ferro_ir::Error>) -> Self {
        self.formula.emit(op)
    }

    fn apply_elementwise(self, op: Elementwise, operands: &[Self]) -> Self {
        self.emit_op(|b| apply_elementwise(b, op, &to_values(operands)))
    }
}

impl<'f> IntoFormulaExpr<'f> for FormulaExpr<'f> {
    fn into_expr_like(self, _: Self) -> Self {
        self
    }
}

impl<'f> IntoFormulaExpr<'f> for f64 {
    fn into_expr_like(self, other: FormulaExpr<'f>) -> FormulaExpr<'f> {
        other.constant(self)
    }
}

impl Neg for FormulaExpr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Negate)
    }
}

impl Not for FormulaExpr<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}

macro_rules! methods {
    (functions: $($function:ident $op:ident),*; comparisons: $($comparison:ident $direction:ident),*) => {
        impl<'f> FormulaExpr<'f> {
            $(pub fn $function(self) -> Self {
                self.unary(UnaryOp::$op)
            })*

            $(pub fn $comparison(self, other: impl IntoFormulaExpr<'f>) -> Self {
                let op = Elementwise::Compare { direction: Direction::$direction, total_order: false };
                self.apply_elementwise(op, &[self, other.into_expr_like(self)])
            })*
        }
    };
}

methods! {
    functions: abs Abs, floor Floor, sqrt Sqrt, exp Exp, expm1 Expm1, log Log, log1p Log1p, sin Sin, cos Cos,
        tanh Tanh, logistic Logistic, rsqrt Rsqrt, round_even RoundEven;
    comparisons: eq Eq, ne Ne, lt Lt, le Le, gt Gt, ge Ge
}

macro_rules! operators {
    ($($operator:ident $method:ident $op:ident),*) => {$(
        impl<'f, T: IntoFormulaExpr<'f>> $operator<T> for FormulaExpr<'f> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }

        impl<'f> $operator<FormulaExpr<'f>> for f64 {
            type Output = FormulaExpr<'f>;

            fn $method(self, other: FormulaExpr<'f>) -> FormulaExpr<'f> {
                other.constant(self).binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, Rem rem Remainder, BitAnd bitand And, BitOr bitor Or);
