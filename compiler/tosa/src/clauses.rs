//! MLIR after version 22 prints the attributes of a TOSA op as clauses: `tosa.concat %a, %b axis(0) : ...`. This rewrites
//! each such op to the generic form, which every version reads.

use std::borrow::Cow;

use crate::parse::skip_string;

/// Returns `text` with the same lines.
pub(crate) fn rewrite_clauses(text: &[u8]) -> Cow<'_, [u8]> {
    let (mut rewritten, mut copied_length, mut rest) = (Vec::new(), 0, text);
    while let Some(&first) = rest.first() {
        let offset = text.len() - rest.len();
        rest = match first {
            b'"' => skip_string(&rest[1..]),
            b'/' => rest.strip_prefix(b"//").map_or(&rest[1..], |comment| split_while(comment, |byte| byte != b'\n').1),
            b't' if let Some((generic, after)) = rewrite_op(rest) => {
                rewritten.extend([&text[copied_length..offset], &generic].concat());
                copied_length = text.len() - after.len();
                rewritten.extend(text[offset..copied_length].iter().filter(|&&byte| byte == b'\n'));
                after
            }
            _ => split_while(&rest[1..], |byte| is_name_byte(byte) && !first.is_ascii_whitespace()).1,
        };
    }
    if copied_length == 0 { text.into() } else { [&rewritten, &text[copied_length..]].concat().into() }
}

/// Returns the generic form of the op that `text` starts with, up to the end of its clauses, and the text after them.
/// Returns `None` if it is not a TOSA op with a clause.
fn rewrite_op(text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let (name, mut rest) = Some(split_while(text, is_name_byte)).filter(|(name, _)| name.starts_with(b"tosa."))?;
    let (mut operands, mut properties) = (Vec::new(), Vec::new());
    loop {
        let next = rest.trim_ascii_start();
        let (word, after) = split_while(next, |byte| is_name_byte(byte) || b"%#".contains(&byte));
        rest = match (word.first(), after.first()) {
            (Some(b'%'), _) if properties.is_empty() => {
                operands.push(word);
                after.trim_ascii_start().strip_prefix(b",").unwrap_or(after)
            }
            (Some(b'a'..=b'z'), Some(&open @ (b'(' | b'<'))) => {
                let (value, after) = split_group(after)?;
                properties.push(format_property(word, open, &String::from_utf8_lossy(value).replace('\n', " ")));
                after
            }
            _ => break,
        };
    }
    let (operands, list) = (operands.join(&b", "[..]), properties.join(", "));
    let generic = [b"\"", name, b"\"(", &operands, b") <{", list.as_bytes(), b"}>"].concat();
    (!properties.is_empty()).then_some((generic, rest))
}

/// A clause leaves out the type that its name implies.
fn format_property(name: &[u8], open: u8, value: &str) -> String {
    let (name, value) = (String::from_utf8_lossy(name), value.trim());
    let value = match (&*name, value.strip_prefix('[').and_then(|list| list.strip_suffix(']'))) {
        ("mode", _) => format!("#tosa.resize_mode<{value}>"),
        _ if open == b'<' => format!("#tosa.{name}<{value}>"),
        ("axis", _) if !value.contains(':') => format!("{value} : i32"),
        (_, Some(list)) => {
            let (dtype, colon) = (if name == "perms" { "i32" } else { "i64" }, if list.is_empty() { "" } else { ": " });
            format!("array<{dtype}{colon}{list}>")
        }
        _ => value.into(),
    };
    format!("{name} = {value}")
}

/// Splits `text`, which starts with a bracket, into the contents of that group and what follows it.
fn split_group(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let (mut depth, mut rest) = (0, text);
    loop {
        let (&byte, after) = rest.split_first()?;
        rest = if byte == b'"' { skip_string(after) } else { after };
        depth = depth + usize::from(b"(<".contains(&byte)) - usize::from(b")>".contains(&byte));
        if depth == 0 {
            return Some((&text[1..text.len() - rest.len() - 1], rest));
        }
    }
}

fn split_while(text: &[u8], accepts: impl Fn(u8) -> bool) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|&&byte| accepts(byte)).count())
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.$".contains(&byte)
}
