//! Binds a CPU plan to library kernels and host handlers, and runs it.
//!
//! A *plan* is the compiler's output: a schedule of *steps* over buffers. Binding it is quick because it generates no
//! machine code. Each generated kernel is interpreted at first, and is compiled by LLVM once that is profitable, with
//! no change to any result.

mod batch_loop;
mod bindings;
mod branches;
mod cached_operands;
mod code;
mod dump;
#[cfg(feature = "llvm")]
mod native;
mod options;
mod profile;
mod program;
mod run;
mod stored;
mod thread_tuner;
mod tiled_fusion;
mod work;

use std::any::Any;
use std::sync::Arc;

pub use cached_operands::{PackingKey, ParamPacker};
use ferro_ir::{Collective, CustomCall, Type};
pub use options::{ExecutorKind, Options};
pub use program::CpuProgram;
pub use stored::StoredCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Invalid,
    Unsupported,
    Exhausted,
    Internal,
    /// A custom call failed, with this status code.
    Status(i32),
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl From<ferro_cpu_compiler::Error> for Error {
    fn from(error: ferro_cpu_compiler::Error) -> Self {
        let kind = match error {
            ferro_cpu_compiler::Error::Invalid(_) => ErrorKind::Invalid,
            ferro_cpu_compiler::Error::Unsupported(_) => ErrorKind::Unsupported,
        };
        Self { kind, message: error.to_string() }
    }
}

/// Supplies the handlers of custom calls and collectives.
pub trait Host {
    fn bind(&self, call: &Arc<CustomCall>, operands: &[Type]) -> Result<Box<dyn CustomCallHandler>, Error>;

    fn bind_collective(
        &self,
        collective: &Arc<Collective>,
        _operand: &Type,
    ) -> Result<Box<dyn CustomCallHandler>, Error> {
        Err(Error { kind: ErrorKind::Unsupported, message: format!("`{}` needs other devices", collective.name()) })
    }
}

/// The caller's state for one run.
pub trait RunContext: Any + Sync {
    /// Called between the iterations of loops, so often that it must be cheap. An error ends the run.
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }
}

impl RunContext for () {}

pub trait CustomCallHandler: Send + Sync {
    /// `context` is what [`CpuProgram::run`] was given.
    ///
    /// # Safety
    /// `args` point to the operands and then the results, with the types that the call was bound for. An operand that
    /// a result aliases has that result's address.
    unsafe fn call(&self, args: &[*mut u8], context: &dyn Any) -> Result<(), Error>;
}
