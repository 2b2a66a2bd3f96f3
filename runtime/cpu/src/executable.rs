//! Binds a compiled program to its memory and runs it.

use std::any::Any;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ferro_backend::{Event, LaunchArgument, Result};
use ferro_collective::{CollectiveLaunch, DeviceEndpoint, Placement};
use ferro_engine::{CpuProgram, ParamPacker};
use ferro_ffi::{DeviceExecution, ExecutionInfo};
use smallvec::SmallVec;

use crate::array::HostBuffer;
use crate::cancellation::CancellationSource;
use crate::compile::{convert_collective_error, convert_engine_error};
use crate::pool::{ALIGNMENT, HostBlock, allocate_block};
use crate::weight_cache::{self, PackedArray};

/// A program with a lower estimate is not timed, since two clock reads would add measurable overhead.
const MIN_TIMED_NANOSECONDS: f64 = 10_000.0;
/// Devices without collectives run sequentially on one thread, unless a run takes longer than this, which is about the
/// cost of waking a thread.
const MIN_CONCURRENT_DURATION: Duration = Duration::from_micros(50);

pub type HostBuffers = SmallVec<[HostBuffer; 8]>;

pub struct CpuExecutable {
    program: CpuProgram,
    packers: Vec<ParamPacker>,
    param_count: usize,
    result_bytes: Vec<usize>,
    aliases: Vec<(usize, usize)>,
    /// The duration of the last run, or the compiler's estimate before the first.
    nanoseconds: AtomicU64,
    is_timed: bool,
    /// Whether the program has a host callback or another FFI call.
    pub calls_host: bool,
    /// Whether the program has collectives.
    pub communicates: bool,
    /// Present in a multi-device program.
    pub placement: Option<Arc<Placement>>,
}

impl CpuExecutable {
    pub fn new(
        program: CpuProgram,
        param_count: usize,
        result_bytes: Vec<usize>,
        aliases: Vec<(usize, usize)>,
    ) -> Self {
        let estimate = program.estimate_nanoseconds().unwrap_or(f64::INFINITY);
        let (nanoseconds, is_timed) = (AtomicU64::new(estimate as u64), estimate >= MIN_TIMED_NANOSECONDS);
        Self {
            packers: program.create_param_packers(),
            program,
            param_count,
            result_bytes,
            aliases,
            nanoseconds,
            is_timed,
            calls_host: false,
            communicates: false,
            placement: None,
        }
    }

    pub fn serialize_code(&self) -> Vec<u8> {
        self.program.serialize_code()
    }

