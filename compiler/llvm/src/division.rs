//! Divides vectors of 64-bit integers by a constant on x86.
//!
//! The quotient is the high half of a product with the divisor's reciprocal (Granlund and Montgomery, 1994). No vector
//! instruction gives that half, so LLVM would extract every lane. It is built here from 32-bit products instead.

use ferro_kernel::code::{Prim, Ty};
use ferro_target::InstructionSet;
use inkwell::IntPredicate;
use inkwell::values::InstructionOpcode::{self as Opcode, Add, And, LShr, Mul, Sub};

use crate::emit::LlvmEmitter;
use crate::ir::{LlvmValue, count_lanes};

/// With fewer lanes, scalar multiplications are as fast.
const MIN_LANES: u32 = 4;
const LOW_HALF: u64 = u32::MAX as u64;

impl<'c> LlvmEmitter<'c, '_> {
    /// The result of `prim` on a `dividend` of `Ty::I64`. `None` if it is no division, or if LLVM's code is as good.
    pub fn emit_constant_division(&self, prim: Prim, dividend: LlvmValue<'c>, divisor: u64) -> Option<LlvmValue<'c>> {
        let is_signed = match prim {
            Prim::Div | Prim::Rem => true,
            Prim::UDiv | Prim::URem => false,
            _ => return None,
        };
        let magnitude = if is_signed { (divisor as i64).unsigned_abs() } else { divisor };
        if !matches!(self.isa, InstructionSet::Avx2 | InstructionSet::Avx512 { .. })
            || count_lanes(dividend) < MIN_LANES
            || magnitude.count_ones() <= 1
        {
            return None;
        }
        let (ir, zero) = (&self.ir, self.ir.constant(Ty::I64, count_lanes(dividend), 0));
        let quotient = if is_signed {
            let is_negative = ir.compare(IntPredicate::SLT, dividend, zero);
            let negate_where_negative = |value| ir.select(is_negative, ir.binary(Sub, zero, value), value);
            let quotient = negate_where_negative(self.emit_quotient(negate_where_negative(dividend), magnitude));
            if magnitude == divisor { quotient } else { ir.binary(Sub, zero, quotient) }
        } else {
            self.emit_quotient(dividend, magnitude)
        };
        Some(match prim {
            Prim::Div | Prim::UDiv => quotient,
            _ => ir.binary(Sub, dividend, self.emit_with_constant(Mul, quotient, divisor)),
        })
    }

    /// The unsigned quotient, for a `divisor` that is not a power of two.
    fn emit_quotient(&self, dividend: LlvmValue<'c>, divisor: u64) -> LlvmValue<'c> {
        // The reciprocal has 65 bits, of which the highest is applied by the addition of `dividend`.
        let shift = divisor.ilog2();
        let reciprocal = (((2 << shift) - u128::from(divisor)) << 64) / u128::from(divisor) + 1;
        let high = self.emit_high_product(dividend, reciprocal as u64);
        let half_difference = self.emit_with_constant(LShr, self.ir.binary(Sub, dividend, high), 1);
        self.emit_with_constant(LShr, self.ir.binary(Add, high, half_difference), shift.into())
    }

    /// The high 64 bits of the unsigned product of `value` and `factor`.
    fn emit_high_product(&self, value: LlvmValue<'c>, factor: u64) -> LlvmValue<'c> {
        let get_low = |value| self.emit_with_constant(And, value, LOW_HALF);
        let get_high = |value| self.emit_with_constant(LShr, value, 32);
        let multiply_add =
            |half, factor: u64, addend| self.ir.binary(Add, self.emit_with_constant(Mul, half, factor), addend);
        let (low, high) = (get_low(value), get_high(value));
        let carry = get_high(self.emit_with_constant(Mul, low, factor & LOW_HALF));
        let first_middle = multiply_add(high, factor & LOW_HALF, carry);
        let second_middle = multiply_add(low, factor >> 32, get_low(first_middle));
        multiply_add(high, factor >> 32, self.ir.binary(Add, get_high(first_middle), get_high(second_middle)))
    }

    fn emit_with_constant(&self, opcode: Opcode, value: LlvmValue<'c>, bits: u64) -> LlvmValue<'c> {
        self.ir.binary(opcode, value, self.ir.constant(Ty::I64, count_lanes(value), bits))
    }
}
