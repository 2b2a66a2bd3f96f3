//! Lowers `Sort` to forms without a comparator region.
//!
//! A lexicographic comparator becomes a `SortByKey`, with derived keys precomputed once per element. Any other becomes
//! a sorting network, which applies the comparator elementwise to whole arrays.

use ferro_ir::{
    BinaryOp, Builder, DType, Dims, Direction, Elementwise, Error, Func, IndexMap, Literal, OpKind, SortKey,
    SpecialValues, Type, Value, Values,
};
use rustc_hash::FxHashMap;

use crate::region::{ValueMap, apply_scalar_region, is_elementwise};

pub(crate) mod insertion;
#[cfg(test)]
mod tests;

/// The size from which a sorting network needs i64 indices: rounded up to a power of two, a row must still fit in i32.
const MAX_I32_NETWORK_ELEMENTS: usize = 1 << 30;

/// Adds ops that sort `operands` stably along `axis`.
pub(crate) fn expand_sort(
    b: &mut Builder,
    axis: usize,
    comparator: &Func,
    operands: &[Value],
) -> Result<Values, Error> {
    let ty = b.ty(operands[0]).clone();
    if ty.shape[axis] <= 1 || ty.elements() == 0 {
        return Ok(operands.into());
    }
    if !is_elementwise(comparator) {
        return Err(b.error("sort", "a comparator may hold only elementwise ops on scalars"));
    }
    let keys = ComparatorAnalysis::new(comparator).extract_keys();
    if let Some(keys @ [key]) = keys.as_deref()
        && insertion::is_profitable(&ty, axis, comparator.ty(key.value).dtype, ty.shape[axis])
    {
        let sort = |b: &mut Builder, arrays: &[Value]| {
            insertion::sort_by_insertion(b, axis, key.order, arrays, ty.shape[axis])
        };
        return sort_by_keys(b, comparator, keys, operands, sort);
    }
    // A swap of two axes is its own inverse.
    let mut permutation: Dims = (0..ty.rank()).collect();
    permutation.swap(axis, ty.rank() - 1);
    let rows: Values = operands.iter().map(|&operand| b.transpose(operand, &permutation)).collect::<Result<_, _>>()?;
    let sorted = match keys {
        Some(keys) => {
            let kind = OpKind::SortByKey { keys: keys.iter().map(|key| key.order).collect() };
            sort_by_keys(b, comparator, &keys, &rows, |b, arrays| b.op(kind, arrays))?
        }
        None => sort_by_network(b, comparator, &rows)?,
    };
    sorted.iter().map(|&result| b.transpose(result, &permutation)).collect()
}

/// A value of the comparator that depends only on the left elements, and its sort order.
#[derive(Clone, Copy)]
struct ComparatorKey {
    value: Value,
    order: SortKey,
}

/// A comparison between some function of the left elements and the same function of the right ones.
#[derive(Clone, Copy)]
struct Comparison {
    left: Value,
    /// The direction with `left` as the left operand.
    direction: Direction,
    total_order: bool,
}

/// A value number. Values that differ only in which side's elements they read have the same `expression_id`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct ValueNumber {
    expression_id: usize,
    reads: SideMask,
}

/// Whether the left elements are read, and whether the right ones are.
type SideMask = [bool; 2];
const LEFT: SideMask = [true, false];
const RIGHT: SideMask = [false, true];

struct ComparatorAnalysis<'a> {
    func: &'a Func,
    value_numbers: Vec<ValueNumber>,
}