    pub fn get_expected_duration(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds.load(Relaxed))
    }

    /// Whether the program has a loop without a static bound, so that the last duration does not predict the next.
    pub fn has_unbounded_loop(&self) -> bool {
        self.program.has_unbounded_loop()
    }

    /// Whether the program has cross-process collectives.
    pub fn is_cross_process(&self) -> bool {
        self.placement.as_ref().is_some_and(|placement| placement.is_cross_process())
    }

    /// The number of devices on which it runs in this process.
    fn count_local_devices(&self) -> usize {
        self.placement.as_ref().map_or(1, |placement| placement.get_local_devices().len())
    }

    pub fn check_device_count(&self, actual_count: usize) -> Result<()> {
        self.placement.as_ref().map_or(Ok(()), |placement| placement.check_device_count(actual_count))
    }

    /// Creates unallocated results, ordered by device.
    pub fn create_results(&self, device_count: usize, ready: &Event) -> HostBuffers {
        let mut results = HostBuffers::with_capacity(device_count * self.result_bytes.len());
        for _ in 0..device_count {
            results.extend(self.result_bytes.iter().map(|&bytes| HostBuffer::new_unallocated(bytes, ready.clone())));
        }
        results
    }

    /// Waits for `arguments`, and propagates the first error among them. Handlers get `execution` and `ordinals`.
    /// `single_local_index` is that of the `LaunchRequest`.
    ///
    /// # Safety
    /// `arguments` have the parameters' types and are ordered by device. `results` come from `create_results`, and are
    /// not read before this returns.
    pub unsafe fn run(
        &self,
        arguments: &mut [LaunchArgument<HostBuffer>],
        results: &[HostBuffer],
        single_local_index: Option<usize>,
        execution: &ExecutionInfo<'_>,
        ordinals: &[usize],
        cancellation: &CancellationSource,
    ) -> Result<()> {
        // SAFETY: the caller guarantees that `arguments` have the parameters' types and that `results` are not read
        // yet.
        unsafe {
            let device_index = match (&self.placement, single_local_index) {
                (Some(_), None) => {
                    let executables = SmallVec::<[_; 8]>::from_elem(self, self.count_local_devices());
                    return Self::run_on_all_devices(
                        &executables,
                        arguments,
                        results,
                        execution,
                        ordinals,
                        cancellation,
                    );
                }
                (Some(placement), Some(local_index)) => Some(placement.get_local_devices()[local_index] as u32),
                (None, _) => None,
            };
            let frame = self.create_frame(arguments, device_index.as_ref(), results)?;
            let context = HandlerContext::new(execution, 0, ordinals, cancellation);
            self.record_duration(|| self.run_on_device(&frame, &context))
        }
    }

    /// Runs one of `executables` on each local device of their common placement.
    ///
    /// # Safety
    /// The preconditions of [`Self::run`] hold for each device's part of `arguments` and `results`.
    pub unsafe fn run_on_all_devices(
        executables: &[&Self],
        arguments: &mut [LaunchArgument<HostBuffer>],
        results: &[HostBuffer],
        execution: &ExecutionInfo<'_>,
        ordinals: &[usize],
        cancellation: &CancellationSource,
    ) -> Result<()> {
        let first = executables[0];
        let placement = first.placement.as_ref().expect("a multi-device program has a placement");
        let launch = CollectiveLaunch::new(Arc::clone(placement));
        let device_indices: Vec<u32> = placement.get_local_devices().iter().map(|&index| index as u32).collect();
        let (mut argument_end, mut result_end) = (0, 0);
        let prepare_frame = |(local_index, executable): (usize, &&Self)| {
            let arguments = &mut arguments[argument_end..][..executable.param_count];
            let results = &results[result_end..][..executable.result_bytes.len()];
            (argument_end, result_end) = (argument_end + arguments.len(), result_end + results.len());
            // SAFETY: the slices are one device's arguments and unread results.
            let frame = unsafe { executable.create_frame(arguments, Some(&device_indices[local_index]), results)? };
            let context = HandlerContext::new(execution, local_index, ordinals, cancellation);
            Ok((frame, HandlerContext { link: Some(launch.create_endpoint(local_index)), ..context }))
        };
        let frames = executables
            .iter()
            .enumerate()
            .map(prepare_frame)
            .collect::<Result<Vec<_>>>()
            .inspect_err(|_| launch.abort())?;

        let run_device = |local_index: usize| {
            let (frame, context) = &frames[local_index];
            // SAFETY: each frame is run once, and `frames` outlives the runs of all devices.
            unsafe { executables[local_index].run_on_device(frame, context) }
        };
        // The caller may answer one device's `recv` only after another device's `send`.
        let is_concurrent = first.communicates
            || !execution.host_channels.is_empty()
            || !first.calls_host && first.get_expected_duration() > MIN_CONCURRENT_DURATION;
        let result = first.record_duration(|| launch.run(is_concurrent, run_device));
        if launch.has_pending_transfers() {
            let arrays: Vec<HostBuffer> =
                arguments.iter().map(|argument| &argument.array).chain(results).cloned().collect();
            std::mem::forget((frames, device_indices, arrays));
        }
        result
    }

    /// Allocates one device's results and scratch memory, and resolves aliases. A multi-device program takes `device_index`
    /// after `arguments`.
    ///
    /// # Safety
    /// `arguments` have the parameters' types, and the caller is the producer of `results`.
    #[inline]
    unsafe fn create_frame(
        &self,
        arguments: &mut [LaunchArgument<HostBuffer>],
        device_index: Option<&u32>,
        results: &[HostBuffer],
    ) -> Result<DeviceBuffers> {
        let mut inputs = SmallVec::<[*const u8; 16]>::with_capacity(arguments.len());
        for argument in &*arguments {
            inputs.push(argument.array.wait_for_contents()?.as_ptr());
        }
        for &(param, result) in &self.aliases {
            let (LaunchArgument { array, donated }, result) = (&mut arguments[param], &results[result]);
            if !(*donated && result.take_memory(array)) {
                // SAFETY: the caller is the producer of `result`.
                unsafe { result.copy_from(array)? };
            }
            inputs[param] = result.get_address()?;
        }
        let mut outputs = SmallVec::with_capacity(results.len());
        for result in results {
            outputs.push(result.get_address()?);
        }
        let bytes = self.program.scratch_bytes();
        let scratch = (bytes > 0).then(|| allocate_block(bytes)).transpose()?;
        inputs.extend(device_index.map(|index| ptr::from_ref(index).cast()));
        // SAFETY: `arguments` are ready, and the caller guarantees their types.
        let packed_weights = unsafe { weight_cache::find_or_pack(arguments, &self.packers) };
        inputs.extend(
            packed_weights.iter().map(|packed| packed.as_ref().map_or(ptr::null(), |packed| packed.get_address())),
        );
        Ok(DeviceBuffers { inputs, outputs, scratch, _packed_weights: packed_weights })
    }

    /// # Safety
    /// `frame` was created from live arrays of the program's types, and is run once.
    unsafe fn run_on_device(&self, frame: &DeviceBuffers, context: &HandlerContext) -> Result<()> {
        let scratch = frame.scratch.as_ref().map_or(ptr::without_provenance_mut(ALIGNMENT), |block| block.address().0);
        // SAFETY: the arrays have the program's types, and each aliased parameter is its result, which is not shared.
        unsafe { self.program.run(&frame.inputs, &frame.outputs, scratch, context) }.map_err(convert_engine_error)
    }

    fn record_duration<T>(&self, work: impl FnOnce() -> T) -> T {
        let start = self.is_timed.then(Instant::now);
        let result = work();
        start.inspect(|start| self.nanoseconds.store(start.elapsed().as_nanos() as u64, Relaxed));
        result
    }
}

