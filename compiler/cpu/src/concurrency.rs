//! Lets independent steps that each leave threads idle, such as two loops or two decompositions, run at the same time.

use ferro_schedule::step_fusion::{StepConcurrency, group_concurrent_steps};
use ferro_schedule::{Action, Arena, Buffers, Schedule, Step, add_dependences, visit_steps};

use crate::{CriticalPath, Work};

/// The shortest step that starts a branch. Its data must move to another core and back.
const MIN_BRANCH_NANOSECONDS: f64 = 10e3;
/// A step that can use more threads than this starts no branch.
const MAX_BRANCH_PARALLELISM: f64 = 16.0;
/// The least work of the other branches, relative to the longest. With less, running them together saves little time,
/// and they cannot share memory.
const MIN_OVERLAP_FRACTION: f64 = 0.2;
/// The trip count that is assumed for a conditional loop that runs once in a program, where a wrong guess costs a
/// microsecond, and for one inside another loop.
const OUTER_TRIP_COUNT: f64 = 1e5;
const INNER_TRIP_COUNT: f64 = 20.0;
/// Branches may add this multiple of a program's temporary memory, and at least `MIN_BUDGET_BYTES`.
const BUDGET_FACTOR: f64 = 1.5;
const MIN_BUDGET_BYTES: usize = 4 << 20;

pub(crate) fn find_concurrent_steps(schedule: &mut Schedule<Work>) {
    if !has_candidates(&schedule.steps, OUTER_TRIP_COUNT) {
        return;
    }
    let max_bytes = MIN_BUDGET_BYTES.max((BUDGET_FACTOR * Arena::plan(schedule).bytes as f64) as usize);
    // Without an arena, no dependence comes from the reuse of its memory.
    add_dependences(schedule, &Arena { offsets: vec![None; schedule.buffers.all().len()], bytes: 0 }, |_| false);
    group_block(&mut schedule.steps, &schedule.buffers, max_bytes, OUTER_TRIP_COUNT);
}

fn has_candidates(steps: &[Step<Work>], trip_count: f64) -> bool {
    steps.iter().filter(|step| is_sequential(step, trip_count)).nth(1).is_some()
        || steps.iter().flat_map(Step::blocks).any(|block| has_candidates(block, INNER_TRIP_COUNT))
}

fn group_block(steps: &mut Vec<Step<Work>>, buffers: &Buffers, max_bytes: usize, trip_count: f64) {
    for block in steps.iter_mut().flat_map(Step::blocks_mut) {
        // The budget is for the whole program, and an inner group adds to the memory of an outer one.
        group_block(block, buffers, max_bytes / 2, INNER_TRIP_COUNT);
    }
    let estimate_work =
        |step: &Step<Work>| CriticalPath::from_steps(std::slice::from_ref(step), trip_count).work_nanoseconds;
    let is_profitable = |branches: &[Vec<&Step<Work>>]| {
        let works = Vec::from_iter(branches.iter().map(|steps| steps.iter().copied().map(estimate_work).sum::<f64>()));
        works.iter().sum::<f64>() >= (1.0 + MIN_OVERLAP_FRACTION) * works.iter().copied().fold(0.0, f64::max)
    };
    group_concurrent_steps(steps, buffers, max_bytes, |step| classify_step(step, trip_count), is_profitable);
    for step in steps {
        if let Action::Concurrent(branches) = &mut step.action {
            // Threads claim the branches in order, so the longest start first.
            branches.sort_by_cached_key(|steps| std::cmp::Reverse(steps.iter().map(estimate_work).sum::<f64>() as u64));
            log::debug!("{}: {} concurrent branches", step.location, branches.len());
        }
    }
}

fn classify_step(step: &Step<Work>, trip_count: f64) -> StepConcurrency {
    let mut has_host_call = false;
    visit_steps(std::slice::from_ref(step), &mut |nested, _| {
        has_host_call |= matches!(nested.work(), Some(Work::HostCall(_)));
    });
    match step.work() {
        _ if has_host_call => StepConcurrency::Fence,
        // A view sets an address, and each branch has its own table of those.
        Some(Work::View(_)) => StepConcurrency::OutsideBranches,
        _ if is_sequential(step, trip_count) => StepConcurrency::Sequential,
        _ => StepConcurrency::Dependent,
    }
}

fn is_sequential(step: &Step<Work>, trip_count: f64) -> bool {
    let path = CriticalPath::from_steps(std::slice::from_ref(step), trip_count);
    path.span_nanoseconds >= MIN_BRANCH_NANOSECONDS && path.compute_parallelism() <= MAX_BRANCH_PARALLELISM
}
