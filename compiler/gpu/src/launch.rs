//! Turns a [`GpuKernelSpec`] into launches that stay within the device's limits.

use ferro_ir::Location;
use ferro_kernel::code::Ty;
use ferro_schedule::{Action, Arg, BufferKind, Buffers, Step};
use rustc_hash::FxHashMap;

use crate::builder::KernelIr;
use crate::kernels::GpuKernelSpec;
use crate::write::{self, ArgumentBinding};
use crate::{Error, GpuInfo, KernelSource, PADDING_BYTES, Work};

/// CUDA's limit on `gridDim.y`, which is also WebGPU's.
const MAX_GRID_Y_BLOCKS: usize = 65_535;

pub(crate) struct Launcher<'a> {
    pub device: &'a GpuInfo,
    pub buffers: Buffers,
    pub sources: FxHashMap<KernelSource, usize>,
    launches: FxHashMap<(GpuKernelSpec, Vec<ArgumentBinding>, Vec<usize>), Work>,
}

impl<'a> Launcher<'a> {
    pub fn new(device: &'a GpuInfo, buffers: Buffers) -> Self {
        Self { device, buffers, sources: FxHashMap::default(), launches: FxHashMap::default() }
    }

    /// Returns the steps that run `spec` on the distinct buffers `args`. If they exceed the device's bindings, the
    /// smallest are packed into one temporary buffer.
    pub fn plan_launches(
        &mut self,
        spec: GpuKernelSpec,
        args: &[Arg],
        at: &Location,
    ) -> Result<Vec<Step<Work>>, Error> {
        let mut order: Vec<usize> = (0..args.len()).collect();
        let segment_count = self.count_bindings(args).iter().sum::<usize>() - args.len();
        let max_args = self.device.max_bindings.saturating_sub(segment_count).max(1);
        let unpacked_count = if args.len() > max_args { max_args - 1 } else { args.len() };
        if unpacked_count < args.len() {
            order.sort_by_key(|&arg| std::cmp::Reverse(self.buffers.bytes(args[arg].buffer)));
        }
        let mut bindings = vec![ArgumentBinding { argument: 0, offset: 0 }; args.len()];
        let mut packed_bytes = 0;
        for (argument, &arg) in order.iter().enumerate() {
            bindings[arg] = ArgumentBinding { argument: argument.min(unpacked_count), offset: packed_bytes };
            packed_bytes += if argument < unpacked_count {
                0
            } else {
                self.buffers.bytes(args[arg].buffer).next_multiple_of(PADDING_BYTES)
            };
        }
        let mut kernel_args: Vec<Arg> = order[..unpacked_count].iter().map(|&arg| args[arg]).collect();
        if unpacked_count == args.len() {
            return Ok(vec![self.make_launch_step(spec, bindings, kernel_args, at)?]);
        }
        let packed_buffer = self.buffers.add(packed_bytes, BufferKind::Temporary);
        kernel_args.push(Arg::write(packed_buffer));
        let mut steps =
            std::collections::VecDeque::from([self.make_launch_step(spec, bindings.clone(), kernel_args, at)?]);
        for &arg in &order[unpacked_count..] {
            let (Arg { buffer, written, .. }, offset) = (args[arg], bindings[arg].offset);
            let copy = GpuKernelSpec::Copy(self.buffers.bytes(buffer));
            let make_bindings = |from, to| {
                vec![ArgumentBinding { argument: 0, offset: from }, ArgumentBinding { argument: 1, offset: to }]
            };
            steps.push_front(self.make_launch_step(
                copy.clone(),
                make_bindings(0, offset),
                vec![Arg::read(buffer), Arg::write(packed_buffer)],
                at,
            )?);
            if written {
                steps.push_back(self.make_launch_step(
                    copy,
                    make_bindings(offset, 0),
                    vec![Arg::read(packed_buffer), Arg::write(buffer)],
                    at,
                )?);
            }
        }
        Ok(steps.into())
    }

