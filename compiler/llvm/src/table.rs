//! Lookups in a small table with AVX-512's two-register permute, which is about 12 times faster than a gather.

use ferro_kernel::code::Ty;
use ferro_target::InstructionSet;
use inkwell::IntPredicate;
use inkwell::values::InstructionOpcode as Opcode;

use crate::emit::LlvmEmitter;
use crate::ir::{LlvmValue, count_lanes, to_integer_type};

const REGISTER_BYTES: usize = 64;
/// The largest table, in register pairs, for 16 lanes per permute. Each pair costs a permute and a blend, and the limit
/// scales with the lane count because a gather's cost does.
const MAX_TABLE_REGISTER_PAIRS: usize = 10;

impl<'c> LlvmEmitter<'c, '_> {
    pub fn can_permute_table(&self, ty: Ty, width: u32, length: u32) -> bool {
        let bytes = ty.bytes();
        let pairs = (length as usize * bytes).div_ceil(2 * REGISTER_BYTES);
        let lanes_per_permute = (width as usize).min(REGISTER_BYTES / bytes);
        matches!(self.isa, InstructionSet::Avx512 { .. })
            && bytes >= 4
            && lanes_per_permute >= 4
            && pairs * 16 <= MAX_TABLE_REGISTER_PAIRS * lanes_per_permute
    }

    /// Registers that hold the table, an even number of them.
    pub fn load_table(&self, base: LlvmValue<'c>, ty: Ty, length: u32) -> Vec<LlvmValue<'c>> {
        let (ir, lanes) = (&self.ir, (REGISTER_BYTES / ty.bytes()) as u32);
        let zero = ir.constant(ty, lanes, 0);
        let load = |first: u32| {
            let address = ir.offset_pointer(base, ty, ir.constant_index(first.into()));
            match length.saturating_sub(first) {
                0 => zero,
                remaining_count if remaining_count >= lanes => ir.load(address, zero.get_type()),
                remaining_count => {
                    let in_bounds_mask =
                        ir.constant_vector(Ty::Bool, (0..lanes).map(|lane| (lane < remaining_count).into()));
                    ir.intrinsic(
                        "llvm.masked.load",
                        &[zero.get_type(), ir.pointer_type()],
                        &[address, in_bounds_mask, zero],
                    )
                }
            }
        };
        (0..length.next_multiple_of(2 * lanes)).step_by(lanes as usize).map(load).collect()
    }

    pub fn look_up_table(&self, table: &[LlvmValue<'c>], ty: Ty, offsets: LlvmValue<'c>) -> LlvmValue<'c> {
        let (ir, lanes, result_lane_count) = (&self.ir, count_lanes(table[0]), count_lanes(offsets));
        let look_up_register = |first: u32| {
            let lane_sources: Vec<_> =
                (first..first + lanes).map(|lane| (lane < result_lane_count).then_some((0, lane))).collect();
            let offsets = ir.freeze(ir.shuffle_sources(&[offsets], &lane_sources));
            let offsets =
                if ty.bytes() == 4 { offsets } else { ir.cast(Opcode::ZExt, offsets, ir.get_type(Ty::I64, lanes)) };
            self.emit_permute_tree(table, ty, offsets)
        };
        let results: Vec<_> = (0..result_lane_count).step_by(lanes as usize).map(look_up_register).collect();
        ir.shuffle_sources(
            &results,
            &(0..result_lane_count).map(|lane| Some(((lane / lanes) as usize, lane % lanes))).collect::<Vec<_>>(),
        )
    }

    /// Halves the table by the bits of the offsets, down to a pair of registers.
    fn emit_permute_tree(&self, table: &[LlvmValue<'c>], ty: Ty, offsets: LlvmValue<'c>) -> LlvmValue<'c> {
        let (ir, lanes) = (&self.ir, count_lanes(offsets));
        if let &[low, high] = table {
            let suffix = match ty {
                Ty::F32 => "ps",
                Ty::F64 => "pd",
                Ty::I32 => "d",
                _ => "q",
            };
            return ir.intrinsic(&format!("llvm.x86.avx512.vpermi2var.{suffix}.512"), &[], &[low, offsets, high]);
        }
        let (low, high) = table.split_at(table.len().next_power_of_two() / 2);
        let constant = |bits: u64| ir.constant(to_integer_type(ty), lanes, bits);
        let bit = ir.binary(Opcode::And, offsets, constant(low.len() as u64 * u64::from(lanes)));
        let is_high = ir.compare(IntPredicate::NE, bit, constant(0));
        ir.select(is_high, self.emit_permute_tree(high, ty, offsets), self.emit_permute_tree(low, ty, offsets))
    }
}
