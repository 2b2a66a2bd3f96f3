//! Records the directory of NCCL or RCCL, which is searched first at run time; or builds NCCL.

#[cfg(feature = "source")]
mod source;

use ferro_locate::NativeLibrary;

fn main() -> anyhow::Result<()> {
    #[cfg(feature = "source")]
    source::build()?;
    let library = if cfg!(feature = "cuda") {
        Some(NativeLibrary::new("nccl", "NCCL_ROOT", "nccl.h").with_wheel_directory("nvidia/nccl"))
    } else {
        cfg!(feature = "rocm").then(|| NativeLibrary::new("rccl", "ROCM_PATH", "rccl/rccl.h"))
    };
    // The machine that builds need not be the one that runs, so finding nothing is no failure.
    let directory = library.and_then(|library| library.find().ok()).map(|found| found.include.with_file_name("lib"));
    println!("cargo::rustc-env=NCCL_DIRECTORY={}", directory.unwrap_or_default().display());
    Ok(())
}
