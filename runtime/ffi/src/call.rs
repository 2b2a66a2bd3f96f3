//! A custom call bound to a typed handler, and the invocation of the handler's stages.

use std::ffi::c_void;
use std::sync::{Arc, OnceLock};
use std::{ptr, slice};

use bumpalo::Bump;
use ferro_ir::{CustomCall, Type};
use pjrt_sys::ffi::*;
use smallvec::SmallVec;

use crate::dtype::{get_packed_bits, pack, to_ffi_data_type, unpack};
use crate::registry::{Deleter, HandlerPlatform};
use crate::version::check_version;
use crate::{DeviceExecution, Error, Result, api, attributes};

/// The device on which a handler queues its work.
pub trait GpuContext {
    fn stream(&self) -> *mut c_void;

    /// Memory for work on the stream.
    fn allocate(&self, bytes: usize, alignment: usize) -> Option<*mut c_void>;

    fn free(&self, address: *mut c_void);
}

/// An object that a stage of a handler left for later stages.
pub(crate) struct HandlerState {
    pub type_id: i64,
    pub object: *mut c_void,
    pub deleter: Deleter,
}

impl Drop for HandlerState {
    fn drop(&mut self) {
        if let Some(deleter) = self.deleter {
            // SAFETY: the handler transferred ownership of `object`, and this deleter was registered for its type.
            unsafe { deleter(self.object) }
        }
    }
}

/// What a handler's `ctx` points to.
pub(crate) struct InvokeContext<'a> {
    pub run: &'a DeviceExecution,
    pub gpu: Option<&'a dyn GpuContext>,
    /// For the stages instantiate, prepare and initialize.
    pub states: [&'a OnceLock<HandlerState>; 3],
}

/// The result of an asynchronous handler.
pub(crate) type HandlerFuture = OnceLock<Result<()>>;

pub struct TypedCall {
    bundle: XLA_FFI_Handler_Bundle,
    /// Operands and then results, without their data.
    buffers: Vec<XLA_FFI_Buffer>,
    operand_count: usize,
    packed: Vec<PackedBuffer>,
    attributes: XLA_FFI_Attrs,
    state: OnceLock<HandlerState>,
    _arena: Bump,
}

// SAFETY: the arena and what points into it are only read after `bind`, and XLA too shares a handler's state between
// threads.
unsafe impl Send for TypedCall {}
// SAFETY: as for `Send`.
unsafe impl Sync for TypedCall {}

/// A buffer that the handler sees through a packed copy.
struct PackedBuffer {
    buffer_index: usize,
    bits: usize,
    element_count: usize,
    /// Whether it has contents before the call, as operands and aliased results do.
    is_initialized: bool,
}

impl TypedCall {
    /// Runs the handler's instantiate stage.
    pub fn instantiate(
        platform: HandlerPlatform,
        bundle: XLA_FFI_Handler_Bundle,
        call: &CustomCall,
        operands: &[Type],
    ) -> Result<Self> {
        check_version(&call.target, bundle.execute)?;
        let arena = Bump::new();
        let (mut buffers, mut packed) = (Vec::new(), Vec::new());
        for (buffer_index, (ty, shape)) in operands.iter().chain(&call.results).zip(&call.declared_shapes).enumerate() {
            buffers.push(XLA_FFI_Buffer {
                struct_size: XLA_FFI_Buffer_STRUCT_SIZE as usize,
                extension_start: ptr::null_mut(),
                dtype: to_ffi_data_type(ty.dtype)?,
                data: ptr::null_mut(),
                rank: shape.len() as i64,
                dims: arena.alloc_slice_fill_iter(shape.iter().map(|&dim| dim as i64)).as_mut_ptr(),
            });
            if let Some(bits) = get_packed_bits(ty.dtype) {
                let is_aliased = |result| call.aliases.iter().any(|&(_, aliased)| aliased == result);
                let is_initialized = buffer_index.checked_sub(operands.len()).is_none_or(is_aliased);
                packed.push(PackedBuffer { buffer_index, bits, element_count: ty.elements(), is_initialized });
            }
        }
        if platform == HandlerPlatform::Gpu && !packed.is_empty() {
            let message = format!("{} takes elements of less than a byte, which are not packed on GPUs", call.target);
            return Err(Error::new(XLA_FFI_Error_Code_UNIMPLEMENTED, message));
        }
        let attributes = attributes::encode_dictionary(&arena, &call.attributes)?;
        let operand_count = operands.len();
        let site = Self { bundle, buffers, operand_count, packed, attributes, state: OnceLock::new(), _arena: arena };
        let stages = [(XLA_FFI_ExecutionStage_INSTANTIATE, bundle.instantiate)];
        // SAFETY: this stage may not touch the buffers' data.
        unsafe { site.invoke_stages(&stages, &mut site.buffers.clone(), &DeviceExecution::default(), None)? };
        Ok(site)
    }

