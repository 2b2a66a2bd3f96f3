use std::panic::catch_unwind;
use std::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::thread;
use std::time::{Duration, Instant};

use super::*;

/// Only a deadlock takes this long.
const TIMEOUT: Duration = Duration::from_secs(60);

/// A pool of this many threads, whatever the machine has.
macro_rules! create_pool {
    ($thread_count:expr) => {{
        static POOL: ProcessLocal<ThreadPool> = ProcessLocal::new(|| ThreadPool::start($thread_count, || POOL.get()));
        POOL.get()
    }};
}

fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "the condition was not met within {TIMEOUT:?}");
        thread::sleep(Duration::from_micros(200));
    }
}

/// Runs a region that ends only once `thread_count` threads are in it at the same time.
fn require_threads(thread_count: usize) {
    require_threads_among_tasks(thread_count, thread_count);
}

/// Likewise, for a region of `task_count` tasks.
fn require_threads_among_tasks(thread_count: usize, task_count: usize) {
    let started_count = AtomicUsize::new(0);
    parallel_for(task_count, &|_| {
        started_count.fetch_add(1, Relaxed);
        wait_until(|| started_count.load(Relaxed) >= thread_count);
    });
}

#[test]
fn nested_regions_from_many_callers_run_each_task_once() {
    for pool in [create_pool!(2), create_pool!(7), create_pool!(70)] {
        let run_regions = || {
            for len in 0..300 {
                let _caller = register_with(pool);
                let counts: Vec<AtomicUsize> = (0..len).map(|_| AtomicUsize::new(0)).collect();
                parallel_for_ranges(len, 7, &|range| {
                    parallel_for(range.len(), &|offset| _ = counts[range.start + offset].fetch_add(1, Relaxed));
                });
                parallel_for(len, &|index| _ = counts[index].fetch_add(1, Relaxed));
                assert!(counts.iter().all(|count| count.load(Relaxed) == 2));
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(run_regions))));
    }
}

#[test]
fn panic_reaches_the_caller_and_leaves_the_pool_usable() {
    let _caller = register_with(create_pool!(4));
    assert!(catch_unwind(|| parallel_for(8, &|index| assert_ne!(index, 7))).is_err());
    require_threads(4);
}

#[test]
fn region_wakes_every_sleeping_worker() {
    let _caller = register_with(create_pool!(70));
    for _ in 0..3 {
        thread::sleep(Duration::from_millis(20));
        require_threads(70);
    }
}

#[test]
fn new_caller_gets_half_of_the_threads_during_a_long_region() {
    let pool = create_pool!(8);
    let (has_started, is_stopped) = (AtomicBool::new(false), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            let _caller = register_with(pool);
            parallel_for(1 << 19, &|_| {
                has_started.store(true, Relaxed);
                if !is_stopped.load(Relaxed) {
                    thread::sleep(Duration::from_millis(1));
                }
            });
            assert!(is_stopped.load(Relaxed), "the second caller had to wait for the end of this region");
        });
        wait_until(|| has_started.load(Relaxed));
        let _caller = register_with(pool);
        require_threads(4);
        is_stopped.store(true, Relaxed);
    });
}

#[test]
fn caller_without_regions_occupies_one_core_only() {
    let (pool, barrier) = (create_pool!(8), Barrier::new(2));
    let is_finished = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let _caller = register_with(pool);
            barrier.wait();
            wait_until(|| is_finished.load(Relaxed));
        });
        barrier.wait();
        let _caller = register_with(pool);
        require_threads(7);
        is_finished.store(true, Relaxed);
    });
}

#[test]
fn branches_run_at_once_and_divide_the_workers() {
    let _caller = register_with(create_pool!(8));
    let started_count = AtomicUsize::new(0);
    let branch = |_| {
        started_count.fetch_add(1, Relaxed);
        wait_until(|| started_count.load(Relaxed) == 2);
        // A region of 3 tasks would be offered to 2 workers only, of which one may be running the other branch.
        require_threads_among_tasks(3, 8);
    };
    run_branches(2, &branch, &|| {});
    require_threads(8);
}

#[test]
fn waiting_caller_joins_the_regions_of_a_branch() {
    let _caller = register_with(create_pool!(2));
    let (caller_id, started_count) = (thread::current().id(), AtomicUsize::new(0));
    let branch = |_| {
        started_count.fetch_add(1, Relaxed);
        wait_until(|| started_count.load(Relaxed) == 2);
        if thread::current().id() != caller_id {
            require_threads(2);
        }
    };
    run_branches(2, &branch, &|| {});
    require_threads(2);
}

#[test]
fn nested_branches_from_many_callers_run_once_and_pass_on_a_panic() {
    for pool in [create_pool!(2), create_pool!(7)] {
        let run_nested = || {
            for count in 0..100 {
                let (_caller, total) = (register_with(pool), AtomicUsize::new(0));
                let inner = |_| parallel_for(count, &|_| _ = total.fetch_add(1, Relaxed));
                run_branches(count % 5, &|_| run_branches(3, &inner, &|| {}), &|| {});
                assert_eq!(total.into_inner(), count % 5 * 3 * count);
            }
        };
        thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(run_nested))));
        let _caller = register_with(pool);
        assert!(catch_unwind(|| run_branches(4, &|index| assert_ne!(index, 1), &|| {})).is_err());
        require_threads(2);
    }
}
