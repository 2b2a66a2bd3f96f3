//! Parses shapes and literals.

use ferro_ir::{Class, DType, MAX_RANK, SpecialValues};
use ferro_stablehlo::limits::MAX_DATA_DEPTH;

use super::scanner::Scanner;
use super::{BRACKETS, PARENTHESES};
use crate::Result;
use crate::proto::{Layout, Literal, Shape};
use crate::shape::{ELEMENT_TYPES, TUPLE};

pub fn is_at_shape(scanner: &Scanner) -> bool {
    let mut lookahead = *scanner;
    scanner.is_at("(") || lookahead.eat(scanner.peek_word()) && lookahead.is_at("[")
}

/// `f32[2,3]{1,0}`, whose layout is optional, or a tuple of shapes.
pub fn parse_shape(scanner: &mut Scanner) -> Result<Shape> {
    parse_nested_shape(scanner, 0)
}

fn parse_nested_shape(scanner: &mut Scanner, depth: usize) -> Result<Shape> {
    let start = *scanner;
    if depth == MAX_DATA_DEPTH {
        return Err(start.unsupported_error(format_args!("tuples nested over {MAX_DATA_DEPTH} deep")));
    } else if !is_at_shape(scanner) {
        return Err(start.expected_error("a shape"));
    } else if scanner.is_at("(") {
        let tuple_shapes = scanner.read_list(PARENTHESES, |scanner| parse_nested_shape(scanner, depth + 1))?;
        return Ok(Shape { element_type: TUPLE, tuple_shapes, ..Shape::default() });
    }
    let name = scanner.read_word()?;
    let row = ELEMENT_TYPES.iter().find(|row| row.1 == name);
    let element_type = row.ok_or_else(|| start.unsupported_error(format_args!("the element type `{name}`")))?.0;
    let axes = scanner.read_list(BRACKETS, |scanner| match scanner.eat("?") {
        true => Ok((true, 0)),
        false => Ok((scanner.eat("<="), scanner.read_integer()?)),
    })?;
    if axes.len() > MAX_RANK {
        return Err(start.unsupported_error(format_args!("arrays of over {MAX_RANK} axes")));
    }
    let (is_dynamic_dimension, dimensions) = axes.into_iter().unzip();
    let layout = parse_layout(scanner)?;
    Ok(Shape { element_type, dimensions, tuple_shapes: Vec::new(), layout, is_dynamic_dimension })
}

/// `{1,0:T(8,128)S(1)}`, if it comes next. A brace may also start the body of a computation.
fn parse_layout(scanner: &mut Scanner) -> Result<Option<Layout>> {
    let mut lookahead = *scanner;
    if !lookahead.eat("{") || !(lookahead.is_at_digit() || lookahead.is_at(":") || lookahead.is_at("}")) {
        return Ok(None);
    }
    *scanner = lookahead;
    let mut layout = Layout::default();
    while scanner.is_at_digit() {
        layout.minor_to_major.push(scanner.read_integer()?);
        scanner.eat(",");
    }
    while !scanner.eat("}") {
        if scanner.skip_value()? == b"T" {
            layout.tiles.push(());
        }
    }
    Ok(Some(layout))
}

/// The elements of a constant of `shape`, which are in row-major order whatever its layout.
pub fn parse_literal(scanner: &mut Scanner, shape: &Shape) -> Result<Literal> {
    let (element_type, dimensions) = (shape.element_type, shape.dimensions.clone());
    let mut literal = Literal { shape: Shape { element_type, dimensions, ..Shape::default() }, ..Literal::default() };
    if shape.is_tuple() {
        scanner.expect("(")?;
        for (index, element) in shape.tuple_shapes.iter().enumerate() {
            scanner.expect(if index == 0 { "" } else { "," })?;
            literal.tuple_literals.push(parse_literal(scanner, element)?);
        }
        scanner.expect(")")?;
        return Ok(literal);
    }
    let (start, dtype) = (*scanner, shape.get_dtype()?);
    if scanner.eat("{...}") {
        let message = "the text omits the elements of this constant; print the module with `print_large_constants`";
        return Err(start.syntax_error(format_args!("{message}")));
    }
    parse_elements(scanner, dtype, &shape.dimensions, &mut literal.raw_bytes)?;
    Ok(literal)
}

/// Nested lists. The recursion is as deep as the rank.
fn parse_elements(scanner: &mut Scanner, dtype: DType, extents: &[i64], bytes: &mut Vec<u8>) -> Result<()> {
    let start = *scanner;
    if let [extent, ref inner @ ..] = *extents {
        let count = scanner.read_list(super::BRACES, |scanner| parse_elements(scanner, dtype, inner, bytes))?.len();
        if count as i64 != extent {
            return Err(start.syntax_error(format_args!("the shape has {extent} items here, and the list {count}")));
        }
    } else if dtype.is_complex() {
        for token in ["(", ","] {
            scanner.expect(token)?;
            parse_elements(scanner, dtype.real(), &[], bytes)?;
        }
        scanner.expect(")")?;
    } else {
        let bits =
            parse_bits(scanner, dtype).ok_or_else(|| start.expected_error(format_args!("a number of type {dtype}")))?;
        bytes.extend_from_slice(&bits.to_le_bytes()[..dtype.bytes()]);
    }
    Ok(())
}

fn parse_bits(scanner: &mut Scanner, dtype: DType) -> Option<u64> {
    let word = scanner.read_word().ok()?;
    let Some(format) = dtype.float_format() else {
        let value: i128 = match word {
            "true" | "false" if dtype == DType::Bool => (word == "true").into(),
            _ => word.parse().ok()?,
        };
        let count = 1_i128 << dtype.bits();
        let min_value = if dtype.class() == Class::Signed { -count / 2 } else { 0 };
        return (min_value..min_value + count).contains(&value).then_some((value & (count - 1)) as u64);
    };
    let bits = format.encode(word.parse().ok()?);
    if !word.ends_with("nan") || !scanner.eat("(0x") {
        return Some(bits);
    }
    let (payload, mask) = (u64::from_str_radix(scanner.read_word().ok()?, 16).ok()?, (1 << format.mantissa_bits) - 1);
    let has_payloads = format.specials == SpecialValues::Ieee;
    (scanner.eat(")") && (1..=mask).contains(&payload)).then_some(if has_payloads {
        bits & !mask | payload
    } else {
        bits
    })
}
