//! Arithmetic, comparisons, casts and activations.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use ferro_formula::{get_finite_range, real};
use ferro_ir::{BinaryOp, Class, DType, SpecialValues, UnaryOp};

use super::Lowering::{self, Single};
use crate::call::Call;
use crate::error::Result;
use crate::scope::Tensor;
use crate::tensor::to_dtype;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "Add" | "Sum" => Single(|call| fold_inputs(call, BinaryOp::Add)),
        "Sub" => Single(|call| fold_inputs(call, BinaryOp::Subtract)),
        "Mul" => Single(|call| fold_inputs(call, BinaryOp::Multiply)),
        "Div" => Single(|call| fold_inputs(call, BinaryOp::Divide)),
        "Max" => Single(|call| fold_inputs(call, BinaryOp::Maximum)),
        "Min" => Single(|call| fold_inputs(call, BinaryOp::Minimum)),
        "And" | "BitwiseAnd" => Single(|call| fold_inputs(call, BinaryOp::And)),
        "Or" | "BitwiseOr" => Single(|call| fold_inputs(call, BinaryOp::Or)),
        "Xor" | "BitwiseXor" => Single(|call| fold_inputs(call, BinaryOp::Xor)),
        "Mean" => Single(|call| Ok(fold_inputs(call, BinaryOp::Add)? / call.inputs.len() as f64)),
        "Mod" => Single(lower_mod),
        "Pow" => Single(lower_pow),
        "BitShift" => Single(lower_bit_shift),
        "Equal" => Single(|call| call.get_inputs().map(|[x, y]| x.eq(y))),
        "Less" => Single(|call| call.get_inputs().map(|[x, y]| x.lt(y))),
        "LessOrEqual" => Single(|call| call.get_inputs().map(|[x, y]| x.le(y))),
        "Greater" => Single(|call| call.get_inputs().map(|[x, y]| x.gt(y))),
        "GreaterOrEqual" => Single(|call| call.get_inputs().map(|[x, y]| x.ge(y))),
        "Where" => Single(|call| call.get_inputs().map(|[condition, x, y]| condition.select(x, y))),
        "Clip" => Single(lower_clip),

        "Abs" => Single(|call| call.get_inputs().map(|[x]| abs(x))),
        "Sign" => {
            Single(|call| call.get_inputs().map(|[x]| if is_unsigned(x) { x.min(1.0) } else { x.unary(UnaryOp::Sign) }))
        }
        "Neg" => Single(|call| apply_unary(call, UnaryOp::Negate)),
        "Not" | "BitwiseNot" => Single(|call| apply_unary(call, UnaryOp::Not)),
        "Floor" => Single(|call| apply_unary(call, UnaryOp::Floor)),
        "Ceil" => Single(|call| apply_unary(call, UnaryOp::Ceil)),
        "Round" => Single(|call| apply_unary(call, UnaryOp::RoundEven)),
        "Sqrt" => Single(|call| apply_unary(call, UnaryOp::Sqrt)),
        "Exp" => Single(|call| apply_unary(call, UnaryOp::Exp)),
        "Expm1" => Single(|call| apply_unary(call, UnaryOp::Expm1)),
        "Log" => Single(|call| apply_unary(call, UnaryOp::Log)),
        "Log1p" => Single(|call| apply_unary(call, UnaryOp::Log1p)),
        "Sin" => Single(|call| apply_unary(call, UnaryOp::Sin)),
        "Cos" => Single(|call| apply_unary(call, UnaryOp::Cos)),
        "Tan" => Single(|call| apply_unary(call, UnaryOp::Tan)),
        "Erf" => Single(|call| apply_widened(call, |x| x.unary(UnaryOp::Erf))),
        "Reciprocal" => Single(|call| call.get_inputs().map(|[x]| 1.0 / x)),
        "Acos" | "Acosh" | "Asin" | "Asinh" | "Atan" | "Atanh" | "Cosh" | "Sinh" => Single(|call| {
            let expansion = real::find_expansion(&call.node.op_type.to_lowercase()).expect("`chlo` has the same names");
            apply_widened(call, expansion)
        }),
        "IsNaN" => Single(|call| call.get_inputs().map(|[x]| x.ne(x))),
        "IsInf" => Single(lower_is_inf),

        "Cast" => Single(|call| cast(call, to_dtype(call.get_integer("to", 0))?)),
        "CastLike" => Single(|call| cast(call, call.get_input(1)?.dtype())),
        "BitCast" => Single(|call| {
            // A boolean is stored as a byte.
            let widen_bool = |dtype| if dtype == DType::Bool { DType::U8 } else { dtype };
            let (x, to) = (call.get_input(0)?, to_dtype(call.get_integer("to", 0))?);
            Ok(x.convert(widen_bool(x.dtype())).bitcast(widen_bool(to)).convert(to))
        }),

        "Relu" => Single(|call| call.get_inputs().map(|[x]| x.max(0.0))),
        "PRelu" => Single(|call| call.get_inputs().map(|[x, slope]| x.lt(0.0).select(x * slope, x))),
        "Sigmoid" | "Tanh" | "LeakyRelu" | "ThresholdedRelu" | "Elu" | "Selu" | "Celu" | "HardSigmoid"
        | "HardSwish" | "Softplus" | "Softsign" | "Mish" | "Swish" | "Shrink" => Single(|call| {
            let x = call.get_input(0)?;
            let activated = apply_activation(&call.node.op_type, widen(x), &mut |name| call.find_float(name));
            Ok(activated.expect("each of these operators is an activation").convert(x.dtype()))
        }),
        "Gelu" => Single(|call| Ok(gelu(call.get_input(0)?, is_tanh_approximation(call)?))),
        "GeGLU" => Single(|call| {
            let [gate, x] = call.get_inputs()?;
            Ok((gelu(widen(gate), is_tanh_approximation(call)?) * widen(x)).convert(x.dtype()))
        }),
        "SwiGLU" => Single(|call| {
            let [gate, x] = call.get_inputs()?;
            Ok((swish(widen(gate), call.get_float("alpha", 1.0)) * widen(x)).convert(x.dtype()))
        }),
        _ => return None,
    })
}

