"""Layout assignment, and the forms of dots and convolutions that avoid storing or packing an array."""

import ctypes

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from executors import measure_temporary_bytes, run_on_both_executors, run_on_platform
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

rng = np.random.default_rng(0)
NHWC = "NHWC", "HWIO", "NHWC"


def make_noise(*shape):
    return rng.uniform(-1, 1, shape).astype(np.float32)


def make_integers(*shape, limit=4):
    """Floats whose sums of products are exact in any order."""
    return rng.integers(-limit, limit, shape).astype(np.float32)


def apply_random_ops(seed, x, y):
    """A chain of ops that work in any layout, between transposes."""
    choices = np.random.default_rng(seed)
    for _ in range(8):
        permutation, axis = choices.permutation(x.ndim), int(choices.integers(x.ndim))
        x, y = x.transpose(permutation), y.transpose(permutation)
        window = tuple(2 if other == axis else 1 for other in range(x.ndim))
        match choices.integers(8):
            case 0:
                x = x + lax.broadcasted_iota(x.dtype, x.shape, axis) * y
            case 1:
                x = x - y.max(axis, keepdims=True)
            case 2:
                x, y = (jnp.pad(array, [(size - 1, 0) for size in window], constant_values=3) for array in (x, y))
            case 3:
                x = lax.reduce_window(x, -jnp.inf, lax.max, window, (1,) * x.ndim, "SAME")
            case 4:
                x, y = (lax.slice_in_dim(jnp.concatenate([a, b], axis), 0, None, 2, axis) for a, b in ((x, y), (y, x)))
            case 5:
                x, y = jnp.flip(x, axis), jnp.maximum(x, y)
            case 6 if x.ndim < 5:
                x, y = jnp.expand_dims(x, axis), jnp.expand_dims(y, axis)
            case _:
                x, y = jnp.squeeze(jnp.where(x > y, x, -y)), jnp.squeeze(y)
    return x.sum(axis % x.ndim), x.T if seed % 2 else y


def test_layout_assignment_keeps_every_value():
    inputs = make_integers(12, 9, 11), make_integers(12, 9, 11)
    for seed in range(12):
        with jax.disable_jit():
            expected = apply_random_ops(seed, *inputs)
        actual = run_on_platform(lambda xy, seed=seed: apply_random_ops(seed, *xy), inputs, "cpu")
        jax.tree.map(assert_array_equal, actual, expected)


def test_transposes_around_elementwise_ops_need_no_memory():
    assert (
        measure_temporary_bytes(lambda x, s: jnp.einsum("btd,d->btd", x, s), make_noise(8, 64, 128), make_noise(128))
        == 0
    )
    assert measure_temporary_bytes(jax.jacfwd(jnp.tanh), make_noise(300)) < 300 * 300


@pytest.mark.parametrize("dtype", [jnp.int8, jnp.uint8, jnp.int4])
@pytest.mark.parametrize(("row_count", "is_k_minor"), [(1, False), (3, False), (1, True), (3, True), (20, True)])
def test_dequantized_weights_are_not_stored(dtype, row_count, is_k_minor, monkeypatch):
    n, group_count, group_size = 1280, 9, 32
    values = rng.integers(jnp.iinfo(dtype).min, jnp.iinfo(dtype).max + 1, (n, group_count, group_size))
    scales, x = 2.0 ** make_integers(n, group_count, 1, limit=2), make_integers(row_count, group_count * group_size)
    expected = x @ ((values - 1) * scales).reshape(n, -1).T
    order = (0, 1, 2) if is_k_minor else (1, 2, 0)
    inputs = x, values.transpose(order).astype(dtype), scales.transpose(order)

    def multiply(inputs):
        x, values, scales = inputs
        weights = (values.astype(np.float32) - 1) * scales
        return x @ (weights.reshape(n, -1).T if is_k_minor else weights.reshape(-1, n))

    assert_array_equal(run_on_both_executors(multiply, inputs, monkeypatch), expected)
    assert measure_temporary_bytes(multiply, inputs) < values.size


@pytest.mark.parametrize("column_count", [32768, 33001])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_wide_matmul_is_reduced_without_storing_it(column_count, is_transposed):
    queries, points = make_integers(260, 24), make_integers(column_count, 24)
    norms = np.square(points).sum(1)
    scores = 2 * queries @ points.T - norms
    best = np.argsort(-scores, 1, kind="stable")[:, :5]
    for reduce, expected in [
        (lambda scores: lax.top_k(scores, 5), [np.take_along_axis(scores, best, 1), best]),
        (lambda scores: scores.argmax(1), best[:, 0]),
        (lambda scores: lax.reduce(scores, 7.0, lax.add, [1]), scores.sum(1) + 7),
    ]:

        def search(queries, points, norms, reduce=reduce):
            return reduce(2 * (queries @ (points if is_transposed else points.T)) - norms)

        inputs = queries, points.T.copy() if is_transposed else points, norms
        assert_array_equal(jax.jit(search)(*inputs), expected)
        assert measure_temporary_bytes(search, *inputs) < scores.nbytes / 4


