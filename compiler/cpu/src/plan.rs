//! The compiled program. It is plain data, with no address and no trait object.

use std::sync::Arc;

use ferro_ir::{Collective, CustomCall, Type};
use ferro_schedule::step_fusion::{Partitioning, RowPartitioning};
use ferro_schedule::{Arena, Buffers, LoopBound, OpCost, Schedule, SliceView, Step, visit_steps};
use ferro_target::CpuInfo;

use crate::{BatchParallelLoop, CachedOperand, KernelSpec, LibraryCall, TiledFusion};

pub struct Plan {
    /// The processor that it was made for.
    pub cpu: CpuInfo,
    pub schedule: Schedule<Work>,
    pub arena: Arena,
    /// One for each parameter that follows those of the graph.
    pub cached_operands: Vec<CachedOperand>,
}

impl Plan {
    /// Calls `visit` on each use of a generated kernel, with the number of times that it runs.
    pub fn visit_kernels<'a>(&'a self, visit: &mut dyn FnMut(&'a KernelSpec, f64)) {
        visit_steps(&self.schedule.steps, &mut |step, run_count| {
            let Some(work) = step.work() else { return };
            work.visit_leaves(&mut |leaf, count| {
                leaf.kernel().into_iter().for_each(|kernel| visit(kernel, run_count * count))
            });
        });
    }
}

/// What one step runs.
pub enum Work {
    Kernel(Arc<KernelSpec>),
    /// A whole loop as one kernel, whose range argument counts iterations instead of rows. `LoopBound::Conditional` has
    /// the index of the argument that receives the loop's condition.
    FusedLoop(Arc<KernelSpec>, LoopBound<usize>),
    Library(Arc<LibraryCall>),
    TiledFusion(TiledFusion),
    BatchParallelLoop(BatchParallelLoop),
    HostCall(HostCall),
    View(SliceView),
}

/// An op that the runtime's host implements. The arguments are the operands and then the results.
pub struct HostCall {
    pub id: HostCallId,
    pub callee: HostCallee,
    pub operands: Vec<Type>,
}

/// The host calls of a plan are numbered from 0.
#[derive(Clone, Copy)]
pub struct HostCallId(pub usize);

pub enum HostCallee {
    CustomCall(Arc<CustomCall>),
    Collective(Arc<Collective>),
}

impl Work {
    /// Calls `visit` on this work or, if it contains other work, on that, with the number of times that each runs.
    /// A loop of unknown length counts once.
    pub fn visit_leaves<'a>(&'a self, visit: &mut dyn FnMut(&'a Work, f64)) {
        match self {
            Self::TiledFusion(fusion) => fusion.steps.iter().for_each(|step| visit(&step.work, 1.0)),
            Self::BatchParallelLoop(batch) => visit_steps(batch.as_steps(), &mut |step, run_count| {
                step.work().into_iter().for_each(|work| work.visit_leaves(&mut |leaf, _| visit(leaf, run_count)));
            }),
            Self::FusedLoop(_, bound) => visit(self, bound.trip_count().unwrap_or(1) as f64),
            _ => visit(self, 1.0),
        }
    }

    pub fn kernel(&self) -> Option<&Arc<KernelSpec>> {
        if let Self::Kernel(kernel) | Self::FusedLoop(kernel, _) = self { Some(kernel) } else { None }
    }

    /// The time on one thread, once all code is native. `None` if it depends on the data or on the host.
    pub fn estimate_nanoseconds(&self) -> Option<f64> {
        let mut total = Some(0.0);
        self.visit_leaves(&mut |leaf, run_count| {
            let nanoseconds = match leaf {
                Self::FusedLoop(_, LoopBound::Conditional(_)) | Self::HostCall(_) => None,
                Self::Library(call) => Some(call.nanoseconds),
                _ => Some(leaf.kernel().map_or(0.0, |kernel| kernel.estimate.native_nanoseconds)),
            };
            total = total.zip(nanoseconds).map(|(total, nanoseconds)| total + nanoseconds * run_count);
        });
        total
    }

    /// `None` for a host call.
    pub fn compute_cost(&self) -> Option<OpCost> {
        let mut costs = Vec::new();
        self.visit_leaves(&mut |leaf, run_count| {
            let cost = match leaf {
                Self::HostCall(_) => None,
                Self::Library(call) => Some(call.cost),
                _ => Some(leaf.kernel().map_or_else(OpCost::default, |kernel| kernel.body.compute_cost())),
            };
            costs.push(cost.map(|cost| cost.scale(run_count)));
        });
        costs.into_iter().sum()
    }

    /// The number of rows that the runtime may distribute over threads; 1 if the work is indivisible.
    pub fn row_count(&self) -> usize {
        match self {
            Self::Kernel(kernel) => kernel.body.row_count(),
            Self::Library(call) => call.rows.as_ref().map_or(1, |rows| rows.count),
            Self::TiledFusion(fusion) => fusion.partition_count,
            _ => 1,
        }
    }

    /// The rows of `step`, whose work this is, if it has several.
    pub(crate) fn analyze_rows(&self, step: &Step<Work>, buffers: &Buffers) -> Option<RowPartitioning> {
        let rows = match self {
            Self::Kernel(kernel) => kernel.rows.clone()?,
            Self::Library(call) => {
                let mut rows = call.rows.clone()?;
                // The partitions of an operand that is a slice are not those of its buffer.
                if step.args[0].offset != 0 || call.lhs_bytes != buffers.bytes(step.args[0].buffer) {
                    rows.args[0] = Partitioning::new(1);
                }
                rows
            }
            Self::TiledFusion(fusion) => {
                RowPartitioning { count: fusion.partition_count, args: fusion.arg_partitionings.clone() }
            }
            _ => return None,
        };
        (rows.count > 1).then_some(rows)
    }
}

/// The total size of the arguments of `step` that `rows` partitions.
pub(crate) fn count_partitioned_bytes(step: &Step<Work>, rows: &RowPartitioning, buffers: &Buffers) -> usize {
    let partitioned = step.args.iter().zip(&rows.args).filter(|(_, partitioning)| partitioning.count_contiguous() > 1);
    partitioned.map(|(arg, _)| buffers.bytes(arg.buffer)).sum()
}
