//! Algebraic properties of combiners: the scalar functions of reductions, scans and scatters.
//!
//! A combiner of N arrays takes N left operands and then N right operands. It is assumed to be associative. Every other
//! property is proved here, NaN and ties included, and a combiner that the proof does not cover lacks the property.

use std::cmp::Ordering;
use std::collections::HashMap;

use smallvec::SmallVec;

use crate::{BinaryOp, Direction, Elementwise, Func, OpKind, UnaryOp};

/// The maximum number of arrays for which every combination of [`OperandRelation`]s is enumerated: 6^4 cases.
const MAX_ENUMERATED_COMPONENTS: usize = 4;

impl Func {
    /// The op, if this is a combiner that returns `op(left, right)` and does nothing else.
    pub fn as_binary_op(&self) -> Option<BinaryOp> {
        let [op] = &*self.ops else { return None };
        let OpKind::Elementwise(Elementwise::Binary(binary)) = op.kind else { return None };
        let is_swapped = binary.is_commutative() && op.operands.iter().rev().eq(&self.params);
        (*op.results == *self.results && (*op.operands == *self.params || is_swapped)).then_some(binary)
    }

    /// Whether the combiner has floating-point arithmetic, so that a long accumulation has a rounding error.
    pub fn has_rounding_error(&self) -> bool {
        self.ops.iter().any(|op| {
            let is_exact = matches!(
                op.kind,
                OpKind::Constant(_)
                    | OpKind::Elementwise(
                        Elementwise::Select
                            | Elementwise::Binary(BinaryOp::Maximum | BinaryOp::Minimum)
                            | Elementwise::Unary(UnaryOp::Abs | UnaryOp::Negate)
                    )
            );
            !is_exact && op.results.iter().any(|&result| self.ty(result).dtype.real().is_float())
        })
    }

    /// Whether exchanging the left and right operands changes no result.
    pub fn is_commutative(&self) -> bool {
        let mut numbering = HashMap::new();
        self.number_results(false, &mut numbering) == self.number_results(true, &mut numbering)
            || self.holds_for_all_relations(|relations| {
                let (direct, swapped) =
                    (self.interpret_abstractly(relations, false)?, self.interpret_abstractly(relations, true)?);
                let mut pairs = direct.into_iter().zip(swapped);
                Some(pairs.all(|(a, b)| self.is_same_value(a, b, relations, true)))
            })
    }

    /// Whether the results are always all left operands or all right operands, given that component `tag` of the left is
    /// less than that of the right. The sign of a zero is ignored in the components for which `is_used` is false.
    ///
    /// The reduction of a sequence by such a combiner is one of its elements. If `tag` holds the index of each element,
    /// the results for interleaved subsequences can therefore be merged by combining them in the order of their tags.
    pub fn is_selection(&self, tag: usize, is_used: impl Fn(usize) -> bool) -> bool {
        self.holds_for_all_relations(|relations| {
            if relations[tag] != OperandRelation::Less {
                return Some(true);
            }
            let results = self.interpret_abstractly(relations, false)?;
            let AbstractValue::Operand(_, side) = results[tag] else { return None };
            let is_from_side = |(component, &result): (usize, &AbstractValue)| {
                self.is_same_value(result, AbstractValue::Operand(component, side), relations, is_used(component))
            };
            Some(results.iter().enumerate().all(is_from_side))
        })
    }

    /// Global value numbering of the results, with the operands of commutative ops in a canonical order.
    fn number_results(&self, swapped: bool, numbering: &mut HashMap<(OpKind, Vec<usize>), usize>) -> Vec<usize> {
        let (mut numbers, param_count) = (vec![0; self.value_count()], self.params.len());
        for (index, param) in self.params.iter().enumerate() {
            numbers[param.index()] = if swapped { (index + param_count / 2) % param_count } else { index };
        }
        for op in &self.ops {
            let mut kind = op.kind.clone();
            let mut operands: Vec<usize> = op.operands.iter().map(|operand| numbers[operand.index()]).collect();
            match &mut kind {
                OpKind::Elementwise(Elementwise::Binary(op)) if op.is_commutative() => operands.sort_unstable(),
                OpKind::Elementwise(Elementwise::Compare { direction, .. }) if !operands.is_sorted() => {
                    operands.reverse();
                    *direction = direction.swap_operands();
                }
                _ => {}
            }
            for (result_index, result) in op.results.iter().enumerate() {
                let next = param_count + numbering.len();
                let key = (kind.clone(), [&operands[..], &[result_index]].concat());
                numbers[result.index()] = *numbering.entry(key).or_insert(next);
            }
        }
        self.results.iter().map(|result| numbers[result.index()]).collect()
    }

