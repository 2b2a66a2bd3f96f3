//! The instructions whose values depend on layouts: constants and bitcasts.

use std::borrow::Cow;

use ferro_ir::{Dims, Type, select_dims};
use ferro_stablehlo::ensure;
use ferro_stablehlo::tree::ValueId;

use super::Translator;
use crate::proto::{Literal, Shape};
use crate::{Error, Result};

impl<'a> Translator<'a> {
    pub fn translate_literal(&mut self, literal: &'a Literal) -> Result<Vec<ValueId>> {
        if literal.shape.is_tuple() {
            let elements = literal.tuple_literals.iter().map(|element| self.translate_literal(element));
            return Ok(elements.collect::<Result<Vec<_>>>()?.concat());
        }
        let (stored_type, order) = self.get_stored_type(&literal.shape)?;
        let width = stored_type.dtype.bytes();
        let bytes: Cow<[u8]> = match literal.get_bytes() {
            [] if stored_type.dtype == ferro_ir::DType::Token => vec![0; width].into(),
            [] => literal.iter_integers().flat_map(|integer| integer.to_le_bytes().into_iter().take(width)).collect(),
            bytes => bytes.into(),
        };
        let stored = self.emit_constant(&stored_type, bytes)?;
        Ok(vec![self.emit_transpose(stored, &invert_permutation(&order))?])
    }

    /// Reinterprets the memory of `x`, which has the shape `from`, as an array of the shape `to`.
    pub fn translate_bitcast(&mut self, x: ValueId, from: &Shape, to: &Shape) -> Result<ValueId> {
        if [from, to].iter().any(|shape| shape.layout.as_ref().is_some_and(|layout| !layout.tiles.is_empty())) {
            return Err(Error::unsupported("a bitcast between tiled layouts"));
        }
        let ((source, source_order), (target, target_order)) = (self.get_stored_type(from)?, self.get_stored_type(to)?);
        let mut stored = self.emit_transpose(x, &source_order)?;
        let [source_bits, target_bits] = [&source, &target].map(|ty| ty.dtype.bits() as usize);
        let size_in_bits = |ty: &Type| ty.elements() as u128 * u128::from(ty.dtype.bits());
        ensure!(size_in_bits(&source) == size_in_bits(&target), "{source} does not have the bits of {target}");
        if source.dtype != target.dtype {
            // The narrower type has a last axis for the pieces of each wider element.
            let with_pieces = |wide: &Type, count: usize| [&wide.shape[..], &[count]].concat();
            let converted_shape = match source_bits.cmp(&target_bits) {
                std::cmp::Ordering::Greater => with_pieces(&source, source_bits / target_bits),
                std::cmp::Ordering::Equal => source.shape.to_vec(),
                std::cmp::Ordering::Less => {
                    stored = self.emit_reshape(stored, &with_pieces(&target, target_bits / source_bits))?;
                    target.shape.to_vec()
                }
            };
            let converted_type = Type::new(target.dtype, &converted_shape);
            stored = self.emit_array_op("bitcast_convert", &[stored], Vec::new(), &converted_type)?;
        }
        let stored = self.emit_reshape(stored, &target.shape)?;
        self.emit_transpose(stored, &invert_permutation(&target_order))
    }

    /// The row-major type that has the memory of an array of `shape`, and the axis of `shape` for each of its axes.
    fn get_stored_type(&mut self, shape: &Shape) -> Result<(Type, Dims)> {
        ensure!(!shape.is_tuple(), "expected an array, found a tuple");
        let id = self.add_types([shape])?[0];
        let (ty, order) = (self.tree.ty(id).to_array()?, shape.get_major_to_minor()?);
        Ok((Type { dtype: ty.dtype, shape: select_dims(&ty.shape, &order) }, order))
    }

    fn emit_transpose(&mut self, x: ValueId, permutation: &[usize]) -> Result<ValueId> {
        if permutation.is_sorted() {
            return Ok(x);
        }
        let ty = self.get_type(x)?;
        let properties = vec![("permutation", self.add_integers(permutation.iter().map(|&axis| axis as i64)))];
        self.emit_array_op("transpose", &[x], properties, &Type::new(ty.dtype, &select_dims(&ty.shape, permutation)))
    }
}

fn invert_permutation(permutation: &[usize]) -> Dims {
    let mut inverse: Dims = (0..permutation.len()).collect();
    inverse.sort_unstable_by_key(|&index| permutation[index]);
    inverse
}
