//! Turns a function into instructions.

use ferro_kernel::code::{Access, AccessPattern, Carry, Expr, Function, MemoryRef, Prim, Reg, RegType, Stmt, Ty};
use ferro_target::InstructionSet;
use smallvec::SmallVec;

use crate::access::AccessSlots;
use crate::instruction::{CHUNK_LANES, Instruction, SlotOffset};
use crate::liveness::{ProgramPoint, RegisterLiveness};
use crate::slots::{RegisterSlot, SlotAllocator};
use crate::{InterpretedFunction, arithmetic, control};

const INDEX_TYPE: RegType = RegType { ty: Ty::I64, lanes: 1 };
const POINTER_BYTES: SlotOffset = size_of::<*mut u8>() as SlotOffset;

pub(crate) fn translate(function: &Function, isa: InstructionSet) -> InterpretedFunction {
    let mut translator = Translator::new(function, isa);
    translator.translate_block(&function.body);
    let Translator {
        mut instructions,
        shuffle_tables: tables,
        constants,
        header_offset: header,
        arg_count: args,
        mut slots,
        ..
    } = translator;
    instructions.push(control::halt());
    let locals = function.locals.iter().map(|&bytes| slots.reserve(bytes)).collect();
    let file_bytes = slots.file_bytes();
    InterpretedFunction {
        instructions,
        _shuffle_tables: tables,
        constants,
        header_offset: header,
        arg_count: args as usize,
        local_offsets: locals,
        file_bytes,
    }
}

#[derive(Clone, Copy, Default)]
struct RegisterState {
    slot: Option<RegisterSlot>,
    /// Whether the slot is to be released when the register's live range ends.
    owns_slot: bool,
    /// The bits of a constant, or of a splat of one.
    constant: Option<u64>,
    /// The carry that the register is the next value of.
    next_value_of: Option<Reg>,
}

struct Translator<'a> {
    function: &'a Function,
    isa: InstructionSet,
    liveness: RegisterLiveness,
    next_point: ProgramPoint,
    registers: Vec<RegisterState>,
    slots: SlotAllocator,
    /// Slots that are released after the current statement.
    temporaries: Vec<RegisterSlot>,
    /// The jumps out of the open loops, which are not backpatched yet.
    loop_exits: Vec<usize>,
    /// Constant indices: 1, and the count of an access that has none.
    one: RegisterSlot,
    max_count: RegisterSlot,
    instructions: Vec<Instruction>,
    shuffle_tables: Vec<Vec<SlotOffset>>,
    constants: Vec<u8>,
    header_offset: SlotOffset,
    arg_count: u32,
}

impl<'a> Translator<'a> {
    /// Allocates the constants, which cost no instruction, and then the header.
    fn new(function: &'a Function, isa: InstructionSet) -> Self {
        let mut slots = SlotAllocator::default();
        let mut constants = Vec::new();
        let mut allocate_constant = |bits: u64, ty: RegType| {
            let slot = slots.allocate_slot(ty, ty.lanes > 1);
            constants.resize(slot.offset as usize, 0);
            let lane = &bits.to_le_bytes()[..ty.ty.bytes()];
            (0..if slot.is_splat { CHUNK_LANES } else { 1 }).for_each(|_| constants.extend_from_slice(lane));
            slot
        };
        let (one, max_count) = (allocate_constant(1, INDEX_TYPE), allocate_constant(i64::MAX as u64, INDEX_TYPE));
        let mut registers = vec![RegisterState::default(); function.regs.len()];
        let mut args = 0;
        function.for_each_stmt(|stmt| {
            let (reg, constant) = match stmt {
                Stmt::Let(reg, Expr::Const(bits)) => (reg, Some(*bits)),
                Stmt::Let(reg, Expr::Splat(scalar)) => (reg, registers[scalar.index()].constant),
                Stmt::Let(_, Expr::Load(Access { memory: MemoryRef::Arg(arg), .. }))
                | Stmt::Store(Access { memory: MemoryRef::Arg(arg), .. }, _) => return args = args.max(arg + 1),
                _ => return,
            };
            let slot = constant.map(|bits| allocate_constant(bits, function.regs[reg.index()]));
            registers[reg.index()] = RegisterState { slot, constant, ..RegisterState::default() };
        });
        let header =
            slots.reserve(size_of::<[i64; 2]>() + (args as usize + function.locals.len()) * POINTER_BYTES as usize);
        Self {
            function,
            isa,
            liveness: RegisterLiveness::new(function),
            next_point: 0,
            registers,
            slots,
            temporaries: Vec::new(),
            loop_exits: Vec::new(),
            one,
            max_count,
            instructions: Vec::with_capacity(function.regs.len()),
            shuffle_tables: Vec::new(),
            constants,
            header_offset: header,
            arg_count: args,
        }
    }

