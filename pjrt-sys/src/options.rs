//! The fields that we use of XLA's `CompileOptionsProto`, which crosses the C API in its serialised form.

use alloc::string::String;
use alloc::vec::Vec;

use prost::Message;

#[derive(Message)]
pub struct OptionsProto {
    #[prost(message, tag = "3")]
    pub build: Option<BuildProto>,
    #[prost(bool, tag = "4")]
    pub portable: bool,
    #[prost(message, repeated, tag = "7")]
    pub overrides: Vec<OverrideProto>,
}

/// An entry of JAX's `compiler_options`, without its value.
#[derive(Message)]
pub struct OverrideProto {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Message)]
pub struct BuildProto {
    #[prost(int64, tag = "1")]
    pub device_ordinal: i64,
    #[prost(int64, tag = "4")]
    pub replicas: i64,
    #[prost(int64, tag = "5")]
    pub partitions: i64,
    #[prost(bool, tag = "6")]
    pub spmd: bool,
    #[prost(message, tag = "9")]
    pub assignment: Option<AssignmentProto>,
    #[prost(bool, repeated, tag = "12")]
    /// XLA's `allow_spmd_sharding_propagation_to_output`.
    pub open_results: Vec<bool>,
    #[prost(bool, repeated, tag = "18")]
    /// XLA's `allow_spmd_sharding_propagation_to_parameters`.
    pub open_params: Vec<bool>,
}

#[derive(Message)]
pub struct AssignmentProto {
    #[prost(int32, tag = "1")]
    pub replicas: i32,
    #[prost(int32, tag = "2")]
    pub partitions: i32,
    /// One for each partition.
    #[prost(message, repeated, tag = "3")]
    pub columns: Vec<ColumnProto>,
}

#[derive(Message)]
pub struct ColumnProto {
    #[prost(int64, repeated, tag = "1")]
    pub device_ids: Vec<i64>,
}

impl AssignmentProto {
    /// `ids` has a device for each replica and, within it, each partition.
    pub fn new(ids: &[i64], partitions: usize) -> Self {
        let column = |first| ColumnProto { device_ids: ids[first..].iter().step_by(partitions).copied().collect() };
        let columns = (0..partitions).map(column).collect();
        Self { replicas: (ids.len() / partitions) as i32, partitions: partitions as i32, columns }
    }
}
