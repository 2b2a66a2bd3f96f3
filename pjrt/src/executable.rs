//! The metadata of a compiled program.

use pjrt_sys::{PJRT_Buffer_Type, PJRT_Executable};

use crate::call::{
    KeepAlive, RawHandle, borrow_slice, borrow_text, call, copy_byte_strings, define_getters, impl_drop, init_struct,
    take_bytes,
};
use crate::{Attributes, Plugin, Result, Shape, value};

/// A compiled program, to inspect or serialise. A [`LoadedExecutable`](crate::LoadedExecutable) is one that can run.
pub struct Executable {
    pub(crate) raw: RawHandle<PJRT_Executable>,
    keep_alive: KeepAlive,
}

/// The device memory that one run needs, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// For its arguments.
    pub arguments: i64,
    /// For its outputs.
    pub outputs: i64,
    /// Counted in both `arguments` and `outputs`, because outputs alias donated arguments.
    pub aliased: i64,
    /// For intermediate values.
    pub scratch: i64,
}

impl_drop!(Executable, PJRT_Executable_Destroy, executable);

impl Executable {
    pub(crate) fn new(keep_alive: KeepAlive, raw: *mut PJRT_Executable) -> Result<Self> {
        Ok(Self { raw: RawHandle::new(raw)?, keep_alive })
    }

    pub(crate) fn plugin(&self) -> Plugin {
        self.keep_alive.plugin
    }

    /// The program as the plugin reports it. For one device, Ferro returns the source.
    pub(crate) fn read_program(&self) -> Result<Vec<u8>> {
        // SAFETY: the first call sets `code_size`, and the second writes that many bytes to `code`.
        unsafe {
            let (executable, mut program) = (self.raw.get(), init_struct!(PJRT_Program {}));
            call!(self.plugin(), PJRT_Executable_OptimizedProgram { executable, program: &raw mut program })?;
            let mut code = vec![0_u8; program.code_size];
            program.code = code.as_mut_ptr().cast();
            call!(self.plugin(), PJRT_Executable_OptimizedProgram { executable, program: &raw mut program })?;
            Ok(code)
        }
    }

    define_getters! { self as executable;
        /// The name of its module.
        pub fn name() -> String = PJRT_Executable_Name
            => |args| borrow_text(args.executable_name, args.executable_name_size).into();
        /// The number of replicas.
        pub fn replicas() -> usize = PJRT_Executable_NumReplicas => |args| args.num_replicas;
        /// The number of partitions of each replica.
        pub fn partitions() -> usize = PJRT_Executable_NumPartitions => |args| args.num_partitions;
        /// The number of outputs on each device.
        pub fn output_count() -> usize = PJRT_Executable_NumOutputs => |args| args.num_outputs;
        fn output_dtypes() -> Vec<PJRT_Buffer_Type> = PJRT_Executable_OutputElementTypes
            => |args| borrow_slice(args.output_types, args.num_output_types).to_vec();
        /// The shape of each output on each device.
        pub fn output_shapes() -> Vec<Shape> = PJRT_Executable_OutputDimensions => |args| {
            let ranks = borrow_slice(args.dim_sizes, args.num_outputs);
            let mut dims = borrow_slice(args.dims, ranks.iter().sum());
            let shape = |(dtype, &rank)| Shape::from_raw(dtype, dims.split_off(..rank).unwrap_or_default());
            self.output_dtypes()?.into_iter().zip(ranks).map(shape).collect::<Result<_>>()?
        };
        /// The [kind of memory](crate::Memory::kind) that each output is in.
        pub fn output_memory_kinds() -> Vec<String> = PJRT_Executable_OutputMemoryKinds => |args| {
            let kinds = copy_byte_strings(args.memory_kinds, args.memory_kind_sizes, args.num_outputs);
            kinds.iter().map(|kind| String::from_utf8_lossy(kind).into()).collect()
        };
        /// Bytes that are equal for equal programs, options and compilers.
        pub fn fingerprint() -> Vec<u8> = PJRT_Executable_Fingerprint
            => |args| borrow_slice(args.executable_fingerprint.cast(), args.executable_fingerprint_size).to_vec();
        /// The compiler's estimates, such as `flops`.
        pub fn cost_analysis() -> Attributes = PJRT_Executable_GetCostAnalysis
            => |args| value::read_values(args.properties, args.num_properties);
        /// The memory that one run needs.
        pub fn memory_usage() -> MemoryUsage = PJRT_Executable_GetCompiledMemoryStats => |args| MemoryUsage {
            arguments: args.argument_size_in_bytes,
            outputs: args.output_size_in_bytes,
            aliased: args.alias_size_in_bytes,
            scratch: args.temp_size_in_bytes,
        };
        /// Bytes for [`Client::deserialize`](crate::Client::deserialize), in a format of the plugin's own.
        pub fn serialize() -> Vec<u8> = PJRT_Executable_Serialize => |args| {
            let (owner, deleter) = (args.serialized_executable, args.serialized_executable_deleter);
            take_bytes(args.serialized_bytes, args.serialized_bytes_size, owner, deleter)
        };
    }
}
