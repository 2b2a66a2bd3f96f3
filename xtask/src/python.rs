//! The Python environment in `.venv`.

use std::cmp::Reverse;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use xshell::{Shell, cmd};

/// The minor version of the oldest Python 3 that runs a JAX which Ferro supports.
const MIN_PYTHON_MINOR_VERSION: u32 = 11;

pub struct Venv {
    pub root: PathBuf,
    pub python: PathBuf,
}

impl Venv {
    /// Keeps an environment that has JAX. Otherwise makes one with the newest Python for which JAX has been released,
    /// since that runs the newest JAX.
    pub fn ensure(sh: &Shell) -> Result<Self> {
        let root = sh.current_dir().join(".venv");
        let python = root.join("bin/python");
        let has_jax = "import importlib.metadata as m; m.version('jaxlib')";
        if cmd!(sh, "{python} -c {has_jax}").quiet().ignore_stderr().run().is_ok() {
            return Ok(Self { root, python });
        }
        for (minor, base) in find_interpreters(sh) {
            eprintln!("Installing JAX into .venv, with Python 3.{minor} ({})", base.display());
            let created = cmd!(sh, "{base} -m venv --clear {root}").run();
            if created.and_then(|()| pip_install(sh, &python, &["--only-binary=:all:", "jax"])).is_ok() {
                return Ok(Self { root, python });
            }
        }
        bail!(
            "Found no Python, 3.{MIN_PYTHON_MINOR_VERSION} or later, that could install JAX. On Debian, get one with:\n\n    \
             sudo apt-get install python3-venv"
        )
    }

    /// Runs `pip install`, unless it has succeeded since `file`, which says what to install, last changed.
    pub fn install(&self, sh: &Shell, file: &str, arguments: &[&str]) -> Result<()> {
        let (requirements, stamp_file) = (sh.read_file(file)?, self.root.join("installed").join(file));
        if sh.read_file(&stamp_file).ok().as_ref() != Some(&requirements) {
            eprintln!("Installing what {file} asks for into .venv");
            pip_install(sh, &self.python, arguments)?;
            sh.write_file(stamp_file, requirements)?;
        }
        Ok(())
    }

    pub fn install_requirements(&self, sh: &Shell, file: &str) -> Result<()> {
        self.install(sh, file, &["--requirement", file])
    }
}

pub fn pip_install(sh: &Shell, python: &Path, arguments: &[&str]) -> xshell::Result<()> {
    cmd!(sh, "{python} -m pip install --quiet --disable-pip-version-check {arguments...}").run()
}

/// The Pythons on the `PATH` and among pyenv's versions that are recent enough, with their minor versions, newest first.
fn find_interpreters(sh: &Shell) -> Vec<(u32, PathBuf)> {
    let pyenv = env::var_os("PYENV_ROOT").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".pyenv")));
    let pyenv_versions = pyenv.and_then(|root| sh.read_dir(root.join("versions")).ok()).unwrap_or_default();
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).chain(pyenv_versions.iter().map(|version| version.join("bin")));
    let is_python = |file: &PathBuf| {
        let suffix = file.file_name().and_then(|name| name.to_str()?.strip_prefix("python3"));
        suffix.is_some_and(|suffix| suffix.chars().all(|c| c == '.' || c.is_ascii_digit()))
    };
    // Running each one resolves shims and symbolic links, and skips those that fail.
    let describe = |file: PathBuf| {
        let program = "import os, sys; print(sys.version_info[1], os.path.realpath(sys.executable))";
        let output = cmd!(sh, "{file} -c {program}").ignore_stderr().read().ok()?;
        let (minor, executable) = output.split_once(' ')?;
        Some((minor.parse().ok()?, PathBuf::from(executable)))
    };
    let files = directories.flat_map(|directory| sh.read_dir(directory).unwrap_or_default()).filter(is_python);
    let mut found: Vec<_> =
        files.filter_map(describe).filter(|&(minor, _)| minor >= MIN_PYTHON_MINOR_VERSION).collect();
    found.sort_by_key(|(minor, executable)| (Reverse(*minor), executable.clone()));
    found.dedup();
    found
}
