//! Builds one kernel: extends [`FunctionBuilder`] with thread indexing, shared memory and iteration counts.

use ferro_codegen::map_registers;
use ferro_kernel::FunctionBuilder;
use ferro_kernel::code::{Access, Expr, Function, LibmCall, MemoryRef, Prim, Reg, Stmt, ThreadExpr, ThreadStmt, Ty};
use ferro_kernel::expand::ElementRegs;
use rustc_hash::FxHashMap;

use crate::{GpuInfo, PADDING_BYTES};

/// An upper bound on the iterations of the long division in a float remainder, per bit of the type.
const MAX_REMAINDER_ITERATIONS_PER_BIT: usize = 3;

/// A finished kernel as primitive code, with its launch configuration. Its locals are in shared memory, unless a block
/// has one thread.
pub(crate) struct KernelIr {
    pub name: &'static str,
    pub function: Function,
    pub block_count: usize,
    pub thread_count: usize,
    /// The locals that hold one thread block's partition of a larger array, with the bytes of a partition. They are
    /// indexed like the full array.
    pub partitioned_locals: FxHashMap<MemoryRef, usize>,
    /// An upper bound on the total loop iterations of one thread.
    pub iteration_count: usize,
}

impl KernelIr {
    pub fn count_shared_bytes(&self) -> usize {
        self.function.locals.iter().map(|bytes| bytes.next_multiple_of(PADDING_BYTES)).sum()
    }

    /// Whether its shared memory and its loops are within the limits of `device`.
    pub fn fits(&self, device: &GpuInfo) -> bool {
        self.count_shared_bytes() <= device.get_shared_capacity()
            && device.max_loop_iterations.is_none_or(|limit| self.iteration_count <= limit)
    }
}

pub(crate) struct GpuKernelBuilder {
    pub b: FunctionBuilder,
    pub index_type: Ty,
    pub thread_count: usize,
    pub partitioned_locals: FxHashMap<MemoryRef, usize>,
    /// The maximum trip count of each loop, by its induction variable.
    trip_counts: FxHashMap<Reg, usize>,
    /// Shared memory for passing values between threads, reused by all reductions: one list of locals per size in
    /// bytes.
    scratch: FxHashMap<usize, Vec<MemoryRef>>,
}

impl GpuKernelBuilder {
    pub fn new(index: Ty, thread_count: usize) -> Self {
        let (partitioned_locals, trip_counts, scratch) = Default::default();
        Self {
            b: FunctionBuilder::default(),
            index_type: index,
            thread_count,
            partitioned_locals,
            trip_counts,
            scratch,
        }
    }

    pub fn finish(self, name: &'static str, block_count: usize) -> KernelIr {
        let function = self.b.finish();
        let iteration_count = count_iterations(&function, &function.body, &self.trip_counts);
        KernelIr {
            name,
            function,
            block_count,
            thread_count: self.thread_count,
            partitioned_locals: self.partitioned_locals,
            iteration_count,
        }
    }

    pub fn index_constant(&mut self, value: usize) -> Reg {
        self.b.int(self.index_type, value as i64)
    }

    pub fn block_index(&mut self) -> Reg {
        let block = self.b.thread_expr(ThreadExpr::BlockIndex);
        self.b.prim(Prim::UCast(self.index_type), &[block])
    }

    pub fn thread_index(&mut self) -> Reg {
        if self.thread_count == 1 {
            return self.index_constant(0);
        }
        let thread = self.b.thread_expr(ThreadExpr::ThreadIndex);
        self.b.prim(Prim::UCast(self.index_type), &[thread])
    }

    /// Returns `prim(index, constant)`.
    pub fn apply_constant(&mut self, prim: Prim, index: Reg, constant: usize) -> Reg {
        match (prim, constant) {
            (Prim::UDiv, 1) => index,
            (Prim::URem, 1) => self.index_constant(0),
            _ => {
                let constant = self.index_constant(constant);
                self.b.prim(prim, &[index, constant])
            }
        }
    }

    /// `high * factor + low`.
    pub fn mul_add(&mut self, high: Reg, factor: usize, low: Reg) -> Reg {
        let scaled = self.apply_constant(Prim::Mul, high, factor);
        self.b.prim(Prim::Add, &[scaled, low])
    }

    pub fn div_mod(&mut self, index: Reg, divisor: usize) -> (Reg, Reg) {
        (self.apply_constant(Prim::UDiv, index, divisor), self.apply_constant(Prim::URem, index, divisor))
    }

    /// Splits the row-major `linear_index` into one index per axis. The first is out of range if `linear_index` is.
    pub fn delinearize(&mut self, mut linear_index: Reg, extents: &[usize]) -> Vec<Reg> {
        let mut indices = vec![linear_index; extents.len()];
        for axis in (1..extents.len()).rev() {
            (linear_index, indices[axis]) = self.div_mod(linear_index, extents[axis]);
            indices[0] = linear_index;
        }
        indices
    }

