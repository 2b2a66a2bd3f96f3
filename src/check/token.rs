//! The tokens that the rewrite distinguishes, and the constants that it parses.

use anyhow::{Context, Result};
use ferro_ir::{Literal, Type};
use ferro_stablehlo::text::{self, Scanner};

pub enum Token<'a> {
    /// The values that the next op defines, with the `=` after them.
    Results(Vec<ValueName<'a>>),
    Use(ValueName<'a>),
    /// A word or a string, such as the name of an op.
    Word(&'a str),
    Symbol(&'a str),
    OpenBrace,
    CloseBrace,
    Other,
}

/// A value: `%name#index`.
pub type ValueName<'a> = (&'a str, i64);

/// A type with its source text.
#[derive(Clone)]
pub struct TypeWithText<'a> {
    pub ty: Type,
    pub text: &'a str,
}

#[derive(Clone)]
pub struct ParsedConstant<'a> {
    pub declared_type: TypeWithText<'a>,
    /// A splat has just one element.
    stored: Literal,
}

impl<'a> Token<'a> {
    /// Enters braces and parentheses, which may hold values, and passes over other brackets.
    pub fn parse(scanner: &mut Scanner<'a>) -> Result<Self> {
        Ok(match scanner.peek() {
            Some(b'%') => match parse_result_names(scanner) {
                Some(names) => Self::Results(names),
                None => Self::Use(parse_value_name(scanner)?),
            },
            Some(b'@') => Self::Symbol(scanner.read_symbol()?),
            _ if scanner.is_at("\"") || !scanner.peek_word().is_empty() => Self::Word(scanner.read_key()?),
            _ if scanner.eat("{") => Self::OpenBrace,
            _ if scanner.eat("}") => Self::CloseBrace,
            _ if ["(", ")", "[", "]"].iter().any(|bracket| scanner.eat(bracket)) => Self::Other,
            _ => scanner.skip_token_tree().map(|_| Self::Other)?,
        })
    }
}

impl<'a> TypeWithText<'a> {
    pub fn parse(scanner: &mut Scanner<'a>) -> Result<Self> {
        let start = *scanner;
        Ok(Self { ty: text::parse_array_type(scanner)?, text: scanner.text_since(&start) })
    }

    pub fn is_tensor(&self) -> bool {
        self.text.starts_with("tensor")
    }
}

impl<'a> ParsedConstant<'a> {
    /// Reads `dense<...> : tensor<...>` or `1 : i32`.
    pub fn parse(scanner: &mut Scanner<'a>) -> Result<Self> {
        let start = *scanner;
        let (ty, stored) = text::parse_constant(scanner)?;
        let text = scanner.text_since(&start).rsplit_once(':').map_or("", |(_, text)| text.trim_start());
        Ok(Self { declared_type: TypeWithText { ty, text }, stored })
    }

    pub fn is_splat(&self) -> bool {
        self.stored.ty.elements() == 1
    }

    /// All of the elements.
    pub fn to_literal(&self) -> Result<Literal> {
        let ty = self.declared_type.ty.clone();
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(ty.bytes()).with_context(|| format!("no memory for a constant of {ty}"))?;
        bytes.extend(self.stored.bytes.iter().cycle().take(ty.bytes()));
        Ok(Literal { ty, bytes: bytes.into() })
    }
}

pub fn parse_value_name<'a>(scanner: &mut Scanner<'a>) -> Result<ValueName<'a>> {
    Ok((scanner.read_sigil_name("%")?, if scanner.eat("#") { scanner.read_integer()? } else { 0 }))
}

/// Skips an optional trailing `loc(...)`.
pub fn skip_location(scanner: &mut Scanner) -> Result<()> {
    if scanner.eat_word("loc") {
        scanner.skip_token_tree()?;
    }
    Ok(())
}

/// Reads `%a, %b:2 =`, or else nothing.
fn parse_result_names<'a>(scanner: &mut Scanner<'a>) -> Option<Vec<ValueName<'a>>> {
    let (mut lookahead, mut names) = (*scanner, Vec::new());
    while names.is_empty() || lookahead.eat(",") {
        let name = lookahead.read_sigil_name("%").ok()?;
        let count = if lookahead.eat(":") { lookahead.read_integer().ok()? } else { 1 };
        names.extend((0..u16::try_from(count).ok()?).map(|index| (name, index.into())));
    }
    // A loop's list of initial values, `%a = %x, %b = %y`, defines no results.
    (lookahead.eat("=") && !lookahead.is_at("%")).then(|| *scanner = lookahead).map(|()| names)
}
