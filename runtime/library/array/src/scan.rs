//! Inclusive scans along the last axis: cumulative sums, products, maxima and minima.
//!
//! A vector is scanned in a logarithmic number of shifts (Hillis-Steele), so only one operation per vector is
//! loop-carried. Prefixes are accumulated at three levels (a block, a group of blocks, and the row), which bounds the
//! rounding error of long sums.

use std::ops::Range;

use bytemuck::Pod;
use ferro_ir::{BinaryOp, DType, Type};
use ferro_library::scan::{ScanAccumulator, ScanOp, plan_scan};
use ferro_simd::{HostIsa, LaneOps, match_register};
use ferro_system::{LibraryArgs, LibraryKernel, RowKernel, pool, scratch};
use half::slice::HalfFloatSliceExt;

use crate::rows::RowShape;
use crate::sort::parallelism::map_on_pool;

/// The number of elements or vectors in a block, and of blocks in a group.
const BLOCK_LEN: usize = 128;
/// The smallest task: a few microseconds of work.
const MIN_TASK_ELEMENTS: usize = 16 << 10;
/// Dividing a row among threads scans it twice, so it needs at least this many.
const MIN_THREADS_PER_ROW: usize = 4;
/// A shorter row is scanned by the scalar loop.
const MIN_VECTORIZED_LEN: usize = 5;

/// An associative and commutative operation.
trait Monoid {
    type Element: Pod + Send + Sync;
    const IDENTITY: Self::Element;
    /// The operation, if it is on floats, which the compiler does not vectorise well by itself.
    const FLOAT_OP: Option<BinaryOp> = None;

    fn combine(a: Self::Element, b: Self::Element) -> Self::Element;
}

macro_rules! monoids {
    ($($name:ident: $element:ty = $identity:expr, $combine:expr $(, $op:ident)?;)*) => {$(
        struct $name;

        impl Monoid for $name {
            type Element = $element;
            const IDENTITY: $element = $identity;
            $(const FLOAT_OP: Option<BinaryOp> = Some(BinaryOp::$op);)?

            #[inline(always)]
            fn combine(a: $element, b: $element) -> $element {
                $combine(a, b)
            }
        }
    )*};
}

/// The IEEE 754 maximum or minimum. Equal operands differ at most in the sign of zero, which `$merge` selects.
macro_rules! extremum {
    ($float:ty, $compare:tt, $merge:tt) => {
        |a: $float, b: $float| {
            let extremum = if (a $compare b) | a.is_nan() { a } else { b };
            if a == b { <$float>::from_bits(a.to_bits() $merge b.to_bits()) } else { extremum }
        }
    };
}

monoids! {
    AddF32: f32 = -0.0, std::ops::Add::add, Add;
    AddF64: f64 = -0.0, std::ops::Add::add, Add;
    Add32: u32 = 0, u32::wrapping_add;
    Add64: u64 = 0, u64::wrapping_add;
    MultiplyF32: f32 = 1.0, std::ops::Mul::mul, Multiply;
    MultiplyF64: f64 = 1.0, std::ops::Mul::mul, Multiply;
    Multiply32: u32 = 1, u32::wrapping_mul;
    Multiply64: u64 = 1, u64::wrapping_mul;
    MaximumF32: f32 = f32::NEG_INFINITY, extremum!(f32, >, &), Maximum;
    MaximumF64: f64 = f64::NEG_INFINITY, extremum!(f64, >, &), Maximum;
    MaximumI32: i32 = i32::MIN, Ord::max;
    MaximumI64: i64 = i64::MIN, Ord::max;
    MaximumU32: u32 = 0, Ord::max;
    MaximumU64: u64 = 0, Ord::max;
    MinimumF32: f32 = f32::INFINITY, extremum!(f32, <, |), Minimum;
    MinimumF64: f64 = f64::INFINITY, extremum!(f64, <, |), Minimum;
    MinimumI32: i32 = i32::MAX, Ord::min;
    MinimumI64: i64 = i64::MAX, Ord::min;
    MinimumU32: u32 = u32::MAX, Ord::min;
    MinimumU64: u64 = u64::MAX, Ord::min;
}

/// Takes the source, the target, which may be the same address, and the row count.
type ScanFn = unsafe fn(&ScanKernel, *const u8, *mut u8, usize);

/// The functions for one monoid: on this thread, and with each row divided among threads.
fn get_scan_functions<M: Monoid>() -> [ScanFn; 2] {
    [scan_rows::<M>, scan_rows_in_groups::<M>]
}

