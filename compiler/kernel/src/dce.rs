//! Dead code elimination, by one backward pass over each block.

use crate::code::{Function, Stmt, ThreadStmt};

pub(crate) fn eliminate_dead_code(function: &mut Function) {
    eliminate_in_block(&mut function.body, &mut vec![false; function.regs.len()]);
}

fn eliminate_in_block(block: &mut Vec<Stmt>, live: &mut [bool]) {
    block.reverse();
    block.retain_mut(|stmt| {
        let used = match stmt {
            Stmt::Let(reg, _) if !live[reg.index()] => return false,
            Stmt::Let(_, expr) => expr.operands(),
            Stmt::Store(access, values) => access.operands().chain(values.iter().copied()).collect(),
            Stmt::For { start, end, carries, body, .. } => {
                carries.iter().for_each(|carry| live[carry.next.index()] = true);
                eliminate_in_block(body, live);
                [*start, *end].into_iter().chain(carries.iter().map(|carry| carry.init)).collect()
            }
            Stmt::Thread(ThreadStmt::Barrier) => return true,
            Stmt::Thread(ThreadStmt::Atomic(_, access, value)) => access.operands().chain([*value]).collect(),
            Stmt::BreakUnless(condition) => [*condition].into_iter().collect(),
            Stmt::If { condition, then, otherwise } => {
                eliminate_in_block(then, live);
                eliminate_in_block(otherwise, live);
                [*condition].into_iter().collect()
            }
        };
        used.iter().for_each(|reg| live[reg.index()] = true);
        true
    });
    block.reverse();
}
