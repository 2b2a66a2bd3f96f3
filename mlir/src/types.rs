//! Types. Any type is made from its text, and the builtin ones can be taken apart.

use mlir_sys::*;

use crate::handle::{handle, with_nul_terminator};
use crate::{Context, Error};

handle! {
    /// A type, owned by a context.
    Type(MlirType), mlirTypePrint
}

/// Whether an integer type is like `i8`, `si8` or `ui8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signedness {
    Signless,
    Signed,
    Unsigned,
}

impl<'a> Type<'a> {
    /// Reads a type such as `tensor<2x?xf32>`.
    pub fn parse(context: &'a Context, text: &str) -> Result<Self, Error> {
        // SAFETY: the context owns the type.
        let parse = |text| unsafe { Self::from_raw(mlirTypeParseGet(context.raw, text)) };
        context.capture_diagnostics("parse the type", || with_nul_terminator(text, parse))
    }

    /// The width and the signedness of an integer type.
    pub fn as_integer(self) -> Option<(u32, Signedness)> {
        // SAFETY: the kind of type is checked.
        unsafe {
            mlirTypeIsAInteger(self.raw).then(|| {
                let signedness = match (mlirIntegerTypeIsSigned(self.raw), mlirIntegerTypeIsUnsigned(self.raw)) {
                    (true, _) => Signedness::Signed,
                    (_, true) => Signedness::Unsigned,
                    _ => Signedness::Signless,
                };
                (mlirIntegerTypeGetWidth(self.raw), signedness)
            })
        }
    }

    /// The width of a float type.
    pub fn as_float(self) -> Option<u32> {
        // SAFETY: the kind of type is checked.
        unsafe { mlirTypeIsAFloat(self.raw).then(|| mlirFloatTypeGetWidth(self.raw)) }
    }

    pub fn is_index(self) -> bool {
        // SAFETY: the type is valid.
        unsafe { mlirTypeIsAIndex(self.raw) }
    }

    pub fn is_tensor(self) -> bool {
        // SAFETY: the type is valid.
        unsafe { mlirTypeIsATensor(self.raw) }
    }

    /// The element type of a tensor, a vector or a memref.
    pub fn element(self) -> Option<Self> {
        // SAFETY: the kind of type is checked.
        unsafe { mlirTypeIsAShaped(self.raw).then(|| Self::from_raw(mlirShapedTypeGetElementType(self.raw)))? }
    }

    /// The extents of a ranked tensor, vector or memref, with `None` for a dynamic one.
    pub fn shape(self) -> Option<Vec<Option<usize>>> {
        // SAFETY: the kind of type is checked, and the axes are in range.
        unsafe {
            let extent = |axis| usize::try_from(mlirShapedTypeGetDimSize(self.raw, axis as isize)).ok();
            (mlirTypeIsAShaped(self.raw) && mlirShapedTypeHasRank(self.raw))
                .then(|| (0..mlirShapedTypeGetRank(self.raw)).map(extent).collect())
        }
    }

    /// The inputs and the results of a function type.
    pub fn as_function(self) -> Option<(Vec<Self>, Vec<Self>)> {
        // SAFETY: the kind of type is checked, and the indices are in range.
        unsafe {
            mlirTypeIsAFunction(self.raw).then(|| {
                let input = |index| Self::from_raw(mlirFunctionTypeGetInput(self.raw, index));
                let result = |index| Self::from_raw(mlirFunctionTypeGetResult(self.raw, index));
                let inputs = (0..mlirFunctionTypeGetNumInputs(self.raw)).filter_map(input).collect();
                (inputs, (0..mlirFunctionTypeGetNumResults(self.raw)).filter_map(result).collect())
            })
        }
    }

    /// The width and the signedness of the integers that store a quantised type.
    #[cfg(feature = "quant")]
    #[inline]
    pub fn as_quantized(self) -> Option<(u32, Signedness)> {
        // SAFETY: the kind of type is checked.
        unsafe {
            let storage = mlirTypeIsAQuantizedType(self.raw).then(|| mlirQuantizedTypeGetStorageType(self.raw))?;
            let signedness =
                if mlirQuantizedTypeIsSigned(self.raw) { Signedness::Signed } else { Signedness::Unsigned };
            Some((Self::from_raw(storage)?.as_integer()?.0, signedness))
        }
    }
}
