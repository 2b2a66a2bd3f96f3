//! The GPU plugin: what checks it on a machine without a GPU, and the bundle for a machine with one.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::python::Venv;
use crate::{PACKAGE, apt, conda, get_target_directory};

pub const PLUGIN: &str = if cfg!(target_os = "macos") { "libpjrt_gpu_plugin.dylib" } else { "libpjrt_gpu_plugin.so" };
/// A library with `rocm` does not load without HIP, so that is a build of its own.
pub const FEATURES: &str = "--features=cuda,wgpu";

const COMPILERS: &str = "tests/gpu/compilers.txt";
const HIPRTC: &str = "hip-runtime-amd=6.3";
const BUNDLE: &str = "ferro-gpu";
const MAX_BUNDLE_BYTES: u64 = 40_000_000;

/// Mesa's software device runs the checks. Without apt, any Vulkan driver that is installed will do.
pub fn install_vulkan(sh: &Shell) -> Result<()> {
    if apt::is_available(sh) { apt::install(sh, &["libvulkan1", "mesa-vulkan-drivers"]) } else { Ok(()) }
}

/// Vendors' compilers. They are kept out of `.venv`, where they would replace the user's own.
pub struct GpuToolchains {
    /// Every vendor whose code compiles here.
    pub checked_features: &'static str,
    wheels: PathBuf,
    rocm: Option<PathBuf>,
}

impl GpuToolchains {
    pub fn ensure(sh: &Shell, venv: &Venv) -> Result<Self> {
        install_vulkan(sh)?;
        let mut checked_features = FEATURES;
        if apt::is_available(sh) {
            apt::install(sh, &["libamdhip64-dev"])?;
            checked_features = "--features=cuda,rocm,wgpu";
        }
        let (wheels, prefix) = (venv.root.join("gpu/wheels"), venv.root.join("gpu/rocm"));
        venv.install(sh, COMPILERS, &["--upgrade", "--target", &wheels.to_string_lossy(), "--requirement", COMPILERS])?;

        let rocm = match env::var_os("ROCM_PATH") {
            Some(explicit_root) => Some(explicit_root.into()),
            None => conda::install(sh, &[HIPRTC], &prefix, "lib/libhiprtc.so")?.then_some(prefix),
        };
        if rocm.is_none() {
            eprintln!("Kernels will not be compiled for AMD's GPUs: set ROCM_PATH, or install micromamba.");
        }
        Ok(Self { checked_features, wheels, rocm })
    }

    pub fn list_quick_checks<'a>(&self, sh: &'a Shell, venv: &Venv) -> Vec<Cmd<'a>> {
        let (python, out) = (&venv.python, get_target_directory().join("gpu-results"));
        vec![
            cmd!(
                sh,
                "{python} tests/gpu/run.py runtime faults kernels hard-inputs harnesses --device vulkan --every 40 --out {out}"
            ),
            cmd!(
                sh,
                "{python} tests/gpu/mock_driver.py {python} tests/gpu/run.py runtime several harnesses --peer-on-cpu --every 200 --out {out}"
            ),
            self.make_compile_check(sh, venv).args(["harnesses", "--every", "50"]),
            self.make_compile_check(sh, venv).args(["tests/gpu/kernels.py", "--only", "matmul_bytes"]),
            cmd!(sh, "{python} tests/gpu/disassemble.py").env("PYTHONPATH", &self.wheels),
        ]
    }

    pub fn list_long_checks<'a>(&self, sh: &'a Shell, venv: &Venv) -> Vec<Cmd<'a>> {
        let (python, out) = (&venv.python, get_target_directory().join("gpu-results"));
        let parts = [
            "runtime-streams",
            "libraries",
            "several",
            "faults",
            "kernels",
            "hard-inputs",
            "accumulations",
            "harnesses",
        ];
        let mut checks = vec![
            cmd!(sh, "{python} tests/gpu/run.py libraries accumulations harnesses --device vulkan --out {out}"),
            cmd!(sh, "{python} benches/compare.py --device vulkan --seconds 0"),
            cmd!(
                sh,
                "{python} tests/gpu/mock_driver.py {python} tests/gpu/run.py {parts...} --peer-on-cpu --out {out}"
            ),
        ];
        checks.push(cmd!(sh, "{python} tests/gpu/mock_driver.py {python} tests/gpu/run.py tensor-cores --out {out}"));
        checks.push(cmd!(sh, "{python} tests/gpu/disassemble.py --all").env("PYTHONPATH", &self.wheels));
        let suites = ["harnesses", "tests/reported_faults.py", "tests/gpu/kernels.py", "benches/workloads.py"];
        checks.extend(suites.map(|suite| self.make_compile_check(sh, venv).arg(suite)));
        checks
    }

    fn make_compile_check<'a>(&self, sh: &'a Shell, venv: &Venv) -> Cmd<'a> {
        let (python, amd) = (&venv.python, if self.rocm.is_some() { ",gfx90a,gfx942" } else { "" });
        cmd!(sh, "{python} tests/gpu/compile_ahead.py --targets metal,sm_80,sm_90{amd}")
            .env("PYTHONPATH", &self.wheels)
            .env("FERRO_KERNEL_CACHE", "off")
            .envs(self.rocm.iter().map(|root| ("ROCM_PATH", root)))
    }
}

/// The archive has the repository's layout, so its scripts work as they do here.
pub fn build_bundle(sh: &Shell) -> Result<()> {
    let (python, target) = (Venv::ensure(sh)?.python, get_target_directory());
    cmd!(sh, "cargo build --release --package=pjrt-gpu-plugin {FEATURES}").run()?;

    let (root, archive) = (target.join(BUNDLE), sh.create_dir("dist")?.join(format!("{BUNDLE}.tar.gz")));
    sh.remove_path(&root)?;
    for directory in [PACKAGE, "benches", "tests", "tests/gpu", "python/tests"] {
        let destination = sh.create_dir(root.join(directory))?;
        let is_source = |file: &PathBuf| file.extension().is_some_and(|kind| kind == "py" || kind == "cc");
        sh.read_dir(directory)?.into_iter().filter(is_source).try_for_each(|file| sh.copy_file(file, &destination))?;
    }
    sh.copy_file("LICENSE", &root)?;
    sh.copy_file("docs/gpu.md", root.join("README.md"))?;
    let (built, stripped) = (target.join("release").join(PLUGIN), root.join(PACKAGE).join(PLUGIN));
    cmd!(sh, "strip {built} -o {stripped}").run()?;
    // Both are pure Python, so they suit the other machine's version too.
    let vendor = root.join("vendor");
    cmd!(
        sh,
        "{python} -m pip install --quiet --disable-pip-version-check --no-compile --target {vendor} absl-py pytest"
    )
    .run()?;

    cmd!(sh, "tar --create --gzip --file {archive} --directory {target} {BUNDLE}").run()?;
    let bytes = fs::metadata(&archive)?.len();
    ensure!(bytes <= MAX_BUNDLE_BYTES, "{} has {bytes} bytes, more than {MAX_BUNDLE_BYTES}", archive.display());
    eprintln!(
        "{} has {} MB. Unpack it and run: python {BUNDLE}/tests/gpu/run.py",
        archive.display(),
        bytes / 1_000_000
    );
    Ok(())
}
