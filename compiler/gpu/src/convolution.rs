//! Convolutions in the form that cuDNN accepts: dense NCHW or NHWC arrays, with symmetric padding.

use ferro_ir::{Convolution, DType, Dims, Precision, Type, WindowAxis, select_dims};

/// A convolution `y = x * w`, and which of the three arrays is computed.
///
/// The operands are `x` and `w` (forward), `dy` and `w` (backward data), or `x` and `dy` (backward filter).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvolutionDescriptor {
    pub kind: ConvolutionKind,
    pub dtype: DType,
    pub precision: Precision,
    /// Whether the layout is NHWC. The shapes below are always in NCHW order.
    pub channels_last: bool,
    /// Batch, channels, and spatial extents.
    pub x_shape: Dims,
    /// Output channels, input channels per group, and spatial extents.
    pub w_shape: Dims,
    pub y_shape: Dims,
    pub padding: Dims,
    pub strides: Dims,
    pub dilations: Dims,
    pub groups: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConvolutionKind {
    /// Computes `y`, the cross-correlation of `x` with `w`.
    Forward,
    /// Computes `dx` for a true convolution, in which `w` is spatially reversed.
    BackwardData,
    /// Computes `dw` for a cross-correlation.
    BackwardFilter,
}

impl ConvolutionKind {
    /// The axis orders of the input, kernel and result of a graph convolution of this kind.
    pub(crate) fn get_axis_orders(self, rank: usize, channels_last: bool) -> [Dims; 3] {
        let mut layout = Dims::from_iter(0..rank);
        layout[1..].rotate_right(channels_last.into());
        let mut swapped = layout.clone();
        swapped.swap(0, 1);
        match self {
            Self::Forward => [layout.clone(), layout.clone(), layout],
            Self::BackwardData => [layout.clone(), swapped, layout],
            Self::BackwardFilter => [swapped.clone(), swapped.clone(), swapped],
        }
    }

    /// The padding, stride and dilation with which this kind implements `window` along an axis of extents `input` and
    /// `result`, if it can.
    pub(crate) fn match_window(self, window: &WindowAxis, input: usize, result: usize) -> Option<[usize; 3]> {
        let &WindowAxis { size, stride, pad_low, base_dilation, window_dilation, .. } = window;
        let (window_span, low) = ((size - 1) * window_dilation, usize::try_from(pad_low).ok()?);
        let ([x_shape, w_shape, y_shape], parameters) = match self {
            Self::Forward if base_dilation == 1 => ([input, size, result], [low, stride, window_dilation]),
            Self::BackwardData if stride == 1 => {
                ([result, size, input], [window_span.checked_sub(low)?, base_dilation, window_dilation])
            }
            Self::BackwardFilter if base_dilation == 1 => ([input, result, size], [low, window_dilation, stride]),
            _ => return None,
        };
        let [padding, stride, dilation] = parameters;
        let last_start = (x_shape + 2 * padding).checked_sub((w_shape - 1) * dilation + 1)?;
        (last_start / stride + 1 == y_shape).then_some(parameters)
    }
}

impl ConvolutionDescriptor {
    /// `types` are those of the input, the kernel and the result.
    pub(crate) fn from_convolution(conv: &Convolution, types: [&Type; 3]) -> Option<Self> {
        let (dtype, rank) = (types[0].dtype, types[0].rank());
        if conv.batch_groups != 1 || types.iter().any(|ty| ty.dtype != dtype || ty.elements() == 0) {
            return None;
        }
        let actual_axes = [&conv.input_axes, &conv.kernel_axes, &conv.output_axes];
        let candidates = [ConvolutionKind::Forward, ConvolutionKind::BackwardData, ConvolutionKind::BackwardFilter]
            .map(|kind| [(kind, false), (kind, true)]);
        let &(kind, channels_last) = candidates
            .as_flattened()
            .iter()
            .find(|(kind, last)| kind.get_axis_orders(rank, *last).each_ref() == actual_axes)?;
        let order = &ConvolutionKind::Forward.get_axis_orders(rank, channels_last)[0];
        let [input, kernel, result] = types.map(|ty| select_dims(&ty.shape, order));
        let axis_parameters =
            conv.window.iter().zip(2..).map(|(window, axis)| kind.match_window(window, input[axis], result[axis]));
        let axis_parameters: Vec<_> = axis_parameters.collect::<Option<_>>()?;
        let [padding, strides, dilations] =
            [0, 1, 2].map(|field| axis_parameters.iter().map(|parameters| parameters[field]).collect());
        let (groups, [x_shape, w_shape, y_shape]) = match (conv.feature_groups, kind) {
            (groups, ConvolutionKind::Forward) => (groups, [input, kernel, result]),
            (1, ConvolutionKind::BackwardData) => (1, [result, kernel, input]),
            (1, ConvolutionKind::BackwardFilter) => (1, [input, result, kernel]),
            _ => return None,
        };
        let precision = conv.precision;
        Some(Self {
            kind,
            dtype,
            precision,
            channels_last,
            x_shape,
            w_shape,
            y_shape,
            padding,
            strides,
            dilations,
            groups,
        })
    }

    /// The inverse of [`Self::from_convolution`]: a full-precision convolution, and the types of its two operands.
    pub(crate) fn to_convolution(&self) -> (Convolution, [Type; 2]) {
        let Self { x_shape, w_shape, y_shape, .. } = self;
        let [input, kernel, result] = match self.kind {
            ConvolutionKind::Forward => [x_shape, w_shape, y_shape],
            ConvolutionKind::BackwardData => [y_shape, w_shape, x_shape],
            ConvolutionKind::BackwardFilter => [x_shape, y_shape, w_shape],
        };
        let rank = input.len();
        let make_window_axis = |axis: usize| {
            let [padding, stride, dilation] =
                [&self.padding, &self.strides, &self.dilations].map(|list| list[axis - 2]);
            let [stride, base_dilation, window_dilation] = match self.kind {
                ConvolutionKind::Forward => [stride, 1, dilation],
                ConvolutionKind::BackwardData => [1, stride, dilation],
                ConvolutionKind::BackwardFilter => [dilation, 1, stride],
            };
            let window_span = (kernel[axis] - 1) * window_dilation;
            let pad_low = if self.kind == ConvolutionKind::BackwardData { window_span - padding } else { padding };
            let covered = (result[axis] - 1) * stride + window_span;
            let pad_high = covered as i64 - ((input[axis] - 1) * base_dilation + pad_low) as i64;
            WindowAxis { size: kernel[axis], stride, pad_low: pad_low as i64, pad_high, base_dilation, window_dilation }
        };
        let [input_axes, kernel_axes, output_axes] = self.kind.get_axis_orders(rank, self.channels_last);
        let conv = Convolution {
            input_axes,
            kernel_axes,
            output_axes,
            window: (2..rank).map(make_window_axis).collect(),
            feature_groups: self.groups,
            batch_groups: 1,
            precision: Precision::Full,
        };
        let operands = [input, kernel].map(|shape| {
            let mut shape = shape.clone();
            shape[1..].rotate_left(self.channels_last.into());
            Type { dtype: self.dtype, shape }
        });
        (conv, operands)
    }

    pub fn count_macs(&self) -> f64 {
        self.y_shape.iter().chain(&self.w_shape[1..]).map(|&extent| extent as f64).product()
    }
}
