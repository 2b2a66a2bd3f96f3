use smallvec::smallvec;

use crate::DType::{C64, F32, I32};
use crate::*;

const HUGE: usize = usize::MAX;

/// The type of the first result, or the error message.
fn infer_type(kind: OpKind, operands: &[(DType, &[usize])]) -> String {
    let mut b = Builder::default();
    let operands: Vec<Value> = operands.iter().map(|&(dtype, shape)| b.param(Type::new(dtype, shape))).collect();
    match b.op(kind, &operands) {
        Ok(results) => b.ty(results[0]).to_string(),
        Err(error) => error.message,
    }
}

fn build_add_combiner(dtype: DType) -> Region {
    Builder::default().build_combiner(BinaryOp::Add, dtype).unwrap()
}

fn infer_pooling(axis: WindowAxis) -> String {
    infer_type(
        OpKind::ReduceWindow { window: vec![axis], combiner: build_add_combiner(F32) },
        &[(F32, &[10]), (F32, &[])],
    )
}

fn infer_pad(low: i64, high: i64, interior: usize) -> String {
    infer_type(OpKind::Pad(smallvec![Padding { low, high, interior }]), &[(F32, &[3]), (F32, &[])])
}

fn infer_gather(window_axis: usize, size: usize) -> String {
    let map = IndexMap {
        window_axes: smallvec![window_axis],
        collapsed_axes: smallvec![0],
        indexed_axes: smallvec![0],
        index_vector_axis: 2,
        ..IndexMap::default()
    };
    infer_type(
        OpKind::Gather { map: Box::new(map), slice_sizes: smallvec![1, size] },
        &[(F32, &[9, 4]), (I32, &[5, 6])],
    )
}

#[test]
fn shapes_follow_the_specification() {
    assert_eq!(infer_pad(-1, 2, 2), "f32[8]");
    assert_eq!(infer_gather(1, 3), "f32[5, 3, 6]");
    assert_eq!(
        infer_pooling(WindowAxis {
            size: 3,
            stride: 2,
            pad_low: 1,
            pad_high: -2,
            base_dilation: 2,
            window_dilation: 3
        }),
        "f32[6]"
    );
    assert_eq!(infer_pooling(WindowAxis { size: 11, ..WindowAxis::UNIT }), "f32[0]");
    assert_eq!(
        infer_type(OpKind::Fft { kind: FftKind::RealInverse, lengths: smallvec![7] }, &[(C64, &[2, 4])]),
        "f32[2, 7]"
    );
}

#[test]
fn ill_typed_ops_are_rejected() {
    let add = || OpKind::Elementwise(Elementwise::Binary(BinaryOp::Add));
    assert_eq!(infer_type(add(), &[]), "expected 2 operands, found 0");
    assert_eq!(infer_type(add(), &[(F32, &[2]), (F32, &[1])]), "f32[2] and f32[1] differ in shape");
    assert_eq!(
        infer_type(OpKind::Transpose { permutation: smallvec![0, 0] }, &[(F32, &[2, 2])]),
        "axis 0 is named twice"
    );
    assert_eq!(infer_gather(3, 3), "axis 3 is out of range for rank 3");
    assert_eq!(infer_gather(1, 5), "[1, 5] does not fit in f32[9, 4]");
    assert_eq!(
        infer_type(
            OpKind::Reduce { axes: smallvec![0], combiner: build_add_combiner(I32) },
            &[(F32, &[2]), (F32, &[])]
        ),
        "the combiner takes (i32[], i32[]), not (f32[], f32[])"
    );
}

#[test]
fn huge_attributes_are_rejected_without_overflow() {
    assert!(infer_pad(i64::MIN, i64::MIN, 0).ends_with("is too large"));
    assert!(infer_pad(0, 0, HUGE).ends_with("is not a valid interior padding"));
    assert_eq!(infer_pad(-2, -2, 0), "an axis would have -1 elements");
    assert!(
        infer_pooling(WindowAxis { size: MAX_BYTES, window_dilation: MAX_BYTES, ..WindowAxis::UNIT })
            .starts_with("an axis would have")
    );
    assert_eq!(infer_pooling(WindowAxis { stride: 0, ..WindowAxis::UNIT }), "0 is not a valid stride");
    assert!(infer_type(OpKind::Reshape { shape: smallvec![HUGE, HUGE, 0] }, &[(F32, &[0])]).ends_with("is too large"));
    assert!(infer_type(OpKind::Reshape { shape: smallvec![1] }, &[(F32, &[HUGE, HUGE])]).ends_with("is too large"));
    assert!(
        infer_type(OpKind::Broadcast { shape: smallvec![1; 65], axes: smallvec![] }, &[(F32, &[])])
            .ends_with("the limit is 64")
    );
}
