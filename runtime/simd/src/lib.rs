//! The vector registers of each instruction set, in which matmuls, convolutions, sorts, scans and transposes are written
//! once. [`Simd`] has memory access and arithmetic, [`LaneOps`] what sorts and scans add, and [`BlockRegister`] what
//! transposes need. [`HostIsa`] and [`match_register`] choose a register at run time.
//!
//! Registers are untyped. An operation that depends on the type takes it as an argument, which is a constant once the
//! operation is inlined into a [`SimdKernel`].
#![expect(clippy::missing_safety_doc, reason = "each trait states the preconditions of all its methods")]
#![expect(unsafe_op_in_unsafe_fn, reason = "every line is an intrinsic under the preconditions that `Simd` states")]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod blocks;
mod isa;
mod lanes;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ptr::copy_nonoverlapping;

use bytemuck::Pod;
use ferro_ir::DType;
use ferro_library::microkernel::{Arithmetic, count_panel_vectors};
use ferro_target::InstructionSet;

pub use blocks::{BLOCK_BYTES, BlockRegister};
pub use isa::HostIsa;
pub use lanes::LaneOps;
#[cfg(target_arch = "aarch64")]
pub use neon::Neon;
pub use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub use {avx2::Avx2, avx512::Avx512};

/// Defines a register that wraps `$vector`.
macro_rules! define_register {
    ($name:ident($vector:ty)) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name($vector);

        // SAFETY: it is a transparent wrapper of a type that is `Pod`.
        unsafe impl bytemuck::Zeroable for $name {}
        // SAFETY: it is a transparent wrapper of a type that is `Pod`.
        unsafe impl bytemuck::Pod for $name {}
    };
}
use define_register;

/// Defines the two methods of [`Simd`] that are compiled with an instruction set's target features.
macro_rules! define_entry_points {
    ($($features:literal)?) => {
        $(#[target_feature(enable = $features)])?
        unsafe fn run_kernel<K: $crate::SimdKernel>(args: &K::Args) {
            K::run::<Self>(args);
        }

        $(#[target_feature(enable = $features)])?
        unsafe fn dispatch<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
    };
}
use define_entry_points;

/// The largest number of words in a vector of any instruction set.
pub const MAX_LANES: usize = 16;
pub const CACHE_LINE_BYTES: usize = 64;

/// A loop nest that is written once and compiled for each instruction set by [`Simd::run_kernel`].
pub trait SimdKernel {
    type Args;

    /// # Safety
    /// The processor supports `S::ISA`, and `args` address valid memory.
    unsafe fn run<S: Simd>(args: &Self::Args);
}

/// A vector register.
///
/// # Safety
/// Every method requires that the processor has the instruction set, and that pointers are valid for the bytes that
/// the method names. No pointer need be aligned.
pub trait Simd: Pod {
    const BYTES: usize = size_of::<Self>();
    const ISA: InstructionSet;
    const PANEL_VECTORS: usize = count_panel_vectors(Self::ISA);

    /// Runs `K` in a function that has this instruction set's target features.
    unsafe fn run_kernel<K: SimdKernel>(args: &K::Args);

    /// As [`Self::run_kernel`], for a closure. Target features apply only to inlined code, so it should be
    /// `#[inline(always)]`.
    unsafe fn dispatch<T>(work: impl FnOnce() -> T) -> T;

    #[inline(always)]
    unsafe fn zero() -> Self {
        Self::zeroed()
    }

    #[inline(always)]
    unsafe fn load(source: *const u8) -> Self {
        source.cast::<Self>().read_unaligned()
    }

    #[inline(always)]
    unsafe fn store(self, target: *mut u8) {
        target.cast::<Self>().write_unaligned(self);
    }

    /// Loads `bytes`, at most a vector, and zeroes the remaining lanes.
    #[inline(always)]
    unsafe fn load_partial(source: *const u8, bytes: usize) -> Self {
        load_through_memory(source, bytes)
    }

    /// Stores the first `bytes`, which is a multiple of the word size.
    #[inline(always)]
    unsafe fn store_partial(self, target: *mut u8, bytes: usize) {
        copy_nonoverlapping((&raw const self).cast(), target, bytes);
    }

    /// Broadcasts one word of 4 or 8 bytes.
    unsafe fn splat(source: *const u8, word_bytes: usize) -> Self;

    /// Loads one word as the operand `a` of [`Self::multiply_add`], to be multiplied by every lane of `b`.
    #[inline(always)]
    unsafe fn load_multiplier(source: *const u8, arithmetic: Arithmetic) -> Self {
        Self::splat(source, arithmetic.word_bytes())
    }

    /// Loads one element for each 4-byte word: bf16 and f16 become f32, i8 and u8 become i32.
    unsafe fn load_widened(source: *const u8, dtype: DType) -> Self;

    /// Interleaves the words of the low halves, and those of the high halves.
    unsafe fn zip(self, other: Self, word_bytes: usize) -> (Self, Self);

    /// `self + a * b`. For a dot product, `a` comes from [`Self::load_multiplier`]. For a matrix multiply, `self` and `a`
    /// are row-major and `b` is column-major.
    unsafe fn multiply_add(self, a: Self, b: Self, arithmetic: Arithmetic) -> Self;

    /// Adds two vectors of accumulators.
    unsafe fn add(self, other: Self, arithmetic: Arithmetic) -> Self;
}

/// Prefetches the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and every AArch64 processor has it.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// As [`prefetch`], for data that are needed later. More such requests can be outstanding, which raises the bandwidth of
/// one Zen 3 core by a tenth.
#[inline(always)]
pub fn prefetch_to_l2(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and every AArch64 processor has it.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// Returns `offset`. Otherwise the compiler replaces an offset that several pointers share by an increment of each.
#[inline(always)]
pub fn hide_from_optimizer(mut offset: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the assembly has no instruction.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) offset, options(pure, nomem, nostack, preserves_flags));
    }
    offset
}

#[inline(always)]
unsafe fn load_through_memory<S: Simd>(source: *const u8, bytes: usize) -> S {
    let mut register = S::zero();
    copy_nonoverlapping(source, (&raw mut register).cast(), bytes);
    register
}
