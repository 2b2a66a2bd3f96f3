//! The serialised forms of a topology and of a shape, which are XLA's protobuf messages.

use std::ffi::c_char;
use std::marker::PhantomData;

use pjrt_sys::*;
use prost::{Message, Oneof};

use crate::convert::{borrow_bytes, borrow_handle, borrow_slice, into_handle, into_owned_bytes, read_shape};
use crate::topology::{AotTarget, PluginTopology};
use ferro_backend::{
    AotCompiler, Backend, ClientOptions, CompileOptions, Error, MemoryKind, OptionValue, PjrtDeviceInfo, PlatformInfo,
    ProgramDescription, Result,
};

const TYPE_URL: &str = "type.googleapis.com/ferro.Topology";

/// XLA's `PjRtTopologyDescriptionProto`.
#[derive(Message)]
struct TopologyProto {
    #[prost(string, tag = "2")]
    platform_name: String,
    #[prost(string, tag = "3")]
    platform_version: String,
    #[prost(message, required, tag = "9")]
    platform_specific: AnyProto,
}

/// `google.protobuf.Any`, holding a [`DevicesProto`].
#[derive(Message)]
struct AnyProto {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct DevicesProto {
    #[prost(int32, tag = "1")]
    process_index: i32,
    #[prost(message, repeated, tag = "2")]
    devices: Vec<DeviceProto>,
    #[prost(string, tag = "3")]
    target_name: String,
    #[prost(message, repeated, tag = "4")]
    target_options: Vec<NamedValueProto>,
}

#[derive(Message)]
struct DeviceProto {
    #[prost(int32, tag = "1")]
    id: i32,
    #[prost(int32, tag = "2")]
    process_index: i32,
    #[prost(string, tag = "3")]
    kind: String,
    #[prost(string, tag = "4")]
    representation: String,
    #[prost(string, tag = "5")]
    label: String,
    #[prost(message, repeated, tag = "6")]
    attributes: Vec<NamedValueProto>,
}

/// The value is `integers` unless there is a `scalar`.
#[derive(Message)]
struct NamedValueProto {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int64, repeated, tag = "2")]
    integers: Vec<i64>,
    #[prost(oneof = "ScalarProto", tags = "3, 4, 5, 6")]
    scalar: Option<ScalarProto>,
}

#[derive(Oneof)]
enum ScalarProto {
    #[prost(string, tag = "3")]
    String(String),
    #[prost(int64, tag = "4")]
    Integer(i64),
    #[prost(float, tag = "5")]
    Float(f32),
    #[prost(bool, tag = "6")]
    Bool(bool),
}

#[derive(Message)]
struct ShapeProto {
    #[prost(uint32, tag = "2")]
    element_type: u32,
    #[prost(int64, repeated, tag = "3")]
    dimensions: Vec<i64>,
    #[prost(message, tag = "5")]
    layout: Option<LayoutProto>,
    #[prost(bool, repeated, tag = "6")]
    is_dynamic_dimension: Vec<bool>,
}

#[derive(Message)]
struct LayoutProto {
    #[prost(int64, repeated, tag = "1")]
    minor_to_major: Vec<i64>,
}

fn encode_values(values: &[(String, OptionValue)]) -> Vec<NamedValueProto> {
    let encode = |(name, value): (String, OptionValue)| {
        let scalar = Some(match value {
            OptionValue::Integers(integers) => return NamedValueProto { name, integers, scalar: None },
            OptionValue::String(text) => ScalarProto::String(text),
            OptionValue::Integer(integer) => ScalarProto::Integer(integer),
            OptionValue::Float(float) => ScalarProto::Float(float),
            OptionValue::Bool(flag) => ScalarProto::Bool(flag),
        });
        NamedValueProto { name, integers: Vec::new(), scalar }
    };
    values.iter().cloned().map(encode).collect()
}

fn decode_values(values: Vec<NamedValueProto>) -> Vec<(String, OptionValue)> {
    let decode = |NamedValueProto { name, integers, scalar }| match scalar {
        None => (name, OptionValue::Integers(integers)),
        Some(ScalarProto::String(text)) => (name, OptionValue::String(text)),
        Some(ScalarProto::Integer(integer)) => (name, OptionValue::Integer(integer)),
        Some(ScalarProto::Float(float)) => (name, OptionValue::Float(float)),
        Some(ScalarProto::Bool(flag)) => (name, OptionValue::Bool(flag)),
    };
    values.into_iter().map(decode).collect()
}

