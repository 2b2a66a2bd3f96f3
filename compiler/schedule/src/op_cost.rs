//! The flops and bytes accessed of a task, for the profilers.

use std::iter::Sum;

use ferro_ir::{OpKind, Value};

use crate::kernel::{AxisSet, Kernel, Node};
use crate::{LoweringTask, get_reduction_size};

/// The cost of one execution.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct OpCost {
    /// Operations on elements, of which a multiply-add is two. It is 0 where they are not counted, as for a sort.
    pub flops: f64,
    /// Each element that is read or written counts once, however often it is accessed.
    pub bytes: f64,
}

impl OpCost {
    pub fn for_copy(bytes: usize) -> Self {
        Self { flops: 0.0, bytes: 2.0 * bytes as f64 }
    }

    #[must_use]
    pub fn scale(self, runs: f64) -> Self {
        Self { flops: self.flops * runs, bytes: self.bytes * runs }
    }
}

impl Sum for OpCost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), |a, b| Self { flops: a.flops + b.flops, bytes: a.bytes + b.bytes })
    }
}

impl LoweringTask<'_> {
    pub fn compute_cost(&self) -> OpCost {
        match self {
            Self::Kernel(kernel) => kernel.compute_cost(),
            Self::Matmul(matmul) => {
                let batches: f64 = matmul.batch.iter().map(|axis| axis.extent as f64).product();
                let [m, n, k] = [matmul.m, matmul.n, matmul.k].map(|extent| extent as f64);
                let bytes = (m + n) * k * matmul.operands.bytes() as f64 + m * n * matmul.result.bytes() as f64;
                OpCost { flops: 2.0 * m * n * k, bytes }.scale(batches)
            }
            Self::Copy(copy) => OpCost::for_copy(copy.shape.iter().product::<usize>() * copy.element_bytes),
            Self::Op(op, func) => {
                let written = op.results.first().map_or(0.0, |&result| func.ty(result).elements() as f64);
                let flops = match op.kind {
                    OpKind::Convolution { .. } => 2.0 * written * get_reduction_size(func, op) as f64,
                    OpKind::Scan { .. } => written,
                    _ => 0.0,
                };
                let bytes = |&value: &Value| func.ty(value).bytes() as f64;
                OpCost { flops, bytes: op.operands.iter().chain(&op.results).map(bytes).sum() }
            }
        }
    }
}

impl Kernel {
    pub fn compute_cost(&self) -> OpCost {
        let dependences = self.compute_dependences();
        let count_points = |set: AxisSet| -> f64 { set.iter().map(|axis| self.axes[axis].extent as f64).product() };
        // The merge of partial results is not counted: it does not grow with the reduction size.
        let mut is_merge: Vec<bool> = Vec::with_capacity(self.nodes.len());
        for (node, _) in &self.nodes {
            is_merge.push(match node {
                Node::Op(_, operands) => operands.iter().any(|operand| is_merge[operand.0]),
                _ => matches!(node, Node::OtherAccumulator(_)),
            });
        }
        let flops =
            self.nodes.iter().zip(&dependences.nodes).zip(is_merge).map(|(((node, _), &set), merge)| match node {
                _ if merge => 0.0,
                Node::Op(ferro_ir::Elementwise::MulAdd, _) => 2.0 * count_points(set),
                Node::Op(..) => count_points(set),
                _ => 0.0,
            });
        let mut accessed_elements = vec![0.0; self.params.len()];
        self.list_accesses()
            .for_each(|(arg, index)| accessed_elements[arg] += count_points(dependences.get_index_axes(index)));
        let params = self.params.iter().zip(accessed_elements);
        let bytes = params.map(|(param, accessed_elements)| {
            accessed_elements.min(param.elements as f64) * param.dtype.bytes() as f64
        });
        OpCost { flops: flops.sum(), bytes: bytes.sum() }
    }
}
