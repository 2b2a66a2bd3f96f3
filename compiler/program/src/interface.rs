//! The inputs, outputs and weights of a model whose shapes are not bound yet.

use bytes::Bytes;
use ferro_ir::{DType, Literal, Type};

/// The declaration of an input or an output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueInfo {
    /// Empty if the model has no name for it.
    pub name: String,
    /// `None` if the model declares no element type.
    pub dtype: Option<DType>,
    /// `None` if the model declares no rank.
    pub shape: Option<Vec<Dimension>>,
    /// Whether a shape depends on the elements of this input, as on the second operand of `Reshape`.
    /// Specialization needs an [`Argument::Value`] for it, and a cache of programs must include it in its key.
    pub is_static: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dimension {
    Fixed(usize),
    /// Exporters reuse a name for unequal extents, so a name does not constrain an argument.
    Symbolic(String),
    Unknown,
}

/// A large constant, which is a parameter of every specialized program.
#[derive(Clone, Debug)]
pub struct Weight {
    pub name: String,
    pub ty: Type,
    /// The elements, in the layout of a [`Literal`]. This may be an unaligned view of the parsed bytes.
    pub data: Bytes,
}

/// What a specialization knows of one input.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    Type(Type),
    /// The program uses this constant, and ignores its parameter for the input.
    Value(Literal),
}

impl Argument {
    pub fn ty(&self) -> &Type {
        match self {
            Self::Type(ty) | Self::Value(Literal { ty, .. }) => ty,
        }
    }
}

impl ValueInfo {
    pub fn from_type(name: String, ty: &Type) -> Self {
        let shape = ty.shape.iter().copied().map(Dimension::Fixed).collect();
        Self { name, dtype: Some(ty.dtype), shape: Some(shape), is_static: false }
    }

    /// The declared type, if it has a dtype and only fixed dimensions.
    pub fn to_fixed_type(&self) -> Option<Type> {
        let to_extent =
            |dimension: &Dimension| if let Dimension::Fixed(extent) = dimension { Some(*extent) } else { None };
        Some(Type { dtype: self.dtype?, shape: self.shape.as_ref()?.iter().map(to_extent).collect::<Option<_>>()? })
    }

    /// Whether `ty` has the declared dtype, rank and fixed dimensions.
    pub fn accepts(&self, ty: &Type) -> bool {
        let accepts = |(dimension, extent): (&Dimension, &usize)| !matches!(dimension, Dimension::Fixed(fixed) if fixed != extent);
        let has_shape = |shape: &Vec<Dimension>| shape.len() == ty.rank() && shape.iter().zip(&ty.shape).all(accepts);
        self.dtype.is_none_or(|dtype| dtype == ty.dtype) && self.shape.as_ref().is_none_or(has_shape)
    }

    pub fn check_argument(&self, argument: &Argument) -> Result<(), String> {
        let (name, ty) = (&self.name, argument.ty());
        ty.validate()?;
        if !self.accepts(ty) {
            return Err(format!("input `{name}` must be {self}, found {ty}"));
        }
        if self.is_static && !matches!(argument, Argument::Value(_)) {
            return Err(format!(
                "a shape depends on the elements of input `{name}`, so they are needed to compile the model"
            ));
        }
        Ok(())
    }
}

/// Formats the declared type, such as `i64[batch_size, 128]`.
impl std::fmt::Display for ValueInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let format_dimension = |dimension: &Dimension| match dimension {
            Dimension::Fixed(extent) => extent.to_string(),
            Dimension::Symbolic(name) => name.clone(),
            Dimension::Unknown => "?".into(),
        };
        let shape = self.shape.as_ref().map(|shape| shape.iter().map(format_dimension).collect::<Vec<_>>().join(", "));
        write!(f, "{}[{}]", self.dtype.map_or("?", DType::name), shape.as_deref().unwrap_or("..."))
    }
}
