//! Chooses the vectorisation plan of a kernel, and applies it.

use ferro_schedule::kernel::{Axis, AxisKind, AxisSet, Index, Kernel, Node};
use ferro_target::{CostTable, CpuInfo};

use crate::LoopNest;
use crate::cost::{CostModel, VectorizationPlan, get_loop_order};
use crate::repack::{Repack, repack_loads};

/// The most instructions in a body after unrolling, which bounds the compile time.
const MAX_UNROLLED_INSTRUCTIONS: f64 = 600.0;
/// A kernel of at most this many vector instructions in total is fully unrolled.
const MAX_STRAIGHT_LINE_INSTRUCTIONS: f64 = 160.0;
/// The most points in the collapsed axes, such as a 6x6 matrix. Longer rows fill vectors well enough by themselves.
const MAX_COLLAPSED_POINTS: usize = 36;

/// Enough rows to balance the load across threads and tiles.
const TARGET_ROW_COUNT: usize = 256;
/// The target row size, at which a tile of several rows fits in the L2 cache.
const TARGET_ROW_ELEMENTS: usize = 2048;
/// A lane axis is split into rows if the row length and the row count both miss their targets by this factor.
const ROW_SPLIT_FACTOR: usize = 4;
/// The most points of a kernel that becomes straight-line scalar code: two, or more if that folds guards or divisions.
const MAX_SCALARIZED_POINTS: f64 = 2.0;
const MAX_SCALARIZED_IRREGULAR_POINTS: f64 = 8.0;
/// The most copies of the body in a scalar loop, and in a vector loop. More would spill registers.
const MAX_SCALAR_UNROLL_FACTOR: f64 = 24.0;
const MAX_VECTOR_UNROLL_FACTOR: f64 = 16.0;
/// The most reductions that are unrolled to share loads. Each needs its own accumulator registers.
const MAX_JAMMED_REDUCTIONS: usize = 8;
/// An access or an index takes an address computation and one more instruction.
const ACCESS_INSTRUCTIONS: f64 = 2.0;
/// The initialisation, increment, comparison and branch of a loop.
const LOOP_INSTRUCTIONS: f64 = 4.0;
/// The interpreter collapses short rows, so a parallel axis is assumed to have at least this many lanes.
const MIN_INTERPRETED_LANES: usize = 64;
/// Interleaving (several registers per vector) doubles the code, so a kernel without a reduction needs this many points
/// to amortise the compile time, or more with a long body.
const MIN_INTERLEAVED_POINTS: f64 = 4096.0;
const MIN_INTERLEAVED_LONG_BODY_POINTS: f64 = 131072.0;
const LONG_BODY_INSTRUCTIONS: f64 = 300.0;
/// The most accumulators that are interleaved by 4 and by 2, which take 8 and 12 of the 16 registers of AVX2.
const MAX_ACCUMULATORS_INTERLEAVED_BY_4: usize = 2;
const MAX_ACCUMULATORS_INTERLEAVED_BY_2: usize = 6;
/// Interleaving may add at most one masked lane for this many others.
const LANES_PER_WASTED_LANE: usize = 8;

