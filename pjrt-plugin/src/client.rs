//! The plugin itself, and its clients.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::Arc;

use ferro_sync::Mutex;
use pjrt_sys::*;

use crate::convert::{
    self, NamedValues, as_raw, borrow_handle, borrow_slice, define_getters, into_handle, make_null_error,
    read_named_value, to_raw_list, to_raw_string,
};
use crate::deferred_launch::DeviceQueues;
use crate::dma::DmaRanges;
use crate::entry::call_entry;
use crate::store::CallbackStore;
use crate::topology::PluginTopology;
use ferro_backend::{Backend, ClientOptions, Error, Event, OptionValue, Result, get_default_assignment};

pub struct PluginClient<B: Backend> {
    /// Declared first, so that memory is unpinned before the backend is dropped.
    pub dma_ranges: DmaRanges,
    pub backend: Arc<B>,
    pub topology: PluginTopology,
    /// The option `inspect_sharding`: see [`crate::partitioner::INSPECTING_CALLBACKS`].
    pub inspects_sharding: bool,
    /// For each local device, the submission of the last deferred launch with collectives or host transfers. Such
    /// launches reach the backend in the order of their calls.
    pub last_ordered_launches: Mutex<Vec<Event>>,
    /// By device assignment, the calls with an `execute_device` that wait for the calls of the other devices.
    pub partial_launches: Mutex<BTreeMap<Vec<i64>, DeviceQueues<B>>>,
}

/// Buffers and executables share the client, so the order in which the caller destroys them does not matter.
pub type ClientHandle<B> = Arc<PluginClient<B>>;

/// The version of Shardy's dialect to which callers downgrade a module. Undeclared, it would advance with the caller.
const SHARDY_VERSION: [i64; 3] = [0, 0, 1];

/// Until June 2025 the header's `struct_size` omitted `num_attributes`, although every caller's struct has that field.
/// So the struct is written in place, whichever of the two sizes it declares.
pub unsafe extern "C" fn get_plugin_attributes<B: Backend>(args: *mut PJRT_Plugin_Attributes_Args) -> *mut PJRT_Error {
    call_entry(args, [offset_of!(PJRT_Plugin_Attributes_Args, num_attributes); 2], list_attributes::<B>)
}

/// Callers keep the list for as long as the process lives.
unsafe fn list_attributes<B: Backend>(args: &mut PJRT_Plugin_Attributes_Args) -> Result<()> {
    static LISTS: Mutex<BTreeMap<[[i64; 3]; 2], NamedValues>> = Mutex::new(BTreeMap::new());
    let names = ["stablehlo_minimum_version", "stablehlo_current_version", "sdy_current_version"].map(String::from);
    let versions = B::STABLEHLO_VERSIONS.into_iter().chain([SHARDY_VERSION]);
    let values = names.into_iter().zip(versions.map(|version| OptionValue::Integers(version.into())));
    (args.attributes, args.num_attributes) =
        LISTS.lock().entry(B::STABLEHLO_VERSIONS).or_insert_with(|| NamedValues::new(values.collect())).as_raw_list();
    Ok(())
}

pub unsafe fn create<B: Backend>(args: &mut PJRT_Client_Create_Args) -> Result<()> {
    let values = borrow_slice(args.create_options, args.num_options)?.iter().map(|raw| read_named_value(raw));
    let options = ClientOptions { values: values.collect::<Result<_>>()?, store: CallbackStore::from_args(args) };
    let inspects_sharding = options.get_bool("inspect_sharding")?.unwrap_or(false);
    let (backend, platform) = B::create(&options)?;
    let backend = Arc::new(backend);
    let topology = PluginTopology::new(platform, &backend);
    let last_ordered_launches = Mutex::new(vec![Event::READY; topology.local_devices.0.len()]);
    let dma_ranges = DmaRanges::default();
    args.client = into_handle(ClientHandle::new(PluginClient {
        dma_ranges,
        backend,
        topology,
        inspects_sharding,
        last_ordered_launches,
        partial_launches: Mutex::default(),
    }));
    Ok(())
}

pub unsafe fn destroy<B: Backend>(args: &mut PJRT_Client_Destroy_Args) -> Result<()> {
    convert::destroy_handle::<ClientHandle<B>, _>(args.client)
}

define_getters! {
    get_platform_name<B>(args: PJRT_Client_PlatformName_Args, client: ClientHandle<B> = client) {
        (args.platform_name, args.platform_name_size) = to_raw_string(&client.topology.platform_name);
    }
    get_platform_version<B>(args: PJRT_Client_PlatformVersion_Args, client: ClientHandle<B> = client) {
        (args.platform_version, args.platform_version_size) = to_raw_string(&client.topology.platform_version);
    }
    get_process_index<B>(args: PJRT_Client_ProcessIndex_Args, client: ClientHandle<B> = client) {
        args.process_index = client.topology.process_index;
    }
    get_topology<B>(args: PJRT_Client_TopologyDescription_Args, client: ClientHandle<B> = client) {
        args.topology = as_raw(&client.topology);
    }
    get_devices<B>(args: PJRT_Client_Devices_Args, client: ClientHandle<B> = client) {
        (args.devices, args.num_devices) = to_raw_list(&client.topology.all_devices.0);
    }
    get_local_devices<B>(args: PJRT_Client_AddressableDevices_Args, client: ClientHandle<B> = client) {
        (args.addressable_devices, args.num_addressable_devices) = to_raw_list(&client.topology.local_devices.0);
    }
    get_local_memories<B>(args: PJRT_Client_AddressableMemories_Args, client: ClientHandle<B> = client) {
        (args.addressable_memories, args.num_addressable_memories) = to_raw_list(&client.topology.local_memories.0);
    }
    lookup_device<B>(args: PJRT_Client_LookupDevice_Args, client: ClientHandle<B> = client) {
        args.device = as_raw(client.topology.find_device(args.id.into())?);
    }
}

pub unsafe fn lookup_local_device<B: Backend>(args: &mut PJRT_Client_LookupAddressableDevice_Args) -> Result<()> {
    let client: &ClientHandle<B> = borrow_handle(args.client)?;
    let id = args.local_hardware_id;
    let device = client.topology.find_local_device(id).map(as_raw);
    args.addressable_device = device.ok_or_else(|| Error::invalid(format_args!("there is no local device {id}")))?;
    Ok(())
}

pub unsafe fn get_assignment<B: Backend>(args: &mut PJRT_Client_DefaultDeviceAssignment_Args) -> Result<()> {
    let available = borrow_handle::<ClientHandle<B>, _>(args.client)?.topology.get_device_ids();
    let ids = get_default_assignment(args.num_replicas as usize, args.num_partitions as usize, &available)?;
    if args.default_assignment.is_null() {
        return Err(make_null_error("the assignment"));
    }
    if args.default_assignment_size < ids.len() {
        return Err(Error::invalid(format_args!(
            "the assignment has {} devices, but `default_assignment_size` is {}",
            ids.len(),
            args.default_assignment_size
        )));
    }
    for (index, &id) in ids.iter().enumerate() {
        args.default_assignment.add(index).write(id as i32);
    }
    Ok(())
}
