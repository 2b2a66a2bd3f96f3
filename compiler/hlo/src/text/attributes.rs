//! Parses the attributes of instructions.

use ferro_stablehlo::text::API_VERSIONS;

use super::data::parse_shape;
use super::scanner::Scanner;
use super::{BRACES, BRACKETS, PARENTHESES, Parser};
use crate::Result;
use crate::proto::{
    self, Alias, AxisReference, ConvolutionAxes, FrontendAttributes, IdList, IndexAxes, Instruction, IotaGroups,
    IotaTransform, MeshAxis, MeshGroups, Metadata, PaddingDimension, Sharding, SliceDimension, SourceTarget, SubAxis,
    WindowDimension,
};

/// The attributes that do not affect what an instruction computes, or that its shapes imply.
const IGNORED_ATTRIBUTES: &[&str] = &[
    "async_execution_thread",
    "constrain_layout",
    "control-predecessors",
    "convolution_kind",
    "cross_program_prefetch_index",
    "delta",
    "domain",
    "has_dynamic_root",
    "indices_are_sorted",
    "infeed_config",
    "inferred_dimension",
    "is_associative",
    "is_composite",
    "is_stable",
    "kind",
    "mode",
    "origin",
    "outfeed_config",
    "padding_type",
    "parameter_replication",
    "result_accuracy",
    "schedule",
    "statistics",
];

impl Parser<'_> {
    /// `name=value`.
    pub fn parse_attribute(&mut self, instruction: &mut Instruction) -> Result<()> {
        let (start, name) = (self.scanner, self.scanner.read_word()?);
        self.scanner.expect("=")?;
        let callee_index = match name {
            "to_apply" | "calls" | "body" | "select" | "true_computation" => 0,
            "condition" | "scatter" | "false_computation" => 1,
            "branch_computations" | "called_computations" => {
                let ids = &mut instruction.called_computation_ids;
                self.scanner.expect("{")?;
                while self.scanner.has_next_item(ids.is_empty(), "}")? {
                    ids.push(self.parse_callee()?);
                }
                return Ok(());
            }
            _ if parse_data_attribute(&mut self.scanner, name, instruction)? => return Ok(()),
            _ => return Err(start.unsupported_error(format_args!("the attribute `{name}`"))),
        };
        let ids = &mut instruction.called_computation_ids;
        ids.insert(callee_index.min(ids.len()), self.parse_callee()?);
        Ok(())
    }
}

