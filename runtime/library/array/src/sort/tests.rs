//! Compares sorts and top-k with the standard library's stable sort of decoded values.

use std::cmp::Ordering;

use fastrand::Rng;
use ferro_ir::{Class, SpecialValues};

use super::*;
use crate::testing::{decode_elements, encode_elements, run_and_check_kernel};

/// Orders elements as their values are ordered, without using ranks.
fn compare_elements(dtype: DType, key: SortKey, a: u128, b: u128) -> Ordering {
    let value = |bits: u128| {
        let sign_bit = 1 << (dtype.bits() - 1);
        let format = match dtype.float_format() {
            None if dtype.class() == Class::Signed => return bits as i128 - 2 * (bits & sign_bit) as i128,
            Some(format) if dtype != DType::F8E8M0FNU => format,
            _ => return bits as i128,
        };
        let magnitude = bits & (sign_bit - 1);
        let is_nan = match format.specials {
            SpecialValues::Ieee => magnitude > sign_bit - (1 << format.mantissa_bits),
            SpecialValues::NanOnly => magnitude == sign_bit - 1,
            SpecialValues::NanForNegativeZero if bits == sign_bit => return i128::MAX,
            _ => false,
        };
        match bits & sign_bit {
            _ if is_nan && !key.total_order => i128::MAX,
            0 => magnitude as i128,
            _ => -(magnitude as i128) - i128::from(key.total_order),
        }
    };
    if key.descending { value(b).cmp(&value(a)) } else { value(a).cmp(&value(b)) }
}

/// Random bits, or many ties among zeros, NaNs and neighbours, or a ramp, or positive numbers.
fn generate_elements(rng: &mut Rng, ty: &Type) -> Vec<u128> {
    let all_ones = u128::MAX >> (128 - ty.dtype.bits());
    let pattern = rng.u8(..4);
    let element = |index: usize| match pattern {
        0 => rng.u128(..),
        1 => [0, 1, 2, all_ones / 2, all_ones / 2 + 1, all_ones / 2 + 2, all_ones - 1, all_ones][rng.usize(..8)],
        2 => index as u128 / 3,
        _ => rng.u128(..=all_ones / 4),
    };
    (0..ty.elements()).map(element).map(|bits| bits & all_ones).collect()
}

fn compute_sorted_indices(rows: RowShape, keys: &[(DType, SortKey, &[u128])]) -> Vec<Vec<usize>> {
    let order = |&a: &usize, &b: &usize| {
        let by_key = keys.iter().map(|&(dtype, key, elements)| compare_elements(dtype, key, elements[a], elements[b]));
        by_key.fold(Ordering::Equal, Ordering::then)
    };
    let sorted = |row: usize| {
        let mut indices: Vec<usize> = (row * rows.len..(row + 1) * rows.len).collect();
        indices.sort_by(order);
        indices
    };
    (0..rows.count).map(sorted).collect()
}

fn check_sort(rng: &mut Rng, shape: &[usize], dtypes: &[DType], key_count: usize) {
    let keys: Vec<_> = (0..key_count).map(|_| SortKey { descending: rng.bool(), total_order: rng.bool() }).collect();
    let types: Vec<_> = dtypes.iter().map(|&dtype| Type::new(dtype, shape)).collect();
    let arrays: Vec<_> = types.iter().map(|ty| generate_elements(rng, ty)).collect();
    let key_arrays: Vec<_> = (0..key_count).map(|key| (dtypes[key], keys[key], arrays[key].as_slice())).collect();
    let indices = compute_sorted_indices(RowShape::from_type(&types[0]), &key_arrays).concat();
    let packed: Vec<_> =
        arrays.iter().zip(dtypes).map(|(array, dtype)| encode_elements(array, dtype.bytes())).collect();
    let inputs: Vec<_> = packed.iter().map(|array| array.as_ptr().cast()).collect();
    let sizes: Vec<_> = types.iter().map(Type::bytes).collect();
    for isa in HostIsa::list_available() {
        let outputs = run_and_check_kernel(
            &SortKernel::new(isa, &keys, &types),
            RowShape::from_type(&types[0]).count,
            &inputs,
            &sizes,
        );
        for ((output, array), dtype) in outputs.iter().zip(&arrays).zip(dtypes) {
            let expected: Vec<u128> = indices.iter().map(|&index| array[index]).collect();
            assert!(decode_elements(output, dtype.bytes()) == expected, "{isa:?}, {dtypes:?}{shape:?} by {keys:?}");
        }
    }
}

fn list_real_dtypes() -> Vec<DType> {
    DType::ALL.iter().copied().filter(|dtype| !dtype.is_complex()).collect()
}

#[test]
fn every_type_sorts_stably_with_its_bits_intact() {
    let rng = &mut Rng::with_seed(4);
    for dtype in list_real_dtypes() {
        for shape in [[0, 4], [4, 0], [3, 1], [9, 5], [2, 33], [2, 70], [1, 300]] {
            check_sort(rng, &shape, &[dtype], 1);
            let payload = DType::ALL[rng.usize(..DType::ALL.len())];
            check_sort(rng, &shape, &[dtype, payload], 1);
        }
    }
}

#[test]
fn later_keys_break_ties() {
    let rng = &mut Rng::with_seed(5);
    for _ in 0..60 {
        let mut dtypes: Vec<_> = (0..3).map(|_| rng.choice(list_real_dtypes()).unwrap()).collect();
        dtypes.extend([DType::I64, DType::C64, DType::C128]);
        let key_count = rng.usize(..=4);
        check_sort(rng, &[2, 150], &dtypes, key_count);
    }
}

#[test]
fn long_rows_and_many_rows_sort_in_parallel() {
    let rng = &mut Rng::with_seed(6);
    for dtypes in [&[DType::I32][..], &[DType::F64, DType::U8]] {
        check_sort(rng, &[MIN_PARALLEL_LEN + 5], dtypes, 1);
        check_sort(rng, &[300, 17], dtypes, 1);
    }
}

#[test]
fn top_k_prefers_earlier_elements() {
    let rng = &mut Rng::with_seed(7);
    for dtype in list_real_dtypes() {
        for (len, k) in [(0, 0), (5, 0), (5, 5), (40, 3), (128, 1), (200, 32), (333, 7), (700, 70)] {
            let ty = Type::new(dtype, &[2, len]);
            let array = generate_elements(rng, &ty);
            let key = SortKey { descending: true, total_order: true };
            let rows = compute_sorted_indices(RowShape::from_type(&ty), &[(dtype, key, &array)]);
            let iter_top_indices = || rows.iter().flat_map(|row| &row[..k]);
            let input = encode_elements(&array, dtype.bytes());
            for isa in HostIsa::list_available() {
                let sizes = [2 * k * dtype.bytes(), 2 * k * 4];
                let outputs = run_and_check_kernel(&TopKKernel::new(isa, k, &ty), 2, &[input.as_ptr().cast()], &sizes);
                assert_eq!(
                    decode_elements(&outputs[0], dtype.bytes()),
                    iter_top_indices().map(|&index| array[index]).collect::<Vec<_>>()
                );
                assert_eq!(
                    decode_elements(&outputs[1], 4),
                    iter_top_indices().map(|&index| (index % len) as u128).collect::<Vec<_>>()
                );
            }
        }
    }
}