/// Converts to the float type in which a formula of several ops is computed.
pub fn widen(x: Tensor<'_>) -> Tensor<'_> {
    x.convert(if x.dtype().bits() == 64 { DType::F64 } else { DType::F32 })
}

pub fn abs(x: Tensor<'_>) -> Tensor<'_> {
    if is_unsigned(x) { x } else { x.abs() }
}

pub fn gelu(x: Tensor<'_>, is_tanh_approximation: bool) -> Tensor<'_> {
    let wide = widen(x);
    let sigmoid = match is_tanh_approximation {
        true => (FRAC_2_PI.sqrt() * (wide + 0.044715 * wide * wide * wide)).tanh(),
        false => (wide * FRAC_1_SQRT_2).unary(UnaryOp::Erf),
    };
    (0.5 * wide * (1.0 + sigmoid)).convert(x.dtype())
}

pub fn swish(x: Tensor<'_>, alpha: f64) -> Tensor<'_> {
    x * (x * alpha).logistic()
}

fn is_tanh_approximation(call: &Call) -> Result<bool> {
    match call.get_string("approximate", "none") {
        "none" => Ok(false),
        "tanh" => Ok(true),
        _ => Err(call.reject_attribute("approximate")),
    }
}

/// Applies the activation `name`, if there is one. `find_parameter` gives its attributes, such as `alpha`.
pub fn apply_activation<'f>(
    name: &str,
    x: Tensor<'f>,
    find_parameter: &mut dyn FnMut(&str) -> Option<f64>,
) -> Option<Tensor<'f>> {
    let mut get_parameter = |name, default: f32| find_parameter(name).unwrap_or(default.into());
    let softplus = || x.max(0.0) + (-x.abs()).exp().log1p();
    Some(match name {
        "Relu" => x.max(0.0),
        "Sigmoid" => x.logistic(),
        "Tanh" => x.tanh(),
        "Affine" => get_parameter("alpha", 1.0) * x + get_parameter("beta", 0.0),
        "ScaledTanh" => get_parameter("alpha", 1.0) * (x * get_parameter("beta", 1.0)).tanh(),
        "LeakyRelu" => x.lt(0.0).select(x * get_parameter("alpha", 0.01), x),
        "ThresholdedRelu" => x.gt(get_parameter("alpha", 1.0)).select(x, 0.0),
        "Elu" => x.lt(0.0).select(x.expm1() * get_parameter("alpha", 1.0), x),
        "Selu" => {
            x.lt(0.0).select(x.expm1() * get_parameter("alpha", 1.673_263_2), x) * get_parameter("gamma", 1.050_701)
        }
        "Celu" => {
            let alpha = get_parameter("alpha", 1.0);
            x.max(0.0) + ((x / alpha).expm1() * alpha).min(0.0)
        }
        "HardSigmoid" => (x * get_parameter("alpha", 0.2) + get_parameter("beta", 0.5)).clamp(0.0, 1.0),
        "HardSwish" => x * (x * (1.0 / 6.0) + 0.5).clamp(0.0, 1.0),
        "Softplus" => softplus(),
        "Softsign" => x / (1.0 + x.abs()),
        "Mish" => x * softplus().tanh(),
        "Swish" => swish(x, get_parameter("alpha", 1.0)),
        "Shrink" => {
            let (threshold, bias) = (get_parameter("lambd", 0.5), get_parameter("bias", 0.0));
            x.lt(-threshold).select(x + bias, x.gt(threshold).select(x - bias, 0.0))
        }
        _ => return None,
    })
}

/// Converts the float `x` to the float type `to`. With `saturates`, an 8-bit result is clamped to its finite range;
/// a type without infinity or NaN always is.
pub fn convert_float(x: Tensor<'_>, to: DType, saturates: bool) -> Tensor<'_> {
    let is_finite_type = to.float_format().is_some_and(|format| format.specials == SpecialValues::Finite);
    if to.bits() > 8 || !(saturates || is_finite_type) {
        return x.convert(to);
    }
    let (min, max) = get_finite_range(to);
    widen(x).clamp(min, max).convert(to)
}

fn is_unsigned(x: Tensor<'_>) -> bool {
    x.dtype().class() == Class::Unsigned
}

fn fold_inputs<'f>(call: &Call<'_, 'f>, op: BinaryOp) -> Result<Tensor<'f>> {
    let inputs = call.list_inputs()?;
    Ok(inputs[1..].iter().fold(inputs[0], |result, &input| result.binary(op, input)))
}

fn apply_unary<'f>(call: &Call<'_, 'f>, op: UnaryOp) -> Result<Tensor<'f>> {
    Ok(call.get_input(0)?.unary(op))
}

fn apply_widened<'f>(call: &Call<'_, 'f>, function: impl Fn(Tensor<'f>) -> Tensor<'f>) -> Result<Tensor<'f>> {
    call.get_inputs().map(|[x]| function(widen(x)).convert(x.dtype()))
}

fn lower_mod<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let [x, y] = call.get_inputs()?;
    let remainder = x.binary(BinaryOp::Remainder, y);
    if call.get_flag("fmod", false) || is_unsigned(x) {
        return Ok(remainder);
    }
    // The result has the sign of the divisor, even if it is a float zero.
    let adjusted = remainder.lt(0.0).ne(y.lt(0.0)).select(remainder + y, remainder);
    Ok(remainder.eq(0.0).select(y.lt(0.0).select(y.constant(-0.0), 0.0), adjusted))
}

fn lower_pow<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let [x, exponent] = call.get_inputs()?;
    let dtype =
        if x.dtype().is_integer() && exponent.dtype().is_float() { DType::F64 } else { x.dtype().accumulator() };
    let base = x.convert(dtype);
    let constant = (exponent.elements() == 1 && exponent.rank() <= x.rank()).then(|| call.scope.evaluate(exponent));
    // Exporters write the square in a layer norm and the cube in GELU as `Pow`.
    let power = match constant.flatten().map(|literal| literal.get_float(0).unwrap_or(literal.get_integer(0) as f64)) {
        Some(2.0) => base * base,
        Some(3.0) => base * base * base,
        _ => base.binary(BinaryOp::Power, exponent.convert(dtype)),
    };
    Ok(power.convert(x.dtype()))
}

