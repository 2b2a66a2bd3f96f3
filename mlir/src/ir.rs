//! Walks operations, regions, blocks and values. Each borrows its module, and so does all that it leads to.

use std::borrow::Cow;
use std::iter::{from_fn, successors};

use mlir_sys::*;

use crate::handle::{NOT_NULL, from_string_ref, handle, to_string_ref};
use crate::{Attribute, Location, Type};

handle! {
    /// An operation in a module.
    Operation(MlirOperation), mlirOperationPrint
}

handle! {
    /// The blocks nested in an operation.
    Region(MlirRegion)
}

handle! {
    /// A list of operations, with arguments.
    Block(MlirBlock), mlirBlockPrint
}

handle! {
    /// The result of an operation, or the argument of a block.
    Value(MlirValue), mlirValuePrint
}

/// Iterates over a list that the C API gives as a count and an accessor.
macro_rules! list {
    ($owner:expr, $count:ident, $get:ident, $item:ident) => {
        // SAFETY: the owner is valid, the indices are in range, and the items live as long as it does.
        unsafe { (0..$count($owner.raw)).map(move |index| $item::from_raw($get($owner.raw, index)).expect(NOT_NULL)) }
    };
}

impl<'a> Operation<'a> {
    /// Such as `arith.addi`.
    pub fn name(self) -> Cow<'a, str> {
        // SAFETY: the context owns the name.
        String::from_utf8_lossy(unsafe { from_string_ref(mlirIdentifierStr(mlirOperationGetName(self.raw))) })
    }

    pub fn location(self) -> Location<'a> {
        // SAFETY: the context owns the location.
        unsafe { Location::from_raw(mlirOperationGetLocation(self.raw)) }.expect(NOT_NULL)
    }

    pub fn operands(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        list!(self, mlirOperationGetNumOperands, mlirOperationGetOperand, Value)
    }

    pub fn results(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        list!(self, mlirOperationGetNumResults, mlirOperationGetResult, Value)
    }

    pub fn regions(self) -> impl ExactSizeIterator<Item = Region<'a>> {
        list!(self, mlirOperationGetNumRegions, mlirOperationGetRegion, Region)
    }

    pub fn successors(self) -> impl ExactSizeIterator<Item = Block<'a>> {
        list!(self, mlirOperationGetNumSuccessors, mlirOperationGetSuccessor, Block)
    }

    /// An inherent or a discardable attribute.
    pub fn attribute(self, name: &str) -> Option<Attribute<'a>> {
        // SAFETY: the context owns the attribute.
        unsafe { Attribute::from_raw(mlirOperationGetAttributeByName(self.raw, to_string_ref(name))) }
    }

    /// All attributes, with their names.
    pub fn attributes(self) -> impl Iterator<Item = (Cow<'a, str>, Attribute<'a>)> {
        // SAFETY: the indices are in range, and the context owns names and attributes.
        unsafe {
            (0..mlirOperationGetNumAttributes(self.raw)).filter_map(move |index| {
                let MlirNamedAttribute { name, attribute } = mlirOperationGetAttribute(self.raw, index);
                Some((
                    String::from_utf8_lossy(from_string_ref(mlirIdentifierStr(name))),
                    Attribute::from_raw(attribute)?,
                ))
            })
        }
    }

    /// The operation whose region holds this one.
    pub fn parent(self) -> Option<Self> {
        // SAFETY: the parent is in the same module.
        unsafe { Self::from_raw(mlirOperationGetParentOperation(self.raw)) }
    }

    /// This operation and all that are nested in it, in the order in which they print.
    pub fn walk(self) -> impl Iterator<Item = Self> {
        let mut pending = vec![self];
        from_fn(move || {
            let op = pending.pop()?;
            let start = pending.len();
            pending.extend(op.regions().flat_map(Region::blocks).flat_map(Block::operations));
            pending[start..].reverse();
            Some(op)
        })
    }

    /// The map from loops to each operand of a structured `linalg` operation. It must be valid.
    #[cfg(feature = "linalg")]
    #[inline]
    pub fn indexing_maps(self) -> Option<Vec<crate::AffineMap<'a>>> {
        // SAFETY: the maps are asked only of a verified operation, and the context owns them.
        let maps = unsafe {
            mlirOperationVerify(self.raw)
                .then(|| Attribute::from_raw(mlirLinalgGetIndexingMapsAttribute(self.raw)))??
        };
        maps.as_array()?.into_iter().map(Attribute::as_affine_map).collect()
    }
}

impl<'a> Region<'a> {
    pub fn blocks(self) -> impl Iterator<Item = Block<'a>> {
        // SAFETY: the blocks are in the same module.
        unsafe {
            let first = Block::from_raw(mlirRegionGetFirstBlock(self.raw));
            successors(first, |block| Block::from_raw(mlirBlockGetNextInRegion(block.raw)))
        }
    }
}

impl<'a> Block<'a> {
    pub fn arguments(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        list!(self, mlirBlockGetNumArguments, mlirBlockGetArgument, Value)
    }

    pub fn operations(self) -> impl Iterator<Item = Operation<'a>> {
        // SAFETY: the operations are in the same module.
        unsafe {
            let first = Operation::from_raw(mlirBlockGetFirstOperation(self.raw));
            successors(first, |op| Operation::from_raw(mlirOperationGetNextInBlock(op.raw)))
        }
    }

    /// The operation whose region holds this block.
    pub fn parent(self) -> Operation<'a> {
        // SAFETY: every block is in an operation of its module.
        unsafe { Operation::from_raw(mlirBlockGetParentOperation(self.raw)) }.expect(NOT_NULL)
    }
}

impl<'a> Value<'a> {
    pub fn ty(self) -> Type<'a> {
        // SAFETY: the context owns the type.
        unsafe { Type::from_raw(mlirValueGetType(self.raw)) }.expect(NOT_NULL)
    }

    /// The operation of which this is a result.
    pub fn definition(self) -> Option<Operation<'a>> {
        // SAFETY: the kind of value is checked, and its owner is in the same module.
        unsafe { mlirValueIsAOpResult(self.raw).then(|| Operation::from_raw(mlirOpResultGetOwner(self.raw)))? }
    }

    /// The block that defines this value, as an argument or by an operation.
    pub fn block(self) -> Block<'a> {
        // SAFETY: a value that is no result is an argument, and an operation with results is in a block.
        let block = unsafe {
            Block::from_raw(match self.definition() {
                Some(op) => mlirOperationGetBlock(op.raw),
                None => mlirBlockArgumentGetOwner(self.raw),
            })
        };
        block.expect(NOT_NULL)
    }
}
