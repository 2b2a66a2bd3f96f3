//! Algebraic simplification of elementwise ops. Each identity holds for every value, including NaN and signed zero.

use ferro_ir::{BinaryOp, Class, DType, Direction, Elementwise, Literal, OpKind, Type, UnaryOp, Value};

use crate::range::IntRange;
use crate::rewriter::Rewriter;

const NOT: Elementwise = Elementwise::Unary(UnaryOp::Not);

impl Rewriter {
    pub(super) fn simplify_elementwise(&mut self, op: Elementwise, operands: &[Value], ty: &Type) -> Option<Value> {
        if let Some(value) =
            self.infer_result_range(&OpKind::Elementwise(op), operands, ty).and_then(IntRange::as_point)
        {
            return self.splat_int(ty, value);
        }
        let simplified = match (op, operands) {
            (Elementwise::Unary(op), &[x]) => self.simplify_unary(op, x, ty),
            (Elementwise::Binary(op), &[a, b]) => self
                .simplify_binary(op, a, b, ty)
                .or_else(|| op.is_commutative().then(|| self.simplify_binary(op, b, a, ty))?),
            (Elementwise::Compare { direction, .. }, &[a, b]) => self.simplify_compare_with_zero(direction, a, b),
            (Elementwise::Select, &[condition, a, b]) => self.simplify_select(condition, a, b),
            (Elementwise::Convert(_), &[x]) => self.simplify_convert(x, ty),
            (Elementwise::Bitcast(to), &[x]) => match self.match_elementwise(x, Elementwise::Bitcast(self.ty(x).dtype))
            {
                _ if self.ty(x).dtype == to => Some(x),
                Some(&[source]) => self.elementwise(op, &[source]),
                _ => None,
            },
            _ => None,
        };
        simplified.or_else(|| self.sink_broadcasts(op, operands, ty))
    }

    fn simplify_unary(&mut self, op: UnaryOp, x: Value, ty: &Type) -> Option<Value> {
        let inner_operand = self.match_elementwise(x, Elementwise::Unary(op)).map(|operands| operands[0]);
        match op {
            UnaryOp::Negate | UnaryOp::Not if !is_minifloat(ty.dtype) => inner_operand,
            UnaryOp::Abs => {
                (inner_operand.is_some() || self.get_range(x).is_some_and(|range| range.low >= 0)).then_some(x)
            }
            UnaryOp::Real if self.ty(x) == ty => Some(x),
            UnaryOp::Imag if self.ty(x) == ty => self.splat_int(ty, 0),
            UnaryOp::Real | UnaryOp::Imag => Some(
                self.match_elementwise(x, Elementwise::Binary(BinaryOp::Complex))?[usize::from(op == UnaryOp::Imag)],
            ),
            _ => None,
        }
    }

    /// The caller tries both operand orders of a commutative `op`.
    fn simplify_binary(&mut self, op: BinaryOp, a: Value, b: Value, ty: &Type) -> Option<Value> {
        if a == b && matches!(op, BinaryOp::Maximum | BinaryOp::Minimum | BinaryOp::And | BinaryOp::Or) {
            return Some(a);
        }
        if let Some(sum) = (op == BinaryOp::Add).then(|| self.fold_add_into_update(a, b)).flatten() {
            return Some(sum);
        }
        match ty.dtype.class() {
            Class::Float if !is_minifloat(ty.dtype) => {
                self.simplify_float_with_constant(op, a, self.match_splat(b)?.get_float(0)?, ty)
            }
            _ => self.simplify_integers(op, a, b, ty),
        }
    }

    fn simplify_float_with_constant(&mut self, op: BinaryOp, x: Value, constant: f64, ty: &Type) -> Option<Value> {
        let constant_is = |value: f64| constant.to_bits() == value.to_bits();
        match op {
            BinaryOp::Add if constant_is(-0.0) => Some(x),
            BinaryOp::Subtract if constant_is(0.0) => Some(x),
            BinaryOp::Multiply | BinaryOp::Divide | BinaryOp::Power if constant_is(1.0) => Some(x),
            BinaryOp::Maximum if constant_is(f64::NEG_INFINITY) => Some(x),
            BinaryOp::Minimum if constant_is(f64::INFINITY) => Some(x),
            BinaryOp::Divide if constant.is_normal() && constant.to_bits() << 12 == 0 => {
                let reciprocal = Literal::from_f64(ty.dtype, constant.recip());
                let factor =
                    (reciprocal.get_float(0)? == constant.recip()).then(|| self.splat(reciprocal, &ty.shape))??;
                self.binary(BinaryOp::Multiply, x, factor)
            }
            BinaryOp::Power if constant == 0.0 => self.splat_int(ty, 1),
            BinaryOp::Power if constant_is(2.0) => self.binary(BinaryOp::Multiply, x, x),
            BinaryOp::Power if constant_is(-1.0) => {
                let one = self.splat_int(ty, 1)?;
                self.binary(BinaryOp::Divide, one, x)
            }
            _ => None,
        }
    }

