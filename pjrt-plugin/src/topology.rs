//! Devices and memories, which never change once a client exists. A device is also its own description.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use ferro_sync::Mutex;
use pjrt_sys::*;
use xxhash_rust::xxh3::xxh3_64;

use crate::convert::{
    self, FrozenList, NamedValues, as_raw, borrow_handle, borrow_slice, define_getters, into_handle, read_named_value,
    to_raw_list, to_raw_string,
};
use crate::error::read_error;
use crate::user_data::{Destructor, UserDataMap};
use ferro_backend::{
    AotCompiler, Backend, ClientOptions, CompileOptions, Error, Event, MemoryKind, MemoryLocation, MemoryStats,
    OptionValue, PjrtDeviceInfo, PlatformInfo, ProgramDescription, Result,
};

/// The arguments of [`Backend::create_aot_compiler`].
pub type AotTarget = (String, Vec<(String, OptionValue)>);

pub struct PluginTopology {
    pub platform_name: String,
    pub platform_version: String,
    pub process_index: i32,
    pub target: Box<dyn AotCompiler>,
    pub aot_target: AotTarget,
    devices: Vec<PluginDevice>,
    /// The memories of this process, ordered by device and then by kind.
    memories: Vec<PluginMemory>,
    pub all_devices: FrozenList<*mut PJRT_Device>,
    pub local_devices: FrozenList<*mut PJRT_Device>,
    pub local_memories: FrozenList<*mut PJRT_Memory>,
}

pub struct PluginDevice {
    info: PjrtDeviceInfo,
    attributes: NamedValues,
    /// The index among this process's devices, or `None` for a remote device.
    local_index: Option<usize>,
    memories: FrozenList<*mut PJRT_Memory>,
    runtime: Option<Arc<dyn DeviceRuntime>>,
    /// The launch id and the completion of each execution that may be unfinished, oldest first.
    executions: Mutex<Vec<(i32, Event)>>,
}

#[repr(C)]
pub struct PluginMemory {
    header: PJRT_Memory,
    pub location: MemoryLocation,
    pub device: *mut PJRT_Device,
    id: i32,
    label: String,
    user_data: UserDataMap,
}

const MEMORY_VTABLE: &PJRT_Memory_FunctionTable = &PJRT_Memory_FunctionTable {
    struct_size: PJRT_Memory_FunctionTable_STRUCT_SIZE as usize,
    extension_start: ptr::null_mut(),
    instance_struct_size: PJRT_Memory_STRUCT_SIZE as usize,
    get_user_data: Some(get_memory_user_data),
    set_user_data: Some(set_memory_user_data),
};

unsafe extern "C" fn get_memory_user_data(memory: *mut PJRT_Memory, key: *const c_void) -> *mut c_void {
    (*memory.cast::<PluginMemory>()).user_data.get(key).unwrap_or_default()
}

unsafe extern "C" fn set_memory_user_data(
    memory: *mut PJRT_Memory,
    key: *const c_void,
    value: *mut c_void,
    destructor: Destructor,
) {
    (*memory.cast::<PluginMemory>()).user_data.replace(key, value, destructor);
}

// SAFETY: the header's table is a constant, and the device is immutable and has the same owner.
unsafe impl Send for PluginMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for PluginMemory {}

/// The part of a backend that a device needs, so that devices are not generic.
trait DeviceRuntime: Send + Sync {
    fn get_stats(&self, device: usize) -> MemoryStats;
    fn clear_stats(&self, device: usize);
    fn get_device_stream(&self, device: usize) -> Result<usize>;
}

impl<B: Backend> DeviceRuntime for B {
    fn get_stats(&self, device: usize) -> MemoryStats {
        self.get_memory_stats(device)
    }

    fn clear_stats(&self, device: usize) {
        self.reset_peak(device);
    }

    fn get_device_stream(&self, device: usize) -> Result<usize> {
        self.get_external_stream(device)
    }
}

/// Compiles for a client's own devices.
struct ClientCompiler<B>(Arc<B>);

impl<B: Backend> AotCompiler for ClientCompiler<B> {
    fn compile(&self, stablehlo: &[u8], options: &CompileOptions) -> Result<ProgramDescription> {
        self.0.compile(stablehlo, options).map(|(_, description)| description)
    }
}

impl PluginTopology {
    pub fn new<B: Backend>(platform: PlatformInfo, backend: &Arc<B>) -> Self {
        Self::build(
            platform,
            Box::new(ClientCompiler(backend.clone())),
            backend.get_aot_target(),
            Some(backend.clone()),
        )
    }

    pub fn without_client(platform: PlatformInfo, target: Box<dyn AotCompiler>, aot_target: AotTarget) -> Self {
        Self::build(platform, target, aot_target, None)
    }

