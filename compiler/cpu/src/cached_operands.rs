//! Operands of contractions that the runtime may keep in packed form from one run to the next, such as a model's weights.
//!
//! The plan has an extra parameter for each, which is the packed form or null. The steps that take it give the same bits
//! either way, so the runtime is free to decide what to cache.

use ferro_ir::Module;
use ferro_library::LibraryOperation;
use ferro_library::packing::PackingPlan;
use ferro_schedule::{Arg, BlockStack};
use ferro_target::CpuInfo;
use rustc_hash::FxHashMap;

use crate::Work;

/// A smaller operand takes under a microsecond to pack, which is about the cost of finding it in a cache.
const MIN_CACHED_BYTES: usize = 16 << 10;

/// The packed form of a parameter, from `offset` bytes into it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CachedOperand {
    pub param: usize,
    pub offset: usize,
    pub packing: PackingPlan,
}

pub(crate) struct CachedOperandTable {
    /// For each parameter of the graph, whether its packed form may be cached. A donated one changes in every run.
    is_cacheable: Vec<bool>,
    /// In the order of their extra parameters.
    pub operands: Vec<CachedOperand>,
    args: FxHashMap<CachedOperand, Arg>,
}

impl CachedOperandTable {
    pub fn new(module: &Module, is_enabled: bool) -> Self {
        let mut is_cacheable = vec![is_enabled; module.main.params().len()];
        module.aliases.iter().for_each(|&(param, _)| is_cacheable[param] = false);
        Self { is_cacheable, operands: Vec::new(), args: FxHashMap::default() }
    }

    pub fn find_cacheable_param(&self, operand: Arg, blocks: &BlockStack<Work>) -> Option<usize> {
        blocks.find_param(operand.buffer).filter(|&param| self.is_cacheable[param])
    }

    /// The extra parameter for the second `operand` of `contraction`, if caching that is possible and saves time.
    pub fn find_or_add_arg(
        &mut self,
        contraction: &LibraryOperation,
        operand: Arg,
        cpu: &CpuInfo,
        blocks: &mut BlockStack<Work>,
    ) -> Option<Arg> {
        let param = self.find_cacheable_param(operand, blocks)?;
        let packing = contraction.plan_contraction(cpu)?.plan_with_cached_rhs()?.packing()?.clone();
        (packing.compute_packed_bytes() >= MIN_CACHED_BYTES).then(|| {
            let entry = self.args.entry(CachedOperand { param, offset: operand.offset, packing });
            *entry.or_insert_with_key(|operand| {
                self.operands.push(operand.clone());
                Arg::read(blocks.add_runtime_param(self.is_cacheable.len() + self.operands.len() - 1))
            })
        })
    }
}
