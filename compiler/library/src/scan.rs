//! The scans that have a library kernel.

use ferro_ir::{BinaryOp, DType, Type};

use crate::RowSplit;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanOp {
    Add,
    Multiply,
    Maximum,
    Minimum,
}

/// The type in which a scan accumulates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanAccumulator {
    F32,
    F64,
    I32,
    I64,
    U32,
    U64,
}

/// An inclusive scan along the last axis.
#[derive(Clone, Copy, Debug)]
pub struct ScanPlan {
    pub op: ScanOp,
    pub accumulator: ScanAccumulator,
    pub row_split: Option<RowSplit>,
}

/// `None` if no library kernel scans `operand` with `op`.
pub fn plan_scan(op: BinaryOp, operand: &Type) -> Option<ScanPlan> {
    let op = match op {
        BinaryOp::Add => ScanOp::Add,
        BinaryOp::Multiply => ScanOp::Multiply,
        BinaryOp::Maximum => ScanOp::Maximum,
        BinaryOp::Minimum => ScanOp::Minimum,
        _ => return None,
    };
    let accumulator = match operand.dtype {
        DType::F16 | DType::BF16 | DType::F32 => ScanAccumulator::F32,
        DType::F64 => ScanAccumulator::F64,
        DType::I32 => ScanAccumulator::I32,
        DType::I64 => ScanAccumulator::I64,
        DType::U32 => ScanAccumulator::U32,
        DType::U64 => ScanAccumulator::U64,
        _ => return None,
    };
    let row_count = operand.shape.iter().rev().skip(1).product();
    Some(ScanPlan {
        op,
        accumulator,
        row_split: (row_count > 1).then_some(RowSplit { row_count, preferred_block_rows: 1 }),
    })
}
