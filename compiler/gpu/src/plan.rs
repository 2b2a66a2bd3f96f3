//! The compiled plan, and its requirements on the runtime.
//!
//! # Memory
//! Every buffer starts at a multiple of [`ALIGNMENT_BYTES`], and its size is rounded up to a multiple of [`PADDING_BYTES`]. Kernels
//! may read and overwrite the padding, and `Action::Copy` may round its length up.
//!
//! # Launches
//! A launch takes one distinct, non-empty buffer at offset 0 for each argument of its step, in order. In C++ each is a
//! pointer parameter. In WGSL each, with its padding, takes one binding of `@group(0)` per
//! `GpuInfo::max_binding_bytes`, and is always `read_write`, because wgpu rejects two access modes for one allocation
//! in a dispatch. Kernels take no other parameter, and need no zeroed memory. WGSL kernels
//! rely on no bounds check.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use ferro_ir::{Collective, CustomCall, Dims, FftKind, Linalg, Matmul, Type};
use ferro_schedule::{Arena, OpCost, PrintWork, Schedule};

use crate::{AttentionDescriptor, ConvolutionDescriptor};

/// In bytes: the alignment of `cudaMalloc`, and WebGPU's default for the offset of a binding.
pub const ALIGNMENT_BYTES: usize = 256;
/// In bytes: the widest vector access.
pub const PADDING_BYTES: usize = 16;
/// The name of the entry point of every kernel.
pub const ENTRY_POINT: &str = "ferro_kernel";

pub struct Plan {
    pub schedule: Schedule<Work>,
    pub arena: Arena,
    /// No two are equal.
    pub kernels: Vec<KernelSource>,
}

/// A complete translation unit or WGSL module. `text` is its cache key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KernelSource {
    /// The kind of kernel, such as `map` or `reduce_rows`; not unique.
    pub name: &'static str,
    pub text: String,
    pub binding_count: usize,
    /// `blockDim.x`. Thread blocks are one-dimensional.
    pub thread_count: u32,
    /// The shared memory to allocate at launch. It is 0, or above the 48 KiB that CUDA allows without an opt-in.
    pub dynamic_shared_bytes: u32,
}

/// Except for a launch, a step's arguments are the operands and then the results, and may have offsets.
#[derive(Clone, Debug)]
pub enum Work {
    Launch {
        /// An index into [`Plan::kernels`].
        kernel: usize,
        grid: [u32; 2],
        cost: OpCost,
    },
    Library(VendorCall),
    /// A matrix decomposition that no vendor library implements, to run on the host. Some of its results may be empty.
    Host(VendorCall),
    /// With the types of the operands. An operand that a result aliases has that result's buffer.
    CustomCall(Arc<CustomCall>, Vec<Type>),
    /// With the type of the operand.
    Collective(Arc<Collective>, Type),
}

/// An operation that a vendor library may implement. Otherwise it becomes generated kernels, or runs on the host.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum VendorCall {
    /// The operands are `a`, `b` and those of the epilogue.
    Matmul {
        matmul: Matmul,
        epilogue: Epilogue,
    },
    Convolution(Box<ConvolutionDescriptor>),
    Attention(Box<AttentionDescriptor>),
    /// The operand must be preserved, and an inverse transform is normalised.
    Fft {
        kind: FftKind,
        lengths: Dims,
        operand: Type,
        result: Type,
    },
    Linalg {
        op: Linalg,
        operands: Vec<Type>,
        results: Vec<Type>,
    },
}

impl VendorCall {
    /// Whether the call may be captured in a graph. Some of cuSOLVER's functions synchronise with the device.
    pub fn is_capturable(&self) -> bool {
        !matches!(self, Self::Linalg { op, .. } if !matches!(op, Linalg::TriangularSolve { .. }))
    }
}

/// What a GEMM applies to its accumulators, in this order. The operands have the dtype of the result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Epilogue {
    /// Adds a vector operand to each row.
    pub has_bias: bool,
    /// Adds an operand of the result's shape.
    pub has_addend: bool,
    pub has_relu: bool,
}

impl PrintWork for Work {
    fn print(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.fmt(f)
    }
}

impl Display for Work {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Launch { kernel, grid, .. } => write!(f, "kernel_{kernel} on {grid:?}"),
            Self::Library(call) => write!(f, "library {call:?}"),
            Self::Host(call) => write!(f, "host {call:?}"),
            Self::CustomCall(call, _) => write!(f, "call {}", call.target),
            Self::Collective(collective, operand) => write!(f, "{} {operand}", collective.name()),
        }
    }
}
