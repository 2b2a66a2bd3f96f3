//! Plugins that are missing, old or that use the key-value store, made by patching a copy of a real one's table.

use std::collections::HashMap;
use std::ffi::c_char;
use std::mem::{offset_of, zeroed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{ptr, slice};

use pjrt::sys::*;
use pjrt::{Client, ClientOptions, Code, DType, Error, KeyValueStore, Plugin, Result, Shape};

fn create_patched_plugin(patch: impl FnOnce(&mut PJRT_Api)) -> Result<Plugin> {
    let mut api = *Plugin::cpu()?.api();
    patch(&mut api);
    let table = Box::into_raw(Box::new(api));
    // SAFETY: the table is freed only if it is rejected, and its entries follow the C API.
    unsafe { Plugin::from_api(table).inspect_err(|_| drop(Box::from_raw(table))) }
}

#[test]
fn loading_an_invalid_plugin_is_an_error() {
    assert_eq!(Plugin::load("missing.so").unwrap_err().code(), Code::NotFound);
    let error = Plugin::load(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")).unwrap_err();
    assert!(error.message().contains("Cargo.toml"), "{error}");
    assert_eq!(
        create_patched_plugin(|api| api.pjrt_api_version.major_version = 1).unwrap_err().code(),
        Code::FailedPrecondition
    );
}

#[test]
fn entry_missing_from_an_older_plugin_is_an_error() -> Result<()> {
    let old = create_patched_plugin(|api| {
        api.struct_size = offset_of!(PJRT_Api, PJRT_Client_TopologyDescription);
        api.extension_start = ptr::null_mut();
    })?;
    let client = Client::new(old, &ClientOptions::new())?;
    assert_eq!(client.buffer(&[5], &[])?.to_vec::<i32>()?, [5]);
    let make_missing_error = |what| Some(Error::new(Code::Unimplemented, format_args!("the plugin has no {what}")));
    assert_eq!(client.topology().err(), make_missing_error("PJRT_Client_TopologyDescription"));
    assert_eq!(client.default_layout(&Shape::new(DType::F32, &[])).err(), make_missing_error("Layouts extension"));
    Ok(())
}

#[test]
fn ferro_checks_its_options() -> Result<()> {
    let create_client = |executor| Client::new(Plugin::cpu()?, &ClientOptions::new().set("executor", executor));
    assert!(create_client("portable")?.platform_version()?.contains("ferro"));
    assert_eq!(
        create_client("fast").unwrap_err().message(),
        "the option `executor` is `fast`; it takes `auto`, `portable` or `llvm`"
    );
    Ok(())
}

#[derive(Default)]
struct MockStore(Mutex<HashMap<String, Vec<u8>>>);

impl KeyValueStore for MockStore {
    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        self.try_get(key)?.ok_or_else(|| Error::new(Code::DeadlineExceeded, format_args!("no {key} in {timeout:?}")))
    }

    fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.0.lock().unwrap().get(key).cloned())
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.0.lock().unwrap().insert(key.into(), value.into());
        Ok(())
    }
}

