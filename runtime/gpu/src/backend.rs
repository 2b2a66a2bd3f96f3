//! The devices of one platform as a PJRT backend.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use ferro_backend::{
    ArrayAccess, Backend, BufferShape, ClientOptions, CompileOptions, DeviceProfiler, Event, ExternalMemory, HostArray,
    HostSink, LaunchRequest, MemoryKind, MemoryLocation, MemoryStats, OptionValue, PinnedMemory, PlatformInfo,
    ProgramDescription, Result,
};
use pjrt_sys::ffi::XLA_FFI_Api;

use crate::aot::AotTarget;
use crate::array::{DeviceArray, DeviceStorage};
use crate::device::{DeviceSpan, Stream, UploadWriter, make_no_streams_error};
use crate::gpu::{FatalError, Gpu};
use crate::platform::ClientSettings;
use crate::process_group::ProcessGroup;
use crate::program::GpuProgram;

pub struct GpuBackend {
    gpus: Vec<Arc<Gpu>>,
    process_group: ProcessGroup,
    platform_name: String,
    use_graphs: bool,
}

impl GpuBackend {
    fn create_array(&self, location: MemoryLocation, bytes: usize, fill: UploadWriter<'_>) -> Result<DeviceArray> {
        let storage = DeviceStorage::allocate_in(&self.gpus[location.device], location.kind, bytes)?;
        if bytes > 0 {
            // SAFETY: `storage` was just allocated for this device.
            unsafe { storage.gpu.device.upload(storage.span, fill)? };
        }
        storage.into_array()
    }
}

impl Backend for GpuBackend {
    type Array = DeviceArray;
    type Program = GpuProgram;

    const ON_HOST: bool = false;

