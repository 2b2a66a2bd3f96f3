//! Random operators. The runtime supplies the key, so each call and each loop iteration draws different numbers.

use ferro_formula::random::{generate_philox_bits, sample_standard_normal, sample_uniform_float};
use ferro_ir::{BinaryOp, CustomCall, DType, OpKind, Type};

use super::Lowering::{self, Multiple, Single};
use super::elementwise::widen;
use super::reduction::find_extremum;
use crate::call::{Call, get_shape, to_sizes};
use crate::error::Result;
use crate::scope::Tensor;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "RandomUniform" | "RandomUniformLike" => Single(|call| {
            Ok(sample_uniform(call, &get_output_type(call)?, [call.get_float("low", 0.0), call.get_float("high", 1.0)]))
        }),
        "RandomNormal" | "RandomNormalLike" => Single(|call| {
            let ty = get_output_type(call)?;
            let [radius, angle] = [(); 2].map(|()| draw_bits(call, &ty.shape).value());
            let standard = call.scope.formula.emit(|b| sample_standard_normal(b, radius, angle));
            Ok((standard * call.get_float("scale", 1.0) + call.get_float("mean", 0.0)).convert(ty.dtype))
        }),
        "Bernoulli" => Single(|call| {
            let probabilities = widen(call.get_input(0)?);
            Ok(sample_uniform(call, &probabilities.ty(), [0.0, 1.0])
                .lt(probabilities)
                .convert(get_output_type(call)?.dtype))
        }),
        "Multinomial" => Single(lower_multinomial),
        "Dropout" => Multiple(lower_dropout),
        _ => return None,
    })
}

/// The attributes `dtype` and `shape`, or else the type of the input.
fn get_output_type(call: &Call) -> Result<Type> {
    let shape = to_sizes(call.find_integers("shape").unwrap_or(&[]))?;
    let ty = call.find_input(0).map_or(Type { dtype: DType::F32, shape }, Tensor::ty);
    Ok(ty.with_dtype(call.get_dtype("dtype", ty.dtype)?))
}

/// Random u64 elements. The attribute `seed` selects the stream of the runtime's key.
fn draw_bits<'f>(call: &Call<'_, 'f>, shape: &[usize]) -> Tensor<'f> {
    let (ty, seed) = (call.make_zeros(DType::U64, shape).ty(), call.get_float("seed", 0.0).to_bits());
    call.scope.formula.emit(|b| {
        let key = b.op1(OpKind::CustomCall(CustomCall::make_rng_key_call().into()), &[])?;
        let counter = [b.scalar_int(DType::U64, 0)?, b.scalar_int(DType::U64, seed.into())?];
        Ok(generate_philox_bits(b, key, counter, &ty.with_dtype(DType::U64))?.0)
    })
}

fn sample_uniform<'f>(call: &Call<'_, 'f>, ty: &Type, bounds: [f64; 2]) -> Tensor<'f> {
    let [low, high] = bounds.map(|bound| call.make_scalar(ty.dtype, bound).broadcast_to(&ty.shape).value());
    let bits = draw_bits(call, &ty.shape).value();
    call.scope.formula.emit(|b| sample_uniform_float(b, bits, low, high))
}

/// The largest of the logits plus Gumbel noise is a sample of their softmax.
fn lower_multinomial<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let logits = widen(call.get_input(0)?);
    let [batch, classes] = get_shape(logits)?;
    let ty = Type::new(logits.dtype(), &[batch, call.get_count("sample_size", Some(1))?, classes]);
    let perturbed = logits.insert_axis(1) - (-sample_uniform(call, &ty, [0.0, 1.0]).log()).log();
    Ok(find_extremum(call, perturbed, 2, BinaryOp::Maximum)?.convert(call.get_dtype("dtype", DType::I32)?))
}

fn lower_dropout<'f>(call: &Call<'_, 'f>) -> Result<Vec<Tensor<'f>>> {
    let x = call.get_input(0)?;
    if call.find_static_integer(2)?.is_none_or(|is_training| is_training == 0) {
        let mask_dtype = if call.node.version < 10 { x.dtype() } else { DType::Bool };
        return Ok(vec![x, call.make_scalar(mask_dtype, 1.0).broadcast_to(&x.shape())]);
    }
    let wide = widen(x);
    let ratio = call.find_input(1).map_or_else(|| wide.constant(0.5), |ratio| ratio.convert(wide.dtype()));
    let mask = sample_uniform(call, &wide.ty(), [0.0, 1.0]).ge(ratio);
    Ok(vec![mask.select(wide / (1.0 - ratio), 0.0).convert(x.dtype()), mask])
}
