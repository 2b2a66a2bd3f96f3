//! Maps wgpu's buffers to addresses, its submissions to one in-order queue, and its errors to `Result`.
//!
//! An address has a buffer's index in its high bits and an offset in its low bits. *Tasks*, which are dispatches and
//! copies, are batched on the host, since a submission costs far more than a dispatch.

use std::num::NonZero;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ferro_backend::{Error, Result};
use ferro_gpu_compiler::PADDING_BYTES;
use parking_lot::{Mutex, RwLock};
use wgpu::{Buffer, BufferUsages, ErrorFilter, PollType, SubmissionIndex};

use super::timing::TimestampQueries;
use crate::device::Address;
use crate::profile::TracedLaunch;

/// Allows buffers of up to 1 TiB.
const OFFSET_BITS: u32 = 40;
/// A batch is submitted when it has this many tasks.
const MAX_BATCH_TASKS: usize = 256;
/// How long to wait for a callback before the device is polled again.
const CALLBACK_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// A buffer and an offset in it.
pub type BufferOffset = (Buffer, u64);

pub enum QueuedCommand {
    Dispatch {
        pipeline: wgpu::ComputePipeline,
        bindings: wgpu::BindGroupLayout,
        /// With their sizes in bytes.
        args: Vec<(BufferOffset, usize)>,
        grid: [u32; 2],
        traced: Option<TracedLaunch>,
    },
    Copy {
        from: BufferOffset,
        to: BufferOffset,
        bytes: u64,
    },
}

pub struct SubmissionQueue {
    device: wgpu::Device,
    queue: wgpu::Queue,
    /// The device's index in a trace.
    trace_index: u32,
    buffers: RwLock<BufferTable>,
    batch: Mutex<TaskBatch>,
    temporary: Mutex<Option<Buffer>>,
    /// The first unrecoverable error, after which every call fails.
    fatal_error: Arc<OnceLock<String>>,
}

#[derive(Default)]
struct BufferTable {
    slots: Vec<Option<Buffer>>,
    free_slots: Vec<usize>,
}

#[derive(Default)]
struct TaskBatch {
    tasks: Vec<QueuedCommand>,
    /// The last submission that was made because the batch was full.
    last_full: Option<SubmissionIndex>,
}

