//! The kernel IR. In code for a GPU, any operand that is documented as a scalar `I64` may be an `I32`.

use smallvec::SmallVec;

/// The type of one lane. Integers are signless: each op specifies signed or unsigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ty {
    /// Never loaded or stored.
    Bool,
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
}

impl Ty {
    pub fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::I8 => 8,
            Self::I16 => 16,
            Self::I32 | Self::F32 => 32,
            Self::I64 | Self::F64 => 64,
        }
    }

    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The bits that a value of this type occupies in a `u64`.
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// The bits of an integer of this type, read as signed.
    pub fn sign_extend(self, bits: u64) -> i64 {
        let unused_bits = 64 - self.bits();
        (bits << unused_bits) as i64 >> unused_bits
    }
}

/// An SSA register. It is visible in the rest of the block that assigns it, nested blocks included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reg(pub(crate) u32);

impl Reg {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A register holds any number of lanes; one lane is a scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegType {
    pub ty: Ty,
    pub lanes: u32,
}

/// An op on each lane. Operands have the result's lanes. Integers wrap; floats follow IEEE 754.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Prim {
    // Integers and floats.
    Add,
    Sub,
    Mul,
    /// Signed for integers, where no lane may divide by 0 or overflow; likewise `Rem`, `UDiv` and `URem`.
    Div,
    /// Signed for integers. For floats it propagates NaN, and -0 is less than +0.
    Min,
    Max,
    Eq,
    /// True if either is NaN, unlike the other comparisons.
    Ne,
    /// Signed for integers.
    Lt,
    Le,

    // Integers. `And`, `Or`, `Xor`, `Eq` and `Ne` take booleans too.
    Rem,
    UDiv,
    URem,
    UMin,
    UMax,
    ULt,
    ULe,
    And,
    Or,
    Xor,
    /// Shifts take their count modulo the type's width.
    Shl,
    LShr,
    AShr,
    Popcount,
    Clz,

    // Floats.
    Neg,
    Abs,
    Sqrt,
    Fma,
    /// The first operand times 2 to the power of the second, rounded once. The result is unspecified unless the first is
    /// NaN, or is from 1/2 to 2 while the second is an integer of at most 3/2 of the type's exponent bias in magnitude.
    Scale,
    Floor,
    Ceil,
    Trunc,
    RoundEven,

    /// A boolean, the value if true, the value if false.
    Select,
    /// Converts to the given type, reading integers as signed. Float to integer truncates, and gives an unspecified
    /// value on overflow. Neither type is boolean.
    Cast(Ty),
    /// As `Cast`, with integers unsigned. A boolean operand is 0 or 1.
    UCast(Ty),
    Bitcast(Ty),
    /// From the bits of an f16, held in an `I16`, to f32.
    FromHalf,
    /// From f32 to the bits of the nearest f16.
    ToHalf,
    /// Operands: a boolean, the fast path's result, then the arguments of the libm call. Lanes where the boolean is
    /// true, which should be rare, take the result of the call, computed out of line.
    SlowPath(LibmCall),
}

/// A libm function of f32 or f64 that is called rather than expanded inline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum LibmCall {
    Sin,
    Cos,
    Tan,
    /// C's `fmod`; two arguments.
    Remainder,
}

/// Memory that a function uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemoryRef {
    /// One of the pointers that the function is given. Any two may be equal; none need be aligned beyond its elements.
    Arg(u32),
    /// One of [`Function::locals`].
    Local(u32),
}

/// Which element each lane addresses, relative to an access's `index`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AccessPattern {
    /// Lane `l` is at `l * stride`. The stride may be negative or 0.
    Stride(i64),
    /// Lane `l` is at lane `l` of these signed `I32` or `I64` offsets.
    Offsets(Reg),
    /// As `Offsets`, for a load whose offsets are `I32` and in `0..length`. All `length` elements may be read.
    Table(Reg, u32),
}

/// The elements that a load or a store accesses. An inactive lane accesses no memory, may be out of bounds, and loads
/// zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub memory: MemoryRef,
    /// A scalar `I64`, in elements of the type loaded or stored.
    pub index: Reg,
    pub pattern: AccessPattern,
    /// A scalar `I64`, at least 1: lanes at or above `count` are inactive. It may exceed the number of lanes.
    pub count: Option<Reg>,
    /// Booleans, with the lanes of the access: a lane is inactive where this is false.
    pub mask: Option<Reg>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    /// A scalar with these bits.
    Const(u64),
    /// The scalar `I64` start of the range that this call covers.
    RangeStart,
    RangeEnd,
    /// 0, 1, 2 and so on, as integers.
    LaneIndex,
    /// A scalar in every lane.
    Splat(Reg),
    /// Lanes selected by index from the first register followed by the second, which have one type and more than one lane.
    Shuffle(Reg, Reg, Box<[u32]>),
    Prim(Prim, SmallVec<[Reg; 4]>),
    Load(Access),
    Thread(ThreadExpr),
}