/// Stores a value and reads it back, and then fails as its wait for a peer does.
unsafe extern "C" fn create_client_using_store(args: *mut PJRT_Client_Create_Args) -> *mut PJRT_Error {
    /// Creates a Ferro error by failing an event.
    unsafe extern "C" fn make_error(
        error_code: PJRT_Error_Code,
        message: *const c_char,
        size: usize,
    ) -> *mut PJRT_Error {
        let (api, struct_size) = (Plugin::cpu().unwrap().api(), size_of::<PJRT_Event_Set_Args>());
        // SAFETY: each struct starts as the longest of them does, and each entry touches only its own fields.
        unsafe {
            let mut args = PJRT_Event_Set_Args {
                struct_size,
                error_code,
                error_message: message,
                error_message_size: size,
                ..zeroed()
            };
            api.PJRT_Event_Create.unwrap()((&raw mut args).cast());
            api.PJRT_Event_Set.unwrap()(&mut args);
            let error = api.PJRT_Event_Await.unwrap()((&raw mut args).cast());
            api.PJRT_Event_Destroy.unwrap()((&raw mut args).cast());
            error
        }
    }
    let mut make: PJRT_CallbackError = Some(make_error);
    let (callback_error, key, key_size) = (&raw mut make, c"self".as_ptr(), 4);
    // SAFETY: the client passes a valid `args`, and each callback gets its own argument.
    unsafe {
        let args = &*args;
        let (user_arg, value) = (args.kv_put_user_arg, c"abc".as_ptr());
        let mut put =
            PJRT_KeyValuePutCallback_Args { key, key_size, value, value_size: 3, callback_error, user_arg, ..zeroed() };
        assert!(args.kv_put_callback.unwrap()(&mut put).is_null());
        let user_arg = args.kv_try_get_user_arg;
        let mut try_get_args = PJRT_KeyValueTryGetCallback_Args { key, key_size, callback_error, user_arg, ..zeroed() };
        assert!(args.kv_try_get_callback.unwrap()(&mut try_get_args).is_null());
        assert_eq!(slice::from_raw_parts(try_get_args.value.cast::<u8>(), try_get_args.value_size), b"abc");
        try_get_args.value_deleter_callback.unwrap()(try_get_args.value);
        let (user_arg, key) = (args.kv_get_user_arg, c"peer".as_ptr());
        let mut get =
            PJRT_KeyValueGetCallback_Args { key, key_size, timeout_in_ms: 5, callback_error, user_arg, ..zeroed() };
        args.kv_get_callback.unwrap()(&mut get)
    }
}

#[test]
fn plugin_calls_the_key_value_store() -> Result<()> {
    let store = Arc::new(MockStore::default());
    let options = ClientOptions::new().key_value_store(store.clone());
    let error =
        Client::new(create_patched_plugin(|api| api.PJRT_Client_Create = Some(create_client_using_store))?, &options)
            .unwrap_err();
    assert_eq!(error, Error::new(Code::DeadlineExceeded, "no peer in 5ms"));
    assert_eq!(store.try_get("self")?, Some(b"abc".into()));
    drop((Client::new(Plugin::cpu()?, &options)?, options));
    assert_eq!(Arc::strong_count(&store), 1);
    Ok(())
}

#[test]
fn executable_of_format_version_1_loads() -> Result<()> {
    let (client, bytes) = (Client::cpu()?, include_bytes!("../version_1.executable"));
    assert!(bytes.starts_with(b"ferro executable\x01"));
    let x = client.buffer(&[1f32, 2., 3.], &[3])?;
    assert_eq!(client.deserialize(bytes)?.run(&[&x])?[0].to_vec::<f32>()?, [2., 5., 10.]);
    Ok(())
}

#[test]
fn code_for_another_target_is_compiled_again() -> Result<()> {
    const BODY_OFFSET: usize = "ferro executable".len() + 1 + size_of::<u128>();
    let (client, graph) = (Client::cpu()?, pjrt::Graph::new());
    let text = graph.build(&[(graph.parameter(DType::F32, &[37]) * 41.0)?])?;
    let portable = Client::new(Plugin::cpu()?, &ClientOptions::new().set("executor", "portable"))?;
    let mut bytes = client.compile(&text)?.executable()?.serialize()?;
    let has_code = bytes.len() > portable.compile(&text)?.executable()?.serialize()?.len();
    assert_eq!(has_code, cfg!(feature = "llvm") && std::env::var("FERRO_EXECUTOR").as_deref() != Ok("portable"));

    // Change the release in the fingerprint, and make the object file unusable.
    for (pattern, replacement) in [(&b"Ferro "[..], &b"Older "[..]), (b"\x7fELF", b"none")] {
        let offset = bytes.windows(pattern.len()).position(|window| window == pattern);
        assert_eq!(offset.is_some(), has_code);
        offset.inspect(|&offset| bytes[offset..][..pattern.len()].copy_from_slice(replacement));
    }
    let checksum = xxhash_rust::xxh3::xxh3_128(&bytes[BODY_OFFSET..]).to_le_bytes();
    bytes[BODY_OFFSET - checksum.len()..BODY_OFFSET].copy_from_slice(&checksum);
    let x = client.buffer(&[2f32; 37], &[37])?;
    assert_eq!(client.deserialize(&bytes)?.run(&[&x])?[0].to_vec::<f32>()?, [82.; 37]);
    Ok(())
}
