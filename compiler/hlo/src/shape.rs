//! Element types, shapes and layouts.

use ferro_ir::DType::{self, *};
use ferro_ir::Dims;
use ferro_stablehlo::ensure;

use crate::proto::Shape;
use crate::{Error, Result};

/// The `PrimitiveType` of a tuple.
pub const TUPLE: i64 = 13;

/// The code of each `PrimitiveType`, and its name in text.
pub const ELEMENT_TYPES: &[(i64, &str, DType)] = &[
    (11, "f32", F32),
    (4, "s32", I32),
    (1, "pred", Bool),
    (2, "s8", I8),
    (3, "s16", I16),
    (5, "s64", I64),
    (6, "u8", U8),
    (7, "u16", U16),
    (8, "u32", U32),
    (9, "u64", U64),
    (10, "f16", F16),
    (12, "f64", F64),
    (15, "c64", C64),
    (16, "bf16", BF16),
    (17, "token", Token),
    (18, "c128", C128),
    (19, "f8e5m2", F8E5M2),
    (20, "f8e4m3fn", F8E4M3FN),
    (21, "s4", I4),
    (22, "u4", U4),
    (23, "f8e4m3b11fnuz", F8E4M3B11FNUZ),
    (24, "f8e5m2fnuz", F8E5M2FNUZ),
    (25, "f8e4m3fnuz", F8E4M3FNUZ),
    (26, "s2", I2),
    (27, "u2", U2),
    (28, "f8e4m3", F8E4M3),
    (29, "f8e3m4", F8E3M4),
    (32, "f4e2m1fn", F4E2M1FN),
    (33, "f8e8m0fnu", F8E8M0FNU),
    (35, "f6e3m2fn", F6E3M2FN),
    (36, "f6e2m3fn", F6E2M3FN),
];

impl Shape {
    pub fn is_tuple(&self) -> bool {
        self.element_type == TUPLE
    }

    pub fn get_dtype(&self) -> Result<DType> {
        let row = ELEMENT_TYPES.iter().find(|row| row.0 == self.element_type);
        row.map(|row| row.2)
            .ok_or_else(|| Error::unsupported(format_args!("arrays of XLA's element type {}", self.element_type)))
    }

    /// The arrays of the shape, in order. Both readers bound the nesting depth.
    pub fn list_arrays(&self) -> Vec<&Self> {
        if self.is_tuple() { self.tuple_shapes.iter().flat_map(Self::list_arrays).collect() } else { vec![self] }
    }

    pub fn count_arrays(&self) -> usize {
        if self.is_tuple() { self.tuple_shapes.iter().map(Self::count_arrays).sum() } else { 1 }
    }

    pub fn get_element(&self, index: i64) -> Result<&Self> {
        let element = self.tuple_shapes.get(index as usize).filter(|_| self.is_tuple());
        element.ok_or_else(|| Error::invalid(format_args!("the shape is not a tuple with an element {index}")))
    }

    /// The index in [`list_arrays`](Self::list_arrays) of the first array under the tuple indices `path`.
    pub fn find_array_index(&self, path: &[i64]) -> Result<usize> {
        let (mut shape, mut array_index) = (self, 0);
        for &index in path {
            let element = shape.get_element(index)?;
            array_index += shape.tuple_shapes[..index as usize].iter().map(Self::count_arrays).sum::<usize>();
            shape = element;
        }
        Ok(array_index)
    }

    /// The axes of an array in the order of its layout, which is row-major by default.
    pub fn get_major_to_minor(&self) -> Result<Dims> {
        let rank = self.dimensions.len();
        let Some(layout) = self.layout.as_ref().filter(|layout| !layout.minor_to_major.is_empty()) else {
            return Ok((0..rank).collect());
        };
        let axes = &layout.minor_to_major;
        let mut sorted = axes.clone();
        sorted.sort_unstable();
        ensure!(sorted.into_iter().eq(0..rank as i64), "{axes:?} is not a layout of rank {rank}");
        Ok(axes.iter().rev().map(|&axis| axis as usize).collect())
    }
}
