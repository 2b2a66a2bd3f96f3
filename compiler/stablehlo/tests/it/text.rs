//! Parses text.

use ferro_ir::{Attribute, DType, Func, OpKind, Precision};
use ferro_stablehlo::read;

use crate::evaluate::evaluate;
use crate::read_fixture;

fn import_main(text: &str) -> Func {
    read(text.as_bytes()).unwrap_or_else(|error| panic!("{error}")).main
}

fn get_import_error(text: &str) -> String {
    read(text.as_bytes()).err().unwrap().to_string()
}

/// A program that returns one constant.
fn format_constant_program(elements: &str, ty: &str) -> String {
    format!("func.func @main() -> {ty} {{\n  %0 = stablehlo.constant {elements} : {ty}\n  return %0 : {ty}\n}}")
}

fn read_text_fixture(name: &str) -> String {
    String::from_utf8(read_fixture(name)).unwrap()
}

#[test]
fn the_pretty_and_the_generic_form_give_the_same_graph() {
    assert_eq!(import_main(&read_text_fixture("pretty.mlir")), import_main(&read_text_fixture("generic.mlir")));
}

#[test]
fn line_ends_a_byte_order_mark_and_the_older_dialect_change_nothing() {
    let text = read_text_fixture("pretty.mlir");
    for variant in [
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
        format!("\u{feff}{text}"),
        text.replace("stablehlo", "mhlo"),
    ] {
        assert_eq!(import_main(&variant), import_main(&text));
    }
}

