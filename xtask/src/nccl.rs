//! The checks of the NCCL crates: on a reduced build from source for every change, and on NVIDIA's wheel, which is too
//! large for that.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::python::Venv;
use crate::{apt, conda};

const WHEEL: &str = "tests/gpu/nccl.txt";
/// The source package, and the release of Debian that has version 2.22.3 of it.
const SOURCE: [&str; 2] = ["nvidia-nccl", "trixie contrib"];
/// That version does not build with CUDA 13.
const COMPILER: &str = "cuda-nvcc-impl=12.9";

pub fn check(sh: &Shell) -> Result<()> {
    let venv = Venv::ensure(sh)?;
    let wheels = venv.root.join("gpu/nccl");
    venv.install(sh, WHEEL, &["--upgrade", "--target", &wheels.to_string_lossy(), "--requirement", WHEEL])?;
    let has_gpu = cmd!(sh, "nvidia-smi").quiet().ignore_stdout().ignore_stderr().run().is_ok();
    make_test_command(sh, "cuda", has_gpu).env("NCCL_ROOT", wheels.join("nvidia/nccl")).run()?;
    let built = if sh.var_os("NCCL_SOURCE").is_some() {
        Some(make_test_command(sh, "source", has_gpu))
    } else {
        make_reduced_build_test(sh, &venv)?
    };
    Ok(built.map_or(Ok(()), |test| test.run())?)
}

fn make_test_command<'a>(sh: &'a Shell, features: &str, runs_collectives: bool) -> Cmd<'a> {
    let skipped = (!runs_collectives).then_some("--skip=every_gpu");
    cmd!(sh, "cargo test --package=nccl --features={features} -- --include-ignored {skipped...}")
        .env("NCCL_SOCKET_IFNAME", "lo")
}

/// The tests on a build of one collective for one architecture, if the sources and a compiler can be had.
pub fn make_reduced_build_test<'a>(sh: &'a Shell, venv: &Venv) -> Result<Option<Cmd<'a>>> {
    let toolkit = venv.root.join("gpu/nvcc");
    if !apt::is_available(sh) || !conda::install(sh, &[COMPILER], &toolkit, "bin/nvcc")? {
        eprintln!("NCCL will not be built from source: that needs apt and micromamba.");
        return Ok(None);
    }
    let tree = fetch_sources(sh, &venv.root.join("gpu/nccl-source"))?;
    let test = make_test_command(sh, "source", false).env("NCCL_SOURCE", tree).env("NVCC", toolkit.join("bin/nvcc"));
    Ok(Some(test.env("NCCL_FUNCTIONS", "AllReduce Sum f32 RING *").env("NCCL_ARCHITECTURES", "90")))
}

fn fetch_sources(sh: &Shell, directory: &Path) -> Result<PathBuf> {
    let (tree, [package, release]) = (directory.join("tree"), SOURCE);
    if !tree.join("src").exists() {
        apt::download_source(sh, package, release, directory)?;
        let is_upstream = |file: &PathBuf| file.to_string_lossy().contains(".orig.tar");
        let archive = sh.read_dir(directory)?.into_iter().find(is_upstream).context("apt left no archive of NCCL")?;
        sh.create_dir(&tree)?;
        cmd!(sh, "tar --extract --strip-components=1 --file {archive} --directory {tree}").run()?;
    }
    Ok(tree)
}
