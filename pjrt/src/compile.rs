//! Compiling programs, and loading ones that were compiled before.

use pjrt_sys::PJRT_Program;
use pjrt_sys::options::{AssignmentProto, BuildProto, OptionsProto};
use prost::Message;

use crate::call::{call, init_struct};
use crate::{Client, Device, Error, Executable, LoadedExecutable, Result, Topology};

/// The device assignment of a program. The default is the client's first device.
#[derive(Clone, Debug)]
pub struct CompileOptions {
    replicas: usize,
    partitions: usize,
    devices: Vec<Device>,
    portable: bool,
    proto: Vec<u8>,
}

impl Default for CompileOptions {
    fn default() -> Self {
        Self { replicas: 1, partitions: 1, devices: Vec::new(), portable: false, proto: Vec::new() }
    }
}

impl CompileOptions {
    /// One replica of one partition, on the first device.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs `replicas` copies of the program at once, each with its own arguments.
    #[must_use]
    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas, ..self }
    }

    /// Shards the program over `partitions` devices, according to its sharding annotations.
    #[must_use]
    pub fn partitions(self, partitions: usize) -> Self {
        Self { partitions, ..self }
    }

    /// Names the device for each replica and, within it, each partition.
    #[must_use]
    pub fn devices(self, devices: &[Device]) -> Self {
        Self { devices: devices.to_vec(), ..self }
    }

    /// Leaves the choice of a device to each [launch](crate::LaunchOptions::device).
    #[must_use]
    pub fn portable(self) -> Self {
        Self { portable: true, ..self }
    }

    /// Merges a serialised `xla.CompileOptionsProto` over the other settings, for options that have no method here.
    #[must_use]
    pub fn merge_proto(self, proto: Vec<u8>) -> Self {
        Self { proto, ..self }
    }

    fn encode(&self) -> Result<Vec<u8>> {
        let Self { replicas, partitions, portable, .. } = *self;
        let count = replicas.saturating_mul(partitions);
        if !(1..=i32::MAX as usize).contains(&count) || ![0, count].contains(&self.devices.len()) {
            return Err(Error::invalid(format_args!(
                "cannot run {replicas} replicas of {partitions} partitions on {:?}",
                self.devices
            )));
        }
        let ids =
            self.devices.iter().map(|device| Ok(device.description()?.id()?.into())).collect::<Result<Vec<_>>>()?;
        let assignment = (!ids.is_empty()).then(|| AssignmentProto::new(&ids, partitions));
        let spmd = partitions > 1;
        let build = BuildProto {
            device_ordinal: -1,
            replicas: replicas as i64,
            partitions: partitions as i64,
            spmd,
            assignment,
            ..BuildProto::default()
        };
        // Protocol buffers merge when they are concatenated.
        Ok([OptionsProto { build: Some(build), portable, overrides: Vec::new() }.encode_to_vec(), self.proto.clone()]
            .concat())
    }
}

impl Client {
    /// Compiles StableHLO, as MLIR text or bytecode, for the default device. The entry point is `main`.
    pub fn compile(&self, program: impl AsRef<[u8]>) -> Result<LoadedExecutable> {
        self.compile_with(program, &CompileOptions::new())
    }

    /// Like [`compile`](Self::compile), with a choice of devices.
    pub fn compile_with(&self, program: impl AsRef<[u8]>, options: &CompileOptions) -> Result<LoadedExecutable> {
        options.devices.iter().try_for_each(|device| self.check_owns(device.client(), "the device"))?;
        let (program, options) = (&to_raw_program(program.as_ref()), options.encode()?);
        let (client, compile_options, compile_options_size) = (self.as_raw(), options.as_ptr().cast(), options.len());
        // SAFETY: the program and the options outlive the call.
        let args = unsafe {
            call!(self.plugin(), PJRT_Client_Compile { client, program, compile_options, compile_options_size })
        }?;
        LoadedExecutable::new(self, args.executable)
    }

    /// Loads a program that this client's plugin has compiled, such as one [for a topology](Topology::compile).
    pub fn load_executable(&self, executable: &Executable) -> Result<LoadedExecutable> {
        if !std::ptr::eq(executable.plugin().api(), self.plugin().api()) {
            return Err(Error::invalid("the executable belongs to another plugin"));
        }
        let (client, executable) = (self.as_raw(), executable.raw.get());
        // SAFETY: both handles are alive, and of one plugin.
        let args = unsafe { call!(self.plugin(), PJRT_Client_Load { client, executable }) }?;
        LoadedExecutable::new(self, args.loaded_executable)
    }

    /// Loads what [`Executable::serialize`] wrote with the same plugin. That may be machine code, so load only bytes
    /// that you trust.
    pub fn deserialize(&self, bytes: &[u8]) -> Result<LoadedExecutable> {
        // SAFETY: the bytes outlive the call.
        let args = unsafe {
            call!(
                self.plugin(),
                PJRT_Executable_DeserializeAndLoad {
                    client: self.as_raw(),
                    serialized_executable: bytes.as_ptr().cast(),
                    serialized_executable_size: bytes.len(),
                }
            )
        }?;
        LoadedExecutable::new(self, args.loaded_executable)
    }
}

impl Topology {
    /// Compiles ahead of time, for a client of these devices to [deserialize](Client::deserialize) later.
    pub fn compile(&self, program: impl AsRef<[u8]>, options: &CompileOptions) -> Result<Executable> {
        let (program, options) = (&to_raw_program(program.as_ref()), options.encode()?);
        let (topology, compile_options, compile_options_size) =
            (self.raw.get(), options.as_ptr().cast(), options.len());
        // SAFETY: the program and the options outlive the call.
        let args =
            unsafe { call!(self.plugin(), PJRT_Compile { topology, program, compile_options, compile_options_size }) }?;
        Executable::new(self.keep_alive.clone(), args.executable)
    }
}

fn to_raw_program(code: &[u8]) -> PJRT_Program {
    let format = ferro_frontend::detect_pjrt_format(code);
    let (format, format_size) = (format.as_ptr().cast(), format.len());
    // SAFETY: zeros are valid in a C struct.
    unsafe {
        init_struct!(PJRT_Program { code: code.as_ptr().cast_mut().cast(), code_size: code.len(), format, format_size })
    }
}
