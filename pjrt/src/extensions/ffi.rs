//! Custom call handlers that follow XLA's FFI C API.

use std::ffi::c_void;

use pjrt_sys::ffi::{XLA_FFI_CallFrame, XLA_FFI_Error};
use pjrt_sys::*;

use crate::call::{RawHandle, call, impl_drop};
use crate::{Client, Plugin, Result};

impl Plugin {
    /// Registers `handler` for custom calls to `target` on `platform`, such as `Host` or `CUDA`.
    ///
    /// # Safety
    /// `handler` follows XLA's FFI C API, whatever program calls it.
    pub unsafe fn register_ffi_handler(
        self,
        target: &str,
        platform: &str,
        handler: unsafe extern "C" fn(*mut XLA_FFI_CallFrame) -> *mut XLA_FFI_Error,
    ) -> Result<()> {
        // SAFETY: the names outlive the call, and the caller guarantees that `handler` follows the FFI C API.
        let registered = unsafe {
            call!(self, PJRT_FFI_Register_Handler {
                target_name: target.as_ptr().cast(),
                target_name_size: target.len(),
                handler: handler as *mut c_void,
                platform_name: platform.as_ptr().cast(),
                platform_name_size: platform.len(),
            } via self.get_ffi_table()?.register_handler)
        };
        registered.map(drop)
    }

    /// Names a type of [user data](ExecuteContext::insert), and returns the id by which handlers ask for it.
    pub fn register_ffi_type(self, name: &str) -> Result<i64> {
        extern "C" fn delete_nothing(_: *mut c_void) {}
        let type_info = &mut PJRT_FFI_Type_Info { deleter: Some(delete_nothing), serialize: None, deserialize: None };
        let (type_name, type_name_size, entry) =
            (name.as_ptr().cast(), name.len(), self.get_ffi_table()?.type_register);
        // SAFETY: the name and the description outlive the call.
        Ok(unsafe { call!(self, PJRT_FFI_Type_Register { type_name, type_name_size, type_info } via entry) }?.type_id)
    }

    fn get_ffi_table(self) -> Result<PJRT_FFI_Extension> {
        // SAFETY: the table type matches the extension type.
        unsafe { self.extension(PJRT_Extension_Type_FFI, "FFI") }
    }
}

/// User data for the FFI handlers of a [launch](crate::LaunchOptions::context).
pub struct ExecuteContext {
    pub(crate) raw: RawHandle<PJRT_ExecuteContext>,
    pub(crate) client: Client,
}

impl_drop!(ExecuteContext, PJRT_ExecuteContext_Destroy, context);

impl ExecuteContext {
    /// An empty context for the programs of `client`.
    pub fn new(client: &Client) -> Result<Self> {
        // SAFETY: the entry takes no arguments.
        let args = unsafe { call!(client.plugin(), PJRT_ExecuteContext_Create {}) }?;
        Ok(Self { raw: RawHandle::new(args.context)?, client: client.clone() })
    }

    /// Adds data of a [registered](Plugin::register_ffi_type) type.
    ///
    /// # Safety
    /// `data` is what handlers expect of that type, and stays valid until each launch with this context has ended.
    pub unsafe fn insert(&mut self, type_id: i64, data: *mut c_void) -> Result<()> {
        let (context, user_data) = (self.raw.get(), PJRT_FFI_UserData { type_id, data });
        let entry = self.plugin().get_ffi_table()?.user_data_add;
        // SAFETY: the context is alive, and the caller keeps `data` valid for every launch that uses it.
        unsafe { call!(self.plugin(), PJRT_FFI_UserData_Add { context, user_data } via entry) }.map(drop)
    }

    fn plugin(&self) -> Plugin {
        self.client.plugin()
    }
}
