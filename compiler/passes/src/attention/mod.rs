//! Converts between `Attention` ops and the dots, elementwise ops and reductions that they stand for.
//!
//! [`crate::run_passes`] decomposes every `Attention`. A target with a kernel for it then calls [`fuse_attention`].

mod decompose;
mod recognize;
mod score;

use std::rc::Rc;

use ferro_ir::{Attention, Dims, Error, Func, OpKind, Type};

use crate::dce::eliminate_dead_code;
use crate::region::{contains_op, rebuild_func};
use crate::rewriter::{RewriteMode, Rewriter};

/// Returns whether the target has a kernel for an op with operands of these types.
pub type AttentionFilter<'a> = dyn Fn(&Attention, &[Type]) -> bool + 'a;

/// Replaces the consumers of each score array by `Attention` ops, if all of them can be replaced. `None` if no array
/// qualifies. `func` must be simplified.
pub fn fuse_attention(func: &Func, is_supported: &AttentionFilter<'_>) -> Result<Option<Func>, Error> {
    let Some(fused) = recognize::replace_consumers(func, is_supported)? else { return Ok(None) };
    // This cancels the transposes around the new ops.
    let mut rewriter = Rewriter::new(RewriteMode::Optimize, Rc::default());
    rewriter.hoists_invariants = false;
    eliminate_dead_code(&rewriter.rebuild(&eliminate_dead_code(&fused)?)?.0).map(Some)
}

/// `None` if `func` has no `Attention`.
pub(crate) fn decompose_all(func: &Func) -> Result<Option<Func>, Error> {
    let decompose = || {
        rebuild_func(func, &mut |b, kind, operands| match kind {
            OpKind::Attention(attention) => decompose::decompose_attention(b, attention, operands).map(Some),
            _ => Ok(None),
        })
    };
    contains_op(func, |kind| matches!(kind, OpKind::Attention(_))).then(decompose).transpose()
}

/// The position in `labels` of each of `selected`, all of which it contains.
fn find_positions(labels: &[usize], selected: &[usize]) -> Dims {
    let find_position = |label| labels.iter().position(|other| other == label).expect("`labels` contains `selected`");
    selected.iter().map(find_position).collect()
}
