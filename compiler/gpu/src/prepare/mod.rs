//! The graph passes, and the rewrites that turn ops with no parallel kernel into ops that have one.

mod attention;
mod convolution;
mod fft;
mod linalg;
mod narrow_dot;
mod row_loops;
mod scan;
mod scatter;
mod sort;
mod without_f64;

use std::sync::Arc;

use ferro_ir::{BinaryOp, Builder, DType, Elementwise, Func, OpKind, Value, Values};
use ferro_passes::accumulation::{Scatter, bound_rounding_error};
use ferro_passes::attention::fuse_attention;
use ferro_passes::region::{rebuild_func, rebuild_where};
use ferro_passes::{PassObserver, assign_layouts, eliminate_dead_code, run_passes};
use ferro_target::{CostTable, Optimizations};

pub(crate) use self::row_loops::is_vote;
use crate::kernels::RowTopK;
use crate::{Error, GpuInfo, VendorCall, target};

type BuildResult<T = Value> = Result<T, ferro_ir::Error>;

pub(crate) fn prepare_graph(
    func: &Func,
    device: &GpuInfo,
    has_library_kernel: &dyn Fn(&VendorCall) -> bool,
    observe: &mut PassObserver<'_>,
) -> Result<Func, Error> {
    let mut func = run_passes(func, &CostTable::GPU, Optimizations::all(), observe)?;
    if let Some(fused) = fuse_attention(&func, &|op, operands| attention::is_supported(op, operands, device))? {
        func = fused;
        observe("fuse_attention", &func);
    }
    let func = assign_layouts(func)?;
    observe("assign_layouts", &func);
    let may_collide = |kind: &OpKind| matches!(kind, OpKind::Scatter { unique: false, .. });
    let func = rebuild_where(func, may_collide, &mut |b, kind, operands| {
        let OpKind::Scatter { map, combiner, .. } = kind else { return Ok(None) };
        let result = scatter::avoid_collisions(b, Scatter { map, combiner, operands }, device)?;
        Ok(result.map(|result| Values::from_elem(result, 1)))
    })?;
    observe("avoid_scatter_collisions", &func);
    let func = bound_rounding_error(func, device.has_f64())?;
    observe("bound_rounding_error", &func);
    let func = rebuild_func(&func, &mut |b, kind, operands| {
        OpExpander { device, has_library_kernel }.expand_op(b, kind, operands)
    })?;
    let func = eliminate_dead_code(&func)?;
    observe("adapt_to_gpu", &func);
    Ok(func)
}

struct OpExpander<'a> {
    device: &'a GpuInfo,
    has_library_kernel: &'a dyn Fn(&VendorCall) -> bool,
}

impl OpExpander<'_> {
    /// `None` to keep the op.
    fn expand_op(&self, b: &mut Builder, kind: &OpKind, operands: &[Value]) -> BuildResult<Option<Values>> {
        let is_library_call = |b: &Builder| -> BuildResult<bool> {
            let call = target::describe_call(kind, b.func().list_types(operands), b.infer(kind, operands)?.to_vec());
            Ok(call.is_some_and(|call| (self.has_library_kernel)(&call)))
        };
        Ok(match kind {
            OpKind::Elementwise(Elementwise::MulAdd) if !self.has_native_fma(b.ty(operands[0]).dtype) => {
                let product = b.binary(BinaryOp::Multiply, operands[0], operands[1])?;
                Some(Values::from_elem(b.binary(BinaryOp::Add, product, operands[2])?, 1))
            }
            OpKind::Elementwise(op) if !self.device.has_f64() => {
                without_f64::expand_elementwise(b, *op, operands)?.map(|result| Values::from_elem(result, 1))
            }
            OpKind::Convolution { conv, .. } => {
                let types = [b.ty(operands[0]).clone(), b.ty(operands[1]).clone(), b.infer(kind, operands)?.remove(0)];
                convolution::rewrite_for_library(b, conv, types.each_ref(), operands, self.has_library_kernel)?
                    .map(|result| Values::from_elem(result, 1))
            }
            OpKind::Attention(op) => Some(attention::pad_features(b, op, operands)?),
            OpKind::Dot { axes, result, .. } => {
                narrow_dot::rewrite_for_library(b, (axes, *result), operands, self.has_library_kernel)?
                    .map(|result| Values::from_elem(result, 1))
            }
            OpKind::SortByKey { keys } => Some(sort::expand_sort(b, keys, operands)?),
            OpKind::TopK { k } if RowTopK::new(b.ty(operands[0]).dtype, &b.ty(operands[0]).shape, *k).is_none() => {
                Some(sort::expand_top_k(b, *k, operands[0])?)
            }
            OpKind::While { condition, body, trip_count: None } => row_loops::mark_loop(b, condition, body, operands)?,
            // The condition of a counted loop never runs. Without it, a counter that nothing else reads is dead code.
            &OpKind::While { ref body, trip_count: trip_count @ Some(_), .. } => {
                let mut condition = b.new_nested();
                operands.iter().for_each(|&operand| _ = condition.param(b.ty(operand).clone()));
                let is_running = condition.scalar_int(DType::Bool, 1)?;
                let condition = Arc::new(condition.finish(&[is_running]));
                Some(b.op(OpKind::While { condition, body: Arc::clone(body), trip_count }, operands)?)
            }
            OpKind::Scan { axis, reverse, combiner } => {
                Some(scan::split_scan(b, (*axis, *reverse, combiner), operands, self.device)?)
            }
            OpKind::Fft { kind, lengths } if !is_library_call(b)? => {
                Some(Values::from_elem(fft::expand_fft(b, *kind, lengths, operands[0])?, 1))
            }
            // Asking a library loads it, so that is done only for an op that is not expanded in any case.
            OpKind::Linalg(linalg) => match linalg::expand_small(b, linalg, operands, true)? {
                None if is_library_call(b)? => linalg::wrap_library_call(b, linalg, operands[0])?,
                None => linalg::expand_small(b, linalg, operands, false)?,
                expanded => expanded,
            },
            _ => None,
        })
    }

    /// Whether a fused multiply-add is one instruction.
    fn has_native_fma(&self, dtype: DType) -> bool {
        self.device.has_fma && dtype == dtype.accumulator()
    }
}

fn conjugate(b: &mut Builder, x: Value) -> BuildResult {
    use ferro_ir::UnaryOp::{Imag, Negate, Real};
    if !b.ty(x).dtype.is_complex() {
        return Ok(x);
    }
    let (re, im) = (b.unary(Real, x)?, b.unary(Imag, x)?);
    let im = b.unary(Negate, im)?;
    b.binary(BinaryOp::Complex, re, im)
}
