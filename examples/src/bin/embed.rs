//! Embeds sentences with all-MiniLM-L6-v2, and prints the cosine similarity of each to the first.

use hf_hub::HFClientSync;
use pjrt::{Array, Client, Model};
use tokenizers::{EncodeOptions, Override, Result, Tokenizer};

fn embed_sentence(model: &Model, tokenizer: &Tokenizer, sentence: &str) -> Result<Vec<f32>> {
    let mut options = EncodeOptions::default();
    options.padding = Override::Off;
    let ids: Vec<i64> = tokenizer.encode(sentence, &options).wait()?[0].ids().iter().map(|&id| id.into()).collect();
    let dims = [1, ids.len()];
    let outputs = model.run([
        ("input_ids", &Array::new(&ids, &dims)?),
        ("attention_mask", &Array::new(&vec![1_i64; ids.len()], &dims)?),
        ("token_type_ids", &Array::new(&vec![0_i64; ids.len()], &dims)?),
    ])?;
    let states = outputs["last_hidden_state"].as_slice::<f32>()?;
    let width = states.len() / ids.len();
    let sums: Vec<f32> = (0..width).map(|feature| states.iter().skip(feature).step_by(width).sum()).collect();
    let norm = sums.iter().map(|sum| sum * sum).sum::<f32>().sqrt();
    Ok(sums.iter().map(|sum| sum / norm).collect())
}

fn main() -> Result<()> {
    let repository = HFClientSync::new()?.model("Xenova", "all-MiniLM-L6-v2");
    let download_file = |name: &str| repository.download_file().filename(name).send();
    let tokenizer = tokenizers::from_file(download_file("tokenizer.json")?)?;
    let model = Model::load(&Client::cpu()?, download_file("onnx/model.onnx")?)?;
    let sentences = ["A cat sits on the mat.", "A kitten is resting on a rug.", "Interest rates rose again."];
    let first = embed_sentence(&model, &tokenizer, sentences[0])?;
    for sentence in sentences {
        let embedding = embed_sentence(&model, &tokenizer, sentence)?;
        println!("{:.3} {sentence}", first.iter().zip(&embedding).map(|(a, b)| a * b).sum::<f32>());
    }
    Ok(())
}
