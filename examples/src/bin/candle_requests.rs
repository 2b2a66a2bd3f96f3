//! candle's worker for `benches/embedding.py`. Its model is a directory with `config.json` and `model.safetensors`.

#[path = "../../../pjrt/examples/request_loop/mod.rs"]
mod request_loop;

use std::path::Path;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::BertModel;

fn load_model(directory: &str) -> Result<BertModel> {
    let config = serde_json::from_slice(&std::fs::read(Path::new(directory).join("config.json"))?)?;
    let files = [Path::new(directory).join("model.safetensors")];
    // SAFETY: nothing writes to the file during the benchmark.
    let weights = unsafe { VarBuilder::from_mmaped_safetensors(&files, DType::F32, &Device::Cpu) }?;
    Ok(BertModel::load(weights, &config)?)
}

fn embed_tokens(model: &BertModel, ids: &[i64]) -> Result<Vec<f32>> {
    let ids = Tensor::new(ids, &Device::Cpu)?.unsqueeze(0)?;
    let states = model.forward(&ids, &ids.zeros_like()?, Some(&ids.ones_like()?))?;
    Ok(states.mean(1)?.squeeze(0)?.to_vec1()?)
}

fn main() -> Result<()> {
    request_loop::serve_requests(load_model, embed_tokens)
}
