//! Builds kernel code, with constant folding, common subexpression elimination (CSE) and loop-invariant code motion
//! (LICM) applied to each expression as it is added.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::code::{Access, Carry, Expr, Function, MemoryRef, Prim, Reg, RegType, Stmt, ThreadExpr, ThreadStmt, Ty};
use crate::{dce, scalar};

/// A block that is still being written.
#[derive(Default)]
struct OpenStmtBlock {
    body: Vec<Stmt>,
    /// The entries of `FunctionBuilder::cse_table` that go out of scope when the block closes.
    cse_keys: Vec<CseKey>,
    /// The loop that the block is the body of: its index, start, end, step and carries.
    loop_header: Option<(Reg, Reg, Reg, i64, Vec<Carry>)>,
}

/// An expression, its type and its memory epoch. Loads are merged only within one epoch.
type CseKey = (Expr, RegType, u32);

pub struct FunctionBuilder {
    function: Function,
    /// For each register, the depth of its block and its expression, if it has one.
    defs: Vec<(usize, Option<Expr>)>,
    scopes: Vec<OpenStmtBlock>,
    cse_table: FxHashMap<CseKey, Reg>,
    memory_epoch: u32,
    /// The depth of the outermost block to which a load may be hoisted.
    min_load_depth: usize,
}

const INDEX_TYPE: RegType = RegType { ty: Ty::I64, lanes: 1 };

impl Default for FunctionBuilder {
    fn default() -> Self {
        let scopes = vec![OpenStmtBlock::default()];
        Self {
            function: Function::default(),
            defs: Vec::new(),
            scopes,
            cse_table: FxHashMap::default(),
            memory_epoch: 1,
            min_load_depth: 0,
        }
    }
}

impl FunctionBuilder {
    /// Returns the function after dead code elimination.
    pub fn finish(mut self) -> Function {
        assert_eq!(self.scopes.len(), 1, "every block is closed");
        self.function.body = self.scopes.remove(0).body;
        dce::eliminate_dead_code(&mut self.function);
        self.function
    }

    pub fn ty(&self, reg: Reg) -> Ty {
        self.function.regs[reg.index()].ty
    }

    pub fn lanes(&self, reg: Reg) -> u32 {
        self.function.regs[reg.index()].lanes
    }

    /// The expression that `reg` was assigned, unless a loop assigns it.
    pub fn get_definition(&self, reg: Reg) -> Option<&Expr> {
        self.defs[reg.index()].1.as_ref()
    }

    /// The bits in every lane of `reg`, if they are known.
    pub fn as_constant(&self, reg: Reg) -> Option<u64> {
        match self.get_definition(self.strip_splat(reg))? {
            Expr::Const(bits) => Some(*bits),
            _ => None,
        }
    }

    pub fn constant(&mut self, ty: Ty, bits: u64) -> Reg {
        self.insert_pure(Expr::Const(bits & ty.mask()), RegType { ty, lanes: 1 })
    }

    pub fn int(&mut self, ty: Ty, value: i64) -> Reg {
        self.constant(ty, value as u64)
    }

    /// The float of type `ty` that is nearest to `value`.
    pub fn float(&mut self, ty: Ty, value: f64) -> Reg {
        self.constant(ty, if ty == Ty::F32 { (value as f32).to_bits().into() } else { value.to_bits() })
    }

    /// The start and the end of the range that a call covers.
    pub fn range(&mut self) -> (Reg, Reg) {
        (self.insert_pure(Expr::RangeStart, INDEX_TYPE), self.insert_pure(Expr::RangeEnd, INDEX_TYPE))
    }

    pub fn lane_index(&mut self, ty: Ty, lanes: u32) -> Reg {
        if lanes == 1 { self.int(ty, 0) } else { self.insert_pure(Expr::LaneIndex, RegType { ty, lanes }) }
    }

    /// `reg`, which is a scalar or has `lanes` lanes already, with `lanes` lanes.
    pub fn splat(&mut self, reg: Reg, lanes: u32) -> Reg {
        if self.lanes(reg) == lanes {
            return reg;
        }
        assert_eq!(self.lanes(reg), 1, "only a scalar is splatted");
        self.insert_pure(Expr::Splat(reg), RegType { ty: self.ty(reg), lanes })
    }