    /// # Safety
    /// `args` point to the operands and then the results, of the bound types, which nothing else writes meanwhile. They
    /// are on `gpu` if the handler was registered for one.
    pub unsafe fn invoke(&self, gpu: Option<&dyn GpuContext>, args: &[*mut u8], run: &DeviceExecution) -> Result<()> {
        let buffers =
            self.buffers.iter().zip(args).map(|(&buffer, data)| XLA_FFI_Buffer { data: data.cast(), ..buffer });
        let mut buffers: SmallVec<[_; 8]> = buffers.collect();
        let mut copies = Vec::new();
        for &PackedBuffer { buffer_index, bits, element_count, is_initialized } in &self.packed {
            // SAFETY: an initialised buffer holds `element_count` bytes.
            let contents = is_initialized.then(|| unsafe { slice::from_raw_parts(args[buffer_index], element_count) });
            let mut copy = contents.map_or_else(|| vec![0; element_count], |contents| pack(contents, bits));
            buffers[buffer_index].data = copy.as_mut_ptr().cast();
            copies.push(copy);
        }
        let stages = [
            (XLA_FFI_ExecutionStage_PREPARE, self.bundle.prepare),
            (XLA_FFI_ExecutionStage_INITIALIZE, self.bundle.initialize),
            (XLA_FFI_ExecutionStage_EXECUTE, self.bundle.execute),
        ];
        // SAFETY: each buffer points to an array of its type in `args`, or to a packed copy in `copies`.
        unsafe { self.invoke_stages(&stages, &mut buffers, run, gpu)? };
        for (buffer, copy) in
            self.packed.iter().zip(&copies).filter(|(buffer, _)| buffer.buffer_index >= self.operand_count)
        {
            for (offset, element) in unpack(copy, buffer.bits).enumerate() {
                // SAFETY: the result has as many elements as its copy.
                unsafe { args[buffer.buffer_index].add(offset).write(element) };
            }
        }
        Ok(())
    }

    /// # Safety
    /// The buffers' data are as the stages require.
    unsafe fn invoke_stages(
        &self,
        stages: &[(XLA_FFI_ExecutionStage, XLA_FFI_Handler)],
        buffers: &mut [XLA_FFI_Buffer],
        run: &DeviceExecution,
        gpu: Option<&dyn GpuContext>,
    ) -> Result<()> {
        let mut pointers: SmallVec<[*mut c_void; 8]> =
            buffers.iter_mut().map(|buffer| ptr::from_mut(buffer).cast()).collect();
        let (args, rets) = pointers.split_at_mut(self.operand_count);
        let mut arg_types = SmallVec::<[_; 8]>::from_elem(XLA_FFI_ArgType_BUFFER, args.len());
        let mut ret_types = SmallVec::<[_; 8]>::from_elem(XLA_FFI_RetType_BUFFER, rets.len());
        let context = InvokeContext { run, gpu, states: [&self.state, &OnceLock::new(), &OnceLock::new()] };
        for &(stage, handler) in stages {
            let Some(handler) = handler else { continue };
            let mut frame = XLA_FFI_CallFrame {
                // Handlers require exactly this size, which leaves `future` out.
                struct_size: XLA_FFI_CallFrame_STRUCT_SIZE as usize,
                extension_start: ptr::null_mut(),
                api: api(),
                ctx: ptr::from_ref(&context).cast_mut().cast(),
                stage,
                args: XLA_FFI_Args {
                    struct_size: XLA_FFI_Args_STRUCT_SIZE as usize,
                    extension_start: ptr::null_mut(),
                    size: args.len() as i64,
                    types: arg_types.as_mut_ptr(),
                    args: args.as_mut_ptr(),
                },
                rets: XLA_FFI_Rets {
                    struct_size: XLA_FFI_Rets_STRUCT_SIZE as usize,
                    extension_start: ptr::null_mut(),
                    size: rets.len() as i64,
                    types: ret_types.as_mut_ptr(),
                    rets: rets.as_mut_ptr(),
                },
                attrs: self.attributes,
                future: ptr::null_mut(),
            };
            // SAFETY: the frame is complete, and a handler's errors and futures come from our API.
            unsafe {
                api::take_error(handler(&raw mut frame))?;
                if !frame.future.is_null() {
                    Arc::from_raw(frame.future.cast::<HandlerFuture>()).wait().clone()?;
                }
            }
        }
        Ok(())
    }
}
