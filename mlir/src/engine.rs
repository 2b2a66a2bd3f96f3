//! MLIR's execution engine: a module in the LLVM dialect, compiled for this CPU.

use std::ffi::c_void;
use std::marker::PhantomData;

use mlir_sys::*;

use crate::handle::to_string_ref;
use crate::{Context, Error, Module};

/// The machine code of a module, which it may outlive.
pub struct ExecutionEngine<'c> {
    raw: MlirExecutionEngine,
    context: PhantomData<&'c Context>,
}

impl<'c> ExecutionEngine<'c> {
    /// `optimization` is LLVM's level, from 0 to 3.
    #[inline]
    pub fn new(module: &Module<'c>, optimization: u8) -> Result<Self, Error> {
        module.verify()?;
        module.context().capture_diagnostics("compile the module, which must be wholly in the LLVM dialect", || {
            let level = optimization.min(3).into();
            // SAFETY: the module is valid, and the list of libraries is empty.
            let raw = unsafe { mlirExecutionEngineCreate(module.raw, level, 0, std::ptr::null(), false, true) };
            (!raw.ptr.is_null()).then(|| Self { raw, context: PhantomData })
        })
    }

    /// Defines a symbol that the module declares. This must come before the first call.
    ///
    /// # Safety
    /// `address` is of what the module declares, for as long as the engine is used.
    #[inline]
    pub unsafe fn define(&mut self, name: &str, address: *mut c_void) {
        // SAFETY: the engine copies `name`, and the caller guarantees that `address` has the declared type and outlives
        // the engine's use.
        unsafe { mlirExecutionEngineRegisterSymbol(self.raw, to_string_ref(name), address) }
    }

    /// Calls a function that has the attribute `llvm.emit_c_interface`.
    ///
    /// # Safety
    /// `arguments` point to each argument and then to storage for the result, with the types of the function's C
    /// interface, in which a memref is a pointer to its descriptor. The module's code must be sound for them.
    #[inline]
    pub unsafe fn invoke(&self, name: &str, arguments: &mut [*mut c_void]) -> Result<(), Error> {
        // SAFETY: the caller guarantees that `arguments` match the function's C interface and that its code is sound
        // for them. The engine runs constructors only once.
        let outcome = unsafe {
            mlirExecutionEngineInitialize(self.raw);
            mlirExecutionEngineInvokePacked(self.raw, to_string_ref(name), arguments.as_mut_ptr())
        };
        (outcome.value != 0).then_some(()).ok_or_else(|| Error::new(format!("cannot find or link `{name}`")))
    }
}

impl Drop for ExecutionEngine<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: we own the engine.
        unsafe { mlirExecutionEngineDestroy(self.raw) }
    }
}
