//! A program with its inputs, as `run`, `bench` and `compile` take them.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use pjrt::{
    Argument, Array, ArrayView, Buffer, Client, Code, Complex, DType, Element, LoadedExecutable, Model, Shape, bf16,
    f16,
};

use crate::backend::BackendArgs;
use crate::binding::bind_arguments;
use crate::files;
use crate::profile::ProfileSession;
use crate::sharded::ShardedCall;

#[derive(Args)]
pub struct Invocation {
    /// The program: ONNX, MLIR text or bytecode, HLO text or a protocol buffer, a serialised JAX export, or what `ferro compile` wrote.
    program: PathBuf,
    /// Its arguments: .npy, .npz or .safetensors files, or FILE:NAME for one array of several. An array in an archive goes to the
    /// parameter of its name, and any other array by its position.
    inputs: Vec<PathBuf>,
    /// The function or the HLO computation to run [default: main, or the only public function].
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    #[command(flatten)]
    pub target: BackendArgs,
    /// Write a trace, as XSpace if FILE ends in .pb and else as Chrome's JSON, and print the costliest kernels.
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
}

/// The flags of a subcommand that generates inputs if it is given none.
#[derive(Args)]
pub struct GeneratedInputs {
    /// The dimensions of a generated input that has variable ones, such as input_ids=1x128.
    #[arg(long = "shape", value_name = "NAME=DIMS", value_parser = parse_shape, conflicts_with = "inputs")]
    shapes: Vec<(String, Vec<usize>)>,
}

/// A program that is ready to run.
pub struct PreparedInvocation<'a> {
    /// `None` for a program that only the plugin can read.
    pub model: Option<&'a Model>,
    pub executable: &'a LoadedExecutable,
    /// Those that were uploaded for this run are owned, and may be donated.
    pub arguments: Vec<Argument<'a>>,
    /// For a program on several devices, this replaces `arguments`.
    pub sharded: Option<ShardedCall<'a>>,
    /// The time to load the program with its weights, and to compile it.
    pub compile_time: Duration,
    pub profile: Option<ProfileSession>,
}

impl Invocation {
    /// Compiles the program, uploads its inputs and passes both to `execute`. With `generated`, a command line without
    /// inputs gets generated ones.
    pub fn prepare(
        &self,
        generated: Option<&GeneratedInputs>,
        execute: impl FnOnce(PreparedInvocation) -> Result<()>,
    ) -> Result<()> {
        let client = self.target.create_client()?;
        let profile = self.profile.as_deref().map(|file| ProfileSession::start(&client, file)).transpose()?;
        let generated = generated.filter(|_| self.inputs.is_empty());
        let inputs = self.inputs.iter().map(|input| files::read_input(input)).collect::<Result<_>>()?;
        let describe_failure = || format!("cannot compile {}", self.program.display());
        let start = Instant::now();
        let program = self.select_entry().with_context(describe_failure)?;
        let load = |client: &Client| match &program {
            Some(program) => Model::from_bytes(client, program.clone()),
            None => Model::load(client, &self.program),
        };
        let mut model = match load(&client) {
            Ok(model) => model,
            Err(error) if error.code() == Code::NotFound => return Err(error.into()),
            // Another plugin may run a program that Ferro cannot read, and then it checks the arguments.
            Err(_) if self.target.plugin.is_some() => {
                let program = program.clone().map_or_else(|| fs::read(&self.program), Ok)?;
                let executable = &client.compile(program).with_context(describe_failure)?;
                let compile_time = start.elapsed();
                ensure!(generated.is_none(), "cannot tell what the program takes, so name its inputs");
                let arguments =
                    upload_all(&client, &bind_arguments(inputs, None)?)?.into_iter().map(Into::into).collect();
                return execute(PreparedInvocation {
                    model: None,
                    executable,
                    arguments,
                    sharded: None,
                    compile_time,
                    profile,
                });
            }
            Err(error) => return Err(error).with_context(describe_failure),
        };
        let (replicas, partitions) = model.device_counts();
        let device_count = replicas * partitions;
        if device_count > client.addressable_devices()?.len() {
            model = load(&self.target.create_client_with(device_count).with_context(describe_failure)?)?;
        }
        let load_time = start.elapsed();
        let arrays = match generated {
            Some(generated) => generated.generate(&model)?,
            None => bind_arguments(inputs, Some(model.inputs()))?,
        };
        let buffers = upload_all(model.client(), &arrays)?;
        let arrays = Some(arrays).filter(|_| device_count > 1);
        let start = Instant::now();
        let call = model
            .prepare(model.inputs().iter().map(|input| &input.name).zip(buffers))
            .with_context(describe_failure)?;
        let ((executable, arguments), compile_time) = (call.into_parts(), load_time + start.elapsed());
        let sharded = arrays.map(|arrays| ShardedCall::new(&executable, &arrays)).transpose()?;
        execute(PreparedInvocation {
            model: Some(&model),
            executable: &executable,
            arguments,
            sharded,
            compile_time,
            profile,
        })
    }