/// A value that exists only on a GPU, where each of the threads in each of many blocks runs the whole function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ThreadExpr {
    /// The index of the block, as an `I32`.
    BlockIndex,
    /// The index of the thread within its block, as an `I32`.
    ThreadIndex,
    /// The register's value in the thread of this subgroup whose index is this thread's XOR the given mask.
    ShuffleXor(Reg, u32),
    /// PTX's `mma.sync`, for a whole warp: a 16x8 tile of `a * b + c`, over 32 bytes of K. The operands are this
    /// thread's fragments: four lanes of `I32`, two of `I32`, and four of `F32`.
    MatrixMultiplyAdd(MatrixType, [Reg; 3]),
    /// PTX's `ldmatrix.x4`, for a whole warp: a fragment of four `I32` lanes from four matrices of 8 rows of 16 bytes.
    /// Each thread gives the index of one row, in `I32` elements of a local. With the flag, they are transposed.
    LoadMatrices(Access, bool),
    /// Rounds two `F32` lanes to a 16-bit type, and packs them into an `I32` with the first in the low half.
    PackPair(MatrixType, Reg),
    /// 2 to the power of an `F32`, within 2 ulp. A subnormal result is flushed to zero.
    ApproximateExp2(Reg),
    /// The reciprocal of an `F32`, within 1 ulp.
    ApproximateReciprocal(Reg),
}

/// The element type of a tensor core's operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MatrixType {
    F16,
    BF16,
    /// An f32 whose low 13 bits are ignored.
    Tf32,
}

/// A statement that exists only on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ThreadStmt {
    /// A barrier and memory fence for all threads of the block.
    Barrier,
    /// An atomic read-modify-write of one element of at least 32 bits.
    Atomic(Prim, Access, Reg),
}

/// A loop-carried value. After the loop, `reg` holds the last `next`, or `init` if no iteration ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Carry {
    pub reg: Reg,
    pub init: Reg,
    pub next: Reg,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Stmt {
    Let(Reg, Expr),
    /// An interleaved store: each lane writes its element of each value to consecutive elements, starting at the lane's
    /// address. No two active lanes write the same element.
    Store(Access, SmallVec<[Reg; 2]>),
    /// `index`, a scalar `I64`, goes from `start` by the positive `step` while it is below `end`.
    For {
        index: Reg,
        start: Reg,
        end: Reg,
        step: i64,
        carries: Vec<Carry>,
        body: Vec<Stmt>,
    },
    /// Leaves the innermost loop, which has no carries, unless the scalar boolean is true.
    BreakUnless(Reg),
    If {
        condition: Reg,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    Thread(ThreadStmt),
}

/// A function of an array of pointers and a range: natively `extern "C" fn(*const *mut u8, i64, i64)`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function {
    /// Indexed by [`Reg::index`].
    pub regs: Vec<RegType>,
    /// The size in bytes of each block of scratch memory, which is uninitialised at the start of every call.
    pub locals: Vec<usize>,
    pub body: Vec<Stmt>,
}

impl Function {
    /// The number of statements, nested ones included.
    pub fn count_statements(&self) -> usize {
        let mut count = 0;
        self.for_each_stmt(|_| count += 1);
        count
    }

    /// Visits every statement in order, a loop or a branch before the statements within it.
    pub fn for_each_stmt<'a>(&'a self, mut visit: impl FnMut(&'a Stmt)) {
        fn visit_block<'a>(block: &'a [Stmt], visit: &mut impl FnMut(&'a Stmt)) {
            for stmt in block {
                visit(stmt);
                match stmt {
                    Stmt::For { body, .. } => visit_block(body, visit),
                    Stmt::If { then, otherwise, .. } => {
                        [then, otherwise].into_iter().for_each(|arm| visit_block(arm, visit))
                    }
                    Stmt::Let(..) | Stmt::Store(..) | Stmt::BreakUnless(_) | Stmt::Thread(_) => {}
                }
            }
        }
        visit_block(&self.body, &mut visit);
    }
}

impl Access {
    /// One element, or a dense run of them.
    pub fn dense(memory: MemoryRef, index: Reg) -> Self {
        Self { memory, index, pattern: AccessPattern::Stride(1), count: None, mask: None }
    }

    pub fn operands(&self) -> impl Iterator<Item = Reg> + use<> {
        let offsets = match self.pattern {
            AccessPattern::Stride(_) => None,
            AccessPattern::Offsets(offsets) | AccessPattern::Table(offsets, _) => Some(offsets),
        };
        [Some(self.index), offsets, self.count, self.mask].into_iter().flatten()
    }
}

impl Expr {
    pub fn operands(&self) -> SmallVec<[Reg; 4]> {
        match self {
            Self::Const(_) | Self::RangeStart | Self::RangeEnd | Self::LaneIndex => SmallVec::new(),
            Self::Thread(ThreadExpr::BlockIndex | ThreadExpr::ThreadIndex) => SmallVec::new(),
            Self::Splat(reg)
            | Self::Thread(
                ThreadExpr::ShuffleXor(reg, _)
                | ThreadExpr::PackPair(_, reg)
                | ThreadExpr::ApproximateExp2(reg)
                | ThreadExpr::ApproximateReciprocal(reg),
            ) => SmallVec::from_slice(&[*reg]),
            Self::Thread(ThreadExpr::MatrixMultiplyAdd(_, fragments)) => SmallVec::from_slice(fragments),
            Self::Shuffle(a, b, _) => SmallVec::from_slice(&[*a, *b]),
            Self::Prim(_, operands) => operands.clone(),
            Self::Load(access) | Self::Thread(ThreadExpr::LoadMatrices(access, _)) => access.operands().collect(),
        }
    }
}
