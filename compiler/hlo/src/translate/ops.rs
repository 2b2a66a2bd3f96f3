//! Maps each opcode to StableHLO.

use ferro_ir::{BinaryOp, DType, Literal, Type, UnaryOp};
use ferro_stablehlo::ensure;
use ferro_stablehlo::tree::{Attr, TypeNode, ValueId};

use super::{Operand, Properties, Translator};
use crate::proto::{self, IndexAxes, Instruction, Shape, WindowDimension};
use crate::shape::ELEMENT_TYPES;
use crate::{Error, Result};

/// The opcodes that have no attributes and are not in the tables of `ferro_ir`, with their ops.
const PLAIN_OPS: &[(&str, &str)] = &[
    ("acos", "chlo.acos"),
    ("acosh", "chlo.acosh"),
    ("after-all", "after_all"),
    ("asin", "chlo.asin"),
    ("asinh", "chlo.asinh"),
    ("atanh", "chlo.atanh"),
    ("bitcast-convert", "bitcast_convert"),
    ("clamp", "clamp"),
    ("convert", "convert"),
    ("cosh", "chlo.cosh"),
    ("dynamic-update-slice", "dynamic_update_slice"),
    ("fma", "fma"),
    ("infeed", "infeed"),
    ("map", "map"),
    ("mulhi", "chlo.mulhi"),
    ("opt-barrier", "optimization_barrier"),
    ("outfeed", "outfeed"),
    ("partition-id", "partition_id"),
    ("replica-id", "replica_id"),
    ("reshape", "reshape"),
    ("select", "select"),
    ("sinh", "chlo.sinh"),
];

const GATHER_ATTRIBUTES: [&str; 5] =
    ["offset_dims", "collapsed_slice_dims", "start_index_map", "operand_batching_dims", "start_indices_batching_dims"];
const SCATTER_ATTRIBUTES: [&str; 5] = [
    "update_window_dims",
    "inserted_window_dims",
    "scatter_dims_to_operand_dims",
    "input_batching_dims",
    "scatter_indices_batching_dims",
];

impl<'a> Translator<'a> {
    /// Emits `instruction`, and returns the arrays of its result.
    pub fn translate_instruction(&mut self, instruction: &'a Instruction) -> Result<Vec<ValueId>> {
        let (operands, opcode, shape) = (self.resolve_operands(instruction)?, &*instruction.opcode, &instruction.shape);
        let get_first = || operands.first().ok_or_else(|| Error::invalid("an operand is missing"));
        match opcode {
            "get-tuple-element" => return Ok(get_first()?.get_element(instruction.tuple_index)?.into()),
            // An asynchronous operation runs at its start, whose value is a tuple of operands, results and context.
            "async-done" | "all-gather-done" | "collective-permute-done" | "copy-done" => {
                return Ok(get_first()?.get_element(1)?.into());
            }
            "send-done" => return Ok(get_first()?.get_element(2)?.into()),
            "recv-done" => return Ok([get_first()?.get_element(0)?, get_first()?.get_element(2)?].concat()),
            "add-dependency" => return self.flatten_operands(std::slice::from_ref(get_first()?)),
            "conditional" => return self.translate_conditional(instruction, get_first()?, &operands[1..]),
            "custom-call" => return self.translate_custom_call(instruction, &operands),
            _ => {}
        }
        let arrays = self.flatten_operands(&operands)?;
        match (opcode, &*instruction.called_computation_ids, &*arrays) {
            ("tuple" | "copy" | "domain" | "all-reduce-done" | "async-update", ..) => Ok(arrays),
            ("constant", ..) => {
                let literal = instruction.literal.as_deref();
                self.translate_literal(literal.ok_or_else(|| Error::invalid("the constant has no literal"))?)
            }
            ("bitcast", _, &[x]) => Ok(vec![self.translate_bitcast(x, &operands[0].instruction.shape, shape)?]),
            ("call" | "fusion", &[callee], _) => self.emit_call(callee, &arrays),
            ("async-start", &[callee], _) => {
                let results = self.emit_call(callee, &arrays)?;
                self.append_context([arrays, results].concat(), shape)
            }
            ("copy-start", ..) => self.append_context(arrays.repeat(2), shape),
            ("all-gather-start" | "collective-permute-start", ..) => {
                let results = self.translate_collective(instruction, &arrays, shape.get_element(1)?)?;
                self.append_context([arrays, results].concat(), shape)
            }
            ("all-gather" | "all-reduce" | "all-reduce-start" | "all-to-all" | "reduce-scatter", ..)
            | ("collective-broadcast" | "collective-permute" | "collective-reduce", ..) => {
                self.translate_collective(instruction, &arrays, shape)
            }
            ("send" | "recv", ..) => self.translate_transfer(instruction, arrays),
            ("rng" | "rng-bit-generator" | "rng-get-and-update-state", ..) => self.translate_rng(instruction, arrays),
            ("compare", ..) => self.translate_comparison(instruction, arrays),
            (_, callees, _) => {
                let ((name, properties), types) = (self.translate_attributes(instruction)?, self.add_types([shape])?);
                let results = self.emit_op(name, &arrays, properties, &types)?;
                // HLO lists the body of a loop before its condition.
                let callees: Vec<_> =
                    if name == "while" { callees.iter().rev().collect() } else { callees.iter().collect() };
                callees.into_iter().try_for_each(|&callee| self.attach_region(callee, None))?;
                Ok(results)
            }
        }
    }