/// Creates its compiler for each program, so that reading a topology needs no vendor's toolchain.
struct LazyCompiler<B>(AotTarget, PhantomData<B>);

impl<B: Backend> AotCompiler for LazyCompiler<B> {
    fn compile(&self, stablehlo: &[u8], options: &CompileOptions) -> Result<ProgramDescription> {
        let (name, values) = self.0.clone();
        B::create_aot_compiler(&name, &ClientOptions { values, store: None })?.0.compile(stablehlo, options)
    }
}

pub unsafe fn serialize(args: &mut PJRT_TopologyDescription_Serialize_Args) -> Result<()> {
    let topology: &PluginTopology = borrow_handle(args.topology)?;
    let encode_device = |info: &PjrtDeviceInfo| DeviceProto {
        id: info.id,
        process_index: info.process_index,
        kind: info.kind.clone(),
        representation: info.representation.clone(),
        label: info.label.clone(),
        attributes: encode_values(&info.attributes),
    };
    let devices = DevicesProto {
        process_index: topology.process_index,
        devices: topology.list_device_infos().map(encode_device).collect(),
        target_name: topology.aot_target.0.clone(),
        target_options: encode_values(&topology.aot_target.1),
    };
    let proto = TopologyProto {
        platform_name: topology.platform_name.clone(),
        platform_version: topology.platform_version.clone(),
        platform_specific: AnyProto { type_url: TYPE_URL.into(), value: devices.encode_to_vec() },
    };
    (args.serialized_bytes, args.serialized_bytes_size, args.serialized_topology, args.serialized_topology_deleter) =
        into_owned_bytes(proto.encode_to_vec());
    Ok(())
}

pub unsafe fn deserialize<B: Backend>(args: &mut PJRT_TopologyDescription_Deserialize_Args) -> Result<()> {
    let make_error = || Error::invalid("not a topology that Ferro serialised");
    let proto = TopologyProto::decode(borrow_bytes(args.serialized_topology, args.serialized_topology_size)?).ok();
    let proto = proto.filter(|proto| proto.platform_specific.type_url == TYPE_URL).ok_or_else(make_error)?;
    let DevicesProto { process_index, devices, target_name, target_options } =
        DevicesProto::decode(&proto.platform_specific.value[..]).map_err(|_| make_error())?;
    let decode_device = |DeviceProto { id, process_index, kind, representation, label, attributes }| PjrtDeviceInfo {
        id,
        process_index,
        ordinal: None,
        kind,
        representation,
        label,
        attributes: decode_values(attributes),
    };
    let devices = devices.into_iter().map(decode_device).collect();
    let platform = PlatformInfo { name: proto.platform_name, version: proto.platform_version, process_index, devices };
    let target = (target_name, decode_values(target_options));
    let compiler = Box::new(LazyCompiler::<B>(target.clone(), PhantomData));
    args.topology = into_handle(PluginTopology::without_client(platform, compiler, target));
    Ok(())
}

/// Every kind of memory holds an array in the requested layout, or else in row-major order.
pub unsafe fn make_canonical_shape(
    args: &mut PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace_Args,
) -> Result<()> {
    unsafe extern "C" fn free_shape(bytes: *const c_char) {
        libc::free(bytes.cast_mut().cast());
    }
    borrow_handle::<PluginTopology, _>(args.topology)?;
    if !MemoryKind::ALL.iter().any(|&kind| kind as i32 == args.memory_space_kind_id) {
        return Err(Error::invalid(format_args!("there is no kind of memory with id {}", args.memory_space_kind_id)));
    }
    let shape = read_shape(args.element_type, borrow_slice(args.dims, args.num_dims)?, args.layout)?;
    let layout = LayoutProto { minor_to_major: shape.layout().minor_to_major().into() };
    let proto = ShapeProto {
        element_type: ferro_ffi::to_primitive_type(shape.dtype()),
        dimensions: shape.dims().into(),
        layout: (shape.dtype() != ferro_ir::DType::Token).then_some(layout),
        is_dynamic_dimension: vec![false; shape.dims().len()],
    };
    // The deleter is given only the address, so the allocator must know the size.
    let bytes = proto.encode_to_vec();
    let copy = libc::malloc(bytes.len()).cast::<u8>();
    if copy.is_null() {
        return Err(Error::exhausted(format_args!("Out of memory allocating {} bytes.", bytes.len())));
    }
    copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
    (args.serialized_shape, args.serialized_shape_size) = (copy.cast(), bytes.len());
    args.serialized_shape_deleter = Some(free_shape);
    Ok(())
}
