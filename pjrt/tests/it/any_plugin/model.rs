use std::thread;

use pjrt::{Array, Code, DType, Graph, Model, ModelInput, Result};

use super::create_client;

/// `x` plus its length, and `x` times `scale`.
const DYNAMIC_PROGRAM: &str = r#"
func.func @main(%x: tensor<?xi32> loc("x"), %scale: tensor<i32> loc("scale"))
    -> (tensor<?xi32> {jax.result_info = "sum"}, tensor<?xi32> {jax.result_info = "scaled"}) {
  %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xi32>) -> tensor<i32>
  %shape = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
  %lengths = stablehlo.dynamic_broadcast_in_dim %n, %shape, dims = [] : (tensor<i32>, tensor<1xi32>) -> tensor<?xi32>
  %scales = stablehlo.dynamic_broadcast_in_dim %scale, %shape, dims = [] : (tensor<i32>, tensor<1xi32>) -> tensor<?xi32>
  %sum = stablehlo.add %x, %lengths : tensor<?xi32>
  %scaled = stablehlo.multiply %x, %scales : tensor<?xi32>
  return %sum, %scaled : tensor<?xi32>, tensor<?xi32>
}"#;

fn check_length(model: &Model, length: usize) -> Result<()> {
    let outputs = model.run([("x", &Array::new(&vec![1; length], &[length])?)])?;
    assert_eq!(outputs["sum"].as_slice::<i32>()?, vec![1 + length as i32; length]);
    assert_eq!(outputs["scaled"].as_slice::<i32>()?, vec![7; length]);
    Ok(())
}

#[test]
fn threads_share_a_bounded_cache_of_shapes() -> Result<()> {
    let mut model = Model::from_bytes(&create_client(), DYNAMIC_PROGRAM)?.with_cache_capacity(2);
    model.bind("scale", &Array::scalar(7))?;
    thread::scope(|scope| {
        for offset in 0..3 {
            let model = &model;
            scope.spawn(move || (0..4).for_each(|index| check_length(model, (index + offset) % 4).unwrap()));
        }
    });
    assert_eq!(model.cached_program_count(), 2);

    let mut loaded = Model::from_bytes(model.client(), model.serialize()?)?;
    loaded.bind("scale", &Array::scalar(7))?;
    (0..5).try_for_each(|length| check_length(&loaded, length))
}

#[test]
fn input_errors_name_the_input() -> Result<()> {
    let model = Model::from_bytes(&create_client(), DYNAMIC_PROGRAM)?;
    let (scalar, list) = (&Array::scalar(1), &Array::new(&[1], &[1])?);
    for (inputs, code, message) in [
        (vec![("x", list)], Code::InvalidArgument, "these inputs are missing: `scale`"),
        (vec![("y", list)], Code::NotFound, "the model has no input `y`; its inputs are `x`, `scale`"),
        (vec![("x", list), ("x", list)], Code::InvalidArgument, "input `x` is given twice"),
        (vec![("scale", scalar), ("x", scalar)], Code::InvalidArgument, "input `x` must be i32[?], but is i32[]"),
    ] {
        let error = model.run(inputs).unwrap_err();
        assert_eq!((error.code(), error.message()), (code, message));
    }
    Ok(())
}

#[test]
fn named_graph_feeds_outputs_back_on_the_device() -> Result<()> {
    let graph = Graph::new();
    let [state, step] = ["state", "step"].map(|name| graph.named_parameter(name, DType::F32, &[]));
    let model = Model::from_bytes(&create_client(), graph.build_named(&[("next", (state + step)?)])?)?;
    let (mut state, step) = (model.client().buffer(&[1f32], &[])?, Array::scalar(2f32));
    for _ in 0..3 {
        let outputs = model.prepare([("step", ModelInput::from(&step)), ("state", state.into())])?.launch()?;
        assert_eq!(outputs.iter().next().map(|(name, _)| name), Some("next"));
        state = outputs.into_vec().remove(0);
    }
    assert_eq!(state.to_vec::<f32>()?, [7.]);
    Ok(())
}
