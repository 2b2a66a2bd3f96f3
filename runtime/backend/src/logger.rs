//! `FERRO_LOG`: writes the records of the `log` crate to standard error.

use std::env;
use std::sync::OnceLock;

use env_filter::{Builder, Filter};
use log::{Log, Metadata, Record};

/// Dependencies log only if `FERRO_LOG` names them.
const DEFAULT_DIRECTIVES: &str = "warn,gpu_allocator=off,naga=off,wgpu=off";

struct Logger(Filter);

/// Installs the logger, unless this binary has one. Only the shared libraries and the command call this: a Rust
/// application that links Ferro chooses its own logger.
pub fn install_logger() {
    static LOGGER: OnceLock<Logger> = OnceLock::new();
    let mut parse_error = None;
    let logger = LOGGER.get_or_init(|| {
        let filter;
        (filter, parse_error) = build_filter(&env::var("FERRO_LOG").unwrap_or_default());
        Logger(filter)
    });
    if log::set_logger(logger).is_ok() {
        log::set_max_level(logger.0.filter());
    }
    if let Some(error) = parse_error {
        log::warn!("ignoring FERRO_LOG: {error}");
    }
}

/// Applies `directives` over the defaults. If they are malformed, returns the defaults and the error.
fn build_filter(directives: &str) -> (Filter, Option<env_filter::ParseError>) {
    let mut builder = Builder::new();
    let error = builder.try_parse(DEFAULT_DIRECTIVES).and_then(|builder| builder.try_parse(directives)).err();
    (builder.build(), error)
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        self.0.enabled(metadata)
    }

    /// `std::io::stderr` takes a lock, which a forked child could inherit in the locked state.
    fn log(&self, record: &Record<'_>) {
        if self.0.matches(record) {
            let line = format!("[{} {}] {}\n", record.level(), record.target(), record.args());
            // SAFETY: `line` is readable for `line.len()` bytes.
            unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
        }
    }

    fn flush(&self) {}
}

#[cfg(test)]
mod tests {
    use log::Level::{self, Debug, Error, Info, Warn};

    use super::*;

    fn is_enabled(directives: &str, target: &str, level: Level) -> bool {
        build_filter(directives).0.enabled(&Metadata::builder().target(target).level(level).build())
    }

    #[test]
    fn directives_override_the_default_level() {
        assert!(is_enabled("", "ferro_gpu::cuda", Warn) && !is_enabled("", "ferro_gpu::cuda", Info));
        assert!(is_enabled("debug", "ferro_engine", Debug) && !is_enabled("off", "ferro_engine", Error));
        assert!(is_enabled("ferro_gpu=debug", "ferro_engine", Warn));
        assert!(!is_enabled("ferro_gpu=debug", "ferro_engine", Debug));
    }

    #[test]
    fn dependencies_log_only_when_named() {
        assert!(!is_enabled("", "wgpu_hal::vulkan", Error) && !is_enabled("debug", "naga::front", Warn));
        assert!(is_enabled("wgpu=info", "wgpu_hal::vulkan", Info));
    }

    #[test]
    fn malformed_directives_keep_the_defaults() {
        assert!(build_filter("ferro=loud").1.is_some() && is_enabled("ferro=loud", "ferro_gpu", Warn));
    }
}
