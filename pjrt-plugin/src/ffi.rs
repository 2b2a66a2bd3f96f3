//! The FFI extension and execute contexts. Registration is passed on to the backend's FFI host.

use std::ffi::{CStr, c_void};
use std::sync::Arc;
use std::{mem, ptr};

use ferro_ffi::{CustomOptions, UserData};
use ferro_ir::{Attribute, DType, Literal, Type};
use pjrt_sys::ffi::*;
use pjrt_sys::*;
use smallvec::SmallVec;

use crate::convert::{self, into_handle, make_null_error, read_named_value};
use ferro_backend::{Backend, Error, OptionValue, Result};

/// Ferro's extension that exposes the FFI host, since PJRT's FFI extension registers only a handler's execute stage.
#[repr(C)]
pub struct HostExtension {
    pub base: PJRT_Extension_Base,
    pub api: *const XLA_FFI_Api,
}

/// Far from the numbers that PJRT assigns. The Python package looks for it.
pub const HOST_EXTENSION: PJRT_Extension_Type = PJRT_Extension_Type(0x0FE2_2000);

type UserDataList = SmallVec<[UserData; 2]>;

pub unsafe fn get_user_data<'a>(context: *mut PJRT_ExecuteContext) -> &'a [UserData] {
    context.cast::<UserDataList>().as_ref().map_or(&[], |context| context)
}

pub unsafe fn encode_custom_options(options: &[PJRT_NamedValue]) -> Result<Option<Arc<CustomOptions>>> {
    if options.is_empty() {
        return Ok(None);
    }
    let entries =
        options.iter().map(|option| read_named_value(option).map(|(name, value)| (name, to_attribute(value))));
    let encoded = CustomOptions::encode(&entries.collect::<Result<Vec<_>>>()?).map_err(Error::invalid)?;
    Ok(Some(Arc::new(encoded)))
}

fn to_attribute(value: OptionValue) -> Attribute {
    Attribute::Literal(match value {
        OptionValue::String(text) => return Attribute::String(text.into_bytes()),
        OptionValue::Bool(flag) => Literal::from_bits(DType::Bool, flag.into()),
        OptionValue::Integer(integer) => Literal::from_integer(DType::I64, integer.into()),
        OptionValue::Float(float) => Literal::from_bits(DType::F32, float.to_bits().into()),
        OptionValue::Integers(integers) => Literal {
            ty: Type::new(DType::I64, &[integers.len()]),
            bytes: Vec::from_iter(integers.into_iter().flat_map(i64::to_le_bytes)).into(),
        },
    })
}

pub unsafe fn create_context(args: &mut PJRT_ExecuteContext_Create_Args) -> Result<()> {
    args.context = into_handle(UserDataList::new());
    Ok(())
}

pub unsafe fn destroy_context(args: &mut PJRT_ExecuteContext_Destroy_Args) -> Result<()> {
    convert::destroy_handle::<UserDataList, _>(args.context)
}

pub unsafe fn add_user_data(args: &mut PJRT_FFI_UserData_Add_Args) -> Result<()> {
    let context = args.context.cast::<UserDataList>().as_mut().ok_or_else(|| make_null_error("the context"))?;
    context.push((args.user_data.type_id, args.user_data.data));
    Ok(())
}

pub unsafe fn register_type<B: Backend>(args: &mut PJRT_FFI_Type_Register_Args) -> Result<()> {
    let mut id = XLA_FFI_TypeId { type_id: args.type_id };
    let info = XLA_FFI_TypeInfo {
        struct_size: XLA_FFI_TypeInfo_STRUCT_SIZE as usize,
        extension_start: ptr::null_mut(),
        deleter: args.type_info.as_ref().and_then(|info| info.deleter),
    };
    let request = XLA_FFI_Type_Register_Args {
        struct_size: size_of::<XLA_FFI_Type_Register_Args>(),
        extension_start: ptr::null_mut(),
        name: XLA_FFI_ByteSpan { ptr: args.type_name, len: args.type_name_size },
        type_id: &raw mut id,
        type_info: &raw const info,
    };
    call_ffi_host(B::get_ffi_api(), B::get_ffi_api().XLA_FFI_Type_Register, request)?;
    args.type_id = id.type_id;
    Ok(())
}

pub unsafe fn register_handler<B: Backend>(args: &mut PJRT_FFI_Register_Handler_Args) -> Result<()> {
    let execute = mem::transmute::<*mut c_void, XLA_FFI_Handler>(args.handler);
    let request = XLA_FFI_Handler_Register_Args {
        struct_size: XLA_FFI_Handler_Register_Args_STRUCT_SIZE as usize,
        extension_start: ptr::null_mut(),
        name: XLA_FFI_ByteSpan { ptr: args.target_name, len: args.target_name_size },
        platform: XLA_FFI_ByteSpan { ptr: args.platform_name, len: args.platform_name_size },
        bundle: XLA_FFI_Handler_Bundle { execute, ..mem::zeroed() },
        traits: args.traits.0,
    };
    call_ffi_host(B::get_ffi_api(), B::get_ffi_api().XLA_FFI_Handler_Register, request)
}

pub unsafe fn call_ffi_host<A>(
    api: &XLA_FFI_Api,
    function: Option<unsafe extern "C" fn(*mut A) -> *mut XLA_FFI_Error>,
    mut args: A,
) -> Result<()> {
    const NON_NULL_SLOTS: &str = "an FFI host fills every slot";
    let error = function.expect(NON_NULL_SLOTS)(&raw mut args);
    if error.is_null() {
        return Ok(());
    }
    let struct_size = XLA_FFI_Error_GetDetails_Args_STRUCT_SIZE as usize;
    let mut details = XLA_FFI_Error_GetDetails_Args { struct_size, error, ..mem::zeroed() };
    api.XLA_FFI_Error_GetDetails.expect(NON_NULL_SLOTS)(&raw mut details);
    let failure = Error::new(PJRT_Error_Code(details.errc.0), CStr::from_ptr(details.message).to_string_lossy());
    let struct_size = XLA_FFI_Error_Destroy_Args_STRUCT_SIZE as usize;
    api.XLA_FFI_Error_Destroy.expect(NON_NULL_SLOTS)(&mut XLA_FFI_Error_Destroy_Args {
        struct_size,
        error,
        ..mem::zeroed()
    });
    Err(failure)
}
