//! Turns a test function into a program whose inputs are parameters and whose checked values are results.
//!
//! Every line keeps its number, so that a compiler's errors point into the test's own file.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use ferro_ir::{Literal, Type};
use ferro_stablehlo::text::Scanner;

use super::expectation::{CheckOp, CheckOperand, Expectation};
use super::outline::{FileOutline, FunctionOutline};
use super::token::{self, ParsedConstant, Token, TypeWithText, ValueName};

const UNFOLDABLE_CONSTANT_OP: &str = "util.unfoldable_constant";

pub struct TestCase {
    pub program: String,
    pub inputs: Vec<Literal>,
    pub result_types: Vec<Type>,
    pub expectations: Vec<Expectation>,
}

struct TestRewriter<'o, 'a> {
    outline: &'o FileOutline<'a>,
    scanner: Scanner<'a>,
    edits: Vec<(Range<usize>, String)>,
    /// The constants that must stay in the program.
    unliftable: HashSet<ValueName<'a>>,
    /// Set for a test whose inputs and expected values come from functions: its own splats belong to the program under
    /// test.
    keeps_splats: bool,
    /// The constants lifted out of the program, each with its parameter name if it is a tensor.
    lifted: HashMap<ValueName<'a>, (ParsedConstant<'a>, String)>,
    inputs: Vec<ParsedConstant<'a>>,
    results: Vec<(String, TypeWithText<'a>)>,
    expectations: Vec<Expectation>,
    callees: Vec<&'a str>,
    /// How many braces are open within the function.
    depth: usize,
    /// If the latest top-level op is an `if`: the scanner after its name, and the number of its regions that have
    /// ended.
    branch: Option<(Scanner<'a>, usize)>,
}

impl TestCase {
    pub fn new(outline: &FileOutline, test: &FunctionOutline) -> Result<Self> {
        ensure!(!test.has_params, "a test cannot take parameters");
        let mut sources = test.callees.iter().filter_map(|name| outline.find_function(name)?.get_returned_constants());
        let mut rewrite = TestRewriter {
            outline,
            scanner: test.body,
            edits: Vec::new(),
            unliftable: find_unliftable_values(test.body)?,
            keeps_splats: sources.nth(1).is_some(),
            lifted: HashMap::new(),
            inputs: Vec::new(),
            results: Vec::new(),
            expectations: Vec::new(),
            callees: Vec::new(),
            depth: 0,
            branch: None,
        };
        while rewrite.depth > 0 || !matches!({ rewrite.scanner }.read_key(), Ok("return" | "func.return")) {
            rewrite.rewrite_next()?;
        }
        Ok(Self {
            program: rewrite.build_program(test),
            inputs: rewrite.inputs.iter().map(ParsedConstant::to_literal).collect::<Result<_>>()?,
            result_types: rewrite.results.into_iter().map(|(_, declared_type)| declared_type.ty).collect(),
            expectations: rewrite.expectations,
        })
    }
}

impl<'a> TestRewriter<'_, 'a> {
    /// Handles a check, a constant, or one token of anything else.
    fn rewrite_next(&mut self) -> Result<()> {
        let start = self.scanner;
        if let Some(check) = CheckOp::parse(&mut self.scanner)? {
            self.replace_since(&start, "");
            return self.add_expectation(check, &start);
        }
        match Token::parse(&mut self.scanner)? {
            Token::Results(names) if self.depth == 0 => {
                if let Some(constants) = self.parse_input_constants(&names)? {
                    self.replace_since(&start, "");
                    names.into_iter().zip(constants).for_each(|(name, constant)| self.lift_constant(name, constant));
                }
            }
            Token::Use(name) if let Some((_, param)) = self.lifted.get(&name) => {
                self.replace_since(&start, &param.clone())
            }
            Token::Word(UNFOLDABLE_CONSTANT_OP) => self.replace_since(&start, "arith.constant"),
            Token::Word("tosa.cond_if" | "stablehlo.if") if self.depth == 0 => {
                self.branch = Some((self.scanner, 0));
            }
            Token::Word(op) if self.depth == 0 && op.contains('.') => self.branch = None,
            Token::Symbol(callee) => self.callees.push(callee),
            Token::OpenBrace => self.depth += 1,
            Token::CloseBrace if self.depth == 0 => {
                bail!(start.syntax_error("the function does not end with a return"))
            }
            Token::CloseBrace => {
                self.depth -= 1;
                if let Some((_, ended_region_count)) = self.branch.as_mut().filter(|_| self.depth == 0) {
                    *ended_region_count += 1;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Reads the op that defines these values if they are inputs: a constant, or a call that only gives constants.
    fn parse_input_constants(&mut self, names: &[ValueName<'a>]) -> Result<Option<Vec<ParsedConstant<'a>>>> {
        let mut lookahead = self.scanner;
        let is_unliftable = names.iter().any(|name| self.unliftable.contains(name));
        let constants = match lookahead.read_word().unwrap_or_default() {
            UNFOLDABLE_CONSTANT_OP => vec![ParsedConstant::parse(&mut lookahead)?],
            "stablehlo.constant" | "arith.constant" if !is_unliftable && lookahead.peek_word() == "dense" => {
                Vec::from_iter(
                    Some(ParsedConstant::parse(&mut lookahead)?).filter(|one| !(self.keeps_splats && one.is_splat())),
                )
            }
            "call" | "func.call"
                if let Some(all) = self
                    .outline
                    .find_function(lookahead.read_symbol()?)
                    .and_then(FunctionOutline::get_returned_constants) =>
            {
                ["(", ")", ":", "(", ")", "->"].into_iter().try_for_each(|token| lookahead.expect(token))?;
                lookahead.eat_word("tensor");
                lookahead.skip_token_tree()?;
                all
            }
            _ => Vec::new(),
        };
        if constants.len() != names.len() {
            return Ok(None);
        }
        token::skip_location(&mut lookahead)?;
        self.scanner = lookahead;
        Ok(Some(constants))
    }

    /// A constant that is no tensor cannot be a parameter, so only checks can use it.
    fn lift_constant(&mut self, name: ValueName<'a>, constant: ParsedConstant<'a>) {
        let mut param = format_value_name(name);
        if constant.declared_type.is_tensor() {
            param = format_param_name(self.inputs.len());
            self.inputs.push(constant.clone());
        }
        self.lifted.insert(name, (constant, param));
    }

    fn add_expectation(&mut self, check: CheckOp<'a>, start: &Scanner) -> Result<()> {
        let mut arrays = Vec::new();
        for (name, declared_type) in check.operands {
            // An expected value bypasses the plugin, where the same bug might corrupt it and the actual value alike.
            let bypasses_plugin = !arrays.is_empty() || self.depth > 0 || !declared_type.is_tensor();
            arrays.push(match self.lifted.get(&name) {
                Some((constant, _)) if bypasses_plugin => CheckOperand::Constant(constant.to_literal()?),
                _ if self.depth > 0 => {
                    bail!(start.syntax_error("a check in a region can only use the test's constants"))
                }
                _ => CheckOperand::Result(self.add_result(name, declared_type)),
            });
        }
        if let Some(constant) = check.constant {
            arrays.push(CheckOperand::Constant(constant.to_literal()?));
        }
        let guard = match (self.depth, self.branch) {
            (0, _) => None,
            (1, Some((after_name, ended_region_count))) => {
                let (name, declared_type) = parse_condition(after_name)?;
                Some((self.add_result(name, declared_type), ended_region_count == 0))
            }
            _ => bail!(start.syntax_error("a check must be in the test function itself, or in a branch of its `if`")),
        };
        let label = format!("`{}` on line {}", check.name, start.position().0);
        self.expectations.push(Expectation { label, comparison: check.comparison, arrays, guard });
        Ok(())
    }

    /// Adds the value `name` to the program's results, and returns its index.
    fn add_result(&mut self, name: ValueName<'a>, declared_type: TypeWithText<'a>) -> usize {
        let value = self.lifted.get(&name).map_or_else(|| format_value_name(name), |(_, param)| param.clone());
        self.results.push((value, declared_type));
        self.results.len() - 1
    }

    /// Replaces all that was read after `start`.
    fn replace_since(&mut self, start: &Scanner, replacement: &str) {
        self.edits.push((self.scanner.span(start), replacement.to_owned()));
    }

    /// Applies the edits, and removes the functions unreachable from `test`. The scanner is at the test's `return`.
    fn build_program(&mut self, test: &FunctionOutline) -> String {
        let params = self.inputs.iter().enumerate();
        let params = join_with_commas(
            params.map(|(index, input)| format!("{}: {}", format_param_name(index), input.declared_type.text)),
        );
        let values = join_with_commas(self.results.iter().map(|(value, _)| value.clone()));
        let types = join_with_commas(self.results.iter().map(|(_, declared_type)| declared_type.text.to_owned()));
        let colon = if self.results.is_empty() { "" } else { ":" };
        let last_op = self.scanner.span(&self.scanner).start;
        self.edits.push((test.body.span(&test.start), format!("func.func @main({params}) -> ({types}) {{")));
        self.edits.push((last_op..test.span.end, format!("func.return {values} {colon} {types} }}")));

        let mut reached = HashSet::from([test.name]);
        while let Some(name) = self.callees.pop() {
            if let Some(function) = self.outline.find_function(name).filter(|_| reached.insert(name)) {
                self.callees.extend(&function.callees);
            }
        }
        let unused = self.outline.functions.iter().filter(|function| function.span != test.span);
        let unused = unused.filter(|function| function.name == test.name || !reached.contains(function.name));
        self.edits.extend(unused.map(|function| (function.span.clone(), String::new())));

        self.edits.sort_by_key(|(span, _)| span.start);
        let (text, mut program, mut copied) = (self.outline.text, String::new(), 0);
        for (span, replacement) in &self.edits {
            program.extend([&text[copied..span.start], replacement]);
            program.extend(text[span.clone()].matches('\n'));
            copied = span.end;
        }
        program + &text[copied..]
    }
}

/// The values that a parameter cannot replace: shapes, and whatever a region uses, since a combiner captures nothing.
fn find_unliftable_values(mut scanner: Scanner<'_>) -> Result<HashSet<ValueName<'_>>> {
    let (mut unliftable, mut depth, mut arrays_left) = (HashSet::new(), 1, usize::MAX);
    while depth > 0 {
        match Token::parse(&mut scanner)? {
            Token::OpenBrace => depth += 1,
            Token::CloseBrace => depth -= 1,
            Token::Word(op) if op.contains('.') => arrays_left = count_array_operands(op),
            Token::Use(name) if depth > 1 || arrays_left == 0 => drop(unliftable.insert(name)),
            Token::Use(_) => arrays_left -= 1,
            _ => {}
        }
    }
    Ok(unliftable)
}

fn count_array_operands(op: &str) -> usize {
    match op.strip_prefix("stablehlo.") {
        Some("dynamic_iota") => 0,
        Some("dynamic_broadcast_in_dim" | "dynamic_reshape" | "real_dynamic_slice") => 1,
        Some("dynamic_conv" | "dynamic_gather" | "dynamic_pad") => 2,
        _ => usize::MAX,
    }
}

/// The first operand of an `if`, and its first type.
fn parse_condition<'a>(mut scanner: Scanner<'a>) -> Result<(ValueName<'a>, TypeWithText<'a>)> {
    let mut operands = scanner;
    operands.eat("(");
    let name = token::parse_value_name(&mut operands)?;
    while !scanner.eat(":") {
        scanner.skip_token_tree()?;
    }
    scanner.eat("(");
    let (start, declared_type) = (scanner, TypeWithText::parse(&mut scanner)?);
    ensure!(declared_type.ty.elements() == 1, start.expected_error("the type of a condition"));
    Ok((name, declared_type))
}

fn format_param_name(index: usize) -> String {
    format!("%check.input{index}")
}

fn format_value_name((name, index): ValueName) -> String {
    format!("%{name}#{index}")
}

fn join_with_commas(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}
