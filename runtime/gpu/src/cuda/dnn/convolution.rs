//! Convolutions and their two gradients with cuDNN. f32 operands are rounded to TF32 where their `Precision` allows it.

use std::sync::Arc;

use cudarc::cudnn::sys::cudnnBackendAttributeName_t::*;
use cudarc::cudnn::sys::cudnnBackendAttributeType_t::{CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_TYPE_DATA_TYPE};
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::*;
use cudarc::cudnn::sys::cudnnBackendNumericalNote_t::*;
use cudarc::cudnn::sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;
use ferro_backend::{Error, Result};
use ferro_gpu_compiler::{ALIGNMENT_BYTES, ConvolutionDescriptor, ConvolutionKind};
use ferro_ir::{DType, Precision, row_major_strides};

use super::{CudnnHandle, Descriptor, ExecutionPlan, Value, to_cudnn_type};
use crate::device::{CandidateBuilder, Command, DeviceSpan, GpuDevice, LibraryCandidates, Stream};
use crate::helper_kernel::HelperKernel;

/// Reverses the middle axis of an array of `count` words, whose last two axes have extents `taps` and `inner`.
const REVERSE_TAPS: &str = "KERNEL(const Word* from, Word* to, U64 count, U64 taps, U64 inner) {
  FOR_EACH(index, count) { to[index] = from[index + (taps - 1 - 2 * (index / inner % taps)) * inner]; }
}";

/// The gradient of a true convolution, as that of a cross-correlation with reversed weights, which all engines support.
struct BackwardData {
    plan: ExecutionPlan,
    kernel: Arc<HelperKernel>,
    /// The last three parameters of [`REVERSE_TAPS`].
    extents: [usize; 3],
    /// The size of the reversed weights. cuDNN's workspace follows them.
    weight_bytes: usize,
}

/// cuDNN takes two or three spatial axes.
pub fn is_supported(descriptor: &ConvolutionDescriptor) -> bool {
    to_cudnn_type(descriptor.dtype).is_some() && (1..=3).contains(&descriptor.strides.len())
}

pub fn list_candidates(
    device: &dyn GpuDevice,
    handle: &Arc<CudnnHandle>,
    descriptor: &ConvolutionDescriptor,
) -> Result<LibraryCandidates> {
    let &ConvolutionDescriptor { kind, dtype, precision, channels_last, ref w_shape, .. } = descriptor;
    // Transforms spread a NaN to outputs that do not depend on it.
    let mut excluded_notes = vec![
        CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
        CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
        CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC,
        CUDNN_NUMERICAL_NOTE_FFT,
        CUDNN_NUMERICAL_NOTE_WINOGRAD,
    ];
    excluded_notes
        .extend((dtype == DType::F32 && precision == Precision::Full).then_some(CUDNN_NUMERICAL_NOTE_TENSOR_CORE));
    let plans = handle.list_plans(&describe_operation(descriptor)?, &excluded_notes)?;
    let (count, taps) = (w_shape.iter().product(), w_shape[2..].iter().product());
    let (extents, weight_bytes) = ([count, taps, if channels_last { w_shape[1] } else { 1 }], count * dtype.bytes());
    let load_kernel = || HelperKernel::load(device, "reverse_taps", dtype.bytes(), REVERSE_TAPS).map(Arc::new);
    let kernel = (kind == ConvolutionKind::BackwardData && taps > 1).then(load_kernel).transpose()?;
    Ok(handle.make_candidates(plans.into_iter().map(|build_plan| -> CandidateBuilder {
        let (kernel, weight_bytes) = (kernel.clone(), weight_bytes.next_multiple_of(ALIGNMENT_BYTES));
        Box::new(move || {
            Ok(match kernel.clone() {
                Some(kernel) => Arc::new(BackwardData { plan: build_plan()?, kernel, extents, weight_bytes }),
                None => Arc::new(build_plan()?),
            })
        })
    })))
}

