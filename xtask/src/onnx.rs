//! The checks of the ONNX front end: ONNX's node tests, and the comparisons with ONNX Runtime.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use crate::python::{Venv, pip_install};
use crate::{FEATURES, checks, gpu};

/// A sample of the node tests, and the operators that they leave out.
pub fn list_quick_checks<'a>(sh: &'a Shell, venv: &Venv) -> Result<Vec<Cmd<'a>>> {
    venv.install_requirements(sh, "tests/onnx/requirements.txt")?;
    let (python, runner) = (&venv.python, get_runner_path());
    Ok(vec![
        build_runner(sh),
        cmd!(sh, "{python} tests/onnx/node_tests.py {runner} --every=5"),
        cmd!(sh, "{python} tests/onnx/operator_cases.py {runner}"),
    ])
}

/// PyTorch and Transformers are large and needed only here, so they have an environment of their own.
pub fn run_long_checks(sh: &Shell, venv: &Venv) -> Result<()> {
    let (base, directory) = (&venv.python, crate::get_target_directory().join("onnx"));
    let (python, exports, runner) = (directory.join("bin/python"), directory.join("exports"), get_runner_path());
    if !sh.path_exists(&python) {
        eprintln!("Installing ONNX Runtime and PyTorch into {}", directory.display());
        cmd!(sh, "{base} -m venv {directory}").run()?;
    }
    pip_install(sh, &python, &["--requirement=tests/onnx/model_requirements.txt"])?;
    gpu::install_vulkan(sh)?;
    build_runner(sh).run()?;
    checks::run_all(vec![
        cmd!(sh, "{python} tests/onnx/node_tests.py {runner}"),
        cmd!(sh, "{python} tests/onnx/node_tests.py {runner} --backend=vulkan --every=23"),
        cmd!(sh, "{python} tests/onnx/operator_cases.py {runner}"),
        cmd!(sh, "{python} tests/onnx/export.py {exports}"),
        cmd!(sh, "{python} tests/onnx/models.py {runner} --exports {exports}"),
    ])
}

fn build_runner(sh: &Shell) -> Cmd<'_> {
    cmd!(sh, "cargo build --release {FEATURES} --example=onnx-runner").args(checks::BUILD_WITH_TESTS)
}

fn get_runner_path() -> PathBuf {
    crate::get_target_directory().join("release/examples/onnx-runner")
}
