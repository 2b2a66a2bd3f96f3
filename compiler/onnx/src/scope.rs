//! Lowers the nodes of a graph into one function of the IR.

use std::cell::{Cell, RefCell};

use ferro_formula::{Formula, FormulaExpr};
use ferro_ir::{Builder, Func, Literal, Location, Type};
use ferro_passes::evaluate::ConstantEvaluator;
use rustc_hash::FxHashMap;

use crate::call::Call;
use crate::error::{Error, ErrorKind, Result, bail, ensure};
use crate::graph::{Graph, Node, ValueId};
use crate::ops::Lowering;
use crate::{Argument, Model};

/// The nodes that one specialization may lower, counting each iteration of an unrolled loop.
const MAX_LOWERED_NODES: usize = 1 << 20;
/// A subgraph receives a captured value of at most this many elements as a constant, if it is one.
const MAX_CAPTURED_CONSTANT_ELEMENTS: usize = 256;

pub type Tensor<'f> = FormulaExpr<'f>;

/// The value of a [`ValueId`]. Sequences and optionals exist only at compile time.
#[derive(Clone)]
pub enum Binding<'f> {
    Tensor(Tensor<'f>),
    Sequence(Vec<Tensor<'f>>),
    /// An omitted input, or an optional without an element. An optional with an element is that element.
    Absent,
}

impl<'f> Binding<'f> {
    pub fn to_tensor(&self) -> Result<Tensor<'f>> {
        match self {
            Self::Tensor(tensor) => Ok(*tensor),
            _ => Err(Error::unsupported("expected a tensor, found a sequence or an empty optional")),
        }
    }
}

pub struct Scope<'f> {
    model: &'f Model,
    lowered_node_count: &'f Cell<usize>,
    pub formula: &'f Formula,
    /// A value is missing if its node, or one that it depends on, is not supported.
    bindings: RefCell<FxHashMap<ValueId, Binding<'f>>>,
    evaluator: RefCell<ConstantEvaluator>,
}

pub fn lower_model(model: &Model, arguments: &[Argument]) -> Result<Func> {
    let (formula, lowered_node_count) = (Formula::new(Builder::default()), Cell::new(0));
    let scope = Scope::new(model, &lowered_node_count, &formula);
    let bind_argument = |argument: &Argument| {
        let param = formula.param(argument.ty().clone());
        Binding::Tensor(if let Argument::Value(literal) = argument { formula.constant(literal.clone()) } else { param })
    };
    let inputs = arguments.iter().map(bind_argument).collect();
    model.weights.iter().for_each(|(id, _, ty)| scope.bind(*id, Binding::Tensor(formula.param(ty.clone()))));
    formula.take_error()?;
    let outputs = scope.inline_graph(&model.graph, inputs)?;
    Ok(formula.finish(&outputs.iter().map(Binding::to_tensor).collect::<Result<Vec<_>>>()?)?)
}

impl<'f> Scope<'f> {
    fn new(model: &'f Model, lowered_node_count: &'f Cell<usize>, formula: &'f Formula) -> Self {
        Self { model, lowered_node_count, formula, bindings: <_>::default(), evaluator: <_>::default() }
    }

    /// The elements of `tensor`, if they depend only on constants and shapes.
    pub fn evaluate(&self, tensor: Tensor<'f>) -> Option<Literal> {
        self.formula.inspect(|func| self.evaluator.borrow_mut().evaluate(func, tensor.value()))
    }

    /// Whether a shape may depend on the elements of the value `id`.
    pub fn is_static(&self, id: ValueId) -> bool {
        self.model.static_values.contains(&id)
    }