/// Chooses the loop order, the vectorisation and the unrolling of `kernel`. `invariant` tells for each parameter
/// whether it is invariant in an enclosing loop.
pub fn plan_vectorization(kernel: Kernel, invariant: &[bool], cpu: &CpuInfo) -> (LoopNest, Vec<Repack>) {
    let mut kernel = kernel.normalize_axes();
    let plan = choose_plan(&kernel, &CostModel::new(&kernel, invariant, cpu));
    let repacks = repack_loads(&mut kernel, plan, invariant, cpu);
    let order = get_loop_order(&kernel, plan);
    let mut lane_axis = order.iter().position(|&axis| Some(axis) == plan.lane_axis);
    if !plan.unrolled.is_empty() {
        kernel = kernel.unroll_axes(plan.unrolled);
    }
    if !order.is_sorted() {
        let rank = |axis: usize| order.iter().filter(|&&other| other < axis).count();
        kernel = kernel.reorder_axes(&order.iter().map(|&axis| rank(axis)).collect::<Vec<_>>());
    }
    if let Some((axis, inner)) = lane_axis.and_then(|axis| Some((axis, choose_row_split(&kernel, axis)?))) {
        (kernel, lane_axis) = (kernel.split_axis(axis, inner), Some(axis + 1));
    }

    let model = CostModel::new(&kernel, &[], cpu);
    let plan = VectorizationPlan { lane_axis, unrolled: AxisSet::EMPTY, ..plan };
    let collapsed_size = model.get_collapsed_size(plan);
    let points: f64 = kernel.axes.iter().map(|axis| axis.extent as f64).product();
    let bytes = |(arg, _): (usize, &Index)| kernel.params[arg].dtype.bytes() as f64;
    let footprint_bytes: usize = kernel.params.iter().map(|param| param.elements * param.dtype.bytes()).sum();
    let traffic_bytes = (points * kernel.list_accesses().map(bytes).sum::<f64>()).min(footprint_bytes as f64);
    let cycles = model.estimate_cycles(plan).max(traffic_bytes / CpuInfo::CACHE_BYTES_PER_CYCLE) as u64 + 1;
    let lanes = lane_axis.map(|axis| match plan.collapsed_axis_count > 0 {
        true => (
            axis,
            count_collapsed_rows(collapsed_size, model.count_register_lanes(axis + 1)).min(kernel.axes[axis].extent)
                as u32,
        ),
        false => (
            axis,
            choose_vector_width(
                &kernel,
                axis,
                model.count_register_lanes(axis),
                count_body_instructions(&kernel, &cpu.costs),
            ),
        ),
    });
    let interpreted_lanes = lanes.map_or(1, |(axis, lanes)| match kernel.axes[axis].kind {
        AxisKind::Parallel => (kernel.axes[axis].extent * collapsed_size)
            .clamp(MIN_INTERPRETED_LANES, crate::loops::MAX_INTERPRETED_LANES),
        _ => lanes as usize,
    });
    let size = count_body_instructions(&kernel, &cpu.costs) + LOOP_INSTRUCTIONS * kernel.axes.len() as f64;
    let dispatches = (points / interpreted_lanes as f64 * size) as u64;
    let registers =
        lanes.map_or(1, |(axis, lanes)| (lanes as usize * collapsed_size).div_ceil(model.count_register_lanes(axis)));
    let row_axis_count = choose_row_axis_count(&kernel, lane_axis);
    (
        LoopNest {
            lanes,
            collapsed_size: collapsed_size as u32,
            row_axis_count,
            cycles,
            dispatches,
            instruction_count: size as usize * registers,
            kernel,
        },
        repacks,
    )
}

fn count_body_instructions(kernel: &Kernel, costs: &CostTable) -> f64 {
    let count_instructions = |(node, _): &(Node, _)| match node {
        Node::Op(op, operands) => costs.count_instructions(*op, kernel.dtype(operands[operands.len() - 1])),
        Node::Load { .. } | Node::Index(_) | Node::InBounds(..) => ACCESS_INSTRUCTIONS,
        _ => 0.0,
    };
    kernel.nodes.iter().map(count_instructions).sum::<f64>() + ACCESS_INSTRUCTIONS * kernel.stores.len() as f64
}

