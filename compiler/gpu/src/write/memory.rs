//! Loads and stores. Every array is accessed in unsigned words of one size, independently of its element types.
//!
//! Consecutive elements are combined into one access of up to 16 bytes where their index is known to be aligned.

use ferro_kernel::code::{Access, AccessPattern, Expr, MemoryRef, Prim, Reg, Stmt, ThreadStmt, Ty};
use rustc_hash::FxHashMap;

use super::{SourceWriter, Syntax, prims};
use crate::PADDING_BYTES;
use crate::builder::KernelIr;

/// The widest vector access: 128 bits.
const MAX_VECTOR_BYTES: usize = 16;

/// The location of a function argument within the kernel's arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ArgumentBinding {
    pub argument: usize,
    /// In bytes; a multiple of [`PADDING_BYTES`].
    pub offset: usize,
}

/// An argument of the kernel, or a local.
#[derive(Clone)]
pub(super) struct ArrayVariable {
    pub name: String,
    /// The size of a local; 0 if it is never used.
    pub local_bytes: Option<usize>,
    pub word_bytes: usize,
    pub is_written: bool,
    /// Whether several threads may write the same word concurrently.
    pub is_contended: bool,
    /// Whether every access has `MAX_VECTOR_BYTES`.
    pub is_vectorized: bool,
    /// The array is split into this many consecutive segments of at most `max_binding_bytes`.
    pub binding_count: usize,
    pub max_binding_bytes: usize,
}

pub(super) struct ArrayVariables {
    pub all: Vec<ArrayVariable>,
    bindings: Vec<ArgumentBinding>,
    argument_count: usize,
    partitioned_locals: FxHashMap<MemoryRef, usize>,
    /// For each register, how many of its low bits are known to be 0.
    trailing_zeros: Vec<u32>,
}

/// Consecutive elements that are loaded or stored by one access.
struct VectorAccess {
    /// A linear index over (lane, value), with the value varying fastest.
    first: usize,
    len: usize,
}

impl ArrayVariables {
    pub fn new(
        kernel_ir: &KernelIr,
        bindings: &[ArgumentBinding],
        binding_counts: &[usize],
        max_binding_bytes: usize,
        syntax: &dyn Syntax,
    ) -> Self {
        let (function, arguments) = (&kernel_ir.function, binding_counts.len());
        let make_array = |name, local_bytes, binding_count| ArrayVariable {
            name,
            local_bytes,
            word_bytes: 8,
            is_written: false,
            is_contended: false,
            is_vectorized: true,
            binding_count,
            max_binding_bytes,
        };
        let args =
            binding_counts.iter().enumerate().map(|(index, &count)| make_array(format!("arg{index}"), None, count));
        let all = args
            .chain((0..function.locals.len()).map(|index| make_array(format!("local{index}"), Some(0), 1)))
            .collect();
        let zeros = vec![0; function.regs.len()];
        let mut arrays = Self {
            all,
            bindings: bindings.to_vec(),
            argument_count: arguments,
            partitioned_locals: kernel_ir.partitioned_locals.clone(),
            trailing_zeros: zeros,
        };
        function.for_each_stmt(|stmt| {
            let (access, value, values) = match stmt {
                Stmt::Let(reg, Expr::Load(access)) => (access, *reg, 1),
                Stmt::Store(access, values) => (access, values[0], values.len()),
                Stmt::Thread(ThreadStmt::Atomic(_, access, value)) => (access, *value, 1),
                _ => return arrays.infer_trailing_zeros(stmt),
            };
            let ty = function.regs[value.index()];
            let bytes = arrays.get_vector_length(access, ty.ty, ty.lanes as usize, values) * ty.ty.bytes();
            let array_index = arrays.locate_memory(access.memory).0;
            let array = &mut arrays.all[array_index];
            array.word_bytes = array.word_bytes.min(syntax.choose_word_bytes(ty.ty.bytes()));
            array.is_vectorized &= bytes == MAX_VECTOR_BYTES;
            array.is_written |= !matches!(stmt, Stmt::Let(..));
            let is_thread_private = kernel_ir.thread_count == 1 && array.local_bytes.is_some();
            array.is_contended |= match stmt {
                Stmt::Store(..) => bytes < array.word_bytes && !is_thread_private,
                _ => matches!(stmt, Stmt::Thread(_)),
            };
            if let MemoryRef::Local(local) = access.memory {
                array.local_bytes = Some(function.locals[local as usize].next_multiple_of(PADDING_BYTES));
            }
        });
        arrays
    }

