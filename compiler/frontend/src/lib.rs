//! The front-end driver: selects the importer, partitions its output and assigns aliases.
#![forbid(unsafe_code)]

mod alias;
mod entry;
mod exported;
mod model;

pub use entry::select_entry;
use ferro_hlo::{Encoding, HloModule};
use ferro_ir::{Func, Module};
pub use ferro_partition::PartitionOptions;
use ferro_partition::{AnnotatedFunc, DeviceCounts, PartitionRequest, Sharding};
pub use ferro_program::{Argument, Dimension, ImportedProgram, IoAttributes, ValueInfo, Weight};
pub use ferro_stablehlo::VERSION as STABLEHLO_VERSION;
use ferro_stablehlo::tree::Tree;
use memchr::memmem;
pub use model::{ModelFormat, ModelSource};

const BYTECODE_MAGIC: &[u8] = b"ML\xefR";
/// The producer string of a portable artifact, and the length in bytes of the header prefix that contains it.
const ARTIFACT_PRODUCER: (&[u8], usize) = (b"StableHLO", 32);
const STABLEHLO_DIALECTS: [&str; 5] = ["stablehlo", "vhlo", "chlo", "mhlo", "sdy"];
const TOSA_DIALECTS: [&str; 6] = ["tosa", "linalg", "tensor", "scf", "math", "arith"];

/// The error for a rejected program.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Invalid,
    /// The program may be valid, but uses a feature that Ferro does not implement.
    Unsupported,
    /// An array exceeds `ferro_ir::MAX_BYTES`.
    TooLarge,
}

impl Error {
    fn invalid(message: impl ToString) -> Self {
        Self { kind: ErrorKind::Invalid, message: message.to_string() }
    }
}

/// The input of a back end. For several devices, `module` is what each device runs: it takes a shard of each
/// parameter, and then the device index as a rank-0 u32.
#[derive(Clone, Debug)]
pub struct PartitionedProgram {
    pub module: Module,
    pub params: Vec<IoAttributes>,
    pub results: Vec<IoAttributes>,
}

/// The `format` of a `PJRT_Program` whose code is `program`. Ferro detects every format from the bytes, and so reads
/// those that PJRT has no name for as `mlir`.
pub fn detect_pjrt_format(program: &[u8]) -> &'static str {
    match ferro_hlo::find_encoding(program) {
        Some(Encoding::Module) => "hlo",
        Some(Encoding::Wrapper) => "hlo_with_config",
        None => "mlir",
    }
}

/// Reads a single-device program, whose format is detected from its bytes.
pub fn read_single_device(program: &[u8]) -> Result<PartitionedProgram, Error> {
    build_program(import_program(program, DeviceCounts::ONE)?, None)
}

/// Reads a program and partitions it for `target`.
pub fn read_for_target(program: &[u8], target: &PartitionOptions) -> Result<PartitionedProgram, Error> {
    build_program(import_program(program, target.devices)?, Some(target))
}

/// Reads the global graph of a StableHLO program, for the devices that it declares. It is for analysis and cannot run.
pub fn read_unpartitioned(program: &[u8]) -> Result<Func, Error> {
    read_tree(program, |tree| Ok(ferro_stablehlo::import_graph(tree, None)?.func))
}

/// Parses StableHLO or HLO, and passes its op tree to `read`.
fn read_tree<T>(program: &[u8], read: impl FnOnce(&Tree) -> Result<T, ferro_stablehlo::Error>) -> Result<T, Error> {
    Ok(match HloModule::parse(program) {
        Some(module) => read(&module?.translate()?)?,
        None => read(&ferro_stablehlo::parse_tree(program)?)?,
    })
}

fn import_program(program: &[u8], devices: DeviceCounts) -> Result<ImportedProgram, Error> {
    #[cfg(feature = "onnx")]
    if ferro_onnx::is_onnx(program) {
        if devices != DeviceCounts::ONE {
            return Err(Error { kind: ErrorKind::Unsupported, message: "an ONNX model runs on one device".into() });
        }
        return Ok(ferro_onnx::import_program(program)?);
    }
    if !is_tosa(program) {
        return read_tree(program, |tree| ferro_stablehlo::import_tree(tree, devices));
    }
    if devices.partitions > 1 || devices.replicas > 1 {
        return Err(Error { kind: ErrorKind::Unsupported, message: "a TOSA program runs on one device".into() });
    }
    import_tosa(program, None)
}

/// Partitions the output of any importer, if it has shardings, and assigns its aliases. `target` must have the devices
/// that the program was imported for, and may be `None` for one device.
pub fn build_program(
    imported: ImportedProgram,
    target: Option<&PartitionOptions>,
) -> Result<PartitionedProgram, Error> {
    let ImportedProgram { name, mut main, mut params, mut results, shardings } = imported;
    if let Some(mut shardings) = shardings {
        let target = target.ok_or_else(|| Error::invalid("the program has shardings, but `target` is `None`"))?;
        close_shardings(&mut shardings.params, target.open_params);
        close_shardings(&mut shardings.results, target.open_results);
        // A custom partitioning callback returns StableHLO, whatever the language of the calling program.
        let import_callback_result = |code: &[u8]| {
            read_tree(code, |tree| ferro_stablehlo::import_graph(tree, Some(target.devices)))
                .map_err(|error| error.to_string())
        };
        let request = PartitionRequest {
            devices: target.devices,
            params: &shardings.params,
            results: &shardings.results,
            callbacks: target.callbacks,
            parse_program: &import_callback_result,
        };
        let graph = AnnotatedFunc { func: main, annotations: shardings.annotations };
        let partitioned = ferro_partition::partition(&graph, &request).map_err(Error::invalid)?;
        let tilings = partitioned.params.into_iter().chain(partitioned.results);
        params.iter_mut().chain(&mut results).zip(tilings).for_each(|(io, tiling)| io.tiling = Some(tiling));
        main = partitioned.func;
    }
    let aliases = alias::assign_aliases(&main, &params, &results)?;
    Ok(PartitionedProgram { module: Module { name, main, aliases }, params, results })
}

