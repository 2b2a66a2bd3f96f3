//! Uses the wrapper as a program would.

use mlir::{Attribute, Context, Dialect, ExecutionEngine, Module, NewOperation, PassManager, Type};

fn make_context() -> Context {
    Context::new(&[Dialect::arith(), Dialect::cf(), Dialect::func(), Dialect::linalg(), Dialect::memref()])
}

const MATMUL: &str = "
    func.func @matmul(%a: memref<2x3xf32>, %b: memref<3x2xf32>, %c: memref<2x2xf32>) attributes {llvm.emit_c_interface} {
      linalg.matmul ins(%a, %b : memref<2x3xf32>, memref<3x2xf32>) outs(%c : memref<2x2xf32>)
      return
    }";

#[repr(C)]
struct MemRef2D {
    allocated: *mut f32,
    aligned: *mut f32,
    offset: i64,
    sizes: [i64; 2],
    strides: [i64; 2],
}

fn make_memref(elements: &mut [f32], columns: i64) -> MemRef2D {
    let (start, rows) = (elements.as_mut_ptr(), elements.len() as i64 / columns);
    MemRef2D { allocated: start, aligned: start, offset: 0, sizes: [rows, columns], strides: [columns, 1] }
}

#[test]
fn lowers_and_runs_a_matmul() {
    let context = make_context();
    let mut module = Module::parse(&context, MATMUL).unwrap();
    assert!(ExecutionEngine::new(&module, 0).is_err());
    let pipeline = "builtin.module(convert-linalg-to-loops, convert-scf-to-cf, finalize-memref-to-llvm, \
                    convert-arith-to-llvm, convert-func-to-llvm, convert-cf-to-llvm, reconcile-unrealized-casts)";
    PassManager::parse(&context, pipeline).unwrap().run(&mut module).unwrap();
    let engine = ExecutionEngine::new(&module, 2).unwrap();
    drop(module);

    let (mut a, mut b, mut c) = ([1., 2., 3., 4., 5., 6.], [7., 8., 9., 10., 11., 12.], [0.; 4]);
    let matrices = [make_memref(&mut a, 3), make_memref(&mut b, 2), make_memref(&mut c, 2)];
    let mut descriptors = matrices.each_ref().map(std::ptr::from_ref);
    let mut arguments = descriptors.each_mut().map(|descriptor| std::ptr::from_mut(descriptor).cast());
    // SAFETY: each argument points to a pointer to the descriptor of an array of the declared shape.
    unsafe {
        engine.invoke("matmul", &mut arguments).unwrap();
        assert!(engine.invoke("absent", &mut []).is_err());
    }
    assert_eq!(c, [58., 64., 139., 154.]);
}

#[test]
fn text_and_bytecode_round_trip() {
    let context = make_context();
    let module = Module::parse(&context, MATMUL).unwrap();
    for form in [module.to_string().into_bytes(), module.to_generic().into_bytes(), module.to_bytecode().unwrap()] {
        assert_eq!(Module::parse(&context, form).unwrap().to_string(), module.to_string());
    }
    let names: Vec<_> = module.operation().walk().map(|op| op.name()).collect();
    let body = ["arith.mulf", "arith.addf", "linalg.yield"];
    assert_eq!(names, [&["builtin.module", "func.func", "linalg.matmul"][..], &body, &["func.return"]].concat());
}

#[test]
fn builds_a_function() -> Result<(), mlir::Error> {
    let context = make_context();
    let module = Module::new(&context);
    let i32 = Type::parse(&context, "i32")?;
    let signature = Attribute::of_type(Type::parse(&context, "(i32, i32) -> i32")?);
    let attributes = &[("sym_name", Attribute::string(&context, "sum")), ("function_type", signature)];
    let function =
        module.body().append(NewOperation { name: "func.func", attributes, regions: 1, ..<_>::default() })?;
    let block = function.append_block(0, &[i32, i32])?;
    let operands: &Vec<_> = &block.arguments().collect();
    let sum = block.append(NewOperation { name: "arith.addi", operands, results: &[i32], ..<_>::default() })?;
    assert!(module.verify().unwrap_err().to_string().contains("terminator"));
    let operands: &Vec<_> = &sum.results().collect();
    block.append(NewOperation { name: "func.return", operands, ..<_>::default() })?;
    module.verify()?;
    assert_eq!(sum.to_string(), "%0 = arith.addi %arg0, %arg1 : i32");

    let other = Module::new(&context);
    assert!(other.body().append(NewOperation { name: "func.return", operands, ..<_>::default() }).is_err());
    assert!(function.set_attribute("note", Attribute::string(&Context::new(&[]), "foreign")).is_err());
    Ok(())
}

#[test]
fn diagnostics_become_errors() {
    let context = make_context();
    let error = Module::parse(&context, "func.func @f() -> i32 {\n  return %x : i32\n}").err().unwrap();
    assert_eq!(error.to_string(), "2:10: use of undeclared SSA value name");
    let error = PassManager::parse(&context, "builtin.module(no-such-pass)").err().unwrap();
    assert!(error.to_string().contains("'no-such-pass' does not refer to a registered pass"), "{error}");
    assert!(Type::parse(&context, "tensor<").is_err());
}

#[test]
fn reads_constant_data() {
    let context = make_context();
    let source = r#"module attributes {
        a.flags = dense<[true, false, true]> : tensor<3xi1>, a.splat = dense<-2> : tensor<9xi48>,
        a.blob = dense_resource<blob> : tensor<2xi16>, a.short = dense_resource<blob> : tensor<3xi16>,
        a.elided = dense_resource<__elided__> : tensor<2xi16>
    } {}
    {-# dialect_resources: { builtin: { blob: "0x0200000001020304" } } #-}"#;
    let text = Module::parse(&context, source).unwrap();
    for module in [&text, &Module::parse(&context, text.to_bytecode().unwrap()).unwrap()] {
        let bytes = |name| Some(module.operation().attribute(name)?.as_elements()?.bytes.to_vec());
        assert_eq!(bytes("a.flags").unwrap(), [1, 0, 1]);
        assert_eq!(bytes("a.splat").unwrap(), [254, 255, 255, 255, 255, 255]);
        assert_eq!(bytes("a.blob").unwrap(), [1, 2, 3, 4]);
        assert_eq!([bytes("a.short"), bytes("a.elided")], [None, None]);
    }
}