    fn simplify_integers(&mut self, op: BinaryOp, a: Value, b: Value, ty: &Type) -> Option<Value> {
        use BinaryOp::*;
        let (left, right) = (self.get_range(a)?, self.get_range(b)?);
        let covers_left =
            |mask: i128| mask == -1 || (mask + 1).count_ones() == 1 && left.is_within(IntRange::new(0, mask));
        match (op, right.as_point()) {
            (Subtract | Xor, _) if a == b => self.splat_int(ty, 0),
            (Add | Subtract | Or | Xor | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical, Some(0)) => Some(a),
            (Multiply | Divide | Power, Some(1)) => Some(a),
            (Power, Some(2)) => self.binary(Multiply, a, a),
            (And, Some(mask)) if covers_left(mask) => Some(a),
            (Maximum, _) if left.low >= right.high => Some(a),
            (Minimum, _) if left.high <= right.low => Some(a),
            (Remainder, _) if left.low >= 0 && left.high < right.low => Some(a),
            (Divide | Remainder, Some(divisor @ 1..)) if left.low >= 0 && divisor.count_ones() == 1 => {
                let (op, operand) =
                    if op == Divide { (ShiftRightLogical, divisor.ilog2().into()) } else { (And, divisor - 1) };
                let operand = self.splat_int(ty, operand)?;
                self.binary(op, a, operand)
            }
            _ => None,
        }
    }

    /// Folds `convert(flag) direction 0`, for a boolean `flag`, to `flag` or its negation.
    fn simplify_compare_with_zero(&mut self, direction: Direction, a: Value, b: Value) -> Option<Value> {
        let is_zero = self.get_range(b)? == IntRange::point(0);
        let flag = self.match_elementwise(a, Elementwise::Convert(self.ty(a).dtype)).map_or(a, |operands| operands[0]);
        match direction {
            _ if !is_zero || self.ty(flag).dtype != DType::Bool => None,
            Direction::Ne | Direction::Gt => Some(flag),
            Direction::Eq | Direction::Le => self.elementwise(NOT, &[flag]),
            _ => None,
        }
    }

    fn simplify_select(&mut self, condition: Value, a: Value, b: Value) -> Option<Value> {
        let [known, known_a, known_b] =
            [condition, a, b].map(|value| self.get_range(value).and_then(IntRange::as_point));
        if a == b || known.is_some() {
            return Some(if known == Some(0) { b } else { a });
        }
        if let Some(&[negated]) = self.match_elementwise(condition, NOT) {
            return self.elementwise(Elementwise::Select, &[negated, b, a]);
        }
        // A mask that is applied twice, as by `tril(tril(x))`.
        let skip_select = |operand: Value, index: usize| {
            let inner = self.match_elementwise(operand, Elementwise::Select).filter(|inner| inner[0] == condition);
            inner.map_or(operand, |inner| inner[index])
        };
        let operands = [condition, skip_select(a, 1), skip_select(b, 2)];
        if operands != [condition, a, b] {
            return self.elementwise(Elementwise::Select, &operands);
        }
        match (self.ty(a).dtype, known_a, known_b) {
            (DType::Bool, Some(1), _) => self.binary(BinaryOp::Or, condition, b),
            (DType::Bool, _, Some(0)) => self.binary(BinaryOp::And, condition, a),
            _ => self.sink_select_into_updates(condition, a, b),
        }
    }

    fn simplify_convert(&mut self, x: Value, ty: &Type) -> Option<Value> {
        let (from, to) = (self.ty(x).dtype, ty.dtype);
        if from == to {
            return Some(x);
        }
        let between_integers = from.is_integer() && to.is_integer();
        match self.get_def_parts(x)? {
            (OpKind::Elementwise(Elementwise::Convert(_)), &[source]) if self.converts_exactly(source, from) => {
                self.convert(source, to)
            }
            (&OpKind::Iota { axis, .. }, _)
                if between_integers
                    && [from, to].iter().all(|&dtype| IntRange::point(ty.shape[axis] as i128 - 1).fits_in(dtype)) =>
            {
                self.try_emit(OpKind::Iota { ty: ty.clone(), axis }, &[])
            }
            // RNG counters are computed from 64-bit iotas and then truncated to 32 bits. Narrow the arithmetic instead.
            (&OpKind::Elementwise(Elementwise::Binary(op @ (BinaryOp::Add | BinaryOp::Multiply))), &[a, b])
                if between_integers
                    && (8..from.bits()).contains(&to.bits())
                    && self.match_broadcast(a).is_some()
                    && self.match_broadcast(b).is_some() =>
            {
                let (a, b) = (self.convert(a, to)?, self.convert(b, to)?);
                self.binary(op, a, b)
            }
            _ => None,
        }
    }

    /// Whether `wider` represents every value of `x`, so that an intermediate conversion to it can be dropped.
    fn converts_exactly(&self, x: Value, wider: DType) -> bool {
        match self.ty(x).dtype {
            DType::F16 | DType::BF16 | DType::F32 => matches!(wider, DType::F32 | DType::F64),
            _ => self.get_range(x).is_some_and(|range| range.fits_in(wider)),
        }
    }
}

/// Formats of 8 bits or fewer may lack a sign, a negative zero or infinities, which the identities rely on.
fn is_minifloat(dtype: DType) -> bool {
    dtype.is_float() && dtype.bits() <= 8
}
