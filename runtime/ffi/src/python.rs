//! Calls into the Python that has loaded this library, if one has: for callbacks, and to let signal handlers run.
//!
//! Ctrl-C raises an exception at whichever instruction comes next, even before a function's first `try`. `ctypes` would
//! print and drop it, and return garbage. Here it fails the run, and is raised again once Python has control back.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::{mem, slice};

use pjrt_sys::ffi::*;
use smallvec::{SmallVec, smallvec};

use crate::{Error, Result, api, version};

/// A handler trait bit that Ferro defines. The execute stage of a handler that has it is a Python function, which must
/// never be freed and be the same for all such handlers. It returns the address of an error, or 0, and takes:
/// - the address of jaxlib's list of callables, or 0, and the call's attribute `index`;
/// - bytes of i64: the number of operands, and then the type, rank and dimensions of each operand and result;
/// - bytes of the addresses of those.
pub(crate) const PYTHON_FUNCTION_TRAIT: u32 = 1 << 30;

/// The FFI type id of jaxlib's list of callables.
const CALLABLES_TYPE_ID: i64 = 7357244197867843242;

type PyObject = *mut c_void;
type Exception = [PyObject; 3];

/// Functions of CPython's stable ABI.
struct PythonApi {
    acquire_gil: unsafe extern "C" fn() -> c_int,
    release_gil: unsafe extern "C" fn(c_int),
    call: unsafe extern "C" fn(PyObject, *const c_char, ...) -> PyObject,
    address: unsafe extern "C" fn(PyObject) -> *mut c_void,
    bytes: unsafe extern "C" fn(*const c_char, isize) -> PyObject,
    decref: unsafe extern "C" fn(PyObject),
    check_signals: unsafe extern "C" fn() -> c_int,
    fetch_error: unsafe extern "C" fn(*mut PyObject, *mut PyObject, *mut PyObject),
    restore_error: unsafe extern "C" fn(PyObject, PyObject, PyObject),
    add_pending_call: unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void) -> c_int, *mut c_void) -> c_int,
    /// The address of the function that dispatches callbacks.
    function: usize,
}

static PYTHON: OnceLock<PythonApi> = OnceLock::new();

/// Runs Python's pending signal handlers, and fails if one raises. Only the main thread has any.
pub fn check_signals() -> Result<()> {
    let Some(python) = PYTHON.get().filter(|_| ferro_sync::is_main_thread()) else { return Ok(()) };
    // SAFETY: the GIL is held.
    python.with_gil(|| unsafe { if (python.check_signals)() == 0 { Ok(()) } else { Err(python.defer_exception()) } })
}

/// Returns the handler that calls the Python `function`.
///
/// # Safety
/// `function` is as [`PYTHON_FUNCTION_TRAIT`] says.
pub(crate) unsafe fn register_callback_handler(function: usize) -> Result<XLA_FFI_Handler> {
    // SAFETY: each name has the type of its field.
    let python = unsafe {
        PythonApi {
            acquire_gil: load_symbol(c"PyGILState_Ensure")?,
            release_gil: load_symbol(c"PyGILState_Release")?,
            call: load_symbol(c"PyObject_CallFunction")?,
            address: load_symbol(c"PyLong_AsVoidPtr")?,
            bytes: load_symbol(c"PyBytes_FromStringAndSize")?,
            decref: load_symbol(c"Py_DecRef")?,
            check_signals: load_symbol(c"PyErr_CheckSignals")?,
            fetch_error: load_symbol(c"PyErr_Fetch")?,
            restore_error: load_symbol(c"PyErr_Restore")?,
            add_pending_call: load_symbol(c"Py_AddPendingCall")?,
            function,
        }
    };
    if PYTHON.get_or_init(|| python).function != function {
        return Err(Error::new(
            XLA_FFI_Error_Code_ALREADY_EXISTS,
            "a different Python function is already registered for callbacks",
        ));
    }
    Ok(Some(execute_callback))
}

/// # Safety
/// `F` is the type of a pointer to the function of this name.
unsafe fn load_symbol<F>(name: &CStr) -> Result<F> {
    // SAFETY: `name` is NUL-terminated.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    if address.is_null() {
        return Err(Error::new(XLA_FFI_Error_Code_NOT_FOUND, format!("this process has no symbol {name:?}")));
    }
    // SAFETY: the caller guarantees that `F` is the symbol's function pointer type.
    Ok(unsafe { mem::transmute_copy(&address) })
}

