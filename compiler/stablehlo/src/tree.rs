//! A program as a tree of generic ops, independent of the input syntax.
//!
//! Ops and attributes have their VHLO names, without a version suffix. Every id is in range, but nothing else is
//! checked: attributes and types may form cycles, so every traversal bounds its depth.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use ferro_ir::{Class, DType, Literal, Type};
use ferro_program::{Dimension, ValueInfo};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::error::{Error, Result, ensure};
use crate::limits;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttrId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TypeId(pub u32);

/// A block argument or an op's result, numbered across the whole tree.
pub type ValueId = u32;

pub type ArrayTypes<'t> = SmallVec<[&'t Type; 4]>;
pub type LeafTypes<'t> = SmallVec<[&'t TypeNode; 4]>;

pub struct Tree<'a> {
    pub attrs: Vec<Attr<'a>>,
    pub types: Vec<TypeNode>,
    pub value_types: Vec<TypeId>,
    /// The parameters of each quantized tensor type, whose node has the storage dtype.
    pub quantizations: FxHashMap<TypeId, Quantization>,
    /// The module.
    pub root: TreeOp<'a>,
    /// The entry function, if the caller selects one.
    pub entry_name: Option<&'a str>,
}

pub struct TreeOp<'a> {
    /// `stablehlo` stands for VHLO too, and for the ops of `func`.
    pub dialect: &'a str,
    pub name: &'a str,
    pub operands: SmallVec<[ValueId; 4]>,
    pub results: Range<ValueId>,
    /// The inherent attributes.
    pub properties: Vec<(&'a str, AttrId)>,
    /// A dictionary of the discardable attributes.
    pub attributes: Option<AttrId>,
    pub regions: Vec<TreeRegion<'a>>,
    pub location: AttrId,
}

/// A region of one block, which is all that StableHLO allows.
#[derive(Default)]
pub struct TreeRegion<'a> {
    pub params: Range<ValueId>,
    /// The location of each parameter, where the program gives one. It may be shorter than `params`.
    pub param_locations: Vec<Option<AttrId>>,
    pub ops: Vec<TreeOp<'a>>,
}

pub enum TypeNode {
    /// A token is a rank-0 array.
    Array(Type),
    /// A ranked tensor with dynamic dimensions.
    Dynamic(ValueInfo),
    Element(DType),
    /// An operand type of a dot algorithm, which no array has.
    Tf32,
    Tuple(Vec<TypeId>),
    Function {
        results: Vec<TypeId>,
    },
    /// VHLO's placeholder for an absent optional attribute.
    None,
    /// A description of a type that no graph can hold. It is an error only once an imported op has it.
    Unsupported(&'static str),
    /// An array above the size limit. It is also an error only once an imported op has it.
    TooLarge(Type),
}

/// A `!quant.uniform` element type: a stored integer `q` represents `(q - zero_point) * scale`.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantization {
    pub storage: DType,
    /// The least and the greatest stored integer.
    pub range: [i64; 2],
    pub expressed: DType,
    /// The axis that `scales` and `zero_points` index, or `None` if they have one entry for the whole tensor.
    pub axis: Option<usize>,
    pub scales: Vec<f64>,
    pub zero_points: Vec<i64>,
}

impl Quantization {
    /// The dtype that stores integers of `bits` bits, and their full range.
    pub fn find_storage(is_signed: bool, bits: u32) -> Option<(DType, [i64; 2])> {
        let class = if is_signed { Class::Signed } else { Class::Unsigned };
        let dtype = DType::ALL.iter().copied().find(|dtype| dtype.class() == class && dtype.bits() >= bits)?;
        let count = (2..=32).contains(&bits).then(|| 1_i64 << bits)?;
        Some((dtype, if is_signed { [-count / 2, count / 2 - 1] } else { [0, count - 1] }))
    }
}

