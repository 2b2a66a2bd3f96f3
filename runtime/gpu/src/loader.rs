//! Resolves the steps of a plan to the kernels, library calls and FFI handlers of one device.

use std::sync::Arc;

use ferro_backend::{Error, Result};
use ferro_ffi::CallSite;
use ferro_gpu_compiler::{ALIGNMENT_BYTES, GpuInfo, Plan, Work};
use ferro_schedule::{Action, Arg, Step};
use ferro_trace::Label;

use crate::autotune::LibraryCommands;
use crate::collective::CollectiveOp;
use crate::control_flow::{DeviceControlFlow, can_run_as_graph, has_condition};
use crate::device::{Command, DeviceSpan, GpuDevice, LoadedKernel, Stream};
use crate::gpu::Gpu;
use crate::host::{HostStep, convert_ffi_error};
use crate::node::{LoadedStep, LoadedWork, append_command, append_loop, make_node};
use crate::profile;
use crate::sequence::BoundCommand;

/// Consecutive commands get disjoint workspaces up to this total: twice the maximum workspace of a cuBLASLt GEMM.
const SHARED_WORKSPACE_BYTES: usize = 64 << 20;

pub struct StepLoader<'a> {
    plan: &'a Plan,
    limits: &'a GpuInfo,
    name: &'a str,
    device_count: usize,
    kernels: Vec<Arc<dyn LoadedKernel>>,
    libraries: LibraryCommands,
    copy: Arc<dyn Command>,
    /// For each buffer, whether some step uses it.
    pub is_used: Vec<bool>,
    pub workspace_bytes: usize,
    next_workspace: usize,
}

impl<'a> StepLoader<'a> {
    /// `kernels` are those of `plan`, in order, and `libraries` has a command for each of its library calls.
    pub fn new(
        gpu: &'a Gpu,
        plan: &'a Plan,
        name: &'a str,
        device_count: usize,
        kernels: Vec<Arc<dyn LoadedKernel>>,
        libraries: LibraryCommands,
    ) -> Self {
        let copy = Arc::new(DeviceCopy(gpu.device.clone()));
        let is_used = vec![false; plan.schedule.buffers.all().len()];
        Self {
            plan,
            limits: &gpu.device.properties().limits,
            name,
            device_count,
            kernels,
            libraries,
            copy,
            is_used,
            workspace_bytes: 0,
            next_workspace: 0,
        }
    }

    pub fn load_steps(&mut self, steps: &[Step<Work>]) -> Result<Vec<LoadedStep>> {
        let mut nodes = Vec::new();
        for step @ Step { action, args, location, .. } in steps {
            let make_label = || profile::make_label(step, self.plan, self.name);
            let make_step = |work| make_node(Action::Run(work), args);
            step.list_accesses().for_each(|arg| self.is_used[arg.buffer.index()] = true);
            match action {
                Action::Copy => self.append_command(&mut nodes, self.copy.clone(), args, make_label()),
                Action::Run(Work::Launch { kernel, grid, .. }) => {
                    self.append_command(
                        &mut nodes,
                        Arc::new(KernelLaunch(self.kernels[*kernel].clone(), *grid)),
                        args,
                        make_label(),
                    );
                }
                Action::Run(Work::Library(call)) => {
                    let command = self.libraries.get(call).cloned();
                    self.append_command(
                        &mut nodes,
                        command.expect("a plan has only the calls that were accepted"),
                        args,
                        make_label(),
                    );
                }
                Action::Run(Work::Host(call)) => {
                    nodes.push(make_step(LoadedWork::Host(HostStep::from_library_call(call)?, make_label())))
                }
                Action::Run(Work::Collective(collective, operand)) => {
                    collective.check_devices(self.device_count).map_err(Error::invalid)?;
                    nodes.push(make_step(LoadedWork::Collective(CollectiveOp::new(collective, operand), make_label())));
                }
                Action::Run(Work::CustomCall(call, operands)) if call.is_rng_key_call() && operands.is_empty() => {
                    nodes.push(make_step(LoadedWork::NextRngKey));
                }
                Action::Run(Work::CustomCall(call, operands)) => {
                    let node = if CallSite::is_only_on_host(&call.target) {
                        CallSite::bind(call, operands).map(|site| {
                            make_step(LoadedWork::Host(HostStep::from_handler(site, call, operands), make_label()))
                        })
                    } else {
                        CallSite::bind_on_gpu(call, operands)
                            .map(|site| make_step(LoadedWork::CustomCall(site, make_label())))
                    };
                    let add_location =
                        |error: ferro_ffi::Error| ferro_ffi::Error { message: format!("{location}: {error}"), ..error };
                    nodes.push(node.map_err(|error| convert_ffi_error(add_location(error)))?);
                }
                Action::While { bound, body, swaps } => {
                    append_loop(
                        &mut nodes,
                        bound.try_map(|steps| self.load_steps(steps))?,
                        self.load_steps(body)?,
                        swaps,
                    );
                }
                Action::Concurrent(_) => unreachable!("a GPU plan has no concurrent branches"),
                Action::Case(branches) => {
                    let branches = branches.iter().map(|branch| self.load_steps(branch)).collect::<Result<_>>()?;
                    nodes.push(make_node(Action::Case(branches), args));
                }
            }
            if has_condition(step) && can_run_as_graph(step, self.limits) {
                let control_flow = DeviceControlFlow::new(nodes.pop().expect("the step has a node"), step);
                nodes.push(make_node(Action::Run(LoadedWork::ControlFlow(Box::new(control_flow))), &[]));
            }
        }
        Ok(nodes)
    }

    /// Consecutive commands get disjoint ranges of the workspace, so that they can run concurrently.
    fn append_command(
        &mut self,
        nodes: &mut Vec<LoadedStep>,
        command: Arc<dyn Command>,
        args: &[Arg],
        label: Arc<Label>,
    ) {
        let bytes = command.workspace_bytes().next_multiple_of(ALIGNMENT_BYTES);
        let workspace = if self.next_workspace + bytes <= SHARED_WORKSPACE_BYTES { self.next_workspace } else { 0 };
        self.next_workspace = workspace + bytes;
        self.workspace_bytes = self.workspace_bytes.max(self.next_workspace);
        append_command(nodes, BoundCommand { command, args: args.to_vec(), workspace_offset: workspace, label });
    }
}

struct KernelLaunch(Arc<dyn LoadedKernel>, [u32; 2]);

impl Command for KernelLaunch {
    unsafe fn enqueue(&self, stream: Stream, args: &[DeviceSpan]) -> Result<()> {
        // SAFETY: `launch` has the preconditions of `enqueue`, which the caller guarantees.
        unsafe { self.0.launch(stream, self.1, args) }
    }
}

struct DeviceCopy(Arc<dyn GpuDevice>);

impl Command for DeviceCopy {
    unsafe fn enqueue(&self, stream: Stream, args: &[DeviceSpan]) -> Result<()> {
        // SAFETY: a schedule copies between two distinct, complete buffers of the same size.
        if args[0].bytes == 0 { Ok(()) } else { unsafe { self.0.copy(stream, args[0], args[1].address) } }
    }
}
