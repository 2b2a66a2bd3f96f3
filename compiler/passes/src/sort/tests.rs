use ferro_ir::UnaryOp;

use std::sync::Arc;

use super::*;

type ValueResult = Result<Value, Error>;

const ASCENDING: SortKey = SortKey { descending: false, total_order: false };
const DESCENDING: SortKey = SortKey { descending: true, total_order: false };

/// A sort along the first axis, with a comparator that `body` builds from its parameters.
fn build_sort(dtypes: &[DType], shape: &[usize], body: impl FnOnce(&mut Builder, &[Value]) -> ValueResult) -> Func {
    let mut comparator = Builder::default();
    let params: Values =
        dtypes.iter().flat_map(|&dtype| [0; 2].map(|_| comparator.param(Type::scalar(dtype)))).collect();
    let result = body(&mut comparator, &params).unwrap();
    let mut b = Builder::default();
    let operands: Values = dtypes.iter().map(|&dtype| b.param(Type::new(dtype, shape))).collect();
    let results =
        b.op(OpKind::Sort { axis: 0, comparator: Arc::new(comparator.finish(&[result])) }, &operands).unwrap();
    b.finish(&results)
}

/// The keys of the `SortByKey` that a comparator becomes, and the types of the arrays that it sorts.
fn extract_keys(
    dtypes: &[DType],
    body: impl FnOnce(&mut Builder, &[Value]) -> ValueResult,
) -> Option<(Vec<SortKey>, Vec<DType>)> {
    let sort = build_sort(dtypes, &[5, 3], body);
    let [legalized, simplified] = [crate::legalize(&sort), crate::optimize(&sort)].map(|func| {
        let func = func.unwrap();
        func.ops().iter().find_map(|op| {
            let OpKind::SortByKey { keys } = &op.kind else { return None };
            Some((keys.clone(), op.operands.iter().map(|&operand| func.ty(operand).dtype).collect()))
        })
    });
    assert_eq!(legalized, simplified);
    legalized
}

fn canonicalize_float(b: &mut Builder, x: Value, nan: f64) -> ValueResult {
    let (zero, nan) = (b.scalar_f64(DType::F32, 0.0)?, b.scalar_f64(DType::F32, nan)?);
    let (is_zero, is_nan) = (b.compare(Direction::Eq, x, zero)?, b.compare(Direction::Ne, x, x)?);
    let number = b.select(is_zero, zero, x)?;
    b.select(is_nan, nan, number)
}

/// Compares two floats as JAX does.
fn compare_floats(b: &mut Builder, direction: Direction, pair: [Value; 2], nan: f64) -> ValueResult {
    let pair = [canonicalize_float(b, pair[0], nan)?, canonicalize_float(b, pair[1], nan)?];
    b.elementwise(Elementwise::Compare { direction, total_order: true }, &pair)
}

#[test]
fn canonicalised_floats_are_their_own_key() {
    let keys =
        |nan| extract_keys(&[DType::F32, DType::I32], |b, p| compare_floats(b, Direction::Lt, [p[0], p[1]], nan));
    assert_eq!(keys(f64::NAN), Some((vec![ASCENDING], vec![DType::F32, DType::I32])));
    // A negative NaN would come first, so that key has to be computed.
    let total = SortKey { descending: false, total_order: true };
    assert_eq!(keys(-f64::NAN), Some((vec![total], vec![DType::F32, DType::F32, DType::I32])));
}

#[test]
fn lexicographic_comparator_gives_keys_in_order() {
    let keys = extract_keys(&[DType::C64, DType::I8, DType::U8], |b, p| {
        let (tied, less) = (b.compare(Direction::Eq, p[4], p[5])?, b.compare(Direction::Gt, p[5], p[4])?);
        let last = b.compare(Direction::Lt, p[3], p[2])?;
        let mut rest = b.select(tied, last, less)?;
        for part in [UnaryOp::Imag, UnaryOp::Real] {
            let pair = [b.unary(part, p[0])?, b.unary(part, p[1])?];
            let less = compare_floats(b, Direction::Lt, pair, f64::NAN)?;
            let equal = compare_floats(b, Direction::Eq, pair, f64::NAN)?;
            let tied = b.binary(BinaryOp::And, rest, equal)?;
            rest = b.binary(BinaryOp::Or, less, tied)?;
        }
        Ok(rest)
    });
    let arrays = vec![DType::F32, DType::F32, DType::U8, DType::I8, DType::C64];
    assert_eq!(keys, Some((vec![ASCENDING, ASCENDING, ASCENDING, DESCENDING], arrays)));
}

