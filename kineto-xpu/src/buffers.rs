//! The buffers that PTI fills, and what has been gathered from them.

use std::ptr;

use parking_lot::Mutex;

use crate::assemble::ActivityLog;
use crate::decode::{decode, read_c_string};
use crate::pti::Pti;

/// PTI holds one buffer for each thread that it has seen.
const BUFFER_WORDS: usize = (1 << 20) / size_of::<u64>();

/// `Some` while a collector runs.
pub static ACTIVITY_LOG: Mutex<Option<ActivityLog>> = Mutex::new(None);

/// # Safety
/// Both pointers may be written.
pub unsafe extern "C" fn request_buffer(buffer: *mut *mut u8, size: *mut usize) {
    let words = Box::into_raw(vec![0_u64; BUFFER_WORDS].into_boxed_slice());
    // SAFETY: the caller guarantees that `buffer` and `size` are valid for writes.
    unsafe { (*buffer, *size) = (words.cast(), BUFFER_WORDS * size_of::<u64>()) };
}

/// # Safety
/// The buffer is null or came from [`request_buffer`], is not used again, and has `used_bytes` bytes of PTI's records.
pub unsafe extern "C" fn complete_buffer(buffer: *mut u8, _size: usize, used_bytes: usize) {
    let Some(pti) = Pti::get().ok().filter(|_| !buffer.is_null()) else { return };
    let api_name = |group, id| {
        let mut name = ptr::null();
        // SAFETY: on success, the name is a C string.
        if (pti.api_name)(group, id, &mut name).is_ok() { unsafe { read_c_string(name) } } else { format!("call {id}") }
    };
    // SAFETY: PTI steps from record to record within the used bytes, and keeps the text that they point to.
    unsafe {
        let mut record = ptr::null();
        while (pti.next_record)(buffer, used_bytes, &mut record).is_ok() {
            let remaining_bytes = std::slice::from_raw_parts(record, used_bytes - record.offset_from_unsigned(buffer));
            let decoded = decode(remaining_bytes, &api_name);
            if let Some(log) = &mut *ACTIVITY_LOG.lock() {
                log.add(decoded);
            }
        }
        drop(Box::from_raw(ptr::slice_from_raw_parts_mut(buffer.cast::<u64>(), BUFFER_WORDS)));
    }
}
