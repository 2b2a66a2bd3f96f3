//! Compiling and running.

use std::mem::offset_of;

use pjrt::sys::*;

use super::harness::*;

const SQUARE: &str = "func.func @main(%x: tensor<2xf32> {tf.aliasing_output = 0 : i32}) -> tensor<2xf32> {
  %y = stablehlo.multiply %x, %x : tensor<2xf32>
  return %y : tensor<2xf32>
}";

#[test]
fn programs_and_compile_options_are_checked() {
    // A `CompileOptionsProto` that asks for this many replicas.
    let replicas = |count: u8| [26, 2, 32, count];
    for_each_client(|test_client @ TestClient { api, .. }| unsafe {
        let executable = test_client.compile(SQUARE, "mlir", &replicas(1)).ok().unwrap();
        let devices = call!(api, PJRT_LoadedExecutable_AddressableDevices { executable });
        assert_eq!(copy_array(devices.addressable_devices, devices.num_addressable_devices), [test_client.device]);
        call!(api, PJRT_LoadedExecutable_Destroy { executable });
        assert!(is_invalid_argument(test_client.compile(SQUARE, "mlir", &replicas(127))));
        assert!(is_invalid_argument(test_client.compile(SQUARE, "mlir", &replicas(1)[..3])));
        assert!(is_invalid_argument(test_client.compile(SQUARE.trim_end_matches('}'), "mlir", &[])));
        assert!(test_client.compile(SQUARE, "hlo", &[]).is_err());
    });
}

#[test]
fn an_argument_is_donated_unless_the_caller_keeps_it() {
    for_each_client(|test_client @ TestClient { api, .. }| unsafe {
        let executable = test_client.compile(SQUARE, "mlir", &[]).ok().unwrap();
        let buffer = test_client.upload(&[2., 3.], &[2], &[]).ok().unwrap();
        let run = |options| test_client.download_and_destroy(test_client.execute(executable, &[buffer], options)?);
        let non_donating =
            sized!(PJRT_ExecuteOptions { non_donatable_input_indices: &0, num_non_donatable_input_indices: 1 });
        assert!(run(non_donating) == Ok(vec![4., 9.]) && !call!(api, PJRT_Buffer_IsDeleted { buffer }).is_deleted);
        // The options of an older caller end before that list.
        let older = PJRT_ExecuteOptions {
            struct_size: offset_of!(PJRT_ExecuteOptions, non_donatable_input_indices),
            ..non_donating
        };
        assert!(run(older) == Ok(vec![4., 9.]) && call!(api, PJRT_Buffer_IsDeleted { buffer }).is_deleted);
        assert!(is_invalid_argument(run(non_donating)));

        let wrong_shape = test_client.upload(&[2.], &[1], &[]).ok().unwrap();
        for arguments in [&[][..], &[wrong_shape], &[wrong_shape, wrong_shape], &[std::ptr::null_mut()]] {
            assert!(is_invalid_argument(test_client.execute(executable, arguments, non_donating)));
        }
        assert!(test_client.download_and_destroy(wrong_shape) == Ok(vec![2.]));
        call!(api, PJRT_Buffer_Destroy { buffer });
        call!(api, PJRT_LoadedExecutable_Destroy { executable });
    });
}

#[test]

fn a_serialised_executable_runs_and_a_truncated_one_is_rejected() {
    for_each_client(|test_client @ TestClient { api, client, .. }| unsafe {
        let loaded_executable = test_client.compile(SQUARE, "mlir", &[]).ok().unwrap();
        let executable = call!(api, PJRT_LoadedExecutable_GetExecutable { loaded_executable }).executable;
        call!(api, PJRT_LoadedExecutable_Destroy { executable: loaded_executable });
        let saved = call!(api, PJRT_Executable_Serialize { executable });
        call!(api, PJRT_Executable_Destroy { executable });
        let load = |serialized_executable_size| {
            let serialized_executable = saved.serialized_bytes;
            attempt!(
                api,
                PJRT_Executable_DeserializeAndLoad { client, serialized_executable, serialized_executable_size }
            )
        };
        assert!(load(saved.serialized_bytes_size - 1).is_err());
        let executable = load(saved.serialized_bytes_size).ok().unwrap().loaded_executable;
        saved.serialized_executable_deleter.unwrap()(saved.serialized_executable);

        let buffer = test_client.upload(&[-1., 5.], &[2], &[]).ok().unwrap();
        let output = test_client.execute(executable, &[buffer], sized!(PJRT_ExecuteOptions {})).ok().unwrap();
        assert!(test_client.download_and_destroy(output) == Ok(vec![1., 25.]));
        call!(api, PJRT_Buffer_Destroy { buffer });
        call!(api, PJRT_LoadedExecutable_Destroy { executable });
    });
}
