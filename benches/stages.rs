//! Times each stage on its own: `cargo bench -p ferro-benches`.

use std::fmt::Write;
use std::sync::Arc;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use ferro_engine::{CpuProgram, CustomCallHandler, Error, ExecutorKind, Host, Options};
use ferro_ir::{
    BinaryOp, Builder, CustomCall, DType, DotAxes, Elementwise, FftKind, Linalg, Module, OpKind, SortKey, Type, UnaryOp,
};
use ferro_kernel::code::{Access, Function, MemoryRef, Ty};
use ferro_kernel::expand::{self, ElementRegs};

const OPS_PER_LAYER: usize = 4;

struct NoHost;

impl Host for NoHost {
    fn bind(&self, _: &Arc<CustomCall>, _: &[Type]) -> Result<Box<dyn CustomCallHandler>, Error> {
        unreachable!("the programs make no custom call")
    }
}

/// A network of `ops` ops, as StableHLO text.
fn generate_network(ops: usize) -> String {
    let (x, w) = ("tensor<32x64xf32>", "tensor<64x64xf32>");
    let mut text = format!("func.func @main(%x0: {x}, %w: {w}) -> {x} {{\n");
    for n in 0..ops / OPS_PER_LAYER {
        _ = writeln!(text, "%p{n} = stablehlo.dot_general %x{n}, %w, contracting_dims = [1] x [0] : ({x}, {w}) -> {x}");
        _ = writeln!(text, "%b{n} = stablehlo.constant dense<{n}.5> : {x}\n%s{n} = stablehlo.add %p{n}, %b{n} : {x}");
        _ = writeln!(text, "%x{} = stablehlo.tanh %s{n} : {x}", n + 1);
    }
    text + &format!("return %x{} : {x}\n}}", ops / OPS_PER_LAYER)
}

fn bench_compiler(c: &mut Criterion) {
    let mut group = c.benchmark_group("compiler");
    for ops in [4_000, 40_000] {
        let text = generate_network(ops);
        let read = || ferro_frontend::read_single_device(text.as_bytes()).expect("the text is valid").module;
        let (module, id) = (read(), |stage| BenchmarkId::new(stage, ops));
        group.throughput(Throughput::Elements(ops as u64));
        group.bench_function(id("read"), |b| b.iter(read));
        group.bench_function(id("passes"), |b| b.iter(|| ferro_passes::optimize(&module.main)));
        let options = Options { executor: ExecutorKind::Portable, ..Options::default() };
        group.bench_function(id("passes and schedule"), |b| b.iter(|| CpuProgram::compile(&module, &options, &NoHost)));
    }
}

/// A loop that applies `tanh` to each element `depth` times.
fn build_tanh_kernel(depth: usize) -> Function {
    let mut b = ferro_kernel::FunctionBuilder::default();
    let (start, end) = b.range();
    let access = Access::dense(MemoryRef::Arg(0), b.begin_for(start, end, 16, &[]).0);
    let x = ElementRegs::from_regs(DType::F32, &[b.load(access, Ty::F32, 16)]);
    let y = (0..depth).fold(x, |x, _| expand::emit_elementwise(&mut b, Elementwise::Unary(UnaryOp::Tanh), &[x]));
    b.store(access, y.regs());
    b.end_for(&[]);
    b.finish()
}

fn bench_code_generation(c: &mut Criterion) {
    let mut group = c.benchmark_group("code generation");
    for function in [0, 2, 20].map(build_tanh_kernel) {
        let id = |executor| BenchmarkId::new(executor, function.count_statements());
        group.bench_function(id("portable"), |b| b.iter(|| ferro_portable::InterpretedFunction::new(&function)));
        group.bench_function(id("llvm"), |b| {
            b.iter(|| ferro_llvm::compile(&function, ferro_target::CpuInfo::detect().isa))
        });
    }
}

/// Times a program of one op on arrays of `ty`, which hold pseudorandom values and, if square, are diagonally dominant.
fn bench_op(c: &mut Criterion, name: &str, kind: OpKind, operands: usize, ty: &Type) {
    let mut b = Builder::default();
    let params: Vec<_> = (0..operands).map(|_| b.param(ty.clone())).collect();
    let results = b.op(kind, &params).expect("the op takes these types");
    let module = Module { name: name.into(), main: b.finish(&results), aliases: Vec::new() };
    let options = Options { executor: ExecutorKind::Llvm, ..Options::default() };
    let program = CpuProgram::compile(&module, &options, &NoHost).expect("the op is supported");

    let diagonal = ty.shape[ty.rank() - 1] + 1;
    let element = |n: usize| (n as f32).sin() + if n.is_multiple_of(diagonal) { diagonal as f32 } else { 0.0 };
    let input: Vec<f32> = (0..ty.elements()).map(element).collect();
    let sizes = results.iter().map(|&result| module.main.ty(result).bytes()).chain([program.scratch_bytes()]);
    let mut memory: Vec<Vec<u8>> = sizes.map(|bytes| vec![0; bytes + 64]).collect();
    let aligned = |bytes: &mut Vec<u8>| bytes.as_mut_ptr().wrapping_add(bytes.as_ptr().align_offset(64));
    let mut outputs: Vec<*mut u8> = memory.iter_mut().map(aligned).collect();
    let (inputs, scratch) = (vec![input.as_ptr().cast(); operands], outputs.pop().expect("the scratch is last"));
    // SAFETY: each pointer is to aligned memory of the size that the module gives, and only the program uses it.
    c.bench_function(name, |b| b.iter(|| unsafe { program.run(&inputs, &outputs, scratch, &()) }));
}

fn bench_execution(c: &mut Criterion) {
    let f32s = |shape: &[usize]| Type::new(DType::F32, shape);
    bench_op(c, "dispatch/add 8", OpKind::Elementwise(Elementwise::Binary(BinaryOp::Add)), 2, &f32s(&[8]));
    let axes = DotAxes { lhs_contracting: [1][..].into(), rhs_contracting: [0][..].into(), ..DotAxes::default() };
    for n in [64, 1024] {
        let matmul = OpKind::Dot { axes: Box::new(axes.clone()), result: DType::F32, precision: Default::default() };
        bench_op(c, &format!("library/matmul {n}"), matmul, 2, &f32s(&[n, n]));
    }
    let keys = vec![SortKey { descending: false, total_order: false }];
    bench_op(c, "library/sort 1e6", OpKind::SortByKey { keys }, 1, &f32s(&[1_000_000]));
    let transform = OpKind::Fft { kind: FftKind::RealForward, lengths: [256, 256][..].into() };
    bench_op(c, "library/rfft 256x256", transform, 1, &f32s(&[256, 256]));
    bench_op(
        c,
        "library/transpose 1000",
        OpKind::Transpose { permutation: [1, 0][..].into() },
        1,
        &f32s(&[1000, 1000]),
    );
    bench_op(c, "library/lu 400", OpKind::Linalg(Linalg::Lu), 1, &f32s(&[400, 400]));
}

criterion_group!(benches, bench_compiler, bench_code_generation, bench_execution);
criterion_main!(benches);
