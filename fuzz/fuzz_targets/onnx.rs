//! Takes an ONNX model through parsing, specialisation and the passes. `tests/onnx/node_tests.py --corpus` writes seeds.
#![no_main]

use ferro_ir::{DType, Literal, Type};
use ferro_onnx::{Argument, Bytes, Dimension, Model, ValueInfo};

const MAX_STATIC_ELEMENTS: usize = 64;

/// An argument that `input` accepts. The elements of a static input are small integers that `seed` selects.
fn make_argument(input: &ValueInfo, seed: &mut impl Iterator<Item = u8>) -> Argument {
    let to_extent = |dimension: &Dimension| if let Dimension::Fixed(extent) = dimension { *extent } else { 2 };
    let ty =
        Type { dtype: input.dtype.unwrap_or(DType::F32), shape: input.shape.iter().flatten().map(to_extent).collect() };
    if !input.is_static || ty.validate().is_err() || ty.elements() > MAX_STATIC_ELEMENTS {
        return Argument::Type(ty);
    }
    let to_bytes = |byte: u8| Literal::from_integer(ty.dtype, i128::from(byte % 8) - 2).bytes.to_vec();
    let bytes = seed.take(ty.elements()).flat_map(to_bytes).collect();
    Argument::Value(Literal { ty, bytes })
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok((model, _)) = Model::parse(Bytes::copy_from_slice(input), None) else { return };
    let seed = &mut input.iter().copied().cycle();
    let arguments: Vec<_> = model.inputs().iter().map(|input| make_argument(input, seed)).collect();
    if let Ok(program) = model.specialize(&arguments) {
        let _ = ferro_passes::optimize(&program.main);
    }
});
