//! Buffers and launches that wait for a later call. Each test makes that call on the thread that launched the program, so
//! it would hang if any operation blocked.

use std::thread;

use pjrt::*;

use super::harness::for_each_safe_client;

const DOUBLE: &str = "func.func @main(%x: tensor<4xi32> {tf.aliasing_output = 0 : i32}) -> tensor<4xi32> {
  %y = stablehlo.add %x, %x : tensor<4xi32>
  return %y : tensor<4xi32>
}";

fn get_vector_shape() -> Shape {
    Shape::new(DType::I32, &[4])
}

fn to_bytes(values: &[i32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

#[test]
fn a_buffer_is_used_before_its_chunks_arrive() {
    for_each_safe_client(|client| {
        let (device, program) = (client.default_device()?, client.compile(DOUBLE)?);
        let manager = device.default_memory()?.create_transfer_manager(&[get_vector_shape(), get_vector_shape()])?;
        assert_eq!((manager.buffer_count()?, manager.buffer_bytes(1)?, manager.device()?), (2, 16, device.clone()));
        manager.add_metadata(&[("name".into(), "weights".into())].into())?;
        let buffer = manager.retrieve_buffer(0)?;
        assert_eq!(manager.retrieve_buffer(0).unwrap_err().message(), "buffer 0 has been retrieved already");

        let (download, copy) = (buffer.download()?, buffer.copy_to_memory(&device.memories()?[1])?);
        let doubled = program.run_donating([buffer.into()])?.remove(0);
        let quadrupled = program.run_donating([doubled.into()])?.remove(0);
        manager.transfer_bytes(0, 8, &to_bytes(&[3, 4]), false)?;
        assert!(!quadrupled.ready()?.is_ready()? && !copy.ready()?.is_ready()?);
        manager.transfer_bytes(0, 0, &to_bytes(&[1, 2]), true)?;
        assert_eq!(quadrupled.to_vec::<i32>()?, [4, 8, 12, 16]);
        assert_eq!((copy.to_vec::<i32>()?, download.wait()?.as_slice::<i32>()?), (vec![1, 2, 3, 4], &[1, 2, 3, 4][..]));
        assert_eq!(manager.transfer_bytes(0, 0, &[0], true).unwrap_err().code(), Code::FailedPrecondition);

        let error = manager.transfer_array(1, ArrayView::new(&[1_f32; 4], &[4])?).unwrap_err();
        assert!(error.message().contains("but the literal has f32[4]"), "{error}");
        manager.transfer_array(1, ArrayView::new(&[5, 6, 7, 8], &[4])?)?;
        assert_eq!(manager.retrieve_buffer(1)?.to_vec::<i32>()?, [5, 6, 7, 8]);
        Ok(())
    });
}

#[test]
fn threads_transfer_unaligned_chunks_from_mapped_and_unmapped_memory() {
    const BYTES: usize = 1001;
    const CHUNK_BYTES: usize = 77;
    for_each_safe_client(|client| {
        let expected = Vec::from_iter((0..BYTES).map(|index| (index % 251) as u8));
        let mut mapped = client.allocate_dma_memory(BYTES)?;
        mapped.copy_from_slice(&expected);
        let shapes = [DType::U8, DType::U8, DType::U4].map(|dtype| Shape::new(dtype, &[BYTES]));
        let manager = &client.default_device()?.default_memory()?.create_transfer_manager(&shapes)?;
        for (index, source) in [&expected[..], &mapped, &mapped].into_iter().enumerate() {
            thread::scope(|scope| {
                for (chunk, offset) in source.chunks(CHUNK_BYTES).zip((0..).step_by(CHUNK_BYTES)) {
                    scope.spawn(move || manager.transfer_bytes(index, offset, chunk, false).unwrap());
                }
            });
            manager.transfer_bytes(index, BYTES, &[], true)?;
            let mask = if shapes[index].dtype == DType::U4 { 0xf } else { 0xff };
            let actual = manager.retrieve_buffer(index)?.to_array()?;
            assert!(actual.bytes().iter().copied().eq(expected.iter().map(|byte| byte & mask)), "buffer {index}");
        }
        Ok(())
    });
}

#[test]
fn an_error_reaches_everything_that_uses_its_buffer() {
    for_each_safe_client(|client| {
        let (memory, program) = (client.default_device()?.default_memory()?, client.compile(DOUBLE)?);
        let (shape, error) = (get_vector_shape(), Error::new(Code::DataLoss, "the file is damaged"));
        let manager = memory.create_transfer_manager(&[shape.clone(), shape.clone()])?;
        let (alias, promise) = memory.create_alias_buffer(&shape)?;
        let (dependent, dependency) = client.buffer(&[0; 4], &[4])?.donate_with_dependency()?;
        let buffers = [memory.create_error_buffer(&shape, &error)?, manager.retrieve_buffer(0)?, alias, dependent];
        let launch = |buffer| Ok(program.launch(vec![vec![Argument::Borrowed(buffer)]], <_>::default())?.remove(0));
        let executions = buffers.iter().map(launch).collect::<Result<Vec<_>>>()?;
        manager.set_error(0, &error)?;
        promise.fulfil(Err(error.clone()))?;
        dependency.complete(Err(error.clone()));
        for (buffer, Execution { outputs, done }) in buffers.iter().zip(executions) {
            let copy = buffer.copy_to_memory(&memory)?;
            let outcomes = [buffer.wait(), copy.wait(), done.wait(), outputs[0].to_array().map(drop)];
            assert_eq!(outcomes, [(); 4].map(|()| Err(error.clone())));
        }
        let incomplete = manager.retrieve_buffer(1)?;
        drop(manager);
        assert_eq!(incomplete.wait().unwrap_err().code(), Code::Cancelled);
        Ok(())
    });
}

#[test]
fn aliases_and_control_dependencies_delay_a_program() {
    for_each_safe_client(|client| {
        let (memory, program) = (client.default_device()?.default_memory()?, client.compile(DOUBLE)?);
        let (alias, promise) = memory.create_alias_buffer(&get_vector_shape())?;
        let doubled = program.run_donating([alias.into()])?.remove(0);
        let (delayed, dependency) = doubled.donate_with_dependency()?;
        let source = client.buffer(&[1, 2, 3, 4], &[4])?;
        promise.fulfil(Ok(&source))?;
        assert!(!delayed.ready()?.is_ready()?);
        dependency.complete(Ok(()));
        assert_eq!((delayed.to_vec::<i32>()?, source.to_vec::<i32>()?), (vec![2, 4, 6, 8], vec![1, 2, 3, 4]));

        let (alias, promise) = memory.create_alias_buffer(&Shape::new(DType::I32, &[5]))?;
        let error = promise.fulfil(Ok(&source)).unwrap_err();
        assert_eq!((error.code(), alias.wait()), (Code::InvalidArgument, Err(error)));
        Ok(())
    });
}

#[test]
fn bytes_are_reinterpreted_read_later_and_overwritten() {
    for_each_safe_client(|client| {
        let create_buffer = || client.buffer(&[1, 2, 3, 4], &[4]);
        assert_eq!(
            create_buffer()?.bitcast(&Shape::new(DType::U64, &[2, 1]))?.to_vec::<u64>()?,
            [2 << 32 | 1, 4 << 32 | 3]
        );
        for shape in [Shape::new(DType::I32, &[5]), Shape::new(DType::U4, &[16])] {
            assert_eq!(create_buffer()?.bitcast(&shape).unwrap_err().code(), Code::InvalidArgument);
        }

        let (read, mut bytes) = (create_buffer()?.defer_read(3..9)?, [9; 6]);
        read.read_into(&mut bytes)?;
        assert_eq!(bytes, [0, 2, 0, 0, 0, 3]);

        let buffer = create_buffer()?;
        let raw = buffer.create_raw_alias()?;
        assert_eq!((raw.device_bytes()?, raw.memory()?), (16, buffer.memory()?));
        assert_eq!(raw.host_address()?.is_null(), client.platform_name()? != "cpu");
        unsafe { raw.write(4, &to_bytes(&[20]))? };
        assert_eq!(buffer.to_vec::<i32>()?, [1, 20, 3, 4]);
        drop(buffer);
        assert_eq!(raw.read(4..12)?, to_bytes(&[20, 3]));
        Ok(())
    });
}

#[test]
fn poisoning_fails_the_earliest_unfinished_execution_with_its_id() {
    for_each_safe_client(|client| {
        let (device, program) = (client.default_device()?, client.compile(DOUBLE)?);
        let (argument, dependency) = client.buffer(&[1; 4], &[4])?.donate_with_dependency()?;
        let launch =
            || program.launch(vec![vec![(&argument).into()]], LaunchOptions { launch_id: 7, ..<_>::default() });
        let (first, second, error) =
            (launch()?.remove(0), launch()?.remove(0), Error::new(Code::Aborted, "a peer failed"));
        let consumer = program.run(&[&first.outputs[0]])?.remove(0);
        assert_eq!([device.poison_execution(8, &error)?, device.poison_execution(7, &error)?], [false, true]);
        assert_eq!([first.done.wait(), first.outputs[0].wait(), consumer.wait()], [(); 3].map(|()| Err(error.clone())));
        dependency.complete(Ok(()));
        second.done.wait()?;
        assert_eq!((second.outputs[0].to_vec::<i32>()?, device.poison_execution(7, &error)?), (vec![2; 4], false));
        Ok(())
    });
}

#[test]
fn a_deserialized_topology_compiles_programs_that_a_client_loads() {
    for_each_safe_client(|client| {
        let bytes = client.topology()?.serialize()?;
        let topology = Topology::deserialize(client.plugin(), &bytes)?;
        assert_eq!((topology.platform_name()?, topology.serialize()?), (client.platform_name()?, bytes.clone()));
        assert!((0..bytes.len()).all(|len| Topology::deserialize(client.plugin(), &bytes[..len]).is_err()));
        let kinds = topology.devices()?[0].memory_descriptions()?;
        let summary = Vec::from_iter(kinds.iter().map(|memory| (&*memory.kind, memory.is_default)));
        assert_eq!(summary, [("device", true), ("pinned_host", false), ("unpinned_host", false)]);
        // The fields are `element_type` F32, `dimensions`, `layout.minor_to_major` and `is_dynamic_dimension`.
        let expected = [&[0x10, 11][..], &[0x1a, 2, 2, 3], &[0x2a, 4, 0x0a, 2, 1, 0], &[0x32, 2, 0, 0]].concat();
        assert_eq!(topology.make_canonical_shape(&Shape::new(DType::F32, &[2, 3]), kinds[1].kind_id)?, expected);

        // The limits of a Vulkan device are known only to its driver.
        let compiler = if client.platform_name()? == "vulkan" { client.topology()? } else { topology };
        let program = client.load_executable(&compiler.compile(DOUBLE, &CompileOptions::new())?)?;
        assert_eq!(program.run(&[&client.buffer(&[1, 2, 3, 4], &[4])?])?[0].to_vec::<i32>()?, [2, 4, 6, 8]);
        Ok(())
    });
}