unsafe extern "C" fn execute_callback(frame: *mut XLA_FFI_CallFrame) -> *mut XLA_FFI_Error {
    // SAFETY: only this crate calls the handler.
    if unsafe { version::answer_metadata_query(&*frame) } {
        return null_mut();
    }
    let python = get_python_api();
    // SAFETY: a `CallSite` built `frame`.
    let Some(CallbackArguments { callables, index, types, addresses }) =
        (unsafe { CallbackArguments::from_frame(&*frame) })
    else {
        return api::into_raw(Error::new(
            XLA_FFI_Error_Code_INVALID_ARGUMENT,
            "a callback requires a 64-bit integer attribute `index`",
        ));
    };
    // SAFETY: the GIL is held, and the function is as `PYTHON_FUNCTION_TRAIT` says.
    python.with_gil(|| unsafe {
        let [types, addresses] =
            [&*types, &*addresses].map(|words| (python.bytes)(words.as_ptr().cast(), size_of_val(words) as isize));
        let result = (python.call)(python.function as PyObject, c"KKNN".as_ptr(), callables, index, types, addresses);
        if result.is_null() {
            return api::into_raw(python.defer_exception());
        }
        let error = (python.address)(result);
        (python.decref)(result);
        error.cast()
    })
}

/// A frame, in the form that Python decodes quickly.
struct CallbackArguments {
    callables: u64,
    index: u64,
    types: SmallVec<[i64; 32]>,
    addresses: SmallVec<[i64; 8]>,
}

impl CallbackArguments {
    /// # Safety
    /// A [`CallSite`](crate::CallSite) made the frame.
    unsafe fn from_frame(frame: &XLA_FFI_CallFrame) -> Option<Self> {
        let XLA_FFI_CallFrame { args, rets, attrs, .. } = frame;
        // SAFETY: each list has its size, and each attribute its type.
        unsafe {
            let is_index = |&attribute_index: &usize| {
                *attrs.types.add(attribute_index) == XLA_FFI_AttrType_SCALAR
                    && api::read_string(**attrs.names.add(attribute_index)) == "index"
            };
            let index = &*(*attrs.attrs.add((0..attrs.size as usize).find(is_index)?)).cast::<XLA_FFI_Scalar>();
            let is_64_bit = [XLA_FFI_DataType_U64, XLA_FFI_DataType_S64].contains(&index.dtype);
            let mut call = Self {
                callables: api::get_context(frame.ctx)
                    .run
                    .find_user_data(CALLABLES_TYPE_ID)
                    .map_or(0, |list| list as u64),
                index: is_64_bit.then(|| index.value.cast::<u64>().read())?,
                types: smallvec![args.size],
                addresses: SmallVec::new(),
            };
            let lists = [(args.args, args.size), (rets.rets, rets.size)];
            for &buffer in lists.into_iter().flat_map(|(list, len)| slice::from_raw_parts(list, len as usize)) {
                let XLA_FFI_Buffer { dtype, data, rank, dims, .. } = *buffer.cast();
                call.types.extend([dtype.0.into(), rank]);
                call.types.extend_from_slice(slice::from_raw_parts(dims, rank as usize));
                call.addresses.push(data as i64);
            }
            Some(call)
        }
    }
}

fn get_python_api() -> &'static PythonApi {
    PYTHON.get().expect("`PYTHON` is set before any handler is registered")
}

impl PythonApi {
    fn with_gil<T>(&self, body: impl FnOnce() -> T) -> T {
        // SAFETY: any thread may acquire the GIL, which is reentrant.
        let state = unsafe { (self.acquire_gil)() };
        let result = body();
        // SAFETY: this undoes the call above.
        unsafe { (self.release_gil)(state) };
        result
    }

    /// Moves the exception that is being raised to the next instruction of the main thread.
    ///
    /// # Safety
    /// The GIL is held, and there is an exception.
    unsafe fn defer_exception(&self) -> Error {
        unsafe extern "C" fn raise(exception: *mut c_void) -> c_int {
            // SAFETY: Python calls this once, with the GIL and with the box from below.
            unsafe {
                let [kind, value, traceback] = *Box::from_raw(exception.cast::<Exception>());
                (get_python_api().restore_error)(kind, value, traceback);
            }
            -1
        }
        let [mut kind, mut value, mut traceback]: Exception = [null_mut(); 3];
        // SAFETY: the caller holds the GIL. If Python's list of calls is full, the error below still reports the failure.
        unsafe {
            (self.fetch_error)(&raw mut kind, &raw mut value, &raw mut traceback);
            (self.add_pending_call)(raise, Box::into_raw(Box::new([kind, value, traceback])).cast());
        }
        Error::new(XLA_FFI_Error_Code_CANCELLED, "the program was interrupted")
    }
}
