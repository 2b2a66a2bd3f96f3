//! Ferro's extension for the cost of a program that is not compiled. PJRT has an entry only for executables.

use std::ffi::c_char;

use ferro_schedule::GraphCost;
use pjrt_sys::{PJRT_Error, PJRT_Extension_Base, PJRT_Extension_Type};

use crate::convert::borrow_bytes;
use crate::entry::call_entry;
use crate::source::ProgramSource;
use ferro_backend::{Error, Result};

/// Follows [`super::ffi::HOST_EXTENSION`]. The Python package looks for it.
pub const EXTENSION_TYPE: PJRT_Extension_Type = PJRT_Extension_Type(0x0FE2_2001);

#[repr(C)]
pub struct CostExtension {
    pub base: PJRT_Extension_Base,
    pub analyze: unsafe extern "C" fn(*mut AnalyzeArgs) -> *mut PJRT_Error,
}

/// The last three fields are outputs.
#[repr(C)]
pub struct AnalyzeArgs {
    struct_size: usize,
    extension_start: *mut PJRT_Extension_Base,
    /// StableHLO.
    code: *const c_char,
    code_size: usize,
    flops: f64,
    transcendentals: f64,
    bytes_accessed: f64,
}

pub unsafe extern "C" fn analyze(args: *mut AnalyzeArgs) -> *mut PJRT_Error {
    call_entry(args, [size_of::<AnalyzeArgs>(); 2], count_operations)
}

unsafe fn count_operations(args: &mut AnalyzeArgs) -> Result<()> {
    let code = borrow_bytes(args.code, args.code_size)?;
    ProgramSource::require_compile_memory(code.len());
    let cost = GraphCost::from_func(&ferro_frontend::read_unpartitioned(code).map_err(Error::invalid)?);
    (args.flops, args.transcendentals, args.bytes_accessed) = (cost.flops, cost.transcendentals, cost.bytes_accessed);
    Ok(())
}
