//! Tests of imported graphs and import errors. `tests/e2e` checks their values on every back end.

use ferro_ir::{DType, Module, OpKind};
use mlir::{Context, Dialect};

fn import_text(program: &str) -> Module {
    ferro_tosa::read(program.as_bytes()).unwrap()
}

fn get_import_error(program: &str) -> ferro_tosa::Error {
    ferro_tosa::read(program.as_bytes()).unwrap_err()
}

fn collect_constants(module: &Module) -> Vec<Vec<i128>> {
    let literals = module.main.ops().iter().filter_map(|op| match &op.kind {
        OpKind::Constant(literal) => Some((0..literal.ty.elements()).map(|index| literal.get_integer(index)).collect()),
        _ => None,
    });
    literals.collect()
}

const QUANTISED_LAYER: &str = r#"
    !activation = !quant.uniform<i8:f32, 0.5:-128>
    func.func @forward(%x: tensor<1x8x8x2x!activation>) -> tensor<1x8x8x2xi32> {
      %w = "tosa.const"() <{values = dense<[[[[1, 2]]], [[[-3, -4]]]]> : tensor<2x1x1x2xi8>}>
        : () -> tensor<2x1x1x2x!quant.uniform<i8:f32, 0.25>>
      %bias = "tosa.const"() <{values = dense<0> : tensor<2xi32>}> : () -> tensor<2xi32>
      %x_zero = "tosa.const"() <{values = dense<-128> : tensor<1xi8>}> : () -> tensor<1xi8>
      %w_zero = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
      %y = tosa.conv2d %x, %w, %bias, %x_zero, %w_zero
        {acc_type = i32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>}
        : (tensor<1x8x8x2x!activation>, tensor<2x1x1x2x!quant.uniform<i8:f32, 0.25>>, tensor<2xi32>, tensor<1xi8>,
           tensor<1xi8>) -> tensor<1x8x8x2xi32>
      return %y : tensor<1x8x8x2xi32>
    }"#;

#[test]
fn a_quantised_convolution_keeps_narrow_operands() {
    let module = import_text(QUANTISED_LAYER);
    assert_eq!(module.name, "forward");
    let conv = module.main.ops().iter().find(|op| matches!(op.kind, OpKind::Convolution { .. })).unwrap();
    assert!(conv.operands.iter().all(|&operand| module.main.ty(operand).dtype == DType::I8));
    assert!(collect_constants(&module).contains(&vec![3, -7]));
}

#[test]
fn bytecode_reads_as_text_does() {
    let context = Context::new(&[Dialect::func(), Dialect::quant(), Dialect::tosa()]);
    let bytecode = mlir::Module::parse(&context, QUANTISED_LAYER).unwrap().to_bytecode().unwrap();
    assert_eq!(ferro_tosa::read(&bytecode).unwrap().main, import_text(QUANTISED_LAYER).main);
}

#[test]
fn reads_odd_widths_and_resources() {
    let program = |data: &str, ty: &str| {
        format!(
            r#"func.func @main() -> {ty} {{ %0 = "tosa.const"() <{{values = {data} : {ty}}}> : () -> {ty} return %0 : {ty} }}
            {{-# dialect_resources: {{ builtin: {{ weights: "0x020000000100FEFF" }} }} #-}}"#
        )
    };
    assert_eq!(
        collect_constants(&import_text(&program("dense<[-5, 140737488355327]>", "tensor<2xi48>"))),
        [[-5, (1 << 47) - 1]]
    );
    assert_eq!(collect_constants(&import_text(&program("dense<[-8, 7]>", "tensor<2xi4>"))), [[-8, 7]]);
    assert_eq!(collect_constants(&import_text(&program("dense_resource<weights>", "tensor<2xi16>"))), [[1, -2]]);
    assert!(get_import_error(&program("dense_resource<__elided__>", "tensor<2xi16>")).to_string().contains("elided"));
}

#[test]
fn newer_syntax_is_explained() {
    let error = get_import_error(
        "func.func @main(%x: tensor<1x2x2x1xf32>) {
          %0 = tosa.max_pool2d %x kernel([2, 2]) : (tensor<1x2x2x1xf32>) -> tensor<1x1x1x1xf32>",
    );
    let message = error.to_string();
    assert!(message.starts_with("MLIR 22 cannot read the program: 2:"), "{message}");
    assert!(message.contains("--mlir-print-op-generic"), "{message}");
}

#[test]
fn a_newer_cast_reads_only_if_it_means_the_same() {
    let program = r#"func.func @main(%x: tensor<i8>) -> tensor<f32> {
      %0 = "tosa.cast"(%x) <{input_unsigned = false}> : (tensor<i8>) -> tensor<f32>
      return %0 : tensor<f32>
    }"#;
    assert_eq!(import_text(program).main.ops()[0].kind.name(), "convert");
    assert!(get_import_error(&program.replace("false", "true")).to_string().contains("input_unsigned"));
}

#[test]

fn unsupported_errors_name_the_feature() {
    let cases = [
        ("func.func @main(%x: tensor<?xf32>) { return }", "dynamic shapes, such as that of tensor<?xf32>"),
        ("func.func @main(%x: memref<2xf32>) { return }", "the type memref<2xf32>"),
        ("func.func @main() { call @main() : () -> () return }", "recursion"),
        ("func.func private @f() func.func @main() { call @f() : () -> () return }", "the external function `f`"),
        ("func.func @main(%x: f32) { %0 = math.acosh %x : f32 return }", "1:33: `math.acosh`: Ferro does not"),
        (&format!("module attributes {{a.b = {}", "[".repeat(100_000)), "nested more than 128 deep"),
    ];
    for (program, expected) in cases {
        let error = get_import_error(program);
        assert!(error.is_unsupported() && error.to_string().contains(expected), "{error}");
    }
}

#[test]

fn an_ambiguous_entry_function_is_rejected() {
    let error = get_import_error("func.func @a() { return } func.func @b() { return }");
    assert_eq!(error.to_string(), "no function is `main`, and 2 are public; the command's `--entry` selects one");
}
