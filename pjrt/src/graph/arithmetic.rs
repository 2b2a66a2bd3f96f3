//! Elementwise operations, and the broadcasting that they share.

use std::ops;

use ferro_ir::{BinaryOp, Direction, Elementwise, OpKind, UnaryOp};

use super::{Graph, Tensor, make_user_error, require};
use crate::{DType, Result};

/// The second operand of an elementwise operation: a tensor, the result of another operation, or a number, which takes
/// the first operand's element type.
pub trait Operand<'g> {
    /// Converts this to a tensor, given that the first operand has type `dtype`.
    #[track_caller]
    fn into_tensor(self, graph: &'g Graph, dtype: DType) -> Result<Tensor<'g>>;
}

impl<'g> Operand<'g> for Tensor<'g> {
    fn into_tensor(self, _: &'g Graph, _: DType) -> Result<Self> {
        Ok(self)
    }
}

impl<'g> Operand<'g> for Result<Tensor<'g>> {
    fn into_tensor(self, _: &'g Graph, _: DType) -> Self {
        self
    }
}

macro_rules! numbers {
    ($($ty:ty => $make:ident,)*) => {$(
        impl<'g> Operand<'g> for $ty {
            fn into_tensor(self, graph: &'g Graph, dtype: DType) -> Result<Tensor<'g>> {
                graph.$make(self.into(), dtype)
            }
        }
    )*};
}

numbers! {
    f32 => scalar, f64 => scalar, i32 => emit_integer, i64 => emit_integer, u32 => emit_integer, u64 => emit_integer,
}

macro_rules! unary {
    ($($(#[$doc:meta])* $method:ident $op:path;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(self) -> Result<Self> {
            self.unary($op)
        }
    )*};
}

macro_rules! binary {
    ($helper:ident: $($(#[$doc:meta])* $method:ident $op:path;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(self, other: impl Operand<'g>) -> Result<Self> {
            self.$helper($op, other)
        }
    )*};
}

impl<'g> Tensor<'g> {
    unary! {
        /// The magnitude of each element.
        abs UnaryOp::Abs;
        /// -1, 0 or 1, by the sign of each element.
        sign UnaryOp::Sign;
        /// Rounds each element down.
        floor UnaryOp::Floor;
        /// Rounds each element up.
        ceil UnaryOp::Ceil;
        /// Rounds each element to the nearest integer, with ties to even.
        round UnaryOp::RoundEven;
        /// e to the power of each element.
        exp UnaryOp::Exp;
        /// The natural logarithm of each element.
        log UnaryOp::Log;
        /// The square root of each element.
        sqrt UnaryOp::Sqrt;
        /// One over the square root of each element.
        rsqrt UnaryOp::Rsqrt;
        /// The sine of each element.
        sin UnaryOp::Sin;
        /// The cosine of each element.
        cos UnaryOp::Cos;
        /// The hyperbolic tangent of each element.
        tanh UnaryOp::Tanh;
        /// The logistic function of each element.
        sigmoid UnaryOp::Logistic;
        /// The error function of each element.
        erf UnaryOp::Erf;
    }

    binary! { binary:
        /// The larger of each pair of elements.
        maximum BinaryOp::Maximum;
        /// The smaller of each pair of elements.
        minimum BinaryOp::Minimum;
        /// Each element to the power of the other's.
        pow BinaryOp::Power;
    }

    binary! { compare:
        /// Where the elements are equal.
        eq Direction::Eq;
        /// Where the elements differ.
        ne Direction::Ne;
        /// Where this element is less.
        lt Direction::Lt;
        /// Where this element is less or equal.
        le Direction::Le;
        /// Where this element is greater.
        gt Direction::Gt;
        /// Where this element is greater or equal.
        ge Direction::Ge;
    }

    /// Converts each element to `dtype`.
    #[track_caller]
    pub fn convert(self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self);
        }
        self.apply(OpKind::Elementwise(Elementwise::Convert(dtype.to_ir())), &[])
    }

    /// The exact GELU of each element: `x * (1 + erf(x / √2)) / 2`.
    #[track_caller]
    pub fn gelu(self) -> Result<Self> {
        0.5 * self * ((self * std::f64::consts::FRAC_1_SQRT_2)?.erf()? + 1.0)?
    }

    /// Takes the elements of `on_true` where this boolean tensor is true, and those of `on_false` elsewhere.
    #[track_caller]
    pub fn select(self, on_true: Self, on_false: impl Operand<'g>) -> Result<Self> {
        let [on_true, on_false] = on_true.broadcast_operands("select", on_false)?;
        let dims = self.common_dims(on_true)?;
        let choices = [on_true.broadcast_to(&dims)?, on_false.broadcast_to(&dims)?];
        self.broadcast_to(&dims)?.apply(OpKind::Elementwise(Elementwise::Select), &choices)
    }

    #[track_caller]
    fn unary(self, op: UnaryOp) -> Result<Self> {
        require!(op.accepts(self.dtype().to_ir()), "`{}` does not accept {self:?}", op.name());
        self.apply(OpKind::Elementwise(Elementwise::Unary(op)), &[])
    }

    #[track_caller]
    fn binary(self, op: BinaryOp, other: impl Operand<'g>) -> Result<Self> {
        self.graph.emit(OpKind::Elementwise(Elementwise::Binary(op)), &self.broadcast_operands(op.name(), other)?)
    }

    #[track_caller]
    fn compare(self, direction: Direction, other: impl Operand<'g>) -> Result<Self> {
        let op = Elementwise::Compare { direction, total_order: false };
        self.graph.emit(OpKind::Elementwise(op), &self.broadcast_operands(op.name(), other)?)
    }

    /// Both operands, broadcast to one shape.
    #[track_caller]
    fn broadcast_operands(self, op: &str, other: impl Operand<'g>) -> Result<[Self; 2]> {
        let other = other.into_tensor(self.graph, self.dtype())?;
        require!(self.dtype() == other.dtype(), "`{op}` needs one element type, not {self:?} and {other:?}");
        let dims = self.common_dims(other)?;
        Ok([self.broadcast_to(&dims)?, other.broadcast_to(&dims)?])
    }

    #[track_caller]
    fn common_dims(self, other: Self) -> Result<Vec<usize>> {
        match broadcast_dims(&self.dims(), &other.dims()) {
            Some(dims) => Ok(dims),
            None => Err(make_user_error(format_args!("cannot broadcast {self:?} with {other:?}"))),
        }
    }
}

