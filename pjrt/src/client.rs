//! Clients, which give access to a plugin's devices and compiler.

use std::fmt;
use std::sync::Arc;

use pjrt_sys::{PJRT_Client, PJRT_Device, PJRT_Memory};

use crate::call::{KeepAlive, RawHandle, borrow_slice, borrow_text, call, define_getters, impl_drop, init_struct};
use crate::store::{self, SharedStore};
use crate::{Attributes, Device, Error, KeyValueStore, Memory, Plugin, Result, Topology, Value, value};

/// The options of a new client. Each plugin defines its own.
#[derive(Clone, Default)]
pub struct ClientOptions {
    values: Attributes,
    store: Option<SharedStore>,
}

impl ClientOptions {
    /// No options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a named option, such as `cpu_device_count`.
    #[must_use]
    pub fn set(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.values.insert(name.into(), value.into());
        self
    }

    /// Sets the store that the processes of a distributed job share.
    #[must_use]
    pub fn key_value_store(self, store: Arc<dyn KeyValueStore>) -> Self {
        Self { store: Some(store), ..self }
    }
}

/// A running backend. Clones share it, and it ends when the last of them and of its buffers and programs is dropped.
#[derive(Clone)]
pub struct Client {
    raw: RawHandle<PJRT_Client>,
    owner: Arc<ClientOwner>,
}

struct ClientOwner {
    raw: RawHandle<PJRT_Client>,
    plugin: Plugin,
    /// The plugin has this box's address.
    _store: Option<Box<SharedStore>>,
}

impl ClientOwner {
    fn plugin(&self) -> Plugin {
        self.plugin
    }
}

impl_drop!(ClientOwner, PJRT_Client_Destroy, client);

impl Client {
    /// Starts a client of `plugin`.
    pub fn new(plugin: Plugin, options: &ClientOptions) -> Result<Self> {
        let (values, store) = (value::to_raw_values(&options.values), options.store.clone().map(Box::new));
        // SAFETY: the options outlive the call, and the store outlives the client.
        let raw = unsafe {
            let mut args =
                init_struct!(PJRT_Client_Create_Args { create_options: values.as_ptr(), num_options: values.len() });
            store.as_deref().inspect(|store| store::attach(store, &mut args));
            plugin.invoke(plugin.api().PJRT_Client_Create, "PJRT_Client_Create", &mut args)?;
            RawHandle::new(args.client)?
        };
        Ok(Self { raw: raw.clone(), owner: Arc::new(ClientOwner { raw, plugin, _store: store }) })
    }

    /// Starts Ferro on this machine's CPU. For options, pass [`Plugin::cpu`] to [`Client::new`].
    #[cfg(feature = "cpu")]
    pub fn cpu() -> Result<Self> {
        Self::new(Plugin::cpu()?, &ClientOptions::new())
    }

    /// Starts Ferro on this machine's NVIDIA GPUs. If the driver is missing, the error names it.
    #[cfg(feature = "cuda")]
    pub fn cuda() -> Result<Self> {
        Self::new(Plugin::gpu()?, &ClientOptions::new().set("platform", "cuda"))
    }

    /// Starts Ferro on this machine's AMD GPUs. If the driver is missing, the error names it.
    #[cfg(feature = "rocm")]
    pub fn rocm() -> Result<Self> {
        Self::new(Plugin::gpu()?, &ClientOptions::new().set("platform", "rocm"))
    }

    /// Starts Ferro on this machine's GPUs that have a Vulkan driver. If the driver is missing, the error names it.
    #[cfg(feature = "wgpu")]
    pub fn vulkan() -> Result<Self> {
        Self::new(Plugin::gpu()?, &ClientOptions::new().set("platform", "vulkan"))
    }

    /// Starts Ferro on this Mac's GPU.
    #[cfg(feature = "wgpu")]
    pub fn metal() -> Result<Self> {
        Self::new(Plugin::gpu()?, &ClientOptions::new().set("platform", "metal"))
    }

    /// Starts the plugin in the shared library at `path`, with no options. See [`Plugin::load`].
    pub fn load(path: impl AsRef<std::path::Path>) -> Result<Self> {
        Self::new(Plugin::load(path)?, &ClientOptions::new())
    }

    /// The plugin behind this client.
    pub fn plugin(&self) -> Plugin {
        self.owner.plugin
    }

    /// The C handle, for entries that this crate does not wrap.
    pub fn as_raw(&self) -> *mut PJRT_Client {
        self.raw.get()
    }

    define_getters! { self as client;
        /// Such as `cpu` or `cuda`.
        pub fn platform_name() -> String = PJRT_Client_PlatformName
            => |args| borrow_text(args.platform_name, args.platform_name_size).into();
        /// The plugin's own description of its build.
        pub fn platform_version() -> String = PJRT_Client_PlatformVersion
            => |args| borrow_text(args.platform_version, args.platform_version_size).into();
        /// This process's index in its job.
        pub fn process_index() -> i32 = PJRT_Client_ProcessIndex => |args| args.process_index;
        /// The devices of all processes of the job.
        pub fn devices() -> Vec<Device> = PJRT_Client_Devices
            => |args| self.wrap_devices(borrow_slice(args.devices, args.num_devices))?;
        /// The devices that this process can use.
        pub fn addressable_devices() -> Vec<Device> = PJRT_Client_AddressableDevices
            => |args| self.wrap_devices(borrow_slice(args.addressable_devices, args.num_addressable_devices))?;
        /// The memories that this process can use.
        pub fn addressable_memories() -> Vec<Memory> = PJRT_Client_AddressableMemories
            => |args| self.wrap_memories(borrow_slice(args.addressable_memories, args.num_addressable_memories))?;
        /// A description of the job's devices.
        pub fn topology() -> Topology = PJRT_Client_TopologyDescription
            => |args| Topology::from_client(self, args.topology)?;
    }

    /// The first addressable device, where arrays and programs go by default.
    pub fn default_device(&self) -> Result<Device> {
        self.addressable_devices()?.into_iter().next().ok_or_else(|| Error::missing_feature("device"))
    }

    /// The device with this [id](crate::DeviceDescription::id).
    pub fn device(&self, id: i32) -> Result<Device> {
        // SAFETY: the client is alive.
        Device::new(
            self,
            unsafe { call!(self.plugin(), PJRT_Client_LookupDevice { client: self.as_raw(), id }) }?.device,
        )
    }

    pub(crate) fn keep_alive(&self) -> KeepAlive {
        KeepAlive::new(self.plugin(), self.owner.clone())
    }

    pub(crate) fn wrap_devices(&self, devices: &[*mut PJRT_Device]) -> Result<Vec<Device>> {
        devices.iter().map(|&device| Device::new(self, device)).collect()
    }

    pub(crate) fn wrap_memories(&self, memories: &[*mut PJRT_Memory]) -> Result<Vec<Memory>> {
        memories.iter().map(|&memory| Memory::new(self, memory)).collect()
    }

    /// Fails unless `owner` is this client. Plugins do not check which client a handle belongs to.
    pub(crate) fn check_owns(&self, owner: &Self, description: &str) -> Result<()> {
        if self == owner {
            Ok(())
        } else {
            Err(Error::invalid(format_args!("{description} belongs to another client")))
        }
    }
}

impl PartialEq for Client {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.owner, &other.owner)
    }
}

impl Eq for Client {}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.platform_name().unwrap_or_default()).finish()
    }
}
