//! Tests on the real library. `cargo xtask nccl` installs it and runs them, with NCCL's sockets on the loopback interface.

use std::time::Duration;

use cudarc::driver::{CudaContext, DevicePtr};
use nccl::{Array, Communicator, Element, Error, Reduction, Stream, UniqueId};

const TIMEOUT: Duration = Duration::from_secs(30);

fn count_gpus() -> usize {
    // SAFETY: this only tries to load the driver.
    let has_driver = unsafe { cudarc::driver::sys::is_culib_present() };
    if has_driver { CudaContext::device_count().unwrap_or(0) as usize } else { 0 }
}

#[test]
#[ignore = "needs NCCL"]
fn the_library_reports_its_version() {
    let [major, minor, _] = nccl::version().unwrap();
    assert!(major == 2 && minor >= 17, "{major}.{minor}");
}

#[test]
#[ignore = "needs NCCL"]
fn groups_nest_and_close_after_an_error() {
    let failure = Error::Invalid("injected".into());
    assert_eq!(nccl::group(&[], || nccl::group(&[], || Err::<(), _>(failure.clone()))), Err(failure));
    assert_eq!(nccl::group(&[], || Ok(7)), Ok(7));
}

#[test]
#[ignore = "needs NCCL"]
fn joining_fails_cleanly_without_a_gpu_or_a_peer() {
    let id = UniqueId::new().unwrap();
    assert_ne!(id, UniqueId::new().unwrap());
    assert_eq!(Communicator::new(id, 2, 2, TIMEOUT).err(), Some(Error::Invalid("there is no rank 2 among 2".into())));
    match Communicator::new(id, 0, 2, Duration::from_secs(2)).err().expect("the other rank never joins") {
        Error::Failed { code: 1, message } if count_gpus() == 0 => assert!(message.contains("cuda"), "{message}"),
        error => assert_eq!(error, Error::TimedOut(Duration::from_secs(2))),
    }
}

#[test]
#[ignore = "needs NCCL and a GPU"]
fn every_gpu_gets_the_right_values() {
    let (id, ranks) = (UniqueId::new().unwrap(), count_gpus());
    assert!(ranks > 0, "there is no GPU");
    std::thread::scope(|scope| (0..ranks).for_each(|rank| _ = scope.spawn(move || check_collectives(id, rank, ranks))));
}

fn check_collectives(id: UniqueId, rank: usize, ranks: usize) {
    let queue = CudaContext::new(rank).unwrap().default_stream();
    let communicator = Communicator::new(id, rank, ranks, TIMEOUT).unwrap();
    // Runs an operation from `input_count` copies of `rank + 1` to `output_count` zeros, and returns those.
    let run = |input_count: usize, output_count: usize, operation: &dyn Fn(Array, Array) -> nccl::Result<()>| {
        let buffers = [vec![rank as f32 + 1.0; input_count], vec![0.0; output_count]]
            .map(|values| queue.clone_htod(&values).unwrap());
        // SAFETY: the buffers outlive the copy back, which follows the operation on its stream.
        let [from, to] = buffers
            .each_ref()
            .map(|buffer| unsafe { Array::new(buffer.device_ptr(&queue).0, buffer.len(), Element::F32) });
        operation(from, to).unwrap();
        queue.clone_dtoh(&buffers[1]).unwrap()
    };
    let (c, stream, total) = (&communicator, Stream::DEFAULT, (ranks * (ranks + 1) / 2) as f32);
    assert_eq!(run(2, 2, &|from, to| c.all_reduce(from, to, Reduction::Sum, stream)), [total; 2]);
    assert_eq!(run(ranks, 1, &|from, to| c.reduce_scatter(from, to, Reduction::Maximum, stream)), [ranks as f32]);
    assert_eq!(
        run(1, ranks, &|from, to| c.all_gather(from, to, stream)),
        Vec::from_iter((1..=ranks).map(|n| n as f32))
    );
    assert_eq!(run(1, 1, &|from, to| c.broadcast(from, to, ranks - 1, stream)), [ranks as f32]);
    assert_eq!(
        run(1, 1, &|from, to| c.reduce(from, to, Reduction::Sum, 0, stream)),
        [if rank == 0 { total } else { 0.0 }]
    );
    let (next, previous) = ((rank + 1) % ranks, (rank + ranks - 1) % ranks);
    let send_to_next_rank =
        |from, to| nccl::group(&[c], || c.send(from, next, stream).and(c.receive(to, previous, stream)));
    assert_eq!(run(1, 1, &send_to_next_rank), [previous as f32 + 1.0]);
    assert_eq!(communicator.check(), Ok(()));
}
