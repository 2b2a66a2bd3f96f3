//! Translates a module into StableHLO's op tree.
//!
//! Each computation becomes a function, and each region a call to one. Tuples disappear: the value of an instruction is
//! the list of its arrays. Layouts matter only to the bytes of constants, to `bitcast` and to custom calls.

mod collective;
mod custom_call;
mod emit;
mod layout;
mod ops;
mod signature;

use std::rc::Rc;

use ferro_stablehlo::tree::{Attr, AttrId, Tree, TreeOp, TreeRegion, TypeId, TypeNode, ValueId};
use ferro_stablehlo::{ensure, limits};
use rustc_hash::FxHashMap;

use crate::proto::{Computation, Instruction, Module, ModuleConfig, Shape};
use crate::{Error, Result};

type Properties<'a> = Vec<(&'a str, AttrId)>;

pub fn translate_module<'a>(module: &'a Module, config: &ModuleConfig) -> Result<Tree<'a>> {
    let tree = Tree::new_module();
    let mut translator = Translator {
        module,
        location: tree.root.location,
        tree,
        signatures: FxHashMap::default(),
        array_types: FxHashMap::default(),
        ops: Vec::new(),
        values: FxHashMap::default(),
        remaining_nodes: limits::MAX_INLINED_NODES,
    };
    for computation in &module.computations {
        let signature =
            translator.declare_function(computation).map_err(|error| error.with_context(&computation.name))?;
        let is_new = translator.signatures.insert(computation.id, Rc::new(signature)).is_none();
        ensure!(is_new, "two computations have the id {}", computation.id);
    }
    translator.get_signature(module.entry_computation_id)?;
    let functions = module.computations.iter().map(|computation| translator.translate_function(computation));
    let functions = functions.collect::<Result<_>>()?;
    let properties = vec![
        ("sym_name", translator.add_string(module.name.as_bytes())),
        ("mhlo.frontend_attributes", translator.translate_frontend_attributes(&module.frontend_attributes)),
        ("mhlo.num_replicas", translator.add_integer(config.replica_count)),
        ("mhlo.num_partitions", translator.add_integer(config.num_partitions)),
    ];
    let mut tree = translator.tree;
    tree.root.properties = properties;
    tree.root.regions = vec![TreeRegion { ops: functions, ..TreeRegion::default() }];
    ferro_stablehlo::decode_extension_ops(&mut tree);
    Ok(tree)
}

struct Translator<'a> {
    module: &'a Module,
    tree: Tree<'a>,
    /// By computation id.
    signatures: FxHashMap<i64, Rc<Signature<'a>>>,
    array_types: FxHashMap<(ferro_ir::DType, Vec<i64>), TypeId>,
    /// The ops of the region under construction.
    ops: Vec<TreeOp<'a>>,
    /// The instructions of the current computation so far, by local id.
    values: FxHashMap<u32, Operand<'a>>,
    /// The location of the current instruction.
    location: AttrId,
    /// How many more operands and values may be created. One reference to a tuple or a computation can add many.
    remaining_nodes: usize,
}

/// The interface of a computation.
struct Signature<'a> {
    name: AttrId,
    params: Vec<&'a Instruction>,
    root: &'a Instruction,
    param_types: Vec<TypeId>,
    result_types: Vec<TypeId>,
}

/// A translated instruction.
#[derive(Clone)]
struct Operand<'a> {
    instruction: &'a Instruction,
    arrays: Rc<[ValueId]>,
    /// For each element of a tuple, the index in `arrays` of its first array.
    element_offsets: Rc<[usize]>,
}

impl Operand<'_> {
    fn get_element(&self, index: i64) -> Result<&[ValueId]> {
        let element = self.instruction.shape.get_element(index)?;
        Ok(&self.arrays[self.element_offsets[index as usize]..][..element.count_arrays()])
    }
}

/// The upper half of an instruction id is that of its computation, which references may omit.
fn get_local_id(id: i64) -> u32 {
    id as u32
}

impl<'a> Translator<'a> {
    fn declare_function(&mut self, computation: &'a Computation) -> Result<Signature<'a>> {
        let instructions = &computation.instructions;
        let mut params: Vec<_> = instructions.iter().filter(|instruction| instruction.opcode == "parameter").collect();
        params.sort_by_key(|param| param.parameter_number);
        let are_consecutive = params.iter().map(|param| param.parameter_number).eq(0..params.len() as i64);
        ensure!(are_consecutive, "the parameters are not numbered from 0 to {}", params.len() - 1);
        let root = instructions.iter().find(|root| get_local_id(root.id) == get_local_id(computation.root_id));
        let root = root.ok_or_else(|| Error::invalid("the computation has no root"))?;
        let name = match computation.id == self.module.entry_computation_id {
            true => "main".to_owned(),
            false => format!("{}.{}", computation.name, computation.id),
        };
        Ok(Signature {
            name: self.add_string(name.into_bytes()),
            param_types: self.add_types(params.iter().map(|param| &param.shape))?,
            result_types: self.add_types([&root.shape])?,
            params,
            root,
        })
    }

    fn get_signature(&self, id: i64) -> Result<Rc<Signature<'a>>> {
        self.signatures.get(&id).cloned().ok_or_else(|| Error::invalid(format_args!("there is no computation {id}")))
    }

