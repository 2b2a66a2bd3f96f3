//! The structure of plans, and the programs that a device rejects. `tests/gpu/kernels.py` checks the values that
//! kernels compute.

mod logging;

use std::sync::Arc;

use ferro_gpu_compiler::{Epilogue, Error, GpuInfo, Plan, VendorCall, Work, compile};
use ferro_ir::{
    BinaryOp, Builder, Convolution, DType, Dims, Direction, DotAxes, Module, OpKind, Precision, Type, UnaryOp, Value,
    WindowAxis,
};
use ferro_passes::region::build_counted_loop;
use ferro_schedule::Action;

type BuildResult = Result<Value, ferro_ir::Error>;

fn build_module(dtype: DType, shapes: &[&[usize]], body: impl FnOnce(&mut Builder, &[Value]) -> BuildResult) -> Module {
    let mut b = Builder::default();
    let params: Vec<Value> = shapes.iter().map(|shape| b.param(Type::new(dtype, shape))).collect();
    let result = body(&mut b, &params).unwrap();
    Module { name: "test".into(), main: b.finish(&[result]), aliases: Vec::new() }
}

fn compile_for_cuda(module: &Module) -> Plan {
    compile(module, &GpuInfo::cuda(108, 80), &|_| false, &mut |_, _| {}).unwrap()
}

fn list_kernel_names(plan: &Plan) -> Vec<&'static str> {
    plan.kernels.iter().map(|kernel| kernel.name).collect()
}

fn build_dense_layer(b: &mut Builder, params: &[Value]) -> BuildResult {
    let (lhs_contracting, rhs_contracting) = (Dims::from_slice(&[1]), Dims::from_slice(&[0]));
    let axes = Box::new(DotAxes { lhs_contracting, rhs_contracting, ..DotAxes::default() });
    let product = b.op1(OpKind::Dot { axes, result: DType::F32, precision: Default::default() }, &params[..2])?;
    let bias = b.broadcast(params[2], &[256, 256], &[1])?;
    b.binary(BinaryOp::Add, product, bias)
}

#[test]
fn softmax_is_one_launch_with_no_temporary() {
    let plan = compile_for_cuda(&build_module(DType::F32, &[&[4096, 1000]], |b, params| {
        let (powers, zero) = (b.unary(UnaryOp::Exp, params[0])?, b.scalar_int(DType::F32, 0)?);
        let sums = b.reduce(BinaryOp::Add, powers, zero, &[1])?;
        let sums = b.broadcast(sums, &[4096, 1000], &[0])?;
        b.binary(BinaryOp::Divide, powers, sums)
    }));
    assert_eq!((list_kernel_names(&plan), plan.arena.bytes), (vec!["rows"], 0));
}

#[test]
fn small_loop_runs_its_iterations_inside_one_kernel() {
    let plan = compile_for_cuda(&build_module(DType::F32, &[&[]], |b, params| {
        let [(mut condition, carried), (mut body, x)] = [(); 2].map(|()| {
            let mut region = b.new_nested();
            let param = region.param(Type::scalar(DType::F32));
            (region, param)
        });
        let limit = condition.scalar_int(DType::F32, 1000)?;
        let (predicate, next) = (condition.compare(Direction::Lt, carried, limit)?, body.unary(UnaryOp::Exp, x)?);
        let (condition, body) = (Arc::new(condition.finish(&[predicate])), Arc::new(body.finish(&[next])));
        b.op1(OpKind::While { condition, body, trip_count: None }, params)
    }));
    assert!(plan.kernels.iter().any(|kernel| kernel.name == "sequence" && kernel.text.contains("break;")));
}

#[test]
fn unused_counter_takes_no_launch() {
    let plan = compile_for_cuda(&build_module(DType::F32, &[&[2048, 2048]], |b, params| {
        let results = build_counted_loop(b, 20, params, &[], |b, _, x| {
            let reversed = b.op1(OpKind::Reverse { axes: Dims::from_slice(&[0, 1]) }, x)?;
            Ok([b.binary(BinaryOp::Multiply, x[0], reversed)?].into_iter().collect())
        })?;
        Ok(results[0])
    }));
    let Action::While { body, .. } = &plan.schedule.steps.last().unwrap().action else { panic!("{}", plan.schedule) };
    assert_eq!(body.len(), 1, "{}", plan.schedule);
}

#[test]
fn delayed_reuse_of_memory_stays_within_its_budget() {
    let plan = compile_for_cuda(&build_module(DType::F32, &[&[2048, 2048]], |b, params| {
        (0..6).try_fold(params[0], |x, _| {
            let transposed = b.transpose(x, &[1, 0])?;
            b.binary(BinaryOp::Atan2, x, transposed)
        })
    }));
    assert!(plan.arena.bytes <= 3 * 2048 * 2048 * 4, "{}", plan.schedule);
}