    fn infer_trailing_zeros(&mut self, stmt: &Stmt) {
        let get_trailing_zeros = |reg: &Reg| self.trailing_zeros[reg.index()];
        let (reg, zero_bits) = match stmt {
            Stmt::For { index, start, step, .. } => (index, get_trailing_zeros(start).min(step.trailing_zeros())),
            Stmt::Let(reg, Expr::Const(bits)) => (reg, bits.trailing_zeros()),
            Stmt::Let(reg, Expr::Prim(Prim::Add | Prim::Sub, terms)) => {
                (reg, get_trailing_zeros(&terms[0]).min(get_trailing_zeros(&terms[1])))
            }
            Stmt::Let(reg, Expr::Prim(Prim::Mul, factors)) => {
                (reg, get_trailing_zeros(&factors[0]) + get_trailing_zeros(&factors[1]))
            }
            _ => return,
        };
        self.trailing_zeros[reg.index()] = zero_bits.min(MAX_VECTOR_BYTES.ilog2());
    }

    /// The index of `memory` in `self.all`, and its offset in bytes.
    fn locate_memory(&self, memory: MemoryRef) -> (usize, usize) {
        match memory {
            MemoryRef::Arg(arg) => (self.bindings[arg as usize].argument, self.bindings[arg as usize].offset),
            MemoryRef::Local(local) => (self.argument_count + local as usize, 0),
        }
    }

    /// The number of elements in each vector access. Each of the `lanes` has `values` elements.
    fn get_vector_length(&self, access: &Access, ty: Ty, lanes: usize, values: usize) -> usize {
        let (contiguous_count, step) = match access.pattern {
            _ if lanes == 1 => (values, 0),
            AccessPattern::Stride(stride) if stride == values as i64 && access.mask.is_none() => (lanes * values, 0),
            AccessPattern::Stride(stride) => (values, stride),
            AccessPattern::Offsets(_) | AccessPattern::Table(..) => (1, 0),
        };
        let zero_bits =
            self.trailing_zeros[access.index.index()].min(step.trailing_zeros()).min(contiguous_count.trailing_zeros());
        (1 << zero_bits).min(MAX_VECTOR_BYTES / ty.bytes())
    }

    fn split_into_vectors(
        &self,
        access: &Access,
        ty: Ty,
        lanes: usize,
        values: usize,
    ) -> impl Iterator<Item = VectorAccess> + use<> {
        let len = self.get_vector_length(access, ty, lanes, values);
        (0..lanes * values).step_by(len).map(move |first| VectorAccess { first, len })
    }
}

/// The integer type of `bytes` bytes.
fn get_integer_type(bytes: usize) -> Ty {
    [Ty::I8, Ty::I16, Ty::I32, Ty::I64][bytes.ilog2() as usize]
}

impl<'a> SourceWriter<'a> {
    pub(super) fn write_load(&mut self, access: &Access, ty: Ty, lanes: usize) -> Vec<String> {
        let (array, syntax) = (self.get_array(access), self.syntax);
        let (size, bits) = (ty.bytes(), get_integer_type(ty.bytes()));
        let mut loaded = Vec::new();
        for vector in self.arrays.split_into_vectors(access, ty, lanes, 1) {
            // With a mask, each lane is a separate access.
            let masked = access.mask.map(|_| self.declare_variable(ty, &syntax.format_constant(ty, 0), true));
            self.open_mask(access, vector.first);
            let (index, shift) = self.format_address(access, size, vector.first, 0);
            let name = self.make_variable_name();
            let (declaration, words) =
                syntax.format_load(&name, array, &index, (vector.len * size).div_ceil(array.word_bytes));
            self.write_line(&declaration);
            for start in (0..vector.len).map(|element| element * size) {
                let words = &words[start / array.word_bytes..];
                let value = if size >= array.word_bytes {
                    let format_word = |n: usize| {
                        format!("({} << {}u)", syntax.format_unsigned_cast(&words[n], bits), 8 * n * array.word_bytes)
                    };
                    format!("({})", (0..size / array.word_bytes).map(format_word).collect::<Vec<_>>().join(" | "))
                } else {
                    format!("(({} >> ({shift} + {}u)) & {}u)", words[0], 8 * (start % array.word_bytes), ty.mask())
                };
                let value = syntax.format_bitcast(&value, bits, ty);
                match &masked {
                    Some(name) => self.write_line(&format!("{name} = {value};")),
                    None => loaded.push(self.declare_variable(ty, &value, false)),
                }
            }
            self.close_mask(access);
            loaded.extend(masked);
        }
        loaded
    }

