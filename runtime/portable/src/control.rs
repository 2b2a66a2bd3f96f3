//! Control-flow instructions. [`set_jump_target`] backpatches each once its target is known.

use crate::instruction::{Instruction, RegisterFile, SlotOffset};

/// Sets the instruction at `from` to jump to the one at `to`.
pub(crate) fn set_jump_target(instructions: &mut [Instruction], from: usize, to: usize) {
    let bytes = (to as isize - from as isize) * size_of::<Instruction>() as isize;
    instructions[from].inputs[DISPLACEMENT_INPUT] = bytes as i32 as SlotOffset;
}

/// The input that holds the signed distance to the target, in bytes.
const DISPLACEMENT_INPUT: usize = 4;

pub(crate) fn halt() -> Instruction {
    Instruction::new(|_, _| std::ptr::null(), 1, 0, &[])
}

pub(crate) fn jump() -> Instruction {
    // SAFETY: a handler is called with its own instruction.
    Instruction::new(|instruction, _| unsafe { jump_if(instruction, true) }, 1, 0, &[])
}

pub(crate) fn jump_unless(condition: SlotOffset) -> Instruction {
    unsafe fn run(instruction: *const Instruction, file: RegisterFile) -> *const Instruction {
        // SAFETY: the input is a scalar boolean.
        unsafe { jump_if(instruction, file.get::<u8>((*instruction).inputs[0]) == 0) }
    }
    Instruction::new(run, 1, 0, &[condition])
}

/// Starts a loop's index, and jumps if the trip count is 0.
pub(crate) fn enter_loop(index: SlotOffset, start: SlotOffset, end: SlotOffset) -> Instruction {
    unsafe fn run(instruction: *const Instruction, file: RegisterFile) -> *const Instruction {
        // SAFETY: the three registers are scalar `I64`s.
        unsafe {
            let Instruction { out, inputs: [start, end, ..], .. } = *instruction;
            let index: i64 = file.get(start);
            file.set(out, index);
            jump_if(instruction, index >= file.get(end))
        }
    }
    Instruction::new(run, 1, index, &[start, end])
}

/// Increments a loop's index, and jumps if another iteration runs.
pub(crate) fn repeat_loop(index: SlotOffset, step: i64, end: SlotOffset) -> Instruction {
    unsafe fn run(instruction: *const Instruction, file: RegisterFile) -> *const Instruction {
        // SAFETY: both registers are scalar `I64`s.
        unsafe {
            let Instruction { out, inputs: [end, ..], immediate, .. } = *instruction;
            let index = file.get::<i64>(out).wrapping_add(immediate);
            file.set(out, index);
            jump_if(instruction, index < file.get(end))
        }
    }
    Instruction { immediate: step, ..Instruction::new(run, 1, index, &[end]) }
}

/// # Safety
/// `instruction` has a jump target, and is not the last.
#[inline(always)]
unsafe fn jump_if(instruction: *const Instruction, is_taken: bool) -> *const Instruction {
    // SAFETY: both successors are in the same list.
    unsafe {
        if is_taken {
            return instruction.byte_offset((*instruction).inputs[DISPLACEMENT_INPUT] as i32 as isize);
        }
        // A branch is predicted, whereas a conditional move would make the next instruction wait for the condition.
        std::hint::cold_path();
        instruction.add(1)
    }
}
