//! Versions, attributes, events, and argument structs of other sizes than ours.

use std::mem::offset_of;
use std::{iter, ptr};

use pjrt::sys::*;

use super::harness::*;

type EntryPoint = Option<unsafe extern "C" fn(*mut usize) -> *mut PJRT_Error>;

/// The entries that return an error, which is all but the first two.
unsafe fn get_entry_points(api: &PJRT_Api) -> Vec<EntryPoint> {
    let first = offset_of!(PJRT_Api, PJRT_Error_GetCode);
    copy_array(ptr::from_ref(api).byte_add(first).cast(), (api.struct_size - first) / size_of::<EntryPoint>())
}

#[test]
fn versions_attributes_and_extensions() {
    load_plugins().into_iter().for_each(|(api, _)| unsafe {
        let PJRT_Api_Version { major_version, minor_version, .. } = api.pjrt_api_version;
        assert_eq!([major_version as u32, minor_version as u32], [PJRT_API_MAJOR, PJRT_API_MINOR]);
        assert_eq!(api.struct_size, PJRT_Api_STRUCT_SIZE as usize);

        let args = call!(api, PJRT_Plugin_Attributes {});
        let attributes = copy_array(args.attributes, args.num_attributes);
        let version = |name| {
            let value = attributes.iter().find(|value| copy_string(value.name, value.name_size) == name).unwrap();
            assert!(value.type_ == PJRT_NamedValue_kInt64List);
            copy_array(value.__bindgen_anon_1.int64_array_value, value.value_size)
        };
        assert_eq!(version("stablehlo_minimum_version"), [1, 0, 0]);
        assert_eq!(version("stablehlo_current_version"), ferro_stablehlo::VERSION);
        assert_eq!(version("sdy_current_version"), [0, 0, 1]);

        let chain: Vec<_> = iter::successors(api.extension_start.as_ref(), |link| link.next.as_ref()).collect();
        for expected in [PJRT_Extension_Type_FFI, PJRT_Extension_Type_Layouts, PJRT_Extension_Type_Shardings] {
            assert_eq!(chain.iter().filter(|link| link.type_ == expected).count(), 1);
        }
    });
}

#[test]

fn every_entry_rejects_a_short_or_null_struct() {
    load_plugins().into_iter().for_each(|(api, _)| unsafe {
        for (index, entry_point) in get_entry_points(api).into_iter().enumerate() {
            for args in [&mut size_of::<usize>(), ptr::null_mut()] {
                let (code, _) = consume_error(api, entry_point.unwrap()(args)).expect_err(&format!("entry {index}"));
                assert!(code == PJRT_Error_Code_INVALID_ARGUMENT, "entry {index}");
            }
        }
    });
}

#[test]

fn every_entry_tolerates_null_handles_and_preserves_unknown_trailing_fields() {
    const WORDS: usize = 64;
    load_plugins().into_iter().for_each(|(api, _)| unsafe {
        for entry_point in get_entry_points(api) {
            let mut args = [0; WORDS];
            (args[0], args[WORDS - 1]) = (size_of_val(&args), 7);
            let _ = consume_error(api, entry_point.unwrap()(args.as_mut_ptr()));
            assert_eq!([args[0], args[WORDS - 1]], [size_of_val(&args), 7]);
        }
    });
}

#[test]
fn an_older_caller_gets_only_the_fields_that_it_knows() {
    for_each_client(|TestClient { api, device, .. }| unsafe {
        let mut args = sized!(PJRT_Device_MemoryStats_Args { device, bytes_in_use: -1, peak_bytes_in_use: -1 });
        args.struct_size = offset_of!(PJRT_Device_MemoryStats_Args, peak_bytes_in_use);
        assert!(consume_error(api, api.PJRT_Device_MemoryStats.unwrap()(&mut args)).is_ok());
        assert!(args.bytes_in_use >= 0 && args.peak_bytes_in_use == -1);
    });
}

#[test]
fn attributes_are_counted_for_a_caller_whose_struct_size_omits_the_count() {
    load_plugins().into_iter().for_each(|(api, _)| unsafe {
        let mut args = sized!(PJRT_Plugin_Attributes_Args { num_attributes: usize::MAX });
        args.struct_size = offset_of!(PJRT_Plugin_Attributes_Args, num_attributes);
        assert!(consume_error(api, api.PJRT_Plugin_Attributes.unwrap()(&mut args)).is_ok());
        assert_eq!(args.num_attributes, call!(api, PJRT_Plugin_Attributes {}).num_attributes);
    });
}

#[test]
fn an_event_keeps_its_error_and_calls_back_once() {
    unsafe extern "C" fn record_error(error: *mut PJRT_Error, errors: *mut std::ffi::c_void) {
        (*errors.cast::<Vec<*mut PJRT_Error>>()).push(error);
    }
    load_plugins().into_iter().for_each(|(api, _)| unsafe {
        let (event, mut errors) = (call!(api, PJRT_Event_Create {}).event, Vec::<*mut PJRT_Error>::new());
        call!(api, PJRT_Event_OnReady { event, callback: Some(record_error), user_arg: (&raw mut errors).cast() });
        assert!(!call!(api, PJRT_Event_IsReady { event }).is_ready);
        let (error_code, error_message) = (PJRT_Error_Code_ABORTED, c"oh".as_ptr());
        call!(api, PJRT_Event_Set { event, error_code, error_message, error_message_size: 2 });
        assert!(call!(api, PJRT_Event_IsReady { event }).is_ready && errors.len() == 1);
        for seen in [consume_error(api, errors[0]), attempt!(api, PJRT_Event_Await { event }).map(drop)] {
            assert!(seen == Err((error_code, "oh".into())));
        }
        call!(api, PJRT_Event_Destroy { event });
    });
}
