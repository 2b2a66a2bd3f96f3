//! CUDA C++ and HIP C++. Neither needs a header.

use ferro_kernel::code::{LibmCall, Prim, Ty};

use super::memory::ArrayVariable;
use super::{KernelSignature, Syntax, format_helper_call, instantiate_template};
use crate::{Dialect, ENTRY_POINT, GpuInfo};

const PROLOGUE: &str = "\
typedef unsigned char U8;
typedef unsigned short U16;
typedef unsigned int U32;
typedef unsigned long long U64;
template <typename Word, int N> struct alignas(sizeof(Word) * N) Pack { Word at[N]; };
";

const PLACEHOLDERS: &[(&str, [&str; 2])] = &[
    ("$N", ["32", "64"]),
    ("$FLOAT", ["float", "double"]),
    ("$f", ["f", ""]),
    ("$ll", ["", "ll"]),
    ("$TO_BITS", ["__float_as_uint", "__double_as_longlong"]),
    ("$FROM_BITS", ["__uint_as_float", "__longlong_as_double"]),
    ("$HAS_MINIMUM", ["__CUDA_ARCH__ >= 800", "0"]),
    ("$MANTISSA", ["23", "52"]),
    ("$SCALE_SHIFT", ["12583166.0f", "6755399441057790.0"]),
];

pub(super) struct Cpp(pub Dialect);

fn format_word_type(array: &ArrayVariable) -> String {
    format!("U{}", 8 * array.word_bytes)
}

