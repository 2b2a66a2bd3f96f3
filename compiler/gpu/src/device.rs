//! The limits and features of a device. They are plain data, so compiling needs no device.

/// The language in which kernels are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dialect {
    /// For NVRTC, with no header.
    Cuda,
    /// For hiprtc, with no header.
    Hip,
    /// For naga.
    Wgsl,
}

impl Dialect {
    /// The flags for the dialect's compiler, other than the architecture.
    pub fn compiler_flags(self) -> &'static [&'static str] {
        match self {
            Self::Cuda => &["--fmad=false", "--std=c++17"],
            // ROCm 6.3 crashes when it selects a dot7 instruction for a sum of four byte products.
            Self::Hip => {
                &["-ffp-contract=off", "-O3", "-std=c++17", "-Xclang", "-target-feature", "-Xclang", "-dot7-insts"]
            }
            Self::Wgsl => &[],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GpuInfo {
    pub dialect: Dialect,
    /// At least 64.
    pub max_block_threads: usize,
    /// The static shared memory of one thread block; at least 16 KiB.
    pub max_shared_bytes: usize,
    /// The limit for a kernel that allocates its shared memory at launch, if that is above `max_shared_bytes`.
    pub max_dynamic_shared_bytes: usize,
    /// Whether kernels may use the warp-level matrix instructions of compute capability 8.0. Without them each kernel
    /// has a form with the same arguments that uses scalar arithmetic.
    pub has_tensor_cores: bool,
    /// The limit of `gridDim.x`. That of `gridDim.y` is assumed to be 65,535.
    pub max_grid_blocks: usize,
    /// The maximum number of buffers that one kernel binds; at least 8.
    pub max_bindings: usize,
    /// The maximum size of one binding; a multiple of [`crate::ALIGNMENT`].
    pub max_binding_bytes: usize,
    /// The number of threads that exchange values by shuffles; 1 to use only shared memory.
    pub warp_size: usize,
    /// The number of threads that fully occupy the device.
    pub resident_threads: usize,
    /// The limit on the total loop iterations of one thread, if the driver terminates longer loops.
    pub max_loop_iterations: Option<usize>,
    /// Whether `fma` is known to round once. Otherwise the math functions emulate it.
    pub has_fma: bool,
    /// Whether atomics on floats and 64-bit integers may be used. They make the summation order nondeterministic.
    pub has_wide_atomics: bool,
    /// Has no effect without `i64`.
    pub f64: bool,
    pub i64: bool,
}

impl GpuInfo {
    /// The number of bindings that an array of `bytes` occupies.
    pub(crate) fn count_bindings(&self, bytes: usize) -> usize {
        bytes.div_ceil(self.max_binding_bytes).max(1)
    }

    /// The most shared memory that a thread block can have, static or dynamic.
    pub(crate) fn get_shared_capacity(&self) -> usize {
        self.max_shared_bytes.max(self.max_dynamic_shared_bytes)
    }

    pub(crate) fn has_f64(&self) -> bool {
        self.f64 && self.i64
    }

    /// An NVIDIA GPU. `compute_capability` is 90 for 9.0.
    pub fn cuda(multiprocessors: usize, compute_capability: u32) -> Self {
        let shared_kibibytes = match compute_capability {
            ..80 => 48,
            80 | 87 => 163,
            90..=110 => 227,
            _ => 99,
        };
        Self {
            dialect: Dialect::Cuda,
            max_block_threads: 1024,
            max_shared_bytes: 48 << 10,
            max_dynamic_shared_bytes: shared_kibibytes << 10,
            has_tensor_cores: compute_capability >= 80,
            max_grid_blocks: i32::MAX as usize,
            max_bindings: 500,
            max_binding_bytes: usize::MAX,
            warp_size: 32,
            resident_threads: multiprocessors * 1024,
            max_loop_iterations: None,
            has_fma: true,
            has_wide_atomics: true,
            f64: true,
            i64: true,
        }
    }

    /// An AMD GPU. Shuffles stay within 32 threads, which is valid for wavefronts of 32 and of 64.
    pub fn hip(compute_units: usize) -> Self {
        Self { dialect: Dialect::Hip, max_grid_blocks: 1 << 21, ..Self::cuda(compute_units, 0) }
    }

    /// WebGPU's default limits. The runtime raises them to those of its adapter.
    pub fn wgsl() -> Self {
        Self {
            dialect: Dialect::Wgsl,
            max_block_threads: 256,
            max_shared_bytes: 16 << 10,
            max_dynamic_shared_bytes: 0,
            has_tensor_cores: false,
            max_grid_blocks: 65_535,
            max_bindings: 8,
            max_binding_bytes: 128 << 20,
            warp_size: 1,
            resident_threads: 16 << 10,
            max_loop_iterations: Some(65_535),
            has_fma: false,
            has_wide_atomics: false,
            f64: false,
            i64: false,
        }
    }
}
