//! Descriptions of devices, which need not be attached to this machine.

use std::sync::Arc;

use pjrt_sys::{PJRT_DeviceDescription, PJRT_TopologyDescription};

use crate::call::{KeepAlive, RawHandle, borrow_slice, borrow_text, call, define_getters, impl_drop, take_bytes};
use crate::{Attributes, Client, Plugin, Result, Shape, value};

/// The devices of a job.
#[derive(Clone)]
pub struct Topology {
    pub(crate) raw: RawHandle<PJRT_TopologyDescription>,
    pub(crate) keep_alive: KeepAlive,
}

/// The static properties of a device.
#[derive(Clone)]
pub struct DeviceDescription {
    pub(crate) raw: RawHandle<PJRT_DeviceDescription>,
    keep_alive: KeepAlive,
}

/// Owns a topology that does not belong to a client.
struct TopologyOwner {
    raw: RawHandle<PJRT_TopologyDescription>,
    plugin: Plugin,
}

impl TopologyOwner {
    fn plugin(&self) -> Plugin {
        self.plugin
    }
}

impl_drop!(TopologyOwner, PJRT_TopologyDescription_Destroy, topology);

impl Topology {
    /// Describes devices by a name and options that `plugin` defines, to [compile](Self::compile) for them ahead of time.
    pub fn new(plugin: Plugin, name: &str, options: &Attributes) -> Result<Self> {
        let options = value::to_raw_values(options);
        // SAFETY: the name and the options outlive the call.
        let args = unsafe {
            call!(
                plugin,
                PJRT_TopologyDescription_Create {
                    topology_name: name.as_ptr().cast(),
                    topology_name_size: name.len(),
                    create_options: options.as_ptr(),
                    num_options: options.len(),
                }
            )
        }?;
        Self::from_owned(plugin, args.topology)
    }

    /// Reads what [`serialize`](Self::serialize) wrote.
    pub fn deserialize(plugin: Plugin, bytes: &[u8]) -> Result<Self> {
        let (serialized_topology, serialized_topology_size) = (bytes.as_ptr().cast(), bytes.len());
        // SAFETY: the bytes outlive the call.
        let args = unsafe {
            call!(plugin, PJRT_TopologyDescription_Deserialize { serialized_topology, serialized_topology_size })
        }?;
        Self::from_owned(plugin, args.topology)
    }

    /// The serialised `xla.ShapeProto`, with its layout, of an array in memory of this [kind](crate::MemoryDescription).
    pub fn make_canonical_shape(&self, shape: &Shape, memory_kind_id: i32) -> Result<Vec<u8>> {
        let dims = shape.raw_dims()?;
        // SAFETY: the dimensions outlive the call, and the result is copied before it is freed.
        unsafe {
            let args = call!(
                self.plugin(),
                PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace {
                    topology: self.raw.get(),
                    memory_space_kind_id: memory_kind_id,
                    dims: dims.as_ptr(),
                    num_dims: dims.len(),
                    element_type: shape.dtype.to_raw(),
                }
            )?;
            let bytes = borrow_slice(args.serialized_shape.cast(), args.serialized_shape_size).to_vec();
            args.serialized_shape_deleter.inspect(|delete| delete(args.serialized_shape));
            Ok(bytes)
        }
    }

    fn from_owned(plugin: Plugin, raw: *mut PJRT_TopologyDescription) -> Result<Self> {
        let raw = RawHandle::new(raw)?;
        Ok(Self { raw: raw.clone(), keep_alive: KeepAlive::new(plugin, Arc::new(TopologyOwner { raw, plugin })) })
    }

    pub(crate) fn from_client(client: &Client, raw: *mut PJRT_TopologyDescription) -> Result<Self> {
        Ok(Self { raw: RawHandle::new(raw)?, keep_alive: client.keep_alive() })
    }

    pub(crate) fn plugin(&self) -> Plugin {
        self.keep_alive.plugin
    }

    define_getters! { self as topology;
        /// Such as `cpu` or `cuda`.
        pub fn platform_name() -> String = PJRT_TopologyDescription_PlatformName
            => |args| borrow_text(args.platform_name, args.platform_name_size).into();
        /// The plugin's own description of its build.
        pub fn platform_version() -> String = PJRT_TopologyDescription_PlatformVersion
            => |args| borrow_text(args.platform_version, args.platform_version_size).into();
        /// Its devices.
        pub fn devices() -> Vec<DeviceDescription> = PJRT_TopologyDescription_GetDeviceDescriptions => |args| {
            let devices = borrow_slice(args.descriptions, args.num_descriptions).iter();
            devices.map(|&device| DeviceDescription::new(self.keep_alive.clone(), device)).collect::<Result<_>>()?
        };
        /// The plugin-specific attributes.
        pub fn attributes() -> Attributes = PJRT_TopologyDescription_Attributes
            => |args| value::read_values(args.attributes, args.num_attributes);
        /// Bytes in a format of the plugin's own.
        pub fn serialize() -> Vec<u8> = PJRT_TopologyDescription_Serialize => |args| {
            let (owner, deleter) = (args.serialized_topology, args.serialized_topology_deleter);
            take_bytes(args.serialized_bytes, args.serialized_bytes_size, owner, deleter)
        };
    }
}

impl DeviceDescription {
    pub(crate) fn new(keep_alive: KeepAlive, raw: *mut PJRT_DeviceDescription) -> Result<Self> {
        Ok(Self { raw: RawHandle::new(raw)?, keep_alive })
    }

    pub(crate) fn plugin(&self) -> Plugin {
        self.keep_alive.plugin
    }

    define_getters! { self as device_description;
        /// An id that is unique in the job.
        pub fn id() -> i32 = PJRT_DeviceDescription_Id => |args| args.id;
        /// The process that can use the device.
        pub fn process_index() -> i32 = PJRT_DeviceDescription_ProcessIndex => |args| args.process_index;
        /// The vendor's name for the model.
        pub fn kind() -> String = PJRT_DeviceDescription_Kind
            => |args| borrow_text(args.device_kind, args.device_kind_size).into();
        /// A short human-readable name.
        pub fn name() -> String = PJRT_DeviceDescription_ToString
            => |args| borrow_text(args.to_string, args.to_string_size).into();
        /// The plugin-specific attributes.
        pub fn attributes() -> Attributes = PJRT_DeviceDescription_Attributes
            => |args| value::read_values(args.attributes, args.num_attributes);
    }
}
