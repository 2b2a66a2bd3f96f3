//! The description of a CPU.

use std::sync::LazyLock;

use ferro_ir::DType;

use crate::{CostTable, InstructionSet};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CpuInfo {
    pub isa: InstructionSet,
    /// The second-level cache of one core.
    pub l2_bytes: usize,
    /// The last-level cache that one core can use.
    pub l3_bytes: usize,
    pub costs: CostTable,
}

impl CpuInfo {
    /// The clock at which cycles are converted to time. Server and laptop cores run at 2.5 to 5 GHz.
    pub const CYCLES_PER_NANOSECOND: f64 = 3.5;
    /// Bytes that one core reads plus writes in a cycle when its arrays are in the second-level cache.
    pub const CACHE_BYTES_PER_CYCLE: f64 = 40.0;
    /// Bytes that one core reads plus writes in a nanosecond when its arrays are in the last-level cache.
    pub const MEMORY_BYTES_PER_NANOSECOND: f64 = 40.0;

    /// A typical server core with `isa`.
    pub const fn new(isa: InstructionSet) -> Self {
        let l2_bytes = if isa.vector_register_count() == 32 { 1 << 20 } else { 512 << 10 };
        Self { isa, l2_bytes, l3_bytes: 32 << 20, costs: CostTable::CPU }
    }

    /// The processor that this process runs on.
    pub fn detect() -> Self {
        static HOST: LazyLock<CpuInfo> = LazyLock::new(|| {
            let typical = CpuInfo::new(detect_instruction_set());
            // A cache that many cores share is reported whole, so its size overstates what one core can count on.
            let l2_bytes = read_cache_bytes(2).map_or(typical.l2_bytes, |bytes| bytes.clamp(256 << 10, 2 << 20));
            let l3_bytes = read_cache_bytes(3).map_or(typical.l3_bytes, |bytes| bytes.clamp(8 << 20, 32 << 20));
            CpuInfo { l2_bytes, l3_bytes, ..typical }
        });
        *HOST
    }

    /// The peak rate of one core, which issues two vector multiply-adds in a cycle.
    pub fn compute_flops_per_nanosecond(&self, dtype: DType) -> f64 {
        let lanes = self.isa.vector_bytes() / dtype.real().bytes().max(4);
        4.0 * lanes as f64 * Self::CYCLES_PER_NANOSECOND
    }
}

#[cfg(target_arch = "x86_64")]
fn detect_instruction_set() -> InstructionSet {
    macro_rules! has {
        ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
    }
    if !has!("avx2", "fma", "f16c", "bmi1", "bmi2", "lzcnt", "movbe", "popcnt") {
        InstructionSet::Baseline
    } else if has!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl") {
        InstructionSet::Avx512 { bf16: has!("avx512bf16"), vnni: has!("avx512vnni") }
    } else {
        InstructionSet::Avx2
    }
}

#[cfg(target_arch = "aarch64")]
fn detect_instruction_set() -> InstructionSet {
    use std::arch::is_aarch64_feature_detected as has;
    InstructionSet::Neon { dotprod: has!("dotprod"), i8mm: has!("i8mm"), bf16: has!("bf16") }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn detect_instruction_set() -> InstructionSet {
    InstructionSet::Baseline
}

/// Linux lists the two first-level caches as `index0` and `index1`, and writes sizes as `512K`.
#[cfg(not(target_os = "macos"))]
fn read_cache_bytes(level: usize) -> Option<usize> {
    let size = std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{level}/size")).ok()?;
    Some(size.trim_end().strip_suffix('K')?.parse::<usize>().ok()? << 10)
}

/// The performance cores of a cluster share one second-level cache, which is also the last level that macOS reports.
#[cfg(target_os = "macos")]
fn read_cache_bytes(level: usize) -> Option<usize> {
    let core_count = if level == 2 { read_sysctl("hw.perflevel0.cpusperl2")? } else { 1 };
    read_sysctl("hw.perflevel0.l2cachesize")?.checked_div(core_count)
}

/// An integer that describes the hardware.
#[cfg(target_os = "macos")]
fn read_sysctl(name: &str) -> Option<usize> {
    use sysctl::Sysctl;
    sysctl::Ctl::new(name).ok()?.value_string().ok()?.parse().ok()
}
