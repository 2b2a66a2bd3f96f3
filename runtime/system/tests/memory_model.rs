//! Checks the pool's regions under the C++ memory model with `loom`, which explores the interleavings and stale reads
//! that a weakly ordered processor allows, and fails on any unsynchronised access to a task's data.
//!
//! The sleep protocol of `pool::workers` is not modelled: it relies on sequentially consistent accesses, which `loom`
//! treats as acquire and release. A lost wake-up there would only leave a region to its caller.

#[expect(dead_code)]
#[path = "../src/pool/region.rs"]
mod region;

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::sync::atomic;
use loom::thread;
use region::RegionSlot;

/// An array element that a task increments, and that its caller reads and writes between regions.
struct Element(UnsafeCell<usize>);

// SAFETY: `loom` runs one thread at a time, and panics on an access that is not ordered after the previous one.
unsafe impl Sync for Element {}

impl Element {
    /// Returns the new value.
    fn increment(&self) -> usize {
        // SAFETY: `loom` checks that no other access is concurrent.
        self.0.with_mut(|value| unsafe {
            *value += 1;
            *value
        })
    }
}

/// Runs a region for each pair of a task count and a partition count, while each worker joins `join_count` times with
/// whatever it then reads of the slot.
fn check_regions(regions: &'static [(usize, usize)], worker_count: usize, join_count: usize) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(move || {
        let slot = Arc::new(RegionSlot::new(2));
        let start_worker = |rank: usize| {
            let slot = slot.clone();
            thread::spawn(move || {
                for _ in 0..join_count {
                    let info = slot.get_info();
                    slot.join_region(info, rank, rank < info.partition_count, || true);
                }
            })
        };
        let workers = Vec::from_iter((1..=worker_count).map(start_worker));
        for &(task_count, partition_count) in regions {
            let elements = Vec::from_iter((0..task_count).map(|_| Element(UnsafeCell::new(0))));
            elements.iter().for_each(|element| assert_eq!(element.increment(), 1));
            let task = |index: usize| _ = elements[index].increment();
            slot.run_region(task_count, partition_count, task_count, &task, || {}, thread::yield_now);
            elements.iter().for_each(|element| assert_eq!(element.increment(), 3, "each task runs once"));
        }
        workers.into_iter().for_each(|worker| worker.join().unwrap());
    });
}

#[test]
fn a_task_sees_its_inputs_and_the_caller_sees_its_results() {
    check_regions(&[(4, 2)], 1, 1);
}

#[test]
fn a_worker_with_stale_information_runs_only_tasks_of_the_current_region() {
    check_regions(&[(2, 2), (3, 1), (2, 2)], 1, 2);
}

#[test]
fn two_workers_that_share_a_partition_both_publish_their_results() {
    check_regions(&[(3, 1)], 2, 1);
}
