//! Expands the graph's element types and elementwise ops into primitives.
//!
//! Expansions are branch-free and independent of the lane count. They assume a verified graph. `docs/numerics.md` gives
//! their semantics and the measured accuracy of the math functions.

mod coefficients;
mod compare;
mod complex;
mod convert;
mod double_word;
mod exponential;
mod gamma;
mod integer;
mod logarithm;
mod narrow;
mod power;
mod real;
mod trigonometry;
mod value;

use ferro_ir::{BinaryOp, Class, DType, Elementwise, UnaryOp};
use smallvec::{SmallVec, smallvec};

use self::complex::Complex;
use self::value::{ExprValue, SharedBuilder};
use crate::FunctionBuilder;
use crate::code::{Reg, Ty};

/// One element of any [`DType`] in each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ElementRegs {
    pub dtype: DType,
    /// A real element repeats its one register.
    components: [Reg; 2],
}

/// The memory layout of `dtype`: a primitive type and a component count, which is 2 for a complex number.
pub fn get_storage_type(dtype: DType) -> (Ty, usize) {
    let ty = match (dtype.real(), dtype.bytes()) {
        (DType::F32, _) => Ty::F32,
        (DType::F64, _) => Ty::F64,
        (_, 1) => Ty::I8,
        (_, 2) => Ty::I16,
        (_, 4) => Ty::I32,
        _ => Ty::I64,
    };
    (ty, if dtype.is_complex() { 2 } else { 1 })
}

impl ElementRegs {
    /// From registers that hold what [`storage`] describes.
    pub fn from_storage(b: &mut FunctionBuilder, dtype: DType, stored: &[Reg]) -> Self {
        if dtype.is_complex() {
            return Self::from_regs(dtype, stored);
        }
        let shared = SharedBuilder::new(b);
        Self::from_regs(dtype, &[unpack(dtype, ExprValue::new(&shared, stored[0])).reg])
    }

    pub fn to_storage(self, b: &mut FunctionBuilder) -> SmallVec<[Reg; 2]> {
        let shared = SharedBuilder::new(b);
        self.regs().iter().map(|&reg| pack(self.dtype, ExprValue::new(&shared, reg)).reg).collect()
    }

    /// From the bits that `Literal::bits` gives.
    pub fn constant(b: &mut FunctionBuilder, dtype: DType, bits: u128) -> Self {
        let (ty, count) = get_storage_type(dtype);
        let stored: SmallVec<[Reg; 2]> =
            (0..count as u32).map(|component| b.constant(ty, (bits >> (component * ty.bits())) as u64)).collect();
        Self::from_storage(b, dtype, &stored)
    }

    /// The registers that make up the element, for a loop to carry or a shuffle to move. A boolean is one `Ty::Bool`;
    /// an integer of 8 bits or more, an f32 and an f64 are one register of that type.
    pub fn regs(&self) -> &[Reg] {
        &self.components[..get_storage_type(self.dtype).1]
    }

    /// The inverse of [`ElementRegs::regs`].
    pub fn from_regs(dtype: DType, regs: &[Reg]) -> Self {
        Self { dtype, components: [regs[0], regs[get_storage_type(dtype).1 - 1]] }
    }
}

/// Applies an op. Scalars and vectors may be mixed, and the result has the lanes of the widest operand. No value of the
/// operands makes the code trap.
pub fn emit_elementwise(b: &mut FunctionBuilder, op: Elementwise, operands: &[ElementRegs]) -> ElementRegs {
    let lanes = operands.iter().flat_map(ElementRegs::regs).map(|&reg| b.lanes(reg)).max().expect("an op has operands");
    let dtype = operands[operands.len() - 1].dtype;
    let shared = SharedBuilder::new(b);
    let values: SmallVec<[Components; 3]> = operands
        .iter()
        .map(|operand| operand.regs().iter().map(|&reg| ExprValue::new(&shared, reg)).collect())
        .collect();
    let result = match op {
        Elementwise::Select => values[1].iter().zip(&values[2]).map(|(&x, &y)| values[0][0].select(x, y)).collect(),
        Elementwise::Convert(to) => convert_components(dtype, to, &values[0]),
        Elementwise::Bitcast(to) => bitcast(dtype, to, &values[0]),
        Elementwise::Binary(BinaryOp::Complex) => {
            values.iter().map(|component| narrow::widen(dtype, component[0])).collect()
        }
        _ if dtype.is_complex() => expand_complex(op, |index| Complex::new(values[index][0], values[index][1])),
        _ => smallvec![expand_real(op, dtype, |index| values[index][0])],
    };
    let regs: SmallVec<[Reg; 2]> =
        result.iter().map(|component| shared.borrow_mut().splat(component.reg, lanes)).collect();
    ElementRegs::from_regs(op.infer_result_dtype(dtype), &regs)
}

