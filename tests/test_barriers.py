"""`optimization_barrier` and `reduce_precision` stop rewrites, and `jax.checkpoint` saves memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from executors import measure_temporary_bytes, run_on_ferro_and_xla
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

FENCES = {"barrier": lax.optimization_barrier, "reduce_precision": lambda x: lax.reduce_precision(x, 8, 23)}


def make_spec(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


@pytest.mark.parametrize("fence", FENCES.values(), ids=FENCES)
def test_fence_prevents_fma_contraction(fence, monkeypatch):
    def compute_residuals(inputs):
        x, square = inputs
        in_loop = lax.fori_loop(
            0, 50, lambda i, total: total + (fence((x + 0 * total) * x) - square), jnp.zeros_like(x)
        )
        in_combiner = lax.reduce(x[None], np.float32(-square_value), lambda a, b: a + fence(b * b), (0,))
        return fence(x * x) - square, in_loop, in_combiner

    x = np.full(20, 1 + 2**-12, np.float32)
    square_value = x[0] * x[0]
    assert_array_equal(run_on_ferro_and_xla(compute_residuals, (x, x * x), monkeypatch)[0], np.zeros((3, 20)))


def test_multiply_add_is_contracted_without_a_fence():
    x = np.float32([1 + 2**-12])
    assert jax.jit(lambda x, square: x * x - square)(x, x * x)[0] == 2**-24


def test_barrier_keeps_every_kind_of_operand(monkeypatch):
    def pass_through(x):
        operands = x, x, x.T, x[1:, ::2], x[:0], jnp.float32(2), jnp.arange(5), jnp.ones((3, 4)), x * 1j, jnp.sin(x)
        results = lax.optimization_barrier(operands)
        updated = results[0].at[0].set(results[1][1])
        return results[:-1], updated, results[0] + results[2]

    results, expected = run_on_ferro_and_xla(
        pass_through, np.arange(81, dtype=np.float32).reshape(9, 9), monkeypatch, True
    )
    jax.tree.map(assert_array_equal, results, expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: lax.optimization_barrier(x) + 1,
        lambda x: lax.optimization_barrier(x + 1),
        lambda x: lax.optimization_barrier(x[1:, ::2]) + 1,
        lambda x: lax.optimization_barrier(jnp.ones_like(x)) + x,
        lambda x: lax.optimization_barrier((x, x @ x))[0] + 1,
        lambda x: lax.fori_loop(0, 99, lambda i, x: lax.optimization_barrier(x).at[i, i].add(1), x),
    ],
    ids=["parameter", "result", "view", "constant", "unused_operand", "loop_carry"],
)
def test_barrier_copies_no_array(function):
    assert measure_temporary_bytes(function, make_spec(512, 512)) < 4096


def apply_block(x, weights):
    for _ in range(6):
        x = jnp.tanh(x @ weights)
    return x


def make_gradient(block):
    def compute_loss(layers, x):
        for weights in layers:
            x = block(x, weights)
        return x.sum()

    return jax.grad(compute_loss)


def test_checkpoint_stores_one_array_per_block():
    arguments = [make_spec(64, 64)] * 20, make_spec(16384, 64)
    array_bytes = 16384 * 64 * 4
    assert measure_temporary_bytes(make_gradient(jax.checkpoint(apply_block)), *arguments) < 32 * array_bytes
    assert measure_temporary_bytes(make_gradient(apply_block), *arguments) > 100 * array_bytes


def test_checkpoint_keeps_the_gradient(monkeypatch):
    generator = np.random.default_rng(0)
    inputs = list(generator.normal(0, 0.15, (3, 64, 64)).astype(np.float32)), generator.random((600, 64), np.float32)
    gradient = make_gradient(jax.checkpoint(apply_block))
    results, expected = run_on_ferro_and_xla(lambda inputs: gradient(*inputs), inputs, monkeypatch)
    assert_allclose(results, expected, atol=1e-4 * np.abs(expected).max())
