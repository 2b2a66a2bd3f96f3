//! Finds the axes on which each value of a kernel depends, for loop-invariant code motion and vectorisation.

use super::{Atom, AxisSet, Index, Kernel, Node};

impl Kernel {
    pub fn compute_dependences(&self) -> AxisDependences {
        let set = |accumulates: bool| {
            let axes = self.axes.iter().enumerate().filter(|(_, axis)| axis.is_reduction() == accumulates);
            axes.map(|(axis, _)| axis).collect()
        };
        let (outer, inner): (AxisSet, AxisSet) = (set(false), set(true));
        let mut dependences = AxisDependences { atoms: Vec::new(), nodes: Vec::new() };
        // Atoms and nodes are each in topological order, so one merged pass visits operands first.
        let visit_ready_atoms = |dependences: &mut AxisDependences| {
            while let Some((atom, _)) = self.atoms.get(dependences.atoms.len()) {
                dependences.atoms.push(match atom {
                    Atom::Axis => AxisSet::from_axis(dependences.atoms.len()),
                    Atom::Div(index, _) | Atom::Mod(index, _) => dependences.get_index_axes(index),
                    Atom::Clamped(node, _) if node.0 < dependences.nodes.len() => dependences.nodes[node.0],
                    Atom::Clamped(..) => break,
                });
            }
        };
        for (node, _) in &self.nodes {
            visit_ready_atoms(&mut dependences);
            dependences.nodes.push(match node {
                Node::Constant(_) => AxisSet::EMPTY,
                Node::Index(index) | Node::InBounds(index, _) => dependences.get_index_axes(index),
                Node::Load { index, guard, .. } => {
                    dependences.get_index_axes(index) | guard.map_or(AxisSet::EMPTY, |id| dependences.nodes[id.0])
                }
                Node::Op(_, operands) => operands.iter().fold(AxisSet::EMPTY, |set, id| set | dependences.nodes[id.0]),
                Node::CurrentAccumulator(_) => outer | inner,
                Node::OtherAccumulator(_) | Node::FinalAccumulator(_) => outer,
            });
        }
        visit_ready_atoms(&mut dependences);
        dependences
    }
}

/// The axes along which each atom and each node varies.
pub struct AxisDependences {
    pub atoms: Vec<AxisSet>,
    pub nodes: Vec<AxisSet>,
}

impl AxisDependences {
    pub fn get_index_axes(&self, index: &Index) -> AxisSet {
        index.terms.iter().fold(AxisSet::EMPTY, |set, term| set | self.atoms[term.0])
    }

    /// The stride of `index` along `axis`, if it is affine in that axis.
    pub fn get_stride(&self, index: &Index, axis: usize) -> Option<i64> {
        let is_affine = index.terms.iter().all(|term| term.0 == axis || !self.atoms[term.0].contains(axis));
        is_affine.then(|| index.coefficient(axis))
    }
}
