//! Expanded elementwise ops give the same bits on every executor.

use ferro_ir::{BinaryOp, DType, Direction, Elementwise, UnaryOp};
use ferro_kernel::FunctionBuilder;
use ferro_kernel::code::{Access, Function, MemoryRef};
use ferro_kernel::expand::{ElementRegs, emit_elementwise, get_storage_type};

use crate::{TestExecutor, generate};

const ELEMENT_COUNT: usize = 960;

/// Applies `op` to the first arguments and stores to the third, with 0 for NaN, whose bits may differ.
fn build_function(op: Elementwise, dtype: DType, lanes: u32) -> Function {
    let mut b = FunctionBuilder::default();
    let (start, end) = b.range();
    let (index, _) = b.begin_for(start, end, lanes.into(), &[]);
    let operands = [0, 1].map(|arg| {
        let stored = b.load(Access::dense(MemoryRef::Arg(arg), index), get_storage_type(dtype).0, lanes);
        ElementRegs::from_storage(&mut b, dtype, &[stored])
    });
    let result = emit_elementwise(&mut b, op, &operands[..op.arity()]);
    let nan =
        emit_elementwise(&mut b, Elementwise::Compare { direction: Direction::Ne, total_order: false }, &[result; 2]);
    let zero = ElementRegs::constant(&mut b, result.dtype, 0);
    let stored = emit_elementwise(&mut b, Elementwise::Select, &[nan, zero, result]).to_storage(&mut b);
    b.store(Access::dense(MemoryRef::Arg(2), index), &stored);
    b.end_for(&[]);
    b.finish()
}

fn assert_executors_agree(op: Elementwise, dtype: DType, lanes: u32) {
    let (ty, mut rng) = (get_storage_type(dtype).0, fastrand::Rng::with_seed(1));
    let mut word =
        || (0..64).step_by(ty.bits() as usize).map(|shift| generate::generate_bits(&mut rng, ty) << shift).sum();
    let initial: [Vec<u64>; 3] = std::array::from_fn(|_| (0..ELEMENT_COUNT).map(|_| word()).collect());
    let mut expected = None;
    for (name, executor) in TestExecutor::compile_all(&build_function(op, dtype, lanes)) {
        let mut arrays = initial.clone();
        // SAFETY: each array has a word for every element, and `lanes` divides their number.
        unsafe { executor.call(&arrays.each_mut().map(|array| array.as_mut_ptr().cast()), 0, ELEMENT_COUNT as i64) };
        assert!(*expected.get_or_insert_with(|| arrays.clone()) == arrays, "{op:?} of {lanes} {dtype} on {name}");
    }
}

#[test]
fn every_real_op_agrees() {
    for dtype in [DType::I32, DType::BF16, DType::F32, DType::F64] {
        let unary = UnaryOp::ALL.iter().filter(|op| op.accepts(dtype)).map(|&op| Elementwise::Unary(op));
        let binary = BinaryOp::ALL.iter().filter(|op| op.accepts(dtype)).map(|&op| Elementwise::Binary(op));
        let conversions = [DType::I8, DType::U64, DType::F16, DType::F8E4M3FN].map(Elementwise::Convert);
        for op in unary.chain(binary).chain(conversions).filter(|op| !op.infer_result_dtype(dtype).is_complex()) {
            assert_executors_agree(op, dtype, 16);
        }
    }
}

#[test]
fn scaling_agrees_at_every_width() {
    for dtype in [DType::F32, DType::F64] {
        for lanes in [1, 2, 3, 4, 8, 48] {
            assert_executors_agree(Elementwise::Unary(UnaryOp::Exp), dtype, lanes);
        }
    }
}
