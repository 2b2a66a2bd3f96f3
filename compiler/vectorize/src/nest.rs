//! The result of vectorisation.

use ferro_schedule::kernel::{AxisKind, Kernel};

/// A kernel whose axes are nested loops, in the order listed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LoopNest {
    pub kernel: Kernel,
    /// The vectorised axis, and how many of its indices one vector covers. Each index takes `collapsed_size` lanes.
    pub lanes: Option<(usize, u32)>,
    /// The product of the extents of the axes after the lane axis that are collapsed into its vectors, or 1.
    pub collapsed_size: u32,
    /// The number of leading parallel axes. A *row* is one point of these, and a call runs a row-major range of rows.
    pub row_axis_count: usize,
    /// Estimated for all rows, as native code.
    pub cycles: u64,
    /// Estimated instructions dispatched for all rows, when interpreted.
    pub dispatches: u64,
    /// Estimated instructions in the code.
    pub instruction_count: usize,
}

impl LoopNest {
    pub fn row_count(&self) -> usize {
        self.kernel.axes[..self.row_axis_count].iter().map(|axis| axis.extent).product()
    }
}

/// One line, such as `reduce [64] over [1000] in 32 lanes from axis 1`.
impl std::fmt::Display for LoopNest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let axes = &self.kernel.axes;
        let [outer, reduced] = [false, true]
            .map(|kind| Vec::from_iter(axes.iter().filter(|axis| axis.is_reduction() == kind).map(|axis| axis.extent)));
        match axes.iter().map(|axis| axis.kind).max() {
            None | Some(AxisKind::Parallel) => write!(f, "map {outer:?}"),
            Some(AxisKind::Serial) => write!(f, "serial {outer:?}"),
            Some(AxisKind::OrderedReduction) => write!(f, "reduce {outer:?} over {reduced:?} in order"),
            Some(AxisKind::UnorderedReduction | AxisKind::InterleavedReduction) => {
                write!(f, "reduce {outer:?} over {reduced:?}")
            }
        }?;
        match self.lanes {
            Some((axis, lanes)) => write!(f, " in {} lanes from axis {axis}", lanes * self.collapsed_size),
            None => write!(f, " with no lanes"),
        }
    }
}