/// A *frame*: the memory of one device for one run.
struct DeviceBuffers {
    inputs: SmallVec<[*const u8; 16]>,
    outputs: SmallVec<[*mut u8; 16]>,
    scratch: Option<HostBlock>,
    /// Keeps the last of `inputs` valid if the cache evicts them.
    _packed_weights: Vec<Option<PackedArray>>,
}

// SAFETY: only the thread of the frame's device dereferences the pointers.
unsafe impl Sync for DeviceBuffers {}

/// The context of one device's handlers during one run.
pub struct HandlerContext {
    pub ffi: DeviceExecution,
    pub link: Option<DeviceEndpoint>,
    cancellation: CancellationSource,
    next_check_time: AtomicU64,
}

impl ferro_engine::RunContext for HandlerContext {
    fn check(&self) -> Result<(), ferro_engine::Error> {
        // Only one device receives a signal, and the others may have no collective that would report the abort.
        self.link.iter().try_for_each(|link| link.check_aborted().map_err(convert_collective_error))?;
        self.cancellation.check_cancelled(&self.next_check_time)
    }
}

impl HandlerContext {
    fn new(
        execution: &ExecutionInfo<'_>,
        local_index: usize,
        ordinals: &[usize],
        cancellation: &CancellationSource,
    ) -> Self {
        Self {
            ffi: DeviceExecution::new(execution, local_index, ordinals.get(local_index).copied().unwrap_or(0)),
            link: None,
            cancellation: cancellation.clone(),
            next_check_time: AtomicU64::new(0),
        }
    }

    pub fn from_any(context: &dyn Any) -> &Self {
        context.downcast_ref().expect("programs run with a context")
    }
}
