//! The handlers and types of the process.

use std::collections::BTreeMap;
use std::ffi::c_void;

use ferro_sync::Mutex;
use pjrt_sys::ffi::*;

use crate::untyped::UntypedHandler;
use crate::{Error, Result};

pub type Deleter = Option<unsafe extern "C" fn(*mut c_void)>;

/// Where a handler expects its buffers to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HandlerPlatform {
    Host,
    Gpu,
}

static HANDLERS: Mutex<BTreeMap<(HandlerPlatform, String), XLA_FFI_Handler_Bundle>> = Mutex::new(BTreeMap::new());
static UNTYPED_HANDLERS: Mutex<BTreeMap<(HandlerPlatform, String), UntypedHandler>> = Mutex::new(BTreeMap::new());
static TYPES: Mutex<BTreeMap<i64, (String, Deleter)>> = Mutex::new(BTreeMap::new());

/// A later handler of the same name replaces an earlier one, for programs compiled from then on.
pub fn add_handler(platform: HandlerPlatform, name: String, bundle: XLA_FFI_Handler_Bundle) -> Result<()> {
    if bundle.execute.is_none() {
        return Err(Error::new(
            XLA_FFI_Error_Code_INVALID_ARGUMENT,
            format!("FFI handler {name} has no execute stage"),
        ));
    }
    HANDLERS.lock().insert((platform, name), bundle);
    Ok(())
}

pub fn add_untyped_handler(platform: HandlerPlatform, name: String, handler: UntypedHandler) {
    UNTYPED_HANDLERS.lock().insert((platform, name), handler);
}

pub fn find_handler(platform: HandlerPlatform, name: &str) -> Result<XLA_FFI_Handler_Bundle> {
    HANDLERS.lock().get(&(platform, name.to_owned())).copied().ok_or_else(|| {
        Error::new(
            XLA_FFI_Error_Code_NOT_FOUND,
            format!("No FFI handler registered for {name} on a platform {platform:?}"),
        )
    })
}

pub fn find_untyped_handler(platform: HandlerPlatform, name: &str) -> Result<UntypedHandler> {
    UNTYPED_HANDLERS.lock().get(&(platform, name.to_owned())).copied().ok_or_else(|| {
        let message = format!("No registered implementation for untyped custom call to {name} for {platform:?}");
        Error::new(XLA_FFI_Error_Code_NOT_FOUND, message)
    })
}

/// Whether `name` has a handler of either API.
pub fn has_handler(platform: HandlerPlatform, name: &str) -> bool {
    find_handler(platform, name).is_ok() || find_untyped_handler(platform, name).is_ok()
}

/// Returns the type's id. A new id is assigned if `id` is 0; otherwise another FFI host in the process assigned it.
pub fn add_type(name: String, id: i64, deleter: Deleter) -> Result<i64> {
    let mut types = TYPES.lock();
    let existing_id = types.iter().find(|(_, (other, _))| *other == name).map(|(&id, _)| id);
    let find_unused_id = || (1..).find(|id| !types.contains_key(id)).expect("ids do not run out");
    let id = if id != 0 { id } else { existing_id.unwrap_or_else(find_unused_id) };
    if let Some((other, _)) = types.get(&id).filter(|(other, _)| *other != name) {
        let message = format!("FFI type {name} cannot have id {id}, which is that of {other}");
        return Err(Error::new(XLA_FFI_Error_Code_ALREADY_EXISTS, message));
    }
    types.insert(id, (name, deleter));
    Ok(id)
}

pub fn find_deleter(id: i64) -> Result<Deleter> {
    let deleter = TYPES.lock().get(&id).map(|&(_, deleter)| deleter);
    deleter
        .ok_or_else(|| Error::new(XLA_FFI_Error_Code_NOT_FOUND, format!("no FFI type has id {id}; register it first")))
}