    pub fn shuffle(&mut self, a: Reg, b: Reg, lane_indices: impl IntoIterator<Item = u32>) -> Reg {
        let lane_indices: Box<[u32]> = lane_indices.into_iter().collect();
        let ty = RegType { ty: self.ty(a), lanes: lane_indices.len() as u32 };
        self.insert_pure(Expr::Shuffle(a, b, lane_indices), ty)
    }

    /// Applies a primitive. Scalars are splatted to the lanes of the other operands.
    pub fn prim(&mut self, prim: Prim, operands: &[Reg]) -> Reg {
        let lanes = operands.iter().map(|&reg| self.lanes(reg)).max().expect("a primitive has operands");
        let mut operands: SmallVec<[Reg; 4]> = operands.iter().map(|&reg| self.strip_splat(reg)).collect();
        let operand_type = self.ty(operands[operands.len() - 1]);
        let ty = match prim {
            Prim::Eq | Prim::Ne | Prim::Lt | Prim::Le | Prim::ULt | Prim::ULe => Ty::Bool,
            Prim::Cast(to) | Prim::UCast(to) | Prim::Bitcast(to) => to,
            Prim::FromHalf => Ty::F32,
            Prim::ToHalf => Ty::I16,
            _ => operand_type,
        };
        let condition_count = usize::from(matches!(prim, Prim::Select | Prim::SlowPath(_)));
        debug_assert!(
            operands[condition_count..].iter().all(|&reg| self.ty(reg) == operand_type),
            "{prim:?} on mixed types"
        );

        let constants: Option<SmallVec<[u64; 4]>> = operands.iter().map(|&reg| self.as_constant(reg)).collect();
        let result = if let Some(bits) = constants {
            self.constant(ty, scalar::eval(prim, operand_type, &bits))
        } else if let Some(simplified) = self.simplify_identity(prim, ty, &operands) {
            simplified
        } else if let Some(result) = self.divide_as_floats(prim, &operands) {
            result
        } else {
            let lanes = operands.iter().map(|&reg| self.lanes(reg)).max().unwrap_or(1);
            for reg in &mut operands {
                *reg = self.splat(*reg, lanes);
            }
            self.insert_pure(Expr::Prim(prim, operands), RegType { ty, lanes })
        };
        self.splat(result, lanes)
    }

    /// Loads from memory that nothing has written since the last [`FunctionBuilder::barrier`]. The load may be hoisted as far
    /// as that barrier's block, so `access` must be in bounds even if the enclosing loops run no iteration.
    pub fn load(&mut self, access: Access, ty: Ty, lanes: u32) -> Reg {
        self.insert_hoisted(Expr::Load(access), RegType { ty, lanes }, self.memory_epoch, self.min_load_depth)
    }

    /// Loads at the insertion point, with no CSE or hoisting.
    pub fn load_unhoisted(&mut self, access: Access, ty: Ty, lanes: u32) -> Reg {
        self.append_let(Expr::Load(access), RegType { ty, lanes }, self.scopes.len() - 1)
    }

    /// Prevents later loads from being hoisted above this point or merged with earlier ones.
    pub fn barrier(&mut self) {
        self.memory_epoch += 1;
        self.min_load_depth = self.scopes.len() - 1;
    }

    pub fn store(&mut self, access: Access, values: &[Reg]) {
        self.push(Stmt::Store(access, values.into()));
    }

    pub fn thread_expr(&mut self, expr: ThreadExpr) -> Reg {
        // An op of a whole warp stays where it is, since all threads must reach it together.
        let (ty, is_pure) = match expr {
            ThreadExpr::BlockIndex | ThreadExpr::ThreadIndex | ThreadExpr::PackPair(..) => {
                (RegType { ty: Ty::I32, lanes: 1 }, true)
            }
            ThreadExpr::ApproximateExp2(reg) | ThreadExpr::ApproximateReciprocal(reg) => {
                (self.function.regs[reg.index()], true)
            }
            ThreadExpr::ShuffleXor(reg, _) | ThreadExpr::MatrixMultiplyAdd(_, [_, _, reg]) => {
                (self.function.regs[reg.index()], false)
            }
            ThreadExpr::LoadMatrices(..) => (RegType { ty: Ty::I32, lanes: 4 }, false),
        };
        if is_pure {
            self.insert_pure(Expr::Thread(expr), ty)
        } else {
            self.append_let(Expr::Thread(expr), ty, self.scopes.len() - 1)
        }
    }

