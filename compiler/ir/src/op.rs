//! The ops of the graph. Unless stated otherwise, an op has the semantics of the StableHLO op of the same name.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Attention, Collective, DType, Dims, Elementwise, Func, Linalg, Literal, Type, complement_axes};

/// A nested function. Those of reductions, scans, scatters and sorts are *scalar*: once the passes have run they hold
/// rank-0 constants and elementwise ops only. A combiner of N arrays takes N accumulators, then N elements.
pub type Region = Arc<Func>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum OpKind {
    /// A splat is written as the broadcast of a rank-0 constant.
    Constant(Literal),
    Iota {
        ty: Type,
        axis: usize,
    },
    Elementwise(Elementwise),

    /// Operand axis `i` becomes result axis `axes[i]`, and is repeated if its extent is 1.
    Broadcast {
        shape: Dims,
        axes: Dims,
    },
    /// Result axis `i` is operand axis `permutation[i]`.
    Transpose {
        permutation: Dims,
    },
    Reshape {
        shape: Dims,
    },
    Slice {
        starts: Dims,
        limits: Dims,
        strides: Dims,
    },
    Reverse {
        axes: Dims,
    },
    /// Operands: the array and a rank-0 padding value.
    Pad(SmallVec<[Padding; 2]>),
    Concatenate {
        axis: usize,
    },
    /// Operands: the array and a rank-0 start for each axis, of any integer types.
    DynamicSlice {
        sizes: Dims,
    },
    /// Operands: the array and the indices.
    Gather {
        map: Box<IndexMap>,
        slice_sizes: Dims,
    },

    /// Operands: the array, the update and a rank-0 start for each axis, of any integer types.
    DynamicUpdateSlice,
    /// Operands: N arrays, the indices, N updates. Updates apply in row-major order of their indices; a window that is
    /// not wholly inside the array is dropped.
    Scatter {
        map: Box<IndexMap>,
        unique: bool,
        combiner: Region,
    },

    /// Operands: N arrays, then N rank-0 initial values. `axes` is sorted. Elements are combined in row-major order,
    /// with any association. The initial value of a sum or a product is applied once; any other must be an identity.
    Reduce {
        axes: Dims,
        combiner: Region,
    },
    /// Operands and order as for `Reduce`; base-dilation holes and padding are skipped.
    ReduceWindow {
        window: Vec<WindowAxis>,
        combiner: Region,
    },
    /// Operands: the array, the source and a rank-0 initial value. The passes expand it.
    SelectAndScatter {
        window: Vec<WindowAxis>,
        select: Region,
        combiner: Region,
    },
    /// An inclusive prefix scan of N arrays along `axis`.
    Scan {
        axis: usize,
        reverse: bool,
        combiner: Region,
    },

    /// Both operands have one type. Products are formed and summed in `result.accumulator()`.
    Dot {
        axes: Box<DotAxes>,
        result: DType,
        precision: Precision,
    },
    /// Typed as `Dot` is.
    Convolution {
        conv: Box<Convolution>,
        result: DType,
    },
    /// The passes decompose it. A target that has a kernel for it forms it again from the simplified graph.
    Attention(Box<Attention>),

    /// A stable sort of N arrays; the comparator takes a pair from each. The passes turn it into `SortByKey`, or into
    /// a sorting network.
    Sort {
        axis: usize,
        comparator: Region,
    },
    /// A stable sort of N arrays along their last axis, ordered by the first `keys.len()` of them.
    SortByKey {
        keys: Vec<SortKey>,
    },
    /// The `k` largest elements along the last axis in total order, and their i32 indices. Ties keep their order.
    TopK {
        k: usize,
    },
    Fft {
        kind: FftKind,
        lengths: Dims,
    },
    Linalg(Linalg),

    /// Returns its operands, in the same buffers. No rewrite crosses it, and its operands are computed before any later
    /// op.
    Barrier,

    /// Operands: the loop-carried values, one for each result of `body`, then the loop invariants. `condition` and
    /// `body` take all of them. `trip_count` is exact, and is set only if `condition` has no effects and so can be
    /// skipped.
    While {
        condition: Region,
        body: Region,
        trip_count: Option<u64>,
    },
    /// Operands: a rank-0 i32 branch index, then the arguments. An out-of-range index selects the last branch.
    Case {
        branches: Vec<Region>,
    },
    CustomCall(Arc<CustomCall>),

    Collective(Arc<Collective>),
    /// A sharding annotation. `entry` indexes the partitioner's table of annotations; partitioning removes these ops.
    ShardingAnnotation {
        entry: usize,
        results: Vec<Type>,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Padding {
    pub low: i64,
    pub high: i64,
    pub interior: usize,
}

/// How the indices of a gather or a scatter address its array. The *windowed* array is a gather's result, or a
/// scatter's updates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct IndexMap {
    /// The axes of the windowed array that index within a window (StableHLO's `offset_dims` or `update_window_dims`).
    pub window_axes: Dims,
    /// The axes of the array along which a window has one element and no axis.
    pub collapsed_axes: Dims,
    pub array_batch_axes: Dims,
    pub index_batch_axes: Dims,
    /// The axis of the array that each component of an index vector addresses.
    pub indexed_axes: Dims,
    /// The axis of the indices that holds the components; their rank, if there is one component and no such axis.
    pub index_vector_axis: usize,
}

/// The window parameters of one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowAxis {
    pub size: usize,
    pub stride: usize,
    pub pad_low: i64,
    pub pad_high: i64,
    pub base_dilation: usize,
    pub window_dilation: usize,
}

