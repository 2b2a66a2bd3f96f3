//! The ONNX importer.
//!
//! [`Model::parse`] reads a model once, whatever its input shapes. [`Model::specialize`] then builds the program for
//! one set of input shapes, in which all shape arithmetic is constant. Large tensors are parameters of every such
//! program, so the caller holds one copy of them.
#![forbid(unsafe_code)]

mod analysis;
mod call;
mod error;
mod external;
mod graph;
mod ops;
mod proto;
mod resolve;
mod scope;
mod tensor;
#[cfg(test)]
mod tests;

use std::path::Path;

use ferro_ir::{Literal, Type};
use ferro_program::ImportedProgram;
pub use ferro_program::{Argument, Dimension, ValueInfo, Weight};
use prost::Message;
pub use prost::bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};

pub use crate::error::{Error, ErrorKind};
use crate::error::{Result, ensure};
use crate::graph::{Graph, ValueId};

/// A parsed model, without the data of its weights.
pub struct Model {
    name: String,
    inputs: Vec<ValueInfo>,
    outputs: Vec<ValueInfo>,
    graph: Graph,
    constants: FxHashMap<ValueId, Literal>,
    /// The values that a shape depends on.
    static_values: FxHashSet<ValueId>,
    weights: Vec<(ValueId, String, Type)>,
}

impl Model {
    /// Reads the model at `path`, and its external data from the same directory.
    pub fn load(path: &Path) -> Result<(Self, Vec<Weight>), Error> {
        let bytes = std::fs::read(path).map_err(|error| Error::invalid(format!("{}: {error}", path.display())))?;
        Self::parse(bytes.into(), Some(path))
    }

    /// Parses a serialized `ModelProto`. `path` is the file that it came from, which external data needs.
    pub fn parse(bytes: Bytes, path: Option<&Path>) -> Result<(Self, Vec<Weight>), Error> {
        let proto =
            proto::Model::decode(bytes).map_err(|error| Error::invalid(format!("not an ONNX model: {error}")))?;
        resolve::resolve_model(&proto, path)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The graph's inputs, apart from those that have an initializer.
    pub fn inputs(&self) -> &[ValueInfo] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[ValueInfo] {
        &self.outputs
    }

    /// Builds the program for `arguments`, which has one entry for each of [`Model::inputs`]. The program's parameters
    /// are all of the inputs and then all of the weights, and its results are [`Model::outputs`].
    pub fn specialize(&self, arguments: &[Argument]) -> Result<ImportedProgram, Error> {
        let input_count = self.inputs.len();
        ensure!(arguments.len() == input_count, "expected {input_count} inputs, found {}", arguments.len());
        self.inputs
            .iter()
            .zip(arguments)
            .try_for_each(|(input, argument)| input.check_argument(argument).map_err(Error::invalid))?;
        let mut program = ImportedProgram::new(self.name.clone(), scope::lower_model(self, arguments)?);
        let names = self.inputs.iter().map(|input| &input.name).chain(self.weights.iter().map(|weight| &weight.1));
        program.params.iter_mut().zip(names).for_each(|(param, name)| param.name = Some(name.clone()));
        program.results.iter_mut().zip(&self.outputs).for_each(|(io, output)| io.name = Some(output.name.clone()));
        Ok(program)
    }
}

/// Whether `bytes` begins as a serialized `ModelProto` does: with the tag of `ir_version`, and a one-byte version.
pub fn is_onnx(bytes: &[u8]) -> bool {
    matches!(bytes, [0x08, 1..0x80, ..])
}

/// Imports a model whose inputs have fixed shapes as a self-contained program, in which the weights are constants.
pub fn import_program(bytes: &[u8]) -> Result<ImportedProgram, Error> {
    let (mut model, weights) = Model::parse(Bytes::copy_from_slice(bytes), None)?;
    for ((id, _, ty), weight) in std::mem::take(&mut model.weights).into_iter().zip(weights) {
        model.constants.insert(id, Literal { ty, bytes: weight.data[..].into() });
    }
    let to_argument = |input: &ValueInfo| {
        let message =
            || format!("input `{}` is {input}: load the model with `pjrt::Model` to bind its shape", input.name);
        input.to_fixed_type().map(Argument::Type).ok_or_else(|| Error::unsupported(message()))
    };
    model.specialize(&model.inputs.iter().map(to_argument).collect::<Result<Vec<_>>>()?)
}
