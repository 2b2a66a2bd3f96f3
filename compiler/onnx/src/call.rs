//! What the lowering of one node reads: its inputs and its attributes.

use ferro_ir::{DType, Dims, Literal, Type};

use crate::error::{Error, Result, bail, ensure};
use crate::graph::{Attribute, Graph, Node};
use crate::scope::{Binding, Scope, Tensor};
use crate::tensor::{make_float_literal, make_integer_literal, to_dtype};

/// The limit on a size, stride or count in an attribute, so that the product of two of them fits in 63 bits.
const MAX_ATTRIBUTE_SIZE: i64 = i32::MAX as i64;

pub struct Call<'c, 'f> {
    pub scope: &'c Scope<'f>,
    pub node: &'c Node,
    pub inputs: Vec<Binding<'f>>,
}

/// Inputs.
impl<'f> Call<'_, 'f> {
    pub fn find_input(&self, index: usize) -> Option<Tensor<'f>> {
        if let Some(Binding::Tensor(tensor)) = self.inputs.get(index) { Some(*tensor) } else { None }
    }

    pub fn get_input(&self, index: usize) -> Result<Tensor<'f>> {
        self.find_input(index).ok_or_else(|| Error::invalid(format!("input {index} must be a tensor")))
    }

    /// The first `N` inputs.
    pub fn get_inputs<const N: usize>(&self) -> Result<[Tensor<'f>; N]> {
        let mut inputs = [self.get_input(0)?; N];
        for (index, input) in inputs.iter_mut().enumerate() {
            *input = self.get_input(index)?;
        }
        Ok(inputs)
    }

    /// All inputs of a variadic operator, which has at least one.
    pub fn list_inputs(&self) -> Result<Vec<Tensor<'f>>> {
        (0..self.inputs.len().max(1)).map(|index| self.get_input(index)).collect()
    }

    pub fn has_output(&self, index: usize) -> bool {
        matches!(self.node.outputs.get(index), Some(Some(_)))
    }

    /// The elements of an input that must be known at compile time; see `analysis::list_static_inputs`.
    pub fn find_static_input(&self, index: usize) -> Result<Option<Literal>> {
        self.find_input(index).map(|tensor| self.scope.evaluate(tensor).ok_or_else(Error::data_dependent)).transpose()
    }

    pub fn find_static_integers(&self, index: usize) -> Result<Option<Vec<i64>>> {
        let to_integers = |literal: Literal| {
            let get = |index| literal.get_float(index).map_or_else(|| literal.get_integer(index) as i64, |x| x as i64);
            (0..literal.ty.elements()).map(get).collect()
        };
        Ok(self.find_static_input(index)?.map(to_integers))
    }

    pub fn find_static_floats(&self, index: usize) -> Result<Option<Vec<f64>>> {
        let to_floats = |literal: Literal| {
            let get = |index| literal.get_float(index).unwrap_or_else(|| literal.get_integer(index) as f64);
            (0..literal.ty.elements()).map(get).collect()
        };
        Ok(self.find_static_input(index)?.map(to_floats))
    }

    pub fn get_static_integers(&self, index: usize) -> Result<Vec<i64>> {
        self.find_static_integers(index)?.ok_or_else(|| Error::invalid(format!("input {index} is missing")))
    }

    pub fn find_static_integer(&self, index: usize) -> Result<Option<i64>> {
        match self.find_static_integers(index)?.as_deref() {
            None => Ok(None),
            Some(&[value]) => Ok(Some(value)),
            Some(values) => bail!("input {index} must have one element, found {}", values.len()),
        }
    }

    pub fn get_static_integer(&self, index: usize) -> Result<i64> {
        self.find_static_integer(index)?.ok_or_else(|| Error::invalid(format!("input {index} is missing")))
    }

    pub fn get_static_float(&self, index: usize) -> Result<f64> {
        let Some(&[value]) = self.find_static_floats(index)?.as_deref() else {
            bail!("input {index} must have one element")
        };
        Ok(value)
    }

    /// A list that older opsets give as the attribute `name`, and newer ones as the input `index`.
    pub fn find_attribute_or_input(&self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        self.find_integers(name).map_or_else(|| self.find_static_integers(index), |values| Ok(Some(values.to_vec())))
    }

    /// Whether all elements of `tensor` are known to be zero.
    pub fn is_zero(&self, tensor: Tensor<'f>) -> bool {
        self.scope.evaluate(tensor).is_some_and(|literal| literal.bytes.iter().all(|&byte| byte == 0))
    }
}

