//! Dispatch to code that is compiled for an instruction set.

use ferro_target::{CpuInfo, InstructionSet};

use crate::Simd;

/// An instruction set that this crate has code for. Every constructor checks that the host includes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostIsa {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    /// What every CPU of the architecture has.
    Baseline,
}

impl HostIsa {
    /// `None` if the host cannot run `isa`.
    pub fn new(isa: InstructionSet) -> Option<Self> {
        CpuInfo::detect().isa.includes(isa).then(|| Self::select_variant(isa))
    }

    /// For work that is not part of a plan.
    pub fn get_host() -> Self {
        Self::select_variant(CpuInfo::detect().isa)
    }

    /// The host's and each narrower one, for tests.
    pub fn list_available() -> Vec<Self> {
        let mut variants = Vec::from_iter(CpuInfo::detect().isa.list_subsets().into_iter().map(Self::select_variant));
        variants.dedup();
        variants
    }

    fn select_variant(isa: InstructionSet) -> Self {
        match isa {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 { .. } => Self::Avx512,
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => Self::Avx2,
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon { .. } => Self::Neon,
            _ => Self::Baseline,
        }
    }

    /// Runs `work` with this instruction set's target features. They apply only to inlined code, so the closure should
    /// be `#[inline(always)]`.
    #[inline(always)]
    pub fn dispatch<T>(self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the CPU has the instruction set that `self` names.
        crate::match_register!(self, R => unsafe { R::dispatch(work) }, _ => work())
    }
}

/// Evaluates `$body` with `$register` as the type of the register of a [`HostIsa`], or `$fallback` if it has none.
#[macro_export]
macro_rules! match_register {
    ($isa:expr, $register:ident => $body:expr, _ => $fallback:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::HostIsa::Avx512 => {
                type $register = $crate::Avx512;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::HostIsa::Avx2 => {
                type $register = $crate::Avx2;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::HostIsa::Neon => {
                type $register = $crate::Neon;
                $body
            }
            $crate::HostIsa::Baseline => $fallback,
        }
    };
}