/// NumPy's rule: trailing axes are aligned, and a missing axis or one of size 1 is broadcast.
pub(super) fn broadcast_dims(left: &[usize], right: &[usize]) -> Option<Vec<usize>> {
    let length = |dims: &[usize], from_end| dims.iter().nth_back(from_end).copied().unwrap_or(1);
    let common = |from_end| match (length(left, from_end), length(right, from_end)) {
        (1, other) | (other, 1) => Some(other),
        (left, right) => (left == right).then_some(left),
    };
    (0..left.len().max(right.len())).rev().map(common).collect()
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:path;)*) => {$(
        impl<'g, T: Operand<'g>> ops::$trait<T> for Tensor<'g> {
            type Output = Result<Self>;

            #[track_caller]
            fn $method(self, other: T) -> Result<Self> {
                self.binary($op, other)
            }
        }

        impl<'g> ops::$trait<Tensor<'g>> for Result<Tensor<'g>> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: Tensor<'g>) -> Self {
                self?.binary($op, other)
            }
        }

        impl<'g> ops::$trait<Tensor<'g>> for f64 {
            type Output = Result<Tensor<'g>>;

            #[track_caller]
            fn $method(self, other: Tensor<'g>) -> Self::Output {
                other.graph.scalar(self, other.dtype())?.binary($op, other)
            }
        }
    )*};
}

operators! {
    Add add BinaryOp::Add;
    Sub sub BinaryOp::Subtract;
    Mul mul BinaryOp::Multiply;
    Div div BinaryOp::Divide;
    Rem rem BinaryOp::Remainder;
    BitAnd bitand BinaryOp::And;
    BitOr bitor BinaryOp::Or;
    BitXor bitxor BinaryOp::Xor;
}

impl ops::Neg for Tensor<'_> {
    type Output = Result<Self>;

    #[track_caller]
    fn neg(self) -> Result<Self> {
        self.unary(UnaryOp::Negate)
    }
}

impl ops::Not for Tensor<'_> {
    type Output = Result<Self>;

    #[track_caller]
    fn not(self) -> Result<Self> {
        self.unary(UnaryOp::Not)
    }
}
