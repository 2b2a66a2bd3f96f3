//! Utilities for copying functions, building loops and applying scalar regions.

use std::ops::Index;
use std::sync::Arc;

use ferro_ir::{BinaryOp, Builder, DType, Direction, Error, Func, Op, OpKind, Value, Values};
use rustc_hash::FxHashMap;

/// Maps the values of a source function to those of a new function.
pub struct ValueMap(Vec<Option<Value>>);

impl ValueMap {
    pub fn new(source: &Func) -> Self {
        Self(vec![None; source.value_count()])
    }

    pub fn set(&mut self, originals: &[Value], new_values: &[Value]) {
        for (original, &copy) in originals.iter().zip(new_values) {
            self.0[original.index()] = Some(copy);
        }
    }

    pub fn contains(&self, original: Value) -> bool {
        self.0[original.index()].is_some()
    }

    pub fn get_all(&self, originals: &[Value]) -> Values {
        originals.iter().map(|&original| self[original]).collect()
    }

    /// Adds a parameter to `b` for each of the `values` of `source`, and maps the value to it.
    pub fn declare_params(&mut self, b: &mut Builder, source: &Func, values: &[Value]) {
        for &value in values {
            self.set(&[value], &[b.param(source.ty(value).clone())]);
        }
    }

    /// Adds a copy of `op` to `b`, with mapped operands.
    pub fn copy_op(&mut self, b: &mut Builder, op: &Op) -> Result<(), Error> {
        self.replace_op(b, op, op.kind.clone(), &op.operands, &op.results)
    }

    /// Adds an op of `kind` to `b`, with the location of `op`. `operands` and `results` are values of the source
    /// function.
    pub fn replace_op(
        &mut self,
        b: &mut Builder,
        op: &Op,
        kind: OpKind,
        operands: &[Value],
        results: &[Value],
    ) -> Result<(), Error> {
        b.location = op.location.clone();
        let new_results = b.op(kind, &self.get_all(operands))?;
        self.set(results, &new_results);
        Ok(())
    }
}

impl Index<Value> for ValueMap {
    type Output = Value;

    fn index(&self, original: Value) -> &Value {
        self.0[original.index()].as_ref().expect("operands are copied before their users")
    }
}

/// Adds the replacement of an op, given its kind and operands, or returns `None` to keep it.
pub type OpReplacer<'a> = dyn FnMut(&mut Builder, &OpKind, &[Value]) -> Result<Option<Values>, Error> + 'a;

/// Copies `func`, calling `replace` on each op. Regions are visited before their op; a combiner that is one commutative
/// op is not visited.
pub fn rebuild_func(func: &Func, replace: &mut OpReplacer<'_>) -> Result<Func, Error> {
    let (mut b, mut value_map) = (Builder::with_capacity(func.ops().len()), ValueMap::new(func));
    value_map.declare_params(&mut b, func, func.params());
    for op in func.ops() {
        let (mut kind, operands) = (op.kind.clone(), value_map.get_all(&op.operands));
        for region in
            kind.regions_mut().into_iter().filter(|region| region.as_binary_op().is_none_or(|op| !op.is_commutative()))
        {
            *region = Arc::new(rebuild_func(region, replace)?);
        }
        b.location = op.location.clone();
        value_map.set(&op.results, &replace(&mut b, &kind, &operands)?.map_or_else(|| b.op(kind, &operands), Ok)?);
    }
    Ok(b.finish(&value_map.get_all(func.results())))
}

/// As [`rebuild`], but offers `replace` only the ops for which `is_candidate` holds, and copies nothing if there is none.
pub fn rebuild_where(
    func: Func,
    is_candidate: fn(&OpKind) -> bool,
    replace: &mut OpReplacer<'_>,
) -> Result<Func, Error> {
    if !contains_op(&func, is_candidate) {
        return Ok(func);
    }
    rebuild_func(&func, &mut |b, kind, operands| if is_candidate(kind) { replace(b, kind, operands) } else { Ok(None) })
}

/// Whether `is_match` holds for an op of `func` or of its regions.
pub(crate) fn contains_op(func: &Func, is_match: fn(&OpKind) -> bool) -> bool {
    func.ops()
        .iter()
        .any(|op| is_match(&op.kind) || op.kind.regions().iter().any(|region| contains_op(region, is_match)))
}

/// Returns a new function, or `None` to keep the given one.
pub type BlockRewriter<'a> = dyn Fn(&Func) -> Result<Option<Func>, Error> + 'a;

