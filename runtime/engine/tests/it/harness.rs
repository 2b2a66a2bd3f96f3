//! Runs a module on guarded memory, which detects out-of-bounds accesses and uninitialised reads.

use std::any::Any;
use std::sync::{Arc, Mutex};

use ferro_engine::{CpuProgram, CustomCallHandler, Error, Host, Options};
use ferro_ir::{CustomCall, DType, Literal, Module, Type};
use memmap2::MmapMut;

/// A multiple of every page size, and more than a stride is likely to jump.
const GUARD_BYTES: usize = 1 << 20;
/// The checked bytes on each side of an aligned array.
const MARGIN_BYTES: usize = 256;

/// The position of each array between its guard pages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GuardPlacement {
    /// As in the runtime: aligned to 64, with the temporaries in one arena.
    Arena,
    /// Each array, temporary or not, starts right after a guard.
    AtStart,
    /// Each ends right before one.
    AtEnd,
}

/// Appends the two i32 operands of each custom call, its call site and its value, to a list.
#[derive(Clone, Default)]
struct EffectLog(Arc<Mutex<Vec<i32>>>);

impl Host for EffectLog {
    fn bind(&self, _: &Arc<CustomCall>, operands: &[Type]) -> Result<Box<dyn CustomCallHandler>, Error> {
        assert_eq!(operands, [DType::I32; 2].map(Type::scalar));
        Ok(Box::new(self.clone()))
    }
}

impl CustomCallHandler for EffectLog {
    unsafe fn call(&self, args: &[*mut u8], _: &dyn Any) -> Result<(), Error> {
        // SAFETY: `bind` has checked that both arguments are i32 scalars.
        self.0.lock().unwrap().extend(args.iter().map(|arg| unsafe { arg.cast::<i32>().read_unaligned() }));
        Ok(())
    }
}

/// An array in pages between two inaccessible guard regions. The pages are initially filled with a random byte.
struct GuardedBuffer {
    map: MmapMut,
    /// The offset of the array from the end of the first guard.
    start: usize,
    len: usize,
    fill_byte: u8,
}

impl GuardedBuffer {
    fn new(len: usize, placement: GuardPlacement) -> Self {
        // SAFETY: `sysconf` has no precondition.
        let accessible_bytes =
            (len + 2 * MARGIN_BYTES).next_multiple_of(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize);
        let mut map = MmapMut::map_anon(accessible_bytes + 2 * GUARD_BYTES).expect("the anonymous mapping succeeds");
        let fill_byte = fastrand::u8(1..);
        map[GUARD_BYTES..][..accessible_bytes].fill(fill_byte);
        for guard in [0, GUARD_BYTES + accessible_bytes] {
            // SAFETY: the range is page-aligned and within `map`, and `get_contents` never accesses it.
            assert_eq!(unsafe { libc::mprotect(map.as_mut_ptr().add(guard).cast(), GUARD_BYTES, libc::PROT_NONE) }, 0);
        }
        let start = match placement {
            GuardPlacement::Arena => MARGIN_BYTES,
            GuardPlacement::AtStart => 0,
            GuardPlacement::AtEnd => accessible_bytes - len,
        };
        Self { map, start, len, fill_byte }
    }

    fn get_contents(&mut self) -> &mut [u8] {
        let end = self.map.len() - GUARD_BYTES;
        let pages = &mut self.map[GUARD_BYTES..end];
        let mut margins = pages[..self.start].iter().chain(&pages[self.start + self.len..]);
        assert!(margins.all(|&byte| byte == self.fill_byte), "a write was out of bounds");
        &mut pages[self.start..][..self.len]
    }
}

/// Floats have a magnitude of at most 1. Some arrays of them have many ties, and some have a few NaNs.
pub fn random_literal(ty: &Type, rng: &mut fastrand::Rng) -> Literal {
    let (dtype, component_count) = (ty.dtype.real(), ty.bytes() / ty.dtype.real().bytes());
    let (has_ties, has_nan) = (rng.usize(..4) == 0, component_count > 100 && rng.usize(..6) == 0);
    let scale = if ty.dtype.is_complex() { 0.5 } else { 1.0 };
    let mut draw_component = || match dtype.is_float() {
        true if has_nan && rng.usize(..component_count) < 3 => Literal::from_f64(dtype, f64::NAN),
        true if has_ties => Literal::from_f64(dtype, scale * f64::from(rng.i32(-2..=2)) / 2.0),
        true => Literal::from_f64(dtype, scale * (2.0 * rng.f64() - 1.0)),
        false => Literal::from_integer(dtype, rng.i128(-3..40)),
    };
    Literal { ty: ty.clone(), bytes: (0..component_count).flat_map(|_| draw_component().bytes.to_vec()).collect() }
}

