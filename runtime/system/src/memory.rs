//! Fallible allocation.
//!
//! A failed allocation aborts a Rust process. So a large one is made fallibly, and before calling a dependency that
//! allocates, the available memory is checked. Both leave headroom for small allocations, here and in the host program.

use std::panic::resume_unwind;
use std::sync::OnceLock;

/// Enough for LLVM to compile a kernel, and for the host to report an error.
const HEADROOM_BYTES: usize = 32 << 20;
/// A smaller allocation is taken from the headroom without a check, which costs two system calls.
pub const MIN_CHECKED_BYTES: usize = 4 << 20;

static RECLAIM_HOOK: OnceLock<fn()> = OnceLock::new();

/// The unwind payload when an allocation of this many bytes fails.
pub struct OutOfMemory(pub usize);

/// Registers the function that returns cached memory to the system.
pub fn set_reclaim_hook(reclaim: fn()) {
    RECLAIM_HOOK.get_or_init(|| reclaim);
}

/// Unwinds with [`OutOfMemory`] unless the process may grow by about `bytes`.
pub fn ensure_available(bytes: usize) {
    if bytes >= MIN_CHECKED_BYTES && !can_allocate(bytes) {
        RECLAIM_HOOK.get().inspect(|reclaim| reclaim());
        if !can_allocate(bytes) {
            unwind_out_of_memory(bytes);
        }
    }
}

/// An empty vector with capacity `len`. Unwinds with [`OutOfMemory`] if it cannot be allocated.
pub fn allocate_vec<T>(len: usize) -> Vec<T> {
    let (mut vector, bytes) = (Vec::new(), len.saturating_mul(size_of::<T>()));
    ensure_available(bytes);
    vector.try_reserve_exact(len).unwrap_or_else(|_| unwind_out_of_memory(bytes));
    vector
}

/// As [`allocate_vec`], but with `len` zeros, in pages that are not yet resident.
pub fn allocate_zeroed_vec<T: bytemuck::Zeroable>(len: usize) -> Vec<T> {
    let bytes = len.saturating_mul(size_of::<T>());
    ensure_available(bytes);
    bytemuck::try_zeroed_vec(len).unwrap_or_else(|()| unwind_out_of_memory(bytes))
}

/// Whether this process's memory limits allow `bytes` more, plus the headroom.
pub fn can_allocate(bytes: usize) -> bool {
    memmap2::MmapOptions::new().len(bytes.saturating_add(HEADROOM_BYTES)).no_reserve_swap().map_anon().is_ok()
}

/// The physical memory, or the limit of this process's container if that is less.
pub fn read_memory_limit() -> usize {
    // SAFETY: `sysconf` has no precondition.
    let [page_count, page_bytes] =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) } as usize);
    let cgroup_limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]
        .map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok());
    cgroup_limits.into_iter().flatten().fold(page_count.saturating_mul(page_bytes), usize::min)
}

fn unwind_out_of_memory(bytes: usize) -> ! {
    resume_unwind(Box::new(OutOfMemory(bytes)))
}
