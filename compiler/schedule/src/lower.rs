//! Lowers functions to steps, with one buffer for each materialised value.

use ferro_ir::{Func, Module, Op, OpKind, Region, Value};
use ferro_target::Optimizations;
use rustc_hash::FxHashMap;

use crate::assign_buffers::{BlockExit, assign_buffers, resolve_aliases};
use crate::barrier::{forward_operands, regroup_between_barriers};
use crate::emit::{self, ParamSource};
use crate::fusion::{Fusion, FusionKind, InitialValue, OpId, find_initial_value, find_storage, get_ops};
use crate::{Action, Arg, BlockStack, Buffer, BufferKind, Condition, LoopBound, LoweringTask, Schedule, Step, Target};

/// Schedules a module that the passes have legalised.
pub fn schedule<T: Target>(module: &Module, target: &mut T) -> Result<Schedule<T::Work>, T::Error> {
    let forwarded = forward_operands(&module.main);
    let func = forwarded.as_ref().unwrap_or(&module.main);
    let may_prepack = target.optimizations().contains(Optimizations::OPERAND_PREPACKING);
    let mut lowering = Lowering { target, blocks: BlockStack::new(func, may_prepack) };
    let buffers = &mut lowering.blocks.buffers;
    let mut add = |values: &[Value], kind: fn(usize) -> BufferKind| -> Vec<Buffer> {
        values.iter().enumerate().map(|(index, &value)| buffers.add(func.ty(value).bytes(), kind(index))).collect()
    };
    let (params, mut destinations) = (add(func.params(), BufferKind::Param), add(func.results(), BufferKind::Result));
    module.aliases.iter().for_each(|&(param, result)| destinations[result] = params[param]);
    let mut steps = lowering.lower_block(func, &params, &destinations, false)?.0;
    resolve_aliases(&mut steps, &mut lowering.blocks.buffers);
    Ok(Schedule { initializers: lowering.blocks.initializers, steps, buffers: lowering.blocks.buffers })
}

struct Lowering<'t, T: Target> {
    target: &'t mut T,
    blocks: BlockStack<T::Work>,
}

/// The buffer of each materialised value of one function.
struct Scope<'a> {
    func: &'a Func,
    buffers: Vec<Option<Buffer>>,
}

/// A block's steps, and the buffers that hold its results.
type StepsWithResults<W> = (Vec<Step<W>>, Vec<Buffer>);
/// A block's steps, and the buffers to swap after them.
type StepsWithSwaps<W> = (Vec<Step<W>>, Vec<(Buffer, Buffer)>);

