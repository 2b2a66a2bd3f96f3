//! Estimates how many threads a plan can use.

use std::iter::Sum;

use ferro_ir::{Linalg, Type};
use ferro_library::LibraryOperation;
use ferro_schedule::{Action, LoopBound, Step};

use crate::{LibraryCall, Work};

/// Shorter work stays on one thread: its data would take longer to reach another core.
pub const MIN_PARALLEL_NANOSECONDS: f64 = 8000.0;
/// The least work in one task: about twice the cost of a parallel region.
pub const MIN_TASK_NANOSECONDS: f64 = 2000.0;
const REGION_NANOSECONDS: f64 = MIN_TASK_NANOSECONDS / 2.0;
/// About the fewest result elements in a task of a matmul or a convolution: a few register tiles.
const CONTRACTION_TASK_ELEMENTS: usize = 64;
/// The columns in a task of the matmuls inside a decomposition.
const DECOMPOSITION_TASK_COLUMNS: usize = 128;
/// About the fewest elements in a task of a sort, a scan or an FFT that divides its rows.
const ROW_TASK_ELEMENTS: usize = 128 << 10;

/// The estimated times of some steps, once all code is native. Host calls and copies count as no time.
#[derive(Clone, Copy, Default)]
pub struct CriticalPath {
    /// On one thread.
    pub work_nanoseconds: f64,
    /// On any number of threads, as the runtime would use them.
    pub span_nanoseconds: f64,
}

impl CriticalPath {
    /// A conditional loop counts as `unknown_trip_count` iterations, and all cases of a branch are equally likely.
    pub fn from_steps(steps: &[Step<Work>], unknown_trip_count: f64) -> Self {
        steps.iter().map(|step| Self::from_step(step, unknown_trip_count)).sum()
    }

    /// The speed-up on any number of threads.
    pub fn compute_parallelism(self) -> f64 {
        if self.span_nanoseconds > 0.0 { self.work_nanoseconds / self.span_nanoseconds } else { 1.0 }
    }

    fn from_step(step: &Step<Work>, unknown_trip_count: f64) -> Self {
        let blocks = step.blocks().into_iter().map(|block| Self::from_steps(block, unknown_trip_count));
        match &step.action {
            Action::Run(work) => Self::from_work(work, unknown_trip_count),
            Action::Copy => Self::default(),
            Action::While { bound, .. } => {
                blocks.sum::<Self>().scale(bound.trip_count().map_or(unknown_trip_count, |count| count as f64))
            }
            Action::Case(branches) => blocks.sum::<Self>().scale(1.0 / branches.len() as f64),
            Action::Concurrent(_) => blocks.fold(Self::default(), |total, branch| Self {
                work_nanoseconds: total.work_nanoseconds + branch.work_nanoseconds,
                span_nanoseconds: total.span_nanoseconds.max(branch.span_nanoseconds),
            }),
        }
    }

    fn from_work(work: &Work, unknown_trip_count: f64) -> Self {
        let (nanoseconds, task_count) = match work {
            Work::FusedLoop(kernel, LoopBound::Conditional(_)) => {
                (kernel.estimate.native_nanoseconds * unknown_trip_count, 1)
            }
            Work::BatchParallelLoop(batch) => {
                (Self::from_steps(batch.as_steps(), unknown_trip_count).work_nanoseconds, batch.max_block_count)
            }
            Work::Library(call) => (call.nanoseconds, count_library_tasks(call)),
            _ => (work.estimate_nanoseconds().unwrap_or(0.0), work.row_count()),
        };
        let is_parallel = task_count > 1 && nanoseconds >= MIN_PARALLEL_NANOSECONDS;
        let parallel_nanoseconds = REGION_NANOSECONDS + MIN_TASK_NANOSECONDS.max(nanoseconds / task_count as f64);
        Self {
            work_nanoseconds: nanoseconds,
            span_nanoseconds: if is_parallel { parallel_nanoseconds } else { nanoseconds },
        }
    }

    fn scale(self, factor: f64) -> Self {
        Self { work_nanoseconds: factor * self.work_nanoseconds, span_nanoseconds: factor * self.span_nanoseconds }
    }
}

impl Sum for CriticalPath {
    fn sum<I: Iterator<Item = Self>>(paths: I) -> Self {
        paths.fold(Self::default(), |total, path| Self {
            work_nanoseconds: total.work_nanoseconds + path.work_nanoseconds,
            span_nanoseconds: total.span_nanoseconds + path.span_nanoseconds,
        })
    }
}

/// About how many threads the library kernel can use, if the work is long enough.
fn count_library_tasks(call: &LibraryCall) -> usize {
    let count_batch = |ty: &Type, rank: usize| ty.shape.iter().rev().skip(rank).product::<usize>();
    let count_row_tasks = |ty: &Type| count_batch(ty, 1).max(ty.elements() / ROW_TASK_ELEMENTS);
    match &call.operation {
        LibraryOperation::Matmul { matmul, .. } => {
            let batch_count: usize = matmul.batch.iter().map(|axis| axis.extent).product();
            batch_count * (matmul.m * matmul.n).div_ceil(CONTRACTION_TASK_ELEMENTS)
        }
        LibraryOperation::Convolution { types, .. } => types[2].elements().div_ceil(CONTRACTION_TASK_ELEMENTS),
        LibraryOperation::Scan { operand, .. } | LibraryOperation::Fft { operand, .. } => count_row_tasks(operand),
        LibraryOperation::Sort { operands, .. } => count_row_tasks(&operands[0]),
        LibraryOperation::TopK { operand, .. } => count_batch(operand, 1),
        LibraryOperation::Linalg { op, operands, .. } => {
            let matrix = operands.iter().max_by_key(|ty| (ty.rank(), ty.elements())).expect("it has an operand");
            let extent = matrix.shape.iter().rev().take(2).copied().max().unwrap_or(0);
            let matrix_task_count = match op {
                Linalg::Eig { .. }
                | Linalg::Schur { .. }
                | Linalg::PivotedQr
                | Linalg::TridiagonalSolve
                | Linalg::PerturbedTridiagonalSolve => 1,
                _ => extent.div_ceil(DECOMPOSITION_TASK_COLUMNS),
            };
            count_batch(matrix, 2).max(matrix_task_count)
        }
        _ => usize::MAX,
    }
}
