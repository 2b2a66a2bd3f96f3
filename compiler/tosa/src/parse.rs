//! Parses a program with MLIR, and adds a version hint to parse errors.

use std::borrow::Cow;

use memchr::memmem;
use mlir::{Context, Module};

use crate::clauses::rewrite_clauses;
use crate::error::{Error, Result};

/// The bracket depth of text. MLIR's parser is recursive, and this depth fits a small stack.
const MAX_BRACKET_DEPTH: usize = 128;
const BYTECODE_MAGIC: &[u8] = b"ML\xefR";

/// TOSA 1.1 tools write this on every `cast`, even in a 1.0 program. MLIR 22 rejects the attribute but has its
/// semantics.
const TOSA_1_1_CAST_DEFAULT: &[u8] = b"<{input_unsigned = false}>";

const VERSION_HINT: &str = "\
    Ferro reads TOSA 1.0 as MLIR 22 writes it. If a newer MLIR or tosa-translate wrote this program, have that tool \
    print it with `--mlir-print-op-generic --mlir-print-elementsattrs-with-hex-if-larger=-1`. If it is TOSA 0.80 or \
    older, export the model again with a converter for TOSA 1.0.";

pub(crate) fn parse_module<'c>(context: &'c Context, program: &[u8]) -> Result<Module<'c>> {
    let mut source = Cow::from(program);
    if !program.starts_with(BYTECODE_MAGIC) {
        if get_max_bracket_depth(program) > MAX_BRACKET_DEPTH {
            return Err(Error::unsupported(format_args!("brackets nested more than {MAX_BRACKET_DEPTH} deep")));
        }
        source = rewrite_clauses(program);
        for start in Vec::from_iter(memmem::find_iter(&source, TOSA_1_1_CAST_DEFAULT)) {
            source.to_mut()[start..][..TOSA_1_1_CAST_DEFAULT.len()].fill(b' ');
        }
    }
    Module::parse(context, source)
        .map_err(|error| Error::invalid(format_args!("MLIR 22 cannot read the program: {error}\n{VERSION_HINT}")))
}

/// The greatest depth of brackets outside strings and comments.
fn get_max_bracket_depth(mut text: &[u8]) -> usize {
    let (mut depth, mut max_depth) = (0usize, 0);
    loop {
        text = match text {
            [] => return max_depth,
            [b'"', rest @ ..] => skip_string(rest),
            [b'/', b'/', rest @ ..] => &rest[memchr::memchr(b'\n', rest).unwrap_or(rest.len())..],
            [b'-', b'>', rest @ ..] => rest,
            [byte, rest @ ..] => {
                match byte {
                    b'(' | b'[' | b'{' | b'<' => depth += 1,
                    b')' | b']' | b'}' | b'>' => depth = depth.saturating_sub(1),
                    _ => {}
                }
                max_depth = max_depth.max(depth);
                rest
            }
        };
    }
}

pub(crate) fn skip_string(mut text: &[u8]) -> &[u8] {
    while let Some(offset) = memchr::memchr2(b'"', b'\\', text) {
        if text[offset] == b'"' {
            return &text[offset + 1..];
        }
        text = text.get(offset + 2..).unwrap_or_default();
    }
    &[]
}
