//! The machine code that a serialised executable holds.
//!
//! A plan is a function of the program and the processor, and is made again on load. Each kernel then finds its object
//! file by a hash of its primitive code, so code is never used for a kernel that differs from the one it was made for.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferro_loader::MachineCode;
use ferro_target::InstructionSet;
use ferro_trace::warn_once;
use prost::Message;

use crate::code::{KernelCode, hash_function};
use crate::{ExecutorKind, Options};

/// The object files of a program's kernels.
#[derive(Message)]
pub struct StoredCode {
    /// The release and the processor features that the code is for.
    #[prost(string, tag = "1")]
    target: String,
    /// By [`hash_kernel`].
    #[prost(btree_map = "string, bytes", tag = "2")]
    objects: BTreeMap<String, Vec<u8>>,
}

impl StoredCode {
    /// Decodes what [`CpuProgram::serialize_code`](crate::CpuProgram::serialize_code) returned, if it is for `isa` on this
    /// processor and release.
    ///
    /// # Safety
    /// `bytes` are empty or were returned by that function, since the code in them will run.
    pub unsafe fn deserialize(bytes: &[u8], isa: InstructionSet) -> Option<Self> {
        let stored = Self::decode(bytes).ok().filter(|stored| !stored.objects.is_empty())?;
        let target = describe_target(isa);
        if stored.target != target {
            // Without LLVM, the kernels stay interpreted.
            let level = if cfg!(feature = "llvm") { log::Level::Info } else { log::Level::Warn };
            log::log!(
                level,
                "an executable's machine code is not used: it is for {}, and this is {target}",
                stored.target
            );
            return None;
        }
        Some(stored)
    }

    /// Gives `code` its stored machine code, if there is any.
    pub(crate) fn install(&self, code: &KernelCode, options: &Options) {
        if options.executor == ExecutorKind::Portable || code.get_final_code().is_some() {
            return;
        }
        let name = || code.body.format_name();
        match self.objects.get(&hash_kernel(code)).map(|object| MachineCode::load(object)) {
            Some(Ok(machine_code)) => code.set_final_code(machine_code),
            Some(Err(error)) => warn_once!("cannot load the stored code of kernel {}: {error}", name()),
            None => log::info!("the executable has no machine code for kernel {}", name()),
        }
    }

    /// Serialises the machine code of `codes`. With LLVM, it first compiles those that are not at their last tier.
    pub(crate) fn serialize(codes: &[&Arc<KernelCode>], isa: InstructionSet) -> Vec<u8> {
        #[cfg(feature = "llvm")]
        crate::native::compile_final_code(codes);
        let list_entry = |code: &&Arc<KernelCode>| {
            code.get_final_code().map(|machine_code| (hash_kernel(code), machine_code.object().into()))
        };
        let objects: BTreeMap<_, _> = codes.iter().filter_map(list_entry).collect();
        if objects.is_empty() { Vec::new() } else { Self { target: describe_target(isa), objects }.encode_to_vec() }
    }
}

fn describe_target(isa: InstructionSet) -> String {
    format!("Ferro {} with {isa:?} on {}", env!("CARGO_PKG_VERSION"), ferro_loader::describe_host_features())
}

fn hash_kernel(code: &KernelCode) -> String {
    format!("{:032x}", hash_function(&code.lower_for_llvm(true)))
}
