//! Loop partitioning, as in Halide. The *interior* is the part of the iteration space, away from the boundaries of pads
//! and concatenations, in which the guards are constant.

use ferro_schedule::kernel::{Kernel, Node};

/// A kernel of fewer points than this is not worth a second copy of its body.
const MIN_PARTITIONED_POINTS: usize = 2048;

#[derive(Default)]
pub(crate) struct Interior {
    /// The interior range of each partitioned axis.
    pub ranges: Vec<(usize, std::ops::Range<i64>)>,
    /// For each node, its value in the interior, if it is a guard that is constant there.
    pub guard_values: Vec<Option<bool>>,
}

impl Interior {
    /// `None` unless most points are in the interior. `step` maps an axis to the points per iteration of its loop.
    pub fn find(kernel: &Kernel, step: impl Fn(usize) -> usize) -> Option<Self> {
        let list_guards = || {
            kernel.nodes.iter().enumerate().filter_map(|(id, (node, _))| match node {
                Node::InBounds(index, bound) => match index.terms[..] {
                    [(axis, sign @ (1 | -1))] => Some((id, axis, sign, index.constant, *bound)),
                    _ => None,
                },
                _ => None,
            })
        };
        let points = kernel.axes.iter().fold(1_usize, |points, axis| points.saturating_mul(axis.extent));
        list_guards().next().filter(|_| points >= MIN_PARTITIONED_POINTS && kernel.accumulators.is_empty())?;

        let mut interior = Self { ranges: Vec::new(), guard_values: vec![None; kernel.nodes.len()] };
        for (axis_index, axis) in kernel.axes.iter().enumerate() {
            let extent = axis.extent as i64;
            let list_axis_guards = || list_guards().filter(|guard| guard.1 == axis_index);
            let changes = list_axis_guards().flat_map(|(_, _, sign, offset, bound)| {
                if sign > 0 { [-offset, bound - offset] } else { [offset + 1, offset + 1 - bound] }
            });
            let mut boundaries: Vec<i64> =
                changes.map(|boundary| boundary.clamp(0, extent)).chain([0, extent]).collect();
            boundaries.sort_unstable();
            let range =
                boundaries.windows(2).map(|pair| pair[0]..pair[1]).max_by_key(|range| range.end - range.start)?;
            let step = step(axis_index) as i64;
            let covered = (range.end / step - (range.start + step - 1) / step) * step;
            if boundaries.len() > 2 && covered * 2 > extent {
                for (id, _, sign, offset, bound) in list_axis_guards() {
                    interior.guard_values[id] = Some((0..bound).contains(&(sign * range.start + offset)));
                }
                interior.ranges.push((axis_index, range));
            }
        }
        (!interior.ranges.is_empty()).then_some(interior)
    }
}
