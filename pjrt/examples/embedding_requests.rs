//! Ferro's worker for `benches/embedding.py`.

mod request_loop;

use anyhow::Result;
use pjrt::{Array, Client, Model};

fn embed_tokens(model: &Model, ids: &[i64]) -> Result<Vec<f32>> {
    let dims = [1, ids.len()];
    let outputs = model.run([
        ("input_ids", &Array::new(ids, &dims)?),
        ("attention_mask", &Array::new(&vec![1_i64; ids.len()], &dims)?),
        ("token_type_ids", &Array::new(&vec![0_i64; ids.len()], &dims)?),
    ])?;
    let states = outputs[0].as_slice::<f32>()?;
    let mut means = vec![0.0; states.len() / ids.len()];
    for row in states.chunks_exact(means.len()) {
        means.iter_mut().zip(row).for_each(|(mean, state)| *mean += state / ids.len() as f32);
    }
    Ok(means)
}

fn main() -> Result<()> {
    request_loop::serve_requests(|path| Ok(Model::load(&Client::cpu()?, path)?), embed_tokens)
}
