//! Times transfers and the loading of programs, on Ferro or on the plugin that `PJRT_TEST_PLUGIN` names.

use std::time::{Duration, Instant};

use pjrt::{Client, Plugin, Result};

/// Prints the best of several batches.
fn print_best_time<T>(label: &str, call_count: u32, work: impl Fn() -> Result<T>) -> Result<()> {
    let mut best = Duration::MAX;
    for _ in 0..5 {
        let start = Instant::now();
        (0..call_count).try_for_each(|_| work().map(drop))?;
        best = best.min(start.elapsed() / call_count);
    }
    println!("{label:40}{best:10.2?}");
    Ok(())
}

fn main() -> Result<()> {
    let plugin = std::env::var_os("PJRT_TEST_PLUGIN").map_or_else(Plugin::cpu, Plugin::load)?;
    let client = Client::new(plugin, &Default::default())?;
    for (size, len, call_count) in [("8 floats", 8, 2000), ("200 MB", 50_000_000, 1)] {
        let values = vec![1f32; len];
        let buffer = client.buffer(&values, &[len])?;
        print_best_time(&format!("buffer, {size}"), call_count, || client.buffer(&values, &[len])?.wait())?;
        print_best_time(&format!("to_array, {size}"), call_count, || buffer.to_array())?;
        print_best_time(&format!("to_vec, {size}"), call_count, || buffer.to_vec::<f32>())?;
    }
    for (size, len, call_count) in [("8 floats", 8, 5), ("20 MB", 5_000_000, 1)] {
        let (ty, digits) = (format!("tensor<{len}xf32>"), "0000803F00000040".repeat(len / 2));
        let text = format!(
            "func.func @main(%x: {ty}) -> {ty} {{
               %c = stablehlo.constant dense<\"0x{digits}\"> : {ty}
               %y = stablehlo.add %x, %c : {ty}
               return %y : {ty}
             }}"
        );
        let saved = client.compile(&text)?.executable()?.serialize()?;
        print_best_time(&format!("compile, a constant of {size}"), call_count, || client.compile(&text))?;
        print_best_time(&format!("deserialize, a constant of {size}"), call_count, || client.deserialize(&saved))?;
    }
    Ok(())
}
