//! The Custom Partitioner extension, and the calls that the partitioner makes back into JAX.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::mem;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use ferro_ir::Type;
use ferro_partition::{CustomPartitioning, PartitionCallbacks, TileAssignment};
use ferro_sync::Mutex;
use pjrt_sys::partitioner::*;

use crate::convert::{borrow_bytes, borrow_slice, make_null_error, read_string};
use ferro_backend::{Result, decode_tilings, encode_arrays, encode_sharding};

/// By the target of a custom call. Entries are never freed, since a compilation may be using one that is replaced.
static REGISTRY: Mutex<BTreeMap<String, AtomicPtr<JAX_CustomCallPartitioner_Callbacks>>> = Mutex::new(BTreeMap::new());

pub unsafe fn register(args: &mut PJRT_Register_Custom_Partitioner_Args) -> Result<()> {
    args.callbacks
        .as_ref()
        .and_then(|callbacks| callbacks.partition)
        .ok_or_else(|| make_null_error("the partition callback"))?;
    REGISTRY.lock().insert(read_string(args.name, args.name_size)?, AtomicPtr::new(args.callbacks));
    Ok(())
}

pub struct JaxCallbacks {
    runs_inspectors: bool,
}

pub static CALLBACKS: JaxCallbacks = JaxCallbacks { runs_inspectors: false };
/// Also runs the callbacks of `jax.debug.inspect_array_sharding`. A program holds them as bare addresses, so this requires
/// the client option `inspect_sharding` and a program that was never serialised.
pub static INSPECTING_CALLBACKS: JaxCallbacks = JaxCallbacks { runs_inspectors: true };

impl PartitionCallbacks for JaxCallbacks {
    fn inspect(&self, config: &[u8], tiling: &TileAssignment) -> Result<(), String> {
        if !self.runs_inspectors || config.len() != size_of::<JAX_InspectSharding_Callback>() {
            return Ok(());
        }
        // SAFETY: `inspect_sharding` guarantees that JAX wrote `config` in this process, and JAX keeps the callback
        // alive during compilation.
        unsafe { call_inspector(config.as_ptr().cast::<JAX_InspectSharding_Callback>().read_unaligned(), tiling) }
    }

    fn partition(
        &self,
        target: &str,
        config: &[u8],
        operands: &[(Type, TileAssignment)],
        results: &[(Type, TileAssignment)],
    ) -> Result<CustomPartitioning, String> {
        let callbacks = REGISTRY.lock().get(target).map(|callbacks| callbacks.load(Relaxed));
        let callbacks = callbacks.ok_or_else(|| format!("no partitioner is registered for `{target}`"))?;
        // SAFETY: the callbacks came through the extension, and are never freed.
        unsafe { call_partitioner(callbacks, config, operands, results) }
    }
}

unsafe fn call_inspector(callback: JAX_InspectSharding_Callback, tiling: &TileAssignment) -> Result<(), String> {
    let mut sharding = encode_sharding(tiling);
    let mut args: JAX_InspectSharding_Callback_Args = mem::zeroed();
    (args.sharding_spec, args.sharding_spec_size) = (sharding.as_mut_ptr().cast(), sharding.len());
    callback.call.ok_or("the callback is null")?(callback.data, &raw mut args);
    if args.error_txt.is_null() {
        return Ok(());
    }
    let message = CStr::from_ptr(args.error_txt).to_string_lossy().into_owned();
    args.free_error.inspect(|free| free(&raw mut args));
    Err(message)
}

unsafe fn call_partitioner(
    callbacks: *mut JAX_CustomCallPartitioner_Callbacks,
    config: &[u8],
    operands: &[(Type, TileAssignment)],
    results: &[(Type, TileAssignment)],
) -> Result<CustomPartitioning, String> {
    let to_raw_string =
        |bytes: &[u8]| JAX_CustomCallPartitioner_string { data: bytes.as_ptr().cast(), size: bytes.len() };
    let array = |[shape, sharding]: &[Vec<u8>; 2]| JAX_CustomCallPartitioner_aval {
        shape: to_raw_string(shape),
        has_sharding: true,
        sharding: to_raw_string(sharding),
    };
    let (encoded, result) = (operands.chunks(1).map(encode_arrays), encode_arrays(results)?);
    let encoded = encoded.collect::<Result<Vec<_>, _>>()?;
    let mut arrays: Vec<_> = encoded.iter().map(array).collect();
    let mut args = JAX_CustomCallPartitioner_Partition_Args {
        num_args: arrays.len(),
        op_args: arrays.as_mut_ptr(),
        op_result: array(&result),
        backend_config: to_raw_string(config),
        ..mem::zeroed()
    };
    (*callbacks).partition.expect("it was checked when it was registered")(callbacks, &raw mut args);

    let read = |text: &JAX_CustomCallPartitioner_string| borrow_bytes(text.data, text.size).unwrap_or_default();
    let decode_form = || {
        let shardings = borrow_slice(args.args_sharding, operands.len()).ok()?.iter().zip(operands.chunks(1));
        let operands = shardings.map(|(sharding, operand)| decode_tilings(read(sharding), operand)?.pop());
        let results = decode_tilings(read(&args.result_sharding), results)?;
        Some(CustomPartitioning {
            program: read(&args.mlir_module).into(),
            operands: operands.collect::<Option<_>>()?,
            results,
        })
    };
    let result = match args.header.has_error {
        true => Err(String::from_utf8_lossy(read(&args.header.error_msg)).into_owned()),
        false => decode_form()
            .ok_or_else(|| "the partitioner returned a sharding that is neither replicated nor tiled".into()),
    };
    args.header.cleanup_fn.inspect(|cleanup| cleanup(args.header.data));
    result
}

#[cfg(test)]
mod tests {
    use ferro_backend::CompileOptions;

    use super::CALLBACKS;

    #[test]
    fn an_assignment_survives_a_round_trip() {
        let assignment = [8, 2, 16, 2, 26, 4, 10, 2, 3, 1, 26, 4, 10, 2, 2, 0];
        let bytes = [&[26, 22, 32, 2, 40, 2, 74, 16][..], &assignment].concat();
        let options = CompileOptions::decode(&bytes, &[], &CALLBACKS).unwrap();
        assert_eq!(options.device_ids, [3, 2, 1, 0]);
        assert_eq!(options.encode_assignment(), assignment);
        assert!(CompileOptions::decode(&bytes[..12], &[], &CALLBACKS).is_err());
    }

    #[test]
    fn empty_options_mean_the_first_device() {
        assert_eq!(CompileOptions::decode(&[], &[7, 8], &CALLBACKS).unwrap().device_ids, [7]);
    }
}
