//! Parses HLO text into the messages of the binary format.

mod attributes;
mod data;
mod scanner;

use rustc_hash::FxHashMap;

use crate::Result;
use crate::proto::{
    AliasList, Computation, Donor, DonorList, FileLocation, Instruction, ModuleWithConfig, StackFrame, StackFrameIndex,
};
use attributes::{parse_alias, parse_fields, parse_flag, parse_frontend_attributes, parse_text};
use data::{is_at_shape, parse_literal, parse_shape};
use scanner::Scanner;

const BRACES: [&str; 2] = ["{", "}"];
const BRACKETS: [&str; 2] = ["[", "]"];
const PARENTHESES: [&str; 2] = ["(", ")"];
/// How deep instructions may nest as operands, and computations as attributes.
const MAX_NESTING_DEPTH: usize = 16;

/// Whether `text` starts as a module does.
pub fn is_hlo_text(text: &[u8]) -> bool {
    matches!(Scanner::new(text).peek_word(), "HloModule" | "ENTRY")
}

pub fn parse_module(text: &[u8]) -> Result<ModuleWithConfig> {
    let mut parser =
        Parser { scanner: Scanner::new(text), parsed: <_>::default(), computation_ids: <_>::default(), depth: 0 };
    if parser.scanner.eat_word("HloModule") {
        parser.parse_header()?;
    }
    parser.parse_stack_frames()?;
    let mut entry_id = None;
    while parser.scanner.peek().is_some() {
        let (start, is_entry) = (parser.scanner, parser.scanner.eat_word("ENTRY"));
        let id = parser.parse_computation()?;
        if is_entry && entry_id.replace(id).is_some() {
            return Err(start.syntax_error("the module has a second `ENTRY`"));
        }
    }
    let module = &mut parser.parsed.module;
    let entry_id = entry_id.or(module.computations.last().map(|last| last.id));
    module.entry_computation_id = entry_id.ok_or_else(|| parser.scanner.expected_error("a computation"))?;
    Ok(parser.parsed)
}

struct Parser<'a> {
    scanner: Scanner<'a>,
    parsed: ModuleWithConfig,
    computation_ids: FxHashMap<&'a str, i64>,
    depth: usize,
}

/// A computation under construction. The id of an instruction is its index.
#[derive(Default)]
struct Body<'a> {
    instructions: Vec<Instruction>,
    ids: FxHashMap<&'a str, i64>,
    /// The instruction that was added for each `tuple#index`. Each has a copy of a shape, so it is added once.
    element_ids: FxHashMap<(i64, i64), i64>,
}

impl<'a> Parser<'a> {
    fn parse_header(&mut self) -> Result<()> {
        let (scanner, ModuleWithConfig { module, config }) = (&mut self.scanner, &mut self.parsed);
        module.name = scanner.read_word()?.into();
        while scanner.eat(",") {
            let name = scanner.read_word()?;
            scanner.expect("=")?;
            match name {
                "is_scheduled" => module.schedule = parse_flag(scanner)?.then_some(()),
                "replica_count" => config.replica_count = scanner.read_integer()?,
                "num_partitions" => config.num_partitions = scanner.read_integer()?,
                "frontend_attributes" => module.frontend_attributes = Some(parse_frontend_attributes(scanner)?),
                "input_output_alias" => {
                    module.input_output_alias = Some(AliasList { entries: scanner.read_list(BRACES, parse_alias)? });
                }
                "buffer_donor" => {
                    let parse_donor = |scanner: &mut Scanner| {
                        attributes::parse_operand_path(scanner).map(|(parameter, path)| Donor { parameter, path })
                    };
                    module.buffer_donor = Some(DonorList { entries: scanner.read_list(BRACES, parse_donor)? });
                }
                _ => drop(scanner.skip_value()?),
            }
        }
        Ok(())
    }

    /// The tables that the `stack_frame_id` of an instruction's metadata refers to. Their rows are numbered in order.
    fn parse_stack_frames(&mut self) -> Result<()> {
        let (scanner, mut index) = (&mut self.scanner, StackFrameIndex::default());
        while let table @ ("FileNames" | "FunctionNames" | "FileLocations" | "StackFrames") = scanner.peek_word() {
            scanner.read_word()?;
            while scanner.is_at_digit() {
                scanner.read_integer()?;
                match table {
                    "FileNames" => index.file_names.push(parse_text(scanner)?),
                    "FileLocations" => {
                        let [file_name_id, line] = parse_integer_fields(scanner, ["file_name_id", "line"])?;
                        index.file_locations.push(FileLocation { file_name_id, line });
                    }
                    "StackFrames" => {
                        let [file_location_id] = parse_integer_fields(scanner, ["file_location_id"])?;
                        index.stack_frames.push(StackFrame { file_location_id });
                    }
                    _ => drop(scanner.skip_value()?),
                }
            }
        }
        self.parsed.module.stack_frame_index = Some(index);
        Ok(())
    }

    /// `name (parameters) -> shape {instructions}`, whose signature is optional. Returns its id.
    fn parse_computation(&mut self) -> Result<i64> {
        let (start, name) = (self.scanner, self.scanner.read_word()?);
        if self.scanner.is_at("(") {
            self.scanner.skip_value()?;
            self.scanner.expect("->")?;
            parse_shape(&mut self.scanner)?;
        }
        let id = self.parse_body(name)?;
        if self.computation_ids.insert(name, id).is_some() {
            return Err(start.syntax_error(format_args!("the computation `{name}` is defined twice")));
        }
        while self.scanner.eat(",") {
            self.scanner.read_word()?;
            self.scanner.expect("=")?;
            self.scanner.skip_value()?;
        }
        Ok(id)
    }

