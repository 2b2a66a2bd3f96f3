//! Which taps of a window read the input, along one spatial axis.
//!
//! Output positions that use the same taps form a [`TapClass`]. Within a class the convolution is a strided matmul, so
//! neither padding nor the zeros of a dilated input are ever multiplied.

use std::ops::Range;

use ferro_ir::WindowAxis;

/// `count` evenly spaced indices from `first`. [`TapClasses`] has the step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progression {
    pub first: usize,
    pub count: usize,
}

impl Progression {
    /// The ordinals of the indices that are in `range`.
    #[inline]
    pub(super) fn find_ordinals(self, step: usize, range: &Range<usize>) -> Range<usize> {
        let get_ordinal = |index: usize| {
            let distance = index.saturating_sub(self.first);
            if step == 1 { distance } else { distance.div_ceil(step) }.min(self.count)
        };
        get_ordinal(range.start)..get_ordinal(range.end)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TapClass {
    pub positions: Progression,
    pub taps: Progression,
    /// The index of the input element that the first tap reads at the first position.
    pub first_input: usize,
}

#[derive(Clone, Debug)]
pub(super) struct TapClasses {
    pub all: Vec<TapClass>,
    pub position_step: usize,
    pub input_per_position: usize,
    pub tap_step: usize,
    pub input_per_tap: usize,
}

impl TapClasses {
    pub fn new(window: &WindowAxis, input_len: usize, output_len: usize) -> Self {
        let dilation = window.base_dilation;
        let [position_step, tap_step] =
            [window.stride, window.window_dilation].map(|step| dilation / gcd(step, dilation));
        let mut classes = Self {
            all: Vec::new(),
            position_step,
            input_per_position: position_step * window.stride / dilation,
            tap_step,
            input_per_tap: tap_step * window.window_dilation / dilation,
        };
        for phase in 0..position_step.min(output_len) {
            let mut position = phase;
            while position < output_len {
                let max_count = (output_len - position).div_ceil(position_step);
                let class = classes.compute_class(window, input_len, position, max_count);
                match classes.all.last_mut() {
                    Some(last) if position > phase && last.taps == class.taps => {
                        last.positions.count += class.positions.count;
                    }
                    _ => classes.all.push(class),
                }
                position += class.positions.count * position_step;
            }
        }
        classes
    }

    /// The taps at `position`, with up to `max_count` positions from it that are known to use the same taps.
    fn compute_class(&self, window: &WindowAxis, input_len: usize, position: usize, max_count: usize) -> TapClass {
        let (dilation, tap_spacing) = (window.base_dilation as i128, window.window_dilation as i128);
        let origin = position as i128 * window.stride as i128 - i128::from(window.pad_low);
        let min_tap = (tap_spacing - 1 - origin).div_euclid(tap_spacing).max(0);
        let max_tap =
            ((input_len as i128 - 1) * dilation - origin).div_euclid(tap_spacing).min(window.size as i128 - 1);
        let reads_input = |tap: &i128| (origin + tap * tap_spacing) % dilation == 0;
        let Some(first) = (min_tap..=max_tap).take(self.tap_step).find(reads_input) else {
            let positions = Progression { first: position, count: 1 };
            return TapClass { positions, taps: Progression { first: 0, count: 0 }, first_input: 0 };
        };
        let taps = Progression { first: first as usize, count: (max_tap - first) as usize / self.tap_step + 1 };
        let first_input = ((origin + first * tap_spacing) / dilation) as usize;
        // Once no earlier tap can enter the input, the taps stay the same until the last one leaves it.
        let later_count =
            (input_len - 1 - first_input - (taps.count - 1) * self.input_per_tap) / self.input_per_position;
        let count = if taps.first < self.tap_step { max_count.min(later_count + 1) } else { 1 };
        TapClass { positions: Progression { first: position, count }, taps, first_input }
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
