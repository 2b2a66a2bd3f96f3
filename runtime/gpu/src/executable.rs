//! A plan that is loaded on one device: kernels compiled, library calls and FFI handlers resolved, and constants
//! uploaded.

use std::sync::Arc;

use ferro_backend::Result;
use ferro_gpu_compiler::Plan;
use ferro_ir::Module;
use ferro_schedule::{Buffer, BufferKind, OpCost};
use ferro_trace::{Label, category, trace_stage};

use crate::autotune::{LibraryCommands, LibraryTuner, TuningMode};
use crate::gpu::{Gpu, make_copy_writer};
use crate::loader::StepLoader;
use crate::node::LoadedStep;
use crate::plan::{compile_plan, find_collective};
use crate::pool::DeviceBlock;
use crate::profile;

pub struct GpuExecutable {
    pub label: Arc<Label>,
    pub nodes: Vec<LoadedStep>,
    /// The location and the size in bytes of each buffer.
    pub locations: Vec<(BufferLocation, usize)>,
    pub arena_bytes: usize,
    pub workspace_bytes: usize,
    pub result_bytes: Vec<usize>,
    pub aliases: Vec<(usize, usize)>,
    pub has_collectives: bool,
    pub cost: OpCost,
}

pub enum BufferLocation {
    Unused,
    Arena(usize),
    Param(usize),
    Result(usize),
    Constant(DeviceBlock),
}

impl GpuExecutable {
    /// `device_count` is the number of devices that run `module`.
    pub fn compile(gpu: &Arc<Gpu>, module: &Module, device_count: usize) -> Result<Self> {
        // Timing could choose differently in each process, whose replicated values would then differ.
        let mode = if device_count > 1 { gpu.tuning_mode.min(TuningMode::Verify) } else { gpu.tuning_mode };
        let mut tuner = LibraryTuner::new(gpu, mode);
        loop {
            let plan = trace_stage("plan", || compile_plan(module, &tuner.limits, &|call| tuner.has_candidates(call)))?;
            if trace_stage("autotune", || tuner.choose_commands(&plan))? {
                return Self::load(gpu, module, &plan, device_count, tuner.commands.clone());
            }
        }
    }

    /// `libraries` has a command for each library call of `plan`.
    pub fn load(
        gpu: &Gpu,
        module: &Module,
        plan: &Plan,
        device_count: usize,
        libraries: LibraryCommands,
    ) -> Result<Self> {
        let buffers = &plan.schedule.buffers;
        let kernels = trace_stage("compile kernels", || gpu.kernels.load_all(&*gpu.device, &plan.kernels))?;
        let mut loader = StepLoader::new(gpu, plan, &module.name, device_count, kernels, libraries);
        let nodes = loader.load_steps(&plan.schedule.steps)?;
        let locate_buffer = |buffer: Buffer| {
            let location = match buffers.kind(buffer) {
                _ if !loader.is_used[buffer.index()] => BufferLocation::Unused,
                BufferKind::Temporary => BufferLocation::Arena(plan.arena.offsets[buffer.index()].unwrap_or(0)),
                BufferKind::Param(index) => BufferLocation::Param(*index),
                BufferKind::Result(index) => BufferLocation::Result(*index),
                BufferKind::View | BufferKind::Derived => unreachable!("a GPU plan has no views and no initializers"),
                BufferKind::Constant(literal) => {
                    BufferLocation::Constant(gpu.upload(literal.bytes.len(), &mut make_copy_writer(&literal.bytes))?)
                }
            };
            Ok((location, buffers.bytes(buffer)))
        };
        Ok(Self {
            label: Label::new(category::PROGRAM, &module.name).into(),
            nodes,
            locations: buffers.all().map(locate_buffer).collect::<Result<_>>()?,
            arena_bytes: plan.arena.bytes,
            workspace_bytes: loader.workspace_bytes,
            result_bytes: module.main.results().iter().map(|&result| module.main.ty(result).bytes()).collect(),
            aliases: module.aliases.clone(),
            has_collectives: find_collective(&plan.schedule.steps).is_some(),
            cost: profile::estimate_cost(&plan.schedule.steps, plan),
        })
    }
}