impl<'a> ComparatorAnalysis<'a> {
    fn new(func: &'a Func) -> Self {
        let mut value_numbers = vec![ValueNumber::default(); func.value_count()];
        for (index, param) in func.params().iter().enumerate() {
            value_numbers[param.index()] = ValueNumber { expression_id: index / 2, reads: [LEFT, RIGHT][index % 2] };
        }
        let mut expression_ids = FxHashMap::default();
        for op in func.ops() {
            let operands = op.operands.iter().map(|operand| value_numbers[operand.index()]);
            let reads = [0, 1].map(|side| operands.clone().any(|operand| operand.reads[side]));
            let mut operands: Vec<usize> = operands.map(|operand| operand.expression_id).collect();
            if is_commutative_op(&op.kind) {
                operands.sort_unstable();
            }
            for (index, result) in op.results.iter().enumerate() {
                let next = func.params().len() + expression_ids.len();
                let expression_id = *expression_ids.entry((&op.kind, operands.clone(), index)).or_insert(next);
                value_numbers[result.index()] = ValueNumber { expression_id, reads };
            }
        }
        Self { func, value_numbers }
    }

    /// The keys of a lexicographic comparator, most significant first.
    fn extract_keys(&self) -> Option<Vec<ComparatorKey>> {
        let mut keys = Vec::new();
        let mut rest = self.func.results()[0];
        while let Some((first, if_tied)) = self.match_tie_break(rest) {
            keys.push(self.make_key(first)?);
            rest = if_tied;
        }
        keys.push(self.make_key(self.match_comparison(rest)?)?);
        Some(keys)
    }

    /// Splits `a < b || (a == b && rest)`, or the same choice made with a select, into `a < b` and `rest`.
    fn match_tie_break(&self, value: Value) -> Option<(Comparison, Value)> {
        let check_pair = |less: Value, test: Value, direction: Direction, rest: Value| {
            let (less, test) = (self.match_comparison(less)?, self.match_comparison(test)?);
            let same_key = self.is_same_value(less.left, test.left) && less.total_order == test.total_order;
            let is_strict = matches!(less.direction, Direction::Lt | Direction::Gt);
            (same_key && is_strict && test.direction == direction).then_some((less, rest))
        };
        if let Some([test, if_true, if_false]) = self.match_operands(value, Elementwise::Select) {
            return check_pair(if_false, test, Direction::Eq, if_true)
                .or_else(|| check_pair(if_true, test, Direction::Ne, if_false));
        }
        self.match_commuted_operands(value, Elementwise::Binary(BinaryOp::Or)).find_map(|[less, tied]| {
            self.match_commuted_operands(tied, Elementwise::Binary(BinaryOp::And))
                .find_map(|[test, rest]| check_pair(less, test, Direction::Eq, rest))
        })
    }

    fn match_comparison(&self, value: Value) -> Option<Comparison> {
        let op = self.func.def(value)?;
        let OpKind::Elementwise(Elementwise::Compare { direction, total_order }) = op.kind else { return None };
        let [first, second] = [0, 1].map(|index| self.value_numbers[op.operands[index].index()]);
        let (left, direction) = match [first.reads, second.reads] {
            [LEFT, RIGHT] => (op.operands[0], direction),
            [RIGHT, LEFT] => (op.operands[1], direction.swap_operands()),
            _ => return None,
        };
        let dtype = self.func.ty(left).dtype;
        let total_order = total_order && dtype.is_float();
        (first.expression_id == second.expression_id && !dtype.is_complex()).then_some(Comparison {
            left,
            direction,
            total_order,
        })
    }

    /// The order is unspecified for a non-strict comparison, or for NaN without `total_order`, so the nearest strict
    /// order is valid.
    fn make_key(&self, Comparison { left, direction, total_order }: Comparison) -> Option<ComparatorKey> {
        let descending = match direction {
            Direction::Lt | Direction::Le => false,
            Direction::Gt | Direction::Ge => true,
            Direction::Eq | Direction::Ne => return None,
        };
        Some(match self.strip_canonicalization(left) {
            Some(value) => ComparatorKey { value, order: SortKey { descending, total_order: false } },
            None => ComparatorKey { value: left, order: SortKey { descending, total_order } },
        })
    }

