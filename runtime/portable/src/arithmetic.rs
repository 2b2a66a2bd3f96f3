//! Instructions from registers to registers.

use std::marker::PhantomData;

use ferro_kernel::code::{LibmCall, Prim, RegType, Ty};
use ferro_kernel::scalar::{self, Lane, PrimVisitor};
use ferro_target::InstructionSet;

use crate::instruction::{
    CHUNK_LANES, Instruction, InstructionHandler, InstructionOp, RegisterFile, SlotOffset, get_scalar_handler,
    get_vector_handler, run_baseline, with_width,
};
use crate::slots::RegisterSlot;

/// Any primitive but `SlowPath`. `out` may be an operand's slot, if their lanes have one size.
pub(crate) fn prim(isa: InstructionSet, prim: Prim, out: RegisterSlot, operands: &[RegisterSlot]) -> Instruction {
    let (ty, lanes) = (operands[operands.len() - 1].ty.ty, out.ty.lanes);
    let run = scalar::visit(prim, ty, HandlerSelector { isa, scalar: lanes == 1 }).expect("the type has the primitive");
    let mut instruction = Instruction::new(run, lanes, out.offset, &[]);
    for (index, operand) in operands.iter().enumerate() {
        instruction.inputs[index] = operand.offset;
        instruction.chunk_strides[index] =
            if operand.is_splat { 0 } else { (CHUNK_LANES * operand.ty.ty.bytes()) as u8 };
    }
    instruction
}

pub(crate) fn copy(isa: InstructionSet, out: RegisterSlot, from: RegisterSlot) -> Instruction {
    let ty = if from.ty.ty == Ty::Bool { Ty::I8 } else { from.ty.ty };
    prim(isa, Prim::Bitcast(ty), out, &[RegisterSlot { ty: RegType { ty, ..from.ty }, ..from }])
}

pub(crate) fn splat(isa: InstructionSet, out: RegisterSlot, scalar: RegisterSlot) -> Instruction {
    let run = with_width!(out.ty.ty.bytes(), T => get_vector_handler::<Splat<T>>(isa));
    Instruction::new(run, out.ty.lanes, out.offset, &[scalar.offset])
}

pub(crate) fn lane_index(isa: InstructionSet, out: RegisterSlot) -> Instruction {
    let run = with_width!(out.ty.ty.bytes(), T => get_vector_handler::<LaneIndex<T>>(isa));
    Instruction::new(run, out.ty.lanes, out.offset, &[])
}

/// Reads each lane of `out` from its entry of `source_offsets`. `source_offsets` must outlive the instruction.
pub(crate) fn shuffle(isa: InstructionSet, out: RegisterSlot, source_offsets: &[SlotOffset]) -> Instruction {
    let bytes = out.ty.ty.bytes();
    if source_offsets.windows(2).all(|pair| pair[1] == pair[0] + bytes as SlotOffset) {
        return copy(isa, out, RegisterSlot { offset: source_offsets[0], ..out });
    }
    let run = with_width!(bytes, T => run_baseline::<Shuffle<T>> as InstructionHandler);
    let immediate = source_offsets.as_ptr().expose_provenance() as i64;
    Instruction { immediate, ..Instruction::new(run, out.ty.lanes, out.offset, &[]) }
}

/// Overwrites the lanes of `out` that are flagged. No operand is a splat.
pub(crate) fn slow_path(
    isa: InstructionSet,
    libm_call: LibmCall,
    out: RegisterSlot,
    flags: RegisterSlot,
    arguments: [RegisterSlot; 2],
) -> Instruction {
    let run = if out.ty.ty == Ty::F32 {
        get_vector_handler::<SlowPath<f32>>(isa)
    } else {
        get_vector_handler::<SlowPath<f64>>(isa)
    };
    let inputs = [flags.offset, arguments[0].offset, arguments[1].offset];
    Instruction { libm_call: Some(libm_call), ..Instruction::new(run, out.ty.lanes, out.offset, &inputs) }
}

/// Finds the handler of a primitive. All have three inputs, and the compiler drops the reads of those that are unused.
struct HandlerSelector {
    isa: InstructionSet,
    scalar: bool,
}

impl HandlerSelector {
    fn select_handler<C: Lane, A: Lane, R: Lane, F: Fn(C, A, A) -> R + Copy>(self, _: F) -> InstructionHandler {
        if self.scalar {
            get_scalar_handler::<MapLanes<C, A, R, F, 1>>(self.isa)
        } else {
            get_vector_handler::<MapLanes<C, A, R, F, CHUNK_LANES>>(self.isa)
        }
    }
}

impl PrimVisitor for HandlerSelector {
    type Output = InstructionHandler;

    fn unary<A: Lane, R: Lane>(self, f: impl Fn(A) -> R + Copy) -> InstructionHandler {
        self.select_handler(move |a, _: A, _| f(a))
    }

    fn binary<A: Lane, R: Lane>(self, f: impl Fn(A, A) -> R + Copy) -> InstructionHandler {
        self.select_handler(move |a, b, _| f(a, b))
    }

