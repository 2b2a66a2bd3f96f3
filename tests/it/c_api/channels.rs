//! Transfers between a program and its caller or between its devices, and launches on one device at a time.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use pjrt::*;

use super::harness::for_each_safe_client;

/// Only a deadlock takes this long.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Three times, sends a number on channel 1 and adds the answer from channel 2 to it. It also sends a constant whose token
/// is unused, in each evaluation of the condition.
const DIALOGUE: &str = r#"func.func @main(%x: tensor<i32>) -> tensor<i32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %three = stablehlo.constant dense<3> : tensor<i32>
  %token = stablehlo.create_token : !stablehlo.token
  %results:2 = stablehlo.while(%i = %zero, %sum = %x) : tensor<i32>, tensor<i32> cond {
    %unused = "stablehlo.send"(%three, %token) {channel_handle = #stablehlo.channel_handle<handle = 3, type = 2>,
      is_host_transfer = true} : (tensor<i32>, !stablehlo.token) -> !stablehlo.token
    %continue = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %continue : tensor<i1>
  } do {
    %sent = "stablehlo.send"(%sum, %token) {channel_handle = #stablehlo.channel_handle<handle = 1, type = 2>,
      is_host_transfer = true} : (tensor<i32>, !stablehlo.token) -> !stablehlo.token
    %answer:2 = "stablehlo.recv"(%sent) {channel_handle = #stablehlo.channel_handle<handle = 2, type = 3>,
      is_host_transfer = true} : (!stablehlo.token) -> (tensor<i32>, !stablehlo.token)
    %next_sum = stablehlo.add %sum, %answer#0 : tensor<i32>
    %next_i = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next_i, %next_sum : tensor<i32>, tensor<i32>
  }
  return %results#1 : tensor<i32>
}"#;

const FEED: &str = r#"func.func @main() {
  %token = stablehlo.create_token : !stablehlo.token
  %in:3 = "stablehlo.infeed"(%token) {infeed_config = ""}
    : (!stablehlo.token) -> (tensor<i32>, tensor<i32>, !stablehlo.token)
  %difference = stablehlo.subtract %in#0, %in#1 : tensor<i32>
  %out = "stablehlo.outfeed"(%difference, %in#0, %in#2) {outfeed_config = ""}
    : (tensor<i32>, tensor<i32>, !stablehlo.token) -> !stablehlo.token
  return
}"#;

/// Replica 0 sends its argument to replica 1, and receives zeros.
const SHIFT: &str = r#"func.func @main(%x: tensor<i32>) -> tensor<i32> {
  %token = stablehlo.create_token : !stablehlo.token
  %sent = "stablehlo.send"(%x, %token) {channel_handle = #stablehlo.channel_handle<handle = 0, type = 1>,
    source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<i32>, !stablehlo.token) -> !stablehlo.token
  %received:2 = "stablehlo.recv"(%sent) {channel_handle = #stablehlo.channel_handle<handle = 0, type = 1>,
    source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>} : (!stablehlo.token) -> (tensor<i32>, !stablehlo.token)
  %y = stablehlo.add %received#0, %x : tensor<i32>
  return %y : tensor<i32>
}"#;

const ADD_REPLICA_ID: &str = "func.func @main(%x: tensor<ui32>) -> tensor<ui32> {
  %id = stablehlo.replica_id : tensor<ui32>
  %y = stablehlo.add %x, %id : tensor<ui32>
  return %y : tensor<ui32>
}";

/// Channels that pass each sent number, and each stream, to the test's thread.
fn create_channels(send: i64, receive: i64) -> (HostChannels, Receiver<i32>, Receiver<ReceiveStream>) {
    let ((number_sender, numbers), (stream_sender, streams)) = (mpsc::channel(), mpsc::channel());
    let channels = HostChannels::new()
        .on_send(send, move |bytes| {
            number_sender.send(i32::from_le_bytes(bytes.try_into().unwrap())).unwrap();
            Ok(())
        })
        .on_receive(receive, move |stream| stream_sender.send(stream).unwrap());
    (channels, numbers, streams)
}

fn launch_dialogue(program: &LoadedExecutable, channels: HostChannels) -> Result<Execution> {
    let arguments = vec![vec![program.client().buffer(&[5], &[])?.into()]];
    Ok(program.launch(arguments, LaunchOptions { channels: &[channels], launch_id: 1, ..<_>::default() })?.remove(0))
}

#[test]
fn the_caller_answers_each_recv_after_the_launch_has_returned() {
    for_each_safe_client(|client| {
        let ((channels, numbers, streams), (sender, conditions)) = (create_channels(1, 2), mpsc::channel());
        let channels = channels.on_send(3, move |_| sender.send(()).map_err(|error| Error::new(Code::Internal, error)));
        let execution = launch_dialogue(&client.compile(DIALOGUE)?, channels)?;
        for expected in [5, 55, 605] {
            assert_eq!(numbers.recv_timeout(TIMEOUT), Ok(expected));
            let (mut stream, answer) = (streams.recv_timeout(TIMEOUT).unwrap(), (10 * expected).to_le_bytes());
            stream.write(&answer[..1])?;
            assert_eq!((stream.total_bytes()?, stream.current_bytes()?, stream.granule_bytes()?), (4, 1, 1));
            assert_eq!(stream.write(&answer).unwrap_err().message(), "cannot add 4 bytes to a stream that has 1 of 4");
            stream.write(&answer[1..])?;
        }
        assert_eq!(execution.outputs[0].to_vec::<i32>()?, [6655]);
        assert_eq!(conditions.try_iter().count(), 4);
        Ok(())
    });
}

