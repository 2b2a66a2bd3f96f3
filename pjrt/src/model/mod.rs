//! Models with named inputs and variable shapes.

mod cache;
mod saved;
mod values;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
pub use ferro_frontend::ModelFormat;
use ferro_frontend::ModelSource;
pub use values::{Dimension, ModelInput, NamedArrays, ValueInfo};
use xxhash_rust::xxh3::xxh3_128;

use crate::{Argument, ArrayView, Buffer, Client, Code, Error, LoadedExecutable, Result, Shape};
use cache::{CachedProgram, ProgramCache};
use saved::{EXECUTABLE_MAGIC, SavedModel, SavedProgram};
use values::{find_index, format_names};

/// A model that takes and returns named arrays of any shapes that it allows.
///
/// It is compiled for each new set of input shapes, and keeps the most recently used executables. They share one copy of
/// the weights on the client's default device. Any number of threads may run one model at once.
///
/// ```
/// # #[cfg(feature = "cpu")] {
/// use pjrt::{Array, Client, Model};
///
/// let program = r#"func.func @main(%x: tensor<?xf32> loc("x")) -> tensor<?xf32> {
///     %y = stablehlo.negate %x : tensor<?xf32>
///     return %y : tensor<?xf32>
/// }"#;
/// let model = Model::from_bytes(&Client::cpu()?, program)?;
/// let outputs = model.run([("x", &Array::new(&[1f32, 2.], &[2])?)])?;
/// assert_eq!(outputs[0].as_slice::<f32>()?, [-1., -2.]);
/// # }
/// # Ok::<(), pjrt::Error>(())
/// ```
pub struct Model {
    client: Client,
    source: ModelSource,
    saved: SavedModel,
    inputs: Arc<[ValueInfo]>,
    outputs: Arc<[ValueInfo]>,
    /// For each input, the array that [`Model::bind`] gave it.
    bound_inputs: Vec<Option<Buffer>>,
    weights: Vec<Buffer>,
    cache: ProgramCache,
}

/// A model's executable for some inputs, with its arguments on the device.
pub struct ModelCall<'a> {
    executable: Arc<LoadedExecutable>,
    arguments: Vec<Argument<'a>>,
    outputs: &'a Arc<[ValueInfo]>,
}

impl Model {
    /// Loads ONNX (with the feature `onnx`), StableHLO, TOSA or HLO as text or binary, what `jax.export`'s `serialize()`
    /// writes, or what [`serialize`](Self::serialize) writes. External data is read from the file's directory.
    ///
    /// The file is mapped into memory, so nobody may write to it while the model lives. A serialised model or executable
    /// holds machine code: load only those that you trust.
    pub fn load(client: &Client, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = map_file(path).map_err(|error| {
            let code = if error.kind() == io::ErrorKind::NotFound { Code::NotFound } else { Code::InvalidArgument };
            Error::new(code, format_args!("cannot read {}: {error}", path.display()))
        })?;
        Self::parse(client, bytes, Some(path))
    }

    /// Like [`load`](Self::load), for a model without external data.
    pub fn from_bytes(client: &Client, bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::parse(client, bytes.into().into(), None)
    }

    fn parse(client: &Client, file: Bytes, path: Option<&Path>) -> Result<Self> {
        let (mut saved, platform) = (SavedModel::parse(file)?, client.platform_name()?);
        if saved.platform != platform {
            saved.programs.clear();
        }
        let executable =
            saved.source.starts_with(EXECUTABLE_MAGIC).then(|| client.deserialize(&saved.source)).transpose()?;
        if let Some(executable) = &executable {
            saved.source = executable.executable()?.read_program()?.into();
        }
        let (source, weights) = ModelSource::parse(saved.source.clone(), path, &platform)?;
        let device = client.default_device()?;
        let upload = |weight: ferro_frontend::Weight| {
            device.upload(ArrayView::from_bytes(&weight.data, Shape::from_ir(&weight.ty))?)
        };
        let model = Self {
            client: client.clone(),
            inputs: ValueInfo::convert_all(&source.inputs, "arg"),
            outputs: ValueInfo::convert_all(&source.outputs, "arr_"),
            bound_inputs: source.inputs.iter().map(|_| None).collect(),
            weights: weights.into_iter().map(upload).collect::<Result<_>>()?,
            cache: ProgramCache::default(),
            saved: SavedModel { platform, ..saved },
            source,
        };
        let key = model.source.inputs.iter().map(|input| input.to_fixed_type().map(ferro_frontend::Argument::Type));
        if let (Some(executable), Some(key), []) = (executable, key.collect::<Option<Vec<_>>>(), &model.weights[..]) {
            let program =
                CachedProgram { program_hash: xxh3_128(&model.saved.source), executable: Arc::new(executable) };
            model.cache.get_or_compile(&key, || Ok(program))?;
        }
        Ok(model)
    }