    fn translate_block(&mut self, block: &[Stmt]) {
        for stmt in block {
            let point = self.new_point();
            match stmt {
                Stmt::Let(reg, expr) => self.translate_assignment(*reg, expr, point),
                Stmt::Store(access, values) => self.translate_store(access, values),
                Stmt::For { index, start, end, step, carries, body } => {
                    let loop_end = self.new_point();
                    for carry in carries {
                        let slot = self.assign_slot(carry.reg, false);
                        self.emit_copy(slot, self.get_slot(carry.init));
                        self.registers[carry.next.index()].next_value_of = Some(carry.reg);
                    }
                    let (index, end) = (self.assign_slot(*index, false).offset, self.get_slot(*end).offset);
                    let enter = self.push(control::enter_loop(index, self.get_slot(*start).offset, end));
                    let outer_exits = std::mem::replace(&mut self.loop_exits, vec![enter]);
                    self.free_dead_slots(point);
                    self.translate_block(body);
                    self.update_carries(carries);
                    let repeat = self.push(control::repeat_loop(index, *step, end));
                    control::set_jump_target(&mut self.instructions, repeat, enter + 1);
                    std::mem::replace(&mut self.loop_exits, outer_exits)
                        .into_iter()
                        .for_each(|exit| self.patch_jump_to_here(exit));
                    self.free_dead_slots(loop_end);
                }
                Stmt::Thread(_) => unreachable!("thread ops occur only in GPU kernels"),
                Stmt::BreakUnless(condition) => {
                    let exit = self.push(control::jump_unless(self.get_slot(*condition).offset));
                    self.loop_exits.push(exit);
                }
                Stmt::If { condition, then, otherwise } => {
                    let mut skip = self.push(control::jump_unless(self.get_slot(*condition).offset));
                    self.translate_block(then);
                    if !otherwise.is_empty() {
                        let to_otherwise = std::mem::replace(&mut skip, self.push(control::jump()));
                        self.patch_jump_to_here(to_otherwise);
                        self.translate_block(otherwise);
                    }
                    self.patch_jump_to_here(skip);
                }
            }
            self.free_dead_slots(point);
        }
    }

    fn translate_assignment(&mut self, reg: Reg, expr: &Expr, point: ProgramPoint) {
        let instruction = match expr {
            Expr::Const(_) => return,
            Expr::Splat(_) if self.registers[reg.index()].constant.is_some() => return,
            Expr::Thread(_) => unreachable!("thread ops occur only in GPU kernels"),
            Expr::RangeStart | Expr::RangeEnd => {
                let offset =
                    self.header_offset + if *expr == Expr::RangeEnd { size_of::<i64>() as SlotOffset } else { 0 };
                return self.registers[reg.index()].slot =
                    Some(RegisterSlot { offset, ty: INDEX_TYPE, is_splat: false });
            }
            Expr::LaneIndex => arithmetic::lane_index(self.isa, self.assign_slot(reg, false)),
            Expr::Splat(scalar) => arithmetic::splat(self.isa, self.assign_slot(reg, true), self.get_slot(*scalar)),
            Expr::Shuffle(a, b, lane_indices) => {
                let (a, b) = (self.get_slot(*a), self.get_slot(*b));
                let get_source_offset = |&lane_index: &u32| {
                    lane_index
                        .checked_sub(a.ty.lanes)
                        .map_or_else(|| a.get_lane_offset(lane_index), |lane| b.get_lane_offset(lane))
                };
                let source_offsets: Vec<SlotOffset> = lane_indices.iter().map(get_source_offset).collect();
                let instruction = arithmetic::shuffle(self.isa, self.assign_slot(reg, false), &source_offsets);
                self.shuffle_tables.push(source_offsets);
                instruction
            }
            Expr::Prim(Prim::SlowPath(libm_call), operands) => {
                let out = self.assign_slot(reg, false);
                self.emit_copy(out, self.get_slot(operands[1]));
                let [flags, a, b] = [0, 2, operands.len() - 1].map(|index| self.materialize_splat(operands[index]));
                arithmetic::slow_path(self.isa, *libm_call, out, flags, [a, b])
            }
            Expr::Prim(prim, operands) => {
                let operands: SmallVec<[RegisterSlot; 3]> =
                    operands.iter().map(|&operand| self.get_slot(operand)).collect();
                arithmetic::prim(self.isa, *prim, self.assign_slot_in_place(reg, point), &operands)
            }
            Expr::Load(access) => self.translate_access(access).load(self.isa, self.assign_slot(reg, false)),
        };
        self.push(instruction);
    }

