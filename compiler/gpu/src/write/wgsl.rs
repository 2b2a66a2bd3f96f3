//! WGSL, in the dialect that naga accepts.
//!
//! Drivers may assume no NaNs, reassociate, and contract to FMA. So a float is stored and compared as an integer, and
//! enters arithmetic only through a helper that is opaque to the driver's optimiser.

use ferro_kernel::code::{LibmCall, Prim, Ty};

use super::memory::ArrayVariable;
use super::{KernelSignature, Syntax, format_helper_call, get_variable_bits, instantiate_template};
use crate::{ENTRY_POINT, GpuInfo};

const PLACEHOLDERS: &[(&str, [&str; 2])] = &[
    ("$N", ["32", "64"]),
    ("$HALF", ["16u", "32u"]),
    ("$MANTISSA", ["23u", "52u"]),
    ("$BIAS", ["127u", "1023u"]),
    ("$SIGN", ["0x80000000u", "0x8000000000000000lu"]),
    ("$INFINITY", ["0x7f800000u", "0x7ff0000000000000lu"]),
    ("$QUIET", ["0x400000u", "0x8000000000000lu"]),
    ("$UPPER", ["0xfffff000u", "0xfffffffff8000000lu"]),
    ("$SCALE_SHIFT", ["0x4b4000feu", "0x43380000000007felu"]),
    ("$u", ["u", "lu"]),
    ("$f", ["f", "lf"]),
];

pub(super) struct Wgsl;

fn format_binding_name(array: &ArrayVariable, segment: usize) -> String {
    if segment == 0 { array.name.clone() } else { format!("{}_{segment}", array.name) }
}

/// The statement that `write_statement` makes of element `index`, in whichever binding of `array` holds that element.
fn access_element(array: &ArrayVariable, index: &str, write_statement: impl Fn(&str) -> String) -> String {
    if array.binding_count == 1 {
        return write_statement(&format!("{}[{index}]", array.name));
    }
    let length = array.max_binding_bytes / if array.is_vectorized { 16 } else { 4 };
    let write_case = |segment: usize| {
        let label = if segment == 0 { "default".into() } else { format!("case {segment}u") };
        let element = format!("{}[u32(({index}) % {length})]", format_binding_name(array, segment));
        format!("{label}: {{ {} }} ", write_statement(&element))
    };
    format!("switch u32(({index}) / {length}) {{ {}}}", (0..array.binding_count).map(write_case).collect::<String>())
}

