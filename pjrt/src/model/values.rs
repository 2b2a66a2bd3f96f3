//! The inputs and outputs of a [`Model`](crate::Model).

use std::sync::Arc;
use std::{fmt, ops};

use crate::{Argument, Array, ArrayView, Buffer, Code, DType, Error, Result, Shape};

/// The declaration of a model's input or output. It prints as its type, such as `i64[batch_size,128]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ValueInfo {
    /// The model's name for it. If it has no unique one, `arg0`, `arg1`, ... for inputs and `arr_0`, ... for outputs.
    pub name: String,
    /// Whether `name` is the model's own.
    pub has_name: bool,
    /// The element type, if the model declares it.
    pub dtype: Option<DType>,
    /// The dimensions, if the model declares the rank.
    pub dims: Option<Vec<Dimension>>,
}

/// A declared dimension.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dimension {
    /// Every array has this extent.
    Fixed(usize),
    /// The extent may differ between calls. This is its name, or `?`.
    Variable(String),
}

impl ValueInfo {
    /// Converts `declarations`, and names those without a unique name `{prefix}{index}`.
    pub(super) fn convert_all(declarations: &[ferro_frontend::ValueInfo], prefix: &str) -> Arc<[Self]> {
        let convert_dimension = |dimension: &ferro_frontend::Dimension| match dimension {
            ferro_frontend::Dimension::Fixed(extent) => Dimension::Fixed(*extent),
            ferro_frontend::Dimension::Symbolic(name) => Dimension::Variable(name.clone()),
            ferro_frontend::Dimension::Unknown => Dimension::Variable("?".into()),
        };
        let mut used_names = std::collections::HashSet::new();
        let convert = |(index, declared): (usize, &ferro_frontend::ValueInfo)| {
            let has_name = !declared.name.is_empty() && !used_names.contains(&declared.name);
            let mut name = if has_name { declared.name.clone() } else { format!("{prefix}{index}") };
            while !used_names.insert(name.clone()) {
                name.push('_');
            }
            let dims = declared.shape.as_ref().map(|shape| shape.iter().map(convert_dimension).collect());
            Self { name, has_name, dtype: declared.dtype.map(DType::from_ir), dims }
        };
        declarations.iter().enumerate().map(convert).collect()
    }

    /// Whether an array of `shape` matches the declaration.
    pub fn accepts(&self, shape: &Shape) -> bool {
        let accepts_extent = |(dimension, extent): (&Dimension, &usize)| match dimension {
            Dimension::Fixed(fixed) => fixed == extent,
            Dimension::Variable(_) => true,
        };
        self.dtype.is_none_or(|dtype| dtype == shape.dtype)
            && (self.dims.as_ref())
                .is_none_or(|dims| dims.len() == shape.dims.len() && dims.iter().zip(&shape.dims).all(accepts_extent))
    }

    /// The declared shape, if nothing in it is variable.
    pub fn to_fixed_shape(&self) -> Option<Shape> {
        let to_extent =
            |dimension: &Dimension| if let Dimension::Fixed(extent) = *dimension { Some(extent) } else { None };
        Some(Shape { dtype: self.dtype?, dims: self.dims.as_ref()?.iter().map(to_extent).collect::<Option<_>>()? })
    }
}

impl fmt::Display for ValueInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_dimension = |dimension: &Dimension| match dimension {
            Dimension::Fixed(extent) => extent.to_string(),
            Dimension::Variable(name) => name.clone(),
        };
        let dims = self.dims.as_ref().map(|dims| dims.iter().map(format_dimension).collect::<Vec<_>>().join(","));
        write!(f, "{}[{}]", self.dtype.map_or("?", DType::name), dims.as_deref().unwrap_or("..."))
    }
}

/// An array for one input of a model. It converts from [`ArrayView`], `&Array`, `&Buffer` and [`Buffer`].
#[derive(Debug)]
pub enum ModelInput<'a> {
    /// An array to upload.
    Host(ArrayView<'a>),
    /// An array that is already on the client's default device.
    Device(Argument<'a>),
}

impl<'a> From<ArrayView<'a>> for ModelInput<'a> {
    fn from(array: ArrayView<'a>) -> Self {
        Self::Host(array)
    }
}

impl<'a> From<&'a Array> for ModelInput<'a> {
    fn from(array: &'a Array) -> Self {
        Self::Host(array.view())
    }
}

impl<'a> From<&'a Buffer> for ModelInput<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Self::Device(buffer.into())
    }
}

impl From<Buffer> for ModelInput<'_> {
    fn from(buffer: Buffer) -> Self {
        Self::Device(buffer.into())
    }
}

/// The outputs of a model, in the order of [`Model::outputs`](crate::Model::outputs). Index it by name or by position.
#[derive(Clone, Debug)]
pub struct NamedArrays<T = Array> {
    pub(super) declarations: Arc<[ValueInfo]>,
    pub(super) arrays: Vec<T>,
}

impl<T> NamedArrays<T> {
    /// The output called `name`.
    pub fn get(&self, name: &str) -> Result<&T> {
        Ok(&self.arrays[find_index(&self.declarations, name, "output")?])
    }

    /// Each output with its name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &T)> {
        self.declarations.iter().map(|declared| declared.name.as_str()).zip(&self.arrays)
    }

    /// The outputs without their names.
    pub fn into_vec(self) -> Vec<T> {
        self.arrays
    }
}

impl NamedArrays<Buffer> {
    /// Waits for all outputs, and copies them to the host.
    pub fn download(&self) -> Result<NamedArrays> {
        let arrays = self.arrays.iter().map(Buffer::to_array).collect::<Result<_>>()?;
        Ok(NamedArrays { declarations: Arc::clone(&self.declarations), arrays })
    }
}

impl<T> ops::Index<&str> for NamedArrays<T> {
    type Output = T;

    /// Panics if there is no such output; see [`NamedArrays::get`].
    #[track_caller]
    fn index(&self, name: &str) -> &T {
        match self.get(name) {
            Ok(array) => array,
            Err(error) => panic!("{error}"),
        }
    }
}

impl<T> ops::Index<usize> for NamedArrays<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        &self.arrays[index]
    }
}

pub(super) fn find_index(declarations: &[ValueInfo], name: &str, kind: &str) -> Result<usize> {
    declarations.iter().position(|declared| declared.name == name).ok_or_else(|| {
        let names = format_names(declarations.iter());
        Error::new(Code::NotFound, format_args!("the model has no {kind} `{name}`; its {kind}s are {names}"))
    })
}

/// The first few names, and the count of the others.
pub(super) fn format_names<'a>(mut declarations: impl Iterator<Item = &'a ValueInfo>) -> String {
    const MAX_LISTED_NAMES: usize = 8;
    let names: Vec<_> = declarations.by_ref().take(MAX_LISTED_NAMES).map(|value| format!("`{}`", value.name)).collect();
    match declarations.count() {
        0 => names.join(", "),
        other_count => format!("{} and {other_count} more", names.join(", ")),
    }
}