pub enum Attr<'a> {
    /// A boolean, an integer or a float.
    Scalar {
        dtype: DType,
        bits: u64,
    },
    /// Little-endian elements of at least a byte each, whose unused bits are arbitrary. One alone is a splat.
    Dense {
        ty: Type,
        bytes: Cow<'a, [u8]>,
    },
    String(Cow<'a, [u8]>),
    /// A reference to the symbol that this string names.
    Symbol(AttrId),
    /// A case of an enumeration, such as `LT`.
    Keyword(&'a str),
    Type(TypeId),
    Array(Vec<AttrId>),
    Dictionary(Vec<(AttrId, AttrId)>),
    Alias(Box<OutputOperandAlias>),
    Sdy(Box<SdyAttr<'a>>),
    /// A location in a file.
    FileLocation {
        file: AttrId,
        line: u64,
    },
    /// The line and column of an op in the program text, with its `loc(...)` as `origin`.
    TextLocation {
        line: usize,
        column: usize,
        origin: Option<AttrId>,
    },
    /// A location that wraps another: with a name, as the callee of a call site, or as the first of several.
    NestedLocation {
        name: Option<AttrId>,
        inner: AttrId,
    },
    /// An attribute that the importer does not decode, in its dialect's encoding. For text, that is the bracketed
    /// group.
    Opaque {
        dialect: &'a str,
        encoded: &'a [u8],
    },
}

/// An attribute of Shardy's dialect.
pub enum SdyAttr<'a> {
    MeshAxis {
        name: &'a [u8],
        size: i64,
    },
    Mesh {
        axes: Vec<AttrId>,
        devices: Vec<i64>,
    },
    /// The sub-axis of `size` devices whose more major sub-axes have `pre_size` devices in total.
    SubAxis {
        pre_size: i64,
        size: i64,
    },
    Axis {
        name: &'a [u8],
        sub_axis: Option<AttrId>,
    },
    /// The sharding of one axis of an array.
    Dimension {
        axes: Vec<AttrId>,
        closed: bool,
    },
    Sharding {
        mesh: AttrId,
        dims: Vec<AttrId>,
        unreduced: Vec<AttrId>,
    },
    /// For each operand and then each result, an array of the [`SdyAttr::Factors`] of its axes.
    Rule {
        sizes: Vec<i64>,
        arrays: Vec<AttrId>,
    },
    Factors(Vec<i64>),
    /// The groups of a collective: the devices that differ only along some axes.
    Groups {
        mesh: AttrId,
        axes: AttrId,
    },
}

/// A custom call result that aliases an operand. The paths are tuple indices.
pub struct OutputOperandAlias {
    pub result_path: Vec<i64>,
    pub operand: i64,
    pub operand_path: Vec<i64>,
}

impl TypeNode {
    /// An array type, if it is within the limits. A negative extent is dynamic.
    pub fn array(dtype: DType, extents: &[i64]) -> Self {
        let Ok(shape) = extents.iter().map(|&extent| usize::try_from(extent)).collect() else {
            let shape =
                extents.iter().map(|&extent| usize::try_from(extent).map_or(Dimension::Unknown, Dimension::Fixed));
            let shape = Some(shape.collect());
            return Self::Dynamic(ValueInfo { name: String::new(), dtype: Some(dtype), shape, is_static: false });
        };
        let ty = Type { dtype, shape };
        match ty.validate() {
            Ok(()) => Self::Array(ty),
            Err(_) if ty.rank() > limits::MAX_RANK => Self::Unsupported("arrays of so large a rank"),
            Err(_) => Self::TooLarge(ty),
        }
    }

    /// The type of a static array.
    pub fn to_array(&self) -> Result<&Type> {
        match self {
            Self::Array(ty) => Ok(ty),
            Self::Dynamic(_) => Err(Error::unsupported(
                "dynamic shapes here; `pjrt::Model` and `ferro run` specialize a program for its arguments",
            )),
            Self::Unsupported(feature) => Err(Error::unsupported(feature)),
            Self::TooLarge(ty) => Err(Error::too_large(ty)),
            _ => Err(Error::invalid("a value is not a tensor, a token or a tuple")),
        }
    }

    /// Checks that an array of type `found` may have this declared type.
    pub fn check_array(&self, found: &Type) -> Result<()> {
        if let Self::Dynamic(expected) = self {
            ensure!(expected.accepts(found), "a value is declared as {expected}, but is {found}");
        } else {
            let expected = if let Self::Element(dtype) = *self { &Type::scalar(dtype) } else { self.to_array()? };
            ensure!(found == expected, "a value is declared as {expected}, but is {found}");
        }
        Ok(())
    }
}

impl<'a> TreeOp<'a> {
    /// An op with no operands, results, attributes or regions.
    pub fn new(dialect: &'a str, name: &'a str, location: AttrId) -> Self {
        let (operands, properties, regions) = Default::default();
        Self { dialect, name, operands, results: 0..0, properties, attributes: None, regions, location }
    }
}

impl Attr<'_> {
    /// A list of i64.
    pub fn from_integers(integers: impl IntoIterator<Item = i64>) -> Self {
        let bytes: Vec<u8> = integers.into_iter().flat_map(i64::to_le_bytes).collect();
        Self::Dense { ty: Type::new(DType::I64, &[bytes.len() / 8]), bytes: bytes.into() }
    }
}

