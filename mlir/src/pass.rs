//! Pass pipelines.

use std::sync::Once;

use mlir_sys::*;

use crate::handle::{collect_string, with_nul_terminator};
use crate::{Context, Error, Module, dialect};

static REGISTERED: Once = Once::new();

/// A pipeline of passes over modules.
pub struct PassManager<'c> {
    raw: MlirPassManager,
    context: &'c Context,
}

impl<'c> PassManager<'c> {
    /// Reads a pipeline such as `builtin.module(func.func(cse), convert-scf-to-cf)`. It may name any transform, any
    /// conversion, and the passes of the dialects whose features are on.
    #[inline]
    pub fn parse(context: &'c Context, pipeline: &str) -> Result<Self, Error> {
        // SAFETY: this is the only way to the registry, and other threads wait here.
        REGISTERED.call_once(|| unsafe { dialect::register_passes() });
        // SAFETY: the context is live.
        let manager = Self { raw: unsafe { mlirPassManagerCreate(context.raw) }, context };
        let mut is_parsed = false;
        let diagnostic = collect_string(|write, sink| {
            // SAFETY: the manager is live, and the text lasts for the call.
            is_parsed = with_nul_terminator(pipeline, |text| unsafe {
                mlirParsePassPipeline(mlirPassManagerGetAsOpPassManager(manager.raw), text, write, sink).value != 0
            });
        });
        if is_parsed { Ok(manager) } else { Err(Error::new(diagnostic.trim())) }
    }

    /// Verifies the module, and runs the passes. After a failure the module may be half transformed.
    pub fn run(&mut self, module: &mut Module<'_>) -> Result<(), Error> {
        if !std::ptr::eq(module.context(), self.context) {
            return Err(Error::new("the module and the passes are of different contexts"));
        }
        module.verify()?;
        // SAFETY: the module is valid, and nothing else borrows its operations.
        let run = || unsafe { mlirPassManagerRunOnOp(self.raw, module.operation().raw) };
        self.context.capture_diagnostics("run the passes", || (run().value != 0).then_some(()))
    }
}

impl Drop for PassManager<'_> {
    fn drop(&mut self) {
        // SAFETY: we own the manager.
        unsafe { mlirPassManagerDestroy(self.raw) }
    }
}
