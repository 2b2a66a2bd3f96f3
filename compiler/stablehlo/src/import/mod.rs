//! Imports the op tree into the graph.
//!
//! Calls are inlined and tuples flattened. The builder verifies each added op, and its result types are checked against
//! the declared ones. Only ops with regions or callees recurse, in [`control`]; every other op is a function from a
//! [`ResolvedOp`] to its results.

mod array;
mod attention;
mod attrs;
mod batch_norm;
mod chlo;
mod collective;
mod contraction;
mod control;
mod custom_call;
mod dynamic;
mod elementwise;
mod extension;
mod functions;
mod linalg;
mod location;
mod manual;
mod quantized;
mod random;
mod reduction;
mod scope;
mod shape;
mod sharding;
mod signature;
mod single_device;
mod spmd;
mod transfer;

use ferro_ir::{Builder, DType, Func, Literal, Location, OpKind, Type, Value, Values};
use ferro_partition::{AnnotatedFunc, DeviceCounts};
use ferro_program::{Argument, ImportedProgram, ValueInfo};
use rustc_hash::FxHashMap;
use smallvec::smallvec;
use typed_arena::Arena;

use crate::error::{Error, Result, ensure};
use crate::limits::{self, MAX_DEVICE_COUNT};
use crate::tree::{ArrayTypes, Attr, AttrId, Tree, TreeOp, TreeRegion, TypeNode};
use attrs::{Attrs, Integers, NamedAttr};
pub use dynamic::find_weights;
pub use extension::decode_extension_ops;
use functions::{FunctionTable, get_single_region};
use location::LocationCache;
use scope::ValueScope;
use spmd::SpmdState;

/// The declared parameters and results of the entry function.
pub fn read_declarations<'t>(tree: &'t Tree<'t>) -> Result<[Vec<ValueInfo>; 2]> {
    signature::read_declarations(tree, &FunctionTable::new(tree)?)
}

/// With `arguments`, the program is specialized for them, and takes [`find_weights`] as its last parameters.
pub fn import_program<'t>(
    tree: &'t Tree<'t>,
    devices: DeviceCounts,
    arguments: Option<&[Argument]>,
) -> Result<ImportedProgram> {
    let attrs = Attrs::from_op(tree, &tree.root);
    let name = attrs.get_optional("sym_name", NamedAttr::to_str)?.unwrap_or("main").to_owned();
    let DeviceCounts { replicas, partitions } = devices;
    for (kind, actual) in [("mhlo.num_partitions", partitions), ("mhlo.num_replicas", replicas)] {
        if let Some(declared) =
            attrs.get_optional(kind, NamedAttr::to_size)?.filter(|&declared| declared > 1 && declared != actual)
        {
            let counts = format_args!("`{kind}` is {declared}, and there are {actual}");
            return Err(Error::unsupported(format_args!("a program for several devices on another number: {counts}")));
        }
    }

    let resolved_types = Arena::new();
    let imported = import_entry(tree, &resolved_types, devices, arguments);
    let (entry, main, spmd) = imported.map_err(|error| match manual::infer_partition_count(tree) {
        Ok(expected @ 2..) if partitions == 1 => Error::invalid(format_args!(
            "the program has manual regions for {expected} devices, so compile it for {expected} partitions and not 1: {error}"
        )),
        _ => error,
    })?;
    let (mut params, results) = signature::parse_signature(tree, entry, &main, signature::parse_io_attributes)?;
    signature::assign_param_names(tree, entry, &mut params)?;
    params.resize(main.params().len(), <_>::default());
    let shardings = spmd.map(|spmd| spmd.into_shardings(tree, entry, &main)).transpose()?;
    Ok(ImportedProgram { name, main, params, results, shardings })
}

pub fn import_graph<'t>(tree: &'t Tree<'t>, devices: Option<DeviceCounts>) -> Result<AnnotatedFunc> {
    let (devices, resolved_types) = (devices.map_or_else(|| get_declared_devices(tree), Ok)?, Arena::new());
    let (_, func, spmd) = import_entry(tree, &resolved_types, devices, None)?;
    Ok(AnnotatedFunc { func, annotations: spmd.map(|spmd| spmd.annotations).unwrap_or_default() })
}

