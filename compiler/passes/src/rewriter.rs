//! The rewriting builder: applies legalisation, peephole simplification and CSE to each op as it is added.
//!
//! A rule matches the defining ops of the operands, which are already simplified, and adds the replacement through the
//! same builder. DCE then removes unused ops.

use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;

use ferro_ir::{Builder, Elementwise, Error, Func, Literal, MemoryBudget, Op, OpKind, Region, Type, Value, Values};
use rustc_hash::{FxHashMap, FxHasher};

use crate::dce::eliminate_dead_code;
use crate::range::IntRange;
use crate::region::ValueMap;

/// Rules call each other, so a long chain of ops could otherwise overflow the stack.
const MAX_RULE_DEPTH: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RewriteMode {
    Legalize,
    Optimize,
    /// Optimises a scalar region, where every `Case` should become a `Select`.
    Scalar,
}

pub(crate) struct Rewriter {
    pub b: Builder,
    pub mode: RewriteMode,
    /// Whether another simplification round would change the function.
    pub needs_another_round: bool,
    /// Limits the values hoisted out of loops, over the whole program.
    pub budget: Rc<MemoryBudget>,
    pub hoists_invariants: bool,
    value_infos: Vec<ValueInfo>,
    /// The index of each op, by the hash of its kind and operands.
    cse_table: FxHashMap<u64, u32>,
    depth: usize,
}

struct ValueInfo {
    range: Option<IntRange>,
    /// The number of uses, including those by ops not yet rewritten. Affects only profitability decisions.
    uses: u32,
}

impl Rewriter {
    pub fn new(mode: RewriteMode, budget: Rc<MemoryBudget>) -> Self {
        Self {
            b: Builder::default(),
            mode,
            needs_another_round: false,
            budget,
            hoists_invariants: true,
            value_infos: Vec::new(),
            cse_table: FxHashMap::default(),
            depth: 0,
        }
    }

    /// Rewrites `func`. Returns the new function and `needs_another_round`.
    pub fn rebuild(mut self, func: &Func) -> Result<(Func, bool), Error> {
        self.cse_table.reserve(func.ops().len());
        let params: Values = func.params().iter().map(|&param| self.param(func.ty(param).clone(), None)).collect();
        let results = self.inline(func, &params)?;
        Ok((self.b.finish(&results), self.needs_another_round))
    }

    pub fn param(&mut self, ty: Type, range: Option<IntRange>) -> Value {
        self.value_infos.push(ValueInfo { range: range.or(IntRange::from_dtype(ty.dtype)), uses: 0 });
        self.b.param(ty)
    }

    /// Rewrites the ops of `func` into this function.
    pub fn inline(&mut self, func: &Func, arguments: &[Value]) -> Result<Values, Error> {
        let location = self.b.location.clone();
        let use_counts = func.count_uses();
        let mut value_map = ValueMap::new(func);
        let map_values = |this: &mut Self, value_map: &mut ValueMap, originals: &[Value], values: &[Value]| {
            value_map.set(originals, values);
            for (original, value) in originals.iter().zip(values) {
                this.value_infos[value.index()].uses += use_counts[original.index()];
            }
        };
        map_values(self, &mut value_map, func.params(), arguments);
        for op in func.ops() {
            self.b.location = if op.location.0.is_some() { op.location.clone() } else { location.clone() };
            let operands = self.consume_operands(&value_map, &op.operands);
            let results = match &op.kind {
                OpKind::While { condition, body, trip_count } => {
                    self.rewrite_while(condition, body, *trip_count, &operands)?
                }
                OpKind::Case { branches } => self.rewrite_case(branches, &operands)?,
                kind => self.emit(simplify_regions(kind)?, &operands)?,
            };
            map_values(self, &mut value_map, &op.results, &results);
        }
        self.b.location = location;
        Ok(self.consume_operands(&value_map, func.results()))
    }

    /// Calls `build` on a separate builder with one parameter per operand, and inlines the result with rewriting.
    pub fn emit_expansion(
        &mut self,
        operands: &[Value],
        build: impl FnOnce(&mut Builder, &[Value]) -> Result<Values, Error>,
    ) -> Result<Values, Error> {
        let mut b = self.b.new_nested();
        let params: Values = operands.iter().map(|&operand| b.param(self.ty(operand).clone())).collect();
        let results = build(&mut b, &params)?;
        self.inline(&b.finish(&results), operands)
    }

    /// Adds an op other than `While` and `Case`, or its legalised and simplified replacement.
    pub fn emit(&mut self, kind: OpKind, operands: &[Value]) -> Result<Values, Error> {
        let hash = hash_op(&kind, operands);
        if let Some(results) = self.find_equal_op(hash, &kind, operands) {
            return Ok(results);
        }
        let types = self.b.infer(&kind, operands)?;
        self.depth += 1;
        let replacement = match self.legalize(&kind, operands, &types) {
            Ok(None) if self.mode != RewriteMode::Legalize && self.depth <= MAX_RULE_DEPTH => {
                Ok(self.simplify(&kind, operands, &types))
            }
            legalized => legalized,
        };
        self.depth -= 1;
        let Some(results) = replacement? else { return self.append_op(hash, kind, operands) };
        debug_assert!(results.iter().map(|&result| self.ty(result)).eq(&types), "a rule changed the type of {kind:?}");
        Ok(results)
    }