    fn translate_store(&mut self, access: &Access, values: &[Reg]) {
        let mut address = self.translate_access(access);
        for (value_index, &value) in values.iter().enumerate() {
            if value_index > 0 {
                let (index, next) =
                    (RegisterSlot { offset: address.index, ..self.one }, self.allocate_temporary(INDEX_TYPE));
                self.push(arithmetic::prim(self.isa, Prim::Add, next, &[index, self.one]));
                address.index = next.offset;
            }
            let value = self.materialize_splat(value);
            self.push(address.store(self.isa, value));
        }
    }

    fn translate_access(&mut self, access: &Access) -> AccessSlots {
        let pointer = match access.memory {
            MemoryRef::Arg(arg) => arg,
            MemoryRef::Local(local) => self.arg_count + local,
        };
        let (stride, offsets) = match access.pattern {
            AccessPattern::Stride(stride) => (stride, None),
            AccessPattern::Offsets(offsets) | AccessPattern::Table(offsets, _) => {
                (0, Some(self.materialize_splat(offsets)))
            }
        };
        AccessSlots {
            pointer: self.header_offset + size_of::<[i64; 2]>() as SlotOffset + pointer * POINTER_BYTES,
            index: self.get_slot(access.index).offset,
            count: access.count.map_or(self.max_count, |count| self.get_slot(count)).offset,
            mask: access.mask.map(|mask| self.materialize_splat(mask)),
            offsets,
            stride,
        }
    }

    /// Assigns each carry its next value, as a parallel move.
    fn update_carries(&mut self, carries: &[Carry]) {
        let mut moves = Vec::new();
        for carry in carries {
            let (to, mut from) = (self.get_slot(carry.reg), self.get_slot(carry.next));
            if to == from {
                continue;
            }
            if carries.iter().any(|other| other.reg == carry.next) {
                let saved = self.allocate_temporary(from.ty);
                self.emit_copy(saved, std::mem::replace(&mut from, saved));
            }
            moves.push((to, from));
        }
        moves.into_iter().for_each(|(to, from)| self.emit_copy(to, from));
    }

    fn get_slot(&self, reg: Reg) -> RegisterSlot {
        self.registers[reg.index()].slot.expect("a register is assigned before it is read")
    }

    /// A slot that stores every lane of `reg`.
    fn materialize_splat(&mut self, reg: Reg) -> RegisterSlot {
        let slot = self.get_slot(reg);
        if !slot.is_splat || slot.ty.lanes as usize <= CHUNK_LANES {
            return slot;
        }
        let full = self.allocate_temporary(slot.ty);
        self.emit_copy(full, slot);
        full
    }

    fn assign_slot(&mut self, reg: Reg, splat: bool) -> RegisterSlot {
        let slot = self.slots.allocate_slot(self.function.regs[reg.index()], splat);
        let register = &mut self.registers[reg.index()];
        (register.slot, register.owns_slot) = (Some(slot), true);
        slot
    }

    /// Coalesces `reg` with the carry whose next value it is, or else reuses the slot of an operand last used here.
    fn assign_slot_in_place(&mut self, reg: Reg, point: ProgramPoint) -> RegisterSlot {
        self.free_dead_slots(point);
        let Some(carry) =
            self.registers[reg.index()].next_value_of.filter(|&carry| self.liveness.is_dead_after(carry, point))
        else {
            return self.assign_slot(reg, false);
        };
        self.registers[reg.index()].slot = Some(self.get_slot(carry));
        self.get_slot(carry)
    }

    fn allocate_temporary(&mut self, ty: RegType) -> RegisterSlot {
        let slot = self.slots.allocate_slot(ty, false);
        self.temporaries.push(slot);
        slot
    }

    /// Frees the temporaries, and the registers last used at `point` and are not yet freed.
    fn free_dead_slots(&mut self, point: ProgramPoint) {
        self.temporaries.drain(..).for_each(|slot| self.slots.free_slot(slot));
        for reg in self.liveness.list_expiring_at(point) {
            let register = &mut self.registers[reg.index()];
            if let (true, Some(slot)) = (std::mem::take(&mut register.owns_slot), register.slot) {
                self.slots.free_slot(slot);
            }
        }
    }

    fn emit_copy(&mut self, to: RegisterSlot, from: RegisterSlot) {
        self.push(arithmetic::copy(self.isa, to, from));
    }

    fn push(&mut self, instruction: Instruction) -> usize {
        self.instructions.push(instruction);
        self.instructions.len() - 1
    }

    /// Backpatches `jump` to the next instruction to be pushed.
    fn patch_jump_to_here(&mut self, jump: usize) {
        let here = self.instructions.len();
        control::set_jump_target(&mut self.instructions, jump, here);
    }

    fn new_point(&mut self) -> ProgramPoint {
        self.next_point += 1;
        self.next_point - 1
    }
}