/// The devices that the module's attributes declare. By default, its manual regions or collectives imply them.
pub fn get_declared_devices<'t>(tree: &'t Tree<'t>) -> Result<DeviceCounts> {
    let get_count = |name| {
        Attrs::from_op(tree, &tree.root).get_optional(name, NamedAttr::to_size).map(|count| count.unwrap_or(1).max(1))
    };
    let mut devices =
        DeviceCounts { replicas: get_count("mhlo.num_replicas")?, partitions: get_count("mhlo.num_partitions")? };
    if devices.partitions == 1 {
        devices.partitions = manual::infer_partition_count(tree)?;
    }
    if devices == DeviceCounts::ONE {
        devices = collective::infer_device_counts(tree);
    }
    let device_count = devices.replicas.saturating_mul(devices.partitions);
    ensure!(device_count <= MAX_DEVICE_COUNT, "the program declares {device_count} devices, over {MAX_DEVICE_COUNT}");
    Ok(devices)
}

/// Returns the entry function, its graph, and the sharding state if there are several `devices`.
fn import_entry<'t>(
    tree: &'t Tree<'t>,
    resolved_types: &'t Arena<Type>,
    devices: DeviceCounts,
    arguments: Option<&[Argument]>,
) -> Result<(&'t TreeOp<'t>, Func, Option<SpmdState<'t>>)> {
    let functions = FunctionTable::new(tree)?;
    let entry = functions.entry;
    let body = get_single_region(entry)?;
    let mut importer = Importer {
        tree,
        functions,
        scope: ValueScope::new(tree),
        spmd: (devices != DeviceCounts::ONE).then(|| SpmdState::new(tree, devices)).transpose()?,
        locations: LocationCache::new(tree),
        literals: FxHashMap::default(),
        weights: FxHashMap::default(),
        resolved_types,
    };
    let arguments = match arguments {
        Some(arguments) => importer.declare_specialized_params(body, arguments)?,
        None => importer.scope.declare_params(&body.params, &[])?,
    };
    let results = importer.inline_region(body, &arguments, &Location::default())?;
    Ok((entry, importer.scope.pop_frame().builder.finish(&results), importer.spmd))
}

struct Importer<'t> {
    tree: &'t Tree<'t>,
    functions: FunctionTable<'t>,
    scope: ValueScope<'t>,
    spmd: Option<SpmdState<'t>>,
    locations: LocationCache<'t>,
    /// A constant is copied out of the program once, however often its function is inlined.
    literals: FxHashMap<AttrId, (&'t Type, Literal)>,
    /// The constants that are parameters of the entry function.
    weights: FxHashMap<AttrId, Value>,
    /// The result types that differ from the declared ones, which are dynamic or quantized.
    resolved_types: &'t Arena<Type>,
}

/// An op whose operands have been resolved to graph values.
struct ResolvedOp<'t> {
    op: &'t TreeOp<'t>,
    attrs: Attrs<'t>,
    operands: Values,
    /// The types declared for a StableHLO op. See [`Importer::resolve_dynamic_type`] for dynamic dimensions.
    result_types: ArrayTypes<'t>,
    location: Location,
}

impl<'t> ResolvedOp<'t> {
    fn get_operands<const N: usize>(&self) -> Result<[Value; N]> {
        let count = self.operands.len();
        self.operands[..].try_into().map_err(|_| Error::invalid(format_args!("expected {N} operands, found {count}")))
    }

    fn get_result_type(&self) -> Result<&'t Type> {
        ensure!(self.result_types.len() == 1, "expected one result, found {}", self.result_types.len());
        Ok(self.result_types[0])
    }

    /// The value of an operand that gives a shape. It must be a constant, as every shape is static.
    fn get_constant_operand(&self, b: &Builder, operand_index: usize) -> Result<Integers> {
        let &operand = self.operands.get(operand_index).ok_or_else(|| Error::invalid("an operand is missing"))?;
        read_constant_integers(b.func(), operand)
    }
}