    /// The program with the entry function that `--entry` names, if the flag is given.
    fn select_entry(&self) -> Result<Option<Vec<u8>>> {
        self.entry.as_ref().map(|name| Ok(ferro_frontend::select_entry(&fs::read(&self.program)?, name)?)).transpose()
    }
}

impl GeneratedInputs {
    fn generate(&self, model: &Model) -> Result<Vec<Array>> {
        for (name, _) in &self.shapes {
            ensure!(
                model.inputs().iter().any(|input| input.name == *name),
                "--shape names `{name}`, which is not an input"
            );
        }
        let mut random = fastrand::Rng::with_seed(0);
        let generate = |input: &pjrt::ValueInfo| {
            let name = &input.name;
            let shape = match self.shapes.iter().find(|(other, _)| other == name) {
                Some((_, dims)) => input.dtype.map(|dtype| Shape::new(dtype, dims)),
                None => input.to_fixed_shape(),
            };
            let shape = shape
                .with_context(|| format!("input `{name}` is {input}: pass input files, or --shape {name}=DIMS"))?;
            generate_input(shape, &mut random)
        };
        model.inputs().iter().map(generate).collect()
    }
}

fn upload_all(client: &Client, arrays: &[Array]) -> pjrt::Result<Vec<Buffer>> {
    arrays.iter().map(|array| client.upload(array)).collect()
}

fn parse_shape(text: &str) -> Result<(String, Vec<usize>)> {
    let (name, dims) = text.rsplit_once('=').context("it has no `=`")?;
    Ok((name.into(), dims.split_terminator(['x', ',']).map(str::parse).collect::<Result<_, _>>()?))
}

pub fn to_pjrt_shape(ty: &ferro_ir::Type) -> Result<Shape> {
    Ok(Shape::new(DType::from_name(ty.dtype.name()).context("PJRT lacks an element type")?, &ty.shape))
}

/// Floats are uniform in [0, 1). Other dtypes are zero, which is a valid index.
fn generate_input(shape: Shape, random: &mut fastrand::Rng) -> Result<Array> {
    fn fill_array<T: Element>(shape: &Shape, element: impl FnMut() -> T) -> pjrt::Result<Array> {
        ArrayView::new(&std::iter::repeat_with(element).take(shape.element_count()).collect::<Vec<_>>(), &shape.dims)?
            .to_array()
    }
    let zeros = Array::zeros(shape.clone())?;
    Ok(match shape.dtype {
        DType::BF16 => fill_array(&shape, || bf16::from_f32(random.f32()))?,
        DType::F16 => fill_array(&shape, || f16::from_f32(random.f32()))?,
        DType::F32 => fill_array(&shape, || random.f32())?,
        DType::F64 => fill_array(&shape, || random.f64())?,
        DType::C64 => fill_array(&shape, || Complex::new(random.f32(), random.f32()))?,
        DType::C128 => fill_array(&shape, || Complex::new(random.f64(), random.f64()))?,
        _ => zeros,
    })
}
