use super::*;

/// For each test of the text, its error or `ok`.
fn run_checks(text: &str) -> Vec<String> {
    let outcomes = check_text(&Client::cpu().unwrap(), text).into_iter();
    outcomes.map(|outcome| outcome.result.map_or_else(|error| format!("{error:#}"), |()| "ok".into())).collect()
}

/// The outcome of a test in which `%x` is `[1.0, 4.0]` and `%y` its square root.
fn run_check(check: &str) -> String {
    run_checks(&format!(
        "func.func @test() {{
           %x = stablehlo.constant dense<[1.0, 4.0]> : tensor<2xf32>
           %y = stablehlo.sqrt %x : tensor<2xf32>
           {check}
           func.return
         }}"
    ))
    .remove(0)
}

#[test]
fn each_check_passes_up_to_its_bound_and_no_further() {
    let call = |name: &str| {
        format!(
            "%e = stablehlo.constant dense<[1.0, #]> : tensor<2xf32>
             stablehlo.custom_call @check.{name}(%y, %e) {{has_side_effect = true}} : (tensor<2xf32>, tensor<2xf32>) -> ()"
        )
    };
    for (check, good, bad) in [
        ("check.expect_eq_const %y, dense<[1.0, #]> : tensor<2xf32>".into(), "2.0", "0x40000001"),
        ("check.expect_almost_eq_const %y, dense<[1.0, #]> : tensor<2xf32>".into(), "2.00009", "2.00011"),
        (
            "check.expect_almost_eq_const %y, dense<[1.0, #]> : tensor<2xf32> {tolerance = 0.5 : f64}".into(),
            "2.5",
            "2.6",
        ),
        (
            "check.expect_almost_eq_const(%y, dense<[1.0, #]> : tensor<2xf32>, rtol 0.5) : tensor<2xf32>".into(),
            "4.0",
            "0x7F800000",
        ),
        (
            r#""check.expect_eq_const"(%y) <{value = dense<[1.0, #]> : tensor<2xf32>}> : (tensor<2xf32>) -> ()"#.into(),
            "2.0",
            "0x7FC00000",
        ),
        (call("expect_close"), "0x40000003", "0x40000004"),
        (call("expect_almost_eq"), "2.0009", "2.0011"),
    ] {
        assert_eq!(run_check(&check.replace('#', good)), "ok", "{check}");
        let failure = run_check(&check.replace('#', bad));
        assert!(failure.contains("1 of 2 values are not") && failure.contains("at [1] is 2.0"), "{check}: {failure}");
    }
}

#[test]

fn invalid_tests_fail() {
    for (check, cause) in [
        ("check.expect_magic %y : tensor<2xf32>", "line 4, column 12: `check.expect_magic` is not a check"),
        ("%z = stablehlo.teleport %y : tensor<2xf32>", "line 4, column 12: `stablehlo.teleport`"),
        ("check.expect_eq %y : tensor<2xf32>", "cannot take 1 values"),
        ("check.expect_eq_const(%y, dense<1> : tensor<2xi32>) : tensor<2xf32>", "it compares"),
    ] {
        assert!(run_check(check).contains(cause), "{}", run_check(check));
    }
    assert_eq!(run_checks("// Nothing."), ["it holds no test function"]);
    assert_eq!(run_checks("func.func @f(%x: tensor<f32>) { return }"), ["a test cannot take parameters"]);
    assert_eq!(
        run_checks("func.func @f() { return }\r\n// -----\r\nfunc.func @f() {"),
        ["ok", "line 3, column 1: this function has no end"]
    );
}

#[test]
fn inputs_become_parameters_and_shapes_stay() {
    let text = "func.func @test() {
      %in:2 = call @inputs() : () -> (tensor<2xi8>, tensor<2xi8>)
      %shape = stablehlo.constant dense<[2, 1]> : tensor<2xi64>
      %sum = stablehlo.add %in#0, %in#1 : tensor<2xi8>
      %column = stablehlo.dynamic_reshape %sum, %shape : (tensor<2xi8>, tensor<2xi64>) -> tensor<2x1xi8>
      check.expect_eq_const %column, dense<[[6], [7]]> : tensor<2x1xi8>
      return
    }
    func.func private @inputs() -> (tensor<2xi8>, tensor<2xi8>) {
      %a = stablehlo.constant dense<[1, 2]> : tensor<2xi8>
      %b = stablehlo.constant dense<5> : tensor<2xi8>
      return %b, %a : tensor<2xi8>, tensor<2xi8>
    }";
    let outline = FileOutline::parse(text).unwrap();
    let case = TestCase::new(&outline, &outline.functions[0]).unwrap();
    assert_eq!(Vec::from_iter(case.inputs.iter().map(|input| &*input.bytes)), [[5, 5], [1, 2]]);
    assert_eq!(case.program.matches("constant").count(), 1, "{}", case.program);
    assert_eq!(run_checks(text), ["ok"]);
}

#[test]
fn a_check_in_a_branch_counts_only_if_the_branch_is_taken() {
    let test = |condition| {
        run_checks(&format!(
            r#"func.func @test() {{
              %condition = util.unfoldable_constant dense<{condition}> : tensor<i1>
              %one = util.unfoldable_constant 1 : i32
              %same = "stablehlo.if"(%condition) ({{
                check.expect_true(%one) : i32
                stablehlo.return %condition : tensor<i1>
              }}, {{
                check.expect_false(%one) : i32
                stablehlo.return %condition : tensor<i1>
              }}) : (tensor<i1>) -> tensor<i1>
              return
            }}"#
        ))
    };
    assert_eq!(test(true), ["ok"]);
    assert_eq!(test(false), ["`check.expect_false` on line 8: the value is not false"]);
}

#[test]
fn the_importers_expansions_are_accurate() {
    for name in ["chlo.mlir", "exact.mlir"] {
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("compiler/stablehlo/tests/programs").join(name);
        for TestOutcome { test, result } in check_file(&Client::cpu().unwrap(), &file) {
            assert!(result.is_ok(), "{test:?}: {result:?}");
        }
    }
}
