//! Instructions, the register file that they work on, and the choice of machine code for each.

use ferro_kernel::code::LibmCall;
use ferro_target::InstructionSet;

/// Vector registers are padded to a multiple of this many lanes, so that no loop over them has a remainder. The padding
/// holds arbitrary bits.
pub(crate) const CHUNK_LANES: usize = 16;

/// A byte offset in the register file.
pub(crate) type SlotOffset = u32;

/// Runs an instruction and returns the next, or null at the end.
pub(crate) type InstructionHandler = unsafe fn(*const Instruction, RegisterFile) -> *const Instruction;

/// The function that builds an instruction decides what its fields mean.
#[derive(Clone, Copy)]
pub(crate) struct Instruction {
    pub run: InstructionHandler,
    pub lanes: u32,
    pub out: SlotOffset,
    pub inputs: [SlotOffset; 5],
    /// The bytes from one chunk of an input to the next: 0 for a splat, which is stored as a single chunk.
    pub chunk_strides: [u8; 3],
    pub libm_call: Option<LibmCall>,
    pub immediate: i64,
}

impl Instruction {
    pub fn new(run: InstructionHandler, lanes: u32, out: SlotOffset, operands: &[SlotOffset]) -> Self {
        let mut inputs = [0; 5];
        inputs.iter_mut().zip(operands).for_each(|(input, &offset)| *input = offset);
        Self { run, lanes, out, inputs, chunk_strides: [0; 3], libm_call: None, immediate: 0 }
    }
}

/// The start of a register file, all of whose bytes are initialised.
#[derive(Clone, Copy)]
pub(crate) struct RegisterFile(pub *mut u8);

impl RegisterFile {
    #[inline(always)]
    pub fn get_pointer<T>(self, offset: SlotOffset) -> *mut T {
        self.0.wrapping_add(offset as usize).cast()
    }

    /// # Safety
    /// The file holds a `T` at `offset`.
    #[inline(always)]
    pub unsafe fn get<T: Copy>(self, offset: SlotOffset) -> T {
        // SAFETY: the caller guarantees that `offset` is aligned and that the `T` there is within the file.
        unsafe { *self.get_pointer(offset) }
    }

    /// # Safety
    /// The file has space for a `T` at `offset`, which is aligned for it.
    #[inline(always)]
    pub unsafe fn set<T: Copy>(self, offset: SlotOffset, value: T) {
        // SAFETY: the caller guarantees that `offset` is aligned and that the `T` there is within the file.
        unsafe { *self.get_pointer(offset) = value }
    }
}

/// The body of an instruction that does not jump. It is inlined into one handler for each [`InstructionSet`].
pub(crate) trait InstructionOp {
    /// # Safety
    /// `instruction` was built for this op and this file, and the memory that it accesses is valid.
    unsafe fn run(instruction: &Instruction, file: RegisterFile);
}

/// The handler of `O` with the widest vectors of `isa`, which the host must support.
pub(crate) fn get_vector_handler<O: InstructionOp>(isa: InstructionSet) -> InstructionHandler {
    match isa {
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512 { .. } => run_avx512::<O>,
        _ => get_scalar_handler::<O>(isa),
    }
}

/// As [`get_vector_handler`], for an op that gains nothing from AVX-512.
pub(crate) fn get_scalar_handler<O: InstructionOp>(isa: InstructionSet) -> InstructionHandler {
    match isa {
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 | InstructionSet::Avx512 { .. } => run_avx2::<O>,
        _ => run_baseline::<O>,
    }
}

macro_rules! handler {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        pub(crate) unsafe fn $name<O: InstructionOp>(instruction: *const Instruction, file: RegisterFile) -> *const Instruction {
            // SAFETY: a handler is called with its own instruction, which is not the last.
            unsafe {
                O::run(&*instruction, file);
                instruction.add(1)
            }
        }
    };
}
handler!(run_baseline);
handler!(
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma,lzcnt,popcnt")]
    run_avx2
);
handler!(
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,lzcnt,popcnt")]
    run_avx512
);

/// Evaluates `$body` with `$T` as the unsigned integer of `$bytes` bytes.
macro_rules! with_width {
    ($bytes:expr, $T:ident => $body:expr) => {
        with_width!($bytes, $T => $body; 1 => u8, 2 => u16, 4 => u32, _ => u64)
    };
    ($bytes:expr, $T:ident => $body:expr; $($size:pat => $Type:ty),*) => {
        match $bytes {
            $($size => {
                type $T = $Type;
                $body
            })*
        }
    };
}
pub(crate) use with_width;