    /// The op and attributes of an instruction whose operands, results and computations correspond to that op's.
    fn translate_attributes(&mut self, instruction: &'a Instruction) -> Result<(&'a str, Properties<'a>)> {
        let dimensions = &instruction.dimensions;
        Ok(match &*instruction.opcode {
            "broadcast" => ("broadcast_in_dim", vec![("broadcast_dimensions", self.add_list(dimensions))]),
            "transpose" => ("transpose", vec![("permutation", self.add_list(dimensions))]),
            name @ ("reverse" | "reduce") => (name, vec![("dimensions", self.add_list(dimensions))]),
            name @ ("concatenate" | "sort") => (name, vec![("dimension", self.add_integer(get_axis(instruction)?))]),
            "get-dimension-size" => {
                ("get_dimension_size", vec![("dimension", self.add_integer(get_axis(instruction)?))])
            }
            "iota" => ("iota", vec![("iota_dimension", self.add_integer(get_axis(instruction)?))]),
            "while" => ("while", Vec::new()),
            "slice" => {
                let axes = || instruction.slice_dimensions.iter();
                let properties = vec![
                    ("start_indices", self.add_integers(axes().map(|axis| axis.start))),
                    ("limit_indices", self.add_integers(axes().map(|axis| axis.limit))),
                    ("strides", self.add_integers(axes().map(|axis| axis.stride))),
                ];
                ("slice", properties)
            }
            "pad" => {
                let axes = || instruction.padding_config.dimensions.iter();
                let properties = vec![
                    ("edge_padding_low", self.add_integers(axes().map(|axis| axis.low))),
                    ("edge_padding_high", self.add_integers(axes().map(|axis| axis.high))),
                    ("interior_padding", self.add_integers(axes().map(|axis| axis.interior))),
                ];
                ("pad", properties)
            }
            "dynamic-slice" => {
                ("dynamic_slice", vec![("slice_sizes", self.add_list(&instruction.dynamic_slice_sizes))])
            }
            "gather" => {
                let mut properties = self.translate_index_axes(instruction.gather_axes.as_deref(), GATHER_ATTRIBUTES);
                properties.push(("slice_sizes", self.add_list(&instruction.gather_slice_sizes)));
                ("gather", properties)
            }
            "scatter" => {
                let mut properties = self.translate_index_axes(instruction.scatter_axes.as_deref(), SCATTER_ATTRIBUTES);
                properties.push(("unique_indices", self.add_integer(instruction.unique_indices)));
                ("scatter", properties)
            }
            opcode @ ("reduce-window" | "select-and-scatter") => {
                let mut properties = self.translate_window(instruction, ["base_dilations", "window_dilations"]);
                let sizes = instruction.window.dimensions.iter().map(|axis| axis.size);
                properties.push(("window_dimensions", self.add_integers(sizes)));
                (if opcode == "reduce-window" { "reduce_window" } else { "select_and_scatter" }, properties)
            }
            "convolution" => ("convolution", self.translate_convolution(instruction)?),
            "dot" | "dot-general" => {
                let axes = instruction.dot_axes.as_deref().cloned().unwrap_or_default();
                let mut properties = self.translate_precision(instruction)?;
                properties.extend([
                    ("lhs_batching_dimensions", self.add_list(&axes.lhs_batch)),
                    ("rhs_batching_dimensions", self.add_list(&axes.rhs_batch)),
                    ("lhs_contracting_dimensions", self.add_list(&axes.lhs_contracting)),
                    ("rhs_contracting_dimensions", self.add_list(&axes.rhs_contracting)),
                ]);
                ("dot_general", properties)
            }
            "reduce-precision" => {
                let properties = vec![
                    ("exponent_bits", self.add_integer(instruction.exponent_bits)),
                    ("mantissa_bits", self.add_integer(instruction.mantissa_bits)),
                ];
                ("reduce_precision", properties)
            }
            "batch-norm-training" => ("batch_norm_training", self.translate_batch_norm(instruction)),
            "batch-norm-inference" => ("batch_norm_inference", self.translate_batch_norm(instruction)),
            "batch-norm-grad" => ("batch_norm_grad", self.translate_batch_norm(instruction)),
            "fft" => {
                let kind = self.add_case(proto::FFT_TYPES, instruction.fft_type)?;
                ("fft", vec![("fft_type", kind), ("fft_length", self.add_list(&instruction.fft_length))])
            }
            "cholesky" => ("cholesky", vec![("lower", self.add_integer(instruction.cholesky_options.lower))]),
            "triangular-solve" => {
                let options = &instruction.triangular_solve_options;
                let properties = vec![
                    ("left_side", self.add_integer(options.left_side)),
                    ("lower", self.add_integer(options.lower)),
                    ("unit_diagonal", self.add_integer(options.unit_diagonal)),
                    ("transpose_a", self.add_case(proto::TRANSPOSITIONS, options.transpose_a)?),
                ];
                ("triangular_solve", properties)
            }
            "topk" => {
                let (k, largest) = (self.add_integer(instruction.k), self.add_integer(instruction.largest));
                ("chlo.top_k", vec![("k", k), ("largest", largest)])
            }
            opcode => {
                let name = opcode.replace('-', "_");
                let name = (UnaryOp::from_name(&name).map(UnaryOp::name))
                    .or(BinaryOp::from_name(&name).map(BinaryOp::name))
                    .or(PLAIN_OPS.iter().find(|row| row.0 == opcode).map(|row| row.1));
                (name.ok_or_else(|| Error::unsupported("this opcode with these operands"))?, Vec::new())
            }
        })
    }

