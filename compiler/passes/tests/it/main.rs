//! Each case compares the optimised text with what is expected, and its values and effects with those of the original.

mod cases;
mod fences;
mod random;
mod reference;

use fastrand::Rng;
use ferro_ir::{Builder, CustomCall, Error, Func, Literal, OpKind, Type, Value};

/// Small integers, so that floats add exactly and indices fall on both sides of each bound.
fn generate_array(rng: &mut Rng, ty: &Type) -> Literal {
    reference::tabulate(ty, |_| Literal::from_integer(ty.dtype, rng.i128(-2..=6)).get_bits(0))
}

fn build_func(params: &[Type], body: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>, Error>) -> Func {
    let mut b = Builder::default();
    let params: Vec<Value> = params.iter().map(|ty| b.param(ty.clone())).collect();
    let results = body(&mut b, &params).unwrap();
    b.finish(&results)
}

/// Adds a call to `target` that has effects and no results.
fn log_value(b: &mut Builder, target: &str, value: Value) -> Result<(), Error> {
    let (attributes, results, aliases) = Default::default();
    let declared_shapes = vec![b.ty(value).shape.clone()];
    let call = CustomCall { target: target.into(), attributes, results, declared_shapes, aliases, has_effects: true };
    b.op(OpKind::CustomCall(call.into()), &[value]).map(drop)
}

/// Returns the optimised function.
#[track_caller]
fn assert_semantics_preserved(func: &Func, seeds: std::ops::Range<u64>) -> Func {
    let [legal, optimized] = [ferro_passes::legalize, ferro_passes::optimize].map(|pass| pass(func).unwrap());
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let arguments: Vec<Literal> =
            func.params().iter().map(|&param| generate_array(&mut rng, func.ty(param))).collect();
        let expected = reference::evaluate_with_effects(func, &arguments);
        for rewritten in [&legal, &optimized] {
            assert!(
                reference::evaluate_with_effects(rewritten, &arguments) == expected,
                "seed {seed}:\n{func}\n{rewritten}"
            );
        }
    }
    optimized
}
