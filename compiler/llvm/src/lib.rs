//! The native executor: compiles kernel code with LLVM, to the same bits that the interpreter gives.
//!
//! Kernel code is already vectorised, with CSE and LICM applied, so LLVM's middle end is skipped. The object file is
//! linked in memory by `ferro_loader`, which is faster than a general linker and makes the code simple to free.

mod access;
mod division;
mod emit;
mod ir;
mod machine;
mod prim;
mod table;

use ferro_kernel::code::Function;
use ferro_target::{CpuInfo, InstructionSet};
use inkwell::context::Context;
use inkwell::targets::FileType;

pub use ferro_loader::{EntryPoint, MachineCode};
pub use machine::enable_cross_compilation;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this processor cannot run code for the instruction set {0:?}")]
    Unsupported(InstructionSet),
    #[error("LLVM failed: {0}")]
    Llvm(String),
    #[error(transparent)]
    Load(#[from] ferro_loader::Error),
}

/// Compiles a function to run in this process. Any number of threads may compile at once.
///
/// The function's locals go on the stack of the thread that calls it.
pub fn compile(function: &Function, isa: InstructionSet) -> Result<MachineCode, Error> {
    if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) || !CpuInfo::detect().isa.includes(isa) {
        return Err(Error::Unsupported(isa));
    }
    generate_code(function, isa, FileType::Object, |object| Ok(MachineCode::load(object)?))
}

/// The code that [`compile`] would make, as text. Another architecture than this one needs
/// [`enable_cross_compilation`] first.
pub fn emit_assembly(function: &Function, isa: InstructionSet) -> Result<String, Error> {
    generate_code(function, isa, FileType::Assembly, |text| {
        Ok(String::from_utf8_lossy(text).trim_end_matches('\0').into())
    })
}

unsafe extern "C" {
    /// Runs SROA, early CSE and dead store elimination, to promote locals to registers or forward their stores.
    fn ferro_promote_locals(module: llvm_sys::prelude::LLVMModuleRef);
}

fn generate_code<T>(
    function: &Function,
    isa: InstructionSet,
    file_type: FileType,
    consume: impl FnOnce(&[u8]) -> Result<T, Error>,
) -> Result<T, Error> {
    let to_error = |message: inkwell::support::LLVMString| Error::Llvm(message.to_string());
    machine::with_machine(isa, |machine| {
        // A context never frees its constants, so each function gets its own.
        let context = Context::create();
        let module = context.create_module("");
        module.set_triple(&machine.get_triple());
        module.set_data_layout(&machine.get_target_data().get_data_layout());
        emit::emit_function(function, isa, &context, &module);
        if cfg!(debug_assertions) {
            module.verify().map_err(to_error)?;
        }
        if !function.locals.is_empty() {
            // SAFETY: the module is well formed, and nothing else uses it meanwhile.
            unsafe { ferro_promote_locals(module.as_mut_ptr()) };
        }
        consume(machine.write_to_memory_buffer(&module, file_type).map_err(to_error)?.as_slice())
    })
}

#[cfg(test)]
mod tests {
    use ferro_kernel::FunctionBuilder;
    use ferro_kernel::code::{Access, MemoryRef, Ty};
    use ferro_target::InstructionSet;
    use inkwell::targets::FileType;

    #[test]
    fn neon_code_finds_its_constants() {
        crate::enable_cross_compilation();
        let mut b = FunctionBuilder::default();
        let (index, lanes) = (b.int(Ty::I64, 0), b.lane_index(Ty::I8, 48));
        b.store(Access::dense(MemoryRef::Arg(0), index), &[lanes]);
        let (image, entry) = crate::generate_code(&b.finish(), InstructionSet::NEON, FileType::Object, |object| {
            Ok(ferro_loader::link_object(object)?)
        })
        .unwrap();

        // The image fits in a page, so each `ldr q, [x, #offset]` holds the full offset of its constant.
        let words = image[entry..].as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes));
        let locations =
            words.filter(|word| word >> 22 == 0b00_1111_0111).map(|word| (word as usize >> 10 & 0xfff) * 16);
        let mut loaded: Vec<u8> = locations.flat_map(|location| image[location..location + 16].to_vec()).collect();
        loaded.sort_unstable();
        assert_eq!(loaded, (0..48).collect::<Vec<u8>>());
    }
}
