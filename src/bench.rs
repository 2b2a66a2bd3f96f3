//! `ferro bench`.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use cpu_time::ProcessTime;
use pjrt::{Argument, Buffer};

use crate::invocation::{GeneratedInputs, Invocation, PreparedInvocation};
use crate::profile::ProfileSession;

/// Short calls are timed in batches of about this duration, which amortises the clock reads.
const MIN_BATCH_DURATION: Duration = Duration::from_micros(5);
/// Bounds the batch size if the measured latency is near zero.
const MAX_BATCH_CALLS: f64 = 1000.0;

#[derive(Args)]
pub struct BenchCommand {
    #[command(flatten)]
    invocation: Invocation,
    #[command(flatten)]
    generated: GeneratedInputs,
    /// How long to repeat the program for, after a quarter as long to warm up.
    #[arg(long, default_value = "1", value_parser = parse_seconds)]
    seconds: Duration,
    /// The least number of timed samples. At least a quarter as many runs warm up.
    #[arg(long, value_name = "COUNT", default_value = "10")]
    min_runs: NonZeroUsize,
}

impl BenchCommand {
    pub fn execute(self) -> Result<()> {
        self.invocation.prepare(Some(&self.generated), |prepared| self.time_program(prepared))
    }

    fn time_program(&self, prepared: PreparedInvocation) -> Result<()> {
        let PreparedInvocation { executable, arguments, sharded, compile_time, profile, .. } = prepared;
        let arguments: Vec<_> = arguments.iter().map(Argument::buffer).collect();
        let time_calls = |call_count: u32| {
            let start = Instant::now();
            for _ in 0..call_count {
                match &sharded {
                    Some(call) => drop(call.launch()?),
                    None => executable.run(&arguments)?.iter().try_for_each(Buffer::wait)?,
                }
            }
            Ok(start.elapsed() / call_count)
        };
        let first = time_calls(1)?;
        // Serialising makes Ferro compile every kernel at its last tier, so none is compiled during the timed runs.
        // Another plugin may be unable to serialise, which does not affect its timing.
        _ = executable.executable()?.serialize();
        let warm_up = collect_samples(self.seconds / 4, self.min_runs.get().div_ceil(4), || time_calls(1))?;
        let batch_size = MIN_BATCH_DURATION
            .div_duration_f64(warm_up[0].max(Duration::from_nanos(1)))
            .clamp(1.0, MAX_BATCH_CALLS) as u32;
        let cpu_start = ProcessTime::try_now()?;
        let samples = collect_samples(self.seconds, self.min_runs.get(), || time_calls(batch_size))?;
        let run_count = samples.len() * batch_size as usize;
        let cpu_time = cpu_start.try_elapsed()?.div_f64(run_count as f64);

        let get_percentile = |percent: usize| samples[(samples.len() * percent).div_ceil(100) - 1];
        let mut out = io::stdout();
        for (label, duration) in [
            ("compile", compile_time),
            ("first run", first),
            ("fastest", samples[0]),
            ("median run", get_percentile(50)),
            ("p90", get_percentile(90)),
            ("p99", get_percentile(99)),
            ("CPU per run", cpu_time),
        ] {
            writeln!(out, "{label:12}{duration:.2?}")?;
        }
        writeln!(out, "runs        {run_count}")?;
        profile.map_or(Ok(()), ProfileSession::finish)
    }
}

/// Calls `measure` at least `min_count` times and until `limit` has elapsed. Returns the durations in ascending order.
fn collect_samples(limit: Duration, min_count: usize, measure: impl Fn() -> Result<Duration>) -> Result<Vec<Duration>> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < min_count || start.elapsed() < limit {
        samples.push(measure()?);
    }
    samples.sort_unstable();
    Ok(samples)
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