/// The result has the batch axes, then the free axes of the left operand, then those of the right.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DotAxes {
    pub lhs_batch: Dims,
    pub rhs_batch: Dims,
    pub lhs_contracting: Dims,
    pub rhs_contracting: Dims,
}

/// A convolution. A reversed window is a `Reverse` of the kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    /// The input's batch axis, its feature axis, then its spatial axes.
    pub input_axes: Dims,
    /// The kernel's output-feature axis, its input-feature axis, then its spatial axes.
    pub kernel_axes: Dims,
    /// The result's batch axis, its feature axis, then its spatial axes.
    pub output_axes: Dims,
    pub window: Vec<WindowAxis>,
    pub feature_groups: usize,
    pub batch_groups: usize,
    pub precision: Precision,
}

/// The lowest precision at which a contraction may multiply f32 or complex64 operands. A back end may use a higher one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Precision {
    /// The operands are not rounded.
    #[default]
    Full,
    /// The operands may be rounded to TF32, which has 10 mantissa bits.
    Tf32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SortKey {
    pub descending: bool,
    /// Floats are in IEEE 754 total order. Otherwise both zeros are equal, and all NaNs are equal and greatest.
    pub total_order: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FftKind {
    Forward,
    Inverse,
    RealForward,
    RealInverse,
}

/// A call to a handler that the host registered.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CustomCall {
    pub target: String,
    pub attributes: Vec<(String, Attribute)>,
    /// The row-major result types; a front end inserts transposes for any other layout.
    pub results: Vec<Type>,
    /// The shape passed to the handler for each operand and then each result: the shape before any layout transpose.
    pub declared_shapes: Vec<Dims>,
    /// Pairs of an operand index and the index of the result that aliases it.
    pub aliases: Vec<(usize, usize)>,
    pub has_effects: bool,
}

impl CustomCall {
    /// The call from which `rng` takes its key. It has no operands, and the runtime returns a new u64 each time.
    pub fn make_rng_key_call() -> Self {
        Self {
            target: "ferro.next_rng_key".into(),
            attributes: Vec::new(),
            results: vec![Type::scalar(crate::DType::U64)],
            declared_shapes: vec![Dims::new()],
            aliases: Vec::new(),
            has_effects: true,
        }
    }

