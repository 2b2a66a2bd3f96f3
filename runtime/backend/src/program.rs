//! From StableHLO or TOSA to the graph that a backend compiles, and the signature that callers see.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ferro_frontend::{ErrorKind, IoAttributes};
use ferro_ir::{Builder, Dims, Func, Module, OpKind, Type, Value};
use ferro_program::HostTransfer;

use crate::sharding::encode_sharding;
use crate::{
    BufferLayout, BufferShape, CompileOptions, Error, IoSpec, MemoryKind, ProgramDescription, ProgramMemoryUsage,
    Result,
};

/// Reads a program, as one device runs it. The cost and the scratch memory in the description are left for a backend to
/// fill.
///
/// If there are several devices, the module has one more parameter than the description: the index of the device in
/// [`CompileOptions::device_ids`], as a rank-0 u32.
pub fn read_program(program: &[u8], options: &CompileOptions) -> Result<(Module, ProgramDescription)> {
    let ferro_frontend::PartitionedProgram { mut module, params, results, .. } =
        ferro_trace::trace_stage("read", || ferro_frontend::read_for_target(program, &options.get_partition_target()))
            .map_err(convert_frontend_error)?;
    let params = create_io_specs(&module.main, module.main.params(), &params)?;
    let results = create_io_specs(&module.main, module.main.results(), &results)?;
    if !params.iter().chain(&results).all(|spec| spec.shape.layout().is_row_major()) {
        module.main = apply_layouts(&module.main, &params, &results).map_err(Error::internal)?;
    }
    let aliased = module.aliases.iter().map(|&(_, result)| results[result].shape.bytes()).sum();
    let (name, usage) = (module.name.clone(), ProgramMemoryUsage { scratch_bytes: 0, aliased_bytes: aliased });
    let partitioned = (options.device_ids.len() > 1).then(|| module.main.clone());
    let has_collectives = contains_op(&module.main, |kind| matches!(kind, OpKind::Collective(_)));
    let has_host_transfers = contains_op(
        &module.main,
        |kind| matches!(kind, OpKind::CustomCall(call) if call.target == HostTransfer::TARGET),
    );
    let cost = Vec::new();
    Ok((
        module,
        ProgramDescription { name, params, results, cost, usage, partitioned, has_collectives, has_host_transfers },
    ))
}

/// Whether an op of `func`, or of a region in it, satisfies `predicate`.
fn contains_op(func: &Func, predicate: fn(&OpKind) -> bool) -> bool {
    let is_match =
        |kind: &OpKind| predicate(kind) || kind.regions().iter().any(|region| contains_op(region, predicate));
    func.ops().iter().any(|op| is_match(&op.kind))
}

/// The result of [`ferro_ir::CustomCall::make_rng_key_call`]. All programs share one counter, so that no two calls draw
/// the same numbers.
pub fn generate_rng_key() -> u64 {
    static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
    NEXT_KEY.fetch_add(1, Ordering::Relaxed)
}

fn convert_frontend_error(error: ferro_frontend::Error) -> Error {
    match error.kind {
        ErrorKind::TooLarge => Error::exhausted(error),
        ErrorKind::Unsupported => Error::unimplemented(error),
        ErrorKind::Invalid => Error::invalid(error),
    }
}

fn create_io_specs(main: &Func, values: &[Value], infos: &[IoAttributes]) -> Result<Vec<IoSpec>> {
    let spec = |(&value, info): (&Value, &IoAttributes)| {
        let ty = main.ty(value);
        let layout = info.layout.as_deref().map(|text| BufferLayout::parse(text, ty.rank())).transpose()?;
        Ok(IoSpec {
            shape: Arc::new(BufferShape::from_type(ty, layout)?),
            memory: info.memory_kind.as_deref().map_or(Ok(MemoryKind::default()), MemoryKind::parse)?,
            donated: info.donated,
            sharding: info.tiling.as_ref().map(encode_sharding),
        })
    };
    values.iter().zip(infos).map(spec).collect()
}

/// The IR has only row-major arrays, so a parameter or result with another layout is passed as its transpose.
fn apply_layouts(main: &Func, params: &[IoSpec], results: &[IoSpec]) -> Result<Func, ferro_ir::Error> {
    let mut builder = Builder::default();
    let mut arguments = Vec::new();
    for (&param, spec) in main.params().iter().zip(params) {
        let (ty, order) = (main.ty(param), spec.shape.layout().major_to_minor());
        let stored = builder.param(Type { dtype: ty.dtype, shape: order.iter().map(|&axis| ty.shape[axis]).collect() });
        let mut permutation: Dims = (0..order.len()).collect();
        permutation.sort_by_key(|&index| order[index]);
        arguments.push(builder.op1(OpKind::Transpose { permutation }, &[stored])?);
    }
    arguments.extend(main.params()[params.len()..].iter().map(|&param| builder.param(main.ty(param).clone())));
    let values = builder.inline(main, &arguments)?;
    let store = |(&value, spec): (&Value, &IoSpec)| {
        builder.op1(OpKind::Transpose { permutation: spec.shape.layout().major_to_minor() }, &[value])
    };
    let stored = values.iter().zip(results).map(store).collect::<Result<Vec<_>, _>>()?;
    Ok(builder.finish(&stored))
}
