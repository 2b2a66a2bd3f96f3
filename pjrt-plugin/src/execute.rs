//! Running an executable: checking the arguments, donating them, and wrapping the results.

use std::sync::Arc;

use ferro_ffi::{CustomOptions, ExecutionInfo, UserData, choose_run_id};
use ferro_ir::DType;
use pjrt_sys::*;
use smallvec::SmallVec;

use crate::buffer::PluginBuffer;
use crate::channels::ChannelCallbacks;
use crate::convert::{borrow_handle, borrow_slice, make_null_error};
use crate::deferred_launch::{DeferredLaunch, DeviceLaunch};
use crate::entry::read_versioned;
use crate::executable::LoadedProgram;
use crate::future::ArrayFuture;
use crate::{event, ffi};
use ferro_backend::{Backend, Error, Event, IoSpec, LaunchArgument, LaunchRequest, MemoryLocation, Result};

/// A portable executable runs as replica 0 of partition 0, on any device.
const PORTABLE_IDS: &[PJRT_LogicalDeviceIds] = &[PJRT_LogicalDeviceIds { replica: 0, partition: 0 }];

/// What the handlers of all devices of a launch can query.
pub struct LaunchSettings {
    run_id: i64,
    user_data: SmallVec<[UserData; 2]>,
    custom_options: Option<Arc<CustomOptions>>,
    replica_count: i32,
    partition_count: i32,
}

// SAFETY: the user data are only passed to handlers, on any thread, and the caller keeps them until the execution ends.
unsafe impl Send for LaunchSettings {}

impl LaunchSettings {
    pub fn to_execution_info<'a>(&'a self, logical_ids: &'a [PJRT_LogicalDeviceIds]) -> ExecutionInfo<'a> {
        ExecutionInfo {
            run_id: self.run_id,
            user_data: &self.user_data,
            custom_options: self.custom_options.clone(),
            logical_ids,
            replica_count: self.replica_count,
            partition_count: self.partition_count,
            host_channels: &[],
        }
    }
}

/// A call of `PJRT_LoadedExecutable_Execute` whose devices and output lists have been checked.
struct ExecuteCall<'a, B: Backend> {
    args: &'a PJRT_LoadedExecutable_Execute_Args,
    options: PJRT_ExecuteOptions,
    loaded: &'a LoadedProgram<B>,
    devices: &'a [usize],
    logical_ids: &'a [PJRT_LogicalDeviceIds],
    /// Present if `execute_device` is one of several local devices of the executable.
    single_local_index: Option<usize>,
}

type Arguments<A> = SmallVec<[LaunchArgument<A>; 8]>;
type Donors<'a, B> = SmallVec<[&'a PluginBuffer<B>; 8]>;

pub unsafe fn execute<B: Backend>(args: &mut PJRT_LoadedExecutable_Execute_Args) -> Result<()> {
    let loaded: &LoadedProgram<B> = borrow_handle(args.executable)?;
    let (description, compile_options) = (&loaded.executable.description, &loaded.executable.options);
    let program = loaded.get_program()?;
    let requested_device;
    let (devices, logical_ids, single_local_index) = if args.execute_device.is_null() {
        (&loaded.devices[..], &loaded.logical_ids[..], None)
    } else {
        requested_device = [loaded.client.topology.resolve_location(std::ptr::null_mut(), args.execute_device)?.device];
        match loaded.devices.iter().position(|&device| device == requested_device[0]) {
            Some(index) => {
                (&requested_device[..], &loaded.logical_ids[index..=index], (loaded.devices.len() > 1).then_some(index))
            }
            None if compile_options.portable => (&requested_device[..], PORTABLE_IDS, None),
            None => {
                return Err(Error::invalid(format_args!(
                    "the executable was compiled for devices {:?}, not for device {}",
                    loaded.devices, requested_device[0]
                )));
            }
        }
    };
    if devices.is_empty() || args.num_devices != devices.len() || args.num_args != description.params.len() {
        return Err(Error::invalid(format_args!(
            "Execution supplied {} arguments on {} devices but compiled program expected {} on {}",
            args.num_args,
            args.num_devices,
            description.params.len(),
            devices.len()
        )));
    }
    let outputs = borrow_slice(args.output_lists, if description.results.is_empty() { 0 } else { devices.len() })?;
    if outputs.iter().any(|list| list.is_null()) {
        return Err(make_null_error("an output list"));
    }
    let options: PJRT_ExecuteOptions = read_versioned(args.options);
    let settings = LaunchSettings {
        run_id: choose_run_id(options.launch_id),
        user_data: SmallVec::from_slice(ffi::get_user_data(options.context)),
        custom_options: ffi::encode_custom_options(borrow_slice(options.custom_options, options.num_custom_options)?)?,
        replica_count: compile_options.replica_count as i32,
        partition_count: compile_options.partition_count as i32,
    };
    let call = ExecuteCall { args, options, loaded, devices, logical_ids, single_local_index };
    if call.can_submit_now() && call.try_submit(&program, &settings)? { Ok(()) } else { call.defer(program, settings) }
}