    fn translate_function(&mut self, computation: &'a Computation) -> Result<TreeOp<'a>> {
        let signature = self.get_signature(computation.id)?;
        self.values = FxHashMap::default();
        let params = self.tree.add_values(&signature.param_types);
        let mut remaining_params = params.clone();
        for param in &signature.params {
            self.bind_instruction(param, remaining_params.by_ref().take(param.shape.count_arrays()).collect())?;
        }
        for instruction in computation.instructions.iter().filter(|instruction| instruction.opcode != "parameter") {
            self.location = self.add_location(instruction);
            let arrays = self.translate_instruction(instruction);
            arrays
                .and_then(|arrays| self.bind_instruction(instruction, arrays))
                .map_err(|error| error.with_context(describe_instruction(instruction)))?;
        }
        let results = self.values[&get_local_id(computation.root_id)].arrays.clone();
        self.emit_op("return", &results, Vec::new(), &[])?;
        let body = TreeRegion { params, param_locations: Vec::new(), ops: std::mem::take(&mut self.ops) };

        let ty = self.tree.add_type(TypeNode::Function { results: signature.result_types.clone() });
        let mut properties = vec![("sym_name", signature.name), ("function_type", self.tree.add_attr(Attr::Type(ty)))];
        if computation.id == self.module.entry_computation_id {
            properties.extend(self.translate_io_attributes(&signature)?);
        }
        Ok(TreeOp { properties, regions: vec![body], ..TreeOp::new("stablehlo", "func", self.location) })
    }

    /// Makes `arrays` the value of `instruction`, whose shape they must have.
    fn bind_instruction(&mut self, instruction: &'a Instruction, arrays: Vec<ValueId>) -> Result<()> {
        let declared = self.add_types([&instruction.shape])?;
        let has_shape = arrays.iter().map(|&array| self.tree.value_type(array)).eq(declared);
        ensure!(has_shape, "the result does not have the declared shape");
        let counts = instruction.shape.tuple_shapes.iter().map(Shape::count_arrays);
        let element_offsets =
            counts.scan(0, |offset, count| Some(std::mem::replace(offset, *offset + count))).collect();
        let operand = Operand { instruction, arrays: arrays.into(), element_offsets };
        let is_new = self.values.insert(get_local_id(instruction.id), operand).is_none();
        ensure!(is_new, "two instructions have the id {}", instruction.id);
        Ok(())
    }

    fn resolve_operands(&self, instruction: &Instruction) -> Result<Vec<Operand<'a>>> {
        let resolve = |&id: &i64| {
            let operand = self.values.get(&get_local_id(id)).cloned();
            operand.ok_or_else(|| Error::invalid(format_args!("the operand {id} is used before it is defined")))
        };
        instruction.operand_ids.iter().map(resolve).collect()
    }

    fn flatten_operands(&mut self, operands: &[Operand]) -> Result<Vec<ValueId>> {
        self.reserve_nodes(operands.iter().map(|operand| operand.arrays.len()).sum())?;
        Ok(operands.iter().flat_map(|operand| operand.arrays.iter().copied()).collect())
    }

    fn reserve_nodes(&mut self, count: usize) -> Result<()> {
        self.remaining_nodes = self.remaining_nodes.checked_sub(count).ok_or_else(|| {
            Error::unsupported(format_args!("modules of over {} operands and results", limits::MAX_INLINED_NODES))
        })?;
        Ok(())
    }

    /// The framework's name and source line if the metadata has them, and else the instruction's name.
    fn add_location(&mut self, instruction: &'a Instruction) -> AttrId {
        let metadata = instruction.metadata.as_deref();
        let source = metadata.and_then(|metadata| {
            if !metadata.source_file.is_empty() {
                return Some((&metadata.source_file, metadata.source_line));
            }
            let (index, to_index) = (self.module.stack_frame_index.as_ref()?, |id: i64| id.wrapping_sub(1) as usize);
            let frame = index.stack_frames.get(to_index(metadata.stack_frame_id))?;
            let location = index.file_locations.get(to_index(frame.file_location_id))?;
            Some((index.file_names.get(to_index(location.file_name_id))?, location.line))
        });
        let inner = source.map_or(self.tree.root.location, |(file, line)| {
            let file = self.add_string(file.as_bytes());
            self.tree.add_attr(Attr::FileLocation { file, line: line as u64 })
        });
        let name = metadata.map(|metadata| &metadata.op_name).filter(|name| !name.is_empty());
        let name = Some(self.add_string(name.unwrap_or(&instruction.name).as_bytes()));
        let origin = self.tree.add_attr(Attr::NestedLocation { name, inner });
        match (instruction.line as usize, instruction.column as usize) {
            (0, _) => origin,
            (line, column) => self.tree.add_attr(Attr::TextLocation { line, column, origin: Some(origin) }),
        }
    }
}

fn describe_instruction(Instruction { name, opcode, line, column, .. }: &Instruction) -> String {
    let position = if *line == 0 { String::new() } else { format!(" at line {line}, column {column}") };
    format!("{name}{position}: `{opcode}`")
}