/// The elements of `operand`, which must be a short constant list of integers.
fn read_constant_integers(func: &Func, operand: Value) -> Result<Integers> {
    let (ty, def) = (func.ty(operand), func.def(operand));
    ensure!(ty.dtype.is_integer() && ty.elements() <= 2 * limits::MAX_RANK, "{ty} is not a short list of integers");
    let splat = def.filter(|op| matches!(&op.kind, OpKind::Broadcast { axes, .. } if axes.is_empty()));
    let Some(OpKind::Constant(literal)) = splat.map_or(def, |op| func.def(op.operands[0])).map(|op| &op.kind) else {
        return Err(Error::unsupported("shapes that are computed at run time"));
    };
    Ok((0..ty.elements()).map(|index| literal.get_integer(index % literal.ty.elements()) as i64).collect())
}

impl<'t> Importer<'t> {
    /// Inlines `region` into the innermost frame, and returns the operands of its terminator.
    fn inline_region(&mut self, region: &'t TreeRegion<'t>, arguments: &[Value], outer: &Location) -> Result<Values> {
        let end = region.ops.split_last().filter(|(last, _)| last.name == "return");
        let (last, ops) = end.ok_or_else(|| Error::invalid("a region does not end with a return"))?;
        self.scope.bind_values(&region.params, arguments)?;
        for op in ops {
            let location = self.locations.get(op.location, outer);
            self.import_op(op, location).map_err(|error| error.with_op(op, &self.locations.get(op.location, outer)))?;
        }
        self.scope.builder().location = outer.clone();
        self.scope.resolve_values(&last.operands)
    }

    fn import_op(&mut self, op: &'t TreeOp<'t>, location: Location) -> Result<()> {
        let mut node = self.resolve_op(op, location)?;
        let import = match (op.dialect, op.name) {
            _ if self.spmd.is_some()
                && let Some(import) = spmd::find_import_fn(op) =>
            {
                import
            }
            ("stablehlo", "call") => Self::import_call,
            ("stablehlo", "composite") => Self::import_composite,
            ("stablehlo", "custom_call") => Self::import_custom_call,
            ("stablehlo", "while") => Self::import_while,
            ("stablehlo", "case" | "if") => Self::import_case,
            ("stablehlo", "map") => Self::import_map,
            ("stablehlo", "reduce" | "reduce_window") => Self::import_reduce,
            ("stablehlo", "scatter") => Self::import_scatter,
            ("stablehlo", "select_and_scatter") => Self::import_select_and_scatter,
            ("stablehlo", "send" | "recv" | "infeed" | "outfeed") => Self::import_transfer,
            ("stablehlo", "sort") => Self::import_sort,
            ("ferro", "scan") => Self::import_scan,
            ("ferro", "sort_by_key") => Self::import_sort_by_key,
            ("sdy", "manual_computation" | "named_computation") => Self::inline_op_region,
            _ => Self::import_leaf_op,
        };
        let mut results = match self.tree.quantizations.is_empty() {
            true => import(self, &node)?,
            false => self.import_quantized_op(&mut node, import)?,
        };
        if self.scope.has_shape_arithmetic {
            self.fold_shape_arithmetic(&mut results)?;
        }
        self.scope.bind_values(&op.results, &results)
    }