fn describe_operation(descriptor: &ConvolutionDescriptor) -> Result<Descriptor> {
    let &ConvolutionDescriptor { kind, dtype, channels_last, .. } = descriptor;
    let convert_dtype =
        |dtype| to_cudnn_type(dtype).ok_or_else(|| Error::unimplemented(format_args!("cuDNN has no {dtype}")));
    let axis_count = descriptor.strides.len().max(2);
    let extend_to = |values: &[usize], len: usize, filler: usize| {
        Vec::from_iter((0..len).map(|axis| values.get(axis).copied().unwrap_or(filler) as i64))
    };
    // cuDNN infers the group count from the channels of `x` and `w`.
    let create_tensor = |id: i64, shape: &[usize]| {
        let mut memory_shape = Vec::from_iter((0..axis_count + 2).map(|axis| shape.get(axis).copied().unwrap_or(1)));
        memory_shape[1..].rotate_left(channels_last.into());
        let mut strides = row_major_strides(&memory_shape);
        strides[1..].rotate_right(channels_last.into());
        let [shape, strides] = [shape, &strides].map(|values| extend_to(values, axis_count + 2, 1));
        Descriptor::new_tensor(id, convert_dtype(dtype)?, &shape, &strides, None)
    };
    let padding = extend_to(&descriptor.padding, axis_count, 0);
    let convolution = Descriptor::new(
        CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
        &[
            (
                CUDNN_ATTR_CONVOLUTION_COMP_TYPE,
                Value::Enum(CUDNN_TYPE_DATA_TYPE, convert_dtype(dtype.accumulator())? as u32),
            ),
            (
                CUDNN_ATTR_CONVOLUTION_CONV_MODE,
                Value::Enum(CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION as u32),
            ),
            (CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Value::Integers(&[axis_count as i64])),
            (CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, Value::Integers(&padding)),
            (CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, Value::Integers(&padding)),
            (CUDNN_ATTR_CONVOLUTION_DILATIONS, Value::Integers(&extend_to(&descriptor.dilations, axis_count, 1))),
            (CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, Value::Integers(&extend_to(&descriptor.strides, axis_count, 1))),
        ],
    )?;
    // The argument index of `x`, `w` and `y`, and the attributes for them, the convolution, alpha and beta.
    let (operation, [x_id, w_id, y_id], [x, w, y, convolution_attribute, alpha, beta]) = match kind {
        ConvolutionKind::Forward => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
            [0, 1, 2],
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
            ],
        ),
        ConvolutionKind::BackwardData => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
            [2, 1, 0],
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
            ],
        ),
        ConvolutionKind::BackwardFilter => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
            [0, 2, 1],
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
            ],
        ),
    };
    let make_scale = |value: f32| if dtype == DType::F64 { Value::Double(value.into()) } else { Value::Float(value) };
    Descriptor::new(
        operation,
        &[
            (x, Value::Descriptor(&create_tensor(x_id, &descriptor.x_shape)?)),
            (w, Value::Descriptor(&create_tensor(w_id, &descriptor.w_shape)?)),
            (y, Value::Descriptor(&create_tensor(y_id, &descriptor.y_shape)?)),
            (convolution_attribute, Value::Descriptor(&convolution)),
            (alpha, make_scale(1.0)),
            (beta, make_scale(0.0)),
        ],
    )
}

impl Command for BackwardData {
    fn workspace_bytes(&self) -> usize {
        self.weight_bytes + self.plan.workspace_bytes
    }

    unsafe fn enqueue(&self, stream: Stream, args: &[DeviceSpan]) -> Result<()> {
        let ([count, taps, inner], reversed) = (self.extents.map(|extent| extent as u64), args[3]);
        let workspace =
            DeviceSpan { address: reversed.address + self.weight_bytes as u64, bytes: self.plan.workspace_bytes };
        let plan_args = [args[0], reversed, args[2], workspace];
        // SAFETY: the caller guarantees that `args` have the planned types, and that the workspace has
        // `workspace_bytes()`.
        unsafe {
            self.kernel.launch(stream, count as usize, &[args[1].address, reversed.address, count, taps, inner])?;
            self.plan.enqueue(stream, &plan_args[..3 + usize::from(workspace.bytes > 0)])
        }
    }
}
