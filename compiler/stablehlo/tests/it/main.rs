//! Imports the programs that `tests/make_programs.py` wrote.

mod evaluate;
mod text;

use ferro_ir::{Attribute, DType, Literal, OpKind, Type};
use ferro_program::ImportedProgram;
use ferro_stablehlo::{Error, read};

fn read_fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/programs/{name}", env!("CARGO_MANIFEST_DIR"))).expect("the file is committed")
}

fn import_fixture(name: &str) -> Result<ImportedProgram, Error> {
    read(&read_fixture(&format!("{name}.mlirbc")))
}

#[test]
fn expansions_compute_what_xla_does() {
    for name in ["random_bits", "encodings", "captures", "one_device_mesh", "rare_ops"] {
        let main = import_fixture(name).unwrap().main;
        let result_bytes = read_fixture(&format!("{name}.results"));
        let mut expected = result_bytes.as_slice();
        for (index, (array, &value)) in evaluate::evaluate(&main, &[]).iter().zip(main.results()).enumerate() {
            let ty = main.ty(value);
            let literal = Literal { ty: ty.clone(), bytes: expected.split_off(..ty.bytes()).unwrap().into() };
            let bits: Vec<u128> = (0..ty.elements()).map(|element| literal.get_bits(element)).collect();
            assert_eq!(*array, bits, "result {index} of {name}");
        }
        assert!(expected.is_empty());
    }
}

#[test]
fn a_reduction_works_in_the_type_of_its_combiner() {
    assert_eq!(evaluate::evaluate(&import_fixture("promotion").unwrap().main, &[]), [[600]]);
}

#[test]
fn every_version_gives_the_same_graph() {
    let main = import_fixture("model_1.24.0").unwrap().main;
    let names: Vec<&str> = main.ops().iter().map(|op| op.kind.name()).collect();
    for name in ["convolution", "reduce_window", "erf", "dot", "top_k", "gather", "scatter", "svd", "sort"] {
        assert!(names.contains(&name), "no {name} in {main}");
    }
    for version in ["1.0.0", "1.13.0", "1.27.0"] {
        assert_eq!(import_fixture(&format!("model_{version}")).unwrap().main, main, "{version}");
    }
}

#[test]

fn a_custom_call_gets_its_layouts_and_attributes() {
    let main = import_fixture("foreign").unwrap().main;
    let op = main.ops().iter().find(|op| matches!(op.kind, OpKind::CustomCall(_))).unwrap();
    let OpKind::CustomCall(call) = &op.kind else { unreachable!() };
    assert_eq!(main.ty(op.operands[0]).shape[..], [3, 2]);
    assert_eq!(call.results, [Type::new(DType::F32, &[3, 2]), Type::new(DType::F32, &[3, 4, 2])]);
    assert_eq!(call.declared_shapes[2][..], [2, 3, 4]);
    assert_eq!(call.aliases, [(0, 0)]);
    let on = Attribute::Literal(Literal::from_bits(DType::Bool, 1));
    let sizes = Literal { ty: Type::new(DType::I64, &[2]), bytes: 5i64.to_le_bytes().repeat(2).into() };
    let expected = [
        ("name", Attribute::String(b"two".into())),
        ("nested", Attribute::Dictionary(vec![("on".into(), on)])),
        ("scale", Attribute::Literal(Literal::from_f64(DType::F32, 2.0))),
        ("sizes", Attribute::Literal(sizes)),
    ];
    assert_eq!(call.attributes, expected.map(|(name, value)| (name.to_owned(), value)));
}

#[test]
fn io_attributes_are_imported() {
    let program = import_fixture("donation").unwrap();
    assert!(program.params.iter().all(|param| param.donated));
    assert_eq!(program.params[3].layout.as_deref(), Some("{0,1}"));
    assert_eq!(program.results[3].memory_kind.as_deref(), Some("pinned_host"));
}

#[test]

fn unsupported_errors_name_the_cause() {
    for (name, cause) in [
        ("unsupported", "jit(call_back)/reenter (make_programs.py:"),
        ("unsupported", "`stablehlo.custom_call`: Ferro does not support the custom call `old`"),
        ("two_partitions", "several devices"),
        ("deep_calls", "nested more than"),
        ("exponential", "inline to over"),
        ("recursive", "`f0` calls itself"),
    ] {
        let error = import_fixture(name).err().unwrap();
        assert!(error.is_unsupported() && error.to_string().contains(cause), "{name}: {error}");
    }
}

#[test]

fn newer_versions_are_rejected() {
    for (old, new, cause) in [("HLO_v1.24", "HLO_v1.99", "StableHLO 1.99.0"), ("sine_v2", "sine_v9", "sine_v9")] {
        let mut bytes = read_fixture("model_1.24.0.mlirbc");
        let start = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
        bytes[start..][..new.len()].copy_from_slice(new.as_bytes());
        let error = read(&bytes).err().unwrap();
        assert!(error.is_unsupported() && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn the_deepest_nesting_fits_a_small_stack() {
    let thread = std::thread::Builder::new().stack_size(2 << 20);
    thread.spawn(|| drop(import_fixture("deep_regions").unwrap())).unwrap().join().unwrap();
}

#[test]

fn corrupt_bytecode_never_panics() {
    for name in ["model_1.24.0", "rare_ops", "foreign"] {
        let intact = read_fixture(&format!("{name}.mlirbc"));
        for index in (0..intact.len()).step_by(3) {
            assert!(read(&intact[..index]).is_err(), "{name} cut at {index}");
            let mut corrupted = intact.clone();
            corrupted[index] ^= 1 << (index % 8);
            // Some changes leave a valid program.
            let _ = read(&corrupted);
        }
    }
}
