//! The code for one iteration of a kernel's innermost loop.

mod address;
mod load;

use ferro_kernel::FunctionBuilder;
use ferro_kernel::code::{MemoryRef, Prim, Reg, Ty};
use ferro_kernel::expand::{self, ElementRegs};
use ferro_schedule::kernel::{AxisDependences, Kernel, Node, NodeId, Store};
use smallvec::SmallVec;

/// The largest interleaved access group, such as a 3x3 matrix, that is loaded contiguously and then shuffled.
const MAX_RECORD_FIELDS: i64 = 9;

/// The inputs that are constant for a kernel.
#[derive(Clone, Copy)]
pub struct EmitContext<'a> {
    pub kernel: &'a Kernel,
    pub dependences: &'a AxisDependences,
    pub memory: &'a [MemoryRef],
    /// The type of scalar indices, which is wide enough for all of them.
    pub index_type: Ty,
    /// Whether vectors map to CPU SIMD registers, which have cheap shuffles and narrow element types.
    pub is_native: bool,
}

/// The shape of a vector: `width` consecutive indices of `axis`, starting at its loop index.
#[derive(Clone, Copy)]
pub struct Lanes {
    pub axis: usize,
    pub width: u32,
    /// How many of those indices are in bounds, unless all are.
    pub count: Option<Reg>,
    /// The product of the extents of the axes after `axis` that are collapsed into the vector, or 1. These vary faster.
    pub collapsed_size: u32,
}

impl Lanes {
    pub fn lane_count(&self) -> u32 {
        self.width * self.collapsed_size
    }

    /// Each vectorised axis, with its stride in lanes and its extent within the vector.
    pub fn list_axes(self, kernel: &Kernel) -> impl Iterator<Item = (usize, u32, u32)> {
        (self.axis..kernel.axes.len()).scan(self.lane_count(), move |span, axis| {
            let extent = if axis == self.axis { self.width } else { kernel.axes[axis].extent as u32 };
            (axis == self.axis || *span > 1).then(|| {
                *span /= extent;
                (axis, *span, extent)
            })
        })
    }
}

/// The indices of the enclosing loops, and what is known inside them.
#[derive(Clone, Default)]
pub struct LoopState {
    pub indices: Vec<Reg>,
    pub lanes: Option<Lanes>,
    /// For each node, its value if it is a guard that is constant here. May be empty.
    pub guard_values: Vec<Option<bool>>,
}

/// Emits the nodes of a kernel for one iteration, each at most once.
pub struct BodyEmitter<'a> {
    context: EmitContext<'a>,
    state: &'a LoopState,
    /// The values of `CurrentAccumulator` and of `FinalAccumulator`.
    accumulators: &'a [ElementRegs],
    partials: &'a [ElementRegs],
    nodes: Vec<Option<ElementRegs>>,
}

impl<'a> BodyEmitter<'a> {
    pub fn new(
        context: EmitContext<'a>,
        state: &'a LoopState,
        accumulators: &'a [ElementRegs],
        partials: &'a [ElementRegs],
    ) -> Self {
        Self { context, state, accumulators, partials, nodes: vec![None; context.kernel.nodes.len()] }
    }

    pub fn emit_node(&mut self, b: &mut FunctionBuilder, id: NodeId) -> ElementRegs {
        if let Some(element) = self.nodes[id.0] {
            return element;
        }
        let kernel = self.context.kernel;
        let dtype = kernel.dtype(id);
        let element = match kernel.node(id) {
            _ if let Some(value) = self.get_known_guard(id) => ElementRegs::constant(b, dtype, value.into()),
            Node::Constant(bits) => ElementRegs::constant(b, dtype, *bits),
            Node::Index(index) => {
                ElementRegs::from_regs(dtype, &[self.emit_index(b, index, expand::get_storage_type(dtype).0)])
            }
            Node::InBounds(index, bound) => {
                let ty = if self.varies_across_lanes(index) && self.fits_i16_lanes(index, *bound) {
                    Ty::I16
                } else if self.varies_across_lanes(index) && i32::try_from(*bound).is_ok() {
                    self.choose_lane_type(index, 1)
                } else {
                    self.context.index_type
                };
                let operands = [self.emit_index(b, index, ty), b.int(ty, *bound)];
                ElementRegs::from_regs(dtype, &[b.prim(Prim::ULt, &operands)])
            }
            Node::Load { arg, index, guard } => self.load(b, *arg, index, *guard),
            Node::Op(op, operands) => {
                let operands: SmallVec<[ElementRegs; 3]> =
                    operands.iter().map(|&operand| self.emit_node(b, operand)).collect();
                expand::emit_elementwise(b, *op, &operands)
            }
            Node::CurrentAccumulator(accumulator) | Node::FinalAccumulator(accumulator) => {
                self.accumulators[*accumulator]
            }
            Node::OtherAccumulator(accumulator) => self.partials[*accumulator],
        };
        self.nodes[id.0] = Some(element);
        element
    }

    /// Computes all stored values and then stores them. The stores of an interleaved access group become one.
    pub fn emit_stores(&mut self, b: &mut FunctionBuilder) {
        let mut stores: Vec<&Store> = self.context.kernel.stores.iter().collect();
        stores.sort_by_key(|store| (store.arg, store.index.constant));
        let width = self.state.lanes.map_or(1, |lanes| lanes.lane_count());
        let mut pending = Vec::new();
        let mut rest = &stores[..];
        while let Some(first) = rest.first() {
            let uncollapsed_lanes = self.state.lanes.filter(|lanes| lanes.collapsed_size == 1);
            let stride =
                uncollapsed_lanes.and_then(|lanes| self.context.dependences.get_stride(&first.index, lanes.axis));
            let is_in_group = |(offset, store): (i64, &&Store)| {
                (store.arg, store.guard) == (first.arg, first.guard) && store.index == first.index.clone() + offset
            };
            let group =
                stride.and_then(|stride| rest.get(..usize::try_from(stride).ok().filter(|&stride| stride > 0)?));
            let group = group.filter(|group| (0..).zip(*group).all(is_in_group)).unwrap_or(&rest[..1]);
            rest = &rest[group.len()..];
            let mut values: SmallVec<[Reg; 2]> = SmallVec::new();
            for store in group {
                let components = self.emit_node(b, store.value).to_storage(b);
                values.extend(components.into_iter().map(|component| b.splat(component, width)));
            }
            let mask = self.emit_mask(b, first.guard);
            pending.push((self.emit_access(b, first.arg, &first.index, mask, width), values));
        }
        pending.into_iter().for_each(|(access, values)| b.store(access, &values));
    }

    fn get_known_guard(&self, id: NodeId) -> Option<bool> {
        self.state.guard_values.get(id.0).copied().flatten()
    }

    /// `None` if the guard always holds.
    pub fn emit_mask(&mut self, b: &mut FunctionBuilder, guard: Option<NodeId>) -> Option<Reg> {
        guard.map(|guard| self.emit_node(b, guard).regs()[0]).filter(|&mask| b.as_constant(mask) != Some(1))
    }
}

/// Applies `map` to each register of `elements`.
pub fn map_registers(elements: &[ElementRegs], mut map: impl FnMut(Reg) -> Reg) -> Vec<ElementRegs> {
    let map_element = |element: &ElementRegs| {
        let regs: SmallVec<[Reg; 2]> = element.regs().iter().map(|&reg| map(reg)).collect();
        ElementRegs::from_regs(element.dtype, &regs)
    };
    elements.iter().map(map_element).collect()
}
