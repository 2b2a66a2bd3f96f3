//! Runs the branches of a concurrent step on several threads.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use ferro_cpu_compiler::Work;
use ferro_schedule::{Step, StepRunner};
use ferro_sync::Mutex;
use ferro_system::{LibraryArgs, pool};

use crate::run::Run;
use crate::{Error, ErrorKind, RunContext};

/// The context of a branch on a worker. Only the caller's thread can check for signals, so it passes on its failure.
struct CancellationFlag(AtomicBool);

impl RunContext for CancellationFlag {
    fn check(&self) -> Result<(), Error> {
        if self.0.load(Relaxed) {
            return Err(Error { kind: ErrorKind::Internal, message: "a concurrent branch was cancelled".into() });
        }
        Ok(())
    }
}

impl Run<'_> {
    pub fn run_branches(&mut self, step: &Step<Work>, branches: &[Vec<Step<Work>>]) -> Result<(), Error> {
        let (bindings, buffers, context, caller_id) =
            (self.bindings, self.buffers, self.context, thread::current().id());
        let (is_cancelled, first_error) = (CancellationFlag(AtomicBool::new(false)), Mutex::new(None));
        let record_outcome = |outcome: Result<(), Error>| {
            if let Err(error) = outcome {
                first_error.lock().get_or_insert(error);
                is_cancelled.0.store(true, Relaxed);
            }
        };
        let (trace_state, start_tracer) = (self.tracer.enter_loop(), self.tracer.prepare_branches(step));
        let addresses = LibraryArgs(self.get_addresses());
        let run_branch = |index: usize| {
            let context = if thread::current().id() == caller_id { context } else { &is_cancelled };
            // SAFETY: no branch writes a buffer that another references, and the arena gives them disjoint memory.
            let mut run = unsafe { Run::new(bindings, buffers, { addresses }.0.into(), context) };
            run.tracer = start_tracer(trace_state.is_some());
            record_outcome(is_cancelled.check().and_then(|()| run.run_steps(&branches[index])));
        };
        pool::run_branches(branches.len(), &run_branch, &|| {
            record_outcome(is_cancelled.check().and_then(|()| context.check()));
        });
        self.tracer.leave_loop(trace_state, step);
        first_error.into_inner().map_or(Ok(()), Err)
    }
}
