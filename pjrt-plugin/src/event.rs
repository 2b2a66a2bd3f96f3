//! Events as handles. Events that are created ready share one static handle.

use std::ffi::c_void;
use std::ptr;

use ferro_sync::Mutex;
use pjrt_sys::*;

use crate::convert::{self, as_raw, borrow_handle, into_handle, make_null_error};
use crate::error;
use ferro_backend::{Error, Event, Promise, Result};

struct EventHandle {
    event: Event,
    /// Present in an event that the caller created, until `PJRT_Event_Set`.
    promise: Mutex<Option<Promise>>,
}

static READY: EventHandle = EventHandle { event: Event::READY, promise: Mutex::new(None) };

pub fn into_raw(event: Event) -> *mut PJRT_Event {
    if event.is_same_event(&Event::READY) {
        as_raw(&READY)
    } else {
        into_handle(EventHandle { event, promise: Mutex::new(None) })
    }
}

unsafe fn borrow_event<'a>(handle: *mut PJRT_Event) -> Result<&'a Event> {
    Ok(&borrow_handle::<EventHandle, _>(handle)?.event)
}

pub unsafe fn create(args: &mut PJRT_Event_Create_Args) -> Result<()> {
    let (event, promise) = Event::pending();
    args.event = into_handle(EventHandle { event, promise: Mutex::new(Some(promise)) });
    Ok(())
}

pub unsafe fn set(args: &mut PJRT_Event_Set_Args) -> Result<()> {
    let promise = borrow_handle::<EventHandle, _>(args.event)?.promise.lock().take();
    let promise = promise.ok_or_else(|| Error::invalid("the event is set already, or is not the caller's to set"))?;
    promise.fulfil(error::read_status(args.error_code, args.error_message, args.error_message_size));
    Ok(())
}

pub unsafe fn destroy(args: &mut PJRT_Event_Destroy_Args) -> Result<()> {
    if ptr::addr_eq(args.event, &READY) { Ok(()) } else { convert::destroy_handle::<EventHandle, _>(args.event) }
}

pub unsafe fn is_ready(args: &mut PJRT_Event_IsReady_Args) -> Result<()> {
    args.is_ready = borrow_event(args.event)?.is_ready();
    Ok(())
}

pub unsafe fn get_error(args: &mut PJRT_Event_Error_Args) -> Result<()> {
    let make_not_ready_error = || Err(Error::new(PJRT_Error_Code_FAILED_PRECONDITION, "the event is not ready"));
    borrow_event(args.event)?.get_result().unwrap_or_else(make_not_ready_error)
}

pub unsafe fn wait(args: &mut PJRT_Event_Await_Args) -> Result<()> {
    borrow_event(args.event)?.wait()
}

pub unsafe fn on_ready(args: &mut PJRT_Event_OnReady_Args) -> Result<()> {
    let callback = args.callback.ok_or_else(|| make_null_error("the callback"))?;
    let user_arg = args.user_arg.expose_provenance();
    // The callback may destroy the handle while it runs.
    let event = borrow_event(args.event)?.clone();
    event.on_ready(move |result| {
        callback(error::into_raw(result), ptr::with_exposed_provenance_mut::<c_void>(user_arg));
    });
    Ok(())
}
