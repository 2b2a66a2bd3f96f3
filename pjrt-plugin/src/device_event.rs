//! `PJRT_DeviceEvent` and its promise, which carry their own function tables, so that they can belong to either side.

use std::ffi::{c_char, c_int, c_void};
use std::sync::{Arc, OnceLock};
use std::{mem, ptr};

use pjrt_sys::*;

use crate::convert::{borrow_slice, into_handle, to_raw_string};
use crate::error;
use ferro_backend::{Error, Event, Promise, Result};

struct DeviceEvent {
    event: Event,
    /// Keeps the message that `get_error` returns.
    error: OnceLock<Error>,
}

const VTABLE: &PJRT_DeviceEvent_FunctionTable = &PJRT_DeviceEvent_FunctionTable {
    struct_size: PJRT_DeviceEvent_FunctionTable_STRUCT_SIZE as usize,
    extension_start: ptr::null_mut(),
    inc_ref: Some(add_reference),
    dec_ref: Some(drop_reference),
    and_then: Some(call_when_ready),
    get_error_if_present: Some(get_error),
    parent: ptr::null(),
    get_state: Some(get_state),
    get_definition_stream: Some(get_no_stream),
};

/// An event with one reference, which the caller owns.
pub fn into_raw(event: Event) -> PJRT_DeviceEvent {
    let device_event = Arc::into_raw(Arc::new(DeviceEvent { event, error: OnceLock::new() }));
    PJRT_DeviceEvent { vtable: VTABLE, device_event: device_event.cast_mut().cast() }
}

/// An event that has completed, and that stays valid without a reference.
pub fn borrow_ready_event() -> PJRT_DeviceEvent {
    static READY: OnceLock<Arc<DeviceEvent>> = OnceLock::new();
    let ready = READY.get_or_init(|| Arc::new(DeviceEvent { event: Event::READY, error: OnceLock::new() }));
    PJRT_DeviceEvent { vtable: VTABLE, device_event: Arc::as_ptr(ready).cast_mut().cast() }
}

unsafe extern "C" fn add_reference(event: *mut c_void) {
    Arc::increment_strong_count(event.cast::<DeviceEvent>());
}

unsafe extern "C" fn drop_reference(event: *mut c_void) {
    Arc::decrement_strong_count(event.cast::<DeviceEvent>());
}

unsafe extern "C" fn call_when_ready(event: *mut c_void, callback: PJRT_DeviceEvent_AndThen, user_arg: *mut c_void) {
    // The callback may query the event after the caller has dropped its own reference.
    add_reference(event);
    let (owner, user_arg) = (Arc::from_raw(event.cast::<DeviceEvent>()), user_arg.expose_provenance());
    owner.event.clone().on_ready(move |_| {
        callback.inspect(|callback| callback(ptr::with_exposed_provenance_mut(user_arg)));
        drop(owner);
    });
}

unsafe extern "C" fn get_error(
    event: *mut c_void,
    code: *mut PJRT_Error_Code,
    message: *mut *const c_char,
    message_size: *mut usize,
) -> c_int {
    let DeviceEvent { event, error: stored } = &*event.cast();
    let Some(Err(error)) = event.get_result() else { return 0 };
    let error = stored.get_or_init(|| error);
    (*code, (*message, *message_size)) = (error.code(), to_raw_string(error.message()));
    1
}

unsafe extern "C" fn get_state(event: *mut c_void) -> PJRT_DeviceEvent_State {
    match (*event.cast::<DeviceEvent>()).event.get_result() {
        None => PJRT_DeviceEvent_State_Unavailable,
        Some(Ok(())) => PJRT_DeviceEvent_State_Ready,
        Some(Err(_)) => PJRT_DeviceEvent_State_Error,
    }
}

unsafe extern "C" fn get_no_stream(_: *mut c_void, sequence_number: *mut u64) -> isize {
    sequence_number.as_mut().into_iter().for_each(|number| *number = 0);
    0
}

const NON_NULL_SLOTS: &str = "the function table of an event or a promise fills every slot";

/// Takes the events out of `vector`, which may be null, and joins them.
pub unsafe fn take_events(vector: *mut PJRT_DeviceEventVector) -> Event {
    let empty = PJRT_DeviceEventVector { data: ptr::null_mut(), size: 0, capacity: 0, destroy: None };
    let Some(vector) = vector.as_mut().map(|vector| mem::replace(vector, empty)) else { return Event::READY };
    let events = borrow_slice(vector.data, vector.size).unwrap_or_default().iter();
    let joined = Event::join(events.filter(|event| !event.device_event.is_null()).map(|&event| take_event(event)));
    vector.destroy.inspect(|destroy| destroy(vector.data));
    joined
}

pub unsafe fn take_event(raw: PJRT_DeviceEvent) -> Event {
    unsafe extern "C" fn complete(user_arg: *mut c_void) {
        let (raw, promise) = *Box::from_raw(user_arg.cast::<(PJRT_DeviceEvent, Promise)>());
        let (vtable, mut code, mut message, mut size) = (&*raw.vtable, PJRT_Error_Code_OK, ptr::null(), 0);
        vtable.get_error_if_present.expect(NON_NULL_SLOTS)(raw.device_event, &mut code, &mut message, &mut size);
        let outcome = error::read_status(code, message, size);
        vtable.dec_ref.expect(NON_NULL_SLOTS)(raw.device_event);
        promise.fulfil(outcome);
    }
    let (event, promise) = Event::pending();
    (*raw.vtable).and_then.expect(NON_NULL_SLOTS)(raw.device_event, Some(complete), into_handle((raw, promise)));
    event
}

/// Completes the caller's `promise` as `event` completes, and then drops the reference that the caller passed.
pub unsafe fn forward_to_promise(event: &Event, promise: *mut PJRT_DeviceEventPromise) {
    let address = promise.expose_provenance();
    event.on_ready(move |outcome: Result<()>| {
        let promise = ptr::with_exposed_provenance_mut::<PJRT_DeviceEventPromise>(address);
        let Some(vtable) = promise.as_ref().map(|promise| &*promise.vtable) else { return };
        match outcome {
            Ok(()) => vtable.set_ready.expect(NON_NULL_SLOTS)(promise),
            Err(_) => vtable.set_error.expect(NON_NULL_SLOTS)(promise, error::into_raw(outcome)),
        }
        vtable.dec_ref.expect(NON_NULL_SLOTS)(promise);
    });
}
