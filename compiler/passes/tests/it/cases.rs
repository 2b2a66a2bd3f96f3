//! Snapshot and structural tests of the passes on small programs.

use std::sync::Arc;

use expect_test::{Expect, expect};
use ferro_ir::BinaryOp::{Add, Divide, Multiply, Subtract};
use ferro_ir::DType::{Bool, F32, I8, I32};
use ferro_ir::{
    BinaryOp, Builder, CustomCall, DType, Direction, DotAxes, Error, Func, IndexMap, OpKind, Type, UnaryOp, Value,
    WindowAxis,
};
use smallvec::smallvec;

use crate::{assert_semantics_preserved, build_func};

pub type ValuesResult = Result<Vec<Value>, Error>;

#[track_caller]
fn check_optimized(
    params: &[(DType, &[usize])],
    body: impl FnOnce(&mut Builder, &[Value]) -> ValuesResult,
    expected: Expect,
) {
    let params: Vec<Type> = params.iter().map(|&(dtype, shape)| Type::new(dtype, shape)).collect();
    expected.assert_eq(&assert_semantics_preserved(&build_func(&params, body), 0..8).to_string());
}

pub fn apply_constant(b: &mut Builder, op: BinaryOp, x: Value, constant: f64) -> Result<Value, Error> {
    let constant = b.splat_f64(&b.ty(x).clone(), constant)?;
    b.binary(op, x, constant)
}

pub fn build_region(
    b: &Builder,
    arguments: &[Value],
    body: impl FnOnce(&mut Builder, &[Value]) -> ValuesResult,
) -> Arc<Func> {
    Arc::new(build_func(&arguments.iter().map(|&value| b.ty(value).clone()).collect::<Vec<_>>(), body))
}

/// Builds a loop as JAX emits it, with every operand carried. `body` takes the counter, then the state.
pub fn build_loop(
    b: &mut Builder,
    limit: i128,
    state: &[Value],
    body: impl FnOnce(&mut Builder, &[Value]) -> ValuesResult,
) -> ValuesResult {
    let operands = [&[b.scalar_int(I32, 0)?], state].concat();
    let condition = build_region(b, &operands, |b, x| {
        let limit = b.scalar_int(I32, limit)?;
        Ok(vec![b.compare(Direction::Lt, x[0], limit)?])
    });
    let body = build_region(b, &operands, |b, x| Ok([vec![apply_constant(b, Add, x[0], 1.0)?], body(b, x)?].concat()));
    Ok(b.op(OpKind::While { condition, body, trip_count: None }, &operands)?[1..].to_vec())
}

