//! The two lists of checks: the one for every change, and the long one.

use std::iter::from_fn;
use std::process::Command;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::python::Venv;
use crate::{FEATURES, gpu};

/// Selects the plugin and the tests together, so that cargo resolves one set of features and builds each crate once.
pub const BUILD_WITH_TESTS: &[&str] = &["--workspace", "--exclude=xtask", "--lib", "--bins", "--tests", gpu::FEATURES];

/// This test runs alone. On a busy machine, a thread is sometimes preempted inside a mutex of jaxlib's when the process
/// forks, and the child then waits for that mutex forever.
const FORK_TEST: &str = "fork_during_calls";
const WORKER_COUNT: usize = 2;
const EXECUTORS: [&str; 3] = ["auto", "portable", "llvm"];

pub fn run_tests(sh: &Shell, venv: &Venv) -> Result<()> {
    venv.install_requirements(sh, "tests/tools.txt")?;
    let python = &venv.python;
    let gpu = gpu::GpuToolchains::ensure(sh, venv)?;
    let (features, built) = (gpu.checked_features, gpu::FEATURES);
    let find_xla = "import xla_plugins.xla_cpu_pjrt as package; print(package.__path__[0] + '/xla_cpu_pjrt.so')";
    let xla = cmd!(sh, "{python} -c {find_xla}").read()?;
    // These share the lock of cargo's build directory.
    let mut cargo_checks = vec![
        cmd!(sh, "cargo fmt --all --check"),
        cmd!(sh, "cargo clippy --release {FEATURES} {features} --workspace --all-targets -- -D warnings"),
        cmd!(sh, "cargo test --release --no-fail-fast {FEATURES} {BUILD_WITH_TESTS...}"),
        cmd!(sh, "env PJRT_TEST_PLUGIN={xla} cargo test --release {FEATURES} {BUILD_WITH_TESTS...} any_plugin"),
        cmd!(sh, "{python} tests/gpu/mock_driver.py cargo test --release {FEATURES} {BUILD_WITH_TESTS...} c_api"),
        cmd!(sh, "cargo test --release {FEATURES} {built} --workspace --exclude=xtask --doc -- pjrt/src mlir/src"),
    ];
    cargo_checks.extend(crate::onnx::list_quick_checks(sh, venv)?);
    let mut short_checks = vec![
        cmd!(sh, "{python} -m ruff format --check python benches tests"),
        cmd!(sh, "{python} -m ruff check"),
        cmd!(sh, "{python} -m mypy"),
    ];
    short_checks.extend(list_agreement_checks(sh, venv, 21));
    // The longest jobs start first, so that the workers finish together.
    let mut jobs = vec![
        vec![cmd!(sh, "{python} -m pytest --quiet -rs tests python -k").arg(format!("not {FORK_TEST}"))],
        cargo_checks,
        gpu.list_quick_checks(sh, venv),
        Vec::from_iter(crate::nccl::make_reduced_build_test(sh, venv)?),
    ];
    jobs.extend(short_checks.into_iter().map(|check| vec![check]));
    let outcome = run_concurrently(jobs);
    run_all(vec![cmd!(sh, "{python} -m pytest --quiet python/tests/test_stress.py -k {FORK_TEST}")]).and(outcome)
}

pub fn run_conformance(sh: &Shell, venv: &Venv) -> Result<()> {
    venv.install_requirements(sh, "tests/tools.txt")?;
    venv.install_requirements(sh, "tests/libraries.txt")?;
    let python = &venv.python;
    let mut checks = list_agreement_checks(sh, venv, 1);
    checks.extend([
        cmd!(sh, "{python} tests/agree.py tests/library_jobs.py"),
        cmd!(sh, "{python} benches/compare.py --seconds 0"),
    ]);
    checks.extend(["proto", "text", "optimized"].map(|form| cmd!(sh, "{python} tests/formats/harnesses.py {form}")));
    let suites = ["cliffs", "programs/batch_1", "programs/batch_3", "programs/batch_4", "programs/applied_science"];
    checks.extend(suites.map(|suite| cmd!(sh, "{python} benches/compare.py --seconds 0 --suite benches/{suite}.py")));
    let files =
        suites.iter().chain(&["programs/batch_2"]).map(|suite| format!("{suite}.py")).collect::<Vec<_>>().join(",");
    checks.push(cmd!(sh, "env FERRO_SUITES={files} {python} -m pytest --quiet tests/test_thread_counts.py"));
    checks.extend(gpu::GpuToolchains::ensure(sh, venv)?.list_long_checks(sh, venv));
    run_all(checks)
}

