//! The generated assembly, and concurrent compilation.

use ferro_kernel::FunctionBuilder;
use ferro_kernel::code::{Access, Function, MemoryRef, Prim, Ty};
use ferro_llvm::emit_assembly;
use ferro_target::InstructionSet;

use crate::TestExecutor;

/// `x = max(x * x + x, 0)` over the range, in place.
fn build_elementwise_function(lanes: u32) -> Function {
    let mut b = FunctionBuilder::default();
    let (start, end) = b.range();
    let (index, _) = b.begin_for(start, end, lanes.into(), &[]);
    let access = Access::dense(MemoryRef::Arg(0), index);
    let (x, zero) = (b.load_unhoisted(access, Ty::F32, lanes), b.float(Ty::F32, 0.0));
    let sum = b.prim(Prim::Fma, &[x, x, x]);
    let result = b.prim(Prim::Max, &[sum, zero]);
    b.store(access, &[result]);
    b.end_for(&[]);
    b.finish()
}

#[test]
fn each_instruction_set_uses_its_full_vector_width() {
    ferro_llvm::enable_cross_compilation();
    let function = build_elementwise_function(48);
    let count = |isa, instruction: &str, register: &str| {
        let text = emit_assembly(&function, isa).unwrap();
        text.lines().filter(|line| line.contains(instruction) && line.contains(register)).count()
    };
    assert_eq!(count(InstructionSet::NEON, "fmla", ".4s"), 12);
    assert_eq!(count(InstructionSet::Avx2, "vfmadd", "%ymm"), 6);
    assert_eq!(count(InstructionSet::Avx512 { bf16: false, vnni: false }, "vfmadd", "%zmm"), 3);
}

#[test]
fn threads_compile_and_run_concurrently() {
    std::thread::scope(|scope| {
        for lanes in [1, 4, 6, 48] {
            scope.spawn(move || {
                for (name, executor) in TestExecutor::compile_all(&build_elementwise_function(lanes)) {
                    let mut values = [-0.5f32, 3.0].repeat(48);
                    // SAFETY: the range is a multiple of the lanes, and within the array.
                    unsafe { executor.call(&[values.as_mut_ptr().cast()], 0, 96) };
                    assert_eq!(values, [0.0, 12.0].repeat(48), "{name}, {lanes} lanes");
                }
            });
        }
    });
}
