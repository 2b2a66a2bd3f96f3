//! The instruction sets that Ferro has code for.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InstructionSet {
    /// What every processor of the host's architecture has, without intrinsics.
    Baseline,
    /// x86-64-v3: AVX2, FMA, F16C, BMI1, BMI2, LZCNT, MOVBE and POPCNT.
    Avx2,
    /// x86-64-v4: those, and AVX-512 F, BW, CD, DQ and VL. The fields are its dot products of bf16 and of bytes.
    Avx512 { bf16: bool, vnni: bool },
    /// AArch64 with Advanced SIMD. The fields are its dot products of bytes, and its 2 by 2 matrix multiplies of bytes and
    /// of bf16.
    Neon { dotprod: bool, i8mm: bool, bf16: bool },
}

impl InstructionSet {
    /// Armv8.0, as in the Cortex-A72.
    pub const NEON: Self = Self::Neon { dotprod: false, i8mm: false, bf16: false };
    /// Armv8.2 with dot products, as in Neoverse N1 and Apple's M1.
    pub const NEON_DOT: Self = Self::Neon { dotprod: true, i8mm: false, bf16: false };
    /// Armv8.6, as in Neoverse V1 and V2, and Apple's M2.
    pub const NEON_MATRIX: Self = Self::Neon { dotprod: true, i8mm: true, bf16: true };

    pub const fn vector_bytes(self) -> usize {
        match self {
            Self::Baseline | Self::Neon { .. } => 16,
            Self::Avx2 => 32,
            Self::Avx512 { .. } => 64,
        }
    }

    pub const fn vector_register_count(self) -> usize {
        match self {
            Self::Baseline | Self::Avx2 => 16,
            Self::Avx512 { .. } | Self::Neon { .. } => 32,
        }
    }

    /// Whether a masked load or store of any type costs about the same as an unmasked one.
    pub const fn has_cheap_masks(self) -> bool {
        matches!(self, Self::Avx512 { .. })
    }

    /// Whether a processor with this instruction set can run code for `other`.
    pub const fn includes(self, other: Self) -> bool {
        match (self, other) {
            (_, Self::Baseline) | (Self::Avx2 | Self::Avx512 { .. }, Self::Avx2) => true,
            (
                Self::Neon { dotprod, i8mm, bf16 },
                Self::Neon { dotprod: needs_dot, i8mm: needs_i8mm, bf16: needs_bf16 },
            ) => (dotprod || !needs_dot) && (i8mm || !needs_i8mm) && (bf16 || !needs_bf16),
            (Self::Avx512 { bf16, vnni }, Self::Avx512 { bf16: needs_bf16, vnni: needs_vnni }) => {
                (bf16 || !needs_bf16) && (vnni || !needs_vnni)
            }
            _ => false,
        }
    }

    /// This instruction set and the narrower ones that it includes, widest first.
    pub fn list_subsets(self) -> Vec<Self> {
        let narrower = [Self::Avx2, Self::NEON_DOT, Self::NEON, Self::Baseline]
            .into_iter()
            .filter(|&other| other != self && self.includes(other));
        [self].into_iter().chain(narrower).collect()
    }
}
