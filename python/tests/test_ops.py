"""Edge cases of the op set that JAX's harnesses leave out."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal

X = np.random.default_rng(0).integers(1, 9, (4, 5, 6), np.int32) * 6


def test_the_stateful_generator_advances_on_each_call_and_iteration():
    draw = jax.jit(lambda: lax.map(lambda _: lax.rng_uniform(2.0, 3.0, (4,)), np.arange(20)))
    draws = np.stack([draw(), draw()])
    assert len(np.unique(draws)) > 150 and draws.min() >= 2 and draws.max() < 3


@pytest.mark.parametrize("trip_count", [0, 1, 4, 13])
def test_values_that_consecutive_iterations_share(trip_count):
    """`mix` of each new state is `mix` of the next iteration's old state, but not once the counter enters it."""
    mix = lambda x: (X[0].T @ (X[0] @ x) + 1) * 3

    def step(index, state):
        first, second, third = state
        new_first = first + mix(first) - mix(second) + mix(third + index)
        return new_first, first, mix(new_first) + mix(third) * mix(new_first + index)

    expected = initial = tuple(X[1, :3])
    for index in range(trip_count):
        expected = step(index, expected)
    assert_array_equal(jax.jit(lambda state: lax.fori_loop(0, trip_count, step, state))(initial), expected)


def stacked_maximum(a, b):
    return jnp.stack([a, b]).max()


@pytest.mark.parametrize(("combiner", "ufunc"), [(jnp.gcd, np.gcd), (stacked_maximum, np.maximum)])
@pytest.mark.parametrize("axes", [(1,), (0, 2), (0, 1, 2)])
def test_a_reducer_may_hold_loops_and_arrays(combiner, ufunc, axes):
    assert_array_equal(jax.jit(lambda x: lax.reduce(x, 0, combiner, axes))(X), ufunc.reduce(X, axes))


def test_a_window_reducer_may_hold_arrays():
    def pool(combiner):
        return lax.reduce_window(X, 0, combiner, (2, 1, 3), (1, 2, 2), [(1, 0), (0, 0), (3, 2)], (1, 1, 2), (2, 1, 1))

    assert_array_equal(pool(stacked_maximum), pool(lax.max))


def test_a_scatter_may_apply_a_function_with_a_loop():
    apply = jax.jit(lambda x, rows: x.at[rows, 1:4].apply(lambda a: jnp.gcd(a, 36) + 1, wrap_negative_indices=False))
    expected = X.copy()
    for row in (2, 0, 2):
        expected[row, 1:4] = np.gcd(expected[row, 1:4], 36) + 1
    assert_array_equal(apply(X, np.array([2, 7, 0, -1, 2])), expected)
