//! XLA writes an MHLO op that StableHLO lacks as a custom call, such as `@mhlo.erf`. This restores the op.

use std::borrow::Cow;

use super::attrs::Attrs;
use crate::text::split_op_name;
use crate::tree::{Attr, AttrId, Tree, TreeOp};

/// Replaces each custom call to a target `mhlo.*` with the op of that name.
pub fn decode_extension_ops(tree: &mut Tree) {
    let mut regions = std::mem::take(&mut tree.root.regions);
    let mut pending: Vec<_> = regions.iter_mut().collect();
    while let Some(region) = pending.pop() {
        for op in &mut region.ops {
            if let Some((target, attributes)) = find_encoded_op(tree, op) {
                (op.dialect, op.name) = split_op_name(target);
                (op.properties, op.attributes) = (Vec::new(), attributes);
            }
            pending.extend(&mut op.regions);
        }
    }
    tree.root.regions = regions;
}

/// The name of the op that `call` encodes, and the dictionary of its attributes.
fn find_encoded_op<'a>(tree: &Tree<'a>, call: &TreeOp<'a>) -> Option<(&'a str, Option<AttrId>)> {
    let attrs = (call.name == "custom_call").then(|| Attrs::from_op(tree, call))?;
    let &Attr::String(Cow::Borrowed(target)) = tree.attr(attrs.find("call_target_name")?.id) else { return None };
    let target = str::from_utf8(target).ok().filter(|target| target.starts_with("mhlo."))?;
    let candidates = ["mhlo.attributes", "mhlo.backend_config", "backend_config"].into_iter();
    let dictionary = candidates.filter_map(|name| attrs.find(name)).find(|attribute| attribute.to_dictionary().is_ok());
    Some((target, dictionary.map(|attribute| attribute.id)))
}