    /// Whether `predicate` gives `Some(true)` for every way in which the two operands of each component can compare.
    fn holds_for_all_relations(&self, predicate: impl Fn(&[OperandRelation]) -> Option<bool>) -> bool {
        let dtypes = || self.results.iter().map(|&result| self.ty(result).dtype);
        if self.results.len() > MAX_ENUMERATED_COMPONENTS || dtypes().any(|dtype| dtype.is_complex()) {
            return false;
        }
        let choices = || {
            dtypes().map(|dtype| if dtype.is_float() { &OperandRelation::ALL[..] } else { &OperandRelation::ALL[..3] })
        };
        (0..choices().map(<[_]>::len).product()).all(|mut case: usize| {
            let next_relation = |choices: &[OperandRelation]| {
                let relation = choices[case % choices.len()];
                case /= choices.len();
                relation
            };
            predicate(&choices().map(next_relation).collect::<Vec<_>>()) == Some(true)
        })
    }

    /// Abstract interpretation of a combiner that only compares and selects. `None` if it has any other op.
    fn interpret_abstractly(&self, relations: &[OperandRelation], swapped: bool) -> Option<Vec<AbstractValue>> {
        let mut symbols = vec![AbstractValue::Bool(false); self.value_count()];
        for (index, param) in self.params.iter().enumerate() {
            let side = if (index < relations.len()) != swapped { OperandSide::Left } else { OperandSide::Right };
            symbols[param.index()] = AbstractValue::Operand(index % relations.len(), side);
        }
        for op in &self.ops {
            let OpKind::Elementwise(elementwise) = op.kind else { return None };
            let operands: SmallVec<[AbstractValue; 3]> =
                op.operands.iter().map(|operand| symbols[operand.index()]).collect();
            symbols[op.results[0].index()] = evaluate_op(elementwise, &operands, relations)?;
        }
        Some(self.results.iter().map(|result| symbols[result.index()]).collect())
    }

    /// Floats that compare equal can differ in the sign of zero. All NaNs count as one value.
    fn is_same_value(
        &self,
        a: AbstractValue,
        b: AbstractValue,
        relations: &[OperandRelation],
        zero_sign_matters: bool,
    ) -> bool {
        let Some(component) = a.component().filter(|_| a.component() == b.component()) else { return a == b };
        let is_float = self.ty(self.results[component]).dtype.is_float();
        a == b
            || relations[component] == OperandRelation::BothNan
            || relations[component] == OperandRelation::Equal && !(is_float && zero_sign_matters)
    }
}

/// How the left operand of one component compares with the right.
#[derive(Clone, Copy, PartialEq)]
enum OperandRelation {
    Less,
    Equal,
    Greater,
    LeftNan,
    RightNan,
    BothNan,
}

impl OperandRelation {
    /// The three relations without NaN come first.
    const ALL: [Self; 6] = [Self::Less, Self::Equal, Self::Greater, Self::LeftNan, Self::RightNan, Self::BothNan];
}

#[derive(Clone, Copy, PartialEq)]
enum OperandSide {
    Left,
    Right,
}

/// An abstract value.
#[derive(Clone, Copy, PartialEq)]
enum AbstractValue {
    Bool(bool),
    /// One operand of a component.
    Operand(usize, OperandSide),
    /// The maximum or minimum of the operands of a component, which compare equal.
    Extremum(usize, BinaryOp),
}

impl AbstractValue {
    fn component(self) -> Option<usize> {
        match self {
            Self::Bool(_) => None,
            Self::Operand(component, _) | Self::Extremum(component, _) => Some(component),
        }
    }

    /// A number that has the same ordering as this symbol relative to the other symbols of its component.
    fn to_representative(self, relations: &[OperandRelation]) -> f32 {
        let Self::Operand(component, side) = self else { return 0.0 };
        match (relations[component], side) {
            (OperandRelation::Greater, OperandSide::Left) | (OperandRelation::Less, OperandSide::Right) => 1.0,
            (OperandRelation::LeftNan, OperandSide::Left)
            | (OperandRelation::RightNan, OperandSide::Right)
            | (OperandRelation::BothNan, _) => f32::NAN,
            _ => 0.0,
        }
    }
}