#[test]
fn the_last_partial_sums_can_share_a_launch() {
    let plan = compile_for_cuda(&build_module(DType::F32, &[&[8 << 12]], |b, params| {
        let zero = b.scalar_int(DType::F32, 0)?;
        let sum = b.reduce(BinaryOp::Add, params[0], zero, &[0])?;
        b.unary(UnaryOp::Sqrt, sum)
    }));
    assert_eq!(list_kernel_names(&plan), ["reduce_rows", "sequence"]);
}

#[test]
fn bias_is_fused_only_if_the_library_has_that_epilogue() {
    let module = build_module(DType::F32, &[&[256, 256], &[256, 256], &[256]], build_dense_layer);
    let compile_with = |has_library_kernel: &dyn Fn(&VendorCall) -> bool| {
        compile(&module, &GpuInfo::cuda(108, 80), has_library_kernel, &mut |_, _| {}).unwrap()
    };
    let fused = compile_with(&|_| true);
    let [step] = &fused.schedule.steps[..] else { panic!("{}", fused.schedule) };
    assert!(matches!(
        step.action,
        Action::Run(Work::Library(VendorCall::Matmul { epilogue: Epilogue { has_bias: true, .. }, .. }))
    ));
    assert_eq!(fused.schedule.buffers.bytes(step.args[2].buffer), 1024);
    assert_eq!(
        list_kernel_names(&compile_with(&|call| matches!(
            call,
            VendorCall::Matmul { epilogue: Epilogue { has_bias: false, .. }, .. }
        ))),
        ["map"]
    );
    assert_eq!(list_kernel_names(&compile_with(&|_| false)), ["contraction", "map"]);
}

#[test]
fn missing_types_and_oversized_arrays_are_rejected() {
    let compile_for_wgsl = |dtype, len, op| {
        let module = build_module(dtype, &[&[len], &[len]], |b, params| b.binary(op, params[0], params[1]));
        compile(&module, &GpuInfo::wgsl(), &|_| false, &mut |_, _| {}).err()
    };
    assert!(matches!(compile_for_wgsl(DType::F64, 8, BinaryOp::Add), Some(Error::MissingType { dtype: "f64", .. })));
    assert!(matches!(compile_for_wgsl(DType::I64, 8, BinaryOp::Add), Some(Error::MissingType { dtype: "i64", .. })));
    assert!(compile_for_wgsl(DType::F32, 1 << 26, BinaryOp::Add).is_none());
    assert!(matches!(compile_for_wgsl(DType::F32, 1 << 27, BinaryOp::Add), Some(Error::TooLarge { .. })));
    assert!(compile_for_wgsl(DType::F32, 8, BinaryOp::Power).is_none());
}

#[test]
fn chained_float_remainders_put_few_loops_in_each_kernel() {
    for (dtype, length) in [(DType::F32, 8), (DType::F32, 1 << 20), (DType::F16, 1 << 20)] {
        let module = build_module(dtype, &[&[length], &[length]], |b, params| {
            (0..60).try_fold(params[0], |x, _| b.binary(BinaryOp::Remainder, x, params[1]))
        });
        let plan = compile(&module, &GpuInfo::wgsl(), &|_| false, &mut |_, _| {}).unwrap();
        let call_count = plan.kernels.iter().map(|kernel| kernel.text.matches("= fe_fmod32(").count()).max();
        assert!(matches!(call_count, Some(1..=12)), "{call_count:?} calls in one kernel for {dtype}[{length}]");
    }
}

#[test]
fn library_calls_have_the_precision_of_their_ops() {
    for precision in [Precision::Full, Precision::Tf32] {
        let module = build_module(DType::F32, &[&[64, 64, 64], &[64, 64, 3], &[64, 64]], |b, params| {
            let [input_axes, kernel_axes, output_axes] = [(); 3].map(|()| Dims::from_iter(0..3));
            let (window, feature_groups, batch_groups) = (vec![WindowAxis { size: 3, ..WindowAxis::UNIT }], 1, 1);
            let conv =
                Convolution { input_axes, kernel_axes, output_axes, window, feature_groups, batch_groups, precision };
            let y_shape = b.op1(OpKind::Convolution { conv: Box::new(conv), result: DType::F32 }, &params[..2])?;
            let [lhs_contracting, rhs_contracting] = [1, 0].map(|axis| Dims::from_elem(axis, 1));
            let axes = Box::new(DotAxes { lhs_contracting, rhs_contracting, ..DotAxes::default() });
            b.op1(OpKind::Dot { axes, result: DType::F32, precision }, &[params[2], y_shape])
        });
        let plan = compile(&module, &GpuInfo::cuda(108, 80), &|_| true, &mut |_, _| {}).unwrap();
        let precisions = plan.schedule.steps.iter().filter_map(|step| match &step.action {
            Action::Run(Work::Library(VendorCall::Matmul { matmul, .. })) => Some(matmul.precision),
            Action::Run(Work::Library(VendorCall::Convolution(descriptor))) => Some(descriptor.precision),
            _ => None,
        });
        assert_eq!(Vec::from_iter(precisions), [precision; 2], "{}", plan.schedule);
    }
}
