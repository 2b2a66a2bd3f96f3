//! `RNN`, `GRU` and `LSTM`. The inputs of all steps are projected in one product, before the loop.

use ferro_ir::DType;

use super::Lowering::{self, Multiple};
use super::control::{emit_counted_loop, index_dynamically};
use super::elementwise::apply_activation;
use super::indexing::reverse_sequences;
use super::sequence::stack;
use crate::call::{Call, get_shape};
use crate::error::{Error, Result, ensure};
use crate::scope::Tensor;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "RNN" => Multiple(|call| lower_recurrence(call, CellKind::Simple)),
        "GRU" => Multiple(|call| lower_recurrence(call, CellKind::Gru)),
        "LSTM" => Multiple(|call| lower_recurrence(call, CellKind::Lstm)),
        _ => return None,
    })
}

#[derive(Clone, Copy, PartialEq)]
enum CellKind {
    Simple,
    Gru,
    Lstm,
}

/// The step function of one direction.
struct Cell<'c, 'f> {
    call: &'c Call<'c, 'f>,
    kind: CellKind,
    hidden_size: usize,
    activations: &'c [Activation<'c>],
}

struct Activation<'c> {
    name: &'c str,
    alpha: Option<f64>,
    beta: Option<f64>,
}

fn lower_recurrence<'f>(call: &Call<'_, 'f>, kind: CellKind) -> Result<Vec<Tensor<'f>>> {
    let [x, input_weights, recurrent_weights] = call.get_inputs()?;
    let is_batch_major = call.get_flag("layout", false);
    let swap_batch_axis = |x: Tensor<'f>| if is_batch_major { x.move_axis(1, 0) } else { x };
    let x = swap_batch_axis(x);
    let ([length, batch, _], [_, gate_size, hidden_size]) = (get_shape(x)?, get_shape(recurrent_weights)?);
    let directions: &[bool] = match call.get_string("direction", "forward") {
        "forward" => &[false],
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        _ => return Err(call.reject_attribute("direction")),
    };
    let activations = parse_activations(call, kind, directions.len())?;
    let lengths = call.find_input(4).map(|lengths| lengths.convert(DType::I64));
    let state_count = if kind == CellKind::Lstm { 2 } else { 1 };
    let mut outputs = vec![Vec::new(); 1 + state_count];
    for (direction, activations) in activations.chunks(activations.len() / directions.len()).enumerate() {
        let orient = |x: Tensor<'f>| match lengths {
            _ if !directions[direction] => x,
            Some(lengths) => reverse_sequences(x, lengths),
            None => x.reverse(&[0]),
        };
        let get_or_zeros = |input: Option<Tensor<'f>>, shape: &[usize]| {
            input.map_or_else(|| call.make_zeros(x.dtype(), shape), |input| input.index_axis(0, direction))
        };
        let [input_weights, recurrent_weights] =
            [input_weights, recurrent_weights].map(|x| x.index_axis(0, direction).move_axis(1, 0));
        let biases = get_or_zeros(call.find_input(3), &[2 * gate_size]).split_axis(0, 2);
        let projected = orient(x).matmul(input_weights, x.dtype()) + biases.index_axis(0, 0);
        let get_state = |index| get_or_zeros(call.find_input(5 + index).map(swap_batch_axis), &[batch, hidden_size]);
        let states: Vec<_> = (0..state_count).map(get_state).collect();
        let mut invariants = vec![
            projected,
            recurrent_weights,
            biases.index_axis(0, 1),
            get_or_zeros(call.find_input(7), &[3 * hidden_size]),
        ];
        invariants.extend(lengths.map(|lengths| lengths.append_axes(1)));
        let cell = Cell { call, kind, hidden_size, activations };
        let results = emit_counted_loop(call, length, &states, &invariants, |time, states, invariants| {
            let mut results = cell.compute_step(
                index_dynamically(invariants[0], 0, time),
                states,
                [1, 2, 3].map(|index| invariants[index]),
            )?;
            results.push(results[0]);
            // After the end of a sequence, its state is unchanged and its output is zero.
            if let Some(&lengths) = invariants.get(4) {
                let inactive = [states, &[states[0].constant(0.0)]].concat();
                results
                    .iter_mut()
                    .zip(inactive)
                    .for_each(|(result, inactive)| *result = time.lt(lengths).select(*result, inactive));
            }
            Ok(results)
        })?;
        outputs[0].push(orient(results[state_count]));
        outputs[1..].iter_mut().zip(results).for_each(|(output, state)| output.push(state));
    }
    let sequence = stack(&outputs[0], 1)?;
    let sequence = if is_batch_major { sequence.move_axis(2, 0) } else { sequence };
    [Ok(sequence)].into_iter().chain(outputs[1..].iter().map(|states| stack(states, 0).map(swap_batch_axis))).collect()
}

