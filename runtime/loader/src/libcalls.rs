//! The Rust functions that generated code calls.

use std::slice;

use ferro_kernel::code::{LibmCall, Ty};
use ferro_kernel::scalar::Lane;
use half::f16;

const SLOW_PATH_F32: &str = "ferro_slow_path_f32";
const SLOW_PATH_F64: &str = "ferro_slow_path_f64";

/// The address of a slow path, or of a function that LLVM calls where the target lacks an instruction.
pub(crate) fn resolve_libcall(name: &str) -> Option<usize> {
    macro_rules! function {
        (|$($argument:ident),*| -> $T:ty { $body:expr }) => {{
            extern "C" fn function($($argument: $T),*) -> $T {
                $body
            }
            function as *const ()
        }};
    }
    let address = match name {
        SLOW_PATH_F32 => call_slow_path::<f32> as *const (),
        SLOW_PATH_F64 => call_slow_path::<f64> as *const (),
        "fmaf" => function!(|a, b, c| -> f32 { a.mul_add(b, c) }),
        "fma" => function!(|a, b, c| -> f64 { a.mul_add(b, c) }),
        "floorf" => function!(|a| -> f32 { a.floor() }),
        "floor" => function!(|a| -> f64 { a.floor() }),
        "ceilf" => function!(|a| -> f32 { a.ceil() }),
        "ceil" => function!(|a| -> f64 { a.ceil() }),
        "truncf" => function!(|a| -> f32 { a.trunc() }),
        "trunc" => function!(|a| -> f64 { a.trunc() }),
        "roundevenf" => function!(|a| -> f32 { a.round_ties_even() }),
        "roundeven" => function!(|a| -> f64 { a.round_ties_even() }),
        // An f16 is passed in the low bits of a float register.
        "__extendhfsf2" => function!(|a| -> f32 { f16::from_bits(a.to_bits() as u16).to_f32() }),
        "__truncsfhf2" => function!(|a| -> f32 { f32::from_bits(f16::from_f32(a).to_bits().into()) }),
        _ => return None,
    };
    Some(address.expose_provenance())
}

/// The symbol of `call_slow_path` for a float type.
pub fn get_slow_path_symbol(ty: Ty) -> &'static str {
    if ty == Ty::F32 { SLOW_PATH_F32 } else { SLOW_PATH_F64 }
}

/// Applies `libm_call` to the flagged lanes, for generated code.
unsafe extern "C" fn call_slow_path<T: Lane>(
    libm_call: LibmCall,
    lanes: usize,
    flags: *const u8,
    results: *mut T,
    a: *const T,
    b: *const T,
) {
    // SAFETY: generated code passes four disjoint, initialised arrays of `lanes` elements.
    unsafe {
        let (a, b) = (slice::from_raw_parts(a, lanes), slice::from_raw_parts(b, lanes));
        libm_call.apply_to_flagged_lanes(
            slice::from_raw_parts(flags, lanes),
            a,
            b,
            slice::from_raw_parts_mut(results, lanes),
        );
    }
}