pub(crate) struct ScanKernel {
    isa: HostIsa,
    rows: RowShape,
    dtype: DType,
    reverse: bool,
    has_row_split: bool,
    kernel: ScanFn,
    parallel_kernel: ScanFn,
}

impl ScanKernel {
    pub fn new(isa: HostIsa, op: BinaryOp, reverse: bool, operand: &Type) -> Option<Self> {
        use {ScanAccumulator::*, ScanOp::*};
        let plan = plan_scan(op, operand)?;
        let [kernel, parallel_kernel] = match (plan.op, plan.accumulator) {
            (Add, F32) => get_scan_functions::<AddF32>(),
            (Add, F64) => get_scan_functions::<AddF64>(),
            (Add, I32 | U32) => get_scan_functions::<Add32>(),
            (Add, I64 | U64) => get_scan_functions::<Add64>(),
            (Multiply, F32) => get_scan_functions::<MultiplyF32>(),
            (Multiply, F64) => get_scan_functions::<MultiplyF64>(),
            (Multiply, I32 | U32) => get_scan_functions::<Multiply32>(),
            (Multiply, I64 | U64) => get_scan_functions::<Multiply64>(),
            (Maximum, F32) => get_scan_functions::<MaximumF32>(),
            (Maximum, F64) => get_scan_functions::<MaximumF64>(),
            (Maximum, I32) => get_scan_functions::<MaximumI32>(),
            (Maximum, I64) => get_scan_functions::<MaximumI64>(),
            (Maximum, U32) => get_scan_functions::<MaximumU32>(),
            (Maximum, U64) => get_scan_functions::<MaximumU64>(),
            (Minimum, F32) => get_scan_functions::<MinimumF32>(),
            (Minimum, F64) => get_scan_functions::<MinimumF64>(),
            (Minimum, I32) => get_scan_functions::<MinimumI32>(),
            (Minimum, I64) => get_scan_functions::<MinimumI64>(),
            (Minimum, U32) => get_scan_functions::<MinimumU32>(),
            (Minimum, U64) => get_scan_functions::<MinimumU64>(),
        };
        Some(Self {
            isa,
            rows: RowShape::from_type(operand),
            dtype: operand.dtype,
            reverse,
            has_row_split: plan.row_split.is_some(),
            kernel,
            parallel_kernel,
        })
    }

    /// The number of elements in a group of blocks.
    fn get_group_len(&self) -> usize {
        let lane_count = match_register!(self.isa, R => size_of::<R>() / self.dtype.accumulator().bytes(), _ => 1);
        BLOCK_LEN * BLOCK_LEN * lane_count
    }

