//! The attributes of the entry computation's parameters and results: aliases, layouts, memory kinds and shardings.
//!
//! As in XLA's PJRT clients, the layouts of the buffers come from the module's frontend attributes. Those in the shapes
//! of the entry computation are not binding.

use ferro_stablehlo::tree::{Attr, AttrId};

use super::{Properties, Signature, Translator};
use crate::proto::{Instruction, Sharding, find_attribute};
use crate::{Error, Result};

/// The names of the codes of `OpSharding.Type`.
const SHARDING_KINDS: [&str; 7] = ["replicated", "maximal", "tuple", "other", "manual", "unknown", "unreduced"];

impl<'a> Translator<'a> {
    /// Returns `arg_attrs` and `res_attrs`.
    pub fn translate_io_attributes(&mut self, signature: &Signature<'a>) -> Result<Properties<'a>> {
        let module = self.module;
        let mut params = self.list_array_attributes(&signature.params, ["arg_layout_modes", "arg_memory_spaces"])?;
        let results = self.list_array_attributes(&[signature.root], ["out_layout_modes", "out_memory_spaces"])?;

        let mut first_arrays = Vec::new();
        signature.params.iter().fold(0, |offset, param| {
            first_arrays.push(offset);
            offset + param.shape.count_arrays()
        });
        let aliases = module.input_output_alias.iter().flat_map(|list| &list.entries);
        let aliases = aliases.map(|alias| (alias.operand, &alias.operand_path, Some(&alias.output_path)));
        let donors = module.buffer_donor.iter().flat_map(|list| &list.entries);
        for (number, path, output_path) in aliases.chain(donors.map(|donor| (donor.parameter, &donor.path, None))) {
            let make_error =
                || Error::invalid(format_args!("there is no array {path:?} in parameter {number} to donate"));
            let param = signature.params.get(number as usize).ok_or_else(make_error)?;
            let array_index = first_arrays[number as usize] + param.shape.find_array_index(path)?;
            params.get_mut(array_index).ok_or_else(make_error)?.push(match output_path {
                Some(path) => {
                    ("tf.aliasing_output", self.add_integer(signature.root.shape.find_array_index(path)? as i64))
                }
                None => ("jax.buffer_donor", self.add_integer(true)),
            });
        }
        for (param, &array_index) in signature.params.iter().zip(&first_arrays) {
            if let Some(metadata) = param.metadata.as_deref().filter(|metadata| !metadata.op_name.is_empty())
                && !param.shape.is_tuple()
            {
                params[array_index].push(("jax.arg_info", self.add_string(metadata.op_name.as_bytes())));
            }
        }
        let lists = [("arg_attrs", params), ("res_attrs", results)].map(|(name, arrays)| {
            let dictionaries = arrays.into_iter().map(|entries| self.add_dictionary(entries)).collect();
            (name, self.tree.add_attr(Attr::Array(dictionaries)))
        });
        Ok(lists.into())
    }

    /// The attributes of each array of `instructions`. The module's attributes `layout_list` and `memory_list` have an
    /// item for each array.
    fn list_array_attributes(
        &mut self,
        instructions: &[&'a Instruction],
        [layout_list, memory_list]: [&str; 2],
    ) -> Result<Vec<Properties<'a>>> {
        let mut arrays = Vec::new();
        for instruction in instructions {
            for array_index in 0..instruction.shape.count_arrays() {
                arrays.push(self.translate_sharding(instruction, array_index)?);
            }
        }
        let module = self.module;
        let split_list = |name| find_attribute(&module.frontend_attributes, name).unwrap_or("").split_terminator(';');
        for (attributes, layout) in arrays.iter_mut().zip(split_list(layout_list)) {
            attributes.push(("mhlo.layout_mode", self.add_string(layout.as_bytes())));
        }
        for (attributes, color) in arrays.iter_mut().zip(split_list(memory_list)) {
            let kind = match color {
                "0" => continue,
                "5" => "pinned_host",
                _ => return Err(Error::unsupported(format_args!("the memory space {color} in `{memory_list}`"))),
            };
            attributes.push(("mhlo.memory_kind", self.add_string(kind.as_bytes())));
        }
        Ok(arrays)
    }

    /// The sharding attributes of one array of `instruction`.
    pub fn translate_sharding(&mut self, instruction: &'a Instruction, array_index: usize) -> Result<Properties<'a>> {
        // A compiled module is already partitioned: its arrays are those of one device.
        let is_partitioned = self.module.schedule.is_some() || self.module.spmd_output_sharding.is_some();
        let Some(sharding) = instruction.sharding.as_deref().filter(|_| !is_partitioned) else { return Ok(Vec::new()) };
        let sharding = sharding.tuple_shardings.get(array_index).unwrap_or(sharding);
        let text = format_sharding(sharding);
        self.reserve_nodes(text.len() / size_of::<AttrId>())?;
        Ok(vec![("mhlo.sharding", self.add_string(text.into_bytes()))])
    }
}

/// The sharding as XLA prints it, which is how StableHLO holds it.
fn format_sharding(sharding: &Sharding) -> String {
    let join = |list: &[i64]| list.iter().map(i64::to_string).collect::<Vec<_>>().join(",");
    let get_kind = |&code: &i64| SHARDING_KINDS.get(code as usize).copied().unwrap_or("invalid");
    match get_kind(&sharding.kind) {
        _ if !sharding.text.is_empty() => sharding.text.clone(),
        _ if sharding.named_sharding.is_some() => "{mesh}".into(),
        "maximal" => format!("{{maximal device={}}}", join(&sharding.devices)),
        "other" => {
            let devices = match &sharding.iota_reshape_dims[..] {
                [] => join(&sharding.devices),
                dims => format!("<=[{}]T({})", join(dims), join(&sharding.iota_transpose_perm)),
            };
            let mut subgroups: Vec<_> = sharding.last_tile_dims.iter().map(get_kind).collect();
            subgroups.extend(sharding.replicate_on_last_tile_dim.then_some("replicated"));
            format!("{{devices=[{}]{devices} last_tile_dims={{{}}}}}", join(&sharding.tile_counts), subgroups.join(","))
        }
        kind => format!("{{{kind}}}"),
    }
}
