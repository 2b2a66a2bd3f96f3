//! Translates statements to LLVM IR.
//!
//! Vector legalisation is done here: a register is split into *parts*, machine vectors of a power-of-two width. The
//! last part may end in padding lanes, which may be poison. LLVM would scalarise a 48-lane loop-carried value.

use ferro_kernel::code::{Access, AccessPattern, Carry, Expr, Function, MemoryRef, Reg, Stmt, Ty};
use ferro_target::InstructionSet;
use inkwell::IntPredicate;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::basic_block::BasicBlock;
use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::values::InstructionOpcode;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::ir::{self, IrBuilder, LaneSource, LlvmValue};

/// Several of LLVM's passes take time quadratic in a block's length, so a block ends after about this many parts.
const MAX_PARTS_PER_BLOCK: usize = 256;

pub(crate) type MachineVectors<'c> = SmallVec<[LlvmValue<'c>; 2]>;

pub(crate) struct LlvmEmitter<'c, 'a> {
    pub ir: IrBuilder<'c, 'a>,
    pub function: &'a Function,
    pub isa: InstructionSet,
    /// The width of the parts of a register that has several.
    full_width: u32,
    parts: Vec<MachineVectors<'c>>,
    /// The bits of the registers that are constants, or splats of them.
    constants: Vec<Option<u64>>,
    /// For each register that is a splat, its scalar.
    splats: Vec<Option<Reg>>,
    pointers: FxHashMap<MemoryRef, LlvmValue<'c>>,
    /// Stack temporaries by size in bytes. None is live across statements.
    scratch: FxHashMap<usize, LlvmValue<'c>>,
    /// The block after each open loop.
    loop_exits: Vec<BasicBlock<'c>>,
    /// The current block, and the number of parts emitted into it.
    block_size: (BasicBlock<'c>, usize),
}

pub(crate) fn emit_function<'c>(function: &Function, isa: InstructionSet, context: &'c Context, module: &Module<'c>) {
    let (pointer, index) = (context.ptr_type(Default::default()).into(), context.i64_type().into());
    let llvm_function = module.add_function(
        ferro_loader::ENTRY_SYMBOL,
        context.void_type().fn_type(&[pointer, index, index], false),
        None,
    );
    let vector_bits = (isa.vector_bytes() * 8).to_string();
    for attribute in [
        context.create_enum_attribute(Attribute::get_named_enum_kind_id("nounwind"), 0),
        context.create_string_attribute("prefer-vector-width", &vector_bits),
        context.create_string_attribute("probe-stack", "inline-asm"),
    ] {
        llvm_function.add_attribute(AttributeLoc::Function, attribute);
    }
    if !crate::machine::is_x86(isa) {
        // The default model is of an in-order core, whose schedules hide latency at the cost of registers.
        llvm_function.add_attribute(AttributeLoc::Function, context.create_string_attribute("tune-cpu", "neoverse-v2"));
    }
    let ir = IrBuilder::new(context, module, llvm_function);
    let mut emitter = LlvmEmitter {
        block_size: (ir.get_current_block(), 0),
        ir,
        function,
        isa,
        full_width: choose_vector_width(function, isa),
        parts: vec![MachineVectors::new(); function.regs.len()],
        constants: vec![None; function.regs.len()],
        splats: vec![None; function.regs.len()],
        pointers: FxHashMap::default(),
        scratch: FxHashMap::default(),
        loop_exits: Vec::new(),
    };
    emitter.emit_block(&function.body);
    emitter.ir.finish();
}

/// The lanes in a machine vector: of 32 bits if `function` has such vectors, and otherwise of its widest type.
fn choose_vector_width(function: &Function, isa: InstructionSet) -> u32 {
    let mut bytes = 1;
    function.for_each_stmt(|stmt| {
        if let Stmt::Let(reg, _) = stmt
            && let ty = function.regs[reg.index()]
            && ty.lanes > 1
            && bytes != 4
        {
            bytes = if ty.ty.bytes() == 4 { 4 } else { ty.ty.bytes().max(bytes) };
        }
    });
    (isa.vector_bytes() / bytes) as u32
}

