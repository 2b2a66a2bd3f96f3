//! The kernels of a trace by total time, with their throughput.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use crate::{Event, Trace, category, stat};

const MAX_PRINTED_KERNELS: usize = 20;
const MAX_PRINTED_CHARACTERS: usize = 160;

/// Prints as a table.
#[derive(Clone, Debug)]
pub struct Summary<'a> {
    /// In descending order of total time.
    pub kernels: Vec<Kernel<'a>>,
    pub notices: Vec<&'a str>,
}

/// Totals over all runs of one kernel, collective, or copy on a device.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kernel<'a> {
    pub name: &'a str,
    pub work: &'a str,
    pub runs: u64,
    pub nanoseconds: u64,
    pub flops: f64,
    pub bytes: f64,
}

impl Trace {
    pub fn summary(&self) -> Summary<'_> {
        let categories = [category::KERNEL, category::COLLECTIVE, category::DEVICE_COPY, category::DEVICE_FILL];
        let mut kernels = BTreeMap::new();
        for (event, successors) in self.tracks.iter().flat_map(|track| zip_with_successors(&track.events)) {
            if !categories.contains(&&*event.label.category) {
                continue;
            }
            // A kernel's first run may include its compilation, which is subtracted.
            let nested = successors.iter().take_while(|inner| inner.start < event.end());
            let compile_times =
                nested.filter(|inner| inner.label.category == category::COMPILE).map(|inner| inner.duration);
            let (name, work) = (&*event.label.name, event.label.text(stat::WORK).unwrap_or(""));
            let total = |stat| event.label.count(stat).unwrap_or(0) as f64 * event.runs as f64;
            let kernel = kernels.entry((name, work)).or_insert_with(|| Kernel { name, work, ..Kernel::default() });
            kernel.runs = kernel.runs.saturating_add(event.runs);
            kernel.nanoseconds =
                kernel.nanoseconds.saturating_add(compile_times.fold(event.duration, u64::saturating_sub));
            kernel.flops += total(stat::FLOPS);
            kernel.bytes += total(stat::BYTES);
        }
        let mut kernels: Vec<Kernel> = kernels.into_values().collect();
        kernels.sort_by_key(|kernel| Reverse(kernel.nanoseconds));
        Summary { kernels, notices: self.notices().map(|label| &*label.name).collect() }
    }
}

fn zip_with_successors(events: &[Event]) -> impl Iterator<Item = (&Event, &[Event])> {
    events.iter().enumerate().map(move |(index, event)| (event, &events[index + 1..]))
}

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let total: f64 = self.kernels.iter().map(|kernel| kernel.nanoseconds as f64).sum();
        writeln!(f, "{:>10} {:>6} {:>7} {:>8} {:>7}  kernel", "ms", "share", "runs", "GFLOP/s", "GB/s")?;
        for kernel in self.kernels.iter().take(MAX_PRINTED_KERNELS) {
            let time = kernel.nanoseconds as f64;
            let rate = |amount: f64| if amount * time > 0.0 { format!("{:.1}", amount / time) } else { "-".into() };
            let (percentage, flops, bytes) = (100.0 * time / total.max(1.0), rate(kernel.flops), rate(kernel.bytes));
            write!(f, "{:10.3} {percentage:5.1}% {:7} {flops:>8} {bytes:>7}", time / 1e6, kernel.runs)?;
            let work = Some(kernel.work).filter(|work| !work.is_empty() && *work != kernel.name);
            [kernel.name].into_iter().chain(work).try_for_each(|text| write!(f, "  {}", escape_and_truncate(text)))?;
            writeln!(f)?;
        }
        writeln!(f, "{:10.3} in all {} kernels", total / 1e6, self.kernels.len())?;
        self.notices.iter().try_for_each(|notice| writeln!(f, "note: {}", escape_and_truncate(notice)))
    }
}

/// Names come from the program, so control characters are escaped before they reach the terminal.
fn escape_and_truncate(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.into() };
    let ellipsis = text.chars().nth(MAX_PRINTED_CHARACTERS).map(|_| "…".into());
    text.chars().take(MAX_PRINTED_CHARACTERS).map(escape).chain(ellipsis).collect()
}
