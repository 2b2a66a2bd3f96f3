//! Runs one op over arrays on the portable executor.

use ferro_ir::{DType, Elementwise};
use ferro_kernel::FunctionBuilder;
use ferro_kernel::code::{Access, AccessPattern, MemoryRef, Prim, Ty};
use ferro_kernel::expand::{ElementRegs, emit_elementwise, get_storage_type};

const LANES: usize = 256;

/// Applies `op` to columns of equal length, which hold the bits of elements.
pub fn execute(op: Elementwise, columns: &[(DType, Vec<u128>)]) -> Vec<u128> {
    let mut b = FunctionBuilder::default();
    let (start, end) = b.range();
    let (index, _) = b.begin_for(start, end, LANES as i64, &[]);
    // Each element has a `u128` to itself, with its components at the low end.
    let access = |b: &mut FunctionBuilder, arg: usize, ty: Ty, component: usize| {
        let stride = (size_of::<u128>() / ty.bytes()) as i64;
        let (factor, offset) = (b.int(Ty::I64, stride), b.int(Ty::I64, component as i64));
        let first = b.prim(Prim::Mul, &[index, factor]);
        let index = b.prim(Prim::Add, &[first, offset]);
        Access { pattern: AccessPattern::Stride(stride), ..Access::dense(MemoryRef::Arg(arg as u32), index) }
    };
    let mut operands = Vec::new();
    for (arg, &(dtype, _)) in columns.iter().enumerate() {
        let (ty, component_count) = get_storage_type(dtype);
        let accesses: Vec<_> = (0..component_count).map(|component| access(&mut b, arg, ty, component)).collect();
        let stored: Vec<_> = accesses.into_iter().map(|access| b.load(access, ty, LANES as u32)).collect();
        operands.push(ElementRegs::from_storage(&mut b, dtype, &stored));
    }
    let result = emit_elementwise(&mut b, op, &operands);
    let (stored, out) = (result.to_storage(&mut b), access(&mut b, columns.len(), get_storage_type(result.dtype).0, 0));
    b.store(out, &stored);
    b.end_for(&[]);

    let length = columns[0].1.len();
    let mut arrays: Vec<Vec<u128>> = columns.iter().map(|(_, bits)| bits.clone()).chain([Vec::new()]).collect();
    arrays.iter_mut().for_each(|array| array.resize(length.next_multiple_of(LANES), 0));
    let args: Vec<*mut u8> = arrays.iter_mut().map(|array| array.as_mut_ptr().cast()).collect();
    // SAFETY: there is an array for each operand and for the result, each padded to whole vectors.
    unsafe { ferro_portable::InterpretedFunction::new(&b.finish()).call(args.as_ptr(), 0, length as i64) };
    arrays[columns.len()][..length].to_vec()
}
