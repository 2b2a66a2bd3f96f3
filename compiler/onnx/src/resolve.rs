//! Converts a `ModelProto` into a [`Graph`]: resolves names, inlines functions, decodes tensors and drops dead nodes.

use std::path::Path;

use ferro_ir::DType;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::{Error, Result, bail, ensure};
use crate::graph::{Attribute, Graph, Node, ValueId};
use crate::proto::{self, attribute_type};
use crate::tensor::{decode_tensor, make_float_literal, make_integer_literal, sum_columns, to_dtype, to_literal};
use crate::{Dimension, Model, ValueInfo, Weight, analysis, ops};

/// A larger tensor is a parameter. Scales, zero points and scalars stay constants, which the passes can fold.
const MAX_CONSTANT_BYTES: usize = 1024;
/// The nesting depth of subgraphs and function calls, which bounds the stack.
const MAX_DEPTH: usize = 48;
/// The nodes, values and attribute bytes of a model once its functions are inlined.
const MAX_INLINED_SIZE: usize = 1 << 24;

pub fn resolve_model(proto: &proto::Model, model_path: Option<&Path>) -> Result<(Model, Vec<Weight>)> {
    let Some(main) = &proto.graph else { bail!("not an ONNX model: it has no graph") };
    let functions =
        proto.functions.iter().map(|function| ((&*function.domain, &*function.name, &*function.overload), function));
    let mut resolver = Resolver { model_path, functions: functions.collect(), ..Resolver::default() };
    let graph = resolver.resolve_graph(main, &Environment { opsets: &proto.opset_import, ..<_>::default() })?;

    let summary = analysis::analyze_graph(&graph, &list_inputs(main).map(has_low_rank).collect::<Vec<_>>());
    if !summary.errors.is_empty() {
        return Err(Error::list_nodes(&summary.errors));
    }
    let mut inputs = list_inputs(main).map(to_value_info).collect::<Result<Vec<_>>>()?;
    inputs.iter_mut().zip(&graph.inputs).for_each(|(input, id)| input.is_static = summary.static_values.contains(id));
    let outputs = main.output.iter().map(to_value_info).collect::<Result<_>>()?;
    let mut model = Model {
        name: main.name.clone(),
        inputs,
        outputs,
        graph,
        constants: <_>::default(),
        static_values: <_>::default(),
        weights: Vec::new(),
    };
    let mut weights = Vec::new();
    for (id, tensor) in resolver.tensors.into_iter().filter(|(id, _)| summary.used_values.contains(id)) {
        if tensor.data.len() <= MAX_CONSTANT_BYTES || summary.static_values.contains(&id) {
            model.constants.insert(id, to_literal(&tensor));
        } else {
            model.weights.push((id, tensor.name.clone(), tensor.ty.clone()));
            weights.push(tensor);
        }
    }
    model.static_values = summary.static_values;
    Ok((model, weights))
}

#[derive(Default)]
struct Resolver<'p> {
    model_path: Option<&'p Path>,
    /// The model's functions by domain, name and overload.
    functions: FxHashMap<(&'p str, &'p str, &'p str), &'p proto::Function>,
    /// The initializers and `Constant` nodes of all graphs.
    tensors: Vec<(ValueId, Weight)>,
    /// The id of each decoded tensor by the address of its message, so that calls of a function share its constants.
    tensor_ids: FxHashMap<*const proto::Tensor, ValueId>,
    /// The id of the column sums of each matrix that has them.
    column_sum_ids: FxHashMap<ValueId, ValueId>,
    value_count: u32,
    inlined_size: usize,
}

/// The names that are visible in one graph or function body.
#[derive(Default)]
struct Environment<'p, 'e> {
    /// A name is `None` if it is a function input that the caller omitted.
    values: FxHashMap<&'p str, Option<ValueId>>,
    parent: Option<&'e Environment<'p, 'e>>,
    opsets: &'p [proto::OperatorSet],
    /// The attributes of the enclosing function call.
    call_attributes: &'e [(&'p str, &'p proto::Attribute)],
    depth: usize,
}