impl Syntax for Wgsl {
    fn get_type_name(&self, ty: Ty) -> &'static str {
        match ty {
            Ty::Bool => "bool",
            Ty::I64 | Ty::F64 => "u64",
            _ => "u32",
        }
    }

    fn format_constant(&self, ty: Ty, bits: u64) -> String {
        match ty {
            Ty::Bool => (bits != 0).to_string(),
            Ty::I64 | Ty::F64 => format!("{bits}lu"),
            _ => format!("{bits}u"),
        }
    }

    fn format_declaration(&self, name: &str, _: Ty, value: &str, mutable: bool) -> String {
        format!("{} {name} = {value};", if mutable { "var" } else { "let" })
    }

    fn format_select(&self, condition: &str, if_true: &str, if_false: &str) -> String {
        format!("select({if_false}, {if_true}, {condition})")
    }

    fn format_unsigned_cast(&self, value: &str, to: Ty) -> String {
        format!("{}({value})", self.get_type_name(to))
    }

    fn format_signed_cast(&self, value: &str, ty: Ty) -> String {
        format!("bitcast<i{}>({value})", get_variable_bits(ty))
    }

    fn format_bitcast(&self, value: &str, _: Ty, _: Ty) -> String {
        value.to_owned()
    }

    fn format_float_op(&self, prim: Prim, ty: Ty, operands: &[&str]) -> String {
        let (first, bits) = (|| format_helper_call("opaque_lhs", ty, &operands[..1]), get_variable_bits(ty));
        let call_builtin = |name: &str| format!("bitcast<u{bits}>({name}({}))", first());
        let name = match prim {
            Prim::Add => "add",
            Prim::Sub => "sub",
            Prim::Mul => "mul",
            Prim::Div => "div",
            Prim::Eq => "eq",
            Prim::Ne => return format!("(!{})", format_helper_call("eq", ty, operands)),
            Prim::Lt => "lt",
            Prim::Le => "le",
            Prim::Min => "min",
            Prim::Max => "max",
            Prim::Neg => "neg",
            Prim::Abs => "abs",
            Prim::Fma => "fma",
            Prim::Scale => "scale",
            Prim::Sqrt => return call_builtin("sqrt"),
            Prim::Floor => return format_helper_call("finish_rounding", ty, &[&call_builtin("floor"), operands[0]]),
            Prim::Ceil => return format_helper_call("finish_rounding", ty, &[&call_builtin("ceil"), operands[0]]),
            Prim::Trunc => return format_helper_call("finish_rounding", ty, &[&call_builtin("trunc"), operands[0]]),
            Prim::RoundEven => "round",
            Prim::Cast(to) | Prim::UCast(to) if to.is_float() => {
                let source = if ty.is_float() { first() } else { operands[0].to_owned() };
                return format!("bitcast<u{0}>(f{0}({source}))", to.bits());
            }
            Prim::Cast(to) => return format!("u{0}(i{0}({1}))", get_variable_bits(to), first()),
            Prim::UCast(to) => return self.format_unsigned_cast(&first(), to),
            Prim::SlowPath(LibmCall::Sin) => "sin",
            Prim::SlowPath(LibmCall::Cos) => "cos",
            Prim::SlowPath(LibmCall::Tan) => "tan",
            Prim::SlowPath(LibmCall::Remainder) => "fmod",
            _ => unreachable!("{prim:?} takes no float"),
        };
        format_helper_call(name, ty, operands)
    }

    fn format_shuffle_xor(&self, value: &str, ty: Ty, bits: u32) -> String {
        format_helper_call("shuffle_xor", ty, &[value, &format!("{bits}u")])
    }

    fn format_barrier(&self) -> &'static str {
        "storageBarrier(); workgroupBarrier();"
    }

    fn choose_word_bytes(&self, _: usize) -> usize {
        4
    }

    fn format_load(&self, name: &str, array: &ArrayVariable, index: &str, count: usize) -> (String, Vec<String>) {
        let declare = |name: &str, ty: &str, index: String| {
            let read = |element: &str| {
                if array.is_contended && !array.is_vectorized {
                    format!("atomicLoad(&{element})")
                } else {
                    element.into()
                }
            };
            match array.binding_count {
                1 => access_element(array, &index, |element| format!("let {name} = {};", read(element))),
                _ => {
                    format!("var {name}: {ty}; ")
                        + &access_element(array, &index, |element| format!("{name} = {};", read(element)))
                }
            }
        };
        if array.is_vectorized {
            let words = (0..count).map(|word| format!("{name}[{word}]")).collect();
            return (declare(name, "vec4<u32>", format!("{index} / 4")), words);
        }
        let words: Vec<String> = (0..count).map(|word| format!("{name}_{word}")).collect();
        let declarations =
            words.iter().enumerate().map(|(word, name)| declare(name, "u32", format!("{index} + {word}")));
        (declarations.collect::<Vec<_>>().join(" "), words)
    }

    fn format_store(&self, array: &ArrayVariable, index: &str, words: &[String]) -> String {
        if array.is_vectorized {
            let store = |element: &str| format!("{element} = vec4({});", words.join(", "));
            return access_element(array, &format!("{index} / 4"), store);
        }
        let store = |(word, value): (usize, &String)| {
            access_element(array, &format!("{index} + {word}"), |element| match array.is_contended {
                true => format!("atomicStore(&{element}, {value});"),
                false => format!("{element} = {value};"),
            })
        };
        words.iter().enumerate().map(store).collect::<Vec<_>>().join(" ")
    }

    fn format_masked_store(&self, array: &ArrayVariable, index: &str, bits: &str, mask: &str) -> String {
        access_element(array, index, |word| match array.is_contended {
            true => format!("atomicAnd(&{word}, ~{mask}); atomicOr(&{word}, {bits});"),
            false => format!("{word} = ({word} & ~{mask}) | {bits};"),
        })
    }

    fn format_atomic(&self, prim: Prim, _: Ty, array: &ArrayVariable, index: &str, value: &str) -> String {
        access_element(array, index, |word| format!("atomic{}(&{word}, {value});", super::get_atomic_suffix(prim)))
    }

    fn format_module(&self, signature: &KernelSignature<'_>, helpers: &str, body: &str) -> String {
        let mut text =
            String::from(if helpers.contains("f64") || body.contains("f64") { "enable wgpu_f64;\n" } else { "" });
        let mut uses = String::new();
        let mut binding_index = 0;
        for array in signature.arrays {
            let (element, bytes) = match (array.is_vectorized, array.is_contended) {
                (true, _) => ("vec4<u32>", 16),
                (_, true) => ("atomic<u32>", 4),
                _ => ("u32", 4),
            };
            let name = &array.name;
            match array.local_bytes {
                Some(0) => {}
                Some(size) => {
                    let space = if signature.thread_count > 1 { "workgroup" } else { "private" };
                    text += &format!("var<{space}> {name}: array<{element}, {}>;\n", size / bytes);
                }
                None => {
                    for name in (0..array.binding_count).map(|segment| format_binding_name(array, segment)) {
                        // A layout that is derived from the module holds only the bindings that it mentions.
                        uses += &format!("  _ = &{name};\n");
                        text += &format!(
                            "@group(0) @binding({binding_index}) var<storage, read_write> {name}: array<{element}>;\n"
                        );
                        binding_index += 1;
                    }
                }
            }
        }
        let block = match signature.block_count_guard {
            Some(blocks) => format!("group.y * groups.x + group.x;\n  if (block >= {blocks}u) {{ return; }}"),
            None => "group.x;".into(),
        };
        let threads = signature.thread_count;
        format!(
            "{text}var<private> unknown_zeros: vec2<u32>;\n{helpers}@compute @workgroup_size({threads})\n\
             fn {ENTRY_POINT}(@builtin(workgroup_id) group: vec3<u32>, @builtin(num_workgroups) groups: vec3<u32>, \
             @builtin(local_invocation_index) thread: u32) {{\n\
             {uses}  unknown_zeros = vec2(groups.z - 1u, group.z);\n  let block = {block}\n{body}}}\n"
        )
    }

    fn format_helpers(&self, device: &GpuInfo, is_64_bit: bool) -> String {
        let fma = match (device.has_fma, device.has_f64() && !is_64_bit) {
            (true, _) => "fe_native_fma$N",
            (false, true) => "fe_widened_fma$N",
            (false, false) => "fe_split_fma$N",
        };
        let by_width = if is_64_bit { include_str!("helpers64.wgsl") } else { include_str!("helpers32.wgsl") };
        let template = [by_width, include_str!("helpers.wgsl"), include_str!("slow_paths.wgsl")].join("\n");
        instantiate_template(&template.replace("$FMA", fma), is_64_bit, PLACEHOLDERS)
    }
}
