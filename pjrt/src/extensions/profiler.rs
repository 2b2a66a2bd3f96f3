//! Recording what a plugin does. This extension has its own table, and its own kind of error.

use ferro_trace::Trace;
use pjrt_sys::*;

use crate::call::{RawHandle, borrow_slice, borrow_text, init_struct, read_table};
use crate::{Client, Code, Error, Plugin, Result};

/// A recording in progress. Dropping it discards it.
pub struct Profiler {
    api: ProfilerApi,
    raw: RawHandle<PLUGIN_Profiler>,
}

struct ProfilerApi(PLUGIN_Profiler_Api);

// SAFETY: the table holds only functions that any thread may call, and a pointer that we never dereference.
unsafe impl Send for ProfilerApi {}
// SAFETY: as for `Send`.
unsafe impl Sync for ProfilerApi {}

impl Client {
    /// Starts recording what the plugin does, for this client and any other.
    pub fn profile(&self) -> Result<Profiler> {
        // A `ProfileOptions` with these levels: host 2, device 1, and version 1, without which XLA ignores the others.
        Profiler::start(self.plugin(), &[2 << 3, 2, 3 << 3, 1, 5 << 3, 1])
    }
}

impl Profiler {
    /// Starts recording. `options` is a serialised `tensorflow.ProfileOptions`, and may be empty.
    pub fn start(plugin: Plugin, options: &[u8]) -> Result<Self> {
        // SAFETY: the table type matches the extension type, `options` outlives the call, and we own the new handle.
        unsafe {
            let extension: PJRT_Profiler_Extension = plugin.extension(PJRT_Extension_Type_Profiler, "Profiler")?;
            let api = ProfilerApi(read_table(RawHandle::new(extension.profiler_api)?.get()));
            let create = init_struct!(PLUGIN_Profiler_Create_Args {
                options: options.as_ptr().cast(),
                options_size: options.len()
            });
            let started = Self { raw: RawHandle::new(api.invoke(api.0.create, create)?.profiler)?, api };
            started.api.invoke(
                started.api.0.start,
                init_struct!(PLUGIN_Profiler_Start_Args { profiler: started.raw.get() }),
            )?;
            Ok(started)
        }
    }

    /// Ends the recording. Work that has not finished is left out.
    pub fn finish(self) -> Result<Trace> {
        Trace::from_xspace(&self.stop()?).map_err(|error| Error::new(Code::DataLoss, error))
    }

    /// Ends the recording, and returns it as a serialised `tensorflow.profiler.XSpace`.
    pub fn stop(self) -> Result<Vec<u8>> {
        let (api, profiler) = (&self.api, self.raw.get());
        // SAFETY: the profiler is alive, and owns the bytes until it is dropped.
        unsafe {
            api.invoke(api.0.stop, init_struct!(PLUGIN_Profiler_Stop_Args { profiler }))?;
            let args = api.invoke(api.0.collect_data, init_struct!(PLUGIN_Profiler_CollectData_Args { profiler }))?;
            Ok(borrow_slice(args.buffer, args.buffer_size_in_bytes).to_vec())
        }
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        let profiler = self.raw.get();
        // SAFETY: `self` owns the handle, which is not used again.
        let _ = unsafe { self.api.invoke(self.api.0.destroy, init_struct!(PLUGIN_Profiler_Destroy_Args { profiler })) };
    }
}

impl ProfilerApi {
    unsafe fn invoke<A>(
        &self,
        entry: Option<unsafe extern "C" fn(*mut A) -> *mut PLUGIN_Profiler_Error>,
        mut args: A,
    ) -> Result<A> {
        let entry = entry.ok_or_else(|| Error::missing_feature("complete profiler"))?;
        // SAFETY: the caller guarantees that `args` is valid for `entry`. We own the error, and read it before
        // destroying it.
        unsafe {
            let error = entry(&mut args);
            if error.is_null() {
                return Ok(args);
            }
            let mut code = init_struct!(PLUGIN_Profiler_Error_GetCode_Args { error });
            let mut message = init_struct!(PLUGIN_Profiler_Error_Message_Args { error });
            self.0.error_get_code.map(|get| get(&mut code));
            self.0.error_message.inspect(|get| get(&mut message));
            let code = Code::from_raw(PJRT_Error_Code(code.code as _));
            let taken = Error::new(code, borrow_text(message.message, message.message_size));
            self.0
                .error_destroy
                .inspect(|destroy| destroy(&mut init_struct!(PLUGIN_Profiler_Error_Destroy_Args { error })));
            Err(taken)
        }
    }
}