    /// Scans 16-bit floats in f32.
    ///
    /// # Safety
    /// As for [`RowKernel::run_rows`].
    unsafe fn scan_widened<H>(&self, args: LibraryArgs<'_>, rows: Range<usize>)
    where
        [H]: HalfFloatSliceExt,
    {
        for block in self.rows.split_into_blocks(rows) {
            // SAFETY: the caller guarantees that `rows` of both arguments are valid, and the scratch holds a block of
            // them in f32.
            scratch::with_elements(block.len() * self.rows.len, |wide: &mut [f32]| unsafe {
                self.rows.get_input::<H>(args, 0, &block).convert_to_f32_slice(wide);
                let address = wide.as_mut_ptr().cast::<u8>();
                (self.kernel)(self, address, address, block.len());
                self.rows.get_output::<H>(args, 1, &block).convert_from_f32_slice(wide);
            });
        }
    }
}

/// # Safety
/// Here and below: `row_count` rows are valid for reads at `source` and for writes at `target`.
unsafe fn scan_rows<M: Monoid>(scan: &ScanKernel, source: *const u8, target: *mut u8, row_count: usize) {
    // SAFETY: the caller guarantees `row_count` rows of this length.
    unsafe { scan_segments::<M>(scan, source.cast(), target.cast(), [row_count, scan.rows.len], M::IDENTITY) }
}

/// Scans each group of a row for its total, and then again from the total of the groups before it. That gives the bits
/// of [`scan_rows`].
unsafe fn scan_rows_in_groups<M: Monoid>(scan: &ScanKernel, source: *const u8, target: *mut u8, row_count: usize) {
    let (len, group_len, addresses) = (scan.rows.len, scan.get_group_len(), [source.cast_mut(), target]);
    let (args, group_count) = (LibraryArgs(&addresses), len.div_ceil(group_len));
    // The index of the first element of a group, and its length.
    let locate_group = |index: usize| {
        let (row, offset) = (index / group_count, index % group_count * group_len);
        let length = group_len.min(len - offset);
        (row * len + if scan.reverse { len - offset - length } else { offset }, length)
    };
    let totals = map_on_pool((0..row_count * group_count).collect(), &|index| {
        let (start, length) = locate_group(index);
        scratch::with_elements(length, |prefixes: &mut [M::Element]| {
            let source = args.get::<M::Element>(0).wrapping_add(start);
            // SAFETY: the group is within the source, and `prefixes` has its length.
            unsafe { scan_segments::<M>(scan, source, prefixes.as_mut_ptr(), [1, length], M::IDENTITY) };
            prefixes[if scan.reverse { 0 } else { length - 1 }]
        })
    });
    let accumulate = |prefix: &mut M::Element, &total| Some(std::mem::replace(prefix, M::combine(*prefix, total)));
    let prefixes = Vec::from_iter(totals.chunks(group_count).flat_map(|row| row.iter().scan(M::IDENTITY, accumulate)));
    pool::parallel_for(prefixes.len(), &|index| {
        let (start, length) = locate_group(index);
        let [source, target] = [0, 1].map(|arg_index| args.get::<M::Element>(arg_index).wrapping_add(start));
        // SAFETY: the group is within both arrays, and belongs to this task.
        unsafe { scan_segments::<M>(scan, source, target, [1, length], prefixes[index]) };
    });
}

/// Scans `row_count` rows of `len` elements, each as if it followed groups whose total is `initial`.
unsafe fn scan_segments<M: Monoid>(
    scan: &ScanKernel,
    source: *const M::Element,
    target: *mut M::Element,
    [row_count, len]: [usize; 2],
    initial: M::Element,
) {
    // SAFETY: every index is within `row_count` rows, and the CPU has the instruction set that `scan.isa` names.
    unsafe {
        if scan.rows.len >= MIN_VECTORIZED_LEN {
            let shape = [row_count, len];
            match_register!(scan.isa, R => return scan_vectors::<M, R>(scan, source, target, shape, initial), _ => {});
        }
        for row in 0..row_count {
            let mut prefixes = Prefixes::new(initial, M::IDENTITY);
            for step in 0..len {
                let index = row * len + if scan.reverse { len - 1 - step } else { step };
                prefixes.in_block = M::combine(prefixes.in_block, source.add(index).read());
                target.add(index).write(M::combine(prefixes.before_block, prefixes.in_block));
                prefixes.finish_step(step, M::IDENTITY, M::combine);
            }
        }
    }
}

unsafe fn scan_vectors<M: Monoid, R: LaneOps>(
    scan: &ScanKernel,
    source: *const M::Element,
    target: *mut M::Element,
    [row_count, len]: [usize; 2],
    initial: M::Element,
) {
    let reverse = scan.reverse;
    // SAFETY: the caller guarantees that the CPU supports `R`, and every access is within one of the `row_count` rows.
    unsafe {
        R::dispatch(
            #[inline(always)]
            move || {
                let (identity, lanes) = (R::splat_value(M::IDENTITY), R::count_lanes::<M::Element>());
                let (vector_count, tail_len) = (len / lanes, len % lanes);
                for row in 0..row_count {
                    let (source, target) = (source.add(row * len), target.add(row * len));
                    let mut prefixes = Prefixes::new(R::splat_value(initial), identity);
                    for step in 0..vector_count {
                        let index = if reverse { len - (step + 1) * lanes } else { step * lanes };
                        let register = R::load(source.add(index).cast());
                        prefixes.scan_vector::<M>(register, reverse).store(target.add(index).cast());
                        prefixes.finish_step(
                            step,
                            identity,
                            #[inline(always)]
                            |a, b| combine_vectors::<M, R>(a, b),
                        );
                    }
                    if tail_len > 0 {
                        let index = if reverse { 0 } else { vector_count * lanes };
                        let register = R::load_lanes(source.add(index), tail_len, identity);
                        prefixes.scan_vector::<M>(register, reverse).store_lanes(target.add(index), tail_len);
                    }
                }
            },
        );
    }
}

/// The exclusive prefixes of an element or a vector in its row. In a vector, every lane has the same value.
struct Prefixes<T> {
    before_group: T,
    in_group: T,
    /// The combination of `before_group` and `in_group`.
    before_block: T,
    in_block: T,
}

impl<T: Copy> Prefixes<T> {
    fn new(initial: T, identity: T) -> Self {
        Self { before_group: initial, in_group: identity, before_block: initial, in_block: identity }
    }