/// The real components of `literal`, with one bit pattern for every NaN, whose sign and payload are unspecified.
fn canonicalize(literal: Literal) -> Literal {
    let dtype = literal.ty.dtype.real();
    let components = Literal { ty: Type::new(dtype, &[literal.bytes.len() / dtype.bytes()]), ..literal };
    let (nan, mut bytes) = (Literal::from_f64(dtype, f64::NAN), components.bytes.to_vec());
    for (index, component) in bytes.chunks_mut(dtype.bytes()).enumerate() {
        if components.get_float(index).is_some_and(f64::is_nan) {
            component.copy_from_slice(&nan.bytes);
        }
    }
    Literal { bytes: bytes.into(), ..components }
}

pub fn generate_inputs(module: &Module, seed: u64) -> Vec<Literal> {
    let mut rng = fastrand::Rng::with_seed(seed);
    module.main.params().iter().map(|&param| random_literal(module.main.ty(param), &mut rng)).collect()
}

pub fn run_module(module: &Module, inputs: &[Literal], options: &Options) -> Vec<Literal> {
    run_with_placement(module, inputs, options, GuardPlacement::Arena)
}

/// Returns the results, and then the operands of all custom calls in execution order.
pub fn run_with_placement(
    module: &Module,
    inputs: &[Literal],
    options: &Options,
    placement: GuardPlacement,
) -> Vec<Literal> {
    let allocate = |len| GuardedBuffer::new(len, placement);
    let func = &module.main;
    let log = EffectLog::default();
    let program = CpuProgram::compile(module, options, &log).unwrap_or_else(|error| panic!("{error}\n{func}"));
    let mut params: Vec<GuardedBuffer> = inputs.iter().map(|input| allocate(input.bytes.len())).collect();
    params.iter_mut().zip(inputs).for_each(|(buffer, input)| buffer.get_contents().copy_from_slice(&input.bytes));
    let mut results: Vec<GuardedBuffer> =
        func.results().iter().map(|&result| allocate(func.ty(result).bytes())).collect();
    let mut temporaries = vec![allocate(program.scratch_bytes())];

    let mut reads: Vec<*const u8> = params.iter_mut().map(|buffer| buffer.get_contents().as_ptr()).collect();
    module
        .aliases
        .iter()
        .for_each(|&(param, result)| results[result].get_contents().copy_from_slice(&inputs[param].bytes));
    let writes: Vec<*mut u8> = results.iter_mut().map(|buffer| buffer.get_contents().as_mut_ptr()).collect();
    module.aliases.iter().for_each(|&(param, result)| reads[param] = writes[result]);
    let arena = temporaries[0].get_contents().as_mut_ptr();
    let temporary = |offset, len| match placement {
        GuardPlacement::Arena => arena.wrapping_add(offset),
        _ => temporaries.push_mut(allocate(len)).get_contents().as_mut_ptr(),
    };
    // SAFETY: each buffer has the size of its array, and aliases share one.
    unsafe { program.run_with(&reads, &writes, temporary, &()) }.expect("the program runs");

    temporaries.iter_mut().for_each(|buffer| _ = buffer.get_contents());
    assert!(
        params.iter_mut().zip(inputs).all(|(buffer, input)| *buffer.get_contents() == *input.bytes),
        "an input changed"
    );
    let literal = |(buffer, &result): (&mut GuardedBuffer, _)| Literal {
        ty: func.ty(result).clone(),
        bytes: (&*buffer.get_contents()).into(),
    };
    let effects = log.0.lock().unwrap();
    let effects = Literal {
        ty: Type::new(DType::I32, &[effects.len()]),
        bytes: effects.iter().flat_map(|operand| operand.to_le_bytes()).collect(),
    };
    results.iter_mut().zip(func.results()).map(literal).map(canonicalize).chain([effects]).collect()
}
