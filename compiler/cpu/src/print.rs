//! Plans as text. The alternate form, `{:#}`, omits the names of kernels and the estimated times.

use std::fmt::{self, Display, Formatter};

use ferro_ir::Matmul;
use ferro_library::LibraryOperation;
use ferro_schedule::{LoopBound, PrintWork, Step};

use crate::{CriticalPath, HostCallee, KernelBody, LibraryCall, Plan, Work};

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.schedule.fmt(f)?;
        writeln!(f, "{} bytes of temporaries", self.arena.bytes)?;
        if !f.alternate() {
            let path = CriticalPath::from_steps(&self.schedule.steps, 1.0);
            let (work, span, ratio) = (path.work_nanoseconds, path.span_nanoseconds, path.compute_parallelism());
            writeln!(f, "total work ~{work:.0}ns, critical path ~{span:.0}ns, parallelism {ratio:.1}")?;
        }
        Ok(())
    }
}

impl PrintWork for Work {
    fn print(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel(kernel) | Self::FusedLoop(kernel, _) => {
                match self {
                    Self::FusedLoop(_, LoopBound::Counted(trip_count)) => write!(f, "repeat {trip_count} times ")?,
                    Self::FusedLoop(..) => write!(f, "while ")?,
                    _ => {}
                }
                match &kernel.body {
                    KernelBody::LoopNest(nest) => write!(f, "{nest}"),
                    body => write!(f, "sequence of {} kernels", body.list_loop_nests().len()),
                }?;
                if !f.alternate() {
                    write!(f, " {}", kernel.body.format_name())?;
                }
                Ok(())
            }
            Self::Library(call) => write!(f, "{call}"),
            Self::TiledFusion(fusion) => write!(
                f,
                "tiled fusion, up to {} of {} partitions in a tile, {} bytes of scratch",
                fusion.max_tile_size, fusion.partition_count, fusion.scratch_bytes
            ),
            Self::BatchParallelLoop(batch) => write!(
                f,
                "batch-parallel, {} partitions in {} to {} blocks",
                batch.partition.partition_count, batch.min_block_count, batch.max_block_count
            ),
            Self::HostCall(call) => write!(f, "call {}", call.callee.name()),
            Self::View(_) => f.write_str("view"),
        }?;
        match self.estimate_nanoseconds() {
            Some(nanoseconds) if !f.alternate() => write!(f, " ~{nanoseconds:.0}ns"),
            _ => Ok(()),
        }
    }

    fn get_nested_steps(&self) -> &[Step<Self>] {
        if let Self::BatchParallelLoop(batch) = self { batch.as_steps() } else { &[] }
    }

    fn list_nested_works(&self) -> Vec<&Self> {
        if let Self::TiledFusion(fusion) = self {
            fusion.steps.iter().map(|step| &step.work).collect()
        } else {
            Vec::new()
        }
    }
}

impl HostCallee {
    pub fn name(&self) -> &str {
        match self {
            Self::CustomCall(call) => &call.target,
            Self::Collective(collective) => collective.name(),
        }
    }
}

impl Display for LibraryCall {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.operation {
            LibraryOperation::Matmul { matmul: Matmul { batch, m, n, k, a_strides, b_strides, .. }, .. } => {
                let batch_count: usize = batch.iter().map(|axis| axis.extent).product();
                write!(f, "matmul {batch_count}x[{m}x{k} by {a_strides:?}]x[{k}x{n} by {b_strides:?}]")
            }
            LibraryOperation::Convolution { types: [input, filter, result], .. } => {
                write!(f, "convolution {input} * {filter} -> {result}")
            }
            LibraryOperation::PackRhs(_) => f.write_str("pack"),
            LibraryOperation::Copy(copy) => write!(f, "transpose {:?} by {:?}", copy.shape, copy.strides),
            LibraryOperation::Scan { operand, .. } => write!(f, "scan {operand}"),
            LibraryOperation::Sort { operands, .. } => write!(f, "sort_by_key {}", operands[0]),
            LibraryOperation::TopK { operand, .. } => write!(f, "top_k {operand}"),
            LibraryOperation::Fft { operand, .. } => write!(f, "fft {operand}"),
            LibraryOperation::Linalg { op, operands, .. } => write!(f, "{} {}", op.name(), operands[0]),
        }
    }
}
