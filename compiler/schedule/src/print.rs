//! Schedules as text, for dumps and snapshot tests.
//!
//! A step is `N: work (arguments) after PREDECESSORS  # source location`. An argument is `buffer:bytes`, with `&` if it
//! is written. Buffers are `p` (parameter), `r` (result), `c` (constant), `d` (derived), `v` (view) or `t` (temporary).
//! The alternate form, `{:#}`, omits the locations, and whatever a target's work omits in that form.

use std::fmt::{self, Display, Formatter};

use crate::{Action, Arg, Buffer, BufferKind, Buffers, LoopBound, Schedule, Step};

/// The text of a target's work.
pub trait PrintWork: Sized {
    /// Writes the rest of the step's line, before its arguments.
    fn print(&self, f: &mut Formatter<'_>) -> fmt::Result;

    /// The steps that the work contains, which are printed below it.
    fn get_nested_steps(&self) -> &[Step<Self>] {
        &[]
    }

    /// Likewise for contained work that has no arguments of its own in the schedule.
    fn list_nested_works(&self) -> Vec<&Self> {
        Vec::new()
    }
}

impl<W: PrintWork> Display for Schedule<W> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.initializers.is_empty() {
            writeln!(f, "once")?;
            print_block(f, &self.initializers, &self.buffers, 1)?;
        }
        print_block(f, &self.steps, &self.buffers, 0)
    }
}

fn format_buffer(buffer: Buffer, buffers: &Buffers) -> String {
    match buffers.kind(buffer) {
        BufferKind::Param(index) => format!("p{index}"),
        BufferKind::Result(index) => format!("r{index}"),
        BufferKind::Constant(_) => format!("c{}", buffer.index()),
        BufferKind::Derived => format!("d{}", buffer.index()),
        BufferKind::View => format!("v{}", buffer.index()),
        BufferKind::Temporary => format!("t{}", buffer.index()),
    }
}

fn print_block<W: PrintWork>(f: &mut Formatter<'_>, steps: &[Step<W>], buffers: &Buffers, depth: usize) -> fmt::Result {
    let (indent, name) = ("    ".repeat(depth), |buffer| format_buffer(buffer, buffers));
    for (index, step) in steps.iter().enumerate() {
        write!(f, "{indent}{index}: ")?;
        match &step.action {
            Action::Run(work) => work.print(f),
            Action::Copy => write!(f, "copy"),
            Action::While { bound: LoopBound::Counted(trip_count), .. } => write!(f, "repeat {trip_count} times"),
            Action::While { .. } => write!(f, "while"),
            Action::Case(_) => write!(f, "case"),
            Action::Concurrent(_) => write!(f, "concurrent"),
        }?;
        let format_arg = |arg: &Arg| {
            format!("{}{}:{}", if arg.written { "&" } else { "" }, name(arg.buffer), buffers.bytes(arg.buffer))
        };
        write!(f, " ({})", Vec::from_iter(step.args.iter().map(format_arg)).join(", "))?;
        if !step.predecessors.is_empty() {
            write!(f, " after {}", Vec::from_iter(step.predecessors.iter().map(|id| id.0.to_string())).join(", "))?;
        }
        if f.alternate() { writeln!(f) } else { writeln!(f, "  # {}", step.location) }?;
        match &step.action {
            Action::Run(work) => {
                print_block(f, work.get_nested_steps(), buffers, depth + 1)?;
                for nested in work.list_nested_works() {
                    write!(f, "{indent}    ").and_then(|()| nested.print(f)).and_then(|()| writeln!(f))?;
                }
            }
            Action::Copy => {}
            Action::While { bound, body, swaps } => {
                if let Some(condition) = bound.condition() {
                    print_block(f, &condition.steps, buffers, depth + 1)?;
                    writeln!(f, "{indent}if {}", name(condition.flag))?;
                }
                print_block(f, body, buffers, depth + 1)?;
                swaps.iter().try_for_each(|&(a, b)| writeln!(f, "{indent}    swap {}, {}", name(a), name(b)))?;
            }
            Action::Case(branches) | Action::Concurrent(branches) => {
                for (index, branch) in branches.iter().enumerate() {
                    writeln!(f, "{indent}branch {index}")?;
                    print_block(f, branch, buffers, depth + 1)?;
                }
            }
        }
    }
    Ok(())
}