    pub fn thread_stmt(&mut self, stmt: ThreadStmt) {
        self.push(Stmt::Thread(stmt));
        self.barrier();
    }

    pub fn allocate_local(&mut self, bytes: usize) -> MemoryRef {
        self.function.locals.push(bytes);
        MemoryRef::Local(self.function.locals.len() as u32 - 1)
    }

    /// Opens a loop, and returns its index and its carried registers.
    pub fn begin_for(&mut self, start: Reg, end: Reg, step: i64, inits: &[Reg]) -> (Reg, Vec<Reg>) {
        let depth = self.scopes.len();
        let index = self.create_reg(self.function.regs[start.index()], depth, None);
        let regs: Vec<Reg> =
            inits.iter().map(|init| self.create_reg(self.function.regs[init.index()], depth, None)).collect();
        let carries = regs.iter().zip(inits).map(|(&reg, &init)| Carry { reg, init, next: reg }).collect();
        self.scopes
            .push(OpenStmtBlock { loop_header: Some((index, start, end, step, carries)), ..OpenStmtBlock::default() });
        (index, regs)
    }

    /// Closes the innermost loop. Its carried registers then hold their final values.
    pub fn end_for(&mut self, nexts: &[Reg]) {
        let loop_header = self.scopes.last_mut().and_then(|scope| scope.loop_header.take());
        let (index, start, end, step, mut carries) = loop_header.expect("a loop is open");
        assert_eq!(carries.len(), nexts.len(), "each carry has a next value");
        for (carry, &next) in carries.iter_mut().zip(nexts) {
            carry.next = self.splat(next, self.lanes(carry.reg));
        }
        let body = self.end_block();
        for carry in &carries {
            self.defs[carry.reg.index()].0 = self.scopes.len() - 1;
        }
        self.push(Stmt::For { index, start, end, step, carries, body });
    }

    pub fn break_unless(&mut self, condition: Reg) {
        self.push(Stmt::BreakUnless(condition));
    }

    /// Opens one arm of a branch.
    pub fn begin_block(&mut self) {
        self.begin_hoisting_block();
        self.barrier();
    }

    /// Opens an arm of a branch out of which loads may be hoisted.
    pub fn begin_hoisting_block(&mut self) {
        self.scopes.push(OpenStmtBlock::default());
    }

    pub fn end_block(&mut self) -> Vec<Stmt> {
        let scope = self.scopes.pop().expect("a block is open");
        for key in &scope.cse_keys {
            self.cse_table.remove(key);
        }
        if self.min_load_depth == self.scopes.len() {
            self.barrier();
        }
        scope.body
    }

    pub fn branch(&mut self, condition: Reg, then: Vec<Stmt>, otherwise: Vec<Stmt>) {
        self.push(Stmt::If { condition, then, otherwise });
    }

    fn strip_splat(&self, reg: Reg) -> Reg {
        if let Some(Expr::Splat(scalar)) = self.get_definition(reg) { *scalar } else { reg }
    }