    /// Adds each prefix into the next level if `step` is the last of a block or of a group.
    #[inline(always)]
    fn finish_step(&mut self, step: usize, identity: T, combine: impl Fn(T, T) -> T) {
        if (step + 1).is_multiple_of(BLOCK_LEN) {
            self.in_group = combine(self.in_group, std::mem::replace(&mut self.in_block, identity));
            self.before_block = combine(self.before_group, self.in_group);
            if (step + 1).is_multiple_of(BLOCK_LEN * BLOCK_LEN) {
                (self.before_group, self.in_group) = (self.before_block, identity);
            }
        }
    }
}

impl<R: LaneOps> Prefixes<R> {
    /// Scans the next register.
    #[inline(always)]
    unsafe fn scan_vector<M: Monoid>(&mut self, register: R, reverse: bool) -> R {
        let (identity, lanes) = (R::splat_value(M::IDENTITY), R::count_lanes::<M::Element>());
        // SAFETY: the caller guarantees that the CPU supports `R`.
        unsafe {
            let mut prefix = if reverse { register.swap_lanes::<M::Element>(lanes - 1) } else { register };
            for level in 0..lanes.ilog2() {
                prefix = combine_vectors::<M, R>(prefix.shift_up::<M::Element>(1 << level, identity), prefix);
            }
            let result = combine_vectors::<M, R>(self.before_block, combine_vectors::<M, R>(self.in_block, prefix));
            self.in_block = combine_vectors::<M, R>(self.in_block, prefix.splat_last::<M::Element>());
            if reverse { result.swap_lanes::<M::Element>(lanes - 1) } else { result }
        }
    }
}

#[inline(always)]
unsafe fn combine_vectors<M: Monoid, R: LaneOps>(a: R, b: R) -> R {
    if let Some(op) = M::FLOAT_OP {
        // SAFETY: the caller guarantees that the CPU supports `R`.
        return unsafe { a.combine_floats::<M::Element>(b, op) };
    }
    let (mut a, b) = ([a], [b]);
    for (a, &b) in bytemuck::must_cast_slice_mut(&mut a).iter_mut().zip(bytemuck::must_cast_slice(&b)) {
        *a = M::combine(*a, b);
    }
    a[0]
}

impl LibraryKernel for ScanKernel {
    unsafe fn run(&self, args: LibraryArgs<'_>) {
        let task_count = pool::get_thread_count().min(self.rows.count * (self.rows.len / self.get_group_len()));
        if self.dtype == self.dtype.accumulator() && task_count >= MIN_THREADS_PER_ROW * self.rows.count.max(1) {
            // SAFETY: `args` are the planned arrays, whose elements are those of the monoid.
            return unsafe { (self.parallel_kernel)(self, args.0[0], args.0[1], self.rows.count) };
        }
        // SAFETY: `args` are the planned arrays, and the tasks have disjoint rows.
        self.rows.run_in_parallel(MIN_TASK_ELEMENTS, &|rows| unsafe { self.run_rows(args, rows) });
    }

