//! Splits a large `ReduceWindow` into windows of windows: one axis at a time, and a long axis in blocks.
//!
//! Overlapping windows share the totals of their blocks, so a window of K elements takes about 2·√K operations.

use ferro_ir::{BinaryOp, Builder, Error, OpKind, Padding, Value, WindowAxis};
use num_integer::gcd;

/// A window of at most this many elements is combined sequentially.
const MAX_SEQUENTIAL_ELEMENTS: usize = 128;

/// `operands` are the array and the initial value. `None` for a small window, or an `op` that is not commutative.
pub(super) fn split_window(
    b: &mut Builder,
    op: BinaryOp,
    window: &[WindowAxis],
    operands: &[Value],
) -> Result<Option<Value>, Error> {
    if !op.is_commutative() || count_elements(window) <= MAX_SEQUENTIAL_ELEMENTS {
        return Ok(None);
    }
    let dtype = b.ty(operands[0]).dtype;
    let (array, initial) = (b.convert(operands[0], dtype.accumulator())?, b.convert(operands[1], dtype.accumulator())?);
    // The other ops are idempotent, so their initial value may enter any number of times.
    let identity = match op {
        BinaryOp::Add | BinaryOp::Xor => b.scalar_int(dtype.accumulator(), 0)?,
        BinaryOp::Multiply => b.scalar_int(dtype.accumulator(), 1)?,
        _ => initial,
    };
    let totals = WindowSplitter { op, identity }.reduce_window(b, array, window)?;
    let initial = b.splat(initial, &b.ty(totals).shape.clone())?;
    let totals = b.binary(op, initial, totals)?;
    b.convert(totals, dtype).map(Some)
}

fn count_elements(window: &[WindowAxis]) -> usize {
    window.iter().fold(1, |count, axis| count.saturating_mul(axis.size))
}

struct WindowSplitter {
    op: BinaryOp,
    identity: Value,
}

impl WindowSplitter {
    fn reduce_window(&self, b: &mut Builder, array: Value, window: &[WindowAxis]) -> Result<Value, Error> {
        let direct =
            OpKind::ReduceWindow { window: window.to_vec(), combiner: b.build_combiner(self.op, b.ty(array).dtype)? };
        let is_large = count_elements(window) > MAX_SEQUENTIAL_ELEMENTS;
        let Some(axis) = window.iter().position(|axis| axis.size > 1).filter(|_| is_large) else {
            return b.op1(direct, &[array, self.identity]);
        };
        let mut other_axes = window.to_vec();
        other_axes[axis] = WindowAxis::UNIT;
        if other_axes.iter().any(|other| *other != WindowAxis::UNIT) {
            let partial = self.reduce_axis(b, array, axis, window[axis])?;
            return self.reduce_window(b, partial, &other_axes);
        }
        let window_count = b.infer(&direct, &[array, self.identity])?[0].shape[axis];
        match choose_block_length(window[axis], window_count) {
            Some(block_length) => self.reduce_in_blocks(b, array, axis, window[axis], block_length, window_count),
            None => b.op1(direct, &[array, self.identity]),
        }
    }

    fn reduce_axis(&self, b: &mut Builder, array: Value, axis: usize, window: WindowAxis) -> Result<Value, Error> {
        let mut windows = vec![WindowAxis::UNIT; b.ty(array).rank()];
        windows[axis] = window;
        self.reduce_window(b, array, &windows)
    }

    fn reduce_in_blocks(
        &self,
        b: &mut Builder,
        array: Value,
        axis: usize,
        window: WindowAxis,
        block_length: usize,
        window_count: usize,
    ) -> Result<Value, Error> {
        let mut padding = vec![Padding::default(); b.ty(array).rank()];
        padding[axis] = Padding { low: window.pad_low, high: window.pad_high, interior: window.base_dilation - 1 };
        let padded = if padding[axis] == Padding::default() { array } else { b.pad(array, self.identity, &padding)? };
        let make_window =
            |size, stride, window_dilation| WindowAxis { size, stride, window_dilation, ..WindowAxis::UNIT };

        let (block_span, block_count) = (block_length * window.window_dilation, window.size / block_length);
        let block_stride = gcd(window.stride, block_span);
        let blocks =
            self.reduce_axis(b, padded, axis, make_window(block_length, block_stride, window.window_dilation))?;
        let over_blocks = make_window(block_count, window.stride / block_stride, block_span / block_stride);
        let totals = self.reduce_axis(b, blocks, axis, over_blocks)?;
        let totals = b.slice_axis(totals, axis, 0..window_count)?;

        let remainder = window.size % block_length;
        if remainder == 0 {
            return Ok(totals);
        }
        let shifted = b.slice_axis(padded, axis, block_count * block_span..b.ty(padded).shape[axis])?;
        let tails =
            self.reduce_axis(b, shifted, axis, make_window(remainder, window.stride, window.window_dilation))?;
        b.binary(self.op, totals, tails)
    }
}

/// The block length near √`window.size` that takes the fewest operations. `None` if that is more than twice the
/// operations of the direct form: the windows then overlap little, and the scheduler splits each into chunks.
fn choose_block_length(window: WindowAxis, window_count: usize) -> Option<usize> {
    let count_operations = |block_length: usize| {
        let span = (window_count - 1) * window.stride + window.size * window.window_dilation;
        let block_count = span / gcd(window.stride, block_length * window.window_dilation);
        block_count as f64 * block_length as f64
            + window_count as f64 * (window.size / block_length + window.size % block_length) as f64
    };
    let root = window.size.isqrt();
    let best = (root / 2..=2 * root).min_by(|&a, &b| count_operations(a).total_cmp(&count_operations(b)))?;
    (count_operations(best) <= 2.0 * window_count as f64 * window.size as f64).then_some(best)
}
