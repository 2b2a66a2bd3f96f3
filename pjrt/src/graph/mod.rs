//! Writing programs in Rust. Each call adds ops to Ferro's IR, whose builder checks them and infers their shapes.

mod arithmetic;
mod contraction;
mod control;
mod indexing;
mod reduction;

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::{self, Display};
use std::panic::Location;
use std::ptr;

use ferro_frontend::{ImportedProgram, IoAttributes};
use ferro_ir::{Builder, Literal, OpKind, Value};
use ferro_stablehlo::print::{make_verbatim_op, print_program};

pub use arithmetic::Operand;

use crate::{ArrayView, DType, Error, Result, Shape};

/// A program under construction. [`build`](Self::build) gives StableHLO text that any plugin compiles.
///
/// ```
/// use pjrt::{DType, Graph};
///
/// let graph = Graph::new();
/// let x = graph.parameter(DType::F32, &[8, 3]);
/// let w = graph.parameter(DType::F32, &[3, 2]);
/// let y = (x.matmul(w)? + 1.0)?.tanh()?;
/// assert_eq!(y.dims(), [8, 2]);
/// assert!((x + w).unwrap_err().message().ends_with("cannot broadcast f32[8,3] with f32[3,2]"));
/// assert!(graph.build(&[y])?.contains("stablehlo.dot_general"));
/// # Ok::<(), pjrt::Error>(())
/// ```
#[derive(Default)]
pub struct Graph(RefCell<GraphBody>);

#[derive(Default)]
struct GraphBody {
    /// The entry function.
    main: Frame,
    /// The loop conditions and bodies that are being written, outermost first.
    nested: Vec<Frame>,
    /// Indexed by [`Tensor::id`].
    tensors: Vec<TensorDefinition>,
    /// Each parameter's tensor and name.
    parameters: Vec<(usize, Option<String>)>,
    /// Each donated parameter, and the tensor that takes its memory.
    donations: Vec<(usize, usize)>,
}

/// A function under construction.
#[derive(Default)]
struct Frame {
    builder: Builder,
    /// The value of each tensor that the function defines or captures.
    values: HashMap<usize, Value>,
    /// The tensors of outer functions that are its trailing parameters.
    captures: Vec<usize>,
}

struct TensorDefinition {
    shape: Shape,
    /// The nesting depth of the function that defines it.
    depth: usize,
}

impl GraphBody {
    fn get_frame(&mut self, depth: usize) -> Option<&mut Frame> {
        depth.checked_sub(1).map_or(Some(&mut self.main), |index| self.nested.get_mut(index))
    }

    fn get_innermost_frame(&mut self) -> &mut Frame {
        self.nested.last_mut().unwrap_or(&mut self.main)
    }

    /// Returns the id of a new tensor for `value` of the function at `depth`.
    fn define_tensor(&mut self, depth: usize, value: Value) -> usize {
        let id = self.tensors.len();
        let frame = self.get_frame(depth).expect("the function is being written");
        frame.values.insert(id, value);
        let shape = Shape::from_ir(frame.builder.ty(value));
        self.tensors.push(TensorDefinition { shape, depth });
        id
    }

    /// The value of a tensor in the innermost function. `None` if the function that defined it has ended.
    fn resolve_tensor(&mut self, id: usize) -> Option<Value> {
        let TensorDefinition { depth, ref shape } = self.tensors[id];
        let ty = shape.to_ir();
        self.get_frame(depth)?.values.get(&id)?;
        let Frame { builder, values, captures } = self.get_innermost_frame();
        Some(*values.entry(id).or_insert_with(|| {
            captures.push(id);
            builder.param(ty)
        }))
    }
}

/// A value in a [`Graph`].
///
/// Whatever can fail returns a [`Result`], operators too, and the error names the line of the call. Elementwise
/// operations broadcast as NumPy's do, but never change an element type: that takes [`convert`](Self::convert).
#[derive(Clone, Copy)]
pub struct Tensor<'g> {
    graph: &'g Graph,
    id: usize,
}

/// Returns an error that names the user's call, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::graph::make_user_error(format_args!($($message)*)));
        }
    };
}
use require;

