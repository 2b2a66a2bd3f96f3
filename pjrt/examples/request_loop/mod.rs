//! The worker side of `benches/embedding.py`.

use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result};
use cpu_time::ProcessTime;

/// Loads the model that the first argument names, and embeds each line of token ids in the file that the second names.
/// Prints the first embedding at once, and then the load time, the requests' CPU time and their latencies, in seconds.
pub fn serve_requests<M>(
    load: impl FnOnce(&str) -> Result<M>,
    embed: impl Fn(&M, &[i64]) -> Result<Vec<f32>>,
) -> Result<()> {
    let [_, model_path, requests_path] =
        Vec::from_iter(env::args()).try_into().ok().context("usage: MODEL REQUESTS")?;
    let parse_line = |line: &str| line.split(' ').map(str::parse).collect::<Result<Vec<i64>, _>>();
    let requests = fs::read_to_string(requests_path)?.lines().map(parse_line).collect::<Result<Vec<_>, _>>()?;
    let start = Instant::now();
    let model = load(&model_path)?;
    let (load_seconds, cpu_start, mut latencies) = (start.elapsed().as_secs_f64(), ProcessTime::now(), Vec::new());
    for ids in &requests {
        let start = Instant::now();
        let embedding = embed(&model, ids)?;
        latencies.push(start.elapsed().as_secs_f64());
        if latencies.len() == 1 {
            println!("{embedding:?}");
        }
    }
    println!("[{load_seconds}, {}, {latencies:?}]", cpu_start.elapsed().as_secs_f64());
    Ok(())
}
