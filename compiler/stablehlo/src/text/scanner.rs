//! The lexer of MLIR text. Tokens are read on demand, since lexing is context-dependent.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::Range;

use crate::error::{Error, Result};

/// A cursor that is always at the start of a token or at the end of the text. Copy it to backtrack.
#[derive(Clone, Copy)]
pub struct Scanner<'a> {
    text: &'a str,
    offset: usize,
    /// The byte offset of the end of the previous token.
    previous_end: usize,
    line: usize,
    line_start: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        let offset = text.len() - text.trim_start_matches('\u{feff}').len();
        let mut scanner = Self { text, offset, previous_end: offset, line: 1, line_start: offset };
        scanner.advance(0);
        scanner
    }

    /// The line and the column, from 1. Columns count bytes, as MLIR's own do.
    pub fn position(&self) -> (usize, usize) {
        (self.line, self.offset - self.line_start + 1)
    }

    /// The byte range of the tokens consumed since `start`.
    pub fn span(&self, start: &Self) -> Range<usize> {
        start.offset..self.previous_end.max(start.offset)
    }

    fn remaining(&self) -> &'a str {
        &self.text[self.offset..]
    }

    /// The text of the tokens that were read after `start`.
    pub fn text_since(&self, start: &Self) -> &'a str {
        &self.text[self.span(start)]
    }

    pub fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.offset).copied()
    }

    pub fn is_at(&self, token: &str) -> bool {
        self.remaining().starts_with(token)
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.is_at(token).then(|| self.advance(token.len())).is_some()
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected_error(format_args!("`{token}`"))) }
    }

    /// The identifier that comes next, which is empty if none does.
    pub fn peek_word(&self) -> &'a str {
        let is_word = self.peek().is_some_and(|byte| byte.is_ascii_alphabetic() || byte == b'_');
        if is_word { self.peek_while(0, is_word_byte) } else { "" }
    }

    pub fn read_word(&mut self) -> Result<&'a str> {
        match self.peek_word() {
            "" => Err(self.expected_error("a name")),
            word => Ok(self.advance(word.len())),
        }
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.peek_word() == word && self.eat(word)
    }

    pub fn expect_word(&mut self, word: &str) -> Result<()> {
        if self.eat_word(word) { Ok(()) } else { Err(self.expected_error(format_args!("`{word}`"))) }
    }

    /// An identifier or the inside of a string, as a key or a symbol may be either.
    pub fn read_key(&mut self) -> Result<&'a str> {
        if self.is_at("\"") { self.read_string() } else { self.read_word() }
    }

    /// The name after a `%`, a `#`, a `^` or a `!`.
    pub fn read_sigil_name(&mut self, sigil: &str) -> Result<&'a str> {
        let name = if self.is_at(sigil) { self.peek_while(1, |byte| is_word_byte(byte) || byte == b'-') } else { "" };
        // A type's name may be followed by an arrow.
        let name = name.trim_end_matches('-');
        if name.is_empty() {
            return Err(self.expected_error(format_args!("a name that starts with `{sigil}`")));
        }
        self.advance(1 + name.len());
        Ok(name)
    }

    pub fn read_symbol(&mut self) -> Result<&'a str> {
        self.expect("@")?;
        self.read_key()
    }

    /// The inside of a string, with its escapes.
    pub fn read_string(&mut self) -> Result<&'a str> {
        let contents = self.remaining().strip_prefix('"').ok_or_else(|| self.expected_error("a string"))?;
        let (bytes, mut length) = (contents.as_bytes(), 0);
        while let Some(found) = memchr::memchr3(b'"', b'\\', b'\n', &bytes[length..]) {
            length += found;
            match bytes[length..] {
                [b'"', ..] => {
                    self.advance(length + 2);
                    return Ok(&contents[..length]);
                }
                [b'\\', b'"' | b'\\' | b'n' | b't', ..] => length += 2,
                [b'\\', high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => length += 3,
                [b'\\', ..] => return Err(self.syntax_error("a string has an unknown escape")),
                _ => break,
            }
        }
        Err(self.syntax_error("a string has no end"))
    }

    pub fn is_at_number(&self) -> bool {
        matches!(self.peek(), Some(b'0'..=b'9' | b'-'))
    }

    /// The text of an integer or a float, with its sign.
    pub fn read_number(&mut self) -> Result<&'a str> {
        if !self.is_at_number() {
            return Err(self.expected_error("a number"));
        }
        let tail = self.peek_while(1, |byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'+' | b'-'));
        Ok(self.advance(1 + tail.len()))
    }

    /// A decimal integer. Unlike a number it may run into a word, as an extent does into the `x` after it.
    pub fn read_integer(&mut self) -> Result<i64> {
        let sign = usize::from(self.is_at("-"));
        let length = sign + self.peek_while(sign, |byte| byte.is_ascii_digit()).len();
        let value =
            self.remaining()[..length].parse().map_err(|_| self.expected_error("an integer of at most 64 bits"))?;
        self.advance(length);
        Ok(value)
    }

    /// Consumes one token or one balanced bracket group, and returns its text.
    pub fn skip_token_tree(&mut self) -> Result<&'a str> {
        let start = *self;
        let mut depth = 0_usize;
        loop {
            match self.remaining().chars().next() {
                None if depth > 0 => return Err(start.syntax_error("this bracket is not closed")),
                None => return Err(self.expected_error("more")),
                Some('"') => drop(self.read_string()?),
                Some('-') if self.eat("->") => {}
                Some(character) => {
                    match character {
                        '(' | '[' | '{' | '<' => depth += 1,
                        ')' | ']' | '}' | '>' if depth == 0 => {
                            return Err(self.syntax_error("this bracket closes nothing"));
                        }
                        ')' | ']' | '}' | '>' => depth -= 1,
                        _ => {}
                    }
                    self.advance(self.peek_while(0, is_word_byte).len().max(character.len_utf8()));
                }
            }
            if depth == 0 {
                return Ok(self.text_since(&start));
            }
        }
    }

    /// Returns whether a list has another item, and consumes the comma before it or the bracket `close`.
    pub fn has_next_item(&mut self, is_first: bool, close: &str) -> Result<bool> {
        if self.eat(close) {
            Ok(false)
        } else if is_first || self.eat(",") {
            Ok(true)
        } else {
            Err(self.expected_error(format_args!("`,` or `{close}`")))
        }
    }

    #[cold]
    pub fn syntax_error(&self, message: impl Display) -> Error {
        Error::invalid(message).with_position(self.position())
    }

    #[cold]
    pub(crate) fn unsupported_error(&self, description: impl Display) -> Error {
        Error::unsupported(description).with_position(self.position())
    }

    #[cold]
    pub fn expected_error(&self, description: impl Display) -> Error {
        let found: String =
            self.remaining().chars().take_while(|character| !character.is_whitespace()).take(24).collect();
        match self.peek() {
            None => self.syntax_error(format_args!("expected {description}, found the end of the text")),
            Some(_) => self.syntax_error(format_args!("expected {description}, found `{}`", found.escape_debug())),
        }
    }

    /// The longest run of ASCII bytes that satisfy `accepts`, starting `skipped` bytes ahead.
    fn peek_while(&self, skipped: usize, accepts: impl Fn(u8) -> bool) -> &'a str {
        let rest = &self.remaining()[skipped..];
        &rest[..rest.bytes().take_while(|&byte| accepts(byte)).count()]
    }

    /// Consumes and returns a token of `length` bytes, and skips the whitespace and comments after it.
    fn advance(&mut self, length: usize) -> &'a str {
        let token = &self.remaining()[..length];
        self.offset += length;
        self.previous_end = self.offset;
        loop {
            match &self.text.as_bytes()[self.offset..] {
                [b' ' | b'\t' | b'\r', ..] => self.offset += 1,
                [b'\n', ..] => {
                    self.offset += 1;
                    (self.line, self.line_start) = (self.line + 1, self.offset);
                }
                comment @ [b'/', b'/', ..] => {
                    self.offset += memchr::memchr2(b'\n', b'\r', comment).unwrap_or(comment.len())
                }
                _ => return token,
            }
        }
    }
}

/// Decodes the escapes of a string literal's contents, which the scanner has validated.
pub fn unescape(contents: &str) -> Cow<'_, [u8]> {
    if !contents.contains('\\') {
        return contents.as_bytes().into();
    }
    let digit = |byte: u8| char::from(byte).to_digit(16).expect("the scanner checked the escape") as u8;
    let mut rest = contents.as_bytes();
    let bytes = std::iter::from_fn(|| {
        let (byte, length) = match *rest {
            [] => return None,
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', byte @ (b'"' | b'\\'), ..] => (byte, 2),
            [b'\\', high, low, ..] => (digit(high) << 4 | digit(low), 3),
            [byte, ..] => (byte, 1),
        };
        rest = &rest[length..];
        Some(byte)
    });
    bytes.collect()
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$')
}