    /// Finds `x` in `select(x != x, NaN, select(x == 0, 0, x))`, with which JAX makes zeros equal and NaNs greatest.
    fn strip_canonicalization(&self, value: Value) -> Option<Value> {
        let test = |direction| Elementwise::Compare { direction, total_order: false };
        let [is_nan, nan, number] = self.match_operands(value, Elementwise::Select)?;
        let [is_zero, zero, x] = self.match_operands(number, Elementwise::Select)?;
        let unsigned_nan = self.func.ty(x).dtype.float_format()?.specials == SpecialValues::NanForNegativeZero;
        let nan = self.match_float(nan)?;
        let replaces_nans =
            self.match_operands::<2>(is_nan, test(Direction::Ne))?.iter().all(|&side| self.is_same_value(side, x))
                && nan.is_nan()
                && (nan.is_sign_positive() || unsigned_nan);
        let replaces_zeros = self.match_float(zero)? == 0.0
            && self
                .match_commuted_operands(is_zero, test(Direction::Eq))
                .any(|[a, b]| self.is_same_value(a, x) && self.match_float(b) == Some(0.0));
        (replaces_nans && replaces_zeros).then_some(x)
    }

    fn is_same_value(&self, a: Value, b: Value) -> bool {
        self.value_numbers[a.index()] == self.value_numbers[b.index()]
    }

    fn match_float(&self, value: Value) -> Option<f64> {
        let OpKind::Constant(literal) = &self.func.def(value)?.kind else { return None };
        literal.get_float(0)
    }

    /// The operands of the op that defines `value`, if it is of this kind.
    fn match_operands<const N: usize>(&self, value: Value, kind: Elementwise) -> Option<[Value; N]> {
        self.func.def(value).filter(|op| op.kind == OpKind::Elementwise(kind))?.operands.as_slice().try_into().ok()
    }

    /// The operands of a commutative op, in both orders.
    fn match_commuted_operands(&self, value: Value, kind: Elementwise) -> impl Iterator<Item = [Value; 2]> {
        self.match_operands(value, kind).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
    }
}

/// Simplification may have put the operands of such an op in different orders on the two sides.
fn is_commutative_op(kind: &OpKind) -> bool {
    use BinaryOp::{Add, And, Maximum, Minimum, Multiply, Or, Xor};
    matches!(
        kind,
        OpKind::Elementwise(
            Elementwise::Binary(Add | Multiply | Maximum | Minimum | And | Or | Xor)
                | Elementwise::Compare { direction: Direction::Eq | Direction::Ne, .. }
        )
    )
}

/// `sort` is given the keys and then the other arrays.
fn sort_by_keys(
    b: &mut Builder,
    comparator: &Func,
    keys: &[ComparatorKey],
    operands: &[Value],
    sort: impl FnOnce(&mut Builder, &[Value]) -> Result<Values, Error>,
) -> Result<Values, Error> {
    let (mut keys_func, mut value_map) = (b.new_nested(), ValueMap::new(comparator));
    value_map.declare_params(&mut keys_func, comparator, comparator.params());
    for op in comparator.ops() {
        value_map.copy_op(&mut keys_func, op)?;
    }
    let key_values: Values = keys.iter().map(|key| value_map[key.value]).collect();
    let pairs: Values = operands.iter().flat_map(|&operand| [operand; 2]).collect();
    let mut arrays = apply_scalar_region(b, &keys_func.finish(&key_values), &pairs)?;
    // An operand that is itself a key is sorted only once.
    let mut array_indices = Vec::new();
    for operand in operands {
        array_indices.push(arrays.iter().position(|array| array == operand).unwrap_or_else(|| {
            arrays.push(*operand);
            arrays.len() - 1
        }));
    }
    let sorted = sort(b, &arrays)?;
    Ok(array_indices.into_iter().map(|index| sorted[index]).collect())
}

