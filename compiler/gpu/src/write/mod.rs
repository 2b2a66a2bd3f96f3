//! Prints a [`KernelIr`] as source text. Each lane of a vector register becomes a scalar variable.
//!
//! Integers narrower than 32 bits are zero-extended to 32. [`Syntax`] has everything that differs between dialects.

mod cpp;
mod memory;
mod prims;
mod tensor_core;
mod wgsl;

use std::collections::BTreeSet;

use ferro_kernel::code::{Expr, Function, Prim, Reg, Stmt, ThreadExpr, ThreadStmt, Ty};

pub(crate) use self::memory::ArgumentBinding;
use self::memory::{ArrayVariable, ArrayVariables};
use crate::builder::KernelIr;
use crate::{Dialect, GpuInfo, KernelSource};

/// What the entry point of a kernel declares.
struct KernelSignature<'a> {
    thread_count: usize,
    arrays: &'a [ArrayVariable],
    /// The block count, if the grid is two-dimensional and may have excess blocks.
    block_count_guard: Option<usize>,
    /// The total size of the locals if they are allocated at launch, and otherwise 0.
    dynamic_shared_bytes: usize,
}

/// The syntax of a dialect. Operands and results are primary or parenthesised expressions.
trait Syntax {
    fn get_type_name(&self, ty: Ty) -> &'static str;
    fn format_constant(&self, ty: Ty, bits: u64) -> String;
    fn format_declaration(&self, name: &str, ty: Ty, value: &str, mutable: bool) -> String;
    fn format_select(&self, condition: &str, if_true: &str, if_false: &str) -> String;
    /// Converts an unsigned integer or a boolean to `I32` or `I64`.
    fn format_unsigned_cast(&self, value: &str, to: Ty) -> String;
    /// Reads an `I32` or an `I64` as signed.
    fn format_signed_cast(&self, value: &str, ty: Ty) -> String;
    fn format_bitcast(&self, value: &str, from: Ty, to: Ty) -> String;
    /// A primitive on floats, or a conversion to or from one. `ty` is the type of the last operand.
    fn format_float_op(&self, prim: Prim, ty: Ty, operands: &[&str]) -> String;
    fn format_shuffle_xor(&self, value: &str, ty: Ty, bits: u32) -> String;
    fn format_barrier(&self) -> &'static str;
    /// The size of the words in which an array is accessed, given the size of its smallest element.
    fn choose_word_bytes(&self, element_bytes: usize) -> usize;
    /// Declares `name` as `count` words loaded from `index`, a multiple of `count`. Returns the declaration, and an
    /// expression per word.
    fn format_load(&self, name: &str, array: &ArrayVariable, index: &str, count: usize) -> (String, Vec<String>);
    fn format_store(&self, array: &ArrayVariable, index: &str, words: &[String]) -> String;
    /// Stores the bits of a word that are set in `mask`, while other threads may store its other bits.
    fn format_masked_store(&self, array: &ArrayVariable, index: &str, bits: &str, mask: &str) -> String;
    fn format_atomic(&self, prim: Prim, ty: Ty, array: &ArrayVariable, index: &str, value: &str) -> String;
    /// The whole source, given the statements of the kernel and the functions that they may call.
    fn format_module(&self, signature: &KernelSignature<'_>, helpers: &str, body: &str) -> String;
    /// The text of the functions that kernels may call, for 32 or 64 bits, with a blank line between any two.
    fn format_helpers(&self, device: &GpuInfo, is_64_bit: bool) -> String;
}

/// `bindings` maps each argument of the function to a kernel argument, and `binding_counts` has the
/// [`GpuInfo::count_bindings`] of each kernel argument.
pub(crate) fn write_source(
    kernel_ir: &KernelIr,
    bindings: &[ArgumentBinding],
    binding_counts: &[usize],
    device: &GpuInfo,
) -> KernelSource {
    let syntax: &dyn Syntax = match device.dialect {
        Dialect::Wgsl => &wgsl::Wgsl,
        dialect => &cpp::Cpp(dialect),
    };
    let function = &kernel_ir.function;
    let arrays = ArrayVariables::new(kernel_ir, bindings, binding_counts, device.max_binding_bytes, syntax);
    let names = vec![Vec::new(); function.regs.len()];
    let mut writer =
        SourceWriter { function, syntax, arrays: &arrays, names, text: String::new(), depth: 1, variable_count: 0 };
    writer.write_block(&function.body);

    let block_count_guard = (kernel_ir.block_count > device.max_grid_blocks).then_some(kernel_ir.block_count);
    let shared_bytes = arrays.all.iter().filter_map(|array| array.local_bytes).sum();
    let dynamic_shared_bytes = if shared_bytes > device.max_shared_bytes { shared_bytes } else { 0 };
    let signature = KernelSignature {
        thread_count: kernel_ir.thread_count,
        arrays: &arrays.all,
        block_count_guard,
        dynamic_shared_bytes,
    };
    let helpers = [false, true].map(|is_64_bit| syntax.format_helpers(device, is_64_bit)).join("\n");
    let text = syntax.format_module(&signature, &select_helpers(&helpers, &writer.text), &writer.text);
    KernelSource {
        name: kernel_ir.name,
        text,
        binding_count: binding_counts.iter().sum(),
        thread_count: kernel_ir.thread_count as u32,
        dynamic_shared_bytes: dynamic_shared_bytes as u32,
    }
}

/// The paragraphs of `helpers` that `body` transitively calls. A paragraph defines the first `fe_` name in it, and uses
/// only earlier paragraphs.
fn select_helpers(helpers: &str, body: &str) -> String {
    fn find_helper_names(text: &str) -> impl Iterator<Item = &str> {
        let read_name = |(start, _)| text[start..].split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next();
        text.match_indices("fe_").filter_map(read_name)
    }
    let mut referenced: BTreeSet<&str> = find_helper_names(body).collect();
    let mut selected = Vec::new();
    for paragraph in helpers.rsplit("\n\n") {
        if find_helper_names(paragraph).next().is_some_and(|name| referenced.remove(name)) {
            referenced.extend(find_helper_names(paragraph).skip(1));
            selected.extend(["\n", paragraph.trim_end()]);
        }
    }
    selected.into_iter().rev().collect()
}

struct SourceWriter<'a> {
    function: &'a Function,
    syntax: &'a dyn Syntax,
    arrays: &'a ArrayVariables,
    /// The expression for each lane of each register.
    names: Vec<Vec<String>>,
    text: String,
    depth: usize,
    variable_count: usize,
}

