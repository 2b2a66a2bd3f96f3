//! The CPU as a PJRT backend, and the choice between inline and queued execution.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Duration;

use ferro_backend::{
    AotCompiler, ArrayAccess, Backend, BufferShape, ClientOptions, CompileOptions, Error, Event, ExternalMemory,
    HostArray, HostSink, LaunchRequest, MemoryLocation, MemoryStats, OptionValue, PlatformInfo, ProgramDescription,
    Result, copy_bytes,
};
use ferro_sync::Mutex;
use ferro_target::CpuInfo;
use pjrt_sys::ffi::XLA_FFI_Api;
use smallvec::SmallVec;

use crate::array::HostBuffer;
use crate::cancellation::CancellationSource;
use crate::compile::{CompilerSettings, compile_executable, convert_engine_error};
use crate::executable::CpuExecutable;
use crate::pool::{ALIGNMENT, get_pool};
use crate::process_group::CpuProcessGroup;
use crate::queue::{MAX_CALLER_RUN_DURATION, StreamKey, TaskQueue};

/// A shorter program runs on the caller's thread: overlap would gain less than a hand-off between threads can cost.
const MAX_INLINE_DURATION: Duration = Duration::from_millis(1);

const PLATFORM_NAME: &str = "cpu";

pub struct CpuBackend {
    process_group: CpuProcessGroup,
    queue: TaskQueue,
    settings: CompilerSettings,
    /// The completion of the last queued program that has cross-process collectives. Later such programs wait for it.
    /// An inline run is not recorded here.
    last_cross_process_run: Mutex<Event>,
    asynchronous: bool,
    copy_unaligned_views: bool,
}

impl Backend for CpuBackend {
    type Array = HostBuffer;
    type Program = Arc<CpuExecutable>;

    const ON_HOST: bool = true;

