"""Programs that are large or regular enough for the paths that random ones seldom reach."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from executors import run_on_ferro_and_xla
from jax import lax, random
from numpy.testing import assert_allclose, assert_array_equal

rng = np.random.default_rng(0)
CASES = {}


def make_noise(*shape, dtype=np.float32):
    return rng.uniform(-1, 1, shape).astype(dtype)


def register_case(*inputs):
    return lambda program: CASES.setdefault(program.__name__, (program, inputs))


@register_case(make_noise(24, 3, 20), make_noise(20, 70) / 3, make_noise(70, 70) / 8, make_noise(70))
def recurrent_gradients(xs, *weights):
    def loss(weights, xs, reverse):
        cell = lambda h, x: (jnp.tanh(x @ weights[0] + h @ weights[1] + weights[2]),) * 2
        return jnp.square(lax.scan(cell, jnp.zeros((*xs.shape[1:-1], 70), xs.dtype), xs, reverse=reverse)[1]).sum()

    return [jax.grad(loss)(weights, xs, False), jax.grad(loss)(weights, xs[:, 0], True)]


@register_case(make_noise(48, 40) / 4, make_noise(200, 40))
def projections_from_the_left(w, xs):
    return lax.scan(lambda h, x: (jnp.tanh(w @ x + h),) * 2, jnp.zeros(48, xs.dtype), xs)


@register_case(np.uint32(7))
def random_walks(seed):
    def carried(state, _):
        key, subkey = random.split(state[0])
        return (key, state[1] // 2 + random.randint(subkey, (3,), 0, 99)), state[1]

    (key, _), walk = lax.scan(carried, (random.key(seed), jnp.zeros(3, int)), length=300)
    folded = lambda i, x: x / 2 + random.uniform(random.fold_in(random.key(seed), 3 * i), (5,))
    return random.key_data(key), walk, lax.fori_loop(7, 400, folded, jnp.zeros(5))


@register_case(make_noise(5, 40, 40) / 4, make_noise(70, 40), np.array([3, -9, 9, 0, 4, 1], np.int32))
def slices_read_in_place(layers, x, order):
    picked = lambda x, i: (jnp.tanh(x @ lax.dynamic_index_in_dim(layers, i, keepdims=False)), None)
    inverted = lax.map(lambda w: jnp.linalg.inv(w + 4 * jnp.eye(40, dtype=w.dtype)), layers)
    return lax.scan(picked, x, order)[0], lax.scan(lambda _, w: (w, x @ w), layers[0], layers), inverted


@register_case(make_noise(320), rng.integers(-400, 400, 1003, np.int32))
def short_tables(table, indices):
    sources = table, table.astype(np.float64), (table * 99).astype(np.int32), table * 1j
    plain = [source[:length][indices] for source in sources for length in (3, 32, 33, 79, 257, 320)]
    return plain, table[:300].reshape(100, 3)[indices].sum(1), table.reshape(8, 40)[:, indices]


@register_case(make_noise(300), make_noise(70), make_noise(2, 3, 50, 21))
def wide_windows(signal, taps, images):
    kernel = jnp.resize(taps, (4, 3, 41, 2))
    strided = lax.conv_general_dilated(images, kernel, (3, 1), ((45, -2), (1, 0)), rhs_dilation=(1, 2))
    return jnp.correlate(signal, signal, "full"), jnp.convolve(signal, taps, "same"), strided


@register_case(make_noise(50, 6), rng.integers(-3, 3, (7, 9, 16), np.int32))
def best_of_short_rows(scores, ties):
    odd = scores.at[::3, 2].set(jnp.nan).at[::4, 1].set(-0.0).at[::4, 4].set(0.0)
    return lax.top_k(odd, 3), lax.top_k(scores.astype(jnp.bfloat16), 6), lax.top_k(ties, 2), lax.top_k(ties, 1)


@register_case(make_noise(30, 8), rng.integers(-35, 35, (40, 3), np.int32))
def gradients_of_lookups(table, rows):
    def loss(table):
        step = lambda h, picked: (jnp.tanh(h * table[picked].sum(0) + table[picked[0]]), None)
        return lax.scan(step, table[0], rows)[0].sum() + lax.fori_loop(
            0, 30, lambda i, h: h / 2 + table[i, 1] ** 2, 0.0
        )

    return jax.grad(loss)(table)


@register_case(make_noise(5000), make_noise(90, 90))
def regular_indices(x, a):
    frames, steps = jnp.arange(0, 4900, 70)[:, None] + jnp.arange(99), jnp.arange(90)
    updated = a.at[1::2, ::3].add(a[::2, 1::3]).at[steps, 89 - steps].set(x[:90], unique_indices=True)
    beyond = a.at[2 * steps, steps].multiply(3, unique_indices=True)
    return x[frames], x[2 * frames], a[steps, steps[::-1]], updated, beyond


@register_case(make_noise(77, 100), make_noise(21, 37, 10, dtype=np.float64))
def short_reductions(x, y):
    rows = [x[:, :length] for length in (5, 10, 16, 33, 100)] + [y, y[:, 1:], x + 1j * x[::-1]]
    real = [(row.argmax(-1), jax.nn.softmax(row), (row > 0.9).any(-1)) for row in rows[:-1]]
    return real, [row.sum(-1) for row in rows], x.astype(jnp.bfloat16).max(1).astype(np.float32)


@register_case(make_noise(9, 11, 29, 3), rng.integers(0, 9, (40, 131), np.uint8))
def rotations_and_records(f, board):
    gap = lambda field, axis: f[..., field] - jnp.roll(f[..., field], 1 - axis, axis)
    curl = jnp.stack([gap(2, 1) - gap(1, 2), gap(0, 2) - gap(2, 0), gap(1, 0) + jnp.pad(f, 1)[1:-1, 2:, :-2, 1]], -1)
    return curl, sum(jnp.roll(board, (i, j), (0, 1)) for i in (-1, 0, 7) for j in (-1, 0, 1))


@register_case(rng.choice(np.array([np.nan, -np.inf, -1, -0.0, 0.0, 2, np.inf], np.float32), (9, 70)))
def short_sorts(x):
    orders = [jnp.argsort(x[:length], 0, descending=down) for length in (2, 5, 9) for down in (False, True)]
    return orders, jnp.sort(x.T).view(np.int32), jnp.argsort(x.T > 0)


@register_case(make_noise(40_003, 2), np.sort(rng.integers(-3, 303, 40_003, np.int32)))
def long_scatters(x, segments):
    sums = [jax.ops.segment_sum(x[:count], segments[:count], 300) for count in (40_003, 4999)]
    return sums, jax.ops.segment_max(x[:, 0], segments, 300), jnp.ones(50_000).at[segments * 99].min(x[:, 1])


@register_case(make_noise(400, 290), make_noise(290, 3))
def symmetric_and_narrow_matmuls(x, w):
    batched = jnp.stack([x[:, :130], x[:, 130:260]])
    return x.T @ x, batched.mT @ batched, x @ w, x[:, :40] @ x[:5, :40].T, x.T @ x[:, :2]


@pytest.mark.parametrize("name", CASES)
@jax.enable_x64(True)
def test_program_agrees_with_xla(name, monkeypatch):
    program, inputs = CASES[name]
    results, expected = run_on_ferro_and_xla(lambda inputs: program(*inputs), inputs, monkeypatch)
    for actual, expected_value in zip(*map(jax.tree.leaves, (results, expected)), strict=True):
        if expected_value.dtype.kind in "biu":
            assert_array_equal(actual, expected_value, strict=True)
        else:
            assert_allclose(
                actual,
                expected_value,
                rtol=0,
                atol=2e-5 * np.abs(expected_value[np.isfinite(expected_value)]).max(),
                strict=True,
            )


def test_many_small_updates_are_summed_before_they_are_added_to_a_large_value():
    count = jax.jit(lambda totals, indices: totals + jnp.zeros_like(totals).at[indices].add(1))
    assert np.asarray(count(np.full(9000, 2**24, np.float32), np.zeros(4000, np.int32)))[0] == 2**24 + 4000


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_division_of_64_bit_integers_by_constants(dtype, monkeypatch):
    limits = np.iinfo(dtype)
    candidates = [3, 7, 10, 998_244_353, 2**32 + 1, 2**63 - 1, 2**63 + 1, 2**64 - 1, -3, -7, 1 - 2**63]
    divisors = [divisor for divisor in candidates if limits.min <= divisor <= limits.max]
    multiples = [sign * (limits.max // divisor * divisor) for divisor in divisors for sign in (1, -1)]
    boundaries = [multiple + offset for multiple in multiples for offset in (-1, 0, 1)]
    values = [limits.min, limits.max, 0, *(value for value in boundaries if limits.min <= value <= limits.max)]
    x = np.concatenate([np.array(values, dtype), rng.integers(limits.min, limits.max, 500, dtype)])
    program = lambda x: [operation(x, dtype(divisor)) for divisor in divisors for operation in (lax.div, lax.rem)]
    with jax.enable_x64():
        jax.tree.map(assert_array_equal, *run_on_ferro_and_xla(program, x, monkeypatch))