impl<'a, B: Backend> ExecuteCall<'a, B> {
    /// Whether the launch is independent of the caller's later calls, apart from its arguments.
    fn can_submit_now(&self) -> bool {
        let description = &self.loaded.executable.description;
        let follows_no_launch = || {
            let last_launches = self.loaded.client.last_ordered_launches.lock();
            self.devices.iter().all(|&device| last_launches[device].is_ready())
        };
        !description.has_host_transfers
            && (!description.has_collectives || self.single_local_index.is_none() && follows_no_launch())
    }

    /// Returns false, and has no effect, if an argument is deferred or has failed.
    unsafe fn try_submit(&self, program: &B::Program, settings: &LaunchSettings) -> Result<bool> {
        let Some((arguments, donors)) = self.read_arguments(PluginBuffer::get_resolved_array)? else {
            return Ok(false);
        };
        PluginBuffer::donate(&donors)?;
        let Self { devices, single_local_index, .. } = *self;
        let execution = &settings.to_execution_info(self.logical_ids);
        let result_count = self.loaded.executable.description.results.len();
        let mut indices = (0..devices.len()).flat_map(|list| (0..result_count).map(move |result| (list, result)));
        let request = LaunchRequest { devices, single_local_index, arguments, execution };
        let done = self.loaded.client.backend.execute(program, request, |array| {
            let (list_index, result_index) = indices.next().expect("a program gives the results that it describes");
            self.write_result(list_index, result_index, ArrayFuture::Resolved(array));
        })?;
        (0..devices.len()).for_each(|list_index| self.publish_events(list_index, &done, &done));
        Ok(true)
    }

    #[cold]
    unsafe fn defer(&self, program: Arc<B::Program>, settings: LaunchSettings) -> Result<()> {
        let description = &self.loaded.executable.description;
        let (arguments, donors) =
            self.read_arguments(|buffer| buffer.get_array().map(Some))?.expect("every buffer has a future");
        let mut arguments = arguments.into_iter();
        // The other devices of a joint launch may run other programs, and all devices have channels or none does.
        let joint_index = self.single_local_index.filter(|_| description.has_collectives);
        let has_channels = description.has_host_transfers || joint_index.is_some();
        let create_part = |list_index: usize| {
            let channels = has_channels.then(|| ChannelCallbacks::from_options(&self.options, list_index));
            Ok(DeviceLaunch::new(
                program.clone(),
                self.devices[list_index],
                self.logical_ids[list_index],
                arguments.by_ref().take(self.args.num_args).collect(),
                channels.transpose()?,
                description.results.len(),
            ))
        };
        let mut parts: Vec<_> = (0..self.devices.len()).map(create_part).collect::<Result<_>>()?;
        PluginBuffer::donate(&donors)?;
        for (list_index, part) in parts.iter().enumerate() {
            part.list_results().enumerate().for_each(|(index, future)| self.write_result(list_index, index, future));
            self.publish_events(list_index, part.get_outcome_event(), part.get_done_event());
        }
        let client = self.loaded.client.clone();
        let Some(local_index) = joint_index else {
            let launch = DeferredLaunch { client, settings, parts, single_local_index: self.single_local_index };
            launch.schedule(description.has_collectives || description.has_host_transfers);
            return Ok(());
        };
        // Devices with collectives run together, so each device's nth call is part of the nth launch, whichever
        // executable it names: PyTorch/XLA compiles one for each replica. The lock is held while the launch is
        // scheduled, which keeps launches in that order.
        let mut assignments = self.loaded.client.partial_launches.lock();
        let queues = assignments.entry(self.loaded.executable.options.device_ids.clone()).or_default();
        queues.resize_with(self.loaded.devices.len(), <_>::default);
        queues[local_index].extend(parts.pop());
        if queues.iter().all(|queue| !queue.is_empty()) {
            let parts = queues.iter_mut().filter_map(|queue| queue.pop_front()).collect();
            DeferredLaunch { client, settings, parts, single_local_index: None }.schedule(true);
        }
        Ok(())
    }

