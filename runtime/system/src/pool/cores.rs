//! How many cores the pool uses by default.
//!
//! A region ends with its slowest task, and a short region has one task for each thread. So a core that is several times
//! slower than the others, as Arm's efficiency cores are, delays a region by more than it contributes.

/// What the affinity mask and the cgroup allow, but no more than the machine's performance cores.
pub(super) fn count_usable_cores() -> usize {
    let available_count = std::thread::available_parallelism().map_or(1, usize::from);
    count_performance_cores().map_or(available_count, |count| count.clamp(1, available_count))
}

#[cfg(target_os = "macos")]
fn count_performance_cores() -> Option<usize> {
    use sysctl::Sysctl;
    sysctl::Ctl::new("hw.perflevel0.logicalcpu").ok()?.value_string().ok()?.parse().ok()
}

/// Linux reports the relative speed of each Arm core.
#[cfg(not(target_os = "macos"))]
fn count_performance_cores() -> Option<usize> {
    let read_capacity = |index: usize| {
        std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{index}/cpu_capacity")).ok()?.trim().parse().ok()
    };
    cfg!(target_arch = "aarch64").then(|| count_fast_cores(&Vec::from_iter((0..).map_while(read_capacity))))?
}

/// The cores with over half the greatest of `capacities`.
#[cfg(not(target_os = "macos"))]
fn count_fast_cores(capacities: &[u32]) -> Option<usize> {
    let max_capacity = capacities.iter().max()?;
    Some(capacities.iter().filter(|&capacity| 2 * capacity > *max_capacity).count())
}

#[cfg(not(target_os = "macos"))]
#[test]
fn cores_of_at_most_half_the_greatest_capacity_are_not_counted() {
    assert_eq!(count_fast_cores(&[414, 414, 414, 414, 1024, 1024, 1024, 1024]), Some(4));
    assert_eq!(count_fast_cores(&[720, 720, 1000, 1024]), Some(4));
    assert_eq!(count_fast_cores(&[]), None);
}
