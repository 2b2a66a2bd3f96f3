//! The function tables that handles carry, and the calls that the safe client cannot get wrong.

use std::ffi::{c_char, c_void};
use std::mem::zeroed;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Sender};

use pjrt::sys::*;

use super::harness::*;

unsafe extern "C" fn count_destruction(counter: *mut c_void) {
    (*counter.cast::<AtomicUsize>()).fetch_add(1, SeqCst);
}

#[test]
fn executables_and_memories_hold_user_data() {
    static DESTROYED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn create(_: *mut PJRT_Executable) -> *mut c_void {
        ptr::from_ref(&DESTROYED).cast_mut().cast()
    }
    for_each_client(|client @ TestClient { api, device, .. }| unsafe {
        DESTROYED.store(0, SeqCst);
        let (key, value) = (ptr::dangling(), create(ptr::null_mut()));
        let loaded_executable = client.compile("func.func @main() { return }", "mlir", &[]).ok().unwrap();
        let executable = call!(api, PJRT_LoadedExecutable_GetExecutable { loaded_executable }).executable;
        let vtable = &*(*executable).vtable;
        let get = |create| vtable.get_or_create_user_data.unwrap()(executable, key, create, Some(count_destruction));
        assert_eq!([get(None), get(Some(create)), get(None)], [ptr::null_mut(), value, value]);
        vtable.inc_ref.unwrap()(executable);
        call!(api, PJRT_Executable_Destroy { executable });
        call!(api, PJRT_LoadedExecutable_Destroy { executable: loaded_executable });
        assert_eq!(DESTROYED.load(SeqCst), 0);
        vtable.dec_ref.unwrap()(executable);
        assert_eq!(DESTROYED.load(SeqCst), 1);

        let memory = *call!(api, PJRT_Device_AddressableMemories { device }).memories.add(1);
        assert_eq!((*memory).memory_kind_id, call!(api, PJRT_Memory_Kind_Id { memory }).kind_id);
        let vtable = &*(*memory).vtable;
        vtable.set_user_data.unwrap()(memory, key, value, Some(count_destruction));
        assert_eq!(vtable.get_user_data.unwrap()(memory, key), value);
        vtable.set_user_data.unwrap()(memory, key, ptr::null_mut(), None);
        assert_eq!(DESTROYED.load(SeqCst), 2);
    });
}

#[test]
fn an_error_buffer_keeps_its_payloads() {
    unsafe extern "C" fn record(
        key: *const c_char,
        key_size: usize,
        value: *const c_char,
        size: usize,
        list: *mut c_void,
    ) {
        (*list.cast::<Vec<_>>()).push([copy_string(key, key_size), copy_string(value, size)]);
    }
    for_each_client(|TestClient { api, client, device }| unsafe {
        let mut payload = sized!(PJRT_NamedValue { name: c"key".as_ptr(), name_size: 3, value_size: 5 });
        payload.__bindgen_anon_1.string_value = c"value".as_ptr();
        let memory = call!(api, PJRT_Device_DefaultMemory { device }).memory;
        let (error_code, shape_element_type) = (PJRT_Error_Code_ABORTED, PJRT_Buffer_Type_F32);
        assert!(is_invalid_argument(attempt!(
            api,
            PJRT_Client_CreateErrorBuffer { client, memory, shape_element_type }
        )));
        let buffer = call!(
            api,
            PJRT_Client_CreateErrorBuffer {
                client,
                memory,
                error_code,
                shape_element_type,
                payload: &payload,
                num_payload: 1
            }
        )
        .buffer;
        let event = call!(api, PJRT_Buffer_ReadyEvent { buffer }).event;
        let (error, mut payloads) =
            (api.PJRT_Event_Await.unwrap()(&mut sized!(PJRT_Event_Await_Args { event })), Vec::<[String; 2]>::new());
        call!(api, PJRT_Error_ForEachPayload { error, visitor: Some(record), user_arg: (&raw mut payloads).cast() });
        assert_eq!(payloads, [["key", "value"]]);
        (*(*error).vtable).destroy.unwrap()(error);
        call!(api, PJRT_Event_Destroy { event });
        call!(api, PJRT_Buffer_Destroy { buffer });
    });
}