/// Closes every axis of the shardings that `is_open` does not mark. It has a flag for each sharding, or one for all.
fn close_shardings(shardings: &mut [Sharding], is_open: &[bool]) {
    for (index, sharding) in shardings.iter_mut().enumerate() {
        if is_open.get(if is_open.len() == 1 { 0 } else { index }) != Some(&true) {
            sharding.open.fill(false);
        }
    }
}

impl From<ferro_stablehlo::Error> for Error {
    fn from(error: ferro_stablehlo::Error) -> Self {
        let kind = match &error {
            error if error.is_too_large() => ErrorKind::TooLarge,
            error if error.is_unsupported() => ErrorKind::Unsupported,
            _ => ErrorKind::Invalid,
        };
        Self { kind, message: error.to_string() }
    }
}

#[cfg(feature = "onnx")]
impl From<ferro_onnx::Error> for Error {
    fn from(error: ferro_onnx::Error) -> Self {
        let kind = match error.kind {
            ferro_onnx::ErrorKind::Invalid => ErrorKind::Invalid,
            ferro_onnx::ErrorKind::Unsupported => ErrorKind::Unsupported,
        };
        Self { kind, message: error.to_string() }
    }
}

#[cfg(feature = "tosa")]
fn import_tosa(program: &[u8], entry_name: Option<&str>) -> Result<ImportedProgram, Error> {
    let module = ferro_tosa::read_function(program, entry_name).map_err(|error| {
        let kind = if error.is_unsupported() { ErrorKind::Unsupported } else { ErrorKind::Invalid };
        Error { kind, message: error.to_string() }
    })?;
    Ok(ImportedProgram::new(module.name, module.main))
}

#[cfg(not(feature = "tosa"))]
fn import_tosa(_: &[u8], _: Option<&str>) -> Result<ImportedProgram, Error> {
    let message = "this is a TOSA program, and Ferro was built without the feature `tosa`".into();
    Err(Error { kind: ErrorKind::Unsupported, message })
}

/// Detects TOSA by the dialects of the ops. Any StableHLO dialect takes precedence, since StableHLO programs may also
/// contain `arith` ops.
fn is_tosa(program: &[u8]) -> bool {
    if program.starts_with(BYTECODE_MAGIC) {
        let has_dialect = |dialect: &&str| memmem::find(program, format!("\0{dialect}\0").as_bytes()).is_some();
        return memmem::find(&program[..program.len().min(ARTIFACT_PRODUCER.1)], ARTIFACT_PRODUCER.0).is_none()
            && !STABLEHLO_DIALECTS.iter().any(has_dialect)
            && TOSA_DIALECTS.iter().any(has_dialect);
    }
    if ferro_hlo::is_hlo(program) {
        return false;
    }
    let mut has_tosa_op = false;
    for equals_offset in memchr::memchr_iter(b'=', program) {
        let after = program[equals_offset + 1..].trim_ascii_start();
        let name = after.strip_prefix(b"\"").unwrap_or(after);
        let has_dialect =
            |dialect: &&str| name.strip_prefix(dialect.as_bytes()).is_some_and(|rest| rest.starts_with(b"."));
        let (is_stablehlo, is_tosa) =
            (STABLEHLO_DIALECTS.iter().any(has_dialect), TOSA_DIALECTS.iter().any(has_dialect));
        if (is_stablehlo || is_tosa && !has_tosa_op) && ends_with_value_name(&program[..equals_offset]) {
            if is_stablehlo {
                return false;
            }
            has_tosa_op = true;
        }
    }
    has_tosa_op
}

/// Whether `before` ends with an SSA value name (not an attribute name) outside a comment.
fn ends_with_value_name(before: &[u8]) -> bool {
    let word = before.trim_ascii_end().rsplit(|byte| b" \t\n,{".contains(byte)).next().unwrap_or_default();
    let line = || &before[memchr::memrchr(b'\n', before).unwrap_or(0)..];
    word.starts_with(b"%") && !line().trim_ascii_start().starts_with(b"//")
}

#[cfg(test)]
mod tests {
    use super::{is_tosa, read_single_device};

    #[test]
    fn donated_parameters_prefer_their_own_type_and_stay_in_their_memory_kind() {
        let program = read_single_device(include_bytes!("../../stablehlo/tests/programs/donation.mlirbc")).unwrap();
        assert_eq!(program.module.aliases, [(0, 2), (1, 1), (2, 0)]);
    }

    #[test]

    fn op_dialects_select_the_importer() {
        assert!(is_tosa(b"// %0 = stablehlo.abs %x\n%0 = tosa.abs %x"));
        assert!(is_tosa(b"module attributes {from = \"stablehlo.abs\"} { %0:2 = \"tosa.fft2d\"(%x, %y) }"));
        assert!(is_tosa(b"ML\xefR\x0dMLIR22\0builtin\0tosa\0"));
        assert!(!is_tosa(b"%c = arith.constant 1 %0 = stablehlo.abs %x loc(\"tosa.py\")"));
        assert!(!is_tosa(b"func.func @main() attributes {name = \"tosa.abs\"} { return }"));
        assert!(!is_tosa(b"ML\xefR\x0dStableHLO_v1.0.0\0builtin\0tosa\0"));
    }
}
