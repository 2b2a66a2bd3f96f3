//! The microkernel of each instruction set and dtype: its arithmetic, and its register tile of `mr` rows by `nr` columns.
//!
//! A microkernel multiplies *words* of 4 or 8 bytes. A word holds one element, one component of a complex element, or
//! the two or four elements along `k` that a dot-product instruction takes. Lanes run along the columns of the result.

use ferro_ir::DType;
use ferro_target::{CpuInfo, InstructionSet};

/// The largest `mr`. Eight accumulators cover the latency of two multiply-add units of four cycles each.
pub const MAX_MR: usize = 8;
/// A microkernel with at most this `mr` is bound by memory bandwidth, so it prefetches the right operand.
pub const MAX_STREAMING_MR: usize = 4;

/// The vectors in a row of the widest register tile, which make the `nr` columns of a panel. With six rows, the
/// accumulators take three quarters of the register file, and the operands most of the rest.
pub const fn count_panel_vectors(isa: InstructionSet) -> usize {
    isa.vector_register_count() / 8
}

/// The largest `mr` for a tile that is `vector_count` vectors wide.
pub const fn get_max_mr(isa: InstructionSet, vector_count: usize, is_lanewise: bool) -> usize {
    match (is_lanewise, vector_count == count_panel_vectors(isa)) {
        (true, _) => 4,
        (false, true) => 6,
        (false, false) => MAX_MR,
    }
}

/// What a multiply-add does to each word of its registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    F32,
    F64,
    I32,
    /// Adds the dot product of two pairs of bf16 to an f32.
    Bf16Pairs,
    /// Adds the dot product of two pairs of i16 to an i32. The elements are bytes. Those of the left operand are widened
    /// when they are packed, and those of the right when they are loaded.
    I16Pairs,
    /// Adds four terms `(a + 128) * b` to an i32. The bias is needed because `vpdpbusd` takes one signed and one
    /// unsigned operand.
    I8Quads,
    /// Adds four terms `(a - 128) * b` to an i32.
    U8Quads,
    /// Adds four terms `a * b` to an i32: `sdot` and `udot`.
    I8Dot,
    U8Dot,
    /// Adds the product of two 2 by 2 matrices of words, each of four bytes or two bf16: `smmla`, `ummla` and `bfmmla`.
    /// See [`Self::is_matrix`].
    I8Matrix,
    U8Matrix,
    Bf16Matrix,
}

impl Arithmetic {
    #[inline]
    pub const fn word_bytes(self) -> usize {
        if matches!(self, Self::F64) { 8 } else { 4 }
    }

    pub const fn elements_per_word(self) -> usize {
        match self {
            Self::F32 | Self::F64 | Self::I32 => 1,
            Self::Bf16Pairs | Self::I16Pairs | Self::Bf16Matrix => 2,
            Self::I8Quads | Self::U8Quads | Self::I8Dot | Self::U8Dot | Self::I8Matrix | Self::U8Matrix => 4,
        }
    }

    /// Whether an instruction takes two consecutive words from each of two rows and two columns. The word count is then
    /// even, and each pair of rows of the packed right operand is interleaved: the first holds both words of the first
    /// two columns of every vector, and the second those of the other two.
    pub const fn is_matrix(self) -> bool {
        matches!(self, Self::I8Matrix | Self::U8Matrix | Self::Bf16Matrix)
    }

    /// The elements along `k` that one instruction multiplies.
    pub const fn elements_per_instruction(self) -> usize {
        self.elements_per_word() << self.is_matrix() as u32
    }

    /// Whether elements of `operand_bytes` must be converted to a wider type to become words.
    pub const fn widens(self, operand_bytes: usize) -> bool {
        operand_bytes * self.elements_per_word() < self.word_bytes()
    }

    /// The base-2 logarithm of the size of a word over its size in the packed right operand.
    pub const fn rhs_shift(self) -> u32 {
        if matches!(self, Self::I16Pairs) { 1 } else { 0 }
    }

    /// Whether the left operand is biased, so that the result for a row of zeros must be subtracted from each row.
    pub const fn needs_compensation(self) -> bool {
        matches!(self, Self::I8Quads | Self::U8Quads)
    }
}

/// One loop of a microkernel's reduction, with the strides of both operands in bytes.
#[derive(Clone, Copy, Debug)]
pub struct ReductionLoop {
    pub count: usize,
    pub a_stride: usize,
    pub b_stride: usize,
}

impl ReductionLoop {
    pub const UNIT: Self = Self { count: 1, a_stride: 0, b_stride: 0 };
}