fn choose_plan(kernel: &Kernel, model: &CostModel<'_>) -> VectorizationPlan {
    let axes = &kernel.axes;
    let size = count_body_instructions(kernel, &model.cpu.costs);

    let get_unroll_factor = |set: AxisSet| set.iter().map(|axis| axes[axis].extent as f64).product::<f64>();
    let unrollable: AxisSet = (0..axes.len()).filter(|&axis| kernel.can_unroll(axis)).collect();

    // Full unrolling makes all indices constant, so that guards fold and a tiny array stays in registers.
    let is_irregular =
        kernel.atoms.len() > axes.len() || kernel.nodes.iter().any(|(node, _)| matches!(node, Node::InBounds(..)));
    let is_parallel = axes.iter().all(|axis| axis.kind == AxisKind::Parallel);
    if is_parallel
        && get_unroll_factor(unrollable)
            <= if is_irregular { MAX_SCALARIZED_IRREGULAR_POINTS } else { MAX_SCALARIZED_POINTS }
        && get_unroll_factor(unrollable) * size <= MAX_UNROLLED_INSTRUCTIONS
    {
        return VectorizationPlan { unrolled: unrollable, ..VectorizationPlan::default() };
    }

    let mut candidates = vec![VectorizationPlan::default()];
    // Unrolling the trailing axes gives scalar code for one small matrix per iteration, with its guards folded.
    let get_trailing_axes = |first: usize| unrollable - (0..first).collect();
    let small_matrix_axes = (1..axes.len()).map(get_trailing_axes).find(|&set| {
        get_unroll_factor(set) <= MAX_SCALAR_UNROLL_FACTOR && get_unroll_factor(set) * size <= MAX_UNROLLED_INSTRUCTIONS
    });
    candidates.extend(
        small_matrix_axes
            .filter(|_| is_parallel)
            .map(|unrolled| VectorizationPlan { unrolled, ..VectorizationPlan::default() }),
    );
    let last_outer = axes.iter().rposition(|axis| !axis.is_reduction());
    for lanes in (0..axes.len()).rev().filter(|&axis| kernel.can_unroll(axis) || kernel.can_vectorize_reduction(axis)) {
        let others = unrollable - AxisSet::from_axis(lanes);
        let vectors = axes[lanes].extent.div_ceil(model.count_register_lanes(lanes)) as f64;
        if is_parallel && get_unroll_factor(others) * vectors * size <= MAX_STRAIGHT_LINE_INSTRUCTIONS {
            candidates.push(VectorizationPlan { lane_axis: Some(lanes), unrolled: others, collapsed_axis_count: 0 });
            continue;
        }
        // Unroll the short axes with a smaller stride than the lane axis, so that each cache line is used at once, and
        // a short axis whose reductions share their loads.
        let should_unroll = |&axis: &usize| {
            let has_smaller_stride =
                |(_, index): (usize, &Index)| (1..index.coefficient(lanes)).contains(&index.coefficient(axis));
            let is_shared = |(_, index): (usize, &Index)| index.coefficient(axis) == 0 && index.coefficient(lanes) == 1;
            let shares_loads = axes[lanes].is_reduction()
                && Some(axis) == last_outer
                && axis > 0
                && kernel.list_accesses().any(is_shared);
            others.contains(axis)
                && (axis > lanes
                    || kernel.list_accesses().any(has_smaller_stride)
                    || shares_loads && axes[axis].extent <= MAX_JAMMED_REDUCTIONS)
        };
        let short_axes: AxisSet = (0..axes.len()).filter(should_unroll).collect();
        let fits = get_unroll_factor(short_axes) <= MAX_VECTOR_UNROLL_FACTOR
            && get_unroll_factor(short_axes) * size <= MAX_UNROLLED_INSTRUCTIONS;
        candidates.push(VectorizationPlan {
            lane_axis: Some(lanes),
            unrolled: if fits { short_axes } else { AxisSet::EMPTY },
            collapsed_axis_count: 0,
        });
        // Alternatively, collapse the inner axes into the vectors, which are then contiguous in memory.
        let collapsed_axis_count = last_outer.map_or(0, |last| last.saturating_sub(lanes));
        if collapsed_axis_count > 0 && (lanes..=lanes + collapsed_axis_count).all(|axis| unrollable.contains(axis)) {
            let plan = VectorizationPlan { lane_axis: Some(lanes), unrolled: AxisSet::EMPTY, collapsed_axis_count };
            let (points, register_lanes) = (model.get_collapsed_size(plan), model.count_register_lanes(lanes + 1));
            let rows = count_collapsed_rows(points, register_lanes);
            if points <= MAX_COLLAPSED_POINTS
                && axes[lanes].extent >= rows
                && (rows * points / register_lanes) as f64 * size <= MAX_UNROLLED_INSTRUCTIONS
            {
                candidates.push(plan);
            }
        }
    }
    let costs = candidates.into_iter().map(|plan| (model.estimate_cycles(plan), plan));
    costs.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a choice").1
}