impl<'p> Environment<'p, '_> {
    fn find_value(&self, name: &str) -> Result<Option<ValueId>> {
        match (self.values.get(name), self.parent) {
            _ if name.is_empty() => Ok(None),
            (Some(&id), _) => Ok(id),
            (None, Some(parent)) => parent.find_value(name),
            (None, None) => bail!("the value `{name}` is used before it is defined"),
        }
    }

    /// The attributes of `node` by name, with references to those of the enclosing call replaced.
    fn list_attributes(&self, node: &'p proto::Node) -> Vec<(&'p str, &'p proto::Attribute)> {
        let substitute = |attribute: &'p proto::Attribute| match &*attribute.ref_attr_name {
            "" => Some((&*attribute.name, attribute)),
            name => self.call_attributes.iter().find(|entry| entry.0 == name).map(|entry| (&*attribute.name, entry.1)),
        };
        node.attribute.iter().filter_map(substitute).collect()
    }
}

impl<'p> Resolver<'p> {
    fn resolve_graph(&mut self, graph: &'p proto::Graph, parent: &Environment<'p, '_>) -> Result<Graph> {
        if !graph.sparse_initializer.is_empty() {
            return Err(Error::unsupported("sparse initializers are not supported"));
        }
        self.add_inlined_size(graph.input.len() + graph.output.len() + graph.initializer.len())?;
        let mut environment =
            Environment { values: <_>::default(), parent: Some(parent), depth: parent.depth + 1, ..*parent };
        for tensor in &graph.initializer {
            let id = self
                .add_tensor(tensor, &tensor.name)
                .map_err(|error| error.with_context(&format!("initializer `{}`", tensor.name)))?;
            environment.values.insert(&tensor.name, Some(id));
        }
        let inputs = list_inputs(graph).map(|input| self.define_value(&input.name, &mut environment)).collect();
        let mut nodes = Vec::new();
        self.resolve_nodes(&graph.node, &mut environment, &mut nodes)?;
        let find_output = |output: &proto::ValueInfo| {
            environment.find_value(&output.name)?.ok_or_else(|| Error::invalid("an output of a graph has no value"))
        };
        let outputs = graph.output.iter().map(find_output).collect::<Result<Vec<_>>>()?;
        Ok(Graph { inputs, nodes: remove_dead_nodes(nodes, &outputs), outputs })
    }

    fn resolve_nodes(
        &mut self,
        protos: &'p [proto::Node],
        environment: &mut Environment<'p, '_>,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        ensure!(environment.depth <= MAX_DEPTH, "subgraphs and functions nest more than {MAX_DEPTH} deep");
        for node in protos {
            let name = if node.name.is_empty() { node.output.first().unwrap_or(&node.name) } else { &node.name };
            let separator = if node.domain.is_empty() { "" } else { "." };
            let label = format!("`{name}` ({}{separator}{})", node.domain, node.op_type);
            self.resolve_node(node, &label, environment, nodes).map_err(|error| error.with_context(&label))?;
        }
        Ok(())
    }

    fn resolve_node(
        &mut self,
        node: &'p proto::Node,
        label: &str,
        environment: &mut Environment<'p, '_>,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        self.add_inlined_size(16 + node.input.len() + node.output.len() + node.attribute.len())?;
        let inputs = node.input.iter().map(|name| environment.find_value(name)).collect::<Result<Vec<_>>>()?;
        let attributes = environment.list_attributes(node);
        if let Some(&function) = self.functions.get(&(&*node.domain, &*node.op_type, &*node.overload)) {
            let outputs = self.inline_function(function, &inputs, attributes, environment, nodes)?;
            ensure!(node.output.len() <= outputs.len(), "the function has only {} outputs", outputs.len());
            environment.values.extend(node.output.iter().map(String::as_str).zip(outputs));
            return Ok(());
        }
        let domain = normalize_domain(&node.domain);
        if let ("", "Constant", [(_, value)], [name]) = (domain, &*node.op_type, &attributes[..], &node.output[..])
            && let Some(id) = self.add_constant(value, name)?
        {
            environment.values.insert(name, Some(id));
            return Ok(());
        }
        let opset = environment.opsets.iter().find(|opset| normalize_domain(&opset.domain) == domain);
        let version = opset.map_or(i64::MAX, |opset| opset.version);
        let mut lowering = ops::find_lowering(domain, &node.op_type);
        if domain.is_empty() && ops::has_legacy_semantics(&node.op_type, version) {
            lowering = None;
        }
        let first_inner_id = ValueId(self.value_count);
        let mut resolved = Vec::new();
        for (name, attribute) in attributes.into_iter().filter(|_| lowering.is_some()) {
            resolved.extend(self.resolve_attribute(attribute, environment)?.map(|value| (name.to_owned(), value)));
        }
        let define_output = |name: &'p String| (!name.is_empty()).then(|| self.define_value(name, environment));
        let outputs = node.output.iter().map(define_output).collect();
        let mut node = Node {
            label: label.into(),
            op_type: node.op_type.clone(),
            version,
            lowering,
            inputs,
            outputs,
            attributes: resolved,
            captures: Vec::new(),
            column_sums: None,
        };
        node.column_sums = self.add_column_sums(&node);
        node.captures = self.list_captures(&node, first_inner_id);
        nodes.push(node);
        Ok(())
    }

