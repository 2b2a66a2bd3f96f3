//! Epilogue fusion: folds the additions and the ReLU that follow a library GEMM into it.

use ferro_ir::{BinaryOp, Elementwise, Matmul};
use ferro_schedule::kernel::{Index, Kernel, Node, NodeId};
use ferro_schedule::step_fusion::BufferUses;
use ferro_schedule::{Action, Arg, Buffer, Step};

use crate::target::PendingWork;
use crate::{Epilogue, VendorCall, Work};

/// `live_out` has the buffers that are read after `steps`.
pub(crate) fn fuse_epilogues(
    steps: Vec<Step<PendingWork>>,
    live_out: &[Buffer],
    has_library_kernel: &dyn Fn(&VendorCall) -> bool,
) -> Vec<Step<PendingWork>> {
    let uses = BufferUses::in_steps(&steps, live_out);
    let mut merged: Vec<Step<PendingWork>> = Vec::new();
    for step in steps {
        if let Some(gemm) = merged.last_mut()
            && let Action::Run(PendingWork::Ready(Work::Library(VendorCall::Matmul { matmul, epilogue }))) =
                &gemm.action
            && *epilogue == Epilogue::default()
            && uses.count(gemm.args[2].buffer) == 2
            && let Some((epilogue, args)) = match_epilogue(&step, gemm.args[2].buffer, matmul)
            && let call = (VendorCall::Matmul { matmul: matmul.clone(), epilogue })
            && has_library_kernel(&call)
        {
            gemm.action = Action::Run(PendingWork::Ready(Work::Library(call)));
            gemm.args.splice(2.., args);
        } else {
            merged.push(step);
        }
    }
    merged
}

/// The epilogue that `step` applies to `matrix`, the result of `matmul`, with its operands and then its result.
fn match_epilogue(step: &Step<PendingWork>, matrix: Buffer, matmul: &Matmul) -> Option<(Epilogue, Vec<Arg>)> {
    let Action::Run(PendingWork::Fused(fused)) = &step.action else { return None };
    let kernel = &fused.kernel;
    let [store] = &kernel.stores[..] else { return None };
    let element_count = matmul.batch.iter().map(|axis| axis.extent).product::<usize>() * matmul.m * matmul.n;
    let (dense, column) = match &kernel.axes[..] {
        [_] => (Index::atom(0), None),
        [_, row] if row.extent == matmul.n => {
            (&Index::atom(0) * matmul.n as i64 + &Index::atom(1), Some(Index::atom(1)))
        }
        _ => return None,
    };
    let writes_matrix = store.index == dense
        && store.guard.is_none()
        && step.in_place.is_empty()
        && [fused.count_points(), kernel.params[store.arg].elements] == [element_count; 2];
    let relu_operand = match_relu(kernel, store.value);
    let (mut pending, mut has_matrix) = (vec![relu_operand.unwrap_or(store.value)], false);
    let (mut bias, mut addend) = (None, None);
    while let Some(node) = pending.pop() {
        let is_repeated = match kernel.node(node) {
            Node::Op(Elementwise::Binary(BinaryOp::Add), operands) => {
                pending.extend_from_slice(operands);
                false
            }
            Node::Load { arg, index, guard: None } => {
                let is_dense = *index == dense && kernel.params[*arg].elements == element_count;
                let is_row = Some(index) == column.as_ref() && kernel.params[*arg].elements == matmul.n;
                match step.args[*arg] {
                    arg if is_dense && arg.buffer == matrix => std::mem::replace(&mut has_matrix, true),
                    arg if is_dense => addend.replace(arg).is_some(),
                    arg if is_row => bias.replace(arg).is_some(),
                    _ => return None,
                }
            }
            _ => return None,
        };
        if is_repeated {
            return None;
        }
    }
    let epilogue =
        Epilogue { has_bias: bias.is_some(), has_addend: addend.is_some(), has_relu: relu_operand.is_some() };
    let args = bias.into_iter().chain(addend).chain([step.args[store.arg]]).collect();
    (writes_matrix && has_matrix).then_some((epilogue, args))
}

/// `x`, if `node` is `max(x, 0)`.
fn match_relu(kernel: &Kernel, node: NodeId) -> Option<NodeId> {
    let Node::Op(Elementwise::Binary(BinaryOp::Maximum), operands) = kernel.node(node) else { return None };
    let zero_index = operands.iter().position(|&operand| matches!(kernel.node(operand), Node::Constant(0)))?;
    Some(operands[1 - zero_index])
}
