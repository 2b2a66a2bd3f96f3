//! Typed access to attributes.

use ferro_ir::{Class, DType, Dims, Literal, Type};
use smallvec::SmallVec;

use crate::error::{Error, Result, ensure};
use crate::limits;
use crate::tree::{self, Attr, AttrId, Tree, TreeOp, TypeNode};

pub type Integers = SmallVec<[i64; 8]>;

/// The attributes of an op, or the entries of a dictionary.
#[derive(Clone, Copy)]
pub struct Attrs<'t> {
    pub tree: &'t Tree<'t>,
    properties: &'t [(&'t str, AttrId)],
    entries: &'t [(AttrId, AttrId)],
}

/// An attribute, with its name for error messages.
#[derive(Clone, Copy)]
pub struct NamedAttr<'t> {
    tree: &'t Tree<'t>,
    name: &'t str,
    pub id: AttrId,
}

impl<'t> Attrs<'t> {
    pub fn from_op(tree: &'t Tree<'t>, op: &'t TreeOp<'t>) -> Self {
        let entries = match op.attributes.map(|id| tree.attr(id)) {
            Some(Attr::Dictionary(entries)) => entries.as_slice(),
            _ => &[],
        };
        Self { tree, properties: &op.properties, entries }
    }

    /// Returns `None` if `name` is missing or is VHLO's `none` placeholder.
    pub fn find(&self, name: &'t str) -> Option<NamedAttr<'t>> {
        let tree = self.tree;
        let is_name = |key| matches!(tree.attr(key), Attr::String(text) if **text == *name.as_bytes());
        let property = self.properties.iter().find(|property| property.0 == name).map(|property| property.1);
        let id = property.or_else(|| self.entries.iter().find(|entry| is_name(entry.0)).map(|entry| entry.1))?;
        let absent = matches!(*tree.attr(id), Attr::Type(ty) if matches!(tree.ty(ty), TypeNode::None));
        (!absent).then_some(NamedAttr { tree, name, id })
    }

    pub fn get(&self, name: &'t str) -> Result<NamedAttr<'t>> {
        self.find(name).ok_or_else(|| Error::invalid(format_args!("the attribute `{name}` is missing")))
    }

    /// Reads an attribute that may be missing.
    pub fn get_optional<T>(&self, name: &'t str, read: impl FnOnce(NamedAttr<'t>) -> Result<T>) -> Result<Option<T>> {
        self.find(name).map(read).transpose()
    }

    pub fn get_size(&self, name: &'t str) -> Result<usize> {
        self.get(name)?.to_size()
    }

    /// A list of sizes or axes, which is empty if it is missing.
    pub fn get_dims(&self, name: &'t str) -> Result<Dims> {
        Ok(self.get_optional(name, NamedAttr::to_dims)?.unwrap_or_default())
    }

    /// A list of integers, which is empty if it is missing.
    pub fn get_integers(&self, name: &'t str) -> Result<Integers> {
        Ok(self.get_optional(name, NamedAttr::to_integers)?.unwrap_or_default())
    }

    /// An array of attributes, which is empty if it is missing.
    pub fn get_items(&self, name: &'t str) -> Result<Vec<NamedAttr<'t>>> {
        Ok(self.get_optional(name, NamedAttr::to_items)?.unwrap_or_default())
    }

    /// A boolean, which is false if it is missing.
    pub fn get_flag(&self, name: &'t str) -> Result<bool> {
        Ok(self.get_optional(name, NamedAttr::to_integer)?.is_some_and(|value| value != 0))
    }

    pub fn get_string(&self, name: &'t str) -> Result<&'t str> {
        self.get(name)?.to_str()
    }

    /// The entries of the dictionary.
    pub fn entries(self) -> impl Iterator<Item = Result<(&'t str, NamedAttr<'t>)>> {
        let tree = self.tree;
        self.entries.iter().map(move |&(key, id)| {
            let name = NamedAttr { tree, name: "key", id: key }.to_str()?;
            Ok((name, NamedAttr { tree, name, id }))
        })
    }
}

impl<'t> NamedAttr<'t> {
    pub fn attr(self) -> &'t Attr<'t> {
        self.tree.attr(self.id)
    }

    pub fn mismatch_error(self, expected: &str) -> Error {
        let name = self.name;
        match self.attr() {
            Attr::Opaque { dialect, encoded } => Error::unsupported(format_args!(
                "the attribute `{name}`, which is {} bytes of the dialect `{dialect}`, as {expected}",
                encoded.len()
            )),
            _ => Error::invalid(format_args!("the attribute `{name}` is not {expected}")),
        }
    }

    pub fn to_integer(self) -> Result<i64> {
        match *self.attr() {
            Attr::Scalar { dtype, bits } if is_integer_or_bool(dtype) => Ok(extend_to_i64(dtype, bits)),
            _ => Err(self.mismatch_error("an integer")),
        }
    }

    pub fn to_size(self) -> Result<usize> {
        usize::try_from(self.to_integer()?).map_err(|_| self.mismatch_error("a size or an axis"))
    }

    pub fn to_float(self) -> Result<f64> {
        let Attr::Scalar { dtype, bits } = *self.attr() else { return Err(self.mismatch_error("a float")) };
        Literal::from_bits(dtype, bits.into()).get_float(0).ok_or_else(|| self.mismatch_error("a float"))
    }

    /// A list with an entry or two for each axis.
    pub fn to_integers(self) -> Result<Integers> {
        let (ty, bytes) = self.to_dense()?;
        if !is_integer_or_bool(ty.dtype) || ty.elements() > 2 * limits::MAX_RANK {
            return Err(self.mismatch_error("a short list of integers"));
        }
        let elements = bytes.chunks_exact(ty.dtype.bytes()).cycle().take(ty.elements());
        let bits = |element: &[u8]| element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        Ok(elements.map(|element| extend_to_i64(ty.dtype, bits(element))).collect())
    }

    pub fn to_dims(self) -> Result<Dims> {
        to_dims(&self.to_integers()?).map_err(|_| self.mismatch_error("a list of sizes or axes"))
    }

    /// A string, the name of a symbol, or a case of an enumeration.
    pub fn to_str(self) -> Result<&'t str> {
        let attr = match *self.attr() {
            Attr::Symbol(name) => self.tree.attr(name),
            ref other => other,
        };
        match attr {
            Attr::Keyword(keyword) => Ok(keyword),
            Attr::String(text) => str::from_utf8(text).map_err(|_| self.mismatch_error("UTF-8 text")),
            _ => Err(self.mismatch_error("a string")),
        }
    }

    pub fn to_type(self) -> Result<&'t TypeNode> {
        let Attr::Type(ty) = *self.attr() else { return Err(self.mismatch_error("a type")) };
        Ok(self.tree.ty(ty))
    }

    pub fn to_items(self) -> Result<Vec<Self>> {
        Ok(self.to_item_ids()?.iter().map(|&id| self.with_id(id)).collect())
    }

    /// The items of an array.
    pub fn to_item_ids(self) -> Result<&'t [AttrId]> {
        if let Attr::Array(items) = self.attr() { Ok(items) } else { Err(self.mismatch_error("an array")) }
    }

