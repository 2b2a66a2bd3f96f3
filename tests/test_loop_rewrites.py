"""Loop rewrites keep every effect and every finite total, and add a bounded amount of memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from executors import measure_temporary_bytes, run_on_ferro_and_xla
from jax import lax
from numpy.testing import assert_allclose

MIB = 1 << 20


def make_spec(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


@pytest.mark.parametrize("trip_count", [0, 1, 5, 40])
@pytest.mark.parametrize("is_nested", [False, True])
def test_callback_runs_at_every_evaluation_of_a_condition(trip_count, is_nested):
    calls = []

    def record(counter, rows):
        jax.debug.callback(lambda counter, rows: calls.append((int(counter), int(rows.sum()))), counter, rows)

    def evaluate_condition(state):
        if is_nested:
            lax.cond(state[1][0] >= 0, record, lambda *_: None, *state)
        else:
            record(*state)
        return state[0] < trip_count

    def run_loop():
        initial = 0, jnp.zeros(max(trip_count, 1), int)
        return lax.while_loop(evaluate_condition, lambda state: (state[0] + 1, state[1].at[state[0]].set(1)), initial)

    jax.jit(lambda: run_loop()[0] * 0)().block_until_ready()
    jax.effects_barrier()
    assert sorted(calls) == [(counter, counter) for counter in range(trip_count + 1)]


def test_values_batched_ahead_of_a_loop_share_one_budget():
    def step(counter, x):
        for term in range(100):
            x = x * 0.9 + jnp.sin(jnp.exp(-1e-6 * counter * (term + 1)) * jnp.arange(1.0, 5.0))
        return x

    assert measure_temporary_bytes(lambda x: lax.fori_loop(0, 400_000, step, x), make_spec(4)) < 48 * MIB


def test_invariants_of_several_loops_share_one_budget():
    def run_loops(x, v):
        for _ in range(2):
            for scale in range(1, 21):
                x = lax.fori_loop(0, 20, lambda _, x, s=scale: jnp.tanh(jnp.exp(s * v[:, None] * v) * x).sum(0), x)
        return x

    assert measure_temporary_bytes(run_loops, make_spec(2048), make_spec(2048)) < 64 * MIB


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize("is_stacked", [False, True])
def test_loop_over_layers_does_not_copy_every_weight(dtype, is_stacked):
    def apply_layer(x, weights):
        return jnp.tanh(x @ weights.astype(np.float32).T), None

    def apply_layers(x, layers):
        if is_stacked:
            return lax.scan(apply_layer, x, layers)[0]
        for weights in layers:
            x = apply_layer(x, weights)[0]
        return x

    def generate(x, layers):
        return lax.fori_loop(0, 50, lambda _, x: apply_layers(x, layers), x)

    layers = make_spec(256, 1024, 1024, dtype=dtype) if is_stacked else [make_spec(1024, 1024, dtype=dtype)] * 256
    weight_bytes = 256 * MIB * np.dtype(dtype).itemsize
    assert measure_temporary_bytes(generate, make_spec(16, 1024), layers) < 64 * MIB + weight_bytes // 3


def sum_outer_products(inputs):
    initial, rows, signs = inputs
    return lax.scan(lambda total, row: (total + jnp.outer(row[0] * row[1], row[0]), None), initial, (rows, signs))[0]


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize(
    ("initial", "signs", "expected"),
    [(-3e38, [1] * 16, 2.76e38), (0, [-1] * 9 + [1] * 17, 2.88e38), (3e38, [1] * 16, np.inf)],
    ids=["large_initial_value", "cancelling_terms", "true_overflow"],
)
def test_regrouped_total_overflows_only_if_the_sequential_one_does(dtype, initial, signs, expected, monkeypatch):
    inputs = np.full((32, 32), initial, dtype), np.full((len(signs), 32), 6e18, dtype), np.array(signs, dtype)
    assert_allclose(run_on_ferro_and_xla(sum_outer_products, inputs, monkeypatch)[0], expected, rtol=1e-5)


def test_terms_of_one_total_cancel_in_every_iteration(monkeypatch):
    def add_terms(total, rows):
        return total + jnp.outer(rows[0], rows[0]) + jnp.outer(rows[0], rows[1]), None

    def sum_terms(rows):
        return lax.scan(add_terms, jnp.zeros((32, 32)), rows)[0]

    rows = np.full((40, 32), 2.0**62, np.float32)
    assert not run_on_ferro_and_xla(sum_terms, (rows, -rows), monkeypatch)[0].any()
