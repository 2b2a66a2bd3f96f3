//! What AVX2 and AVX-512 share.

use crate::lanes::build_partition_table;

pub(crate) static PARTITION_8_LANES: [[u8; 8]; 256] = build_partition_table();
pub(crate) static PARTITION_4_LANES: [[u8; 8]; 16] = build_partition_table();

/// The number of 32-bit dwords in `count` lanes.
#[inline(always)]
pub(crate) const fn count_dwords<T>(count: usize) -> i32 {
    (count * size_of::<T>() / 4) as i32
}

/// The body of [`crate::LaneOps::combine_floats`] for one type. The hardware's minimum returns its second operand for zeros
/// and NaNs, so the bitwise or of both operand orders is NaN if either operand is, and prefers the negative zero.
macro_rules! combine_floats {
    ($a:expr, $b:expr, $op:expr, $float:ty, $add:ident $multiply:ident $min:ident $or:ident $xor:ident) => {{
        let (a, b) = (must_cast($a), must_cast($b));
        must_cast(match $op {
            BinaryOp::Add => $add(a, b),
            BinaryOp::Multiply => $multiply(a, b),
            BinaryOp::Minimum => $or($min(a, b), $min(b, a)),
            _ => {
                let sign = must_cast(Self::splat_value::<$float>(-0.0));
                let (a, b) = ($xor(a, sign), $xor(b, sign));
                $xor($or($min(a, b), $min(b, a)), sign)
            }
        })
    }};
}
pub(crate) use combine_floats;
