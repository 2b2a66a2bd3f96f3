//! With the feature `xpu`, these need PTI and a Level Zero loader, which `cargo xtask xpu` installs.

use kineto_xpu::{Error, Tracer};

#[test]
#[cfg(not(feature = "xpu"))]
fn starting_without_the_feature_is_an_error() {
    assert!(matches!(Tracer::start(), Err(Error::NotBuilt)));
}

#[cfg(all(feature = "xpu", target_os = "linux"))]
mod with_pti {
    use std::process::Command;
    use std::{env, ptr};

    use libloading::Library;
    use serde_json::Value;

    use super::*;

    const DRIVERS_VARIABLE: &str = "ZE_ENABLE_ALT_DRIVERS";

    /// Level Zero reads its list of drivers once, so each test runs again in a process of its own.
    fn run_with_driver(test: &str, driver: impl FnOnce() -> String, body: fn()) {
        if env::var_os(DRIVERS_VARIABLE).is_some() {
            return body();
        }
        let mut subprocess = Command::new(env::current_exe().unwrap());
        let output = subprocess
            .args(["--exact", &format!("with_pti::{test}")])
            .env(DRIVERS_VARIABLE, driver())
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && report.contains("1 passed"), "{}\n{report}", output.status);
    }

    fn build_mock_driver() -> String {
        let library = format!("{}/libze_mock.so", env!("CARGO_TARGET_TMPDIR"));
        let built = Command::new("cc").args(["-shared", "-fPIC", "tests/mock_driver.c", "-o", &library]).status();
        assert!(built.unwrap().success());
        library
    }

    /// Calls the driver, and the runtime beneath SYCL.
    fn call_driver_and_runtime() {
        type List = extern "C" fn(&mut u32, *mut ()) -> u32;
        // SAFETY: these are the functions' types in `ze_api.h` and `ur_api.h`, and the libraries stay loaded.
        unsafe {
            let [driver, runtime] = ["libze_loader.so.1", "libur_loader.so.0"]
                .map(|name| &*Box::leak(Box::new(Library::new(name).unwrap())));
            assert_eq!(driver.get::<List>("zeDriverGet").unwrap()(&mut 0, ptr::null_mut()), 0);
            runtime.get::<extern "C" fn(u32, *mut ()) -> u32>("urLoaderInit").unwrap()(0, ptr::null_mut());
            runtime.get::<extern "C" fn(u32, *mut (), &mut u32) -> u32>("urAdapterGet").unwrap()(
                0,
                ptr::null_mut(),
                &mut 0,
            );
        }
    }

    #[test]
    fn no_driver_is_an_error() {
        let body = || assert!(matches!(Tracer::start(), Err(Error::NoDriver(_))));
        run_with_driver("no_driver_is_an_error", || "/nonexistent/driver.so".into(), body);
    }

    #[test]
    fn real_records_reach_each_trace() {
        run_with_driver("real_records_reach_each_trace", build_mock_driver, || (0..2).for_each(|_| trace_range()));
    }

    fn trace_range() {
        let tracer = Tracer::start().unwrap();
        assert!(matches!(Tracer::start(), Err(Error::Busy(_))));
        let (ended_early, range) = (tracer.range("ended early"), tracer.range("a \"range\""));
        drop(ended_early);
        call_driver_and_runtime();
        drop(range);
        let mut text = Vec::new();
        tracer.stop().unwrap().write_chrome(&mut text).unwrap();

        let file: Value = serde_json::from_slice(&text).unwrap();
        let find_unique_event = |name: &str| {
            let events = Vec::from_iter(file["traceEvents"].as_array().unwrap().iter().filter(|e| e["name"] == name));
            assert_eq!(events.len(), 1, "{name} in {file}");
            events[0]
        };
        let times = |event: &Value| ["ts", "dur"].map(|key| event[key].as_f64().unwrap());
        let range = find_unique_event("a \"range\"");
        for (name, category) in [("zeDriverGet", "xpu_driver"), ("urAdapterGet", "xpu_runtime")] {
            let call = find_unique_event(name);
            assert_eq!(call["cat"], category);
            assert_eq!((&call["tid"], &call["args"]["External id"]), (&range["tid"], &range["args"]["External id"]));
            let ([start, length], [call_start, _]) = (times(range), times(call));
            assert!((start..=start + length).contains(&call_start), "{call} is not in {range}");
        }
    }
}
