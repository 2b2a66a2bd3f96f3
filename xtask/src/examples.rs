//! The package in `examples`, whose dependencies are too large for every change to build, and its benchmark.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::get_target_directory;
use crate::python::Venv;

const MANIFEST: &str = "--manifest-path=examples/Cargo.toml";

/// Lints and runs the examples. They download their models.
pub fn run_examples(sh: &Shell) -> Result<()> {
    let target = get_target_directory();
    let flags = [MANIFEST.into(), format!("--target-dir={}", target.display()), "--release".into()];
    let flags = &flags;
    cmd!(sh, "cargo fmt {MANIFEST} --check").run()?;
    cmd!(sh, "cargo clippy {flags...} --all-targets -- -D warnings").run()?;
    cmd!(sh, "cargo test {flags...}").run()?;
    Ok(cmd!(sh, "cargo run {flags...} --bin embed").run()?)
}

/// Builds Ferro's worker with and without LLVM, and candle's, and compares them with ONNX Runtime and tract.
pub fn run_embedding_benchmark(sh: &Shell, venv: &Venv, thread_count: usize) -> Result<()> {
    crate::llvm::ensure_installed(sh)?;
    venv.install_requirements(sh, "benches/embedding-requirements.txt")?;
    let (python, target, mut workers) = (&venv.python, get_target_directory(), Vec::new());
    for (label, features) in [("Ferro", "onnx"), ("Ferro with llvm", "onnx,llvm")] {
        cmd!(sh, "cargo build --release --package=pjrt --features={features} --example=embedding_requests").run()?;
        let worker = target.join(format!("release/examples/embedding_requests-{features}"));
        sh.copy_file(target.join("release/examples/embedding_requests"), &worker)?;
        workers.push(format!("--ferro={label}={}", worker.display()));
    }
    // candle selects its vector code when it is compiled.
    let candle_target = target.join("candle");
    cmd!(sh, "cargo build {MANIFEST} --target-dir={candle_target} --release --features=candle --bin=candle_requests")
        .env("RUSTFLAGS", "-Ctarget-cpu=native")
        .run()?;
    let download = "import sys, huggingface_hub; print(huggingface_hub.snapshot_download(sys.argv[1], allow_patterns=sys.argv[2:]))";
    let onnx = cmd!(sh, "{python} -c {download} Xenova/all-MiniLM-L6-v2 onnx/model.onnx").read()?;
    let checkpoint =
        cmd!(sh, "{python} -c {download} sentence-transformers/all-MiniLM-L6-v2 config.json model.safetensors")
            .read()?;
    let (candle, thread_count) = (candle_target.join("release/candle_requests"), thread_count.to_string());
    let benchmark = cmd!(sh, "{python} benches/embedding.py --onnx={onnx}/onnx/model.onnx --threads={thread_count}");
    Ok(benchmark.args(workers).arg("--candle").arg(candle).arg(checkpoint).run()?)
}
