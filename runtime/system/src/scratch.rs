//! Scratch memory that each thread reuses from call to call, because page faults cost more than most kernels.

use std::cell::RefCell;
use std::sync::Arc;

use bytemuck::Pod;

use crate::idle::{IdleCell, discard_pages};
use crate::memory;

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;
/// A buffer up to this size is cached without a lock, for as long as its thread lives.
const MAX_SMALL_BYTES: usize = 128 << 10;
/// A larger buffer than this is freed after each use.
const MAX_CACHED_BYTES: usize = 32 << 20;

// Both are stacks, so each level of nested use gets the buffer that it had before.
thread_local! {
    static SMALL_BUFFERS: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
    static LARGE_BUFFERS: Arc<IdleCell<LargeBuffers>> = Arc::default();
}

#[derive(Default)]
struct LargeBuffers(Vec<Vec<u8>>);

impl Drop for LargeBuffers {
    fn drop(&mut self) {
        // SAFETY: each buffer is owned, and is freed next.
        self.0.iter_mut().for_each(|buffer| unsafe { discard_pages(buffer.as_mut_ptr(), buffer.len()) });
    }
}

/// Initialised bytes of arbitrary value, aligned to a cache line. They return to the thread's cache when dropped.
pub struct Scratch(Vec<u8>);

impl Scratch {
    /// Unwinds with [`memory::OutOfMemory`] if `byte_count` bytes cannot be allocated.
    #[inline]
    pub fn new(byte_count: usize) -> Self {
        let capacity = byte_count.saturating_add(ALIGNMENT);
        let cached = match capacity {
            ALIGNMENT => return Self(Vec::new()),
            len if len <= MAX_SMALL_BYTES => SMALL_BUFFERS.with_borrow_mut(Vec::pop),
            len if len <= MAX_CACHED_BYTES => with_large_buffers(Vec::pop),
            _ => None,
        };
        Self(cached.filter(|buffer| buffer.len() >= capacity).unwrap_or_else(|| memory::allocate_zeroed_vec(capacity)))
    }

    /// Disjoint buffers of the given sizes, each aligned to a cache line, which last as long as the returned value.
    #[inline]
    pub fn with_buffers<const N: usize>(byte_counts: [usize; N]) -> (Self, [*mut u8; N]) {
        let byte_counts = byte_counts.map(|byte_count| byte_count.next_multiple_of(ALIGNMENT));
        let mut scratch = Self::new(byte_counts.iter().sum());
        let mut next = scratch.as_mut_ptr();
        let starts = byte_counts.map(|byte_count| {
            let start = next;
            next = start.wrapping_add(byte_count);
            start
        });
        (scratch, starts)
    }

    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        let start = self.0.as_mut_ptr();
        start.wrapping_add(start.align_offset(ALIGNMENT))
    }
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        let buffer = std::mem::take(&mut self.0);
        match buffer.len() {
            0 => {}
            len if len <= MAX_SMALL_BYTES => SMALL_BUFFERS.with_borrow_mut(|buffers| buffers.push(buffer)),
            len if len <= MAX_CACHED_BYTES => with_large_buffers(|buffers| buffers.push(buffer)),
            _ => {}
        }
    }
}

/// Calls `work` with `len` elements of arbitrary value, aligned to a cache line.
#[inline]
pub fn with_elements<T: Pod, R>(len: usize, work: impl FnOnce(&mut [T]) -> R) -> R {
    const { assert!(align_of::<T>() <= ALIGNMENT) };
    let mut scratch = Scratch::new(len.saturating_mul(size_of::<T>()));
    // SAFETY: the scratch is aligned, initialised and large enough, and every bit pattern is a valid `T`.
    work(unsafe { std::slice::from_raw_parts_mut(scratch.as_mut_ptr().cast(), len) })
}

fn with_large_buffers<R>(access: impl FnOnce(&mut Vec<Vec<u8>>) -> R) -> R {
    LARGE_BUFFERS.with(|cell| cell.with_value(LargeBuffers::default, |buffers| access(&mut buffers.0)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::idle::IdleCache;

    #[test]
    fn nested_buffers_are_aligned_disjoint_and_reused() {
        for len in [1, 1000, MAX_SMALL_BYTES] {
            let get_ranges = || {
                with_elements(len, |outer: &mut [u8]| {
                    with_elements(len, |inner: &mut [u8]| [outer.as_ptr_range(), inner.as_ptr_range()])
                })
            };
            let [outer, inner] = get_ranges();
            assert!([&outer, &inner].iter().all(|range| range.start.addr().is_multiple_of(ALIGNMENT)));
            assert!(outer.end <= inner.start || inner.end <= outer.start);
            assert_eq!(get_ranges(), [outer, inner]);
        }
    }

    #[test]
    fn large_buffers_are_released_when_idle() {
        drop(Scratch::new(1 << 20));
        assert_eq!(with_large_buffers(|buffers| buffers.len()), 1);
        LARGE_BUFFERS.with(|cell| assert!(!(cell.release_idle() && cell.release_idle())));
        assert_eq!(with_large_buffers(|buffers| buffers.len()), 0);
    }
}
