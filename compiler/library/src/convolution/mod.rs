//! Plans for convolution: Winograd's algorithm, and two direct forms that differ in which axis is vectorised.
//!
//! The direct forms read the input in place, with the other axes in any order. So a gradient, in which the batch and the features
//! swap roles, is just another convolution.

mod channels_last;
mod geometry;
mod planar;
mod window;
mod winograd;

use ferro_ir::{Convolution, DType, Dims, StridedCopy, Type, WindowAxis, row_major_strides, select_dims};
use ferro_target::CpuInfo;

use crate::ContractionPlan;
use crate::microkernel::MicrokernelSpec;
pub use channels_last::ChannelsLastPlan;
use channels_last::FilterUse;
pub use geometry::{ConvolutionGeometry, OutputLoop, OutputRegion, ReductionNest, SPATIAL_RANK};
pub use planar::PlanarPlan;
pub use winograd::{MAX_TILE_POINTS, WinogradPlan, WinogradTile};

/// The planar form makes a microkernel row of each output feature of a group, so this must not exceed any tile's `mr`.
const MAX_PLANAR_OUTPUT_FEATURES: usize = 4;
/// The planar form needs this many positions along the last axis, an AVX2 vector of f32, for each output feature.
const MIN_PLANAR_POSITIONS: i64 = 8;
/// A depthwise convolution with enough groups to fill such a vector vectorises over them, unless its input is planar
/// already and has rows of at least `MIN_WIDE_PLANE_POSITIONS`.
const MIN_VECTORIZED_GROUPS: usize = 8;
const MIN_WIDE_PLANE_POSITIONS: i64 = 64;
/// Reading this many input planes as separate streams is cheaper than interleaving them.
const MAX_SEPARATE_INPUT_PLANES: usize = 4;

/// `types` are those of the input, the filter and the result, which are dense. `reuses_filter` says that one packing of
/// the filter is used by many calls.
///
/// Supports non-empty arrays of f32, f64 or i32 with up to three spatial axes, in the layout that
/// [`choose_convolution_layout`] gives and in some others. A convolution without groups takes its filter in any layout. The rows of the row split are the batch by the first spatial
/// axis of the result, and each reads only the input elements under its windows.
pub fn plan_convolution(
    cpu: &CpuInfo,
    conv: &Convolution,
    types: &[Type; 3],
    reuses_filter: bool,
) -> Option<ContractionPlan> {
    let [input, filter, result] = types;
    if !matches!(result.dtype, DType::F32 | DType::F64 | DType::I32)
        || conv.window.len() > SPATIAL_RANK
        || types.iter().any(|array| array.dtype != result.dtype || array.elements() == 0)
    {
        return None;
    }
    let spec = MicrokernelSpec::new(cpu, input.dtype, result.dtype, false)?;
    let last = conv.window.len() + 1;
    if prefers_planar(conv, input, filter)
        && is_minor(input, conv.input_axes[last])
        && is_minor(result, conv.output_axes[last])
    {
        let geometry = ConvolutionGeometry::new(conv, input, filter, result);
        return Some(ContractionPlan::PlanarConvolution(PlanarPlan::new(geometry, spec, last - 2)));
    }
    let (has_groups, has_minor_outputs) =
        (conv.feature_groups * conv.batch_groups > 1, is_minor(filter, conv.kernel_axes[0]));
    if !is_minor(result, conv.output_axes[1]) || has_groups && !has_minor_outputs {
        return None;
    }
    let tile = winograd::choose_tile(cpu, conv, types, reuses_filter);
    if has_minor_outputs && tile.is_none() {
        let geometry = ConvolutionGeometry::new(conv, input, filter, result);
        let filter_use = if reuses_filter { FilterUse::Reused } else { FilterUse::Once };
        return Some(ContractionPlan::ChannelsLastConvolution(ChannelsLastPlan::new(geometry, spec, filter_use)));
    }
    // The packing step transposes the filter to its spatial axes, its input features, and its output features.
    let order: Dims = (2..=last).chain([1, 0]).map(|role| conv.kernel_axes[role]).collect();
    let transposed = Type::new(filter.dtype, &select_dims(&filter.shape, &order));
    let conv = Convolution { kernel_axes: [last, last - 1].into_iter().chain(0..last - 1).collect(), ..conv.clone() };
    let geometry = ConvolutionGeometry::new(&conv, input, &transposed, result);
    let mut direct = ChannelsLastPlan::new(geometry, spec, FilterUse::AlwaysPacked);
    let packing = direct.packing.as_mut().expect("the filter is packed");
    packing.winograd = tile;
    packing.transpose = (!order.is_sorted()).then(|| StridedCopy {
        element_bytes: filter.dtype.bytes(),
        shape: transposed.shape.to_vec(),
        strides: select_dims(&row_major_strides(&filter.shape), &order).to_vec(),
    });
    Some(match tile {
        Some(tile) => ContractionPlan::WinogradConvolution(WinogradPlan::new(direct, tile, &conv, input)),
        None => ContractionPlan::ChannelsLastConvolution(direct),
    })
}

