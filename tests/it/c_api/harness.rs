//! Opening each plugin as a C program would, and calling it.

use std::ffi::c_char;
use std::mem::{ManuallyDrop, zeroed};
use std::path::Path;

use libloading::Library;
use pjrt::sys::*;

pub type ApiResult<T> = Result<T, (PJRT_Error_Code, String)>;

/// The struct `NAME` with its size, the given fields, and zeros elsewhere.
macro_rules! sized {
    ($name:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        pastey::paste! {
            $name { struct_size: [<$name _STRUCT_SIZE>] as usize, $($field $(: $value)?,)* ..std::mem::zeroed() }
        }
    };
}

/// Calls the entry `NAME`, and returns its argument struct or its error.
macro_rules! attempt {
    ($api:expr, $name:ident $fields:tt) => {
        pastey::paste! {{
            let mut args = sized!([<$name _Args>] $fields);
            consume_error($api, $api.$name.unwrap()(&mut args)).map(|()| args)
        }}
    };
}

/// Calls an entry that must succeed.
macro_rules! call {
    ($api:expr, $name:ident $fields:tt) => {
        attempt!($api, $name $fields).unwrap_or_else(|(_, message)| panic!("{}: {message}", stringify!($name)))
    };
}

/// The API table of each plugin that was built, with the platforms that it may support.
pub fn load_plugins() -> Vec<(&'static PJRT_Api, &'static [&'static str])> {
    let get_sibling_path = |name| Path::new(crate::COMMAND).with_file_name(name);
    let open = |path: &Path| unsafe {
        let library = ManuallyDrop::new(Library::new(path).expect("`cargo build` has made the plugin"));
        &*library.get::<extern "C" fn() -> *const PJRT_Api>(b"GetPjrtApi\0".as_slice()).unwrap()()
    };
    let mut plugins = vec![(open(&get_sibling_path("libpjrt_cpu_plugin.so")), &["cpu"][..])];
    let gpu = get_sibling_path("libpjrt_gpu_plugin.so");
    plugins.extend(gpu.exists().then(|| (open(&gpu), &["cuda", "rocm", "vulkan", "metal"][..])));
    plugins
}

/// A client, and its first device.
#[derive(Clone, Copy)]
pub struct TestClient {
    pub api: &'static PJRT_Api,
    pub client: *mut PJRT_Client,
    pub device: *mut PJRT_Device,
}

/// Runs `test` on each platform that has a device on this machine.
pub fn for_each_client(test: impl Fn(TestClient)) {
    for (api, platforms) in load_plugins() {
        for &platform in platforms {
            unsafe {
                call!(api, PJRT_Plugin_Initialize {});
                let mut option = sized!(PJRT_NamedValue { name: c"platform".as_ptr(), name_size: 8 });
                (option.__bindgen_anon_1.string_value, option.value_size) = (platform.as_ptr().cast(), platform.len());
                let client = match attempt!(api, PJRT_Client_Create { create_options: &option, num_options: 1 }) {
                    Ok(args) => args.client,
                    Err((_, message)) => {
                        assert_ne!(platform, "cpu", "{message}");
                        continue;
                    }
                };
                eprintln!("on {platform}");
                let device = *call!(api, PJRT_Client_AddressableDevices { client }).addressable_devices;
                test(TestClient { api, client, device });
                call!(api, PJRT_Client_Destroy { client });
            }
        }
    }
}

/// As [`for_each_client`], with the safe client, and with two devices on the CPU.
pub fn for_each_safe_client(test: impl Fn(&pjrt::Client) -> pjrt::Result<()>) {
    for (api, platforms) in load_plugins() {
        for &platform in platforms {
            let options = pjrt::ClientOptions::new().set("platform", platform).set("cpu_device_count", 2);
            match pjrt::Client::new(unsafe { pjrt::Plugin::from_api(api) }.unwrap(), &options) {
                Ok(client) => {
                    eprintln!("on {platform}");
                    test(&client).unwrap();
                }
                Err(error) => assert_ne!(platform, "cpu", "{error}"),
            }
        }
    }
}

impl TestClient {
    pub unsafe fn upload(self, values: &[f32], dims: &[i64], byte_strides: &[i64]) -> ApiResult<*mut PJRT_Buffer> {
        let args = attempt!(
            self.api,
            PJRT_Client_BufferFromHostBuffer {
                client: self.client,
                device: self.device,
                data: values.as_ptr().cast(),
                type_: PJRT_Buffer_Type_F32,
                dims: dims.as_ptr(),
                num_dims: dims.len(),
                byte_strides: byte_strides.as_ptr(),
                num_byte_strides: byte_strides.len(),
                host_buffer_semantics: PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes,
            }
        )?;
        self.await_event(args.done_with_host_buffer).map(|()| args.buffer)
    }

    /// Reads a buffer, and destroys it.
    pub unsafe fn download_and_destroy(self, src: *mut PJRT_Buffer) -> ApiResult<Vec<f32>> {
        let dst_size = attempt!(self.api, PJRT_Buffer_ToHostBuffer { src })?.dst_size;
        let mut values = vec![0f32; dst_size / 4];
        self.await_event(
            attempt!(self.api, PJRT_Buffer_ToHostBuffer { src, dst: values.as_mut_ptr().cast(), dst_size })?.event,
        )?;
        call!(self.api, PJRT_Buffer_Destroy { buffer: src });
        Ok(values)
    }

    /// Waits for an event, and destroys it.
    pub unsafe fn await_event(self, event: *mut PJRT_Event) -> ApiResult<()> {
        let outcome = attempt!(self.api, PJRT_Event_Await { event }).map(drop);
        call!(self.api, PJRT_Event_Destroy { event });
        outcome
    }

    pub unsafe fn compile(self, code: &str, format: &str, options: &[u8]) -> ApiResult<*mut PJRT_LoadedExecutable> {
        let program = &sized!(PJRT_Program {
            code: code.as_ptr().cast_mut().cast(),
            code_size: code.len(),
            format: format.as_ptr().cast(),
            format_size: format.len(),
        });
        let (client, compile_options, compile_options_size) = (self.client, options.as_ptr().cast(), options.len());
        Ok(attempt!(self.api, PJRT_Client_Compile { client, program, compile_options, compile_options_size })?
            .executable)
    }

    /// Runs a program of one output to its end.
    pub unsafe fn execute(
        self,
        executable: *mut PJRT_LoadedExecutable,
        arguments: &[*mut PJRT_Buffer],
        mut options: PJRT_ExecuteOptions,
    ) -> ApiResult<*mut PJRT_Buffer> {
        let (mut output, mut done) = (zeroed(), zeroed());
        let (inputs, outputs) = (arguments.as_ptr(), &raw mut output);
        attempt!(
            self.api,
            PJRT_LoadedExecutable_Execute {
                executable,
                options: &mut options,
                argument_lists: &inputs,
                num_devices: 1,
                num_args: arguments.len(),
                output_lists: &outputs,
                device_complete_events: &mut done,
            }
        )?;
        self.await_event(done).map(|()| output)
    }
}

/// Reads an error, and destroys it.
pub unsafe fn consume_error(api: &PJRT_Api, error: *mut PJRT_Error) -> ApiResult<()> {
    if error.is_null() {
        return Ok(());
    }
    let (mut code, mut message) =
        (sized!(PJRT_Error_GetCode_Args { error }), sized!(PJRT_Error_Message_Args { error }));
    assert!(api.PJRT_Error_GetCode.unwrap()(&mut code).is_null());
    api.PJRT_Error_Message.unwrap()(&mut message);
    let message = copy_string(message.message, message.message_size);
    api.PJRT_Error_Destroy.unwrap()(&mut sized!(PJRT_Error_Destroy_Args { error }));
    assert!(!message.is_empty());
    Err((code.code, message))
}

pub fn is_invalid_argument<T>(outcome: ApiResult<T>) -> bool {
    outcome.is_err_and(|(code, _)| code == PJRT_Error_Code_INVALID_ARGUMENT)
}

pub unsafe fn copy_array<T: Copy>(start: *const T, len: usize) -> Vec<T> {
    (0..len).map(|index| *start.add(index)).collect()
}

pub unsafe fn copy_string(start: *const c_char, len: usize) -> String {
    String::from_utf8(copy_array(start.cast(), len)).unwrap()
}
