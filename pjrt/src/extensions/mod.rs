//! The optional parts of the C API. Using one that a plugin lacks is an error with `Code::Unimplemented`.

mod ffi;
mod layouts;
mod memory_descriptions;
mod profiler;
mod raw_buffer;
mod shardings;

use std::iter;
use std::ptr::NonNull;

use pjrt_sys::{PJRT_Extension_Base, PJRT_Extension_Type};

pub use ffi::ExecuteContext;
pub use memory_descriptions::MemoryDescription;
pub use profiler::Profiler;
pub use raw_buffer::RawBuffer;

use crate::call::read_table;
use crate::{Error, Plugin, Result};

impl Plugin {
    /// The plugin's table for an extension, for those that this crate does not wrap.
    pub fn find_extension(self, kind: PJRT_Extension_Type) -> Option<NonNull<PJRT_Extension_Base>> {
        // SAFETY: the chain is part of the plugin's table, which is never freed.
        unsafe {
            let mut chain =
                iter::successors(NonNull::new(self.api().extension_start), |link| NonNull::new(link.as_ref().next));
            chain.find(|link| link.as_ref().type_ == kind)
        }
    }

    /// # Safety
    /// `T` is the table of the extension `kind`.
    unsafe fn extension<T>(self, kind: PJRT_Extension_Type, name: &str) -> Result<T> {
        let base = self.find_extension(kind).ok_or_else(|| Error::missing_feature(format_args!("{name} extension")))?;
        // SAFETY: every extension starts with its size, and holds only pointers and numbers.
        Ok(unsafe { read_table(base.as_ptr().cast()) })
    }
}
