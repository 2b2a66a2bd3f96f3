//! Reads StableHLO programs into the graph, and prints graphs as StableHLO.
//!
//! A parser turns bytes into a syntax-neutral op tree, and the importer expands that tree into the core ops of
//! `ferro_ir`. Input is untrusted: a program that is corrupt, ill-typed or exceeds a limit gives an [`Error`].
#![forbid(unsafe_code)]

mod bytecode;
mod error;
pub mod gspmd;
mod import;
pub mod limits;
pub mod print;
pub mod text;
pub mod tree;

use bytes::Bytes;
pub use error::Error;
use ferro_partition::{AnnotatedFunc, DeviceCounts};
use ferro_program::{Argument, ImportedProgram, ValueInfo, Weight};
pub use import::{decode_extension_ops, get_declared_devices, read_declarations};
use tree::Tree;

/// The StableHLO version that producers should target.
pub const VERSION: [i64; 3] = [1, 24, 0];

/// Imports a single-device program: [`import_program`] with [`DeviceCounts::ONE`].
pub fn read(program: &[u8]) -> Result<ImportedProgram, Error> {
    import_program(program, DeviceCounts::ONE)
}

/// Imports MLIR text, or a portable artifact (MLIR bytecode in the VHLO dialect), for execution on `devices`.
pub fn import_program(program: &[u8], devices: DeviceCounts) -> Result<ImportedProgram, Error> {
    import_tree(&parse_tree(program)?, devices)
}

/// Like [`import_program`], for a program that is already parsed.
pub fn import_tree(tree: &Tree, devices: DeviceCounts) -> Result<ImportedProgram, Error> {
    import::import_program(tree, devices, None)
}

/// The declarations of a program's entry function.
pub struct Interface {
    pub inputs: Vec<ValueInfo>,
    pub outputs: Vec<ValueInfo>,
    /// The large constants, which follow the inputs among the parameters of what [`specialize`] returns.
    pub weights: Vec<Weight>,
    pub devices: DeviceCounts,
}

/// Reads the interface of a program that may have dynamic dimensions, without importing its ops.
pub fn read_interface(program: &Bytes) -> Result<Interface, Error> {
    let tree = parse_tree(program)?;
    let [inputs, outputs] = read_declarations(&tree)?;
    let weights = import::find_weights(&tree).into_iter().enumerate().map(|(index, (_, ty, bytes))| {
        let is_view = program.as_ptr_range().contains(&bytes.as_ptr());
        let data = if is_view { program.slice_ref(bytes) } else { Bytes::copy_from_slice(bytes) };
        Weight { name: format!("constant{index}"), ty: ty.clone(), data }
    });
    Ok(Interface { inputs, outputs, weights: weights.collect(), devices: get_declared_devices(&tree)? })
}

/// Imports a single-device program for `arguments`, which has one entry for each of [`Interface::inputs`].
pub fn specialize(program: &[u8], arguments: &[Argument]) -> Result<ImportedProgram, Error> {
    import::import_program(&parse_tree(program)?, DeviceCounts::ONE, Some(arguments))
}

/// Imports only the body of the entry function, for `devices` or, if `None`, for those that the program declares.
pub fn import_graph(tree: &Tree, devices: Option<DeviceCounts>) -> Result<AnnotatedFunc, Error> {
    import::import_graph(tree, devices)
}

/// Parses MLIR text or a portable artifact.
pub fn parse_tree(program: &[u8]) -> Result<Tree<'_>, Error> {
    let parse = if program.starts_with(bytecode::MAGIC) { bytecode::read_tree } else { text::parse_tree };
    let mut tree = parse(program)?;
    decode_extension_ops(&mut tree);
    Ok(tree)
}