    fn resolve_op(&mut self, op: &'t TreeOp<'t>, location: Location) -> Result<ResolvedOp<'t>> {
        self.scope.builder().location = location.clone();
        let operands = self.scope.resolve_values(&op.operands)?;
        let attrs = Attrs::from_op(self.tree, op);
        let mut node = ResolvedOp { op, attrs, operands, result_types: ArrayTypes::new(), location };
        if op.dialect.ends_with("hlo") {
            let shape_operands = self.take_shape_operands(&mut node)?;
            for (index, declared) in self.tree.flatten_value_types(&op.results)?.into_iter().enumerate() {
                let ty = match declared {
                    TypeNode::Dynamic(declared) => {
                        self.resolve_dynamic_type(&node, declared, shape_operands.get(index))?
                    }
                    _ => declared.to_array()?,
                };
                node.result_types.push(ty);
            }
        }
        Ok(node)
    }

    /// An op with no region to import.
    fn import_leaf_op(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let b = self.scope.builder();
        let result = match (node.op.dialect, node.op.name) {
            ("stablehlo" | "chlo" | "sdy" | "arith", "constant") => self.import_constant(node)?,
            (dialect, _) if shape::DIALECTS.contains(&dialect) => {
                let declared = node.op.results.clone().next().map(|result| self.tree.ty(self.tree.value_type(result)));
                shape::import_op(b, node, declared)?
            }
            ("chlo", _) => return chlo::import_op(b, node),
            ("stablehlo", "tuple") | ("builtin", "unrealized_conversion_cast") => return Ok(node.operands.clone()),
            ("stablehlo", "optimization_barrier") => return Ok(b.barrier(&node.operands)?),
            ("stablehlo", "get_tuple_element") => return self.import_get_tuple_element(node),
            // Side effects are ordered by program order, so tokens carry no dependence.
            ("stablehlo", "create_token" | "after_all") => b.constant(Literal::from_bits(DType::Token, 0))?,
            ("stablehlo", "dot" | "dot_general") => contraction::import_dot(b, node)?,
            ("stablehlo", "convolution" | "dynamic_conv") => contraction::import_convolution(b, node)?,
            ("stablehlo", "einsum" | "unary_einsum") => contraction::import_einsum(b, node)?,
            ("stablehlo", "cholesky") => linalg::import_cholesky(b, node)?,
            ("stablehlo", "triangular_solve") => linalg::import_triangular_solve(b, node)?,
            ("stablehlo", "fft") => linalg::import_fft(b, node)?,
            ("stablehlo", "batch_norm_inference") => batch_norm::import_inference(b, node)?,
            ("stablehlo", "batch_norm_training") => return batch_norm::import_training(b, node),
            ("stablehlo", "batch_norm_grad") => return batch_norm::import_gradient(b, node),
            ("stablehlo", "rng_bit_generator") => return random::import_rng_bit_generator(b, node),
            ("stablehlo", "rng") => random::import_rng(b, node, OpKind::CustomCall)?,
            ("stablehlo", _) if let Some(result) = elementwise::import_op(b, node)? => result,
            ("stablehlo", _) if let Some(result) = array::import_op(b, node)? => result,
            _ => return single_device::import_op(b, node)?.ok_or_else(|| Error::unsupported("this op")),
        };
        Ok(smallvec![result])
    }

    fn import_constant(&mut self, node: &ResolvedOp<'t>) -> Result<Value> {
        let attribute = node.attrs.get("value")?;
        if let Attr::Scalar { dtype, bits } = *attribute.attr() {
            return Ok(self.scope.builder().constant(Literal::from_bits(dtype, bits.into()))?);
        }
        if let Some(&weight) = self.weights.get(&attribute.id) {
            return self.scope.import_outer_value(0, weight);
        }
        let (ty, literal) = match self.literals.get(&attribute.id) {
            Some(cached) => cached,
            None => self.literals.entry(attribute.id).or_insert(attribute.to_tensor()?),
        };
        let b = self.scope.builder();
        let stored = b.constant(literal.clone())?;
        Ok(if literal.ty == **ty { stored } else { b.splat(stored, &ty.shape)? })
    }

    fn import_get_tuple_element(&self, node: &ResolvedOp<'t>) -> Result<Values> {
        let tree = self.tree;
        let index = node.attrs.get_size("index")?;
        let elements = match node.op.operands[..] {
            [tuple] if let TypeNode::Tuple(elements) = tree.ty(tree.value_type(tuple)) => elements,
            _ => return Err(Error::invalid("the operand is not a tuple")),
        };
        ensure!(index < elements.len(), "the tuple has no element {index}");
        let start = tree.flatten_types(elements[..index].iter().copied())?.len();
        Ok(node.operands[start..][..tree.count_arrays(elements[index])?].into())
    }
}
