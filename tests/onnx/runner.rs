//! Runs models for `runner.py`, so that thousands of cases share one process. The argument is `cpu` or `vulkan`.
//!
//! A request is a line with the model's path, and a list of arrays. The reply is a line `ok` and a list of arrays, or a
//! line with the error. A list is a line with its length and, for each array, a line with its name, a line with its
//! element type and its extents, and its bytes.

use std::io::{BufRead, Write};

use anyhow::{Context, Result};
use pjrt::{Array, Client, DType, Model, Shape};

fn main() -> Result<()> {
    let client = match std::env::args().nth(1).as_deref() {
        #[cfg(feature = "wgpu")]
        Some("vulkan") => Client::vulkan()?,
        Some("cpu") => Client::cpu()?,
        other => anyhow::bail!("the back end {other:?} is not available"),
    };
    let (input, output) = (&mut std::io::stdin().lock(), &mut std::io::stdout().lock());
    while !input.fill_buf()?.is_empty() {
        let (path, count) = (read_line(input)?, read_line(input)?.parse()?);
        let arrays = (0..count).map(|_: usize| read_array(input)).collect::<Result<Vec<_>>>()?;
        match run_model(&client, &path, &arrays) {
            Ok(reply) => output.write_all(&reply)?,
            Err(error) => writeln!(output, "{}", error.to_string().replace('\n', " "))?,
        }
        output.flush()?;
    }
    Ok(())
}

fn run_model(client: &Client, path: &str, inputs: &[(String, Array)]) -> Result<Vec<u8>> {
    let model = Model::load(client, path)?;
    let outputs = model.run(inputs.iter().map(|(name, array)| (name, array)))?;
    let mut reply = format!("ok\n{}\n", model.outputs().len()).into_bytes();
    for (index, declaration) in model.outputs().iter().enumerate() {
        let shape = outputs[index].shape();
        let extents: String = shape.dims.iter().map(|extent| format!(" {extent}")).collect();
        writeln!(reply, "{}\n{}{extents}", declaration.name, shape.dtype)?;
        reply.extend_from_slice(outputs[index].bytes());
    }
    Ok(reply)
}

fn read_line(input: &mut impl BufRead) -> Result<String> {
    Ok(input.lines().next().context("the request is incomplete")??)
}

fn read_array(input: &mut impl BufRead) -> Result<(String, Array)> {
    let (name, header) = (read_line(input)?, read_line(input)?);
    let mut words = header.split(' ');
    let type_name = words.next().unwrap_or_default();
    let dtype = DType::from_name(type_name).with_context(|| format!("unknown type `{type_name}`"))?;
    let dims = words.map(str::parse).collect::<Result<Vec<usize>, _>>()?;
    Ok((name, Array::from_fn(Shape::new(dtype, &dims), |bytes| anyhow::Ok(input.read_exact(bytes)?))?))
}
