"""Each dtype, epilogue and batched form of the vendor libraries' calls, for pytest as on_device.py is."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal
from on_device import DEVICE, PLATFORM, assert_matches_cpu, get_mock_call_count, make_random, requires_cuda

from jax_plugins import ferro


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


def make_random_as(dtype, *shape: int) -> np.ndarray:
    values = make_random(*shape)
    return (values + 1j * values[::-1, ::-1] if np.dtype(dtype).kind == "c" else values).astype(dtype)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("dtype", "batch_count"), [(np.float32, 2), (np.complex64, 2), (np.float64, 1), (np.complex128, 1)]
)
def test_large_decompositions(dtype, batch_count):
    def decompose(definite, tall):
        lower, (values, vectors) = jnp.linalg.cholesky(definite), jnp.linalg.eigh(definite)
        solve = partial(lax.linalg.triangular_solve, lower, lower=True)
        solves = [solve(tall, left_side=True), solve(tall.mT), solve(tall.mT, transpose_a=True, conjugate_a=True)]
        indefinite = jnp.linalg.cholesky(definite.at[-1, 40, 40].set(-1))
        factors = jnp.linalg.qr(tall), jnp.linalg.qr(tall, "complete"), lax.linalg.lu(tall), jnp.abs(vectors[..., -1])
        return lower, values, solves, indefinite, factors, lax.linalg.lu(definite)

    a, tall = make_random_as(dtype, batch_count, 70, 70), make_random_as(dtype, batch_count, 70, 66)
    inputs = a @ a.conj().swapaxes(1, 2) + 70 * np.eye(70, dtype=dtype), tall
    expected, jitted = jax.jit(decompose)(*jax.device_put(inputs, jax.devices("cpu")[0])), jax.jit(decompose)
    host_ops = ferro.host_ops()
    for _ in range(3):
        jax.tree.map(partial(assert_allclose, rtol=1e-3, atol=2e-3), jitted(*inputs), expected)
    with_nan = np.asarray(jnp.linalg.eigvalsh(jnp.asarray(inputs[0]).at[0, 9, 3].set(jnp.nan)))
    assert_allclose(with_nan, [np.full(70, np.nan), *expected[1][1:]], rtol=1e-3)
    assert PLATFORM != "cuda" or ferro.host_ops() == host_ops


@requires_cuda
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("dtype", "shape", "is_full"),
    [
        (np.float32, (2, 70, 9), True),
        (np.complex64, (2, 9, 70), True),
        (np.float64, (2, 9, 70), False),
        (np.complex128, (2, 70, 9), False),
    ],
)
def test_large_svds_run_on_the_device(dtype, shape, is_full):
    a, host_ops = make_random_as(dtype, *shape), ferro.host_ops()
    u, values, vt = map(np.asarray, jnp.linalg.svd(a, full_matrices=is_full))
    assert_allclose(u[..., :9] * values[:, None] @ vt[:, :9], a, atol=1e-4)
    for product in (u.conj().mT @ u, vt @ vt.conj().mT):
        assert_allclose(product, np.broadcast_to(np.eye(product.shape[1]), product.shape), atol=1e-4)
    a[0, 1, 2] = np.inf
    assert_allclose(jnp.linalg.svd(a, compute_uv=False), [np.full(9, np.nan), values[1]], rtol=1e-4)
    assert ferro.host_ops() == host_ops


@requires_cuda
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("dtype", "result_dtype", "cuda_type"),
    [
        (jnp.bfloat16, None, 14),
        (jnp.bfloat16, jnp.float32, 14),
        (jnp.float16, None, 2),
        (jnp.float64, None, 1),
        (jnp.complex64, None, 4),
        (jnp.complex128, None, 5),
        (jnp.int8, jnp.int32, 3),
        (jnp.int8, None, 3),
        (jnp.float8_e4m3fn, jnp.bfloat16, 28),
        (jnp.float8_e4m3fn, None, 28),
        (jnp.float8_e5m2, jnp.float32, 14),
    ],
)
def test_matmuls_of_each_dtype(dtype, result_dtype, cuda_type):
    # Small integers make every sum exact.
    a, b = (np.round(make_random_as(np.complex64, *shape)) for shape in [(96, 80), (80, 96)])
    a, b = ((x if jnp.issubdtype(dtype, jnp.complexfloating) else x.real).astype(dtype) for x in (a, b))
    matmul = jax.jit(lambda a, b: lax.dot(a, b, preferred_element_type=result_dtype))
    compiled = matmul.lower(a, b).compile()
    call_count = get_mock_call_count(f"GEMM of type {cuda_type}")
    assert_array_equal(compiled(a, b), matmul(*jax.device_put((a, b), jax.devices("cpu")[0])), strict=True)
    assert call_count is None or get_mock_call_count(f"GEMM of type {cuda_type}") > call_count


@pytest.mark.parametrize(
    ("epilogue", "variant"),
    [
        (lambda y, c, bias: y + c, "1 and beta 1"),
        (lambda y, c, bias: jnp.maximum(y, 0), "2 and beta 0"),
        (lambda y, c, bias: jax.nn.relu(c + (y + bias)), "6 and beta 1"),
        (lambda y, c, bias: y + y + c, "1 and beta 0"),
    ],
)
def test_matmul_epilogues(epilogue, variant):
    a, b, c = make_random(100, 85), make_random(85, 90), make_random(100, 90)
    a[3, 4] = np.nan
    library = f"GEMM with epilogue {variant}"
    assert_matches_cpu(lambda a, b, *others: epilogue(a @ b, *others), a, b, c, c[0], library=library)


@requires_cuda
@pytest.mark.parametrize(
    ("precision", "min_error", "max_error"),
    [
        ("highest", 0, 1e-6),
        ("F32_F32_F32", 0, 1e-6),
        ("TF32_TF32_F32_X3", 0, 1e-6),
        ("default", 1e-5, 1e-3),
        ("TF32_TF32_F32", 1e-5, 1e-3),
        ("BF16_BF16_F32", 1e-3, 1e-2),
    ],
)
def test_precision_of_matmuls(precision, min_error, max_error):
    a, b = make_random(96, 80), make_random(80, 88)
    expected = a.astype(np.float64) @ b
    error = np.linalg.norm(jnp.matmul(a, b, precision=precision) - expected) / np.linalg.norm(expected)
    # A library may use a higher precision than it is allowed to.
    assert (min_error if DEVICE.device_kind == "Mock" else 0) <= error < max_error


@pytest.mark.skipif(PLATFORM != "cuda" or DEVICE.device_kind == "Mock", reason="needs cuBLASLt's own limits")
@pytest.mark.parametrize(
    ("dtype", "lhs_shape", "rhs_shape"),
    [(np.float32, (70_000, 4, 16), (70_000, 16, 4)), (np.complex64, (4_200_000, 16), (16, 2))],
)
def test_matmuls_at_the_limits_of_the_library(dtype, lhs_shape, rhs_shape):
    assert_matches_cpu(jnp.matmul, make_random_as(dtype, *lhs_shape), make_random_as(dtype, *rhs_shape), library="")


def test_a_bf16_matmul_of_an_unaligned_slice_with_a_bias():
    x, w, b = (np.round(make_random(*shape)).astype(jnp.bfloat16) for shape in [(96, 81), (80, 88), (88,)])
    expected = x[:, 1:].astype(np.float32) @ w.astype(np.float32) + b.astype(np.float32)
    assert_array_equal(np.asarray(jax.jit(lambda x, w, b: x[:, 1:] @ w + b)(x, w, b), np.float32), expected)


@requires_cuda
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.float64])
def test_convolutions_and_gradients_of_each_dtype(dtype):
    def differentiate(x, w):
        y, transpose = jax.vjp(partial(lax.conv, window_strides=(2, 2), padding="VALID"), x, w)
        return y, *transpose(jnp.sign(y))

    arrays = [np.round(make_random(*shape)).astype(dtype) for shape in [(4, 16, 17, 17), (16, 16, 3, 3)]]
    names = ["cudnnConvolution" + kind for kind in ("Forward", "BackwardData", "BackwardFilter")]
    jitted = jax.jit(differentiate)
    compiled = jitted.lower(*arrays).compile()
    call_counts = [get_mock_call_count(name) for name in names]
    jax.tree.map(assert_array_equal, compiled(*arrays), jitted(*jax.device_put(arrays, jax.devices("cpu")[0])))
    assert all(
        count is None or get_mock_call_count(name) > count for name, count in zip(names, call_counts, strict=True)
    )


@requires_cuda
@pytest.mark.parametrize(("key_head_count", "is_causal"), [(4, False), (2, True)])
def test_attention_runs_on_cudnn(key_head_count, is_causal):
    shapes = [(2, 48, 4, 16), (2, 64, key_head_count, 16), (2, 64, key_head_count, 16)]
    arrays = [np.roll(make_random(*shape), index).astype(jnp.bfloat16) for index, shape in enumerate(shapes)]
    attend = jax.jit(lambda *arrays: jax.nn.dot_product_attention(*arrays, is_causal=is_causal))
    expected = attend(*jax.device_put(arrays, jax.devices("cpu")[0]))
    compiled = attend.lower(*arrays).compile()
    call_count = get_mock_call_count("cuDNN attention")
    assert_allclose(np.asarray(compiled(*arrays), np.float32), np.asarray(expected, np.float32), atol=3e-2)
    assert call_count is None or get_mock_call_count("cuDNN attention") == call_count + 1


@requires_cuda
@pytest.mark.usefixtures("x64")
def test_ffts_in_double_precision():
    x = make_random(4, 6).astype(np.float64)
    spectrum = np.fft.fft(np.fft.rfft(x), axis=0)
    assert_allclose(jax.jit(lambda x: jnp.fft.fft(jnp.fft.rfft(x), axis=0))(x), spectrum, atol=1e-12)
    assert_allclose(jnp.fft.irfft2(spectrum), x, atol=1e-12)