/// Identifies the microkernels for one operand type, result type and processor, and has the sizes that follow from them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MicrokernelSpec {
    pub isa: InstructionSet,
    pub operand: DType,
    pub result: DType,
    pub arithmetic: Arithmetic,
    pub operand_bytes: usize,
    pub result_bytes: usize,
    pub accumulator_bytes: usize,
    pub vector_bytes: usize,
    /// `nr` accumulators: the width of the widest tile, and so of a panel of the packed right operand.
    pub panel_bytes: usize,
    /// The size of a `kc` by `nc` block of the right operand: half of L2, which leaves half for the other two matrices.
    pub block_bytes: usize,
}

impl MicrokernelSpec {
    /// `None` if no microkernel multiplies `operand` into `result`. With `allows_dot_instructions`, a word holds several
    /// elements if `cpu` has an instruction for that.
    pub fn new(cpu: &CpuInfo, operand: DType, result: DType, allows_dot_instructions: bool) -> Option<Self> {
        let accumulator = if matches!(operand, DType::I8 | DType::U8) { DType::I32 } else { operand.accumulator() };
        if result != accumulator && !(result == operand && operand.is_float()) {
            return None;
        }
        let arithmetic = match (operand, cpu.isa, allows_dot_instructions) {
            (DType::BF16, InstructionSet::Avx512 { bf16: true, .. }, true) => Arithmetic::Bf16Pairs,
            (DType::I8, InstructionSet::Avx512 { vnni: true, .. }, true) => Arithmetic::I8Quads,
            (DType::U8, InstructionSet::Avx512 { vnni: true, .. }, true) => Arithmetic::U8Quads,
            (DType::I8 | DType::U8, InstructionSet::Avx2 | InstructionSet::Avx512 { .. }, true) => Arithmetic::I16Pairs,
            (DType::BF16, InstructionSet::Neon { bf16: true, .. }, true) => Arithmetic::Bf16Matrix,
            (DType::I8, InstructionSet::Neon { i8mm: true, .. }, true) => Arithmetic::I8Matrix,
            (DType::U8, InstructionSet::Neon { i8mm: true, .. }, true) => Arithmetic::U8Matrix,
            (DType::I8, InstructionSet::Neon { dotprod: true, .. }, true) => Arithmetic::I8Dot,
            (DType::U8, InstructionSet::Neon { dotprod: true, .. }, true) => Arithmetic::U8Dot,
            (DType::F32 | DType::BF16 | DType::F16 | DType::C64, ..) => Arithmetic::F32,
            (DType::F64 | DType::C128, ..) => Arithmetic::F64,
            (DType::I32 | DType::I8 | DType::U8, ..) => Arithmetic::I32,
            _ => return None,
        };
        Some(Self {
            isa: cpu.isa,
            operand,
            result,
            arithmetic,
            operand_bytes: operand.bytes(),
            result_bytes: result.bytes(),
            accumulator_bytes: accumulator.bytes(),
            vector_bytes: cpu.isa.vector_bytes(),
            panel_bytes: count_panel_vectors(cpu.isa) * cpu.isa.vector_bytes(),
            block_bytes: cpu.l2_bytes / 2,
        })
    }

    /// The words that hold `k` elements of the reduction axis. A complex GEMM is a real one with twice the `k` and `n`.
    #[inline]
    pub fn count_words(&self, k: usize) -> usize {
        match self.arithmetic {
            Arithmetic::Bf16Pairs | Arithmetic::I16Pairs => k.div_ceil(2),
            Arithmetic::I8Quads | Arithmetic::U8Quads | Arithmetic::I8Dot | Arithmetic::U8Dot => k.div_ceil(4),
            Arithmetic::Bf16Matrix => 2 * k.div_ceil(4),
            Arithmetic::I8Matrix | Arithmetic::U8Matrix => 2 * k.div_ceil(8),
            _ => k << u8::from(self.accumulator_bytes > self.word_bytes()),
        }
    }

    #[inline]
    pub fn word_bytes(&self) -> usize {
        self.arithmetic.word_bytes()
    }

    /// The columns of a panel.
    #[inline]
    pub fn nr(&self) -> usize {
        self.panel_bytes / self.accumulator_bytes
    }

    /// Whether operands must be converted to a wider type to become words.
    #[inline]
    pub fn widens(&self) -> bool {
        self.arithmetic.widens(self.operand_bytes)
    }

    /// Whether the result's type is narrower than the accumulator's.
    #[inline]
    pub fn narrows(&self) -> bool {
        self.result_bytes < self.accumulator_bytes
    }

    /// Whether a word is exactly one element, which the GEMV and depthwise kernels require.
    pub fn has_lanewise_kernels(&self) -> bool {
        self.arithmetic.elements_per_word() == 1 && !self.operand.is_complex()
    }
}
