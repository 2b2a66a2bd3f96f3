//! Translates primitives to LLVM IR.

use ferro_kernel::code::{LibmCall, Prim, Reg, Ty};
use ferro_kernel::scalar::{Lane, Scale};
use ferro_target::InstructionSet;
use inkwell::values::InstructionOpcode as Opcode;
use inkwell::{FloatPredicate, IntPredicate};
use smallvec::SmallVec;

use crate::emit::{LlvmEmitter, MachineVectors};
use crate::ir::{LlvmValue, count_lanes, to_integer_type};
use crate::machine;

impl<'c> LlvmEmitter<'c, '_> {
    pub fn emit_prim(&mut self, prim: Prim, operands: &[Reg]) -> MachineVectors<'c> {
        let last = operands[operands.len() - 1];
        let ty = self.ty(last);
        let mut inputs: SmallVec<[MachineVectors; 3]> = operands.iter().map(|&reg| self.parts(reg).clone()).collect();
        let mut constant = None;
        match prim {
            Prim::SlowPath(libm_call) => return self.emit_slow_path(libm_call, operands),
            Prim::Div | Prim::Rem | Prim::UDiv | Prim::URem if !ty.is_float() && self.as_constant(last).is_none() => {
                inputs[1] = self.pad_parts(last, 1);
            }
            Prim::Min | Prim::Max => {
                if self.as_constant(operands[0]).is_some() {
                    inputs.swap(0, 1);
                }
                constant = self.as_constant(operands[0]).or(self.as_constant(last));
            }
            _ => {}
        }
        let part = |part: usize| {
            let values: SmallVec<[LlvmValue; 3]> = inputs.iter().map(|parts| parts[part]).collect();
            match prim {
                Prim::Select => self.ir.select(values[0], values[1], values[2]),
                Prim::Bitcast(to) => self.ir.bitcast(values[0], self.ir.get_type(to, count_lanes(values[0]))),
                Prim::Cast(to) => self.emit_convert(values[0], ty, to, true),
                Prim::UCast(to) => self.emit_convert(values[0], ty, to, false),
                Prim::Min | Prim::Max if ty.is_float() => {
                    self.emit_min_max(prim == Prim::Max, ty, values[0], values[1], constant)
                }
                _ if ty.is_float() => self.emit_float_prim(prim, &values),
                _ => (self.as_constant(last).filter(|_| ty == Ty::I64))
                    .and_then(|divisor| self.emit_constant_division(prim, values[0], divisor))
                    .unwrap_or_else(|| self.emit_integer_prim(prim, ty, &values)),
            }
        };
        (0..inputs[0].len()).map(part).collect()
    }

    fn emit_integer_prim(&self, prim: Prim, ty: Ty, values: &[LlvmValue<'c>]) -> LlvmValue<'c> {
        let (ir, a) = (&self.ir, values[0]);
        let binary = |opcode| ir.binary(opcode, a, values[1]);
        let compare = |predicate| ir.compare(predicate, a, values[1]);
        let intrinsic = |name| ir.intrinsic(name, &[a.get_type()], values);
        let shift = |opcode| {
            let count = ir.binary(Opcode::And, values[1], ir.constant(ty, count_lanes(a), (ty.bits() - 1).into()));
            ir.binary(opcode, a, count)
        };
        match prim {
            Prim::Add => binary(Opcode::Add),
            Prim::Sub => binary(Opcode::Sub),
            Prim::Mul => binary(Opcode::Mul),
            Prim::Div => binary(Opcode::SDiv),
            Prim::Rem => binary(Opcode::SRem),
            Prim::UDiv => binary(Opcode::UDiv),
            Prim::URem => binary(Opcode::URem),
            Prim::Min => intrinsic("llvm.smin"),
            Prim::Max => intrinsic("llvm.smax"),
            Prim::UMin => intrinsic("llvm.umin"),
            Prim::UMax => intrinsic("llvm.umax"),
            Prim::Eq => compare(IntPredicate::EQ),
            Prim::Ne => compare(IntPredicate::NE),
            Prim::Lt => compare(IntPredicate::SLT),
            Prim::Le => compare(IntPredicate::SLE),
            Prim::ULt => compare(IntPredicate::ULT),
            Prim::ULe => compare(IntPredicate::ULE),
            Prim::And => binary(Opcode::And),
            Prim::Or => binary(Opcode::Or),
            Prim::Xor => binary(Opcode::Xor),
            Prim::Shl => shift(Opcode::Shl),
            Prim::LShr => shift(Opcode::LShr),
            Prim::AShr => shift(Opcode::AShr),
            Prim::Popcount => intrinsic("llvm.ctpop"),
            Prim::Clz => ir.intrinsic("llvm.ctlz", &[a.get_type()], &[a, ir.constant(Ty::Bool, 1, 0)]),
            Prim::FromHalf => ir.cast(
                Opcode::FPExt,
                ir.bitcast(a, ir.half_type(count_lanes(a))),
                ir.get_type(Ty::F32, count_lanes(a)),
            ),
            _ => unreachable!("{prim:?} does not take integers"),
        }
    }

    fn emit_float_prim(&self, prim: Prim, values: &[LlvmValue<'c>]) -> LlvmValue<'c> {
        let (ir, a) = (&self.ir, values[0]);
        let binary = |opcode| ir.binary(opcode, a, values[1]);
        let compare = |predicate| ir.compare_floats(predicate, a, values[1]);
        let intrinsic = |name| ir.intrinsic(name, &[a.get_type()], values);
        match prim {
            Prim::Add => binary(Opcode::FAdd),
            Prim::Sub => binary(Opcode::FSub),
            Prim::Mul => binary(Opcode::FMul),
            Prim::Div => binary(Opcode::FDiv),
            Prim::Eq => compare(FloatPredicate::OEQ),
            Prim::Ne => compare(FloatPredicate::UNE),
            Prim::Lt => compare(FloatPredicate::OLT),
            Prim::Le => compare(FloatPredicate::OLE),
            Prim::Neg => ir.negate(a),
            Prim::Abs => intrinsic("llvm.fabs"),
            Prim::Sqrt => intrinsic("llvm.sqrt"),
            Prim::Fma => intrinsic("llvm.fma"),
            Prim::Scale => self.emit_scale(a, values[1]),
            Prim::Floor => intrinsic("llvm.floor"),
            Prim::Ceil => intrinsic("llvm.ceil"),
            Prim::Trunc => intrinsic("llvm.trunc"),
            Prim::RoundEven => intrinsic("llvm.roundeven"),
            Prim::ToHalf => ir.bitcast(
                ir.cast(Opcode::FPTrunc, a, ir.half_type(count_lanes(a))),
                ir.get_type(Ty::I16, count_lanes(a)),
            ),
            _ => unreachable!("{prim:?} does not take floats"),
        }
    }

    /// One instruction with AVX-512, and two multiplications elsewhere.
    fn emit_scale(&self, a: LlvmValue<'c>, exponent: LlvmValue<'c>) -> LlvmValue<'c> {
        let (ir, lanes) = (&self.ir, count_lanes(a));
        let (ty, suffix, fraction_bits, shift) = if a.get_type() == ir.get_type(Ty::F32, lanes) {
            (Ty::F32, "ps", 23, f32::SCALE_SHIFT.to_word())
        } else {
            (Ty::F64, "pd", 52, f64::SCALE_SHIFT.to_word())
        };
        let bits = lanes * ty.bits();
        if matches!(self.isa, InstructionSet::Avx512 { .. }) && matches!(bits, 128 | 256 | 512) {
            let full_mask = ir.constant(if lanes == 16 { Ty::I16 } else { Ty::I8 }, 1, (1 << lanes.max(8)) - 1);
            let current_rounding_mode = ir.constant(Ty::I32, 1, 4);
            let arguments = &[a, exponent, a, full_mask, current_rounding_mode][..if bits == 512 { 5 } else { 4 }];
            return ir.intrinsic(&format!("llvm.x86.avx512.mask.scalef.{suffix}.{bits}"), &[], arguments);
        }
        let integer = |value| ir.constant(to_integer_type(ty), lanes, value);
        let shifted = ir.binary(Opcode::FAdd, exponent, ir.constant(ty, lanes, shift));
        let fields = ir.bitcast(shifted, ir.get_type(to_integer_type(ty), lanes));
        let half = ir.binary(Opcode::LShr, fields, integer(1));
        [half, ir.binary(Opcode::Sub, fields, half)].into_iter().fold(a, |product, field| {
            let power = ir.bitcast(ir.binary(Opcode::Shl, field, integer(fraction_bits)), a.get_type());
            ir.binary(Opcode::FMul, product, power)
        })
    }

    fn emit_convert(&self, a: LlvmValue<'c>, from: Ty, to: Ty, signed: bool) -> LlvmValue<'c> {
        let cast = |opcode| self.ir.cast(opcode, a, self.ir.get_type(to, count_lanes(a)));
        let narrows = to.bits() < from.bits();
        match (from.is_float(), to.is_float()) {
            (true, true) => cast(if narrows { Opcode::FPTrunc } else { Opcode::FPExt }),
            (true, false) => self.ir.freeze(cast(if signed { Opcode::FPToSI } else { Opcode::FPToUI })),
            (false, true) => cast(if signed { Opcode::SIToFP } else { Opcode::UIToFP }),
            (false, false) if narrows => cast(Opcode::Trunc),
            (false, false) => cast(if signed { Opcode::SExt } else { Opcode::ZExt }),
        }
    }

    /// A float minimum or maximum, where `constant` has the bits of `b` if they are known.
    ///
    /// x86's own instructions are `a > b ? a : b`, and these forms take one to four instructions, fewer than LLVM's.
    fn emit_min_max(
        &self,
        is_max: bool,
        ty: Ty,
        a: LlvmValue<'c>,
        b: LlvmValue<'c>,
        constant: Option<u64>,
    ) -> LlvmValue<'c> {
        let ir = &self.ir;
        if !machine::is_x86(self.isa) {
            return ir.intrinsic(if is_max { "llvm.maximum" } else { "llvm.minimum" }, &[a.get_type()], &[a, b]);
        }
        let (strict, non_strict) = if is_max {
            (FloatPredicate::OGT, FloatPredicate::OGE)
        } else {
            (FloatPredicate::OLT, FloatPredicate::OLE)
        };
        let compare_and_select = |predicate, a, b| ir.select(ir.compare_floats(predicate, a, b), a, b);
        let sign = 1 << (ty.bits() - 1);
        if let Some(bits) = constant.filter(|&bits| !is_nan(ty, bits)) {
            let dominant_zero = if is_max { 0 } else { sign };
            return compare_and_select(if bits == dominant_zero { non_strict } else { strict }, b, a);
        }
        if count_lanes(a) == 1 {
            // Bitwise ops on a scalar would move it to the integer registers and back.
            let [a, b] = [a, b].map(|scalar| ir.splat(scalar, 128 / ty.bits()));
            return ir.extract(self.emit_min_max(is_max, ty, a, b, None), 0);
        }
        // The two selects differ only for zeros and NaNs, where merging their bits gives the answer.
        let integers = ir.get_type(to_integer_type(ty), count_lanes(a));
        let [first, second] = [compare_and_select(strict, a, b), compare_and_select(strict, b, a)]
            .map(|choice| ir.bitcast(choice, integers));
        let mut merged = ir.binary(Opcode::Or, first, second);
        if is_max {
            let (both, magnitude) =
                (ir.binary(Opcode::And, first, second), ir.constant(to_integer_type(ty), count_lanes(a), !sign));
            merged = ir.binary(Opcode::And, merged, ir.binary(Opcode::Or, both, magnitude));
        }
        ir.bitcast(merged, a.get_type())
    }

    /// Emits one test, and a cold block that passes the lanes to the libm call through the stack.
    fn emit_slow_path(&mut self, libm_call: LibmCall, operands: &[Reg]) -> MachineVectors<'c> {
        let (flags, fast_path) = (self.pad_parts(operands[0], 0), self.parts(operands[1]).clone());
        let (ty, lanes) = (self.ty(operands[1]), self.lanes(operands[1]));
        let width = self.get_part_width(lanes);
        let array_bytes = fast_path.len() * width as usize * ty.bytes();
        let scratch = self.get_scratch(4 * array_bytes);

        let ir = &self.ir;
        let (hot, cold, after) = (ir.get_current_block(), ir.create_block(), ir.create_block());
        ir.branch_unlikely(ir.any(flags.iter().copied()), cold, after);
        ir.switch_to_block(cold);
        let arrays =
            [0, 1, 2, 3].map(|array| ir.offset_pointer(scratch, Ty::I8, ir.constant_index(array * array_bytes as i64)));
        let get_part_address =
            |array, ty, part: usize| ir.offset_pointer(array, ty, ir.constant_index(part as i64 * i64::from(width)));
        let arguments = [operands[2], operands[operands.len() - 1]].map(|reg| self.parts(reg));
        for (part, &flags) in flags.iter().enumerate() {
            ir.store(
                get_part_address(arrays[0], Ty::I8, part),
                ir.cast(Opcode::ZExt, flags, ir.get_type(Ty::I8, width)),
            );
            for (&array, parts) in arrays[1..].iter().zip([&fast_path, arguments[0], arguments[1]]) {
                ir.store(get_part_address(array, ty, part), parts[part]);
            }
        }
        let header = [ir.constant_index(libm_call as i64), ir.constant_index(lanes.into())];
        ir.call_symbol(ferro_loader::get_slow_path_symbol(ty), &[&header[..], &arrays].concat());
        let slow_path: MachineVectors = (0..fast_path.len())
            .map(|part| ir.load(get_part_address(arrays[1], ty, part), ir.get_type(ty, width)))
            .collect();
        ir.jump(after);

        ir.switch_to_block(after);
        fast_path
            .iter()
            .zip(slow_path)
            .map(|(&fast_path, slow_path)| ir.phi(&[(fast_path, hot), (slow_path, cold)]).as_basic_value())
            .collect()
    }
}

fn is_nan(ty: Ty, bits: u64) -> bool {
    if ty == Ty::F32 { f32::from_bits(bits as u32).is_nan() } else { f64::from_bits(bits).is_nan() }
}
