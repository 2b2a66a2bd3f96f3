//! The forward pass of attention with cuDNN's fused kernels. It needs cuDNN 9.13, and 9.21 with a causal mask.

use std::sync::Arc;

use cudarc::cudnn::sys::cudnnBackendAttributeName_t::*;
use cudarc::cudnn::sys::cudnnBackendAttributeType_t::CUDNN_TYPE_POINTWISE_MODE;
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::*;
use cudarc::cudnn::sys::cudnnBackendNumericalNote_t::CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
use cudarc::cudnn::sys::cudnnDataType_t::CUDNN_DATA_FLOAT;
use cudarc::cudnn::sys::cudnnPointwiseMode_t::CUDNN_POINTWISE_CMP_GE;
use ferro_backend::{Error, Result};
use ferro_gpu_compiler::AttentionDescriptor;
use ferro_ir::{DType, row_major_strides};

use super::{CudnnHandle, Descriptor, ExecutionPlan, Value, to_cudnn_type};
use crate::device::{CandidateBuilder, LibraryCandidates};

/// The ids of the tensors that follow the four arguments: two scalars on the host, and the scores around the mask.
const SCALE_ID: i64 = 4;
const MASKED_SCORE_ID: i64 = 5;
const SCORE_IDS: [i64; 2] = [6, 7];

pub fn is_supported(descriptor: &AttentionDescriptor) -> bool {
    matches!(descriptor.dtype, DType::F16 | DType::BF16)
}

pub fn list_candidates(handle: &Arc<CudnnHandle>, descriptor: &AttentionDescriptor) -> Result<LibraryCandidates> {
    let plans = handle.list_plans(&describe_operation(descriptor)?, &[CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC])?;
    let mut host_scalars = vec![descriptor.get_scale()];
    host_scalars.extend(descriptor.is_causal.then_some(f32::NEG_INFINITY));
    Ok(handle.make_candidates(plans.into_iter().map(|build_plan| -> CandidateBuilder {
        let host_scalars = host_scalars.clone();
        Box::new(move || {
            let mut plan: ExecutionPlan = build_plan()?;
            plan.host_scalars.clone_from(&host_scalars);
            Ok(Arc::new(plan))
        })
    })))
}

fn describe_operation(descriptor: &AttentionDescriptor) -> Result<Descriptor> {
    let (data, tensors) = (to_cudnn_type(descriptor.dtype).zip(descriptor.describe_tensors()))
        .ok_or_else(|| Error::unimplemented(format_args!("cuDNN has no tensors for {descriptor:?}")))?;
    let create_argument = |index: usize| {
        let [shape, strides] = tensors[index].map(|values| values.map(|value| value as i64));
        Descriptor::new_tensor(index as i64, data, &shape, &strides, None)
    };
    let create_scalar =
        |id| Descriptor::new_tensor(id, CUDNN_DATA_FLOAT, &[1; 4], &[1; 4], Some(CUDNN_ATTR_TENSOR_IS_BY_VALUE));
    let (queries, keys, values) = (create_argument(0)?, create_argument(1)?, create_argument(2)?);
    let (result, scale) = (create_argument(3)?, create_scalar(SCALE_ID)?);
    let mut attributes = vec![
        (CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, Value::Descriptor(&queries)),
        (CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, Value::Descriptor(&keys)),
        (CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, Value::Descriptor(&values)),
        (CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, Value::Descriptor(&result)),
        (CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, Value::Descriptor(&scale)),
    ];
    let mask_graph;
    if descriptor.is_causal {
        let ([batch_count, head_count, query_count, _], key_count) = (tensors[0][0], tensors[1][0][2]);
        let shape = [batch_count, head_count, query_count, key_count];
        let [shape, strides] = [&shape[..], &row_major_strides(&shape)]
            .map(|values| Vec::from_iter(values.iter().map(|&value| value as i64)));
        let create_scores =
            |id| Descriptor::new_tensor(id, CUDNN_DATA_FLOAT, &shape, &strides, Some(CUDNN_ATTR_TENSOR_IS_VIRTUAL));
        let mask = Descriptor::new(
            CUDNN_BACKEND_OPERATION_DIAGONAL_BAND_MASK_DESCRIPTOR,
            &[
                (CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_XDESC, Value::Descriptor(&create_scores(SCORE_IDS[0])?)),
                (CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_BDESC, Value::Descriptor(&create_scalar(MASKED_SCORE_ID)?)),
                (CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_YDESC, Value::Descriptor(&create_scores(SCORE_IDS[1])?)),
                (
                    CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_COMPARISON_MODE,
                    Value::Enum(CUDNN_TYPE_POINTWISE_MODE, CUDNN_POINTWISE_CMP_GE as u32),
                ),
            ],
        )?;
        mask_graph = Descriptor::new(
            CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
            &[(CUDNN_ATTR_OPERATIONGRAPH_OPS, Value::Descriptor(&mask))],
        )?;
        attributes.extend([
            (CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH, Value::Descriptor(&mask_graph)),
            (CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_INPUT_UID, Value::Integers(&SCORE_IDS[..1])),
            (CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_OUTPUT_UID, Value::Integers(&SCORE_IDS[1..])),
        ]);
    }
    Descriptor::new(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR, &attributes)
}