    pub(super) fn write_store(&mut self, access: &Access, values: &[Reg]) {
        let (array, syntax, ty) = (self.get_array(access), self.syntax, self.get_type(values[0]));
        let size = ty.bytes();
        for vector in self.arrays.split_into_vectors(access, ty, self.count_lanes(values[0]), values.len()) {
            self.open_mask(access, vector.first / values.len());
            let (index, shift) =
                self.format_address(access, size, vector.first / values.len(), vector.first % values.len());
            let get_element_bits = |n: usize| {
                syntax.format_bitcast(
                    self.get_lane_name(values[n % values.len()], n / values.len()),
                    ty,
                    get_integer_type(size),
                )
            };
            let elements: Vec<String> = (vector.first..vector.first + vector.len).map(get_element_bits).collect();
            let words: Vec<String> = if size >= array.word_bytes {
                let format_word = |element: &str, start: usize| {
                    syntax.format_unsigned_cast(
                        &format!("({element} >> {}u)", 8 * start),
                        get_integer_type(array.word_bytes),
                    )
                };
                elements
                    .iter()
                    .flat_map(|element| (0..size).step_by(array.word_bytes).map(|start| format_word(element, start)))
                    .collect()
            } else {
                let pack_word = |elements: &[String]| {
                    let shifted =
                        elements.iter().enumerate().map(|(n, element)| format!("({element} << {}u)", 8 * n * size));
                    format!("({})", shifted.collect::<Vec<_>>().join(" | "))
                };
                elements.chunks(array.word_bytes / size).map(pack_word).collect()
            };
            self.write_line(&if vector.len * size < array.word_bytes {
                let mask = format!("({}u << {shift})", get_integer_type(vector.len * size).mask());
                syntax.format_masked_store(array, &index, &format!("({} << {shift})", words[0]), &mask)
            } else {
                syntax.format_store(array, &index, &words)
            });
            self.close_mask(access);
        }
    }

    pub(super) fn write_atomic(&mut self, prim: Prim, access: &Access, value: Reg) {
        self.open_mask(access, 0);
        let index = self.format_address(access, self.get_type(value).bytes(), 0, 0).0;
        self.write_line(&self.syntax.format_atomic(
            prim,
            self.get_type(value),
            self.get_array(access),
            &index,
            self.get_lane_name(value, 0),
        ));
        self.close_mask(access);
    }

    pub(super) fn get_array(&self, access: &Access) -> &'a ArrayVariable {
        &self.arrays.all[self.arrays.locate_memory(access.memory).0]
    }

    fn open_mask(&mut self, access: &Access, lane: usize) {
        if let Some(mask) = access.mask {
            self.write_line(&format!("if ({}) {{", self.get_lane_name(mask, lane)));
        }
    }

    fn close_mask(&mut self, access: &Access) {
        if access.mask.is_some() {
            self.write_line("}");
        }
    }

    /// The index of the word in which an element of `size` bytes starts, and its bit offset in that word.
    pub(super) fn format_address(
        &mut self,
        access: &Access,
        size: usize,
        lane: usize,
        value: usize,
    ) -> (String, String) {
        let (syntax, ty, word) = (self.syntax, self.get_type(access.index), self.get_array(access).word_bytes);
        let format_constant = |value: usize| syntax.format_constant(ty, value as u64);
        let mut element = self.get_lane_name(access.index, 0).to_owned();
        let mut constant_offset = (value + self.arrays.locate_memory(access.memory).1 / size) as i64;
        match access.pattern {
            AccessPattern::Stride(stride) => constant_offset += stride * lane as i64,
            AccessPattern::Offsets(offsets) | AccessPattern::Table(offsets, _) => {
                let offset = prims::format_prim(
                    syntax,
                    Prim::Cast(ty),
                    self.get_type(offsets),
                    &[self.get_lane_name(offsets, lane)],
                );
                element = format!("({element} + {offset})");
            }
        }
        if constant_offset != 0 {
            element = format!("({element} + {})", syntax.format_constant(ty, constant_offset as u64 & ty.mask()));
        }
        if let Some(&partition_bytes) = self.arrays.partitioned_locals.get(&access.memory) {
            // The local starts at the last aligned offset at or before the block's partition.
            let start =
                format!("({} * {})", syntax.format_unsigned_cast("block", ty), format_constant(partition_bytes));
            element = format!(
                "({element} - {start} / {} * {})",
                format_constant(MAX_VECTOR_BYTES),
                format_constant(MAX_VECTOR_BYTES / size)
            );
        }
        if size == word {
            return (element, "0u".into());
        } else if size > word {
            return (format!("({element} * {})", format_constant(size / word)), "0u".into());
        }
        let element = self.declare_variable(ty, &element, false);
        let subword_index =
            syntax.format_unsigned_cast(&format!("({element} % {})", format_constant(word / size)), Ty::I32);
        (format!("({element} / {})", format_constant(word / size)), format!("({subword_index} * {}u)", 8 * size))
    }
}
