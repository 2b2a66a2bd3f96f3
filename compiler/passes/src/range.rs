//! Integer range analysis. Booleans count as 0 and 1.

use ferro_ir::{BinaryOp, Class, DType, Direction, Elementwise, OpKind, Type, UnaryOp, Value};

use crate::rewriter::Rewriter;

/// The maximum size of a constant that is scanned for its range. Bounds compile time.
const MAX_SCANNED_ELEMENTS: usize = 1024;

/// Inclusive bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IntRange {
    pub low: i128,
    pub high: i128,
}

impl IntRange {
    pub fn new(low: i128, high: i128) -> Self {
        Self { low, high }
    }

    pub fn point(value: i128) -> Self {
        Self::new(value, value)
    }

    pub fn from_dtype(dtype: DType) -> Option<Self> {
        match dtype.class() {
            Class::Bool | Class::Unsigned => Some(Self::new(0, (1 << dtype.bits()) - 1)),
            Class::Signed => Some(Self::new(-1 << (dtype.bits() - 1), (1 << (dtype.bits() - 1)) - 1)),
            _ => None,
        }
    }

    pub fn as_point(self) -> Option<i128> {
        (self.low == self.high).then_some(self.low)
    }

    pub fn is_within(self, outer: Self) -> bool {
        outer.low <= self.low && self.high <= outer.high
    }

    pub fn fits_in(self, dtype: DType) -> bool {
        Self::from_dtype(dtype).is_some_and(|range| self.is_within(range))
    }

    pub fn union(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }
}

impl Rewriter {
    /// Bounds on a result of type `ty`, if it holds integers or booleans.
    pub fn infer_result_range(&self, kind: &OpKind, operands: &[Value], ty: &Type) -> Option<IntRange> {
        let dtype_range = IntRange::from_dtype(ty.dtype)?;
        let union = |values: &[Value]| values.iter().filter_map(|&value| self.get_range(value)).reduce(IntRange::union);
        let unwrapped = match kind {
            OpKind::Constant(literal) if ty.elements() <= MAX_SCANNED_ELEMENTS => {
                (0..ty.elements()).map(|index| IntRange::point(literal.get_integer(index))).reduce(IntRange::union)
            }
            OpKind::Iota { axis, .. } => Some(IntRange::new(0, ty.shape[*axis] as i128 - 1)),
            OpKind::Elementwise(Elementwise::Select) => union(&operands[1..]),
            OpKind::Elementwise(op) => self.infer_elementwise_range(*op, operands),
            OpKind::Broadcast { .. }
            | OpKind::Transpose { .. }
            | OpKind::Reshape { .. }
            | OpKind::Slice { .. }
            | OpKind::Reverse { .. }
            | OpKind::DynamicSlice { .. }
            | OpKind::Gather { .. } => self.get_range(operands[0]),
            OpKind::Pad(_) | OpKind::Concatenate { .. } => union(operands),
            OpKind::DynamicUpdateSlice => union(&operands[..2]),
            _ => None,
        };
        Some(unwrapped.filter(|range| range.is_within(dtype_range)).unwrap_or(dtype_range))
    }

    /// Bounds on the result if it does not wrap.
    fn infer_elementwise_range(&self, op: Elementwise, operands: &[Value]) -> Option<IntRange> {
        let dtype = self.ty(operands[0]).dtype;
        let a = self.get_range(operands[0])?;
        match op {
            Elementwise::Convert(_) | Elementwise::Bitcast(_) => Some(a),
            Elementwise::Unary(UnaryOp::Negate) => Some(IntRange::new(-a.high, -a.low)),
            Elementwise::Unary(UnaryOp::Abs) => Some(IntRange::new(a.low.max(0), a.high.max(-a.low))),
            Elementwise::Unary(UnaryOp::Sign) => Some(IntRange::new(a.low.signum(), a.high.signum())),
            Elementwise::Binary(op) => infer_binary_range(op, a, self.get_range(operands[1])?, dtype.bits()),
            Elementwise::Compare { direction, .. } => {
                let b = self.get_range(operands[1])?;
                let difference = if operands[0] == operands[1] { IntRange::point(0) } else { subtract_ranges(a, b) };
                fold_comparison(direction, difference).map(|holds| IntRange::point(holds.into()))
            }
            _ => None,
        }
    }
}

fn subtract_ranges(a: IntRange, b: IntRange) -> IntRange {
    IntRange::new(a.low - b.high, a.high - b.low)
}

fn infer_binary_range(op: BinaryOp, a: IntRange, b: IntRange, bits: u32) -> Option<IntRange> {
    let are_nonnegative = a.low >= 0 && b.low >= 0;
    let bits = i128::from(bits);
    Some(match op {
        BinaryOp::Add => IntRange::new(a.low + b.low, a.high + b.high),
        BinaryOp::Subtract => subtract_ranges(a, b),
        BinaryOp::Multiply => {
            let corners = [(a.low, b.low), (a.low, b.high), (a.high, b.low), (a.high, b.high)];
            corners.map(|(a, b)| IntRange::point(a.saturating_mul(b))).into_iter().reduce(IntRange::union)?
        }
        BinaryOp::Divide if are_nonnegative && b.low > 0 => IntRange::new(a.low / b.high, a.high / b.low),
        BinaryOp::Remainder if b.low > 0 => IntRange::new(a.low.clamp(1 - b.high, 0), a.high.clamp(0, b.high - 1)),
        BinaryOp::Maximum => IntRange::new(a.low.max(b.low), a.high.max(b.high)),
        BinaryOp::Minimum => IntRange::new(a.low.min(b.low), a.high.min(b.high)),
        BinaryOp::And => IntRange::new(0, [a, b].iter().filter(|side| side.low >= 0).map(|side| side.high).min()?),
        BinaryOp::Or | BinaryOp::Xor if are_nonnegative => {
            let low = if op == BinaryOp::Or { a.low.max(b.low) } else { 0 };
            IntRange::new(low, (a.high.max(b.high) as u128 + 1).next_power_of_two() as i128 - 1)
        }
        BinaryOp::ShiftLeft | BinaryOp::ShiftRightLogical if b.low >= bits => IntRange::point(0),
        BinaryOp::ShiftRightLogical if are_nonnegative => IntRange::new(a.low >> b.high.min(bits), a.high >> b.low),
        _ => return None,
    })
}

/// The result of a comparison, if the range of the `difference` of its operands determines it.
fn fold_comparison(direction: Direction, difference: IntRange) -> Option<bool> {
    let holds = |sign: i128| match direction {
        Direction::Eq => sign == 0,
        Direction::Ne => sign != 0,
        Direction::Lt => sign < 0,
        Direction::Le => sign <= 0,
        Direction::Gt => sign > 0,
        Direction::Ge => sign >= 0,
    };
    let first = holds(difference.low.signum());
    (difference.low.signum()..=difference.high.signum()).all(|sign| holds(sign) == first).then_some(first)
}
