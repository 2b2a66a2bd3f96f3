//! A program for one or more devices. With several, each device has a thread that enqueues its work.

use std::sync::Arc;

use ferro_backend::{CompileOptions, Event, LaunchRequest, MemoryKind, ProgramDescription, Result};
use ferro_collective::Placement;
use ferro_ffi::DeviceExecution;
use ferro_ir::Module;
use once_cell::sync::OnceCell;

use crate::array::DeviceArray;
use crate::collective::CollectiveContext;
use crate::executable::GpuExecutable;
use crate::gpu::{Gpu, make_copy_writer};
use crate::pool::DeviceBlock;
use crate::process_group::ProcessGroup;
use crate::run::{ResultStorages, prepare_run};

pub struct GpuProgram {
    module: Module,
    result_memories: Vec<MemoryKind>,
    /// The global id of each device that runs it.
    ids: Vec<usize>,
    /// One per local device, compiled on first use, since devices may differ.
    executables: Vec<OnceCell<Arc<GpuExecutable>>>,
    /// With several devices: their placement, and for each local one a device buffer with its index in `ids`.
    multi_device: Option<(Arc<Placement>, Vec<DeviceBlock>)>,
}

impl GpuProgram {
    pub fn compile(
        gpus: &[Arc<Gpu>],
        process_group: &ProcessGroup,
        stablehlo: &[u8],
        options: &CompileOptions,
    ) -> Result<(Self, ProgramDescription)> {
        let (module, mut description) = ferro_backend::read_program(stablehlo, options)?;
        let ids = Vec::from_iter(options.device_ids.iter().map(|&id| id as usize));
        let local = Vec::from_iter(
            ids.iter().filter(|_| !options.portable).filter_map(|&id| process_group.device_map.get_local_index(id)),
        );
        let mut program = Self {
            module,
            result_memories: description.results.iter().map(|result| result.memory).collect(),
            ids,
            executables: gpus.iter().map(|_| OnceCell::new()).collect(),
            multi_device: None,
        };
        let executable = program.get_executable(gpus, local.first().copied().unwrap_or(0))?.clone();
        description.usage.scratch_bytes = executable.arena_bytes + executable.workspace_bytes;
        description.cost = vec![("flops", executable.cost.flops), ("bytes accessed", executable.cost.bytes)];
        if program.ids.len() > 1 {
            if executable.has_collectives {
                process_group.communicators.load_library()?;
            }
            let placement = process_group.device_map.make_placement(&program.ids);
            let upload_index = |(&device, &device_index): (&usize, &usize)| {
                program.get_executable(gpus, device)?;
                gpus[device].upload(size_of::<u32>(), &mut make_copy_writer(&(device_index as u32).to_le_bytes()))
            };
            let device_indices =
                local.iter().zip(placement.get_local_devices()).map(upload_index).collect::<Result<_>>()?;
            program.multi_device = Some((placement, device_indices));
        }
        Ok((program, description))
    }

    fn get_executable(&self, gpus: &[Arc<Gpu>], device: usize) -> Result<&Arc<GpuExecutable>> {
        let compile = || GpuExecutable::compile(&gpus[device], &self.module, self.ids.len()).map(Arc::new);
        self.executables[device].get_or_try_init(compile)
    }

