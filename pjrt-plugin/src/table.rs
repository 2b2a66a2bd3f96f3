//! The function table and its chain of extensions. Struct literals name every slot, so none can be null.

use std::ptr;

use pjrt_sys::gpu::*;
use pjrt_sys::partitioner::*;
use pjrt_sys::*;

use crate::convert::into_handle;
use crate::entry::slot;
use crate::{
    buffer, channels, client, cost, deferred_buffer, dma, error, event, executable, execute, ffi, layouts, partitioner,
    profiler, raw_buffer, topology, topology_proto, transfer, transfer_manager,
};
use ferro_backend::Backend;

/// A backend's `PJRT_Api`. It is never freed, so keep it in a static.
pub struct Api(&'static PJRT_Api);

// SAFETY: the table and its extensions are immutable, and hold only functions and pointers to each other.
unsafe impl Send for Api {}
// SAFETY: as for `Send`.
unsafe impl Sync for Api {}

impl Api {
    pub fn new<B: Backend>() -> Self {
        Self(Box::leak(Box::new(create_table::<B>(create_extensions::<B>()))))
    }

    pub fn table(&self) -> &'static PJRT_Api {
        self.0
    }
}

/// A struct literal of plain fields and of slots.
macro_rules! slots {
    (
        $table:ident { $($field:ident: $value:expr,)* }
        implemented { $($name:ident $(before $optional:ident)? => $body:expr,)* }
    ) => {
        $table {
            $($field: $value,)*
            $($name: slot!($name $(before $optional)? => $body),)*
        }
    };
}

fn create_extensions<B: Backend>() -> *mut PJRT_Extension_Base {
    fn create_base<T>(type_: PJRT_Extension_Type, next: *mut PJRT_Extension_Base) -> PJRT_Extension_Base {
        PJRT_Extension_Base { struct_size: size_of::<T>(), type_, next }
    }
    let chain = into_handle(ffi::HostExtension {
        base: create_base::<ffi::HostExtension>(ffi::HOST_EXTENSION, ptr::null_mut()),
        api: B::get_ffi_api(),
    });
    let chain = into_handle(cost::CostExtension {
        base: create_base::<cost::CostExtension>(cost::EXTENSION_TYPE, chain),
        analyze: cost::analyze,
    });
    let chain = if B::ON_HOST {
        chain
    } else {
        let chain = into_handle(PJRT_Stream_Extension {
            base: create_base::<PJRT_Stream_Extension>(PJRT_Extension_Type_Stream, chain),
            get_stream: slot!(PJRT_Get_Stream_For_External_Ready_Events => super::gpu::get_stream),
            wait_stream: slot!(PJRT_Wait_Until_Buffer_Ready_On_Stream => super::gpu::wait_on_stream::<B>),
        });
        into_handle(PJRT_Gpu_Custom_Call {
            base: create_base::<PJRT_Gpu_Custom_Call>(PJRT_Extension_Type_Gpu_Custom_Call, chain),
            custom_call: slot!(PJRT_Gpu_Register_Custom_Call before handler_prepare => super::gpu::register_custom_call::<B>),
        })
    };
    let chain = into_handle(PJRT_FFI_Extension {
        base: create_base::<PJRT_FFI_Extension>(PJRT_Extension_Type_FFI, chain),
        type_register: slot!(PJRT_FFI_Type_Register => ffi::register_type::<B>),
        user_data_add: slot!(PJRT_FFI_UserData_Add => ffi::add_user_data),
        register_handler: slot!(PJRT_FFI_Register_Handler => ffi::register_handler::<B>),
    });
    let chain = into_handle(PJRT_Custom_Partitioner_Extension {
        base: create_base::<PJRT_Custom_Partitioner_Extension>(PJRT_Extension_Type_Custom_Partitioner, chain),
        register_custom_partitioner: slot!(PJRT_Register_Custom_Partitioner => partitioner::register),
        // A handler that could run on shards is also correct on unpartitioned arrays.
        register_batch_partitionable: slot!(PJRT_Register_Batch_Partitionable => |_| Ok(())),
    });
    let chain = into_handle(profiler::create_extension::<B>(create_base::<PJRT_Profiler_Extension>(
        PJRT_Extension_Type_Profiler,
        chain,
    )));
    let chain = into_handle(slots! {
        PJRT_Shardings_Extension { base: create_base::<PJRT_Shardings_Extension>(PJRT_Extension_Type_Shardings, chain), }
        implemented {
            PJRT_Shardings_PJRT_Executable_ParameterShardings => executable::get_parameter_shardings,
            PJRT_Shardings_PJRT_Executable_OutputShardings => executable::get_output_shardings,
        }
    });
    let chain = into_handle(slots! {
        PJRT_MemoryDescriptions_Extension {
            base: create_base::<PJRT_MemoryDescriptions_Extension>(PJRT_Extension_Type_MemoryDescriptions, chain),
        }
        implemented {
            PJRT_DeviceDescription_MemoryDescriptions => topology::get_memory_descriptions,
            PJRT_MemoryDescription_Kind => topology::get_memory_description_kind,
        }
    });
    let chain = into_handle(slots! {
        PJRT_RawBuffer_Extension { base: create_base::<PJRT_RawBuffer_Extension>(PJRT_Extension_Type_RawBuffer, chain), }
        implemented {
            PJRT_RawBuffer_CreateRawAliasOfBuffer => raw_buffer::create_alias::<B>,
            PJRT_RawBuffer_Destroy => raw_buffer::destroy::<B>,
            PJRT_RawBuffer_GetOnDeviceSizeInBytes => raw_buffer::get_size::<B>,
            PJRT_RawBuffer_GetMemorySpace => raw_buffer::get_memory_space::<B>,
            PJRT_RawBuffer_GetHostPointer => raw_buffer::get_host_pointer::<B>,
            PJRT_RawBuffer_CopyRawHostToDevice => raw_buffer::upload::<B>,
            PJRT_RawBuffer_CopyRawDeviceToHost => raw_buffer::download::<B>,
        }
    });
    into_handle(slots! {
        PJRT_Layouts_Extension { base: create_base::<PJRT_Layouts_Extension>(PJRT_Extension_Type_Layouts, chain), }
        implemented {
            PJRT_Layouts_MemoryLayout_Destroy => layouts::destroy,
            PJRT_Layouts_MemoryLayout_Serialize => layouts::serialize,
            PJRT_Layouts_PJRT_Client_GetDefaultLayout => layouts::get_client_default_layout,
            PJRT_Layouts_PJRT_Topology_GetDefaultLayout => layouts::get_topology_default_layout,
            PJRT_Layouts_PJRT_Buffer_MemoryLayout => layouts::get_buffer_layout::<B>,
            PJRT_Layouts_PJRT_Executable_GetOutputLayouts => layouts::get_output_layouts,
            PJRT_Layouts_PJRT_Executable_GetParameterLayouts => layouts::get_parameter_layouts,
        }
    })
}

