//! Finds, without knowing any shape, the values that shapes depend on and the nodes that can never be compiled.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::Error;
use crate::graph::{Graph, Node, ValueId};

#[derive(Default)]
pub struct GraphSummary {
    /// The values whose elements must be known at compile time.
    pub static_values: FxHashSet<ValueId>,
    pub used_values: FxHashSet<ValueId>,
    /// An error for each node that is not supported, or whose output shape depends on data.
    pub errors: Vec<Error>,
}

/// What the elements of a value depend on.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Dependence {
    #[default]
    Shapes,
    /// An input of rank 0 or 1, for whose elements a program can be specialized.
    LowRankInput,
    Data,
}

/// `is_low_rank` has a flag for each input of `graph`.
pub fn analyze_graph(graph: &Graph, is_low_rank: &[bool]) -> GraphSummary {
    let mut analysis = Analysis::default();
    for (&id, &is_low_rank) in graph.inputs.iter().zip(is_low_rank) {
        analysis.dependences.insert(id, if is_low_rank { Dependence::LowRankInput } else { Dependence::Data });
    }
    analysis.visit_graph(graph);
    let Analysis { mut summary, mut worklist, producers, .. } = analysis;
    while let Some(id) = worklist.pop() {
        if summary.static_values.insert(id)
            && let Some(node) = producers.get(&id)
        {
            worklist.extend(list_element_sources(node));
            worklist.extend(node.subgraphs().flat_map(|graph| &graph.outputs));
        }
    }
    for (id, _) in graph.inputs.iter().zip(is_low_rank).filter(|(_, is_low_rank)| !**is_low_rank) {
        summary.static_values.remove(id);
    }
    summary
}

#[derive(Default)]
struct Analysis<'g> {
    summary: GraphSummary,
    /// A lower bound: the inputs of subgraphs and the outputs of their nodes are left to specialization.
    dependences: FxHashMap<ValueId, Dependence>,
    /// The node that defines each output, and each input of its subgraphs.
    producers: FxHashMap<ValueId, &'g Node>,
    /// Static values whose sources are not yet marked.
    worklist: Vec<ValueId>,
}

impl<'g> Analysis<'g> {
    fn visit_graph(&mut self, graph: &'g Graph) {
        self.summary.used_values.extend(&graph.outputs);
        graph.nodes.iter().for_each(|node| self.visit_node(node));
    }

    fn visit_node(&mut self, node: &'g Node) {
        self.summary.used_values.extend(node.used_values());
        let get_dependence = |id: ValueId| self.dependences.get(&id).copied().unwrap_or_default();
        let mut static_inputs: Vec<_> =
            list_static_inputs(node).iter().filter_map(|&index| *node.inputs.get(index)?).collect();
        // These ops count elements, so specializing for an input would compile a program for each call.
        let counts_elements = matches!(&*node.op_type, "NonZero" | "Compress");
        let limit = if counts_elements { Dependence::Shapes } else { Dependence::LowRankInput };
        let is_data_dependent = static_inputs.iter().any(|&id| get_dependence(id) > limit);
        if is_data_dependent || matches!(&*node.op_type, "Unique" | "NonMaxSuppression") {
            self.summary.errors.push(Error::data_dependent().with_context(&node.label));
        } else if node.lowering.is_none() {
            self.summary.errors.push(Error::unsupported("the operator is not supported").with_context(&node.label));
        }
        // A flag among the model's inputs selects a branch at compile time, so that the branches may differ in shape.
        if let ("If", &[Some(id)]) = (&*node.op_type, &node.inputs[..])
            && !self.producers.contains_key(&id)
        {
            static_inputs.push(id);
        }
        let sources = list_element_sources(node)
            .filter(|_| node.subgraphs().next().is_none() && !node.op_type.contains("Sequence"));
        let dependence = sources.map(get_dependence).max().unwrap_or_default();
        self.worklist.extend(static_inputs);
        for graph in node.subgraphs() {
            self.producers.extend(graph.inputs.iter().map(|&id| (id, node)));
            self.visit_graph(graph);
        }
        for &id in node.outputs.iter().flatten() {
            self.dependences.insert(id, dependence);
            self.producers.insert(id, node);
        }
    }
}

/// The inputs of `node` whose elements, and not only whose types, determine the elements of its outputs.
fn list_element_sources(node: &Node) -> impl Iterator<Item = ValueId> {
    let count = match &*node.op_type {
        "Shape" | "Size" | "EyeLike" | "SequenceLength" | "OptionalHasElement" => 0,
        "RandomUniformLike" | "RandomNormalLike" => 0,
        "CastLike" => 1,
        _ => usize::MAX,
    };
    node.inputs.iter().take(count).flatten().copied()
}

/// The indices of the inputs that the lowering of `node` evaluates at compile time.
fn list_static_inputs(node: &Node) -> &'static [usize] {
    match &*node.op_type {
        "ConstantOfShape" | "NonZero" | "BlackmanWindow" | "HammingWindow" | "HannWindow" => &[0],
        "Reshape" | "Expand" | "Tile" | "Squeeze" | "Unsqueeze" | "Split" | "TopK" | "OneHot" | "Compress" => &[1],
        "CumSum" | "CumProd" | "Upsample" | "CenterCropPad" | "AffineGrid" => &[1],
        "SplitToSequence" | "SequenceAt" | "SequenceErase" | "Unpack" => &[1],
        "SequenceInsert" | "MaxUnpool" | "Dropout" => &[2],
        "Col2Im" | "DFT" => &[1, 2],
        "Pad" | "STFT" => &[1, 3],
        "GroupQueryAttention" => &[6],
        "Range" => &[0, 1, 2],
        "Resize" => &[1, 2, 3],
        "Slice" => &[1, 2, 3, 4],
        "MelWeightMatrix" => &[0, 1, 2, 3, 4],
        // The extent of a scan output is the trip count.
        "Loop" if node.outputs.len() + 2 > node.inputs.len() => &[0, 1],
        name if name.starts_with("Reduce") => &[1],
        _ => &[],
    }
}