    /// Sets how many executables the model keeps. The default is 256.
    #[must_use]
    pub fn with_cache_capacity(mut self, capacity: usize) -> Self {
        self.cache.capacity = capacity;
        self
    }

    /// The number of executables that the model holds now.
    pub fn cached_program_count(&self) -> usize {
        self.cache.list_programs().len()
    }

    /// The client that the model runs on.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The format of the file that the model was first loaded from.
    pub fn format(&self) -> ModelFormat {
        self.source.format
    }

    /// The numbers of replicas and of partitions that the program is written for. [`run`](Self::run) needs one of each.
    pub fn device_counts(&self) -> (usize, usize) {
        (self.source.devices.replicas, self.source.devices.partitions)
    }

    /// The inputs, including those that are [bound](Self::bind).
    pub fn inputs(&self) -> &[ValueInfo] {
        &self.inputs
    }

    /// The outputs.
    pub fn outputs(&self) -> &[ValueInfo] {
        &self.outputs
    }

    /// Uploads `array` once, as the value of the input `name` in every call that does not pass it. This is for weights
    /// that the model takes as inputs.
    pub fn bind<'a>(&mut self, name: &str, array: impl Into<ArrayView<'a>>) -> Result<()> {
        let (index, array) = (find_index(&self.inputs, name, "input")?, array.into());
        self.check_input(index, array.shape())?;
        self.bound_inputs[index] = Some(self.client.upload(array)?);
        Ok(())
    }

    /// Runs the model on `inputs`, which are pairs of a name and an array, and waits for its outputs.
    pub fn run<'a>(
        &'a self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<ModelInput<'a>>)>,
    ) -> Result<NamedArrays> {
        self.prepare(inputs)?.launch()?.download()
    }

    /// Uploads `inputs` and compiles the model for their shapes, unless it has that executable already.
    pub fn prepare<'a>(
        &'a self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<ModelInput<'a>>)>,
    ) -> Result<ModelCall<'a>> {
        let mut slots: Vec<Option<ModelInput>> = self.inputs.iter().map(|_| None).collect();
        for (position, (name, array)) in inputs.into_iter().enumerate() {
            let name = name.as_ref();
            let is_in_order = self.inputs.get(position).is_some_and(|input| input.name == name);
            let index = if is_in_order { position } else { find_index(&self.inputs, name, "input")? };
            if slots[index].replace(array.into()).is_some() {
                return Err(Error::invalid(format_args!("input `{name}` is given twice")));
            }
        }
        for (slot, bound) in slots.iter_mut().zip(&self.bound_inputs).filter(|(slot, _)| slot.is_none()) {
            *slot = bound.as_ref().map(Into::into);
        }
        if slots.iter().any(Option::is_none) {
            let missing = self.inputs.iter().zip(&slots).filter(|(_, slot)| slot.is_none()).map(|(input, _)| input);
            return Err(Error::invalid(format_args!("these inputs are missing: {}", format_names(missing))));
        }

        let inputs: Vec<ModelInput> = slots.into_iter().flatten().collect();
        let key = inputs
            .iter()
            .enumerate()
            .map(|(index, input)| self.describe_input(index, input))
            .collect::<Result<Vec<_>>>()?;
        let executable = self.cache.get_or_compile(&key, || self.compile(&key))?.executable;
        let upload = |input: ModelInput<'a>| match input {
            ModelInput::Host(array) => self.client.upload(array).map(Argument::Donated),
            ModelInput::Device(argument) => Ok(argument),
        };
        let arguments = inputs.into_iter().map(upload).chain(self.weights.iter().map(|weight| Ok(weight.into())));
        Ok(ModelCall { executable, arguments: arguments.collect::<Result<_>>()?, outputs: &self.outputs })
    }

    /// The model with the executables that it holds, and their machine code. Once loaded, it runs those shapes at full
    /// speed from the first call, and compiles any others. External data is not included.
    ///
    /// For MLIR with static shapes on Ferro, the bytes are an executable that [`Client::deserialize`] loads as well.
    pub fn serialize(&self) -> Result<Vec<u8>> {
        let mut programs = self.saved.programs.clone();
        for CachedProgram { program_hash, executable } in self.cache.list_programs() {
            let bytes = executable.executable()?.serialize()?;
            if self.format() == ModelFormat::Mlir
                && bytes.starts_with(EXECUTABLE_MAGIC)
                && program_hash == xxh3_128(&self.saved.source)
            {
                return Ok(bytes);
            }
            let program_hash = program_hash.to_le_bytes().to_vec();
            programs.retain(|program| program.program_hash != program_hash);
            programs.push(SavedProgram { program_hash, executable: bytes.into() });
        }
        Ok(SavedModel { source: self.saved.source.clone(), programs, platform: self.saved.platform.clone() }
            .serialize())
    }

    fn check_input(&self, index: usize, shape: &Shape) -> Result<()> {
        match &self.inputs[index] {
            input if input.accepts(shape) => Ok(()),
            input => Err(Error::invalid(format_args!("input `{}` must be {input}, but is {shape}", input.name))),
        }
    }

    /// The part of an input that the executable depends on: its type, or its elements if a shape is computed from them.
    fn describe_input(&self, index: usize, input: &ModelInput) -> Result<ferro_frontend::Argument> {
        let shape = match input {
            ModelInput::Host(array) => array.shape(),
            ModelInput::Device(argument) => &argument.buffer().shape()?,
        };
        self.check_input(index, shape)?;
        Ok(match input {
            _ if !self.source.inputs[index].is_static => ferro_frontend::Argument::Type(shape.to_ir()),
            ModelInput::Host(array) => ferro_frontend::Argument::Value(array.to_literal()),
            ModelInput::Device(argument) => {
                ferro_frontend::Argument::Value(argument.buffer().to_array()?.view().to_literal())
            }
        })
    }

    fn compile(&self, key: &[ferro_frontend::Argument]) -> Result<CachedProgram> {
        let program = self.source.specialize(key)?;
        let program_hash = xxh3_128(&program);
        let saved = self.saved.programs.iter().find(|saved| saved.program_hash == program_hash.to_le_bytes());
        // Another plugin for the same platform rejects the executable, and compiles the program instead.
        let loaded = saved.and_then(|saved| self.client.deserialize(&saved.executable).ok());
        let (replicas, partitions) = self.device_counts();
        let options = crate::CompileOptions::new().replicas(replicas).partitions(partitions);
        Ok(CachedProgram {
            program_hash,
            executable: Arc::new(loaded.map_or_else(|| self.client.compile_with(&program, &options), Ok)?),
        })
    }
}

impl<'a> ModelCall<'a> {
    /// The executable for these inputs, and its arguments: the model's inputs, and then its weights.
    pub fn into_parts(self) -> (Arc<LoadedExecutable>, Vec<Argument<'a>>) {
        (self.executable, self.arguments)
    }

    /// Starts the run. The outputs stay on the device, where they can be inputs of the next call.
    pub fn launch(self) -> Result<NamedArrays<Buffer>> {
        Ok(NamedArrays {
            declarations: Arc::clone(self.outputs),
            arrays: self.executable.run_donating(self.arguments)?,
        })
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("inputs", &self.inputs).field("outputs", &self.outputs).finish()
    }
}

/// Maps a regular file, and reads anything else, such as a pipe.
fn map_file(path: &Path) -> io::Result<Bytes> {
    let mut file = File::open(path)?;
    if file.metadata()?.is_file() {
        // SAFETY: the file does not change, as the documentation of `Model::load` requires.
        return Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(&file) }?));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes.into())
}
