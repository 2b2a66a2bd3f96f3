//! The functions of a module, and the check before inlining that it terminates within the limits.

use rustc_hash::FxHashMap;

use super::attrs::{Attrs, NamedAttr};
use crate::error::{Error, Result, ensure};
use crate::limits;
use crate::tree::{Tree, TreeOp, TreeRegion};

pub struct FunctionTable<'t> {
    by_name: FxHashMap<&'t str, &'t TreeOp<'t>>,
    pub entry: &'t TreeOp<'t>,
}

impl<'t> FunctionTable<'t> {
    /// The entry is the function that the tree selects, or `main`, or the only public function, or the only one.
    pub fn new(tree: &'t Tree<'t>) -> Result<Self> {
        ensure!(tree.root.name == "module", "the program is not a module");
        let mut by_name = FxHashMap::default();
        for op in get_single_region(&tree.root)?.ops.iter().filter(|op| op.name == "func") {
            let name = Attrs::from_op(tree, op).get_string("sym_name")?;
            ensure!(by_name.insert(name, op).is_none(), "two functions are named `{name}`");
        }
        let is_private = |op| Attrs::from_op(tree, op).get_string("sym_visibility").is_ok_and(|name| name == "private");
        let mut candidates: Vec<&str> = by_name.keys().copied().collect();
        candidates.retain(|name| by_name.len() == 1 || !is_private(by_name[name]));
        candidates.sort_unstable();
        let name = match (tree.entry_name, &candidates[..]) {
            (Some(name), _) => name,
            (None, &[name]) if !by_name.contains_key("main") => name,
            (None, _) => "main",
        };
        let entry = *by_name.get(name).ok_or_else(|| {
            Error::invalid(format_args!(
                "the module has no function named `{name}`; its public functions are {candidates:?}, and the command's \
                 `--entry` selects one"
            ))
        })?;
        let functions = Self { by_name, entry };
        InliningAnalysis { tree, functions: &functions, function_sizes: FxHashMap::default() }
            .measure_region(get_single_region(entry)?, 0)?;
        Ok(functions)
    }

    /// The body of the function that an attribute names.
    pub fn get_body(&self, name: NamedAttr<'t>) -> Result<&'t TreeRegion<'t>> {
        let name = name.to_str()?;
        get_single_region(
            self.by_name.get(name).ok_or_else(|| Error::invalid(format_args!("there is no function `{name}`")))?,
        )
    }
}

pub fn get_single_region<'t>(op: &'t TreeOp<'t>) -> Result<&'t TreeRegion<'t>> {
    let [region] = op.regions.as_slice() else { return Err(Error::invalid("expected one region")) };
    Ok(region)
}

/// The names of the functions that an op calls.
pub fn get_callees<'t>(tree: &'t Tree<'t>, op: &'t TreeOp<'t>) -> Result<Vec<NamedAttr<'t>>> {
    match op.name {
        "call" => Ok(vec![Attrs::from_op(tree, op).get("callee")?]),
        "composite" => Ok(vec![Attrs::from_op(tree, op).get("decomposition")?]),
        "custom_call" => Attrs::from_op(tree, op).get_items("called_computations"),
        _ => Ok(Vec::new()),
    }
}

/// The size and nesting depth of a region after inlining.
#[derive(Clone, Copy, Default)]
struct InlinedSize {
    node_count: usize,
    depth: usize,
}

struct InliningAnalysis<'f, 't> {
    tree: &'t Tree<'t>,
    functions: &'f FunctionTable<'t>,
    /// Memoised results. `None` marks a function on the current call stack, to detect recursion.
    function_sizes: FxHashMap<&'t str, Option<InlinedSize>>,
}

impl<'t> InliningAnalysis<'_, 't> {
    fn measure_region(&mut self, region: &'t TreeRegion<'t>, depth: usize) -> Result<InlinedSize> {
        check_limits(InlinedSize { node_count: 0, depth })?;
        let mut total = InlinedSize::default();
        let mut include = |inner: InlinedSize| {
            total = InlinedSize {
                node_count: total.node_count + inner.node_count,
                depth: total.depth.max(inner.depth + 1),
            };
            check_limits(total)
        };
        for op in &region.ops {
            include(InlinedSize { node_count: self.count_op_nodes(op)?, depth: 0 })?;
            for region in &op.regions {
                include(self.measure_region(region, depth + 1)?)?;
            }
            for callee in get_callees(self.tree, op)? {
                include(self.measure_function(callee, depth + 1)?)?;
            }
        }
        Ok(total)
    }

    fn measure_function(&mut self, callee: NamedAttr<'t>, depth: usize) -> Result<InlinedSize> {
        let name = callee.to_str()?;
        if let Some(cached) = self.function_sizes.get(name) {
            return cached.ok_or_else(|| Error::unsupported(format_args!("recursion: `{name}` calls itself")));
        }
        self.function_sizes.insert(name, None);
        let inlined_size = self.measure_region(self.functions.get_body(callee)?, depth)?;
        self.function_sizes.insert(name, Some(inlined_size));
        Ok(inlined_size)
    }

    fn count_op_nodes(&self, op: &TreeOp) -> Result<usize> {
        // The approximate node count of an expanded random generator.
        const RNG_EXPANSION_NODES: usize = 1000;
        // The approximate node count of an expanded special function.
        const CHLO_EXPANSION_NODES: usize = 200;
        let mut size = match op.dialect {
            "chlo" => CHLO_EXPANSION_NODES,
            _ if op.name.starts_with("rng") => RNG_EXPANSION_NODES,
            _ => 1,
        };
        let params = op.regions.iter().flat_map(|region| region.params.clone());
        for value in op.operands.iter().copied().chain(op.results.clone()).chain(params) {
            size += self.tree.count_arrays(self.tree.value_type(value))?;
            check_limits(InlinedSize { node_count: size, depth: 0 })?;
        }
        Ok(size)
    }
}

fn check_limits(InlinedSize { node_count: size, depth }: InlinedSize) -> Result<()> {
    if depth > limits::MAX_REGION_DEPTH {
        return Err(Error::unsupported(format_args!(
            "calls and regions nested more than {} deep",
            limits::MAX_REGION_DEPTH
        )));
    }
    if size > limits::MAX_INLINED_NODES {
        let limit = limits::MAX_INLINED_NODES;
        return Err(Error::unsupported(format_args!("programs that inline to over {limit} ops, operands and results")));
    }
    Ok(())
}
