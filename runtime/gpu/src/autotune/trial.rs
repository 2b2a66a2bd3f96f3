//! Runs the candidates of one call on random operands, to verify and to time them.

use std::sync::Arc;
use std::time::Instant;

use ferro_backend::Result;
use ferro_gpu_compiler::VendorCall;
use ferro_ir::{DType, Literal, Precision, Type};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::fallback::ReferencePlan;
use crate::device::{Command, DeviceSpan};
use crate::gpu::{Gpu, make_copy_writer};
use crate::pool::DeviceBlock;

/// An array repeats this many random numbers. It is prime, so that the rows of a matrix differ.
const RANDOM_PERIOD: usize = 8191;
/// A large result is compared in this many evenly spaced windows, which include both of its ends.
const WINDOW_COUNT: usize = 16;
const WINDOW_ELEMENTS: usize = 8192;
/// A short command is repeated for about this long, so that the wait for the device is a small part of its time.
const MIN_MEASURED_SECONDS: f64 = 1e-3;
const MAX_REPETITIONS: usize = 64;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Agrees,
    /// It agrees, except that it gives a number where the reference has NaN.
    LosesNan,
    Fails(String),
}

pub struct Trial<'a> {
    gpu: &'a Gpu,
    /// The operands, and then the results.
    arrays: Vec<(Type, DeviceBlock)>,
    /// For each result, the sampled values of the reference.
    expected: Vec<Vec<f64>>,
    tolerance: f64,
}

/// A large factorisation has no generated kernel, and many have no unique result.
pub fn can_verify(call: &VendorCall) -> bool {
    !matches!(call, VendorCall::Linalg { .. })
}

/// The limit on the largest error, relative to the largest magnitude. That of f32 rejects operands rounded to TF32.
fn choose_tolerance(call: &VendorCall, operand: DType) -> f64 {
    let precision = match call {
        VendorCall::Matmul { matmul, .. } => matmul.precision,
        VendorCall::Convolution(descriptor) => descriptor.precision,
        VendorCall::Attention(_) => Precision::Tf32,
        _ => Precision::Full,
    };
    match operand.real() {
        DType::F64 => 1e-10,
        DType::F32 if precision == Precision::Full => 1e-4,
        DType::F32 | DType::F16 => 4e-3,
        dtype if dtype.is_float() => 3e-2,
        _ => 0.0,
    }
}

impl<'a> Trial<'a> {
    pub fn new(gpu: &'a Arc<Gpu>, call: &VendorCall, reference: &ReferencePlan) -> Result<Self> {
        let main = &reference.module.main;
        let allocate = |ty: Type| gpu.pool.allocate(ty.bytes()).map(|block| (ty, block));
        let types = [main.list_types(main.params()), main.list_types(main.results())].concat();
        let arrays: Vec<_> = types.into_iter().map(allocate).collect::<Result<_>>()?;
        let tolerance = choose_tolerance(call, arrays[0].0.dtype);
        let mut trial = Self { gpu, arrays, expected: Vec::new(), tolerance };
        (0..main.params().len()).try_for_each(|index| trial.fill_randomly(index))?;
        // A library's ReLU may map NaN to 0.
        if let VendorCall::Matmul { matmul, epilogue } = call
            && epilogue.has_relu
        {
            trial.write_prefix(0, &Literal::from_f64(matmul.operands, f64::NAN).bytes)?;
        }
        // SAFETY: the arrays have the types of the reference's parameters and results.
        unsafe { reference.load(gpu)?.enqueue(gpu.device.stream(), &trial.list_spans())? };
        let result_indices = main.params().len()..trial.arrays.len();
        trial.expected = result_indices.map(|index| trial.read_sample(index)).collect::<Result<_>>()?;
        Ok(trial)
    }

    pub fn verify(&self, command: &dyn Command) -> Result<Verdict> {
        let result_indices = self.arrays.len() - self.expected.len()..self.arrays.len();
        result_indices.clone().try_for_each(|index| self.fill_randomly(index))?;
        self.run_repeatedly(command, 1)?;
        for (index, expected) in result_indices.zip(&self.expected) {
            let verdict = compare_values(&self.read_sample(index)?, expected, self.tolerance);
            if verdict != Verdict::Agrees {
                return Ok(verdict);
            }
        }
        Ok(Verdict::Agrees)
    }

    pub fn measure_seconds(&self, command: &dyn Command) -> Result<f64> {
        let seconds = self.run_repeatedly(command, 1)?;
        let count = ((MIN_MEASURED_SECONDS / seconds) as usize).min(MAX_REPETITIONS);
        Ok(if count == 0 { seconds } else { seconds.min(self.run_repeatedly(command, count)? / count as f64) })
    }

