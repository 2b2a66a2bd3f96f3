use fastrand::Rng;
use ferro_ir::{BatchAxis, DType, Matmul};
use ferro_library::matmul::plan_matmul;
use ferro_target::{CpuInfo, InstructionSet};

use super::{ComplexValue, encode_values, generate_values, list_cpus, run_plan};

const TYPES: [(DType, DType); 11] = [
    (DType::F32, DType::F32),
    (DType::F64, DType::F64),
    (DType::C64, DType::C64),
    (DType::C128, DType::C128),
    (DType::BF16, DType::BF16),
    (DType::BF16, DType::F32),
    (DType::F16, DType::F16),
    (DType::F16, DType::F32),
    (DType::I8, DType::I32),
    (DType::U8, DType::I32),
    (DType::I32, DType::I32),
];

/// Strides for axes in any order, some padded and some broadcast, and the number of elements that they span.
fn generate_strides(rng: &mut Rng, extents: &[usize]) -> (Vec<usize>, usize) {
    let mut order: Vec<usize> = (0..extents.len()).rev().collect();
    let shuffled = if rng.bool() { 2 } else { extents.len() };
    rng.shuffle(&mut order[..shuffled]);
    let (mut strides, mut next) = (vec![0; extents.len()], 1);
    for axis in order {
        if rng.usize(..10) > 0 {
            strides[axis] = next + usize::from(rng.usize(..6) == 0);
            next = strides[axis] * extents[axis];
        }
    }
    let span = 1 + strides.iter().zip(extents).map(|(stride, extent)| stride * (extent - 1)).sum::<usize>();
    (strides, span)
}

fn compute_reference(matmul: &Matmul, a: &[ComplexValue], b: &[ComplexValue]) -> Vec<ComplexValue> {
    let mut starts = vec![(0, 0)];
    for axis in &matmul.batch {
        let get_offsets = |&(a, b)| (0..axis.extent).map(move |i| (a + i * axis.a_stride, b + i * axis.b_stride));
        starts = starts.iter().flat_map(get_offsets).collect();
    }
    let mut c = Vec::new();
    for (a_start, b_start) in starts {
        for row in 0..matmul.m {
            for column in 0..matmul.n {
                c.push((0..matmul.k).fold([0.0; 2], |[real, imaginary], k| {
                    let x = a[a_start + row * matmul.a_strides[0] + k * matmul.a_strides[1]];
                    let y = b[b_start + k * matmul.b_strides[0] + column * matmul.b_strides[1]];
                    [real + x[0] * y[0] - x[1] * y[1], imaginary + x[0] * y[1] + x[1] * y[0]]
                }));
            }
        }
    }
    c
}

fn check_matmul(rng: &mut Rng, (operands, result): (DType, DType), batch: &[usize], [m, n, k]: [usize; 3]) {
    let (a_strides, a_len) = generate_strides(rng, &[batch, &[m, k]].concat());
    let (b_strides, b_len) = generate_strides(rng, &[batch, &[k, n]].concat());
    let axis = |(i, &extent)| BatchAxis { extent, a_stride: a_strides[i], b_stride: b_strides[i] };
    let get_matrix_strides = |strides: &[usize]| [strides[batch.len()], strides[batch.len() + 1]];
    let matmul = Matmul {
        operands,
        result,
        precision: Default::default(),
        batch: batch.iter().enumerate().map(axis).collect(),
        m,
        n,
        k,
        a_strides: get_matrix_strides(&a_strides),
        b_strides: get_matrix_strides(&b_strides),
    };
    let (a, b) = (generate_values(rng, operands, a_len), generate_values(rng, operands, b_len));
    let expected = encode_values(result, &compute_reference(&matmul, &a, &b));
    let (a, b) = (encode_values(operands, &a), encode_values(operands, &b));
    for cpu in list_cpus(rng, operands) {
        let reuses_rhs = rng.bool();
        let plan = plan_matmul(&cpu, &matmul, reuses_rhs).expect("the types are supported");
        let cached = plan.plan_with_cached_rhs().filter(|_| plan.packing().is_none());
        for plan in [plan].iter().chain(&cached) {
            assert!(
                run_plan(rng, plan, &a, &b, expected.len()) == expected,
                "{cpu:?}, reuses_rhs {reuses_rhs}: {plan:?}"
            );
        }
    }
}

#[test]
fn small_matmuls_of_every_type_and_layout() {
    let mut rng = Rng::with_seed(1);
    for types in TYPES.into_iter().cycle().take(1500) {
        let batch: Vec<usize> = (0..rng.usize(..3)).map(|_| rng.usize(1..4)).collect();
        let sizes = [(); 3].map(|()| 1 << rng.usize(..8)).map(|limit| rng.usize(1..=limit));
        check_matmul(&mut rng, types, &batch, sizes);
    }
}

#[test]
fn matmuls_of_several_blocks_and_tasks() {
    let mut rng = Rng::with_seed(2);
    let shapes = [
        [131, 150, 1100],
        [20, 30, 9001],
        [1100, 70, 33],
        [7, 2100, 130],
        [3, 4200, 70],
        [1, 4200, 300],
        [4200, 1, 300],
        [1, 20, 20_001],
        [1, 1, 100_003],
    ];
    for types in TYPES {
        for sizes in shapes {
            check_matmul(&mut rng, types, &[], sizes);
        }
        check_matmul(&mut rng, types, &[3], [100, 65, 70]);
    }
}

#[test]
fn narrow_results_are_rounded_after_the_last_kc_block() {
    check_matmul(&mut Rng::with_seed(3), (DType::F16, DType::F16), &[], [4500, 64, 1030]);
}

fn create_dense_matmul(dtype: DType, [m, n, k]: [usize; 3]) -> Matmul {
    Matmul {
        operands: dtype,
        result: dtype,
        precision: Default::default(),
        batch: Vec::new(),
        m,
        n,
        k,
        a_strides: [k, 1],
        b_strides: [n, 1],
    }
}

#[test]
fn rounding_is_the_same_by_rows_and_from_run_to_run() {
    let mut rng = Rng::with_seed(4);
    for [m, n, k] in [[700, 77, 700], [30, 30, 9000]] {
        let mut generate_fractions =
            |len| encode_values(DType::F32, &(0..len).map(|_| [rng.f64() - 0.5, 0.0]).collect::<Vec<_>>());
        let (a, b) = (generate_fractions(m * k), generate_fractions(k * n));
        let plan = plan_matmul(&CpuInfo::detect(), &create_dense_matmul(DType::F32, [m, n, k]), true)
            .expect("f32 is supported");
        assert!(run_plan(&mut rng, &plan, &a, &b, 4 * m * n) == run_plan(&mut rng, &plan, &a, &b, 4 * m * n));
    }
}

#[test]
fn binding_rejects_an_instruction_set_that_the_host_lacks() {
    let isa = if cfg!(target_arch = "aarch64") { InstructionSet::Avx2 } else { InstructionSet::NEON };
    let plan = plan_matmul(&CpuInfo::new(isa), &create_dense_matmul(DType::F32, [100; 3]), true).unwrap();
    assert!(crate::create_packing_kernel(plan.packing().unwrap().clone()).is_none());
    assert!(crate::create_contraction_kernel(plan).is_none());
}
