//! The inner loops, and [`KernelTable`], through which the type-erased drivers call them.
//!
//! All strides are in bytes, and addresses are offset with wrapping arithmetic, as [`ferro_system::ByRows`] requires.
#![expect(unsafe_op_in_unsafe_fn, reason = "every line is an intrinsic under the preconditions of `SimdKernel::run`")]
#![expect(clippy::needless_range_loop, reason = "constant indices keep arrays of vectors in registers")]

mod epilogue;
mod gemv;
mod microkernel;
mod pack;
mod winograd;

use ferro_ir::DType;
use ferro_library::microkernel::{Arithmetic, MicrokernelSpec};
#[cfg(target_arch = "aarch64")]
use ferro_simd::Neon;
#[cfg(target_arch = "x86_64")]
use ferro_simd::{Avx2, Avx512};
use ferro_simd::{HostIsa, Portable, Simd, match_register};

pub use epilogue::EpilogueArgs;
pub use gemv::GemvArgs;
pub use microkernel::{MicrokernelArgs, MicrokernelSet, MicrokernelTable, Prefetch};
pub use pack::PackArgs;
pub use winograd::{FilterArgs, InputArgs, OutputArgs, WinogradKernels};

/// The code for one [`MicrokernelSpec`].
pub struct KernelTable {
    pub spec: MicrokernelSpec,
    pub microkernels: MicrokernelTable,
    pub pack_panel: unsafe fn(&PackArgs),
    pub pack_rows: unsafe fn(&PackArgs),
    /// Adds partial results, and stores them in the accumulator's type.
    pub store_accumulators: unsafe fn(&EpilogueArgs),
    /// Adds partial results, and stores them in the result's type.
    pub store_results: unsafe fn(&EpilogueArgs),
    /// Present if [`MicrokernelSpec::has_lanewise_kernels`].
    pub lanewise: Option<LanewiseKernels>,
}

/// Kernels that multiply two vectors lane by lane.
pub struct LanewiseKernels {
    pub microkernels: MicrokernelTable,
    pub gemv_dot: unsafe fn(&GemvArgs),
    pub gemv_axpy: unsafe fn(&GemvArgs),
}

impl KernelTable {
    /// `None` if the host cannot run `spec.isa`.
    pub fn new(spec: MicrokernelSpec) -> Option<Self> {
        Some(match (HostIsa::new(spec.isa)?, spec.arithmetic) {
            #[cfg(target_arch = "x86_64")]
            (HostIsa::Avx512, Arithmetic::Bf16Pairs) => Self::instantiate::<Avx512, Bf16Pairs>(spec),
            #[cfg(target_arch = "x86_64")]
            (HostIsa::Avx512, Arithmetic::I8Quads) => Self::instantiate::<Avx512, I8Quads>(spec),
            #[cfg(target_arch = "x86_64")]
            (HostIsa::Avx512, Arithmetic::U8Quads) => Self::instantiate::<Avx512, U8Quads>(spec),
            #[cfg(target_arch = "x86_64")]
            (HostIsa::Avx512, Arithmetic::I16Pairs) => Self::instantiate_byte_pairs::<Avx512>(spec),
            #[cfg(target_arch = "x86_64")]
            (HostIsa::Avx2, Arithmetic::I16Pairs) => Self::instantiate_byte_pairs::<Avx2>(spec),
            #[cfg(target_arch = "aarch64")]
            (HostIsa::Neon, Arithmetic::I8Dot) => Self::instantiate::<Neon, I8Dot>(spec),
            #[cfg(target_arch = "aarch64")]
            (HostIsa::Neon, Arithmetic::U8Dot) => Self::instantiate::<Neon, U8Dot>(spec),
            #[cfg(target_arch = "aarch64")]
            (HostIsa::Neon, Arithmetic::I8Matrix) => Self::instantiate::<Neon, I8Matrix>(spec),
            #[cfg(target_arch = "aarch64")]
            (HostIsa::Neon, Arithmetic::U8Matrix) => Self::instantiate::<Neon, U8Matrix>(spec),
            #[cfg(target_arch = "aarch64")]
            (HostIsa::Neon, Arithmetic::Bf16Matrix) => Self::instantiate::<Neon, Bf16Matrix>(spec),
            (isa, _) => {
                match_register!(isa, S => Self::select_by_dtype::<S>(spec), _ => Self::select_by_dtype::<Portable>(spec))?
            }
        })
    }

    #[cfg(target_arch = "x86_64")]
    fn instantiate_byte_pairs<S: Simd>(spec: MicrokernelSpec) -> Self {
        match spec.operand {
            DType::I8 => Self::instantiate::<S, I8Pairs>(spec),
            _ => Self::instantiate::<S, U8Pairs>(spec),
        }
    }

    fn select_by_dtype<S: Simd>(spec: MicrokernelSpec) -> Option<Self> {
        Some(match spec.operand {
            DType::F32 => Self::instantiate::<S, F32>(spec),
            DType::F64 => Self::instantiate::<S, F64>(spec),
            DType::I32 => Self::instantiate::<S, I32>(spec),
            DType::BF16 => Self::instantiate::<S, Bf16>(spec),
            DType::F16 => Self::instantiate::<S, F16>(spec),
            DType::I8 => Self::instantiate::<S, I8>(spec),
            DType::U8 => Self::instantiate::<S, U8>(spec),
            DType::C64 => Self::instantiate::<S, F32>(spec).into_complex::<S, f32>(),
            DType::C128 => Self::instantiate::<S, F64>(spec).into_complex::<S, f64>(),
            _ => return None,
        })
    }

