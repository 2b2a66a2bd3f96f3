//! GPT-2 as one program, which reads a token, updates the caches in place, and predicts the next token.

use std::f64::consts::PI;

use anyhow::{Result, ensure};
use pjrt::{Argument, Array, Buffer, Client, DType, Graph, LoadedExecutable, SafeTensors, Tensor};

/// Every size of GPT-2 has heads of this width.
const HEAD_WIDTH: usize = 64;

pub struct Model {
    program: LoadedExecutable,
    /// The program's parameters after the token and the position.
    inputs: Vec<Input>,
    caches: Vec<Buffer>,
    position: i32,
}

enum Input {
    Weight(Buffer),
    Cache,
}

impl Model {
    /// A model that can read `length` tokens.
    pub fn new(client: &Client, file: &SafeTensors, length: usize) -> Result<Self> {
        let graph = Graph::new();
        let (token, position) = (graph.parameter(DType::I32, &[]), graph.parameter(DType::I32, &[]));
        let mut builder = ModelBuilder { client, file, position, length, inputs: Vec::new(), caches: Vec::new() };
        let next = builder.predict(token)?;
        let (caches, updated): (Vec<_>, Vec<_>) = builder.caches.into_iter().unzip();
        let program = client.compile(graph.build(&[vec![next], updated].concat())?)?;
        Ok(Self { program, inputs: builder.inputs, caches, position: 0 })
    }

    /// Reads `token`, and returns the likeliest one to follow.
    pub fn step(&mut self, token: i32) -> Result<i32> {
        let client = self.program.client();
        let mut arguments = vec![client.buffer(&[token], &[])?.into(), client.buffer(&[self.position], &[])?.into()];
        let mut caches = std::mem::take(&mut self.caches).into_iter();
        arguments.extend(self.inputs.iter().filter_map(|input| match input {
            Input::Weight(weight) => Some(Argument::Borrowed(weight)),
            Input::Cache => caches.next().map(Argument::Donated),
        }));
        let mut outputs = self.program.run_donating(arguments)?;
        (self.caches, self.position) = (outputs.split_off(1), self.position + 1);
        Ok(outputs[0].to_vec()?[0])
    }
}

/// Writes the program, and uploads each of its inputs as it comes up.
struct ModelBuilder<'a, 'g> {
    client: &'a Client,
    file: &'a SafeTensors,
    position: Tensor<'g>,
    length: usize,
    inputs: Vec<Input>,
    /// Each cache while it is empty, and the value that replaces it.
    caches: Vec<(Buffer, Tensor<'g>)>,
}

impl<'g> ModelBuilder<'_, 'g> {
    fn predict(&mut self, token: Tensor<'g>) -> Result<Tensor<'g>> {
        let (embeddings, positions) = (self.load_weight("wte.weight")?, self.load_weight("wpe.weight")?);
        let mut x = (embeddings.take(0, token)? + positions.take(0, self.position)?)?;
        let limit = positions.dims()[0];
        ensure!(self.length <= limit, "the model reads {limit} tokens at most, not {}", self.length);
        let layers = self.file.names().iter().filter(|name| name.ends_with(".ln_1.weight")).count();
        for layer in (0..layers).map(|layer| format!("h.{layer}")) {
            let normalized = self.layer_norm(x, &format!("{layer}.ln_1"))?;
            x = (x + self.attention(normalized, &format!("{layer}.attn"))?)?;
            let normalized = self.layer_norm(x, &format!("{layer}.ln_2"))?;
            let hidden = gelu(self.linear(normalized, &format!("{layer}.mlp.c_fc"))?)?;
            x = (x + self.linear(hidden, &format!("{layer}.mlp.c_proj"))?)?;
        }
        Ok(embeddings.matmul(self.layer_norm(x, "ln_f")?)?.argmax(0)?)
    }

    fn attention(&mut self, x: Tensor<'g>, name: &str) -> Result<Tensor<'g>> {
        let width = x.dims()[0];
        let qkv = self.linear(x, &format!("{name}.c_attn"))?;
        let get_projection =
            |index| qkv.slice(0, index * width..(index + 1) * width)?.reshape(&[width / HEAD_WIDTH, 1, HEAD_WIDTH]);
        let (query, keys, values) =
            (get_projection(0)?, self.update_cache(get_projection(1)?)?, self.update_cache(get_projection(2)?)?);
        let scores = (query.matmul(keys.transpose(&[0, 2, 1])?)? / (HEAD_WIDTH as f64).sqrt())?;
        let is_visible = x.graph().iota(DType::I32, &[self.length], 0)?.le(self.position)?;
        let context = is_visible.select(scores, f64::NEG_INFINITY)?.softmax(2)?.matmul(values)?;
        self.linear(context.reshape(&[width])?, &format!("{name}.c_proj"))
    }

    /// Stores this position's row of each head, and returns the rows of all positions.
    fn update_cache(&mut self, rows: Tensor<'g>) -> Result<Tensor<'g>> {
        let cache = rows.graph().parameter(rows.dtype(), &[rows.dims()[0], self.length, HEAD_WIDTH]);
        let updated = cache.dynamic_update(1, self.position, rows)?;
        rows.graph().donate(cache, updated)?;
        self.inputs.push(Input::Cache);
        self.caches.push((self.client.upload(&Array::zeros(cache.shape())?)?, updated));
        Ok(updated)
    }

    fn layer_norm(&mut self, x: Tensor<'g>, name: &str) -> Result<Tensor<'g>> {
        let centred = (x - x.mean(&[0])?)?;
        let scale = ((centred * centred)?.mean(&[0])? + 1e-5)?.rsqrt()?;
        Ok((centred * scale * self.load_weight(&format!("{name}.weight"))?
            + self.load_weight(&format!("{name}.bias"))?)?)
    }

    fn linear(&mut self, x: Tensor<'g>, name: &str) -> Result<Tensor<'g>> {
        Ok((x.matmul(self.load_weight(&format!("{name}.weight"))?)? + self.load_weight(&format!("{name}.bias"))?)?)
    }

    fn load_weight(&mut self, name: &str) -> Result<Tensor<'g>> {
        // Checkpoints that were saved with their output layer have a prefix.
        let array =
            self.file.get(name).or_else(|error| self.file.get(&format!("transformer.{name}")).or(Err(error)))?;
        let parameter = self.position.graph().parameter(array.shape().dtype, &array.shape().dims);
        self.inputs.push(Input::Weight(self.client.upload(array)?));
        Ok(parameter)
    }
}

fn gelu(x: Tensor<'_>) -> pjrt::Result<Tensor<'_>> {
    let inner = ((x + 0.044715 * x * x * x)? * (2.0 / PI).sqrt())?;
    0.5 * x * (inner.tanh()? + 1.0)?
}
