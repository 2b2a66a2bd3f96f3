//! Quasi-affine index expressions: a constant plus a linear combination of *atoms*.

use std::ops::{Add, Mul, Sub};

use smallvec::SmallVec;

use super::NodeId;

/// An index into [`Kernel::atoms`](super::Kernel::atoms). Axis `n` is always atom `n`.
pub type AtomId = usize;

/// A variable of an index expression: a loop index or a non-affine subexpression.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Atom {
    Axis,
    /// The dividend is never negative, here and in `Mod`.
    Div(Index, i64),
    Mod(Index, i64),
    /// A data-dependent integer, clamped between 0 and the given maximum.
    Clamped(NodeId, i64),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Index {
    pub constant: i64,
    /// Ordered by atom, with no zero coefficient.
    pub terms: SmallVec<[(AtomId, i64); 3]>,
}

impl Index {
    pub fn atom(atom: AtomId) -> Self {
        Self { constant: 0, terms: [(atom, 1)].into_iter().collect() }
    }

    pub fn coefficient(&self, atom: AtomId) -> i64 {
        self.terms.iter().find(|term| term.0 == atom).map_or(0, |term| term.1)
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn add_term(&mut self, atom: AtomId, coefficient: i64) {
        match self.terms.binary_search_by_key(&atom, |term| term.0) {
            Ok(found) if self.terms[found].1 == -coefficient => _ = self.terms.remove(found),
            Ok(found) => self.terms[found].1 += coefficient,
            Err(index) if coefficient != 0 => self.terms.insert(index, (atom, coefficient)),
            Err(_) => {}
        }
    }

    pub fn without(&self, atom: AtomId) -> Self {
        Self { constant: self.constant, terms: self.terms.iter().copied().filter(|term| term.0 != atom).collect() }
    }

    /// `(quotient, rest)` such that `self == quotient * divisor + rest`, where `quotient` has the terms that divide
    /// exactly.
    pub(super) fn split_multiples(&self, divisor: i64) -> (Self, Self) {
        let (quotient, rest): (SmallVec<[_; 3]>, _) =
            self.terms.iter().copied().partition(|term| term.1 % divisor == 0);
        let quotient =
            quotient.into_iter().map(|(atom, coefficient): (AtomId, i64)| (atom, coefficient / divisor)).collect();
        (Self { constant: 0, terms: quotient }, Self { constant: self.constant, terms: rest })
    }
}

impl From<i64> for Index {
    fn from(constant: i64) -> Self {
        Self { constant, terms: SmallVec::new() }
    }
}

impl Add<&Index> for Index {
    type Output = Index;

    fn add(mut self, other: &Index) -> Index {
        self.constant += other.constant;
        other.terms.iter().for_each(|&(atom, coefficient)| self.add_term(atom, coefficient));
        self
    }
}

impl Sub<&Index> for Index {
    type Output = Index;

    fn sub(self, other: &Index) -> Index {
        self + &(other * -1)
    }
}

impl Add<i64> for Index {
    type Output = Index;

    fn add(mut self, offset: i64) -> Index {
        self.constant += offset;
        self
    }
}

impl Mul<i64> for &Index {
    type Output = Index;

    fn mul(self, factor: i64) -> Index {
        let terms = self.terms.iter().filter(|_| factor != 0).map(|&(atom, coefficient)| (atom, coefficient * factor));
        Index { constant: self.constant * factor, terms: terms.collect() }
    }
}
