//! The executable forms of a generated kernel, shared by all programs that have it.

use std::hash::Hash;
use std::sync::Arc;

use ferro_cpu_compiler::{KernelBody, KernelSpec, TimeEstimate};
use ferro_kernel::code::Function;
use ferro_loader::MachineCode;
use ferro_sync::{Mutex, OnceLock};
use ferro_target::InstructionSet;
use ferro_trace::{Label, category, start_span};
use ferro_vectorize::CodegenMode;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::Xxh3Default;

use crate::{ExecutorKind, Options};

/// About how many kernels that no program uses any more stay cached, in case the next program has them.
const MAX_UNUSED_KERNELS: usize = 1024;

pub(crate) struct KernelCode {
    pub body: KernelBody,
    pub row_count: usize,
    pub estimate: TimeEstimate,
    interpreted: OnceLock<ferro_portable::InterpretedFunction>,
    pub isa: InstructionSet,
    /// Machine code at the last tier, from LLVM or from a serialised executable. It holds `None` if LLVM failed.
    pub final_code: OnceLock<Option<Arc<MachineCode>>>,
    #[cfg(feature = "llvm")]
    pub native: crate::native::Native,
}

#[derive(Default)]
struct CodeCache {
    codes: FxHashMap<(KernelBody, ExecutorKind, InstructionSet), Arc<KernelCode>>,
    /// The number of entries after the last eviction.
    live_count: usize,
}

static CACHE: OnceLock<Mutex<CodeCache>> = OnceLock::new();

pub(crate) fn hash_function(function: &Function) -> u128 {
    let mut hasher = Xxh3Default::new();
    function.hash(&mut hasher);
    hasher.digest128()
}

impl KernelCode {
    pub fn find_or_create(kernel: &KernelSpec, options: &Options) -> Arc<Self> {
        let mut cache = CACHE.get_or_init(Mutex::default).lock();
        if cache.codes.len() > 2 * cache.live_count + MAX_UNUSED_KERNELS {
            cache.codes.retain(|_, code| Arc::strong_count(code) > 1);
            cache.live_count = cache.codes.len();
        }
        let code = cache.codes.entry((kernel.body.clone(), options.executor, options.cpu.isa)).or_insert_with(|| {
            Arc::new(Self {
                body: kernel.body.clone(),
                row_count: kernel.body.row_count(),
                estimate: kernel.estimate,
                interpreted: OnceLock::new(),
                isa: options.cpu.isa,
                final_code: OnceLock::new(),
                #[cfg(feature = "llvm")]
                native: crate::native::Native::new(options),
            })
        });
        let code = Arc::clone(code);
        drop(cache);
        options.stored_code.iter().for_each(|stored| stored.install(&code, options));
        code
    }

    #[inline]
    pub fn get_final_code(&self) -> Option<&MachineCode> {
        self.final_code.get()?.as_deref()
    }

    pub fn set_final_code(&self, machine_code: MachineCode) {
        self.final_code.get_or_init(|| Some(Arc::new(machine_code)));
        #[cfg(feature = "llvm")]
        self.native.cancel_compilation();
    }

    /// The fastest machine code that the kernel has now.
    #[inline]
    fn get_machine_code(&self) -> Option<&MachineCode> {
        #[cfg(feature = "llvm")]
        return self.get_final_code().or_else(|| self.native.get_tier1_code());
        #[cfg(not(feature = "llvm"))]
        self.get_final_code()
    }

    pub fn has_tier2_code(&self) -> bool {
        matches!(&self.body, KernelBody::LoopNest(nest) if nest.has_tier2_code())
    }

    /// The primitive code for LLVM: at the last tier if `is_final`, and otherwise at tier 1.
    pub fn lower_for_llvm(&self, is_final: bool) -> Function {
        self.body.lower(CodegenMode::Native { isa: self.isa, is_tier2: is_final && self.has_tier2_code() })
    }

    /// Runs the rows `start..end`, or that many iterations of a fused loop, on this thread.
    ///
    /// # Safety
    /// `args` point to arrays of the kernel's parameter types, and nothing else accesses what these rows write.
    #[inline]
    pub unsafe fn call(self: &Arc<Self>, args: &[*mut u8], start: usize, end: usize) {
        // SAFETY: each callee has this function's precondition on `args`, and a kernel accesses nothing else.
        unsafe {
            match self.get_machine_code() {
                Some(code) => code.get_entry_point()(args.as_ptr(), start as i64, end as i64),
                #[cfg(feature = "llvm")]
                None => self.call_uncompiled(args, start, end),
                #[cfg(not(feature = "llvm"))]
                None => self.interpret(args, start, end),
            }
        }
    }

    /// # Safety
    /// As for [`Self::call`].
    pub unsafe fn interpret(&self, args: &[*mut u8], start: usize, end: usize) {
        let kernel = self.interpreted.get_or_init(|| {
            let _span = start_span(|| Label::new(category::COMPILE, "interpreter"));
            ferro_portable::InterpretedFunction::new(&self.body.lower(CodegenMode::Interpreted))
        });
        // SAFETY: the function is well formed, and stays within arrays of its parameter types.
        unsafe { kernel.call(args.as_ptr(), start as i64, end as i64) }
    }

    /// The time for all rows at the kernel's current tier: interpreted or compiled.
    pub fn estimate_current_nanoseconds(&self) -> f64 {
        if self.get_machine_code().is_some() {
            return self.estimate.native_nanoseconds;
        }
        self.estimate.interpreted_nanoseconds
    }
}