    fn build(
        platform: PlatformInfo,
        target: Box<dyn AotCompiler>,
        aot_target: AotTarget,
        runtime: Option<Arc<dyn DeviceRuntime>>,
    ) -> Self {
        let PlatformInfo { name, version, process_index, devices: infos } = platform;
        // Devices and memories point at each other, so neither list may move as it grows.
        let mut devices = Vec::<PluginDevice>::with_capacity(infos.len());
        let mut memories = Vec::<PluginMemory>::with_capacity(infos.len() * MemoryKind::ALL.len());
        for info in infos {
            let first_memory = memories.len();
            let local_index = (info.process_index == process_index).then_some(first_memory / MemoryKind::ALL.len());
            if let Some(index) = local_index {
                for kind in MemoryKind::ALL {
                    let id = info.id.wrapping_mul(MemoryKind::ALL.len() as i32).wrapping_add(kind as i32);
                    memories.push(PluginMemory {
                        header: PJRT_Memory {
                            vtable: MEMORY_VTABLE,
                            local_device_id: info.ordinal.unwrap_or(index as i32),
                            memory_kind_id: kind as i32,
                        },
                        user_data: UserDataMap::default(),
                        location: MemoryLocation { device: index, kind },
                        device: devices.as_mut_ptr().wrapping_add(devices.len()).cast(),
                        id,
                        label: format!("Memory(id={id}, kind={}, device={})", kind.name(), info.label),
                    });
                }
            }
            let attributes = NamedValues::new(info.attributes.clone());
            let memories = memories[first_memory..].iter().map(as_raw).collect();
            devices.push(PluginDevice {
                info,
                attributes,
                local_index,
                memories,
                runtime: runtime.clone(),
                executions: Mutex::default(),
            });
        }
        Self {
            platform_name: name,
            platform_version: version,
            process_index,
            target,
            aot_target,
            all_devices: devices.iter().map(as_raw).collect(),
            local_devices: devices.iter().filter(|device| device.local_index.is_some()).map(as_raw).collect(),
            local_memories: memories.iter().map(as_raw).collect(),
            devices,
            memories,
        }
    }

    pub fn get_device_ids(&self) -> Vec<i64> {
        self.devices.iter().map(|device| device.info.id.into()).collect()
    }

    pub fn list_device_infos(&self) -> impl Iterator<Item = &PjrtDeviceInfo> {
        self.devices.iter().map(|device| &device.info)
    }

    pub fn get_local_device(&self, index: usize) -> &PluginDevice {
        // SAFETY: the list points into `self.devices`.
        unsafe { &*self.local_devices.0[index].cast() }
    }

    pub fn find_local_device(&self, hardware_id: i32) -> Option<&PluginDevice> {
        self.devices.iter().find(|device| device.get_hardware_id() == Some(hardware_id))
    }

    pub fn find_device(&self, id: i64) -> Result<&PluginDevice> {
        let device = self.devices.iter().find(|device| i64::from(device.info.id) == id);
        device.ok_or_else(|| Error::invalid(format_args!("there is no device with id {id}")))
    }

    pub fn get_memory(&self, location: MemoryLocation) -> &PluginMemory {
        &self.memories[location.device * MemoryKind::ALL.len() + location.kind as usize]
    }

    /// The location of `memory`, or of the default memory of `device` if `memory` is null.
    pub unsafe fn resolve_location(
        &self,
        memory: *mut PJRT_Memory,
        device: *mut PJRT_Device,
    ) -> Result<MemoryLocation> {
        let memory =
            if memory.is_null() { borrow_handle::<PluginDevice, _>(device)?.get_default_memory()? } else { memory };
        self.resolve_memory(memory)
    }

    pub unsafe fn resolve_memory(&self, memory: *mut PJRT_Memory) -> Result<MemoryLocation> {
        if !memory.is_null() && !self.memories.as_ptr_range().contains(&memory.cast_const().cast()) {
            return Err(Error::invalid("the device or memory belongs to another client"));
        }
        Ok(borrow_handle::<PluginMemory, _>(memory)?.location)
    }
}

impl PluginDevice {
    fn get_hardware_id(&self) -> Option<i32> {
        self.local_index.map(|index| self.info.ordinal.unwrap_or(index as i32))
    }

    pub fn get_local_index(&self) -> Result<usize> {
        self.local_index.ok_or_else(|| Error::invalid(format_args!("{} belongs to another process", self.info.label)))
    }

    /// Records an execution, so that it can be poisoned until `done` is ready.
    pub fn track_execution(&self, launch_id: i32, done: Event) {
        let mut executions = self.executions.lock();
        // Pruning only a full list takes amortised constant time.
        if executions.len() == executions.capacity() {
            executions.retain(|(_, event)| !event.is_ready());
            let unfinished_count = executions.len();
            executions.reserve(unfinished_count);
        }
        executions.push((launch_id, done));
    }

