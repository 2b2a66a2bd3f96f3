use pjrt::{Array, DType, Graph, Result, Tensor};

use super::create_client;

/// A tensor, and the elements that it should have.
type TestCase<'g> = (Tensor<'g>, Vec<f32>);

/// Runs one program that computes every case from `x`, which is `[[1, 2, 3], [4, 5, 6]]`.
fn check_cases(cases: for<'g> fn(Tensor<'g>) -> Result<Vec<TestCase<'g>>>) -> Result<()> {
    let (client, graph) = (create_client(), Graph::new());
    let cases = cases(graph.parameter(DType::F32, &[2, 3]))?;
    let results = cases.iter().map(|(tensor, _)| tensor.convert(DType::F32)).collect::<Result<Vec<_>>>()?;
    let x = client.buffer(&[1f32, 2., 3., 4., 5., 6.], &[2, 3])?;
    let outputs = client.compile(graph.build(&results)?)?.run(&[&x])?;
    for (case, (output, (_, expected))) in outputs.iter().zip(&cases).enumerate() {
        let actual = output.to_vec::<f32>()?;
        let is_close = actual.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-5 * b.abs());
        assert!(is_close && actual.len() == expected.len(), "case {case}: {actual:?} is not {expected:?}");
    }
    Ok(())
}

fn map_input(function: fn(f32) -> f32) -> Vec<f32> {
    [1., 2., 3., 4., 5., 6.].map(function).into()
}

#[test]
fn elementwise_ops_match_expected_values() -> Result<()> {
    check_cases(|x| {
        let (integers, column) = (x.convert(DType::I32)?, x.slice(1, 0..1)?);
        Ok(vec![
            ((1.0 / x + (x * 2)?)?, map_input(|x| 1. / x + x * 2.)),
            ((x - column)?, vec![0., 1., 2., 0., 1., 2.]),
            ((-x)?.abs()?.sqrt()?.log()?.exp()?, map_input(f32::sqrt)),
            ((x.sin()? * x.cos()? * x.tanh()? * x.rsqrt()?)?, map_input(|x| x.sin() * x.cos() * x.tanh() / x.sqrt())),
            (x.sigmoid()?.pow(2)?, map_input(|x| (1. + (-x).exp()).powi(-2))),
            ((x / 2)?.round()?, vec![0., 1., 2., 2., 2., 3.]),
            (((x / 4)?.floor()? + (x / 4)?.ceil()? + x.sign()?)?, vec![2., 2., 2., 3., 4., 4.]),
            (((integers % 4)? ^ 1)?, vec![0., 3., 2., 1., 0., 3.]),
            ((x.gt(2)? & !x.ge(5)?)?.select(x, -1)?, vec![-1., -1., 3., 4., -1., -1.]),
            (x.maximum(2)?.minimum(5)?, map_input(|x| x.clamp(2., 5.))),
            ((x.convert(DType::BF16)? * 0.5)?, map_input(|x| x / 2.)),
        ])
    })
}

#[test]
fn constants_and_indexing_match_expected_values() -> Result<()> {
    check_cases(|x| {
        let graph = x.graph();
        let (one, indices) = (graph.scalar(1.0, DType::I32)?, graph.constant(&Array::new(&[2, 0], &[2])?)?);
        Ok(vec![
            (graph.constant(&Array::new(&[true, false, true], &[3])?)?, vec![1., 0., 1.]),
            (graph.constant(&Array::new::<f32>(&[], &[0])?)?, vec![]),
            (graph.iota(DType::U8, &[2, 2], 1)?, vec![0., 1., 0., 1.]),
            (x.transpose(&[1, 0])?.reshape(&[6])?, vec![1., 4., 2., 5., 3., 6.]),
            (x.take(1, indices)?, vec![3., 1., 6., 4.]),
            (x.take(0, one)?, vec![4., 5., 6.]),
            (x.dynamic_slice(1, one, 2)?, vec![2., 3., 5., 6.]),
            (x.dynamic_update(1, one, x.slice(1, 2..3)?)?, vec![1., 3., 3., 4., 6., 6.]),
            (x.concatenate(0, &[x.slice(0, 0..1)?])?, vec![1., 2., 3., 4., 5., 6., 1., 2., 3.]),
            (x.pad(1, 1, 0, 9)?, vec![9., 1., 2., 3., 9., 4., 5., 6.]),
            (graph.op("reverse", &[x], "dimensions = array<i64: 0, 1>", x.shape())?, map_input(|x| 7. - x)),
        ])
    })
}

