//! The cost of an elementwise op. Fusion, vectorisation and the GPU's launch planning all count in this unit.

use ferro_ir::{Cost, DType, Elementwise, UnaryOp};

/// The instructions for one element, where an addition of f32 is 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CostTable {
    /// A division, a remainder or a square root: its reciprocal throughput over that of an addition.
    pub division: f64,
    /// A remainder of floats, which has a loop for large quotients.
    pub float_remainder: f64,
    /// `exp`, `log`, `sin` and the like: about the number of primitives that they expand to in f32.
    pub transcendental: f64,
    /// `lgamma` and `digamma`, likewise.
    pub gamma: f64,
    /// A cheap op on floats of under 32 bits, with the conversions to f32 and back.
    pub narrow_float: f64,
    /// The factor for an op on complex numbers.
    pub complex_factor: f64,
    /// Moving one byte of an array that exceeds the caches. It is 0 on a CPU, where tiled fusion keeps such an array
    /// in the cache.
    pub uncached_byte: f64,
}

impl CostTable {
    pub const CPU: Self = Self {
        division: 8.0,
        float_remainder: 8.0,
        transcendental: 24.0,
        gamma: 200.0,
        narrow_float: 5.0,
        complex_factor: 4.0,
        uncached_byte: 0.0,
    };
    /// A GPU's kernels are bound by memory, so that the conversions of a narrow float are hidden. Its compiler is slow on
    /// loops: a kernel of 48 remainders took Mesa 15 s. An H100 is specified at 33 T instructions and 3.35 TB a second.
    pub const GPU: Self = Self { float_remainder: 120.0, narrow_float: 1.0, uncached_byte: 10.0, ..Self::CPU };

    /// `dtype` is that of the last operand.
    pub fn count_instructions(&self, op: Elementwise, dtype: DType) -> f64 {
        let real = match op.cost() {
            Cost::Cheap if dtype != dtype.accumulator() && op != Elementwise::Select => self.narrow_float,
            Cost::Cheap => 1.0,
            Cost::Division if op.has_loop(dtype) => self.float_remainder,
            Cost::Division => self.division,
            _ if matches!(op, Elementwise::Unary(UnaryOp::Lgamma | UnaryOp::Digamma)) => self.gamma,
            Cost::Transcendental => self.transcendental,
        };
        if dtype.is_complex() { self.complex_factor * real } else { real }
    }
}
