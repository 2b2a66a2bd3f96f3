//! The body of the fuzz targets. Errors are expected; only a panic, a hang or memory exhaustion is a failure.

/// The first bytes of MLIR bytecode.
pub const MAGIC: &[u8] = b"ML\xefR";

pub fn read_and_optimize(program: &[u8]) {
    if let Ok(program) = ferro_frontend::read_single_device(program) {
        let _ = ferro_passes::optimize(&program.module.main);
    }
}
