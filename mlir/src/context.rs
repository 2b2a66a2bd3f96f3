//! The context, and the diagnostics that it turns into errors.

use std::cell::RefCell;
use std::ffi::c_void;
use std::fmt;
use std::rc::Rc;

use mlir_sys::*;

use crate::Dialect;
use crate::handle::{NOT_NULL, collect_string, from_string_ref, handle, to_string_ref};

/// Owns dialects, types, attributes and locations. It starts no threads, and is neither `Send` nor `Sync`.
pub struct Context {
    pub(crate) raw: MlirContext,
    errors: Rc<RefCell<Vec<Diagnostic>>>,
}

impl Context {
    /// A context with the builtin dialect and the given ones.
    pub fn new(dialects: &[Dialect]) -> Self {
        let errors = Rc::<RefCell<Vec<Diagnostic>>>::default();
        // SAFETY: `errors` is dropped after the context that points to it, and dialect handles are static.
        unsafe {
            let raw = mlirContextCreateWithThreading(false);
            mlirContextAttachDiagnosticHandler(
                raw,
                Some(record_diagnostic),
                Rc::as_ptr(&errors).cast_mut().cast(),
                None,
            );
            for dialect in dialects {
                mlirDialectHandleLoadDialect(dialect.0, raw);
            }
            Self { raw, errors }
        }
    }

    /// A context with all of MLIR's dialects, and the interfaces between them that passes such as
    /// `one-shot-bufferize` and `convert-to-llvm` need.
    #[cfg(feature = "all")]
    #[inline]
    pub fn with_everything() -> Self {
        let context = Self::new(&[]);
        // SAFETY: the context copies the registry.
        unsafe {
            let registry = mlirDialectRegistryCreate();
            mlirRegisterAllDialects(registry);
            mlirContextAppendDialectRegistry(context.raw, registry);
            mlirDialectRegistryDestroy(registry);
            mlirRegisterAllLLVMTranslations(context.raw);
            mlirContextLoadAllAvailableDialects(context.raw);
        }
        context
    }

    /// Accepts operations of unknown dialects, in generic form.
    pub fn allow_unregistered_dialects(&self) {
        // SAFETY: the context is live.
        unsafe { mlirContextSetAllowUnregisteredDialects(self.raw, true) }
    }

    /// The handle, for the parts of the C API that this crate does not wrap.
    pub fn raw(&self) -> MlirContext {
        self.raw
    }

    /// Runs `attempt`. If it returns `None`, the error holds the diagnostics that MLIR emitted during the call.
    pub(crate) fn capture_diagnostics<T>(&self, action: &str, attempt: impl FnOnce() -> Option<T>) -> Result<T, Error> {
        self.errors.take();
        attempt().ok_or_else(|| match self.errors.take() {
            diagnostics if diagnostics.is_empty() => Error::new(format!("cannot {action}")),
            diagnostics => Error { diagnostics },
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: everything that points into the context borrows it.
        unsafe { mlirContextDestroy(self.raw) }
    }
}

unsafe extern "C" fn record_diagnostic(diagnostic: MlirDiagnostic, errors: *mut c_void) -> MlirLogicalResult {
    // SAFETY: the diagnostic lasts for this call, and `errors` is what `Context::new` attached.
    unsafe {
        if mlirDiagnosticGetSeverity(diagnostic) == MlirDiagnosticError {
            let location = Location::from_raw(mlirDiagnosticGetLocation(diagnostic));
            let message = collect_string(|write, sink| mlirDiagnosticPrint(diagnostic, write, sink));
            let error = Diagnostic { location: location.and_then(Location::describe), message };
            (*errors.cast::<RefCell<Vec<Diagnostic>>>()).borrow_mut().push(error);
        }
    }
    MlirLogicalResult { value: 1 }
}

/// The diagnostics of a failed MLIR call.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .diagnostics.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Error {
    /// At least one.
    pub diagnostics: Vec<Diagnostic>,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { diagnostics: vec![Diagnostic { location: None, message: message.into() }] }
    }
}

/// One error that MLIR reported.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// As [`Location::describe`] gives it.
    pub location: Option<String>,
    pub message: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.iter().try_for_each(|location| write!(f, "{location}: "))?;
        f.write_str(&self.message)
    }
}

handle! {
    /// Where an operation came from.
    Location(MlirLocation), mlirLocationPrint
}

impl<'a> Location<'a> {
    pub fn unknown(context: &'a Context) -> Self {
        // SAFETY: the context owns the location.
        unsafe { Self::from_raw(mlirLocationUnknownGet(context.raw)) }.expect(NOT_NULL)
    }

    pub fn new(context: &'a Context, file: &str, line: u32, column: u32) -> Self {
        // SAFETY: the context owns the location, and copies the name.
        unsafe { Self::from_raw(mlirLocationFileLineColGet(context.raw, to_string_ref(file), line, column)) }
            .expect(NOT_NULL)
    }

    /// `file:line:column` or `line:column` where it is that simple, MLIR's own syntax otherwise, and nothing if unknown.
    pub fn describe(self) -> Option<String> {
        // SAFETY: the location is valid, and is of the kind that the accessors expect.
        unsafe {
            if !mlirLocationIsAFileLineColRange(self.raw) {
                return Some(self.to_string()).filter(|text| text != "loc(unknown)");
            }
            let file = from_string_ref(mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(self.raw)));
            let line = mlirLocationFileLineColRangeGetStartLine(self.raw);
            let column = mlirLocationFileLineColRangeGetStartColumn(self.raw);
            Some(match file {
                b"" | b"-" => format!("{line}:{column}"),
                _ => format!("{}:{line}:{column}", String::from_utf8_lossy(file)),
            })
        }
    }
}
