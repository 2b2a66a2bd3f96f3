//! Target-independent graph passes: simplification and legalisation.
//!
//! The main pass rebuilds the function through a `Rewriter`, which applies peephole rules and CSE to each op as it is
//! added. Rewrites preserve values, with three exceptions: sums and products may be reassociated, a single-use multiply
//! may contract into an FMA, and adding the zeros of a sparse update may be skipped.
#![forbid(unsafe_code)]

pub mod accumulation;
pub mod arrays;
pub mod attention;
mod control;
mod dce;
pub mod evaluate;
mod fma;
mod layout;
mod legalize;
mod loop_batching;
mod range;
pub mod region;
mod rewriter;
mod simplify;
mod sort;

use std::rc::Rc;

use ferro_ir::{Error, Func, MemoryBudget};
use ferro_target::{CostTable, Optimizations};

pub use crate::dce::eliminate_dead_code;
pub use crate::layout::assign_layouts;
use crate::rewriter::{RewriteMode, Rewriter};

/// The maximum number of simplification rounds. Simplifying a loop body can expose a trip count or an invariant carry,
/// which only the next round uses.
const MAX_ROUNDS: usize = 3;
/// The part of the [`MemoryBudget`] for hoisted and batched values that does not depend on the program.
const BASE_BUDGET_BYTES: usize = 32 << 20;

/// Runs only the rewrites that back ends require. Postconditions:
///
/// - there is no `Attention`, no `Sort`, no `SelectAndScatter` and no cumulative `ReduceWindow`;
/// - scalar regions hold rank-0 constants and elementwise ops only, or else their op has become a loop;
/// - only `Constant`, `While`, `Case` and `CustomCall` have empty operands or results, except that a `Linalg` may have
///   empty results that nothing uses;
/// - every op has effects or a result that is used.
pub fn legalize(func: &Func) -> Result<Func, Error> {
    let decomposed = attention::decompose_all(func)?;
    let func = decomposed.as_ref().unwrap_or(func);
    dce::eliminate_dead_code(&Rewriter::new(RewriteMode::Legalize, Rc::default()).rebuild(func)?.0)
}

/// Receives the name of each pass that has run, and the graph after it.
pub type PassObserver<'a> = dyn FnMut(&str, &Func) + 'a;

/// Legalises `func` and runs all optimisations.
pub fn optimize(func: &Func) -> Result<Func, Error> {
    run_passes(func, &CostTable::CPU, Optimizations::all(), &mut |_, _| {})
}

/// Legalises `func` and runs the `enabled` optimisations.
pub fn run_passes(
    func: &Func,
    costs: &CostTable,
    enabled: Optimizations,
    observe: &mut PassObserver<'_>,
) -> Result<Func, Error> {
    if !enabled.contains(Optimizations::SIMPLIFICATION) {
        return legalize(func).inspect(|func| observe("legalize", func));
    }
    let decomposed = attention::decompose_all(func)?;
    let func = decomposed.as_ref().unwrap_or(func);
    let budget = Rc::new(MemoryBudget::new(func, BASE_BUDGET_BYTES));
    let simplify = |func: &Func| {
        let mut rewriter = Rewriter::new(RewriteMode::Optimize, Rc::clone(&budget));
        rewriter.hoists_invariants = enabled.contains(Optimizations::LOOP_INVARIANT_CODE_MOTION);
        let (rebuilt, needs_another_round) = rewriter.rebuild(func)?;
        Ok((dce::eliminate_dead_code(&rebuilt)?, needs_another_round))
    };
    let (mut func, mut needs_another_round) = simplify(func)?;
    for _ in 1..MAX_ROUNDS {
        if needs_another_round {
            (func, needs_another_round) = simplify(&func)?;
        }
    }
    observe("simplify", &func);
    for (name, _, min_trip_count, pass) in loop_batching::PASSES.into_iter().filter(|pass| enabled.contains(pass.1)) {
        if let Some(changed) = loop_batching::run_pass(&func, min_trip_count, pass, &budget, costs)? {
            func = simplify(&dce::eliminate_dead_code(&changed)?)?.0;
            observe(name, &func);
        }
    }
    if enabled.contains(Optimizations::FMA_CONTRACTION) {
        func = fma::fuse_multiply_adds(&func)?;
        observe("contract_fma", &func);
    }
    Ok(func)
}