#[test]
fn exact_identities_apply() {
    let body = |b: &mut Builder, x: &[Value]| {
        let y = apply_constant(b, Multiply, x[0], 1.0)?;
        let y = apply_constant(b, Add, y, -0.0)?;
        let y = b.unary(UnaryOp::Negate, y)?;
        let y = b.unary(UnaryOp::Negate, y)?;
        Ok(vec![apply_constant(b, Subtract, y, 0.0)?, apply_constant(b, Divide, y, 4.0)?])
    };
    check_optimized(
        &[(F32, &[4])],
        body,
        expect![[r#"
        fn(%0: f32[4]) {
          %1 = constant 0.25 : f32[]
          %2 = broadcast %1 : f32[4]
          %3 = multiply %0, %2 : f32[4]
          return %0, %3
        }"#]],
    );
}

#[test]
fn inexact_identities_do_not_apply() {
    let body = |b: &mut Builder, x: &[Value]| {
        let (x, narrow) = (x[0], b.convert(x[0], DType::BF16)?);
        let constants = [(Add, 0.0), (Multiply, 0.0), (Divide, 3.0), (Divide, 2f64.powi(-130))];
        let results =
            constants.into_iter().map(|(op, constant)| apply_constant(b, op, x, constant)).collect::<ValuesResult>()?;
        Ok([results, vec![b.binary(Subtract, x, x)?, b.convert(narrow, F32)?]].concat())
    };
    check_optimized(
        &[(F32, &[])],
        body,
        expect![[r#"
        fn(%0: f32[]) {
          %1 = convert %0 : bf16[]
          %2 = constant 0.0 : f32[]
          %3 = add %0, %2 : f32[]
          %4 = multiply %0, %2 : f32[]
          %5 = constant 3.0 : f32[]
          %6 = divide %0, %5 : f32[]
          %7 = constant 7.34684e-40 : f32[]
          %8 = divide %0, %7 : f32[]
          %9 = subtract %0, %0 : f32[]
          %10 = convert %1 : f32[]
          return %3, %4, %6, %8, %9, %10
        }"#]],
    );
}

#[test]
fn only_a_single_use_multiply_contracts_to_fma() {
    let body = |b: &mut Builder, x: &[Value]| {
        let products = [(0, 0), (0, 1), (1, 1), (1, 2)].into_iter().map(|(i, j)| b.binary(Multiply, x[i], x[j]));
        let p = products.collect::<ValuesResult>()?;
        Ok(vec![b.binary(Subtract, x[2], p[0])?, b.binary(Subtract, p[1], p[2])?, b.binary(Add, p[3], x[0])?, p[3]])
    };
    check_optimized(
        &[(F32, &[][..]); 3],
        body,
        expect![[r#"
        fn(%0: f32[], %1: f32[], %2: f32[]) {
          %3 = multiply %0, %1 : f32[]
          %4 = multiply %1, %1 : f32[]
          %5 = multiply %1, %2 : f32[]
          %6 = negate %0 : f32[]
          %7 = multiply_add %6, %0, %2 : f32[]
          %8 = subtract %3, %4 : f32[]
          %9 = add %5, %0 : f32[]
          return %7, %8, %9, %5
        }"#]],
    );
}

#[test]
fn elementwise_op_moves_before_broadcast() {
    let body = |b: &mut Builder, x: &[Value]| {
        let column = b.broadcast(x[0], &[3, 1], &[0])?;
        let wide = b.broadcast(column, &[3, 5], &[0, 1])?;
        let sum = apply_constant(b, Add, wide, 2.0)?;
        Ok(vec![b.transpose(sum, &[1, 0])?])
    };
    check_optimized(
        &[(F32, &[3])],
        body,
        expect![[r#"
        fn(%0: f32[3]) {
          %1 = constant 2.0 : f32[]
          %2 = broadcast %1 : f32[3]
          %3 = add %0, %2 : f32[3]
          %4 = broadcast %3 axes=[1] : f32[5, 3]
          return %4
        }"#]],
    );
}

#[test]
fn single_window_scatter_checks_bounds_only_for_dynamic_index() {
    let body = |b: &mut Builder, x: &[Value]| {
        let map = Box::new(IndexMap { window_axes: smallvec![0], indexed_axes: smallvec![0], ..IndexMap::default() });
        let scatter = OpKind::Scatter { map, unique: true, combiner: b.build_combiner(Add, F32)? };
        let one = b.scalar_int(I32, 1)?;
        [one, x[2]].into_iter().map(|index| b.op1(scatter.clone(), &[x[0], index, x[1]])).collect()
    };
    check_optimized(
        &[(F32, &[6]), (F32, &[3]), (I32, &[])],
        body,
        expect![[r#"
        fn(%0: f32[6], %1: f32[3], %2: i32[]) {
          %3 = constant 1 : i32[]
          %4 = constant 0 : i32[]
          %5 = constant 3 : i32[]
          %6 = slice %0 [1:4] : f32[3]
          %7 = add %6, %1 : f32[3]
          %8 = dynamic_update_slice %0, %7, %3 : f32[6]
          %9 = compare %2, %4 Ge : i1[]
          %10 = compare %2, %5 Le : i1[]
          %11 = and %9, %10 : i1[]
          %12 = broadcast %11 : i1[3]
          %13 = dynamic_slice %0, %2 : f32[3]
          %14 = add %13, %1 : f32[3]
          %15 = select %12, %14, %13 : f32[3]
          %16 = dynamic_update_slice %0, %15, %2 : f32[6]
          return %8, %16
        }"#]],
    );
}

#[test]
fn transposes_fold_into_a_dot_unless_it_would_run_twice() {
    let body = |b: &mut Builder, x: &[Value]| {
        let axes = DotAxes { lhs_contracting: smallvec![1], rhs_contracting: smallvec![0], ..DotAxes::default() };
        let dot = OpKind::Dot { axes: Box::new(axes), result: I32, precision: Default::default() };
        let flipped = b.transpose(x[0], &[1, 0])?;
        let (once, twice) = (b.op1(dot.clone(), &[flipped, x[1]])?, b.op1(dot, &[x[0], x[1]])?);
        Ok(vec![b.transpose(once, &[1, 0])?, b.transpose(twice, &[1, 0])?, twice])
    };
    check_optimized(
        &[(I32, &[3, 3]), (I32, &[3, 2])],
        body,
        expect![[r#"
        fn(%0: i32[3, 3], %1: i32[3, 2]) {
          %2 = dot %0, %1 contracting=[1]x[0] : i32[3, 2]
          %3 = dot %1, %0 contracting=[0]x[0] : i32[2, 3]
          %4 = transpose %2 axes=[1, 0] : i32[2, 3]
          return %3, %4, %2
        }"#]],
    );
}

#[test]
fn nested_selects_merge_only_if_their_conditions_are_equal() {
    let body = |b: &mut Builder, x: &[Value]| {
        let inner = b.select(x[0], x[2], x[3])?;
        Ok(vec![b.select(x[0], inner, x[4])?, b.select(x[0], x[4], inner)?, b.select(x[1], inner, x[4])?])
    };
    check_optimized(
        &[(Bool, &[4]), (Bool, &[4]), (F32, &[4]), (F32, &[4]), (F32, &[4])],
        body,
        expect![[r#"
        fn(%0: i1[4], %1: i1[4], %2: f32[4], %3: f32[4], %4: f32[4]) {
          %5 = select %0, %2, %3 : f32[4]
          %6 = select %0, %2, %4 : f32[4]
          %7 = select %0, %4, %3 : f32[4]
          %8 = select %1, %5, %4 : f32[4]
          return %6, %7, %8
        }"#]],
    );
}

#[test]
fn a_dot_of_widened_bytes_takes_the_bytes() {
    let body = |b: &mut Builder, x: &[Value]| {
        let axes = DotAxes { lhs_contracting: smallvec![1], rhs_contracting: smallvec![0], ..DotAxes::default() };
        let operands = [b.convert(x[0], I32)?, b.convert(x[1], I32)?];
        Ok(vec![b.op1(OpKind::Dot { axes: Box::new(axes), result: I32, precision: Default::default() }, &operands)?])
    };
    check_optimized(
        &[(I8, &[3, 4]), (I8, &[4, 2])],
        body,
        expect![[r#"
        fn(%0: i8[3, 4], %1: i8[4, 2]) {
          %2 = dot %0, %1 contracting=[1]x[0] : i32[3, 2]
          return %2
        }"#]],
    );
}

#[test]
fn a_cumulative_window_is_a_scan() {
    let body = |b: &mut Builder, x: &[Value]| {
        let window = vec![WindowAxis::UNIT, WindowAxis { size: 4, pad_high: 3, ..WindowAxis::UNIT }];
        let (zero, combiner) = (b.scalar_int(F32, 0)?, b.build_combiner(Add, F32)?);
        Ok(vec![b.op1(OpKind::ReduceWindow { window, combiner }, &[x[0], zero])?])
    };
    check_optimized(
        &[(F32, &[2, 4])],
        body,
        expect![[r#"
        fn(%0: f32[2, 4]) {
          %1 = scan %0 axis=1 reverse : f32[2, 4] by add
          return %1
        }"#]],
    );
}

#[test]
fn invariant_duplicate_and_dead_carries_are_removed() {
    let body = |b: &mut Builder, x: &[Value]| {
        let zeros = b.splat_int(&Type::new(F32, &[10]), 0)?;
        let results = build_loop(b, 10, &[x[0], zeros, zeros, zeros, x[1], x[1]], |b, x| {
            let (zero, wrapped) = (b.scalar_int(I32, 0)?, apply_constant(b, Add, x[0], 10.0)?);
            let is_negative = b.compare(Direction::Lt, x[0], zero)?;
            let index = b.select(is_negative, wrapped, x[0])?;
            let (element, scale) = (b.dynamic_slice(x[1], &[index], &[1])?, b.unary(UnaryOp::Exp, x[5])?);
            let scaled = b.binary(Multiply, element, scale)?;
            let rows = [(x[2], scaled), (x[3], scaled), (x[4], scale)].into_iter();
            let stacks =
                rows.map(|(stack, row)| b.dynamic_update_slice(stack, row, &[index])).collect::<ValuesResult>()?;
            Ok([vec![x[1]], stacks, vec![x[5], apply_constant(b, Add, x[6], 1.0)?]].concat())
        })?;
        Ok(results[..4].to_vec())
    };
    check_optimized(
        &[(F32, &[10]), (F32, &[1])],
        body,
        expect![[r#"
        fn(%0: f32[10], %1: f32[1]) {
          %2 = constant 0.0 : f32[]
          %3 = broadcast %2 : f32[10]
          %4 = constant 0 : i32[]
          %5 = reshape %1 : f32[]
          %6 = exponential %5 : f32[]
          %7, %8 = while %4, %3, %0, %6 trip_count=10 : i32[], f32[10] fn(%0: i32[], %1: f32[10], %2: f32[10], %3: f32[]) {
            %4 = constant 10 : i32[]
            %5 = compare %0, %4 Lt : i1[]
            return %5
          } fn(%0: i32[], %1: f32[10], %2: f32[10], %3: f32[]) {
            %4 = constant 1 : i32[]
            %5 = add %0, %4 : i32[]
            %6 = dynamic_slice %2, %0 : f32[1]
            %7 = reshape %6 : f32[]
            %8 = multiply %7, %3 : f32[]
            %9 = reshape %8 : f32[1]
            %10 = dynamic_update_slice %1, %9, %0 : f32[10]
            return %5, %10
          }
          %9 = broadcast %6 : f32[10]
          return %0, %8, %8, %9
        }"#]],
    );
}

#[test]
fn a_short_loop_unrolls() {
    let body =
        |b: &mut Builder, x: &[Value]| build_loop(b, 3, x, |b, x| Ok(vec![b.binary(BinaryOp::Xor, x[1], x[0])?]));
    check_optimized(
        &[(I32, &[])],
        body,
        expect![[r#"
        fn(%0: i32[]) {
          %1 = constant 1 : i32[]
          %2 = constant 2 : i32[]
          %3 = xor %0, %1 : i32[]
          %4 = xor %3, %2 : i32[]
          return %4
        }"#]],
    );
}

#[test]
fn trip_count_is_inferred_unless_the_counter_wraps() {
    use Direction::*;
    let loops = [
        (0, 3, Lt, 100, Some(34)),
        (5, 2, Le, 45, Some(21)),
        (90, -7, Gt, -20, Some(16)),
        (9, -1, Ne, -9, Some(18)),
        (0, 5, Lt, 127, None),
        (20, 1, Ne, 10, None),
    ];
    for (start, step, direction, limit, expected) in loops {
        let func = build_func(&[], |b, _| {
            let state = [b.scalar_int(I8, start)?, b.scalar_int(I8, limit)?];
            let condition = build_region(b, &state, |b, x| Ok(vec![b.compare(direction, x[0], x[1])?]));
            let body = build_region(b, &state, |b, x| Ok(vec![apply_constant(b, Add, x[0], step.into())?]));
            Ok(b.op(OpKind::While { condition, body, trip_count: None }, &state)?.to_vec())
        });
        let optimized = assert_semantics_preserved(&func, 0..1);
        assert!(
            matches!(optimized.ops().last().unwrap().kind, OpKind::While { trip_count, .. } if trip_count == expected),
            "{optimized}"
        );
    }
}

#[test]
fn only_a_small_case_is_if_converted() {
    let body = |b: &mut Builder, x: &[Value]| {
        let (index, two) = (b.convert(x[0], I32)?, b.scalar_int(F32, 2)?);
        let case = |&array: &Value| {
            let scale = |b: &mut Builder, x: &[Value]| {
                let factor = b.splat(x[1], &b.ty(x[0]).shape.clone())?;
                Ok(vec![b.binary(Multiply, x[0], factor)?, x[1]])
            };
            let branches =
                vec![build_region(b, &[array, two], |_, x| Ok(x.to_vec())), build_region(b, &[array, two], scale)];
            Ok(b.op(OpKind::Case { branches }, &[index, array, two])?[0])
        };
        x[1..].iter().map(case).collect()
    };
    check_optimized(
        &[(Bool, &[]), (F32, &[]), (F32, &[40])],
        body,
        expect![[r#"
        fn(%0: i1[], %1: f32[], %2: f32[40]) {
          %3 = convert %0 : i32[]
          %4 = constant 2.0 : f32[]
          %5 = multiply %1, %4 : f32[]
          %6 = select %0, %5, %1 : f32[]
          %7 = case %3, %2 : f32[40] fn(%0: f32[40]) {
            return %0
          } fn(%0: f32[40]) {
            %1 = constant 2.0 : f32[]
            %2 = broadcast %1 : f32[40]
            %3 = multiply %0, %2 : f32[40]
            return %3
          }
          return %6, %7
        }"#]],
    );
}

#[test]
fn a_batched_condition_moves_onto_the_update() {
    let body = |b: &mut Builder, x: &[Value]| {
        let map = Box::new(IndexMap {
            collapsed_axes: smallvec![1],
            array_batch_axes: smallvec![0],
            index_batch_axes: smallvec![0],
            indexed_axes: smallvec![1],
            index_vector_axis: 1,
            ..IndexMap::default()
        });
        let updated = b.op1(OpKind::Scatter { map, unique: true, combiner: b.build_combiner(Add, F32)? }, &x[..3])?;
        let active = b.broadcast(x[3], &[4, 5], &[0])?;
        Ok(vec![b.select(active, updated, x[0])?])
    };
    check_optimized(
        &[(F32, &[4, 5]), (I32, &[4]), (F32, &[4]), (Bool, &[4])],
        body,
        expect![[r#"
        fn(%0: f32[4, 5], %1: i32[4], %2: f32[4], %3: i1[4]) {
          %4 = constant -1 : i32[]
          %5 = broadcast %4 : i32[4]
          %6 = select %3, %1, %5 : i32[4]
          %7 = scatter %0, %6, %2 window=[] collapsed=[1] indexed=[1] batch=[0]x[0] vector=1 unique : f32[4, 5] by add
          return %7
        }"#]],
    );
}

#[test]
fn effects_are_excluded_from_cse_licm_and_dce() {
    let call = |has_effects| {
        let call = CustomCall {
            target: "log".into(),
            attributes: vec![],
            results: vec![],
            declared_shapes: vec![smallvec![]],
            aliases: vec![],
            has_effects,
        };
        OpKind::CustomCall(Arc::new(call))
    };
    let func = build_func(&[Type::scalar(F32)], |b, x| {
        build_loop(b, 2, x, |b, x| {
            for has_effects in [true, false, true] {
                b.op(call(has_effects), &x[1..])?;
            }
            Ok(vec![x[1]])
        })
    });
    expect![[r#"
        fn(%0: f32[]) {
          %1 = constant 0 : i32[]
          %2 = while %1, %0 trip_count=2 : i32[] fn(%0: i32[], %1: f32[]) {
            %2 = constant 2 : i32[]
            %3 = compare %0, %2 Lt : i1[]
            return %3
          } fn(%0: i32[], %1: f32[]) {
            %2 = constant 1 : i32[]
            %3 = add %0, %2 : i32[]
             = custom_call %1 "log" effects : 
             = custom_call %1 "log" effects : 
            return %3
          }
          return %0
        }"#]]
    .assert_eq(&ferro_passes::optimize(&func).unwrap().to_string());
}

#[test]
fn a_long_chain_of_views_does_not_overflow_the_stack() {
    let func = build_func(&[Type::new(F32, &[1])], |b, x| {
        let long = (0..10_000).try_fold(x[0], |long, _| b.concatenate(&[long, x[0]], 0))?;
        Ok(vec![b.slice_axis(long, 0, 0..1)?])
    });
    assert!(ferro_passes::optimize(&func).unwrap().ops().len() < func.ops().len());
}

/// For each dot of `func`, whether it is outside all loops.
fn list_dots_outside_loops(func: &Func) -> Vec<bool> {
    let classify_op = |op: &ferro_ir::Op| match &op.kind {
        OpKind::While { body, .. } => vec![false; list_dots_outside_loops(body).len()],
        kind => Vec::from_iter(matches!(kind, OpKind::Dot { .. }).then_some(true)),
    };
    func.ops().iter().flat_map(classify_op).collect()
}

pub fn slice_row(b: &mut Builder, stack: Value, index: Value) -> Result<Value, Error> {
    let (width, zero) = (b.ty(stack).shape[1], b.scalar_int(I32, 0)?);
    b.dynamic_slice(stack, &[index, zero], &[1, width])
}

fn build_dot(b: &mut Builder, [lhs, rhs]: [(Value, usize); 2]) -> Result<Value, Error> {
    let axes = DotAxes { lhs_contracting: smallvec![lhs.1], rhs_contracting: smallvec![rhs.1], ..DotAxes::default() };
    b.op1(OpKind::Dot { axes: Box::new(axes), result: I32, precision: Default::default() }, &[lhs.0, rhs.0])
}

#[test]
fn matmul_moves_to_the_prologue_unless_it_uses_loop_state() {
    for uses_state in [false, true] {
        let func = build_func(&[[1, 64], [40, 64], [64, 64]].map(|shape| Type::new(I32, &shape)), |b, x| {
            build_loop(b, 40, x, |b, x| {
                let input = slice_row(b, x[2], x[0])?;
                let projected = build_dot(b, [(if uses_state { x[1] } else { input }, 1), (x[3], 0)])?;
                Ok(vec![b.binary(BinaryOp::Xor, x[1], projected)?, x[2], x[3]])
            })
        });
        assert_eq!(list_dots_outside_loops(&assert_semantics_preserved(&func, 0..1)), [!uses_state]);
    }
}

#[test]
fn accumulated_matmul_moves_to_the_epilogue_unless_the_loop_reads_it() {
    for is_read in [false, true] {
        let func = build_func(&[[32, 32], [2, 32]].map(|shape| Type::new(I32, &shape)), |b, x| {
            build_loop(b, 12, x, |b, x| {
                let addend = build_dot(b, [(x[2], 0); 2])?;
                let change = if is_read { b.slice_axis(x[1], 0, 0..2)? } else { apply_constant(b, Add, x[2], 3.0)? };
                Ok(vec![b.binary(Add, x[1], addend)?, b.binary(BinaryOp::Xor, x[2], change)?])
            })
        });
        assert_eq!(list_dots_outside_loops(&assert_semantics_preserved(&func, 0..1)), [!is_read]);
    }
}

#[test]
fn addends_of_an_accumulator_are_deferred_all_or_none() {
    for has_other_addend in [false, true] {
        let func = build_func(&[[32, 32], [2, 32]].map(|shape| Type::new(I32, &shape)), |b, x| {
            build_loop(b, 12, x, |b, x| {
                let next = apply_constant(b, Add, x[2], 3.0)?;
                let [first, second] = [build_dot(b, [(x[2], 0); 2])?, build_dot(b, [(x[2], 0), (next, 0)])?];
                let addends = b.binary(Add, first, second)?;
                let addends = apply_constant(b, Add, addends, has_other_addend.into())?;
                Ok(vec![b.binary(Add, x[1], addends)?, next])
            })
        });
        assert_eq!(list_dots_outside_loops(&assert_semantics_preserved(&func, 0..1)), [!has_other_addend; 2]);
    }
}
