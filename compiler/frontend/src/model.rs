//! A model in any format, whose input shapes may be symbolic.

use std::path::Path;

use bytes::Bytes;
use ferro_hlo::HloModule;
use ferro_ir::{Builder, DType, Literal};
use ferro_partition::DeviceCounts;
use ferro_stablehlo::print::print_program;
use ferro_stablehlo::{get_declared_devices, read_declarations};

use crate::exported::Exported;
use crate::{Argument, Error, ImportedProgram, IoAttributes, ValueInfo, Weight, import_tosa, is_tosa};

/// The file format of a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelFormat {
    /// An ONNX `ModelProto`.
    Onnx,
    /// What `jax.export.Exported.serialize` writes.
    JaxExport,
    /// StableHLO or TOSA, as text or bytecode.
    Mlir,
    /// An HLO module, as text or a protocol buffer.
    Hlo,
}

/// A parsed model, from which a program is made for each set of input shapes.
pub struct ModelSource {
    pub format: ModelFormat,
    pub inputs: Vec<ValueInfo>,
    pub outputs: Vec<ValueInfo>,
    /// The devices that the program is written for.
    pub devices: DeviceCounts,
    body: ModelBody,
}

enum ModelBody {
    /// A program that a plugin compiles unchanged.
    Static(Bytes),
    /// `platform_index` is the value of a first parameter that is not among the inputs.
    StableHlo { program: Bytes, platform_index: Option<usize> },
    #[cfg(feature = "onnx")]
    Onnx(Box<ferro_onnx::Model>),
}

impl ModelSource {
    /// Returns the model, and the weights that each of its programs takes after the inputs. External data is read from
    /// beside `path`. `platform` selects among the variants of a JAX export, and is a PJRT platform name such as `cpu`.
    pub fn parse(file: Bytes, path: Option<&Path>, platform: &str) -> Result<(Self, Vec<Weight>), Error> {
        let exported = Exported::parse(&file);
        // An ONNX model begins with the tag of `ir_version`, which is neither text nor MLIR's magic number.
        if exported.is_none() && file.first() == Some(&0x08) {
            return Self::parse_onnx(file, path);
        }
        if let Some(module) = HloModule::parse(&file).filter(|_| exported.is_none()) {
            let module = module?;
            let tree = module.translate()?;
            let ([inputs, outputs], devices) = (read_declarations(&tree)?, get_declared_devices(&tree)?);
            return Ok((
                Self { format: ModelFormat::Hlo, inputs, outputs, devices, body: ModelBody::Static(file) },
                Vec::new(),
            ));
        }
        if exported.is_none() && is_tosa(&file) {
            let main = import_tosa(&file, None)?.main;
            let [inputs, outputs] = [main.params(), main.results()].map(|values| {
                values.iter().map(|&value| ValueInfo::from_type(String::new(), main.ty(value))).collect()
            });
            return Ok((
                Self {
                    format: ModelFormat::Mlir,
                    inputs,
                    outputs,
                    devices: DeviceCounts::ONE,
                    body: ModelBody::Static(file),
                },
                Vec::new(),
            ));
        }
        let (format, program, platform_index) = match exported {
            Some(Exported { module, platforms }) => {
                // Ferro runs the lowering for the CPU on every device.
                let find = |name: &str| platforms.iter().position(|platform| *platform == name.as_bytes());
                let index = (platforms.len() > 1).then(|| find("cpu").or(find(platform)).unwrap_or(0));
                (ModelFormat::JaxExport, file.slice_ref(module), index)
            }
            None => (ModelFormat::Mlir, file.clone(), None),
        };
        let ferro_stablehlo::Interface { mut inputs, outputs, weights, devices } =
            ferro_stablehlo::read_interface(&program)?;
        if platform_index.is_none() && inputs.iter().all(|input| input.to_fixed_type().is_some()) {
            return Ok((Self { format, inputs, outputs, devices, body: ModelBody::Static(program) }, Vec::new()));
        }
        inputs.drain(..inputs.len().min(platform_index.is_some().into()));
        Ok((Self { format, inputs, outputs, devices, body: ModelBody::StableHlo { program, platform_index } }, weights))
    }

    #[cfg(feature = "onnx")]
    fn parse_onnx(file: Bytes, path: Option<&Path>) -> Result<(Self, Vec<Weight>), Error> {
        let (model, weights) = ferro_onnx::Model::parse(file, path)?;
        let (inputs, outputs) = (model.inputs().to_vec(), model.outputs().to_vec());
        Ok((
            Self {
                format: ModelFormat::Onnx,
                inputs,
                outputs,
                devices: DeviceCounts::ONE,
                body: ModelBody::Onnx(Box::new(model)),
            },
            weights,
        ))
    }

    #[cfg(not(feature = "onnx"))]
    fn parse_onnx(_: Bytes, _: Option<&Path>) -> Result<(Self, Vec<Weight>), Error> {
        let message = "this is an ONNX model, and Ferro was built without the feature `onnx`".into();
        Err(Error { kind: crate::ErrorKind::Unsupported, message })
    }

    /// A program with static shapes for any plugin. `arguments` has one entry for each input.
    pub fn specialize(&self, arguments: &[Argument]) -> Result<Bytes, Error> {
        let program = match &self.body {
            ModelBody::Static(program) => return Ok(program.clone()),
            ModelBody::StableHlo { program, platform_index: None } => ferro_stablehlo::specialize(program, arguments)?,
            ModelBody::StableHlo { program, platform_index: Some(index) } => {
                specialize_platform(program, *index, arguments)?
            }
            #[cfg(feature = "onnx")]
            ModelBody::Onnx(model) => model.specialize(arguments)?,
        };
        Ok(print_program(&program)?.into())
    }
}

/// Specializes `program` with `platform_index` as its first argument, which the result does not take.
fn specialize_platform(
    program: &Bytes,
    platform_index: usize,
    arguments: &[Argument],
) -> Result<ImportedProgram, Error> {
    let dtype = ferro_stablehlo::read_interface(program)?.inputs.first().and_then(|input| input.dtype);
    let index = Literal::from_integer(dtype.unwrap_or(DType::I32), platform_index as i128);
    let imported = ferro_stablehlo::specialize(program, &[&[Argument::Value(index.clone())], arguments].concat())?;
    let (mut builder, main) = (Builder::default(), &imported.main);
    let mut values = vec![builder.constant(index).map_err(Error::invalid)?];
    values.extend(main.params()[1..].iter().map(|&param| builder.param(main.ty(param).clone())));
    let results = builder.inline(main, &values).map_err(Error::invalid)?;
    let params: Vec<IoAttributes> = imported.params[1..].into();
    Ok(ImportedProgram { main: builder.finish(&results), params, ..imported })
}