#[test]
fn mapped_ranges_are_disjoint_and_unmapped_by_their_start() {
    for_each_client(|TestClient { api, client, .. }| unsafe {
        let mut memory = vec![0_u8; 3 << 12];
        let [first, second] = [0, 2 << 12].map(|offset| memory.as_mut_ptr().add(offset).cast::<c_void>());
        call!(api, PJRT_Client_DmaMap { client, data: second, size: 1 << 12 });
        let overlap = attempt!(api, PJRT_Client_DmaMap { client, data: first, size: (2 << 12) + 1 });
        assert!(overlap.is_err_and(|(code, _)| code == PJRT_Error_Code_ALREADY_EXISTS));
        assert!(is_invalid_argument(attempt!(api, PJRT_Client_DmaUnmap { client, data: first })));
        call!(api, PJRT_Client_DmaUnmap { client, data: second });
        call!(api, PJRT_Client_DmaMap { client, data: first, size: 3 << 12 });
        call!(api, PJRT_Client_DmaUnmap { client, data: first });
    });
}

/// A promise that reports each call of its table.
#[repr(C)]
struct MockPromise(PJRT_DeviceEventPromise, Sender<&'static str>);

#[test]
fn a_raw_buffer_is_sliced_and_copied_after_its_dependencies() {
    unsafe extern "C" fn set_ready(promise: *mut PJRT_DeviceEventPromise) {
        (*promise.cast::<MockPromise>()).1.send("ready").unwrap();
    }
    unsafe extern "C" fn release(promise: *mut PJRT_DeviceEventPromise) {
        Box::from_raw(promise.cast::<MockPromise>()).1.send("released").unwrap();
    }
    for_each_client(|client @ TestClient { api, .. }| unsafe {
        let extension = pjrt::Plugin::from_api(api).unwrap().find_extension(PJRT_Extension_Type_RawBuffer).unwrap();
        let extension = extension.cast::<PJRT_RawBuffer_Extension>().as_ref();
        let buffers = [[1., 2., 3.], [0.; 3]].map(|values| client.upload(&values, &[3], &[]).ok().unwrap());
        let [source, destination] = buffers.map(|buffer| {
            let mut args = sized!(PJRT_RawBuffer_CreateRawAliasOfBuffer_Args { buffer });
            assert!(extension.PJRT_RawBuffer_CreateRawAliasOfBuffer.unwrap()(&mut args).is_null());
            args.raw_buffer
        });
        let (vtable, mut slice, mut written) = (&*(*source).vtable, ptr::null_mut(), zeroed::<PJRT_DeviceEvent>());
        assert!(is_invalid_argument(consume_error(api, vtable.slice.unwrap()(source, 8, 8, &mut slice))));
        assert!(vtable.slice.unwrap()(source, 4, 8, &mut slice).is_null() && vtable.is_mutable.unwrap()(slice));
        let (value, upload) = (30_f32, vtable.copy_raw_host_to_device_and_return_event.unwrap());
        assert!(upload(slice, (&raw const value).cast(), 4, 4, ptr::null_mut(), &mut written).is_null());

        let (sender, calls) = mpsc::channel();
        let table =
            PJRT_DeviceEventPromise_FunctionTable { set_ready: Some(set_ready), dec_ref: Some(release), ..zeroed() };
        let create_promise =
            |()| Box::into_raw(Box::new(MockPromise(PJRT_DeviceEventPromise { vtable: &table }, sender.clone())));
        let [defined, used] = [(); 2].map(create_promise);
        let mut dependencies = PJRT_DeviceEventVector { data: &mut written, size: 1, capacity: 1, destroy: None };
        let copy = vtable.schedule_copy_to.unwrap();
        copy(
            slice,
            &mut dependencies,
            ptr::null_mut(),
            destination,
            defined.cast(),
            used.cast(),
            None,
            ptr::null_mut(),
        );
        assert_eq!(Vec::from_iter(calls.iter().take(4)), ["ready", "released", "ready", "released"]);
        [source, destination, slice].into_iter().for_each(|buffer| vtable.dec_ref.unwrap()(buffer));
        assert!(
            buffers.map(|buffer| client.download_and_destroy(buffer)) == [Ok(vec![1., 2., 30.]), Ok(vec![2., 30., 0.])]
        );
    });
}