#[test]
fn non_lexicographic_comparators_have_no_keys() {
    assert_eq!(extract_keys(&[DType::I32; 2], |b, p| b.compare(Direction::Lt, p[0], p[3])), None);
    assert_eq!(extract_keys(&[DType::I32; 2], |b, p| b.compare(Direction::Lt, p[0], p[2])), None);
    let tie_on_another_key = extract_keys(&[DType::I32; 2], |b, p| {
        let (less, equal) = (b.compare(Direction::Lt, p[0], p[1])?, b.compare(Direction::Eq, p[2], p[3])?);
        let tied = b.binary(BinaryOp::And, equal, less)?;
        b.binary(BinaryOp::Or, less, tied)
    });
    assert_eq!(tie_on_another_key, None);
}

/// Runs the integer ops that a network on one or two axes is made of.
fn evaluate(func: &Func, arguments: Vec<Vec<i128>>) -> Vec<Vec<i128>> {
    let mut values: FxHashMap<Value, Vec<i128>> = func.params().iter().copied().zip(arguments).collect();
    for op in func.ops() {
        let mut x: Vec<Vec<i128>> = op.operands.iter().map(|operand| values[operand].clone()).collect();
        if let OpKind::While { condition, body, .. } = &op.kind {
            while evaluate(condition, x.clone()) == [[1]] {
                x.splice(..op.results.len(), evaluate(body, x.clone()));
            }
            values.extend(op.results.iter().copied().zip(x));
            continue;
        }
        let ty = func.ty(op.results[0]);
        let element = |i: usize| match &op.kind {
            OpKind::Constant(literal) => literal.get_integer(i),
            OpKind::Iota { axis, .. } => (i / ferro_ir::row_major_strides(&ty.shape)[*axis] % ty.shape[*axis]) as i128,
            OpKind::Broadcast { .. } => x[0][0],
            OpKind::Reshape { .. } => x[0][i],
            OpKind::Transpose { .. } => x[0][i % ty.shape[1] * ty.shape[0] + i / ty.shape[1]],
            OpKind::Gather { .. } | OpKind::DynamicSlice { .. } => x[0][x[1][i] as usize],
            OpKind::Elementwise(Elementwise::Select) => x[2 - x[0][i] as usize][i],
            OpKind::Elementwise(Elementwise::Compare { direction: Direction::Lt, .. }) => (x[0][i] < x[1][i]).into(),
            OpKind::Elementwise(Elementwise::Binary(BinaryOp::Add)) => x[0][i] + x[1][i],
            OpKind::Elementwise(Elementwise::Binary(BinaryOp::Multiply)) => x[0][i] * x[1][i],
            OpKind::Elementwise(Elementwise::Binary(BinaryOp::Xor)) => x[0][i] ^ x[1][i],
            OpKind::Elementwise(Elementwise::Binary(BinaryOp::Minimum)) => x[0][i].min(x[1][i]),
            OpKind::Elementwise(Elementwise::Binary(BinaryOp::Maximum)) => x[0][i].max(x[1][i]),
            other => panic!("a network has no {other:?}"),
        };
        values.insert(op.results[0], (0..ty.elements()).map(element).collect());
    }
    func.results().iter().map(|result| values[result].clone()).collect()
}

#[test]
fn the_network_sorts_any_length_stably() {
    for len in (0..20).chain([33]) {
        let sort = build_sort(&[DType::I32, DType::I64], &[len, 2], |b, p| {
            let minimum = b.binary(BinaryOp::Minimum, p[0], p[1])?;
            b.compare(Direction::Lt, minimum, p[1])
        });
        let indices: Vec<i128> = (0..2 * len as i128).collect();
        let key = |index: &i128| (index * index * 31 + 5) % 13 % 5;
        let sorted =
            evaluate(&crate::legalize(&sort).unwrap(), vec![indices.iter().map(key).collect(), indices.clone()]);
        for column in 0..2 {
            let get_column = |array: &[i128]| array.iter().copied().skip(column).step_by(2).collect::<Vec<_>>();
            let mut expected = get_column(&indices);
            expected.sort_by_key(key);
            assert_eq!(get_column(&sorted[1]), expected);
            assert_eq!(get_column(&sorted[0]), expected.iter().map(key).collect::<Vec<_>>());
        }
    }
}