    fn translate_index_axes(&mut self, axes: Option<&IndexAxes>, names: [&'a str; 5]) -> Properties<'a> {
        let axes = axes.cloned().unwrap_or_default();
        let lists =
            [axes.window_axes, axes.collapsed_axes, axes.indexed_axes, axes.array_batch_axes, axes.index_batch_axes];
        let mut properties = vec![("index_vector_dim", self.add_integer(axes.index_vector_axis))];
        properties.extend(names.into_iter().zip(lists.map(|list| self.add_integers(list))));
        properties
    }

    /// `dilation_names` are the attributes of the base dilations and of the window dilations.
    fn translate_window(&mut self, instruction: &Instruction, dilation_names: [&'a str; 2]) -> Properties<'a> {
        let axes = || instruction.window.dimensions.iter();
        let get_padding = |axis: &WindowDimension| [axis.padding_low, axis.padding_high];
        vec![
            ("window_strides", self.add_integers(axes().map(|axis| axis.stride))),
            ("padding", self.add_integers(axes().flat_map(get_padding))),
            (dilation_names[0], self.add_integers(axes().map(|axis| axis.base_dilation))),
            (dilation_names[1], self.add_integers(axes().map(|axis| axis.window_dilation))),
            ("window_reversal", self.add_integers(axes().map(|axis| axis.window_reversal.into()))),
        ]
    }

    fn translate_convolution(&mut self, instruction: &Instruction) -> Result<Properties<'a>> {
        let axes = instruction.convolution_axes.as_deref().cloned().unwrap_or_default();
        let mut properties = self.translate_precision(instruction)?;
        properties.extend(self.translate_window(instruction, ["lhs_dilation", "rhs_dilation"]));
        properties.extend([
            ("input_batch_dimension", self.add_integer(axes.input_batch)),
            ("input_feature_dimension", self.add_integer(axes.input_feature)),
            ("input_spatial_dimensions", self.add_integers(axes.input_spatial)),
            ("kernel_input_feature_dimension", self.add_integer(axes.kernel_input_feature)),
            ("kernel_output_feature_dimension", self.add_integer(axes.kernel_output_feature)),
            ("kernel_spatial_dimensions", self.add_integers(axes.kernel_spatial)),
            ("output_batch_dimension", self.add_integer(axes.output_batch)),
            ("output_feature_dimension", self.add_integer(axes.output_feature)),
            ("output_spatial_dimensions", self.add_integers(axes.output_spatial)),
            ("feature_group_count", self.add_integer(instruction.feature_group_count.max(1))),
            ("batch_group_count", self.add_integer(instruction.batch_group_count.max(1))),
        ]);
        Ok(properties)
    }

    fn translate_precision(&mut self, instruction: &Instruction) -> Result<Properties<'a>> {
        let config = &instruction.precision_config;
        let precisions = config.operand_precision.iter().map(|&code| self.add_case(proto::PRECISIONS, code));
        let precisions = Attr::Array(precisions.collect::<Result<_>>()?);
        let mut properties = vec![("precision_config", self.tree.add_attr(precisions))];
        let algorithm = proto::DOT_ALGORITHMS.get(config.algorithm as usize);
        let algorithm =
            algorithm.ok_or_else(|| Error::unsupported(format_args!("dot algorithm {}", config.algorithm)))?;
        // The other algorithms leave the operands as they are.
        let words: Vec<&str> = algorithm.split('_').collect();
        if let ["dot", lhs, rhs, accumulator, ref passes @ ..] = words[..]
            && lhs != "any"
        {
            let names = ["lhs_precision_type", "rhs_precision_type", "accumulation_type"];
            for (name, type_name) in names.into_iter().zip([lhs, rhs, accumulator]) {
                let row = ELEMENT_TYPES.iter().find(|row| row.1 == type_name);
                let ty = self.tree.add_type(row.map_or(TypeNode::Tf32, |row| TypeNode::Element(row.2)));
                properties.push((name, self.tree.add_attr(Attr::Type(ty))));
            }
            let pass_count: i64 = passes.first().and_then(|word| word[1..].parse().ok()).unwrap_or(1);
            properties.push(("num_primitive_operations", self.add_integer(pass_count)));
        }
        Ok(properties)
    }

    fn translate_batch_norm(&mut self, instruction: &Instruction) -> Properties<'a> {
        let epsilon = Attr::Scalar { dtype: DType::F32, bits: instruction.epsilon.to_bits().into() };
        vec![("epsilon", self.tree.add_attr(epsilon)), ("feature_index", self.add_integer(instruction.feature_index))]
    }

    fn translate_comparison(&mut self, instruction: &'a Instruction, mut arrays: Vec<ValueId>) -> Result<Vec<ValueId>> {
        ensure!(arrays.len() == 2, "expected 2 operands, found {}", arrays.len());
        let mut properties =
            vec![("comparison_direction", self.add_string(instruction.comparison_direction.as_bytes()))];
        let order =
            [&instruction.comparison_order, &instruction.comparison_type].into_iter().find(|name| !name.is_empty());
        if let Some(order @ ("TOTAL" | "TOTALORDER" | "WEAK")) = order.map(String::as_str)
            && self.get_type(arrays[0])?.dtype.is_float()
        {
            properties.push(("compare_type", self.tree.add_attr(Attr::Keyword("TOTALORDER"))));
            if order == "WEAK" {
                arrays = arrays.into_iter().map(|x| self.emit_canonical_float(x)).collect::<Result<_>>()?;
            }
        }
        let types = self.add_types([&instruction.shape])?;
        self.emit_op("compare", &arrays, properties, &types)
    }

    /// Replaces -0 with +0, and every NaN with the positive one.
    fn emit_canonical_float(&mut self, x: ValueId) -> Result<ValueId> {
        let ty = self.get_type(x)?;
        let [zero, nan] = [0.0, f64::NAN].map(|value| Literal::from_f64(ty.dtype, value).bytes.to_vec());
        let (zero, nan) = (self.emit_constant(&ty, zero)?, self.emit_constant(&ty, nan)?);
        let mut canonical = x;
        for (direction, other, replacement) in [("EQ", zero, zero), ("NE", x, nan)] {
            let properties = vec![("comparison_direction", self.tree.add_attr(Attr::Keyword(direction)))];
            let condition = self.emit_array_op("compare", &[x, other], properties, &ty.with_dtype(DType::Bool))?;
            canonical = self.emit_array_op("select", &[condition, replacement, canonical], Vec::new(), &ty)?;
        }
        Ok(canonical)
    }

    /// Each branch has its own operand, which its region captures.
    fn translate_conditional(
        &mut self,
        instruction: &'a Instruction,
        selector: &Operand,
        arguments: &[Operand],
    ) -> Result<Vec<ValueId>> {
        let branches = &instruction.called_computation_ids;
        ensure!(arguments.len() == branches.len(), "{} branches have {} operands", branches.len(), arguments.len());
        let name = if selector.instruction.shape.get_dtype()? == DType::Bool { "if" } else { "case" };
        let types = self.add_types([&instruction.shape])?;
        let results = self.emit_op(name, &selector.arrays, Vec::new(), &types)?;
        for (&branch, argument) in branches.iter().zip(arguments) {
            self.attach_region(branch, Some(&argument.arrays))?;
        }
        Ok(results)
    }

    fn translate_rng(&mut self, instruction: &'a Instruction, mut arrays: Vec<ValueId>) -> Result<Vec<ValueId>> {
        const UNIFORM: i64 = 1;
        let (mut types, mut distribution) = (self.add_types([&instruction.shape])?, instruction.distribution);
        match &*instruction.opcode {
            "rng-bit-generator" => {
                // The result may leave out the next state.
                let omits_state = !instruction.shape.is_tuple();
                types.splice(..0, arrays.first().filter(|_| omits_state).map(|&state| self.tree.value_type(state)));
                let properties =
                    vec![("rng_algorithm", self.add_case(proto::RNG_ALGORITHMS, instruction.rng_algorithm)?)];
                let results = self.emit_op("rng_bit_generator", &arrays, properties, &types)?;
                return Ok(results.into_iter().skip(omits_state.into()).collect());
            }
            // XLA expands `rng` to this, whose result is a state that no other call gets.
            "rng-get-and-update-state" => {
                let bounds = [0, u64::MAX].map(|bound| bound.to_le_bytes().to_vec());
                let bounds = bounds.into_iter().map(|bytes| self.emit_constant(&Type::scalar(DType::U64), bytes));
                (arrays, distribution) = (bounds.collect::<Result<_>>()?, UNIFORM);
            }
            _ => {}
        }
        let extents = &instruction.shape.dimensions;
        let bytes: Vec<u8> = extents.iter().flat_map(|extent| extent.to_le_bytes()).collect();
        arrays.push(self.emit_constant(&Type::new(DType::I64, &[extents.len()]), bytes)?);
        let properties = vec![("rng_distribution", self.add_case(proto::DISTRIBUTIONS, distribution)?)];
        self.emit_op("rng", &arrays, properties, &types)
    }

    /// The result of `send` and of `recv` is the data, a context and a token.
    fn translate_transfer(&mut self, instruction: &'a Instruction, operands: Vec<ValueId>) -> Result<Vec<ValueId>> {
        const DEVICE_TO_DEVICE: i64 = 1;
        const DEVICE_TO_HOST: i64 = 2;
        const HOST_TO_DEVICE: i64 = 3;
        let (is_send, shape) = (instruction.opcode == "send", &instruction.shape);
        let host_channel_type = if is_send { DEVICE_TO_HOST } else { HOST_TO_DEVICE };
        let channel_type = if instruction.is_host_transfer { host_channel_type } else { DEVICE_TO_DEVICE };
        // The attribute is text such as `{{0,1},{1,2}}`.
        let pairs = proto::find_attribute(&instruction.frontend_attributes, "_xla_send_recv_source_target_pairs");
        let ids = pairs.unwrap_or("").split(['{', '}', ',', ' ', '"']).filter_map(|id| id.parse().ok());
        let pairs: Vec<_> = Vec::from_iter(ids).chunks(2).map(<[i64]>::to_vec).collect();
        let properties = vec![
            ("source_target_pairs", self.add_id_table(&pairs)?),
            ("channel_id", self.add_integer(instruction.channel_id)),
            ("channel_type", self.add_integer(channel_type)),
            ("is_host_transfer", self.add_integer(instruction.is_host_transfer)),
        ];
        let (data, token) = (shape.get_element(0)?, shape.get_element(2)?);
        let types = self.add_types((!is_send).then_some(data).into_iter().chain([token]))?;
        let mut results = self.emit_op(&instruction.opcode, &operands, properties, &types)?;
        if is_send {
            results.splice(..0, operands.into_iter().take(data.count_arrays()));
        }
        let context = self.emit_zeros(&Type::scalar(DType::U32))?;
        results.insert(results.len().saturating_sub(1), context);
        Ok(results)
    }

    /// Appends zeros for the arrays of `shape` that follow `arrays`.
    fn append_context(&mut self, mut arrays: Vec<ValueId>, shape: &Shape) -> Result<Vec<ValueId>> {
        for id in self.add_types([shape])?.into_iter().skip(arrays.len()) {
            let ty = self.tree.ty(id).to_array()?.clone();
            arrays.push(self.emit_zeros(&ty)?);
        }
        Ok(arrays)
    }
}

pub fn get_axis(instruction: &Instruction) -> Result<i64> {
    match instruction.dimensions[..] {
        [axis] => Ok(axis),
        ref axes => Err(Error::invalid(format_args!("expected one dimension, found {axes:?}"))),
    }
}
