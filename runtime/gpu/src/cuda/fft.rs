//! Fourier transforms with cuFFT.
//!
//! cuFFT does not normalise inverse transforms. Its real inverse also overwrites its input, and is undefined unless the
//! input is Hermitian. So before an inverse, a kernel copies the operand to the workspace, scales it and makes it
//! Hermitian.

use std::ptr;
use std::sync::{Arc, OnceLock};

use cudarc::cufft::sys::{self, cufftType};
use ferro_backend::Result;
use ferro_gpu_compiler::{ALIGNMENT_BYTES, ENTRY_POINT, KernelSource};
use ferro_ir::{DType, FftKind, Type};
use libloading::Library;
use parking_lot::Mutex;

use super::library::call;
use crate::device::{Command, DeviceSpan, GpuDevice, LoadedKernel, Stream};
use crate::native::{Driver, read_out_param, to_pointer};

const BLOCK_THREADS: u32 = 256;
const FORWARD: i32 = -1;
const INVERSE: i32 = 1;

pub static LIBRARY: OnceLock<Library> = OnceLock::new();

pub struct FftCommand {
    /// Locked because the stream and the workspace are state of the plan.
    plan: Mutex<CufftPlan>,
    kind: cufftType,
    driver: Arc<dyn Driver>,
    /// For an inverse transform: the scaling kernel, and its block count.
    copy: Option<(Arc<dyn LoadedKernel>, u32)>,
    /// The size of the scaled copy. cuFFT's work area follows it in the workspace.
    copy_bytes: usize,
    scratch_bytes: usize,
}

struct CufftPlan(sys::cufftHandle);

pub fn get_version() -> Result<i32> {
    // SAFETY: the call writes only the version.
    read_out_param(0, |version| unsafe { call!(cufftGetVersion(version)) })
}

impl FftCommand {
    /// `operand` is not empty, and `lengths` has at most three, each of at least 2.
    pub fn plan(
        device: &dyn GpuDevice,
        driver: &Arc<dyn Driver>,
        direction: FftKind,
        lengths: &[usize],
        operand: &Type,
    ) -> Option<Self> {
        let is_double = matches!(operand.dtype, DType::F64 | DType::C128);
        let kinds = match direction {
            FftKind::Forward | FftKind::Inverse => [cufftType::CUFFT_C2C, cufftType::CUFFT_Z2Z],
            FftKind::RealForward => [cufftType::CUFFT_R2C, cufftType::CUFFT_D2Z],
            FftKind::RealInverse => [cufftType::CUFFT_C2R, cufftType::CUFFT_Z2D],
        };
        let batch: usize = operand.shape[..operand.rank() - lengths.len()].iter().product();
        let (kind, mut extents) =
            (kinds[usize::from(is_double)], Vec::from_iter(lengths.iter().map(|&length| length as i64)));
        // SAFETY: the calls write only the handle and a size. Null embeddings mean dense arrays, whatever the strides.
        let (plan, scratch_bytes) = unsafe {
            let plan = CufftPlan(read_out_param(0, |plan| call!(cufftCreate(plan))).ok()?);
            call!(cufftSetAutoAllocation(plan.0, 0)).ok()?;
            let (rank, extents, dense) = (extents.len() as i32, extents.as_mut_ptr(), ptr::null_mut());
            let make_plan = |bytes| {
                call!(cufftMakePlanMany64(plan.0, rank, extents, dense, 1, 0, dense, 1, 0, kind, batch as i64, bytes))
            };
            let bytes = read_out_param(0, make_plan).ok()?;
            (Mutex::new(plan), bytes)
        };
        let (mut copy, mut copy_bytes) = (None, 0);
        if matches!(direction, FftKind::Inverse | FftKind::RealInverse) {
            let blocks = (2 * operand.elements()).div_ceil(BLOCK_THREADS as usize);
            let source =
                write_scaling_kernel(is_double, direction == FftKind::RealInverse, lengths, operand.elements());
            copy = Some((device.load_kernel(&source).ok()?, i32::try_from(blocks).ok()? as u32));
            copy_bytes = operand.bytes().next_multiple_of(ALIGNMENT_BYTES);
        }
        Some(Self { plan, kind, driver: driver.clone(), copy, copy_bytes, scratch_bytes })
    }
}

