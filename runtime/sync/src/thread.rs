//! Queries of the current thread.

/// Whether this is the thread that started the process, or that forked it.
pub fn is_main_thread() -> bool {
    #[cfg(target_os = "macos")]
    // SAFETY: `pthread_main_np` has no precondition.
    return unsafe { libc::pthread_main_np() } == 1;
    #[cfg(not(target_os = "macos"))]
    return gettid::gettid() == u64::from(std::process::id());
}
