//! What a handler can query about the execution that calls it.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use bumpalo::Bump;
use ferro_ir::Attribute;
use pjrt_sys::PJRT_LogicalDeviceIds;
use pjrt_sys::ffi::XLA_FFI_Attrs;
use smallvec::SmallVec;

use crate::{HostChannels, Result, attributes};

/// An FFI type id and an object of that type.
pub type UserData = (i64, *mut c_void);

/// The state that all devices of one execution share.
#[derive(Default)]
pub struct ExecutionInfo<'a> {
    pub run_id: i64,
    pub user_data: &'a [UserData],
    pub custom_options: Option<Arc<CustomOptions>>,
    /// The coordinates of each device of this process in the device assignment.
    pub logical_ids: &'a [PJRT_LogicalDeviceIds],
    pub replica_count: i32,
    pub partition_count: i32,
    /// One for each of `logical_ids` if the program has host transfers, and otherwise none.
    pub host_channels: &'a [Arc<dyn HostChannels>],
}

/// Returns the caller's `launch_id`, which all processes of a job share. If that is 0, returns an id that is unique in
/// this process and outside the range of `launch_id`.
pub fn choose_run_id(launch_id: i32) -> i64 {
    static NEXT: AtomicI64 = AtomicI64::new(1 << 32);
    if launch_id == 0 { NEXT.fetch_add(1, Relaxed) } else { launch_id.into() }
}

/// Per-execution options, encoded as the dictionary that handlers decode.
pub struct CustomOptions {
    attributes: XLA_FFI_Attrs,
    _arena: Bump,
}

// SAFETY: `attributes` points only into the arena, which is never written after `encode` returns.
unsafe impl Send for CustomOptions {}
// SAFETY: as for `Send`.
unsafe impl Sync for CustomOptions {}

impl CustomOptions {
    pub fn encode(entries: &[(String, Attribute)]) -> Result<Self> {
        let arena = Bump::new();
        Ok(Self { attributes: attributes::encode_dictionary(&arena, entries)?, _arena: arena })
    }
}

/// One device's part of an execution. The default is the context of the instantiate stage, which has no execution.
#[derive(Default)]
pub struct DeviceExecution {
    pub(crate) id: i64,
    user_data: SmallVec<[UserData; 2]>,
    custom_options: Option<Arc<CustomOptions>>,
    pub(crate) device_ordinal: i32,
    pub(crate) logical_id: Option<PJRT_LogicalDeviceIds>,
    pub(crate) replica_count: i32,
    pub(crate) partition_count: i32,
    pub(crate) host_channels: Option<Arc<dyn HostChannels>>,
}

// SAFETY: the user data are only passed to handlers, which XLA also calls on any thread.
unsafe impl Sync for DeviceExecution {}

impl DeviceExecution {
    /// `device_index` indexes [`ExecutionInfo::logical_ids`].
    pub fn new(execution: &ExecutionInfo<'_>, device_index: usize, device_ordinal: usize) -> Self {
        Self {
            id: execution.run_id,
            user_data: SmallVec::from_slice(execution.user_data),
            custom_options: execution.custom_options.clone(),
            device_ordinal: device_ordinal as i32,
            logical_id: execution.logical_ids.get(device_index).copied(),
            replica_count: execution.replica_count,
            partition_count: execution.partition_count,
            host_channels: execution.host_channels.get(device_index).cloned(),
        }
    }

    pub(crate) fn find_user_data(&self, type_id: i64) -> Option<*mut c_void> {
        self.user_data.iter().find(|&&(id, _)| id == type_id).map(|&(_, data)| data)
    }

    pub(crate) fn get_custom_options(&self) -> &XLA_FFI_Attrs {
        self.custom_options.as_ref().map_or(const { &attributes::EMPTY }, |options| &options.attributes)
    }
}
