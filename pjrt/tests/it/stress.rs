//! Many threads on one client. The sanitizers run this too.

use std::thread;

use pjrt::*;

/// Adds `step` to each element `trip_count` times, in place.
fn format_counter_program(len: usize, step: usize) -> String {
    let ty = format!("tensor<{len}xi32>");
    format!(
        "func.func @main(%x: {ty} {{tf.aliasing_output = 0 : i32}}, %trip_count: tensor<i32>) -> {ty} {{
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %end:2 = stablehlo.while(%iteration = %zero, %y = %x) : tensor<i32>, {ty} cond {{
    %more = stablehlo.compare LT, %iteration, %trip_count : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  }} do {{
    %one = stablehlo.constant dense<1> : tensor<i32>
    %step = stablehlo.constant dense<{step}> : {ty}
    %next = stablehlo.add %iteration, %one : tensor<i32>
    %sum = stablehlo.add %y, %step : {ty}
    stablehlo.return %next, %sum : tensor<i32>, {ty}
  }}
  return %end#1 : {ty}
}}"
    )
}

#[test]
fn sixteen_threads_compile_run_donate_and_drop() -> Result<()> {
    const LENGTHS: [usize; 3] = [3, 1000, 200_000];
    let client = &Client::cpu()?;
    let ones = &LENGTHS.map(|len| client.buffer(&vec![1; len], &[len]).unwrap());
    let shared = &LENGTHS.map(|len| client.compile(format_counter_program(len, 1)).unwrap());
    let work = |thread_index: usize| {
        for round in 0..12 {
            let (size, step, count) =
                ((thread_index + round) % LENGTHS.len(), thread_index % 4 + round, 1 + round as i32);
            let (len, trip_count) = (LENGTHS[size], client.buffer(&[count], &[])?);
            let own = client.compile(format_counter_program(len, step))?;
            let first = own.run(&[&ones[size], &trip_count])?.remove(0);
            let (reader, unused_results) = (first.download()?, shared[size].run(&[&first, &trip_count])?);
            let second = shared[size].run_donating([first.into(), (&trip_count).into()])?.remove(0);
            let third = own.run_donating([second.into(), trip_count.into()])?.remove(0);
            drop((own, unused_results));

            let increment = count * step as i32;
            assert!(third.to_vec::<i32>()? == vec![1 + count + 2 * increment; len]);
            assert!(reader.wait()?.as_slice::<i32>()? == vec![1 + increment; len]);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..16).map(|thread_index| scope.spawn(move || work(thread_index))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn dropping_the_client_stops_its_loops() -> Result<()> {
    let client = Client::cpu()?;
    let (x, trip_count) = (client.buffer(&vec![0; 1 << 20], &[1 << 20])?, client.buffer(&[i32::MAX], &[])?);
    let (sender, receiver) = std::sync::mpsc::channel();
    let result = client.compile(format_counter_program(1 << 20, 1))?.run(&[&x, &trip_count])?.remove(0);
    result.ready()?.on_ready(move |outcome| sender.send(outcome).unwrap())?;
    drop((client, x, trip_count, result));
    assert_eq!(receiver.recv().unwrap().unwrap_err().code(), Code::Cancelled);
    Ok(())
}
