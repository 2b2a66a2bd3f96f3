//! The schedule: steps over buffers.

use ferro_ir::Location;
use smallvec::SmallVec;

use crate::{Arg, Buffer, Buffers};

/// `W` is the target's *work*: a kernel, a library call, or whatever else it runs as one step.
pub struct Schedule<W> {
    /// Steps that run once, before the first call. They read constants and write the `Derived` buffers.
    pub initializers: Vec<Step<W>>,
    pub steps: Vec<Step<W>>,
    pub buffers: Buffers,
}

/// The index of a step in its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StepId(pub u32);

pub struct Step<W> {
    pub action: Action<W>,
    pub args: Vec<Arg>,
    /// Pairs of an input, which need not be among `args`, and the output that must start as a copy of it. Buffer
    /// assignment gives both the same memory or adds the copy, and empties this list.
    pub in_place: Vec<(Buffer, Buffer)>,
    /// Pairs of an input and an output that may be the same memory.
    pub may_reuse: Vec<(Buffer, Buffer)>,
    /// The earlier steps of the block that must finish first, once [`add_dependences`](crate::add_dependences) has run.
    pub predecessors: Vec<StepId>,
    pub location: Location,
}

pub enum Action<W> {
    Run(W),
    /// Copies the first argument to the second.
    Copy,
    While {
        bound: LoopBound<Condition<Step<W>>>,
        body: Vec<Step<W>>,
        /// Double buffering: these pairs exchange their addresses after each iteration, in this order. Each buffer is
        /// back at its own address after the loop.
        swaps: Vec<(Buffer, Buffer)>,
    },
    /// The first argument, an i32, selects a branch; the last one if it is out of range.
    Case(Vec<Vec<Step<W>>>),
    /// All of these branches run, in any order or at the same time: none writes a buffer that another references.
    Concurrent(Vec<Vec<Step<W>>>),
}

#[derive(Clone, Copy, Debug)]
pub enum LoopBound<C> {
    /// With the trip count.
    Counted(u64),
    Conditional(C),
}

/// The `steps` run before each iteration, and leave in the boolean `flag` whether the loop continues.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Condition<S, F = Buffer> {
    pub steps: Vec<S>,
    pub flag: F,
}

impl<C> LoopBound<C> {
    pub fn trip_count(&self) -> Option<u64> {
        if let Self::Counted(trip_count) = *self { Some(trip_count) } else { None }
    }

    pub fn condition(&self) -> Option<&C> {
        if let Self::Conditional(condition) = self { Some(condition) } else { None }
    }

    pub fn condition_mut(&mut self) -> Option<&mut C> {
        if let Self::Conditional(condition) = self { Some(condition) } else { None }
    }
}

impl<S> LoopBound<Condition<S>> {
    /// The same bound, with the steps of its condition translated by `translate`.
    pub fn try_map<T, E>(
        &self,
        translate: impl FnOnce(&[S]) -> Result<Vec<T>, E>,
    ) -> Result<LoopBound<Condition<T>>, E> {
        Ok(match self {
            Self::Counted(trip_count) => LoopBound::Counted(*trip_count),
            Self::Conditional(Condition { steps, flag }) => {
                LoopBound::Conditional(Condition { steps: translate(steps)?, flag: *flag })
            }
        })
    }
}

impl<W> Step<W> {
    pub fn new(action: Action<W>, args: Vec<Arg>, location: Location) -> Self {
        Self { action, args, in_place: Vec::new(), may_reuse: Vec::new(), predecessors: Vec::new(), location }
    }

    pub fn work(&self) -> Option<&W> {
        if let Action::Run(work) = &self.action { Some(work) } else { None }
    }

    /// Every reference to a buffer by this step itself, without those by the steps nested in it.
    pub fn list_accesses(&self) -> impl Iterator<Item = Arg> {
        let copied = self.in_place.iter().map(|&(input, _)| Arg::read(input));
        self.args.iter().copied().chain(copied).chain(self.list_control_accesses())
    }

    /// The swapped buffers and the flag of a loop.
    pub(crate) fn list_control_accesses(&self) -> impl Iterator<Item = Arg> {
        let (swaps, flag) = match &self.action {
            Action::While { bound, swaps, .. } => (&swaps[..], bound.condition().map(|condition| condition.flag)),
            _ => (&[][..], None),
        };
        swaps.iter().flat_map(|&(a, b)| [a, b]).map(Arg::write).chain(flag.map(Arg::read))
    }

    /// The lists of steps that are nested in this one.
    pub fn blocks(&self) -> SmallVec<[&[Step<W>]; 2]> {
        match &self.action {
            Action::Run(_) | Action::Copy => SmallVec::new(),
            Action::While { bound, body, .. } => {
                bound.condition().map(|condition| &condition.steps[..]).into_iter().chain([&body[..]]).collect()
            }
            Action::Case(branches) | Action::Concurrent(branches) => branches.iter().map(Vec::as_slice).collect(),
        }
    }

    pub fn blocks_mut(&mut self) -> SmallVec<[&mut Vec<Step<W>>; 2]> {
        match &mut self.action {
            Action::Run(_) | Action::Copy => SmallVec::new(),
            Action::While { bound, body, .. } => {
                bound.condition_mut().map(|condition| &mut condition.steps).into_iter().chain([body]).collect()
            }
            Action::Case(branches) | Action::Concurrent(branches) => branches.iter_mut().collect(),
        }
    }
}

/// Calls `visit` on each step and then on those nested in it, with the number of times that it runs. A loop of unknown
/// length counts once, and all branches are equally likely.
pub fn visit_steps<'a, W>(steps: &'a [Step<W>], visit: &mut dyn FnMut(&'a Step<W>, f64)) {
    fn visit_block<'a, W>(steps: &'a [Step<W>], run_count: f64, visit: &mut dyn FnMut(&'a Step<W>, f64)) {
        for step in steps {
            visit(step, run_count);
            let factor = match &step.action {
                Action::Run(_) | Action::Copy => continue,
                Action::While { bound, .. } => bound.trip_count().unwrap_or(1) as f64,
                Action::Case(branches) => 1.0 / branches.len() as f64,
                Action::Concurrent(_) => 1.0,
            };
            step.blocks().into_iter().for_each(|block| visit_block(block, run_count * factor, visit));
        }
    }
    visit_block(steps, 1.0, visit);
}
