//! Fourier transforms, window functions and the mel filter bank.

use std::f64::consts::TAU;

use ferro_ir::{BinaryOp, DType, Dims, FftKind, OpKind, UnaryOp};

use super::Lowering::{self, Single};
use super::elementwise::widen;
use super::sequence::stack;
use crate::call::{Call, get_shape, normalize_axis, to_size};
use crate::error::{Result, ensure};
use crate::scope::Tensor;

/// The limit on the elements of a window or a filter bank, which are computed at compile time.
const MAX_TABLE_ENTRIES: usize = 1 << 24;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "DFT" => Single(lower_dft),
        "STFT" => Single(lower_stft),
        "HannWindow" => Single(|call| make_cosine_window(call, [0.5, 0.5, 0.0])),
        "HammingWindow" => Single(|call| {
            let alpha = if call.node.version < 29 { 25.0 / 46.0 } else { 0.54 };
            make_cosine_window(call, [call.get_float("alpha", alpha), call.get_float("beta", 1.0 - alpha), 0.0])
        }),
        "BlackmanWindow" => Single(|call| make_cosine_window(call, [0.42, 0.5, 0.08])),
        "MelWeightMatrix" => Single(make_mel_filter_bank),
        _ => return None,
    })
}

/// Removes the last axis of `x`, which holds a real part and optionally an imaginary part.
fn to_complex(x: Tensor<'_>) -> Result<Tensor<'_>> {
    let last = normalize_axis(-1, x.rank())?;
    let real = widen(x).index_axis(last, 0);
    Ok(real
        .binary(BinaryOp::Complex, if x.extent(last) == 1 { real.constant(0.0) } else { widen(x).index_axis(last, 1) }))
}

fn stack_parts(z: Tensor<'_>, dtype: DType) -> Result<Tensor<'_>> {
    stack(&[UnaryOp::Real, UnaryOp::Imag].map(|part| z.unary(part).convert(dtype)), z.rank())
}

/// Transforms the last axis of `z`. With `is_one_sided`, only the nonnegative frequencies are kept.
fn transform(z: Tensor<'_>, kind: FftKind, is_one_sided: bool) -> Tensor<'_> {
    let last = z.rank().saturating_sub(1);
    let spectrum = z.apply(OpKind::Fft { kind, lengths: Dims::from_elem(z.extent(last), 1) }, &[]);
    if is_one_sided { spectrum.slice(last, 0..z.extent(last) / 2 + 1) } else { spectrum }
}

fn lower_dft<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let x = call.get_input(0)?;
    let axis =
        if call.node.version < 20 { call.get_integer("axis", 1) } else { call.find_static_integer(2)?.unwrap_or(-2) };
    let (axis, last) = (normalize_axis(axis, x.rank())?, normalize_axis(-2, x.rank())?);
    let (z, extent) = (to_complex(x)?.move_axis(axis, last), x.extent(axis) as i64);
    let resize = |length: usize| z.pad(last, 0, length as i64 - extent, call.make_scalar(z.dtype(), 0.0));
    let (is_inverse, is_one_sided) = (call.get_flag("inverse", false), call.get_flag("onesided", false));
    if is_inverse && is_one_sided {
        let length = to_size(call.find_static_integer(1)?.unwrap_or(2 * (extent - 1)))?;
        let signal = resize(length / 2 + 1)
            .apply(OpKind::Fft { kind: FftKind::RealInverse, lengths: Dims::from_elem(length, 1) }, &[]);
        return Ok(signal.move_axis(last, axis).append_axes(1).convert(x.dtype()));
    }
    let z = resize(to_size(call.find_static_integer(1)?.unwrap_or(extent))?);
    let kind = if is_inverse { FftKind::Inverse } else { FftKind::Forward };
    stack_parts(transform(z, kind, is_one_sided).move_axis(last, axis), x.dtype())
}

fn lower_stft<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let (x, window) = (call.get_input(0)?, call.find_input(2));
    let x = if x.rank() == 2 { x.append_axes(1) } else { x };
    let ([_, length, _], step) = (get_shape(x)?, to_size(call.get_static_integer(1)?)?);
    let frame_length =
        call.find_static_integer(3)?.map_or(Ok(window.map_or(length, |window| window.extent(0))), to_size)?;
    ensure!(
        step > 0 && frame_length <= length,
        "frames of {frame_length} samples with step {step} do not fit in {}",
        x.ty()
    );
    let indices = call.make_iota((length - frame_length) / step + 1, 1) * step as f64 + call.make_iota(frame_length, 0);
    let frames = x.take(1, indices);
    let frames = window.map_or(frames, |window| frames * window.append_axes(1));
    stack_parts(transform(to_complex(frames)?, FftKind::Forward, call.get_flag("onesided", true)), x.dtype())
}

fn make_cosine_window<'f>(call: &Call<'_, 'f>, [a0, a1, a2]: [f64; 3]) -> Result<Tensor<'f>> {
    let size = to_size(call.get_static_integer(0)?)?;
    ensure!(size <= MAX_TABLE_ENTRIES, "a window of {size} elements exceeds the limit of {MAX_TABLE_ENTRIES}");
    let period = size as f64 - f64::from(!call.get_flag("periodic", true));
    let values = (0..size)
        .map(|index| TAU * index as f64 / period)
        .map(|angle| a0 - a1 * angle.cos() + a2 * (2.0 * angle).cos());
    Ok(call.make_floats(call.get_dtype("output_datatype", DType::F32)?, &[size], values))
}

fn make_mel_filter_bank<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    /// The mel scale is proportional to `ln(1 + frequency / BREAK_FREQUENCY)`.
    const BREAK_FREQUENCY: f64 = 700.0;
    let (filter_count, dft_length) = (to_size(call.get_static_integer(0)?)?, to_size(call.get_static_integer(1)?)?);
    let (sample_rate, bin_count) = (call.get_static_float(2)?, dft_length / 2 + 1);
    ensure!(
        filter_count.max(1) * bin_count <= MAX_TABLE_ENTRIES,
        "{filter_count} filters of {bin_count} bins are too many"
    );
    let [low, high] =
        [call.get_static_float(3)?, call.get_static_float(4)?].map(|hertz| (hertz / BREAK_FREQUENCY).ln_1p());
    let get_edge_bin = |edge: usize| {
        let hertz = BREAK_FREQUENCY * (low + (high - low) * edge as f64 / (filter_count + 2) as f64).exp_m1();
        ((dft_length + 1) as f64 * hertz / sample_rate).floor()
    };
    let get_weight = |index: usize| {
        let (bin, [left, center, right]) =
            ((index / filter_count) as f64, [0, 1, 2].map(|edge| get_edge_bin(index % filter_count + edge)));
        let edge = if bin < center { left } else { right };
        if bin == center {
            1.0
        } else if edge == center {
            0.0
        } else {
            ((bin - edge) / (center - edge)).max(0.0)
        }
    };
    let dtype = call.get_dtype("output_datatype", DType::F32)?;
    Ok(call.make_floats(dtype, &[bin_count, filter_count], (0..bin_count * filter_count).map(get_weight)))
}
