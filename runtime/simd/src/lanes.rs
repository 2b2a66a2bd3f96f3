//! The operations on lanes that sorts and scans are written in.
//!
//! Each takes the lane type `T`, of 4 or 8 bytes. Lane indices and counts should be constants after inlining, so that the
//! compiler selects the best shuffle.

use bytemuck::Pod;
use ferro_ir::BinaryOp;

use crate::Simd;

/// # Safety
/// As for [`Simd`].
pub trait LaneOps: Simd {
    /// Loads the first `count` lanes, and takes the others from `fill`.
    unsafe fn load_lanes<T>(source: *const T, count: usize, fill: Self) -> Self;

    /// Exchanges lane `i` with lane `i ^ mask`.
    unsafe fn swap_lanes<T>(self, mask: usize) -> Self;
    /// Takes from `other` the lanes whose index has `bit` set.
    unsafe fn blend<T>(self, other: Self, bit: usize) -> Self;
    /// Shifts lanes up by `count`, and shifts in `fill`, whose lanes are all equal.
    unsafe fn shift_up<T>(self, count: usize, fill: Self) -> Self;
    unsafe fn splat_last<T>(self) -> Self;

    /// The sum, product, IEEE 754 maximum or IEEE 754 minimum of each pair of lanes, which are floats.
    unsafe fn combine_floats<T>(self, other: Self, op: BinaryOp) -> Self;

    /// The unsigned minimum and maximum of each pair of lanes.
    unsafe fn min_max<T>(self, other: Self) -> [Self; 2];
    /// Moves the lanes that are less than `pivot` to the low end, and counts them. The others are at the high end, in
    /// reverse order.
    unsafe fn partition_lanes<T>(self, pivot: Self) -> (Self, usize);

    #[inline(always)]
    fn count_lanes<T>() -> usize {
        size_of::<Self>() / size_of::<T>()
    }

    #[inline(always)]
    fn splat_value<T: Pod>(value: T) -> Self {
        let mut register = Self::zeroed();
        bytemuck::must_cast_slice_mut::<Self, T>(std::slice::from_mut(&mut register)).fill(value);
        register
    }

    /// Stores the first `count` lanes.
    #[inline(always)]
    unsafe fn store_lanes<T>(self, target: *mut T, count: usize) {
        self.store_partial(target.cast(), count * size_of::<T>());
    }
}

/// For each comparison mask of `MASKS.ilog2()` lanes, the permutation of the `SLOTS` parts of a register that implements
/// [`LaneOps::partition_lanes`].
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) const fn build_partition_table<const MASKS: usize, const SLOTS: usize>() -> [[u8; SLOTS]; MASKS] {
    let slots_per_lane = SLOTS / MASKS.ilog2() as usize;
    let mut table = [[0; SLOTS]; MASKS];
    let mut entry = 0;
    while entry < MASKS * SLOTS {
        let (mask, slot) = (entry / SLOTS, entry % SLOTS);
        let lane = slot / slots_per_lane;
        let set_before = (mask & ((1 << lane) - 1)).count_ones() as usize;
        let target_lane =
            if mask >> lane & 1 == 1 { set_before } else { MASKS.ilog2() as usize - 1 - (lane - set_before) };
        table[mask][target_lane * slots_per_lane + slot % slots_per_lane] = slot as u8;
        entry += 1;
    }
    table
}
