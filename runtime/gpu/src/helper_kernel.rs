//! Small CUDA kernels that the runtime itself needs. They take every size as a parameter, so each is compiled once.

use std::sync::Arc;

use ferro_backend::Result;
use ferro_gpu_compiler::{ENTRY_POINT, KernelSource};
use smallvec::SmallVec;

use crate::device::{DeviceSpan, GpuDevice, LoadedKernel, Stream};

pub const BLOCK_THREADS: usize = 256;
/// Enough blocks to occupy any device. A kernel with more work loops over it.
const MAX_BLOCKS: usize = 1 << 14;

/// Declares `U64`, a `Word` of `WORD_BYTES`, and a grid-stride loop.
const PROLOGUE: &str = "\
typedef unsigned long long U64;
struct alignas(WORD_BYTES) Word { unsigned char bytes[WORD_BYTES]; };
#define FOR_EACH(index, count) for (U64 index = blockIdx.x * 256ull + threadIdx.x; index < count; index += gridDim.x * 256ull)
";

pub struct HelperKernel(Arc<dyn LoadedKernel>);

impl HelperKernel {
    /// `text` defines the function `KERNEL`, whose parameters are pointers and `U64`s.
    pub fn load(device: &dyn GpuDevice, name: &'static str, word_bytes: usize, text: &str) -> Result<Self> {
        let text = text.replace("KERNEL", &format!("extern \"C\" __global__ void {ENTRY_POINT}"));
        let text = format!("#define WORD_BYTES {word_bytes}\n{PROLOGUE}{text}\n");
        device
            .load_kernel(&KernelSource {
                name,
                text,
                binding_count: 0,
                thread_count: BLOCK_THREADS as u32,
                dynamic_shared_bytes: 0,
            })
            .map(Self)
    }

    /// Launches at least `thread_count` threads, up to the limit of the grid.
    ///
    /// # Safety
    /// `values` are the kernel's parameters, and the memory that it accesses through them is valid. `stream` is as for
    /// [`LoadedKernel::launch`].
    pub unsafe fn launch(&self, stream: Stream, thread_count: usize, values: &[u64]) -> Result<()> {
        let args: SmallVec<[_; 16]> = values.iter().map(|&address| DeviceSpan { address, bytes: 0 }).collect();
        let block_count = thread_count.div_ceil(BLOCK_THREADS).clamp(1, MAX_BLOCKS);
        // SAFETY: a native kernel receives the `address` of each argument as a 64-bit parameter.
        unsafe { self.0.launch(stream, [block_count as u32, 1], &args) }
    }
}
