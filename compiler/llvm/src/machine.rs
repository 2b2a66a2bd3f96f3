//! Initialises LLVM, and caches its target machines, which are slow to create and not thread-safe.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::ffi::CStr;
use std::sync::Once;

use ferro_target::{CpuInfo, InstructionSet};
use inkwell::OptimizationLevel;
use inkwell::targets::{self, CodeModel, RelocMode, TargetMachine, TargetTriple};
use rustc_hash::FxHashMap;

use crate::Error;

/// These apply to the whole of our private copy of LLVM.
const OPTIONS: &[&CStr] = &[
    // A select must not become a branch: it is how a masked lane avoids a branch, and its condition is seldom predictable.
    c"-x86-cmov-converter=false",
    c"-disable-select-optimize",
    // This would merge the blocks that were split to keep compile time linear.
    c"-disable-cgp",
    // The rest take time and find little in code that is already vectorised and hoisted.
    c"-disable-constant-hoisting",
    c"-disable-early-ifcvt",
    c"-disable-early-taildup",
    c"-disable-lsr",
    c"-disable-machine-sink",
    c"-disable-mergeicmps",
    c"-disable-partial-libcall-inlining",
    c"-disable-post-ra",
    c"-disable-postra-machine-licm",
    c"-disable-postra-machine-sink",
    c"-disable-replace-with-vec-lib",
    c"-disable-tail-duplicate",
    c"-disable-x86-domain-reassignment",
    c"-disable-x86-lea-opt",
    c"-enable-post-misched=false",
    c"-enable-shrink-wrap=false",
    c"-x86-disable-avoid-SFB",
    c"-x86-machine-combiner=false",
];

thread_local! {
    static MACHINES: RefCell<FxHashMap<InstructionSet, TargetMachine>> = RefCell::default();
}

pub(crate) fn with_machine<T>(
    isa: InstructionSet,
    f: impl FnOnce(&TargetMachine) -> Result<T, Error>,
) -> Result<T, Error> {
    MACHINES.with_borrow_mut(|machines| match machines.entry(isa) {
        Entry::Occupied(entry) => f(entry.get()),
        Entry::Vacant(entry) => f(entry.insert(create_machine(isa)?)),
    })
}

fn create_machine(isa: InstructionSet) -> Result<TargetMachine, Error> {
    initialize();
    let (cpu, mut features) = match isa {
        // Kernel code gains little from Arm's extensions, and without them every Arm processor runs the same, tested code.
        _ if !is_x86(isa) => ("generic".into(), String::new()),
        // The host's CPU name selects its scheduling model, and its features allow extensions beyond `isa`.
        _ if isa == CpuInfo::detect().isa => {
            (TargetMachine::get_host_cpu_name().to_string(), TargetMachine::get_host_cpu_features().to_string())
        }
        InstructionSet::Avx512 { .. } => ("x86-64-v4".into(), String::new()),
        InstructionSet::Avx2 => ("x86-64-v3".into(), String::new()),
        _ => ("x86-64".into(), String::new()),
    };
    if is_x86(isa) {
        // SSE4a has no VEX encoding, and among AVX instructions each use costs tens of nanoseconds on Zen 3.
        features.push_str(",-sse4a");
    } else {
        // Some systems reserve x18 as the platform register.
        features.push_str(",+reserve-x18");
    }
    // The object is only ever read by our own linker, so it is ELF on every system.
    let triple =
        TargetTriple::create(if is_x86(isa) { "x86_64-unknown-linux-gnu" } else { "aarch64-unknown-linux-gnu" });
    targets::Target::from_triple(&triple)
        .map_err(|message| Error::Llvm(message.to_string()))?
        .create_target_machine(&triple, &cpu, &features, OptimizationLevel::Less, RelocMode::PIC, CodeModel::Small)
        .ok_or_else(|| Error::Llvm(format!("no target machine for {cpu}")))
}

pub(crate) fn is_x86(isa: InstructionSet) -> bool {
    isa.includes(InstructionSet::Avx2) || (isa == InstructionSet::Baseline && cfg!(target_arch = "x86_64"))
}

/// Makes both architectures available. A program that never calls this links only its own.
pub fn enable_cross_compilation() {
    initialize();
    register_x86();
    register_aarch64();
}

fn initialize() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        #[cfg(target_arch = "x86_64")]
        register_x86();
        #[cfg(not(target_arch = "x86_64"))]
        register_aarch64();
        let is_linked = |option: &&&CStr| cfg!(target_arch = "x86_64") || !option.to_string_lossy().contains("x86");
        let arguments: Vec<_> =
            [c"ferro"].iter().chain(OPTIONS).filter(is_linked).map(|argument| argument.as_ptr()).collect();
        // SAFETY: this runs once, before anything is compiled, and the arguments are static C strings.
        unsafe {
            llvm_sys::support::LLVMParseCommandLineOptions(arguments.len() as i32, arguments.as_ptr(), c"".as_ptr())
        };
    });
}

/// Defines a function that registers one architecture. Inkwell's would link assembly parsers and disassemblers too.
macro_rules! define_registration {
    ($name:ident: $($initializer:ident),*) => {
        fn $name() {
            static ONCE: Once = Once::new();
            // SAFETY: the initialisers take no arguments, and run once.
            ONCE.call_once(|| unsafe { $(llvm_sys::target::$initializer();)* });
        }
    };
}

define_registration!(register_x86:
    LLVMInitializeX86TargetInfo, LLVMInitializeX86Target, LLVMInitializeX86TargetMC, LLVMInitializeX86AsmPrinter);
define_registration!(register_aarch64:
    LLVMInitializeAArch64TargetInfo, LLVMInitializeAArch64Target, LLVMInitializeAArch64TargetMC,
    LLVMInitializeAArch64AsmPrinter);
