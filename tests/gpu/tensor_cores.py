"""For pytest on CUDA: the kernels that use tensor cores, against NumPy.

On the mock driver they run on an emulation of the PTX instructions, which checks every fragment layout.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

BF16, F16, F32 = jnp.bfloat16, np.float16, np.float32


@pytest.fixture
def read_kernels(tmp_path, monkeypatch):
    """Returns a function that gives the source of the kernels of one kind that the test has compiled."""
    monkeypatch.setenv("FERRO_DUMP", str(tmp_path))
    with jax.default_matmul_precision("default"):
        yield lambda kind: [path.read_text() for path in tmp_path.rglob(f"*{kind}*.cu")]


def make_integers(dtype, *shape):
    """Products and sums of these are exact in every type that tensor cores use."""
    return np.random.default_rng(shape).integers(-8, 9, shape).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "subscripts", "m", "n", "k"),
    [
        (BF16, "mk,kn", 136, 136, 24),
        (F16, "km,nk", 72, 66, 72),
        (BF16, "mk,kn", 17, 19, 35),
        (F32, "mk,kn", 72, 68, 20),
        (F32, "km,nk", 20, 33, 44),
    ],
)
def test_matmul_is_exact(read_kernels, dtype, subscripts, m, n, k):
    extents = {"m": m, "n": n, "k": k}
    lhs, rhs = (make_integers(dtype, *(extents[axis] for axis in axes)) for axes in subscripts.split(","))
    multiply = lambda lhs, rhs: jnp.einsum(f"{subscripts}->mn", -lhs, rhs, preferred_element_type=F32)
    expected = np.einsum(f"{subscripts}->mn", -lhs.astype(float), rhs.astype(float))
    np.testing.assert_array_equal(jax.jit(multiply)(lhs, rhs), expected)
    assert ["fe_mma" in text for text in read_kernels("contraction")] == [True]


def test_padded_convolution_is_exact(read_kernels):
    x, w = make_integers(BF16, 1, 5, 6, 16), make_integers(BF16, 3, 3, 16, 24)
    options = {"dimension_numbers": ("NHWC", "HWIO", "NHWC"), "preferred_element_type": F32}
    actual = jax.jit(lambda x, w: lax.conv_general_dilated(x, w, (1, 1), "SAME", **options))(x, w)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x[0].astype(float), [(1, 1), (1, 1), (0, 0)]), (3, 3), (0, 1)
    )
    np.testing.assert_array_equal(actual[0], np.einsum("hwixy,xyio->hwo", windows, w.astype(float)))
    assert ["fe_mma" in text for text in read_kernels("contraction")] == [True]


@pytest.mark.parametrize(("precision", "expected"), [("default", 1 + 2**-10), ("highest", 1 + 3 * 2**-12)])
def test_f32_is_rounded_to_tf32_only_at_default_precision(read_kernels, precision, expected):
    actual = jax.jit(partial(jnp.matmul, precision=precision))(
        np.full((16, 16), 1 + 3 * 2**-12, F32), np.eye(16, dtype=F32)
    )
    np.testing.assert_array_equal(actual, expected)
    assert ["fe_mma" in text for text in read_kernels("contraction")] == [precision == "default"]


def differentiate_attention(q, k, v, bias, cotangent, mask):
    """The output and the gradients of q, k, v and bias, for a batch of 1 with one key head."""
    q, cotangent = (x[0].astype(float).transpose(1, 0, 2) for x in (q, cotangent))
    k, v, scale = k[0, :, 0].astype(float), v[0, :, 0].astype(float), q.shape[-1] ** -0.5
    weights = np.exp(q @ k.T * scale + bias[0].astype(float)) * mask
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    output = weights @ v
    dlogits = weights * (cotangent @ v.T - (cotangent * output).sum(-1, keepdims=True))
    dk, dv = (dlogits.mT @ q * scale).sum(0), (weights.mT @ cotangent).sum(0)
    per_query = [x.transpose(1, 0, 2)[None] for x in (output, dlogits @ k * scale)]
    return [*per_query, dk[None, :, None], dv[None, :, None], dlogits[None]]


@pytest.mark.parametrize(
    ("dtype", "length", "feature_count", "implementation", "has_padding"),
    [(BF16, 80, 32, "xla", False), (F32, 70, 12, "xla", False), (F16, 72, 16, "cudnn", True)],
)
def test_attention_and_its_gradient(read_kernels, dtype, length, feature_count, implementation, has_padding):
    rng = np.random.default_rng(0)
    q, k, v, cotangent = (rng.normal(size=(1, length, heads, feature_count)).astype(dtype) for heads in (2, 1, 1, 2))
    bias, mask = rng.normal(size=(1, 2, length, length)).astype(dtype), np.tri(length, dtype=bool)
    options = {"is_causal": True, "implementation": implementation}
    if has_padding:
        options |= {"query_seq_lengths": np.int32([60]), "key_value_seq_lengths": np.int32([50])}
        options |= {"local_window_size": (30, 0)}
        mask[60:], mask[:, 50:], mask[np.tri(length, k=-31, dtype=bool)] = False, False, False

    def run(q, k, v, bias, cotangent):
        output, pull_back = jax.vjp(lambda *qkv: jax.nn.dot_product_attention(*qkv, bias, **options), q, k, v)
        return output, *pull_back(cotangent)

    expected = differentiate_attention(q, k, v, bias, cotangent, mask)
    for actual_array, expected_array in zip(jax.jit(run)(q, k, v, bias, cotangent), expected[:4], strict=True):
        np.testing.assert_allclose(
            np.asarray(actual_array, float), expected_array, atol=0.05 if dtype == BF16 else 0.01
        )
    kernels = read_kernels("attention")
    assert len(kernels) >= 4
    assert all("fe_mma" in text for text in kernels)
    assert not read_kernels("contraction")


def test_cudnn_attention_has_a_bias_gradient():
    rng = np.random.default_rng(0)
    q, k, v, cotangent = (rng.normal(size=(1, 8, heads, 8)).astype(F16) for heads in (2, 1, 1, 2))
    bias, attend = (
        rng.normal(size=(1, 2, 8, 8)).astype(F16),
        partial(jax.nn.dot_product_attention, implementation="cudnn"),
    )
    actual = jax.jit(lambda bias: jax.vjp(partial(attend, q, k, v), bias)[1](cotangent)[0])(bias)
    np.testing.assert_allclose(actual, differentiate_attention(q, k, v, bias, cotangent, True)[4], atol=0.01)


def test_attention_with_dynamic_shared_memory(read_kernels):
    q, k, v = (np.random.default_rng(0).normal(size=(3, 72, 80)) / 2).astype(F32)
    q, k, weights = q[:, :32], k[:, :32], np.exp(q[:, :32] @ k[:, :32].T.astype(float))
    v = np.tile(v, 2)
    actual = jax.jit(lambda q, k, v: jax.nn.softmax(q @ k.T) @ v)(q, k, v)
    np.testing.assert_allclose(actual, weights / weights.sum(1, keepdims=True) @ v, atol=0.003)
    assert ["extern __shared__" in text for text in read_kernels("attention")] == [True]
