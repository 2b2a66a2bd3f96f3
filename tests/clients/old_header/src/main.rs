//! Runs a program on the plugin at the path in the first argument, through a client of version 0.54 of the C API.

use pjrt::{Client, HostBuffer, LoadedExecutable, Program, ProgramFormat};

const SQUARE: &str = "func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = stablehlo.multiply %x, %x : tensor<3xf32>
  return %y : tensor<3xf32>
}";

fn main() -> pjrt::Result<()> {
    let api = pjrt::plugin(std::env::args().nth(1).expect("the path of a plugin")).load()?;
    let client = Client::builder(&api).build()?;
    let executable = LoadedExecutable::builder(&client, &Program::new(ProgramFormat::MLIR, SQUARE)).build()?;
    let input = HostBuffer::builder().data::<f32>([1., 2., 3.]).build().copy_to_sync(&client)?;
    let output = executable.execution(input).run_sync()?[0][0].copy_to_host_sync()?;
    let HostBuffer::F32(output) = output else { panic!("expected f32, got {output:?}") };
    assert_eq!(output.data(), [1., 4., 9.]);
    println!("{} gives {:?}", client.platform_version(), output.data());
    Ok(())
}