impl Syntax for Cpp {
    fn get_type_name(&self, ty: Ty) -> &'static str {
        match ty {
            Ty::Bool => "bool",
            Ty::I8 | Ty::I16 | Ty::I32 => "U32",
            Ty::I64 => "U64",
            Ty::F32 => "float",
            Ty::F64 => "double",
        }
    }

    fn format_constant(&self, ty: Ty, bits: u64) -> String {
        match ty {
            Ty::Bool => (bits != 0).to_string(),
            Ty::I8 | Ty::I16 | Ty::I32 => format!("{bits}u"),
            Ty::I64 => format!("{bits}ull"),
            Ty::F32 | Ty::F64 => format_helper_call("from_bits", ty, &[&format!("{bits:#x}u")]),
        }
    }

    fn format_declaration(&self, name: &str, ty: Ty, value: &str, _mutable: bool) -> String {
        format!("{} {name} = {value};", self.get_type_name(ty))
    }

    fn format_select(&self, condition: &str, if_true: &str, if_false: &str) -> String {
        format!("({condition} ? {if_true} : {if_false})")
    }

    fn format_unsigned_cast(&self, value: &str, to: Ty) -> String {
        format!("(({}){value})", self.get_type_name(to))
    }

    fn format_signed_cast(&self, value: &str, ty: Ty) -> String {
        format!("(({}){value})", if ty == Ty::I64 { "long long" } else { "int" })
    }

    fn format_bitcast(&self, value: &str, from: Ty, to: Ty) -> String {
        match (from.is_float(), to.is_float()) {
            (true, false) => format_helper_call("to_bits", from, &[value]),
            (false, true) => format_helper_call("from_bits", to, &[value]),
            _ => value.to_owned(),
        }
    }

    fn format_float_op(&self, prim: Prim, ty: Ty, operands: &[&str]) -> String {
        let format_infix = |symbol: &str| format!("({} {symbol} {})", operands[0], operands[1]);
        let call_libm = |name: &str| format!("{name}{}({})", if ty == Ty::F32 { "f" } else { "" }, operands.join(", "));
        match prim {
            Prim::Add => format_infix("+"),
            Prim::Sub => format_infix("-"),
            Prim::Mul => format_infix("*"),
            Prim::Div => format_infix("/"),
            Prim::Eq => format_infix("=="),
            Prim::Ne => format_infix("!="),
            Prim::Lt => format_infix("<"),
            Prim::Le => format_infix("<="),
            Prim::Min => format_helper_call("min", ty, operands),
            Prim::Max => format_helper_call("max", ty, operands),
            Prim::Scale => format_helper_call("scale", ty, operands),
            Prim::Neg => format!("(-{})", operands[0]),
            Prim::Abs => call_libm("fabs"),
            Prim::Sqrt => call_libm("sqrt"),
            Prim::Fma => call_libm("fma"),
            Prim::Floor => call_libm("floor"),
            Prim::Ceil => call_libm("ceil"),
            Prim::Trunc => call_libm("trunc"),
            Prim::RoundEven => call_libm("rint"),
            Prim::Cast(to) if !to.is_float() => {
                self.format_unsigned_cast(&self.format_signed_cast(operands[0], to), to)
            }
            Prim::Cast(to) | Prim::UCast(to) => self.format_unsigned_cast(operands[0], to),
            Prim::SlowPath(rare) => {
                let name = match rare {
                    LibmCall::Sin => "sin",
                    LibmCall::Cos => "cos",
                    LibmCall::Tan => "tan",
                    LibmCall::Remainder => "fmod",
                };
                self.format_select(operands[0], &format_helper_call(name, ty, &operands[2..]), operands[1])
            }
            _ => unreachable!("{prim:?} takes no float"),
        }
    }

    fn format_shuffle_xor(&self, value: &str, _: Ty, bits: u32) -> String {
        match self.0 {
            Dialect::Hip => format!("__shfl_xor({value}, {bits})"),
            _ => format!("__shfl_xor_sync(0xffffffffu, {value}, {bits})"),
        }
    }

    fn format_barrier(&self) -> &'static str {
        "__syncthreads();"
    }

    fn choose_word_bytes(&self, element_bytes: usize) -> usize {
        element_bytes
    }

    fn format_load(&self, name: &str, array: &ArrayVariable, index: &str, count: usize) -> (String, Vec<String>) {
        let (word, from) = (format_word_type(array), &array.name);
        if count == 1 {
            return (format!("{word} {name} = {from}[{index}];"), vec![name.to_owned()]);
        }
        let pack = format!("Pack<{word}, {count}>");
        let words = (0..count).map(|word| format!("{name}.at[{word}]")).collect();
        (format!("{pack} {name} = *(const {pack}*)({from} + {index});"), words)
    }

    fn format_store(&self, array: &ArrayVariable, index: &str, words: &[String]) -> String {
        let (word, to) = (format_word_type(array), &array.name);
        let words: Vec<String> = words.iter().map(|value| format!("({word}){value}")).collect();
        let pack = format!("Pack<{word}, {}>", words.len());
        match &words[..] {
            [only] => format!("{to}[{index}] = {only};"),
            _ => format!("*({pack}*)({to} + {index}) = {pack}{{{{{}}}}};", words.join(", ")),
        }
    }

    fn format_masked_store(&self, _: &ArrayVariable, _: &str, _: &str, _: &str) -> String {
        unreachable!("no element is smaller than a word")
    }

    fn format_atomic(&self, prim: Prim, ty: Ty, array: &ArrayVariable, index: &str, value: &str) -> String {
        format!(
            "atomic{}(({}*)({} + {index}), {value});",
            super::get_atomic_suffix(prim),
            self.get_type_name(ty),
            array.name
        )
    }

    fn format_module(&self, signature: &KernelSignature<'_>, helpers: &str, body: &str) -> String {
        let (mut parameters, mut locals) = (Vec::new(), String::new());
        let mut dynamic_offset = 0;
        if signature.dynamic_shared_bytes > 0 {
            locals += &format!(
                "#ifdef __CUDA_ARCH__\n  extern __shared__ U8 locals[] __attribute__((aligned(16)));\n#else\n  \
                 __shared__ U8 locals[{}] __attribute__((aligned(16)));\n#endif\n",
                signature.dynamic_shared_bytes
            );
        }
        for array in signature.arrays {
            let (word, name) = (format_word_type(array), &array.name);
            match array.local_bytes {
                Some(0) => {}
                Some(bytes) if signature.dynamic_shared_bytes > 0 => {
                    locals += &format!("  {word}* {name} = ({word}*)(locals + {dynamic_offset});\n");
                    dynamic_offset += bytes;
                }
                Some(bytes) => {
                    let space = if signature.thread_count > 1 { "__shared__ " } else { "" };
                    locals += &format!(
                        "  {space}{word} {name}[{}] __attribute__((aligned(16)));\n",
                        bytes / array.word_bytes
                    );
                }
                // With `__restrict__`, a load of another thread's store could be moved across a barrier.
                None if array.is_written => parameters.push(format!("{word}* {name}")),
                None => parameters.push(format!("const {word}* __restrict__ {name}")),
            }
        }
        let block = match signature.block_count_guard {
            Some(blocks) => format!("blockIdx.y * gridDim.x + blockIdx.x;\n  if (block >= {blocks}u) return"),
            None => "blockIdx.x".into(),
        };
        let (threads, parameters) = (signature.thread_count, parameters.join(", "));
        format!(
            "{PROLOGUE}{helpers}extern \"C\" __global__ void __launch_bounds__({threads}) {ENTRY_POINT}({parameters}) {{\n\
             {locals}  U32 thread = threadIdx.x;\n  U32 block = {block};\n{body}}}\n"
        )
    }

    fn format_helpers(&self, _: &GpuInfo, is_64_bit: bool) -> String {
        let helpers = instantiate_template(include_str!("helpers.cu"), is_64_bit, PLACEHOLDERS);
        if is_64_bit { helpers + "\n" + &super::tensor_core::format_helpers() } else { helpers }
    }
}
