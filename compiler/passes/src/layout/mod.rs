//! Layout assignment: chooses the order in memory of the axes of every array, so that few bytes are transposed.
//!
//! Most ops compute the same result in any order of axes. The arrays that they connect form a *component*, which takes one
//! layout, and transposes inside it disappear. A transpose is needed only at its boundary, where an op such as a parameter, a
//! dot or a convolution has another order. Each component takes the layout that transposes the fewest bytes there.

mod components;
mod rewrite;

use ferro_ir::{Dims, Error, Func};

use crate::dce::eliminate_dead_code;
use crate::region::rewrite_blocks;
use crate::rewriter::{RewriteMode, Rewriter};

/// The axes of an array from major to minor.
type Layout = Dims;

/// Returns `func` with fewer transposes if that is possible. It must have been simplified, and the result is too.
pub fn assign_layouts(func: Func) -> Result<Func, Error> {
    let assign = |func: &Func| {
        components::choose_layouts(func).map(|layouts| rewrite::apply_layouts(func, &layouts)).transpose()
    };
    let Some(changed) = rewrite_blocks(&func, &assign)? else { return Ok(func) };
    let mut rewriter = Rewriter::new(RewriteMode::Optimize, Default::default());
    rewriter.hoists_invariants = false;
    eliminate_dead_code(&rewriter.rebuild(&changed)?.0)
}
