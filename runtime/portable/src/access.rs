//! Loads and stores.

use std::marker::PhantomData;

use ferro_kernel::code::Ty;
use ferro_kernel::scalar::Lane;
use ferro_target::InstructionSet;

use crate::instruction::{
    Instruction, InstructionHandler, InstructionOp, RegisterFile, SlotOffset, get_vector_handler, run_baseline,
    with_width,
};
use crate::slots::RegisterSlot;

/// An access, with its registers assigned to slots. Neither vector is a splat.
#[derive(Clone, Copy)]
pub(crate) struct AccessSlots {
    pub pointer: SlotOffset,
    pub index: SlotOffset,
    pub count: SlotOffset,
    pub mask: Option<RegisterSlot>,
    /// Where given, these replace the stride.
    pub offsets: Option<RegisterSlot>,
    pub stride: i64,
}

impl AccessSlots {
    pub fn load(self, isa: InstructionSet, out: RegisterSlot) -> Instruction {
        self.build_instruction::<false>(isa, out)
    }

    pub fn store(self, isa: InstructionSet, value: RegisterSlot) -> Instruction {
        self.build_instruction::<true>(isa, value)
    }

    fn build_instruction<const STORE: bool>(self, isa: InstructionSet, value: RegisterSlot) -> Instruction {
        let run = with_width!(value.ty.ty.bytes(), T => match self.mask {
            Some(_) => self.select_handler::<T, STORE, true>(isa, value.ty.lanes),
            None => self.select_handler::<T, STORE, false>(isa, value.ty.lanes),
        });
        let get_offset = |slot: Option<RegisterSlot>| slot.map_or(0, |slot| slot.offset);
        let inputs = [self.pointer, self.index, self.count, get_offset(self.mask), get_offset(self.offsets)];
        Instruction { immediate: self.stride, ..Instruction::new(run, value.ty.lanes, value.offset, &inputs) }
    }

    fn select_handler<T: Lane, const STORE: bool, const MASKED: bool>(
        self,
        isa: InstructionSet,
        lanes: u32,
    ) -> InstructionHandler {
        match self.offsets.map(|offsets| offsets.ty.ty) {
            Some(Ty::I32) => run_baseline::<LoadOrStore<T, i32, STORE, MASKED>>,
            Some(_) => run_baseline::<LoadOrStore<T, i64, STORE, MASKED>>,
            None if lanes == 1 => run_baseline::<LoadOrStore<T, Scalar, STORE, MASKED>>,
            None if self.stride == 1 => get_vector_handler::<LoadOrStore<T, Contiguous, STORE, MASKED>>(isa),
            None if self.stride == -1 => get_vector_handler::<LoadOrStore<T, Reversed, STORE, MASKED>>(isa),
            None => run_baseline::<LoadOrStore<T, Strided, STORE, MASKED>>,
        }
    }
}

/// The addressing mode of an access. An integer type denotes per-lane offsets of that type.
trait AddressingMode {
    const IS_SCALAR: bool = false;
    const IS_CONTIGUOUS: bool = false;

    /// The distance in elements from the access's index to `lane`.
    ///
    /// # Safety
    /// If the pattern has offsets, `offsets` points to one for this lane.
    unsafe fn get_lane_offset(lane: usize, stride: i64, offsets: *const u8) -> isize;
}

macro_rules! patterns {
    ($($AddressingMode:ty $(, $flag:ident)?: |$lane:pat, $stride:pat, $offsets:pat_param| $distance:expr;)*) => {$(
        impl AddressingMode for $AddressingMode {
            $(const $flag: bool = true;)?

            #[inline(always)]
            unsafe fn get_lane_offset($lane: usize, $stride: i64, $offsets: *const u8) -> isize {
                $distance
            }
        }
    )*};
}

struct Scalar;
struct Contiguous;
struct Reversed;
struct Strided;

patterns! {
    Scalar, IS_SCALAR: |_, _, _| 0;
    Contiguous, IS_CONTIGUOUS: |lane, _, _| lane as isize;
    Reversed: |lane, _, _| -(lane as isize);
    Strided: |lane, stride, _| (lane as isize).wrapping_mul(stride as isize);
    // SAFETY: the caller guarantees that `offsets` has an element at index `lane`.
    i32: |lane, _, offsets| unsafe { *offsets.cast::<i32>().add(lane) as isize };
    // SAFETY: the caller guarantees that `offsets` has an element at index `lane`.
    i64: |lane, _, offsets| unsafe { *offsets.cast::<i64>().add(lane) as isize };
}

/// Moves lanes between memory and the register at the instruction's `out`.
struct LoadOrStore<T, P, const STORE: bool, const MASKED: bool>(PhantomData<(T, P)>);

impl<T: Lane, P: AddressingMode, const STORE: bool, const MASKED: bool> InstructionOp
    for LoadOrStore<T, P, STORE, MASKED>
{
    #[inline(always)]
    unsafe fn run(instruction: &Instruction, file: RegisterFile) {
        let Instruction { lanes, out, inputs: [pointer, index, count, mask, offsets], immediate, .. } = *instruction;
        let (register, mask, offsets) =
            (file.get_pointer::<T>(out), file.get_pointer::<u8>(mask), file.get_pointer::<u8>(offsets));
        // SAFETY: each register has these lanes, and memory is accessed only for active lanes.
        unsafe {
            let base = file.get::<*mut T>(pointer).wrapping_offset(file.get::<i64>(index) as isize);
            let lanes = if P::IS_SCALAR { 1 } else { lanes as usize };
            let count = if P::IS_SCALAR { 1 } else { file.get::<i64>(count).max(0).min(lanes as i64) as usize };
            if P::IS_CONTIGUOUS && !MASKED {
                let (from, to) = if STORE { (register, base) } else { (base, register) };
                to.copy_from_nonoverlapping(from, count);
            } else {
                for lane in 0..count {
                    let is_active = !MASKED || *mask.add(lane) != 0;
                    let element = base.wrapping_offset(P::get_lane_offset(lane, immediate, offsets));
                    if !STORE {
                        *register.add(lane) = if is_active { element.read_unaligned() } else { T::default() };
                    } else if is_active {
                        element.write_unaligned(*register.add(lane));
                    }
                }
            }
            if !STORE && count < lanes {
                register.add(count).write_bytes(0, lanes - count);
            }
        }
    }
}
