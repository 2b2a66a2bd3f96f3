//! An HLO module together with its configuration, which is the only form in which XLA's client reads one back.

use prost::Message;

use ferro_backend::{CompileOptions, Error, Result};

/// The part of `HloModuleProto` that the configuration repeats.
#[derive(Message)]
struct ModuleProto {
    #[prost(bytes, tag = "4")]
    host_program_shape: Vec<u8>,
}

/// `HloModuleConfigProto`.
#[derive(Message)]
struct ConfigProto {
    #[prost(bytes, tag = "1")]
    entry_computation_layout: Vec<u8>,
    #[prost(uint64, tag = "4")]
    replica_count: u64,
    #[prost(uint64, tag = "5")]
    partition_count: u64,
}

/// `HloModuleProtoWithConfig`.
#[derive(Message)]
struct ModuleWithConfigProto {
    #[prost(bytes, tag = "1")]
    module: Vec<u8>,
    #[prost(message, required, tag = "2")]
    config: ConfigProto,
}

/// Converts a program of the format `hlo` to `hlo_with_config`.
pub fn add_config(module: &[u8], options: &CompileOptions) -> Result<Vec<u8>> {
    let config = ConfigProto {
        entry_computation_layout: ModuleProto::decode(module).map_err(Error::invalid)?.host_program_shape,
        replica_count: options.replica_count as u64,
        partition_count: options.partition_count as u64,
    };
    Ok(ModuleWithConfigProto { module: module.into(), config }.encode_to_vec())
}