    fn get_ffi_api() -> &'static XLA_FFI_Api {
        ferro_ffi::api()
    }

    fn start_profiler() -> Option<DeviceProfiler> {
        Some(Box::new(crate::profile::GpuProfiler::start()))
    }

    fn create(options: &ClientOptions) -> Result<(Self, PlatformInfo)> {
        let settings = ClientSettings::new(options)?;
        let (devices, fatal_error) = (settings.open_devices()?, FatalError::default());
        let use_graphs = settings.use_graphs && devices.iter().all(|device| device.supports_interop());
        let gpus = devices.iter().map(|device| {
            Gpu::new(device.clone(), settings.get_pool_policy(&**device), settings.tuning_mode, fatal_error.clone())
        });
        let gpus: Vec<_> = gpus.collect::<Result<_>>()?;
        let (process_group, platform) = ProcessGroup::join(&settings, options, &gpus, fatal_error)?;
        Ok((Self { gpus, process_group, platform_name: platform.name.clone(), use_graphs }, platform))
    }

    fn create_aot_compiler(
        name: &str,
        options: &ClientOptions,
    ) -> Result<(Box<dyn ferro_backend::AotCompiler>, PlatformInfo)> {
        AotTarget::new(name, options).map(|(target, platform)| (Box::new(target) as _, platform))
    }

    fn get_aot_target(&self) -> (String, Vec<(String, OptionValue)>) {
        let attributes = self.gpus[0].device.properties().attributes.clone();
        let name = match attributes.iter().find(|(name, _)| name == "compute_capability") {
            Some((_, OptionValue::String(target))) if target.starts_with("gfx") => target.clone(),
            Some((_, OptionValue::String(version))) => format!("sm_{}", version.replace('.', "")),
            _ => self.platform_name.clone(),
        };
        (name, attributes)
    }

    fn get_external_stream(&self, device: usize) -> Result<usize> {
        Ok(self.gpus[device].device.share_stream()?.0)
    }

    unsafe fn wait_on_stream(&self, array: &DeviceArray, stream: usize) -> Result<()> {
        // SAFETY: the caller guarantees that `stream` is a live stream of this vendor.
        unsafe { array.storage.gpu.device.order_before_stream(Stream(stream)) }
    }

    fn get_memory_stats(&self, device: usize) -> MemoryStats {
        self.gpus[device].pool.get_stats()
    }

    fn reset_peak(&self, device: usize) {
        self.gpus[device].pool.reset_peak();
    }

    fn upload(&self, host: HostArray<'_>, location: MemoryLocation) -> Result<DeviceArray> {
        self.create_array(location, host.shape().bytes(), &mut |target| host.copy_to(target))
    }

    fn create_zeros(&self, shape: &BufferShape, location: MemoryLocation) -> Result<DeviceArray> {
        let gpu = &self.gpus[location.device];
        if !gpu.device.supports_interop() || location.kind != MemoryKind::Device || shape.bytes() == 0 {
            return self.create_array(location, shape.bytes(), &mut |target| target.fill(MaybeUninit::new(0)));
        }
        let storage = DeviceStorage::allocate(gpu, shape.bytes())?;
        // SAFETY: `storage` was just allocated on this device.
        unsafe { gpu.device.fill_zeros(storage.span)? };
        storage.into_array()
    }

    unsafe fn write(&self, array: &DeviceArray, offset: usize, host: HostArray<'_>) -> Result<Event> {
        // SAFETY: the caller guarantees exclusive access to this range of `array`.
        unsafe { array.storage.write(offset, host) }
    }

    unsafe fn pin_host_memory(&self, address: *mut u8, bytes: usize) -> Result<PinnedMemory> {
        // SAFETY: the caller keeps the memory valid until the result is dropped.
        unsafe { self.gpus[0].device.pin_host_memory(address.expose_provenance(), bytes) }
    }

    /// jaxlib passes no stream, or this device's own, for an array that is being written on a default stream. Handle 0
    /// is the legacy default stream, whose events also follow the work of the per-thread default streams.
    unsafe fn wait_for_producer(&self, device: usize, stream: usize) -> Result<()> {
        let device = &self.gpus[device].device;
        let producer = if Stream(stream) == device.stream() { Stream(0) } else { Stream(stream) };
        // SAFETY: `producer` is the default stream, or the caller's stream of this device.
        unsafe { device.order_after_stream(producer) }
    }

    unsafe fn create_view(
        &self,
        address: *const u8,
        borrow: impl FnOnce() -> ExternalMemory,
        shape: &BufferShape,
        location: MemoryLocation,
    ) -> Result<DeviceArray> {
        let gpu = &self.gpus[location.device];
        if !gpu.device.supports_interop() {
            return Err(make_no_streams_error());
        }
        if address.addr().is_multiple_of(ferro_gpu_compiler::ALIGNMENT_BYTES) {
            return Ok(DeviceArray {
                ready: gpu.record_completion(())?,
                storage: DeviceStorage::from_external(gpu, shape.bytes(), borrow()),
            });
        }
        let (copy, from) = (DeviceStorage::allocate(gpu, shape.bytes())?, address.expose_provenance() as u64);
        // SAFETY: `Backend::create_view` requires that `address` holds `shape.bytes()` bytes. A native device copies no
        // padding.
        unsafe { gpu.copy(DeviceSpan { address: from, ..copy.span }, copy.span.address)? };
        let array = copy.into_array()?;
        drop(DeviceStorage::from_external(gpu, shape.bytes(), borrow()));
        Ok(array)
    }

    fn download(&self, array: DeviceArray, sink: HostSink) -> Result<Event> {
        let (gpu, span) = (array.storage.gpu.clone(), array.storage.get_subspan(sink.get_source_range()));
        if span.bytes == 0 {
            return Ok(array.ready);
        }
        // SAFETY: the task keeps `array` alive until the download has finished, and a shared array is not donated.
        let download =
            gpu.add_fatal_error_check(unsafe { gpu.device.download_concurrently(span, array.ready.is_ready())? });
        let mut sink = Some(sink);
        Ok(gpu.download_completion.submit_task(move || {
            let _source = array;
            download(&mut |bytes| sink.take().into_iter().for_each(|sink| sink.fill(bytes)))
        }))
    }

    fn copy(&self, array: DeviceArray, to: MemoryLocation) -> Result<DeviceArray> {
        array.storage.copy_to(&self.gpus[to.device], to.kind)?.into_array()
    }

    fn get_array_address(&self, array: &DeviceArray) -> Result<*mut u8> {
        Ok(ptr::with_exposed_provenance_mut(array.storage.span.address as usize))
    }

    fn get_array_access(&self, array: &DeviceArray) -> ArrayAccess {
        ArrayAccess { is_writable: !array.storage.is_read_only(), is_on_host: array.storage.is_on_host() }
    }

    fn check_array(&self, array: &DeviceArray) -> Result<()> {
        array.ready.get_result().unwrap_or(Ok(()))
    }

    fn get_ready_event(&self, array: &DeviceArray) -> Event {
        array.ready.clone()
    }

    fn compile(&self, stablehlo: &[u8], options: &CompileOptions) -> Result<(GpuProgram, ProgramDescription)> {
        GpuProgram::compile(&self.gpus, &self.process_group, stablehlo, options)
    }

    fn execute(
        &self,
        program: &GpuProgram,
        launch: LaunchRequest<'_, DeviceArray>,
        output: impl FnMut(DeviceArray),
    ) -> Result<Event> {
        self.execute_together(&smallvec::SmallVec::<[_; 8]>::from_elem(program, launch.devices.len()), launch, output)
    }

    fn execute_together(
        &self,
        programs: &[&GpuProgram],
        launch: LaunchRequest<'_, DeviceArray>,
        output: impl FnMut(DeviceArray),
    ) -> Result<Event> {
        // SAFETY: the C API layer has checked the arguments against the parameter types.
        unsafe { GpuProgram::run(programs, &self.gpus, &self.process_group, launch, self.use_graphs, output) }
    }
}