    pub fn get_stream(&self) -> Result<usize> {
        self.get_runtime()?.get_device_stream(self.get_local_index()?)
    }

    fn get_runtime(&self) -> Result<&dyn DeviceRuntime> {
        self.runtime
            .as_deref()
            .ok_or_else(|| Error::invalid(format_args!("{} belongs to a topology without a client", self.info.label)))
    }

    fn get_default_memory(&self) -> Result<*mut PJRT_Memory> {
        self.get_local_index().map(|_| self.memories.0[MemoryKind::default() as usize])
    }
}

pub unsafe fn create<B: Backend>(args: &mut PJRT_TopologyDescription_Create_Args) -> Result<()> {
    let values = borrow_slice(args.create_options, args.num_options)?.iter().map(|raw| read_named_value(raw));
    let options = ClientOptions { values: values.collect::<Result<_>>()?, store: None };
    let name = convert::read_string(args.topology_name, args.topology_name_size)?;
    let (target, platform) = B::create_aot_compiler(&name, &options)?;
    args.topology = into_handle(PluginTopology::without_client(platform, target, (name, options.values)));
    Ok(())
}

pub unsafe fn destroy(args: &mut PJRT_TopologyDescription_Destroy_Args) -> Result<()> {
    convert::destroy_handle::<PluginTopology, _>(args.topology)
}

