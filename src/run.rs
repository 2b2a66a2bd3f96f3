//! `ferro run`.

use std::fmt::Debug;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use pjrt::{Array, Buffer, Complex, DType, Element, ModelFormat, bf16, f16};

use crate::files;
use crate::invocation::{Invocation, PreparedInvocation};
use crate::profile::ProfileSession;

/// A longer output is abridged to its first and last elements.
const MAX_PRINTED_ELEMENTS: usize = 32;

#[derive(Args)]

pub struct RunCommand {
    #[command(flatten)]
    invocation: Invocation,
    /// Save the outputs: all in one .npz or .safetensors file, or with this flag repeated, each in a .npy file.
    #[arg(long = "output", short, value_name = "FILE")]
    outputs: Vec<PathBuf>,
}

impl RunCommand {
    pub fn execute(self) -> Result<()> {
        self.invocation.prepare(None, |prepared| self.run_program(prepared))
    }

    fn run_program(&self, prepared: PreparedInvocation) -> Result<()> {
        let PreparedInvocation { model, executable, arguments, sharded, profile, .. } = prepared;
        let outputs = match sharded {
            Some(call) => call.compute_outputs()?,
            None => executable.run_donating(arguments)?.iter().map(Buffer::to_array).collect::<Result<_, _>>()?,
        };
        profile.map_or(Ok(()), ProfileSession::finish)?;
        if !self.outputs.is_empty() {
            // JAX names the results of any MLIR module `result[0]` and so on, which say no more than NumPy's names.
            let names: Vec<_> =
                match model.filter(|model| !matches!(model.format(), ModelFormat::Mlir | ModelFormat::Hlo)) {
                    Some(model) => model.outputs().iter().map(|output| output.name.clone()).collect(),
                    None => (0..outputs.len()).map(|index| format!("arr_{index}")).collect(),
                };
            return files::write_outputs(&self.outputs, &names, &outputs);
        }
        for output in &outputs {
            writeln!(io::stdout(), "{} {}", output.shape(), format_elements(output)?)?;
        }
        Ok(())
    }
}

fn format_elements(array: &Array) -> Result<String> {
    fn format_real<T: Element + Debug>(array: &Array) -> Result<String> {
        Ok(format_abridged(array.as_slice::<T>()?, |value| format!("{value:?}")))
    }
    fn format_complex<T: Debug>(values: &[Complex<T>]) -> String {
        format_abridged(values, |value| format!("({:?}, {:?})", value.re, value.im))
    }
    let signed =
        |bits: u32| format_abridged(array.bytes(), |&byte| ((byte << (8 - bits)) as i8 >> (8 - bits)).to_string());
    Ok(match array.shape().dtype {
        DType::Bool => format_real::<bool>(array)?,
        DType::I2 => signed(2),
        DType::I4 => signed(4),
        DType::I8 => signed(8),
        DType::I16 => format_real::<i16>(array)?,
        DType::I32 => format_real::<i32>(array)?,
        DType::I64 => format_real::<i64>(array)?,
        DType::U2 | DType::U4 | DType::U8 => format_abridged(array.bytes(), u8::to_string),
        DType::U16 => format_real::<u16>(array)?,
        DType::U32 => format_real::<u32>(array)?,
        DType::U64 => format_real::<u64>(array)?,
        DType::BF16 => format_real::<bf16>(array)?,
        DType::F16 => format_real::<f16>(array)?,
        DType::F32 => format_real::<f32>(array)?,
        DType::F64 => format_real::<f64>(array)?,
        DType::C64 => format_complex::<f32>(array.as_slice()?),
        DType::C128 => format_complex::<f64>(array.as_slice()?),
        // As in MLIR, hexadecimal stands for a float's bits.
        _ => format_abridged(array.bytes(), |byte| format!("{byte:#04X}")),
    })
}

fn format_abridged<T>(values: &[T], print: impl Fn(&T) -> String) -> String {
    let join = |values: &[T]| values.iter().map(&print).collect::<Vec<_>>().join(" ");
    if values.len() <= MAX_PRINTED_ELEMENTS {
        return join(values);
    }
    let end = MAX_PRINTED_ELEMENTS / 4;
    format!("{} ... {}", join(&values[..end]), join(&values[values.len() - end..]))
}
