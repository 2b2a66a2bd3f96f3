//! The generated kernels of a plan, and the estimates of their running time.

use std::hash::BuildHasher;
use std::sync::Arc;

use ferro_kernel::code::Function;
use ferro_schedule::OpCost;
use ferro_schedule::step_fusion::{RowPartitioning, Sequence, Statement, visit_statements};
use ferro_target::CpuInfo;
use ferro_vectorize::{CodegenMode, LoopNest, lower_sequence};
use rustc_hash::{FxBuildHasher, FxHashMap};

/// The interpreter's time: this multiple of the native time, plus a cost for each instruction that it dispatches.
const INTERPRETER_SLOWDOWN: f64 = 2.5;
const INTERPRETER_DISPATCH_NANOSECONDS: f64 = 3.0;

/// The distinct kernels of a plan are numbered from 0.
#[derive(Clone, Copy)]
pub struct KernelId(pub usize);

pub struct KernelSpec {
    pub id: KernelId,
    pub body: KernelBody,
    pub estimate: TimeEstimate,
    /// `None` for a sequence.
    pub(crate) rows: Option<RowPartitioning>,
}

/// All that decides the code of a kernel, apart from the [`CodegenMode`].
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum KernelBody {
    LoopNest(Arc<LoopNest>),
    Sequence(Arc<Sequence<Arc<LoopNest>>>),
}

/// For all rows of a kernel, or for one iteration of a fused loop, on one thread.
#[derive(Clone, Copy, Default)]
pub struct TimeEstimate {
    pub native_nanoseconds: f64,
    pub interpreted_nanoseconds: f64,
    /// In instructions. The time to compile the kernel is proportional to it.
    pub code_size: usize,
}

impl TimeEstimate {
    /// A copy of a few registers inside a sequence.
    pub(crate) const COPY: Self = Self { native_nanoseconds: 0.5, interpreted_nanoseconds: 8.0, code_size: 2 };

    fn for_loop_nest(nest: &LoopNest) -> Self {
        let native_nanoseconds = nest.cycles as f64 / CpuInfo::CYCLES_PER_NANOSECOND;
        let interpreted_nanoseconds =
            INTERPRETER_SLOWDOWN * native_nanoseconds + nest.dispatches as f64 * INTERPRETER_DISPATCH_NANOSECONDS;
        Self { native_nanoseconds, interpreted_nanoseconds, code_size: nest.instruction_count }
    }
}

impl KernelBody {
    pub fn row_count(&self) -> usize {
        if let Self::LoopNest(nest) = self { nest.row_count() } else { 1 }
    }

    /// The name in dumps and traces. Equal kernels of different programs have the same name.
    pub fn format_name(&self) -> String {
        let kind = if matches!(self, Self::LoopNest(_)) { "kernel" } else { "sequence" };
        format!("{kind}_{:08x}", FxBuildHasher.hash_one(self) as u32)
    }

    pub fn lower(&self, mode: CodegenMode) -> Function {
        match self {
            Self::LoopNest(nest) => nest.lower(mode),
            Self::Sequence(sequence) => lower_sequence(sequence, mode),
        }
    }

    pub fn list_loop_nests(&self) -> Vec<&LoopNest> {
        let mut nests = Vec::new();
        match self {
            Self::LoopNest(nest) => nests.push(&**nest),
            Self::Sequence(sequence) => visit_statements(&sequence.statements, 1.0, &mut |statement, _| {
                nests.extend(if let Statement::Kernel(nest, _) = statement { Some(&**nest) } else { None });
            }),
        }
        nests
    }

    pub(crate) fn compute_cost(&self) -> OpCost {
        match self {
            Self::LoopNest(nest) => nest.kernel.compute_cost(),
            Self::Sequence(sequence) => sequence.compute_cost(|nest| nest.kernel.compute_cost()),
        }
    }

    fn estimate_time(&self) -> TimeEstimate {
        let sequence = match self {
            Self::LoopNest(nest) => return TimeEstimate::for_loop_nest(nest),
            Self::Sequence(sequence) => sequence,
        };
        let mut total = TimeEstimate::default();
        visit_statements(&sequence.statements, 1.0, &mut |statement, run_count| {
            let estimate = match statement {
                Statement::Kernel(nest, _) => TimeEstimate::for_loop_nest(nest),
                Statement::Copy { .. } => TimeEstimate::COPY,
                Statement::Loop { .. } | Statement::Branch(..) => return,
            };
            total.native_nanoseconds += run_count * estimate.native_nanoseconds;
            total.interpreted_nanoseconds += run_count * estimate.interpreted_nanoseconds;
            total.code_size += estimate.code_size;
        });
        total
    }
}

/// Gives equal kernels one [`KernelSpec`].
#[derive(Default)]
pub(crate) struct KernelInterner(FxHashMap<KernelBody, Arc<KernelSpec>>);

impl KernelInterner {
    pub fn intern(&mut self, body: KernelBody) -> Arc<KernelSpec> {
        let id = KernelId(self.0.len());
        Arc::clone(self.0.entry(body).or_insert_with_key(|body| {
            let rows = match body {
                KernelBody::LoopNest(nest) => Some(nest.kernel.analyze_rows(nest.row_axis_count)),
                KernelBody::Sequence(_) => None,
            };
            Arc::new(KernelSpec { id, body: body.clone(), estimate: body.estimate_time(), rows })
        }))
    }
}