/// Attributes. One of another type than the operator's schema gives it counts as missing.
impl<'c> Call<'c, '_> {
    pub fn find_attribute(&self, name: &str) -> Option<&'c Attribute> {
        self.node.attributes.iter().find(|entry| entry.0 == name).map(|entry| &entry.1)
    }

    pub fn find_integers(&self, name: &str) -> Option<&'c [i64]> {
        if let Attribute::Integers(values) = self.find_attribute(name)? { Some(values) } else { None }
    }

    pub fn find_floats(&self, name: &str) -> Option<&'c [f32]> {
        if let Attribute::Floats(values) = self.find_attribute(name)? { Some(values) } else { None }
    }

    pub fn find_strings(&self, name: &str) -> Option<&'c [String]> {
        if let Attribute::Strings(values) = self.find_attribute(name)? { Some(values) } else { None }
    }

    pub fn find_integer(&self, name: &str) -> Option<i64> {
        self.find_integers(name)?.first().copied()
    }

    pub fn find_float(&self, name: &str) -> Option<f64> {
        self.find_floats(name)?.first().map(|&value| value.into())
    }

    pub fn get_integer(&self, name: &str, default: i64) -> i64 {
        self.find_integer(name).unwrap_or(default)
    }

    pub fn get_flag(&self, name: &str, default: bool) -> bool {
        self.get_integer(name, default.into()) != 0
    }

    pub fn get_float(&self, name: &str, default: f32) -> f64 {
        self.find_float(name).unwrap_or(default.into())
    }

    pub fn get_string(&self, name: &str, default: &'c str) -> &'c str {
        self.find_strings(name).and_then(<[_]>::first).map_or(default, String::as_str)
    }

    /// A positive size or count, which is required if `default` is `None`.
    pub fn get_count(&self, name: &str, default: Option<usize>) -> Result<usize> {
        match self.find_integer(name) {
            Some(value @ 1..=MAX_ATTRIBUTE_SIZE) => Ok(value as usize),
            Some(value) => bail!("attribute `{name}` is {value}, expected 1 to {MAX_ATTRIBUTE_SIZE}"),
            None => default
                .filter(|&count| count > 0)
                .ok_or_else(|| Error::invalid(format!("attribute `{name}` is missing"))),
        }
    }

    /// A list of `count` sizes, each `default` if the attribute is missing.
    pub fn get_sizes(&self, name: &str, count: usize, default: usize) -> Result<Dims> {
        let Some(values) = self.find_integers(name) else { return Ok(Dims::from_elem(default, count)) };
        ensure!(values.len() == count, "attribute `{name}` must have {count} entries, found {values:?}");
        to_sizes(values)
    }

    /// The attribute `axis`, for an array of `rank` axes.
    pub fn get_axis(&self, default: i64, rank: usize) -> Result<usize> {
        normalize_axis(self.get_integer("axis", default), rank)
    }

    pub fn get_dtype(&self, name: &str, default: DType) -> Result<DType> {
        self.find_integer(name).filter(|&value| value != 0).map_or(Ok(default), to_dtype)
    }

    pub fn get_graph(&self, name: &str) -> Result<&'c Graph> {
        let Some(Attribute::Graph(graph)) = self.find_attribute(name) else {
            bail!("attribute `{name}` must be a graph")
        };
        Ok(graph)
    }

    /// The error for a string attribute whose value is not one that the lowering knows.
    pub fn reject_attribute(&self, name: &str) -> Error {
        Error::unsupported(format!("attribute `{name}` = `{}` is not supported", self.get_string(name, "")))
    }
}

/// Constants.
impl<'f> Call<'_, 'f> {
    pub fn make_scalar(&self, dtype: DType, value: f64) -> Tensor<'f> {
        self.scope.formula.constant(Literal::from_f64(dtype, value))
    }

    pub fn make_zeros(&self, dtype: DType, shape: &[usize]) -> Tensor<'f> {
        self.make_scalar(dtype, 0.0).broadcast_to(shape)
    }

    pub fn make_integers(&self, shape: &[usize], values: impl IntoIterator<Item = i64>) -> Tensor<'f> {
        self.scope.formula.constant(make_integer_literal(DType::I64, shape, values))
    }

    pub fn make_floats(&self, dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Tensor<'f> {
        self.scope.formula.constant(make_float_literal(dtype, shape, values))
    }

    /// The i64 indices `0..count`, followed by `trailing_rank` axes of extent 1.
    pub fn make_iota(&self, count: usize, trailing_rank: usize) -> Tensor<'f> {
        let shape = [count].into_iter().chain(std::iter::repeat_n(1, trailing_rank)).collect();
        self.scope.formula.iota(Type { dtype: DType::I64, shape }, 0)
    }
}

/// Converts an axis that may count from the end into one in `0..rank`.
pub fn normalize_axis(axis: i64, rank: usize) -> Result<usize> {
    ensure!((-(rank as i64)..rank as i64).contains(&axis), "axis {axis} is out of range for rank {rank}");
    Ok(axis.rem_euclid(rank as i64) as usize)
}

pub fn normalize_axes(axes: &[i64], rank: usize) -> Result<Dims> {
    ensure!(axes.len() <= rank, "{} axes exceed the rank {rank}", axes.len());
    axes.iter().map(|&axis| normalize_axis(axis, rank)).collect()
}

pub fn to_size(value: i64) -> Result<usize> {
    ensure!((0..=MAX_ATTRIBUTE_SIZE).contains(&value), "a size is {value}, expected 0 to {MAX_ATTRIBUTE_SIZE}");
    Ok(value as usize)
}

pub fn to_sizes(values: &[i64]) -> Result<Dims> {
    values.iter().map(|&value| to_size(value)).collect()
}

/// The shape of a tensor that must have rank `N`.
pub fn get_shape<const N: usize>(tensor: Tensor<'_>) -> Result<[usize; N]> {
    tensor.shape()[..].try_into().map_err(|_| Error::invalid(format!("expected rank {N}, found {}", tensor.ty())))
}