    /// Checks the arguments, and returns them with the buffers to donate, unless `read` gives `None` for one. Nothing is
    /// deleted until every argument is checked. A donor that is also read has two handles, and is not overwritten.
    #[inline]
    unsafe fn read_arguments<A>(
        &self,
        read: impl Fn(&PluginBuffer<B>) -> Result<Option<A>>,
    ) -> Result<Option<(Arguments<A>, Donors<'a, B>)>> {
        let (params, options) = (&self.loaded.executable.description.params, &self.options);
        let non_donatable_indices =
            borrow_slice(options.non_donatable_input_indices, options.num_non_donatable_input_indices)?;
        let lists = borrow_slice(self.args.argument_lists, if params.is_empty() { 0 } else { self.devices.len() })?;
        let (mut arguments, mut donors) = (SmallVec::with_capacity(lists.len() * params.len()), SmallVec::new());
        for (&list, &device) in lists.iter().zip(self.devices) {
            for (index, (&handle, spec)) in borrow_slice(list, params.len())?.iter().zip(params).enumerate() {
                let buffer: &PluginBuffer<B> = borrow_handle(handle)?;
                if !Arc::ptr_eq(&buffer.client, &self.loaded.client) || buffer.location.device != device {
                    return Err(Error::invalid(format_args!("argument {index} is not on the executable's device")));
                }
                check_argument(buffer, spec, index)?;
                let donated = spec.donated && !non_donatable_indices.contains(&(index as i64));
                let Some(array) = read(buffer)? else { return Ok(None) };
                arguments.push(LaunchArgument { array, donated });
                if donated {
                    donors.push(buffer);
                }
            }
        }
        Ok(Some((arguments, donors)))
    }

    #[inline]
    unsafe fn write_result(&self, list_index: usize, result_index: usize, array: ArrayFuture<B::Array>) {
        let spec = &self.loaded.executable.description.results[result_index];
        let location = MemoryLocation { device: self.devices[list_index], kind: spec.memory };
        let buffer = PluginBuffer::into_raw(&self.loaded.client, array, spec.shape.clone(), location);
        self.args.output_lists.add(list_index).read().add(result_index).write(buffer);
    }

    /// Lets the device poison `outcome`, and returns `done` to the caller.
    #[inline]
    unsafe fn publish_events(&self, list_index: usize, outcome: &Event, done: &Event) {
        if !outcome.is_ready() {
            let device = self.loaded.client.topology.get_local_device(self.devices[list_index]);
            device.track_execution(self.options.launch_id, outcome.clone());
        }
        if !self.args.device_complete_events.is_null() {
            self.args.device_complete_events.add(list_index).write(event::into_raw(done.clone()));
        }
    }
}

fn check_argument<B: Backend>(buffer: &PluginBuffer<B>, spec: &IoSpec, index: usize) -> Result<()> {
    let (actual, expected) = (&buffer.shape, &spec.shape);
    // JAX passes an empty array for the first token.
    if Arc::ptr_eq(actual, expected) || actual.is_interchangeable(expected) || expected.dtype() == DType::Token {
        return Ok(());
    }
    Err(Error::invalid(format_args!(
        "Executable expected parameter {index} of shape {expected} but got buffer of {actual}"
    )))
}