/// Checks each executor on the regression suites, and on its own sample of one in `sample_stride` of JAX's harnesses.
fn list_agreement_checks<'a>(sh: &'a Shell, venv: &Venv, sample_stride: usize) -> Vec<Cmd<'a>> {
    let python = &venv.python;
    let list_executor_checks = |(executor_index, executor): (usize, &str)| {
        let agree = || cmd!(sh, "env FERRO_EXECUTOR={executor} {python} tests/agree.py");
        let sample = [
            format!("--every={sample_stride}"),
            format!("--first={}", executor_index * sample_stride / EXECUTORS.len()),
        ];
        let suites = match executor {
            "auto" => &["reported_faults", "host_resources"][..],
            _ => &["reported_faults", "hard_inputs", "accumulations"],
        };
        let suites = suites.iter().map(|suite| agree().arg(format!("tests/{suite}.py")));
        suites.chain([agree().arg("harnesses").args(sample)]).collect::<Vec<_>>()
    };
    EXECUTORS.into_iter().enumerate().flat_map(list_executor_checks).collect()
}

/// Continues after a failure, so that one run reports every failed check.
pub fn run_all(checks: Vec<Cmd<'_>>) -> Result<()> {
    let run = |check: Cmd<'_>| {
        let start = Instant::now();
        Outcome { has_passed: check.run().is_ok(), duration: start.elapsed(), command: check.to_string() }
    };
    report_outcomes(&Vec::from_iter(checks.into_iter().map(run)))
}

/// As [`run_all`], but on `WORKER_COUNT` threads, since most checks use one core. The checks of a job run in order. Each
/// one's output is printed when it ends.
fn run_concurrently(jobs: Vec<Vec<Cmd<'_>>>) -> Result<()> {
    let prepare = |check: Cmd<'_>| (check.to_string(), Command::from(check));
    let jobs = Vec::from_iter(jobs.into_iter().map(|job| Vec::from_iter(job.into_iter().map(prepare))));
    let pending = Mutex::new(jobs.into_iter());
    let run = |(command, mut process): (String, Command)| {
        let (start, output) = (Instant::now(), process.output());
        let text = match &output {
            Ok(output) => String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned(),
            Err(error) => error.to_string(),
        };
        eprint!("$ {command}\n{text}");
        Outcome { has_passed: output.is_ok_and(|output| output.status.success()), duration: start.elapsed(), command }
    };
    let run_jobs = || Vec::from_iter(from_fn(|| pending.lock().expect("no worker panics").next()).flatten().map(run));
    let outcomes = thread::scope(|scope| {
        let workers = [(); WORKER_COUNT].map(|()| scope.spawn(run_jobs));
        Vec::from_iter(workers.into_iter().flat_map(|worker| worker.join().expect("no worker panics")))
    });
    report_outcomes(&outcomes)
}

struct Outcome {
    command: String,
    has_passed: bool,
    duration: Duration,
}

fn report_outcomes(outcomes: &[Outcome]) -> Result<()> {
    eprintln!();
    for Outcome { command, has_passed, duration } in outcomes {
        eprintln!("{:6} {:4} s  {command}", if *has_passed { "ok" } else { "FAILED" }, duration.as_secs());
    }
    let failure_count = outcomes.iter().filter(|outcome| !outcome.has_passed).count();
    ensure!(failure_count == 0, "{failure_count} of {} checks failed", outcomes.len());
    Ok(())
}
