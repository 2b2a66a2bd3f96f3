//! The key-value store through which the processes of a job rendezvous.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, ptr};

use pjrt_sys::*;

use crate::convert::{borrow_bytes, to_raw_string};
use crate::error;
use ferro_backend::{KeyValueStore, Result};

/// The caller's store, which lasts as long as the client. Each key is written once.
pub struct CallbackStore {
    get: (unsafe extern "C" fn(*mut PJRT_KeyValueGetCallback_Args) -> *mut PJRT_Error, *mut c_void),
    put: (unsafe extern "C" fn(*mut PJRT_KeyValuePutCallback_Args) -> *mut PJRT_Error, *mut c_void),
}

// SAFETY: the API requires both callbacks to be thread-safe.
unsafe impl Send for CallbackStore {}
// SAFETY: as for `Send`.
unsafe impl Sync for CallbackStore {}

impl CallbackStore {
    pub unsafe fn from_args(args: &PJRT_Client_Create_Args) -> Option<Arc<dyn KeyValueStore>> {
        Some(Arc::new(Self {
            get: (args.kv_get_callback?, args.kv_get_user_arg),
            put: (args.kv_put_callback?, args.kv_put_user_arg),
        }))
    }
}

impl KeyValueStore for CallbackStore {
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let mut make_error: PJRT_CallbackError = Some(error::make_callback_error);
        let mut args = PJRT_KeyValuePutCallback_Args {
            struct_size: PJRT_KeyValuePutCallback_Args_STRUCT_SIZE as usize,
            extension_start: ptr::null_mut(),
            key: key.as_ptr().cast(),
            key_size: key.len(),
            value: value.as_ptr().cast(),
            value_size: value.len(),
            callback_error: &raw mut make_error,
            user_arg: self.put.1,
        };
        // SAFETY: `key` and `value` outlive the call, and any error comes from `make_error`.
        unsafe { error::from_raw(self.put.0(&raw mut args)) }
    }

    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        let mut make_error: PJRT_CallbackError = Some(error::make_callback_error);
        // SAFETY: zero is valid for every field, any error comes from `make_error`, and `value` is copied before its
        // deleter is called.
        unsafe {
            let mut args: PJRT_KeyValueGetCallback_Args = mem::zeroed();
            args.struct_size = PJRT_KeyValueGetCallback_Args_STRUCT_SIZE as usize;
            (args.key, args.key_size) = to_raw_string(key);
            args.timeout_in_ms = timeout.as_millis().clamp(1, i32::MAX as u128) as i32;
            (args.callback_error, args.user_arg) = (&raw mut make_error, self.get.1);
            error::from_raw(self.get.0(&raw mut args))?;
            let value = borrow_bytes(args.value, args.value_size).map(Vec::from);
            args.value_deleter_callback.inspect(|delete| delete(args.value));
            value
        }
    }
}
