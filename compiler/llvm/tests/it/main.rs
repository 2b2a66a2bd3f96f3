//! The two executors against each other, and against expected values.

mod access;
mod code;
mod differential;
mod expansion;
mod generate;

use ferro_kernel::code::Function;
use ferro_llvm::MachineCode;
use ferro_portable::InterpretedFunction;
use ferro_target::CpuInfo;

enum TestExecutor {
    Portable(InterpretedFunction),
    Native(MachineCode),
}

impl TestExecutor {
    /// The interpreter, and then LLVM for each instruction set of the host, each with its name.
    fn compile_all(function: &Function) -> Vec<(String, Self)> {
        let native =
            CpuInfo::detect().isa.list_subsets().into_iter().map(|isa| match ferro_llvm::compile(function, isa) {
                Ok(code) => (format!("{isa:?}"), Self::Native(code)),
                Err(error) => panic!("{isa:?}: {error}\n{function}"),
            });
        std::iter::once(("Portable".into(), Self::Portable(InterpretedFunction::new(function)))).chain(native).collect()
    }

    /// # Safety
    /// As for [`InterpretedFunction::call`].
    unsafe fn call(&self, args: &[*mut u8], start: i64, end: i64) {
        // SAFETY: the caller guarantees that `args` covers every access that the function makes in `start..end`.
        unsafe {
            match self {
                Self::Portable(kernel) => kernel.call(args.as_ptr(), start, end),
                Self::Native(code) => code.get_entry_point()(args.as_ptr(), start, end),
            }
        }
    }
}