/// Sorts element indices with a bitonic network, one stage per loop iteration, and gathers `operands` by them.
fn sort_by_network(b: &mut Builder, comparator: &Func, operands: &[Value]) -> Result<Values, Error> {
    let ty = b.ty(operands[0]).clone();
    let (row_length, elements) = (ty.shape[ty.rank() - 1], ty.elements());
    let index_dtype = if elements < MAX_I32_NETWORK_ELEMENTS { DType::I32 } else { DType::I64 };
    // In each stage, column `i` is compared with column `i ^ mask`. A merge starts by mirroring its second half, so
    // every compare-exchange is ascending, and columns past the end of a row can be omitted.
    let merge = |level: u32| [(2_u64 << level) - 1].into_iter().chain((0..level).rev().map(|bit| 1 << bit));
    let masks: Vec<u64> = (0..row_length.next_power_of_two().ilog2()).flat_map(merge).collect();
    let bytes = masks.iter().flat_map(|mask| mask.to_le_bytes().into_iter().take(index_dtype.bytes())).collect();

    let indices = b.iota(Type::new(index_dtype, &[elements]), 0)?;
    let mut invariants = vec![b.constant(Literal { ty: Type::new(index_dtype, &[masks.len()]), bytes })?];
    for &operand in operands {
        invariants.push(b.reshape(operand, &[elements])?);
    }
    let indices = crate::region::build_counted_loop(b, masks.len(), &[indices], &invariants, |b, stage, params| {
        let mask = b.dynamic_slice(params[1], &[stage], &[1])?;
        Ok(Values::from_elem(build_compare_exchange(b, comparator, &params[2..], params[0], mask, row_length)?, 1))
    })?[0];
    let indices = b.reshape(indices, &ty.shape)?;
    invariants[1..].iter().map(|&array| gather_flat(b, array, indices)).collect()
}

/// One stage of the network, on flat arrays of rows of `row_length` elements.
fn build_compare_exchange(
    b: &mut Builder,
    comparator: &Func,
    arrays: &[Value],
    indices: Value,
    mask: Value,
    row_length: usize,
) -> Result<Value, Error> {
    let flat = b.ty(indices).clone();
    let grid = Type::new(flat.dtype, &[flat.elements() / row_length, row_length]);
    let (row, column) = (b.iota(grid.clone(), 0)?, b.iota(grid.clone(), 1)?);
    let (mask, row_length) = (b.broadcast(mask, &grid.shape, &[1])?, b.splat_int(&grid, row_length as i128)?);
    let partner = b.binary(BinaryOp::Xor, column, mask)?;
    let exists = b.compare(Direction::Lt, partner, row_length)?;
    let partner = b.select(exists, partner, column)?;
    let row_start = b.binary(BinaryOp::Multiply, row, row_length)?;
    let flat_partner = b.binary(BinaryOp::Add, row_start, partner)?;
    let (own_index, partner_index) = (b.reshape(indices, &grid.shape)?, gather_flat(b, indices, flat_partner)?);

    // Both partners test whether the later element precedes the earlier. This makes the sort stable, and keeps
    // `indices` a permutation for any comparator.
    let (earlier, later) = (
        b.binary(BinaryOp::Minimum, own_index, partner_index)?,
        b.binary(BinaryOp::Maximum, own_index, partner_index)?,
    );
    let mut pairs = Values::new();
    for &array in arrays {
        pairs.extend([gather_flat(b, array, later)?, gather_flat(b, array, earlier)?]);
    }
    let later_precedes = apply_scalar_region(b, comparator, &pairs)?[0];
    let is_lower_column = b.compare(Direction::Lt, column, partner)?;
    let takes_earlier = b.binary(BinaryOp::Xor, later_precedes, is_lower_column)?;
    let exchanged = b.select(takes_earlier, earlier, later)?;
    b.reshape(exchanged, &flat.shape)
}

/// The elements of a flat array at `indices`, in their shape.
fn gather_flat(b: &mut Builder, array: Value, indices: Value) -> Result<Value, Error> {
    let map = IndexMap {
        collapsed_axes: Dims::from_slice(&[0]),
        indexed_axes: Dims::from_slice(&[0]),
        index_vector_axis: b.ty(indices).rank(),
        ..IndexMap::default()
    };
    b.op1(OpKind::Gather { map: Box::new(map), slice_sizes: Dims::from_slice(&[1]) }, &[array, indices])
}
