//! A model's graph after name resolution: functions are inlined, and each value has one id in the whole model.

use std::sync::Arc;

use ferro_ir::Literal;

use crate::ops::Lowering;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(pub u32);

pub struct Graph {
    pub inputs: Vec<ValueId>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<ValueId>,
}

pub struct Node {
    /// The node's name and operator, for errors and profiles.
    pub label: Arc<str>,
    pub op_type: String,
    /// The opset version of the operator's domain.
    pub version: i64,
    /// `None` if the operator is not supported.
    pub lowering: Option<Lowering>,
    /// `None` for an omitted optional input or output.
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    pub attributes: Vec<(String, Attribute)>,
    /// The values of enclosing graphs that the subgraphs use.
    pub captures: Vec<ValueId>,
    /// For an integer matmul whose right operand is an initializer, the i32 sum of each of its columns.
    pub column_sums: Option<ValueId>,
}

pub enum Attribute {
    /// A list, or a scalar as a list of one. The same holds for floats and strings.
    Integers(Vec<i64>),
    Floats(Vec<f32>),
    Strings(Vec<String>),
    Tensor(Literal),
    Graph(Graph),
}

impl Node {
    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes
            .iter()
            .filter_map(|(_, value)| if let Attribute::Graph(graph) = value { Some(graph) } else { None })
    }

    /// The inputs, the captures and the column sums.
    pub fn used_values(&self) -> impl Iterator<Item = ValueId> {
        self.inputs.iter().flatten().chain(&self.captures).chain(&self.column_sums).copied()
    }
}
