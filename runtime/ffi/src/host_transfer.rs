//! `send`, `recv`, `infeed` and `outfeed` between a program and its caller.

use std::slice;

use ferro_ir::{DType, Type};
use ferro_program::HostTransfer;
use pjrt_sys::ffi::XLA_FFI_Error_Code_FAILED_PRECONDITION;

use crate::{DeviceExecution, Error, Result};

/// The caller's end of one device's channels. Each call transfers one row-major array, and blocks until it is done.
pub trait HostChannels: Send + Sync {
    fn send(&self, channel: i64, data: &[u8]) -> Result<()>;

    /// Returns exactly `bytes` bytes.
    fn receive(&self, channel: i64, bytes: usize) -> Result<Vec<u8>>;
}

pub struct HostTransferCall {
    channel: i64,
    sent: Vec<Type>,
    received: Vec<Type>,
}

impl HostTransferCall {
    pub fn new(HostTransfer { channel }: HostTransfer, sent: &[Type], received: &[Type]) -> Self {
        Self { channel, sent: sent.into(), received: received.into() }
    }

    /// # Safety
    /// `args` point to the sent and then the received arrays in host memory, which nothing else writes meanwhile.
    pub unsafe fn invoke(&self, args: &[*mut u8], run: &DeviceExecution) -> Result<()> {
        let make_error = || Error::new(XLA_FFI_Error_Code_FAILED_PRECONDITION, "the execution has no host channels");
        let channels = run.host_channels.as_deref().ok_or_else(make_error)?;
        let (sources, targets) = args.split_at(self.sent.len());
        for (ty, &source) in self.sent.iter().zip(sources) {
            // SAFETY: `source` is an array of `ty`. The address of an empty array may be null.
            let data = if ty.bytes() == 0 { &[] } else { unsafe { slice::from_raw_parts(source, ty.bytes()) } };
            channels.send(self.channel, data)?;
        }
        for (ty, &target) in self.received.iter().zip(targets) {
            let mut data = channels.receive(self.channel, ty.bytes())?;
            assert_eq!(data.len(), ty.bytes());
            // Kernels require that the unused bits of each byte are 0.
            match (ty.dtype, ty.dtype.bits()) {
                (DType::Bool, _) => data.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0)),
                (_, bits @ ..8) => data.iter_mut().for_each(|byte| *byte &= (1 << bits) - 1),
                _ => {}
            }
            // SAFETY: `target` is an array of `ty`, which has the length of `data`.
            unsafe { target.copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        }
        Ok(())
    }
}
