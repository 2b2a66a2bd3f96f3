//! The Layouts extension.

use pjrt_sys::*;

use crate::buffer::PluginBuffer;
use crate::convert::{self, define_getters, into_handle, into_owned_bytes};
use crate::executable::PluginExecutable;
use ferro_backend::{BufferLayout, Result};

pub unsafe fn destroy(args: &mut PJRT_Layouts_MemoryLayout_Destroy_Args) -> Result<()> {
    convert::destroy_handle::<BufferLayout, _>(args.layout)
}

pub unsafe fn get_client_default_layout(args: &mut PJRT_Layouts_PJRT_Client_GetDefaultLayout_Args) -> Result<()> {
    args.layout = into_handle(BufferLayout::row_major(args.num_dims));
    Ok(())
}

pub unsafe fn get_topology_default_layout(args: &mut PJRT_Layouts_PJRT_Topology_GetDefaultLayout_Args) -> Result<()> {
    args.layout = into_handle(BufferLayout::row_major(args.num_dims));
    Ok(())
}

define_getters! {
    serialize(args: PJRT_Layouts_MemoryLayout_Serialize_Args, layout: BufferLayout = layout) {
        (args.serialized_bytes, args.serialized_bytes_size, args.serialized_layout, args.serialized_layout_deleter) =
            into_owned_bytes(layout.to_string().into());
    }
    get_buffer_layout<B>(args: PJRT_Layouts_PJRT_Buffer_MemoryLayout_Args, buffer: PluginBuffer<B> = buffer) {
        args.layout = into_handle(buffer.shape.layout().clone());
    }
    get_output_layouts(
        args: PJRT_Layouts_PJRT_Executable_GetOutputLayouts_Args, executable: PluginExecutable = executable
    ) {
        let layouts = &executable.results.layouts.0;
        (args.layouts, args.num_outputs) = (layouts.as_ptr().cast_mut(), layouts.len());
    }
    get_parameter_layouts(
        args: PJRT_Layouts_PJRT_Executable_GetParameterLayouts_Args, executable: PluginExecutable = executable
    ) {
        let layouts = &executable.params.layouts.0;
        (args.layouts, args.num_parameters) = (layouts.as_ptr().cast_mut(), layouts.len());
    }
}
