//! The drivers of the forms of convolution that [`ferro_library::convolution`] plans.

mod channels_last;
mod planar;
mod skipped_taps;
mod winograd;

pub use channels_last::ChannelsLastConvolution;
pub use planar::PlanarConvolution;
pub use winograd::WinogradConvolution;