    /// Adds an op with CSE, but without rewriting it.
    pub fn emit_unchanged(&mut self, kind: OpKind, operands: &[Value]) -> Result<Values, Error> {
        let hash = hash_op(&kind, operands);
        self.find_equal_op(hash, &kind, operands).map_or_else(|| self.append_op(hash, kind, operands), Ok)
    }

    /// [`Self::emit`] for rules. A replacement can break a limit on size or rank, and then the rule does not apply.
    pub fn try_emit(&mut self, kind: OpKind, operands: &[Value]) -> Option<Value> {
        self.emit(kind, operands).ok().map(|results| results[0])
    }

    pub fn ty(&self, value: Value) -> &Type {
        self.b.ty(value)
    }

    pub fn def(&self, value: Value) -> Option<&Op> {
        self.b.func().def(value)
    }

    /// The kind and the operands of the op that defines `value`.
    pub fn get_def_parts(&self, value: Value) -> Option<(&OpKind, &[Value])> {
        self.def(value).map(|op| (&op.kind, &*op.operands))
    }

    pub fn match_literal(&self, value: Value) -> Option<&Literal> {
        match self.get_def_parts(value)? {
            (OpKind::Constant(literal), _) => Some(literal),
            _ => None,
        }
    }

    /// The single element of `value`, if it is a splat constant.
    pub fn match_splat(&self, value: Value) -> Option<&Literal> {
        let literal = match self.get_def_parts(value)? {
            (OpKind::Broadcast { .. }, &[source]) => self.match_literal(source)?,
            _ => self.match_literal(value)?,
        };
        (literal.ty.elements() == 1).then_some(literal)
    }

    /// Bounds on the elements of an integer or boolean array.
    pub fn get_range(&self, value: Value) -> Option<IntRange> {
        self.value_infos[value.index()].range
    }

    /// Whether something other than the op being rewritten uses `value`.
    pub fn is_shared(&self, value: Value) -> bool {
        self.value_infos[value.index()].uses > 0
    }

    /// Maps the operands of the op about to be rewritten, and decrements their use counts.
    fn consume_operands(&mut self, value_map: &ValueMap, originals: &[Value]) -> Values {
        let values = value_map.get_all(originals);
        values.iter().for_each(|value| self.value_infos[value.index()].uses -= 1);
        values
    }

    fn find_equal_op(&self, hash: u64, kind: &OpKind, operands: &[Value]) -> Option<Values> {
        let op = &self.b.func().ops()[*self.cse_table.get(&hash)? as usize];
        // The components of a complex product may round differently when its operands are swapped.
        let is_swapped = || {
            is_commutative_op(kind) && op.operands.iter().rev().eq(operands) && !self.ty(operands[0]).dtype.is_complex()
        };
        (op.kind == *kind && (*op.operands == *operands || is_swapped())).then(|| op.results.clone())
    }

    fn append_op(&mut self, hash: u64, kind: OpKind, operands: &[Value]) -> Result<Values, Error> {
        let op_index = self.b.func().ops().len();
        let is_cse_candidate = self.mode != RewriteMode::Legalize && !kind.is_pinned();
        let results = self.b.op(kind, operands)?;
        if is_cse_candidate {
            self.cse_table.insert(hash, op_index as u32);
        }
        operands.iter().for_each(|operand| self.value_infos[operand.index()].uses += 1);
        for &result in &results {
            let range = self.infer_result_range(&self.b.func().ops()[op_index].kind, operands, self.ty(result));
            self.value_infos.push(ValueInfo { range, uses: 0 });
        }
        Ok(results)
    }
}

fn is_commutative_op(kind: &OpKind) -> bool {
    matches!(kind, OpKind::Elementwise(Elementwise::Binary(op)) if op.is_commutative())
}

fn hash_op(kind: &OpKind, operands: &[Value]) -> u64 {
    let mut hasher = FxHasher::default();
    kind.hash(&mut hasher);
    match *operands {
        [a, b] if is_commutative_op(kind) => (a.min(b), a.max(b)).hash(&mut hasher),
        _ => operands.hash(&mut hasher),
    }
    hasher.finish()
}

/// Returns `kind` with its scalar regions simplified.
fn simplify_regions(kind: &OpKind) -> Result<OpKind, Error> {
    let simplify = |region: &mut Region| {
        if region.as_binary_op().is_none() && !region.ops().is_empty() {
            *region =
                Arc::new(eliminate_dead_code(&Rewriter::new(RewriteMode::Scalar, Rc::default()).rebuild(region)?.0)?);
        }
        Ok(())
    };
    let mut kind = kind.clone();
    kind.regions_mut().into_iter().try_for_each(simplify)?;
    Ok(kind)
}