fn create_table<B: Backend>(extension_start: *mut PJRT_Extension_Base) -> PJRT_Api {
    let version = PJRT_Api_Version {
        struct_size: PJRT_Api_Version_STRUCT_SIZE as usize,
        extension_start: ptr::null_mut(),
        major_version: PJRT_API_MAJOR as i32,
        minor_version: PJRT_API_MINOR as i32,
    };
    slots! {
        PJRT_Api {
            struct_size: PJRT_Api_STRUCT_SIZE as usize,
            extension_start: extension_start,
            pjrt_api_version: version,
            PJRT_Error_Destroy: Some(error::destroy_error),
            PJRT_Error_Message: Some(error::get_message),
            PJRT_Plugin_Attributes: Some(client::get_plugin_attributes::<B>),
        }
        implemented {
            PJRT_Error_GetCode => error::get_code,
            PJRT_Error_ForEachPayload => error::for_each_payload,
            PJRT_Plugin_Initialize => |_| Ok(()),

            PJRT_Event_Create => event::create,
            PJRT_Event_Set => event::set,
            PJRT_Event_Destroy => event::destroy,
            PJRT_Event_IsReady => event::is_ready,
            PJRT_Event_Error => event::get_error,
            PJRT_Event_Await => event::wait,
            PJRT_Event_OnReady => event::on_ready,
            PJRT_AsyncTrackingEvent_Destroy => |_| Ok(()),

            PJRT_Client_Create before kv_try_get_callback => client::create::<B>,
            PJRT_Client_Destroy => client::destroy::<B>,
            PJRT_Client_PlatformName => client::get_platform_name::<B>,
            PJRT_Client_PlatformVersion => client::get_platform_version::<B>,
            PJRT_Client_ProcessIndex => client::get_process_index::<B>,
            PJRT_Client_TopologyDescription => client::get_topology::<B>,
            PJRT_Client_Devices => client::get_devices::<B>,
            PJRT_Client_AddressableDevices => client::get_local_devices::<B>,
            PJRT_Client_AddressableMemories => client::get_local_memories::<B>,
            PJRT_Client_LookupDevice => client::lookup_device::<B>,
            PJRT_Client_LookupAddressableDevice => client::lookup_local_device::<B>,
            PJRT_Client_DefaultDeviceAssignment => client::get_assignment::<B>,
            PJRT_Client_UpdateGlobalProcessInfo => |_| Ok(()),
            PJRT_Client_Compile => executable::compile::<B>,
            PJRT_Client_BufferFromHostBuffer => transfer::create_from_host::<B>,
            PJRT_Client_CreateUninitializedBuffer => transfer::create_uninitialized::<B>,
            PJRT_Client_CreateViewOfDeviceBuffer before memory => transfer::create_view::<B>,
            PJRT_Client_CreateErrorBuffer before payload => deferred_buffer::create_error_buffer::<B>,
            PJRT_Client_CreateAliasBuffer => deferred_buffer::create_alias::<B>,
            PJRT_Client_FulfillAliasBuffer => deferred_buffer::fulfill_alias::<B>,
            PJRT_Client_Load => executable::load::<B>,
            PJRT_Client_DmaMap => dma::map::<B>,
            PJRT_Client_DmaUnmap => dma::unmap::<B>,

            PJRT_Client_CreateBuffersForAsyncHostToDevice => transfer_manager::create::<B>,
            PJRT_AsyncHostToDeviceTransferManager_Destroy => transfer_manager::destroy::<B>,
            PJRT_AsyncHostToDeviceTransferManager_TransferData => transfer_manager::transfer_data::<B>,
            PJRT_AsyncHostToDeviceTransferManager_TransferLiteral => transfer_manager::transfer_literal::<B>,
            PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer => transfer_manager::retrieve_buffer::<B>,
            PJRT_AsyncHostToDeviceTransferManager_Device => transfer_manager::get_device::<B>,
            PJRT_AsyncHostToDeviceTransferManager_BufferCount => transfer_manager::get_buffer_count::<B>,
            PJRT_AsyncHostToDeviceTransferManager_BufferSize => transfer_manager::get_buffer_size::<B>,
            PJRT_AsyncHostToDeviceTransferManager_SetBufferError => transfer_manager::set_error::<B>,
            PJRT_AsyncHostToDeviceTransferManager_AddMetadata => transfer_manager::add_metadata::<B>,

            PJRT_Compile => executable::compile_ahead_of_time,
            PJRT_TopologyDescription_Create => topology::create::<B>,
            PJRT_TopologyDescription_Destroy => topology::destroy,
            PJRT_TopologyDescription_PlatformName => topology::get_platform_name,
            PJRT_TopologyDescription_PlatformVersion => topology::get_platform_version,
            PJRT_TopologyDescription_GetDeviceDescriptions => topology::get_descriptions,
            PJRT_TopologyDescription_Attributes => topology::get_attributes,
            PJRT_TopologyDescription_Fingerprint => topology::get_fingerprint,
            PJRT_TopologyDescription_GetMemorySpaceKindIds => topology::get_memory_kind_ids,
            PJRT_TopologyDescription_Serialize => topology_proto::serialize,
            PJRT_TopologyDescription_Deserialize => topology_proto::deserialize::<B>,
            PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace => topology_proto::make_canonical_shape,
            PJRT_DeviceDescription_Id => topology::get_description_id,
            PJRT_DeviceDescription_ProcessIndex => topology::get_description_process_index,
            PJRT_DeviceDescription_Attributes => topology::get_description_attributes,
            PJRT_DeviceDescription_Kind => topology::get_description_kind,
            PJRT_DeviceDescription_DebugString => topology::get_description_label,
            PJRT_DeviceDescription_ToString => topology::get_description_string,
            PJRT_Device_GetDescription => topology::get_device_description,
            PJRT_Device_IsAddressable => topology::is_device_addressable,
            PJRT_Device_LocalHardwareId => topology::get_device_hardware_id,
            PJRT_Device_AddressableMemories => topology::get_device_memories,
            PJRT_Device_DefaultMemory => topology::get_device_default_memory,
            PJRT_Device_GetAttributes => topology::get_device_attributes,
            PJRT_Device_MemoryStats before peak_bytes_in_use => topology::get_device_stats,
            PJRT_Device_ClearMemoryStats => topology::clear_device_stats,
            PJRT_Device_CreateAsyncTrackingEvent => topology::create_tracking_event,
            PJRT_Device_PoisonExecution before payload => topology::poison_execution,
            PJRT_Memory_Id => topology::get_memory_id,
            PJRT_Memory_Kind => topology::get_memory_kind,
            PJRT_Memory_Kind_Id => topology::get_memory_kind_id,
            PJRT_Memory_DebugString => topology::get_memory_label,
            PJRT_Memory_ToString => topology::get_memory_string,
            PJRT_Memory_AddressableByDevices => topology::get_memory_devices,

            PJRT_Executable_Destroy => executable::destroy,
            PJRT_Executable_Name => executable::get_name,
            PJRT_Executable_NumReplicas => executable::get_replica_count,
            PJRT_Executable_NumPartitions => executable::get_partition_count,
            PJRT_Executable_NumOutputs => executable::get_output_count,
            PJRT_Executable_SizeOfGeneratedCodeInBytes => executable::get_code_size,
            PJRT_Executable_Fingerprint => executable::get_fingerprint,
            PJRT_Executable_GetCostAnalysis => executable::get_cost,
            PJRT_Executable_GetCompiledMemoryStats before host_generated_code_size_in_bytes
                => executable::get_memory_stats,
            PJRT_Executable_OutputElementTypes => executable::get_output_types,
            PJRT_Executable_OutputDimensions => executable::get_output_dimensions,
            PJRT_Executable_OutputMemoryKinds => executable::get_output_memories,
            PJRT_Executable_ParameterMemoryKinds => executable::get_parameter_memories,
            PJRT_Executable_OptimizedProgram => executable::get_optimized_program,
            PJRT_Executable_GetCompileOptions => executable::get_compile_options,
            PJRT_Executable_Serialize => executable::serialize,
            PJRT_Executable_DeserializeAndLoad before overridden_serialized_compile_options
                => executable::deserialize::<B>,
            PJRT_LoadedExecutable_Destroy => executable::destroy_loaded::<B>,
            PJRT_LoadedExecutable_GetExecutable => executable::get_executable::<B>,
            PJRT_LoadedExecutable_AddressableDevices => executable::get_devices::<B>,
            PJRT_LoadedExecutable_AddressableDeviceLogicalIds => executable::get_logical_ids::<B>,
            PJRT_LoadedExecutable_GetDeviceAssignment => executable::get_assignment::<B>,
            PJRT_LoadedExecutable_Fingerprint => executable::get_loaded_fingerprint::<B>,
            PJRT_LoadedExecutable_Delete => executable::delete::<B>,
            PJRT_LoadedExecutable_IsDeleted => executable::is_deleted::<B>,
            PJRT_LoadedExecutable_Execute => execute::execute::<B>,
            PJRT_ExecuteContext_Create => ffi::create_context,
            PJRT_ExecuteContext_Destroy => ffi::destroy_context,
            PJRT_CopyToDeviceStream_Destroy => channels::destroy_stream,
            PJRT_CopyToDeviceStream_AddChunk => channels::add_chunk,
            PJRT_CopyToDeviceStream_TotalBytes => channels::get_total_bytes,
            PJRT_CopyToDeviceStream_GranuleSize => channels::get_granule_size,
            PJRT_CopyToDeviceStream_CurrentBytes => channels::get_current_bytes,

            PJRT_Buffer_Destroy => buffer::destroy::<B>,
            PJRT_Buffer_Delete => buffer::delete::<B>,
            PJRT_Buffer_IsDeleted => buffer::is_deleted::<B>,
            PJRT_Buffer_ElementType => buffer::get_element_type::<B>,
            PJRT_Buffer_Dimensions => buffer::get_dimensions::<B>,
            PJRT_Buffer_UnpaddedDimensions => buffer::get_unpadded_dimensions::<B>,
            PJRT_Buffer_DynamicDimensionIndices => buffer::get_dynamic_dimensions::<B>,
            PJRT_Buffer_GetMemoryLayout => buffer::get_memory_layout::<B>,
            PJRT_Buffer_OnDeviceSizeInBytes => buffer::get_size::<B>,
            PJRT_Buffer_Device => buffer::get_device::<B>,
            PJRT_Buffer_Memory => buffer::get_memory::<B>,
            PJRT_Buffer_IsOnCpu => buffer::is_on_cpu::<B>,
            PJRT_Buffer_ReadyEvent => buffer::get_ready_event::<B>,
            PJRT_Buffer_UnsafePointer => buffer::get_unsafe_pointer::<B>,
            PJRT_Buffer_OpaqueDeviceMemoryDataPointer => buffer::get_data_pointer::<B>,
            PJRT_Buffer_IncreaseExternalReferenceCount => buffer::add_external_reference::<B>,
            PJRT_Buffer_DecreaseExternalReferenceCount => buffer::drop_external_reference::<B>,
            PJRT_Buffer_ToHostBuffer => transfer::copy_to_host::<B>,
            PJRT_Buffer_CopyRawToHost => transfer::copy_bytes_to_host::<B>,
            PJRT_Buffer_CopyToDevice => transfer::copy_to_device::<B>,
            PJRT_Buffer_CopyToMemory => transfer::copy_to_memory::<B>,
            PJRT_Buffer_CopyRawToHostFuture => transfer::copy_bytes_to_future::<B>,
            PJRT_Buffer_Bitcast => buffer::bitcast::<B>,
            PJRT_Buffer_DonateWithControlDependency => deferred_buffer::donate_with_dependency::<B>,
        }
    }
}
