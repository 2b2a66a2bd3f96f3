//! The order of axes in a device's memory, in XLA's notation: `{1,0}` is a matrix in row-major order.

use pjrt_sys::{PJRT_Extension_Type_Layouts, PJRT_Layouts_Extension, PJRT_Layouts_MemoryLayout};

use crate::call::{borrow_slice, call, take_bytes};
use crate::{Buffer, Client, Executable, Plugin, Result, Shape};

/// Calls an entry of the extension.
macro_rules! layouts {
    ($plugin:expr, $name:ident $fields:tt) => {
        call!($plugin, $name $fields via get_table($plugin)?.$name)
    };
}

impl Client {
    /// The layout that an array of `shape` gets, such as `{1,0}` for row-major order.
    pub fn default_layout(&self, shape: &Shape) -> Result<String> {
        let dims = shape.raw_dims()?;
        // SAFETY: the dimensions outlive the call, and the returned layout is owned by the caller.
        unsafe {
            let args = layouts!(
                self.plugin(),
                PJRT_Layouts_PJRT_Client_GetDefaultLayout {
                    client: self.as_raw(),
                    type_: shape.dtype.to_raw(),
                    dims: dims.as_ptr(),
                    num_dims: dims.len(),
                }
            )?;
            take_layout(self.plugin(), args.layout)
        }
    }
}

impl Buffer {
    /// Its layout on its device, such as `{1,0}` for row-major order.
    pub fn layout(&self) -> Result<String> {
        // SAFETY: the buffer is alive, and the returned layout is owned by the caller.
        unsafe {
            let args = layouts!(self.plugin(), PJRT_Layouts_PJRT_Buffer_MemoryLayout { buffer: self.as_raw() })?;
            take_layout(self.plugin(), args.layout)
        }
    }
}

impl Executable {
    /// The [layout](Buffer::layout) of each parameter.
    pub fn parameter_layouts(&self) -> Result<Vec<String>> {
        let (plugin, executable) = (self.plugin(), self.raw.get());
        // SAFETY: the executable is alive, and owns the layouts.
        unsafe {
            let args = layouts!(plugin, PJRT_Layouts_PJRT_Executable_GetParameterLayouts { executable })?;
            borrow_slice(args.layouts, args.num_parameters)
                .iter()
                .map(|&layout| format_layout(plugin, layout))
                .collect()
        }
    }

    /// The [layout](Buffer::layout) of each output.
    pub fn output_layouts(&self) -> Result<Vec<String>> {
        let (plugin, executable) = (self.plugin(), self.raw.get());
        // SAFETY: the executable is alive, and owns the layouts.
        unsafe {
            let args = layouts!(plugin, PJRT_Layouts_PJRT_Executable_GetOutputLayouts { executable })?;
            borrow_slice(args.layouts, args.num_outputs).iter().map(|&layout| format_layout(plugin, layout)).collect()
        }
    }
}

fn get_table(plugin: Plugin) -> Result<PJRT_Layouts_Extension> {
    // SAFETY: the table type matches the extension type.
    unsafe { plugin.extension(PJRT_Extension_Type_Layouts, "Layouts") }
}

/// # Safety
/// `layout` is a live layout of `plugin`.
unsafe fn format_layout(plugin: Plugin, layout: *mut PJRT_Layouts_MemoryLayout) -> Result<String> {
    // SAFETY: the layout is alive, and we own the serialised bytes.
    let bytes = unsafe {
        let args = layouts!(plugin, PJRT_Layouts_MemoryLayout_Serialize { layout })?;
        let (owner, deleter) = (args.serialized_layout, args.serialized_layout_deleter);
        take_bytes(args.serialized_bytes, args.serialized_bytes_size, owner, deleter)
    };
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// # Safety
/// `layout` is a layout of `plugin` that the caller owns.
unsafe fn take_layout(plugin: Plugin, layout: *mut PJRT_Layouts_MemoryLayout) -> Result<String> {
    // SAFETY: the caller owns `layout`, which is destroyed last.
    unsafe {
        let text = format_layout(plugin, layout);
        layouts!(plugin, PJRT_Layouts_MemoryLayout_Destroy { layout }).and(text)
    }
}