#[test]
fn constants_have_the_right_bits() {
    for (elements, ty, bits) in [
        ("dense<[-128, 255, 0x10]>", "3xi8", &[0x80, 0xff, 0x10][..]),
        ("dense<[[-8], [7]]>", "2x1xi4", &[8, 7]),
        ("dense<18446744073709551615>", "ui64", &[u64::MAX.into()]),
        ("dense<[1.5, -0.0, 0xFF80, 1.0e+39]>", "4xbf16", &[0x3fc0, 0x8000, 0xff80, 0x7f80]),
        ("dense<(1.0, -2.0)>", "2xcomplex<f32>", &[0xc000_0000_3f80_0000; 2]),
        ("dense<true>", "3xi1", &[1, 1, 1]),
        ("dense<[true, false]>", "2xi1", &[1, 0]),
        (r#"dense<"0x0501">"#, "9xi1", &[1, 0, 1, 0, 0, 0, 0, 0, 1]),
        (r#"dense<"0x010001">"#, "3xi1", &[1, 0, 1]),
        (r#"dense<"0x0100fF00">"#, "2xi16", &[1, 255]),
        ("dense<>", "0x2xf32", &[]),
        ("dense_resource<weights>", "2xi16", &[3, 4]),
    ] {
        let resources = r#"{-# dialect_resources: { builtin: { weights: "0x0200000003000400" } } #-}"#;
        assert_eq!(
            evaluate(&import_main(&(format_constant_program(elements, &format!("tensor<{ty}>")) + resources)), &[]),
            [bits],
            "{ty}"
        );
    }
}

#[test]
fn errors_name_the_line_the_column_and_the_cause() {
    for (elements, ty, error) in [
        ("dense<256>", "tensor<i8>", "line 2, column 33: expected a number of the type i8, found `256>`"),
        ("dense<-1>", "tensor<ui8>", "line 2, column 33: expected a number of the type ui8"),
        ("dense<1.5>", "tensor<i32>", "line 2, column 33: expected a number of the type i32"),
        ("dense<[1]>", "tensor<2xi8>", "line 2, column 33: the type asks for 2 items in this list, which has 1"),
        (r#"dense<"0x0000">"#, "tensor<3xi8>", "line 2, column 33: 2 bytes do not make a"),
        (
            "dense_resource<__elided__>",
            "tensor<i8>",
            "line 2, column 42: the data of the constant `__elided__` were left",
        ),
        ("dense<1>", "tensor<*xi8>", "line 1, column 22: Ferro does not support unranked tensors"),
        (
            "dense<1>",
            "tensor<!quant.uniform<f8:f32, 0.5>>",
            "line 1, column 44: Ferro does not support the quantized storage",
        ),
    ] {
        let found = get_import_error(&format_constant_program(elements, ty));
        assert!(found.starts_with(error), "{found}");
    }
    for (op, error) in [
        ("%1 = stablehlo.abs %y : tensor<f32>", "line 2, column 20: the value `%y` is not defined"),
        ("%x = stablehlo.abs %x : tensor<f32>", "line 2, column 1: the value `%x` is defined twice"),
        ("%1 = stablehlo.abs %x : (tensor<i8>) -> tensor<f32>", "line 2, column 25: operand 0 is declared as"),
        ("%1 = tosa.abs %x : tensor<f32>", "line 2, column 6: Ferro does not support the op `tosa.abs`"),
        ("%1 = stablehlo.not %x : tensor<f32> loc(#here)", "jit(f)/not (f.py:7) at line 2, column 1: `stablehlo.not`"),
    ] {
        let locations = "#frame = loc(\"f.py\":7:1 to :9)\n#here = loc(\"jit(f)/not\"(callsite(#frame at unknown)))";
        let found = get_import_error(&format!("func.func @main(%x: tensor<f32>) {{\n{op}\nreturn\n}}\n{locations}"));
        assert!(found.starts_with(error), "{found}");
    }
}

#[test]
fn escapes_reach_a_handler_as_bytes() {
    let main = import_main(
        r#"func.func @main() {
             stablehlo.custom_call @"log line"() {backend_config = {text = "a\22\\\n\00"}, has_side_effect = true} : () -> ()
             return
           }"#,
    );
    let OpKind::CustomCall(call) = &main.ops()[0].kind else { panic!("{main}") };
    assert_eq!(call.target, "log line");
    assert_eq!(call.attributes, [("text".to_owned(), Attribute::String(b"a\"\\\n\0".into()))]);
}

#[test]

fn deep_nesting_is_rejected_on_a_small_stack() {
    let nest = || {
        for opening in ["module {", "\"a\"() ({", "stablehlo.a ({^b: ", "stablehlo.a {^b: ", "stablehlo.while() cond {"]
        {
            assert!(get_import_error(&opening.repeat(10_000)).contains("nested"), "{opening}");
        }
        for opening in ["[", "{a = ", "tuple<", "tensor<f32, ", "(", "#mhlo.dot<a = "] {
            assert!(get_import_error(&format!("#a = {}", opening.repeat(10_000))).contains("nested"), "{opening}");
        }
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(nest).unwrap().join().unwrap();
}

#[test]

fn corrupt_text_never_panics() {
    let intact = read_fixture("pretty.mlir");
    for offset in (0..intact.len()).step_by(3) {
        let _ = read(&intact[..offset]);
        let _ = read(&[&intact[..offset], &intact[offset + 1..]].concat());
    }
}

#[test]
fn dot_precision_and_algorithm_decide_the_rounding_of_operands() {
    let format_algorithm = |dtype: &str, operation_count: usize| {
        format!(
            "algorithm = <lhs_precision_type = {dtype}, rhs_precision_type = {dtype}, accumulation_type = f32,
             lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = {operation_count},
             allow_imprecise_accumulation = false>"
        )
    };
    for (clause, expected) in [
        (String::new(), (DType::F32, Precision::Tf32)),
        ("precision = [HIGH, DEFAULT]".into(), (DType::F32, Precision::Tf32)),
        ("precision = [DEFAULT, HIGHEST]".into(), (DType::F32, Precision::Full)),
        (format_algorithm("f32", 1), (DType::F32, Precision::Full)),
        (format_algorithm("tf32", 1), (DType::F32, Precision::Tf32)),
        (format_algorithm("tf32", 3), (DType::F32, Precision::Full)),
        (format_algorithm("bf16", 1), (DType::BF16, Precision::Full)),
        (format_algorithm("bf16", 6), (DType::F32, Precision::Full)),
    ] {
        let main = import_main(&format!(
            "func.func @main(%x: tensor<4xf32>) -> tensor<f32> {{
               %0 = stablehlo.dot_general %x, %x, contracting_dims = [0] x [0], {clause}
                 : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
               return %0 : tensor<f32>
             }}"
        ));
        let dot = main.ops().last().unwrap();
        let OpKind::Dot { precision, .. } = dot.kind else { panic!("{main}") };
        assert_eq!((main.ty(dot.operands[0]).dtype, precision), expected, "{clause}");
    }
}
