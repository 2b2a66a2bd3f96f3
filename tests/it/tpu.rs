//! Finding `libtpu`. Ferro's CPU plugin takes its place, in a process that has its own environment.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use pjrt::{Client, Code, Plugin};

/// Set in the child process, to the start of what it expects.
const EXPECTED_VARIABLE: &str = "EXPECTED_TPU_PLUGIN";

#[test]
fn libtpu_is_found_by_its_variable_or_in_a_python_environment() {
    if let Ok(expected) = env::var(EXPECTED_VARIABLE) {
        let actual = Plugin::tpu().and_then(|plugin| Client::new(plugin, &<_>::default())?.platform_version());
        let actual = actual.unwrap_or_else(|error| error.to_string());
        assert!(actual.starts_with(&expected), "{actual}");
        return;
    }
    let library = Path::new(crate::COMMAND).with_file_name("libpjrt_cpu_plugin.so");
    let environment = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tpu_environment");
    let package = environment.join("lib/python3.13/site-packages/libtpu");
    _ = fs::remove_dir_all(&environment);
    fs::create_dir_all(&package).unwrap();
    symlink(&library, package.join("libtpu.so")).unwrap();
    for (variable, path, expected) in [
        ("TPU_LIBRARY_PATH", &library, "ferro"),
        ("VIRTUAL_ENV", &environment, "ferro"),
        ("TPU_LIBRARY_PATH", &package.join("missing.so"), "cannot load the plugin"),
    ] {
        let mut child = Command::new(env::current_exe().unwrap());
        child
            .arg("libtpu_is_found")
            .env_remove("TPU_LIBRARY_PATH")
            .env(variable, path)
            .env(EXPECTED_VARIABLE, expected);
        let output = child.env("TPU_SKIP_MDS_QUERY", "1").output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && report.contains("1 passed"), "{report}");
    }
}

#[test]
fn a_machine_without_a_tpu_is_named_as_the_cause() {
    let has_tpu_driver = ["/dev/accel0", "/dev/vfio/0"].iter().any(|file| Path::new(file).exists());
    if !has_tpu_driver {
        let error = Client::tpu().unwrap_err();
        assert_eq!((error.code(), error.message().starts_with("this machine has no TPU")), (Code::NotFound, true));
    }
}
