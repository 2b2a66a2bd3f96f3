//! Comparisons.

use ferro_ir::{Class, DType, Direction};

use super::narrow;
use super::value::ExprValue;
use crate::code::{Prim, Ty};

/// Compares two elements of a real type.
pub fn compare_reals<'a>(
    direction: Direction,
    total_order: bool,
    dtype: DType,
    x: ExprValue<'a>,
    y: ExprValue<'a>,
) -> ExprValue<'a> {
    let to_sort_key = |x: ExprValue<'a>| match dtype.class() {
        Class::Bool if !matches!(direction, Direction::Eq | Direction::Ne) => x.ucast(Ty::I8),
        Class::Float if total_order => {
            // Floats of one sign are ordered as their bits are, in reverse if negative.
            let bits = if dtype.bits() < 16 { narrow::widen(dtype, x).bits() } else { x.bits() };
            bits ^ (bits.ashr(i64::from(bits.ty().bits() - 1)) >> 1)
        }
        Class::Float => narrow::widen(dtype, x),
        _ => x,
    };
    let (x, y) = (to_sort_key(x), to_sort_key(y));
    let (less, less_or_equal) =
        if dtype.class() == Class::Unsigned { (Prim::ULt, Prim::ULe) } else { (Prim::Lt, Prim::Le) };
    match direction {
        Direction::Eq => x.eq(y),
        Direction::Ne => x.ne(y),
        Direction::Lt => x.prim(less, &[y]),
        Direction::Le => x.prim(less_or_equal, &[y]),
        Direction::Gt => y.prim(less, &[x]),
        Direction::Ge => y.prim(less_or_equal, &[x]),
    }
}
