use std::sync::mpsc;
use std::thread;

use pjrt::*;

use super::create_client;

const ADD: &str = "module @add {
  func.func @main(%a: tensor<2xi32> {tf.aliasing_output = 0 : i32}, %b: tensor<2xi32>) -> tensor<2xi32> {
    %sum = stablehlo.add %a, %b : tensor<2xi32>
    return %sum : tensor<2xi32>
  }
}";

fn create_operands(client: &Client) -> Result<[Buffer; 2]> {
    Ok([client.buffer(&[1, 2], &[2])?, client.buffer(&[10, 20], &[2])?])
}

#[test]
fn only_what_is_passed_by_value_is_donated() -> Result<()> {
    let client = create_client();
    let (program, [a, b]) = (client.compile(ADD)?, create_operands(&client)?);
    let mut sum = program.run(&[&a, &b])?.remove(0);
    for _ in 0..2 {
        sum = program.run_donating([sum.into(), (&b).into()])?.remove(0);
    }
    assert_eq!((a.to_vec::<i32>()?, sum.to_vec::<i32>()?), (vec![1, 2], vec![31, 62]));
    Ok(())
}

#[test]
fn an_executable_describes_itself_and_survives_serialisation() -> Result<()> {
    let executable = create_client().compile(ADD)?.executable()?;
    assert_eq!((&*executable.name()?, executable.replicas()?, executable.partitions()?), ("add", 1, 1));
    assert_eq!(executable.output_shapes()?, [Shape::new(DType::I32, &[2])]);
    assert_eq!(executable.memory_usage()?.arguments, 16);
    let (bytes, other) = (executable.serialize()?, create_client());
    let [a, b] = create_operands(&other)?;
    assert_eq!(other.deserialize(&bytes)?.run(&[&a, &b])?[0].to_vec::<i32>()?, [11, 22]);
    assert!(other.deserialize(b"damaged").is_err());
    Ok(())
}

#[test]
fn a_program_runs_on_the_device_that_is_chosen() -> Result<()> {
    let client = create_client();
    let second = client.devices()?.remove(1);
    let a = second.upload(&Array::new(&[3, 4], &[2])?)?;
    let pinned = client.compile_with(ADD, &CompileOptions::new().devices(std::slice::from_ref(&second)))?;
    assert_eq!(pinned.run(&[&a, &a])?[0].device()?, second);

    let (portable, context) =
        (client.compile_with(ADD, &CompileOptions::new().portable())?, ExecuteContext::new(&client)?);
    let options = LaunchOptions { device: Some(&second), context: Some(&context), ..LaunchOptions::default() };
    let Execution { outputs, done } = portable.launch(vec![vec![(&a).into(), (&a).into()]], options)?.remove(0);
    done.wait()?;
    assert_eq!((outputs[0].device()?, outputs[0].to_vec::<i32>()?), (second, vec![6, 8]));
    Ok(())
}

#[test]
fn replicas_each_take_their_own_arguments() -> Result<()> {
    let client = create_client();
    let program = client.compile_with(ADD, &CompileOptions::new().replicas(2))?;
    let mut lists = Vec::new();
    for (device, value) in program.devices()?.iter().zip([1, 5]) {
        let array = Array::new(&[value, 0], &[2])?;
        lists.push(vec![device.upload(&array)?.into(), device.upload(&array)?.into()]);
    }
    let executions = program.launch(lists, LaunchOptions::default())?;
    assert_eq!([executions[0].outputs[0].to_vec::<i32>()?, executions[1].outputs[0].to_vec()?], [[2, 0], [10, 0]]);
    Ok(())
}

#[test]
fn invalid_arguments_are_errors() -> Result<()> {
    let (client, other_client) = (create_client(), create_client());
    assert!(client.compile("not a program").is_err());
    assert!(client.compile_with(ADD, &CompileOptions::new().replicas(0)).is_err());
    let (program, [a, _], [other_buffer, _]) =
        (client.compile(ADD)?, create_operands(&client)?, create_operands(&other_client)?);
    assert_eq!(program.run(&[&a]).unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(program.run(&[&a, &client.buffer(&[1], &[1])?]).unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(program.run(&[&a, &other_buffer]).unwrap_err().message(), "an argument belongs to another client");
    assert!(program.launch(Vec::new(), LaunchOptions::default()).is_err());
    assert!(a.copy_to_device(&other_client.default_device()?).is_err());
    Ok(())
}

#[test]
fn results_can_be_awaited_or_called_back_or_abandoned() -> Result<()> {
    // This is long enough to run after the call has returned.
    const SIZE: usize = 512;
    let (client, graph) = (create_client(), Graph::new());
    let x = graph.parameter(DType::F32, &[SIZE, SIZE]);
    let program = client.compile(graph.build(&[x.matmul(x)?.matmul(x)?.max(&[0, 1])?])?)?;
    let ones = client.buffer(&vec![1f32; SIZE * SIZE], &[SIZE, SIZE])?;
    let run = || program.run(&[&ones]).map(|mut outputs| outputs.remove(0));
    drop(run()?.download()?);
    assert_eq!(pollster::block_on(run()?.download()?)?, Array::scalar((SIZE * SIZE) as f32));
    pollster::block_on(run()?.ready()?)?;
    let (sender, receiver) = mpsc::channel();
    run()?.ready()?.on_ready(move |outcome| sender.send(outcome).unwrap())?;
    receiver.recv().unwrap()
}

#[test]
fn threads_share_handles() -> Result<()> {
    fn assert_send_sync<T: Send + Sync>() {}
    assert_send_sync::<(
        Plugin,
        Device,
        Memory,
        Topology,
        DeviceDescription,
        Executable,
        Event,
        Download,
        Profiler,
        Error,
    )>();
    let client = create_client();
    let (program, [a, _]) = (&client.compile(ADD)?, &create_operands(&client)?);
    let count = move || {
        (0..200).try_fold(program.client().buffer(&[0, 0], &[2])?, |sum, _| {
            Ok::<_, Error>(program.run_donating([sum.into(), a.into()])?.remove(0))
        })
    };
    for sum in thread::scope(|scope| [(); 4].map(|()| scope.spawn(count)).map(|thread| thread.join().unwrap())) {
        assert_eq!(sum?.to_vec::<i32>()?, [200, 400]);
    }
    Ok(())
}
