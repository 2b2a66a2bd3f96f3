//! Braman, Byers and Mathias's multishift sweep. A chain of small bulges moves through a window on the diagonal, and the
//! product of their reflectors is applied to the rest of the matrix by GEMMs.

use std::ops::Range;

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{MatMut, MatRef};

use super::SchurIteration;
use super::double_shift::Shifts;
use crate::gemm::{self, GemmOperand, Update};
use crate::scalar::Scalar;
use crate::vector::with_simd;
use crate::{NoConvergence, matrix};

/// Smaller matrices take double-shift sweeps.
pub const MIN_ORDER: usize = 75;
/// The interval, in steps without a deflation, at which the shifts are replaced to break a cycle.
const EXCEPTIONAL_SHIFT_INTERVAL: usize = 6;
/// The distance in rows between neighbouring bulges.
const BULGE_SPACING: usize = 3;

impl<T: Scalar> SchurIteration<'_, T> {
    pub(super) fn step_with_multiple_shifts(
        &mut self,
        block: Range<usize>,
        stalled_steps: usize,
    ) -> Result<(), NoConvergence> {
        if block.len() < MIN_ORDER {
            return self.deflate_window(block.clone(), block.start).map(drop);
        }
        let bulge_count =
            (block.len() / (2 * block.len().ilog2() as usize + 2)).min(32 << usize::from(block.len() >= 3000));
        let window_order = 3 * bulge_count;
        let (end, mut shifts) = self.deflate_window(block.clone(), block.end - window_order)?;
        // If much has deflated, more is likely to deflate without a sweep.
        if 7 * (block.end - end) > window_order {
            return Ok(());
        }
        if stalled_steps.is_multiple_of(EXCEPTIONAL_SHIFT_INTERVAL) {
            shifts = (0..bulge_count).map(|bulge| self.compute_exceptional_shifts(end - 1 - 2 * bulge)).collect();
        }
        shifts.truncate(bulge_count);
        self.chase_bulges(block.start..end, &shifts);
        Ok(())
    }

    fn chase_bulges(&mut self, block: Range<usize>, shifts: &[Shifts]) {
        // At time `t` the first bulge moves to row `block.start + t`, and the last one is `lag` rows above it.
        let (lag, row_count) = (BULGE_SPACING * (shifts.len() - 1), block.len() - 1);
        let duration = (lag + BULGE_SPACING).max(24);
        let mut first_time = 0;
        while first_time < row_count + lag {
            // The first window also has the time that the chain takes to enter.
            let times = first_time..first_time.max(lag) + duration;
            first_time = times.end;
            let get_rows = |delay: usize| {
                block.start + times.start.saturating_sub(delay)..block.start + (times.end - delay).min(row_count)
            };
            let window = get_rows(lag).start..(get_rows(0).end + 2).min(block.end);
            let mut basis = matrix::allocate_identity::<T>(window.len(), window.len());
            with_simd!(|simd| {
                for (bulge, &shifts) in shifts.iter().enumerate() {
                    let rows = get_rows(BULGE_SPACING * bulge);
                    for i in rows.clone() {
                        // Each earlier bulge has extended the nonzeros of these columns by two rows.
                        let nonzeros = rows.start - window.start..(i + 3 + 2 * bulge).min(window.end) - window.start;
                        let (basis, index) = (basis.get_mut(nonzeros, ..), i - window.start);
                        if i + 2 < block.end {
                            self.move_bulge::<_, 3>(simd, i, &block, &window, shifts)
                                .with_index(index)
                                .apply_to_columns(simd, basis);
                        } else {
                            self.move_bulge::<_, 2>(simd, i, &block, &window, shifts)
                                .with_index(index)
                                .apply_to_columns(simd, basis);
                        }
                    }
                }
            });
            self.update_outside_window(block.clone(), window, basis.as_ref());
        }
    }

    /// Completes a change to `basis` that has been applied only within `window`, a part of `block`.
    pub(super) fn update_outside_window(&mut self, block: Range<usize>, window: Range<usize>, basis: MatRef<'_, T>) {
        let Range { start, end } = self.get_updated_range(block);
        multiply_in_place(GemmOperand::adjoint(basis), self.h.rb_mut().get_mut(window.clone(), window.end..end));
        let transposed = basis.transpose().into();
        multiply_in_place(transposed, self.h.rb_mut().get_mut(start..window.start, window.clone()).transpose_mut());
        multiply_in_place(transposed, self.q.rb_mut().get_mut(.., window).transpose_mut());
    }
}

/// `target = factor * target`, on the thread pool.
pub fn multiply_in_place<T: Scalar>(factor: GemmOperand<'_, T>, target: MatMut<'_, T>) {
    /// Keeps the copy of a block in the second-level cache.
    const MAX_BLOCK_WIDTH: usize = 256;
    let (m, n) = target.shape();
    matrix::for_column_blocks(target, matrix::get_block_width(n, m * m * n).min(MAX_BLOCK_WIDTH), &|_, block| {
        let is_row_major = block.row_stride() != 1;
        let copy = matrix::to_columns(if is_row_major { block.rb().transpose() } else { block.rb() });
        let source = if is_row_major { copy.transpose() } else { copy.as_ref() };
        gemm::multiply(block, Update::Overwrite, factor, source.into());
    });
}