    /// The largest count up to `max_count` for which `make_spec(count)` stays within the device's loop iteration limit.
    pub fn find_max_count(&self, max_count: usize, make_spec: impl Fn(usize) -> GpuKernelSpec) -> usize {
        let Some(limit) = self.device.max_loop_iterations.filter(|_| max_count > 1) else { return max_count };
        let [iterations_at_two, iterations_at_three] =
            [2, 3].map(|count| make_spec(count).build_ir(self.device).iteration_count);
        (2 + limit.saturating_sub(iterations_at_two) / (iterations_at_three - iterations_at_two).max(1)
            - usize::from(iterations_at_two > limit))
        .min(max_count)
    }

    fn count_bindings(&self, args: &[Arg]) -> Vec<usize> {
        args.iter().map(|arg| self.device.count_bindings(self.buffers.bytes(arg.buffer))).collect()
    }

    fn make_launch_step(
        &mut self,
        spec: GpuKernelSpec,
        bindings: Vec<ArgumentBinding>,
        args: Vec<Arg>,
        at: &Location,
    ) -> Result<Step<Work>, Error> {
        let binding_counts = self.count_bindings(&args);
        if binding_counts.iter().sum::<usize>() > self.device.max_bindings {
            let bytes = args.iter().map(|arg| self.buffers.bytes(arg.buffer)).sum();
            let (binding_count, binding_bytes) = (self.device.max_bindings, self.device.max_binding_bytes);
            return Err(Error::TooLarge { at: at.clone(), bytes, binding_count, binding_bytes });
        }
        let key = (spec, bindings, binding_counts);
        if !self.launches.contains_key(&key) {
            let kernel_ir = key.0.build_ir(self.device);
            self.check_limits(&kernel_ir, at)?;
            let next = self.sources.len();
            let kernel =
                *self.sources.entry(write::write_source(&kernel_ir, &key.1, &key.2, self.device)).or_insert(next);
            let grid_y = kernel_ir.block_count.div_ceil(self.device.max_grid_blocks);
            let grid = [kernel_ir.block_count.div_ceil(grid_y) as u32, grid_y as u32];
            self.launches.insert(key.clone(), Work::Launch { kernel, grid, cost: key.0.compute_cost() });
        }
        Ok(Step::new(Action::Run(self.launches[&key].clone()), args, at.clone()))
    }

    fn check_limits(&self, kernel_ir: &KernelIr, at: &Location) -> Result<(), Error> {
        let (device, function) = (self.device, &kernel_ir.function);
        let mut missing = None;
        function.for_each_stmt(|stmt| {
            if let ferro_kernel::code::Stmt::Let(reg, _) = stmt {
                match function.regs[reg.index()].ty {
                    Ty::F64 if !device.has_f64() => missing = Some("f64"),
                    Ty::I64 if !device.i64 => missing = missing.or(Some("i64")),
                    _ => {}
                }
            }
        });
        if let Some(dtype) = missing {
            return Err(Error::MissingType { at: at.clone(), dtype });
        }
        let blocks =
            device.max_grid_blocks.saturating_mul(MAX_GRID_Y_BLOCKS).min(u32::MAX as usize - MAX_GRID_Y_BLOCKS);
        let requirements = [
            ("loop iterations per thread", kernel_ir.iteration_count, device.max_loop_iterations.unwrap_or(usize::MAX)),
            ("bytes of shared memory", kernel_ir.count_shared_bytes(), device.get_shared_capacity()),
            ("thread blocks", kernel_ir.block_count, blocks),
        ];
        match requirements.into_iter().find(|requirement| requirement.1 > requirement.2) {
            Some((resource, needed, limit)) => {
                Err(Error::OverLimit { at: at.clone(), kernel: kernel_ir.name, resource, needed, limit })
            }
            None => Ok(()),
        }
    }
}
