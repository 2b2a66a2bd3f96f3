//! Kernels as text, for dumps.

use std::fmt::{Display, Formatter, Result};

use super::{Atom, Index, Kernel, Node, NodeId};

impl Display for NodeId {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "%{}", self.0)
    }
}

impl Display for Index {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        self.terms.iter().try_for_each(|(atom, coefficient)| write!(f, "{coefficient}*i{atom} + "))?;
        write!(f, "{}", self.constant)
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let format_guard = |guard: &Option<NodeId>| guard.map_or(String::new(), |guard| format!(" if {guard}"));
        for (id, (atom, _)) in self.atoms.iter().enumerate() {
            match atom {
                Atom::Axis => {
                    let axis = &self.axes[id];
                    let limit = axis.limit.as_ref().map_or(String::new(), |limit| format!(", below {limit}"));
                    writeln!(f, "i{id} < {} {:?}{limit}", axis.extent, axis.kind)
                }
                Atom::Div(index, divisor) => writeln!(f, "i{id} = ({index}) / {divisor}"),
                Atom::Mod(index, divisor) => writeln!(f, "i{id} = ({index}) % {divisor}"),
                Atom::Clamped(node, max) => writeln!(f, "i{id} = clamp({node}, 0, {max})"),
            }?;
        }
        for (id, (node, dtype)) in self.nodes.iter().enumerate() {
            write!(f, "%{id}: {dtype} = ")?;
            match node {
                Node::Constant(bits) => writeln!(f, "{bits:#x}"),
                Node::Index(index) => writeln!(f, "{index}"),
                Node::InBounds(index, bound) => writeln!(f, "0 <= {index} < {bound}"),
                Node::Load { arg, index, guard } => writeln!(f, "arg{arg}[{index}]{}", format_guard(guard)),
                Node::Op(op, operands) => {
                    writeln!(f, "{op:?} {}", operands.iter().map(NodeId::to_string).collect::<Vec<_>>().join(", "))
                }
                Node::CurrentAccumulator(_) | Node::OtherAccumulator(_) | Node::FinalAccumulator(_) => {
                    writeln!(f, "{node:?}")
                }
            }?;
        }
        for (id, accumulator) in self.accumulators.iter().enumerate() {
            writeln!(
                f,
                "accumulator {id}: init {}, next {}, merge {}",
                accumulator.init, accumulator.next, accumulator.merge
            )?;
        }
        self.stores.iter().try_for_each(|store| {
            writeln!(f, "arg{}[{}] = {}{}", store.arg, store.index, store.value, format_guard(&store.guard))
        })
    }
}
