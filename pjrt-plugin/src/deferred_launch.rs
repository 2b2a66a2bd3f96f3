//! Launches that cannot be submitted to the backend during the call, because they wait for the caller: for a deferred
//! argument, for the calls of the program's other devices, or for the answer to a `recv`.
//!
//! The results are deferred arrays. Once its dependencies are resolved, a launch is submitted on a thread of its own,
//! since the backend may run it there.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;

use ferro_ffi::{ExecutionInfo, HostChannels};
use pjrt_sys::*;

use crate::channels::ChannelCallbacks;
use crate::client::ClientHandle;
use crate::execute::LaunchSettings;
use crate::future::{ArrayFuture, ArraySlot};
use ferro_backend::{Backend, Error, Event, LaunchArgument, LaunchRequest, Promise, Result};

/// Generated kernels and library kernels keep their scratch memory on the stack.
const STACK_BYTES: usize = 16 << 20;

/// One device's part of a launch.
pub struct DeviceLaunch<B: Backend> {
    program: Arc<B::Program>,
    device: usize,
    logical_id: PJRT_LogicalDeviceIds,
    arguments: Vec<LaunchArgument<ArrayFuture<B::Array>>>,
    host_channels: Option<Arc<dyn HostChannels>>,
    results: Vec<ArraySlot<B::Array>>,
    /// Resolves `results`.
    submitted: (Event, Promise),
    /// The result of the execution, which poisoning sets early.
    outcome: (Event, Promise),
    /// Follows `outcome`, but only once the caller's callbacks and user data are no longer used.
    done: (Event, Promise),
}

/// For each local device of an assignment, its unmatched calls in their order.
pub type DeviceQueues<B> = Vec<VecDeque<DeviceLaunch<B>>>;

pub struct DeferredLaunch<B: Backend> {
    pub client: ClientHandle<B>,
    pub settings: LaunchSettings,
    pub parts: Vec<DeviceLaunch<B>>,
    pub single_local_index: Option<usize>,
}

impl<B: Backend> DeviceLaunch<B> {
    pub fn new(
        program: Arc<B::Program>,
        device: usize,
        logical_id: PJRT_LogicalDeviceIds,
        arguments: Vec<LaunchArgument<ArrayFuture<B::Array>>>,
        callbacks: Option<ChannelCallbacks>,
        result_count: usize,
    ) -> Self {
        let [submitted, outcome, done] = [(); 3].map(|()| Event::pending());
        // These reach the results and a blocked `recv` if the execution is poisoned before it is submitted.
        propagate_failure(&outcome.0, submitted.0.clone());
        let host_channels = callbacks.map(|callbacks| callbacks.close_after(&outcome.0));
        let results = (0..result_count).map(|_| ArraySlot::default()).collect();
        Self { program, device, logical_id, arguments, host_channels, results, submitted, outcome, done }
    }

    pub fn list_results(&self) -> impl Iterator<Item = ArrayFuture<B::Array>> {
        self.results.iter().map(|slot| ArrayFuture::Deferred(self.submitted.0.clone(), slot.clone()))
    }

    pub fn get_outcome_event(&self) -> &Event {
        &self.outcome.0
    }

    pub fn get_done_event(&self) -> &Event {
        &self.done.0
    }

    fn complete(self, execution: Result<Event>) {
        let Self {
            program,
            results,
            submitted: (_, submitted),
            outcome: (outcome_event, outcome),
            done: (_, done),
            ..
        } = self;
        drop((program, results));
        submitted.fulfil(execution.clone().map(drop));
        // This reaches the backend's arrays if the execution is poisoned after it is submitted.
        execution.iter().for_each(|event| propagate_failure(&outcome_event, event.clone()));
        outcome.forward(execution);
        done.forward(Ok(outcome_event));
    }
}

fn propagate_failure(source: &Event, target: Event) {
    source.on_ready(move |outcome| _ = outcome.map_err(|error| target.fail(error)));
}

impl<B: Backend> DeferredLaunch<B> {
    /// If `is_ordered`, the launch is submitted after the earlier ordered launches of its devices.
    pub fn schedule(self, is_ordered: bool) {
        let arguments = self.parts.iter().flat_map(|part| &part.arguments);
        let mut dependencies: Vec<Event> = arguments.map(|argument| argument.array.get_event()).collect();
        if is_ordered {
            let mut last_launches = self.client.last_ordered_launches.lock();
            let replace =
                |part: &DeviceLaunch<B>| std::mem::replace(&mut last_launches[part.device], part.submitted.0.clone());
            dependencies.extend(self.parts.iter().map(replace));
        }
        let can_start = Event::join(dependencies);
        self.parts.iter().for_each(|part| propagate_failure(&part.outcome.0, can_start.clone()));
        can_start.on_ready(move |_| {
            let builder = thread::Builder::new().name("ferro-launch".into()).stack_size(STACK_BYTES);
            // The launch outlives a failed `spawn`, so that its events get that error instead of being cancelled.
            let (sender, receiver) = std::sync::mpsc::channel::<Self>();
            match builder.spawn(move || receiver.into_iter().for_each(Self::run)) {
                Ok(_) => _ = sender.send(self),
                Err(error) => self.complete(Err(Error::exhausted(format_args!("cannot start a thread: {error}")))),
            }
        });
    }

    fn run(mut self) {
        let execution = Error::catch_panic(|| self.submit());
        self.complete(execution);
    }

    fn complete(mut self, execution: Result<Event>) {
        // The caller may destroy the client once the events are ready, and that must be its last handle.
        let parts = std::mem::take(&mut self.parts);
        drop(self);
        parts.into_iter().for_each(|part| part.complete(execution.clone()));
    }

    fn submit(&mut self) -> Result<Event> {
        let backend = &self.client.backend;
        self.parts.iter().try_for_each(|part| part.outcome.0.get_result().unwrap_or(Ok(())))?;
        let resolve = |LaunchArgument { array, donated }: LaunchArgument<ArrayFuture<B::Array>>| {
            let array = array.get_result().expect("the launch has waited for its arguments")?;
            backend.check_array(&array).map(|()| LaunchArgument { array, donated })
        };
        let futures = self.parts.iter_mut().flat_map(|part| std::mem::take(&mut part.arguments));
        let arguments = futures.map(resolve).collect::<Result<_>>()?;
        let devices = &Vec::from_iter(self.parts.iter().map(|part| part.device));
        let logical_ids = Vec::from_iter(self.parts.iter().map(|part| part.logical_id));
        let host_channels = &Vec::from_iter(self.parts.iter_mut().filter_map(|part| part.host_channels.take()));
        let execution = &ExecutionInfo { host_channels, ..self.settings.to_execution_info(&logical_ids) };
        let mut slots = self.parts.iter().flat_map(|part| &part.results);
        let request = LaunchRequest { devices, single_local_index: self.single_local_index, arguments, execution };
        let emit_output = |array| _ = slots.next().expect("a program gives the results that it describes").set(array);
        let programs = Vec::from_iter(self.parts.iter().map(|part| &*part.program));
        if programs.iter().all(|&program| std::ptr::eq(program, programs[0])) {
            backend.execute(programs[0], request, emit_output)
        } else {
            backend.execute_together(&programs, request, emit_output)
        }
    }
}
