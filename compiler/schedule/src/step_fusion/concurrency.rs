//! Finds consecutive steps that divide into *branches* with no dependence between them, so that threads can run the
//! branches at the same time.

use rustc_hash::FxHashSet;

use crate::{Action, BufferKind, Buffers, Step, visit_steps};

/// The search for a further branch ends after this many steps, which keeps its time linear in the length of a block.
const MAX_LOOKAHEAD_STEPS: usize = 256;

/// What a target may do with a step.
#[derive(Clone, Copy, PartialEq)]
pub enum StepConcurrency {
    /// It is long and leaves threads idle, so it may start a branch.
    Sequential,
    /// It joins the branch that it depends on.
    Dependent,
    /// It may move before or after the branches, but not into one.
    OutsideBranches,
    /// No step moves across it.
    Fence,
}

/// Where a step runs, relative to the branches.
#[derive(Clone, Copy, PartialEq)]
enum Placement {
    Before,
    Branch(usize),
    After,
}

/// Steps by their [`Placement`].
struct Group<S> {
    before: Vec<S>,
    branches: Vec<Vec<S>>,
    after: Vec<S>,
}

/// Reorders `steps`, whose `predecessors` are set, and wraps independent branches in [`Action::Concurrent`]. That
/// invalidates the `predecessors`.
///
/// The temporaries of concurrent steps cannot share memory, so those that one group adds have at most `max_bytes`.
/// If `is_profitable` rejects the branches of a group, its steps keep their order.
pub fn group_concurrent_steps<W>(
    steps: &mut Vec<Step<W>>,
    buffers: &Buffers,
    max_bytes: usize,
    classify: impl Fn(&Step<W>) -> StepConcurrency,
    is_profitable: impl Fn(&[Vec<&Step<W>>]) -> bool,
) {
    let classes = Vec::from_iter(steps.iter().map(classify));
    let (step_count, mut start) = (steps.len(), 0);
    let mut remaining = std::mem::take(steps).into_iter();
    while start < step_count {
        let mut placements = place_steps(remaining.as_slice(), start, &classes[start..], buffers, max_bytes);
        if placements.len() > 1 && !is_profitable(&distribute_steps(&placements, remaining.as_slice()).branches) {
            placements.fill(Placement::Before);
        }
        start += placements.len();
        let Group { mut before, branches, mut after } = distribute_steps(&placements, &mut remaining);
        steps.append(&mut before);
        if let Some(location) = branches.first().map(|branch| branch[0].location.clone()) {
            steps.push(Step::new(Action::Concurrent(branches), Vec::new(), location));
        }
        steps.append(&mut after);
    }
}

/// Takes one of `steps` for each of `placements`.
fn distribute_steps<S>(placements: &[Placement], steps: impl IntoIterator<Item = S>) -> Group<S> {
    let mut group = Group { before: Vec::new(), branches: Vec::new(), after: Vec::new() };
    for (&placement, step) in placements.iter().zip(steps) {
        match placement {
            Placement::Before => group.before.push(step),
            Placement::Branch(index) if index == group.branches.len() => group.branches.push(vec![step]),
            Placement::Branch(index) => group.branches[index].push(step),
            Placement::After => group.after.push(step),
        }
    }
    group
}

/// The placements of the leading `steps`, of which the first has index `start` in its block. There are either several
/// branches, or only that step.
fn place_steps<W>(
    steps: &[Step<W>],
    start: usize,
    classes: &[StepConcurrency],
    buffers: &Buffers,
    max_bytes: usize,
) -> Vec<Placement> {
    if classes[0] != StepConcurrency::Sequential {
        return vec![Placement::Before];
    }
    let (mut placements, mut branch_count) = (Vec::new(), 0);
    let (mut temporaries, mut added_bytes) = (FxHashSet::default(), 0);
    // One past the last step that starts a branch, and one past the last long step in any branch.
    let (mut branch_end, mut end) = (0, 0);
    for (index, (step, &class)) in steps.iter().zip(classes).enumerate() {
        visit_steps(std::slice::from_ref(step), &mut |nested, _| {
            for arg in nested.list_accesses().filter(|arg| *buffers.kind(arg.buffer) == BufferKind::Temporary) {
                if temporaries.insert(arg.buffer) && arg.written && index > 0 {
                    added_bytes = buffers.bytes(arg.buffer).saturating_add(added_bytes);
                }
            }
        });
        if class == StepConcurrency::Fence || added_bytes > max_bytes || index > branch_end + MAX_LOOKAHEAD_STEPS {
            break;
        }
        let predecessors = step.predecessors.iter().filter_map(|id| (id.0 as usize).checked_sub(start));
        let inherited = predecessors.fold(Placement::Before, |joined, index| match (joined, placements[index]) {
            (Placement::Before, other) | (other, Placement::Before) => other,
            (a, b) if a == b => a,
            _ => Placement::After,
        });
        let placement = match (inherited, class) {
            (Placement::Before, StepConcurrency::Sequential) => {
                (branch_count, branch_end) = (branch_count + 1, index + 1);
                Placement::Branch(branch_count - 1)
            }
            (Placement::Branch(_), StepConcurrency::OutsideBranches) => Placement::After,
            _ => inherited,
        };
        if class == StepConcurrency::Sequential && placement != Placement::After {
            end = index + 1;
        }
        placements.push(placement);
    }
    placements.truncate(end);
    if branch_count > 1 { placements } else { vec![Placement::Before] }
}