    fn instantiate<S: Simd, E: OperandType>(spec: MicrokernelSpec) -> Self {
        assert!(spec.arithmetic == E::ARITHMETIC && spec.vector_bytes == S::BYTES, "no kernel matches {spec:?}");
        let lanewise = if const { E::ELEMENTS_PER_WORD == 1 } {
            spec.has_lanewise_kernels().then(|| LanewiseKernels {
                microkernels: MicrokernelTable::new_lanewise::<S, E::Word>(),
                gemv_dot: S::run_kernel::<gemv::DotKernel<E>>,
                gemv_axpy: S::run_kernel::<gemv::AxpyKernel<E>>,
            })
        } else {
            None
        };
        Self {
            spec,
            microkernels: MicrokernelTable::new_rank1::<S, E::Word>(),
            pack_panel: S::run_kernel::<pack::PackPanel<E>>,
            pack_rows: S::run_kernel::<pack::PackRows<E>>,
            store_accumulators: epilogue::select_epilogue::<S>(spec.result.real().accumulator()),
            store_results: epilogue::select_epilogue::<S>(spec.result.real()),
            lanewise,
        }
    }

    /// Complex GEMMs use the real microkernels, and differ only in how they pack (the 1m method).
    fn into_complex<S: Simd, T: pack::ComplexComponent>(self) -> Self {
        Self { pack_panel: S::run_kernel::<pack::PackComplexPanel<T>>, pack_rows: pack::pack_complex_rows::<T>, ..self }
    }
}

/// An operand dtype, with the arithmetic that multiplies it.
trait OperandType {
    const DTYPE: DType;
    const BYTES: usize;
    const ARITHMETIC: Arithmetic;
    /// The type of a packed word, so that identical microkernels are compiled once.
    type Word: OperandType;

    const WORD_BYTES: usize = Self::ARITHMETIC.word_bytes();
    const ELEMENTS_PER_WORD: usize = Self::ARITHMETIC.elements_per_word();
    const WIDENS: bool = Self::ARITHMETIC.widens(Self::BYTES);
    const RHS_SHIFT: u32 = Self::ARITHMETIC.rhs_shift();
}

macro_rules! elements {
    ($($name:ident: $dtype:ident, $bytes:literal, $arithmetic:ident, $word:ident;)*) => {$(
        struct $name;

        impl OperandType for $name {
            const DTYPE: DType = DType::$dtype;
            const BYTES: usize = $bytes;
            const ARITHMETIC: Arithmetic = Arithmetic::$arithmetic;
            type Word = $word;
        }
    )*};
}

elements! {
    F32: F32, 4, F32, F32;
    F64: F64, 8, F64, F64;
    I32: I32, 4, I32, I32;
    Bf16: BF16, 2, F32, F32;
    F16: F16, 2, F32, F32;
    I8: I8, 1, I32, I32;
    U8: U8, 1, I32, I32;
}

#[cfg(target_arch = "x86_64")]
elements! {
    Bf16Pairs: BF16, 2, Bf16Pairs, Bf16Pairs;
    I8Pairs: I8, 1, I16Pairs, I8Pairs;
    U8Pairs: U8, 1, I16Pairs, U8Pairs;
    I8Quads: I8, 1, I8Quads, I8Quads;
    U8Quads: U8, 1, U8Quads, U8Quads;
}

#[cfg(target_arch = "aarch64")]
elements! {
    I8Dot: I8, 1, I8Dot, I8Dot;
    U8Dot: U8, 1, U8Dot, U8Dot;
    I8Matrix: I8, 1, I8Matrix, I8Matrix;
    U8Matrix: U8, 1, U8Matrix, U8Matrix;
    Bf16Matrix: BF16, 2, Bf16Matrix, Bf16Matrix;
}

/// Loads a vector of words from contiguous elements.
#[inline(always)]
unsafe fn load_words<S: Simd, E: OperandType>(source: *const u8) -> S {
    if const { !E::WIDENS } {
        S::load(source)
    } else if const { E::ELEMENTS_PER_WORD == 1 } {
        S::load_widened(source, E::DTYPE)
    } else {
        let mut words = S::zero();
        for index in 0..S::BYTES / 2 {
            (&raw mut words).cast::<u16>().add(index).write(load_element_bits::<E>(source.add(index)));
        }
        words
    }
}

/// Loads an element of a word that holds several, with the width that it has in the word.
#[inline(always)]
unsafe fn load_element_bits<E: OperandType>(source: *const u8) -> u16 {
    match (E::BYTES, E::DTYPE) {
        (1, DType::I8) if E::WIDENS => i16::from(source.cast::<i8>().read()).cast_unsigned(),
        (1, _) => source.read().into(),
        _ => source.cast::<u16>().read(),
    }
}

/// Stores a vector of words in the form of a packed right operand.
#[inline(always)]
unsafe fn store_rhs_words<S: Simd, E: OperandType>(words: S, target: *mut u8) {
    if const { E::RHS_SHIFT == 0 } {
        return words.store(target);
    }
    for index in 0..S::BYTES / 2 {
        target.add(index).write((&raw const words).cast::<u16>().add(index).read() as u8);
    }
}

/// As [`load_words`], for `count` elements. The remaining lanes are zero.
#[inline(always)]
unsafe fn load_partial_words<S: Simd, E: OperandType>(source: *const u8, count: usize) -> S {
    let elements = S::load_partial(source, count * E::BYTES);
    load_words::<S, E>((&raw const elements).cast())
}
