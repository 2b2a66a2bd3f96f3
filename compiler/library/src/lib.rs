//! The calls of the CPU's library kernels and their plans, as plain data.
//!
//! A plan is a function of a [`LibraryOperation`] and a [`CpuInfo`] alone, so any host can make it for any processor. The runtime
//! executes it. GEMM terms are those of BLIS: a microkernel computes an `mr` by `nr` register tile, and the right operand
//! is divided into `kc` by `nc` cache blocks, each of which may be packed into panels of `nr` columns.
#![forbid(unsafe_code)]

pub mod convolution;
pub mod matmul;
pub mod microkernel;
pub mod packing;
pub mod partition;
pub mod scan;
#[cfg(test)]
mod tests;

use ferro_ir::{BinaryOp, Convolution, Dims, FftKind, Linalg, Matmul, SortKey, StridedCopy, Type};
use ferro_target::CpuInfo;

pub use crate::convolution::choose_convolution_layout;
use crate::convolution::{ChannelsLastPlan, PlanarPlan, WinogradPlan, plan_convolution};
use crate::matmul::gemm::GemmPlan;
use crate::matmul::gemv::GemvPlan;
use crate::matmul::plan_matmul;
use crate::packing::PackingPlan;
use crate::scan::plan_scan;

/// What a library kernel computes. Its arguments are the operands and then the results.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::large_enum_variant, reason = "a plan holds one for each library call")]
pub enum LibraryOperation {
    /// `reuses_rhs` says that one packing of the second operand is used by many calls.
    Matmul {
        matmul: Matmul,
        reuses_rhs: bool,
    },
    /// `types` are those of the input, the filter and the result.
    Convolution {
        conv: Convolution,
        types: [Type; 3],
        reuses_rhs: bool,
    },
    /// Packs the second operand of a matmul or a convolution that has [`CallProperties::packed_rhs_bytes`].
    PackRhs(Box<LibraryOperation>),
    Copy(StridedCopy),
    /// Along the last axis.
    Scan {
        op: BinaryOp,
        reverse: bool,
        operand: Type,
    },
    Sort {
        keys: Vec<SortKey>,
        operands: Vec<Type>,
    },
    TopK {
        k: usize,
        operand: Type,
    },
    Fft {
        kind: FftKind,
        lengths: Dims,
        operand: Type,
    },
    /// `is_used` says for each result whether anything reads it.
    Linalg {
        op: Linalg,
        operands: Vec<Type>,
        results: Vec<Type>,
        is_used: Vec<bool>,
    },
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CallProperties {
    /// If set, the kernel takes its second operand in the form that [`LibraryOperation::PackRhs`] writes, of this size.
    pub packed_rhs_bytes: Option<usize>,
    pub row_split: Option<RowSplit>,
}

/// The kernel can compute any range of `row_count` rows, where row `r` is the `r`th equal partition of each result.
#[derive(Clone, Copy, Debug)]
pub struct RowSplit {
    pub row_count: usize,
    /// Multiples of this many rows run most efficiently.
    pub preferred_block_rows: usize,
}

/// The plan of a matmul or a convolution. The order of every reduction is fixed by it, whatever the thread count.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a plan is moved once, into its kernel")]
pub enum ContractionPlan {
    Gemm(GemmPlan),
    Gemv(GemvPlan),
    ChannelsLastConvolution(ChannelsLastPlan),
    PlanarConvolution(PlanarPlan),
    WinogradConvolution(WinogradPlan),
}

impl ContractionPlan {
    /// If set, the contraction takes its second operand in the form that this step writes.
    pub fn packing(&self) -> Option<&PackingPlan> {
        match self {
            Self::Gemm(plan) => plan.packing.as_ref(),
            Self::ChannelsLastConvolution(plan) => plan.packing.as_ref(),
            Self::WinogradConvolution(plan) => plan.direct.packing.as_ref(),
            Self::Gemv(_) | Self::PlanarConvolution(_) => None,
        }
    }

    /// The plan to use when the second operand was packed in an earlier run, if that saves time. It has a packing step and
    /// gives the same bits.
    pub fn plan_with_cached_rhs(&self) -> Option<Self> {
        match self {
            Self::Gemm(plan) => plan.plan_with_cached_rhs().map(Self::Gemm),
            _ => self.packing().map(|_| self.clone()),
        }
    }

    pub fn row_split(&self) -> Option<RowSplit> {
        match self {
            Self::Gemm(plan) => plan.row_split,
            Self::ChannelsLastConvolution(plan) => plan.row_split,
            Self::WinogradConvolution(plan) => plan.row_split,
            Self::Gemv(_) | Self::PlanarConvolution(_) => None,
        }
    }
}

impl LibraryOperation {
    /// `None` if no library kernel implements the operation for its types and layouts.
    pub fn compute_properties(&self, cpu: &CpuInfo) -> Option<CallProperties> {
        Some(match self {
            Self::Matmul { .. } | Self::Convolution { .. } => {
                let plan = self.plan_contraction(cpu)?;
                let packed_rhs_bytes = plan.packing().map(PackingPlan::compute_packed_bytes);
                CallProperties { packed_rhs_bytes, row_split: plan.row_split() }
            }
            Self::Scan { op, operand, .. } => {
                CallProperties { packed_rhs_bytes: None, row_split: plan_scan(*op, operand)?.row_split }
            }
            Self::TopK { operand, .. } => {
                let row_count = operand.shape[..operand.rank() - 1].iter().product();
                let row_split = (row_count > 1).then_some(RowSplit { row_count, preferred_block_rows: 1 });
                CallProperties { packed_rhs_bytes: None, row_split }
            }
            _ => CallProperties::default(),
        })
    }

    /// `None` unless this is a matmul or a convolution that a library kernel implements.
    pub fn plan_contraction(&self, cpu: &CpuInfo) -> Option<ContractionPlan> {
        match self {
            Self::Matmul { matmul, reuses_rhs } => plan_matmul(cpu, matmul, *reuses_rhs),
            Self::Convolution { conv, types, reuses_rhs } => plan_convolution(cpu, conv, types, *reuses_rhs),
            _ => None,
        }
    }
}
