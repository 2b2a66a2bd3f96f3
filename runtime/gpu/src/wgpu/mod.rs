//! Vulkan and Metal devices, through wgpu.

pub mod metal;
mod queue;
pub mod timing;

use std::sync::{Arc, mpsc};

use ferro_backend::{Error, OptionValue, Result};
use ferro_gpu_compiler::{ALIGNMENT_BYTES, ENTRY_POINT, GpuInfo, KernelSource};
use wgpu::{BufferUsages, DeviceType, Features};

use self::queue::{QueuedCommand, SubmissionQueue};
use crate::device::{
    Address, Allocator, DeviceProperties, DeviceSpan, Fence, GpuDevice, LoadedKernel, PendingDownload, Stream,
    UploadWriter,
};
use crate::platform::{DeviceSelection, make_unavailable_error};

/// The offsets and lengths of copies are multiples of this.
const COPY_ALIGNMENT_BYTES: usize = wgpu::COPY_BUFFER_ALIGNMENT as usize;
/// Bounds the bindings of one kernel, on adapters that report a very large limit.
const MAX_BINDINGS: u32 = 256;

struct WgpuDevice {
    queue: Arc<SubmissionQueue>,
    properties: DeviceProperties,
}

/// Discrete GPUs come first. A software device is used only if there is no hardware one.
pub fn open_devices(backends: wgpu::Backends, selection: &DeviceSelection) -> Result<Vec<Arc<dyn GpuDevice>>> {
    let flags = wgpu::InstanceFlags::empty().with_env();
    let descriptor =
        wgpu::InstanceDescriptor { backends, flags, ..wgpu::InstanceDescriptor::new_without_display_handle() };
    let mut adapters = pollster::block_on(wgpu::Instance::new(descriptor).enumerate_adapters(backends));
    let is_hardware = |adapter: &wgpu::Adapter| adapter.get_info().device_type != DeviceType::Cpu;
    if adapters.iter().any(is_hardware) {
        adapters.retain(is_hardware);
    }
    adapters.sort_by_key(|adapter| adapter.get_info().device_type != DeviceType::DiscreteGpu);
    let visible_adapters = adapters.iter().enumerate().filter(|&(ordinal, _)| selection.is_visible(ordinal));
    visible_adapters
        .zip(0..)
        .map(|((ordinal, adapter), trace_index)| Ok(Arc::new(WgpuDevice::open(adapter, ordinal, trace_index)?) as _))
        .collect()
}

impl WgpuDevice {
    fn open(adapter: &wgpu::Adapter, ordinal: usize, trace_index: u32) -> Result<Self> {
        let (info, limits) = (adapter.get_info(), adapter.limits());
        let features = adapter.features()
            & (Features::SHADER_F64 | Features::SHADER_INT64 | Features::SUBGROUP | Features::TIMESTAMP_QUERY);
        let request = wgpu::DeviceDescriptor {
            required_features: features,
            required_limits: limits.clone(),
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&request))
            .map_err(|error| make_unavailable_error(format_args!("cannot open {}: {error}", info.name)))?;
        let default_limits = GpuInfo::wgsl();
        let limits = GpuInfo {
            max_block_threads: limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x)
                as usize,
            max_shared_bytes: limits.max_compute_workgroup_storage_size as usize,
            max_grid_blocks: limits.max_compute_workgroups_per_dimension as usize,
            max_bindings: limits.max_storage_buffers_per_shader_stage.min(MAX_BINDINGS) as usize,
            max_binding_bytes: limits.max_storage_buffer_binding_size as usize / ALIGNMENT_BYTES * ALIGNMENT_BYTES,
            max_loop_iterations: default_limits.max_loop_iterations.filter(|_| info.device_type == DeviceType::Cpu),
            f64: features.contains(Features::SHADER_F64),
            i64: features.contains(Features::SHADER_INT64),
            ..default_limits
        };
        let attributes = vec![("driver".into(), OptionValue::String(format!("{} {}", info.driver, info.driver_info)))];
        let properties = DeviceProperties { name: info.name, ordinal, memory_bytes: None, limits, attributes };
        Ok(Self { queue: SubmissionQueue::new(device, queue, trace_index), properties })
    }
}

impl Allocator for WgpuDevice {
    fn allocate(&self, bytes: usize) -> Result<Address> {
        self.queue.allocate(bytes)
    }

    unsafe fn free(&self, address: Address) {
        self.queue.free(address);
    }

    fn is_free_blocking(&self) -> bool {
        false
    }

    fn flush_freed(&self) {
        // The next call on the queue reports a lost device.
        _ = self.queue.poll(wgpu::PollType::Poll);
    }
}

impl GpuDevice for WgpuDevice {
    fn properties(&self) -> &DeviceProperties {
        &self.properties
    }

