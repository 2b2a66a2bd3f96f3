//! Custom calls.

use ferro_stablehlo::text::parse_attribute;
use ferro_stablehlo::tree::{Attr, AttrId, OutputOperandAlias, ValueId};

use super::{Operand, Translator};
use crate::proto::{Alias, FrontendAttributes, Instruction, Shape};
use crate::{Error, Result};

/// The `api_version` of the typed FFI, whose configuration is an MLIR dictionary as text.
const TYPED_FFI: i64 = 4;

impl<'a> Translator<'a> {
    pub fn translate_custom_call(
        &mut self,
        instruction: &'a Instruction,
        operands: &[Operand],
    ) -> Result<Vec<ValueId>> {
        let arrays = self.flatten_operands(operands)?;
        let callees = instruction.called_computation_ids.iter().map(|&id| Ok(self.get_signature(id)?.name));
        let callees = Attr::Array(callees.collect::<Result<_>>()?);
        let aliases = instruction.output_operand_aliasing.iter();
        let aliases = aliases.map(|alias| self.translate_operand_alias(alias, operands, &instruction.shape));
        let aliases = Attr::Array(aliases.collect::<Result<_>>()?);
        let mut properties = vec![
            ("call_target_name", self.add_string(instruction.custom_call_target.as_bytes())),
            ("api_version", self.add_integer(instruction.custom_call_api_version.max(1))),
            ("backend_config", self.translate_backend_config(instruction)?),
            ("has_side_effect", self.add_integer(instruction.custom_call_has_side_effect)),
            ("mhlo.frontend_attributes", self.translate_frontend_attributes(&instruction.frontend_attributes)),
            ("ferro.has_tuple_result", self.add_integer(instruction.shape.is_tuple())),
            ("called_computations", self.tree.add_attr(callees)),
            ("output_operand_aliases", self.tree.add_attr(aliases)),
        ];
        if instruction.constrain_layout {
            properties.push(("operand_layouts", self.translate_layouts(&instruction.operand_shapes_with_layout)?));
            properties.push(("result_layouts", self.translate_layouts(std::slice::from_ref(&instruction.shape))?));
        }
        properties.extend(self.translate_sharding(instruction, 0)?);
        let types = self.add_types([&instruction.shape])?;
        self.emit_op("custom_call", &arrays, properties, &types)
    }

    pub fn translate_frontend_attributes(&mut self, attributes: &'a Option<FrontendAttributes>) -> AttrId {
        let entries = attributes.iter().flat_map(|attributes| &attributes.map);
        let entries = entries.map(|(name, value)| (name.as_str(), self.add_string(value.as_bytes()))).collect();
        self.add_dictionary(entries)
    }

    fn translate_backend_config(&mut self, instruction: &'a Instruction) -> Result<AttrId> {
        let config = match instruction.backend_config_payload.as_deref() {
            None => &instruction.backend_config,
            Some(payload) => match payload.id {
                None => &payload.value,
                Some(id) => {
                    let shared = self.module.payloads.get(id as usize);
                    shared.ok_or_else(|| Error::invalid(format_args!("the module has no payload {id}")))?
                }
            },
        };
        let is_dictionary = instruction.custom_call_api_version == TYPED_FFI
            || instruction.custom_call_target.starts_with("mhlo.") && config.starts_with(b"{");
        if !is_dictionary || config.is_empty() {
            return Ok(self.add_string(&config[..]));
        }
        // Many calls may share one payload, and each parses it.
        self.reserve_nodes(config.len() / size_of::<Attr>())?;
        let text = str::from_utf8(config).map_err(|_| Error::invalid("`backend_config` is not UTF-8 text"))?;
        parse_attribute(&mut self.tree, text).map_err(|error| Error::invalid(format_args!("`backend_config`: {error}")))
    }

    fn translate_operand_alias(&mut self, alias: &Alias, operands: &[Operand], shape: &Shape) -> Result<AttrId> {
        let index = alias.operand as usize;
        let operand = operands.get(index).ok_or_else(|| Error::invalid(format_args!("there is no operand {index}")))?;
        self.reserve_nodes(index + operand.arrays.len() + shape.tuple_shapes.len())?;
        let preceding_count: usize = operands[..index].iter().map(|operand| operand.arrays.len()).sum();
        Ok(self.tree.add_attr(Attr::Alias(Box::new(OutputOperandAlias {
            result_path: vec![shape.find_array_index(&alias.output_path)? as i64],
            operand: (preceding_count + operand.instruction.shape.find_array_index(&alias.operand_path)?) as i64,
            operand_path: Vec::new(),
        }))))
    }

    /// The minor-to-major order of each array in `shapes`.
    fn translate_layouts(&mut self, shapes: &[Shape]) -> Result<AttrId> {
        let translate =
            |array: &Shape| Ok(self.add_integers(array.get_major_to_minor()?.iter().rev().map(|&axis| axis as i64)));
        let layouts = shapes.iter().flat_map(Shape::list_arrays).map(translate).collect::<Result<_>>()?;
        Ok(self.tree.add_attr(Attr::Array(layouts)))
    }
}
