//! Functions as text, for tests and diagnosis.

use std::fmt::{Display, Formatter, Result, Write};

use crate::{Class, Elementwise, Func, IndexMap, Literal, OpKind, Precision, Value, WindowAxis};

/// Longer constants are truncated, to keep an op on one line.
const MAX_PRINTED_ELEMENTS: usize = 8;

impl Display for Func {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write_func(f, self, 0)
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "%{}", self.0)
    }
}

impl Display for Literal {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let dtype = self.ty.dtype;
        let format_float = |bits: u128| {
            let value = dtype.real().float_format().map_or(0.0, |format| format.decode(bits as u64));
            if dtype.real().bits() == 64 { format!("{value:?}") } else { format!("{:?}", value as f32) }
        };
        let component_bits = dtype.bits() / 2;
        let format_element = |index| match (dtype.class(), self.get_bits(index)) {
            (Class::Bool, bits) => (bits != 0).to_string(),
            (Class::Float, bits) => format_float(bits),
            (Class::Complex, bits) => format!(
                "({}, {})",
                format_float(bits & ((1 << component_bits) - 1)),
                format_float(bits >> component_bits)
            ),
            _ => self.get_integer(index).to_string(),
        };
        let elements = join_with_commas((0..self.ty.elements().min(MAX_PRINTED_ELEMENTS)).map(format_element));
        let ellipsis = if self.ty.elements() > MAX_PRINTED_ELEMENTS { ", ..." } else { "" };
        if self.ty.rank() == 0 { f.write_str(&elements) } else { write!(f, "[{elements}{ellipsis}]") }
    }
}

fn write_func(f: &mut Formatter<'_>, func: &Func, indent: usize) -> Result {
    writeln!(
        f,
        "fn({}) {{",
        join_with_commas(func.params().iter().map(|&value| format!("{value}: {}", func.ty(value))))
    )?;
    let body_indent = indent + 2;
    for op in func.ops() {
        write!(f, "{:body_indent$}{} = {}", "", join_with_commas(&op.results), op.kind.name())?;
        if !op.operands.is_empty() {
            write!(f, " {}", join_with_commas(&op.operands))?;
        }
        write_attributes(f, &op.kind)?;
        write!(f, " : {}", join_with_commas(op.results.iter().map(|&value| func.ty(value))))?;
        let is_control = matches!(op.kind, OpKind::While { .. } | OpKind::Case { .. });
        for region in op.kind.regions() {
            f.write_char(' ')?;
            match region.as_binary_op() {
                Some(combiner) if !is_control => write!(f, "by {}", combiner.name())?,
                _ => write_func(f, region, body_indent)?,
            }
        }
        writeln!(f)?;
    }
    writeln!(f, "{:body_indent$}return {}", "", join_with_commas(func.results()))?;
    write!(f, "{:indent$}}}", "")
}