fn lower_bit_shift<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let op = match call.get_string("direction", "") {
        "LEFT" => BinaryOp::ShiftLeft,
        "RIGHT" if is_unsigned(call.get_input(0)?) => BinaryOp::ShiftRightLogical,
        "RIGHT" => BinaryOp::ShiftRightArithmetic,
        _ => return Err(call.reject_attribute("direction")),
    };
    fold_inputs(call, op)
}

fn lower_clip<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let mut x = call.get_input(0)?;
    for (index, name, op) in [(1, "min", BinaryOp::Maximum), (2, "max", BinaryOp::Minimum)] {
        if let Some(bound) = call.find_input(index).or_else(|| call.find_float(name).map(|bound| x.constant(bound))) {
            x = x.binary(op, bound);
        }
    }
    Ok(x)
}

fn lower_is_inf<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let x = widen(call.get_input(0)?);
    let detect = |name, value| x.eq(value) & call.make_scalar(DType::Bool, call.get_flag(name, true).into());
    Ok(detect("detect_positive", f64::INFINITY) | detect("detect_negative", f64::NEG_INFINITY))
}

fn cast<'f>(call: &Call<'_, 'f>, to: DType) -> Result<Tensor<'f>> {
    let (x, saturates) = (call.get_input(0)?, call.get_flag("saturate", true));
    Ok(match to {
        _ if x.dtype() == to => x,
        DType::F8E8M0FNU => round_to_power_of_two(call, x, saturates)?,
        _ if to.is_float() => convert_float(x, to, saturates),
        // A value outside a sub-byte integer type keeps its low bits.
        _ if to.is_integer() && to.bits() < 8 => x.convert(DType::I32).convert(to),
        _ => x.convert(to),
    })
}

/// Converts to `float8e8m0`, whose bits are the exponent field of an f32.
fn round_to_power_of_two<'f>(call: &Call<'_, 'f>, x: Tensor<'f>, saturates: bool) -> Result<Tensor<'f>> {
    const MANTISSA_BITS: u32 = f32::MANTISSA_DIGITS - 1;
    const NAN_BITS: f64 = 255.0;
    let increment = match call.get_string("round_mode", "up") {
        "up" => (1 << MANTISSA_BITS) - 1,
        "nearest" => 1 << (MANTISSA_BITS - 1),
        "down" => 0,
        _ => return Err(call.reject_attribute("round_mode")),
    };
    let x = x.convert(DType::F32);
    let exponent = (x.abs().bitcast(DType::U32) + f64::from(increment))
        .binary(BinaryOp::ShiftRightLogical, f64::from(MANTISSA_BITS));
    let exponent = exponent.min(if saturates { NAN_BITS - 1.0 } else { NAN_BITS }).replace_where(x.ne(x), NAN_BITS);
    Ok(exponent.convert(DType::U8).bitcast(DType::F8E8M0FNU))
}