/// Parses the value of an attribute that names no computation. Returns whether `name` is one.
fn parse_data_attribute(scanner: &mut Scanner, name: &str, instruction: &mut Instruction) -> Result<bool> {
    match name {
        _ if let Some(list) = find_list_field(instruction, name) => *list = scanner.read_integers(BRACES)?,
        _ if let Some(integer) = find_integer_field(instruction, name) => *integer = scanner.read_integer()?,
        _ if let Some(flag) = find_flag_field(instruction, name) => *flag = parse_flag(scanner)?,
        _ if IGNORED_ATTRIBUTES.contains(&name) => drop(scanner.skip_value()?),
        "outfeed_shape" => drop(parse_shape(scanner)?),
        "iota_dimension" => instruction.dimensions = vec![scanner.read_integer()?],
        "direction" => instruction.comparison_direction = scanner.read_word()?.into(),
        "type" => instruction.comparison_type = scanner.read_word()?.into(),
        "order" => instruction.comparison_order = scanner.read_word()?.into(),
        "epsilon" => {
            let start = *scanner;
            instruction.epsilon = scanner.read_word()?.parse().map_err(|_| start.expected_error("a float"))?;
        }
        "fft_type" => instruction.fft_type = parse_case(scanner, "", proto::FFT_TYPES)?,
        "distribution" => instruction.distribution = parse_case(scanner, "rng_", proto::DISTRIBUTIONS)?,
        "transpose_a" => {
            instruction.triangular_solve_options.transpose_a = parse_case(scanner, "", proto::TRANSPOSITIONS)?
        }
        "api_version" => instruction.custom_call_api_version = parse_case(scanner, "API_VERSION_", API_VERSIONS)?,
        "algorithm" if instruction.opcode == "rng-bit-generator" => {
            instruction.rng_algorithm = parse_case(scanner, "rng_", proto::RNG_ALGORITHMS)?;
        }
        "algorithm" => instruction.precision_config.algorithm = parse_case(scanner, "", proto::DOT_ALGORITHMS)?,
        "operand_precision" => {
            let parse_precision = |scanner: &mut Scanner| parse_case(scanner, "", proto::PRECISIONS);
            instruction.precision_config.operand_precision = scanner.read_list(BRACES, parse_precision)?;
        }
        "slice" => instruction.slice_dimensions = scanner.read_list(BRACES, parse_slice_range)?,
        "padding" => instruction.padding_config.dimensions = scanner.read_separated("x", parse_padding)?,
        "window" => instruction.window.dimensions = parse_window(scanner)?,
        "dim_labels" => instruction.convolution_axes = Some(parse_convolution_axes(scanner)?.into()),
        "replica_groups" => parse_replica_groups(scanner, instruction)?,
        "source_target_pairs" => instruction.source_target_pairs = parse_pairs(scanner)?,
        "custom_call_target" => instruction.custom_call_target = parse_text(scanner)?,
        "backend_config" => instruction.backend_config = parse_string_or_group(scanner)?,
        "operand_layout_constraints" => {
            instruction.operand_shapes_with_layout = scanner.read_list(BRACES, parse_shape)?;
            instruction.constrain_layout = true;
        }
        "output_to_operand_aliasing" => instruction.output_operand_aliasing = scanner.read_list(BRACES, parse_alias)?,
        "frontend_attributes" => instruction.frontend_attributes = Some(parse_frontend_attributes(scanner)?),
        "sharding" => instruction.sharding = Some(parse_sharding(scanner)?.into()),
        "metadata" => instruction.metadata = Some(parse_metadata(scanner)?.into()),
        _ => return Ok(false),
    }
    Ok(true)
}

fn find_list_field<'i>(instruction: &'i mut Instruction, name: &str) -> Option<&'i mut Vec<i64>> {
    Some(match name {
        "dimensions" => &mut instruction.dimensions,
        "dynamic_slice_sizes" => &mut instruction.dynamic_slice_sizes,
        "slice_sizes" => &mut instruction.gather_slice_sizes,
        "fft_length" => &mut instruction.fft_length,
        "lhs_contracting_dims" => &mut instruction.dot_axes.get_or_insert_default().lhs_contracting,
        "rhs_contracting_dims" => &mut instruction.dot_axes.get_or_insert_default().rhs_contracting,
        "lhs_batch_dims" => &mut instruction.dot_axes.get_or_insert_default().lhs_batch,
        "rhs_batch_dims" => &mut instruction.dot_axes.get_or_insert_default().rhs_batch,
        "offset_dims" | "update_window_dims" => &mut get_index_axes(instruction).window_axes,
        "collapsed_slice_dims" | "inserted_window_dims" => &mut get_index_axes(instruction).collapsed_axes,
        "start_index_map" | "scatter_dims_to_operand_dims" => &mut get_index_axes(instruction).indexed_axes,
        "operand_batching_dims" | "input_batching_dims" => &mut get_index_axes(instruction).array_batch_axes,
        "start_indices_batching_dims" | "scatter_indices_batching_dims" => {
            &mut get_index_axes(instruction).index_batch_axes
        }
        _ => return None,
    })
}

fn find_integer_field<'i>(instruction: &'i mut Instruction, name: &str) -> Option<&'i mut i64> {
    Some(match name {
        "index" => &mut instruction.tuple_index,
        "index_vector_dim" => &mut get_index_axes(instruction).index_vector_axis,
        "feature_group_count" => &mut instruction.feature_group_count,
        "batch_group_count" => &mut instruction.batch_group_count,
        "feature_index" => &mut instruction.feature_index,
        "exponent_bits" => &mut instruction.exponent_bits,
        "mantissa_bits" => &mut instruction.mantissa_bits,
        "channel_id" => &mut instruction.channel_id,
        "k" => &mut instruction.k,
        "num_carries" => &mut instruction.num_carries,
        _ => return None,
    })
}