    /// Returns `index < bound`. The check is elided if `index_bound`, an exclusive bound on `index`, implies it.
    pub fn check_bound(&mut self, index: Reg, bound: usize, index_bound: usize) -> Reg {
        if index_bound <= bound { self.b.int(Ty::Bool, 1) } else { self.apply_constant(Prim::ULt, index, bound) }
    }

    pub fn and(&mut self, a: Reg, b: Reg) -> Reg {
        self.b.prim(Prim::And, &[a, b])
    }

    pub fn add(&mut self, a: Reg, b: Reg) -> Reg {
        self.b.prim(Prim::Add, &[a, b])
    }

    pub fn select(&mut self, condition: Reg, if_true: Reg, if_false: Reg) -> Reg {
        self.b.prim(Prim::Select, &[condition, if_true, if_false])
    }

    pub fn select_each(&mut self, condition: Reg, if_true: &[Reg], if_false: &[Reg]) -> Vec<Reg> {
        if_true.iter().zip(if_false).map(|(&if_true, &if_false)| self.select(condition, if_true, if_false)).collect()
    }

    pub fn increment_if(&mut self, count: Reg, condition: Reg) -> Reg {
        let increment = self.b.prim(Prim::UCast(self.b.ty(count)), &[condition]);
        self.add(count, increment)
    }

    /// Returns whether `index`, which is in a tile of `tile_length`, is below `extent`; and `index` clamped to that.
    pub fn clamp_index(&mut self, index: Reg, extent: usize, tile_length: usize) -> (Reg, Reg) {
        let exists = self.check_bound(index, extent, extent.next_multiple_of(tile_length));
        let last = self.index_constant(extent - 1);
        (exists, self.select(exists, index, last))
    }

    /// The vector of `scalars`. Lanes are separate variables, so this and [`Self::split_lanes`] cost nothing.
    pub fn join_lanes(&mut self, scalars: &[Reg]) -> Reg {
        let append = |vector, (&scalar, last)| self.b.shuffle(vector, scalar, 0..=last);
        scalars[1..].iter().zip(1..).fold(scalars[0], append)
    }

    pub fn split_lanes(&mut self, vector: Reg) -> Vec<Reg> {
        (0..self.b.lanes(vector)).map(|lane| self.b.shuffle(vector, vector, [lane])).collect()
    }

    /// Loads `lanes` consecutive elements.
    pub fn load_vector(&mut self, memory: MemoryRef, index: Reg, ty: Ty, lanes: usize) -> Reg {
        self.b.load_unhoisted(Access::dense(memory, index), ty, lanes as u32)
    }

    /// `a * b + c` as an FMA if the device has a native one.
    pub fn multiply_add(&mut self, [a, b, c]: [Reg; 3], device: &GpuInfo) -> Reg {
        if device.has_fma && self.b.ty(c).is_float() {
            return self.b.prim(Prim::Fma, &[a, b, c]);
        }
        let product = self.b.prim(Prim::Mul, &[a, b]);
        self.add(product, c)
    }

    pub fn load(&mut self, memory: MemoryRef, index: Reg, ty: Ty) -> Reg {
        self.b.load_unhoisted(Access::dense(memory, index), ty, 1)
    }

    pub fn store(&mut self, memory: MemoryRef, index: Reg, value: Reg) {
        self.b.store(Access::dense(memory, index), &[value]);
    }

    pub fn sync_threads(&mut self) {
        if self.thread_count > 1 { self.b.thread_stmt(ThreadStmt::Barrier) } else { self.b.barrier() }
    }

    /// Returns distinct locals of `sizes` bytes. The next call may return the same locals.
    pub fn allocate_scratch(&mut self, sizes: impl IntoIterator<Item = usize>) -> Vec<MemoryRef> {
        let mut used_counts = FxHashMap::default();
        let allocate_local = |bytes: usize| {
            let (locals, used) = (self.scratch.entry(bytes).or_default(), used_counts.entry(bytes).or_insert(0));
            if *used == locals.len() {
                locals.push(self.b.allocate_local(bytes));
            }
            *used += 1;
            locals[*used - 1]
        };
        sizes.into_iter().map(allocate_local).collect()
    }

    pub fn emit_if(&mut self, condition: Reg, body: impl FnOnce(&mut Self)) {
        if self.b.as_constant(condition) == Some(1) {
            return body(self);
        }
        self.b.begin_block();
        body(self);
        let then = self.b.end_block();
        self.b.branch(condition, then, Vec::new());
    }

    /// Emits a loop that runs `emit_body` for each index in `0..count`.
    pub fn emit_counted_loop(&mut self, count: usize, mut emit_body: impl FnMut(&mut Self, Reg)) {
        self.emit_fold_loop(count, Vec::new(), |code, index, no_carries| {
            emit_body(code, index);
            no_carries
        });
    }

    /// Like [`Self::emit_counted_loop`], with loop-carried values that start at `inits`.
    pub fn emit_fold_loop(
        &mut self,
        count: usize,
        inits: Vec<ElementRegs>,
        emit_body: impl FnOnce(&mut Self, Reg, Vec<ElementRegs>) -> Vec<ElementRegs>,
    ) -> Vec<ElementRegs> {
        let (start, end) = (self.index_constant(0), self.index_constant(count));
        if count == 1 {
            emit_body(self, start, inits)
        } else {
            self.emit_strided_loop((start, end, 1), count, inits, emit_body)
        }
    }