    pub fn is_rng_key_call(&self) -> bool {
        *self == Self::make_rng_key_call()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Attribute {
    /// A rank-0 literal is a scalar attribute, any other an array.
    Literal(Literal),
    String(Vec<u8>),
    Dictionary(Vec<(String, Attribute)>),
}

impl DotAxes {
    /// The axes of the left operand that are neither batched nor contracted.
    pub fn lhs_free(&self, rank: usize) -> Dims {
        complement_axes(rank, &[&self.lhs_batch, &self.lhs_contracting])
    }

    pub fn rhs_free(&self, rank: usize) -> Dims {
        complement_axes(rank, &[&self.rhs_batch, &self.rhs_contracting])
    }
}

impl WindowAxis {
    /// The identity window: size 1, stride 1, no padding and no dilation.
    pub const UNIT: Self = Self { size: 1, stride: 1, pad_low: 0, pad_high: 0, base_dilation: 1, window_dilation: 1 };
}

/// Lists the regions of an op, with the mutability of `$kind`.
macro_rules! regions {
    ($kind:expr, $($borrow:tt)+) => {
        match $kind {
            OpKind::Scatter { combiner, .. }
            | OpKind::Reduce { combiner, .. }
            | OpKind::ReduceWindow { combiner, .. }
            | OpKind::Scan { combiner, .. }
            | OpKind::Sort { comparator: combiner, .. } => [combiner].into_iter().collect(),
            OpKind::SelectAndScatter { select, combiner, .. } => [select, combiner].into(),
            OpKind::Attention(attention) => [$($borrow)+ attention.score].into_iter().collect(),
            OpKind::While { condition, body, .. } => [condition, body].into(),
            OpKind::Case { branches } => SmallVec::from_iter(branches),
            _ => SmallVec::new(),
        }
    };
}

impl OpKind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Elementwise(op) => op.name(),
            Self::Constant(_) => "constant",
            Self::Iota { .. } => "iota",
            Self::Broadcast { .. } => "broadcast",
            Self::Transpose { .. } => "transpose",
            Self::Reshape { .. } => "reshape",
            Self::Slice { .. } => "slice",
            Self::Reverse { .. } => "reverse",
            Self::Pad(_) => "pad",
            Self::Concatenate { .. } => "concatenate",
            Self::DynamicSlice { .. } => "dynamic_slice",
            Self::Gather { .. } => "gather",
            Self::DynamicUpdateSlice => "dynamic_update_slice",
            Self::Scatter { .. } => "scatter",
            Self::Reduce { .. } => "reduce",
            Self::ReduceWindow { .. } => "reduce_window",
            Self::SelectAndScatter { .. } => "select_and_scatter",
            Self::Scan { .. } => "scan",
            Self::Dot { .. } => "dot",
            Self::Convolution { .. } => "convolution",
            Self::Attention(_) => "attention",
            Self::Sort { .. } => "sort",
            Self::SortByKey { .. } => "sort_by_key",
            Self::TopK { .. } => "top_k",
            Self::Fft { .. } => "fft",
            Self::Linalg(linalg) => linalg.name(),
            Self::Barrier => "optimization_barrier",
            Self::While { .. } => "while",
            Self::Case { .. } => "case",
            Self::CustomCall(_) => "custom_call",
            Self::Collective(collective) => collective.name(),
            Self::ShardingAnnotation { .. } => "sharding_annotation",
        }
    }

    /// The nested functions.
    pub fn regions(&self) -> SmallVec<[&Region; 2]> {
        regions!(self, &)
    }

    pub fn regions_mut(&mut self) -> SmallVec<[&mut Region; 2]> {
        regions!(self, &mut)
    }

    /// Whether the op must execute, in program order, even if its results are unused.
    pub fn has_effects(&self) -> bool {
        match self {
            Self::CustomCall(call) => call.has_effects,
            Self::Collective(_) | Self::ShardingAnnotation { .. } => true,
            _ => self.regions().iter().any(|region| region.has_effects()),
        }
    }

    /// Whether the op is excluded from CSE and LICM.
    pub fn is_pinned(&self) -> bool {
        matches!(self, Self::Barrier | Self::Elementwise(Elementwise::ReducePrecision { .. })) || self.has_effects()
    }
}