    /// Applies algebraic identities: returns an existing register that equals the result of `prim` for every input.
    fn simplify_identity(&self, prim: Prim, ty: Ty, operands: &[Reg]) -> Option<Reg> {
        let is_constant = |operand_index: usize, bits: u64| self.as_constant(operands[operand_index]) == Some(bits);
        let find_other_operand = |bits: u64| {
            (0..2)
                .find(|&operand_index| is_constant(operand_index, bits))
                .map(|operand_index| operands[1 - operand_index])
        };
        let find_constant_operand = |bits: u64| {
            (0..2).find(|&operand_index| is_constant(operand_index, bits)).map(|operand_index| operands[operand_index])
        };
        match prim {
            Prim::Select if is_constant(0, 1) || operands[1] == operands[2] => Some(operands[1]),
            Prim::Select if is_constant(0, 0) => Some(operands[2]),
            Prim::SlowPath(_) if is_constant(0, 0) => Some(operands[1]),
            Prim::Cast(_) | Prim::UCast(_) | Prim::Bitcast(_) if self.ty(operands[0]) == ty => Some(operands[0]),
            Prim::Bitcast(_) => match self.get_definition(operands[0])? {
                Expr::Prim(Prim::Bitcast(_), inner) if self.ty(inner[0]) == ty => Some(inner[0]),
                _ => None,
            },
            _ if ty.is_float() => None,
            Prim::Add | Prim::Xor => find_other_operand(0),
            Prim::Or => find_other_operand(0).or_else(|| find_constant_operand(ty.mask())),
            Prim::And => find_other_operand(ty.mask()).or_else(|| find_constant_operand(0)),
            Prim::Mul => find_other_operand(1).or_else(|| find_constant_operand(0)),
            Prim::Sub | Prim::Shl | Prim::LShr | Prim::AShr if is_constant(1, 0) => Some(operands[0]),
            _ => None,
        }
    }

    /// CPUs have no vector integer division. Truncating the f64 quotient is exact for integers of at most 32 bits.
    fn divide_as_floats(&mut self, prim: Prim, operands: &[Reg]) -> Option<Reg> {
        let cast = match prim {
            Prim::Div | Prim::Rem => Prim::Cast,
            Prim::UDiv | Prim::URem => Prim::UCast,
            _ => return None,
        };
        let (ty, dividend, divisor) = (self.ty(operands[0]), operands[0], operands[1]);
        if ty.is_float()
            || ty.bits() > 32
            || self.as_constant(divisor).is_some()
            || self.lanes(dividend).max(self.lanes(divisor)) == 1
        {
            return None;
        }
        let doubles = [dividend, divisor].map(|reg| self.prim(cast(Ty::F64), &[reg]));
        let quotient = self.prim(Prim::Div, &doubles);
        let quotient = self.prim(cast(ty), &[quotient]);
        if matches!(prim, Prim::Div | Prim::UDiv) {
            return Some(quotient);
        }
        let product = self.prim(Prim::Mul, &[quotient, divisor]);
        Some(self.prim(Prim::Sub, &[dividend, product]))
    }

    fn insert_pure(&mut self, expr: Expr, ty: RegType) -> Reg {
        self.insert_hoisted(expr, ty, 0, 0)
    }

    /// CSE and LICM: returns the register of an equal expression, or assigns `expr` in the outermost block, at
    /// `min_depth` or deeper, in which its operands are visible.
    fn insert_hoisted(&mut self, expr: Expr, ty: RegType, memory_epoch: u32, min_depth: usize) -> Reg {
        let key = (expr, ty, memory_epoch);
        if let Some(&reg) = self.cse_table.get(&key) {
            return reg;
        }
        let outermost = key.0.operands().iter().map(|reg| self.defs[reg.index()].0).fold(min_depth, usize::max);
        // Hoisting out of a branch is speculation, and is profitable only if it also leaves a loop.
        let branch_depth = self.scopes[outermost + 1..].iter().take_while(|scope| scope.loop_header.is_none()).count();
        let depth = outermost + if key.0.operands().is_empty() { 0 } else { branch_depth };
        let reg = self.append_let(key.0.clone(), ty, depth);
        if depth > 0 {
            self.scopes[depth].cse_keys.push(key.clone());
        }
        self.cse_table.insert(key, reg);
        reg
    }

    fn append_let(&mut self, expr: Expr, ty: RegType, depth: usize) -> Reg {
        let reg = self.create_reg(ty, depth, Some(expr.clone()));
        self.scopes[depth].body.push(Stmt::Let(reg, expr));
        reg
    }

    fn create_reg(&mut self, ty: RegType, depth: usize, expr: Option<Expr>) -> Reg {
        self.function.regs.push(ty);
        self.defs.push((depth, expr));
        Reg(self.defs.len() as u32 - 1)
    }

    fn push(&mut self, stmt: Stmt) {
        self.scopes.last_mut().expect("the function's block is open").body.push(stmt);
    }
}
