//! Builds kernels, with hash consing (CSE), constant folding and range-based simplification of indices.

use ferro_ir::{BinaryOp, DType, Elementwise, Literal, row_major_strides};
use num_integer::gcd;
use rustc_hash::FxHashMap;

use super::{Atom, Axis, Index, Kernel, Node, NodeId};

pub(crate) struct KernelBuilder {
    pub kernel: Kernel,
    atoms: FxHashMap<Atom, usize>,
    nodes: FxHashMap<(Node, DType), NodeId>,
}

impl KernelBuilder {
    /// Starts a kernel, and returns the index along each of `axes`. Those of extent 1 are left out of it.
    pub fn new(axes: impl IntoIterator<Item = Axis>) -> (Self, Vec<Index>) {
        let mut kernel = Kernel::default();
        let mut indices = Vec::new();
        for axis in axes {
            indices.push(if axis.extent == 1 { Index::default() } else { Index::atom(kernel.axes.len()) });
            if axis.extent > 1 {
                kernel.atoms.push((Atom::Axis, axis.extent as i64 - 1));
                kernel.axes.push(axis);
            }
        }
        (Self { kernel, atoms: FxHashMap::default(), nodes: FxHashMap::default() }, indices)
    }

    pub fn node(&mut self, node: Node, dtype: DType) -> NodeId {
        let nodes = &mut self.kernel.nodes;
        *self.nodes.entry((node, dtype)).or_insert_with_key(|key| {
            nodes.push(key.clone());
            NodeId(nodes.len() - 1)
        })
    }

    pub fn constant(&mut self, dtype: DType, bits: u128) -> NodeId {
        self.node(Node::Constant(bits), dtype)
    }

    pub fn as_bool(&self, node: NodeId) -> Option<bool> {
        match self.kernel.nodes[node.0] {
            (Node::Constant(bits), DType::Bool) => Some(bits != 0),
            _ => None,
        }
    }

    pub fn op(&mut self, op: Elementwise, operands: &[NodeId]) -> NodeId {
        let last = self.kernel.dtype(operands[operands.len() - 1]);
        match (op, self.as_bool(operands[0])) {
            (Elementwise::Select, Some(condition)) => operands[if condition { 1 } else { 2 }],
            (Elementwise::Binary(BinaryOp::And), Some(condition)) => operands[usize::from(condition)],
            (Elementwise::Binary(BinaryOp::And), None) if self.as_bool(operands[1]).is_some() => {
                self.op(op, &[operands[1], operands[0]])
            }
            (Elementwise::Convert(to), _) if to == last => operands[0],
            _ if let Some(index) = self.fold_affine_op(op, operands) => {
                self.index_value(index, op.infer_result_dtype(last))
            }
            _ => self.node(Node::Op(op, operands.into()), op.infer_result_dtype(last)),
        }
    }

    /// The result of `op` as an index expression, if it is affine and fits an i32.
    fn fold_affine_op(&self, op: Elementwise, operands: &[NodeId]) -> Option<Index> {
        let Elementwise::Binary(op) = op else { return None };
        let (a, b) = (self.as_index(operands[0])?, self.as_index(operands[1])?);
        let index = match (op, a.as_constant(), b.as_constant()) {
            (_, Some(_), Some(_)) => return None,
            (BinaryOp::Add, ..) => a + &b,
            (BinaryOp::Subtract, ..) => a - &b,
            (BinaryOp::Multiply, Some(factor), _) => &b * factor,
            (BinaryOp::Multiply, _, Some(factor)) => &a * factor,
            _ => return None,
        };
        self.fits_i32(&index).then_some(index)
    }

    fn as_index(&self, node: NodeId) -> Option<Index> {
        let index = match &self.kernel.nodes[node.0] {
            (Node::Index(index), _) => index.clone(),
            (Node::Constant(bits), dtype @ (DType::I32 | DType::I64)) => {
                Index::from(Literal::from_bits(*dtype, *bits).get_integer(0) as i64)
            }
            _ => return None,
        };
        self.fits_i32(&index).then_some(index)
    }

    fn fits_i32(&self, index: &Index) -> bool {
        let (low, high) = self.kernel.compute_range(index);
        i32::try_from(low).is_ok() && i32::try_from(high).is_ok()
    }

    pub fn and(&mut self, a: NodeId, b: NodeId) -> NodeId {
        self.op(Elementwise::Binary(BinaryOp::And), &[a, b])
    }

    pub fn convert(&mut self, node: NodeId, to: DType) -> NodeId {
        self.op(Elementwise::Convert(to), &[node])
    }

    /// `None` if `guard` is the constant true.
    pub fn simplify_guard(&self, guard: NodeId) -> Option<NodeId> {
        (self.as_bool(guard) != Some(true)).then_some(guard)
    }

    pub fn load(&mut self, arg: usize, index: Index, guard: Option<NodeId>) -> NodeId {
        let param = self.kernel.params[arg];
        if guard.is_some_and(|guard| self.as_bool(guard) == Some(false)) {
            return self.constant(param.dtype, 0);
        }
        let index =
            guard.filter(|_| !param.written).map_or(index.clone(), |guard| self.simplify_under_guard(index, guard));
        // A load is safe to speculate if it is in bounds and no other thread may write the array.
        let (low, high) = self.kernel.compute_range(&index);
        let is_speculatable = low >= 0 && high < param.elements as i64 && !param.written;
        let guard = guard.filter(|_| !is_speculatable).and_then(|guard| self.simplify_guard(guard));
        self.node(Node::Load { arg, index, guard }, param.dtype)
    }

