//! The table of elementwise ops. Each means what the StableHLO op of the same name does.

use crate::{Class, DType};

/// The class of an op in a target's cost table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cost {
    Cheap,
    Division,
    Transcendental,
}

macro_rules! op_table {
    ($(#[$doc:meta])* $table:ident { $($variant:ident $name:literal $($class:ident)|+, $cost:ident;)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $table { $($variant),* }

        impl $table {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }

            pub fn accepts(self, dtype: DType) -> bool {
                match self { $(Self::$variant => matches!(dtype.class(), $(Class::$class)|+)),* }
            }

            pub fn cost(self) -> Cost {
                match self { $(Self::$variant => Cost::$cost),* }
            }
        }
    };
}

op_table! {
    /// An op of one operand. `Abs`, `Real` and `Imag` of a complex number are real, and `IsFinite` is boolean.
    UnaryOp {
        Abs "abs" Signed | Float | Complex, Cheap;
        Negate "negate" Signed | Unsigned | Float | Complex, Cheap;
        Sign "sign" Signed | Float | Complex, Cheap;
        Not "not" Bool | Signed | Unsigned, Cheap;
        Popcnt "popcnt" Signed | Unsigned, Cheap;
        Clz "count_leading_zeros" Signed | Unsigned, Cheap;
        Floor "floor" Float, Cheap;
        Ceil "ceil" Float, Cheap;
        RoundEven "round_nearest_even" Float, Cheap;
        RoundAway "round_nearest_afz" Float, Cheap;
        IsFinite "is_finite" Float, Cheap;
        Real "real" Float | Complex, Cheap;
        Imag "imag" Float | Complex, Cheap;
        Sqrt "sqrt" Float | Complex, Division;
        Rsqrt "rsqrt" Float | Complex, Division;
        Cbrt "cbrt" Float | Complex, Transcendental;
        Exp "exponential" Float | Complex, Transcendental;
        Exp2 "exp2" Float | Complex, Transcendental;
        Expm1 "exponential_minus_one" Float | Complex, Transcendental;
        Log "log" Float | Complex, Transcendental;
        Log2 "log2" Float | Complex, Transcendental;
        Log1p "log_plus_one" Float | Complex, Transcendental;
        Logistic "logistic" Float | Complex, Transcendental;
        Sin "sine" Float | Complex, Transcendental;
        Cos "cosine" Float | Complex, Transcendental;
        Tan "tan" Float | Complex, Transcendental;
        Tanh "tanh" Float | Complex, Transcendental;
        Erf "erf" Float, Transcendental;
        Lgamma "lgamma" Float, Transcendental;
        Digamma "digamma" Float, Transcendental;
    }
}

op_table! {
    /// An op of two operands of one type. `Complex` makes a complex number of two f32 or f64 parts.
    BinaryOp {
        Add "add" Bool | Signed | Unsigned | Float | Complex, Cheap;
        Subtract "subtract" Signed | Unsigned | Float | Complex, Cheap;
        Multiply "multiply" Bool | Signed | Unsigned | Float | Complex, Cheap;
        Divide "divide" Signed | Unsigned | Float | Complex, Division;
        Remainder "remainder" Signed | Unsigned | Float, Division;
        Maximum "maximum" Bool | Signed | Unsigned | Float | Complex, Cheap;
        Minimum "minimum" Bool | Signed | Unsigned | Float | Complex, Cheap;
        And "and" Bool | Signed | Unsigned, Cheap;
        Or "or" Bool | Signed | Unsigned, Cheap;
        Xor "xor" Bool | Signed | Unsigned, Cheap;
        ShiftLeft "shift_left" Signed | Unsigned, Cheap;
        ShiftRightArithmetic "shift_right_arithmetic" Signed | Unsigned, Cheap;
        ShiftRightLogical "shift_right_logical" Signed | Unsigned, Cheap;
        Complex "complex" Float, Cheap;
        Power "power" Signed | Unsigned | Float | Complex, Transcendental;
        Atan2 "atan2" Float | Complex, Transcendental;
    }
}

impl BinaryOp {
    pub fn is_commutative(self) -> bool {
        matches!(self, Self::Add | Self::Multiply | Self::Maximum | Self::Minimum | Self::And | Self::Or | Self::Xor)
    }
}

/// The relation that a comparison tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Direction {
    /// The equivalent direction for swapped operands.
    pub fn swap_operands(self) -> Self {
        match self {
            Self::Lt => Self::Gt,
            Self::Le => Self::Ge,
            Self::Gt => Self::Lt,
            Self::Ge => Self::Le,
            Self::Eq | Self::Ne => self,
        }
    }
}

/// An op applied to each element. All operands have the result's shape: nothing broadcasts implicitly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Elementwise {
    Unary(UnaryOp),
    Binary(BinaryOp),
    /// With `total_order`, floats compare by IEEE 754 `totalOrder`. Complex numbers compare lexicographically.
    Compare {
        direction: Direction,
        total_order: bool,
    },
    /// Operands: condition, value if true, value if false.
    Select,
    /// `a * b + c`, rounded once for real floats. It takes the types that `Multiply` does.
    MulAdd,
    /// Float-to-integer conversion saturates, and maps NaN to 0.
    Convert(DType),
    /// Between types of the same number of bits.
    Bitcast(DType),
    ReducePrecision {
        exponent_bits: u32,
        mantissa_bits: u32,
    },
}

impl Elementwise {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Compare { .. } => "compare",
            Self::Select => "select",
            Self::MulAdd => "multiply_add",
            Self::Convert(_) => "convert",
            Self::Bitcast(_) => "bitcast_convert",
            Self::ReducePrecision { .. } => "reduce_precision",
        }
    }

    pub fn arity(self) -> usize {
        match self {
            Self::Unary(_) | Self::Convert(_) | Self::Bitcast(_) | Self::ReducePrecision { .. } => 1,
            Self::Binary(_) | Self::Compare { .. } => 2,
            Self::Select | Self::MulAdd => 3,
        }
    }

    pub fn cost(self) -> Cost {
        match self {
            Self::Unary(op) => op.cost(),
            Self::Binary(op) => op.cost(),
            _ => Cost::Cheap,
        }
    }

    /// Whether generated code for the op on `dtype` contains a loop: the long division of a float remainder. The time
    /// that a GPU driver takes to compile a kernel grows faster than the square of the number of its loops.
    pub fn has_loop(self, dtype: DType) -> bool {
        self == Self::Binary(BinaryOp::Remainder) && dtype.is_float()
    }

    /// The result's element type, given that of the last operand.
    pub fn infer_result_dtype(self, operand: DType) -> DType {
        match self {
            Self::Unary(UnaryOp::Abs | UnaryOp::Real | UnaryOp::Imag) => operand.real(),
            Self::Unary(UnaryOp::IsFinite) | Self::Compare { .. } => DType::Bool,
            Self::Binary(BinaryOp::Complex) if operand == DType::F64 => DType::C128,
            Self::Binary(BinaryOp::Complex) => DType::C64,
            Self::Convert(to) | Self::Bitcast(to) => to,
            _ => operand,
        }
    }
}
