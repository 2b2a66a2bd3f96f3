//! Selects the entry function of a program that has several.

use ferro_hlo::HloModule;
use ferro_partition::DeviceCounts;
use ferro_stablehlo::print::print_program;
use ferro_stablehlo::text::Scanner;

use crate::{BYTECODE_MAGIC, Error, import_tosa, is_tosa};

/// Returns a program, for any plugin, whose entry is the function or the HLO computation `name` of `program`.
pub fn select_entry(program: &[u8], name: &str) -> Result<Vec<u8>, Error> {
    let imported = if let Some(module) = HloModule::parse(program) {
        ferro_stablehlo::import_tree(&module?.with_entry(name)?.translate()?, DeviceCounts::ONE)?
    } else if !program.starts_with(BYTECODE_MAGIC) {
        let text = str::from_utf8(program).map_err(|_| Error::invalid("only MLIR and HLO have named functions"))?;
        return Ok(swap_with_main(text, name)?.into());
    } else if is_tosa(program) {
        import_tosa(program, Some(name))?
    } else {
        let mut tree = ferro_stablehlo::parse_tree(program)?;
        tree.entry_name = Some(name);
        ferro_stablehlo::import_tree(&tree, DeviceCounts::ONE)?
    };
    Ok(print_program(&imported)?.into())
}

/// Exchanges the names of the functions `name` and `main` in MLIR text of any dialect. The rest is unchanged, so the
/// program may have dynamic shapes or several devices.
fn swap_with_main(text: &str, name: &str) -> Result<String, Error> {
    let (mut scanner, mut swapped, mut copied_length) = (Scanner::new(text), String::new(), 0);
    let (mut previous_word, mut functions) = ("", Vec::new());
    while let Some(next) = scanner.peek() {
        let is_symbol = scanner.eat("@");
        let start = scanner;
        let Ok(key) = scanner.read_key() else {
            scanner.eat(&text[scanner.span(&scanner).start..].chars().next().map(String::from).unwrap_or_default());
            continue;
        };
        // VHLO wraps the names in `#vhlo.string_v1<...>`.
        if key == "vhlo.string_v1" {
            continue;
        }
        let is_definition = matches!(previous_word, "func.func" | "vhlo.func_v1" | "public" | "private" | "nested");
        let names_function = match is_symbol {
            true => !previous_word.ends_with("custom_call"),
            false => next == b'"' && matches!(previous_word, "sym_name" | "callee" | "decomposition"),
        };
        if is_symbol && is_definition || previous_word == "sym_name" {
            functions.push(key);
        }
        if names_function && [name, "main"].contains(&key) {
            let span = scanner.span(&start);
            swapped += &format!("{}\"{}\"", &text[copied_length..span.start], if key == name { "main" } else { name });
            copied_length = span.end;
        }
        previous_word = key;
    }
    if !functions.contains(&name) {
        return Err(Error::invalid(format_args!("there is no function `{name}`, only {functions:?}")));
    }
    Ok(swapped + &text[copied_length..])
}
