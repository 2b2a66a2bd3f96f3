//! Warnings about a slow path, which a program may take many times.

/// Logs at level `warn` the first time that this call site is reached, and at level `debug` afterwards.
#[macro_export]
macro_rules! warn_once {
    ($($format:tt)+) => {{
        static HAS_WARNED: ::std::sync::atomic::AtomicBool = ::std::sync::atomic::AtomicBool::new(false);
        let has_warned = HAS_WARNED.swap(true, ::std::sync::atomic::Ordering::Relaxed);
        $crate::log::log!(if has_warned { $crate::log::Level::Debug } else { $crate::log::Level::Warn }, $($format)+)
    }};
}