    /// Runs one of `programs`, which have the same devices, on each of `launch.devices`.
    ///
    /// # Safety
    /// `launch.arguments` are arrays of the parameter types, for each of `programs` in turn.
    pub unsafe fn run(
        programs: &[&Self],
        gpus: &[Arc<Gpu>],
        process_group: &ProcessGroup,
        launch: LaunchRequest<'_, DeviceArray>,
        use_graphs: bool,
        output: impl FnMut(DeviceArray),
    ) -> Result<Event> {
        let first = programs[0];
        if let (Some((placement, _)), None) = (&first.multi_device, launch.single_local_index) {
            placement.check_device_count(launch.devices.len())?;
        }
        let has_peers =
            launch.devices.len() < first.ids.len() && first.get_executable(gpus, launch.devices[0])?.has_collectives;
        // SAFETY: `enqueue` has the precondition of `run`, which the caller guarantees.
        let outcome = unsafe { Self::enqueue(programs, gpus, process_group, launch, use_graphs, output) };
        // Otherwise the peers would match a later program's collectives with the remaining ones of this program.
        outcome.map_err(|error| if has_peers { process_group.communicators.abort_with_error(error) } else { error })
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn enqueue(
        programs: &[&Self],
        gpus: &[Arc<Gpu>],
        process_group: &ProcessGroup,
        LaunchRequest { devices, single_local_index, mut arguments, execution }: LaunchRequest<'_, DeviceArray>,
        use_graphs: bool,
        mut output: impl FnMut(DeviceArray),
    ) -> Result<Event> {
        let first = programs[0];
        let make_context =
            |index: usize| DeviceExecution::new(execution, index, gpus[devices[index]].device.properties().ordinal);
        let Some((placement, device_indices)) = first.multi_device.as_ref().filter(|_| single_local_index.is_none())
        else {
            let device_index =
                first.multi_device.as_ref().zip(single_local_index).map(|((_, blocks), index)| blocks[index].span());
            let (prepared, results) =
                prepare_run(&gpus[devices[0]], first.get_executable(gpus, devices[0])?, &mut arguments, device_index)?;
            // SAFETY: the caller guarantees that the arguments have the parameter types; `arguments` and `results` keep
            // them alive.
            let completion = unsafe { prepared.run(Some(&make_context(0)), None, use_graphs)? };
            first.emit_results(results, &completion, &mut output)?;
            return Ok(completion);
        };

        // Allocation may synchronise all devices, so it must precede any collective.
        let (mut remaining, mut runs) = (&mut arguments[..], Vec::new());
        for (local_index, &device) in devices.iter().enumerate() {
            // The last parameter is the device index.
            let (program, device_index) = (programs[local_index], device_indices[local_index].span());
            let arguments =
                remaining.split_off_mut(..program.module.main.params().len() - 1).expect("each program has arguments");
            let (prepared, results) =
                prepare_run(&gpus[device], program.get_executable(gpus, device)?, arguments, Some(device_index))?;
            runs.push((prepared, results, make_context(local_index), OnceCell::new()));
        }
        let collective_context = CollectiveContext::new(&process_group.communicators, placement, &first.ids);
        let is_concurrent =
            first.get_executable(gpus, devices[0])?.has_collectives || !execution.host_channels.is_empty();
        collective_context.launch.run(is_concurrent, |local_index| {
            let (prepared, _, context, completion) = &runs[local_index];
            // SAFETY: the caller guarantees that the arguments have the parameter types; `arguments` and `runs` keep
            // them alive.
            completion
                .get_or_try_init(|| unsafe {
                    prepared.run(Some(context), Some(&collective_context.make_participant(local_index)), use_graphs)
                })
                .map(drop)
        })?;
        let completion = Event::join(runs.iter().map(|run| run.3.get().expect("every device has run").clone()));
        runs.into_iter()
            .zip(programs)
            .try_for_each(|((_, results, ..), program)| program.emit_results(results, &completion, &mut output))?;
        Ok(completion)
    }

    /// Passes one device's `results` to `output`, after copying those that belong in host memory.
    fn emit_results(
        &self,
        results: ResultStorages,
        completion: &Event,
        output: &mut impl FnMut(DeviceArray),
    ) -> Result<()> {
        for (storage, &kind) in results.into_iter().zip(&self.result_memories) {
            output(match kind {
                MemoryKind::Device => DeviceArray { storage, ready: completion.clone() },
                _ => {
                    let DeviceArray { storage, ready } = storage.copy_to(&storage.gpu, kind)?.into_array()?;
                    DeviceArray { storage, ready: Event::join([completion.clone(), ready]) }
                }
            });
        }
        Ok(())
    }
}