    /// Returns the elapsed seconds.
    fn run_repeatedly(&self, command: &dyn Command, count: usize) -> Result<f64> {
        let (device, workspace_bytes) = (&self.gpu.device, command.workspace_bytes());
        let workspace = (workspace_bytes > 0).then(|| self.gpu.pool.allocate(workspace_bytes)).transpose()?;
        let mut args = self.list_spans();
        args.extend(workspace.as_ref().map(DeviceBlock::span));
        device.create_fence()?()?;
        let start = Instant::now();
        // SAFETY: `command` was planned for the call whose arguments `self.arrays` holds.
        (0..count).try_for_each(|_| unsafe { command.enqueue(device.stream(), &args) })?;
        device.create_fence()?()?;
        Ok(start.elapsed().as_secs_f64())
    }

    fn list_spans(&self) -> Vec<DeviceSpan> {
        self.arrays.iter().map(|(_, block)| block.span()).collect()
    }

    fn write_prefix(&self, array_index: usize, bytes: &[u8]) -> Result<()> {
        let span = self.arrays[array_index].1.span();
        let bytes = &bytes[..bytes.len().min(span.bytes)];
        // SAFETY: the span is a prefix of the array, and a device with libraries writes no padding.
        unsafe { self.gpu.device.upload(DeviceSpan { bytes: bytes.len(), ..span }, &mut make_copy_writer(bytes)) }
    }

    /// Floats are in [-1, 1], and integers in [-8, 8].
    fn fill_randomly(&self, array_index: usize) -> Result<()> {
        let (dtype, span) = (self.arrays[array_index].0.dtype.real(), self.arrays[array_index].1.span());
        let mut period = Vec::new();
        for index in 0..RANDOM_PERIOD {
            let value = xxh3_64_with_seed(&index.to_le_bytes(), array_index as u64) as i64 as f64 / i64::MAX as f64;
            let bits = dtype.float_format().map_or((8.0 * value) as i64 as u64, |format| format.encode(value));
            period.extend_from_slice(&bits.to_le_bytes()[..dtype.bytes()]);
        }
        self.write_prefix(array_index, &period)?;
        let mut filled_bytes = period.len();
        while filled_bytes < span.bytes {
            let prefix = DeviceSpan { bytes: filled_bytes.min(span.bytes - filled_bytes), ..span };
            // SAFETY: the two ranges are disjoint and inside the array, and a device with libraries copies no padding.
            unsafe { self.gpu.copy(prefix, span.address + filled_bytes as u64)? };
            filled_bytes += prefix.bytes;
        }
        Ok(())
    }

    /// A complex number gives two values.
    fn read_sample(&self, array_index: usize) -> Result<Vec<f64>> {
        let (dtype, span) = (self.arrays[array_index].0.dtype.real(), self.arrays[array_index].1.span());
        let element_count = span.bytes / dtype.bytes();
        let window_count = element_count.div_ceil(WINDOW_ELEMENTS).min(WINDOW_COUNT);
        let (window_elements, mut values) = (WINDOW_ELEMENTS.min(element_count), Vec::new());
        for window_index in 0..window_count {
            let start = (element_count - window_elements) * window_index / (window_count - 1).max(1);
            let address = span.address + (start * dtype.bytes()) as u64;
            let mut decode = |bytes: &[u8]| {
                let window = Literal { ty: Type::new(dtype, &[window_elements]), bytes: bytes.into() };
                let get_value = |index| window.get_float(index).unwrap_or_else(|| window.get_integer(index) as f64);
                values.extend((0..window_elements).map(get_value));
            };
            // SAFETY: the window is inside the array.
            unsafe {
                self.gpu.read_blocking(DeviceSpan { address, bytes: window_elements * dtype.bytes() }, &mut decode)?
            };
        }
        Ok(values)
    }
}

fn compare_values(actual: &[f64], expected: &[f64], tolerance: f64) -> Verdict {
    let magnitude = expected.iter().filter(|value| value.is_finite()).fold(0.0, |max, value| value.abs().max(max));
    let mut verdict = Verdict::Agrees;
    for (&actual, &expected) in actual.iter().zip(expected) {
        let is_close = actual == expected || (actual - expected).abs() <= tolerance * magnitude;
        if expected.is_nan() && !actual.is_nan() {
            verdict = Verdict::LosesNan;
        } else if !expected.is_nan() && !is_close {
            return Verdict::Fails(format!("it gives {actual} where the generated kernel gives {expected}"));
        }
    }
    verdict
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_relative_to_the_largest_finite_value() {
        let expected = [100.0, 0.0, f64::INFINITY, f64::NAN];
        let compare = |actual: [f64; 4]| compare_values(&actual, &expected, 0.01);
        assert_eq!(compare([100.5, -0.5, f64::INFINITY, f64::NAN]), Verdict::Agrees);
        assert_eq!(compare([100.0, 0.0, f64::INFINITY, 0.0]), Verdict::LosesNan);
        for wrong in [[100.0, 2.0, f64::INFINITY, 0.0], [f64::NAN, 0.0, f64::INFINITY, 0.0], [100.0, 0.0, 1.0, 0.0]] {
            assert!(matches!(compare(wrong), Verdict::Fails(_)));
        }
    }
}