    /// Lowers `graph` into this scope's function. If nodes are not supported, the error lists all of them.
    pub fn inline_graph(&self, graph: &Graph, inputs: Vec<Binding<'f>>) -> Result<Vec<Binding<'f>>> {
        ensure!(
            inputs.len() == graph.inputs.len(),
            "the graph has {} inputs, not {}",
            graph.inputs.len(),
            inputs.len()
        );
        self.lowered_node_count.update(|count| count + graph.nodes.len() + 1);
        ensure!(
            self.lowered_node_count.get() <= MAX_LOWERED_NODES,
            "the unrolled graph exceeds {MAX_LOWERED_NODES} nodes"
        );
        graph.inputs.iter().zip(inputs).for_each(|(&id, input)| self.bind(id, input));
        let mut errors = Vec::new();
        for node in &graph.nodes {
            if !errors.is_empty() && node.used_values().any(|id| self.find_binding(id).is_none()) {
                continue;
            }
            match self.lower_node(node).map_err(|error| error.with_context(&node.label)) {
                Err(error) if error.kind == ErrorKind::Unsupported => errors.push(error),
                result => result?,
            }
        }
        if !errors.is_empty() {
            return Err(Error::list_nodes(&errors));
        }
        graph.outputs.iter().map(|&id| self.get_binding(id)).collect()
    }

    /// Lowers `graph`, a subgraph of `node`, as a function. Its parameters are `inputs` and then the returned captures,
    /// which are the same for all subgraphs of `node`.
    pub fn lower_region(&self, node: &Node, graph: &Graph, inputs: &[Argument]) -> Result<(Func, Vec<Tensor<'f>>)> {
        let formula = self.formula.new_nested();
        let inner = Scope::new(self.model, self.lowered_node_count, &formula);
        let add_param = |ty: Type, literal: Option<Literal>| {
            let param = formula.param(ty);
            literal.map_or(param, |literal| formula.constant(literal))
        };
        let bind_input = |input: &Argument| match input {
            Argument::Type(ty) => Binding::Tensor(add_param(ty.clone(), None)),
            Argument::Value(literal) => Binding::Tensor(add_param(literal.ty.clone(), Some(literal.clone()))),
        };
        let inputs = inputs.iter().map(bind_input).collect();
        let mut captures = Vec::new();
        let mut capture = |tensor: Tensor<'f>| match (tensor.elements() <= MAX_CAPTURED_CONSTANT_ELEMENTS)
            .then(|| self.evaluate(tensor))
        {
            Some(Some(literal)) => formula.constant(literal),
            _ => {
                captures.push(tensor);
                formula.param(tensor.ty())
            }
        };
        for &id in node.captures.iter().filter(|id| !self.model.constants.contains_key(id)) {
            let binding = match self.get_binding(id)? {
                Binding::Tensor(tensor) => Binding::Tensor(capture(tensor)),
                Binding::Sequence(tensors) => Binding::Sequence(tensors.into_iter().map(&mut capture).collect()),
                Binding::Absent => Binding::Absent,
            };
            inner.bind(id, binding);
        }
        let outputs = inner.inline_graph(graph, inputs)?;
        Ok((formula.finish(&outputs.iter().map(Binding::to_tensor).collect::<Result<Vec<_>>>()?)?, captures))
    }

    fn lower_node(&self, node: &Node) -> Result<()> {
        self.formula.set_location(Location(Some(node.label.clone())));
        let get_input = |id: &Option<ValueId>| id.map_or(Ok(Binding::Absent), |id| self.get_binding(id));
        let call = Call { scope: self, node, inputs: node.inputs.iter().map(get_input).collect::<Result<_>>()? };
        let outputs = match node.lowering.expect("parsing rejects unsupported operators") {
            Lowering::Single(lower) => lower(&call).map(|tensor| vec![Binding::Tensor(tensor)]),
            Lowering::Multiple(lower) => lower(&call).map(|tensors| tensors.into_iter().map(Binding::Tensor).collect()),
            Lowering::General(lower) => lower(&call),
        };
        // An ill-typed op is the cause of any later error in the same lowering.
        self.formula.take_error()?;
        let outputs = outputs?;
        for (index, id) in node.outputs.iter().enumerate() {
            match (id, outputs.get(index)) {
                (Some(id), Some(output)) => self.bind(*id, output.clone()),
                (Some(_), None) => return Err(Error::unsupported(format!("output {index} is not supported"))),
                (None, _) => {}
            }
        }
        Ok(())
    }

    fn bind(&self, id: ValueId, binding: Binding<'f>) {
        self.bindings.borrow_mut().insert(id, binding);
    }

    fn find_binding(&self, id: ValueId) -> Option<Binding<'f>> {
        let bound = self.bindings.borrow().get(&id).cloned();
        bound.or_else(|| {
            let binding = Binding::Tensor(self.formula.constant(self.model.constants.get(&id)?.clone()));
            self.bind(id, binding.clone());
            Some(binding)
        })
    }

    pub fn get_binding(&self, id: ValueId) -> Result<Binding<'f>> {
        let Some(binding) = self.find_binding(id) else { bail!("an input has no value") };
        Ok(binding)
    }
}
