//! Liveness analysis: finds the last use of each register.

use ferro_kernel::code::{Function, Reg, Stmt};

/// Statements are numbered in order, a loop or a branch before those within it. The end of a loop takes the number
/// after the loop's own.
pub(crate) type ProgramPoint = u32;

pub(crate) struct RegisterLiveness {
    live_ranges: Vec<RegisterLiveRange>,
    /// For each point, the head of a linked list of the registers whose live ranges end there.
    first_expiring: Vec<Option<Reg>>,
    /// The ends of the open loops, outermost first.
    loop_ends: Vec<ProgramPoint>,
}

#[derive(Clone, Copy, Default)]
struct RegisterLiveRange {
    /// The number of loops around the assignment.
    loop_depth: usize,
    last_use: ProgramPoint,
    /// For a carry, the last read within one iteration.
    last_use_in_iteration: ProgramPoint,
    next_expiring: Option<Reg>,
}

impl RegisterLiveness {
    pub fn new(function: &Function) -> Self {
        let mut liveness = Self {
            live_ranges: vec![RegisterLiveRange::default(); function.regs.len()],
            first_expiring: Vec::new(),
            loop_ends: Vec::new(),
        };
        let mut assigned = Vec::with_capacity(function.regs.len());
        liveness.analyze_block(&function.body, &mut assigned);
        for reg in assigned {
            let live_range = &mut liveness.live_ranges[reg.index()];
            live_range.next_expiring = liveness.first_expiring[live_range.last_use as usize].replace(reg);
        }
        liveness
    }

    pub fn list_expiring_at(&self, point: ProgramPoint) -> impl Iterator<Item = Reg> {
        std::iter::successors(self.first_expiring[point as usize], |reg| self.live_ranges[reg.index()].next_expiring)
    }

    /// Whether the rest of the iteration, after the statement at `point`, does not read `carry`.
    pub fn is_dead_after(&self, carry: Reg, point: ProgramPoint) -> bool {
        self.live_ranges[carry.index()].last_use_in_iteration <= point
    }

    fn analyze_block(&mut self, block: &[Stmt], assigned: &mut Vec<Reg>) {
        for stmt in block {
            let point = self.new_point();
            match stmt {
                Stmt::Let(reg, expr) => {
                    expr.operands().into_iter().for_each(|operand| self.record_use(operand, point));
                    self.record_definition(*reg, point);
                    assigned.push(*reg);
                }
                Stmt::Store(access, values) => {
                    access.operands().chain(values.iter().copied()).for_each(|operand| self.record_use(operand, point));
                }
                Stmt::For { index, start, end, carries, body, .. } => {
                    self.record_use(*start, point);
                    carries.iter().for_each(|carry| self.record_use(carry.init, point));
                    let loop_end = self.new_point();
                    self.loop_ends.push(loop_end);
                    let list_loop_regs = || carries.iter().map(|carry| carry.reg).chain([*index]);
                    list_loop_regs().for_each(|reg| self.record_definition(reg, point));
                    assigned.extend(list_loop_regs());
                    self.analyze_block(body, assigned);
                    list_loop_regs().for_each(|reg| {
                        self.live_ranges[reg.index()].last_use_in_iteration = self.live_ranges[reg.index()].last_use
                    });
                    for next in carries.iter().map(|carry| carry.next) {
                        self.record_use(next, loop_end);
                        if list_loop_regs().any(|reg| reg == next) {
                            self.live_ranges[next.index()].last_use_in_iteration = ProgramPoint::MAX;
                        }
                    }
                    self.record_use(*end, loop_end);
                    self.loop_ends.pop();
                    list_loop_regs().for_each(|reg| self.record_definition(reg, loop_end));
                }
                Stmt::Thread(_) => unreachable!("thread ops occur only in GPU kernels"),
                Stmt::BreakUnless(condition) => self.record_use(*condition, point),
                Stmt::If { condition, then, otherwise } => {
                    self.record_use(*condition, point);
                    self.analyze_block(then, assigned);
                    self.analyze_block(otherwise, assigned);
                }
            }
        }
    }

    fn new_point(&mut self) -> ProgramPoint {
        self.first_expiring.push(None);
        self.first_expiring.len() as ProgramPoint - 1
    }

    fn record_definition(&mut self, reg: Reg, point: ProgramPoint) {
        let live_range = &mut self.live_ranges[reg.index()];
        (live_range.loop_depth, live_range.last_use) = (self.loop_ends.len(), point);
    }

    /// A use inside a loop extends the live range of a register defined outside it to the end of that loop.
    fn record_use(&mut self, reg: Reg, point: ProgramPoint) {
        let live_range = &mut self.live_ranges[reg.index()];
        live_range.last_use = self.loop_ends.get(live_range.loop_depth).copied().unwrap_or(point);
    }
}
