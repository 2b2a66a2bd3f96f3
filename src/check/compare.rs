//! Compares arrays.

use std::fmt;

use anyhow::{Result, bail, ensure};
use ferro_ir::{FloatFormat, Literal, Type};

/// The elementwise check. NaN matches NaN, and the two zeros match. Real and imaginary parts are compared separately.
#[derive(Clone, Copy)]
pub enum Comparison {
    Equal,
    WithinTolerance {
        absolute: f64,
        relative: f64,
    },
    /// Bounds on the distance in ULPs. At least one element must differ by `min_ulp` or more.
    WithinUlp {
        min_ulp: u64,
        max_ulp: u64,
    },
    /// Every element of one array, tested for nonzero, has this value.
    AllBoolean(bool),
}

/// `arrays` holds the actual values, then the expected ones if `comparison` is binary.
pub fn verify_arrays(comparison: Comparison, arrays: &[&Literal]) -> Result<()> {
    let (actual, expected) = match (comparison, arrays) {
        (Comparison::AllBoolean(truth), &[actual]) => {
            let is_satisfied =
                (0..actual.ty.elements()).all(|linear_index| (actual.get_bits(linear_index) != 0) == truth);
            ensure!(is_satisfied, "the value is not {truth}");
            return Ok(());
        }
        (
            Comparison::Equal | Comparison::WithinTolerance { .. } | Comparison::WithinUlp { .. },
            &[actual, expected],
        ) => (actual, expected),
        _ => bail!("it cannot take {} values", arrays.len()),
    };
    ensure!(actual.ty == expected.ty, "it compares {} with {}", actual.ty, expected.ty);
    let pair = ArrayPair::new(actual, expected);
    let mut mismatches =
        (0..pair.actual.ty.elements()).filter(|&linear_index| !pair.is_match(comparison, linear_index));
    if let Some(first) = mismatches.next() {
        let (count, total, index) = (1 + mismatches.count(), pair.actual.ty.elements(), pair.unravel_index(first));
        let [actual, expected] = [&pair.actual, &pair.expected].map(|array| format_element(array, first));
        bail!("{count} of {total} values are not {comparison}; at {index:?} is {actual}, where {expected} is expected");
    }
    if let Comparison::WithinUlp { min_ulp: min_ulp @ 1.., .. } = comparison {
        let has_min_distance =
            (0..pair.actual.ty.elements()).any(|linear_index| pair.get_ulp_distance(linear_index) >= min_ulp);
        ensure!(has_min_distance, "no value is as much as {min_ulp} ulp off");
    }
    Ok(())
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Equal => write!(f, "equal"),
            Self::WithinTolerance { absolute, relative: 0.0 } => write!(f, "within {absolute}"),
            Self::WithinTolerance { absolute, relative } => write!(f, "within {absolute} and {relative} of their size"),
            Self::WithinUlp { max_ulp, .. } => write!(f, "within {max_ulp} ulp"),
            Self::AllBoolean(truth) => write!(f, "{truth}"),
        }
    }
}

/// Two arrays of one real type. The parts of complex numbers make a last axis.
struct ArrayPair {
    actual: Literal,
    expected: Literal,
}

impl ArrayPair {
    fn new(actual: &Literal, expected: &Literal) -> Self {
        let mut ty = Type::new(actual.ty.dtype.real(), &actual.ty.shape);
        ty.shape.extend(actual.ty.dtype.is_complex().then_some(2));
        let [actual, expected] = [actual, expected].map(|array| Literal { ty: ty.clone(), bytes: array.bytes.clone() });
        Self { actual, expected }
    }

    fn is_match(&self, comparison: Comparison, linear_index: usize) -> bool {
        let floats = self.actual.get_float(linear_index).zip(self.expected.get_float(linear_index));
        match (comparison, floats) {
            _ if self.get_ulp_distance(linear_index) == 0 => true,
            (Comparison::WithinUlp { max_ulp, .. }, Some(_)) => self.get_ulp_distance(linear_index) <= max_ulp,
            (Comparison::WithinTolerance { absolute, relative }, Some((actual, expected))) => {
                expected.is_finite() && (actual - expected).abs() <= absolute + relative * expected.abs()
            }
            _ => false,
        }
    }

    /// The distance in ULPs at `linear_index`. It is `u64::MAX` between unequal values of which one is not finite.
    fn get_ulp_distance(&self, linear_index: usize) -> u64 {
        let [actual, expected] = [&self.actual, &self.expected].map(|array| get_ordinal(array, linear_index));
        match (self.actual.get_float(linear_index), self.expected.get_float(linear_index)) {
            (Some(a), Some(b)) if a == b || a.is_nan() && b.is_nan() => 0,
            (Some(a), Some(b)) if !a.is_finite() || !b.is_finite() => u64::MAX,
            _ => actual.abs_diff(expected).try_into().unwrap_or(u64::MAX),
        }
    }

    fn unravel_index(&self, linear_index: usize) -> Vec<usize> {
        let shape = &self.actual.ty.shape;
        ferro_ir::row_major_strides(shape)
            .iter()
            .zip(shape)
            .map(|(stride, extent)| linear_index / stride % extent)
            .collect()
    }
}

/// Maps an element to an integer such that adjacent floats differ by 1.
fn get_ordinal(array: &Literal, linear_index: usize) -> i128 {
    // A plugin may leave anything in the bits that a narrow type does not use.
    let bits = array.get_bits(linear_index) as i128 & ((1 << array.ty.dtype.bits()) - 1);
    let Some(FloatFormat { exponent_bits, mantissa_bits, .. }) = array.ty.dtype.float_format() else { return bits };
    let sign = 1 << (exponent_bits + mantissa_bits);
    if bits & sign == 0 { bits } else { sign - bits }
}

fn format_element(array: &Literal, linear_index: usize) -> String {
    match array.get_float(linear_index) {
        Some(number) if array.ty.dtype.bits() <= 32 => format!("{:?}", number as f32),
        Some(number) => format!("{number:?}"),
        None => array.get_integer(linear_index).to_string(),
    }
}
