//! The effect of the taps that the direct forms skip. Each multiplies a zero, which gives NaN if its weight is not finite.

use std::ops::Range;
use std::slice::from_raw_parts;

use ferro_ir::DType;
use ferro_library::convolution::{ConvolutionGeometry, OutputLoop, OutputRegion};
use ferro_system::LibraryArgs;

/// Sets to NaN each result in `images` and `rows` whose window has a weight that is not finite at a skipped tap.
/// `locate_weight` maps an offset along the reduction axes of the filter, a group and its output feature to a byte offset.
///
/// # Safety
/// `args` are those of the convolution. These results have been computed, and no other thread accesses them.
pub unsafe fn apply_non_finite_weights(
    geometry: &ConvolutionGeometry,
    dtype: DType,
    args: LibraryArgs<'_>,
    [images, rows]: [Range<usize>; 2],
    filter_bytes: usize,
    locate_weight: impl Fn(usize, usize, usize) -> usize,
) {
    if !dtype.is_float() || images.is_empty() || !geometry.skips_taps() {
        return;
    }
    let ConvolutionGeometry { spatial, batch, groups, input_features, output_features, .. } = geometry;
    // SAFETY: each caller passes the offset of a weight or of one of these results.
    let is_finite = |arg: usize, offset: usize| unsafe {
        let address = args.get::<u8>(arg).wrapping_add(offset);
        if dtype == DType::F32 {
            address.cast::<f32>().read().is_finite()
        } else {
            address.cast::<f64>().read().is_finite()
        }
    };
    let build_loops = |region: OutputRegion<'_>| {
        let build_full_loop = |axis: usize| spatial[axis].build_loop(region[axis], &(0..spatial[axis].output_len));
        [batch.build_loop(&images), spatial[0].build_loop(region[0], &rows), build_full_loop(1), build_full_loop(2)]
    };

    // A weight that is not finite shows in every result that uses it, so one pixel of each region spares reading the filter.
    let is_first_pixel_finite = |loops: [OutputLoop; 4]| {
        let pixel: usize = loops.iter().map(|axis| axis.result_offset).sum();
        let offsets =
            (0..groups.extent * output_features.extent).map(|feature| pixel + feature * output_features.result_stride);
        loops[1].count == 0 || offsets.fold(true, |all, offset| all & is_finite(2, offset))
    };
    if geometry.iter_regions().map(build_loops).all(is_first_pixel_finite) && geometry.uses_all_taps(&rows) {
        return;
    }
    // SAFETY: the filter has `filter_bytes`, all of them floats of `dtype`.
    let is_filter_finite = unsafe {
        match dtype {
            DType::F32 => {
                from_raw_parts(args.get::<f32>(1), filter_bytes / 4).iter().fold(true, |all, x| all & x.is_finite())
            }
            _ => from_raw_parts(args.get::<f64>(1), filter_bytes / 8).iter().fold(true, |all, x| all & x.is_finite()),
        }
    };
    if is_filter_finite {
        return;
    }
    for (group, feature) in
        (0..groups.extent).flat_map(|group| (0..output_features.extent).map(move |feature| (group, feature)))
    {
        let has_non_finite_weight = |offset: usize| {
            (0..input_features.extent).any(|input| {
                !is_finite(1, locate_weight(offset + input * input_features.filter_stride, group, feature))
            })
        };
        let start =
            args.get::<u8>(2).wrapping_add(group * groups.result_stride + feature * output_features.result_stride);
        let taps = Vec::from_iter(geometry.iter_taps().filter(|tap| has_non_finite_weight(tap.1)).map(|tap| tap.0));
        for region in geometry.iter_regions() {
            if taps.iter().any(|tap| (0..tap.len()).any(|axis| !spatial[axis].uses_tap(region[axis], tap[axis]))) {
                // SAFETY: the loops cover only results in `images` and `rows`.
                unsafe { fill_with_nan(start, dtype, &build_loops(region)) };
            }
        }
    }
}

unsafe fn fill_with_nan(start: *mut u8, dtype: DType, loops: &[OutputLoop]) {
    // SAFETY: the caller guarantees that every point of `loops` from `start` is a result of `dtype`.
    unsafe {
        match (loops, dtype) {
            ([outer, inner @ ..], _) => {
                outer.iter_offsets().for_each(|(_, offset)| fill_with_nan(start.wrapping_add(offset), dtype, inner))
            }
            ([], DType::F32) => start.cast::<f32>().write(f32::NAN),
            ([], _) => start.cast::<f64>().write(f64::NAN),
        }
    }
}
