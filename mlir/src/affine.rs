//! Affine maps and their expressions.

use mlir_sys::*;

use crate::handle::{NOT_NULL, handle};

handle! {
    /// Such as `(d0, d1) -> (d0 + 2 * d1)`.
    AffineMap(MlirAffineMap), mlirAffineMapPrint
}

handle! {
    /// One result of an [`AffineMap`], or a part of one.
    AffineExpr(MlirAffineExpr), mlirAffineExprPrint
}

/// The top of an [`AffineExpr`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AffineKind<'a> {
    Dimension(usize),
    Symbol(usize),
    Constant(i64),
    Binary(AffineOp, AffineExpr<'a>, AffineExpr<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AffineOp {
    Add,
    Multiply,
    Modulo,
    FloorDivide,
    CeilDivide,
}

impl<'a> AffineMap<'a> {
    pub fn dimensions(self) -> usize {
        // SAFETY: the map is valid.
        unsafe { mlirAffineMapGetNumDims(self.raw) as usize }
    }

    pub fn results(self) -> impl ExactSizeIterator<Item = AffineExpr<'a>> {
        // SAFETY: the indices are in range, and the context owns the expressions.
        unsafe {
            let result = move |index| AffineExpr::from_raw(mlirAffineMapGetResult(self.raw, index)).expect(NOT_NULL);
            (0..mlirAffineMapGetNumResults(self.raw)).map(result)
        }
    }
}

impl<'a> AffineExpr<'a> {
    pub fn kind(self) -> AffineKind<'a> {
        let raw = self.raw;
        // SAFETY: each accessor follows the check of its kind, and all the other kinds are binary.
        unsafe {
            let op = match () {
                () if mlirAffineExprIsADim(raw) => return AffineKind::Dimension(mlirAffineDimExprGetPosition(raw) as _),
                () if mlirAffineExprIsASymbol(raw) => {
                    return AffineKind::Symbol(mlirAffineSymbolExprGetPosition(raw) as _);
                }
                () if mlirAffineExprIsAConstant(raw) => {
                    return AffineKind::Constant(mlirAffineConstantExprGetValue(raw));
                }
                () if mlirAffineExprIsAAdd(raw) => AffineOp::Add,
                () if mlirAffineExprIsAMul(raw) => AffineOp::Multiply,
                () if mlirAffineExprIsAMod(raw) => AffineOp::Modulo,
                () if mlirAffineExprIsAFloorDiv(raw) => AffineOp::FloorDivide,
                () => AffineOp::CeilDivide,
            };
            let sides = [mlirAffineBinaryOpExprGetLHS(raw), mlirAffineBinaryOpExprGetRHS(raw)];
            let [left, right] = sides.map(|side| Self::from_raw(side).expect(NOT_NULL));
            AffineKind::Binary(op, left, right)
        }
    }
}