fn evaluate_op(op: Elementwise, operands: &[AbstractValue], relations: &[OperandRelation]) -> Option<AbstractValue> {
    use AbstractValue::{Bool, Operand};
    let compare = |a: AbstractValue, b: AbstractValue| {
        a.component().filter(|_| a.component() == b.component())?;
        Some(a.to_representative(relations).partial_cmp(&b.to_representative(relations)))
    };
    Some(match (op, operands) {
        (Elementwise::Select, &[Bool(condition), a, b]) => [b, a][usize::from(condition)],
        (Elementwise::Unary(UnaryOp::Not), &[Bool(a)]) => Bool(!a),
        (Elementwise::Binary(BinaryOp::And), &[Bool(a), Bool(b)]) => Bool(a && b),
        (Elementwise::Binary(BinaryOp::Or), &[Bool(a), Bool(b)]) => Bool(a || b),
        (Elementwise::Compare { direction, total_order: false }, &[a, b]) => {
            let ordering = compare(a, b)?;
            Bool(match direction {
                Direction::Eq => ordering.is_some_and(Ordering::is_eq),
                Direction::Ne => !ordering.is_some_and(Ordering::is_eq),
                Direction::Lt => ordering.is_some_and(Ordering::is_lt),
                Direction::Le => ordering.is_some_and(Ordering::is_le),
                Direction::Gt => ordering.is_some_and(Ordering::is_gt),
                Direction::Ge => ordering.is_some_and(Ordering::is_ge),
            })
        }
        (
            Elementwise::Binary(op @ (BinaryOp::Maximum | BinaryOp::Minimum)),
            &[a @ Operand(component, _), b @ Operand(..)],
        ) => match compare(a, b)? {
            None if a.to_representative(relations).is_nan() => a,
            None => b,
            Some(Ordering::Equal) if a != b => AbstractValue::Extremum(component, op),
            Some(ordering) if ordering.is_gt() == (op == BinaryOp::Maximum) => a,
            Some(_) => b,
        },
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Builder, DType, Error, Type, Value};

    fn build_combiner(dtypes: &[DType], body: impl Fn(&mut Builder, &[Value]) -> Result<Vec<Value>, Error>) -> Func {
        let mut b = Builder::default();
        let params: Vec<Value> = dtypes.iter().chain(dtypes).map(|&dtype| b.param(Type::scalar(dtype))).collect();
        let results = body(&mut b, &params).unwrap();
        b.finish(&results)
    }

    /// The combiner that JAX writes for `argmax`.
    fn build_argmax(dtype: DType) -> Func {
        build_combiner(&[dtype, DType::I32], |b, p| {
            let (is_greater, is_nan) = (b.compare(Direction::Gt, p[0], p[2])?, b.compare(Direction::Ne, p[0], p[0])?);
            let (is_equal, is_earlier) = (b.compare(Direction::Eq, p[0], p[2])?, b.compare(Direction::Lt, p[1], p[3])?);
            let takes_value = b.binary(BinaryOp::Or, is_greater, is_nan)?;
            let wins_tie = b.binary(BinaryOp::And, is_equal, is_earlier)?;
            let takes_index = b.binary(BinaryOp::Or, takes_value, wins_tie)?;
            Ok(vec![b.select(takes_value, p[0], p[2])?, b.select(takes_index, p[1], p[3])?])
        })
    }

    #[test]
    fn argmax_commutes_only_without_nan() {
        assert!(build_argmax(DType::I32).is_commutative());
        assert!(!build_argmax(DType::F32).is_commutative());
    }

    #[test]
    fn argmax_is_a_selection_unless_the_sign_of_its_value_is_used() {
        assert!(build_argmax(DType::F32).is_selection(1, |component| component == 1));
        assert!(!build_argmax(DType::F32).is_selection(1, |_| true));
    }

    #[test]
    fn symmetric_arithmetic_commutes() {
        let combine_moments = |op| {
            build_combiner(&[DType::F32, DType::F32], move |b, p| {
                let (left, right) =
                    (b.binary(BinaryOp::Multiply, p[0], p[1])?, b.binary(BinaryOp::Multiply, p[2], p[3])?);
                Ok(vec![b.binary(BinaryOp::Add, p[0], p[2])?, b.binary(op, left, right)?])
            })
        };
        assert!(combine_moments(BinaryOp::Add).is_commutative());
        assert!(combine_moments(BinaryOp::Add).has_rounding_error());
        assert!(!combine_moments(BinaryOp::Subtract).is_commutative());
        assert!(!build_argmax(DType::F32).has_rounding_error());
    }

    #[test]
    fn maximum_that_skips_nan_commutes() {
        let combiner = build_combiner(&[DType::F32], |b, p| {
            let (left_nan, right_nan) = (b.compare(Direction::Ne, p[0], p[0])?, b.compare(Direction::Ne, p[1], p[1])?);
            let maximum = b.binary(BinaryOp::Maximum, p[0], p[1])?;
            let unless_right_nan = b.select(right_nan, p[0], maximum)?;
            Ok(vec![b.select(left_nan, p[1], unless_right_nan)?])
        });
        assert!(combiner.is_commutative());
    }
}