    /// The values that the subgraphs of `node` use and do not compute. Their own values start at `first_inner_id`.
    fn list_captures(&self, node: &Node, first_inner_id: ValueId) -> Vec<ValueId> {
        let mut captures = Vec::new();
        for graph in node.subgraphs() {
            let used = graph.nodes.iter().flat_map(Node::used_values).chain(graph.outputs.iter().copied());
            captures.extend(used.filter(|id| *id < first_inner_id || self.find_tensor(*id).is_some()));
        }
        captures.sort_unstable();
        captures.dedup();
        captures
    }

    /// Applying the left zero point of an integer matmul needs these sums. Computing them once here saves a pass over the
    /// weights in every run.
    fn add_column_sums(&mut self, node: &Node) -> Option<ValueId> {
        let matrix_id = (*node.inputs.get(ops::find_integer_matrix_index(&node.op_type)?)?)?;
        if let Some(&id) = self.column_sum_ids.get(&matrix_id) {
            return Some(id);
        }
        let sums = sum_columns(self.find_tensor(matrix_id)?)?;
        let id = self.allocate_id();
        self.tensors.push((id, sums));
        self.column_sum_ids.insert(matrix_id, id);
        Some(id)
    }

    fn find_tensor(&self, id: ValueId) -> Option<&Weight> {
        self.tensors.binary_search_by_key(&id, |entry| entry.0).ok().map(|index| &self.tensors[index].1)
    }

    fn inline_function(
        &mut self,
        function: &'p proto::Function,
        inputs: &[Option<ValueId>],
        mut attributes: Vec<(&'p str, &'p proto::Attribute)>,
        caller: &Environment<'p, '_>,
        nodes: &mut Vec<Node>,
    ) -> Result<Vec<Option<ValueId>>> {
        ensure!(inputs.len() <= function.input.len(), "the function has only {} inputs", function.input.len());
        self.add_inlined_size(function.input.len() + function.output.len() + function.attribute_proto.len())?;
        attributes.extend(function.attribute_proto.iter().map(|default| (&*default.name, default)));
        let arguments = inputs.iter().copied().chain(std::iter::repeat(None));
        let mut environment = Environment {
            values: function.input.iter().map(String::as_str).zip(arguments).collect(),
            parent: None,
            opsets: if function.opset_import.is_empty() { caller.opsets } else { &function.opset_import },
            call_attributes: &attributes,
            depth: caller.depth + 1,
        };
        self.resolve_nodes(&function.node, &mut environment, nodes)?;
        function.output.iter().map(|name| environment.find_value(name)).collect()
    }

