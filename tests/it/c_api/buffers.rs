//! Transfers to, from and between memories.

use pjrt::sys::*;

use super::harness::*;

const VALUES: [f32; 6] = [1., 2., 3., 4., 5., 6.];

#[test]
fn an_upload_follows_its_strides() {
    for_each_client(|test_client| unsafe {
        let round_trip = |dims: &[i64], strides: &[i64]| {
            test_client.download_and_destroy(test_client.upload(&VALUES, dims, strides)?)
        };
        assert!(round_trip(&[2, 3], &[]) == Ok(VALUES.into()));
        assert!(round_trip(&[3, 2], &[4, 12]) == Ok(vec![1., 4., 2., 5., 3., 6.]));
        assert!(round_trip(&[2, 2], &[0, 8]) == Ok(vec![1., 3., 1., 3.]));
        assert!(round_trip(&[], &[]) == Ok(vec![1.]) && round_trip(&[0, 3], &[]) == Ok(vec![]));
        for (dims, strides) in [(&[-1][..], &[][..]), (&[2, 3], &[4])] {
            assert!(is_invalid_argument(round_trip(dims, strides)));
        }
        assert!(round_trip(&[i64::MAX, 4], &[]).is_err());
    });
}

#[test]
fn a_download_follows_its_layout_and_range() {
    for_each_client(|test_client @ TestClient { api, .. }| unsafe {
        let (buffer, mut host) = (test_client.upload(&VALUES, &[2, 3], &[]).ok().unwrap(), [0f32; 6]);
        let (dst, order) = (host.as_mut_ptr().cast(), [0, 1]);
        let mut layout = sized!(PJRT_Buffer_MemoryLayout {});
        layout.__bindgen_anon_1.tiled =
            sized!(PJRT_Buffer_MemoryLayout_Tiled { minor_to_major: order.as_ptr(), minor_to_major_size: 2 });
        let full_copy =
            call!(api, PJRT_Buffer_ToHostBuffer { src: buffer, host_layout: &mut layout, dst, dst_size: 24 });
        assert!(test_client.await_event(full_copy.event).is_ok());
        assert_eq!(dst.cast::<[f32; 6]>().read(), [1., 4., 2., 5., 3., 6.]);
        let partial_copy = call!(api, PJRT_Buffer_CopyRawToHost { buffer, dst, offset: 16, transfer_size: 8 });
        assert!(test_client.await_event(partial_copy.event).is_ok());
        assert_eq!(dst.cast::<[f32; 3]>().read(), [5., 6., 2.]);

        assert!(is_invalid_argument(attempt!(api, PJRT_Buffer_ToHostBuffer { src: buffer, dst, dst_size: 23 })));
        assert!(is_invalid_argument(attempt!(
            api,
            PJRT_Buffer_CopyRawToHost { buffer, dst, offset: 20, transfer_size: 8 }
        )));
        call!(api, PJRT_Buffer_Destroy { buffer });
    });
}

#[test]
fn a_copy_in_each_memory_outlives_its_deleted_source() {
    for_each_client(|test_client @ TestClient { api, device, .. }| unsafe {
        let memories = call!(api, PJRT_Device_AddressableMemories { device });
        for dst_memory in copy_array(memories.memories, memories.num_memories) {
            let buffer = test_client.upload(&VALUES, &[6], &[]).ok().unwrap();
            let copy = call!(api, PJRT_Buffer_CopyToMemory { buffer, dst_memory }).dst_buffer;
            call!(api, PJRT_Buffer_Delete { buffer });
            assert!(
                call!(api, PJRT_Buffer_IsDeleted { buffer }).is_deleted
                    && is_invalid_argument(test_client.download_and_destroy(buffer))
            );
            call!(api, PJRT_Buffer_Destroy { buffer });
            assert_eq!(call!(api, PJRT_Buffer_Memory { buffer: copy }).memory, dst_memory);
            assert!(test_client.download_and_destroy(copy) == Ok(VALUES.into()));
        }
    });
}