    /// Simplifies `index` under `guard`, by substituting each atom that the guard fixes to one value.
    fn simplify_under_guard(&self, index: Index, guard: NodeId) -> Index {
        match self.kernel.node(guard) {
            Node::Op(Elementwise::Binary(BinaryOp::And), operands) => {
                self.simplify_under_guard(self.simplify_under_guard(index, operands[0]), operands[1])
            }
            Node::InBounds(zero, 1) if let [(atom, sign @ (1 | -1))] = zero.terms[..] => {
                let multiple = zero * (index.coefficient(atom) * sign);
                index - &multiple
            }
            _ => index,
        }
    }

    pub fn index_value(&mut self, index: Index, dtype: DType) -> NodeId {
        let uses_i32 = dtype != DType::I64 && self.fits_i32(&index);
        let node = self.node(Node::Index(index), if uses_i32 { DType::I32 } else { DType::I64 });
        self.convert(node, dtype)
    }

    /// Whether `0 <= index < bound`.
    pub fn check_bounds(&mut self, index: Index, bound: i64) -> NodeId {
        let (low, high) = self.kernel.compute_range(&index);
        match (low >= 0 && high < bound, high < 0 || low >= bound) {
            (false, false) => self.node(Node::InBounds(index, bound), DType::Bool),
            (always, _) => self.constant(DType::Bool, always.into()),
        }
    }

    /// `node` as an index expression, if it is one whose range is within `0..=max`.
    pub fn as_bounded_index(&self, node: NodeId, max: i64) -> Option<Index> {
        self.as_index(node).filter(|index| matches!(self.kernel.compute_range(index), (0.., high) if high <= max))
    }

    /// The integer `node`, clamped to `0..=max`.
    pub fn clamp(&mut self, node: NodeId, max: i64) -> Index {
        match &self.kernel.nodes[node.0] {
            &(Node::Constant(bits), dtype) => {
                Index::from(Literal::from_bits(dtype, bits).get_integer(0).clamp(0, max.into()) as i64)
            }
            _ if let Some(index) = self.as_bounded_index(node, max) => index,
            _ => self.intern_atom(Atom::Clamped(node, max), max),
        }
    }

    /// The quotient, rounded down, and the remainder.
    pub fn div_mod(&mut self, index: &Index, divisor: i64) -> (Index, Index) {
        let (exact_quotient, rest) = index.split_multiples(divisor);
        let shift = self.kernel.compute_range(&rest).0.div_euclid(divisor);
        let (exact_quotient, rest) = (exact_quotient + shift, rest + -shift * divisor);
        let high = self.kernel.compute_range(&rest).1;
        if high < divisor {
            return (exact_quotient, rest);
        }
        // In `(8 * i + j) / 16` with `j` below 8, only `i / 2` is left to compute.
        let factors = rest.terms.iter().map(|term| gcd(term.1.abs(), divisor)).filter(|&factor| factor > 1);
        let common =
            factors.filter(|&factor| self.has_constant_quotient(&rest.split_multiples(factor).1, factor)).max();
        if let Some(factor) = common {
            let (upper, lower) = rest.split_multiples(factor);
            let carried = self.kernel.compute_range(&lower).0.div_euclid(factor);
            let (quotient, remainder) = self.div_mod(&(upper + carried), divisor / factor);
            return (exact_quotient + &quotient, &remainder * factor + &lower + -carried * factor);
        }
        let quotient = self.intern_atom(Atom::Div(rest.clone(), divisor), high / divisor);
        (exact_quotient + &quotient, self.intern_atom(Atom::Mod(rest, divisor), divisor - 1))
    }

    /// The row-major linear index of the element at `indices`.
    pub fn linearize(&mut self, indices: &[Index], shape: &[usize]) -> Index {
        let strides = row_major_strides(shape);
        let sum =
            indices.iter().zip(strides).fold(Index::default(), |sum, (index, stride)| sum + &(index * stride as i64));
        self.fold_div_mod(sum)
    }

    /// The inverse of [`Self::linearize`].
    pub fn delinearize(&mut self, mut linear_index: Index, shape: &[usize]) -> Vec<Index> {
        let mut indices = vec![Index::default(); shape.len()];
        let outermost = shape.iter().position(|&extent| extent > 1).unwrap_or(shape.len());
        for axis in (outermost..shape.len()).rev() {
            (linear_index, indices[axis]) = if axis == outermost {
                (Index::default(), linear_index)
            } else {
                self.div_mod(&linear_index, shape[axis] as i64)
            };
        }
        indices
    }

    /// Replaces each `k * (x / k) + x % k` by `x`.
    pub fn fold_div_mod(&mut self, mut index: Index) -> Index {
        loop {
            let pair = index.terms.iter().find_map(|&(remainder, coefficient)| {
                let Atom::Mod(dividend, divisor) = &self.kernel.atoms[remainder].0 else { return None };
                let quotient = *self.atoms.get(&Atom::Div(dividend.clone(), *divisor))?;
                (index.coefficient(quotient) == coefficient * divisor)
                    .then(|| (remainder, quotient, dividend * coefficient))
            });
            let Some((remainder, quotient, dividend)) = pair else { return index };
            index = index.without(remainder).without(quotient) + &dividend;
        }
    }

    /// Whether `index / divisor` is the same at every point.
    fn has_constant_quotient(&self, index: &Index, divisor: i64) -> bool {
        let (low, high) = self.kernel.compute_range(index);
        low.div_euclid(divisor) == high.div_euclid(divisor)
    }

    fn intern_atom(&mut self, atom: Atom, max: i64) -> Index {
        if max == 0 {
            return Index::default();
        }
        let atoms = &mut self.kernel.atoms;
        Index::atom(*self.atoms.entry(atom).or_insert_with_key(|atom| {
            atoms.push((atom.clone(), max));
            atoms.len() - 1
        }))
    }
}
