//! The checks with other projects' PJRT clients that are too large for CI: PyTorch/XLA, torchax and pjrt-rs.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::python::pip_install;
use crate::{PACKAGE, PLUGIN, apt, checks, conda, get_target_directory};

/// PyPI's PyTorch brings gigabytes of CUDA libraries, and PyTorch/XLA needs a Python with a shared library.
const CONDA_PACKAGES: &[&str] = &["pytorch=2.9.*=cpu*", "python=3.13", "pip"];

pub fn run_checks(sh: &Shell) -> Result<()> {
    let directory = sh.current_dir().join(get_target_directory()).join("clients");
    let (prefix, build_directory) = (directory.join("python"), directory.join("rust"));
    ensure!(conda::install(sh, CONDA_PACKAGES, &prefix, "bin/python")?, "installing PyTorch needs micromamba");
    let python = prefix.join("bin/python");
    pip_install(sh, &python, &["--requirement=tests/clients/requirements.txt", "--editable=."])?;
    cmd!(sh, "{python} benches/pytorch.py --download").run()?;
    apt::install(sh, &["protobuf-compiler"])?;
    let manifest = "--manifest-path=tests/clients/old_header/Cargo.toml";
    checks::run_all(vec![
        cmd!(sh, "cargo run {manifest} --target-dir {build_directory} -- {PACKAGE}/{PLUGIN}"),
        cmd!(sh, "{python} -m pytest --quiet tests/clients/pytorch.py").env("LD_LIBRARY_PATH", prefix.join("lib")),
        cmd!(sh, "{python} benches/pytorch.py").env("LD_LIBRARY_PATH", prefix.join("lib")),
    ])
}