    fn ternary<C: Lane, A: Lane>(self, f: impl Fn(C, A, A) -> A + Copy) -> InstructionHandler {
        self.select_handler(f)
    }
}

/// Applies `F` to `N` lanes at a time.
struct MapLanes<C, A, R, F, const N: usize>(PhantomData<(C, A, R, F)>);

impl<C: Lane, A: Lane, R: Lane, F: Fn(C, A, A) -> R + Copy, const N: usize> InstructionOp for MapLanes<C, A, R, F, N> {
    #[inline(always)]
    unsafe fn run(instruction: &Instruction, file: RegisterFile) {
        const { assert!(size_of::<F>() == 0) };
        let Instruction { lanes, out, inputs, chunk_strides, .. } = *instruction;
        let (mut a, mut b, mut c) =
            (file.get_pointer::<C>(inputs[0]), file.get_pointer::<A>(inputs[1]), file.get_pointer::<A>(inputs[2]));
        let mut out = file.get_pointer::<[R; N]>(out);
        // SAFETY: `F` is `Copy` and has no bytes, and `HandlerSelector` was given one. Registers are padded to whole chunks, and
        // the file has an extra chunk at its end for inputs that are unused or start within a register.
        unsafe {
            let f: F = std::mem::zeroed();
            let end = out.cast::<R>().add(lanes as usize).cast();
            loop {
                // Reading a whole chunk before writing any of it lets the compiler vectorise although slots alias.
                let mut results = [R::default(); N];
                let mut lane = 0;
                while lane < N {
                    results[lane] = f(read_lane(a.add(lane)), read_lane(b.add(lane)), read_lane(c.add(lane)));
                    lane += 1;
                }
                *out = results;
                out = out.add(1);
                if N == 1 || out >= end {
                    break;
                }
                (a, b, c) = (
                    a.byte_add(chunk_strides[0].into()),
                    b.byte_add(chunk_strides[1].into()),
                    c.byte_add(chunk_strides[2].into()),
                );
            }
        }
    }
}

/// Reads a lane that may be padding, and so no valid `bool`.
#[inline(always)]
unsafe fn read_lane<T: Lane>(pointer: *const T) -> T {
    // SAFETY: `pointer` is within the register file, and any bits are a valid lane of more than one byte.
    unsafe { if size_of::<T>() == 1 { T::from_word(*pointer.cast::<u8>() as u64) } else { *pointer } }
}

struct Splat<T>(PhantomData<T>);

impl<T: Lane> InstructionOp for Splat<T> {
    #[inline(always)]
    unsafe fn run(instruction: &Instruction, file: RegisterFile) {
        // SAFETY: the input is a scalar and the output a chunk.
        unsafe { file.set(instruction.out, [file.get::<T>(instruction.inputs[0]); CHUNK_LANES]) }
    }
}

struct LaneIndex<T>(PhantomData<T>);

impl<T: Lane> InstructionOp for LaneIndex<T> {
    #[inline(always)]
    unsafe fn run(instruction: &Instruction, file: RegisterFile) {
        let out = file.get_pointer::<T>(instruction.out);
        for lane in 0..instruction.lanes {
            // SAFETY: the output has this lane.
            unsafe { *out.add(lane as usize) = T::from_word(lane.into()) }
        }
    }
}

struct Shuffle<T>(PhantomData<T>);

impl<T: Lane> InstructionOp for Shuffle<T> {
    #[inline(always)]
    unsafe fn run(instruction: &Instruction, file: RegisterFile) {
        let source_offsets = std::ptr::with_exposed_provenance::<SlotOffset>(instruction.immediate as usize);
        let out = file.get_pointer::<T>(instruction.out);
        for lane in 0..instruction.lanes as usize {
            // SAFETY: the function owns the table, which has an offset within the file for each lane.
            unsafe { *out.add(lane) = file.get(*source_offsets.add(lane)) }
        }
    }
}

struct SlowPath<T>(PhantomData<T>);

impl<T: Lane> InstructionOp for SlowPath<T> {
    #[inline(always)]
    unsafe fn run(instruction: &Instruction, file: RegisterFile) {
        let Instruction { lanes, out, inputs: [flags, a, b, ..], libm_call, .. } = *instruction;
        // SAFETY: each register has these lanes, and the output is none of the inputs.
        unsafe {
            let flags = std::slice::from_raw_parts(file.get_pointer::<u8>(flags), lanes as usize);
            if let Some(libm_call) = libm_call.filter(|_| flags.iter().fold(0, |any, flag| any | flag) != 0) {
                let input = |offset| std::slice::from_raw_parts(file.get_pointer::<T>(offset), flags.len());
                libm_call.apply_to_flagged_lanes(
                    flags,
                    input(a),
                    input(b),
                    std::slice::from_raw_parts_mut(file.get_pointer(out), flags.len()),
                );
            }
        }
    }
}
