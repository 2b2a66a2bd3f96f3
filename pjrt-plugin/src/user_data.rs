//! The values that a caller attaches to a memory or an executable through its function table.

use std::ffi::c_void;

use ferro_sync::Mutex;

pub type Destructor = Option<unsafe extern "C" fn(*mut c_void)>;

/// Values by the address of their key. They are destroyed in insertion order.
#[derive(Default)]
pub struct UserDataMap(Mutex<Vec<UserDataEntry>>);

struct UserDataEntry {
    key: *const c_void,
    value: *mut c_void,
    destructor: Destructor,
}

// SAFETY: the pointers are only passed back to the caller, which PJRT allows on any thread.
unsafe impl Send for UserDataEntry {}

impl Drop for UserDataEntry {
    fn drop(&mut self) {
        // SAFETY: the caller passed ownership of `value` together with its destructor.
        self.destructor.inspect(|destroy| unsafe { destroy(self.value) });
    }
}

impl UserDataMap {
    pub fn get(&self, key: *const c_void) -> Option<*mut c_void> {
        self.0.lock().iter().find(|entry| entry.key == key).map(|entry| entry.value)
    }

    /// Destroys the previous value of `key`.
    pub unsafe fn replace(&self, key: *const c_void, value: *mut c_void, destructor: Destructor) {
        let mut entries = self.0.lock();
        let previous = entries.iter().position(|entry| entry.key == key).map(|index| entries.remove(index));
        entries.push(UserDataEntry { key, value, destructor });
        drop((entries, previous));
    }

    /// Returns the value of `key`. If there was one already, `value` is destroyed.
    pub unsafe fn insert(&self, key: *const c_void, value: *mut c_void, destructor: Destructor) -> *mut c_void {
        // The entry is declared first, so that its destructor runs after the lock is released.
        let entry = UserDataEntry { key, value, destructor };
        let mut entries = self.0.lock();
        if let Some(existing) = entries.iter().find(|entry| entry.key == key) {
            return existing.value;
        }
        entries.push(entry);
        value
    }
}
