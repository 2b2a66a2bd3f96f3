//! Executable memory, and the publication of code in it to other threads.

use std::io;

/// An immutable copy of machine code, which is unmapped when this is dropped.
pub(crate) struct ExecutableMemory {
    mapping: system::Mapping,
    /// The number of copies that had been completed when this one was.
    #[cfg(target_arch = "aarch64")]
    sequence_number: u64,
}

impl ExecutableMemory {
    pub fn new(image: &[u8]) -> io::Result<Self> {
        // SAFETY: `sysconf` has no precondition.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        Ok(Self {
            mapping: system::map_code(image, image.len().next_multiple_of(page_bytes))?,
            #[cfg(target_arch = "aarch64")]
            sequence_number: aarch64::take_sequence_number(),
        })
    }

    /// The address of the code, which the calling thread may then execute.
    #[inline]
    pub fn acquire_code(&self) -> *const u8 {
        #[cfg(target_arch = "aarch64")]
        aarch64::synchronize_instructions(self.sequence_number);
        self.mapping.as_ptr()
    }

    pub fn bytes(&self) -> usize {
        self.mapping.len()
    }
}

/// An acquire load does not order instruction fetches. After the writer has cleaned the caches, each core that runs new
/// code must also discard the instructions that it has prefetched, which may be those of freed code at the same address.
#[cfg(target_arch = "aarch64")]
mod aarch64 {
    use std::cell::Cell;
    use std::sync::atomic::{AtomicU64, Ordering};

    /// Call after the caches are cleaned. Those of every lower number have then been cleaned too.
    pub fn take_sequence_number() -> u64 {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        COUNT.fetch_add(1, Ordering::AcqRel) + 1
    }

    /// A thread that moves to another core returns from an exception there, which has the effect of the barrier.
    #[inline]
    pub fn synchronize_instructions(sequence_number: u64) {
        thread_local! {
            static LAST_SYNCHRONIZED: Cell<u64> = const { Cell::new(0) };
        }
        if LAST_SYNCHRONIZED.get() < sequence_number {
            // SAFETY: the barrier changes no register and no memory.
            unsafe { std::arch::asm!("isb", options(nostack, preserves_flags)) };
            LAST_SYNCHRONIZED.set(sequence_number);
        }
    }
}

#[cfg(not(all(target_os = "macos", target_arch = "aarch64")))]
mod system {
    pub use memmap2::Mmap as Mapping;

    pub fn map_code(image: &[u8], mapped_bytes: usize) -> std::io::Result<Mapping> {
        let mut memory = memmap2::MmapMut::map_anon(mapped_bytes)?;
        memory[..image.len()].copy_from_slice(image);
        let memory = memory.make_exec()?;
        #[cfg(target_arch = "aarch64")]
        {
            unsafe extern "C" {
                fn __clear_cache(start: *const u8, end: *const u8);
            }
            // SAFETY: the range is mapped.
            unsafe { __clear_cache(memory.as_ptr(), memory[image.len()..].as_ptr()) };
        }
        Ok(memory)
    }
}

/// The hardened runtime kills a process that executes unsigned pages, unless they were mapped with `MAP_JIT`. Without an
/// entitlement for that, the mapping fails and the kernel is interpreted.
#[cfg(all(target_os = "macos", target_arch = "aarch64"))]
mod system {
    use std::{io, ptr};

    unsafe extern "C" {
        fn sys_icache_invalidate(start: *mut libc::c_void, bytes: usize);
    }

    pub struct Mapping(*const [u8]);

    // SAFETY: the mapping is owned and immutable.
    unsafe impl Send for Mapping {}
    // SAFETY: the mapping is immutable.
    unsafe impl Sync for Mapping {}

    pub fn map_code(image: &[u8], mapped_bytes: usize) -> io::Result<Mapping> {
        let protection = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_JIT;
        // SAFETY: the mapping is new and holds `image`. This thread runs no generated code while it may write such pages.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), mapped_bytes, protection, flags, -1, 0);
            if start == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            libc::pthread_jit_write_protect_np(0);
            ptr::copy_nonoverlapping(image.as_ptr(), start.cast(), image.len());
            libc::pthread_jit_write_protect_np(1);
            sys_icache_invalidate(start, image.len());
            Ok(Mapping(ptr::slice_from_raw_parts(start.cast(), mapped_bytes)))
        }
    }

    impl std::ops::Deref for Mapping {
        type Target = [u8];

        fn deref(&self) -> &[u8] {
            // SAFETY: the range is mapped and readable until `self` is dropped.
            unsafe { &*self.0 }
        }
    }

    impl Drop for Mapping {
        fn drop(&mut self) {
            // SAFETY: `self` owns the mapping, and no reference to it outlives `self`.
            unsafe { libc::munmap(self.0.cast_mut().cast(), self.0.len()) };
        }
    }
}
