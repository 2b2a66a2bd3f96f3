//! Reads the module in `tests/programs`, as text and as the protocol buffer that `tests/make_programs.py` wrote.

use ferro_hlo::{Encoding, Error, HloModule, find_encoding};
use ferro_ir::{Attribute, OpKind};
use ferro_partition::DeviceCounts;
use ferro_program::ImportedProgram;

const TEXT: &[u8] = include_bytes!("../programs/model.hlo");
const PROTO: &[u8] = include_bytes!("../programs/model.pb");

fn import_for(program: &[u8], devices: DeviceCounts) -> Result<ImportedProgram, Error> {
    let module = HloModule::parse(program).unwrap_or_else(|| Err(Error::invalid("the program is not HLO")))?;
    ferro_stablehlo::import_tree(&module.translate()?, devices)
}

fn import(program: &[u8]) -> Result<ImportedProgram, Error> {
    import_for(program, DeviceCounts::ONE)
}

#[test]
fn text_and_each_message_give_the_same_program() {
    let mut wrapper = vec![0x0a];
    prost::encode_length_delimiter(PROTO.len(), &mut wrapper).unwrap();
    wrapper.extend(PROTO);
    assert_eq!([PROTO, &wrapper, TEXT].map(find_encoding), [Some(Encoding::Module), Some(Encoding::Wrapper), None]);
    let expected = import(TEXT).unwrap();
    for program in [PROTO, &wrapper] {
        let actual = import(program).unwrap();
        assert_eq!(actual.main.to_string(), expected.main.to_string());
        assert_eq!((&actual.params, &actual.results), (&expected.params, &expected.results));
    }
}

#[test]
fn mlir_that_starts_with_a_line_feed_is_not_hlo() {
    assert!(HloModule::parse(b"\nfunc.func @main() { return }").is_none());
}

#[test]
fn each_array_of_a_tuple_parameter_has_its_attributes() {
    for program in [TEXT, PROTO] {
        let ImportedProgram { params, results, .. } = import(program).unwrap();
        let donations: Vec<_> = params.iter().map(|param| (param.donated, param.aliased_result)).collect();
        assert_eq!(donations, [(false, None), (true, Some(1)), (true, None)]);
        assert_eq!((params[1].layout.as_deref(), params[2].name.as_deref()), (Some("{0,1}"), Some("indices")));
        assert_eq!(results[2].memory_kind.as_deref(), Some("pinned_host"));
        let shardings = import_for(program, DeviceCounts { replicas: 1, partitions: 2 }).unwrap().shardings.unwrap();
        assert_eq!((shardings.params[1].dims[0][0].size, shardings.params[1].dims[1].len()), (2, 0));
        assert_eq!([0, 2].map(|index| shardings.params[index].open[0]), [false, true]);
    }
}

#[test]
fn a_custom_call_gets_its_attributes_and_aliases() {
    let main = import(TEXT).unwrap().main;
    let mut calls =
        main.ops().iter().filter_map(|op| if let OpKind::CustomCall(call) = &op.kind { Some(call) } else { None });
    let call = calls.find(|call| call.target == "handler").unwrap();
    assert_eq!(call.attributes, [("name".to_owned(), Attribute::String(b"a".into()))]);
    assert_eq!(call.aliases, [(0, 0)]);
}

#[test]
fn errors_name_the_position_and_the_cause() {
    let deep_tuple = format!("y = {}", "(".repeat(100_000));
    let deep_operand = format!("y = {}", "f32[] negate(".repeat(100_000));
    for (instruction, expected) in [
        ("y = f32[] negate(z)", "line 3, column 18: the instruction `z` is not defined"),
        ("y = negate(x)", "line 3, column 5: expected a shape, found `negate(x)`"),
        (
            "y = s32[] negate(x)",
            "y at line 3, column 1: `stablehlo.negate`: a value is declared as i32[], but is f32[]",
        ),
        ("y = (f32[2]) tuple(x)", "`tuple`: the result does not have the declared shape"),
        ("y = f32[] get-tuple-element(x), index=0", "not a tuple with an element 0"),
        ("y = f32[] frobnicate(x)", "`frobnicate`: Ferro does not support this opcode"),
        ("y = f32[] negate(x), color=1", "Ferro does not support the attribute `color`"),
        ("y = f32[<=4] broadcast(x), dimensions={}", "bounded dynamic dimensions"),
        ("y = f32[2] constant({1})", "the shape has 2 items here, and the list 1"),
        ("y = f32[20] constant({...})", "omits the elements of this constant"),
        ("y = s8[] constant(128)", "expected a number of type i8"),
        ("y = f32[2] bitcast(x)", "f32[] does not have the bits of f32[2]"),
        ("y = f32[] all-reduce(x), replica_groups=[1,1]<=[99999999999]", "is not the shape of 1 to"),
        (&deep_tuple, "tuples nested over"),
        (&deep_operand, "instructions nested over"),
    ] {
        let error =
            import(format!("ENTRY main {{\nx = f32[] parameter(0)\n{instruction}\n}}").as_bytes()).err().unwrap();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn corrupt_modules_never_panic() {
    const TEXT_BYTES: &[u8] = b"0123456789-,x_{}[]() ";
    let mut random = fastrand::Rng::with_seed(0);
    for intact in [TEXT, PROTO] {
        let mut accepted_count = 0;
        for round in 0..3000 {
            let mut corrupted = intact.to_vec();
            for _ in 0..random.usize(1..3) {
                let byte = if intact == TEXT {
                    TEXT_BYTES[random.usize(..TEXT_BYTES.len())]
                } else {
                    random.u8(..) >> random.u8(..8)
                };
                corrupted[random.usize(..intact.len())] = byte;
            }
            corrupted.truncate(if round % 16 == 0 { random.usize(..intact.len()) } else { intact.len() });
            accepted_count +=
                usize::from(import_for(&corrupted, DeviceCounts { replicas: 1, partitions: 1 + round % 2 }).is_ok());
        }
        // Some changes leave a valid module, which shows that the mutations reach the importer.
        assert!((1..2000).contains(&accepted_count), "{accepted_count} were accepted");
    }
}
