//! A custom call bound to what implements it: a typed handler, an untyped one, or the caller's channels.

use ferro_ir::{CustomCall, Type};
use ferro_program::{HostTransfer, UntypedCallConfig};

use crate::call::{GpuContext, TypedCall};
use crate::host_transfer::HostTransferCall;
use crate::registry::{self, HandlerPlatform};
use crate::untyped::UntypedCall;
use crate::{DeviceExecution, Result};

/// A bound custom call. Many threads may call it at once.
pub struct CallSite(Implementation);

enum Implementation {
    Typed(Box<TypedCall>),
    Untyped(UntypedCall),
    HostTransfer(HostTransferCall),
}

impl CallSite {
    /// Finds the handler and runs its instantiate stage.
    pub fn bind(call: &CustomCall, operands: &[Type]) -> Result<Self> {
        match HostTransfer::from_call(call) {
            Some(transfer) => {
                Ok(Self(Implementation::HostTransfer(HostTransferCall::new(transfer, operands, &call.results))))
            }
            None => Self::bind_handler(HandlerPlatform::Host, call, operands),
        }
    }

    /// As [`Self::bind`], for a handler that takes its buffers on a GPU.
    pub fn bind_on_gpu(call: &CustomCall, operands: &[Type]) -> Result<Self> {
        Self::bind_handler(HandlerPlatform::Gpu, call, operands)
    }

    /// Whether only the host implements calls to `target`.
    pub fn is_only_on_host(target: &str) -> bool {
        target == HostTransfer::TARGET
            || registry::has_handler(HandlerPlatform::Host, target)
                && !registry::has_handler(HandlerPlatform::Gpu, target)
    }

    fn bind_handler(platform: HandlerPlatform, call: &CustomCall, operands: &[Type]) -> Result<Self> {
        let (typed, untyped) =
            (registry::find_handler(platform, &call.target), registry::find_untyped_handler(platform, &call.target));
        let takes_default = call.attributes.is_empty() && typed.is_err() && untyped.is_ok();
        Ok(Self(match UntypedCallConfig::from_call(call).or(takes_default.then_some(UntypedCallConfig::DEFAULT)) {
            Some(config) => Implementation::Untyped(UntypedCall::new(untyped?, config, call, operands)?),
            None => Implementation::Typed(Box::new(TypedCall::instantiate(platform, typed?, call, operands)?)),
        }))
    }

    /// # Safety
    /// `args` point to the operands and then the results, of the bound types, which nothing else writes meanwhile.
    pub unsafe fn call(&self, args: &[*mut u8], run: &DeviceExecution) -> Result<()> {
        // SAFETY: the caller guarantees that `args` are host arrays of the bound types, with no other writer.
        unsafe { self.call_on_device(None, args, run) }
    }

    /// # Safety
    /// As for [`Self::call`]. There is a GPU if the site was bound on one, and then the arrays are in its memory.
    pub unsafe fn call_on_device(
        &self,
        gpu: Option<&dyn GpuContext>,
        args: &[*mut u8],
        run: &DeviceExecution,
    ) -> Result<()> {
        // SAFETY: `args` are arrays of the bound types, in the memory of the platform that the site was bound on.
        unsafe {
            match &self.0 {
                Implementation::Typed(call) => call.invoke(gpu, args, run),
                Implementation::Untyped(call) => call.invoke(gpu, args),
                Implementation::HostTransfer(call) => call.invoke(args, run),
            }
        }
    }
}
