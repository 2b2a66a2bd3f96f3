//! Integer and boolean primitives, whose syntax is the same in all dialects.

use ferro_kernel::code::{Prim, Ty};

use super::{Syntax, format_helper_call, get_variable_bits};

/// `ty` is the type of the last operand.
pub(super) fn format_prim(syntax: &dyn Syntax, prim: Prim, ty: Ty, operands: &[&str]) -> String {
    let (a, b) = (operands[0], operands[operands.len() - 1]);
    let variable_type = if ty == Ty::I64 { ty } else { Ty::I32 };
    let extension_bits = get_variable_bits(ty) - ty.bits();
    let truncate = |value: String, ty: Ty| match ty {
        Ty::I8 | Ty::I16 => format!("({value} & {}u)", ty.mask()),
        _ => value,
    };
    let sign_extend = |value: &str| match extension_bits {
        0 => syntax.format_signed_cast(value, variable_type),
        _ => format!(
            "({} >> {extension_bits}u)",
            syntax.format_signed_cast(&format!("({value} << {extension_bits}u)"), variable_type)
        ),
    };
    let format_infix = |symbol: &str| format!("({a} {symbol} {b})");
    let format_signed_infix = |symbol: &str| format!("({} {symbol} {})", sign_extend(a), sign_extend(b));
    let from_signed = |value: String| truncate(syntax.format_unsigned_cast(&value, variable_type), ty);
    let shift_amount = || format!("({} & {}u)", syntax.format_unsigned_cast(b, Ty::I32), ty.bits() - 1);
    match prim {
        Prim::Select => syntax.format_select(a, operands[1], b),
        Prim::Bitcast(to) => syntax.format_bitcast(a, ty, to),
        Prim::Cast(to) | Prim::UCast(to) if ty.is_float() => truncate(syntax.format_float_op(prim, ty, operands), to),
        Prim::Cast(to) if to.is_float() => syntax.format_float_op(prim, variable_type, &[&sign_extend(a)]),
        Prim::UCast(to) if to.is_float() => {
            syntax.format_float_op(prim, variable_type, &[&syntax.format_unsigned_cast(a, variable_type)])
        }
        Prim::FromHalf => format_helper_call("from_half", Ty::F32, operands),
        Prim::ToHalf => format_helper_call("to_half", ty, operands),
        _ if ty.is_float() => syntax.format_float_op(prim, ty, operands),
        // naga converts a signed integer to a wider unsigned one without its sign.
        Prim::Cast(Ty::I64) if ty != Ty::I64 => {
            let (wide, extension_bits) = (syntax.format_unsigned_cast(a, Ty::I64), 64 - ty.bits());
            syntax.format_unsigned_cast(
                &format!(
                    "({} >> {extension_bits}u)",
                    syntax.format_signed_cast(&format!("({wide} << {extension_bits}u)"), Ty::I64)
                ),
                Ty::I64,
            )
        }
        Prim::Cast(to) if to.bits() > ty.bits() => truncate(syntax.format_unsigned_cast(&sign_extend(a), to), to),
        Prim::Cast(to) | Prim::UCast(to) => truncate(syntax.format_unsigned_cast(a, to), to),
        Prim::Add => truncate(format_infix("+"), ty),
        Prim::Sub => truncate(format_infix("-"), ty),
        Prim::Mul => truncate(format_infix("*"), ty),
        Prim::Div => from_signed(format_signed_infix("/")),
        Prim::Rem => from_signed(format_signed_infix("%")),
        Prim::UDiv => format_infix("/"),
        Prim::URem => format_infix("%"),
        Prim::Min => syntax.format_select(&format_signed_infix("<"), a, b),
        Prim::Max => syntax.format_select(&format_signed_infix("<"), b, a),
        Prim::UMin => syntax.format_select(&format_infix("<"), a, b),
        Prim::UMax => syntax.format_select(&format_infix("<"), b, a),
        Prim::Eq => format_infix("=="),
        Prim::Ne => format_infix("!="),
        Prim::Lt => format_signed_infix("<"),
        Prim::Le => format_signed_infix("<="),
        Prim::ULt => format_infix("<"),
        Prim::ULe => format_infix("<="),
        Prim::And => format_infix("&"),
        Prim::Or => format_infix("|"),
        Prim::Xor => format_infix(if ty == Ty::Bool { "!=" } else { "^" }),
        Prim::Shl => truncate(format!("({a} << {})", shift_amount()), ty),
        Prim::LShr => format!("({a} >> {})", shift_amount()),
        Prim::AShr => from_signed(format!("({} >> {})", sign_extend(a), shift_amount())),
        Prim::Popcount => format_helper_call("popcount", ty, operands),
        Prim::Clz => format!(
            "({} - {})",
            format_helper_call("clz", ty, operands),
            syntax.format_constant(variable_type, extension_bits.into())
        ),
        _ => unreachable!("{prim:?} takes no {ty:?}"),
    }
}
