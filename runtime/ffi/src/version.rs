//! The FFI version that a handler was compiled against, which it reports through the metadata extension.

use std::ops::RangeInclusive;
use std::{mem, ptr};

use pjrt_sys::ffi::*;

use crate::{Error, Result, api, attributes};

const SUPPORTED_VERSIONS: RangeInclusive<[i32; 2]> = [0, 1]..=[XLA_FFI_API_MAJOR as i32, XLA_FFI_API_MINOR as i32];

/// Fails if the handler's version is unsupported: its structs could have other layouts than this host's.
pub fn check_version(target: &str, handler: XLA_FFI_Handler) -> Result<()> {
    let Some(handler) = handler else { return Ok(()) };
    // SAFETY: zero is valid for every field. A handler that is given the metadata extension only writes `metadata`.
    let XLA_FFI_Api_Version { major_version, minor_version, .. } = unsafe {
        let mut metadata = XLA_FFI_Metadata { struct_size: XLA_FFI_Metadata_STRUCT_SIZE as usize, ..mem::zeroed() };
        let mut extension = XLA_FFI_Metadata_Extension {
            extension_base: XLA_FFI_InternalExtension {
                struct_size: XLA_FFI_Metadata_Extension_STRUCT_SIZE as usize,
                type_: XLA_FFI_Extension_Metadata,
                next: ptr::null_mut(),
            },
            metadata: &raw mut metadata,
        };
        let mut frame = XLA_FFI_CallFrame {
            struct_size: XLA_FFI_CallFrame_STRUCT_SIZE as usize,
            extension_start: (&raw mut extension).cast(),
            api: api(),
            stage: XLA_FFI_ExecutionStage_EXECUTE,
            args: XLA_FFI_Args { struct_size: XLA_FFI_Args_STRUCT_SIZE as usize, ..mem::zeroed() },
            rets: XLA_FFI_Rets { struct_size: XLA_FFI_Rets_STRUCT_SIZE as usize, ..mem::zeroed() },
            attrs: attributes::EMPTY,
            ..mem::zeroed()
        };
        api::take_error(handler(&raw mut frame))?;
        metadata.api_version
    };
    if SUPPORTED_VERSIONS.contains(&[major_version, minor_version]) {
        return Ok(());
    }
    let ([min_major, min_minor], [max_major, max_minor]) = SUPPORTED_VERSIONS.into_inner();
    let message = format!(
        "FFI handler {target} was built for FFI version {major_version}.{minor_version}; \
         Ferro supports {min_major}.{min_minor} to {max_major}.{max_minor}"
    );
    Err(Error::new(XLA_FFI_Error_Code_INVALID_ARGUMENT, message))
}

/// For a handler of this crate: reports this host's version and returns true if `frame` is a metadata query.
///
/// # Safety
/// `frame` was built by this crate, whose only frame extension is that of [`check_version`].
pub unsafe fn answer_metadata_query(frame: &XLA_FFI_CallFrame) -> bool {
    // SAFETY: a non-null extension is a metadata extension, whose `metadata` is writable.
    unsafe {
        let extension = frame.extension_start.cast::<XLA_FFI_Metadata_Extension>().as_ref();
        extension.inspect(|extension| (*extension.metadata).api_version = api().api_version).is_some()
    }
}