fn find_flag_field<'i>(instruction: &'i mut Instruction, name: &str) -> Option<&'i mut bool> {
    Some(match name {
        "lower" if instruction.opcode == "cholesky" => &mut instruction.cholesky_options.lower,
        "lower" => &mut instruction.triangular_solve_options.lower,
        "left_side" => &mut instruction.triangular_solve_options.left_side,
        "unit_diagonal" => &mut instruction.triangular_solve_options.unit_diagonal,
        "unique_indices" => &mut instruction.unique_indices,
        "largest" => &mut instruction.largest,
        "is_reverse" => &mut instruction.is_reverse,
        "is_host_transfer" => &mut instruction.is_host_transfer,
        "use_global_device_ids" => &mut instruction.use_global_device_ids,
        "custom_call_has_side_effect" => &mut instruction.custom_call_has_side_effect,
        _ => return None,
    })
}

fn get_index_axes(instruction: &mut Instruction) -> &mut IndexAxes {
    let axes =
        if instruction.opcode == "gather" { &mut instruction.gather_axes } else { &mut instruction.scatter_axes };
    axes.get_or_insert_default()
}

/// The index in `cases` of the word after `prefix`, in either letter case.
fn parse_case(scanner: &mut Scanner, prefix: &str, cases: &[&str]) -> Result<i64> {
    let (start, word) = (*scanner, scanner.read_word()?);
    let index = cases.iter().position(|case| word.eq_ignore_ascii_case(&format!("{prefix}{case}")));
    let index = index.ok_or_else(|| start.expected_error(format_args!("one of {cases:?} after `{prefix}`")))?;
    Ok(index as i64)
}

pub fn parse_flag(scanner: &mut Scanner) -> Result<bool> {
    let start = *scanner;
    scanner.read_word()?.parse().map_err(|_| start.expected_error("`true` or `false`"))
}

pub fn parse_text(scanner: &mut Scanner) -> Result<String> {
    Ok(String::from_utf8_lossy(&parse_string_or_group(scanner)?).into())
}

/// XLA prints a string that looks like a JSON object without quotes.
fn parse_string_or_group(scanner: &mut Scanner) -> Result<Vec<u8>> {
    if scanner.is_at("{") { Ok(scanner.skip_value()?.into()) } else { scanner.read_string() }
}

/// `{name=value name=value}`, with optional commas. `parse_value` is called after each `=`.
pub fn parse_fields(
    scanner: &mut Scanner,
    mut parse_value: impl FnMut(&mut Scanner, &str) -> Result<()>,
) -> Result<()> {
    scanner.expect("{")?;
    while !scanner.eat("}") {
        let name = scanner.read_word()?;
        scanner.expect("=")?;
        parse_value(scanner, name)?;
        scanner.eat(",");
    }
    Ok(())
}

pub fn parse_frontend_attributes(scanner: &mut Scanner) -> Result<FrontendAttributes> {
    let mut attributes = FrontendAttributes::default();
    parse_fields(scanner, |scanner, name| {
        parse_text(scanner).map(|text| drop(attributes.map.insert(name.into(), text)))
    })?;
    Ok(attributes)
}

fn parse_metadata(scanner: &mut Scanner) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    parse_fields(scanner, |scanner, name| {
        match name {
            "op_name" => metadata.op_name = parse_text(scanner)?,
            "source_file" => metadata.source_file = parse_text(scanner)?,
            "source_line" => metadata.source_line = scanner.read_integer()?,
            "stack_frame_id" => metadata.stack_frame_id = scanner.read_integer()?,
            _ => drop(scanner.skip_value()?),
        }
        Ok(())
    })?;
    Ok(metadata)
}

/// The text of each array's sharding is kept for the importer.
fn parse_sharding(scanner: &mut Scanner) -> Result<Sharding> {
    let parse_array = |scanner: &mut Scanner| Ok(Sharding { text: parse_text(scanner)?, ..Sharding::default() });
    let mut lookahead = *scanner;
    if lookahead.eat("{") && lookahead.is_at("{") {
        return Ok(Sharding { tuple_shardings: scanner.read_list(BRACES, parse_array)?, ..Sharding::default() });
    }
    parse_array(scanner)
}