    fn load_kernel(&self, source: &KernelSource) -> Result<Arc<dyn LoadedKernel>> {
        let make_layout_entry = |binding| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Storage { read_only: false },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        };
        let (entries, label) =
            (Vec::from_iter((0..source.binding_count as u32).map(make_layout_entry)), Some(source.name));
        let (pipeline, bindings) = self.queue.run_checked(|device| {
            let text =
                wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(source.text.as_str().into()) };
            // SAFETY: generated kernels access only in-bounds elements, terminate, and guard their divisions.
            let module = unsafe { device.create_shader_module_trusted(text, wgpu::ShaderRuntimeChecks::unchecked()) };
            let bindings =
                device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
            let layout =
                wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&bindings)], immediate_size: 0 };
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&device.create_pipeline_layout(&layout)),
                module: &module,
                entry_point: Some(ENTRY_POINT),
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            });
            (pipeline, bindings)
        })?;
        Ok(Arc::new(WgpuKernel {
            queue: self.queue.clone(),
            pipeline,
            bindings,
            max_binding_bytes: self.properties.limits.max_binding_bytes,
        }))
    }

    fn stream(&self) -> Stream {
        Stream(0)
    }

    unsafe fn upload(&self, to: DeviceSpan, fill: UploadWriter<'_>) -> Result<()> {
        let mut contents = Vec::with_capacity(to.bytes.next_multiple_of(COPY_ALIGNMENT_BYTES));
        fill(&mut contents.spare_capacity_mut()[..to.bytes]);
        // SAFETY: `fill` has initialised the first `to.bytes` bytes.
        unsafe { contents.set_len(to.bytes) };
        contents.resize(to.bytes.next_multiple_of(COPY_ALIGNMENT_BYTES), 0);
        self.queue.write_buffer(to.address, &contents)
    }

    unsafe fn download(&self, from: DeviceSpan) -> Result<PendingDownload> {
        let skipped = from.address as usize % COPY_ALIGNMENT_BYTES;
        let bytes = (skipped + from.bytes).next_multiple_of(COPY_ALIGNMENT_BYTES) as u64;
        let staging = self.queue.create_buffer(bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
        let source = self.queue.resolve_address(from.address - skipped as u64)?;
        self.queue.push_commands([QueuedCommand::Copy { from: source, to: (staging.clone(), 0), bytes }])?;
        let fence = self.create_fence()?;
        let (sender, mapped) = mpsc::channel();
        staging.map_async(wgpu::MapMode::Read, .., move |outcome| _ = sender.send(outcome));
        let queue = self.queue.clone();
        Ok(Box::new(move |consume| {
            fence()?;
            queue.wait_for_callback(&mapped)?.map_err(Error::internal)?;
            consume(&staging.get_mapped_range(..).map_err(Error::internal)?[skipped..][..from.bytes]);
            Ok(())
        }))
    }

    unsafe fn copy(&self, _: Stream, from: DeviceSpan, to: Address) -> Result<()> {
        let bytes = from.bytes.next_multiple_of(COPY_ALIGNMENT_BYTES) as u64;
        let (from, to) = (self.queue.resolve_address(from.address)?, self.queue.resolve_address(to)?);
        if from.0 != to.0 {
            return self.queue.push_commands([QueuedCommand::Copy { from, to, bytes }]);
        }
        // wgpu rejects a copy within one allocation.
        let temporary = (self.queue.get_temporary_buffer(bytes)?, 0);
        self.queue.push_commands([
            QueuedCommand::Copy { from, to: temporary.clone(), bytes },
            QueuedCommand::Copy { from: temporary, to, bytes },
        ])
    }

    fn create_fence(&self) -> Result<Fence> {
        let (queue, submission) = (self.queue.clone(), self.queue.flush()?);
        Ok(Arc::new(move || queue.wait_for_submission(submission.clone())))
    }
}

struct WgpuKernel {
    queue: Arc<SubmissionQueue>,
    pipeline: wgpu::ComputePipeline,
    bindings: wgpu::BindGroupLayout,
    max_binding_bytes: usize,
}

impl LoadedKernel for WgpuKernel {
    unsafe fn launch(&self, _: Stream, grid: [u32; 2], args: &[DeviceSpan]) -> Result<()> {
        let located = args.iter().flat_map(|arg| {
            (0..arg.bytes).step_by(self.max_binding_bytes).map(|offset| {
                Ok((
                    self.queue.resolve_address(arg.address + offset as Address)?,
                    self.max_binding_bytes.min(arg.bytes - offset),
                ))
            })
        });
        let (pipeline, bindings) = (self.pipeline.clone(), self.bindings.clone());
        self.queue.push_commands([QueuedCommand::Dispatch {
            pipeline,
            bindings,
            args: located.collect::<Result<_>>()?,
            grid,
            traced: crate::profile::TracedLaunch::current(),
        }])
    }
}
