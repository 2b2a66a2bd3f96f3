//! Builds operations. Each is made inside its block, so that its module owns it from the start.

use std::iter::successors;

use mlir_sys::*;

use crate::handle::{NOT_NULL, to_string_ref};
use crate::{Attribute, Block, Error, Location, Operation, Region, Type, Value};

/// Describes an operation for [`Block::append`].
#[derive(Clone, Copy, Debug, Default)]
pub struct NewOperation<'s, 'a> {
    /// Such as `arith.addi`.
    pub name: &'s str,
    pub operands: &'s [Value<'a>],
    pub results: &'s [Type<'a>],
    pub attributes: &'s [(&'s str, Attribute<'a>)],
    pub successors: &'s [Block<'a>],
    /// How many regions it has. They start out empty: see [`Operation::append_block`].
    pub regions: usize,
    /// By default, that of the enclosing operation.
    pub location: Option<Location<'a>>,
}

impl<'a> Block<'a> {
    /// Appends an operation, which [`Module::verify`](crate::Module::verify) checks later. Only values, types and
    /// attributes of another module or context are rejected here, since those could be freed first.
    pub fn append(self, new: NewOperation<'_, 'a>) -> Result<Operation<'a>, Error> {
        let root = |block: Self| successors(Some(block.parent()), |op| op.parent()).last();
        let mut used = new.operands.iter().map(|value| value.block()).chain(new.successors.iter().copied());
        if used.any(|block| root(block) != root(self)) {
            return Err(Error::new(format!("`{}` uses a value or a block of another module", new.name)));
        }
        let location = new.location.unwrap_or_else(|| self.parent().location());
        let context = self.parent().check_same_context(new.results, new.attributes, location)?;
        // SAFETY: all parts belong to this module or its context. The state copies each list and the operation takes
        // the regions, before the block takes the operation.
        unsafe {
            let state = &mut mlirOperationStateGet(to_string_ref(new.name), location.raw);
            new.operands.iter().for_each(|value| mlirOperationStateAddOperands(state, 1, &value.raw));
            new.results.iter().for_each(|ty| mlirOperationStateAddResults(state, 1, &ty.raw));
            new.successors.iter().for_each(|block| mlirOperationStateAddSuccessors(state, 1, &block.raw));
            (0..new.regions).for_each(|_| mlirOperationStateAddOwnedRegions(state, 1, &mlirRegionCreate()));
            for (name, value) in new.attributes {
                let named = mlirNamedAttributeGet(mlirIdentifierGet(context, to_string_ref(name)), value.raw);
                mlirOperationStateAddAttributes(state, 1, &named);
            }
            let op = Operation::from_raw(mlirOperationCreate(state)).expect(NOT_NULL);
            mlirBlockAppendOwnedOperation(self.raw, op.raw);
            Ok(op)
        }
    }
}

impl<'a> Operation<'a> {
    /// Adds a block, with arguments of the given types, to one of the regions.
    pub fn append_block(self, region: usize, arguments: &[Type<'a>]) -> Result<Block<'a>, Error> {
        let found: Option<Region<'_>> = self.regions().nth(region);
        let region = found.ok_or_else(|| Error::new(format!("`{}` has no region {region}", self.name())))?;
        self.check_same_context(arguments, &[], self.location())?;
        let types: Vec<_> = arguments.iter().map(|ty| ty.raw).collect();
        let locations = vec![self.location().raw; types.len()];
        // SAFETY: the lists are equally long and of this context, and the region takes the block.
        unsafe {
            let block = mlirBlockCreate(types.len() as isize, types.as_ptr(), locations.as_ptr());
            mlirRegionAppendOwnedBlock(region.raw, block);
            Ok(Block::from_raw(block).expect(NOT_NULL))
        }
    }

    /// Adds an attribute, or replaces the one of that name.
    pub fn set_attribute(self, name: &str, value: Attribute<'a>) -> Result<(), Error> {
        self.check_same_context(&[], &[(name, value)], self.location())?;
        // SAFETY: the attribute is of this context, which also keeps any that it replaces.
        unsafe { mlirOperationSetAttributeByName(self.raw, to_string_ref(name), value.raw) };
        Ok(())
    }

    /// The operation's context, if it is also that of all these parts.
    fn check_same_context(
        self,
        types: &[Type<'_>],
        attributes: &[(&str, Attribute<'_>)],
        location: Location<'_>,
    ) -> Result<MlirContext, Error> {
        // SAFETY: all the handles are valid.
        unsafe {
            let context = mlirOperationGetContext(self.raw);
            let is_shared = (types.iter().map(|ty| mlirTypeGetContext(ty.raw)))
                .chain(attributes.iter().map(|(_, value)| mlirAttributeGetContext(value.raw)))
                .chain([mlirLocationGetContext(location.raw)])
                .all(|other| other.ptr == context.ptr);
            is_shared.then_some(context).ok_or_else(|| Error::new("a type or an attribute is of another context"))
        }
    }
}