    /// Returns `None` for an attribute of a type that no supported operator reads.
    fn resolve_attribute(
        &mut self,
        attribute: &'p proto::Attribute,
        environment: &Environment<'p, '_>,
    ) -> Result<Option<Attribute>> {
        if let Some(graph) = &attribute.g {
            return Ok(Some(Attribute::Graph(self.resolve_graph(graph, environment)?)));
        }
        self.add_inlined_size(prost::Message::encoded_len(attribute))?;
        if let Some(tensor) = &attribute.t {
            return Ok(Some(Attribute::Tensor(to_literal(&decode_tensor(tensor, self.model_path)?))));
        }
        let to_string = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
        Ok(Some(match attribute.r#type {
            attribute_type::FLOAT => Attribute::Floats(vec![attribute.f]),
            attribute_type::FLOATS => Attribute::Floats(attribute.floats.clone()),
            attribute_type::INT => Attribute::Integers(vec![attribute.i]),
            attribute_type::INTS => Attribute::Integers(attribute.ints.clone()),
            attribute_type::STRING => Attribute::Strings(vec![to_string(&attribute.s)]),
            attribute_type::STRINGS => Attribute::Strings(attribute.strings.iter().map(to_string).collect()),
            _ => return Ok(None),
        }))
    }

    /// Adds the `value` of a `Constant` node. Returns `None` if it is not a dense numeric tensor.
    fn add_constant(&mut self, value: &'p proto::Attribute, name: &str) -> Result<Option<ValueId>> {
        if let Some(tensor) = &value.t {
            return Ok(if to_dtype(tensor.data_type.into()).is_ok() {
                Some(self.add_tensor(tensor, name)?)
            } else {
                None
            });
        }
        self.add_inlined_size(value.floats.len() + value.ints.len())?;
        let literal = match value.r#type {
            attribute_type::FLOAT => make_float_literal(DType::F32, &[], [value.f.into()]),
            attribute_type::FLOATS => {
                make_float_literal(DType::F32, &[value.floats.len()], value.floats.iter().map(|&x| x.into()))
            }
            attribute_type::INT => make_integer_literal(DType::I64, &[], [value.i]),
            attribute_type::INTS => make_integer_literal(DType::I64, &[value.ints.len()], value.ints.iter().copied()),
            _ => return Ok(None),
        };
        let id = self.allocate_id();
        self.tensors.push((id, Weight { name: name.into(), ty: literal.ty, data: literal.bytes.to_vec().into() }));
        Ok(Some(id))
    }

    fn add_tensor(&mut self, tensor: &'p proto::Tensor, name: &str) -> Result<ValueId> {
        let address = std::ptr::from_ref(tensor);
        if let Some(&id) = self.tensor_ids.get(&address) {
            return Ok(id);
        }
        let id = self.allocate_id();
        self.tensors.push((id, Weight { name: name.into(), ..decode_tensor(tensor, self.model_path)? }));
        self.tensor_ids.insert(address, id);
        Ok(id)
    }

    fn define_value(&mut self, name: &'p str, environment: &mut Environment<'p, '_>) -> ValueId {
        let id = self.allocate_id();
        environment.values.insert(name, Some(id));
        id
    }

    fn allocate_id(&mut self) -> ValueId {
        self.value_count += 1;
        ValueId(self.value_count - 1)
    }

    fn add_inlined_size(&mut self, size: usize) -> Result<()> {
        self.inlined_size += size;
        ensure!(
            self.inlined_size <= MAX_INLINED_SIZE,
            "the inlined graph exceeds the size limit of {MAX_INLINED_SIZE}"
        );
        Ok(())
    }
}

fn normalize_domain(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

/// The inputs that have no initializer.
fn list_inputs(graph: &proto::Graph) -> impl Iterator<Item = &proto::ValueInfo> {
    let initialized: FxHashSet<&str> = graph.initializer.iter().map(|tensor| &*tensor.name).collect();
    graph.input.iter().filter(move |input| !initialized.contains(&*input.name))
}

fn remove_dead_nodes(mut nodes: Vec<Node>, outputs: &[ValueId]) -> Vec<Node> {
    let mut live: FxHashSet<ValueId> = outputs.iter().copied().collect();
    nodes.reverse();
    nodes.retain(|node| {
        let is_live = node.outputs.iter().flatten().any(|id| live.contains(id));
        live.extend(node.used_values().filter(|_| is_live));
        is_live
    });
    nodes.reverse();
    nodes
}

/// Whether an input may be a scalar or a vector.
fn has_low_rank(input: &proto::ValueInfo) -> bool {
    let shape = input.r#type.as_ref().and_then(|ty| ty.tensor_type.as_ref()?.shape.as_ref());
    shape.is_none_or(|shape| shape.dim.len() <= 1)
}

fn to_value_info(value: &proto::ValueInfo) -> Result<ValueInfo> {
    let mut info = ValueInfo { name: value.name.clone(), dtype: None, shape: None, is_static: false };
    let Some(ty) = &value.r#type else { return Ok(info) };
    let Some(tensor) = &ty.tensor_type else {
        return Err(Error::unsupported(format!(
            "`{}` is not a tensor, as a model's inputs and outputs must be",
            value.name
        )));
    };
    if tensor.elem_type != 0 {
        info.dtype =
            Some(to_dtype(tensor.elem_type.into()).map_err(|error| error.with_context(&format!("`{}`", value.name)))?);
    }
    let to_dimension = |dimension: &proto::Dimension| match dimension.dim_value {
        Some(extent @ 0..) => Dimension::Fixed(extent as usize),
        _ if dimension.dim_param.is_empty() => Dimension::Unknown,
        _ => Dimension::Symbolic(dimension.dim_param.clone()),
    };
    info.shape = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(to_dimension).collect());
    Ok(info)
}
