//! XLA's untyped custom call API, whose handlers take bare addresses and an opaque string.

use std::ffi::{c_char, c_void};
use std::{mem, ptr, slice};

use ferro_ir::{CustomCall, Type};
use ferro_program::UntypedCallConfig;
use pjrt_sys::ffi::*;
use smallvec::SmallVec;

use crate::call::GpuContext;
use crate::dtype::get_packed_bits;
use crate::{Error, Result};

/// A handler trait bit that Ferro defines. The execute stage of a handler that has it is a function of the untyped API.
pub const UNTYPED_HANDLER_TRAIT: u32 = 1 << 29;

/// A function whose signature depends on the platform and on the call's `api_version`.
pub type UntypedHandler = unsafe extern "C" fn();

/// The first two arguments are the stream and all buffers on a GPU, and the result and the operands on the host.
type Original = unsafe extern "C" fn(*mut c_void, *mut *mut u8);
type WithStatus = unsafe extern "C" fn(*mut c_void, *mut *mut u8, *mut CallStatus);
type WithOpaque = unsafe extern "C" fn(*mut c_void, *mut *mut u8, *const c_char, usize);
type WithOpaqueAndStatus = unsafe extern "C" fn(*mut c_void, *mut *mut u8, *const c_char, usize, *mut CallStatus);

pub struct UntypedCall {
    handler: UntypedHandler,
    api_version: i64,
    has_tuple_result: bool,
    /// The opaque string, followed by a NUL.
    opaque: Vec<u8>,
    operand_count: usize,
}

impl UntypedCall {
    pub fn new(
        handler: UntypedHandler,
        config: UntypedCallConfig,
        call: &CustomCall,
        operands: &[Type],
    ) -> Result<Self> {
        if let Some(ty) = operands.iter().chain(&call.results).find(|ty| get_packed_bits(ty.dtype).is_some()) {
            let message = format!("{} takes {ty}, which is not packed for the untyped API", call.target);
            return Err(Error::new(XLA_FFI_Error_Code_UNIMPLEMENTED, message));
        }
        Ok(Self {
            handler,
            api_version: config.api_version,
            has_tuple_result: config.has_tuple_result || call.results.len() != 1,
            opaque: [&config.opaque[..], &[0]].concat(),
            operand_count: operands.len(),
        })
    }

    /// # Safety
    /// `args` point to the operands and then the results, on `gpu` if the handler was registered for one.
    pub unsafe fn invoke(&self, gpu: Option<&dyn GpuContext>, args: &[*mut u8]) -> Result<()> {
        let mut addresses = SmallVec::<[*mut u8; 8]>::from_slice(args);
        let buffers = addresses.as_mut_ptr();
        let first = match gpu {
            Some(gpu) => gpu.stream(),
            None if self.has_tuple_result => buffers.wrapping_add(self.operand_count).cast(),
            None => args[self.operand_count].cast(),
        };
        let (opaque, opaque_bytes, mut status) =
            (self.opaque.as_ptr().cast(), self.opaque.len() - 1, CallStatus([0; 8]));
        // SAFETY: whoever registered the handler guarantees that it has the signature of its calls' `api_version`.
        unsafe {
            match (gpu.is_some(), self.api_version) {
                (false, 1) => mem::transmute::<UntypedHandler, Original>(self.handler)(first, buffers),
                (false, 2) => mem::transmute::<UntypedHandler, WithStatus>(self.handler)(first, buffers, &mut status),
                (true, 1) => {
                    mem::transmute::<UntypedHandler, WithOpaque>(self.handler)(first, buffers, opaque, opaque_bytes)
                }
                _ => {
                    let handler = mem::transmute::<UntypedHandler, WithOpaqueAndStatus>(self.handler);
                    handler(first, buffers, opaque, opaque_bytes, &mut status);
                }
            }
            status.read_message().map_or(Ok(()), |message| Err(Error::new(XLA_FFI_Error_Code_INTERNAL, message)))
        }
    }
}

/// Storage for an `XlaCustomCallStatus`, which is a `std::optional<std::string>`. A handler links its own copy of the
/// functions that write it, so it has the layout of the handler's C++ library. Zeros are an empty optional in each.
#[repr(C)]
struct CallStatus([usize; 8]);

impl CallStatus {
    /// The message of a failure. A long message's allocation belongs to the handler's allocator, and is not freed.
    ///
    /// # Safety
    /// `self` is zero, or was written by libstdc++ or libc++.
    unsafe fn read_message(&self) -> Option<String> {
        let (words, inline) = (self.0, ptr::from_ref(self).cast::<u8>());
        let is_engaged = |word_index: usize| words[word_index] as u8 == 1;
        let (start, len) = if is_engaged(4) {
            // libstdc++: the address, the length and 16 bytes of inline storage.
            (ptr::with_exposed_provenance(words[0]), words[1])
        } else if !is_engaged(3) {
            return None;
        } else if cfg!(all(target_vendor = "apple", target_arch = "aarch64")) {
            // libc++'s alternate layout: the last byte is the inline length, unless its top bit is set.
            match words[2] >> 56 {
                len @ ..0x80 => (inline, len),
                _ => (ptr::with_exposed_provenance(words[0]), words[1]),
            }
        } else if words[0] & 1 == 0 {
            // libc++: the first byte is twice the inline length, unless its low bit is set.
            (inline.wrapping_add(1), (words[0] & 0xff) / 2)
        } else {
            (ptr::with_exposed_provenance(words[2]), words[1])
        };
        // SAFETY: `start` and `len` are those of the string that the handler stored.
        Some(String::from_utf8_lossy(unsafe { slice::from_raw_parts(start, len) }).into_owned())
    }
}
