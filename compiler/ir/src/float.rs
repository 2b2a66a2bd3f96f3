//! Converts between `f64` and the bits of any float format, for making and reading constants.

use crate::{DType, FloatFormat, SpecialValues};

impl FloatFormat {
    /// The number that `bits` encode.
    pub fn decode(self, bits: u64) -> f64 {
        let (sign, magnitude_mask) = (self.sign_bit(), self.sign_bit() - 1);
        let magnitude = bits & magnitude_mask;
        let (exponent, mantissa) = (magnitude >> self.mantissa_bits, magnitude & ((1 << self.mantissa_bits) - 1));
        let value = match self.specials {
            _ if self.is_format_of(DType::F64) => return f64::from_bits(bits),
            SpecialValues::Ieee if magnitude == self.infinity_bits() => f64::INFINITY,
            SpecialValues::Ieee if magnitude > self.infinity_bits() => f64::NAN,
            SpecialValues::NanOnly if magnitude == magnitude_mask => f64::NAN,
            SpecialValues::NanForNegativeZero if bits == sign => return f64::NAN,
            _ if self.mantissa_bits == 0 => power_of_two(exponent as i32 - self.bias),
            _ => {
                let significand = mantissa | u64::from(exponent > 0) << self.mantissa_bits;
                significand as f64 * power_of_two(exponent.max(1) as i32 - self.bias - self.mantissa_bits as i32)
            }
        };
        if bits & sign == 0 { value } else { -value }
    }

    /// Rounds `value` to nearest, ties to even. Overflow gives the first that the format has of infinity, NaN and its
    /// maximum.
    pub fn encode(self, value: f64) -> u64 {
        if self.is_format_of(DType::F64) {
            return value.to_bits();
        }
        let magnitude_mask = self.sign_bit() - 1;
        let exponent = (value.abs().to_bits() >> 52) as i32 - 1023;
        if self.mantissa_bits == 0 {
            let rounded = exponent + i32::from(value.to_bits() >> 51 & 1 == 1) + self.bias;
            return if value > 0.0 { (rounded.max(0) as u64).min(magnitude_mask) } else { magnitude_mask };
        }
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        let exponent = exponent.clamp(1 - self.bias, self.bias + 8);
        let significand = (value.abs() * power_of_two(self.mantissa_bits as i32 - exponent)).round_ties_even();
        // The significand's leading bit carries into the exponent field.
        let field = ((exponent + self.bias - 1) as u64) << self.mantissa_bits;
        let magnitude = if value.is_nan() { u64::MAX } else { field.saturating_add(significand as u64) };
        match self.specials {
            SpecialValues::Ieee if value.is_nan() => sign | self.infinity_bits() | 1 << (self.mantissa_bits - 1),
            SpecialValues::Ieee => sign | magnitude.min(self.infinity_bits()),
            SpecialValues::NanOnly | SpecialValues::Finite => sign | magnitude.min(magnitude_mask),
            SpecialValues::NanForNegativeZero if magnitude > magnitude_mask => self.sign_bit(),
            SpecialValues::NanForNegativeZero if magnitude == 0 => 0,
            SpecialValues::NanForNegativeZero => sign | magnitude,
        }
    }

    fn is_format_of(self, dtype: DType) -> bool {
        dtype.float_format() == Some(self)
    }

    fn sign_bit(self) -> u64 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    fn infinity_bits(self) -> u64 {
        ((1 << self.exponent_bits) - 1) << self.mantissa_bits
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrow_floats_round_trip() {
        for dtype in DType::ALL.iter().filter(|dtype| dtype.is_float() && dtype.bits() <= 16) {
            let format = dtype.float_format().unwrap();
            for bits in 0..1 << dtype.bits() {
                let value = format.decode(bits);
                let encoded = format.encode(value);
                assert!(encoded == bits || value.is_nan() && format.decode(encoded).is_nan(), "{dtype} {bits:#x}");
            }
        }
    }

    #[test]
    fn rounding_agrees_with_the_hardware() {
        let format = DType::F32.float_format().unwrap();
        for value in [0.1, -1e-40, 1e-46, 1e-320, 16_777_217.0, 16_777_219.0, 3.402_823_6e38, 1e300, f64::INFINITY] {
            assert_eq!(format.encode(value), u64::from((value as f32).to_bits()), "{value}");
        }
    }
}
