//! `ferro check`: runs programs that check their own results with the `check` ops of StableHLO's and IREE's tests.
//!
//! No plugin implements those ops, and any would constant-fold a test. So the text of each test is rewritten into a
//! `main` that takes the constants as parameters and returns the checked values, which are compared here. The rewrite
//! works on tokens and parses only constants and checks, so it supports every dialect.

mod compare;
mod expectation;
mod outline;
mod rewrite;
#[cfg(test)]
mod tests;
mod token;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use ferro_ir::Literal;
use pjrt::{ArrayView, Buffer, Client};
use walkdir::WalkDir;

use crate::backend::BackendArgs;
use crate::invocation::to_pjrt_shape;
use outline::{FileOutline, FunctionOutline};
use rewrite::TestCase;

#[derive(Args)]

pub struct CheckCommand {
    /// Files of MLIR text, or directories to search for .mlir files.
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    target: BackendArgs,
}

/// The result of one test, or the error of a file or section in which no test could be parsed.
struct TestOutcome {
    /// The name of the function and its line.
    test: Option<(String, usize)>,
    result: Result<()>,
}

impl CheckCommand {
    pub fn execute(&self) -> Result<()> {
        let files = self.find_files()?;
        let client = self.target.create_client()?;
        let mut out = io::stdout().lock();
        let (mut passed, mut failed) = (0, 0);
        for (file_index, file) in files.iter().enumerate() {
            // Print the name first, to identify a file that is slow or crashes the plugin.
            write!(out, "[{}/{}] {} ... ", file_index + 1, files.len(), file.display())?;
            out.flush()?;
            let outcomes = check_file(&client, file);
            let failures = outcomes.iter().filter(|outcome| outcome.result.is_err()).count();
            writeln!(out, "{}", if failures == 0 { "ok" } else { "not ok" })?;
            for TestOutcome { test, result } in &outcomes {
                if let Err(error) = result {
                    let test = test.as_ref().map_or_else(String::new, |(name, line)| format!(":{line} @{name}"));
                    writeln!(out, "FAILED {}{test}: {error:#}", file.display())?;
                }
            }
            (passed, failed) = (passed + outcomes.len() - failures, failed + failures);
        }
        writeln!(out, "{passed} passed, {failed} failed")?;
        if failed > 0 { Err(TestsFailed.into()) } else { Ok(()) }
    }

    fn find_files(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for path in &self.paths {
            let previous_count = files.len();
            for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
                let entry = entry.map_err(|error| anyhow::anyhow!("{error}"))?;
                let is_selected =
                    entry.depth() == 0 || entry.path().extension().is_some_and(|extension| extension == "mlir");
                if is_selected && !entry.file_type().is_dir() {
                    files.push(entry.into_path());
                }
            }
            ensure!(files.len() > previous_count, "{} holds no .mlir file", path.display());
        }
        Ok(files)
    }
}

/// At least one test failed. The report has been printed, so `main` prints no further message.
#[derive(Debug, thiserror::Error)]
#[error("a test failed")]
pub struct TestsFailed;

fn check_file(client: &Client, file: &Path) -> Vec<TestOutcome> {
    match fs::read_to_string(file).context("cannot read it as MLIR text") {
        Ok(text) => check_text(client, &text),
        Err(error) => vec![TestOutcome { test: None, result: Err(error) }],
    }
}

fn check_text(client: &Client, text: &str) -> Vec<TestOutcome> {
    let mut outcomes = Vec::new();
    for section in outline::split_input_file(text) {
        match FileOutline::parse(&section) {
            Ok(outline) => outcomes.extend(outline.find_tests().map(|test| TestOutcome {
                test: Some((test.name.to_owned(), test.start.position().0)),
                result: run_test(client, &outline, test),
            })),
            Err(error) => outcomes.push(TestOutcome { test: None, result: Err(error) }),
        }
    }
    if outcomes.is_empty() {
        outcomes.push(TestOutcome { test: None, result: Err(anyhow::anyhow!("it holds no test function")) });
    }
    outcomes
}

fn run_test(client: &Client, outline: &FileOutline, test: &FunctionOutline) -> Result<()> {
    let TestCase { program, inputs, result_types, expectations } = TestCase::new(outline, test)?;
    let executable = client.compile(&program).context("cannot compile")?;
    let upload = |input: &Literal| Ok(client.upload(ArrayView::from_bytes(&input.bytes, to_pjrt_shape(&input.ty)?)?)?);
    let arguments: Vec<Buffer> = inputs.iter().map(upload).collect::<Result<_>>()?;
    let buffers = executable.run(&Vec::from_iter(&arguments)).context("cannot run")?;
    ensure!(buffers.len() == result_types.len(), "{} results came back, not {}", buffers.len(), result_types.len());
    let mut results = Vec::new();
    for (buffer, ty) in buffers.iter().zip(result_types) {
        let (array, shape) = (buffer.to_array().context("cannot run")?, to_pjrt_shape(&ty)?);
        ensure!(*array.shape() == shape, "a result is {}, not {shape}", array.shape());
        results.push(Literal { ty, bytes: array.bytes().into() });
    }
    expectations.iter().try_for_each(|expectation| expectation.verify(&results))
}
