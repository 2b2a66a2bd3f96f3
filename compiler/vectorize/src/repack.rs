//! Operand packing for generated kernels: replaces strided loads by contiguous loads from a transposed copy.

use ferro_ir::StridedCopy;
use ferro_schedule::kernel::{Kernel, Node, Param};
use ferro_target::CpuInfo;

use crate::cost::{CostModel, VectorizationPlan};

/// Each repacked load adds a parameter and a copy step.
const MAX_REPACKED_LOADS: usize = 16;

/// An extra parameter of a nest: a transposed copy of parameter `param`, which an earlier step makes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Repack {
    pub param: usize,
    /// In bytes.
    pub offset: usize,
    pub copy: StridedCopy,
}

/// Redirects the strided loads that are cheaper from a transposed copy to new parameters.
pub(crate) fn repack_loads(
    kernel: &mut Kernel,
    plan: VectorizationPlan,
    invariant: &[bool],
    cpu: &CpuInfo,
) -> Vec<Repack> {
    let model = CostModel::new(kernel, invariant, cpu);
    let loads: Vec<usize> = (0..kernel.nodes.len())
        .filter(|&node| model.should_repack(plan, &kernel.nodes[node].0))
        .take(MAX_REPACKED_LOADS)
        .collect();
    let redirect = |node: usize| {
        let (Node::Load { arg, index, .. }, dtype) = &mut kernel.nodes[node] else {
            unreachable!("only loads are repacked")
        };
        let mut terms = index.terms.clone();
        terms.sort_by_key(|term| Some(term.0) == plan.lane_axis);
        let shape: Vec<usize> = terms.iter().map(|term| kernel.axes[term.0].extent).collect();
        let strides = terms.iter().map(|term| term.1 as usize).collect();
        let offset = std::mem::take(index).constant as usize * dtype.bytes();
        let dense = terms.iter().zip(ferro_ir::row_major_strides(&shape));
        dense.for_each(|(term, stride)| index.add_term(term.0, stride as i64));
        let param = std::mem::replace(arg, kernel.params.len());
        kernel.params.push(Param { dtype: *dtype, elements: shape.iter().product(), written: false });
        Repack { param, offset, copy: StridedCopy { element_bytes: dtype.bytes(), shape, strides } }
    };
    loads.into_iter().map(redirect).collect()
}