/// Applies `rewrite` to the regions of each loop and branch, and then to `func`, and removes the ops that become dead.
/// `None` if nothing changes.
pub fn rewrite_blocks(func: &Func, rewrite: &BlockRewriter<'_>) -> Result<Option<Func>, Error> {
    let mut changed_kinds = FxHashMap::default();
    for (index, op) in
        func.ops().iter().enumerate().filter(|(_, op)| matches!(op.kind, OpKind::While { .. } | OpKind::Case { .. }))
    {
        for (region_index, region) in op.kind.regions().into_iter().enumerate() {
            if let Some(changed) = rewrite_blocks(region, rewrite)? {
                *changed_kinds.entry(index).or_insert_with(|| op.kind.clone()).regions_mut()[region_index] =
                    Arc::new(changed);
            }
        }
    }
    let rebuilt =
        replace_ops(func, changed_kinds, |b, value_map, op, kind| b.op(kind, &value_map.get_all(&op.operands)))?;
    let rewritten = rewrite(rebuilt.as_ref().unwrap_or(func))?;
    Ok(rewritten.as_ref().map(crate::dce::eliminate_dead_code).transpose()?.or(rebuilt))
}

/// Copies `func`, except that `emit` adds the results of each op whose index is in `replacements`. `None` if none is.
pub fn replace_ops<T>(
    func: &Func,
    mut replacements: FxHashMap<usize, T>,
    emit: impl Fn(&mut Builder, &ValueMap, &Op, T) -> Result<Values, Error>,
) -> Result<Option<Func>, Error> {
    if replacements.is_empty() {
        return Ok(None);
    }
    let (mut b, mut value_map) = (Builder::with_capacity(func.ops().len()), ValueMap::new(func));
    value_map.declare_params(&mut b, func, func.params());
    for (index, op) in func.ops().iter().enumerate() {
        let Some(replacement) = replacements.remove(&index) else {
            value_map.copy_op(&mut b, op)?;
            continue;
        };
        b.location = op.location.clone();
        let results = emit(&mut b, &value_map, op, replacement)?;
        value_map.set(&op.results, &results);
    }
    Ok(Some(b.finish(&value_map.get_all(func.results()))))
}

/// Adds a loop of `trip_count` iterations and returns the final `carries`. `build_body` takes the iteration index, then
/// the carries followed by the `invariants`.
pub fn build_counted_loop(
    b: &mut Builder,
    trip_count: usize,
    carries: &[Value],
    invariants: &[Value],
    build_body: impl FnOnce(&mut Builder, Value, &[Value]) -> Result<Values, Error>,
) -> Result<Values, Error> {
    let dtype = if i32::try_from(trip_count).is_ok() { DType::I32 } else { DType::I64 };
    let operands = [&[b.scalar_int(dtype, 0)?], carries, invariants].concat();
    let [(mut condition, condition_params), (mut body, params)] = [(); 2].map(|()| {
        let mut region = b.new_nested();
        let params: Values = operands.iter().map(|&operand| region.param(b.ty(operand).clone())).collect();
        (region, params)
    });
    let end = condition.scalar_int(dtype, trip_count as i128)?;
    let is_running = condition.compare(Direction::Lt, condition_params[0], end)?;
    let mut next = build_body(&mut body, params[0], &params[1..])?;
    let one = body.scalar_int(dtype, 1)?;
    next.insert(0, body.binary(BinaryOp::Add, params[0], one)?);
    let (condition, body) = (Arc::new(condition.finish(&[is_running])), Arc::new(body.finish(&next)));
    Ok(b.op(OpKind::While { condition, body, trip_count: Some(trip_count as u64) }, &operands)?[1..].into())
}

/// Whether a scalar region holds only rank-0 constants and elementwise ops.
pub(crate) fn is_elementwise(region: &Func) -> bool {
    region.ops().iter().all(|op| match &op.kind {
        OpKind::Constant(literal) => literal.ty.rank() == 0,
        kind => matches!(kind, OpKind::Elementwise(_)),
    })
}

/// Applies a region for which [`is_elementwise`] holds to each element of arrays of one shape.
pub fn apply_scalar_region(b: &mut Builder, region: &Func, arrays: &[Value]) -> Result<Values, Error> {
    let shape = b.ty(arrays[0]).shape.clone();
    let mut value_map = ValueMap::new(region);
    value_map.set(region.params(), arrays);
    for op in region.ops() {
        let mut value = b.op1(op.kind.clone(), &value_map.get_all(&op.operands))?;
        if op.operands.is_empty() {
            value = b.splat(value, &shape)?;
        }
        value_map.set(&op.results, &[value]);
    }
    Ok(value_map.get_all(region.results()))
}

/// Combines each element of the arrays with their rank-0 initial values, which come first.
pub(crate) fn combine_with_initials(
    b: &mut Builder,
    combiner: &Func,
    initials: &[Value],
    arrays: &[Value],
) -> Result<Values, Error> {
    let shape = b.ty(arrays[0]).shape.clone();
    let mut arguments = initials.iter().map(|&initial| b.splat(initial, &shape)).collect::<Result<Values, _>>()?;
    arguments.extend_from_slice(arrays);
    apply_scalar_region(b, combiner, &arguments)
}
