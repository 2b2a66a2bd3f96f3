use pjrt::{Array, DType, Result, Shape, Value};

use super::{create_client, load_plugin};

#[test]
fn a_client_describes_itself() -> Result<()> {
    assert!(
        matches!(load_plugin().attributes()?["stablehlo_current_version"], Value::Integers(ref version) if version[0] == 1)
    );
    let client = create_client();
    assert_eq!((&*client.platform_name()?, client.process_index()?), ("cpu", 0));
    let (devices, topology) = (client.devices()?, client.topology()?);
    assert_eq!((devices.len(), &devices), (2, &client.addressable_devices()?));
    assert_eq!(topology.platform_name()?, "cpu");
    for (device, described) in devices.iter().zip(topology.devices()?) {
        assert_eq!(device, &client.device(described.id()?)?);
        assert_eq!(described.kind()?, "cpu");
        assert!(device.is_addressable()? && device.default_memory()?.devices()?.contains(device));
    }
    assert!(client.device(99).is_err());
    assert_eq!(client.default_layout(&Shape::new(DType::F32, &[2, 3]))?, "{1,0}");
    Ok(())
}

#[test]
fn buffers_move_between_devices_and_memories() -> Result<()> {
    let (client, array) = (create_client(), Array::new(&[1, 2, 3], &[3])?);
    let devices = client.devices()?;
    let moved = devices[0].upload(&array)?.copy_to_device(&devices[1])?;
    assert_eq!((&moved.device()?, &moved.to_array()?), (&devices[1], &array));
    assert_eq!((moved.device_bytes()?, &*moved.layout()?), (12, "{0}"));
    let pinned = devices[0].memories()?.into_iter().find(|memory| memory.kind().unwrap() == "pinned_host").unwrap();
    for buffer in [moved.copy_to_memory(&pinned)?, pinned.upload(&array)?] {
        assert_eq!((&buffer.memory()?, &buffer.to_array()?), (&pinned, &array));
    }
    Ok(())
}

#[test]
fn handles_keep_their_client_alive() -> Result<()> {
    let description = create_client().default_device()?.description()?;
    let buffer = create_client().buffer(&[7u8], &[])?;
    assert_eq!((description.id()?, buffer.to_vec::<u8>()?), (0, vec![7]));
    Ok(())
}