define_getters! {
    get_platform_name(args: PJRT_TopologyDescription_PlatformName_Args, topology: PluginTopology = topology) {
        (args.platform_name, args.platform_name_size) = to_raw_string(&topology.platform_name);
    }
    get_platform_version(args: PJRT_TopologyDescription_PlatformVersion_Args, topology: PluginTopology = topology) {
        (args.platform_version, args.platform_version_size) = to_raw_string(&topology.platform_version);
    }
    get_descriptions(args: PJRT_TopologyDescription_GetDeviceDescriptions_Args, topology: PluginTopology = topology) {
        (args.descriptions, args.num_descriptions) = (topology.all_devices.0.as_ptr().cast(), topology.devices.len());
    }
    get_attributes(args: PJRT_TopologyDescription_Attributes_Args, _topology: PluginTopology = topology) {
        (args.attributes, args.num_attributes) = to_raw_list(&[]);
    }
    get_fingerprint(args: PJRT_TopologyDescription_Fingerprint_Args, topology: PluginTopology = topology) {
        let devices = topology.devices.iter().map(|PluginDevice { info, .. }| (info.id, info.process_index, &info.kind));
        let summary = format!("{} {:?}", topology.platform_name, devices.collect::<Vec<_>>());
        args.fingerprint = xxh3_64(summary.as_bytes());
    }
    get_memory_kind_ids(
        args: PJRT_TopologyDescription_GetMemorySpaceKindIds_Args, _topology: PluginTopology = topology
    ) {
        const IDS: &[i32] =
            &[MemoryKind::Device as i32, MemoryKind::PinnedHost as i32, MemoryKind::UnpinnedHost as i32];
        (args.memory_space_kind_ids, args.num_memory_space_kind_ids) = to_raw_list(IDS);
    }

    get_description_id(args: PJRT_DeviceDescription_Id_Args, device: PluginDevice = device_description) {
        args.id = device.info.id;
    }
    get_description_process_index(
        args: PJRT_DeviceDescription_ProcessIndex_Args, device: PluginDevice = device_description
    ) {
        args.process_index = device.info.process_index;
    }
    get_description_attributes(
        args: PJRT_DeviceDescription_Attributes_Args, device: PluginDevice = device_description
    ) {
        (args.attributes, args.num_attributes) = device.attributes.as_raw_list();
    }
    get_description_kind(args: PJRT_DeviceDescription_Kind_Args, device: PluginDevice = device_description) {
        (args.device_kind, args.device_kind_size) = to_raw_string(&device.info.kind);
    }
    get_description_label(args: PJRT_DeviceDescription_DebugString_Args, device: PluginDevice = device_description) {
        (args.debug_string, args.debug_string_size) = to_raw_string(&device.info.label);
    }
    get_description_string(args: PJRT_DeviceDescription_ToString_Args, device: PluginDevice = device_description) {
        (args.to_string, args.to_string_size) = to_raw_string(&device.info.representation);
    }

    get_memory_descriptions(
        args: PJRT_DeviceDescription_MemoryDescriptions_Args, _device: PluginDevice = device_description
    ) {
        const KINDS: &[&MemoryKind] = &[&MemoryKind::Device, &MemoryKind::PinnedHost, &MemoryKind::UnpinnedHost];
        (args.memory_descriptions, args.num_memory_descriptions) = (KINDS.as_ptr().cast(), KINDS.len());
        args.default_memory_index = MemoryKind::default() as usize;
    }
    get_memory_description_kind(args: PJRT_MemoryDescription_Kind_Args, kind: MemoryKind = memory_description) {
        ((args.kind, args.kind_size), args.kind_id) = (to_raw_string(kind.name()), *kind as i32);
    }

    get_device_description(args: PJRT_Device_GetDescription_Args, device: PluginDevice = device) {
        args.device_description = as_raw(device);
    }
    is_device_addressable(args: PJRT_Device_IsAddressable_Args, device: PluginDevice = device) {
        args.is_addressable = device.local_index.is_some();
    }
    get_device_hardware_id(args: PJRT_Device_LocalHardwareId_Args, device: PluginDevice = device) {
        args.local_hardware_id = device.get_hardware_id().unwrap_or(-1);
    }
    get_device_memories(args: PJRT_Device_AddressableMemories_Args, device: PluginDevice = device) {
        (args.memories, args.num_memories) = to_raw_list(&device.memories.0);
    }
    get_device_default_memory(args: PJRT_Device_DefaultMemory_Args, device: PluginDevice = device) {
        args.memory = device.get_default_memory()?;
    }
    get_device_attributes(args: PJRT_Device_GetAttributes_Args, device: PluginDevice = device) {
        extern "C" fn delete_nothing(_: *mut PJRT_Device_Attributes) {}
        (args.attributes, args.num_attributes) = device.attributes.as_raw_list();
        args.device_attributes = as_raw(&device.attributes);
        args.attributes_deleter = Some(delete_nothing);
    }
    clear_device_stats(args: PJRT_Device_ClearMemoryStats_Args, device: PluginDevice = device) {
        device.get_runtime()?.clear_stats(device.get_local_index()?);
    }
    poison_execution(args: PJRT_Device_PoisonExecution_Args, device: PluginDevice = device) {
        let payloads = borrow_slice(args.payload, args.num_payload)?;
        let error = read_error(args.error_code, args.error_message, args.error_message_size, payloads)?;
        // Failing an event runs its callbacks, so the lock is released first.
        let executions = device.executions.lock().clone();
        args.poisoned = executions.iter().any(|(id, done)| *id == args.launch_id && done.fail(error.clone()));
    }
    create_tracking_event(args: PJRT_Device_CreateAsyncTrackingEvent_Args, _device: PluginDevice = device) {
        args.event = ptr::null_mut();
    }

    get_memory_id(args: PJRT_Memory_Id_Args, memory: PluginMemory = memory) {
        args.id = memory.id;
    }
    get_memory_kind(args: PJRT_Memory_Kind_Args, memory: PluginMemory = memory) {
        (args.kind, args.kind_size) = to_raw_string(memory.location.kind.name());
    }
    get_memory_kind_id(args: PJRT_Memory_Kind_Id_Args, memory: PluginMemory = memory) {
        args.kind_id = memory.location.kind as i32;
    }
    get_memory_label(args: PJRT_Memory_DebugString_Args, memory: PluginMemory = memory) {
        (args.debug_string, args.debug_string_size) = to_raw_string(&memory.label);
    }
    get_memory_string(args: PJRT_Memory_ToString_Args, memory: PluginMemory = memory) {
        (args.to_string, args.to_string_size) = to_raw_string(&memory.label);
    }
    get_memory_devices(args: PJRT_Memory_AddressableByDevices_Args, memory: PluginMemory = memory) {
        (args.devices, args.num_devices) = (&raw const memory.device, 1);
    }
}

pub unsafe fn get_device_stats(args: &mut PJRT_Device_MemoryStats_Args) -> Result<()> {
    let device: &PluginDevice = borrow_handle(args.device)?;
    let stats = device.get_runtime()?.get_stats(device.get_local_index()?);
    // The caller's flags are uninitialised, so all of them are written.
    *args = PJRT_Device_MemoryStats_Args {
        struct_size: args.struct_size,
        extension_start: args.extension_start,
        device: args.device,
        bytes_in_use: stats.bytes_in_use as i64,
        peak_bytes_in_use: stats.peak_bytes_in_use as i64,
        peak_bytes_in_use_is_set: true,
        num_allocs: stats.allocation_count as i64,
        num_allocs_is_set: true,
        largest_alloc_size: stats.largest_allocation_bytes as i64,
        largest_alloc_size_is_set: true,
        pool_bytes: stats.pool_bytes as i64,
        pool_bytes_is_set: true,
        ..std::mem::zeroed()
    };
    Ok(())
}
