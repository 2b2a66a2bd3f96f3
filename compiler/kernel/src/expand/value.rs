//! Registers with operators, so that an expansion reads as the formula that it computes.
//!
//! Every operator is one primitive: nothing here fuses or reassociates. A literal takes the type of the other operand.

use std::cell::RefCell;
use std::ops;

use smallvec::SmallVec;

use crate::FunctionBuilder;
use crate::code::{Prim, Reg, Ty};

/// The builder that the values of one expansion share.
pub type SharedBuilder<'a> = RefCell<&'a mut FunctionBuilder>;

#[derive(Clone, Copy)]
pub struct ExprValue<'a> {
    builder: &'a SharedBuilder<'a>,
    pub reg: Reg,
}

/// The coefficients of a polynomial, or the terms of a split constant, for f32 and for f64.
pub struct CoefficientTable {
    pub single: &'static [f32],
    pub double: &'static [f64],
}

/// A value, or a literal that takes the type of `typed_like`.
pub trait Operand<'a>: Copy {
    fn to_value(self, typed_like: ExprValue<'a>) -> ExprValue<'a>;
}

impl<'a> Operand<'a> for ExprValue<'a> {
    fn to_value(self, _: Self) -> Self {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn to_value(self, typed_like: ExprValue<'a>) -> ExprValue<'a> {
        let ty = typed_like.ty();
        debug_assert!(ty.is_float(), "a float literal cannot have type {ty:?}");
        ExprValue::new(typed_like.builder, typed_like.builder.borrow_mut().float(ty, self))
    }
}

impl<'a> Operand<'a> for i64 {
    fn to_value(self, typed_like: ExprValue<'a>) -> ExprValue<'a> {
        let ty = typed_like.ty();
        debug_assert!(!ty.is_float(), "an integer literal cannot have type {ty:?}");
        ExprValue::new(typed_like.builder, typed_like.builder.borrow_mut().int(ty, self))
    }
}

macro_rules! unary_methods {
    ($($method:ident $prim:ident),*) => {
        $(pub fn $method(self) -> Self {
            self.prim(Prim::$prim, &[])
        })*
    };
}

macro_rules! binary_methods {
    ($($method:ident $prim:ident),*) => {
        $(pub fn $method(self, other: impl Operand<'a>) -> Self {
            self.prim(Prim::$prim, &[other.to_value(self)])
        })*
    };
}

impl<'a> ExprValue<'a> {
    pub fn new(builder: &'a SharedBuilder<'a>, reg: Reg) -> Self {
        Self { builder, reg }
    }

    pub fn ty(self) -> Ty {
        self.builder.borrow().ty(self.reg)
    }

    /// A literal in this value's type.
    pub fn make_constant(self, literal: impl Operand<'a>) -> Self {
        literal.to_value(self)
    }

    /// Applies a primitive to this value and then the others.
    pub fn prim(self, prim: Prim, others: &[Self]) -> Self {
        let regs: SmallVec<[Reg; 4]> = std::iter::once(&self).chain(others).map(|value| value.reg).collect();
        Self::new(self.builder, self.builder.borrow_mut().prim(prim, &regs))
    }

    unary_methods!(abs Abs, sqrt Sqrt, floor Floor, trunc Trunc, round_even RoundEven);
    binary_methods!(eq Eq, ne Ne, lt Lt, le Le, ult ULt, min Min, max Max, ashr AShr, scale Scale);

    pub fn gt(self, other: impl Operand<'a>) -> Self {
        other.to_value(self).lt(self)
    }

    pub fn ge(self, other: impl Operand<'a>) -> Self {
        other.to_value(self).le(self)
    }

    /// `if_true` where this boolean holds, and `if_false` elsewhere.
    pub fn select(self, if_true: Self, if_false: impl Operand<'a>) -> Self {
        self.prim(Prim::Select, &[if_true, if_false.to_value(if_true)])
    }

    /// This value, except that it is `replacement` where `condition` holds.
    pub fn replace_where(self, condition: Self, replacement: impl Operand<'a>) -> Self {
        condition.select(replacement.to_value(self), self)
    }

    pub fn cast(self, to: Ty) -> Self {
        self.prim(Prim::Cast(to), &[])
    }

    pub fn ucast(self, to: Ty) -> Self {
        self.prim(Prim::UCast(to), &[])
    }

    pub fn bitcast(self, to: Ty) -> Self {
        self.prim(Prim::Bitcast(to), &[])
    }

    /// The same bits as an integer.
    pub fn bits(self) -> Self {
        match self.ty() {
            Ty::F32 => self.bitcast(Ty::I32),
            Ty::F64 => self.bitcast(Ty::I64),
            _ => self,
        }
    }
}

/// For f32 and f64.
impl<'a> ExprValue<'a> {
    /// Returns `single` if this value is an f32, and `double` otherwise.
    pub fn select_by_precision<T>(self, single: T, double: T) -> T {
        if self.ty() == Ty::F32 { single } else { double }
    }

    pub fn mantissa_bits(self) -> i64 {
        self.select_by_precision(23, 52)
    }

    pub fn bias(self) -> i64 {
        self.select_by_precision(127, 1023)
    }

    pub fn fma(self, factor: impl Operand<'a>, addend: impl Operand<'a>) -> Self {
        self.prim(Prim::Fma, &[factor.to_value(self), addend.to_value(self)])
    }

    /// The entries of `table` for this value's type.
    pub fn get_coefficients(self, table: &CoefficientTable) -> SmallVec<[f64; 20]> {
        self.select_by_precision(table.single.iter().map(|&number| number.into()).collect(), table.double.into())
    }

    pub fn evaluate_polynomial(self, table: &CoefficientTable) -> Self {
        let descending =
            self.get_coefficients(table).into_iter().rev().map(|coefficient| self.make_constant(coefficient));
        descending
            .reduce(|sum, coefficient| sum.fma(self, coefficient))
            .expect("the table has coefficients for this type")
    }

    /// Propagates NaN. Unlike [`ExprValue::min`], it is one instruction on x86.
    pub fn clamp_max(self, limit: f64) -> Self {
        self.replace_where(self.gt(limit), limit)
    }

    pub fn clamp_min(self, limit: f64) -> Self {
        self.replace_where(self.lt(limit), limit)
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    pub fn is_infinite(self) -> Self {
        self.abs().eq(f64::INFINITY)
    }

    pub fn is_finite(self) -> Self {
        self.abs().lt(f64::INFINITY)
    }

    /// Whether the sign bit is set.
    pub fn is_negative(self) -> Self {
        self.bits().lt(0)
    }

    /// Negates this value where the top bit of `sign`, of the same width, is set.
    pub fn flip_sign_by(self, sign: Self) -> Self {
        (self.bits() ^ (sign.bits() & self.make_constant(-0.0).bits())).bitcast(self.ty())
    }

    pub fn copysign(self, sign: Self) -> Self {
        self.abs().flip_sign_by(sign)
    }
}

/// 2 to a power in the normal range of f64.
pub fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

macro_rules! operators {
    ($($operator:ident $method:ident $prim:ident $(for $literal:ty)?;)*) => {$(
        impl<'a, T: Operand<'a>> ops::$operator<T> for ExprValue<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.prim(Prim::$prim, &[other.to_value(self)])
            }
        }

        $(impl<'a> ops::$operator<ExprValue<'a>> for $literal {
            type Output = ExprValue<'a>;

            fn $method(self, other: ExprValue<'a>) -> ExprValue<'a> {
                self.to_value(other).prim(Prim::$prim, &[other])
            }
        })?
    )*};
}

operators! {
    Add add Add for f64;
    Sub sub Sub for f64;
    Mul mul Mul for f64;
    Div div Div for f64;
    BitAnd bitand And;
    BitOr bitor Or;
    BitXor bitxor Xor;
    Shl shl Shl;
    Shr shr LShr;
}

impl ops::Neg for ExprValue<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.ty().is_float() { self.prim(Prim::Neg, &[]) } else { self.make_constant(0) - self }
    }
}

impl ops::Not for ExprValue<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.prim(Prim::Xor, &[self.make_constant(-1)])
    }
}
