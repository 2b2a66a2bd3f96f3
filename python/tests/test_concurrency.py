"""Steps that run at the same time, or that threads divide, give the results of running each op on its own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal


def mix(x):
    """A sequential loop of some tens of microseconds, whose integer results are exact."""
    return lax.fori_loop(0, 20_000, lambda index, x: x[::-1] * 5 + index, x)


def mix_until(x):
    return lax.while_loop(lambda state: state[0] < 500, lambda state: (state[0] + 1, state[1][::-1] * 3 + 1), (0, x))[1]


def mix_pair(x):
    """Has concurrent steps inside a loop, and double-buffered state."""
    return sum(lax.fori_loop(0, 3, lambda _, pair: (mix(pair[1]), mix(pair[0] + 1)), (x, -x)))


@pytest.mark.parametrize("seed", range(8))
def test_random_dependences_between_loops(seed):
    rng = np.random.default_rng(seed)
    nodes = [(rng.integers(5), *rng.integers(max(0, count - 6), count, size=2)) for count in range(3, 15)]
    functions = [jax.jit(function) for function in (mix, mix_until, mix_pair, jnp.cumsum, jnp.sort)]

    def run_nodes(*values):
        for kind, first, second in nodes:
            values += (functions[kind](values[first] ^ values[second] * 2 if first % 2 else values[first]),)
        return values[-4:]

    arguments = [jnp.asarray(row) for row in rng.integers(1000, size=(3, 4), dtype=np.int32)]
    expected, compiled = run_nodes(*arguments), jax.jit(run_nodes)
    for _ in range(5):
        assert_array_equal(compiled(*arguments), expected)


@pytest.mark.parametrize("index_shape", [(900,), (30, 30)])
def test_scatter_in_strips_keeps_the_order_of_updates(index_shape):
    rng = np.random.default_rng(0)
    array, indices = rng.integers(99, size=(700, 384), dtype=np.int32), rng.integers(720, size=index_shape)
    updates = rng.integers(99, size=(*index_shape, 384), dtype=np.int32)
    added, replaced = array.copy(), array.copy()
    for index, update in zip(indices[indices < 700], updates[indices < 700], strict=True):
        added[index] += update
        replaced[index] = update
    assert_array_equal(jnp.asarray(array).at[indices].add(updates), added)
    assert_array_equal(jnp.asarray(array).at[indices].set(updates), replaced)
