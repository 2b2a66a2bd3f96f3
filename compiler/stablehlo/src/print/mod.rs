//! Prints a single-device graph as StableHLO text in MLIR's generic form.
//!
//! Importing the text gives an equivalent graph. Any PJRT plugin compiles it, unless it has an op that StableHLO lacks:
//! a [`Linalg`](ferro_ir::Linalg), a `SortByKey`, or a scan other than a sum. Those use names that only Ferro knows.

mod attributes;

use std::fmt::Write;

use ferro_ir::{Attribute, BinaryOp, Class, CustomCall, DType, Func, Literal, Op, OpKind, Type, Value, WindowAxis};
use ferro_program::{ImportedProgram, IoAttributes};

use crate::error::Result;
use attributes::{describe_op, format_dense, format_window, join_items, quote_string};

/// The prefix of a LAPACK call target whose matrices are row-major.
pub(crate) const LINALG_TARGET_PREFIX: &str = "ferro.";
const VERBATIM_TARGET: &str = "ferro.verbatim";

/// An op that is printed as the MLIR op `name` with the text `attributes`, and is opaque otherwise.
pub fn make_verbatim_op(name: &str, attributes: &str, operands: &[Type], result: Type) -> OpKind {
    OpKind::CustomCall(std::sync::Arc::new(CustomCall {
        target: VERBATIM_TARGET.into(),
        attributes: vec![(name.into(), Attribute::String(attributes.into()))],
        declared_shapes: operands.iter().chain([&result]).map(|ty| ty.shape.clone()).collect(),
        results: vec![result],
        aliases: Vec::new(),
        has_effects: false,
    }))
}

pub fn print_program(program: &ImportedProgram) -> Result<String> {
    let ImportedProgram { name, main, params, results, .. } = program;
    let mut printer = Printer::default();
    let names = printer.create_names(main.params().len());
    let declare = |value: Value, io: &IoAttributes, name_key: &str| {
        let name = io.name.iter().map(|name| format!("{name_key} = {}", quote_string(name.as_bytes())));
        let alias = io.aliased_result.map(|index| format!("tf.aliasing_output = {index} : i32"));
        match join_items(name.chain(alias)) {
            attributes if attributes.is_empty() => format_type(main.ty(value)),
            attributes => format!("{} {{{attributes}}}", format_type(main.ty(value))),
        }
    };
    let params = main.params().iter().zip(params).zip(&names);
    let params =
        join_items(params.map(|((&value, io), name)| format!("%{name}: {}", declare(value, io, "jax.arg_info"))));
    let results =
        join_items(main.results().iter().zip(results).map(|(&value, io)| declare(value, io, "jax.result_info")));
    printer.text =
        format!("module @{} {{\nfunc.func @main({params}) -> ({results}) {{\n", quote_string(name.as_bytes()));
    printer.print_body(main, &names, "func.return")?;
    Ok(printer.text + "}\n}\n")
}

/// The MLIR name of `ty`, such as `tensor<2x3xf32>`.
pub fn format_type(ty: &Type) -> String {
    if ty.dtype == DType::Token {
        return "!stablehlo.token".into();
    }
    let mut text = String::from("tensor<");
    ty.shape.iter().for_each(|extent| write!(text, "{extent}x").expect("a string accepts any text"));
    text + ty.dtype.name() + ">"
}

/// An SSA value of the text: its number and its type.
type Operand<'a> = (usize, &'a str);

#[derive(Default)]
struct Printer {
    text: String,
    name_count: usize,
}

impl Printer {
    fn create_names(&mut self, count: usize) -> Vec<usize> {
        self.name_count += count;
        (self.name_count - count..self.name_count).collect()
    }

    /// Prints the ops of `func`, whose parameters have the numbers `param_names`, and then `terminator`.
    fn print_body(&mut self, func: &Func, param_names: &[usize], terminator: &str) -> Result<()> {
        let mut names = self.create_names(func.value_count());
        func.params().iter().zip(param_names).for_each(|(param, &name)| names[param.index()] = name);
        let mut types = vec![String::new(); func.value_count()];
        for &value in func.params().iter().chain(func.ops().iter().flat_map(|op| &op.results)) {
            types[value.index()] = format_type(func.ty(value));
        }
        let resolve = |values: &[Value]| -> Vec<Operand> {
            values.iter().map(|value| (names[value.index()], types[value.index()].as_str())).collect()
        };
        for op in func.ops() {
            self.print_op(func, op, resolve(&op.operands), &resolve(&op.results))?;
        }
        self.print_leaf(terminator, &resolve(func.results()), "", &[]);
        Ok(())
    }

