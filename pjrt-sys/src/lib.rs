//! Declarations of the PJRT C API (0.123) with its TPU header and its FFI, Layouts, MemoryDescriptions, Profiler,
//! RawBuffer, Shardings, TpuExecutable and TpuTopology extensions, and in [`ffi`] of XLA's FFI C API (0.6). C enums are
//! integer newtypes, so an unknown value from the other side is harmless.
//!
//! The declarations are bindgen's output, committed so that a build needs neither the headers nor libclang. To
//! regenerate and check them, check out openxla/xla at d1dc82a2, unpack PyPI's `jaxlib` 0.12.2, and run
//!
//! ```sh
//! PJRT_ROOT=…/xla XLA_FFI_ROOT=…/jaxlib UPDATE_EXPECT=1 cargo test -p pjrt-sys --features bindgen
//! ```
#![no_std]
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

extern crate alloc;

macro_rules! declarations {
    ($name:literal) => {
        #[cfg(feature = "bindgen")]
        include!(concat!(env!("OUT_DIR"), "/", $name, ".rs"));
        #[cfg(not(feature = "bindgen"))]
        include!(concat!("generated/", $name, ".rs"));

        #[cfg(all(test, feature = "bindgen"))]
        mod tests {
            extern crate std;
            use std::fs;

            use super::*;

            #[test]
            fn struct_sizes_match_the_headers() {
                for (name, in_rust, in_c) in include!(concat!(env!("OUT_DIR"), "/", $name, "_sizes.rs")) {
                    assert_eq!(in_rust, in_c, "{name}");
                }
            }

            #[test]
            fn committed_declarations_are_current() {
                let generated = include_str!(concat!(env!("OUT_DIR"), "/", $name, ".rs"));
                let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/generated/", $name, ".rs");
                if std::env::var_os("UPDATE_EXPECT").is_some() {
                    fs::write(path, generated).unwrap();
                }
                assert!(fs::read_to_string(path).unwrap() == generated, "{path} is stale; set UPDATE_EXPECT=1");
            }
        }
    };
}

declarations!("pjrt");

pub mod gpu;
pub mod options;
pub mod partitioner;

/// XLA's FFI C API, through which custom calls reach their handlers.
pub mod ffi {
    declarations!("ffi");
}
