//! Einstein summation, as diagonals, sums, dots and a transpose.

use ferro_ir::{Dims, DotAxes};

use crate::FormulaExpr;

/// The label of the last axis of an ellipsis. Earlier axes count up from it, above the labels of all letters.
const FIRST_ELLIPSIS_LABEL: usize = 256;

/// The elements whose indices along `axis` and along the later `removed_axis` are equal.
pub fn extract_diagonal(x: FormulaExpr<'_>, axis: usize, removed_axis: usize) -> FormulaExpr<'_> {
    let merged = x.move_axis(removed_axis, axis + 1).merge_axes(axis..axis + 2);
    merged.slice_strided(axis, 0..merged.extent(axis), x.extent(axis) + 1)
}

/// An operand, with a label for each axis.
struct Labeled<'f> {
    tensor: FormulaExpr<'f>,
    labels: Dims,
}

/// Evaluates `equation`, in NumPy's notation, on `inputs`.
pub fn expand_einsum<'f>(equation: &str, inputs: &[FormulaExpr<'f>]) -> Result<FormulaExpr<'f>, String> {
    let equation = equation.replace(' ', "");
    let (terms, output_term) =
        equation.split_once("->").map_or((&*equation, None), |(terms, output)| (terms, Some(output)));
    if terms.split(',').count() != inputs.len() {
        return Err(format!("`{equation}` does not have {} operands", inputs.len()));
    }
    let mut operands = Vec::new();
    for (term, &tensor) in terms.split(',').zip(inputs) {
        let labels = parse_labels(term, tensor.rank().saturating_sub(term.replace("...", "").len()))?;
        if labels.len() != tensor.rank() {
            return Err(format!("`{term}` does not match {}", tensor.ty()));
        }
        operands.push(Labeled { tensor, labels });
    }
    let all_labels: Dims = operands.iter().flat_map(|operand| operand.labels.clone()).collect();
    let ellipsis_rank =
        all_labels.iter().map(|label| (label + 1).saturating_sub(FIRST_ELLIPSIS_LABEL)).max().unwrap_or(0);
    let occurs_once = |letter: &char| terms.matches(*letter).count() == 1;
    let implicit_term: String = "...".chars().chain(('A'..='Z').chain('a'..='z').filter(occurs_once)).collect();
    let output_labels = parse_labels(output_term.unwrap_or(&implicit_term), ellipsis_rank)?;

    let mut result = operands.remove(0);
    while !operands.is_empty() {
        let next = operands.remove(0);
        let live_labels: Dims =
            operands.iter().flat_map(|operand| operand.labels.clone()).chain(output_labels.clone()).collect();
        let lhs = result.remove_axes(&[&live_labels[..], &next.labels].concat());
        let rhs = next.remove_axes(&[&live_labels[..], &lhs.labels].concat());
        result = lhs.contract(rhs, &live_labels);
    }
    let result = result.remove_axes(&output_labels);
    let permutation: Option<Dims> = output_labels.iter().map(|&label| result.find_axis(label)).collect();
    Ok(result
        .tensor
        .transpose(&permutation.ok_or_else(|| format!("an output label of `{equation}` is in no operand"))?))
}

fn parse_labels(term: &str, ellipsis_rank: usize) -> Result<Dims, String> {
    let (before, after, ellipsis_rank) =
        term.split_once("...").map_or((term, "", 0), |(before, after)| (before, after, ellipsis_rank));
    if !before.bytes().chain(after.bytes()).all(|byte| byte.is_ascii_alphabetic()) {
        return Err(format!("`{term}` has an invalid label"));
    }
    let ellipsis = (FIRST_ELLIPSIS_LABEL..FIRST_ELLIPSIS_LABEL + ellipsis_rank).rev();
    Ok(before.bytes().map(usize::from).chain(ellipsis).chain(after.bytes().map(usize::from)).collect())
}

impl<'f> Labeled<'f> {
    fn find_axis(&self, label: usize) -> Option<usize> {
        self.labels.iter().position(|&other| other == label)
    }

    /// Takes the diagonal of each repeated label, and sums over each label that is not in `live_labels`.
    fn remove_axes(mut self, live_labels: &[usize]) -> Self {
        for axis in (0..self.labels.len()).rev() {
            self.tensor = match self.find_axis(self.labels[axis]) {
                Some(first) if first < axis => extract_diagonal(self.tensor, first, axis),
                _ if live_labels.contains(&self.labels[axis]) => continue,
                _ => self.tensor.sum(&[axis]).index_axis(axis, 0),
            };
            self.labels.remove(axis);
        }
        self
    }

    /// Multiplies by `other`, and sums over the shared labels that are not in `live_labels`.
    fn contract(self, other: Self, live_labels: &[usize]) -> Self {
        let (mut lhs, mut rhs, mut axes) = (self.tensor, other.tensor, DotAxes::default());
        for (lhs_axis, &label) in self.labels.iter().enumerate() {
            let Some(rhs_axis) = other.find_axis(label) else { continue };
            match (lhs.extent(lhs_axis), rhs.extent(rhs_axis)) {
                (1, extent) => lhs = lhs.repeat(lhs_axis, extent),
                (extent, 1) => rhs = rhs.repeat(rhs_axis, extent),
                _ => {}
            }
            let (lhs_axes, rhs_axes) = match live_labels.contains(&label) {
                true => (&mut axes.lhs_batch, &mut axes.rhs_batch),
                false => (&mut axes.lhs_contracting, &mut axes.rhs_contracting),
            };
            lhs_axes.push(lhs_axis);
            rhs_axes.push(rhs_axis);
        }
        let lhs_axes = [&axes.lhs_batch[..], &axes.lhs_free(self.labels.len())].concat();
        let rhs_axes = axes.rhs_free(other.labels.len());
        let labels =
            lhs_axes.iter().map(|&axis| self.labels[axis]).chain(rhs_axes.iter().map(|&axis| other.labels[axis]));
        Self { labels: labels.collect(), tensor: lhs.dot(rhs, axes, lhs.dtype()) }
    }
}