/// `{output path}: (operand, {operand path}, kind)`.
pub fn parse_alias(scanner: &mut Scanner) -> Result<Alias> {
    let output_path = scanner.read_integers(BRACES)?;
    scanner.expect(":")?;
    let (operand, operand_path) = parse_operand_path(scanner)?;
    Ok(Alias { output_path, operand, operand_path })
}

/// `(operand, {path}, kind)`, whose kind is optional, or the operand's index alone.
pub fn parse_operand_path(scanner: &mut Scanner) -> Result<(i64, Vec<i64>)> {
    if !scanner.eat("(") {
        return Ok((scanner.read_integer()?, Vec::new()));
    }
    let operand = scanner.read_integer()?;
    scanner.expect(",")?;
    let path = scanner.read_integers(BRACES)?;
    if scanner.eat(",") {
        scanner.read_word()?;
    }
    scanner.expect(")").map(|()| (operand, path))
}

/// `[start:limit]` or `[start:limit:stride]`.
fn parse_slice_range(scanner: &mut Scanner) -> Result<SliceDimension> {
    scanner.expect("[")?;
    let start = scanner.read_integer()?;
    scanner.expect(":")?;
    let (limit, stride) = (scanner.read_integer()?, if scanner.eat(":") { scanner.read_integer()? } else { 1 });
    scanner.expect("]").map(|()| SliceDimension { start, limit, stride })
}

/// `low_high` or `low_high_interior`.
fn parse_padding(scanner: &mut Scanner) -> Result<PaddingDimension> {
    let start = *scanner;
    match scanner.read_separated("_", Scanner::read_integer)?[..] {
        [low, high] => Ok(PaddingDimension { low, high, interior: 0 }),
        [low, high, interior] => Ok(PaddingDimension { low, high, interior }),
        _ => Err(start.expected_error("a padding such as `1_2`")),
    }
}

/// `{size=3x3 stride=2x2 pad=0_1x0_1 lhs_dilate=1x1 rhs_dilate=1x1 rhs_reversal=0x0}`.
fn parse_window(scanner: &mut Scanner) -> Result<Vec<WindowDimension>> {
    let mut axes = Vec::new();
    parse_fields(scanner, |scanner, name| {
        let start = *scanner;
        let values = scanner.read_separated("x", |scanner| scanner.read_separated("_", Scanner::read_integer))?;
        if axes.is_empty() {
            let default = WindowDimension { stride: 1, base_dilation: 1, window_dilation: 1, ..<_>::default() };
            axes.resize(values.len(), default);
        } else if values.len() != axes.len() {
            return Err(start.syntax_error(format_args!("`{name}` has {} axes, not {}", values.len(), axes.len())));
        }
        for (axis, value) in axes.iter_mut().zip(values) {
            match (name, &value[..]) {
                ("size", &[size]) => axis.size = size,
                ("stride", &[stride]) => axis.stride = stride,
                ("pad", &[low, high]) => (axis.padding_low, axis.padding_high) = (low, high),
                ("lhs_dilate", &[dilation]) => axis.base_dilation = dilation,
                ("rhs_dilate", &[dilation]) => axis.window_dilation = dilation,
                ("rhs_reversal", &[flag]) => axis.window_reversal = flag != 0,
                _ => return Err(start.syntax_error(format_args!("`{name}` with {value:?} is not a field of a window"))),
            }
        }
        Ok(())
    })?;
    Ok(axes)
}