impl<'c> LlvmEmitter<'c, '_> {
    pub fn ty(&self, reg: Reg) -> Ty {
        self.function.regs[reg.index()].ty
    }

    pub fn lanes(&self, reg: Reg) -> u32 {
        self.function.regs[reg.index()].lanes
    }

    /// The width of each part of a register with this many lanes.
    pub fn get_part_width(&self, lanes: u32) -> u32 {
        lanes.next_power_of_two().min(self.full_width)
    }

    /// For each part of a register with this many lanes, the register lane in each of its lanes, or `None` for padding.
    pub fn list_part_lanes(&self, lanes: u32) -> impl Iterator<Item = Vec<Option<u32>>> + use<> {
        let width = self.get_part_width(lanes);
        let part = move |first| (first..first + width).map(|lane| (lane < lanes).then_some(lane)).collect();
        (0..lanes).step_by(width as usize).map(part)
    }

    /// Locates `lane` of register `reg_index` in the concatenated parts of registers of `lanes` lanes.
    pub fn locate_lane(&self, lanes: u32, reg_index: usize, lane: u32) -> LaneSource {
        let width = self.get_part_width(lanes);
        (reg_index * lanes.div_ceil(width) as usize + (lane / width) as usize, lane % width)
    }

    pub fn parts(&self, reg: Reg) -> &MachineVectors<'c> {
        &self.parts[reg.index()]
    }

    /// The parts of `reg`, with `bits` in the padding.
    pub fn pad_parts(&self, reg: Reg, bits: u64) -> MachineVectors<'c> {
        let (mut parts, width) = (self.parts(reg).clone(), self.get_part_width(self.lanes(reg)));
        if let (Some(last), kept_lane_count @ 1..) = (parts.last_mut(), self.lanes(reg) % width) {
            *last = self.ir.pad(*last, kept_lane_count, self.ir.constant(self.ty(reg), width, bits), width);
        }
        parts
    }

    pub fn get_scalar(&self, reg: Reg) -> LlvmValue<'c> {
        self.parts(reg)[0]
    }

    pub fn as_constant(&self, reg: Reg) -> Option<u64> {
        self.constants[reg.index()]
    }

    pub fn get_base_pointer(&mut self, memory: MemoryRef) -> LlvmValue<'c> {
        let ir = &self.ir;
        *self.pointers.entry(memory).or_insert_with(|| match memory {
            MemoryRef::Arg(arg) => ir.in_prologue(|| {
                ir.load(
                    ir.offset_pointer(ir.get_parameter(0), Ty::I64, ir.constant_index(arg.into())),
                    ir.pointer_type(),
                )
            }),
            MemoryRef::Local(local) => ir.allocate_stack(self.function.locals[local as usize]),
        })
    }

    pub fn get_scratch(&mut self, bytes: usize) -> LlvmValue<'c> {
        *self.scratch.entry(bytes).or_insert_with(|| self.ir.allocate_stack(bytes))
    }

    fn emit_block(&mut self, block: &[Stmt]) {
        for stmt in block {
            match stmt {
                Stmt::Let(reg, expr) => {
                    self.parts[reg.index()] = self.emit_expr(*reg, expr);
                    if self.as_constant(*reg).is_none() {
                        self.split_block_if_full(self.parts(*reg).len());
                    }
                }
                Stmt::Store(access, values) => {
                    self.emit_guarded_store(access, values);
                    self.split_block_if_full(values.len() * self.parts(values[0]).len());
                }
                Stmt::For { index, start, end, step, carries, body } => {
                    self.emit_for_loop(*index, [*start, *end], *step, carries, body);
                }
                Stmt::Thread(_) => unreachable!("only GPUs have threads"),
                Stmt::BreakUnless(condition) => {
                    let continuation = self.ir.create_block();
                    self.ir.branch(
                        self.get_scalar(*condition),
                        continuation,
                        *self.loop_exits.last().expect("a loop is open"),
                    );
                    self.ir.switch_to_block(continuation);
                }
                Stmt::If { condition, then, otherwise } => {
                    self.emit_if_else(self.get_scalar(*condition), |this, is_true| {
                        this.emit_block(if is_true { then } else { otherwise })
                    });
                }
            }
        }
    }

    fn emit_if_else(&mut self, condition: LlvmValue<'c>, mut arm: impl FnMut(&mut Self, bool)) {
        let [if_true, if_false, after] = [(); 3].map(|()| self.ir.create_block());
        self.ir.branch(condition, if_true, if_false);
        for (block, is_true) in [(if_true, true), (if_false, false)] {
            self.ir.switch_to_block(block);
            arm(self, is_true);
            self.ir.jump(after);
        }
        self.ir.switch_to_block(after);
    }

    /// Without cheap masks, a masked store can be twenty times slower than an unmasked one. Most masks are all true, so
    /// this branches to an unmasked store for them.
    fn emit_guarded_store(&mut self, access: &Access, values: &[Reg]) {
        let is_dense = access.pattern == AccessPattern::Stride(values.len() as i64) && self.lanes(values[0]) > 1;
        let Some(mask) = access.mask.filter(|_| is_dense && !self.isa.has_cheap_masks()) else {
            return self.emit_store(access, values);
        };
        let uniform = self.splats[mask.index()].map(|scalar| self.get_scalar(scalar));
        let all = uniform.unwrap_or_else(|| self.ir.all(self.pad_parts(mask, 1)));
        self.emit_if_else(all, |this, is_true| match is_true {
            true => this.emit_store(&Access { mask: None, ..*access }, values),
            false if uniform.is_none() => this.emit_store(access, values),
            false => {}
        });
    }

    fn split_block_if_full(&mut self, parts: usize) {
        let (block, earlier_part_count) = self.block_size;
        self.block_size = (
            self.ir.get_current_block(),
            parts + if block == self.ir.get_current_block() { earlier_part_count } else { 0 },
        );
        if self.block_size.1 > MAX_PARTS_PER_BLOCK {
            self.ir.split_block();
        }
    }

    fn emit_expr(&mut self, reg: Reg, expr: &Expr) -> MachineVectors<'c> {
        let (ty, lanes) = (self.ty(reg), self.lanes(reg));
        match expr {
            Expr::Const(bits) => {
                self.constants[reg.index()] = Some(*bits);
                smallvec![self.ir.constant(ty, 1, *bits)]
            }
            Expr::Thread(_) => unreachable!("only GPUs have threads"),
            Expr::RangeStart => smallvec![self.ir.get_parameter(1)],
            Expr::RangeEnd => smallvec![self.ir.get_parameter(2)],
            Expr::LaneIndex => {
                let indices = |part: Vec<Option<u32>>| part.into_iter().map(|lane| lane.unwrap_or(0).into());
                self.list_part_lanes(lanes).map(|part| self.ir.constant_vector(ty, indices(part))).collect()
            }
            Expr::Splat(scalar) => {
                self.constants[reg.index()] = self.as_constant(*scalar);
                self.splats[reg.index()] = Some(*scalar);
                let width = self.get_part_width(lanes);
                smallvec![self.ir.splat(self.get_scalar(*scalar), width); lanes.div_ceil(width) as usize]
            }
            Expr::Shuffle(a, b, lane_indices) => {
                let sources = [&self.parts(*a)[..], &self.parts(*b)[..]].concat();
                let source_lane_count = self.lanes(*a);
                let locate = |lane: u32| {
                    self.locate_lane(
                        source_lane_count,
                        (lane_indices[lane as usize] / source_lane_count) as usize,
                        lane_indices[lane as usize] % source_lane_count,
                    )
                };
                self.shuffle_into_parts(lanes, &sources, locate)
            }
            Expr::Prim(prim, operands) => self.emit_prim(*prim, operands),
            Expr::Load(access) => self.emit_load(access, ty, lanes),
        }
    }

    /// The parts of a register whose lanes are scattered among `sources`.
    pub fn shuffle_into_parts(
        &self,
        lanes: u32,
        sources: &[LlvmValue<'c>],
        locate: impl Fn(u32) -> LaneSource,
    ) -> MachineVectors<'c> {
        let lane_indices = |part: Vec<Option<u32>>| part.into_iter().map(|lane| lane.map(&locate)).collect::<Vec<_>>();
        self.list_part_lanes(lanes).map(|part| self.ir.shuffle_sources(sources, &lane_indices(part))).collect()
    }

    /// Emits a rotated loop. The entry guard is omitted if the trip count is known to be at least 1.
    fn emit_for_loop(&mut self, index: Reg, range: [Reg; 2], step: i64, carries: &[Carry], body: &[Stmt]) {
        let [start, end] = range.map(|reg| self.get_scalar(reg));
        let (preheader, header, after) = (self.ir.get_current_block(), self.ir.create_block(), self.ir.create_block());
        let is_entered = self.ir.compare(IntPredicate::SLT, start, end);
        let is_always_entered = ir::as_constant(is_entered).is_some_and(|is_entered| is_entered != 0);
        if is_always_entered {
            self.ir.jump(header);
        } else {
            self.ir.branch(is_entered, header, after);
        }

        self.ir.switch_to_block(header);
        let counter = self.ir.phi(&[(start, preheader)]);
        self.parts[index.index()] = smallvec![counter.as_basic_value()];
        let mut phis = Vec::new();
        for carry in carries {
            let parts: Vec<_> = self.parts(carry.init).iter().map(|&init| self.ir.phi(&[(init, preheader)])).collect();
            self.parts[carry.reg.index()] = parts.iter().map(|phi| phi.as_basic_value()).collect();
            phis.push(parts);
        }
        self.loop_exits.push(after);
        self.emit_block(body);
        self.loop_exits.pop();

        let latch = self.ir.get_current_block();
        let next_index = self.ir.binary(InstructionOpcode::Add, counter.as_basic_value(), self.ir.constant_index(step));
        counter.add_incoming(&[(&next_index, latch)]);
        self.ir.branch(self.ir.compare(IntPredicate::SLT, next_index, end), header, after);

        self.ir.switch_to_block(after);
        let nexts: Vec<MachineVectors> = carries.iter().map(|carry| self.parts(carry.next).clone()).collect();
        for ((carry, phis), mut finals) in carries.iter().zip(phis).zip(nexts) {
            for ((next, phi), &init) in finals.iter_mut().zip(phis).zip(self.parts(carry.init)) {
                phi.add_incoming(&[(next, latch)]);
                if !is_always_entered {
                    *next = self.ir.phi(&[(init, preheader), (*next, latch)]).as_basic_value();
                }
            }
            self.parts[carry.reg.index()] = finals;
        }
    }
}
