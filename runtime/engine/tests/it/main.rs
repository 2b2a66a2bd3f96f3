//! Differential tests on seeded random graphs, across optimisations, executors and memory placements.

mod generate;
mod harness;

use ferro_engine::{ExecutorKind, Options};
use ferro_ir::{Literal, Module};
use ferro_target::{CpuInfo, Optimizations};
use harness::{GuardPlacement, generate_inputs, run_module, run_with_placement};

/// `FERRO_SEEDS=first..end` overrides `default_seeds`.
fn generate_graphs(default_seeds: std::ops::Range<u64>) -> impl Iterator<Item = (u64, Module, Vec<Literal>)> {
    let seeds = std::env::var("FERRO_SEEDS").ok().map(|text| {
        let (first, end) = text.split_once("..").expect("FERRO_SEEDS is a range");
        first.parse().expect("a seed")..end.parse().expect("a seed")
    });
    seeds.unwrap_or(default_seeds).map(|seed| {
        let module = generate::generate_module(seed);
        let inputs = generate_inputs(&module, seed);
        (seed, module, inputs)
    })
}

fn make_portable_options() -> Options {
    Options { executor: ExecutorKind::Portable, ..Options::from_env().expect("the environment is valid") }
}

/// Options for the instruction sets of the host in turn.
fn choose_options(executor: ExecutorKind, seed: u64) -> Options {
    let instruction_sets = CpuInfo::detect().isa.list_subsets();
    Options {
        executor,
        cpu: CpuInfo::new(instruction_sets[seed as usize % instruction_sets.len()]),
        ..make_portable_options()
    }
}

#[test]
fn optimizations_change_only_rounding() {
    // Without these two, the larger graphs take minutes to interpret.
    let optimizations = Optimizations::PRODUCER_FUSION | Optimizations::LIBRARY_KERNELS;
    for (seed, module, inputs) in generate_graphs(0..600) {
        let unoptimized = run_module(&module, &inputs, &Options { optimizations, ..make_portable_options() });
        for (result_index, (actual, expected)) in
            run_module(&module, &inputs, &make_portable_options()).iter().zip(&unoptimized).enumerate()
        {
            assert_eq!(actual.ty, expected.ty, "seed {seed}: result {result_index} differs in type\n{}", module.main);
            let tolerance = match actual.ty.dtype.float_format() {
                Some(format) if actual.ty.dtype.bits() == 16 => 4.0 / f64::from(format.mantissa_bits).exp2(),
                Some(format) => 4096.0 / f64::from(format.mantissa_bits).exp2(),
                None => 0.0,
            };
            for index in 0..actual.ty.elements() {
                let (a, b) = (actual.get_float(index), expected.get_float(index));
                let is_close = a.zip(b).is_some_and(|(a, b)| (a - b).abs() <= tolerance * (1.0 + b.abs()));
                let is_identical = actual.get_bits(index) == expected.get_bits(index);
                assert!(
                    is_identical || is_close,
                    "seed {seed}: result {result_index} differs at {index}: {a:?}, {b:?}\n{}",
                    module.main
                );
            }
        }
    }
}

/// An out-of-bounds access kills the process; `FERRO_SEEDS` then finds the graph.
#[test]
fn all_accesses_are_in_bounds() {
    let executors = [ExecutorKind::Portable, ExecutorKind::Llvm];
    for (seed, module, inputs) in generate_graphs(2000..2150) {
        let expected = run_module(&module, &inputs, &choose_options(ExecutorKind::Portable, seed));
        for &executor in &executors[..if cfg!(feature = "llvm") { 2 } else { 1 }] {
            for placement in [GuardPlacement::AtStart, GuardPlacement::AtEnd] {
                let guarded = run_with_placement(&module, &inputs, &choose_options(executor, seed), placement);
                assert!(guarded == expected, "seed {seed}: {executor:?} differs {placement:?}\n{}", module.main);
            }
        }
    }
}

#[cfg(feature = "llvm")]
#[test]
fn all_executors_give_the_same_bits() {
    for (seed, module, inputs) in generate_graphs(1000..1150) {
        let interpreted = run_module(&module, &inputs, &choose_options(ExecutorKind::Portable, seed));
        for executor in [ExecutorKind::Llvm, ExecutorKind::Auto] {
            let options = choose_options(executor, seed);
            assert!(
                run_module(&module, &inputs, &options) == interpreted,
                "seed {seed}: {options:?} differs\n{}",
                module.main
            );
        }
    }
}
