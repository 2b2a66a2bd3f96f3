//! Tunes the number of threads that a program runs on, which changes no result.
//!
//! Moving data between cores can cost more than sharing the work saves, depending on where the system has put the
//! threads at present. So a short program that is called often tries half or twice as many from time to time.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use ferro_system::pool;

/// A longer run has steps that parallelise well, and a trial would slow it noticeably.
const MAX_TUNED_DURATION: Duration = Duration::from_millis(10);
/// The number of runs timed at each thread count. Medians are compared, since the first run finds its data in the
/// caches of other cores.
const SAMPLE_COUNT: u32 = 3;
/// The runs between trials. The interval doubles after each trial that is not faster.
const MIN_TRIAL_INTERVAL: u32 = 24;
const MAX_TRIAL_INTERVAL: u32 = 768;

pub(crate) struct ThreadCountTuner(Mutex<TunerState>);

struct TunerState {
    thread_count: usize,
    trial_thread_count: usize,
    /// Counts down to the end of the next trial, which takes the last `SAMPLE_COUNT` runs.
    remaining_runs: u32,
    trial_interval: u32,
    /// The runs in the trial, and those just before it.
    times: [[Duration; SAMPLE_COUNT as usize]; 2],
}

impl ThreadCountTuner {
    pub fn new() -> Self {
        Self(Mutex::new(TunerState::new(pool::get_thread_count(), pool::get_thread_count() / 2, MIN_TRIAL_INTERVAL)))
    }

    pub fn run<T>(&self, run: impl FnOnce() -> T) -> T {
        // A concurrent run of the same program is not measured. Nothing waits for this lock, so a fork may leave it
        // locked.
        let Ok(mut state) = self.0.try_lock() else { return run() };
        let in_trial = state.remaining_runs <= SAMPLE_COUNT;
        let start_time = Instant::now();
        let result = pool::with_thread_limit(if in_trial { state.trial_thread_count } else { state.thread_count }, run);
        state.record_run(start_time.elapsed(), pool::get_thread_count());
        result
    }
}

impl TunerState {
    fn new(thread_count: usize, trial_thread_count: usize, trial_interval: u32) -> Self {
        Self {
            thread_count,
            trial_thread_count,
            remaining_runs: trial_interval,
            trial_interval,
            times: Default::default(),
        }
    }

    fn record_run(&mut self, elapsed: Duration, max_thread_count: usize) {
        if elapsed > MAX_TUNED_DURATION && self.thread_count == max_thread_count && self.remaining_runs > SAMPLE_COUNT {
            return;
        }
        self.remaining_runs -= 1;
        if let Some(time) = self.times.as_flattened_mut().get_mut(self.remaining_runs as usize) {
            *time = elapsed;
        }
        if self.remaining_runs > 0 {
            return;
        }
        // After a faster trial, the next changes the thread count in the same direction; otherwise in the opposite one.
        let [trial_time, baseline_time] =
            self.times.map(|mut times| *times.select_nth_unstable(SAMPLE_COUNT as usize / 2).1);
        let is_faster = trial_time.mul_f64(1.05) < baseline_time;
        let (thread_count, trial_interval) = if is_faster {
            (self.trial_thread_count, MIN_TRIAL_INTERVAL)
        } else {
            (self.thread_count, MAX_TRIAL_INTERVAL.min(2 * self.trial_interval))
        };
        let tries_fewer = thread_count == max_thread_count
            || thread_count > 1 && is_faster == (self.trial_thread_count < self.thread_count);
        *self = Self::new(
            thread_count,
            if tries_fewer { thread_count / 2 } else { max_thread_count.min(2 * thread_count) },
            trial_interval,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn converges_to_the_fastest_count_and_follows_a_change() {
        let mut state = TunerState::new(16, 8, MIN_TRIAL_INTERVAL);
        for best in [2, 16, 1, 8] {
            for _ in 0..8 * MAX_TRIAL_INTERVAL {
                let thread_count =
                    if state.remaining_runs <= SAMPLE_COUNT { state.trial_thread_count } else { state.thread_count };
                state.record_run(Duration::from_micros(100 + 50 * thread_count.abs_diff(best) as u64), 16);
            }
            assert_eq!(state.thread_count, best);
        }
    }
}
