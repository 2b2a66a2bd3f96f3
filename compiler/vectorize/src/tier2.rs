//! Tier-2 code: larger and faster variants of a loop nest, compiled once it is hot. Their results are bit-identical.

use ferro_kernel::code::{Expr, Function, Stmt};
use ferro_schedule::kernel::AxisKind;
use ferro_target::InstructionSet;

use crate::{CodegenMode, LoopNest};

/// Out-of-order execution already overlaps the iterations of a shorter body.
const MIN_WIDENED_INSTRUCTIONS: usize = 48;
/// A widened loop should run at least twice.
const MIN_WIDENED_VECTORS: usize = 4;
/// The most bytes of live vectors in a widened body: a few more than AVX-512's registers hold. Spills cost less than
/// the latency that widening hides, so smaller register files have the same limit: on Zen 3, a limit of 20 AVX2 vectors
/// made `sim_monte_carlo` 20% slower and `parity_check_decoder` 85% slower.
const MAX_WIDENED_LIVE_BYTES: usize = 36 * 64;
/// The largest reduction in which the final horizontal reduction is a large part of the time.
const MAX_BLOCKED_REDUCTION_SIZE: usize = 512;
/// The rows whose horizontal reductions are done together, which gives one 512-bit vector of f32 results.
pub(crate) const BLOCK_ROWS: u32 = 16;

impl LoopNest {
    /// Whether tier-2 code may differ from tier-1 code.
    pub fn has_tier2_code(&self) -> bool {
        self.find_block_axis().is_some() || self.may_widen()
    }

    /// Whether to double the vector width (interleave by 2), so that long dependence chains overlap.
    pub(crate) fn should_widen(&self, isa: InstructionSet) -> bool {
        self.may_widen()
            && 2 * compute_peak_live_bytes(&self.lower(CodegenMode::Native { isa, is_tier2: false }))
                <= MAX_WIDENED_LIVE_BYTES
    }

    fn may_widen(&self) -> bool {
        self.lanes.is_some_and(|(axis, width)| {
            let axis = &self.kernel.axes[axis];
            axis.kind == AxisKind::Parallel
                && axis.extent >= MIN_WIDENED_VECTORS * width as usize
                && self.collapsed_size == 1
        }) && self.instruction_count >= MIN_WIDENED_INSTRUCTIONS
    }

    /// For short vectorised reductions, the axis along which `BLOCK_ROWS` of them share their horizontal reductions.
    pub(crate) fn find_block_axis(&self) -> Option<usize> {
        let axes = &self.kernel.axes;
        self.lanes.filter(|&(axis, _)| axes[axis].is_reduction())?;
        let last = axes.iter().rposition(|axis| !axis.is_reduction())?;
        let reduction_size: usize = axes[last + 1..].iter().map(|axis| axis.extent).product();
        let is_loop = last >= self.row_axis_count || self.row_axis_count == 1;
        (is_loop
            && self.kernel.can_unroll(last)
            && axes[last].extent >= BLOCK_ROWS as usize
            && reduction_size <= MAX_BLOCKED_REDUCTION_SIZE)
            .then_some(last)
    }
}

/// The peak register pressure in bytes of vectors, splats excluded.
fn compute_peak_live_bytes(function: &Function) -> usize {
    let mut live_ranges = vec![None; function.regs.len()];
    let mut time = 0;
    function.for_each_stmt(|stmt| {
        time += 1;
        let used: Vec<_> = match stmt {
            Stmt::Let(reg, expr) => {
                live_ranges[reg.index()] = (!matches!(expr, Expr::Splat(_))).then_some((time, time));
                expr.operands().to_vec()
            }
            Stmt::Store(access, values) => access.operands().chain(values.iter().copied()).collect(),
            _ => Vec::new(),
        };
        used.iter().for_each(|reg| {
            live_ranges[reg.index()].iter_mut().for_each(|live_range: &mut (usize, usize)| live_range.1 = time)
        });
    });
    let mut changes = vec![0; time + 1];
    for (live_range, reg) in live_ranges.iter().zip(&function.regs).filter(|(_, reg)| reg.lanes > 1) {
        if let &Some((first, last)) = live_range {
            let bytes = (reg.lanes as usize * reg.ty.bytes()) as isize;
            changes[first] += bytes;
            changes[last] -= bytes;
        }
    }
    changes.iter().fold((0, 0), |(live, peak), change| (live + change, peak.max(live + change))).1 as usize
}
