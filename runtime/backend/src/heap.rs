//! Transparent huge pages for large allocations. With base pages, page faults take several times as long as a copy.

use std::alloc::{GlobalAlloc, Layout, System};

/// Two huge pages, so that a block contains at least one aligned huge page.
const MIN_ADVISED_BYTES: usize = 4 << 20;

/// The system allocator with `MADV_HUGEPAGE`, for the `#[global_allocator]` of a plugin or a command.
pub struct HugePageAllocator;

/// Requests huge pages for the `bytes` at `start`. Does nothing on a kernel without them.
pub fn advise_huge_pages(start: *mut u8, bytes: usize) {
    #[cfg(target_os = "linux")]
    // SAFETY: `MADV_HUGEPAGE` changes no contents, so the range may be extended down to a page boundary.
    unsafe {
        let page_offset = start.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        libc::madvise(start.wrapping_sub(page_offset).cast(), bytes + page_offset, libc::MADV_HUGEPAGE)
    };
}

#[inline]
fn advise_if_large(start: *mut u8, bytes: usize) -> *mut u8 {
    if bytes >= MIN_ADVISED_BYTES && !start.is_null() {
        advise_huge_pages(start, bytes);
    }
    start
}

// SAFETY: all memory comes from the system's allocator and returns to it.
unsafe impl GlobalAlloc for HugePageAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: `GlobalAlloc` requires that `layout` has a nonzero size.
        advise_if_large(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: `GlobalAlloc` requires that `layout` has a nonzero size.
        advise_if_large(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: `System` allocated `start` with `layout`, and `GlobalAlloc` requires a valid nonzero `bytes`.
        advise_if_large(unsafe { System.realloc(start, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: `System` allocated `start` with `layout`.
        unsafe { System.dealloc(start, layout) }
    }
}
