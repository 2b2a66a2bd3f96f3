//! The long checks of the TOSA front end: Arm's conformance tests, and the comparison with IREE.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::python::{Venv, pip_install};

/// Arm's tools need an older NumPy than JAX does, so they have an environment of their own.
pub fn check(sh: &Shell, venv: &Venv) -> Result<()> {
    let (base, directory) = (&venv.python, crate::get_target_directory().join("tosa"));
    let (python, ferro) = (directory.join("bin/python"), crate::get_target_directory().join("release/ferro"));
    if !sh.path_exists(&python) {
        eprintln!("Installing tosa-tools and IREE into {}", directory.display());
        cmd!(sh, "{base} -m venv {directory}").run()?;
    }
    pip_install(
        sh,
        &python,
        &["--requirement=tests/tosa/requirements.txt", "--requirement=benches/tosa/requirements.txt"],
    )?;
    let tests = directory.join("tests");
    cmd!(sh, "{python} tests/tosa/conformance.py {tests} --ferro {ferro}").run()?;
    Ok(cmd!(sh, "{python} benches/tosa/compare.py --ferro {ferro}").run()?)
}