/// Writes the attributes that the result types do not imply.
fn write_attributes(f: &mut Formatter<'_>, kind: &OpKind) -> Result {
    let format_flag = |is_set: bool, name: &'static str| if is_set { name } else { "" };
    match kind {
        OpKind::Constant(literal) => write!(f, " {literal}"),
        OpKind::Elementwise(Elementwise::Compare { direction, total_order }) => {
            write!(f, " {direction:?}{}", format_flag(*total_order, " total"))
        }
        OpKind::Elementwise(Elementwise::ReducePrecision { exponent_bits, mantissa_bits }) => {
            write!(f, " e{exponent_bits}m{mantissa_bits}")
        }
        OpKind::Iota { axis, .. } | OpKind::Concatenate { axis } | OpKind::Sort { axis, .. } => {
            write!(f, " axis={axis}")
        }
        OpKind::Broadcast { axes, .. } if axes.is_empty() => Ok(()),
        OpKind::Broadcast { axes, .. }
        | OpKind::Transpose { permutation: axes }
        | OpKind::Reverse { axes }
        | OpKind::Reduce { axes, .. } => write!(f, " axes={axes:?}"),
        OpKind::Slice { starts, limits, strides } => {
            let range = |axis: usize| match strides[axis] {
                1 => format!("{}:{}", starts[axis], limits[axis]),
                stride => format!("{}:{}:{stride}", starts[axis], limits[axis]),
            };
            write!(f, " [{}]", join_with_commas((0..starts.len()).map(range)))
        }
        OpKind::Pad(padding) => {
            write!(
                f,
                " [{}]",
                join_with_commas(padding.iter().map(|pad| format!("{}_{}_{}", pad.low, pad.high, pad.interior)))
            )
        }
        OpKind::Gather { map, .. } => write_index_map(f, map),
        OpKind::Scatter { map, unique, .. } => {
            write_index_map(f, map).and(f.write_str(format_flag(*unique, " unique")))
        }
        OpKind::ReduceWindow { window, .. } | OpKind::SelectAndScatter { window, .. } => write_window(f, window),
        OpKind::Scan { axis, reverse, .. } => write!(f, " axis={axis}{}", format_flag(*reverse, " reverse")),
        OpKind::Dot { axes, precision, .. } => {
            f.write_str(format_flag(*precision == Precision::Tf32, " tf32"))?;
            if !axes.lhs_batch.is_empty() {
                write!(f, " batch={:?}x{:?}", axes.lhs_batch, axes.rhs_batch)?;
            }
            write!(f, " contracting={:?}x{:?}", axes.lhs_contracting, axes.rhs_contracting)
        }
        OpKind::Convolution { conv, .. } => {
            f.write_str(format_flag(conv.precision == Precision::Tf32, " tf32"))?;
            write!(f, " {:?}x{:?}->{:?}", conv.input_axes, conv.kernel_axes, conv.output_axes)?;
            write!(f, " groups={}x{}", conv.feature_groups, conv.batch_groups)?;
            write_window(f, &conv.window)
        }
        OpKind::Attention(attention) => {
            f.write_str(format_flag(attention.precision == Precision::Tf32, " tf32"))?;
            write!(f, " {:?} {:?}", attention.reduction, attention.shape)?;
            write!(f, " axes={:?}->{:?}", attention.operand_axes, attention.result_axes)
        }
        OpKind::SortByKey { keys } => keys.iter().try_for_each(|key| {
            write!(
                f,
                " {}{}",
                if key.descending { "descending" } else { "ascending" },
                format_flag(key.total_order, "-total")
            )
        }),
        OpKind::Fft { kind, lengths } => write!(f, " {kind:?} {lengths:?}"),
        OpKind::Linalg(linalg) => write!(f, " {linalg:?}"),
        OpKind::While { trip_count: Some(trip_count), .. } => write!(f, " trip_count={trip_count}"),
        OpKind::Collective(collective) => write!(f, " {collective:?}"),
        OpKind::CustomCall(call) => write!(f, " {:?}{}", call.target, format_flag(call.has_effects, " effects")),
        _ => Ok(()),
    }
}

fn write_index_map(f: &mut Formatter<'_>, map: &IndexMap) -> Result {
    write!(f, " window={:?} collapsed={:?} indexed={:?}", map.window_axes, map.collapsed_axes, map.indexed_axes)?;
    if !map.array_batch_axes.is_empty() {
        write!(f, " batch={:?}x{:?}", map.array_batch_axes, map.index_batch_axes)?;
    }
    write!(f, " vector={}", map.index_vector_axis)
}

fn write_window(f: &mut Formatter<'_>, window: &[WindowAxis]) -> Result {
    let describe = |axis: &WindowAxis| {
        let mut text = axis.size.to_string();
        let steps = [("stride", axis.stride), ("base", axis.base_dilation), ("dilation", axis.window_dilation)];
        text.extend(steps.iter().filter(|(_, step)| *step != 1).map(|(name, step)| format!(" {name} {step}")));
        if axis.pad_low != 0 || axis.pad_high != 0 {
            text += &format!(" pad {}_{}", axis.pad_low, axis.pad_high);
        }
        text
    };
    write!(f, " window=[{}]", join_with_commas(window.iter().map(describe)))
}

fn join_with_commas(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
