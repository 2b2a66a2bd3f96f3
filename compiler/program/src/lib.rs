//! The output of an importer, independent of the input language. `ferro_frontend` partitions it and assigns aliases.
#![forbid(unsafe_code)]

mod custom_call;
mod interface;

pub use custom_call::{HostTransfer, UntypedCallConfig};
use ferro_ir::Func;
use ferro_partition::{Sharding, ShardingAnnotation, TileAssignment};
pub use interface::{Argument, Dimension, ValueInfo, Weight};

/// A program before partitioning. Tuples among its parameters and results are flattened.
pub struct ImportedProgram {
    pub name: String,
    /// The entry function. Its arrays are global, except in manual regions, where they are those of one device.
    pub main: Func,
    pub params: Vec<IoAttributes>,
    pub results: Vec<IoAttributes>,
    /// `None` if the program was imported for one device.
    pub shardings: Option<ProgramShardings>,
}

impl ImportedProgram {
    /// A single-device program whose parameters and results have no attributes.
    pub fn new(name: String, main: Func) -> Self {
        let [params, results] = [main.params(), main.results()].map(|values| vec![<_>::default(); values.len()]);
        Self { name, main, params, results, shardings: None }
    }
}

/// The sharding annotations of a program for several devices.
pub struct ProgramShardings {
    /// The table that the `OpKind::ShardingAnnotation` ops of the entry function index.
    pub annotations: Vec<ShardingAnnotation>,
    /// The sharding of each parameter. An axis is open if the program leaves its sharding to the partitioner.
    pub params: Vec<Sharding>,
    pub results: Vec<Sharding>,
}

/// The attributes of a parameter or a result of the entry function.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IoAttributes {
    /// The name, such as `x` or `params['w']`, if the program has debug information.
    pub name: Option<String>,
    /// Such as `pinned_host`.
    pub memory_kind: Option<String>,
    /// Such as `{0,1}`, `default` or `auto`.
    pub layout: Option<String>,
    /// Whether the caller donates this parameter's buffer, even if no result reuses it.
    pub donated: bool,
    /// The index of the result that the program declares as an alias of this parameter.
    pub aliased_result: Option<usize>,
    /// How the global array is sharded. It is set by partitioning, not by an importer.
    pub tiling: Option<TileAssignment>,
}
