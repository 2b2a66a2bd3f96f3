//! An MLIR operation with its operands resolved to graph values, and typed access to its attributes and results.

use ferro_ir::{DType, Dims, MAX_RANK, Type, Value, Values};
use mlir::{Attribute, Block, Operation};

use crate::error::{Error, Result};
use crate::types;

pub(crate) struct SourceOp<'m> {
    pub source: Operation<'m>,
    /// All but those of type `!tosa.shape`.
    pub operands: Values,
}

impl<'m> SourceOp<'m> {
    pub fn get_operands<const N: usize>(&self) -> Result<[Value; N]> {
        self.operands[..].try_into().map_err(|_| Error::unsupported("this form of the operation"))
    }

    /// The operand at `position`, which is a `!tosa.shape`.
    pub fn get_shape_operand(&self, index: usize) -> Result<Vec<i64>> {
        let definition = self.source.operands().nth(index).and_then(mlir::Value::definition);
        let values = definition.filter(|op| op.name() == "tosa.const_shape").and_then(|op| op.attribute("values"));
        let (literal, shape) = types::to_literal(values.ok_or_else(|| Error::unsupported("computed shapes"))?)?;
        let count: usize = shape.iter().product();
        if count > 2 * MAX_RANK {
            return Err(Error::invalid(format_args!("a shape has {count} entries")));
        }
        Ok((0..count).map(|index| literal.get_integer(index % literal.ty.elements()) as i64).collect())
    }

    /// The declared type of the first result, which must be static.
    pub fn result_type(&self) -> Result<Type> {
        types::to_array_type(self.get_declared_type()?)
    }

    pub fn result_dtype(&self) -> Result<DType> {
        types::to_dtype(self.get_declared_type()?)
    }

    fn get_declared_type(&self) -> Result<mlir::Type<'m>> {
        self.source.results().next().map(mlir::Value::ty).ok_or_else(|| Error::invalid("there is no result"))
    }

    /// Returns the attribute `name`, converted by `read`.
    pub fn get_attribute<T>(&self, name: &str, read: impl FnOnce(Attribute<'m>) -> Option<T>) -> Result<T> {
        let value = self.source.attribute(name).and_then(read);
        value.ok_or_else(|| Error::invalid(format_args!("`{name}` is missing or out of range")))
    }

    pub fn get_flag(&self, name: &str) -> bool {
        self.source.attribute(name).and_then(Attribute::as_bool) == Some(true)
    }

    /// Whether an attribute is the given case of a TOSA enum.
    pub fn has_enum_case(&self, name: &str, case: &str) -> bool {
        self.source.attribute(name).is_some_and(|value| value.to_string().contains(case))
    }

    pub fn skips_nan(&self) -> bool {
        self.has_enum_case("nan_mode", "IGNORE")
    }

    /// An attribute that names one of `rank` axes.
    pub fn get_axis(&self, name: &str, rank: usize) -> Result<usize> {
        self.get_attribute(name, |value| usize::try_from(value.as_integer()?).ok().filter(|&axis| axis < rank))
    }

    pub fn get_integers(&self, name: &str) -> Result<Vec<i64>> {
        self.get_attribute(name, Attribute::as_integers)
    }

    pub fn get_sizes(&self, name: &str) -> Result<Dims> {
        to_sizes(&self.get_integers(name)?)
    }

    /// The single block of `region`, or `None` if the region is empty.
    pub fn get_optional_block(&self, region: usize) -> Result<Option<Block<'m>>> {
        let mut blocks = self.source.regions().nth(region).into_iter().flat_map(mlir::Region::blocks);
        let first = blocks.next();
        if blocks.next().is_some() { Err(Error::unsupported("regions of several blocks")) } else { Ok(first) }
    }

    pub fn get_block(&self, region: usize) -> Result<Block<'m>> {
        self.get_optional_block(region)?.ok_or_else(|| Error::invalid("a body is missing"))
    }
}

pub(crate) fn to_sizes(numbers: &[i64]) -> Result<Dims> {
    let sizes: Option<Dims> = numbers.iter().map(|&number| number.try_into().ok()).collect();
    sizes.ok_or_else(|| Error::invalid(format_args!("{numbers:?} has a negative or dynamic entry")))
}

/// The entries of a shape or an attribute that must have `N`.
pub(crate) fn to_fixed_array<T: Copy + std::fmt::Debug, const N: usize>(list: &[T]) -> Result<[T; N]> {
    list.try_into().map_err(|_| Error::invalid(format_args!("{list:?} should have {N} entries")))
}
