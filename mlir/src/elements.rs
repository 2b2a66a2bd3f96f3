//! The data of `dense<...>` and `dense_resource<...>` attributes.

use std::borrow::Cow;

use mlir_sys::*;

use crate::Attribute;
use crate::handle::{collect_bytes, from_string_ref, to_string_ref};

/// The integers or real floats of a constant array, in row-major order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Elements<'a> {
    /// Each element in the host's byte order, or only one if all are equal.
    pub bytes: Cow<'a, [u8]>,
    /// The fewest whole bytes that hold an element: 1 for `i1`, and 6 for `i48`.
    pub element_bytes: usize,
    pub is_splat: bool,
}

impl<'a> Attribute<'a> {
    /// Returns `None` for another kind of attribute, and for a resource whose data is missing or of the wrong size.
    pub fn as_elements(self) -> Option<Elements<'a>> {
        let element = self.ty().element()?;
        let integer_bits = element.as_integer().map(|(bits, _)| bits);
        let bits = integer_bits.or(element.as_float()).or(element.is_index().then_some(64))?;
        let element_bytes = bits.div_ceil(8) as usize;
        let count = self.ty().shape()?.into_iter().try_fold(1usize, |count, extent| count.checked_mul(extent?))?;
        // SAFETY: the kind of attribute is checked, and the context owns its data, which has the size computed here.
        unsafe {
            if mlirAttributeIsADenseResourceElements(self.raw) {
                let bytes =
                    self.read_resource().filter(|bytes| Some(bytes.len()) == count.checked_mul(element_bytes))?;
                return Some(Elements { bytes: bytes.into(), element_bytes, is_splat: false });
            }
            if !mlirAttributeIsADenseIntElements(self.raw) && !mlirAttributeIsADenseFPElements(self.raw) {
                return None;
            }
            let is_splat = count > 0 && mlirDenseElementsAttrIsSplat(self.raw);
            let stored = if is_splat { 1 } else { count };
            let bytes = if bits == 1 {
                (0..stored).map(|index| u8::from(mlirDenseElementsAttrGetBoolValue(self.raw, index as isize))).collect()
            } else {
                let data = mlirDenseElementsAttrGetRawData(self.raw).cast();
                from_string_ref(MlirStringRef { data, length: stored * element_bytes }).into()
            };
            Some(Elements { bytes, element_bytes, is_splat })
        }
    }

    /// The C API reads a resource without checking that it is there, so this prints a module that refers to it.
    fn read_resource(self) -> Option<Vec<u8>> {
        // SAFETY: the module is ours, and of the attribute's context.
        let text = collect_bytes(|write, sink| unsafe {
            let module = mlirModuleCreateEmpty(mlirLocationUnknownGet(mlirAttributeGetContext(self.raw)));
            mlirOperationSetAttributeByName(mlirModuleGetOperation(module), to_string_ref("builtin.data"), self.raw);
            mlirOperationPrint(mlirModuleGetOperation(module), write, sink);
            mlirModuleDestroy(module);
        });
        let section = std::str::from_utf8(&text).ok()?.trim_end().strip_suffix("#-}")?;
        let digits = section.rsplit('"').nth(1)?.strip_prefix("0x")?;
        // The first four bytes give the alignment.
        const_hex::decode(digits.get(8..)?).ok()
    }
}
