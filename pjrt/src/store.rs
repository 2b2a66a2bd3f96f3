//! The key-value store through which the processes of one job rendezvous.

use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use pjrt_sys::*;

use crate::call::{borrow_slice, borrow_text, run_callback};
use crate::{Code, Error, Result};

/// A store that all processes of a job share. A plugin may call it from any thread while its client lives.
pub trait KeyValueStore: Send + Sync {
    /// Waits until `key` has a value, or fails with [`Code::DeadlineExceeded`] after `timeout`.
    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>>;
    /// The value that `key` has now.
    fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>>;
    /// Sets `key` to `value`.
    fn put(&self, key: &str, value: &[u8]) -> Result<()>;
}

pub(crate) type SharedStore = Arc<dyn KeyValueStore>;

/// Points the callbacks of `args` at `store`, which must stay where it is until the client is destroyed.
pub(crate) fn attach(store: &SharedStore, args: &mut PJRT_Client_Create_Args) {
    let user_arg = ptr::from_ref(store).cast_mut().cast();
    args.kv_get_callback = Some(get);
    args.kv_get_user_arg = user_arg;
    args.kv_try_get_callback = Some(try_get);
    args.kv_try_get_user_arg = user_arg;
    args.kv_put_callback = Some(put);
    args.kv_put_user_arg = user_arg;
}

unsafe extern "C" fn get(args: *mut PJRT_KeyValueGetCallback_Args) -> *mut PJRT_Error {
    // SAFETY: the plugin passes a valid `args`, whose `user_arg` is the store that `attach` set.
    unsafe {
        let args = &mut *args;
        handle_request(args.user_arg, args.callback_error, |store| {
            let timeout = u64::try_from(args.timeout_in_ms).map_or(Duration::MAX, Duration::from_millis);
            let value = store.get(&borrow_text(args.key, args.key_size), timeout)?;
            (args.value, args.value_size) = (copy_to_plugin(&value), value.len());
            args.value_deleter_callback = Some(free_value);
            Ok(())
        })
    }
}

unsafe extern "C" fn try_get(args: *mut PJRT_KeyValueTryGetCallback_Args) -> *mut PJRT_Error {
    // SAFETY: `args` is valid, and its `user_arg` is the store that `attach` set.
    unsafe {
        let args = &mut *args;
        handle_request(args.user_arg, args.callback_error, |store| {
            let key = borrow_text(args.key, args.key_size);
            let missing = || Error::new(Code::NotFound, format_args!("the key `{key}` has no value"));
            let value = store.try_get(&key)?.ok_or_else(missing)?;
            (args.value, args.value_size) = (copy_to_plugin(&value), value.len());
            args.value_deleter_callback = Some(free_value);
            Ok(())
        })
    }
}

unsafe extern "C" fn put(args: *mut PJRT_KeyValuePutCallback_Args) -> *mut PJRT_Error {
    // SAFETY: `args` is valid, and its `user_arg` is the store that `attach` set.
    unsafe {
        let args = &*args;
        let (key, value) = (borrow_text(args.key, args.key_size), borrow_slice(args.value.cast(), args.value_size));
        handle_request(args.user_arg, args.callback_error, |store| store.put(&key, value))
    }
}

/// Runs `request` on the store at `user_arg`, and has the plugin make an error of its own from a failure or a panic.
unsafe fn handle_request(
    user_arg: *mut c_void,
    make_error: *mut PJRT_CallbackError,
    request: impl FnOnce(&SharedStore) -> Result<()>,
) -> *mut PJRT_Error {
    // SAFETY: the client keeps the store alive, and `make_error` is the plugin's.
    unsafe { run_callback(make_error, "the key-value store", || request(&*user_arg.cast::<SharedStore>())) }
}

const HEADER_BYTES: usize = size_of::<usize>();

/// A copy of `value` for the plugin. The deleter is not told the length, so that goes in front.
fn copy_to_plugin(value: &[u8]) -> *mut c_char {
    let block = [&value.len().to_ne_bytes(), value].concat().into_boxed_slice();
    Box::into_raw(block).cast::<c_char>().wrapping_add(HEADER_BYTES)
}

unsafe extern "C" fn free_value(value: *mut c_char) {
    // SAFETY: `value` came from `copy_to_plugin`, so its length is stored in front of it.
    unsafe {
        let start = value.sub(HEADER_BYTES).cast::<u8>();
        let len = HEADER_BYTES + start.cast::<usize>().read_unaligned();
        drop(Box::from_raw(ptr::slice_from_raw_parts_mut(start, len)));
    }
}
