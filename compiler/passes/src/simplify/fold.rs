//! Constant folding of small arrays.

use ferro_ir::{Cost, DType, Literal, OpKind, Type, Value, select_dims};
use smallvec::SmallVec;

use crate::evaluate::{build_literal, evaluate_element, read_element};
use crate::rewriter::Rewriter;

/// Larger arrays are computed at run time, where it is much faster.
pub(crate) const MAX_FOLDED_ELEMENTS: usize = 64;
/// The same limit for transcendental ops, which are much slower to evaluate at compile time.
const MAX_FOLDED_TRANSCENDENTAL_ELEMENTS: usize = 4;

impl Rewriter {
    /// Rewrites a constant whose elements are all equal as the broadcast of a scalar.
    pub(super) fn simplify_splat_constant(&mut self, literal: &Literal) -> Option<Value> {
        let (bytes, size) = (&literal.bytes, literal.ty.dtype.bytes());
        let is_splat = bytes.len() > size && bytes[size..] == bytes[..bytes.len() - size];
        is_splat.then(|| self.splat(Literal::from_bits(literal.ty.dtype, literal.get_bits(0)), &literal.ty.shape))?
    }

    pub(super) fn fold_constants(&mut self, kind: &OpKind, operands: &[Value], ty: &Type) -> Option<Value> {
        let is_slow = matches!(kind, OpKind::Elementwise(op) if op.cost() == Cost::Transcendental);
        let limit = if is_slow { MAX_FOLDED_TRANSCENDENTAL_ELEMENTS } else { MAX_FOLDED_ELEMENTS };
        // Broadcasts and iotas are smaller than their literals, and other rules match them.
        if ty.elements() > limit || matches!(kind, OpKind::Broadcast { .. } | OpKind::Iota { .. }) {
            return None;
        }
        let types: SmallVec<[&Type; 4]> = operands.iter().map(|&operand| self.ty(operand)).collect();
        let read = |operand: usize, index: &[usize]| self.get_constant_element(operands[operand], index);
        let literal = build_literal(ty, |index| evaluate_element(kind, &types, &read, index, ty))?;
        drop(types);
        self.constant(literal)
    }

    /// The bits of one element of a constant, of its broadcast, or of an iota.
    fn get_constant_element(&self, value: Value, index: &[usize]) -> Option<u128> {
        match self.get_def_parts(value)? {
            (OpKind::Constant(literal), _) => Some(read_element(literal, index)),
            (OpKind::Broadcast { axes, .. }, &[source]) => {
                Some(read_element(self.match_literal(source)?, &select_dims(index, axes)))
            }
            (OpKind::Iota { ty, axis }, _) if ty.dtype != DType::Bool => {
                Some(Literal::from_integer(ty.dtype, index[*axis] as i128).get_bits(0))
            }
            _ => None,
        }
    }
}