/// `conv` with axis orders that [`plan_convolution`] supports on every processor. A suitable order is left unchanged.
pub fn choose_convolution_layout(conv: &Convolution, input: &Type, filter: &Type) -> Convolution {
    let mut preferred = conv.clone();
    let last = conv.window.len() + 1;
    if prefers_planar(conv, input, filter) {
        if !is_minor(input, conv.input_axes[last]) {
            preferred.input_axes = (0..=last).collect();
        }
        preferred.output_axes = move_to_minor(&conv.output_axes, last);
        return preferred;
    }
    // The microkernel reads the filter in memory order, so the input should have the reduction axes in the same order.
    let build_axes = |major: &[usize], minor: &[usize]| -> Dims {
        let roles: Dims = major.iter().copied().chain(2..=last).chain(minor.iter().copied()).collect();
        let mut axes = roles.clone();
        roles.into_iter().enumerate().for_each(|(axis, role)| axes[role] = axis);
        axes
    };
    let is_gradient = conv.batch_groups > 1 || (conv.feature_groups == 1 && is_filter_gradient(conv, input, filter));
    let (input_minor, input_axes, filter_axes, output_axes) = if is_gradient {
        (0, build_axes(&[1], &[0]), build_axes(&[1], &[0]), build_axes(&[], &[0, 1]))
    } else {
        (1, build_axes(&[0], &[1]), build_axes(&[], &[1, 0]), build_axes(&[0], &[1]))
    };
    let has_few_planes = input.shape[conv.input_axes[input_minor]] <= MAX_SEPARATE_INPUT_PLANES
        && conv.feature_groups * conv.batch_groups == 1;
    if !is_minor(input, conv.input_axes[input_minor]) && !has_few_planes {
        preferred.input_axes = input_axes;
    }
    if !is_minor(filter, conv.kernel_axes[0]) {
        preferred.kernel_axes = filter_axes;
    }
    if conv.output_axes[1] != last {
        preferred.output_axes = output_axes;
    }
    preferred
}

/// Whether the output features of a group are too few to fill a vector, and the last spatial axis can fill one.
fn prefers_planar(conv: &Convolution, input: &Type, filter: &Type) -> bool {
    let Some(window) = conv.window.last() else { return false };
    let last = conv.input_axes[conv.window.len() + 1];
    let group_count = conv.feature_groups * conv.batch_groups;
    let feature_count = filter.shape[conv.kernel_axes[0]] / group_count;
    let width = (input.shape[last] as i64).saturating_add(window.pad_low).saturating_add(window.pad_high);
    let position_count = width.saturating_sub((window.size.saturating_sub(1) * window.window_dilation) as i64);
    let has_wide_planes = is_minor(input, last) && position_count >= MIN_WIDE_PLANE_POSITIONS;
    let prefers_depthwise = feature_count == 1 && group_count >= MIN_VECTORIZED_GROUPS && !has_wide_planes;
    window.stride == 1
        && window.base_dilation == 1
        && feature_count <= MAX_PLANAR_OUTPUT_FEATURES
        && position_count >= MIN_PLANAR_POSITIONS * feature_count as i64
        && !prefers_depthwise
}

/// Whether the window covers most of the input and the reduced features are outermost, as in the gradient of a filter.
fn is_filter_gradient(conv: &Convolution, input: &Type, filter: &Type) -> bool {
    let covers_axis =
        |(window, &axis): (&WindowAxis, &usize)| 2 * window.size * window.window_dilation > input.shape[axis];
    let is_outermost = |array: &Type, axis: usize| array.shape[..axis].iter().all(|&extent| extent == 1);
    conv.window.iter().zip(&conv.input_axes[2..]).all(covers_axis)
        && is_outermost(input, conv.input_axes[1])
        && is_outermost(filter, conv.kernel_axes[1])
}

/// Whether `axis` is contiguous in memory or has one element.
fn is_minor(array: &Type, axis: usize) -> bool {
    array.shape[axis] == 1 || array.shape[axis + 1..].iter().all(|&extent| extent == 1)
}

/// The same axis order, except that `axes[role]` is moved to the end.
fn move_to_minor(axes: &Dims, role: usize) -> Dims {
    let move_axis =
        |&axis: &usize| if axis == axes[role] { axes.len() - 1 } else { axis - usize::from(axis > axes[role]) };
    axes.iter().map(move_axis).collect()
}
