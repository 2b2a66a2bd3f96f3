//! Folds chains of transposes, slices, broadcasts and reshapes into strides, which library kernels accept without a
//! copy.

use ferro_ir::{
    BatchAxis, DType, Dims, DotAxes, Func, Matmul, OpKind, Precision, StridedCopy, Value, row_major_strides,
};

/// The most ops that are folded into one view, which bounds the recursion.
const MAX_VIEW_DEPTH: usize = 8;

/// The layout of a value in the buffer of `base`.
#[derive(Clone, Debug)]
pub(crate) struct StridedView {
    pub base: Value,
    /// In elements, as the strides are.
    pub offset: usize,
    shape: Dims,
    strides: Dims,
}

impl StridedView {
    pub fn dense(func: &Func, value: Value) -> Self {
        let shape = func.ty(value).shape.clone();
        Self { base: value, offset: 0, strides: row_major_strides(&shape), shape }
    }

    pub fn from_value(func: &Func, value: Value) -> Self {
        Self::fold_views(func, value, MAX_VIEW_DEPTH).unwrap_or_else(|| Self::dense(func, value))
    }

    /// The copy that makes the value dense, if it moves the axis that is contiguous in memory.
    pub fn to_transposing_copy(&self, dtype: DType) -> Option<StridedCopy> {
        let mut strides =
            self.shape.iter().zip(&self.strides).filter(|(extent, _)| **extent > 1).map(|(_, stride)| *stride);
        let transposes = strides.next_back()? > 1 && strides.any(|stride| stride == 1);
        let (shape, strides) = (self.shape.to_vec(), self.strides.to_vec());
        transposes.then_some(StridedCopy { element_bytes: dtype.bytes(), shape, strides })
    }

    fn fold_views(func: &Func, value: Value, depth: usize) -> Option<Self> {
        let op = func.def(value).filter(|_| depth > 0)?;
        let source =
            || Self::fold_views(func, op.operands[0], depth - 1).unwrap_or_else(|| Self::dense(func, op.operands[0]));
        let shape = func.ty(value).shape.clone();
        match &op.kind {
            OpKind::Transpose { permutation } => {
                let source = source();
                Some(Self { strides: permutation.iter().map(|&axis| source.strides[axis]).collect(), shape, ..source })
            }
            OpKind::Slice { starts, strides: steps, .. } => {
                let source = source();
                let offset = source.offset + starts.iter().zip(&source.strides).map(|(a, b)| a * b).sum::<usize>();
                let strides =
                    steps.iter().zip(&source.strides).map(|(step, stride)| step.saturating_mul(*stride)).collect();
                Some(Self { base: source.base, offset, shape, strides })
            }
            OpKind::Broadcast { axes, .. } => {
                let source = source();
                let mut strides = Dims::from_elem(0, shape.len());
                for (from, &to) in axes.iter().enumerate().filter(|(from, _)| source.shape[*from] > 1) {
                    strides[to] = source.strides[from];
                }
                Some(Self { shape, strides, ..source })
            }
            OpKind::Reshape { .. } => source().reshape(shape),
            _ => None,
        }
    }

    fn reshape(self, shape: Dims) -> Option<Self> {
        let mut collapsed = self.collapse_axes(0..self.shape.len());
        let mut strides = Dims::from_elem(0, shape.len());
        for axis in (0..shape.len()).rev().filter(|&axis| shape[axis] > 1) {
            let (extent, stride) = collapsed.pop().filter(|(extent, _)| extent.is_multiple_of(shape[axis]))?;
            strides[axis] = stride;
            if extent > shape[axis] {
                collapsed.push((extent / shape[axis], stride * shape[axis]));
            }
        }
        Some(Self { shape, strides, ..self })
    }

    /// The extent and stride of each of `axes`, after collapsing those that are adjacent in memory.
    fn collapse_axes(&self, axes: impl IntoIterator<Item = usize>) -> Vec<(usize, usize)> {
        let mut collapsed: Vec<(usize, usize)> = Vec::new();
        for (extent, stride) in
            axes.into_iter().map(|axis| (self.shape[axis], self.strides[axis])).filter(|axis| axis.0 > 1)
        {
            match collapsed.last_mut() {
                Some(outer) if outer.1 == extent * stride => *outer = (outer.0 * extent, stride),
                _ => collapsed.push((extent, stride)),
            }
        }
        collapsed
    }

    /// The extent and stride of `axes`, if they collapse to one axis.
    fn collapse_to_one_axis(&self, axes: &[usize]) -> Option<(usize, usize)> {
        let collapsed = self.collapse_axes(axes.iter().copied());
        (collapsed.len() <= 1).then(|| collapsed.first().copied().unwrap_or((1, 1)))
    }
}

/// A dot as a batched matmul, if its contracting axes, and the free axes of `b`, each collapse to one stride.
pub(crate) fn as_matmul(
    a: &StridedView,
    b: &StridedView,
    axes: &DotAxes,
    operands: DType,
    result: DType,
    precision: Precision,
) -> Option<Matmul> {
    let ((k, a_along_k), (_, b_along_k)) =
        (a.collapse_to_one_axis(&axes.lhs_contracting)?, b.collapse_to_one_axis(&axes.rhs_contracting)?);
    let (n, b_along_n) = b.collapse_to_one_axis(&axes.rhs_free(b.shape.len()))?;
    let mut rows = a.collapse_axes(axes.lhs_free(a.shape.len()));
    let (m, a_along_m) = rows.pop().unwrap_or((1, 1));
    let batch_axes = axes.lhs_batch.iter().zip(&axes.rhs_batch).map(|(&left, &right)| BatchAxis {
        extent: a.shape[left],
        a_stride: a.strides[left],
        b_stride: b.strides[right],
    });
    let outer_rows = rows.into_iter().map(|(extent, a_stride)| BatchAxis { extent, a_stride, b_stride: 0 });
    let batch = batch_axes.chain(outer_rows).filter(|axis| axis.extent > 1).collect();
    Some(Matmul {
        operands,
        result,
        precision,
        batch,
        m,
        n,
        k,
        a_strides: [a_along_m, a_along_k],
        b_strides: [b_along_k, b_along_n],
    })
}
