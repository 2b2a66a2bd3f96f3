//! Attributes. Any attribute is made from its text, and the builtin ones can be taken apart.

use std::borrow::Cow;

use mlir_sys::*;

use crate::handle::{NOT_NULL, from_string_ref, handle, to_string_ref, with_nul_terminator};
use crate::{AffineMap, Context, Error, Signedness, Type};

handle! {
    /// A constant, owned by a context.
    Attribute(MlirAttribute), mlirAttributePrint
}

impl<'a> Attribute<'a> {
    /// Reads an attribute such as `dense<[1, 2]> : tensor<2xi32>`.
    pub fn parse(context: &'a Context, text: &str) -> Result<Self, Error> {
        // SAFETY: the context owns the attribute.
        let parse = |text| unsafe { Self::from_raw(mlirAttributeParseGet(context.raw, text)) };
        context.capture_diagnostics("parse the attribute", || with_nul_terminator(text, parse))
    }

    pub fn string(context: &'a Context, text: &str) -> Self {
        // SAFETY: the context owns the attribute, and copies the text.
        unsafe { Self::from_raw(mlirStringAttrGet(context.raw, to_string_ref(text))) }.expect(NOT_NULL)
    }

    /// The attribute that holds a type.
    pub fn of_type(ty: Type<'a>) -> Self {
        // SAFETY: the type's context owns the attribute.
        unsafe { Self::from_raw(mlirTypeAttrGet(ty.raw)) }.expect(NOT_NULL)
    }

    /// The type of the value; `none` if it has no type.
    pub fn ty(self) -> Type<'a> {
        // SAFETY: the context owns the type.
        unsafe { Type::from_raw(mlirAttributeGetType(self.raw)) }.expect(NOT_NULL)
    }

    pub fn as_bool(self) -> Option<bool> {
        // SAFETY: the kind of attribute is checked.
        unsafe { mlirAttributeIsABool(self.raw).then(|| mlirBoolAttrGetValue(self.raw)) }
    }

    /// The value of an integer of up to 64 bits. A signless one counts as signed.
    pub fn as_integer(self) -> Option<i128> {
        // SAFETY: the kind of attribute is checked, and so is that its value fits.
        unsafe {
            match mlirAttributeIsAInteger(self.raw).then(|| self.ty().as_integer())? {
                Some((65.., _)) => None,
                Some((_, Signedness::Unsigned)) => Some(mlirIntegerAttrGetValueUInt(self.raw).into()),
                Some((_, Signedness::Signed)) => Some(mlirIntegerAttrGetValueSInt(self.raw).into()),
                _ => Some(mlirIntegerAttrGetValueInt(self.raw).into()),
            }
        }
    }

    pub fn as_float(self) -> Option<f64> {
        // SAFETY: the kind of attribute is checked.
        unsafe { mlirAttributeIsAFloat(self.raw).then(|| mlirFloatAttrGetValueDouble(self.raw)) }
    }

    pub fn as_string(self) -> Option<Cow<'a, str>> {
        // SAFETY: the kind of attribute is checked, and the context owns the text.
        let text =
            unsafe { mlirAttributeIsAString(self.raw).then(|| from_string_ref(mlirStringAttrGetValue(self.raw))) };
        text.map(String::from_utf8_lossy)
    }

    /// The name in a reference such as `@main`.
    pub fn as_symbol(self) -> Option<Cow<'a, str>> {
        // SAFETY: the kind of attribute is checked, and the context owns the text.
        let name = unsafe {
            mlirAttributeIsAFlatSymbolRef(self.raw).then(|| from_string_ref(mlirFlatSymbolRefAttrGetValue(self.raw)))
        };
        name.map(String::from_utf8_lossy)
    }

    pub fn as_type(self) -> Option<Type<'a>> {
        // SAFETY: the kind of attribute is checked.
        unsafe { mlirAttributeIsAType(self.raw).then(|| Type::from_raw(mlirTypeAttrGetValue(self.raw)))? }
    }

    pub fn as_affine_map(self) -> Option<AffineMap<'a>> {
        // SAFETY: the kind of attribute is checked.
        unsafe {
            mlirAttributeIsAAffineMap(self.raw).then(|| AffineMap::from_raw(mlirAffineMapAttrGetValue(self.raw)))?
        }
    }

    /// The members of a list such as `[1, "two"]`.
    pub fn as_array(self) -> Option<Vec<Self>> {
        // SAFETY: the kind of attribute is checked, and the indices are in range.
        unsafe {
            let count = mlirAttributeIsAArray(self.raw).then(|| mlirArrayAttrGetNumElements(self.raw))?;
            (0..count).map(|index| Self::from_raw(mlirArrayAttrGetElement(self.raw, index))).collect()
        }
    }

    /// An entry of a dictionary.
    pub fn get(self, name: &str) -> Option<Self> {
        // SAFETY: the kind of attribute is checked.
        unsafe {
            let entry = || Self::from_raw(mlirDictionaryAttrGetElementByName(self.raw, to_string_ref(name)));
            mlirAttributeIsADictionary(self.raw).then(entry)?
        }
    }

    /// The members of an `array<i32: ...>` or an `array<i64: ...>`.
    pub fn as_integers(self) -> Option<Vec<i64>> {
        // SAFETY: the kind of attribute is checked, and the indices are in range.
        unsafe {
            let indices = || 0..mlirDenseArrayGetNumElements(self.raw);
            if mlirAttributeIsADenseI32Array(self.raw) {
                return Some(indices().map(|index| mlirDenseI32ArrayGetElement(self.raw, index).into()).collect());
            }
            mlirAttributeIsADenseI64Array(self.raw)
                .then(|| indices().map(|index| mlirDenseI64ArrayGetElement(self.raw, index)).collect())
        }
    }
}