impl Graph {
    /// An empty program.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the program's next parameter.
    pub fn parameter(&self, dtype: DType, dims: &[usize]) -> Tensor<'_> {
        self.add_parameter(None, dtype, dims)
    }

    /// Adds the program's next parameter, with the name by which a [`Model`](crate::Model) and the command bind it.
    pub fn named_parameter(&self, name: impl Into<String>, dtype: DType, dims: &[usize]) -> Tensor<'_> {
        self.add_parameter(Some(name.into()), dtype, dims)
    }

    /// Embeds an array in the program. Large ones compile faster as parameters.
    #[track_caller]
    pub fn constant<'a>(&self, array: impl Into<ArrayView<'a>>) -> Result<Tensor<'_>> {
        let array = array.into();
        require!(array.shape().dtype != DType::Token, "a token cannot be a constant");
        self.emit(OpKind::Constant(array.to_literal()), &[])
    }

    /// A scalar constant. It is rounded to a floating-point type, and must fit any other type exactly.
    #[track_caller]
    pub fn scalar(&self, value: f64, dtype: DType) -> Result<Tensor<'_>> {
        if !dtype.is_float() && !dtype.is_complex() {
            require!(value.fract() == 0.0, "{value} is not a value of {dtype}");
            return self.emit_integer(value as i128, dtype);
        }
        self.emit(OpKind::Constant(Literal::from_f64(dtype.to_ir(), value)), &[])
    }

    /// An array whose elements are their indices along `axis`.
    #[track_caller]
    pub fn iota(&self, dtype: DType, dims: &[usize], axis: usize) -> Result<Tensor<'_>> {
        self.emit(OpKind::Iota { ty: Shape::new(dtype, dims).to_ir(), axis }, &[])
    }

    /// Adds any op that has one result and no region, with its attributes as MLIR writes them, such as
    /// `graph.op("reverse", &[x], "dimensions = array<i64: 0>", x.shape())`. A name without a dialect is StableHLO's.
    /// Only the plugin checks the op.
    #[track_caller]
    pub fn op(&self, name: &str, operands: &[Tensor<'_>], attributes: &str, result: Shape) -> Result<Tensor<'_>> {
        let name = if name.contains('.') { name.into() } else { format!("stablehlo.{name}") };
        let types: Vec<_> = operands.iter().map(|operand| operand.shape().to_ir()).collect();
        self.emit(make_verbatim_op(&name, attributes, &types, result.to_ir()), operands)
    }

    /// Lets the program compute `result` in the memory of `parameter`, whenever the caller
    /// [donates](crate::LoadedExecutable::run_donating) that.
    #[track_caller]
    pub fn donate(&self, parameter: Tensor<'_>, result: Tensor<'_>) -> Result<()> {
        self.check_owns(&[parameter, result])?;
        require!(parameter.shape() == result.shape(), "{result:?} cannot alias {parameter:?}");
        let mut body = self.0.borrow_mut();
        require!(body.parameters.iter().any(|&(id, _)| id == parameter.id), "only a parameter can be donated");
        let is_new = body.donations.iter().all(|&(donor, result_id)| donor != parameter.id && result_id != result.id);
        require!(is_new, "a parameter or result can be part of only one donation");
        body.donations.push((parameter.id, result.id));
        Ok(())
    }

    /// The program that returns `results`, as StableHLO text.
    #[track_caller]
    pub fn build(&self, results: &[Tensor<'_>]) -> Result<String> {
        self.print(results, Vec::new())
    }

    /// Like [`build`](Self::build), with the name by which a [`Model`](crate::Model) returns each result.
    #[track_caller]
    pub fn build_named(&self, results: &[(&str, Tensor<'_>)]) -> Result<String> {
        let (names, results): (Vec<_>, Vec<_>) = results.iter().copied().unzip();
        self.print(&results, names)
    }

    #[track_caller]
    fn print(&self, results: &[Tensor<'_>], result_names: Vec<&str>) -> Result<String> {
        require!(self.0.borrow().nested.is_empty(), "a program cannot be built inside a loop");
        let values = self.resolve_tensors(results)?;
        let body = self.0.borrow();
        let mut program = ImportedProgram::new("graph".into(), body.main.builder.clone().finish(&values));
        program.results.iter_mut().zip(result_names).for_each(|(result, name)| result.name = Some(name.into()));
        for (attributes, (id, name)) in program.params.iter_mut().zip(&body.parameters) {
            let donation = body.donations.iter().find(|(donor, _)| donor == id);
            let aliased_result =
                donation.and_then(|&(_, result_id)| results.iter().position(|result| result.id == result_id));
            require!(
                donation.is_some() == aliased_result.is_some(),
                "a parameter is donated to a value that is not among the results"
            );
            *attributes = IoAttributes { name: name.clone(), aliased_result, ..IoAttributes::default() };
        }
        print_program(&program).map_err(Error::invalid)
    }

    fn add_parameter(&self, name: Option<String>, dtype: DType, dims: &[usize]) -> Tensor<'_> {
        let mut body = self.0.borrow_mut();
        let value = body.main.builder.param(Shape::new(dtype, dims).to_ir());
        let id = body.define_tensor(0, value);
        body.parameters.push((id, name));
        Tensor { graph: self, id }
    }

    #[track_caller]
    fn emit_integer(&self, value: i128, dtype: DType) -> Result<Tensor<'_>> {
        let is_exact = dtype.integer_range().is_some_and(|range| range.contains(&value));
        require!(is_exact || dtype.is_float() || dtype.is_complex(), "{value} is not a value of {dtype}");
        self.emit(OpKind::Constant(Literal::from_integer(dtype.to_ir(), value)), &[])
    }

    /// Adds an op that has one result.
    #[track_caller]
    fn emit(&self, kind: OpKind, operands: &[Tensor<'_>]) -> Result<Tensor<'_>> {
        Ok(self.emit_with(operands, |builder, operands| builder.op(kind, operands))?[0])
    }

    /// Calls `build` with the innermost function and the values of `operands` in it, and returns its results as tensors.
    #[track_caller]
    fn emit_with(
        &self,
        operands: &[Tensor<'_>],
        build: impl FnOnce(&mut Builder, &[Value]) -> Result<ferro_ir::Values, ferro_ir::Error>,
    ) -> Result<Vec<Tensor<'_>>> {
        let operands = self.resolve_tensors(operands)?;
        let mut body = self.0.borrow_mut();
        let depth = body.nested.len();
        match build(&mut body.get_innermost_frame().builder, &operands) {
            Ok(results) => Ok(results
                .into_iter()
                .map(|value| Tensor { graph: self, id: body.define_tensor(depth, value) })
                .collect()),
            Err(error) => Err(make_user_error(format_args!("`{}`: {}", error.op, error.message))),
        }
    }

    #[track_caller]
    fn resolve_tensors(&self, tensors: &[Tensor<'_>]) -> Result<Vec<Value>> {
        self.check_owns(tensors)?;
        let mut body = self.0.borrow_mut();
        match tensors.iter().map(|tensor| body.resolve_tensor(tensor.id)).collect() {
            Some(values) => Ok(values),
            None => Err(make_user_error("a tensor is used outside the loop that defines it")),
        }
    }

    #[track_caller]
    fn check_owns(&self, tensors: &[Tensor<'_>]) -> Result<()> {
        require!(tensors.iter().all(|tensor| ptr::eq(tensor.graph, self)), "a tensor belongs to another graph");
        Ok(())
    }
}

impl<'g> Tensor<'g> {
    /// The graph that it is part of.
    pub fn graph(self) -> &'g Graph {
        self.graph
    }

    /// The element type and dimensions.
    pub fn shape(self) -> Shape {
        self.graph.0.borrow().tensors[self.id].shape.clone()
    }

    /// Its element type.
    pub fn dtype(self) -> DType {
        self.shape().dtype
    }

    /// The length of each axis.
    pub fn dims(self) -> Vec<usize> {
        self.shape().dims
    }

    /// Adds an op whose operands are this tensor and then `others`.
    #[track_caller]
    fn apply(self, kind: OpKind, others: &[Self]) -> Result<Self> {
        self.graph.emit(kind, &[&[self], others].concat())
    }

    /// The axes that are not among `axes`, which must exist and differ.
    #[track_caller]
    fn get_other_axes(self, axes: &[usize]) -> Result<Vec<usize>> {
        let rank = self.dims().len();
        let others: Vec<_> = (0..rank).filter(|axis| !axes.contains(axis)).collect();
        require!(others.len() + axes.len() == rank, "{axes:?} are not different axes of {self:?}");
        Ok(others)
    }

    #[track_caller]
    fn get_axis_size(self, axis: usize) -> Result<usize> {
        require!(axis < self.dims().len(), "{self:?} has no axis {axis}");
        Ok(self.dims()[axis])
    }

    fn get_axis_sizes(self, axes: &[usize]) -> Vec<usize> {
        let dims = self.dims();
        axes.iter().map(|&axis| dims[axis]).collect()
    }
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.shape(), f)
    }
}

#[track_caller]
fn make_user_error(message: impl Display) -> Error {
    let caller = Location::caller();
    Error::invalid(format_args!("{}:{}: {message}", caller.file(), caller.line()))
}

fn is_number(dtype: DType) -> bool {
    dtype.is_integer() || dtype.is_float() || dtype.is_complex()
}
