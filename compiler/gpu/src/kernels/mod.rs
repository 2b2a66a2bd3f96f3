//! The kinds of kernel. Each maps its work onto threads, and builds a [`KernelIr`].

mod attention;
mod contraction;
mod copy;
mod fused;
mod radix_sort;
mod scan;
mod sequence;
mod sort;
mod tensor_core;
mod thread_group;
mod thread_mapping;
mod top_k;

use std::ops::Range;
use std::rc::Rc;

use ferro_kernel::code::MemoryRef;
use ferro_schedule::OpCost;

pub(crate) use self::attention::{FEATURE_ALIGNMENT, StreamingAttention};
pub(crate) use self::contraction::TiledGemm;
pub(crate) use self::copy::TiledTranspose;
pub(crate) use self::fused::{FusedKernel, MAX_SERIAL_UPDATES, find_atomic_prim};
pub(crate) use self::radix_sort::{RadixPass, RadixSort};
pub(crate) use self::scan::MIN_ROW_SCAN_LENGTH;
pub(crate) use self::sequence::BlockSequence;
pub(crate) use self::sort::RowSort;
use self::sort::SortPass;
pub(crate) use self::top_k::{RowTopK, TopKPass};
use crate::GpuInfo;
use crate::builder::KernelIr;

/// The default block size: 8 warps, and the most that WebGPU guarantees.
const DEFAULT_BLOCK_THREADS: usize = 256;
/// The minimum size of a block of more than one thread: one warp.
const MIN_BLOCK_THREADS: usize = 32;

/// Everything that determines the code of a kernel.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum GpuKernelSpec {
    /// The kernel, the memory of each parameter, and the range of serial steps to run.
    Fused(Rc<FusedKernel>, Vec<MemoryRef>, Range<usize>),
    Sequence(BlockSequence),
    /// With the memory of each operand and then of each result.
    Attention(Rc<StreamingAttention>, Vec<MemoryRef>),
    Transposition(TiledTranspose),
    Sort(RowSort, SortPass),
    RadixSort(RadixSort, RadixPass),
    TopK(RowTopK, TopKPass),
    /// Copies this many bytes from the first argument to the second.
    Copy(usize),
}

impl GpuKernelSpec {
    /// `OpCost::bytes` is infinite for a kernel that accesses each argument once: the runtime clamps it to their total
    /// size.
    pub fn compute_cost(&self) -> OpCost {
        match self {
            Self::Fused(fused, _, steps) => {
                fused.kernel.compute_cost().scale(steps.len() as f64 / fused.count_serial_points() as f64)
            }
            Self::Sequence(blocks) => blocks.sequence.compute_cost(|fused| fused.kernel.compute_cost()),
            Self::Attention(attention, _) => attention.compute_cost(),
            Self::Transposition(_) | Self::Sort(..) | Self::RadixSort(..) | Self::TopK(..) => {
                OpCost { flops: 0.0, bytes: f64::INFINITY }
            }
            Self::Copy(bytes) => OpCost::for_copy(*bytes),
        }
    }

    pub fn build_ir(&self, device: &GpuInfo) -> KernelIr {
        match self {
            Self::Fused(fused, memory, _) if let Some(scan) = scan::RowScan::new(fused, device) => {
                scan.build_ir(memory, device)
            }
            Self::Fused(fused, memory, steps) => {
                let tiled = TiledGemm::match_kernel(fused).map(|contraction| contraction.build_ir(memory, device));
                tiled.filter(|kernel_ir| kernel_ir.fits(device)).unwrap_or_else(|| {
                    thread_mapping::ThreadMapping::new(fused, device, None).build_ir(memory, steps.clone())
                })
            }
            Self::Sequence(sequence) => sequence.build_ir(device),
            Self::Attention(attention, memory) => attention.build_ir(memory, device),
            Self::Transposition(transposition) => transposition.build_ir(device),
            Self::Sort(sort, pass) => sort.build_ir(*pass, device),
            Self::RadixSort(sort, pass) => sort.build_ir(*pass, device),
            Self::TopK(top_k, pass) => top_k.build_ir(*pass, device),
            Self::Copy(bytes) => copy::build_contiguous_copy(*bytes, device),
        }
    }
}

fn get_max_block_threads(device: &GpuInfo) -> usize {
    floor_power_of_two(device.max_block_threads.min(DEFAULT_BLOCK_THREADS))
}

/// The greatest power of two that is at most `count`, or 1 if `count` is 0.
fn floor_power_of_two(count: usize) -> usize {
    1 << count.max(1).ilog2()
}