#[test]
fn a_failed_transfer_fails_the_execution() {
    for_each_safe_client(|client| {
        let (program, error) = (client.compile(DIALOGUE)?, Error::new(Code::Unavailable, "the reader has gone"));
        let accept_sends = || HostChannels::new().on_send(1, |_| Ok(())).on_send(3, |_| Ok(()));
        let send_error = error.clone();
        for (channels, expected) in [
            (HostChannels::new().on_send(3, move |_| Err(send_error.clone())), "the reader has gone"),
            (accept_sends(), "the execute options have no recv callback for channel 2"),
            (accept_sends().on_receive(2, drop), "the stream of channel 2 was destroyed after 0 of 4 bytes"),
        ] {
            let Execution { outputs, done } = launch_dialogue(&program, channels)?;
            let actual = done.wait().unwrap_err();
            assert!(actual.message().contains(expected) && outputs[0].wait() == Err(actual.clone()), "{actual}");
        }

        let (channels, _numbers, streams) = create_channels(1, 2);
        let blocked = launch_dialogue(&program, channels.on_send(3, |_| Ok(())))?;
        let _stream = streams.recv_timeout(TIMEOUT).unwrap();
        assert!(client.default_device()?.poison_execution(1, &error)?);
        assert_eq!([blocked.outputs[0].wait(), blocked.done.wait()], [Err(error.clone()), Err(error)]);
        Ok(())
    });
}

#[test]
fn executions_read_the_infeed_in_the_order_of_their_launches() {
    for_each_safe_client(|client| {
        let (program, mut launches) = (client.compile(FEED)?, Vec::new());
        for _ in 0..3 {
            let (channels, numbers, streams) = create_channels(HostChannels::FEED, HostChannels::FEED);
            let options = LaunchOptions { channels: &[channels], ..<_>::default() };
            launches.push((program.launch(vec![vec![]], options)?.remove(0), numbers, streams));
        }
        for (index, (execution, numbers, streams)) in launches.iter().enumerate() {
            for value in [10, index as i32] {
                let mut stream = streams.recv_timeout(TIMEOUT).unwrap();
                assert!(launches[index + 1..].iter().all(|(_, _, later)| later.try_recv().is_err()));
                stream.write(&value.to_le_bytes())?;
            }
            execution.done.wait()?;
            assert_eq!(Vec::from_iter(numbers.try_iter()), [10 - index as i32, 10]);
        }
        Ok(())
    });
}

/// Runs `test` on each client that can run collectives on two devices.
fn for_each_device_pair(test: impl Fn(&Client, &[Device]) -> Result<()>) {
    for_each_safe_client(|client| client.addressable_devices()?.get(..2).map_or(Ok(()), |pair| test(client, pair)));
}

fn launch_on_device<T: Element>(program: &LoadedExecutable, device: &Device, value: T) -> Result<Buffer> {
    let arguments = vec![vec![device.upload(ArrayView::new(&[value], &[])?)?.into()]];
    let options = LaunchOptions { device: Some(device), ..<_>::default() };
    Ok(program.launch(arguments, options)?.remove(0).outputs.remove(0))
}

#[test]
fn each_device_of_a_program_is_launched_by_its_own_call() {
    for_each_device_pair(|client, devices| {
        let options = CompileOptions::new().replicas(2);
        let independent = client.compile_with(ADD_REPLICA_ID, &options)?;
        assert_eq!(launch_on_device(&independent, &devices[1], 40_u32)?.to_vec::<u32>()?, [41]);

        let shift = client.compile_with(SHIFT, &options)?;
        let targets = [launch_on_device(&shift, &devices[1], 10)?, launch_on_device(&shift, &devices[1], 20)?];
        assert!(!targets[0].ready()?.is_ready()?);
        let sources = [launch_on_device(&shift, &devices[0], 1)?, launch_on_device(&shift, &devices[0], 2)?];
        let results = sources.iter().chain(&targets).map(|buffer| Ok(buffer.to_vec::<i32>()?[0]));
        assert_eq!(results.collect::<Result<Vec<_>>>()?, [1, 2, 11, 22]);

        let negate = client.compile_with(SHIFT.replace("stablehlo.add", "stablehlo.subtract"), &options)?;
        let source = launch_on_device(&shift, &devices[0], 3)?;
        drop(shift);
        assert_eq!(launch_on_device(&negate, &devices[1], 10)?.to_vec::<i32>()?, [-7]);
        assert_eq!(source.to_vec::<i32>()?, [3]);
        Ok(())
    });
}

#[test]
fn replicas_have_their_own_channels_and_wait_independently() {
    for_each_device_pair(|client, _| {
        let program = client.compile_with(FEED, &CompileOptions::new().replicas(2))?;
        let replicas = [(); 2].map(|()| create_channels(HostChannels::FEED, HostChannels::FEED));
        let channels = &replicas.each_ref().map(|replica| replica.0.clone());
        let executions = program.launch(vec![vec![], vec![]], LaunchOptions { channels, ..<_>::default() })?;
        for (index, (_, numbers, streams)) in replicas.iter().enumerate().rev() {
            for value in [10, index as i32] {
                streams.recv_timeout(TIMEOUT).unwrap().write(&value.to_le_bytes())?;
            }
            assert_eq!(numbers.recv_timeout(TIMEOUT), Ok(10 - index as i32));
        }
        executions.iter().try_for_each(|execution| execution.done.wait())
    });
}