impl<'a> Tree<'a> {
    /// A module with no region yet, at an unknown location.
    pub fn new_module() -> Self {
        let (types, value_types, quantizations) = Default::default();
        let root = TreeOp::new("builtin", "module", AttrId(0));
        Self { attrs: vec![Attr::Keyword("unknown")], types, value_types, quantizations, root, entry_name: None }
    }

    pub fn add_attr(&mut self, attr: Attr<'a>) -> AttrId {
        self.attrs.push(attr);
        AttrId(self.attrs.len() as u32 - 1)
    }

    pub fn add_type(&mut self, node: TypeNode) -> TypeId {
        self.types.push(node);
        TypeId(self.types.len() as u32 - 1)
    }

    pub fn add_values(&mut self, types: &[TypeId]) -> Range<ValueId> {
        let first = self.value_types.len() as ValueId;
        self.value_types.extend(types);
        first..self.value_types.len() as ValueId
    }

    pub fn attr(&self, id: AttrId) -> &Attr<'a> {
        &self.attrs[id.0 as usize]
    }

    pub fn ty(&self, id: TypeId) -> &TypeNode {
        &self.types[id.0 as usize]
    }

    pub fn value_type(&self, value: ValueId) -> TypeId {
        self.value_types[value as usize]
    }

    /// The module and every op in it.
    pub fn iter_ops(&self) -> impl Iterator<Item = &TreeOp<'a>> {
        let mut pending = vec![&self.root];
        std::iter::from_fn(move || {
            pending.pop().inspect(|op| pending.extend(op.regions.iter().flat_map(|region| &region.ops)))
        })
    }

    /// The types of `ids`, in order, with tuples flattened.
    pub fn flatten_types(&self, ids: impl IntoIterator<Item = TypeId>) -> Result<LeafTypes<'_>> {
        let mut leaves = LeafTypes::new();
        ids.into_iter().try_for_each(|id| self.flatten_into(id, 0, &mut 0, &mut leaves))?;
        Ok(leaves)
    }

    pub fn flatten_value_types(&self, values: &Range<ValueId>) -> Result<LeafTypes<'_>> {
        self.flatten_types(values.clone().map(|value| self.value_type(value)))
    }

    /// How many arrays a value of this type flattens to.
    pub fn count_arrays(&self, id: TypeId) -> Result<usize> {
        if matches!(self.ty(id), TypeNode::Tuple(_)) { Ok(self.flatten_types([id])?.len()) } else { Ok(1) }
    }

    fn flatten_into<'t>(
        &'t self,
        id: TypeId,
        depth: usize,
        visited: &mut usize,
        leaves: &mut LeafTypes<'t>,
    ) -> Result<()> {
        *visited += 1;
        ensure!(depth < limits::MAX_DATA_DEPTH && *visited < limits::MAX_TUPLE_ELEMENTS, "a tuple is too large");
        match self.ty(id) {
            TypeNode::Tuple(elements) => {
                elements.iter().try_for_each(|&element| self.flatten_into(element, depth + 1, visited, leaves))?;
            }
            leaf => leaves.push(leaf),
        }
        Ok(())
    }
}

/// Unpacks bit-packed booleans to one byte each. Splats and other dtypes are returned unchanged.
pub fn unpack_booleans<'a>(ty: &Type, bytes: Cow<'a, [u8]>) -> Cow<'a, [u8]> {
    let count = ty.elements();
    if ty.dtype != DType::Bool || bytes.len() != count.div_ceil(8) || matches!(*bytes, [0 | 0xff]) {
        return bytes;
    }
    (0..count).map(|index| bytes[index / 8] >> (index % 8) & 1).collect()
}

/// A copy of the data of an [`Attr::Dense`], which are all of its elements or one. The copy of a splat has rank 0.
pub fn to_literal(ty: &Type, bytes: &[u8]) -> Literal {
    let stored = if bytes.len() == ty.bytes() { ty.clone() } else { Type::scalar(ty.dtype) };
    let bytes: Arc<[u8]> = match ty.dtype.bits() {
        bits @ ..8 => bytes.iter().map(|byte| byte & ((1 << bits) - 1)).collect(),
        _ => bytes.into(),
    };
    Literal { ty: stored, bytes }
}