impl SourceWriter<'_> {
    fn get_type(&self, reg: Reg) -> Ty {
        self.function.regs[reg.index()].ty
    }

    fn count_lanes(&self, reg: Reg) -> usize {
        self.function.regs[reg.index()].lanes as usize
    }

    /// A scalar register has the same name in all lanes.
    fn get_lane_name(&self, reg: Reg, lane: usize) -> &str {
        let names = &self.names[reg.index()];
        &names[lane.min(names.len() - 1)]
    }

    fn write_line(&mut self, line: &str) {
        self.depth -= usize::from(line.starts_with('}'));
        self.text.extend(std::iter::repeat_n("  ", self.depth).chain([line, "\n"]));
        self.depth += usize::from(line.ends_with('{'));
    }

    fn make_variable_name(&mut self) -> String {
        self.variable_count += 1;
        format!("v{}", self.variable_count)
    }

    fn declare_variable(&mut self, ty: Ty, value: &str, mutable: bool) -> String {
        let name = self.make_variable_name();
        self.write_line(&self.syntax.format_declaration(&name, ty, value, mutable));
        name
    }

    /// A variable for each lane of `source`.
    fn declare_copies(&mut self, source: Reg, mutable: bool) -> Vec<String> {
        let values = self.names[source.index()].clone();
        values.iter().map(|value| self.declare_variable(self.get_type(source), value, mutable)).collect()
    }

    fn write_block(&mut self, block: &[Stmt]) {
        for stmt in block {
            match stmt {
                Stmt::Let(reg, expr) => self.names[reg.index()] = self.write_expr(*reg, expr),
                Stmt::Store(access, values) => self.write_store(access, values),
                Stmt::For { index, start, end, step, carries, body } => {
                    carries
                        .iter()
                        .for_each(|carry| self.names[carry.reg.index()] = self.declare_copies(carry.init, true));
                    let (counter, ty) = (self.make_variable_name(), self.get_type(*index));
                    let first = self.syntax.format_declaration(&counter, ty, self.get_lane_name(*start, 0), true);
                    let step = self.syntax.format_constant(ty, *step as u64);
                    self.write_line(&format!(
                        "for ({first} {counter} < {}; {counter} += {step}) {{",
                        self.get_lane_name(*end, 0)
                    ));
                    self.names[index.index()] = vec![counter];
                    self.write_block(body);
                    let nexts: Vec<Vec<String>> =
                        carries.iter().map(|carry| self.declare_copies(carry.next, false)).collect();
                    for (carry, next) in carries.iter().zip(nexts) {
                        for (lane, value) in next.iter().enumerate() {
                            self.write_line(&format!("{} = {value};", self.get_lane_name(carry.reg, lane)));
                        }
                    }
                    self.write_line("}");
                }
                Stmt::BreakUnless(condition) => {
                    self.write_line(&format!("if (!{}) {{ break; }}", self.get_lane_name(*condition, 0)))
                }
                Stmt::If { condition, then, otherwise } => {
                    self.write_line(&format!("if ({}) {{", self.get_lane_name(*condition, 0)));
                    self.write_block(then);
                    if !otherwise.is_empty() {
                        self.write_line("} else {");
                        self.write_block(otherwise);
                    }
                    self.write_line("}");
                }
                Stmt::Thread(ThreadStmt::Barrier) => self.write_line(self.syntax.format_barrier()),
                Stmt::Thread(ThreadStmt::Atomic(prim, access, value)) => self.write_atomic(*prim, access, *value),
            }
        }
    }

    fn write_expr(&mut self, reg: Reg, expr: &Expr) -> Vec<String> {
        let (ty, lanes) = (self.get_type(reg), 0..self.count_lanes(reg));
        let values: Vec<String> = match expr {
            // Constants are bound to variables, since naga rejects constant expressions that overflow.
            Expr::Const(bits) => vec![self.syntax.format_constant(ty, *bits)],
            Expr::LaneIndex => lanes.map(|lane| self.syntax.format_constant(ty, lane as u64)).collect(),
            Expr::Splat(scalar) => return lanes.map(|_| self.get_lane_name(*scalar, 0).to_owned()).collect(),
            Expr::Shuffle(a, b, picks) => {
                let both = [&self.names[a.index()][..], &self.names[b.index()]].concat();
                return picks.iter().map(|&pick| both[pick as usize].clone()).collect();
            }
            Expr::Load(access) => return self.write_load(access, ty, lanes.len()),
            Expr::Thread(ThreadExpr::BlockIndex) => return vec!["block".into()],
            Expr::Thread(ThreadExpr::ThreadIndex) => return vec!["thread".into()],
            Expr::Thread(ThreadExpr::ShuffleXor(source, bits)) => {
                let format_shuffle = |value: &str| match ty {
                    Ty::Bool => {
                        let shuffled = self.syntax.format_shuffle_xor(
                            &self.syntax.format_unsigned_cast(value, Ty::I32),
                            Ty::I32,
                            *bits,
                        );
                        format!("({shuffled} != 0u)")
                    }
                    _ => self.syntax.format_shuffle_xor(value, ty, *bits),
                };
                lanes.map(|lane| format_shuffle(self.get_lane_name(*source, lane))).collect()
            }
            Expr::Thread(expr) => return self.write_tensor_core_expr(reg, *expr),
            Expr::Prim(prim, operands) => {
                let last = self.get_type(operands[operands.len() - 1]);
                let format_lane = |lane| {
                    let operands: Vec<&str> = operands.iter().map(|&reg| self.get_lane_name(reg, lane)).collect();
                    prims::format_prim(self.syntax, *prim, last, &operands)
                };
                lanes.map(format_lane).collect()
            }
            Expr::RangeStart | Expr::RangeEnd => unreachable!("a launch covers no range"),
        };
        values.iter().map(|value| self.declare_variable(ty, value, false)).collect()
    }
}

/// The width of the variable that holds `ty`, which is also the suffix of its helper functions.
fn get_variable_bits(ty: Ty) -> u32 {
    ty.bits().max(32)
}

/// A call to a helper function for a type.
fn format_helper_call(name: &str, ty: Ty, operands: &[&str]) -> String {
    format!("fe_{name}{}({})", get_variable_bits(ty), operands.join(", "))
}

/// Replaces each placeholder in `table` with its text for 32 or for 64 bits.
fn instantiate_template(template: &str, is_64_bit: bool, table: &[(&str, [&str; 2])]) -> String {
    table.iter().fold(template.to_owned(), |text, (name, values)| text.replace(name, values[usize::from(is_64_bit)]))
}

/// What follows `atomic` in the name of the function that applies a primitive.
fn get_atomic_suffix(prim: Prim) -> &'static str {
    match prim {
        Prim::Add => "Add",
        Prim::And => "And",
        Prim::Or => "Or",
        Prim::Xor => "Xor",
        Prim::UMin => "Min",
        Prim::UMax => "Max",
        _ => unreachable!("{prim:?} has no atomic form"),
    }
}