impl SubmissionQueue {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue, trace_index: u32) -> Arc<Self> {
        let fatal_error = Arc::<OnceLock<String>>::default();
        let (on_error, on_loss) = (fatal_error.clone(), fatal_error.clone());
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| _ = on_error.set(error.to_string())));
        device.set_device_lost_callback(move |_, message| _ = on_loss.set(format!("the device was lost: {message}")));
        Arc::new(Self {
            device,
            queue,
            trace_index,
            fatal_error,
            buffers: RwLock::default(),
            batch: Mutex::default(),
            temporary: Mutex::default(),
        })
    }

    /// Runs `calls`, and returns the first error that wgpu reports for them.
    pub fn run_checked<T>(&self, calls: impl FnOnce(&wgpu::Device) -> T) -> Result<T> {
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let value = calls(&self.device);
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        match (errors.first(), self.fatal_error.get()) {
            (_, Some(fatal_error)) => Err(Error::internal(fatal_error)),
            (Some(wgpu::Error::OutOfMemory { .. }), _) => Err(Error::exhausted("the device is out of memory")),
            (Some(error), _) => Err(Error::internal(error)),
            (None, None) => Ok(value),
        }
    }

    pub fn create_buffer(&self, size: u64, usage: BufferUsages) -> Result<Buffer> {
        let limit = self.device.limits().max_buffer_size.min(1 << OFFSET_BITS);
        if size > limit {
            return Err(Error::exhausted(format_args!(
                "a buffer of {size} bytes exceeds the device limit of {limit} bytes"
            )));
        }
        self.run_checked(|device| {
            device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
        })
    }

    /// A buffer of at least `bytes` bytes, for tasks that are pushed in one call.
    pub fn get_temporary_buffer(&self, bytes: u64) -> Result<Buffer> {
        let mut temporary = self.temporary.lock();
        match temporary.clone().filter(|buffer| buffer.size() >= bytes) {
            Some(buffer) => Ok(buffer),
            None => Ok(temporary
                .insert(self.create_buffer(bytes, BufferUsages::COPY_SRC | BufferUsages::COPY_DST)?)
                .clone()),
        }
    }

    pub fn allocate(&self, bytes: usize) -> Result<Address> {
        let buffer =
            self.create_buffer(bytes as u64, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)?;
        let BufferTable { slots, free_slots } = &mut *self.buffers.write();
        let slot = free_slots.pop().unwrap_or(slots.len());
        slots.resize(slots.len().max(slot + 1), None);
        slots[slot] = Some(buffer);
        Ok((slot as u64 + 1) << OFFSET_BITS)
    }

    /// Tasks keep their buffers alive, so this need not wait for them.
    pub fn free(&self, address: Address) {
        let (BufferTable { slots, free_slots }, slot) =
            (&mut *self.buffers.write(), (address >> OFFSET_BITS) as usize - 1);
        slots[slot] = None;
        free_slots.push(slot);
    }

    pub fn resolve_address(&self, address: Address) -> Result<BufferOffset> {
        let slot = ((address >> OFFSET_BITS) as usize).wrapping_sub(1);
        let buffer = self.buffers.read().slots.get(slot).cloned().flatten();
        let buffer = buffer.ok_or_else(|| Error::internal(format_args!("no buffer is at {address:#x}")))?;
        Ok((buffer, address % (1 << OFFSET_BITS)))
    }

    /// `tasks` stay consecutive in the queue.
    pub fn push_commands(&self, tasks: impl IntoIterator<Item = QueuedCommand>) -> Result<()> {
        let mut batch = self.batch.lock();
        batch.tasks.extend(tasks);
        if batch.tasks.len() < MAX_BATCH_TASKS {
            return Ok(());
        }
        // A long loop stays at most two batches ahead of the device.
        let submission = self.submit_batch(&mut batch)?;
        let previous = batch.last_full.replace(submission);
        drop(batch);
        previous.map_or(Ok(()), |previous| self.wait_for_submission(previous))
    }

    pub fn write_buffer(&self, address: Address, contents: &[u8]) -> Result<()> {
        let ((buffer, offset), mut batch) = (self.resolve_address(address)?, self.batch.lock());
        // wgpu performs a write before the next submission, so earlier tasks must be submitted first.
        if !batch.tasks.is_empty() {
            self.submit_batch(&mut batch)?;
        }
        self.run_checked(|_| self.queue.write_buffer(&buffer, offset, contents))
    }

    pub fn flush(&self) -> Result<SubmissionIndex> {
        self.submit_batch(&mut self.batch.lock())
    }

    pub fn wait_for_submission(&self, submission: SubmissionIndex) -> Result<()> {
        self.poll(PollType::Wait { submission_index: Some(submission), timeout: None })
    }

    /// Waits for a wgpu callback whose work has finished. Any thread that polls the device may run the callback.
    pub fn wait_for_callback<T>(&self, receiver: &Receiver<T>) -> Result<T> {
        loop {
            self.poll(PollType::Poll)?;
            match receiver.recv_timeout(CALLBACK_POLL_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => {}
                outcome => return outcome.map_err(Error::internal),
            }
        }
    }

    pub fn poll(&self, poll_type: wgpu::PollType) -> Result<()> {
        self.run_checked(|device| device.poll(poll_type))?.map(drop).map_err(Error::internal)
    }

    fn submit_batch(&self, batch: &mut TaskBatch) -> Result<SubmissionIndex> {
        let tasks = std::mem::take(&mut batch.tasks);
        let submitted = self.run_checked(|device| {
            let mut encoder = device.create_command_encoder(&Default::default());
            let traced = tasks.iter().filter(|task| matches!(task, QueuedCommand::Dispatch { traced: Some(_), .. }));
            let mut queries = TimestampQueries::new(device, traced.count());
            let mut pass = None;
            for task in &tasks {
                match task {
                    QueuedCommand::Dispatch { pipeline, bindings, args, grid: [x, y], traced } => {
                        // Only a whole pass can be timed.
                        pass.take_if(|_| queries.is_some());
                        let timestamp_writes =
                            queries.as_mut().zip(traced.as_ref()).map(|(queries, launch)| queries.add_launch(launch));
                        let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
                        let pass =
                            pass.get_or_insert_with(|| encoder.begin_compute_pass(&descriptor).forget_lifetime());
                        pass.set_pipeline(pipeline);
                        pass.set_bind_group(0, &create_bind_group(device, bindings, args), &[]);
                        pass.dispatch_workgroups(*x, *y, 1);
                    }
                    QueuedCommand::Copy { from, to, bytes } => {
                        pass = None;
                        encoder.copy_buffer_to_buffer(&from.0, from.1, &to.0, to.1, *bytes);
                    }
                }
            }
            drop(pass);
            if let Some(queries) = queries {
                queries.resolve_timestamps(device, &mut encoder, self.trace_index, self.queue.get_timestamp_period());
            }
            self.queue.submit([encoder.finish()])
        });
        let submitted =
            submitted.and_then(|index| index.ok_or_else(|| Error::internal("the device rejected a submission")));
        // The batch may have held the tasks of other threads, which must see the failure too.
        submitted.inspect_err(|error| _ = self.fatal_error.set(error.to_string()))
    }
}

fn create_bind_group(
    device: &wgpu::Device,
    layout: &wgpu::BindGroupLayout,
    args: &[(BufferOffset, usize)],
) -> wgpu::BindGroup {
    let entries = args.iter().zip(0..).map(|(((buffer, offset), bytes), binding)| {
        let size = NonZero::new(bytes.next_multiple_of(PADDING_BYTES) as u64);
        wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset: *offset, size }),
        }
    });
    device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &Vec::from_iter(entries) })
}
