//! Greedy text generation with GPT-2 and a key-value cache, on Ferro or on any other plugin.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Error, Result};
use clap::Parser;
use hf_hub::HFClientSync;
use pjrt::{Client, SafeTensors};
use tokenizers::{DecodeOptions, EncodeOptions};

use crate::model::Model;

mod model;

/// Continues a text with GPT-2.
#[derive(Parser)]
struct Options {
    /// The text to continue.
    #[arg(default_value = "The meaning of life is")]
    prompt: String,
    /// How many tokens to add.
    #[arg(long, default_value_t = 32)]
    tokens: usize,
    /// A directory with model.safetensors and tokenizer.json. Without it, they are downloaded once from Hugging Face.
    #[arg(long, value_name = "DIRECTORY")]
    model: Option<PathBuf>,
    /// A PJRT plugin to use instead of Ferro.
    #[arg(long, value_name = "FILE")]
    plugin: Option<PathBuf>,
}

fn main() -> Result<()> {
    generate(Options::parse(), &mut io::stdout())
}

fn generate(options: Options, out: &mut impl Write) -> Result<()> {
    let client = options.plugin.as_ref().map_or_else(Client::cpu, Client::load)?;
    let find_file = |name: &str| match &options.model {
        Some(directory) => Ok::<_, Error>(directory.join(name)),
        None => Ok(HFClientSync::new()?.model("openai-community", "gpt2").download_file().filename(name).send()?),
    };
    let (tokenizer_file, weights_file) = (find_file("tokenizer.json")?, find_file("model.safetensors")?);
    let tokenizer = tokenizers::from_file(tokenizer_file).map_err(Error::from_boxed)?;
    let encodings = tokenizer.encode(&options.prompt, &EncodeOptions::default()).wait().map_err(Error::from_boxed)?;
    let prompt = encodings[0].ids();
    let (&last, prefix) = prompt.split_last().context("the prompt is empty")?;

    let start = Instant::now();
    let length = prompt.len().saturating_add(options.tokens);
    let mut model = Model::new(&client, &SafeTensors::open(weights_file)?, length)?;
    for &token in prefix {
        model.step(token.try_into()?)?;
    }
    eprintln!("Loaded, compiled and read the prompt in {:.2?}", start.elapsed());

    write!(out, "{}", options.prompt)?;
    let (mut token, mut times) = (last, Vec::new());
    let (mut decoder, end_of_text) =
        (tokenizer.decode_stream(prompt.into(), DecodeOptions::default()), tokenizer.token_to_id("<|endoftext|>"));
    for _ in 0..options.tokens {
        let start = Instant::now();
        token = model.step(token.try_into()?)?.try_into()?;
        times.push(start.elapsed());
        if Some(token) == end_of_text {
            break;
        }
        write!(out, "{}", decoder.step(&[token]).map_err(Error::from_boxed)?.unwrap_or_default())?;
        out.flush()?;
    }
    writeln!(out)?;
    times.sort_unstable();
    if let Some(median) = times.get(times.len() / 2) {
        let [median, best] = [median, &times[0]].map(|time| time.as_secs_f64().recip());
        eprintln!("Tokens a second on {}: {median:.1} (median), {best:.1} (best)", client.platform_version()?);
    }
    Ok(())
}

#[test]
fn any_plugin_continues_text_alike() -> Result<()> {
    let (prompt, plugin) = ("The meaning of life is".into(), std::env::var_os("PJRT_TEST_PLUGIN").map(Into::into));
    let mut text = Vec::new();
    generate(Options { prompt, tokens: 9, model: None, plugin }, &mut text)?;
    assert_eq!(String::from_utf8(text)?, "The meaning of life is not the same as the meaning of death.\n");
    Ok(())
}
