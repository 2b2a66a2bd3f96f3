//! Debian's packages.

use std::path::Path;

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

pub fn is_available(sh: &Shell) -> bool {
    cmd!(sh, "apt-get --version").ignore_stderr().read().is_ok()
}

/// Installs the missing `packages`. Without root, fails with the command that installs them.
pub fn install(sh: &Shell, packages: &[&str]) -> Result<()> {
    let is_installed = |package| {
        cmd!(sh, "dpkg-query --status {package}")
            .ignore_stderr()
            .read()
            .is_ok_and(|status| status.contains("ok installed"))
    };
    let missing: Vec<&str> = packages.iter().copied().filter(|&package| !is_installed(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(" ");
    if cmd!(sh, "id -u").read()? != "0" {
        bail!(
            "Some packages are missing. Install them with:\n\n    sudo apt-get update && sudo apt-get install {names}"
        );
    }
    eprintln!("Installing {names}");
    // One unreachable source fails the update, though the others may have all that is needed.
    cmd!(sh, "apt-get update -qq").ignore_status().run()?;
    let install = cmd!(sh, "apt-get install -qq --yes --no-install-recommends {missing...}");
    if install.env("DEBIAN_FRONTEND", "noninteractive").run().is_err() {
        bail!("Could not install {names}");
    }
    Ok(())
}

/// Fetches a source package from another release into `directory`.
pub fn download_source(sh: &Shell, package: &str, release: &str, directory: &Path) -> Result<()> {
    eprintln!("Fetching the source of {package}");
    let sources = format!("deb-src {} {release}\n", find_mirror(sh, "debian")?);
    run_isolated(sh, &sources, directory, &[], &["source", "--download-only", package])
}

/// Unpacks Debian 12's `packages` for `architecture` under `root`, without their dependencies. Nothing is installed.
pub fn unpack(sh: &Shell, packages: &[&str], architecture: &str, root: &Path) -> Result<()> {
    let get_stamp_file = |package: &str| root.join("unpacked").join(package);
    let missing = Vec::from_iter(packages.iter().copied().filter(|package| !get_stamp_file(package).exists()));
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Unpacking {} for {architecture} into {}", missing.join(" "), root.display());
    let (main, security) = (find_mirror(sh, "debian")?, find_mirror(sh, "debian-security")?);
    let sources = format!("deb {main} bookworm main\ndeb {security} bookworm-security main\n");
    let options = ["Architecture", "Architectures"].map(|name| format!("-oAPT::{name}={architecture}"));
    let downloads = sh.create_temp_dir()?;
    run_isolated(sh, &sources, downloads.path(), &options, &[&["download"], &*missing].concat())?;
    sh.create_dir(root)?;
    for file in sh.read_dir(downloads.path())?.iter().filter(|file| file.extension().is_some_and(|name| name == "deb"))
    {
        cmd!(sh, "dpkg-deb --extract {file} {root}").quiet().run()?;
    }
    Ok(missing.iter().try_for_each(|package| sh.write_file(get_stamp_file(package), ""))?)
}

/// This machine's mirror of one of Debian's archives.
pub fn find_mirror(sh: &Shell, archive: &str) -> Result<String> {
    let configured = cmd!(sh, "apt-get indextargets --no-release-info --format $(REPO_URI)").read()?;
    let mirror = configured.lines().find(|uri| uri.ends_with(&format!("/{archive}/")));
    mirror.map(String::from).with_context(|| format!("apt has no mirror of `{archive}`; this task needs Debian"))
}

/// Runs `apt-get` in `directory`, which holds all of its state, with `sources` in place of the machine's.
fn run_isolated(sh: &Shell, sources: &str, directory: &Path, options: &[String], arguments: &[&str]) -> Result<()> {
    let (list, state) = (directory.join("sources.list"), directory.join("lists"));
    sh.create_dir(state.join("partial"))?;
    sh.write_file(&list, sources)?;
    let overrides = [
        ("Etc::SourceList", &*list),
        ("Etc::SourceParts", "-".as_ref()),
        ("State::Lists", &state),
        ("State::Status", "/dev/null".as_ref()),
        ("Cache", directory),
    ];
    let paths = &overrides.map(|(name, path)| format!("-oDir::{name}={}", path.display()));
    let _directory_guard = sh.push_dir(directory);
    cmd!(sh, "apt-get -qq -oAcquire::Retries=3 {paths...} {options...} update").run()?;
    Ok(cmd!(sh, "apt-get -qq -oAcquire::Retries=3 {paths...} {options...} {arguments...}").run()?)
}