    /// The name of an earlier computation, or a body. Returns its id.
    fn parse_callee(&mut self) -> Result<i64> {
        if self.scanner.is_at("{") {
            return self.parse_nested(|parser| parser.parse_body("anonymous"));
        }
        let (start, name) = (self.scanner, self.scanner.read_word()?);
        let id = self.computation_ids.get(name).copied();
        id.ok_or_else(|| start.syntax_error(format_args!("the computation `{name}` is not defined")))
    }

    fn parse_body(&mut self, name: &str) -> Result<i64> {
        let (mut body, mut root_id) = (Body::default(), None);
        self.scanner.expect("{")?;
        while body.instructions.is_empty() || !self.scanner.eat("}") {
            let (start, is_root) = (self.scanner, self.scanner.eat_word("ROOT"));
            let name = self.scanner.read_word()?;
            self.scanner.expect("=")?;
            let id = self.parse_instruction(&mut body, name, start.position(), true)?;
            if body.ids.insert(name, id).is_some() {
                return Err(start.syntax_error(format_args!("the instruction `{name}` is defined twice")));
            }
            if is_root && root_id.replace(id).is_some() {
                return Err(start.syntax_error("the computation has a second `ROOT`"));
            }
        }
        let (instructions, computations) = (body.instructions, &mut self.parsed.module.computations);
        let (id, root_id) = (computations.len() as i64, root_id.unwrap_or(instructions.len() as i64 - 1));
        computations.push(Computation { name: name.into(), instructions, id, root_id });
        Ok(id)
    }

    /// `shape opcode(operands), attributes`. Adds the instruction to `body`, and returns its id.
    fn parse_instruction(
        &mut self,
        body: &mut Body<'a>,
        name: &str,
        (line, column): (usize, usize),
        has_attributes: bool,
    ) -> Result<i64> {
        let mut instruction = Box::new(Instruction {
            name: name.into(),
            shape: parse_shape(&mut self.scanner)?,
            opcode: self.scanner.read_word()?.into(),
            largest: true,
            line: line as u64,
            column: column as u64,
            ..Instruction::default()
        });
        self.scanner.expect("(")?;
        match &*instruction.opcode {
            "parameter" => instruction.parameter_number = self.scanner.read_integer()?,
            "constant" => instruction.literal = Some(parse_literal(&mut self.scanner, &instruction.shape)?.into()),
            _ => {
                while !self.scanner.is_at(")") && self.scanner.has_next_item(instruction.operand_ids.is_empty(), ")")? {
                    instruction.operand_ids.push(self.parse_operand(body)?);
                }
            }
        }
        self.scanner.expect(")")?;
        while has_attributes && self.scanner.eat(",") {
            self.parse_attribute(&mut instruction)?;
        }
        instruction.id = body.instructions.len() as i64;
        body.instructions.push(*instruction);
        Ok(body.instructions.len() as i64 - 1)
    }

    /// A name with an optional shape before it and tuple indices (`#0`) after it, or an instruction without attributes.
    fn parse_operand(&mut self, body: &mut Body<'a>) -> Result<i64> {
        let start = self.scanner;
        if is_at_shape(&start) {
            parse_shape(&mut self.scanner)?;
        }
        let name = self.scanner.read_word()?;
        if self.scanner.is_at("(") {
            self.scanner = start;
            return self.parse_nested(|parser| parser.parse_instruction(body, name, start.position(), false));
        }
        let id = body.ids.get(name).copied();
        let mut id = id.ok_or_else(|| start.syntax_error(format_args!("the instruction `{name}` is not defined")))?;
        while self.scanner.eat("#") {
            let tuple_index = self.scanner.read_integer()?;
            if let Some(&existing) = body.element_ids.get(&(id, tuple_index)) {
                id = existing;
                continue;
            }
            body.element_ids.insert((id, tuple_index), body.instructions.len() as i64);
            let element = body.instructions[id as usize].shape.get_element(tuple_index);
            let shape = element.map_err(|error| start.syntax_error(error))?.clone();
            let (name, opcode, operand_ids) = (name.into(), "get-tuple-element".into(), vec![id]);
            id = body.instructions.len() as i64;
            body.instructions.push(Instruction { name, opcode, shape, tuple_index, operand_ids, id, ..<_>::default() });
        }
        Ok(id)
    }

    fn parse_nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING_DEPTH {
            return Err(self
                .scanner
                .unsupported_error(format_args!("instructions nested over {MAX_NESTING_DEPTH} deep")));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }
}

/// `{name=integer ...}`. Returns the integers of `names`, which are zero by default.
fn parse_integer_fields<const N: usize>(scanner: &mut Scanner, names: [&str; N]) -> Result<[i64; N]> {
    let mut values = [0; N];
    parse_fields(scanner, |scanner, name| {
        let value = scanner.read_integer()?;
        names.iter().position(|other| *other == name).inspect(|&index| values[index] = value);
        Ok(())
    })?;
    Ok(values)
}