/// Applies an op to constants, giving the bits that an executor would.
pub fn fold_elementwise(op: Elementwise, operands: &[(DType, u128)]) -> u128 {
    let b = &mut FunctionBuilder::default();
    let operands: SmallVec<[ElementRegs; 3]> =
        operands.iter().map(|&(dtype, bits)| ElementRegs::constant(b, dtype, bits)).collect();
    let stored = emit_elementwise(b, op, &operands).to_storage(b);
    stored.iter().rev().fold(0, |bits, &reg| {
        bits << b.ty(reg).bits() | u128::from(b.as_constant(reg).expect("the builder folds constants"))
    })
}

/// The values of an element's registers.
type Components<'a> = SmallVec<[ExprValue<'a>; 2]>;

fn unpack(dtype: DType, stored: ExprValue) -> ExprValue {
    match dtype.class() {
        Class::Bool => stored.ne(0),
        _ if dtype.bits() < 8 => integer::wrap(dtype, stored),
        _ => stored,
    }
}

fn pack(dtype: DType, component: ExprValue) -> ExprValue {
    match dtype.class() {
        Class::Bool => component.ucast(Ty::I8),
        Class::Signed => integer::zero_extend(dtype, component),
        _ => component,
    }
}

fn convert_components<'a>(from: DType, to: DType, components: &[ExprValue<'a>]) -> Components<'a> {
    let component = |index: usize| convert::convert(from.real(), to.real(), components[index]);
    match (from.is_complex(), to.is_complex()) {
        (_, false) => smallvec![component(0)],
        (false, true) => smallvec![component(0), component(0).make_constant(0.0)],
        (true, true) => smallvec![component(0), component(1)],
    }
}

fn bitcast<'a>(from: DType, to: DType, components: &[ExprValue<'a>]) -> Components<'a> {
    if from == to {
        return components.into();
    }
    let packed = match *components {
        [re, im] => re.bits().ucast(Ty::I64) | im.bits().ucast(Ty::I64) << 32,
        _ => pack(from, components[0]),
    };
    if to.is_complex() {
        [0, 32].iter().map(|&shift: &i64| (packed.bits() >> shift).cast(Ty::I32).bitcast(Ty::F32)).collect()
    } else {
        smallvec![unpack(to, packed.bitcast(get_storage_type(to).0))]
    }
}

fn expand_real<'a>(op: Elementwise, dtype: DType, operand: impl Fn(usize) -> ExprValue<'a>) -> ExprValue<'a> {
    let widen_operand = |index| narrow::widen(dtype, operand(index));
    match op {
        Elementwise::Compare { direction, total_order } => {
            compare::compare_reals(direction, total_order, dtype, operand(0), operand(1))
        }
        Elementwise::ReducePrecision { exponent_bits, mantissa_bits } => {
            narrow::reduce_precision(dtype, operand(0), exponent_bits, mantissa_bits)
        }
        Elementwise::Unary(op) if !dtype.is_float() => integer::expand_unary(op, dtype, operand(0)),
        Elementwise::Binary(op) if !dtype.is_float() => integer::expand_binary(op, dtype, operand(0), operand(1)),
        Elementwise::MulAdd if !dtype.is_float() => {
            let product = integer::expand_binary(BinaryOp::Multiply, dtype, operand(0), operand(1));
            integer::expand_binary(BinaryOp::Add, dtype, product, operand(2))
        }
        Elementwise::Unary(op @ UnaryOp::IsFinite) => real::expand_unary(op, widen_operand(0)),
        Elementwise::Unary(op) => narrow::round(dtype, real::expand_unary(op, widen_operand(0))),
        Elementwise::Binary(op) => narrow::round(dtype, real::expand_binary(op, widen_operand(0), widen_operand(1))),
        Elementwise::MulAdd if dtype.bits() < 32 => {
            narrow::round(dtype, narrow::mul_add(widen_operand(0), widen_operand(1), widen_operand(2)))
        }
        Elementwise::MulAdd => operand(0).fma(operand(1), operand(2)),
        Elementwise::Select | Elementwise::Convert(_) | Elementwise::Bitcast(_) => {
            unreachable!("`op` is expanded per component")
        }
    }
}

fn expand_complex<'a>(op: Elementwise, operand: impl Fn(usize) -> Complex<'a>) -> Components<'a> {
    let z = operand(0);
    let result = match op {
        Elementwise::Unary(UnaryOp::Abs) => return smallvec![z.abs()],
        Elementwise::Unary(UnaryOp::Real) => return smallvec![z.re],
        Elementwise::Unary(UnaryOp::Imag) => return smallvec![z.im],
        Elementwise::Compare { direction, .. } => return smallvec![z.compare(direction, operand(1))],
        Elementwise::Unary(op) => complex::expand_unary(op, z),
        Elementwise::Binary(op) => complex::expand_binary(op, z, operand(1)),
        Elementwise::MulAdd => z * operand(1) + operand(2),
        _ => unreachable!("verified: {op:?} does not support complex operands"),
    };
    smallvec![result.re, result.im]
}