    /// Emits a loop over `start..end` by `step`, which runs at most `trip_count` iterations.
    pub fn emit_strided_loop(
        &mut self,
        (start, end, step): (Reg, Reg, usize),
        trip_count: usize,
        inits: Vec<ElementRegs>,
        emit_body: impl FnOnce(&mut Self, Reg, Vec<ElementRegs>) -> Vec<ElementRegs>,
    ) -> Vec<ElementRegs> {
        let unflatten = |registers: Vec<Reg>| {
            let mut registers = registers.into_iter();
            map_registers(&inits, |_| registers.next().expect("each register is carried"))
        };
        unflatten(self.emit_register_loop(
            (start, end, step),
            trip_count,
            &flatten_registers(&inits),
            |code, index, carried| flatten_registers(&emit_body(code, index, unflatten(carried))),
        ))
    }

    /// Like [`Self::emit_strided_loop`], for plain registers.
    pub fn emit_register_loop(
        &mut self,
        (start, end, step): (Reg, Reg, usize),
        trip_count: usize,
        inits: &[Reg],
        emit_body: impl FnOnce(&mut Self, Reg, Vec<Reg>) -> Vec<Reg>,
    ) -> Vec<Reg> {
        let (index, carried) = self.b.begin_for(start, end, step as i64, inits);
        self.trip_counts.insert(index, trip_count);
        let next = emit_body(self, index, carried.clone());
        self.b.end_for(&next);
        carried
    }

    /// Like [`Self::emit_fold_loop`], for plain registers.
    pub fn emit_counted_register_loop(
        &mut self,
        count: usize,
        inits: &[Reg],
        emit_body: impl FnOnce(&mut Self, Reg, Vec<Reg>) -> Vec<Reg>,
    ) -> Vec<Reg> {
        let (start, end) = (self.index_constant(0), self.index_constant(count));
        if count == 1 {
            emit_body(self, start, inits.to_vec())
        } else {
            self.emit_register_loop((start, end, 1), count, inits, emit_body)
        }
    }

    /// Opens a loop with no carried values, which is endless without a `trip_count`. The caller closes it through `self.b`.
    pub fn begin_loop(&mut self, trip_count: Option<usize>) {
        let (start, end) = (self.index_constant(0), self.index_constant(trip_count.unwrap_or(1)));
        let index = self.b.begin_for(start, end, trip_count.is_some().into(), &[]).0;
        self.trip_counts.insert(index, trip_count.unwrap_or(usize::MAX / 4));
    }

    /// Distributes `0..count` over the threads of the block, with a stride of the block size.
    pub fn emit_block_stride_loop(&mut self, count: usize, mut emit_body: impl FnMut(&mut Self, Reg)) {
        let (thread, threads) = (self.thread_index(), self.thread_count);
        self.emit_counted_loop(count.div_ceil(threads), |code, iteration| {
            let index = code.mul_add(iteration, threads, thread);
            let exists = code.check_bound(index, count, count.next_multiple_of(threads));
            code.emit_if(exists, |code| emit_body(code, index));
        });
    }
}

/// The narrowest type for indices below `index_bound`, with a margin for the out-of-range threads of the last block.
pub(crate) fn choose_index_type(index_bound: usize) -> Ty {
    if index_bound < i32::MAX as usize - (1 << 16) { Ty::I32 } else { Ty::I64 }
}

/// The widest type of at most 4 bytes whose size divides `bytes`, and the number of such words.
pub(crate) fn split_into_words(bytes: usize) -> (Ty, usize) {
    let ty = [Ty::I32, Ty::I16].into_iter().find(|ty| bytes.is_multiple_of(ty.bytes())).unwrap_or(Ty::I8);
    (ty, bytes / ty.bytes())
}

fn flatten_registers(elements: &[ElementRegs]) -> Vec<Reg> {
    elements.iter().flat_map(|element| element.regs().iter().copied()).collect()
}

fn count_iterations(function: &Function, block: &[Stmt], loops: &FxHashMap<Reg, usize>) -> usize {
    let count_block = |block| count_iterations(function, block, loops);
    let count_statement = |stmt: &Stmt| match stmt {
        Stmt::For { index, body, .. } => (loops[index] + 1).saturating_mul(count_iterations(function, body, loops) + 1),
        Stmt::Let(reg, Expr::Prim(Prim::SlowPath(LibmCall::Remainder), _)) => {
            let ty = function.regs[reg.index()];
            MAX_REMAINDER_ITERATIONS_PER_BIT * (ty.ty.bits() * ty.lanes) as usize
        }
        _ => 0,
    };
    let arms = block.iter().filter_map(|stmt| match stmt {
        Stmt::If { then, otherwise, .. } => Some(count_block(then) + count_block(otherwise)),
        _ => None,
    });
    block.iter().map(count_statement).chain(arms).fold(0, usize::saturating_add).min(usize::MAX / 4)
}
