//! Turns MLIR's locations into text such as `jit(f)/sin (model.py:12)`.
//!
//! JAX gives each op its name stack, wrapped around a traceback whose innermost frame is the user's line.

use std::fmt::Write;

use ferro_ir::Location;

use crate::limits;
use crate::tree::{Attr, AttrId, Tree};

/// Formats each location once, and shares the string among its ops.
pub struct LocationCache<'t> {
    tree: &'t Tree<'t>,
    /// Indexed by attribute id: the text, and whether it includes a line number.
    formatted: Vec<Option<(Location, bool)>>,
    buffer: String,
}

impl<'t> LocationCache<'t> {
    pub fn new(tree: &'t Tree<'t>) -> Self {
        Self { tree, formatted: vec![None; tree.attrs.len()], buffer: String::new() }
    }

    /// Returns the location `id`, or `outer` (that of the caller or parent op) if `id` has no line number.
    pub fn get(&mut self, id: AttrId, outer: &Location) -> Location {
        let (location, has_line) = self.formatted[id.0 as usize].get_or_insert_with(|| {
            self.buffer.clear();
            let has_line = match *self.tree.attr(id) {
                Attr::TextLocation { line, column, origin } => {
                    if let Some(origin) = origin {
                        write_location(self.tree, origin, &mut self.buffer);
                    }
                    let separator = if self.buffer.is_empty() { "" } else { " at " };
                    write!(self.buffer, "{separator}line {line}, column {column}").expect("a string accepts any text");
                    true
                }
                _ => write_location(self.tree, id, &mut self.buffer),
            };
            (Location((!self.buffer.is_empty()).then(|| self.buffer.as_str().into())), has_line)
        });
        if *has_line || outer.0.is_none() { location.clone() } else { outer.clone() }
    }
}

/// Writes the outermost name and the innermost line to `out`, and returns whether there was a line.
fn write_location(tree: &Tree, mut id: AttrId, out: &mut String) -> bool {
    let text = |id| match tree.attr(id) {
        Attr::String(text) => {
            String::from_utf8_lossy(&text[text.len().saturating_sub(limits::MAX_LOCATION_NAME_BYTES)..])
        }
        _ => "".into(),
    };
    for _ in 0..limits::MAX_DATA_DEPTH {
        match *tree.attr(id) {
            Attr::NestedLocation { name, inner } => {
                if let Some(name) = name.filter(|_| out.is_empty()) {
                    out.push_str(&text(name));
                }
                id = inner;
            }
            Attr::FileLocation { file, line } => {
                let (open, close) = if out.is_empty() { ("", "") } else { (" (", ")") };
                write!(out, "{open}{}:{line}{close}", text(file)).expect("a string accepts any text");
                return true;
            }
            _ => break,
        }
    }
    false
}