/// `b01f_01io->b01f`.
fn parse_convolution_axes(scanner: &mut Scanner) -> Result<ConvolutionAxes> {
    let (start, operands) = (*scanner, scanner.read_word()?);
    scanner.expect(">")?;
    let output = scanner.read_word()?;
    let find_axes = |labels: &str, [first, second]: [char; 2]| {
        let find = |label: char| labels.find(label).map(|axis| axis as i64);
        let spatial = ('0'..='9').take(labels.len().saturating_sub(2)).map(find).collect::<Option<Vec<_>>>()?;
        Some((find(first)?, find(second)?, spatial))
    };
    let parse_labels = || {
        let (input, kernel) = operands.strip_suffix('-')?.split_once('_')?;
        let (input_batch, input_feature, input_spatial) = find_axes(input, ['b', 'f'])?;
        let (kernel_input_feature, kernel_output_feature, kernel_spatial) = find_axes(kernel, ['i', 'o'])?;
        let (output_batch, output_feature, output_spatial) = find_axes(output, ['b', 'f'])?;
        Some(ConvolutionAxes {
            input_batch,
            input_feature,
            input_spatial,
            kernel_input_feature,
            kernel_output_feature,
            kernel_spatial,
            output_batch,
            output_feature,
            output_spatial,
        })
    };
    parse_labels().ok_or_else(|| start.expected_error("labels such as `b01f_01io->b01f`"))
}

/// `{{source,target},...}`.
fn parse_pairs(scanner: &mut Scanner) -> Result<Vec<SourceTarget>> {
    scanner.read_list(BRACES, |scanner| match (*scanner, &scanner.read_integers(BRACES)?[..]) {
        (_, &[source, target]) => Ok(SourceTarget { source, target }),
        (start, _) => Err(start.expected_error("a source and a target")),
    })
}

/// `{{0,1},{2,3}}`, `[2,2]<=[2,2]T(1,0)` or `mesh['x'=2,'y'=2] {'x'}`.
fn parse_replica_groups(scanner: &mut Scanner, instruction: &mut Instruction) -> Result<()> {
    if scanner.is_at("{") {
        let parse_group = |scanner: &mut Scanner| Ok(IdList { ids: scanner.read_integers(BRACES)? });
        instruction.replica_groups = scanner.read_list(BRACES, parse_group)?;
    } else if scanner.eat_word("mesh") {
        instruction.mesh_groups = Some(parse_mesh_groups(scanner)?.into());
    } else {
        let group_size = scanner.read_integers(BRACKETS)?.last().copied().unwrap_or(0);
        scanner.expect("<=")?;
        let IotaTransform { reshape_dims, transpose_perm } = parse_iota(scanner)?;
        instruction.iota_groups = Some(IotaGroups { group_size, reshape_dims, transpose_perm }.into());
    }
    Ok(())
}

fn parse_iota(scanner: &mut Scanner) -> Result<IotaTransform> {
    let reshape_dims = scanner.read_integers(BRACKETS)?;
    let transpose_perm = if scanner.eat_word("T") { scanner.read_integers(PARENTHESES)? } else { Vec::new() };
    Ok(IotaTransform { reshape_dims, transpose_perm })
}

/// `['x'=2,'y'=4], device_ids=(...) {'x','y':(1)2}`, whose device ids are optional.
fn parse_mesh_groups(scanner: &mut Scanner) -> Result<MeshGroups> {
    let (mut groups, mut names) = (MeshGroups::default(), Vec::new());
    groups.mesh.axes = scanner.read_list(BRACKETS, |scanner| {
        names.push(scanner.skip_value()?);
        scanner.expect("=")?;
        Ok(MeshAxis { size: scanner.read_integer()? })
    })?;
    if scanner.eat(",") {
        scanner.expect("device_ids=")?;
        if scanner.eat("(") && scanner.is_at("[") {
            groups.mesh.iota_transform = Some(parse_iota(scanner)?);
            scanner.expect(")")?;
        } else {
            groups.mesh.device_ids = scanner.read_integers(["", ")"])?;
        }
    }
    groups.axes = scanner.read_list(BRACES, |scanner| {
        let (start, name) = (*scanner, scanner.skip_value()?);
        let index = names.iter().take(ferro_ir::MAX_RANK).position(|&other| other == name);
        let axis_index = index.ok_or_else(|| start.expected_error("an axis of the mesh"))? as i64;
        let mut sub_axis = None;
        if scanner.eat(":(") {
            let pre_size = scanner.read_integer()?;
            scanner.expect(")")?;
            sub_axis = Some(SubAxis { pre_size, size: scanner.read_integer()? });
        }
        Ok(AxisReference { axis_index, sub_axis })
    })?;
    Ok(groups)
}
