//! The PTX instructions of tensor-core kernels. Compiled for a host, a kernel needs these helpers from elsewhere.

use ferro_kernel::code::{MatrixType, Reg, ThreadExpr};

use super::SourceWriter;

const MULTIPLY_ADD: &str = r#"void fe_mma_$TYPE(float* d, U32 a0, U32 a1, U32 a2, U32 a3, U32 b0, U32 b1,
    float c0, float c1, float c2, float c3) {
  asm volatile("mma.sync.aligned.$SHAPE.row.col.f32.$TYPE.$TYPE.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%10,%11,%12,%13};"
    : "=f"(d[0]), "=f"(d[1]), "=f"(d[2]), "=f"(d[3])
    : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1), "f"(c0), "f"(c1), "f"(c2), "f"(c3));
}"#;
const LOAD_MATRICES: &str = r#"void fe_load_matrices$SUFFIX(U32* d, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4$MODIFIER.shared.b16 {%0,%1,%2,%3}, [%4];"
    : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3]) : "r"((U32)__cvta_generic_to_shared(row)) : "memory");
}"#;
const PACK_PAIR: &str = r#"void fe_pack_$TYPE(U32* d, float low, float high) {
  asm("cvt.rn.$TYPEx2.f32 %0, %1, %2;" : "=r"(d[0]) : "f"(high), "f"(low));
}"#;
const APPROXIMATION: &str = r#"void fe_approximate_$NAME(float* d, float a) {
  asm("$INSTRUCTION.f32 %0, %1;" : "=f"(d[0]) : "f"(a));
}"#;

fn get_type_name(ty: MatrixType) -> &'static str {
    match ty {
        MatrixType::F16 => "f16",
        MatrixType::BF16 => "bf16",
        MatrixType::Tf32 => "tf32",
    }
}

/// The functions, with a blank line between any two. Each returns its results through its first parameter.
pub(super) fn format_helpers() -> String {
    let instances: [(&str, &[(&str, &str)]); 9] = [
        (MULTIPLY_ADD, &[("$TYPE", "f16"), ("$SHAPE", "m16n8k16")]),
        (MULTIPLY_ADD, &[("$TYPE", "bf16"), ("$SHAPE", "m16n8k16")]),
        (MULTIPLY_ADD, &[("$TYPE", "tf32"), ("$SHAPE", "m16n8k8")]),
        (LOAD_MATRICES, &[("$SUFFIX", ""), ("$MODIFIER", "")]),
        (LOAD_MATRICES, &[("$SUFFIX", "_transposed"), ("$MODIFIER", ".trans")]),
        (PACK_PAIR, &[("$TYPE", "f16")]),
        (PACK_PAIR, &[("$TYPE", "bf16")]),
        (APPROXIMATION, &[("$NAME", "exp2"), ("$INSTRUCTION", "ex2.approx.ftz")]),
        (APPROXIMATION, &[("$NAME", "reciprocal"), ("$INSTRUCTION", "rcp.approx")]),
    ];
    let instantiate = |(template, substitutions): (&str, &[(&str, &str)])| {
        let text = substitutions.iter().fold(template.to_owned(), |text, (name, value)| text.replace(name, value));
        format!("#ifdef __CUDA_ARCH__\nstatic __device__ inline {text}\n#endif\n")
    };
    instances.map(instantiate).join("\n")
}

impl SourceWriter<'_> {
    pub(super) fn write_tensor_core_expr(&mut self, reg: Reg, expr: ThreadExpr) -> Vec<String> {
        let list_lanes =
            |regs: &[Reg]| regs.iter().flat_map(|reg| self.names[reg.index()].clone()).collect::<Vec<_>>().join(", ");
        let (function, arguments) = match expr {
            ThreadExpr::MatrixMultiplyAdd(ty, fragments) => {
                (format!("mma_{}", get_type_name(ty)), list_lanes(&fragments))
            }
            ThreadExpr::PackPair(ty, pair) => (format!("pack_{}", get_type_name(ty)), list_lanes(&[pair])),
            ThreadExpr::ApproximateExp2(x) => ("approximate_exp2".into(), list_lanes(&[x])),
            ThreadExpr::ApproximateReciprocal(x) => ("approximate_reciprocal".into(), list_lanes(&[x])),
            ThreadExpr::LoadMatrices(access, is_transposed) => {
                let row = format!("{} + {}", self.get_array(&access).name, self.format_address(&access, 4, 0, 0).0);
                (format!("load_matrices{}", if is_transposed { "_transposed" } else { "" }), row)
            }
            ThreadExpr::BlockIndex | ThreadExpr::ThreadIndex | ThreadExpr::ShuffleXor(..) => {
                unreachable!("every dialect has {expr:?}")
            }
        };
        let (name, lane_count) = (self.make_variable_name(), self.count_lanes(reg));
        let ty = self.syntax.get_type_name(self.get_type(reg));
        self.write_line(&format!("{ty} {name}[{lane_count}]; fe_{function}({name}, {arguments});"));
        (0..lane_count).map(|lane| format!("{name}[{lane}]")).collect()
    }
}
