//! The steps of an executable, as a tree of *nodes*. Counted loops are unrolled, so that one CUDA or HIP graph holds
//! many iterations.

use std::sync::Arc;

use ferro_ffi::CallSite;
use ferro_schedule::{Action, Arg, Buffer, Condition, LoopBound, Step};
use ferro_trace::Label;
use rustc_hash::FxHashMap;

use crate::collective::CollectiveOp;
use crate::control_flow::DeviceControlFlow;
use crate::host::HostStep;
use crate::sequence::{BoundCommand, CommandSequence};

/// The maximum number of commands in an unrolled loop body, which bounds the size of its graph.
const MAX_UNROLLED_COMMANDS: usize = 512;

pub type LoadedStep = Step<LoadedWork>;

/// Work with its kernels, libraries and handlers loaded.
pub enum LoadedWork {
    /// Each command has its own arguments.
    Sequence(CommandSequence),
    ControlFlow(Box<DeviceControlFlow>),
    Host(HostStep, Arc<Label>),
    /// A custom call. It is never captured in a graph, since a handler may make any driver call.
    CustomCall(CallSite, Arc<Label>),
    /// Writes a new key for `rng`.
    NextRngKey,
    Collective(CollectiveOp, Arc<Label>),
}

pub fn make_node(action: Action<LoadedWork>, args: &[Arg]) -> LoadedStep {
    Step::new(action, args.to_vec(), Default::default())
}

/// Appends `entry` to the last sequence of `nodes`. A command that cannot be captured gets its own sequence.
pub fn append_command(nodes: &mut Vec<LoadedStep>, entry: BoundCommand) {
    if let Some(Action::Run(LoadedWork::Sequence(sequence))) = nodes.last_mut().map(|node| &mut node.action)
        && [&sequence.commands()[0], &entry].iter().all(|entry| entry.command.is_capturable())
    {
        return sequence.push(entry);
    }
    let mut sequence = CommandSequence::default();
    sequence.push(entry);
    nodes.push(make_node(Action::Run(LoadedWork::Sequence(sequence)), &[]));
}

pub fn append_loop(
    nodes: &mut Vec<LoadedStep>,
    mut bound: LoopBound<Condition<LoadedStep>>,
    body: Vec<LoadedStep>,
    swaps: &[(Buffer, Buffer)],
) {
    if let (LoopBound::Counted(trip_count), [node]) = (&mut bound, &body[..])
        && let Some(LoadedWork::Sequence(sequence)) = node.work()
        && let Some((period, entries)) = unroll_swap_period(sequence.commands(), swaps)
    {
        let (period_count, unroll_factor) = (*trip_count / period, (MAX_UNROLLED_COMMANDS / entries.len()) as u64);
        let append_periods = |nodes: &mut Vec<LoadedStep>, count: u64| {
            (0..count).flat_map(|_| &entries).for_each(|entry| append_command(nodes, entry.clone()));
        };
        if period_count <= unroll_factor {
            append_periods(nodes, period_count);
        } else {
            let mut body = Vec::new();
            append_periods(&mut body, unroll_factor);
            let bound = LoopBound::Counted(period_count / unroll_factor);
            nodes.push(make_node(Action::While { bound, body, swaps: Vec::new() }, &[]));
            append_periods(nodes, period_count % unroll_factor);
        }
        *trip_count %= period;
    }
    if bound.trip_count() != Some(0) {
        nodes.push(make_node(Action::While { bound, body, swaps: swaps.to_vec() }, &[]));
    }
}

/// The number of iterations after which `swaps` restore every buffer, and the commands of those iterations. `None` if
/// they exceed `MAX_UNROLLED_COMMANDS`.
fn unroll_swap_period(body: &[BoundCommand], swaps: &[(Buffer, Buffer)]) -> Option<(u64, Vec<BoundCommand>)> {
    let mut owners = FxHashMap::from_iter(swaps.iter().flat_map(|&(a, b)| [(a, a), (b, b)]));
    let mut entries = Vec::new();
    for period in 1..=MAX_UNROLLED_COMMANDS / body.len() {
        let rename_arg = |arg: &Arg| Arg { buffer: owners.get(&arg.buffer).copied().unwrap_or(arg.buffer), ..*arg };
        entries.extend(
            body.iter()
                .map(|entry| BoundCommand { args: entry.args.iter().map(rename_arg).collect(), ..entry.clone() }),
        );
        for &(a, b) in swaps {
            owners.extend([(a, owners[&b]), (b, owners[&a])]);
        }
        if owners.iter().all(|(buffer, owner)| buffer == owner) {
            return Some((period as u64, entries));
        }
    }
    None
}
