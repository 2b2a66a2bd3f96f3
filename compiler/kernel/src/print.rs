//! Kernel code as text, for dumps and failing tests.

use std::fmt::{self, Display, Formatter};

use crate::code::{Access, AccessPattern, Expr, Function, MemoryRef, Reg, RegType, Stmt, Ty};

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (local, bytes) in self.locals.iter().enumerate() {
            writeln!(f, "local{local}: {bytes} bytes")?;
        }
        self.print_block(f, &self.body, 0)
    }
}

impl Function {
    fn print_block(&self, f: &mut Formatter<'_>, block: &[Stmt], depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for stmt in block {
            f.write_str(&indent)?;
            match stmt {
                Stmt::Let(reg, expr) => {
                    let ty = self.regs[reg.index()];
                    writeln!(f, "{reg}: {ty} = {}", fmt::from_fn(|f| print_expr(f, expr, ty.ty)))?;
                }
                Stmt::Store(access, values) => writeln!(f, "store {access} = {}", format_regs(values))?,
                Stmt::For { index, start, end, step, carries, body } => {
                    write!(f, "for {index} in {start}..{end} by {step}")?;
                    carries.iter().try_for_each(|carry| write!(f, ", {} = {}", carry.reg, carry.init))?;
                    writeln!(f, " {{")?;
                    self.print_block(f, body, depth + 1)?;
                    carries
                        .iter()
                        .try_for_each(|carry| writeln!(f, "{indent}  next {} = {}", carry.reg, carry.next))?;
                    writeln!(f, "{indent}}}")?;
                }
                Stmt::Thread(stmt) => writeln!(f, "{stmt:?}")?,
                Stmt::BreakUnless(condition) => writeln!(f, "break unless {condition}")?,
                Stmt::If { condition, then, otherwise } => {
                    writeln!(f, "if {condition} {{")?;
                    self.print_block(f, then, depth + 1)?;
                    if !otherwise.is_empty() {
                        writeln!(f, "{indent}}} else {{")?;
                        self.print_block(f, otherwise, depth + 1)?;
                    }
                    writeln!(f, "{indent}}}")?;
                }
            }
        }
        Ok(())
    }
}

fn print_expr(f: &mut Formatter<'_>, expr: &Expr, ty: Ty) -> fmt::Result {
    match expr {
        Expr::Const(bits) => match ty {
            Ty::Bool => write!(f, "{}", *bits != 0),
            Ty::F32 => write!(f, "{:?}", f32::from_bits(*bits as u32)),
            Ty::F64 => write!(f, "{:?}", f64::from_bits(*bits)),
            _ => write!(f, "{}", ty.sign_extend(*bits)),
        },
        Expr::RangeStart => f.write_str("range start"),
        Expr::RangeEnd => f.write_str("range end"),
        Expr::LaneIndex => f.write_str("lane index"),
        Expr::Splat(scalar) => write!(f, "splat {scalar}"),
        Expr::Shuffle(a, b, lane_indices) => write!(f, "shuffle {a}, {b} {lane_indices:?}"),
        Expr::Prim(prim, operands) => write!(f, "{} {}", format!("{prim:?}").to_lowercase(), format_regs(operands)),
        Expr::Thread(expr) => write!(f, "{expr:?}"),
        Expr::Load(access) => write!(f, "load {access}"),
    }
}

fn format_regs(regs: &[Reg]) -> String {
    regs.iter().map(Reg::to_string).collect::<Vec<_>>().join(", ")
}

impl Display for Access {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.memory {
            MemoryRef::Arg(arg) => write!(f, "arg{arg}[{}", self.index)?,
            MemoryRef::Local(local) => write!(f, "local{local}[{}", self.index)?,
        }
        match self.pattern {
            AccessPattern::Stride(1) => {}
            AccessPattern::Stride(stride) => write!(f, ", stride {stride}")?,
            AccessPattern::Offsets(offsets) => write!(f, ", offsets {offsets}")?,
            AccessPattern::Table(offsets, length) => write!(f, ", offsets {offsets} below {length}")?,
        }
        self.count.iter().try_for_each(|count| write!(f, ", count {count}"))?;
        self.mask.iter().try_for_each(|mask| write!(f, ", mask {mask}"))?;
        f.write_str("]")
    }
}

impl Display for Reg {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl Display for RegType {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{:?}", self.ty).to_lowercase())?;
        if self.lanes > 1 { write!(f, "x{}", self.lanes) } else { Ok(()) }
    }
}
