//! The compilation state that kernels with equal primitive code share.
//!
//! A kernel takes its range of rows as arguments, so the kernels of one model at different batch sizes or sequence lengths
//! often lower to the same function. They are compiled once, when their total interpreted time justifies it.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use ferro_kernel::code::Function;
use ferro_loader::MachineCode;
use ferro_sync::{Mutex, OnceLock};
use ferro_target::InstructionSet;
use rustc_hash::FxHashMap;

use crate::code::hash_function;

#[derive(Default)]
pub(super) struct SharedCode {
    /// It holds `None` if LLVM failed.
    pub machine_code: OnceLock<Option<Arc<MachineCode>>>,
    pub interpreted_nanoseconds: AtomicU64,
}

#[derive(Default)]
struct SharedCodeTable {
    entries: FxHashMap<(u128, InstructionSet), Weak<SharedCode>>,
    /// The number of entries after the last removal of dead ones.
    live_count: usize,
}

static TABLE: OnceLock<Mutex<SharedCodeTable>> = OnceLock::new();

impl SharedCode {
    pub fn find_or_create(function: &Function, isa: InstructionSet) -> Arc<Self> {
        let key = (hash_function(function), isa);
        let mut table = TABLE.get_or_init(Mutex::default).lock();
        table.entries.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            if table.entries.len() > 2 * table.live_count {
                table.entries.retain(|_, entry| entry.strong_count() > 0);
                table.live_count = table.entries.len();
            }
            let shared = Arc::default();
            table.entries.insert(key, Arc::downgrade(&shared));
            shared
        })
    }
}

#[cfg(test)]
mod tests {
    use ferro_ir::{BinaryOp, Builder, DType, Module, Type};

    use super::*;
    use crate::code::KernelCode;
    use crate::native::compile_final_code;
    use crate::{ExecutorKind, Options};

    /// The compiled kernel that adds a vector to each row of a matrix of `shape`.
    fn compile_bias_kernel(shape: [usize; 2]) -> Arc<KernelCode> {
        let mut b = Builder::default();
        let (x, bias) = (b.param(Type::new(DType::F32, &shape)), b.param(Type::new(DType::F32, &shape[1..])));
        let bias = b.broadcast(bias, &shape, &[1]).unwrap();
        let sum = b.binary(BinaryOp::Add, x, bias).unwrap();
        let module = Module { name: "add_bias".into(), main: b.finish(&[sum]), aliases: Vec::new() };
        let options = Options { executor: ExecutorKind::Auto, ..Options::from_env().unwrap() };
        let mut codes = Vec::new();
        let plan = ferro_cpu_compiler::compile(&module, &options.cpu).unwrap();
        plan.visit_kernels(&mut |kernel, _| codes.push(KernelCode::find_or_create(kernel, &options)));
        compile_final_code(&[&codes[0]]);
        codes.remove(0)
    }

    #[test]
    fn kernels_that_differ_only_in_their_row_count_share_machine_code() {
        let codes = [[53, 384], [70, 384], [53, 400]].map(compile_bias_kernel);
        let [first, more_rows, more_columns] = codes.each_ref().map(|code| code.get_final_code().unwrap());
        assert!(std::ptr::eq(first, more_rows));
        assert!(!std::ptr::eq(first, more_columns));
    }
}