    fn get_ffi_api() -> &'static XLA_FFI_Api {
        ferro_ffi::api()
    }

    fn create(options: &ClientOptions) -> Result<(Self, PlatformInfo)> {
        ferro_system::memory::set_reclaim_hook(|| {
            crate::weight_cache::evict_all();
            get_pool().clear_cache();
        });
        let process_group = CpuProcessGroup::join(options)?;
        let platform = describe_platform(&process_group);
        let asynchronous = options.get_bool("asynchronous")?.unwrap_or(true);
        let copy_unaligned_views = options.get_bool("copy_unaligned_views")?.unwrap_or(false);
        let backend = Self {
            process_group,
            queue: TaskQueue::new(),
            last_cross_process_run: Mutex::new(Event::READY),
            settings: CompilerSettings::new(options)?,
            asynchronous,
            copy_unaligned_views,
        };
        Ok((backend, platform))
    }

    fn create_aot_compiler(name: &str, options: &ClientOptions) -> Result<(Box<dyn AotCompiler>, PlatformInfo)> {
        if !matches!(name, "" | PLATFORM_NAME) {
            return Err(Error::unimplemented(format_args!("the CPU plugin has no topology `{name}`, only `cpu`")));
        }
        let process_group = CpuProcessGroup::join(options)?;
        Ok((Box::new(CompilerSettings::new(options)?), describe_platform(&process_group)))
    }

    fn get_aot_target(&self) -> (String, Vec<(String, OptionValue)>) {
        (PLATFORM_NAME.into(), Vec::new())
    }

    fn get_memory_stats(&self, _: usize) -> MemoryStats {
        get_pool().get_stats()
    }

    fn reset_peak(&self, _: usize) {
        get_pool().reset_peak();
    }

    fn upload(&self, mut host: HostArray<'_>, _: MemoryLocation) -> Result<HostBuffer> {
        let bytes = host.shape().bytes();
        // SAFETY: adopted memory has `bytes` bytes, and `copy_to` writes all of `target`.
        unsafe {
            match host.adopt(ALIGNMENT) {
                Some(external) => Ok(HostBuffer::from_external(bytes, external)),
                None => HostBuffer::from_fn(bytes, |target| host.copy_to(target)),
            }
        }
    }

    fn create_zeros(&self, shape: &BufferShape, _: MemoryLocation) -> Result<HostBuffer> {
        // SAFETY: every byte is written.
        unsafe { HostBuffer::from_fn(shape.bytes(), |target| target.fill(MaybeUninit::new(0))) }
    }

    unsafe fn write(&self, array: &HostBuffer, offset: usize, host: HostArray<'_>) -> Result<Event> {
        let start = array.get_address()?.wrapping_add(offset).cast();
        // SAFETY: the caller guarantees exclusive access to this range of `array`.
        host.copy_to(unsafe { std::slice::from_raw_parts_mut(start, host.shape().bytes()) });
        Ok(Event::READY)
    }

    unsafe fn create_view(
        &self,
        address: *const u8,
        make_external: impl FnOnce() -> ExternalMemory,
        shape: &BufferShape,
        location: MemoryLocation,
    ) -> Result<HostBuffer> {
        let bytes = shape.bytes();
        if bytes == 0 {
            return self.create_zeros(shape, location).inspect(|_| drop(make_external()));
        }
        if address.addr().is_multiple_of(ALIGNMENT) {
            // SAFETY: the caller guarantees that the memory has `bytes` bytes.
            return Ok(unsafe { HostBuffer::from_external(bytes, make_external()) });
        }
        if !self.copy_unaligned_views {
            // On `INVALID_ARGUMENT`, JAX falls back to a copy.
            return Err(Error::invalid(format_args!(
                "Can't create a view from buffer with unaligned data: {address:p} is not aligned to {ALIGNMENT} bytes"
            )));
        }
        // SAFETY: the caller guarantees that `address` has `bytes` bytes, all of which are copied.
        let copy =
            unsafe { HostBuffer::from_fn(bytes, |target| copy_bytes(address, target.as_mut_ptr().cast(), bytes)) };
        copy.inspect(|_| drop(make_external()))
    }

    fn download(&self, array: HostBuffer, sink: HostSink) -> Result<Event> {
        let (ready, range) = (array.ready().clone(), sink.get_source_range());
        let transfer = move || array.wait_for_contents().map(|contents| sink.fill(&contents[range]));
        if ready.is_ready() {
            return Ok(transfer().map_or_else(Event::failed, |()| Event::READY));
        }
        let (done, promise) = Event::pending();
        ready.on_ready(|_| promise.fulfil(Error::catch_panic(transfer)));
        Ok(done)
    }

    fn copy(&self, array: HostBuffer, location: MemoryLocation) -> Result<HostBuffer> {
        // SAFETY: `copy` is created below, and its event is not ready or not shared until this has run.
        let transfer = |copy: &HostBuffer, array: &HostBuffer| unsafe { copy.copy_from(array) };
        if matches!(array.ready().get_result(), Some(Ok(()))) {
            let copy = HostBuffer::new_unallocated(array.bytes(), Event::READY);
            return transfer(&copy, &array).map(|()| copy);
        }
        let (done, promise) = Event::pending();
        let copy = HostBuffer::new_unallocated(array.bytes(), done.clone());
        let nanoseconds = 2.0 * array.bytes() as f64 / CpuInfo::MEMORY_BYTES_PER_NANOSECOND;
        let (target, duration) = (copy.clone(), Duration::from_nanos(nanoseconds as u64));
        let (stream, dependencies) = (StreamKey::for_device(location.device), [array.ready().clone()]);
        self.queue.submit(stream, (done, promise), &dependencies, duration, move || transfer(&target, &array));
        Ok(copy)
    }

    fn get_array_address(&self, array: &HostBuffer) -> Result<*mut u8> {
        array.expose_address()
    }

    fn get_array_access(&self, array: &HostBuffer) -> ArrayAccess {
        ArrayAccess { is_writable: array.is_writable(), is_on_host: true }
    }

    fn get_ready_event(&self, array: &HostBuffer) -> Event {
        self.queue.run_on_caller(array.ready());
        array.ready().clone()
    }

    fn compile(&self, stablehlo: &[u8], options: &CompileOptions) -> Result<(Self::Program, ProgramDescription)> {
        // SAFETY: the code is empty.
        unsafe { self.compile_with_code(stablehlo, options, &[]) }
    }

    fn serialize_code(executable: &Self::Program) -> Vec<u8> {
        executable.serialize_code()
    }

    unsafe fn compile_with_code(
        &self,
        stablehlo: &[u8],
        options: &CompileOptions,
        code: &[u8],
    ) -> Result<(Self::Program, ProgramDescription)> {
        let mut engine_options = self.settings.create_engine_options()?;
        // SAFETY: the caller guarantees that `code` was serialised by a back end.
        engine_options.stored_code =
            unsafe { ferro_engine::StoredCode::deserialize(code, engine_options.cpu.isa) }.map(Arc::new);
        let (mut executable, description) = compile_executable(stablehlo, options, &engine_options)?;
        executable.placement = (options.device_ids.len() > 1)
            .then(|| self.process_group.create_placement(&options.device_ids, executable.communicates))
            .transpose()?;
        Ok((Arc::new(executable), description))
    }

    fn execute(
        &self,
        executable: &Self::Program,
        launch: LaunchRequest<'_, HostBuffer>,
        emit_output: impl FnMut(HostBuffer),
    ) -> Result<Event> {
        let LaunchRequest { devices, single_local_index, mut arguments, execution } = launch;
        // Only inline runs check for Ctrl-C, so a queued program with an unbounded loop is never run by a waiting
        // caller.
        let (max_inline_duration, duration) = match executable.has_unbounded_loop() {
            true => (MAX_CALLER_RUN_DURATION, Duration::MAX),
            false => (MAX_INLINE_DURATION, executable.get_expected_duration()),
        };
        let previous_run =
            if executable.is_cross_process() { self.last_cross_process_run.lock().clone() } else { Event::READY };
        let all_ready = previous_run.is_ready() && arguments.iter().all(|argument| argument.array.ready().is_ready());
        single_local_index.map_or_else(|| executable.check_device_count(devices.len()), |_| Ok(()))?;
        // A program that calls the host runs inline: a handler's user data are valid only for this call, and a host
        // callback may launch and await other programs.
        if (all_ready && executable.get_expected_duration() <= max_inline_duration)
            || executable.calls_host
            || !self.asynchronous
        {
            if !all_ready {
                arguments.iter().for_each(|argument| self.queue.run_on_caller(argument.array.ready()));
                _ = previous_run.wait();
            }
            let results = executable.create_results(devices.len(), &Event::READY);
            // SAFETY: the plugin checked `arguments` against the parameters, and `results` are new and not shared yet.
            let run = || unsafe {
                executable.run(
                    &mut arguments,
                    &results,
                    single_local_index,
                    execution,
                    devices,
                    &CancellationSource::Signals,
                )
            };
            let Err(error) = Error::catch_panic(run) else {
                results.into_iter().for_each(emit_output);
                return Ok(Event::READY);
            };
            // A cancelled run, or one with no host call, reports a failure through its results, as a queued run does.
            if executable.calls_host && error.code() != pjrt_sys::PJRT_Error_Code_CANCELLED {
                return Err(error);
            }
            let failed = Event::failed(error);
            executable.create_results(devices.len(), &failed).into_iter().for_each(emit_output);
            return Ok(failed);
        }
        let stream = StreamKey::for_device(devices.first().copied().unwrap_or(0));
        self.queue.wait_for_capacity(stream);
        let (done, promise) = Event::pending();
        let (executable, results) = (executable.clone(), executable.create_results(devices.len(), &done));
        results.iter().cloned().for_each(emit_output);
        let previous_run = match executable.is_cross_process() {
            true => std::mem::replace(&mut *self.last_cross_process_run.lock(), done.clone()),
            false => Event::READY,
        };
        let events = arguments.iter().map(|argument| argument.array.ready()).chain([&previous_run]);
        let mut dependencies: SmallVec<[Event; 4]> = events.filter(|event| !event.is_ready()).cloned().collect();
        dependencies.dedup_by(|first, second| first.is_same_event(second));
        let cancellation = if executable.is_cross_process() {
            CancellationSource::Never
        } else {
            CancellationSource::ClientClosed(self.queue.get_closed_flag())
        };
        let work = move || {
            _ = previous_run.wait();
            cancellation.check_cancelled(&Default::default()).map_err(convert_engine_error)?;
            // SAFETY: the plugin checked `arguments`, and `results` are read only once `done` is ready.
            unsafe {
                executable.run(&mut arguments, &results, single_local_index, &Default::default(), &[], &cancellation)
            }
        };
        self.queue.submit(stream, (done.clone(), promise), &dependencies, duration, work);
        Ok(done)
    }

    fn execute_together(
        &self,
        programs: &[&Self::Program],
        LaunchRequest { devices, mut arguments, execution, .. }: LaunchRequest<'_, HostBuffer>,
        emit_output: impl FnMut(HostBuffer),
    ) -> Result<Event> {
        let executables = Vec::from_iter(programs.iter().map(|&program| &**program));
        if executables[0].is_cross_process() {
            let previous_run = self.last_cross_process_run.lock().clone();
            _ = previous_run.wait();
        }
        let results =
            Vec::from_iter(executables.iter().flat_map(|executable| executable.create_results(1, &Event::READY)));
        let cancellation = &CancellationSource::Signals;
        // SAFETY: the plugin checked each device's arguments, and `results` are new and not shared yet.
        unsafe {
            CpuExecutable::run_on_all_devices(&executables, &mut arguments, &results, execution, devices, cancellation)?
        };
        results.into_iter().for_each(emit_output);
        Ok(Event::READY)
    }
}

fn describe_platform(process_group: &CpuProcessGroup) -> PlatformInfo {
    PlatformInfo {
        name: PLATFORM_NAME.into(),
        // Serialised executables hold only their source, so a cache of them suits any build on any processor.
        version: concat!("ferro ", env!("CARGO_PKG_VERSION")).into(),
        process_index: process_group.process_index as i32,
        devices: process_group.list_devices(),
    }
}

impl Drop for CpuBackend {
    fn drop(&mut self) {
        get_pool().clear_cache();
    }
}
