//! The options of `PJRT_Client_Compile`.

use ferro_partition::{DeviceCounts, PartitionCallbacks, PartitionOptions};
use pjrt_sys::options::{AssignmentProto, BuildProto, OptionsProto, OverrideProto};
use prost::Message;

use crate::{Error, Result};

/// The fields of XLA's `CompileOptionsProto` that Ferro uses.
#[derive(Clone)]
pub struct CompileOptions {
    pub replica_count: usize,
    pub partition_count: usize,
    /// The id of the device for each replica and, within it, each partition.
    pub device_ids: Vec<i64>,
    /// Whether the caller names the device at each execution.
    pub portable: bool,
    /// Whether the partitioner may choose the sharding of each parameter; `open_results` is the same for results.
    open_params: Vec<bool>,
    open_results: Vec<bool>,
    callbacks: &'static (dyn PartitionCallbacks + Sync),
}

impl CompileOptions {
    /// The input of the SPMD partitioner.
    pub fn get_partition_target(&self) -> PartitionOptions<'_> {
        let devices = DeviceCounts { replicas: self.replica_count, partitions: self.partition_count };
        PartitionOptions {
            devices,
            open_params: &self.open_params,
            open_results: &self.open_results,
            callbacks: self.callbacks,
        }
    }

    /// `available_ids` lists the ids to use when the caller assigns none.
    pub fn decode(
        bytes: &[u8],
        available_ids: &[i64],
        callbacks: &'static (dyn PartitionCallbacks + Sync),
    ) -> Result<Self> {
        let proto = OptionsProto::decode(bytes)
            .map_err(|error| Error::invalid(format_args!("malformed compile options: {error}")))?;
        if let Some(OverrideProto { name }) = proto.overrides.iter().find(|option| !is_known_option(&option.name)) {
            return Err(Error::invalid(format_args!("No such compile option: '{name}'")));
        }
        let build = proto.build.unwrap_or_default();
        let [replicas, partitions] = [build.replicas, build.partitions].map(|count| count.max(1) as usize);
        let device_ids = match build.assignment {
            Some(AssignmentProto { columns, .. }) => {
                if columns.len() != partitions || columns.iter().any(|column| column.device_ids.len() != replicas) {
                    return Err(Error::invalid(format_args!(
                        "the device assignment does not have the shape {replicas} replicas by {partitions} partitions"
                    )));
                }
                (0..replicas).flat_map(|replica| columns.iter().map(move |column| column.device_ids[replica])).collect()
            }
            None => get_default_assignment(replicas, partitions, available_ids)?.to_vec(),
        };
        if proto.portable && [replicas, partitions] != [1, 1] {
            return Err(Error::invalid(format_args!(
                "a portable executable runs on one device, but has {replicas} replicas of {partitions} partitions"
            )));
        }
        let BuildProto { open_params, open_results, .. } = build;
        Ok(Self {
            replica_count: replicas,
            partition_count: partitions,
            device_ids,
            portable: proto.portable,
            open_params,
            open_results,
            callbacks,
        })
    }

    /// A serialised `DeviceAssignmentProto`, or nothing for a portable executable.
    pub fn encode_assignment(&self) -> Vec<u8> {
        if self.portable {
            return Vec::new();
        }
        AssignmentProto::new(&self.device_ids, self.partition_count).encode_to_vec()
    }
}

pub fn get_default_assignment(replicas: usize, partitions: usize, available_ids: &[i64]) -> Result<&[i64]> {
    available_ids.get(..replicas.saturating_mul(partitions)).ok_or_else(|| {
        let count = available_ids.len();
        Error::invalid(format_args!("{replicas} replicas of {partitions} partitions do not fit on {count} devices"))
    })
}

/// Programs written for XLA must run unchanged, so its options are accepted, and ignored.
fn is_known_option(option: &str) -> bool {
    const EFFORT_OPTIONS: [&str; 4] =
        ["optimization_level", "memory_fitting_level", "exec_time_optimization_effort", "memory_fitting_effort"];
    option.starts_with("xla_") || EFFORT_OPTIONS.contains(&option)
}