def convolve(x, w, precision=None):
    return lax.conv_general_dilated(x, w, (1, 1), [(1, 1), (2, 0)], dimension_numbers=NHWC, precision=precision)


@pytest.mark.parametrize("shape", [(1, 7, 7, 300, 200), (3, 22, 17, 37, 45), (40, 8, 8, 32, 32)])
def test_default_convolution_is_nearly_as_accurate_as_the_direct_sum(shape):
    x, w = make_noise(*shape[:4]), make_noise(3, 3, *shape[3:])
    with jax.enable_x64():
        expected = np.asarray(convolve(x.astype(np.float64), w.astype(np.float64)))
    assert_allclose(
        jax.jit(lambda x, w: convolve(x, w) + 0.0)(x, w), expected, rtol=0, atol=4e-6 * np.abs(expected).max()
    )
    x, w = make_integers(*x.shape), make_integers(*w.shape)
    exact = convolve(x, w, "highest")
    assert_array_equal(exact, np.round(exact))


def test_an_infinity_reaches_only_the_windows_that_contain_it():
    x, w = make_noise(2, 16, 16, 64), np.abs(make_noise(3, 3, 64, 64))
    x[1, 5, 6, 7] = np.inf
    actual, expected = convolve(x, w), convolve(x, w, "highest")
    assert np.isinf(expected).sum() == 9 * 64
    assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("width", "features", "group_count"), [(9, (40, 44), 1), (1, (40, 44), 1), (9, (24, 24), 24), (70, (2, 2), 1)]
)
@pytest.mark.parametrize("dilation", [1, 2])
def test_zeros_of_padding_and_dilation_multiply_a_nan_weight(width, features, group_count, dilation):
    x, w = make_noise(2, features[0], 9, width), make_noise(features[1], features[0] // group_count, 3, 3)
    w[-1, -1, 0, 0] = np.nan
    padding, dilations = [(1, 1)] * 2, (dilation, 1)
    result = lax.conv_general_dilated(x, w, (1, 1), padding, dilations, feature_group_count=group_count)
    assert np.isnan(result[:, -1]).all()
    assert np.isfinite(result[:, :-1]).all()


def get_bytes_in_use():
    return jax.devices()[0].memory_stats()["bytes_in_use"]


@pytest.mark.parametrize("row_count", [8, 70])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_packed_weights_give_the_same_bits_and_are_freed_with_their_array(row_count, dtype):
    result_dtype = np.int32 if dtype == np.int8 else dtype
    multiply = jax.jit(lambda x, w: jnp.einsum("mk,nk->mn", x, w, preferred_element_type=result_dtype))
    x = (100 * make_noise(row_count, 1100)).astype(dtype)
    initial_bytes = get_bytes_in_use()
    w = jnp.copy((100 * make_noise(300, 1100)).astype(dtype))
    results = [np.array(multiply(x, w)) for _ in range(3)]
    assert get_bytes_in_use() - initial_bytes >= 2 * w.nbytes
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])
    w.delete()
    assert get_bytes_in_use() <= initial_bytes


def test_changed_weights_are_packed_again():
    multiply, x = jax.jit(lambda x, w: x @ w.T), make_integers(8, 400)
    update = jax.jit(lambda w: w + 1, donate_argnums=0)

    def check_product(w, values):
        for _ in range(3):
            assert_array_equal(multiply(x, w), x @ values.T)

    values = make_integers(300, 400)
    w = jnp.copy(values)
    check_product(w, values)
    w = update(w)
    check_product(w, values + 1)
    ctypes.memset(w.unsafe_buffer_pointer(), 0, w.nbytes)
    check_product(w, 0 * values)

    memory = np.zeros(values.size + 16, np.float32)
    shared = memory[-memory.ctypes.data % 64 // 4 :][: values.size].reshape(values.shape)
    w = jax.dlpack.from_dlpack(shared)
    check_product(w, shared)
    shared[:] = values
    check_product(w, values)


@pytest.mark.parametrize("sizes", [[0, 130, 1, 0, 69], [3, 4, 0, 9, 1], [150, 0, 100, 7, 0]])
def test_ragged_dot_and_its_gradients(sizes):
    lhs, rhs, cotangent = make_integers(200, 40), make_integers(5, 40, 30), make_integers(200, 30)
    is_member = np.repeat(np.arange(6), [*sizes, 200])[:200] == np.arange(5)[:, None]

    def compute_with_gradients(multiply):
        result, pull_back = jax.vjp(multiply, lhs, rhs)
        return result, pull_back(cotangent)

    expected = compute_with_gradients(lambda lhs, rhs: jnp.einsum("gm,mk,gkn->mn", is_member, lhs, rhs))
    actual = compute_with_gradients(jax.jit(lambda lhs, rhs: lax.ragged_dot(lhs, rhs, np.array(sizes, np.int32))))
    jax.tree.map(assert_array_equal, actual, expected)


def test_ragged_dot_does_not_expand_its_groups():
    lhs, rhs = make_noise(1024, 64), make_noise(32, 64, 64)
    assert measure_temporary_bytes(lax.ragged_dot, lhs, rhs, np.full(32, 32, np.int32)) < lhs.nbytes
