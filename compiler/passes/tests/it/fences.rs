//! What the passes must preserve: barriers, the effects of combiners, and the precision of contractions.

use ferro_ir::BinaryOp::{Add, Multiply};
use ferro_ir::DType::{F32, I32};
use ferro_ir::{
    Builder, Convolution, DotAxes, Elementwise, Error, Func, IndexMap, OpKind, Precision, Type, UnaryOp, Value,
    WindowAxis,
};
use smallvec::smallvec;

use crate::cases::{apply_constant, build_loop, build_region, slice_row};
use crate::{assert_semantics_preserved, build_func, log_value};

type RewriteFence = fn(&mut Builder, Value) -> Result<Value, Error>;

/// No fence, a barrier and a `reduce_precision`, each with whether it stops rewrites.
const FENCES: [(RewriteFence, bool); 3] = [
    (|_, x| Ok(x), false),
    (|b, x| Ok(b.barrier(&[x])?[0]), true),
    (|b, x| b.elementwise(Elementwise::ReducePrecision { exponent_bits: 8, mantissa_bits: 23 }, &[x]), true),
];

/// Counts the ops called `name`, without those in regions.
fn count_ops(func: &Func, name: &str) -> usize {
    func.ops().iter().filter(|op| op.kind.name() == name).count()
}

#[test]
fn fences_stop_cse_and_contraction() {
    for (fence, is_fence) in FENCES {
        let func = build_func(&[Type::new(F32, &[4])], |b, x| {
            let [first, second] = [(); 2].map(|()| fence(b, x[0]).and_then(|y| b.unary(UnaryOp::Exp, y)));
            let square = b.binary(Multiply, x[0], x[0]).and_then(|square| fence(b, square))?;
            Ok(vec![first?, second?, b.binary(Add, square, x[0])?])
        });
        let optimized = assert_semantics_preserved(&func, 0..2);
        let counts = ["exponential", "multiply_add"].map(|name| count_ops(&optimized, name));
        assert_eq!(counts, if is_fence { [2, 0] } else { [1, 1] }, "{optimized}");
    }
}

#[test]
fn fences_stop_hoisting_and_batching() {
    for (fence, is_fence) in FENCES {
        let func = build_func(&[Type::scalar(F32), Type::scalar(F32)], |b, x| {
            build_loop(b, 1000, x, |b, x| {
                let invariant = fence(b, x[2]).and_then(|y| b.unary(UnaryOp::Exp, y))?;
                let counter = b.convert(x[0], F32).and_then(|y| fence(b, y))?;
                let wave = b.unary(UnaryOp::Sin, counter)?;
                let sum = b.binary(Add, x[1], invariant)?;
                Ok(vec![b.binary(Add, sum, wave)?, x[2]])
            })
        });
        let optimized = assert_semantics_preserved(&func, 0..1);
        let counts = ["exponential", "sine"].map(|name| count_ops(&optimized, name));
        assert_eq!(counts, [usize::from(!is_fence); 2], "{optimized}");
    }
}

#[test]
fn barrier_hides_constants_and_drops_only_dead_operands() {
    let func = build_func(&[Type::new(F32, &[4])], |b, x| {
        let (one, dead, live) = (
            b.splat_int(&Type::new(F32, &[4]), 1)?,
            apply_constant(b, Add, x[0], 2.0)?,
            apply_constant(b, Add, x[0], 3.0)?,
        );
        let results = b.barrier(&[one, dead, live])?;
        b.barrier(&[dead])?;
        Ok(vec![b.binary(Multiply, live, results[0])?])
    });
    let optimized = assert_semantics_preserved(&func, 0..2);
    assert_eq!(["optimization_barrier", "add", "multiply"].map(|name| count_ops(&optimized, name)), [1, 1, 1]);
    assert!(optimized.ops().iter().any(|op| op.kind == OpKind::Barrier && op.operands.len() == 2), "{optimized}");
}

#[test]
fn combiner_with_effects_runs_once_for_each_update_in_bounds() {
    let func = build_func(&[Type::new(I32, &[4]), Type::new(I32, &[6]), Type::scalar(I32)], |b, x| {
        let combiner = build_region(b, &[x[2], x[2]], |b, x| {
            log_value(b, "combine", x[1])?;
            Ok(vec![b.binary(Add, x[0], x[1])?])
        });
        let map = IndexMap {
            collapsed_axes: smallvec![0],
            indexed_axes: smallvec![0],
            index_vector_axis: 1,
            ..IndexMap::default()
        };
        let scatter = OpKind::Scatter { map: Box::new(map), unique: false, combiner: combiner.clone() };
        b.op(scatter, &[x[0], x[1], x[1]])?;
        b.op(OpKind::Reduce { axes: smallvec![0], combiner }, &[x[1], x[2]])?;
        Ok(Vec::new())
    });
    assert!(assert_semantics_preserved(&func, 0..8).has_effects());
}

#[test]
fn rewritten_contractions_keep_their_precision() {
    for precision in [Precision::Full, Precision::Tf32] {
        let add_dot = |b: &mut Builder, [lhs, rhs]: [(Value, usize); 2]| {
            let axes =
                DotAxes { lhs_contracting: smallvec![lhs.1], rhs_contracting: smallvec![rhs.1], ..DotAxes::default() };
            b.op1(OpKind::Dot { axes: Box::new(axes), result: F32, precision }, &[lhs.0, rhs.0])
        };
        let func = build_func(&[[64, 64], [2, 64], [40, 64], [64, 64]].map(|shape| Type::new(F32, &shape)), |b, x| {
            let transposed = b.transpose(x[3], &[1, 0])?;
            let dot = add_dot(b, [(x[2], 1), (transposed, 0)])?;
            let image = b.reshape(x[2], &[40, 64, 1])?;
            let kernel = b.reshape(x[0], &[64, 64, 1])?;
            let [input_axes, kernel_axes, output_axes] = [(); 3].map(|()| smallvec![0, 1, 2]);
            let (window, feature_groups, batch_groups) = (vec![WindowAxis::UNIT], 1, 1);
            let conv =
                Convolution { input_axes, kernel_axes, output_axes, window, feature_groups, batch_groups, precision };
            let features = b.op1(OpKind::Convolution { conv: Box::new(conv), result: F32 }, &[image, kernel])?;
            let carries = build_loop(b, 40, x, |b, x| {
                let input = slice_row(b, x[3], x[0])?;
                let projected = add_dot(b, [(input, 1), (x[4], 0)])?;
                let projected = b.broadcast(projected, &[2, 64], &[0, 1])?;
                let term = add_dot(b, [(x[2], 0); 2])?;
                Ok(vec![b.binary(Add, x[1], term)?, b.binary(Add, x[2], projected)?, x[3], x[4]])
            })?;
            Ok(vec![b.transpose(dot, &[1, 0])?, features, carries[0]])
        });
        let optimized = ferro_passes::optimize(&func).unwrap();
        let precisions = optimized.ops().iter().filter_map(|op| match op.kind {
            OpKind::Dot { precision, .. } => Some(precision),
            _ => None,
        });
        assert_eq!(Vec::from_iter(precisions), [precision; 4], "{optimized}");
    }
}