/// The activations of all directions. Each takes the next `activation_alpha` and `activation_beta` if it has them.
fn parse_activations<'c>(call: &Call<'c, '_>, kind: CellKind, direction_count: usize) -> Result<Vec<Activation<'c>>> {
    let defaults = match kind {
        CellKind::Simple => ["Tanh"].repeat(direction_count),
        CellKind::Gru => ["Sigmoid", "Tanh"].repeat(direction_count),
        CellKind::Lstm => ["Sigmoid", "Tanh", "Tanh"].repeat(direction_count),
    };
    let count = defaults.len();
    let names = call
        .find_strings("activations")
        .map_or(defaults, |names| names.iter().map(String::as_str).take(count).collect());
    ensure!(names.len() == count, "expected {count} activations, found {names:?}");
    let [mut alphas, mut betas] =
        ["activation_alpha", "activation_beta"].map(|name| call.find_floats(name).unwrap_or(&[]).iter());
    let parse = |name| {
        let mut activation = Activation { name, alpha: None, beta: None };
        // Applying the activation to a scalar finds which parameters it has.
        apply_activation(name, call.make_scalar(DType::F32, 0.0), &mut |parameter| {
            let (slot, values) = if parameter == "alpha" {
                (&mut activation.alpha, &mut alphas)
            } else {
                (&mut activation.beta, &mut betas)
            };
            *slot = values.next().map(|&value| value.into());
            *slot
        });
        activation
    };
    Ok(names.into_iter().map(parse).collect())
}

impl Cell<'_, '_> {
    /// The next states. `weights` is `[hidden_size, gates * hidden_size]`.
    fn compute_step<'g>(
        &self,
        projected: Tensor<'g>,
        states: &[Tensor<'g>],
        [weights, bias, peepholes]: [Tensor<'g>; 3],
    ) -> Result<Vec<Tensor<'g>>> {
        let (hidden, dtype) = (states[0], projected.dtype());
        let get_gate = |x: Tensor<'g>, gate: usize| {
            x.slice(x.rank().saturating_sub(1), gate * self.hidden_size..(gate + 1) * self.hidden_size)
        };
        let recurrent = hidden.matmul(weights, dtype) + bias;
        let sums = projected + recurrent;
        Ok(match self.kind {
            CellKind::Simple => vec![self.activate(0, self.clip(sums))?],
            CellKind::Gru => {
                let (update, reset) =
                    (self.activate(0, self.clip(get_gate(sums, 0)))?, self.activate(0, self.clip(get_gate(sums, 1)))?);
                let recurrent = match self.call.get_flag("linear_before_reset", false) {
                    true => reset * get_gate(recurrent, 2),
                    false => (reset * hidden).matmul(get_gate(weights, 2), dtype) + get_gate(bias, 2),
                };
                vec![
                    (1.0 - update) * self.activate(1, self.clip(get_gate(projected, 2) + recurrent))? + update * hidden,
                ]
            }
            CellKind::Lstm => {
                let compute_gate = |gate, cell: Tensor<'g>| {
                    self.activate(0, self.clip(get_gate(sums, gate) + get_gate(peepholes, gate) * cell))
                };
                let input = compute_gate(0, states[1])?;
                let forget =
                    if self.call.get_flag("input_forget", false) { 1.0 - input } else { compute_gate(2, states[1])? };
                let cell = forget * states[1] + input * self.activate(1, self.clip(get_gate(sums, 3)))?;
                vec![compute_gate(1, cell)? * self.activate(2, cell)?, cell]
            }
        })
    }

    fn clip<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        self.call.find_float("clip").map_or(x, |bound| x.clamp(-bound, bound))
    }

    fn activate<'g>(&self, index: usize, x: Tensor<'g>) -> Result<Tensor<'g>> {
        let Activation { name, alpha, beta } = self.activations[index];
        apply_activation(name, x, &mut |parameter| if parameter == "alpha" { alpha } else { beta })
            .ok_or_else(|| Error::unsupported(format!("the activation `{name}` is not supported")))
    }
}