impl<T: Target> Lowering<'_, T> {
    /// The steps that write the results of `func` to `destinations`. They may overwrite a parameter that is also a
    /// destination.
    fn lower_block(
        &mut self,
        func: &Func,
        params: &[Buffer],
        destinations: &[Buffer],
        is_loop: bool,
    ) -> Result<StepsWithSwaps<T::Work>, T::Error> {
        let first_local = self.blocks.buffers.peek_next();
        self.blocks.open(is_loop);
        destinations.iter().for_each(|&buffer| self.blocks.mark_written(buffer));
        let (steps, results) = self.lower_steps(func, params)?;
        let may_update_in_place = self.target.optimizations().contains(Optimizations::IN_PLACE_UPDATES);
        let exit = BlockExit { results: &results, destinations, first_local, may_swap: is_loop, may_update_in_place };
        Ok(assign_buffers(steps, exit, &mut self.blocks.buffers))
    }

    /// Lowers `func` into the open block, and closes it.
    fn lower_steps(&mut self, func: &Func, params: &[Buffer]) -> Result<StepsWithResults<T::Work>, T::Error> {
        func.ops().iter().try_for_each(emit::check_combiner)?;
        let mut scope = Scope { func, buffers: vec![None; func.value_count()] };
        func.params().iter().zip(params).for_each(|(param, &buffer)| scope.buffers[param.index()] = Some(buffer));
        let is_invariant =
            |value: Value| scope.buffers[value.index()].is_some_and(|buffer| self.blocks.is_invariant(buffer));
        let fusion = Fusion::new(func, self.target, is_invariant);
        for roots in &fusion.groups {
            self.lower_group(&mut scope, &fusion, roots)?;
        }
        let results = self.get_buffers(&mut scope, func.results());
        let (steps, barriers) = self.blocks.close();
        let regroup = |steps, live_out: &[Buffer]| self.target.fuse_block(steps, live_out, &self.blocks.buffers);
        Ok((regroup_between_barriers(steps, &barriers, &results, regroup), results))
    }

    fn lower_group(&mut self, scope: &mut Scope<'_>, fusion: &Fusion, roots: &[OpId]) -> Result<(), T::Error> {
        let func = scope.func;
        let op = &get_ops(func)[roots[0]];
        let (task, views) = match (&fusion.kinds[roots[0]], &op.kind) {
            (_, OpKind::While { condition, body, trip_count }) => {
                return self.lower_while(scope, op, condition, body, *trip_count);
            }
            (_, OpKind::Case { branches }) => return self.lower_case(scope, op, branches),
            (FusionKind::Barrier, _) => {
                self.blocks.push_barrier();
                return Ok(());
            }
            (FusionKind::Unfusible, _) => return self.lower_unfusible(scope, op),
            (&FusionKind::View { view, start }, _) => {
                let buffer = self.blocks.buffers.add(func.ty(op.results[0]).bytes(), BufferKind::View);
                scope.buffers[op.results[0].index()] = Some(buffer);
                let mut args: Vec<Arg> =
                    self.get_buffers(scope, &[op.operands[0], start]).into_iter().map(Arg::read).collect();
                args.push(Arg::write(buffer));
                let work =
                    self.target.lower_view(view).expect("`classify_ops` has checked that the target supports the view");
                self.blocks.push(Step::new(Action::Run(work), args, op.location.clone()));
                return Ok(());
            }
            (FusionKind::Matmul { matmul, operands }, _) => (LoweringTask::Matmul(matmul), &operands[..]),
            (FusionKind::LibraryTranspose { copy, source }, _) => {
                (LoweringTask::Copy(copy), std::slice::from_ref(&**source))
            }
            _ => return self.lower_kernels(scope, fusion, roots),
        };
        let mut args = Vec::new();
        for view in views {
            let offset = view.offset * func.ty(view.base).dtype.bytes();
            args.push(Arg { offset, ..Arg::read(self.get_buffer(scope, view.base)) });
        }
        args.push(Arg::write(self.get_buffer(scope, op.results[0])));
        let step = self.lower_task(task, args, op)?;
        self.blocks.push(step);
        Ok(())
    }

    fn lower_kernels(&mut self, scope: &mut Scope<'_>, fusion: &Fusion, roots: &[OpId]) -> Result<(), T::Error> {
        let op = &get_ops(scope.func)[roots[roots.len() - 1]];
        let mut in_place = Vec::new();
        for &root in roots.iter().filter(|&&root| matches!(fusion.kinds[root], FusionKind::Update)) {
            in_place.extend(self.initialize_results(scope, &get_ops(scope.func)[root])?);
        }
        let mut temporaries = FxHashMap::default();
        for (kernel, sources) in emit::emit_group(scope.func, fusion, roots, T::MIN_COLUMN_CHUNK_ROWS) {
            let mut args = Vec::new();
            for (source, param) in sources.iter().zip(&kernel.params) {
                let buffer = match *source {
                    ParamSource::Value(value) => self.get_buffer(scope, value),
                    ParamSource::Temporary(index) => *temporaries.entry(index).or_insert_with(|| {
                        self.blocks.buffers.add(param.elements * param.dtype.bytes(), BufferKind::Temporary)
                    }),
                };
                args.push(Arg { buffer, offset: 0, written: param.written });
            }
            let (outputs, inputs): (Vec<usize>, Vec<usize>) = (0..args.len()).partition(|&arg| args[arg].written);
            let pairs = outputs.iter().flat_map(|&output| inputs.iter().map(move |&input| (input, output)));
            let pairs = pairs.filter(|&(input, output)| kernel.may_overwrite(input, output));
            let may_reuse = pairs.map(|(input, output)| (args[input].buffer, args[output].buffer)).collect();
            let step = Step {
                may_reuse,
                in_place: std::mem::take(&mut in_place),
                ..self.lower_task(LoweringTask::Kernel(kernel), args, op)?
            };
            self.blocks.push(step);
        }
        Ok(())
    }

    fn lower_unfusible(&mut self, scope: &mut Scope<'_>, op: &Op) -> Result<(), T::Error> {
        let mut args: Vec<Arg> = self.get_buffers(scope, &op.operands).into_iter().map(Arg::read).collect();
        args.extend(self.get_buffers(scope, &op.results).into_iter().map(Arg::write));
        let aliases = if let OpKind::CustomCall(call) = &op.kind { &call.aliases[..] } else { &[] };
        aliases.iter().for_each(|&(operand, result)| args[operand] = args[op.operands.len() + result]);
        let in_place = self.get_buffer_pairs(scope, op, aliases.iter().copied());
        let step = Step { in_place, ..self.lower_task(LoweringTask::Op(op, scope.func), args, op)? };
        self.blocks.push(step);
        Ok(())
    }

    fn lower_while(
        &mut self,
        scope: &mut Scope<'_>,
        op: &Op,
        condition: &Func,
        body: &Func,
        trip_count: Option<u64>,
    ) -> Result<(), T::Error> {
        let carries = self.get_buffers(scope, &op.results);
        let invariants = self.get_buffers(scope, &op.operands[carries.len()..]);
        let params = [&carries[..], &invariants].concat();
        let (body, swaps) = self.lower_block(body, &params, &carries, true)?;
        let bound = match trip_count {
            Some(trip_count) => LoopBound::Counted(trip_count),
            None => {
                let first_local = self.blocks.buffers.peek_next();
                self.blocks.open(true);
                let (steps, flag) = self.lower_steps(condition, &params)?;
                let exit = BlockExit {
                    results: &flag,
                    destinations: &[],
                    first_local,
                    may_swap: false,
                    may_update_in_place: self.target.optimizations().contains(Optimizations::IN_PLACE_UPDATES),
                };
                let steps = assign_buffers(steps, exit, &mut self.blocks.buffers).0;
                LoopBound::Conditional(Condition { steps, flag: flag[0] })
            }
        };
        let args = carries.iter().copied().map(Arg::write).chain(invariants.into_iter().map(Arg::read)).collect();
        let in_place = self.initialize_results(scope, op)?;
        self.blocks
            .push(Step { in_place, ..Step::new(Action::While { bound, body, swaps }, args, op.location.clone()) });
        Ok(())
    }

    fn lower_case(&mut self, scope: &mut Scope<'_>, op: &Op, branches: &[Region]) -> Result<(), T::Error> {
        let mut args: Vec<Arg> = self.get_buffers(scope, &op.operands).into_iter().map(Arg::read).collect();
        let results = self.get_buffers(scope, &op.results);
        // An operand that a branch returns or updates is aliased with that result, which avoids a copy.
        let mut aliases = Vec::new();
        for (index, &buffer) in results.iter().enumerate() {
            let origin = branches.iter().find_map(|branch| find_updated_param(branch, branch.results()[index]));
            if let Some(operand) = origin.map(|param| param + 1).filter(|&operand| !args[operand].written) {
                args[operand] = Arg::write(buffer);
                aliases.push((operand, index));
            }
        }
        let params: Vec<Buffer> = args[1..].iter().map(|arg| arg.buffer).collect();
        let bodies = branches.iter().map(|branch| Ok(self.lower_block(branch, &params, &results, false)?.0));
        let action = Action::Case(bodies.collect::<Result<_, T::Error>>()?);
        args.extend(results.into_iter().map(Arg::write));
        let in_place = self.get_buffer_pairs(scope, op, aliases.into_iter());
        self.blocks.push(Step { in_place, ..Step::new(action, args, op.location.clone()) });
        Ok(())
    }

    fn lower_task(&mut self, task: LoweringTask<'_>, mut args: Vec<Arg>, op: &Op) -> Result<Step<T::Work>, T::Error> {
        let work = self.target.lower(task, &mut args, &mut self.blocks)?;
        Ok(Step::new(Action::Run(work), args, op.location.clone()))
    }

    /// Fills the results of a loop or an update that start as a splat, and returns the (operand, result) buffers of
    /// those that start as a copy.
    fn initialize_results(&mut self, scope: &mut Scope<'_>, op: &Op) -> Result<Vec<(Buffer, Buffer)>, T::Error> {
        let mut copied = Vec::new();
        for (index, &result) in op.results.iter().enumerate() {
            match find_initial_value(scope.func, op, index) {
                InitialValue::Operand => copied.push((index, index)),
                InitialValue::Fill(literal) => {
                    let args = vec![Arg::write(self.get_buffer(scope, result))];
                    let step = self.lower_task(
                        LoweringTask::Kernel(emit::emit_fill(literal, scope.func.ty(result).elements())),
                        args,
                        op,
                    )?;
                    self.blocks.push(step);
                }
                InitialValue::Uninitialized => {}
            }
        }
        Ok(self.get_buffer_pairs(scope, op, copied.into_iter()))
    }

    /// The buffers of `op` for each (operand index, result index) in `indices`.
    fn get_buffer_pairs(
        &mut self,
        scope: &mut Scope<'_>,
        op: &Op,
        indices: impl Iterator<Item = (usize, usize)>,
    ) -> Vec<(Buffer, Buffer)> {
        indices
            .map(|(from, to)| (self.get_buffer(scope, op.operands[from]), self.get_buffer(scope, op.results[to])))
            .collect()
    }

    fn get_buffers(&mut self, scope: &mut Scope<'_>, values: &[Value]) -> Vec<Buffer> {
        values.iter().map(|&value| self.get_buffer(scope, value)).collect()
    }

    fn get_buffer(&mut self, scope: &mut Scope<'_>, value: Value) -> Buffer {
        let (func, value) = (scope.func, find_storage(scope.func, value));
        *scope.buffers[value.index()].get_or_insert_with(|| {
            let kind = match func.def(value).map(|op| &op.kind) {
                Some(OpKind::Constant(literal)) if literal.ty.elements() != 1 => BufferKind::Constant(literal.clone()),
                _ => BufferKind::Temporary,
            };
            self.blocks.buffers.add(func.ty(value).bytes(), kind)
        })
    }
}

/// The index of the parameter that `value` is, or derives from by in-place updates.
fn find_updated_param(func: &Func, mut value: Value) -> Option<usize> {
    while let Some(op) = func.def(value) {
        let index = op.results.iter().position(|&result| result == value)?;
        value = match &op.kind {
            OpKind::Reshape { .. } | OpKind::DynamicUpdateSlice | OpKind::Scatter { .. } | OpKind::While { .. } => {
                op.operands[index]
            }
            OpKind::Case { branches } => {
                op.operands
                    [1 + branches.iter().find_map(|branch| find_updated_param(branch, branch.results()[index]))?]
            }
            _ => return None,
        };
    }
    func.params().iter().position(|&param| param == value)
}
