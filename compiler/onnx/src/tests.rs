//! Tests of parsing and specialising. `tests/onnx` checks what the operators compute.

use std::path::Path;

use ferro_ir::{DType, Elementwise, OpKind, Type};
use prost::Message;

use crate::tensor::make_integer_literal;
use crate::{Argument, Dimension, ErrorKind, Model, Result, Weight, proto};

const FLOAT: i32 = 1;
const UINT8: i32 = 2;
const INT8: i32 = 3;
const INT64: i32 = 7;

/// Parses `outputs = Operator inputs`, in which the lists are separated by spaces.
fn make_node(text: &str) -> proto::Node {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let [output, mut input] = [outputs, call].map(|names| names.split(' ').map(String::from).collect::<Vec<_>>());
    proto::Node { op_type: input.remove(0), input, output, ..<_>::default() }
}

/// A negative extent is the symbolic dimension `n`.
fn make_input(name: &str, elem_type: i32, shape: &[i64]) -> proto::ValueInfo {
    let to_dimension =
        |&extent: &i64| proto::Dimension { dim_value: (extent >= 0).then_some(extent), dim_param: "n".into() };
    let shape = Some(proto::Shape { dim: shape.iter().map(to_dimension).collect() });
    proto::ValueInfo {
        name: name.into(),
        r#type: Some(proto::Type { tensor_type: Some(proto::TensorType { elem_type, shape }) }),
    }
}

fn make_integers(name: &str, values: &[i64]) -> proto::Tensor {
    proto::Tensor {
        name: name.into(),
        data_type: INT64,
        dims: vec![values.len() as i64],
        int64_data: values.into(),
        ..<_>::default()
    }
}

