//! Loops. A tensor from outside that a loop uses becomes an invariant operand of it.

use std::sync::Arc;

use ferro_ir::{Builder, Func, OpKind, Region, Type};

use super::{Frame, Graph, Tensor};
use crate::{DType, Result};

impl Graph {
    /// Replaces `state` with the result of `body` while `condition` returns a true scalar, and returns the last state.
    ///
    /// Each closure is called once, to write its part of the program. It may use any tensor from outside the loop.
    #[track_caller]
    pub fn while_loop<'g>(
        &'g self,
        state: &[Tensor<'g>],
        condition: impl FnOnce(&[Tensor<'g>]) -> Result<Tensor<'g>>,
        body: impl FnOnce(&[Tensor<'g>]) -> Result<Vec<Tensor<'g>>>,
    ) -> Result<Vec<Tensor<'g>>> {
        let (condition, condition_captures) = self.write_function(state, |state| Ok(vec![condition(state)?]))?;
        let (body, body_captures) = self.write_function(state, body)?;
        let (state_count, result_count) = (state.len(), body.results().len());
        super::require!(
            result_count == state_count,
            "the loop's body returns {result_count} tensors, not {state_count}"
        );
        let body_offset = state_count + condition_captures.len();
        self.emit_with(&[state, &condition_captures, &body_captures].concat(), |builder, operands| {
            let types = builder.func().list_types(operands);
            let condition = extend_params(&condition, &types, state_count, state_count)?;
            let body = extend_params(&body, &types, state_count, body_offset)?;
            builder.op(OpKind::While { condition, body, trip_count: None }, operands)
        })
    }

    /// Applies `body` to `state` for each index in `0..count`, which it gets as an `i32` scalar.
    #[track_caller]
    pub fn for_loop<'g>(
        &'g self,
        count: i32,
        state: &[Tensor<'g>],
        body: impl FnOnce(Tensor<'g>, &[Tensor<'g>]) -> Result<Vec<Tensor<'g>>>,
    ) -> Result<Vec<Tensor<'g>>> {
        let state = [&[self.emit_integer(0, DType::I32)?], state].concat();
        let step = |state: &[Tensor<'g>]| Ok([vec![(state[0] + 1)?], body(state[0], &state[1..])?].concat());
        Ok(self.while_loop(&state, |state| state[0].lt(count), step)?.split_off(1))
    }

    /// Calls `write` with new parameters of the shapes of `arguments`. Returns the function and the tensors it captures.
    #[track_caller]
    fn write_function<'g>(
        &'g self,
        arguments: &[Tensor<'g>],
        write: impl FnOnce(&[Tensor<'g>]) -> Result<Vec<Tensor<'g>>>,
    ) -> Result<(Func, Vec<Tensor<'g>>)> {
        let types: Vec<_> = arguments.iter().map(|argument| argument.shape().to_ir()).collect();
        self.0.borrow_mut().nested.push(Frame::default());
        let params = self.emit_with(&[], |builder, _| Ok(types.into_iter().map(|ty| builder.param(ty)).collect()));
        let results = match params.and_then(|params| write(&params)) {
            Ok(results) => self.resolve_tensors(&results),
            Err(error) => Err(error),
        };
        let Frame { builder, captures, .. } = self.0.borrow_mut().nested.pop().expect("the frame was pushed above");
        Ok((builder.finish(&results?), captures.into_iter().map(|id| Tensor { graph: self, id }).collect()))
    }
}

/// `func` as a function of `types`, in which its state comes first and its captures start at `capture_offset`.
fn extend_params(
    func: &Func,
    types: &[Type],
    state_count: usize,
    capture_offset: usize,
) -> Result<Region, ferro_ir::Error> {
    let mut builder = Builder::default();
    let params: Vec<_> = types.iter().map(|ty| builder.param(ty.clone())).collect();
    let captures = &params[capture_offset..][..func.params().len() - state_count];
    let results = builder.inline(func, &[&params[..state_count], captures].concat())?;
    Ok(Arc::new(builder.finish(&results)))
}
