//! The processes of a distributed job, and their devices. Device ids are consecutive, in process order.

use std::sync::Arc;

use ferro_backend::{ClientOptions, PjrtDeviceInfo, PlatformInfo, Result};
use ferro_collective::{Placement, ProcessRendezvous, Rendezvous};

use crate::communicators::Communicators;
use crate::gpu::{FatalError, Gpu};
use crate::platform::ClientSettings;

pub struct ProcessGroup {
    pub device_map: Arc<DeviceMap>,
    pub communicators: Communicators,
}

pub struct DeviceMap {
    pub processes: ProcessRendezvous,
    /// The process index of each device id.
    pub owners: Vec<usize>,
}

impl ProcessGroup {
    /// Waits for the other processes, if there are any.
    pub fn join(
        settings: &ClientSettings,
        options: &ClientOptions,
        gpus: &[Arc<Gpu>],
        fatal_error: FatalError,
    ) -> Result<(Self, PlatformInfo)> {
        let (platform, processes) = (settings.platform, ProcessRendezvous::new(settings.platform, options)?);
        let list_properties = || gpus.iter().map(|gpu| gpu.device.properties());
        let kinds =
            processes.all_gather(&String::from_iter(list_properties().map(|device| format!("{}\0", device.name))))?;
        let (mut devices, mut owners) = (Vec::new(), Vec::new());
        for (process, kinds) in kinds.iter().enumerate() {
            for kind in kinds.split_terminator('\0') {
                devices.push(describe_device(platform, devices.len(), process, kind));
                owners.push(process);
            }
        }
        let device_map = Arc::new(DeviceMap { processes, owners });
        for (device, properties) in devices[device_map.get_first_local_id()..].iter_mut().zip(list_properties()) {
            (device.ordinal, device.attributes) = (Some(properties.ordinal as i32), properties.attributes.clone());
        }
        let communicators = Communicators::new(settings, &device_map, gpus, fatal_error);
        let platform = describe_platform(platform, device_map.processes.process_index, devices);
        Ok((Self { device_map, communicators }, platform))
    }
}

impl DeviceMap {
    /// The index of device `id` among the devices of this process, if it is one of them.
    pub fn get_local_index(&self, id: usize) -> Option<usize> {
        (self.owners.get(id) == Some(&self.processes.process_index)).then(|| id - self.get_first_local_id())
    }

    pub fn make_placement(&self, ids: &[usize]) -> Arc<Placement> {
        let owners = Vec::from_iter(ids.iter().map(|&id| self.owners[id]));
        Arc::new(Placement::new(&owners, self.processes.process_index, None, self.processes.timeout))
    }

    fn get_first_local_id(&self) -> usize {
        self.owners.partition_point(|&owner| owner < self.processes.process_index)
    }
}

pub fn describe_platform(platform: &str, process: usize, devices: Vec<PjrtDeviceInfo>) -> PlatformInfo {
    let version = format!("ferro {} {platform}", env!("CARGO_PKG_VERSION"));
    PlatformInfo { name: platform.into(), version, process_index: process as i32, devices }
}

pub fn describe_device(platform: &str, id: usize, process: usize, kind: &str) -> PjrtDeviceInfo {
    PjrtDeviceInfo {
        id: id as i32,
        process_index: process as i32,
        ordinal: None,
        kind: kind.into(),
        representation: format!("{}{}Device(id={id})", platform[..1].to_uppercase(), &platform[1..]),
        label: format!("{platform}:{id}"),
        attributes: Vec::new(),
    }
}