/// The scaling kernel. Each thread handles the real or the imaginary component of one element.
fn write_scaling_kernel(is_double: bool, is_real: bool, lengths: &[usize], elements: usize) -> KernelSource {
    let (float, component_count, transform_size) =
        (if is_double { "double" } else { "float" }, 2 * elements, lengths.iter().product::<usize>());
    let mut symmetrize = String::new();
    if let Some((len, outer)) = lengths.split_last().filter(|_| is_real) {
        // At frequencies 0 and `len / 2` of the last axis, element `k` must be the conjugate of element `-k`.
        let (row, mut stride) = (len / 2 + 1, 2 * (len / 2 + 1));
        symmetrize =
            format!("  if (2 * (part / 2 % {row}ull) % {len}ull == 0) {{\n    unsigned long long mirror = part, at;\n");
        for extent in outer.iter().rev() {
            symmetrize += &format!("    at = part / {stride}ull % {extent}ull;\n");
            symmetrize += &format!("    mirror += (({extent}ull - at) % {extent}ull - at) * {stride}ull;\n");
            stride *= extent;
        }
        symmetrize += "    if (mirror != part) value = value / 2 + (part % 2 ? -from[mirror] : from[mirror]) / 2;\n";
        symmetrize += "    else if (part % 2) value = 0;\n  }\n";
    }
    let text = format!(
        "extern \"C\" __global__ void {ENTRY_POINT}(const {float}* from, {float}* to) {{
  unsigned long long part = blockIdx.x * {BLOCK_THREADS}ull + threadIdx.x;
  if (part >= {component_count}ull) return;
  {float} value = from[part];
{symmetrize}  to[part] = value / ({float}){transform_size}ull;
}}\n"
    );
    KernelSource {
        name: "scale_spectrum",
        text,
        binding_count: 2,
        thread_count: BLOCK_THREADS,
        dynamic_shared_bytes: 0,
    }
}

impl Command for FftCommand {
    fn workspace_bytes(&self) -> usize {
        self.copy_bytes + self.scratch_bytes
    }

    unsafe fn enqueue(&self, stream: Stream, args: &[DeviceSpan]) -> Result<()> {
        self.driver.make_current()?;
        let (guard, mut from, mut sign) = (self.plan.lock(), args[0], FORWARD);
        // SAFETY: the caller guarantees that `args` have the planned types, and that the workspace has
        // `workspace_bytes()`.
        unsafe {
            if let Some((kernel, blocks)) = &self.copy {
                kernel.launch(stream, [*blocks, 1], &[from, args[2]])?;
                (from, sign) = (args[2], INVERSE);
            }
            let (plan, from, to) = (guard.0, from.address as usize, args[1].address as usize);
            call!(cufftSetStream(plan, to_pointer(stream.0)))?;
            if self.scratch_bytes > 0 {
                call!(cufftSetWorkArea(plan, to_pointer(args[2].address as usize + self.copy_bytes)))?;
            }
            match self.kind {
                cufftType::CUFFT_C2C => call!(cufftExecC2C(plan, to_pointer(from), to_pointer(to), sign)),
                cufftType::CUFFT_Z2Z => call!(cufftExecZ2Z(plan, to_pointer(from), to_pointer(to), sign)),
                cufftType::CUFFT_R2C => call!(cufftExecR2C(plan, to_pointer(from), to_pointer(to))),
                cufftType::CUFFT_D2Z => call!(cufftExecD2Z(plan, to_pointer(from), to_pointer(to))),
                cufftType::CUFFT_C2R => call!(cufftExecC2R(plan, to_pointer(from), to_pointer(to))),
                cufftType::CUFFT_Z2D => call!(cufftExecZ2D(plan, to_pointer(from), to_pointer(to))),
            }
        }
    }
}

impl Drop for FftCommand {
    /// Makes the context current, in which the plan must be destroyed.
    fn drop(&mut self) {
        _ = self.driver.make_current();
    }
}

impl Drop for CufftPlan {
    fn drop(&mut self) {
        // SAFETY: `self` owns the plan, and its executable is kept alive until its work has finished.
        _ = unsafe { call!(cufftDestroy(self.0)) };
    }
}