/// The fewest rows of `extent` elements that exactly fill two or more registers.
fn count_collapsed_rows(extent: usize, register_lanes: usize) -> usize {
    let fills = |lanes: usize| lanes.is_multiple_of(register_lanes) && lanes >= 2 * register_lanes;
    (1..=register_lanes).find(|rows| fills(rows.saturating_mul(extent))).unwrap_or(register_lanes)
}

fn count_leading_parallel_axes(kernel: &Kernel) -> usize {
    kernel.axes.iter().take_while(|axis| axis.kind == AxisKind::Parallel).count()
}

/// The inner extent with which to split a long lane axis, if there are too few rows outside it.
fn choose_row_split(kernel: &Kernel, lanes: usize) -> Option<usize> {
    let rows: usize = kernel.axes[..lanes].iter().map(|axis| axis.extent).product();
    let extent = kernel.axes[lanes].extent;
    let needs_split = (1..count_leading_parallel_axes(kernel)).contains(&lanes)
        && rows < TARGET_ROW_COUNT / ROW_SPLIT_FACTOR
        && extent >= ROW_SPLIT_FACTOR * TARGET_ROW_ELEMENTS;
    (TARGET_ROW_ELEMENTS / ROW_SPLIT_FACTOR..=2 * TARGET_ROW_ELEMENTS)
        .rev()
        .filter(|_| needs_split && kernel.can_unroll(lanes))
        .find(|&inner| extent.is_multiple_of(inner))
}

/// The fewest leading axes that give enough rows of a small enough size: each adds a division to a row's indices.
fn choose_row_axis_count(kernel: &Kernel, lane_axis: Option<usize>) -> usize {
    let available = count_leading_parallel_axes(kernel).min(lane_axis.map_or(usize::MAX, |axis| axis.max(1)));
    let count_points = |axes: &[Axis]| axes.iter().fold(1_usize, |all, axis| all.saturating_mul(axis.extent));
    let is_sufficient = |&count: &usize| {
        count_points(&kernel.axes[..count]) >= TARGET_ROW_COUNT
            && count_points(&kernel.axes[count..]) <= TARGET_ROW_ELEMENTS
    };
    (1..available).find(is_sufficient).unwrap_or(available)
}

/// The vector width of `axis`: several registers (interleaving) where that hides the latency of a dependence chain.
fn choose_vector_width(kernel: &Kernel, axis: usize, register_lanes: usize, size: f64) -> u32 {
    let extent = kernel.axes[axis].extent;
    let points: f64 = kernel.axes.iter().map(|axis| axis.extent as f64).product();
    let mut registers = match kernel.accumulators.len() {
        0 if points < MIN_INTERLEAVED_POINTS
            || size > LONG_BODY_INSTRUCTIONS && points < MIN_INTERLEAVED_LONG_BODY_POINTS =>
        {
            1
        }
        0 => 2,
        // A long body has enough instruction-level parallelism, and its compile time is superlinear.
        _ if size > LONG_BODY_INSTRUCTIONS => 1,
        1..=MAX_ACCUMULATORS_INTERLEAVED_BY_4 if size <= LONG_BODY_INSTRUCTIONS / 2.0 => 4,
        1..=MAX_ACCUMULATORS_INTERLEAVED_BY_2 => 2,
        _ => 1,
    };
    if kernel.axes[axis].kind == AxisKind::Parallel {
        // A short axis is one vector of exactly its length, which needs no loop and no mask.
        if extent <= register_lanes * registers.max(2) && extent.count_ones() <= 2 {
            return extent as u32;
        }
    }
    let is_wasteful = |lanes: usize| {
        extent.next_multiple_of(lanes) * LANES_PER_WASTED_LANE
            > extent.next_multiple_of(register_lanes) * (LANES_PER_WASTED_LANE + 1)
    };
    while registers > 1 && is_wasteful(register_lanes * registers) {
        registers /= 2;
    }
    (register_lanes * registers).min(extent.next_power_of_two()) as u32
}
