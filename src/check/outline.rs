//! Finds the functions of a file, and identifies the tests among them.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use anyhow::Result;
use ferro_stablehlo::text::Scanner;

use super::token::{self, ParsedConstant, Token};

pub struct FileOutline<'a> {
    pub text: &'a str,
    pub functions: Vec<FunctionOutline<'a>>,
}

pub struct FunctionOutline<'a> {
    pub name: &'a str,
    /// At `func.func`.
    pub start: Scanner<'a>,
    /// At the first op.
    pub body: Scanner<'a>,
    pub span: Range<usize>,
    pub has_params: bool,
    is_private: bool,
    /// The symbols that the body names.
    pub callees: Vec<&'a str>,
}

/// Splits `text` at `// -----` lines. Each section is prefixed with blank lines to preserve its line numbers.
pub fn split_input_file(text: &str) -> impl Iterator<Item = String> {
    let mut lines = text.split_inclusive('\n').enumerate().peekable();
    std::iter::from_fn(move || {
        let mut section = "\n".repeat(lines.peek()?.0);
        section.extend(lines.by_ref().map(|(_, line)| line).take_while(|line| line.trim() != "// -----"));
        Some(section)
    })
}

impl<'a> FileOutline<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (mut scanner, mut functions) = (Scanner::new(text), Vec::new());
        while scanner.peek().is_some() {
            let start = scanner;
            if scanner.eat_word("func.func") {
                functions.extend(FunctionOutline::parse(start, &mut scanner)?);
            } else {
                Token::parse(&mut scanner)?;
            }
        }
        Ok(Self { text, functions })
    }

    /// The public functions that no other function references.
    pub fn find_tests(&self) -> impl Iterator<Item = &FunctionOutline<'a>> {
        let others = |function: &FunctionOutline<'a>| {
            Vec::from_iter(function.callees.iter().copied().filter(|&callee| callee != function.name))
        };
        let called: HashSet<&str> = self.functions.iter().flat_map(others).collect();
        self.functions.iter().filter(move |function| !function.is_private && !called.contains(function.name))
    }

    pub fn find_function(&self, name: &str) -> Option<&FunctionOutline<'a>> {
        self.functions.iter().find(|function| function.name == name)
    }
}

impl<'a> FunctionOutline<'a> {
    /// What the function returns, if it does nothing but return constants.
    pub fn get_returned_constants(&self) -> Option<Vec<ParsedConstant<'a>>> {
        let (mut scanner, mut defined) = (self.body, HashMap::new());
        while scanner.is_at("%") {
            let Token::Results(names) = Token::parse(&mut scanner).ok()? else { return None };
            scanner.read_word().ok().filter(|op| op.ends_with("constant"))?;
            defined.insert(names[0], ParsedConstant::parse(&mut scanner).ok()?);
            token::skip_location(&mut scanner).ok()?;
        }
        scanner.read_word().ok().filter(|op| op.ends_with("return") && !self.has_params)?;
        let mut returned = Vec::new();
        while returned.is_empty() || scanner.eat(",") {
            returned.push(defined.get(&token::parse_value_name(&mut scanner).ok()?)?.clone());
        }
        Some(returned)
    }

    /// Returns `None` for a function that is only declared.
    fn parse(start: Scanner<'a>, scanner: &mut Scanner<'a>) -> Result<Option<Self>> {
        let is_private = !scanner.is_at("@") && scanner.read_word()? != "public";
        let name = scanner.read_symbol()?;
        let has_params = scanner.skip_token_tree()?.contains('%');
        while !scanner.eat("{") {
            if scanner.peek().is_none() || scanner.is_at("}") || scanner.peek_word() == "func.func" {
                return Ok(None);
            }
            scanner.eat_word("attributes");
            scanner.skip_token_tree()?;
        }
        let (body, mut callees, mut depth) = (*scanner, Vec::new(), 1);
        while depth > 0 {
            if scanner.peek().is_none() {
                return Err(start.syntax_error("this function has no end").into());
            }
            match Token::parse(scanner)? {
                Token::OpenBrace => depth += 1,
                Token::CloseBrace => depth -= 1,
                Token::Symbol(callee) => callees.push(callee),
                _ => {}
            }
        }
        token::skip_location(scanner)?;
        Ok(Some(Self { name, start, body, span: scanner.span(&start), has_params, is_private, callees }))
    }
}