#[test]
fn reductions_and_contractions_match_expected_values() -> Result<()> {
    check_cases(|x| {
        let (row, transposed) = (x.sum(&[0])?, x.transpose(&[1, 0])?);
        Ok(vec![
            (row, vec![5., 7., 9.]),
            (x.convert(DType::F16)?.mean(&[0, 1])?, vec![3.5]),
            ((-x)?.convert(DType::I64)?.max(&[1])?, vec![-1., -4.]),
            (x.convert(DType::U64)?.min(&[1])?, vec![1., 4.]),
            (x.gt(5)?.max(&[1])?, vec![0., 1.]),
            (x.minimum(5)?.argmax(1)?, vec![2., 1.]),
            ((2.5 - x)?.log()?.argmax(1)?, vec![2., 0.]),
            (x.log()?.softmax(0)?, vec![1. / 5., 2. / 7., 3. / 9., 4. / 5., 5. / 7., 6. / 9.]),
            (x.matmul(transposed)?, vec![14., 32., 32., 77.]),
            ((x.matmul(row)? + row.matmul(transposed)?)?, vec![92., 218.]),
            (x.expand_dims(1)?.matmul(x.expand_dims(2)?)?, vec![14., 77.]),
            (x.matmul(x.expand_dims(2)?)?, vec![14., 32., 32., 77.]),
            (x.reshape(&[1, 2, 3, 1])?.conv2d(x.reshape(&[2, 3, 1, 1])?, [1, 2], [0, 1])?, vec![58., 58.]),
        ])
    })
}

#[test]
fn sorts_scatters_and_loops_match_expected_values() -> Result<()> {
    check_cases(|x| {
        let graph = x.graph();
        let (indices, (largest, positions)) = (graph.constant(&Array::new(&[2, 2, 9], &[3])?)?, x.top_k(2)?);
        let doubled =
            graph.while_loop(&[x], |state| state[0].sum(&[0, 1])?.lt(80), |state| Ok(vec![(state[0] * 2)?]))?;
        let nested = graph.for_loop(3, &[x], |index, outer| {
            graph.for_loop(2, outer, |_, inner| Ok(vec![(inner[0] + x * index.convert(DType::F32)?)?]))
        })?;
        Ok(vec![
            (x.slice(1, 0..1)?.slice(0, 0..1)?.erf()?, vec![0.842_700_8]),
            (x.slice(1, 0..1)?.gelu()?, vec![0.841_344_7, 3.999_873_4]),
            ((x - x.mean_keepdims(&[1])?)?, vec![-1., 0., 1., -1., 0., 1.]),
            ((-x)?.sort(1)?, vec![-3., -2., -1., -6., -5., -4.]),
            ((-x)?.maximum(-2)?.argsort(1)?, vec![1., 2., 0., 0., 1., 2.]),
            (largest, vec![3., 2., 6., 5.]),
            (positions, vec![2., 1., 2., 1.]),
            (x.scatter_add(1, indices, x)?, vec![1., 2., 6., 4., 5., 15.]),
            (x.scatter(0, graph.scalar(0.0, DType::I32)?, x.sum(&[0])?)?, vec![5., 7., 9., 4., 5., 6.]),
            (doubled[0], map_input(|x| x * 4.)),
            (nested[0], map_input(|x| x * 7.)),
        ])
    })
}

#[test]
fn error_has_the_location_of_the_call() {
    let (graph, other) = (Graph::new(), Graph::new());
    let (x, n) = (graph.parameter(DType::F32, &[2, 3]), graph.parameter(DType::U8, &[]));
    macro_rules! assert_rejected {
        ($call:expr, $message:literal) => {
            assert_eq!($call.unwrap_err().message(), format!("{}:{}: {}", file!(), line!(), $message))
        };
    }
    assert_rejected!(x + n, "`add` needs one element type, not f32[2,3] and ui8[]");
    assert_rejected!(n * 0.5, "0.5 is not a value of ui8");
    assert_rejected!(n + 256, "256 is not a value of ui8");
    assert_rejected!(n.exp(), "`exponential` does not accept ui8[]");
    assert_rejected!(x.matmul(x), "axes [1] of f32[2,3] do not match axes [0] of f32[2,3]");
    assert_rejected!(x.reshape(&[4]), "cannot reshape f32[2,3] to [4]");
    assert_rejected!(x.softmax(2), "[2] are not different axes of f32[2,3]");
    assert_rejected!(x.transpose(&[0, 0]), "[0, 0] are not different axes of f32[2,3]");
    assert_rejected!(x.slice(1, 2..4), "2..4 is not inside axis 1 of f32[2,3]");
    assert_rejected!(x + other.parameter(DType::F32, &[]), "a tensor belongs to another graph");
    let mut loop_index = x;
    let record_index = |index, _: &[Tensor]| {
        loop_index = index;
        Ok(Vec::new())
    };
    graph.for_loop(1, &[], record_index).unwrap();
    assert_rejected!(loop_index + 1, "a tensor is used outside the loop that defines it");
    assert_rejected!(graph.donate(x, n), "ui8[] cannot alias f32[2,3]");
}