    fn print_op(&mut self, func: &Func, op: &Op, operands: Vec<Operand>, results: &[Operand]) -> Result<()> {
        let scalar_type;
        let (mut operands, mut captures) = (operands, Vec::new());
        let (name, attributes) = match &op.kind {
            OpKind::Constant(literal) => {
                self.print_constant(literal, results[0]);
                return Ok(());
            }
            OpKind::CustomCall(call)
                if call.target == VERBATIM_TARGET
                    && let [(name, Attribute::String(attributes))] = &call.attributes[..] =>
            {
                (name.clone(), String::from_utf8_lossy(attributes).into_owned())
            }
            // A cumulative sum is a `reduce_window` whose windows start in the padding.
            &OpKind::Scan { axis, reverse, ref combiner }
                if combiner.as_binary_op() == Some(BinaryOp::Add)
                    && let ty = func.ty(op.results[0])
                    && ty.elements() > 0 =>
            {
                scalar_type = format_type(&Type::scalar(ty.dtype));
                operands.push((self.create_names(1)[0], &scalar_type));
                self.print_constant(&Literal::from_integer(ty.dtype, 0), operands[1]);
                let (mut window, size) = (vec![WindowAxis::UNIT; ty.rank()], ty.shape[axis]);
                let [pad_low, pad_high] = [!reverse, reverse].map(|is_padded| i64::from(is_padded) * (size as i64 - 1));
                window[axis] = WindowAxis { size, pad_low, pad_high, ..WindowAxis::UNIT };
                ("stablehlo.reduce_window".into(), format_window(&window, true))
            }
            kind => describe_op(kind, &func.list_types(&op.operands))?,
        };
        // The trailing parameters of a loop's or a branch's regions become uses of the outer values.
        match op.kind {
            OpKind::While { .. } => captures = operands.split_off(results.len()),
            OpKind::Case { .. } => captures = operands.split_off(1),
            _ => {}
        }
        self.print_head(&name, &operands, results);
        let regions = op.kind.regions();
        for (index, region) in regions.iter().enumerate() {
            self.text += if index == 0 { " ({\n" } else { "}, {\n" };
            let mut names = self.create_names(region.params().len() - captures.len());
            if !names.is_empty() {
                let params = names.iter().zip(region.params());
                let params =
                    join_items(params.map(|(name, &param)| format!("%{name}: {}", format_type(region.ty(param)))));
                self.text += &format!("^bb0({params}):\n");
            }
            names.extend(captures.iter().map(|capture| capture.0));
            self.print_body(region, &names, "stablehlo.return")?;
        }
        self.text += if regions.is_empty() { "" } else { "})" };
        self.print_tail(&operands, &attributes, results);
        if let Some(location) = &op.location.0 {
            self.text += &format!(" loc({})", quote_string(location.as_bytes()));
        }
        self.text.push('\n');
        Ok(())
    }

    fn print_constant(&mut self, literal: &Literal, result: Operand) {
        let Type { dtype, shape } = &literal.ty;
        if *dtype == DType::Token {
            return self.print_leaf("stablehlo.create_token", &[], "", &[result]);
        }
        // Versions of MLIR disagree on how to pack booleans and narrow integers, so those are converted from bytes.
        if dtype.bits() < 8 && dtype.class() != Class::Float && !shape.is_empty() {
            let bytes = Literal { ty: literal.ty.with_dtype(DType::U8), bytes: literal.bytes.clone() };
            let stored = (self.create_names(1)[0], &*format_type(&bytes.ty));
            self.print_constant(&bytes, stored);
            return self.print_leaf("stablehlo.convert", &[stored], "", &[result]);
        }
        self.print_leaf("stablehlo.constant", &[], &format!("value = {}", format_dense(literal)), &[result]);
    }

    fn print_leaf(&mut self, name: &str, operands: &[Operand], attributes: &str, results: &[Operand]) {
        self.print_head(name, operands, results);
        self.print_tail(operands, attributes, results);
        self.text.push('\n');
    }

    fn print_head(&mut self, name: &str, operands: &[Operand], results: &[Operand]) {
        let write_name =
            |text: &mut String, (name, _): Operand| write!(text, "%{name}").expect("a string accepts any text");
        self.print_list(results, write_name);
        self.text.extend([if results.is_empty() { "\"" } else { " = \"" }, name, "\"("]);
        self.print_list(operands, write_name);
        self.text.push(')');
    }

    fn print_tail(&mut self, operands: &[Operand], attributes: &str, results: &[Operand]) {
        if !attributes.is_empty() {
            self.text.extend([" {", attributes, "}"]);
        }
        for (prefix, values) in [(" : (", operands), (" -> (", results)] {
            self.text += prefix;
            self.print_list(values, |text, (_, ty)| text.push_str(ty));
            self.text.push(')');
        }
    }

    fn print_list(&mut self, values: &[Operand], write_value: impl Fn(&mut String, Operand)) {
        for (index, &value) in values.iter().enumerate() {
            self.text += if index == 0 { "" } else { ", " };
            write_value(&mut self.text, value);
        }
    }
}