    /// The nested attribute `id`, under this attribute's name.
    pub fn with_id(self, id: AttrId) -> Self {
        Self { id, ..self }
    }

    pub fn to_dictionary(self) -> Result<Attrs<'t>> {
        let Attr::Dictionary(entries) = self.attr() else { return Err(self.mismatch_error("a dictionary")) };
        Ok(Attrs { tree: self.tree, properties: &[], entries })
    }

    /// A tensor's type, and a copy of its data. The copy of a splat has rank 0.
    pub fn to_tensor(self) -> Result<(&'t Type, Literal)> {
        let (ty, bytes) = self.to_dense()?;
        Ok((ty, tree::to_literal(ty, bytes)))
    }

    fn to_dense(self) -> Result<(&'t Type, &'t [u8])> {
        let Attr::Dense { ty, bytes } = self.attr() else { return Err(self.mismatch_error("a tensor")) };
        let size = bytes.len();
        ensure!(size == ty.bytes() || size == ty.dtype.bytes(), "{size} bytes do not make a {ty}");
        Ok((ty, bytes))
    }
}

pub fn to_dims(integers: &[i64]) -> Result<Dims> {
    let dim = |&value| usize::try_from(value).map_err(|_| Error::invalid(format_args!("{value} is negative")));
    integers.iter().map(dim).collect()
}

fn is_integer_or_bool(dtype: DType) -> bool {
    dtype.is_integer() || dtype == DType::Bool
}

/// Sign-extends or zero-extends `bits` from the width of `dtype`.
fn extend_to_i64(dtype: DType, bits: u64) -> i64 {
    let unused = 64 - dtype.bits();
    if dtype.class() == Class::Signed { (bits as i64) << unused >> unused } else { (bits << unused >> unused) as i64 }
}
