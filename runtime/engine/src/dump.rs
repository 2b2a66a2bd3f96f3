//! Writes what a program was compiled to, so that a user can see why it is slow.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use ferro_cpu_compiler::Plan;
use ferro_ir::{Func, Module};
use ferro_vectorize::CodegenMode;

use crate::bindings::Bindings;
use crate::code::KernelCode;
use crate::{Error, ErrorKind};

static PROGRAM_COUNT: AtomicUsize = AtomicUsize::new(0);

/// The files for one program, by name.
pub(crate) struct Dump {
    directory: PathBuf,
    files: BTreeMap<String, String>,
}

impl Dump {
    pub fn new(parent_directory: &Path, module: &Module) -> Self {
        let name: String = module.name.chars().take(80).map(|c| if c.is_alphanumeric() { c } else { '_' }).collect();
        let directory = parent_directory.join(format!("{:04}-{name}", PROGRAM_COUNT.fetch_add(1, Ordering::Relaxed)));
        let mut dump = Self { directory, files: BTreeMap::new() };
        dump.add_pass("import", &module.main);
        dump
    }

    pub fn add_pass(&mut self, pass: &str, func: &Func) {
        self.files.insert(format!("pass_{}_{pass}.txt", self.files.len()), func.to_string());
    }

    pub fn write(mut self, module: &Module, plan: &Plan, bindings: &Bindings) -> Result<(), Error> {
        self.files.extend([("graph.txt".into(), module.main.to_string()), ("schedule.txt".into(), plan.to_string())]);
        plan.visit_kernels(&mut |kernel, _| {
            let name = kernel.body.format_name() + ".txt";
            self.files.entry(name).or_insert_with(|| describe_code(bindings.get_code(kernel), plan));
        });
        let written = std::fs::create_dir_all(&self.directory).and_then(|()| {
            self.files.iter().try_for_each(|(name, text)| std::fs::write(self.directory.join(name), text))
        });
        let describe_error = |error| format!("FERRO_DUMP: cannot write to {}: {error}", self.directory.display());
        written.map_err(|error| Error { kind: ErrorKind::Invalid, message: describe_error(error) })
    }
}

fn describe_code(code: &KernelCode, plan: &Plan) -> String {
    let mut text = String::new();
    for nest in code.body.list_loop_nests() {
        _ = writeln!(text, "# Kernel: {nest}\n{}", nest.kernel);
    }
    _ = writeln!(text, "# Code\n{}", code.body.lower(CodegenMode::Native { isa: plan.cpu.isa, is_tier2: true }));
    #[cfg(feature = "llvm")]
    text.push_str(
        &code.emit_assembly().map_or_else(|error| error.to_string(), |assembly| format!("# Assembly\n{assembly}")),
    );
    text
}
