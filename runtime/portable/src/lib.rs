//! The portable executor: an interpreter of kernel code, which is ready in microseconds and needs no native library.
//!
//! A function is translated to a flat list of instructions, each a handler and the offsets of its operands in a
//! register file. An instruction covers all the lanes of a register, which amortises dispatch.

mod access;
mod arithmetic;
mod control;
mod instruction;
mod liveness;
mod slots;
mod translate;

use std::cell::RefCell;

use ferro_kernel::code::Function;
use ferro_target::CpuInfo;

use crate::instruction::{Instruction, RegisterFile, SlotOffset};

/// A function that is ready to be interpreted.
pub struct InterpretedFunction {
    instructions: Vec<Instruction>,
    /// The source offsets of each shuffle, which instructions point into.
    _shuffle_tables: Vec<Vec<SlotOffset>>,
    /// The first bytes of the register file.
    constants: Vec<u8>,
    /// The offset of the range's start and end, which are followed by the argument pointers and the local pointers.
    header_offset: SlotOffset,
    arg_count: usize,
    local_offsets: Vec<SlotOffset>,
    file_bytes: usize,
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

thread_local! {
    static REGISTER_FILE: RefCell<Vec<CacheLine>> = const { RefCell::new(Vec::new()) };
}

impl InterpretedFunction {
    pub fn new(function: &Function) -> Self {
        translate::translate(function, CpuInfo::detect().isa)
    }

    /// Runs the function over the range from `start` to `end`.
    ///
    /// # Safety
    /// The function is well formed. `args` holds a pointer for every argument up to the last that it names, and each
    /// element that it accesses is valid for that access.
    pub unsafe fn call(&self, args: *const *mut u8, start: i64, end: i64) {
        REGISTER_FILE.with_borrow_mut(|lines| {
            let line_count = self.file_bytes.div_ceil(size_of::<CacheLine>());
            if lines.len() < line_count {
                *lines = vec![CacheLine([0; 64]); line_count];
            }
            let file = RegisterFile(lines.as_mut_ptr().cast());
            // SAFETY: translation allocated every slot within `file_bytes`, and the last instruction returns null. The
            // caller guarantees that `args` covers every access.
            unsafe {
                file.get_pointer::<u8>(0).copy_from_nonoverlapping(self.constants.as_ptr(), self.constants.len());
                file.set(self.header_offset, [start, end]);
                let pointers = file.get_pointer::<[i64; 2]>(self.header_offset).add(1).cast::<*mut u8>();
                for arg in 0..self.arg_count {
                    *pointers.add(arg) = *args.add(arg);
                }
                for (local, &offset) in self.local_offsets.iter().enumerate() {
                    *pointers.add(self.arg_count + local) = file.get_pointer(offset);
                }
                let mut next = self.instructions.as_ptr();
                while !next.is_null() {
                    next = ((*next).run)(next, file);
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use ferro_kernel::FunctionBuilder;
    use ferro_kernel::code::{Access, MemoryRef, Prim, Ty};

    use super::*;

    /// Sums `max(floor(x * x - 50), 0)` for each lane, and stores the sums.
    fn build_sum_function(lanes: u32) -> Function {
        let mut b = FunctionBuilder::default();
        let ((start, end), zero, shift) = (b.range(), b.float(Ty::F32, 0.0), b.float(Ty::F32, -50.0));
        let init = b.splat(zero, lanes);
        let (index, sums) = b.begin_for(start, end, lanes.into(), &[init]);
        let count = Some(b.prim(Prim::Sub, &[end, index]));
        let x = b.load_unhoisted(Access { count, ..Access::dense(MemoryRef::Arg(0), index) }, Ty::F32, lanes);
        let square = b.prim(Prim::Fma, &[x, x, shift]);
        let floored = b.prim(Prim::Floor, &[square]);
        let term = b.prim(Prim::Max, &[floored, zero]);
        let next = b.prim(Prim::Add, &[sums[0], term]);
        b.end_for(&[next]);
        b.store(Access::dense(MemoryRef::Arg(1), start), &sums);
        b.finish()
    }

    #[test]
    fn every_instruction_set_computes_the_same_sums() {
        let mut input: Vec<f32> = (0..700).map(|i| i as f32 * 0.37).collect();
        for lanes in [1, 3, 16, 100, 256] {
            let mut expected = vec![0.0; lanes];
            for (i, x) in input.iter().enumerate() {
                expected[i % lanes] += x.mul_add(*x, -50.0).floor().max(0.0);
            }
            for isa in CpuInfo::detect().isa.list_subsets() {
                let mut actual = vec![f32::NAN; lanes];
                let args = [input.as_mut_ptr().cast(), actual.as_mut_ptr().cast()];
                // SAFETY: the range is the input's, and the output has every lane.
                unsafe {
                    translate::translate(&build_sum_function(lanes as u32), isa).call(
                        args.as_ptr(),
                        0,
                        input.len() as i64,
                    )
                };
                assert_eq!(actual, expected, "{isa:?}, {lanes} lanes");
            }
        }
    }

    #[test]
    fn a_long_chain_reuses_its_slots() {
        let mut b = FunctionBuilder::default();
        let access = Access::dense(MemoryRef::Arg(0), b.int(Ty::I64, 0));
        let x = b.load_unhoisted(access, Ty::F32, 256);
        let power = (0..1000).fold(x, |power, _| b.prim(Prim::Mul, &[power, x]));
        b.store(access, &[power]);
        assert!(InterpretedFunction::new(&b.finish()).file_bytes < 3 * 1024);
    }
}
