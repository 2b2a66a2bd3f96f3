//! Devices, memories and topologies agree with each other.

use pjrt::sys::*;

use super::harness::*;

#[test]
fn the_topology_describes_the_clients_devices() {
    for_each_client(|TestClient { api, client, .. }| unsafe {
        let version = call!(api, PJRT_Client_PlatformVersion { client });
        assert!(copy_string(version.platform_version, version.platform_version_size).contains("ferro"));
        let topology = call!(api, PJRT_Client_TopologyDescription { client }).topology;
        let client_name = call!(api, PJRT_Client_PlatformName { client });
        let topology_name = call!(api, PJRT_TopologyDescription_PlatformName { topology });
        assert_eq!(
            copy_string(client_name.platform_name, client_name.platform_name_size),
            copy_string(topology_name.platform_name, topology_name.platform_name_size)
        );

        let devices = call!(api, PJRT_Client_Devices { client });
        let described = call!(api, PJRT_TopologyDescription_GetDeviceDescriptions { topology });
        assert_eq!(devices.num_devices, described.num_descriptions);
        for (index, device) in copy_array(devices.devices, devices.num_devices).into_iter().enumerate() {
            let id_of = |device_description| call!(api, PJRT_DeviceDescription_Id { device_description }).id;
            let id = id_of(call!(api, PJRT_Device_GetDescription { device }).device_description);
            assert_eq!(id, id_of(*described.descriptions.add(index)));
            assert_eq!(call!(api, PJRT_Client_LookupDevice { client, id }).device, device);
            assert!(call!(api, PJRT_Device_IsAddressable { device }).is_addressable);
        }
        assert!(attempt!(api, PJRT_Client_LookupDevice { client, id: -1 }).is_err());
    });
}

#[test]

fn each_memory_lists_its_device() {
    for_each_client(|TestClient { api, client, device }| unsafe {
        let (all, own) = (
            call!(api, PJRT_Client_AddressableMemories { client }),
            call!(api, PJRT_Device_AddressableMemories { device }),
        );
        let (all, own) = (
            copy_array(all.addressable_memories, all.num_addressable_memories),
            copy_array(own.memories, own.num_memories),
        );
        assert_eq!(call!(api, PJRT_Device_DefaultMemory { device }).memory, own[0]);
        let kind = |&memory| {
            let (devices, kind) =
                (call!(api, PJRT_Memory_AddressableByDevices { memory }), call!(api, PJRT_Memory_Kind { memory }));
            assert!(all.contains(&memory) && copy_array(devices.devices, devices.num_devices).contains(&device));
            copy_string(kind.kind, kind.kind_size)
        };
        assert_eq!(own.iter().map(kind).collect::<Vec<_>>(), ["device", "pinned_host", "unpinned_host"]);
    });
}
