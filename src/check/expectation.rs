//! The `check` ops: how they are written, and what they expect.

use anyhow::{Context, Result, bail, ensure};
use ferro_ir::Literal;
use ferro_stablehlo::text::Scanner;

use super::compare::{self, Comparison};
use super::token::{self, ParsedConstant, TypeWithText, ValueName};

/// A check as it is written.
pub struct CheckOp<'a> {
    pub name: &'a str,
    pub comparison: Comparison,
    pub operands: Vec<(ValueName<'a>, TypeWithText<'a>)>,
    /// The expected value, for the ops that hold it themselves.
    pub constant: Option<ParsedConstant<'a>>,
}

/// A check whose operands have been mapped to program results or constants.
pub struct Expectation {
    /// The op and its line.
    pub label: String,
    pub comparison: Comparison,
    /// The actual value, then any expected one.
    pub arrays: Vec<CheckOperand>,
    /// For a check in a branch: the index of the result that holds the condition, and the value that selects the
    /// branch.
    pub guard: Option<(usize, bool)>,
}

pub enum CheckOperand {
    Result(usize),
    Constant(Literal),
}

impl Expectation {
    pub fn verify(&self, results: &[Literal]) -> Result<()> {
        if self.guard.is_some_and(|(condition, expected)| (results[condition].get_bits(0) != 0) != expected) {
            return Ok(());
        }
        let arrays = self.arrays.iter().map(|source| match source {
            CheckOperand::Result(result_index) => &results[*result_index],
            CheckOperand::Constant(literal) => literal,
        });
        compare::verify_arrays(self.comparison, &Vec::from_iter(arrays)).with_context(|| self.label.clone())
    }
}

impl<'a> CheckOp<'a> {
    /// Reads a check if one comes next: an op in its pretty or generic form, or a custom call to a target of its name.
    pub fn parse(scanner: &mut Scanner<'a>) -> Result<Option<Self>> {
        let mut lookahead = *scanner;
        let is_call = lookahead.eat_word("stablehlo.custom_call") && lookahead.eat("@");
        if !lookahead.is_at("check.") && !lookahead.is_at("\"check.") {
            return Ok(None);
        }
        let start = std::mem::replace(scanner, lookahead);
        let name = scanner.read_key()?;
        // These are the defaults of the ops and of the custom calls, which differ.
        let comparison = match name.trim_end_matches("_const") {
            "check.expect_eq" => Comparison::Equal,
            "check.expect_almost_eq" => {
                Comparison::WithinTolerance { absolute: if is_call { 1e-3 } else { 1e-4 }, relative: 0.0 }
            }
            "check.expect_close" => Comparison::WithinUlp { min_ulp: 0, max_ulp: if is_call { 3 } else { 1 } },
            "check.expect_true" | "check.expect_all_true" => Comparison::AllBoolean(true),
            "check.expect_false" => Comparison::AllBoolean(false),
            _ => return Err(start.syntax_error(format_args!("`{name}` is not a check that Ferro knows")).into()),
        };
        let mut op = Self { name, comparison, operands: Vec::new(), constant: None };
        let mut names = Vec::new();
        op.parse_clauses(scanner, &mut names)?;
        let mut types = Vec::from_iter(op.constant.as_ref().map(|constant| constant.declared_type.clone()));
        if scanner.eat(":") {
            let is_functional = scanner.eat("(");
            types.clear();
            while types.is_empty() || scanner.eat(",") {
                types.push(TypeWithText::parse(scanner)?);
            }
            if is_functional {
                [")", "->", "(", ")"].into_iter().try_for_each(|token| scanner.expect(token))?;
            }
        }
        if scanner.is_at("{") {
            op.parse_clause(scanner, &mut names)?;
        }
        token::skip_location(scanner)?;
        ensure!(!types.is_empty(), scanner.expected_error("a type"));
        op.operands = names.into_iter().zip(types.into_iter().cycle()).collect();
        Ok(Some(op))
    }

    /// Everything up to the types.
    fn parse_clauses(&mut self, scanner: &mut Scanner<'a>, names: &mut Vec<ValueName<'a>>) -> Result<()> {
        let is_parenthesized = scanner.eat("(");
        self.parse_clause(scanner, names)?;
        while scanner.eat(",") {
            self.parse_clause(scanner, names)?;
        }
        if is_parenthesized {
            scanner.expect(")")?;
        }
        if scanner.eat("<") {
            self.parse_clause(scanner, names)?;
            scanner.expect(">")?;
        }
        if scanner.is_at("{") { self.parse_clause(scanner, names) } else { Ok(()) }
    }

    /// Parses an operand, a constant, an attribute, or an attribute dictionary.
    fn parse_clause(&mut self, scanner: &mut Scanner<'a>, names: &mut Vec<ValueName<'a>>) -> Result<()> {
        if scanner.is_at("%") {
            names.push(token::parse_value_name(scanner)?);
        } else if scanner.peek_word() == "dense" {
            self.constant = Some(ParsedConstant::parse(scanner)?);
        } else if scanner.eat("{") {
            let mut is_first = true;
            while scanner.has_next_item(std::mem::take(&mut is_first), "}")? {
                self.parse_attribute(scanner)?;
                if scanner.eat(":") {
                    scanner.read_word()?;
                }
            }
        } else {
            self.parse_attribute(scanner)?;
        }
        Ok(())
    }

    fn parse_attribute(&mut self, scanner: &mut Scanner<'a>) -> Result<()> {
        let start = *scanner;
        let name = scanner.read_word()?;
        scanner.eat("=");
        let bad_number = || start.syntax_error(format_args!("`{name}` is not a valid number"));
        match (name, &mut self.comparison) {
            ("tolerance" | "atol", Comparison::WithinTolerance { absolute: bound, .. })
            | ("rtol", Comparison::WithinTolerance { relative: bound, .. }) => {
                *bound = scanner.read_number()?.parse().map_err(|_| bad_number())?;
            }
            ("min_ulp_difference", Comparison::WithinUlp { min_ulp: bound, .. })
            | ("max_ulp_difference", Comparison::WithinUlp { max_ulp: bound, .. }) => {
                *bound = scanner.read_number()?.parse().map_err(|_| bad_number())?;
            }
            ("value", _) => self.constant = Some(ParsedConstant::parse(scanner)?),
            ("has_side_effect" | "api_version" | "backend_config", _) => drop(scanner.skip_token_tree()?),
            _ => bail!(start.syntax_error(format_args!("`{}` has no setting `{name}`", self.name))),
        }
        Ok(())
    }
}
