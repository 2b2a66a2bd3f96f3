//! Random functions give the same bits on every executor.

use std::ops::Range;

use fastrand::Rng;
use ferro_target::InstructionSet;

use crate::TestExecutor;
use crate::generate::{self, ELEMENT_COUNT, LOG_BYTES, MAX_RANGE_END, STORED_TYPES};

/// `FERRO_TEST_SEEDS=100..2000` overrides the default range.
fn get_seeds() -> Range<u64> {
    let parse = |text: String| text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    std::env::var("FERRO_TEST_SEEDS").map_or(0..60, |text| parse(text).expect("a range such as 100..2000"))
}

/// The arguments, in words so that they are aligned.
fn generate_arguments() -> Vec<Vec<u64>> {
    let mut rng = Rng::with_seed(1);
    let mut arrays = Vec::new();
    for ty in STORED_TYPES {
        let mut word =
            || (0..64).step_by(ty.bits() as usize).map(|shift| generate::generate_bits(&mut rng, ty) << shift).sum();
        arrays.push((0..ELEMENT_COUNT * ty.bytes() / 8).map(|_| word()).collect());
    }
    arrays.push(vec![0; LOG_BYTES / 8]);
    arrays
}

#[test]
fn executors_agree() {
    let initial = generate_arguments();
    for seed in get_seeds() {
        println!("seed {seed}");
        let function = generate::generate_function(seed);
        let executors = TestExecutor::compile_all(&function);
        for (start, end) in [(0, MAX_RANGE_END), (2, 3), (1, 0)] {
            let run = |executor: &TestExecutor| {
                let mut arrays = initial.clone();
                let args: Vec<*mut u8> = arrays.iter_mut().map(|array| array.as_mut_ptr().cast()).collect();
                // SAFETY: the arguments and the range are those that the generator assumes.
                unsafe { executor.call(&args, start, end) };
                arrays
            };
            let expected = run(&executors[0].1);
            for (name, executor) in &executors[1..] {
                for (arg, (actual, expected)) in
                    run(executor).iter().zip(&expected).enumerate().filter(|(_, (a, b))| a != b)
                {
                    for (word, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                        assert!(
                            actual == expected,
                            "{function}\nseed {seed}, {name}, {start}..{end}: arg{arg} has {actual:#x} at byte {}, not {expected:#x}",
                            word * 8
                        );
                    }
                }
            }
        }
    }
}

#[test]
fn random_functions_compile_for_neon() {
    ferro_llvm::enable_cross_compilation();
    for seed in get_seeds().step_by(4) {
        let text = ferro_llvm::emit_assembly(&generate::generate_function(seed), InstructionSet::NEON).unwrap();
        assert!(text.contains("\tret"), "seed {seed}:\n{text}");
    }
}
