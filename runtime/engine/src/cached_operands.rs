//! The packed forms of parameters that the caller of a program may cache, and the library kernels that use them.

use std::ops::Range;
use std::sync::Arc;

use ferro_cpu_compiler::CachedOperand;
use ferro_library::LibraryOperation;
use ferro_library::packing::PackingPlan;
use ferro_system::{LibraryArgs, LibraryKernel, RowKernel};
use ferro_target::CpuInfo;

/// Identifies a packed form of an array. Programs that need the same form have equal keys.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PackingKey {
    offset: usize,
    packing: Arc<PackingPlan>,
}

/// Packs one parameter of a program.
pub struct ParamPacker {
    pub param: usize,
    pub key: PackingKey,
    pub packed_bytes: usize,
}

impl ParamPacker {
    pub(crate) fn new(CachedOperand { param, offset, packing }: &CachedOperand) -> Self {
        let key = PackingKey { offset: *offset, packing: Arc::new(packing.clone()) };
        Self { param: *param, key, packed_bytes: packing.compute_packed_bytes() }
    }

    /// # Safety
    /// `source` is the parameter, and `target` is valid for writes of `packed_bytes` and aligned to 64.
    pub unsafe fn pack(&self, source: *const u8, target: *mut u8) {
        let kernel = ferro_contraction::create_packing_kernel((*self.key.packing).clone());
        let kernel = kernel.expect("the program's contraction is bound for the same instruction set");
        // SAFETY: the packing was planned for the parameter from `offset`, and only reads it.
        unsafe { kernel.run(LibraryArgs(&[source.wrapping_add(self.key.offset).cast_mut(), target])) }
    }
}

/// A library kernel whose last argument is a cached operand or null.
pub(crate) struct CachingKernel {
    uncached: Box<dyn LibraryKernel>,
    /// `None` for a packing step, which then has nothing to do.
    cached: Option<Box<dyn LibraryKernel>>,
}

impl CachingKernel {
    pub fn new(uncached: Box<dyn LibraryKernel>, operation: &LibraryOperation, cpu: &CpuInfo) -> Option<Self> {
        let cached = match operation.plan_contraction(cpu) {
            Some(plan) => Some(ferro_contraction::create_contraction_kernel(plan.plan_with_cached_rhs()?)?),
            None => None,
        };
        Some(Self { uncached, cached })
    }

    fn call_selected_kernel(&self, args: LibraryArgs<'_>, call: impl FnOnce(&dyn LibraryKernel, LibraryArgs<'_>)) {
        let (&packed, others) = args.0.split_last().expect("the last argument is the cached operand");
        match &self.cached {
            _ if packed.is_null() => call(&*self.uncached, LibraryArgs(others)),
            Some(cached) => call(&**cached, LibraryArgs(&[others[0], packed, others[2]])),
            None => {}
        }
    }
}

impl LibraryKernel for CachingKernel {
    unsafe fn run(&self, args: LibraryArgs<'_>) {
        // SAFETY: each kernel gets the form of the second operand that it was planned for.
        self.call_selected_kernel(args, |kernel, args| unsafe { kernel.run(args) });
    }

    fn as_row_kernel(&self) -> Option<&dyn RowKernel> {
        self.uncached.as_row_kernel().map(|_| self as &dyn RowKernel)
    }
}

impl RowKernel for CachingKernel {
    unsafe fn run_rows(&self, args: LibraryArgs<'_>, rows: Range<usize>) {
        // SAFETY: as in `run`, and both plans have the same rows.
        self.call_selected_kernel(args, |kernel, args| unsafe {
            kernel.as_row_kernel().expect("it has rows").run_rows(args, rows)
        });
    }
}
