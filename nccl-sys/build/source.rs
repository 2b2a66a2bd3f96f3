//! Builds NCCL from a source tree of the 2.19 to 2.22 layout, with the toolkit whose `nvcc` is on the path or in `NVCC`.
//!
//! `NCCL_SOURCE` names the tree, `NCCL_ARCHITECTURES` the GPUs (default `80,90`), and `NCCL_FUNCTIONS` a pattern that
//! narrows the kernels, such as `AllReduce Sum f32 RING *`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

const HOST_SOURCE_DIRECTORIES: [&str; 4] = ["", "graph", "misc", "transport"];

pub fn build() -> Result<()> {
    let source_directory = PathBuf::from(
        read_variable("NCCL_SOURCE")
            .context("the feature `source` needs NCCL_SOURCE, the directory of NCCL's sources")?,
    );
    let (sources, out) = (source_directory.join("src"), PathBuf::from(env::var("OUT_DIR")?));
    let (device, generated) = (sources.join("device"), out.join("generated"));
    write_header(&source_directory, &out)?;
    let functions = read_variable("NCCL_FUNCTIONS").unwrap_or_default();
    run_command(Command::new("python3").arg(device.join("generate.py")).arg(&generated).arg(functions))?;

    let nvcc = read_variable("NVCC").unwrap_or_else(|| "nvcc".into());
    let toolkit = CudaToolkit::from_nvcc(&nvcc)?;
    let architectures = read_variable("NCCL_ARCHITECTURES").unwrap_or_else(|| "80,90".into());
    let targets: Vec<String> =
        architectures.split(',').map(|sm| format!("-gencode=arch=compute_{0},code=sm_{0}", sm.trim())).collect();
    let mut common = cc::Build::new();
    common.cpp(true).warnings(false).includes([&out, &sources, &sources.join("include"), &device]);

    let mut kernels = common.clone();
    kernels.cuda(true).opt_level(3).debug(false).flags(&targets);
    kernels.flags(["--expt-extended-lambda", "-Xptxas=-maxrregcount=96", "-Xfatbin=-compress-all"]);
    // Given several files, `cc` makes relocatable device code. The kernels call each other through tables.
    let objects =
        kernels.files(list_files(&device, "cu")?).files(list_files(&generated, "cu")?).try_compile_intermediates()?;
    let device_link_object = out.join("device_link.o");
    run_command(
        Command::new(&nvcc)
            .args(&targets)
            .args(["--device-link", "-Xcompiler=-fPIC", "-o"])
            .arg(&device_link_object)
            .args(&objects),
    )?;

    let mut host = common;
    host.include(&toolkit.include).define("CUDA_MAJOR", &*toolkit.major).define("CUDA_MINOR", &*toolkit.minor);
    for directory in HOST_SOURCE_DIRECTORIES.map(|directory| sources.join(directory)).iter().chain([&generated]) {
        host.files(list_files(directory, "cc")?);
    }
    host.objects(objects).object(device_link_object).try_compile("nccl")?;
    println!("cargo::rustc-link-search=native={}", toolkit.libraries.display());
    println!("cargo::rustc-link-lib=static:-bundle=cudart_static");
    Ok(())
}

struct CudaToolkit {
    major: String,
    minor: String,
    include: PathBuf,
    libraries: PathBuf,
}

impl CudaToolkit {
    /// A dry run prints the directories and the version that the compiler would use.
    fn from_nvcc(nvcc: &str) -> Result<Self> {
        let dry_run_output = run_command(Command::new(nvcc).args(["--dryrun", "--compile", "probe.cu"]))?;
        let find_flag = |prefix: &str| {
            let value = dry_run_output.split([' ', '"', '\n']).find_map(|word| word.strip_prefix(prefix));
            value.map(str::to_owned).with_context(|| format!("`{nvcc} --dryrun` shows no {prefix}"))
        };
        let include = PathBuf::from(find_flag("-I")?);
        let mut candidates = ["lib", "lib64"].map(|name| include.with_file_name(name)).into_iter();
        let libraries = candidates.find(|directory| directory.join("libcudart_static.a").exists());
        let libraries = libraries
            .with_context(|| format!("there is no libcudart_static.a in a sibling directory of {include:?}"))?;
        Ok(Self {
            major: find_flag("-D__CUDACC_VER_MAJOR__=")?,
            minor: find_flag("-D__CUDACC_VER_MINOR__=")?,
            include,
            libraries,
        })
    }
}

/// Fills the version into the public header's template.
fn write_header(source_directory: &Path, out: &Path) -> Result<()> {
    let read = |path: &str| {
        fs::read_to_string(source_directory.join(path)).with_context(|| format!("NCCL_SOURCE has no {path}"))
    };
    let (versions, mut header) = (read("makefiles/version.mk")?, read("src/nccl.h.in")?);
    let mut code = 0;
    for component in ["Major", "Minor", "Patch"] {
        let name = format!("NCCL_{}", component.to_uppercase());
        let value = versions.lines().find_map(|line| line.strip_prefix(&name)?.split_once(":="));
        let number: u32 = value.with_context(|| format!("version.mk has no {name}"))?.1.trim().parse()?;
        header = header.replace(&format!("${{nccl:{component}}}"), &number.to_string());
        code = code * 100 + number;
    }
    Ok(fs::write(
        out.join("nccl.h"),
        header.replace("${nccl:Version}", &code.to_string()).replace("${nccl:Suffix}", ""),
    )?)
}

fn list_files(directory: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory).with_context(|| format!("reading {directory:?}"))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    Ok(paths)
}

fn read_variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok()
}

/// Returns what the command wrote to its standard error.
fn run_command(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("running {:?}", command.get_program()))?;
    let text = String::from_utf8_lossy(&output.stderr).into_owned();
    ensure!(output.status.success(), "{command:?} failed: {text}");
    Ok(text)
}