/// A model whose output is `y`.
fn make_model(input: Vec<proto::ValueInfo>, initializer: Vec<proto::Tensor>, nodes: &[&str]) -> proto::Model {
    let (node, output) =
        (nodes.iter().map(|text| make_node(text)).collect(), vec![proto::ValueInfo { name: "y".into(), r#type: None }]);
    proto::Model { graph: Some(proto::Graph { node, input, initializer, output, ..<_>::default() }), ..<_>::default() }
}

fn parse(model: &proto::Model, path: Option<&Path>) -> Result<(Model, Vec<Weight>)> {
    Model::parse(model.encode_to_vec().into(), path)
}

fn make_float_argument(shape: &[usize]) -> Argument {
    Argument::Type(Type::new(DType::F32, shape))
}

fn infer_output_type(model: &Model, arguments: &[Argument]) -> Result<String> {
    let main = model.specialize(arguments)?.main;
    Ok(main.ty(main.results()[0]).to_string())
}

#[test]
fn shape_arithmetic_folds_for_each_input_shape() {
    let nodes = [
        "s = Shape x",
        "n = Gather s zero",
        "m = Mul n n",
        "p = ReduceSum s",
        "t = Concat m p",
        "y = ConstantOfShape t",
    ];
    let mut proto = make_model(vec![make_input("x", FLOAT, &[-1, 3])], vec![make_integers("zero", &[0])], &nodes);
    let axis = proto::Attribute { name: "axis".into(), r#type: proto::attribute_type::INT, ..<_>::default() };
    proto.graph.as_mut().unwrap().node[4].attribute.push(axis);
    let (model, _) = parse(&proto, None).unwrap();
    assert_eq!(model.inputs()[0].shape, Some(vec![Dimension::Symbolic("n".into()), Dimension::Fixed(3)]));
    assert!(!model.inputs()[0].is_static);
    assert_eq!(infer_output_type(&model, &[make_float_argument(&[2, 3])]).unwrap(), "f32[4, 5]");
    assert_eq!(infer_output_type(&model, &[make_float_argument(&[5, 3])]).unwrap(), "f32[25, 8]");
    let error = infer_output_type(&model, &[make_float_argument(&[5, 4])]).unwrap_err();
    assert_eq!(error.to_string(), "input `x` must be f32[n, 3], found f32[5, 4]");
}

#[test]
fn an_input_that_a_shape_depends_on_is_static() {
    let inputs = vec![make_input("x", FLOAT, &[6]), make_input("shape", INT64, &[2])];
    let (model, _) = parse(&make_model(inputs, vec![], &["s = Abs shape", "y = Reshape x s"]), None).unwrap();
    assert_eq!([model.inputs()[0].is_static, model.inputs()[1].is_static], [false, true]);
    let shape = make_integer_literal(DType::I64, &[2], [-3, 2]);
    assert!(infer_output_type(&model, &[make_float_argument(&[6]), Argument::Type(shape.ty.clone())]).is_err());
    assert_eq!(infer_output_type(&model, &[make_float_argument(&[6]), Argument::Value(shape)]).unwrap(), "f32[3, 2]");
}

#[test]
fn large_initializers_are_parameters_unless_a_shape_depends_on_them() {
    let tensors = ["large", "extents", "unused"].map(|name| make_integers(name, &[2; 300]));
    let nodes = ["a = Add large small", "s = ReduceMax extents", "b = Tile a s", "y = Mul b x"];
    let proto =
        make_model(vec![make_input("x", INT64, &[])], [&tensors[..], &[make_integers("small", &[1])]].concat(), &nodes);
    let (model, weights) = parse(&proto, None).unwrap();
    assert_eq!(weights.iter().map(|weight| &weight.name).collect::<Vec<_>>(), ["large"]);
    let program = model.specialize(&[Argument::Type(Type::scalar(DType::I64))]).unwrap();
    assert_eq!(program.params.iter().map(|param| param.name.as_deref().unwrap()).collect::<Vec<_>>(), ["x", "large"]);
    assert_eq!(program.main.ty(program.main.results()[0]).to_string(), "i64[600]");
}

#[test]
fn one_error_lists_every_unsupported_and_data_dependent_node() {
    let nodes = ["a = NonZero x", "b = Frobnicate a", "dead = Frobnicate x", "c = Reshape x b", "y = Unique c"];
    let error = parse(&make_model(vec![make_input("x", FLOAT, &[2, 3])], vec![], &nodes), None).err().unwrap();
    assert_eq!(error.kind, ErrorKind::Unsupported);
    let expected = "Ferro cannot compile 4 of the model's nodes:
  `a` (NonZero): the output shape depends on data
  `b` (Frobnicate): the operator is not supported
  `c` (Reshape): the output shape depends on data
  `y` (Unique): the output shape depends on data";
    assert_eq!(error.to_string(), expected);
}

#[test]
fn an_integer_matmul_is_a_dot_of_its_bytes() {
    let inputs = vec![make_input("a", UINT8, &[2, 3]), make_input("b", INT8, &[3, 4]), make_input("zero", UINT8, &[])];
    let (model, _) = parse(&make_model(inputs, vec![], &["y = MatMulInteger a b zero"]), None).unwrap();
    let arguments: Vec<_> = model.inputs().iter().map(|input| Argument::Type(input.to_fixed_type().unwrap())).collect();
    let main = model.specialize(&arguments).unwrap().main;
    let dot = main.ops().iter().find(|op| matches!(op.kind, OpKind::Dot { result: DType::I32, .. })).unwrap();
    assert_eq!((main.ty(dot.operands[0]).dtype.bits(), dot.operands[1]), (8, main.params()[1]));
    assert!(!main.ops().iter().any(|op| op.kind == OpKind::Elementwise(Elementwise::Convert(DType::F32))));
}

#[test]
fn a_recursive_function_is_an_error() {
    let mut proto = make_model(vec![make_input("x", FLOAT, &[])], vec![], &["y = Recurse x"]);
    let [input, output] = ["x", "y"].map(|name| vec![name.to_owned()]);
    proto.functions.push(proto::Function {
        name: "Recurse".into(),
        input,
        output,
        node: vec![make_node("y = Recurse x")],
        ..<_>::default()
    });
    assert!(parse(&proto, None).err().unwrap().to_string().ends_with("nest more than 48 deep"));
}

#[test]
#[cfg(unix)]
fn external_data_stays_in_the_model_directory() {
    use std::os::unix::fs::symlink;

    let root = std::env::temp_dir().join(format!("ferro-onnx-{}", std::process::id()));
    let data: Vec<u8> = (0..=255).cycle().take(2051).collect();
    for directory in ["model/nested", "snapshot"] {
        std::fs::create_dir_all(root.join(directory)).unwrap();
    }
    for file in ["outside", "model/model.onnx", "model/nested/data"] {
        std::fs::write(root.join(file), &data).unwrap();
    }
    symlink("../outside", root.join("model/link")).unwrap();
    symlink("../model/model.onnx", root.join("snapshot/model.onnx")).unwrap();
    symlink("../model/nested/data", root.join("snapshot/data")).unwrap();
    let read = |path: Option<&str>, location: &str, offset: &str| {
        let entries = [("location", location), ("offset", offset)]
            .map(|(key, value)| proto::Entry { key: key.into(), value: value.into() });
        let tensor = proto::Tensor {
            name: "y".into(),
            data_type: UINT8,
            dims: vec![2048],
            external_data: entries.into(),
            is_external: true,
            ..<_>::default()
        };
        let parsed = parse(&make_model(vec![], vec![tensor], &[]), path.map(|path| root.join(path)).as_deref());
        parsed.map(|(_, weights)| weights[0].data.clone()).map_err(|error| error.to_string())
    };
    let path = Some("model/model.onnx");
    assert_eq!(read(path, "nested/data", "3").unwrap(), data[3..]);
    assert_eq!(read(Some("snapshot/model.onnx"), "data", "0").unwrap(), data[..2048]);
    for location in ["../outside", "nested/../../outside", "link", root.join("outside").to_str().unwrap()] {
        assert!(read(path, location, "0").unwrap_err().ends_with("is outside the model's directory"), "{location}");
    }
    assert!(read(path, "nested", "0").unwrap_err().ends_with("is not a regular file"));
    assert!(read(path, "nested/data", "4").unwrap_err().ends_with("has 2051 bytes, not 2048 from offset 4"));
    assert!(read(None, "nested/data", "0").unwrap_err().ends_with("must be loaded by path"));
    std::fs::remove_dir_all(root).unwrap();
}
