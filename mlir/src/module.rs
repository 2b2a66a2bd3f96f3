//! Modules, and their forms as text and as bytecode.

use std::fmt;

use mlir_sys::*;

use crate::handle::{NOT_NULL, collect_bytes, collect_string};
use crate::{Block, Context, Error, Location, Operation};

/// Bytecode must be aligned for its most aligned resource, which is assumed to need at most a page.
const BYTECODE_ALIGNMENT_BYTES: usize = 4096;

/// Owns a tree of operations. It prints as MLIR text.
pub struct Module<'c> {
    pub(crate) raw: MlirModule,
    context: &'c Context,
}

impl<'c> Module<'c> {
    /// An empty module.
    pub fn new(context: &'c Context) -> Self {
        // SAFETY: the location is valid.
        Self { raw: unsafe { mlirModuleCreateEmpty(Location::unknown(context).raw) }, context }
    }

    /// Reads and verifies text or bytecode.
    pub fn parse(context: &'c Context, source: impl AsRef<[u8]>) -> Result<Self, Error> {
        let source = source.as_ref();
        // The zeros after the copy also end the text for the lexer.
        let mut buffer = vec![0u8; source.len() + BYTECODE_ALIGNMENT_BYTES];
        let start = buffer.as_ptr().addr().wrapping_neg() % BYTECODE_ALIGNMENT_BYTES;
        buffer[start..][..source.len()].copy_from_slice(source);
        let copy = MlirStringRef { data: buffer[start..].as_ptr().cast(), length: source.len() };
        context.capture_diagnostics("parse the module", || {
            // SAFETY: the module keeps no pointer into the source.
            let raw = unsafe { mlirModuleCreateParse(context.raw, copy) };
            (!raw.ptr.is_null()).then(|| Self { raw, context })
        })
    }

    pub fn context(&self) -> &'c Context {
        self.context
    }

    /// The `builtin.module` itself.
    pub fn operation(&self) -> Operation<'_> {
        // SAFETY: the operation lives as long as the module.
        unsafe { Operation::from_raw(mlirModuleGetOperation(self.raw)) }.expect(NOT_NULL)
    }

    pub fn body(&self) -> Block<'_> {
        self.operation().regions().find_map(|region| region.blocks().next()).expect("a module has a block")
    }

    pub fn verify(&self) -> Result<(), Error> {
        // SAFETY: the operation is live.
        let is_valid = || unsafe { mlirOperationVerify(self.operation().raw) };
        self.context.capture_diagnostics("verify the module", || is_valid().then_some(()))
    }

    /// The text in generic form, which does not change with the custom syntax of dialects.
    pub fn to_generic(&self) -> String {
        // SAFETY: the operation is live, and the flags are ours.
        collect_string(|write, sink| unsafe {
            let flags = mlirOpPrintingFlagsCreate();
            mlirOpPrintingFlagsPrintGenericOpForm(flags);
            mlirOperationPrintWithFlags(self.operation().raw, flags, write, sink);
            mlirOpPrintingFlagsDestroy(flags);
        })
    }

    /// Verifies the module, and writes it.
    pub fn to_bytecode(&self) -> Result<Vec<u8>, Error> {
        self.verify()?;
        // SAFETY: the operation is live and valid.
        Ok(collect_bytes(|write, sink| unsafe { mlirOperationWriteBytecode(self.operation().raw, write, sink) }))
    }
}

impl fmt::Display for Module<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.operation().fmt(f)
    }
}

impl Drop for Module<'_> {
    fn drop(&mut self) {
        // SAFETY: handles to its contents borrow the module, and no other module uses its values.
        unsafe { mlirModuleDestroy(self.raw) }
    }
}
