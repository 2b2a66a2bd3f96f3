//! The lexer of HLO text. Unlike MLIR's, it has block comments, C's escapes, and names with hyphens.

use std::fmt::Display;

use crate::{Error, Result};

/// A cursor that is always at the start of a token or at the end of the text. Copy it to backtrack.
#[derive(Clone, Copy)]
pub struct Scanner<'a> {
    text: &'a [u8],
    offset: usize,
    /// The byte offset of the end of the previous token.
    previous_end: usize,
    line: usize,
    line_start: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        let mut scanner = Self { text, offset: 0, previous_end: 0, line: 1, line_start: 0 };
        scanner.advance(if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 });
        scanner
    }

    /// The line and the column, from 1.
    pub fn position(&self) -> (usize, usize) {
        (self.line, self.offset - self.line_start + 1)
    }

    pub fn peek(&self) -> Option<u8> {
        self.text.get(self.offset).copied()
    }

    pub fn is_at(&self, token: &str) -> bool {
        self.text[self.offset..].starts_with(token.as_bytes())
    }

    pub fn is_at_digit(&self) -> bool {
        self.peek().is_some_and(|byte| byte.is_ascii_digit())
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.is_at(token).then(|| self.advance(token.len())).is_some()
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected_error(format_args!("`{token}`"))) }
    }

    /// The name or number that comes next, which is empty if none does.
    pub fn peek_word(&self) -> &'a str {
        self.peek_while(0, |byte| byte.is_ascii_alphanumeric() || b"_.-+".contains(&byte))
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.peek_word() == word && self.eat(word)
    }

    /// A name, without its optional `%`, or a number.
    pub fn read_word(&mut self) -> Result<&'a str> {
        self.eat("%");
        let word = self.peek_word();
        if word.is_empty() {
            return Err(self.expected_error("a name or a number"));
        }
        self.advance(word.len());
        Ok(word)
    }

    /// A decimal integer. It may run into a word, as in `3x3`.
    pub fn read_integer(&mut self) -> Result<i64> {
        let sign = usize::from(self.is_at("-"));
        let length = sign + self.peek_while(sign, |byte| byte.is_ascii_digit()).len();
        let value = self.peek_ascii(0, length).parse().map_err(|_| self.expected_error("an integer of 64 bits"))?;
        self.advance(length);
        Ok(value)
    }

    /// A string in single or double quotes, with its escapes decoded.
    pub fn read_string(&mut self) -> Result<Vec<u8>> {
        let [quote @ (b'"' | b'\''), ref contents @ ..] = self.text[self.offset..] else {
            return Err(self.expected_error("a string"));
        };
        let (mut rest, mut bytes) = (contents, Vec::new());
        let decode_digits = |escape: &[u8], prefix_length: usize, radix: u32, max_count: usize| {
            let digits =
                escape[prefix_length..].iter().take(max_count).map_while(|&byte| char::from(byte).to_digit(radix));
            digits.fold((0_u8, prefix_length), |(value, length), digit| {
                ((u32::from(value) * radix + digit) as u8, length + 1)
            })
        };
        loop {
            let (byte, length) = match *rest {
                [] | [b'\\'] => return Err(self.syntax_error("a string has no end")),
                [byte, ..] if byte == quote => break,
                [b'\\', b'0'..=b'7', ..] => decode_digits(rest, 1, 8, 3),
                [b'\\', b'x', ..] => decode_digits(rest, 2, 16, 2),
                [b'\\', letter, ..] => {
                    let control = b"abtnvfr".iter().position(|&other| other == letter);
                    (control.map_or(letter, |index| b'\x07' + index as u8), 2)
                }
                [byte, ..] => (byte, 1),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
        self.advance(contents.len() - rest.len() + 2);
        Ok(bytes)
    }

    /// Consumes a word, a string or a balanced bracket group, and returns its text.
    pub fn skip_value(&mut self) -> Result<&'a [u8]> {
        let (start, mut depth) = (*self, 0_usize);
        loop {
            match self.peek() {
                Some(b'"' | b'\'') => drop(self.read_string()?),
                None | Some(b')' | b']' | b'}' | b',') if depth == 0 => return Err(self.expected_error("a value")),
                None => return Err(start.syntax_error("this bracket is not closed")),
                Some(byte) => {
                    depth = depth + usize::from(b"([{".contains(&byte)) - usize::from(b")]}".contains(&byte));
                    self.advance(self.peek_word().len().max(1));
                }
            }
            if depth == 0 {
                return Ok(&self.text[start.offset..self.previous_end]);
            }
        }
    }

    /// Items between brackets, separated by commas.
    pub fn read_list<T>(
        &mut self,
        [open, close]: [&str; 2],
        mut read: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        let mut items = Vec::new();
        while self.has_next_item(items.is_empty(), close)? {
            items.push(read(self)?);
        }
        Ok(items)
    }

    /// One or more items with `separator` between them.
    pub fn read_separated<T>(
        &mut self,
        separator: &str,
        mut read: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![read(self)?];
        // `3x3` has no spaces, and the name after it may start with the separator.
        while self.previous_end == self.offset && self.eat(separator) {
            items.push(read(self)?);
        }
        Ok(items)
    }

    pub fn read_integers(&mut self, brackets: [&str; 2]) -> Result<Vec<i64>> {
        self.read_list(brackets, Self::read_integer)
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
    pub fn unsupported_error(&self, feature: impl Display) -> Error {
        Error::unsupported(feature).with_position(self.position())
    }

    #[cold]
    pub fn expected_error(&self, description: impl Display) -> Error {
        let found = self.text[self.offset..].split(u8::is_ascii_whitespace).next().unwrap_or_default();
        match &found[..found.len().min(24)] {
            [] => self.syntax_error(format_args!("expected {description}, found the end of the HLO text")),
            found => self.syntax_error(format_args!("expected {description}, found `{}`", found.escape_ascii())),
        }
    }

    /// The longest run of bytes that satisfy `accepts`, starting `skipped` bytes ahead. They must be ASCII.
    fn peek_while(&self, skipped: usize, accepts: impl Fn(u8) -> bool) -> &'a str {
        self.peek_ascii(skipped, self.text[self.offset + skipped..].iter().take_while(|&&byte| accepts(byte)).count())
    }

    fn peek_ascii(&self, skipped: usize, length: usize) -> &'a str {
        str::from_utf8(&self.text[self.offset + skipped..][..length]).expect("the bytes are ASCII")
    }

    /// Consumes a token of `length` bytes, and the whitespace and comments after it.
    fn advance(&mut self, mut length: usize) {
        self.previous_end = self.offset + length;
        loop {
            for index in (self.offset..self.offset + length).filter(|&index| self.text[index] == b'\n') {
                (self.line, self.line_start) = (self.line + 1, index + 1);
            }
            self.offset += length;
            let rest = &self.text[self.offset..];
            length = match rest {
                [byte, ..] if byte.is_ascii_whitespace() => 1,
                [b'/', b'/', ..] => rest.iter().position(|&byte| byte == b'\n').unwrap_or(rest.len()),
                [b'/', b'*', body @ ..] => {
                    body.windows(2).position(|pair| pair == b"*/").map_or(rest.len(), |end| end + 4)
                }
                _ => return,
            };
        }
    }
}