    fn as_row_kernel(&self) -> Option<&dyn RowKernel> {
        self.has_row_split.then_some(self)
    }
}

impl RowKernel for ScanKernel {
    unsafe fn run_rows(&self, args: LibraryArgs<'_>, rows: Range<usize>) {
        let get_start =
            |arg_index| args.get::<u8>(arg_index).wrapping_add(rows.start * self.rows.len * self.dtype.bytes());
        // SAFETY: the caller guarantees that `rows` of both arguments are valid.
        unsafe {
            match self.dtype {
                DType::F16 => self.scan_widened::<half::f16>(args, rows),
                DType::BF16 => self.scan_widened::<half::bf16>(args, rows),
                _ => (self.kernel)(self, get_start(0), get_start(1), rows.len()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use ferro_ir::Literal;

    use super::*;
    use crate::testing::{decode_elements, encode_elements, run_and_check_kernel};

    fn encode_value(dtype: DType, value: f64) -> u128 {
        let literal = if dtype.is_float() {
            Literal::from_f64(dtype, value)
        } else {
            Literal::from_integer(dtype, value as i128)
        };
        literal.get_bits(0)
    }

    fn run_scan(isa: HostIsa, op: BinaryOp, reverse: bool, ty: &Type, values: &[f64]) -> Vec<u128> {
        let input = encode_elements(
            &values.iter().map(|&value| encode_value(ty.dtype, value)).collect::<Vec<_>>(),
            ty.dtype.bytes(),
        );
        let outputs = run_and_check_kernel(
            &ScanKernel::new(isa, op, reverse, ty).unwrap(),
            RowShape::from_type(ty).count,
            &[input.as_ptr().cast()],
            &[ty.bytes()],
        );
        decode_elements(&outputs[0], ty.dtype.bytes())
    }

    /// Small integers, whose sums and products are exact in any order.
    #[test]
    fn scans_match_a_sequential_loop() {
        use {BinaryOp::*, DType::*};
        let mut rng = fastrand::Rng::with_seed(8);
        for dtype in [F16, BF16, F32, F64, I32, I64, U32, U64] {
            for (op, len) in
                [Add, Multiply, Maximum, Minimum].into_iter().flat_map(|op| [0, 3, 16, 37, 2100].map(|n| (op, n)))
            {
                let min_value = if dtype.class() == ferro_ir::Class::Unsigned { 0 } else { -99 };
                let mut value = || if op == Multiply { rng.choice([1, -1]).unwrap() } else { rng.i32(min_value..99) };
                let values: Vec<f64> = (0..2 * len).map(|_| value().into()).collect();
                let reverse = rng.bool();
                let mut expected = values.clone();
                for (row, step) in (0..2).flat_map(|row| (1..len).map(move |step| (row * len, step))) {
                    let (index, previous) = if reverse { (len - 1 - step, len - step) } else { (step, step - 1) };
                    let (a, b) = (expected[row + previous], expected[row + index]);
                    expected[row + index] = match op {
                        Add => a + b,
                        Multiply => a * b,
                        Maximum => a.max(b),
                        _ => a.min(b),
                    };
                }
                let expected: Vec<u128> = expected.into_iter().map(|value| encode_value(dtype, value)).collect();
                for isa in HostIsa::list_available() {
                    let result = run_scan(isa, op, reverse, &Type::new(dtype, &[2, len]), &values);
                    assert!(result == expected, "{isa:?}, {op:?} of {len} {dtype}");
                }
            }
        }
    }

    #[test]
    fn zeros_keep_their_sign_and_nan_propagates() {
        let nan = f64::NAN;
        for (isa, dtype) in HostIsa::list_available().into_iter().flat_map(|isa| [(isa, DType::F32), (isa, DType::F64)])
        {
            let check = |op, values: [f64; 6], expected: [f64; 6]| {
                let result = run_scan(isa, op, false, &Type::new(dtype, &[6]), &values);
                for (result, expected) in result.into_iter().zip(expected) {
                    let is_nan = Literal::from_bits(dtype, result).get_float(0).unwrap().is_nan();
                    assert!(
                        if expected.is_nan() { is_nan } else { result == encode_value(dtype, expected) },
                        "{isa:?}, {op:?}"
                    );
                }
            };
            check(BinaryOp::Maximum, [-1.0, -0.0, 0.0, -0.0, nan, 5.0], [-1.0, -0.0, 0.0, 0.0, nan, nan]);
            check(BinaryOp::Minimum, [1.0, 0.0, -0.0, 0.0, nan, -5.0], [1.0, 0.0, -0.0, -0.0, nan, nan]);
            check(BinaryOp::Add, [-0.0, -0.0, 0.0, 1.0, 2.0, 3.0], [-0.0, -0.0, 0.0, 1.0, 3.0, 6.0]);
        }
    }

    #[test]
    fn dividing_rows_into_groups_keeps_the_bits() {
        let mut rng = fastrand::Rng::with_seed(9);
        let (row_count, len) = (2, (1 << 19) + 3);
        let input = Vec::from_iter((0..row_count * len).map(|_| rng.f32() - 0.4));
        for (isa, reverse) in HostIsa::list_available().into_iter().flat_map(|isa| [(isa, false), (isa, true)]) {
            let scan = ScanKernel::new(isa, BinaryOp::Add, reverse, &Type::new(DType::F32, &[row_count, len])).unwrap();
            let [expected, actual] = [scan.kernel, scan.parallel_kernel].map(|kernel| {
                let mut output = vec![0_u32; input.len()];
                // SAFETY: both arrays have the planned shape, and elements of 4 bytes.
                unsafe { kernel(&scan, input.as_ptr().cast(), output.as_mut_ptr().cast(), row_count) };
                output
            });
            assert!(actual == expected, "{isa:?}, reverse: {reverse}");
        }
    }

    #[test]
    fn long_sums_stay_accurate() {
        for isa in HostIsa::list_available() {
            let sums = run_scan(isa, BinaryOp::Add, false, &Type::new(DType::F32, &[100_000]), &[0.1; 100_000]);
            assert!((f32::from_bits(sums[99_999] as u32) - 10_000.0).abs() < 0.2, "{isa:?}");
        }
    }
}
