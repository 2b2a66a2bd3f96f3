//! Prints the worst error of each math function as a Markdown table. An argument sets the number of samples.

#[path = "../tests/it/measure/mod.rs"]
mod measure;

use ferro_ir::DType;

fn main() -> Result<(), std::num::ParseIntError> {
    let samples = std::env::args().nth(1).map_or(Ok(1_000_000), |count| count.parse())?;
    println!("| Function | f16 | bf16 | f32 | f64 |\n| --- | --- | --- | --- | --- |");
    for function in measure::FUNCTIONS {
        let errors = [DType::F16, DType::BF16, DType::F32, DType::F64]
            .map(|dtype| format!("{:.2}", function.measure_max_error(dtype, samples).0));
        println!("| `{}` | {} |", function.op.name(), errors.join(" | "));
    }
    Ok(())
}
